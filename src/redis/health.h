/*
 * health.h
 *	  Examining a deployment for what would fail, be slow or lose data.
 */
#ifndef REDIS_HEALTH_H
#define REDIS_HEALTH_H

#include "nodes/pg_list.h"

#include "redis/connection.h"
#include "redis/topology.h"

typedef enum HealthStatus
{
	HEALTH_OK,
	HEALTH_WARNING,
	HEALTH_FAILED,
	HEALTH_UNKNOWN
} HealthStatus;

typedef struct Finding
{
	const char *item;
	const char *node; /* NULL if none could be reached */
	HealthStatus status;
	const char *detail;
	const char *remedy; /* NULL if all is well */
} Finding;

/* Findings for each primary.  A failure of Redis is a finding, not an error.  Changes no key. */
extern List *redis_examine(const RedisClient *client, List *prefixes);

#endif
