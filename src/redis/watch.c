/*
 * watch.c
 *	  Learning that keys have not changed, without reading them.
 *
 * After WATCH, an EXEC on the same connection fails if anything has touched the key: a SETBIT, a
 * RESTORE, a FLUSHALL, an expiry, a move to another node.  But EXEC also ends the watch, and a
 * write could slip in before the next WATCH.  So two connections take turns, and one starts to
 * watch before the other is asked.  They do nothing else, so no other command can end a watch.
 */
#include "postgres.h"

#include "redis/watch.h"
#include "util/clock.h"

/* The connections that watch one set's keys on one node. */
typedef struct NodeWatch
{
	RedisNode *node;
	uint64 connection; /* the node's connections_made when these were opened */
	RedisNode sides[2];
} NodeWatch;

/* It lasts as long as its server. */
typedef struct Watch
{
	struct Watch *next;
	const RedisServer *server;
	uint64 id;
	List *nodes;        /* of NodeWatch */
	RedisNode **routes; /* where each key is being watched */
	int side;           /* the one that is watching */
	int64 since_us;
	MemoryContextCallback on_delete;
} Watch;

static Watch *watches;

static void
close_sides(NodeWatch *pair)
{
	connection_close(&pair->sides[0].connection);
	connection_close(&pair->sides[1].connection);
}

static void
stop_watching(Watch *watch)
{
	ListCell *cell;

	watch->since_us = WATCH_KNOWS_NOTHING;
	foreach(cell, watch->nodes)
		close_sides(lfirst(cell));
}

static void
forget_watch(void *watch)
{
	Watch **link = &watches;

	stop_watching(watch);
	while (*link != watch)
		link = &(*link)->next;
	*link = (*link)->next;
}

static Watch *
find_watch(const RedisClient *client, uint64 id)
{
	Watch *watch = watches;

	while (watch != NULL && (watch->server != client->server || watch->id != id))
		watch = watch->next;
	return watch;
}

static Watch *
create_watch(const RedisServer *server, uint64 id, int key_count)
{
	RedisNode **routes = MemoryContextAllocZero(server->context, key_count * sizeof(RedisNode *));
	Watch *watch = MemoryContextAlloc(server->context, sizeof(Watch));

	*watch = (Watch){watches,
	                 server,
	                 id,
	                 .routes = routes,
	                 .since_us = WATCH_KNOWS_NOTHING,
	                 .on_delete = {.func = forget_watch, .arg = watch}};
	MemoryContextRegisterResetCallback(server->context, &watch->on_delete);
	return watches = watch;
}

static void
add_node(Watch *watch, RedisNode *node)
{
	MemoryContext caller;
	NodeWatch *pair;
	ListCell *cell;

	foreach(cell, watch->nodes)
	{
		if (((NodeWatch *) lfirst(cell))->node == node)
			return;
	}
	caller = MemoryContextSwitchTo(watch->server->context);
	pair = palloc(sizeof(NodeWatch));
	*pair = (NodeWatch){node, node->connections_made, {*node}};
	pair->sides[0].connection = (Connection){.sock = socket_closed(node->name)};
	if (node->announced_name != NULL)
		pair->sides[0].announced_name = pstrdup(node->announced_name);
	pair->sides[1] = pair->sides[0];
	watch->nodes = lappend(watch->nodes, pair);
	MemoryContextSwitchTo(caller);
}

/*
 * Watch each key where the client's own commands go.  After a failover, the old primary may still
 * answer, and would report no change.  The client then has another node for the key or, behind a
 * host name, a new connection.  In both cases we start again.
 */
static bool
follow_routes(Watch *watch, char **keys, int count)
{
	bool moved = false;
	ListCell *cell;

	for (int i = 0; i < count; i++)
	{
		RedisNode *node = topology_route(watch->server, redis_key_slot(keys[i]));

		if (node == NULL)
			return false;
		add_node(watch, node);
		moved |= watch->routes[i] != node;
		watch->routes[i] = node;
	}
	foreach(cell, watch->nodes)
	{
		NodeWatch *pair = lfirst(cell);

		moved |= pair->connection != pair->node->connections_made;
		pair->connection = pair->node->connections_made;
	}
	if (moved)
		stop_watching(watch);
	return true;
}

static bool
run_exchange(Exchange *exchange)
{
	Failure failure;

	redis_stats.round_trips++;
	return exchange_send(exchange, &failure) && exchange_finish(exchange, &failure);
}

/* One WATCH for each key, since in a cluster a command takes the keys of one slot only. */
static bool
start_side(RedisNode *side, const List *keys, int timeout_ms)
{
	ReplyTarget *targets = palloc0(list_length(keys) * sizeof(ReplyTarget));
	Exchange exchange;
	Failure failure;
	ListCell *cell;

	if (!node_connect(side, timeout_ms, &failure))
		return false;
	exchange_init(&exchange, &side->connection, list_length(keys), timeout_ms);
	foreach(cell, keys)
		exchange_add(&exchange, (const char *[]){"WATCH", lfirst(cell), NULL},
		             &targets[foreach_current_index(cell)]);
	if (!run_exchange(&exchange))
		return false;
	for (int i = 0; i < list_length(keys); i++)
	{
		if (targets[i].reply.type != REPLY_STATUS)
			return false;
	}
	return true;
}

/* End a side's watch, and tell whether its keys were left alone. */
static bool
finish_side(RedisNode *side, const char *key, int timeout_ms)
{
	ReplyTarget targets[3] = {0};
	Exchange exchange;

	if (!connection_is_ready(&side->connection))
		return false;
	exchange_init(&exchange, &side->connection, lengthof(targets), timeout_ms);
	exchange_add(&exchange, (const char *[]){"MULTI", NULL}, &targets[0]);
	exchange_add(&exchange, (const char *[]){"STRLEN", key, NULL}, &targets[1]);
	exchange_add(&exchange, (const char *[]){"EXEC", NULL}, &targets[2]);
	if (!run_exchange(&exchange))
		return false;

	/* A refused EXEC may have left the watch on. */
	if (targets[2].reply.type == REPLY_ERROR)
		connection_close(&side->connection);
	return targets[2].reply.type == REPLY_ARRAY;
}

int64
redis_watch(const RedisClient *client, uint64 id, char **keys, int count)
{
	Watch *watch = find_watch(client, id);
	bool watching;
	int64 since_us;
	ListCell *cell;

	if (watch == NULL)
		watch = create_watch(client->server, id, count);
	if (watch->since_us == WATCH_KNOWS_NOTHING)
		stop_watching(watch);
	watching = follow_routes(watch, keys, count);

	/* If we are cancelled from here on, the next call starts again. */
	since_us = watch->since_us;
	watch->since_us = WATCH_KNOWS_NOTHING;
	foreach(cell, watch->nodes)
	{
		NodeWatch *pair = lfirst(cell);
		List *its_keys = NIL;

		for (int i = 0; i < count; i++)
		{
			if (watch->routes[i] == pair->node)
				its_keys = lappend(its_keys, keys[i]);
		}
		if (its_keys == NIL || !watching)
			continue;
		watching = start_side(&pair->sides[!watch->side], its_keys, client->timeout_ms);
		if (!watching ||
		    !finish_side(&pair->sides[watch->side], linitial(its_keys), client->timeout_ms))
			since_us = WATCH_KNOWS_NOTHING;
	}
	if (!watching)
	{
		stop_watching(watch);
		return WATCH_KNOWS_NOTHING;
	}
	watch->side = !watch->side;
	watch->since_us = Min(since_us, clock_us());
	return since_us;
}

bool
redis_is_watching(const RedisClient *client, uint64 id)
{
	const Watch *watch = find_watch(client, id);

	return watch != NULL && watch->since_us != WATCH_KNOWS_NOTHING;
}

void
redis_unwatch(const RedisClient *client, uint64 id)
{
	Watch *watch = find_watch(client, id);

	if (watch != NULL)
		stop_watching(watch);
}
