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
 *   filled again, can have as many bits in other places.  A commit sets its bits through its
 *   session's watch and in the copy, so each commit of a lone writer shows that the copy is good.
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
#include "store/sized_store.h"
#include "util/clock.h"

/* Chunks that are read in one round trip. */
#define CHUNKS_PER_TURN 8

/* Asking for a block's trailer takes about as long as copying this many bytes. */
#define BYTES_PER_TRAILER_READ 1024

/* Watching takes another connection.  A smaller filter is soon read again. */
#define MIN_WATCHED_BYTES ((uint64) 4 * 1024 * 1024)

/* Writing through the watch makes a commit slower by as much as copying this many bytes would. */
#define BYTES_PER_WATCHED_WRITE (128 * 1024)
#define BYTES_PER_WATCHED_BIT 256

/* A writer starts to watch only if a statement has wanted the copy this recently. */
#define RECENT_DEMAND_US (250 * US_PER_MS)

/* Redis runs such a write in one go, so it must not be large. */
#define MAX_WATCHED_BITS 16384

/* Waiting for a writer's next commit may take about half as long as reading the copy would. */
#define BYTES_PER_WAITED_US 2048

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

static bool
has_trailers(const StoreCall *call)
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
	return hash_key_format(call->generation->definition.shape.hash_key) > 1
	           ? 1
	           : redis_history(&call->redis);
}

static bool
has_reconnected(const Refresh *refresh)
{
	return redis_connections_made(refresh->call->redis.server) != refresh->connections;
}

/* Note the chunks that have the same trailer in Redis.  Returns false if the layers have changed.
 */
static bool
compare_trailers(Refresh *refresh)
{
	const Copy *copy = refresh->copy;
	const uint8 *trailer = sized_read_trailers(refresh->call, copy->layers, copy->layer_count);

	if (trailer == NULL)
		return false;
	refresh->connections = redis_connections_made(refresh->call->redis.server);
	refresh->history = read_history(refresh->call);
	for (int l = 0; l < copy->layer_count && refresh->history != 0 && !has_reconnected(refresh);
	     l++)
	{
		ChunkState *state = layer_copy_chunks(copy->pins[l]);

		layer_copy_lock(copy->pins[l]);
		for (uint32 n = copy->layers[l].blocks; n > 0; n--, state++, trailer += TRAILER_BYTES)
		{
			if (state->history == refresh->history &&
			    memcmp(state->trailer, trailer, TRAILER_BYTES) == 0)
				state->fresh_at_us = Max(state->fresh_at_us, refresh->needed_us);
		}
		layer_copy_unlock(copy->pins[l]);
	}
	return true;
}

/* A parallel worker's watch would end with its query. */
static bool
can_watch(const StoreCall *call)
{
	return !has_trailers(call) && call->generation->kind == GENERATION_LIVE &&
	       layer_bytes(&call->generation->definition.layers[0]) >= MIN_WATCHED_BYTES &&
	       !IsParallelWorker();
}

static WatchedKeys
watched_keys(const StoreCall *call, const Layer *layer)
{
	WatchedKeys keys = {call->store->copy_tag, palloc(layer->blocks * sizeof(char *)), 0};

	for (; keys.count < (int) layer->blocks; keys.count++)
		keys.names[keys.count] = pstrdup(block_key(call, layer, keys.count));
	return keys;
}

/* Whether the chunk was read while the watch was on, or was changed by the write that began it. */
static bool
is_covered(const ChunkState *state, const WatchReport *report)
{
	return state->fresh_at_us >= report->since_us ||
	       (state->writer == MyProcPid && state->history == (uint64) report->since_us);
}

/* Note the chunks that are unchanged.  Returns whether the watch had gone unbroken. */
static bool
consult_watch(const Refresh *refresh)
{
	const Layer *layer = &refresh->copy->layers[0];
	LayerCopy *pin = refresh->copy->pins[0];
	WatchReport report = redis_watch(&refresh->call->redis, watched_keys(refresh->call, layer));
	ChunkState *state = layer_copy_chunks(pin);

	layer_copy_lock(pin);
	*layer_copy_demand(pin) = (CopyDemand){.checked_at_us = report.until_us};
	for (int64 n = layer_chunks(layer); n > 0; n--, state++)
	{
		if (is_covered(state, &report))
			state->fresh_at_us = Max(state->fresh_at_us, report.until_us);
	}
	layer_copy_unlock(pin);
	return report.since_us != WATCH_KNOWS_NOTHING;
}

/*
 * Another session's commits break our watch.  But if they have been keeping the copy good until a
 * moment ago, its next one will probably do so again, sooner than we could read it all.
 */
static void
await_writer(const Refresh *refresh)
{
	const Layer *layer = &refresh->copy->layers[0];
	LayerCopy *pin = refresh->copy->pins[0];

	for (;; redis_pause(1))
	{
		const ChunkState *state = layer_copy_chunks(pin);
		int64 latest_us = 0;

		layer_copy_lock(pin);
		for (int64 n = layer_chunks(layer); n > 0; n--, state++)
		{
			if (state->writer != 0 && state->writer != MyProcPid)
				latest_us = Max(latest_us, state->fresh_at_us);
		}
		layer_copy_unlock(pin);
		if (latest_us >= refresh->needed_us ||
		    clock_reached(latest_us + (int64) (layer_bytes(layer) / BYTES_PER_WAITED_US)))
			return;
	}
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
	uint32 trailer_bytes = has_trailers(call) ? TRAILER_BYTES : 0;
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
copy_check_bytes(const StoreCall *call)
{
	const Definition *definition = &call->generation->definition;
	double blocks = 0;

	for (int l = 0; l < definition->layer_count; l++)
		blocks += definition->layers[l].blocks;
	return blocks * BYTES_PER_TRAILER_READ;
}

static void
release_copy(void *argument)
{
	Copy *copy = argument;

	copy_withdraw(copy);
	for (int l = 0; l < copy->layer_count; l++)
		layer_copy_release(copy->pins[l]);
}

/* The transaction's memory is freed even if the backend exits, and so are the pins. */
static Copy *
create_hold(void)
{
	MemoryContext context =
		AllocSetContextCreate(TopTransactionContext, "bloomredis copy", ALLOCSET_DEFAULT_SIZES);
	Copy *copy = MemoryContextAllocZero(context, sizeof(Copy));

	copy->context = context;
	copy->on_release = (MemoryContextCallback){.func = release_copy, .arg = copy};
	MemoryContextRegisterResetCallback(context, &copy->on_release);
	return copy;
}

static bool
is_over_budget(CopyBudget *budget, double bytes)
{
	if (bytes <= Max(budget->bytes, budget->would_last ? budget->lasting_bytes : 0))
		return false;
	budget->needed_bytes = bytes;
	return true;
}

/* No memory is taken for a copy that we could not afford to fill. */
static bool
pin_layers(const StoreCall *call, Copy *copy, CopyBudget *budget, double *new_bytes)
{
	uint64 filter = call->store->copy_tag;
	MemoryContext caller = MemoryContextSwitchTo(copy->context);
	int count = generation_readable_layers(call->generation, &copy->layers);

	MemoryContextSwitchTo(caller);
	for (int l = 0; l < count; l++)
	{
		if (!layer_copy_exists(filter, &copy->layers[l]))
			*new_bytes += (double) layer_bytes(&copy->layers[l]);
	}
	if (is_over_budget(budget, *new_bytes))
		return false;

	/* A new layer may have taken the place of others. */
	if (*new_bytes > 0 && call->generation->kind == GENERATION_LIVE)
		layer_copies_retire_others(filter, copy->layers, count);
	for (int l = 0; l < count; l++)
	{
		const Layer *layer = &copy->layers[l];

		copy->pins[l] = layer_copy_open(filter, layer, layer_chunks(layer),
		                                (uint64) filter_settings.cache_size_kb * 1024);
		if (copy->pins[l] == NULL)
			return false;
		copy->bytes[copy->layer_count++] = layer_copy_cells(copy->pins[l]);
		if (is_private(call->generation, layer))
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
fill_copy(StoreCall *call, Oid table_id, Copy *copy, CopyBudget *budget)
{
	Refresh refresh = {.call = call, .copy = copy};
	double new_bytes = 0;
	double bytes;

	copy->read_at_us = clock_us();
	call->store->methods->refresh(call);
	if (!call->store->bitmaps->has_cells(call))
		return true;
	refresh.needed_us = clock_us();
	refresh.connections = redis_connections_made(call->redis.server);
	budget->would_last =
		has_trailers(call) ? call->generation->kind == GENERATION_LIVE : can_watch(call);
	if (!pin_layers(call, copy, budget, &new_bytes))
		return false;
	if (has_trailers(call) && !compare_trailers(&refresh))
	{
		/* The filter has just grown, and the next fetch may try again. */
		budget->needed_bytes = copy_check_bytes(call);
		return false;
	}
	if (has_trailers(call) && new_bytes == 0)
		budget->would_last &= refresh.history != 0;

	/* A watch that has only just begun knows nothing, so a new copy gets the benefit of the doubt.
	 */
	if (can_watch(call) && !consult_watch(&refresh))
		budget->would_last = new_bytes > 0;
	bytes = stale_bytes(&refresh);
	if (is_over_budget(budget, bytes))
		return false;
	if (bytes > 0 && !has_trailers(call))
		await_writer(&refresh);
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

Copy *
copy_make(StoreCall *call, Oid table_id, CopyBudget *budget)
{
	Copy *copy = create_hold();
	MemoryContext caller = CurrentMemoryContext;
	bool owns_report = can_show_progress();
	volatile bool filled = false;

	PG_TRY();
	{
		filled = fill_copy(call, table_id, copy, budget);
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

/* ----
 * Keeping the copy of a classic or keyed filter good through a commit.
 * ----
 */

/* Once that has cost as much as a new copy would, and nobody has wanted this one, we stop. */
Copy *
copy_hold_for_write(const StoreCall *call, Marks marks)
{
	Layer *layer = &call->generation->definition.layers[0];
	uint64 tag = call->store->copy_tag;
	uint64 bits = (uint64) marks.count * layer->hashes;
	LayerCopy *pin;
	CopyDemand demand;
	Copy *copy;

	if (!can_watch(call) || bits > MAX_WATCHED_BITS || filter_settings.cache_size_kb == 0 ||
	    !layer_copy_exists(tag, layer))
		return NULL;
	copy = create_hold();
	pin = layer_copy_find(tag, layer);
	if (pin == NULL)
		return NULL;
	copy->pins[copy->layer_count++] = pin;
	copy->layers = layer;

	layer_copy_lock(pin);
	layer_copy_demand(pin)->upkeep_bytes += BYTES_PER_WATCHED_WRITE + bits * BYTES_PER_WATCHED_BIT;
	demand = *layer_copy_demand(pin);
	layer_copy_unlock(pin);
	if (demand.upkeep_bytes <= layer_bytes(layer) &&
	    redis_watch_takes_write(&call->redis, tag,
	                            !clock_reached(demand.checked_at_us + RECENT_DEMAND_US)))
		return copy;
	return NULL;
}

/*
 * Set the bits in the chunks that equalled Redis just before the write.  A chunk that someone was
 * reading meanwhile may lack them, whatever its time says.  So the next watch covers only those
 * that are stamped here, and those that are read later.
 */
static void
repeat_write(const Copy *copy, const WatchedBits *values, int count, const WatchReport *report)
{
	const Layer *layer = &copy->layers[0];
	ChunkState *states = layer_copy_chunks(copy->pins[0]);
	uint8 *cells = layer_copy_cells(copy->pins[0]);
	uint32 per_block = chunks_per_block(layer);
	bool *is_changed = palloc(layer_chunks(layer) * sizeof(bool));
	ChunkState changed = {.fresh_at_us = report->until_us};

	if (report->next_since_us != WATCH_KNOWS_NOTHING)
		changed = (ChunkState){report->until_us, report->next_since_us, .writer = MyProcPid};
	layer_copy_lock(copy->pins[0]);
	for (int64 n = layer_chunks(layer) - 1; n >= 0; n--)
	{
		is_changed[n] =
			is_covered(&states[n], report) && states[n].fresh_at_us < report->next_since_us;
		if (is_changed[n])
			states[n] = changed;
	}
	for (const WatchedBits *value = values; value < values + count; value++)
	{
		for (const uint32 *bit = value->offsets; bit < value->offsets + layer->hashes; bit++)
		{
			if (is_changed[value->key * per_block + *bit / BITS_PER_BYTE / CHUNK_BYTES])
				cell_raise(cells + (size_t) value->key * layer->block_bytes, *bit, 1);
		}
	}
	layer_copy_unlock(copy->pins[0]);
}

/* Returns false if the marks have yet to be written. */
static bool
write_through_watch(StoreCall *call, const Copy *copy, Marks marks)
{
	const Layout *layout = call->store->layout;
	const Layer *layer = &copy->layers[0];
	WatchedBits *values = palloc(marks.count * sizeof(WatchedBits));
	uint32 *offsets = palloc(((size_t) marks.count * layer->hashes + MAX_HASHES) * sizeof(uint32));
	WatchReport report;

	for (int i = 0; i < marks.count; i++, offsets += layer->hashes)
		values[i] = (WatchedBits){
			layout->locate(layout, layer, store_mark(call->store, marks, i), offsets), offsets};

	/* What was to go ahead of the write cannot ride on another connection. */
	redis_run_rider(&call->redis);
	if (!redis_watch_set_bits(&call->redis, watched_keys(call, layer), values, marks.count,
	                          layer->hashes, &report))
		return false;
	repeat_write(copy, values, marks.count, &report);
	return true;
}

void
copy_write_through(StoreCall *call, const Copy *copy, Marks marks)
{
	if (marks.count > 0 && (copy == NULL || !write_through_watch(call, copy, marks)))
		call->store->methods->add(call, marks);
}
