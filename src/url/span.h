/*
 * span.h
 *	  Stretches of a URL's text, percent escapes and host names.
 */
#ifndef URL_SPAN_H
#define URL_SPAN_H

#include "lib/stringinfo.h"

/* Part of a string that is stored elsewhere.  A NULL start means absent, as opposed to empty. */
typedef struct Span
{
	const char *start;
	int length;
} Span;

/* A set of ASCII characters. */
typedef struct CharSet
{
	bool has[256];
} CharSet;

/* Initializers for a CharSet, named as in RFC 3986. */
#define CHARS_DIGIT ['0' ... '9'] = true
#define CHARS_ALPHANUMERIC CHARS_DIGIT, ['A' ... 'Z'] = true, ['a' ... 'z'] = true
#define CHARS_UNRESERVED CHARS_ALPHANUMERIC, ['-'] = true, ['.'] = true, ['_'] = true, ['~'] = true
#define CHARS_SUB_DELIMS                                                                           \
	['!'] = true, ['$'] = true, ['&' ... ','] = true, [';'] = true, ['='] = true
#define CHARS_PATH CHARS_UNRESERVED, CHARS_SUB_DELIMS, [':'] = true, ['@'] = true, ['/'] = true

extern const CharSet unreserved_chars;

static inline Span
span_of(const StringInfoData *text)
{
	return (Span){text->data, text->len};
}

static inline Span
span_from(Span span, int offset)
{
	return (Span){span.start + offset, span.length - offset};
}

static inline bool
span_has(Span span, char c)
{
	return span.length > 0 && memchr(span.start, c, span.length) != NULL;
}

static inline bool
span_starts_with(Span span, const char *prefix)
{
	return (size_t) span.length >= strlen(prefix) &&
	       memcmp(span.start, prefix, strlen(prefix)) == 0;
}

static inline bool
span_is(Span span, const char *text)
{
	return (size_t) span.length == strlen(text) && span_starts_with(span, text);
}

/* End the span at its first separator and return what follows that, or else an absent span. */
static inline Span
span_cut(Span *span, char separator)
{
	const char *found = span->length > 0 ? memchr(span->start, separator, span->length) : NULL;
	Span rest = {0};

	if (found != NULL)
	{
		rest = span_from(*span, (int) (found - span->start) + 1);
		span->length = (int) (found - span->start);
	}
	return rest;
}

/* The same at the last separator. */
extern Span span_cut_last(Span *span, char separator);

/* Without the spaces and control characters at either end. */
extern Span span_trim(Span span);

/* How many bytes at the start are in the set. */
extern int span_count(Span span, const CharSet *set);

/* In the order of memcmp(), with a prefix first. */
extern int span_compare(Span a, Span b);

/* The length of the scheme before the first colon, or 0 if there is none. */
extern int span_scheme_length(Span url);

/* The number that a port's digits spell, or -1 if they are no port. */
extern int span_port(Span digits);

extern bool span_is_ipv6_address(Span span);

/* The byte that an escape at this offset stands for, or -1 if there is no escape. */
extern int span_escape_at(Span span, int offset);

extern void append_span(StringInfo out, Span span);

/* Changes only ASCII letters. */
extern void append_lower_case(StringInfo out, Span span);

/*
 * Escape each byte that is not allowed.  With "decoded", the text may have escapes already: those
 * of its characters are decoded, and the rest are put in upper case.
 */
extern void append_escaped(StringInfo out, Span text, const CharSet *allowed,
                           const CharSet *decoded);
extern Span span_escape(Span text, const CharSet *allowed, const CharSet *decoded);

/* Decode each escape, and put "plus" for each +.  A % that starts no escape stays. */
extern Span span_unescape(Span text, char plus);

/* Take off the first UTF-8 character.  A byte that starts none is returned negated. */
extern int span_take_character(Span *text);

/* Raise an error for a URL that is too long to work on. */
extern void url_check_length(Span url);

/*
 * A UTF-8 name's ASCII form under IDNA 2003, if it has one.  Labels that are ASCII keep their case.
 * A character that is newer than Unicode 3.2 has none unless allow_unassigned is true.
 */
extern Span idna_to_ascii(Span name, bool allow_unassigned);

#endif
