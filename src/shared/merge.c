/*
 * merge.c
 *	  The private layers that hold a transaction's merges until it commits.
 *
 * bf_merge copies the source's layers to leased keys beside the target.  The
 * commit folds each copy into its counterpart, the target's layer that can take it
 * in, or has the target adopt it if there is none.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_foreign_table.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"

#include "shared/merge.h"
#include "shared/read_cache.h"
#include "shared/register.h"
#include "store/sized_definition.h"

/* All that the transaction has made, in its memory. */
static List *merge_layers;

/* Filters of one shape differ here only if they were made by builds that size them differently. */
static void
require_same_geometry(const Handle *handle, const Layer *a, const Layer *b)
{
	if (a->level == b->level && !layers_have_same_geometry(a, b) &&
	    !slices_grow(&handle->filter->generation->definition.shape))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("filter \"%s\" and the source differ in geometry", handle->name),
		                errhint("Rebuild the older of the two.")));
}

static void
require_same_generation(const MergeLayer *merge)
{
	if (merge->generation->definition.generation != merge->generation_number)
		generation_report_replaced(merge->handle->name);
}

static void
allocate_merge_layer(StoreCall *call, void *merge)
{
	sized_allocate_layer(call, &((MergeLayer *) merge)->layer);
}

MergeLayer *
merge_layer_open(const Handle *handle, const Layer *like)
{
	Generation *generation = handle->filter->generation;
	Layer *layers;
	int count = generation_readable_layers(generation, &layers);
	MemoryContext caller;
	MergeLayer *merge;
	ListCell *cell;

	for (int l = 0; l < count; l++)
		require_same_geometry(handle, &layers[l], like);
	pfree(layers);

	/*
	 * One role's merges share their layers if they can only be undone together.
	 * Slices that grow do not, since two of them may not fit in one.
	 */
	foreach(cell, generation->merge_layers)
	{
		merge = lfirst(cell);
		require_same_generation(merge);
		if (!slices_grow(&generation->definition.shape) &&
		    merge->born_in >= GetCurrentSubTransactionId() &&
		    merge->handle->role_id == handle->role_id && layers_correspond(&merge->layer, like))
			return merge;
	}

	caller = MemoryContextSwitchTo(TopTransactionContext);
	merge = palloc(sizeof(MergeLayer));
	*merge = (MergeLayer){
		.layer = *like,
		.handle = handle,
		.generation = generation,
		.generation_number = generation->definition.generation,
		.born_in = GetCurrentSubTransactionId(),
		.state = MERGE_LAYER_PENDING,
		.used_blocks = palloc0(like->blocks * sizeof(bool)),
	};
	merge->layer.id = random_id();
	merge_layers = lappend(merge_layers, merge);
	generation->merge_layers = lappend(generation->merge_layers, merge);
	MemoryContextSwitchTo(caller);

	/* A flat filter's blocks are allocated as they are written. */
	if (handle->options.kind == LAYOUT_SIZED)
		store_call_run(handle, allocate_merge_layer, merge);
	return merge;
}

typedef struct MergeWrite
{
	const Layer *layer;
	const ChunkCells *chunk;
} MergeWrite;

static void
write_merge_chunk(StoreCall *call, void *argument)
{
	const MergeWrite *write = argument;

	chunk_write(call, write->layer, write->chunk, false);
}

void
merge_layer_add_chunk(MergeLayer *merge, const ChunkCells *chunk)
{
	Assert(merge->state == MERGE_LAYER_PENDING);
	store_call_run(merge->handle, write_merge_chunk, &(MergeWrite){&merge->layer, chunk});
	if (chunk->sealed || chunk_used_length(chunk) > 0)
		merge->used_blocks[layer_chunk(&merge->layer, chunk->number).block] = true;
}

static void
check_union(StoreCall *call, void *argument)
{
	call->store->bitmaps->check_union(call);
}

void
merge_layers_check_union(const Handle *handle)
{
	store_call_run(handle, check_union, NULL);
}

/* Find the layer that a merge is to be folded into.  Returns false if there is none yet. */
static bool
find_counterpart(StoreCall *call, const MergeLayer *merge, Layer *layer)
{
	const Layer *found = call->store->bitmaps->find_counterpart(call, &merge->layer);

	require_same_generation(merge);
	if (found == NULL)
		return false;
	require_same_geometry(merge->handle, found, &merge->layer);
	*layer = *found;
	return true;
}

/* Raise the error that fold_merge_layer() would. */
static void
check_merge_layer(StoreCall *call, void *argument)
{
	MergeLayer *merge = argument;
	Layer layer;
	bool found;

	call->store->methods->refresh(call);
	found = find_counterpart(call, merge, &layer);
	layer_set_lease(call, &merge->layer, call->lease_ms);
	call->store->bitmaps->check_blocks(call, found ? &layer : &merge->layer, merge->used_blocks);

	/* The flat store would take a layer whose keys are gone for an empty one. */
	if (layer_lacks_block(call, &merge->layer, merge->used_blocks))
		report_lost(call, true, "What this transaction merged into it is missing");
	require_same_generation(merge);
}

static void
fold_merge_layer(StoreCall *call, void *argument)
{
	MergeLayer *merge = argument;
	ChunkCells *chunk = palloc(sizeof(ChunkCells));
	MemoryContext scratch;
	Layer layer;

	Assert(merge->generation == call->generation);
	while (!find_counterpart(call, merge, &layer))
	{
		if (layer_has_expired(call->generation, &merge->layer))
			return;

		/* If we never learn the outcome, it is better to leak the keys than to lose them. */
		merge->state = MERGE_LAYER_ADOPTED;
		sized_adopt_layer(call, &merge->layer);
	}
	if (layer.id == merge->layer.id)
		return;
	merge->state = MERGE_LAYER_PENDING;

	scratch =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis fold", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(scratch);
	for (int64 number = 0; number < layer_chunks(&layer); number++)
	{
		if (merge->used_blocks[layer_chunk(&layer, number).block] &&
		    chunk_read(call, &merge->layer, number, chunk))
			chunk_write(call, &layer, chunk, false);
		MemoryContextReset(scratch);
	}
}

/* Take a merge layer out of sight of look-ups. */
static void
finish_merge_layer(MergeLayer *merge)
{
	merge->generation->merge_layers = list_delete_ptr(merge->generation->merge_layers, merge);
	if (merge->state == MERGE_LAYER_PENDING)
		merge->state = MERGE_LAYER_FINISHED;
}

void
merge_layers_fold_draft(const Filter *filter)
{
	Generation *draft = filter->generation;
	ListCell *cell;

	Assert(generation_is_draft(draft));
	foreach(cell, draft->merge_layers)
		store_call_run(((MergeLayer *) lfirst(cell))->handle, check_merge_layer, lfirst(cell));
	while (draft->merge_layers != NIL)
	{
		MergeLayer *merge = linitial(draft->merge_layers);

		store_call_run(merge->handle, fold_merge_layer, merge);
		finish_merge_layer(merge);
	}
}

/* Whether a commit would have to fold the layer into a live filter. */
static bool
is_due(const MergeLayer *merge)
{
	const Filter *filter = merge->handle->filter;

	return merge->state == MERGE_LAYER_PENDING && merge->generation == &filter->live &&
	       filter->replacement == NULL;
}

const Handle *
merge_layers_pending(void)
{
	ListCell *cell;

	foreach(cell, merge_layers)
	{
		if (is_due(lfirst(cell)))
			return ((MergeLayer *) lfirst(cell))->handle;
	}
	return NULL;
}

/*
 * Two merges into a growing filter could each fit, but not both.  The lock is
 * one that nothing else takes, and all transactions take them in the same order.
 */
static void
lock_growing_targets(void)
{
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, merge_layers)
	{
		const MergeLayer *merge = lfirst(cell);

		if (is_due(merge) && merge->generation->definition.shape.growth)
			tables = list_append_unique_oid(tables, merge->handle->table_id);
	}
	list_sort(tables, list_oid_cmp);
	foreach(cell, tables)
		LockDatabaseObject(ForeignTableRelationId, lfirst_oid(cell), 0, ExclusiveLock);
}

void
merge_layers_pre_commit(void)
{
	ListCell *cell;

	lock_growing_targets();
	foreach(cell, merge_layers)
	{
		MergeLayer *merge = lfirst(cell);

		if (!is_due(merge))
			continue;
		store_call_run(merge->handle, check_merge_layer, merge);
		if (merge == linitial(merge->generation->merge_layers))
		{
			merge->staged = staging_for_other(merge->handle);
			store_call_unchecked(merge->handle, register_stage_alone, merge->staged);
		}

		/* Other transactions may have filled the target since the merge. */
		if (merge == llast(merge->generation->merge_layers) &&
		    merge->generation->definition.shape.growth)
			merge_layers_check_union(merge->handle);
	}
}

static void
fold_committed_layer(StoreCall *call, void *argument)
{
	MergeLayer *merge = argument;

	if (merge->staged != NULL)
		staging_before_write(call, merge->staged);
	fold_merge_layer(call, merge);
}

void
merge_layers_after_commit(void)
{
	ListCell *cell;

	foreach(cell, merge_layers)
	{
		MergeLayer *merge = lfirst(cell);
		Generation *live = merge->generation;
		const char *cause;

		if (!is_due(merge))
			continue;
		cause = after_end_run(merge->handle, fold_committed_layer, merge);
		finish_merge_layer(merge);
		if (cause == NULL)
			continue;
		after_commit_warn(merge->handle, "could not take in all of a merge", cause,
		                  live->definition.shape.counting ? "Rebuild it." : "Merge again.");
		while (live->merge_layers != NIL)
			finish_merge_layer(linitial(live->merge_layers));
	}
}

static void
unlink_merge_layer(StoreCall *call, void *merge)
{
	layer_unlink(call, &((MergeLayer *) merge)->layer);
}

void
merge_layers_remove_keys(void)
{
	ListCell *cell;

	foreach(cell, merge_layers)
	{
		MergeLayer *merge = lfirst(cell);

		if (merge->state != MERGE_LAYER_ADOPTED &&
		    !after_end_clean_up(merge->handle, unlink_merge_layer, merge))
			return;
	}
}

void
merge_layers_roll_back_savepoint(SubTransactionId id)
{
	ListCell *cell;

	foreach(cell, merge_layers)
	{
		MergeLayer *merge = lfirst(cell);

		if (merge->born_in < id)
			continue;
		finish_merge_layer(merge);
		read_cache_forget(merge->handle->filter);
	}
}

void
merge_layers_end_transaction(void)
{
	ListCell *cell;

	foreach(cell, merge_layers)
		((MergeLayer *) lfirst(cell))->generation->merge_layers = NIL;
	merge_layers = NIL;
}
