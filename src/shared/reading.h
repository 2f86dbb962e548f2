/*
 * reading.h
 *	  What Redis holds for some marks: fetched, or read from a copy.
 */
#ifndef SHARED_READING_H
#define SHARED_READING_H

#include "filter/operation.h"

/*
 * Set counts[i] for at most MAX_FETCH marks, leaving out this transaction's
 * changes.  Returns false, with all counts 0, if an outage is being passed.
 */
extern bool reading_get_counts(const Handle *handle, Marks marks, int *counts, Validity *validity);

/* Whether the count that reading_get_counts() gave for a mark may be used for this handle. */
extern bool reading_is_valid(const Handle *handle, const Validity *validity, const uint8 *mark,
                             int count);

/* The same, whatever its age: only whether a change made on this server may have overtaken it. */
extern bool reading_is_overtaken(Filter *filter, const Validity *validity, const uint8 *mark,
                                 int count);

/* Whether all of those counts may, and no transaction is about to change them. */
extern bool reading_is_final(Filter *filter, const Validity *validity);

/* Whether a transaction has committed the value, and Redis may not have it yet. */
extern bool reading_is_on_its_way(Filter *filter, const uint8 *mark);

/* Whether the statement has a copy of the filter. */
extern bool reading_has_copy(Filter *filter);

/* Whether "trips" round trips would take no longer than fetching "lookups" counts in bulk. */
extern bool reading_trips_are_cheaper(Filter *filter, int trips, int lookups);

/* Tell the choice between fetching and copying that this many look-ups are likely to follow. */
extern void reading_expect(Filter *filter, double lookups);

/* After a claim, what has been read can no longer show a value to be absent. */
extern void reading_note_claims(Filter *filter);

/* Each of these voids what has been read, and cannot fail. */
extern void reading_forget(Filter *filter);
extern void reading_forget_other_views(const Filter *filter); /* the same key in other layouts */
extern void reading_forget_all(void);
extern void reading_end_transaction(void);

#endif
