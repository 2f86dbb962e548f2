/*
 * duplicate.c
 *	  Reporting a duplicate: as an error, or in a table of rejects.
 *
 * The inserting role needs no right to the rejects.  They are written as their
 * owner, who must be the guarded table's: any other role would either run the
 * triggers of a table that is not its own, or have rows written in its name.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/timestamp.h"

#include "guard/duplicate.h"
#include "guard/relation.h"
#include "options/catalog.h"

#define REJECTS_HINT                                                                               \
	"It must be an ordinary table with the columns rejected_at timestamptz and data jsonb, and "   \
	"defaults for any others that are NOT NULL.  Or name a new table, which will be created."

char *
duplicate_describe(const Guard *guard, const RowKey *key)
{
	StringInfoData text;
	ListCell *cell;

	if (check_enable_rls(guard->root_id, InvalidOid, true) == RLS_ENABLED ||
	    pg_class_aclcheck(guard->root_id, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		return NULL;
	initStringInfo(&text);
	appendStringInfo(&text, "(%s)=(", key_deparse(guard->table_id, guard->key, NULL));
	foreach(cell, guard->key)
	{
		Oid output;
		bool is_varlena;

		getTypeOutputInfo(exprType(lfirst(cell)), &output, &is_varlena);
		appendStringInfo(&text, "%s%s",
		                 OidOutputFunctionCall(output, key->parts[foreach_current_index(cell)]),
		                 lnext(guard->key, cell) != NULL ? ", " : ")");
	}
	return text.data;
}

void
duplicate_raise(const Guard *guard, const RowKey *key)
{
	char *description = duplicate_describe(guard, key);
	char *name =
		guard->hand_written != NULL ? guard->hand_written->name : get_rel_name(guard->filter_id);

	ereport(ERROR, (errcode(ERRCODE_UNIQUE_VIOLATION),
	                errmsg("duplicate key value violates unique constraint \"%s\"", name),
	                description != NULL ? errdetail("Key %s already exists.", description) : 0,
	                err_generic_string(PG_DIAG_SCHEMA_NAME,
	                                   get_namespace_name(get_rel_namespace(guard->root_id))),
	                err_generic_string(PG_DIAG_TABLE_NAME, get_rel_name(guard->root_id)),
	                err_generic_string(PG_DIAG_CONSTRAINT_NAME, name)));
}

static struct
{
	Oid filter_id;
	uint64 hash;
	TimestampTz transaction_start;
} last_marking;

static uint64
hash_input(const HashInput *input)
{
	return hash_bytes_extended((const unsigned char *) input->bytes, (int) input->length, 0);
}

void
duplicate_note_marking(Oid filter_id, const HashInput *input)
{
	last_marking.filter_id = filter_id;
	last_marking.hash = hash_input(input);
	last_marking.transaction_start = GetCurrentTransactionStartTimestamp();
}

/* After IF bf_insert(url) THEN INSERT, a trigger on the same filter would skip every row. */
void
duplicate_refuse_marked(Oid filter_id, const RowKey *key)
{
	if (last_marking.filter_id == filter_id &&
	    last_marking.transaction_start == GetCurrentTransactionStartTimestamp() &&
	    last_marking.hash == hash_input(&key->value.input))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		     errmsg(
				 "a new row would be skipped, since its key has just been added to filter \"%s\"",
				 get_rel_name(filter_id)),
		     errdetail("The table's trigger uses the same filter as the call before the INSERT."),
		     errhint("Leave out the call.  The INSERT skips a duplicate by itself, and its count "
		             "of rows, or FOUND, says whether it has.")));
}

static void
require_same_owner(Oid root_id, Oid rejects_id)
{
	Oid owner_id = relation_owner(root_id);

	if (relation_owner(rejects_id) != owner_id)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("\"%s\" cannot take the rejects of \"%s\", which has another owner",
		                       get_rel_name(rejects_id), get_rel_name(root_id)),
		                errhint("Name another table, or run: ALTER TABLE %s OWNER TO %s;",
		                        relation_sql_name(rejects_id),
		                        quote_identifier(GetUserNameFromId(owner_id, false)))));
}

/* The owner's INSERT finds the table by its name. */
static void
require_usable_schema(Oid rejects_id)
{
	Oid owner_id = relation_owner(rejects_id);
	Oid schema_id = get_rel_namespace(rejects_id);

	if (!DatumGetBool(DirectFunctionCall3(has_schema_privilege_id_id, ObjectIdGetDatum(owner_id),
	                                      ObjectIdGetDatum(schema_id),
	                                      CStringGetTextDatum("USAGE"))))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("\"%s\" cannot take rejects, since its owner may not use its schema",
		                       get_rel_name(rejects_id)),
		                errhint("Run: GRANT USAGE ON SCHEMA %s TO %s;",
		                        quote_identifier(get_namespace_name(schema_id)),
		                        quote_identifier(GetUserNameFromId(owner_id, false)))));
}

/* What keeps a table from taking rejects, or NULL. */
static const char *
find_shape_problem(Relation rejects)
{
	TupleDesc columns = RelationGetDescr(rejects);
	int found = 0;

	if (RelationUsesLocalBuffers(rejects))
		return "it is temporary";
	for (int i = 0; i < columns->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, i);
		const char *name = NameStr(column->attname);
		Oid wanted = strcmp(name, "rejected_at") == 0 ? TIMESTAMPTZOID
		             : strcmp(name, "data") == 0      ? JSONBOID
		                                              : InvalidOid;

		if (OidIsValid(wanted) && (column->atttypid != wanted || column->attgenerated))
			return psprintf("column \"%s\" is not a plain %s", name, format_type_be(wanted));
		if (!OidIsValid(wanted) && column->attnotnull && !column->atthasdef && !column->attidentity)
			return psprintf("column \"%s\" needs a value", name);
		found += OidIsValid(wanted);
	}
	return found < 2 ? "a column is missing" : NULL;
}

void
rejects_check(Oid root_id, Oid rejects_id)
{
	char kind = get_rel_relkind(rejects_id);
	const char *problem;

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		problem = "it is not a table";
	else if (rejects_id == root_id || list_member_oid(get_partition_ancestors(rejects_id), root_id))
		problem = "it is the guarded table";
	else
	{
		Relation rejects = table_open(rejects_id, NoLock);

		problem = find_shape_problem(rejects);
		table_close(rejects, NoLock);
	}
	if (problem != NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_TABLE_DEFINITION),
		                errmsg("\"%s\" cannot take rejects: %s", get_rel_name(rejects_id), problem),
		                errhint(REJECTS_HINT)));
	require_same_owner(root_id, rejects_id);
	require_usable_schema(rejects_id);
}

Oid
rejects_prepare(Oid root_id, const char *name)
{
	RangeVar *table = parse_relation_name("table", name);
	Oid rejects_id;

	/* Unless its name says otherwise, it is beside the table. */
	if (table->schemaname == NULL)
		table->schemaname = get_namespace_name(get_rel_namespace(root_id));
	rejects_id = RangeVarGetRelid(table, AccessShareLock, true);
	if (!OidIsValid(rejects_id))
	{
		run_utility(psprintf("CREATE TABLE %s (rejected_at pg_catalog.timestamptz NOT NULL,"
		                     " data pg_catalog.jsonb NOT NULL)",
		                     quote_qualified_identifier(table->schemaname, table->relname)));
		rejects_id = RangeVarGetRelid(table, AccessShareLock, false);
		relation_give_to_owner_of(rejects_id, root_id);
	}
	rejects_check(root_id, rejects_id);
	return rejects_id;
}

typedef struct KeptPlan
{
	char *query;
	SPIPlanPtr plan;
} KeptPlan;

/* Plans are kept for the session, so that single-row INSERTs do not each plan a query. */
static SPIPlanPtr
find_rejects_plan(Oid rejects_id)
{
	static List *kept_plans;
	char *query = psprintf("INSERT INTO %s (rejected_at, data) VALUES ($1, $2)",
	                       relation_sql_name(rejects_id));
	MemoryContext caller;
	SPIPlanPtr plan;
	KeptPlan *kept;
	ListCell *cell;

	foreach(cell, kept_plans)
	{
		kept = lfirst(cell);
		if (strcmp(kept->query, query) == 0)
			return kept->plan;
	}
	plan = SPI_prepare(query, 2, (Oid[]){TIMESTAMPTZOID, JSONBOID});
	if (plan == NULL || SPI_keepplan(plan) != 0)
		elog(ERROR, "could not prepare \"%s\"", query);

	caller = MemoryContextSwitchTo(TopMemoryContext);
	kept = palloc(sizeof(KeptPlan));
	*kept = (KeptPlan){pstrdup(query), plan};
	kept_plans = lappend(kept_plans, kept);
	MemoryContextSwitchTo(caller);
	return plan;
}

/* to_jsonb() takes its argument's type from the expression that calls it. */
static Datum
row_to_jsonb(Relation table, TupleTableSlot *row)
{
	List *arguments = list_make1(makeNullConst(RECORDOID, -1, InvalidOid));
	FmgrInfo function;

	fmgr_info(F_TO_JSONB, &function);
	fmgr_info_set_expr((Node *) makeFuncExpr(F_TO_JSONB, JSONBOID, arguments, InvalidOid,
	                                         InvalidOid, COERCE_EXPLICIT_CALL),
	                   &function);
	return FunctionCall1(
		&function, heap_copy_tuple_as_datum(ExecCopySlotHeapTuple(row), RelationGetDescr(table)));
}

void
rejects_write(const Guard *guard, Relation table, TupleTableSlot *row)
{
	Datum values[] = {TimestampTzGetDatum(GetCurrentTimestamp()), row_to_jsonb(table, row)};
	SavedRole inserter;

	/* The lock keeps the table's name and owner as they are. */
	LockRelationOid(guard->rejects_id, RowExclusiveLock);
	require_same_owner(guard->root_id, guard->rejects_id);
	inserter = become_owner_of(guard->rejects_id);
	SPI_connect();
	if (SPI_execute_plan(find_rejects_plan(guard->rejects_id), values, NULL, false, 0) < 0)
		elog(ERROR, "could not write to \"%s\"", get_rel_name(guard->rejects_id));
	SPI_finish();
	restore_role(inserter);
}
