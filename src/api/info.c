/*
 * info.c
 *	  bf_info, bf_stats, bf_filter_status and bf_check.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "foreign/foreign.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "filter/filter.h"
#include "guard/guard.h"
#include "options/settings.h"
#include "redis/health.h"
#include "util/argument.h"
#include "util/clock.h"

BF_FUNCTION_INFO_V1(bf_info);
BF_FUNCTION_INFO_V1(bf_stats);
BF_FUNCTION_INFO_V1(bf_filter_status);
BF_FUNCTION_INFO_V1(bf_check);

enum
{
	INFO_CAPACITY = 4,
	INFO_ERROR_RATE,
	INFO_CURRENT_ERROR_RATE = 7
};

static Datum
result_row(FunctionCallInfo fcinfo, Datum *values, bool *nulls)
{
	TupleDesc description;

	if (get_call_result_type(fcinfo, NULL, &description) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(description), values, nulls));
}

static Datum
info_row(FunctionCallInfo fcinfo, const Handle *handle)
{
	FilterInfo info = filter_describe(handle);
	Datum values[] = {
		CStringGetTextDatum(layout_names[handle->options.kind]),
		CStringGetTextDatum(handle->options.key),
		Int64GetDatum(info.blocks),
		Int64GetDatum(info.bytes),
		[INFO_CAPACITY] = Int64GetDatum(info.shape.capacity),
		[INFO_ERROR_RATE] = Float8GetDatum(info.shape.error_rate),
		Int64GetDatum(llround(info.count)),
		[INFO_CURRENT_ERROR_RATE] = Float8GetDatum(info.error_rate),
		Int32GetDatum(info.layers),
		Int64GetDatum(info.skipped),
	};
	bool nulls[lengthof(values)] = {0};

	nulls[INFO_CAPACITY] = nulls[INFO_ERROR_RATE] = info.shape.capacity == 0;
	if (info.rate_unknown)
		nulls[INFO_ERROR_RATE] = nulls[INFO_CURRENT_ERROR_RATE] = true;
	return result_row(fcinfo, values, nulls);
}

Datum
bf_info(PG_FUNCTION_ARGS)
{
	Oid table_id = PG_NARGS() > 0 ? filter_argument(fcinfo, 0) : default_filter_id();
	const Handle *handle = handle_open(table_id, GetUserId(), ACL_NO_RIGHTS);

	handle_require_granted(handle, ACL_SELECT);
	return info_row(fcinfo, handle);
}

Datum
bf_filter_status(PG_FUNCTION_ARGS)
{
	return filter_status_row(fcinfo, guard_examine);
}

Datum
bf_stats(PG_FUNCTION_ARGS)
{
	Datum values[] = {
		Int64GetDatum(filter_stats.lookups),
		Int64GetDatum(redis_stats.round_trips),
		Int64GetDatum(filter_stats.bytes_copied),
		Int64GetDatum(filters_count_unsent()),
		Int64GetDatum(filters_count_waiting()),
		Int64GetDatum(filter_stats.rows_skipped),
		Int64GetDatum(filter_stats.outages),
		Int64GetDatum(filter_stats.rows_passed),
		Float8GetDatum((double) redis_stats.wait_us / US_PER_MS),
	};
	bool nulls[lengthof(values)] = {0};

	return result_row(fcinfo, values, nulls);
}

static const char *const status_names[] = {
	[HEALTH_OK] = "ok",
	[HEALTH_WARNING] = "warning",
	[HEALTH_FAILED] = "failed",
	[HEALTH_UNKNOWN] = "unknown",
};

/* The keys, in UTF-8, of the server's filters that the caller may use. */
static List *
filter_keys(Oid server_id)
{
	List *tables = filter_tables(server_id);
	List *keys = NIL;
	ListCell *cell;

	foreach(cell, tables)
	{
		const ForeignTable *table = lfirst(cell);
		FilterOptions options;
		bool is_dropped = false;

		if (pg_class_aclcheck_ext(table->relid, GetUserId(), ACL_SELECT | ACL_INSERT,
		                          &is_dropped) != ACLCHECK_OK)
			continue;
		filter_options_parse(table->options, &options);
		keys = lappend(keys, pg_server_to_any(options.key, (int) strlen(options.key), PG_UTF8));
	}
	return keys;
}

Datum
bf_check(PG_FUNCTION_ARGS)
{
	FuncCallContext *call;
	const Finding *found;

	if (SRF_IS_FIRSTCALL())
	{
		MemoryContext caller;
		Oid server_id = server_find_usable(text_to_cstring(PG_GETARG_TEXT_PP(0)));
		RedisClient client = {deployment_get(server_id, GetUserId())->redis,
		                      filter_settings.timeout_ms, STAKE_MARKS};
		TupleDesc columns;

		call = SRF_FIRSTCALL_INIT();
		caller = MemoryContextSwitchTo(call->multi_call_memory_ctx);
		get_call_result_type(fcinfo, NULL, &columns);
		call->attinmeta = TupleDescGetAttInMetadata(columns);
		call->user_fctx = redis_examine(&client, filter_keys(server_id));
		MemoryContextSwitchTo(caller);
	}
	call = SRF_PERCALL_SETUP();
	if (call->call_cntr == (uint64) list_length(call->user_fctx))
		SRF_RETURN_DONE(call);

	found = list_nth(call->user_fctx, (int) call->call_cntr);
	SRF_RETURN_NEXT(
		call, HeapTupleGetDatum(BuildTupleFromCStrings(
				  call->attinmeta,
				  (char **) (const char *[]){found->node, found->item, status_names[found->status],
	                                         found->detail, found->remedy})));
}
