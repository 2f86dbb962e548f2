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
#define MAINTENANCE_RETRY_US (5 * US_PER_SECOND)

typedef struct FilterId
{
	Oid database_id; /* InvalidOid in a free entry */
	Oid table_id;
} FilterId;

typedef struct Schedule
{
	LWLock lock;
	uint64 instance;
	int used; /* no entry past this many has ever been taken */
	FilterId ids[MAX_SCHEDULE_ENTRIES];
	ScheduleEntry entries[MAX_SCHEDULE_ENTRIES];
} Schedule;

static Schedule *table;

static void
initialize_schedule(void *area)
{
	Schedule *created = area;

	area_init_lock(&created->lock);
	created->instance = random_id();
}

/* Map the shared memory, which can raise an error.  After that, no call below can. */
static void
schedule_attach(void)
{
	if (table == NULL)
		table = area_get(AREA_PUBLISHERS, sizeof(Schedule), initialize_schedule);
}

uint64
schedule_instance(void)
{
	return table->instance;
}

static ScheduleEntry *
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

/* The lowest is evicted first: 0 with nothing due, 1 for an audit, 2 for unsent changes. */
static int
entry_worth(const ScheduleEntry *entry)
{
	if (entry->due_us == NEVER_US)
		return 0;
	return entry->unsent_since_us == 0 ? 1 : 2;
}

static ScheduleEntry *
entry_to_evict(void)
{
	ScheduleEntry *victim = &table->entries[0];

	for (ScheduleEntry *entry = victim + 1; entry < table->entries + MAX_SCHEDULE_ENTRIES; entry++)
	{
		int order = entry_worth(entry) - entry_worth(victim);

		if (order < 0 || (order == 0 && entry->changed_at_us < victim->changed_at_us))
			victim = entry;
	}
	return victim;
}

/* Find or make a filter's entry, and return with the table locked. */
static ScheduleEntry *
lock_entry(Oid table_id)
{
	ScheduleEntry *entry;

	LWLockAcquire(&table->lock, LW_EXCLUSIVE);
	entry = find_entry(MyDatabaseId, table_id);
	if (entry != NULL)
		return entry;
	entry = find_entry(InvalidOid, InvalidOid);
	if (entry == NULL)
		entry =
			table->used < MAX_SCHEDULE_ENTRIES ? &table->entries[table->used++] : entry_to_evict();
	table->ids[entry - table->entries] = (FilterId){MyDatabaseId, table_id};
	*entry = (ScheduleEntry){.due_us = NEVER_US, .changed_at_us = clock_us()};
	return entry;
}

/* Note that a filter of this database has changed.  Returns whether it is now due sooner. */
static bool
schedule_note_change(Oid table_id)
{
	int64 now = clock_us();
	ScheduleEntry *entry = lock_entry(table_id);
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
schedule_note_place(Oid table_id, const Place *place)
{
	ScheduleEntry *entry = lock_entry(table_id);

	if (!OidIsValid(entry->state.place.server_id))
		entry->state.place = *place;
	LWLockRelease(&table->lock);
}

bool
schedule_get(Oid table_id, ScheduleEntry *item)
{
	const ScheduleEntry *entry;

	LWLockAcquire(&table->lock, LW_SHARED);
	entry = find_entry(MyDatabaseId, table_id);
	*item = entry != NULL ? *entry : (ScheduleEntry){0};
	LWLockRelease(&table->lock);
	return entry != NULL;
}

void
schedule_put_state(Oid table_id, const PublishState *state)
{
	lock_entry(table_id)->state = *state;
	LWLockRelease(&table->lock);
}

void
schedule_remove(Oid table_id)
{
	table->ids[lock_entry(table_id) - table->entries] = (FilterId){0};
	LWLockRelease(&table->lock);
}

void
schedule_succeed(Oid table_id, int64 started_us, int64 rest_us, int64 due_us)
{
	int64 now = clock_us();
	ScheduleEntry *entry = lock_entry(table_id);
	bool has_changed = entry->changed_at_us >= started_us;

	entry->failures = 0;
	entry->resting_until_us = now + rest_us;
	entry->unsent_since_us = has_changed ? started_us : 0;
	entry->due_us = has_changed ? entry->resting_until_us : Max(due_us, entry->resting_until_us);
	LWLockRelease(&table->lock);
}

void
schedule_postpone(Oid table_id)
{
	int64 now = clock_us();
	ScheduleEntry *entry = lock_entry(table_id);
	int doublings = Min(entry->failures, MAX_RETRY_DOUBLINGS);

	entry->failures++;
	entry->resting_until_us = now + (FIRST_RETRY_US << doublings);
	entry->due_us = entry->resting_until_us;
	LWLockRelease(&table->lock);
}

/* A transaction still has its locks when it notes its commit, so the first tries come quickly. */
void
schedule_retry(Oid table_id)
{
	int64 now = clock_us();
	ScheduleEntry *entry = lock_entry(table_id);

	entry->due_us =
		now + Min(Max(now - entry->changed_at_us, MIN_LOCK_RETRY_US), MAX_LOCK_RETRY_US);
	LWLockRelease(&table->lock);
}

void
schedule_return_by(Oid table_id, int64 due_us)
{
	ScheduleEntry *entry = lock_entry(table_id);

	entry->due_us = Min(entry->due_us, due_us);
	LWLockRelease(&table->lock);
}

void
schedule_note_maintenance(Oid table_id, const char *problem)
{
	int64 now = clock_us();
	ScheduleEntry *entry = lock_entry(table_id);

	strlcpy(entry->maintenance_problem, problem != NULL ? problem : "",
	        sizeof(entry->maintenance_problem));
	entry->maintenance_after_us = problem != NULL ? now + MAINTENANCE_RETRY_US : 0;
	LWLockRelease(&table->lock);
}

int
schedule_list_due(DueFilter *filters)
{
	int count = 0;

	LWLockAcquire(&table->lock, LW_SHARED);
	for (int i = 0; i < table->used; i++)
	{
		if (OidIsValid(table->ids[i].database_id) && table->entries[i].due_us != NEVER_US)
			filters[count++] = (DueFilter){table->ids[i].database_id, table->ids[i].table_id,
			                               table->entries[i].due_us};
	}
	LWLockRelease(&table->lock);
	return count;
}

void
schedule_delay(Oid database_id, int64 until_us)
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
 * One LWLock guards the list of workers.  Only BackgroundWorkerLock is taken under it.
 *
 * No request is lost between a worker that leaves and a backend that relies on it.  The backend
 * schedules its filter and then reads the list of workers.  The worker leaves the list of workers,
 * and then has the schedule read again.
 * ----
 */

/* The slots of max_worker_processes are few, and pg_cron and parallel queries need them too. */
#define MAX_WORKERS 2

/* A worker that has not reported by then is taken to have failed to start. */
#define START_TIMEOUT_US (5 * US_PER_SECOND)

typedef enum SlotState
{
	SLOT_FREE,
	SLOT_STARTING,
	SLOT_RUNNING
} SlotState;

typedef struct WorkerSlot
{
	SlotState state;
	Oid database_id;
	int64 requested_us;
	Latch *latch; /* once it is running */
} WorkerSlot;

typedef struct WorkerControl
{
	LWLock lock;
	bool lacks_room;
	WorkerSlot slots[MAX_WORKERS];
} WorkerControl;

static WorkerControl *control;
static WorkerSlot *my_slot;

static void
initialize_control(void *area)
{
	area_init_lock(&((WorkerControl *) area)->lock);
}

void
workers_attach(void)
{
	schedule_attach();
	if (control == NULL)
		control = area_get(AREA_WORKERS, sizeof(WorkerControl), initialize_control);
}

static bool
is_free(const WorkerSlot *slot)
{
	return slot->state == SLOT_FREE ||
	       (slot->state == SLOT_STARTING && clock_reached(slot->requested_us + START_TIMEOUT_US));
}

static WorkerSlot *
find_slot(Oid database_id)
{
	for (WorkerSlot *slot = control->slots; slot < control->slots + MAX_WORKERS; slot++)
	{
		if (slot->database_id == database_id && !is_free(slot))
			return slot;
	}
	return NULL;
}

static WorkerSlot *
find_free_slot(void)
{
	for (WorkerSlot *slot = control->slots; slot < control->slots + MAX_WORKERS; slot++)
	{
		if (is_free(slot))
			return slot;
	}
	return NULL;
}

static bool
register_worker(Oid database_id, LaunchReason reason)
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
		.bgw_extra = {(char) reason},
	};

	if (!OidIsValid(database_id))
		strlcpy(worker.bgw_name, "bloomredis timer", sizeof(worker.bgw_name));
	return RegisterDynamicBackgroundWorker(&worker, NULL);
}

bool
worker_is_running(Oid database_id)
{
	bool found;

	LWLockAcquire(&control->lock, LW_SHARED);
	found = find_slot(database_id) != NULL;
	LWLockRelease(&control->lock);
	return found;
}

static void
wake_all(void)
{
	for (const WorkerSlot *slot = control->slots; slot < control->slots + MAX_WORKERS; slot++)
	{
		if (slot->state == SLOT_RUNNING)
			SetLatch(slot->latch);
	}
}

bool
worker_launch(Oid database_id, LaunchReason reason)
{
	bool has_room = true;
	WorkerSlot *free_slot;

	if (worker_is_running(database_id))
		return true;
	LWLockAcquire(&control->lock, LW_EXCLUSIVE);
	free_slot = find_free_slot();
	if (free_slot == NULL)
		wake_all(); /* they make way for a database that is due */
	else if (find_slot(database_id) == NULL && (has_room = register_worker(database_id, reason)))
		*free_slot = (WorkerSlot){SLOT_STARTING, database_id, clock_us(), NULL};
	if (OidIsValid(database_id))
		control->lacks_room = !has_room;
	LWLockRelease(&control->lock);
	return has_room;
}

bool
workers_are_at_limit(void)
{
	bool at_limit;

	LWLockAcquire(&control->lock, LW_SHARED);
	at_limit = find_free_slot() == NULL;
	LWLockRelease(&control->lock);
	return at_limit;
}

void
worker_wake(Oid database_id)
{
	const WorkerSlot *slot;

	LWLockAcquire(&control->lock, LW_SHARED);
	slot = find_slot(database_id);
	if (slot != NULL && slot->state == SLOT_RUNNING)
		SetLatch(slot->latch);
	LWLockRelease(&control->lock);
}

void
worker_request(Oid table_id)
{
	bool is_sooner;

	if (RecoveryInProgress())
		return;
	is_sooner = schedule_note_change(table_id);

	/* If no worker can start, wake the timer, which can become one. */
	if (!worker_launch(MyDatabaseId, LAUNCHED_BY_WRITER))
		worker_wake(InvalidOid);
	else if (is_sooner)
		worker_wake(MyDatabaseId);
}

bool
workers_lack_room(void)
{
	bool lacks_room;

	LWLockAcquire(&control->lock, LW_SHARED);
	lacks_room = control->lacks_room;
	LWLockRelease(&control->lock);
	return lacks_room;
}

bool
worker_take_slot(Oid database_id)
{
	WorkerSlot *slot;

	Assert(my_slot == NULL);
	LWLockAcquire(&control->lock, LW_EXCLUSIVE);
	slot = find_slot(database_id);
	if (slot == NULL)
		slot = find_free_slot();
	if (slot != NULL && slot->state != SLOT_RUNNING)
	{
		*slot = (WorkerSlot){SLOT_RUNNING, database_id, .latch = MyLatch};
		my_slot = slot;
	}
	LWLockRelease(&control->lock);
	return my_slot != NULL;
}

void
worker_leave_slot(void)
{
	if (my_slot == NULL)
		return;
	LWLockAcquire(&control->lock, LW_EXCLUSIVE);
	my_slot->state = SLOT_FREE;
	LWLockRelease(&control->lock);
	my_slot = NULL;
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
