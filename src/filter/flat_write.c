/*
 * flat_write.c
 *	  Writing to the flat store.
 *
 * A chunk that gets few bits has them set one by one.  One that gets many is
 * built here as a bitmap and ORed into place.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "filter/flat.h"
#include "filter/memory.h"
#include "filter/settings.h"

/* Setting one bit costs Redis about as much as merging this many bytes. */
#define BYTES_PER_BIT_SET 192
#define MIN_DENSE_BITS 256

#define BITS_PER_BATCH 16384
#define GATHERED_BITS 256

/* Bitmaps get the memory meant for copies, but at least this much, and 8 bytes a value. */
#define MIN_BITMAP_BYTES ((size_t) 16 * 1024 * 1024)

/* jemalloc rounds a power of two and a header up by a quarter. */
#define ALLOCATION_EXCESS 1.25

/* OR ARGV[2] into KEYS[1] at offset ARGV[1].  BITOP takes whole keys only, hence two more. */
static const char merge_script[] =
	"local old = redis.call('GETRANGE', KEYS[1], ARGV[1], ARGV[1] + #ARGV[2] - 1)\n"
	"redis.call('SET', KEYS[2], old, 'PX', 60000)\n"
	"redis.call('SET', KEYS[3], ARGV[2], 'PX', 60000)\n"
	"redis.call('BITOP', 'OR', KEYS[2], KEYS[2], KEYS[3])\n"
	"local new = redis.call('GET', KEYS[2])\n"
	"redis.call('UNLINK', KEYS[2], KEYS[3])\n"
	"return redis.call('SETRANGE', KEYS[1], ARGV[1], new)";

/* Ask for a write of nothing, which Redis vets like any other.  Returns each block's length. */
static int64 *
probe_blocks(Filter *filter, const Layer *layer, const bool *wanted)
{
	RedisBatch *batch = redis_batch_create(filter_redis(filter), REDIS_WRITES);
	int64 *lengths = palloc(layer->blocks * sizeof(int64));
	int request = 0;

	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (!wanted[block])
			continue;
		redis_command(batch, "SETRANGE", block_key(filter, layer, block));
		redis_arg_int(batch, 0);
		redis_arg_text(batch, "");
		redis_command(batch, "BITFIELD", block_key(filter, layer, block));
	}
	redis_batch_run(batch);
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		lengths[block] = layer->block_bytes;
		if (!wanted[block])
			continue;
		lengths[block] = redis_reply_integer(batch, request++, 0, PG_INT64_MAX);
		redis_reply_integers(batch, request++, 0, 0);
		if (layer->id == 0)
			flat_allocated_flags(filter)[block] = lengths[block] >= layer->block_bytes;
	}
	redis_batch_free(batch);
	return lengths;
}

static void
extend_block(Filter *filter, const Layer *layer, uint32 block)
{
	RedisBatch *batch = redis_batch_create(filter_redis(filter), REDIS_WRITES);

	redis_command(batch, "BITFIELD", block_key(filter, layer, block));
	redis_arg_text(batch, "INCRBY");
	redis_arg_text(batch, "u1");
	redis_arg_int(batch, (int64) layer->block_bytes * BITS_PER_BYTE - 1);
	redis_arg_int(batch, 0);
	if (layer->id != 0)
	{
		redis_command(batch, "PEXPIRE", block_key(filter, layer, block));
		redis_arg_int(batch, filter_settings.draft_lease_ms);
	}
	redis_batch_run(batch);
	redis_reply_integers(batch, 0, 1, 1);
	redis_batch_free(batch);
}

/*
 * A block is allocated whole, before anything is marked in it.  Growing it bit
 * by bit would stall Redis many times, and could push it past maxmemory after
 * the commit, when it is too late to refuse.
 */
void
flat_allocate(Generation *generation, const Layer *layer, const bool *wanted)
{
	Filter *filter = generation->filter;
	int64 *lengths = probe_blocks(filter, layer, wanted);
	char *new_keys[CLASSIC_MAX_BLOCKS];
	int new_count = 0;
	bool any_short = false;

	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (lengths[block] < layer->block_bytes)
			any_short = filter->store->block_missing(generation, layer->id, block);
		if (lengths[block] <= layer->block_bytes / 2)
			new_keys[new_count++] = pstrdup(block_key(filter, layer, block));
	}
	if (!any_short)
		return;
	redis_require_room(filter_redis(filter), new_keys, new_count,
	                   layer->block_bytes * ALLOCATION_EXCESS);
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (lengths[block] >= layer->block_bytes)
			continue;
		extend_block(filter, layer, block);
		if (generation_is_draft(generation) && layer->id == generation->definition.layers[0].id)
			generation->draft_has_block[block] = true;
	}

	lengths = probe_blocks(filter, layer, wanted);
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (lengths[block] < layer->block_bytes)
			ereport(ERROR,
			        (errcode(ERRCODE_INSUFFICIENT_RESOURCES),
			         errmsg("not enough memory in Redis for filter \"%s\"", filter->handle->name),
			         errdetail("A block was evicted as soon as it was allocated."),
			         errhint("Raise Redis's maxmemory, or use a smaller filter.")));
	}
}

void
flat_request_merge(RedisBatch *batch, Filter *filter, const Layer *layer, Chunk chunk,
                   const uint8 *bytes)
{
	/* The names take a search to find, and the same block comes up hundreds of times in a row. */
	static char block[MAX_KEY_BYTES * MAX_CONVERSION_GROWTH + 64];
	static char scratch[2][sizeof(block) + 16];
	const char *key = block_key(filter, layer, chunk.block);

	if (strcmp(block, key) != 0)
	{
		strlcpy(scratch[0], redis_sibling_key(key, ":old"), sizeof(scratch[0]));
		strlcpy(scratch[1], redis_sibling_key(key, ":new"), sizeof(scratch[1]));
		strlcpy(block, key, sizeof(block));
	}
	redis_script(batch, merge_script, 3, key);
	redis_arg_text(batch, scratch[0]);
	redis_arg_text(batch, scratch[1]);
	redis_arg_int(batch, chunk.offset);
	redis_arg(batch, bytes, chunk.length);
}

/* The fewest bits for which merging a chunk beats setting them. */
static int64
dense_bits(const Layer *layer)
{
	return Max(MIN_DENSE_BITS, Min(layer->block_bytes, CHUNK_BYTES) / BYTES_PER_BIT_SET);
}

static bool
may_merge(const Layer *layer, Marks marks)
{
	return (int64) marks.count * layer->hashes >= dense_bits(layer);
}

static void
run_merges(RedisBatch *batch)
{
	redis_batch_run(batch);
	for (int i = 0; i < redis_batch_length(batch); i++)
		redis_reply_integer(batch, i, 1, PG_INT64_MAX);
	redis_batch_reset(batch);
}

void
flat_check(Generation *generation, Marks marks)
{
	Filter *filter = generation->filter;
	const Layer *layer = &generation->definition.layers[0];
	bool *touched = touched_blocks(filter, layer, marks);
	RedisBatch *batch;

	flat_allocate(generation, layer, touched);
	if (!may_merge(layer, marks))
		return;

	/* Merging needs more rights, so rehearse it with one byte of zeros. */
	batch = redis_batch_create(filter_redis(filter), REDIS_WRITES);
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (touched[block])
			flat_request_merge(batch, filter, layer, (Chunk){block, 0, 1}, (const uint8 *) "");
	}
	run_merges(batch);
}

void
flat_claim(Generation *generation, Marks marks, Claim *claims)
{
	Filter *filter = generation->filter;
	const Layer *layer = &generation->definition.layers[0];
	BitList list = bit_list_create(marks.count * layer->hashes);
	bool *wanted = palloc0(layer->blocks * sizeof(bool));
	bool *allocated = flat_allocated_flags(filter);
	int64 lengths[CLASSIC_MAX_BLOCKS];
	bool unsure = false;
	uint32 cells[MAX_HASHES];
	bool *old;

	for (int i = 0; i < marks.count; i++)
	{
		uint32 block =
			filter->layout->locate(filter->layout, layer, mark_of(filter, marks, i), cells);

		wanted[block] = true;
		unsure |= layer->id != 0 || !allocated[block];
		for (int h = 0; h < layer->hashes; h++)
			bit_list_add(&list, block, cells[h]);
	}
	if (unsure)
		flat_allocate(generation, layer, wanted);

	old = flat_exchange_bits(filter, layer, list, REDIS_WRITES_ONCE, lengths);

	/* A block that was evicted or deleted since we allocated it may not fit any more. */
	unsure = false;
	for (uint32 block = 0; block < layer->blocks; block++)
		unsure |= wanted[block] && lengths[block] < layer->block_bytes;
	if (unsure)
		flat_allocate(generation, layer, wanted);

	for (int i = 0; i < marks.count; i++, old += layer->hashes)
		claims[i] = (Claim){memchr(old, false, layer->hashes) != NULL, true, layer->id};
}

typedef struct Scatter
{
	Filter *filter;
	const Layer *layer;
	Marks marks;
	uint32 *bit_counts; /* by chunk; NULL if all are sparse */
	uint8 **bitmaps;    /* by chunk, for the dense ones of this pass */
} Scatter;

static inline size_t
chunk_of(const Layer *layer, uint32 block, uint32 cell)
{
	return (size_t) block * chunks_per_block(layer) + cell / (CHUNK_BYTES * BITS_PER_BYTE);
}

static inline uint32
locate(const Scatter *scatter, int position, uint32 *cells)
{
	const Layout *layout = scatter->filter->layout;

	CHECK_FOR_INTERRUPTS();
	return layout->locate(layout, scatter->layer,
	                      mark_of(scatter->filter, scatter->marks, position), cells);
}

/* Count each chunk's bits, stopping early if all are dense.  Returns whether they are. */
static bool
count_chunk_bits(Scatter *scatter)
{
	const Layer *layer = scatter->layer;
	int64 sparse = layer_chunks(layer);
	uint32 threshold = (uint32) dense_bits(layer);
	uint32 cells[MAX_HASHES];

	scatter->bit_counts = palloc0(sparse * sizeof(uint32));
	for (int i = 0; i < scatter->marks.count && sparse > 0; i++)
	{
		uint32 block = locate(scatter, i, cells);

		for (int h = 0; h < layer->hashes; h++)
		{
			uint32 *count = &scatter->bit_counts[chunk_of(layer, block, cells[h])];

			if (*count < threshold)
				sparse -= ++*count == threshold;
		}
	}
	return sparse == 0;
}

static bool
is_dense(const Scatter *scatter, size_t chunk)
{
	return scatter->bit_counts != NULL && scatter->bit_counts[chunk] >= dense_bits(scatter->layer);
}

static void
set_sparse_bits(const Scatter *scatter)
{
	const Layer *layer = scatter->layer;
	BitList list = bit_list_create(
		Min(scatter->marks.count, BITS_PER_BATCH / layer->hashes + 1) * layer->hashes + MAX_HASHES);
	uint32 cells[MAX_HASHES];

	for (int i = 0; i < scatter->marks.count; i++)
	{
		uint32 block = locate(scatter, i, cells);

		for (int h = 0; h < layer->hashes; h++)
		{
			if (!is_dense(scatter, chunk_of(layer, block, cells[h])))
				bit_list_add(&list, block, cells[h]);
		}
		if (list.count >= BITS_PER_BATCH || i == scatter->marks.count - 1)
		{
			pfree(flat_exchange_bits(scatter->filter, layer, list, REDIS_WRITES, NULL));
			list.count = 0;
		}
	}
}

/* Bits are gathered before they are set, so that their cache misses overlap. */
static void
fill_bitmaps(const Scatter *scatter)
{
	const Layer layer = *scatter->layer;
	uint8 *const *bitmaps = scatter->bitmaps;
	uint32 cells[MAX_HASHES];
	size_t chunks[GATHERED_BITS + MAX_HASHES];
	uint32 offsets[GATHERED_BITS + MAX_HASHES];
	int gathered = 0;

	for (int i = 0; i < scatter->marks.count; i++)
	{
		uint32 block = locate(scatter, i, cells);

		/* No branch: whether a bit belongs to this pass cannot be predicted. */
		for (int h = 0; h < layer.hashes; h++)
		{
			chunks[gathered] = chunk_of(&layer, block, cells[h]);
			offsets[gathered] = cells[h] % (CHUNK_BYTES * BITS_PER_BYTE);
			gathered += bitmaps[chunks[gathered]] != NULL;
		}
		if (gathered < GATHERED_BITS && i < scatter->marks.count - 1)
			continue;
		for (int g = 0; g < gathered; g++)
			__builtin_prefetch(bitmaps[chunks[g]] + offsets[g] / BITS_PER_BYTE);
		for (int g = 0; g < gathered; g++)
			cell_raise(bitmaps[chunks[g]], offsets[g], 1);
		gathered = 0;
	}
}

/* Merge the dense chunks, in as many passes over the marks as the memory requires. */
static void
merge_dense_chunks(Scatter *scatter)
{
	const Layer *layer = scatter->layer;
	int64 chunks = layer_chunks(layer);
	size_t chunk_bytes = Min(layer->block_bytes, CHUNK_BYTES);
	size_t allowance = Max(MIN_BITMAP_BYTES, (size_t) scatter->marks.count * 8);
	size_t capacity = Max(allowance, (size_t) filter_settings.cache_size_kb * 1024) / chunk_bytes;
	size_t dense = 0;
	RedisBatch *batch = redis_batch_create(filter_redis(scatter->filter), REDIS_WRITES);
	uint8 *space;

	for (int64 chunk = 0; chunk < chunks; chunk++)
		dense += is_dense(scatter, chunk);
	capacity = Min(capacity, dense);
	space = memory_alloc_large(CurrentMemoryContext, capacity * chunk_bytes, 0);
	scatter->bitmaps = palloc0(chunks * sizeof(uint8 *));

	for (int64 first = 0, end = 0; dense > 0; dense -= Min(capacity, dense))
	{
		for (size_t used = 0; used < capacity && end < chunks; end++)
		{
			if (is_dense(scatter, end))
				scatter->bitmaps[end] = memset(space + used++ * chunk_bytes, 0, chunk_bytes);
		}
		fill_bitmaps(scatter);
		for (; first < end; first++)
		{
			if (scatter->bitmaps[first] != NULL)
				flat_request_merge(batch, scatter->filter, layer, layer_chunk(layer, first),
				                   scatter->bitmaps[first]);
			scatter->bitmaps[first] = NULL;
			if (redis_batch_is_full(batch) || first == end - 1)
				run_merges(batch);
		}
	}
}

void
flat_write(Generation *generation, Marks marks)
{
	Scatter scatter = {generation->filter, &generation->definition.layers[0], .marks = marks};
	bool all_dense = false;

	if (may_merge(scatter.layer, marks))
	{
		all_dense = count_chunk_bits(&scatter);
		merge_dense_chunks(&scatter);
	}
	if (!all_dense)
		set_sparse_bits(&scatter);
}
