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
#include "utils/float.h"

#include "filter/packed.h"
#include "options/options.h"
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

static PackedHeader
choose_header(double capacity, double error_rate)
{
	List *list = options_append(NIL, "layout", "sized");
	FilterOptions options;
	PackedHeader header;

	/* The limits, and the words for them, are those of any sized filter. */
	list = options_append(list, "key", "unused");
	list = options_append(list, "capacity", float8out_internal(capacity_round(capacity)));
	list = options_append(list, "error_rate", float8out_internal(error_rate));
	filter_options_parse(list, &options);

	header = packed_plan(options.sized.capacity, options.sized.error_rate);
	if (packed_bytes(&header) > PACKED_MAX_BYTES)
		ereport(ERROR,
		        (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		         errmsg("a bloomfilter value cannot exceed %d bytes", PACKED_MAX_BYTES),
		         errhint("Lower the capacity, or keep the filter in Redis with bf_create.")));
	return header;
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

	header = choose_header(PG_GETARG_FLOAT8(2), PG_GETARG_FLOAT8(3));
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
	const Layer *layer = &sizing->header.layer;
	size_t size = VARHDRSZ + packed_bytes(&sizing->header);
	bytea *state = PG_ARGISNULL(0) ? palloc0(size) : writable_state(fcinfo);

	if (PG_ARGISNULL(0))
	{
		SET_VARSIZE(state, size);
		memcpy(VARDATA(state), sizing->header_bytes, PACKED_HEADER_BYTES);
	}
	if (memcmp(VARDATA(state), sizing->header_bytes, PACKED_HEADER_BYTES) != 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("capacity and error_rate must be the same for all rows of a group"),
		                errhint("Pass constants to bf_agg.")));
	if (!PG_ARGISNULL(1))
	{
		HashInput input = value_input(PG_GETARG_DATUM(1), is_text);
		Window window = packed_window(layer, &input);

		window_add(layer, window.pattern, (uint8 *) VARDATA(state) + packed_offset(layer, window));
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

static void
unite(bytea *into, const bytea *from)
{
	PackedHeader ours = packed_header(into, ERRCODE_DATA_CORRUPTED);
	PackedHeader theirs = packed_header(from, ERRCODE_DATA_CORRUPTED);

	if (memcmp(VARDATA(into), VARDATA_ANY(from), PACKED_HEADER_BYTES) != 0)
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		         errmsg("cannot unite bloomfilter values that differ in %s",
		                ours.capacity != theirs.capacity       ? "capacity"
		                : ours.error_rate != theirs.error_rate ? "error_rate"
		                                                       : "geometry"),
		         errdetail("One is for " INT64_FORMAT " values at %g, the other for " INT64_FORMAT
		                   " at %g.",
		                   ours.capacity, ours.error_rate, theirs.capacity, theirs.error_rate),
		         errhint("Build both with the same capacity and error_rate.")));
	cells_union((uint8 *) VARDATA(into) + PACKED_HEADER_BYTES,
	            (const uint8 *) VARDATA_ANY(from) + PACKED_HEADER_BYTES, layer_bytes(&ours.layer),
	            1);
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
	unite(state, PG_GETARG_BYTEA_PP(1));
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
