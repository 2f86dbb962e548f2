/*
 * sized_update.c
 *	  Changing the blocks of one sized layer.
 *
 * Every write is a script that first reads the block's trailer.  That keeps it
 * from recreating a lost block, and from overfilling one however many writers
 * race.  A block that gets few values is updated window by window if the
 * rehearsal has read those, and otherwise in Redis, value by value.
 * One that gets many is read, updated here, and written back.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"

#include "store/sized_definition.h"
#include "store/sized_update.h"

/* ----
 * One change to a sized layer, as the two ways of making it share it.
 * ----
 */

/*
 * The start of every script that writes a block.  ARGV[1] is the size of its cells, and ARGV[2] the
 * stamp to give it.
 * Dragonfly's Lua 5.4 unpacks floats, and would not return the fill as an integer.
 */
#define READ_TRAILER                                                                               \
	"local key, size, stamp = KEYS[1], ARGV[1], tonumber(ARGV[2])\n"                               \
	"local trailer = redis.call('GETRANGE', key, size, size + 12)\n"                               \
	"if #trailer ~= 12 then return -1 end\n"                                                       \
	"local fill, _, sealed = struct.unpack('>I4I4I4', trailer)\n"                                  \
	"fill = math.floor(fill)\n"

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

/* ----
 * Checking, before a commit, that Redis would take a write to a sized filter.
 *
 * Reading a block's trailer shows that the block is whole.  Writing a trailer
 * back shows that its server takes our scripts and has memory for them.  For a
 * small write the same exchange reads each mark's window, from which
 * seen_windows.c makes the write itself cheap.
 * ----
 */

/* What a rehearsal read of one layer. */
typedef struct SeenLayer
{
	uint64 layer_id;
	bool *sealed;   /* by block, for those that a mark falls in */
	uint8 *windows; /* by position among the marks */
} SeenLayer;

/* The most that is read of windows, in all layers together. */
#define MAX_SEEN_BYTES (2 * 1024 * 1024)

/* One byte more than a trailer, to notice a block that is too long. */
#define TRAILER_READ_BYTES (TRAILER_BYTES + 1)

struct Rehearsal
{
	List *layers; /* of SeenLayer */
};

/* ARGV: size.  Uses every command that a write does, changes nothing, and returns the trailer. */
static const char rewrite_trailer_script[] =
	"local trailer = redis.call('GETRANGE', KEYS[1], ARGV[1], ARGV[1] + 12)\n"
	"if #trailer == 12 then\n"
	" redis.call('BITFIELD', KEYS[1])\n"
	" redis.call('SETRANGE', KEYS[1], ARGV[1], trailer)\n"
	"end\n"
	"return trailer";

/* Outside a cluster all blocks are on one server, so only the first is written back. */
static void
request_trailers(RedisBatch *batch, StoreCall *call, const Layer *layer, const bool *wanted)
{
	bool may_be_cluster = redis_may_be_cluster(&call->redis);

	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (!wanted[block])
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
}

/* Take the replies from *request on.  "sealed" may be NULL.  False if the layer is retired. */
static bool
receive_trailers(const RedisBatch *batch, int *request, StoreCall *call, const Layer *layer,
                 const bool *wanted, bool *sealed, double *fill)
{
	int received = 0;

	*fill = 0;
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		const RedisReply *reply;
		Trailer trailer;

		if (!wanted[block])
			continue;
		reply = redis_reply_string(batch, (*request)++, TRAILER_READ_BYTES);
		if (reply->length != TRAILER_BYTES)
			return sized_block_missing(call, layer->id, block);
		trailer = trailer_read((const uint8 *) reply->string);
		*fill += (trailer.fill / cells_per_block(layer) - *fill) / ++received;
		if (sealed != NULL)
			sealed[block] = trailer.sealed;
	}
	return true;
}

static bool
windows_are_useful(const StoreCall *call, const Layer *layers, int layer_count, Marks marks)
{
	const Layer *last = &layers[layer_count - 1];
	double bytes = 0;

	for (int l = 0; l < layer_count; l++)
		bytes += (double) marks.count * window_bytes(&layers[l]);
	return call->rehearsal_context != NULL && last->cell_bits == 1 && bytes <= MAX_SEEN_BYTES &&
	       marks.count < (int64) layer_dense_values(last) * last->blocks;
}

static struct Rehearsal *
create_rehearsal(const StoreCall *call, const Layer *layers, int layer_count, Marks marks)
{
	MemoryContext caller = MemoryContextSwitchTo(call->rehearsal_context);
	struct Rehearsal *rehearsal = palloc0(sizeof(struct Rehearsal));

	for (int l = 0; l < layer_count; l++)
	{
		SeenLayer *seen = palloc(sizeof(SeenLayer));

		*seen = (SeenLayer){layers[l].id, palloc0(layers[l].blocks * sizeof(bool)),
		                    palloc((size_t) marks.count * window_bytes(&layers[l]))};
		rehearsal->layers = lappend(rehearsal->layers, seen);
	}
	MemoryContextSwitchTo(caller);
	return rehearsal;
}

static void
request_windows(RedisBatch *batch, StoreCall *call, const Layer *layer, Marks marks, uint8 *windows)
{
	size_t size = window_bytes(layer);

	for (int i = 0; i < marks.count; i++)
	{
		Window window = window_of(layer, store_mark(call->store, marks, i));

		request_range(batch, block_key(call, layer, window.block), window.offset, size);
		redis_reply_into(batch, windows + i * size, size);
	}
}

static bool
receive_windows(const RedisBatch *batch, int *request, StoreCall *call, const Layer *layer,
                Marks marks)
{
	size_t size = window_bytes(layer);

	for (int i = 0; i < marks.count; i++)
	{
		if (redis_reply_string(batch, (*request)++, size)->length < size)
			return sized_block_missing(call, layer->id,
			                           window_of(layer, store_mark(call->store, marks, i)).block);
	}
	return true;
}

static SeenLayer *
nth_seen_layer(const struct Rehearsal *rehearsal, int position)
{
	return rehearsal != NULL ? list_nth(rehearsal->layers, position) : NULL;
}

bool
sized_rehearse(StoreCall *call, const Layer *layers, int layer_count, Marks marks, double *fill)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);
	struct Rehearsal *rehearsal = windows_are_useful(call, layers, layer_count, marks)
	                                  ? create_rehearsal(call, layers, layer_count, marks)
	                                  : NULL;
	bool *touched[MAX_LAYERS];
	int request;

	/* A window that is read after its block was seen sealed is final. */
	for (int l = 0; l < layer_count; l++)
	{
		touched[l] = layer_touched_blocks(call, &layers[l], marks);
		request_trailers(batch, call, &layers[l], touched[l]);
		if (rehearsal != NULL)
			request_windows(batch, call, &layers[l], marks, nth_seen_layer(rehearsal, l)->windows);
	}
	request = sized_request_definition(batch, call);
	redis_batch_run(batch);
	if (!sized_receive_definition(call, batch, request))
		return false;

	request = 0;
	for (int l = 0; l < layer_count; l++)
	{
		SeenLayer *seen = nth_seen_layer(rehearsal, l);

		if (!receive_trailers(batch, &request, call, &layers[l], touched[l],
		                      seen != NULL ? seen->sealed : NULL, fill) ||
		    (seen != NULL && !receive_windows(batch, &request, call, &layers[l], marks)))
			return false;
	}
	redis_batch_free(batch);
	call->rehearsal = rehearsal;
	return true;
}

/* What the rehearsal of this call's write read of a layer, or NULL. */
static SeenLayer *
sized_seen_layer(const StoreCall *call, const Layer *layer)
{
	ListCell *cell;

	if (call->rehearsal == NULL)
		return NULL;
	foreach(cell, call->rehearsal->layers)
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
	int request = 0;
	double fill;

	request_trailers(batch, call, layer, wanted);
	redis_batch_run(batch);
	receive_trailers(batch, &request, call, layer, wanted, NULL, &fill);
	redis_batch_free(batch);
}

/* ----
 * Updating sized blocks from the windows that the rehearsal has just read.
 *
 * The new windows are computed here.  A script puts each in place only if the
 * old one is still as it was seen, which costs Redis far less than setting the
 * cells one by one.  A block that was seen sealed needs no request at all.
 * ----
 */

/*
 * ARGV: size, stamp, limit, and for each window its first and last byte, the old bytes,
 * the new ones, and how many cells those set.  Stops at a window that has
 * changed.  Returns how many it wrote, and the fill.
 */
static const char swap_windows_script[] = READ_TRAILER
	"local limit, done = tonumber(ARGV[3]), 0\n"
	"for i = 4, #ARGV, 5 do\n"
	" if sealed == 1 or redis.call('GETRANGE', key, ARGV[i], ARGV[i + 1]) ~= ARGV[i + 2] then\n"
	"  break\n"
	" end\n"
	" redis.call('SETRANGE', key, ARGV[i], ARGV[i + 3])\n"
	" fill, done = fill + ARGV[i + 4], done + 1\n"
	" if limit > 0 and fill >= limit then sealed = 1 end\n"
	"end\n"
	"redis.call('SETRANGE', key, size, struct.pack('>I4I4I4', fill, stamp, sealed))\n"
	"return {done, fill}";

static inline Window
window_of_member(const LayerUpdate *update, const BlockMarks *group, int member)
{
	return window_of(&update->layer,
	                 store_mark(update->call->store, update->marks, group->positions[member]));
}

static inline uint8 *
seen_bytes(const LayerUpdate *update, SeenLayer *seen, const BlockMarks *group, int member)
{
	return seen->windows + (size_t) group->positions[member] * window_bytes(&update->layer);
}

static void
look_in_sealed_block(LayerUpdate *update, SeenLayer *seen, const BlockMarks *group)
{
	for (int i = 0; i < group->count; i++)
		update->outcomes[group->positions[i]] =
			window_count(&update->layer, window_of_member(update, group, i).pattern,
		                 seen_bytes(update, seen, group, i))
				? OUTCOME_PRESENT
				: OUTCOME_ABSENT;
}

/* Sets the outcomes that the marks will have if their windows are written. */
static void
request_swap(RedisBatch *batch, LayerUpdate *update, SeenLayer *seen, const BlockMarks *group)
{
	const Layer *layer = &update->layer;
	uint32 size = window_bytes(layer);
	uint32 *offsets = palloc(group->count * sizeof(uint32));

	redis_script(batch, swap_windows_script, 1, block_key(update->call, layer, group->block));
	redis_arg_int(batch, layer->block_bytes);
	redis_arg_int(batch, next_stamp());
	redis_arg_int(batch, layer->limit);
	for (int i = 0; i < group->count; i++)
	{
		Window window = window_of_member(update, group, i);
		uint8 *bytes = seen_bytes(update, seen, group, i);
		int earlier = i - 1;
		int fresh;

		/* A mark that shares its window starts from what the one before it leaves there. */
		offsets[i] = window.offset;
		while (earlier >= 0 && offsets[earlier] != window.offset)
			earlier--;
		if (earlier >= 0)
			memcpy(bytes, seen_bytes(update, seen, group, earlier), size);

		redis_arg_int(batch, window.offset);
		redis_arg_int(batch, window.offset + size - 1);
		redis_arg(batch, bytes, size);
		fresh = window_add(layer, window.pattern, bytes);
		redis_arg(batch, bytes, size);
		redis_arg_int(batch, fresh);
		update->outcomes[group->positions[i]] = fresh > 0 ? OUTCOME_CHANGED : OUTCOME_PRESENT;
	}
	pfree(offsets);
}

/* How many of the group's windows were written.  The next try will tell why a block is gone. */
static int
receive_swap(const RedisBatch *batch, int request, LayerUpdate *update, const BlockMarks *group)
{
	const RedisReply *reply;

	if (redis_reply(batch, request)->type == REPLY_INTEGER)
	{
		redis_reply_integer(batch, request, -1, -1);
		return 0;
	}
	reply = redis_reply_integers(batch, request, 2, PG_UINT32_MAX);
	if (reply[0].integer > group->count)
		redis_reply_unexpected(batch, request);
	layer_update_note_fill(update, (double) reply[1].integer);
	return (int) reply[0].integer;
}

/*
 * Add these groups of the update's marks, and set their outcomes.  The marks
 * that another writer got in the way of are left at the start of "groups".
 * Returns the number of such groups.
 */
static int
sized_update_seen_windows(LayerUpdate *update, SeenLayer *seen, BlockMarks *groups, int group_count)
{
	RedisBatch *batch = redis_batch_create(&update->call->redis, REDIS_WRITES);
	int sent = 0;
	int unfinished = 0;

	Assert(update->action == ACTION_ADD && !update->atomic && update->layer.cell_bits == 1);
	for (int g = 0; g < group_count; g++)
	{
		if (seen->sealed[groups[g].block])
			look_in_sealed_block(update, seen, &groups[g]);
		else
		{
			request_swap(batch, update, seen, &groups[g]);
			groups[sent++] = groups[g];
		}
	}
	if (sent > 0)
		skipped_join_write(batch, update->call);
	redis_batch_run(batch);
	for (int g = 0; g < sent; g++)
	{
		BlockMarks group = groups[g];
		int done = receive_swap(batch, g, update, &group);

		if (done < group.count)
			groups[unfinished++] =
				(BlockMarks){group.block, group.positions + done, group.count - done};
	}
	redis_batch_free(batch);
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

/* ARGV: size, stamp, the trailer that was seen, the new block.  Returns whether it was written. */
static const char replace_script[] = READ_TRAILER "if trailer ~= ARGV[3] then return 0 end\n"
												  "redis.call('SETRANGE', key, 0, ARGV[4])\n"
												  "return 1";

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

	redis_script(batch, local->refused ? union_script : replace_script, 1 + local->refused, key);
	if (local->refused)
		redis_arg_text(batch, redis_sibling_key(key, ":new"));
	redis_arg_int(batch, layer->block_bytes);
	redis_arg_int(batch, next_stamp());
	if (local->refused)
	{
		redis_arg_int(batch, force ? 0 : layer->limit);

		/* It needs more rights than were checked before the commit, and there is another way. */
		redis_allow_error(batch);
	}
	else
		redis_arg(batch, local->seen_trailer, TRAILER_BYTES);
	redis_arg(batch, local->bytes, layer->block_bytes + TRAILER_BYTES);
}

/*
 * With "force", a block may end up over its limit.  A missing block counts as a
 * refusal: reading it again will tell why it is gone.
 */
static void
write_local_blocks(StoreCall *call, const Layer *layer, LocalBlock *locals, int count, bool force)
{
	RedisBatch *batch = redis_batch_create(&call->redis, layer_write_effect(layer, false));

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
			locals[i].refused = redis_reply(batch, request)->type == REPLY_ERROR ||
			                    redis_reply_integer(batch, request, -1, 1) != 1;
			request++;
		}
		redis_batch_reset(batch);
	}
	redis_batch_free(batch);
}

/* Do to a window what the script in single_values.c would. */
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
 * Changing the blocks of one sized layer.
 * ----
 */

/* Tries at writing a block whole before falling back to single values, which cannot be refused. */
#define WHOLE_BLOCK_ATTEMPTS 3

void
sized_update_layer(LayerUpdate *update)
{
	const Layer *layer = &update->layer;
	int dense_values = layer_dense_values(layer);
	SeenLayer *seen = sized_seen_layer(update->call, layer);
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

		if (group.count >= dense_values && update->action == ACTION_ADD && !update->atomic)
			dense[dense_count++] = group;
		else if (group.count > 0)
			sparse[sparse_count++] = group;
	}
	if (seen != NULL)
		sparse_count = sized_update_seen_windows(update, seen, sparse, sparse_count);
	for (int attempt = 0; attempt < WHOLE_BLOCK_ATTEMPTS && dense_count > 0; attempt++)
		dense_count = sized_update_whole_blocks(update, dense, dense_count);
	memcpy(sparse + sparse_count, dense, dense_count * sizeof(BlockMarks));
	sized_update_single_values(update, sparse, sparse_count + dense_count);
	pfree(grouping.order);
}
