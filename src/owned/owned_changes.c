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

static inline FilterTag
tag_of(const OwnedFilter *filter)
{
	return (uint64) MyDatabaseId << 32 | filter->table_id;
}

/* The union of the flags of this transaction's entries for a value. */
static inline int
owned_changes_find(const OwnedFilter *filter, SizedMark hash)
{
	OwnedChanges *changes = filter->changes;

	return changes == NULL ? 0 : markset_find(&changes->pending.marks, (uint8 *) &hash).flags;
}

static List *all_changes;

static pg_noinline void
create_changes(OwnedFilter *filter)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	OwnedChanges *changes = palloc0(sizeof(OwnedChanges));

	changes->filter = filter;
	pending_init(&changes->pending, NameStr(filter->name), tag_of(filter), &sized_layout);
	all_changes = lappend(all_changes, changes);
	filter->changes = changes;
	MemoryContextSwitchTo(caller);
}

/* Find or make the filter's changes, with a savepoint for the current subtransaction. */
static inline OwnedChanges *
owned_changes_open(OwnedFilter *filter)
{
	if (unlikely(filter->changes == NULL))
		create_changes(filter);
	pending_begin_change(&filter->changes->pending);
	return filter->changes;
}

/* A TRUNCATE or a rebuild discards the entries, but a load of the storage leaves them. */
void
owned_changes_check_key(const OwnedChanges *changes)
{
	if (changes->pending.marks.length > changes->pending.marks.first &&
	    !hash_keys_equal(changes->pending.key, changes->filter->layout.key))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		                errmsg("filter \"%s\" has been given contents with another hash key",
		                       NameStr(changes->filter->name)),
		                errdetail("This transaction had already inserted values with the old one."),
		                errhint("Load the filter's storage before inserting any values.")));
}

/*
 * Get ready for the current subtransaction to append an entry: lock the filter, refresh it, and
 * refuse a read-only transaction or one that has too many values in flight.
 */
static OwnedChanges *
owned_changes_begin_entry(OwnedFilter *filter)
{
	OwnedChanges *changes;

	if (unlikely(XactReadOnly))
		refuse_read_only(NameStr(filter->name));
	changes = owned_changes_open(filter);
	if (unlikely(changes->locked_epoch != handle_epoch))
	{
		owned_lock_for_writing(filter);
		changes->locked_epoch = handle_epoch;
	}
	else
		owned_refresh(filter);
	owned_changes_check_key(changes);
	changes->pending.key = filter->layout.key;

	if (unlikely(changes->pending.marks.length >= filter_settings.max_waiting))
		pending_refuse_more(&changes->pending, NameStr(filter->name), "Commit more often.");
	return changes;
}

void
owned_count_skipped(OwnedFilter *filter)
{
	owned_changes_open(filter)->pending.skipped++;
}

void
owned_declare_complete(OwnedFilter *filter)
{
	owned_changes_begin_entry(filter)->pending.complete = true;
}

bool
owned_will_be_complete(const OwnedFilter *filter)
{
	return owned_is_complete(filter) ||
	       (filter->changes != NULL && filter->changes->pending.complete);
}

void
owned_changes_discard(OwnedFilter *filter)
{
	OwnedChanges *changes = owned_changes_open(filter);

	changes->pending.marks.first = changes->pending.marks.length;
	changes->pending.skipped = 0;
	changes->pending.complete = false;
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

		total += changes->pending.marks.length - changes->pending.marks.first;
	}
	return total;
}

void
owned_changes_end_transaction(void)
{
	ListCell *cell;

	foreach(cell, all_changes)
		((OwnedChanges *) lfirst(cell))->filter->changes = NULL;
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

static inline bool
owned_exists(OwnedFilter *filter, SizedMark hash)
{
	owned_refresh(filter);
	filter_stats.lookups++;
	counters_add(filter->counters, COUNTER_LOOKUPS, 1);
	if (unlikely(pg_atomic_read_u32(&filter->mirror.shared->committing) > 0) &&
	    in_flight_is_committed(tag_of(filter), &sized_layout, (uint8 *) &hash))
		return true;
	pg_read_barrier();
	return mirror_has(filter, hash) || (owned_changes_find(filter, hash) & ENTRY_ADDS) != 0;
}

void
owned_prefetch_call(const OwnedFilter *filter, const uint8 *mark)
{
	if (filter->changes != NULL)
		in_flight_prefetch(&filter->changes->pending.in_flight, mark);
}

/* Start to load the memory that a later call with this value will need. */
static inline void
owned_prefetch(const OwnedFilter *filter, SizedMark hash)
{
	mirror_prefetch(&filter->mirror, hash);
	owned_prefetch_call(filter, (uint8 *) &hash);
}

/* Each term of the sum only ever rises. */
static inline Validity
mirror_state(const Mirror *mirror, int64 oldest_slice)
{
	MirrorShared *shared = mirror->shared;

	return (Validity){.source = shared->serial,
	                  .changes = pg_atomic_read_u64(&shared->commits) +
	                             pg_atomic_read_u64(&shared->completions) + mirror->version +
	                             oldest_slice};
}

bool
owned_read_ahead(Oid table_id, Marks marks, int *counts, Validity *validity)
{
	OwnedFilter *filter = owned_find(table_id);
	const Mirror *mirror = &filter->mirror;
	HashKey key = filter->layout.key;
	int64 oldest_slice;

	/* On a standby, replay may have given the filter another key since the marks were made. */
	owned_refresh(filter);
	if (!hash_keys_equal(key, filter->layout.key))
		return false;
	oldest_slice = mirror_oldest_slice(mirror);
	*validity = mirror_state(mirror, oldest_slice);
	pg_read_barrier();
	memset(counts, 0, marks.count * sizeof(int));
	for (int l = 0; l < mirror->layer_count; l++)
	{
		const MirrorLayer *layer = &mirror->layers[l];

		if (layer->layer.slice >= oldest_slice)
			sized_layout.probe(&sized_layout, &layer->layer, layer->cells, marks.bytes, marks.count,
			                   counts);
	}
	return true;
}

bool
owned_answers_are_final(OwnedFilter *filter, const Validity *validity)
{
	Validity now;

	if (owned_has_changes(filter) || pg_atomic_read_u32(&filter->mirror.shared->committing) > 0)
		return false;
	pg_read_barrier();
	now = mirror_state(&filter->mirror, mirror_oldest_slice(&filter->mirror));
	return now.source == validity->source && now.changes == validity->changes;
}

/* Append an entry that holds the value.  Returns whether the filter has it. */
static inline bool
hold(OwnedFilter *filter, SizedMark hash, bool always)
{
	for (;;)
	{
		InFlight *own = &owned_changes_begin_entry(filter)->pending.in_flight;
		uint64 commits = pg_atomic_read_u64(&filter->mirror.shared->commits);

		pg_read_barrier();
		if (!always && mirror_has(filter, hash))
			return true;
		if (!in_flight_hold(own, (uint8 *) &hash))
			continue;

		/* The last holder may have come and gone since the probe. */
		if ((!always && commits == pg_atomic_read_u64(&filter->mirror.shared->commits)) ||
		    !mirror_has(filter, hash))
			return false;
		if (!always)
			in_flight_truncate(own, own->marks->length - 1);
		else
			own->marks->flags[own->marks->length - 1] |= ENTRY_SEEN;
		return true;
	}
}

/* As filter_reserve(). */
static inline bool
owned_reserve(OwnedFilter *filter, SizedMark hash, bool always)
{
	int flags;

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
		return (flags & ENTRY_ADDS) || mirror_has(filter, hash);
	}
	if ((flags & ENTRY_ADDS) && !always)
		return true;
	return hold(filter, hash, always) || (flags & ENTRY_ADDS);
}

static inline void
owned_add(OwnedFilter *filter, SizedMark hash)
{
	Pending *pending = &owned_changes_open(filter)->pending;

	if (pending_add_to_held(pending, (uint8 *) &hash))
		return;
	owned_prefetch(filter, hash);
	if (!(owned_changes_find(filter, hash) & ENTRY_ADDS))
	{
		InFlight *own = &owned_changes_begin_entry(filter)->pending.in_flight;
		bool seen = mirror_has(filter, hash);

		in_flight_append(own, (uint8 *) &hash, ENTRY_ADDS | (seen ? ENTRY_SEEN : ENTRY_VISIBLE));
	}
}

/* Values that are hashed and prefetched together. */
#define HASH_GROUP 16

static inline OwnedFilter *
open_for(const Handle *handle, Operation operation)
{
	OwnedFilter *filter;

	if (unlikely(operation == OPERATION_COUNT || operation == OPERATION_REMOVE))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		                errmsg("filter \"%s\" is not a counting filter", handle->name),
		                errhint("An owned filter cannot count.  Create a shared one with "
		                        "bf_create(..., counting => true).")));
	filter = owned_open(handle->table_id);
	if (unlikely(XactReadOnly) && operation != OPERATION_EXISTS)
		refuse_read_only(handle->name);
	return filter;
}

static inline bool
apply_to_hash(const Handle *handle, OwnedFilter *filter, Operation operation, SizedMark hash)
{
	bool is_new;

	if (operation == OPERATION_EXISTS)
		return owned_exists(filter, hash);
	if (operation == OPERATION_ADD)
	{
		if (!handle->options.ttl_from_first || !owned_exists(filter, hash))
			owned_add(filter, hash);
		return true;
	}
	is_new = !owned_reserve(filter, hash, operation == OPERATION_HOLD);

	/* A repeat may restart a ttl. */
	if (operation != OPERATION_RESERVE && operation != OPERATION_HOLD &&
	    (is_new || (filter->mirror.shared->shape.ttl_ms > 0 && !handle->options.ttl_from_first)))
		owned_add(filter, hash);
	return is_new;
}

/* Read-ahead hashes many values at once.  Its answer is not worth checking, but its mark is. */
static inline void
take_offered_mark(const Handle *handle, const OwnedFilter *filter, FilterValue *value)
{
	Offer *offer = offer_find(offer_filter_id(handle), &value->input);

	if (unlikely(offer == NULL || offer->validity == NULL ||
	             offer->validity->source != filter->mirror.shared->serial))
	{
		offer_request(handle, &value->input);
		return;
	}
	offer->uses++;
	memcpy(value->mark, offer->mark, sizeof(SizedMark));
	filter_value_note_mark(value, &filter->layout);
}

int
owned_apply(const Handle *handle, Operation operation, FilterValue *value)
{
	OwnedFilter *filter = open_for(handle, operation);

	if (value->input.bytes == NULL)
		return operation_result_for_null(operation);

	if (!value->is_hashed && posted_offers != NULL)
		take_offered_mark(handle, filter, value);

	/* A reader on a standby holds no lock, so a TRUNCATE can change the key under its look-up. */
	for (;;)
	{
		SizedMark hash;
		bool result;

		if (!filter_value_has_mark(value, &filter->layout))
			filter->layout.mark(&filter->layout, &value->input, value->mark);
		filter_value_note_mark(value, &filter->layout);
		memcpy(&hash, value->mark, sizeof(hash));
		result = apply_to_hash(handle, filter, operation, hash);
		if (likely(filter_value_has_mark(value, &filter->layout)))
			return result;
	}
}

void
owned_apply_many(const Handle *handle, Operation operation, const HashInput *inputs, int count,
                 bool *results)
{
	OwnedFilter *filter = open_for(handle, operation);

	for (int done = 0; done < count;)
	{
		HashKey key = filter->layout.key;
		SizedMark hashes[HASH_GROUP];
		int hashed = layout_mark_many(&filter->layout, inputs + done, Min(count - done, HASH_GROUP),
		                              (uint8 *) hashes);

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < hashed; i++)
			owned_prefetch(filter, hashes[i]);
		for (int i = 0; i < hashed; i++)
			results[done + i] = apply_to_hash(handle, filter, operation, hashes[i]);
		if (hashed == 0)
			results[done++] = operation_result_for_null(operation);
		else if (hash_keys_equal(key, filter->layout.key))
			done += hashed;
	}
}
