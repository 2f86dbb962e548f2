/*
 * bloomfilter.c
 *	  The type bloomfilter: input, output, aggregates and look-ups.
 *
 * A NULL filter counts as an empty one, since that is what an aggregate makes
 * of no rows, and NOT bf_contains() must then keep every row.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/builtins.h"

#include "filter/packed.h"
#include "util/value.h"

/* The arguments that a call site of bf_agg saw last, and what they came to. */
typedef struct Sizing
{
	double capacity;
	double error_rate;
	PackedHeader header;
	uint8 header_bytes[PACKED_HEADER_BYTES];
} Sizing;

PG_FUNCTION_INFO_V1(bloomfilter_in);
PG_FUNCTION_INFO_V1(bloomfilter_out);
PG_FUNCTION_INFO_V1(bloomfilter_recv);
PG_FUNCTION_INFO_V1(bloomfilter_from_bytea);
PG_FUNCTION_INFO_V1(bf_agg_step_text);
PG_FUNCTION_INFO_V1(bf_agg_step_bytea);
PG_FUNCTION_INFO_V1(bf_union);
PG_FUNCTION_INFO_V1(bf_contains_text);
PG_FUNCTION_INFO_V1(bf_contains_bytea);

static Datum
validated(Datum datum, int sqlstate)
{
	bytea *value = DatumGetByteaP(datum);

	packed_header(value, sqlstate);
	PG_RETURN_BYTEA_P(value);
}

Datum
bloomfilter_in(PG_FUNCTION_ARGS)
{
	const char *text = PG_GETARG_CSTRING(0);
	size_t length = strlen(text);
	bytea *value = palloc(VARHDRSZ + length / 2);

	if (length % 2 != 0 || strspn(text, "0123456789abcdefABCDEF") != length)
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_TEXT_REPRESENTATION), errmsg("invalid bloomfilter value"),
		         errdetail("It must be pairs of hex digits."), errhint("Make one with bf_agg.")));
	SET_VARSIZE(value, VARHDRSZ + hex_decode(text, length, VARDATA(value)));
	return validated(PointerGetDatum(value), ERRCODE_INVALID_TEXT_REPRESENTATION);
}

Datum
bloomfilter_out(PG_FUNCTION_ARGS)
{
	bytea *value = PG_GETARG_BYTEA_PP(0);
	size_t length = VARSIZE_ANY_EXHDR(value);
	char *text = palloc(2 * length + 1);

	text[hex_encode(VARDATA_ANY(value), length, text)] = '\0';
	PG_RETURN_CSTRING(text);
}

Datum
bloomfilter_recv(PG_FUNCTION_ARGS)
{
	return validated(bytearecv(fcinfo), ERRCODE_INVALID_BINARY_REPRESENTATION);
}

Datum
bloomfilter_from_bytea(PG_FUNCTION_ARGS)
{
	return validated(PG_GETARG_DATUM(0), ERRCODE_INVALID_BINARY_REPRESENTATION);
}

/* The first argument, to be changed: in place if it is an aggregate's state. */
static bytea *
writable_state(FunctionCallInfo fcinfo)
{
	return AggCheckCallContext(fcinfo, NULL) ? PG_GETARG_BYTEA_P(0) : PG_GETARG_BYTEA_P_COPY(0);
}

static const Sizing *
sizing_arguments(FunctionCallInfo fcinfo)
{
	Sizing *sizing = fcinfo->flinfo->fn_extra;
	PackedHeader header;

	if (PG_ARGISNULL(2) || PG_ARGISNULL(3))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("%s is required", PG_ARGISNULL(2) ? "capacity" : "error_rate"),
		                errhint("Give bf_agg a capacity and an error_rate that are not null.")));
	if (sizing != NULL && sizing->capacity == PG_GETARG_FLOAT8(2) &&
	    sizing->error_rate == PG_GETARG_FLOAT8(3))
		return sizing;

	header = packed_choose(PG_GETARG_FLOAT8(2), PG_GETARG_FLOAT8(3));
	if (sizing == NULL)
		sizing = MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof(Sizing));
	*sizing = (Sizing){PG_GETARG_FLOAT8(2), PG_GETARG_FLOAT8(3), .header = header};
	packed_write(&header, sizing->header_bytes);
	fcinfo->flinfo->fn_extra = sizing;
	return sizing;
}

static Datum
aggregate_step(FunctionCallInfo fcinfo, bool is_text)
{
	const Sizing *sizing = sizing_arguments(fcinfo);
	bytea *state = PG_ARGISNULL(0) ? packed_create(&sizing->header) : writable_state(fcinfo);

	if (memcmp(VARDATA(state), sizing->header_bytes, PACKED_HEADER_BYTES) != 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("capacity and error_rate must be the same for all rows of a group"),
		                errhint("Pass constants to bf_agg.")));
	if (!PG_ARGISNULL(1))
	{
		HashInput input = value_input(PG_GETARG_DATUM(1), is_text);

		packed_add(state, &sizing->header.layer, &input);
	}
	PG_RETURN_BYTEA_P(state);
}

Datum
bf_agg_step_text(PG_FUNCTION_ARGS)
{
	return aggregate_step(fcinfo, true);
}

Datum
bf_agg_step_bytea(PG_FUNCTION_ARGS)
{
	return aggregate_step(fcinfo, false);
}

Datum
bf_union(PG_FUNCTION_ARGS)
{
	bytea *state;

	if (PG_ARGISNULL(0) && PG_ARGISNULL(1))
		PG_RETURN_NULL();
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
		PG_RETURN_BYTEA_P(PG_GETARG_BYTEA_P(PG_ARGISNULL(0) ? 1 : 0));
	state = writable_state(fcinfo);
	packed_union(state, PG_GETARG_BYTEA_PP(1));
	PG_RETURN_BYTEA_P(state);
}

static inline Datum
contains(FunctionCallInfo fcinfo, bool is_text)
{
	FmgrInfo *site = fcinfo->flinfo;
	HashInput input;
	PackedView view;

	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
		PG_RETURN_BOOL(false);
	if (unlikely(site->fn_extra == NULL))
		site->fn_extra = packed_reader_create(site->fn_mcxt);
	input = value_input(PG_GETARG_DATUM(1), is_text);
	view = packed_open(site->fn_extra, PG_GETARG_DATUM(0), 1);
	PG_RETURN_BOOL(packed_finish_lookup(&view, packed_begin_lookup(&view, &input)));
}

Datum
bf_contains_text(PG_FUNCTION_ARGS)
{
	return contains(fcinfo, true);
}

Datum
bf_contains_bytea(PG_FUNCTION_ARGS)
{
	return contains(fcinfo, false);
}
