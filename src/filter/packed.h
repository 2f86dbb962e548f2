/*
 * packed.h
 *	  Look-ups in filters that are SQL values.
 */
#ifndef FILTER_PACKED_H
#define FILTER_PACKED_H

#include "bloom/format.h"

/* Raises an error with this SQLSTATE if the value, which is not toasted, is malformed. */
extern PackedHeader packed_header(const bytea *value, int sqlstate);

/* What one call site remembers of the values that it has probed. */
typedef struct PackedReader PackedReader;

/* A value that is ready for look-ups, until its reader opens another. */
typedef struct PackedView
{
	Layer layer;
	const uint8 *bytes; /* or NULL, if each window has to be read from... */
	struct varlena *stored;
} PackedView;

/* A look-up that has yet to read its cells. */
typedef struct PackedLookup
{
	const uint8 *window;
	uint64 pattern;
} PackedLookup;

extern PackedReader *packed_reader_create(MemoryContext context);

/* For about this many look-ups.  Both of these may allocate in the current memory context. */
extern PackedView packed_open(PackedReader *reader, Datum datum, double lookups);
extern PackedLookup packed_begin_lookup(const PackedView *view, const HashInput *input);

static inline bool
packed_finish_lookup(const PackedView *view, PackedLookup lookup)
{
	return window_count(&view->layer, lookup.pattern, lookup.window) > 0;
}

#endif
