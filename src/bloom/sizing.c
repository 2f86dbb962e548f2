/*
 * sizing.c
 *	  From capacity and error rate to the geometry of a sized layer, and back.
 *
 * Values fall unevenly on windows, so a windowed filter needs more memory than
 * the textbook one, and the more so the lower the error.  We take the
 * narrowest window that keeps the excess small.
 */
#include <math.h>

#include "bloom/sizing.h"

#define MAX_WINDOW_EXCESS 1.06
#define MAX_BLOCK_EXCESS 1.015

/* A block's trailer and Redis's string header, and Redis's other costs for a key. */
#define STRING_OVERHEAD 32
#define KEY_OVERHEAD 128
#define MIN_ALLOCATION 128

#define NOISE_DEVIATIONS 4.5

/* Growing triples a slice's memory, so a stream may be this much above its mean before it does. */
#define SLICE_HEADROOM 1.2

/* The chance that one value sets a given cell of its window. */
static double
cell_chance(const Layer *layer)
{
	return -expm1(layer->hashes * log1p(-ldexp(1, -layer->window_shift)));
}

/* The error of a window that holds exactly "values" values. */
static double
window_error(const Layer *layer, double values)
{
	double cells = ldexp(1, layer->window_shift);
	double load = -values * layer->hashes * log1p(-1 / cells);
	double empty = exp(-load);
	double fill = 1 - empty;
	double variance = empty * (1 - (1 + load) * empty) / cells;
	double pairs = layer->hashes * (layer->hashes - 1) / 2.0;

	/* The mean of fill^hashes, to second order: the fill itself varies. */
	return values == 0 ? 0 : pow(fill, layer->hashes) * (1 + pairs * variance / (fill * fill));
}

/* Average window_error() over the Poisson distribution of values to a window. */
static double
error_at_load(const Layer *layer, double mean)
{
	double reach = 10 * sqrt(mean) + 10;
	int64_t first = (int64_t) fmax(1, mean - reach);
	double chance;
	double error = 0;

	if (mean <= 0)
		return 0;
	chance = exp((double) first * log(mean) - mean - lgamma((double) first + 1));
	for (int64_t values = first; (double) values < mean + reach; values++)
	{
		error += chance * window_error(layer, (double) values);
		chance *= mean / (double) (values + 1);
	}
	return fmin(error, 1);
}

/* The mean number of values to a window at which the error reaches "target". */
static double
load_for_error(const Layer *layer, double target)
{
	double low = 0;
	double high = ldexp(1, layer->window_shift) / layer->hashes;

	while (error_at_load(layer, high) < target)
		high *= 2;
	for (int step = 0; step < 16; step++)
	{
		double middle = (low + high) / 2;

		if (error_at_load(layer, middle) > target)
			high = middle;
		else
			low = middle;
	}
	return low;
}

/* Set the window and the number of hashes.  Returns the values that a window can hold. */
static double
choose_window(Layer *layer, double error)
{
	double textbook_cells = -log(error) / (log(2) * log(2));
	int textbook_hashes = (int) fmin(ceil(-log2(error)), MAX_HASHES);

	for (layer->window_shift = MIN_WINDOW_SHIFT;; layer->window_shift++)
	{
		Layer trial = *layer;
		double load = 0;

		for (trial.hashes = textbook_hashes; trial.hashes > 0; trial.hashes--)
		{
			double trial_load = load_for_error(&trial, error);

			if (trial_load < load)
				break;
			load = trial_load;
			layer->hashes = trial.hashes;
		}
		if (layer->window_shift == MAX_WINDOW_SHIFT ||
		    ldexp(1, layer->window_shift) / load <= textbook_cells * MAX_WINDOW_EXCESS)
			return load;
	}
}

/* jemalloc, which Redis uses, has four allocation sizes to each doubling. */
static uint32_t
next_smaller_allocation(uint32_t size)
{
	return size - (UINT32_C(1) << (31 - __builtin_clz(size - 1))) / 4;
}

/*
 * Set the number and size of blocks, the largest that waste little.  Each
 * exactly fills an allocation, which Redis would round it up to anyway.
 */
static void
choose_blocks(Layer *layer, double capacity, double load, bool seals)
{
	uint32_t window_size = ((uint32_t) layer->cell_bits << layer->window_shift) / 8;
	double best_cost = INFINITY;
	Layer trial = *layer;

	for (uint32_t size = MAX_BLOCK_BYTES;
	     size >= MIN_ALLOCATION && size >= window_size + STRING_OVERHEAD;
	     size = next_smaller_allocation(size))
	{
		double needed = capacity / load;
		double cost;

		trial.windows = (size - STRING_OVERHEAD) / window_size;
		trial.block_bytes = trial.windows * window_size;
		if (needed / trial.windows > INT32_MAX / 2.0 && best_cost < INFINITY)
			break;
		trial.blocks = (uint32_t) fmin(ceil(needed / trial.windows), INT32_MAX);

		/* No block may fill up, and make the filter grow, short of its capacity. */
		if (seals)
		{
			needed = sizing_count_with_noise(&trial, capacity) / load;
			trial.blocks = (uint32_t) fmin(ceil(needed / trial.windows), INT32_MAX);
		}
		cost = (double) trial.blocks * (size + KEY_OVERHEAD);
		if (cost < best_cost)
		{
			best_cost = cost;
			*layer = trial;
		}
		if (cost <= needed * window_size * MAX_BLOCK_EXCESS)
			break;
	}
}

double
sizing_capacity(const SizedShape *shape, int level)
{
	double share = slices_grow(shape) ? SLICE_HEADROOM / SLICES_PER_TTL : 1;

	return ldexp(ceil((double) shape->capacity * share), level);
}

/*
 * Racing writers can overfill a block a little.  A filter whose slices grow needs a larger
 * share, since merges can put twice the capacity into twins of a slice's first level.
 */
double
sizing_spare_share(const SizedShape *shape)
{
	return slices_grow(shape) ? 0.4 : 0.1;
}

/* The part of the error rate that one layer may use. */
static double
error_share(const SizedShape *shape, int level)
{
	/* Each level takes half of what is left.  Every live slice may have all levels. */
	if (shape->growth)
		return ldexp(1 - sizing_spare_share(shape), -level - 1) /
		       (shape->ttl_ms > 0 ? SLICES_PER_TTL + 1 : 1);

	/*
	 * The slices of one ttl hold the capacity between them, in the same cells
	 * that one layer would use.  The remaining slice may hold as much again.
	 */
	return shape->ttl_ms > 0 ? 0.49 : 0.98;
}

Layer
sizing_plan(const SizedShape *shape, int level)
{
	Layer layer = {.level = level, .cell_bits = shape->counting ? COUNTER_BITS : 1};
	double load = choose_window(&layer, shape->error_rate * error_share(shape, level));

	choose_blocks(&layer, sizing_capacity(shape, level), load, shape->growth);
	if (shape->growth)
		layer.limit = (uint32_t) (ldexp(layer.windows, layer.window_shift) *
		                          -expm1(-load * cell_chance(&layer)));
	return layer;
}

double
sizing_count(const Layer *layer, double fill)
{
	/* A layer with every cell set could hold anything; report the least it must. */
	double empty = fmax(1 - fill, 0.5 / ldexp(layer->windows, layer->window_shift));

	return -log(empty) / cell_chance(layer) * layer->windows * layer->blocks;
}

double
sizing_error(const Layer *layer, double count)
{
	return error_at_load(layer, count / layer->windows / layer->blocks);
}

double
sizing_count_with_noise(const Layer *layer, double count)
{
	double per_block = count / layer->blocks;

	/* Blocks get unequal numbers of values, and values share cells by chance. */
	double variance = per_block * (1 - 1.0 / layer->blocks + 1.0 / layer->hashes);

	return (per_block + NOISE_DEVIATIONS * sqrt(variance)) * layer->blocks;
}

Occupancy
sizing_occupancy(const SizedShape *shape, double error_rate, const Layer *layer, double values,
                 double other_error)
{
	double capacity = (double) shape->capacity;
	double limit = load_for_error(layer, error_rate - other_error) * layer->windows * layer->blocks;

	/* The count is an estimate, which must not turn a value away short of the capacity. */
	if (other_error < 0.6 * error_rate)
		limit = fmax(limit, capacity + NOISE_DEVIATIONS * sqrt(capacity / layer->hashes));
	return (Occupancy){values, limit, error_rate, layer->hashes};
}
