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
agrees_with_libcrypto(VectorWidth width, int count, int first, int stride)
{
	HashInput *inputs = calloc(count, sizeof(HashInput));
	uint8_t *digests = calloc(count, MD5_BYTES);
	uint32_t noise = count;
	bool agrees = true;

	for (int i = 0; i < count; i++)
		inputs[i] = random_input((first + i * stride) % LONGEST, &noise);
	md5_many(width, inputs, count, digests);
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
	for (VectorWidth width = VECTOR_NONE; width <= vector_width(); width++)
	{
		bool every_count = true;

		ok(agrees_with_libcrypto(width, LONGEST, 0, 1), "width %d: every length", width);
		ok(agrees_with_libcrypto(width, LONGEST, 0, 397), "width %d: mixed lengths", width);
		ok(agrees_with_libcrypto(width, 40, LONGEST - 1, 0), "width %d: long values", width);
		for (int count = 1; count <= 50; count++)
			every_count &= agrees_with_libcrypto(width, count, 50, 7);
		ok(every_count, "width %d: every number of values", width);
	}
	return done_testing();
}
