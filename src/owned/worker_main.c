/*
 * worker_main.c
 *	  The background worker, which publishes and checkpoints the owned filters that are due.
 *
 * The worker has no user of its own.  It acts as each filter's owner, with that role's user
 * mapping.  It runs no SQL, so no trigger, rule or policy on the storage comes into play.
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
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

#include "options/catalog.h"
#include "owned/checkpoint.h"
#include "owned/publish.h"
#include "util/clock.h"

#define LOAD_LOCK_TIMEOUT "1min"
#define CHECKPOINT_RETRY_US (5 * US_PER_SECOND)

/* One filter's turn in a round. */
typedef struct Task
{
	Oid table_id;
	Oid server_id;      /* of the Redis that it contacted */
	bool has_run;       /* its job did not have to wait for a lock */
	ErrorData *failure; /* of its latest step */
} Task;

static MemoryContext round_context;
static List *tasks;

/*
 * Open a filter as its owner, with a longer lock_timeout if its load is unfinished.  Clients may be
 * taking the lock one after another, each until its own load is cancelled.
 *
 * The storage is locked first, under the short timeout.  DROP TABLE and TRUNCATE of the storage
 * lock it before the filter, and it is the worker that must give way in that deadlock.
 */
static OwnedFilter *
open_filter(const Link *link)
{
	Oid table_id = link->table_id;
	int settings = NewGUCNestLevel();
	Oid storage_id = InvalidOid;
	DirectoryEntry entry;
	OwnedFilter *filter;

	SetUserIdAndSecContext(link->owner_id,
	                       SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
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

/* An earlier failure to reach the same Redis in this round, so that it costs only one timeout. */
static ErrorData *
find_outage(Oid server_id)
{
	ListCell *cell;

	foreach(cell, tasks)
	{
		const Task *other = lfirst(cell);

		if (other->server_id == server_id && other->failure != NULL &&
		    redis_error_is_unreachable(other->failure))
			return other->failure;
	}
	return NULL;
}

static void
publish_step(Task *task)
{
	PublishJob *job = publish_try_prepare(task->table_id, PUBLISH_ROUTINE);

	if (job == NULL)
	{
		schedule_retry(task->table_id);
		return;
	}

	/* This database may have replaced the original, whose readers expect to be kept current. */
	if (job->link.is_published && !job->link.is_adopted && !job->state.is_known_copy)
	{
		ereport(LOG, (errmsg("bloomredis is not publishing filter %s",
		                     relation_sql_name(task->table_id)),
		              errdetail("Its database was restored, upgraded or made from a template."),
		              errhint("If other clients should read it, call bf_publish.")));
		job->state.is_known_copy = true;
	}

	task->server_id = job->state.place.server_id;
	task->failure = OidIsValid(task->server_id) ? find_outage(task->server_id) : NULL;
	if (task->failure != NULL)
	{
		publish_note_failure(task->table_id, task->failure);
		return;
	}
	if (job->call != NULL)
		job->mirror = &open_filter(&job->link)->mirror;

	/* A TRUNCATE that waited for a frozen Redis would have every writer queue behind it. */
	UnlockRelationOid(task->table_id, AccessShareLock);
	InvalidateCatalogSnapshot();
	task->failure = publish_run(job);
	task->has_run = true;
}

static void
checkpoint_step(Task *task)
{
	OwnedFilter *filter;
	const Mirror *mirror;
	bool is_idle = false;
	Link link;

	if (!ConditionalLockRelationOid(task->table_id, AccessShareLock) ||
	    !link_read(task->table_id, &link))
		return;
	filter = open_filter(&link);
	mirror = &filter->mirror;

	/* With no more commits, nothing else would free the memory and the rows of expired values. */
	if (mirror->shared->shape.ttl_ms > 0 && mirror->layer_count > 0)
	{
		int64 slice_us = slice_ms(&mirror->shared->shape) * US_PER_MS;
		ScheduleEntry *entry = schedule_lock(task->table_id);

		entry->due_us = Min(entry->due_us, clock_us() + slice_us);
		is_idle = clock_reached(entry->changed_at_us + slice_us);
		schedule_unlock();
	}
	if (checkpoint_urgency(filter) >= 1 ||
	    (is_idle && mirror->layers[0].layer.slice < mirror_oldest_slice(mirror)))
		checkpoint_run(filter);
}

/* VACUUM acts as the table's owner by itself.  Truncating would wait for a pause in the writers. */
static void
vacuum_step(Task *task)
{
	OwnedFilter *filter = owned_find(task->table_id);
	VacuumStmt *statement = makeNode(VacuumStmt);

	if (filter->mirror.shared == NULL || !checkpoint_claim_vacuum(filter))
		return;
	statement->is_vacuumcmd = true;
	statement->rels = list_make1(makeVacuumRelation(NULL, filter->storage_id, NIL));
	statement->options = list_make2(makeDefElem("skip_locked", NULL, -1),
	                                makeDefElem("truncate", (Node *) makeString("false"), -1));
	ExecVacuum(make_parsestate(NULL), statement, true);
}

/* Run a step in a transaction of its own.  Returns false if it raised an error. */
static bool
try_step(void (*step)(Task *task), Task *task, const char *activity)
{
	volatile bool finished = true;
	Oid user_id;
	int security;

	GetUserIdAndSecContext(&user_id, &security);
	SetCurrentStatementStartTimestamp();
	pgstat_report_activity(STATE_RUNNING, activity);
	PG_TRY();
	{
		StartTransactionCommand();
		MemoryContextSwitchTo(round_context);
		step(task);
		SetUserIdAndSecContext(user_id, security);
		CommitTransactionCommand();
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
	return finished;
}

static bool
met_lock(const Task *task)
{
	return task->failure->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
	       task->failure->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED;
}

/* A failure is logged when it begins, and from then on shows only in bf_status. */
static void
log_failure(const Task *task, const char *verb)
{
	ereport(LOG, (errcode(task->failure->sqlerrcode),
	              errmsg("bloomredis could not %s the filter with OID %u in database %u", verb,
	                     task->table_id, MyDatabaseId),
	              errdetail_internal("%s", redis_error_text(task->failure)),
	              task->failure->hint != NULL ? errhint("%s", task->failure->hint) : 0));
}

/* Returns whether the filter had changes, and those were dealt with. */
static bool
publish_filter(Task *task)
{
	ScheduleEntry before = schedule_get(task->table_id);

	if (!try_step(publish_step, task, "publishing"))
	{
		if (met_lock(task))
		{
			schedule_retry(task->table_id);
			return false;
		}
		publish_note_failure(task->table_id, task->failure);
	}
	if (task->failure != NULL && before.failures == 0)
		log_failure(task, "publish");
	return before.unsent_since_us != 0 && task->has_run && task->failure == NULL;
}

static void
maintain_storage(Task *task)
{
	ScheduleEntry before = schedule_get(task->table_id);
	Problem problem = {0};
	ScheduleEntry *entry;

	/* Damaged storage would only be read, and refused, a second time. */
	if (!clock_reached(before.checkpoint_after_us) ||
	    (task->failure != NULL && task->failure->sqlerrcode == ERRCODE_DATA_CORRUPTED))
		return;
	if (!try_step(checkpoint_step, task, "checkpoint") ||
	    !try_step(vacuum_step, task, "vacuuming a filter's storage"))
	{
		if (met_lock(task))
			return;
		if (before.checkpoint_problem.sqlstate == 0)
			log_failure(task, "checkpoint");
		problem = problem_from_error(task->failure);
	}
	entry = schedule_lock(task->table_id);
	entry->checkpoint_problem = problem;
	entry->checkpoint_after_us = problem.sqlstate != 0 ? clock_us() + CHECKPOINT_RETRY_US : 0;
	schedule_unlock();
}

/* A step that fails is put off, and stops no other.  Returns whether changes were dealt with. */
static bool
run_round(void)
{
	bool had_changes = false;
	List *due;
	ListCell *cell;

	MemoryContextSwitchTo(round_context);
	due = schedule_list_due();
	tasks = NIL;

	/* Every filter is published first, since a checkpoint can take seconds. */
	foreach(cell, due)
	{
		Task *task = palloc0(sizeof(Task));

		task->table_id = lfirst_oid(cell);
		had_changes |= publish_filter(task);
		tasks = lappend(tasks, task);
	}
	foreach(cell, tasks)
		maintain_storage(lfirst(cell));

	pgstat_report_stat(false);
	pgstat_report_activity(STATE_IDLE, NULL);
	MemoryContextSwitchTo(TopMemoryContext);
	MemoryContextReset(round_context);
	return had_changes;
}

/* ----
 * The life of a worker, which workers.c describes.
 * ----
 */

/* How long a worker stays after the last change, in case there are more. */
#define LINGER_US US_PER_SECOND

/* When databases must take turns, a worker stays this long before it makes way for another. */
#define TURN_US (200 * US_PER_MS)

/* A busy worker is replaced now and then, which brings in ALTER DATABASE ... SET. */
#define LIFETIME_US (60 * US_PER_SECOND)

/* A backend starts a worker before it commits, so one that finds nothing to do waits this long. */
#define MAX_SLEEP_US (5 * US_PER_SECOND)

PGDLLEXPORT void bf_worker_main(Datum argument);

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

/* Returns InvalidOid if there is nothing left to wait for. */
static Oid
wait_for_database(void)
{
	int64 stay_until_us = clock_us() + MAX_SLEEP_US;
	Oid database_id;

	while (!OidIsValid(database_id = worker_take_database()))
	{
		int64 due_us = worker_next_due();

		if (due_us == NEVER_US && clock_reached(stay_until_us) && worker_leave(NEVER_US))
			break;
		sleep_until(due_us);
	}
	return database_id;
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

static void
work_until_idle(void)
{
	int64 started_us = clock_us();
	int64 stay_until_us = 0;

	for (;;)
	{
		int64 leave_at_us;

		if (run_round())
			stay_until_us = Min(clock_us() + LINGER_US, started_us + LIFETIME_US);
		leave_at_us = Min(stay_until_us, Max(worker_wanted_elsewhere(), started_us + TURN_US));
		if (clock_reached(leave_at_us))
			return;
		sleep_until(Min(worker_next_due(), leave_at_us));
	}
}

/* A database that refuses us has been dropped or closed.  Its next commit tries again. */
static void
on_exit_cleanup(int code, Datum argument)
{
	bool was_refused = round_context == NULL && !was_terminated;

	LWLockReleaseAll();
	worker_postpone(was_refused ? NEVER_US : clock_us() + LINGER_US / 2);
	worker_leave(0);
}

void
bf_worker_main(Datum argument)
{
	Oid database_id;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, handle_sigterm);
	BackgroundWorkerUnblockSignals();
	workers_attach();
	before_shmem_exit(on_exit_cleanup, 0);
	if (!worker_enter() || !OidIsValid(database_id = wait_for_database()))
		return;

	BackgroundWorkerInitializeConnectionByOid(database_id, InvalidOid, 0);
	round_context =
		AllocSetContextCreate(TopMemoryContext, "bloomredis worker", ALLOCSET_DEFAULT_SIZES);
	PortalContext = round_context; /* for VACUUM */
	override_settings();

	/* If no other process can start, work that is near has only this one to do it. */
	for (work_until_idle(); !worker_leave(clock_us() + LINGER_US); work_until_idle())
		sleep_until(worker_next_due());
}
