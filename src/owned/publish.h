/*
 * publish.h
 *	  Bringing an owned filter's copy in Redis into line with its mirror.
 */
#ifndef OWNED_PUBLISH_H
#define OWNED_PUBLISH_H

#include "owned/mirror.h"
#include "owned/workers.h"
#include "store/store.h"

typedef struct PublishTarget
{
	Place place;     /* with the filter's owner as its role */
	bool is_wanted;  /* it has been asked for, here or in the original of this database */
	bool is_adopted; /* and here: false in a restored or template copy, until bf_publish() */
	uint64 replaces; /* a layer of the shared filter that bf_own() converted, or 0 */
} PublishTarget;

/* Returns false if the table is gone or is not an owned filter.  The caller has locked it. */
extern bool publish_target_read(Oid table_id, PublishTarget *target);

/* Whether the current transaction has created, emptied, rebuilt or altered the filter. */
extern bool publish_target_is_uncommitted(Oid table_id);

/* Let this database publish the filter, under a new key unless that is NULL. */
extern void publish_target_adopt(Oid table_id, const char *key);

/* Let the filter take the place of the shared one that has this layer. */
extern void publish_target_replace(Oid table_id, uint64 layer_id);

/* Note the filter's present place, and that its former one is to be cleared.  NULL is nowhere. */
extern void publish_state_move(PublishState *state, const Place *place);

/*
 * One pass of the publisher over one owned filter.
 *
 * The caller holds the filter's OWNED_LOCK_PUBLISH from before it reads the target until the pass
 * is over.  It needs no lock on the filter's table while it waits for Redis.
 */

typedef enum PublishMode
{
	PUBLISH_ROUTINE,  /* send what has changed, and audit if there is reason to */
	PUBLISH_THOROUGH, /* audit every block in full */
	PUBLISH_TAKE_OVER /* the same, even if another owned filter has the key */
} PublishMode;

typedef struct PublishJob
{
	Oid table_id;
	char *token;
	PublishTarget target;
	PublishMode mode;
	int64 started_us;
	bool is_outdated; /* the mirror was replaced during the pass, which must be run again */

	StoreCall call;
	Generation generation;
	PublishState state;
} PublishJob;

/*
 * Do all that needs the catalogs.  This comes before the mirror is opened.  The job lasts as long
 * as the current memory context and the transaction.
 */
extern PublishJob *publish_prepare(Oid table_id, const PublishTarget *target, PublishMode mode);

/*
 * Bring Redis into line with the mirror, and record the outcome and when it is next due.  A
 * failure of Redis, or a key that is taken, is returned instead of thrown.  Otherwise the
 * result is NULL, also if the job is outdated.
 */
extern ErrorData *publish_run(PublishJob *job, Mirror *mirror);

/* Record a failure in the filter's publication, and have it tried again later. */
extern void publish_note_failure(Oid table_id, const ErrorData *error);

/* A call for published_withdraw(), or NULL if the place's server is gone.  Reads the catalogs. */
extern StoreCall *publish_open_place(const Place *place);

/* Remove the copy that a filter has left at a former place.  Raises an error if Redis fails. */
extern void publish_withdraw(Oid table_id, const Place *place);

#endif
