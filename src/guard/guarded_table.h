/*
 * guarded_table.h
 *	  What a backend keeps about one guard on one table or partition.
 */
#ifndef GUARD_GUARDED_TABLE_H
#define GUARD_GUARDED_TABLE_H

#include "access/stratnum.h"

#include "guard/definition.h"
#include "guard/key.h"

/* A valid B-tree or hash index whose leading columns are parts of the key, in any order. */
typedef struct KeyIndex
{
	Oid index_id;
	bool has_whole_key;
	int column_count;
	struct
	{
		int part;
		StrategyNumber strategy;
		Oid equality; /* the function */
		Oid collation;
	} columns[FLEXIBLE_ARRAY_MEMBER];
} KeyIndex;

typedef struct GuardedTable
{
	const Guard *guard;
	bool is_usable; /* if not, the rest is unset */

	KeyPlan *key;
	KeyIndex *index;   /* the best one, if the guard is exact and there is any */
	TupleDesc columns; /* a copy, so that a slot needs no clean-up */
	bool can_conflict; /* ON CONFLICT has something to act on */
	bool is_current;   /* the filter is known to stand for the table: see load.c */
} GuardedTable;

/*
 * The caller has a lock on the table.  The result is as of the latest
 * invalidation, and stays in memory until the transaction ends.
 */
extern List *guarded_tables(Relation table);
extern GuardedTable *guarded_table_get(Relation table, Oid guard_id);
extern GuardedTable *guarded_table_of_trigger(Relation table, const Trigger *trigger);

/* Plan the key of a guard of the table, or of one above it.  The flags are key_plan_create()'s. */
extern KeyPlan *guard_plan_key(const Guard *guard, Relation table, int flags);

/* Whether a locked table or partition has an index on the whole key, other than "except_id". */
extern bool guard_has_index(const Guard *guard, Oid table_id, Oid except_id);

#endif
