/*
 * pending.c
 *	  What a transaction has done to a filter of either kind, kept so that savepoints can undo it.
 *
 * Marks are only ever appended to a log, so a savepoint is a note of the log's length.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "utils/memutils.h"

#include "options/settings.h"
#include "pending/pending.h"
#include "util/memory.h"

/* Enough marks to have taken megabytes to hold or to write. */
#define BULK_MARKS 10000

/* The state before a subtransaction's first change. */
typedef struct Savepoint
{
	struct Savepoint *older;
	SubTransactionId older_id;
	int length;
	int first;
	int64 skipped;
	bool complete;
	HashKey key;
} Savepoint;

/* In the transaction's memory. */
static List *all_pending;

void
pending_init(Pending *pending, const char *filter_name, FilterTag filter, const Layout *layout)
{
	MemoryContext caller;

	/* No commit would take up a worker's changes. */
	if (IsParallelWorker())
		ereport(ERROR, (errcode(ERRCODE_INVALID_TRANSACTION_STATE),
		                errmsg("cannot change filter \"%s\" in a parallel worker", filter_name),
		                errhint("Declare the function that changes it PARALLEL UNSAFE.")));
	caller = MemoryContextSwitchTo(TopTransactionContext);
	*pending = (Pending){.in_flight = {filter, &pending->marks}};
	markset_init(
		&pending->marks,
		AllocSetContextCreate(TopTransactionContext, "bloomredis marks", ALLOCSET_SMALL_SIZES),
		layout->mark_bytes);
	markset_use_layout(&pending->marks, layout);
	all_pending = lappend(all_pending, pending);
	MemoryContextSwitchTo(caller);
}

void
pending_push_savepoint(Pending *pending)
{
	Savepoint *savepoint = MemoryContextAlloc(TopTransactionContext, sizeof(Savepoint));

	*savepoint = (Savepoint){pending->savepoint,   pending->saved_in, pending->marks.length,
	                         pending->marks.first, pending->skipped,  pending->complete,
	                         pending->key};
	pending->savepoint = savepoint;
	pending->saved_in = GetCurrentSubTransactionId();
}

static void
pop_savepoint(Pending *pending)
{
	Savepoint *savepoint = pending->savepoint;

	pending->savepoint = savepoint->older;
	pending->saved_in = savepoint->older_id;
	pfree(savepoint);
}

bool
pending_add_to_held(Pending *pending, const uint8 *mark)
{
	Assert(pending->saved_in == GetCurrentSubTransactionId());
	return pending->marks.unchanged > 0 && pending->marks.length > pending->savepoint->length &&
	       markset_add_to_newest(&pending->marks, mark);
}

void
pending_refuse_more(const Pending *pending, const char *filter_name, const char *hint)
{
	ereport(ERROR,
	        (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
	         errmsg("too many values are waiting to be added to filter \"%s\"", filter_name),
	         errdetail("The limit, bloomredis.max_waiting, is %d.%s", filter_settings.max_waiting,
	                   pending->marks.kind == MARKS_ARE_VALUES
	                       ? "  In a native filter, every 16 bytes of the values count as one more."
	                       : ""),
	         errhint("%s", hint)));
}

void
pending_release_savepoint(SubTransactionId id, SubTransactionId parent)
{
	ListCell *cell;

	foreach(cell, all_pending)
	{
		Pending *pending = lfirst(cell);

		if (pending->saved_in != id)
			continue;
		if (pending->savepoint->older_id == parent)
			pop_savepoint(pending);
		else
			pending->saved_in = parent;
	}
}

void
pending_roll_back_savepoint(SubTransactionId id)
{
	ListCell *cell;

	foreach(cell, all_pending)
	{
		Pending *pending = lfirst(cell);
		const Savepoint *savepoint = pending->savepoint;

		if (pending->saved_in != id)
			continue;

		/* A draft's marks may have been written to it since, which has emptied the log. */
		in_flight_truncate(&pending->in_flight, Min(savepoint->length, pending->marks.length));
		pending->marks.first = savepoint->first;
		pending->skipped = savepoint->skipped;
		pending->complete = savepoint->complete;
		pending->key = savepoint->key;
		pop_savepoint(pending);
	}
}

void
pending_pre_commit(void)
{
	ListCell *cell;

	foreach(cell, all_pending)
	{
		Pending *pending = lfirst(cell);

		in_flight_settle(&pending->in_flight);
		pending->is_committing =
			pending->activity != NULL && TransactionIdIsValid(pending->in_flight.top_xid);
		if (pending->is_committing)
			pg_atomic_fetch_add_u32(&pending->activity->committing, 1);
	}
}

/* Removals reach Redis before the commit, and an abort puts them back, so that is news too. */
static void
announce_changes(const Pending *pending, bool committed)
{
	const MarkSet *marks = &pending->marks;

	if (committed && pending->changes_all)
		recent_note_all(pending->in_flight.filter);
	else if ((committed || marks->has_removals) && marks->length > marks->unchanged)
		recent_note_marks(pending->in_flight.filter, marks->kind, marks->mark_bytes,
		                  (Marks){marks->log, marks->length});
	if (pending->is_committing)
		pg_atomic_fetch_sub_u32(&pending->activity->committing, 1);
}

void
pending_end_transaction(bool committed)
{
	bool held_bulk = false;
	ListCell *cell;

	/* The logs are freed now, so that their memory can be handed back to the system. */
	foreach(cell, all_pending)
	{
		Pending *pending = lfirst(cell);

		if (pending->activity != NULL)
			announce_changes(pending, committed);
		held_bulk |= pending->marks.most_entries >= BULK_MARKS;
		in_flight_release(&pending->in_flight);
	}
	if (held_bulk)
		memory_released(SIZE_MAX);
	all_pending = NIL;
}
