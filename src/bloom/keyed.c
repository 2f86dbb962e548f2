/*
 * keyed.c
 *	  The keyed SHA-256 layout: bit i is SHA-256(value || key || ':' || i) modulo the size.
 */
#include "bloom/keyed.h"

/* The EVP interface allocates each time that a digest's state is copied. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "bloom/keyed.h"

#include <math.h>
#include <openssl/sha.h>
#include <string.h>

typedef struct Keyed
{
	Layout layout;
	KeyedShape shape;
	size_t key_length;
	char key[];
} Keyed;

double
keyed_textbook_size(double capacity, double error_rate)
{
	return fmax(1, floor(-capacity * log(error_rate) / (log(2) * log(2))));
}

double
keyed_textbook_hashes(double capacity, double size)
{
	return fmax(1, floor(size / capacity * log(2)));
}

/* A big-endian number modulo at most 2^32, so that four more bytes always fit. */
static uint32_t
digest_modulo(const uint8_t *digest, uint64_t modulus)
{
	uint64_t remainder = 0;

	for (int i = 0; i < SHA256_DIGEST_LENGTH; i++)
	{
		remainder = remainder << 8 | digest[i];
		if (i % 4 == 3)
			remainder %= modulus;
	}
	return (uint32_t) remainder;
}

/* The hashes are independent, so the mark has to be the cells themselves. */
static MarkStatus
keyed_mark(const Layout *layout, const HashInput *input, uint8_t *mark)
{
	const Keyed *keyed = (const Keyed *) layout;
	SHA256_CTX prefix;

	SHA256_Init(&prefix);
	SHA256_Update(&prefix, input->bytes, input->length);
	SHA256_Update(&prefix, keyed->key, keyed->key_length);
	SHA256_Update(&prefix, ":", 1);
	for (int h = 0; h < keyed->shape.hashes; h++)
	{
		SHA256_CTX whole = prefix;
		char digits[] = {(char) ('0' + h / 10), (char) ('0' + h % 10)};
		int skipped = h < 10;
		uint8_t digest[SHA256_DIGEST_LENGTH];
		uint32_t cell;

		SHA256_Update(&whole, digits + skipped, sizeof(digits) - skipped);
		SHA256_Final(digest, &whole);
		cell = digest_modulo(digest, keyed->shape.size);
		memcpy(mark + h * sizeof(cell), &cell, sizeof(cell));
	}
	return MARK_OK;
}

static uint32_t
keyed_locate(const Layout *layout, const Layer *layer, const uint8_t *mark, uint32_t *cells)
{
	memcpy(cells, mark, layout->mark_bytes);
	return 0;
}

size_t
keyed_layout_bytes(const char *key)
{
	return sizeof(Keyed) + strlen(key);
}

Layout *
keyed_init(void *space, const KeyedShape *shape, const char *key, Layer *layer)
{
	Keyed *keyed = space;

	keyed->layout = (Layout){
		.mark_bytes = shape->hashes * (int) sizeof(uint32_t),
		.mark = keyed_mark,
		.locate = keyed_locate,
		.probe = probe_scattered,
	};
	keyed->shape = *shape;
	keyed->key_length = strlen(key);
	memcpy(keyed->key, key, keyed->key_length);
	*layer = (Layer){
		.blocks = 1,
		.block_bytes = (uint32_t) ((shape->size + 7) / 8),
		.hashes = shape->hashes,
		.cell_bits = 1,
	};
	return &keyed->layout;
}
