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

/* Raise an error if the filter's hash key is no longer that of the transaction's entries. */
extern void owned_changes_check_key(const OwnedChanges *changes);

/* filter/filter.h describes these. */
extern bool owned_read_ahead(Oid table_id, Marks marks, int *counts, Validity *validity);
extern bool owned_answers_are_final(OwnedFilter *filter, const Validity *validity);
extern void owned_prefetch_call(const OwnedFilter *filter, const uint8 *mark);
extern int owned_apply(const Handle *handle, Operation operation, FilterValue *value);
extern void owned_apply_many(const Handle *handle, Operation operation, const HashInput *inputs,
                             int count, bool *results);

#endif
