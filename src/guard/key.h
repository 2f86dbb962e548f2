/*
 * key.h
 *	  A guard's key: a list of expressions over a table, as relation 1.
 */
#ifndef GUARD_KEY_H
#define GUARD_KEY_H

#include "nodes/execnodes.h"
#include "utils/uuid.h"

#include "filter/filter.h"
#include "guard/key_text.h"

/* Read a key that is written as in CREATE INDEX.  Refuses any that a guard cannot use. */
extern List *key_parse(Relation table, const char *text);

/* With a qualifier, as a list of arguments.  With NULL, in a form that key_parse() accepts. */
extern char *key_deparse(Oid table_id, List *key, const char *qualifier);

/* A key over one table, as one over a partition or child of it. */
extern List *key_of_partition(Oid table_id, List *key, Relation partition);

/* A digest of the functions, locales and encoding that decide the key's text, or "" if none do. */
extern char *key_dependencies(List *key);

/* Whether a user's function is among those, or is named in the body of one. */
extern bool key_calls(List *key, Oid function_id);

/* A key as planned for one table or partition.  It lasts until the table changes. */
typedef struct KeyPlan
{
	int count;
	List *declared;            /* the parts, in the form in which an index would have them */
	List *computed;            /* the same, with expressions for generated columns */
	Oid types[INDEX_MAX_KEYS]; /* under any domains */
	KeyPart formats[INDEX_MAX_KEYS];
	Canonicalizer canonicalizers[INDEX_MAX_KEYS];
	bool checks_conversion;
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

/* All of it points into the row, or into the memory context in which that was read. */
typedef struct RowKey
{
	KeyText text;
	FilterValue value; /* the text, as a filter takes it */
	Datum parts[INDEX_MAX_KEYS];
} RowKey;

#define KEY_OF_NEW_ROW 0x1 /* stored generated columns may have no value yet */
#define KEY_AS_TEXT 0x2    /* give the text of bf_key(), even where equal values differ in it */

/* Both allocate in the current memory context.  The key is over "table", a part of "root_id". */
extern KeyPlan *key_plan_create(Oid root_id, Relation table, List *key, int flags);
extern KeyReader *key_reader_create(KeyPlan *plan);

/* Returns false if a part is NULL, which makes the row differ from every other. */
extern bool row_key_read(KeyReader *reader, TupleTableSlot *row, RowKey *key);

/* 128 bits that no two keys share, even if they were chosen to. */
extern pg_uuid_t row_key_digest(const RowKey *key);

#endif
