/*
 * search.h
 *	  Computing a row's key, and looking it up in a guarded table's indexes.
 */
#ifndef GUARD_SEARCH_H
#define GUARD_SEARCH_H

#include "access/skey.h"
#include "nodes/execnodes.h"
#include "utils/reltrigger.h"

#include "bloom/sized.h"
#include "guard/definition.h"
#include "guard/key_text.h"

/* A key as planned for one table or partition.  It lasts until the table changes. */
typedef struct KeyPlan
{
	int count;
	List *declared; /* the parts, in the form in which an index would have them */
	List *computed; /* the same, with expressions for generated columns that have no value */
	Oid types[INDEX_MAX_KEYS]; /* under any domains */
	KeyPart formats[INDEX_MAX_KEYS];
	Canonicalizer canonicalizers[INDEX_MAX_KEYS];
} KeyPlan;

/* The state for evaluating a plan, which lasts for one statement at most. */
typedef struct KeyReader
{
	KeyPlan *plan;
	ExprContext *context; /* NULL if every part is a column */
	struct
	{
		AttrNumber column;
		ExprState *expression; /* NULL for a column */
	} parts[FLEXIBLE_ARRAY_MEMBER];
} KeyReader;

typedef struct RowKey
{
	SizedMark mark;
	Datum values[INDEX_MAX_KEYS]; /* point into the row, or the memory context it was read in */
} RowKey;

typedef enum KeySource
{
	KEY_OF_STORED_ROW,
	KEY_OF_ANY_ROW /* also of one whose generated columns have yet to be computed */
} KeySource;

/* Both allocate in the current memory context.  The key is over "table", a part of "root_id". */
extern KeyPlan *key_plan_create(Oid root_id, Relation table, List *key, KeySource source);
extern KeyReader *key_reader_create(KeyPlan *plan);

/* Returns false if a part is NULL, which makes the row differ from every other. */
extern bool row_key_read(KeyReader *reader, TupleTableSlot *row, RowKey *key);

static inline bool
marks_equal(const SizedMark *a, const SizedMark *b)
{
	return a->low == b->low && a->high == b->high;
}

/* A valid B-tree or hash index whose leading columns are the key's parts, in any order. */
typedef struct KeyIndex
{
	Oid index_id;
	int column_count;
	struct
	{
		int part;
		StrategyNumber strategy;
		Oid equality; /* the function */
		Oid collation;
	} columns[FLEXIBLE_ARRAY_MEMBER];
} KeyIndex;

/* NULL if there is none.  The result is in the current memory context. */
extern KeyIndex *key_index_find(Relation table, const KeyPlan *plan);

/* A unique index on the key or on some of its parts, which no duplicate can pass, or InvalidOid. */
extern Oid key_index_find_unique(Relation table, const KeyPlan *plan);

/* Say that an exact guard needs an index.  "key" is over "table_id", which may be a partition. */
extern void key_index_report_missing(int level, Oid root_id, Oid table_id, List *key);

typedef struct GuardedTable
{
	const UniqueGuard *guard;
	bool is_usable; /* if not, the rest is unset */

	KeyPlan *key;
	KeyIndex *index;   /* NULL unless the guard is exact and the index exists */
	TupleDesc columns; /* a copy, so that a slot needs no clean-up */

	/* Whether a row that the check lets in can still be changed or dropped without an error. */
	bool needs_confirmation;

	/* Whether the check has already recorded the row that is now being inserted. */
	bool row_is_recorded;
} GuardedTable;

/*
 * The caller has a lock on the table.  The result is as of the latest
 * invalidation, and stays in memory until the transaction ends.
 */
extern GuardedTable *guarded_table_get(Relation table, Oid filter_id);
extern GuardedTable *guarded_table_of_trigger(Relation table, const Trigger *trigger);

/*
 * Whether any partition has a row with the key that is committed or this
 * transaction's own, whatever the isolation level and row security.  Waits for
 * a transaction that is deleting or updating such a row.
 *
 * "self" is a row of guard->table_id that does not count, or NULL.
 */
extern bool search_finds_key(const UniqueGuard *guard, const RowKey *key, ItemPointer self);

/* Push a snapshot of all that is committed now, and of all that this transaction has done. */
extern Snapshot push_current_snapshot(void);

#endif
