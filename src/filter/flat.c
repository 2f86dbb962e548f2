/*
 * flat.c
 *	  The flat store: its keys, look-ups, drafts and statistics.
 */
#include "postgres.h"

#include "filter/flat.h"
#include "filter/settings.h"
#include "layout/estimate.h"

/* Operations in one BITFIELD, which takes Redis about a millisecond. */
#define BITS_PER_COMMAND 1024

/* From this many look-ups, sparing Redis most bits of absent values is worth a round trip. */
#define SIFT_THRESHOLD 64

#define BITCOUNT_BYTES (2 * 1024 * 1024)

typedef struct FlatState
{
	char *keys[CLASSIC_MAX_BLOCKS];
	bool allocated[CLASSIC_MAX_BLOCKS];

	/* Private names take a search to find, so the latest for each block is kept. */
	uint64 private_ids[CLASSIC_MAX_BLOCKS];
	char *private_keys[CLASSIC_MAX_BLOCKS];
} FlatState;

/* Give KEYS[2] the string at KEYS[1], if there is one, and a lease of ARGV[1] unless that is 0. */
static const char move_script[] = "if redis.call('STRLEN', KEYS[1]) == 0 then return 0 end\n"
								  "redis.call('UNLINK', KEYS[2])\n"
								  "redis.call('RENAME', KEYS[1], KEYS[2])\n"
								  "if ARGV[1] == '0' then redis.call('PERSIST', KEYS[2])\n"
								  "else redis.call('PEXPIRE', KEYS[2], ARGV[1]) end\n"
								  "return 1";

static void
flat_init(Filter *filter)
{
	FlatState *state = palloc0(sizeof(FlatState));

	state->keys[0] = filter->key;
	for (int block = 0; block < filter->options.classic.blocks; block++)
		state->keys[block] = psprintf("%s%d", filter->key, block);
	filter->store_state = state;
}

bool *
flat_allocated_flags(Filter *filter)
{
	return ((FlatState *) filter->store_state)->allocated;
}

static const char *
flat_block_key(Filter *filter, const Layer *layer, uint32 block)
{
	FlatState *state = filter->store_state;

	if (layer->id == 0)
		return state->keys[block];
	if (state->private_ids[block] != layer->id)
	{
		/* In the live block's cluster slot, so that it can be renamed to it. */
		char *key = MemoryContextStrdup(
			filter->context,
			redis_sibling_key(state->keys[block],
		                      psprintf(":%016llx", (unsigned long long) layer->id)));

		if (state->private_keys[block] != NULL)
			pfree(state->private_keys[block]);
		state->private_keys[block] = key;
		state->private_ids[block] = layer->id;
	}
	return state->private_keys[block];
}

static void
flat_refresh(Generation *generation)
{
	/* The table's options are the whole definition. */
}

/* A live block may be missing, as it may for the crawlers.  One that we put in a draft may not. */
static bool
flat_block_missing(Generation *generation, uint64 layer_id, uint32 block)
{
	if (layer_id == generation->definition.layers[0].id && generation->draft_has_block[block])
		ereport(
			ERROR,
			(errcode(ERRCODE_FILTER_LOST),
		     errmsg("filter \"%s\" has lost its data in Redis", generation->filter->handle->name),
		     errdetail("A block that this transaction had loaded is missing."),
		     errhint(
				 "Retry the transaction.  If it was long idle, raise bloomredis.draft_lease.")));
	return true;
}

BitList
bit_list_create(int capacity)
{
	return (BitList){palloc(capacity * sizeof(uint32)), palloc(capacity * sizeof(uint32)), 0};
}

bool *
flat_exchange_bits(Filter *filter, const Layer *layer, BitList list, RedisEffect effect,
                   int64 *lengths)
{
	RedisBatch *batch = redis_batch_create(filter_redis(filter), effect);
	Grouping groups = group_by_block(list.blocks, list.count, layer->blocks);
	bool reads = effect == REDIS_READS;
	bool *old = palloc(list.count * sizeof(bool));
	int *sizes = palloc0(list.count * sizeof(int));
	const uint32 *position = groups.order;
	int commands;
	int request = 0;

	/* A value's bits must not be split between two commands, or claiming it is not atomic. */
	int per_command = BITS_PER_COMMAND / layer->hashes * layer->hashes;

	for (int i = 0; i < list.count; i++)
	{
		uint32 block = list.blocks[groups.order[i]];

		if ((uint32) i == groups.starts[block] || sizes[request] == per_command)
			request = redis_command(batch, reads ? "BITFIELD_RO" : "BITFIELD",
			                        block_key(filter, layer, block));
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
			redis_command(batch, "STRLEN", block_key(filter, layer, block));
	}
	redis_batch_run(batch);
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
	redis_batch_free(batch);
	pfree(sizes);
	pfree(groups.order);
	return old;
}

/* Clear present[i] where any of mark i's hashes in the set "hashes" leads to a zero bit. */
static void
sift(Filter *filter, const Layer *layer, Marks marks, uint64 hashes, bool *present)
{
	BitList list = bit_list_create(marks.count * layer->hashes);
	int *owners = palloc((size_t) marks.count * layer->hashes * sizeof(int));
	uint32 cells[MAX_HASHES];
	bool *bits;

	for (int i = 0; i < marks.count; i++)
	{
		uint32 block;

		if (!present[i])
			continue;
		block = filter->layout->locate(filter->layout, layer, mark_of(filter, marks, i), cells);
		for (int h = 0; h < layer->hashes; h++)
		{
			if (hashes >> h & 1)
			{
				owners[list.count] = i;
				bit_list_add(&list, block, cells[h]);
			}
		}
	}
	bits = flat_exchange_bits(filter, layer, list, REDIS_READS, NULL);
	for (int i = 0; i < list.count; i++)
		present[owners[i]] &= bits[i];
}

static void
flat_fetch(Generation *generation, Marks marks, int *counts)
{
	Filter *filter = generation->filter;
	uint64 first = marks.count >= SIFT_THRESHOLD ? UINT64CONST(1) << filter->layout->best_hash : 0;
	bool *present = palloc(marks.count * sizeof(bool));
	Layer *layers;
	int layer_count = readable_layers(generation, &layers);

	memset(counts, 0, marks.count * sizeof(int));
	for (int l = 0; l < layer_count; l++)
	{
		memset(present, true, marks.count * sizeof(bool));
		if (first != 0)
			sift(filter, &layers[l], marks, first, present);
		sift(filter, &layers[l], marks, ~first, present);
		for (int i = 0; i < marks.count; i++)
			counts[i] += present[i];
	}
}

static void
flat_begin_draft(Generation *draft, const FilterOptions *options)
{
	draft->definition = draft->filter->live.definition;
	draft->definition.layers[0].id = random_id();
}

static void
move_blocks(Filter *filter, uint64 from_id, uint64 to_id, int lease_ms)
{
	RedisBatch *batch = redis_batch_create(filter_redis(filter), REDIS_WRITES);
	Layer from = filter->live.definition.layers[0];
	Layer to = from;

	from.id = from_id;
	to.id = to_id;
	for (uint32 block = 0; block < from.blocks; block++)
	{
		redis_script(batch, move_script, 2, block_key(filter, &from, block));
		redis_arg_text(batch, block_key(filter, &to, block));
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
flat_prepare_switch(Generation *generation)
{
	generation->definition.generation = random_id();
	generation->switching = true;
	move_blocks(generation->filter, 0, generation->definition.generation,
	            filter_settings.draft_lease_ms);
}

static void
flat_finish_switch(Generation *generation)
{
	Layer aside = generation->filter->live.definition.layers[0];

	if (generation_is_draft(generation))
		move_blocks(generation->filter, generation->definition.layers[0].id, 0, 0);
	aside.id = generation->definition.generation;
	layer_unlink(generation->filter, &aside);
}

static void
flat_cancel_switch(Generation *generation)
{
	move_blocks(generation->filter, generation->definition.generation, 0, 0);
}

static double
flat_stored_bytes(Generation *generation)
{
	Layer *layers;
	int layer_count = readable_layers(generation, &layers);
	double total = 0;

	for (int l = 0; l < layer_count; l++)
	{
		int64 *lengths = block_lengths(generation->filter, &layers[l]);

		for (uint32 block = 0; block < layers[l].blocks; block++)
			total += (double) Min(lengths[block], layers[l].block_bytes);
	}
	return total;
}

/* One range to a round trip, so that other clients get their turn. */
static double
count_bits(Filter *filter, const Layer *layer, uint32 block, int64 length)
{
	RedisBatch *batch = redis_batch_create(filter_redis(filter), REDIS_READS);
	int64 total = 0;

	for (int64 start = 0; start < length; start += (int64) BITCOUNT_BYTES)
	{
		redis_command(batch, "BITCOUNT", block_key(filter, layer, block));
		redis_arg_int(batch, start);
		redis_arg_int(batch, Min(start + (int64) BITCOUNT_BYTES, length) - 1);
		redis_batch_run(batch);
		total += redis_reply_integer(batch, 0, 0, (int64) BITCOUNT_BYTES * BITS_PER_BYTE);
		redis_batch_reset(batch);
	}
	redis_batch_free(batch);
	return (double) total;
}

static void
flat_describe(Generation *generation, FilterInfo *info)
{
	Filter *filter = generation->filter;
	const FilterOptions *options = &filter->options;
	const Layer *layer = &generation->definition.layers[0];
	int64 *lengths = block_lengths(filter, layer);
	Spread spread;

	if (options->kind == LAYOUT_CLASSIC)
		spread_classic(&spread, &options->classic, palloc(SPREAD_SCRATCH_WORDS * sizeof(uint32)));
	else
		spread_even(&spread, (double) options->keyed.size, options->keyed.hashes);

	*info = (FilterInfo){.layers = 1, .blocks = layer->blocks};
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		Estimate estimate = estimate_block(
			&spread, count_bits(filter, layer, block, Min(lengths[block], layer->block_bytes)));

		/* One byte modulo the number of blocks favours the first few. */
		uint32 byte_values = (CLASSIC_MAX_BLOCKS - 1 - block) / layer->blocks + 1;

		info->bytes += lengths[block];
		info->count += estimate.count;
		info->error_rate += estimate.error_rate * byte_values / CLASSIC_MAX_BLOCKS;
	}
}

const Store flat_store = {
	.init = flat_init,
	.block_key = flat_block_key,
	.refresh = flat_refresh,
	.block_missing = flat_block_missing,
	.fetch = flat_fetch,
	.claim = flat_claim,
	.check = flat_check,
	.write = flat_write,
	.begin_draft = flat_begin_draft,
	.prepare_switch = flat_prepare_switch,
	.finish_switch = flat_finish_switch,
	.cancel_switch = flat_cancel_switch,
	.stored_bytes = flat_stored_bytes,
	.describe = flat_describe,
};
