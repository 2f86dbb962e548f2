/*
 * info.c
 *	  What INFO says, and whether a node has room for more.
 */
#include "postgres.h"

#include "redis/server.h"

/* Writing takes temporary keys and client buffers, which count against maxmemory too. */
#define WORKING_BYTES (4 * MEGABYTE)

char *
redis_info_field(const char *info, const char *name)
{
	char *label = psprintf("\n%s:", name);
	const char *found = strstr(info, label);

	if (found == NULL)
		return NULL;
	found += strlen(label);
	return pnstrdup(found, strcspn(found, "\r\n"));
}

double
redis_info_number(const char *info, const char *name)
{
	char *text = redis_info_field(info, name);

	return text != NULL ? strtod(text, NULL) : 0;
}

void
redis_info_memory(const char *info, double *used, double *limit)
{
	*used = redis_info_number(info, "used_memory") -
	        redis_info_number(info, "mem_not_counted_for_evict");
	*limit = redis_info_number(info, "maxmemory");
	if (*limit == 0)
		*limit = redis_info_number(info, "total_system_memory");
}

void
redis_require_room(RedisServer *server, char **keys, int count, double bytes_each)
{
	int slots[MAX_PRIMARIES];
	int primaries = redis_primary_slots(server, slots, MAX_PRIMARIES);
	RedisBatch *batch = redis_batch_create(server, REDIS_READS);

	for (int p = 0; p < primaries; p++)
	{
		redis_keyless_command(batch, "INFO", slots[p]);
		redis_arg_text(batch, "memory");

		/* Some users are denied INFO.  For them the allocation itself has to tell. */
		redis_allow_error(batch);
	}
	redis_batch_run(batch);

	for (int p = 0; p < primaries; p++)
	{
		RedisNode *node = server_route(server, slots[p]);
		double needed = 0;
		double used;
		double limit;
		Failure failure;

		if (node == NULL || redis_reply(batch, p)->type == REPLY_ERROR)
			continue;
		for (int i = 0; i < count; i++)
			needed += server_route(server, redis_key_slot(keys[i])) == node ? bytes_each : 0;
		redis_info_memory(redis_reply_string(batch, p, SIZE_MAX)->string, &used, &limit);
		if (needed == 0 || limit == 0 || used + needed + Min(needed, WORKING_BYTES) <= limit)
			continue;
		failure_set(&failure, FAILURE_FULL, node->name,
		            "The filter needs %.1f MB more there, and %.1f MB of %.1f MB are free.",
		            needed / MEGABYTE, Max(0, limit - used) / MEGABYTE, limit / MEGABYTE);
		failure_raise(&failure);
	}
	redis_batch_free(batch);
}
