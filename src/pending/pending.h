/*
 * pending.h
 *	  What a transaction has done to a filter of either kind, kept so that savepoints can undo it.
 */
#ifndef PENDING_PENDING_H
#define PENDING_PENDING_H

#include "access/xact.h"

#include "pending/recent.h"

typedef struct Pending
{
	MarkSet marks; /* in a memory context of their own, so that they can outlive the transaction */
	InFlight in_flight;
	int64 skipped; /* rows, by guards */
	HashKey key;   /* in an owned filter, what the marks from marks.first on were hashed with */
	bool complete; /* the filter is to be recorded as having all of its table's keys */

	/* Only for a filter whose answers others may have read ahead or copied. */
	FilterActivity *activity;
	bool changes_all; /* by a merge or a TRUNCATE */
	bool is_committing;

	struct Savepoint *savepoint; /* the newest */
	SubTransactionId saved_in;   /* its subtransaction, or InvalidSubTransactionId */
} Pending;

/* "pending" must stay in place until the transaction ends. */
extern void pending_init(Pending *pending, const char *filter_name, FilterTag filter,
                         const Layout *layout);

extern void pending_push_savepoint(Pending *pending);

/* Call this before any change, so that the current subtransaction's abort undoes it. */
static inline void
pending_begin_change(Pending *pending)
{
	if (unlikely(pending->saved_in != GetCurrentSubTransactionId()))
		pending_push_savepoint(pending);
}

/* If the current subtransaction's newest entry only holds this mark, have it add the mark too. */
extern bool pending_add_to_held(Pending *pending, const uint8 *mark);

/* Raise the error for a transaction that is at bloomredis.max_waiting. */
extern void pending_refuse_more(const Pending *pending, const char *filter_name, const char *hint)
	__attribute__((noreturn));

/* None of these can fail.  The last comes once the filters have the changes. */
extern void pending_pre_commit(void);
extern void pending_release_savepoint(SubTransactionId id, SubTransactionId parent);
extern void pending_roll_back_savepoint(SubTransactionId id);
extern void pending_end_transaction(bool committed);

#endif
