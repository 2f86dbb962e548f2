/*
 * counters.c
 *	  What all backends have done with each filter since the server started.
 *
 * A backend counts in its own memory, and adds to the totals now and then, and when a transaction
 * ends.  The totals are atomics, changed under the table's lock in shared mode.  Giving a slot to a
 * filter takes the lock exclusively.  A filter's slot is one of a few that its hash picks; if all
 * are taken, it gets the one that has been idle longest.  That is also how dropped filters and
 * databases leave.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "utils/hsearch.h"

#include "shmem/counters.h"
#include "shmem/region.h"
#include "util/clock.h"

#define SLOTS 4096
#define CANDIDATE_SLOTS 16

typedef struct CounterSlot
{
	Oid database_id;
	Oid table_id;
	pg_atomic_uint64 used_at_us;
	pg_atomic_uint64 failed_at_us;
	pg_atomic_uint64 counts[COUNTER_KINDS];
} CounterSlot;

typedef struct Totals
{
	LWLock lock;
	pg_atomic_uint64 handovers;
	CounterSlot slots[SLOTS + CANDIDATE_SLOTS];
} Totals;

static Totals *totals;
static HTAB *all_counters;
static Counters *queued;

static void
reset_slot(CounterSlot *slot, Oid database_id, Oid table_id)
{
	slot->database_id = database_id;
	slot->table_id = table_id;
	pg_atomic_init_u64(&slot->used_at_us, 0);
	pg_atomic_init_u64(&slot->failed_at_us, 0);
	for (int c = 0; c < COUNTER_KINDS; c++)
		pg_atomic_init_u64(&slot->counts[c], 0);
}

static void
initialize(void *area)
{
	Totals *created = area;

	area_init_lock(&created->lock);
	pg_atomic_init_u64(&created->handovers, 0);
	for (size_t i = 0; i < lengthof(created->slots); i++)
		reset_slot(&created->slots[i], InvalidOid, InvalidOid);
}

/* The filter's slot, or else the candidate that has been idle longest. */
static CounterSlot *
choose_slot(Oid table_id)
{
	CounterSlot *first =
		&totals->slots[murmurhash32(murmurhash32(MyDatabaseId) ^ table_id) % SLOTS];
	CounterSlot *idlest = first;

	for (CounterSlot *slot = first; slot < first + CANDIDATE_SLOTS; slot++)
	{
		if (slot->database_id == MyDatabaseId && slot->table_id == table_id)
			return slot;
		if (pg_atomic_read_u64(&slot->used_at_us) < pg_atomic_read_u64(&idlest->used_at_us))
			idlest = slot;
	}
	return idlest;
}

/* Add a backend's counts to the filter's slot, and return that with the table locked. */
static CounterSlot *
flush_and_lock(Counters *counters)
{
	Oid table_id = counters->table_id;
	CounterSlot *slot;

	LWLockAcquire(&totals->lock, LW_SHARED);
	slot = choose_slot(table_id);
	if (slot->database_id != MyDatabaseId || slot->table_id != table_id)
	{
		LWLockRelease(&totals->lock);
		LWLockAcquire(&totals->lock, LW_EXCLUSIVE);
		slot = choose_slot(table_id);
		if (slot->database_id != MyDatabaseId || slot->table_id != table_id)
			reset_slot(slot, MyDatabaseId, table_id);
	}
	pg_atomic_write_u64(&slot->used_at_us, clock_read_us(CLOCK_MONOTONIC_COARSE));
	for (int c = 0; c < COUNTER_KINDS; c++)
	{
		if (counters->counts[c] != 0)
			pg_atomic_fetch_add_u64(&slot->counts[c], counters->counts[c]);
		counters->counts[c] = 0;
	}
	return slot;
}

Counters *
counters_open(Oid table_id)
{
	Counters *counters;
	bool found;

	if (all_counters == NULL)
	{
		HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(Counters)};

		totals = area_get(AREA_STATUS, sizeof(Totals), initialize);
		all_counters = hash_create("bloomredis counters", 8, &control, HASH_ELEM | HASH_BLOBS);
	}
	counters = hash_search(all_counters, &table_id, HASH_ENTER, &found);
	if (!found)
		*counters = (Counters){.table_id = table_id};
	return counters;
}

CounterTotals
counters_read(Counters *counters)
{
	CounterSlot *slot = flush_and_lock(counters);
	CounterTotals result = {.failed_at_us = (int64) pg_atomic_read_u64(&slot->failed_at_us)};

	for (int c = 0; c < COUNTER_KINDS; c++)
		result.counts[c] = (int64) pg_atomic_read_u64(&slot->counts[c]);
	LWLockRelease(&totals->lock);
	return result;
}

void
counters_note_outage(Counters *counters, bool is_over)
{
	pg_atomic_write_u64(&flush_and_lock(counters)->failed_at_us, is_over ? 0 : clock_us());
	LWLockRelease(&totals->lock);
}

void
counters_count_handover(void)
{
	pg_atomic_fetch_add_u64(&totals->handovers, 1);
}

uint64
counters_handovers(void)
{
	pg_read_barrier();
	return pg_atomic_read_u64(&totals->handovers);
}

void
counters_enqueue(Counters *counters)
{
	counters->is_queued = true;
	counters->next_queued = queued;
	queued = counters;
}

void
counters_flush(Counters *counters)
{
	flush_and_lock(counters);
	LWLockRelease(&totals->lock);
}

void
counters_end_transaction(void)
{
	for (; queued != NULL; queued = queued->next_queued)
	{
		queued->is_queued = false;
		counters_flush(queued);
	}
}
