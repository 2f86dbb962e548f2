/*
 * rewrite.c
 *	  Putting read-ahead nodes into a finished plan.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "guard/guard.h"
#include "guard/relation.h"
#include "options/catalog.h"
#include "query/calls.h"
#include "query/plan_tree.h"
#include "query/readahead.h"
#include "query/query.h"
#include "query/rows.h"
#include "util/compat.h"
#include "util/value.h"

/* ----
 * Splitting one node of a finished plan in two.
 *
 * The lower half finds rows and computes the values to look up, and is run
 * ahead.  The upper half, a read-ahead node, has the calls and all else that
 * must be evaluated in its turn.  Where the calls are made by a node that cannot
 * be split, such as an Agg, we put a Result below it and split that.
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

/* A call's filter, or NULL where it is the default one. */
static Node *
call_filter(const FuncExpr *call)
{
	return list_length(call->args) > 1 ? linitial(call->args) : NULL;
}

static Node *
call_value(const FuncExpr *call)
{
	Node *value = llast(call->args);

	while (IsA(value, RelabelType))
		value = (Node *) ((RelabelType *) value)->arg;
	return value;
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

/* Whether the whole lower half may run ahead.  Also sets the spec's may_fail. */
static bool
can_run_ahead(Split *split, List *conditions)
{
	Risk risk = source_risk(split->scope, split->lower);
	Risk output_risk =
		expression_risk(split->scope, (Node *) list_make2(conditions, split->outputs));

	risk = Max(Max(risk, output_risk), split->spec.may_fail ? RISK_ERROR : RISK_NONE);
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

/* Whether this is a Result that returns its child's rows as they are. */
static bool
is_needless(const Plan *plan)
{
	ListCell *cell;

	if (!IsA(plan, Result) || plan->lefttree == NULL ||
	    ((const Result *) plan)->resconstantqual != NULL)
		return false;
	foreach(cell, plan->targetlist)
	{
		const TargetEntry *entry = lfirst(cell);

		if (!IsA(entry->expr, Var) || ((Var *) entry->expr)->varattno != entry->resno)
			return false;
	}
	return true;
}

/* The plan is not changed until the split is finished, and then only if that is safe. */
static Split
split_begin(const RiskScope *scope, Plan *plan, const Demand *demand)
{
	Split split = {scope, demand, plan, .spec.extent = demand->extent,
	               .outputs = list_copy(plan->targetlist)};
	ListCell *cell;

	/* Only a target list of plain columns is kept, since it may need no projection. */
	foreach(cell, plan->targetlist)
	{
		if (!IsA(lfirst_node(TargetEntry, cell)->expr, Var))
			split.outputs = NIL;
	}
	return split;
}

/* "late" is the tail of the conditions that goes up.  Returns the new node, or else the old. */
static Plan *
split_finish(Split *split, List *late)
{
	Plan *plan = split->lower;
	List **conditions = plan_conditions(plan);
	List *early =
		list_truncate(list_copy(*conditions), list_length(*conditions) - list_length(late));
	bool reads_ahead = split->spec.probe_count > 0 || split->match != NULL;
	CustomScan *node = makeNode(CustomScan);
	Plan *upper = &node->scan.plan;
	bytea *spec;

	upper->targetlist = (List *) lift_expression(
		(Node *) without_unread_columns(plan->targetlist, plan, split->demand->parent), split);
	upper->qual = (List *) lift_expression((Node *) late, split);
	if (!can_move_conditions_up(plan, late) || (reads_ahead && !can_run_ahead(split, early)))
		return plan;

	plan_copy_properties(upper, plan);
	upper->initPlan = plan->initPlan;
	plan->initPlan = NIL;
	plan->targetlist = split->outputs;
	*conditions = early;
	upper->lefttree = early == NIL && is_needless(plan) ? plan->lefttree : plan;

	/* Only a parallel-aware node gets shared memory, in which workers report their counts. */
	upper->parallel_aware = split->demand->gathered && split->spec.probe_count > 0;

	/* Parallel workers report by this number, and the planner gives out no negative ones. */
	upper->plan_node_id = -1 - plan->plan_node_id;

	split->spec.bound = late == NIL ? Max(split->demand->bound, 0) : 0;
	split->spec.scans_table = plan_scans_table(upper->lefttree);
	spec = (bytea *) cstring_to_text_with_len((char *) &split->spec, sizeof(ReadAheadSpec));
	node->custom_private =
		list_make1(makeConst(BYTEAOID, -1, InvalidOid, -1, PointerGetDatum(spec), false, false));
	node->custom_scan_tlist = split->columns;
	node->methods = reads_ahead ? &read_ahead_methods : &marking_methods;
	node->flags = ExecSupportsBackwardScan(plan) ? CUSTOMPATH_SUPPORT_BACKWARD_SCAN : 0;
	return upper;
}

/* ----
 * Choosing the calls that a read-ahead node can serve.
 *
 * A call is "guarded" if some rows may not get as far as it.
 * ----
 */

static bool
can_add_probe(const Split *split, Node *value, bool guarded)
{
	Risk risk = expression_risk(split->scope, value);

	return !IsA(value, Const) && split->spec.probe_count < MAX_PROBES &&
	       (guarded ? risk == RISK_NONE : split_tolerates(split, risk));
}

static void
add_probe(Split *split, Node *value, bool is_text, bool guarded)
{
	split->spec.probes[split->spec.probe_count++] = (ProbeSpec){
		.column = split_column(split, value)->varattno - 1, .is_text = is_text, .guarded = guarded};
	split->values = lappend(split->values, value);
}

static bool
takes_text(const FuncExpr *call)
{
	return exprType(llast(call->args)) != BYTEAOID;
}

/* Take on a call if its value can be computed ahead and its filter stays the same. */
static void
consider_call(Split *split, FuncExpr *call, bool guarded)
{
	Node *filter = call_filter(call);
	bool has_probe = false;
	ListCell *cell;

	if (contain_var_clause(filter) || contain_volatile_functions(filter) ||
	    !can_add_probe(split, call_value(call), guarded))
		return;
	foreach(cell, split->calls)
		has_probe |= equal(lfirst_node(FuncExpr, cell)->args, call->args);
	if (!has_probe)
		add_probe(split, call_value(call), takes_text(call), guarded);
	split->calls = lappend(split->calls, call);
}

typedef struct CallSearch
{
	Split *split;
	bool guarded;
} CallSearch;

static bool consider_calls(Node *node, void *context);

/* Only the first of these is sure to be evaluated. */
static bool
consider_in_turn(List *expressions, CallSearch search)
{
	ListCell *cell;

	foreach(cell, expressions)
	{
		consider_calls(lfirst(cell), &search);
		search.guarded = true;
	}
	return false;
}

static bool
consider_calls(Node *node, void *context)
{
	CallSearch search = *(CallSearch *) context;

	if (node == NULL)
		return false;
	switch (nodeTag(node))
	{
		case T_FuncExpr:
			if (is_call_of(node, "bf_exists") || is_call_of(node, "bf_insert"))
				consider_call(search.split, (FuncExpr *) node, search.guarded);
			break;
		case T_BoolExpr:
			return consider_in_turn(((BoolExpr *) node)->args, search);
		case T_CoalesceExpr:
			return consider_in_turn(((CoalesceExpr *) node)->args, search);
		case T_CaseWhen:
			return consider_in_turn(
				list_make2(((CaseWhen *) node)->expr, ((CaseWhen *) node)->result), search);
		case T_CaseExpr:
			consider_calls((Node *) ((CaseExpr *) node)->arg, &search);
			return consider_in_turn(
				lappend(list_copy(((CaseExpr *) node)->args), ((CaseExpr *) node)->defresult),
				search);
		case T_Aggref:
		case T_SubPlan:
			/* Their calls are made for the rows of the input or the subquery, not for ours. */
			return false;
		case T_List:
		case T_TargetEntry:
		case T_OpExpr:
		case T_NullTest:
		case T_BooleanTest:
		case T_RelabelType:
		case T_CoerceViaIO:
			break;
		default:
			search.guarded = true;
	}
	return expression_tree_walker(node, consider_calls, &search);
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
	Const *filter = (Const *) call_filter(linitial(split->calls));
	ProbeSpec *probe = &split->spec.probes[0];

	if (condition != linitial(split->calls) || !is_call_of(condition, "bf_exists") ||
	    (filter != NULL && (!IsA(filter, Const) || filter->constvalue == InvalidOid)))
		return;
	probe->screen = screen;
	probe->table_id = filter != NULL ? DatumGetObjectId(filter->constvalue) : InvalidOid;
}

/* The node's conditions from the first that cannot run ahead.  Our calls cannot, being volatile. */
static List *
late_conditions(const Split *split)
{
	List *conditions = *plan_conditions(split->lower);
	ListCell *cell;

	foreach(cell, conditions)
	{
		if (!split_tolerates(split, expression_risk(split->scope, lfirst(cell))))
			return list_copy_tail(conditions, foreach_current_index(cell));
	}
	return NIL;
}

/* Each of the functions below returns the new top of the plan, which may be the old one. */
static Plan *
serve_calls(Split split)
{
	List *late = late_conditions(&split);

	consider_in_turn(lappend(list_copy(late), split.lower->targetlist),
	                 (CallSearch){&split, false});
	if (split.calls == NIL)
		return split.lower;
	if (late != NIL)
		consider_screen(&split, linitial(late));
	return split_finish(&split, late);
}

/* For the first condition that is [NOT] bf_contains, in the same filter for every row. */
static Plan *
serve_bf_contains(Split split)
{
	List *conditions = *plan_conditions(split.lower);
	ListCell *cell;

	foreach(cell, conditions)
	{
		Node *condition = lfirst(cell);
		Screen screen = screen_of(&condition);
		FuncExpr *call = (FuncExpr *) condition;

		if (!is_call_of(condition, "bf_contains") ||
		    !(IsA(call_filter(call), Const) || IsA(call_filter(call), Param)))
			continue;
		split.match = call;
		split.spec.match = (MatchSpec){.is_text = takes_text(call), .screen = screen};

		/* Some encodings have characters that UTF-8 lacks. */
		split.spec.may_fail = takes_text(call) && text_needs_conversion();
		return split_finish(&split, list_copy_tail(conditions, foreach_current_index(cell)));
	}
	return split.lower;
}

/* For the calls within the aggregates of the demand's parent, whose input this is. */
static Plan *
serve_aggregates(const RiskScope *scope, Plan *input, const Demand *demand)
{
	Plan *lower = plan_pass_through(input);
	Split split = split_begin(scope, lower, demand);
	ListCell *cell;

	foreach(cell, pull_var_clause(plan_expressions(demand->parent), PVC_INCLUDE_AGGREGATES))
	{
		Aggref *aggregate = lfirst(cell);

		if (!IsA(aggregate, Aggref))
			continue;
		consider_calls((Node *) aggregate->aggfilter, &(CallSearch){&split, false});
		consider_calls((Node *) aggregate->args,
		               &(CallSearch){&split, aggregate->aggfilter != NULL});
	}
	if (split.calls == NIL || !can_run_ahead(&split, NIL))
		return input;

	/* The Agg keeps its column numbers, and finds the computed values after them. */
	foreach(cell, split.calls)
	{
		FuncExpr *call = lfirst(cell);

		if (!IsA(call_value(call), Var))
			llast(call->args) = makeVarFromTargetEntry(
				OUTER_VAR, entry_for(&lower->targetlist, (Expr *) call_value(call)));
	}
	lower->extParam = bms_add_members(lower->extParam, demand->parent->allParam);
	lower->allParam = bms_add_members(lower->allParam, demand->parent->allParam);
	split.spec.feeds_parent = true;
	return split_finish(&split, NIL);
}

/* ----
 * The values that the triggers of an INSERT's table will look up.
 *
 * These are only guesses at what to fetch.  A trigger still reads the key from
 * its row, and takes an answer only if that is for the same text.
 * ----
 */

/* The LookupTriggers that a node fires, if it can insert many rows. */
static List *
lookup_triggers(const PlannedStmt *statement, const Plan *plan)
{
	const ModifyTable *insert = (const ModifyTable *) plan;
	Relation table;
	List *found;

	if (!IsA(insert, ModifyTable) || insert->operation != CMD_INSERT ||
	    (IsA(plan->lefttree, Result) && plan->lefttree->lefttree == NULL))
		return NIL;
	table = table_open(rt_fetch(linitial_int(insert->resultRelations), statement->rtable)->relid,
	                   NoLock);
	found = guard_lookup_keys(table);
	table_close(table, NoLock);
	return found;
}

/* Whether an INSERT of many rows fires triggers that look values up. */
bool
fires_lookup_triggers(const PlannedStmt *statement)
{
	ListCell *cell;

	if (statement->resultRelations == NIL)
		return false;
	foreach(cell, lcons(statement->planTree, list_copy(statement->subplans)))
	{
		if (lfirst(cell) != NULL && lookup_triggers(statement, lfirst(cell)) != NIL)
			return true;
	}
	return false;
}

/* The trigger needs no right to bf_key, so the plan may call it only while every role has one. */
static Node *
call_key_function(List *parts, PlannedStmt *statement)
{
	Oid function_id = extension_function("bf_key", 1, (const Oid[]){ANYOID});
	PlanInvalItem *dependency;

	if (!OidIsValid(function_id) || list_length(parts) > FUNC_MAX_ARGS ||
	    object_aclcheck_function(function_id, ACL_ID_PUBLIC, ACL_EXECUTE) != ACLCHECK_OK)
		return NULL;
	dependency = makeNode(PlanInvalItem);
	dependency->cacheId = PROCOID;
	dependency->hashValue = GetSysCacheHashValue1(PROCOID, ObjectIdGetDatum(function_id));
	statement->invalItems = lappend(statement->invalItems, dependency);
	return (Node *) makeFuncExpr(function_id, TEXTOID, copyObject(parts), DEFAULT_COLLATION_OID,
	                             InvalidOid, COERCE_EXPLICIT_CALL);
}

/* An INSERT's target list has every column of its table, in order. */
static Node *
replace_columns(Node *node, void *targets)
{
	if (node != NULL && IsA(node, Var))
		return (Node *) list_nth_node(TargetEntry, targets, ((Var *) node)->varattno - 1)->expr;
	return expression_tree_mutator(node, replace_columns, targets);
}

/* An expression for the text that the trigger looks up, or NULL. */
static Node *
trigger_key(const LookupTrigger *trigger, List *targets, PlannedStmt *statement)
{
	List *parts = (List *) replace_columns((Node *) trigger->parts, targets);

	if (list_length(parts) == 1)
	{
		Oid type = getBaseType(exprType(linitial(parts)));

		if (type == TEXTOID || type == VARCHAROID)
			return linitial(parts);
	}

	/* The parts are computed a second time for the row itself. */
	return contain_subplans((Node *) parts) ? NULL : call_key_function(parts, statement);
}

/* Splitting the INSERT's source leaves its volatile defaults to be computed in their turn. */
static Plan *
serve_triggers(Split split, List *triggers)
{
	List *late = late_conditions(&split);
	ListCell *cell;

	foreach(cell, triggers)
	{
		const LookupTrigger *trigger = lfirst(cell);
		Node *key = trigger_key(trigger, split.lower->targetlist, split.scope->statement);
		bool guarded = late != NIL || trigger->is_conditional;

		if (key != NULL && can_add_probe(&split, key, guarded))
			add_probe(&split, key, true, guarded);
	}
	split.spec.feeds_parent = split.spec.feeds_triggers = true;
	return split.spec.probe_count > 0 ? split_finish(&split, late) : split.lower;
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
may_stop_reading(const Plan *plan, const Plan *child)
{
	const Join *join = (const Join *) plan;

	switch (nodeTag(plan))
	{
		case T_Limit:
			return ((const Limit *) plan)->limitCount != NULL;
		case T_NestLoop:
			return child == plan->righttree && (join->jointype == JOIN_SEMI ||
			                                    join->jointype == JOIN_ANTI || join->inner_unique);
		case T_HashJoin:
			/* It reads one row, and no more if the inner side then turns out empty. */
			return child == plan->lefttree && join->jointype != JOIN_LEFT &&
			       join->jointype != JOIN_FULL && join->jointype != JOIN_ANTI;
		default:
			return IsA(plan, MergeJoin) || IsA(plan, WindowAgg) || IsA(plan, SetOp);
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

/* Serve the look-ups that the demand's parent makes for each row of this input. */
static Plan *
serve_parent(const Rewrite *rewrite, Plan *input, const Demand *demand)
{
	List *triggers = lookup_triggers(rewrite->scope.statement, demand->parent);
	Plan *lower;
	Plan *upper;

	if (IsA(demand->parent, Agg))
		return serve_aggregates(&rewrite->scope, input, demand);
	if (triggers == NIL)
		return input;
	lower = can_split(rewrite, input, demand) ? input : plan_pass_through(input);
	upper = serve_triggers(split_begin(&rewrite->scope, lower, demand), triggers);
	return upper != lower ? upper : input;
}

static Plan *
rewrite_plan(const Rewrite *rewrite, Plan *plan, const Demand *demand)
{
	ListCell *cell;

	/* An Append drives such a node, and those below it, in a way of its own. */
	if (plan->async_capable)
		return plan;
	foreach(cell, plan_children(plan))
	{
		Plan **child = lfirst(cell);
		Demand passed = demand_on_child(plan, *child, demand);

		*child = rewrite_plan(rewrite, *child, &passed);
		if (enable_readahead && !rewrite->matching)
			*child = serve_parent(rewrite, *child, &passed);
	}
	if (enable_readahead && can_split(rewrite, plan, demand))
	{
		Split split = split_begin(&rewrite->scope, plan, demand);

		plan = rewrite->matching ? serve_bf_contains(split) : serve_calls(split);
	}

	/*
	 * A marking condition that has moved above a sort waits in a Result, which would not evaluate
	 * it.  If read-ahead has not taken it, a node that reads nothing ahead must.
	 */
	if (IsA(plan, Result) && plan->qual != NIL)
	{
		Split split = split_begin(&rewrite->scope, plan, demand);

		plan = split_finish(&split, plan->qual);
	}
	return plan;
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
