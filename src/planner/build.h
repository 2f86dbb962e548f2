/*
 * build.h
 *	  Putting a read-ahead node above or below one node of a finished plan.
 */
#ifndef PLANNER_BUILD_H
#define PLANNER_BUILD_H

#include "planner/node.h"
#include "planner/risk.h"

/* What the plan above a node asks of it. */
typedef struct Demand
{
	Plan *parent; /* NULL at the top */
	Extent extent;
	int bound;  /* the most rows that a LIMIT will take, 0 for no limit, or BOUND_UNKNOWN */
	bool marks; /* a merge join goes back to earlier rows */
} Demand;

#define BOUND_UNKNOWN (-1)

/* Move a node's calls into a new node above it.  Returns the upper one, or the node unchanged. */
extern Plan *read_ahead_above(const RiskScope *scope, Plan *plan, const Demand *demand);

/* Put a node below an Agg for the calls within its aggregates, if that is safe. */
extern void read_ahead_below(const RiskScope *scope, Plan *aggregation, const Demand *demand);

#endif
