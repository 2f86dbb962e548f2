/*
 * info.c
 *	  Reading a reply to INFO.
 */
#include "postgres.h"

#include "redis/info.h"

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
