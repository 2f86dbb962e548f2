/*
 * owned_commit.h
 *	  Taking a transaction's changes to owned filters into their journals, mirrors and copies.
 */
#ifndef OWNED_OWNED_COMMIT_H
#define OWNED_OWNED_COMMIT_H

extern void owned_publish_init(void);

/* Call this after the commit has set its bits, or after an abort.  It cannot fail. */
extern void owned_publish_end_transaction(bool committed);

/* Write the journals, and do all else that can fail. */
extern void owned_pre_commit(void);

/* Raise an error if the transaction has values in flight. */
extern void owned_pre_prepare(void);

/* After a commit, set the bits.  Raises no error. */
extern void owned_end_transaction(bool committed);

#endif
