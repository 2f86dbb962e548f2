/*
 * lifecycle.c
 *	  Operations on a filter as a whole, and what they need from the transaction.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "options/settings.h"
#include "shared/lifecycle.h"
#include "shared/merge.h"
#include "shared/register.h"
#include "shared/store_call.h"
#include "store/flat_keys.h"
#include "store/native_store.h"
#include "store/store.h"
#include "util/argument.h"

/*
 * Marks that a load into a draft gathers between writes, if it cannot spill them.
 * Each write moves the whole filter, so a larger one waits for more.
 */
#define FILTER_BYTES_PER_STREAM_MARK 4
#define MIN_STREAM_MARKS SPILL_RUN_MARKS
#define MAX_STREAM_MARKS (4 * MIN_STREAM_MARKS)

static int
marks_per_flush(const Generation *draft)
{
	uint64 marks = layer_bytes(&draft->definition.layers[0]) / FILTER_BYTES_PER_STREAM_MARK;

	return (int) Min(marks, (uint64) MAX_STREAM_MARKS);
}

static void
flush_or_refuse(const Handle *handle, int waiting)
{
	bool at_limit = waiting >= filter_settings.max_waiting;

	if (draft_can_flush(handle->filter) &&
	    (at_limit || waiting >= marks_per_flush(handle->filter->generation)))
		draft_flush(handle);
	else if (at_limit)
		pending_refuse_more(&handle->filter->changes->pending, handle->name,
		                    "Commit more often, or create or TRUNCATE the filter in the "
		                    "transaction that loads it.");
}

static void
check_writable(StoreCall *call, void *argument)
{
	call->store->methods->check_add(call, (Marks){0});
}

Changes *
transaction_make_room(const Handle *handle)
{
	Changes *changes = changes_open(handle);
	int waiting = changes_waiting(handle->filter);

	/* The commit would be refused, so refuse the statement. */
	if (unlikely(handle->filter->generation->definition.published))
		store_call_unless_outage(handle, true, check_writable, NULL);
	if (unlikely(waiting >= Min(MIN_STREAM_MARKS, filter_settings.max_waiting)))
		flush_or_refuse(handle, waiting);
	return changes;
}

void
transaction_load(const Handle *handle, const uint8 *mark)
{
	Filter *filter = handle->filter;

	if (filter->replacement != NULL &&
	    unlikely(changes_waiting(filter) >= Min(MIN_STREAM_MARKS, filter_settings.max_waiting)) &&
	    draft_can_flush(filter))
		draft_spill(handle);
	if (filter->changes == NULL || filter->changes->pending.marks.unchanged == 0 ||
	    !pending_add_to_held(&changes_open(handle)->pending, mark))
		changes_add(transaction_make_room(handle), mark, 1);
}

bool
shared_has_private_state(void)
{
	return changes_waiting_total() > 0 || replacements_list() != NIL ||
	       merge_layers_pending() != NULL || unsent_backlogs != NIL || filters_have_outage();
}

/* Advice is not worth a long wait. */
#define INSPECTION_TIMEOUT_MS 1000

static void
require_free_key(StoreCall *call, void *argument)
{
	if (generation_is_draft(call->generation))
		report_key_in_use(call);
	call->store->methods->require_free_key(call);
}

/*
 * A flat filter takes its keys as they are.  But keys that the transaction has dropped stay in
 * Redis until the commit, so those need a draft to hide them.
 */
void
shared_create(const Handle *handle)
{
	if (!options_are_flat(&handle->options))
		store_call_unchecked(handle, require_free_key, NULL);
	else if (!replacements_dropped_key(handle->filter))
		return;
	replacement_begin(handle, REPLACEMENT_CREATE);
}

static bool
is_loss(const ErrorData *error)
{
	return redis_error_is_ours(error) && error->sqlerrcode == ERRCODE_FILTER_LOST;
}

static void
look_for_native_filter(StoreCall *call, void *found)
{
	*(bool *) found = native_key_holds_filter(call);
}

bool
shared_key_is_native(const Handle *handle)
{
	bool found = false;

	if (handle->filter->replacement == NULL)
		store_call_unchecked(handle, look_for_native_filter, &found);
	return found;
}

const Definition *
shared_attach(const Handle *handle)
{
	draft_check_usable(handle);
	if (store_call_try(handle, filter_settings.timeout_ms, store_task_refresh, NULL, is_loss) !=
	    NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
		                errmsg("there is no sized or native filter at Redis key \"%s\"",
		                       handle->options.key),
		                errhint("Check the key, the argument server, and the database number in "
		                        "that server's URL.  bf_info shows a filter's key, in the database "
		                        "that created it.")));
	return &handle->filter->generation->definition;
}

static void
inspect_keys(StoreCall *call, void *is_absent)
{
	*(bool *) is_absent = !flat_inspect_keys(call);
}

/* Whether a key has the wrong type or is denied to us, which waiting will not mend. */
static bool
is_about_keys(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_WRONG_OBJECT_TYPE ||
	       error->sqlerrcode == ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION;
}

bool
shared_inspect_flat(const Handle *handle)
{
	bool is_absent = false;
	const ErrorData *error = NULL;

	if (handle->filter->replacement == NULL)
		error = store_call_try(handle, Min(filter_settings.timeout_ms, INSPECTION_TIMEOUT_MS),
		                       inspect_keys, &is_absent, redis_error_is_ours);
	if (error != NULL && is_about_keys(error))
		ereport(WARNING, (errcode(error->sqlerrcode),
		                  errmsg("filter \"%s\" cannot use its keys: %s",
		                         get_rel_name(handle->table_id), error->message),
		                  error->detail != NULL ? errdetail("%s", error->detail) : 0,
		                  error->hint != NULL ? errhint("%s", error->hint) : 0));
	return !is_absent;
}

void
shared_truncate(const Handle *handle)
{
	handle_require_writable(handle);
	replacement_begin(handle, REPLACEMENT_TRUNCATE);
	changes_open(handle)->pending.changes_all = true;
}

typedef struct Sharing
{
	const Handle *handle;
	bool is_shared;
} Sharing;

static void
look_for_other_databases(StoreCall *call, void *argument)
{
	Sharing *sharing = argument;

	sharing->is_shared = register_has_other_databases(call, sharing->handle);
}

bool
shared_has_other_databases(const Handle *handle)
{
	Sharing sharing = {handle, false};

	store_call_unchecked(handle, look_for_other_databases, &sharing);
	return sharing.is_shared;
}

/* A filter that has been lost since, or has filled up. */
static bool
refuses_staged_marks(const ErrorData *error)
{
	return is_loss(error) ||
	       (redis_error_is_ours(error) && error->sqlerrcode == ERRCODE_INSUFFICIENT_RESOURCES);
}

/*
 * Only the table changes, so a rollback undoes this and a read-only Redis user can do it.  Where
 * our entry in the register is at fault, we go on as a new user, and leave that entry to whoever
 * may still be writing under it.
 */
static void
accept_filter(const Handle *handle)
{
	Oid table_id = handle->table_id;
	Registration registration = handle->registration;
	Refusal refusal = REFUSAL_GAP;

	if (store_call_try(handle, filter_settings.timeout_ms, register_find_refusal,
	                   unconstify(Handle *, handle), refuses_staged_marks) == NULL)
		refusal = register_last_refusal(handle->filter);
	if (refusal != REFUSAL_NONE && refusal != REFUSAL_LOST)
		registration.user.branch = random_id();
	registration_write(table_id, registration.user.branch,
	                   registration.has_written && refusal == REFUSAL_NONE);
	table_set_option(table_id, "generation", NULL);
}

BF_FUNCTION_INFO_V1(bf_accept);

/* An owned filter goes back in time with its database, and a published copy has one writer. */
Datum
bf_accept(PG_FUNCTION_ARGS)
{
	Oid table_id = filter_argument(fcinfo, 0);
	const Handle *handle;

	PreventCommandIfReadOnly("bf_accept()");
	table_require_own_filter(table_id, "accept it");
	LockRelationOid(table_id, AccessExclusiveLock);
	handle = handle_get(table_id, GetUserId());
	if (!handle->options.owned && !handle->options.published)
		accept_filter(handle);
	PG_RETURN_VOID();
}

static void
describe_filter(StoreCall *call, void *argument)
{
	FilterInfo *info = argument;

	call->store->methods->describe(call, info);
	info->skipped = skipped_read(call);
}

FilterInfo
shared_describe(const Handle *handle)
{
	FilterInfo info = {.shape = handle->options.sized};

	transaction_begin_operation(handle);
	store_call_run(handle, describe_filter, &info);
	return info;
}
