/*
 * siphash.h
 *	  SipHash-2-4, with a 128-bit result, of many values at once.
 */
#ifndef BLOOM_SIPHASH_H
#define BLOOM_SIPHASH_H

#include "bloom/layout.h"

#define SIPHASH_BYTES 16

/* Write the two 64-bit words of each input's hash, in the processor's byte order, end to end. */
extern void siphash_many(VectorWidth width, HashKey key, const HashInput *inputs, int count,
                         uint8_t *hashes);

#endif
