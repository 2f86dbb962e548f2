/*
 * guard.h
 *	  What the rest of the extension needs of guards.
 */
#ifndef GUARD_GUARD_H
#define GUARD_GUARD_H

#include "nodes/execnodes.h"

extern void guards_init(void);

/* Before a filter is dropped: remove its guard, and warn of a trigger that still needs it. */
extern void guard_filter_dropping(Oid filter_id);

/* After a TRUNCATE of a filter, which comes after that of any tables in the same statement. */
extern void guard_filter_truncated(Oid filter_id);

/*
 * For an INSERT into a filter.  If it is rebuilding the filter from a table that
 * has rows too new for the transaction's snapshot, raise an error.  For a counting
 * filter, the same goes for rows deleted since that snapshot.
 */
extern void guard_require_fresh_snapshot(Relation filter, EState *statement);

/*
 * Raise an error if the guard of a locked filter lacks an index, or its table of rejects no longer
 * fits.  A table or index that another session has locked is passed over.
 */
extern void guard_examine(Oid filter_id);

/* A guard that will look up the text of bf_key() for each new row. */
typedef struct LookupTrigger
{
	List *parts;         /* immutable expressions over the table, as relation 1 */
	bool is_conditional; /* its trigger has a WHEN of the user's */
} LookupTrigger;

/* Those of a table's guards that gain from asking for many rows at once. */
extern List *guard_lookup_keys(Relation table);

#endif
