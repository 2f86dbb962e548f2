/*
 * sized.h
 *	  Shared by the files of the sized store.  docs/format.md gives the protocol.
 */
#ifndef FILTER_SIZED_H
#define FILTER_SIZED_H

#include "filter/store.h"

#define LAYER_ID_DIGITS 16

/* In sized_definition.c. */

/* Add to a batch the requests that read the definition, and return the first. */
extern int sized_request_definition(RedisBatch *batch, const Generation *generation);

/* Take in their replies.  Returns whether the layers to be read are as they were. */
extern bool sized_absorb_definition(Generation *generation, const RedisBatch *batch, int request);

extern void sized_refresh(Generation *generation);
extern bool sized_block_missing(Generation *generation, uint64 layer_id, uint32 block);

/* Count a fresh start forced by a change of definition.  Raises an error after too many. */
extern void sized_note_restart(const Generation *generation, int *restarts);

/* Store a changed definition, unless it has changed in Redis too.  Refreshes it in either case. */
extern void sized_propose(Generation *generation, const Definition *proposal);

extern const Layer *sized_find_layer(const Generation *generation, uint64 id);

/* Raise an error if something other than what this transaction dropped is at the filter's key. */
extern void sized_require_free_key(Filter *filter);

extern void sized_prepare_switch(Generation *generation);
extern void sized_finish_switch(Generation *generation);
extern void sized_cancel_switch(Generation *generation);

/* In sized_orphans.c. */

extern void sized_remove_orphans(Filter *filter);

/* In sized_layers.c. */

extern void sized_begin_draft(Generation *draft, const FilterOptions *options);
extern void sized_require_room(Filter *filter, const Layer *layer, double bytes);

/* Give a layer a fresh id. */
extern void sized_name_layer(Filter *filter, Layer *layer);

/* Create a layer's blocks, empty and leased. */
extern void sized_allocate(Generation *generation, const Layer *layer);

/* The definition as last read, with this layer in its place and without the expired ones. */
extern Definition *sized_with_layer(const Generation *generation, const Layer *layer);

/* The first layer after the given slice and level, which is added if there is none. */
extern Layer sized_next_layer(Generation *generation, int64 slice, int level);

/* In sized_write.c. */

extern void sized_claim(Generation *generation, Marks marks, Claim *claims);
extern void sized_check(Generation *generation, Marks marks);
extern void sized_write(Generation *generation, Marks marks);

/* Lower the counters of those marks that are present, and return them. */
extern Marks sized_remove(Generation *generation, Marks marks);

/* In sized_blocks.c. */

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
	Generation *generation;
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

extern void sized_update_layer(LayerUpdate *update);

/* Rehearse a write to the wanted blocks.  Sets *fill to their mean; false if the layer is retired.
 */
extern bool sized_probe_blocks(Generation *generation, const Layer *layer, const bool *wanted,
                               double *fill);

/* A block as it was read, and as we want it. */
typedef struct BlockImage
{
	uint32 block;
	uint8 seen_trailer[TRAILER_BYTES];
	uint8 *bytes; /* cells, then trailer */
	bool changed;
	bool refused; /* by Redis, because of a racing writer */
} BlockImage;

/* These return false if the layer is retired.  With "force", a block may end up over its limit. */
extern bool sized_read_images(Generation *generation, const Layer *layer, BlockImage *images,
                              int count);
extern void sized_write_images(Generation *generation, const Layer *layer, BlockImage *images,
                               int count, bool force);

static inline double
cells_per_block(const Layer *layer)
{
	return (double) layer->block_bytes * BITS_PER_BYTE / layer->cell_bits;
}

#endif
