/*
 * fingerprint.c
 *	  The fingerprints by which Scrapy's duplicate filters know a request.
 */
#include "postgres.h"

#include <locale.h>
#include <wctype.h>

/* The EVP interface allocates for each digest, which costs as much as a short SHA-1. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "utils/builtins.h"
#include "utils/json.h"

/* This needs pg_wchar.h first. */
#include "common/unicode_norm.h"

#include "url/url.h"

/* ----
 * Taking a URL apart and putting it together, exactly as Python's urllib.parse does.
 *
 * Scrapy's fingerprints depend on every quirk of it.  The model is Python 3.11.
 * ----
 */

typedef struct UrlParts
{
	Span scheme; /* in lower case */
	Span netloc;
	Span path;
	Span params; /* what follows a semicolon in the last segment, once that is split off */
	Span query;
	Span fragment;
} UrlParts;

typedef struct Netloc
{
	Span username;
	Span password;
	Span host; /* without brackets */
	Span port;
} Netloc;

/* One name=value of a query, decoded. */
typedef struct QueryPair
{
	Span name;
	Span value;
} QueryPair;

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"
#define CAPITAL_I_WITH_DOT 0x130
#define SMALL_I_WITH_DOT "i\xCC\x87"

static const char *const schemes_with_netloc[] = {
	"ftp",   "http",  "gopher", "nntp",     "telnet", "imap",  "wais",  "file", "mms",
	"https", "shttp", "snews",  "prospero", "rtsp",   "rtspu", "rsync", "svn",  "svn+ssh",
	"sftp",  "nfs",   "git",    "git+ssh",  "ws",     "wss",   NULL};

static const char *const schemes_with_params[] = {"ftp",   "hdl",   "prospero", "http",  "imap",
                                                  "https", "shttp", "rtsp",     "rtspu", "sip",
                                                  "sips",  "mms",   "sftp",     "tel",   NULL};

static bool
is_ascii(Span span)
{
	for (int i = 0; i < span.length; i++)
	{
		if (IS_HIGHBIT_SET(span.start[i]))
			return false;
	}
	return true;
}

/* How many bytes of a broken character could have begun a valid one; at least 1. */
static int
broken_length(Span bytes)
{
	int whole = pg_utf_mblen((const uint8 *) bytes.start);

	for (int length = Min(whole - 1, bytes.length); length > 1; length--)
	{
		uint8 completed[] = {0x80, 0x80, 0x80, 0x80};

		memcpy(completed, bytes.start, length);
		if (pg_utf8_islegal(completed, whole))
			return length;
	}
	return 1;
}

/* Decode bytes as UTF-8 with errors="replace". */
static Span
python_decode(Span bytes)
{
	char *text = palloc(bytes.length * strlen(REPLACEMENT_CHARACTER));
	int length = 0;

	while (bytes.length > 0)
	{
		Span character = bytes;

		if (span_take_character(&bytes) >= 0)
			character.length -= bytes.length;
		else
		{
			bytes = span_from(character, broken_length(character));
			character = (Span){REPLACEMENT_CHARACTER, sizeof(REPLACEMENT_CHARACTER) - 1};
		}
		memcpy(text + length, character.start, character.length);
		length += character.length;
	}
	return (Span){text, length};
}

/*
 * str.lower().  If the system lacks the locale C.UTF-8, only ASCII is changed.  IDNA then still
 * folds the letters that Unicode 3.2 knows.
 */
static Span
python_lower(Span text)
{
	static locale_t unicode;
	StringInfoData out;

	initStringInfo(&out);
	while (text.length > 0)
	{
		int code = span_take_character(&text);
		uint8 lower[MAX_MULTIBYTE_CHAR_LEN];

		if (code >= 0x80 && unicode == (locale_t) 0)
			unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t) 0);
		if (code < 0x80)
			appendStringInfoCharMacro(&out, (char) pg_ascii_tolower(abs(code)));
		else if (code == CAPITAL_I_WITH_DOT)
			appendStringInfoString(&out, SMALL_I_WITH_DOT);
		else
		{
			unicode_to_utf8(unicode == (locale_t) 0 ? (wint_t) code : towlower_l(code, unicode),
			                lower);
			append_span(&out, (Span){(char *) lower, pg_utf_mblen(lower)});
		}
	}
	return span_of(&out);
}

static bool
is_among(Span scheme, const char *const *schemes)
{
	while (*schemes != NULL && !span_is(scheme, *schemes))
		schemes++;
	return *schemes != NULL;
}

static Span
without_tabs_and_newlines(Span url)
{
	StringInfoData out;

	initStringInfo(&out);
	for (int i = 0; i < url.length; i++)
	{
		if (url.start[i] != '\t' && url.start[i] != '\n' && url.start[i] != '\r')
			appendStringInfoCharMacro(&out, url.start[i]);
	}
	return span_of(&out);
}

static Span
without_userinfo(Span netloc)
{
	return span_has(netloc, '@') ? span_cut_last(&netloc, '@') : netloc;
}

static Netloc
urllib_split_netloc(Span netloc)
{
	Netloc parts = {.host = without_userinfo(netloc)};

	if (parts.host.length < netloc.length)
	{
		parts.username = (Span){netloc.start, netloc.length - parts.host.length - 1};
		parts.password = span_cut(&parts.username, ':');
	}
	if (span_has(parts.host, '['))
	{
		Span after;

		parts.host = span_cut(&parts.host, '[');
		after = span_cut(&parts.host, ']');
		parts.port = span_cut(&after, ':');
	}
	else
		parts.port = span_cut(&parts.host, ':');
	return parts;
}

/* An IPv6 address, perhaps with a zone, or an address of a future version. */
static bool
is_bracketed_host(Span host)
{
	static const CharSet hex = {{CHARS_DIGIT, ['A' ... 'F'] = true, ['a' ... 'f'] = true}};
	Span zone;

	if (span_starts_with(host, "v"))
	{
		int dot = 1 + span_count(span_from(host, 1), &hex);

		return dot > 1 && dot + 1 < host.length && host.start[dot] == '.';
	}
	zone = span_cut(&host, '%');
	return (zone.start == NULL || (zone.length > 0 && !span_has(zone, '%'))) &&
	       span_is_ipv6_address(host);
}

static bool
brackets_are_valid(Span netloc)
{
	Span before = without_userinfo(netloc);
	Span host = span_cut(&before, '[');
	Span after = span_cut(&host, ']');

	if (!span_has(netloc, '[') || !span_has(netloc, ']'))
		return span_has(netloc, '[') == span_has(netloc, ']');
	if (host.start != NULL && (before.length > 0 || (after.length > 0 && after.start[0] != ':')))
		return false;
	return is_bracketed_host(urllib_split_netloc(netloc).host);
}

/* Whether a character would turn into a delimiter under IDNA, as the fullwidth slash does. */
static bool
hides_delimiter(Span netloc)
{
	while (netloc.length > 0)
	{
		int character = span_take_character(&netloc);

		if (character < 0x80)
			continue;
		for (const pg_wchar *code = unicode_normalize(UNICODE_NFKC, (pg_wchar[]){character, 0});
		     *code != 0; code++)
		{
			if (*code < 0x80 && strchr("/?#@:", (int) *code) != NULL)
				return true;
		}
	}
	return false;
}

/* urlsplit() of text with no leading space.  Returns false where Python raises ValueError. */
static bool
urllib_split(Span url, UrlParts *parts)
{
	Span rest = without_tabs_and_newlines(url);
	int scheme_length = span_scheme_length(rest);

	*parts = (UrlParts){.scheme = python_lower((Span){rest.start, scheme_length})};
	if (scheme_length > 0)
		rest = span_from(rest, scheme_length + 1);
	parts->fragment = span_cut(&rest, '#');
	parts->query = span_cut(&rest, '?');
	if (span_starts_with(rest, "//"))
	{
		parts->netloc = span_from(rest, 2);
		span_cut(&parts->netloc, '/');
		rest = span_from(rest, 2 + parts->netloc.length);
	}
	parts->path = rest;
	return brackets_are_valid(parts->netloc) && !hides_delimiter(parts->netloc);
}

/* The further step that urlparse() takes. */
static void
urllib_split_params(UrlParts *parts)
{
	Span directory = parts->path;
	Span segment = span_has(directory, '/') ? span_cut_last(&directory, '/') : directory;

	if (parts->scheme.length > 0 && !is_among(parts->scheme, schemes_with_params))
		return;
	parts->params = span_cut(&segment, ';');
	if (parts->params.start != NULL)
		parts->path.length -= 1 + parts->params.length;
}

static void
append_unless_empty(StringInfo out, char delimiter, Span part)
{
	if (part.length > 0)
		appendStringInfoChar(out, delimiter);
	append_span(out, part);
}

/* Whether urlunparse() writes // although no host follows.  Python 3.12 changed that. */
static bool
has_empty_netloc(const UrlParts *parts, bool is_recent)
{
	if (span_starts_with(parts->path, "//"))
		return is_recent;
	return is_among(parts->scheme, schemes_with_netloc) &&
	       (!is_recent || parts->path.length + parts->params.length == 0 ||
	        span_starts_with(parts->path, "/"));
}

/* urlunparse() */
static Span
urllib_join(const UrlParts *parts, bool is_recent)
{
	StringInfoData out;

	initStringInfo(&out);
	append_span(&out, parts->scheme);
	if (parts->scheme.length > 0)
		appendStringInfoChar(&out, ':');
	if (parts->netloc.length > 0 || has_empty_netloc(parts, is_recent))
	{
		appendStringInfoString(&out, "//");
		append_span(&out, parts->netloc);
		if (parts->path.length + parts->params.length > 0 && !span_starts_with(parts->path, "/"))
			appendStringInfoChar(&out, '/');
	}
	append_span(&out, parts->path);
	append_unless_empty(&out, ';', parts->params);
	append_unless_empty(&out, '?', parts->query);
	append_unless_empty(&out, '#', parts->fragment);
	return span_of(&out);
}

/* parse_qsl(), as bytes, with blank values kept.  Returns a list of QueryPair. */
static List *
urllib_parse_query(Span query, bool splits_at_semicolon)
{
	List *pairs = NIL;

	while (query.length > 0)
	{
		Span field = query;

		query = span_cut(&field, '&');
		while (field.length > 0)
		{
			Span name = field;
			QueryPair *pair;

			field = splits_at_semicolon ? span_cut(&name, ';') : (Span){0};
			if (name.length == 0)
				continue;
			pair = palloc(sizeof(QueryPair));
			pair->value = span_unescape(span_cut(&name, '='), ' ');
			pair->name = span_unescape(name, ' ');
			pairs = lappend(pairs, pair);
		}
	}
	return pairs;
}

/* urlencode() */
static Span
urllib_encode_query(List *pairs)
{
	static const CharSet form_chars = {{CHARS_UNRESERVED, [' '] = true}};
	StringInfoData out;
	ListCell *cell;

	initStringInfo(&out);
	foreach(cell, pairs)
	{
		const QueryPair *pair = lfirst(cell);

		if (out.len > 0)
			appendStringInfoChar(&out, '&');
		append_escaped(&out, pair->name, &form_chars, NULL);
		appendStringInfoChar(&out, '=');
		append_escaped(&out, pair->value, &form_chars, NULL);
	}
	for (char *space = out.data; (space = strchr(space, ' ')) != NULL;)
		*space = '+';
	return span_of(&out);
}

/* ----
 * The form of a URL that Scrapy puts in a request's fingerprint.
 *
 * Scrapy takes a URL through three steps, each of which parses the text that the last one made.
 * That does not always give the same parts back, so we do the same.  The model is Scrapy 2.8 with
 * w3lib 2.1.1 or, where is_recent is true, Scrapy 2.14 with w3lib 2.4.1 on Python 3.12.
 * ----
 */

#define AJAX_PARAMETER "_escaped_fragment_"

/* What each part may hold without escapes: in a Request, and then in the canonical form. */
static const CharSet request_userinfo_chars = {
	{CHARS_UNRESERVED, ['!'] = true, ['$'] = true, ['&' ... ','] = true}};
static const CharSet request_chars = {{CHARS_PATH, ['?'] = true, ['%'] = true}};
static const CharSet canonical_path_chars = {
	{CHARS_PATH, ['?'] = true, ['['] = true, [']'] = true, ['|'] = true}};

/* The canonical form decodes every escape of those but / and ?, and also %25. */
static const CharSet decoded_path_chars = {
	{CHARS_UNRESERVED, CHARS_SUB_DELIMS, [':'] = true, ['@'] = true, ['%'] = true, ['['] = true,
     [']'] = true, ['|'] = true}};

static Span
idna_if_possible(Span name)
{
	Span ascii = is_ascii(name) ? name : idna_to_ascii(name, true);

	return ascii.start != NULL ? ascii : name;
}

/* quote(unquote(text)) */
static void
append_userinfo(StringInfo out, Span text)
{
	append_escaped(out, python_decode(span_unescape(text, '+')), &request_userinfo_chars, NULL);
}

/* Absent if the port is not valid.  Before 2.4.1, w3lib loses the brackets of an IPv6 address. */
static Span
request_netloc(Span text, bool is_recent)
{
	Netloc netloc = urllib_split_netloc(text);
	Span zone = span_cut(&netloc.host, '%');
	StringInfoData host;
	StringInfoData out;

	if (span_port(netloc.port) < 0)
		return (Span){0};
	initStringInfo(&out);
	if (netloc.username.start != NULL)
	{
		append_userinfo(&out, netloc.username);
		if (netloc.password.start != NULL)
			appendStringInfoChar(&out, ':');
		append_userinfo(&out, netloc.password);
		appendStringInfoChar(&out, '@');
	}

	initStringInfo(&host);
	append_span(&host, python_lower(netloc.host));
	if (zone.start != NULL)
		appendStringInfoChar(&host, '%');
	append_span(&host, zone);
	if (is_recent && span_has(span_of(&host), ':'))
	{
		if (!is_ascii(span_of(&host)))
			return (Span){0};
		appendStringInfo(&out, "[%s]", host.data);
	}
	else
		append_span(&out, idna_if_possible(span_of(&host)));

	if (netloc.port.length > 0)
		appendStringInfo(&out, ":%d", span_port(netloc.port));
	return span_of(&out);
}

/* w3lib's safe_url_string().  It escapes ' in some queries too, which the later steps undo. */
static Span
safe_url(Span url, bool is_recent)
{
	UrlParts parts;

	if (!urllib_split(span_trim(url), &parts))
		return (Span){0};
	parts.netloc = request_netloc(parts.netloc, is_recent);
	if (parts.netloc.start == NULL)
		return (Span){0};
	parts.path = span_escape(parts.path, &request_chars, NULL);
	parts.query = span_escape(parts.query, &request_chars, NULL);
	parts.fragment = span_escape(parts.fragment, &request_chars, NULL);
	return urllib_join(&parts, is_recent);
}

/* w3lib's add_or_replace_parameter(), for the parameter that holds a #! fragment. */
static Span
query_with_fragment(Span query, Span fragment)
{
	QueryPair ajax = {{AJAX_PARAMETER, sizeof(AJAX_PARAMETER) - 1}, fragment};
	List *pairs = list_make1(&ajax);
	ListCell *cell;

	/* The order does not matter, as the query is sorted later. */
	foreach(cell, urllib_parse_query(query, false))
	{
		QueryPair *pair = lfirst(cell);

		*pair = (QueryPair){python_decode(pair->name), python_decode(pair->value)};
		if (!span_is(pair->name, AJAX_PARAMETER))
			pairs = lappend(pairs, pair);
	}
	return urllib_encode_query(pairs);
}

/* Scrapy's escape_ajax(), which 2.13 no longer calls. */
static Span
escape_ajax(Span url)
{
	UrlParts parts;
	Span fragment;

	if (!span_has(url, '#'))
		return url;
	if (!urllib_split(url, &parts))
		return (Span){0};
	if (!span_starts_with(parts.fragment, "!"))
		return url;

	fragment = span_from(parts.fragment, 1);
	parts.fragment = (Span){0};
	urllib_split_params(&parts);
	if (!urllib_split(urllib_join(&parts, false), &parts))
		return (Span){0};
	parts.query = query_with_fragment(parts.query, fragment);
	return urllib_join(&parts, false);
}

static bool
has_scheme(Span url)
{
	return strstr(url.start, "://") != NULL || span_starts_with(url, "about:") ||
	       span_starts_with(url, "data:");
}

static int
compare_pairs(const ListCell *left, const ListCell *right)
{
	const QueryPair *a = lfirst(left);
	const QueryPair *b = lfirst(right);
	int order = span_compare(a->name, b->name);

	return order != 0 ? order : span_compare(a->value, b->value);
}

/* w3lib's canonicalize_url(). */
static Span
canonical_url(Span url, bool is_recent)
{
	StringInfoData netloc;
	UrlParts parts;
	Span host;
	List *pairs;

	if (!urllib_split(span_trim(url), &parts))
		return (Span){0};
	urllib_split_params(&parts);

	initStringInfo(&netloc);
	append_span(&netloc, idna_if_possible(parts.netloc));
	host = is_recent ? without_userinfo(span_of(&netloc)) : span_of(&netloc);
	netloc.len -= host.length;
	append_span(&netloc, python_lower(host));
	parts.netloc = span_of(&netloc);
	while (parts.netloc.length > 0 && parts.netloc.start[parts.netloc.length - 1] == ':')
		parts.netloc.length--;

	parts.path = parts.path.length > 0
	                 ? span_escape(parts.path, &canonical_path_chars, &decoded_path_chars)
	                 : (Span){"/", 1};
	pairs = urllib_parse_query(parts.query, true);
	list_sort(pairs, compare_pairs);
	parts.query = urllib_encode_query(pairs);
	parts.fragment = (Span){0};
	return urllib_join(&parts, is_recent);
}

/* canonicalize_url(Request(url).url) for a UTF-8 URL.  Absent if Scrapy would refuse the URL. */
static Span
scrapy_canonical_url(Span url, bool is_recent)
{
	url_check_length(url);
	url = safe_url(url, is_recent);
	if (url.start != NULL && !is_recent)
		url = escape_ajax(url);
	return url.start != NULL && has_scheme(url) ? canonical_url(url, is_recent) : (Span){0};
}

/* ----
 * Hashing a request, in each scheme.
 * ----
 */

#define HEX_STEP_BYTES 1024

/* How the method, URL and body are put together for SHA-1. */
typedef enum FingerprintInput
{
	INPUT_JOINED,
	INPUT_JSON,
	INPUT_JSON_WITH_HEADERS
} FingerprintInput;

struct FingerprintScheme
{
	const char *name;
	FingerprintInput input;
	bool is_recent;
};

static const FingerprintScheme fingerprint_schemes[] = {
	{"scrapy-2.13", INPUT_JSON_WITH_HEADERS, true},
	{"scrapy-2.7", INPUT_JSON_WITH_HEADERS, false},
	{"scrapy", INPUT_JOINED, false},
	{"scrapy-redis-2.13", INPUT_JSON, true},
	{"scrapy-redis", INPUT_JSON, false},
};

/* A wrong scheme finds nothing and gives no sign of it, so there is no default to guess one. */
const FingerprintScheme *
fingerprint_scheme(const char *name)
{
	for (size_t i = 0; i < lengthof(fingerprint_schemes); i++)
	{
		if (strcmp(name, fingerprint_schemes[i].name) == 0)
			return &fingerprint_schemes[i];
	}
	ereport(ERROR,
	        (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
	         name[0] == '\0' ? errmsg("bf_fingerprint needs the argument scheme, given by name")
	                         : errmsg("unknown fingerprint scheme \"%s\"", name),
	         errhint("Give scheme => 'scrapy-2.13' for Scrapy 2.13 or later, 'scrapy-2.7' for 2.7 "
	                 "to 2.12, or 'scrapy' for earlier ones and for "
	                 "REQUEST_FINGERPRINTER_IMPLEMENTATION = '2.6'.  For scrapy-redis, give "
	                 "'scrapy-redis-2.13' on Scrapy 2.13 or later, or else 'scrapy-redis'.")));
}

static Span
upper_case_method(Span method)
{
	char *upper = pnstrdup(method.start, method.length);

	if (!is_ascii(method))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("method is not ASCII"),
		                errhint("Give an HTTP method, such as 'GET' or 'POST'.")));
	for (int i = 0; i < method.length; i++)
		upper[i] = (char) pg_ascii_toupper(upper[i]);
	return (Span){upper, method.length};
}

/* As Python's json.dumps() writes a string, which is in ASCII. */
static void
append_json_string(StringInfo out, Span text)
{
	StringInfoData quoted;

	initStringInfo(&quoted);
	escape_json(&quoted, pnstrdup(text.start, text.length));
	for (text = span_of(&quoted); text.length > 0;)
	{
		int code = abs(span_take_character(&text));

		if (code <= '~')
			appendStringInfoCharMacro(out, (char) code);
		else if (code <= 0xFFFF)
			appendStringInfo(out, "\\u%04x", code);
		else
			appendStringInfo(out, "\\u%04x\\u%04x", 0xD800 + ((code - 0x10000) >> 10),
			                 0xDC00 + (code & 0x3FF));
	}
}

static void
hash_json(SHA_CTX *sha1, const FingerprintScheme *scheme, Span url, Span method, Span body)
{
	static const char opening[] = "{\"body\": \"";
	char hex[2 * HEX_STEP_BYTES];
	StringInfoData rest;

	SHA1_Update(sha1, opening, sizeof(opening) - 1);
	for (int offset = 0; offset < body.length; offset += HEX_STEP_BYTES)
	{
		CHECK_FOR_INTERRUPTS();
		SHA1_Update(
			sha1, hex,
			hex_encode(body.start + offset, Min(body.length - offset, HEX_STEP_BYTES), hex));
	}

	initStringInfo(&rest);
	appendStringInfoString(&rest,
	                       scheme->input == INPUT_JSON_WITH_HEADERS ? "\", \"headers\": {}" : "\"");
	appendStringInfoString(&rest, ", \"method\": ");
	append_json_string(&rest, method);
	appendStringInfoString(&rest, ", \"url\": ");
	append_json_string(&rest, url);
	appendStringInfoChar(&rest, '}');
	SHA1_Update(sha1, rest.data, rest.len);
}

char *
fingerprint_request(const FingerprintScheme *scheme, Span url, Span method, Span body)
{
	uint8 digest[SHA_DIGEST_LENGTH];
	SHA_CTX sha1;
	char *hex;

	method = upper_case_method(method);
	url = scrapy_canonical_url(url, scheme->is_recent);
	if (url.start == NULL)
		return NULL;

	SHA1_Init(&sha1);
	if (scheme->input == INPUT_JOINED)
	{
		SHA1_Update(&sha1, method.start, method.length);
		SHA1_Update(&sha1, url.start, url.length);
		SHA1_Update(&sha1, body.start, body.length);
	}
	else
		hash_json(&sha1, scheme, url, method, body);
	SHA1_Final(digest, &sha1);

	hex = palloc0(2 * sizeof(digest) + 1);
	hex_encode((const char *) digest, sizeof(digest), hex);
	return hex;
}
