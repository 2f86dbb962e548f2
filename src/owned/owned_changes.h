/*
 * owned_changes.h
 *	  Look-ups and inserts on an owned filter, and what the transaction has added to it.
 */
#ifndef OWNED_OWNED_CHANGES_H
#define OWNED_OWNED_CHANGES_H

#include "filter/operation.h"
#include "owned/owned_filter.h"
#include "pending/pending.h"

typedef struct OwnedChanges
{
	OwnedFilter *filter;
	Pending pending;     /* entries before marks.first were discarded by a TRUNCATE */
	uint64 locked_epoch; /* the handle_epoch in which the filter was locked for writing */
} OwnedChanges;

/* Whether this transaction has entries for the filter, which parallel workers would not see. */
static inline bool
owned_has_changes(const OwnedFilter *filter)
{
	return filter->changes != NULL &&
	       filter->changes->pending.marks.length > filter->changes->pending.marks.first;
}

/* Count a row that a trigger skipped. */
extern void owned_count_skipped(OwnedFilter *filter);

/* Make owned_is_complete() true at commit.  The caller has added every value of its table. */
extern void owned_declare_complete(OwnedFilter *filter);

/* Whether owned_is_complete() is true, or this transaction has declared that it will be. */
extern bool owned_will_be_complete(const OwnedFilter *filter);

/* Discard the changes so far, for a filter that is being emptied. */
extern void owned_changes_discard(OwnedFilter *filter);

/* This transaction's OwnedChanges, and the number of their entries. */
extern List *owned_changes_list(void);
extern int64 owned_changes_total(void);

/* This cannot fail. */
extern void owned_changes_end_transaction(void);

/*
 * Look-ups and inserts on an owned filter.
 *
 * An answer counts all that is committed, whatever the caller's snapshot, and what this
 * transaction has added.  All that a call does is undone with its subtransaction.
 */

typedef enum Sighting
{
	SIGHTING_NEW,      /* not in the filter; this transaction now holds it */
	SIGHTING_RESERVED, /* the same, but this transaction held it already and has not added it */
	SIGHTING_ADDED,    /* this transaction has added it */
	SIGHTING_COMMITTED /* in the filter, or a false positive */
} Sighting;

typedef enum Holding
{
	HOLD_IF_NEW,
	HOLD_ALWAYS /* hold the value before probing, and keep it on a hit too */
} Holding;

/* Raise an error if the filter's hash key is no longer that of the transaction's entries. */
extern void owned_changes_check_key(const OwnedChanges *changes);

/* Never waits for a writer.  Works on a standby, and in parallel mode. */
extern bool owned_exists(OwnedFilter *filter, SizedMark hash);

/* Start to load what owned_read_mirror() will read.  The filter need not be current. */
extern void owned_prefetch_mirror(const OwnedFilter *filter, Marks marks);

/* These two need a filter that has just been opened or refreshed. */

/* Set counts[i] above 0 if the mirror has mark i.  Returns its state from before the first. */
extern Validity owned_read_mirror(OwnedFilter *filter, Marks marks, int *counts);

/* Whether owned_exists() would now give just the answers that came with this state. */
extern bool owned_answers_are_final(OwnedFilter *filter, const Validity *validity);

/*
 * Look a value up in order to insert it.  First waits for any other transaction that holds or has
 * added it, unless it is committed already and "holding" is HOLD_IF_NEW.  A value that is held
 * makes others wait until this transaction ends, but leaves no mark unless owned_add() follows.
 */
extern Sighting owned_reserve(OwnedFilter *filter, SizedMark hash, Holding holding);

/*
 * Add a value when the transaction commits.  Never waits, and is cheapest right after
 * owned_reserve() of the same value.  Call it for every row that is stored, also on a hit: that
 * restarts a ttl, and a rebuild relies on it.
 */
extern void owned_add(OwnedFilter *filter, SizedMark hash);

/* filter/filter.h describes these. */
extern int owned_apply(const Handle *handle, Operation operation, FilterValue *value);
extern void owned_apply_many(const Handle *handle, Operation operation, const HashInput *inputs,
                             int count, bool *results);

#endif
