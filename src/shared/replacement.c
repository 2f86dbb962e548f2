/*
 * replacement.c
 *	  A transaction's creation, truncation or drop of a filter, and the draft that it fills.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "bloom/sized.h"
#include "options/settings.h"
#include "shared/copy.h"
#include "shared/merge.h"
#include "shared/read_cache.h"
#include "shared/register.h"
#include "shared/replacement.h"
#include "shared/store_call.h"
#include "store/store.h"
#include "util/clock.h"

/* ----
 * A transaction's creation, truncation or drop of a filter.
 *
 * Each puts a new generation over the one that the transaction saw, so a filter
 * has a stack of them.  Only the top one is switched in by the commit.
 * ----
 */

/* In the transaction's memory. */
static List *replacements;

static int64
next_renewal_us(void)
{
	return clock_us() + filter_settings.draft_lease_ms * US_PER_MS / RENEWALS_PER_LEASE;
}

/* Make a replacement, or with NULL the live generation, the one that the transaction sees. */
static void
show_generation(Filter *filter, Replacement *replacement, Changes *changes)
{
	filter->replacement = replacement;
	filter->generation = replacement != NULL ? &replacement->generation : &filter->live;
	filter->changes = changes;
	read_cache_forget(filter);
}

static void
begin_draft(StoreCall *call, void *shape)
{
	call->store->methods->begin_draft(call, shape);
}

Replacement *
replacement_begin(const Handle *handle, ReplacementKind kind)
{
	Filter *filter = handle->filter;
	Replacement *older = filter->replacement;
	SizedShape shape = handle->options.sized;
	MemoryContext caller;
	Replacement *replacement;

	if (kind != REPLACEMENT_CREATE && older == NULL)
		store_call_unchecked(handle, register_check_emptying, unconstify(Handle *, handle));

	caller = MemoryContextSwitchTo(TopTransactionContext);
	replacement = palloc0(sizeof(Replacement));
	replacement->handle = handle;
	replacement->born_in = GetCurrentSubTransactionId();
	replacement->generation.kind = kind == REPLACEMENT_DROP ? GENERATION_DROPPED : GENERATION_DRAFT;
	replacement->change.context = TopTransactionContext;
	replacement->change.creates =
		older != NULL ? older->change.creates : kind == REPLACEMENT_CREATE;
	replacement->older = older;
	replacement->older_changes = filter->changes;
	replacement->renew_at_us = next_renewal_us();
	replacements = lappend(replacements, replacement);
	MemoryContextSwitchTo(caller);

	show_generation(filter, replacement, NULL);
	if (kind == REPLACEMENT_DROP)
		return replacement;
	if (handle->options.kind == LAYOUT_SIZED && !handle->options.states_hash_key)
		shape.hash_key = database_hash_key();
	store_call_run(handle, begin_draft, &shape);
	return replacement;
}

static void
renew_lease(StoreCall *call, void *argument)
{
	call->store->methods->renew_draft(call);
}

static void
replacement_renew(const Handle *handle)
{
	Assert(generation_is_draft(handle->filter->generation));
	store_call_run(handle, renew_lease, NULL);
	handle->filter->replacement->renew_at_us = next_renewal_us();
}

void
replacement_renew_if_due(const Handle *handle)
{
	const Filter *filter = handle->filter;

	if (generation_is_draft(filter->generation) && clock_reached(filter->replacement->renew_at_us))
		replacement_renew(handle);
}

bool
replacements_dropped_key(const Filter *filter)
{
	ListCell *cell;

	foreach(cell, replacements)
	{
		const Filter *other = ((Replacement *) lfirst(cell))->handle->filter;

		if (other->generation->kind == GENERATION_DROPPED &&
		    other->server_id == filter->server_id &&
		    strcmp(other->store->key, filter->store->key) == 0)
			return true;
	}
	return false;
}

List *
replacements_list(void)
{
	return replacements;
}

static void
prepare_switch(StoreCall *call, void *change)
{
	/* The generation number shows a switch that was lost, but only on the node that keeps it. */
	bool is_spread = options_are_flat(call->options) && call->options->classic.blocks > 1 &&
	                 redis_may_be_cluster(&call->redis);

	if (!((Switch *) change)->creates)
		call->redis.stake = is_spread ? STAKE_ROWS : STAKE_FILTER;
	call->store->methods->prepare_switch(call, change);
}

/*
 * In each table through which the transaction emptied the filter.  This commits
 * with the rows, so that we can tell if Redis ever goes back to before them.
 */
static void
record_generation(const Replacement *replacement)
{
	const Handle *handle = replacement->handle;
	HashKey key = replacement->generation.definition.shape.hash_key;
	char *option = generation_history_option(replacement->change.history);
	List *tables = NIL;
	ListCell *cell;

	for (const Replacement *each = replacement; each != NULL; each = each->older)
		tables = list_append_unique_oid(tables, each->handle->table_id);
	foreach(cell, tables)
	{
		if (!table_is_filter(lfirst_oid(cell)))
			continue;
		table_set_option(lfirst_oid(cell), "generation", option);

		/* For the next TRUNCATE, and for a session that starts while Redis is away. */
		if (hash_key_format(key) > 1 && lfirst_oid(cell) == handle->table_id &&
		    !hash_keys_equal(key, handle->options.sized.hash_key))
			table_set_option(lfirst_oid(cell), "hash_key", hash_key_option(key));
	}
}

void
replacements_pre_commit(void)
{
	ListCell *cell;

	foreach(cell, replacements)
	{
		Replacement *replacement = lfirst(cell);

		if (!replacement_is_visible(replacement))
			continue;
		replacement->change.now_ms = clock_wall_ms();

		/* A filter that is made and dropped again has never had the key. */
		if (generation_is_draft(&replacement->generation) || !replacement->change.creates)
		{
			replacement->staged = staging_for_switch(replacement->handle);
			store_call_run(replacement->handle, register_stage_alone, replacement->staged);
		}
		store_call_run(replacement->handle, prepare_switch, &replacement->change);
		shared_copy_discard(replacement->handle->filter);

		if (generation_is_draft(&replacement->generation))
			record_generation(replacement);
	}
}

static void
finish_switch(StoreCall *call, void *argument)
{
	Replacement *replacement = argument;

	staging_before_write(call, replacement->staged);
	if (replacement->change.is_prepared)
		call->store->methods->finish_switch(call, &replacement->change);
	staging_after_write(call, replacement->staged);
}

static void
unlink_skipped(StoreCall *call, void *argument)
{
	skipped_unlink(call);
}

void
replacements_after_commit(void)
{
	ListCell *cell;

	foreach(cell, replacements)
	{
		Replacement *replacement = lfirst(cell);
		const Handle *handle = replacement->handle;
		bool drops = replacement->generation.kind == GENERATION_DROPPED;
		const char *cause = NULL;

		if (!replacement_is_visible(replacement))
			continue;
		if (replacement->staged != NULL)
			cause = after_end_run(handle, finish_switch, replacement);
		if (cause != NULL)
		{
			after_commit_warn(handle, "could not be switched over in Redis", cause,
			                  drops ? "Some of its keys may be left, to be deleted by hand."
			                        : "It refuses to be used.  TRUNCATE it and load it again.");
			continue;
		}
		outage_end(handle->filter);
		if (drops)
			after_end_run(handle, unlink_skipped, NULL);
	}
}

static void
cancel_switch(StoreCall *call, void *change)
{
	call->store->methods->cancel_switch(call, change);
}

void
replacements_after_abort(void)
{
	ListCell *cell;

	foreach(cell, replacements)
	{
		Replacement *replacement = lfirst(cell);
		const char *cause = NULL;

		if (replacement->change.is_prepared)
			cause = after_end_run(replacement->handle, cancel_switch, &replacement->change);
		if (cause == NULL && replacement->staged != NULL)
			after_end_clean_up(replacement->handle, staging_withdraw, replacement->staged);
		if (cause != NULL && !replacement->change.creates)
			after_abort_warn(replacement->handle, "could not be switched back in Redis", cause,
			                 "It may refuse to be used.  TRUNCATE it and load it again.");
	}
}

static void
unlink_draft(StoreCall *call, void *draft)
{
	call->store->methods->discard_draft(call, draft);
}

void
replacements_remove_keys(bool committed)
{
	ListCell *cell;

	foreach(cell, replacements)
	{
		Replacement *replacement = lfirst(cell);

		if (!(committed && replacement_is_visible(replacement)) &&
		    generation_is_draft(&replacement->generation) &&
		    !after_end_clean_up(replacement->handle, unlink_draft, &replacement->generation))
			return;
	}
}

/* The keys of a draft stay until the transaction ends, since we must not wait for Redis here. */
void
replacements_roll_back_savepoint(SubTransactionId id)
{
	for (int i = list_length(replacements) - 1; i >= 0; i--)
	{
		Replacement *replacement = list_nth(replacements, i);

		if (replacement->born_in >= id && replacement_is_visible(replacement))
			show_generation(replacement->handle->filter, replacement->older,
			                replacement->older_changes);
	}
}

void
replacements_end_transaction(void)
{
	ListCell *cell;

	foreach(cell, replacements)
	{
		Filter *filter = ((Replacement *) lfirst(cell))->handle->filter;

		/* What we read of the live generation is from before any switch. */
		if (filter->replacement != NULL)
			generation_forget_definition(&filter->live);
		show_generation(filter, NULL, NULL);
	}
	replacements = NIL;
}

/* ----
 * Writing to a draft before the commit, which is safe since nobody else sees it.
 *
 * Writing a batch of marks moves the whole filter.  So a load into a large draft
 * spills its batches to a file, and writes them together: when the draft is next
 * read, at the commit, or once there are enough to pay for moving the filter.
 * ----
 */

/* Spilling a mark costs about as much as moving this many bytes of a filter. */
#define FILTER_BYTES_PER_SPILLED_MARK 4

/* A growing filter can need three spills at once, and the query has files of its own. */
#define SPILLS_PER_TEMP_FILE_LIMIT 8

void
draft_check_loadable(const Handle *handle)
{
	const Replacement *replacement = handle->filter->replacement;

	if (replacement == NULL)
		return;
	if (replacement->generation.kind == GENERATION_DROPPED)
		ereport(ERROR,
		        (errcode(ERRCODE_FILTER_LOST),
		         errmsg("this transaction has dropped the keys of filter \"%s\"", handle->name),
		         errhint("Another table named the same keys.  TRUNCATE this one to use it.")));
	if (replacement->parts_missing > 0)
		ereport(ERROR, (errcode(ERRCODE_REBUILD_UNFINISHED),
		                errmsg("the import into filter \"%s\" is incomplete", handle->name),
		                errdetail("Parts missing: " INT64_FORMAT ".", replacement->parts_missing),
		                errhint("Pass all parts of the export to bf_import in one transaction.")));
	replacement_renew_if_due(handle);
}

static void
write_spill(StoreCall *call, void *argument)
{
	Changes *changes = argument;

	/* Bits can be set again, but a value that was counted twice could not be removed. */
	if (changes->spill_in_doubt && call->generation->definition.shape.counting)
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
		                errmsg("a load into counting filter \"%s\" was interrupted", call->name),
		                errdetail("Only some of its values may have reached Redis."),
		                errhint("Retry the transaction.")));
	changes->spill_in_doubt = true;
	call->store->methods->add_spill(call, changes->spill);
	spill_free(changes->spill);
	changes->spill = NULL;
	changes->spill_in_doubt = false;
}

/* Unlike a flush, this is right under any savepoint, which is younger than all spilled marks. */
static void
write_spills(const Handle *handle)
{
	for (Changes *changes = handle->filter->changes; changes != NULL; changes = changes->next)
	{
		if (changes->spill == NULL)
			continue;
		read_cache_forget(handle->filter);
		store_call_run(changes->handle, write_spill, changes);
	}
}

void
draft_check_usable(const Handle *handle)
{
	draft_check_loadable(handle);
	write_spills(handle);
}

/* Rolling back the subtransaction that made a draft discards all of it, written or not. */
bool
draft_can_flush(const Filter *filter)
{
	return generation_is_draft(filter->generation) &&
	       filter->replacement->born_in >= GetCurrentSubTransactionId();
}

static void
write_changes(StoreCall *call, void *argument)
{
	const StoreMethods *methods = call->store->methods;
	Changes *changes = argument;

	changes_settle(changes);
	if (changes->removals.count > 0)
		methods->remove(call, changes->removals, palloc(changes->removals.count * sizeof(bool)));
	if (changes->inserts.count > 0)
	{
		methods->check_add(call, changes->inserts);
		methods->add(call, changes->inserts);
	}
	changes->inserts = changes->removals = (Marks){0};
	markset_clear(&changes->pending.marks);
}

static void
spill_changes(Changes *changes)
{
	if (changes->spill == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
		ResourceOwner owner = CurrentResourceOwner;

		/* An abort restores the owner. */
		CurrentResourceOwner = TopTransactionResourceOwner;
		changes->spill = spill_create(0);
		CurrentResourceOwner = owner;
		MemoryContextSwitchTo(caller);
	}
	spill_add(changes->spill, (Marks){changes->pending.marks.log, changes->pending.marks.length});
	markset_clear(&changes->pending.marks);
}

void
draft_flush(const Handle *handle)
{
	Filter *filter = handle->filter;

	Assert(draft_can_flush(filter));
	read_cache_forget(filter);

	/* Merges go first: inserts can make a filter grow around them, but not the reverse. */
	merge_layers_fold_draft(filter);
	for (Changes *changes = filter->changes; changes != NULL; changes = changes->next)
	{
		/* The last marks are written in a spill's pass, unless they outnumber its own. */
		if (changes->spill != NULL && !changes->pending.marks.has_removals &&
		    changes->pending.marks.length <= spill_marks(changes->spill))
			spill_changes(changes);
	}
	write_spills(handle);
	for (Changes *changes = filter->changes; changes != NULL; changes = changes->next)
		store_call_run(changes->handle, write_changes, changes);
	replacement_renew(handle);
}

/* One for each byte of the filter, which is more than it holds at any usual error rate. */
static uint64
most_spilled_marks(uint64 filter_bytes)
{
	if (temp_file_limit < 0)
		return filter_bytes;
	return Min(filter_bytes,
	           (uint64) temp_file_limit * 1024 / sizeof(SizedMark) / SPILLS_PER_TEMP_FILE_LIMIT);
}

void
draft_spill(const Handle *handle)
{
	Filter *filter = handle->filter;
	const Definition *definition = &filter->generation->definition;
	uint64 marks = changes_waiting(filter);
	uint64 bytes = 0;

	Assert(draft_can_flush(filter));
	for (int l = 0; l < definition->layer_count; l++)
		bytes += layer_bytes(&definition->layers[l]);
	if (filter->store->methods->add_spill == NULL || bytes < marks * FILTER_BYTES_PER_SPILLED_MARK)
		return;
	for (Changes *changes = filter->changes; changes != NULL; changes = changes->next)
	{
		/* A load that also looks values up would have the spill written at once. */
		if (markset_is_searched(&changes->pending.marks))
			return;
		if (changes->spill != NULL)
			marks += spill_marks(changes->spill);
	}
	if (marks > most_spilled_marks(bytes))
	{
		if (marks > (uint64) changes_waiting(filter))
			draft_flush(handle);
		return;
	}

	read_cache_forget(filter);
	merge_layers_fold_draft(filter);
	for (Changes *changes = filter->changes; changes != NULL; changes = changes->next)
	{
		if (changes->pending.marks.length > 0)
			spill_changes(changes);
		if (changes->spill != NULL && spill_is_full(changes->spill))
			write_spills(handle);
	}
}
