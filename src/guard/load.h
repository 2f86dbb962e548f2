/*
 * load.h
 *	  Reading a guarded table, to bring its filter into step with it.
 *
 * These take the guard as the whole table has it, unless they say otherwise, and "leaves" as
 * relation_lock_leaves() gives them.
 */
#ifndef GUARD_LOAD_H
#define GUARD_LOAD_H

#include "guard/definition.h"
#include "guard/key.h"

typedef struct KeyScan KeyScan;

/* Called for each row whose key has no NULL, in a memory context that is reset after it. */
typedef void (*KeyVisitor)(KeyScan *scan, RowKey *key);

struct KeyScan
{
	const Guard *guard; /* its triggers need not exist yet */
	List *leaves;
	KeyVisitor visit;
	void *argument;

	/* Where the scan is, for the visitor. */
	Guard leaf_guard;
	ItemPointer row_id;
	int64 keys;
};

/* Reads as the whole table's owner, under the active snapshot, and regardless of row security. */
extern void key_scan_run(KeyScan *scan);

/* Start a report in pg_stat_progress_create_index, which a scan then keeps up to date. */
extern void guard_begin_progress(const Guard *guard, int command, int phase);

/* The number of rows that are in the tables now, or whether there is any. */
extern int64 count_rows(List *leaves);
extern bool has_rows(List *leaves);

/* Lock a guard's filter, and open it for its owner.  Any partition's guard will do. */
extern const Handle *guard_open_filter(const Guard *guard, LOCKMODE mode);

/* Set-up refuses a ttl where it would break the guard, but the filter can be altered later. */
static inline bool
guard_forbids_ttl(const Guard *guard)
{
	return OidIsValid(guard->freed_id) ||
	       (guard_has(guard, GUARD_EXACT) && !guard_has(guard, GUARD_DEDUP_TABLE));
}

extern void guard_require_no_ttl(const Guard *guard, SizedShape shape);

/* The shape that a filter's options give. */
extern SizedShape filter_declared_shape(Oid filter_id);

/*
 * Replace the filter's contents with the table's keys, while writers go on if the filter allows.
 * Duplicates are reported at "level", unless that is 0.  The filter is locked at the end.
 */
extern void guard_rebuild(const Guard *guard, const SizedShape *shape, int level);

typedef struct Verification
{
	int64 rows;
	int64 unmarked;
	int64 duplicates;
} Verification;

extern Verification guard_verify(const Guard *guard);

/* Raise an error if the table has duplicates. */
extern void guard_require_unique(const Guard *guard);

/* Raise an error if another row has the key of a row in these partitions.  Asks no filter. */
extern void guard_require_unique_in(const Guard *guard, List *leaves);

/* Any partition's guard will do for these. */

/* Record that the filter stands for the table, or that something may have parted the two. */
extern void guard_mark_current(const Guard *guard);
extern void guard_mark_stale(const Guard *guard);
extern bool guard_is_current(const Guard *guard);

/* Mark the guard stale while the table still has the rows that it stands for. */
extern void guard_suspend(const Guard *guard);
extern void guard_note_restore(const Guard *guard);

/* SQL is about to delete from the freed keys. */
extern void guard_note_emptied_list(const Guard *guard);

/* Whether a restore has stored rows unchecked, and the guard has not read the table since. */
extern bool guard_is_being_restored(const Guard *guard);

/* If the guard is not current, read the table as it was before the running command. */
extern void guard_catch_up(const Guard *guard);

#endif
