/*
 * owned_lifecycle.h
 *	  Operations on an owned filter as a whole.
 */
#ifndef OWNED_OWNED_LIFECYCLE_H
#define OWNED_OWNED_LIFECYCLE_H

#include "nodes/pg_list.h"

#include "filter/handle.h"
#include "store/store.h"

/*
 * Create an empty owned filter and its storage as the current role, and return its table.
 * "options" are DefElems named as the arguments of bf_create_owned: capacity, error_rate, growth,
 * ttl and key.  Only capacity is required.  A key, or a server that is not NULL, has it published.
 */
extern Oid owned_create(Oid schema_id, const char *name, const char *server, List *options);

/*
 * Make a shared sized filter's table that of an empty owned filter.  The caller owns the table,
 * and fills the filter through owned/rebuild.h.
 */
extern void owned_convert(Oid table_id);

/* Empty a filter, damaged or not.  Takes an AccessExclusiveLock; the caller checks the rights. */
extern void owned_truncate(Oid table_id);

/* The filter's storage is about to be truncated directly, which empties the filter too. */
extern void owned_storage_truncated(Oid table_id);

/* Whether the storage is lost, or has rows that are damaged.  Raises an error if its files are. */
extern bool owned_is_damaged(Oid table_id);

/* What is committed. */
extern FilterInfo owned_describe(Oid table_id);

typedef struct OwnedExport OwnedExport;

extern OwnedExport *owned_export_begin(const Handle *handle);

/* Returns NULL after the last part. */
extern bytea *owned_export_next(const Handle *handle, OwnedExport *export);

#endif
