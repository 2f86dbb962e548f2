/*
 * capacity.c
 *	  Keeping a filter that cannot grow within its error rate.
 *
 * Before a commit or a claim, the store compares the values that the filter holds with those that
 * it can hold.  Writers do not wait for each other, so those that commit at the same moment can
 * together go a little past the limit.  All later ones are refused.
 */
#include "postgres.h"

#include <math.h>

#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "bloom/estimate.h"
#include "store/capacity.h"

/* The options that give an emptied filter about "factor" times its room. */
static char *
options_for_more_room(const FilterOptions *options, Occupancy occupancy, double factor)
{
	const ClassicShape *classic = &options->classic;
	double capacity = Min(ceil(occupancy.limit * factor), MAX_CAPACITY);

	if (options->kind != LAYOUT_CLASSIC)
		return psprintf("SET capacity '%.0f'%s%s", capacity,
		                options->states_size ? ", DROP size" : "",
		                options->states_hashes ? ", DROP hashes" : "");
	if (classic->blocks == 0 || classic->digest == DIGEST_NONE ||
	    classic->bits + ceil(log2(factor)) <= CLASSIC_MAX_BITS - 2)
		return psprintf("SET bits '%.0f'",
		                Min(classic->bits + ceil(log2(factor)), CLASSIC_MAX_BITS));
	return psprintf("SET blocks '%.0f'", Min(ceil(classic->blocks * factor), CLASSIC_MAX_BLOCKS));
}

/* How to let a filter take "factor" times as many values as it is, or "" if no rate allows that. */
static char *
hint_for_higher_rate(const char *sql_name, const FilterOptions *options, Occupancy occupancy,
                     double factor)
{
	double empty_at_limit = 1 - pow(occupancy.error_rate, 1.0 / occupancy.hashes);
	double rate = pow(1 - pow(empty_at_limit, factor), occupancy.hashes);
	double highest = options->kind == LAYOUT_CLASSIC ? 1 : MAX_ERROR_RATE;

	if (rate > highest)
		return "";

	/* A keyed filter's size follows from its rate unless it is stated. */
	return psprintf("  Or accept more false positives: ALTER FOREIGN TABLE %s OPTIONS "
	                "(SET error_rate '%g'%s);",
	                sql_name, Min(pow(10, ceil(log10(rate))), highest),
	                options->kind == LAYOUT_KEYED && !options->states_size
	                    ? psprintf(", ADD size '" INT64_FORMAT "'", options->keyed.size)
	                    : "");
}

void
capacity_report_full(const char *name, const char *sql_name, const FilterOptions *options,
                     Occupancy occupancy, double more)
{
	double factor = Max((occupancy.values + more) / Max(occupancy.limit, 1), 1);

	ereport(ERROR,
	        (errcode(ERRCODE_INSUFFICIENT_RESOURCES), errmsg("filter \"%s\" is full", name),
	         errdetail("It would hold about %.0f values, and keeps its error rate of %g up to "
	                   "about %.0f.",
	                   occupancy.values + more, occupancy.error_rate, occupancy.limit),
	         errhint("To make room, in one transaction: ALTER FOREIGN TABLE %s OPTIONS (%s); "
	                 "TRUNCATE %s; and load it again.  %s%s",
	                 sql_name, options_for_more_room(options, occupancy, 2 * factor), sql_name,
	                 options->kind == LAYOUT_SIZED
	                     ? "If it guards a table, bf_rebuild does that."
	                     : "Programs that share it need the same change.  A filter made by "
	                       "bf_create grows by itself.",
	                 hint_for_higher_rate(sql_name, options, occupancy, 1.25 * factor))));
}

static int
compare_marks(const void *a, const void *b, void *mark_bytes)
{
	return memcmp(a, b, *(size_t *) mark_bytes);
}

/* A load may repeat values, or have ones that the filter holds already.  Those take no room. */
void
capacity_require(StoreCall *call, Marks marks,
                 void (*fetch)(StoreCall *call, Marks marks, int *counts))
{
	Occupancy occupancy = call->generation->occupancy;
	double room = Max(occupancy.limit - occupancy.values, 0);
	size_t mark_bytes = call->store->layout->mark_bytes;
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch;
	uint8 *distinct;
	int absent = 0;

	if (marks.count <= room)
		return;
	distinct = MemoryContextAllocHuge(caller, marks.count * mark_bytes);
	memcpy(distinct, marks.bytes, marks.count * mark_bytes);
	qsort_arg(distinct, marks.count, mark_bytes, compare_marks, &mark_bytes);
	marks.count = (int) qunique_arg(distinct, marks.count, mark_bytes, compare_marks, &mark_bytes);

	scratch = AllocSetContextCreate(caller, "bloomredis capacity", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(scratch);
	for (int done = 0; absent + (marks.count - done) > room; MemoryContextReset(scratch))
	{
		Marks step = {distinct + done * mark_bytes, Min(marks.count - done, MAX_FETCH)};
		int counts[MAX_FETCH];

		fetch(call, step, counts);
		for (int i = 0; i < step.count; i++)
			absent += counts[i] == 0;
		done += step.count;
		if (absent > room)
			capacity_report_full(call->name, call->sql_name, call->options, occupancy,
			                     absent + (marks.count - done));
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	pfree(distinct);
}

double
layers_union_fill(StoreCall *call, List *layers, int64 step)
{
	const Layer *layer = linitial(layers);
	ChunkCells *all = palloc(sizeof(ChunkCells));
	ChunkCells *one = palloc(sizeof(ChunkCells));
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis union", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	double in_use = 0;
	double bytes = 0;

	for (int64 number = step / 2; number < layer_chunks(layer); number += step)
	{
		ListCell *other;

		chunk_read(call, layer, number, all);
		for_each_from(other, layers, 1)
		{
			if (chunk_read(call, lfirst(other), number, one))
				cells_union(all->cells, one->cells, all->length, layer->cell_bits);
		}
		in_use += (double) cells_in_use(all->cells, all->length, layer->cell_bits);
		bytes += all->length;
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	pfree(all);
	pfree(one);
	return in_use * layer->cell_bits / BITS_PER_BYTE / bytes;
}

/* ----
 * How full a classic or keyed filter is.
 *
 * Other programs set its bits and keep no count, and counting 128 MB would stall Redis.  So a few
 * ranges of one block are counted, in an exchange that is made anyway.  At the default shape's
 * limit the small sample is good to about 3%, and the large one to 1%.
 * ----
 */

#define SMALL_SAMPLE_RANGES 2
#define LARGE_SAMPLE_RANGES 32
#define SAMPLE_RANGE_BYTES 4096
#define GOLDEN_RATIO 1.618033988749895

/* From this fraction of the limit, the large sample is taken. */
#define NEARLY_FULL 0.8

/* Chunks by which the union of a merge is judged. */
#define UNION_SAMPLE_CHUNKS 32

/* The state of the fullest block at which a filter reaches its error rate. */
typedef struct FlatLimit
{
	double error_rate;
	double values;
	double fill;
} FlatLimit;

static inline const Layer *
only_layer(const StoreCall *call)
{
	return &call->generation->definition.layers[0];
}

static inline bool
has_error_rate(const StoreCall *call)
{
	return call->options->sized.error_rate > 0 && call->options->sized.error_rate < 1;
}

static const FlatLimit *
flat_limit(StoreCall *call)
{
	const FilterOptions *options = call->options;
	Store *store = call->store;
	Spread spread;
	double values;

	if (store->flat_limit == NULL)
		store->flat_limit = MemoryContextAllocZero(store->context, sizeof(FlatLimit));
	if (store->flat_limit->error_rate == options->sized.error_rate)
		return store->flat_limit;

	if (options->kind == LAYOUT_CLASSIC)
		spread_classic(&spread, &options->classic, palloc(SPREAD_SCRATCH_WORDS * sizeof(uint32)));
	else
		spread_even(&spread, (double) options->keyed.size, options->keyed.hashes);
	values = estimate_capacity(&spread, options->sized.error_rate);

	/* A keyed filter takes its whole capacity, though its size was rounded down and counts vary. */
	if (options->kind == LAYOUT_KEYED)
	{
		double capacity = (double) options->sized.capacity;
		double bits = Min(spread.cells, LARGE_SAMPLE_RANGES * SAMPLE_RANGE_BYTES * BITS_PER_BYTE);

		values = Max(values, capacity * (1 + 3 / sqrt(bits * estimate_fill(&spread, capacity))));
	}
	*store->flat_limit =
		(FlatLimit){options->sized.error_rate, values, estimate_fill(&spread, values)};
	return store->flat_limit;
}

double
flat_capacity(StoreCall *call)
{
	if (!has_error_rate(call))
		return 0;
	return flat_limit(call)->values / classic_block_share(only_layer(call), 0);
}

static void
note_fill(StoreCall *call, double fill, double share)
{
	const FlatLimit *limit = flat_limit(call);
	double least_empty = 0.5 / BITS_PER_BYTE / only_layer(call)->block_bytes;
	double values =
		limit->values * log(Max(1 - fill, least_empty)) / log(Max(1 - limit->fill, least_empty));

	call->generation->occupancy = (Occupancy){Max(values, 0) / share, flat_capacity(call),
	                                          limit->error_rate, only_layer(call)->hashes};
	call->generation->is_sampled = true;
}

static int
sample_ranges(const StoreCall *call)
{
	const Occupancy *last = &call->generation->occupancy;

	return last->values > NEARLY_FULL * last->limit ? LARGE_SAMPLE_RANGES : SMALL_SAMPLE_RANGES;
}

static bool
sample_is_whole(const StoreCall *call, int ranges)
{
	return only_layer(call)->block_bytes <= (uint32) ranges * 2 * SAMPLE_RANGE_BYTES;
}

/*
 * The crawlers' hashes favour some patterns of bits in an offset, so ranges at round offsets would
 * be 6% emptier than the block.  Multiples of the golden ratio have no such pattern.  They also
 * avoid the start of the block, where the first seed puts all its bits.
 */
static int
request_ranges(RedisBatch *batch, StoreCall *call, uint32 block, int ranges)
{
	const Layer *layer = only_layer(call);
	bool is_whole = sample_is_whole(call, ranges);
	int first = redis_batch_length(batch);

	for (int range = 0; range < (is_whole ? 1 : ranges); range++)
	{
		double place = fmod((range + 1) * GOLDEN_RATIO, 1);
		int64 start = is_whole ? 0 : (int64) (place * (layer->block_bytes - SAMPLE_RANGE_BYTES));

		redis_command(batch, "BITCOUNT", block_key(call, layer, block));
		redis_arg_int(batch, start);
		redis_arg_int(batch, start + (is_whole ? layer->block_bytes : SAMPLE_RANGE_BYTES) - 1);

		/* A user who may only look up need not have this command.  A writer must. */
		redis_allow_error(batch);
	}
	return first;
}

static void
receive_ranges(StoreCall *call, const RedisBatch *batch, int request, uint32 block, int ranges)
{
	const Layer *layer = only_layer(call);
	bool is_whole = sample_is_whole(call, ranges);
	double bytes = is_whole ? layer->block_bytes : (double) ranges * SAMPLE_RANGE_BYTES;
	double set = 0;

	for (int range = 0; range < (is_whole ? 1 : ranges); range++)
	{
		if (redis_reply(batch, request + range)->type == REPLY_ERROR)
			return;
		set += (double) redis_reply_integer(batch, request + range, 0, PG_INT64_MAX);
	}
	note_fill(call, set / BITS_PER_BYTE / bytes, classic_block_share(layer, block));
}

int
flat_request_sample(RedisBatch *batch, StoreCall *call, uint32 block)
{
	return has_error_rate(call) ? request_ranges(batch, call, block, sample_ranges(call)) : 0;
}

void
flat_receive_sample(StoreCall *call, const RedisBatch *batch, int request, uint32 block)
{
	call->generation->is_sampled = false;
	call->generation->sampled_in = call->statement;
	if (has_error_rate(call))
		receive_ranges(call, batch, request, block, sample_ranges(call));
}

static void
take_large_sample(StoreCall *call, uint32 block)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);

	request_ranges(batch, call, block, LARGE_SAMPLE_RANGES);
	redis_batch_run(batch);
	call->generation->is_sampled = false;
	receive_ranges(call, batch, 0, block, LARGE_SAMPLE_RANGES);

	/* Ask again in the way that raises Redis's error. */
	if (!call->generation->is_sampled)
		block_count_bits(call, only_layer(call), block, 1);
}

void
flat_require_capacity(StoreCall *call, uint32 block, Marks marks)
{
	Generation *generation = call->generation;
	const Occupancy *occupancy = &generation->occupancy;
	bool has_merges = generation->merge_layers != NIL;

	if (!has_error_rate(call))
		return;
	if (has_merges)
	{
		List *layers =
			lcons(&generation->definition.layers[0], list_copy(generation->merge_layers));
		int64 step = layer_chunks(only_layer(call)) / UNION_SAMPLE_CHUNKS + 1;

		note_fill(call, layers_union_fill(call, layers, step), 1.0 / only_layer(call)->blocks);
	}
	else if (!generation->is_sampled ||
	         occupancy->values + marks.count >
	             flat_capacity(call) *
	                 (sample_ranges(call) == LARGE_SAMPLE_RANGES ? 1 : NEARLY_FULL))
		take_large_sample(call, block);
	else
		return;

	if (generation_is_overfull(generation) || (has_merges && occupancy->values > occupancy->limit))
		capacity_report_full(call->name, call->sql_name, call->options, *occupancy, marks.count);
	capacity_require(call, marks, call->store->methods->fetch);
}
