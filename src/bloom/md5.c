/*
 * md5.c
 *	  MD5 digests of many values at once.
 *
 * Each step of MD5 needs the result of the one before, so one digest cannot use vector
 * instructions.  Many can: each value has a lane of the vectors, and when its last block is
 * done the next value takes over the lane.  The algorithm is that of RFC 1321.
 */
/* The EVP interface allocates for each digest, which costs as much as a short MD5. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "bloom/md5.h"

#include <math.h>
#include <openssl/md5.h>

static void
md5_one(const HashInput *input, uint8_t *digest)
{
	MD5_CTX md5;

	MD5_Init(&md5);
	MD5_Update(&md5, input->bytes, input->length);
	MD5_Final(digest, &md5);
}

#ifdef __x86_64__

/* Two vectors of AVX-512, so that one is worked on while the other waits for its last step. */
#define LANES 32
#define STATE_WORDS 4
#define BLOCK_BYTES 64
#define BLOCK_WORDS 16
#define STEPS 64

/* Fewer values, or a longer one, would leave too many lanes idle. */
#define MIN_VECTOR_VALUES 4
#define MAX_VECTOR_LENGTH 1024

/* One word for each lane. */
typedef uint32_t Words __attribute__((vector_size(LANES * sizeof(uint32_t))));

typedef void (*Compress)(Words *state, const Words *block);

typedef struct Lane
{
	const HashInput *input; /* NULL if it is idle */
	size_t done;            /* bytes of the padded input */
	uint8_t *digest;
} Lane;

static uint32_t step_constants[STEPS];

static inline __attribute__((always_inline)) void
compress(Words *state, const Words *block)
{
	static const int rotations[4][4] = {
		{7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};
	static const int first_word[4] = {0, 1, 5, 0};
	static const int word_stride[4] = {1, 5, 3, 7};
	Words a = state[0];
	Words b = state[1];
	Words c = state[2];
	Words d = state[3];

#pragma GCC unroll 64
	for (int step = 0; step < STEPS; step++)
	{
		int round = step / BLOCK_WORDS;
		int rotation = rotations[round][step % 4];
		Words sum = a + step_constants[step] +
		            block[(first_word[round] + word_stride[round] * step) % BLOCK_WORDS];

		if (round == 0)
			sum += d ^ (b & (c ^ d));
		else if (round == 1)
			sum += (d & b) | (~d & c);
		else if (round == 2)
			sum += b ^ (c ^ d);
		else
			sum += c ^ (b | ~d);
		a = d;
		d = c;
		c = b;
		b += sum << rotation | sum >> (32 - rotation);
	}
	state[0] += a;
	state[1] += b;
	state[2] += c;
	state[3] += d;
}

__attribute__((target("avx2"))) static void
compress_avx2(Words *state, const Words *block)
{
	compress(state, block);
}

__attribute__((target("avx512f"))) static void
compress_avx512(Words *state, const Words *block)
{
	compress(state, block);
}

/*
 * Whether the padded value is longer than "bytes", a whole number of blocks.  The padding is
 * a byte 0x80, zeros, and the value's length in bits, which ends a block.
 */
static inline bool
is_padded_past(const HashInput *input, size_t bytes)
{
	return input->length + 1 + sizeof(uint64_t) > bytes;
}

/* Put a lane's next block into its word of each vector.  The vectors start as zeros. */
static inline void
load_block(Lane *lane, int lane_number, uint32_t (*block)[LANES])
{
	const HashInput *input = lane->input;
	size_t start = lane->done;

	lane->done += BLOCK_BYTES;
	if (lane->done <= input->length)
	{
#pragma GCC unroll 16
		for (int word = 0; word < BLOCK_WORDS; word++)
			memcpy(&block[word][lane_number], input->bytes + start + word * 4, 4);
		return;
	}
	if (start <= input->length)
	{
		size_t whole_words = (input->length - start) / 4;
		uint32_t last = 0x80;

		for (size_t word = 0; word < whole_words; word++)
			memcpy(&block[word][lane_number], input->bytes + start + word * 4, 4);
		for (size_t end = input->length; end > start + whole_words * 4; end--)
			last = last << 8 | (uint8_t) input->bytes[end - 1];
		block[whole_words][lane_number] = last;
	}
	if (!is_padded_past(input, lane->done))
		block[BLOCK_WORDS - 2][lane_number] = (uint32_t) input->length * 8;
}

static void
md5_in_lanes(Compress compress_blocks, const HashInput *inputs, int count, uint8_t *digests)
{
	static const uint32_t initial[STATE_WORDS] = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476};
	_Alignas(sizeof(Words)) uint32_t state[STATE_WORDS][LANES] = {0};
	Lane lanes[LANES] = {0};
	int next = 0;
	int busy = 0;

	while (next < count || busy > 0)
	{
		_Alignas(sizeof(Words)) uint32_t block[BLOCK_WORDS][LANES] = {0};

		for (int l = 0; l < LANES; l++)
		{
			for (; lanes[l].input == NULL && next < count; next++)
			{
				if (inputs[next].length > MAX_VECTOR_LENGTH)
				{
					md5_one(&inputs[next], digests + (size_t) next * MD5_BYTES);
					continue;
				}
				lanes[l] = (Lane){&inputs[next], 0, digests + (size_t) next * MD5_BYTES};
				for (int word = 0; word < STATE_WORDS; word++)
					state[word][l] = initial[word];
				busy++;
			}
			if (lanes[l].input != NULL)
				load_block(&lanes[l], l, block);
		}
		compress_blocks((Words *) state, (const Words *) block);
		for (int l = 0; l < LANES; l++)
		{
			if (lanes[l].input == NULL || is_padded_past(lanes[l].input, lanes[l].done))
				continue;
#pragma GCC unroll 4
			for (int word = 0; word < STATE_WORDS; word++)
				memcpy(lanes[l].digest + word * 4, &state[word][l], 4);
			lanes[l].input = NULL;
			busy--;
		}
	}
}

#endif

void
md5_many(VectorWidth width, const HashInput *inputs, int count, uint8_t *digests)
{
#ifdef __x86_64__
	if (width != VECTOR_NONE && count >= MIN_VECTOR_VALUES)
	{
		for (int step = 0; step < STEPS && step_constants[STEPS - 1] == 0; step++)
			step_constants[step] = (uint32_t) ldexp(fabs(sin(step + 1)), 32);
		md5_in_lanes(width == VECTOR_AVX512 ? compress_avx512 : compress_avx2, inputs, count,
		             digests);
		return;
	}
#endif
	for (int i = 0; i < count; i++)
		md5_one(&inputs[i], digests + (size_t) i * MD5_BYTES);
}
