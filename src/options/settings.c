/*
 * settings.c
 *	  The settings that govern filters.
 */
#include "postgres.h"

#include <limits.h>

#include "utils/guc.h"

#include "options/settings.h"
#include "util/compat.h"

FilterSettings filter_settings;
FilterStats filter_stats;

void
filter_settings_init(GucStringAssignHook assign_url, GucStringAssignHook assign_filter)
{
	/* No check hook: its error would quote the value, and so the password. */
	DefineCustomStringVariable("bloomredis.url", "URL of the Redis behind bf_server.", NULL,
	                           &filter_settings.url, "redis://127.0.0.1:6379", PGC_SUSET,
	                           GUC_SUPERUSER_ONLY | GUC_ALLOW_IN_PARALLEL, NULL, assign_url, NULL);
	DefineCustomStringVariable("bloomredis.filter", "Filter used by calls that name none.",
	                           "If empty, that is bf_default.", &filter_settings.filter, "",
	                           PGC_USERSET, GUC_ALLOW_IN_PARALLEL, NULL, assign_filter, NULL);
	DefineCustomIntVariable("bloomredis.timeout",
	                        "Longest wait for Redis to accept a connection or send a reply.", NULL,
	                        &filter_settings.timeout_ms, 5000, 1, PG_INT32_MAX, PGC_USERSET,
	                        GUC_UNIT_MS | GUC_ALLOW_IN_PARALLEL, NULL, NULL, NULL);
	DefineCustomIntVariable("bloomredis.cache_size", "Memory for a statement's copies of filters.",
	                        "Zero turns copying off.", &filter_settings.cache_size_kb, 256 * 1024,
	                        0, MAX_KILOBYTES, PGC_USERSET, GUC_UNIT_KB | GUC_ALLOW_IN_PARALLEL,
	                        NULL, NULL, NULL);
	DefineCustomIntVariable("bloomredis.max_age",
	                        "Longest time for which a statement uses what it read from Redis.",
	                        NULL, &filter_settings.max_age_ms, 10 * 1000, 0, PG_INT32_MAX,
	                        PGC_USERSET, GUC_UNIT_MS | GUC_ALLOW_IN_PARALLEL, NULL, NULL, NULL);
	DefineCustomRealVariable("bloomredis.copy_cost",
	                         "Scales the estimated cost of copying a filter.",
	                         "Zero copies at the first look-up.", &filter_settings.copy_cost, 1, 0,
	                         1e9, PGC_USERSET, GUC_ALLOW_IN_PARALLEL, NULL, NULL, NULL);
	DefineCustomIntVariable("bloomredis.max_waiting",
	                        "Most inserts into one filter that may wait for a commit.", NULL,
	                        &filter_settings.max_waiting, MAX_MARKS, 1, MAX_MARKS, PGC_USERSET,
	                        GUC_ALLOW_IN_PARALLEL, NULL, NULL, NULL);
	DefineCustomIntVariable(
		"bloomredis.audit_interval", "Time between checks of an idle owned filter's copy in Redis.",
		"Zero turns these checks off.", &filter_settings.audit_interval_ms, 10 * 1000, 0,
		PG_INT32_MAX, PGC_SUSET, GUC_UNIT_MS | GUC_ALLOW_IN_PARALLEL, NULL, NULL, NULL);
	DefineCustomIntVariable("bloomredis.draft_lease",
	                        "Time for which Redis keeps an uncommitted filter that is not in use.",
	                        NULL, &filter_settings.draft_lease_ms, 3600 * 1000, 100, PG_INT32_MAX,
	                        PGC_USERSET, GUC_UNIT_MS | GUC_ALLOW_IN_PARALLEL, NULL, NULL, NULL);
}
