/*
 * redis.h
 *	  Pipelines of commands to a Redis deployment: one node, Sentinel or Cluster.
 *
 * A failure is an ERROR with a SQLSTATE of its own.  Nothing here reads the
 * catalogs or holds a lock, so such an error can be caught without a
 * subtransaction.  While interrupts are held off, waits use poll() instead of
 * the latch and end only by their deadline.
 */
#ifndef REDIS_REDIS_H
#define REDIS_REDIS_H

#include "redis/config.h"

typedef struct RedisServer RedisServer;
typedef struct RedisBatch RedisBatch;

typedef enum RedisReplyType
{
	REPLY_NONE,
	REPLY_NIL,
	REPLY_INTEGER,
	REPLY_STRING,
	REPLY_STATUS,
	REPLY_ERROR,
	REPLY_ARRAY
} RedisReplyType;

typedef struct RedisReply
{
	RedisReplyType type;
	uint32 length; /* of a string or an array */
	union
	{
		int64 integer;
		char *string; /* ends in a zero byte, unless received by redis_reply_into() */
		struct RedisReply *elements;
	};
} RedisReply;

/* What a batch does, which decides whether it may be sent again. */
typedef enum RedisEffect
{
	REDIS_READS,
	REDIS_WRITES,     /* repeating them does no harm */
	REDIS_WRITES_ONCE /* never repeated if their fate is unknown */
} RedisEffect;

typedef struct RedisStats
{
	int64 round_trips;
	int64 wait_us;
} RedisStats;

extern RedisStats redis_stats;

/* bloomredis.timeout, and a lower limit for the moment if not 0. */
extern int redis_timeout_ms;
extern int redis_timeout_cap_ms;

extern void redis_init(void);

/* Sleep, as interruptibly as any other wait here. */
extern void redis_pause(int milliseconds);

/* Replace all but printable ASCII, which every client encoding can carry. */
extern void make_printable(char *text);

/* False for an error that is PostgreSQL's doing, whatever we were waiting for. */
extern bool redis_may_catch(int sqlstate);

/* A caught error's message and detail. */
extern char *redis_error_text(const ErrorData *error);

/* The config is not copied: it must last as long as the context, which owns the server. */
extern RedisServer *redis_server_create(const RedisConfig *config, MemoryContext context);

#define MAX_PRIMARIES 1024

/* Put in "slots" one slot of each primary, up to "max", and return how many. */
extern int redis_primary_slots(RedisServer *server, int *slots, int max);
extern const char *redis_slot_address(RedisServer *server, int slot);

/* The chance that two of these keys, picked at random, are on one node.  0 outside a cluster. */
extern double redis_crowding(RedisServer *server, char **keys, int count);

#define REDIS_SLOTS 16384
extern int redis_key_slot(const char *key);

/* A name that starts with key and suffix, and is in the key's cluster slot. */
extern char *redis_sibling_key(const char *key, const char *suffix);

/* Raise an error unless each key's node has room for bytes_each more under that key. */
extern void redis_require_room(RedisServer *server, char **keys, int count, double bytes_each);

/* Memory according to a reply to INFO memory.  "limit" is 0 if it does not say. */
extern void redis_info_memory(const char *info, double *used, double *limit);

/* The value of a field in a reply to INFO, or NULL. */
extern char *redis_info_field(const char *info, const char *name);

/* The same as a number, or 0. */
extern double redis_info_number(const char *info, const char *name);

/* Replies last until the batch is reset or freed. */
extern RedisBatch *redis_batch_create(RedisServer *server, RedisEffect effect);
extern void redis_batch_reset(RedisBatch *batch);
extern void redis_batch_free(RedisBatch *batch);

/* Each of these starts a request and returns its number, counting from 0. */
extern int redis_command(RedisBatch *batch, const char *name, const char *key);
extern int redis_keyless_command(RedisBatch *batch, const char *name, int slot);
extern int redis_script(RedisBatch *batch, const char *script, int key_count, const char *key);

/* These apply to the latest request. */
extern void redis_arg(RedisBatch *batch, const void *bytes, size_t length);
extern void redis_arg_text(RedisBatch *batch, const char *text);
extern void redis_arg_int(RedisBatch *batch, int64 number);
extern void redis_reply_into(RedisBatch *batch, void *destination, size_t size);
extern void redis_allow_error(RedisBatch *batch);

extern int redis_batch_length(const RedisBatch *batch);

/* Whether the batch has reached the size at which it should be run. */
extern bool redis_batch_is_full(const RedisBatch *batch);

/* Send the requests and receive their replies.  An error reply is raised, unless allowed. */
extern void redis_batch_run(RedisBatch *batch);

/* All but the first of these raise an error if the reply has another shape. */
extern const RedisReply *redis_reply(const RedisBatch *batch, int request);
extern int64 redis_reply_integer(const RedisBatch *batch, int request, int64 min, int64 max);
extern const RedisReply *redis_reply_string(const RedisBatch *batch, int request, size_t max);
extern const RedisReply *redis_reply_integers(const RedisBatch *batch, int request, int count,
                                              int64 max);

extern void redis_reply_unexpected(const RedisBatch *batch, int request) __attribute__((noreturn));

#endif
