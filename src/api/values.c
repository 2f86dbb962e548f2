/*
 * values.c
 *	  The SQL functions that take a value, or an array of them.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "filter/filter.h"
#include "guard/duplicate.h"
#include "options/catalog.h"
#include "options/settings.h"
#include "query/query.h"
#include "util/argument.h"
#include "util/value.h"

typedef struct CallSite
{
	bool names_filter;    /* in its first argument */
	bool takes_text;      /* in its last */
	bool is_deferred;     /* it marks a row only once that is stored */
	bool takes_one_value; /* which comes from no table's row */

	/* The handle is good while all of these stay the same. */
	const Handle *handle;
	uint64 epoch;
	Oid role_id;
	Oid table_id;
	char *search_path; /* NULL unless bloomredis.filter named the table */
} CallSite;

static CallSite *
create_site(FmgrInfo *function)
{
	CallSite *site = MemoryContextAllocZero(function->fn_mcxt, sizeof(CallSite));
	Oid *types;
	int count;

	get_func_signature(function->fn_oid, &types, &count);
	site->names_filter = types[0] == REGCLASSOID;
	site->takes_text = types[count - 1] == TEXTOID;
	site->is_deferred = call_is_deferred(function->fn_expr);
	site->takes_one_value = !contain_var_clause(function->fn_expr);
	refuse_discarding_copy(function->fn_expr);
	return site;
}

static pg_noinline CallSite *
open_site(FunctionCallInfo fcinfo, AclMode rights)
{
	FmgrInfo *function = fcinfo->flinfo;
	uint64 epoch = handle_epoch;
	CallSite *site;

	if (function->fn_extra == NULL)
		function->fn_extra = create_site(function);
	site = function->fn_extra;
	site->epoch = 0;
	if (site->search_path != NULL)
		pfree(site->search_path);
	site->search_path = NULL;
	if (!site->names_filter && filter_settings.filter[0] != '\0')
		site->search_path = MemoryContextStrdup(function->fn_mcxt, namespace_search_path);

	site->table_id = site->names_filter ? filter_argument(fcinfo, 0) : default_filter_id();
	site->role_id = GetUserId();
	site->handle = handle_open(site->table_id, site->role_id, rights);
	site->epoch = epoch;
	return site;
}

/* For functions whose first argument may be a filter.  Locks it and checks the rights. */
static inline const CallSite *
call_site(FunctionCallInfo fcinfo, AclMode rights)
{
	const CallSite *site = fcinfo->flinfo->fn_extra;

	if (likely(site != NULL && site->epoch == handle_epoch && site->role_id == GetUserId()) &&
	    (site->names_filter
	         ? !PG_ARGISNULL(0) && PG_GETARG_OID(0) == site->table_id
	         : site->search_path == NULL || strcmp(site->search_path, namespace_search_path) == 0))
		return site;
	return open_site(fcinfo, rights);
}

BF_FUNCTION_INFO_V1(bf_exists);
BF_FUNCTION_INFO_V1(bf_insert);
BF_FUNCTION_INFO_V1(bf_claim);
BF_FUNCTION_INFO_V1(bf_remove);
BF_FUNCTION_INFO_V1(bf_count);
BF_FUNCTION_INFO_V1(bf_exists_many);
BF_FUNCTION_INFO_V1(bf_insert_many);
BF_FUNCTION_INFO_V1(bf_claim_many);

static pg_attribute_always_inline int
apply_to_value(FunctionCallInfo fcinfo, Operation operation)
{
	const CallSite *site = call_site(fcinfo, operation_rights(operation));
	int position = site->names_filter;
	HashInput input;
	int result;

	if (PG_ARGISNULL(position))
		return filter_apply(site->handle, operation, NULL);
	input = value_input(PG_GETARG_DATUM(position), site->takes_text);
	if (operation != OPERATION_EXISTS && site->is_deferred)
		return deferred_apply(site->handle, operation, &input);
	result = filter_apply(site->handle, operation, &input);
	if (operation >= OPERATION_INSERT && site->takes_one_value && result)
		duplicate_note_marking(site->table_id, &input);
	return result;
}

Datum
bf_exists(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(apply_to_value(fcinfo, OPERATION_EXISTS));
}

Datum
bf_insert(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(apply_to_value(fcinfo, OPERATION_INSERT));
}

Datum
bf_claim(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(apply_to_value(fcinfo, OPERATION_CLAIM));
}

Datum
bf_remove(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(apply_to_value(fcinfo, OPERATION_REMOVE));
}

Datum
bf_count(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(apply_to_value(fcinfo, OPERATION_COUNT));
}

static HashInput *
array_inputs(ArrayType *items, int *count)
{
	Oid type = getBaseType(ARR_ELEMTYPE(items));
	HashInput *inputs;
	Datum *values;
	bool *nulls;

	if (type != TEXTOID && type != VARCHAROID && type != BYTEAOID)
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
		                errmsg("a filter cannot take values of type %s", format_type_be(type)),
		                errhint("Cast the array to text[] or bytea[].")));
	deconstruct_array(items, ARR_ELEMTYPE(items), -1, false, TYPALIGN_INT, &values, &nulls, count);
	inputs = palloc_extended(*count * sizeof(HashInput), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	for (int i = 0; i < *count; i++)
	{
		if (!nulls[i])
			inputs[i] = value_input(values[i], type != BYTEAOID);
	}
	return inputs;
}

/* The answers have the dimensions and bounds of the items. */
static Datum
apply_to_array(FunctionCallInfo fcinfo, Operation operation)
{
	const CallSite *site = call_site(fcinfo, operation_rights(operation));
	ArrayType *items;
	HashInput *inputs;
	bool *results;
	Datum *answers;
	int count;

	if (PG_ARGISNULL(site->names_filter))
		PG_RETURN_NULL();
	items = PG_GETARG_ARRAYTYPE_P(site->names_filter);
	inputs = array_inputs(items, &count);
	results = palloc(count * sizeof(bool));
	answers = palloc(count * sizeof(Datum));
	filter_apply_many(site->handle, operation, inputs, count, results);
	for (int i = 0; i < count; i++)
		answers[i] = BoolGetDatum(results[i]);
	PG_RETURN_ARRAYTYPE_P(construct_md_array(answers, NULL, ARR_NDIM(items), ARR_DIMS(items),
	                                         ARR_LBOUND(items), BOOLOID, 1, true, TYPALIGN_CHAR));
}

Datum
bf_exists_many(PG_FUNCTION_ARGS)
{
	return apply_to_array(fcinfo, OPERATION_EXISTS);
}

Datum
bf_insert_many(PG_FUNCTION_ARGS)
{
	return apply_to_array(fcinfo, OPERATION_INSERT);
}

Datum
bf_claim_many(PG_FUNCTION_ARGS)
{
	return apply_to_array(fcinfo, OPERATION_CLAIM);
}
