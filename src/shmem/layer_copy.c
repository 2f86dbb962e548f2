/*
 * layer_copy.c
 *	  Copies of Redis layers that several backends probe at once.
 *
 * The directory's lock guards its slots, and no other lock is taken under it.
 * Copies are made under "making_lock" as well, so that sessions that
 * want the same copy do not each allocate one.  Only a slot that nobody has
 * pinned is freed, and a pinned one keeps its layer and region.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"
#include "utils/guc.h"

#include "shmem/layer_copy.h"
#include "shmem/region.h"
#include "util/clock.h"
#include "util/compat.h"

/* Each copy in memory takes one of the server's segments, of which there are a few hundred. */
#define MAX_COPIES 64

/* A copy that has gone unused for this long is freed when another is made. */
#define MAX_IDLE_US (3600 * US_PER_SECOND)

typedef struct CopySlot
{
	RegionId region; /* names none if the slot is free */
	uint64 filter;
	Layer layer;
	int64 used_at_us;
	int backends; /* that have it pinned */
	bool retired;
	pg_atomic_uint32 turns;
	CopyDemand demand;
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
	Region region; /* the cells, a CopyUse for each backend, and a ChunkState for each chunk */
	int pins;
};

static CopyDirectory *directory;
static LayerCopy copies[MAX_COPIES];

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

/*
 * The caller holds the directory's lock.  The geometry counts too, since a damaged definition
 * must not take us past the cells.
 */
static LayerCopy *
search_directory(uint64 filter, const Layer *layer)
{
	for (LayerCopy *copy = copies; copy < copies + MAX_COPIES; copy++)
	{
		const CopySlot *slot = copy->slot;

		if (slot->region.size > 0 && !slot->retired && slot->filter == filter &&
		    slot->layer.id == layer->id && slot->layer.blocks == layer->blocks &&
		    slot->layer.block_bytes == layer->block_bytes)
			return copy;
	}
	return NULL;
}

bool
layer_copy_exists(uint64 filter, const Layer *layer)
{
	bool found;

	attach_directory();
	LWLockAcquire(&directory->lock, LW_SHARED);
	found = search_directory(filter, layer) != NULL;
	LWLockRelease(&directory->lock);
	return found;
}

/* The caller holds the directory's lock exclusively. */
static void
pin(LayerCopy *copy)
{
	if (copy->pins++ == 0)
		copy->slot->backends++;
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
	if (copy->region.address == NULL && region_attach(copy->slot->region, &copy->region))
		region_prefer_huge_pages(&copy->region);
	return copy->region.address != NULL;
}

void
layer_copy_release(LayerCopy *copy)
{
	CopySlot *slot = copy->slot;
	RegionId freed = {0};

	Assert(copy->pins > 0);
	if (--copy->pins > 0)
		return;
	HOLD_INTERRUPTS();
	LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
	slot->used_at_us = clock_us();
	if (--slot->backends == 0 && slot->retired)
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
layer_copy_find(uint64 filter, const Layer *layer)
{
	LayerCopy *copy;

	attach_directory();
	LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
	copy = search_directory(filter, layer);
	if (copy != NULL)
		pin(copy);
	LWLockRelease(&directory->lock);
	if (copy == NULL || map_pinned(copy))
		return copy;
	discard_pinned(copy);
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
		unwanted = slot->region.size > 0 && slot->filter == filter;
		for (int l = 0; l < count; l++)
			unwanted &= slot->layer.id != layers[l].id;
		if (unwanted)
			pin(copy);
		LWLockRelease(&directory->lock);
		if (unwanted)
			discard_pinned(copy);
	}
}

/* What the copies in memory take, or those in files. */
typedef struct Space
{
	uint64 limit;
	uint64 used;
	uint64 pinned;
} Space;

/* Add up both spaces.  Returns a free slot, if there is one. */
static LayerCopy *
survey_directory(Space *memory, Space *files)
{
	LayerCopy *vacant = NULL;

	LWLockAcquire(&directory->lock, LW_SHARED);
	for (LayerCopy *copy = copies; copy < copies + MAX_COPIES; copy++)
	{
		const CopySlot *slot = copy->slot;
		Space *space = slot->region.file != 0 ? files : memory;

		space->used += slot->region.size;
		space->pinned += slot->backends > 0 ? slot->region.size : 0;
		if (slot->region.size == 0)
			vacant = copy;
	}
	LWLockRelease(&directory->lock);
	return vacant;
}

/* Free the least recently used copy of these kinds, if it was last used before the given time. */
static bool
evict(bool in_memory, bool in_file, int64 before_us)
{
	LayerCopy *oldest = NULL;

	LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
	for (LayerCopy *copy = copies; copy < copies + MAX_COPIES; copy++)
	{
		const CopySlot *slot = copy->slot;

		if (slot->region.size > 0 && slot->backends == 0 && slot->used_at_us < before_us &&
		    (slot->region.file != 0 ? in_file : in_memory))
		{
			oldest = copy;
			before_us = slot->used_at_us;
		}
	}
	if (oldest != NULL)
		pin(oldest);
	LWLockRelease(&directory->lock);
	if (oldest != NULL)
		discard_pinned(oldest);
	return oldest != NULL;
}

/*
 * Give a free slot's LayerCopy a new region, or return NULL.  A file is as quick to probe as
 * memory, so we take one rather than evict a copy that its filter's next statement would miss.
 * The files belong to no one session, so temp_file_limit is applied to all of them together.
 */
static LayerCopy *
make_room(uint64 size, uint64 most_memory)
{
	while (evict(true, true, clock_us() - MAX_IDLE_US))
		continue;
	for (;;)
	{
		Space memory = {.limit = most_memory};
		Space files = {.limit =
		                   temp_file_limit >= 0 ? (uint64) temp_file_limit * 1024 : PG_UINT64_MAX};
		LayerCopy *copy = survey_directory(&memory, &files);
		bool suits_memory = memory.pinned + size <= memory.limit;
		bool suits_file = files.pinned + size <= files.limit;

		if (copy != NULL)
		{
			region_detach(&copy->region);
			if ((memory.used + size <= memory.limit &&
			     region_create_segment(size, &copy->region)) ||
			    (files.used + size <= files.limit && region_create_file(size, &copy->region)))
				return copy;
		}
		else if (suits_memory || suits_file)
			suits_memory = suits_file = true;
		if (!evict(suits_memory, suits_file, PG_INT64_MAX))
			return NULL;
	}
}

static size_t
uses_offset(const Layer *layer)
{
	return TYPEALIGN(CACHE_LINE_BYTES, layer_bytes(layer));
}

static size_t
states_offset(const Layer *layer)
{
	return uses_offset(layer) + MaxBackends * sizeof(CopyUse);
}

static LayerCopy *
create_copy(uint64 filter, const Layer *layer, int64 chunks, uint64 most_memory)
{
	LayerCopy *copy = make_room(states_offset(layer) + chunks * sizeof(ChunkState), most_memory);
	CopySlot *slot;

	if (copy == NULL)
		return NULL;
	region_prefer_huge_pages(&copy->region);
	slot = copy->slot;
	LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
	slot->region = copy->region.id;
	slot->filter = filter;
	slot->layer = *layer;
	slot->retired = false;
	slot->demand = (CopyDemand){0};
	pg_atomic_write_u32(&slot->turns, 0);
	pin(copy);
	LWLockRelease(&directory->lock);
	return copy;
}

LayerCopy *
layer_copy_open(uint64 filter, const Layer *layer, int64 chunks, uint64 most_memory)
{
	LayerCopy *copy = layer_copy_find(filter, layer);

	if (copy != NULL)
		return copy;
	LWLockAcquire(&directory->making_lock, LW_EXCLUSIVE);
	copy = layer_copy_find(filter, layer);
	if (copy == NULL)
		copy = create_copy(filter, layer, chunks, most_memory);
	LWLockRelease(&directory->making_lock);
	return copy;
}

uint8 *
layer_copy_cells(const LayerCopy *copy)
{
	return copy->region.address;
}

ChunkState *
layer_copy_chunks(const LayerCopy *copy)
{
	return (ChunkState *) (layer_copy_cells(copy) + states_offset(&copy->slot->layer));
}

CopyUse *
layer_copy_use(const LayerCopy *copy, const PGPROC *backend)
{
	CopyUse *uses = (CopyUse *) (layer_copy_cells(copy) + uses_offset(&copy->slot->layer));

	Assert(backend - ProcGlobal->allProcs < MaxBackends);
	return &uses[backend - ProcGlobal->allProcs];
}

CopyDemand *
layer_copy_demand(const LayerCopy *copy)
{
	return &copy->slot->demand;
}

static uint8 *
block_cells(const LayerCopy *copy, uint32 block)
{
	return layer_copy_cells(copy) + (size_t) block * copy->slot->layer.block_bytes;
}

bool
layer_copy_read(LayerCopy *copy, uint32 block, int64 since_us, uint8 *trailer,
                const BlockRange *ranges, int count)
{
	const ChunkState *state = &layer_copy_chunks(copy)[block];
	bool is_fresh;

	layer_copy_lock(copy);
	is_fresh = state->history != 0 && state->fresh_at_us >= since_us;
	memcpy(trailer, state->trailer, TRAILER_BYTES);
	for (int i = 0; is_fresh && i < count; i++)
		memcpy(ranges[i].bytes, block_cells(copy, block) + ranges[i].offset, ranges[i].length);
	layer_copy_unlock(copy);
	return is_fresh;
}

void
layer_copy_write(LayerCopy *copy, uint32 block, const uint8 *before, const uint8 *after,
                 const BlockRange *ranges, int count)
{
	ChunkState *state = &layer_copy_chunks(copy)[block];

	layer_copy_lock(copy);
	if (state->history != 0 && memcmp(state->trailer, before, TRAILER_BYTES) == 0)
	{
		for (int i = 0; i < count; i++)
			memcpy(block_cells(copy, block) + ranges[i].offset, ranges[i].bytes, ranges[i].length);
		memcpy(state->trailer, after, TRAILER_BYTES);
	}
	layer_copy_unlock(copy);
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
