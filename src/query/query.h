/*
 * query.h
 *	  Our hooks into the planner and the executor, and the steps that they take.
 */
#ifndef QUERY_QUERY_H
#define QUERY_QUERY_H

#include "executor/execdesc.h"
#include "nodes/pathnodes.h"

#include "filter/filter.h"

/* planner.c */
extern void planner_init(void);

/* marking.c */
extern void note_fan_out(PlannerInfo *root);
extern void move_marking_conditions(PlannedStmt *statement);

/* discard.c */
extern bool calls_marking_wrapper(const PlannedStmt *statement);
extern void refuse_discarded_marks(PlannedStmt *statement);
extern void refuse_discarding_copy(const Node *call);

/* deferral.c */
extern void defer_call(FuncExpr *call);
extern bool call_is_deferred(const Node *call);
extern bool deferred_apply(const Handle *handle, Operation operation, const HashInput *input);
extern void watch_modifications(QueryDesc *query);
extern void note_routed_row(const QueryDesc *query);

/* rewrite.c */
extern bool fires_lookup_triggers(const PlannedStmt *statement);
extern void rewrite_statement(PlannedStmt *statement, bool is_cursor);

#endif
