/*
 * key_text.c
 *	  The text that stands for a key of any types, and bf_key.
 *
 * Filters hold the hashes of this text, so it must never change: one value is
 * its own text; several are joined by commas, with a backslash before each
 * comma and backslash of their own.
 *
 * Values that = calls equal must have the same text.  A type's hash function
 * would not do instead: it has 32 bits, and may change with the platform.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/nbtree.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/bytea.h"
#include "utils/float.h"
#include "utils/formatting.h"
#include "utils/guc.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "guard/key_text.h"
#include "util/compat.h"

PG_FUNCTION_INFO_V1(bf_key);

/* The settings that built-in output functions read straight from a variable. */
typedef struct Styles
{
	int date;
	int interval;
	int float_digits;
	int bytea;
	pg_tz *zone;
} Styles;

static PartFormat
choose_format(Oid type)
{
	switch (type)
	{
		case TEXTOID:
		case VARCHAROID:
			return PART_TEXT;
		case BPCHAROID:
			return PART_PADDED_TEXT;
		case NUMERICOID:
			return PART_NUMERIC;
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case UUIDOID:
		case INETOID:
		case JSONOID:
		case JSONBOID:
		case UNKNOWNOID:
			return PART_PLAIN;
		case DATEOID:
		case TIMEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
		case INTERVALOID:
		case FLOAT4OID:
		case FLOAT8OID:
		case BYTEAOID:
			return PART_STYLED;
		default:
			return type_is_enum(type) ? PART_PLAIN : PART_OTHER;
	}
}

void
key_part_init(KeyPart *part, Oid type, MemoryContext context)
{
	Oid base_type = getBaseType(type);
	Oid output;
	bool is_varlena;

	part->format = choose_format(base_type);
	if (part->format == PART_TEXT || part->format == PART_PADDED_TEXT)
		return;
	getTypeOutputInfo(base_type, &output, &is_varlena);
	fmgr_info_cxt(output, &part->output, context);
}

static void
set_styles(Styles styles)
{
	DateStyle = styles.date;
	IntervalStyle = styles.interval;
	extra_float_digits = styles.float_digits;
	bytea_output = styles.bytea;
	session_timezone = styles.zone;
}

/* This runs for every row, and going through the settings' own machinery takes microseconds. */
static char *
output_in_fixed_styles(KeyPart *part, Datum value)
{
	static pg_tz *utc;
	Styles session = {DateStyle, IntervalStyle, extra_float_digits, bytea_output, session_timezone};
	char *volatile output = NULL;

	if (utc == NULL)
		utc = pg_tzset_offset(0);
	set_styles((Styles){USE_ISO_DATES, INTSTYLE_POSTGRES, 1, BYTEA_OUTPUT_HEX, utc});
	PG_TRY();
	{
		output = OutputFunctionCall(&part->output, value);
	}
	PG_FINALLY();
	{
		set_styles(session);
	}
	PG_END_TRY();
	return output;
}

static char *
output_in_fixed_settings(KeyPart *part, Datum value)
{
	static const char *const settings[][2] = {
		{"lc_monetary", "C"}, {"search_path", "pg_catalog"}, {"quote_all_identifiers", "off"}};
	int level = NewGUCNestLevel();
	char *output;

	for (size_t i = 0; i < lengthof(settings); i++)
		set_config_option(settings[i][0], settings[i][1], PGC_USERSET, PGC_S_SESSION,
		                  GUC_ACTION_SAVE, true, 0, false);
	output = output_in_fixed_styles(part, value);
	AtEOXact_GUC(true, level);
	return output;
}

static char *
part_output(KeyPart *part, Datum value)
{
	switch (part->format)
	{
		case PART_NUMERIC:
			return OutputFunctionCall(&part->output,
			                          DirectFunctionCall1(numeric_trim_scale, value));
		case PART_STYLED:
			return output_in_fixed_styles(part, value);
		case PART_OTHER:
			return output_in_fixed_settings(part, value);
		default:
			return OutputFunctionCall(&part->output, value);
	}
}

static inline KeyText
part_text(KeyPart *part, Datum value)
{
	char *output;

	if (part->format == PART_TEXT || part->format == PART_PADDED_TEXT)
	{
		text *string = DatumGetTextPP(value);
		int length = VARSIZE_ANY_EXHDR(string);

		if (part->format == PART_PADDED_TEXT)
			length = bpchartruelen(VARDATA_ANY(string), length);
		return (KeyText){VARDATA_ANY(string), length};
	}
	output = part_output(part, value);
	return (KeyText){output, (int) strlen(output)};
}

/* No server encoding has an ASCII byte inside a longer character. */
static void
append_escaped(StringInfo key, KeyText part)
{
	int start = 0;

	for (int i = 0; i < part.length; i++)
	{
		if (part.bytes[i] != ',' && part.bytes[i] != '\\')
			continue;
		appendBinaryStringInfo(key, part.bytes + start, i - start);
		appendStringInfoChar(key, '\\');
		start = i;
	}
	appendBinaryStringInfo(key, part.bytes + start, part.length - start);
}

KeyText
key_text(KeyPart *parts, const Datum *values, int count)
{
	StringInfoData key;

	if (count == 1)
		return part_text(parts, values[0]);
	initStringInfo(&key);
	for (int i = 0; i < count; i++)
	{
		if (i > 0)
			appendStringInfoChar(&key, ',');
		append_escaped(&key, part_text(&parts[i], values[i]));
	}
	return (KeyText){key.data, key.len};
}

static KeyPart *
create_parts(const Oid *types, int count, MemoryContext context)
{
	KeyPart *parts = MemoryContextAlloc(context, count * sizeof(KeyPart));

	for (int i = 0; i < count; i++)
		key_part_init(&parts[i], types[i], context);
	return parts;
}

Datum
bf_key(PG_FUNCTION_ARGS)
{
	FmgrInfo *function = fcinfo->flinfo;
	Datum *values;
	Oid *types;
	bool *nulls;
	int count = extract_variadic_args(fcinfo, 0, false, &values, &types, &nulls);
	KeyPart *parts;
	KeyText key;

	if (count <= 0 || memchr(nulls, true, count) != NULL)
		PG_RETURN_NULL();

	/* With VARIADIC and an array, the number of parts can differ from call to call. */
	if (get_fn_expr_variadic(function))
		parts = create_parts(types, count, CurrentMemoryContext);
	else if (function->fn_extra == NULL)
		parts = function->fn_extra = create_parts(types, count, function->fn_mcxt);
	else
		parts = function->fn_extra;
	key = key_text(parts, values, count);
	PG_RETURN_TEXT_P(cstring_to_text_with_len(key.bytes, key.length));
}

/* Minus zero equals zero. */
static Datum
canonical_float4(Datum value)
{
	return DatumGetFloat4(value) == 0 ? Float4GetDatum(0) : value;
}

static Datum
canonical_float8(Datum value)
{
	return DatumGetFloat8(value) == 0 ? Float8GetDatum(0) : value;
}

/* Intervals are compared as if a month were 30 days and a day 24 hours. */
static Datum
canonical_interval(Datum value)
{
	return DirectFunctionCall1(interval_justify_interval, value);
}

static Datum
canonical_citext(Datum value)
{
	text *string = DatumGetTextPP(value);

	return CStringGetTextDatum(
		str_tolower(VARDATA_ANY(string), VARSIZE_ANY_EXHDR(string), DEFAULT_COLLATION_OID));
}

/* jsonb already has one order of keys and one spelling of strings, but keeps 5.0 apart from 5. */
static Datum
canonical_jsonb(Datum value)
{
	JsonbIterator *reader = JsonbIteratorInit(&DatumGetJsonbP(value)->root);
	JsonbParseState *writer = NULL;
	JsonbValue *result = NULL;
	JsonbIteratorToken token;
	JsonbValue item;

	while ((token = JsonbIteratorNext(&reader, &item, false)) != WJB_DONE)
	{
		bool is_scalar = token < WJB_BEGIN_ARRAY;

		if (is_scalar && item.type == jbvNumeric)
			item.val.numeric = DatumGetNumeric(
				DirectFunctionCall1(numeric_trim_scale, NumericGetDatum(item.val.numeric)));
		result = pushJsonbValue(
			&writer, token,
			is_scalar || (token == WJB_BEGIN_ARRAY && item.val.array.rawScalar) ? &item : NULL);
	}
	return JsonbPGetDatum(JsonbValueToJsonb(result));
}

/*
 * citext has no fixed OID, so we know it by the C function behind its = operator.  Only a superuser
 * can have declared that.
 */
bool
type_is_citext(Oid type)
{
	Oid equality = lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr;
	HeapTuple function;
	bool is_null;
	bool result;

	if (!OidIsValid(equality))
		return false;
	function = SearchSysCache1(PROCOID, ObjectIdGetDatum(get_opcode(equality)));
	if (!HeapTupleIsValid(function))
		elog(ERROR, "cache lookup failed for the function of operator %u", equality);
	result = ((Form_pg_proc) GETSTRUCT(function))->prolang == ClanguageId &&
	         strcmp(TextDatumGetCString(
						SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosrc, &is_null)),
	                "citext_eq") == 0;
	ReleaseSysCache(function);
	return result;
}

Canonicalizer
equality_canonicalizer(Oid type)
{
	type = getBaseType(type);
	switch (type)
	{
		case FLOAT4OID:
			return canonical_float4;
		case FLOAT8OID:
			return canonical_float8;
		case INTERVALOID:
			return canonical_interval;
		case JSONBOID:
			return canonical_jsonb;
		default:
			return type_is_citext(type) ? canonical_citext : NULL;
	}
}

/* The types of all the plain values that a value of this type can hold. */
static List *
innermost_types(Oid type)
{
	List *types = NIL;
	TupleDesc fields;

	check_stack_depth();
	type = getBaseType(type);
	if (type_is_multirange(type))
		type = get_multirange_range(type);
	if (type_is_range(type))
		return innermost_types(get_range_subtype(type));
	if (type_is_array(type))
		return innermost_types(get_element_type(type));
	if (get_typtype(type) != TYPTYPE_COMPOSITE)
		return list_make1_oid(type);
	fields = lookup_rowtype_tupdesc_copy(type, -1);
	for (int i = 0; i < fields->natts; i++)
	{
		if (!TupleDescAttr(fields, i)->attisdropped)
			types = list_concat(types, innermost_types(TupleDescAttr(fields, i)->atttypid));
	}
	return types;
}

bool
type_contains(Oid type, Oid inner_type)
{
	return list_member_oid(innermost_types(type), inner_type);
}

/* Whether the type's B-tree operator class promises that equal values have the same bytes. */
static bool
equal_means_identical(Oid type)
{
	TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY);
	Oid promise;

	/* An enum value has one label.  The classes of bpchar and interval can promise it wrongly. */
	if (type_is_enum(type))
		return true;
	if (type == BPCHAROID || type == INTERVALOID || !OidIsValid(entry->btree_opf))
		return false;

	/* regclass and its kin borrow the class of oid, but print a name that can change. */
	if (entry->btree_opintype == OIDOID && type != OIDOID)
		return false;
	promise = get_opfamily_proc(entry->btree_opf, entry->btree_opintype, entry->btree_opintype,
	                            BTEQUALIMAGE_PROC);
	return OidIsValid(promise) &&
	       DatumGetBool(OidFunctionCall1Coll(promise, C_COLLATION_OID,
	                                         ObjectIdGetDatum(entry->btree_opintype)));
}

static char *
suggest_expression(Oid type, const char *part)
{
	if (type == JSONOID)
		return psprintf("Use (%s::jsonb).", part);
	if (type_is_rowtype(type))
		return psprintf("List its fields, each as in ((%s).field).", part);
	if (lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opintype == OIDOID)
		return psprintf("Use (%s::oid).", part);
	if (OidIsValid(get_element_type(type)))
		return psprintf("List its elements, as in (%s[1]), (%s[2]).", part, part);
	if (type_is_range(type))
		return psprintf("List its bounds, as in lower(%s), upper(%s).", part, part);
	return psprintf("Use an IMMUTABLE function of %s that returns text or bytea.", part);
}

void
equality_require(Oid type, Oid collation, const char *part)
{
	ListCell *cell;

	type = getBaseType(type);
	if (OidIsValid(collation) && !get_collation_isdeterministic(collation))
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("cannot use %s in a key, since its collation is not deterministic", part),
		         errdetail("Strings that are equal would get different hashes."),
		         errhint("Use lower(%s COLLATE \"default\") to ignore case, or %s COLLATE \"C\".",
		                 part, part)));

	/* key_text() itself drops trailing zeros and padding. */
	if (type == NUMERICOID || type == BPCHAROID || equality_canonicalizer(type) != NULL)
		return;
	foreach(cell, innermost_types(type))
	{
		if (!equal_means_identical(lfirst_oid(cell)))
			ereport(
				ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			     errmsg("cannot use %s in a key, since it has type %s", part, format_type_be(type)),
			     errdetail("Equal values of this type can be written in different ways."),
			     errhint("%s", suggest_expression(type, part))));
	}
}
