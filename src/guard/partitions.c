/*
 * partitions.c
 *	  Reading the rows of partitions that join a guarded table, or leave it.
 *
 * The guard treats them as if they were being inserted or deleted.
 */
#include "postgres.h"

#include "access/table.h"
#include "common/hashfn.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"

#include "guard/load.h"
#include "guard/partitions.h"
#include "guard/relation.h"
#include "guard/writer.h"

typedef struct PartitionScan
{
	Writer writer;
	Oid table_id; /* of the row last read */

	/* NULL, or the seen keys that join, with whether another row may have them too. */
	HTAB *seen_keys;
} PartitionScan;

typedef struct SeenKey
{
	uint64 hash;
	bool is_repeated;
} SeenKey;

static SeenKey *
find_seen_key(PartitionScan *partitions, const RowKey *key, HASHACTION action, bool *found)
{
	uint64 hash = hash_bytes_extended((const unsigned char *) key->text.bytes, key->text.length, 0);

	return hash_search(partitions->seen_keys, &hash, action, found);
}

static void
collect_seen_key(KeyScan *scan, RowKey *key)
{
	PartitionScan *partitions = scan->argument;
	bool found;

	if (filter_exists(guard_open_filter(scan->guard, NoLock), &key->value))
	{
		SeenKey *seen = find_seen_key(partitions, key, HASH_ENTER, &found);

		seen->is_repeated = found;
	}
}

static void
note_repeated_key(KeyScan *scan, RowKey *key)
{
	SeenKey *seen = find_seen_key(scan->argument, key, HASH_FIND, NULL);

	if (seen != NULL)
		seen->is_repeated = true;
}

static double
count_blocks(List *leaves)
{
	double blocks = 0;
	ListCell *cell;

	foreach(cell, leaves)
	{
		Relation table = table_open(lfirst_oid(cell), NoLock);

		blocks += RelationGetNumberOfBlocks(table);
		table_close(table, NoLock);
	}
	return blocks;
}

/*
 * A partition that was detached comes back with keys that the filter has all seen.  An exact guard
 * would search every other partition for each of them, at about the cost of reading a block.  If
 * it is cheaper to read those partitions once, do that, and note which keys they have.
 */
static void
find_repeated_keys(PartitionScan *partitions, KeyScan scan)
{
	HASHCTL control = {
		.keysize = sizeof(uint64), .entrysize = sizeof(SeenKey), .hcxt = CurrentMemoryContext};
	List *others = list_difference_oid(relation_lock_leaves(scan.guard->root_id, AccessShareLock),
	                                   scan.leaves);

	partitions->seen_keys = hash_create("bloomredis attached keys", 1024, &control,
	                                    HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	LockRelationOid(scan.guard->filter_id, RowExclusiveLock);
	scan.visit = collect_seen_key;
	key_scan_run(&scan);
	if ((double) hash_get_num_entries(partitions->seen_keys) * list_length(others) <=
	    count_blocks(others))
	{
		partitions->seen_keys = NULL;
		return;
	}
	scan.visit = note_repeated_key;
	scan.leaves = others;
	key_scan_run(&scan);
}

static void
add_scanned_key(KeyScan *scan, RowKey *key)
{
	PartitionScan *partitions = scan->argument;
	Writer *writer = &partitions->writer;
	const SeenKey *seen =
		partitions->seen_keys != NULL ? find_seen_key(partitions, key, HASH_FIND, NULL) : NULL;

	/* Opening the filter again gives the hint of each partition. */
	if (partitions->table_id != scan->leaf_guard.table_id)
		writer->handle_epoch = 0;
	partitions->table_id = scan->leaf_guard.table_id;
	writer->guard = &scan->leaf_guard;
	if (seen != NULL && !seen->is_repeated)
		writer_add(writer, key, CHECK_FREE);
	else
		writer_check_and_add(writer, key, scan->row_id);
}

static void
remove_scanned_key(KeyScan *scan, RowKey *key)
{
	writer_remove(&((PartitionScan *) scan->argument)->writer, key);
}

/* Does nothing and returns false if the guard is not current: it will read them all anyway. */
static bool
visit_partitions(const Guard *guard, List *leaves, KeyVisitor visit)
{
	PartitionScan partitions = {.writer = {.statement = CurrentMemoryContext,
	                                       .leader = &partitions.writer,
	                                       .guard = guard,
	                                       .mode = WRITER_CHECKS,
	                                       .freed = {.guard = guard}}};
	KeyScan scan = {.guard = guard, .leaves = leaves, .visit = visit, .argument = &partitions};
	ErrorContextCallback *on_error;

	LockRelationOid(guard->root_id, AccessShareLock);
	if (!guard_is_current(guard))
	{
		/* A writer that is reading the table now may not know of this change, so wait for it. */
		LockRelationOid(guard->filter_id, ShareUpdateExclusiveLock);
		if (!guard_is_current(guard))
			return false;
	}
	partitions.writer.table = table_open(guard->root_id, NoLock);
	push_current_snapshot();

	/* The usual hint is to commit more often, but one command changes all of these keys. */
	on_error = push_error_hint(
		ERRCODE_PROGRAM_LIMIT_EXCEEDED,
		psprintf("In one transaction, run SELECT bf_drop(%s), repeat this command, and set the "
	             "guard up again.  That has no limit, but forgets deleted keys.",
	             relation_literal(guard->filter_id)));
	if (visit == add_scanned_key && guard_has(guard, GUARD_EXACT))
		find_repeated_keys(&partitions, scan);
	key_scan_run(&scan);
	error_context_stack = on_error->previous;
	PopActiveSnapshot();
	table_close(partitions.writer.table, NoLock);
	return true;
}

void
guard_add_partitions(const Guard *guard, List *leaves)
{
	/* Writers do not learn of the partition until the commit, so they could not search it. */
	if (guard_has(guard, GUARD_EXACT))
		relation_lock_leaves(guard->root_id, ShareRowExclusiveLock);
	if (!visit_partitions(guard, leaves, add_scanned_key) && guard_forbids_duplicates(guard))
		guard_require_unique_in(guard, leaves);
}

void
guard_remove_partitions(const Guard *guard, List *leaves)
{
	if (guard_tracks_removals(guard) && has_rows(leaves))
		visit_partitions(guard, leaves, remove_scanned_key);
}
