/*
 * build.c
 *	  Putting a read-ahead node above or below one node of a finished plan.
 *
 * A node that makes look-ups is split.  The lower half finds rows and computes
 * the values to look up, and is run ahead.  The upper half has the calls, and
 * all else that must be evaluated in its turn.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "compat.h"
#include "planner/build.h"
#include "planner/calls.h"
#include "planner/tree.h"

typedef struct Builder
{
	const RiskScope *scope;
	ReadAheadSpec spec;
	List *calls;   /* the FuncExprs whose values are computed ahead */
	List *values;  /* and those values */
	List *outputs; /* the lower half's target list */
	List *columns; /* those of its columns that the upper half needs */
} Builder;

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
column_for(Builder *builder, Node *expression)
{
	TargetEntry *output = entry_for(&builder->outputs, (Expr *) expression);

	return makeVarFromTargetEntry(
		INDEX_VAR,
		entry_for(&builder->columns, (Expr *) makeVarFromTargetEntry(OUTER_VAR, output)));
}

static Node *
lift_expression(Node *node, void *context)
{
	Builder *builder = context;

	if (node == NULL)
		return NULL;
	if (IsA(node, Var) || IsA(node, Aggref) || IsA(node, GroupingFunc) ||
	    list_member(builder->values, node))
		return (Node *) column_for(builder, node);
	return expression_tree_mutator(node, lift_expression, context);
}

static bool
varies_by_row(Node *node, void *context)
{
	return node != NULL && (IsA(node, Var) || expression_tree_walker(node, varies_by_row, context));
}

static Node *
filter_argument(const FuncExpr *call)
{
	return list_length(call->args) > 1 ? linitial(call->args) : NULL;
}

static Node *
value_argument(const FuncExpr *call)
{
	Node *value = llast(call->args);

	while (IsA(value, RelabelType))
		value = (Node *) ((RelabelType *) value)->arg;
	return value;
}

static bool
is_tolerable(const Builder *builder, Risk risk)
{
	return risk == RISK_NONE || (risk == RISK_ERROR && builder->spec.extent != EXTENT_SOME);
}

static bool
has_probe_like(const Builder *builder, const FuncExpr *call)
{
	ListCell *cell;

	foreach(cell, builder->calls)
	{
		if (equal(((FuncExpr *) lfirst(cell))->args, call->args))
			return true;
	}
	return false;
}

/* Take on a call if its value can be computed ahead and its filter stays the same. */
static void
consider_call(Builder *builder, const FilterCall *call)
{
	Node *filter = filter_argument(call->expression);
	Node *value = value_argument(call->expression);
	ReadAheadSpec *spec = &builder->spec;
	Risk risk = expression_risk(builder->scope, value);

	if (call->operation == OPERATION_CLAIM || IsA(value, Const) || varies_by_row(filter, NULL) ||
	    contain_volatile_functions(filter) || !is_tolerable(builder, risk) ||
	    (call->guarded && risk != RISK_NONE) || spec->probe_count == MAX_PROBES)
		return;
	if (!has_probe_like(builder, call->expression))
		spec->probes[spec->probe_count++] =
			(ProbeSpec){.column = column_for(builder, value)->varattno - 1,
		                .is_text = exprType(llast(call->expression->args)) != BYTEAOID,
		                .guarded = call->guarded};
	builder->calls = lappend(builder->calls, call->expression);
	builder->values = lappend(builder->values, value);
}

static void
consider_calls(Builder *builder, Node *expression, bool guarded, bool aggregated)
{
	ListCell *cell;

	foreach(cell, find_calls(expression, guarded))
	{
		if (((FilterCall *) lfirst(cell))->aggregated == aggregated)
			consider_call(builder, lfirst(cell));
	}
}

static void
consider_screen(Builder *builder, Node *condition)
{
	bool negated = is_notclause(condition);
	FuncExpr *call = linitial(builder->calls);
	Const *filter = (Const *) filter_argument(call);
	ProbeSpec *probe = &builder->spec.probes[0];

	if ((negated ? (Node *) get_notclausearg(condition) : condition) != (Node *) call ||
	    ((FilterCall *) linitial(find_calls(condition, false)))->operation != OPERATION_EXISTS ||
	    (filter != NULL && (!IsA(filter, Const) || filter->constvalue == InvalidOid)))
		return;
	probe->screen = negated ? SCREEN_KEEPS_NEW : SCREEN_KEEPS_SEEN;
	probe->table_id = filter != NULL ? DatumGetObjectId(filter->constvalue) : InvalidOid;
}

/* A scan often offers all its columns, since it need not touch them.  We would copy them. */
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

static void
copy_estimates(Plan *to, const Plan *from)
{
	to->startup_cost = from->startup_cost;
	to->total_cost = from->total_cost;
	to->plan_rows = from->plan_rows;
	to->plan_width = from->plan_width;
	to->plan_node_id = from->plan_node_id;
	to->extParam = bms_copy(from->extParam);
	to->allParam = bms_copy(from->allParam);
}

static Plan *
make_node(const Builder *builder, Plan *child, List *targets, List *conditions)
{
	CustomScan *node = makeNode(CustomScan);
	Plan *plan = &node->scan.plan;
	bytea *spec = palloc(VARHDRSZ + sizeof(ReadAheadSpec));

	SET_VARSIZE(spec, VARHDRSZ + sizeof(ReadAheadSpec));
	memcpy(VARDATA(spec), &builder->spec, sizeof(ReadAheadSpec));
	node->custom_private =
		list_make1(makeConst(BYTEAOID, -1, InvalidOid, -1, PointerGetDatum(spec), false, false));
	node->custom_scan_tlist = builder->columns;
	node->methods = &read_ahead_methods;
	node->flags = ExecSupportsBackwardScan(child) ? CUSTOMPATH_SUPPORT_BACKWARD_SCAN : 0;

	copy_estimates(plan, child);
	plan->targetlist = targets;
	plan->qual = conditions;
	plan->lefttree = child;
	return plan;
}

/* Having chosen the calls, judge all that is to be run ahead. */
static bool
can_run_ahead(Builder *builder, Plan *source, List *conditions)
{
	Risk risk = source_risk(builder->scope, source);
	Risk output_risk =
		expression_risk(builder->scope, (Node *) list_make2(conditions, builder->outputs));

	risk = Max(risk, output_risk);
	builder->spec.may_fail = risk == RISK_ERROR;
	return is_tolerable(builder, risk);
}

/* How many of the conditions, from the first, can be run ahead.  Calls are volatile, so cannot. */
static int
count_early_conditions(const Builder *builder, List *conditions)
{
	ListCell *cell;

	foreach(cell, conditions)
	{
		if (!is_tolerable(builder, expression_risk(builder->scope, lfirst(cell))))
			return foreach_current_index(cell);
	}
	return list_length(conditions);
}

/* A join that stops at its first match must keep what makes that the only one: never volatile. */
static bool
can_give_up(Plan *plan, List *conditions)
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

Plan *
read_ahead_above(const RiskScope *scope, Plan *plan, const Demand *demand)
{
	Builder builder = {.scope = scope, .spec = {.extent = demand->extent}};
	List **conditions = plan_conditions(plan);
	List *early;
	List *late;
	List *targets;
	Plan *upper;
	ListCell *cell;

	if (find_calls((Node *) list_make2(*conditions, plan->targetlist), false) == NIL)
		return plan;
	early = list_truncate(list_copy(*conditions), count_early_conditions(&builder, *conditions));
	late = list_copy_tail(*conditions, list_length(early));
	builder.spec.bound = late == NIL ? Max(demand->bound, 0) : 0;
	builder.outputs = initial_outputs(plan->targetlist);

	foreach(cell, late)
		consider_calls(&builder, lfirst(cell), foreach_current_index(cell) > 0, false);
	consider_calls(&builder, (Node *) plan->targetlist, late != NIL, false);
	if (builder.calls == NIL || !can_give_up(plan, late))
		return plan;
	if (late != NIL)
		consider_screen(&builder, linitial(late));

	targets = without_unread_columns(plan->targetlist, plan, demand->parent);
	targets = (List *) lift_expression((Node *) targets, &builder);
	late = (List *) lift_expression((Node *) late, &builder);
	if (!can_run_ahead(&builder, plan, early))
		return plan;

	upper = make_node(&builder, plan, targets, late);
	upper->initPlan = plan->initPlan;
	plan->initPlan = NIL;
	plan->targetlist = builder.outputs;
	*conditions = early;
	return upper;
}

/* A node that passes on its child's rows, and to which computed columns can be added. */
static Plan *
make_projection(Plan *child, const Plan *parent)
{
	Plan *plan = (Plan *) makeNode(Result);
	ListCell *cell;

	copy_estimates(plan, child);
	plan->extParam = bms_add_members(plan->extParam, parent->allParam);
	plan->allParam = bms_add_members(plan->allParam, parent->allParam);
	plan->lefttree = child;
	foreach(cell, child->targetlist)
		plan->targetlist =
			lappend(plan->targetlist,
		            makeTargetEntry((Expr *) makeVarFromTargetEntry(OUTER_VAR, lfirst(cell)),
		                            foreach_current_index(cell) + 1, NULL, false));
	return plan;
}

void
read_ahead_below(const RiskScope *scope, Plan *aggregation, const Demand *demand)
{
	Builder builder = {.scope = scope, .spec = {.extent = demand->extent, .feeds_parent = true}};
	Plan *child = aggregation->lefttree;
	Plan *projection = make_projection(child, aggregation);
	List *targets;
	ListCell *cell;

	builder.outputs = list_copy(projection->targetlist);
	consider_calls(&builder, plan_expressions(aggregation), false, true);
	if (builder.calls == NIL || !can_run_ahead(&builder, projection, NIL))
		return;

	foreach(cell, builder.calls)
	{
		FuncExpr *call = lfirst(cell);
		Node *value = value_argument(call);

		if (!IsA(value, Var))
			llast(call->args) =
				makeVarFromTargetEntry(OUTER_VAR, entry_for(&builder.outputs, (Expr *) value));
	}

	/* The aggregation keeps its column numbers, and finds the computed values after them. */
	targets = without_unread_columns(builder.outputs, child, aggregation);
	targets = (List *) lift_expression((Node *) targets, &builder);
	projection->targetlist = builder.outputs;
	if (list_length(builder.outputs) > list_length(child->targetlist))
		child = projection;
	aggregation->lefttree = make_node(&builder, child, targets, NIL);
}
