/*
 * cluster.h
 *	  Redis Cluster: the map of slots, and redirections.
 */
#ifndef REDIS_CLUSTER_H
#define REDIS_CLUSTER_H

#include "redis/topology.h"

/* Fill server->by_slot by asking a node, or from its reply to CLUSTER SLOTS. */
extern bool cluster_load_slots(RedisServer *server, RedisNode *source, Failure *failure);
extern bool cluster_apply_slots(RedisServer *server, const RedisNode *source,
                                const RedisReply *ranges);

/* The node that a MOVED or ASK error names, or NULL if the text is neither. */
extern RedisNode *cluster_redirect(RedisServer *server, const RedisNode *source, const char *text);

#endif
