/*
 * keyed.c
 *	  The keyed layout against its definition, computed with big numbers.
 */
#include "unit.h"

#include "bloom/keyed.h"

#include <openssl/bn.h>
#include <openssl/sha.h>

static uint32_t
defined_cell(const char *value, const char *key, int hash, int64_t size)
{
	char text[128];
	uint8_t digest[SHA256_DIGEST_LENGTH];
	int length = snprintf(text, sizeof(text), "%s%s:%d", value, key, hash);
	BIGNUM *number = BN_bin2bn(SHA256((uint8_t *) text, length, digest), sizeof(digest), NULL);
	uint32_t cell = BN_mod_word(number, size);

	BN_free(number);
	return cell;
}

static void
test_cells(const char *value, int64_t size)
{
	KeyedShape shape = {.size = size, .hashes = MAX_HASHES};
	Layer layer;
	Layout *layout = keyed_init(malloc(keyed_layout_bytes("key")), &shape, "key", &layer);
	uint8_t mark[MAX_MARK_BYTES];
	uint32_t cells[MAX_HASHES];
	bool same = mark_text(layout, value, mark) == MARK_OK &&
	            layout->locate(layout, &layer, mark, cells) == 0;

	for (int h = 0; same && h < MAX_HASHES; h++)
		same = cells[h] == defined_cell(value, "key", h, size) && cells[h] / 8 < layer.block_bytes;
	ok(same, "the cells of \"%s\" among %lld", value, (long long) size);
	free(layout);
}

int
main(void)
{
	test_cells("", 1);
	test_cells("é", 9585);
	test_cells("https://example.org/", KEYED_MAX_SIZE - 5);
	test_cells("https://example.org/", KEYED_MAX_SIZE);
	ok(keyed_textbook_size(1000, 0.01) == 9585 && keyed_textbook_hashes(1000, 9585) == 6,
	   "the textbook formulas round down");
	ok(keyed_textbook_size(1, 0.9) == 1 && keyed_textbook_hashes(1000, 1) == 1, "but not to zero");
	return done_testing();
}
