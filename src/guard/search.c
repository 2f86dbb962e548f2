/*
 * search.c
 *	  Looking a key up in the rows of a guarded table, for exact guards.
 *
 * A search judges all partitions by one fresh MVCC snapshot.  A dirty snapshot
 * could miss both versions of a row that is updated or moved meanwhile.  Rows
 * of open transactions are not seen: their writers hold the key in the filter,
 * which is where the caller waits for them.
 *
 * The indexes themselves are scanned with a snapshot that hides only dead rows,
 * because an MVCC scan would take predicate locks, which a unique index does not.
 *
 * With many partitions, the filter also has each key together with its partition, so that a
 * duplicate costs one index probe.  That is only a hint: if it leads to no row, all are searched.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "guard/guarded_table.h"
#include "guard/relation.h"
#include "guard/search.h"
#include "util/compat.h"

#define LEAST_HINTED_PARTITIONS 8
#define HINTS_AT_ONCE 32

/* The partitions that a table had when we last looked.  Newest first, since most rows go there. */
typedef struct Partitions
{
	Oid root_id;
	int count;
	struct
	{
		Oid table_id;
		uint32 hint;
	} leaves[FLEXIBLE_ARRAY_MEMBER];
} Partitions;

static List *known_partitions;

typedef struct KeySearch
{
	const Guard *guard;
	const RowKey *key;
	ItemPointer self;
	Snapshot snapshot;

	SearchResult result;
	Oid found_in;
	bool row_is_changing; /* so search again, after any "changer" has ended */
	TransactionId changer;
} KeySearch;

static bool
transaction_sees(Relation table, TupleTableSlot *row)
{
	return !IsolationUsesXactSnapshot() ||
	       table_tuple_satisfies_snapshot(table, row, GetTransactionSnapshot()) ||
	       TransactionIdIsCurrentTransactionId(
			   HeapTupleHeaderGetXmin(ExecFetchSlotHeapTuple(row, false, NULL)->t_data));
}

/* Returns whether the row has the key, which ends the search. */
static bool
compare_row(KeySearch *search, Relation table, KeyReader *reader, TupleTableSlot *row)
{
	SnapshotData dirty;
	RowKey key;

	CHECK_FOR_INTERRUPTS();
	if (search->self != NULL && RelationGetRelid(table) == search->guard->table_id &&
	    ItemPointerEquals(&row->tts_tid, search->self))
		return false;

	/* A hash index, or one with another collation or only part of the key, returns others too. */
	if (!table_tuple_satisfies_snapshot(table, row, search->snapshot) ||
	    !row_key_read(reader, row, &key) || !key_texts_equal(key.text, search->key->text))
		return false;

	InitDirtySnapshot(dirty);
	search->row_is_changing =
		!table_tuple_satisfies_snapshot(table, row, &dirty) || TransactionIdIsValid(dirty.xmax);
	search->changer = dirty.xmax;
	search->found_in = RelationGetRelid(table);
	search->result = transaction_sees(table, row) ? SEARCH_FOUND : SEARCH_FOUND_INVISIBLE;
	return true;
}

/* Waiting for the index's lock can bring news that it has been replaced. */
static const GuardedTable *
lock_index(Relation table, const Guard *guard)
{
	Oid locked_id = InvalidOid;

	for (;;)
	{
		const GuardedTable *guarded = guarded_table_get(table, guard->id);

		if (!guarded->is_usable)
			guard_require_usable(guarded->guard);
		if (guarded->index == NULL || guarded->index->index_id == locked_id)
			return guarded;
		locked_id = guarded->index->index_id;
		LockRelationOid(locked_id, AccessShareLock);
	}
}

static bool
search_index(KeySearch *search, Relation table, const GuardedTable *guarded, Snapshot not_dead,
             TupleTableSlot *row)
{
	const KeyIndex *match = guarded->index;
	Relation index = index_open(match->index_id, NoLock);
	KeyReader *reader = key_reader_create(guarded->key);
	ScanKeyData conditions[INDEX_MAX_KEYS];
	IndexScanDesc scan;
	bool found = false;

	for (int i = 0; i < match->column_count; i++)
		ScanKeyEntryInitialize(&conditions[i], 0, i + 1, match->columns[i].strategy, InvalidOid,
		                       match->columns[i].collation, match->columns[i].equality,
		                       search->key->parts[match->columns[i].part]);
	scan = index_beginscan_compat(table, index, not_dead, match->column_count);
	index_rescan(scan, conditions, match->column_count, NULL, 0);
	while (!found && index_getnext_slot(scan, ForwardScanDirection, row))
		found = compare_row(search, table, reader, row);
	index_endscan(scan);
	index_close(index, NoLock);
	return found;
}

/* Set-up gives a table an index, but a hand-written trigger may have none. */
static bool
search_heap(KeySearch *search, Relation table, const GuardedTable *guarded, TupleTableSlot *row)
{
	TableScanDesc scan = table_beginscan(table, search->snapshot, 0, NULL);
	KeyReader *reader = key_reader_create(guarded->key);
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis search", ALLOCSET_SMALL_SIZES);
	bool found = false;

	while (!found && table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		found = compare_row(search, table, reader, row);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	table_endscan(scan);
	MemoryContextDelete(row_context);
	return found;
}

static bool
search_leaf(KeySearch *search, Relation table)
{
	const GuardedTable *guarded = lock_index(table, search->guard);
	SnapshotData not_dead;
	TupleTableSlot *row;
	bool found;

	if (table->rd_tableam != GetHeapamTableAmRoutine())
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("cannot verify a key in \"%s\", which is not a heap table",
		                       RelationGetRelationName(table)),
		                errhint("Use bf_dedup in place of bf_dedup_verified.")));
	InitNonVacuumableSnapshot(not_dead, GlobalVisTestFor(table));
	row = table_slot_create(table, NULL);
	found = guarded->index != NULL ? search_index(search, table, guarded, &not_dead, row)
	                               : search_heap(search, table, guarded, row);
	ExecDropSingleTupleTableSlot(row);
	return found;
}

/* Search a table and all below it, except for one partition. */
static bool
search_tree(KeySearch *search, Oid table_id, Oid except_id)
{
	Relation table = table_id != except_id ? try_table_open(table_id, AccessShareLock) : NULL;
	bool found = false;

	if (table == NULL)
		return false;
	if (table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
	{
		/*
		 * Read the catalog itself.  A transaction that attaches a partition and inserts into
		 * it lets go of its keys before it invalidates the caches.  New partitions come last.
		 */
		List *partitions = find_inheritance_children(table_id, NoLock);

		for (int i = list_length(partitions) - 1; i >= 0 && !found; i--)
			found = search_tree(search, list_nth_oid(partitions, i), except_id);
	}
	else
		found = search_leaf(search, table);
	table_close(table, NoLock);
	return found;
}

/* By its name, which a dump keeps. */
uint32
hint_for_partition(Oid table_id)
{
	const char *name = get_rel_name(table_id);

	return name != NULL ? hash_bytes((const unsigned char *) name, (int) strlen(name)) : 0;
}

Hint
hint_make(const RowKey *key, uint32 partition)
{
	uint64 hash = hash_bytes_extended((const unsigned char *) key->text.bytes, key->text.length, 0);

	return (Hint){{(uint32) hash, (uint32) (hash >> 32)}, partition};
}

/* A search may still be using the entry, so it only loses its table here. */
static void
forget_partitions(Datum argument, Oid relation_id)
{
	ListCell *cell;

	foreach(cell, known_partitions)
	{
		Partitions *partitions = lfirst(cell);

		if (!OidIsValid(relation_id) || partitions->root_id == relation_id)
			partitions->root_id = InvalidOid;
	}
}

/* The result lasts until the next call. */
static const Partitions *
get_partitions(Oid root_id)
{
	static bool is_listening;
	Partitions *partitions;
	MemoryContext caller;
	List *tables;
	ListCell *cell;

	foreach(cell, known_partitions)
	{
		partitions = lfirst(cell);
		if (partitions->root_id == root_id)
			return partitions;
		if (!OidIsValid(partitions->root_id))
		{
			known_partitions = foreach_delete_current(known_partitions, cell);
			pfree(partitions);
		}
	}
	if (!is_listening)
		CacheRegisterRelcacheCallback(forget_partitions, 0);
	is_listening = true;

	tables = find_all_inheritors(root_id, NoLock, NULL);
	partitions = MemoryContextAllocZero(CacheMemoryContext,
	                                    offsetof(Partitions, leaves) +
	                                        list_length(tables) * sizeof(partitions->leaves[0]));
	for (int i = list_length(tables) - 1; i > 0; i--)
	{
		Oid table_id = list_nth_oid(tables, i);

		if (get_rel_relkind(table_id) != RELKIND_RELATION)
			continue;
		partitions->leaves[partitions->count].table_id = table_id;
		partitions->leaves[partitions->count++].hint = hint_for_partition(table_id);
	}
	partitions->root_id = root_id;
	caller = MemoryContextSwitchTo(CacheMemoryContext);
	known_partitions = lappend(known_partitions, partitions);
	MemoryContextSwitchTo(caller);
	return partitions;
}

/* In a filter that others read, hints would be in the way, and each would cost a round trip. */
bool
guard_uses_hints(const Guard *guard)
{
	return guard_has(guard, GUARD_EXACT) && !guard_has(guard, GUARD_DEDUP_TABLE) &&
	       get_rel_relkind(guard->root_id) == RELKIND_PARTITIONED_TABLE &&
	       get_partitions(guard->root_id)->count >= LEAST_HINTED_PARTITIONS;
}

/* The list of partitions was read without a lock, so this one may have left the table since. */
static bool
search_hinted_partition(KeySearch *search, Oid table_id)
{
	Relation table = try_table_open(table_id, AccessShareLock);
	bool found = false;
	ListCell *cell;

	if (table == NULL)
		return false;
	foreach(cell, guarded_tables(table))
	{
		const GuardedTable *guarded = lfirst(cell);

		if (guarded->guard->id == search->guard->id && guarded->is_usable)
			found = search_leaf(search, table);
	}
	table_close(table, NoLock);
	return found;
}

static bool
search_by_hints(KeySearch *search, const Handle *filter)
{
	Hint hint = hint_make(search->key, 0);

	/* Like a full search, lock the whole table before a partition. */
	LockRelationOid(search->guard->root_id, AccessShareLock);
	for (int first = 0;; first += HINTS_AT_ONCE)
	{
		const Partitions *partitions = get_partitions(search->guard->root_id);
		int count = Min(partitions->count - first, HINTS_AT_ONCE);
		Oid tables[HINTS_AT_ONCE];
		Hint hints[HINTS_AT_ONCE];
		HashInput inputs[HINTS_AT_ONCE];
		bool are_seen[HINTS_AT_ONCE];

		if (count <= 0)
			return false;
		for (int i = 0; i < count; i++)
		{
			tables[i] = partitions->leaves[first + i].table_id;
			hint.partition = partitions->leaves[first + i].hint;
			hints[i] = hint;
			inputs[i] = hint_input(&hints[i]);
		}
		filter_apply_many(filter, OPERATION_EXISTS, inputs, count, are_seen);
		for (int i = 0; i < count; i++)
		{
			if (are_seen[i] && search_hinted_partition(search, tables[i]))
				return true;
		}
	}
}

/* A redelivered row usually goes to the same partition as the first. */
static void
search_everywhere(KeySearch *search, const Handle *hints)
{
	const Guard *guard = search->guard;

	if ((search_tree(search, guard->table_id, InvalidOid) ||
	     search_tree(search, guard->root_id, guard->table_id)) &&
	    hints != NULL)
	{
		/* The row is older than the hints, or its partition has been renamed. */
		Hint hint = hint_make(search->key, hint_for_partition(search->found_in));
		HashInput input = hint_input(&hint);

		filter_apply(hints, OPERATION_ADD, &input);
	}
}

SearchResult
search_table(const Guard *guard, const RowKey *key, ItemPointer self, const Handle *hints)
{
	for (;;)
	{
		KeySearch search = {
			.guard = guard, .key = key, .self = self, .snapshot = push_current_snapshot()};

		if (hints == NULL || !search_by_hints(&search, hints))
			search_everywhere(&search, hints);
		PopActiveSnapshot();
		if (!search.row_is_changing)
			return search.result;
		if (TransactionIdIsValid(search.changer))
			XactLockTableWait(search.changer, NULL, NULL, XLTW_None);
	}
}
