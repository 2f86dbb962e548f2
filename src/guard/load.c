/*
 * load.c
 *	  Reading a guarded table, to bring its filter into step with it.
 *
 * A filter is derived from its table, like an index.  Its option keys_read says under which
 * functions and locales the keys were computed, or that something has since parted the two.  If
 * that is not what holds now, the next writer reads the table before it asks the filter anything.
 *
 * A shared filter also has what others have added, so reading the table only adds to it.  Its old
 * keys must then be freed while the table still has them, which guard_suspend() does.  A guard that
 * had no such warning cannot tell them from the others' values, and refuses to go on.
 *
 * Duplicates are found by sorting digests of the keys, which needs no index, spills to disk, and
 * does not depend on the filter's error rate.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "commands/progress.h"
#include "executor/executor.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"
#include "utils/typcache.h"

#include "guard/duplicate.h"
#include "guard/freed.h"
#include "guard/guarded_table.h"
#include "guard/load.h"
#include "guard/relation.h"
#include "guard/rights.h"
#include "guard/search.h"
#include "options/catalog.h"
#include "options/options.h"
#include "util/compat.h"

#define ROWS_BETWEEN_REPORTS 1024

#define KEYS_READ "keys_read"

/* Its values when the filter does not stand for the table. */
#define STALE "stale"
#define SUSPENDED "suspended" /* a shared guard has freed all its keys */
#define EMPTIED "emptied"     /* SQL has deleted from the freed keys */
#define RESTORED "restored"   /* rows were restored unchecked */

/* One read of the whole table. */
typedef struct Load
{
	KeyScan scan;
	KeyVisitor visit; /* or NULL */
	MemoryContext context;

	/* If they are looked for: the digest of each row whose key an earlier row had, in order. */
	Tuplesortstate *sort;
	pg_uuid_t *repeats;
	int64 repeat_count;
	char *example;

	/* For the visitors. */
	FilterRebuild *rebuild;
	bool uses_hints;
	Oid hinted_id; /* the partition last read, and its hint */
	uint32 partition_hint;
	FreedKeys freed;
	int64 unmarked;
} Load;

/* Within another command, such as COPY, the report is that command's. */
static void
report_progress(int parameter, int64 value)
{
	if (MyBEEntry != NULL && MyBEEntry->st_progress_command == PROGRESS_COMMAND_CREATE_INDEX)
		pgstat_progress_update_param(parameter, value);
}

void
guard_begin_progress(const Guard *guard, int command, int phase)
{
	pgstat_progress_start_command(PROGRESS_COMMAND_CREATE_INDEX, guard->root_id);
	report_progress(PROGRESS_CREATEIDX_COMMAND, command);
	report_progress(PROGRESS_CREATEIDX_INDEX_OID, guard->filter_id);
	report_progress(PROGRESS_CREATEIDX_PHASE, phase);
}

/* Not a synchronized scan: it starts at block 0, so that the block number shows its progress. */
static TableScanDesc
begin_table_scan(Relation table)
{
	return table_beginscan_strat(table, GetActiveSnapshot(), 0, NULL, true, false);
}

static void
scan_leaf(KeyScan *scan, Relation table, MemoryContext row_context)
{
	TupleTableSlot *row = table_slot_create(table, NULL);
	TableScanDesc rows = begin_table_scan(table);
	KeyReader *reader = key_reader_create(guard_plan_key(scan->guard, table, 0));
	MemoryContext caller = CurrentMemoryContext;

	scan->leaf_guard = *scan->guard;
	scan->leaf_guard.table_id = RelationGetRelid(table);
	scan->leaf_guard.key = key_of_partition(scan->guard->table_id, scan->guard->key, table);
	scan->row_id = &row->tts_tid;
	report_progress(PROGRESS_SCAN_BLOCKS_TOTAL, RelationGetNumberOfBlocks(table));

	while (table_scan_getnextslot(rows, ForwardScanDirection, row))
	{
		RowKey key;

		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(row_context);
		if (row_key_read(reader, row, &key))
		{
			scan->visit(scan, &key);
			if (scan->keys++ % ROWS_BETWEEN_REPORTS == 0)
			{
				report_progress(PROGRESS_CREATEIDX_TUPLES_DONE, scan->keys);
				report_progress(PROGRESS_SCAN_BLOCKS_DONE, ItemPointerGetBlockNumber(scan->row_id));
			}
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	table_endscan(rows);
	ExecDropSingleTupleTableSlot(row);
}

void
key_scan_run(KeyScan *scan)
{
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis key scan", ALLOCSET_DEFAULT_SIZES);
	SavedRole caller = become_owner_of(scan->guard->root_id);
	bool owns_report =
		MyBEEntry != NULL && MyBEEntry->st_progress_command == PROGRESS_COMMAND_INVALID;
	ErrorContextCallback *on_error = push_error_hint(
		ERRCODE_UNDEFINED_FUNCTION,
		"A guard reads its table with an empty search_path.  Have the key's functions name the "
		"schema of what they call, or use ALTER FUNCTION ... SET search_path.");
	ListCell *cell;

	if (owns_report)
		guard_begin_progress(scan->guard, PROGRESS_CREATEIDX_COMMAND_CREATE,
		                     PROGRESS_CREATEIDX_PHASE_BUILD);
	report_progress(PROGRESS_CREATEIDX_PARTITIONS_TOTAL, list_length(scan->leaves));
	foreach(cell, scan->leaves)
	{
		Relation table = table_open(lfirst_oid(cell), NoLock);

		scan_leaf(scan, table, row_context);
		table_close(table, NoLock);
		report_progress(PROGRESS_CREATEIDX_PARTITIONS_DONE, foreach_current_index(cell) + 1);
	}
	if (owns_report)
		pgstat_progress_end_command();
	error_context_stack = on_error->previous;
	restore_role(caller);
	MemoryContextDelete(row_context);
}

/* Push a snapshot of all that is committed, and of this transaction's commands before this one. */
static void
push_snapshot_before(CommandId command)
{
	push_current_snapshot()->curcid = command;
}

static int64
count_rows_before(List *leaves, CommandId command, int64 limit)
{
	int64 count = 0;
	ListCell *cell;

	push_snapshot_before(command);
	foreach(cell, leaves)
	{
		Relation table = table_open(lfirst_oid(cell), NoLock);
		TupleTableSlot *row = table_slot_create(table, NULL);
		TableScanDesc rows = begin_table_scan(table);

		for (; count < limit && table_scan_getnextslot(rows, ForwardScanDirection, row); count++)
			CHECK_FOR_INTERRUPTS();
		table_endscan(rows);
		ExecDropSingleTupleTableSlot(row);
		table_close(table, NoLock);
	}
	PopActiveSnapshot();
	return count;
}

int64
count_rows(List *leaves)
{
	return count_rows_before(leaves, InvalidCommandId, PG_INT64_MAX);
}

bool
has_rows(List *leaves)
{
	return count_rows_before(leaves, InvalidCommandId, 1) > 0;
}

const Handle *
guard_open_filter(const Guard *guard, LOCKMODE mode)
{
	if (mode != NoLock)
		LockRelationOid(guard->filter_id, mode);
	return handle_get(guard->filter_id, relation_owner(guard->filter_id));
}

void
guard_require_no_ttl(const Guard *guard, SizedShape shape)
{
	char *filter;

	if (shape.ttl_ms == 0)
		return;
	filter = relation_sql_name(guard->filter_id);
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
	                errmsg("filter \"%s\" has a ttl, so it cannot stand for the rows of \"%s\"",
	                       get_rel_name(guard->filter_id), get_rel_name(guard->root_id)),
	                errhint("Drop the option ttl with ALTER FOREIGN TABLE %s, if it has it, and "
	                        "then CALL bf_rebuild(%s).",
	                        filter, quote_literal_cstr(filter))));
}

SizedShape
filter_declared_shape(Oid filter_id)
{
	FilterOptions options;

	filter_options_parse(GetForeignTable(filter_id)->options, &options);
	return options.sized;
}

static bool
keys_read_is(const Guard *guard, const char *value)
{
	return strcmp(option_text(GetForeignTable(guard->filter_id)->options, KEYS_READ, ""), value) ==
	       0;
}

/* The lock does not conflict with those of the filter's users. */
static void
set_keys_read(const Guard *guard, const char *value)
{
	if (keys_read_is(guard, value))
		return;
	LockRelationOid(guard->filter_id, ShareUpdateExclusiveLock);
	CacheInvalidateRelcacheByRelid(guard->filter_id);
	table_set_option(guard->filter_id, KEYS_READ, value[0] != '\0' ? value : NULL);
}

static void
load_key(KeyScan *scan, RowKey *key)
{
	Load *load = scan->argument;

	if (load->sort != NULL)
	{
		pg_uuid_t digest = row_key_digest(key);

		tuplesort_putdatum(load->sort, UUIDPGetDatum(&digest), false);
	}
	if (load->visit != NULL)
		load->visit(scan, key);
}

static void
find_repeats(Load *load)
{
	pg_uuid_t *previous = NULL;
	int64 capacity = 64;
	Datum value;
	bool is_null;

	load->repeats = palloc(capacity * sizeof(pg_uuid_t));
	tuplesort_performsort(load->sort);
	while (tuplesort_getdatum_compat(load->sort, &value, &is_null))
	{
		CHECK_FOR_INTERRUPTS();
		if (load->repeat_count == capacity)
			load->repeats = repalloc_huge(load->repeats, (capacity *= 2) * sizeof(pg_uuid_t));
		if (previous != NULL && memcmp(previous, DatumGetPointer(value), UUID_LEN) == 0)
			load->repeats[load->repeat_count++] = *previous;
		if (previous != NULL)
			pfree(previous);
		previous = DatumGetUUIDP(value);
	}
	tuplesort_end(load->sort);
	load->sort = NULL;
}

/* Under the active snapshot. */
static void
read_table(Load *load, const Guard *guard, KeyVisitor visit, bool finds_repeats)
{
	load->scan = (KeyScan){.guard = guard,
	                       .leaves = relation_lock_leaves(guard->root_id, AccessShareLock),
	                       .visit = load_key,
	                       .argument = load};
	load->visit = visit;
	load->context = CurrentMemoryContext;
	if (finds_repeats)
		load->sort =
			tuplesort_begin_datum(UUIDOID, lookup_type_cache(UUIDOID, TYPECACHE_LT_OPR)->lt_opr,
		                          InvalidOid, false, maintenance_work_mem, NULL, 0);
	key_scan_run(&load->scan);
	if (finds_repeats)
		find_repeats(load);
}

static void
find_example(KeyScan *scan, RowKey *key)
{
	Load *load = scan->argument;
	char *text;

	if (load->example != NULL || memcmp(row_key_digest(key).data, load->repeats, UUID_LEN) != 0)
		return;
	text = duplicate_describe(&scan->leaf_guard, key);
	if (text != NULL)
		load->example = MemoryContextStrdup(load->context, text);
}

static void
report_duplicates(Load *load, const Guard *guard, int level)
{
	long long count = load->repeat_count;

	if (level == 0 || count == 0)
		return;

	/* An example is worth a second scan only when the user has to act. */
	if (level != NOTICE)
		read_table(load, guard, find_example, false);
	ereport(level,
	        (errcode(level == NOTICE ? ERRCODE_SUCCESSFUL_COMPLETION : ERRCODE_UNIQUE_VIOLATION),
	         errmsg_plural("table \"%s\" already has %lld duplicate",
	                       "table \"%s\" already has %lld duplicates", count,
	                       get_rel_name(guard->root_id), count),
	         load->example != NULL ? errdetail("Key %s is duplicated.", load->example) : 0,
	         level == ERROR ? errhint("Delete the extra rows, or give exact => false.")
	                        : errhint("They stay until you delete them.")));
}

static void
rebuild_key(KeyScan *scan, RowKey *key)
{
	Load *load = scan->argument;

	filter_rebuild_add(load->rebuild, &key->value.input);
	if (load->uses_hints)
	{
		Hint hint;
		HashInput input;

		if (load->hinted_id != scan->leaf_guard.table_id)
			load->partition_hint = hint_for_partition(load->hinted_id = scan->leaf_guard.table_id);
		hint = hint_make(key, load->partition_hint);
		input = hint_input(&hint);
		filter_rebuild_add(load->rebuild, &input);
	}
}

/* Take the filter's AccessExclusiveLock, holding up its users as little as possible. */
static void
lock_out_users(const Guard *guard, FilterRebuild *rebuild)
{
	for (int attempt = 0;; attempt++)
	{
		/* Giving up rolls back a subtransaction, which ends the report. */
		guard_begin_progress(guard, PROGRESS_CREATEIDX_COMMAND_REINDEX_CONCURRENTLY,
		                     PROGRESS_CREATEIDX_PHASE_WAIT_4);
		relation_await_lockers(guard->filter_id, AccessExclusiveLock);
		filter_rebuild_catch_up(rebuild);
		if (relation_try_lock(guard->filter_id, AccessExclusiveLock, attempt))
			break;
	}
	pgstat_progress_end_command();
}

static void
rebuild_as_of(const Guard *guard, const SizedShape *shape, int level, CommandId command,
              bool is_online)
{
	Load load = {.uses_hints = guard_uses_hints(guard)};
	char *dependencies = key_dependencies(guard->key);

	/* Like a writer, lock the partitions before the filter.  Nobody can make it stale meanwhile. */
	relation_lock_leaves(guard->root_id, AccessShareLock);
	LockRelationOid(guard->filter_id, guard_has(guard, GUARD_DEDUP_TABLE)
	                                      ? ShareRowExclusiveLock
	                                      : ShareUpdateExclusiveLock);
	load.rebuild = filter_rebuild_begin(guard_open_filter(guard, RowExclusiveLock), shape);

	/*
	 * List the partitions again, since our lock does not keep a partition from gaining partitions
	 * of its own.  The filter takes in the keys of any that are attached from now on.
	 */
	push_snapshot_before(command);
	read_table(&load, guard, rebuild_key, level != 0 || OidIsValid(guard->freed_id));
	report_duplicates(&load, guard, level);
	filter_rebuild_write(load.rebuild);

	if (is_online)
		lock_out_users(guard, load.rebuild);
	filter_rebuild_swap(load.rebuild);
	if (OidIsValid(guard->freed_id))
		freed_keys_reset(guard, GetActiveSnapshot(), load.repeats, load.repeat_count);
	PopActiveSnapshot();
	guard_hide_storage(guard);
	set_keys_read(guard, dependencies);
}

void
guard_rebuild(const Guard *guard, const SizedShape *shape, int level)
{
	CommandCounterIncrement();
	rebuild_as_of(guard, shape, level, GetCurrentCommandId(false), true);
}

static void
add_missing_key(KeyScan *scan, RowKey *key)
{
	const Handle *handle = guard_open_filter(scan->guard, NoLock);
	Load *load = scan->argument;

	if (!filter_exists(handle, &key->value))
		filter_add(handle, &key->value);
	if (OidIsValid(scan->guard->freed_id))
		freed_keys_replace(&load->freed, row_key_digest(key), 0);
}

static void
add_missing_keys(const Guard *guard, CommandId command)
{
	Load load = {.freed = {.guard = guard}};
	bool has_list = OidIsValid(guard->freed_id);
	ErrorContextCallback *on_error;

	relation_lock_leaves(guard->root_id, AccessShareLock);
	LockRelationOid(guard->filter_id, has_list ? ShareRowExclusiveLock : RowExclusiveLock);
	push_snapshot_before(command);

	/* The usual hint is to commit more often, but one command adds all of these keys. */
	on_error = push_error_hint(
		ERRCODE_PROGRAM_LIMIT_EXCEEDED,
		psprintf("The filter lacks that many keys of its table.  First CALL bf_rebuild(%s), which "
	             "has no limit, but forgets deleted keys.",
	             relation_literal(guard->filter_id)));
	read_table(&load, guard, add_missing_key, has_list);
	error_context_stack = on_error->previous;
	for (int64 i = 0; i < load.repeat_count; i++)
		freed_keys_replace(&load.freed, load.repeats[i], 1);
	if (has_list)
		freed_keys_flag_all(&load.freed, false);
	PopActiveSnapshot();
	if (!filter_is_complete(guard_open_filter(guard, NoLock)))
		filter_declare_complete(guard_open_filter(guard, NoLock));
	guard_mark_current(guard);
}

static void
verify_key(KeyScan *scan, RowKey *key)
{
	Load *load = scan->argument;

	load->unmarked += !filter_exists(guard_open_filter(scan->guard, NoLock), &key->value);
}

Verification
guard_verify(const Guard *guard)
{
	Load load = {0};

	relation_lock_leaves(guard->root_id, AccessShareLock);
	push_current_snapshot();
	read_table(&load, guard, verify_key, true);
	PopActiveSnapshot();
	return (Verification){load.scan.keys, load.unmarked, load.repeat_count};
}

void
guard_require_unique(const Guard *guard)
{
	Load load = {0};

	relation_lock_leaves(guard->root_id, AccessShareLock);
	push_current_snapshot();
	read_table(&load, guard, NULL, true);
	report_duplicates(&load, guard, ERROR);
	PopActiveSnapshot();
}

static int
compare_digests(const void *a, const void *b)
{
	return memcmp(a, b, UUID_LEN);
}

static void
refuse_repeated_key(KeyScan *scan, RowKey *key)
{
	const Load *load = scan->argument;
	pg_uuid_t digest = row_key_digest(key);

	if (bsearch(&digest, load->repeats, load->repeat_count, sizeof(digest), compare_digests))
		duplicate_raise(&scan->leaf_guard, key);
}

void
guard_require_unique_in(const Guard *guard, List *leaves)
{
	Load load = {0};
	KeyScan scan = {
		.guard = guard, .leaves = leaves, .visit = refuse_repeated_key, .argument = &load};

	/* Wait for the open writers, whose rows could not be seen. */
	relation_lock_leaves(guard->root_id, AccessShareLock);
	LockRelationOid(guard->filter_id, ShareRowExclusiveLock);
	push_current_snapshot();
	read_table(&load, guard, NULL, true);
	if (load.repeat_count > 0)
		key_scan_run(&scan);
	PopActiveSnapshot();
}

void
guard_mark_current(const Guard *guard)
{
	/* Reading the table may have given the filter new storage. */
	guard_hide_storage(guard);
	set_keys_read(guard, key_dependencies(guard->key));
}

/* Even if it is stale already, wait for a reader of the table, who would not see our change. */
static void
mark_in_doubt(const Guard *guard, const char *reason)
{
	LockRelationOid(guard->filter_id, ShareUpdateExclusiveLock);
	if (!keys_read_is(guard, RESTORED) && !keys_read_is(guard, SUSPENDED))
		set_keys_read(guard, reason);
}

void
guard_mark_stale(const Guard *guard)
{
	mark_in_doubt(guard, STALE);
}

void
guard_note_emptied_list(const Guard *guard)
{
	mark_in_doubt(guard, EMPTIED);
}

static void
free_key(KeyScan *scan, RowKey *key)
{
	freed_keys_add(&((Load *) scan->argument)->freed, key);
}

/*
 * A shared filter will not be rebuilt, so the keys of rows that are deleted from now on would stay
 * seen.  Free all keys now.  Reading the table takes back those that still have a row.
 */
void
guard_suspend(const Guard *guard)
{
	guard = guard_of_table(guard->root_id, guard->filter_id);
	if (guard_is_complete(guard) && guard_has(guard, GUARD_DEDUP_TABLE) &&
	    OidIsValid(guard->freed_id))
	{
		Load load = {.freed = {.guard = guard}};

		relation_lock_leaves(guard->root_id, AccessShareLock);
		LockRelationOid(guard->filter_id, ShareRowExclusiveLock);
		if (guard_is_current(guard))
		{
			push_current_snapshot();
			read_table(&load, guard, free_key, false);
			PopActiveSnapshot();
			freed_keys_flag_all(&load.freed, true);
			set_keys_read(guard, SUSPENDED);
		}
	}
	guard_mark_stale(guard);
}

/* Only the first job of a parallel restore takes the lock, so that the others need not queue. */
void
guard_note_restore(const Guard *guard)
{
	if (guard_is_being_restored(guard))
		return;
	guard_suspend(guard);
	set_keys_read(guard, RESTORED);
}

bool
guard_is_being_restored(const Guard *guard)
{
	return keys_read_is(guard, RESTORED);
}

/* Keeps no lock, which would hold up another writer that is already reading the table. */
bool
guard_is_current(const Guard *guard)
{
	const Handle *handle = guard_open_filter(guard, AccessShareLock);
	bool is_current =
		keys_read_is(guard, key_dependencies(guard->key)) && filter_is_complete(handle);

	UnlockRelationOid(guard->filter_id, AccessShareLock);
	return is_current;
}

/*
 * Whether a shared guard with freed keys starts afresh, as after TRUNCATE.  It does if a cleaner
 * has emptied its list together with the table, or with the triggers disabled.
 */
static bool
was_cleaned(const Guard *guard, const Handle *handle, CommandId command)
{
	bool is_cleaned;

	if (freed_keys_are_all(guard))
		return false;
	is_cleaned =
		keys_read_is(guard, SUSPENDED) ||
		(keys_read_is(guard, EMPTIED) &&
	     count_rows_before(relation_lock_leaves(guard->root_id, AccessShareLock), command, 1) == 0);
	if (!is_cleaned || filter_has_other_databases(handle))
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		     errmsg("the guard of \"%s\" cannot tell its old keys from what others have added to "
		            "filter \"%s\"",
		            get_rel_name(guard->root_id), get_rel_name(guard->filter_id)),
		     errdetail("The key has changed its meaning, as in another locale, or rows or "
		               "freed keys have gone unseen."),
		     errhint("CALL bf_rebuild(%s) forgets what the others have added.  To keep that, and "
		             "the old keys too, call bf_dedup_table with remember_deleted => true.",
		             relation_literal(guard->filter_id))));
	return true;
}

/* A rebuild would forget deleted rows, and what others have added.  Counts need one. */
static bool
catches_up_by_rebuild(const Guard *guard, const Handle *handle, CommandId command)
{
	if (guard_has(guard, GUARD_COUNTING))
		return !filter_has_other_databases(handle);
	if (!guard_has(guard, GUARD_DEDUP_TABLE))
		return guard_follows_table(guard);
	return OidIsValid(guard->freed_id) && was_cleaned(guard, handle, command);
}

void
guard_catch_up(const Guard *guard)
{
	CommandId command = running_command();
	const Handle *handle;
	SizedShape shape;

	if (guard_is_current(guard))
		return;

	/* One writer reads the table, and the others wait here until it commits. */
	LockRelationOid(guard->root_id, AccessShareLock);
	LockRelationOid(guard->filter_id, ShareUpdateExclusiveLock);
	if (guard_is_current(guard))
	{
		UnlockRelationOid(guard->filter_id, ShareUpdateExclusiveLock);
		return;
	}
	guard = guard_of_table(guard->root_id, guard->filter_id);
	shape = filter_declared_shape(guard->filter_id);
	handle = guard_open_filter(guard, AccessShareLock);
	if (catches_up_by_rebuild(guard, handle, command))
		rebuild_as_of(guard, &shape, 0, command, false);
	else if (shape.ttl_ms == 0 || guard_follows_table(guard) || !filter_is_complete(handle))
		add_missing_keys(guard, command);
	else
	{
		/* The table cannot tell which of its keys have expired. */
		guard_mark_current(guard);
	}
}
