/*
 * history.h
 *	  Naming a commit so that any later state of this database can tell whether it has it.
 */
#ifndef SHARED_HISTORY_H
#define SHARED_HISTORY_H

typedef struct CommitId
{
	uint64 run; /* of the server, from a start or a recovery to its end; 0 names no commit */
	uint64 xid; /* with its epoch */
} CommitId;

static inline bool
commit_ids_equal(CommitId a, CommitId b)
{
	return a.run == b.run && a.xid == b.xid;
}

typedef enum CommitFate
{
	COMMIT_PRESENT,
	COMMIT_ABSENT,   /* it aborted, has yet to commit, or happened in another history */
	COMMIT_FORGOTTEN /* it is too old to tell */
} CommitFate;

/* None of these may be called during recovery. */
extern uint64 history_run(void);

/* Name the commit of the current transaction.  Call this just before it. */
extern CommitId history_name_commit(void);

extern CommitFate history_find_commit(CommitId commit);

/* Identifies the base back-up that the data directory was last restored from.  0 if none. */
extern uint64 history_backup(void);

/* When this server began to write WAL of its own, in milliseconds since 1970. */
extern int64 history_began_ms(void);

/* This cannot fail. */
extern void history_end_transaction(void);

#endif
