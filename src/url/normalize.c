/*
 * normalize.c
 *	  One spelling for each URL.
 *
 * If two different URLs get one spelling, a row is lost.  So spellings that a server might tell
 * apart are kept apart.  Results are kept in filters and indexes, so any change needs an upgrade
 * step, and the same change in the Python client's url.py.
 *
 * The strict URL libraries refuse spaces and other characters that crawled links often have, and
 * the lenient ones follow a standard that still changes.  So the parsing is done here.
 */
#include "postgres.h"

#include "url/url.h"

typedef struct Parameter
{
	Span whole;
	int name_length;
} Parameter;

static const CharSet userinfo_chars = {{CHARS_UNRESERVED, CHARS_SUB_DELIMS, [':'] = true}};
static const CharSet host_chars = {{CHARS_UNRESERVED, CHARS_SUB_DELIMS}};
static const CharSet path_chars = {{CHARS_PATH}};
static const CharSet query_chars = {{CHARS_PATH, ['?'] = true}};
static const CharSet fragment_chars = {{CHARS_PATH, ['?'] = true, ['#'] = true}};
static const CharSet plain_name_chars = {{CHARS_ALPHANUMERIC, ['-'] = true, ['_'] = true}};
static const CharSet anchor_chars = {{CHARS_UNRESERVED, [':'] = true}};

/* -1 for a scheme whose rules we do not know.  In s3://b/a/../r#1.csv, every character counts. */
static int
default_port(Span scheme)
{
	if (span_is(scheme, "https") || span_is(scheme, "wss"))
		return 443;
	if (span_is(scheme, "http") || span_is(scheme, "ws"))
		return 80;
	return span_is(scheme, "ftp") ? 21 : -1;
}

/* Whether the name has a sharp s, a final sigma or a joiner, which only IDNA 2008 keeps. */
static bool
is_ambiguous(Span name)
{
	while (name.length > 0)
	{
		int code = span_take_character(&name);

		if (code == 0xDF || code == 0x3C2 || code == 0x200C || code == 0x200D)
			return true;
	}
	return false;
}

/* Append a name that has escapes or is not ASCII: as xn-- labels if possible, or else escaped. */
static bool
append_international_host(StringInfo out, Span host)
{
	StringInfoData name;
	Span ascii;

	for (int i = 0; i < host.length; i++)
	{
		if (!host_chars.has[(uint8) host.start[i]] && !IS_HIGHBIT_SET(host.start[i]) &&
		    span_escape_at(host, i) < 0)
			return false;
	}
	initStringInfo(&name);
	append_lower_case(&name, span_unescape(host, '+'));
	ascii = idna_to_ascii(span_of(&name), false);
	if (ascii.start != NULL && span_count(ascii, &unreserved_chars) == ascii.length &&
	    !is_ambiguous(span_of(&name)))
		append_span(out, ascii);
	else
		append_escaped(out, span_of(&name), &host_chars, NULL);
	return true;
}

static bool
append_host(StringInfo out, Span host)
{
	if (span_count(host, &host_chars) < host.length)
	{
		if (host.start[0] != '[')
			return append_international_host(out, host);
		if (host.start[host.length - 1] != ']' ||
		    !span_is_ipv6_address((Span){host.start + 1, host.length - 2}))
			return false;
	}
	append_lower_case(out, host);
	return true;
}

static bool
append_authority(StringInfo out, Span authority, int usual_port)
{
	Span host = authority;
	Span digits = {0};
	int port;

	if (span_has(authority, '@'))
	{
		host = span_cut_last(&authority, '@');
		append_escaped(out, authority, &userinfo_chars, &unreserved_chars);
		appendStringInfoChar(out, '@');
	}
	if (span_has(host, ':') && host.start[host.length - 1] != ']')
		digits = span_cut_last(&host, ':');
	port = digits.length > 0 ? span_port(digits) : usual_port;
	if ((digits.length > 0 && port < 0) || host.length == 0 || !append_host(out, host))
		return false;
	if (port != usual_port)
		appendStringInfo(out, ":%d", port);
	return true;
}

/* Resolve . and .. in the path that runs from "root", a slash, to the end of the text. */
static void
remove_dot_segments(StringInfo out, int root)
{
	Span rest = span_from(span_of(out), root + 1);
	int end = root;

	while (rest.start != NULL)
	{
		Span segment = rest;

		rest = span_cut(&segment, '/');
		if (span_is(segment, ".."))
		{
			while (end > root && out->data[--end] != '/')
				continue;
		}
		if (span_is(segment, ".") || span_is(segment, ".."))
		{
			if (rest.start != NULL)
				continue;
			segment.length = 0;
		}
		out->data[end++] = '/';
		memmove(out->data + end, segment.start, segment.length);
		end += segment.length;
	}
	out->len = end;
	out->data[end] = '\0';
}

static bool
is_unwanted(Span name, const NamePattern *patterns, int count)
{
	for (int i = 0; i < count; i++)
	{
		Span start = {name.start, Min(name.length, patterns[i].name.length)};

		if (span_compare(patterns[i].is_prefix ? start : name, patterns[i].name) == 0)
			return true;
	}
	return false;
}

static int
compare_names(const void *left, const void *right)
{
	const Parameter *a = left;
	const Parameter *b = right;

	return span_compare((Span){a->whole.start, a->name_length},
	                    (Span){b->whole.start, b->name_length});
}

static int
compare_names_ignoring_case(const void *left, const void *right)
{
	const Parameter *a = left;
	const Parameter *b = right;

	if (a->name_length != b->name_length)
		return a->name_length - b->name_length;
	return pg_strncasecmp(a->whole.start, b->whole.start, a->name_length);
}

static int
compare_positions(const void *left, const void *right)
{
	return (int) (((const Parameter *) left)->whole.start -
	              ((const Parameter *) right)->whole.start);
}

/*
 * In ?f=a&op=not&f=b the order means something, and many servers take F for f.  So parameters are
 * sorted only if their names all differ.
 */
static void
sort_parameters(Parameter *parameters, int count)
{
	bool repeats = false;

	qsort(parameters, count, sizeof(Parameter), compare_names_ignoring_case);
	for (int i = 1; i < count && !repeats; i++)
		repeats = compare_names_ignoring_case(&parameters[i - 1], &parameters[i]) == 0;
	qsort(parameters, count, sizeof(Parameter), repeats ? compare_positions : compare_names);
}

static void
append_query(StringInfo out, Span query, const NamePattern *unwanted, int unwanted_count)
{
	Parameter *parameters;
	int most = 1;
	int count = 0;
	bool is_sortable = true;

	for (int i = 0; i < query.length; i++)
		most += query.start[i] == '&';
	parameters = palloc(most * sizeof(Parameter));
	query = span_escape(query, &query_chars, &unreserved_chars);
	while (query.start != NULL)
	{
		Span whole = query;
		Span name;
		bool is_single;

		query = span_cut(&whole, '&');
		name = whole;
		span_cut(&name, '=');

		/* To some servers, utm_source=a;id=1 is two parameters. */
		is_single = !span_has(whole, ';') && !span_has(whole, '?');
		if (whole.length == 0 || (is_single && is_unwanted(name, unwanted, unwanted_count)))
			continue;
		parameters[count++] = (Parameter){whole, name.length};

		/* ?sort[b]=1&sort[a]=1 and ?b.js&a.js are lists. */
		is_sortable &= is_single && name.length > 0 && name.length < whole.length &&
		               span_count(name, &plain_name_chars) == name.length;
	}
	if (is_sortable && count > 1)
		sort_parameters(parameters, count);
	for (int i = 0; i < count; i++)
	{
		appendStringInfoChar(out, i == 0 ? '?' : '&');
		append_span(out, parameters[i].whole);
	}
}

/* Whether an escaped fragment names a place in a page, as #top does, and #!/item/1 does not. */
static bool
is_anchor(Span fragment)
{
	for (;;)
	{
		fragment = span_from(fragment, span_count(fragment, &anchor_chars));
		if (span_escape_at(fragment, 0) < 0x80)
			return fragment.length == 0;
		fragment = span_from(fragment, 3);
	}
}

/*
 * Browsers drop a tab or a line break that other programs escape, and some servers decode %u00e9.
 * So escaping one of these, or a stray %, could give the URL of another page.
 */
static bool
is_disputed(Span url)
{
	static const CharSet suspects = {{['\t'] = true, ['\n'] = true, ['\r'] = true, ['%'] = true}};

	for (int i = 0; i < url.length; i++)
	{
		if (suspects.has[(uint8) url.start[i]] && span_escape_at(url, i) < 0)
			return true;
	}
	return false;
}

NamePattern
url_name_pattern(Span pattern)
{
	bool is_prefix = pattern.length > 0 && pattern.start[pattern.length - 1] == '*';

	pattern.length -= is_prefix;
	return (NamePattern){span_escape(pattern, &query_chars, &unreserved_chars), is_prefix};
}

bool
url_normalize(StringInfo out, Span url, const NamePattern *unwanted, int unwanted_count)
{
	Span rest = span_trim(url);
	int scheme_length = span_scheme_length(rest);
	int start = out->len;
	int usual_port;
	bool is_web_page;
	Span fragment;
	Span query;
	Span path;

	if (scheme_length == 0 || !span_starts_with(span_from(rest, scheme_length), "://"))
		return false;
	url_check_length(url);
	append_lower_case(out, (Span){rest.start, scheme_length + 3});
	usual_port = default_port((Span){out->data + start, scheme_length});
	is_web_page = span_starts_with(span_from(span_of(out), start), "http");
	if (usual_port < 0 || is_disputed(rest))
		return false;

	rest = span_from(rest, scheme_length + 3);
	fragment = span_cut(&rest, '#');
	query = span_cut(&rest, '?');

	/* Browsers take a backslash for a slash here, and other programs do not. */
	if (span_has(rest, '\\'))
		return false;
	path = span_cut(&rest, '/');
	if (!append_authority(out, rest, usual_port))
		return false;

	start = out->len;
	appendStringInfoChar(out, '/');
	append_escaped(out, path, &path_chars, &unreserved_chars);
	if (strstr(out->data + start, "/.") != NULL)
		remove_dot_segments(out, start);
	if (query.length > 0)
		append_query(out, query, unwanted, unwanted_count);
	fragment = span_escape(fragment, &fragment_chars, &unreserved_chars);
	if (fragment.length > 0 && !(is_web_page && is_anchor(fragment)))
	{
		appendStringInfoChar(out, '#');
		append_span(out, fragment);
	}
	return true;
}
