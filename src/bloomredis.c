/*
 * bloomredis.c
 *	  Bloom filters in Redis, for deduplication in SQL.  See docs/architecture.md.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/guc.h"

#include "filter/filter.h"
#include "guard/guard.h"
#include "options/settings.h"
#include "query/query.h"
#include "shmem/region.h"
#include "util/compat.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

static void
on_url_change(const char *value, void *extra)
{
	handles_invalidate();
}

static void
on_default_filter_change(const char *value, void *extra)
{
	handle_epoch++;
}

void
_PG_init(void)
{
	filter_settings_init(on_url_change, on_default_filter_change);
	regions_init();
	filters_init();
	planner_init();
	guards_init();
	MarkGUCPrefixReserved("bloomredis");
}
