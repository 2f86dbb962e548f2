/*
 * classic.h
 *	  The layout of Python crawlers' filters, bit for bit.
 */
#ifndef BLOOM_CLASSIC_H
#define BLOOM_CLASSIC_H

#include "bloom/layout.h"

#define CLASSIC_MAX_BLOCKS 256
#define CLASSIC_MAX_BITS 32

typedef enum Digest
{
	DIGEST_MD5,
	DIGEST_SHA1,
	DIGEST_NONE
} Digest;

typedef struct ClassicShape
{
	int blocks; /* 0: one block, whose key has no number */
	int bits;
	Digest digest;
	int hashes;
	uint32_t seeds[MAX_HASHES];
} ClassicShape;

/* Bytes that classic_init() needs for this shape. */
extern size_t classic_layout_bytes(const ClassicShape *shape);

/* Build the layout in "space", and describe its only layer. */
extern Layout *classic_init(void *space, const ClassicShape *shape, Layer *layer);

/* The fraction of values that a block gets.  One byte modulo their number favours the first few. */
static inline double
classic_block_share(const Layer *layer, uint32_t block)
{
	uint32_t byte_values = (CLASSIC_MAX_BLOCKS - 1 - block) / layer->blocks + 1;

	return (double) byte_values / CLASSIC_MAX_BLOCKS;
}

/* Whether every seed is one that maps all values to a few bits. */
extern bool classic_is_useless(const ClassicShape *shape);

#endif
