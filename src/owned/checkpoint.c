/*
 * checkpoint.c
 *	  Folding an owned filter's journal into its base.
 *
 * The mirror has the bits of every journal row whose transaction has ended, and only committed
 * bits.  So a checkpoint deletes those rows, and then makes the base a copy of the mirror.  That
 * also mends rows that have been damaged since the mirror was loaded.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/procarray.h"

#include "owned/checkpoint.h"
#include "owned/owned_filter.h"
#include "owned/storage.h"

/*
 * Storage peaks at two bases, a journal, and what is committed during the checkpoint.  That must
 * stay under three times the filter.  A lower share would write more WAL.
 */
#define JOURNAL_SHARE 0.65
#define MIN_JOURNAL_BYTES (128 * 1024)

/*
 * Clearing away a checkpoint's dead rows cancels a standby's older queries on any table, unless it
 * sends feedback.  Plain inserts would cancel none, so with such a standby we wait much longer.
 */
#define MIN_REPLICATED_JOURNAL_BYTES (64 * 1024 * 1024)

static bool
has_standby_without_feedback(void)
{
	TransactionId slot_xmin;

	ProcArrayGetReplicationSlotXmin(&slot_xmin, NULL);
	for (int i = 0; i < max_wal_senders; i++)
	{
		const WalSnd *sender = &WalSndCtl->walsnds[i];
		const PGPROC *process =
			sender->state == WALSNDSTATE_STREAMING ? BackendPidGetProc(sender->pid) : NULL;

		if (process != NULL && !OidIsValid(process->databaseId) &&
		    !TransactionIdIsValid(process->xmin) && !TransactionIdIsValid(slot_xmin))
			return true;
	}
	return false;
}

static double
urgency_with(const OwnedFilter *filter, uint64 more_bytes)
{
	double journal =
		(double) (pg_atomic_read_u64(&filter->mirror.shared->journal_bytes) + more_bytes);
	double share = JOURNAL_SHARE * (double) mirror_bytes(&filter->mirror);
	double allowed = Max(share, MIN_JOURNAL_BYTES);

	if (journal >= allowed && has_standby_without_feedback())
		allowed = Max(allowed, MIN_REPLICATED_JOURNAL_BYTES);
	return journal / allowed;
}

double
checkpoint_urgency(const OwnedFilter *filter)
{
	return urgency_with(filter, 0);
}

bool
checkpoint_needs_worker(const OwnedFilter *filter, int values)
{
	MirrorShared *shared = filter->mirror.shared;

	/* The factor allows for the rows' overhead. */
	return urgency_with(filter, storage_row_bytes(0) + 2 * sizeof(SizedMark) * values) >= 1 ||
	       shared->shape.ttl_ms > 0 ||
	       TransactionIdIsValid(pg_atomic_read_u32(&shared->unvacuumed));
}

/* A transaction's rows are visible before it has set its bits, but it keeps its lock until then. */
static bool
writer_has_ended(uint64 writer)
{
	LOCKTAG tag;

	SET_LOCKTAG_TRANSACTION(tag, (TransactionId) writer);
	if (LockAcquire(&tag, ShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	LockRelease(&tag, ShareLock, false);
	return true;
}

/*
 * Delete the headers, and the journal rows whose bits the mirror has, and carry their totals over
 * to the new header.  Returns the room that those journal rows took.
 */
static uint64
fold_journal(Storage *storage, Record *header)
{
	uint64 ended_writer = 0;
	uint64 journal_bytes = 0;

	for (StorageRow *row = storage_scan(storage); storage_next(row);)
	{
		if (row->record.kind == RECORD_BASE)
			continue;
		if (row->record.kind != RECORD_HEADER)
		{
			if (row->writer != ended_writer && !writer_has_ended(row->writer))
				continue;
			ended_writer = row->writer;
			journal_bytes += row->bytes;
		}
		if (row->status == RECORD_OK)
		{
			header->skipped += row->record.skipped;
			header->header.complete |= row->record.header.complete;
		}
		storage_delete(row);
	}
	return journal_bytes;
}

static uint64
row_length(const Layer *layer, uint64 offset)
{
	return Min(layer_bytes(layer) - offset, RECORD_MAX_PAYLOAD);
}

/* Numbers the rows that a base of the mirror can have. */
static int
row_number(const Mirror *mirror, const MirrorLayer *layer, uint64 offset)
{
	for (const MirrorLayer *before = mirror->layers; before < layer; before++)
		offset += layer_bytes(&before->layer) + RECORD_MAX_PAYLOAD;
	return (int) (offset / RECORD_MAX_PAYLOAD);
}

/* The number of a base row that is just as a checkpoint would write it now, or else -1. */
static int
find_unchanged_row(Mirror *mirror, const StorageRow *row)
{
	const Record *record = &row->record;
	const MirrorLayer *layer = mirror_find_layer(mirror, &record->layer);

	if (row->status != RECORD_OK || layer == NULL || record->offset % RECORD_MAX_PAYLOAD != 0 ||
	    record->cells.length != row_length(&layer->layer, record->offset) ||
	    memcmp(record->cells.bytes, layer->cells + record->offset, record->cells.length) != 0)
		return -1;
	return row_number(mirror, layer, record->offset);
}

/* Make the base equal to the mirror, and return how many rows it has.  Full layers stay as is. */
static uint64
write_base(Storage *storage, Mirror *mirror)
{
	Bitmapset *kept = NULL;
	uint64 rows;

	for (StorageRow *row = storage_scan(storage); storage_next(row);)
	{
		int number;

		if (row->record.kind != RECORD_BASE)
			continue;
		number = find_unchanged_row(mirror, row);
		if (number >= 0 && !bms_is_member(number, kept))
			kept = bms_add_member(kept, number);
		else
			storage_delete(row);
	}
	rows = bms_num_members(kept);
	for (MirrorLayer *layer = mirror->layers; layer < mirror->layers + mirror->layer_count; layer++)
	{
		for (uint64 offset = 0; offset < layer_bytes(&layer->layer); offset += RECORD_MAX_PAYLOAD)
		{
			if (!bms_is_member(row_number(mirror, layer, offset), kept))
				storage_insert_cells(storage, RECORD_BASE, &layer->layer, offset,
				                     layer->cells + offset, row_length(&layer->layer, offset),
				                     &rows);
		}
	}
	return rows;
}

/* If the transaction aborts, the count is too low, and the next checkpoint comes later. */
static void
shrink_journal(MirrorShared *shared, uint64 bytes)
{
	uint64 old = pg_atomic_read_u64(&shared->journal_bytes);

	while (!pg_atomic_compare_exchange_u64(&shared->journal_bytes, &old, old - Min(old, bytes)))
		;
}

bool
checkpoint_run(OwnedFilter *filter)
{
	Record header = {.kind = RECORD_HEADER};
	uint64 journal_bytes;
	Storage storage;

	if (!owned_try_lock(filter->table_id, OWNED_LOCK_REBUILD, ShareLock) ||
	    !owned_try_lock(filter->table_id, OWNED_LOCK_CHECKPOINT, ExclusiveLock))
		return false;
	owned_lock_for_writing(filter);
	storage_open(&storage, filter->storage_id, NameStr(filter->name), RowExclusiveLock);

	/* After the snapshot, so that the view has every layer that a visible row names. */
	owned_lock(filter->table_id, OWNED_LOCK_MIRROR);
	mirror_drop_expired(&filter->mirror);
	owned_unlock(filter->table_id, OWNED_LOCK_MIRROR);

	storage.key = filter->layout.key;
	header.header = (StorageHeader){filter->mirror.shared->generation, filter->mirror.shared->shape,
	                                .complete = owned_is_complete(filter)};
	journal_bytes = fold_journal(&storage, &header);
	header.header.base_rows = write_base(&storage, &filter->mirror);
	storage_insert(&storage, &header);
	storage_close(&storage);

	CommandCounterIncrement();
	shrink_journal(filter->mirror.shared, journal_bytes);
	pg_atomic_write_u32(&filter->mirror.shared->unvacuumed, GetTopTransactionId());
	return true;
}

bool
checkpoint_claim_vacuum(OwnedFilter *filter)
{
	pg_atomic_uint32 *unvacuumed = &filter->mirror.shared->unvacuumed;
	TransactionId xid = pg_atomic_read_u32(unvacuumed);
	Relation table;
	bool is_dead;

	if (!TransactionIdIsValid(xid) ||
	    !ConditionalLockRelationOid(filter->storage_id, ShareUpdateExclusiveLock))
		return false;
	table = try_relation_open(filter->storage_id, NoLock);
	if (table == NULL)
		return false;
	is_dead = TransactionIdPrecedes(xid, GetOldestNonRemovableTransactionId(table));
	relation_close(table, NoLock);
	return is_dead && pg_atomic_compare_exchange_u32(unvacuumed, &xid, InvalidTransactionId);
}
