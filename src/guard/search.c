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
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "guard/guarded_table.h"
#include "guard/relation.h"
#include "guard/search.h"
#include "util/compat.h"

typedef struct KeySearch
{
	const Guard *guard;
	const RowKey *key;
	ItemPointer self;
	Snapshot snapshot;

	SearchResult result;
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

SearchResult
search_table(const Guard *guard, const RowKey *key, ItemPointer self)
{
	for (;;)
	{
		KeySearch search = {
			.guard = guard, .key = key, .self = self, .snapshot = push_current_snapshot()};

		/* A redelivered row usually goes to the same partition as the first. */
		if (!search_tree(&search, guard->table_id, InvalidOid))
			search_tree(&search, guard->root_id, guard->table_id);
		PopActiveSnapshot();
		if (!search.row_is_changing)
			return search.result;
		if (TransactionIdIsValid(search.changer))
			XactLockTableWait(search.changer, NULL, NULL, XLTW_None);
	}
}
