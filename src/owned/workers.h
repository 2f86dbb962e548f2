/*
 * workers.h
 *	  The schedule of work on owned filters, and the background workers that do it.
 */
#ifndef OWNED_WORKERS_H
#define OWNED_WORKERS_H

#include "nodes/pg_list.h"

#include "options/options.h"
#include "store/published.h"

/* Times are on the clock of clock_us(), which all processes share. */
#define NEVER_US PG_INT64_MAX

/* Where a copy is kept, and whose user mapping reaches it. */
typedef struct Place
{
	Oid server_id; /* InvalidOid for nowhere */
	Oid role_id;
	char key[MAX_KEY_BYTES + 1];
} Place;

/* An error, for bf_status.  The texts are in ASCII. */
typedef struct Problem
{
	int sqlstate; /* 0 if there is none */
	char text[256];
	char remedy[256];
} Problem;

/* The part of an entry that belongs to the holder of the filter's OWNED_LOCK_PUBLISH. */
typedef struct PublishState
{
	Place place;
	Place abandoned; /* a former place, whose keys are yet to be removed */
	int64 claim_serial;
	uint64 generation; /* the one last published, or 0 */
	int64 contended_at_us;

	/* Another owned filter that was last seen to have the key, and since when it has been free. */
	char rival[MAX_TOKEN_BYTES];
	int64 vacant_since_us;

	/* The next audit is due at a time, or when the connections to Redis are not these. */
	int64 audit_at_us;
	uint32 audits;
	int pid;
	uint64 connections;

	bool is_costly;     /* the last pass took long enough to slow a committing backend */
	bool is_known_copy; /* the log says that this database does not publish the filter */
	Problem problem;
} PublishState;

typedef struct ScheduleEntry
{
	int64 due_us;           /* when a worker is next to look at the filter */
	int64 resting_until_us; /* nothing is sent before this, whatever is committed */
	int64 unsent_since_us;  /* the first commit that Redis may lack, or 0 */
	int64 changed_at_us;    /* the latest commit */
	int failures;           /* tries in a row that did not publish */
	PublishState state;

	int64 checkpoint_after_us; /* no checkpoint is tried before this */
	Problem checkpoint_problem;
} ScheduleEntry;

/* Map the shared memory, which can raise an error.  After that, only the lists below can. */
extern void workers_attach(void);

/* A random number that differs after each start of the server. */
extern uint64 schedule_instance(void);

/* Find or make the entry of a filter of this database, and keep the schedule locked meanwhile. */
extern ScheduleEntry *schedule_lock(Oid table_id);
extern void schedule_unlock(void);

/* A copy of that entry. */
extern ScheduleEntry schedule_get(Oid table_id);

/* Look again soon at a filter that is locked. */
extern void schedule_retry(Oid table_id);

/* The tables of this database's filters that are due. */
extern List *schedule_list_due(void);

/* See that a worker will serve this database.  False if PostgreSQL has no room for one. */
extern bool workers_ensure(void);

/* Whether the latest call of workers_ensure(), in any backend, returned false. */
extern bool workers_lack_room(void);

/* Note a change of a filter of this database, and see that a worker deals with it. */
extern void worker_request(Oid table_id);

/* The filters that the transaction writes, creates, empties, rebuilds, moves or drops. */
extern void publish_queue_add(Oid table_id);
extern List *publish_queue;

/* The rest is for a worker.  This returns false if there are enough of them already. */
extern bool worker_enter(void);

/* Become the worker of a database that is due and has none.  Returns InvalidOid if none is. */
extern Oid worker_take_database(void);

/* When work is next due in the worker's database, or before it has one, in any that has none. */
extern int64 worker_next_due(void);

/* When a database is due that can only get a worker if this one leaves. */
extern int64 worker_wanted_elsewhere(void);

/* Put off the work in the worker's database.  NEVER_US waits for the next change. */
extern void worker_postpone(int64 until_us);

/* Leave the work to others.  If none can start, and ours is due before that time, returns false. */
extern bool worker_leave(int64 unless_due_us);

#endif
