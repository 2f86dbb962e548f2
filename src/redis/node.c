/*
 * node.c
 *	  One Redis process: logging in to it, learning what it is, and waiting for its replicas.
 */
#include "postgres.h"

#include "redis/node.h"

/* ----
 * Reading a reply to INFO.
 * ----
 */

char *
redis_info_field(const char *info, const char *name)
{
	char *label = psprintf("\n%s:", name);
	const char *found = strstr(info, label);

	if (found == NULL)
		return NULL;
	found += strlen(label);
	return pnstrdup(found, strcspn(found, "\r\n"));
}

double
redis_info_number(const char *info, const char *name)
{
	char *text = redis_info_field(info, name);

	return text != NULL ? strtod(text, NULL) : 0;
}

void
redis_info_memory(const char *info, double *used, double *limit)
{
	*used = redis_info_number(info, "used_memory") -
	        redis_info_number(info, "mem_not_counted_for_evict");
	*limit = redis_info_number(info, "maxmemory");
	if (*limit == 0)
		*limit = redis_info_number(info, "total_system_memory");
}

/* ----
 * A place in a primary's replication stream, and whether another node has reached it.
 * ----
 */

static StreamPosition
read_position(const char *info, const char *id_field, const char *offset_field)
{
	const char *id = redis_info_field(info, id_field);
	const char *offset = redis_info_field(info, offset_field);
	StreamPosition position = {0};

	if (id != NULL && offset != NULL)
	{
		strlcpy(position.stream_id, id, sizeof(position.stream_id));
		position.offset = strtoll(offset, NULL, 10);
	}
	return position;
}

StreamPosition
position_from_info(const char *info)
{
	return read_position(info, "master_replid", "master_repl_offset");
}

bool
position_is_reached(const StreamPosition *position, const char *info)
{
	StreamPosition own = position_from_info(info);

	/* A promoted replica reports the stream that it followed, and the first byte that it lacks. */
	StreamPosition inherited = read_position(info, "master_replid2", "second_repl_offset");

	if (position->stream_id[0] == '\0')
		return false;
	if (strcmp(position->stream_id, own.stream_id) == 0)
		return position->offset <= own.offset;
	return strcmp(position->stream_id, inherited.stream_id) == 0 &&
	       position->offset < inherited.offset;
}

/* ----
 * Logging in, and learning what the node is.
 * ----
 */

#define WAIT_UNTRIED (-1)

/* The requests that set up a connection. */
typedef struct Greeting
{
	ReplyTarget auth;
	ReplyTarget hello;
	ReplyTarget select;
} Greeting;

#define MAX_GREETING_REQUESTS 3

/* The first release with BITFIELD_RO and ACLs. */
#define OLDEST_MAJOR_VERSION 6

/* How often a node must hang up on HELLO again to be taken for a proxy. */
#define PROXY_PROBES 3

/* Redis says "replica" in HELLO and "slave" in INFO.  Dragonfly says "slave" in both. */
static NodeRole
role_named(const char *mode, const char *role)
{
	if (strcmp(mode, "cluster") == 0)
		return ROLE_CLUSTER;
	if (strcmp(mode, "sentinel") == 0)
		return ROLE_SENTINEL;
	return strcmp(role, "replica") == 0 || strcmp(role, "slave") == 0 ? ROLE_REPLICA : ROLE_PRIMARY;
}

/*
 * Services such as Azure announce their nodes by address, and certify only the
 * name in the URL.  So a node that was announced may present a certificate for a seed.
 * That gives nothing away, since a seed can already direct us to any node.
 */
static bool
open_connection(RedisNode *node, int timeout_ms, Failure *failure)
{
	List *aliases = NIL;

	if (!node->is_seed && node->announced_name != NULL)
		aliases = lappend(aliases, node->announced_name);
	for (int i = 0; !node->is_seed && i < node->config->seed_count; i++)
		aliases = lappend(aliases, node->config->seeds[i].host);
	return connection_open(&node->connection, &node->address, aliases, node->config, timeout_ms,
	                       failure);
}

/* Run one command on an open connection.  An error reply is not a failure. */
static bool
run_command(RedisNode *node, int timeout_ms, const char *const *words, RedisReply *reply,
            Failure *failure)
{
	ReplyTarget target = {0};
	Exchange exchange;

	exchange_init(&exchange, &node->connection, 1, timeout_ms);
	exchange_add(&exchange, words, &target);
	if (!exchange_send(&exchange, failure) || !exchange_finish(&exchange, failure))
		return false;
	*reply = target.reply;
	return true;
}

static void
add_greeting(Exchange *exchange, const RedisNode *node, Greeting *greeting)
{
	const RedisConfig *config = node->config;
	const RedisLogin *login = node->is_sentinel ? &config->sentinel_login : &config->login;
	const char *password = login->password != NULL ? login->password : "";

	if (login->username != NULL)
		exchange_add(exchange, (const char *[]){"AUTH", login->username, password, NULL},
		             &greeting->auth);
	else if (login->password != NULL)
		exchange_add(exchange, (const char *[]){"AUTH", password, NULL}, &greeting->auth);
	exchange_add(exchange, (const char *[]){"HELLO", "2", NULL}, &greeting->hello);
	if (config->database != 0 && !node->is_sentinel)
		exchange_add(exchange, (const char *[]){"SELECT", psprintf("%d", config->database), NULL},
		             &greeting->select);
}

/* Check a reply of the greeting, if it came.  An error with no kind of its own is "kind". */
static bool
accept_reply(const RedisNode *node, const RedisReply *reply, RedisReplyType type, FailureKind kind,
             Failure *failure)
{
	if (reply->type == REPLY_NONE || reply->type == type)
		return true;
	if (reply->type != REPLY_ERROR)
		return failure_set(failure, FAILURE_PROTOCOL, node->name,
		                   "It did not greet us as Redis does.");
	failure_from_reply(failure, node->name, reply->string);
	if (failure->kind == FAILURE_OTHER)
		failure->kind = kind;
	return false;
}

/* Whether a reply refuses just its own command, as one that is unknown or not allowed. */
static bool
is_withheld(const RedisReply *reply)
{
	Failure failure;

	if (reply->type != REPLY_ERROR)
		return false;
	failure_from_reply(&failure, "", reply->string);
	return failure.kind == FAILURE_OTHER || starts_with(reply->string, "NOPERM ");
}

static bool
accept_greeting(const RedisNode *node, const Greeting *greeting, Failure *failure)
{
	if (accept_reply(node, &greeting->auth.reply, REPLY_STATUS, FAILURE_PASSWORD, failure))
		return (is_withheld(&greeting->hello.reply) ||
		        accept_reply(node, &greeting->hello.reply, REPLY_ARRAY, FAILURE_OTHER, failure)) &&
		       accept_reply(node, &greeting->select.reply, REPLY_STATUS, FAILURE_DATABASE, failure);

	/* Some refusals quote the command's arguments. */
	if (failure->kind == FAILURE_PASSWORD)
		failure_set(failure, FAILURE_PASSWORD, node->name,
		            "The user name or password is wrong, or Redis expects none.");
	return false;
}

/* For a server without HELLO.  One that withholds INFO too is taken for what the URL says it is. */
static bool
learn_role_from_info(RedisNode *node, int timeout_ms, const char *refusal_of_hello,
                     Failure *failure)
{
	RedisReply info;
	const char *version;
	const char *mode;
	const char *role;

	/* If it has hung up, then that refusal was not about HELLO. */
	if (!run_command(node, timeout_ms, (const char *[]){"INFO", NULL}, &info, failure))
		return failure->kind == FAILURE_LOST &&
		       failure_from_reply(failure, node->name, refusal_of_hello);
	node->role = node->is_sentinel ? ROLE_SENTINEL : ROLE_PRIMARY;
	if (is_withheld(&info))
		return true;
	if (!accept_reply(node, &info, REPLY_STRING, FAILURE_OTHER, failure))
		return false;

	version = redis_info_field(info.string, "redis_version");
	if (version != NULL && strtol(version, NULL, 10) < OLDEST_MAJOR_VERSION)
		return failure_set(failure, FAILURE_OTHER, node->name, "It is Redis %s.", version);
	mode = redis_info_field(info.string, "redis_mode");
	if (mode == NULL)
		mode = redis_info_field(info.string, "server_mode");
	role = redis_info_field(info.string, "role");
	node->role = role_named(mode != NULL ? mode : "", role != NULL ? role : "");
	return true;
}

/* Whether a new connection answers PING and is then closed on HELLO, as twemproxy's are. */
static bool
hangs_up_on_hello(RedisNode *node, int timeout_ms)
{
	RedisReply reply;
	Failure failure;

	return open_connection(node, timeout_ms, &failure) &&
	       run_command(node, timeout_ms, (const char *[]){"PING", NULL}, &reply, &failure) &&
	       (reply.type == REPLY_STATUS ||
	        (reply.type == REPLY_ERROR && starts_with(reply.string, "NOAUTH "))) &&
	       !run_command(node, timeout_ms, (const char *[]){"HELLO", "2", NULL}, &reply, &failure) &&
	       failure.kind == FAILURE_LOST;
}

/*
 * Whether the node is a proxy that lacks HELLO.  A bad network also breaks connections,
 * so the node must never have worked, and must hang up at the same point several times.
 */
static bool
is_limited_proxy(RedisNode *node, int timeout_ms)
{
	if (node->connections_made > 0)
		return false;
	for (int probe = 0; probe < PROXY_PROBES; probe++)
	{
		if (!hangs_up_on_hello(node, timeout_ms))
			return false;
	}
	return true;
}

/* Log in, learn what the node is, and select the database, as a rule in one round trip. */
static bool
node_greet(RedisNode *node, int timeout_ms, Failure *failure)
{
	Greeting greeting = {0};
	const RedisReply *hello = &greeting.hello.reply;
	Exchange exchange;
	bool finished;

	exchange_init(&exchange, &node->connection, MAX_GREETING_REQUESTS, timeout_ms);
	add_greeting(&exchange, node, &greeting);
	finished = exchange_send(&exchange, failure) && exchange_finish(&exchange, failure);

	if (!finished && failure->kind == FAILURE_LOST && hello->type == REPLY_NONE &&
	    greeting.auth.reply.type != REPLY_ERROR && is_limited_proxy(node, timeout_ms))
		return failure_set(
			failure, FAILURE_PROXY, node->name,
			"It answers PING but hangs up on HELLO, as twemproxy does.  That proxy also lacks BITFIELD_RO, BITOP and TIME, which filters need.");

	/* A port hangs up without a word if it wants TLS, or another client certificate. */
	if (!finished && exchange.received == 0 && failure->kind == FAILURE_LOST &&
	    node->address.port != 0)
		failure->kind = node->config->tls ? FAILURE_TLS : FAILURE_TLS_EXPECTED;

	/* If Redis gave an error and then hung up, report the error. */
	if (!accept_greeting(node, &greeting, failure))
		return false;
	if (!finished)
		return hello->type == REPLY_ERROR && failure_from_reply(failure, node->name, hello->string);

	if (hello->type != REPLY_ERROR)
		node->role = role_named(wire_map_field(hello, "mode"), wire_map_field(hello, "role"));
	else if (!learn_role_from_info(node, timeout_ms, hello->string, failure))
		return false;
	if ((node->role == ROLE_SENTINEL) != node->is_sentinel)
		return failure_set(failure, FAILURE_WRONG_ROLE, node->name, "It is %s Sentinel.",
		                   node->is_sentinel ? "not a" : "a");
	return true;
}

bool
node_connect(RedisNode *node, int timeout_ms, Failure *failure)
{
	Connection *connection = &node->connection;

	if (connection_is_ready(connection))
		return true;
	if (open_connection(node, timeout_ms, failure) && node_greet(node, timeout_ms, failure))
	{
		node->connections_made++;
		node->replicas_confirmed = WAIT_UNTRIED;
		return true;
	}
	connection_close(connection);
	return false;
}

bool
node_ask(RedisNode *node, int timeout_ms, const char *const *words, RedisReply *reply,
         Failure *failure)
{
	if (!node_connect(node, timeout_ms, failure) ||
	    !run_command(node, timeout_ms, words, reply, failure))
		return false;
	return reply->type != REPLY_ERROR || failure_from_reply(failure, node->name, reply->string);
}

/* ----
 * Having replicas confirm writes.
 *
 * WAIT follows the write that it confirms.  A claim that fails there has still
 * left its mark, and its value would be taken for a duplicate on the next try.
 * So an extra WAIT before the write finds the failures that can be foreseen.
 * ----
 */

/* Half our timeout, so that Redis answers before we give up on it. */
static char *
wait_milliseconds(int timeout_ms)
{
	return psprintf("%d", Max(1, timeout_ms / 2));
}

static RedisReply
ask_wait(RedisNode *node, int replicas, int timeout_ms, Failure *failure)
{
	const char *words[] = {"WAIT", psprintf("%d", replicas), wait_milliseconds(timeout_ms), NULL};
	RedisReply reply = {0};

	node_ask(node, timeout_ms, words, &reply, failure);
	return reply;
}

/* Keep the outcome of a WAIT.  An error reply is a failure. */
static bool
note_outcome(RedisNode *node, const RedisReply *reply, Failure *failure)
{
	node->replicas_confirmed = WAIT_UNTRIED;
	if (reply->type == REPLY_INTEGER && reply->integer >= 0)
		node->replicas_confirmed = (int) Min(reply->integer, PG_INT32_MAX);
	if (reply->type != REPLY_ERROR)
		return true;

	failure_from_reply(failure, node->name, reply->string);
	if (failure->kind == FAILURE_DENIED)
		failure->kind = FAILURE_WAIT_DENIED;
	else if (failure->kind == FAILURE_OTHER)
		failure->kind = FAILURE_WAIT_UNKNOWN;
	else
	{
		/* A new connection may find a new primary behind the name, or a new password in force. */
		connection_close(&node->connection);
	}
	return false;
}

bool
replicas_precheck(RedisNode *node, RedisEffect effect, int timeout_ms, Failure *failure)
{
	int wanted = effect == REDIS_WRITES_ONCE ? node->config->wait_replicas : 0;
	RedisReply reply;

	if (node->replicas_confirmed >= wanted)
		return true;
	reply = ask_wait(node, wanted, timeout_ms, failure);
	if (reply.type == REPLY_NONE || !note_outcome(node, &reply, failure))
		return false;
	if (node->replicas_confirmed >= wanted)
		return true;
	failure_set(failure, FAILURE_REPLICAS, node->name,
	            "The write was not made, since fewer than the %d required are in step.",
	            node->config->wait_replicas);

	/* A replica that is missing may have been promoted. */
	failure->retry = RETRY_AFTER_FAILOVER;
	return false;
}

void
replicas_request(Exchange *exchange, const RedisNode *node, ReplyTarget *target)
{
	exchange_add(exchange,
	             (const char *[]){"WAIT", psprintf("%d", node->config->wait_replicas),
	                              wait_milliseconds(exchange->timeout_ms), NULL},
	             target);
}

bool
replicas_confirmed(RedisNode *node, const RedisReply *reply, Failure *failure)
{
	int wanted = node->config->wait_replicas;

	if (!note_outcome(node, reply, failure))
		return false;
	return node->replicas_confirmed >= wanted ||
	       failure_set(failure, FAILURE_REPLICAS, node->name,
	                   "The write was made, but not confirmed by the %d required.", wanted);
}

RedisReply
replicas_await(RedisNode *node, int replicas, int timeout_ms)
{
	uint64 connection = node->connections_made;
	Failure ignored;
	RedisReply reply = ask_wait(node, replicas, timeout_ms, &ignored);

	/* WAIT covers only the writes of its own connection. */
	return node->connections_made == connection ? reply : (RedisReply){0};
}
