/*
 * record.h
 *	  An owned filter's layers in memory, and the rows that store them.
 *
 * A row of storage is (writer bigint, kind "char", data bytea).  writer is the 64-bit id of the
 * transaction that wrote it, by which a standby finds new rows, or 0 in a header.  kind is h for a
 * header, b for base cells, j for journal hashes, or p for journal cells.
 *
 * data is at most 8,112 bytes: one of version, which is the filter's format, then the fields
 * below, then 8 of checksum.  That is XXH3-64 of the bytes before it, plus the ASCII code of kind.
 * Numbers are big-endian and unsigned.  Format 1 leaves out the hash key.  A header has:
 *
 *	1        1 if the contents are complete, or 0 if a restore left them out
 *	1, 8, 8  growth, generation and capacity
 *	8, 8     error_rate as an IEEE 754 double, and ttl in milliseconds
 *	8        how many b rows belong to this header
 *	8        a count of rows that triggers skipped
 *	8, 8     the two little-endian words of the hash key
 *
 * Every other row names its layer in full, so none depends on another transaction's commit:
 *
 *	8           the first word of the hash key
 *	1, 1, 1     level, shift and hashes
 *	4, 4, 4, 8  blocks, windows, limit and slice
 *	8           in j, more skipped rows; in b and p, the cells' offset in the layer, in bytes
 *	the rest    in j, "high" and then "low" of each value; in b and p, cells
 *
 * A layer's cells are its blocks end to end, without trailers.  The filter is the OR of all rows
 * of one snapshot, in any order.  A table with no rows is an empty filter that is not complete.
 *
 * A restore can add a second header.  Of those whose key the other rows have, the one with the
 * largest capacity, and then generation, gives the shape.  The contents are complete if any header
 * says so.  The storage is damaged if it has rows but no header, if headers differ in ttl, if other
 * rows differ in their key, or if the b rows are not as many as the headers say.  Journal rows are
 * not counted, so if some are deleted with the triggers disabled, their values are just forgotten.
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
