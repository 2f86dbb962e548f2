/*
 * published.h
 *	  The keys of an owned filter's published copy.
 */
#ifndef STORE_PUBLISHED_H
#define STORE_PUBLISHED_H

#include "store/store.h"

#define MAX_TOKEN_BYTES 64

/* What the owner key says. */
typedef struct OwnerRecord
{
	char token[MAX_TOKEN_BYTES]; /* names the filter; empty if the key is missing or damaged */
	uint64 instance;             /* names the running server that wrote it */
	int64 serial;                /* higher with each claim */
} OwnerRecord;

/* A key as it was found. */
typedef struct PublishedKey
{
	char *owner_text; /* both are empty if missing */
	char *definition_text;
	OwnerRecord owner;
	DefinitionStatus status;
	Definition definition; /* no layers unless the status is DEFINITION_OK */
} PublishedKey;

/* A run of a block's cells. */
typedef struct Patch
{
	uint32 offset;
	uint32 length;
} Patch;

/* The token is empty unless the text is exactly as published_claim() writes it. */
extern OwnerRecord published_parse_owner(const char *text);

extern PublishedKey *published_read(StoreCall *call);

/* Both return false, and change nothing, if Redis no longer has what was found. */
extern bool published_claim(StoreCall *call, const PublishedKey *found, const OwnerRecord *owner);
extern bool published_define(StoreCall *call, const PublishedKey *found,
                             const Definition *definition);

/* Remove the definition and the blocks, but keep the claim to the key. */
extern void published_clear(StoreCall *call, const PublishedKey *found);

/* Remove all keys of the copy, if they still belong to this token. */
extern void published_withdraw(StoreCall *call, const char *token);

/*
 * Each of these adds a request about one block to a batch.  "bytes" is the new block with its
 * trailer.  A block that is "unnamed", because no definition has its layer yet, gets a lease.
 */
extern void published_request_check(RedisBatch *batch, StoreCall *call, const Layer *layer,
                                    uint32 block, Trailer expected, bool count_cells);
extern void published_request_patch(RedisBatch *batch, StoreCall *call, const Layer *layer,
                                    uint32 block, Trailer expected, const uint8 *bytes,
                                    const Patch *patches, int count);
extern void published_request_write(RedisBatch *batch, StoreCall *call, const Layer *layer,
                                    uint32 block, const uint8 *bytes, bool unnamed);

/* Whether the block was as expected, and so has been patched or written. */
extern bool published_request_succeeded(const RedisBatch *batch, int request);

#endif
