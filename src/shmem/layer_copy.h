/*
 * layer_copy.h
 *	  Copies of Redis layers that several backends probe at once.
 *
 * A backend pins the copies that it uses.  It probes them with no lock, even while another puts
 * in newer cells: each cell that it finds is one that Redis had, at its own check or later.
 */
#ifndef SHMEM_LAYER_COPY_H
#define SHMEM_LAYER_COPY_H

#include "datatype/timestamp.h"
#include "storage/proc.h"

#include "bloom/format.h"

typedef struct LayerCopy LayerCopy;

/* What is known of one chunk of a copy.  It starts as zeros. */
typedef struct ChunkState
{
	int64 fresh_at_us; /* it has what Redis had at this time on clock_us(), or at a later one */

	/*
	 * In a sized layer: the history of the Redis in which the trailer stands for these cells, or 0.
	 * Otherwise: the backend whose commit last brought it up to date, if any, and its watch.
	 */
	uint64 history;
	uint8 trailer[TRAILER_BYTES];
	int writer;
} ChunkState;

/* The time as of which a backend's statement uses a copy, for its parallel workers to see. */
typedef struct CopyUse
{
	TimestampTz statement; /* 0 if there is none */
	int64 as_of_us;
} CopyUse;

/* Tells writers whether anyone has a use for a watched copy. */
typedef struct CopyDemand
{
	int64 checked_at_us; /* when a statement last wanted it */
	uint64
		upkeep_bytes; /* what commits have spent on it since, as bytes that could have been read */
} CopyDemand;

/* "filter" is a hash of the filter's identity. */
extern bool layer_copy_exists(uint64 filter, const Layer *layer);

/* Pin a layer's copy.  Returns NULL if it has none. */
extern LayerCopy *layer_copy_find(uint64 filter, const Layer *layer);

/*
 * The same, but make an empty copy if need be: in memory, if all copies there then take at most
 * "most_memory" bytes, and otherwise in a file.  Returns NULL if there is no room.
 */
extern LayerCopy *layer_copy_open(uint64 filter, const Layer *layer, int64 chunks,
                                  uint64 most_memory);

/* Have a copy freed with its last pin.  Nobody else will find it. */
extern void layer_copy_retire(LayerCopy *copy);

/* Retire a filter's copies, except those of these layers. */
extern void layer_copies_retire_others(uint64 filter, const Layer *layers, int count);

/* Give up a pin.  This cannot fail. */
extern void layer_copy_release(LayerCopy *copy);

/* The layer's blocks end to end. */
extern uint8 *layer_copy_cells(const LayerCopy *copy);

/* These are read and written under the lock. */
extern ChunkState *layer_copy_chunks(const LayerCopy *copy);
extern CopyUse *layer_copy_use(const LayerCopy *copy, const PGPROC *backend);
extern CopyDemand *layer_copy_demand(const LayerCopy *copy);

/* Some bytes of a block. */
typedef struct BlockRange
{
	uint32 offset;
	uint32 length;
	uint8 *bytes;
} BlockRange;

/*
 * The next two serve writers of a sized layer, and cannot fail.  The first reads a block's trailer
 * and some ranges as they were together, or returns false if it was not fresh at the given time.
 */
extern bool layer_copy_read(LayerCopy *copy, uint32 block, int64 since_us, uint8 *trailer,
                            const BlockRange *ranges, int count);

/* Repeat a write that Redis has taken, if the copy has the trailer that the block had before. */
extern void layer_copy_write(LayerCopy *copy, uint32 block, const uint8 *before, const uint8 *after,
                             const BlockRange *ranges, int count);

/* Counts up, so that backends that fill one copy can each take another piece of the work. */
extern uint32 layer_copy_next_turn(LayerCopy *copy);

/* Also held to change cells.  Nothing that can fail may be done under it. */
extern void layer_copy_lock(LayerCopy *copy);
extern void layer_copy_unlock(LayerCopy *copy);

#endif
