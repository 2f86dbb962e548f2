/*
 * fill.h
 *	  Reading a guarded table's keys into its filter.
 */
#ifndef GUARD_FILL_H
#define GUARD_FILL_H

#include "guard/definition.h"
#include "guard/search.h"
#include "owned/rebuild.h"

typedef struct KeyScan KeyScan;

/* Called for each row whose key has no NULL, in a memory context that is reset after it. */
typedef void (*KeyVisitor)(KeyScan *scan, const RowKey *key);

struct KeyScan
{
	const UniqueGuard *guard; /* as the whole table has it; its triggers need not exist yet */
	List *leaves;             /* the OIDs of the tables to read, which the caller has locked */
	KeyVisitor visit;
	void *argument;
	bool reports_progress; /* to pg_stat_progress_create_index */

	/* Where the scan is, for the visitor. */
	UniqueGuard leaf_guard;
	const KeyPlan *plan;
	ItemPointer row_id;
	int64 keys;
};

/* Reads as the whole table's owner, under the active snapshot, and regardless of row security. */
extern void key_scan_run(KeyScan *scan);

/* The number of rows that are in the tables now, or whether there is any. */
extern int64 count_rows(List *leaves);
extern bool has_rows(List *leaves);

/* Raise an error unless the table or partition is of a kind that can be guarded. */
extern void require_guardable(Oid table_id);

/* Report, at "level", the first table that lacks the index that an exact guard needs. */
extern void require_indexes(const UniqueGuard *guard, List *leaves, int level);

/* Warn if a unique index has the key, since one of the two is then not needed. */
extern void warn_of_unique_index(const UniqueGuard *guard, List *leaves);

/*
 * These take the guard as the whole table has it, and "leaves" as
 * relation_lock_leaves() gives them.  They report the duplicates that they
 * meet: as an error if the guard is exact, and otherwise as a NOTICE.
 */

/* Fill a filter that has just been created. */
extern void fill_new(const UniqueGuard *guard, List *leaves);

/* Add to what the filter has.  The caller keeps writers out. */
extern void fill_missing(const UniqueGuard *guard, List *leaves);

/* Take in the rows of a partition that has just been attached. */
extern void fill_attached(const UniqueGuard *guard, List *leaves);

/* For bf_rebuild, which shows its progress and only warns of duplicates. */
extern void fill_rebuild(const UniqueGuard *guard, List *leaves, Rebuild *rebuild);

/* Fill a filter that was restored without its contents.  Other writers may be doing the same. */
extern void fill_after_restore(Oid filter_id);

/* The shape that a filter's options give. */
extern SizedShape filter_shape_of(Oid filter_id);

#endif
