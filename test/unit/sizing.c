/*
 * sizing.c
 *	  Sized layers are valid, small, and as accurate as they were planned to be.
 */
#include "unit.h"

#include "bloom/format.h"
#include "bloom/sized.h"

#include <math.h>

static void
test_measured_error(double error_rate, bool counting)
{
	const int capacity = 100000;
	const int trials = 1000000;
	SizedShape shape = {.capacity = capacity, .error_rate = error_rate, .counting = counting};
	Layer layer = sizing_plan(&shape, 0);
	uint8_t *bytes = filled_layer(&sized_layout, &layer, capacity);
	double allowed = error_rate * trials;
	int wrong = count_found(&sized_layout, &layer, bytes, capacity, trials);
	double cells = (double) layer_bytes(&layer) * 8 / layer.cell_bits;
	double fill = (double) cells_in_use(bytes, layer_bytes(&layer), layer.cell_bits) / cells;

	ok(count_found(&sized_layout, &layer, bytes, 0, capacity) == capacity,
	   "no false negative at %g, counting %d", error_rate, counting);
	ok(wrong <= allowed + 4 * sqrt(allowed), "%d false positives where %g are allowed", wrong,
	   allowed);
	ok(fabs(sizing_count(&layer, fill) / capacity - 1) < 0.02, "the count is estimated within 2%%");
	free(bytes);
}

static void
test_memory(double error_rate, double allowed_excess)
{
	SizedShape shape = {.capacity = 10000000, .error_rate = error_rate};
	Layer layer = sizing_plan(&shape, 0);
	double textbook = (double) shape.capacity * -log(error_rate) / (M_LN2 * M_LN2) / 8;
	double excess = (double) layer_bytes(&layer) / textbook;

	ok(excess >= 1 && excess <= allowed_excess, "%.3f times the textbook size at %g", excess,
	   error_rate);
}

static void
test_extremes(int64_t capacity, double error_rate)
{
	bool sound = true;

	for (int kind = 0; kind < 4; kind++)
	{
		SizedShape shape = {.capacity = capacity,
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
	SizedShape shape = {.capacity = 1000, .error_rate = error_rate, .growth = true};
	double total = 0;
	bool roomy = true;

	for (int level = 0; level < 20; level++)
	{
		Layer layer = sizing_plan(&shape, level);
		double sealed =
			sizing_count(&layer, layer.limit / ldexp(layer.windows, layer.window_shift));

		roomy &= layer_is_valid(&layer) && sealed >= ldexp(1000, level);
		total += sizing_error(&layer, sealed);
	}
	ok(roomy && total <= error_rate, "20 full layers err at %g, within %g", total, error_rate);
}

static void
test_slices(double error_rate)
{
	SizedShape plain = {.capacity = 10000000, .error_rate = error_rate, .growth = true};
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

		total += sizing_error(
			&layer, sizing_count(&layer, layer.limit / ldexp(layer.windows, layer.window_shift)));
	}
	total *= SLICES_PER_TTL + 1;
	ok(total <= error_rate * (1.01 - sizing_spare_share(&window)),
	   "five full slices err at %g, and leave the spare share of %g", total, error_rate);
}

/* Three ways to a value's cells exist, for speed; they must be the same cells. */
static void
test_window_matches_locate(bool counting)
{
	const int count = 5000;
	SizedShape shape = {.capacity = 1000000, .error_rate = 1e-5, .counting = counting};
	Layer layer = sizing_plan(&shape, 1);
	uint8_t *located = filled_layer(&sized_layout, &layer, count);
	uint8_t *windowed = filled_layer(&sized_layout, &layer, 0);
	uint64_t fresh = 0;

	for (int number = 0; number < count; number++)
	{
		uint8_t mark[MAX_MARK_BYTES];
		Window window;

		mark_url(&sized_layout, number, mark);
		window = window_of(&layer, mark);
		fresh += window_add(&layer, window.pattern,
		                    windowed + (size_t) window.block * layer.block_bytes + window.offset);
	}
	ok(layer.blocks > 1 && memcmp(located, windowed, layer_bytes(&layer)) == 0 &&
	       fresh == cells_in_use(windowed, layer_bytes(&layer), layer.cell_bits) &&
	       count_found(&sized_layout, &layer, windowed, 0, 2 * count) == count,
	   "window_add, locate and probe agree, counting %d", counting);
	free(windowed);
	free(located);
}

int
main(void)
{
	const int64_t capacities[] = {1, 1000, 1000000000, (int64_t) MAX_CAPACITY};

	test_measured_error(MAX_ERROR_RATE, false);
	test_measured_error(1e-2, false);
	test_measured_error(1e-4, false);
	test_measured_error(1e-3, true);
	test_memory(1e-2, 1.10);
	test_memory(1e-3, 1.10);
	test_memory(1e-4, 1.10);
	test_memory(1e-6, 1.15);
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
	test_window_matches_locate(false);
	test_window_matches_locate(true);
	return done_testing();
}
