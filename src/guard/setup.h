/*
 * setup.h
 *	  Setting a guard up, and what it needs of the tables that hold its rows.
 */
#ifndef GUARD_SETUP_H
#define GUARD_SETUP_H

#include "guard/definition.h"

/* Raise an error unless the table or partition is of a kind that the guard can serve. */
extern void require_guardable(const Guard *guard, Oid table_id);

/* Give a table or partition an index on an exact guard's key, unless all below it have one. */
extern void guard_create_index(const Guard *guard, Oid table_id);

/* If an earlier bf_dedup_table made this trigger, and it can become a guard, make it one. */
extern void guard_convert(const Guard *hand_written);

#endif
