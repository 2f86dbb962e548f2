/*
 * freed.h
 *	  The keys that a guard's filter has, although their rows have gone.
 */
#ifndef GUARD_FREED_H
#define GUARD_FREED_H

#include "guard/definition.h"
#include "guard/key.h"

/* ---- For a guard with a table of freed keys ---- */

/* Create that table beside the filter, for the owner of the guarded table. */
extern Oid freed_keys_create(const Guard *guard);

/* The table, as one statement uses it.  It holds no resource between calls. */
typedef struct FreedKeys
{
	const Guard *guard;
	Oid index_id; /* InvalidOid until the table is locked and checked */

	/* The table's summary_version(), and when that was read. */
	uint64 version;
	uint64 handle_epoch;
} FreedKeys;

/* A row with this key has gone.  Returns where that is listed. */
extern ItemPointerData freed_keys_add(FreedKeys *freed, const RowKey *key);

/* Whether no row is left with a key that the filter has.  Waits for a writer of such a row. */
extern bool freed_keys_have(FreedKeys *freed, const RowKey *key);

/*
 * A row was stored with a key that may be listed.  The caller holds the key, and says whether it
 * may have let in a duplicate.
 */
extern void freed_keys_take(FreedKeys *freed, const RowKey *key, bool may_repeat);

/*
 * The filter now has just the keys that the snapshot sees, and those added since.  "repeats" has
 * the digest of each row whose key an earlier row had.  The caller keeps out the filter's writers.
 */
extern void freed_keys_reset(const Guard *guard, Snapshot snapshot, const pg_uuid_t *repeats,
                             int64 count);

/* A shared filter's list can say that it has every row's key, until the table is read again. */
extern void freed_keys_flag_all(FreedKeys *freed, bool are_all_freed);
extern bool freed_keys_are_all(const Guard *guard);

/* Replace the changes of one key that the active snapshot sees.  The caller keeps out writers. */
extern void freed_keys_replace(FreedKeys *freed, pg_uuid_t digest, int16 change);

/* The table and its filter are being emptied. */
extern void freed_keys_truncate(const Guard *guard);

/* ---- For a guard that remembers deleted rows, but lets them move ---- */

extern void deleted_keys_add(const Guard *guard, const RowKey *key);

/* Whether this transaction has deleted more rows with the key than it has put back. */
extern bool deleted_keys_have(const Guard *guard, const RowKey *key);
extern void deleted_keys_take(const Guard *guard, const RowKey *key);

/* Call before skipping a row.  Raises an error if there were too many keys to remember. */
extern void deleted_keys_require_complete(const Guard *guard);

#endif
