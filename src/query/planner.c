/*
 * planner.c
 *	  Our hooks into the planner and the executor.
 *
 * The planner calls our support function for each call that it meets, which
 * loads the library and leaves a marker on the plan.  Only marked plans are
 * rewritten.  In a fresh connection our planner hook arrives too late for the
 * first of them, so that one is rewritten when it is first run.
 *
 * An INSERT that fires our triggers is rewritten too.  Nothing loads the library
 * before such a trigger fires, so the first in a fresh connection is not.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "optimizer/planner.h"
#include "tcop/pquery.h"
#include "utils/memutils.h"
#include "utils/plancache.h"

#include "filter/filter.h"
#include "options/catalog.h"
#include "options/settings.h"
#include "query/calls.h"
#include "query/query.h"
#include "query/readahead.h"
#include "util/compat.h"

/* ----
 * Cursors and materialized views, which can lose rows that their plan has kept.
 * ----
 */

/* What the runs of a query have done, if anything of note.  It lives in the query's memory. */
typedef struct QueryUse
{
	dlist_node link;
	const EState *query;
	bool has_looked_up;         /* perhaps inside a function, which its plan does not show */
	bool has_unread;            /* it has marked rows that its reader may not have come to */
	bool is_undone;             /* and those marks have been rolled back */
	SubTransactionId marked_in; /* where it last marked such rows */
	MemoryContextCallback on_release;
} QueryUse;

static dlist_head query_uses = DLIST_STATIC_INIT(query_uses);

static void
forget_use(void *use)
{
	dlist_delete(&((QueryUse *) use)->link);
}

static QueryUse *
find_use(const QueryDesc *query, bool create)
{
	dlist_iter iterator;
	QueryUse *use;

	dlist_foreach(iterator, &query_uses)
	{
		use = dlist_container(QueryUse, link, iterator.cur);
		if (use->query == query->estate)
			return use;
	}
	if (!create)
		return NULL;
	use = MemoryContextAlloc(query->estate->es_query_cxt, sizeof(QueryUse));
	*use = (QueryUse){.query = query->estate, .on_release = {.func = forget_use, .arg = use}};
	MemoryContextRegisterResetCallback(query->estate->es_query_cxt, &use->on_release);
	dlist_push_head(&query_uses, &use->link);
	return use;
}

static Portal
portal_of(const QueryDesc *query)
{
	return ActivePortal != NULL && ActivePortal->queryDesc == query ? ActivePortal : NULL;
}

/*
 * Rows may be left over if the plan marks them in bulk and was not run to its end.  So may the rows
 * of a PL/pgSQL loop, which pins its portal and fetches 50 at a time, until it comes back for more.
 */
static void
note_run(const QueryDesc *query, uint64 wanted, bool looked_up)
{
	Portal portal = portal_of(query);
	uint64 fetched = query->estate->es_processed;
	bool is_prefetch = portal != NULL && portal->portalPinned && fetched > 1;
	bool is_partial = wanted > 0 && fetched == wanted;
	bool has_unread = (is_prefetch && marker_has(query->plannedstmt, NULL, MARKER_WRITES)) ||
	                  (is_partial && marker_has(query->plannedstmt, NULL, MARKER_MARKS_AHEAD));
	QueryUse *use = find_use(query, has_unread || (looked_up && portal != NULL));

	if (use == NULL)
		return;
	use->has_looked_up |= looked_up;
	use->has_unread = has_unread;
	if (has_unread && looked_up)
		use->marked_in = GetCurrentSubTransactionId();
}

/* A cursor outlives the rollback of a FETCH, and keeps the rows that the FETCH had marked. */
static void
note_rollback(SubXactEvent event, SubTransactionId ended, SubTransactionId parent, void *unused)
{
	dlist_iter iterator;

	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;
	dlist_foreach(iterator, &query_uses)
	{
		QueryUse *use = dlist_container(QueryUse, link, iterator.cur);

		use->is_undone |= use->has_unread && use->marked_in >= ended;
	}
}

static void
refuse_unmarked_rows(const QueryDesc *query)
{
	const QueryUse *use = find_use(query, false);

	if (use != NULL && use->is_undone)
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("cannot fetch from a cursor whose marks were rolled back"),
		         errdetail("Its rows would not count as seen, and later loads would repeat them."),
		         errhint("FETCH before the savepoint, or declare the cursor after it.")));
}

static void
refuse_unread_rows(const QueryDesc *query)
{
	const QueryUse *use = find_use(query, false);

	if (use != NULL && use->has_unread && !use->is_undone)
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("a query was left before its end, and has marked rows that may be unread"),
		         errdetail("Their values would count as seen, and later loads would skip them."),
		         errhint("Read all of its rows.  Or say WHERE NOT bf_exists(...) in the query, and "
		                 "call bf_insert for each row as you handle it.")));
}

/*
 * A cursor WITH HOLD, or that of a procedure's loop, is run to its end by the first commit.  All of
 * its marks would be committed then, while the work on its rows is still to come and may fail.
 *
 * If it can scroll, PostgreSQL also runs it again from the start, and skips as many rows as were
 * fetched.  If those are now seen, it skips others.
 */
static void
refuse_holding(const QueryDesc *query)
{
	Portal cursor = portal_of(query);
	const QueryUse *use = find_use(query, false);
	bool runs_again;

	if (cursor == NULL || cursor->strategy != PORTAL_ONE_SELECT || cursor->holdStore == NULL)
		return;
	runs_again = (cursor->cursorOptions & CURSOR_OPT_SCROLL) != 0 && !cursor->atStart;
	if (marker_has(query->plannedstmt, NULL, MARKER_WRITES) && (runs_again || !cursor->atEnd))
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("cannot keep cursor \"%s\", which marks rows, past a commit", cursor->name),
		         errdetail("The commit would mark rows that have not been fetched."),
		         errhint("Say WHERE NOT bf_exists(...) in the query, and call bf_insert for each "
		                 "row in the transaction that handles it.")));
	if (use != NULL && use->has_looked_up && runs_again && !cursor->atEnd)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		     errmsg("cannot keep cursor \"%s\", which calls a filter, past a commit", cursor->name),
		     errdetail("Its query would run again with other answers, and rows would be missed."),
		     errhint("Declare it NO SCROLL, or commit before the first FETCH.")));
}

/*
 * Earlier releases let a materialized view mark rows, and their dumps must restore.  The filter has
 * seen the view's rows by then, so we leave the view empty, and do not run its query.
 */
static bool
restores_marking_view(const QueryDesc *query)
{
	return query->dest->mydest == DestTransientRel && restore_is_filling_view() &&
	       marker_has(query->plannedstmt, NULL, MARKER_WRITES);
}

/* A materialized view is filled again by each refresh and restore, in some other session. */
static void
refuse_materializing(const QueryDesc *query)
{
	CommandDest destination = query->dest->mydest;

	/* CREATE MATERIALIZED VIEW differs from CREATE TABLE AS only in that it restricts itself. */
	if (destination != DestTransientRel &&
	    (destination != DestIntoRel || !InSecurityRestrictedOperation()))
		return;
	if (marker_has(query->plannedstmt, NULL, MARKER_WRITES))
		ereport(restores_marking_view(query) ? WARNING : ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("a materialized view cannot mark rows"),
		         errdetail("A refresh would find its rows seen, and leave them out."),
		         errhint("Use a table: INSERT INTO ... SELECT ... WHERE bf_insert(...).")));
	if (marker_has(query->plannedstmt, NULL, MARKER_DEFAULT_FILTER) &&
	    strcmp(filter_settings.filter, GetConfigOptionResetString("bloomredis.filter")) != 0)
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("a materialized view cannot depend on SET bloomredis.filter"),
		         errdetail("A restore, or a refresh in another session, would use another filter."),
		         errhint("Name the filter in each call, as in bf_exists('name', value).")));
}

/* ----
 * The hooks.
 * ----
 */

static planner_hook_type next_planner;
static create_upper_paths_hook_type next_create_upper_paths;
static ExecutorStart_hook_type next_executor_start;
static ExecutorRun_hook_type next_executor_run;
static ExecutorEnd_hook_type next_executor_end;

static void
create_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
                   RelOptInfo *output, void *extra)
{
	if (next_create_upper_paths != NULL)
		next_create_upper_paths(root, stage, input, output, extra);
	if (stage == UPPERREL_FINAL && planning_marking_calls(root))
		note_fan_out(root);
}

static void
finish_marked_plan(PlannedStmt *statement, int cursor_options)
{
	marker_set(&statement->invalItems, NULL, calls_marking_wrapper(statement) ? MARKER_WRITES : 0);
	marker_clear(statement, MARKER_UNFINISHED);
	if (marker_has(statement, NULL, MARKER_WRITES))
	{
		move_marking_conditions(statement);
		if (!restore_is_filling_view())
			refuse_discarded_marks(statement);
	}
	rewrite_statement(statement, (cursor_options & CURSOR_OPT_FAST_PLAN) != 0);
}

static PlannedStmt *
plan_query(Query *query, const char *text, int cursor_options,
           ParamListInfo parameters PLANNER_EXPLAIN_PARAMETER)
{
	PlannedStmt *statement =
		next_planner(query, text, cursor_options, parameters PLANNER_EXPLAIN_ARGUMENT);

	if (marker_has(statement, NULL, MARKER_UNFINISHED) || calls_marking_wrapper(statement))
		finish_marked_plan(statement, cursor_options);
	else if (enable_readahead && fires_lookup_triggers(statement))
		rewrite_statement(statement, false);
	return statement;
}

/*
 * If a connection's first call is in a SQL function that was not inlined, it loads the library
 * when the user's statement is already running.  That can no longer be changed, but can be refused.
 */
static void
check_missed_statement(void)
{
	static bool is_checked;
	ListCell *cell;

	if (is_checked || ActivePortal == NULL)
		return;
	is_checked = true;
	foreach(cell, ActivePortal->stmts)
	{
		PlannedStmt *statement = lfirst(cell);

		if (marker_has(statement, NULL, MARKER_WRITES) || !calls_marking_wrapper(statement))
			continue;
		statement = copyObject(statement);
		marker_set(&statement->invalItems, NULL, MARKER_UNWATCHED);
		refuse_discarded_marks(statement);
	}
}

static void
start_executor(QueryDesc *query, int flags)
{
	PlannedStmt *statement = query->plannedstmt;

	if (marker_has(statement, NULL, MARKER_UNFINISHED))
	{
		/* The plan may be a cached one, which an error must not leave half rewritten. */
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(statement));
		PlannedStmt *copy = copyObject(statement);

		finish_marked_plan(copy, ActivePortal != NULL ? ActivePortal->cursorOptions : 0);
		*statement = *copy;
		MemoryContextSwitchTo(caller);
	}
	refuse_materializing(query);
	next_executor_start(query, flags);
	if (marker_has(statement, NULL, MARKER_WRITES))
	{
		check_missed_statement();
		watch_modifications(query);
	}
}

/*
 * Workers cannot see the values that wait in their leader.  Any function that is not built in may
 * make a look-up, and a plan has an invalidation item for each one that it calls.
 */
static bool
must_run_without_workers(const PlannedStmt *statement)
{
	return statement->parallelModeNeeded && statement->invalItems != NIL &&
	       transaction_has_private_state();
}

static void
run_executor(QueryDesc *query, ScanDirection direction, uint64 count EXECUTOR_RUN_ONCE_PARAMETER)
{
	PlannedStmt *statement = query->plannedstmt;
	int64 lookups = filter_stats.lookups;
	const EState *outer;

	if (restores_marking_view(query))
		direction = NoMovementScanDirection;
	refuse_holding(query);
	refuse_unmarked_rows(query);
	outer = readahead_set_unlimited_query(count == 0 ? query->estate : NULL);

	/* The plan may be a cached one, so it is a copy that does not ask for parallel mode. */
	if (must_run_without_workers(statement))
	{
		query->plannedstmt = MemoryContextAlloc(query->estate->es_query_cxt, sizeof(PlannedStmt));
		*query->plannedstmt = *statement;
		query->plannedstmt->parallelModeNeeded = false;
	}
	next_executor_run(query, direction, count EXECUTOR_RUN_ONCE_ARGUMENT);
	query->plannedstmt = statement;
	readahead_set_unlimited_query(outer);
	note_routed_row(query);
	note_run(query, count, filter_stats.lookups > lookups);
}

static void
end_executor(QueryDesc *query)
{
	refuse_unread_rows(query);
	next_executor_end(query);
}

void
planner_init(void)
{
	readahead_init();
	RegisterSubXactCallback(note_rollback, NULL);

	/* A look-up inside a function may be loading us, in a run that our hook has missed. */
	if (ActivePortal != NULL && ActivePortal->queryDesc != NULL)
		find_use(ActivePortal->queryDesc, true)->has_looked_up = true;

	next_planner = planner_hook ? planner_hook : standard_planner;
	next_executor_start = ExecutorStart_hook ? ExecutorStart_hook : standard_ExecutorStart;
	next_executor_run = ExecutorRun_hook ? ExecutorRun_hook : standard_ExecutorRun;
	next_executor_end = ExecutorEnd_hook ? ExecutorEnd_hook : standard_ExecutorEnd;
	next_create_upper_paths = create_upper_paths_hook;
	planner_hook = plan_query;
	create_upper_paths_hook = create_upper_paths;
	ExecutorStart_hook = start_executor;
	ExecutorRun_hook = run_executor;
	ExecutorEnd_hook = end_executor;

	/* Prepared INSERTs were planned without us. */
	ResetPlanCache();
}
