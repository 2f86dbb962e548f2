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
	bool conditional;      /* a condition above may reject rows, perhaps by a call's own result */
} Fate;

/* The fate of a CTE's rows: the kindest that any of its scans has met so far. */
typedef struct CteFate
{
	bool scanned;
	Fate fate;
} CteFate;

static bool
join_may_discard(const Join *join, const Plan *child)
{
	JoinType keeps_all = child == join->plan.lefttree ? JOIN_LEFT : JOIN_RIGHT;

	return join->plan.qual != NIL || (join->jointype != keeps_all && join->jointype != JOIN_FULL);
}

static bool
has_offset(const Limit *limit)
{
	const Const *offset = (const Const *) limit->limitOffset;

	return offset != NULL && (!IsA(offset, Const) || DatumGetInt64(offset->constvalue) != 0);
}

/* A row that another transaction changes meanwhile is tested again, or skipped. */
static bool
locks_rows(const Plan *plan)
{
	return IsA(plan, LockRows) ||
	       (IsA(plan, ModifyTable) && ((const ModifyTable *) plan)->operation != CMD_INSERT);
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
	else if (locks_rows(plan))
		fate.discarder = "a wait for a row lock";
	else if (IsA(plan, SetOp))
		fate.discarder = "EXCEPT or INTERSECT";
	else if (IsA(plan, Unique) && ((Unique *) plan)->numCols < list_length(plan->targetlist))
		fate.discarder = "DISTINCT ON";
	if (IsA(plan, Limit) && has_offset((Limit *) plan))
		fate.discarder = "an offset";
	fate.conditional |= plan->qual != NIL;
	return fate;
}

static void
give_warning(const FilterCall *call, const char *discarder)
{
	ereport(WARNING,
	        (errmsg("%s may mark rows that %s then discards", call->name, discarder),
	         errdetail("Their values would count as seen from then on."),
	         errhint("Use a bf_dedup trigger, mark what RETURNING gives, or make the call last: "
	                 "SELECT * FROM (... OFFSET 0) kept WHERE %s(...).",
	                 call->name)));
}

/* These return whether they warned, since once is enough. */
static bool
check_calls(Node *expression, const char *discarder)
{
	ListCell *cell;

	foreach(cell, find_calls(expression, false))
	{
		if (((FilterCall *) lfirst(cell))->operation != OPERATION_EXISTS)
		{
			give_warning(lfirst(cell), discarder);
			return true;
		}
	}
	return false;
}

static void
note_cte_scan(CteScan *scan, Fate fate, CteFate *ctes)
{
	CteFate *cte = &ctes[scan->ctePlanId - 1];

	fate.conditional |= scan->scan.plan.qual != NIL;
	if (!cte->scanned || (fate.discarder == NULL && !fate.conditional))
		*cte = (CteFate){true, fate};
}

static bool
check_plan(Plan *plan, Fate fate, CteFate *ctes)
{
	List *conditions = *plan_conditions(plan);
	ListCell *cell;

	if (fate.discarder != NULL && check_calls(plan_expressions(plan), fate.discarder))
		return true;

	/* Our high cost puts a call last, unless a subquery costs even more. */
	foreach(cell, conditions)
	{
		if ((fate.conditional || lnext(conditions, cell) != NULL) &&
		    check_calls(lfirst(cell), "a later condition"))
			return true;
	}
	foreach(cell, plan_children(plan))
	{
		Plan *child = *(Plan **) lfirst(cell);

		if (check_plan(child, fate_below(plan, child, fate), ctes))
			return true;
	}
	if (IsA(plan, CteScan))
		note_cte_scan((CteScan *) plan, fate, ctes);
	return false;
}

void
warn_of_discarded_marks(PlannedStmt *statement)
{
	CteFate *ctes = palloc0(list_length(statement->subplans) * sizeof(CteFate));
	bool warned = check_plan(statement->planTree, (Fate){0}, ctes);

	/* A CTE comes before the subplans that scan it.  One that stores its rows has kept them. */
	for (int i = list_length(statement->subplans) - 1; i >= 0 && !warned; i--)
	{
		Plan *plan = list_nth(statement->subplans, i);

		if (plan != NULL)
			warned = check_plan(plan, IsA(plan, ModifyTable) ? (Fate){0} : ctes[i].fate, ctes);
	}
}
