/*
 * storage.h
 *	  Reading and writing the table that holds an owned filter.
 */
#ifndef OWNED_STORAGE_H
#define OWNED_STORAGE_H

#include "executor/tuptable.h"
#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"
#include "storage/lockdefs.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

#include "owned/record.h"

#define CURSOR_OPEN_WRITERS 256

/* Transactions are named by their top-level ids, with the epoch.  It holds no pointers. */
typedef struct StorageCursor
{
	uint64 seen_below;  /* no transaction from this one on had committed */
	uint64 next_writer; /* yet to be seen, as are all later ones */
	int open_count;
	uint64 open_writers[CURSOR_OPEN_WRITERS]; /* earlier ones that were still running */
} StorageCursor;

/* The cursor of a reader that has seen all that the snapshot sees. */
extern void cursor_from_snapshot(StorageCursor *cursor, Snapshot snapshot);

/* Note that this session loads the filter's storage, without the settings of a restore. */
extern void restore_note_load(Oid table_id);

/* Whether this session has loaded the filter's storage. */
extern bool restore_loaded_here(Oid table_id);

typedef struct Storage
{
	const char *filter_name;
	Relation table;
	List *indexes;
	LOCKMODE lock;
	Snapshot snapshot;      /* taken once the table was locked */
	HashKey key;            /* that the rows being inserted go with; a writer must set it */
	Bitmapset *sound_pages; /* on which a scan has met a row, visible or not */
} Storage;

/* The current row of a scan. */
typedef struct StorageRow
{
	TupleTableSlot *slot;
	uint64 writer; /* its transaction, or 0 for a header */
	uint64 bytes;  /* the room that it takes */
	RecordStatus status;
	Record record; /* only its kind is to be trusted unless the status is RECORD_OK */
} StorageRow;

/* Whether a table has the columns of storage, and is logged. */
extern bool storage_has_shape(Relation table);

/* Closing gives up an AccessShareLock, and keeps a stronger one. */
extern void storage_open(Storage *storage, Oid storage_id, const char *filter_name, LOCKMODE lock);
extern void storage_close(Storage *storage);

/*
 * Begin a scan of the rows that the snapshot sees: all of them, or the headers, or at least those
 * others that are new to a cursor, which is advanced.  storage_next() then moves to each in turn.
 * It ends the scan when it returns false.
 */
extern StorageRow *storage_scan(Storage *storage);
extern StorageRow *storage_scan_headers(Storage *storage);
extern StorageRow *storage_scan_since(Storage *storage, StorageCursor *cursor);
extern bool storage_next(StorageRow *row);
extern void storage_end_scan(StorageRow *row);

/* The row's record.  Raises an error if it cannot be read. */
extern const Record *storage_record(const StorageRow *row);

/*
 * After a scan of all rows, raise an error if a page has been zeroed, as zero_damaged_pages or a
 * repair of the file system does.  Such a page reads as an empty one.
 */
extern void storage_check_pages(Storage *storage);

/* The room that a row takes, with its index entry. */
extern uint64 storage_row_bytes(size_t data_length);

/* These return the room that the new rows take. */
extern uint64 storage_insert(Storage *storage, Record *record);

/* Write "length" bytes of a layer's cells, from "offset" on, leaving out rows of zeros. */
extern uint64 storage_insert_cells(Storage *storage, RecordKind kind, const Layer *layer,
                                   uint64 offset, const uint8 *cells, uint64 length, uint64 *rows);

extern void storage_delete(const StorageRow *row);

/* Raise the error for bad or missing rows, which a rebuild or a TRUNCATE replaces. */
extern void storage_report_damage(const char *filter_name, const char *detail)
	__attribute__((noreturn));

/* The same for a table with bad pages or the wrong columns, which has to be dropped first. */
extern void storage_report_unreadable(const Storage *storage, const char *detail)
	__attribute__((noreturn));

#endif
