/*
 * placement.h
 *	  A deployment's primaries: how keys spread over them, their room and their history.
 */
#ifndef REDIS_PLACEMENT_H
#define REDIS_PLACEMENT_H

#include "redis/topology.h"

#define MAX_PRIMARIES 1024

/* False only if the deployment is known not to be a cluster.  This contacts no server. */
extern bool redis_may_be_cluster(const RedisClient *client);

/* Put in "slots" one slot of each primary, up to "max", and return how many. */
extern int redis_primary_slots(const RedisClient *client, int *slots, int max);

/*
 * A number that changes whenever a primary may have lost writes: when it restarts, or a replica
 * takes its place.  0 if Redis does not say.
 */
extern uint64 redis_history(const RedisClient *client);

/* The chance that two of these keys, picked at random, are on one node.  0 outside a cluster. */
extern double redis_crowding(const RedisClient *client, char **keys, int count);

/* Raise an error unless each key's node has room for bytes_each more under that key. */
extern void redis_require_room(const RedisClient *client, char **keys, int count,
                               double bytes_each);

#endif
