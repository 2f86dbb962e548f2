/*
 * dedup_table.c
 *	  bf_dedup_table: a filter, its load and its guard in one call.
 *
 * No function is found by overload resolution, so whatever other roles have
 * created in the extension's schema, none of it runs.
 */
#include "postgres.h"

#include <math.h>

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/dbcommands.h"
#include "commands/event_trigger.h"
#include "executor/spi.h"
#include "foreign/foreign.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "filter/filter.h"
#include "guard/dedup_fire.h"
#include "guard/dedup_guard.h"
#include "guard/dedup_table.h"
#include "guard/key_text.h"
#include "guard/relation.h"
#include "options/catalog.h"
#include "shared/lifecycle.h"
#include "util/argument.h"
#include "util/compat.h"
#include "util/value.h"

/* ----
 * What the owner of a guarded table is told about ways to lose rows.
 * ----
 */

#define MILLION 1e6

static Form_pg_attribute
column_named(Relation table, const char *name)
{
	TupleDesc columns = RelationGetDescr(table);

	return TupleDescAttr(columns, SPI_fnumber(columns, name) - 1);
}

static bool
index_starts_with_any(Oid index_id, Relation table, List *columns)
{
	Relation index = index_open(index_id, AccessShareLock);
	AttrNumber first = index->rd_index->indkey.values[0];
	ListCell *cell;

	index_close(index, AccessShareLock);
	foreach(cell, columns)
	{
		if (column_named(table, lfirst(cell))->attnum == first)
			return true;
	}
	return false;
}

static void
advise_on_index(Relation table, List *columns)
{
	List *indexes = RelationGetIndexList(table);
	char *name = relation_sql_name(RelationGetRelid(table));
	ListCell *cell;

	foreach(cell, indexes)
	{
		if (index_starts_with_any(lfirst_oid(cell), table, columns))
			return;
	}
	ereport(NOTICE, (errmsg("without an index, verifying each repeated row scans %s", name),
	                 errhint("CREATE INDEX ON %s (%s);", name, columns_sql_list(columns))));
}

/* Says nothing if not even one row in a million, or in the whole capacity, is likely to go. */
static void
advise_on_error_rate(const SizedShape *shape)
{
	double rows = Max((double) shape->capacity, MILLION);
	double dropped = rows * shape->error_rate;

	if (dropped < 0.5)
		return;
	ereport(
		NOTICE,
		(errmsg("expect up to %.0f of every %.0f new rows to be taken for duplicates and dropped",
	            Max(dropped, 1), rows),
	     shape->growth ? errdetail("The filter's error rate is %g.", shape->error_rate)
	                   : errdetail("The filter's error rate is %g, and rises past %.0f keys.",
	                               shape->error_rate, (double) shape->capacity),
	     errhint("A lower error_rate drops fewer, and verify => true drops none.")));
}

static void
advise_on_equality(Form_pg_attribute column)
{
	if (!key_text_follows_equality(column->atttypid, column->attcollation))
		ereport(
			NOTICE,
			(errmsg("equal values of column \"%s\" are both kept if they are written differently",
		            NameStr(column->attname)),
		     errdetail("The filter compares text, and the column's type (%s) or collation "
		               "calls different texts equal.",
		               format_type_be(column->atttypid)),
		     errhint("Bring the values to one form before they are inserted.")));
}

static void
advise_on_children(Relation table)
{
	if (table->rd_rel->relkind == RELKIND_RELATION &&
	    find_inheritance_children(RelationGetRelid(table), NoLock) != NIL)
		ereport(NOTICE,
		        (errmsg("rows inserted into tables that inherit from %s are not checked",
		                relation_sql_name(RelationGetRelid(table))),
		         errdetail("Only partitions inherit triggers."),
		         errhint("Create a bf_guard trigger with the same arguments on each of them.")));
}

/*
 * Raise a NOTICE for each way to lose rows or keep duplicates.  The columns are a list of names.
 */
static void
advise_on_guard(Relation table, List *columns, const SizedShape *shape, bool verifies)
{
	ListCell *cell;

	if (verifies)
		advise_on_index(table, columns);
	else
		advise_on_error_rate(shape);
	foreach(cell, columns)
		advise_on_equality(column_named(table, lfirst(cell)));
	advise_on_children(table);
}

/*
 * For a partition that has just been detached from this table.
 *
 * A detached partition has no triggers, so rows that come back from it look like repeats.
 */
static void
advise_on_detach(Oid table_id, const char *partition)
{
	List *triggers;
	ListCell *cell;

	if (get_rel_relispartition(table_id))
		table_id = llast_oid(get_partition_ancestors(table_id));
	triggers = list_concat(trigger_rows_calling(extension_function("bf_guard", 0, NULL), table_id),
	                       trigger_rows_calling(extension_function("bf_dedup", 0, NULL), table_id));
	foreach(cell, triggers)
		ereport(
			NOTICE,
			(errmsg(
				 "trigger \"%s\" will drop the rows of \"%s\" if they are inserted into %s again",
				 ((TriggerRow *) lfirst(cell))->name, partition, relation_sql_name(table_id)),
		     errdetail("Its filter has still seen their keys."),
		     errhint("To move them, disable the trigger in the transaction that inserts them.")));
}

/* ----
 * Filling a filter from a table, without missing rows that others have committed.
 *
 * Under REPEATABLE READ a query does not see rows committed since the
 * transaction began.  A filter that is filled from scratch would lack their keys.
 * It still sees rows deleted since then, which a counting filter would never forget.
 * ----
 */

/* Receives the rows of a query and adds their keys to a filter. */
typedef struct KeyReceiver
{
	DestReceiver base;
	Oid filter_id;
	const Handle *handle;
	uint64 handle_epoch;
	KeyPart *parts;
	MemoryContext row_context;
} KeyReceiver;

/* Select from all committed rows, through SPI.  Without a receiver, they go to SPI_tuptable. */
static void
select_latest(const char *list, Oid table_id, DestReceiver *receiver)
{
	char *query = psprintf("SELECT %s FROM %s", list, relation_sql_name(table_id));

	/* A read-only query runs with the active snapshot. */
	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	if (SPI_execute_extended(query, &(SPIExecuteOptions){.read_only = true, .dest = receiver}) < 0)
		elog(ERROR, "could not run: %s", query);
	PopActiveSnapshot();
}

/*
 * These read all committed rows, whatever the isolation level.  The caller has
 * locked out the table's writers.  The columns are a list of names.
 */
static int64
load_count_rows(Oid table_id)
{
	bool is_null;
	int64 count;

	SPI_connect();
	select_latest("pg_catalog.count(*)", table_id, NULL);
	count = DatumGetInt64(SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &is_null));
	SPI_finish();
	return count;
}

static void
start_keys(DestReceiver *self, int operation, TupleDesc columns)
{
	KeyReceiver *receiver = (KeyReceiver *) self;

	receiver->parts = palloc(columns->natts * sizeof(KeyPart));
	for (int i = 0; i < columns->natts; i++)
		key_part_init(&receiver->parts[i], TupleDescAttr(columns, i)->atttypid,
		              CurrentMemoryContext);
	receiver->row_context =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis load", ALLOCSET_DEFAULT_SIZES);
}

static bool
receive_key(TupleTableSlot *row, DestReceiver *self)
{
	KeyReceiver *receiver = (KeyReceiver *) self;
	int count = row->tts_tupleDescriptor->natts;
	MemoryContext caller;
	HashInput input;
	KeyText key;

	slot_getallattrs(row);
	if (memchr(row->tts_isnull, true, count) != NULL)
		return true;
	caller = MemoryContextSwitchTo(receiver->row_context);
	key = key_text(receiver->parts, row->tts_values, count);
	input = text_as_utf8(key.bytes, key.length);
	if (receiver->handle_epoch != handle_epoch)
	{
		receiver->handle_epoch = handle_epoch;
		receiver->handle = handle_open(receiver->filter_id, GetUserId(), ACL_INSERT);
	}
	filter_apply(receiver->handle, OPERATION_ADD, &input);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(receiver->row_context);
	return true;
}

/* The receiver's memory goes with the query's. */
static void
end_keys(DestReceiver *self)
{
}

static void
load_table_keys(Oid table_id, List *columns, Oid filter_id)
{
	KeyReceiver receiver = {.base = {receive_key, start_keys, end_keys, end_keys, DestNone},
	                        .filter_id = filter_id};

	SPI_connect();
	select_latest(columns_sql_list(columns), table_id, &receiver.base);
	SPI_finish();
}

/* Whether the first snapshot sees a row that the second does not. */
static bool
table_has_more_rows(Oid table_id, Snapshot first, Snapshot second)
{
	Relation table = table_open(table_id, AccessShareLock);
	TableScanDesc scan = table_beginscan(table, first, 0, NULL);
	TupleTableSlot *row = table_slot_create(table, NULL);
	TupleTableSlot *seen = table_slot_create(table, NULL);
	bool found = false;

	while (!found && table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		CHECK_FOR_INTERRUPTS();
		found = !table_tuple_fetch_row_version(table, &row->tts_tid, second, seen);
	}
	ExecDropSingleTupleTableSlot(seen);
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	table_close(table, NoLock);
	return found;
}

/*
 * Whether the filter is meant to hold all of the table's keys.  One that was truncated is.  One
 * that this transaction created is only if the table has a trigger that uses a filter.
 */
static bool
is_rebuilt_from(Relation filter, Oid table_id)
{
	if (filter->rd_createSubid == InvalidSubTransactionId)
		return true;
	if (get_rel_relispartition(table_id))
		table_id = llast_oid(get_partition_ancestors(table_id));
	return filter_triggers_on_table(table_id) != NIL;
}

void
load_require_fresh_snapshot(Relation filter, EState *statement)
{
	Snapshot snapshot;
	Snapshot latest;
	bool counts;
	ListCell *cell;

	if (!IsolationUsesXactSnapshot() ||
	    !filter_is_being_rebuilt(handle_get(RelationGetRelid(filter), GetUserId())))
		return;
	counts = handle_get(RelationGetRelid(filter), GetUserId())->options.sized.counting;
	snapshot = statement->es_snapshot;
	latest = RegisterSnapshot(GetLatestSnapshot());
	foreach(cell, statement->es_range_table)
	{
		RangeTblEntry *source = lfirst(cell);

		if (source->rtekind != RTE_RELATION || source->relkind != RELKIND_RELATION ||
		    !is_rebuilt_from(filter, source->relid))
			continue;
		if (table_has_more_rows(source->relid, latest, snapshot))
			ereport(
				ERROR,
				(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			     errmsg("filter \"%s\" would miss rows of \"%s\" that this transaction cannot see",
			            RelationGetRelationName(filter), get_rel_name(source->relid)),
			     errdetail("They were committed after its snapshot was taken."),
			     errhint("Rebuild the filter under READ COMMITTED.")));
		if (counts && table_has_more_rows(source->relid, snapshot, latest))
			ereport(ERROR,
			        (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			         errmsg("filter \"%s\" would count rows of \"%s\" that have been deleted",
			                RelationGetRelationName(filter), get_rel_name(source->relid)),
			         errdetail("They were deleted after this transaction's snapshot was taken."),
			         errhint("Rebuild the filter under READ COMMITTED.")));
	}
	UnregisterSnapshot(latest);
}

/* ----
 * The event trigger that keeps each guard with its filter and columns.
 *
 * A guard's arguments are names.  After any command that renames or moves
 * something, we find which objects they meant before it, and store the names
 * that those objects have now.  That commits or rolls back with the command, and
 * a dump gets the present names.
 *
 * A WHEN clause would follow renames by itself.  But it would also make
 * PostgreSQL refuse to change a key column's type, or to drop the filter before
 * the trigger, and programs written for 1.0 do both.
 * ----
 */

/* Sees all that others have committed, and this transaction's work before the present command. */
static Snapshot
snapshot_before_command(void)
{
	CommandId command = GetActiveSnapshot()->curcid;
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());

	/* Registering has made a copy, which is ours to change. */
	snapshot->curcid = command;
	return snapshot;
}

/* The present name of a column, given its former one. */
static char *
follow_column(Oid table_id, char *name, Snapshot before)
{
	Relation catalog = table_open(AttributeRelationId, AccessShareLock);
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple row;
	char *present = NULL;

	ScanKeyInit(&keys[0], Anum_pg_attribute_attrelid, BTEqualStrategyNumber, F_OIDEQ,
	            ObjectIdGetDatum(table_id));
	ScanKeyInit(&keys[1], Anum_pg_attribute_attname, BTEqualStrategyNumber, F_NAMEEQ,
	            CStringGetDatum(name));
	scan = systable_beginscan(catalog, AttributeRelidNameIndexId, true, before, 2, keys);
	if (HeapTupleIsValid(row = systable_getnext(scan)))
		present = get_attname(table_id, ((Form_pg_attribute) GETSTRUCT(row))->attnum, true);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return present != NULL ? present : name;
}

typedef enum GuardChange
{
	GUARD_UNCHANGED,
	GUARD_RENAMED,
	GUARD_FILTER_REPLACED
} GuardChange;

/* Changes the arguments in memory only. */
static GuardChange
follow_arguments(TriggerRow *guard)
{
	Snapshot before = snapshot_before_command();
	Oid filter_id = guard_filter_as_of(guard, before);
	GuardChange change = GUARD_UNCHANGED;
	ListCell *cell;

	if (OidIsValid(filter_id) && filter_id != guard_filter(guard))
	{
		change = GUARD_RENAMED;

		/* The way to swap filters under 1.0 was to exchange their names and drop the old one. */
		if (get_rel_name(filter_id) == NULL)
		{
			filter_id = guard_namesake_filter(guard);
			change = OidIsValid(filter_id) ? GUARD_FILTER_REPLACED : GUARD_UNCHANGED;
		}
		if (change != GUARD_UNCHANGED)
			linitial(guard->arguments) = guard_lock_filter_name(filter_id);
	}
	for_each_from(cell, guard->arguments, 1)
	{
		char *name = follow_column(guard->table_id, lfirst(cell), before);

		if (change == GUARD_UNCHANGED && strcmp(name, lfirst(cell)) != 0)
			change = GUARD_RENAMED;
		lfirst(cell) = name;
	}
	UnregisterSnapshot(before);
	return change;
}

static void
follow_on_table(Oid table_id)
{
	List *guards;
	ListCell *cell;

	/* Read the guards again, since another transaction may have changed them while we waited. */
	trigger_lock_tables(table_id);
	guards = guards_on_table(table_id);
	foreach(cell, guards)
	{
		TriggerRow *guard = lfirst(cell);
		GuardChange change = follow_arguments(guard);

		if (change != GUARD_UNCHANGED)
			trigger_row_update(guard);
		if (change == GUARD_FILTER_REPLACED)
			ereport(
				WARNING,
				(errmsg("trigger \"%s\" on \"%s\" now uses filter %s", guard->name,
			            get_rel_name(table_id), (char *) linitial(guard->arguments)),
			     errdetail("It stayed with the dropped filter when that was renamed, and "
			               "recorded rows there until now."),
			     errhint("If rows were inserted since the rename, load them into the filter.")));
	}
}

static void
follow_names(void)
{
	List *guards = guards_on_table(InvalidOid);
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, guards)
	{
		TriggerRow *guard = lfirst(cell);

		if (follow_arguments(guard) != GUARD_UNCHANGED)
			tables = list_append_unique_oid(tables, guard->table_id);
	}

	/* One order for everyone's locks. */
	list_sort(tables, list_oid_cmp);
	foreach(cell, tables)
		follow_on_table(lfirst_oid(cell));
}

/* For the triggers of a table, or with InvalidOid of all; with a name, for that trigger only. */
static void
warn_of_unseen_deletes(Oid table_id, const char *name)
{
	Oid function_id = extension_function("bf_dedup", 0, NULL);
	List *triggers = trigger_rows_calling(function_id, table_id);
	ListCell *cell;

	foreach(cell, triggers)
	{
		TriggerRow *trigger = lfirst(cell);

		if (get_rel_relkind(trigger->table_id) == RELKIND_PARTITIONED_TABLE &&
		    !TRIGGER_FOR_DELETE(trigger->type) &&
		    (name == NULL || strcmp(name, trigger->name) == 0))
			ereport(WARNING,
			        (errmsg("trigger \"%s\" on \"%s\" will drop rows that are moved between "
			                "partitions by DELETE and INSERT",
			                trigger->name, get_rel_name(trigger->table_id)),
			         errdetail("Tools such as pg_partman move rows in that way."),
			         errhint("Declare it BEFORE INSERT OR UPDATE OR DELETE.")));
	}
}

static void
notice_detached_partition(const AlterTableStmt *alteration)
{
	/* DETACH PARTITION cannot be combined with other actions. */
	const AlterTableCmd *action = linitial(alteration->cmds);
	Oid table_id;

	if (action->subtype != AT_DetachPartition && action->subtype != AT_DetachPartitionFinalize)
		return;
	table_id = RangeVarGetRelid(alteration->relation, NoLock, true);
	if (OidIsValid(table_id))
		advise_on_detach(table_id, castNode(PartitionCmd, action->def)->name->relname);
}

PG_FUNCTION_INFO_V1(bf_follow_ddl);

Datum
bf_follow_ddl(PG_FUNCTION_ARGS)
{
	Node *command;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
		                errmsg("bf_follow_ddl can only be called as an event trigger"),
		                errhint("The extension has created that trigger.")));
	command = ((EventTriggerData *) fcinfo->context)->parsetree;

	/* pg_upgrade reproduces the catalogs as they were. */
	if (IsBinaryUpgrade)
		PG_RETURN_VOID();
	if (IsA(command, RenameStmt) && ((RenameStmt *) command)->renameType == OBJECT_SCHEMA)
		guard_lock_renamed_schema(get_namespace_oid(((RenameStmt *) command)->newname, false));
	if (IsA(command, RenameStmt) || IsA(command, AlterObjectSchemaStmt) || IsA(command, DropStmt))
		follow_names();
	else if (IsA(command, AlterTableStmt))
		notice_detached_partition((AlterTableStmt *) command);
	else if (IsA(command, CreateTrigStmt))
	{
		CreateTrigStmt *creation = (CreateTrigStmt *) command;
		Oid table_id = RangeVarGetRelid(creation->relation, NoLock, false);

		guards_adopt(table_id);
		warn_of_unseen_deletes(table_id, creation->trigname);
	}
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(bf_adopt_triggers);

/* The update from 1.0 calls this once. */
Datum
bf_adopt_triggers(PG_FUNCTION_ARGS)
{
	guards_adopt(InvalidOid);
	warn_of_unseen_deletes(InvalidOid, NULL);
	PG_RETURN_VOID();
}

/* ----
 * bf_dedup_triggers: which tables are guarded by which filters, for the view bf_status.
 *
 * It reads only the catalogs and locks no table, so anything that it finds may be gone a moment
 * later.  That must not raise an error, and neither must a trigger with nonsense for arguments.
 * ----
 */

PG_FUNCTION_INFO_V1(bf_dedup_triggers);

static const char *const skipping_functions[] = {"bf_guard", "bf_guard_verified", "bf_dedup",
                                                 "bf_dedup_verified"};

/* As when the trigger fires, a name with no schema is first looked for beside the table. */
static Oid
named_filter(const TriggerRow *trigger)
{
	List *parts;
	Oid filter_id;

	if (trigger->arguments == NIL ||
	    !SplitIdentifierString(pstrdup(linitial(trigger->arguments)), '.', &parts) ||
	    list_length(parts) != 1)
		return guard_filter(trigger);
	filter_id = get_relname_relid(linitial(parts), get_rel_namespace(trigger->table_id));
	return OidIsValid(filter_id) ? filter_id : RelnameGetRelid(linitial(parts));
}

/* The topmost trigger among these that a trigger is cloned from, or itself. */
static const TriggerRow *
find_root(const TriggerRow *trigger, List *triggers)
{
	ListCell *cell;

	foreach(cell, triggers)
	{
		if (((TriggerRow *) lfirst(cell))->id == trigger->parent_id)
			return find_root(lfirst(cell), triggers);
	}
	return trigger;
}

/* What to do if the trigger is disabled on its table or on a partition, or else NULL. */
static char *
find_problem(const TriggerRow *root, List *triggers)
{
	ListCell *cell;

	foreach(cell, triggers)
	{
		const TriggerRow *trigger = lfirst(cell);

		if (trigger->is_disabled && find_root(trigger, triggers) == root)
			return psprintf("A trigger is disabled.  Run ALTER TABLE %s ENABLE TRIGGER %s, and "
			                "then load the filter from the table.",
			                relation_sql_name(trigger->table_id), quote_identifier(trigger->name));
	}
	return NULL;
}

static HeapTuple
form_row(const TriggerRow *trigger, List *triggers, TupleDesc columns)
{
	char *problem = find_problem(trigger, triggers);
	Datum values[] = {ObjectIdGetDatum(named_filter(trigger)), ObjectIdGetDatum(trigger->table_id),
	                  CStringGetTextDatum(columns_sql_list(list_copy_tail(trigger->arguments, 1))),
	                  problem != NULL ? CStringGetTextDatum(problem) : (Datum) 0};
	bool nulls[] = {!OidIsValid(DatumGetObjectId(values[0])), false, false, problem == NULL};

	return heap_form_tuple(columns, values, nulls);
}

static List *
form_rows(TupleDesc columns)
{
	List *rows = NIL;

	for (size_t i = 0; i < lengthof(skipping_functions); i++)
	{
		List *triggers = trigger_rows_and_clones_calling(
			extension_function(skipping_functions[i], 0, NULL), InvalidOid);
		ListCell *cell;

		foreach(cell, triggers)
		{
			if (!OidIsValid(((TriggerRow *) lfirst(cell))->parent_id))
				rows = lappend(rows, form_row(lfirst(cell), triggers, columns));
		}
	}
	return rows;
}

Datum
bf_dedup_triggers(PG_FUNCTION_ARGS)
{
	FuncCallContext *calls;
	HeapTuple row;

	if (SRF_IS_FIRSTCALL())
	{
		MemoryContext caller;
		TupleDesc columns;

		calls = SRF_FIRSTCALL_INIT();
		caller = MemoryContextSwitchTo(calls->multi_call_memory_ctx);
		if (get_call_result_type(fcinfo, NULL, &columns) != TYPEFUNC_COMPOSITE)
			elog(ERROR, "return type must be a row type");
		calls->user_fctx = form_rows(BlessTupleDesc(columns));
		MemoryContextSwitchTo(caller);
	}
	calls = SRF_PERCALL_SETUP();
	if (calls->call_cntr == (uint64) list_length(calls->user_fctx))
		SRF_RETURN_DONE(calls);
	row = list_nth(calls->user_fctx, (int) calls->call_cntr);
	SRF_RETURN_NEXT(calls, HeapTupleGetDatum(row));
}

/* ----
 * bf_dedup_table: a filter, its load and its guard in one call.
 * ----
 */

#define LEAST_DEFAULT_CAPACITY 1000000

/* The positions of the SQL function's arguments. */
enum
{
	ARGUMENT_RELATION,
	ARGUMENT_COLUMNS,
	ARGUMENT_CAPACITY,
	ARGUMENT_ERROR_RATE,
	ARGUMENT_VERIFY,
	ARGUMENT_NAME,
	ARGUMENT_GROWTH,
	ARGUMENT_COUNTING,
	ARGUMENT_TTL,
	ARGUMENT_KEY,
	ARGUMENT_SERVER,
	ARGUMENT_ON_ERROR
};

/* Locks out writers, so that no row slips in between the load and the trigger. */
static Relation
open_table_to_guard(Oid table_id)
{
	char kind = get_rel_relkind(table_id);

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		ereport(
			ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
		     errmsg("%s is not a table", kind != '\0' ? relation_sql_name(table_id) : "relation"),
		     errhint("The first argument is the table whose rows are to be deduplicated.")));
	if (!object_ownercheck_relation(table_id, GetUserId()))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("must be owner of table %s", relation_sql_name(table_id)),
		                errhint("Ask its owner to make this call.")));
	if (get_rel_relispartition(table_id))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		                errmsg("%s is a partition", relation_sql_name(table_id)),
		                errhint("Name the whole table, %s.",
		                        relation_sql_name(llast_oid(get_partition_ancestors(table_id))))));
	LockRelationOid(table_id, ShareRowExclusiveLock);
	find_all_inheritors(table_id, ShareRowExclusiveLock, NULL);
	return table_open(table_id, NoLock);
}

/* The argument is an array, or a literal that holds an array or one name. */
static List *
column_names_argument(FunctionCallInfo fcinfo)
{
	List *names = NIL;
	Oid output;
	bool is_varlena;
	char *given;
	char first;
	Datum *items;
	bool *nulls;
	int count;

	if (PG_ARGISNULL(ARGUMENT_COLUMNS))
		return NIL;
	getTypeOutputInfo(get_fn_expr_argtype(fcinfo->flinfo, ARGUMENT_COLUMNS), &output, &is_varlena);
	given = OidOutputFunctionCall(output, PG_GETARG_DATUM(ARGUMENT_COLUMNS));
	first = given[strspn(given, " ")];
	if (first != '{' && first != '[')
		return list_make1(given);
	deconstruct_array(DatumGetArrayTypeP(OidInputFunctionCall(F_ARRAY_IN, given, TEXTOID, -1)),
	                  TEXTOID, -1, false, TYPALIGN_INT, &items, &nulls, &count);
	for (int i = 0; i < count; i++)
		names = lappend(names, nulls[i] ? "" : TextDatumGetCString(items[i]));
	return names;
}

static void
check_columns(Relation table, List *names, bool verifies)
{
	ListCell *cell;

	if (names == NIL)
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("no columns given"),
		         errhint("Name those that make a row a duplicate, as in 'url' or '{site,path}'.")));
	foreach(cell, names)
	{
		const char *name = lfirst(cell);
		int number = SPI_fnumber(RelationGetDescr(table), name);
		Form_pg_attribute column;

		if (number <= 0)
			ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
			                errmsg("column \"%s\" of %s does not exist", name,
			                       relation_sql_name(RelationGetRelid(table))),
			                errhint("Spell each name as the table does, and list several as "
			                        "'{site,path}'.")));
		column = TupleDescAttr(RelationGetDescr(table), number - 1);
		if (column->attgenerated)
			ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			                errmsg("column \"%s\" is generated after triggers fire", name),
			                errhint("Name the columns that it is made from.")));
		if (verifies)
			verify_equality_operator(column);
	}
}

/* Unless its name says otherwise, the filter goes beside the table. */
static RangeVar *
choose_filter_name(Relation table, const char *given)
{
	RangeVar *name =
		given != NULL
			? parse_filter_name(given)
			: makeRangeVar(NULL, name_with_suffix(RelationGetRelationName(table), "_seen"), -1);

	if (name->schemaname == NULL)
		name->schemaname = get_namespace_name(RelationGetNamespace(table));
	return name;
}

/* The key that bf_create gives to a filter of this name. */
static char *
default_key(const RangeVar *name)
{
	return psprintf("bf:%s:%s.%s", get_database_name(MyDatabaseId), name->schemaname,
	                name->relname);
}

/* The filter of this database that has the key, or InvalidOid. */
static Oid
find_filter_with_key(const char *key, const char *server)
{
	Oid filter_id = InvalidOid;
	bool is_null;

	SPI_connect();
	if (SPI_execute_with_args(
			psprintf("SELECT filter FROM %s.bf_filters WHERE key = $1 AND server = $2",
	                 quote_identifier(get_namespace_name(extension_schema()))),
			2, (Oid[]){TEXTOID, TEXTOID},
			(Datum[]){CStringGetTextDatum(key), CStringGetTextDatum(server)}, NULL, false,
			1) == SPI_OK_SELECT &&
	    SPI_processed > 0)
		filter_id = DatumGetObjectId(
			SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &is_null));
	SPI_finish();
	return filter_id;
}

/* The remedy if a filter has the name or key already.  It may be left from a dropped table. */
static char *
hint_for_existing_filter(const char *argument, Oid filter_id)
{
	const TriggerRow *user =
		trigger_using_filter(filter_triggers_on_table(InvalidOid), filter_id, InvalidOid);

	if (user != NULL)
		return psprintf("Filter %s serves a trigger on %s.  For another table or other columns, "
		                "pass another %s.",
		                relation_sql_name(filter_id), relation_sql_name(user->table_id), argument);

	/* bf_dedup_table makes only sized filters.  Any other is there to be shared. */
	if (strcmp(option_text(GetForeignTable(filter_id)->options, "layout", ""), "sized") != 0)
		return psprintf("Pass another %s.", argument);
	return psprintf("Pass another %s.  Or, if it is left from a dropped table and nothing else "
	                "uses it: SELECT bf_drop(%s);",
	                argument, quote_literal_cstr(relation_sql_name(filter_id)));
}

/* What to do if bf_create finds the name or the key in use. */
static char *
hint_for_duplicate(const RangeVar *name, const char *sql_name, const char *key, const char *server)
{
	Oid schema_id = get_namespace_oid(name->schemaname, true);
	Oid filter_id = get_relname_relid(name->relname, schema_id);
	char *own_key = default_key(name);

	if (table_is_filter(filter_id))
		return hint_for_existing_filter("name", filter_id);
	if (OidIsValid(filter_id) || SearchSysCacheExists2(TYPENAMENSP, CStringGetDatum(name->relname),
	                                                   ObjectIdGetDatum(schema_id)))
		return "Pass another name.";
	filter_id = find_filter_with_key(key != NULL ? key : own_key, server);
	if (OidIsValid(filter_id))
		return hint_for_existing_filter("key", filter_id);

	/* Dropping a schema or a database leaves the keys.  Any other key may be another program's. */
	if (key != NULL && strcmp(key, own_key) != 0)
		return "Pass another key.";
	return psprintf("Pass another key.  Or, if no other database or program uses it: "
	                "SELECT bf_drop(bf_attach(%s, %s, %s));",
	                quote_literal_cstr(sql_name), quote_literal_cstr(own_key),
	                quote_literal_cstr(server));
}

static Oid
call_bf_create(FunctionCallInfo fcinfo, const char *name, double capacity, const char *key)
{
	static const Oid types[] = {TEXTOID,     FLOAT8OID, FLOAT8OID, BOOLOID, BOOLOID,
	                            INTERVALOID, TEXTOID,   TEXTOID,   TEXTOID};
	NullableDatum arguments[] = {{CStringGetTextDatum(name), false},
	                             {Float8GetDatum(capacity), false},
	                             fcinfo->args[ARGUMENT_ERROR_RATE],
	                             fcinfo->args[ARGUMENT_GROWTH],
	                             fcinfo->args[ARGUMENT_COUNTING],
	                             fcinfo->args[ARGUMENT_TTL],
	                             {key != NULL ? CStringGetTextDatum(key) : 0, key == NULL},
	                             fcinfo->args[ARGUMENT_SERVER],
	                             fcinfo->args[ARGUMENT_ON_ERROR]};
	Oid function_id = extension_function("bf_create", lengthof(types), types);
	AclResult rights = object_aclcheck_function(function_id, GetUserId(), ACL_EXECUTE);
	FmgrInfo function;
	LOCAL_FCINFO(call, lengthof(types));

	if (rights != ACLCHECK_OK)
		aclcheck_error(rights, OBJECT_FUNCTION, "bf_create");
	fmgr_info(function_id, &function);
	InitFunctionCallInfoData(*call, &function, lengthof(types), InvalidOid, NULL, NULL);
	memcpy(call->args, arguments, sizeof(arguments));
	return DatumGetObjectId(FunctionCallInvoke(call));
}

/*
 * The key for a new filter, or NULL for the default one.  A guard's filter keeps its key when it is
 * renamed, so the default key of its old name can be in use.
 */
static char *
choose_key(const RangeVar *name, const char *server)
{
	char *own_key = default_key(name);
	char *key = own_key;
	Oid holder_id = find_filter_with_key(key, server);

	if (!OidIsValid(holder_id) ||
	    trigger_using_filter(guards_on_table(InvalidOid), holder_id, InvalidOid) == NULL)
		return NULL;
	for (int number = 2; OidIsValid(find_filter_with_key(key, server)); number++)
		key = psprintf("%s~%d", own_key, number);
	return key;
}

static void
replace_duplicate_hint(void *hint)
{
	if (geterrcode() == ERRCODE_DUPLICATE_TABLE || geterrcode() == ERRCODE_DUPLICATE_OBJECT)
		errhint("%s", (const char *) hint);
}

static Oid
create_filter(FunctionCallInfo fcinfo, const RangeVar *name, double capacity)
{
	char *sql_name = quote_qualified_identifier(name->schemaname, name->relname);
	char *server = PG_ARGISNULL(ARGUMENT_SERVER) ? "" : text_argument(fcinfo, ARGUMENT_SERVER);
	char *key =
		PG_ARGISNULL(ARGUMENT_KEY) ? choose_key(name, server) : text_argument(fcinfo, ARGUMENT_KEY);

	/* The catalogs cannot be read once there is an error, so the hint is made first. */
	ErrorContextCallback on_error = {error_context_stack, replace_duplicate_hint,
	                                 hint_for_duplicate(name, sql_name, key, server)};
	Oid filter_id;

	error_context_stack = &on_error;
	filter_id = call_bf_create(fcinfo, sql_name, capacity, key);
	error_context_stack = on_error.previous;
	return filter_id;
}

/* Two tables that share a filter drop each other's rows. */
static void
require_filter_unused(Oid filter_id)
{
	const TriggerRow *user =
		trigger_using_filter(guards_on_table(InvalidOid), filter_id, InvalidOid);

	if (user != NULL)
		ereport(ERROR, (errcode(ERRCODE_DUPLICATE_OBJECT),
		                errmsg("trigger \"%s\" on %s already names filter %s", user->name,
		                       relation_sql_name(user->table_id), relation_sql_name(filter_id)),
		                errdetail("An earlier filter of that name is gone."),
		                errhint("Drop that trigger, or pass another name.")));
}

PG_FUNCTION_INFO_V1(bf_dedup_table);

Datum
bf_dedup_table(PG_FUNCTION_ARGS)
{
	Oid table_id = PG_ARGISNULL(ARGUMENT_RELATION) ? InvalidOid : PG_GETARG_OID(ARGUMENT_RELATION);
	bool verifies = !PG_ARGISNULL(ARGUMENT_VERIFY) && PG_GETARG_BOOL(ARGUMENT_VERIFY);
	List *columns = column_names_argument(fcinfo);
	Relation table;
	double capacity;
	SizedShape shape;
	Oid filter_id;

	PreventCommandIfReadOnly("bf_dedup_table()");
	table = open_table_to_guard(table_id);
	check_columns(table, columns, verifies);
	capacity = PG_ARGISNULL(ARGUMENT_CAPACITY)
	               ? fmax(2 * (double) load_count_rows(table_id), LEAST_DEFAULT_CAPACITY)
	               : PG_GETARG_FLOAT8(ARGUMENT_CAPACITY);

	filter_id = create_filter(
		fcinfo, choose_filter_name(table, text_argument(fcinfo, ARGUMENT_NAME)), capacity);
	require_filter_unused(filter_id);
	load_table_keys(table_id, columns, filter_id);
	shape = handle_get(filter_id, GetUserId())->options.sized;
	guard_create(table_id, filter_id, columns, verifies, shape.counting);
	advise_on_guard(table, columns, &shape, verifies);
	table_close(table, NoLock);
	PG_RETURN_OID(filter_id);
}
