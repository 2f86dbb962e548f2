/*
 * copy.c
 *	  Copies of a filter's cells, which spare a statement its round trips.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/proc.h"
#include "utils/memutils.h"

#include "bloom/sized.h"
#include "options/settings.h"
#include "shared/copy.h"
#include "store/store.h"
#include "util/clock.h"
#include "util/memory.h"

/* ----
 * Keeping a copy in shared memory in step with Redis.
 *
 * A sized filter's copy is kept between statements.  Within one history of Redis,
 * a block only gains bits, and its copy gets only bits that the block has.  So the
 * two are equal exactly when they have as many bits, which the trailer tells.  A
 * block's fill serves as its version.  Restoring keys into a running Redis breaks
 * that rule, so a copy that is found to have bits that its block lacks is retired.
 *
 * Other filters have no such test.  Their copy is shared only by the processes of
 * one parallel query, and each chunk has the one version 1.
 * ----
 */

typedef enum Sharing
{
	SHARING_DONE,
	SHARING_TOO_STALE, /* more would have to be read than was allowed */
	SHARING_FAILED,    /* the layers changed meanwhile */
	SHARING_IMPOSSIBLE /* there is no room, or no way to tell whether a copy is right */
} Sharing;

/* A smaller filter is copied as quickly as a shared copy is checked. */
#define MIN_SHARED_BYTES (1024 * 1024)

/* Chunks that are read in one round trip. */
#define CHUNKS_PER_TURN 8

/* LayerCopies, in the transaction's memory. */
static List *pinned_for_commit;

static uint64
filter_hash(const Filter *filter)
{
	return hash_bytes_extended((const unsigned char *) filter->identity,
	                           (int) strlen(filter->identity), 0);
}

static bool
can_be_shared(const Filter *filter)
{
	const Generation *generation = filter->generation;
	double bytes = generation_readable_bytes(generation);

	return generation->kind == GENERATION_LIVE && generation->merge_layers == NIL &&
	       bytes >= MIN_SHARED_BYTES && layer_copies_allow(bytes);
}

bool
shared_copy_can_be_kept(const Filter *filter)
{
	return filter->store->bitmaps != NULL && filter->store->bitmaps->read_fills != NULL &&
	       !filter->generation->definition.shape.counting && can_be_shared(filter);
}

/* The same in a leader and its workers.  Never 0. */
static uint64
parallel_statement(void)
{
	const PGPROC *leader = MyProc->lockGroupLeader != NULL ? MyProc->lockGroupLeader : MyProc;

	return hash_combine64(hash_bytes_uint32_extended(leader->pid, 0),
	                      GetCurrentStatementStartTimestamp()) |
	       1;
}

static LayerCopyKey
make_key(const Filter *filter, const Layer *layer, bool kept, uint64 history)
{
	return (LayerCopyKey){filter_hash(filter), *layer, (uint32) layer_chunks(layer),
	                      kept ? 0 : parallel_statement(), history};
}

/* Whether this layer has a copy that shared_copy_open() would use. */
static bool
shared_copy_has_layer(const Filter *filter, const Layer *layer)
{
	bool kept = shared_copy_can_be_kept(filter);
	LayerCopyKey key = make_key(filter, layer, kept, 0);

	return (kept || IsInParallelMode()) && layer_copy_exists(&key);
}

/* This cannot fail. */
static void
shared_copy_release(SharedCopy *shared)
{
	for (int l = 0; l < shared->layer_count; l++)
	{
		if (shared->copies[l] != NULL)
			layer_copy_release(shared->copies[l]);
	}
	shared->layer_count = 0;
}

/* A history of 0 asks for the copies of this parallel query. */
static bool
pin_layers(const Filter *filter, SharedCopy *shared, uint64 history)
{
	int64 oldest_us = clock_us() - filter_settings.max_age_ms * US_PER_MS / 2;

	for (int l = 0; l < shared->layer_count; l++)
	{
		LayerCopyKey key = make_key(filter, &shared->layers[l], history != 0, history);
		LayerCopy **copy = &shared->copies[l];

		if (history != 0 && !layer_copy_exists(&key))
			layer_copies_retire_others(key.filter, shared->layers, shared->layer_count);
		*copy = layer_copy_open(&key);
		if (history == 0 && *copy != NULL && layer_copy_made_at_us(*copy) < oldest_us)
		{
			layer_copy_retire(*copy);
			layer_copy_release(*copy);
			*copy = NULL;
			*copy = layer_copy_open(&key);
		}
		if (*copy == NULL)
			return false;
		if (history == 0)
			shared->read_at_us = Min(shared->read_at_us, layer_copy_made_at_us(*copy));
	}
	return true;
}

/*
 * For each block of each layer, set the version that the copy must have been
 * given, or 0 if it equals the block already.  False if the layers have changed.
 */
static bool
compare_fills(StoreCall *call, const SharedCopy *shared, uint32 **wanted)
{
	int layer_count = shared->layer_count;
	uint32 **ours = palloc(layer_count * sizeof(uint32 *));
	bool usable = true;

	/* Ours first: what is added to the copy later may hide something that it lacks. */
	for (int l = 0; l < layer_count; l++)
	{
		ours[l] = palloc(shared->layers[l].blocks * sizeof(uint32));
		layer_copy_lock(shared->copies[l]);
		for (uint32 block = 0; block < shared->layers[l].blocks; block++)
			ours[l][block] = layer_copy_chunks(shared->copies[l])[block].fill;
		layer_copy_unlock(shared->copies[l]);
	}
	if (!call->store->bitmaps->read_fills(call, shared->layers, layer_count, wanted))
		return false;

	for (int l = 0; l < layer_count; l++)
	{
		for (uint32 block = 0; block < shared->layers[l].blocks; block++)
		{
			/* Someone has put an older block back. */
			if (wanted[l][block] < ours[l][block])
			{
				layer_copy_retire(shared->copies[l]);
				usable = false;
			}
			else if (wanted[l][block] == ours[l][block])
				wanted[l][block] = 0;
		}
	}
	return usable;
}

static bool
is_stale(const LayerCopy *copy, const uint32 *wanted, int64 chunk)
{
	return layer_copy_chunks(copy)[chunk].version < (wanted != NULL ? wanted[chunk] : 1);
}

static uint32
current_fill(LayerCopy *copy, int64 chunk)
{
	uint32 fill;

	layer_copy_lock(copy);
	fill = layer_copy_chunks(copy)[chunk].fill;
	layer_copy_unlock(copy);
	return fill;
}

static bool
has_other_bits(const uint8 *cells, const uint8 *block, size_t length)
{
	uint64 others = 0;

	Assert(length % sizeof(uint64) == 0);
	for (size_t i = 0; i < length; i += sizeof(uint64))
	{
		uint64 ours;
		uint64 theirs;

		memcpy(&ours, cells + i, sizeof(uint64));
		memcpy(&theirs, block + i, sizeof(uint64));
		others |= ours & ~theirs;
	}
	return others != 0;
}

/*
 * "earlier_fill" is the chunk's from before the bytes were read.  Unless it has gained bits since,
 * they must include all that it has.  If they do not, this changes nothing and returns false.
 */
static bool
put_chunk(LayerCopy *copy, const Layer *layer, const uint32 *wanted, int64 number,
          uint32 earlier_fill, const uint8 *bytes)
{
	Chunk chunk = layer_chunk(layer, number);
	uint8 *cells =
		layer_copy_cells(copy) + (size_t) chunk.block * layer->block_bytes + chunk.offset;
	volatile ChunkState *state = &layer_copy_chunks(copy)[number];
	bool diverged;

	layer_copy_lock(copy);
	diverged = earlier_fill > 0 && state->fill == earlier_fill &&
	           has_other_bits(cells, bytes, chunk.length);
	if (!diverged && is_stale(copy, wanted, number))
	{
		if (wanted == NULL)
			memcpy(cells, bytes, chunk.length);
		else
		{
			cells_union(cells, bytes, chunk.length, 1);
			state->fill = (uint32) pg_popcount((const char *) cells, (int) chunk.length);
		}
		pg_write_barrier();
		state->version = wanted != NULL ? wanted[number] : 1;
	}
	layer_copy_unlock(copy);
	return !diverged;
}

/*
 * Read the stale chunks.  Backends that do so at the same time take turns at the
 * first pass.  In the second, each reads what it would otherwise have to wait for.
 */
static bool
refresh_layer(StoreCall *call, LayerCopy *copy, const Layer *layer, const uint32 *wanted,
              uint8 *buffer)
{
	int64 chunks = layer_chunks(layer);
	int64 turns = (chunks + CHUNKS_PER_TURN - 1) / CHUNKS_PER_TURN;

	for (int64 step = 0; step < 2 * turns; step++)
	{
		int64 first = (step < turns ? layer_copy_next_turn(copy) : step) % turns * CHUNKS_PER_TURN;
		int64 numbers[CHUNKS_PER_TURN];
		uint32 fills[CHUNKS_PER_TURN];
		const uint8 *bytes = buffer;
		int count = 0;

		for (int64 number = first; number < Min(first + CHUNKS_PER_TURN, chunks); number++)
		{
			if (!is_stale(copy, wanted, number))
				continue;
			fills[count] = current_fill(copy, number);
			numbers[count++] = number;
		}
		if (count > 0 && !layer_read_chunks(call, layer, numbers, count, buffer))
			return false;
		for (int i = 0; i < count; bytes += layer_chunk(layer, numbers[i++]).length)
		{
			if (!put_chunk(copy, layer, wanted, numbers[i], fills[i], bytes))
			{
				layer_copy_retire(copy);
				return false;
			}
		}
	}
	pg_read_barrier();
	return true;
}

/* "wanted" has a NULL for each layer unless the copies are kept. */
static Sharing
refresh_layers(StoreCall *call, SharedCopy *shared, uint32 **wanted, double most_bytes)
{
	uint8 *buffer;

	shared->stale_bytes = 0;
	for (int l = 0; l < shared->layer_count; l++)
	{
		for (int64 number = 0; number < layer_chunks(&shared->layers[l]); number++)
		{
			if (is_stale(shared->copies[l], wanted[l], number))
				shared->stale_bytes += layer_chunk(&shared->layers[l], number).length;
		}
	}
	pg_read_barrier();
	if (shared->stale_bytes > most_bytes)
		return SHARING_TOO_STALE;
	if (shared->stale_bytes == 0)
		return SHARING_DONE;

	buffer = palloc((size_t) CHUNKS_PER_TURN * CHUNK_BYTES);
	for (int l = 0; l < shared->layer_count; l++)
	{
		if (!refresh_layer(call, shared->copies[l], &shared->layers[l], wanted[l], buffer))
			return SHARING_FAILED;
	}
	pfree(buffer);
	return SHARING_DONE;
}

/*
 * Pin copies of the layers, and bring them up to date if that takes at most "most_bytes" of
 * reading.  "shared" starts as zeros.  Whatever the outcome, even an error, it must be released.
 */
static Sharing
shared_copy_open(StoreCall *call, const Filter *filter, const Layer *layers, int layer_count,
                 double most_bytes, SharedCopy *shared)
{
	uint32 *wanted[MAX_LAYERS] = {0};
	uint64 history = shared_copy_can_be_kept(filter) ? redis_history(&call->redis) : 0;
	uint64 connections = redis_connections_made(call->redis.server);
	Sharing result;

	if (history == 0 && !(IsInParallelMode() && can_be_shared(filter)))
		return SHARING_IMPOSSIBLE;
	*shared = (SharedCopy){layer_count, layers, .read_at_us = clock_us()};
	if (!pin_layers(filter, shared, history))
		return SHARING_IMPOSSIBLE;
	if (history != 0 && !compare_fills(call, shared, wanted))
		return SHARING_FAILED;
	result = refresh_layers(call, shared, wanted, most_bytes);

	/* A new connection may have brought us the blocks of another history. */
	if (history == 0 || redis_connections_made(call->redis.server) == connections)
		return result;
	for (int l = 0; l < shared->layer_count; l++)
		layer_copy_retire(shared->copies[l]);
	return SHARING_FAILED;
}

void
shared_copy_prepare_write(const Filter *filter)
{
	const Definition *definition = &filter->generation->definition;

	if (!shared_copy_can_be_kept(filter))
		return;
	for (int l = 0; l < definition->layer_count; l++)
	{
		LayerCopyKey key = make_key(filter, &definition->layers[l], true, 0);
		LayerCopy *copy = layer_copy_find(&key);

		if (copy != NULL)
		{
			MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

			pinned_for_commit = lappend(pinned_for_commit, copy);
			MemoryContextSwitchTo(caller);
		}
	}
}

void
shared_copy_end_transaction(void)
{
	ListCell *cell;

	foreach(cell, pinned_for_commit)
		layer_copy_release(lfirst(cell));
	pinned_for_commit = NIL;
}

void
shared_copy_note_write(void *filter, const Layer *layer, Marks marks, const uint32 *positions,
                       int count)
{
	LayerCopy *copy = layer_copy_pinned(filter_hash(filter), layer);

	if (copy == NULL)
		return;
	layer_copy_lock(copy);
	for (int i = 0; i < count; i++)
	{
		Window window = window_of(layer, marks.bytes + positions[i] * sizeof(SizedMark));
		uint8 *block = layer_copy_cells(copy) + (size_t) window.block * layer->block_bytes;

		layer_copy_chunks(copy)[window.block].fill +=
			window_add(layer, window.pattern, block + window.offset);
	}
	layer_copy_unlock(copy);
}

void
shared_copy_discard(const Filter *filter)
{
	layer_copies_retire_others(filter_hash(filter), NULL, 0);
}

/* ----
 * A statement's copy of a filter's cells: one that backends share if possible, or its own.
 * ----
 */

/* Asking for a block's trailer takes about as long as copying this many bytes. */
#define BYTES_PER_TRAILER_READ 1024

static size_t bytes_in_copies;

bool
copy_fits(double bytes)
{
	return filter_settings.cache_size_kb > 0 &&
	       (double) bytes_in_copies + bytes <= filter_settings.cache_size_kb * 1024.0;
}

double
copy_least_bytes(const Filter *filter)
{
	Layer *layers;
	double total = 0;

	for (int l = generation_readable_layers(filter->generation, &layers) - 1; l >= 0; l--)
		total += shared_copy_has_layer(filter, &layers[l])
		             ? (double) layers[l].blocks * BYTES_PER_TRAILER_READ
		             : (double) layer_bytes(&layers[l]);
	pfree(layers);
	return total;
}

static bool
read_own_layers(StoreCall *call, Copy *copy)
{
	for (int l = 0; l < copy->layer_count; l++)
	{
		const Layer *layer = &copy->layers[l];
		uint8 *space = memory_alloc_large(copy->context, layer_bytes(layer) + CACHE_LINE_BYTES,
		                                  MCXT_ALLOC_NO_OOM);

		if (space == NULL)
			return false;
		copy->bytes[l] = space + (TYPEALIGN(CACHE_LINE_BYTES, space) - (uintptr_t) space);
		copy->own_bytes += layer_bytes(layer);
		bytes_in_copies += layer_bytes(layer);
		if (!layer_read_chunks(call, layer, NULL, layer_chunks(layer), copy->bytes[l]))
			return false;
	}
	return true;
}

static bool
read_layers(StoreCall *call, const Filter *filter, Copy *copy, double most_bytes,
            double *needed_bytes)
{
	double all_bytes = generation_readable_bytes(call->generation);
	MemoryContext caller = MemoryContextSwitchTo(copy->context);
	SharedCopy *shared = &copy->shared;
	Sharing sharing;

	copy->layer_count = generation_readable_layers(call->generation, &copy->layers);
	copy->bytes = palloc(copy->layer_count * sizeof(uint8 *));
	MemoryContextSwitchTo(caller);
	if (!copy_fits(all_bytes))
		return false;

	sharing = shared_copy_open(call, filter, copy->layers, copy->layer_count, most_bytes, shared);
	if (sharing == SHARING_DONE)
	{
		for (int l = 0; l < copy->layer_count; l++)
			copy->bytes[l] = layer_copy_cells(shared->copies[l]);
		copy->read_at_us = Min(copy->read_at_us, shared->read_at_us);
		return true;
	}
	shared_copy_release(shared);
	if (sharing == SHARING_IMPOSSIBLE && all_bytes <= most_bytes)
		return read_own_layers(call, copy);
	if (sharing != SHARING_FAILED)
		*needed_bytes = sharing == SHARING_TOO_STALE ? shared->stale_bytes : all_bytes;
	return false;
}

static void
release_copy(void *argument)
{
	Copy *copy = argument;

	Assert(bytes_in_copies >= copy->own_bytes);
	bytes_in_copies -= copy->own_bytes;
	shared_copy_release(&copy->shared);
}

static bool
fill_copy(StoreCall *call, const Filter *filter, Copy *copy, double most_bytes,
          double *needed_bytes)
{
	uint64 connections;

	copy->read_at_us = clock_us();
	call->store->methods->refresh(call);
	connections = redis_connections_made(call->redis.server);
	if (call->store->bitmaps->has_cells(call) &&
	    !read_layers(call, filter, copy, most_bytes, needed_bytes))
		return false;

	/* A new connection may have reached a Redis that has gone back in time. */
	if (redis_connections_made(call->redis.server) != connections)
		call->store->methods->refresh(call);
	return true;
}

Copy *
copy_make(StoreCall *call, const Filter *filter, double most_bytes, double *needed_bytes)
{
	/* The transaction's memory is freed even if the backend exits, and so are the pins. */
	MemoryContext context =
		AllocSetContextCreate(TopTransactionContext, "bloomredis copy", ALLOCSET_SMALL_SIZES);
	Copy *copy = MemoryContextAllocZero(context, sizeof(Copy));
	MemoryContext caller = CurrentMemoryContext;
	volatile bool filled = false;

	copy->context = context;
	copy->on_release = (MemoryContextCallback){.func = release_copy, .arg = copy};
	MemoryContextRegisterResetCallback(context, &copy->on_release);
	PG_TRY();
	{
		filled = fill_copy(call, filter, copy, most_bytes, needed_bytes);
	}
	PG_FINALLY();
	{
		MemoryContextSwitchTo(caller);
		if (!filled)
			copy_free(copy);
	}
	PG_END_TRY();
	return filled ? copy : NULL;
}

void
copy_free(Copy *copy)
{
	size_t size = copy->own_bytes;

	MemoryContextDelete(copy->context);
	memory_released(size);
}

void
copy_fetch(const Copy *copy, const Layout *layout, Marks marks, int *counts)
{
	for (int i = 0; i < marks.count; i++)
		counts[i] = 0;
	for (int l = 0; l < copy->layer_count; l++)
		layout->probe(layout, &copy->layers[l], copy->bytes[l], marks.bytes, marks.count, counts);
}

bool
copy_add(Copy *copy, const Layout *layout, uint64 layer_id, const uint8 *mark)
{
	uint32 cells[MAX_HASHES];
	int count;

	/* The store has told a copy that is kept. */
	if (copy->shared.layer_count > 0)
	{
		copy_fetch(copy, layout, (Marks){mark, 1}, &count);
		return count > 0 && copy->layers[0].cell_bits == 1;
	}
	for (int l = 0; l < copy->layer_count; l++)
	{
		const Layer *layer = &copy->layers[l];
		size_t block;

		if (layer->id != layer_id)
			continue;
		block = layout->locate(layout, layer, mark, cells);
		for (int h = 0; h < layer->hashes; h++)
			cell_raise(copy->bytes[l] + block * layer->block_bytes, cells[h], layer->cell_bits);
		return true;
	}
	return false;
}
