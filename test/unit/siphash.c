/*
 * siphash.c
 *	  Each way of computing many SipHashes that this processor has, against libcrypto.
 */
#include "unit.h"

#include "bloom/format.h"
#include "bloom/siphash.h"

#include <openssl/evp.h>

#define LONGEST 600

static const uint8_t key_bytes[] = {0x00, 0x01, 0x02, 0x03, 0x04, 0x05, 0x06, 0x07,
                                    0x08, 0x09, 0x0a, 0x0b, 0xfc, 0xfd, 0xfe, 0xff};

static SizedMark
libcrypto_hash(const HashInput *input)
{
	EVP_PKEY *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_SIPHASH, NULL, key_bytes, SIPHASH_BYTES);
	EVP_MD_CTX *context = EVP_MD_CTX_new();
	uint8_t bytes[SIPHASH_BYTES] = {0};
	size_t length = sizeof(bytes);
	const uint8_t *next = bytes;
	SizedMark hash;

	EVP_DigestSignInit(context, NULL, NULL, NULL, key);
	EVP_DigestSign(context, bytes, &length, (const uint8_t *) input->bytes, input->length);
	EVP_MD_CTX_free(context);
	EVP_PKEY_free(key);
	hash.low = __builtin_bswap64(take_field(&next, 8));
	hash.high = __builtin_bswap64(take_field(&next, 8));
	return hash;
}

/* Values of the lengths first, first + stride and so on.  Each is alone in its memory. */
static bool
agrees_with_libcrypto(VectorWidth width, int count, int first, int stride)
{
	HashInput *inputs = calloc(count, sizeof(HashInput));
	SizedMark *hashes = calloc(count, sizeof(SizedMark));
	uint32_t noise = count;
	HashKey key;
	bool agrees = hash_key_parse("000102030405060708090a0bfcfdfeff", &key) != NULL;

	for (int i = 0; i < count; i++)
		inputs[i] = random_input((first + i * stride) % LONGEST, &noise);
	siphash_many(width, key, inputs, count, (uint8_t *) hashes);
	for (int i = 0; i < count; i++)
	{
		SizedMark expected = libcrypto_hash(&inputs[i]);

		agrees &= expected.low == hashes[i].low && expected.high == hashes[i].high;
		free((char *) inputs[i].bytes);
	}
	free(hashes);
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
