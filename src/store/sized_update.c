/*
 * sized_update.c
 *	  Changing the blocks of one sized layer.
 *
 * Every write is a script that first reads the block's trailer.  That keeps it from recreating a
 * lost block, and from overfilling one however many writers race.  Setting a value's cells one by
 * one costs Redis ten times as much as replacing the window that they lie in.  So, but for claims
 * and removals, the new bytes are computed here: a window for each value, or the whole block if it
 * gets many.  They are put in place if no other writer has got in between.
 *
 * Starting a script costs as much as replacing a window, so outside a cluster one script serves
 * many blocks.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "shmem/layer_copy.h"
#include "store/sized_definition.h"
#include "store/sized_update.h"
#include "util/clock.h"

/*
 * The start of most scripts that write a block.  ARGV[1] is the size of its cells, and ARGV[2] the
 * stamp to give it.
 * Dragonfly's Lua 5.4 unpacks floats, and would not return them as integers.
 */
#define READ_TRAILER                                                                               \
	"local key, size, stamp = KEYS[1], ARGV[1], tonumber(ARGV[2])\n"                               \
	"local trailer = redis.call('GETRANGE', key, size, size + 12)\n"                               \
	"if #trailer ~= 12 then return -1 end\n"                                                       \
	"local fill, old_stamp, sealed = struct.unpack('>I4I4I4', trailer)\n"                          \
	"fill, old_stamp, sealed = math.floor(fill), math.floor(old_stamp), math.floor(sealed)\n"

/*
 * A new number for a block's trailer.  A count of writes would not do: after Redis has gone back
 * to a snapshot, other writes would give other cells the same count.
 */
static uint32
next_stamp(void)
{
	static uint64 state;

	if (state == 0)
		state = random_id();
	state++;
	return (uint32) hash_bytes_extended((const uint8 *) &state, sizeof(state), 0) & PG_INT32_MAX;
}

/* Sending a value costs Redis about as much as sending this many bytes each way. */
#define BYTES_PER_VALUE_SENT 2048
#define MIN_DENSE_VALUES 32

/* The marks of an update that fall in one block. */
typedef struct BlockMarks
{
	uint32 block;
	const uint32 *positions;
	int count;
} BlockMarks;

/* The fewest values for which a block is better written whole. */
static inline int
layer_dense_values(const Layer *layer)
{
	return MIN_DENSE_VALUES + (int) (layer->block_bytes / BYTES_PER_VALUE_SENT);
}

static inline RedisEffect
layer_write_effect(const Layer *layer, bool atomic)
{
	return atomic || layer->cell_bits > 1 ? REDIS_WRITES_ONCE : REDIS_WRITES;
}

static inline void
layer_update_note_fill(LayerUpdate *update, double cells)
{
	update->fill_sum += cells / cells_per_block(&update->layer);
	update->blocks_visited++;
}

static inline bool
can_name_many_blocks(const StoreCall *call)
{
	return !call->store->needs_one_key && !redis_may_be_cluster(&call->redis);
}

/*
 * ARGV: size, and for each block the trailer as seen, the new one, a count, and that many offsets
 * and bytes in turn.  Returns whether it wrote to each.
 */
static const char patch_script[] =
	"local k, call, a, i, wrote = KEYS, redis.call, ARGV, 2, {}\n"
	"for n = 1, #k do\n"
	" local last = i + 2 + 2 * a[i + 2]\n"
	" wrote[n] = 0\n"
	" if call('GETRANGE', k[n], a[1], '-1') == a[i] then\n"
	"  for j = i + 3, last, 2 do call('SETRANGE', k[n], a[j], a[j + 1]) end\n"
	"  call('SETRANGE', k[n], a[1], a[i + 1])\n"
	"  wrote[n] = 1\n"
	" end\n"
	" i = last + 1\n"
	"end\n"
	"return wrote";

/* Add one block's arguments to that script.  Empty ranges are left out. */
static void
add_patch(RedisBatch *batch, const uint8 *seen_trailer, const uint8 *new_trailer,
          const BlockRange *ranges, int count)
{
	int used = 0;

	for (int i = 0; i < count; i++)
		used += ranges[i].length > 0;
	redis_arg(batch, seen_trailer, TRAILER_BYTES);
	redis_arg(batch, new_trailer, TRAILER_BYTES);
	redis_arg_int(batch, used);
	for (int i = 0; i < count; i++)
	{
		if (ranges[i].length == 0)
			continue;
		redis_arg_int(batch, ranges[i].offset);
		redis_arg(batch, ranges[i].bytes, ranges[i].length);
	}
}

/* ----
 * Checking, before a commit, that Redis would take a write to a sized filter.
 *
 * Writing a trailer back shows that its server takes our scripts and has memory for them.  For a
 * small write the same exchange reads each block's trailer and each mark's window, which spares the
 * write a round trip, unless the copy that sessions share has them.  Of the other blocks, a few
 * trailers tell how full the layer is, and the rest need only exist.
 * ----
 */

/* What the check asks about a block. */
typedef enum BlockCheck
{
	CHECK_NOTHING,
	CHECK_EXISTS,
	CHECK_TRAILER,
	CHECK_WINDOWS /* and the trailer */
} BlockCheck;

/* What the check found of one layer. */
typedef struct SeenLayer
{
	uint64 layer_id;
	uint8 *checks;                    /* a BlockCheck for each block */
	uint8 (*trailers)[TRAILER_BYTES]; /* by block */
	uint8 *windows;                   /* by position among the marks, or NULL */
	LayerCopy *copy;                  /* pinned for as long as this lasts, or NULL */
	MemoryContextCallback on_release;
} SeenLayer;

/* The most that is read of windows at a time. */
#define MAX_SEEN_BYTES (1024 * 1024)

/* A write from an older copy would too often find its windows changed. */
#define MAX_COPY_AGE_US (250 * US_PER_MS)

#define SAMPLED_TRAILERS 8
#define KEYS_PER_EXISTS 1024

/* One byte more than a trailer, to notice a block that is too long. */
#define TRAILER_READ_BYTES (TRAILER_BYTES + 1)

/* ARGV: size.  Uses every command that a write does, changes nothing, and returns the trailer. */
static const char rewrite_trailer_script[] =
	"local trailer = redis.call('GETRANGE', KEYS[1], ARGV[1], ARGV[1] + 12)\n"
	"if #trailer == 12 then\n"
	" redis.call('BITFIELD', KEYS[1])\n"
	" redis.call('SETRANGE', KEYS[1], ARGV[1], trailer)\n"
	"end\n"
	"return trailer";

static SeenLayer *
see_layer(const Layer *layer)
{
	SeenLayer *seen = palloc0(sizeof(SeenLayer));

	seen->layer_id = layer->id;
	seen->checks = palloc0(layer->blocks);
	seen->trailers = palloc((size_t) layer->blocks * TRAILER_BYTES);
	return seen;
}

static void
release_copy(void *copy)
{
	layer_copy_release(copy);
}

/* Decide what to ask about each block that the marks fall in.  "room" is for their windows. */
static SeenLayer *
plan_check(StoreCall *call, const Layer *layer, Marks marks, size_t room, bool may_skip_trailers)
{
	const bool *touched = layer_touched_blocks(call, layer, marks);
	MemoryContext caller =
		MemoryContextSwitchTo(call->seen_context ? call->seen_context : CurrentMemoryContext);
	SeenLayer *seen = see_layer(layer);
	size_t bytes = (size_t) marks.count * window_bytes(layer);
	bool reads_windows = call->seen_context != NULL && bytes <= room &&
	                     marks.count < (int64) layer_dense_values(layer) * layer->blocks;
	int64 since_us = clock_us() - MAX_COPY_AGE_US;
	int count = 0;

	if (call->seen_context != NULL)
		seen->copy = layer_copy_find(call->store->copy_tag, layer);
	if (seen->copy != NULL)
	{
		seen->on_release = (MemoryContextCallback){.func = release_copy, .arg = seen->copy};
		MemoryContextRegisterResetCallback(CurrentMemoryContext, &seen->on_release);
	}
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (!touched[block])
			continue;
		seen->checks[block] =
			may_skip_trailers && ++count > SAMPLED_TRAILERS ? CHECK_EXISTS : CHECK_TRAILER;

		/* A sealed block gets no write, which is what would show the copy to be wrong. */
		if (!reads_windows ||
		    (seen->copy != NULL &&
		     layer_copy_read(seen->copy, block, since_us, seen->trailers[block], NULL, 0) &&
		     !trailer_read(seen->trailers[block]).sealed))
			continue;
		seen->checks[block] = CHECK_WINDOWS;
		if (seen->windows == NULL)
			seen->windows = palloc(bytes);
	}
	MemoryContextSwitchTo(caller);
	return seen;
}

static void
request_window(RedisBatch *batch, StoreCall *call, const Layer *layer, Window window, uint8 *bytes)
{
	request_range(batch, block_key(call, layer, window.block), window.offset, window_bytes(layer));
	redis_reply_into(batch, bytes, window_bytes(layer));
}

void
sized_request_windows(RedisBatch *batch, StoreCall *call, const Layer *layer, Marks marks,
                      uint8 *windows)
{
	for (int i = 0; i < marks.count; i++)
		request_window(batch, call, layer, window_of(layer, store_mark(call->store, marks, i)),
		               windows + (size_t) i * window_bytes(layer));
}

/*
 * Outside a cluster all blocks are on one server, so only the first trailer is written back.  If a
 * trailer is later found unchanged, so are the windows that were read after it.
 */
static void
request_check(RedisBatch *batch, StoreCall *call, const Layer *layer, Marks marks,
              const SeenLayer *seen)
{
	bool may_be_cluster = redis_may_be_cluster(&call->redis);

	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (seen->checks[block] < CHECK_TRAILER)
			continue;
		if (may_be_cluster || redis_batch_length(batch) == 0)
		{
			redis_script(batch, rewrite_trailer_script, 1, block_key(call, layer, block));
			redis_arg_int(batch, layer->block_bytes);
		}
		else
			request_range(batch, block_key(call, layer, block), layer->block_bytes,
			              TRAILER_READ_BYTES);
	}
	for (int i = 0; seen->windows != NULL && i < marks.count; i++)
	{
		Window window = window_of(layer, store_mark(call->store, marks, i));

		if (seen->checks[window.block] == CHECK_WINDOWS)
			request_window(batch, call, layer, window,
			               seen->windows + (size_t) i * window_bytes(layer));
	}
}

/* Take the replies from *request on.  False if the layer is retired. */
static bool
receive_check(const RedisBatch *batch, int *request, StoreCall *call, const Layer *layer,
              Marks marks, SeenLayer *seen, double *fill)
{
	int received = 0;

	*fill = 0;
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		const RedisReply *reply;

		if (seen->checks[block] < CHECK_TRAILER)
			continue;
		reply = redis_reply_string(batch, (*request)++, TRAILER_READ_BYTES);
		if (reply->length != TRAILER_BYTES)
			return sized_block_missing(call, layer->id, block);
		memcpy(seen->trailers[block], reply->string, TRAILER_BYTES);
		*fill += (trailer_read(seen->trailers[block]).fill / cells_per_block(layer) - *fill) /
		         ++received;
	}
	for (int i = 0; seen->windows != NULL && i < marks.count; i++)
	{
		uint32 block = window_of(layer, store_mark(call->store, marks, i)).block;

		if (seen->checks[block] == CHECK_WINDOWS &&
		    redis_reply_string(batch, (*request)++, window_bytes(layer))->length <
		        window_bytes(layer))
			return sized_block_missing(call, layer->id, block);
	}
	return true;
}

/* Returns how many blocks are asked for. */
static int
request_existence(RedisBatch *batch, StoreCall *call, const Layer *layer, const SeenLayer *seen)
{
	int count = 0;

	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (seen->checks[block] != CHECK_EXISTS)
			continue;
		if (count++ % KEYS_PER_EXISTS == 0)
			redis_command(batch, "EXISTS", block_key(call, layer, block));
		else
			redis_arg_text(batch, block_key(call, layer, block));
		redis_allow_error(batch);
	}
	return count;
}

static bool
check_layers(StoreCall *call, const Layer *layers, int layer_count, Marks marks, double *fill,
             bool may_skip_trailers)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);
	List *seen = NIL;
	int64 missing = 0;
	int request = 0;
	int definition;

	redis_allow_head_start(batch);
	for (int l = 0; l < layer_count; l++)
	{
		seen = lappend(seen, plan_check(call, &layers[l], marks, MAX_SEEN_BYTES / layer_count,
		                                may_skip_trailers));
		request_check(batch, call, &layers[l], marks, llast(seen));
	}
	for (int l = 0; l < layer_count; l++)
		missing += request_existence(batch, call, &layers[l], list_nth(seen, l));
	definition = sized_request_definition(batch, call);
	redis_batch_run(batch);
	if (!sized_receive_definition(call, batch, definition))
		return false;

	for (int l = 0; l < layer_count; l++)
	{
		if (!receive_check(batch, &request, call, &layers[l], marks, list_nth(seen, l), fill))
			return false;
	}
	for (; request < definition; request++)
	{
		if (redis_reply(batch, request)->type == REPLY_ERROR)
			call->store->needs_one_key = true;
		else
			missing -= redis_reply_integer(batch, request, 0, KEYS_PER_EXISTS);
	}
	redis_batch_free(batch);

	/* The trailers will tell which block it is, and what that means. */
	if (missing != 0)
		return check_layers(call, layers, layer_count, marks, fill, false);
	if (call->seen_context != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(call->seen_context);

		call->seen_layers = list_copy(seen);
		MemoryContextSwitchTo(caller);
	}
	return true;
}

bool
sized_check_write(StoreCall *call, const Layer *layers, int layer_count, Marks marks, double *fill)
{
	return check_layers(call, layers, layer_count, marks, fill, can_name_many_blocks(call));
}

/* What the check of this call's write read of a layer, or NULL. */
static SeenLayer *
sized_seen_layer(const StoreCall *call, const Layer *layer)
{
	ListCell *cell;

	foreach(cell, call->seen_layers)
	{
		if (((SeenLayer *) lfirst(cell))->layer_id == layer->id)
			return lfirst(cell);
	}
	return NULL;
}

void
sized_check_blocks(StoreCall *call, const Layer *layer, const bool *wanted)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);
	SeenLayer *seen = see_layer(layer);
	int request = 0;
	double fill;

	for (uint32 block = 0; block < layer->blocks; block++)
		seen->checks[block] = wanted[block] ? CHECK_TRAILER : CHECK_NOTHING;
	request_check(batch, call, layer, (Marks){0}, seen);
	redis_batch_run(batch);
	receive_check(batch, &request, call, layer, (Marks){0}, seen, &fill);
	redis_batch_free(batch);
}

/* ----
 * Updating sized blocks window by window.
 *
 * A block's new windows are written if its trailer is still the one seen.  If another writer has
 * changed that, it has most likely changed other windows, so a second script compares each old
 * window before it writes the new one.  A block that was seen sealed needs no request at all.
 * ----
 */

/*
 * ARGV: size, stamp, limit, and for each window its first and last byte, the old bytes, the new
 * ones, and how many cells those set.  Stops at a window that has changed.  Returns how many it
 * wrote, the new fill and seal, and the old fill and stamp.
 */
static const char swap_windows_script[] = READ_TRAILER
	"local limit, done, old_fill = tonumber(ARGV[3]), 0, fill\n"
	"for i = 4, #ARGV, 5 do\n"
	" if sealed == 1 or redis.call('GETRANGE', key, ARGV[i], ARGV[i + 1]) ~= ARGV[i + 2] then\n"
	"  break\n"
	" end\n"
	" redis.call('SETRANGE', key, ARGV[i], ARGV[i + 3])\n"
	" fill, done = fill + ARGV[i + 4], done + 1\n"
	" if limit > 0 and fill >= limit then sealed = 1 end\n"
	"end\n"
	"if done > 0 then redis.call('SETRANGE', key, size, struct.pack('>I4I4I4', fill, stamp, sealed)) end\n"
	"return {done, fill, sealed, old_fill, old_stamp}";

/* Of windows in one round trip.  Much more would no longer fit in the processor's cache. */
#define BYTES_PER_TURN (256 * 1024)

/* Redis runs one script while we build the next. */
#define WINDOWS_PER_SCRIPT 32

/* The change to one block.  The arrays go by the members of its group. */
typedef struct Patch
{
	BlockMarks group;
	uint8 trailer[TRAILER_BYTES]; /* as it was seen */
	BlockRange *old;
	BlockRange *new; /* with a length of 0 if it is the same */
	int *fresh;      /* cells that each sets */

	Trailer after; /* once the first "done" members are written */
	int done;
} Patch;

static Patch *
begin_patch(const LayerUpdate *update, BlockMarks group)
{
	size_t size = window_bytes(&update->layer);
	Patch *patch = palloc(sizeof(Patch) + group.count * (2 * sizeof(BlockRange) + sizeof(int)));
	BlockRange *ranges = (BlockRange *) (patch + 1);
	uint8 *space = palloc(2 * size * group.count);

	*patch = (Patch){group, .old = ranges, .new = ranges + group.count,
	                 .fresh = (int *) (ranges + 2 * (size_t) group.count)};
	for (int i = 0; i < group.count; i++, space += 2 * size)
	{
		const uint8 *mark = store_mark(update->call->store, update->marks, group.positions[i]);

		patch->old[i] = (BlockRange){window_of(&update->layer, mark).offset, size, space};
		patch->new[i] = (BlockRange){patch->old[i].offset, size, space + size};
	}
	return patch;
}

/* Fill in the trailer and the old windows from the check or the copy, if either has them. */
static bool
recall_windows(const SeenLayer *seen, Patch *patch, int64 now_us)
{
	const BlockMarks *group = &patch->group;

	if (seen == NULL)
		return false;
	if (seen->checks[group->block] != CHECK_WINDOWS)
		return seen->copy != NULL &&
		       layer_copy_read(seen->copy, group->block, now_us - MAX_COPY_AGE_US, patch->trailer,
		                       patch->old, group->count);
	memcpy(patch->trailer, seen->trailers[group->block], TRAILER_BYTES);
	for (int i = 0; i < group->count; i++)
		memcpy(patch->old[i].bytes,
		       seen->windows + (size_t) group->positions[i] * patch->old[i].length,
		       patch->old[i].length);
	return true;
}

/* Otherwise from Redis.  Returns false if a block is short. */
static bool
read_windows(const LayerUpdate *update, List *patches)
{
	const Layer *layer = &update->layer;
	RedisBatch *batch = redis_batch_create(&update->call->redis, REDIS_READS);
	int request = 0;
	bool whole = true;
	ListCell *cell;

	foreach(cell, patches)
	{
		Patch *patch = lfirst(cell);
		uint32 block = patch->group.block;

		request_range(batch, block_key(update->call, layer, block), layer->block_bytes,
		              TRAILER_BYTES);
		redis_reply_into(batch, patch->trailer, TRAILER_BYTES);
		for (const BlockRange *old = patch->old; old < patch->old + patch->group.count; old++)
			request_window(batch, update->call, layer, (Window){block, .offset = old->offset},
			               old->bytes);
	}
	redis_batch_run(batch);
	foreach(cell, patches)
	{
		for (int i = 0; i <= ((Patch *) lfirst(cell))->group.count; i++)
		{
			uint32 length = i == 0 ? TRAILER_BYTES : window_bytes(layer);

			whole &= redis_reply_string(batch, request++, length)->length == length;
		}
	}
	redis_batch_free(batch);
	return whole;
}

/* Set the outcomes that the marks will have if they are written.  Returns whether any need be. */
static bool
compute_windows(LayerUpdate *update, Patch *patch)
{
	const Layer *layer = &update->layer;
	bool was_sealed;
	bool changes = false;

	patch->after = trailer_read(patch->trailer);
	was_sealed = patch->after.sealed;
	for (int i = 0; i < patch->group.count; i++)
	{
		uint32 position = patch->group.positions[i];
		uint64 pattern =
			window_of(layer, store_mark(update->call->store, update->marks, position)).pattern;
		const BlockRange *old = &patch->old[i];
		int earlier = i - 1;

		if (was_sealed)
		{
			update->outcomes[position] =
				window_count(layer, pattern, old->bytes) ? OUTCOME_PRESENT : OUTCOME_ABSENT;
			patch->done++;
			continue;
		}

		/* A mark that shares its window starts from what the one before it leaves there. */
		while (earlier >= 0 && patch->old[earlier].offset != old->offset)
			earlier--;
		if (earlier >= 0)
			memcpy(old->bytes, patch->new[earlier].bytes, old->length);
		memcpy(patch->new[i].bytes, old->bytes, old->length);
		patch->fresh[i] = window_add(layer, pattern, patch->new[i].bytes);
		update->outcomes[position] = patch->fresh[i] > 0 ? OUTCOME_CHANGED : OUTCOME_PRESENT;
		patch->new[i].length = patch->fresh[i] == 0 && layer->cell_bits == 1 ? 0 : old->length;
		if (patch->after.sealed)
			continue;
		changes |= patch->new[i].length > 0;
		patch->after.fill += patch->fresh[i];
		patch->after.sealed = layer->limit > 0 && patch->after.fill >= layer->limit;
		patch->done++;
	}
	patch->after.changes = next_stamp();
	return changes;
}

/* One script for all of these patches.  If it fails, they count as refused. */
static void
request_patches(RedisBatch *batch, const LayerUpdate *update, List *patches)
{
	const Layer *layer = &update->layer;
	ListCell *cell;

	foreach(cell, patches)
	{
		const char *key = block_key(update->call, layer, ((Patch *) lfirst(cell))->group.block);

		if (foreach_current_index(cell) == 0)
			redis_script(batch, patch_script, list_length(patches), key);
		else
			redis_arg_text(batch, key);
	}
	redis_arg_int(batch, layer->block_bytes);
	foreach(cell, patches)
	{
		const Patch *patch = lfirst(cell);
		uint8 trailer[TRAILER_BYTES];

		trailer_write(patch->after, trailer);
		add_patch(batch, patch->trailer, trailer, patch->new, patch->done);
	}
	if (list_length(patches) > 1)
		redis_allow_error(batch);
}

static void
request_swap(RedisBatch *batch, const LayerUpdate *update, const Patch *patch)
{
	const Layer *layer = &update->layer;

	redis_script(batch, swap_windows_script, 1, block_key(update->call, layer, patch->group.block));
	redis_arg_int(batch, layer->block_bytes);
	redis_arg_int(batch, patch->after.changes);
	redis_arg_int(batch, layer->limit);
	for (int i = 0; i < patch->group.count; i++)
	{
		const BlockRange *old = &patch->old[i];

		redis_arg_int(batch, old->offset);
		redis_arg_int(batch, old->offset + old->length - 1);
		redis_arg(batch, old->bytes, old->length);
		redis_arg(batch, patch->new[i].bytes, old->length);
		redis_arg_int(batch, patch->fresh[i]);
	}
}

/* If the block is gone, nothing is done, and the next try will tell why. */
static void
receive_swap(const RedisBatch *batch, int request, Patch *patch)
{
	const RedisReply *reply;

	patch->done = 0;
	if (redis_reply(batch, request)->type == REPLY_INTEGER)
	{
		redis_reply_integer(batch, request, -1, -1);
		return;
	}
	reply = redis_reply_integers(batch, request, 5, PG_UINT32_MAX);
	if (reply[0].integer > patch->group.count)
		redis_reply_unexpected(batch, request);
	patch->done = (int) reply[0].integer;
	patch->after.fill = (uint32) reply[1].integer;
	patch->after.sealed = (uint32) reply[2].integer;
	trailer_write((Trailer){(uint32) reply[3].integer, (uint32) reply[4].integer, 0},
	              patch->trailer);
}

static void
note_patch(LayerUpdate *update, const SeenLayer *seen, const Patch *patch)
{
	uint8 trailer[TRAILER_BYTES];

	layer_update_note_fill(update, patch->after.fill);
	trailer_write(patch->after, trailer);
	if (seen != NULL && seen->copy != NULL && patch->done > 0)
		layer_copy_write(seen->copy, patch->group.block, patch->trailer, trailer, patch->new,
		                 patch->done);
}

/* Returns the patches that Redis refused.  "scripts" has a List of patches for each request. */
static List *
receive_patches(const RedisBatch *batch, LayerUpdate *update, const SeenLayer *seen, List *scripts)
{
	List *refused = NIL;

	for (int request = 0; request < list_length(scripts); request++)
	{
		List *patches = list_nth(scripts, request);
		const RedisReply *wrote = NULL;
		ListCell *cell;

		if (redis_reply(batch, request)->type == REPLY_ERROR)
			update->call->store->needs_one_key = true;
		else
			wrote = redis_reply_integers(batch, request, list_length(patches), 1);
		foreach(cell, patches)
		{
			if (wrote != NULL && wrote[foreach_current_index(cell)].integer == 1)
				note_patch(update, seen, lfirst(cell));
			else
				refused = lappend(refused, lfirst(cell));
		}
	}
	return refused;
}

/*
 * Write the patches that have their old windows or, with "recall", can get them without Redis.
 * Returns the others.  A script that fails may have written some blocks, so counters go singly.
 */
static List *
apply_patches(LayerUpdate *update, const SeenLayer *seen, List *patches, bool recall)
{
	StoreCall *call = update->call;
	RedisEffect effect = layer_write_effect(&update->layer, false);
	RedisBatch *batch = redis_batch_create(&call->redis, effect);
	int per_script = effect == REDIS_WRITES && can_name_many_blocks(call) ? WINDOWS_PER_SCRIPT : 1;
	int64 now_us = clock_us();
	List *unknown = NIL;
	List *scripts = NIL;
	List *refused;
	ListCell *cell;

	redis_allow_head_start(batch);
	for (int next = 0; next < list_length(patches);)
	{
		List *script = NIL;

		for (int windows = 0; windows < per_script && next < list_length(patches); next++)
		{
			Patch *patch = list_nth(patches, next);

			if (recall && !recall_windows(seen, patch, now_us))
				unknown = lappend(unknown, patch);
			else if (compute_windows(update, patch))
			{
				script = lappend(script, patch);
				windows += patch->done;
			}
			else if (recall && seen->checks[patch->group.block] != CHECK_WINDOWS)
			{
				/* Only the copy says that it needs no write, and Redis may have gone back. */
				patch->done = 0;
				unknown = lappend(unknown, patch);
			}
		}
		if (script == NIL)
			break;
		request_patches(batch, update, script);
		scripts = lappend(scripts, script);
	}
	if (scripts != NIL && effect == REDIS_WRITES)
		skipped_join_write(batch, call);
	redis_batch_run(batch);
	refused = receive_patches(batch, update, seen, scripts);

	redis_batch_reset(batch);
	foreach(cell, refused)
		request_swap(batch, update, lfirst(cell));
	redis_batch_run(batch);
	foreach(cell, refused)
	{
		receive_swap(batch, foreach_current_index(cell), lfirst(cell));
		note_patch(update, seen, lfirst(cell));
	}
	redis_batch_free(batch);
	return unknown;
}

/*
 * Add these groups of the update's marks, and set their outcomes.  The marks
 * that another writer got in the way of are left at the start of "groups".
 * Returns the number of such groups.
 */
static int
sized_update_windows(LayerUpdate *update, BlockMarks *groups, int group_count)
{
	const SeenLayer *seen = sized_seen_layer(update->call, &update->layer);
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis windows", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	int unfinished = 0;

	for (int next = 0; next < group_count; MemoryContextReset(scratch))
	{
		List *patches = NIL;
		List *unknown;
		ListCell *cell;

		for (size_t bytes = 0; next < group_count && bytes < BYTES_PER_TURN; next++)
		{
			patches = lappend(patches, begin_patch(update, groups[next]));
			bytes += (size_t) groups[next].count * window_bytes(&update->layer);
		}
		unknown = apply_patches(update, seen, patches, true);
		if (unknown != NIL && read_windows(update, unknown))
			apply_patches(update, seen, unknown, false);
		foreach(cell, patches)
		{
			const Patch *patch = lfirst(cell);
			BlockMarks group = patch->group;

			if (patch->done < group.count)
				groups[unfinished++] = (BlockMarks){group.block, group.positions + patch->done,
				                                    group.count - patch->done};
		}
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return unfinished;
}

/* ----
 * Updating sized blocks in Redis, value by value.
 * ----
 */

#define CELLS_PER_SCRIPT 512

/* ARGV: size, stamp, cell type, hashes, limit, action, cells.  Returns the outcomes and fill. */
static const char update_script[] = READ_TRAILER
	"local cell, hashes, limit, action = ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6]\n"
	"local function run(first, verb, amount, seen)\n"
	" local ops, n = {'OVERFLOW', 'SAT'}, 2\n"
	" for h = 1, hashes do if not seen or seen[h] < 15 then\n"
	"  ops[n + 1], ops[n + 2], ops[n + 3], ops[n + 4] = verb, cell, ARGV[first + h], amount\n"
	"  n = n + (amount and 4 or 3)\n"
	" end end\n"
	" return redis.call('BITFIELD', key, unpack(ops, 1, n))\n"
	"end\n"
	"local function count(cells, value)\n"
	" local n = 0\n"
	" for h = 1, #cells do if cells[h] == value then n = n + 1 end end\n"
	" return n\n"
	"end\n"
	"if action == 'seal' then sealed = 1 end\n"
	"local out = {}\n"
	"for first = 6, #ARGV - 1, hashes do\n"
	" local outcome = 2\n"
	" if action == 'add' and sealed == 0 then\n"
	"  local fresh = cell == 'u1' and count(run(first, 'SET', '1'), 0)\n"
	"   or count(run(first, 'INCRBY', '1'), 1)\n"
	"  fill, outcome = fill + fresh, math.min(fresh, 1)\n"
	"  if limit > 0 and fill >= limit then sealed = 1 end\n"
	" else\n"
	"  local seen = run(first, 'GET')\n"
	"  if count(seen, 0) == 0 then outcome = 0 end\n"
	"  if outcome == 0 and action == 'remove' then\n"
	"   fill, outcome = math.max(fill - count(run(first, 'INCRBY', '-1', seen), 0), 0), 1\n"
	"  end\n"
	" end\n"
	" out[#out + 1] = outcome\n"
	"end\n"
	"redis.call('SETRANGE', key, size, struct.pack('>I4I4I4', fill, stamp, sealed))\n"
	"out[#out + 1] = fill\n"
	"return out";

static const char *const action_names[] = {"add", "seal", "remove"};

static void
request_update(RedisBatch *batch, StoreCall *call, const Layer *layer, uint32 block, Action action)
{
	redis_script(batch, update_script, 1, block_key(call, layer, block));
	redis_arg_int(batch, layer->block_bytes);
	redis_arg_int(batch, next_stamp());
	redis_arg_text(batch, layer->cell_bits == 1 ? "u1" : "u" CppAsString2(COUNTER_BITS));
	redis_arg_int(batch, layer->hashes);
	redis_arg_int(batch, layer->limit);
	redis_arg_text(batch, action_names[action]);
}

/* The reply to an update of "count" values, or NULL if the layer is retired. */
static const RedisReply *
update_reply(StoreCall *call, const Layer *layer, const RedisBatch *batch, int request,
             uint32 block, int count)
{
	const RedisReply *reply;

	if (redis_reply(batch, request)->type == REPLY_INTEGER)
	{
		redis_reply_integer(batch, request, -1, -1);
		sized_block_missing(call, layer->id, block);
		return NULL;
	}
	reply = redis_reply_integers(batch, request, count + 1, PG_UINT32_MAX);
	for (int i = 0; i < count; i++)
	{
		if (reply[i].integer > OUTCOME_ABSENT)
			redis_reply_unexpected(batch, request);
	}
	return reply;
}

/* Apply the update to these groups of its marks, and set their outcomes. */
static void
sized_update_single_values(LayerUpdate *update, BlockMarks *groups, int group_count)
{
	StoreCall *call = update->call;
	const Layer *layer = &update->layer;
	RedisBatch *batch = redis_batch_create(&call->redis, layer_write_effect(layer, update->atomic));
	int per_script = CELLS_PER_SCRIPT / layer->hashes;
	List *sent = NIL;
	uint32 cells[MAX_HASHES];
	ListCell *cell;

	while (group_count > 0)
	{
		BlockMarks *sent_group = palloc(sizeof(BlockMarks));

		*sent_group =
			(BlockMarks){groups->block, groups->positions, Min(groups->count, per_script)};
		sent = lappend(sent, sent_group);
		request_update(batch, call, layer, sent_group->block, update->action);
		for (int i = 0; i < sent_group->count; i++)
		{
			sized_layout.locate(&sized_layout, layer,
			                    store_mark(call->store, update->marks, sent_group->positions[i]),
			                    cells);
			for (int h = 0; h < layer->hashes; h++)
				redis_arg_int(batch, (int64) cells[h] * layer->cell_bits);
		}
		groups->positions += sent_group->count;
		groups->count -= sent_group->count;
		if (groups->count == 0)
		{
			groups++;
			group_count--;
		}
		if (group_count > 0 && !redis_batch_is_full(batch))
			continue;

		redis_batch_run(batch);
		foreach(cell, sent)
		{
			const RedisReply *reply;

			sent_group = lfirst(cell);
			reply = update_reply(call, layer, batch, foreach_current_index(cell), sent_group->block,
			                     sent_group->count);
			for (int i = 0; i < sent_group->count; i++)
				update->outcomes[sent_group->positions[i]] =
					reply ? reply[i].integer : OUTCOME_RETIRED;
			if (reply != NULL)
				layer_update_note_fill(update, (double) reply[sent_group->count].integer);
		}
		redis_batch_reset(batch);
		list_free_deep(sent);
		sent = NIL;
	}
	redis_batch_free(batch);
}

/* ----
 * Updating sized blocks whole: reading one, changing it here, and writing it back.
 * ----
 */

#define BLOCKS_PER_BATCH 8
#define MARKS_PER_TURN 128

/* Redis cannot add counters in bulk, so a block of them is rewritten until no writer interferes. */
#define WRITE_ATTEMPTS 500

/* A block as it was read, and as we want it. */
typedef struct LocalBlock
{
	uint32 block;
	uint8 seen_trailer[TRAILER_BYTES];
	uint8 *bytes; /* cells, then trailer */
	bool changed;
	bool refused; /* by Redis, because of a racing writer */
} LocalBlock;

/*
 * For a block of bits that has changed since it was read.  KEYS[2] is scratch
 * space; ARGV: size, stamp, limit, the new block.  The limit has some slack, or a
 * trickle of other writes could keep a nearly full block from ever fitting.
 */
static const char union_script[] =
	READ_TRAILER "local limit = tonumber(ARGV[3])\n"
				 "if limit > 0 and sealed == 1 then return 0 end\n" BEGIN_SCRATCH
				 "redis.call('SET', KEYS[2], ARGV[4], 'PX', 60000)\n"
				 "redis.call('BITOP', 'OR', KEYS[2], KEYS[2], key)\n"
				 "local cells = redis.call('GETRANGE', KEYS[2], 0, size - 1)\n"
				 "fill = redis.call('BITCOUNT', KEYS[2], 0, size - 1)\n"
				 "redis.call('UNLINK', KEYS[2])\n" END_SCRATCH
				 "if limit > 0 and fill > limit + limit / 256 then return 0 end\n"
				 "if ARGV[4]:byte(-1) == 1 or (limit > 0 and fill >= limit) then sealed = 1 end\n"
				 "redis.call('SETRANGE', key, 0, cells)\n"
				 "redis.call('SETRANGE', key, size, struct.pack('>I4I4I4', fill, stamp, sealed))\n"
				 "return 1";

/* Returns false if the layer is retired. */
static bool
read_local_blocks(StoreCall *call, const Layer *layer, LocalBlock *locals, int count)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	uint32 length = layer->block_bytes + TRAILER_BYTES;

	for (int i = 0; i < count; i++)
	{
		request_range(batch, block_key(call, layer, locals[i].block), 0, length);
		redis_reply_into(batch, locals[i].bytes, length);
	}
	redis_batch_run(batch);
	for (int i = 0; i < count; i++)
	{
		if (redis_reply_string(batch, i, length)->length < length)
			return sized_block_missing(call, layer->id, locals[i].block);
		memcpy(locals[i].seen_trailer, locals[i].bytes + layer->block_bytes, TRAILER_BYTES);
		locals[i].changed = false;
		locals[i].refused = false;
	}
	redis_batch_free(batch);
	return true;
}

static void
request_block_write(RedisBatch *batch, StoreCall *call, const Layer *layer, const LocalBlock *local,
                    bool force)
{
	const char *key = block_key(call, layer, local->block);

	if (!local->refused)
	{
		redis_script(batch, patch_script, 1, key);
		redis_arg_int(batch, layer->block_bytes);
		add_patch(batch, local->seen_trailer, local->bytes + layer->block_bytes,
		          &(BlockRange){0, layer->block_bytes, local->bytes}, 1);
		return;
	}
	redis_script(batch, union_script, 2, key);
	redis_arg_text(batch, redis_sibling_key(key, ":new"));
	redis_arg_int(batch, layer->block_bytes);
	redis_arg_int(batch, next_stamp());
	redis_arg_int(batch, force ? 0 : layer->limit);
	redis_arg(batch, local->bytes, layer->block_bytes + TRAILER_BYTES);

	/* It needs more rights than were checked before the commit, and there is another way. */
	redis_allow_error(batch);
}

/*
 * With "force", a block may end up over its limit.  A missing block counts as a
 * refusal: reading it again will tell why it is gone.
 */
static void
write_local_blocks(StoreCall *call, const Layer *layer, LocalBlock *locals, int count, bool force)
{
	RedisBatch *batch = redis_batch_create(&call->redis, layer_write_effect(layer, false));
	const SeenLayer *seen = sized_seen_layer(call, layer);

	redis_allow_head_start(batch);

	/* First replace the blocks; then, for bits, OR into those that had changed. */
	for (int round = 0; round < (layer->cell_bits == 1 ? 2 : 1); round++)
	{
		int request = 0;

		for (int i = 0; i < count; i++)
		{
			if (round == 0 ? locals[i].changed : locals[i].refused)
				request_block_write(batch, call, layer, &locals[i], force);
		}
		redis_batch_run(batch);
		for (int i = 0; i < count; i++)
		{
			if (!(round == 0 ? locals[i].changed : locals[i].refused))
				continue;
			if (round == 0)
				locals[i].refused = redis_reply_integers(batch, request, 1, 1)->integer == 0;
			else
				locals[i].refused = redis_reply(batch, request)->type == REPLY_ERROR ||
				                    redis_reply_integer(batch, request, -1, 1) != 1;
			request++;
			if (round == 0 && !locals[i].refused && seen != NULL && seen->copy != NULL)
				layer_copy_write(seen->copy, locals[i].block, locals[i].seen_trailer,
				                 locals[i].bytes + layer->block_bytes,
				                 &(BlockRange){0, layer->block_bytes, locals[i].bytes}, 1);
		}
		redis_batch_reset(batch);
	}
	redis_batch_free(batch);
}

/* Do to a window what update_script would. */
static inline Outcome
add_to_window(const Layer *layer, Window window, LocalBlock *local, Trailer *trailer)
{
	uint8 *bytes = local->bytes + window.offset;
	int fresh;

	if (trailer->sealed)
		return window_count(layer, window.pattern, bytes) ? OUTCOME_PRESENT : OUTCOME_ABSENT;
	fresh = window_add(layer, window.pattern, bytes);
	local->changed |= fresh > 0 || layer->cell_bits > 1;
	trailer->fill += fresh;
	trailer->sealed = layer->limit > 0 && trailer->fill >= layer->limit;
	return fresh > 0 ? OUTCOME_CHANGED : OUTCOME_PRESENT;
}

/*
 * Add the first MARKS_PER_TURN of the "left" marks.  Each step is taken for all,
 * so that cache misses overlap, and the next turn's marks are fetched meanwhile.
 */
static void
add_marks_to_block(const LayerUpdate *update, const uint32 *positions, int left, LocalBlock *local)
{
	const Layer layer = update->layer;
	const uint8 *marks = update->marks.bytes;
	uint8 *outcomes = update->outcomes;
	uint8 *bytes = local->bytes;
	int count = Min(left, MARKS_PER_TURN);
	Trailer trailer = trailer_read(bytes + layer.block_bytes);
	bool has_room = layer.cell_bits == 1 && !trailer.sealed &&
	                (layer.limit == 0 || trailer.fill + count * layer.hashes < layer.limit);
	uint32 added = 0;
	Window windows[MARKS_PER_TURN];

	for (int i = 0; i < count; i++)
	{
		windows[i] = window_of(&layer, marks + positions[i] * sizeof(SizedMark));
		window_prefetch(&layer, windows[i].pattern, bytes + windows[i].offset);
	}
	for (int i = 0; i < count; i++)
	{
		if (i + MARKS_PER_TURN < left)
			__builtin_prefetch(marks + positions[i + MARKS_PER_TURN] * sizeof(SizedMark));
		if (has_room)
		{
			uint32 fresh = window_add(&layer, windows[i].pattern, bytes + windows[i].offset);

			added += fresh;
			outcomes[positions[i]] = fresh > 0 ? OUTCOME_CHANGED : OUTCOME_PRESENT;
		}
		else
			outcomes[positions[i]] = add_to_window(&layer, windows[i], local, &trailer);
	}
	local->changed |= added > 0;
	trailer.fill += added;
	trailer.changes = next_stamp();
	trailer_write(trailer, bytes + layer.block_bytes);
}

/* The groups take turns, so that together they make one pass over the marks and not one each. */
static void
add_groups_to_blocks(const LayerUpdate *update, const BlockMarks *groups, LocalBlock *locals,
                     int count)
{
	bool more = true;

	for (int done = 0; more; done += MARKS_PER_TURN)
	{
		CHECK_FOR_INTERRUPTS();
		more = false;
		for (int i = 0; i < count; i++)
		{
			if (done >= groups[i].count)
				continue;
			add_marks_to_block(update, groups[i].positions + done, groups[i].count - done,
			                   &locals[i]);
			more = true;
		}
	}
}

/*
 * Add these groups of the update's marks, and set their outcomes.  The groups
 * that lost a race with another writer are moved to the front, and counted.
 */
static int
sized_update_whole_blocks(LayerUpdate *update, BlockMarks *groups, int group_count)
{
	const Layer *layer = &update->layer;
	size_t length = TYPEALIGN(CACHE_LINE_BYTES, layer->block_bytes + TRAILER_BYTES);
	uint8 *space = palloc(Min(group_count, BLOCKS_PER_BATCH) * length + CACHE_LINE_BYTES);
	uint8 *aligned = (uint8 *) TYPEALIGN(CACHE_LINE_BYTES, space);
	LocalBlock locals[BLOCKS_PER_BATCH];
	int refused = 0;

	for (int first = 0; first < group_count; first += BLOCKS_PER_BATCH)
	{
		int count = Min(BLOCKS_PER_BATCH, group_count - first);
		bool readable;

		for (int i = 0; i < count; i++)
			locals[i] = (LocalBlock){groups[first + i].block, .bytes = aligned + i * length};
		readable = read_local_blocks(update->call, layer, locals, count);
		if (readable)
		{
			add_groups_to_blocks(update, &groups[first], locals, count);
			write_local_blocks(update->call, layer, locals, count, false);
		}
		for (int i = 0; i < count; i++)
		{
			if (!readable || locals[i].refused)
				groups[refused++] = groups[first + i];
			else
				layer_update_note_fill(update,
				                       trailer_read(locals[i].bytes + layer->block_bytes).fill);
		}
	}
	pfree(space);
	return refused;
}

bool
sized_read_chunk(StoreCall *call, const Layer *layer, ChunkCells *chunk)
{
	LocalBlock local = {(uint32) chunk->number, .bytes = chunk->cells};

	if (!read_local_blocks(call, layer, &local, 1))
		return false;
	chunk->sealed = trailer_read(local.seen_trailer).sealed;
	return true;
}

static void
add_chunk_to_block(const Layer *layer, const ChunkCells *chunk, LocalBlock *local)
{
	Trailer trailer = trailer_read(local->seen_trailer);

	cells_union(local->bytes, chunk->cells, chunk->length, layer->cell_bits);
	trailer.fill = (uint32) cells_in_use(local->bytes, chunk->length, layer->cell_bits);
	trailer.changes = next_stamp();

	/* A value that a sealed block turned away is in the next layer, where claims must follow it. */
	trailer.sealed |= chunk->sealed || (layer->limit > 0 && trailer.fill >= layer->limit);
	trailer_write(trailer, local->bytes + chunk->length);
	local->changed = true;
}

void
sized_write_chunk(StoreCall *call, const Layer *layer, const ChunkCells *chunk, bool only)
{
	LocalBlock local = {(uint32) chunk->number, .bytes = palloc(chunk->length + TRAILER_BYTES)};

	for (int attempt = 0; attempt < WRITE_ATTEMPTS; attempt++)
	{
		if (!read_local_blocks(call, layer, &local, 1))
			return;

		/* An earlier try may have reached Redis before it failed. */
		if (only)
			memset(local.bytes, 0, chunk->length);
		add_chunk_to_block(layer, chunk, &local);
		write_local_blocks(call, layer, &local, 1, true);
		if (!local.refused)
			return;
	}
	ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
	                errmsg("other writers keep changing filter \"%s\"", call->name),
	                errhint("Merge when it has fewer writers.")));
}

/* ----
 * Choosing a way for each block.
 * ----
 */

/* Tries at writing a block whole before falling back to single values, which cannot be refused. */
#define WHOLE_BLOCK_ATTEMPTS 3

void
sized_update_layer(LayerUpdate *update)
{
	const Layer *layer = &update->layer;
	int dense_values = layer_dense_values(layer);
	bool is_local = update->action == ACTION_ADD && !update->atomic;
	uint32 *blocks = palloc(update->count * sizeof(uint32));
	int group_limit = (int) Min(layer->blocks, (uint32) update->count);
	BlockMarks *dense = palloc(group_limit * sizeof(BlockMarks));
	BlockMarks *sparse = palloc(group_limit * sizeof(BlockMarks));
	int dense_count = 0;
	int sparse_count = 0;
	Grouping grouping;

	for (int i = 0; i < update->count; i++)
	{
		size_t position = update->positions != NULL ? update->positions[i] : (size_t) i;

		blocks[i] = window_of(layer, update->marks.bytes + position * sizeof(SizedMark)).block;
	}
	grouping = group_by_block(blocks, update->count, layer->blocks);
	pfree(blocks);
	for (int i = 0; update->positions != NULL && i < update->count; i++)
		grouping.order[i] = update->positions[grouping.order[i]];

	for (uint32 block = 0; block < layer->blocks; block++)
	{
		BlockMarks group = {block, grouping.order + grouping.starts[block],
		                    (int) (grouping.starts[block + 1] - grouping.starts[block])};

		if (group.count >= dense_values && is_local)
			dense[dense_count++] = group;
		else if (group.count > 0)
			sparse[sparse_count++] = group;
	}
	if (is_local)
		sparse_count = sized_update_windows(update, sparse, sparse_count);
	for (int attempt = 0; attempt < WHOLE_BLOCK_ATTEMPTS && dense_count > 0; attempt++)
		dense_count = sized_update_whole_blocks(update, dense, dense_count);
	memcpy(sparse + sparse_count, dense, dense_count * sizeof(BlockMarks));
	sized_update_single_values(update, sparse, sparse_count + dense_count);
	pfree(grouping.order);
}
