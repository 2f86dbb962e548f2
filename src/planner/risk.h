/*
 * risk.h
 *	  What could come of doing some of a plan's work early, or needlessly.
 */
#ifndef PLANNER_RISK_H
#define PLANNER_RISK_H

#include "nodes/plannodes.h"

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
