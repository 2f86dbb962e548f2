/*
 * sized.c
 *	  The sized layout's methods.
 */
#include "bloom/sized.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* Marks whose cache misses are allowed to overlap. */
#define PROBE_GROUP 128

#define FIRST_PROBED_CELLS 3

static MarkStatus
sized_mark(const Layout *layout, const HashInput *input, uint8_t *mark)
{
	XXH128_hash_t hash = XXH3_128bits(input->bytes, input->length);

	memcpy(mark + offsetof(SizedMark, low), &hash.low64, sizeof(uint64_t));
	memcpy(mark + offsetof(SizedMark, high), &hash.high64, sizeof(uint64_t));
	return MARK_OK;
}

/* Flattened, so that the hashes of successive values overlap. */
__attribute__((flatten)) static int
sized_mark_many(const Layout *layout, const HashInput *inputs, int count, uint8_t *marks)
{
	int done = 0;

	for (; done < count && inputs[done].bytes != NULL; done++)
		sized_mark(layout, &inputs[done], marks + done * sizeof(SizedMark));
	return done;
}

static uint32_t
sized_locate(const Layout *layout, const Layer *layer, const uint8_t *mark, uint32_t *cells)
{
	Window window = window_of(layer, mark);
	uint32_t first = window.offset * 8 / layer->cell_bits;

	for (int h = 0; h < layer->hashes; h++)
		cells[h] = first + window_next_cell(&window.pattern, layer->window_shift);
	return window.block;
}

/* One value's window, and how far its pattern has been stepped. */
typedef struct Visit
{
	const uint8_t *bytes;
	uint64_t pattern;
	int position; /* among the marks */
} Visit;

static inline __attribute__((always_inline)) Visit
begin_visit(const Layer *layer, const uint8_t *bytes, const uint8_t *marks, int position)
{
	Window window = window_of(layer, marks + position * sizeof(SizedMark));
	const uint8_t *start = bytes + (size_t) window.block * layer->block_bytes + window.offset;
	uint64_t pattern = window.pattern;

	if (window_bytes(layer) <= CACHE_LINE_BYTES)
		__builtin_prefetch(start);
	else if (layer->cell_bits > 1)
		window_prefetch(layer, start);
	else
	{
		for (int h = 0; h < FIRST_PROBED_CELLS; h++)
			__builtin_prefetch(start + window_next_cell(&pattern, layer->window_shift) / 8);
	}
	return (Visit){start, window.pattern, position};
}

void
sized_prefetch(const Layer *layer, const uint8_t *bytes, const uint8_t *marks, int count)
{
	for (int i = 0; i < count; i++)
		begin_visit(layer, bytes, marks, i);
}

/* Test the next cells of each visit, and keep those that have them all.  Returns how many. */
static inline __attribute__((always_inline)) int
keep_visits_with_bits(Visit *visits, int count, int shift, int cells)
{
	int kept = 0;

	for (int v = 0; v < count; v++)
	{
		Visit visit = visits[v];
		int present = 1;

#pragma GCC unroll 4
		for (int h = 0; h < cells; h++)
			present &= cell_get(visit.bytes, window_next_cell(&visit.pattern, shift), 1);
		visits[kept] = visit;
		kept += present;
	}
	return kept;
}

/*
 * Probe up to PROBE_GROUP marks.  The first few cells rule out most absent values, so the other
 * cells are read only for the marks that remain.  That list is narrowed without a branch on
 * the cells, which would often be mispredicted.
 */
static void
probe_group(const Layer *layer, const uint8_t *bytes, const uint8_t *marks, int count, int *counts)
{
	Visit visits[PROBE_GROUP];
	int shift = layer->window_shift;
	int cells_left = layer->hashes;
	bool is_one_line = window_bytes(layer) <= CACHE_LINE_BYTES;

	for (int i = 0; i < count; i++)
		visits[i] = begin_visit(layer, bytes, marks, i);
	if (layer->cell_bits > 1)
	{
		for (int i = 0; i < count; i++)
			counts[i] += window_count(layer, visits[i].pattern, visits[i].bytes);
		return;
	}

	if (cells_left > FIRST_PROBED_CELLS)
	{
		count = keep_visits_with_bits(visits, count, shift, FIRST_PROBED_CELLS);
		cells_left -= FIRST_PROBED_CELLS;
	}
	for (int v = 0; v < count && !is_one_line; v++)
		window_prefetch(layer, visits[v].bytes);
	count = keep_visits_with_bits(visits, count, shift, cells_left);
	for (int v = 0; v < count; v++)
		counts[visits[v].position]++;
}

static void
sized_probe(const Layout *layout, const Layer *layer, const uint8_t *bytes, const uint8_t *marks,
            int count, int *counts)
{
	const Layer layer_copy = *layer; /* so that stores to counts don't force reloads */

	for (int first = 0; first < count; first += PROBE_GROUP)
		probe_group(&layer_copy, bytes, marks + first * sizeof(SizedMark),
		            count - first < PROBE_GROUP ? count - first : PROBE_GROUP, counts + first);
}

const Layout sized_layout = {
	.mark_bytes = sizeof(SizedMark),
	.mark = sized_mark,
	.mark_many = sized_mark_many,
	.locate = sized_locate,
	.probe = sized_probe,
};
