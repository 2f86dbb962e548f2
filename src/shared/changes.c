/*
 * changes.c
 *	  The inserts and removals that a transaction has made, kept until it ends.
 */
#include "postgres.h"

#include "access/transam.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "storage/lwlock.h"
#include "utils/memutils.h"

#include "shared/changes.h"
#include "util/compat.h"

/* In the transaction's memory. */
static List *all_changes;

static Changes *
create_changes(const Handle *handle)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Filter *filter = handle->filter;
	Changes *changes = palloc(sizeof(Changes));

	*changes = (Changes){handle, filter->generation, filter->changes, .state = CHANGES_OPEN};
	pending_init(&changes->pending, handle->name, filter->tag, filter->store->layout);
	changes->pending.activity = recent_activity(filter->tag);
	markset_init(&changes->removed, TopTransactionContext, changes->pending.marks.mark_bytes);
	all_changes = lappend(all_changes, changes);
	filter->changes = changes;
	MemoryContextSwitchTo(caller);
	return changes;
}

Changes *
changes_open(const Handle *handle)
{
	Changes *changes = handle->filter->changes;

	while (changes != NULL && (changes->handle->role_id != handle->role_id ||
	                           changes->handle->table_id != handle->table_id))
		changes = changes->next;
	if (changes == NULL)
		changes = create_changes(handle);
	Assert(changes->state == CHANGES_OPEN && changes_are_visible(changes));

	/* The latest handle has the table's latest options. */
	changes->handle = handle;
	pending_begin_change(&changes->pending);
	return changes;
}

void
changes_add(Changes *changes, const uint8 *mark, int change)
{
	Assert(change == 1 || change == -1);
	if (change < 0)
		markset_start_counting(&changes->pending.marks);
	if (change < 0 || !pending_add_to_held(&changes->pending, mark))
		in_flight_append(&changes->pending.in_flight, mark,
		                 change > 0 ? ENTRY_ADDS : ENTRY_REMOVES);
}

int64
changes_waiting_total(void)
{
	int64 count = 0;
	ListCell *cell;

	foreach(cell, all_changes)
	{
		const Changes *changes = lfirst(cell);

		if (changes_are_visible(changes))
			count += changes->pending.marks.length;
	}
	return count;
}

/*
 * Cancel one role's removals against another's inserts of the same marks.
 * Removals reach Redis first, where they would find nothing to remove.
 */
static void
cancel_removals(Changes *remover, Changes *inserter)
{
	MarkSet *removals = &remover->pending.marks;
	int length =
		removals->has_removals && inserter->pending.marks.length > 0 ? removals->length : 0;
	uint8 mark[MAX_MARK_BYTES];

	for (int i = 0; i < length; i++)
	{
		memcpy(mark, removals->log + (size_t) i * removals->mark_bytes, removals->mark_bytes);
		if (markset_find(removals, mark).net < 0 &&
		    markset_find(&inserter->pending.marks, mark).net > 0)
		{
			pending_begin_change(&inserter->pending);
			pending_begin_change(&remover->pending);
			changes_add(inserter, mark, -1);
			changes_add(remover, mark, 1);
		}
	}
}

void
changes_settle(Changes *changes)
{
	Assert(changes->state == CHANGES_OPEN && changes_are_visible(changes));
	for (Changes *other = changes->handle->filter->changes; other != NULL; other = other->next)
	{
		if (other == changes || other->state != CHANGES_OPEN)
			continue;
		cancel_removals(changes, other);
		cancel_removals(other, changes);
	}
	markset_settle(&changes->pending.marks, &changes->inserts, &changes->removals);
}

List *
changes_list(void)
{
	return all_changes;
}

void
changes_end_transaction(void)
{
	ListCell *cell;

	foreach(cell, all_changes)
	{
		Changes *changes = lfirst(cell);

		if (changes->spill != NULL)
			spill_free(changes->spill);
		changes->handle->filter->changes = NULL;
	}
	all_changes = NIL;
}

/* ----
 * Keeping a removal from overtaking the insert that it undoes.
 *
 * A committed row is visible a moment before its mark reaches Redis.  If it were
 * deleted in that moment, the removal would find nothing to remove.  The mark
 * would then stay for ever, and drop the next row with that key.
 *
 * The same goes for a mark that a failed commit has removed and is putting back.
 *
 * So a transaction that inserts or removes holds a shared lock on the filter's
 * key, from just before its commit until after its last write.  One that removes
 * first waits for the holders by taking a conflicting lock, which it releases at
 * once.  Holders take their locks in a fixed order and after all of their own
 * waits, so there is no deadlock.
 * ----
 */

/* Sets our advisory locks apart from those that SQL can take, which have 1 or 2 here. */
#define ADVISORY_LOCK_CLASS 0xBF01

#define HOLD_MODE RowExclusiveLock
#define AWAIT_MODE ShareLock

/* By key and not by table, since several tables can name one filter. */
static uint32
lock_number(const Filter *filter)
{
	return hash_bytes((const uint8 *) filter->store->key, (int) strlen(filter->store->key));
}

static LOCKTAG
lock_tag(uint32 number)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, number, ADVISORY_LOCK_CLASS);
	return tag;
}

void
counting_lock_hold(List *all_changes)
{
	List *numbers = NIL;
	ListCell *cell;

	foreach(cell, all_changes)
	{
		const Changes *changes = lfirst(cell);

		if (changes->removals.count > 0 ||
		    (changes->state == CHANGES_CHECKED && changes->generation->definition.shape.counting))
			numbers = lappend_oid(numbers, lock_number(changes->handle->filter));
	}
	list_sort(numbers, list_oid_cmp);
	foreach(cell, numbers)
	{
		LOCKTAG tag = lock_tag(lfirst_oid(cell));

		(void) LockAcquire(&tag, HOLD_MODE, false, false);
	}
}

bool
counting_lock_await(Filter *filter)
{
	LOCKTAG tag = lock_tag(lock_number(filter));
	uint64 ended;

	LWLockAcquire(ProcArrayLock, LW_SHARED);
	ended = TransamVariables->xactCompletionCount;
	LWLockRelease(ProcArrayLock);
	if (ended == filter->inserts_awaited_at)
		return false;

	(void) LockAcquire(&tag, AWAIT_MODE, false, false);
	LockRelease(&tag, AWAIT_MODE, false);
	filter->inserts_awaited_at = ended;
	return true;
}
