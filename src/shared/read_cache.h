/*
 * read_cache.h
 *	  What Redis holds for some marks: fetched, or read from a copy.
 */
#ifndef SHARED_READ_CACHE_H
#define SHARED_READ_CACHE_H

#include "filter/operation.h"

/*
 * Set counts[i] for at most MAX_FETCH marks, leaving out this transaction's
 * changes.  Returns false, with all counts 0, if an outage is being passed.
 */
extern bool read_cache_get_counts(const Handle *handle, Marks marks, int *counts,
                                  Validity *validity);

/* Whether the count that read_cache_get_counts() gave for a mark may be used for this handle. */
extern bool read_cache_is_valid(const Handle *handle, const Validity *validity, const uint8 *mark,
                                int count);

/* The same, whatever its age: only whether a change made on this server may have overtaken it. */
extern bool read_cache_is_overtaken(Filter *filter, const Validity *validity, const uint8 *mark,
                                    int count);

/* Whether all of those counts may, and no transaction is about to change them. */
extern bool read_cache_is_final(Filter *filter, const Validity *validity);

/* Whether a transaction has committed the value, and Redis may not have it yet. */
extern bool read_cache_is_on_its_way(Filter *filter, const uint8 *mark);

/* Whether the statement has a copy of the filter. */
extern bool read_cache_has_copy(Filter *filter);

/* Whether "trips" round trips would take no longer than fetching "lookups" counts in bulk. */
extern bool read_cache_trips_are_cheaper(Filter *filter, int trips, int lookups);

/* Tell the choice between fetching and copying that this many look-ups are likely to follow. */
extern void read_cache_expect(Filter *filter, double lookups);

/* After a claim, what has been read can no longer show a value to be absent. */
extern void read_cache_note_claims(Filter *filter);

/* Each of these voids what has been read, and cannot fail. */
extern void read_cache_forget(Filter *filter);
extern void read_cache_forget_other_views(const Filter *filter); /* the same key in other layouts */
extern void read_cache_forget_all(void);
extern void read_cache_end_transaction(void);

#endif
