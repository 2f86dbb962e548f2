/*
 * worker_main.c
 *	  A database's background worker.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/vacuum.h"
#include "fmgr.h"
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
#define MAX_WITHDRAWAL_SETBACKS 900

#define LOAD_LOCK_TIMEOUT "1min"

/* One filter's turn in a round. */
typedef struct Visit
{
	Oid table_id;
	Oid server_id; /* of the Redis last contacted */
	bool is_owned; /* the table exists, and could be locked */
	bool sent_changes;
	bool gives_up;      /* on clearing away a former copy */
	Oid vacuum_id;      /* the storage, if a checkpoint has left dead rows in it */
	ErrorData *failure; /* of the latest job */
} Visit;

static MemoryContext round_context;
static List *visits;

/* The worker's own view of a mirror, which stays good after the filter's lock is given up. */
static Mirror view;

/* An earlier failure to reach the same Redis in this round, so that it costs only one timeout. */
static ErrorData *
find_outage(const Visit *visit)
{
	ListCell *cell;

	foreach(cell, visits)
	{
		const Visit *other = lfirst(cell);

		if (other != visit && other->server_id == visit->server_id && other->failure != NULL &&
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
log_error(const Visit *visit, const char *verb, const ErrorData *error)
{
	ereport(LOG, (errcode(error->sqlerrcode),
	              errmsg("bloomredis could not %s the filter with OID %u in database %u", verb,
	                     visit->table_id, MyDatabaseId),
	              errdetail_internal("%s", redis_error_text(error)),
	              error->hint != NULL ? errhint("%s", error->hint) : 0));
}

/* A failure is logged when it begins, and from then on shows only in bf_status. */
static void
log_failure(const Visit *visit, const ErrorData *error)
{
	AgendaItem item;

	if (!agenda_get(visit->table_id, &item) || item.setbacks <= 1)
		log_error(visit, "publish", error);
}

/* This database may have replaced the original, whose readers still expect to be kept current. */
static void
log_copy(const Visit *visit)
{
	ereport(LOG,
	        (errmsg("bloomredis is not publishing filter %s", relation_sql_name(visit->table_id)),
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
send_filter(Visit *visit, const PublishTarget *target)
{
	PublishJob *job = publish_prepare(visit->table_id, target, PUBLISH_ROUTINE);
	ErrorData *outage = find_outage(visit);

	if (outage != NULL)
	{
		publish_note_failure(visit->table_id, outage);
		return;
	}
	if (!mirror_attach(&view, open_filter(visit->table_id)->mirror.region.id))
	{
		agenda_retry(visit->table_id);
		return;
	}

	/* A TRUNCATE that waited for a frozen Redis would have every writer queue behind it. */
	UnlockRelationOid(visit->table_id, AccessShareLock);
	InvalidateCatalogSnapshot();
	visit->failure = publish_run(job, &view);
	if (visit->failure != NULL)
		log_failure(visit, visit->failure);
}

static void
publish_job(Visit *visit)
{
	int64 started_us = clock_us();
	AgendaItem item;
	PublishTarget target;

	if (!owned_try_lock(visit->table_id, OWNED_LOCK_PUBLISH, ExclusiveLock) ||
	    !ConditionalLockRelationOid(visit->table_id, AccessShareLock))
	{
		agenda_retry(visit->table_id);
		return;
	}
	agenda_get(visit->table_id, &item);
	visit->is_owned = publish_target_read(visit->table_id, &target);
	if (!visit->is_owned || !target.is_adopted)
	{
		if (visit->is_owned && target.is_wanted && item.state.standing != STANDING_COPY)
			log_copy(visit);
		publish_state_move(&item.state, NULL);
		item.state.standing = STANDING_COPY;
		agenda_put_state(visit->table_id, &item.state);
		if (!OidIsValid(item.state.abandoned.server_id))
			agenda_succeed(visit->table_id, started_us, US_PER_SECOND, NEVER_US);
	}
	else
	{
		visit->server_id = target.place.server_id;
		act_as(target.place.role_id);
		send_filter(visit, &target);
		visit->sent_changes = item.unsent_since_us != 0 && item.setbacks == 0 &&
		                      visit->failure == NULL && find_outage(visit) == NULL;
	}
}

static void
withdraw_job(Visit *visit)
{
	int64 started_us = clock_us();
	AgendaItem item;
	PublishState *state = &item.state;
	PublishTarget target;

	/* The locks show that a move or a drop has been committed or rolled back. */
	if (!owned_try_lock(visit->table_id, OWNED_LOCK_PUBLISH, ExclusiveLock) ||
	    !ConditionalLockRelationOid(visit->table_id, AccessShareLock))
		return;
	agenda_get(visit->table_id, &item);
	visit->is_owned = publish_target_read(visit->table_id, &target);
	publish_state_move(state, visit->is_owned && target.is_adopted ? &target.place : NULL);
	UnlockRelationOid(visit->table_id, AccessShareLock);

	if (OidIsValid(state->abandoned.server_id) && !visit->gives_up &&
	    item.setbacks < MAX_WITHDRAWAL_SETBACKS)
	{
		visit->server_id = state->abandoned.server_id;
		if (visit->failure != NULL || find_outage(visit) != NULL)
		{
			if (!OidIsValid(state->place.server_id))
				agenda_postpone(visit->table_id);
			return;
		}
		publish_withdraw(visit->table_id, &state->abandoned);
	}
	state->abandoned = (Place){0};
	agenda_put_state(visit->table_id, state);
	if (!visit->is_owned)
		agenda_remove(visit->table_id);
	else if (!OidIsValid(state->place.server_id))
		agenda_succeed(visit->table_id, started_us, 0, NEVER_US);
}

/* With no more commits, nothing else would free the memory and the rows of expired values. */
static bool
is_idle_with_expired_layer(const OwnedFilter *filter)
{
	const Mirror *mirror = &filter->mirror;
	AgendaItem item;

	return mirror->layer_count > 0 && mirror->layers[0].layer.slice < mirror_oldest_slice(mirror) &&
	       agenda_get(filter->table_id, &item) &&
	       clock_reached(item.changed_at_us + slice_ms(&mirror->shared->shape) * US_PER_MS);
}

/* Returns NULL if the filter is locked or gone. */
static OwnedFilter *
open_as_owner(const Visit *visit)
{
	PublishTarget target;

	if (!ConditionalLockRelationOid(visit->table_id, AccessShareLock) ||
	    !publish_target_read(visit->table_id, &target))
		return NULL;
	act_as(target.place.role_id);
	return open_filter(visit->table_id);
}

static void
checkpoint_job(Visit *visit)
{
	OwnedFilter *filter = open_as_owner(visit);

	if (filter == NULL)
		return;
	if (checkpoint_urgency(filter) >= 1 || is_idle_with_expired_layer(filter))
		checkpoint_run(filter);
	if (filter->mirror.shared->shape.ttl_ms > 0 && filter->mirror.layer_count > 0)
		agenda_return_by(visit->table_id,
		                 clock_us() + slice_ms(&filter->mirror.shared->shape) * US_PER_MS);
}

static void
plan_vacuum_job(Visit *visit)
{
	OwnedFilter *filter = open_as_owner(visit);

	if (filter != NULL && checkpoint_claim_vacuum(filter))
		visit->vacuum_id = filter->storage_id;
}

/* VACUUM acts as the table's owner by itself.  Truncating would wait for a pause in the writers. */
static void
vacuum_job(Visit *visit)
{
	VacuumStmt *statement = makeNode(VacuumStmt);
	MemoryContext portal = PortalContext;

	statement->is_vacuumcmd = true;
	statement->rels = list_make1(makeVacuumRelation(NULL, visit->vacuum_id, NIL));
	statement->options = list_make2(makeDefElem("skip_locked", NULL, -1),
	                                makeDefElem("truncate", (Node *) makeString("false"), -1));
	PortalContext = round_context;
	ExecVacuum(make_parsestate(NULL), statement, true);
	PortalContext = portal;
}

static void
run_in_transaction(void (*job)(Visit *visit), Visit *visit)
{
	Oid user_id;
	int security;

	GetUserIdAndSecContext(&user_id, &security);
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	MemoryContextSwitchTo(round_context);
	job(visit);
	SetUserIdAndSecContext(user_id, security);
	CommitTransactionCommand();
}

/* Returns false if the job raised an error. */
static bool
try_job(void (*job)(Visit *visit), Visit *visit, const char *activity)
{
	volatile bool finished = true;

	pgstat_report_activity(STATE_RUNNING, activity);
	PG_TRY();
	{
		run_in_transaction(job, visit);
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS();
		MemoryContextSwitchTo(round_context);
		visit->failure = CopyErrorData();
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
met_lock(const Visit *visit)
{
	return visit->failure->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
	       visit->failure->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED;
}

static bool
try_redis_job(void (*job)(Visit *visit), Visit *visit, const char *activity)
{
	if (try_job(job, visit, activity))
		return true;
	if (met_lock(visit))
		agenda_retry(visit->table_id);
	else
	{
		publish_note_failure(visit->table_id, visit->failure);
		log_failure(visit, visit->failure);
	}
	return false;
}

static void
keep_up_storage(Visit *visit)
{
	AgendaItem item;
	char *problem;

	if (!agenda_get(visit->table_id, &item) || !clock_reached(item.upkeep_after_us))
		return;
	if (try_job(checkpoint_job, visit, "checkpoint") &&
	    try_job(plan_vacuum_job, visit, "checkpoint") &&
	    (!OidIsValid(visit->vacuum_id) ||
	     try_job(vacuum_job, visit, "vacuuming a filter's storage")))
	{
		agenda_note_upkeep(visit->table_id, NULL);
		return;
	}
	if (met_lock(visit))
		return;
	if (item.upkeep_problem[0] == '\0')
		log_error(visit, "checkpoint", visit->failure);
	problem = redis_error_text(visit->failure);
	make_printable(problem);
	agenda_note_upkeep(visit->table_id, problem);
}

static bool
has_anything_to_clear(const Visit *visit)
{
	AgendaItem item;

	return agenda_get(visit->table_id, &item) &&
	       (!visit->is_owned || OidIsValid(item.state.abandoned.server_id));
}

/* Waiting cures an outage, but not a wrong password or a key that the Redis user may not touch. */
static void
clear_away(Visit *visit)
{
	const char *activity = "removing a published copy";

	if (try_redis_job(withdraw_job, visit, activity) ||
	    redis_error_is_unreachable(visit->failure) || met_lock(visit))
		return;
	visit->gives_up = true;
	try_redis_job(withdraw_job, visit, activity);
}

static List *
list_due_filters(void)
{
	Appointment *appointments = palloc(MAX_AGENDA_ITEMS * sizeof(Appointment));
	int count = agenda_appointments(appointments);
	List *due = NIL;

	for (int i = 0; i < count; i++)
	{
		Visit *visit;

		if (appointments[i].database_id != MyDatabaseId || !clock_reached(appointments[i].due_us))
			continue;
		visit = palloc0(sizeof(Visit));
		visit->table_id = appointments[i].table_id;
		due = lappend(due, visit);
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
	visits = list_due_filters();

	/* Every filter is published first, since a checkpoint can take seconds. */
	foreach(cell, visits)
	{
		Visit *visit = lfirst(cell);

		if (try_redis_job(publish_job, visit, "publishing") && has_anything_to_clear(visit))
			clear_away(visit);
		sent_changes |= visit->sent_changes;
	}
	foreach(cell, visits)
	{
		Visit *visit = lfirst(cell);

		/* Damaged storage would only be read, and refused, a second time. */
		if (visit->is_owned &&
		    (visit->failure == NULL || visit->failure->sqlerrcode != ERRCODE_DATA_CORRUPTED))
			keep_up_storage(visit);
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
 * leaves as soon as it is idle, and later appointments (audits, and retries while Redis is down)
 * are kept by the timer.  That is one process for the whole server, connected to no database, which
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

/* The first appointment in a database, or with InvalidOid in any that has no worker. */
static Appointment
next_appointment(Oid database_id)
{
	static Appointment appointments[MAX_AGENDA_ITEMS];
	Appointment next = {.due_us = NEVER_US};

	for (int i = agenda_appointments(appointments) - 1; i >= 0; i--)
	{
		Oid found_id = appointments[i].database_id;

		if (appointments[i].due_us < next.due_us &&
		    (OidIsValid(database_id) ? found_id == database_id : !worker_is_on_duty(found_id)))
			next = appointments[i];
	}
	return next;
}

/* Have the timer keep the appointments that no worker will.  False if it cannot be started. */
static bool
hand_over_to_timer(void)
{
	if (next_appointment(InvalidOid).due_us == NEVER_US)
		return true;
	if (!worker_summon(InvalidOid, SUMMONS_TIMER))
		return false;
	worker_nudge(InvalidOid);
	return true;
}

/* Returns the database whose worker this process has become, or InvalidOid if it is not needed. */
static Oid
run_timer(void)
{
	while (worker_take_duty(InvalidOid))
	{
		Appointment next;

		while ((next = next_appointment(InvalidOid)).due_us != NEVER_US)
		{
			if (clock_reached(next.due_us) &&
			    (workers_are_at_limit() || !worker_summon(next.database_id, SUMMONS_TIMER)))
			{
				worker_leave_duty();
				return next.database_id;
			}
			sleep_until(next.due_us);
		}

		/* Stay a while: a worker that has just started will soon have appointments to hand over. */
		sleep_until(clock_us() + MAX_SLEEP_US);
		worker_leave_duty();
		if (next_appointment(InvalidOid).due_us == NEVER_US)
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
	if (!workers_are_at_limit() || worker_is_on_duty(InvalidOid))
		return NEVER_US;
	return Max(next_appointment(InvalidOid).due_us, started_us + TURN_US);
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
		sleep_until(Min(next_appointment(MyDatabaseId).due_us, leave_at_us));
	}
}

static void
run_worker(Summons summons)
{
	int64 stay_until_us = summons == SUMMONS_WRITER ? clock_us() + LINGER_US : 0;

	stage = STAGE_CONNECTING;
	BackgroundWorkerInitializeConnectionByOid(my_database_id, InvalidOid, 0);
	stage = STAGE_WORKING;
	override_settings();
	do
	{
		work_until_idle(stay_until_us);
		worker_leave_duty();
		stay_until_us = next_appointment(MyDatabaseId).due_us;

		/* With no timer, an appointment that is near has only this process to keep it. */
	} while (!hand_over_to_timer() && stay_until_us < clock_us() + LINGER_US &&
	         worker_take_duty(MyDatabaseId));
}

static void
on_exit_cleanup(int code, Datum argument)
{
	LWLockReleaseAll();

	/* A database that refuses us has been dropped or closed.  Its next commit tries again. */
	if (stage == STAGE_CONNECTING && !was_terminated)
		agenda_delay(my_database_id, NEVER_US);
	else if (stage == STAGE_CONNECTING || stage == STAGE_WORKING)
		agenda_delay(my_database_id, clock_us() + LINGER_US / 2);
	worker_leave_duty();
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
	if (OidIsValid(my_database_id) && worker_take_duty(my_database_id))
		run_worker((Summons) MyBgworkerEntry->bgw_extra[0]);
	stage = STAGE_FINISHED;
}
