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
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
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
is_lookup_function(Oid function_id)
{
	static const char *const names[] = {"bf_dedup", "bf_dedup_verified", "bf_guard",
	                                    "bf_guard_verified"};
	const char *name = get_func_name(function_id);

	for (size_t i = 0; i < lengthof(names); i++)
	{
		if (strcmp(name, names[i]) == 0)
			return extension_is_installed() && extension_function(name, 0, NULL) == function_id;
	}
	return false;
}

/* NIL if the trigger is declared wrongly, which it will report itself. */
static List *
key_columns(Relation table, const Trigger *trigger)
{
	List *columns = NIL;

	for (int i = 1; i < trigger->tgnargs; i++)
	{
		int number = SPI_fnumber(RelationGetDescr(table), trigger->tgargs[i]);

		if (number <= 0)
			return NIL;
		columns = lappend_int(columns, number);
	}
	return columns;
}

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
	List *found = NIL;
	Relation table;
	TriggerDesc *triggers;

	if (!inserts_many_rows(plan))
		return NIL;
	table = table_open(
		rt_fetch(linitial_int(((const ModifyTable *) plan)->resultRelations), statement->rtable)
			->relid,
		NoLock);

	/* Reading the catalogs can rebuild the table's own list. */
	triggers = CopyTriggerDesc(table->trigdesc);
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];
		LookupTrigger *lookup;

		if (!TRIGGER_TYPE_MATCHES(trigger->tgtype, TRIGGER_TYPE_ROW, TRIGGER_TYPE_BEFORE,
		                          TRIGGER_TYPE_INSERT) ||
		    trigger->tgnargs < 2 || !trigger_is_enabled(trigger->tgenabled) ||
		    !is_lookup_function(trigger->tgfoid))
			continue;
		lookup = palloc(sizeof(LookupTrigger));
		*lookup = (LookupTrigger){key_columns(table, trigger), trigger->tgqual != NULL};
		if (lookup->columns != NIL)
			found = lappend(found, lookup);
	}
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

Node *
lookup_trigger_key(const LookupTrigger *trigger, List *targets, PlannedStmt *statement)
{
	List *parts = NIL;
	ListCell *cell;

	/* An INSERT's target list has every column of its table, in order. */
	foreach(cell, trigger->columns)
		parts = lappend(parts, list_nth_node(TargetEntry, targets, lfirst_int(cell) - 1)->expr);

	if (list_length(parts) == 1)
	{
		Oid type = getBaseType(exprType(linitial(parts)));

		if (type == TEXTOID || type == VARCHAROID)
			return linitial(parts);
	}

	/* The parts are computed a second time for the row itself. */
	return contain_subplans((Node *) parts) ? NULL : call_key_function(parts, statement);
}
