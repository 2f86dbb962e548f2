/*
 * store.h
 *	  How a filter's layers are kept in Redis.
 *
 * There are two stores.  The flat one, for classic and keyed filters, has only
 * bitmaps, and takes a missing key for an empty one.  The sized one has a
 * definition and guarded blocks.  Neither reads the catalogs, so both can run
 * after a commit.  They allocate freely in the current memory context.
 */
#ifndef FILTER_STORE_H
#define FILTER_STORE_H

#include "filter/handle.h"

#define ERRCODE_FILTER_LOST ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE
#define ERRCODE_REBUILD_UNFINISHED ERRCODE_OBJECT_IN_USE

/* The most that one command moves. */
#define CHUNK_BYTES MAX_BLOCK_BYTES

/* The most marks that fetch and claim take at once. */
#define MAX_FETCH 4096

typedef struct Claim
{
	bool won;
	bool wrote;
	uint64 layer_id; /* where */
} Claim;

typedef struct FilterInfo
{
	int layers;
	int64 blocks;
	int64 bytes;
	double count;
	double error_rate;

	/* Not filled in by the store. */
	SizedShape shape;
	int64 skipped;
} FilterInfo;

typedef struct Store
{
	void (*init)(Filter *filter);

	/* The result is valid until the next call. */
	const char *(*block_key)(Filter *filter, const Layer *layer, uint32 block);

	/* Read the definition anew. */
	void (*refresh)(Generation *generation);

	/*
	 * A block was short.  Returns true if the rest counts as zeros, and false if
	 * the layer has been retired, so that the caller must start again.
	 */
	bool (*block_missing)(Generation *generation, uint64 layer_id, uint32 block);

	/* Set counts[i] to the times that mark i has been added, as far as the cells tell. */
	void (*fetch)(Generation *generation, Marks marks, int *counts);
	void (*claim)(Generation *generation, Marks marks, Claim *claims);

	/* Raise the error that writing these marks would, but mark nothing. */
	void (*check)(Generation *generation, Marks marks);
	void (*write)(Generation *generation, Marks marks);

	/* Fill in an empty draft of the given shape. */
	void (*begin_draft)(Generation *draft, const FilterOptions *options);

	/* Put a draft, or nothing, in place of the live generation: before, after and without commit.
	 */
	void (*prepare_switch)(Generation *generation);
	void (*finish_switch)(Generation *generation);
	void (*cancel_switch)(Generation *generation);

	/* What a copy would move, or NULL if that is every layer's full size. */
	double (*stored_bytes)(Generation *generation);
	void (*describe)(Generation *generation, FilterInfo *info);
} Store;

extern const Store flat_store;
extern const Store sized_store;

/* The rest is in blocks.c, and serves both stores. */

typedef struct Chunk
{
	uint32 block;
	uint32 offset;
	uint32 length;
} Chunk;

static inline uint32
chunks_per_block(const Layer *layer)
{
	return (layer->block_bytes + CHUNK_BYTES - 1) / CHUNK_BYTES;
}

static inline int64
layer_chunks(const Layer *layer)
{
	return (int64) layer->blocks * chunks_per_block(layer);
}

extern Chunk layer_chunk(const Layer *layer, int64 number);

static inline const uint8 *
mark_of(const Filter *filter, Marks marks, size_t position)
{
	return marks.bytes + position * filter->layout->mark_bytes;
}

static inline const char *
block_key(Filter *filter, const Layer *layer, uint32 block)
{
	return filter->store->block_key(filter, layer, block);
}

extern uint64 random_id(void);

/* Whether the definition cannot have changed unseen before this statement began. */
extern bool definition_is_current(const Generation *generation);

/* Work that reads the definition anew. */
extern void work_refresh(Generation *generation, void *argument);

/* Copy out the layers that a look-up must consult, and return how many. */
extern int readable_layers(const Generation *generation, Layer **layers);

/* The time slice that writes go to, as of the last refresh. */
extern int64 current_slice(const Generation *generation);

/* When what has just been read stops being a valid answer. */
extern int64 answer_expiry_us(const Generation *generation, int64 read_at_us);

extern int request_range(RedisBatch *batch, const char *key, uint32 offset, uint32 length);

/* Read "count" chunks, end to end.  False if the layer has been retired. */
extern bool layer_read(Generation *generation, const Layer *layer, int64 first, int64 count,
                       uint8 *bytes);

/* The length of each block in Redis. */
extern int64 *block_lengths(Filter *filter, const Layer *layer);

/* Give a layer's keys a time to live, or none if it is 0. */
extern void layer_set_lease(Generation *generation, const Layer *layer, int64 milliseconds);
extern void layer_unlink(Filter *filter, const Layer *layer);

/* Flag the blocks that the marks fall in.  Stops early once all are. */
extern bool *touched_blocks(const Filter *filter, const Layer *layer, Marks marks);

/* Positions of "count" items, ordered by block but otherwise as they were, and each block's start.
 */
typedef struct Grouping
{
	uint32 *order;
	uint32 *starts; /* one more than there are blocks */
} Grouping;

extern Grouping group_by_block(const uint32 *blocks, int count, uint32 block_count);

#endif
