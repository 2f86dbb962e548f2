/*
 * node.h
 *	  One Redis process: logging in to it, learning what it is, and waiting for its replicas.
 */
#ifndef REDIS_NODE_H
#define REDIS_NODE_H

#include "redis/connection.h"

/* The value of a field, or NULL. */
extern char *redis_info_field(const char *info, const char *name);

/* The same as a number, or 0. */
extern double redis_info_number(const char *info, const char *name);

#define MEGABYTE (1024.0 * 1024.0)

/* Bytes that count against the limit, and the limit, which is 0 if Redis does not say. */
extern void redis_info_memory(const char *info, double *used, double *limit);

#define REPLICATION_ID_LENGTH 40

typedef struct StreamPosition
{
	char stream_id[REPLICATION_ID_LENGTH + 1]; /* empty if the position is not known */
	int64 offset;                              /* bytes of the stream so far */
} StreamPosition;

/* "info" is a primary's reply to INFO replication, or an empty string if it gave none. */
extern StreamPosition position_from_info(const char *info);

/* Whether that primary is sure to have all that was written up to the position. */
extern bool position_is_reached(const StreamPosition *position, const char *info);

typedef enum RedisEffect
{
	REDIS_READS,
	REDIS_WRITES,     /* repeating them does no harm */
	REDIS_WRITES_ONCE /* never repeated if they may have run */
} RedisEffect;

typedef enum NodeRole
{
	ROLE_PRIMARY,
	ROLE_REPLICA,
	ROLE_CLUSTER,
	ROLE_SENTINEL
} NodeRole;

typedef struct RedisNode
{
	RedisAddress address;
	char *name;
	const RedisConfig *config;
	char *announced_name; /* the host name that its cluster gives for it, or NULL */
	bool is_seed;         /* named in the URL */
	bool is_sentinel;     /* expected to be one, so given the Sentinels' login */

	Connection connection;
	NodeRole role; /* as it said when we connected */
	uint64 connections_made;
	int replicas_confirmed; /* by the last WAIT on this connection, or WAIT_UNTRIED */
	int64 next_poll;        /* a Sentinel that failed to answer is not polled again before this */
} RedisNode;

/* Connect and log in, unless the connection is ready as it is. */
extern bool node_connect(RedisNode *node, int timeout_ms, Failure *failure);

/* Connect and run one command.  An error reply is a failure, but leaves the node open. */
extern bool node_ask(RedisNode *node, int timeout_ms, const char *const *words, RedisReply *reply,
                     Failure *failure);

/*
 * Call this on a connected node before a write.  It fails if the node refuses
 * WAIT and, for a write that cannot be repeated, if it has too few replicas.
 * That takes a round trip, unless the connection's last WAIT went well enough.
 */
extern bool replicas_precheck(RedisNode *node, RedisEffect effect, int timeout_ms,
                              Failure *failure);

/* Add WAIT after the writes of an exchange, and check its reply. */
extern void replicas_request(Exchange *exchange, const RedisNode *node, ReplyTarget *target);
extern bool replicas_confirmed(RedisNode *node, const RedisReply *reply, Failure *failure);

/*
 * Wait for so many replicas to confirm the writes already made, whatever
 * wait_replicas says.  Returns the reply to WAIT, or none if the connection broke.
 */
extern RedisReply replicas_await(RedisNode *node, int replicas, int timeout_ms);

#endif
