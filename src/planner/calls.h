/*
 * calls.h
 *	  The calls of bf_exists, bf_insert and bf_claim in an expression.
 */
#ifndef PLANNER_CALLS_H
#define PLANNER_CALLS_H

#include "fmgr.h"
#include "nodes/primnodes.h"

#include "filter/lookup.h"

typedef struct FilterCall
{
	FuncExpr *expression;
	const char *name;
	Operation operation;
	bool guarded;    /* some evaluations of the whole expression may not reach it */
	bool aggregated; /* evaluated for each row that goes into an aggregate */
} FilterCall;

extern PGDLLEXPORT Datum bf_support(PG_FUNCTION_ARGS);

/* A list of FilterCall.  "guarded" says whether the expression itself is. */
extern List *find_calls(Node *expression, bool guarded);

#endif
