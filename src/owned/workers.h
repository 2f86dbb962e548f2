/*
 * workers.h
 *	  Scheduling and starting the background workers that look after owned filters.
 */
#ifndef OWNED_WORKERS_H
#define OWNED_WORKERS_H

#include "nodes/pg_list.h"

#include "options/options.h"
#include "store/published.h"

/*
 * For each owned filter in use: when it next needs the publisher, and how that last went.
 *
 * Times are on the clock of clock_us(), which all processes share.
 */

#define MAX_SCHEDULE_ENTRIES 1024
#define NEVER_US PG_INT64_MAX

/* Where a copy is kept, and whose user mapping reaches it. */
typedef struct Place
{
	Oid server_id; /* InvalidOid for nowhere */
	Oid role_id;
	char key[MAX_KEY_BYTES + 1];
} Place;

typedef enum PublishStatus
{
	PUBLISH_STATUS_UNTRIED,
	PUBLISH_STATUS_PUBLISHED,
	PUBLISH_STATUS_COPY,      /* it is not to be published */
	PUBLISH_STATUS_DISPLACED, /* something else has the key */
	PUBLISH_STATUS_FAILING
} PublishStatus;

/* The part of an item that belongs to the holder of the filter's publishing lock. */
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

	bool is_costly;   /* the last pass took long enough to slow a committing backend */
	bool lacked_room; /* it failed because Redis was full */
	PublishStatus status;
	char problem[256]; /* in ASCII */
	char remedy[256];
} PublishState;

typedef struct ScheduleEntry
{
	int64 due_us;           /* when the worker is next to look at the filter */
	int64 resting_until_us; /* nothing is sent before this, whatever is committed */
	int64 unsent_since_us;  /* the first commit that Redis may lack, or 0 */
	int64 changed_at_us;    /* the latest commit */
	int failures;           /* tries in a row that did not publish */
	PublishState state;

	int64 maintenance_after_us;    /* the worker tries no checkpoint before this */
	char maintenance_problem[256]; /* why its last checkpoint or vacuum failed, in ASCII */
} ScheduleEntry;

typedef struct DueFilter
{
	Oid database_id;
	Oid table_id;
	int64 due_us;
} DueFilter;

/* A random number that differs after each start of the server. */
extern uint64 schedule_instance(void);

/* Record where a filter is published, unless that is known already. */
extern void schedule_note_place(Oid table_id, const Place *place);

/* Copy out an item.  If there is none, returns false and one that is all zeros. */
extern bool schedule_get(Oid table_id, ScheduleEntry *item);
extern void schedule_put_state(Oid table_id, const PublishState *state);
extern void schedule_remove(Oid table_id);

/* All that was committed before "started_us" is dealt with.  Rest, and come back by "due_us". */
extern void schedule_succeed(Oid table_id, int64 started_us, int64 rest_us, int64 due_us);

/* Rest after a failure, the longer the more there have been. */
extern void schedule_postpone(Oid table_id);

/* Look again soon at a filter that is locked. */
extern void schedule_retry(Oid table_id);

/* Look again at this time, if not sooner. */
extern void schedule_return_by(Oid table_id, int64 due_us);

/* Record how a checkpoint and its vacuum went.  "problem" is NULL if they succeeded. */
extern void schedule_note_maintenance(Oid table_id, const char *problem);

/* Fill in all databases' due times, at most MAX_SCHEDULE_ENTRIES, and return how many. */
extern int schedule_list_due(DueFilter *filters);

/* Put off all of a database's work to a time.  NEVER_US waits for the next change. */
extern void schedule_delay(Oid database_id, int64 until_us);

/*
 * Starting our background workers, and knowing which are running.
 *
 * Each database has at most one worker.  InvalidOid names the timer, which is connected to none.
 */

/* Why a worker was started.  It finds this in the first byte of bgw_extra. */
typedef enum LaunchReason
{
	LAUNCHED_BY_WRITER, /* more commits are likely to follow */
	LAUNCHED_BY_TIMER
} LaunchReason;

/* Map the shared memory, which can raise an error.  After that, no call below can. */
extern void workers_attach(void);

/* See that a database gets a worker, now or in its turn.  False if PostgreSQL has no slot free. */
extern bool worker_launch(Oid database_id, LaunchReason reason);

/* Have a running worker look at the schedule again. */
extern void worker_wake(Oid database_id);

/* Note a change of a filter of this database, and see that a worker deals with it. */
extern void worker_request(Oid table_id);

extern bool worker_is_running(Oid database_id);

/* Whether we have as many processes as we allow ourselves. */
extern bool workers_are_at_limit(void);

/* Whether the latest try to start a database's worker found no room. */
extern bool workers_lack_room(void);

/* Make this process a database's worker.  Returns false if another one is. */
extern bool worker_take_slot(Oid database_id);
extern void worker_leave_slot(void);

/* Note that the transaction writes, creates, empties, rebuilds, moves or drops a filter. */
extern void publish_queue_add(Oid table_id);

/* The tables' OIDs, in the transaction's memory. */
extern List *publish_queue(void);
extern void publish_queue_clear(void);

#endif
