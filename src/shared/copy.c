/*
 * copy.c
 *	  Copies of a filter's cells, which spare a statement its round trips.
 *
 * All sessions share one copy of each layer, and it is kept between statements.  Each chunk of it
 * records when it was last known to equal the chunk in Redis.  A statement needs that time to be
 * no earlier than its own start.  There are three ways to move it forward:
 *
 * - A sized block's trailer stands for its cells.  If that is the same, so is the chunk.  This
 *   server's commits change the copy as they change Redis (store/sized_update.c).
 * - Crawlers write classic and keyed filters with a bare SETBIT, which leaves no trace but the
 *   bit.  So the session watches the keys.  If nothing has touched them since a chunk was read,
 *   the chunk is the same.  Counting bits would not do: a filter that was restored, or deleted and
 *   filled again, can have as many bits in other places.
 * - Otherwise the chunk is read again.
 *
 * In every case the session first reads something of each block under its own login, so it learns
 * nothing from the copy that Redis would not tell it.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "commands/progress.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/memutils.h"

#include "options/settings.h"
#include "shared/copy.h"
#include "util/clock.h"

/* Chunks that are read in one round trip. */
#define CHUNKS_PER_TURN 8

/* Asking for a block's trailer takes about as long as copying this many bytes. */
#define BYTES_PER_TRAILER_READ 1024

/* Watching takes two more connections.  A smaller filter is soon read again. */
#define MIN_WATCHED_BYTES ((uint64) 4 * 1024 * 1024)

/* Cells are compared and replaced in pieces of a memory page. */
#define PIECE_BYTES 4096

/* The work of bringing one statement's copy up to date. */
typedef struct Refresh
{
	StoreCall *call;
	Copy *copy;
	int64 needed_us;    /* a chunk is stale unless it was fresh at this time */
	uint64 history;     /* within which a trailer stands for its block's cells, or 0 */
	uint64 connections; /* made by the time that the definition and the history were read */
	bool shows_progress;
	int64 bytes_read;
} Refresh;

/* Whether the layer is one that only this transaction sees: a draft's, or a merge's. */
static bool
is_private(const Generation *generation, const Layer *layer)
{
	return generation->kind != GENERATION_LIVE ||
	       definition_find_layer(&generation->definition, layer->id) == NULL;
}

/* ----
 * Finding chunks unchanged.
 * ----
 */

bool
copy_has_versions(const StoreCall *call)
{
	return call->store->options.kind == LAYOUT_SIZED;
}

/*
 * Writers store a random number in the trailer, so it differs wherever the cells do, even in a
 * Redis that has gone back to a snapshot and taken other values since.  But those of release 1.x,
 * which know only format 1, count their writes.  Such a trailer holds for one run of Redis.
 */
static uint64
read_history(const StoreCall *call)
{
	if (!copy_has_versions(call))
		return 0;
	return hash_key_format(call->generation->definition.shape.hash_key) > 1
	           ? 1
	           : redis_history(&call->redis);
}

static bool
has_reconnected(const Refresh *refresh)
{
	return redis_connections_made(refresh->call->redis.server) != refresh->connections;
}

/* Ask for every block's trailer, and note the chunks that have it too.  False if a layer is gone.
 */
static bool
compare_trailers(const Refresh *refresh)
{
	StoreCall *call = refresh->call;
	const Copy *copy = refresh->copy;
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	int request = 0;

	for (const Layer *layer = copy->layers; layer < copy->layers + copy->layer_count; layer++)
	{
		for (uint32 block = 0; block < layer->blocks; block++)
			request_range(batch, block_key(call, layer, block), layer->block_bytes, TRAILER_BYTES);
	}
	redis_batch_run(batch);
	for (int i = 0; i < redis_batch_length(batch); i++)
		redis_reply_string(batch, i, TRAILER_BYTES);

	for (int l = 0; l < copy->layer_count && refresh->history != 0 && !has_reconnected(refresh);
	     l++)
	{
		const Layer *layer = &copy->layers[l];
		ChunkState *states = layer_copy_chunks(copy->pins[l]);

		for (uint32 block = 0; block < layer->blocks; block++)
		{
			if (redis_reply(batch, request + (int) block)->length < TRAILER_BYTES)
				return call->store->bitmaps->block_missing(call, layer->id, block);
		}
		layer_copy_lock(copy->pins[l]);
		for (ChunkState *state = states; state < states + layer->blocks; state++)
		{
			if (memcmp(state->trailer, redis_reply(batch, request++)->string, TRAILER_BYTES) == 0 &&
			    state->history == refresh->history)
				state->fresh_at_us = Max(state->fresh_at_us, refresh->needed_us);
		}
		layer_copy_unlock(copy->pins[l]);
	}
	redis_batch_free(batch);
	return true;
}

/* A parallel worker's watch would end with its query. */
static bool
can_watch(const StoreCall *call, const Layer *layer)
{
	return !copy_has_versions(call) && !is_private(call->generation, layer) &&
	       layer_bytes(layer) >= MIN_WATCHED_BYTES && !IsParallelWorker();
}

static void
consult_watch(const Refresh *refresh, LayerCopy *pin, const Layer *layer)
{
	StoreCall *call = refresh->call;
	char **keys = palloc(layer->blocks * sizeof(char *));
	ChunkState *states = layer_copy_chunks(pin);
	int64 unchanged_since_us;

	for (uint32 block = 0; block < layer->blocks; block++)
		keys[block] = pstrdup(block_key(call, layer, block));
	unchanged_since_us =
		redis_watch(&call->redis, call->store->copy_tag, keys, (int) layer->blocks);

	layer_copy_lock(pin);
	for (int64 number = layer_chunks(layer) - 1; number >= 0; number--)
	{
		if (states[number].fresh_at_us >= unchanged_since_us)
			states[number].fresh_at_us = Max(states[number].fresh_at_us, refresh->needed_us);
	}
	layer_copy_unlock(pin);
}

/* ----
 * What is fresh enough for a leader is fresh enough for its parallel workers.  So they need not
 * read a filter that its watch has found unchanged, and they share the reading of one that has.
 * ----
 */

static void
announce_use(const Copy *copy, CopyUse use)
{
	for (int l = 0; l < copy->layer_count; l++)
	{
		layer_copy_lock(copy->pins[l]);
		*layer_copy_use(copy->pins[l], MyProc) = use;
		layer_copy_unlock(copy->pins[l]);
	}
}

void
copy_withdraw(const Copy *copy)
{
	announce_use(copy, (CopyUse){0});
}

/* The leader may get to its first look-up after we do, so this is asked again at each step. */
static void
follow_leader(Refresh *refresh, LayerCopy *pin)
{
	CopyUse use;

	if (!IsParallelWorker())
		return;
	layer_copy_lock(pin);
	use = *layer_copy_use(pin, MyProc->lockGroupLeader);
	layer_copy_unlock(pin);
	if (use.statement != refresh->call->statement ||
	    clock_reached(use.as_of_us + filter_settings.max_age_ms * US_PER_MS / 2))
		return;
	refresh->needed_us = Min(refresh->needed_us, use.as_of_us);
	refresh->copy->read_at_us = Min(refresh->copy->read_at_us, use.as_of_us);
}

/* ----
 * Reading the chunks that are stale.
 * ----
 */

/* List those among some chunks, unless "numbers" is NULL, and return how many there are. */
static int64
find_stale_chunks(Refresh *refresh, LayerCopy *pin, int64 first, int64 end, int64 *numbers)
{
	const ChunkState *states = layer_copy_chunks(pin);
	int64 count = 0;

	follow_leader(refresh, pin);
	layer_copy_lock(pin);
	for (int64 number = first; number < end; number++)
	{
		if (numbers != NULL)
			numbers[count] = number;
		count += states[number].fresh_at_us < refresh->needed_us;
	}
	layer_copy_unlock(pin);
	return count;
}

static double
stale_bytes(Refresh *refresh)
{
	const Copy *copy = refresh->copy;
	double total = 0;

	for (int l = 0; l < copy->layer_count; l++)
		total += (double) Min(copy->layers[l].block_bytes, CHUNK_BYTES) *
		         (double) find_stale_chunks(refresh, copy->pins[l], 0,
		                                    layer_chunks(&copy->layers[l]), NULL);
	return total;
}

/*
 * Put in what was read, unless another backend has read it later.  Pages that are the same are
 * left alone, so that a copy in a file is not written to disk again.
 */
static void
put_chunk(LayerCopy *pin, const Layer *layer, int64 number, const uint8 *bytes, ChunkState state)
{
	Chunk chunk = layer_chunk(layer, number);
	uint8 *cells = layer_copy_cells(pin) + (size_t) chunk.block * layer->block_bytes + chunk.offset;
	ChunkState *old = &layer_copy_chunks(pin)[number];

	layer_copy_lock(pin);
	if (old->fresh_at_us < state.fresh_at_us)
	{
		for (uint32 at = 0; at < chunk.length; at += PIECE_BYTES)
		{
			size_t length = Min(PIECE_BYTES, chunk.length - at);

			if (old->fresh_at_us == 0 || memcmp(cells + at, bytes + at, length) != 0)
				memcpy(cells + at, bytes + at, length);
		}
		*old = state;
	}
	layer_copy_unlock(pin);
}

/* A sized block is read in one command with its trailer, so that the two belong together. */
static bool
read_chunks(Refresh *refresh, LayerCopy *pin, const Layer *layer, const int64 *numbers, int count,
            uint8 *buffer)
{
	StoreCall *call = refresh->call;
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	uint32 trailer_bytes = copy_has_versions(call) ? TRAILER_BYTES : 0;
	size_t stride = CHUNK_BYTES + CACHE_LINE_BYTES;
	int64 started_us = clock_us();

	for (int i = 0; i < count; i++)
	{
		Chunk chunk = layer_chunk(layer, numbers[i]);

		request_range(batch, block_key(call, layer, chunk.block), chunk.offset,
		              chunk.length + trailer_bytes);
		redis_reply_into(batch, buffer + i * stride, chunk.length + trailer_bytes);
	}
	redis_batch_run(batch);

	/* A new connection may have reached a Redis that has gone back to before a TRUNCATE. */
	if (has_reconnected(refresh))
	{
		call->store->methods->refresh(call);
		refresh->connections = redis_connections_made(call->redis.server);
		refresh->history = 0;
	}
	for (int i = 0; i < count; i++)
	{
		Chunk chunk = layer_chunk(layer, numbers[i]);
		uint32 wanted = chunk.length + trailer_bytes;
		uint32 length = redis_reply_string(batch, i, wanted)->length;
		uint8 *bytes = buffer + i * stride;
		ChunkState state = {started_us, .history = refresh->history};

		if (length < wanted && !call->store->bitmaps->block_missing(call, layer->id, chunk.block))
			return false;
		memset(bytes + length, 0, wanted - length);
		memcpy(state.trailer, bytes + chunk.length, trailer_bytes);
		put_chunk(pin, layer, numbers[i], bytes, state);
		call->bytes_copied += Min(length, chunk.length);
	}
	redis_batch_free(batch);
	return true;
}

/*
 * Backends that read a layer at the same time take turns at the first pass.  In the second, each
 * reads what it would otherwise have to wait for.  Returns false if the layer is gone.
 */
static bool
read_layer(Refresh *refresh, LayerCopy *pin, const Layer *layer)
{
	int64 chunks = layer_chunks(layer);
	int64 turns = (chunks + CHUNKS_PER_TURN - 1) / CHUNKS_PER_TURN;
	uint8 *buffer = palloc(Min(chunks, CHUNKS_PER_TURN) * (CHUNK_BYTES + CACHE_LINE_BYTES));

	for (int64 step = 0; step < 2 * turns; step++)
	{
		int64 first = (step < turns ? layer_copy_next_turn(pin) : step) % turns * CHUNKS_PER_TURN;
		int64 numbers[CHUNKS_PER_TURN];
		int count = (int) find_stale_chunks(refresh, pin, first,
		                                    Min(first + CHUNKS_PER_TURN, chunks), numbers);

		if (count > 0 && !read_chunks(refresh, pin, layer, numbers, count, buffer))
			return false;
		refresh->bytes_read += (int64) count * Min(layer->block_bytes, CHUNK_BYTES);
		if (refresh->shows_progress)
			pgstat_progress_update_param(PROGRESS_COPY_BYTES_PROCESSED, refresh->bytes_read);
	}
	pfree(buffer);
	return true;
}

/* ----
 * A statement's hold on the copies.
 * ----
 */

double
copy_least_bytes(const StoreCall *call)
{
	uint64 hash = call->store->copy_tag;
	bool can_tell =
		copy_has_versions(call) || IsParallelWorker() || redis_is_watching(&call->redis, hash);
	Layer *layers;
	double total = 0;

	for (int l = generation_readable_layers(call->generation, &layers) - 1; l >= 0; l--)
		total += can_tell && layer_copy_exists(hash, &layers[l])
		             ? (double) layers[l].blocks * BYTES_PER_TRAILER_READ
		             : (double) layer_bytes(&layers[l]);
	pfree(layers);
	return total;
}

static bool
pin_layers(const StoreCall *call, Copy *copy)
{
	uint64 filter = call->store->copy_tag;
	MemoryContext caller = MemoryContextSwitchTo(copy->context);
	int count = generation_readable_layers(call->generation, &copy->layers);

	MemoryContextSwitchTo(caller);
	for (int l = 0; l < count; l++)
	{
		const Layer *layer = &copy->layers[l];
		bool is_kept = !is_private(call->generation, layer);

		/* A new layer may have taken the place of others. */
		if (is_kept && !layer_copy_exists(filter, layer))
			layer_copies_retire_others(filter, copy->layers, count);
		copy->pins[l] = layer_copy_open(filter, layer, layer_chunks(layer),
		                                (uint64) filter_settings.cache_size_kb * 1024);
		if (copy->pins[l] == NULL)
			return false;
		copy->bytes[copy->layer_count++] = layer_copy_cells(copy->pins[l]);
		if (!is_kept)
			layer_copy_retire(copy->pins[l]);
	}
	return true;
}

/* A backend has one report of progress, which a command such as COPY may be using. */
static bool
can_show_progress(void)
{
	return MyBEEntry != NULL && MyBEEntry->st_progress_command == PROGRESS_COMMAND_INVALID;
}

static void
begin_progress(Refresh *refresh, Oid table_id, double bytes)
{
	refresh->shows_progress = true;
	pgstat_progress_start_command(PROGRESS_COMMAND_COPY, table_id);
	pgstat_progress_update_param(PROGRESS_COPY_COMMAND, PROGRESS_COPY_COMMAND_FROM);
	pgstat_progress_update_param(PROGRESS_COPY_TYPE, PROGRESS_COPY_TYPE_CALLBACK);
	pgstat_progress_update_param(PROGRESS_COPY_BYTES_TOTAL, (int64) bytes);
}

static bool
fill_copy(StoreCall *call, Oid table_id, Copy *copy, double most_bytes, double *needed_bytes)
{
	Refresh refresh = {.call = call, .copy = copy};
	double bytes;

	copy->read_at_us = clock_us();
	call->store->methods->refresh(call);
	if (!call->store->bitmaps->has_cells(call))
		return true;
	if (!pin_layers(call, copy))
		return false;

	refresh.needed_us = clock_us();
	refresh.connections = redis_connections_made(call->redis.server);
	refresh.history = read_history(call);
	if (has_reconnected(&refresh))
	{
		refresh.connections = redis_connections_made(call->redis.server);
		call->store->methods->refresh(call);
	}
	if (!compare_trailers(&refresh))
		return false;
	if (copy->layer_count > 0 && can_watch(call, &copy->layers[0]))
		consult_watch(&refresh, copy->pins[0], &copy->layers[0]);

	bytes = stale_bytes(&refresh);
	if (bytes > most_bytes)
	{
		/* The filter is being written, so it would be no use to ask again at each statement. */
		redis_unwatch(&call->redis, call->store->copy_tag);
		*needed_bytes = bytes;
		return false;
	}
	if (bytes > 0 && can_show_progress())
		begin_progress(&refresh, table_id, bytes);
	announce_use(copy, (CopyUse){call->statement, refresh.needed_us});
	for (int l = 0; l < copy->layer_count && bytes > 0; l++)
	{
		if (!read_layer(&refresh, copy->pins[l], &copy->layers[l]))
			return false;
	}
	return true;
}

static void
release_copy(void *argument)
{
	Copy *copy = argument;

	copy_withdraw(copy);
	for (int l = 0; l < copy->layer_count; l++)
		layer_copy_release(copy->pins[l]);
}

Copy *
copy_make(StoreCall *call, Oid table_id, double most_bytes, double *needed_bytes)
{
	/* The transaction's memory is freed even if the backend exits, and so are the pins. */
	MemoryContext context =
		AllocSetContextCreate(TopTransactionContext, "bloomredis copy", ALLOCSET_DEFAULT_SIZES);
	Copy *copy = MemoryContextAllocZero(context, sizeof(Copy));
	MemoryContext caller = CurrentMemoryContext;
	bool owns_report = can_show_progress();
	volatile bool filled = false;

	copy->context = context;
	copy->on_release = (MemoryContextCallback){.func = release_copy, .arg = copy};
	MemoryContextRegisterResetCallback(context, &copy->on_release);
	PG_TRY();
	{
		filled = fill_copy(call, table_id, copy, most_bytes, needed_bytes);
	}
	PG_FINALLY();
	{
		MemoryContextSwitchTo(caller);
		if (owns_report)
			pgstat_progress_end_command();
		if (!filled)
			copy_free(copy);
	}
	PG_END_TRY();
	return filled ? copy : NULL;
}

void
copy_free(Copy *copy)
{
	MemoryContextDelete(copy->context);
}

void
copy_fetch(const Copy *copy, const Layout *layout, Marks marks, int *counts)
{
	for (int i = 0; i < marks.count; i++)
		counts[i] = 0;
	for (int l = 0; l < copy->layer_count; l++)
		layout->probe(layout, &copy->layers[l], copy->bytes[l], marks.bytes, marks.count, counts);
}

void
shared_copy_discard(const Filter *filter)
{
	layer_copies_retire_others(filter->store->copy_tag, NULL, 0);
}
