/*
 * sizing.c
 *	  From capacity and error rate to the geometry of a sized layer, and back.
 *
 * Values fall unevenly on windows, so a windowed filter needs more memory than
 * the textbook one, and the more so the lower the error.  We take the
 * narrowest window that keeps the excess small.
 */
#include <math.h>

#include "bloom/sized.h"
#include "bloom/sizing.h"

/* Lines are allowed more, since a narrow window is also cheaper to read and write in Redis. */
#define MAX_SCATTERED_EXCESS 1.06
#define MAX_LINES_EXCESS 1.15

/* The bound on a new filter's cells, over the textbook's, with all allowances for growth. */
#define MAX_TOTAL_EXCESS 1.25

/* Above this error rate, the eight cells of one line are far too many. */
#define MAX_LINES_ERROR_RATE 0.05

#define MAX_BLOCK_EXCESS 1.015

/* A block's trailer and Redis's string header, and Redis's other costs for a key. */
#define STRING_OVERHEAD 32
#define KEY_OVERHEAD 128
#define MIN_ALLOCATION 128

#define NOISE_DEVIATIONS 4.5

/* NOISE_DEVIATIONS covers the fullest of this many blocks. */
#define FEW_BLOCKS 25.0

/* Growing triples a slice's memory, so a stream may be this much above its mean before it does. */
#define SLICE_HEADROOM 1.2

/* The chance that one value sets a given cell of its window. */
static double
cell_chance(const Layer *layer)
{
	if (layer->lines > 0)
		return (double) layer->hashes / window_cells(layer);
	return -expm1(layer->hashes * log1p(-ldexp(1, -layer->window_shift)));
}

/*
 * The error of a window that holds exactly "values" values.  A value's line is clear of n given
 * cells, one to a lane, if it is another line or misses each.  Inclusion and exclusion over n gives
 * the chance that all eight are set, and the parts of the window are independent.
 */
static double
lines_error(const Layer *layer, double values)
{
	double same_line = ldexp(1, LINE_SHIFT - layer->window_shift);
	double misses = 1;
	double subsets = 1;
	double error = 0;

	for (int n = 0; n <= LINE_LANES; n++)
	{
		error += subsets * pow(1 - same_line * (1 - misses), values);
		subsets *= -(double) (LINE_LANES - n) / (n + 1);
		misses *= 1 - (double) LINE_LANES / (1 << LINE_SHIFT);
	}
	return pow(fmax(error, 0), layer->lines);
}

/* The same for scattered cells. */
static double
scattered_error(const Layer *layer, double values)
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

/* Average a window's error over the Poisson distribution of values to a window. */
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
		error +=
			chance * (layer->lines > 0 ? lines_error : scattered_error)(layer, (double) values);
		chance *= mean / (double) (values + 1);
	}
	return fmin(error, 1);
}

/* The mean number of values to a window at which the error reaches "target". */
static double
load_for_error(const Layer *layer, double target)
{
	double low = 0;
	double high = (double) window_cells(layer) / layer->hashes;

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

static double
textbook_cells(double error)
{
	return -log(error) / (log(2) * log(2));
}

/* Widen the window as needed, and set the hashes.  Returns the values that a window can hold. */
static double
choose_window(Layer *layer, int format, double error)
{
	bool has_lines = format > 1 && error <= MAX_LINES_ERROR_RATE;
	int step = has_lines ? LINE_LANES : 1;
	int most_hashes = (int) fmin(ceil(-log2(error) / step) * step, MAX_HASHES);

	for (;; layer->window_shift++)
	{
		Layer trial = *layer;
		double least_cells = INFINITY; /* for each value */
		double load = 0;

		for (trial.hashes = most_hashes; trial.hashes > 0; trial.hashes -= step)
		{
			double trial_load;

			trial.lines = format_lines(format, trial.hashes);
			trial_load = load_for_error(&trial, error);
			if (window_cells(&trial) / trial_load > least_cells)
				break;
			least_cells = window_cells(&trial) / trial_load;
			load = trial_load;
			*layer = trial;
		}
		if (layer->window_shift == MAX_WINDOW_SHIFT ||
		    least_cells <=
		        textbook_cells(error) * (has_lines ? MAX_LINES_EXCESS : MAX_SCATTERED_EXCESS))
			return load;
	}
}

/* The highest count that a layer with "count" values is likely to show in its fullest block. */
static double
count_with_noise(const Layer *layer, int format, double count)
{
	double per_block = count / layer->blocks;

	/* The normal tail falls as exp(-z^2 / 2), so this keeps the chance that any block is over. */
	double crowding = format > 1 ? 2 * log(fmax(layer->blocks / FEW_BLOCKS, 1)) : 0;
	double deviations = sqrt(NOISE_DEVIATIONS * NOISE_DEVIATIONS + crowding);

	/* Blocks get unequal numbers of values, and values share cells by chance. */
	double variance = per_block * (1 - 1.0 / layer->blocks + 1.0 / layer->hashes);

	return (per_block + deviations * sqrt(variance)) * layer->blocks;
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
choose_blocks(Layer *layer, int format, double capacity, double load, bool seals)
{
	uint32_t window_size = window_bytes(layer);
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
			needed = count_with_noise(&trial, format, capacity) / load;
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

/* The count of a whole layer is an estimate, and can be this high when it is at its capacity. */
static double
capacity_with_noise(const Layer *layer, double capacity)
{
	return capacity + NOISE_DEVIATIONS * sqrt(capacity / layer->hashes);
}

static Layer
plan_from_window(const SizedShape *shape, int level, int least_shift)
{
	Layer layer = {.level = level,
	               .cell_bits = shape->counting ? COUNTER_BITS : 1,
	               .window_shift = least_shift};
	int format = hash_key_format(shape->hash_key);
	double load = choose_window(&layer, format, shape->error_rate * error_share(shape, level));
	double capacity = sizing_capacity(shape, level);

	if (format > 1 && !shape->growth)
		capacity = capacity_with_noise(&layer, capacity);
	choose_blocks(&layer, format, capacity, load, shape->growth);
	if (shape->growth)
		layer.limit = (uint32_t) (cells_per_block(&layer) * -expm1(-load * cell_chance(&layer)));
	return layer;
}

/* Format 1 keeps the geometry of earlier releases, so that its filters can merge with theirs. */
Layer
sizing_plan(const SizedShape *shape, int level)
{
	double most_cells =
		MAX_TOTAL_EXCESS * textbook_cells(shape->error_rate) * (double) shape->capacity;
	Layer layer = plan_from_window(shape, level, MIN_WINDOW_SHIFT);
	Layer wider;

	/* With some capacities, rounding up to whole blocks takes a narrow window over the bound. */
	if (layer.lines <= 1 || level > 0 || layer.window_shift == MAX_WINDOW_SHIFT ||
	    cells_per_block(&layer) * layer.blocks <= most_cells)
		return layer;
	wider = plan_from_window(shape, level, layer.window_shift + 1);
	return cells_per_block(&wider) * wider.blocks <= most_cells ? wider : layer;
}

double
sizing_count(const Layer *layer, double fill)
{
	/* A layer with every cell set could hold anything; report the least it must. */
	double empty = fmax(1 - fill, 0.5 / cells_per_block(layer));

	return -log(empty) / cell_chance(layer) * layer->windows * layer->blocks;
}

double
sizing_error(const Layer *layer, double count)
{
	return error_at_load(layer, count / layer->windows / layer->blocks);
}

Occupancy
sizing_occupancy(const SizedShape *shape, double error_rate, const Layer *layer, double values,
                 double other_error)
{
	double limit = load_for_error(layer, error_rate - other_error) * layer->windows * layer->blocks;

	/* No value may be turned away short of the capacity. */
	if (other_error < 0.6 * error_rate)
		limit = fmax(limit, capacity_with_noise(layer, (double) shape->capacity));
	return (Occupancy){values, limit, error_rate, layer->hashes};
}
