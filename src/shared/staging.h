/*
 * staging.h
 *	  Leaving a commit's marks in Redis beforehand, for another backend to write if ours cannot.
 */
#ifndef SHARED_STAGING_H
#define SHARED_STAGING_H

#include "shared/register_key.h"

/* One write of a committing transaction to a live filter. */
typedef struct Staged
{
	const Handle *handle;
	StagedEntry entry;
	UserEntry user; /* as it is to be once the transaction has committed */
	Marks inserts;
	Marks removals;
	char *marks_key; /* NULL until it is needed */

	/* The users that a switch leaves out of the register. */
	UserId *gone;
	int gone_count;

	bool has_claims;
	bool is_sent;   /* Redis may have the entry */
	bool is_staged; /* it does, and the register has been checked */
	bool is_finished;
} Staged;

/*
 * Before the commit, each of these describes a write.  register_stage() takes it to Redis.  The
 * last is for one that nobody else could finish: a merge, or claims.
 */
extern Staged *staging_for_marks(const Handle *handle, Marks inserts, Marks removals);
extern Staged *staging_for_switch(const Handle *handle);
extern Staged *staging_for_other(const Handle *handle);

/* All of the transaction's. */
extern List *staging_list(void);

/* Count the blocks of these marks among those that the write leaves in a classic or keyed filter.
 */
extern void staging_add_blocks(StoreCall *call, Staged *staged, Marks marks);

/* Add the requests that stage a write.  The first is that of register_request_stage(), and for
 * STAGED_MARKS the second is a SET. */
extern void staging_request(RedisBatch *batch, Staged *staged);

/* Call this just before a removal. */
extern void staging_before_removal(StoreCall *call, const Staged *staged);

/* Call this first after the commit.  It flushes the WAL, and cannot fail. */
extern void staging_after_commit(void);

/* In one task after the commit, these two go around the write. */
extern void staging_before_write(StoreCall *call, Staged *staged);
extern void staging_after_write(StoreCall *call, Staged *staged);

/* A task on a Staged, in place of both, that does not wait for Redis.  It needs no
 * register_stage(). */
extern void staging_note_commit(StoreCall *call, void *argument);

/* A task for after an abort, once all that the transaction did in Redis has been undone. */
extern void staging_withdraw(StoreCall *call, void *argument);

/* Leave what is not finished to the next user.  This cannot fail. */
extern void staging_end_transaction(void);

typedef struct Leftovers
{
	bool were_written; /* what was read along with the register may lack their marks */
	bool leave_gap;    /* some cannot be finished */
} Leftovers;

/*
 * Finish or discard the entries that this database's transactions have left behind, other than
 * that of "own".  "handovers" is what counters_handovers() gave before the register was read.
 */
extern Leftovers staging_finish_leftovers(const StoreCall *call, const Handle *handle,
                                          const Register *found, uint64 handovers, CommitId own);

/* Whether a filter with a ttl must give up on marks from this time.  If so, this gives a WARNING.
 */
extern bool marks_are_too_late(const StoreCall *call, int count, int64 committed_ms);

/* Take apart the value of a key of marks.  False if it is damaged, or another transaction's. */
extern bool staged_marks_parse(const StoreCall *call, const char *bytes, size_t length, uint64 xid,
                               Marks *inserts, Marks *removals);

#endif
