/*
 * setup.h
 *	  Setting a guard up, and what it needs of the tables that hold its rows.
 */
#ifndef GUARD_SETUP_H
#define GUARD_SETUP_H

#include "fmgr.h"

#include "bloom/sized.h"
#include "guard/definition.h"

/* A call of one of the functions that set a guard up. */
typedef struct SetupCall
{
	List *arguments; /* those that are not null, as options */
	bool is_dedup_table;
	Oid table_id;
	List *key;
	Oid rejects_id;
	SizedShape shape;

	Guard guard;      /* as the call asks for it */
	bool lists_freed; /* it needs a table of freed keys */
	Guard *existing;  /* the one that has the key already, or NULL */
} SetupCall;

/* Check the arguments, and block no writer.  Returns NULL, with *filter_id set, if all is done. */
extern SetupCall *setup_begin(FunctionCallInfo fcinfo, bool is_dedup_table, Oid *filter_id);

/*
 * Lock out the table's writers, and give the guard its filter and its table of freed keys.  A new
 * filter is sized for "rows".  If that is negative, they are counted now.
 */
extern void setup_create_parts(SetupCall *call, int64 rows);

/* Whether the filter's contents will not do for the guard, or its duplicates matter now. */
extern bool setup_needs_rebuild(const SetupCall *call);

/* Put the guard in force, and drop what it no longer needs. */
extern void setup_finish(const SetupCall *call);

/* What follows the table's name in CREATE INDEX, for an exact guard. */
extern char *guard_index_sql(const Guard *guard);

/* Raise an error unless the table or partition is of a kind that the guard can serve. */
extern void require_guardable(const Guard *guard, Oid table_id);

/* Give a table or partition an index on an exact guard's key, unless all below it have one. */
extern void guard_create_index(const Guard *guard, Oid table_id);

/* If an earlier bf_dedup_table made this trigger, and it can become a guard, make it one. */
extern void guard_convert(const Guard *hand_written);

#endif
