/*
 * estimate.c
 *	  The count and error rate of a classic or keyed filter, from the bits it has set.
 *
 * The textbook formulas assume that every hash spreads values evenly, and many
 * classic seeds do not.  We find each seed's true spread and use that.
 */
#include <math.h>
#include <string.h>

#include "bloom/estimate.h"

#define SAMPLES (SPREAD_SCRATCH_WORDS >> 1)

/* The variance of the code of a random hex digit. */
#define HEX_CODE_VARIANCE 524.0

#define SQRT_TWO_PI 2.5066282746310002

/* Without a digest the values are unknown; assume hex SHA-1, as Scrapy's fingerprints are. */
static int
digits_hashed(const ClassicShape *shape)
{
	return shape->digest == DIGEST_MD5 ? 32 : 40;
}

/* Hash a pseudo-random hex string, from a fixed sequence so that estimates repeat. */
static uint32_t
hash_random_digits(uint64_t *state, int digits, uint32_t multiplier)
{
	uint32_t hash = 0;

	for (int i = 0; i < digits; i++)
	{
		*state = *state * UINT64_C(0xD1342543DE82EF95) + 1;
		hash = hash * multiplier + "0123456789abcdef"[*state >> 60];
	}
	return hash;
}

/* The number of cells over which an even hash would collide as often as this seed does. */
static double
measure_range(const ClassicShape *shape, uint32_t seed, uint32_t *table)
{
	double cells = ldexp(1, shape->bits);
	double even_repeats = SAMPLES + cells * expm1(-SAMPLES / cells);
	uint64_t state = 1;
	double repeats = 0;
	double low = 1;
	double high = cells;

	memset(table, 0, SPREAD_SCRATCH_WORDS * sizeof(uint32_t));
	for (int i = 0; i < SAMPLES; i++)
	{
		uint32_t hash = hash_random_digits(&state, digits_hashed(shape), seed + 1);
		uint32_t entry = (hash & (uint32_t) (cells - 1)) + 1;
		uint64_t slot = entry * UINT64_C(0x9E3779B97F4A7C15) >> 40;

		while (table[slot % SPREAD_SCRATCH_WORDS] != 0 &&
		       table[slot % SPREAD_SCRATCH_WORDS] != entry)
			slot++;
		repeats += table[slot % SPREAD_SCRATCH_WORDS] == entry;
		table[slot % SPREAD_SCRATCH_WORDS] = entry;
	}
	if (repeats <= even_repeats + 4 * sqrt(even_repeats) + 4)
		return cells;
	while (high > low * 1.001)
	{
		double middle = sqrt(low * high);

		if (SAMPLES + middle * expm1(-SAMPLES / middle) > repeats)
			low = middle;
		else
			high = middle;
	}
	return high;
}

void
spread_even(Spread *spread, double cells, int hashes)
{
	*spread = (Spread){.cells = cells, .hashes = hashes};
	for (int h = 0; h < hashes; h++)
		spread->range[h] = cells;
}

void
spread_classic(Spread *spread, const ClassicShape *shape, uint32_t *scratch)
{
	double sum_deviation = sqrt(HEX_CODE_VARIANCE * digits_hashed(shape));

	spread_even(spread, ldexp(1, shape->bits), shape->hashes);
	spread->hashes = 0;
	for (int h = 0; h < shape->hashes; h++)
	{
		uint32_t multiplier = shape->seeds[h] + 1;
		int first = 0;

		while (shape->seeds[first] != shape->seeds[h])
			first++;
		if (first < h)
			continue;

		/* A plain sum is bell-shaped, unless it wraps around a tiny block. */
		if ((multiplier == 1 || multiplier == UINT32_MAX) && spread->cells > 4 * sum_deviation)
			spread->deviation[spread->hashes] = sum_deviation;
		/* With one or two factors of two, hex digits still reach every bit about evenly. */
		else if (multiplier % 8 == 0)
			spread->range[spread->hashes] = measure_range(shape, shape->seeds[h], scratch);
		spread->hashes++;
	}
}

/*
 * After "count" values: return the cells that hash h has set, and put in *hit
 * the chance that it sends another value to one of them.
 */
static double
cells_set_by(const Spread *spread, int h, double count, double *hit)
{
	double deviation = spread->deviation[h];
	int reach = (int) (6 * deviation);
	int step = (int) (deviation / 8) + 1;
	double set = 0;

	if (deviation == 0)
	{
		*hit = -expm1(-count / spread->range[h]);
		return *hit * spread->range[h];
	}
	*hit = 0;
	for (int distance = -reach; distance <= reach; distance += step)
	{
		double z = distance / deviation;
		double chance = exp(-z * z / 2) / (deviation * SQRT_TWO_PI);
		double taken = -expm1(-count * chance);

		set += step * taken;
		*hit += step * chance * taken;
	}
	return set;
}

/* Return the bits that "count" values set, and their error rate in *error_rate. */
static double
predict(const Spread *spread, double count, double *error_rate)
{
	double hit[MAX_HASHES];
	double spared[MAX_HASHES]; /* the fraction of cells that a hash has not set */
	double empty = 1;

	for (int h = 0; h < spread->hashes; h++)
	{
		spared[h] = fmax(1 - cells_set_by(spread, h, count, &hit[h]) / spread->cells, 1e-12);
		empty *= spared[h];
	}
	*error_rate = 1;
	for (int h = 0; h < spread->hashes; h++)
		*error_rate *= 1 - (1 - hit[h]) * empty / spared[h];
	return (1 - empty) * spread->cells;
}

/* The estimate at which a block first has this many bits set, or this error rate. */
static Estimate
estimate_until(const Spread *spread, double set, double error_rate)
{
	Estimate estimate = {0};
	double low = 0.5;
	double high = 32 * spread->cells;

	while (set > 0 && high > low * 1.0001)
	{
		estimate.count = sqrt(low * high);
		if (predict(spread, estimate.count, &estimate.error_rate) < set &&
		    estimate.error_rate < error_rate)
			low = estimate.count;
		else
			high = estimate.count;
	}
	return estimate;
}

Estimate
estimate_block(const Spread *spread, double set)
{
	return estimate_until(spread, fmin(set, spread->cells - 0.5), INFINITY);
}

double
estimate_capacity(const Spread *spread, double error_rate)
{
	return estimate_until(spread, INFINITY, error_rate).count;
}

double
estimate_fill(const Spread *spread, double count)
{
	double error_rate;

	return predict(spread, count, &error_rate) / spread->cells;
}
