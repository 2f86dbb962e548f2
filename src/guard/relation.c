/*
 * relation.c
 *	  Finding, locking and altering tables and triggers, and acting for their owners.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/resowner.h"
#include "utils/syscache.h"

#include "guard/relation.h"
#include "options/catalog.h"
#include "util/compat.h"

/* ----
 * Triggers and the extension's functions in PostgreSQL's catalogs.
 * ----
 */

static TriggerRow
decode_trigger(Relation catalog, HeapTuple tuple)
{
	Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(tuple);
	TriggerRow row = {.id = form->oid,
	                  .parent_id = form->tgparentid,
	                  .table_id = form->tgrelid,
	                  .function_id = form->tgfoid,
	                  .name = pstrdup(NameStr(form->tgname)),
	                  .type = form->tgtype,
	                  .is_disabled = form->tgenabled == TRIGGER_DISABLED,
	                  .is_conditional = form->tgattr.dim1 > 0 ||
	                                    !heap_attisnull(tuple, Anum_pg_trigger_tgqual, NULL)};
	bool is_null;
	Datum arguments =
		heap_getattr(tuple, Anum_pg_trigger_tgargs, RelationGetDescr(catalog), &is_null);
	bytea *packed = DatumGetByteaPP(arguments);
	const char *next = VARDATA_ANY(packed);

	for (int i = 0; i < form->tgnargs; i++, next += strlen(next) + 1)
		row.arguments = lappend(row.arguments, pstrdup(next));
	return row;
}

static SysScanDesc
scan_triggers(Relation catalog, Oid index_id, AttrNumber column, Oid value)
{
	ScanKeyData key;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value));
	return systable_beginscan(catalog, index_id, OidIsValid(index_id), NULL, 1, &key);
}

bool
trigger_row_find(Oid trigger_id, TriggerRow *row)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	SysScanDesc scan = scan_triggers(catalog, TriggerOidIndexId, Anum_pg_trigger_oid, trigger_id);
	HeapTuple tuple = systable_getnext(scan);
	bool found = HeapTupleIsValid(tuple);

	if (found)
		*row = decode_trigger(catalog, tuple);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

TriggerRow
trigger_row_get(Oid trigger_id)
{
	TriggerRow row;

	if (!trigger_row_find(trigger_id, &row))
		elog(ERROR, "could not find trigger %u", trigger_id);
	return row;
}

TriggerRow
trigger_row_root(Oid trigger_id)
{
	TriggerRow row = trigger_row_get(trigger_id);

	while (OidIsValid(row.parent_id))
		row = trigger_row_get(row.parent_id);
	return row;
}

static List *
find_rows_calling(Oid function_id, Oid table_id, bool with_clones)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	SysScanDesc scan =
		OidIsValid(table_id)
			? scan_triggers(catalog, TriggerRelidNameIndexId, Anum_pg_trigger_tgrelid, table_id)
			: scan_triggers(catalog, InvalidOid, Anum_pg_trigger_tgfoid, function_id);
	List *rows = NIL;
	HeapTuple tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(tuple);
		TriggerRow *row;

		if (form->tgfoid != function_id || (OidIsValid(form->tgparentid) && !with_clones))
			continue;
		row = palloc(sizeof(TriggerRow));
		*row = decode_trigger(catalog, tuple);
		rows = lappend(rows, row);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return rows;
}

List *
trigger_rows_calling(Oid function_id, Oid table_id)
{
	return find_rows_calling(function_id, table_id, false);
}

List *
trigger_rows_and_clones_calling(Oid function_id, Oid table_id)
{
	return find_rows_calling(function_id, table_id, true);
}

List *
trigger_lock_tables(Oid table_id)
{
	LockRelationOid(table_id, ShareUpdateExclusiveLock);
	if (get_rel_relkind(table_id) != RELKIND_PARTITIONED_TABLE)
		return list_make1_oid(table_id);
	return find_all_inheritors(table_id, ShareUpdateExclusiveLock, NULL);
}

static Datum
pack_arguments(List *arguments)
{
	StringInfoData bytes;
	ListCell *cell;

	initStringInfo(&bytes);
	foreach(cell, arguments)
		appendBinaryStringInfo(&bytes, lfirst(cell), (int) strlen(lfirst(cell)) + 1);
	return PointerGetDatum(cstring_to_text_with_len(bytes.data, bytes.len));
}

static void
update_tuple(Relation catalog, HeapTuple tuple, const TriggerRow *row)
{
	Form_pg_trigger old = (Form_pg_trigger) GETSTRUCT(tuple);
	int columns[] = {Anum_pg_trigger_tgfoid, Anum_pg_trigger_tgtype, Anum_pg_trigger_tgargs};
	Datum values[] = {ObjectIdGetDatum(row->function_id), Int16GetDatum(row->type),
	                  pack_arguments(row->arguments)};
	bool nulls[lengthof(columns)] = {0};

	Assert(old->tgnargs == list_length(row->arguments));
	CatalogTupleUpdate(catalog, &tuple->t_self,
	                   heap_modify_tuple_by_cols(tuple, RelationGetDescr(catalog),
	                                             lengthof(columns), columns, values, nulls));
	if (old->tgfoid != row->function_id)
		changeDependencyFor(TriggerRelationId, old->oid, ProcedureRelationId, old->tgfoid,
		                    row->function_id);
	CacheInvalidateRelcacheByRelid(old->tgrelid);
}

void
trigger_row_update(const TriggerRow *row)
{
	List *tables = trigger_lock_tables(row->table_id);
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	ListCell *cell;

	Assert(!OidIsValid(row->parent_id));
	foreach(cell, tables)
	{
		SysScanDesc scan = scan_triggers(catalog, TriggerRelidNameIndexId, Anum_pg_trigger_tgrelid,
		                                 lfirst_oid(cell));
		HeapTuple tuple;

		while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		{
			if (trigger_row_root(((Form_pg_trigger) GETSTRUCT(tuple))->oid).id == row->id)
				update_tuple(catalog, tuple, row);
		}
		systable_endscan(scan);
	}
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

bool
trigger_is_enabled(char enabled)
{
	return enabled == TRIGGER_FIRES_ALWAYS ||
	       enabled == (SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA
	                       ? TRIGGER_FIRES_ON_REPLICA
	                       : TRIGGER_FIRES_ON_ORIGIN);
}

Oid
extension_function(const char *name, int argument_count, const Oid *types)
{
	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
	                       PointerGetDatum(buildoidvector(types, argument_count)),
	                       ObjectIdGetDatum(extension_schema()));
}

char *
columns_sql_list(List *names)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	foreach(cell, names)
		appendStringInfo(&sql, "%s%s", sql.len > 0 ? ", " : "", quote_identifier(lfirst(cell)));
	return sql.data;
}

/* ----
 * Plans that are kept for the session, so that single-row INSERTs don't each plan a query.
 * ----
 */

typedef struct KeptPlan
{
	char *query;
	SPIPlanPtr plan;
} KeptPlan;

static List *kept_plans;

SPIPlanPtr
kept_plan(const char *query, int parameter_count, Oid *types)
{
	KeptPlan *kept;
	MemoryContext caller;
	SPIPlanPtr plan;
	ListCell *cell;

	foreach(cell, kept_plans)
	{
		kept = lfirst(cell);
		if (strcmp(kept->query, query) == 0)
			return kept->plan;
	}
	plan = SPI_prepare(query, parameter_count, types);
	if (plan == NULL || SPI_keepplan(plan) != 0)
		elog(ERROR, "could not prepare \"%s\"", query);

	caller = MemoryContextSwitchTo(TopMemoryContext);
	kept = palloc(sizeof(KeptPlan));
	*kept = (KeptPlan){pstrdup(query), plan};
	kept_plans = lappend(kept_plans, kept);
	MemoryContextSwitchTo(caller);
	return plan;
}

/* ----
 * Locking and altering tables, and acting for their owners.
 * ----
 */

Oid
relation_owner(Oid relation_id)
{
	HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relation_id));
	Oid owner_id;

	if (!HeapTupleIsValid(row))
		return InvalidOid;
	owner_id = ((Form_pg_class) GETSTRUCT(row))->relowner;
	ReleaseSysCache(row);
	return owner_id;
}

List *
relation_lock_leaves(Oid table_id, LOCKMODE mode)
{
	List *tables;
	ListCell *cell;

	table_close(table_open(table_id, mode), NoLock);
	tables = find_all_inheritors(table_id, mode, NULL);
	foreach(cell, tables)
	{
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_PARTITIONED_TABLE)
			tables = foreach_delete_current(tables, cell);
	}
	return tables;
}

bool
relation_lock_within(Oid relation_id, LOCKMODE mode, int timeout_ms)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	volatile bool is_locked = true;

	if (LockTimeout > 0 && LockTimeout <= timeout_ms)
	{
		LockRelationOid(relation_id, mode);
		return true;
	}
	BeginInternalSubTransaction(NULL);
	PG_TRY();
	{
		int level = NewGUCNestLevel();

		set_config_option("lock_timeout", psprintf("%d", timeout_ms), PGC_USERSET, PGC_S_SESSION,
		                  GUC_ACTION_SAVE, true, 0, false);
		LockRelationOid(relation_id, mode);

		/* The time may have run out just as the lock was granted. */
		CHECK_FOR_INTERRUPTS();
		AtEOXact_GUC(false, level);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
		CurrentResourceOwner = owner;
		if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
			ReThrowError(error);
		is_locked = false;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;
	return is_locked;
}

void
run_utility(const char *command)
{
	SPI_connect();
	if (SPI_execute(command, false, 0) < 0)
		elog(ERROR, "could not run: %s", command);
	SPI_finish();
}

void
relation_give_to_owner_of(Oid relation_id, Oid model_id)
{
	Oid owner_id = relation_owner(model_id);

	if (relation_owner(relation_id) != owner_id)
		run_utility(psprintf(
			"ALTER %s %s OWNER TO %s",
			get_rel_relkind(relation_id) == RELKIND_FOREIGN_TABLE ? "FOREIGN TABLE" : "TABLE",
			relation_sql_name(relation_id), quote_identifier(GetUserNameFromId(owner_id, false))));
}

int
safe_settings_begin(void)
{
	static const char *const settings[][2] = {
		{"search_path", "pg_catalog, pg_temp"}, {"extra_float_digits", "3"}, {"DateStyle", "ISO"}};
	int level = NewGUCNestLevel();

	for (size_t i = 0; i < lengthof(settings); i++)
		set_config_option(settings[i][0], settings[i][1], PGC_USERSET, PGC_S_SESSION,
		                  GUC_ACTION_SAVE, true, 0, false);
	return level;
}

void
safe_settings_end(int level)
{
	AtEOXact_GUC(false, level);
}

SavedRole
become_owner_of(Oid relation_id)
{
	Oid owner_id = relation_owner(relation_id);
	SavedRole saved;

	if (!OidIsValid(owner_id))
		elog(ERROR, "cache lookup failed for relation %u", relation_id);
	GetUserIdAndSecContext(&saved.role_id, &saved.security_context);
	SetUserIdAndSecContext(owner_id, saved.security_context | SECURITY_LOCAL_USERID_CHANGE |
	                                     SECURITY_RESTRICTED_OPERATION);
	saved.settings_level = safe_settings_begin();
	return saved;
}

void
restore_role(SavedRole saved)
{
	safe_settings_end(saved.settings_level);
	SetUserIdAndSecContext(saved.role_id, saved.security_context);
}
