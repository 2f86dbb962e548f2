/*
 * keyed.h
 *	  The keyed SHA-256 layout: bit i is SHA-256(value || key || ':' || i) modulo the size.
 */
#ifndef BLOOM_KEYED_H
#define BLOOM_KEYED_H

#include "bloom/layout.h"

/* Bits in the largest Redis string. */
#define KEYED_MAX_SIZE (INT64_C(1) << 32)

typedef struct KeyedShape
{
	int64_t size; /* in bits */
	int hashes;
} KeyedShape;

/* The textbook formulas, rounded to whole numbers. */
extern double keyed_textbook_size(double capacity, double error_rate);
extern double keyed_textbook_hashes(double capacity, double size);

/* Bytes that keyed_init() needs for this key. */
extern size_t keyed_layout_bytes(const char *key);

/* Build the layout in "space", and describe its only layer. */
extern Layout *keyed_init(void *space, const KeyedShape *shape, const char *key, Layer *layer);

#endif
