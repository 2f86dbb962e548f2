/*
 * write.c
 *	  Taking a transaction's inserts and removals to the live filters.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "options/settings.h"
#include "shared/copy.h"
#include "shared/read_cache.h"
#include "shared/register.h"
#include "shared/store_call.h"
#include "shared/write.h"
#include "store/flat_keys.h"
#include "util/clock.h"
#include "util/memory.h"

/* ----
 * Committed inserts that Redis did not take and that are not staged, and sending them again.
 * They were too many to stage, or on_error 'pass' let them commit during an outage.
 *
 * A mark that arrives after its filter was emptied would drop a reloaded row,
 * while one that never arrives only lets a duplicate through.  So marks are
 * thrown away unless the live generation is sure to be the one they were for.
 * ----
 */

/* How many may pile up for one table over the transactions of a long outage. */
#define MAX_UNSENT 10000000

/* A transaction with more than this hands over its log, since a copy might not fit in memory. */
#define MAX_MARKS_COPIED 10000

/* Marks are sent in steps, for the same reason. */
#define MARKS_PER_STEP (1024 * 1024)

/* Some unsent marks of one role for one table.  It lives in the memory context of the marks. */
typedef struct Backlog
{
	MarkSet marks;
	Oid server_id;
	Oid table_id;
	Oid role_id;
	char *keyspace;
	char *filter_identity;
	Staged staged; /* of the latest commit, or of the only one if the register has its entry */

	/* The generation that they are for, as far as we knew, and when the first was committed. */
	uint64 generation;
	HashKey key;
	int64 since_ms;

	/* When they were last tried. */
	uint64 tried_epoch;
	TimestampTz tried_statement;
} Backlog;

List *unsent_backlogs;

static void
discard_backlog(Backlog *backlog)
{
	size_t size =
		(size_t) backlog->marks.capacity * backlog->marks.mark_bytes + backlog->marks.value_bytes;

	unsent_backlogs = list_delete_ptr(unsent_backlogs, backlog);
	MemoryContextDelete(backlog->marks.context);
	memory_released(size);
}

/* A flat filter's definition has no number, and a session that began in an outage has read none. */
static uint64
known_generation(const Changes *changes)
{
	uint64 read = changes->generation->definition.generation;

	return read != 0 ? read : changes->handle->options.history.latest;
}

static void
take_over_log(Changes *changes)
{
	const Handle *handle = changes->handle;
	MarkSet *marks = &changes->pending.marks;
	bool can_take = !TransactionIdIsValid(changes->pending.in_flight.top_xid);
	MemoryContext context = can_take
	                            ? marks->context
	                            : AllocSetContextCreate(TopTransactionContext, "bloomredis marks",
	                                                    ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Backlog *backlog = palloc(sizeof(Backlog));

	*backlog = (Backlog){
		.marks = *marks,
		.server_id = handle->filter->server_id,
		.table_id = handle->table_id,
		.role_id = handle->role_id,
		.keyspace = pstrdup(handle->deployment->keyspace),
		.filter_identity = pstrdup(handle->filter->identity),
		.generation = known_generation(changes),
		.key = changes->generation->layout.key,
		.since_ms = clock_wall_ms(),
	};

	/* Other transactions may be searching a log that has values in flight, so that is copied. */
	if (!can_take)
	{
		markset_init(&backlog->marks, context, marks->mark_bytes);
		markset_use_layout(&backlog->marks, handle->filter->store->layout);
		for (int i = 0; i < changes->inserts.count; i++)
			markset_add(&backlog->marks, store_mark(handle->filter->store, changes->inserts, i), 1);
	}
	MemoryContextSwitchTo(TopMemoryContext);
	unsent_backlogs = lappend(unsent_backlogs, backlog);
	MemoryContextSwitchTo(caller);

	MemoryContextSetParent(context, TopMemoryContext);
	if (can_take)
		markset_init(marks, NULL, marks->mark_bytes);
}

/* Whether the register has an entry that only this session can see to. */
static bool
leaves_gap(const Staged *staged)
{
	return staged->is_sent && staged->entry.kind == STAGED_TOO_MANY;
}

typedef struct Keeping
{
	Changes *changes;
	Backlog *backlog; /* to copy them to, or NULL */
} Keeping;

static void
keep_inserts(void *argument)
{
	const Keeping *keeping = argument;
	const Staged *staged = keeping->changes->staged;
	Marks inserts = keeping->changes->inserts;
	Backlog *backlog = keeping->backlog;

	if (backlog == NULL)
	{
		take_over_log(keeping->changes);
		backlog = llast(unsent_backlogs);
	}
	backlog->staged =
		(Staged){.entry = staged->entry, .user = staged->user, .is_sent = staged->is_sent};
	for (int i = 0; keeping->backlog != NULL && i < inserts.count; i++)
		markset_add(&keeping->backlog->marks,
		            store_mark(keeping->changes->handle->filter->store, inserts, i), 1);
}

/*
 * Keep the inserts of a transaction that has just committed, perhaps by taking
 * their log.  Returns false if there is no room for them.  No error is thrown.
 */
static bool
unsent_keep(Changes *changes)
{
	const Handle *handle = changes->handle;
	Keeping keeping = {changes, NULL};
	int64 kept = 0;
	ListCell *cell;

	foreach(cell, unsent_backlogs)
	{
		Backlog *backlog = lfirst(cell);

		if (backlog->table_id != handle->table_id)
			continue;
		kept += markset_weight(&backlog->marks);
		if (changes->inserts.count <= MAX_MARKS_COPIED && !leaves_gap(changes->staged) &&
		    !leaves_gap(&backlog->staged) && backlog->role_id == handle->role_id &&
		    backlog->generation == known_generation(changes) &&
		    hash_keys_equal(backlog->key, changes->generation->layout.key) &&
		    strcmp(backlog->filter_identity, handle->filter->identity) == 0)
			keeping.backlog = backlog;
	}
	if (kept > 0 && kept + changes->inserts.count > Min(MAX_UNSENT, filter_settings.max_waiting))
		return false;
	return after_end_call(keep_inserts, &keeping);
}

/* 0 if Redis has none. */
static uint64
read_generation_number(StoreCall *call)
{
	if (options_are_flat(call->options))
		return flat_read_marker(call);
	call->store->methods->refresh(call);
	return call->generation->definition.generation;
}

/* Whether the filter has not been emptied since the marks were committed. */
static bool
is_same_generation(StoreCall *call, const Backlog *backlog)
{
	uint64 live = read_generation_number(call);

	if (!hash_keys_equal(backlog->key, call->generation->definition.shape.hash_key))
		return false;
	if (live == backlog->generation)
		return true;
	if (live == 0)
		return call->history.latest == 0 || call->history.latest == backlog->generation;
	if (generation_number_is_ordered(call->store->key, live))
		return generation_number_is_before(live, backlog->since_ms);
	return backlog->generation == 0;
}

static void
send_backlog(StoreCall *call, void *argument)
{
	Backlog *backlog = argument;
	MarkSet *marks = &backlog->marks;
	Staged joining = backlog->staged;
	const SizedShape *shape = &call->generation->definition.shape;

	/* Our own entry is no gap to us, and must stay as it is until the marks are written. */
	joining.entry.kind = STAGED_NOTHING;
	register_stage_alone(call, &joining);
	if (!is_same_generation(call, backlog) || shape->counting ||
	    marks_are_too_late(call, marks->length, backlog->since_ms))
		markset_clear(marks);

	call->bitmap_memory = 0;
	while (marks->length > 0)
	{
		int rest = Max(0, marks->length - MARKS_PER_STEP);
		Marks step = {marks->log + (size_t) rest * marks->mark_bytes, marks->length - rest};
		MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "bloomredis resend",
		                                              ALLOCSET_DEFAULT_SIZES);
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		call->store->methods->check_add(call, step);
		staging_before_write(call, &backlog->staged);
		call->store->methods->add(call, step);
		redis_run_rider(&call->redis);
		markset_truncate(marks, rest);
		MemoryContextSwitchTo(caller);
		MemoryContextDelete(scratch);
	}
	if (leaves_gap(&backlog->staged))
		staging_withdraw(call, &backlog->staged);
	discard_backlog(backlog);
}

/* The statement that happens to do the sending must not fail for it. */
static bool
can_wait_for_next_time(const ErrorData *error)
{
	return redis_error_is_ours(error) ||
	       (error->sqlerrcode == ERRCODE_OUT_OF_MEMORY && !IsInParallelMode());
}

static void
try_to_send(const Handle *handle, Backlog *backlog)
{
	ErrorData *error = NULL;

	backlog->staged.handle = handle;
	read_cache_forget(handle->filter);
	if (handle->options.pass)
		store_call_unless_outage(handle, true, send_backlog, backlog);
	else
		error = store_call_try(handle, filter_settings.timeout_ms, send_backlog, backlog,
		                       can_wait_for_next_time);
	if (error != NULL)
		FreeErrorData(error);
}

static void
resend_backlog(Backlog *backlog)
{
	Oid table_id = backlog->table_id;
	const Handle *handle = NULL;

	/* Another backend may be in the middle of a TRUNCATE. */
	if (!ConditionalLockRelationOid(table_id, AccessShareLock))
		return;
	if (table_is_filter(table_id) && SearchSysCacheExists1(AUTHOID, backlog->role_id))
		handle = handle_get(table_id, backlog->role_id);

	if (handle != NULL && handle->options.owned)
		handle = NULL;

	if (handle != NULL && strcmp(handle->filter->identity, backlog->filter_identity) == 0)
	{
		/* A TRUNCATE in this transaction may yet be rolled back. */
		if (handle->filter->replacement == NULL)
			try_to_send(handle, backlog);
	}
	else if (handle == NULL || strcmp(handle->deployment->keyspace, backlog->keyspace) == 0)
	{
		/* The table is gone, or has another key or shape.  Another URL may change back. */
		discard_backlog(backlog);
	}
	UnlockRelationOid(table_id, AccessShareLock);
}

void
unsent_resend(const Handle *handle)
{
	TimestampTz statement = GetCurrentStatementStartTimestamp();

	/* From the end, since a backlog that is sent leaves the list. */
	for (int i = list_length(unsent_backlogs) - 1; i >= 0; i--)
	{
		Backlog *backlog = list_nth(unsent_backlogs, i);

		if (backlog->server_id != handle->filter->server_id ||
		    (backlog->tried_epoch == handle_epoch && backlog->tried_statement == statement))
			continue;
		backlog->tried_epoch = handle_epoch;
		backlog->tried_statement = statement;
		resend_backlog(backlog);
	}
}

int64
unsent_count(void)
{
	int64 count = 0;
	ListCell *cell;

	foreach(cell, unsent_backlogs)
		count += ((Backlog *) lfirst(cell))->marks.length;
	return count;
}

/* ----
 * The steps before and after a commit.
 * ----
 */

/* Removals between two chances to cancel. */
#define REMOVALS_PER_STEP 16384

static void
check_inserts(StoreCall *call, void *argument)
{
	Changes *changes = argument;

	staging_add_blocks(call, changes->staged, changes->inserts);
	register_stage(call, changes->staged);
	call->seen_context = TopTransactionContext;
	call->store->methods->check_add(call, changes->inserts);
	redis_run_rider(&call->redis);
	generation_require_same_key(call->generation, call->name);
	changes->seen_layers = call->seen_layers;
	changes->copy = copy_hold_for_write(call, changes->inserts);
}

/* If this fails the skipped rows go uncounted, since Redis may have counted them already. */
static void
add_inserts(StoreCall *call, void *argument)
{
	Changes *changes = argument;

	call->seen_layers = changes->seen_layers;
	call->skipped = changes->pending.skipped;
	changes->pending.skipped = 0;
	staging_before_write(call, changes->staged);
	copy_write_through(call, changes->copy, changes->inserts);
	changes->pending.skipped = call->skipped;
	staging_after_write(call, changes->staged);
}

static void
add_marks(StoreCall *call, void *marks)
{
	call->store->methods->add(call, *(Marks *) marks);
}

void
write_check_inserts(void)
{
	ListCell *cell;

	foreach(cell, changes_list())
	{
		Changes *changes = lfirst(cell);
		MemoryContext caller;

		if (!changes_are_due(changes))
			continue;
		caller = MemoryContextSwitchTo(TopTransactionContext);
		changes_settle(changes);
		MemoryContextSwitchTo(caller);
		changes->state = CHANGES_SETTLED;

		if (changes->inserts.count == 0 && changes->removals.count == 0)
			continue;
		changes->staged = staging_for_marks(changes->handle, changes->inserts, changes->removals);
		changes->handle = changes->staged->handle;
		if (changes->inserts.count > 0 &&
		    store_call_unless_outage(changes->handle, true, check_inserts, changes))
			changes->state = CHANGES_CHECKED;
	}
}

void
write_check_claims(void)
{
	Staged *staged;
	bool is_new;

	while ((staged = register_next_claims(&is_new)) != NULL)
	{
		if (is_new)
			store_call_unless_outage(staged->handle, true, register_stage_alone, staged);
	}
}

/*
 * Make the next few removals.  A cancellation waits until their outcome is known,
 * so that the abort can put back exactly what was taken.  A Redis that hangs is
 * met by the refresh, which can be cancelled.
 */
static void
remove_some_marks(StoreCall *call, void *argument)
{
	Changes *changes = argument;
	size_t mark_bytes = call->store->layout->mark_bytes;
	Marks step = {changes->removals.bytes, Min(changes->removals.count, REMOVALS_PER_STEP)};
	bool *was_removed = palloc(step.count * sizeof(bool));

	if (!changes->staged->is_staged)
		register_stage(call, changes->staged);
	call->store->methods->refresh(call);
	generation_require_same_key(call->generation, call->name);

	call->redis.stake = STAKE_ROWS;
	staging_before_removal(call, changes->staged);
	HOLD_INTERRUPTS();
	changes->removals_in_doubt = step.count;
	call->store->methods->remove(call, step, was_removed);
	for (int i = 0; i < step.count; i++)
	{
		if (was_removed[i])
			markset_add(&changes->removed, store_mark(call->store, step, i), 1);
	}
	changes->removals_in_doubt = 0;
	RESUME_INTERRUPTS();

	changes->removals.bytes += step.count * mark_bytes;
	changes->removals.count -= step.count;
}

void
write_removals(void)
{
	ListCell *cell;

	foreach(cell, changes_list())
	{
		Changes *changes = lfirst(cell);

		if (changes->removals.count > 0)
			counting_lock_await(changes->handle->filter);
	}
	counting_lock_hold(changes_list());

	foreach(cell, changes_list())
	{
		Changes *changes = lfirst(cell);

		while (changes->removals.count > 0)
		{
			CHECK_FOR_INTERRUPTS();
			store_call_run(changes->handle, remove_some_marks, changes);
		}
	}
}

static void
write_inserts(Changes *changes)
{
	const Handle *handle = changes->handle;
	bool counts = handle->options.sized.counting ||
	              changes->generation->definition.shape.counting || changes->pending.marks.counts;
	const char *cause = NULL;
	bool kept;

	if (changes->state == CHANGES_CHECKED || changes->inserts.count == 0)
	{
		cause = after_end_run(handle, add_inserts, changes);
		if (cause == NULL)
			return;
		if (changes->staged->entry.kind == STAGED_MARKS)
		{
			after_commit_log(handle, "has yet to record its values", cause,
			                 "They are staged in Redis, and the filter's next user writes them.");
			return;
		}
	}
	else if (changes->staged->is_staged)
	{
		/* The filter has refused them, as a full one does, and would refuse the next user too. */
		after_end_clean_up(handle, staging_withdraw, changes->staged);
		changes->staged->is_sent = !changes->staged->is_finished;
	}

	/* Adding to a counter twice would keep a removed value from being forgotten. */
	kept = !counts && unsent_keep(changes);

	/* If the check failed, the outage has been announced, but not that marks are being lost. */
	if (cause == NULL && !counts && !kept)
		cause = "Redis is out of service, and this session has no room for more unsent values.";
	if (cause != NULL)
		after_commit_warn(handle, "could not record its values", cause,
		                  kept ? "This session sends them again when it next uses a filter."
		                       : "Rebuild the filter.");
}

static void
add_skipped(StoreCall *call, void *changes)
{
	call->skipped = ((Changes *) changes)->pending.skipped;
	skipped_send(call);
}

void
write_after_commit(void)
{
	ListCell *cell;

	foreach(cell, changes_list())
	{
		Changes *changes = lfirst(cell);

		if (changes->staged != NULL)
			write_inserts(changes);
		if (changes->pending.skipped > 0 && changes_are_visible(changes) &&
		    changes->handle->filter->outage == NULL)
			after_end_run(changes->handle, add_skipped, changes);
	}
	foreach(cell, staging_list())
	{
		Staged *staged = lfirst(cell);

		if (staged->has_claims && staged->is_sent == staged->is_staged)
			after_end_run(staged->handle, staging_note_commit, staged);
	}
}

void
write_after_abort(void)
{
	ListCell *cell;

	foreach(cell, changes_list())
	{
		Changes *changes = lfirst(cell);
		Marks removed = {changes->removed.log, changes->removed.length};

		if (changes->staged == NULL || !changes->staged->is_sent)
			continue;

		/* If we cannot put back exactly what was taken, the next user sees what is missing. */
		if ((removed.count == 0 || after_end_run(changes->handle, add_marks, &removed) == NULL) &&
		    changes->removals_in_doubt == 0 && changes->staged->is_staged)
			after_end_clean_up(changes->handle, staging_withdraw, changes->staged);
	}
}
