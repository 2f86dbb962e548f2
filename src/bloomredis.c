/*
 * bloomredis.c
 *	  Bloom filters in Redis, for deduplication in SQL.  See docs/architecture.md.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/guc.h"

#include "compat.h"
#include "filter/commit.h"
#include "filter/handle.h"
#include "filter/settings.h"
#include "filter/transaction.h"
#include "planner/planner.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	redis_init();
	filter_settings_init();
	handles_init();
	transaction_init();
	commit_init();
	planner_init();
	MarkGUCPrefixReserved("bloomredis");
}
