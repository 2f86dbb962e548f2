/*
 * flat.h
 *	  Shared by the files of the flat store.
 */
#ifndef FILTER_FLAT_H
#define FILTER_FLAT_H

#include "filter/store.h"

/* Single bits to be read or set. */
typedef struct BitList
{
	uint32 *blocks;
	uint32 *cells;
	int count;
} BitList;

extern BitList bit_list_create(int capacity);

static inline void
bit_list_add(BitList *list, uint32 block, uint32 cell)
{
	list->blocks[list->count] = block;
	list->cells[list->count++] = cell;
}

/*
 * Read the bits or, unless the effect is REDIS_READS, set them.  Returns their
 * old values and, if asked, the lengths of their blocks afterwards.
 */
extern bool *flat_exchange_bits(Filter *filter, const Layer *layer, BitList list,
                                RedisEffect effect, int64 *lengths);

/* Make sure that the wanted blocks are at full length, and can be written. */
extern void flat_allocate(Generation *generation, const Layer *layer, const bool *wanted);

/* Queue the ORing of bytes into a chunk. */
extern void flat_request_merge(RedisBatch *batch, Filter *filter, const Layer *layer, Chunk chunk,
                               const uint8 *bytes);

/* Whether a live block was at full length when last seen. */
extern bool *flat_allocated_flags(Filter *filter);

/* The store's methods in flat_write.c. */
extern void flat_claim(Generation *generation, Marks marks, Claim *claims);
extern void flat_check(Generation *generation, Marks marks);
extern void flat_write(Generation *generation, Marks marks);

#endif
