/*
 * key_text.h
 *	  The text that stands for a key of any types.
 */
#ifndef GUARD_KEY_TEXT_H
#define GUARD_KEY_TEXT_H

#include "fmgr.h"

typedef enum PartFormat
{
	PART_TEXT,
	PART_PADDED_TEXT,
	PART_NUMERIC,
	PART_PLAIN,  /* no setting changes its output */
	PART_STYLED, /* only the styles of dates, floats and bytea do */
	PART_OTHER   /* it may be or hold money, or the name of an object */
} PartFormat;

typedef struct KeyPart
{
	PartFormat format;
	FmgrInfo output;
} KeyPart;

/* In the database's encoding, and not terminated. */
typedef struct KeyText
{
	const char *bytes;
	int length;
} KeyText;

static inline bool
key_texts_equal(KeyText a, KeyText b)
{
	return a.length == b.length && memcmp(a.bytes, b.bytes, a.length) == 0;
}

extern void key_part_init(KeyPart *part, Oid type, MemoryContext context);

/* No value may be NULL.  The result points into a value, or into the current memory context. */
extern KeyText key_text(KeyPart *parts, const Datum *values, int count);

/* Returns the one value that stands for all that are equal to its argument. */
typedef Datum (*Canonicalizer)(Datum value);

/* NULL if key_text() needs no help with the type. */
extern Canonicalizer equality_canonicalizer(Oid type);

/* Raise an error, with a remedy, if equal values of a key's part could have different texts. */
extern void equality_require(Oid type, Oid collation, const char *part);

/* Whether a value of the type can hold one of the other, under domains, arrays, ranges and rows. */
extern bool type_contains(Oid type, Oid inner_type);

extern bool type_is_citext(Oid type);

#endif
