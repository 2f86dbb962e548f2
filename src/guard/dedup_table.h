/*
 * dedup_table.h
 *	  bf_dedup_table: a filter, its load and its guard in one call.
 */
#ifndef GUARD_DEDUP_TABLE_H
#define GUARD_DEDUP_TABLE_H

#include "nodes/execnodes.h"
#include "nodes/pg_list.h"
#include "utils/relcache.h"

#include "options/options.h"

/*
 * For an INSERT into a filter.  If it is rebuilding the filter from a table that
 * has rows too new for the transaction's snapshot, raise an error.  For a counting
 * filter, the same goes for rows deleted since that snapshot.
 */
extern void load_require_fresh_snapshot(Relation filter, EState *statement);

#endif
