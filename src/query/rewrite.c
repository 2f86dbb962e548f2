/*
 * rewrite.c
 *	  Putting read-ahead nodes into a finished plan.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "query/calls.h"
#include "query/insert.h"
#include "query/readahead.h"
#include "query/rewrite.h"
#include "util/compat.h"
#include "util/value.h"

/* ----
 * Splitting one node of a finished plan in two.
 *
 * The lower half finds rows and computes the values to look up, and is run
 * ahead.  The upper half, a read-ahead node, has the calls and all else that
 * must be evaluated in its turn.
 * ----
 */

/* What the plan above a node asks of it. */
typedef struct Demand
{
	Plan *parent; /* NULL at the top */
	Extent extent;
	int bound;     /* the most rows that a LIMIT will take, 0 for no limit, or BOUND_UNKNOWN */
	bool marks;    /* a merge join goes back to earlier rows */
	bool gathered; /* parallel workers run the node too */
} Demand;

#define BOUND_UNKNOWN (-1)

typedef struct Split
{
	const RiskScope *scope;
	const Demand *demand;
	Plan *lower;

	/* What the upper half is for.  The caller fills these in before finishing. */
	ReadAheadSpec spec;
	List *calls;     /* the FuncExprs whose values are computed ahead */
	List *values;    /* and those values */
	FuncExpr *match; /* or else a call of bf_contains, which is computed ahead whole */

	List *outputs; /* the lower half's target list */
	List *columns; /* the upper half's scan tuple */
} Split;

/* Whether work of this risk may be run ahead here. */
static bool
split_tolerates(const Split *split, Risk risk)
{
	return risk == RISK_NONE || (risk == RISK_ERROR && split->spec.extent != EXTENT_SOME);
}

static bool
split_reads_ahead(const Split *split)
{
	return split->spec.probe_count > 0 || split->match != NULL;
}

/* The entry of a target list that has this expression, added if need be. */
static TargetEntry *
entry_for(List **targets, Expr *expression)
{
	ListCell *cell;

	foreach(cell, *targets)
	{
		if (equal(lfirst_node(TargetEntry, cell)->expr, expression))
			return lfirst(cell);
	}
	*targets =
		lappend(*targets, makeTargetEntry(expression, list_length(*targets) + 1, NULL, false));
	return llast(*targets);
}

/* Have the lower half compute an expression, and return the upper half's name for it. */
static Var *
split_column(Split *split, Node *expression)
{
	TargetEntry *output = entry_for(&split->outputs, (Expr *) expression);

	return makeVarFromTargetEntry(
		INDEX_VAR, entry_for(&split->columns, (Expr *) makeVarFromTargetEntry(OUTER_VAR, output)));
}

/* The column for bf_contains, which the upper half computes from one of the lower half's. */
static Var *
match_column(Split *split)
{
	FuncExpr *call = copyObject(split->match);
	TargetEntry *column;

	llast(call->args) =
		makeVarFromTargetEntry(OUTER_VAR, entry_for(&split->outputs, (Expr *) call_value(call)));
	column = entry_for(&split->columns, (Expr *) call);
	split->spec.match.column = column->resno - 1;
	return makeVarFromTargetEntry(INDEX_VAR, column);
}

/* Restate an expression for the upper half. */
static Node *
lift_expression(Node *node, void *context)
{
	Split *split = context;

	if (node == NULL)
		return NULL;
	if (node == (Node *) split->match)
		return (Node *) match_column(split);
	if (IsA(node, Var) || IsA(node, Aggref) || IsA(node, GroupingFunc) ||
	    list_member(split->values, node))
		return (Node *) split_column(split, node);
	return expression_tree_mutator(node, lift_expression, context);
}

/*
 * Replace the columns that the parent never reads by NULLs.  A scan often
 * returns all its columns, which is free for it, but a batch would copy them.
 */
static List *
without_unread_columns(List *targets, const Plan *plan, Plan *parent)
{
	List *kept = NIL;
	ListCell *cell;

	foreach(cell, targets)
	{
		TargetEntry *entry = flatCopyTargetEntry(lfirst(cell));
		Var *column = (Var *) entry->expr;

		if (parent != NULL && IsA(column, Var) && !plan_reads_column(parent, plan, entry->resno))
			entry->expr =
				(Expr *) makeNullConst(column->vartype, column->vartypmod, column->varcollid);
		kept = lappend(kept, entry);
	}
	return kept;
}

/* A target list of plain columns is kept as it is, since it may need no projection. */
static List *
initial_outputs(List *targets)
{
	ListCell *cell;

	foreach(cell, targets)
	{
		if (!IsA(lfirst_node(TargetEntry, cell)->expr, Var))
			return NIL;
	}
	return list_copy(targets);
}

static Plan *
make_readahead_node(const Split *split, Plan *child, List *targets, List *conditions)
{
	CustomScan *node = makeNode(CustomScan);
	Plan *plan = &node->scan.plan;
	bytea *spec = palloc(VARHDRSZ + sizeof(ReadAheadSpec));

	SET_VARSIZE(spec, VARHDRSZ + sizeof(ReadAheadSpec));
	memcpy(VARDATA(spec), &split->spec, sizeof(ReadAheadSpec));
	node->custom_private =
		list_make1(makeConst(BYTEAOID, -1, InvalidOid, -1, PointerGetDatum(spec), false, false));
	node->custom_scan_tlist = split->columns;
	node->methods = split_reads_ahead(split) ? &read_ahead_methods : &marking_methods;
	node->flags = ExecSupportsBackwardScan(child) ? CUSTOMPATH_SUPPORT_BACKWARD_SCAN : 0;

	plan_copy_properties(plan, child);
	plan->targetlist = targets;
	plan->qual = conditions;
	plan->lefttree = child;

	/* Only a parallel-aware node gets shared memory, in which workers report their counts. */
	plan->parallel_aware = split->demand->gathered && split->spec.probe_count > 0;

	/* Parallel workers report by this number, and the planner gives out no negative ones. */
	plan->plan_node_id = -1 - child->plan_node_id;
	return plan;
}

/* Whether the whole lower half may run ahead.  Also sets the spec's may_fail. */
static bool
can_run_ahead(Split *split, Plan *source, List *conditions)
{
	Risk risk = source_risk(split->scope, source);
	Risk output_risk =
		expression_risk(split->scope, (Node *) list_make2(conditions, split->outputs));

	risk = Max(risk, output_risk);
	if (risk == RISK_NONE && split->spec.may_fail)
		risk = RISK_ERROR;
	split->spec.may_fail = risk == RISK_ERROR;
	return split_tolerates(split, risk);
}

/*
 * A join that stops at its first match must keep the conditions that make the
 * match unique.  Those are never volatile, so volatile ones can be moved up.
 */
static bool
can_move_conditions_up(Plan *plan, List *conditions)
{
	ListCell *cell;

	if (plan_conditions(plan) == &plan->qual || !((Join *) plan)->inner_unique)
		return true;
	foreach(cell, conditions)
	{
		if (!contain_volatile_functions(lfirst(cell)))
			return false;
	}
	return true;
}

/* The plan is not changed until the split is finished, and then only if that is safe. */
static Split
split_begin_above(const RiskScope *scope, Plan *plan, const Demand *demand)
{
	return (Split){scope, demand, plan,
	               .spec = {.extent = demand->extent, .scans_table = plan_scans_table(plan)},
	               .outputs = initial_outputs(plan->targetlist)};
}

/* "late" is the tail of the conditions that goes up.  Returns the plan's new top. */
static Plan *
split_finish_above(Split *split, List *late)
{
	Plan *plan = split->lower;
	List **conditions = plan_conditions(plan);
	List *early =
		list_truncate(list_copy(*conditions), list_length(*conditions) - list_length(late));
	List *targets = without_unread_columns(plan->targetlist, plan, split->demand->parent);
	Plan *upper;

	if (!can_move_conditions_up(plan, late))
		return plan;
	split->spec.bound = late == NIL ? Max(split->demand->bound, 0) : 0;
	targets = (List *) lift_expression((Node *) targets, split);
	late = (List *) lift_expression((Node *) late, split);
	if (split_reads_ahead(split) && !can_run_ahead(split, plan, early))
		return plan;

	upper = make_readahead_node(split, plan, targets, late);
	upper->initPlan = plan->initPlan;
	plan->initPlan = NIL;
	plan->targetlist = split->outputs;
	*conditions = early;
	return upper;
}

/* The lower half is a node that passes on the child's rows, and to which columns can be added. */
static Split
split_begin_below(const RiskScope *scope, Plan *parent, const Demand *demand)
{
	Plan *plan = plan_pass_through(parent->lefttree);

	plan->extParam = bms_add_members(plan->extParam, parent->allParam);
	plan->allParam = bms_add_members(plan->allParam, parent->allParam);
	return (Split){scope, demand, plan, .spec = {.extent = demand->extent, .feeds_parent = true},
	               .outputs = list_copy(plan->targetlist)};
}

static void
split_finish_below(Split *split)
{
	Plan *parent = split->demand->parent;
	Plan *child = parent->lefttree;
	List *targets;
	ListCell *cell;

	if (!can_run_ahead(split, split->lower, NIL))
		return;
	foreach(cell, split->calls)
	{
		FuncExpr *call = lfirst(cell);
		Node *value = call_value(call);

		if (!IsA(value, Var))
			llast(call->args) =
				makeVarFromTargetEntry(OUTER_VAR, entry_for(&split->outputs, (Expr *) value));
	}

	/* The parent keeps its column numbers, and finds the computed values after them. */
	targets = without_unread_columns(split->outputs, child, parent);

	/* An INSERT takes exactly its table's columns.  Its triggers compute their keys again. */
	if (split->spec.feeds_triggers)
		targets = list_truncate(targets, list_length(child->targetlist));
	targets = (List *) lift_expression((Node *) targets, split);
	split->lower->targetlist = split->outputs;
	if (list_length(split->outputs) > list_length(child->targetlist))
		child = split->lower;
	split->spec.scans_table = plan_scans_table(child);
	parent->lefttree = make_readahead_node(split, child, targets, NIL);
}

/* ----
 * Choosing the calls of a plan node that a read-ahead node can serve.
 * ----
 */

static bool
varies_by_row(Node *node, void *context)
{
	return node != NULL && (IsA(node, Var) || expression_tree_walker(node, varies_by_row, context));
}

static bool
takes_text(const FuncExpr *call)
{
	return exprType(llast(call->args)) != BYTEAOID;
}

static bool
has_probe_like(const Split *split, const FuncExpr *call)
{
	ListCell *cell;

	foreach(cell, split->calls)
	{
		if (equal(((FuncExpr *) lfirst(cell))->args, call->args))
			return true;
	}
	return false;
}

/* Take on a call if its value can be computed ahead and its filter stays the same. */
static void
consider_call(Split *split, const FilterCall *call)
{
	Node *filter = call_filter(call->expression);
	Node *value = call_value(call->expression);
	ReadAheadSpec *spec = &split->spec;
	Risk risk = expression_risk(split->scope, value);

	if (IsA(value, Const) || varies_by_row(filter, NULL) || contain_volatile_functions(filter) ||
	    !split_tolerates(split, risk) || (call->guarded && risk != RISK_NONE) ||
	    spec->probe_count == MAX_PROBES)
		return;
	if (!has_probe_like(split, call->expression))
		spec->probes[spec->probe_count++] =
			(ProbeSpec){.column = split_column(split, value)->varattno - 1,
		                .is_text = takes_text(call->expression),
		                .guarded = call->guarded};
	split->calls = lappend(split->calls, call->expression);
	split->values = lappend(split->values, value);
}

static void
consider_calls(Split *split, Node *expression, bool guarded, bool aggregated)
{
	ListCell *cell;

	foreach(cell, find_calls(expression, guarded))
	{
		if (((FilterCall *) lfirst(cell))->aggregated == aggregated)
			consider_call(split, lfirst(cell));
	}
}

/* Take any NOT off a condition, and say which rows it keeps if the rest is a look-up. */
static Screen
screen_of(Node **condition)
{
	if (!is_notclause(*condition))
		return SCREEN_KEEPS_SEEN;
	*condition = (Node *) get_notclausearg(*condition);
	return SCREEN_KEEPS_NEW;
}

/* If the condition is just [NOT] bf_exists on a constant filter, the node can apply it itself. */
static void
consider_screen(Split *split, Node *condition)
{
	Screen screen = screen_of(&condition);
	FuncExpr *call = linitial(split->calls);
	Const *filter = (Const *) call_filter(call);
	ProbeSpec *probe = &split->spec.probes[0];

	if (condition != (Node *) call ||
	    ((FilterCall *) linitial(find_calls(condition, false)))->operation != OPERATION_EXISTS ||
	    (filter != NULL && (!IsA(filter, Const) || filter->constvalue == InvalidOid)))
		return;
	probe->screen = screen;
	probe->table_id = filter != NULL ? DatumGetObjectId(filter->constvalue) : InvalidOid;
}

/* How many conditions, from the first, can be run ahead.  Our calls cannot, being volatile. */
static int
count_early_conditions(const Split *split, List *conditions)
{
	ListCell *cell;

	foreach(cell, conditions)
	{
		if (!split_tolerates(split, expression_risk(split->scope, lfirst(cell))))
			return foreach_current_index(cell);
	}
	return list_length(conditions);
}

/* Move a node's calls into a new node above it.  Returns the upper one, or the node unchanged. */
static Plan *
read_ahead_above(const RiskScope *scope, Plan *plan, const Demand *demand)
{
	List *conditions = *plan_conditions(plan);
	Split split;
	List *late;
	ListCell *cell;

	if (find_calls((Node *) list_make2(conditions, plan->targetlist), false) == NIL)
		return plan;
	split = split_begin_above(scope, plan, demand);
	late = list_copy_tail(conditions, count_early_conditions(&split, conditions));
	foreach(cell, late)
		consider_calls(&split, lfirst(cell), foreach_current_index(cell) > 0, false);
	consider_calls(&split, (Node *) plan->targetlist, late != NIL, false);
	if (split.calls == NIL)
		return plan;
	if (late != NIL)
		consider_screen(&split, linitial(late));
	return split_finish_above(&split, late);
}

/* Put a node below an Agg for the calls within its aggregates, if that is safe. */
static void
read_ahead_below(const RiskScope *scope, Plan *aggregation, const Demand *demand)
{
	Split split = split_begin_below(scope, aggregation, demand);

	consider_calls(&split, plan_expressions(aggregation), false, true);
	if (split.calls != NIL)
		split_finish_below(&split);
}

/* Take on the keys of triggers.  "guarded" says that some rows may not get as far as them. */
static void
consider_triggers(Split *split, List *triggers, bool guarded)
{
	ReadAheadSpec *spec = &split->spec;
	ListCell *cell;

	foreach(cell, triggers)
	{
		const LookupTrigger *trigger = lfirst(cell);
		Node *key = lookup_trigger_key(trigger, split->lower->targetlist, split->scope->statement);
		bool is_guarded = guarded || trigger->is_conditional;
		Risk risk = expression_risk(split->scope, key);

		if (key == NULL || IsA(key, Const) || !split_tolerates(split, risk) ||
		    (is_guarded && risk != RISK_NONE) || spec->probe_count == MAX_PROBES)
			continue;
		spec->probes[spec->probe_count++] =
			(ProbeSpec){.column = split_column(split, key)->varattno - 1,
		                .is_text = true,
		                .guarded = is_guarded};
		split->values = lappend(split->values, key);
	}
	spec->feeds_parent = spec->feeds_triggers = true;
}

/*
 * The same two ways, for the LookupTriggers of an INSERT.  The first splits the
 * INSERT's source, and so can leave volatile defaults to be computed in their turn.
 */
static Plan *
read_ahead_for_triggers_above(const RiskScope *scope, Plan *source, const Demand *demand,
                              List *triggers)
{
	List *conditions = *plan_conditions(source);
	Split split = split_begin_above(scope, source, demand);
	List *late = list_copy_tail(conditions, count_early_conditions(&split, conditions));

	consider_triggers(&split, triggers, late != NIL);
	return split.spec.probe_count > 0 ? split_finish_above(&split, late) : source;
}

static void
read_ahead_for_triggers_below(const RiskScope *scope, Plan *insert, const Demand *demand,
                              List *triggers)
{
	Split split = split_begin_below(scope, insert, demand);

	consider_triggers(&split, triggers, false);
	if (split.spec.probe_count > 0)
		split_finish_below(&split);
}

/* Take on a condition if it is bf_contains, or its negation, in the same filter for every row. */
static bool
consider_match(Split *split, Node *condition)
{
	Screen screen = screen_of(&condition);
	FuncExpr *call = (FuncExpr *) condition;

	if (!is_contains_call(condition) ||
	    !(IsA(call_filter(call), Const) || IsA(call_filter(call), Param)))
		return false;
	split->match = call;
	split->spec.match = (MatchSpec){.is_text = takes_text(call), .screen = screen};

	/* Some encodings have characters that UTF-8 lacks. */
	split->spec.may_fail = takes_text(call) && text_needs_conversion();
	return true;
}

/* The same for a condition that is bf_contains. */
static Plan *
match_ahead_above(const RiskScope *scope, Plan *plan, const Demand *demand)
{
	List *conditions = *plan_conditions(plan);
	Split split = split_begin_above(scope, plan, demand);
	ListCell *cell;

	foreach(cell, conditions)
	{
		if (consider_match(&split, lfirst(cell)))
			return split_finish_above(&split,
			                          list_copy_tail(conditions, foreach_current_index(cell)));
	}
	return plan;
}

/* ----
 * Walking a finished plan, to find where a read-ahead node may go.
 *
 * Working on the finished plan leaves the choice of plan, and so the order in
 * which rows are marked, the same with read-ahead as without.
 * ----
 */

typedef struct Rewrite
{
	RiskScope scope;
	bool is_cursor;
	bool matching; /* for bf_contains, rather than for bf_exists, bf_insert and triggers */
} Rewrite;

/* The value of a LIMIT or OFFSET, "absent" if there is none, or BOUND_UNKNOWN. */
static int64
limit_term(const Node *term, int64 absent)
{
	const Const *constant = (const Const *) term;

	if (term != NULL && !IsA(term, Const))
		return BOUND_UNKNOWN;
	if (term == NULL || constant->constisnull)
		return absent;
	return Min(DatumGetInt64(constant->constvalue), PG_INT32_MAX);
}

/* The most rows that a Limit reads, in the form of Demand.bound. */
static int
limit_bound(const Limit *limit)
{
	int64 count = limit_term(limit->limitCount, PG_INT32_MAX);
	int64 offset = limit_term(limit->limitOffset, 0);

	if (limit->limitOption == LIMIT_OPTION_WITH_TIES || count + offset >= PG_INT32_MAX)
		return 0;
	return count < 0 || offset < 0 ? BOUND_UNKNOWN : (int) (count + offset);
}

/* As in ExecSetTupleBound(), by which a LIMIT tells a sort how many rows to keep. */
static bool
passes_bound_down(const Plan *plan)
{
	return IsA(plan, Append) || IsA(plan, MergeAppend) || IsA(plan, Gather) ||
	       IsA(plan, GatherMerge) ||
	       ((IsA(plan, Result) || IsA(plan, SubqueryScan)) && plan->qual == NIL);
}

static bool
returns_unmatched_outer_rows(const Join *join)
{
	return join->jointype == JOIN_LEFT || join->jointype == JOIN_FULL ||
	       join->jointype == JOIN_ANTI;
}

static bool
may_stop_reading(const Plan *plan, const Plan *child)
{
	switch (nodeTag(plan))
	{
		case T_Limit:
			return ((const Limit *) plan)->limitCount != NULL;
		case T_NestLoop:
			return child == plan->righttree && (((const Join *) plan)->jointype == JOIN_SEMI ||
			                                    ((const Join *) plan)->jointype == JOIN_ANTI ||
			                                    ((const Join *) plan)->inner_unique);
		case T_HashJoin:
			/* It reads one row, and no more if the inner side then turns out empty. */
			return child == plan->lefttree && !returns_unmatched_outer_rows((const Join *) plan);
		case T_MergeJoin:
		case T_WindowAgg:
		case T_SetOp:
			return true;
		default:
			return false;
	}
}

static Demand
demand_on_child(Plan *plan, const Plan *child, const Demand *demand)
{
	Demand passed = {.parent = plan, .extent = demand->extent};

	if (plan_blocks(plan))
		passed.extent = EXTENT_ALL;
	else if (may_stop_reading(plan, child))
		passed.extent = EXTENT_SOME;

	if (IsA(plan, Limit))
		passed.bound = limit_bound((Limit *) plan);
	else if (passes_bound_down(plan))
		passed.bound = demand->bound;

	passed.gathered = demand->gathered || IsA(plan, Gather) || IsA(plan, GatherMerge);
	if (IsA(plan, MergeJoin))
		passed.marks = child == plan->righttree && !((MergeJoin *) plan)->skip_mark_restore;
	else if (IsA(plan, Result))
		passed.marks = demand->marks;
	return passed;
}

/* Whether WHERE CURRENT OF would look through this node for a scan, as it cannot through ours. */
static bool
leads_to_current_row(Plan *plan)
{
	ListCell *cell;

	if (!IsA(plan, Result) && !IsA(plan, SubqueryScan) && !IsA(plan, Limit) && !IsA(plan, Append))
		return false;
	foreach(cell, plan_children(plan))
	{
		Plan *child = *(Plan **) lfirst(cell);

		if (plan_scans_table(child) || leads_to_current_row(child))
			return true;
	}
	return false;
}

/* Whether the node may return several rows, and computes its target list once for each. */
static bool
projects_rows(const Plan *plan)
{
	switch (nodeTag(plan))
	{
		case T_Result:
			return plan->lefttree != NULL;
		case T_Agg:
			return ((const Agg *) plan)->aggstrategy != AGG_PLAIN;
		case T_SubqueryScan:
		case T_FunctionScan:
		case T_TableFuncScan:
		case T_ValuesScan:
		case T_CteScan:
		case T_NamedTuplestoreScan:
		case T_WorkTableScan:
		case T_ForeignScan:
		case T_Group:
		case T_Gather:
		case T_GatherMerge:
			return true;
		default:
			return plan_scans_table(plan) || plan_is_join(plan);
	}
}

static bool
can_split(const Rewrite *rewrite, Plan *plan, const Demand *demand)
{
	return projects_rows(plan) && !demand->marks &&
	       !(demand->bound == BOUND_UNKNOWN && passes_bound_down(plan)) &&
	       !(rewrite->is_cursor && leads_to_current_row(plan));
}

static void
serve_triggers(const Rewrite *rewrite, Plan *insert, const Demand *demand)
{
	List *triggers = insert_lookup_triggers(rewrite->scope.statement, insert);

	if (triggers == NIL)
		return;
	if (can_split(rewrite, insert->lefttree, demand))
		insert->lefttree =
			read_ahead_for_triggers_above(&rewrite->scope, insert->lefttree, demand, triggers);
	else
		read_ahead_for_triggers_below(&rewrite->scope, insert, demand, triggers);
}

/*
 * A marking condition that has moved above a sort waits in a Result, which would not evaluate it.
 * If read-ahead has not taken it, a node that reads nothing ahead must.
 */
static Plan *
take_stranded_conditions(const Rewrite *rewrite, Plan *plan, const Demand *demand)
{
	Split split;

	if (!IsA(plan, Result) || plan->qual == NIL)
		return plan;
	split = split_begin_above(&rewrite->scope, plan, demand);
	return split_finish_above(&split, plan->qual);
}

static Plan *
rewrite_plan(const Rewrite *rewrite, Plan *plan, const Demand *demand)
{
	bool probing = enable_readahead && !rewrite->matching;
	ListCell *cell;

	/* An Append drives such a node, and those below it, in a way of its own. */
	if (plan->async_capable)
		return plan;
	foreach(cell, plan_children(plan))
	{
		Plan **child = lfirst(cell);
		Demand passed = demand_on_child(plan, *child, demand);

		*child = rewrite_plan(rewrite, *child, &passed);
		if (IsA(plan, Agg) && probing)
			read_ahead_below(&rewrite->scope, plan, &passed);
		if (IsA(plan, ModifyTable) && probing)
			serve_triggers(rewrite, plan, &passed);
	}
	if (enable_readahead && can_split(rewrite, plan, demand))
		plan = probing ? read_ahead_above(&rewrite->scope, plan, demand)
		               : match_ahead_above(&rewrite->scope, plan, demand);
	return take_stranded_conditions(rewrite, plan, demand);
}

static void
rewrite_plans(PlannedStmt *statement, bool is_cursor, bool matching)
{
	Rewrite rewrite = {risk_scope(statement), is_cursor, matching};
	Demand demand = {.extent = is_cursor ? EXTENT_SOME : EXTENT_AS_ASKED};
	ListCell *cell;

	statement->planTree = rewrite_plan(&rewrite, statement->planTree, &demand);
	rewrite.is_cursor = false;
	foreach(cell, statement->subplans)
	{
		Plan *plan = lfirst(cell);

		if (plan == NULL)
			continue;
		demand.extent = IsA(plan, ModifyTable) ? EXTENT_ALL : EXTENT_SOME;
		lfirst(cell) = rewrite_plan(&rewrite, plan, &demand);
	}
}

void
rewrite_statement(PlannedStmt *statement, bool is_cursor)
{
	/* One of our nodes cannot be run ahead by another.  Place those that save round trips first. */
	rewrite_plans(statement, is_cursor, false);
	rewrite_plans(statement, is_cursor, true);
}
