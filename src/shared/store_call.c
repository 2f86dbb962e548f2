/*
 * store_call.c
 *	  Calling a filter's store, and what becomes of its errors.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "options/settings.h"
#include "shared/register.h"
#include "shared/store_call.h"
#include "store/store.h"
#include "util/clock.h"

static void
count_round_trips(const Handle *handle, const RedisStats *before)
{
	if (handle->counters == NULL)
		return;
	counters_add(handle->counters, COUNTER_ROUND_TRIPS,
	             redis_stats.round_trips - before->round_trips);
	counters_add(handle->counters, COUNTER_WAIT_US, redis_stats.wait_us - before->wait_us);
}

static void
run_task(const Handle *handle, int timeout_ms, bool checks_register, StoreTask task, void *argument)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis task", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	StoreCall call = {
		.store = handle->filter->store,
		.redis = {handle->deployment->redis, timeout_ms, STAKE_MARKS},
		.generation = handle->filter->generation,
		.history = handle->options.history,
		.options = &handle->options,
		.name = handle->name,
		.sql_name = handle->sql_name,
		.statement = GetCurrentStatementStartTimestamp(),
		.lease_ms = filter_settings.draft_lease_ms,
		.bitmap_memory = (size_t) filter_settings.cache_size_kb * 1024,
	};
	RedisStats before = redis_stats;

	PG_TRY();
	{
		if (checks_register)
			register_check(&call, handle);
		task(&call, argument);
	}
	PG_FINALLY();
	{
		redis_set_rider(&call.redis, NULL);
		count_round_trips(handle, &before);
	}
	PG_END_TRY();
	filter_stats.bytes_copied += call.bytes_copied;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

void
store_call_run(const Handle *handle, StoreTask task, void *argument)
{
	run_task(handle, filter_settings.timeout_ms, true, task, argument);
}

void
store_call_unchecked(const Handle *handle, StoreTask task, void *argument)
{
	run_task(handle, filter_settings.timeout_ms, false, task, argument);
}

static ErrorData *
try_task(const Handle *handle, int timeout_ms, bool checks_register, StoreTask task, void *argument,
         bool (*catches)(const ErrorData *error))
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch = AllocSetContextCreate(caller, "bloomredis try", ALLOCSET_SMALL_SIZES);
	uint32 holdoff = InterruptHoldoffCount;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		MemoryContextSwitchTo(scratch);
		run_task(handle, timeout_ms, checks_register, task, argument);
		MemoryContextSwitchTo(caller);
		MemoryContextDelete(scratch);
	}
	PG_CATCH();
	{
		/* First, since the error may be that memory has run out. */
		MemoryContextSwitchTo(caller);
		MemoryContextDelete(scratch);
		error = CopyErrorData();
		if (!catches(error))
			PG_RE_THROW();
		FlushErrorState();
		InterruptHoldoffCount = holdoff;
	}
	PG_END_TRY();
	return error;
}

ErrorData *
store_call_try(const Handle *handle, int timeout_ms, StoreTask task, void *argument,
               bool (*catches)(const ErrorData *error))
{
	return try_task(handle, timeout_ms, false, task, argument, catches);
}

void
store_task_refresh(StoreCall *call, void *argument)
{
	call->store->methods->refresh(call);
}

/* ----
 * Letting rows through while Redis fails, for a filter with on_error 'pass'.
 * ----
 */

/*
 * During an outage Redis is tried now and then, with a short timeout that
 * doubles in case the link is slow.  The pauses keep the time lost to a tenth.
 */
#define FIRST_PROBE_MS 25
#define MAX_PROBE_MS 1000
#define MIN_PAUSE_US (250 * US_PER_MS)
#define MAX_PAUSE_US (60 * US_PER_SECOND)
#define PAUSE_FACTOR 10

/* When Redis is next to be tried, and for how long. */
typedef struct Backoff
{
	int64 retry_at_us; /* 0 if it is in order */
	int probe_ms;
} Backoff;

/* A filter has one of these while either kind of access is out. */
typedef struct Outage
{
	Backoff reads;
	Backoff writes;
	bool loss_announced; /* a warning has said that only a rebuild will end it */
} Outage;

/* Whether waiting may cure an error.  It will not cure a mistake in the set-up. */
static bool
is_outage(const ErrorData *error)
{
	int sqlstate = error->sqlerrcode;

	if (!redis_error_is_ours(error))
		return false;
	return ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_CONNECTION_EXCEPTION ||
	       sqlstate == ERRCODE_INSUFFICIENT_RESOURCES || sqlstate == ERRCODE_CANNOT_CONNECT_NOW ||
	       sqlstate == ERRCODE_READ_ONLY_SQL_TRANSACTION || sqlstate == ERRCODE_FILTER_LOST ||
	       sqlstate == ERRCODE_REBUILD_UNFINISHED;
}

/*
 * Ask for every block.  With one node down or one block lost, a lesser test
 * would end the outage, and the next row to need that block would begin another.
 */
static void
probe_all_blocks(StoreCall *call, void *argument)
{
	Layer *layers;
	int layer_count;

	call->store->methods->refresh(call);
	layer_count = generation_readable_layers(call->generation, &layers);
	for (int l = 0; l < layer_count; l++)
		layer_lacks_block(call, &layers[l], NULL);
}

/* Put off the next try after one that took "spent_us".  Returns whether the outage is new. */
static bool
back_off(Backoff *backoff, int64 spent_us)
{
	bool is_new = backoff->retry_at_us == 0;
	int64 pause_us = is_new ? 0 : spent_us * PAUSE_FACTOR;

	if (is_new)
		backoff->probe_ms = FIRST_PROBE_MS;
	else if (spent_us >= backoff->probe_ms * US_PER_MS / 2)
		backoff->probe_ms = Min(backoff->probe_ms * 2, MAX_PROBE_MS);
	backoff->retry_at_us = clock_us() + Min(Max(pause_us, MIN_PAUSE_US), MAX_PAUSE_US);
	return is_new;
}

/* A Redis that is full, read-only or short of replicas still answers look-ups. */
static bool
spares_reads(int sqlstate)
{
	return sqlstate == ERRCODE_INSUFFICIENT_RESOURCES || sqlstate == ERRCODE_CANNOT_CONNECT_NOW ||
	       sqlstate == ERRCODE_READ_ONLY_SQL_TRANSACTION;
}

/*
 * Only a write ends an outage of writes.  Otherwise a Redis that answers reads
 * and holds up writes would cost every transaction a timeout and a warning.
 */
static void
note_failure(const Handle *handle, bool writing, ErrorData *error, int64 spent_us)
{
	Filter *filter = handle->filter;
	Outage *outage;
	bool is_new;
	bool stops_reads;

	if (filter->outage == NULL)
		filter->outage = MemoryContextAllocZero(filter->context, sizeof(Outage));
	outage = filter->outage;
	is_new = !writing || back_off(&outage->writes, spent_us);
	stops_reads = !writing || (is_new && !spares_reads(error->sqlerrcode));

	if (stops_reads)
		is_new = back_off(&outage->reads, spent_us);
	filter_stats.outages += is_new;
	counters_add(handle->counters, COUNTER_OUTAGES, is_new);
	counters_note_outage(handle->counters, false);

	/* Redis has come back empty, so the remedy first given no longer helps. */
	if (stops_reads && error->sqlerrcode == ERRCODE_FILTER_LOST && !outage->loss_announced)
		is_new = outage->loss_announced = true;
	if (is_new)
		ereport(WARNING,
		        (errcode(error->sqlerrcode),
		         stops_reads ? errmsg("filter \"%s\" is letting every row through", handle->name)
		                     : errmsg("filter \"%s\" is not recording new values", handle->name),
		         errdetail_internal("%s", redis_error_text(error)),
		         error->hint ? errhint("%s", error->hint) : 0));
	FreeErrorData(error);
}

static void
note_success(Filter *filter, bool wrote)
{
	Outage *outage = filter->outage;

	if (wrote || outage->writes.retry_at_us == 0)
		outage_end(filter);
	else
		*outage = (Outage){.writes = outage->writes};
}

bool
store_call_unless_outage(const Handle *handle, bool writes, StoreTask task, void *argument)
{
	const Outage *outage = handle->filter->outage;
	int timeout_ms = filter_settings.timeout_ms;
	ErrorData *error = NULL;
	int64 started_us;

	if (!handle->options.pass)
	{
		store_call_run(handle, task, argument);
		return true;
	}
	if (outage != NULL &&
	    !clock_reached(Max(outage->reads.retry_at_us, writes ? outage->writes.retry_at_us : 0)))
		return false;

	started_us = clock_us();
	if (outage_is_passing(handle))
		error = store_call_try(handle, Min(outage->reads.probe_ms, timeout_ms), probe_all_blocks,
		                       NULL, is_outage);
	if (error != NULL)
		writes = false;
	else
		error = try_task(handle, timeout_ms, true, task, argument, is_outage);

	if (error != NULL)
	{
		note_failure(handle, writes, error, clock_us() - started_us);
		return false;
	}
	if (outage != NULL)
		note_success(handle->filter, writes);
	if (outage != NULL && handle->filter->outage == NULL)
		counters_note_outage(handle->counters, true);
	return true;
}

bool
outage_is_passing(const Handle *handle)
{
	const Outage *outage = handle->filter->outage;

	return handle->options.pass && outage != NULL && outage->reads.retry_at_us != 0;
}

void
outage_end(Filter *filter)
{
	if (filter->outage != NULL)
		pfree(filter->outage);
	filter->outage = NULL;
}

/* ----
 * Using Redis after a commit or an abort, where no error may be thrown.
 *
 * Nothing here can be cancelled, so the waits must not add up.  A deployment
 * that has timed out is not tried again, and each one that does so cuts the
 * timeout for the others.  Together they take at most 1.5 times the timeout.
 * ----
 */

#define CLEANUP_TIMEOUT_MS 500

typedef struct LateTask
{
	const Handle *handle;
	int timeout_ms;
	StoreTask task;
	void *argument;
	char *cause;
} LateTask;

typedef struct LateWarning
{
	int level;
	const Handle *handle;
	const char *outcome;
	const char *problem;
	const char *cause;
	const char *hint;
} LateWarning;

/* A deployment on which a task has timed out. */
typedef struct Stall
{
	const char *keyspace;
	char *cause;
} Stall;

/* Those since the end of this transaction, in its memory. */
static List *stalls;

/*
 * Past the commit record, an error that reached PostgreSQL would be a PANIC.
 * So this catches every one, even running out of memory, and allocates nothing
 * in doing so.  exit_on_error and context callbacks could each get around the catch.
 */
bool
after_end_call(void (*function)(void *), void *argument)
{
	MemoryContext caller = CurrentMemoryContext;
	ErrorContextCallback *callbacks = error_context_stack;
	uint32 holdoff = InterruptHoldoffCount;
	bool exit_on_error = ExitOnAnyError;
	volatile bool finished = true;

	ExitOnAnyError = false;
	error_context_stack = NULL;
	PG_TRY();
	{
		function(argument);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		FlushErrorState();
		finished = false;
	}
	PG_END_TRY();
	InterruptHoldoffCount = holdoff;
	error_context_stack = callbacks;
	ExitOnAnyError = exit_on_error;
	return finished;
}

static bool
any_error(const ErrorData *error)
{
	return true;
}

static void
note_stall(const LateTask *late)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Stall *stall = palloc(sizeof(Stall));

	*stall = (Stall){late->handle->deployment->keyspace, pstrdup(late->cause)};
	stalls = lappend(stalls, stall);
	MemoryContextSwitchTo(caller);
}

static void
try_late_task(void *argument)
{
	LateTask *late = argument;
	int halvings = stalls != NIL ? Min(list_length(stalls) + 1, 30) : 0;
	int timeout_ms = Max(1, late->timeout_ms >> halvings);
	int64 started_us = clock_us();
	ErrorData *error;
	ListCell *cell;

	foreach(cell, stalls)
	{
		const Stall *stall = lfirst(cell);

		if (strcmp(stall->keyspace, late->handle->deployment->keyspace) == 0)
		{
			late->cause = stall->cause;
			return;
		}
	}

	error = store_call_try(late->handle, timeout_ms, late->task, late->argument, any_error);
	if (error == NULL)
		return;
	late->cause = redis_error_text(error);

	/* A wait for replicas gives up after half of the timeout. */
	if (redis_error_is_ours(error) && clock_us() - started_us >= timeout_ms * US_PER_MS / 2)
		note_stall(late);
}

void
after_end_begin(void)
{
	stalls = NIL;
}

static const char *
run_late_task(LateTask *late)
{
	Assert(!INTERRUPTS_CAN_BE_PROCESSED());

	/* During exit an error cannot be caught, and would cut the abort short. */
	if (proc_exit_inprogress)
		return "The session is ending.";
	return after_end_call(try_late_task, late) ? late->cause : "out of memory";
}

const char *
after_end_run(const Handle *handle, StoreTask task, void *argument)
{
	return run_late_task(&(LateTask){handle, filter_settings.timeout_ms, task, argument, NULL});
}

bool
after_end_clean_up(const Handle *handle, StoreTask task, void *argument)
{
	int timeout_ms = Min(filter_settings.timeout_ms, CLEANUP_TIMEOUT_MS);

	return run_late_task(&(LateTask){handle, timeout_ms, task, argument, NULL}) == NULL;
}

/* The text is kept to ASCII, since converting it to the client's encoding could fail. */
static void
give_late_warning(void *argument)
{
	LateWarning *warning = argument;
	char *name = pstrdup(warning->handle->name);
	char *cause = pstrdup(warning->cause);

	make_printable(name);
	make_printable(cause);
	ereport(warning->level, (errmsg_internal("the transaction %s, but filter \"%s\" %s",
	                                         warning->outcome, name, warning->problem),
	                         errdetail_internal("%s", cause), errhint("%s", warning->hint)));
}

void
after_commit_warn(const Handle *handle, const char *problem, const char *cause, const char *hint)
{
	after_end_call(give_late_warning,
	               &(LateWarning){WARNING, handle, "committed", problem, cause, hint});
}

void
after_commit_log(const Handle *handle, const char *problem, const char *cause, const char *hint)
{
	after_end_call(give_late_warning,
	               &(LateWarning){LOG_SERVER_ONLY, handle, "committed", problem, cause, hint});
}

void
after_abort_warn(const Handle *handle, const char *problem, const char *cause, const char *hint)
{
	after_end_call(give_late_warning,
	               &(LateWarning){WARNING, handle, "was rolled back", problem, cause, hint});
}
