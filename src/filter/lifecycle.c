/*
 * lifecycle.c
 *	  Operations on a filter as a whole.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "filter/commit.h"
#include "filter/lifecycle.h"
#include "filter/outage.h"
#include "filter/sized.h"
#include "filter/transaction.h"

static void
require_free_key(Generation *generation, void *argument)
{
	sized_require_free_key(generation->filter);
}

void
filter_create(const Handle *handle)
{
	if (handle->options.kind == LAYOUT_SIZED)
	{
		work_run(handle, require_free_key, NULL);
		transaction_replace(handle, GENERATION_CREATED);
	}

	/* A flat filter takes its keys as they are, and dropped ones are still there until commit. */
	else if (transaction_dropped_key(handle->filter))
		transaction_replace(handle, GENERATION_TRUNCATED);
}

SizedShape
filter_attach(const Handle *handle)
{
	ErrorData *error;

	draft_keep_alive(handle);
	error = work_try(handle, work_refresh, NULL);
	if (error != NULL && error->sqlerrcode == ERRCODE_FILTER_LOST)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
		                errmsg("there is no sized filter at Redis key \"%s\"", handle->options.key),
		                errhint("bf_info shows a filter's key, in the database that created it.")));
	if (error != NULL)
		ReThrowError(error);
	return handle->filter->current->definition.shape;
}

void
filter_truncate(Oid table_id, Oid role_id)
{
	table_bump_version(table_id);
	transaction_replace(handle_get(table_id, role_id), GENERATION_TRUNCATED);
}

void
filter_drop(const Handle *handle)
{
	transaction_replace(handle, GENERATION_DROPPED);
}

static void
describe(Generation *generation, void *argument)
{
	Filter *filter = generation->filter;
	RedisBatch *batch = redis_batch_create(filter_redis(filter), REDIS_READS);
	FilterInfo *info = argument;

	filter->store->describe(generation, info);
	info->shape = filter->options.kind == LAYOUT_SIZED ? generation->definition.shape
	                                                   : filter->handle->options.sized;

	request_range(batch, skipped_key(filter), 0, MAXINT8LEN);
	redis_batch_run(batch);
	info->skipped = strtoll(redis_reply_string(batch, 0, MAXINT8LEN)->string, NULL, 10);
}

FilterInfo
filter_describe(const Handle *handle)
{
	FilterInfo info;

	draft_keep_alive(handle);
	work_run(handle, describe, &info);
	return info;
}
