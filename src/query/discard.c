/*
 * discard.c
 *	  Refusing statements that could mark rows and then discard them.
 *
 * From each node that has marking calls, we follow the rows up the plan until
 * they are stored, summed up or returned.  A condition on the way may test a
 * call's answer, as in WHERE is_new, since that is what the answer is for.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "commands/copy.h"
#include "commands/copyfrom_internal.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteDefine.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "query/calls.h"
#include "query/query.h"
#include "query/plan_tree.h"
#include "util/compat.h"

/* A node, and its place in the statement. */
typedef struct Step
{
	Plan *plan;
	const struct Step *parent; /* NULL at the top of a plan */
	int plan_id;               /* of the subplan that it is in, or 0 */
} Step;

typedef struct Check
{
	PlannedStmt *statement;
	List *steps;
	List *sublinks;        /* every SubPlan */
	const char **markers;  /* by plan_id: the function whose marked rows a sublink sums up */
	Bitmapset *row_plans;  /* the sublinks whose value is such rows, and not an answer */
	Bitmapset *row_params; /* the parameters that hold such a value */
	const char *param_name;
	bool is_kept; /* the rows just followed were stored, or returned by a query that stores none */
} Check;

/* Marked rows, as they leave some node. */
typedef struct Flow
{
	const char *name;   /* of a function that marked them */
	List *calls;        /* the calls, as long as each row comes alone, just after its own */
	bool is_ahead;      /* rows are marked that have yet to come */
	bool is_condition;  /* they are the rows that a condition kept, and no LIMIT has cut them */
	bool in_arrays;     /* one row may hold many, to be unnested */
	bool is_indirect;   /* they may be sums of marked rows, or the rows that were not new */
	Bitmapset *answers; /* the columns that are computed from answers alone */
} Flow;

/* Words for what may discard the rows, or NULL if nothing does. */
typedef const char *Discarder;

static Discarder follow(Check *check, const Step *step, Flow flow);

/* ----
 * Expressions.
 * ----
 */

/* What counts as an answer in the expressions of one node. */
typedef struct Scope
{
	const Check *check;
	int varno;
	const Bitmapset *columns;
	const Flow *input; /* the marked rows that come into the node, if any */
	const char *name;  /* set to the function behind the last call that was found */
} Scope;

static void
refuse(const char *name, Discarder discarder, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
	                errmsg("%s would mark rows that %s could then discard", name, discarder),
	                errdetail("Their values would count as seen, and later loads would skip them."),
	                errhint("%s  To mark values regardless, INSERT them into the filter.", hint)));
}

static bool
holds_marked_rows(const Node *node, const Check *check)
{
	if (IsA(node, SubPlan))
		return bms_is_member(((const SubPlan *) node)->plan_id, check->row_plans);
	return IsA(node, Param) && ((const Param *) node)->paramkind == PARAM_EXEC &&
	       bms_is_member(((const Param *) node)->paramid, check->row_params);
}

/* A subquery that marks rows stands for a call, and so does a SQL function around one. */
static bool
is_call(Node *node, Scope *scope)
{
	const char *name = NULL;

	if (is_marking_call(node) || is_marking_wrapper(node))
		name = get_func_name(((FuncExpr *) node)->funcid);
	else if (IsA(node, SubPlan))
		name = scope->check->markers[((SubPlan *) node)->plan_id];
	else if (holds_marked_rows(node, scope->check))
		name = scope->check->param_name;
	if (name != NULL)
		scope->name = name;
	return name != NULL;
}

static bool
has_call(Node *node, void *scope)
{
	return node != NULL && (is_call(node, scope) || expression_tree_walker(node, has_call, scope));
}

static bool
has_aggregated_call(Node *node, void *scope)
{
	if (node != NULL && (IsA(node, Aggref) || IsA(node, WindowFunc)))
		return has_call(node, scope);
	return expression_tree_walker(node, has_aggregated_call, scope);
}

static bool
is_answer(Node *node, Scope *scope)
{
	if (IsA(node, Var))
		return (int) ((Var *) node)->varno == scope->varno && ((Var *) node)->varattno > 0 &&
		       bms_is_member(((Var *) node)->varattno, scope->columns);
	return is_call(node, scope) && !holds_marked_rows(node, scope->check);
}

static bool
has_answer(Node *node, void *scope)
{
	return node != NULL &&
	       (is_answer(node, scope) || expression_tree_walker(node, has_answer, scope));
}

/* Whether this is count(*) FILTER (WHERE ...) > 0, which is another way to say bool_or(). */
static bool
counts_any(const OpExpr *test)
{
	const Aggref *count = linitial(test->args);
	const Const *least = llast(test->args);

	return test->opfuncid == F_INT84GT && IsA(count, Aggref) && count->aggstar &&
	       count->aggfilter != NULL && IsA(least, Const) && least->constvalue == 0;
}

/*
 * With lag(is_new) or bool_and(is_new), a new row may be dropped because of other rows, so these
 * are not answers.  bool_or(is_new) is, since it keeps each group that has a new row.
 */
static bool
has_other_input(Node *node, void *scope)
{
	if (node == NULL || is_answer(node, scope))
		return false;
	if (IsA(node, OpExpr) && counts_any((OpExpr *) node) && has_answer(node, scope))
		return has_other_input((Node *) linitial_node(Aggref, ((OpExpr *) node)->args)->aggfilter,
		                       scope);
	if (IsA(node, Aggref) &&
	    (!has_answer(node, scope) ||
	     (((Aggref *) node)->aggfnoid != F_BOOL_OR && exprType(node) != BOOLARRAYOID)))
		return true;
	if (IsA(node, Var) || IsA(node, SubPlan) || IsA(node, WindowFunc) ||
	    (IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXEC) ||
	    (IsA(node, FuncExpr) && !has_answer(node, scope) && contain_volatile_functions(node)))
		return true;
	return expression_tree_walker(node, has_other_input, scope);
}

static bool
negates_answer(Node *node, void *scope)
{
	if (is_notclause(node) ||
	    (node != NULL && IsA(node, BooleanTest) && ((BooleanTest *) node)->booltesttype != IS_TRUE))
		return has_answer(node, scope);
	return expression_tree_walker(node, negates_answer, scope);
}

static bool may_overrule(Node *node, Scope *scope);

/* Of conditions that are tested in turn, only the last may make a call. */
static bool
any_may_overrule(List *conditions, Scope *scope)
{
	ListCell *cell;

	foreach(cell, conditions)
	{
		if (lnext(conditions, cell) != NULL ? has_call(lfirst(cell), scope)
		                                    : may_overrule(lfirst(cell), scope))
			return true;
	}
	return false;
}

/* Whether a condition, having made a call, may go on to reject the row for another reason. */
static bool
may_overrule(Node *node, Scope *scope)
{
	List *alternatives = NIL;
	ListCell *cell;

	if (!has_call(node, scope))
		return false;

	/* A subquery that has found no row has marked none. */
	if (IsA(node, NullTest) && ((NullTest *) node)->nulltesttype == IS_NOT_NULL &&
	    holds_marked_rows((Node *) ((NullTest *) node)->arg, scope->check))
		return false;
	if (is_andclause(node))
		return any_may_overrule(((BoolExpr *) node)->args, scope);
	if (is_orclause(node))
		alternatives = ((BoolExpr *) node)->args;
	else if (IsA(node, CaseExpr) && ((CaseExpr *) node)->arg == NULL)
	{
		alternatives = list_make1(((CaseExpr *) node)->defresult);
		foreach(cell, ((CaseExpr *) node)->args)
		{
			CaseWhen *arm = lfirst(cell);

			if (has_call((Node *) arm->expr, scope) && !IsA(arm->result, Const))
				return true;
			alternatives = lappend(lappend(alternatives, arm->expr), arm->result);
		}
	}
	else
		return has_other_input(node, scope);
	foreach(cell, alternatives)
	{
		if (may_overrule(lfirst(cell), scope))
			return true;
	}
	return false;
}

static bool
has_overruling_filter(Node *node, void *scope)
{
	if (node != NULL && IsA(node, Aggref))
		return may_overrule((Node *) ((Aggref *) node)->aggfilter, scope);
	return expression_tree_walker(node, has_overruling_filter, scope);
}

/* Whether a condition on rows that are marked already keeps at least those with one answer. */
static bool
tests_answer(Node *condition, Scope *scope)
{
	ListCell *cell;

	foreach(cell, is_orclause(condition) ? ((BoolExpr *) condition)->args : list_make1(condition))
	{
		if (has_answer(lfirst(cell), scope) && !has_other_input(lfirst(cell), scope) &&
		    !has_call(lfirst(cell), scope))
			return true;
	}
	return false;
}

static Bitmapset *
answer_columns(const Plan *plan, Scope *scope)
{
	Bitmapset *columns = NULL;
	ListCell *cell;

	foreach(cell, plan->targetlist)
	{
		TargetEntry *entry = lfirst(cell);
		Node *value = (Node *) entry->expr;

		if (has_answer(value, scope) ? !has_other_input(value, scope) ||
		                                   (has_call(value, scope) && !may_overrule(value, scope))
		                             : IsA(plan, ProjectSet) && exprType(value) == BOOLOID &&
		                                   expression_returns_set(value))
			columns = bms_add_member(columns, entry->resno);
	}
	return columns;
}

static List *
returned_arrays(const Plan *plan)
{
	List *arrays = NIL;
	ListCell *cell;

	foreach(cell, plan->targetlist)
	{
		Node *value = (Node *) lfirst_node(TargetEntry, cell)->expr;
		Oid type = exprType(value);

		if (type_is_array(type) || (IsA(value, Aggref) && (type == JSONOID || type == JSONBOID)))
			arrays = lappend(arrays, value);
	}
	return arrays;
}

/* Whether the node gathers rows into arrays, and each has a FILTER that may leave new ones out. */
static bool
filters_every_array(const Plan *plan, Scope *scope)
{
	List *arrays = returned_arrays(plan);
	ListCell *cell;

	foreach(cell, arrays)
	{
		const Aggref *array = lfirst(cell);

		if (!IsA(array, Aggref) || array->aggfilter == NULL ||
		    tests_answer((Node *) array->aggfilter, scope))
			return false;
	}
	return arrays != NIL;
}

/*
 * The array that this node takes one element of, or NULL.  An index that comes from elsewhere, as
 * from generate_subscripts(), may pick each element in turn.
 */
static Node *
indexed_array(const Node *node)
{
	const SubscriptingRef *element = (const SubscriptingRef *) node;
	Oid function_id = IsA(node, OpExpr) ? ((const OpExpr *) node)->opfuncid : InvalidOid;
	Node *index;
	Node *array;

	if (IsA(element, SubscriptingRef) && element->refrestype != BOOLOID)
	{
		array = (Node *) element->refexpr;
		index = (Node *) element->refupperindexpr;
	}
	else if (function_id == F_JSON_ARRAY_ELEMENT || function_id == F_JSON_ARRAY_ELEMENT_TEXT ||
	         function_id == F_JSONB_ARRAY_ELEMENT || function_id == F_JSONB_ARRAY_ELEMENT_TEXT)
	{
		array = get_leftop(node);
		index = get_rightop(node);
	}
	else
		return NULL;
	if (IsA(array, Var) || IsA(array, Param) || IsA(array, SubPlan))
		return list_difference(
				   pull_var_clause(index, PVC_RECURSE_AGGREGATES | PVC_RECURSE_WINDOWFUNCS),
				   list_make1(array)) == NIL
		           ? array
		           : NULL;
	return IsA(array, Aggref) || IsA(array, WindowFunc) ? array : NULL;
}

/* The array that this node takes a part of, or NULL. */
static Node *
sliced_array(const Node *node)
{
	if (IsA(node, SubscriptingRef) && ((const SubscriptingRef *) node)->reflowerindexpr != NIL)
		return (Node *) ((const SubscriptingRef *) node)->refexpr;
	if (IsA(node, FuncExpr) && ((const FuncExpr *) node)->funcid == F_TRIM_ARRAY)
		return linitial(((const FuncExpr *) node)->args);
	return indexed_array(node);
}

/* Whether an expression takes a part of an array that holds marked rows. */
static bool
slices_rows(Node *node, void *context)
{
	Scope *scope = context;
	Node *array = node != NULL ? sliced_array(node) : NULL;

	if (array != NULL && scope->input != NULL &&
	    (scope->input->in_arrays || IsA(array, Aggref) || IsA(array, WindowFunc)))
		return true;
	return has_call(array, scope) || expression_tree_walker(node, slices_rows, scope);
}

/* ----
 * Following marked rows.
 * ----
 */

static Flow
held_back(Flow flow)
{
	flow.calls = NIL;
	flow.is_ahead = true;
	return flow;
}

static bool
has_skipping_trigger(Oid table_id)
{
	Relation table = table_open(table_id, AccessShareLock);
	bool found = table->trigdesc != NULL && (table->trigdesc->trig_insert_before_row ||
	                                         table->trigdesc->trig_insert_instead_row);

	table_close(table, NoLock);
	return found;
}

/* Each action of a rule has its own copy of the query, and only the first finds the rows new. */
static bool
has_repeating_rule(Oid table_id, CmdType operation)
{
	Relation table = table_open(table_id, AccessShareLock);
	bool is_replaced = false;
	int actions = 0;
	ListCell *cell;

	for (int i = 0; table->rd_rules != NULL && i < table->rd_rules->numLocks; i++)
	{
		const RewriteRule *rule = table->rd_rules->rules[i];

		if (rule->event != operation || rule->enabled == RULE_DISABLED)
			continue;
		is_replaced |= rule->isInstead && rule->qual == NULL;
		foreach(cell, rule->actions)
		{
			CmdType action = lfirst_node(Query, cell)->commandType;

			if (action != CMD_NOTHING && action != CMD_UTILITY)
				actions++;
		}
	}
	table_close(table, NoLock);
	return actions > (is_replaced ? 1 : 0);
}

/*
 * The table or view that the user named stays in the range table.  We look only in the query that
 * stands for the user's, since a rule's other actions may make calls of their own.
 */
static void
refuse_repeating_rules(const PlannedStmt *statement, CmdType operation, const char *name)
{
	ListCell *cell;

	foreach(cell, statement->canSetTag ? statement->rtable : NIL)
	{
		const RangeTblEntry *entry = lfirst(cell);

		if (OidIsValid(entry->relid) && entry->rellockmode == RowExclusiveLock &&
		    has_repeating_rule(entry->relid, operation))
			refuse(name, "a rule",
			       "The rule runs the query a second time.  Replace it with a trigger, or "
			       "first put the query's rows in a temporary table.");
	}
}

/* An UPDATE or a DELETE skips a row that another transaction has just changed. */
static Discarder
watch_skipped_rows(Check *check, ModifyTable *plan, const Flow *flow)
{
	Oid table_id = rt_fetch(linitial_int(plan->resultRelations), check->statement->rtable)->relid;
	ListCell *cell;

	refuse_repeating_rules(check->statement, plan->operation, flow->name);
	if (plan->operation == CMD_INSERT && plan->onConflictAction == ONCONFLICT_NONE &&
	    get_rel_relkind(table_id) != RELKIND_PARTITIONED_TABLE && !has_skipping_trigger(table_id))
		return NULL;
	if (flow->calls == NIL &&
	    (plan->onConflictAction == ONCONFLICT_NOTHING || plan->onConflictWhere != NULL))
		return "ON CONFLICT";
	if (marker_has(check->statement, NULL, MARKER_UNWATCHED) && has_skipping_trigger(table_id))
		return "a trigger";
	foreach(cell, flow->calls)
		defer_call(lfirst(cell));
	marker_set(&check->statement->invalItems, &plan->plan,
	           flow->calls != NIL ? MARKER_DEFERS : MARKER_NEEDS_ALL);
	return NULL;
}

/* In WITH, a DELETE or an UPDATE may only be taking rows off a queue, for its reader to store. */
static bool
hands_rows_on(const Step *step, const char *name)
{
	const ModifyTable *plan = (ModifyTable *) step->plan;

	return (plan->operation == CMD_DELETE || plan->operation == CMD_UPDATE) && step->plan_id > 0 &&
	       plan->returningLists != NIL && strcmp(name, "bf_remove") != 0;
}

static Discarder
store_rows(Check *check, const Step *step, Flow flow, Scope *scope)
{
	Discarder discarder = watch_skipped_rows(check, (ModifyTable *) step->plan, &flow);

	check->is_kept = !flow.is_indirect;
	if (discarder != NULL || flow.is_indirect || !hands_rows_on(step, flow.name))
		return discarder;
	flow.answers = answer_columns(step->plan, scope);
	return follow(check, step, held_back(flow));
}

/* The boolean columns of a scan, less those of any functions beside the one that makes a call. */
static Bitmapset *
scanned_answers(Plan *plan, Scope *scope)
{
	Bitmapset *booleans = NULL;
	Bitmapset *of_calls = NULL;
	int column = 1;
	ListCell *cell;

	foreach(cell, pull_var_clause((Node *) list_make2(plan->qual, plan->targetlist), 0))
	{
		if (lfirst_node(Var, cell)->vartype == BOOLOID)
			booleans = bms_add_member(booleans, lfirst_node(Var, cell)->varattno);
	}
	foreach(cell, IsA(plan, FunctionScan) ? ((FunctionScan *) plan)->functions : NIL)
	{
		RangeTblFunction *function = lfirst(cell);

		if (has_call(function->funcexpr, scope))
			of_calls = bms_add_member(of_calls, column);
		column += function->funccolcount;
	}
	return of_calls != NULL ? bms_intersect(booleans, of_calls) : booleans;
}

/* Either url IS NOT NULL, since NULL is never marked, or answers[i] beside generate_subscripts. */
static bool
is_part_of_unnesting(const Plan *plan, const Node *condition)
{
	const NullTest *test = (const NullTest *) condition;

	if (!IsA(plan, FunctionScan))
		return false;
	if (IsA(condition, SubscriptingRef))
		return IsA(((const SubscriptingRef *) condition)->refexpr, Param);
	return IsA(test, NullTest) && test->nulltesttype == IS_NOT_NULL && IsA(test->arg, Var) &&
	       list_length(((const FunctionScan *) plan)->functions) == 2;
}

/* The rows of a function in FROM, as in unnest(urls, bf_insert_many(urls)) AS u (url, is_new). */
static Discarder
leave_function_scan(Check *check, const Step *step, Flow flow)
{
	Plan *plan = step->plan;
	Scope scope = {check, .varno = (int) ((Scan *) plan)->scanrelid};
	ListCell *cell;

	scope.columns = scanned_answers(plan, &scope);
	foreach(cell, plan->qual)
	{
		if (!tests_answer(lfirst(cell), &scope) && !is_part_of_unnesting(plan, lfirst(cell)))
			return "another condition";
	}
	flow.answers = answer_columns(plan, &scope);
	if (expression_returns_set((Node *) plan_other_expressions(plan)))
	{
		flow = held_back(flow);
		flow.in_arrays = false;
	}
	return follow(check, step, flow);
}

/* Whether this is a LATERAL join that returns each row of its inner side once. */
static bool
is_lateral(const Plan *plan)
{
	const Join *join = (const Join *) plan;

	return IsA(plan, NestLoop) && ((const NestLoop *) plan)->nestParams != NIL &&
	       join->joinqual == NIL && !join->inner_unique &&
	       (join->jointype == JOIN_INNER || join->jointype == JOIN_LEFT);
}

static bool
has_offset(const Limit *limit)
{
	const Const *offset = (const Const *) limit->limitOffset;

	return offset != NULL && (!IsA(offset, Const) || DatumGetInt64(offset->constvalue) != 0);
}

/* Whether the rows that the node drops may differ from those that it keeps. */
static bool
is_distinct_on(Plan *plan)
{
	Bitmapset *keys = plan_distinct_columns(plan);
	ListCell *cell;

	foreach(cell, plan->targetlist)
	{
		TargetEntry *entry = lfirst(cell);

		if (!IsA(entry->expr, Const) && !bms_is_member(entry->resno, keys))
			return true;
	}
	return false;
}

/* What a node does to the marked rows of one child, apart from testing its conditions. */
static Discarder
enter_node(Plan *plan, const Plan *child, Flow *flow)
{
	switch (nodeTag(plan))
	{
		case T_NestLoop:
		case T_HashJoin:
		case T_MergeJoin:
			if (child == plan->righttree && is_lateral(plan) && !flow->is_condition)
				return NULL;
			*flow = held_back(*flow);
			return ((Join *) plan)->jointype == JOIN_FULL ||
			               ((Join *) plan)->jointype ==
			                   (child == plan->lefttree ? JOIN_LEFT : JOIN_RIGHT)
			           ? NULL
			           : "a join";
		case T_Limit:
			flow->is_condition = false;
			if (has_offset((Limit *) plan))
				return "OFFSET";
			if (((Limit *) plan)->limitOption == LIMIT_OPTION_WITH_TIES)
				return "WITH TIES";
			return flow->is_ahead ? "LIMIT" : NULL;
		case T_Unique:
			flow->calls = NIL;
			return is_distinct_on(plan) ? "DISTINCT ON" : NULL;
		case T_SetOp:
			return "EXCEPT or INTERSECT";
		case T_LockRows:
			return "a row lock";
		case T_ProjectSet:
			*flow = held_back(*flow);
			return flow->in_arrays ? NULL : "a set-returning function";
		case T_WindowAgg:
			*flow = held_back(*flow);
			return WindowAggStopsEarly(plan) ? "another condition" : NULL;
		case T_Agg:
			flow->in_arrays = returned_arrays(plan) != NIL;
			flow->is_indirect |= !flow->in_arrays && plan_distinct_columns(plan) == NULL;
			flow->is_condition = false;
			*flow = held_back(*flow);
			return NULL;
		case T_Result:
		case T_SubqueryScan:
		case T_CteScan:
		case T_Append:
		case T_Material:
		case T_RecursiveUnion:
			return NULL;
		default:
			*flow = held_back(*flow);
			return NULL;
	}
}

static Discarder
follow_into(Check *check, const Step *step, const Plan *child, Flow flow)
{
	Plan *plan = step->plan;
	Scope scope = {check, plan_input_varno(plan, child), .columns = flow.answers, .input = &flow};
	Discarder discarder;
	ListCell *cell;

	if (IsA(plan, ModifyTable))
		return store_rows(check, step, flow, &scope);
	if (slices_rows((Node *) plan->targetlist, &scope))
		return "a subscript";
	if (flow.in_arrays && is_lateral(plan) && child == plan->lefttree &&
	    IsA(plan->righttree, FunctionScan))
	{
		if (slices_rows((Node *) plan_other_expressions(plan->righttree), &scope))
			return "a subscript";
		return leave_function_scan(check, &(Step){plan->righttree, step, step->plan_id}, flow);
	}
	discarder = enter_node(plan, child, &flow);
	if (discarder != NULL)
		return discarder;
	if (filters_every_array(plan, &scope))
		return "another condition";
	flow.is_indirect |= negates_answer((Node *) list_make2(plan->qual, plan->targetlist), &scope);
	foreach(cell, plan->qual)
	{
		if (!tests_answer(lfirst(cell), &scope))
			return IsA(plan, Agg) || IsA(plan, Group) ? "HAVING" : "another condition";
	}
	flow.answers = answer_columns(plan, &scope);
	return follow(check, step, flow);
}

/*
 * A reader of a WITH query may discard rows if another keeps them all.  One that counts them, or
 * logs the duplicates, does not.
 */
static Discarder
follow_readers(Check *check, const Step *top, Flow flow)
{
	List *readers = NIL;
	Discarder found = NULL;
	ListCell *cell;

	foreach(cell, check->steps)
	{
		Step *step = lfirst(cell);

		if (IsA(step->plan, CteScan) && ((CteScan *) step->plan)->ctePlanId == top->plan_id)
			readers = lappend(readers, step);
	}
	if (list_length(readers) > 1)
		flow = held_back(flow);
	foreach(cell, readers)
	{
		Discarder discarder;

		check->is_kept = false;
		discarder = follow_into(check, lfirst(cell), top->plan, flow);
		if (discarder != NULL)
			found = discarder;
		else if (check->is_kept)
			return NULL;
	}
	return found;
}

static Discarder
leave_subplan(Check *check, const Step *top, Flow flow)
{
	ListCell *cell;

	foreach(cell, check->sublinks)
	{
		SubPlan *sublink = lfirst(cell);

		if (sublink->plan_id != top->plan_id)
			continue;
		if (sublink->subLinkType == CTE_SUBLINK)
			return follow_readers(check, top, flow);
		if (sublink->subLinkType == ANY_SUBLINK || sublink->subLinkType == ALL_SUBLINK ||
		    (sublink->subLinkType == EXISTS_SUBLINK && flow.is_ahead))
			return "IN, ANY, ALL or EXISTS";
		check->markers[top->plan_id] = flow.name;
		if (sublink->subLinkType == EXISTS_SUBLINK)
			continue;
		if (!bms_is_member(1, flow.answers))
			check->row_plans = bms_add_member(check->row_plans, top->plan_id);
		else if (sublink->subLinkType != ARRAY_SUBLINK && !flow.in_arrays)
			continue;
		for (int i = 0; i < list_length(sublink->setParam); i++)
			check->row_params =
				bms_add_member(check->row_params, list_nth_int(sublink->setParam, i));
		check->param_name = flow.name;
	}
	return NULL;
}

/* Follow the rows that a node returns. */
static Discarder
follow(Check *check, const Step *step, Flow flow)
{
	if (IsA(step->plan, Agg) && ((Agg *) step->plan)->aggstrategy == AGG_PLAIN)
	{
		/* A count or a sum has taken in every row.  So has an array, but it may be unnested. */
		if (returned_arrays(step->plan) == NIL)
		{
			/* One that is taken for each row of an outer query is that row's answer. */
			if (step->plan_id > 0 && !bms_is_empty(step->plan->extParam))
				check->markers[step->plan_id] = flow.name;
			return NULL;
		}
		flow.is_ahead = false;
	}
	if (step->parent != NULL)
		return follow_into(check, step->parent, step->plan, flow);
	if (step->plan_id > 0)
		return leave_subplan(check, step, flow);
	if (flow.is_ahead)
		marker_set(&check->statement->invalItems, NULL, MARKER_MARKS_AHEAD);
	check->is_kept = !flow.is_indirect && check->statement->resultRelations == NIL;
	return NULL;
}

/* ----
 * The nodes that mark rows.
 * ----
 */

static Flow
start_flow(Node *expression, Scope *scope)
{
	Flow flow = {scope->name, .calls = marking_calls(expression)};
	ListCell *cell;

	flow.is_indirect = negates_answer(expression, scope);

	/* Neither an array's values nor those of a subquery wait for their row to be stored. */
	flow.in_arrays = flow.calls == NIL;
	foreach(cell, flow.calls)
		flow.in_arrays |= lfirst_node(FuncExpr, cell)->funcresulttype != BOOLOID;
	if (flow.in_arrays)
		flow.calls = NIL;
	return flow;
}

static Discarder
check_conditions(Check *check, const Step *step, List *conditions, Scope *scope)
{
	Flow flow;

	if (!has_call((Node *) conditions, scope))
		return NULL;
	if (any_may_overrule(conditions, scope))
		return "another condition";
	if (has_aggregated_call((Node *) conditions, scope) &&
	    (list_length(conditions) > 1 || has_other_input(linitial(conditions), scope)))
		return "HAVING";
	flow = start_flow((Node *) conditions, scope);
	flow.is_condition = true;
	flow.in_arrays = false;
	if (IsA(step->plan, ModifyTable))
		return store_rows(check, step, flow, scope);
	return follow(check, step,
	              has_aggregated_call((Node *) conditions, scope) ? held_back(flow) : flow);
}

/* SELECT bf_insert('batch 17') AS is_new has no row to lose, whatever its answer is joined to. */
static bool
returns_only_answers(const Plan *plan, const Flow *flow)
{
	return IsA(plan, Result) && plan->lefttree == NULL && bms_is_empty(plan->extParam) &&
	       !flow->in_arrays && bms_num_members(flow->answers) == list_length(plan->targetlist);
}

static Discarder
check_outputs(Check *check, const Step *step, Scope *scope)
{
	Plan *plan = step->plan;
	Node *outputs = (Node *) plan->targetlist;
	Bitmapset *callers = NULL;
	Discarder discarder = NULL;
	Flow flow;
	ListCell *cell;

	if (!has_call(outputs, scope) || (IsA(plan, ModifyTable) && !hands_rows_on(step, scope->name)))
		return NULL;
	flow = start_flow(outputs, scope);
	flow.answers = answer_columns(plan, scope);
	if (has_overruling_filter(outputs, scope))
		return "another condition";
	if (has_aggregated_call(outputs, scope) || IsA(plan, ProjectSet))
	{
		if (plan->qual != NIL)
			return "HAVING";
		flow = held_back(flow);
		flow.in_arrays = returned_arrays(plan) != NIL;
	}
	if (returns_only_answers(plan, &flow) &&
	    (step->parent == NULL || !IsA(step->parent->plan, ModifyTable)))
		return NULL;

	/* With several calls, each one's answer is another condition to the rest, and none can wait. */
	foreach(cell, plan->targetlist)
	{
		if (has_call(lfirst(cell), scope))
			callers = bms_add_member(callers, lfirst_node(TargetEntry, cell)->resno);
	}
	if (IsA(plan, ModifyTable))
		flow = held_back(flow);
	if (bms_num_members(callers) > 1)
		flow.calls = NIL;
	for (int column = -1; discarder == NULL && (column = bms_next_member(callers, column)) >= 0;)
	{
		Flow own = flow;

		own.answers = bms_difference(flow.answers, bms_del_member(bms_copy(callers), column));
		discarder = follow(check, step, own);
	}
	return discarder;
}

static Discarder
check_other_expressions(Check *check, const Step *step, Scope *scope)
{
	Plan *plan = step->plan;
	List *expressions = plan_other_expressions(plan);

	if (!has_call((Node *) expressions, scope))
		return NULL;
	if (IsA(plan, FunctionScan) || IsA(plan, ValuesScan))
		return leave_function_scan(check, step, start_flow((Node *) expressions, scope));
	return plan_is_join(plan) ? "a join" : "another condition";
}

static const char *
remedy(const Check *check, const char *name, Discarder discarder)
{
	bool lacks_key = strcmp(discarder, "a join") == 0 &&
	                 marker_has(check->statement, NULL, MARKER_FANS_OUT | MARKER_CTE_FANS_OUT);

	if (strncmp(name, "bf_", 3) != 0)
		return "Put the function's body in the query, or let the planner inline it: a function "
			   "that is STRICT, is SECURITY DEFINER or has a SET clause is not inlined.";
	return psprintf("Choose the rows first, and make one call last: SELECT ... FROM (the query "
	                "without the call OFFSET 0) AS chosen WHERE %s(...).%s",
	                strcmp(name, "bf_claim_many") == 0    ? "bf_claim"
	                : strcmp(name, "bf_insert_many") == 0 ? "bf_insert"
	                                                      : name,
	                lacks_key ? "  If each row joins at most one other, a unique index on that "
	                            "table's key is enough."
	                          : "");
}

static void
check_step(Check *check, const Step *step)
{
	Plan *plan = step->plan;
	Scope scope = {.check = check};
	Discarder discarder = check_other_expressions(check, step, &scope);
	ListCell *cell;

	foreach(cell, IsA(plan, ModifyTable) ? plan_action_conditions((ModifyTable *) plan)
	                                     : list_make1(plan_conditions(plan)))
	{
		if (discarder == NULL)
			discarder = check_conditions(check, step, *(List **) lfirst(cell), &scope);
	}
	if (discarder == NULL && slices_rows((Node *) plan_expressions(plan), &scope))
		discarder = "a subscript";
	if (discarder == NULL)
		discarder = check_outputs(check, step, &scope);
	if (discarder != NULL)
		refuse(scope.name, discarder, remedy(check, scope.name, discarder));
}

static bool
collect_sublinks(Node *node, void *context)
{
	Check *check = context;

	if (node != NULL && IsA(node, SubPlan))
		check->sublinks = lappend(check->sublinks, node);
	return expression_tree_walker(node, collect_sublinks, context);
}

static void
collect_steps(Check *check, Plan *plan, const Step *parent, int plan_id)
{
	Step *step = palloc(sizeof(Step));
	ListCell *cell;

	*step = (Step){plan, parent, plan_id};
	check->steps = lappend(check->steps, step);
	collect_sublinks((Node *) list_make2(plan->initPlan, plan_expressions(plan)), check);
	foreach(cell, plan_children(plan))
		collect_steps(check, *(Plan **) lfirst(cell), step, plan_id);
	foreach(cell, IsA(plan, CustomScan) ? ((CustomScan *) plan)->custom_plans : NIL)
		collect_steps(check, lfirst(cell), step, plan_id);
}

/*
 * Refuse the plan, or else note in its marker what must be watched while it runs.  A subplan comes
 * before the plans that use it, so they know by then whether it marks.
 */
void
refuse_discarded_marks(PlannedStmt *statement)
{
	Check check = {statement,
	               .markers = palloc0((list_length(statement->subplans) + 1) * sizeof(char *))};
	ListCell *cell;

	foreach(cell, statement->subplans)
	{
		if (lfirst(cell) != NULL)
			collect_steps(&check, lfirst(cell), NULL, foreach_current_index(cell) + 1);
	}
	collect_steps(&check, statement->planTree, NULL, 0);
	foreach(cell, check.steps)
		check_step(&check, lfirst(cell));
}

/* Our support function is not shown these.  A plan with no invalItems calls only built-ins. */
bool
calls_marking_wrapper(const PlannedStmt *statement)
{
	ListCell *cell;

	if (statement->invalItems == NIL)
		return false;
	foreach(cell, plan_nodes(statement))
	{
		if (has_marking_wrapper(plan_expressions(lfirst(cell)), NULL))
			return true;
	}
	return false;
}

/*
 * Called before a call's first use.  COPY has no plan, and tests its conditions in the order
 * written.  It has begun by the time that a connection's first call loads the library, so we find
 * it through the context that it gives to errors.
 */
void
refuse_discarding_copy(const Node *call)
{
	Check check = {0};
	Scope scope = {.check = &check};
	CopyFromState copy;
	ListCell *cell;

	if (error_context_stack == NULL || error_context_stack->callback != CopyFromErrorCallback)
		return;
	copy = error_context_stack->arg;
	if (!list_member_ptr(marking_calls(copy->whereClause), call))
		return;
	if (any_may_overrule(castNode(List, copy->whereClause), &scope))
		refuse(scope.name, "another condition", "Make one call, as the last of the conditions.");
	foreach(cell, find_all_inheritors(RelationGetRelid(copy->rel), AccessShareLock, NULL))
	{
		if (has_skipping_trigger(lfirst_oid(cell)))
			refuse(scope.name, "a trigger",
			       "COPY into a temporary table, and make the call in INSERT ... SELECT.");
	}
}
