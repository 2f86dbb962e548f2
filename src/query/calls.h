/*
 * calls.h
 *	  The calls of our functions in a plan, and the marker on a plan that has any.
 */
#ifndef QUERY_CALLS_H
#define QUERY_CALLS_H

#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"

/* What is known of a statement. */
#define MARKER_UNFINISHED 0x01     /* its plan has yet to be rewritten */
#define MARKER_WRITES 0x02         /* it has marking calls */
#define MARKER_DEFAULT_FILTER 0x04 /* a call names no filter */
#define MARKER_FANS_OUT 0x08       /* a join may repeat the rows of a subquery that marks */
#define MARKER_CTE_FANS_OUT 0x10   /* or those of a WITH query */
#define MARKER_MARKS_AHEAD 0x20    /* it marks rows before they are fetched */
#define MARKER_UNWATCHED 0x40      /* it began to run before the library was loaded */

/* What is known of a ModifyTable node that may turn rows away. */
#define MARKER_DEFERS 0x80     /* calls below it mark a row only once it is stored */
#define MARKER_NEEDS_ALL 0x100 /* its rows are marked already */

/* With a NULL node, these concern the statement.  marker_has() asks for any of the flags. */
extern bool marker_has(const PlannedStmt *statement, const Plan *node, uint32 flags);
extern void marker_set(List **dependencies, const Plan *node, uint32 flags);
extern void marker_clear(PlannedStmt *statement, uint32 flags);

/* Whether the planner has met a marking call in this statement. */
extern bool planning_marking_calls(const PlannerInfo *root);

/* The Relids of each subquery that marks rows and has been merged into this query level. */
extern List *merged_marking_subqueries(PlannerInfo *root);

/* Whether this is a call of our function of that name. */
extern bool is_call_of(const Node *node, const char *name);

/* Whether this is a call of bf_insert, bf_claim, their forms for arrays, or bf_remove. */
extern bool is_marking_call(const Node *node);

/* All such calls in an expression.  The plan of a SubPlan is not searched. */
extern List *marking_calls(Node *node);

/* Whether part of a query that has yet to be planned has one, once SQL functions are inlined. */
extern bool will_mark(Node *node, void *unused);

/*
 * Whether this calls a boolean SQL function that is one SELECT with such a call.  One that is left
 * in a plan was not inlined, as when it is STRICT or SECURITY DEFINER.
 */
extern bool is_marking_wrapper(const Node *node);
extern bool has_marking_wrapper(Node *node, void *unused);

#endif
