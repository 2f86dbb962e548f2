/*
 * many_hashes.h
 *	  The test of a function that hashes many values at once, in each way that this processor has.
 */
#ifndef TEST_MANY_HASHES_H
#define TEST_MANY_HASHES_H

#include "unit.h"

#include "bloom/layout.h"

#define HASH_BYTES 16
#define LONGEST 1100

typedef struct Hasher
{
	void (*many)(VectorWidth width, const HashInput *inputs, int count, uint8_t *hashes);
	void (*reference)(const HashInput *input, uint8_t *hash);
} Hasher;

/* The caller frees its bytes. */
static inline HashInput
random_input(size_t length, uint32_t *noise)
{
	char *bytes = malloc(length + (length == 0));

	for (size_t b = 0; b < length; b++, *noise = *noise * 1664525 + 1013904223)
		bytes[b] = (char) (*noise >> 24);
	return (HashInput){bytes, length, false};
}

/* Values of the lengths first, first + stride and so on.  Each is alone in its memory. */
static inline bool
agrees(Hasher hasher, VectorWidth width, int count, int first, int stride)
{
	HashInput *inputs = calloc(count, sizeof(HashInput));
	uint8_t *hashes = calloc(count, HASH_BYTES);
	uint32_t noise = count;
	bool same = true;

	for (int i = 0; i < count; i++)
		inputs[i] = random_input((first + i * stride) % LONGEST, &noise);
	hasher.many(width, inputs, count, hashes);
	for (int i = 0; i < count; i++)
	{
		uint8_t expected[HASH_BYTES];

		hasher.reference(&inputs[i], expected);
		same &= memcmp(expected, hashes + (size_t) i * HASH_BYTES, HASH_BYTES) == 0;
		free((char *) inputs[i].bytes);
	}
	free(hashes);
	free(inputs);
	return same;
}

static inline int
test_hasher(Hasher hasher)
{
	for (VectorWidth width = VECTOR_NONE; width <= vector_width(); width++)
	{
		bool every_count = true;

		ok(agrees(hasher, width, LONGEST, 0, 1), "width %d: every length", width);
		ok(agrees(hasher, width, LONGEST, 0, 397), "width %d: mixed lengths", width);
		ok(agrees(hasher, width, 40, LONGEST - 1, 0), "width %d: long values", width);
		for (int count = 1; count <= 50; count++)
			every_count &= agrees(hasher, width, count, 50, 7);
		ok(every_count, "width %d: every number of values", width);
	}
	return done_testing();
}

#endif
