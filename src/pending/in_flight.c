/*
 * in_flight.c
 *	  The values that open transactions are inserting, which others must wait for.
 *
 * A small transaction lists its visible entries in one table that the whole server shares.  A
 * large one moves its set of marks to shared memory instead, where others search it.  So no
 * transaction ever locks more than the values that it inserts.
 *
 * A value's partition lock guards its buckets, and is held to search other transactions' sets for
 * it or to append an entry that holds it.  Those sets may be searched only if their list is found
 * to be current under that lock.  So an owner that has changed the list, and has then taken each
 * partition lock in turn, knows that nobody reads its old memory any more.
 *
 * The list's own lock guards its items, and no other lock is taken under it.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/memutils.h"

#include "options/settings.h"
#include "pending/in_flight.h"

#define PARTITIONS 128
#define BUCKETS 8192
#define BUCKET_ENTRIES 14

/* A full bucket overflows into a larger table, which only a server with many writers ever makes. */
#define OVERFLOW_BUCKETS 65536

/* A transaction that has listed this many values is large. */
#define MAX_LISTED 12288
#define MAX_LARGE_SETS 4096
#define FIRST_SHARED_SLOTS 65536

/* A large transaction's file of keys grows by this many at a time. */
#define KEY_STEP 32768

#define ABORT_POLL_US 1000

/* The transaction that has a value in flight. */
typedef struct Holder
{
	TransactionId xid;
	TransactionId top_xid;
} Holder;

typedef struct Listing
{
	SizedMark id; /* the value's hash, mixed with the filter's tag */
	Holder holder;
	int position; /* in the holder's log */
	bool adds;    /* presumed, until the holder is about to commit */
} Listing;

typedef struct Bucket
{
	int count;
	int overflowed; /* listings that are in the overflow table instead */
	Listing listings[BUCKET_ENTRIES];
} Bucket;

typedef struct LargeSet
{
	FilterTag filter;
	TransactionId top_xid;
	RegionId keys;
	RegionId index; /* the slots, each entry's flags, and perhaps each entry's subtransaction */
	uint32 slot_count;
} LargeSet;

typedef struct Partition
{
	LWLock lock;
	int listings; /* while there are none, a bulk load need not read the buckets */
} pg_attribute_aligned(PG_CACHE_LINE_SIZE / 2) Partition;

typedef struct InFlightTable
{
	Partition partitions[PARTITIONS];
	Bucket buckets[BUCKETS];

	LWLock list_lock;
	pg_atomic_uint32 list_version;
	int set_count;
	LargeSet sets[MAX_LARGE_SETS];
} InFlightTable;

/* Another transaction's large set, as this backend has it mapped. */
typedef struct MappedSet
{
	LargeSet set;
	Region keys;
	Region index;
	SharedMarks marks;
} MappedSet;

/* Where a value belongs in the table. */
typedef struct BucketPlace
{
	SizedMark id;
	Bucket *bucket;
	Partition *partition;
} BucketPlace;

static InFlightTable *table;
static Bucket *overflow;
static List *mapped_sets;
static uint32 mapped_version;

static void
initialize_table(void *area)
{
	InFlightTable *created = area;

	for (int i = 0; i < PARTITIONS; i++)
		area_init_lock(&created->partitions[i].lock);
	area_init_lock(&created->list_lock);
	pg_atomic_init_u32(&created->list_version, 0);
}

static inline void
attach_table(void)
{
	if (unlikely(table == NULL))
		table = area_get(AREA_IN_FLIGHT, sizeof(InFlightTable), initialize_table);
}

/* ----
 * The list of large sets
 * ----
 */

/* An index has room for subtransactions only once the transaction has used any. */
static inline size_t
index_bytes(uint32 slot_count, bool has_xids)
{
	return slot_count * sizeof(uint32) +
	       markset_index_capacity(slot_count) * (1 + has_xids * sizeof(TransactionId));
}

static inline uint8 *
index_flags(const Region *index, uint32 slot_count)
{
	return (uint8 *) index->address + slot_count * sizeof(uint32);
}

/* NULL if it has none.  InvalidTransactionId stands for the top transaction. */
static inline TransactionId *
index_xids(const Region *index, uint32 slot_count)
{
	size_t offset = index_bytes(slot_count, false);

	return index->id.size > offset ? (TransactionId *) ((char *) index->address + offset) : NULL;
}

/* Lock the list in order to change it.  Returns the place of our set, or the first free one. */
static int
begin_list_change(const InFlight *own)
{
	int place = 0;

	LWLockAcquire(&table->list_lock, LW_EXCLUSIVE);
	pg_atomic_fetch_add_u32(&table->list_version, 1);
	while (place < table->set_count && !region_ids_equal(table->sets[place].keys, own->keys.id))
		place++;
	return place;
}

/* A set with no index only keeps its place on the list.  Returns false if that is full. */
static bool
publish_set(const InFlight *own, RegionId index)
{
	int place = begin_list_change(own);

	if (place < MAX_LARGE_SETS)
	{
		table->sets[place] =
			(LargeSet){own->filter, own->top_xid, own->keys.id, index, own->marks->slot_count};
		table->set_count = Max(table->set_count, place + 1);
	}
	LWLockRelease(&table->list_lock);
	return place < MAX_LARGE_SETS;
}

static void
withdraw_set(const InFlight *own)
{
	int place = begin_list_change(own);

	if (place < table->set_count)
		table->sets[place] = table->sets[--table->set_count];
	LWLockRelease(&table->list_lock);
}

static inline bool
sets_are_current(void)
{
	return pg_atomic_read_u32(&table->list_version) == mapped_version;
}

/* Returns false if the set is gone. */
static bool
map_set(const LargeSet *set)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	MappedSet *mapped = palloc0(sizeof(MappedSet));

	mapped_sets = lappend(mapped_sets, mapped);
	MemoryContextSwitchTo(caller);
	if (!region_attach(set->keys, &mapped->keys) || !region_attach(set->index, &mapped->index))
		return false;
	mapped->set = *set;
	mapped->marks =
		(SharedMarks){mapped->keys.address, index_flags(&mapped->index, set->slot_count),
	                  mapped->index.address, set->slot_count};
	return true;
}

/* Map the sets that have joined the list, and unmap those that have left it. */
static pg_noinline void
remap_sets(void)
{
	TransactionId own_xid = GetTopTransactionIdIfAny();
	bool complete = true;
	LargeSet *sets;
	uint32 version;
	ListCell *cell;
	int count;

	LWLockAcquire(&table->list_lock, LW_SHARED);
	version = pg_atomic_read_u32(&table->list_version);
	count = table->set_count;
	sets = memcpy(palloc(count * sizeof(LargeSet)), table->sets, count * sizeof(LargeSet));
	LWLockRelease(&table->list_lock);

	foreach(cell, mapped_sets)
	{
		MappedSet *mapped = lfirst(cell);
		int i = 0;

		while (i < count && !(region_ids_equal(sets[i].keys, mapped->set.keys) &&
		                      region_ids_equal(sets[i].index, mapped->set.index)))
			i++;
		if (i < count)
		{
			sets[i] = sets[--count];
			continue;
		}
		mapped_sets = foreach_delete_current(mapped_sets, cell);
		region_detach(&mapped->keys);
		region_detach(&mapped->index);
		pfree(mapped);
	}
	for (int i = 0; i < count && complete; i++)
		complete = sets[i].top_xid == own_xid || sets[i].index.size == 0 || map_set(&sets[i]);
	pfree(sets);
	if (complete)
		mapped_version = version;
	else if (pg_atomic_read_u32(&table->list_version) == version)
		elog(ERROR, "a temporary file of an open bulk load has been removed");
}

/* ----
 * The table of listings
 * ----
 */

static inline BucketPlace
place_of(FilterTag filter, SizedMark hash)
{
	SizedMark id = {hash.low + filter, hash.high + filter};
	uint32 bucket = id.low % BUCKETS;

	return (BucketPlace){id, &table->buckets[bucket], &table->partitions[bucket % PARTITIONS]};
}

static inline Bucket *
overflow_bucket(BucketPlace place)
{
	return &overflow[place.id.low % OVERFLOW_BUCKETS];
}

static void
leave_zeroed(void *area)
{
}

static pg_noinline void
attach_overflow(void)
{
	overflow = area_get(AREA_IN_FLIGHT_OVERFLOW, OVERFLOW_BUCKETS * sizeof(Bucket), leave_zeroed);
}

/* Take a place's lock, with all memory mapped that a search for the value will read. */
static inline void
lock_place(BucketPlace place, LWLockMode mode)
{
	for (;;)
	{
		bool lacks_overflow;

		LWLockAcquire(&place.partition->lock, mode);
		lacks_overflow =
			place.partition->listings > 0 && place.bucket->overflowed > 0 && overflow == NULL;
		if (likely(sets_are_current() && !lacks_overflow))
			return;
		LWLockRelease(&place.partition->lock);
		if (lacks_overflow)
			attach_overflow();
		else
			remap_sets();
	}
}

static void
wait_for_searches(void)
{
	for (int i = 0; i < PARTITIONS; i++)
	{
		LWLockAcquire(&table->partitions[i].lock, LW_EXCLUSIVE);
		LWLockRelease(&table->partitions[i].lock);
	}
}

/* Under the place's lock: the bucket that has room for another listing, or NULL. */
static inline Bucket *
bucket_with_room(BucketPlace place)
{
	if (likely(place.bucket->count < BUCKET_ENTRIES))
		return place.bucket;
	if (overflow == NULL || overflow_bucket(place)->count == BUCKET_ENTRIES)
		return NULL;
	return overflow_bucket(place);
}

typedef enum ListingAction
{
	LISTING_READ,
	LISTING_ADDS_NOTHING,
	LISTING_REMOVE
} ListingAction;

/* Act on the listing of one of this transaction's entries, and return its subtransaction. */
static TransactionId
visit_listing(InFlight *own, int position, ListingAction action)
{
	BucketPlace place = place_of(own->filter, markset_hash_at(own->marks, position));
	Bucket *bucket = place.bucket;
	Listing *listing = bucket->listings;
	TransactionId xid;

	LWLockAcquire(&place.partition->lock, LW_EXCLUSIVE);
	for (;; listing++)
	{
		if (listing == bucket->listings + bucket->count)
		{
			Assert(bucket == place.bucket && bucket->overflowed > 0);
			bucket = overflow_bucket(place);
			listing = bucket->listings;
		}
		if (listing->position == position && listing->holder.top_xid == own->top_xid &&
		    hashes_equal(listing->id, place.id))
			break;
	}
	xid = listing->holder.xid;
	if (action == LISTING_ADDS_NOTHING)
		listing->adds = false;
	else if (action == LISTING_REMOVE)
	{
		*listing = bucket->listings[--bucket->count];
		place.bucket->overflowed -= bucket != place.bucket;
		place.partition->listings--;
		own->listed--;
	}
	LWLockRelease(&place.partition->lock);
	return xid;
}

static void
remove_listings(InFlight *own, int first)
{
	for (int position = first; own->listed > 0 && position < own->marks->length; position++)
	{
		if (own->marks->flags[position] & ENTRY_VISIBLE)
			visit_listing(own, position, LISTING_REMOVE);
	}
}

/* ----
 * A large transaction's own set
 * ----
 */

static void
free_region(Region *region)
{
	region_erase(region);
	region_destroy(region->id);
	region_detach(region);
}

/* Give the set a new index with room for more entries, and let others search it there. */
static void
share_index(InFlight *own)
{
	MarkSet *marks = own->marks;
	uint32 slot_count = FIRST_SHARED_SLOTS;
	TransactionId *xids;
	Region index;

	while (marks->length >= markset_index_capacity(slot_count))
		slot_count *= 2;
	index = region_create(index_bytes(slot_count, own->has_subtransactions));
	xids = index_xids(&index, slot_count);
	if (own->xids != NULL)
		memcpy(xids, own->xids, marks->length * sizeof(TransactionId));
	for (int position = 0; xids != NULL && own->listed > 0 && position < marks->length; position++)
	{
		if (marks->flags[position] & ENTRY_VISIBLE)
			xids[position] = visit_listing(own, position, LISTING_READ);
	}
	markset_share(marks, own->keys.address, index_flags(&index, slot_count), index.address,
	              slot_count);
	publish_set(own, index.id);
	remove_listings(own, 0);
	wait_for_searches();
	free_region(&own->index);
	own->index = index;
	own->xids = xids;
}

/* Make the transaction large if it is not, and see that its set has room for another entry. */
static pg_noinline void
grow_shared_set(InFlight *own)
{
	const MarkSet *marks = own->marks;
	uint64 key_bytes = markset_key_bytes(marks);

	if (own->keys.address == NULL)
		own->keys = region_reserve((2 * MAX_MARKS + KEY_STEP) * key_bytes);
	if (!marks->is_shared && !publish_set(own, (RegionId){0}))
		ereport(ERROR,
		        (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		         errmsg("more than %d bulk loads into filters are open at once", MAX_LARGE_SETS),
		         errhint("Commit more often.")));
	if (marks->length >= own->key_capacity)
	{
		region_extend(&own->keys, own->key_capacity * key_bytes,
		              (marks->length + KEY_STEP) * key_bytes);
		own->key_capacity = marks->length + KEY_STEP;
	}
	if (!marks->is_shared || marks->length >= markset_index_capacity(marks->slot_count) ||
	    (own->has_subtransactions && own->xids == NULL))
		share_index(own);
}

static inline void
make_room(InFlight *own)
{
	const MarkSet *marks = own->marks;

	if (marks->is_shared
	        ? marks->length >= Min(own->key_capacity, markset_index_capacity(marks->slot_count))
	        : own->listed >= MAX_LISTED)
		grow_shared_set(own);
}

/* ----
 * Holding and waiting
 * ----
 */

static inline bool
has_committed(TransactionId xid)
{
	return !TransactionIdIsInProgress(xid) && TransactionIdDidCommit(xid);
}

/* What a search is for: a value that another transaction has, or has committed. */
typedef struct Search
{
	FilterTag filter;
	SizedMark hash;
	const uint8 *mark; /* NULL if large sets have its hash as their key */
	int mark_bytes;
	bool committed;
	Holder holder; /* the result */
} Search;

static inline Search
search_for(FilterTag filter, MarkKind kind, int mark_bytes, const uint8 *mark, bool committed)
{
	return (Search){filter, mark_hash(kind, mark_bytes, mark),
	                kind == MARKS_ARE_BYTES ? mark : NULL, mark_bytes, .committed = committed};
}

static inline bool
search_bucket(Search *search, const Bucket *bucket, SizedMark id)
{
	for (int i = 0; i < bucket->count; i++)
	{
		const Listing *listing = &bucket->listings[i];

		if (!hashes_equal(listing->id, id))
			continue;
		search->holder = listing->holder;
		if (search->committed ? listing->adds && has_committed(listing->holder.top_xid)
		                      : listing->holder.top_xid != GetTopTransactionIdIfAny())
			return true;
	}
	return false;
}

static bool
search_set(Search *search, const MappedSet *mapped)
{
	TransactionId top_xid = mapped->set.top_xid;
	int position =
		shared_marks_find(&mapped->marks, search->hash,
	                      search->mark != NULL ? (const void *) search->mark : &search->hash,
	                      search->mark != NULL ? search->mark_bytes : (int) sizeof(SizedMark),
	                      ENTRY_VISIBLE | (search->committed ? ENTRY_ADDS : 0));
	const TransactionId *xids;

	if (position < 0 || (search->committed && !has_committed(top_xid)))
		return false;
	xids = index_xids(&mapped->index, mapped->set.slot_count);
	search->holder = (Holder){
		xids != NULL && TransactionIdIsValid(xids[position]) ? xids[position] : top_xid, top_xid};
	return true;
}

/* The caller has called lock_place(). */
static inline bool
find_holder(Search *search, BucketPlace place)
{
	ListCell *cell;

	if (place.partition->listings > 0 &&
	    (search_bucket(search, place.bucket, place.id) ||
	     (place.bucket->overflowed > 0 && search_bucket(search, overflow_bucket(place), place.id))))
		return true;
	foreach(cell, mapped_sets)
	{
		const MappedSet *mapped = lfirst(cell);

		if (mapped->set.filter == search->filter && search_set(search, mapped))
			return true;
	}
	return false;
}

/*
 * A transaction removes its entries before it gives up its lock, so waiting for the lock is enough.
 * A released subtransaction has no lock of its own.  If that has committed, we wait for the top
 * transaction.  If it has aborted, its entries are about to go, and we poll.
 */
static pg_noinline void
wait_for(Holder holder)
{
	if (holder.xid == holder.top_xid || TransactionIdIsInProgress(holder.xid))
		XactLockTableWait(holder.xid, NULL, NULL, XLTW_None);
	else if (TransactionIdDidCommit(holder.xid))
		XactLockTableWait(holder.top_xid, NULL, NULL, XLTW_None);
	else
		pg_usleep(ABORT_POLL_US);
	CHECK_FOR_INTERRUPTS();
}

/* With ENTRY_HOLDS, waits and returns false instead if another transaction has the value. */
static inline bool
append_visible(InFlight *own, const uint8 *mark, int flags)
{
	MarkSet *marks = own->marks;
	Search search = search_for(own->filter, marks->kind, marks->mark_bytes, mark, false);
	TransactionId xid = GetCurrentTransactionId();
	Bucket *bucket = NULL;
	BucketPlace place;

	if (unlikely(!TransactionIdIsValid(own->top_xid)))
	{
		attach_table();
		own->top_xid = GetTopTransactionId();
	}
	place = place_of(own->filter, search.hash);
	own->has_subtransactions |= xid != own->top_xid;
	if (unlikely(own->has_subtransactions && marks->is_shared && own->xids == NULL))
		grow_shared_set(own);
	make_room(own);
	for (;;)
	{
		lock_place(place, LW_EXCLUSIVE);
		if ((flags & ENTRY_HOLDS) && find_holder(&search, place))
		{
			LWLockRelease(&place.partition->lock);
			wait_for(search.holder);
			return false;
		}
		if (marks->is_shared || (bucket = bucket_with_room(place)) != NULL)
			break;
		LWLockRelease(&place.partition->lock);
		if (overflow == NULL)
			attach_overflow();
		else
			grow_shared_set(own);
	}

	/* The append comes before the listing, since it can run out of memory. */
	if (own->xids != NULL)
		own->xids[marks->length] = xid;
	markset_append(marks, mark, flags);
	if (bucket != NULL)
	{
		bucket->listings[bucket->count++] =
			(Listing){place.id, {xid, own->top_xid}, marks->length - 1, true};
		place.bucket->overflowed += bucket != place.bucket;
		place.partition->listings++;
		own->listed++;
	}
	LWLockRelease(&place.partition->lock);
	return true;
}

bool
in_flight_hold(InFlight *own, const uint8 *mark)
{
	return append_visible(own, mark, ENTRY_VISIBLE | ENTRY_HOLDS);
}

void
in_flight_append(InFlight *own, const uint8 *mark, int flags)
{
	if (flags & ENTRY_VISIBLE)
		append_visible(own, mark, flags);
	else
	{
		if (own->marks->is_shared)
			make_room(own);
		markset_append(own->marks, mark, flags);
	}
}

void
in_flight_settle(InFlight *own)
{
	MarkSet *marks = own->marks;

	for (int position = 0; own->listed > 0 && marks->unchanged > 0 && position < marks->length;
	     position++)
	{
		if ((marks->flags[position] & (ENTRY_VISIBLE | ENTRY_ADDS | ENTRY_SEEN)) == ENTRY_VISIBLE)
			visit_listing(own, position, LISTING_ADDS_NOTHING);
	}
}

void
in_flight_truncate(InFlight *own, int length)
{
	if (length == own->marks->length)
		return;
	remove_listings(own, length);
	markset_truncate(own->marks, length);

	/* The entries' places in the log are about to be used again. */
	if (own->marks->is_shared)
		wait_for_searches();
}

void
in_flight_release(InFlight *own)
{
	remove_listings(own, 0);
	if (own->keys.address != NULL)
	{
		withdraw_set(own);
		wait_for_searches();
	}
	markset_clear(own->marks);
	free_region(&own->index);
	free_region(&own->keys);
}

bool
in_flight_is_committed(FilterTag filter, const Layout *layout, const uint8 *mark)
{
	Search search = search_for(filter, mark_kind(layout), layout->mark_bytes, mark, true);
	BucketPlace place;
	bool found;

	attach_table();
	place = place_of(filter, search.hash);
	lock_place(place, LW_SHARED);
	found = find_holder(&search, place);
	LWLockRelease(&place.partition->lock);
	return found;
}

static List *
add_holders(List *holders, const Bucket *bucket)
{
	for (int i = 0; i < bucket->count; i++)
		holders = list_append_unique_oid(holders, bucket->listings[i].holder.top_xid);
	return holders;
}

/* A transaction keeps its lock until it has let go of its entries. */
void
in_flight_await_committed(void)
{
	List *holders = NIL;
	ListCell *cell;

	attach_table();
	for (uint64 i = 0; i < BUCKETS; i++)
	{
		BucketPlace place = place_of(0, (SizedMark){i, 0});

		lock_place(place, LW_SHARED);
		holders = add_holders(holders, place.bucket);
		for (uint64 o = i; place.bucket->overflowed > 0 && o < OVERFLOW_BUCKETS; o += BUCKETS)
			holders = add_holders(holders, &overflow[o]);
		LWLockRelease(&place.partition->lock);
	}
	foreach(cell, mapped_sets)
		holders = list_append_unique_oid(holders, ((MappedSet *) lfirst(cell))->set.top_xid);
	foreach(cell, holders)
	{
		if (has_committed(lfirst_oid(cell)))
			XactLockTableWait(lfirst_oid(cell), NULL, NULL, XLTW_None);
	}
	list_free(holders);
}

void
in_flight_prefetch(const InFlight *own, const uint8 *mark)
{
	SizedMark hash = mark_hash(own->marks->kind, own->marks->mark_bytes, mark);

	markset_prefetch(own->marks, hash);
	if (table != NULL &&
	    (!own->marks->is_shared || place_of(own->filter, hash).partition->listings > 0))
		__builtin_prefetch(place_of(own->filter, hash).bucket);
}
