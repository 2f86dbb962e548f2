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
#include "filter/handle.h"
#include "options/catalog.h"
#include "options/settings.h"
#include "owned/owned_filter.h"
#include "owned/publish.h"
#include "owned/workers.h"
#include "shared/register.h"
#include "shared/store_call.h"
#include "shmem/counters.h"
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

typedef struct Report
{
	const char *name; /* qualified and quoted, for remedies */
	bool is_gone;     /* it has been dropped, or is not a filter */
	FilterState state;
	const char *detail; /* every problem found, the most serious first */
	const char *remedy; /* for the most serious */

	CounterTotals totals;
	bool has_info;
	FilterInfo info;

	/* Each of these is NULL, or negative, where it does not apply or is not known. */
	const char *kind;
	double latency_ms;
	int64 lag_us;
	const char *memory;
	const char *publisher;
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
	report->has_info = true;
	report->info = *info;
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
	report->memory = in_file || file_bytes > 0 ? "file" : "shared";
	if (file_bytes >= SMALL_REGION_BYTES)
		report_problem(report, STATE_DEGRADED,
		               "Shared memory had no room for it, so it is kept in a mapped file.",
		               "Raise bloomredis.shared_memory, or enlarge /dev/shm, and restart.");
}

static void
examine_workers(Report *report)
{
	/* If the last try to start a worker failed, try again: a slot may be free by now. */
	bool has_worker = !workers_lack_room() || worker_launch(MyDatabaseId, LAUNCHED_BY_TIMER);

	report->publisher = has_worker ? "worker" : "backends";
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
	ScheduleEntry item;
	const PublishState *state = &item.state;

	if (!schedule_get(table_id, &item))
	{
		worker_request(table_id);
		schedule_get(table_id, &item);
	}
	else if (clock_reached(item.due_us))
		worker_launch(MyDatabaseId, LAUNCHED_BY_TIMER); /* there may have been no room for one */
	report->lag_us = item.unsent_since_us != 0 ? clock_us() - item.unsent_since_us : 0;

	if (state->status == PUBLISH_STATUS_DISPLACED)
		report_problem(report, STATE_DISPLACED, state->problem, state->remedy);
	else if (state->status == PUBLISH_STATUS_FAILING)
		report_problem(report, STATE_LAGGING,
		               psprintf("Its answers are right, but publishing fails: %s", state->problem),
		               state->remedy[0] != '\0' ? state->remedy : call);
	else if (report->lag_us >= LAGGING_US)
		report_problem(report, STATE_LAGGING,
		               psprintf("Redis lacks what was committed in the last %.0f seconds.",
		                        (double) report->lag_us / US_PER_SECOND),
		               call);

	if (state->contended_at_us != 0 &&
	    !clock_reached(state->contended_at_us + CONTENTION_MEMORY_US))
		report_problem(report, STATE_CONTENDED,
		               "A physical copy of this database publishes to the same key.  Each gives "
		               "right answers, but the copy in Redis changes between the two.",
		               psprintf("On the copy, run: SELECT bf_publish(%s, key => 'another');",
		                        quote_literal_cstr(report->name)));
}

static void
examine_checkpoints(Oid table_id, Report *report)
{
	ScheduleEntry item;

	if (schedule_get(table_id, &item) && item.maintenance_problem[0] != '\0')
		report_problem(
			report, STATE_DEGRADED,
			psprintf("The worker cannot compact its storage: %s", item.maintenance_problem),
			"Remove the cause that the detail names.  The worker keeps trying.");
}

/* Does not contact Redis.  Raises an error if the filter cannot be loaded. */
static void
status_examine_owned(const Handle *handle, Report *report)
{
	const char *literal = quote_literal_cstr(report->name);
	FilterInfo info = filter_describe(handle);
	const OwnedFilter *filter = owned_open(handle->table_id);
	PublishTarget target;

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
	publish_target_read(handle->table_id, &target);
	if (target.is_adopted)
		examine_copy(handle->table_id, report);
	else if (target.is_wanted)
		report_problem(
			report, STATE_COPY,
			"Its database was restored, upgraded or made from a template, and so it writes nothing "
			"to Redis.",
			psprintf("To publish it beside the original: SELECT bf_publish(%s, key => 'another');  "
		             "If the original is gone: SELECT bf_publish(%s, key => %s);  "
		             "If nobody reads it in Redis: SELECT bf_unpublish(%s);",
		             literal, literal, quote_literal_cstr(target.place.key), literal));
	examine_checkpoints(handle->table_id, report);
	examine_workers(report);
}

/* ----
 * Examining a shared filter for bf_status.
 * ----
 */

/* The Redis deployments that have failed during one query. */
typedef struct Failures
{
	MemoryContext context;
	List *list;
} Failures;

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
find_failure(const Failures *failures, const char *keyspace)
{
	ListCell *cell;

	foreach(cell, failures->list)
	{
		if (strcmp(((KeyspaceFailure *) lfirst(cell))->keyspace, keyspace) == 0)
			return lfirst(cell);
	}
	return NULL;
}

static void
add_failure(Failures *failures, const char *keyspace, const ErrorData *error)
{
	MemoryContext caller = MemoryContextSwitchTo(failures->context);
	KeyspaceFailure *failure = palloc0(sizeof(KeyspaceFailure));

	failure->keyspace = pstrdup(keyspace);
	failure->error.sqlerrcode = error->sqlerrcode;
	failure->error.message = pstrdup(error->message);
	failure->error.detail = error->detail != NULL ? pstrdup(error->detail) : NULL;
	failure->error.hint = error->hint != NULL ? pstrdup(error->hint) : NULL;
	failures->list = lappend(failures->list, failure);
	MemoryContextSwitchTo(caller);
}

static const ErrorData *
try_to_examine(const Handle *handle, Failures *failures, Examination *found)
{
	KeyspaceFailure *earlier = find_failure(failures, handle->deployment->keyspace);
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
		add_failure(failures, handle->deployment->keyspace, error);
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
status_examine_shared(const Handle *handle, Failures *failures, Report *report)
{
	Examination found = {handle, .info.shape = handle->options.sized};
	const ErrorData *error = try_to_examine(handle, failures, &found);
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
	report->latency_ms = found.latency_ms;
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
	COLUMN_LOOKUPS,
	COLUMN_ROWS_SKIPPED,
	COLUMN_ROWS_PASSED,
	COLUMN_OUTAGES,
	COLUMN_ROUND_TRIPS,
	COLUMN_WAIT_MS,
	COLUMN_LATENCY_MS,
	COLUMN_MEMORY,
	COLUMN_PUBLISHER,
	COLUMNS
} Column;

typedef struct Row
{
	Datum values[COLUMNS];
	bool nulls[COLUMNS];
} Row;

static void
report_locked(Report *report)
{
	report_problem(report, STATE_LOCKED,
	               "Another session is loading, truncating, rebuilding, altering or dropping it, "
	               "or has locked its storage.",
	               "If this lasts, find that session in pg_locks.");
}

typedef struct StatusCall
{
	Oid table_id;
	Failures *failures;
	void (*examine_guard)(Oid table_id);
	Report *report;
} StatusCall;

static void
examine(void *argument)
{
	const StatusCall *call = argument;
	Oid table_id = call->table_id;
	Report *report = call->report;
	const Handle *handle;

	report->totals = counters_read(counters_open(table_id));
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
	report->kind = handle->options.owned ? "owned" : "shared";
	if (handle->options.owned)
		status_examine_owned(handle, report);
	else
		status_examine_shared(handle, call->failures, report);
	call->examine_guard(table_id);
}

static void
examine_safely(StatusCall call)
{
	ErrorData *error = subtransaction_try(examine, &call, false);
	Report *report = call.report;

	if (error != NULL && (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
	                      error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED))
		report_locked(report);
	else if (error != NULL)
		report_error(report,
		             error->sqlerrcode == ERRCODE_DATA_CORRUPTED ? STATE_LOST : STATE_FAILING,
		             error);
}

static void
set_value(Row *row, Column column, bool is_known, Datum value)
{
	row->values[column] = value;
	row->nulls[column] = !is_known;
}

static void
set_text(Row *row, Column column, const char *text)
{
	set_value(row, column, text != NULL, text != NULL ? CStringGetTextDatum(text) : 0);
}

static void
fill_row(Row *row, const Report *report)
{
	const FilterInfo *info = &report->info;
	const int64 *counts = report->totals.counts;
	Interval *lag = palloc0(sizeof(Interval));

	lag->time = report->lag_us;
	set_text(row, COLUMN_KIND, report->kind);
	set_text(row, COLUMN_STATE, filter_state_names[report->state]);
	set_text(row, COLUMN_DETAIL, report->detail);
	set_text(row, COLUMN_REMEDY, report->remedy);
	set_value(row, COLUMN_ESTIMATED_COUNT, report->has_info, Int64GetDatum(llround(info->count)));
	set_value(row, COLUMN_FULLNESS, info->shape.capacity > 0,
	          Float8GetDatum(info->count / (double) Max(info->shape.capacity, 1)));
	set_value(row, COLUMN_CURRENT_ERROR_RATE, report->has_info && !info->rate_unknown,
	          Float8GetDatum(info->error_rate));
	set_value(row, COLUMN_PUBLISH_LAG, report->lag_us >= 0, IntervalPGetDatum(lag));
	set_value(row, COLUMN_LOOKUPS, true, Int64GetDatum(counts[COUNTER_LOOKUPS]));
	set_value(row, COLUMN_ROWS_SKIPPED, true, Int64GetDatum(counts[COUNTER_ROWS_SKIPPED]));
	set_value(row, COLUMN_ROWS_PASSED, true, Int64GetDatum(counts[COUNTER_ROWS_PASSED]));
	set_value(row, COLUMN_OUTAGES, true, Int64GetDatum(counts[COUNTER_OUTAGES]));
	set_value(row, COLUMN_ROUND_TRIPS, true, Int64GetDatum(counts[COUNTER_ROUND_TRIPS]));
	set_value(row, COLUMN_WAIT_MS, true,
	          Float8GetDatum((double) counts[COUNTER_WAIT_US] / US_PER_MS));
	set_value(row, COLUMN_LATENCY_MS, report->latency_ms >= 0, Float8GetDatum(report->latency_ms));
	set_text(row, COLUMN_MEMORY, report->memory);
	set_text(row, COLUMN_PUBLISHER, report->publisher);
}

/* All columns are NULL for a filter that has gone, or that the caller has no right on. */
Datum
filter_status_row(FunctionCallInfo fcinfo, void (*examine_guard)(Oid table_id))
{
	Oid table_id = PG_GETARG_OID(0);
	Failures *failures = fcinfo->flinfo->fn_extra;
	Report *report = palloc(sizeof(Report));
	bool is_missing = false;
	TupleDesc columns;
	Row row;

	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	*report = (Report){relation_sql_name(table_id), .latency_ms = -1, .lag_us = -1};
	if (pg_class_aclcheck_ext(table_id, GetUserId(), ANY_RIGHT, &is_missing) != ACLCHECK_OK)
		PG_RETURN_NULL();
	if (failures == NULL)
	{
		failures = MemoryContextAllocZero(fcinfo->flinfo->fn_mcxt, sizeof(Failures));
		failures->context = fcinfo->flinfo->fn_mcxt;
		fcinfo->flinfo->fn_extra = failures;
	}

	examine_safely((StatusCall){table_id, failures, examine_guard, report});
	if (report->is_gone)
		PG_RETURN_NULL();
	if (!PG_ARGISNULL(1))
		report_problem(report, STATE_UNGUARDED, "Rows can reach its table unchecked.",
		               text_to_cstring(PG_GETARG_TEXT_PP(1)));

	fill_row(&row, report);
	if (get_call_result_type(fcinfo, NULL, &columns) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	PG_RETURN_DATUM(
		HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), row.values, row.nulls)));
}
