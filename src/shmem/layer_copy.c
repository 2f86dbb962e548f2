/*
 * layer_copy.c
 *	  Copies of Redis layers that several backends probe at once.
 *
 * The directory's lock guards its slots, and no other lock is taken under it.
 * Copies are made under "making_lock" as well, so that sessions that
 * want the same copy do not each allocate one.  Only a slot that nobody has
 * pinned is freed, and a pinned one keeps its key and region.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"
#include "utils/guc.h"

#include "shmem/layer_copy.h"
#include "shmem/region.h"
#include "util/clock.h"
#include "util/compat.h"

/* Each copy takes one of the server's segments, of which there are a few hundred. */
#define MAX_COPIES 48

typedef struct CopySlot
{
	RegionId region; /* names none if the slot is free */
	LayerCopyKey key;
	int64 made_at_us;
	int64 used_at_us;
	int backends; /* that have it pinned */
	bool retired;
	pg_atomic_uint32 turns;
	LWLock contents_lock;
} CopySlot;

typedef struct CopyDirectory
{
	LWLock lock;
	LWLock making_lock;
	CopySlot slots[MAX_COPIES];
} CopyDirectory;

/* This backend's view of a slot.  The mapping outlasts the pins, to spare the next page faults. */
struct LayerCopy
{
	CopySlot *slot;
	Region region; /* the cells, then a ChunkState for each chunk */
	int pins;
};

static int shared_cache_size_kb;
static CopyDirectory *directory;
static LayerCopy copies[MAX_COPIES];
static int pinned_count;

void
layer_copies_init(void)
{
	DefineCustomIntVariable("bloomredis.shared_cache_size",
	                        "Memory for the copies of shared filters that all sessions use.",
	                        "Zero leaves each session to make its own.", &shared_cache_size_kb,
	                        256 * 1024, 0, MAX_KILOBYTES, PGC_SIGHUP,
	                        GUC_UNIT_KB | GUC_ALLOW_IN_PARALLEL, NULL, NULL, NULL);
}

bool
layer_copies_allow(double bytes)
{
	return bytes <= shared_cache_size_kb * 1024.0;
}

static void
initialize_directory(void *area)
{
	CopyDirectory *fresh = area;

	area_init_lock(&fresh->lock);
	area_init_lock(&fresh->making_lock);
	for (int s = 0; s < MAX_COPIES; s++)
	{
		area_init_lock(&fresh->slots[s].contents_lock);
		pg_atomic_init_u32(&fresh->slots[s].turns, 0);
	}
}

static void
attach_directory(void)
{
	if (directory != NULL)
		return;
	directory = area_get(AREA_LAYER_COPIES, sizeof(CopyDirectory), initialize_directory);
	for (int s = 0; s < MAX_COPIES; s++)
		copies[s].slot = &directory->slots[s];
}

/* The geometry counts too, since a damaged definition must not take us past the cells. */
static bool
holds_layer(const CopySlot *slot, uint64 filter, const Layer *layer, uint64 statement)
{
	const LayerCopyKey *key = &slot->key;

	return slot->region.size > 0 && key->filter == filter && key->statement == statement &&
	       key->layer.id == layer->id && key->layer.blocks == layer->blocks &&
	       key->layer.block_bytes == layer->block_bytes;
}

/* The caller holds the directory's lock. */
static LayerCopy *
search_directory(const LayerCopyKey *key)
{
	for (LayerCopy *copy = copies; copy < copies + MAX_COPIES; copy++)
	{
		if (holds_layer(copy->slot, key->filter, &key->layer, key->statement) &&
		    !copy->slot->retired)
			return copy;
	}
	return NULL;
}

bool
layer_copy_exists(const LayerCopyKey *key)
{
	bool found;

	attach_directory();
	LWLockAcquire(&directory->lock, LW_SHARED);
	found = search_directory(key) != NULL;
	LWLockRelease(&directory->lock);
	return found;
}

/* The caller holds the directory's lock exclusively. */
static void
pin(LayerCopy *copy)
{
	if (copy->pins++ > 0)
		return;
	copy->slot->backends++;
	pinned_count++;
}

/* Map a pinned copy, and unmap those that have been freed.  False if its memory is gone. */
static bool
map_pinned(LayerCopy *copy)
{
	/* A slot that we have not pinned may be misread, which only puts off or hastens this. */
	for (LayerCopy *other = copies; other < copies + MAX_COPIES; other++)
	{
		if (!region_ids_equal(other->region.id, other->slot->region))
			region_detach(&other->region);
	}
	return copy->region.address != NULL || region_attach(copy->slot->region, &copy->region);
}

void
layer_copy_release(LayerCopy *copy)
{
	CopySlot *slot = copy->slot;
	RegionId freed = {0};

	Assert(copy->pins > 0);
	if (--copy->pins > 0)
		return;
	pinned_count--;
	HOLD_INTERRUPTS();
	LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
	slot->used_at_us = clock_us();
	if (--slot->backends == 0 && (slot->retired || slot->key.statement != 0))
	{
		freed = slot->region;
		slot->region = (RegionId){0};
	}
	LWLockRelease(&directory->lock);
	if (freed.size > 0)
	{
		if (region_ids_equal(copy->region.id, freed))
			region_erase(&copy->region);
		region_destroy(freed);
		region_detach(&copy->region);
	}
	RESUME_INTERRUPTS();
}

void
layer_copy_retire(LayerCopy *copy)
{
	Assert(copy->pins > 0);
	LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
	copy->slot->retired = true;
	LWLockRelease(&directory->lock);
}

/* Mapping it lets us give its memory back while idle backends still have it mapped. */
static void
discard_pinned(LayerCopy *copy)
{
	layer_copy_retire(copy);
	map_pinned(copy);
	layer_copy_release(copy);
}

LayerCopy *
layer_copy_find(const LayerCopyKey *key)
{
	LayerCopy *copy;

	attach_directory();
	LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
	copy = search_directory(key);
	if (copy != NULL)
		pin(copy);
	LWLockRelease(&directory->lock);
	if (copy == NULL || map_pinned(copy))
		return copy;
	discard_pinned(copy);
	return NULL;
}

LayerCopy *
layer_copy_pinned(uint64 filter, const Layer *layer)
{
	for (LayerCopy *copy = copies; pinned_count > 0 && copy < copies + MAX_COPIES; copy++)
	{
		if (copy->pins > 0 && holds_layer(copy->slot, filter, layer, 0) && !copy->slot->retired &&
		    region_ids_equal(copy->region.id, copy->slot->region))
			return copy;
	}
	return NULL;
}

void
layer_copies_retire_others(uint64 filter, const Layer *layers, int count)
{
	attach_directory();
	for (LayerCopy *copy = copies; copy < copies + MAX_COPIES; copy++)
	{
		const CopySlot *slot = copy->slot;
		bool unwanted;

		LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
		unwanted = holds_layer(slot, filter, &slot->key.layer, 0);
		for (int l = 0; l < count; l++)
			unwanted &= slot->key.layer.id != layers[l].id;
		if (unwanted)
			pin(copy);
		LWLockRelease(&directory->lock);
		if (unwanted)
			discard_pinned(copy);
	}
}

/* Returns a free slot, after freeing the least recently used copies, or NULL. */
static LayerCopy *
make_room(uint64 size)
{
	for (;;)
	{
		LayerCopy *vacant = NULL;
		LayerCopy *oldest = NULL;
		uint64 all_bytes = size;
		uint64 pinned_bytes = size;

		LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
		for (LayerCopy *copy = copies; copy < copies + MAX_COPIES; copy++)
		{
			const CopySlot *slot = copy->slot;

			all_bytes += slot->region.size;
			if (slot->region.size == 0)
				vacant = copy;
			else if (slot->backends > 0)
				pinned_bytes += slot->region.size;
			else if (oldest == NULL || slot->used_at_us < oldest->slot->used_at_us)
				oldest = copy;
		}
		if (!layer_copies_allow((double) all_bytes))
			vacant = NULL;
		if (vacant != NULL || !layer_copies_allow((double) pinned_bytes))
			oldest = NULL;
		if (oldest != NULL)
			pin(oldest);
		LWLockRelease(&directory->lock);

		if (oldest == NULL)
			return vacant;
		discard_pinned(oldest);
	}
}

static size_t
states_offset(const LayerCopyKey *key)
{
	return TYPEALIGN(CACHE_LINE_BYTES, layer_bytes(&key->layer));
}

static LayerCopy *
create_copy(const LayerCopyKey *key)
{
	uint64 size = states_offset(key) + key->chunks * sizeof(ChunkState);
	LayerCopy *copy = make_room(size);
	CopySlot *slot;

	if (copy == NULL)
		return NULL;
	region_detach(&copy->region);
	if (!region_create_segment(size, &copy->region))
		return NULL;

	slot = copy->slot;
	LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
	slot->region = copy->region.id;
	slot->key = *key;
	slot->made_at_us = clock_us();
	slot->retired = false;
	pg_atomic_write_u32(&slot->turns, 0);
	pin(copy);
	LWLockRelease(&directory->lock);
	return copy;
}

static LayerCopy *
find_of_same_history(const LayerCopyKey *key)
{
	LayerCopy *copy = layer_copy_find(key);

	if (copy == NULL || copy->slot->key.history == key->history)
		return copy;
	discard_pinned(copy);
	return NULL;
}

LayerCopy *
layer_copy_open(const LayerCopyKey *key)
{
	LayerCopy *copy = find_of_same_history(key);

	if (copy != NULL)
		return copy;
	LWLockAcquire(&directory->making_lock, LW_EXCLUSIVE);
	copy = find_of_same_history(key);
	if (copy == NULL)
		copy = create_copy(key);
	LWLockRelease(&directory->making_lock);
	return copy;
}

uint8 *
layer_copy_cells(const LayerCopy *copy)
{
	return copy->region.address;
}

int64
layer_copy_made_at_us(const LayerCopy *copy)
{
	return copy->slot->made_at_us;
}

volatile ChunkState *
layer_copy_chunks(const LayerCopy *copy)
{
	return (ChunkState *) (layer_copy_cells(copy) + states_offset(&copy->slot->key));
}

uint32
layer_copy_next_turn(LayerCopy *copy)
{
	return pg_atomic_fetch_add_u32(&copy->slot->turns, 1);
}

void
layer_copy_lock(LayerCopy *copy)
{
	LWLockAcquire(&copy->slot->contents_lock, LW_EXCLUSIVE);
}

void
layer_copy_unlock(LayerCopy *copy)
{
	LWLockRelease(&copy->slot->contents_lock);
}
