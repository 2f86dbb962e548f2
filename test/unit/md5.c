/*
 * md5.c
 *	  Each way of computing many MD5 digests that this processor has, against libcrypto.
 */
#include "many_hashes.h"

#include "bloom/md5.h"

#include <openssl/evp.h>

static void
libcrypto_hash(const HashInput *input, uint8_t *hash)
{
	EVP_Digest(input->bytes, input->length, hash, NULL, EVP_md5(), NULL);
}

int
main(void)
{
	return test_hasher((Hasher){md5_many, libcrypto_hash});
}
