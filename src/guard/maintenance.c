/*
 * maintenance.c
 *	  bf_rebuild, bf_verify and bf_guards, and what other commands on a filter mean for its guard.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/progress.h"
#include "commands/trigger.h"
#include "foreign/foreign.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "guard/duplicate.h"
#include "guard/freed.h"
#include "guard/guard.h"
#include "guard/guarded_table.h"
#include "guard/load.h"
#include "guard/relation.h"
#include "guard/search.h"
#include "options/catalog.h"
#include "options/options.h"
#include "util/compat.h"

BF_FUNCTION_INFO_V1(bf_rebuild);
BF_FUNCTION_INFO_V1(bf_verify);
BF_FUNCTION_INFO_V1(bf_guards);

static Oid
filter_of_call(FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(0))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("filter must not be null"),
		                errhint("Name the filter of a guarded table.")));
	if (!table_is_filter(PG_GETARG_OID(0)))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		                errmsg("%s is not a filter", relation_sql_name(PG_GETARG_OID(0))),
		                errhint("Name the filter of a guarded table.  "
		                        "SELECT * FROM bf_guards() lists them.")));
	return PG_GETARG_OID(0);
}

/* Like a writer, this locks the table before the filter. */
static Guard *
lock_guard(Oid filter_id, LOCKMODE mode)
{
	Guard *guard = guard_of_filter(filter_id);

	if (guard != NULL)
	{
		LockRelationOid(guard->root_id, mode);
		guard = guard_of_table(guard->root_id, filter_id);
	}
	if (guard == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
		     errmsg("filter %s is not that of a guard", relation_sql_name(filter_id)),
		     errhint("bf_unique and bf_dedup_table set up guards.  To rebuild any other filter, "
		             "TRUNCATE it and insert its values again.")));
	guard_require_usable(guard);
	LockRelationOid(filter_id, AccessShareLock);
	return guard;
}

/* The filter's shape with two options replaced, checked as any options are. */
static SizedShape
reshape(Oid filter_id, char *capacity, char *error_rate)
{
	List *list =
		options_append(options_append(NIL, "capacity", capacity), "error_rate", error_rate);
	FilterOptions options;
	ListCell *cell;

	foreach(cell, GetForeignTable(filter_id)->options)
	{
		const char *name = lfirst_node(DefElem, cell)->defname;

		if (strcmp(name, "capacity") != 0 && strcmp(name, "error_rate") != 0)
			list = lappend(list, lfirst(cell));
	}
	filter_options_parse(list, &options);
	return options.sized;
}

Datum
bf_rebuild(PG_FUNCTION_ARGS)
{
	Oid filter_id = filter_of_call(fcinfo);
	Guard *guard;
	SizedShape shape;
	double capacity;
	char *capacity_text;
	char *error_rate_text;

	PreventCommandIfReadOnly("bf_rebuild()");
	if (!object_ownercheck_relation(filter_id, GetUserId()))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("must be owner of filter %s", get_rel_name(filter_id)),
		                errhint("Ask its owner to rebuild it.")));

	/* This keeps out changes of the table's shape, and other rebuilds, but no writer. */
	guard = lock_guard(filter_id, ShareUpdateExclusiveLock);
	guard_begin_progress(guard, PROGRESS_CREATEIDX_COMMAND_REINDEX_CONCURRENTLY,
	                     PROGRESS_CREATEIDX_PHASE_BUILD);

	shape = filter_declared_shape(filter_id);
	capacity = PG_ARGISNULL(1) ? (double) shape.capacity : capacity_round(PG_GETARG_FLOAT8(1));
	if (PG_ARGISNULL(1))
	{
		int64 rows = count_rows(relation_lock_leaves(guard->root_id, AccessShareLock));

		pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_TOTAL, rows);
		if (guard_uses_hints(guard))
			rows *= 2;
		if (rows > shape.capacity)
			capacity = 2 * (double) rows;
	}
	capacity_text = psprintf("%.15g", capacity);
	error_rate_text = psprintf("%.15g", PG_ARGISNULL(2) ? shape.error_rate : PG_GETARG_FLOAT8(2));
	shape = reshape(filter_id, capacity_text, error_rate_text);
	if (guard_forbids_ttl(guard))
		guard_require_no_ttl(guard, shape);

	/* Like a writer, lock the partitions before the filter. */
	relation_lock_leaves(guard->root_id, AccessShareLock);
	filter_lock_if_outdated(guard_open_filter(guard, AccessShareLock));
	guard_rebuild(guard, &shape, guard_has(guard, GUARD_EXACT) ? WARNING : 0);
	table_set_option(filter_id, "capacity", capacity_text);
	table_set_option(filter_id, "error_rate", error_rate_text);
	PG_RETURN_VOID();
}

static TupleDesc
result_columns(FunctionCallInfo fcinfo)
{
	TupleDesc columns;

	if (get_call_result_type(fcinfo, NULL, &columns) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	return BlessTupleDesc(columns);
}

Datum
bf_verify(PG_FUNCTION_ARGS)
{
	Oid filter_id = filter_of_call(fcinfo);
	Verification found;

	if (pg_class_aclcheck(filter_id, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("permission denied for filter %s", get_rel_name(filter_id)),
		                errhint("Its owner can run: GRANT SELECT ON %s TO %s;",
		                        relation_sql_name(filter_id),
		                        quote_identifier(GetUserNameFromId(GetUserId(), false)))));
	handle_require_not_withheld(handle_get(filter_id, GetUserId()), ACL_SELECT);
	found = guard_verify(lock_guard(filter_id, AccessShareLock));
	PG_RETURN_DATUM(HeapTupleGetDatum(
		heap_form_tuple(result_columns(fcinfo),
	                    (Datum[]){Int64GetDatum(found.rows), Int64GetDatum(found.unmarked),
	                              Int64GetDatum(found.duplicates)},
	                    (bool[]){false, false, false})));
}

/* What is wrong with a guard's triggers, and the remedy, or NULL. */
static const char *
find_problem(const Guard *guard)
{
	bool is_own = guard->hand_written == NULL;
	List *triggers = triggers_with_clones(is_own ? guard_triggers_naming(guard->filter_id)
	                                             : list_make1(guard->hand_written));
	ListCell *cell;

	if (is_own && !guard_is_complete(guard))
		return psprintf(
			"A trigger is missing.  Run SELECT bf_drop(%s), and set the guard up again.",
			relation_literal(guard->filter_id));
	if (!is_own && guard->hand_written->arguments != NIL &&
	    *(char *) linitial(guard->hand_written->arguments) != '\0' &&
	    !OidIsValid(hand_written_filter(guard)))
		return psprintf("Filter %s was not found.  Create it, or drop the trigger.",
		                (char *) linitial(guard->hand_written->arguments));
	if (guard_has(guard, GUARD_BUILDING))
		return "bf_unique_concurrently has not finished.  If it is no longer running, call it again.";
	foreach(cell, triggers)
	{
		GuardTrigger *trigger = lfirst(cell);

		if (trigger->enabled == TRIGGER_DISABLED ||
		    (is_own && trigger->enabled == TRIGGER_FIRES_ON_REPLICA))
			return psprintf("A trigger is disabled.  Run ALTER TABLE %s ENABLE TRIGGER USER, %s.",
			                relation_sql_name(trigger->table_id),
			                is_own ? "and the guard will read the table"
			                       : "and then load the filter from the table");
	}
	return NULL;
}

/* NULL if printing the key would mean waiting for a lock on the table. */
static char *
describe_key(const Guard *guard)
{
	char *text = NULL;

	if (guard->key == NIL || !ConditionalLockRelationOid(guard->root_id, AccessShareLock))
		return NULL;
	if (guard->hand_written != NULL ? get_rel_name(guard->root_id) != NULL
	                                : guard_of_table(guard->root_id, guard->filter_id) != NULL)
		text = key_deparse(guard->root_id, guard->key, NULL);
	UnlockRelationOid(guard->root_id, AccessShareLock);
	return text;
}

static Datum
text_or_null(const char *text)
{
	return text != NULL ? CStringGetTextDatum(text) : (Datum) 0;
}

static Datum
guard_row(const Guard *guard, TupleDesc columns)
{
	const GuardTrigger *trigger = guard->hand_written;
	Oid filter_id = trigger != NULL ? hand_written_filter(guard) : guard->filter_id;
	char *key = describe_key(guard);
	const char *problem = find_problem(guard);
	bool unknown = guard->key == NIL;
	NullableDatum row[] = {
		{ObjectIdGetDatum(filter_id), !OidIsValid(filter_id)},
		{ObjectIdGetDatum(guard->root_id), false},
		{text_or_null(key), key == NULL},
		{BoolGetDatum(guard_has(guard, GUARD_EXACT)), unknown},
		{text_or_null(on_duplicate_names[guard->on_duplicate]), unknown},
		{ObjectIdGetDatum(guard->rejects_id), !OidIsValid(guard->rejects_id)},
		{BoolGetDatum(guard_has(guard, GUARD_MOVES)), unknown},
		{text_or_null(problem), problem == NULL},
		{BoolGetDatum(!guard_has(guard, GUARD_EXACT) && !guard_tracks_removals(guard)), unknown},
		{text_or_null(trigger != NULL ? trigger->name : NULL), trigger == NULL}};
	Datum values[lengthof(row)];
	bool nulls[lengthof(row)];

	for (size_t i = 0; i < lengthof(row); i++)
	{
		values[i] = row[i].value;
		nulls[i] = row[i].isnull;
	}
	return HeapTupleGetDatum(heap_form_tuple(columns, values, nulls));
}

static List *
listed_guards(void)
{
	List *guards = guards_of_database();
	ListCell *cell;

	foreach(cell, hand_written_guards(InvalidOid))
	{
		Guard *guard = lfirst(cell);

		if (guard->table_id == guard->root_id && guard->on_duplicate != ON_DUPLICATE_KEEP &&
		    hand_written_may_use(guard, hand_written_filter(guard)))
			guards = lappend(guards, guard);
	}
	return guards;
}

/* This reads only the catalogs, so anything that it finds may be gone a moment later. */
Datum
bf_guards(PG_FUNCTION_ARGS)
{
	FuncCallContext *calls;
	Datum row;

	if (SRF_IS_FIRSTCALL())
	{
		MemoryContext caller;

		calls = SRF_FIRSTCALL_INIT();
		caller = MemoryContextSwitchTo(calls->multi_call_memory_ctx);
		calls->tuple_desc = result_columns(fcinfo);
		calls->user_fctx = listed_guards();
		MemoryContextSwitchTo(caller);
	}
	calls = SRF_PERCALL_SETUP();
	if (calls->call_cntr == (uint64) list_length(calls->user_fctx))
		SRF_RETURN_DONE(calls);
	row = guard_row(list_nth(calls->user_fctx, (int) calls->call_cntr), calls->tuple_desc);
	SRF_RETURN_NEXT(calls, row);
}

/* NULL unless the filter has a guard that works, as far as its triggers go. */
static Guard *
usable_guard(Oid filter_id)
{
	Guard *guard = guard_of_filter(filter_id);

	return guard != NULL && guard_is_complete(guard) ? guard : NULL;
}

/* Releases its locks, since there may be more partitions than the lock table has room for. */
static void
examine_indexes(const Guard *guard, Oid table_id)
{
	List *indexes;
	List *locked = NIL;
	Relation table;
	ListCell *cell;

	if (!ConditionalLockRelationOid(table_id, AccessShareLock))
		return;
	if (get_rel_relkind(table_id) == RELKIND_RELATION)
	{
		table = table_open(table_id, NoLock);
		indexes = RelationGetIndexList(table);
		table_close(table, NoLock);
		foreach(cell, indexes)
		{
			if (ConditionalLockRelationOid(lfirst_oid(cell), AccessShareLock))
				locked = lappend_oid(locked, lfirst_oid(cell));
		}
		if (list_length(locked) == list_length(indexes) &&
		    !guard_has_index(guard, table_id, InvalidOid))
			ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			                errmsg("table \"%s\" has no index on the key, so each repeat scans it",
			                       get_rel_name(table_id)),
			                errhint("CREATE INDEX ON %s (%s);", relation_sql_name(guard->root_id),
			                        key_deparse(guard->root_id, guard->key, NULL))));
	}
	foreach(cell, lappend_oid(locked, table_id))
		UnlockRelationOid(lfirst_oid(cell), AccessShareLock);
}

/* Writers lock the table before the filter, and here the filter is locked first.  So never wait. */
void
guard_examine(Oid filter_id)
{
	const Guard *guard = usable_guard(filter_id);
	ListCell *cell;

	if (guard == NULL || !ConditionalLockRelationOid(guard->root_id, AccessShareLock))
		return;

	/* It may have changed before we had the lock. */
	guard = usable_guard(filter_id);
	if (guard == NULL)
		return;
	if (guard_has(guard, GUARD_EXACT))
	{
		foreach(cell, find_all_inheritors(guard->root_id, NoLock, NULL))
			examine_indexes(guard, lfirst_oid(cell));
	}
	if (OidIsValid(guard->rejects_id) &&
	    ConditionalLockRelationOid(guard->rejects_id, AccessShareLock))
		rejects_check(guard->root_id, guard->rejects_id);
}

void
guard_filter_truncated(Oid filter_id)
{
	const Guard *guard = usable_guard(filter_id);

	/* A guard that remembers deleted rows is meant to forget, and goes on from here. */
	if (guard == NULL || !guard_follows_table(guard))
		return;
	if (!ConditionalLockRelationOid(guard->root_id, AccessShareLock))
		guard_mark_stale(guard);
	else if (has_rows(relation_lock_leaves(guard->root_id, AccessShareLock)))
		guard_suspend(guard);
	else if (OidIsValid(guard->freed_id))
	{
		CommandCounterIncrement();
		freed_keys_reset(guard, push_current_snapshot(), NULL, 0);
		PopActiveSnapshot();
		guard_mark_current(guard);
	}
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
	return filter->rd_createSubid == InvalidSubTransactionId ||
	       hand_written_guards(table_id) != NIL || guards_of_table(table_id) != NIL;
}

void
guard_require_fresh_snapshot(Relation filter, EState *statement)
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

/*
 * A shared filter saves round trips.  An owned one only overlaps its cache misses, which does not
 * pay for computing a key twice, so the key must be a column of text as it stands.
 */
static bool
gains_from_read_ahead(const GuardedTable *guarded)
{
	const KeyPlan *key = guarded->key;

	return guard_has(guarded->guard, GUARD_DEDUP_TABLE) ||
	       (key->count == 1 && IsA(linitial(key->computed), Var) &&
	        key->formats[0].format == PART_TEXT);
}

List *
guard_lookup_keys(Relation table)
{
	List *keys = NIL;
	ListCell *cell;

	if (table->trigdesc == NULL || !table->trigdesc->trig_insert_before_row)
		return NIL;
	foreach(cell, guarded_tables(table))
	{
		const GuardedTable *guarded = lfirst(cell);
		const Guard *guard = guarded->guard;
		bool is_own = guard->hand_written == NULL;
		const GuardTrigger *check =
			is_own ? guard->triggers[GUARD_BEFORE_INSERT] : guard->hand_written;
		LookupTrigger *key;

		if (!guarded->is_usable || !gains_from_read_ahead(guarded) ||
		    check->function == FUNCTION_TRACK || check->enabled == TRIGGER_DISABLED ||
		    !TRIGGER_TYPE_MATCHES(check->type, TRIGGER_TYPE_ROW, TRIGGER_TYPE_BEFORE,
		                          TRIGGER_TYPE_INSERT))
			continue;
		key = palloc(sizeof(LookupTrigger));
		*key =
			(LookupTrigger){copyObject(guarded->key->computed), !is_own && check->is_conditional};
		keys = lappend(keys, key);
	}
	return keys;
}
