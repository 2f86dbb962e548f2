/*
 * sized.h
 *	  The sized layout's methods.
 *
 * These computations are part of the stored format; see docs/format.md.
 */
#ifndef BLOOM_SIZED_H
#define BLOOM_SIZED_H

#include <string.h>

#include "bloom/layout.h"

typedef struct SizedMark
{
	uint64_t low;
	uint64_t high;
} SizedMark;

typedef struct Window
{
	uint32_t block;
	uint32_t offset;  /* in bytes, within the block */
	uint64_t pattern; /* seeds the choice of cells */
} Window;

extern const Layout sized_layout;

static inline uint32_t
window_bytes(const Layer *layer)
{
	return ((uint32_t) layer->cell_bits << layer->window_shift) / 8;
}

static inline double
cells_per_block(const Layer *layer)
{
	return (double) layer->block_bytes * 8 / layer->cell_bits;
}

static inline Window
window_of(const Layer *layer, const uint8_t *mark)
{
	SizedMark hash;
	uint64_t place;

	memcpy(&hash, mark, sizeof(hash));
	place = hash.low + layer->level * hash.high;
	return (Window){
		.block = (uint32_t) ((place >> 32) * layer->blocks >> 32),
		.offset = (uint32_t) ((place & UINT32_MAX) * layer->windows >> 32) * window_bytes(layer),
		.pattern = hash.high,
	};
}

/* Windows between the one being prefetched and the one being tested. */
#define WINDOW_PREFETCH_DISTANCE 16

/* The window need not be aligned.  Unless inlined early, GCC drops this as having no effect. */
static inline __attribute__((always_inline)) void
window_prefetch(const Layer *layer, const uint8_t *bytes)
{
	uint32_t length = window_bytes(layer);

	for (uint32_t line = 0; line < length; line += CACHE_LINE_BYTES)
		__builtin_prefetch(bytes + line);
	__builtin_prefetch(bytes + length - 1);
}

/* Start to load the cells that a probe for these marks reads first. */
extern void sized_prefetch(const Layer *layer, const uint8_t *bytes, const uint8_t *marks,
                           int count);

/* Step the pattern, and return the next cell's number within the window. */
static inline uint32_t
window_next_cell(uint64_t *pattern, int window_shift)
{
	/* A 64-bit congruential generator; only its top bits are used. */
	*pattern = *pattern * UINT64_C(0xD1342543DE82EF95) + 1;
	return (uint32_t) (*pattern >> (64 - window_shift));
}

/* The lowest of a value's cells, given the bytes of its window. */
static inline int
window_count(const Layer *layer, uint64_t pattern, const uint8_t *bytes)
{
	int shift = layer->window_shift;
	int lowest = layer->cell_bits == 1 ? 1 : COUNTER_MAX;

	/* No early exit: a mispredicted branch costs more than the remaining cells. */
	if (layer->cell_bits == 1)
	{
		for (int h = layer->hashes; h > 0; h--)
			lowest &= cell_get(bytes, window_next_cell(&pattern, shift), 1);
		return lowest;
	}
	for (int h = layer->hashes; h > 0; h--)
	{
		int count = cell_get(bytes, window_next_cell(&pattern, shift), COUNTER_BITS);

		lowest = count < lowest ? count : lowest;
	}
	return lowest;
}

/* Add a value to its window.  Returns how many of its cells had been zero. */
static inline int
window_add(const Layer *layer, uint64_t pattern, uint8_t *bytes)
{
	int shift = layer->window_shift;
	int cell_bits = layer->cell_bits;
	int fresh = 0;

	for (int h = layer->hashes; h > 0; h--)
		fresh += cell_raise(bytes, window_next_cell(&pattern, shift), cell_bits);
	return fresh;
}

#endif
