/*
 * sized_blocks.c
 *	  Changing the blocks of one sized layer.
 *
 * Every write is a script that first reads the block's trailer.  That keeps it
 * from recreating a lost block, and from overfilling one however many writers
 * race.  A block that gets few values is updated in Redis, value by value.
 * One that gets many is read, updated here, and written back.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "filter/sized.h"
#include "layout/sized.h"

/* Sending a value costs Redis about as much as sending this many bytes each way. */
#define BYTES_PER_VALUE_SENT 2048
#define MIN_DENSE_VALUES 8

#define CELLS_PER_SCRIPT 512
#define IMAGES_PER_BATCH 8
#define PREFETCH_DISTANCE 16

/* Tries at writing a block whole before falling back to single values, which cannot be refused. */
#define IMAGE_ATTEMPTS 3

#define READ_TRAILER                                                                               \
	"local key, size = KEYS[1], ARGV[1]\n"                                                         \
	"local trailer = redis.call('GETRANGE', key, size, size + 12)\n"                               \
	"if #trailer ~= 12 then return -1 end\n"                                                       \
	"local fill, changes, sealed = struct.unpack('>I4I4I4', trailer)\n"

/* ARGV: size, cell type, hashes, limit, action, cells.  Returns the outcomes, then the fill. */
static const char update_script[] = READ_TRAILER
	"local cell, hashes, limit, action = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5]\n"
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
	"if #ARGV == 5 then redis.call('BITFIELD', key) else changes = (changes + 1) % 2^31 end\n"
	"local out = {}\n"
	"for first = 5, #ARGV - 1, hashes do\n"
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
	"redis.call('SETRANGE', key, size, struct.pack('>I4I4I4', fill, changes, sealed))\n"
	"out[#out + 1] = fill\n"
	"return out";

/* ARGV: size, the trailer that was seen, the new block.  Returns whether it was written. */
static const char replace_script[] = READ_TRAILER "if trailer ~= ARGV[2] then return 0 end\n"
												  "redis.call('SETRANGE', key, 0, ARGV[3])\n"
												  "return 1";

/*
 * For a block of bits that has changed since it was read.  KEYS[2] is scratch
 * space; ARGV: size, limit, the new block.  The limit has some slack, or a
 * trickle of other writes could keep a nearly full block from ever fitting.
 */
static const char union_script[] = READ_TRAILER
	"local limit = tonumber(ARGV[2])\n"
	"if limit > 0 and sealed == 1 then return 0 end\n"
	"redis.call('SET', KEYS[2], ARGV[3], 'PX', 60000)\n"
	"redis.call('BITOP', 'OR', KEYS[2], KEYS[2], key)\n"
	"local cells = redis.call('GETRANGE', KEYS[2], 0, size - 1)\n"
	"fill = redis.call('BITCOUNT', KEYS[2], 0, size - 1)\n"
	"redis.call('UNLINK', KEYS[2])\n"
	"if limit > 0 and fill > limit + limit / 256 then return 0 end\n"
	"if ARGV[3]:byte(-1) == 1 or (limit > 0 and fill >= limit) then sealed = 1 end\n"
	"redis.call('SETRANGE', key, 0, cells)\n"
	"redis.call('SETRANGE', key, size, struct.pack('>I4I4I4', fill, (changes + 1) % 2^31, sealed))\n"
	"return 1";

static const char *const action_names[] = {"add", "seal", "remove"};

/* The part of an update that falls on one block. */
typedef struct Share
{
	uint32 block;
	const uint32 *positions;
	int count;
} Share;

static RedisEffect
write_effect(const Layer *layer, bool atomic)
{
	return atomic || layer->cell_bits > 1 ? REDIS_WRITES_ONCE : REDIS_WRITES;
}

static void
request_update(RedisBatch *batch, Filter *filter, const Layer *layer, uint32 block, Action action)
{
	redis_script(batch, update_script, 1, block_key(filter, layer, block));
	redis_arg_int(batch, layer->block_bytes);
	redis_arg_text(batch, layer->cell_bits == 1 ? "u1" : "u" CppAsString2(COUNTER_BITS));
	redis_arg_int(batch, layer->hashes);
	redis_arg_int(batch, layer->limit);
	redis_arg_text(batch, action_names[action]);
}

/* The reply to an update of "count" values, or NULL if the layer is retired. */
static const RedisReply *
update_reply(Generation *generation, const Layer *layer, const RedisBatch *batch, int request,
             uint32 block, int count)
{
	const RedisReply *reply;

	if (redis_reply(batch, request)->type == REPLY_INTEGER)
	{
		redis_reply_integer(batch, request, -1, -1);
		sized_block_missing(generation, layer->id, block);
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

bool
sized_probe_blocks(Generation *generation, const Layer *layer, const bool *wanted, double *fill)
{
	Filter *filter = generation->filter;
	RedisBatch *batch = redis_batch_create(filter_redis(filter), REDIS_WRITES);
	int probed = 0;

	*fill = 0;
	for (uint32 block = 0, end = 0; block < layer->blocks; redis_batch_reset(batch))
	{
		for (; end < layer->blocks && !redis_batch_is_full(batch); end++)
		{
			if (wanted[end])
				request_update(batch, filter, layer, end, ACTION_ADD);
		}
		redis_batch_run(batch);
		for (int request = 0; block < end; block++)
		{
			const RedisReply *reply;

			if (!wanted[block])
				continue;
			reply = update_reply(generation, layer, batch, request++, block, 0);
			if (reply == NULL)
				return false;
			*fill += ((double) reply->integer / cells_per_block(layer) - *fill) / ++probed;
		}
	}
	redis_batch_free(batch);
	return true;
}

static void
note_fill(LayerUpdate *update, double cells)
{
	update->fill_sum += cells / cells_per_block(&update->layer);
	update->blocks_visited++;
}

/* Update the shares value by value. */
static void
send_values(LayerUpdate *update, Share *shares, int share_count)
{
	Filter *filter = update->generation->filter;
	const Layer *layer = &update->layer;
	RedisBatch *batch =
		redis_batch_create(filter_redis(filter), write_effect(layer, update->atomic));
	int per_script = CELLS_PER_SCRIPT / layer->hashes;
	List *sent = NIL;
	uint32 cells[MAX_HASHES];
	ListCell *cell;

	while (share_count > 0)
	{
		Share *part = palloc(sizeof(Share));

		*part = (Share){shares->block, shares->positions, Min(shares->count, per_script)};
		sent = lappend(sent, part);
		request_update(batch, filter, layer, part->block, update->action);
		for (int i = 0; i < part->count; i++)
		{
			sized_layout.locate(&sized_layout, layer,
			                    mark_of(filter, update->marks, part->positions[i]), cells);
			for (int h = 0; h < layer->hashes; h++)
				redis_arg_int(batch, (int64) cells[h] * layer->cell_bits);
		}
		shares->positions += part->count;
		shares->count -= part->count;
		if (shares->count == 0)
		{
			shares++;
			share_count--;
		}
		if (share_count > 0 && !redis_batch_is_full(batch))
			continue;

		redis_batch_run(batch);
		foreach(cell, sent)
		{
			const RedisReply *reply;

			part = lfirst(cell);
			reply = update_reply(update->generation, layer, batch, foreach_current_index(cell),
			                     part->block, part->count);
			for (int i = 0; i < part->count; i++)
				update->outcomes[part->positions[i]] = reply ? reply[i].integer : OUTCOME_RETIRED;
			if (reply != NULL)
				note_fill(update, (double) reply[part->count].integer);
		}
		redis_batch_reset(batch);
		list_free_deep(sent);
		sent = NIL;
	}
	redis_batch_free(batch);
}

bool
sized_read_images(Generation *generation, const Layer *layer, BlockImage *images, int count)
{
	Filter *filter = generation->filter;
	RedisBatch *batch = redis_batch_create(filter_redis(filter), REDIS_READS);
	uint32 length = layer->block_bytes + TRAILER_BYTES;

	for (int i = 0; i < count; i++)
	{
		request_range(batch, block_key(filter, layer, images[i].block), 0, length);
		redis_reply_into(batch, images[i].bytes, length);
	}
	redis_batch_run(batch);
	for (int i = 0; i < count; i++)
	{
		if (redis_reply_string(batch, i, length)->length < length)
			return sized_block_missing(generation, layer->id, images[i].block);
		memcpy(images[i].seen_trailer, images[i].bytes + layer->block_bytes, TRAILER_BYTES);
		images[i].changed = false;
		images[i].refused = false;
	}
	redis_batch_free(batch);
	return true;
}

static void
request_image(RedisBatch *batch, Filter *filter, const Layer *layer, const BlockImage *image,
              bool force)
{
	const char *key = block_key(filter, layer, image->block);

	redis_script(batch, image->refused ? union_script : replace_script, 1 + image->refused, key);
	if (image->refused)
	{
		redis_arg_text(batch, redis_sibling_key(key, ":new"));
		redis_arg_int(batch, layer->block_bytes);
		redis_arg_int(batch, force ? 0 : layer->limit);

		/* It needs more rights than were checked before the commit, and there is another way. */
		redis_allow_error(batch);
	}
	else
	{
		redis_arg_int(batch, layer->block_bytes);
		redis_arg(batch, image->seen_trailer, TRAILER_BYTES);
	}
	redis_arg(batch, image->bytes, layer->block_bytes + TRAILER_BYTES);
}

/* A missing block counts as a refusal: reading it again will tell why it is gone. */
void
sized_write_images(Generation *generation, const Layer *layer, BlockImage *images, int count,
                   bool force)
{
	Filter *filter = generation->filter;
	RedisBatch *batch = redis_batch_create(filter_redis(filter), write_effect(layer, false));

	/* First replace the blocks; then, for bits, OR into those that had changed. */
	for (int round = 0; round < (layer->cell_bits == 1 ? 2 : 1); round++)
	{
		int request = 0;

		for (int i = 0; i < count; i++)
		{
			if (round == 0 ? images[i].changed : images[i].refused)
				request_image(batch, filter, layer, &images[i], force);
		}
		redis_batch_run(batch);
		for (int i = 0; i < count; i++)
		{
			if (!(round == 0 ? images[i].changed : images[i].refused))
				continue;
			images[i].refused = redis_reply(batch, request)->type == REPLY_ERROR ||
			                    redis_reply_integer(batch, request, -1, 1) != 1;
			request++;
		}
		redis_batch_reset(batch);
	}
	redis_batch_free(batch);
}

/* Do to an image what update_script would do to its block. */
static void
add_to_image(const LayerUpdate *update, const Share *share, BlockImage *image)
{
	const Layer layer = update->layer;
	const uint8 *marks = update->marks.bytes;
	Trailer trailer = trailer_read(image->seen_trailer);

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < share->count; i++)
	{
		Window window = window_of(&layer, marks + share->positions[i] * sizeof(SizedMark));
		uint8 *bytes = image->bytes + window.offset;
		uint8 *outcome = &update->outcomes[share->positions[i]];
		int fresh;

		if (i + PREFETCH_DISTANCE < share->count)
			__builtin_prefetch(marks + share->positions[i + PREFETCH_DISTANCE] * sizeof(SizedMark));
		if (trailer.sealed)
		{
			*outcome =
				window_count(&layer, window.pattern, bytes) ? OUTCOME_PRESENT : OUTCOME_ABSENT;
			continue;
		}
		fresh = window_add(&layer, window.pattern, bytes);
		*outcome = fresh > 0 ? OUTCOME_CHANGED : OUTCOME_PRESENT;
		image->changed |= fresh > 0 || layer.cell_bits > 1;
		trailer.fill += fresh;
		trailer.sealed = layer.limit > 0 && trailer.fill >= layer.limit;
	}
	trailer.changes = (trailer.changes + 1) & PG_INT32_MAX;
	trailer_write(trailer, image->bytes + layer.block_bytes);
}

/* Update the shares block by block.  Those refused are moved to the front, and counted. */
static int
send_images(LayerUpdate *update, Share *shares, int share_count)
{
	const Layer *layer = &update->layer;
	size_t length = TYPEALIGN(CACHE_LINE_BYTES, layer->block_bytes + TRAILER_BYTES);
	uint8 *space = palloc(Min(share_count, IMAGES_PER_BATCH) * length);
	BlockImage images[IMAGES_PER_BATCH];
	int refused = 0;

	for (int first = 0; first < share_count; first += IMAGES_PER_BATCH)
	{
		int count = Min(IMAGES_PER_BATCH, share_count - first);
		bool readable;

		for (int i = 0; i < count; i++)
			images[i] = (BlockImage){shares[first + i].block, .bytes = space + i * length};
		readable = sized_read_images(update->generation, layer, images, count);
		for (int i = 0; readable && i < count; i++)
			add_to_image(update, &shares[first + i], &images[i]);
		if (readable)
			sized_write_images(update->generation, layer, images, count, false);
		for (int i = 0; i < count; i++)
		{
			if (!readable || images[i].refused)
				shares[refused++] = shares[first + i];
			else
				note_fill(update, trailer_read(images[i].bytes + layer->block_bytes).fill);
		}
	}
	pfree(space);
	return refused;
}

void
sized_update_layer(LayerUpdate *update)
{
	const Layer *layer = &update->layer;
	int dense_values = MIN_DENSE_VALUES + (int) (layer->block_bytes / BYTES_PER_VALUE_SENT);
	uint32 *blocks = palloc(update->count * sizeof(uint32));
	int share_limit = (int) Min(layer->blocks, (uint32) update->count);
	Share *dense = palloc(share_limit * sizeof(Share));
	Share *sparse = palloc(share_limit * sizeof(Share));
	int dense_count = 0;
	int sparse_count = 0;
	Grouping groups;

	for (int i = 0; i < update->count; i++)
	{
		size_t position = update->positions != NULL ? update->positions[i] : (size_t) i;

		blocks[i] = window_of(layer, update->marks.bytes + position * sizeof(SizedMark)).block;
	}
	groups = group_by_block(blocks, update->count, layer->blocks);
	pfree(blocks);
	for (int i = 0; update->positions != NULL && i < update->count; i++)
		groups.order[i] = update->positions[groups.order[i]];

	for (uint32 block = 0; block < layer->blocks; block++)
	{
		Share share = {block, groups.order + groups.starts[block],
		               (int) (groups.starts[block + 1] - groups.starts[block])};

		if (share.count >= dense_values && update->action == ACTION_ADD && !update->atomic)
			dense[dense_count++] = share;
		else if (share.count > 0)
			sparse[sparse_count++] = share;
	}
	for (int attempt = 0; attempt < IMAGE_ATTEMPTS && dense_count > 0; attempt++)
		dense_count = send_images(update, dense, dense_count);
	memcpy(sparse + sparse_count, dense, dense_count * sizeof(Share));
	send_values(update, sparse, sparse_count + dense_count);
	pfree(groups.order);
}
