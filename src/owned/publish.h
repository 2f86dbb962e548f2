/*
 * publish.h
 *	  Bringing an owned filter's copy in Redis into line with its mirror.
 */
#ifndef OWNED_PUBLISH_H
#define OWNED_PUBLISH_H

#include "owned/link.h"
#include "owned/mirror.h"
#include "owned/workers.h"

typedef enum PublishMode
{
	PUBLISH_AT_COMMIT, /* as the next, by a backend that has no worker and cannot wait long */
	PUBLISH_ROUTINE,   /* send what has changed, audit if there is reason to, and clear away */
	PUBLISH_THOROUGH,  /* audit every block in full */
	PUBLISH_TAKE_OVER  /* the same, even if another owned filter has the key */
} PublishMode;

/* All that Redis needs for one filter.  It lasts as long as its memory context and transaction. */
typedef struct PublishJob
{
	Link link; /* with no name if the filter has been dropped */
	char *token;
	PublishMode mode;
	int64 started_us;
	PublishState state;
	StoreCall *call;    /* NULL if the filter is not published from this database */
	Mirror *mirror;     /* which the caller must set if there is a call */
	List *former_calls; /* to remove the copies that it has left elsewhere */

	bool is_withdrawing; /* it has come to those */
	bool is_outdated;    /* the mirror was replaced during the pass, which must be run again */
} PublishJob;

/*
 * Do all that needs the catalogs.  The caller holds the filter's OWNED_LOCK_PUBLISH from before it
 * reads the link until the job is over.  It needs no lock on the table while it waits for Redis.
 */
extern PublishJob *publish_prepare(const Link *link, PublishMode mode);

/* The same, but it takes those locks and reads the link.  Returns NULL if it would have to wait. */
extern PublishJob *publish_try_prepare(Oid table_id, PublishMode mode);

/*
 * Run the job, and record the outcome and when the next is due.  A failure of Redis, or a key that
 * is taken, is returned instead of thrown.
 */
extern ErrorData *publish_run(PublishJob *job);

/* Record a failure, and have the filter tried again later. */
extern void publish_note_failure(Oid table_id, const ErrorData *error);
extern Problem problem_from_error(const ErrorData *error);

/* Note the filter's place by this link, and that its former one is to be cleared. */
extern void publish_note_place(const Link *link);

/* Let this database publish the filter. */
extern void publish_adopt(Oid table_id);

/* Have the filter's copy removed if this transaction commits, and has dropped or unpublished it. */
extern void publish_expect_removal(const Link *link);

extern void publish_init(void);

/*
 * Call this once the transaction's filters are queued, and before it writes their journals.
 * Returns whether a worker is there to publish and checkpoint them.
 */
extern bool publish_pre_commit(void);

/* Call this after the commit has set its bits, or after an abort.  It cannot fail. */
extern void publish_end_transaction(bool committed);

#endif
