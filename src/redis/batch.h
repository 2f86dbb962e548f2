/*
 * batch.h
 *	  A pipeline of requests, each delivered to the node that serves its key.
 */
#ifndef REDIS_BATCH_H
#define REDIS_BATCH_H

#include "redis/connection.h"
#include "redis/node.h"
#include "redis/topology.h"

typedef struct RedisBatch RedisBatch;

/* The client is copied.  Replies last until the batch is reset or freed. */
extern RedisBatch *redis_batch_create(const RedisClient *client, RedisEffect effect);
extern void redis_batch_reset(RedisBatch *batch);
extern void redis_batch_free(RedisBatch *batch);

/*
 * Let requests go out, and so run, while later ones are still being added.  A batch of reads always
 * may.  Running another batch on the same server meanwhile would cost a new connection.
 */
extern void redis_allow_head_start(RedisBatch *batch);

/* Each of these starts a request and returns its number, counting from 0. */
extern int redis_command(RedisBatch *batch, const char *name, const char *key);
extern int redis_keyless_command(RedisBatch *batch, const char *name, int slot);
extern int redis_script(RedisBatch *batch, const char *script, int key_count, const char *key);

/*
 * Put these around a script's writes to temporary keys, to keep those writes from the
 * replicas and the append-only file.  They do nothing on a server that lacks set_repl().
 */
#define BEGIN_SCRATCH "local unreplicated = pcall(redis.set_repl, redis.REPL_NONE)\n"
#define END_SCRATCH "if unreplicated then redis.set_repl(redis.REPL_ALL) end\n"

/* These apply to the latest request. */
extern void redis_arg(RedisBatch *batch, const void *bytes, size_t length);
extern void redis_arg_text(RedisBatch *batch, const char *text);
extern void redis_arg_int(RedisBatch *batch, int64 number);
extern void redis_reply_into(RedisBatch *batch, void *destination, size_t size);
extern void redis_allow_error(RedisBatch *batch);
extern void redis_allow_denial(RedisBatch *batch); /* only the error of an ACL */

/*
 * Do not send the latest request again if the connection is lost and the others are
 * repeated.  It may then have no reply, so the caller must not read one.  It must be the last.
 */
extern void redis_never_repeat(RedisBatch *batch);

extern int redis_batch_length(const RedisBatch *batch);

/* Whether the batch has reached the size at which it should be run. */
extern bool redis_batch_is_full(const RedisBatch *batch);

/* Send the requests and receive their replies.  An error reply is raised, unless allowed. */
extern void redis_batch_run(RedisBatch *batch);

/*
 * Send requests for one cluster slot over the open connection, and do not wait for their replies,
 * which must be integers.  Returns false if they were not sent.  True does not mean that they ran.
 */
extern bool redis_batch_send(RedisBatch *batch);

/* A batch of requests that travels with another caller's, and so costs no round trip. */
typedef struct RedisRider
{
	RedisEffect effect;
	void (*request)(struct RedisRider *rider, RedisBatch *batch);

	/*
	 * Called before the batch's owner sees a reply, and may raise an error or run other batches.
	 * If it returns true, a batch of reads is run again, with its rider.
	 */
	bool (*receive)(struct RedisRider *rider, const RedisBatch *batch);
} RedisRider;

/* Have the server's next batch carry these requests ahead of its own.  NULL withdraws them. */
extern void redis_set_rider(const RedisClient *client, RedisRider *rider);

/* If the rider is still waiting for a batch, send it alone. */
extern void redis_run_rider(const RedisClient *client);

/* All but the first of these raise an error if the reply has another shape. */
extern const RedisReply *redis_reply(const RedisBatch *batch, int request);
extern int64 redis_reply_integer(const RedisBatch *batch, int request, int64 min, int64 max);
extern const RedisReply *redis_reply_string(const RedisBatch *batch, int request, size_t max);
extern const RedisReply *redis_reply_integers(const RedisBatch *batch, int request, int count,
                                              int64 max);

/* Raise the error of a request that was allowed one, as if it had not been. */
extern void redis_reply_refused(const RedisBatch *batch, int request) __attribute__((noreturn));

extern void redis_reply_unexpected(const RedisBatch *batch, int request) __attribute__((noreturn));

#endif
