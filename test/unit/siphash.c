/*
 * siphash.c
 *	  Each way of computing many SipHashes that this processor has, against libcrypto.
 */
#include "many_hashes.h"

#include "bloom/format.h"
#include "bloom/siphash.h"

#include <openssl/evp.h>

static const uint8_t key_bytes[] = {0x00, 0x01, 0x02, 0x03, 0x04, 0x05, 0x06, 0x07,
                                    0x08, 0x09, 0x0a, 0x0b, 0xfc, 0xfd, 0xfe, 0xff};

static void
libcrypto_hash(const HashInput *input, uint8_t *mark)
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
	memcpy(mark, &hash, sizeof(hash));
}

static void
hash_many(VectorWidth width, const HashInput *inputs, int count, uint8_t *marks)
{
	HashKey key = {0};

	hash_key_parse("000102030405060708090a0bfcfdfeff", &key);
	siphash_many(width, key, inputs, count, marks);
}

int
main(void)
{
	return test_hasher((Hasher){hash_many, libcrypto_hash});
}
