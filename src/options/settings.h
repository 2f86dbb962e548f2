/*
 * settings.h
 *	  The settings that govern filters, and this backend's counters.
 */
#ifndef OPTIONS_SETTINGS_H
#define OPTIONS_SETTINGS_H

#include "utils/guc.h"

/* The most that bloomredis.max_waiting can be. */
#define MAX_MARKS 100000000

typedef struct FilterSettings
{
	char *url;
	char *filter;
	int timeout_ms;
	int cache_size_kb;
	int max_age_ms;
	double copy_cost;
	int max_waiting;
	int draft_lease_ms;
	int audit_interval_ms;
} FilterSettings;

typedef struct FilterStats
{
	int64 lookups;
	int64 bytes_copied;
	int64 rows_skipped;
	int64 outages;
	int64 rows_passed;
} FilterStats;

extern FilterSettings filter_settings;
extern FilterStats filter_stats;

/* The hooks are called when bloomredis.url and bloomredis.filter change. */
extern void filter_settings_init(GucStringAssignHook assign_url, GucStringAssignHook assign_filter);

#endif
