/*
 * flat_store.c
 *	  The flat store, which keeps a classic or keyed filter as bare bitmaps.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "bloom/estimate.h"
#include "store/capacity.h"
#include "store/flat_keys.h"
#include "store/flat_store.h"
#include "util/memory.h"

/* ----
 * Reading and setting single bits: look-ups and claims.
 * ----
 */

/* The crawlers' first seed only adds up a digest's digits, so all its cells are below this. */
#define LOW_CELLS 4096

/* Single bits to be read or set. */
typedef struct BitList
{
	uint32 *blocks;
	uint32 *cells;
	int count;
	int *low_positions; /* where each low cell was last listed; NULL if repeats must be kept */
} BitList;

/* Returns the bit's position in the list. */
static inline int
bit_list_add(BitList *list, uint32 block, uint32 cell)
{
	if (cell < LOW_CELLS && list->low_positions != NULL)
	{
		int earlier = list->low_positions[cell];

		if (earlier < list->count && list->cells[earlier] == cell && list->blocks[earlier] == block)
			return earlier;
		list->low_positions[cell] = list->count;
	}
	list->blocks[list->count] = block;
	list->cells[list->count] = cell;
	return list->count++;
}

/*
 * Operations in one BITFIELD.  Redis allocates each argument, and with several hundred operations
 * they no longer stay in its allocator's cache, which makes each a third slower.
 */
#define BITS_PER_COMMAND 64

/* From this many look-ups, sparing Redis most bits of absent values is worth a round trip. */
#define TWO_PASS_LOOKUPS 64

static BitList
bit_list_create(int capacity, bool keeps_repeats)
{
	bool may_repeat = !keeps_repeats && capacity >= LOW_CELLS / 4;

	return (BitList){palloc(capacity * sizeof(uint32)), palloc(capacity * sizeof(uint32)), 0,
	                 may_repeat ? palloc0(LOW_CELLS * sizeof(int)) : NULL};
}

/*
 * Read the bits or, unless the effect is REDIS_READS, set them.  Returns their
 * old values and, if asked, the lengths of their blocks afterwards.
 */
static bool *
flat_exchange_bits(StoreCall *call, const Layer *layer, BitList list, RedisEffect effect,
                   int64 *lengths)
{
	RedisBatch *batch = redis_batch_create(&call->redis, effect);
	Grouping groups = group_by_block(list.blocks, list.count, layer->blocks);
	bool reads = effect == REDIS_READS;
	bool *old = palloc(list.count * sizeof(bool));
	int *sizes = palloc0(list.count * sizeof(int));
	const uint32 *position = groups.order;
	int commands;
	int sample = -1;
	int request = 0;

	/* A value's bits must not be split between two commands, or claiming it is not atomic. */
	int per_command = BITS_PER_COMMAND / layer->hashes * layer->hashes;

	redis_allow_head_start(batch);
	for (int i = 0; i < list.count; i++)
	{
		uint32 block = list.blocks[groups.order[i]];

		if ((uint32) i == groups.starts[block] || sizes[request] == per_command)
			request = redis_command(batch, reads ? "BITFIELD_RO" : "BITFIELD",
			                        block_key(call, layer, block));
		sizes[request]++;
		redis_arg(batch, reads ? "GET" : "SET", 3);
		redis_arg(batch, "u1", 2);
		redis_arg_int(batch, list.cells[groups.order[i]]);
		if (!reads)
			redis_arg(batch, "1", 1);
	}
	commands = redis_batch_length(batch);
	for (uint32 block = 0; lengths != NULL && block < layer->blocks; block++)
	{
		if (groups.starts[block] < groups.starts[block + 1])
			redis_command(batch, "STRLEN", block_key(call, layer, block));
	}

	/* A statement's first look-up or claim also learns how full the filter is.  A commit has. */
	if (effect != REDIS_WRITES && list.count > 0 && call->generation->sampled_in != call->statement)
		sample = flat_request_sample(batch, call, list.blocks[0]);
	redis_batch_run(batch);
	if (sample >= 0)
		flat_receive_sample(call, batch, sample, list.blocks[0]);
	for (request = 0; request < commands; request++)
	{
		const RedisReply *bits = redis_reply_integers(batch, request, sizes[request], 1);

		for (int i = 0; i < sizes[request]; i++)
			old[*position++] = bits[i].integer != 0;
	}
	for (uint32 block = 0; lengths != NULL && block < layer->blocks; block++)
	{
		if (groups.starts[block] < groups.starts[block + 1])
			lengths[block] = redis_reply_integer(batch, request++, 0, PG_INT64_MAX);
	}
	if (lengths != NULL)
		flat_check_lengths(call, layer, lengths);
	redis_batch_free(batch);
	pfree(sizes);
	pfree(groups.order);
	return old;
}

/* Clear present[i] where any of mark i's hashes in the set "hashes" leads to a zero bit. */
static void
rule_out_absent(StoreCall *call, const Layer *layer, Marks marks, uint64 hashes, bool *present)
{
	BitList list = bit_list_create(marks.count * layer->hashes, false);
	int *positions = palloc((size_t) marks.count * layer->hashes * sizeof(int));
	int each = pg_popcount64(hashes << (MAX_HASHES - layer->hashes));
	int *next = positions;
	uint32 cells[MAX_HASHES];
	bool measures = flat_state(call->store)->fit == FIT_UNKNOWN && layer->id == 0;
	bool *bits;

	for (int i = 0; i < marks.count; i++)
	{
		uint32 block;

		if (!present[i])
			continue;
		block = call->store->layout->locate(call->store->layout, layer,
		                                    store_mark(call->store, marks, i), cells);
		for (int h = 0; h < layer->hashes; h++)
		{
			if (hashes >> h & 1)
				*next++ = bit_list_add(&list, block, cells[h]);
		}
	}
	bits = flat_exchange_bits(call, layer, list, REDIS_READS,
	                          measures ? palloc0(layer->blocks * sizeof(int64)) : NULL);
	for (int i = 0; i < marks.count; i++)
	{
		int asked = present[i] ? each : 0;

		while (asked-- > 0)
			present[i] &= bits[*positions++];
	}
}

static void
flat_fetch(StoreCall *call, Marks marks, int *counts)
{
	uint64 first =
		marks.count >= TWO_PASS_LOOKUPS ? UINT64CONST(1) << call->store->layout->best_hash : 0;
	bool *present = palloc(marks.count * sizeof(bool));
	Layer *layers;
	int layer_count = generation_readable_layers(call->generation, &layers);

	memset(counts, 0, marks.count * sizeof(int));
	for (int l = 0; l < layer_count; l++)
	{
		memset(present, true, marks.count * sizeof(bool));
		if (first != 0)
			rule_out_absent(call, &layers[l], marks, first, present);
		rule_out_absent(call, &layers[l], marks, ~first, present);
		for (int i = 0; i < marks.count; i++)
			counts[i] += present[i];
	}
	flat_check_marker(call);
}

static void
flat_claim(StoreCall *call, Marks marks, Claim *claims)
{
	const Layer *layer = &call->generation->definition.layers[0];
	BitList list = bit_list_create(marks.count * layer->hashes, true);
	bool *wanted = palloc0(layer->blocks * sizeof(bool));
	bool *allocated = flat_state(call->store)->allocated;
	int64 *lengths = palloc0(layer->blocks * sizeof(int64));
	bool unsure = false;
	uint32 cells[MAX_HASHES];
	bool *old;

	for (int i = 0; i < marks.count; i++)
	{
		uint32 block = call->store->layout->locate(call->store->layout, layer,
		                                           store_mark(call->store, marks, i), cells);

		wanted[block] = true;
		unsure |= layer->id != 0 || !allocated[block];
		for (int h = 0; h < layer->hashes; h++)
			bit_list_add(&list, block, cells[h]);
	}
	if (unsure)
		flat_allocate(call, layer, wanted);
	flat_require_capacity(call, list.blocks[0], marks);

	call->generation->occupancy.values += marks.count;
	old = flat_exchange_bits(call, layer, list, REDIS_WRITES_ONCE, lengths);
	flat_check_marker(call);

	/* A block that was evicted or deleted since we allocated it may not fit any more. */
	unsure = false;
	for (uint32 block = 0; block < layer->blocks; block++)
		unsure |= wanted[block] && lengths[block] < layer->block_bytes;
	if (unsure)
		flat_allocate(call, layer, wanted);

	for (int i = 0; i < marks.count; i++, old += layer->hashes)
		claims[i] = (Claim){memchr(old, false, layer->hashes) != NULL, true};
}

/* ----
 * Reading a chunk of a flat block, and ORing a bitmap into one.
 * ----
 */

/* OR ARGV[2] into KEYS[1] at offset ARGV[1].  BITOP takes whole keys only, hence two more. */
static const char merge_script[] =
	"local old = redis.call('GETRANGE', KEYS[1], ARGV[1], ARGV[1] + #ARGV[2] - 1)\n" BEGIN_SCRATCH
	"redis.call('SET', KEYS[2], old, 'PX', 60000)\n"
	"redis.call('SET', KEYS[3], ARGV[2], 'PX', 60000)\n"
	"redis.call('BITOP', 'OR', KEYS[2], KEYS[2], KEYS[3])\n"
	"local new = redis.call('GET', KEYS[2])\n"
	"redis.call('UNLINK', KEYS[2], KEYS[3])\n" END_SCRATCH
	"if new ~= old then redis.call('SETRANGE', KEYS[1], ARGV[1], new) end\n"
	"return 1";

/* Add to a batch the ORing of bytes into a chunk. */
static void
flat_request_merge(RedisBatch *batch, StoreCall *call, const Layer *layer, Chunk chunk,
                   const uint8 *bytes)
{
	const char *key = block_key(call, layer, chunk.block);

	redis_script(batch, merge_script, 3, key);
	redis_arg_text(batch, redis_sibling_key(key, ":old"));
	redis_arg_text(batch, redis_sibling_key(key, ":new"));
	redis_arg_int(batch, chunk.offset);
	redis_arg(batch, bytes, chunk.length);
}

/* Run a batch of those requests, and reset it. */
static void
flat_run_merges(RedisBatch *batch)
{
	redis_batch_run(batch);
	for (int i = 0; i < redis_batch_length(batch); i++)
		redis_reply_integer(batch, i, 1, PG_INT64_MAX);
	redis_batch_reset(batch);
}

static bool
flat_read_chunk(StoreCall *call, const Layer *layer, ChunkCells *chunk)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	Chunk place = layer_chunk(layer, chunk->number);
	uint32 length;

	request_range(batch, block_key(call, layer, place.block), place.offset, place.length);
	redis_reply_into(batch, chunk->cells, place.length);
	redis_batch_run(batch);
	length = redis_reply_string(batch, 0, place.length)->length;
	redis_batch_free(batch);
	memset(chunk->cells + length, 0, place.length - length);
	call->bytes_copied += length;
	flat_check_marker(call);
	return length == place.length ||
	       call->store->bitmaps->block_missing(call, layer->id, place.block);
}

static void
flat_write_chunk(StoreCall *call, const Layer *layer, const ChunkCells *chunk, bool only)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);
	Chunk place = layer_chunk(layer, chunk->number);
	bool wanted[CLASSIC_MAX_BLOCKS] = {false};

	wanted[place.block] = true;
	flat_allocate(call, layer, wanted);
	flat_request_merge(batch, call, layer, place, chunk->cells);
	flat_run_merges(batch);
}

/* ----
 * Writing marks to the flat store.
 *
 * If a chunk gets few bits on average, they are set one by one.  Otherwise each chunk's are put in
 * a bitmap here, which is ORed into place.
 * ----
 */

/* Setting one bit takes this much of the replication stream, and about the time of merging that. */
#define BYTES_PER_BIT_SET 42
#define MIN_DENSE_BITS 256

#define BITS_PER_BATCH 16384
#define GATHERED_BITS 256

/* Bitmaps get the memory meant for copies, but at least this much, and 8 bytes a value. */
#define MIN_BITMAP_BYTES ((size_t) 16 * 1024 * 1024)

static bool
is_dense(const Layer *layer, Marks marks)
{
	return (int64) marks.count * layer->hashes / layer_chunks(layer) >=
	       Max(MIN_DENSE_BITS, Min(layer->block_bytes, CHUNK_BYTES) / BYTES_PER_BIT_SET);
}

static void
flat_check_add(StoreCall *call, Marks marks)
{
	const Layer *layer = &call->generation->definition.layers[0];
	bool *touched = layer_touched_blocks(call, layer, marks);
	RedisBatch *batch;

	flat_allocate(call, layer, touched);
	flat_check_marker(call);
	flat_require_capacity(call, first_wanted(layer, touched), marks);
	if (!is_dense(layer, marks))
		return;

	/* Merging needs more rights, so try it with one byte of zeros. */
	batch = redis_batch_create(&call->redis, REDIS_WRITES);
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (touched[block])
			flat_request_merge(batch, call, layer, (Chunk){block, 0, 1}, (const uint8 *) "");
	}
	flat_run_merges(batch);
}

static inline uint32
locate_mark(const Store *store, const Layer *layer, Marks marks, int position, uint32 *cells)
{
	CHECK_FOR_INTERRUPTS();
	return store->layout->locate(store->layout, layer, store_mark(store, marks, position), cells);
}

static void
set_single_bits(StoreCall *call, const Layer *layer, Marks marks)
{
	BitList list = bit_list_create(
		Min(marks.count, BITS_PER_BATCH / layer->hashes + 1) * layer->hashes + MAX_HASHES, false);
	uint32 cells[MAX_HASHES];

	for (int i = 0; i < marks.count; i++)
	{
		uint32 block = locate_mark(call->store, layer, marks, i, cells);

		for (int h = 0; h < layer->hashes; h++)
			bit_list_add(&list, block, cells[h]);
		if (list.count >= BITS_PER_BATCH || i == marks.count - 1)
		{
			pfree(flat_exchange_bits(call, layer, list, REDIS_WRITES, NULL));
			list.count = 0;
		}
	}
}

/*
 * Set the marks' bits in "count" chunks from the "first" on, which lie "stride" bytes apart.  Bits
 * are gathered before they are set, so that their cache misses overlap.
 */
static void
fill_bitmaps(const Store *store, const Layer *layer, Marks marks, size_t first, size_t count,
             size_t stride, uint8 *bitmaps)
{
	size_t per_block = chunks_per_block(layer);
	int hashes = layer->hashes;
	uint32 cells[MAX_HASHES];
	size_t bits[GATHERED_BITS + MAX_HASHES] = {0};
	int gathered = 0;

	for (int i = 0; i < marks.count; i++)
	{
		size_t start = (locate_mark(store, layer, marks, i, cells) * per_block - first) * stride *
		               BITS_PER_BYTE;

		/* No branch: whether a bit belongs to this pass cannot be predicted.  Earlier ones wrap. */
		for (int h = 0; h < hashes; h++)
		{
			bits[gathered] = start + cells[h];
			gathered += bits[gathered] < count * stride * BITS_PER_BYTE;
		}
		if (gathered < GATHERED_BITS && i < marks.count - 1)
			continue;
		for (int g = 0; g < gathered; g++)
			__builtin_prefetch(bitmaps + bits[g] / BITS_PER_BYTE);
		for (int g = 0; g < gathered; g++)
			cell_raise(bitmaps + bits[g] / BITS_PER_BYTE, bits[g] % BITS_PER_BYTE, 1);
		gathered = 0;
	}
}

/* This makes as many passes over the marks as the memory requires. */
static void
merge_bitmaps(StoreCall *call, const Layer *layer, Marks marks)
{
	size_t chunks = layer_chunks(layer);
	size_t stride = Min(layer->block_bytes, CHUNK_BYTES);
	size_t allowance = Max(MIN_BITMAP_BYTES, (size_t) marks.count * 8);
	size_t per_pass = Min(Max(allowance, call->bitmap_memory) / stride, chunks);
	uint8 *bitmaps = memory_alloc_large(CurrentMemoryContext, per_pass * stride, 0);
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);

	redis_allow_head_start(batch);
	for (size_t first = 0; first < chunks; first += per_pass)
	{
		size_t count = Min(per_pass, chunks - first);

		fill_bitmaps(call->store, layer, marks, first, count, stride,
		             memset(bitmaps, 0, count * stride));
		for (size_t i = 0; i < count; i++)
		{
			const uint8 *bytes = bitmaps + i * stride;

			/* A block that gets no bits may not have been allocated. */
			if (bytes[0] != 0 || memcmp(bytes, bytes + 1, stride - 1) != 0)
				flat_request_merge(batch, call, layer, layer_chunk(layer, (int64) (first + i)),
				                   bytes);
			if (redis_batch_is_full(batch) || i == count - 1)
				flat_run_merges(batch);
		}
	}
}

static void
flat_add(StoreCall *call, Marks marks)
{
	const Layer *layer = &call->generation->definition.layers[0];

	if (is_dense(layer, marks))
		merge_bitmaps(call, layer, marks);
	else
		set_single_bits(call, layer, marks);
}

/* ----
 * Putting a draft of a flat filter in place of the live one.
 * ----
 */

/*
 * Give KEYS[2] the string at KEYS[1], if there is one, and a lease of ARGV[1]
 * unless that is 0.  KEYS[2] must not be removed first: in a slot that is
 * migrating, Redis would then refuse the RENAME.
 */
static const char move_script[] = "if redis.call('STRLEN', KEYS[1]) == 0 then return 0 end\n"
								  "redis.call('RENAME', KEYS[1], KEYS[2])\n"
								  "if ARGV[1] == '0' then redis.call('PERSIST', KEYS[2])\n"
								  "else redis.call('PEXPIRE', KEYS[2], ARGV[1]) end\n"
								  "return 1";

static void
flat_begin_draft(StoreCall *call, const SizedShape *shape)
{
	Definition *definition = &call->generation->definition;

	definition->layers[0] = flat_state(call->store)->layer;
	definition->layers[0].id = random_id();
	definition->layer_count = 1;
}

static void
move_blocks(StoreCall *call, uint64 from_id, uint64 to_id, int lease_ms)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);
	Layer from = flat_state(call->store)->layer;
	Layer to = from;

	from.id = from_id;
	to.id = to_id;
	for (uint32 block = 0; block < from.blocks; block++)
	{
		redis_script(batch, move_script, 2, block_key(call, &from, block));
		redis_arg_text(batch, block_key(call, &to, block));
		redis_arg_int(batch, lease_ms);
	}
	redis_batch_run(batch);
	for (uint32 block = 0; block < from.blocks; block++)
		redis_reply_integer(batch, (int) block, 0, 1);
}

/*
 * There is no definition in which to flag an unfinished TRUNCATE, so the old
 * blocks step aside before the commit.  If we crash, the filter is left empty,
 * which can let duplicates through but cannot drop a reloaded row.
 */
static void
flat_prepare_switch(StoreCall *call, Switch *change)
{
	/* This refuses a key of another type, before anything is written beside it. */
	layer_block_lengths(call, &flat_state(call->store)->layer);

	change->history = generation_number_next(call->store->key, call->history,
	                                         flat_read_marker(call), change->now_ms);

	/* After a drop the marker only has to outlast other sessions' unsent marks. */
	flat_write_marker(call, change->history.latest,
	                  generation_is_draft(call->generation) ? 0 : call->lease_ms);
	change->aside_id = random_id();
	change->is_prepared = true;
	move_blocks(call, 0, change->aside_id, call->lease_ms);
}

static void
flat_finish_switch(StoreCall *call, const Switch *change)
{
	Layer aside = flat_state(call->store)->layer;

	if (generation_is_draft(call->generation))
		move_blocks(call, call->generation->definition.layers[0].id, 0, 0);
	aside.id = change->aside_id;
	layer_unlink(call, &aside);
}

static void
flat_cancel_switch(StoreCall *call, const Switch *change)
{
	move_blocks(call, change->aside_id, 0, 0);
}

/* ----
 * The flat store: its statistics and tables of methods.
 * ----
 */

static void
flat_init(Store *store, Definition *definition)
{
	const FilterOptions *options = &store->options;
	Layer *layer = &definition->layers[0];

	if (options->kind == LAYOUT_CLASSIC)
		store->layout =
			classic_init(palloc(classic_layout_bytes(&options->classic)), &options->classic, layer);
	else
		store->layout =
			keyed_init(palloc(keyed_layout_bytes(store->key)), &options->keyed, store->key, layer);
	definition->layer_count = 1;
	store->state = flat_state_create(store, layer);
}

/* A live block may be missing, as it may for the crawlers.  One that we put in a draft may not. */
static bool
flat_block_missing(StoreCall *call, uint64 layer_id, uint32 block)
{
	if (layer_id == call->generation->definition.layers[0].id &&
	    call->generation->draft_has_block[block])
		report_lost(call, true, "A block that this transaction had loaded is missing");
	return true;
}

/*
 * A statement that goes straight to a copy fetches no bits.  So it learns the fill here, and reads
 * a byte of each block, which Redis refuses to a login that may not see the rest.
 */
static bool
flat_has_cells(StoreCall *call)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	Layer *layers;
	int layer_count = generation_readable_layers(call->generation, &layers);
	int64 lengths[CLASSIC_MAX_BLOCKS];
	int sample = -1;
	bool found = false;

	for (int l = 0; l < layer_count; l++)
	{
		for (uint32 block = 0; block < layers[l].blocks; block++)
		{
			redis_command(batch, "STRLEN", block_key(call, &layers[l], block));
			request_range(batch, block_key(call, &layers[l], block), 0, 1);
		}
	}
	if (call->generation->sampled_in != call->statement)
		sample = flat_request_sample(batch, call, 0);
	redis_batch_run(batch);
	if (sample >= 0)
		flat_receive_sample(call, batch, sample, 0);
	for (int l = 0, request = 0; l < layer_count; l++)
	{
		for (uint32 block = 0; block < layers[l].blocks; block++, request += 2)
		{
			lengths[block] = redis_reply_integer(batch, request, 0, PG_INT64_MAX);
			redis_reply_string(batch, request + 1, 1);
			found |= lengths[block] > 0;
		}
		flat_check_lengths(call, &layers[l], lengths);
	}
	redis_batch_free(batch);
	flat_check_marker(call);
	return found;
}

static void
flat_describe(StoreCall *call, FilterInfo *info)
{
	const FilterOptions *options = &call->store->options;
	const Layer *layer = &call->generation->definition.layers[0];
	int64 *lengths = layer_block_lengths(call, layer);
	Spread spread;

	flat_check_marker(call);
	flat_check_lengths(call, layer, lengths);

	if (options->kind == LAYOUT_CLASSIC)
		spread_classic(&spread, &options->classic, palloc(SPREAD_SCRATCH_WORDS * sizeof(uint32)));
	else
		spread_even(&spread, (double) options->keyed.size, options->keyed.hashes);

	*info = (FilterInfo){.layers = 1, .blocks = layer->blocks, .shape = info->shape};
	info->limit = llround(flat_capacity(call));
	if (options->kind == LAYOUT_CLASSIC)
		info->shape.capacity = info->limit;
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		Estimate estimate = estimate_block(
			&spread, block_count_bits(call, layer, block, Min(lengths[block], layer->block_bytes)));

		info->bytes += lengths[block];
		info->count += estimate.count;
		info->error_rate += estimate.error_rate * classic_block_share(layer, block);
	}
}

static void
flat_check_union(StoreCall *call)
{
	flat_require_capacity(call, 0, (Marks){0});
}

static const Layer *
flat_find_counterpart(StoreCall *call, const Layer *layer)
{
	return &call->generation->definition.layers[0];
}

const StoreMethods flat_methods = {
	.init = flat_init,
	.refresh = flat_check_marker,
	.describe = flat_describe,
	.fetch = flat_fetch,
	.claim = flat_claim,
	.check_add = flat_check_add,
	.add = flat_add,
	.begin_draft = flat_begin_draft,
	.renew_draft = draft_renew_layers,
	.discard_draft = draft_unlink_layers,
	.prepare_switch = flat_prepare_switch,
	.finish_switch = flat_finish_switch,
	.cancel_switch = flat_cancel_switch,
};

const BitmapMethods flat_bitmap_methods = {
	.block_key = flat_block_key,
	.block_missing = flat_block_missing,
	.has_cells = flat_has_cells,
	.read_chunk = flat_read_chunk,
	.write_chunk = flat_write_chunk,
	.check_blocks = flat_allocate,
	.find_counterpart = flat_find_counterpart,
	.check_union = flat_check_union,
};
