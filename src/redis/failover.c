/*
 * failover.c
 *	  Finding out whether a write survives a failover.
 *
 * Sentinel promotes a replica first, names it up to a second later, and demotes
 * the old primary several seconds after that.  Meanwhile the old primary takes
 * writes, and its other replicas confirm them, so WAIT does not show that they
 * are lost.  But the Sentinel that leads the failover knows of it from the
 * start.  With wait_replicas we therefore poll the Sentinels after each write.
 * If a failover has begun, we wait for the new primary and compare its place in
 * the replication stream with the write's.
 *
 * With or without wait_replicas, the same comparison is made for a session's
 * last write whenever the session connects to a primary again.
 *
 * If a removal or a TRUNCATE is lost, its values come back and new rows are taken
 * for duplicates.  So after such a write we always poll the Sentinels and, in every
 * kind of deployment, wait for all the replicas.  A removal that they do not confirm
 * fails, since nothing would show its loss afterwards.
 *
 * The warnings may come after a commit, so they are plain ASCII.
 */
#include "postgres.h"

#include "redis/failover.h"
#include "redis/failure.h"
#include "redis/node.h"
#include "redis/socket.h"
#include "redis/topology.h"
#include "util/clock.h"

#define POLL_INTERVAL_MS 20

static const char *const info_replication[] = {"INFO", "replication", NULL};

/* Some Redis users are denied INFO. */
static const char *
info_text(const RedisReply *reply)
{
	return reply->type == REPLY_STRING ? reply->string : "";
}

/* Returns NULL on failure, and an empty string if the command is refused. */
static const char *
ask_replication_info(const RedisClient *client, RedisNode *node, Failure *failure)
{
	RedisReply reply = {0};

	node_ask(node, client->timeout_ms, info_replication, &reply, failure);
	return reply.type != REPLY_NONE ? info_text(&reply) : NULL;
}

void
failover_request_position(Exchange *exchange, ReplyTarget *position)
{
	exchange_add(exchange, info_replication, position);
}

WriteRecord
failover_record_write(RedisNode *node, const RedisReply *position)
{
	const char *info = info_text(position);
	double replicas = redis_info_number(info, "connected_slaves");

	return (WriteRecord){node, node->connections_made, position_from_info(info),
	                     replicas > 0 ? (int) Min(replicas, PG_INT16_MAX) : 0};
}

bool
failover_finds_replica(const RedisReply *position)
{
	const char *role = redis_info_field(info_text(position), "role");

	return role != NULL && strcmp(role, "slave") == 0;
}

/*
 * Warn once if some Sentinels did not answer, since one of them may be leading a
 * failover.  There is no risk if wait_replicas covers every replica.
 */
static void
warn_of_missing_sentinels(RedisServer *server, const SentinelPoll *poll, const WriteRecord *write)
{
	int replicas = Max(poll->replicas, write->replicas);

	if (server->warned_of_sentinels || server->config->wait_replicas == 0 ||
	    poll->answers >= poll->sentinels || replicas <= server->config->wait_replicas)
		return;
	server->warned_of_sentinels = true;
	ereport(
		WARNING,
		(errmsg_internal("a Sentinel failover could lose writes despite wait_replicas"),
	     errdetail_internal("Only %d of %d Sentinels said whether a failover has begun.",
	                        poll->answers, poll->sentinels),
	     errhint(
			 "Name every Sentinel in the URL and allow its user +sentinel|master, or set wait_replicas to %d.",
			 replicas)));
}

/* Connect to the primary that the poll names, and return its INFO.  NULL on failure. */
static const char *
follow_new_primary(const RedisClient *client, const SentinelPoll *poll, Failure *failure)
{
	RedisServer *server = client->server;

	/* The other Sentinels may name the old primary for a little longer. */
	server->preferred = poll->source;
	server->stale = true;
	if (!discover_topology(client, failure) || server->primary != poll->primary)
		return NULL;
	return ask_replication_info(client, server->primary, failure);
}

WriteOutcome
failover_await_outcome(const RedisClient *client, const WriteRecord *write, int64 deadline,
                       Failure *failure)
{
	SentinelPoll poll = sentinel_poll(client);

	/* If fewer answer later on, the one that has gone silent may be the leader. */
	int first_answers = poll.answers;
	const char *info = NULL;

	warn_of_missing_sentinels(client->server, &poll, write);
	for (;;)
	{
		bool replaced = poll.primary != NULL && poll.primary != write->node;

		if (!poll.promoting && !replaced && poll.answers >= first_answers)
			return WRITE_ON_PRIMARY;
		if (!poll.promoting && replaced)
			info = follow_new_primary(client, &poll, failure);
		if (info != NULL)
			break;
		if (clock_us() >= deadline)
		{
			failure_set(failure, FAILURE_FAILOVER, write->node->name,
			            "The failover did not finish in time.");
			return WRITE_UNDECIDED;
		}
		redis_pause(POLL_INTERVAL_MS);
		poll = sentinel_poll(client);
	}
	if (position_is_reached(&write->position, info))
		return WRITE_INHERITED;
	failure_set(failure, FAILURE_FAILOVER, write->node->name,
	            "The new primary, %s, was promoted without it.", poll.primary->name);
	return WRITE_LOST;
}

bool
failover_secure_removal(const RedisClient *client, RedisNode *node, const RedisReply *position,
                        Failure *failure)
{
	int replicas = failover_record_write(node, position).replicas;
	const char *cause = "Its replicas have disconnected, and one may be taking over.";

	/* A primary keeps its backlog for a while after its last replica has gone. */
	if (replicas == 0 && redis_info_number(info_text(position), "repl_backlog_active") == 0)
		return true;
	if (replicas > 0)
	{
		RedisReply reply = replicas_await(node, replicas, client->timeout_ms);

		if (reply.type == REPLY_INTEGER && reply.integer >= replicas)
			return true;
		cause = reply.type == REPLY_ERROR && strncmp(reply.string, "UNBLOCKED", 9) != 0
		            ? "It refuses WAIT."
		            : "Not every replica has answered in time.";
	}
	client->server->stale = true;
	return client->stake != STAKE_ROWS || client->server->config->has_wait_replicas ||
	       failure_set(failure, FAILURE_UNCONFIRMED, node->name,
	                   "%s  A failover could bring the values back, and they would drop rows.",
	                   cause);
}

bool
failover_check_last_write(const RedisClient *client, RedisNode *primary, Failure *failure)
{
	WriteRecord write = client->server->last_write;
	const char *info;
	char *name;

	if (write.node == NULL ||
	    (write.node == primary && write.connection == primary->connections_made))
		return true;
	info = ask_replication_info(client, primary, failure);
	if (info == NULL)
		return false;

	/* Without INFO, only a change of address shows that there was a failover. */
	if (position_is_reached(&write.position, info) || (*info == '\0' && write.node == primary))
	{
		/* A promotion renames the stream and keeps its offsets.  Be ready for the next one. */
		StreamPosition position = position_from_info(info);

		position.offset = write.position.offset;
		client->server->last_write =
			(WriteRecord){primary, primary->connections_made, position, write.replicas};
		return true;
	}
	client->server->last_write.node = NULL;
	name = pstrdup(primary->name);
	make_printable(name);
	ereport(
		WARNING,
		(errmsg_internal("Redis at %s may lack this session's latest writes", name),
	     errdetail_internal(
			 "It has taken over as the primary, or restarted, since they were made."),
	     errhint(
			 "Rebuild the filters that were written.  To prevent this, set the server's wait_replicas option to the number of replicas.")));
	return true;
}
