/*
 * in_flight.c
 *	  The values that open transactions are inserting.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/memutils.h"

#include "pending/in_flight.h"
#include "util/markset.h"

/* ----
 * A transaction's values in the order in which they came, searchable, and undone from the end.
 * ----
 */

/* How many entries an index with this many slots takes. */
static inline int
entry_set_capacity(uint32 slot_count)
{
	return (int) (slot_count / 4 * 3);
}

static inline void
entry_set_prefetch(const EntrySet *set, SizedMark hash)
{
	__builtin_prefetch((const void *) &set->slots[hash.high & set->mask]);
}

#define INDEX_PREFETCH_DISTANCE 16

static inline uint32
slot_tag(const EntrySet *set, SizedMark hash)
{
	return (uint32) hash.low & ~set->mask;
}

static inline void
index_entry(EntrySet *set, int position)
{
	SizedMark hash = set->log[position].hash;
	uint32 slot = hash.high & set->mask;

	while (set->slots[slot] != 0)
		slot = (slot + 1) & set->mask;
	set->slots[slot] = slot_tag(set, hash) | (position + 1);
}

/* Use these zeroed slots, a power of two of them, and index the log in them. */
static void
entry_set_index(EntrySet *set, uint32 *slots, uint32 slot_count)
{
	Assert(set->length <= entry_set_capacity(slot_count));
	set->slots = slots;
	set->mask = slot_count - 1;
	for (int position = 0; position < set->length; position++)
	{
		if (position + INDEX_PREFETCH_DISTANCE < set->length)
			entry_set_prefetch(set, set->log[position + INDEX_PREFETCH_DISTANCE].hash);
		index_entry(set, position);
	}
}

/* The caller has made sure that there is room. */
static void
entry_set_append(EntrySet *set, Entry entry)
{
	Assert(set->length < entry_set_capacity(set->mask + 1));
	set->log[set->length] = entry;
	pg_write_barrier();
	index_entry(set, set->length++);
}

/* No search for an older entry passes the newest one's slot, so that slot can just be cleared. */
static void
entry_set_truncate(EntrySet *set, int length)
{
	for (; set->length > length; set->length--)
	{
		uint32 slot = set->log[set->length - 1].hash.high & set->mask;

		while ((set->slots[slot] & set->mask) != (uint32) set->length)
			slot = (slot + 1) & set->mask;
		set->slots[slot] = 0;
	}
}

/* The value's next entry from *slot on, or NULL. */
static inline const Entry *
next_entry(const EntrySet *set, SizedMark hash, uint32 *slot)
{
	uint32 content;

	while ((content = set->slots[(*slot)++ & set->mask]) != 0)
	{
		const Entry *entry = &set->log[(content & set->mask) - 1];

		if ((content & ~set->mask) != slot_tag(set, hash))
			continue;
		pg_read_barrier();
		if (hashes_equal(entry->hash, hash))
			return entry;
	}
	return NULL;
}

int
entry_set_flags(const EntrySet *set, SizedMark hash, int first)
{
	uint32 slot = hash.high & set->mask;
	const Entry *entry;
	int flags = 0;

	while ((entry = next_entry(set, hash, &slot)) != NULL)
	{
		if (entry - set->log >= first)
			flags |= entry->flags;
	}
	return flags;
}

/* An entry of the value that has all the given flags, or NULL.  Does not use set->length. */
static const Entry *
entry_set_find(const EntrySet *set, SizedMark hash, int flags)
{
	uint32 slot = hash.high & set->mask;
	const Entry *entry;

	while ((entry = next_entry(set, hash, &slot)) != NULL)
	{
		if ((entry->flags & flags) == flags)
			return entry;
	}
	return NULL;
}

/* ----
 * The list of the transactions that keep their values in flight in shared sets of their own.
 *
 * The list's lock guards its items, and every change of them raises its version.  No other lock
 * is taken under it.  in_flight.c says when a set that has left the list may be erased.
 * ----
 */

/* Another transaction's set, mapped in this backend. */
typedef struct LargeSet
{
	Oid table_id;
	TransactionId top_xid;
	Region log;
	Region index;
	EntrySet entries;
} LargeSet;

#define MAX_LARGE_SETS 4096

typedef struct ListedSet
{
	Oid database_id;
	Oid table_id;
	TransactionId top_xid;
	RegionId log;
	RegionId index;
} ListedSet;

typedef struct SetList
{
	LWLock lock;
	pg_atomic_uint32 version;
	int count;
	ListedSet sets[MAX_LARGE_SETS];
} SetList;

static SetList *set_list;
static List *mapped_sets;
static uint32 mapped_version;

static void
initialize_list(void *area)
{
	SetList *list = area;

	area_init_lock(&list->lock);
	pg_atomic_init_u32(&list->version, 0);
}

static void
attach_list(void)
{
	if (unlikely(set_list == NULL))
		set_list = area_get(AREA_LARGE_SETS, sizeof(SetList), initialize_list);
}

/* The place of the set with this log, or else the first free one. */
static int
find_listed(RegionId log)
{
	int place = 0;

	while (place < set_list->count && !region_ids_equal(set_list->sets[place].log, log))
		place++;
	return place;
}

/* List the current transaction's set for a filter, or change its index. */
static void
large_sets_publish(Oid table_id, RegionId log, RegionId index)
{
	ListedSet set = {MyDatabaseId, table_id, GetTopTransactionId(), log, index};
	int place;

	attach_list();
	LWLockAcquire(&set_list->lock, LW_EXCLUSIVE);
	place = find_listed(log);
	if (place == MAX_LARGE_SETS)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		                errmsg("more than %d bulk loads into owned filters are open at once",
		                       MAX_LARGE_SETS),
		                errhint("Commit more often.")));
	set_list->sets[place] = set;
	set_list->count = Max(set_list->count, place + 1);
	pg_atomic_fetch_add_u32(&set_list->version, 1);
	LWLockRelease(&set_list->lock);
}

/* Raises no error. */
static void
large_sets_withdraw(RegionId log)
{
	int place;

	if (set_list == NULL)
		return;
	LWLockAcquire(&set_list->lock, LW_EXCLUSIVE);
	place = find_listed(log);
	if (place < set_list->count)
		set_list->sets[place] = set_list->sets[--set_list->count];
	pg_atomic_fetch_add_u32(&set_list->version, 1);
	LWLockRelease(&set_list->lock);
}

/* Whether the list has stayed the same since large_sets_map().  Raises no error. */
static bool
large_sets_are_current(void)
{
	return pg_atomic_read_u32(&set_list->version) == mapped_version;
}

static void
unmap_sets(void)
{
	ListCell *cell;

	foreach(cell, mapped_sets)
	{
		region_detach(&((LargeSet *) lfirst(cell))->log);
		region_detach(&((LargeSet *) lfirst(cell))->index);
	}
	list_free_deep(mapped_sets);
	mapped_sets = NIL;
}

/* Returns false if the set is gone. */
static bool
map_set(const ListedSet *listed)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	LargeSet *set = palloc0(sizeof(LargeSet));

	mapped_sets = lappend(mapped_sets, set);
	MemoryContextSwitchTo(caller);
	if (!region_attach(listed->log, &set->log) || !region_attach(listed->index, &set->index))
		return false;
	set->table_id = listed->table_id;
	set->top_xid = listed->top_xid;
	set->entries = (EntrySet){.log = set->log.address,
	                          .slots = set->index.address,
	                          .mask = (uint32) (listed->index.size / sizeof(uint32) - 1)};
	return true;
}

static pg_noinline void
remap_sets(void)
{
	TransactionId own_xid = GetTopTransactionIdIfAny();
	ListedSet *sets;
	uint32 version;
	int count;
	bool complete = true;

	unmap_sets();
	LWLockAcquire(&set_list->lock, LW_SHARED);
	version = pg_atomic_read_u32(&set_list->version);
	count = set_list->count;
	sets = memcpy(palloc(count * sizeof(ListedSet)), set_list->sets, count * sizeof(ListedSet));
	LWLockRelease(&set_list->lock);

	for (int i = 0; i < count && complete; i++)
	{
		if (sets[i].database_id == MyDatabaseId && sets[i].top_xid != own_xid)
			complete = map_set(&sets[i]);
	}
	pfree(sets);
	if (complete)
		mapped_version = version;
	else if (pg_atomic_read_u32(&set_list->version) == version)
		elog(ERROR, "a temporary file of an open bulk load has been removed");
}

/* Map the sets of this database's other transactions, and return them as LargeSets. */
static List *
large_sets_map(void)
{
	attach_list();
	while (unlikely(!large_sets_are_current()))
		remap_sets();
	return mapped_sets;
}

/* ----
 * The values that open transactions are inserting into owned filters.
 *
 * A small transaction lists its visible entries in one table that the whole server shares.  A
 * large one, or one that meets a full bucket, moves its entries to shared memory instead, where
 * others search them.  So no transaction ever locks more than the values that it inserts.
 *
 * A value's partition lock guards its bucket, and is held to search other transactions' sets for
 * it or to append an entry that holds it.  Those sets may be searched only if their list is found
 * to be current under that lock.  So an owner that has changed the list, and has then taken each
 * partition lock in turn, knows that nobody reads its old memory any more.
 * ----
 */

#define PARTITIONS 128
#define BUCKETS 8192
#define BUCKET_ENTRIES 14

#define FIRST_SLOTS 64
#define MOST_PRIVATE_SLOTS 16384

/* A shared log grows by this many entries at a time. */
#define LOG_STEP 32768

#define ABORT_POLL_US 1000

typedef struct Listing
{
	SizedMark key; /* the value's hash, mixed with the database and the filter */
	Holder holder;
	int position; /* in the holder's log */
	bool marks;   /* presumed, until the holder is about to commit */
} Listing;

typedef struct Bucket
{
	int count;
	Listing listings[BUCKET_ENTRIES];
} Bucket;

typedef struct InFlightTable
{
	LWLockPadded locks[PARTITIONS];
	Bucket buckets[BUCKETS];
} InFlightTable;

/* Where a value belongs in the table. */
typedef struct BucketPlace
{
	SizedMark key;
	Bucket *bucket;
	LWLock *lock;
} BucketPlace;

static InFlightTable *table;

static void
initialize_table(void *area)
{
	for (int i = 0; i < PARTITIONS; i++)
		area_init_lock(&((InFlightTable *) area)->locks[i].lock);
}

static void
attach_table(void)
{
	if (unlikely(table == NULL))
		table = area_get(AREA_IN_FLIGHT, sizeof(InFlightTable), initialize_table);
}

static inline BucketPlace
place_of(Oid table_id, SizedMark hash)
{
	SizedMark key = {hash.low + table_id, hash.high + ((uint64) MyDatabaseId << 32 | table_id)};
	uint32 bucket = key.low % BUCKETS;

	return (BucketPlace){key, &table->buckets[bucket], &table->locks[bucket % PARTITIONS].lock};
}

/* Take a place's lock, and return the other transactions' sets. */
static inline List *
lock_place(BucketPlace place, LWLockMode mode)
{
	for (;;)
	{
		List *sets = large_sets_map();

		LWLockAcquire(place.lock, mode);
		if (likely(large_sets_are_current()))
			return sets;
		LWLockRelease(place.lock);
	}
}

static void
wait_for_searches(void)
{
	for (int i = 0; i < PARTITIONS; i++)
	{
		LWLockAcquire(&table->locks[i].lock, LW_EXCLUSIVE);
		LWLockRelease(&table->locks[i].lock);
	}
}

static inline bool
is_large(const InFlight *own)
{
	return own->index.address != NULL;
}

/* Remove the listing of a small transaction's entry, or else note that it will leave no mark. */
static void
retract_listing(const InFlight *own, int position, bool remove)
{
	const Entry *entry = &own->entries.log[position];
	BucketPlace place = place_of(own->table_id, entry->hash);
	Listing *listing = place.bucket->listings;

	LWLockAcquire(place.lock, LW_EXCLUSIVE);
	while (listing->position != position || listing->holder.xid != entry->xid ||
	       !hashes_equal(listing->key, place.key))
		listing++;
	Assert(listing < place.bucket->listings + place.bucket->count);
	if (remove)
		*listing = place.bucket->listings[--place.bucket->count];
	else
		listing->marks = false;
	LWLockRelease(place.lock);
}

static void
remove_listings(const InFlight *own, int first)
{
	for (int position = first; position < own->entries.length; position++)
	{
		if (own->entries.log[position].flags & ENTRY_VISIBLE)
			retract_listing(own, position, true);
	}
}

static void
free_region(Region *region)
{
	region_erase(region);
	region_destroy(region->id);
	region_detach(region);
}

/* Give the entries a shared index of this size, and let others search them there. */
static void
publish_index(InFlight *own, uint32 slot_count)
{
	Region index = region_create(slot_count * sizeof(uint32));
	EntrySet entries = {.log = own->log.address, .length = own->entries.length};

	entry_set_index(&entries, index.address, slot_count);
	PG_TRY();
	{
		large_sets_publish(own->table_id, own->log.id, index.id);
	}
	PG_CATCH();
	{
		free_region(&index);
		PG_RE_THROW();
	}
	PG_END_TRY();

	if (is_large(own))
	{
		wait_for_searches();
		free_region(&own->index);
	}
	else
		remove_listings(own, 0);
	own->index = index;
	own->entries = entries;
}

static void
become_large(InFlight *own)
{
	StaticAssertStmt(LOG_STEP > MOST_PRIVATE_SLOTS, "the first step must hold a private log");

	if (own->log.address == NULL)
		own->log = region_reserve((uint64) (MAX_MARKS + LOG_STEP) * sizeof(Entry));
	region_extend(&own->log, 0, LOG_STEP * sizeof(Entry));
	memcpy(own->log.address, own->entries.log, own->entries.length * sizeof(Entry));
	publish_index(own, 4 * MOST_PRIVATE_SLOTS);
	own->capacity = LOG_STEP;
}

static void
grow_private(InFlight *own, uint32 slot_count)
{
	int capacity = entry_set_capacity(slot_count);
	uint32 *slots = MemoryContextAllocZero(TopTransactionContext, slot_count * sizeof(uint32));
	Entry *log = MemoryContextAlloc(TopTransactionContext, capacity * sizeof(Entry));

	if (own->entries.length > 0)
		memcpy(log, own->entries.log, own->entries.length * sizeof(Entry));
	own->entries.log = log;
	own->capacity = capacity;
	entry_set_index(&own->entries, slots, slot_count);
}

static pg_noinline void
grow(InFlight *own)
{
	uint32 slot_count = own->entries.mask + 1;

	if (!is_large(own) && slot_count < MOST_PRIVATE_SLOTS)
		grow_private(own, 4 * slot_count);
	else if (!is_large(own))
		become_large(own);
	else if (own->entries.length < own->capacity)
		publish_index(own, 2 * slot_count);
	else
	{
		region_extend(&own->log, own->capacity * sizeof(Entry),
		              (own->capacity + LOG_STEP) * sizeof(Entry));
		own->capacity += LOG_STEP;
	}
}

static inline void
make_room(InFlight *own)
{
	Assert(own->entries.length < MAX_MARKS);
	while (unlikely(own->entries.length >=
	                Min(own->capacity, entry_set_capacity(own->entries.mask + 1))))
		grow(own);
}

void
in_flight_init(InFlight *own, Oid table_id)
{
	attach_table();
	*own = (InFlight){.table_id = table_id};
	grow_private(own, FIRST_SLOTS);
}

static inline bool
has_committed(TransactionId xid)
{
	return !TransactionIdIsInProgress(xid) && TransactionIdDidCommit(xid);
}

/* Under the place's lock: find another transaction that has the value, or that has committed it. */
static inline bool
find_holder(Oid table_id, SizedMark hash, BucketPlace place, List *sets, bool committed,
            Holder *holder)
{
	ListCell *cell;

	for (int i = 0; i < place.bucket->count; i++)
	{
		const Listing *listing = &place.bucket->listings[i];

		if (!hashes_equal(listing->key, place.key))
			continue;
		*holder = listing->holder;
		if (committed ? listing->marks && has_committed(holder->top_xid)
		              : holder->top_xid != GetTopTransactionIdIfAny())
			return true;
	}
	foreach(cell, sets)
	{
		const LargeSet *set = lfirst(cell);
		int flags = ENTRY_VISIBLE | (committed ? ENTRY_MARKS : 0);
		const Entry *entry =
			set->table_id == table_id ? entry_set_find(&set->entries, hash, flags) : NULL;

		if (entry != NULL && (!committed || has_committed(set->top_xid)))
		{
			*holder = (Holder){entry->xid, set->top_xid};
			return true;
		}
	}
	return false;
}

/*
 * Append an entry that others can find.  If "other" is not NULL and another transaction has the
 * value, store that transaction there and return false instead.
 */
static inline bool
append_visible(InFlight *own, SizedMark hash, int flags, Holder *other)
{
	Holder self = {GetCurrentTransactionId(), GetTopTransactionId()};
	BucketPlace place = place_of(own->table_id, hash);

	for (;; become_large(own))
	{
		List *sets;

		make_room(own);
		sets = lock_place(place, LW_EXCLUSIVE);
		if (other != NULL && find_holder(own->table_id, hash, place, sets, false, other))
		{
			LWLockRelease(place.lock);
			return false;
		}
		if (is_large(own) || place.bucket->count < BUCKET_ENTRIES)
			break;
		LWLockRelease(place.lock);
	}
	if (!is_large(own))
		place.bucket->listings[place.bucket->count++] =
			(Listing){place.key, self, own->entries.length, true};
	entry_set_append(&own->entries, (Entry){hash, self.xid, flags});
	LWLockRelease(place.lock);
	return true;
}

bool
in_flight_try_hold(InFlight *own, SizedMark hash, Holder *holder)
{
	return append_visible(own, hash, ENTRY_VISIBLE | ENTRY_HOLDS, holder);
}

void
in_flight_append(InFlight *own, SizedMark hash, int flags)
{
	if (flags & ENTRY_VISIBLE)
		append_visible(own, hash, flags, NULL);
	else
	{
		make_room(own);
		entry_set_append(&own->entries, (Entry){hash, InvalidTransactionId, flags});
	}
}

/*
 * A transaction removes its entries before it gives up its lock, so waiting for the lock is enough.
 * A released subtransaction has no lock of its own.  If that has committed, we wait for the top
 * transaction.  If it has aborted, its entries are about to go, and we poll.
 */
void
in_flight_wait(Holder holder)
{
	if (holder.xid == holder.top_xid || TransactionIdIsInProgress(holder.xid))
		XactLockTableWait(holder.xid, NULL, NULL, XLTW_None);
	else if (TransactionIdDidCommit(holder.xid))
		XactLockTableWait(holder.top_xid, NULL, NULL, XLTW_None);
	else
		pg_usleep(ABORT_POLL_US);
	CHECK_FOR_INTERRUPTS();
}

void
in_flight_settle(InFlight *own)
{
	for (int position = 0; !is_large(own) && position < own->entries.length; position++)
	{
		if ((own->entries.log[position].flags & (ENTRY_VISIBLE | ENTRY_MARKS | ENTRY_SEEN)) ==
		    ENTRY_VISIBLE)
			retract_listing(own, position, false);
	}
}

void
in_flight_truncate(InFlight *own, int length)
{
	if (length == own->entries.length)
		return;
	if (!is_large(own))
		remove_listings(own, length);
	entry_set_truncate(&own->entries, length);

	/* The entries' places in the log are about to be used again. */
	if (is_large(own))
		wait_for_searches();
}

void
in_flight_release(InFlight *own)
{
	if (is_large(own))
	{
		large_sets_withdraw(own->log.id);
		wait_for_searches();
	}
	else
		remove_listings(own, 0);
	free_region(&own->index);
	free_region(&own->log);
	own->entries.length = 0;
}

bool
in_flight_is_committed(Oid table_id, SizedMark hash)
{
	BucketPlace place;
	Holder holder;
	bool found;

	attach_table();
	place = place_of(table_id, hash);
	found = find_holder(table_id, hash, place, lock_place(place, LW_SHARED), true, &holder);
	LWLockRelease(place.lock);
	return found;
}

/* A transaction keeps its lock until it has let go of its entries. */
void
in_flight_await_committed(void)
{
	List *holders = NIL;
	ListCell *cell;

	attach_table();
	for (int i = 0; i < BUCKETS; i++)
	{
		const Bucket *bucket = &table->buckets[i];
		LWLock *lock = &table->locks[i % PARTITIONS].lock;

		LWLockAcquire(lock, LW_SHARED);
		for (int l = 0; l < bucket->count; l++)
			holders = list_append_unique_oid(holders, bucket->listings[l].holder.top_xid);
		LWLockRelease(lock);
	}
	foreach(cell, large_sets_map())
		holders = list_append_unique_oid(holders, ((LargeSet *) lfirst(cell))->top_xid);
	foreach(cell, holders)
	{
		if (has_committed(lfirst_oid(cell)))
			XactLockTableWait(lfirst_oid(cell), NULL, NULL, XLTW_None);
	}
	list_free(holders);
}

void
in_flight_prefetch(const InFlight *own, SizedMark hash)
{
	entry_set_prefetch(&own->entries, hash);
	__builtin_prefetch(place_of(own->table_id, hash).bucket);
}
