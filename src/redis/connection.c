/*
 * connection.c
 *	  Exchanges of requests and replies over one socket.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "redis/connection.h"
#include "redis/failure.h"
#include "redis/tls.h"

/* ----
 * Requests and replies in the Redis protocol.
 *
 * hiredis parses, but builds our replies instead of its own: they live in a
 * memory context, an array is one allocation, and a block of a filter goes
 * straight to the place where it is wanted.
 * ----
 */

/* No reply that we ask for comes near these.  hiredis 1.x allows far more of both. */
#define MAX_ELEMENTS (1 << 16)
#define MAX_DEPTH 7

/* A type byte, a number, and CR LF. */
#define MAX_HEADER_BYTES 24

static char *
put_header(char *out, char type, size_t number)
{
	*out++ = type;
	if (number < 10)
		*out++ = (char) ('0' + number);
	else
		out += pg_ulltoa_n(number, out);
	*out++ = '\r';
	*out++ = '\n';
	return out;
}

void
wire_append_count(StringInfo out, int count)
{
	enlargeStringInfo(out, MAX_HEADER_BYTES);
	out->len = (int) (put_header(out->data + out->len, '*', count) - out->data);
}

void
wire_append_argument(StringInfo out, const void *bytes, size_t length)
{
	size_t needed = MAX_HEADER_BYTES + length + 2;
	char *next;

	if (out->len + needed >= (size_t) out->maxlen)
		enlargeStringInfo(out, (int) needed);
	next = put_header(out->data + out->len, '$', length);
	memcpy(next, bytes, length);
	next[length] = '\r';
	next[length + 1] = '\n';
	out->len = (int) (next + length + 2 - out->data);
}

static RedisReply *
place_reply(const redisReadTask *task, RedisReplyType type, size_t length)
{
	RedisReply *reply = task->parent != NULL
	                        ? &((RedisReply *) task->parent->obj)->elements[task->idx]
	                        : &((ReplyTarget *) task->privdata)->reply;

	*reply = (RedisReply){.type = type, .length = (uint32) length};
	return reply;
}

static void *
create_string(const redisReadTask *task, char *bytes, size_t length)
{
	const ReplyTarget *target = task->privdata;
	RedisReply *reply = place_reply(task,
	                                task->type == REDIS_REPLY_STRING   ? REPLY_STRING
	                                : task->type == REDIS_REPLY_STATUS ? REPLY_STATUS
	                                : task->type == REDIS_REPLY_ERROR  ? REPLY_ERROR
	                                                                   : REPLY_NONE,
	                                length);

	/* hiredis skips these two bytes unseen; they show whether the length was right. */
	if (bytes[length] != '\r' || bytes[length + 1] != '\n' || reply->type == REPLY_NONE)
		return NULL;
	if (reply->type == REPLY_STRING && task->parent == NULL && target->destination != NULL &&
	    length <= target->size)
		reply->string = target->destination;
	else
	{
		reply->string = palloc(length + 1);
		reply->string[length] = '\0';
	}
	memcpy(reply->string, bytes, length);
	return reply;
}

static void *
create_array(const redisReadTask *task, HiredisArrayLength length)
{
	RedisReply *reply = place_reply(task, REPLY_ARRAY, length);
	int depth = 0;

	for (const redisReadTask *outer = task->parent; outer != NULL; outer = outer->parent)
		depth++;
	if (length > MAX_ELEMENTS || depth > MAX_DEPTH || task->type != REDIS_REPLY_ARRAY)
		return NULL;
	reply->elements = palloc0(length * sizeof(RedisReply));
	return reply;
}

static void *
create_integer(const redisReadTask *task, long long integer)
{
	RedisReply *reply = place_reply(task, REPLY_INTEGER, 0);

	reply->integer = integer;
	return reply;
}

static void *
create_nil(const redisReadTask *task)
{
	return place_reply(task, REPLY_NIL, 0);
}

redisReader *
wire_reader_create(void)
{
	static redisReplyObjectFunctions functions = {
		.createString = create_string,
		.createArray = create_array,
		.createInteger = create_integer,
		.createNil = create_nil,
	};
	redisReader *reader = redisReaderCreateWithFunctions(&functions);

	if (reader == NULL)
		ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory")));

	/* Keep the buffer between replies; it grows no larger than a few blocks. */
	reader->maxbuf = 0;
	return reader;
}

WireStatus
wire_parse_reply(redisReader *reader, ReplyTarget *target)
{
	void *parsed = NULL;

	reader->privdata = target;
	if (redisReaderGetReply(reader, &parsed) != REDIS_OK)
		return WIRE_MALFORMED;
	if (parsed == NULL)
		return WIRE_INCOMPLETE;

	/* For the types of protocol 3, which we never ask for, hiredis returns a token. */
	return parsed == &target->reply ? WIRE_REPLY : WIRE_MALFORMED;
}

const char *
wire_map_field(const RedisReply *map, const char *field)
{
	for (uint32 i = 0; map->type == REPLY_ARRAY && i + 1 < map->length; i += 2)
	{
		const RedisReply *pair = &map->elements[i];

		if (pair[0].type == REPLY_STRING && pair[1].type == REPLY_STRING &&
		    strcmp(pair[0].string, field) == 0)
			return pair[1].string;
	}
	return "";
}

/* ----
 * Exchanges of requests and replies over one socket.
 * ----
 */

#define READ_BYTES (256 * 1024)

/* hiredis moves all unparsed input after every few replies, so it is fed a little at a time. */
#define FEED_BYTES (2 * 1024)

/* Redis sends us no string near this long; the limit bounds what a faulty peer can pile up. */
#define MAX_REPLY_BYTES (16 * 1024 * 1024)

void
connection_close(Connection *connection)
{
	socket_close(&connection->sock);
	if (connection->reader != NULL)
		redisReaderFree(connection->reader);
	connection->reader = NULL;
	connection->busy = false;
	connection->unawaited = 0;
	connection->in_unawaited = false;
}

bool
connection_open(Connection *connection, const RedisAddress *address, const List *aliases,
                const RedisConfig *config, int timeout_ms, Failure *failure)
{
	int64 deadline = wait_deadline(timeout_ms);

	connection_close(connection);
	connection->busy = true;
	connection->reader = wire_reader_create();
	if (!socket_connect(&connection->sock, address, deadline, failure) ||
	    (config->tls && !tls_start(&connection->sock, address, aliases, config, deadline, failure)))
	{
		connection_close(connection);
		return false;
	}
	return true;
}

static ssize_t
connection_read(Connection *connection, void *buffer, size_t size, Failure *failure)
{
	Socket *sock = &connection->sock;

	return sock->ssl != NULL ? tls_read(sock, buffer, size, failure)
	                         : socket_read(sock, buffer, size, failure);
}

static ssize_t
connection_write(Connection *connection, const void *buffer, size_t size, Failure *failure)
{
	Socket *sock = &connection->sock;

	return sock->ssl != NULL ? tls_write(sock, buffer, size, failure)
	                         : socket_write(sock, buffer, size, failure);
}

void
exchange_init(Exchange *exchange, Connection *connection, int max_requests, int timeout_ms)
{
	*exchange =
		(Exchange){connection, timeout_ms, .targets = palloc(max_requests * sizeof(ReplyTarget *))};
	initStringInfo(&exchange->requests);
}

void
exchange_add(Exchange *exchange, const char *const *words, ReplyTarget *target)
{
	int count = 0;

	while (words[count] != NULL)
		count++;
	wire_append_count(&exchange->requests, count);
	for (int i = 0; i < count; i++)
		wire_append_argument(&exchange->requests, words[i], strlen(words[i]));
	exchange->targets[exchange->expected++] = target;
}

/* Returns how many bytes belong to unawaited replies, or -1 if one of those is not a single line.
 */
static ssize_t
skip_unawaited(Connection *connection, const char *input, size_t length)
{
	size_t skipped = 0;

	for (; skipped < length && connection->unawaited > 0; skipped++)
	{
		if (!connection->in_unawaited && input[skipped] != ':' && input[skipped] != '-')
			return -1;
		connection->in_unawaited = input[skipped] != '\n';
		connection->unawaited -= !connection->in_unawaited;
	}
	return (ssize_t) skipped;
}

static bool
exchange_parse_input(Exchange *exchange, const char *input, size_t length, Failure *failure)
{
	Connection *connection = exchange->connection;
	redisReader *reader = connection->reader;
	ssize_t skipped = skip_unawaited(connection, input, length);
	WireStatus status = WIRE_REPLY;

	if (skipped < 0 || redisReaderFeed(reader, input + skipped, length - skipped) != REDIS_OK)
		status = WIRE_MALFORMED;
	while (status == WIRE_REPLY && exchange->received < exchange->expected)
	{
		status = wire_parse_reply(reader, exchange->targets[exchange->received]);
		exchange->received += status == WIRE_REPLY;
	}
	if (status == WIRE_MALFORMED || reader->len - reader->pos > (size_t) MAX_REPLY_BYTES)
		return failure_set(failure, FAILURE_PROTOCOL, connection->sock.name,
		                   "It does not follow the Redis protocol.");
	if (status == WIRE_REPLY && reader->pos < reader->len)
		return failure_set(failure, FAILURE_PROTOCOL, connection->sock.name,
		                   "There are more replies than requests.");
	return true;
}

/* Take in whatever has arrived. */
static bool
exchange_receive(Exchange *exchange, Failure *failure)
{
	static char input[READ_BYTES];
	Socket *sock = &exchange->connection->sock;

	do
	{
		ssize_t length = connection_read(exchange->connection, input, sizeof(input), failure);

		if (length <= 0)
			return length == 0;
		for (ssize_t fed = 0; fed < length; fed += FEED_BYTES)
		{
			if (!exchange_parse_input(exchange, input + fed, Min(FEED_BYTES, length - fed),
			                          failure))
				return false;
		}
	} while (sock->ssl != NULL && SSL_pending(sock->ssl) > 0);
	return true;
}

/* Input on an idle connection that is no unawaited reply means that it is closed or out of step. */
bool
connection_is_ready(Connection *connection)
{
	Failure failure;

	if (connection->reader == NULL || connection->busy)
		return false;
	if (connection->unawaited > 0 &&
	    !exchange_receive(&(Exchange){.connection = connection}, &failure))
	{
		connection_close(connection);
		return false;
	}
	return connection->unawaited > 0 || !socket_has_input(&connection->sock);
}

bool
exchange_send_some(Exchange *exchange, Failure *failure)
{
	Connection *connection = exchange->connection;
	StringInfo requests = &exchange->requests;
	ssize_t written = 0;

	connection->busy = true;
	while (exchange->sent < requests->len &&
	       (written = connection_write(connection, requests->data + exchange->sent,
	                                   requests->len - exchange->sent, failure)) > 0)
		exchange->sent += (int) written;
	if (exchange->sent == requests->len)
		exchange->sent = requests->len = 0;
	if (written >= 0)
		return true;

	/* The peer may have said why it hung up. */
	exchange_receive(exchange, failure);
	connection_close(connection);
	return false;
}

/* Go on until all is sent and "replies" replies are in.  Each reply restarts the timeout. */
static bool
exchange_advance(Exchange *exchange, int replies, Failure *failure)
{
	Connection *connection = exchange->connection;
	StringInfo requests = &exchange->requests;
	int64 deadline = wait_deadline(exchange->timeout_ms);

	for (;;)
	{
		int received = exchange->received;
		int events = WL_SOCKET_READABLE;

		if (!exchange_send_some(exchange, failure))
			return false;
		if (exchange->sent < requests->len)
			events |= WL_SOCKET_WRITEABLE;
		else if (received >= replies)
			return true;

		if (!socket_wait(&connection->sock, events, deadline))
			return failure_set(failure, FAILURE_TIMEOUT, connection->sock.name,
			                   "No reply came in time.");
		if (!exchange_receive(exchange, failure))
			return false;
		if (exchange->received > received && exchange->received < exchange->expected)
			deadline = wait_deadline(exchange->timeout_ms);
	}
}

bool
exchange_send(Exchange *exchange, Failure *failure)
{
	Assert(exchange->connection->reader != NULL);
	if (exchange_advance(exchange, 0, failure))
		return true;
	connection_close(exchange->connection);
	return false;
}

bool
exchange_finish(Exchange *exchange, Failure *failure)
{
	bool finished;

	Assert(exchange->connection->busy);
	finished = exchange_advance(exchange, exchange->expected, failure);
	if (!finished)
		connection_close(exchange->connection);
	exchange->connection->busy = false;
	return finished;
}

bool
exchange_send_unawaited(Exchange *exchange, int count, Failure *failure)
{
	Assert(exchange->expected == 0);
	exchange->connection->unawaited += count;
	return exchange_send(exchange, failure) && exchange_finish(exchange, failure);
}
