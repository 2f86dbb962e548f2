/*
 * sized_update.h
 *	  Changing the blocks of one sized layer.
 */
#ifndef STORE_SIZED_UPDATE_H
#define STORE_SIZED_UPDATE_H

#include "bloom/sized.h"
#include "store/store.h"

typedef enum Action
{
	ACTION_ADD,
	ACTION_SEAL, /* seal the block, and only look */
	ACTION_REMOVE
} Action;

/* The first three are also the script's replies. */
typedef enum Outcome
{
	OUTCOME_PRESENT,
	OUTCOME_CHANGED, /* added, having been absent; or removed */
	OUTCOME_ABSENT,  /* and not added, as the block is sealed; or not removed */
	OUTCOME_RETIRED  /* the layer is no longer part of the filter */
} Outcome;

/* One action on one layer, for some of a list of marks. */
typedef struct LayerUpdate
{
	StoreCall *call;
	Layer layer;
	Action action;
	bool atomic; /* each outcome must be decided in Redis */
	Marks marks;
	const uint32 *positions;
	int count;
	uint8 *outcomes; /* by position in marks */

	double fill_sum; /* over the blocks visited */
	int blocks_visited;
} LayerUpdate;

/*
 * Raise the error that adding the marks to these layers would, and confirm the
 * definition, all in one exchange.  Returns false if the definition has changed.
 * Otherwise *fill is the fraction of cells in use in the last layer, and
 * call->seen_layers is set if there is a context for it.
 */
extern bool sized_check_write(StoreCall *call, const Layer *layers, int layer_count, Marks marks,
                              double *fill);

/* Add to a batch the reading of each mark's window, one after another into "windows". */
extern void sized_request_windows(RedisBatch *batch, StoreCall *call, const Layer *layer,
                                  Marks marks, uint8 *windows);

/* Methods of the store. */
extern void sized_check_blocks(StoreCall *call, const Layer *layer, const bool *wanted);
extern bool sized_read_chunk(StoreCall *call, const Layer *layer, ChunkCells *chunk);
extern void sized_write_chunk(StoreCall *call, const Layer *layer, const ChunkCells *chunk,
                              bool only);

/* Apply the update to all of its marks, and set their outcomes. */
extern void sized_update_layer(LayerUpdate *update);

#endif
