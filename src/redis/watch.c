/*
 * watch.c
 *	  Learning that no other client has changed some keys, without reading them.
 *
 * After WATCH, an EXEC on the same connection fails if anything has touched the key: a SETBIT, a
 * RESTORE, a FLUSHALL, an expiry, a move to another node.  The transaction's own writes do not
 * count.  So a connection that does nothing else sends
 *
 *		MULTI, our writes if any, INFO stats, EXEC, WATCH, INFO stats
 *
 * EXEC ends the watch, and another client's write could slip in before the WATCH.  That is rare,
 * since Redis runs what it has read from one client in one go.  The two INFOs prove that it did
 * not happen, if Redis has counted just our own commands between them.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/builtins.h"

#include "redis/watch.h"
#include "util/clock.h"

/* After others' writes have made us send ours twice, this many go the usual way. */
#define WRITES_DECLINED 32

#define VALUES_PER_COMMAND 10

/* Redis reads 16 kB at a time, and may turn to other clients in between. */
#define BYTES_READ_AT_ONCE (15 * 1024)

/* A second connection to a node. */
typedef struct NodeWatch
{
	const RedisNode *node;
	RedisNode own;
} NodeWatch;

/* It lasts as long as its server. */
typedef struct Watch
{
	struct Watch *next;
	const RedisServer *server;
	uint64 id;
	List *nodes;   /* of NodeWatch */
	uint64 routes; /* a hash of the client's connections for the keys */
	int64 since_us;
	int writes_to_decline;
	MemoryContextCallback on_delete;
} Watch;

/* What one node's exchange has shown, from worst to best. */
typedef enum WatchResult
{
	WATCH_FAILED,      /* nothing is being watched */
	WATCH_BROKEN,      /* the keys had been touched, so our writes were not made */
	WATCH_INTERRUPTED, /* they had not, but may have been between EXEC and WATCH */
	WATCH_UNBROKEN
} WatchResult;

typedef struct BitWrites
{
	const WatchedBits *values;
	int count;
	int bits_each;
} BitWrites;

static Watch *watches;

static void
close_connections(Watch *watch)
{
	ListCell *cell;

	watch->since_us = WATCH_KNOWS_NOTHING;
	foreach(cell, watch->nodes)
		connection_close(&((NodeWatch *) lfirst(cell))->own.connection);
}

static void
forget_watch(void *watch)
{
	Watch **link = &watches;

	close_connections(watch);
	while (*link != watch)
		link = &(*link)->next;
	*link = (*link)->next;
}

static Watch *
get_watch(const RedisServer *server, uint64 id)
{
	Watch *watch;

	for (watch = watches; watch != NULL; watch = watch->next)
	{
		if (watch->server == server && watch->id == id)
			return watch;
	}
	watch = MemoryContextAlloc(server->context, sizeof(Watch));
	*watch = (Watch){watches, server, id, .since_us = WATCH_KNOWS_NOTHING,
	                 .on_delete = {.func = forget_watch, .arg = watch}};
	MemoryContextRegisterResetCallback(server->context, &watch->on_delete);
	return watches = watch;
}

static RedisNode *
own_node(Watch *watch, const RedisNode *node)
{
	MemoryContext caller;
	NodeWatch *added;
	ListCell *cell;

	foreach(cell, watch->nodes)
	{
		if (((NodeWatch *) lfirst(cell))->node == node)
			return &((NodeWatch *) lfirst(cell))->own;
	}
	caller = MemoryContextSwitchTo(watch->server->context);
	added = palloc(sizeof(NodeWatch));
	*added = (NodeWatch){node, *node};
	added->own.connection = (Connection){.sock = socket_closed(node->name)};
	if (node->announced_name != NULL)
		added->own.announced_name = pstrdup(node->announced_name);
	watch->nodes = lappend(watch->nodes, added);
	MemoryContextSwitchTo(caller);
	return &added->own;
}

/*
 * Watch each key where the client's own commands go.  After a failover, the old primary may still
 * answer, and would report no change.  The client then has another node for the key or, behind a
 * host name, a new connection.  In both cases we start again.  Returns NULL if a key has no node.
 */
static RedisNode **
route_keys(Watch *watch, WatchedKeys keys)
{
	RedisNode **nodes = palloc(keys.count * sizeof(RedisNode *));
	uint64 routes = 0;

	for (int i = 0; i < keys.count; i++)
	{
		const RedisNode *node = topology_route(watch->server, redis_key_slot(keys.names[i]));

		if (node == NULL)
			return NULL;
		nodes[i] = own_node(watch, node);
		routes = hash_bytes_extended(
			(const uint8 *) (uint64[]){(uintptr_t) node, node->connections_made}, 16, routes);
		if (!connection_is_ready(&nodes[i]->connection))
			watch->since_us = WATCH_KNOWS_NOTHING;
	}
	if (routes != watch->routes)
		close_connections(watch);
	watch->routes = routes;
	return nodes;
}

static const RedisReply *
add_command(Exchange *exchange, const char *name, const char *argument)
{
	ReplyTarget *target = palloc0(sizeof(ReplyTarget));

	exchange_add(exchange, (const char *[]){name, argument, NULL}, target);
	return &target->reply;
}

/* One BITFIELD for each run of values in the same key. */
static void
add_writes(Exchange *exchange, WatchedKeys keys, BitWrites writes)
{
	StringInfo out = &exchange->requests;

	for (int first = 0, end = 0; first < writes.count; first = end)
	{
		uint32 key = writes.values[first].key;

		while (end < Min(writes.count, first + VALUES_PER_COMMAND) && writes.values[end].key == key)
			end++;
		wire_append_count(out, 2 + 4 * (end - first) * writes.bits_each);
		wire_append_argument(out, "BITFIELD", strlen("BITFIELD"));
		wire_append_argument(out, keys.names[key], strlen(keys.names[key]));
		for (const WatchedBits *value = writes.values + first; value < writes.values + end; value++)
		{
			for (int i = 0; i < writes.bits_each; i++)
			{
				char digits[MAXINT8LEN + 1];

				wire_append_argument(out, "SET", 3);
				wire_append_argument(out, "u1", 2);
				wire_append_argument(out, digits, pg_lltoa(value->offsets[i], digits));
				wire_append_argument(out, "1", 1);
			}
		}
		exchange->targets[exchange->expected++] = palloc0(sizeof(ReplyTarget));
	}
}

/* Run an exchange, and leave it empty.  False unless it had no error reply. */
static bool
run_exchange(Exchange *exchange, Failure *failure)
{
	redis_stats.round_trips++;
	if (!exchange_send(exchange, failure) || !exchange_finish(exchange, failure))
		return false;
	for (int i = 0; i < exchange->expected; i++)
	{
		if (exchange->targets[i]->reply.type == REPLY_ERROR)
			return false;
	}
	resetStringInfo(&exchange->requests);
	exchange->sent = exchange->expected = exchange->received = 0;
	return true;
}

/* How many things have happened in Redis that could have changed a key. */
static double
count_events(const RedisReply *info)
{
	if (info->type != REPLY_STRING)
		return 0;
	return redis_info_number(info->string, "total_commands_processed") +
	       redis_info_number(info->string, "expired_keys") +
	       redis_info_number(info->string, "evicted_keys");
}

/* "nodes" has the node of each key.  With "is_new", any earlier watch there is ended unread. */
static WatchResult
renew_node(RedisNode *node, RedisNode **nodes, WatchedKeys keys, BitWrites writes, bool is_new,
           int timeout_ms, Failure *failure)
{
	const RedisReply *results;
	const RedisReply *info;
	int own_commands = 2; /* the first INFO, and EXEC */
	Exchange exchange;

	/* If a watch's connection has just been cut, EXEC on a new one would report no change. */
	if (is_new && !node_connect(node, timeout_ms, failure))
		return WATCH_FAILED;
	exchange_init(&exchange, &node->connection, writes.count + keys.count + 6, timeout_ms);
	if (is_new)
	{
		add_command(&exchange, "MULTI", NULL);
		add_command(&exchange, "EXEC", NULL);
	}
	add_command(&exchange, "MULTI", NULL);
	add_writes(&exchange, keys, writes);
	if (exchange.requests.len > BYTES_READ_AT_ONCE && !run_exchange(&exchange, failure))
		return WATCH_FAILED;
	add_command(&exchange, "INFO", "stats");
	results = add_command(&exchange, "EXEC", NULL);

	/* In a cluster, a command takes the keys of one slot only. */
	for (int i = 0; i < keys.count; i++)
	{
		if (nodes[i] != node)
			continue;
		add_command(&exchange, "WATCH", keys.names[i]);
		own_commands++;
	}
	info = add_command(&exchange, "INFO", "stats");
	if (!run_exchange(&exchange, failure))
		return WATCH_FAILED;

	if (results->type != REPLY_ARRAY || results->length == 0)
		return WATCH_BROKEN;
	for (uint32 i = 0; i < results->length; i++)
	{
		if (results->elements[i].type == REPLY_ERROR)
			return WATCH_FAILED;
	}
	return count_events(info) - count_events(&results->elements[results->length - 1]) ==
	               own_commands
	           ? WATCH_UNBROKEN
	           : WATCH_INTERRUPTED;
}

static WatchResult
renew(Watch *watch, WatchedKeys keys, BitWrites writes, int timeout_ms, WatchReport *report)
{
	RedisNode **nodes = route_keys(watch, keys);
	WatchResult result = nodes != NULL ? WATCH_UNBROKEN : WATCH_FAILED;
	int64 since_us = watch->since_us;
	bool is_new = since_us == WATCH_KNOWS_NOTHING;
	List *renewed = NIL;
	Failure failure = {.kind = FAILURE_OTHER};

	/* If we are cancelled from here on, the next call starts again. */
	watch->since_us = WATCH_KNOWS_NOTHING;
	*report = (WatchReport){WATCH_KNOWS_NOTHING, clock_us(), WATCH_KNOWS_NOTHING};
	for (int i = 0; i < keys.count && result != WATCH_FAILED; i++)
	{
		WatchResult its;

		if (list_member_ptr(renewed, nodes[i]))
			continue;
		renewed = lappend(renewed, nodes[i]);
		its = renew_node(nodes[i], nodes, keys, writes, is_new, timeout_ms, &failure);
		result = Min(result, its);
	}
	if (result == WATCH_FAILED)
	{
		close_connections(watch);
		if (writes.count > 0 && failure.kind == FAILURE_TIMEOUT)
			failure_raise(&failure);
		return result;
	}

	watch->since_us =
		result == WATCH_UNBROKEN && !is_new && writes.count == 0 ? since_us : clock_us();
	if (result != WATCH_BROKEN)
		report->since_us = since_us;
	if (result == WATCH_UNBROKEN)
		report->next_since_us = watch->since_us;
	return result;
}

WatchReport
redis_watch(const RedisClient *client, WatchedKeys keys)
{
	WatchReport report;

	renew(get_watch(client->server, keys.id), keys, (BitWrites){0}, client->timeout_ms, &report);
	return report;
}

/*
 * A cluster allows a transaction only one slot.  Writes that replicas must confirm, or that a
 * Sentinel's failover could lose, need the care that a batch takes.
 */
bool
redis_watch_takes_write(const RedisClient *client, uint64 id, bool may_start)
{
	const RedisServer *server = client->server;
	Watch *watch = get_watch(server, id);

	if (watch->writes_to_decline > 0)
		watch->writes_to_decline--;
	else if (server->by_slot == NULL && server->config->service == NULL &&
	         server->config->wait_replicas == 0 &&
	         (may_start || watch->since_us != WATCH_KNOWS_NOTHING))
		return true;

	/* The caller's write will break it. */
	watch->since_us = WATCH_KNOWS_NOTHING;
	return false;
}

bool
redis_watch_set_bits(const RedisClient *client, WatchedKeys keys, const WatchedBits *values,
                     int count, int bits_each, WatchReport *report)
{
	Watch *watch = get_watch(client->server, keys.id);
	BitWrites writes = {values, count, bits_each};

	if (renew(watch, keys, writes, client->timeout_ms, report) > WATCH_BROKEN)
		return true;
	watch->writes_to_decline = WRITES_DECLINED;
	watch->since_us = WATCH_KNOWS_NOTHING;
	return false;
}
