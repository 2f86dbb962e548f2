/*
 * watch.h
 *	  Learning that keys have not changed, without reading them.
 */
#ifndef REDIS_WATCH_H
#define REDIS_WATCH_H

#include "redis/topology.h"

/* What redis_watch() returns if the keys may just have changed. */
#define WATCH_KNOWS_NOTHING PG_INT64_MAX

/*
 * Start or go on watching some keys, which the client must just have read.  "id" stands for this
 * set of keys.  Returns the time on clock_us() from which they were unchanged until this call.
 * A Redis that fails, or refuses WATCH, is no error.
 */
extern int64 redis_watch(const RedisClient *client, uint64 id, char **keys, int count);

/* Whether the next redis_watch() could find the keys unchanged.  This contacts no server. */
extern bool redis_is_watching(const RedisClient *client, uint64 id);

/* Close the connections that watch these keys. */
extern void redis_unwatch(const RedisClient *client, uint64 id);

#endif
