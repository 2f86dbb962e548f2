/*
 * owned_lifecycle.h
 *	  Operations on an owned filter as a whole.
 */
#ifndef OWNED_OWNED_LIFECYCLE_H
#define OWNED_OWNED_LIFECYCLE_H

#include "filter/handle.h"
#include "store/store.h"

extern char *owned_choose_storage_name(Oid schema_id, const char *name);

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
