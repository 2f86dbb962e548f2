/*
 * classic.c
 *	  The layout of Python crawlers' filters, bit for bit.
 *
 * For each seed the crawlers run h = h * (seed + 1) + code over the hex digits
 * of a digest.  That is a sum with one term for each digit, so we tabulate the
 * terms by position and digit and add them up for several seeds at once.
 */
/* The EVP interface allocates for each digest, which costs as much as a short SHA-1. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "bloom/classic.h"
#include "bloom/md5.h"

#include <openssl/sha.h>
#include <string.h>

static const char hex_digits[] = "0123456789abcdef";

/* Seeds whose terms are added together, as one vector. */
#define LANES 8

typedef uint32_t Terms __attribute__((vector_size(LANES * sizeof(uint32_t)), aligned(4)));

typedef struct DigitTerms
{
	Terms of[16];
} DigitTerms;

typedef struct Classic
{
	Layout layout;
	ClassicShape shape;
	uint32_t mask;
	DigitTerms terms[]; /* by group of seeds, then by position in the digest */
} Classic;

static int
digest_bytes(Digest digest)
{
	return digest == DIGEST_MD5 ? MD5_BYTES : digest == DIGEST_SHA1 ? SHA_DIGEST_LENGTH : 0;
}

static MarkStatus
mark_digest(const Layout *layout, const HashInput *input, uint8_t *mark)
{
	if (((const Classic *) layout)->shape.digest == DIGEST_MD5)
		md5_many(VECTOR_NONE, input, 1, mark);
	else
	{
		SHA_CTX sha1;

		SHA1_Init(&sha1);
		SHA1_Update(&sha1, input->bytes, input->length);
		SHA1_Final(mark, &sha1);
	}
	return MARK_OK;
}

static int
mark_many_md5(const Layout *layout, const HashInput *inputs, int count, uint8_t *marks)
{
	int usable = 0;

	while (usable < count && inputs[usable].bytes != NULL)
		usable++;
	md5_many(vector_width(), inputs, usable, marks);
	return usable;
}

static inline __attribute__((always_inline)) uint32_t
add_up_terms(const Classic *classic, const Layer *layer, const uint8_t *mark, uint32_t *cells)
{
	const DigitTerms *terms = classic->terms;
	int mark_bytes = classic->layout.mark_bytes;

	for (int first = 0; first < layer->hashes; first += LANES)
	{
		Terms sums = {0};

		/* Both digests are whole words long. */
		for (int i = 0; i < mark_bytes; i += 4, terms += 8)
			sums += terms[0].of[mark[i] >> 4] + terms[1].of[mark[i] & 15] +
			        terms[2].of[mark[i + 1] >> 4] + terms[3].of[mark[i + 1] & 15] +
			        terms[4].of[mark[i + 2] >> 4] + terms[5].of[mark[i + 2] & 15] +
			        terms[6].of[mark[i + 3] >> 4] + terms[7].of[mark[i + 3] & 15];

		/* Whole groups fit, as MAX_HASHES is a multiple of LANES. */
		*(Terms *) (cells + first) = sums & classic->mask;
	}
	return layer->blocks > 1 ? mark[0] % layer->blocks : 0;
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static uint32_t
add_up_terms_avx2(const Classic *classic, const Layer *layer, const uint8_t *mark, uint32_t *cells)
{
	return add_up_terms(classic, layer, mark, cells);
}
#endif

static uint32_t
locate_digest(const Layout *layout, const Layer *layer, const uint8_t *mark, uint32_t *cells)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2"))
		return add_up_terms_avx2((const Classic *) layout, layer, mark, cells);
#endif
	return add_up_terms((const Classic *) layout, layer, mark, cells);
}

/* Decode the character at *position and step past it. */
static uint32_t
next_code(const HashInput *input, size_t *position)
{
	const uint8_t *bytes = (const uint8_t *) input->bytes;
	uint32_t code = bytes[(*position)++];
	int more = code >= 0xF0 ? 3 : code >= 0xE0 ? 2 : 1;

	if (!input->is_text || code < 0xC0)
		return code;
	code &= 0x3F >> more;
	while (more-- > 0 && *position < input->length)
		code = code << 6 | (bytes[(*position)++] & 0x3F);
	return code;
}

/* The number that the first two characters spell in hex, or -1. */
static int
leading_hex(const HashInput *input)
{
	int number = 0;

	for (size_t i = 0; i < 2 && i < input->length; i++)
	{
		char c = input->bytes[i];
		const char *digit = strchr(hex_digits, c >= 'A' && c <= 'F' ? c - 'A' + 'a' : c);

		if (digit == NULL || c == '\0')
			return -1;
		number = number * 16 + (int) (digit - hex_digits);
	}
	return number;
}

/* With no digest nothing shorter stands for the value, so the mark is its cells and block. */
static MarkStatus
mark_plain(const Layout *layout, const HashInput *input, uint8_t *mark)
{
	const Classic *classic = (const Classic *) layout;
	const ClassicShape *shape = &classic->shape;
	uint32_t cells[MAX_HASHES] = {0};
	int block = shape->blocks > 1 ? leading_hex(input) : 0;

	if (block < 0)
		return MARK_INVALID;
	for (size_t position = 0; position < input->length;)
	{
		uint32_t code = next_code(input, &position);

		for (int h = 0; h < shape->hashes; h++)
			cells[h] = (cells[h] * (shape->seeds[h] + 1) + code) & classic->mask;
	}
	mark[0] = (uint8_t) block;
	memcpy(mark + 1, cells, shape->hashes * sizeof(uint32_t));

	/* Every hash of the empty string is 0, and other values soon set that one bit. */
	return input->length > 0 ? MARK_OK : MARK_NEVER_SEEN;
}

static uint32_t
locate_plain(const Layout *layout, const Layer *layer, const uint8_t *mark, uint32_t *cells)
{
	memcpy(cells, mark + 1, layer->hashes * sizeof(uint32_t));
	return mark[0] % layer->blocks;
}

/*
 * 0 for a good seed, and more the worse it is.  A multiplier of 1 or -1 only
 * sums the characters, and each factor of two in one shifts the early
 * characters out sooner.
 */
static int
seed_weakness(uint32_t seed)
{
	uint32_t multiplier = seed + 1;

	if (multiplier == 0 || multiplier == 1 || multiplier == UINT32_MAX)
		return CLASSIC_MAX_BITS;
	return __builtin_ctz(multiplier);
}

static int
best_seed(const ClassicShape *shape)
{
	int best = 0;

	for (int h = 1; h < shape->hashes; h++)
	{
		if (seed_weakness(shape->seeds[h]) <= seed_weakness(shape->seeds[best]))
			best = h;
	}
	return best;
}

bool
classic_is_useless(const ClassicShape *shape)
{
	/* From here on, at most four characters reach the result. */
	return seed_weakness(shape->seeds[best_seed(shape)]) >= 8;
}

size_t
classic_layout_bytes(const ClassicShape *shape)
{
	size_t groups = (shape->hashes + LANES - 1) / LANES;

	return sizeof(Classic) + groups * 2 * digest_bytes(shape->digest) * sizeof(DigitTerms);
}

Layout *
classic_init(void *space, const ClassicShape *shape, Layer *layer)
{
	Classic *classic = memset(space, 0, classic_layout_bytes(shape));
	int digits = 2 * digest_bytes(shape->digest);
	uint64_t cells = UINT64_C(1) << shape->bits;

	classic->shape = *shape;
	classic->mask = (uint32_t) (cells - 1);
	classic->layout = (Layout){
		.mark_bytes = digits > 0 ? digits / 2 : 1 + shape->hashes * (int) sizeof(uint32_t),
		.best_hash = best_seed(shape),
		.mark = digits > 0 ? mark_digest : mark_plain,
		.mark_many = shape->digest == DIGEST_MD5 ? mark_many_md5 : NULL,
		.locate = digits > 0 ? locate_digest : locate_plain,
		.probe = probe_scattered,
	};
	for (int h = 0; h < shape->hashes; h++)
	{
		DigitTerms *terms = classic->terms + (size_t) (h / LANES) * digits;
		uint32_t weight = 1;

		for (int position = digits - 1; position >= 0; position--)
		{
			for (int digit = 0; digit < 16; digit++)
				terms[position].of[digit][h % LANES] = weight * hex_digits[digit];
			weight *= shape->seeds[h] + 1;
		}
	}
	*layer = (Layer){
		.blocks = shape->blocks > 0 ? shape->blocks : 1,
		.block_bytes = (uint32_t) ((cells + 7) / 8),
		.hashes = shape->hashes,
		.cell_bits = 1,
	};
	return &classic->layout;
}
