/*
 * marking.h
 *	  Making marking conditions go last.
 */
#ifndef QUERY_MARKING_H
#define QUERY_MARKING_H

#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"

/* Call when a query level has been planned.  Notes what the finished plan will no longer show. */
extern void note_fan_out(PlannerInfo *root);

/* Move the conditions of a finished plan, in place.  rewrite_statement() must follow. */
extern void move_marking_conditions(PlannedStmt *statement);

#endif
