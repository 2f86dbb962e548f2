/*
 * workers.c
 *	  The schedule of work on owned filters, and the background workers that do it.
 *
 * A worker that is connected to a database keeps it from being dropped, renamed or copied.  So a
 * worker starts with no database, and waits until work is due in one that has no worker.  Then it
 * connects, and leaves as soon as it is idle.  Whoever schedules work, takes a database or leaves
 * one sees to it that another worker is waiting, if there is anything to wait for.
 *
 * One LWLock guards the schedule and the list of workers, so that no request is lost to a worker
 * that is leaving.  Only BackgroundWorkerLock is taken under it.  Nothing here is needed for a
 * right answer: an evicted entry delays publishing until the filter changes, or bf_status is read.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/latch.h"
#include "utils/memutils.h"

#include "owned/workers.h"
#include "shmem/region.h"
#include "util/clock.h"

#define MAX_ENTRIES 1024

/* The slots of max_worker_processes are few, and pg_cron and parallel queries need them too. */
#define MAX_WORKERS 2

/* A worker that has not reported by then is taken to have failed to start. */
#define START_TIMEOUT_US (5 * US_PER_SECOND)

#define MIN_LOCK_RETRY_US (10 * US_PER_MS)
#define MAX_LOCK_RETRY_US (2 * US_PER_SECOND)

typedef struct FilterId
{
	Oid database_id;
	Oid table_id;
} FilterId;

typedef struct WorkerSlot
{
	int64 free_at_us; /* NEVER_US while its worker runs */
	Latch *latch;     /* likewise set */
	Oid database_id;  /* InvalidOid while it starts, or waits for work */
} WorkerSlot;

typedef struct Schedule
{
	LWLock lock;
	uint64 instance;
	bool lacks_room;
	WorkerSlot slots[MAX_WORKERS];
	int count;
	FilterId ids[MAX_ENTRIES]; /* apart from the entries, so that a search reads little memory */
	ScheduleEntry entries[MAX_ENTRIES];
} Schedule;

List *publish_queue;

static Schedule *schedule;
static WorkerSlot *my_slot;
static const ScheduleEntry *locked_entry;
static int64 locked_due_us;

static void
initialize_schedule(void *area)
{
	Schedule *created = area;

	area_init_lock(&created->lock);
	created->instance = random_id();
}

void
workers_attach(void)
{
	schedule = area_get(AREA_SCHEDULE, sizeof(Schedule), initialize_schedule);
}

uint64
schedule_instance(void)
{
	return schedule->instance;
}

static void
wake_workers(void)
{
	for (int i = 0; i < MAX_WORKERS; i++)
	{
		if (schedule->slots[i].latch != NULL)
			SetLatch(schedule->slots[i].latch);
	}
}

/* The entry that is due last, or of those the one that has gone unchanged longest. */
static int
entry_to_evict(void)
{
	const ScheduleEntry *victim = schedule->entries;

	for (const ScheduleEntry *entry = victim; entry < schedule->entries + MAX_ENTRIES; entry++)
	{
		if (entry->due_us > victim->due_us ||
		    (entry->due_us == victim->due_us && entry->changed_at_us < victim->changed_at_us))
			victim = entry;
	}
	return (int) (victim - schedule->entries);
}

ScheduleEntry *
schedule_lock(Oid table_id)
{
	int i = 0;

	LWLockAcquire(&schedule->lock, LW_EXCLUSIVE);
	while (i < schedule->count &&
	       (schedule->ids[i].table_id != table_id || schedule->ids[i].database_id != MyDatabaseId))
		i++;
	if (i == schedule->count)
	{
		i = schedule->count < MAX_ENTRIES ? schedule->count++ : entry_to_evict();
		schedule->ids[i] = (FilterId){MyDatabaseId, table_id};
		schedule->entries[i] = (ScheduleEntry){.due_us = NEVER_US, .changed_at_us = clock_us()};
	}
	locked_entry = &schedule->entries[i];
	locked_due_us = locked_entry->due_us;
	return &schedule->entries[i];
}

void
schedule_unlock(void)
{
	if (locked_entry->due_us < locked_due_us)
		wake_workers();
	LWLockRelease(&schedule->lock);
}

ScheduleEntry
schedule_get(Oid table_id)
{
	ScheduleEntry entry = *schedule_lock(table_id);

	schedule_unlock();
	return entry;
}

/* A transaction still has its locks when it notes its commit, so the first tries come quickly. */
void
schedule_retry(Oid table_id)
{
	int64 now = clock_us();
	ScheduleEntry *entry = schedule_lock(table_id);

	entry->due_us =
		now + Min(Max(now - entry->changed_at_us, MIN_LOCK_RETRY_US), MAX_LOCK_RETRY_US);
	schedule_unlock();
}

List *
schedule_list_due(void)
{
	int64 now = clock_us();
	List *due = NIL;

	LWLockAcquire(&schedule->lock, LW_SHARED);
	for (int i = 0; i < schedule->count; i++)
	{
		if (schedule->ids[i].database_id == MyDatabaseId && schedule->entries[i].due_us <= now)
			due = lappend_oid(due, schedule->ids[i].table_id);
	}
	LWLockRelease(&schedule->lock);
	return due;
}

/* The slot of a database's worker, or with InvalidOid that of one which has no database yet. */
static WorkerSlot *
find_slot(Oid database_id)
{
	for (WorkerSlot *slot = schedule->slots; slot < schedule->slots + MAX_WORKERS; slot++)
	{
		if (slot->database_id == database_id &&
		    (slot->latch != NULL || !clock_reached(slot->free_at_us)))
			return slot;
	}
	return NULL;
}

static WorkerSlot *
find_free_slot(void)
{
	for (WorkerSlot *slot = schedule->slots; slot < schedule->slots + MAX_WORKERS; slot++)
	{
		if (clock_reached(slot->free_at_us))
			return slot;
	}
	return NULL;
}

/* When work is next due in a database, or with InvalidOid in any that has no worker, and where. */
static int64
next_due(Oid database_id, Oid *where)
{
	int64 due_us = NEVER_US;

	for (int i = 0; i < schedule->count; i++)
	{
		Oid its_id = schedule->ids[i].database_id;

		if (schedule->entries[i].due_us >= due_us ||
		    (OidIsValid(database_id) ? its_id != database_id : find_slot(its_id) != NULL))
			continue;
		due_us = schedule->entries[i].due_us;
		if (where != NULL)
			*where = its_id;
	}
	return due_us;
}

/* Start a worker, unless one is waiting for work or all are busy.  False if there is no room. */
static bool
start_worker(void)
{
	WorkerSlot *slot = find_free_slot();
	BackgroundWorker worker = {
		.bgw_name = "bloomredis publisher",
		.bgw_type = "bloomredis publisher",
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "$libdir/bloomredis",
		.bgw_function_name = "bf_worker_main",
	};

	if (slot == NULL || find_slot(InvalidOid) != NULL)
		return true;
	if (!RegisterDynamicBackgroundWorker(&worker, NULL))
		return false;
	*slot = (WorkerSlot){.free_at_us = clock_us() + START_TIMEOUT_US};
	return true;
}

bool
workers_ensure(void)
{
	bool has_room;

	LWLockAcquire(&schedule->lock, LW_EXCLUSIVE);
	has_room = find_slot(MyDatabaseId) != NULL || start_worker();
	schedule->lacks_room = !has_room;
	LWLockRelease(&schedule->lock);
	return has_room;
}

bool
workers_lack_room(void)
{
	return schedule->lacks_room;
}

void
worker_request(Oid table_id)
{
	ScheduleEntry *entry;

	if (RecoveryInProgress())
		return;
	entry = schedule_lock(table_id);
	entry->changed_at_us = clock_us();
	entry->due_us = Min(entry->due_us, Max(entry->changed_at_us, entry->resting_until_us));
	if (entry->unsent_since_us == 0)
		entry->unsent_since_us = entry->changed_at_us;
	schedule_unlock();
	workers_ensure();
}

void
publish_queue_add(Oid table_id)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	workers_attach();
	publish_queue = list_append_unique_oid(publish_queue, table_id);
	MemoryContextSwitchTo(caller);
}

bool
worker_enter(void)
{
	WorkerSlot *slot;

	LWLockAcquire(&schedule->lock, LW_EXCLUSIVE);
	slot = find_slot(InvalidOid);
	if (slot == NULL)
		slot = find_free_slot();
	if (slot != NULL && slot->latch == NULL)
	{
		*slot = (WorkerSlot){NEVER_US, MyLatch, InvalidOid};
		my_slot = slot;
	}
	LWLockRelease(&schedule->lock);
	return my_slot != NULL;
}

/* Have a worker wait for the databases that have none.  False if it cannot be started. */
static bool
hand_over(void)
{
	wake_workers();
	return next_due(InvalidOid, NULL) == NEVER_US || start_worker();
}

Oid
worker_take_database(void)
{
	Oid database_id = InvalidOid;

	LWLockAcquire(&schedule->lock, LW_EXCLUSIVE);
	if (clock_reached(next_due(InvalidOid, &database_id)))
	{
		my_slot->database_id = database_id;
		hand_over();
	}
	LWLockRelease(&schedule->lock);
	return my_slot->database_id;
}

int64
worker_next_due(void)
{
	int64 due_us;

	LWLockAcquire(&schedule->lock, LW_SHARED);
	due_us = next_due(my_slot->database_id, NULL);
	LWLockRelease(&schedule->lock);
	return due_us;
}

int64
worker_wanted_elsewhere(void)
{
	int64 due_us = NEVER_US;

	LWLockAcquire(&schedule->lock, LW_SHARED);
	if (find_free_slot() == NULL && find_slot(InvalidOid) == NULL)
		due_us = next_due(InvalidOid, NULL);
	LWLockRelease(&schedule->lock);
	return due_us;
}

void
worker_postpone(int64 until_us)
{
	LWLockAcquire(&schedule->lock, LW_EXCLUSIVE);
	for (int i = 0; my_slot != NULL && i < schedule->count; i++)
	{
		if (schedule->ids[i].database_id == my_slot->database_id)
			schedule->entries[i].due_us = Max(schedule->entries[i].due_us, until_us);
	}
	LWLockRelease(&schedule->lock);
}

bool
worker_leave(int64 unless_due_us)
{
	WorkerSlot mine;

	if (my_slot == NULL)
		return true;
	LWLockAcquire(&schedule->lock, LW_EXCLUSIVE);
	mine = *my_slot;
	*my_slot = (WorkerSlot){0};
	if (!hand_over() && next_due(mine.database_id, NULL) < unless_due_us)
		*my_slot = mine;
	else
		my_slot = NULL;
	LWLockRelease(&schedule->lock);
	return my_slot == NULL;
}
