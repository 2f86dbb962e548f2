/*
 * discard.c
 *	  Noticing plans that mark rows and then discard them.
 *
 * PostgreSQL evaluates a condition as far down the plan as it can.  A value
 * marked there counts as seen even if its row is never stored.
 */
#include "postgres.h"

#include "query/calls.h"
#include "query/discard.h"
#include "query/plan_tree.h"

/* What the nodes above a node may do to its rows. */
typedef struct RowUse
{
	bool limited;          /* a LIMIT is above */
	const char *discarder; /* words for a node that may discard rows, or NULL */
	bool conditional;      /* a condition above may reject rows, perhaps by a call's own result */
} RowUse;

/* The same for a CTE.  If any of its scans keeps every row, that scan is the one that counts. */
typedef struct CteUse
{
	bool scanned;
	RowUse use;
} CteUse;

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

static RowUse
use_of_child(Plan *plan, const Plan *child, RowUse use)
{
	if (IsA(plan, Limit))
		use.limited = true;
	else if (IsA(plan, Agg) && ((Agg *) plan)->aggstrategy == AGG_PLAIN)
		use.limited = false;
	else if (use.limited && (IsA(plan, Sort) || IsA(plan, IncrementalSort)))
		use.discarder = "a sort with a limit";
	else if (plan_is_join(plan) && join_may_discard((Join *) plan, child))
		use.discarder = "a join";
	else if (locks_rows(plan))
		use.discarder = "a wait for a row lock";
	else if (IsA(plan, SetOp))
		use.discarder = "EXCEPT or INTERSECT";
	else if (IsA(plan, Unique) && ((Unique *) plan)->numCols < list_length(plan->targetlist))
		use.discarder = "DISTINCT ON";
	if (IsA(plan, Limit) && has_offset((Limit *) plan))
		use.discarder = "an offset";
	use.conditional |= plan->qual != NIL;
	return use;
}

static void
warn_of_call(const FilterCall *call, const char *discarder)
{
	ereport(WARNING,
	        (errmsg("%s may mark rows that %s then discards", call->name, discarder),
	         errdetail("Their values would count as seen from then on."),
	         errhint("Use a bf_dedup trigger, mark what RETURNING gives, or make the call last: "
	                 "SELECT * FROM (... OFFSET 0) kept WHERE %s(...).",
	                 call->name)));
}

/* This and check_plan() return whether they warned, so that a statement gets one warning. */
static bool
check_calls(Node *expression, const char *discarder)
{
	ListCell *cell;

	foreach(cell, find_calls(expression, false))
	{
		if (((FilterCall *) lfirst(cell))->operation != OPERATION_EXISTS)
		{
			warn_of_call(lfirst(cell), discarder);
			return true;
		}
	}
	return false;
}

static void
note_cte_scan(CteScan *scan, RowUse use, CteUse *ctes)
{
	CteUse *cte = &ctes[scan->ctePlanId - 1];

	use.conditional |= scan->scan.plan.qual != NIL;
	if (!cte->scanned || (use.discarder == NULL && !use.conditional))
		*cte = (CteUse){true, use};
}

static bool
check_plan(Plan *plan, RowUse use, CteUse *ctes)
{
	List *conditions = *plan_conditions(plan);
	ListCell *cell;

	if (use.discarder != NULL && check_calls(plan_expressions(plan), use.discarder))
		return true;

	/* Our functions' high cost puts a call last, unless a subquery costs even more. */
	foreach(cell, conditions)
	{
		if ((use.conditional || lnext(conditions, cell) != NULL) &&
		    check_calls(lfirst(cell), "a later condition"))
			return true;
	}
	foreach(cell, plan_children(plan))
	{
		Plan *child = *(Plan **) lfirst(cell);

		if (check_plan(child, use_of_child(plan, child, use), ctes))
			return true;
	}
	if (IsA(plan, CteScan))
		note_cte_scan((CteScan *) plan, use, ctes);
	return false;
}

void
warn_of_discarded_marks(PlannedStmt *statement)
{
	CteUse *ctes = palloc0(list_length(statement->subplans) * sizeof(CteUse));
	bool warned = check_plan(statement->planTree, (RowUse){0}, ctes);

	/* A CTE comes before the subplans that scan it.  One that stores its rows has kept them. */
	for (int i = list_length(statement->subplans) - 1; i >= 0 && !warned; i--)
	{
		Plan *plan = list_nth(statement->subplans, i);

		if (plan != NULL)
			warned = check_plan(plan, IsA(plan, ModifyTable) ? (RowUse){0} : ctes[i].use, ctes);
	}
}
