/*
 * md5.h
 *	  MD5 digests of many values at once.
 */
#ifndef BLOOM_MD5_H
#define BLOOM_MD5_H

#include "bloom/layout.h"

#define MD5_BYTES 16

/* Write the inputs' digests end to end. */
extern void md5_many(VectorWidth width, const HashInput *inputs, int count, uint8_t *digests);

#endif
