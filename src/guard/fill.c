/*
 * fill.c
 *	  Reading a guarded table's keys into its filter.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "commands/progress.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"
#include "utils/typcache.h"
#include "utils/uuid.h"

#include "guard/duplicate.h"
#include "guard/fill.h"
#include "guard/relation.h"
#include "options/catalog.h"
#include "options/options.h"
#include "options/settings.h"
#include "owned/owned_changes.h"
#include "util/compat.h"

/* ----
 * Reading the key of every row of a guarded table.
 * ----
 */

#define ROWS_BETWEEN_REPORTS 1024

/* A key over the whole table, as one over a partition. */
static List *
key_of_partition(const UniqueGuard *guard, Relation partition)
{
	Relation root;
	List *key;

	Assert(guard->table_id == guard->root_id);
	if (RelationGetRelid(partition) == guard->root_id)
		return guard->key;
	root = table_open(guard->root_id, AccessShareLock);
	key = map_partition_varattnos(guard->key, 1, partition, root);
	table_close(root, NoLock);
	return key;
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
	MemoryContext caller = CurrentMemoryContext;
	KeyReader *reader;

	scan->leaf_guard = *scan->guard;
	scan->leaf_guard.table_id = RelationGetRelid(table);
	scan->leaf_guard.key = key_of_partition(scan->guard, table);
	reader = key_reader_create(
		key_plan_create(scan->guard->root_id, table, scan->leaf_guard.key, KEY_OF_STORED_ROW));
	scan->plan = reader->plan;
	scan->row_id = &row->tts_tid;
	if (scan->reports_progress)
		pgstat_progress_update_param(PROGRESS_SCAN_BLOCKS_TOTAL, RelationGetNumberOfBlocks(table));

	while (table_scan_getnextslot(rows, ForwardScanDirection, row))
	{
		RowKey key;

		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(row_context);
		if (row_key_read(reader, row, &key))
		{
			scan->visit(scan, &key);
			if (scan->keys++ % ROWS_BETWEEN_REPORTS == 0 && scan->reports_progress)
			{
				pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_DONE, scan->keys);
				pgstat_progress_update_param(PROGRESS_SCAN_BLOCKS_DONE,
				                             ItemPointerGetBlockNumber(scan->row_id));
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
	ListCell *cell;

	if (scan->reports_progress)
		pgstat_progress_update_param(PROGRESS_CREATEIDX_PARTITIONS_TOTAL,
		                             list_length(scan->leaves));
	foreach(cell, scan->leaves)
	{
		Relation table = table_open(lfirst_oid(cell), NoLock);

		scan_leaf(scan, table, row_context);
		table_close(table, NoLock);
		if (scan->reports_progress)
			pgstat_progress_update_param(PROGRESS_CREATEIDX_PARTITIONS_DONE,
			                             foreach_current_index(cell) + 1);
	}
	restore_role(caller);
	MemoryContextDelete(row_context);
}

static int64
count_rows_up_to(List *leaves, int64 limit)
{
	int64 count = 0;
	ListCell *cell;

	push_current_snapshot();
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
	return count_rows_up_to(leaves, PG_INT64_MAX);
}

bool
has_rows(List *leaves)
{
	return count_rows_up_to(leaves, 1) > 0;
}

/* ----
 * What a guard needs of the tables that hold its rows.
 * ----
 */

static void
refuse_table(Relation table, const char *kind, const char *detail, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
	                errmsg("bf_unique cannot guard \"%s\", which is %s",
	                       RelationGetRelationName(table), kind),
	                errdetail("%s", detail), errhint("%s", hint)));
}

void
require_guardable(Oid table_id)
{
	Relation table = table_open(table_id, AccessShareLock);
	char kind = table->rd_rel->relkind;

	if (kind == RELKIND_FOREIGN_TABLE)
		refuse_table(table, "a foreign table", "Its rows can change without firing a trigger here.",
		             "Keep it out of the guarded table.");
	if (table->rd_rel->relpersistence != RELPERSISTENCE_PERMANENT)
		refuse_table(table, RelationUsesLocalBuffers(table) ? "temporary" : "unlogged",
		             "The filter would go on remembering rows that the table had lost.",
		             "Use an ordinary logged table, or a unique index.");
	if (kind == RELKIND_RELATION && table->rd_tableam != GetHeapamTableAmRoutine())
		refuse_table(table, "not a heap table", "The triggers read rows by their ctid.",
		             "Use the heap access method.");
	if (kind == RELKIND_RELATION && find_inheritance_children(table_id, NoLock) != NIL)
		refuse_table(table, "an inheritance parent",
		             "Rows that go into its children would not be checked.",
		             "Use declarative partitioning, or guard each child by itself.");
	table_close(table, NoLock);
}

void
require_indexes(const UniqueGuard *guard, List *leaves, int level)
{
	bool all_found = true;
	ListCell *cell;

	for (cell = list_head(leaves); guard->exact && all_found && cell != NULL;
	     cell = lnext(leaves, cell))
	{
		Relation table = table_open(lfirst_oid(cell), NoLock);
		List *key = key_of_partition(guard, table);

		all_found = key_index_find(
						table, key_plan_create(guard->root_id, table, key, KEY_OF_ANY_ROW)) != NULL;
		if (!all_found)
			key_index_report_missing(level, guard->root_id, lfirst_oid(cell), key);
		table_close(table, NoLock);
	}
}

void
warn_of_unique_index(const UniqueGuard *guard, List *leaves)
{
	ListCell *cell;

	if (guard->on_duplicate == ON_DUPLICATE_KEEP)
		return;
	foreach(cell, lcons_oid(guard->root_id, list_copy(leaves)))
	{
		Relation table = table_open(lfirst_oid(cell), NoLock);
		Oid index_id = key_index_find_unique(
			table,
			key_plan_create(guard->root_id, table, key_of_partition(guard, table), KEY_OF_ANY_ROW));

		table_close(table, NoLock);
		if (!OidIsValid(index_id))
			continue;
		ereport(
			WARNING,
			(errmsg("unique index \"%s\" already keeps out the same duplicates",
		            get_rel_name(index_id)),
		     errdetail("bf_unique now stops them first, except for ON CONFLICT DO UPDATE."),
		     errhint("If you rely on upserts, keep the index and remove the guard with bf_drop.  "
		             "Otherwise drop the index.")));
		return;
	}
}

/* ----
 * Putting the keys of rows that are already in a table into its guard's filter.
 *
 * Duplicates are counted by sorting the marks, which needs no index, spills to
 * disk, and does not depend on the filter's error rate.
 * ----
 */

#define BATCH_MARKS 256

StaticAssertDecl(sizeof(SizedMark) == UUID_LEN, "marks are sorted as uuids");

typedef struct Fill
{
	/* The marks go to one of these. */
	OwnedFilter *filter;
	Rebuild *rebuild;

	const char
		*limit_hint; /* with "filter": what to do if the keys exceed bloomredis.max_waiting */

	SizedMark batch[BATCH_MARKS];
	int batch_length;
	MemoryContext context;

	Tuplesortstate *sort; /* NULL if duplicates are not counted this way */
	int64 duplicates;
	SizedMark example;
	char *example_text;
} Fill;

SizedShape
filter_shape_of(Oid filter_id)
{
	FilterOptions options;

	filter_options_parse(GetForeignTable(filter_id)->options, &options);
	return options.sized;
}

static OwnedFilter *
open_for_writing(Oid filter_id)
{
	LockRelationOid(filter_id, RowExclusiveLock);
	return owned_open(filter_id);
}

/* For a command that has to record rows.  A new guard loads them by a rebuild, with no limit. */
static char *
hint_to_guard_afresh(Oid filter_id)
{
	return psprintf(
		"In one transaction, run SELECT bf_drop(%s), repeat this command, and guard the "
		"table again with bf_unique.  That has no limit, but forgets deleted keys.",
		quote_literal_cstr(relation_sql_name(filter_id)));
}

/* The usual hint is to commit more often, but one command adds all of these keys. */
static void
replace_limit_hint(void *argument)
{
	const Fill *fill = argument;

	if (geterrcode() == ERRCODE_PROGRAM_LIMIT_EXCEEDED && fill->filter != NULL &&
	    fill->filter->changes != NULL &&
	    fill->filter->changes->pending.marks.length >= filter_settings.max_waiting)
		errhint("%s", fill->limit_hint);
}

static void
scan_into(Fill *fill, KeyScan *scan)
{
	ErrorContextCallback on_error = {error_context_stack, replace_limit_hint, fill};

	scan->argument = fill;
	error_context_stack = &on_error;
	key_scan_run(scan);
	error_context_stack = on_error.previous;
}

static void
flush_batch(Fill *fill)
{
	MemoryContext caller = MemoryContextSwitchTo(fill->context);

	rebuild_add(fill->rebuild, fill->batch, fill->batch_length);
	fill->batch_length = 0;
	MemoryContextSwitchTo(caller);
}

static void
add_key(KeyScan *scan, const RowKey *key)
{
	Fill *fill = scan->argument;

	if (fill->sort != NULL)
		tuplesort_putdatum(fill->sort, PointerGetDatum(&key->mark), false);
	if (fill->rebuild != NULL)
	{
		fill->batch[fill->batch_length++] = key->mark;
		if (fill->batch_length == BATCH_MARKS)
			flush_batch(fill);
	}
	else if (!owned_exists(fill->filter, key->mark))
		owned_add(fill->filter, key->mark);
}

static void
count_duplicates(Fill *fill)
{
	SizedMark previous = {0};
	Datum value;
	bool is_null;

	tuplesort_performsort(fill->sort);
	for (int64 i = 0; tuplesort_getdatum_compat(fill->sort, &value, &is_null); i++)
	{
		SizedMark mark;

		CHECK_FOR_INTERRUPTS();
		memcpy(&mark, DatumGetPointer(value), sizeof(mark));
		pfree(DatumGetPointer(value));
		if (i > 0 && marks_equal(&mark, &previous) && fill->duplicates++ == 0)
			fill->example = mark;
		previous = mark;
	}
	tuplesort_end(fill->sort);
}

static void
find_example(KeyScan *scan, const RowKey *key)
{
	Fill *fill = scan->argument;
	char *text;

	if (fill->example_text != NULL || !marks_equal(&key->mark, &fill->example))
		return;
	text = duplicate_describe(&scan->leaf_guard, scan->plan, key);
	if (text != NULL)
		fill->example_text = MemoryContextStrdup(fill->context, text);
}

static void
report_duplicates(const UniqueGuard *guard, const Fill *fill, int level)
{
	ereport(
		level,
		(errcode(level == NOTICE ? ERRCODE_SUCCESSFUL_COMPLETION : ERRCODE_UNIQUE_VIOLATION),
	     errmsg_plural("table \"%s\" already has %lld duplicate",
	                   "table \"%s\" already has %lld duplicates", fill->duplicates,
	                   get_rel_name(guard->root_id), (long long) fill->duplicates),
	     fill->example_text != NULL ? errdetail("Key %s is duplicated.", fill->example_text) : 0,
	     level == ERROR ? errhint("Delete the extra rows, or leave out exact => true.")
	                    : errhint("They stay until you delete them.")));
}

/* Duplicates are reported at "level", or not looked for if that is 0. */
static void
fill_from_table(KeyScan scan, Fill fill, int level)
{
	fill.context = CurrentMemoryContext;
	if (level != 0)
		fill.sort =
			tuplesort_begin_datum(UUIDOID, lookup_type_cache(UUIDOID, TYPECACHE_LT_OPR)->lt_opr,
		                          InvalidOid, false, maintenance_work_mem, NULL, 0);
	scan.visit = add_key;
	push_current_snapshot();
	scan_into(&fill, &scan);
	if (fill.rebuild != NULL)
		flush_batch(&fill);
	if (fill.sort != NULL)
		count_duplicates(&fill);

	/* An example is worth a second scan only when the user has to act. */
	if (fill.duplicates > 0 && level != NOTICE)
	{
		scan.visit = find_example;
		key_scan_run(&scan);
	}
	PopActiveSnapshot();
	if (fill.duplicates > 0)
		report_duplicates(scan.guard, &fill, level);
}

/* A rebuild sets bits directly.  owned_add() would keep every key in memory until the commit. */
void
fill_new(const UniqueGuard *guard, List *leaves)
{
	SizedShape shape = filter_shape_of(guard->filter_id);
	Rebuild *rebuild = rebuild_begin(guard->filter_id, &shape);

	fill_from_table((KeyScan){.guard = guard, .leaves = leaves}, (Fill){.rebuild = rebuild},
	                guard->exact ? ERROR : NOTICE);
	rebuild_write(rebuild);
	rebuild_swap(rebuild);
}

void
fill_missing(const UniqueGuard *guard, List *leaves)
{
	fill_from_table((KeyScan){.guard = guard, .leaves = leaves},
	                (Fill){.filter = open_for_writing(guard->filter_id),
	                       .limit_hint = hint_to_guard_afresh(guard->filter_id)},
	                guard->exact ? ERROR : NOTICE);
}

void
fill_rebuild(const UniqueGuard *guard, List *leaves, Rebuild *rebuild)
{
	fill_from_table((KeyScan){.guard = guard, .leaves = leaves, .reports_progress = true},
	                (Fill){.rebuild = rebuild}, guard->exact ? WARNING : 0);
}

void
fill_after_restore(Oid filter_id)
{
	UniqueGuard *guard = unique_guard_of_filter(filter_id);
	OwnedFilter *filter = open_for_writing(filter_id);
	char *hint =
		psprintf("The filter was restored without its contents.  First CALL bf_rebuild(%s), "
	             "which has no limit.",
	             quote_literal_cstr(relation_sql_name(filter_id)));

	if (guard == NULL)
		elog(ERROR, "filter %u guards no table", filter_id);
	fill_from_table(
		(KeyScan){.guard = guard, .leaves = relation_lock_leaves(guard->root_id, AccessShareLock)},
		(Fill){.filter = filter, .limit_hint = hint}, 0);
	owned_declare_complete(filter);
}

static void
admit_attached_key(KeyScan *scan, const RowKey *key)
{
	Fill *fill = scan->argument;
	const UniqueGuard *guard = &scan->leaf_guard;

	if (owned_exists(fill->filter, key->mark) &&
	    (!guard->exact || search_finds_key(guard, key, scan->row_id)))
	{
		if (guard->exact && guard->on_duplicate != ON_DUPLICATE_KEEP)
			duplicate_raise(guard, scan->plan, key);
		fill->duplicates++;
	}
	owned_add(fill->filter, key->mark);
}

void
fill_attached(const UniqueGuard *guard, List *leaves)
{
	Fill fill = {.limit_hint = hint_to_guard_afresh(guard->filter_id)};
	KeyScan scan = {.guard = guard, .leaves = leaves, .visit = admit_attached_key};

	/* Writers do not learn of the partition until the commit, so they could not search it. */
	if (guard->exact)
		relation_lock_leaves(guard->root_id, ShareRowExclusiveLock);
	fill.filter = open_for_writing(guard->filter_id);
	if (guard->exact && !owned_will_be_complete(fill.filter))
		fill_after_restore(guard->filter_id);

	push_current_snapshot();
	scan_into(&fill, &scan);
	PopActiveSnapshot();
	if (fill.duplicates > 0)
		ereport(NOTICE, (errmsg_plural("%lld attached row has a key that \"%s\" has already seen",
		                               "%lld attached rows have keys that \"%s\" has already seen",
		                               fill.duplicates, (long long) fill.duplicates,
		                               get_rel_name(guard->root_id)),
		                 errhint("They stay until you delete them.")));
}
