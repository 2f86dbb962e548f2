/*
 * storage.c
 *	  Reading and writing the table that holds an owned filter.
 *
 * This goes past the executor, so it checks no rights, fires no triggers and runs no user's code.
 * The rows are not for logical decoding: a subscriber keeps its own filter.  Inserts say so, and
 * deletes are not sent for a table that has no replica identity.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "options/catalog.h"
#include "owned/storage.h"
#include "util/compat.h"

/* ----
 * Which transactions' rows of an owned filter's storage a reader has yet to see.
 * ----
 */

/* Add the epoch to a transaction id that is within 2^31 of the full id "near". */
static uint64
widen(TransactionId xid, uint64 near)
{
	return near + (int32) (xid - (uint32) near);
}

void
cursor_from_snapshot(StorageCursor *cursor, Snapshot snapshot)
{
	uint64 near = U64FromFullTransactionId(ReadNextFullTransactionId());

	/* In recovery, top-level ids are listed among those of subtransactions. */
	const TransactionId *open = snapshot->takenDuringRecovery ? snapshot->subxip : snapshot->xip;
	int count = snapshot->takenDuringRecovery ? snapshot->subxcnt : (int) snapshot->xcnt;

	cursor->seen_below = widen(snapshot->xmax, near);
	cursor->next_writer = cursor->seen_below;
	cursor->open_count = 0;
	if (count > CURSOR_OPEN_WRITERS)
		cursor->next_writer = widen(snapshot->xmin, near);
	else
	{
		for (int i = 0; i < count; i++)
			cursor->open_writers[cursor->open_count++] = widen(open[i], near);
	}
}

/* ----
 * Noticing that rows are put into an owned filter's storage from outside, as a restore does.
 * ----
 */

static List *loaded_here;

void
restore_note_load(Oid table_id)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	loaded_here = list_append_unique_oid(loaded_here, table_id);
	MemoryContextSwitchTo(caller);
}

bool
restore_loaded_here(Oid table_id)
{
	return list_member_oid(loaded_here, table_id);
}

/* ----
 * Reading and writing the table that holds an owned filter.
 * ----
 */

/* The tuple's header, line pointer and first two columns, and the length of the third. */
#define ROW_OVERHEAD 44
#define INDEX_ENTRY_BYTES 20

enum
{
	COLUMN_WRITER,
	COLUMN_KIND,
	COLUMN_DATA,
	COLUMNS
};

/* An error that names a table means that not even a rebuild can use that table. */
static void __attribute__((noreturn))
report_damage(const char *filter_name, Relation table, const char *detail, const char *remedy)
{
	ereport(ERROR,
	        (errcode(ERRCODE_DATA_CORRUPTED),
	         errmsg("the storage of filter \"%s\" is damaged", filter_name),
	         errdetail("%s", detail), errhint("%s", remedy), table != NULL ? errtable(table) : 0));
}

void
storage_report_damage(const char *filter_name, const char *detail)
{
	report_damage(filter_name, NULL, detail,
	              "Restore it from a back-up, fill it again with bf_rebuild if it guards a table, "
	              "or TRUNCATE the filter to start empty.");
}

/* The remedy does not begin with a TRUNCATE, because the filter of an exact guard refuses one. */
void
storage_report_unreadable(const Storage *storage, const char *detail)
{
	report_damage(
		storage->filter_name, storage->table, detail,
		psprintf("Restore it from a back-up, or run DROP TABLE %s CASCADE, and then bf_rebuild if "
	             "the filter guards a table, or else TRUNCATE the filter.  If only the "
	             "index is damaged, REINDEX it.",
	             relation_sql_name(RelationGetRelid(storage->table))));
}

bool
storage_has_shape(Relation table)
{
	static const Oid types[COLUMNS] = {INT8OID, CHAROID, BYTEAOID};
	TupleDesc columns = RelationGetDescr(table);

	if (table->rd_rel->relkind != RELKIND_RELATION || table->rd_rel->relam != HEAP_TABLE_AM_OID ||
	    table->rd_rel->relpersistence != RELPERSISTENCE_PERMANENT || columns->natts != COLUMNS)
		return false;
	for (int i = 0; i < COLUMNS; i++)
	{
		if (TupleDescAttr(columns, i)->atttypid != types[i])
			return false;
	}
	return true;
}

static bool
is_writer_index(Relation index)
{
	return index->rd_rel->relam == BTREE_AM_OID && index->rd_index->indnatts == 1 &&
	       index->rd_index->indkey.values[0] == COLUMN_WRITER + 1 &&
	       heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, NULL);
}

void
storage_open(Storage *storage, Oid storage_id, const char *filter_name, LOCKMODE lock)
{
	Relation table = relation_open(storage_id, lock);
	List *index_ids;
	ListCell *cell;

	*storage = (Storage){.filter_name = filter_name, .table = table, .lock = lock};
	if (!storage_has_shape(table))
		storage_report_unreadable(storage,
		                          psprintf("Table \"%s\" is unlogged, or its columns have changed.",
		                                   RelationGetRelationName(table)));

	index_ids = RelationGetIndexList(table);
	foreach(cell, index_ids)
	{
		Relation index = index_open(lfirst_oid(cell), lock);

		if (!is_writer_index(index))
			ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			                errmsg("the storage of filter \"%s\" cannot have index \"%s\"",
			                       filter_name, RelationGetRelationName(index)),
			                errhint("Drop the index.")));
		storage->indexes = lappend(storage->indexes, index);
	}
	list_free(index_ids);

	/*
	 * We need a snapshot from after the lock.  GetCatalogSnapshot() takes a new one for a table
	 * that has no catalog cache, and unlike GetLatestSnapshot() it works in parallel mode.
	 */
	storage->snapshot = RegisterSnapshot(GetCatalogSnapshot(storage_id));
}

void
storage_close(Storage *storage)
{
	LOCKMODE released = storage->lock == AccessShareLock ? AccessShareLock : NoLock;
	ListCell *cell;

	UnregisterSnapshot(storage->snapshot);
	foreach(cell, storage->indexes)
		index_close(lfirst(cell), released);
	list_free(storage->indexes);
	relation_close(storage->table, released);
}

/* Scans use SnapshotAny and test visibility here, so that they take no predicate locks. */
static void
visit_slot(Storage *storage, TupleTableSlot *slot, int64 first, int64 last, RowVisitor visit,
           void *argument)
{
	StorageRow row = {.slot = slot, .place = slot->tts_tid};
	bytea *data = NULL;

	CHECK_FOR_INTERRUPTS();
	if (!table_tuple_satisfies_snapshot(storage->table, slot, storage->snapshot))
		return;
	slot_getallattrs(slot);
	if (!slot->tts_isnull[COLUMN_WRITER])
		row.writer = DatumGetInt64(slot->tts_values[COLUMN_WRITER]);
	if ((int64) row.writer < first || (int64) row.writer > last)
		return;
	if (!slot->tts_isnull[COLUMN_KIND] && !slot->tts_isnull[COLUMN_DATA])
	{
		data = DatumGetByteaPP(slot->tts_values[COLUMN_DATA]);
		row.kind = DatumGetChar(slot->tts_values[COLUMN_KIND]);
		row.data = (ByteSpan){(const uint8 *) VARDATA_ANY(data), VARSIZE_ANY_EXHDR(data)};
	}
	visit(storage, &row, argument);
	if (data != NULL && PointerGetDatum(data) != slot->tts_values[COLUMN_DATA])
		pfree(data);
}

/* Returns the pages on which it met a row, visible or not. */
static Bitmapset *
scan_table(Storage *storage, int64 first, int64 last, RowVisitor visit, void *argument)
{
	TupleTableSlot *slot = table_slot_create(storage->table, NULL);
	TableScanDesc scan = table_beginscan_strat(storage->table, SnapshotAny, 0, NULL, true, false);
	Bitmapset *pages = NULL;

	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		pages = bms_add_member(pages, (int) ItemPointerGetBlockNumber(&slot->tts_tid));
		visit_slot(storage, slot, first, last, visit, argument);
	}
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	return pages;
}

/* A valid index, or NULL.  There is none while a restore is loading the table. */
static Relation
usable_index(const Storage *storage)
{
	ListCell *cell;

	foreach(cell, storage->indexes)
	{
		if (((Relation) lfirst(cell))->rd_index->indisvalid)
			return lfirst(cell);
	}
	return NULL;
}

static void
scan_writers(Storage *storage, int64 first, int64 last, RowVisitor visit, void *argument)
{
	Relation index = usable_index(storage);
	TupleTableSlot *slot;
	IndexScanDesc scan;
	ScanKeyData keys[2];

	if (index == NULL)
	{
		bms_free(scan_table(storage, first, last, visit, argument));
		return;
	}
	slot = table_slot_create(storage->table, NULL);
	ScanKeyInit(&keys[0], 1, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(first));
	ScanKeyInit(&keys[1], 1, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(last));
	scan = index_beginscan_compat(storage->table, index, SnapshotAny, lengthof(keys));
	index_rescan(scan, keys, lengthof(keys), NULL, 0);
	while (index_getnext_slot(scan, ForwardScanDirection, slot))
		visit_slot(storage, slot, first, last, visit, argument);
	index_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
}

void
storage_scan(Storage *storage, RowVisitor visit, void *argument)
{
	bms_free(scan_table(storage, PG_INT64_MIN, PG_INT64_MAX, visit, argument));
}

static bool
page_is_zeroed(Relation table, BlockNumber page)
{
	Buffer buffer = ReadBuffer(table, page);
	bool is_zeroed;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	is_zeroed = PageIsNew(BufferGetPage(buffer));
	UnlockReleaseBuffer(buffer);
	return is_zeroed;
}

/* A crash can leave a page of zeros in a healthy table, but never one that the index points to. */
void
storage_scan_checked(Storage *storage, RowVisitor visit, void *argument)
{
	Bitmapset *sound_pages = scan_table(storage, PG_INT64_MIN, PG_INT64_MAX, visit, argument);
	Relation index = usable_index(storage);
	IndexScanDesc scan;
	ItemPointer place;

	if (index == NULL)
		return;
	scan = index_beginscan_compat(storage->table, index, SnapshotAny, 0);
	index_rescan(scan, NULL, 0, NULL, 0);
	while ((place = index_getnext_tid(scan, ForwardScanDirection)) != NULL)
	{
		BlockNumber page = ItemPointerGetBlockNumber(place);

		CHECK_FOR_INTERRUPTS();
		if (bms_is_member((int) page, sound_pages))
			continue;
		if (page_is_zeroed(storage->table, page))
			storage_report_unreadable(storage,
			                          psprintf("Page %u of table \"%s\" has been zeroed.", page,
			                                   RelationGetRelationName(storage->table)));
		sound_pages = bms_add_member(sound_pages, (int) page);
	}
	index_endscan(scan);
	bms_free(sound_pages);
}

void
storage_scan_headers(Storage *storage, RowVisitor visit, void *argument)
{
	scan_writers(storage, 0, 0, visit, argument);
}

/* The upper bound keeps out most restored rows, whose writers were another server's. */
void
storage_scan_since(Storage *storage, StorageCursor *cursor, RowVisitor visit, void *argument)
{
	StorageCursor next;

	cursor_from_snapshot(&next, storage->snapshot);
	for (int i = 0; i < cursor->open_count; i++)
		scan_writers(storage, (int64) cursor->open_writers[i], (int64) cursor->open_writers[i],
		             visit, argument);
	scan_writers(storage, (int64) cursor->next_writer, (int64) next.seen_below - 1, visit,
	             argument);
	*cursor = next;
}

void
storage_parse(const Storage *storage, const StorageRow *row, Record *record, SizedMark *space)
{
	RecordStatus status = record_parse(row->kind, row->data, record, space);

	if (status == RECORD_UNKNOWN_VERSION)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("the storage of filter \"%s\" is in format version %d",
		                       storage->filter_name, row->data.bytes[0]),
		                errhint("Install the release of bloomredis that wrote it.")));
	if (status != RECORD_OK || (row->writer == 0) != (row->kind == RECORD_HEADER))
		storage_report_damage(storage->filter_name,
		                      psprintf("Row (%u,%u) of table \"%s\" cannot be read.",
		                               ItemPointerGetBlockNumber(&row->place),
		                               ItemPointerGetOffsetNumber(&row->place),
		                               RelationGetRelationName(storage->table)));
}

/* Rows of one size tend to follow each other, so each is charged its share of a page of them. */
uint64
storage_row_bytes(size_t data_length)
{
	size_t rows_in_page = (BLCKSZ - SizeOfPageHeaderData) / (data_length + ROW_OVERHEAD);

	return BLCKSZ / Max(rows_in_page, 1) + INDEX_ENTRY_BYTES;
}

uint64
storage_insert(Storage *storage, Record *record)
{
	union
	{
		bytea header;
		int32 alignment;
		uint8 bytes[VARHDRSZ + RECORD_MAX_BYTES];
	} data;
	size_t length;
	uint64 writer = U64FromFullTransactionId(GetTopFullTransactionId());
	Datum values[COLUMNS] = {Int64GetDatum(record->kind == RECORD_HEADER ? 0 : (int64) writer),
	                         CharGetDatum((char) record->kind), PointerGetDatum(&data)};
	bool nulls[COLUMNS] = {0};
	HeapTuple row;
	ListCell *cell;

	CHECK_FOR_INTERRUPTS();
	record->key_word = storage->key.words[0];
	length = record_write(record, data.bytes + VARHDRSZ);
	SET_VARSIZE(&data, VARHDRSZ + length);
	row = heap_form_tuple(RelationGetDescr(storage->table), values, nulls);
	heap_insert(storage->table, row, GetCurrentCommandId(true), HEAP_INSERT_NO_LOGICAL, NULL);
	foreach(cell, storage->indexes)
	{
		Relation index = lfirst(cell);

		if (index->rd_index->indisready)
			index_insert(index, values, nulls, &row->t_self, storage->table, UNIQUE_CHECK_NO, false,
			             NULL);
	}
	heap_freetuple(row);
	return storage_row_bytes(length);
}

uint64
storage_insert_cells(Storage *storage, RecordKind kind, const Layer *layer, uint64 offset,
                     const uint8 *cells, uint64 length, uint64 *rows)
{
	uint64 bytes = 0;

	for (uint64 done = 0; done < length; done += RECORD_MAX_PAYLOAD)
	{
		Record record = {.kind = kind,
		                 .layer = *layer,
		                 .offset = offset + done,
		                 .cells = {cells + done, Min(length - done, RECORD_MAX_PAYLOAD)}};

		if (cells_are_empty(record.cells.bytes, record.cells.length))
			continue;
		bytes += storage_insert(storage, &record);
		(*rows)++;
	}
	return bytes;
}

void
storage_delete(Storage *storage, const StorageRow *row)
{
	ItemPointerData place = row->place;

	simple_heap_delete(storage->table, &place);
}
