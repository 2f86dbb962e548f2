/*
 * sizing.c
 *	  Sized layers are valid, small, and as accurate as they were planned to be.
 */
#include "unit.h"

#include "bloom/format.h"
#include "bloom/sized.h"

#include <math.h>

/* Of the format that is being tested. */
static Layout layout;

static void
test_measured_error(double error_rate, bool counting)
{
	const int capacity = 100000;
	const int trials = 1000000;
	SizedShape shape = {.hash_key = layout.key,
	                    .capacity = capacity,
	                    .error_rate = error_rate,
	                    .counting = counting};
	Layer layer = sizing_plan(&shape, 0);
	uint8_t *bytes = filled_layer(&layout, &layer, capacity);
	double allowed = error_rate * trials;
	int wrong = count_found(&layout, &layer, bytes, capacity, trials);
	double cells = (double) layer_bytes(&layer) * 8 / layer.cell_bits;
	double fill = (double) cells_in_use(bytes, layer_bytes(&layer), layer.cell_bits) / cells;

	ok(count_found(&layout, &layer, bytes, 0, capacity) == capacity,
	   "no false negative at %g, counting %d", error_rate, counting);
	ok(wrong <= allowed + 4 * sqrt(allowed), "%d false positives where %g are allowed", wrong,
	   allowed);
	ok(fabs(sizing_count(&layer, fill) / capacity - 1) < 0.02, "the count is estimated within 2%%");
	free(bytes);
}

/* Rates as low as the default are calculated, so overfill such a layer to check the calculation. */
static void
test_calculated_error(double error_rate, double overfill)
{
	const int capacity = 50000;
	const int trials = 1000000;
	SizedShape shape = {.hash_key = layout.key, .capacity = capacity, .error_rate = error_rate};
	Layer layer = sizing_plan(&shape, 0);
	int count = (int) (capacity * overfill);
	uint8_t *bytes = filled_layer(&layout, &layer, count);
	double expected = sizing_error(&layer, count) * trials;
	int wrong = count_found(&layout, &layer, bytes, count, trials);

	ok(expected > 200 && fabs(wrong - expected) <= 4 * sqrt(expected) + 0.1 * expected,
	   "%d false positives where %.0f are calculated, in a layer for %g", wrong, expected,
	   error_rate);
	free(bytes);
}

static void
test_memory(int64_t capacity, double error_rate, bool growth, double allowed_excess)
{
	SizedShape shape = {
		.hash_key = layout.key, .capacity = capacity, .error_rate = error_rate, .growth = growth};
	Layer layer = sizing_plan(&shape, 0);
	double textbook = (double) capacity * -log(error_rate) / (M_LN2 * M_LN2) / 8;
	double excess = (double) layer_bytes(&layer) / textbook;

	ok(excess >= 1 && excess <= allowed_excess,
	   "%.3f times the textbook size for %g at %g, growth %d: %d hashes in %u bytes", excess,
	   (double) capacity, error_rate, growth, layer.hashes, window_bytes(&layer));
}

static void
test_extremes(int64_t capacity, double error_rate)
{
	bool sound = true;

	for (int kind = 0; kind < 4; kind++)
	{
		SizedShape shape = {.hash_key = layout.key,
		                    .capacity = capacity,
		                    .error_rate = error_rate,
		                    .growth = kind == 1 || kind == 2,
		                    .ttl_ms = kind == 2 ? 1000 : 0,
		                    .counting = kind == 3};
		Layer layer = sizing_plan(&shape, 0);

		sound &= layer_is_valid(&layer) && layer.blocks <= INT32_MAX &&
		         sizing_error(&layer, sizing_capacity(&shape, 0)) <= error_rate;
	}
	ok(sound, "every kind of filter can hold %g at %g", (double) capacity, error_rate);
}

static void
test_growth(double error_rate)
{
	SizedShape shape = {
		.hash_key = layout.key, .capacity = 1000, .error_rate = error_rate, .growth = true};
	double total = 0;
	bool roomy = true;

	for (int level = 0; level < 20; level++)
	{
		Layer layer = sizing_plan(&shape, level);
		double sealed = sizing_count(&layer, layer.limit / cells_per_block(&layer));

		roomy &= layer_is_valid(&layer) && sealed >= ldexp(1000, level);
		total += sizing_error(&layer, sealed);
	}
	ok(roomy && total <= error_rate, "20 full layers err at %g, within %g", total, error_rate);
}

/*
 * One full block makes a filter grow, and the more blocks, the fuller the fullest.  Fill a sample
 * of the blocks to their share of the capacity, and take the normal tail of their fills.
 */
static void
test_no_growth_at_capacity(int64_t capacity)
{
	SizedShape shape = {
		.hash_key = layout.key, .capacity = capacity, .error_rate = 1e-9, .growth = true};
	Layer layer = sizing_plan(&shape, 0);
	Layer sample = layer;
	double per_block = (double) capacity / layer.blocks;
	double chance;
	double deviation;
	double fill;
	uint8_t *bytes;

	sample.blocks = 50;
	bytes = filled_layer(&layout, &sample, (int) (per_block * sample.blocks));
	fill = (double) cells_in_use(bytes, layer_bytes(&sample), layer.cell_bits) / sample.blocks;
	free(bytes);

	/* A block's count of values is Poisson, and each further value sets only the empty cells. */
	deviation = sqrt(per_block) * layer.hashes * (1 - fill / cells_per_block(&layer));
	chance = layer.blocks * erfc((layer.limit - fill) / deviation / M_SQRT2) / 2;
	ok(chance < 1e-3, "a filter for %g grows before it holds them with a chance of %.1g",
	   (double) capacity, chance);
}

static void
test_slices(double error_rate)
{
	SizedShape plain = {
		.hash_key = layout.key, .capacity = 10000000, .error_rate = error_rate, .growth = true};
	SizedShape window = plain;
	Layer whole = sizing_plan(&plain, 0);
	Layer slice;
	double memory;
	double total = 0;

	window.ttl_ms = MIN_TTL_MS;
	slice = sizing_plan(&window, 0);
	memory = (SLICES_PER_TTL + 1.0) * (double) layer_bytes(&slice) / (double) layer_bytes(&whole);
	ok(memory <= 2.5, "five slices take %.2f times the memory of a plain filter", memory);
	for (int level = 0; level < 16; level++)
	{
		Layer layer = sizing_plan(&window, level);

		total += sizing_error(&layer, sizing_count(&layer, layer.limit / cells_per_block(&layer)));
	}
	total *= SLICES_PER_TTL + 1;
	ok(total <= error_rate * (1.01 - sizing_spare_share(&window)),
	   "five full slices err at %g, and leave the spare share of %g", total, error_rate);
}

/* locate() is portable, and the other ways to a value's cells may use vectors.  They must agree. */
static void
test_window_matches_locate(double error_rate, bool counting)
{
	const int count = 5000;
	SizedShape shape = {.hash_key = layout.key,
	                    .capacity = 1000000,
	                    .error_rate = error_rate,
	                    .counting = counting};
	Layer layer = sizing_plan(&shape, 1);
	uint8_t *located = filled_layer(&layout, &layer, count);
	uint8_t *windowed = filled_layer(&layout, &layer, 0);
	uint64_t fresh = 0;
	int counted = 0;

	for (int number = 0; number < 2 * count; number++)
	{
		uint8_t mark[MAX_MARK_BYTES];
		Window window;

		mark_url(&layout, number, mark);
		window = window_of(&layer, mark);
		if (number < count)
			fresh += window_add(&layer, window.pattern, windowed + window_position(&layer, window));
		counted += window_count(&layer, window.pattern, located + window_position(&layer, window));
	}
	ok(memcmp(located, windowed, layer_bytes(&layer)) == 0 && layer.blocks > 1 &&
	       fresh == cells_in_use(windowed, layer_bytes(&layer), layer.cell_bits) &&
	       count_found(&layout, &layer, windowed, 0, 2 * count) == count && counted == count,
	   "window_add, window_count, locate and probe agree at %g, counting %d", error_rate, counting);
	free(windowed);
	free(located);
}

static void
test_format(void)
{
	const int64_t capacities[] = {1, 1000, 1000000000, (int64_t) MAX_CAPACITY};

	test_measured_error(MAX_ERROR_RATE, false);
	test_measured_error(1e-2, false);
	test_measured_error(1e-4, false);
	test_measured_error(1e-3, true);
	for (int i = 0; i < COUNT_OF(capacities); i++)
	{
		test_extremes(capacities[i], MAX_ERROR_RATE);
		test_extremes(capacities[i], MIN_ERROR_RATE);
	}
	test_growth(1e-2);
	test_growth(1e-6);
	test_slices(0.05);
	test_slices(1e-2);
	test_slices(1e-6);
	test_window_matches_locate(1e-2, false);
	test_window_matches_locate(1e-5, false);
	test_window_matches_locate(1e-12, false);
	test_window_matches_locate(1e-9, true);
}

int
main(void)
{
	layout = sized_layout;
	test_format();
	test_memory(10000000, 1e-2, false, 1.10);
	test_memory(10000000, 1e-6, false, 1.15);

	layout = sized_layout_with_key((HashKey){{1, 2}});
	test_format();
	test_calculated_error(1e-6, 2);
	test_calculated_error(1e-9, 2.2);
	test_calculated_error(1e-12, 2.8);
	for (int digits = 1; digits <= 12; digits++)
		test_memory(10000000, pow(10, -digits), false, 1.25);
	for (int digits = 4; digits <= 12; digits++)
		test_memory(10000000, pow(10, -digits), true, 1.25);
	for (int64_t capacity = 10000; capacity <= 1000000000; capacity *= 10)
		test_memory(capacity, 1e-9, true, 1.25);
	for (int64_t capacity = 100000000; capacity <= (int64_t) MAX_CAPACITY; capacity *= 100)
		test_no_growth_at_capacity(capacity);
	return done_testing();
}
