/*
 * siphash.c
 *	  SipHash-2-4, with a 128-bit result, of many values at once.
 *
 * Each round needs the result of the one before, so one hash cannot use vector instructions.
 * Sixteen can: each value has a lane, which stands still once its words have run out.  The
 * algorithm is that of Aumasson and Bernstein, "SipHash: a fast short-input PRF".  libcrypto has
 * it too, but only behind an interface that costs several times as much as the hash of a URL.
 */
#include "bloom/siphash.h"

#define WORD_BYTES 8

/* These work on words and on vectors of words alike.  "v" is an array of four. */
#define ROTATE(x, bits) ((x) << (bits) | (x) >> (64 - (bits)))

#define HALF_ROUND(a, b, c, d, b_bits, d_bits)                                                     \
	((a) += (b), (c) += (d), (b) = ROTATE(b, b_bits) ^ (a), (d) = ROTATE(d, d_bits) ^ (c),         \
	 (a) = ROTATE(a, 32))

#define ROUND(v)                                                                                   \
	(HALF_ROUND((v)[0], (v)[1], (v)[2], (v)[3], 13, 16),                                           \
	 HALF_ROUND((v)[2], (v)[1], (v)[0], (v)[3], 17, 21))

#define BEGIN(v, key)                                                                              \
	((v)[0] ^= (key).words[0] ^ UINT64_C(0x736f6d6570736575),                                      \
	 (v)[1] ^= (key).words[1] ^ UINT64_C(0x646f72616e646f6d) ^ 0xee,                               \
	 (v)[2] ^= (key).words[0] ^ UINT64_C(0x6c7967656e657261),                                      \
	 (v)[3] ^= (key).words[1] ^ UINT64_C(0x7465646279746573))

#define ABSORB(v, word) ((v)[3] ^= (word), ROUND(v), ROUND(v), (v)[0] ^= (word))

/* Gives one word of the result: the first for "half" 0, and then the second. */
#define SQUEEZE(v, half)                                                                           \
	((v)[2 - (half)] ^= (half) == 0 ? 0xee : 0xdd, ROUND(v), ROUND(v), ROUND(v), ROUND(v),         \
	 (v)[0] ^ (v)[1] ^ (v)[2] ^ (v)[3])

static inline uint64_t
load_word(const char *bytes)
{
	uint64_t word;

	memcpy(&word, bytes, sizeof(word));
	return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? word : __builtin_bswap64(word);
}

/* The bytes that fill no whole word, and the length. */
static inline uint64_t
last_word(const HashInput *input)
{
	size_t length = input->length;
	uint64_t word = 0;

	if (length >= WORD_BYTES)
		word = load_word(input->bytes + length - WORD_BYTES) >> 8 >> (56 - length % WORD_BYTES * 8);
	for (size_t i = 0; length < WORD_BYTES && i < length; i++)
		word |= (uint64_t) (uint8_t) input->bytes[i] << (8 * i);
	return word | (uint64_t) length << 56;
}

static void
siphash_one(HashKey key, const HashInput *input, uint8_t *hash)
{
	uint64_t v[4] = {0};
	uint64_t word;

	BEGIN(v, key);
	for (size_t done = 0; done + WORD_BYTES <= input->length; done += WORD_BYTES)
	{
		word = load_word(input->bytes + done);
		ABSORB(v, word);
	}
	word = last_word(input);
	ABSORB(v, word);
	word = SQUEEZE(v, 0);
	memcpy(hash, &word, WORD_BYTES);
	word = SQUEEZE(v, 1);
	memcpy(hash + WORD_BYTES, &word, WORD_BYTES);
}

#ifdef __x86_64__

/* Two vectors are in work at a time, since each instruction waits for the one before. */
#define VECTORS 2
#define MAX_LANES 16

/* A longer value would leave the other lanes idle, and is hashed alone. */
#define MAX_VECTOR_WORDS 32

/* The values' words, each value in a column.  The first two rows get the results. */
typedef struct Lanes
{
	_Alignas(CACHE_LINE_BYTES) uint64_t words[MAX_VECTOR_WORDS][MAX_LANES];
	int64_t counts[MAX_LANES];
	int64_t most;
} Lanes;

/* The vectors must be as wide as the registers, or the compiler keeps them in memory. */
#define DEFINE_HASH_LANES(name, instructions, width)                                               \
	static __attribute__((target(instructions))) void name(HashKey key, Lanes *lanes)              \
	{                                                                                              \
		typedef uint64_t Words __attribute__((vector_size(WORD_BYTES * (width)), may_alias));      \
		typedef int64_t Counts __attribute__((vector_size(WORD_BYTES * (width)), may_alias));      \
		Words v[VECTORS][4] = {0};                                                                 \
                                                                                                   \
		BEGIN(v[0], key);                                                                          \
		BEGIN(v[1], key);                                                                          \
		for (int64_t row = 0; row < lanes->most; row++)                                            \
		{                                                                                          \
			_Pragma("GCC unroll 2") for (int i = 0; i < VECTORS; i++)                              \
			{                                                                                      \
				Words is_active = (Words) (((Counts *) lanes->counts)[i] > row);                   \
				Words word = ((Words *) lanes->words[row])[i];                                     \
				Words next[4] = {v[i][0], v[i][1], v[i][2], v[i][3]};                              \
                                                                                                   \
				ABSORB(next, word);                                                                \
				_Pragma("GCC unroll 4") for (int k = 0; k < 4; k++) v[i][k] ^=                     \
					(v[i][k] ^ next[k]) & is_active;                                               \
			}                                                                                      \
		}                                                                                          \
		_Pragma("GCC unroll 2") for (int half = 0; half < 2; half++)                               \
		{                                                                                          \
			((Words *) lanes->words[half])[0] = SQUEEZE(v[0], half);                               \
			((Words *) lanes->words[half])[1] = SQUEEZE(v[1], half);                               \
		}                                                                                          \
	}

DEFINE_HASH_LANES(hash_lanes_avx2, "avx2", 4)
DEFINE_HASH_LANES(hash_lanes_avx512, "avx512f", 8)

static inline bool
fits_lane(const HashInput *input)
{
	return input->length / WORD_BYTES < MAX_VECTOR_WORDS;
}

static inline void
load_lanes(Lanes *lanes, const HashInput *inputs, int count)
{
	int64_t most = 0;

	for (int lane = 0; lane < count; lane++)
	{
		const HashInput input = inputs[lane];
		int64_t whole = fits_lane(&input) ? (int64_t) (input.length / WORD_BYTES) : 0;

#pragma GCC unroll 8
		for (int64_t row = 0; row < whole; row++)
			lanes->words[row][lane] = load_word(input.bytes + row * WORD_BYTES);
		lanes->words[whole][lane] = last_word(&input);
		lanes->counts[lane] = whole + 1;
		most = whole < most ? most : whole + 1;
	}
	lanes->most = most;
}

/* Returns how many it has hashed.  A few at the end are not worth a vector. */
static int
siphash_in_lanes(VectorWidth width, HashKey key, const HashInput *inputs, int count,
                 uint8_t *hashes)
{
	int lane_count = width == VECTOR_AVX512 ? MAX_LANES : MAX_LANES / 2;
	Lanes lanes = {0};
	int done = 0;

	while (count - done >= MAX_LANES / 4)
	{
		int taken = count - done < lane_count ? count - done : lane_count;

		load_lanes(&lanes, inputs + done, taken);
		(width == VECTOR_AVX512 ? hash_lanes_avx512 : hash_lanes_avx2)(key, &lanes);
		for (int lane = 0; lane < taken; lane++, done++, hashes += SIPHASH_BYTES)
		{
			memcpy(hashes, &lanes.words[0][lane], WORD_BYTES);
			memcpy(hashes + WORD_BYTES, &lanes.words[1][lane], WORD_BYTES);
			if (!fits_lane(&inputs[done]))
				siphash_one(key, &inputs[done], hashes);
		}
	}
	return done;
}

#endif

void
siphash_many(VectorWidth width, HashKey key, const HashInput *inputs, int count, uint8_t *hashes)
{
	int done = 0;

#ifdef __x86_64__
	if (width != VECTOR_NONE && count >= MAX_LANES / 4)
		done = siphash_in_lanes(width, key, inputs, count, hashes);
#endif
	for (; done < count; done++)
		siphash_one(key, &inputs[done], hashes + (size_t) done * SIPHASH_BYTES);
}
