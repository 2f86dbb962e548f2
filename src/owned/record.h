/*
 * record.h
 *	  An owned filter's layers in memory, and the rows that store them.
 */
#ifndef OWNED_RECORD_H
#define OWNED_RECORD_H

#include "bloom/format.h"
#include "bloom/sized.h"
#include "bloom/sizing.h"

/* Cells that are tested before the rest.  They expose most absent values. */
#define FIRST_CELLS 3

/* The time slice that a commit would write to now. */
extern int64 shape_current_slice(const SizedShape *shape);

/* The geometry of a new layer. */
extern Layer layer_plan(const SizedShape *shape, int64 slice, int level);

/* How many values a layer takes before the filter grows. */
extern uint64 layer_room(const Layer *layer);

/* How many values the cells hold, judged by at most "sample_bytes" of them. */
extern double layer_count(const Layer *layer, const uint8 *cells, uint64 sample_bytes);

/* Orders by slice, level and geometry, and ignores the id. */
extern int layer_compare(const Layer *a, const Layer *b);

/* Raise an error if a filter with this many layers can have no more. */
extern void layer_require_place(int layer_count);

static inline size_t
window_position(const Layer *layer, Window window)
{
	return (size_t) window.block * layer->block_bytes + window.offset;
}

static pg_attribute_always_inline bool
layer_test(const Layer *layer, const uint8 *cells, SizedMark hash)
{
	Window window = window_of(layer, (const uint8 *) &hash);
	const uint8 *bytes = cells + window_position(layer, window);
	int shift = layer->window_shift;
	int first = Min(layer->hashes, FIRST_CELLS);
	int present = 1;

	for (int h = first; h > 0; h--)
		present &= cell_get(bytes, window_next_cell(&window.pattern, shift), 1);
	if (!present)
		return false;
	for (int h = layer->hashes - first; h > 0; h--)
		present &= cell_get(bytes, window_next_cell(&window.pattern, shift), 1);
	return present;
}

/* Start to load the cells that a test reads first. */
static pg_attribute_always_inline void
layer_prefetch(const Layer *layer, const uint8 *cells, SizedMark hash)
{
	Window window = window_of(layer, (const uint8 *) &hash);
	const uint8 *bytes = cells + window_position(layer, window);

	for (int h = 0; h < FIRST_CELLS; h++)
		__builtin_prefetch(bytes + window_next_cell(&window.pattern, layer->window_shift) / 8);
}

static pg_attribute_always_inline void
window_set(const Layer *layer, uint64 pattern, uint8 *bytes)
{
	int shift = layer->window_shift;

	for (int h = layer->hashes; h > 0; h--)
		cell_raise(bytes, window_next_cell(&pattern, shift), 1);
}

/*
 * Set the values' cells.  "cells" holds the layer's bytes from "offset" on, and must include the
 * values' windows.  Nobody else may be writing to them.
 */
extern void layer_set(const Layer *layer, uint8 *cells, uint64 offset, const SizedMark *hashes,
                      int count);

extern bool cells_are_empty(const uint8 *cells, size_t length);

/* A row with this much in it fills a page. */
#define RECORD_MAX_PAYLOAD 8064
#define RECORD_MAX_HASHES ((int) (RECORD_MAX_PAYLOAD / sizeof(SizedMark)))
#define RECORD_MAX_BYTES (RECORD_MAX_PAYLOAD + 40)

typedef enum RecordKind
{
	RECORD_HEADER = 'h',
	RECORD_BASE = 'b',   /* cells, counted by a header */
	RECORD_HASHES = 'j', /* journal: values */
	RECORD_PATCH = 'p'   /* journal: cells, where those are fewer bytes than the values */
} RecordKind;

typedef struct StorageHeader
{
	uint64 generation;
	SizedShape shape;
	bool complete;
	uint64 base_rows;
} StorageHeader;

typedef struct Record
{
	RecordKind kind;
	StorageHeader header; /* of a header only */
	Layer layer;          /* of all others */
	uint64 skipped;       /* of a header, or of hashes: rows that triggers skipped */

	uint64 offset; /* of the cells, in the layer */
	ByteSpan cells;

	const SizedMark *hashes;
	int hash_count;
} Record;

typedef enum RecordStatus
{
	RECORD_OK,
	RECORD_UNKNOWN_VERSION,
	RECORD_DAMAGED
} RecordStatus;

/* Write at most RECORD_MAX_BYTES, and return how many. */
extern size_t record_write(const Record *record, uint8 *bytes);

/* The record's cells point into "data", and its hashes into "space" for RECORD_MAX_HASHES. */
extern RecordStatus record_parse(char kind, ByteSpan data, Record *record, SizedMark *space);

#endif
