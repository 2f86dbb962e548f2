/*
 * md5.c
 *	  Each way of computing many MD5 digests that this processor has, against libcrypto.
 */
#include "unit.h"

#include "bloom/md5.h"

#include <openssl/evp.h>

#define LONGEST 1100

/* Values of the lengths first, first + stride and so on.  Each is alone in its memory. */
static bool
agrees_with_libcrypto(Md5Method method, int count, int first, int stride)
{
	HashInput *inputs = calloc(count, sizeof(HashInput));
	uint8_t *digests = calloc(count, MD5_BYTES);
	uint32_t noise = count;
	bool agrees = true;

	for (int i = 0; i < count; i++)
	{
		size_t length = (first + i * stride) % LONGEST;
		char *bytes = malloc(length + (length == 0));

		for (size_t b = 0; b < length; b++, noise = noise * 1664525 + 1013904223)
			bytes[b] = (char) (noise >> 24);
		inputs[i] = (HashInput){bytes, length, false};
	}
	md5_many(method, inputs, count, digests);
	for (int i = 0; i < count; i++)
	{
		uint8_t expected[EVP_MAX_MD_SIZE];

		EVP_Digest(inputs[i].bytes, inputs[i].length, expected, NULL, EVP_md5(), NULL);
		agrees &= memcmp(expected, digests + (size_t) i * MD5_BYTES, MD5_BYTES) == 0;
		free((char *) inputs[i].bytes);
	}
	free(digests);
	free(inputs);
	return agrees;
}

int
main(void)
{
	for (Md5Method method = MD5_LIBCRYPTO; method <= md5_best_method(); method++)
	{
		bool every_count = true;

		ok(agrees_with_libcrypto(method, LONGEST, 0, 1), "method %d: every length", method);
		ok(agrees_with_libcrypto(method, LONGEST, 0, 397), "method %d: mixed lengths", method);
		ok(agrees_with_libcrypto(method, 40, LONGEST - 1, 0), "method %d: long values", method);
		for (int count = 1; count <= 50; count++)
			every_count &= agrees_with_libcrypto(method, count, 50, 7);
		ok(every_count, "method %d: every number of values", method);
	}
	return done_testing();
}
