/*
 * node.h
 *	  The connection to one Redis process.
 */
#ifndef REDIS_NODE_H
#define REDIS_NODE_H

#include "redis/socket.h"
#include "redis/wire.h"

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
	bool is_sentinel; /* expected to be one, so given the Sentinels' login */

	Socket sock;
	redisReader *reader;
	NodeRole role; /* as it said when we connected */
	bool busy;     /* an exchange has begun and not ended */
} RedisNode;

/* Requests for one node, and the places for their replies. */
typedef struct Exchange
{
	RedisNode *node;
	StringInfoData requests;
	int sent; /* bytes */
	ReplyTarget **targets;
	int expected;
	int received;
} Exchange;

/*
 * Whatever returns false here has closed the connection.  If any of these
 * throws, the node stays busy and must be closed.
 */
extern bool node_connect(RedisNode *node, Failure *failure);
extern void node_close(RedisNode *node);

/* Exchanges with several nodes overlap if all are sent before any is finished. */
extern bool exchange_send(Exchange *exchange, Failure *failure);
extern bool exchange_finish(Exchange *exchange, Failure *failure);

/* Connect and run one command.  An error reply is a failure, but leaves the node open. */
extern bool node_ask(RedisNode *node, const char *const *words, RedisReply *reply,
                     Failure *failure);

/* A text field of a reply to HELLO, or an empty string. */
extern const char *hello_field(const RedisReply *hello, const char *field);

#endif
