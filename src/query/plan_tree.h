/*
 * plan_tree.h
 *	  The parts of a finished plan, and what could come of running them early.
 */
#ifndef QUERY_PLAN_TREE_H
#define QUERY_PLAN_TREE_H

#include "nodes/plannodes.h"

/* The places that hold the node's children, each a Plan **.  Subplans are not among them. */
extern List *plan_children(Plan *plan);

/* The conditions that a row meets last, just before the target list is computed. */
extern List **plan_conditions(Plan *plan);

/* All three of those. */
extern Node *plan_expressions(Plan *plan);

extern bool plan_is_join(const Plan *plan);
extern bool plan_scans_table(const Plan *plan);

/* Whether the node reads all of its input before it returns a row. */
extern bool plan_blocks(const Plan *plan);

/* Whether the node may read this column of one of its children. */
extern bool plan_reads_column(Plan *plan, const Plan *child, AttrNumber column);

typedef enum Risk
{
	RISK_NONE,
	RISK_ERROR, /* it may fail: fine early, but not if it would never have been done */
	RISK_EFFECT /* it is volatile, or takes locks: it must keep its place */
} Risk;

typedef struct RiskScope
{
	PlannedStmt *statement;
	List *init_plans; /* from the whole statement */
} RiskScope;

extern RiskScope risk_scope(PlannedStmt *statement);

extern Risk expression_risk(const RiskScope *scope, Node *expression);

/*
 * The risk in getting further rows from a node that has returned one, leaving
 * out its target list and conditions.
 */
extern Risk source_risk(const RiskScope *scope, Plan *plan);

#endif
