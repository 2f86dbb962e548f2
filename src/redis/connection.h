/*
 * connection.h
 *	  Exchanges of requests and replies over one socket.
 */
#ifndef REDIS_CONNECTION_H
#define REDIS_CONNECTION_H

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

#include "redis/socket.h"
#include "util/compat.h"

typedef enum RedisReplyType
{
	REPLY_NONE,
	REPLY_NIL,
	REPLY_INTEGER,
	REPLY_STRING,
	REPLY_STATUS,
	REPLY_ERROR,
	REPLY_ARRAY
} RedisReplyType;

typedef struct RedisReply
{
	RedisReplyType type;
	uint32 length; /* of a string or an array */
	union
	{
		int64 integer;
		char *string; /* ends in a zero byte, unless received by redis_reply_into() */
		struct RedisReply *elements;
	};
} RedisReply;

/* Where the next reply is to be built. */
typedef struct ReplyTarget
{
	RedisReply reply;
	char *destination; /* if not NULL, receives a string reply of up to "size" bytes */
	size_t size;
} ReplyTarget;

/* A request is a count and then that many arguments. */
extern void wire_append_count(StringInfo out, int count);
extern void wire_append_argument(StringInfo out, const void *bytes, size_t length);

extern redisReader *wire_reader_create(void);

typedef enum WireStatus
{
	WIRE_REPLY,
	WIRE_INCOMPLETE,
	WIRE_MALFORMED
} WireStatus;

/* Parse what has been fed to the reader, allocating in the current memory context. */
extern WireStatus wire_parse_reply(redisReader *reader, ReplyTarget *target);

/* A text field of a map, which protocol 2 sends as names and values in turn.  Empty if absent. */
extern const char *wire_map_field(const RedisReply *map, const char *field);

/*
 * Exchanges of requests and replies over one socket.
 *
 * A function that returns false has closed the connection.  One that throws
 * leaves it busy, and the caller must then close it.
 */

typedef struct Connection
{
	Socket sock;
	redisReader *reader;
	bool busy; /* in an exchange, or opened and not yet through its first */

	/* Replies that nobody waits for.  They are skipped when they come. */
	int unawaited;
	bool in_unawaited; /* the first has begun to arrive */
} Connection;

/* Requests for one connection, and the places for their replies. */
typedef struct Exchange
{
	Connection *connection;
	int timeout_ms;          /* the longest wait for the next reply */
	StringInfoData requests; /* emptied whenever all has been sent */
	int sent;                /* bytes */
	ReplyTarget **targets;
	int expected;
	int received;
} Exchange;

/* Close the connection if it is open, and open it anew.  See tls_start() for the aliases. */
extern bool connection_open(Connection *connection, const RedisAddress *address,
                            const List *aliases, const RedisConfig *config, int timeout_ms,
                            Failure *failure);
extern void connection_close(Connection *connection);
extern bool connection_is_ready(Connection *connection);

extern void exchange_init(Exchange *exchange, Connection *connection, int max_requests,
                          int timeout_ms);

/* Add a request, from a list of strings that ends in NULL. */
extern void exchange_add(Exchange *exchange, const char *const *words, ReplyTarget *target);

/* Send as much as the socket takes without a wait.  More requests can be added afterwards. */
extern bool exchange_send_some(Exchange *exchange, Failure *failure);

/* Exchanges with several nodes overlap if all are sent before any is finished. */
extern bool exchange_send(Exchange *exchange, Failure *failure);
extern bool exchange_finish(Exchange *exchange, Failure *failure);

/* Send requests that have no targets, and are each answered by an integer or an error. */
extern bool exchange_send_unawaited(Exchange *exchange, int count, Failure *failure);

#endif
