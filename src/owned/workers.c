/*
 * workers.c
 *	  Scheduling and starting the background workers that look after owned filters.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/latch.h"
#include "utils/memutils.h"

#include "owned/workers.h"
#include "shmem/region.h"
#include "store/store.h"
#include "util/clock.h"

/* ----
 * For each owned filter in use: when it next needs the publisher, and how that last went.
 *
 * One LWLock guards the whole table.  It is held only to copy or change an entry, and no other
 * lock is taken under it.  Nothing here is needed for a right answer: an entry that is lost or
 * evicted delays publishing until the filter next changes, or bf_status looks at it.
 * ----
 */

#define FIRST_RETRY_US (250 * US_PER_MS)
#define MAX_RETRY_DOUBLINGS 4
#define MIN_LOCK_RETRY_US (10 * US_PER_MS)
#define MAX_LOCK_RETRY_US (2 * US_PER_SECOND)
#define UPKEEP_RETRY_US (5 * US_PER_SECOND)

typedef struct FilterId
{
	Oid database_id; /* InvalidOid in a free entry */
	Oid table_id;
} FilterId;

typedef struct Agenda
{
	LWLock lock;
	uint64 instance;
	int used; /* no entry past this many has ever been taken */
	FilterId ids[MAX_AGENDA_ITEMS];
	AgendaItem entries[MAX_AGENDA_ITEMS];
} Agenda;

static Agenda *table;

static void
initialize_agenda(void *area)
{
	Agenda *created = area;

	area_init_lock(&created->lock);
	created->instance = random_id();
}

/* Map the shared memory, which can raise an error.  After that, no call below can. */
static void
agenda_attach(void)
{
	if (table == NULL)
		table = area_get(AREA_PUBLISHERS, sizeof(Agenda), initialize_agenda);
}

uint64
agenda_instance(void)
{
	return table->instance;
}

static AgendaItem *
find_entry(Oid database_id, Oid table_id)
{
	Assert(LWLockHeldByMe(&table->lock));
	for (int i = 0; i < table->used; i++)
	{
		if (table->ids[i].database_id == database_id && table->ids[i].table_id == table_id)
			return &table->entries[i];
	}
	return NULL;
}

/* The lowest is evicted first: 0 with no appointment, 1 for an audit, 2 for unsent changes. */
static int
entry_worth(const AgendaItem *entry)
{
	if (entry->due_us == NEVER_US)
		return 0;
	return entry->unsent_since_us == 0 ? 1 : 2;
}

static AgendaItem *
entry_to_evict(void)
{
	AgendaItem *victim = &table->entries[0];

	for (AgendaItem *entry = victim + 1; entry < table->entries + MAX_AGENDA_ITEMS; entry++)
	{
		int order = entry_worth(entry) - entry_worth(victim);

		if (order < 0 || (order == 0 && entry->changed_at_us < victim->changed_at_us))
			victim = entry;
	}
	return victim;
}

/* Find or make a filter's entry, and return with the table locked. */
static AgendaItem *
lock_entry(Oid table_id)
{
	AgendaItem *entry;

	LWLockAcquire(&table->lock, LW_EXCLUSIVE);
	entry = find_entry(MyDatabaseId, table_id);
	if (entry != NULL)
		return entry;
	entry = find_entry(InvalidOid, InvalidOid);
	if (entry == NULL)
		entry = table->used < MAX_AGENDA_ITEMS ? &table->entries[table->used++] : entry_to_evict();
	table->ids[entry - table->entries] = (FilterId){MyDatabaseId, table_id};
	*entry = (AgendaItem){.due_us = NEVER_US, .changed_at_us = clock_us()};
	return entry;
}

/* Note that a filter of this database has changed.  Returns whether it is now due sooner. */
static bool
agenda_note_change(Oid table_id)
{
	int64 now = clock_us();
	AgendaItem *entry = lock_entry(table_id);
	int64 due_us = Max(now, entry->resting_until_us);
	bool is_sooner = due_us < entry->due_us;

	entry->due_us = Min(entry->due_us, due_us);
	entry->changed_at_us = Max(entry->changed_at_us, now);
	if (entry->unsent_since_us == 0)
		entry->unsent_since_us = now;
	LWLockRelease(&table->lock);
	return is_sooner;
}

void
agenda_suggest_place(Oid table_id, const Place *place)
{
	AgendaItem *entry = lock_entry(table_id);

	if (!OidIsValid(entry->state.place.server_id))
		entry->state.place = *place;
	LWLockRelease(&table->lock);
}

bool
agenda_get(Oid table_id, AgendaItem *item)
{
	const AgendaItem *entry;

	LWLockAcquire(&table->lock, LW_SHARED);
	entry = find_entry(MyDatabaseId, table_id);
	*item = entry != NULL ? *entry : (AgendaItem){0};
	LWLockRelease(&table->lock);
	return entry != NULL;
}

void
agenda_put_state(Oid table_id, const PublishState *state)
{
	lock_entry(table_id)->state = *state;
	LWLockRelease(&table->lock);
}

void
agenda_remove(Oid table_id)
{
	table->ids[lock_entry(table_id) - table->entries] = (FilterId){0};
	LWLockRelease(&table->lock);
}

void
agenda_succeed(Oid table_id, int64 started_us, int64 rest_us, int64 due_us)
{
	int64 now = clock_us();
	AgendaItem *entry = lock_entry(table_id);
	bool has_changed = entry->changed_at_us >= started_us;

	entry->setbacks = 0;
	entry->resting_until_us = now + rest_us;
	entry->unsent_since_us = has_changed ? started_us : 0;
	entry->due_us = has_changed ? entry->resting_until_us : Max(due_us, entry->resting_until_us);
	LWLockRelease(&table->lock);
}

void
agenda_postpone(Oid table_id)
{
	int64 now = clock_us();
	AgendaItem *entry = lock_entry(table_id);
	int doublings = Min(entry->setbacks, MAX_RETRY_DOUBLINGS);

	entry->setbacks++;
	entry->resting_until_us = now + (FIRST_RETRY_US << doublings);
	entry->due_us = entry->resting_until_us;
	LWLockRelease(&table->lock);
}

/* A transaction still has its locks when it notes its commit, so the first tries come quickly. */
void
agenda_retry(Oid table_id)
{
	int64 now = clock_us();
	AgendaItem *entry = lock_entry(table_id);

	entry->due_us =
		now + Min(Max(now - entry->changed_at_us, MIN_LOCK_RETRY_US), MAX_LOCK_RETRY_US);
	LWLockRelease(&table->lock);
}

void
agenda_return_by(Oid table_id, int64 due_us)
{
	AgendaItem *entry = lock_entry(table_id);

	entry->due_us = Min(entry->due_us, due_us);
	LWLockRelease(&table->lock);
}

void
agenda_note_upkeep(Oid table_id, const char *problem)
{
	int64 now = clock_us();
	AgendaItem *entry = lock_entry(table_id);

	strlcpy(entry->upkeep_problem, problem != NULL ? problem : "", sizeof(entry->upkeep_problem));
	entry->upkeep_after_us = problem != NULL ? now + UPKEEP_RETRY_US : 0;
	LWLockRelease(&table->lock);
}

int
agenda_appointments(Appointment *appointments)
{
	int count = 0;

	LWLockAcquire(&table->lock, LW_SHARED);
	for (int i = 0; i < table->used; i++)
	{
		if (OidIsValid(table->ids[i].database_id) && table->entries[i].due_us != NEVER_US)
			appointments[count++] = (Appointment){table->ids[i].database_id, table->ids[i].table_id,
			                                      table->entries[i].due_us};
	}
	LWLockRelease(&table->lock);
	return count;
}

void
agenda_delay(Oid database_id, int64 until_us)
{
	LWLockAcquire(&table->lock, LW_EXCLUSIVE);
	for (int i = 0; i < table->used; i++)
	{
		if (table->ids[i].database_id == database_id)
			table->entries[i].due_us = Max(table->entries[i].due_us, until_us);
	}
	LWLockRelease(&table->lock);
}

/* ----
 * Starting our background workers, and knowing which are running.
 *
 * One LWLock guards the roster.  Only BackgroundWorkerLock is taken under it.
 *
 * No request is lost between a worker that leaves and a backend that relies on it.  The backend
 * makes its appointment and then reads the roster.  The worker leaves the roster, and then has the
 * appointments read again.
 * ----
 */

/* The slots of max_worker_processes are few, and pg_cron and parallel queries need them too. */
#define MAX_DUTIES 2

/* A worker that has not reported by then is taken to have failed to start. */
#define START_TIMEOUT_US (5 * US_PER_SECOND)

typedef enum DutyState
{
	DUTY_VACANT,
	DUTY_STARTING,
	DUTY_RUNNING
} DutyState;

typedef struct Duty
{
	DutyState state;
	Oid database_id;
	int64 requested_us;
	Latch *latch; /* once it is running */
} Duty;

typedef struct Roster
{
	LWLock lock;
	bool lacks_room;
	Duty duties[MAX_DUTIES];
} Roster;

static Roster *roster;
static Duty *my_duty;

static void
initialize_roster(void *area)
{
	area_init_lock(&((Roster *) area)->lock);
}

void
workers_attach(void)
{
	agenda_attach();
	if (roster == NULL)
		roster = area_get(AREA_WORKERS, sizeof(Roster), initialize_roster);
}

static bool
is_vacant(const Duty *duty)
{
	return duty->state == DUTY_VACANT ||
	       (duty->state == DUTY_STARTING && clock_reached(duty->requested_us + START_TIMEOUT_US));
}

static Duty *
find_duty(Oid database_id)
{
	for (Duty *duty = roster->duties; duty < roster->duties + MAX_DUTIES; duty++)
	{
		if (duty->database_id == database_id && !is_vacant(duty))
			return duty;
	}
	return NULL;
}

static Duty *
find_vacancy(void)
{
	for (Duty *duty = roster->duties; duty < roster->duties + MAX_DUTIES; duty++)
	{
		if (is_vacant(duty))
			return duty;
	}
	return NULL;
}

static bool
register_worker(Oid database_id, Summons summons)
{
	BackgroundWorker worker = {
		.bgw_name = "bloomredis publisher",
		.bgw_type = "bloomredis publisher",
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "$libdir/bloomredis",
		.bgw_function_name = "bf_worker_main",
		.bgw_main_arg = ObjectIdGetDatum(database_id),
		.bgw_extra = {(char) summons},
	};

	if (!OidIsValid(database_id))
		strlcpy(worker.bgw_name, "bloomredis timer", sizeof(worker.bgw_name));
	return RegisterDynamicBackgroundWorker(&worker, NULL);
}

bool
worker_is_on_duty(Oid database_id)
{
	bool found;

	LWLockAcquire(&roster->lock, LW_SHARED);
	found = find_duty(database_id) != NULL;
	LWLockRelease(&roster->lock);
	return found;
}

static void
wake_all(void)
{
	for (const Duty *duty = roster->duties; duty < roster->duties + MAX_DUTIES; duty++)
	{
		if (duty->state == DUTY_RUNNING)
			SetLatch(duty->latch);
	}
}

bool
worker_summon(Oid database_id, Summons summons)
{
	bool has_room = true;
	Duty *vacancy;

	if (worker_is_on_duty(database_id))
		return true;
	LWLockAcquire(&roster->lock, LW_EXCLUSIVE);
	vacancy = find_vacancy();
	if (vacancy == NULL)
		wake_all(); /* they make way for a database that is due */
	else if (find_duty(database_id) == NULL && (has_room = register_worker(database_id, summons)))
		*vacancy = (Duty){DUTY_STARTING, database_id, clock_us(), NULL};
	if (OidIsValid(database_id))
		roster->lacks_room = !has_room;
	LWLockRelease(&roster->lock);
	return has_room;
}

bool
workers_are_at_limit(void)
{
	bool at_limit;

	LWLockAcquire(&roster->lock, LW_SHARED);
	at_limit = find_vacancy() == NULL;
	LWLockRelease(&roster->lock);
	return at_limit;
}

void
worker_nudge(Oid database_id)
{
	const Duty *duty;

	LWLockAcquire(&roster->lock, LW_SHARED);
	duty = find_duty(database_id);
	if (duty != NULL && duty->state == DUTY_RUNNING)
		SetLatch(duty->latch);
	LWLockRelease(&roster->lock);
}

void
worker_request(Oid table_id)
{
	bool is_sooner;

	if (RecoveryInProgress())
		return;
	is_sooner = agenda_note_change(table_id);

	/* If no worker can start, wake the timer, which can become one. */
	if (!worker_summon(MyDatabaseId, SUMMONS_WRITER))
		worker_nudge(InvalidOid);
	else if (is_sooner)
		worker_nudge(MyDatabaseId);
}

bool
workers_lack_room(void)
{
	bool lacks_room;

	LWLockAcquire(&roster->lock, LW_SHARED);
	lacks_room = roster->lacks_room;
	LWLockRelease(&roster->lock);
	return lacks_room;
}

bool
worker_take_duty(Oid database_id)
{
	Duty *duty;

	Assert(my_duty == NULL);
	LWLockAcquire(&roster->lock, LW_EXCLUSIVE);
	duty = find_duty(database_id);
	if (duty == NULL)
		duty = find_vacancy();
	if (duty != NULL && duty->state != DUTY_RUNNING)
	{
		*duty = (Duty){DUTY_RUNNING, database_id, .latch = MyLatch};
		my_duty = duty;
	}
	LWLockRelease(&roster->lock);
	return my_duty != NULL;
}

void
worker_leave_duty(void)
{
	if (my_duty == NULL)
		return;
	LWLockAcquire(&roster->lock, LW_EXCLUSIVE);
	my_duty->state = DUTY_VACANT;
	LWLockRelease(&roster->lock);
	my_duty = NULL;
}

/* ----
 * The owned filters that the current transaction has changed, and so is to have published.
 * ----
 */

static List *table_ids;

void
publish_queue_add(Oid table_id)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	workers_attach();
	table_ids = list_append_unique_oid(table_ids, table_id);
	MemoryContextSwitchTo(caller);
}

List *
publish_queue(void)
{
	return table_ids;
}

void
publish_queue_clear(void)
{
	table_ids = NIL;
}
