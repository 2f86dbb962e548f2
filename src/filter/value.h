/*
 * value.h
 *	  The bytes that are hashed for a text or bytea.
 */
#ifndef FILTER_VALUE_H
#define FILTER_VALUE_H

#include "fmgr.h"
#include "mb/pg_wchar.h"

#include "compat.h"
#include "layout/layout.h"

static inline HashInput
text_as_utf8(const char *bytes, size_t length)
{
	int encoding = GetDatabaseEncoding();
	const char *converted;

	/* SQL_ASCII text has no known encoding, so there is none to convert from. */
	if (encoding == PG_UTF8 || encoding == PG_SQL_ASCII)
		return (HashInput){bytes, length, true};
	converted = pg_server_to_any(bytes, (int) length, PG_UTF8);
	return (HashInput){converted, converted == bytes ? length : strlen(converted), true};
}

/* May allocate in the current memory context. */
static inline HashInput
value_input(Datum datum, bool is_text)
{
	struct varlena *value = (struct varlena *) DatumGetPointer(datum);

	if (VARATT_IS_COMPRESSED(value) || VARATT_IS_EXTERNAL(value))
		value = pg_detoast_datum_packed(value);
	if (is_text)
		return text_as_utf8(VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value));
	return (HashInput){VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value), false};
}

#endif
