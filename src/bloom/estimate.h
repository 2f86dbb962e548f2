/*
 * estimate.h
 *	  The count and error rate of a classic or keyed filter, from the bits it has set.
 */
#ifndef BLOOM_ESTIMATE_H
#define BLOOM_ESTIMATE_H

#include "bloom/classic.h"

/* Words of scratch space that spread_classic() needs. */
#define SPREAD_SCRATCH_WORDS (1 << 19)

/* How widely each of a filter's distinct hashes spreads values over a block. */
typedef struct Spread
{
	double cells;
	int hashes;
	double range[MAX_HASHES];     /* as if it chose evenly among this many cells, or... */
	double deviation[MAX_HASHES]; /* ...if this is not 0, along a bell curve this wide */
} Spread;

typedef struct Estimate
{
	double count;
	double error_rate;
} Estimate;

extern void spread_even(Spread *spread, double cells, int hashes);
extern void spread_classic(Spread *spread, const ClassicShape *shape, uint32_t *scratch);

/* The estimate for one block in which "set" bits are set. */
extern Estimate estimate_block(const Spread *spread, double set);

/* How many values take a block to an error rate, and the fraction of its bits that they set. */
extern double estimate_capacity(const Spread *spread, double error_rate);
extern double estimate_fill(const Spread *spread, double count);

#endif
