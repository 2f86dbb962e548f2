/*
 * merge.h
 *	  The private layers that hold a transaction's merges until it commits.
 */
#ifndef SHARED_MERGE_H
#define SHARED_MERGE_H

#include "shared/store_call.h"

typedef enum MergeLayerState
{
	MERGE_LAYER_PENDING,  /* the transaction's look-ups read it */
	MERGE_LAYER_FINISHED, /* folded in or rolled back; its keys are to be removed */
	MERGE_LAYER_ADOPTED   /* it may have become a layer of the filter, and keeps its keys */
} MergeLayerState;

typedef struct MergeLayer
{
	Layer layer; /* first, since Generation.merge_layers is read as a list of layers */
	const Handle *handle;
	Generation *generation;
	uint64 generation_number; /* when the merge began */
	SubTransactionId born_in; /* as in a Replacement */
	MergeLayerState state;
	bool *used_blocks;
	struct Staged *staged; /* in the first of those that a commit folds into a filter */
} MergeLayer;

/* The merge layer that is to take in a layer like this one.  It is made if need be. */
extern MergeLayer *merge_layer_open(const Handle *handle, const Layer *like);

extern void merge_layer_add_chunk(MergeLayer *merge, const ChunkCells *chunk);

/* Raise an error if the filter's pending merges would break its error rate. */
extern void merge_layers_check_union(const Handle *handle);

/* Fold a draft's merge layers into it now. */
extern void merge_layers_fold_draft(const Filter *filter);

/* A handle of a merge that a commit would have to fold in, or NULL. */
extern const Handle *merge_layers_pending(void);

/* Before the commit: raise the error that folding the merges into live filters would. */
extern void merge_layers_pre_commit(void);

/* None of these can fail. */
extern void merge_layers_roll_back_savepoint(SubTransactionId id);
extern void merge_layers_after_commit(void);
extern void merge_layers_remove_keys(void);
extern void merge_layers_end_transaction(void);

#endif
