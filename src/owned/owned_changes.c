/*
 * owned_changes.c
 *	  Look-ups and inserts on an owned filter, and what the transaction has added to it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "options/settings.h"
#include "owned/owned_changes.h"

/* ----
 * What a transaction has done to its owned filters, kept so that savepoints can undo it.
 *
 * The changes name no mirror and no layer.  Those are chosen at commit, and so may be replaced
 * meanwhile by this transaction's own TRUNCATE, rebuild or rollback to a savepoint.
 * ----
 */

/* The union of the flags of this transaction's entries for a value. */
static inline int
owned_changes_find(const OwnedFilter *filter, SizedMark hash)
{
	const OwnedChanges *changes = filter->changes;

	return changes == NULL ? 0
	                       : entry_set_flags(&changes->values.entries, hash, changes->totals.first);
}

static List *all_changes;

static pg_noinline void
push_savepoint(OwnedFilter *filter)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	OwnedSavepoint *savepoint = palloc(sizeof(OwnedSavepoint));
	OwnedChanges *changes = filter->changes;

	if (changes == NULL)
	{
		changes = palloc0(sizeof(OwnedChanges));
		changes->filter = filter;
		in_flight_init(&changes->values, filter->table_id);
		all_changes = lappend(all_changes, changes);
		filter->changes = changes;
	}
	*savepoint = (OwnedSavepoint){GetCurrentSubTransactionId(), changes->values.entries.length,
	                              changes->totals, changes->savepoint};
	changes->savepoint = savepoint;
	MemoryContextSwitchTo(caller);
}

/* Find or make the filter's changes, with a savepoint for the current subtransaction. */
static OwnedChanges *
owned_changes_open(OwnedFilter *filter)
{
	const OwnedChanges *changes = filter->changes;

	if (unlikely(changes == NULL || changes->savepoint == NULL ||
	             changes->savepoint->id != GetCurrentSubTransactionId()))
	{
		refuse_change_in_worker(NameStr(filter->name));
		push_savepoint(filter);
	}
	return filter->changes;
}

void
owned_require_writable(const OwnedFilter *filter)
{
	if (unlikely(XactReadOnly))
		ereport(ERROR, (errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
		                errmsg("cannot change filter \"%s\" in a read-only transaction",
		                       NameStr(filter->name)),
		                errhint("Only look-ups work there, and on a standby.")));
}

/*
 * Get ready for the current subtransaction to append an entry: lock the filter, refresh it, and
 * refuse a read-only transaction or one that has too many values in flight.
 */
static OwnedChanges *
owned_changes_begin_entry(OwnedFilter *filter)
{
	OwnedChanges *changes;

	owned_require_writable(filter);
	changes = owned_changes_open(filter);
	if (unlikely(changes->locked_epoch != handle_epoch))
	{
		owned_lock_for_writing(filter);
		changes->locked_epoch = handle_epoch;
	}
	else
		owned_refresh(filter);

	if (unlikely(changes->values.entries.length >= filter_settings.max_waiting))
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		                errmsg("too many values are waiting to be added to filter \"%s\"",
		                       NameStr(filter->name)),
		                errdetail("The limit, bloomredis.max_waiting, is %d.",
		                          filter_settings.max_waiting),
		                errhint("Commit more often.")));
	return changes;
}

void
owned_count_skipped(OwnedFilter *filter)
{
	owned_changes_open(filter)->totals.skipped++;
}

void
owned_declare_complete(OwnedFilter *filter)
{
	owned_changes_begin_entry(filter)->totals.complete = true;
}

bool
owned_will_be_complete(const OwnedFilter *filter)
{
	return owned_is_complete(filter) ||
	       (filter->changes != NULL && filter->changes->totals.complete);
}

void
owned_changes_discard(OwnedFilter *filter)
{
	OwnedChanges *changes = owned_changes_open(filter);

	changes->totals = (OwnedTotals){.first = changes->values.entries.length};
}

List *
owned_changes_list(void)
{
	return all_changes;
}

int64
owned_changes_total(void)
{
	int64 total = 0;
	ListCell *cell;

	foreach(cell, all_changes)
	{
		const OwnedChanges *changes = lfirst(cell);

		total += changes->values.entries.length - changes->totals.first;
	}
	return total;
}

static void
pop_savepoint(OwnedChanges *changes)
{
	OwnedSavepoint *savepoint = changes->savepoint;

	changes->savepoint = savepoint->older;
	pfree(savepoint);
}

void
owned_changes_release_savepoint(SubTransactionId id, SubTransactionId parent)
{
	ListCell *cell;

	foreach(cell, all_changes)
	{
		OwnedChanges *changes = lfirst(cell);
		OwnedSavepoint *savepoint = changes->savepoint;

		if (savepoint == NULL || savepoint->id != id)
			continue;
		if (savepoint->older != NULL && savepoint->older->id == parent)
			pop_savepoint(changes);
		else
			savepoint->id = parent;
	}
}

void
owned_changes_roll_back_savepoint(SubTransactionId id)
{
	ListCell *cell;

	owned_locks_abort();
	foreach(cell, all_changes)
	{
		OwnedChanges *changes = lfirst(cell);

		if (changes->savepoint == NULL || changes->savepoint->id != id)
			continue;
		in_flight_truncate(&changes->values, changes->savepoint->length);
		changes->totals = changes->savepoint->totals;
		pop_savepoint(changes);
	}
}

void
owned_changes_end_transaction(void)
{
	ListCell *cell;

	foreach(cell, all_changes)
	{
		OwnedChanges *changes = lfirst(cell);

		in_flight_release(&changes->values);
		changes->filter->changes = NULL;
	}
	all_changes = NIL;
}

/* ----
 * Look-ups and inserts on an owned filter.
 *
 * A committing transaction sets its bits, raises MirrorShared.commits, lowers .committing, and
 * only then lets go of its entries.  So a reader looks at the entries first, and the bits second.
 * ----
 */

static inline bool
mirror_has(OwnedFilter *filter, SizedMark hash)
{
	const Mirror *mirror = &filter->mirror;

	/* Erased memory reads as zeros, so only a miss can be wrong. */
	while (!mirror_test(mirror, mirror_oldest_slice(mirror), hash))
	{
		if (likely(mirror_is_current(mirror)))
			return false;
		owned_reopen(filter);
	}
	return true;
}

bool
owned_exists(OwnedFilter *filter, SizedMark hash)
{
	owned_refresh(filter);
	filter_stats.lookups++;
	counters_add(filter->counters, COUNTER_LOOKUPS, 1);
	if (unlikely(pg_atomic_read_u32(&filter->mirror.shared->committing) > 0) &&
	    in_flight_is_committed(filter->table_id, hash))
		return true;
	pg_read_barrier();
	return mirror_has(filter, hash) || (owned_changes_find(filter, hash) & ENTRY_MARKS) != 0;
}

void
owned_prefetch(const OwnedFilter *filter, SizedMark hash)
{
	mirror_prefetch(&filter->mirror, hash);
	if (filter->changes != NULL)
		in_flight_prefetch(&filter->changes->values, hash);
}

static inline MirrorStamp
current_stamp(const Mirror *mirror)
{
	MirrorShared *shared = mirror->shared;

	return (MirrorStamp){shared->serial, pg_atomic_read_u64(&shared->commits),
	                     pg_atomic_read_u64(&shared->completions), mirror_oldest_slice(mirror),
	                     mirror->version};
}

void
owned_prefetch_mirror(const OwnedFilter *filter, Marks marks)
{
	const Mirror *mirror = &filter->mirror;

	for (int l = 0; l < mirror->layer_count; l++)
		sized_prefetch(&mirror->layers[l].layer, mirror->layers[l].cells, marks.bytes, marks.count);
}

MirrorStamp
owned_read_mirror(OwnedFilter *filter, Marks marks, int *counts)
{
	const Mirror *mirror = &filter->mirror;
	MirrorStamp stamp = current_stamp(mirror);

	pg_read_barrier();
	memset(counts, 0, marks.count * sizeof(int));
	for (int l = 0; l < mirror->layer_count; l++)
	{
		const MirrorLayer *layer = &mirror->layers[l];

		if (layer->layer.slice >= stamp.oldest_slice)
			sized_layout.probe(&sized_layout, &layer->layer, layer->cells, marks.bytes, marks.count,
			                   counts);
	}
	return stamp;
}

bool
owned_answers_are_final(OwnedFilter *filter, const MirrorStamp *stamp)
{
	MirrorStamp now;

	if (owned_has_changes(filter) || pg_atomic_read_u32(&filter->mirror.shared->committing) > 0)
		return false;
	pg_read_barrier();
	now = current_stamp(&filter->mirror);
	return now.commits == stamp->commits && now.version == stamp->version &&
	       now.serial == stamp->serial && now.completions == stamp->completions &&
	       now.oldest_slice == stamp->oldest_slice;
}

/* Append an entry that holds the value.  Returns whether the filter has it. */
static inline bool
hold(OwnedFilter *filter, SizedMark hash, Holding holding)
{
	for (;;)
	{
		InFlight *own = &owned_changes_begin_entry(filter)->values;
		uint64 commits = pg_atomic_read_u64(&filter->mirror.shared->commits);
		Holder holder;

		pg_read_barrier();
		if (holding == HOLD_IF_NEW && mirror_has(filter, hash))
			return true;
		if (!in_flight_try_hold(own, hash, &holder))
		{
			in_flight_wait(holder);
			continue;
		}

		/* The last holder may have come and gone since the probe. */
		if ((holding == HOLD_IF_NEW &&
		     commits == pg_atomic_read_u64(&filter->mirror.shared->commits)) ||
		    !mirror_has(filter, hash))
			return false;
		if (holding == HOLD_IF_NEW)
			in_flight_truncate(own, own->entries.length - 1);
		else
			own->entries.log[own->entries.length - 1].flags |= ENTRY_SEEN;
		return true;
	}
}

Sighting
owned_reserve(OwnedFilter *filter, SizedMark hash, Holding holding)
{
	int flags;
	bool committed;

	/*
	 * The layers and the table of values in flight each cost a cache miss.  Overlap them.  A
	 * duplicate needs the rest of its window at once, and a new value needs it at commit.
	 */
	owned_prefetch(filter, hash);
	mirror_prefetch_window(&filter->mirror, hash);
	flags = owned_changes_find(filter, hash);
	filter_stats.lookups++;
	counters_add(filter->counters, COUNTER_LOOKUPS, 1);
	if (flags & ENTRY_HOLDS)
	{
		owned_refresh(filter);
		if (flags & ENTRY_MARKS)
			return SIGHTING_ADDED;
		return mirror_has(filter, hash) ? SIGHTING_COMMITTED : SIGHTING_RESERVED;
	}
	if ((flags & ENTRY_MARKS) && holding == HOLD_IF_NEW)
		return SIGHTING_ADDED;

	committed = hold(filter, hash, holding);
	if (flags & ENTRY_MARKS)
		return SIGHTING_ADDED;
	return committed ? SIGHTING_COMMITTED : SIGHTING_NEW;
}

/* The newest entry, if it is for this value and would be undone with the current subtransaction. */
static inline Entry *
newest_entry(OwnedChanges *changes, SizedMark hash)
{
	EntrySet *entries = &changes->values.entries;

	if (entries->length > Max(changes->savepoint->length, changes->totals.first) &&
	    hashes_equal(entries->log[entries->length - 1].hash, hash))
		return &entries->log[entries->length - 1];
	return NULL;
}

void
owned_add(OwnedFilter *filter, SizedMark hash)
{
	Entry *entry = newest_entry(owned_changes_open(filter), hash);

	if (entry != NULL)
	{
		filter_stats.values_marked += !(entry->flags & (ENTRY_MARKS | ENTRY_SEEN));
		entry->flags |= ENTRY_MARKS;
		return;
	}
	owned_prefetch(filter, hash);
	if (!(owned_changes_find(filter, hash) & ENTRY_MARKS))
	{
		InFlight *own = &owned_changes_begin_entry(filter)->values;
		bool seen = mirror_has(filter, hash);

		filter_stats.values_marked += !seen;
		in_flight_append(own, hash, ENTRY_MARKS | (seen ? ENTRY_SEEN : ENTRY_VISIBLE));
	}
}
