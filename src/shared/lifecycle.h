/*
 * lifecycle.h
 *	  Operations on a filter as a whole, and what they need from the transaction.
 */
#ifndef SHARED_LIFECYCLE_H
#define SHARED_LIFECYCLE_H

#include "filter/handle.h"
#include "shared/replacement.h"
#include "shared/write.h"

/*
 * Call this before each operation on a filter.  It sends the session's unsent
 * marks if it is time to, and raises an error if the filter cannot be used.
 */
static inline void
transaction_begin_operation(const Handle *handle)
{
	if (unlikely(unsent_backlogs != NIL))
		unsent_resend(handle);
	if (unlikely(handle->filter->replacement != NULL))
		draft_check_usable(handle);
}

/* Call this instead before transaction_load().  It leaves a draft's spills unwritten. */
static inline void
transaction_begin_load(const Handle *handle)
{
	if (unlikely(unsent_backlogs != NIL))
		unsent_resend(handle);
	if (handle->filter->replacement != NULL)
		draft_check_loadable(handle);
}

/* The handle's changes, ready for another entry.  Raises an error if too many are waiting. */
extern Changes *transaction_make_room(const Handle *handle);

/* Record an insert whose caller looks nothing up before it next begins an operation. */
extern void transaction_load(const Handle *handle, const uint8 *mark);

/* Whether a look-up could give another answer here than in a parallel worker of this backend. */
extern bool shared_has_private_state(void);

/* Start the filter of a table that has just been created. */
extern void shared_create(const Handle *handle);

/* The same for a sized filter that is in Redis already.  Returns its definition. */
extern const Definition *shared_attach(const Handle *handle);

/* Whether the key of a new table, of whatever layout, holds a native filter. */
extern bool shared_key_is_native(const Handle *handle);

/* The caller has locked the table exclusively. */
extern void shared_truncate(const Handle *handle);

extern bool shared_has_other_databases(const Handle *handle);

extern FilterInfo shared_describe(const Handle *handle);

/*
 * Warn if a classic or keyed filter's keys cannot be used, or do not suit its parameters.  Returns
 * false if Redis has none of them.  Such a filter can be made while Redis is away, so no failure
 * there is an error.
 */
extern bool shared_inspect_flat(const Handle *handle);

#endif
