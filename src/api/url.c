/*
 * url.c
 *	  The SQL functions that turn a URL into a key.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "url/url.h"
#include "util/value.h"

PG_FUNCTION_INFO_V1(bf_url);
PG_FUNCTION_INFO_V1(bf_fingerprint);
PG_FUNCTION_INFO_V1(bf_fingerprint_bytea);

/* A call site's list of tracking parameters, as last given. */
typedef struct Tracking
{
	MemoryContext context; /* holds the rest */
	ArrayType *array;
	NamePattern *patterns;
	int count;
} Tracking;

static inline Span
value_span(Datum value, bool is_text)
{
	HashInput input = value_input(value, is_text);

	return (Span){input.bytes, (int) input.length};
}

static void
read_tracking(Tracking *tracking, ArrayType *array)
{
	MemoryContext caller;
	Datum *names;
	bool *nulls;

	if (array_contains_nulls(array))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
		                errmsg("the name of a tracking parameter must not be null"),
		                errhint("To keep every parameter, give '{}'.")));
	tracking->array = NULL;
	MemoryContextReset(tracking->context);
	caller = MemoryContextSwitchTo(tracking->context);
	array = DatumGetArrayTypePCopy(PointerGetDatum(array));
	deconstruct_array(array, TEXTOID, -1, false, TYPALIGN_INT, &names, &nulls, &tracking->count);
	tracking->patterns = palloc(tracking->count * sizeof(NamePattern));
	for (int i = 0; i < tracking->count; i++)
		tracking->patterns[i] = url_name_pattern(value_span(names[i], true));
	tracking->array = array;
	MemoryContextSwitchTo(caller);
}

static const Tracking *
get_tracking(FmgrInfo *site, ArrayType *array)
{
	Tracking *tracking = site->fn_extra;

	if (tracking == NULL)
	{
		tracking = MemoryContextAllocZero(site->fn_mcxt, sizeof(Tracking));
		tracking->context =
			AllocSetContextCreate(site->fn_mcxt, "bloomredis tracking", ALLOCSET_SMALL_SIZES);
		site->fn_extra = tracking;
	}
	if (tracking->array == NULL || VARSIZE(tracking->array) != VARSIZE(array) ||
	    memcmp(tracking->array, array, VARSIZE(array)) != 0)
		read_tracking(tracking, array);
	return tracking;
}

Datum
bf_url(PG_FUNCTION_ARGS)
{
	const Tracking *tracking = get_tracking(fcinfo->flinfo, PG_GETARG_ARRAYTYPE_P(1));
	StringInfoData result;

	/* The result is ASCII, and so needs no converting back. */
	initStringInfo(&result);
	result.len = VARHDRSZ;
	if (!url_normalize(&result, value_span(PG_GETARG_DATUM(0), true), tracking->patterns,
	                   tracking->count))
		PG_RETURN_DATUM(PG_GETARG_DATUM(0));
	SET_VARSIZE(result.data, result.len);
	PG_RETURN_TEXT_P(result.data);
}

/*
 * In 1.1 the scheme had a default, so a dump may fill an index, a generated column or a
 * materialized view by a call that gives none.  The restore must get the results that 1.1 stored.
 * restore_in_progress() would miss it, as PostgreSQL 17 sets search_path while it builds those.
 */
static const char *
scheme_name(const text *argument)
{
	static bool has_warned = false;

	if (VARSIZE_ANY_EXHDR(argument) > 0 || check_function_bodies)
		return text_to_cstring(argument);
	if (!has_warned)
		ereport(WARNING,
		        (errmsg("bf_fingerprint is called without a scheme, which works only in a restore"),
		         errhint("Create what calls it again with scheme => 'scrapy', which was the "
		                 "default.")));
	has_warned = true;
	return "scrapy";
}

/* A null body is an empty one, as None is to Scrapy. */
static Datum
fingerprint_arguments(FunctionCallInfo fcinfo, bool body_is_text)
{
	char *hex;

	if (PG_ARGISNULL(0) || PG_ARGISNULL(1) || PG_ARGISNULL(3))
		PG_RETURN_NULL();
	hex = fingerprint_request(
		fingerprint_scheme(scheme_name(PG_GETARG_TEXT_PP(3))), value_span(PG_GETARG_DATUM(0), true),
		value_span(PG_GETARG_DATUM(1), true),
		PG_ARGISNULL(2) ? (Span){"", 0} : value_span(PG_GETARG_DATUM(2), body_is_text));
	if (hex == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(hex));
}

Datum
bf_fingerprint(PG_FUNCTION_ARGS)
{
	return fingerprint_arguments(fcinfo, true);
}

Datum
bf_fingerprint_bytea(PG_FUNCTION_ARGS)
{
	return fingerprint_arguments(fcinfo, false);
}
