/*
 * bf_transfer.c
 *	  bf_merge, bf_export and bf_import.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"

#include "options/catalog.h"
#include "owned/owned_lifecycle.h"
#include "shared/transfer.h"

BF_FUNCTION_INFO_V1(bf_merge);
BF_FUNCTION_INFO_V1(bf_export);
BF_FUNCTION_INFO_V1(bf_import);

/* A strict function would pass over a NULL, and so seem to have done its work. */
static void
require_arguments(FunctionCallInfo fcinfo, const char *function)
{
	for (int i = 0; i < PG_NARGS(); i++)
	{
		if (PG_ARGISNULL(i))
			ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			                errmsg("argument %d of %s is null", i + 1, function),
			                errhint("Every argument is required.")));
	}
}

static Handle *
open_bitmap(Oid table_id, AclMode rights, const char *function)
{
	Handle *handle = handle_open(table_id, GetUserId(), rights);

	if (handle->options.kind == LAYOUT_NATIVE)
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("%s does not work on native filter \"%s\"", function, handle->name),
		         errdetail("Its bits are private to the module in Redis."),
		         errhint("Load the values again, or copy its key with Redis's DUMP and RESTORE.")));
	return handle;
}

static Handle *
open_shared(Oid table_id, AclMode rights, const char *function)
{
	Handle *handle = open_bitmap(table_id, rights, function);

	if (handle->options.owned)
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("%s does not work on owned filter \"%s\"", function, handle->name),
		         errhint("Use a shared filter: bf_export and bf_import copy an owned one into it, "
		                 "and bf_own makes it owned.")));
	return handle;
}

Datum
bf_merge(PG_FUNCTION_ARGS)
{
	Handle *target;

	require_arguments(fcinfo, "bf_merge()");
	PreventCommandIfReadOnly("bf_merge()");
	target = open_shared(PG_GETARG_OID(0), ACL_INSERT, "bf_merge()");
	merge_filter(target, open_shared(PG_GETARG_OID(1), ACL_SELECT, "bf_merge()"));
	PG_RETURN_VOID();
}

Datum
bf_export(PG_FUNCTION_ARGS)
{
	FuncCallContext *call;
	Handle *handle;
	bytea *part;

	require_arguments(fcinfo, "bf_export()");
	handle = open_bitmap(PG_GETARG_OID(0), ACL_SELECT, "bf_export()");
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

Datum
bf_import(PG_FUNCTION_ARGS)
{
	Oid table_id = PG_GETARG_OID(0);

	require_arguments(fcinfo, "bf_import()");
	PreventCommandIfReadOnly("bf_import()");

	/* Taken first, since two imports that both raised a weaker lock would deadlock. */
	if (table_is_filter(table_id) &&
	    pg_class_aclcheck(table_id, GetUserId(), ACL_TRUNCATE) == ACLCHECK_OK)
		LockRelationOid(table_id, AccessExclusiveLock);
	PG_RETURN_INT64(import_part(open_shared(table_id, ACL_INSERT | ACL_TRUNCATE, "bf_import()"),
	                            PG_GETARG_BYTEA_PP(1)));
}
