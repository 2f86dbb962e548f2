/*
 * version.c
 *	  The C functions that only a database of an earlier release needs.
 *
 * A database that has not been updated still needs their symbols: pg_upgrade
 * creates each function again, and the old event triggers fire for the update
 * itself, and for DROP EXTENSION.
 */
#include "postgres.h"

#include "commands/event_trigger.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

#include "options/catalog.h"

PG_FUNCTION_INFO_V1(bf_shut_out_old_library);

/*
 * A session may have loaded the library of 1.1, and first use an owned filter after the update.
 * Neither library would then see the other's marks.  So we take the name of 1.1's shared memory,
 * with a size that it does not expect, and until the next restart it fails instead.
 */
Datum
bf_shut_out_old_library(PG_FUNCTION_ARGS)
{
	bool found;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	ShmemInitStruct("bloomredis areas", 1, &found);
	LWLockRelease(AddinShmemInitLock);
	PG_RETURN_VOID();
}

/*
 * If a guarded table were renamed or gained a partition now, its guard would not follow, and the
 * update would convert a guard that no longer fits.  So we refuse every ALTER but the update.
 */
static Datum
retired_function(FunctionCallInfo fcinfo)
{
	CommandTag tag;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
	{
		extension_require_current();
		elog(ERROR, "function %u belongs to an earlier release", fcinfo->flinfo->fn_oid);
	}
	tag = ((EventTriggerData *) fcinfo->context)->tag;
	if (tag != CMDTAG_ALTER_EXTENSION && strncmp(GetCommandTagName(tag), "ALTER ", 6) == 0)
		extension_require_current();
	PG_RETURN_VOID();
}

#define RETIRED(name)                                                                              \
	PG_FUNCTION_INFO_V1(name);                                                                     \
	Datum name(PG_FUNCTION_ARGS)                                                                   \
	{                                                                                              \
		return retired_function(fcinfo);                                                           \
	}                                                                                              \
	extern int no_such_variable

RETIRED(bf_watch_matview);
RETIRED(bf_dedup_triggers);
RETIRED(bf_follow_ddl);
RETIRED(bf_storage_follow);
RETIRED(bf_unique_event);
RETIRED(bf_unique_keys);
