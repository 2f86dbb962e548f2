/*
 * tree.h
 *	  The parts of a finished plan node, whatever its type.
 */
#ifndef PLANNER_TREE_H
#define PLANNER_TREE_H

#include "nodes/plannodes.h"

/* The places that hold the node's children, each a Plan **.  Subplans are not among them. */
extern List *plan_children(Plan *plan);

/* What the node evaluates, other than its target list and plan_conditions(). */
extern List *plan_other_expressions(Plan *plan);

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

#endif
