/*
 * autorebuild.c
 *	  Rebuilding a guard's filter in the background, once its list of freed keys is long.
 *
 * A table that deletes its old rows every day would otherwise list them for ever.  Now and then, a
 * transaction that frees keys starts a worker, which waits for it and then takes a look.  If no
 * worker can be had, a later transaction tries again.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "optimizer/plancat.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/snapmgr.h"

#include "guard/autorebuild.h"
#include "guard/load.h"
#include "guard/relation.h"

/* A block has 157 keys. */
#define BLOCKS_BETWEEN_LOOKS 320
#define LEAST_FREED_KEYS 50000

PGDLLEXPORT void bf_autorebuild_main(Datum argument);

typedef struct Assignment
{
	Oid database_id;
	Oid filter_id;
	TransactionId starter;
} Assignment;

/* A rebuild of a shared filter would block writers, and forget what others have added. */
void
autorebuild_note_freed_key(const Guard *guard, ItemPointerData row_id)
{
	static Assignment last;
	BlockNumber block = ItemPointerGetBlockNumber(&row_id);
	BackgroundWorker worker;

	if (likely(block % BLOCKS_BETWEEN_LOOKS != BLOCKS_BETWEEN_LOOKS - 1 ||
	           ItemPointerGetOffsetNumber(&row_id) != FirstOffsetNumber) ||
	    guard_has(guard, GUARD_DEDUP_TABLE) ||
	    (last.filter_id == guard->filter_id && last.starter == GetTopTransactionId()))
		return;
	last = (Assignment){MyDatabaseId, guard->filter_id, GetTopTransactionId()};
	worker = (BackgroundWorker){.bgw_name = "bloomredis rebuild",
	                            .bgw_type = "bloomredis rebuild",
	                            .bgw_flags =
	                                BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
	                            .bgw_start_time = BgWorkerStart_RecoveryFinished,
	                            .bgw_restart_time = BGW_NEVER_RESTART,
	                            .bgw_library_name = "$libdir/bloomredis",
	                            .bgw_function_name = "bf_autorebuild_main"};
	memcpy(worker.bgw_extra, &last, sizeof(last));
	RegisterDynamicBackgroundWorker(&worker, NULL);
}

/* As the planner would. */
static double
estimate_rows(List *tables)
{
	double sum = 0;
	ListCell *cell;

	foreach(cell, tables)
	{
		Relation table = table_open(lfirst_oid(cell), AccessShareLock);
		BlockNumber blocks;
		double visible_share;
		double rows;

		estimate_rel_size(table, NULL, &blocks, &rows, &visible_share);
		table_close(table, NoLock);
		sum += rows;
	}
	return sum;
}

/*
 * With one freed key for every two rows, a rebuild reads two rows for each that was deleted.  The
 * estimate of the list is too high after a rebuild, until it has been vacuumed, so count it too.
 */
static bool
rebuild_is_due(const Guard *guard)
{
	List *list = list_make1_oid(guard->freed_id);
	double limit = Max(estimate_rows(relation_lock_leaves(guard->root_id, AccessShareLock)) / 2,
	                   LEAST_FREED_KEYS);

	return estimate_rows(list) > limit && (double) count_rows(list) > limit;
}

void
bf_autorebuild_main(Datum argument)
{
	Assignment assignment;
	const Guard *guard;

	memcpy(&assignment, MyBgworkerEntry->bgw_extra, sizeof(assignment));
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(assignment.database_id, InvalidOid, 0);

	StartTransactionCommand();
	XactLockTableWait(assignment.starter, NULL, NULL, XLTW_None);
	CommitTransactionCommand();

	/* Take the lock of a rebuild first, so that a second worker finds the work done. */
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	guard = guard_of_filter(assignment.filter_id);
	if (guard != NULL)
	{
		LockRelationOid(guard->root_id, ShareUpdateExclusiveLock);
		guard = guard_of_filter(assignment.filter_id);
	}
	PushActiveSnapshot(GetTransactionSnapshot());
	if (guard != NULL && guard_is_complete(guard) && guard_owns_freed_keys(guard) &&
	    rebuild_is_due(guard))
	{
		char *command = psprintf(
			"CALL %s('%u'::pg_catalog.regclass, NULL::pg_catalog.float8, NULL::pg_catalog.float8)",
			extension_sql_name("bf_rebuild"), guard->filter_id);

		pgstat_report_activity(STATE_RUNNING, command);
		run_utility(command);
	}
	PopActiveSnapshot();
	CommitTransactionCommand();
	pgstat_report_stat(true);
}
