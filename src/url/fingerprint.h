/*
 * fingerprint.h
 *	  The fingerprints by which Scrapy's duplicate filters know a request.
 */
#ifndef URL_FINGERPRINT_H
#define URL_FINGERPRINT_H

#include "nodes/pg_list.h"

#include "url/span.h"

typedef enum FingerprintScheme
{
	FINGERPRINT_SCRAPY,       /* scrapy.utils.request.request_fingerprint() */
	FINGERPRINT_SCRAPY_REDIS, /* scrapy-redis from 0.8 */
	FINGERPRINT_SCRAPY_2_7    /* scrapy.utils.request.fingerprint() */
} FingerprintScheme;

/* Raises an error if no scheme has this name. */
extern FingerprintScheme fingerprint_scheme(const char *name);

/* 40 hex digits, or NULL if Scrapy would refuse the URL, which is in UTF-8. */
extern char *fingerprint_request(FingerprintScheme scheme, Span url, Span method, Span body);

#endif
