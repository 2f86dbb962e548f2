/*
 * freed.c
 *	  The keys that a guard's filter has, although their rows have gone.
 *
 * A Bloom filter cannot forget, so a guard lists such keys in an ordinary table.  Rollbacks, waits,
 * dumps and standbys are then PostgreSQL's own.  A row of that table has a key's digest, and a
 * change: -1 for a row that has gone, or +1 for a duplicate that was stored all the same.  For a
 * key that the filter has, the guarded table has one row plus the sum of those changes.  A key
 * that an owned filter lacks is never listed.
 *
 * A guard that remembers deleted rows has no such table.  Tools such as pg_partman move a row by
 * deleting it and inserting it again, so it counts one transaction's deletions in memory.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "guard/freed.h"
#include "guard/freed_summary.h"
#include "guard/relation.h"
#include "options/catalog.h"
#include "options/settings.h"
#include "pending/pending.h"
#include "util/compat.h"

enum
{
	COLUMN_DIGEST = 1,
	COLUMN_CHANGE
};

/* The listed changes of one key. */
typedef struct Changes
{
	int64 sum;
	List *rows;           /* of ItemPointer: those that are still there */
	bool was_taken;       /* since the snapshot, by a writer who has deleted them all */
	TransactionId writer; /* of a row that is being inserted or deleted */
} Changes;

static const pg_uuid_t flag_digest = {{1}};

Oid
freed_keys_create(const Guard *guard)
{
	Oid schema_id = get_rel_namespace(guard->filter_id);
	char *name =
		ChooseRelationName(get_rel_name(guard->filter_id), NULL, "freed", schema_id, false);
	Oid freed_id;

	run_utility(psprintf(
		"CREATE TABLE %1$s (digest pg_catalog.uuid NOT NULL, change pg_catalog.int2 NOT NULL)"
		" USING heap;"
		"CREATE INDEX ON %1$s (digest);"
		"CREATE TRIGGER bf_freed BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %1$s"
		" EXECUTE FUNCTION %2$s();"
		"ALTER TABLE %1$s ENABLE ALWAYS TRIGGER bf_freed;"
		"COMMENT ON TABLE %1$s IS 'the keys that are free again in a table that bloomredis guards'",
		quote_qualified_identifier(get_namespace_name(schema_id), name),
		extension_sql_name("bf_freed_changed")));
	freed_id = get_relname_relid(name, schema_id);
	relation_give_to_owner_of(freed_id, guard->root_id);
	return freed_id;
}

/* We write past the executor, so the table must be just as it was made, and its guard's own. */
static Oid
find_index(const Guard *guard, Relation table)
{
	TupleDesc columns = RelationGetDescr(table);
	Oid index_id = InvalidOid;
	ListCell *cell;

	if (table->rd_tableam == GetHeapamTableAmRoutine() && RelationIsPermanent(table) &&
	    guard_owns_freed_keys(guard) && columns->natts == COLUMN_CHANGE &&
	    TupleDescAttr(columns, 0)->atttypid == UUIDOID &&
	    TupleDescAttr(columns, 1)->atttypid == INT2OID)
	{
		foreach(cell, RelationGetIndexList(table))
		{
			Relation index = index_open(lfirst_oid(cell), RowExclusiveLock);
			bool is_plain = index->rd_rel->relam == BTREE_AM_OID &&
			                index->rd_index->indnatts == 1 &&
			                index->rd_index->indkey.values[0] == COLUMN_DIGEST &&
			                RelationGetIndexPredicate(index) == NIL;

			if (is_plain && index->rd_index->indisvalid)
				index_id = lfirst_oid(cell);
			index_close(index, NoLock);
			if (!is_plain)
			{
				index_id = InvalidOid;
				break;
			}
		}
	}
	if (!OidIsValid(index_id))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		                errmsg("table \"%s\" is not fit to hold the freed keys of \"%s\"",
		                       RelationGetRelationName(table), get_rel_name(guard->root_id)),
		                errdetail("Its columns, indexes or owner have been changed."),
		                errhint("Undo that, or run SELECT bf_drop(%s) and set the guard up again.",
		                        quote_literal_cstr(relation_sql_name(guard->filter_id)))));
	return index_id;
}

static Relation
open_table(FreedKeys *freed)
{
	Relation table =
		table_open(freed->guard->freed_id, OidIsValid(freed->index_id) ? NoLock : RowExclusiveLock);

	if (!OidIsValid(freed->index_id))
		freed->index_id = find_index(freed->guard, table);
	return table;
}

/* A subscriber lists its own freed keys, so logical decoding must not pass these on. */
static ItemPointerData
insert_change(FreedKeys *freed, pg_uuid_t digest, int16 change)
{
	Relation table = open_table(freed);
	Datum values[] = {UUIDPGetDatum(&digest), Int16GetDatum(change)};
	bool nulls[] = {false, false};
	HeapTuple row = heap_form_tuple(RelationGetDescr(table), values, nulls);
	ListCell *cell;

	heap_insert(table, row, GetCurrentCommandId(true), HEAP_INSERT_NO_LOGICAL, NULL);
	summary_add(RelationGetRelid(table), digest);

	/* There are two indexes while one is rebuilt concurrently. */
	foreach(cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), RowExclusiveLock);

		if (index->rd_index->indisready)
			index_insert(index, values, nulls, &row->t_self, table, UNIQUE_CHECK_NO, false, NULL);
		index_close(index, NoLock);
	}
	table_close(table, NoLock);
	return row->t_self;
}

static Changes
read_changes(FreedKeys *freed, pg_uuid_t digest, Snapshot snapshot)
{
	Relation table = open_table(freed);
	Relation index = index_open(freed->index_id, NoLock);
	IndexScanDesc scan = index_beginscan_compat(table, index, snapshot, 1);
	TupleTableSlot *row = table_slot_create(table, NULL);
	Changes changes = {0};
	ScanKeyData condition;
	bool is_null;

	ScanKeyInit(&condition, 1, BTEqualStrategyNumber, F_UUID_EQ, UUIDPGetDatum(&digest));
	index_rescan(scan, &condition, 1, NULL, 0);
	while (index_getnext_slot(scan, ForwardScanDirection, row))
	{
		changes.sum += DatumGetInt16(slot_getattr(row, COLUMN_CHANGE, &is_null));
		if (snapshot->snapshot_type == SNAPSHOT_DIRTY && !TransactionIdIsValid(changes.writer))
			changes.writer = TransactionIdIsValid(snapshot->xmin) ? snapshot->xmin : snapshot->xmax;
		if (IsMVCCSnapshot(snapshot) && !table_tuple_satisfies_snapshot(table, row, SnapshotSelf))
			changes.was_taken = true;
		else
			changes.rows = lappend(changes.rows, memcpy(palloc(sizeof(ItemPointerData)),
			                                            &row->tts_tid, sizeof(ItemPointerData)));
	}
	ExecDropSingleTupleTableSlot(row);
	index_endscan(scan);
	index_close(index, NoLock);
	table_close(table, NoLock);
	return changes;
}

static void
delete_changes(FreedKeys *freed, Changes changes)
{
	Relation table = open_table(freed);
	ListCell *cell;

	foreach(cell, changes.rows)
		simple_heap_delete(table, lfirst(cell));
	table_close(table, NoLock);
}

/* Whether the table is known to be empty.  Most are, and a duplicate then needs no digest. */
static bool
is_empty(FreedKeys *freed)
{
	if (unlikely(freed->handle_epoch != handle_epoch))
	{
		freed->handle_epoch = handle_epoch;
		freed->version = summary_version(freed->guard);
	}
	return summary_is_empty(freed->guard->freed_id, freed->version);
}

/* As a unique index does, see all that is committed, and wait for what is not. */
static Changes
await_changes(FreedKeys *freed, const RowKey *key)
{
	pg_uuid_t digest;
	Relation table;

	if (is_empty(freed))
		return (Changes){0};
	digest = row_key_digest(key);
	if (summary_lacks(freed->guard->freed_id, freed->version, digest))
		return (Changes){0};
	table = open_table(freed);
	summary_note_search(table, summary_version(freed->guard));
	table_close(table, NoLock);
	for (;;)
	{
		SnapshotData dirty;
		Changes changes;

		InitDirtySnapshot(dirty);
		changes = read_changes(freed, digest, &dirty);
		if (!TransactionIdIsValid(changes.writer))
			return changes;
		XactLockTableWait(changes.writer, NULL, NULL, XLTW_None);
	}
}

ItemPointerData
freed_keys_add(FreedKeys *freed, const RowKey *key)
{
	return insert_change(freed, row_key_digest(key), -1);
}

bool
freed_keys_have(FreedKeys *freed, const RowKey *key)
{
	return await_changes(freed, key).sum < 0;
}

void
freed_keys_take(FreedKeys *freed, const RowKey *key, bool may_repeat)
{
	Changes changes = await_changes(freed, key);

	if (changes.sum < 0)
	{
		/* A command cannot delete a row that it has inserted itself, so start another. */
		CommandCounterIncrement();
		delete_changes(freed, changes);
	}
	else if (may_repeat)
		insert_change(freed, row_key_digest(key), 1);
}

void
freed_keys_replace(FreedKeys *freed, pg_uuid_t digest, int16 change)
{
	delete_changes(freed, read_changes(freed, digest, GetActiveSnapshot()));
	if (change != 0)
		insert_change(freed, digest, change);
}

/* The flag is a row that changes nothing, so whoever empties the list takes it too. */
void
freed_keys_flag_all(FreedKeys *freed, bool are_all_freed)
{
	if (are_all_freed)
		insert_change(freed, flag_digest, 0);
	else
		freed_keys_replace(freed, flag_digest, 0);
}

bool
freed_keys_are_all(const Guard *guard)
{
	return read_changes(&(FreedKeys){.guard = guard}, flag_digest, SnapshotSelf).rows != NIL;
}

/*
 * The changes that the snapshot sees are in the new filter, and go.  Later ones still hold.  A key
 * that was taken meanwhile has started afresh, so the snapshot's duplicates of it no longer count.
 */
void
freed_keys_reset(const Guard *guard, Snapshot snapshot, const pg_uuid_t *repeats, int64 count)
{
	FreedKeys freed = {.guard = guard};
	Relation table = open_table(&freed);
	TupleTableSlot *row = table_slot_create(table, NULL);
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis freed keys", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	TableScanDesc scan;
	bool was_taken = false;

	/* The snapshot is older than this command, and so does not see what is inserted here. */
	for (int64 i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (i == 0 || memcmp(&repeats[i], &repeats[i - 1], UUID_LEN) != 0)
			was_taken = read_changes(&freed, repeats[i], snapshot).was_taken;
		if (!was_taken)
			insert_change(&freed, repeats[i], 1);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);

	scan = table_beginscan(table, snapshot, 0, NULL);
	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		CHECK_FOR_INTERRUPTS();
		if (table_tuple_satisfies_snapshot(table, row, SnapshotSelf))
			simple_heap_delete(table, &row->tts_tid);
	}
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(row);
	table_close(table, NoLock);
}

/* A statement that has the table open is a TRUNCATE that lists it, and will empty it itself. */
void
freed_keys_truncate(const Guard *guard)
{
	Relation table = table_open(guard->freed_id, AccessExclusiveLock);

	find_index(guard, table);
	if (table->rd_refcnt == 1 && RelationGetNumberOfBlocks(table) > 0)
	{
		SavedRole caller = become_owner_of(guard->freed_id);

		truncate_unpublished(table);
		restore_role(caller);
	}
	table_close(table, NoLock);
}

/* This transaction's deletions, less the rows that it has put back.  In its memory. */
typedef struct DeletedKeys
{
	Pending log; /* of digests, which savepoints undo */
	int deletions;
	List *incomplete_guards;
	MemoryContextCallback on_reset;
} DeletedKeys;

static DeletedKeys *deleted;

static void
forget_deleted_keys(void *argument)
{
	deleted = NULL;
}

static SizedMark
deleted_mark(const Guard *guard, const RowKey *key)
{
	SizedMark mark;

	memcpy(&mark, row_key_digest(key).data, sizeof(mark));
	mark.high += guard->id;
	return mark;
}

static void
log_deletion(SizedMark mark, int change)
{
	pending_begin_change(&deleted->log);
	markset_start_counting(&deleted->log.marks);
	markset_add(&deleted->log.marks, (uint8 *) &mark, change);
}

void
deleted_keys_add(const Guard *guard, const RowKey *key)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	if (deleted == NULL)
	{
		DeletedKeys *created = palloc0(sizeof(DeletedKeys));

		pending_init(&created->log, get_rel_name(guard->root_id), 0, &sized_layout);
		created->on_reset.func = forget_deleted_keys;
		MemoryContextRegisterResetCallback(TopTransactionContext, &created->on_reset);
		deleted = created;
	}
	if (deleted->deletions < filter_settings.max_waiting / 4)
	{
		deleted->deletions++;
		log_deletion(deleted_mark(guard, key), 1);
	}
	else
		deleted->incomplete_guards = list_append_unique_oid(deleted->incomplete_guards, guard->id);
	MemoryContextSwitchTo(caller);
}

bool
deleted_keys_have(const Guard *guard, const RowKey *key)
{
	SizedMark mark;

	if (deleted == NULL)
		return false;
	mark = deleted_mark(guard, key);
	return markset_find(&deleted->log.marks, (uint8 *) &mark).net > 0;
}

void
deleted_keys_take(const Guard *guard, const RowKey *key)
{
	if (deleted_keys_have(guard, key))
		log_deletion(deleted_mark(guard, key), -1);
}

void
deleted_keys_require_complete(const Guard *guard)
{
	if (deleted != NULL && list_member_oid(deleted->incomplete_guards, guard->id))
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		                errmsg("cannot tell duplicates from rows that this transaction is moving"),
		                errdetail("It has deleted more rows than it can remember: "
		                          "a quarter of bloomredis.max_waiting, which is %d.",
		                          filter_settings.max_waiting),
		                errhint("Move fewer rows in each transaction, or commit the DELETE first "
		                        "if its rows are not to come back.")));
}
