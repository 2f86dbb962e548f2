/*
 * rewrite.h
 *	  Putting read-ahead nodes into a finished plan.
 */
#ifndef QUERY_REWRITE_H
#define QUERY_REWRITE_H

#include "nodes/plannodes.h"

/* Whether an INSERT of many rows fires triggers that look values up. */
extern bool fires_lookup_triggers(const PlannedStmt *statement);

/* Add read-ahead nodes to a finished plan, in place. */
extern void rewrite_statement(PlannedStmt *statement, bool is_cursor);

#endif
