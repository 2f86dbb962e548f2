/*
 * owned_commit.c
 *	  Taking a transaction's changes to owned filters into their journals and their mirrors.
 *
 * The journal rows commit with the transaction.  The bits are set after that, where an error would
 * be a PANIC, so every layer is chosen and mapped before.  In between, the transaction's rows are
 * visible and its bits are not: MirrorShared.committing then sends look-ups to its entries.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "replication/logicalworker.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "owned/checkpoint.h"
#include "owned/owned_changes.h"
#include "owned/owned_commit.h"
#include "owned/publish.h"
#include "owned/storage_triggers.h"

/* A patch is built in this many parts, which bounds its memory to 2 bytes a value. */
#define PATCH_PARTS 8

/* A writer runs a checkpoint itself if the worker has let the journal grow this far. */
#define OVERDUE_URGENCY 2

/* Where a run of the transaction's entries goes. */
typedef struct Placement
{
	Layer layer;
	int first;
	int count; /* of entries from there on with ENTRY_ADDS */
} Placement;

typedef struct OwnedCommit
{
	OwnedChanges *changes;
	List *placements;
	uint64 journal_bytes;
	uint64 skipped_adopted; /* other transactions' skipped rows that our journal counts */
	bool saves_skipped;
	bool writes_header;
} OwnedCommit;

static List *commits;

/*
 * Copy the hashes of the next entries that have ENTRY_ADDS: *count of them, or as many as fit in a
 * row.  Advances *position, lowers *count, and returns how many were copied.
 */
static int
take_hashes(const MarkSet *entries, int *position, int *count, SizedMark *hashes)
{
	int wanted = Min(*count, RECORD_MAX_HASHES);
	int taken = 0;

	for (; taken < wanted; (*position)++)
	{
		if (entries->flags[*position] & ENTRY_ADDS)
			hashes[taken++] = ((const SizedMark *) entries->log)[*position];
	}
	*count -= taken;
	return taken;
}

/*
 * Count the entries that must be journalled.  A value that the current slice has already loses its
 * ENTRY_ADDS here, unless a rebuild is running and needs to find it in the journal.
 */
static int
count_marks(OwnedChanges *changes, int64 slice)
{
	OwnedFilter *filter = changes->filter;
	MarkSet *entries = &changes->pending.marks;
	bool tried_lock = false;
	bool may_omit = false;
	int count = 0;

	for (int position = changes->pending.marks.first; position < entries->length; position++)
	{
		uint8 *flags = &entries->flags[position];

		if (!(*flags & ENTRY_ADDS))
			continue;
		if ((*flags & ENTRY_SEEN) && !tried_lock)
		{
			may_omit = owned_try_lock(filter->table_id, OWNED_LOCK_REBUILD, ShareLock);
			tried_lock = true;
		}
		if ((*flags & ENTRY_SEEN) && may_omit &&
		    mirror_test(&filter->mirror, slice, markset_hash_at(entries, position)))
			*flags &= ~ENTRY_ADDS;
		else
			count++;
		CHECK_FOR_INTERRUPTS();
	}
	return count;
}

static void
write_hashes(OwnedCommit *commit, Storage *storage, const Placement *placement, int *position)
{
	SizedMark hashes[RECORD_MAX_HASHES];
	Record record = {.kind = RECORD_HASHES, .layer = placement->layer, .hashes = hashes};

	for (int left = placement->count; left > 0;)
	{
		record.hash_count = take_hashes(&commit->changes->pending.marks, position, &left, hashes);
		record.skipped = 0;
		if (!commit->saves_skipped)
		{
			pg_atomic_uint64 *unsaved = &commit->changes->filter->mirror.shared->skipped_unsaved;

			commit->skipped_adopted = pg_atomic_exchange_u64(unsaved, 0);
			commit->saves_skipped = true;
			record.skipped = commit->skipped_adopted + commit->changes->pending.skipped;
		}
		commit->journal_bytes += storage_insert(storage, &record);
	}
}

/* Keep the hashes whose windows lie in this part of the layer.  Returns how many. */
static int
keep_part(const Layer *layer, uint64 offset, uint64 length, SizedMark *hashes, int count)
{
	int kept = 0;

	/* No branch, since it could not be predicted. */
	for (int i = 0; i < count; i++)
	{
		SizedMark hash = hashes[i];

		hashes[kept] = hash;
		kept += window_position(layer, window_of(layer, (const uint8 *) &hash)) - offset < length;
	}
	return kept;
}

static void
write_patch(OwnedCommit *commit, Storage *storage, const Placement *placement, int *position)
{
	const Layer layer = placement->layer;
	const MarkSet *entries = &commit->changes->pending.marks;
	uint64 part_bytes = (uint64) (layer.blocks / PATCH_PARTS + 1) * layer.block_bytes;
	uint8 *cells = MemoryContextAllocHuge(CurrentMemoryContext, part_bytes);
	uint64 rows = 0;

	for (uint64 offset = 0; offset < layer_bytes(&layer); offset += part_bytes)
	{
		memset(cells, 0, part_bytes);
		*position = placement->first;
		for (int left = placement->count; left > 0;)
		{
			SizedMark hashes[RECORD_MAX_HASHES];
			int count = take_hashes(entries, position, &left, hashes);

			layer_set(&layer, cells, offset, hashes,
			          keep_part(&layer, offset, part_bytes, hashes, count));
			CHECK_FOR_INTERRUPTS();
		}
		commit->journal_bytes +=
			storage_insert_cells(storage, RECORD_PATCH, &layer, offset, cells,
		                         Min(part_bytes, layer_bytes(&layer) - offset), &rows);
	}
	pfree(cells);
}

static void
write_journal(OwnedCommit *commit, Storage *storage, int64 slice, int count)
{
	OwnedFilter *filter = commit->changes->filter;
	int position = commit->changes->pending.marks.first;

	while (count > 0)
	{
		Placement *placement = palloc(sizeof(Placement));
		int taken = count;
		MirrorLayer *layer = growth_reserve(filter, slice, &taken);

		*placement = (Placement){layer->layer, position, taken};
		commit->placements = lappend(commit->placements, placement);
		growth_refuse_if_full(filter, layer);
		if (taken > RECORD_MAX_HASHES && taken * sizeof(SizedMark) > layer_bytes(&layer->layer) &&
		    owned_try_lock(filter->table_id, OWNED_LOCK_REBUILD, ShareLock))
			write_patch(commit, storage, placement, &position);
		else
			write_hashes(commit, storage, placement, &position);
		count -= taken;
	}
}

static void
prepare_commit(OwnedChanges *changes, bool has_worker)
{
	OwnedFilter *filter = changes->filter;
	OwnedCommit *commit = palloc0(sizeof(OwnedCommit));
	bool writes = owned_has_changes(filter) || changes->pending.complete;
	MirrorShared *shared;
	Storage storage;
	int64 slice;
	int count;

	owned_refresh(filter);
	owned_changes_check_key(changes);
	if (writes && checkpoint_urgency(filter) >= (has_worker ? OVERDUE_URGENCY : 1))
		checkpoint_run(filter);

	/* From here on the filter is not opened again, so its mirror stays mapped. */
	shared = filter->mirror.shared;
	commit->changes = changes;
	commits = lappend(commits, commit);
	pg_atomic_fetch_add_u32(&shared->committing, 1);

	slice = shape_current_slice(&shared->shape);
	count = count_marks(changes, slice);
	commit->writes_header = changes->pending.complete || (count > 0 && !shared->has_header);
	if (count == 0 && !commit->writes_header)
		return;

	storage_open(&storage, filter->storage_id, NameStr(filter->name), RowExclusiveLock);
	storage.key = filter->layout.key;
	if (commit->writes_header)
		storage_insert(&storage, &(Record){.kind = RECORD_HEADER,
		                                   .header = {shared->generation, shared->shape,
		                                              changes->pending.complete}});
	write_journal(commit, &storage, slice, count);
	storage_close(&storage);
}

static bool
is_dropped(const OwnedFilter *filter)
{
	return !filter->valid &&
	       !SearchSysCacheExists1(FOREIGNTABLEREL, ObjectIdGetDatum(filter->table_id));
}

static bool
has_work(const OwnedChanges *changes)
{
	return owned_has_changes(changes->filter) || changes->pending.complete ||
	       changes->pending.skipped > 0;
}

void
owned_pre_commit(void)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	bool has_worker;
	ListCell *cell;

	directory_sweep_if_due();
	storage_check_changes();
	foreach(cell, owned_changes_list())
	{
		OwnedFilter *filter = ((OwnedChanges *) lfirst(cell))->filter;

		if (!owned_has_changes(filter) || is_dropped(filter))
			continue;
		owned_refresh(filter);
		if (filter->is_published ||
		    checkpoint_needs_worker(filter, filter->changes->pending.marks.length))
			publish_queue_add(filter->table_id);
	}
	has_worker = publish_pre_commit();
	foreach(cell, owned_changes_list())
	{
		OwnedChanges *changes = lfirst(cell);

		if (has_work(changes) && !is_dropped(changes->filter))
			prepare_commit(changes, has_worker);
	}
	MemoryContextSwitchTo(caller);
}

static const char *
prepare_hint(void)
{
	return IsLogicalWorker() ? "A subscription with two_phase cannot write to a guarded table.  "
	                           "Create it again without that option."
	                         : "Commit it in one phase.";
}

void
owned_pre_prepare(void)
{
	ListCell *cell;

	storage_check_changes();
	foreach(cell, owned_changes_list())
	{
		const OwnedChanges *changes = lfirst(cell);

		if (owned_has_changes(changes->filter) || changes->pending.complete)
			ereport(ERROR,
			        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			         errmsg("cannot PREPARE a transaction that has changed filter \"%s\"",
			                NameStr(changes->filter->name)),
			         errdetail("Its values in flight would not outlast the session or a restart."),
			         errhint("%s", prepare_hint())));
	}
}

/* Set the bits of a run that has committed, or give back the room of one that has not. */
static void
settle_placement(const OwnedChanges *changes, const Placement *placement, bool committed)
{
	Mirror *mirror = &changes->filter->mirror;
	MirrorLayer *layer = mirror_find_layer(mirror, &placement->layer);
	int position = placement->first;

	/* If the layer has expired since, its memory may have been given back. */
	if (layer == NULL || layer->layer.slice < mirror_oldest_slice(mirror))
		return;
	if (!committed)
		pg_atomic_fetch_sub_u64(&layer->counters->values, placement->count);
	for (int left = placement->count; committed && left > 0;)
	{
		SizedMark hashes[RECORD_MAX_HASHES];
		int count = take_hashes(&changes->pending.marks, &position, &left, hashes);

		mirror_set(mirror, layer, hashes, count);
	}
}

static void
settle_commit(const OwnedCommit *commit, bool committed)
{
	const Pending *pending = &commit->changes->pending;
	MirrorShared *shared = commit->changes->filter->mirror.shared;
	ListCell *cell;

	foreach(cell, commit->placements)
		settle_placement(commit->changes, lfirst(cell), committed);
	if (committed)
	{
		if (commit->writes_header)
			shared->has_header = true;
		if (pending->complete)
			shared->complete = true;
		if (pending->skipped > 0)
			pg_atomic_fetch_add_u64(&shared->skipped, pending->skipped);
		if (!commit->saves_skipped)
			pg_atomic_fetch_add_u64(&shared->skipped_unsaved, pending->skipped);
		if (commit->placements != NIL)
		{
			pg_atomic_fetch_add_u64(&shared->journal_bytes, (int64) commit->journal_bytes);
			pg_atomic_fetch_add_u64(&shared->commits, 1);
		}
	}
	else
		pg_atomic_fetch_add_u64(&shared->skipped_unsaved, (int64) commit->skipped_adopted);
	pg_atomic_fetch_sub_u32(&shared->committing, 1);
}

void
owned_end_transaction(bool committed)
{
	ListCell *cell;

	foreach(cell, commits)
		settle_commit(lfirst(cell), committed);
	commits = NIL;
	if (!committed)
		owned_locks_abort();
	owned_changes_end_transaction();
	owned_filters_end_transaction();
}
