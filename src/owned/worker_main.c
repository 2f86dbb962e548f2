/*
 * worker_main.c
 *	  A database's background worker.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/vacuum.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "storage/lwlock.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

#include "options/catalog.h"
#include "owned/checkpoint.h"
#include "owned/link.h"
#include "owned/owned_filter.h"
#include "owned/publish.h"
#include "owned/workers.h"
#include "util/clock.h"

/* ----
 * What a database's background worker does for the filters that are due.
 *
 * The worker has no user of its own.  It acts as each filter's owner, with that role's user
 * mapping.  It runs no SQL, so no trigger, rule or policy on the storage comes into play.
 * ----
 */

/* About an hour of tries at clearing away a copy, whose Redis may be gone for good. */
#define MAX_WITHDRAWAL_FAILURES 900

#define LOAD_LOCK_TIMEOUT "1min"

/* One filter's turn in a round. */
typedef struct Task
{
	Oid table_id;
	Oid server_id; /* of the Redis last contacted */
	bool is_owned; /* the table exists, and could be locked */
	bool sent_changes;
	bool gives_up;      /* on clearing away a former copy */
	Oid vacuum_id;      /* the storage, if a checkpoint has left dead rows in it */
	ErrorData *failure; /* of the latest job */
} Task;

static MemoryContext round_context;
static List *tasks;

/* The worker's own view of a mirror, which stays good after the filter's lock is given up. */
static Mirror view;

/* An earlier failure to reach the same Redis in this round, so that it costs only one timeout. */
static ErrorData *
find_outage(const Task *task)
{
	ListCell *cell;

	foreach(cell, tasks)
	{
		const Task *other = lfirst(cell);

		if (other != task && other->server_id == task->server_id && other->failure != NULL &&
		    redis_error_is_unreachable(other->failure))
			return other->failure;
	}
	return NULL;
}

static void
act_as(Oid role_id)
{
	SetUserIdAndSecContext(role_id, SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
}

static void
log_error(const Task *task, const char *verb, const ErrorData *error)
{
	ereport(LOG, (errcode(error->sqlerrcode),
	              errmsg("bloomredis could not %s the filter with OID %u in database %u", verb,
	                     task->table_id, MyDatabaseId),
	              errdetail_internal("%s", redis_error_text(error)),
	              error->hint != NULL ? errhint("%s", error->hint) : 0));
}

/* A failure is logged when it begins, and from then on shows only in bf_status. */
static void
log_failure(const Task *task, const ErrorData *error)
{
	ScheduleEntry item;

	if (!schedule_get(task->table_id, &item) || item.failures <= 1)
		log_error(task, "publish", error);
}

/* This database may have replaced the original, whose readers still expect to be kept current. */
static void
log_copy(const Task *task)
{
	ereport(LOG,
	        (errmsg("bloomredis is not publishing filter %s", relation_sql_name(task->table_id)),
	         errdetail("Its database was restored, upgraded or made from a template."),
	         errhint("If other clients should read it, call bf_publish.")));
}

/*
 * Open a filter, with a longer lock_timeout if its load is unfinished.  Clients may be taking the
 * lock one after another, each until its own load is cancelled.
 *
 * The storage is locked first, under the short timeout.  DROP TABLE and TRUNCATE of the storage
 * lock it before the filter, and it is the worker that must give way in that deadlock.
 */
static OwnedFilter *
open_filter(Oid table_id)
{
	int settings = NewGUCNestLevel();
	Oid storage_id = InvalidOid;
	DirectoryEntry entry;
	OwnedFilter *filter;

	if (directory_find(table_id, &entry) && !entry.loaded)
	{
		storage_id = link_open(table_id, AccessShareLock).storage_id;
		set_config_option("lock_timeout", LOAD_LOCK_TIMEOUT, PGC_USERSET, PGC_S_SESSION,
		                  GUC_ACTION_SAVE, true, 0, false);
	}
	filter = owned_open(table_id);
	if (OidIsValid(storage_id))
		UnlockRelationOid(storage_id, AccessShareLock);
	AtEOXact_GUC(true, settings);
	return filter;
}

static void
send_filter(Task *task, const PublishTarget *target)
{
	PublishJob *job = publish_prepare(task->table_id, target, PUBLISH_ROUTINE);
	ErrorData *outage = find_outage(task);

	if (outage != NULL)
	{
		publish_note_failure(task->table_id, outage);
		return;
	}
	if (!mirror_attach(&view, open_filter(task->table_id)->mirror.region.id))
	{
		schedule_retry(task->table_id);
		return;
	}

	/* A TRUNCATE that waited for a frozen Redis would have every writer queue behind it. */
	UnlockRelationOid(task->table_id, AccessShareLock);
	InvalidateCatalogSnapshot();
	task->failure = publish_run(job, &view);
	if (task->failure != NULL)
		log_failure(task, task->failure);
}

static void
publish_job(Task *task)
{
	int64 started_us = clock_us();
	ScheduleEntry item;
	PublishTarget target;

	if (!owned_try_lock(task->table_id, OWNED_LOCK_PUBLISH, ExclusiveLock) ||
	    !ConditionalLockRelationOid(task->table_id, AccessShareLock))
	{
		schedule_retry(task->table_id);
		return;
	}
	schedule_get(task->table_id, &item);
	task->is_owned = publish_target_read(task->table_id, &target);
	if (!task->is_owned || !target.is_adopted)
	{
		if (task->is_owned && target.is_wanted && item.state.status != PUBLISH_STATUS_COPY)
			log_copy(task);
		publish_state_move(&item.state, NULL);
		item.state.status = PUBLISH_STATUS_COPY;
		schedule_put_state(task->table_id, &item.state);
		if (!OidIsValid(item.state.abandoned.server_id))
			schedule_succeed(task->table_id, started_us, US_PER_SECOND, NEVER_US);
	}
	else
	{
		task->server_id = target.place.server_id;
		act_as(target.place.role_id);
		send_filter(task, &target);
		task->sent_changes = item.unsent_since_us != 0 && item.failures == 0 &&
		                     task->failure == NULL && find_outage(task) == NULL;
	}
}

static void
withdraw_job(Task *task)
{
	int64 started_us = clock_us();
	ScheduleEntry item;
	PublishState *state = &item.state;
	PublishTarget target;

	/* The locks show that a move or a drop has been committed or rolled back. */
	if (!owned_try_lock(task->table_id, OWNED_LOCK_PUBLISH, ExclusiveLock) ||
	    !ConditionalLockRelationOid(task->table_id, AccessShareLock))
		return;
	schedule_get(task->table_id, &item);
	task->is_owned = publish_target_read(task->table_id, &target);
	publish_state_move(state, task->is_owned && target.is_adopted ? &target.place : NULL);
	UnlockRelationOid(task->table_id, AccessShareLock);

	if (OidIsValid(state->abandoned.server_id) && !task->gives_up &&
	    item.failures < MAX_WITHDRAWAL_FAILURES)
	{
		task->server_id = state->abandoned.server_id;
		if (task->failure != NULL || find_outage(task) != NULL)
		{
			if (!OidIsValid(state->place.server_id))
				schedule_postpone(task->table_id);
			return;
		}
		publish_withdraw(task->table_id, &state->abandoned);
	}
	state->abandoned = (Place){0};
	schedule_put_state(task->table_id, state);
	if (!task->is_owned)
		schedule_remove(task->table_id);
	else if (!OidIsValid(state->place.server_id))
		schedule_succeed(task->table_id, started_us, 0, NEVER_US);
}

/* With no more commits, nothing else would free the memory and the rows of expired values. */
static bool
is_idle_with_expired_layer(const OwnedFilter *filter)
{
	const Mirror *mirror = &filter->mirror;
	ScheduleEntry item;

	return mirror->layer_count > 0 && mirror->layers[0].layer.slice < mirror_oldest_slice(mirror) &&
	       schedule_get(filter->table_id, &item) &&
	       clock_reached(item.changed_at_us + slice_ms(&mirror->shared->shape) * US_PER_MS);
}

/* Returns NULL if the filter is locked or gone. */
static OwnedFilter *
open_as_owner(const Task *task)
{
	PublishTarget target;

	if (!ConditionalLockRelationOid(task->table_id, AccessShareLock) ||
	    !publish_target_read(task->table_id, &target))
		return NULL;
	act_as(target.place.role_id);
	return open_filter(task->table_id);
}

static void
checkpoint_job(Task *task)
{
	OwnedFilter *filter = open_as_owner(task);

	if (filter == NULL)
		return;
	if (checkpoint_urgency(filter) >= 1 || is_idle_with_expired_layer(filter))
		checkpoint_run(filter);
	if (filter->mirror.shared->shape.ttl_ms > 0 && filter->mirror.layer_count > 0)
		schedule_return_by(task->table_id,
		                   clock_us() + slice_ms(&filter->mirror.shared->shape) * US_PER_MS);
}

static void
plan_vacuum_job(Task *task)
{
	OwnedFilter *filter = open_as_owner(task);

	if (filter != NULL && checkpoint_claim_vacuum(filter))
		task->vacuum_id = filter->storage_id;
}

/* VACUUM acts as the table's owner by itself.  Truncating would wait for a pause in the writers. */
static void
vacuum_job(Task *task)
{
	VacuumStmt *statement = makeNode(VacuumStmt);
	MemoryContext portal = PortalContext;

	statement->is_vacuumcmd = true;
	statement->rels = list_make1(makeVacuumRelation(NULL, task->vacuum_id, NIL));
	statement->options = list_make2(makeDefElem("skip_locked", NULL, -1),
	                                makeDefElem("truncate", (Node *) makeString("false"), -1));
	PortalContext = round_context;
	ExecVacuum(make_parsestate(NULL), statement, true);
	PortalContext = portal;
}

static void
run_in_transaction(void (*step)(Task *task), Task *task)
{
	Oid user_id;
	int security;

	GetUserIdAndSecContext(&user_id, &security);
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	MemoryContextSwitchTo(round_context);
	step(task);
	SetUserIdAndSecContext(user_id, security);
	CommitTransactionCommand();
}

/* Returns false if the job raised an error. */
static bool
try_job(void (*step)(Task *task), Task *task, const char *activity)
{
	volatile bool finished = true;

	pgstat_report_activity(STATE_RUNNING, activity);
	PG_TRY();
	{
		run_in_transaction(step, task);
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS();
		MemoryContextSwitchTo(round_context);
		task->failure = CopyErrorData();
		FlushErrorState();
		AbortOutOfAnyTransaction();
		RESUME_INTERRUPTS();
		finished = false;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(round_context);
	mirror_detach(&view);
	return finished;
}

static bool
met_lock(const Task *task)
{
	return task->failure->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
	       task->failure->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED;
}

static bool
try_redis_job(void (*step)(Task *task), Task *task, const char *activity)
{
	if (try_job(step, task, activity))
		return true;
	if (met_lock(task))
		schedule_retry(task->table_id);
	else
	{
		publish_note_failure(task->table_id, task->failure);
		log_failure(task, task->failure);
	}
	return false;
}

static void
maintain_storage(Task *task)
{
	ScheduleEntry item;
	char *problem;

	if (!schedule_get(task->table_id, &item) || !clock_reached(item.maintenance_after_us))
		return;
	if (try_job(checkpoint_job, task, "checkpoint") &&
	    try_job(plan_vacuum_job, task, "checkpoint") &&
	    (!OidIsValid(task->vacuum_id) || try_job(vacuum_job, task, "vacuuming a filter's storage")))
	{
		schedule_note_maintenance(task->table_id, NULL);
		return;
	}
	if (met_lock(task))
		return;
	if (item.maintenance_problem[0] == '\0')
		log_error(task, "checkpoint", task->failure);
	problem = redis_error_text(task->failure);
	make_printable(problem);
	schedule_note_maintenance(task->table_id, problem);
}

static bool
has_anything_to_clear(const Task *task)
{
	ScheduleEntry item;

	return schedule_get(task->table_id, &item) &&
	       (!task->is_owned || OidIsValid(item.state.abandoned.server_id));
}

/* Waiting cures an outage, but not a wrong password or a key that the Redis user may not touch. */
static void
clear_away(Task *task)
{
	const char *activity = "removing a published copy";

	if (try_redis_job(withdraw_job, task, activity) || redis_error_is_unreachable(task->failure) ||
	    met_lock(task))
		return;
	task->gives_up = true;
	try_redis_job(withdraw_job, task, activity);
}

static List *
list_due_filters(void)
{
	DueFilter *filters = palloc(MAX_SCHEDULE_ENTRIES * sizeof(DueFilter));
	int count = schedule_list_due(filters);
	List *due = NIL;

	for (int i = 0; i < count; i++)
	{
		Task *task;

		if (filters[i].database_id != MyDatabaseId || !clock_reached(filters[i].due_us))
			continue;
		task = palloc0(sizeof(Task));
		task->table_id = filters[i].table_id;
		due = lappend(due, task);
	}
	return due;
}

/*
 * Publish, clear away and checkpoint, each in a transaction of its own.  A job that fails is put
 * off, and does not stop the others.  Returns whether any filter had changes that were dealt with.
 */
static bool
worker_run_jobs(void)
{
	bool sent_changes = false;
	ListCell *cell;

	if (round_context == NULL)
		round_context =
			AllocSetContextCreate(TopMemoryContext, "bloomredis worker", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(round_context);
	tasks = list_due_filters();

	/* Every filter is published first, since a checkpoint can take seconds. */
	foreach(cell, tasks)
	{
		Task *task = lfirst(cell);

		if (try_redis_job(publish_job, task, "publishing") && has_anything_to_clear(task))
			clear_away(task);
		sent_changes |= task->sent_changes;
	}
	foreach(cell, tasks)
	{
		Task *task = lfirst(cell);

		/* Damaged storage would only be read, and refused, a second time. */
		if (task->is_owned &&
		    (task->failure == NULL || task->failure->sqlerrcode != ERRCODE_DATA_CORRUPTED))
			maintain_storage(task);
	}

	pgstat_report_stat(false);
	pgstat_report_activity(STATE_IDLE, NULL);
	MemoryContextSwitchTo(TopMemoryContext);
	MemoryContextReset(round_context);
	return sent_changes;
}

/* ----
 * The life of a background worker.
 *
 * A worker that is connected to a database keeps it from being dropped, renamed or copied.  So it
 * leaves as soon as it is idle, and later tasks (audits, and retries while Redis is down)
 * are left to the timer.  That is one process for the whole server, connected to no database, which
 * only starts workers.  If there is no room for one, the timer becomes that worker itself.
 * ----
 */

/* How long a worker stays after the last change, in case there are more. */
#define LINGER_US US_PER_SECOND

/* When databases must take turns, a worker stays this long before it makes way for another. */
#define TURN_US (200 * US_PER_MS)

/* A busy worker is replaced now and then, which brings in ALTER DATABASE ... SET. */
#define LIFETIME_US (60 * US_PER_SECOND)

/* The timer looks this often for a worker that never started. */
#define MAX_SLEEP_US (5 * US_PER_SECOND)

typedef enum Stage
{
	STAGE_TIMER,
	STAGE_CONNECTING,
	STAGE_WORKING,
	STAGE_FINISHED
} Stage;

PGDLLEXPORT void bf_worker_main(Datum argument);

static Stage stage;
static Oid my_database_id;
static volatile sig_atomic_t was_terminated;

static void
handle_sigterm(SIGNAL_ARGS)
{
	was_terminated = true;
	die(postgres_signal_arg);
}

static void
sleep_until(int64 time_us)
{
	int64 sleep_us = Min(time_us - clock_us(), MAX_SLEEP_US);

	if (sleep_us > 0)
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
		                 (sleep_us + US_PER_MS - 1) / US_PER_MS, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

/* The first filter due in a database, or with InvalidOid in any that has no worker. */
static DueFilter
next_due(Oid database_id)
{
	static DueFilter filters[MAX_SCHEDULE_ENTRIES];
	DueFilter next = {.due_us = NEVER_US};

	for (int i = schedule_list_due(filters) - 1; i >= 0; i--)
	{
		Oid found_id = filters[i].database_id;

		if (filters[i].due_us < next.due_us &&
		    (OidIsValid(database_id) ? found_id == database_id : !worker_is_running(found_id)))
			next = filters[i];
	}
	return next;
}

/* Have the timer see to the tasks that no worker will.  False if it cannot be started. */
static bool
hand_over_to_timer(void)
{
	if (next_due(InvalidOid).due_us == NEVER_US)
		return true;
	if (!worker_launch(InvalidOid, LAUNCHED_BY_TIMER))
		return false;
	worker_wake(InvalidOid);
	return true;
}

/* Returns the database whose worker this process has become, or InvalidOid if it is not needed. */
static Oid
run_timer(void)
{
	while (worker_take_slot(InvalidOid))
	{
		DueFilter next;

		while ((next = next_due(InvalidOid)).due_us != NEVER_US)
		{
			if (clock_reached(next.due_us) &&
			    (workers_are_at_limit() || !worker_launch(next.database_id, LAUNCHED_BY_TIMER)))
			{
				worker_leave_slot();
				return next.database_id;
			}
			sleep_until(next.due_us);
		}

		/* Stay a while: a worker that has just started will soon have tasks to hand over. */
		sleep_until(clock_us() + MAX_SLEEP_US);
		worker_leave_slot();
		if (next_due(InvalidOid).due_us == NEVER_US)
			break;
	}
	return InvalidOid;
}

/* The database's and the superuser's settings must not change what the jobs do. */
static void
override_settings(void)
{
	static const char *const settings[][2] = {
		{"default_transaction_isolation", "read committed"},
		{"default_transaction_read_only", "off"},
		{"exit_on_error", "off"},
		{"lock_timeout", "500ms"}, /* so that we, and not a client, give way in a deadlock */
		{"search_path", ""},
		{"synchronous_commit", "local"},
		{"transaction_timeout", "0"},
	};

	for (size_t i = 0; i < lengthof(settings); i++)
	{
		if (GetConfigOption(settings[i][0], true, false) != NULL)
			SetConfigOption(settings[i][0], settings[i][1], PGC_SUSET, PGC_S_OVERRIDE);
	}
}

/* When this worker must leave, so that a database which has none gets its turn. */
static int64
end_of_turn_us(int64 started_us)
{
	if (!workers_are_at_limit() || worker_is_running(InvalidOid))
		return NEVER_US;
	return Max(next_due(InvalidOid).due_us, started_us + TURN_US);
}

static void
work_until_idle(int64 stay_until_us)
{
	int64 started_us = clock_us();

	for (;;)
	{
		int64 leave_at_us;

		if (worker_run_jobs())
			stay_until_us = Min(clock_us() + LINGER_US, started_us + LIFETIME_US);
		leave_at_us = Min(stay_until_us, end_of_turn_us(started_us));
		if (clock_reached(leave_at_us))
			return;
		sleep_until(Min(next_due(MyDatabaseId).due_us, leave_at_us));
	}
}

static void
run_worker(LaunchReason reason)
{
	int64 stay_until_us = reason == LAUNCHED_BY_WRITER ? clock_us() + LINGER_US : 0;

	stage = STAGE_CONNECTING;
	BackgroundWorkerInitializeConnectionByOid(my_database_id, InvalidOid, 0);
	stage = STAGE_WORKING;
	override_settings();
	do
	{
		work_until_idle(stay_until_us);
		worker_leave_slot();
		stay_until_us = next_due(MyDatabaseId).due_us;

		/* With no timer, a task that is near has only this process to do it. */
	} while (!hand_over_to_timer() && stay_until_us < clock_us() + LINGER_US &&
	         worker_take_slot(MyDatabaseId));
}

static void
on_exit_cleanup(int code, Datum argument)
{
	LWLockReleaseAll();

	/* A database that refuses us has been dropped or closed.  Its next commit tries again. */
	if (stage == STAGE_CONNECTING && !was_terminated)
		schedule_delay(my_database_id, NEVER_US);
	else if (stage == STAGE_CONNECTING || stage == STAGE_WORKING)
		schedule_delay(my_database_id, clock_us() + LINGER_US / 2);
	worker_leave_slot();
	if (stage == STAGE_CONNECTING || stage == STAGE_WORKING)
		hand_over_to_timer();
}

void
bf_worker_main(Datum argument)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, handle_sigterm);
	BackgroundWorkerUnblockSignals();
	workers_attach();
	before_shmem_exit(on_exit_cleanup, 0);

	my_database_id = DatumGetObjectId(argument);
	if (!OidIsValid(my_database_id))
		my_database_id = run_timer();
	if (OidIsValid(my_database_id) && worker_take_slot(my_database_id))
		run_worker((LaunchReason) MyBgworkerEntry->bgw_extra[0]);
	stage = STAGE_FINISHED;
}
