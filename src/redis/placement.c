/*
 * placement.c
 *	  A deployment's primaries: how keys spread over them, their room and their history.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "redis/batch.h"
#include "redis/node.h"
#include "redis/placement.h"
#include "redis/topology.h"

/* Writing takes temporary keys and client buffers, which count against maxmemory too. */
#define WORKING_BYTES (4 * MEGABYTE)

bool
redis_may_be_cluster(const RedisClient *client)
{
	return client->server->stale || client->server->by_slot != NULL;
}

int
redis_primary_slots(const RedisClient *client, int *slots, int max)
{
	RedisServer *server = client->server;
	List *seen = NIL;

	require_topology(client);
	if (server->by_slot == NULL)
		max = 1;
	for (int slot = 0; slot < REDIS_SLOTS && list_length(seen) < max; slot++)
	{
		RedisNode *node = topology_route(server, slot);

		if (node != NULL && !list_member_ptr(seen, node))
		{
			slots[list_length(seen)] = slot;
			seen = lappend(seen, node);
		}
	}
	return list_length(seen);
}

double
redis_crowding(const RedisClient *client, char **keys, int count)
{
	RedisServer *server = client->server;
	int *slots = palloc(count * sizeof(int));
	double crowding = 0;
	ListCell *cell;

	require_topology(client);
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

/*
 * One section of each primary's INFO, and one of its slots.
 * Some users are denied INFO, and get empty strings.
 */
static List *
ask_primaries(const RedisClient *client, const char *section, int *slots)
{
	int count = redis_primary_slots(client, slots, MAX_PRIMARIES);
	RedisBatch *batch = redis_batch_create(client, REDIS_READS);
	List *infos = NIL;

	for (int p = 0; p < count; p++)
	{
		redis_keyless_command(batch, "INFO", slots[p]);
		redis_arg_text(batch, section);
		redis_allow_error(batch);
	}
	redis_batch_run(batch);
	for (int p = 0; p < count; p++)
		infos = lappend(infos, redis_reply(batch, p)->type == REPLY_ERROR
		                           ? ""
		                           : pstrdup(redis_reply_string(batch, p, SIZE_MAX)->string));
	redis_batch_free(batch);
	return infos;
}

uint64
redis_history(const RedisClient *client)
{
	int slots[MAX_PRIMARIES];
	List *infos = ask_primaries(client, "replication", slots);
	uint64 history = 0;

	for (int p = 0; p < list_length(infos); p++)
	{
		const char *stream_id = redis_info_field(list_nth(infos, p), "master_replid");

		if (stream_id == NULL)
			return 0;
		history +=
			hash_bytes_extended((const unsigned char *) stream_id, (int) strlen(stream_id), 0);
	}
	return history;
}

/* A user who is denied INFO learns of a shortage only when a write fails. */
void
redis_require_room(const RedisClient *client, char **keys, int count, double bytes_each)
{
	RedisServer *server = client->server;
	int slots[MAX_PRIMARIES];
	List *infos = ask_primaries(client, "memory", slots);

	for (int p = 0; p < list_length(infos); p++)
	{
		RedisNode *node = topology_route(server, slots[p]);
		double needed = 0;
		double used;
		double limit;
		Failure failure;

		if (node == NULL)
			continue;
		for (int i = 0; i < count; i++)
			needed += topology_route(server, redis_key_slot(keys[i])) == node ? bytes_each : 0;
		redis_info_memory(list_nth(infos, p), &used, &limit);
		if (needed == 0 || limit == 0 || used + needed + Min(needed, WORKING_BYTES) <= limit)
			continue;
		failure_set(&failure, FAILURE_FULL, node->name,
		            "The filter needs %.1f MB more there, and %.1f MB of %.1f MB are free.",
		            needed / MEGABYTE, Max(0, limit - used) / MEGABYTE, limit / MEGABYTE);
		failure_raise(&failure);
	}
}
