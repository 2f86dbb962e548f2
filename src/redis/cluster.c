/*
 * cluster.c
 *	  Redis Cluster: the map of slots, and redirections.
 */
#include "postgres.h"

#include "redis/cluster.h"
#include "redis/key.h"

/* A node that does not know how clients reach it gives no host, meaning the one we used. */
static RedisNode *
announced_node(RedisServer *server, const RedisNode *source, const char *host, int64 port)
{
	if (port < 1 || port > PG_UINT16_MAX)
		return NULL;
	if (*host == '\0' || strcmp(host, "?") == 0)
		host = source->address.host;
	return server_node(server, host, (int) port);
}

static bool
is_slot(const RedisReply *reply)
{
	return reply->type == REPLY_INTEGER && reply->integer >= 0 && reply->integer < REDIS_SLOTS;
}

/* A range is [first, last, [host, port, ...], replicas...]. */
static bool
apply_range(RedisServer *server, const RedisNode *source, const RedisReply *range)
{
	const RedisReply *fields = range->elements;

	if (range->type != REPLY_ARRAY || range->length < 3 || !is_slot(&fields[0]) ||
	    !is_slot(&fields[1]))
		return false;

	/* Replicas are remembered too, as they can tell us of a failover. */
	for (uint32 i = 2; i < range->length; i++)
	{
		const RedisReply *address = fields[i].elements;
		RedisNode *node;

		if (fields[i].type != REPLY_ARRAY || fields[i].length < 2 ||
		    address[1].type != REPLY_INTEGER)
			return false;
		node =
			announced_node(server, source, address[0].type == REPLY_STRING ? address[0].string : "",
		                   address[1].integer);
		for (int64 slot = fields[0].integer; i == 2 && slot <= fields[1].integer; slot++)
			server->by_slot[slot] = node;
	}
	return true;
}

bool
cluster_apply_slots(RedisServer *server, const RedisNode *source, const RedisReply *ranges)
{
	if (server->by_slot == NULL)
		server->by_slot = MemoryContextAlloc(server->context, REDIS_SLOTS * sizeof(RedisNode *));
	memset(server->by_slot, 0, REDIS_SLOTS * sizeof(RedisNode *));
	if (ranges->type != REPLY_ARRAY)
		return false;
	for (uint32 i = 0; i < ranges->length; i++)
	{
		if (!apply_range(server, source, &ranges->elements[i]))
			return false;
	}
	return true;
}

bool
cluster_load_slots(RedisServer *server, RedisNode *source, Failure *failure)
{
	RedisReply ranges;

	return node_ask(source, (const char *[]){"CLUSTER", "SLOTS", NULL}, &ranges, failure) &&
	       (cluster_apply_slots(server, source, &ranges) ||
	        failure_set(failure, FAILURE_PROTOCOL, source->name, "Its map of slots is malformed."));
}

RedisNode *
cluster_redirect(RedisServer *server, const RedisNode *source, const char *text)
{
	const char *space = strrchr(text, ' ');
	const char *colon = strrchr(text, ':');

	if ((strncmp(text, "MOVED ", 6) != 0 && strncmp(text, "ASK ", 4) != 0) || colon == NULL ||
	    colon < space || server->by_slot == NULL)
		return NULL;
	return announced_node(server, source, pnstrdup(space + 1, colon - space - 1),
	                      strtol(colon + 1, NULL, 10));
}
