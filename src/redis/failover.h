/*
 * failover.h
 *	  Finding out whether a write survives a failover.
 */
#ifndef REDIS_FAILOVER_H
#define REDIS_FAILOVER_H

#include "redis/topology.h"

typedef enum WriteOutcome
{
	WRITE_ON_PRIMARY, /* no failover has begun */
	WRITE_INHERITED,  /* there is a new primary, and it has the write */
	WRITE_LOST,       /* there is a new primary, which may lack the write */
	WRITE_UNDECIDED   /* a failover had not finished by the deadline */
} WriteOutcome;

/* Have the primary say where the writes so far end.  Its reply makes their record. */
extern void failover_request_position(Exchange *exchange, ReplyTarget *position);
extern WriteRecord failover_record_write(RedisNode *node, const RedisReply *position);

/* Whether that reply came from a replica. */
extern bool failover_finds_replica(const RedisReply *position);

/*
 * Ask the Sentinels about a write that was just made, and wait out any failover
 * that has begun.  The last two outcomes come with a failure.
 */
extern WriteOutcome failover_await_outcome(const RedisClient *client, const WriteRecord *write,
                                           int64 deadline, Failure *failure);

/*
 * Call this after a write that takes values away.  It waits for every replica,
 * whatever wait_replicas says, and returns false if the write must count as failed.
 */
extern bool failover_secure_removal(const RedisClient *client, RedisNode *node,
                                    const RedisReply *position, Failure *failure);

/*
 * Call this on a connected primary before using it.  If the connection is not
 * the one that took the server's last_write, it gives a WARNING unless the
 * primary has that write.  Returns false if the primary could not be asked.
 */
extern bool failover_check_last_write(const RedisClient *client, RedisNode *primary,
                                      Failure *failure);

#endif
