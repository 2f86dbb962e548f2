/*
 * rebuild.c
 *	  Replacing an owned filter's contents while writers go on.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "owned/link.h"
#include "owned/owned_filter.h"
#include "owned/rebuild.h"
#include "owned/storage.h"
#include "store/store.h"
#include "util/compat.h"
#include "util/memory.h"

typedef struct DraftLayer
{
	Layer layer;
	uint8 *cells;
	uint64 room; /* for more values */
} DraftLayer;

struct Rebuild
{
	MemoryContext context;
	Link link;
	Record header;
	StorageCursor cursor;
	Snapshot snapshot; /* NULL, or one whose transactions' values the caller has added */
	bool written;

	int layer_count;
	DraftLayer layers[MAX_LAYERS];
	DraftLayer *last; /* where values go, or NULL */
	SizedMark hashes[RECORD_MAX_HASHES];
};

static void
open_storage(Rebuild *rebuild, Storage *storage)
{
	storage_open(storage, rebuild->link.storage_id, rebuild->link.name, RowExclusiveLock);
	storage->key = rebuild_hash_key(rebuild);
}

HashKey
rebuild_hash_key(const Rebuild *rebuild)
{
	return rebuild->header.header.shape.hash_key;
}

/* The hash key that writers use, as far as the headers tell. */
typedef struct KeyInUse
{
	HashKey key;
	int headers;
	bool is_uncertain;
} KeyInUse;

static void
note_key(Storage *storage, const StorageRow *row, void *argument)
{
	KeyInUse *found = argument;
	SizedMark hashes[RECORD_MAX_HASHES];
	Record record;

	if (record_parse(row->kind, row->data, &record, hashes) != RECORD_OK)
		found->is_uncertain = true;
	else if (found->headers++ == 0)
		found->key = record.header.shape.hash_key;
	else
		found->is_uncertain |= !hash_keys_equal(found->key, record.header.shape.hash_key);
}

static KeyInUse
find_key_in_use(const Link *link)
{
	KeyInUse found = {.key = link->shape.hash_key};
	Storage storage;

	if (!OidIsValid(link->storage_id))
		return found;
	storage_open(&storage, link->storage_id, link->name, AccessShareLock);
	storage_scan_headers(&storage, note_key, &found);
	storage_close(&storage);
	return found;
}

void
rebuild_lock_if_outdated(Oid table_id)
{
	Link link = link_open(table_id, AccessShareLock);

	if (hash_key_format(find_key_in_use(&link).key) == 1 &&
	    (!link.states_hash_key || hash_key_format(link.shape.hash_key) > 1))
		LockRelationOid(table_id, AccessExclusiveLock);
}

/*
 * What writers add during a rebuild is in the journal only as hashes, so the new contents must keep
 * the old hash key.  If there can be no writers, they get the table's key, and so format 2.
 */
static HashKey
choose_hash_key(Link *link)
{
	KeyInUse found = find_key_in_use(link);
	LOCKTAG filter;

	SET_LOCKTAG_RELATION(filter, MyDatabaseId, link->table_id);
	if (found.is_uncertain)
		LockRelationOid(link->table_id, AccessExclusiveLock);
	if (!LockHeldByMeCompat(&filter, AccessExclusiveLock))
		return found.key;
	link_choose_hash_key(link);
	return link->shape.hash_key;
}

Rebuild *
rebuild_begin(Oid table_id, const SizedShape *shape)
{
	Rebuild *rebuild = palloc0(sizeof(Rebuild));
	Storage storage;

	LockRelationOid(table_id, RowExclusiveLock);
	owned_lock(table_id, OWNED_LOCK_REBUILD);
	rebuild->link = link_open(table_id, RowExclusiveLock);
	if (!OidIsValid(rebuild->link.storage_id))
	{
		owned_reload(table_id);
		rebuild->link = link_open(table_id, RowExclusiveLock);
	}
	if (!OidIsValid(rebuild->link.storage_id))
		link_create_storage(&rebuild->link);

	rebuild->context = CurrentMemoryContext;
	rebuild->header = (Record){
		.kind = RECORD_HEADER,
		.header = {.generation = random_id(), .shape = *shape, .complete = true},
	};
	rebuild->header.header.shape.hash_key = choose_hash_key(&rebuild->link);
	open_storage(rebuild, &storage);
	cursor_from_snapshot(&rebuild->cursor, storage.snapshot);
	storage_close(&storage);
	return rebuild;
}

static DraftLayer *
get_layer(Rebuild *rebuild, const Layer *layer)
{
	DraftLayer *draft = rebuild->layers;

	for (; draft < rebuild->layers + rebuild->layer_count; draft++)
	{
		if (layer_compare(&draft->layer, layer) == 0)
			return draft;
	}
	layer_require_place(rebuild->layer_count);
	*draft = (DraftLayer){*layer,
	                      memory_alloc_large(rebuild->context, layer_bytes(layer), MCXT_ALLOC_ZERO),
	                      layer_room(layer)};
	rebuild->layer_count++;
	return draft;
}

/* Choose the layer for up to *count values, and set *count to how many it takes. */
static DraftLayer *
reserve(Rebuild *rebuild, int *count)
{
	const SizedShape *shape = &rebuild->header.header.shape;
	int64 slice = shape_current_slice(shape);

	while (rebuild->last == NULL || rebuild->last->layer.slice < slice || rebuild->last->room == 0)
	{
		const Layer *last = rebuild->last != NULL ? &rebuild->last->layer : NULL;
		Layer next = last == NULL || last->slice < slice
		                 ? layer_plan(shape, slice, 0)
		                 : layer_plan(shape, last->slice, last->level + 1);

		rebuild->last = get_layer(rebuild, &next);
	}
	*count = (int) Min((uint64) *count, rebuild->last->room);
	rebuild->last->room -= *count;
	return rebuild->last;
}

static bool
has_value(const Rebuild *rebuild, int64 slice, SizedMark hash)
{
	for (int l = 0; l < rebuild->layer_count; l++)
	{
		const DraftLayer *draft = &rebuild->layers[l];

		if (draft->layer.slice >= slice && layer_test(&draft->layer, draft->cells, hash))
			return true;
	}
	return false;
}

/* Once the base is written, values also go to the journal of "storage". */
static void
add_values(Rebuild *rebuild, const SizedMark *hashes, int count, Storage *storage)
{
	for (int next = 0; next < count;)
	{
		int64 slice = shape_current_slice(&rebuild->header.header.shape);
		SizedMark fresh[RECORD_MAX_HASHES];
		int fresh_count = 0;

		/* Repeats would use up room, and so make the filter grow for nothing. */
		for (; next < count && fresh_count < RECORD_MAX_HASHES; next++)
		{
			if (!has_value(rebuild, slice, hashes[next]))
				fresh[fresh_count++] = hashes[next];
		}
		for (int done = 0, taken; done < fresh_count; done += taken)
		{
			DraftLayer *draft;

			taken = fresh_count - done;
			draft = reserve(rebuild, &taken);
			layer_set(&draft->layer, draft->cells, 0, fresh + done, taken);
			if (rebuild->written)
				storage_insert(storage, &(Record){.kind = RECORD_HASHES,
				                                  .layer = draft->layer,
				                                  .hashes = fresh + done,
				                                  .hash_count = taken});
		}
	}
}

void
rebuild_add(Rebuild *rebuild, const SizedMark *hashes, int count)
{
	Assert(!rebuild->written);
	add_values(rebuild, hashes, count, NULL);
}

void
rebuild_add_block(Rebuild *rebuild, const Layer *layer, uint32 block, const uint8 *cells)
{
	Assert(!rebuild->written && layer->cell_bits == 1 && block < layer->blocks);
	cells_union(get_layer(rebuild, layer)->cells + (size_t) block * layer->block_bytes, cells,
	            layer->block_bytes, 1);
}

void
rebuild_start_after(Rebuild *rebuild, Snapshot snapshot)
{
	rebuild->snapshot = snapshot;
}

static bool
is_own_row(const StorageRow *row)
{
	return row->writer == U64FromFullTransactionId(GetTopFullTransactionId());
}

/* A cursor may offer older rows again, which are of any kind and may be damaged. */
static void
take_values(Storage *storage, const StorageRow *row, void *argument)
{
	Rebuild *rebuild = argument;
	Record record;

	if (row->kind == RECORD_HASHES && !is_own_row(row) &&
	    (rebuild->snapshot == NULL ||
	     XidInMVCCSnapshot((TransactionId) row->writer, rebuild->snapshot)) &&
	    record_parse(row->kind, row->data, &record, rebuild->hashes) == RECORD_OK)
		add_values(rebuild, record.hashes, record.hash_count, storage);
}

static void
delete_row(Storage *storage, const StorageRow *row, void *argument)
{
	Rebuild *rebuild = argument;
	Record record;

	if ((row->kind == RECORD_HASHES || row->kind == RECORD_HEADER) &&
	    record_parse(row->kind, row->data, &record, rebuild->hashes) == RECORD_OK)
		rebuild->header.skipped += record.skipped;
	storage_delete(storage, row);
}

static void
move_row(Storage *storage, const StorageRow *row, void *argument)
{
	if (is_own_row(row))
		return;
	take_values(storage, row, argument);
	delete_row(storage, row, argument);
}

void
rebuild_write(Rebuild *rebuild)
{
	Storage storage;

	Assert(!rebuild->written);
	open_storage(rebuild, &storage);
	storage_scan_since(&storage, &rebuild->cursor, take_values, rebuild);
	storage_scan(&storage, delete_row, rebuild);
	for (int l = 0; l < rebuild->layer_count; l++)
	{
		const DraftLayer *draft = &rebuild->layers[l];

		storage_insert_cells(&storage, RECORD_BASE, &draft->layer, 0, draft->cells,
		                     layer_bytes(&draft->layer), &rebuild->header.header.base_rows);
	}
	storage_close(&storage);
	CommandCounterIncrement();
	rebuild->written = true;
	rebuild_catch_up(rebuild);
}

void
rebuild_catch_up(Rebuild *rebuild)
{
	Storage storage;

	Assert(rebuild->written);
	open_storage(rebuild, &storage);
	storage_scan_since(&storage, &rebuild->cursor, move_row, rebuild);
	storage_close(&storage);
	CommandCounterIncrement();
}

static uint64
unsaved_skips(Oid table_id)
{
	DirectoryEntry entry;
	Region region;
	uint64 skipped;

	if (!directory_find(table_id, &entry) || !region_attach(entry.mirror, &region))
		return 0;
	skipped = pg_atomic_read_u64(&((MirrorShared *) region.address)->skipped_unsaved);
	region_detach(&region);
	return skipped;
}

void
rebuild_swap(Rebuild *rebuild)
{
	Oid table_id = rebuild->link.table_id;
	const SizedShape *shape = &rebuild->header.header.shape;
	const DraftLayer *last = rebuild->last;
	Storage storage;

	Assert(rebuild->written);
	if (!shape->growth && last != NULL)
		growth_require_capacity(table_id, shape, &last->layer,
		                        (double) (layer_room(&last->layer) - last->room), 0);
	LockRelationOid(table_id, AccessExclusiveLock);
	open_storage(rebuild, &storage);
	storage_scan_since(&storage, &rebuild->cursor, move_row, rebuild);
	storage_scan_headers(&storage, delete_row, rebuild);
	rebuild->header.skipped += unsaved_skips(table_id);
	storage_insert(&storage, &rebuild->header);
	storage_close(&storage);

	for (int l = 0; l < rebuild->layer_count; l++)
		pfree(rebuild->layers[l].cells);
	rebuild->layer_count = 0;

	/* Loading now makes a lack of room fail the rebuild, and not the next writer. */
	owned_reload(table_id);
	owned_open(table_id);
}
