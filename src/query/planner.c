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

#include "executor/executor.h"
#include "lib/ilist.h"
#include "optimizer/planner.h"
#include "tcop/pquery.h"
#include "utils/memutils.h"
#include "utils/plancache.h"

#include "filter/filter.h"
#include "options/settings.h"
#include "query/calls.h"
#include "query/discard.h"
#include "query/insert.h"
#include "query/planner.h"
#include "query/readahead.h"
#include "query/rewrite.h"
#include "util/compat.h"

/* ----
 * Cursors that use a filter and outlive their transaction.
 *
 * A cursor WITH HOLD, or that of a procedure's loop, is run to its end by the
 * first commit, and its rows are stored.  So all of its marks are committed
 * then, while the work on its rows is still to come and may fail.
 *
 * Calls in functions and triggers do not show in a plan.  We find them by
 * comparing the backend's counters before and after each run of a cursor.
 * ----
 */

/* One run of the executor, and the backend's counters when it began. */
typedef struct CursorRun
{
	Portal cursor; /* NULL unless the query is a portal's own */
	EState *query;
	int64 lookups;
	int64 values_marked;
} CursorRun;

/* What the runs of one cursor have done so far.  It lives in the memory of the cursor's query. */
typedef struct CursorUse
{
	dlist_node link;
	const EState *query;
	bool has_looked_up;
	bool has_marked;
	MemoryContextCallback on_release;
} CursorUse;

static dlist_head cursor_uses = DLIST_STATIC_INIT(cursor_uses);

/* The run during which the library was loaded.  Our hook does not see it end. */
static CursorRun loading_run;

static void
forget_use(void *argument)
{
	CursorUse *use = argument;

	dlist_delete(&use->link);
	if (loading_run.query == use->query)
		loading_run = (CursorRun){0};
}

static CursorUse *
find_use(const EState *query)
{
	dlist_iter iterator;

	dlist_foreach(iterator, &cursor_uses)
	{
		CursorUse *use = dlist_container(CursorUse, link, iterator.cur);

		if (use->query == query)
			return use;
	}
	return NULL;
}

static CursorUse *
find_or_add_use(EState *query)
{
	CursorUse *use = find_use(query);

	if (use != NULL)
		return use;
	use = MemoryContextAllocZero(query->es_query_cxt, sizeof(CursorUse));
	use->query = query;
	use->on_release = (MemoryContextCallback){.func = forget_use, .arg = use};
	MemoryContextRegisterResetCallback(query->es_query_cxt, &use->on_release);
	dlist_push_head(&cursor_uses, &use->link);
	return use;
}

static CursorRun
start_counting(Portal cursor)
{
	return (CursorRun){cursor, cursor->queryDesc->estate, filter_stats.lookups,
	                   filter_stats.values_marked};
}

/* Call when the library is loaded, which may be in the middle of a cursor's run. */
static void
cursor_init(void)
{
	if (ActivePortal == NULL || ActivePortal->queryDesc == NULL)
		return;
	loading_run = start_counting(ActivePortal);

	/* This also has loading_run forgotten when its query is freed. */
	find_or_add_use(loading_run.query);
}

static void
cursor_end_run(const CursorRun *run)
{
	bool looked_up = filter_stats.lookups > run->lookups;
	bool marked = filter_stats.values_marked > run->values_marked;
	CursorUse *use;

	if (run->cursor == NULL || !(looked_up || marked))
		return;
	use = find_or_add_use(run->query);
	use->has_looked_up |= looked_up;
	use->has_marked |= marked;
}

/* The loading run is over once its cursor is idle, or is being run again or ended. */
static void
end_loading_run_if_over(const QueryDesc *query)
{
	if (loading_run.cursor == NULL ||
	    (loading_run.query != query->estate && loading_run.cursor->status == PORTAL_ACTIVE))
		return;
	cursor_end_run(&loading_run);
	loading_run = (CursorRun){0};
}

/*
 * Whether the portal is storing its rows for use after the transaction.  Other
 * kinds of portal have a store too, but hand all of it to their client at once.
 */
static bool
is_being_held(Portal cursor)
{
	return cursor->strategy == PORTAL_ONE_SELECT && cursor->holdStore != NULL;
}

/*
 * To hold a scrollable cursor, PostgreSQL runs its query again and skips as many
 * rows as were fetched.  If those are now seen, it skips others.  Even at its
 * end, the query must not mark rows that it never returned.
 */
static void
refuse_rerun(Portal cursor, const QueryDesc *query)
{
	const CursorUse *use;

	if (!is_being_held(cursor) || (cursor->cursorOptions & CURSOR_OPT_SCROLL) == 0 ||
	    cursor->atStart)
		return;
	use = find_use(query->estate);
	if (marker_has(query->plannedstmt, cursor->atEnd ? MARKER_WRITES : MARKER_VOLATILE) ||
	    (use != NULL && (use->has_marked || (use->has_looked_up && !cursor->atEnd))))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		     errmsg("cannot keep cursor \"%s\", which calls a filter, past a commit", cursor->name),
		     errdetail("Its query would run again with other answers, and rows would be missed."),
		     errhint("Declare it NO SCROLL, or commit before the first FETCH.")));
}

/* Call around each ExecutorRun().  The first refuses to run a cursor's query a second time. */
static CursorRun
cursor_begin_run(const QueryDesc *query)
{
	end_loading_run_if_over(query);
	if (ActivePortal == NULL || ActivePortal->queryDesc != query)
		return (CursorRun){0};
	refuse_rerun(ActivePortal, query);
	return start_counting(ActivePortal);
}

/* Call before each ExecutorEnd().  Warns if a cursor keeps unfetched rows that are marked. */
static void
cursor_end_query(const QueryDesc *query)
{
	const CursorUse *use;

	end_loading_run_if_over(query);

	/* A portal that is being held ends its query while it is still the active one. */
	if (ActivePortal == NULL || !is_being_held(ActivePortal) || ActivePortal->queryDesc != NULL)
		return;
	use = find_use(query->estate);
	if (use == NULL || !use->has_marked || query->estate->es_processed == 0)
		return;
	ereport(
		WARNING,
		(errmsg("cursor \"%s\" has marked values for rows that are not fetched yet",
	            ActivePortal->name),
	     errdetail(
			 "To outlive the transaction, it was run to its end.  If the work on its rows stops early, the rest still count as seen."),
	     errhint(
			 "Take the call out of the cursor's query, and mark each value in the transaction that stores its row.")));
}

/* ----
 * Our hooks into the planner and the executor.
 * ----
 */

static planner_hook_type next_planner;
static ExecutorStart_hook_type next_executor_start;
static ExecutorRun_hook_type next_executor_run;
static ExecutorEnd_hook_type next_executor_end;

static void
finish_marked_plan(PlannedStmt *statement, int cursor_options)
{
	marker_clear(statement, MARKER_UNFINISHED);
	warn_of_discarded_marks(statement);
	if (enable_readahead)
		rewrite_statement(statement, (cursor_options & CURSOR_OPT_FAST_PLAN) != 0);
}

static PlannedStmt *
plan_query(Query *query, const char *text, int cursor_options, ParamListInfo parameters)
{
	PlannedStmt *statement = next_planner(query, text, cursor_options, parameters);

	if (marker_has(statement, MARKER_UNFINISHED))
		finish_marked_plan(statement, cursor_options);
	else if (enable_readahead && statement_fires_lookup_triggers(statement))
		rewrite_statement(statement, false);
	return statement;
}

static void
start_executor(QueryDesc *query, int flags)
{
	PlannedStmt *statement = query->plannedstmt;

	if (marker_has(statement, MARKER_UNFINISHED))
	{
		/* The plan may be a cached one, which an error must not leave half rewritten. */
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(statement));
		PlannedStmt *copy = copyObject(statement);

		finish_marked_plan(copy, ActivePortal != NULL ? ActivePortal->cursorOptions : 0);
		*statement = *copy;
		MemoryContextSwitchTo(caller);
	}
	next_executor_start(query, flags);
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
	CursorRun run = cursor_begin_run(query);
	const EState *outer = readahead_set_unlimited_query(count == 0 ? query->estate : NULL);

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
	cursor_end_run(&run);
}

static void
end_executor(QueryDesc *query)
{
	cursor_end_query(query);
	next_executor_end(query);
}

void
planner_init(void)
{
	readahead_init();
	cursor_init();

	next_planner = planner_hook ? planner_hook : standard_planner;
	next_executor_start = ExecutorStart_hook ? ExecutorStart_hook : standard_ExecutorStart;
	next_executor_run = ExecutorRun_hook ? ExecutorRun_hook : standard_ExecutorRun;
	next_executor_end = ExecutorEnd_hook ? ExecutorEnd_hook : standard_ExecutorEnd;
	planner_hook = plan_query;
	ExecutorStart_hook = start_executor;
	ExecutorRun_hook = run_executor;
	ExecutorEnd_hook = end_executor;

	/* Prepared INSERTs were planned without us. */
	ResetPlanCache();
}
