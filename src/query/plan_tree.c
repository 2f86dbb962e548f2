/*
 * plan_tree.c
 *	  The parts of a finished plan, and what could come of running them early.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "options/catalog.h"
#include "query/plan_tree.h"
#include "util/compat.h"

/* ----
 * The parts of a finished plan node, whatever its type.
 * ----
 */

static List *
places_in(List *plans)
{
	List *places = NIL;
	ListCell *cell;

	foreach(cell, plans)
		places = lappend(places, &lfirst(cell));
	return places;
}

List *
plan_children(Plan *plan)
{
	check_stack_depth();
	switch (nodeTag(plan))
	{
		case T_Append:
			return places_in(((Append *) plan)->appendplans);
		case T_MergeAppend:
			return places_in(((MergeAppend *) plan)->mergeplans);
		case T_SubqueryScan:
			return list_make1(&((SubqueryScan *) plan)->subplan);
		case T_BitmapHeapScan:
		case T_ForeignScan:
		case T_CustomScan:
			/* These run their children in their own way, so no node can go between. */
			return NIL;
		default:
			if (plan->righttree != NULL)
				return list_make2(&plan->lefttree, &plan->righttree);
			return plan->lefttree != NULL ? list_make1(&plan->lefttree) : NIL;
	}
}

/* The list grows as we go through it. */
List *
plan_nodes(const PlannedStmt *statement)
{
	List *nodes = list_make1(statement->planTree);
	ListCell *cell;
	ListCell *child;

	foreach(cell, statement->subplans)
	{
		if (lfirst(cell) != NULL)
			nodes = lappend(nodes, lfirst(cell));
	}
	foreach(cell, nodes)
	{
		List *children = plan_children(lfirst(cell));

		foreach(child, children)
			nodes = lappend(nodes, *(Plan **) lfirst(child));
	}
	return nodes;
}

int
plan_input_varno(const Plan *plan, const Plan *child)
{
	if (IsA(plan, SubqueryScan) || IsA(plan, CteScan))
		return (int) ((const Scan *) plan)->scanrelid;
	return plan_is_join(plan) && child == plan->righttree ? INNER_VAR : OUTER_VAR;
}

List *
plan_action_conditions(ModifyTable *plan)
{
	List *places = list_make1(&plan->onConflictWhere);
	ListCell *table;
	ListCell *action;

	foreach(table, ModifyTableMergeActions(plan))
	{
		foreach(action, lfirst(table))
			places = lappend(places, MergeActionQualPlace(lfirst(action)));
	}
	return places;
}

void
plan_copy_properties(Plan *to, const Plan *from)
{
	to->startup_cost = from->startup_cost;
	to->total_cost = from->total_cost;
	to->plan_rows = from->plan_rows;
	to->plan_width = from->plan_width;
	to->parallel_safe = from->parallel_safe;
	to->plan_node_id = from->plan_node_id;
	to->extParam = bms_copy(from->extParam);
	to->allParam = bms_copy(from->allParam);
}

Plan *
plan_pass_through(Plan *child)
{
	Plan *plan = (Plan *) makeNode(Result);
	ListCell *cell;

	plan_copy_properties(plan, child);
	plan->lefttree = child;
	foreach(cell, child->targetlist)
	{
		TargetEntry *entry = flatCopyTargetEntry(lfirst(cell));

		/* An INSERT requires constants for dropped and generated columns. */
		if (!IsA(entry->expr, Const))
			entry->expr = (Expr *) makeVarFromTargetEntry(OUTER_VAR, entry);
		plan->targetlist = lappend(plan->targetlist, entry);
	}
	return plan;
}

bool
plan_is_join(const Plan *plan)
{
	return IsA(plan, NestLoop) || IsA(plan, HashJoin) || IsA(plan, MergeJoin);
}

bool
plan_scans_table(const Plan *plan)
{
	return IsA(plan, SeqScan) || IsA(plan, SampleScan) || IsA(plan, IndexScan) ||
	       IsA(plan, IndexOnlyScan) || IsA(plan, BitmapHeapScan) || IsA(plan, TidScan) ||
	       IsA(plan, TidRangeScan);
}

List **
plan_conditions(Plan *plan)
{
	if (plan_is_join(plan) && ((Join *) plan)->jointype == JOIN_INNER && plan->qual == NIL)
		return &((Join *) plan)->joinqual;
	if (IsA(plan, Result) && plan->lefttree == NULL)
		return (List **) &((Result *) plan)->resconstantqual;
	return &plan->qual;
}

static List *
join_expressions(Join *join)
{
	List *expressions = plan_conditions(&join->plan) == &join->joinqual ? NIL : join->joinqual;
	ListCell *cell;

	if (IsA(join, HashJoin))
		return list_make2(expressions, ((HashJoin *) join)->hashclauses);
	if (IsA(join, MergeJoin))
		return list_make2(expressions, ((MergeJoin *) join)->mergeclauses);
	expressions = list_copy(expressions);
	foreach(cell, ((NestLoop *) join)->nestParams)
		expressions = lappend(expressions, lfirst_node(NestLoopParam, cell)->paramval);
	return expressions;
}

/* What the node evaluates, other than its target list and plan_conditions(). */
List *
plan_other_expressions(Plan *plan)
{
	ListCell *cell;
	List *expressions = NIL;

	switch (nodeTag(plan))
	{
		case T_Result:
			return plan->lefttree != NULL ? (List *) ((Result *) plan)->resconstantqual : NIL;
		case T_IndexScan:
			return list_make2(((IndexScan *) plan)->indexqualorig,
			                  ((IndexScan *) plan)->indexorderbyorig);
		case T_IndexOnlyScan:
			return list_make2(((IndexOnlyScan *) plan)->indexqual,
			                  ((IndexOnlyScan *) plan)->indexorderby);
		case T_BitmapHeapScan:
			return ((BitmapHeapScan *) plan)->bitmapqualorig;
		case T_TidScan:
			return ((TidScan *) plan)->tidquals;
		case T_TidRangeScan:
			return ((TidRangeScan *) plan)->tidrangequals;
		case T_SampleScan:
			return list_make1(((SampleScan *) plan)->tablesample);
		case T_ValuesScan:
			return ((ValuesScan *) plan)->values_lists;
		case T_TableFuncScan:
			return list_make1(((TableFuncScan *) plan)->tablefunc);
		case T_FunctionScan:
			foreach(cell, ((FunctionScan *) plan)->functions)
				expressions = lappend(expressions, lfirst_node(RangeTblFunction, cell)->funcexpr);
			return expressions;
		case T_ForeignScan:
			return ((ForeignScan *) plan)->fdw_exprs;
		case T_Memoize:
			return ((Memoize *) plan)->param_exprs;
		case T_Limit:
			return list_make2(((Limit *) plan)->limitOffset, ((Limit *) plan)->limitCount);
		default:
			return plan_is_join(plan) ? join_expressions((Join *) plan) : NIL;
	}
}

Node *
plan_expressions(Plan *plan)
{
	return (Node *) list_make3(plan_other_expressions(plan), *plan_conditions(plan),
	                           plan->targetlist);
}

bool
plan_blocks(const Plan *plan)
{
	if (IsA(plan, Agg))
		return ((const Agg *) plan)->aggstrategy == AGG_PLAIN ||
		       ((const Agg *) plan)->aggstrategy == AGG_HASHED;
	return IsA(plan, Sort) || IsA(plan, Hash) || IsA(plan, FunctionScan) ||
	       IsA(plan, TableFuncScan);
}

Bitmapset *
plan_distinct_columns(Plan *plan)
{
	const AttrNumber *columns = NULL;
	Bitmapset *set = NULL;
	int count = 0;

	if (IsA(plan, Unique))
	{
		columns = ((Unique *) plan)->uniqColIdx;
		count = ((Unique *) plan)->numCols;
	}
	else if (IsA(plan, Group))
	{
		columns = ((Group *) plan)->grpColIdx;
		count = ((Group *) plan)->numCols;
	}
	else if (IsA(plan, Agg) && ((Agg *) plan)->groupingSets == NIL &&
	         !contain_agg_clause(plan_expressions(plan)))
	{
		columns = ((Agg *) plan)->grpColIdx;
		count = ((Agg *) plan)->numCols;
	}
	for (int i = 0; i < count; i++)
		set = bms_add_member(set, columns[i]);
	return set;
}

static bool
mentions_column(Node *node, void *context)
{
	const Var *column = context;

	if (node != NULL && IsA(node, Var))
		return ((Var *) node)->varno == column->varno &&
		       ((Var *) node)->varattno == column->varattno;
	return expression_tree_walker(node, mentions_column, context);
}

bool
plan_reads_column(Plan *plan, const Plan *child, AttrNumber column)
{
	Var wanted = {.varno = child == plan->righttree ? INNER_VAR : OUTER_VAR, .varattno = column};

	if (IsA(plan, Agg) && ((Agg *) plan)->groupingSets == NIL)
	{
		for (int i = 0; i < ((Agg *) plan)->numCols; i++)
		{
			if (((Agg *) plan)->grpColIdx[i] == column)
				return true;
		}
	}
	else if (!plan_is_join(plan))
		return true;
	return mentions_column(plan_expressions(plan), &wanted);
}

/* ----
 * What could come of doing some of a plan's work early, or needlessly.
 * ----
 */

/* Common in keys.  Not leakproof, but only a result too large for memory makes them fail. */
static const Oid total_functions[] = {
	F_TEXTCAT,    F_BYTEACAT,    F_LOWER_TEXT, F_UPPER_TEXT,         F_BTRIM_TEXT,
	F_LTRIM_TEXT, F_RTRIM_TEXT,  F_LEFT,       F_BTRIM_TEXT_TEXT,    F_RTRIM_TEXT_TEXT,
	F_RIGHT,      F_CONCAT,      F_CONCAT_WS,  F_MD5_TEXT,           F_MD5_BYTEA,
	F_SHA256,     F_TEXT_BPCHAR, F_TEXT_BOOL,  F_LENGTH_TEXT,        F_UUID_SEND,
	F_INT4SEND,   F_INT8SEND,    F_TEXTSEND,   F_JSONB_OBJECT_FIELD, F_JSONB_OBJECT_FIELD_TEXT};

typedef struct Assessment
{
	const RiskScope *scope;
	Risk risk;
} Assessment;

static Risk plan_risk(const RiskScope *scope, Plan *plan, bool started);

static Risk
worse_risk(Risk one, Risk other)
{
	return Max(one, other);
}

RiskScope
risk_scope(PlannedStmt *statement)
{
	RiskScope scope = {statement, NIL};
	ListCell *cell;

	foreach(cell, plan_nodes(statement))
		scope.init_plans = list_concat(scope.init_plans, ((Plan *) lfirst(cell))->initPlan);
	return scope;
}

static Risk
subplan_risk(const RiskScope *scope, int plan_id)
{
	return plan_risk(scope, list_nth(scope->statement->subplans, plan_id - 1), false);
}

/* Reading a parameter for the first time runs the subquery that sets it. */
static Risk
parameter_risk(const RiskScope *scope, const Param *parameter)
{
	ListCell *cell;

	foreach(cell, scope->init_plans)
	{
		SubPlan *subplan = lfirst(cell);

		if (parameter->paramkind == PARAM_EXEC &&
		    list_member_int(subplan->setParam, parameter->paramid))
			return worse_risk(RISK_ERROR, subplan_risk(scope, subplan->plan_id));
	}
	return RISK_NONE;
}

/* These fail only for a bad constant, or for a URL past the length that they are made for. */
static bool
is_our_key_function(Oid function_id)
{
	const char *name = get_func_name(function_id);

	return (strcmp(name, "bf_key") == 0 || strcmp(name, "bf_url") == 0 ||
	        strcmp(name, "bf_fingerprint") == 0) &&
	       extension_is_installed() && get_func_namespace(function_id) == extension_schema();
}

static bool
function_may_fail(Oid function_id, void *context)
{
	for (size_t i = 0; i < lengthof(total_functions); i++)
	{
		if (function_id == total_functions[i])
			return false;
	}
	return !get_func_leakproof(function_id) && !is_our_key_function(function_id);
}

/* Of one expression node, without its arguments, given that it is not volatile. */
static Risk
step_risk(const RiskScope *scope, Node *node)
{
	switch (nodeTag(node))
	{
		case T_List:
		case T_TargetEntry:
		case T_Var:
		case T_Const:
		case T_BoolExpr:
		case T_RelabelType:
		case T_CaseExpr:
		case T_CaseTestExpr:
		case T_CoalesceExpr:
		case T_NullTest:
		case T_BooleanTest:
		case T_RowExpr:
		case T_FieldSelect:
		case T_SQLValueFunction:
			return RISK_NONE;
		case T_FuncExpr:
		case T_OpExpr:
		case T_DistinctExpr:
		case T_NullIfExpr:
		case T_ScalarArrayOpExpr:
		case T_RowCompareExpr:
			return check_functions_in_node(node, function_may_fail, NULL) ? RISK_ERROR : RISK_NONE;
		case T_CoerceViaIO:
			return exprType(node) == TEXTOID &&
			               exprType((Node *) ((CoerceViaIO *) node)->arg) < FirstGenbkiObjectId
			           ? RISK_NONE
			           : RISK_ERROR;
		case T_Param:
			return parameter_risk(scope, (Param *) node);
		case T_SubPlan:
			return worse_risk(RISK_ERROR, subplan_risk(scope, ((SubPlan *) node)->plan_id));
		default:
			return RISK_ERROR;
	}
}

static bool
assess_risk_walker(Node *node, void *context)
{
	Assessment *assessment = context;

	if (node == NULL)
		return false;
	assessment->risk = worse_risk(assessment->risk, step_risk(assessment->scope, node));
	return expression_tree_walker(node, assess_risk_walker, context);
}

Risk
expression_risk(const RiskScope *scope, Node *expression)
{
	Assessment assessment = {scope, RISK_NONE};

	if (contain_volatile_functions(expression))
		return RISK_EFFECT;
	assess_risk_walker(expression, &assessment);
	return assessment.risk;
}

static Risk
node_type_risk(const RiskScope *scope, Plan *plan)
{
	switch (nodeTag(plan))
	{
		case T_ModifyTable:
		case T_LockRows:
		case T_CustomScan:
			return RISK_EFFECT;
		case T_ForeignScan:
			/* A wrapper may lock what it reads, or change the row that it read last. */
			return scope->statement->rowMarks != NIL ||
			               ((ForeignScan *) plan)->operation != CMD_SELECT ||
			               list_member_int(scope->statement->resultRelations,
			                               (int) ((Scan *) plan)->scanrelid)
			           ? RISK_EFFECT
			           : RISK_ERROR;
		case T_CteScan:
			return subplan_risk(scope, ((CteScan *) plan)->ctePlanId);
		case T_RecursiveUnion: /* may never end */
		case T_WindowAgg:
			return RISK_ERROR;
		default:
			return RISK_NONE;
	}
}

/* "started" says that the node has returned a row since it was last rescanned. */
static Risk
input_risk(const RiskScope *scope, Plan *plan, bool started)
{
	List *children = plan_children(plan);
	Risk risk;
	ListCell *cell;

	if (started && plan_blocks(plan))
		return RISK_NONE;
	risk = worse_risk(node_type_risk(scope, plan),
	                  expression_risk(scope, (Node *) plan_other_expressions(plan)));
	foreach(cell, children)
	{
		Plan *child = *(Plan **) lfirst(cell);
		bool comes_first =
			child == plan->lefttree || IsA(child, Hash) || list_length(children) == 1;

		risk = worse_risk(risk, plan_risk(scope, child, started && comes_first));
	}
	return risk;
}

static Risk
plan_risk(const RiskScope *scope, Plan *plan, bool started)
{
	Node *output = (Node *) list_make2(*plan_conditions(plan), plan->targetlist);

	return worse_risk(expression_risk(scope, output), input_risk(scope, plan, started));
}

Risk
source_risk(const RiskScope *scope, Plan *plan)
{
	return input_risk(scope, plan, true);
}
