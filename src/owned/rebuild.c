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
#include "owned/owned_lifecycle.h"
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

void
rebuild_lock_if_outdated(Oid table_id)
{
	Link link = link_open(table_id, AccessShareLock);

	if (!owned_is_damaged(table_id) && hash_key_format(owned_open(table_id)->layout.key) == 1 &&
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
	LOCKTAG filter;

	SET_LOCKTAG_RELATION(filter, MyDatabaseId, link->table_id);
	if (owned_is_damaged(link->table_id))
		LockRelationOid(link->table_id, AccessExclusiveLock);
	if (!LockHeldByMeCompat(&filter, AccessExclusiveLock))
		return owned_open(link->table_id)->layout.key;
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

static void
delete_row(Rebuild *rebuild, const StorageRow *row)
{
	if (row->status == RECORD_OK)
		rebuild->header.skipped += row->record.skipped;
	storage_delete(row);
}

/*
 * Add the values that others have committed since the last call.  Once the base is written, their
 * rows go too.  A cursor may offer older rows again, which are of any kind and may be damaged.
 */
static void
take_new_values(Rebuild *rebuild, Storage *storage)
{
	uint64 own_writer = U64FromFullTransactionId(GetTopFullTransactionId());

	for (StorageRow *row = storage_scan_since(storage, &rebuild->cursor); storage_next(row);)
	{
		if (row->writer == own_writer)
			continue;
		if (row->status == RECORD_OK &&
		    (rebuild->snapshot == NULL ||
		     XidInMVCCSnapshot((TransactionId) row->writer, rebuild->snapshot)))
			add_values(rebuild, row->record.hashes, row->record.hash_count, storage);
		if (rebuild->written)
			delete_row(rebuild, row);
	}
}

void
rebuild_write(Rebuild *rebuild)
{
	Storage storage;

	Assert(!rebuild->written);
	open_storage(rebuild, &storage);
	take_new_values(rebuild, &storage);
	for (StorageRow *row = storage_scan(&storage); storage_next(row);)
		delete_row(rebuild, row);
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
	take_new_values(rebuild, &storage);
	storage_close(&storage);
	CommandCounterIncrement();
}

void
rebuild_swap(Rebuild *rebuild)
{
	Oid table_id = rebuild->link.table_id;
	const SizedShape *shape = &rebuild->header.header.shape;
	const DraftLayer *last = rebuild->last;
	MirrorShared *old = owned_find(table_id)->mirror.shared;
	Storage storage;

	Assert(rebuild->written);
	if (!shape->growth && last != NULL)
		growth_require_capacity(table_id, shape, &last->layer,
		                        (double) (layer_room(&last->layer) - last->room), 0);
	LockRelationOid(table_id, AccessExclusiveLock);
	open_storage(rebuild, &storage);
	take_new_values(rebuild, &storage);
	for (StorageRow *row = storage_scan_headers(&storage); storage_next(row);)
		delete_row(rebuild, row);
	if (old != NULL)
		rebuild->header.skipped += pg_atomic_read_u64(&old->skipped_unsaved);
	storage_insert(&storage, &rebuild->header);
	storage_close(&storage);

	for (int l = 0; l < rebuild->layer_count; l++)
		pfree(rebuild->layers[l].cells);
	rebuild->layer_count = 0;

	/* Loading now makes a lack of room fail the rebuild, and not the next writer. */
	owned_reload(table_id);
	owned_open(table_id);
}
