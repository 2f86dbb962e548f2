/*
 * replacement.h
 *	  A transaction's creation, truncation or drop of a filter, and the draft that it fills.
 */
#ifndef SHARED_REPLACEMENT_H
#define SHARED_REPLACEMENT_H

#include "shared/changes.h"

typedef enum ReplacementKind
{
	REPLACEMENT_CREATE,
	REPLACEMENT_TRUNCATE,
	REPLACEMENT_DROP
} ReplacementKind;

typedef struct Replacement
{
	const Handle *handle;     /* whose login switches the filter over */
	SubTransactionId born_in; /* ids only rise, so one that is not below an open id is within it */
	Generation generation;    /* a draft, or dropped */
	Switch change;
	struct Staged *staged; /* once the commit has begun to switch */

	/* What it hides.  "older" is NULL for the live generation. */
	struct Replacement *older;
	Changes *older_changes;

	int64 renew_at_us; /* when a draft's lease is next to be renewed */

	/* If bf_import made the draft. */
	struct Import *import;
	int64 parts_missing;
} Replacement;

/* False if a later one stands over it, or it has been rolled back. */
static inline bool
replacement_is_visible(const Replacement *replacement)
{
	return replacement->handle->filter->replacement == replacement;
}

/* Hide what the transaction sees of a filter behind an empty draft, or behind nothing. */
extern Replacement *replacement_begin(const Handle *handle, ReplacementKind kind);

/* Renew the lease of the draft that the transaction sees, if it is time to. */
extern void replacement_renew_if_due(const Handle *handle);

/* Whether the transaction has dropped a filter with the same key on the same server. */
extern bool replacements_dropped_key(const Filter *filter);

/* All of the transaction's replacements, oldest first and in any state. */
extern List *replacements_list(void);

/* Before the commit: begin to switch each filter over. */
extern void replacements_pre_commit(void);

/* None of these can fail. */
extern void replacements_roll_back_savepoint(SubTransactionId id);
extern void replacements_after_commit(void);
extern void replacements_after_abort(void);
extern void replacements_remove_keys(bool committed);
extern void replacements_end_transaction(void);

/*
 * Check that the transaction's replacement of a filter can be used, and renew
 * its lease if that is due.  Raises an error if it is a drop, or half an import.
 */
extern void draft_check_loadable(const Handle *handle);

/* The same, and write any spilled marks, so that the draft can be read. */
extern void draft_check_usable(const Handle *handle);

/* Whether the transaction sees a draft that can be written to without losing a savepoint. */
extern bool draft_can_flush(const Filter *filter);

/* Write a draft's merges and waiting marks to Redis, and renew its lease. */
extern void draft_flush(const Handle *handle);

/*
 * Move a draft's waiting marks to a temporary file, if that saves rewriting its
 * blocks.  It must be possible to flush the draft.
 */
extern void draft_spill(const Handle *handle);

#endif
