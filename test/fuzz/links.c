/*
 * links.c
 *	  The fuzz target for crawled URLs: their normal form and their fingerprints.
 */
#include "postgres.h"

#include "fuzz.h"
#include "url/url.h"

/* Any bytes but zero can reach these functions, from a database in SQL_ASCII. */
void
fuzz_link(const char *bytes, size_t length)
{
	Span url = {bytes, (int) strnlen(bytes, length)};
	NamePattern unwanted = url_name_pattern((Span){"utm_*", 5});
	StringInfoData normal;
	StringInfoData again;

	fingerprint_request(fingerprint_scheme("scrapy-redis"), url, (Span){"GET", 3}, url);

	initStringInfo(&normal);
	initStringInfo(&again);
	if (!url_normalize(&normal, url, &unwanted, 1))
		return;
	for (int i = 0; i < normal.len; i++)
		REQUIRE(normal.data[i] > ' ' && normal.data[i] <= '~');
	REQUIRE(url_normalize(&again, span_of(&normal), &unwanted, 1));
	REQUIRE(span_compare(span_of(&normal), span_of(&again)) == 0);
}
