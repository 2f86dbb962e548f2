/*
 * flat_keys.h
 *	  The keys of a classic or keyed filter: naming, checking and allocating them.
 */
#ifndef STORE_FLAT_KEYS_H
#define STORE_FLAT_KEYS_H

#include "store/store.h"

/* The connection and the table's generation for which the marker was last found in order. */
typedef struct MarkerCheck
{
	const RedisServer *server;
	uint64 connections;
	uint64 generation;
} MarkerCheck;

/* What is known of whether the live keys suit the table's parameters. */
typedef enum Fit
{
	FIT_UNKNOWN, /* no key has been seen yet */
	FIT_PLAUSIBLE,
	FIT_WARNED
} Fit;

typedef struct FlatState
{
	Layer layer; /* the only one; a private layer differs from it in its id */
	char *keys[CLASSIC_MAX_BLOCKS];
	bool allocated[CLASSIC_MAX_BLOCKS]; /* whether a live block was at full length when last seen */
	MarkerCheck marker_check;
	Fit fit;
} FlatState;

static inline FlatState *
flat_state(const Store *store)
{
	return store->state;
}

extern FlatState *flat_state_create(const Store *store, const Layer *layer);

extern const char *flat_block_key(Store *store, const Layer *layer, uint32 block);

/* The generation number that the marker holds, or 0 if there is none. */
extern uint64 flat_read_marker(StoreCall *call);

/* With a lease of 0, the marker does not expire. */
extern void flat_write_marker(StoreCall *call, uint64 number, int lease_ms);

/*
 * Raise an error if Redis has gone back to before the table's last TRUNCATE.
 * Call this after reading cells, since that may have opened a new connection.
 */
extern void flat_check_marker(StoreCall *call);

/* Warn, once, if a live block is too long.  A length that is not known may be given as 0. */
extern void flat_check_lengths(StoreCall *call, const Layer *layer, const int64 *lengths);

/* Look for every sign of wrong parameters, and warn of them.  Returns whether any block exists. */
extern bool flat_inspect_keys(StoreCall *call);

static inline uint32
first_wanted(const Layer *layer, const bool *wanted)
{
	const bool *first = memchr(wanted, true, layer->blocks);

	return first != NULL ? (uint32) (first - wanted) : 0;
}

/* Make sure that the wanted blocks are at full length, and can be written. */
extern void flat_allocate(StoreCall *call, const Layer *layer, const bool *wanted);

#endif
