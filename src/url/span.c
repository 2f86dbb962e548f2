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
append_escaped(StringInfo out, Span text, const CharSet *allowed, const CharSet *decoded)
{
	static const char digits[] = "0123456789ABCDEF";

	for (;;)
	{
		int plain = span_count(text, allowed);
		int escaped = decoded != NULL ? span_escape_at(text, plain) : -1;
		uint8 byte;

		append_span(out, (Span){text.start, plain});
		if (plain == text.length)
			return;
		byte = escaped >= 0 ? escaped : text.start[plain];
		if (decoded != NULL && decoded->has[byte])
			appendStringInfoChar(out, (char) byte);
		else
			append_span(out, (Span){(char[]){'%', digits[byte >> 4], digits[byte & 15]}, 3});
		text = span_from(text, plain + (escaped >= 0 ? 3 : 1));
	}
}

Span
span_escape(Span text, const CharSet *allowed, const CharSet *decoded)
{
	StringInfoData out;

	if (span_count(text, allowed) == text.length)
		return text;
	initStringInfo(&out);
	append_escaped(&out, text, allowed, decoded);
	return span_of(&out);
}

Span
span_unescape(Span text, char plus)
{
	char *bytes;
	int length = 0;

	if (!span_has(text, '%') && !span_has(text, '+'))
		return text;
	bytes = palloc(text.length);
	for (int i = 0; i < text.length; i++)
	{
		int byte = span_escape_at(text, i);

		bytes[length++] = (char) (byte >= 0 ? byte : text.start[i] == '+' ? plus : text.start[i]);
		i += byte >= 0 ? 2 : 0;
	}
	return (Span){bytes, length};
}

int
span_take_character(Span *text)
{
	const uint8 *bytes = (const uint8 *) text->start;
	int length = pg_utf_mblen(bytes);
	bool is_valid = length <= text->length && pg_utf8_islegal(bytes, length);

	*text = span_from(*text, is_valid ? length : 1);
	return is_valid ? (int) utf8_to_unicode(bytes) : -bytes[0];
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

Span
idna_to_ascii(Span name, bool allow_unassigned)
{
	uint32 label[MAX_LABEL_CHARACTERS];
	char ascii[MAX_LABEL_BYTES + 1];
	StringInfoData out;
	int length = 0;

	initStringInfo(&out);
	while (name.length > 0)
	{
		int code = span_take_character(&name);
		bool is_dot = code == '.' || code == 0x3002 || code == 0xFF0E || code == 0xFF61;

		if (code <= 0 || length == MAX_LABEL_CHARACTERS)
			return (Span){0};
		if (!is_dot)
			label[length++] = code;
		if (!is_dot && name.length > 0)
			continue;
		if (length == 0 ||
		    idna_to_ascii_4i(label, length, ascii, allow_unassigned ? IDNA_ALLOW_UNASSIGNED : 0) !=
		        IDNA_SUCCESS)
			return (Span){0};
		appendStringInfo(&out, "%s%s", ascii, is_dot ? "." : "");
		length = 0;
	}
	return span_of(&out);
}
