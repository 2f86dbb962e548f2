/*
 * span.c
 *	  Stretches of a URL's text, percent escapes and host names.
 */
#include "postgres.h"

#include <arpa/inet.h>
#include <idna.h>

#include "mb/pg_wchar.h"

#include "url/span.h"

/* Four times what browsers take.  It bounds the memory and time for sorting a query. */
#define MAX_URL_BYTES (8 * 1024 * 1024)

const CharSet unreserved_chars = {{CHARS_UNRESERVED}};

Span
span_cut_last(Span *span, char separator)
{
	for (int i = span->length - 1; i >= 0; i--)
	{
		if (span->start[i] == separator)
		{
			Span rest = span_from(*span, i + 1);

			span->length = i;
			return rest;
		}
	}
	return (Span){0};
}

Span
span_trim(Span span)
{
	while (span.length > 0 && (uint8) span.start[0] <= ' ')
		span = span_from(span, 1);
	while (span.length > 0 && (uint8) span.start[span.length - 1] <= ' ')
		span.length--;
	return span;
}

int
span_count(Span span, const CharSet *set)
{
	int count = 0;

	while (count < span.length && set->has[(uint8) span.start[count]])
		count++;
	return count;
}

bool
span_is_ascii(Span span)
{
	for (int i = 0; i < span.length; i++)
	{
		if (IS_HIGHBIT_SET(span.start[i]))
			return false;
	}
	return true;
}

int
span_compare(Span a, Span b)
{
	int common = Min(a.length, b.length);
	int order = common > 0 ? memcmp(a.start, b.start, common) : 0;

	return order != 0 ? order : a.length - b.length;
}

int
span_scheme_length(Span url)
{
	static const CharSet letters = {{['A' ... 'Z'] = true, ['a' ... 'z'] = true}};
	static const CharSet scheme = {{CHARS_ALPHANUMERIC, ['+'] = true, ['-'] = true, ['.'] = true}};
	int length = span_count(url, &scheme);

	if (length == url.length || url.start[length] != ':' || !letters.has[(uint8) url.start[0]])
		return 0;
	return length;
}

int
span_port(Span digits)
{
	int port = 0;

	for (int i = 0; i < digits.length; i++)
	{
		port = port * 10 + (digits.start[i] - '0');
		if (digits.start[i] < '0' || digits.start[i] > '9' || port > PG_UINT16_MAX)
			return -1;
	}
	return port;
}

bool
span_is_ipv6_address(Span span)
{
	struct in6_addr address;

	return inet_pton(AF_INET6, pnstrdup(span.start, span.length), &address) == 1;
}

static int
hex_value(char c)
{
	if (c >= '0' && c <= '9')
		return c - '0';
	c |= 'a' - 'A';
	return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

int
span_escape_at(Span span, int offset)
{
	int high;
	int low;

	if (offset + 2 >= span.length || span.start[offset] != '%')
		return -1;
	high = hex_value(span.start[offset + 1]);
	low = hex_value(span.start[offset + 2]);
	return high < 0 || low < 0 ? -1 : high * 16 + low;
}

void
append_span(StringInfo out, Span span)
{
	if (span.length > 0)
		appendBinaryStringInfo(out, span.start, span.length);
}

void
append_lower_case(StringInfo out, Span span)
{
	append_span(out, span);
	for (int i = out->len - span.length; i < out->len; i++)
	{
		if (out->data[i] >= 'A' && out->data[i] <= 'Z')
			out->data[i] += 'a' - 'A';
	}
}

void
append_escape(StringInfo out, uint8 byte)
{
	static const char digits[] = "0123456789ABCDEF";
	char escape[] = {'%', digits[byte >> 4], digits[byte & 15]};

	appendBinaryStringInfo(out, escape, sizeof(escape));
}

void
append_escaped(StringInfo out, Span span, const CharSet *safe)
{
	while (span.length > 0)
	{
		int plain = span_count(span, safe);

		append_span(out, (Span){span.start, plain});
		if (plain == span.length)
			break;
		append_escape(out, span.start[plain]);
		span = span_from(span, plain + 1);
	}
}

void
append_unescaped(StringInfo out, Span span)
{
	for (int i = 0; i < span.length; i++)
	{
		int byte = span_escape_at(span, i);

		appendStringInfoCharMacro(out, (char) (byte < 0 ? span.start[i] : byte));
		i += byte < 0 ? 0 : 2;
	}
}

int
span_character_length(Span span, int offset)
{
	const uint8 *bytes = (const uint8 *) span.start + offset;
	int length = pg_utf_mblen(bytes);

	return length <= span.length - offset && pg_utf8_islegal(bytes, length) ? length : 0;
}

void
url_check_length(Span url)
{
	if (url.length > MAX_URL_BYTES)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		                errmsg("a URL of %d bytes is too long", url.length),
		                errhint("Leave out URLs of more than %d bytes.", MAX_URL_BYTES)));
}

/* ----
 * Host names that are not ASCII.
 *
 * IDNA 2003 is what Python, and so Scrapy, uses.  It is also tied to Unicode 3.2 for good, so no
 * update of a library can change what an immutable function returns.
 * ----
 */

#define MAX_LABEL_BYTES 63

/* The most characters in a label before it is normalized, which can drop or combine some. */
#define MAX_LABEL_CHARACTERS 512

static bool
is_dot(pg_wchar code)
{
	return code == '.' || code == 0x3002 || code == 0xFF0E || code == 0xFF61;
}

static bool
append_label(StringInfo out, const uint32 *label, int length, int flags)
{
	char ascii[MAX_LABEL_BYTES + 1];

	if (length == 0 || idna_to_ascii_4i(label, length, ascii, flags) != IDNA_SUCCESS)
		return false;
	appendStringInfoString(out, ascii);
	return true;
}

static bool
append_labels(StringInfo out, Span name, int flags)
{
	uint32 label[MAX_LABEL_CHARACTERS];
	int length = 0;

	for (int offset = 0, step; offset < name.length; offset += step)
	{
		step = span_character_length(name, offset);
		if (step == 0 || name.start[offset] == '\0' || length == MAX_LABEL_CHARACTERS)
			return false;
		label[length] = utf8_to_unicode((const uint8 *) name.start + offset);
		if (!is_dot(label[length++]))
			continue;
		if (!append_label(out, label, length - 1, flags))
			return false;
		appendStringInfoChar(out, '.');
		length = 0;
	}
	return length == 0 || append_label(out, label, length, flags);
}

bool
idna_append(StringInfo out, Span name, bool allow_unassigned)
{
	int start = out->len;

	if (append_labels(out, name, allow_unassigned ? IDNA_ALLOW_UNASSIGNED : 0))
		return true;
	out->len = start;
	out->data[start] = '\0';
	return false;
}

bool
idna_is_ambiguous(Span name)
{
	/* Sharp s, final sigma, and the two joiners. */
	static const char *const deviations[] = {"\xC3\x9F", "\xCF\x82", "\xE2\x80\x8C",
	                                         "\xE2\x80\x8D"};

	for (; name.length > 0; name = span_from(name, 1))
	{
		for (size_t i = 0; i < lengthof(deviations); i++)
		{
			if (span_starts_with(name, deviations[i]))
				return true;
		}
	}
	return false;
}
