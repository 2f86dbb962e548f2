/*
 * shared_commit.h
 *	  The order in which a transaction's changes reach Redis.
 */
#ifndef SHARED_SHARED_COMMIT_H
#define SHARED_SHARED_COMMIT_H

/* Do all that can fail. */
extern void shared_pre_commit(void);

/* Raise an error if a commit would have anything to write. */
extern void shared_pre_prepare(void);

/* None of these can fail. */
extern void shared_end_transaction(bool committed);
extern void shared_roll_back_savepoint(SubTransactionId id);

#endif
