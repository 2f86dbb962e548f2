/*
 * watch.h
 *	  Learning that no other client has changed some keys, without reading them.
 */
#ifndef REDIS_WATCH_H
#define REDIS_WATCH_H

#include "redis/topology.h"

/* Later than any time on clock_us(). */
#define WATCH_KNOWS_NOTHING PG_INT64_MAX

/* The keys of a bitmap's blocks.  "id" stands for this list of keys. */
typedef struct WatchedKeys
{
	uint64 id;
	char **names;
	int count;
} WatchedKeys;

/* The keys were left alone between the first two times, which are on clock_us(). */
typedef struct WatchReport
{
	int64 since_us;      /* or WATCH_KNOWS_NOTHING */
	int64 until_us;      /* when the call began */
	int64 next_since_us; /* the next report's since_us, if the watch goes on without a gap */
} WatchReport;

/*
 * Start or go on watching keys that the client has just read.  A Redis that fails, or refuses a
 * command, is no error.
 */
extern WatchReport redis_watch(const RedisClient *client, WatchedKeys keys);

/* Whether the next write may use the function below.  Without "may_start", a watch must be on. */
extern bool redis_watch_takes_write(const RedisClient *client, uint64 id, bool may_start);

/* The bits of one value, in the key at this position. */
typedef struct WatchedBits
{
	uint32 key;
	const uint32 *offsets;
} WatchedBits;

/*
 * Like redis_watch(), and set "bits_each" bits for each value, which does not count as a change.
 * Returns false if the caller has to set them.  Only a timeout is an error.
 */
extern bool redis_watch_set_bits(const RedisClient *client, WatchedKeys keys,
                                 const WatchedBits *values, int count, int bits_each,
                                 WatchReport *report);

#endif
