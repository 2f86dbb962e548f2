/*
 * owned_changes.h
 *	  Look-ups and inserts on an owned filter, and what the transaction has added to it.
 */
#ifndef OWNED_OWNED_CHANGES_H
#define OWNED_OWNED_CHANGES_H

#include "access/xact.h"
#include "nodes/pg_list.h"

#include "owned/owned_filter.h"
#include "pending/in_flight.h"
#include "shared/handle.h"
#include "util/markset.h"

/* All that a savepoint restores, apart from the entries. */
typedef struct OwnedTotals
{
	int first;     /* entries before this one were discarded by a TRUNCATE */
	int64 skipped; /* rows, by triggers */
	bool complete; /* owned_declare_complete() has been called */
} OwnedTotals;

/* The state of the changes before a subtransaction first added to them. */
typedef struct OwnedSavepoint
{
	SubTransactionId id;
	int length;
	OwnedTotals totals;
	struct OwnedSavepoint *older;
} OwnedSavepoint;

typedef struct OwnedChanges
{
	OwnedFilter *filter;
	InFlight values;
	OwnedTotals totals;
	OwnedSavepoint *savepoint; /* the newest, or NULL */
	uint64 locked_epoch;       /* the handle_epoch in which the filter was locked for writing */
} OwnedChanges;

/* Whether this transaction has entries for the filter, which parallel workers would not see. */
static inline bool
owned_has_changes(const OwnedFilter *filter)
{
	return filter->changes != NULL &&
	       filter->changes->values.entries.length > filter->changes->totals.first;
}

/* Raise an error in a read-only transaction. */
extern void owned_require_writable(const OwnedFilter *filter);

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

/* These raise no error.  The last lets go of all values in flight. */
extern void owned_changes_release_savepoint(SubTransactionId id, SubTransactionId parent);
extern void owned_changes_roll_back_savepoint(SubTransactionId id);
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

static inline SizedMark
owned_hash(const HashInput *input)
{
	SizedMark hash;

	sized_layout.mark(&sized_layout, input, (uint8 *) &hash);
	return hash;
}

/* Never waits for a writer.  Works on a standby, and in parallel mode. */
extern bool owned_exists(OwnedFilter *filter, SizedMark hash);

/* The state of a mirror.  While it stays the same, so do the mirror's answers. */
typedef struct MirrorStamp
{
	uint64 serial;
	uint64 commits;
	uint64 completions;
	int64 oldest_slice;
	uint32 version;
} MirrorStamp;

/* Start to load what owned_read_mirror() will read.  The filter need not be current. */
extern void owned_prefetch_mirror(const OwnedFilter *filter, Marks marks);

/* These two need a filter that has just been opened or refreshed. */

/* Set counts[i] above 0 if the mirror has mark i.  Returns its state from before the first. */
extern MirrorStamp owned_read_mirror(OwnedFilter *filter, Marks marks, int *counts);

/* Whether owned_exists() would now give just the answers that came with this stamp. */
extern bool owned_answers_are_final(OwnedFilter *filter, const MirrorStamp *stamp);

/* Start to load the memory that a later call with this value will need. */
extern void owned_prefetch(const OwnedFilter *filter, SizedMark hash);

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

#endif
