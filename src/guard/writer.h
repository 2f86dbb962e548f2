/*
 * writer.h
 *	  What a guard does as a statement writes rows to one table or partition.
 */
#ifndef GUARD_WRITER_H
#define GUARD_WRITER_H

#include "lib/ilist.h"
#include "utils/hsearch.h"

#include "guard/freed.h"
#include "guard/guarded_table.h"
#include "guard/statement.h"

typedef enum WriterMode
{
	WRITER_CHECKS,  /* it stops duplicates, and records the other rows */
	WRITER_RECORDS, /* it records every row, as for a subscription */
	WRITER_RESTORES /* it leaves the filter alone, which came with the dump */
} WriterMode;

typedef struct Writer
{
	dlist_node link;
	MemoryContextCallback on_reset;
	MemoryContext statement; /* lasts as long as the statement, which keeps the table open */
	CommandId command;
	Relation table;
	GuardedTable *guarded;
	const Guard *guard;
	WriterMode mode;
	bool uses_hints;
	uint32 partition_hint;
	bool has_looked_up;
	bool has_warned;

	/* The statement's first writer for this guard, which keeps these for all partitions. */
	struct Writer *leader;
	Oid leaving_table_id; /* with leaving_row: the row last changed, which may be moving */
	ItemPointerData leaving_row;
	bool is_truncated;
	HTAB *skipped; /* NULL, or the hashes of skipped keys: see note_skipped() */

	/* These are set up when first needed. */
	const Handle *handle;
	uint64 handle_epoch;
	AclMode rights;
	KeyReader *reader;
	FreedKeys freed;
	const Trigger *check; /* with "insertion" and "may_turn_away" */
	Insertion insertion;
	bool may_turn_away; /* a row that the check lets in can still be dropped without an error */
} Writer;

/* What the check has made of a row. */
typedef enum CheckResult
{
	CHECK_SKIP, /* it is a duplicate, and is dropped */
	CHECK_NEW,  /* the filter has not seen its key, which is now reserved */
	CHECK_FREE, /* the filter has seen its key, but no row has that now */
	CHECK_OPEN  /* it goes on unchecked or as a duplicate, and is looked at again once stored */
} CheckResult;

/* "size" is that of a struct that begins with the writer, and is otherwise zeroed. */
extern void *writer_create(size_t size, Relation table, GuardedTable *guarded,
                           MemoryContext statement);

/* The running statement's writer for a guard on this table, or NULL. */
extern Writer *writer_find(Oid table_id, Oid guard_id);

/* Returns false if a part of the key is NULL. */
extern bool writer_read_key(Writer *writer, TupleTableSlot *row, RowKey *key);

/* Before a row is inserted.  "key" is NULL if the row has none. */
extern CheckResult writer_check(Writer *writer, const Trigger *trigger, TupleTableSlot *row,
                                RowKey *key);

/* Record the key of a row that is stored, and that the check found to be new or free. */
extern void writer_add(Writer *writer, RowKey *key, CheckResult result);

/* Record the key of any other row that has been stored.  Raises an error if it is a duplicate. */
extern void writer_check_and_add(Writer *writer, RowKey *key, ItemPointer row_id);

/* A row with this key has gone.  The first says whether the guard needs to be told. */
extern bool writer_needs_removals(const Writer *writer);
extern void writer_remove(Writer *writer, RowKey *key);

/* Call for a row that is updated or deleted, if that may be the first half of a move. */
static inline void
writer_note_leaving(Writer *writer, ItemPointer row_id)
{
	writer->leader->leaving_table_id = RelationGetRelid(writer->table);
	writer->leader->leaving_row = *row_id;
}

#endif
