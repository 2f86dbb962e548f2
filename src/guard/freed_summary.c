/*
 * freed_summary.c
 *	  What the server remembers of its guards' tables of freed keys, to spare most searches of them.
 *
 * Each duplicate has to be looked for among the freed keys, and nearly none is there.  So all such
 * tables share one Bloom filter in shared memory.  It is not transactional, and is never stored.
 * It only has to cover every row: a writer sets a digest's bits after it has inserted the row, and
 * a table is read once, dead and uncommitted rows included, before the filter speaks for it.
 *
 * The filter cannot forget, so it is cleared when it is full.  That begins a new epoch, in which
 * each table is read again.  A row whose bits were lost in the clearing is found by that reading.
 *
 * The lock is held to clear the filter, and to learn the epoch before reading a table.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "guard/freed_summary.h"
#include "shmem/region.h"
#include "util/compat.h"

#define TABLE_SLOTS 4096

/* 8 MB.  When that is full, it still spares four searches in five. */
#define FILTER_WORDS (1024 * 1024)
#define FILTER_CAPACITY (16 * FILTER_WORDS)

/* A table that would nearly fill the filter by itself is left out. */
#define MAX_BLOCKS (FILTER_CAPACITY / 200)

/* Reading a block takes about as long as this many searches. */
#define SEARCHES_PER_BLOCK 4

/* Tables that share a slot displace each other, which costs only time. */
typedef struct TableSlot
{
	pg_atomic_uint64 insertions;
	pg_atomic_uint64 empty_as; /* a table's version plus "insertions", when it had no row */
	pg_atomic_uint64 read_as;  /* a table's version plus the epoch in which it was read */
	pg_atomic_uint64 searches; /* since a table was last read */
} TableSlot;

typedef struct Summary
{
	LWLock lock;
	pg_atomic_uint64 epoch;
	TableSlot slots[TABLE_SLOTS];
	pg_atomic_uint64 keys; /* in the filter */
} Summary;

static Summary *summary;

static void
initialize_summary(void *area)
{
	Summary *created = area;

	area_init_lock(&created->lock);
	pg_atomic_init_u64(&created->epoch, 0);
	pg_atomic_init_u64(&created->keys, 0);
	for (TableSlot *slot = created->slots; slot < created->slots + TABLE_SLOTS; slot++)
	{
		pg_atomic_init_u64(&slot->insertions, 0);
		pg_atomic_init_u64(&slot->empty_as, 0);
		pg_atomic_init_u64(&slot->read_as, 0);
		pg_atomic_init_u64(&slot->searches, 0);
	}
}

static TableSlot *
slot_of(Oid freed_id)
{
	if (unlikely(summary == NULL))
		summary = area_get(AREA_FREED_TABLES, sizeof(Summary), initialize_summary);
	return &summary->slots[(murmurhash32(MyDatabaseId) + freed_id) % TABLE_SLOTS];
}

static void
initialize_words(void *area)
{
	for (int i = 0; i < FILTER_WORDS; i++)
		pg_atomic_init_u64((pg_atomic_uint64 *) area + i, 0);
}

/* An area of their own, which a server whose guards have never freed a key does without. */
static pg_atomic_uint64 *
filter_words(void)
{
	static pg_atomic_uint64 *words;

	if (unlikely(words == NULL))
		words = area_get(AREA_FREED_KEYS, FILTER_WORDS * sizeof(*words), initialize_words);
	return words;
}

/* A digest has three bits in one word. */
static pg_atomic_uint64 *
word_of(Oid freed_id, pg_uuid_t digest, uint64 *bits)
{
	uint32 hash;

	memcpy(&hash, digest.data, sizeof(hash));
	*bits = UINT64_C(1) << digest.data[4] % 64 | UINT64_C(1) << digest.data[5] % 64 |
	        UINT64_C(1) << digest.data[6] % 64;
	return &filter_words()[(hash + freed_id) % FILTER_WORDS];
}

static void
clear_filter(void)
{
	pg_atomic_uint64 *words = filter_words();

	LWLockAcquire(&summary->lock, LW_EXCLUSIVE);
	pg_atomic_fetch_add_u64(&summary->epoch, 1);
	for (int i = 0; i < FILTER_WORDS; i++)
		pg_atomic_write_u64(&words[i], 0);
	pg_atomic_write_u64(&summary->keys, 0);
	LWLockRelease(&summary->lock);
}

static void
set_bits(Oid freed_id, pg_uuid_t digest)
{
	uint64 bits;
	pg_atomic_uint64 *word = word_of(freed_id, digest, &bits);

	if ((pg_atomic_fetch_or_u64(word, bits) & bits) != bits &&
	    pg_atomic_add_fetch_u64(&summary->keys, 1) == FILTER_CAPACITY)
		clear_filter();
}

void
summary_add(Oid freed_id, pg_uuid_t digest)
{
	pg_atomic_fetch_add_u64(&slot_of(freed_id)->insertions, 1);
	set_bits(freed_id, digest);
}

/* Tells one version of a catalog's row from all others. */
static uint64
hash_catalog_row(uint64 seed, int cache, Oid id)
{
	HeapTuple row = SearchSysCache1(cache, ObjectIdGetDatum(id));
	uint32 identity[] = {id, 0, 0, 0};

	if (HeapTupleIsValid(row))
	{
		identity[1] = HeapTupleHeaderGetRawXmin(row->t_data);
		identity[2] = ItemPointerGetBlockNumber(&row->t_self);
		identity[3] = ItemPointerGetOffsetNumber(&row->t_self);
		ReleaseSysCache(row);
	}
	return hash_bytes_extended((const unsigned char *) identity, sizeof(identity), seed);
}

/*
 * Rows can appear without summary_add() in three ways.  A TRUNCATE is rolled back, which brings
 * back the table's row of pg_class.  SQL inserts them, as a restore does, which makes the guard
 * stale and so changes its filter's options.  Or they are copied from a template, into a database
 * that has the OID of a dropped one, but a new row of pg_database.
 */
uint64
summary_version(const Guard *guard)
{
	uint64 version = hash_catalog_row(0, DATABASEOID, MyDatabaseId);

	version = hash_catalog_row(version, RELOID, guard->freed_id);
	return hash_catalog_row(version, FOREIGNTABLEREL, guard->filter_id);
}

bool
summary_is_empty(Oid freed_id, uint64 version)
{
	TableSlot *slot = slot_of(freed_id);

	pg_read_barrier();
	return pg_atomic_read_u64(&slot->empty_as) == version + pg_atomic_read_u64(&slot->insertions);
}

bool
summary_lacks(Oid freed_id, uint64 version, pg_uuid_t digest)
{
	TableSlot *slot = slot_of(freed_id);
	uint64 epoch = pg_atomic_read_u64(&summary->epoch);
	uint64 bits;
	uint64 word;

	if (pg_atomic_read_u64(&slot->read_as) != version + epoch)
		return false;
	pg_read_barrier();
	word = pg_atomic_read_u64(word_of(freed_id, digest, &bits));
	pg_read_barrier();
	return (word & bits) != bits && pg_atomic_read_u64(&summary->epoch) == epoch;
}

static void
read_table(Relation table, TableSlot *slot, uint64 version)
{
	uint64 insertions = pg_atomic_read_u64(&slot->insertions);
	bool is_empty = true;
	TableScanDesc scan;
	HeapTuple row;
	uint64 epoch;

	LWLockAcquire(&summary->lock, LW_SHARED);
	epoch = pg_atomic_read_u64(&summary->epoch);
	LWLockRelease(&summary->lock);

	scan = table_beginscan(table, SnapshotAny, 0, NULL);
	while ((row = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		bool is_null;
		Datum digest = heap_getattr(row, 1, RelationGetDescr(table), &is_null);

		if (!is_null)
			set_bits(RelationGetRelid(table), *DatumGetUUIDP(digest));
		is_empty = false;
	}
	table_endscan(scan);
	pg_write_barrier();
	if (is_empty)
		pg_atomic_write_u64(&slot->empty_as, version + insertions);
	else
		pg_atomic_write_u64(&slot->read_as, version + epoch);
}

/* Read the table once searches have cost as much as that will, so that it never does much harm. */
void
summary_note_search(Relation table, uint64 version)
{
	TableSlot *slot = slot_of(RelationGetRelid(table));
	uint64 searches;
	BlockNumber blocks;

	if (pg_atomic_read_u64(&slot->read_as) == version + pg_atomic_read_u64(&summary->epoch))
		return;
	searches = pg_atomic_add_fetch_u64(&slot->searches, 1);
	blocks = RelationGetNumberOfBlocks(table);
	if (blocks <= MAX_BLOCKS && searches >= (uint64) blocks * SEARCHES_PER_BLOCK &&
	    pg_atomic_compare_exchange_u64(&slot->searches, &searches, 0))
		read_table(table, slot, version);
}
