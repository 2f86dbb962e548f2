/*
 * layer_copy.h
 *	  Copies of Redis layers that several backends probe at once.
 *
 * Cells are only ever ORed into a copy, so it can be probed with no lock while
 * others add to it.  A backend pins the copies that it uses.
 */
#ifndef SHMEM_LAYER_COPY_H
#define SHMEM_LAYER_COPY_H

#include "bloom/layout.h"

typedef struct LayerCopy LayerCopy;

typedef struct LayerCopyKey
{
	uint64 filter; /* a hash of the filter's identity */
	Layer layer;
	uint32 chunks;
	uint64 statement; /* 0 for a copy that is kept; else it goes with its last pin */
	uint64 history;   /* a copy of another history of Redis is replaced */
} LayerCopyKey;

/* What is known of one chunk of a copy.  It starts as zeros. */
typedef struct ChunkState
{
	uint32 fill;    /* cells that are set; counted only in a copy that is kept */
	uint32 version; /* the highest that has been put in whole */
} ChunkState;

/* Define bloomredis.shared_cache_size. */
extern void layer_copies_init(void);

/* Whether that setting allows copies of this many bytes. */
extern bool layer_copies_allow(double bytes);

/* Whether there is a copy with this key, of any history. */
extern bool layer_copy_exists(const LayerCopyKey *key);

/* Pin such a copy.  Returns NULL if there is none. */
extern LayerCopy *layer_copy_find(const LayerCopyKey *key);

/* Pin the copy with exactly this key, making an empty one if need be.  NULL if there is no room. */
extern LayerCopy *layer_copy_open(const LayerCopyKey *key);

/* The kept copy of a layer that this backend has pinned, or NULL. */
extern LayerCopy *layer_copy_pinned(uint64 filter, const Layer *layer);

/* Have a copy freed with its last pin.  Nobody else will find it. */
extern void layer_copy_retire(LayerCopy *copy);

/* Retire a filter's kept copies, except those of these layers. */
extern void layer_copies_retire_others(uint64 filter, const Layer *layers, int count);

/* Give up a pin.  This cannot fail. */
extern void layer_copy_release(LayerCopy *copy);

/* The layer's blocks end to end. */
extern uint8 *layer_copy_cells(const LayerCopy *copy);

/* The time on clock_us() before which nothing was put in the copy. */
extern int64 layer_copy_made_at_us(const LayerCopy *copy);

/* The state of each chunk.  A version may be read at any time, and a fill under the lock. */
extern volatile ChunkState *layer_copy_chunks(const LayerCopy *copy);

/* Counts up, so that backends that fill one copy can each take another piece of the work. */
extern uint32 layer_copy_next_turn(LayerCopy *copy);

/* Held to change cells or states.  Nothing that can fail or wait may be done under it. */
extern void layer_copy_lock(LayerCopy *copy);
extern void layer_copy_unlock(LayerCopy *copy);

#endif
