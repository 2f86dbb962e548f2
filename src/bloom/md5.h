/*
 * md5.h
 *	  MD5 digests of many values at once.
 */
#ifndef BLOOM_MD5_H
#define BLOOM_MD5_H

#include "bloom/layout.h"

#define MD5_BYTES 16

/* Ways to compute them, from slowest to fastest.  A processor that has one has those before it. */
typedef enum Md5Method
{
	MD5_LIBCRYPTO,
	MD5_AVX2,
	MD5_AVX512
} Md5Method;

/* The fastest that this processor can run. */
extern Md5Method md5_best_method(void);

/* Write the inputs' digests end to end. */
extern void md5_many(Md5Method method, const HashInput *inputs, int count, uint8_t *digests);

#endif
