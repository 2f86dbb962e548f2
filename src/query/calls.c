/*
 * calls.c
 *	  The calls of our functions in a plan, and the marker on a plan that has any.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "nodes/supportnodes.h"
#include "optimizer/optimizer.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "query/calls.h"

PG_FUNCTION_INFO_V1(bf_support);

/* ----
 * The marker.
 *
 * A plan has no field for an extension's notes, and is copied when it is cached.  So a marker is
 * a dependency on a catalog cache that does not exist, whose hash value holds the flags.
 * ----
 */

#define MARKER_CACHE_ID (-0xB100)

typedef struct Marker
{
	PlanInvalItem item;
	List *subqueries; /* MergedSubquery; only while planning, since a copy has just the item */
} Marker;

typedef struct MergedSubquery
{
	PlannerInfo *root;
	Relids relids;
} MergedSubquery;

static int
marker_id(const Plan *node)
{
	return node == NULL ? MARKER_CACHE_ID : MARKER_CACHE_ID - 1 - node->plan_node_id;
}

static PlanInvalItem *
find_marker(List *dependencies, const Plan *node)
{
	ListCell *cell;

	foreach(cell, dependencies)
	{
		if (lfirst_node(PlanInvalItem, cell)->cacheId == marker_id(node))
			return lfirst(cell);
	}
	return NULL;
}

bool
marker_has(const PlannedStmt *statement, const Plan *node, uint32 flags)
{
	const PlanInvalItem *marker = find_marker(statement->invalItems, node);

	return marker != NULL && (marker->hashValue & flags) != 0;
}

void
marker_set(List **dependencies, const Plan *node, uint32 flags)
{
	PlanInvalItem *marker = find_marker(*dependencies, node);

	if (marker == NULL)
	{
		marker = (PlanInvalItem *) newNode(sizeof(Marker), T_PlanInvalItem);
		marker->cacheId = marker_id(node);
		*dependencies = lappend(*dependencies, marker);
	}
	marker->hashValue |= flags;
}

void
marker_clear(PlannedStmt *statement, uint32 flags)
{
	find_marker(statement->invalItems, NULL)->hashValue &= ~flags;
}

/*
 * A view that has been pulled up is still a FromExpr of its own, but soon will not be.  Returns
 * whether this part of the join tree has a marking condition that is in no such FromExpr.
 */
static bool
note_merged_subqueries(PlannerInfo *root, Node *tree, Relids *relids)
{
	Marker *marker = (Marker *) find_marker(root->glob->invalItems, NULL);
	MergedSubquery *subquery;
	bool marks;
	ListCell *cell;

	if (IsA(tree, RangeTblRef))
	{
		*relids = bms_add_member(*relids, ((RangeTblRef *) tree)->rtindex);
		return false;
	}
	if (IsA(tree, JoinExpr))
	{
		marks = note_merged_subqueries(root, ((JoinExpr *) tree)->larg, relids);
		marks |= note_merged_subqueries(root, ((JoinExpr *) tree)->rarg, relids);
		return marks || will_mark(((JoinExpr *) tree)->quals, NULL);
	}
	subquery = palloc(sizeof(MergedSubquery));
	*subquery = (MergedSubquery){.root = root};
	marks = will_mark(castNode(FromExpr, tree)->quals, NULL);
	foreach(cell, ((FromExpr *) tree)->fromlist)
		marks |= note_merged_subqueries(root, lfirst(cell), &subquery->relids);
	if (marks)
		marker->subqueries = lappend(marker->subqueries, subquery);
	*relids = bms_add_members(*relids, subquery->relids);
	return false;
}

List *
merged_marking_subqueries(PlannerInfo *root)
{
	const Marker *marker = (Marker *) find_marker(root->glob->invalItems, NULL);
	List *found = NIL;
	ListCell *cell;

	foreach(cell, marker->subqueries)
	{
		if (((MergedSubquery *) lfirst(cell))->root == root)
			found = lappend(found, ((MergedSubquery *) lfirst(cell))->relids);
	}
	return found;
}

/* The planner calls this for each call that it meets, which also loads the library. */
Datum
bf_support(PG_FUNCTION_ARGS)
{
	SupportRequestSimplify *request = (SupportRequestSimplify *) PG_GETARG_POINTER(0);
	uint32 flags = MARKER_UNFINISHED;
	PlannerInfo *root;

	if (!IsA(request, SupportRequestSimplify) || request->root == NULL ||
	    request->root->glob == NULL)
		PG_RETURN_POINTER(NULL);
	root = request->root;
	if (is_marking_call((Node *) request->fcall))
		flags |= MARKER_WRITES;
	if (list_length(request->fcall->args) == 1)
		flags |= MARKER_DEFAULT_FILTER;
	marker_set(&root->glob->invalItems, NULL, flags);

	/* Once the level has its relations, we are only being asked about copies of the call. */
	if ((flags & MARKER_WRITES) && root->parse != NULL && root->parse->jointree != NULL &&
	    root->simple_rel_array == NULL)
		note_merged_subqueries(root, (Node *) root->parse->jointree, &(Relids){NULL});
	PG_RETURN_POINTER(NULL);
}

bool
planning_marking_calls(const PlannerInfo *root)
{
	const PlanInvalItem *marker = find_marker(root->glob->invalItems, NULL);

	return marker != NULL && (marker->hashValue & MARKER_WRITES) != 0;
}

/* ----
 * The calls in an expression.
 * ----
 */

/*
 * The name of the function that a node calls if it is ours, or else "".  Our functions have no
 * fixed OIDs, so we know them by their support function.
 */
static const char *
our_function_name(const Node *node)
{
	Oid function_id = IsA(node, FuncExpr) ? ((const FuncExpr *) node)->funcid : InvalidOid;
	Oid support_id =
		function_id >= FirstNormalObjectId ? get_func_support(function_id) : InvalidOid;
	FmgrInfo support;

	if (!OidIsValid(support_id))
		return "";
	fmgr_info(support_id, &support);
	return support.fn_addr == bf_support ? get_func_name(function_id) : "";
}

bool
is_call_of(const Node *node, const char *name)
{
	return strcmp(our_function_name(node), name) == 0;
}

static bool
is_marking_name(const char *name)
{
	return strcmp(name, "bf_insert") == 0 || strcmp(name, "bf_insert_many") == 0 ||
	       strcmp(name, "bf_claim") == 0 || strcmp(name, "bf_claim_many") == 0 ||
	       strcmp(name, "bf_remove") == 0;
}

bool
is_marking_call(const Node *node)
{
	return is_marking_name(our_function_name(node));
}

static bool
collect_marking_calls(Node *node, void *calls)
{
	if (node == NULL)
		return false;
	if (is_marking_call(node))
		*(List **) calls = lappend(*(List **) calls, node);
	return expression_tree_walker(node, collect_marking_calls, calls);
}

List *
marking_calls(Node *node)
{
	List *calls = NIL;

	collect_marking_calls(node, &calls);
	return calls;
}

bool
will_mark(Node *node, void *unused)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, will_mark, NULL, 0);
	if (IsA(node, FuncExpr) && func_volatile(((FuncExpr *) node)->funcid) == PROVOLATILE_VOLATILE &&
	    (is_marking_call(node) || marking_calls(eval_const_expressions(NULL, node)) != NIL))
		return true;
	return expression_tree_walker(node, will_mark, NULL);
}

static bool
names_marking_function(Node *node, void *unused)
{
	return node != NULL && ((IsA(node, FuncCall) &&
	                         is_marking_name(strVal(llast(((FuncCall *) node)->funcname)))) ||
	                        raw_expression_tree_walker(node, names_marking_function, NULL));
}

/*
 * A function's body is a list of Query or, if it was given as a string, of RawStmt.  We do not
 * look up the names in those, since the function may run with another search_path.
 */
static bool
is_marking_select(Node *body)
{
	while (body != NULL && IsA(body, List) && list_length((List *) body) == 1)
		body = linitial((List *) body);
	if (body != NULL && IsA(body, Query))
		return ((Query *) body)->commandType == CMD_SELECT && !((Query *) body)->hasModifyingCTE &&
		       will_mark(body, NULL);
	if (body == NULL || !IsA(body, RawStmt))
		return false;
	body = ((RawStmt *) body)->stmt;
	return IsA(body, SelectStmt) && ((SelectStmt *) body)->withClause == NULL &&
	       names_marking_function(body, NULL);
}

bool
is_marking_wrapper(const Node *node)
{
	const FuncExpr *call = (const FuncExpr *) node;
	Node *body = NULL;
	HeapTuple row;

	if (!IsA(call, FuncExpr) || call->funcid < FirstNormalObjectId ||
	    call->funcresulttype != BOOLOID)
		return false;
	row = SearchSysCache1(PROCOID, ObjectIdGetDatum(call->funcid));
	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for function %u", call->funcid);
	if (((Form_pg_proc) GETSTRUCT(row))->prolang == SQLlanguageId)
	{
		bool is_null;
		Datum parsed = SysCacheGetAttr(PROCOID, row, Anum_pg_proc_prosqlbody, &is_null);

		body = is_null ? (Node *) pg_parse_query(TextDatumGetCString(
							 SysCacheGetAttr(PROCOID, row, Anum_pg_proc_prosrc, &is_null)))
		               : stringToNode(TextDatumGetCString(parsed));
	}
	ReleaseSysCache(row);
	return is_marking_select(body);
}

bool
has_marking_wrapper(Node *node, void *unused)
{
	return node != NULL &&
	       (is_marking_wrapper(node) || expression_tree_walker(node, has_marking_wrapper, NULL));
}
