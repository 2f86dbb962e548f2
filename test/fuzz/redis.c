/*
 * redis.c
 *	  Fuzz targets for Redis URLs and for what a server sends.  Neither connects to anything.
 */
#include "postgres.h"

#include "common/string.h"

#include "fuzz.h"
#include "redis/node.h"
#include "redis/topology.h"

/* What the replies so far have built up. */
typedef struct ReplyHistory
{
	RedisServer *server;
	RedisReply previous;
	SentinelPoll poll;
} ReplyHistory;

void
fuzz_url(const char *bytes, size_t length)
{
	RedisConfig config = {0};
	const char *hint;

	if (redis_parse_url(pnstrdup(bytes, length), &config, &hint) != NULL)
		return;
	REQUIRE(config.seed_count >= 1 && config.seed_count <= REDIS_MAX_SEEDS);
	REQUIRE(config.database >= 0);
	for (int i = 0; i < config.seed_count; i++)
	{
		const RedisAddress *seed = &config.seeds[i];

		REQUIRE(seed->port >= 0 && seed->port <= PG_UINT16_MAX);
		REQUIRE(seed->port == 0 ? *seed->host == '/' : *seed->host != '\0');

		/* Hosts appear in messages, so no part of a login may be taken for one. */
		REQUIRE(seed->port == 0 || strchr(seed->host, '@') == NULL);
	}
	REQUIRE(strstr(redis_keyspace_name(&config), config.seeds[0].host) != NULL);
}

/* An empty host would resolve to this machine, and bf_check() returns a node's name as text. */
static void
check_node(const RedisNode *node)
{
	if (node == NULL)
		return;
	REQUIRE(node->address.port >= 1 && node->address.port <= PG_UINT16_MAX);
	REQUIRE(*node->address.host != '\0' && pg_is_ascii(node->name));
}

static void
read_as_info(const char *info)
{
	StreamPosition position = position_from_info(info);
	double used;
	double limit;

	redis_info_memory(info, &used, &limit);
	REQUIRE(position_is_reached(&position, info) == (position.stream_id[0] != '\0'));
}

/* A Sentinel answers a poll with the primary's state, and then with its address. */
static void
read_as_sentinel_answer(ReplyHistory *history, const RedisReply *address)
{
	SentinelPoll *poll = &history->poll;
	SentinelPoll before = *poll;

	sentinel_poll_add_answer(poll, history->server, 0, &history->previous, address);
	check_node(poll->primary);
	REQUIRE((poll->primary != NULL) == (poll->answers > 0));
	REQUIRE(poll->answers == 0 || poll->sentinels >= 1);
	REQUIRE(poll->sentinels >= before.sentinels && poll->replicas >= before.replicas);
	REQUIRE(poll->promoting || !before.promoting);

	/* Only a newer configuration may name another primary. */
	REQUIRE(poll->epoch >= before.epoch);
	REQUIRE(before.primary == NULL || poll->primary == before.primary ||
	        poll->epoch > before.epoch);
}

/* Read a reply in each way that one of its type is ever read. */
static void
interpret(const RedisReply *reply, void *argument)
{
	ReplyHistory *history = argument;
	RedisServer *server = history->server;
	RedisNode *source = linitial(server->nodes);
	Failure failure;

	read_as_sentinel_answer(history, reply);
	history->previous = *reply;

	if (reply->type == REPLY_ERROR)
	{
		failure_from_reply(&failure, source->name, reply->string);
		REQUIRE(pg_is_ascii(failure.detail));

		/* The text stands in for the reply to CLUSTER NODES too, so that none is asked for. */
		check_node(cluster_redirect(&(RedisClient){.server = server},
		                            &(RedirectSource){source, reply->string}, reply->string)
		               .node);
	}
	else if (reply->type == REPLY_STRING)
		read_as_info(pnstrdup(reply->string, reply->length));
	else if (cluster_apply_slots(server, source, reply))
	{
		check_node(topology_route(server, 0));
		check_node(topology_route(server, REDIS_SLOTS - 1));
	}
}

static void
free_reader(void *reader)
{
	redisReaderFree(reader);
}

void
for_each_reply(const char *bytes, size_t length, ReplyVisitor *visit, void *argument)
{
	static MemoryContextCallback cleanup = {.func = free_reader};
	redisReader *reader = wire_reader_create();
	ReplyTarget target = {.destination = palloc(16), .size = 16};
	size_t step = length > 0 ? (uint8) bytes[0] + 1 : 0;
	WireStatus status = WIRE_INCOMPLETE;

	cleanup.arg = reader;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &cleanup);
	for (size_t fed = 1; fed < length && status != WIRE_MALFORMED; fed += step)
	{
		redisReaderFeed(reader, bytes + fed, Min(step, length - fed));
		while ((status = wire_parse_reply(reader, &target)) == WIRE_REPLY)
			visit(&target.reply, argument);
	}
}

void
fuzz_reply(const char *bytes, size_t length)
{
	static const RedisConfig config = {.seed_count = 1, .seeds = {{"seed", 1}}};
	ReplyHistory history = {.server = redis_server_create(&config, CurrentMemoryContext)};

	for_each_reply(bytes, length, interpret, &history);
}
