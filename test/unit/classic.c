/*
 * classic.c
 *	  The classic layout against the pinned vectors, and its estimates against measurement.
 */
#include "unit.h"

#include "bloom/estimate.h"

#include <math.h>

/* The values of classic_vectors.tsv, which repeats them in this order for each shape. */
#define X20 "xxxxxxxxxxxxxxxxxxxx"
static const char *const vector_values[] = {
	"asd",
	"http://example.com/",
	"é",
	"布隆过滤器",
	"a b\r\n%s{x}",
	"🙂",
	X20 X20 X20 X20 X20 X20 X20 X20 X20 X20,
};

static int
parse_list(char *list, uint32_t *numbers)
{
	int count = 0;

	while (list != NULL)
		numbers[count++] = strtoul(strsep(&list, ","), NULL, 10);
	return count;
}

static bool
vector_holds(const char *value, char *line)
{
	enum
	{
		VALUE,
		KEY,
		BLOCKS,
		BITS,
		SEEDS,
		DIGEST,
		REDIS_KEY,
		OFFSETS,
		COLUMNS
	};
	char *column[COLUMNS];
	ClassicShape shape;
	Layer layer;
	Layout *layout;
	uint8_t mark[MAX_MARK_BYTES];
	uint32_t expected[MAX_HASHES];
	uint32_t cells[MAX_HASHES];
	uint32_t block;

	for (int i = 0; i < COLUMNS; i++)
		column[i] = strsep(&line, "\t");
	shape.blocks = (int) strtol(column[BLOCKS], NULL, 10);
	shape.bits = (int) strtol(column[BITS], NULL, 10);
	shape.hashes = parse_list(column[SEEDS], shape.seeds);
	shape.digest = strcmp(column[DIGEST], "md5") == 0    ? DIGEST_MD5
	               : strcmp(column[DIGEST], "sha1") == 0 ? DIGEST_SHA1
	                                                     : DIGEST_NONE;
	layout = classic_init(malloc(classic_layout_bytes(&shape)), &shape, &layer);
	mark_text(layout, value, mark);
	block = layout->locate(layout, &layer, mark, cells);
	free(layout);
	return block == strtoul(column[REDIS_KEY] + strlen(column[KEY]), NULL, 10) &&
	       parse_list(column[OFFSETS], expected) == layer.hashes &&
	       memcmp(cells, expected, layer.hashes * sizeof(uint32_t)) == 0;
}

static void
test_vectors(void)
{
	FILE *file = fopen("test/classic_vectors.tsv", "r");
	char line[1024];
	int row = -1;

	for (; file != NULL && fgets(line, sizeof(line), file) != NULL; row++)
	{
		if (row >= 0)
			ok(vector_holds(vector_values[row % COUNT_OF(vector_values)], line), "vector %d", row);
	}
	ok(row == 35 && fclose(file) == 0, "all vectors were read");
}

static ClassicShape
shape_of(int blocks, int bits, int hashes, Digest digest)
{
	ClassicShape shape = {.blocks = blocks, .bits = bits, .hashes = hashes, .digest = digest};

	for (int h = 0; h < hashes; h++)
		shape.seeds[h] = h;
	return shape;
}

/* A digest's layout is the plain one applied to the digest's hex, which is computed otherwise. */
static void
test_tables_match_the_recurrence(void)
{
	uint32_t cells[2][MAX_HASHES];
	uint32_t blocks[2];
	const char *texts[] = {"abc", "900150983cd24fb0d6963f7d28e17f72"};

	for (int i = 0; i < 2; i++)
	{
		ClassicShape shape = shape_of(7, 32, MAX_HASHES, i == 0 ? DIGEST_MD5 : DIGEST_NONE);
		Layer layer;
		Layout *layout = classic_init(malloc(classic_layout_bytes(&shape)), &shape, &layer);
		uint8_t mark[MAX_MARK_BYTES];

		mark_text(layout, texts[i], mark);
		blocks[i] = layout->locate(layout, &layer, mark, cells[i]);
		free(layout);
	}
	ok(blocks[0] == 0x90 % 7 && blocks[1] == blocks[0] &&
	       memcmp(cells[0], cells[1], sizeof(cells[0])) == 0,
	   "tabulated and plain hashing agree on %d seeds", MAX_HASHES);
}

static void
test_special_values(void)
{
	ClassicShape shape = shape_of(4, 20, 6, DIGEST_NONE);
	Layer layer;
	Layout *layout = classic_init(malloc(classic_layout_bytes(&shape)), &shape, &layer);
	uint8_t mark[MAX_MARK_BYTES];

	ok(mark_text(layout, "", mark) == MARK_NEVER_SEEN, "the empty string is never seen");
	ok(mark_text(layout, "Af...", mark) == MARK_OK, "two hex digits choose a block");
	ok(mark_text(layout, "http://", mark) == MARK_INVALID, "other characters choose none");
	free(layout);

	ok(!classic_is_useless(&shape), "the default seeds are of use");
	shape.hashes = 1;
	ok(classic_is_useless(&shape), "seed 0 alone is useless");
}

static void
test_estimates(int bits, int hashes, int count)
{
	const int trials = 100000;
	ClassicShape shape = shape_of(1, bits, hashes, DIGEST_MD5);
	Layer layer;
	Layout *layout = classic_init(malloc(classic_layout_bytes(&shape)), &shape, &layer);
	uint8_t *bytes = filled_layer(layout, &layer, count);
	uint32_t *scratch = calloc(SPREAD_SCRATCH_WORDS, sizeof(uint32_t));
	double measured = (double) count_found(layout, &layer, bytes, count, trials) / trials;
	Spread spread;
	Estimate estimate;

	spread_classic(&spread, &shape, scratch);
	estimate = estimate_block(&spread, (double) cells_in_use(bytes, layer.block_bytes, 1));
	ok(count_found(layout, &layer, bytes, 0, count) == count, "all %d values are found", count);
	ok(fabs(estimate.count / count - 1) < (hashes > 1 ? 0.02 : 0.15),
	   "%d values are estimated as %.0f", count, estimate.count);
	ok(fabs(estimate.error_rate / measured - 1) < 0.15, "an error of %g is estimated as %g",
	   measured, estimate.error_rate);
	free(scratch);
	free(bytes);
	free(layout);
}

int
main(void)
{
	test_vectors();
	test_tables_match_the_recurrence();
	test_special_values();
	test_estimates(20, 6, 150000);
	test_estimates(24, 1, 1000);
	return done_testing();
}
