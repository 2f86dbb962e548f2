/*
 * fingerprint.h
 *	  The fingerprints by which Scrapy's duplicate filters know a request.
 */
#ifndef URL_FINGERPRINT_H
#define URL_FINGERPRINT_H

#include "url/span.h"

typedef struct FingerprintScheme FingerprintScheme;

/* Raises an error if no scheme has this name. */
extern const FingerprintScheme *fingerprint_scheme(const char *name);

/* 40 hex digits, or NULL if Scrapy would refuse the URL, which is in UTF-8. */
extern char *fingerprint_request(const FingerprintScheme *scheme, Span url, Span method, Span body);

#endif
