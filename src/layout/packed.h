/*
 * packed.h
 *	  A bloomfilter value: a header, then the blocks of one sized layer.  See docs/format.md.
 */
#ifndef LAYOUT_PACKED_H
#define LAYOUT_PACKED_H

#include "layout/sized.h"

#define PACKED_VERSION 1
#define PACKED_HEADER_BYTES 32

/* The text form, which pg_dump needs, is twice as long and must stay under 1 GB. */
#define PACKED_MAX_BYTES 500000000

typedef struct PackedHeader
{
	int64_t capacity;
	double error_rate;
	Layer layer;
} PackedHeader;

extern PackedHeader packed_plan(int64_t capacity, double error_rate);
extern void packed_write(const PackedHeader *header, uint8_t *bytes);

/*
 * Read the header of a value of "length" bytes, without touching what follows
 * it.  Returns NULL, or a sentence that says what is wrong.
 */
extern const char *packed_parse(const uint8_t *bytes, size_t length, PackedHeader *header);

static inline uint64_t
packed_bytes(const PackedHeader *header)
{
	return PACKED_HEADER_BYTES + layer_bytes(&header->layer);
}

static inline Window
packed_window(const Layer *layer, const HashInput *input)
{
	uint8_t mark[sizeof(SizedMark)];

	sized_layout.mark(&sized_layout, input, mark);
	return window_of(layer, mark);
}

/* Where in the value a window starts. */
static inline size_t
packed_offset(const Layer *layer, Window window)
{
	return PACKED_HEADER_BYTES + (size_t) window.block * layer->block_bytes + window.offset;
}

#endif
