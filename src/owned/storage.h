/*
 * storage.h
 *	  Reading and writing the table that holds an owned filter.
 */
#ifndef OWNED_STORAGE_H
#define OWNED_STORAGE_H

#include "executor/tuptable.h"
#include "nodes/pg_list.h"
#include "storage/itemptr.h"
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
	Snapshot snapshot; /* taken once the table was locked */
	HashKey key;       /* that the rows being inserted go with; a writer must set it */
} Storage;

typedef struct StorageRow
{
	TupleTableSlot *slot;
	ItemPointerData place;
	uint64 writer; /* its transaction, or 0 for a header */
	char kind;
	ByteSpan data;
} StorageRow;

typedef void (*RowVisitor)(Storage *storage, const StorageRow *row, void *argument);

/* Whether a table has the columns of storage, and is logged. */
extern bool storage_has_shape(Relation table);

/* Closing gives up an AccessShareLock, and keeps a stronger one. */
extern void storage_open(Storage *storage, Oid storage_id, const char *filter_name, LOCKMODE lock);
extern void storage_close(Storage *storage);

/* Visit the rows that the snapshot sees: all of them, or the headers. */
extern void storage_scan(Storage *storage, RowVisitor visit, void *argument);
extern void storage_scan_headers(Storage *storage, RowVisitor visit, void *argument);

/*
 * As storage_scan(), but raises an error if a page has been zeroed, as zero_damaged_pages or a
 * repair of the file system does.  Such a page reads as an empty one.
 */
extern void storage_scan_checked(Storage *storage, RowVisitor visit, void *argument);

/* Visit at least the rows other than headers that are new to the cursor, and advance it. */
extern void storage_scan_since(Storage *storage, StorageCursor *cursor, RowVisitor visit,
                               void *argument);

/* As record_parse(), but raises an error for a row that cannot be read. */
extern void storage_parse(const Storage *storage, const StorageRow *row, Record *record,
                          SizedMark *space);

/* The room that a row takes, with its index entry. */
extern uint64 storage_row_bytes(size_t data_length);

/* These return the room that the new rows take. */
extern uint64 storage_insert(Storage *storage, Record *record);

/* Write "length" bytes of a layer's cells, from "offset" on, leaving out rows of zeros. */
extern uint64 storage_insert_cells(Storage *storage, RecordKind kind, const Layer *layer,
                                   uint64 offset, const uint8 *cells, uint64 length, uint64 *rows);

extern void storage_delete(Storage *storage, const StorageRow *row);

/* Raise the error for bad or missing rows, which a rebuild or a TRUNCATE replaces. */
extern void storage_report_damage(const char *filter_name, const char *detail)
	__attribute__((noreturn));

/* The same for a table with bad pages or the wrong columns, which has to be dropped first. */
extern void storage_report_unreadable(const Storage *storage, const char *detail)
	__attribute__((noreturn));

#endif
