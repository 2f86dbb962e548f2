/*
 * server.c
 *	  A deployment's nodes, and the discovery of its topology.
 */
#include "postgres.h"

#include "clock.h"
#include "redis/server.h"

/* A demoted primary goes on taking writes until it is told, so we keep asking the Sentinels. */
#define SENTINEL_CHECK_US (50 * US_PER_MS)

/* Asking may take no more than this part of the time, even if no Sentinel answers. */
#define SENTINEL_TIME_DIVISOR 10

static void
close_all_nodes(void *argument)
{
	RedisServer *server = argument;
	ListCell *cell;

	foreach(cell, server->nodes)
		node_close(lfirst(cell));
}

void
server_close_busy_nodes(RedisServer *server)
{
	ListCell *cell;

	foreach(cell, server->nodes)
	{
		RedisNode *node = lfirst(cell);

		if (node->busy)
			node_close(node);
	}
}

RedisNode *
server_node(RedisServer *server, const char *host, int port)
{
	MemoryContext caller;
	ListCell *cell;
	RedisNode *node;

	foreach(cell, server->nodes)
	{
		node = lfirst(cell);
		if (node->address.port == port && strcmp(node->address.host, host) == 0)
			return node;
	}
	caller = MemoryContextSwitchTo(server->context);
	node = palloc0(sizeof(RedisNode));
	node->address = (RedisAddress){pstrdup(host), port};
	node->name = redis_address_name(&node->address);
	node->config = server->config;
	node->sock = (Socket){.fd = PGINVALID_SOCKET, .name = node->name};
	server->nodes = lappend(server->nodes, node);
	MemoryContextSwitchTo(caller);
	return node;
}

RedisServer *
redis_server_create(const RedisConfig *config, MemoryContext context)
{
	RedisServer *server = MemoryContextAllocZero(context, sizeof(RedisServer));

	server->config = config;
	server->context = context;
	server->stale = true;
	server->on_delete = (MemoryContextCallback){.func = close_all_nodes, .arg = server};
	MemoryContextRegisterResetCallback(context, &server->on_delete);
	for (int i = 0; i < config->seed_count; i++)
		server_node(server, config->seeds[i].host, config->seeds[i].port)->is_sentinel =
			config->service != NULL;
	return server;
}

static bool
learn_topology_from(RedisServer *server, RedisNode *node, Failure *failure)
{
	if (node->is_sentinel)
		return sentinel_find_primary(server, node, failure);
	if (!node_connect(node, failure))
		return false;
	if (node->role == ROLE_CLUSTER)
		return cluster_load_slots(server, node, failure);
	if (list_length(server->nodes) > 1)
		return failure_set(failure, FAILURE_WRONG_ROLE, node->name,
		                   "It is not part of a cluster, but other hosts are given.");
	server->by_slot = NULL;
	server->primary = node;
	return true;
}

static bool
learn_topology(RedisServer *server, Failure *failure)
{
	int count = list_length(server->nodes);

	for (int tried = 0; tried < count; tried++)
	{
		RedisNode *node = list_nth(server->nodes, server->preferred % count);

		if (node->is_sentinel == (server->config->service != NULL) &&
		    learn_topology_from(server, node, failure))
			return true;
		server->preferred = (server->preferred + 1) % count;
	}
	return false;
}

bool
server_discover(RedisServer *server, Failure *failure)
{
	int64 start;
	int64 end;

	if (!server->stale && (server->config->service == NULL || !clock_reached(server->check_due)))
		return true;

	/* If only a routine check fails, the primary that we know is still the best guess. */
	start = clock_us();
	if (learn_topology(server, failure))
		server->stale = false;
	end = clock_us();
	server->check_due = end + Max(SENTINEL_CHECK_US, (end - start) * SENTINEL_TIME_DIVISOR);
	return !server->stale;
}

RedisNode *
server_route(const RedisServer *server, int slot)
{
	return server->by_slot != NULL ? server->by_slot[slot] : server->primary;
}

static void
ensure_topology(RedisServer *server)
{
	Failure failure;

	if (server->stale && !server_discover(server, &failure))
		failure_raise(&failure);
}

int
redis_primary_slots(RedisServer *server, int *slots, int max)
{
	List *seen = NIL;

	ensure_topology(server);
	for (int slot = 0; slot < REDIS_SLOTS && list_length(seen) < max; slot++)
	{
		RedisNode *node = server_route(server, slot);

		if (node != NULL && !list_member_ptr(seen, node))
		{
			slots[list_length(seen)] = slot;
			seen = lappend(seen, node);
		}
	}
	return list_length(seen);
}

const char *
redis_slot_address(RedisServer *server, int slot)
{
	RedisNode *node;

	ensure_topology(server);
	node = server_route(server, slot);
	return node != NULL ? node->name : "";
}

double
redis_crowding(RedisServer *server, char **keys, int count)
{
	int *slots = palloc(count * sizeof(int));
	double crowding = 0;
	ListCell *cell;

	ensure_topology(server);
	if (server->by_slot == NULL)
		return 0;
	for (int i = 0; i < count; i++)
		slots[i] = redis_key_slot(keys[i]);
	foreach(cell, server->nodes)
	{
		double share = 0;

		for (int i = 0; i < count; i++)
			share += server->by_slot[slots[i]] == lfirst(cell) ? 1.0 / count : 0;
		crowding += share * share;
	}
	return crowding;
}
