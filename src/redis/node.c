/*
 * node.c
 *	  The connection to one Redis process: its set-up, and exchanges over it.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "redis/node.h"

#define READ_BYTES (256 * 1024)

/* hiredis moves all unparsed input after every few replies, so it is fed a little at a time. */
#define FEED_BYTES (2 * 1024)

/* Redis sends us no string near this long; the limit bounds what a faulty peer can pile up. */
#define MAX_REPLY_BYTES (16 * 1024 * 1024)

#define MAX_SETUP_REQUESTS 3

void
node_close(RedisNode *node)
{
	socket_close(&node->sock);
	if (node->reader != NULL)
		redisReaderFree(node->reader);
	node->reader = NULL;
	node->busy = false;
}

static bool
parse_input(Exchange *exchange, const char *input, size_t length, Failure *failure)
{
	RedisNode *node = exchange->node;
	redisReader *reader = node->reader;
	WireStatus status = WIRE_REPLY;

	if (redisReaderFeed(reader, input, length) != REDIS_OK)
		status = WIRE_MALFORMED;
	while (status == WIRE_REPLY && exchange->received < exchange->expected)
	{
		status = wire_parse_reply(reader, exchange->targets[exchange->received]);
		exchange->received += status == WIRE_REPLY;
	}
	if (status == WIRE_MALFORMED || reader->len - reader->pos > (size_t) MAX_REPLY_BYTES)
		return failure_set(failure, FAILURE_PROTOCOL, node->name,
		                   "It does not follow the Redis protocol.");
	if (status == WIRE_REPLY && reader->pos < reader->len)
		return failure_set(failure, FAILURE_PROTOCOL, node->name,
		                   "There are more replies than requests.");
	return true;
}

/* Take in whatever has arrived. */
static bool
receive(Exchange *exchange, Failure *failure)
{
	static char input[READ_BYTES];
	Socket *sock = &exchange->node->sock;

	do
	{
		ssize_t length = socket_read(sock, input, sizeof(input), failure);

		if (length <= 0)
			return length == 0;
		for (ssize_t fed = 0; fed < length; fed += FEED_BYTES)
		{
			if (!parse_input(exchange, input + fed, Min(FEED_BYTES, length - fed), failure))
				return false;
		}
	} while (sock->ssl != NULL && SSL_pending(sock->ssl) > 0);
	return true;
}

/* Go on until all is sent and "replies" replies are in.  Each reply restarts the timeout. */
static bool
advance(Exchange *exchange, int replies, Failure *failure)
{
	RedisNode *node = exchange->node;
	StringInfo requests = &exchange->requests;
	int64 deadline = socket_deadline();

	for (;;)
	{
		int received = exchange->received;
		int events = WL_SOCKET_READABLE;
		ssize_t written = 0;

		while (exchange->sent < requests->len &&
		       (written = socket_write(&node->sock, requests->data + exchange->sent,
		                               requests->len - exchange->sent, failure)) > 0)
			exchange->sent += (int) written;
		if (written < 0)
		{
			/* The peer may have said why it hung up. */
			receive(exchange, failure);
			return false;
		}
		if (exchange->sent < requests->len)
			events |= WL_SOCKET_WRITEABLE;
		else if (received >= replies)
			return true;

		if (!socket_wait(&node->sock, events, deadline))
			return failure_set(failure, FAILURE_TIMEOUT, node->name, "No reply came in time.");
		if (!receive(exchange, failure))
			return false;
		if (exchange->received > received && exchange->received < exchange->expected)
			deadline = socket_deadline();
	}
}

bool
exchange_send(Exchange *exchange, Failure *failure)
{
	exchange->node->busy = true;
	if (advance(exchange, 0, failure))
		return true;
	node_close(exchange->node);
	return false;
}

bool
exchange_finish(Exchange *exchange, Failure *failure)
{
	bool finished = advance(exchange, exchange->expected, failure);

	if (!finished)
		node_close(exchange->node);
	exchange->node->busy = false;
	return finished;
}

const char *
hello_field(const RedisReply *hello, const char *field)
{
	for (uint32 i = 0; hello->type == REPLY_ARRAY && i + 1 < hello->length; i += 2)
	{
		const RedisReply *pair = &hello->elements[i];

		if (pair[0].type == REPLY_STRING && pair[1].type == REPLY_STRING &&
		    strcmp(pair[0].string, field) == 0)
			return pair[1].string;
	}
	return "";
}

static bool
hello_says(const RedisReply *hello, const char *field, const char *value)
{
	return strcmp(hello_field(hello, field), value) == 0;
}

static RedisReply *
add_setup_request(Exchange *exchange, ReplyTarget *targets, const char *const *words)
{
	ReplyTarget *target = &targets[exchange->expected];

	wire_append_request(&exchange->requests, words);
	exchange->targets[exchange->expected++] = target;
	return &target->reply;
}

/* Check the reply to a step of the set-up.  An error with no kind of its own is "kind". */
static bool
setup_succeeded(const RedisNode *node, const RedisReply *reply, RedisReplyType type,
                FailureKind kind, Failure *failure)
{
	if (reply == NULL || reply->type == type)
		return true;
	if (reply->type != REPLY_ERROR)
		return failure_set(failure, FAILURE_PROTOCOL, node->name,
		                   "It did not greet us as Redis does.");
	failure_from_reply(failure, node->name, reply->string);
	if (failure->kind == FAILURE_OTHER)
		failure->kind = kind;
	return false;
}

/* Log in, learn what the node is, and select the database, all in one round trip. */
static bool
set_up(RedisNode *node, Failure *failure)
{
	const RedisLogin *login =
		node->is_sentinel ? &node->config->sentinel_login : &node->config->login;
	ReplyTarget targets[MAX_SETUP_REQUESTS] = {0};
	ReplyTarget *order[MAX_SETUP_REQUESTS];
	Exchange exchange = {.node = node, .targets = order};
	RedisReply *auth = NULL;
	RedisReply *selected = NULL;
	RedisReply *hello;
	bool finished;

	initStringInfo(&exchange.requests);
	if (login->username != NULL)
		auth = add_setup_request(&exchange, targets,
		                         (const char *[]){"AUTH", login->username,
		                                          login->password ? login->password : "", NULL});
	else if (login->password != NULL)
		auth =
			add_setup_request(&exchange, targets, (const char *[]){"AUTH", login->password, NULL});
	hello = add_setup_request(&exchange, targets, (const char *[]){"HELLO", "2", NULL});
	if (node->config->database != 0 && !node->is_sentinel)
		selected = add_setup_request(
			&exchange, targets,
			(const char *[]){"SELECT", psprintf("%d", node->config->database), NULL});

	finished = advance(&exchange, exchange.expected, failure);
	if (!finished && exchange.received == 0)
	{
		if (failure->kind == FAILURE_LOST && node->address.port != 0)
			failure->kind = node->config->tls ? FAILURE_TLS : FAILURE_TLS_EXPECTED;
		return false;
	}
	if (!setup_succeeded(node, auth, REPLY_STATUS, FAILURE_PASSWORD, failure))
	{
		/* Some refusals quote the command's arguments. */
		if (failure->kind == FAILURE_PASSWORD)
			failure_set(failure, FAILURE_PASSWORD, node->name,
			            "The user name or password is wrong, or Redis expects none.");
		return false;
	}
	if ((!finished && hello->type != REPLY_ERROR) ||
	    !setup_succeeded(node, hello, REPLY_ARRAY, FAILURE_OTHER, failure) || !finished ||
	    !setup_succeeded(node, selected, REPLY_STATUS, FAILURE_DATABASE, failure))
		return false;

	node->role = hello_says(hello, "mode", "cluster")    ? ROLE_CLUSTER
	             : hello_says(hello, "mode", "sentinel") ? ROLE_SENTINEL
	             : hello_says(hello, "role", "replica")  ? ROLE_REPLICA
	                                                     : ROLE_PRIMARY;
	if ((node->role == ROLE_SENTINEL) != node->is_sentinel)
		return failure_set(failure, FAILURE_WRONG_ROLE, node->name, "It is %s Sentinel.",
		                   node->is_sentinel ? "not a" : "a");
	return true;
}

bool
node_connect(RedisNode *node, Failure *failure)
{
	int64 deadline;

	/* Input on an idle connection means that it was closed, or is out of step. */
	if (node->reader != NULL && !node->busy && !socket_has_input(&node->sock))
		return true;

	node_close(node);
	node->busy = true;
	node->reader = wire_reader_create();
	deadline = socket_deadline();
	if (!socket_connect(&node->sock, &node->address, deadline, failure) ||
	    (node->config->tls &&
	     !tls_start(&node->sock, &node->address, node->config, deadline, failure)) ||
	    !set_up(node, failure))
	{
		node_close(node);
		return false;
	}
	node->busy = false;
	return true;
}

bool
node_ask(RedisNode *node, const char *const *words, RedisReply *reply, Failure *failure)
{
	ReplyTarget target = {0};
	ReplyTarget *targets[] = {&target};
	Exchange exchange = {.node = node, .targets = targets, .expected = 1};

	initStringInfo(&exchange.requests);
	wire_append_request(&exchange.requests, words);
	if (!node_connect(node, failure) || !exchange_send(&exchange, failure) ||
	    !exchange_finish(&exchange, failure))
		return false;
	*reply = target.reply;
	return reply->type != REPLY_ERROR || failure_from_reply(failure, node->name, reply->string);
}
