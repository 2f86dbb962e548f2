/*
 * topology.h
 *	  A deployment's nodes, and how Cluster and Sentinel tell us which of them serves each key.
 */
#ifndef REDIS_TOPOLOGY_H
#define REDIS_TOPOLOGY_H

#include "nodes/pg_list.h"

#include "redis/config.h"
#include "redis/failure.h"
#include "redis/node.h"

#define REDIS_SLOTS 16384
extern int redis_key_slot(const char *key);

/* A name that starts with key and suffix, and is in the key's cluster slot. */
extern char *redis_sibling_key(const char *key, const char *suffix);

/* A write that a primary under Sentinel has taken. */
typedef struct WriteRecord
{
	RedisNode *node;
	uint64 connection;       /* the node's connections_made at the time */
	StreamPosition position; /* just after the write */
	int replicas;            /* connected at the time */
} WriteRecord;

/* Other directories see only the name of this, in server.h. */
typedef struct RedisServer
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

	struct RedisRider *rider; /* for the next batch; see redis_set_rider() */

	/* For failover.c. */
	WriteRecord last_write; /* its node is NULL if there is none to look after */
	bool warned_of_sentinels;
} RedisServer;

/* NULL if nobody serves the slot. */
extern RedisNode *topology_route(const RedisServer *server, int slot);

/*
 * After an error, close the connections that it left in mid-exchange.  The error
 * may be a cancellation that came before our own timeout could, so those nodes
 * are doubted as if they had timed out.
 */
extern void topology_doubt_busy_nodes(RedisServer *server);

typedef struct RedisServer RedisServer;

/* What it costs if a failover loses a client's writes, which decides the care that they get. */
typedef enum RedisStake
{
	STAKE_MARKS,  /* duplicates get through */
	STAKE_ROWS,   /* removed values come back, so rows are taken for duplicates */
	STAKE_FILTER, /* a filter that was replaced comes back, and is refused until it is rebuilt */
	STAKE_NOTHING /* the client detects the loss itself, and writes again */
} RedisStake;

/* A server, and the longest wait for it to accept a connection or send a reply. */
typedef struct RedisClient
{
	RedisServer *server;
	int timeout_ms;
	RedisStake stake;
} RedisClient;

/* The config is not copied: it must last as long as the context, which owns the server. */
extern RedisServer *redis_server_create(const RedisConfig *config, MemoryContext context);

/*
 * Goes up whenever a connection to a data node is opened.  While it stays the
 * same, no reply has come from a Redis that was restarted or replaced.
 */
extern uint64 redis_connections_made(const RedisServer *server);

/* Fill server->by_slot by asking a node, or from its reply to CLUSTER SLOTS. */
extern bool cluster_apply_slots(RedisServer *server, RedisNode *source, const RedisReply *ranges);

typedef struct Redirect
{
	RedisNode *node; /* NULL if there is nowhere to go */
	bool asking;     /* the slot is on its way there, and the request must say that it knows */
} Redirect;

/* A node whose replies are being read.  Its connection must be between exchanges. */
typedef struct RedirectSource
{
	RedisNode *node;
	const char *roster; /* its reply to CLUSTER NODES; NULL until a redirection needs that */
} RedirectSource;

/* Where an error reply sends its request, if it is MOVED or ASK. */
extern Redirect cluster_redirect(const RedisClient *client, RedirectSource *source,
                                 const char *text);

/* What the Sentinels of the URL say, taken together. */
typedef struct SentinelPoll
{
	int answers;
	int sentinels;  /* in the URL, or more if one that answered knows of more */
	int replicas;   /* the most that any of them knows of */
	bool promoting; /* one has begun a failover, and does not name the new primary yet */

	/* From the one with the newest configuration.  The primary is NULL if none answered. */
	RedisNode *primary;
	int source; /* its place among the server's nodes */
	int64 epoch;
} SentinelPoll;

/* Ask them all at once.  One that does not answer promptly is left out for a while. */
extern SentinelPoll sentinel_poll(const RedisClient *client);

/*
 * Add one Sentinel's replies to SENTINEL MASTER and SENTINEL GET-MASTER-ADDR-BY-NAME.
 * If either is an error or is malformed, the Sentinel counts as not having answered.
 */
extern void sentinel_poll_add_answer(SentinelPoll *poll, RedisServer *server, int source,
                                     const RedisReply *state, const RedisReply *address);

/* Bring the topology up to date, if there is reason to doubt it. */
extern bool discover_topology(const RedisClient *client, Failure *failure);

/* The same, but a failure is raised, and the Sentinels are not asked as a routine. */
extern void require_topology(const RedisClient *client);

#endif
