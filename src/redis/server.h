/*
 * server.h
 *	  A deployment's nodes, and which of them serves each key.
 */
#ifndef REDIS_SERVER_H
#define REDIS_SERVER_H

#include "nodes/pg_list.h"

#include "redis/node.h"

#define MEGABYTE (1024.0 * 1024.0)

struct RedisServer
{
	const RedisConfig *config;
	MemoryContext context;
	MemoryContextCallback on_delete;

	List *nodes;   /* all that we have heard of, the seeds first */
	int preferred; /* the one to ask first for the topology */

	RedisNode *primary;  /* outside a cluster */
	RedisNode **by_slot; /* in a cluster; NULL for a slot that nobody serves */
	bool stale;          /* the topology must be learned again before it is used */
	int64 check_due;     /* when the Sentinels are next to be asked */
};

/* Find or add the node at an address. */
extern RedisNode *server_node(RedisServer *server, const char *host, int port);

/* Bring the topology up to date, if there is reason to doubt it. */
extern bool server_discover(RedisServer *server, Failure *failure);

extern RedisNode *server_route(const RedisServer *server, int slot);
extern void server_close_busy_nodes(RedisServer *server);

/* In cluster.c. */
extern bool cluster_load_slots(RedisServer *server, RedisNode *source, Failure *failure);
extern bool cluster_apply_slots(RedisServer *server, const RedisNode *source,
                                const RedisReply *ranges);

/* The node that a MOVED or ASK error names, or NULL if the text is neither. */
extern RedisNode *cluster_redirect(RedisServer *server, const RedisNode *source, const char *text);

/* In sentinel.c. */
extern bool sentinel_find_primary(RedisServer *server, RedisNode *sentinel, Failure *failure);

#endif
