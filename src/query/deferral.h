/*
 * deferral.h
 *	  Marking a row only once it is stored.
 */
#ifndef QUERY_DEFERRAL_H
#define QUERY_DEFERRAL_H

#include "executor/execdesc.h"

#include "filter/filter.h"

/* For the planner: the rows of this call go, one by one, to a ModifyTable with MARKER_DEFERS. */
extern void defer_call(FuncExpr *call);
extern bool call_is_deferred(const Node *call);

/* Call after ExecutorStart(), for a statement with marking calls. */
extern void watch_modifications(QueryDesc *query);

/* Call after ExecutorRun(), for any statement. */
extern void note_routed_row(const QueryDesc *query);

/* filter_apply() for a call that is deferred. */
extern bool deferred_apply(const Handle *handle, Operation operation, const HashInput *input);

#endif
