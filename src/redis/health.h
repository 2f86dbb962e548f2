/*
 * health.h
 *	  Examining a deployment for what would fail, be slow or lose data.
 */
#ifndef REDIS_HEALTH_H
#define REDIS_HEALTH_H

#include "nodes/pg_list.h"

#include "redis/redis.h"

typedef enum Verdict
{
	VERDICT_OK,
	VERDICT_WARNING,
	VERDICT_FAILED,
	VERDICT_UNKNOWN
} Verdict;

typedef struct Finding
{
	const char *item;
	const char *node; /* NULL if none could be reached */
	Verdict verdict;
	const char *detail;
	const char *remedy; /* NULL if all is well */
} Finding;

/* One primary under examination. */
typedef struct Patient
{
	RedisServer *server;
	int slot;
	const char *address;
	List *prefixes; /* of the keys that must be within reach */
	const RedisReply *hello;
	const char *info; /* NULL if INFO is refused */
} Patient;

/* Findings for each primary.  A failure of Redis is a finding, not an error.  Changes no key. */
extern List *redis_examine(RedisServer *server, List *prefixes);

/* In rights.c. */
extern Finding check_rights(Patient *patient);

static inline Finding
finding(Verdict verdict, const char *detail, const char *remedy)
{
	return (Finding){.verdict = verdict, .detail = detail, .remedy = remedy};
}

#endif
