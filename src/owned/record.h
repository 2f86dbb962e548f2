/*
 * record.h
 *	  An owned filter's layers in memory, and the rows that store them.
 */
#ifndef OWNED_RECORD_H
#define OWNED_RECORD_H

#include "bloom/format.h"
#include "bloom/sized.h"
#include "bloom/sizing.h"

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

static inline bool
layer_test(const Layer *layer, const uint8 *cells, SizedMark hash)
{
	Window window = window_of(layer, (const uint8 *) &hash);

	return window_count(layer, window.pattern, cells + window_position(layer, window)) > 0;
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
#define RECORD_MAX_BYTES (RECORD_MAX_PAYLOAD + 48)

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
	int format;           /* of one that has been parsed */
	StorageHeader header; /* of a header only */
	Layer layer;          /* of all others */
	uint64 key_word;      /* of all others: the first word of the hash key that they go with */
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
