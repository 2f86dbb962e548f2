/*
 * concurrently.c
 *	  bf_unique_concurrently, which sets a guard up while the table's writers go on.
 *
 * Like CREATE INDEX CONCURRENTLY, it takes several transactions:
 *
 * 1. Build the indexes that an exact guard lacks.
 * 2. Create the triggers.  Those of a new guard only record keys.
 * 3. Fill the filter from the table.
 * 4. Have the triggers check rows.
 * 5. Read the table again, for the duplicates that came in before that.
 * 6. Drop what an earlier guard no longer needs.
 *
 * A session lock keeps the table's shape as it is.  An error undoes all the steps.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "storage/lmgr.h"
#include "tcop/pquery.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/portal.h"
#include "utils/relcache.h"
#include "utils/snapmgr.h"

#include "guard/guarded_table.h"
#include "guard/load.h"
#include "guard/relation.h"
#include "guard/setup.h"
#include "options/catalog.h"

BF_FUNCTION_INFO_V1(bf_unique_concurrently);

/* Ends the names of the indexes that we build, by which a later call knows them. */
#define INDEX_LABEL "bf_key_idx"

typedef struct OnlineSetup
{
	SetupCall *call;
	MemoryContext context; /* outlasts the transactions */
	List *new_indexes;     /* their names, with the schema */
	bool has_triggers;     /* step 2 has been committed */
} OnlineSetup;

/* Commit, and start the next step with a snapshot of its own. */
static void
next_transaction(const OnlineSetup *setup)
{
	if (ActiveSnapshotSet())
		PopActiveSnapshot();
	CommitTransactionCommand();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(setup->context);
}

/* Run a command that commits by itself, which SPI would refuse. */
static void
run_concurrently(const OnlineSetup *setup, const char *command)
{
	PlannedStmt *statement = makeNode(PlannedStmt);

	statement->commandType = CMD_UTILITY;
	statement->utilityStmt = linitial_node(RawStmt, raw_parser(command, RAW_PARSE_DEFAULT))->stmt;
	statement->stmt_location = -1;
	ProcessUtility(statement, command, false, PROCESS_UTILITY_TOPLEVEL, NULL, NULL, None_Receiver,
	               NULL);
	next_transaction(setup);
}

/* Commit, and lock the table and its partitions.  If one is busy, let go of all and wait for it. */
static void
lock_table(const OnlineSetup *setup, LOCKMODE mode)
{
	Oid busy_id = setup->call->table_id;

	for (int attempt = 0; OidIsValid(busy_id); attempt++)
	{
		ListCell *cell;

		next_transaction(setup);
		relation_await_lockers(busy_id, mode);
		busy_id = InvalidOid;
		foreach(cell, find_all_inheritors(setup->call->table_id, NoLock, NULL))
		{
			if (!OidIsValid(busy_id) && !relation_try_lock(lfirst_oid(cell), mode, attempt))
				busy_id = lfirst_oid(cell);
		}
	}
}

/*
 * A call that was killed leaves its index invalid, and writers still pay for it.  Our lock waits
 * for any build that is running, so an index that is invalid then has been abandoned.
 */
static void
drop_abandoned_indexes(const OnlineSetup *setup)
{
	ListCell *leaf;
	ListCell *cell;

	foreach(leaf, relation_lock_leaves(setup->call->table_id, AccessShareLock))
	{
		Relation table;
		List *indexes;

		next_transaction(setup);
		table = table_open(lfirst_oid(leaf), ShareUpdateExclusiveLock);
		indexes = RelationGetIndexList(table);
		table_close(table, NoLock);
		foreach(cell, indexes)
		{
			const char *name = get_rel_name(lfirst_oid(cell));

			if (name != NULL && strstr(name, "_" INDEX_LABEL) != NULL &&
			    !get_index_isvalid(lfirst_oid(cell)))
				run_concurrently(setup, psprintf("DROP INDEX CONCURRENTLY %s",
				                                 relation_sql_name(lfirst_oid(cell))));
		}
	}
	next_transaction(setup);
}

static void
build_indexes(OnlineSetup *setup)
{
	const Guard *guard = &setup->call->guard;
	ListCell *cell;

	foreach(cell, relation_lock_leaves(guard->root_id, AccessShareLock))
	{
		Oid table_id = lfirst_oid(cell);
		Oid schema_id = get_rel_namespace(table_id);
		char *name;

		LockRelationOid(table_id, AccessShareLock);
		require_guardable(guard, table_id);
		if (guard_has_index(guard, table_id, InvalidOid))
			continue;
		name = ChooseRelationName(get_rel_name(table_id), NULL, INDEX_LABEL, schema_id, false);
		setup->new_indexes = lappend(
			setup->new_indexes, quote_qualified_identifier(get_namespace_name(schema_id), name));
		run_concurrently(setup,
		                 psprintf("CREATE INDEX CONCURRENTLY %s ON %s %s", quote_identifier(name),
		                          relation_sql_name(table_id), guard_index_sql(guard)));
	}
}

/* Until the last step, a guard that is being changed keeps what it needs to go back. */
static Guard
interim_guard(const SetupCall *call)
{
	Guard guard = call->guard;

	if (call->existing != NULL)
	{
		guard.options |= call->existing->options & GUARD_EXACT;
		if (OidIsValid(call->existing->freed_id))
			guard.freed_id = call->existing->freed_id;
	}
	return guard;
}

static void
run_steps(OnlineSetup *setup)
{
	SetupCall *call = setup->call;
	bool is_new = call->existing == NULL;
	int64 rows = is_new ? count_rows(relation_lock_leaves(call->table_id, AccessShareLock)) : 0;
	bool is_exact = guard_has(&call->guard, GUARD_EXACT);
	bool needs_reading;
	SizedShape shape;
	Guard interim;

	drop_abandoned_indexes(setup);
	if (is_exact)
		build_indexes(setup);

	lock_table(setup, ShareRowExclusiveLock);
	setup_create_parts(call, rows);
	needs_reading = setup_needs_rebuild(call);
	shape = filter_declared_shape(call->guard.filter_id);
	interim = interim_guard(call);
	interim.options |= is_new ? GUARD_BUILDING : 0;
	guard_write(&interim);
	next_transaction(setup);
	setup->has_triggers = true;

	if (is_new)
	{
		guard_rebuild(&call->guard, &shape, is_exact ? ERROR : call->lists_freed ? 0 : NOTICE);
		lock_table(setup, ShareRowExclusiveLock);
		guard_write(&call->guard);
		next_transaction(setup);
	}
	if ((is_new || needs_reading) && is_exact)
		guard_require_unique(&call->guard);
	else if ((is_new || needs_reading) && call->lists_freed)
		guard_rebuild(&call->guard, &shape, NOTICE);

	/* An index on a partitioned table takes over those of its partitions, and serves new ones. */
	lock_table(setup, ShareRowExclusiveLock);
	if (setup->new_indexes != NIL && get_rel_relkind(call->table_id) == RELKIND_PARTITIONED_TABLE &&
	    list_length(setup->new_indexes) ==
	        list_length(relation_lock_leaves(call->table_id, AccessShareLock)))
		run_utility(psprintf("CREATE INDEX ON %s %s", relation_sql_name(call->table_id),
		                     guard_index_sql(&call->guard)));
	setup_finish(call);
	next_transaction(setup);
}

static void
undo_steps(OnlineSetup *setup)
{
	const SetupCall *call = setup->call;
	ListCell *cell;

	if (setup->has_triggers && call->existing == NULL)
	{
		lock_table(setup, AccessExclusiveLock);
		guard_remove(call->guard.filter_id);
		drop_object(RelationRelationId, call->guard.filter_id);
	}
	else if (setup->has_triggers)
	{
		lock_table(setup, ShareRowExclusiveLock);
		guard_write(call->existing);
		if (call->lists_freed && !OidIsValid(call->existing->freed_id))
			drop_object(RelationRelationId, call->guard.freed_id);
	}
	next_transaction(setup);
	foreach(cell, setup->new_indexes)
		run_concurrently(setup,
		                 psprintf("DROP INDEX CONCURRENTLY IF EXISTS %s", (char *) lfirst(cell)));
}

/* Another procedure would lose its connection to SPI when we commit. */
static void
require_top_level(FunctionCallInfo fcinfo)
{
	if (fcinfo->context == NULL || !IsA(fcinfo->context, CallContext) ||
	    castNode(CallContext, fcinfo->context)->atomic || SPI_inside_nonatomic_context())
		ereport(
			ERROR,
			(errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
		     errmsg("bf_unique_concurrently cannot run inside a transaction block or a routine"),
		     errhint("CALL it as a statement of its own, or use bf_unique.")));
}

Datum
bf_unique_concurrently(PG_FUNCTION_ARGS)
{
	OnlineSetup *setup = palloc0(sizeof(OnlineSetup));
	LockRelId table = {.dbId = MyDatabaseId};
	Oid filter_id;

	require_top_level(fcinfo);
	PreventCommandIfReadOnly("bf_unique_concurrently()");
	setup->context = CurrentMemoryContext;
	setup->call = setup_begin(fcinfo, false, &filter_id);
	if (setup->call == NULL)
		PG_RETURN_VOID();

	/* Another call may have changed the guard while we waited for the lock. */
	table.relId = setup->call->table_id;
	LockRelationIdForSession(&table, ShareUpdateExclusiveLock);
	AcceptInvalidationMessages();
	setup->call = setup_begin(fcinfo, false, &filter_id);
	if (setup->call == NULL)
	{
		UnlockRelationIdForSession(&table, ShareUpdateExclusiveLock);
		PG_RETURN_VOID();
	}
	if (setup->call->existing != NULL && guard_has(setup->call->existing, GUARD_DEDUP_TABLE))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		     errmsg("cannot take over a guard of bf_dedup_table concurrently"),
		     errhint("Use bf_unique, which reads the table only if the guard changes its kind.")));

	ForgetPortalSnapshots();
	next_transaction(setup);
	PG_TRY();
	{
		run_steps(setup);
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(setup->context);
		error = CopyErrorData();
		FlushErrorState();
		AbortCurrentTransaction();
		StartTransactionCommand();
		next_transaction(setup);
		undo_steps(setup);
		ReThrowError(error);
	}
	PG_END_TRY();
	UnlockRelationIdForSession(&table, ShareUpdateExclusiveLock);
	PopActiveSnapshot();
	PG_RETURN_VOID();
}
