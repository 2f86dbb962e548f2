/*
 * planner.h
 *	  Reading rows ahead, to make their look-ups in batches.  See docs/read-ahead.md.
 */
#ifndef PLANNER_PLANNER_H
#define PLANNER_PLANNER_H

#include "nodes/execnodes.h"
#include "nodes/plannodes.h"

extern bool enable_readahead;

extern void planner_init(void);

/* Whether the executor has been asked for all of this query's remaining rows. */
extern bool runs_to_end(const EState *estate);

/* Add read-ahead nodes to a finished plan, in place. */
extern void rewrite_statement(PlannedStmt *statement, bool is_cursor);

/* Warn if the plan may mark rows that it then discards. */
extern void warn_of_discarded_marks(PlannedStmt *statement);

#endif
