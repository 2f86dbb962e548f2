/*
 * value.h
 *	  The bytes that are hashed for a text or bytea.
 */
#ifndef UTIL_VALUE_H
#define UTIL_VALUE_H

#include "fmgr.h"
#include "mb/pg_wchar.h"

#include "bloom/layout.h"
#include "util/compat.h"

/* SQL_ASCII text has no known encoding, so there is none to convert from. */
static inline bool
text_needs_conversion(void)
{
	int encoding = GetDatabaseEncoding();

	return encoding != PG_UTF8 && encoding != PG_SQL_ASCII;
}

static pg_attribute_always_inline HashInput
text_as_utf8(const char *bytes, size_t length)
{
	const char *converted;

	if (!text_needs_conversion())
		return (HashInput){bytes, length, true};
	converted = pg_server_to_any(bytes, (int) length, PG_UTF8);
	return (HashInput){converted, converted == bytes ? length : strlen(converted), true};
}

static inline bool
value_is_toasted(Datum datum)
{
	return VARATT_IS_COMPRESSED(DatumGetPointer(datum)) ||
	       VARATT_IS_EXTERNAL(DatumGetPointer(datum));
}

/* May allocate in the current memory context. */
static pg_attribute_always_inline HashInput
value_input(Datum datum, bool is_text)
{
	struct varlena *value = (struct varlena *) DatumGetPointer(datum);

	if (value_is_toasted(datum))
		value = pg_detoast_datum_packed(value);
	if (is_text)
		return text_as_utf8(VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value));
	return (HashInput){VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value), false};
}

#endif
