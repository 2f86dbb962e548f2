/*
 * plan_tree.h
 *	  The parts of a finished plan, and what could come of running them early.
 */
#ifndef QUERY_PLAN_TREE_H
#define QUERY_PLAN_TREE_H

#include "nodes/plannodes.h"

/* The places that hold the node's children, each a Plan **.  Subplans are not among them. */
extern List *plan_children(Plan *plan);

/* Every node of the plan and its subplans. */
extern List *plan_nodes(const PlannedStmt *statement);

/* The varno by which a node refers to the columns of this child, or of the CTE that it scans. */
extern int plan_input_varno(const Plan *plan, const Plan *child);

/* The conditions that a row meets last, just before the target list is computed. */
extern List **plan_conditions(Plan *plan);

/* What the node evaluates other than those and its target list. */
extern List *plan_other_expressions(Plan *plan);

/* All three. */
extern Node *plan_expressions(Plan *plan);

/* The places of a ModifyTable's own conditions, each a Node ** that holds a List. */
extern List *plan_action_conditions(ModifyTable *plan);

/* A Result that passes on the child's rows, and to which columns or conditions can be added. */
extern Plan *plan_pass_through(Plan *child);

/* Give a new node the estimates, number and parameters of the node that it goes above. */
extern void plan_copy_properties(Plan *to, const Plan *from);

extern bool plan_is_join(const Plan *plan);
extern bool plan_scans_table(const Plan *plan);

/* Whether the node reads all of its input before it returns a row. */
extern bool plan_blocks(const Plan *plan);

/* The columns by which a node removes duplicates, if that is all that it does.  Otherwise NULL. */
extern Bitmapset *plan_distinct_columns(Plan *plan);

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
