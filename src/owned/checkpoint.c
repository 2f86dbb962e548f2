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

typedef struct Checkpoint
{
	Mirror *mirror;
	int64 oldest_slice;
	Record header;
	uint64 journal_bytes;
	uint64 ended_writer;    /* the last writer that was found to have ended */
	bool *kept[MAX_LAYERS]; /* for each row of a layer's base: it is stored as the mirror has it */
	SizedMark hashes[RECORD_MAX_HASHES];
} Checkpoint;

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

/* Delete a header, or a journal row whose bits the mirror has, and carry over its totals. */
static void
fold_row(Storage *storage, const StorageRow *row, void *argument)
{
	Checkpoint *checkpoint = argument;
	Record record;

	if (row->kind == RECORD_BASE)
		return;
	if (row->kind != RECORD_HEADER)
	{
		if (row->writer != checkpoint->ended_writer && !writer_has_ended(row->writer))
			return;
		checkpoint->ended_writer = row->writer;
		checkpoint->journal_bytes += storage_row_bytes(row->data.length);
	}
	if (record_parse(row->kind, row->data, &record, checkpoint->hashes) == RECORD_OK)
	{
		checkpoint->header.skipped += record.skipped;
		checkpoint->header.header.complete |= record.header.complete;
	}
	storage_delete(storage, row);
}

static uint64
row_length(const Layer *layer, uint64 offset)
{
	return Min(layer_bytes(layer) - offset, RECORD_MAX_PAYLOAD);
}

/* Keep a base row that equals the mirror, and delete any other. */
static void
review_base_row(Storage *storage, const StorageRow *row, void *argument)
{
	Checkpoint *checkpoint = argument;
	const MirrorLayer *layer = NULL;
	Record record;

	if (row->kind != RECORD_BASE)
		return;
	if (record_parse(row->kind, row->data, &record, checkpoint->hashes) == RECORD_OK &&
	    record.layer.slice >= checkpoint->oldest_slice && record.offset % RECORD_MAX_PAYLOAD == 0 &&
	    record.cells.length == row_length(&record.layer, record.offset))
		layer = mirror_find_layer(checkpoint->mirror, &record.layer);

	if (layer != NULL)
	{
		bool *kept_rows = checkpoint->kept[layer - checkpoint->mirror->layers];
		bool *kept = &kept_rows[record.offset / RECORD_MAX_PAYLOAD];

		if (!*kept &&
		    memcmp(record.cells.bytes, layer->cells + record.offset, record.cells.length) == 0)
		{
			*kept = true;
			checkpoint->header.header.base_rows++;
			return;
		}
	}
	storage_delete(storage, row);
}

static void
write_base(Storage *storage, Checkpoint *checkpoint)
{
	const Mirror *mirror = checkpoint->mirror;

	for (int l = 0; l < mirror->layer_count; l++)
		checkpoint->kept[l] =
			palloc0(layer_bytes(&mirror->layers[l].layer) / RECORD_MAX_PAYLOAD + 1);
	storage_scan(storage, review_base_row, checkpoint);

	for (int l = 0; l < mirror->layer_count; l++)
	{
		const Layer *layer = &mirror->layers[l].layer;

		for (uint64 offset = 0;
		     layer->slice >= checkpoint->oldest_slice && offset < layer_bytes(layer);
		     offset += RECORD_MAX_PAYLOAD)
		{
			if (!checkpoint->kept[l][offset / RECORD_MAX_PAYLOAD])
				storage_insert_cells(storage, RECORD_BASE, layer, offset,
				                     mirror->layers[l].cells + offset, row_length(layer, offset),
				                     &checkpoint->header.header.base_rows);
		}
		pfree(checkpoint->kept[l]);
	}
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
	Checkpoint checkpoint = {.mirror = &filter->mirror, .header.kind = RECORD_HEADER};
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
	checkpoint.oldest_slice = mirror_oldest_slice(&filter->mirror);
	checkpoint.header.header = (StorageHeader){.generation = filter->mirror.shared->generation,
	                                           .shape = filter->mirror.shared->shape,
	                                           .complete = owned_is_complete(filter)};
	storage_scan(&storage, fold_row, &checkpoint);
	write_base(&storage, &checkpoint);
	storage_insert(&storage, &checkpoint.header);
	storage_close(&storage);

	CommandCounterIncrement();
	shrink_journal(filter->mirror.shared, checkpoint.journal_bytes);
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
