/*
 * filter.c
 *	  The one interface to a filter, whether it is owned or shared.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "funcapi.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "filter/filter.h"
#include "options/settings.h"
#include "owned/link.h"
#include "owned/owned_changes.h"
#include "owned/owned_commit.h"
#include "owned/owned_lifecycle.h"
#include "owned/publish.h"
#include "owned/rebuild.h"
#include "owned/storage.h"
#include "owned/storage_triggers.h"
#include "shared/alter.h"
#include "shared/lifecycle.h"
#include "shared/lookup.h"
#include "shared/merge.h"
#include "shared/read_cache.h"
#include "shared/shared_commit.h"
#include "shared/store_call.h"
#include "shared/transfer.h"
#include "util/argument.h"
#include "util/compat.h"

/* ----
 * Transactions
 * ----
 */

static void
end_transaction(bool committed)
{
	/* First, since look-ups are slower until this is done, and the rest may wait for Redis. */
	owned_end_transaction(committed);
	shared_end_transaction(committed);
	pending_end_transaction(committed);
	publish_end_transaction(committed);
	alter_end_transaction();
	handles_end_transaction();
	counters_end_transaction();
}

static void
on_transaction(XactEvent event, void *argument)
{
	if (event == XACT_EVENT_PRE_COMMIT)
	{
		alter_pre_commit();
		owned_pre_commit();
		shared_pre_commit();
		pending_pre_commit();
	}
	else if (event == XACT_EVENT_PRE_PREPARE)
	{
		alter_pre_commit();
		owned_pre_prepare();
		shared_pre_prepare();
	}
	else if (event != XACT_EVENT_PARALLEL_PRE_COMMIT)
		end_transaction(event == XACT_EVENT_COMMIT);
}

static void
on_subtransaction(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *argument)
{
	if (event == SUBXACT_EVENT_COMMIT_SUB)
		pending_release_savepoint(id, parent);
	else if (event == SUBXACT_EVENT_ABORT_SUB)
	{
		owned_locks_abort();
		pending_roll_back_savepoint(id);
		shared_roll_back_savepoint(id);
		/* The abort releases the locks that handles were opened with. */
		handle_epoch++;
	}
}

void
filters_init(void)
{
	handles_init();
	publish_init();
	RegisterXactCallback(on_transaction, NULL);
	RegisterSubXactCallback(on_subtransaction, NULL);
}

int64
filters_count_waiting(void)
{
	return changes_waiting_total() + owned_changes_total();
}

int64
filters_count_unsent(void)
{
	return unsent_count();
}

bool
transaction_has_private_state(void)
{
	return owned_changes_total() > 0 || shared_has_private_state();
}

/* ----
 * Values
 * ----
 */

int
filter_apply_value(const Handle *handle, Operation operation, FilterValue *value)
{
	return handle->options.owned ? owned_apply(handle, operation, value)
	                             : shared_apply(handle, operation, value);
}

void
filter_apply_many(const Handle *handle, Operation operation, const HashInput *inputs, int count,
                  bool *results)
{
	if (handle->options.owned)
		owned_apply_many(handle, operation, inputs, count, results);
	else
		shared_apply_many(handle, operation, inputs, count, results);
}

bool
filter_wants_repeats(const Handle *handle)
{
	SizedShape shape = filter_shape(handle);

	return shape.counting || (shape.ttl_ms > 0 && !handle->options.ttl_from_first);
}

void
filter_count_skipped(const Handle *handle)
{
	filter_stats.rows_skipped++;
	counters_add(handle->counters, COUNTER_ROWS_SKIPPED, 1);
	if (handle->options.owned)
		owned_count_skipped(owned_find(handle->table_id));
	else
		changes_open(handle)->pending.skipped++;
}

/* ----
 * Reading ahead
 * ----
 */

const Layout *
filter_layout(const Handle *handle)
{
	return handle->options.owned ? &owned_find(handle->table_id)->layout : shared_layout(handle);
}

bool
filter_is_in_memory(const Handle *handle)
{
	return handle->options.owned || read_cache_has_copy(handle->filter);
}

void
filter_prefetch_call(const Handle *handle, const uint8 *mark)
{
	if (handle->options.owned)
		owned_prefetch_call(owned_find(handle->table_id), mark);
	else
		changes_prefetch(handle->filter, mark);
}

bool
filter_read_ahead(const Handle *handle, Marks marks, double expected, int *counts,
                  Validity *validity)
{
	if (handle->options.owned)
		return owned_read_ahead(handle->table_id, marks, counts, validity);
	if (expected > 0)
		read_cache_expect(handle->filter, expected);
	return marks.count == 0 || (read_cache_get_counts(handle, marks, counts, validity) &&
	                            !generation_has_new_key(handle->filter->generation));
}

bool
filter_answers_are_final(const Handle *handle, const Validity *validity)
{
	return handle->options.owned ? owned_answers_are_final(owned_open(handle->table_id), validity)
	                             : shared_answers_are_final(handle->filter, validity);
}

bool
filter_calls_are_cheaper(const Handle *handle, int calls, int answers)
{
	return !handle->options.owned && read_cache_trips_are_cheaper(handle->filter, calls, answers);
}

/* ----
 * The filter as a whole
 * ----
 */

SizedShape
filter_shape(const Handle *handle)
{
	return handle->options.owned ? owned_open(handle->table_id)->mirror.shared->shape
	                             : shared_shape(handle);
}

bool
filter_counts(const Handle *handle)
{
	return !handle->options.owned && shared_shape(handle).counting;
}

FilterInfo
filter_describe(const Handle *handle)
{
	return handle->options.owned ? owned_describe(handle->table_id) : shared_describe(handle);
}

bool
filter_is_passing(const Handle *handle)
{
	return !handle->options.owned && outage_is_passing(handle);
}

bool
filter_has_outside_writers(const Handle *handle)
{
	return !handle->options.owned;
}

bool
filter_has_other_databases(const Handle *handle)
{
	return !handle->options.owned && shared_has_other_databases(handle);
}

void
filter_truncate(Oid table_id, Oid role_id)
{
	const Handle *handle;

	LockRelationOid(table_id, AccessExclusiveLock);
	handle = handle_get(table_id, role_id);
	if (handle->options.owned)
		owned_truncate(table_id);
	else
		shared_truncate(handle);
}

void
filter_drop(Oid table_id)
{
	const Handle *handle;

	LockRelationOid(table_id, AccessExclusiveLock);
	handle = handle_get(table_id, GetUserId());
	handle_require_writable(handle);
	ddl_run(psprintf("DROP FOREIGN TABLE %s", relation_sql_name(table_id)));
	if (!handle->options.owned)
		replacement_begin(handle, REPLACEMENT_DROP);
}

bool
filter_is_being_rebuilt(const Handle *handle)
{
	return table_has_new_options(handle->table_id) ||
	       (!handle->options.owned && handle->filter->replacement != NULL);
}

bool
filter_is_complete(const Handle *handle)
{
	return !handle->options.owned || (!owned_is_damaged(handle->table_id) &&
	                                  owned_will_be_complete(owned_open(handle->table_id)));
}

void
filter_declare_complete(const Handle *handle)
{
	if (handle->options.owned)
		owned_declare_complete(owned_open(handle->table_id));
}

Oid
filter_storage(Oid table_id)
{
	return OidIsValid(link_find_filter_of_relation(table_id))
	           ? link_open(table_id, AccessShareLock).storage_id
	           : InvalidOid;
}

bool
filter_was_restored_here(Oid table_id)
{
	return restore_loaded_here(table_id);
}

bool
filter_is_of_other_database(Oid table_id)
{
	List *list = GetForeignTable(table_id)->options;
	FilterOptions options;

	filter_options_parse(list, &options);
	return !options.owned && registration_read(table_id, list).state == REGISTERED_ELSEWHERE;
}

void
filter_follow_ddl(EventTriggerData *event)
{
	alter_follow_ddl(event);
	storage_follow_ddl(event);
}

/* ----
 * Rebuilding
 * ----
 */

#define REBUILD_BATCH 256

struct FilterRebuild
{
	Handle handle;  /* with the new shape */
	Rebuild *owned; /* NULL for a shared filter, whose new contents are a draft */
	MemoryContext context;
	Layout layout;
	SizedMark batch[REBUILD_BATCH];
	int batch_length;
};

void
filter_lock_if_outdated(const Handle *handle)
{
	if (handle->options.owned)
		rebuild_lock_if_outdated(handle->table_id);
}

FilterRebuild *
filter_rebuild_begin(const Handle *handle, const SizedShape *shape)
{
	/* A draft keeps its handle until the commit. */
	FilterRebuild *rebuild = MemoryContextAlloc(TopTransactionContext, sizeof(FilterRebuild));

	*rebuild = (FilterRebuild){.handle = *handle, .context = CurrentMemoryContext};
	rebuild->handle.options.sized = *shape;
	rebuild->handle.options.sized.hash_key = handle->options.sized.hash_key;
	if (handle->options.owned)
	{
		rebuild->owned = rebuild_begin(handle->table_id, shape);
		rebuild->layout = sized_layout_with_key(rebuild_hash_key(rebuild->owned));
	}
	else
	{
		LockRelationOid(handle->table_id, AccessExclusiveLock);
		shared_truncate(&rebuild->handle);
	}
	return rebuild;
}

static void
flush_batch(FilterRebuild *rebuild)
{
	MemoryContext caller = MemoryContextSwitchTo(rebuild->context);

	rebuild_add(rebuild->owned, rebuild->batch, rebuild->batch_length);
	rebuild->batch_length = 0;
	MemoryContextSwitchTo(caller);
}

void
filter_rebuild_add(FilterRebuild *rebuild, const HashInput *input)
{
	if (rebuild->owned == NULL)
	{
		filter_apply(&rebuild->handle, OPERATION_ADD, input);
		return;
	}
	rebuild->layout.mark(&rebuild->layout, input,
	                     (uint8 *) &rebuild->batch[rebuild->batch_length++]);
	if (rebuild->batch_length == REBUILD_BATCH)
		flush_batch(rebuild);
}

void
filter_rebuild_write(FilterRebuild *rebuild)
{
	if (rebuild->owned == NULL)
		return;
	flush_batch(rebuild);
	rebuild_start_after(rebuild->owned, GetActiveSnapshot());
	rebuild_write(rebuild->owned);
}

void
filter_rebuild_catch_up(FilterRebuild *rebuild)
{
	if (rebuild->owned != NULL)
		rebuild_catch_up(rebuild->owned);
}

void
filter_rebuild_swap(FilterRebuild *rebuild)
{
	if (rebuild->owned == NULL)
		return;
	rebuild_swap(rebuild->owned);
	owned_changes_discard(owned_find(rebuild->handle.table_id));
}

/* ----
 * Exporting
 * ----
 */

BF_FUNCTION_INFO_V1(bf_export);

Datum
bf_export(PG_FUNCTION_ARGS)
{
	FuncCallContext *call;
	Handle *handle;
	bytea *part;

	require_all_arguments(fcinfo, "bf_export()");
	handle = transfer_open(PG_GETARG_OID(0), ACL_SELECT, "bf_export()");
	if (SRF_IS_FIRSTCALL())
	{
		MemoryContext caller;

		call = SRF_FIRSTCALL_INIT();
		caller = MemoryContextSwitchTo(call->multi_call_memory_ctx);
		call->user_fctx = handle->options.owned ? (void *) owned_export_begin(handle)
		                                        : (void *) export_begin(handle);
		MemoryContextSwitchTo(caller);
	}
	call = SRF_PERCALL_SETUP();
	part = handle->options.owned ? owned_export_next(handle, call->user_fctx)
	                             : export_next(handle, call->user_fctx);
	if (part == NULL)
		SRF_RETURN_DONE(call);
	SRF_RETURN_NEXT(call, PointerGetDatum(part));
}
