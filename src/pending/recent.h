/*
 * recent.h
 *	  When this server's transactions last changed each value of a shared filter.
 */
#ifndef PENDING_RECENT_H
#define PENDING_RECENT_H

#include "port/atomics.h"

#include "pending/in_flight.h"

/* Times are on the clock of clock_us().  Unrelated filters may share one of these. */
typedef struct FilterActivity
{
	pg_atomic_uint32 committing;        /* transactions that are about to write, or are writing */
	pg_atomic_uint64 changed_at_us;     /* any value */
	pg_atomic_uint64 all_changed_at_us; /* too many values to note */
} FilterActivity;

/* Maps the shared memory, which can raise an error.  After that, no call below can. */
extern FilterActivity *recent_activity(FilterTag filter);

/* Call one of these once Redis has a change, and before letting go of its values in flight. */
extern void recent_note_marks(FilterTag filter, MarkKind kind, int mark_bytes, Marks marks);
extern void recent_note_all(FilterTag filter);

static inline bool
recent_any_since(FilterActivity *activity, int64 time_us)
{
	return (int64) pg_atomic_read_u64(&activity->changed_at_us) >= time_us;
}

static inline bool
recent_all_since(FilterActivity *activity, int64 time_us)
{
	return (int64) pg_atomic_read_u64(&activity->all_changed_at_us) >= time_us;
}

/* Whether an answer that Redis was asked for at this time may lack a change to this value. */
extern bool recent_value_since(FilterTag filter, const Layout *layout, const uint8 *mark,
                               int64 time_us);

/* Of these positions among the marks, keep those for which that is so.  Returns how many. */
extern int recent_values_since(FilterTag filter, const Layout *layout, const uint8 *marks,
                               int *positions, int count, int64 time_us);

#endif
