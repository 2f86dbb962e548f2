/*
 * counters.c
 *	  What all backends have done with each filter since the server started.
 *
 * A backend counts in its own memory, and adds to the totals now and then, and when a transaction
 * ends.  A filter's slot is in the bucket that its hash picks, under that bucket's spinlock.  If
 * all are taken, it gets the one that has been idle longest.  That is also how dropped filters and
 * databases leave.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/spin.h"
#include "utils/hsearch.h"

#include "shmem/counters.h"
#include "shmem/region.h"
#include "util/clock.h"

#define BUCKETS 256
#define BUCKET_SLOTS 16

typedef struct CounterSlot
{
	Oid database_id;
	Oid table_id;
	int64 used_at_us;
	CounterTotals totals;
} CounterSlot;

typedef struct CounterBucket
{
	slock_t mutex;
	CounterSlot slots[BUCKET_SLOTS];
} CounterBucket;

typedef struct Totals
{
	pg_atomic_uint64 handovers;
	CounterBucket buckets[BUCKETS];
} Totals;

static Totals *totals;
static HTAB *all_counters;
static Counters *queued;

static void
initialize(void *area)
{
	Totals *created = area;

	pg_atomic_init_u64(&created->handovers, 0);
	for (int b = 0; b < BUCKETS; b++)
		SpinLockInit(&created->buckets[b].mutex);
}

/* The filter's slot, which it takes from the idlest filter of the bucket if it has none. */
static CounterSlot *
get_slot(CounterBucket *bucket, Oid table_id)
{
	CounterSlot *idlest = bucket->slots;

	for (CounterSlot *slot = bucket->slots; slot < bucket->slots + BUCKET_SLOTS; slot++)
	{
		if (slot->database_id == MyDatabaseId && slot->table_id == table_id)
			return slot;
		if (slot->used_at_us < idlest->used_at_us)
			idlest = slot;
	}
	*idlest = (CounterSlot){.database_id = MyDatabaseId, .table_id = table_id};
	return idlest;
}

/* Add a backend's counts to the totals, set their failed_at_us unless NULL, and return them. */
static CounterTotals
update_totals(Counters *counters, const int64 *failed_at_us)
{
	uint32 hash = murmurhash32(murmurhash32(MyDatabaseId) ^ counters->table_id);
	CounterBucket *bucket = &totals->buckets[hash % BUCKETS];
	int64 now = clock_read_us(CLOCK_MONOTONIC_COARSE);
	CounterTotals result;
	CounterSlot *slot;

	SpinLockAcquire(&bucket->mutex);
	slot = get_slot(bucket, counters->table_id);
	slot->used_at_us = now;
	for (int c = 0; c < COUNTER_KINDS; c++)
		slot->totals.counts[c] += counters->counts[c];
	if (failed_at_us != NULL)
		slot->totals.failed_at_us = *failed_at_us;
	result = slot->totals;
	SpinLockRelease(&bucket->mutex);
	memset(counters->counts, 0, sizeof(counters->counts));
	return result;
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
counters_flush(Counters *counters)
{
	return update_totals(counters, NULL);
}

void
counters_note_outage(Counters *counters, bool is_over)
{
	update_totals(counters, &(int64){is_over ? 0 : clock_us()});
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
counters_end_transaction(void)
{
	for (; queued != NULL; queued = queued->next_queued)
	{
		queued->is_queued = false;
		update_totals(queued, NULL);
	}
}
