/*
 * owned_commit.h
 *	  Taking a transaction's changes to owned filters into their journals and their mirrors.
 */
#ifndef OWNED_OWNED_COMMIT_H
#define OWNED_OWNED_COMMIT_H

/* Write the journals, and do all else that can fail. */
extern void owned_pre_commit(void);

/* Raise an error if the transaction has values in flight. */
extern void owned_pre_prepare(void);

/* After a commit, set the bits.  Raises no error. */
extern void owned_end_transaction(bool committed);

#endif
