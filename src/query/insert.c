/*
 * insert.c
 *	  The values that the triggers of an INSERT's table will look up.
 *
 * These are only guesses at what to fetch.  A trigger still reads the key from
 * its row, and takes an answer only if that is for the same text.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "parser/parsetree.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "guard/relation.h"
#include "options/catalog.h"
#include "query/insert.h"
#include "util/compat.h"

static bool
inserts_many_rows(const Plan *plan)
{
	return plan != NULL && IsA(plan, ModifyTable) &&
	       ((const ModifyTable *) plan)->operation == CMD_INSERT &&
	       !(IsA(plan->lefttree, Result) && plan->lefttree->lefttree == NULL);
}

List *
insert_lookup_triggers(const PlannedStmt *statement, const Plan *plan)
{
	Relation table;
	List *found;

	if (!inserts_many_rows(plan))
		return NIL;
	table = table_open(
		rt_fetch(linitial_int(((const ModifyTable *) plan)->resultRelations), statement->rtable)
			->relid,
		NoLock);
	found = guard_lookup_keys(table);
	table_close(table, NoLock);
	return found;
}

bool
statement_fires_lookup_triggers(const PlannedStmt *statement)
{
	ListCell *cell;

	if (statement->resultRelations == NIL)
		return false;
	foreach(cell, statement->subplans)
	{
		if (insert_lookup_triggers(statement, lfirst(cell)) != NIL)
			return true;
	}
	return insert_lookup_triggers(statement, statement->planTree) != NIL;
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

Node *
lookup_trigger_key(const LookupTrigger *trigger, List *targets, PlannedStmt *statement)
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
