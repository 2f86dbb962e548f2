/*
 * sized.c
 *	  The sized layout: from a value to its mark, and from a mark to its cells.
 *
 * A value's cells are chosen in steps.  In format 1 a step chooses one cell, anywhere in the
 * window.  In format 2 it chooses a line, and eight cells there, which two AVX2 instructions test.
 */
#include "bloom/sized.h"
#include "bloom/siphash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define ALWAYS_INLINE inline __attribute__((always_inline))

/* ----
 * From a value to its mark.
 * ----
 */

/* Flattened, so that the hashes of successive values overlap. */
static __attribute__((flatten)) int
sized_mark_many(const Layout *layout, const HashInput *inputs, int count, uint8_t *marks)
{
	int usable = 0;

	while (usable < count && inputs[usable].bytes != NULL)
		usable++;
	if (hash_key_format(layout->key) > 1)
	{
		siphash_many(vector_width(), layout->key, inputs, usable, marks);
		return usable;
	}
	for (int i = 0; i < usable; i++)
	{
		XXH128_hash_t hash = XXH3_128bits(inputs[i].bytes, inputs[i].length);

		memcpy(marks + i * sizeof(SizedMark), &(SizedMark){hash.low64, hash.high64},
		       sizeof(SizedMark));
	}
	return usable;
}

static MarkStatus
sized_mark(const Layout *layout, const HashInput *input, uint8_t *mark)
{
	return sized_mark_many(layout, input, 1, mark) == 1 ? MARK_OK : MARK_INVALID;
}

/* ----
 * A value's cells in its window.
 * ----
 */

#define PATTERN_MULTIPLIER UINT64_C(0xD1342543DE82EF95)

/* Of a line's pattern: 6 bits for each lane from here, and then the choice of the line. */
#define LANE_BITS 6
#define FIRST_LANE_BIT 8
#define FIRST_LINE_BIT 56

/* Scattered cells that are tested before the rest.  They expose most absent values. */
#define FIRST_SCATTERED_CELLS 3

static ALWAYS_INLINE int
lower(int a, int b)
{
	return a < b ? a : b;
}

/* Step the pattern, and return the next scattered cell. */
static ALWAYS_INLINE uint32_t
next_scattered_cell(uint64_t *pattern, int window_shift)
{
	*pattern = *pattern * PATTERN_MULTIPLIER + 1;
	return (uint32_t) (*pattern >> (64 - window_shift));
}

/* Step the pattern, and return the first cell of the value's line in this part of the window. */
static ALWAYS_INLINE uint32_t
next_line(uint64_t *pattern, int window_shift, int part)
{
	uint32_t line;

	*pattern = (*pattern ^ *pattern >> 32) * PATTERN_MULTIPLIER + 1;
	line = (uint32_t) (*pattern >> FIRST_LINE_BIT) << LINE_SHIFT;
	return (uint32_t) part << window_shift | (line & ((1U << window_shift) - 1));
}

static ALWAYS_INLINE uint32_t
lane_cell(uint32_t line, uint64_t pattern, int lane)
{
	return line + (lane << LANE_BITS) +
	       (pattern >> (FIRST_LANE_BIT + lane * LANE_BITS) & ((1 << LANE_BITS) - 1));
}

static ALWAYS_INLINE void
list_cells(const Layer *layer, uint64_t pattern, uint32_t first, uint32_t *cells)
{
	int shift = layer->window_shift;

	for (int h = layer->lines > 0 ? 0 : layer->hashes; h > 0; h--)
		*cells++ = first + next_scattered_cell(&pattern, shift);
	for (int part = 0; part < layer->lines; part++)
	{
		uint32_t line = first + next_line(&pattern, shift, part);

#pragma GCC unroll 8
		for (int lane = 0; lane < LINE_LANES; lane++)
			*cells++ = lane_cell(line, pattern, lane);
	}
}

static uint32_t
sized_locate(const Layout *layout, const Layer *layer, const uint8_t *mark, uint32_t *cells)
{
	Window window = window_of(layer, mark);

	list_cells(layer, window.pattern, window.offset * 8 / layer->cell_bits, cells);
	return window.block;
}

/*
 * The lowest of the value's cells in steps "from" to "to".  The pattern is stepped past them.
 * These have no early exit: a mispredicted branch costs more than the remaining cells.
 */
typedef int (*TestSteps)(const Layer *layer, uint64_t *pattern, const uint8_t *bytes, int from,
                         int to);

static ALWAYS_INLINE int
test_cells(const Layer *layer, int cell_bits, uint64_t *pattern, const uint8_t *bytes, int from,
           int to)
{
	int lowest = (1 << cell_bits) - 1;

	for (int step = from; step < to && layer->lines == 0; step++)
		lowest = lower(
			lowest, cell_get(bytes, next_scattered_cell(pattern, layer->window_shift), cell_bits));
	for (int part = from; part < to && layer->lines > 0; part++)
	{
		uint32_t line = next_line(pattern, layer->window_shift, part);

#pragma GCC unroll 8
		for (int lane = 0; lane < LINE_LANES; lane++)
			lowest = lower(lowest, cell_get(bytes, lane_cell(line, *pattern, lane), cell_bits));
	}
	return lowest;
}

static ALWAYS_INLINE int
test_bits(const Layer *layer, uint64_t *pattern, const uint8_t *bytes, int from, int to)
{
	return test_cells(layer, 1, pattern, bytes, from, to);
}

static ALWAYS_INLINE int
test_counters(const Layer *layer, uint64_t *pattern, const uint8_t *bytes, int from, int to)
{
	return test_cells(layer, COUNTER_BITS, pattern, bytes, from, to);
}

static ALWAYS_INLINE int
all_steps(const Layer *layer)
{
	return layer->lines > 0 ? layer->lines : layer->hashes;
}

static ALWAYS_INLINE int
first_steps(const Layer *layer)
{
	return layer->lines > 0 ? 1 : lower(layer->hashes, FIRST_SCATTERED_CELLS);
}

static ALWAYS_INLINE int
test_window(const Layer *layer, TestSteps test, uint64_t pattern, const uint8_t *bytes)
{
	int lowest = test(layer, &pattern, bytes, 0, first_steps(layer));

	if (lowest == 0)
		return 0;
	return lower(lowest, test(layer, &pattern, bytes, first_steps(layer), all_steps(layer)));
}

/* Start to load the cells of steps "from" to "to", given the pattern before them. */
static ALWAYS_INLINE void
prefetch_steps(const Layer *layer, uint64_t pattern, const uint8_t *bytes, int from, int to)
{
	uint32_t length = window_bytes(layer);

	if (layer->lines > 0 && layer->cell_bits == 1)
	{
		for (int part = from; part < to; part++)
			__builtin_prefetch(bytes + next_line(&pattern, layer->window_shift, part) / 8);
	}
	else if (layer->lines > 0)
	{
		for (int part = from; part < to; part++)
		{
			const uint8_t *line = bytes + next_line(&pattern, layer->window_shift, part) / 2;

			for (int quarter = 0; quarter < COUNTER_BITS; quarter++)
				__builtin_prefetch(line + quarter * CACHE_LINE_BYTES);
		}
	}
	else if (layer->cell_bits == 1 && to <= FIRST_SCATTERED_CELLS && length > CACHE_LINE_BYTES)
	{
		for (int h = from; h < to; h++)
			__builtin_prefetch(bytes + next_scattered_cell(&pattern, layer->window_shift) / 8);
	}
	else
	{
		for (uint32_t line = 0; line < length; line += CACHE_LINE_BYTES)
			__builtin_prefetch(bytes + line);
		__builtin_prefetch(bytes + length - 1);
	}
}

void
window_prefetch(const Layer *layer, uint64_t pattern, const uint8_t *bytes)
{
	prefetch_steps(layer, pattern, bytes, 0, all_steps(layer));
}

#ifdef __x86_64__

#define AVX2 __attribute__((target("avx2,popcnt")))

static ALWAYS_INLINE bool
has_vector_lines(const Layer *layer)
{
	return layer->lines > 0 && layer->cell_bits == 1 && vector_width() != VECTOR_NONE;
}

/* The value's bits in half of a line.  A lane's cell c is bit c ^ 7 of a little-endian word. */
static ALWAYS_INLINE AVX2 __m256i
half_line_bits(uint64_t pattern, int half)
{
	int first = FIRST_LANE_BIT + half * LINE_LANES / 2 * LANE_BITS;
	__m256i cells = _mm256_srlv_epi64(
		_mm256_set1_epi64x((int64_t) pattern),
		_mm256_setr_epi64x(first, first + LANE_BITS, first + 2 * LANE_BITS, first + 3 * LANE_BITS));

	return _mm256_sllv_epi64(_mm256_set1_epi64x(1),
	                         (cells & _mm256_set1_epi64x(63)) ^ _mm256_set1_epi64x(7));
}

static inline AVX2 int
test_lines(const Layer *layer, uint64_t *pattern, const uint8_t *bytes, int from, int to)
{
	__m256i missing = _mm256_setzero_si256();

	for (int part = from; part < to; part++)
	{
		const __m256i_u *line =
			(const __m256i_u *) (bytes + next_line(pattern, layer->window_shift, part) / 8);

		missing |= half_line_bits(*pattern, 0) & ~line[0];
		missing |= half_line_bits(*pattern, 1) & ~line[1];
	}
	return _mm256_testz_si256(missing, missing);
}

static AVX2 int
has_lines(const Layer *layer, uint64_t pattern, const uint8_t *bytes)
{
	return test_window(layer, test_lines, pattern, bytes);
}

static AVX2 int
add_lines(const Layer *layer, uint64_t pattern, uint8_t *bytes)
{
	int shift = layer->window_shift;
	int lines = layer->lines;
	int fresh = 0;

	for (int part = 0; part < lines; part++)
	{
		__m256i_u *line = (__m256i_u *) (bytes + next_line(&pattern, shift, part) / 8);

#pragma GCC unroll 2
		for (int half = 0; half < 2; half++)
		{
			__m256i old = line[half];
			__m256i new = old | half_line_bits(pattern, half);

			line[half] = new;
			fresh += __builtin_popcount(_mm256_movemask_pd((__m256d) (new != old)));
		}
	}
	return fresh;
}

#endif

int
window_count(const Layer *layer, uint64_t pattern, const uint8_t *bytes)
{
#ifdef __x86_64__
	if (has_vector_lines(layer))
		return has_lines(layer, pattern, bytes);
#endif
	return layer->cell_bits == 1 ? test_window(layer, test_bits, pattern, bytes)
	                             : test_window(layer, test_counters, pattern, bytes);
}

int
window_add(const Layer *layer, uint64_t pattern, uint8_t *bytes)
{
	uint32_t cells[MAX_HASHES];
	int hashes = layer->hashes;
	int cell_bits = layer->cell_bits;
	int fresh = 0;

#ifdef __x86_64__
	if (has_vector_lines(layer))
		return add_lines(layer, pattern, bytes);
#endif
	list_cells(layer, pattern, 0, cells);
	for (int h = 0; h < hashes; h++)
		fresh += cell_raise(bytes, cells[h], cell_bits);
	return fresh;
}

/* ----
 * Looking up many marks, so that their cache misses overlap.
 * ----
 */

/* With more, the lines that were prefetched first leave the cache before they are read. */
#define PROBE_GROUP 128

/* One value's window, and how far its pattern has been stepped. */
typedef struct Visit
{
	const uint8_t *bytes;
	uint64_t pattern;
	int position; /* among the marks */
	int lowest;   /* of the cells so far */
} Visit;

static ALWAYS_INLINE Visit
begin_visit(const Layer *layer, const uint8_t *bytes, const uint8_t *marks, int position)
{
	Window window = window_of(layer, marks + position * sizeof(SizedMark));
	const uint8_t *start = bytes + window_position(layer, window);

	prefetch_steps(layer, window.pattern, start, 0, first_steps(layer));
	return (Visit){start, window.pattern, .position = position};
}

void
sized_prefetch(const Layer *layer, const uint8_t *bytes, const uint8_t *marks, int count)
{
	for (int i = 0; i < count; i++)
		begin_visit(layer, bytes, marks, i);
}

/*
 * The first steps rule out most absent values, so the other cells are read only for the marks that
 * remain.  That list is narrowed without a branch on the cells, which would often be mispredicted.
 */
static ALWAYS_INLINE void
finish_visits(const Layer *layer, TestSteps test, Visit *visits, int count, int *counts)
{
	int first = first_steps(layer);
	int steps = all_steps(layer);
	int kept = 0;

	for (int v = 0; v < count; v++)
	{
		Visit visit = visits[v];

		visit.lowest = test(layer, &visit.pattern, visit.bytes, 0, first);
		visits[kept] = visit;
		kept += visit.lowest > 0;
	}
	for (int v = 0; v < kept && window_bytes(layer) > CACHE_LINE_BYTES; v++)
		prefetch_steps(layer, visits[v].pattern, visits[v].bytes, first, steps);
	for (Visit *visit = visits; visit < visits + kept; visit++)
		counts[visit->position] +=
			lower(visit->lowest, test(layer, &visit->pattern, visit->bytes, first, steps));
}

#ifdef __x86_64__
static AVX2 void
finish_visits_to_lines(Layer layer, Visit *visits, int count, int *counts)
{
	finish_visits(&layer, test_lines, visits, count, counts);
}
#endif

/* The layer is passed by value, so that stores to the counts don't force reloads. */
static void
probe_group(Layer layer, const uint8_t *bytes, const uint8_t *marks, int count, int *counts)
{
	Visit visits[PROBE_GROUP];

	for (int i = 0; i < count; i++)
		visits[i] = begin_visit(&layer, bytes, marks, i);
#ifdef __x86_64__
	if (has_vector_lines(&layer))
	{
		finish_visits_to_lines(layer, visits, count, counts);
		return;
	}
#endif
	if (layer.cell_bits == 1)
		finish_visits(&layer, test_bits, visits, count, counts);
	else
		finish_visits(&layer, test_counters, visits, count, counts);
}

static void
sized_probe(const Layout *layout, const Layer *layer, const uint8_t *bytes, const uint8_t *marks,
            int count, int *counts)
{
	for (int first = 0; first < count; first += PROBE_GROUP)
		probe_group(*layer, bytes, marks + first * sizeof(SizedMark),
		            lower(count - first, PROBE_GROUP), counts + first);
}

const Layout sized_layout = {
	.mark_bytes = sizeof(SizedMark),
	.is_sized = true,
	.mark = sized_mark,
	.mark_many = sized_mark_many,
	.locate = sized_locate,
	.probe = sized_probe,
};
