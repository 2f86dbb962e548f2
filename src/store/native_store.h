/*
 * native_store.h
 *	  The native store, which leaves a filter to RedisBloom or valkey-bloom.
 */
#ifndef STORE_NATIVE_STORE_H
#define STORE_NATIVE_STORE_H

#include "store/native_replies.h"
#include "store/store.h"

/* What a marker says. */
typedef struct NativeMarker
{
	uint64 generation; /* 0 if no database has created or emptied the filter */
	bool switching;    /* a transaction that replaces the filter is committing */
} NativeMarker;

/* Returns false if the text is another program's. */
extern bool native_parse_marker(const RedisReply *text, NativeMarker *marker);
extern char *native_format_marker(uint64 generation, uint64 switch_id);

/* Whether the key of a store of any kind holds a native filter. */
extern bool native_key_holds_filter(StoreCall *call);

extern const StoreMethods native_methods;

#endif
