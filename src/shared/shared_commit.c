/*
 * shared_commit.c
 *	  The order in which a transaction's changes reach Redis.
 *
 * A mark without its row drops that row when it is loaded again.  A row without
 * its mark only lets a duplicate through.  So whatever takes marks away goes
 * before the commit, where a failure aborts.  Whatever adds them goes after the
 * commit is durable, since even the serialization check comes after our
 * pre-commit callback.  staging.c sees to it that a crash in between loses no mark.
 */
#include "postgres.h"

#include "replication/logicalworker.h"

#include "shared/merge.h"
#include "shared/read_cache.h"
#include "shared/register.h"
#include "shared/replacement.h"
#include "shared/shared_commit.h"
#include "shared/store_call.h"
#include "shared/write.h"

/* The handle of any change that a commit would have to take to Redis, or NULL. */
static const Handle *
find_changed_filter(void)
{
	ListCell *cell;

	foreach(cell, changes_list())
	{
		if (changes_are_due(lfirst(cell)))
			return ((Changes *) lfirst(cell))->handle;
	}
	foreach(cell, replacements_list())
	{
		const Replacement *replacement = lfirst(cell);

		if (replacement_is_visible(replacement))
			return replacement->handle;
	}
	return merge_layers_pending();
}

static void
flush_drafts(void)
{
	ListCell *cell;

	foreach(cell, replacements_list())
	{
		const Replacement *replacement = lfirst(cell);

		if (!replacement_is_visible(replacement) || !generation_is_draft(&replacement->generation))
			continue;
		draft_check_loadable(replacement->handle);
		draft_flush(replacement->handle);
	}
}

void
shared_pre_commit(void)
{
	/* Writing wants the memory that copies have. */
	if (find_changed_filter() != NULL)
		read_cache_forget_all();

	/* First all that can fail and leaves nothing to undo. */
	merge_layers_pre_commit();
	flush_drafts();
	write_check_inserts();
	write_check_claims();

	replacements_pre_commit();
	write_removals();

	register_pre_commit();
}

void
shared_pre_prepare(void)
{
	const Handle *handle = find_changed_filter();

	if (handle != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		     errmsg("cannot PREPARE a transaction that has changed filter \"%s\"", handle->name),
		     errdetail("COMMIT PREPARED would not take the changes to Redis."),
		     errhint("%s", IsLogicalWorker()
		                       ? "A subscription with two_phase cannot write to a guarded table.  "
		                         "Create it again without that option."
		                       : "Change the filter in a later transaction, or use bf_claim.")));
}

void
shared_end_transaction(bool committed)
{
	after_end_begin();
	if (committed)
	{
		staging_after_commit();
		replacements_after_commit();
		merge_layers_after_commit();
		write_after_commit();
	}
	else
	{
		replacements_after_abort();
		write_after_abort();
	}
	staging_end_transaction();
	register_end_transaction();
	replacements_remove_keys(committed);
	merge_layers_remove_keys();

	read_cache_end_transaction();
	merge_layers_end_transaction();
	changes_end_transaction();
	replacements_end_transaction();
}

void
shared_roll_back_savepoint(SubTransactionId id)
{
	merge_layers_roll_back_savepoint(id);
	replacements_roll_back_savepoint(id);
}
