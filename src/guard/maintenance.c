/*
 * maintenance.c
 *	  Checking, listing and rebuilding guards.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_inherits.h"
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

#include "guard/definition.h"
#include "guard/duplicate.h"
#include "guard/fill.h"
#include "guard/maintenance.h"
#include "guard/relation.h"
#include "guard/search.h"
#include "options/catalog.h"
#include "options/options.h"
#include "owned/owned_changes.h"
#include "util/compat.h"

/* ----
 * Noticing that a guard has lost something that it relies on.
 *
 * Writers lock the table before the filter, and here the filter is locked first.  To avoid a
 * deadlock, we do not wait for the table's lock.
 * ----
 */

/* NULL unless the filter has a guard that works, as far as its triggers go. */
static UniqueGuard *
usable_guard(Oid filter_id)
{
	UniqueGuard *guard = unique_guard_of_filter(filter_id);

	return guard != NULL && unique_guard_is_complete(guard) ? guard : NULL;
}

/* Releases its locks, since there may be more partitions than the lock table has room for. */
static void
examine_indexes(const UniqueGuard *guard, Oid table_id)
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
		if (list_length(locked) == list_length(indexes))
			require_indexes(guard, list_make1_oid(table_id), ERROR);
	}
	foreach(cell, lappend_oid(locked, table_id))
		UnlockRelationOid(lfirst_oid(cell), AccessShareLock);
}

void
unique_guard_examine(Oid filter_id)
{
	const UniqueGuard *guard = usable_guard(filter_id);
	ListCell *cell;

	if (guard == NULL || !ConditionalLockRelationOid(guard->root_id, AccessShareLock))
		return;

	/* It may have changed before we had the lock. */
	guard = usable_guard(filter_id);
	if (guard == NULL)
		return;
	if (guard->exact)
	{
		foreach(cell, find_all_inheritors(guard->root_id, NoLock, NULL))
			examine_indexes(guard, lfirst_oid(cell));
	}
	if (OidIsValid(guard->rejects_id) &&
	    ConditionalLockRelationOid(guard->rejects_id, AccessShareLock))
		rejects_check(guard->root_id, guard->rejects_id);
}

void
unique_guard_warn_of_forgotten_rows(Oid filter_id)
{
	const UniqueGuard *guard = usable_guard(filter_id);

	if (guard == NULL || (ConditionalLockRelationOid(guard->root_id, AccessShareLock) &&
	                      !has_rows(relation_lock_leaves(guard->root_id, AccessShareLock))))
		return;
	ereport(WARNING, (errmsg("filter \"%s\" has forgotten the rows of table \"%s\"",
	                         get_rel_name(filter_id), get_rel_name(guard->root_id)),
	                  errdetail("Duplicates of those rows are now let in."),
	                  errhint("Roll back, or CALL bf_rebuild(%s).",
	                          quote_literal_cstr(relation_sql_name(filter_id)))));
}

/* ----
 * bf_rebuild, bf_verify and bf_unique_keys.
 * ----
 */

/* How long a rebuild at first lets writers queue behind its request for the filter's lock. */
#define FIRST_LOCK_TIMEOUT_MS 200

PG_FUNCTION_INFO_V1(bf_rebuild);
PG_FUNCTION_INFO_V1(bf_verify);
PG_FUNCTION_INFO_V1(bf_unique_keys);

static Oid
filter_of_call(FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(0))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("filter must not be null"),
		                errhint("Name the filter that bf_unique returned.")));
	if (!table_is_filter(PG_GETARG_OID(0)))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		                errmsg("%s is not a filter", relation_sql_name(PG_GETARG_OID(0))),
		                errhint("Name the filter that bf_unique returned.  "
		                        "SELECT * FROM bf_unique_keys() lists them.")));
	return PG_GETARG_OID(0);
}

/* Like a writer, this locks the table before the filter. */
static UniqueGuard *
lock_guard(Oid filter_id, LOCKMODE mode)
{
	UniqueGuard *guard = unique_guard_of_filter(filter_id);

	if (guard != NULL)
	{
		LockRelationOid(guard->root_id, mode);
		guard = unique_guard_of_table(guard->root_id, filter_id);
	}
	if (guard == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
		     errmsg("filter %s guards no table through bf_unique", relation_sql_name(filter_id)),
		     errhint("bf_unique_keys() lists the filters that do.  To rebuild any other, "
		             "TRUNCATE it and insert its values again.")));
	unique_guard_require_usable(guard);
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

static void
start_progress(const UniqueGuard *guard)
{
	pgstat_progress_start_command(PROGRESS_COMMAND_CREATE_INDEX, guard->root_id);
	pgstat_progress_update_param(PROGRESS_CREATEIDX_COMMAND,
	                             PROGRESS_CREATEIDX_COMMAND_REINDEX_CONCURRENTLY);
	pgstat_progress_update_param(PROGRESS_CREATEIDX_INDEX_OID, guard->filter_id);
}

/*
 * Take the filter's AccessExclusiveLock, holding up its users as little as possible.
 *
 * Writers queue behind a request for the lock.  So wait for the transactions
 * that use the filter before asking, and step back if a newer one is slow too.
 * The timeout doubles, so that long transactions that overlap cannot starve us.
 */
static void
lock_out_users(const UniqueGuard *guard, Rebuild *rebuild)
{
	LOCKTAG lock;

	SET_LOCKTAG_RELATION(lock, MyDatabaseId, guard->filter_id);
	for (int timeout_ms = FIRST_LOCK_TIMEOUT_MS;;
	     timeout_ms = Min(2 * timeout_ms, PG_INT32_MAX / 2))
	{
		pgstat_progress_update_param(PROGRESS_CREATEIDX_PHASE, PROGRESS_CREATEIDX_PHASE_WAIT_4);
		WaitForLockers(lock, AccessExclusiveLock, true);
		rebuild_catch_up(rebuild);
		if (relation_lock_within(guard->filter_id, AccessExclusiveLock, timeout_ms))
			return;

		/* Giving up has rolled back a subtransaction, which ends the progress report. */
		start_progress(guard);
	}
}

Datum
bf_rebuild(PG_FUNCTION_ARGS)
{
	Oid filter_id = filter_of_call(fcinfo);
	UniqueGuard *guard;
	SizedShape shape;
	double capacity;
	char *capacity_text;
	char *error_rate_text;
	Rebuild *rebuild;

	PreventCommandIfReadOnly("bf_rebuild()");
	if (!object_ownercheck_relation(filter_id, GetUserId()))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("must be owner of filter %s", get_rel_name(filter_id)),
		                errhint("Ask its owner to rebuild it.")));

	/* This keeps out changes of the table's shape, and other rebuilds, but no writer. */
	guard = lock_guard(filter_id, ShareUpdateExclusiveLock);
	start_progress(guard);

	shape = filter_shape_of(filter_id);
	capacity = PG_ARGISNULL(1) ? (double) shape.capacity : capacity_round(PG_GETARG_FLOAT8(1));
	if (PG_ARGISNULL(1))
	{
		int64 rows = count_rows(relation_lock_leaves(guard->root_id, AccessShareLock));

		pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_TOTAL, rows);
		if (rows > shape.capacity)
			capacity = 2 * (double) rows;
	}
	capacity_text = psprintf("%.15g", capacity);
	error_rate_text = psprintf("%.15g", PG_ARGISNULL(2) ? shape.error_rate : PG_GETARG_FLOAT8(2));
	shape = reshape(filter_id, capacity_text, error_rate_text);
	if (guard->exact && shape.ttl_ms > 0)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("the filter of an exact guard cannot have a ttl"),
		                errhint("ALTER FOREIGN TABLE %s OPTIONS (DROP ttl);",
		                        relation_sql_name(filter_id))));

	/* Like a writer, lock the partitions before the filter's storage. */
	relation_lock_leaves(guard->root_id, AccessShareLock);
	rebuild = rebuild_begin(filter_id, &shape);
	pgstat_progress_update_param(PROGRESS_CREATEIDX_PHASE, PROGRESS_CREATEIDX_PHASE_BUILD);

	/*
	 * List the partitions again, since our lock does not keep a partition from gaining partitions
	 * of its own.  The keys of any that are attached from now on arrive through the journal.
	 */
	fill_rebuild(guard, relation_lock_leaves(guard->root_id, AccessShareLock), rebuild);
	rebuild_write(rebuild);
	lock_out_users(guard, rebuild);
	run_utility(psprintf("ALTER FOREIGN TABLE %s OPTIONS (SET capacity '%s', SET error_rate '%s')",
	                     relation_sql_name(filter_id), capacity_text, error_rate_text));
	rebuild_swap(rebuild);
	pgstat_progress_end_command();
	PG_RETURN_VOID();
}

typedef struct Verification
{
	OwnedFilter *filter;
	int64 unmarked;
} Verification;

static void
verify_key(KeyScan *scan, const RowKey *key)
{
	Verification *verification = scan->argument;

	verification->unmarked += !owned_exists(verification->filter, key->mark);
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
	Verification verification = {0};
	KeyScan scan = {.visit = verify_key, .argument = &verification};
	Datum values[2];
	bool nulls[2] = {false};

	if (pg_class_aclcheck(filter_id, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("permission denied for filter %s", get_rel_name(filter_id)),
		                errhint("Its owner can run: GRANT SELECT ON %s TO %s;",
		                        relation_sql_name(filter_id),
		                        quote_identifier(GetUserNameFromId(GetUserId(), false)))));
	scan.guard = lock_guard(filter_id, AccessShareLock);
	scan.leaves = relation_lock_leaves(scan.guard->root_id, AccessShareLock);

	/* On a standby, opening the filter brings it up to date, so that must follow the snapshot. */
	push_current_snapshot();
	verification.filter = owned_open(filter_id);
	key_scan_run(&scan);
	PopActiveSnapshot();

	values[0] = Int64GetDatum(scan.keys);
	values[1] = Int64GetDatum(verification.unmarked);
	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(result_columns(fcinfo), values, nulls)));
}

/* What is wrong with a guard's triggers, and the remedy, or NULL. */
static char *
find_problem(const UniqueGuard *guard)
{
	char *filter = quote_literal_cstr(relation_sql_name(guard->filter_id));
	ListCell *cell;

	if (!unique_guard_is_complete(guard))
		return psprintf("A trigger is missing.  Run SELECT bf_drop(%s), and call bf_unique again.",
		                filter);
	foreach(cell, unique_triggers_of_filter(guard->filter_id))
	{
		UniqueTrigger *trigger = lfirst(cell);

		if (trigger->enabled == TRIGGER_DISABLED || trigger->enabled == TRIGGER_FIRES_ON_REPLICA)
			return psprintf("A trigger is disabled.  Run ALTER TABLE %s ENABLE ALWAYS TRIGGER %s, "
			                "and then CALL bf_rebuild(%s).",
			                relation_sql_name(trigger->table_id), quote_identifier(trigger->name),
			                filter);
	}
	return NULL;
}

/* NULL if printing the key would mean waiting for a lock on the table. */
static char *
describe_key(const UniqueGuard *guard)
{
	char *text = NULL;

	if (guard->key == NIL || !ConditionalLockRelationOid(guard->root_id, AccessShareLock))
		return NULL;
	if (unique_guard_of_table(guard->root_id, guard->filter_id) != NULL)
		text = key_deparse(guard->root_id, guard->key, NULL);
	UnlockRelationOid(guard->root_id, AccessShareLock);
	return text;
}

static Datum
guard_row(const UniqueGuard *guard, TupleDesc columns)
{
	char *key = describe_key(guard);
	char *problem = find_problem(guard);
	Datum values[] = {ObjectIdGetDatum(guard->filter_id),
	                  ObjectIdGetDatum(guard->root_id),
	                  key != NULL ? CStringGetTextDatum(key) : (Datum) 0,
	                  BoolGetDatum(guard->exact),
	                  CStringGetTextDatum(on_duplicate_names[guard->on_duplicate]),
	                  ObjectIdGetDatum(guard->rejects_id),
	                  BoolGetDatum(guard->moves),
	                  problem != NULL ? CStringGetTextDatum(problem) : (Datum) 0};
	bool unknown = guard->key == NIL;
	bool nulls[] = {false,   false,          key == NULL,
	                unknown, unknown,        !OidIsValid(guard->rejects_id),
	                unknown, problem == NULL};

	return HeapTupleGetDatum(heap_form_tuple(columns, values, nulls));
}

Datum
bf_unique_keys(PG_FUNCTION_ARGS)
{
	FuncCallContext *calls;
	Datum row;

	if (SRF_IS_FIRSTCALL())
	{
		MemoryContext caller;

		calls = SRF_FIRSTCALL_INIT();
		caller = MemoryContextSwitchTo(calls->multi_call_memory_ctx);
		calls->tuple_desc = result_columns(fcinfo);
		calls->user_fctx = unique_guards_of_database();
		MemoryContextSwitchTo(caller);
	}
	calls = SRF_PERCALL_SETUP();
	if (calls->call_cntr == (uint64) list_length(calls->user_fctx))
		SRF_RETURN_DONE(calls);
	row = guard_row(list_nth(calls->user_fctx, (int) calls->call_cntr), calls->tuple_desc);
	SRF_RETURN_NEXT(calls, row);
}
