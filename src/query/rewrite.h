/*
 * rewrite.h
 *	  Putting read-ahead nodes into a finished plan.
 */
#ifndef QUERY_REWRITE_H
#define QUERY_REWRITE_H

#include "nodes/plannodes.h"

#include "query/plan_tree.h"
#include "query/rows.h"

/* Add read-ahead nodes to a finished plan, in place. */
extern void rewrite_statement(PlannedStmt *statement, bool is_cursor);

#endif
