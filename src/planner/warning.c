/*
 * warning.c
 *	  Noticing plans that mark rows and then discard them.
 *
 * PostgreSQL evaluates a condition as far down the plan as it can.  A value
 * marked there counts as seen even if its row is never stored.
 */
#include "postgres.h"

#include "planner/calls.h"
#include "planner/planner.h"
#include "planner/tree.h"

/* What lies above a node. */
typedef struct Fate
{
	bool limited;
	const char *discarder; /* or NULL */
} Fate;

static bool
join_may_discard(const Join *join, const Plan *child)
{
	JoinType keeps_all = child == join->plan.lefttree ? JOIN_LEFT : JOIN_RIGHT;

	return join->plan.qual != NIL || (join->jointype != keeps_all && join->jointype != JOIN_FULL);
}

static Fate
fate_below(Plan *plan, const Plan *child, Fate fate)
{
	if (IsA(plan, Limit))
		fate.limited = true;
	else if (IsA(plan, Agg) && ((Agg *) plan)->aggstrategy == AGG_PLAIN)
		fate.limited = false;
	else if (fate.limited && (IsA(plan, Sort) || IsA(plan, IncrementalSort)))
		fate.discarder = "a sort with a limit";
	else if (plan_is_join(plan) && join_may_discard((Join *) plan, child))
		fate.discarder = "a join";
	return fate;
}

static void
give_warning(const FilterCall *call, const char *discarder)
{
	ereport(WARNING, (errmsg("%s may mark rows that %s then discards", call->name, discarder),
	                  errdetail("Their values would count as seen from then on."),
	                  errhint("Use a bf_dedup trigger, or make the call last: "
	                          "SELECT * FROM (... OFFSET 0) kept WHERE %s(...).",
	                          call->name)));
}

/* Returns whether it warned, since once is enough. */
static bool
check_plan(Plan *plan, Fate fate)
{
	List *calls = fate.discarder != NULL ? find_calls(plan_expressions(plan), false) : NIL;
	ListCell *cell;

	foreach(cell, calls)
	{
		if (((FilterCall *) lfirst(cell))->operation != OPERATION_EXISTS)
		{
			give_warning(lfirst(cell), fate.discarder);
			return true;
		}
	}
	foreach(cell, plan_children(plan))
	{
		Plan *child = *(Plan **) lfirst(cell);

		if (check_plan(child, fate_below(plan, child, fate)))
			return true;
	}
	return false;
}

void
warn_of_discarded_marks(PlannedStmt *statement)
{
	ListCell *cell;

	foreach(cell, lcons(statement->planTree, list_copy(statement->subplans)))
	{
		if (lfirst(cell) != NULL && check_plan(lfirst(cell), (Fate){0}))
			return;
	}
}
