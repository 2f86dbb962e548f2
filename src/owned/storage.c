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
 * Opening the table.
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
	bms_free(storage->sound_pages);
	relation_close(storage->table, released);
}

/* ----
 * Scans.  They use SnapshotAny and test visibility here, so that they take no predicate locks.
 * ----
 */

/* The rows whose writers are from "first" to "last". */
typedef struct WriterRange
{
	int64 first;
	int64 last;
} WriterRange;

typedef struct StorageScan
{
	StorageRow row; /* must be first */
	Storage *storage;
	TableScanDesc table_scan; /* one of these two is NULL */
	IndexScanDesc index_scan;
	WriterRange *range; /* the current one; they are scanned from the last to the first */
	WriterRange ranges[CURSOR_OPEN_WRITERS + 1];
	SizedMark hashes[RECORD_MAX_HASHES];
} StorageScan;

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
begin_range(StorageScan *scan)
{
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], 1, BTGreaterEqualStrategyNumber, F_INT8GE,
	            Int64GetDatum(scan->range->first));
	ScanKeyInit(&keys[1], 1, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(scan->range->last));
	if (scan->index_scan != NULL)
		index_rescan(scan->index_scan, keys, lengthof(keys), NULL, 0);
	else
		table_rescan(scan->table_scan, NULL);
}

static StorageScan *
begin_scan(Storage *storage, Relation index, int64 first, int64 last)
{
	StorageScan *scan = palloc0(sizeof(StorageScan));

	scan->storage = storage;
	scan->row.slot = table_slot_create(storage->table, NULL);
	if (index != NULL)
		scan->index_scan = index_beginscan_compat(storage->table, index, SnapshotAny, 2);
	else
		scan->table_scan = table_beginscan_strat(storage->table, SnapshotAny, 0, NULL, true, false);
	scan->range = scan->ranges;
	*scan->range = (WriterRange){first, last};
	begin_range(scan);
	return scan;
}

StorageRow *
storage_scan(Storage *storage)
{
	return &begin_scan(storage, NULL, PG_INT64_MIN, PG_INT64_MAX)->row;
}

StorageRow *
storage_scan_headers(Storage *storage)
{
	return &begin_scan(storage, usable_index(storage), 0, 0)->row;
}

/* The upper bound keeps out most restored rows, whose writers were another server's. */
StorageRow *
storage_scan_since(Storage *storage, StorageCursor *cursor)
{
	StorageCursor next;
	StorageScan *scan;

	cursor_from_snapshot(&next, storage->snapshot);
	scan = begin_scan(storage, usable_index(storage), (int64) cursor->next_writer,
	                  (int64) next.seen_below - 1);
	for (int i = 0; i < cursor->open_count; i++)
		*++scan->range =
			(WriterRange){(int64) cursor->open_writers[i], (int64) cursor->open_writers[i]};
	begin_range(scan);
	*cursor = next;
	return &scan->row;
}

/* Fill in the row from its slot.  Returns false if it is not one for this scan. */
static bool
read_row(StorageScan *scan)
{
	Storage *storage = scan->storage;
	StorageRow *row = &scan->row;
	TupleTableSlot *slot = row->slot;
	ByteSpan data = {0};

	storage->sound_pages =
		bms_add_member(storage->sound_pages, (int) ItemPointerGetBlockNumber(&slot->tts_tid));
	if (!table_tuple_satisfies_snapshot(storage->table, slot, storage->snapshot))
		return false;
	slot_getallattrs(slot);
	row->writer =
		slot->tts_isnull[COLUMN_WRITER] ? 0 : DatumGetInt64(slot->tts_values[COLUMN_WRITER]);
	if ((int64) row->writer < scan->range->first || (int64) row->writer > scan->range->last)
		return false;
	if (!slot->tts_isnull[COLUMN_KIND] && !slot->tts_isnull[COLUMN_DATA])
	{
		bytea *value = DatumGetByteaPP(slot->tts_values[COLUMN_DATA]);

		data = (ByteSpan){(const uint8 *) VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value)};
	}
	row->bytes = storage_row_bytes(data.length);
	row->status =
		record_parse(DatumGetChar(slot->tts_values[COLUMN_KIND]), data, &row->record, scan->hashes);
	return true;
}

bool
storage_next(StorageRow *row)
{
	StorageScan *scan = (StorageScan *) row;

	for (;;)
	{
		while (scan->index_scan != NULL
		           ? index_getnext_slot(scan->index_scan, ForwardScanDirection, row->slot)
		           : table_scan_getnextslot(scan->table_scan, ForwardScanDirection, row->slot))
		{
			CHECK_FOR_INTERRUPTS();
			if (read_row(scan))
				return true;
		}
		if (scan->range == scan->ranges)
			break;
		scan->range--;
		begin_range(scan);
	}
	storage_end_scan(row);
	return false;
}

void
storage_end_scan(StorageRow *row)
{
	StorageScan *scan = (StorageScan *) row;

	if (scan->index_scan != NULL)
		index_endscan(scan->index_scan);
	else
		table_endscan(scan->table_scan);
	ExecDropSingleTupleTableSlot(row->slot);
	pfree(scan);
}

const Record *
storage_record(const StorageRow *row)
{
	const Storage *storage = ((const StorageScan *) row)->storage;

	if (row->status == RECORD_UNKNOWN_VERSION)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("the storage of filter \"%s\" is in format version %d",
		                       storage->filter_name, row->record.format),
		                errhint("Install the release of bloomredis that wrote it.")));
	if (row->status != RECORD_OK || (row->writer == 0) != (row->record.kind == RECORD_HEADER))
		storage_report_damage(storage->filter_name,
		                      psprintf("Row (%u,%u) of table \"%s\" cannot be read.",
		                               ItemPointerGetBlockNumber(&row->slot->tts_tid),
		                               ItemPointerGetOffsetNumber(&row->slot->tts_tid),
		                               RelationGetRelationName(storage->table)));
	return &row->record;
}

/* A crash can leave a page of zeros in a healthy table, but never one that the index points to. */
void
storage_check_pages(Storage *storage)
{
	Relation index = usable_index(storage);
	StorageScan *scan;
	ItemPointer place;

	if (index == NULL)
		return;
	scan = begin_scan(storage, index, PG_INT64_MIN, PG_INT64_MAX);
	while ((place = index_getnext_tid(scan->index_scan, ForwardScanDirection)) != NULL)
	{
		BlockNumber page = ItemPointerGetBlockNumber(place);
		Buffer buffer;

		CHECK_FOR_INTERRUPTS();
		if (bms_is_member((int) page, storage->sound_pages))
			continue;
		buffer = ReadBuffer(storage->table, page);
		LockBuffer(buffer, BUFFER_LOCK_SHARE);
		if (PageIsNew(BufferGetPage(buffer)))
			storage_report_unreadable(storage,
			                          psprintf("Page %u of table \"%s\" has been zeroed.", page,
			                                   RelationGetRelationName(storage->table)));
		UnlockReleaseBuffer(buffer);
		storage->sound_pages = bms_add_member(storage->sound_pages, (int) page);
	}
	storage_end_scan(&scan->row);
}

/* ----
 * Writing.
 * ----
 */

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
storage_delete(const StorageRow *row)
{
	simple_heap_delete(((const StorageScan *) row)->storage->table, &row->slot->tts_tid);
}
