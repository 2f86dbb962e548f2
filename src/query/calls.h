/*
 * calls.h
 *	  The calls of our functions in a plan.
 */
#ifndef QUERY_CALLS_H
#define QUERY_CALLS_H

#include "fmgr.h"
#include "nodes/plannodes.h"
#include "nodes/primnodes.h"

#include "filter/filter.h"

/* The flags of a marker. */
#define MARKER_UNFINISHED 1 /* the plan has yet to be rewritten */
#define MARKER_VOLATILE 2   /* it looks values up in a shared or owned filter */
#define MARKER_WRITES 4     /* and changes one */

/* Whether the plan has a marker with this flag. */
extern bool marker_has(const PlannedStmt *statement, uint32 flag);
extern void marker_clear(PlannedStmt *statement, uint32 flag);

/* A call of bf_exists, bf_insert or bf_claim. */
typedef struct FilterCall
{
	FuncExpr *expression;
	const char *name;
	Operation operation;
	bool guarded;    /* some evaluations of the whole expression may not reach it */
	bool aggregated; /* evaluated for each row that goes into an aggregate */
} FilterCall;

/* A list of FilterCall.  "guarded" says whether the expression itself is. */
extern List *find_calls(Node *expression, bool guarded);

extern bool is_contains_call(const Node *node);

/* Whether this is a call that names no filter, and so uses the one of bloomredis.filter. */
extern bool is_default_filter_call(const Node *node);

/* A call's arguments.  The filter is NULL where it is the default one. */
extern Node *call_filter(const FuncExpr *call);
extern Node *call_value(const FuncExpr *call);

#endif
