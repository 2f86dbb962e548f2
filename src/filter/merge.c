/*
 * merge.c
 *	  Adding one filter's values to another, as part of a transaction.
 *
 * The source's layers are copied to leased, private keys beside the target,
 * which this transaction's look-ups read too.  The commit folds each copy into
 * the target's layer of the same slice and level, or adopts it if there is none.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "filter/copy.h"
#include "filter/flat.h"
#include "filter/merge.h"
#include "filter/outage.h"
#include "filter/settings.h"
#include "filter/sized.h"
#include "filter/transaction.h"
#include "filter/transfer.h"

/* The part of a growing filter's error rate that its levels leave unused. */
#define SPARE_ERROR_SHARE 0.1

typedef struct Stage
{
	Layer layer; /* first, since Generation.staged is read as a list of layers */
	uint64 target_generation;
	SubTransactionId born_in;
	bool *used_blocks;
	bool adopted;
} Stage;

/* One layer on its way into a stage. */
typedef struct Staging
{
	const Layer *from;
	Stage *stage;
	Piece piece;
} Staging;

static bool
same_place(const Layer *a, const Layer *b)
{
	return a->slice == b->slice && a->level == b->level;
}

static bool
has_expired(const Generation *generation, const Layer *layer)
{
	return layer->slice < current_slice(generation) - SLICES_PER_TTL;
}

/* Filters of one shape differ here only if they were made by builds that size them differently. */
static void
require_same_geometry(const Filter *filter, const Layer *a, const Layer *b)
{
	if (a->level == b->level && (a->blocks != b->blocks || a->block_bytes != b->block_bytes ||
	                             a->window_shift != b->window_shift || a->hashes != b->hashes))
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		         errmsg("filter \"%s\" and the source differ in geometry", filter->handle->name),
		         errhint("Rebuild the older of the two.")));
}

static void
begin_stage(Generation *generation, void *argument)
{
	Filter *filter = generation->filter;
	Staging *staging = argument;
	Layer *layers;
	int count = readable_layers(generation, &layers);
	MemoryContext caller;
	Stage *stage;
	ListCell *cell;

	for (int l = 0; l < count; l++)
		require_same_geometry(filter, &layers[l], staging->from);

	/* Merges that can only be undone together share their stages. */
	foreach(cell, generation->staged)
	{
		staging->stage = lfirst(cell);
		require_generation(generation, staging->stage->target_generation);
		if (staging->stage->born_in == GetCurrentSubTransactionId() &&
		    same_place(&staging->stage->layer, staging->from))
			return;
	}

	caller = MemoryContextSwitchTo(TopTransactionContext);
	stage = staging->stage = palloc(sizeof(Stage));
	*stage = (Stage){*staging->from, generation->definition.generation,
	                 GetCurrentSubTransactionId(), palloc0(staging->from->blocks), false};
	stage->layer.id = random_id();
	filter->stages = lappend(filter->stages, stage);
	generation->staged = lappend(generation->staged, stage);
	MemoryContextSwitchTo(caller);

	if (filter_is_sized(filter))
	{
		sized_require_room(filter, &stage->layer, (double) layer_bytes(&stage->layer));
		sized_allocate(generation, &stage->layer);
	}
}

static void
stage_piece(Generation *generation, void *argument)
{
	Staging *staging = argument;
	const Layer *layer = &staging->stage->layer;
	const Piece *piece = &staging->piece;

	piece_write(generation, layer, piece, false);
	if (piece->sealed || piece_used_length(piece) > 0)
		staging->stage->used_blocks[layer_chunk(layer, piece->number).block] = true;
}

/* How many values the layers in the same place as the first would hold if they were one. */
static double
count_union(Generation *generation, const Layer *layers, int count)
{
	Piece *all = palloc(sizeof(Piece));
	Piece *one = palloc(sizeof(Piece));
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis union", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	double fill = 0;

	for (uint32 block = 0; block < layers->blocks; block++)
	{
		piece_read(generation, layers, block, all);
		for (int l = 1; l < count; l++)
		{
			if (same_place(&layers[l], layers) && piece_read(generation, &layers[l], block, one))
				cells_union(all->cells, one->cells, all->length, layers->cell_bits);
		}
		fill += (double) cells_in_use(all->cells, all->length, layers->cell_bits);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	pfree(all);
	pfree(one);
	return sizing_count(layers, fill / cells_per_block(layers) / layers->blocks);
}

/* The most that a growing filter's layer errs when inserts have filled it. */
static double
error_when_sealed(const Layer *layer)
{
	return sizing_error(
		layer, sizing_count(layer, (layer->limit + layer->hashes) / cells_per_block(layer)));
}

/* A union cannot move values to a larger layer, so it can overfill one even with growth. */
static void
judge_union(Generation *generation, void *argument)
{
	const SizedShape *shape = &generation->definition.shape;
	const char *name = generation->filter->handle->name;
	Layer *layers;
	int count = readable_layers(generation, &layers);
	double error_rate = 0;
	double excess = 0;
	bool past_capacity = false;

	for (int l = 0; l < count; l++)
	{
		bool counted = false;
		double values;
		double error;

		for (int earlier = 0; earlier < l; earlier++)
			counted |= same_place(&layers[earlier], &layers[l]);
		if (counted)
			continue;
		values = count_union(generation, &layers[l], count - l);
		error = sizing_error(&layers[l], values);
		error_rate += error * (1 - error_rate);
		excess += Max(0, error - error_when_sealed(&layers[l]));
		past_capacity |= values > sizing_count_with_noise(&layers[l], (double) shape->capacity);
	}
	if (shape->growth ? excess > SPARE_ERROR_SHARE * shape->error_rate : past_capacity)
		ereport(shape->growth ? ERROR : WARNING,
		        (errcode(shape->growth ? ERRCODE_PROGRAM_LIMIT_EXCEEDED : ERRCODE_WARNING),
		         errmsg("the merge takes filter \"%s\" past its capacity", name),
		         errdetail("The union's error rate is %.2g before any further insert, and the "
		                   "filter was made for %g.",
		                   error_rate, shape->error_rate),
		         errhint("Create both filters with a capacity that holds the values of both.")));
}

void
merge_stage(const Handle *target, const Handle *from)
{
	Staging *staging = palloc(sizeof(Staging));
	Generation *generation;
	Source *source;

	if (target->filter == from->filter)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("cannot merge filter \"%s\" into itself", target->name),
		                errhint("Name two filters with different keys or servers.")));
	source = source_open(from);
	draft_keep_alive(target);
	work_run(target, work_refresh, NULL);
	require_same_shape(target, transfer_shape(target, &target->filter->current->definition.shape),
	                   psprintf("filter \"%s\"", from->name), source->shape);

	generation = transaction_touch(target);
	reading_forget(target->filter);
	for (int l = 0; l < source->definition.layer_count; l++)
	{
		staging->from = &source->definition.layers[l];
		if (has_expired(generation, staging->from))
			continue;
		work_run(target, begin_stage, staging);
		for (int64 number = 0; number < layer_chunks(staging->from); number++)
		{
			source_read(from, source, staging->from, number, &staging->piece);
			work_run(target, stage_piece, staging);
		}
	}
	if (filter_is_sized(target->filter))
		work_run(target, judge_union, NULL);
	pfree(staging);
}

/* Find the layer that a stage is to be folded into.  Returns false if there is none yet. */
static bool
find_counterpart(const Generation *generation, const Stage *stage, Layer *layer)
{
	require_generation(generation, stage->target_generation);
	for (int l = 0; l < generation->definition.layer_count; l++)
	{
		*layer = generation->definition.layers[l];
		require_same_geometry(generation->filter, layer, &stage->layer);
		if (same_place(layer, &stage->layer))
			return true;
	}
	return false;
}

/* The flat store would take a stage whose keys are gone for an empty one. */
static void
require_flat_stage(Filter *filter, const Stage *stage)
{
	int64 *lengths = block_lengths(filter, &stage->layer);

	for (uint32 block = 0; block < stage->layer.blocks; block++)
	{
		if (stage->used_blocks[block] && lengths[block] < stage->layer.block_bytes)
			ereport(ERROR, (errcode(ERRCODE_FILTER_LOST),
			                errmsg("Redis has lost what was merged into filter \"%s\"",
			                       filter->handle->name),
			                errhint("Retry the transaction.  If it was long, raise "
			                        "bloomredis.draft_lease.")));
	}
}

void
merge_check(Generation *generation, void *argument)
{
	Filter *filter = generation->filter;
	ListCell *cell;

	filter->store->refresh(generation);
	foreach(cell, generation->staged)
	{
		Stage *stage = lfirst(cell);
		Layer layer;
		bool found = find_counterpart(generation, stage, &layer);
		double fill;

		layer_set_lease(generation, &stage->layer, filter_settings.draft_lease_ms);
		if (filter_is_sized(filter))
		{
			sized_probe_blocks(generation, &stage->layer, stage->used_blocks, &fill);
			if (found)
				sized_probe_blocks(generation, &layer, stage->used_blocks, &fill);
			require_generation(generation, stage->target_generation);
		}
		else
		{
			flat_allocate(generation, &layer, stage->used_blocks);
			require_flat_stage(filter, stage);
		}
	}

	/* Other transactions may have filled the target since. */
	if (generation->definition.shape.growth && !generation_is_draft(generation))
		judge_union(generation, NULL);
}

/* Try to enter a stage in the definition as last read. */
static void
adopt(Generation *generation, Stage *stage)
{
	Definition *proposal = sized_with_layer(generation, &stage->layer);

	if (!generation_is_draft(generation))
		layer_set_lease(generation, &stage->layer, 0);

	/* If we never learn the outcome, it is better to leak the keys than to lose them. */
	stage->adopted = true;
	sized_propose(generation, proposal);
}

static void
fold_stage(Generation *generation, Stage *stage, Piece *piece)
{
	MemoryContext scratch;
	MemoryContext caller;
	Layer layer;

	while (!find_counterpart(generation, stage, &layer))
	{
		if (has_expired(generation, &stage->layer))
			return;
		adopt(generation, stage);
	}
	stage->adopted = layer.id == stage->layer.id;
	if (stage->adopted)
		return;

	scratch =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis fold", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	for (int64 number = 0; number < layer_chunks(&layer); number++)
	{
		if (stage->used_blocks[layer_chunk(&layer, number).block] &&
		    piece_read(generation, &stage->layer, number, piece))
			piece_write(generation, &layer, piece, false);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
}

void
merge_fold(Generation *generation, void *argument)
{
	Piece *piece = palloc(sizeof(Piece));
	ListCell *cell;

	foreach(cell, generation->staged)
		fold_stage(generation, lfirst(cell), piece);
	generation->staged = NIL;
}

void
merge_discard(Generation *generation, void *argument)
{
	ListCell *cell;

	foreach(cell, generation->filter->stages)
	{
		const Stage *stage = lfirst(cell);

		if (!stage->adopted)
			layer_unlink(generation->filter, &stage->layer);
	}
}
