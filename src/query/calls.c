/*
 * calls.c
 *	  The calls of our functions in a plan.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"
#include "utils/lsyscache.h"

#include "query/calls.h"

/* ----
 * The marker that our planner support function leaves on a plan that calls a filter.
 * ----
 */

/* The marker is a dependency on a catalog cache that does not exist.  Its hash holds the flags. */
#define MARKER_CACHE_ID (-0xB100)

static PlanInvalItem *
find_marker(List *dependencies)
{
	ListCell *cell;

	foreach(cell, dependencies)
	{
		if (lfirst_node(PlanInvalItem, cell)->cacheId == MARKER_CACHE_ID)
			return lfirst(cell);
	}
	return NULL;
}

PG_FUNCTION_INFO_V1(bf_support);

Datum
bf_support(PG_FUNCTION_ARGS)
{
	SupportRequestSimplify *request = (SupportRequestSimplify *) PG_GETARG_POINTER(0);
	PlannerGlobal *plan;
	PlanInvalItem *marker;

	if (!IsA(request, SupportRequestSimplify) || request->root == NULL ||
	    request->root->glob == NULL)
		PG_RETURN_POINTER(NULL);
	plan = request->root->glob;
	marker = find_marker(plan->invalItems);
	if (marker == NULL)
	{
		marker = makeNode(PlanInvalItem);
		marker->cacheId = MARKER_CACHE_ID;
		plan->invalItems = lappend(plan->invalItems, marker);
	}
	marker->hashValue |= MARKER_UNFINISHED;
	if (func_volatile(request->fcall->funcid) == PROVOLATILE_VOLATILE)
		marker->hashValue |= MARKER_VOLATILE;
	if (func_parallel(request->fcall->funcid) == PROPARALLEL_UNSAFE)
		marker->hashValue |= MARKER_WRITES;
	PG_RETURN_POINTER(NULL);
}

bool
marker_has(const PlannedStmt *statement, uint32 flag)
{
	const PlanInvalItem *marker = find_marker(statement->invalItems);

	return marker != NULL && (marker->hashValue & flag) != 0;
}

void
marker_clear(PlannedStmt *statement, uint32 flag)
{
	Assert(marker_has(statement, flag));
	find_marker(statement->invalItems)->hashValue &= ~flag;
}

/* ----
 * The calls of our functions in an expression.
 * ----
 */

static const struct
{
	const char *name;
	Operation operation;
} known_functions[] = {{"bf_exists", OPERATION_EXISTS},
                       {"bf_insert", OPERATION_INSERT},
                       {"bf_claim", OPERATION_CLAIM}};

typedef struct CallSearch
{
	List **calls;
	bool guarded;
	bool aggregated;
} CallSearch;

static bool search_expression(Node *node, void *context);

/* We know our functions by their support function, since their OIDs are not fixed. */
static bool
is_our_function(Oid function_id)
{
	Oid support_id =
		function_id >= FirstNormalObjectId ? get_func_support(function_id) : InvalidOid;
	FmgrInfo support;

	if (!OidIsValid(support_id))
		return false;
	fmgr_info(support_id, &support);
	return support.fn_addr == bf_support;
}

static void
note_call(FuncExpr *expression, const CallSearch *search)
{
	const char *name = get_func_name(expression->funcid);

	for (size_t i = 0; i < lengthof(known_functions); i++)
	{
		FilterCall *call;

		if (strcmp(name, known_functions[i].name) != 0)
			continue;
		call = palloc(sizeof(FilterCall));
		*call = (FilterCall){expression, name, known_functions[i].operation, search->guarded,
		                     search->aggregated};
		*search->calls = lappend(*search->calls, call);
	}
}

/* Only the first of these is sure to be evaluated. */
static bool
search_alternatives(List *alternatives, CallSearch search)
{
	ListCell *cell;

	foreach(cell, alternatives)
	{
		search_expression(lfirst(cell), &search);
		search.guarded = true;
	}
	return false;
}

/* An aggregate's arguments are evaluated for every row, even if its result is behind a guard. */
static bool
search_aggregate(Aggref *aggregate, const CallSearch *outer)
{
	CallSearch search = {outer->calls, .guarded = false, .aggregated = true};

	search_expression((Node *) aggregate->aggfilter, &search);
	search.guarded = aggregate->aggfilter != NULL;
	return search_expression((Node *) aggregate->args, &search);
}

static bool
search_expression(Node *node, void *context)
{
	CallSearch search = *(CallSearch *) context;

	if (node == NULL)
		return false;
	switch (nodeTag(node))
	{
		case T_FuncExpr:
			if (is_our_function(((FuncExpr *) node)->funcid))
				note_call((FuncExpr *) node, &search);
			break;
		case T_BoolExpr:
			return search_alternatives(((BoolExpr *) node)->args, search);
		case T_CoalesceExpr:
			return search_alternatives(((CoalesceExpr *) node)->args, search);
		case T_CaseWhen:
			return search_alternatives(
				list_make2(((CaseWhen *) node)->expr, ((CaseWhen *) node)->result), search);
		case T_CaseExpr:
			search_expression((Node *) ((CaseExpr *) node)->arg, &search);
			return search_alternatives(
				lappend(list_copy(((CaseExpr *) node)->args), ((CaseExpr *) node)->defresult),
				search);
		case T_Aggref:
			return search_aggregate((Aggref *) node, &search);
		case T_SubPlan:
			/* Its test is made for the subquery's rows, not for ours. */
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
	return expression_tree_walker(node, search_expression, &search);
}

List *
find_calls(Node *expression, bool guarded)
{
	List *calls = NIL;

	search_expression(expression, &(CallSearch){&calls, guarded, false});
	return calls;
}

bool
is_contains_call(const Node *node)
{
	return IsA(node, FuncExpr) && is_our_function(((const FuncExpr *) node)->funcid) &&
	       strcmp(get_func_name(((const FuncExpr *) node)->funcid), "bf_contains") == 0;
}

bool
is_default_filter_call(const Node *node)
{
	return IsA(node, FuncExpr) && is_our_function(((const FuncExpr *) node)->funcid) &&
	       call_filter((const FuncExpr *) node) == NULL;
}

Node *
call_filter(const FuncExpr *call)
{
	return list_length(call->args) > 1 ? linitial(call->args) : NULL;
}

Node *
call_value(const FuncExpr *call)
{
	Node *value = llast(call->args);

	while (IsA(value, RelabelType))
		value = (Node *) ((RelabelType *) value)->arg;
	return value;
}
