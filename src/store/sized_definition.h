/*
 * sized_definition.h
 *	  The key that defines a sized filter, and the layers that it lists.
 */
#ifndef STORE_SIZED_DEFINITION_H
#define STORE_SIZED_DEFINITION_H

#include "store/store.h"

/* Add to a batch the requests that read the definition, and return the first. */
extern int sized_request_definition(RedisBatch *batch, StoreCall *call);

/* Take in their replies.  Returns whether the layers to be read are as they were. */
extern bool sized_receive_definition(StoreCall *call, const RedisBatch *batch, int request);

extern void sized_refresh(StoreCall *call);
extern bool sized_block_missing(StoreCall *call, uint64 layer_id, uint32 block);

/* Count a fresh start forced by a change of definition.  Raises an error after too many. */
extern void sized_note_restart(StoreCall *call, int *restarts);

/* Raise an error for the published copy of an owned filter.  Every write comes through this. */
extern void sized_refuse_published(StoreCall *call, const Definition *definition);

extern char *sized_format_definition(const Definition *definition);

extern void sized_remove_orphans(StoreCall *call);

/* Create a private layer's blocks, under a new id. */
extern void sized_allocate_layer(StoreCall *call, Layer *layer);

/* Try to enter in the definition a private layer that has no counterpart there. */
extern void sized_adopt_layer(StoreCall *call, const Layer *layer);

/* Give a new draft the layers of an export, and put their ids in "exported". */
extern void sized_import_layers(StoreCall *call, Definition *exported);

/* Raise an error unless Redis has room for this many bytes, spread as the layer's blocks are. */
extern void sized_require_room(StoreCall *call, const Layer *layer, double bytes);

/* Stands for the place before a slice's first layer. */
static inline Layer
slice_start(int64 slice)
{
	return (Layer){.slice = slice, .level = -1};
}

/* The live layer that follows the given one, which is added if there is none. */
extern Layer sized_next_layer(StoreCall *call, Layer previous);

/* Methods of the store. */
extern void sized_begin_draft(StoreCall *call, const SizedShape *shape);
extern void sized_require_free_key(StoreCall *call);
extern void sized_prepare_switch(StoreCall *call, Switch *change);
extern void sized_finish_switch(StoreCall *call, const Switch *change);
extern void sized_cancel_switch(StoreCall *call, const Switch *change);

#endif
