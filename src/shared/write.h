/*
 * write.h
 *	  Taking a transaction's inserts and removals to the live filters.
 */
#ifndef SHARED_WRITE_H
#define SHARED_WRITE_H

#include "shared/changes.h"

/* Private to write.c, except that callers may compare it with NIL. */
extern List *unsent_backlogs;

/*
 * Try again with whatever is unsent for the handle's server, unless this
 * statement has already.  A failure of Redis leaves the marks for next time.
 */
extern void unsent_resend(const Handle *handle);

extern int64 unsent_count(void);

/* Whether a commit would have to write these changes to a live filter. */
static inline bool
changes_are_due(const Changes *changes)
{
	return changes->pending.marks.length > changes->pending.marks.unchanged &&
	       changes->handle->filter->replacement == NULL && changes_are_visible(changes);
}

/* Before the commit: stage the changes, and raise the error that writing the inserts would. */
extern void write_check_inserts(void);

/* Before the commit: see to it that the register will account for the transaction's claims. */
extern void write_check_claims(void);

/* Before the commit, and after every check: take the counting locks, and make the removals. */
extern void write_removals(void);

/* Neither of these can fail. */
extern void write_after_commit(void);
extern void write_after_abort(void);

#endif
