/*
 * url.h
 *	  URLs as keys: one spelling for each, and the fingerprints of Scrapy's duplicate filters.
 */
#ifndef URL_URL_H
#define URL_URL_H

#include "url/span.h"

/* The name of a query parameter to leave out, or the start of such names. */
typedef struct NamePattern
{
	Span name;
	bool is_prefix;
} NamePattern;

/* Read a pattern, in which a final * stands for any ending.  The result may point into it. */
extern NamePattern url_name_pattern(Span pattern);

/*
 * Append the normal form of a UTF-8 URL, which is ASCII.  Returns false if the text is not a URL,
 * or is best left as it is; what was appended then means nothing.
 */
extern bool url_normalize(StringInfo out, Span url, const NamePattern *unwanted,
                          int unwanted_count);

typedef struct FingerprintScheme FingerprintScheme;

/* Raises an error if no scheme has this name. */
extern const FingerprintScheme *fingerprint_scheme(const char *name);

/* 40 hex digits, or NULL if Scrapy would refuse the URL, which is in UTF-8. */
extern char *fingerprint_request(const FingerprintScheme *scheme, Span url, Span method, Span body);

#endif
