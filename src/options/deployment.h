/*
 * deployment.h
 *	  From a foreign server and a role to a Redis deployment.
 */
#ifndef OPTIONS_DEPLOYMENT_H
#define OPTIONS_DEPLOYMENT_H

#include "nodes/pg_list.h"

#include "redis/redis.h"

typedef struct Deployment
{
	Oid server_id;
	Oid mapping_id; /* invalid if the role has no user mapping */
	char *keyspace; /* equal for deployments that reach the same keys */
	RedisServer *redis;

	List *options; /* all that it was built from */
	bool retired;
	MemoryContext context;
} Deployment;

/* The result lasts at least until the end of the transaction. */
extern Deployment *deployment_get(Oid server_id, Oid role_id);

/* Close the connections of servers that have been altered or dropped. */
extern void deployments_release_retired(void);

extern void server_options_validate(List *options);
extern void mapping_options_validate(List *options);

#endif
