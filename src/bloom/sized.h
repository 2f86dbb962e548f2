/*
 * sized.h
 *	  The sized layout: from a value to its mark, and from a mark to its cells.
 *
 * These computations are part of the stored formats; see docs/format.md.
 */
#ifndef BLOOM_SIZED_H
#define BLOOM_SIZED_H

#include <string.h>

#include "bloom/layout.h"

/* A line is 512 cells, which for bits is a cache line.  A value has one in each 64 of them. */
#define LINE_SHIFT 9
#define LINE_LANES 8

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

/* Marks values as format 1 does.  Its other methods serve both formats. */
extern const Layout sized_layout;

/* The layout that marks the values of a filter with this key. */
static inline Layout
sized_layout_with_key(HashKey key)
{
	Layout layout = sized_layout;

	layout.key = key;
	return layout;
}

/* How many lines a value takes in a layer of this format.  Too few hashes for one are scattered. */
static inline int
format_lines(int format, int hashes)
{
	return format > 1 ? hashes / LINE_LANES : 0;
}

static inline uint32_t
window_cells(const Layer *layer)
{
	return (uint32_t) (layer->lines > 0 ? layer->lines : 1) << layer->window_shift;
}

static inline uint32_t
window_bytes(const Layer *layer)
{
	return window_cells(layer) * layer->cell_bits / 8;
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

/* Where a window starts, given the layer's blocks end to end. */
static inline size_t
window_position(const Layer *layer, Window window)
{
	return (size_t) window.block * layer->block_bytes + window.offset;
}

/* Windows between the one being prefetched and the one being tested. */
#define WINDOW_PREFETCH_DISTANCE 16

/* The next three take the bytes of a value's window, which need not be aligned. */

/* Start to load all of the value's cells. */
extern void window_prefetch(const Layer *layer, uint64_t pattern, const uint8_t *bytes);

/* The lowest of its cells. */
extern int window_count(const Layer *layer, uint64_t pattern, const uint8_t *bytes);

/* Raise its cells.  Returns how many of them had been zero. */
extern int window_add(const Layer *layer, uint64_t pattern, uint8_t *bytes);

/* Start to load the cells that a probe for these marks reads first. */
extern void sized_prefetch(const Layer *layer, const uint8_t *bytes, const uint8_t *marks,
                           int count);

#endif
