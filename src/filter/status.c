/*
 * status.c
 *	  bf_filter_status: one filter's row of the view bf_status.
 *
 * Each filter is examined in a subtransaction, so that any error becomes part of its row.  That is
 * always rolled back, so that a monitoring session is left holding no lock on any filter.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "access/xlog.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "filter/filter.h"
#include "options/settings.h"
#include "owned/link.h"
#include "owned/owned_filter.h"
#include "owned/workers.h"
#include "shared/register.h"
#include "shared/store_call.h"
#include "store/capacity.h"
#include "util/clock.h"
#include "util/subtransaction.h"

/* From the least serious to the most.  A filter shows the most serious one that applies. */
typedef enum FilterState
{
	STATE_OK,
	STATE_DEGRADED,
	STATE_PENDING,
	STATE_COPY,
	STATE_SLOW,
	STATE_LAGGING,
	STATE_CONTENDED,
	STATE_DISPLACED,
	STATE_FULL,
	STATE_LOCKED,
	STATE_INCOMPLETE,
	STATE_UNGUARDED,
	STATE_FAILING,
	STATE_UNREACHABLE,
	STATE_PASSING,
	STATE_REWOUND,
	STATE_LOST
} FilterState;

typedef enum Column
{
	COLUMN_KIND,
	COLUMN_STATE,
	COLUMN_DETAIL,
	COLUMN_REMEDY,
	COLUMN_ESTIMATED_COUNT,
	COLUMN_FULLNESS,
	COLUMN_CURRENT_ERROR_RATE,
	COLUMN_PUBLISH_LAG,
	COLUMN_COUNTERS, /* one for each Counter, in their order */
	COLUMN_LATENCY_MS = COLUMN_COUNTERS + COUNTER_KINDS,
	COLUMN_MEMORY,
	COLUMN_PUBLISHER,
	COLUMNS
} Column;

typedef struct Report
{
	Oid table_id;
	const char *name; /* qualified and quoted, for remedies */
	FmgrInfo *site;   /* whose fn_extra lists the deployments that have failed during the query */
	void (*examine_guard)(Oid table_id);

	bool is_gone; /* it has been dropped, or is not a filter */
	FilterState state;
	const char *detail; /* every problem found, the most serious first */
	const char *remedy; /* for the most serious */
	CounterTotals totals;
	Datum values[COLUMNS];
	bool nulls[COLUMNS];
} Report;

/* When a classic filter that has no error rate of its own counts as full. */
#define CLASSIC_FULL_ERROR_RATE 1e-3

/* A filter refuses the batch that would take it past its limit, so it seldom quite gets there. */
#define FULL_FRACTION 0.98

static const char *const filter_state_names[] = {
	[STATE_OK] = "ok",
	[STATE_DEGRADED] = "degraded",
	[STATE_PENDING] = "pending",
	[STATE_COPY] = "copy",
	[STATE_SLOW] = "slow",
	[STATE_LAGGING] = "lagging",
	[STATE_CONTENDED] = "contended",
	[STATE_DISPLACED] = "displaced",
	[STATE_FULL] = "full",
	[STATE_LOCKED] = "locked",
	[STATE_INCOMPLETE] = "incomplete",
	[STATE_UNGUARDED] = "unguarded",
	[STATE_FAILING] = "failing",
	[STATE_UNREACHABLE] = "unreachable",
	[STATE_PASSING] = "passing",
	[STATE_REWOUND] = "rewound",
	[STATE_LOST] = "lost",
};

static void
set_value(Report *report, int column, Datum value)
{
	report->values[column] = value;
	report->nulls[column] = false;
}

static void
set_text(Report *report, Column column, const char *text)
{
	if (text != NULL)
		set_value(report, column, CStringGetTextDatum(text));
}

static void
report_problem(Report *report, FilterState state, const char *detail, const char *remedy)
{
	if (state <= report->state)
	{
		report->detail = psprintf("%s  %s", report->detail, detail);
		return;
	}
	report->state = state;
	report->detail =
		report->detail != NULL ? psprintf("%s  %s", detail, report->detail) : pstrdup(detail);
	report->remedy = pstrdup(remedy);
}

/* The same for a caught error, whose hint is the remedy if it has one. */
static void
report_error(Report *report, FilterState state, const ErrorData *error)
{
	char *detail = redis_error_text(error);

	detail[0] = (char) pg_ascii_toupper(detail[0]);
	report_problem(report, state, detail,
	               error->hint != NULL ? error->hint : "Remove the cause that the detail names.");
}

/* A sized filter keeps the shape that its contents began with. */
static void
report_pending_change(Report *report, const FilterOptions *options, SizedShape in_service)
{
	FilterOptions actual = *options;

	if (options->kind != LAYOUT_SIZED || options->published)
		return;
	actual.sized = in_service;
	actual.sized.error_rate = sized_error_rate(&in_service, options);
	if (strcmp(shape_describe(options), shape_describe(&actual)) != 0)
		report_problem(report, STATE_PENDING,
		               psprintf("Its options do not apply yet.  Its contents were made with: %s.",
		                        ddl_options(sized_shape_options(&in_service))),
		               psprintf("In one transaction, TRUNCATE %s; and load it again.  If it guards "
		                        "a table, bf_rebuild does that.  Or set the options back.",
		                        report->name));
}

/* Take in a filter's figures, and report if it is full or not as its table says. */
static void
report_info(Report *report, const FilterOptions *options, const FilterInfo *info,
            const char *remedy)
{
	const SizedShape *shape = &info->shape;
	double rate = shape->capacity > 0 ? sized_error_rate(shape, options) : CLASSIC_FULL_ERROR_RATE;
	double fraction = options->kind == LAYOUT_NATIVE ? 1 : FULL_FRACTION;
	double limit = (double) info->limit;

	if (options->kind == LAYOUT_SIZED && !shape->growth && shape->ttl_ms == 0)
	{
		Layer layer = sizing_plan(shape, 0);

		limit = sizing_occupancy(shape, rate, &layer, info->count, 0).limit;
	}
	set_value(report, COLUMN_ESTIMATED_COUNT, Int64GetDatum(llround(info->count)));
	if (shape->capacity > 0)
		set_value(report, COLUMN_FULLNESS, Float8GetDatum(info->count / (double) shape->capacity));
	if (!info->rate_unknown)
		set_value(report, COLUMN_CURRENT_ERROR_RATE, Float8GetDatum(info->error_rate));
	report_pending_change(report, options, *shape);
	if (limit > 0 && info->count >= fraction * limit)
		report_problem(report, STATE_FULL,
		               psprintf("It holds about %.0f values, and takes no more than %.0f.",
		                        info->count, limit),
		               remedy);
	else if (limit == 0 && info->error_rate > (shape->growth ? 2 : FULL_FRACTION) * rate)
		report_problem(
			report, STATE_FULL,
			psprintf("It holds about %.0f values, and takes %.2g of new ones for seen ones.",
		             info->count, info->error_rate),
			remedy);
}

/* ----
 * Examining an owned filter for bf_status.
 *
 * What is said about Redis is what the publisher last found.
 * ----
 */

#define LAGGING_US (5 * US_PER_SECOND)

/* Each of two contenders takes the key back at its next commit or audit. */
#define CONTENTION_MEMORY_US (60 * US_PER_SECOND)

static void
examine_memory(const Mirror *mirror, Report *report)
{
	bool in_file = mirror->region.id.file != 0;
	uint64 file_bytes = 0;

	for (int l = 0; l < mirror->layer_count; l++)
		file_bytes += mirror->layers[l].region.id.file != 0 ? mirror->layers[l].region.id.size : 0;
	set_text(report, COLUMN_MEMORY, in_file || file_bytes > 0 ? "file" : "shared");
	if (file_bytes >= SMALL_REGION_BYTES)
		report_problem(report, STATE_DEGRADED,
		               "Shared memory had no room for it, so it is kept in a mapped file.",
		               "Raise bloomredis.shared_memory, or enlarge /dev/shm, and restart.");
}

static void
examine_worker(Oid table_id, Report *report)
{
	Problem problem = schedule_get(table_id).checkpoint_problem;

	/* If the last try to start a worker failed, try again: a slot may be free by now. */
	bool has_worker = !workers_lack_room() || workers_ensure();

	if (problem.sqlstate != 0)
		report_problem(report, STATE_DEGRADED,
		               psprintf("The worker cannot compact its storage: %s", problem.text),
		               "Remove the cause that the detail names.  The worker keeps trying.");
	set_text(report, COLUMN_PUBLISHER, has_worker ? "worker" : "backends");
	if (!has_worker)
		report_problem(report, STATE_DEGRADED,
		               "No background worker can start, so backends publish and checkpoint as "
		               "they commit.",
		               "Raise max_worker_processes by two, and restart.");
}

static void
examine_copy(Oid table_id, Report *report)
{
	const char *call = psprintf("SELECT bf_publish(%s);", quote_literal_cstr(report->name));
	ScheduleEntry entry = schedule_get(table_id);
	const Problem *problem = &entry.state.problem;
	Interval *lag = palloc0(sizeof(Interval));

	/* The schedule has lost the filter, as in a restart, or there was no room for a worker. */
	if (entry.due_us == NEVER_US && !OidIsValid(entry.state.place.server_id))
	{
		worker_request(table_id);
		entry = schedule_get(table_id);
	}
	else if (clock_reached(entry.due_us))
		workers_ensure();
	lag->time = entry.unsent_since_us != 0 ? clock_us() - entry.unsent_since_us : 0;
	set_value(report, COLUMN_PUBLISH_LAG, IntervalPGetDatum(lag));

	if (problem->sqlstate == ERRCODE_DUPLICATE_OBJECT)
		report_problem(report, STATE_DISPLACED, problem->text, problem->remedy);
	else if (problem->sqlstate != 0)
		report_problem(report, STATE_LAGGING,
		               psprintf("Its answers are right, but publishing fails: %s", problem->text),
		               problem->remedy[0] != '\0' ? problem->remedy : call);
	else if (lag->time >= LAGGING_US)
		report_problem(report, STATE_LAGGING,
		               psprintf("Redis lacks what was committed in the last %.0f seconds.",
		                        (double) lag->time / US_PER_SECOND),
		               call);

	if (entry.state.contended_at_us != 0 &&
	    !clock_reached(entry.state.contended_at_us + CONTENTION_MEMORY_US))
		report_problem(report, STATE_CONTENDED,
		               "A physical copy of this database publishes to the same key.  Each gives "
		               "right answers, but the copy in Redis changes between the two.",
		               psprintf("On the copy, run: SELECT bf_publish(%s, key => 'another');",
		                        quote_literal_cstr(report->name)));
}

/* Does not contact Redis.  Raises an error if the filter cannot be loaded. */
static void
status_examine_owned(const Handle *handle, Report *report)
{
	const char *literal = quote_literal_cstr(report->name);
	FilterInfo info = filter_describe(handle);
	const OwnedFilter *filter = owned_open(handle->table_id);
	Link link;

	report_info(report, &handle->options, &info,
	            psprintf("If it guards a table: CALL bf_rebuild(%s, capacity => %.0f);  Otherwise "
	                     "create a larger filter, and load it again.",
	                     literal, Min(2 * info.count, MAX_CAPACITY)));
	examine_memory(&filter->mirror, report);
	if (!owned_is_complete(filter))
		report_problem(
			report, STATE_INCOMPLETE,
			"It was restored without its contents, and lacks the values from before.",
			psprintf("If it guards a table: CALL bf_rebuild(%s);  Otherwise TRUNCATE it, "
		             "and load it again.",
		             literal));
	if (RecoveryInProgress())
		return;

	workers_attach();
	link_read(handle->table_id, &link);
	if (link.is_adopted)
		examine_copy(handle->table_id, report);
	else if (link.is_published)
		report_problem(
			report, STATE_COPY,
			"Its database was restored, upgraded or made from a template, and so it writes nothing "
			"to Redis.",
			psprintf("To publish it beside the original: SELECT bf_publish(%s, key => 'another');  "
		             "If the original is gone: SELECT bf_publish(%s, key => %s);  "
		             "If nobody reads it in Redis: SELECT bf_unpublish(%s);",
		             literal, literal, quote_literal_cstr(link.key), literal));
	examine_worker(handle->table_id, report);
}

/* ----
 * Examining a shared filter for bf_status.
 * ----
 */

/* The other filters' rows should not wait as long for a sick Redis as a load would. */
#define FIRST_TIMEOUT_MS 1500

/*
 * Once a deployment has failed, its other filters get only a short try each, since they may be on
 * other nodes of a cluster.  When those tries have used up their allowance, the rest get none.
 */
#define SHORT_TIMEOUT_MS 100
#define SHORT_TRIES_US (400 * US_PER_MS)

/* The quickest of a few round trips leaves out the moments when either machine was busy. */
#define LATENCY_SAMPLES 3
#define SLOW_LATENCY_MS 10

/* How long a filter shows as passing after a backend has let rows through. */
#define OUTAGE_MEMORY_US (10 * US_PER_SECOND)

typedef struct KeyspaceFailure
{
	char *keyspace;
	ErrorData error; /* only its code and texts */
	int64 spent_us;
} KeyspaceFailure;

typedef struct Examination
{
	const Handle *handle;
	FilterInfo info;
	bool is_published;
	double latency_ms;
} Examination;

static void
examine_store(StoreCall *call, void *argument)
{
	Examination *found = argument;
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);

	register_check(call, found->handle);
	call->store->methods->describe(call, &found->info);
	if (register_last_refusal(found->handle->filter) == REFUSAL_GAP)
		register_refuse(found->handle, REFUSAL_GAP);
	for (int i = 0; i < LATENCY_SAMPLES; i++)
	{
		int64 started_us = clock_us();
		double elapsed_ms;

		redis_command(batch, "EXISTS", call->store->key);
		redis_batch_run(batch);
		redis_batch_reset(batch);
		elapsed_ms = (double) (clock_us() - started_us) / US_PER_MS;
		found->latency_ms = i == 0 ? elapsed_ms : Min(found->latency_ms, elapsed_ms);
		if (found->latency_ms < SLOW_LATENCY_MS)
			break;
	}
	found->is_published = call->generation->definition.published;
}

static KeyspaceFailure *
find_failure(const List *failures, const char *keyspace)
{
	ListCell *cell;

	foreach(cell, failures)
	{
		if (strcmp(((KeyspaceFailure *) lfirst(cell))->keyspace, keyspace) == 0)
			return lfirst(cell);
	}
	return NULL;
}

static void
add_failure(FmgrInfo *site, const char *keyspace, const ErrorData *error)
{
	MemoryContext caller = MemoryContextSwitchTo(site->fn_mcxt);
	KeyspaceFailure *failure = palloc0(sizeof(KeyspaceFailure));

	failure->keyspace = pstrdup(keyspace);
	failure->error.sqlerrcode = error->sqlerrcode;
	failure->error.message = pstrdup(error->message);
	failure->error.detail = error->detail != NULL ? pstrdup(error->detail) : NULL;
	failure->error.hint = error->hint != NULL ? pstrdup(error->hint) : NULL;
	site->fn_extra = lappend(site->fn_extra, failure);
	MemoryContextSwitchTo(caller);
}

static const ErrorData *
try_to_examine(const Handle *handle, FmgrInfo *site, Examination *found)
{
	KeyspaceFailure *earlier = find_failure(site->fn_extra, handle->deployment->keyspace);
	int timeout_ms = Min(filter_settings.timeout_ms, FIRST_TIMEOUT_MS);
	int64 started_us = clock_us();
	Handle uncounted = *handle;
	ErrorData *error;

	if (earlier != NULL && earlier->spent_us >= SHORT_TRIES_US)
		return &earlier->error;
	if (earlier != NULL)
		timeout_ms = Min(timeout_ms, SHORT_TIMEOUT_MS);
	uncounted.counters = NULL;
	error = store_call_try(&uncounted, timeout_ms, examine_store, found, redis_error_is_ours);
	if (error == NULL || !redis_error_is_unreachable(error))
		return error;
	if (earlier == NULL)
	{
		add_failure(site, handle->deployment->keyspace, error);
		return error;
	}
	earlier->spent_us += clock_us() - started_us;
	return &earlier->error;
}

static const FilterState refusal_states[] = {
	[REFUSAL_NONE] = STATE_LOST,       [REFUSAL_COPY] = STATE_COPY,
	[REFUSAL_BACKUP] = STATE_COPY,     [REFUSAL_TAKEN] = STATE_COPY,
	[REFUSAL_REWOUND] = STATE_REWOUND, [REFUSAL_LOST] = STATE_LOST,
	[REFUSAL_GAP] = STATE_INCOMPLETE,
};

static void
report_failure(const Handle *handle, const ErrorData *error, Report *report)
{
	int code = error->sqlerrcode;
	Refusal refusal = register_last_refusal(handle->filter);

	if (code == ERRCODE_FILTER_LOST || code == ERRCODE_REBUILD_UNFINISHED)
		report_error(report, refusal_states[refusal], error);
	else if (redis_error_is_unreachable(error))
		report_error(report, handle->options.pass ? STATE_PASSING : STATE_UNREACHABLE, error);
	else
	{
		report_error(report, STATE_FAILING, error);
		return;
	}
	if (handle->options.pass && refusal == REFUSAL_GAP)
		return;
	report->detail = psprintf("%s  %s", report->detail,
	                          handle->options.pass ? "Every row is let through."
	                                               : "Statements that use the filter fail.");
}

/* A failure of Redis goes into the report.  Any other error is raised. */
static void
status_examine_shared(const Handle *handle, Report *report)
{
	Examination found = {handle, .info.shape = handle->options.sized};
	const ErrorData *error = try_to_examine(handle, report->site, &found);
	int64 failed_at_us = report->totals.failed_at_us;

	/* Every database has bf_default, and one that only has owned filters may have no Redis. */
	if (error != NULL && redis_error_is_unreachable(error) &&
	    handle->registration.state == REGISTERED_NOWHERE &&
	    report->totals.counts[COUNTER_LOOKUPS] == 0 &&
	    handle->table_id == get_relname_relid("bf_default", extension_schema()))
		return;
	if (error != NULL)
	{
		report_failure(handle, error, report);
		return;
	}
	set_value(report, COLUMN_LATENCY_MS, Float8GetDatum(found.latency_ms));
	report_info(report, &handle->options, &found.info,
	            found.is_published
	                ? "Rebuild it with a larger capacity, in the database that owns it."
	                : "Create a filter with a larger capacity, or with growth, and load it again.");

	if (failed_at_us != 0 && !clock_reached(failed_at_us + OUTAGE_MEMORY_US))
		report_problem(report, STATE_PASSING,
		               "Redis answers, but a session has just let rows through or failed to "
		               "record them.",
		               "Run bf_check() on its server: Redis may be full or read-only.  The "
		               "session's warning is in the server log.");
	if (found.latency_ms >= SLOW_LATENCY_MS)
		report_problem(report, STATE_SLOW,
		               psprintf("A round trip to Redis takes %.0f ms.", found.latency_ms),
		               "See what else Redis is doing, move it nearer, or handle many rows in each "
		               "statement.  An owned filter (bf_own) makes no round trips.");
	if (found.is_published && !handle->options.published)
		report_problem(
			report, STATE_DEGRADED,
			"Its key now holds an owned filter's published copy.  If Redis loses that, a "
			"TRUNCATE of this table would take the key from its owner.",
			psprintf("ALTER FOREIGN TABLE %s OPTIONS (ADD published 'true');", report->name));
}

/* ----
 * Putting the row together.
 * ----
 */

#define ANY_RIGHT (ACL_SELECT | ACL_INSERT | ACL_DELETE | ACL_TRUNCATE)

/* The longest wait for a lock on an owned filter's storage or mirror. */
#define LOCK_TIMEOUT "250ms"

static void
report_locked(Report *report)
{
	report_problem(report, STATE_LOCKED,
	               "Another session is loading, truncating, rebuilding, altering or dropping it, "
	               "or has locked its storage.",
	               "If this lasts, find that session in pg_locks.");
}

static void
examine(void *argument)
{
	Report *report = argument;
	Oid table_id = report->table_id;
	const Handle *handle;

	report->totals = counters_flush(counters_open(table_id));
	if (!ConditionalLockRelationOid(table_id, AccessShareLock))
	{
		report_locked(report);
		return;
	}
	report->is_gone = !table_is_filter(table_id);
	if (report->is_gone)
		return;

	/* The rollback undoes this. */
	set_config_option("lock_timeout", LOCK_TIMEOUT, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL,
	                  true, 0, false);
	handle = handle_get(table_id, GetUserId());
	set_text(report, COLUMN_KIND, handle->options.owned ? "owned" : "shared");
	if (handle->options.owned)
		status_examine_owned(handle, report);
	else
		status_examine_shared(handle, report);
	report->examine_guard(table_id);
}

/* All columns are NULL for a filter that has gone, or that the caller has no right on. */
Datum
filter_status_row(FunctionCallInfo fcinfo, void (*examine_guard)(Oid table_id))
{
	Oid table_id = PG_GETARG_OID(0);
	Report report = {table_id, .site = fcinfo->flinfo, .examine_guard = examine_guard};
	const int64 *counts = report.totals.counts;
	bool is_missing = false;
	ErrorData *error;
	TupleDesc columns;

	if (PG_ARGISNULL(0) ||
	    pg_class_aclcheck_ext(table_id, GetUserId(), ANY_RIGHT, &is_missing) != ACLCHECK_OK)
		PG_RETURN_NULL();
	report.name = relation_sql_name(table_id);
	memset(report.nulls, true, sizeof(report.nulls));
	error = subtransaction_try(examine, &report, false);
	if (report.is_gone)
		PG_RETURN_NULL();
	if (error != NULL && (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
	                      error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED))
		report_locked(&report);
	else if (error != NULL)
		report_error(&report,
		             error->sqlerrcode == ERRCODE_DATA_CORRUPTED ? STATE_LOST : STATE_FAILING,
		             error);
	if (!PG_ARGISNULL(1))
		report_problem(&report, STATE_UNGUARDED, "Rows can reach its table unchecked.",
		               text_to_cstring(PG_GETARG_TEXT_PP(1)));

	set_text(&report, COLUMN_STATE, filter_state_names[report.state]);
	set_text(&report, COLUMN_DETAIL, report.detail);
	set_text(&report, COLUMN_REMEDY, report.remedy);
	for (int c = 0; c < COUNTER_KINDS; c++)
		set_value(&report, COLUMN_COUNTERS + c,
		          c == COUNTER_WAIT_US ? Float8GetDatum((double) counts[c] / US_PER_MS)
		                               : Int64GetDatum(counts[c]));
	if (get_call_result_type(fcinfo, NULL, &columns) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	PG_RETURN_DATUM(
		HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), report.values, report.nulls)));
}
