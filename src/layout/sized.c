/*
 * sized.c
 *	  The sized layout's methods.
 */
#include "layout/sized.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

static MarkStatus
sized_mark(const Layout *layout, const HashInput *input, uint8_t *mark)
{
	XXH128_hash_t hash = XXH3_128bits(input->bytes, input->length);

	memcpy(mark + offsetof(SizedMark, low), &hash.low64, sizeof(uint64_t));
	memcpy(mark + offsetof(SizedMark, high), &hash.high64, sizeof(uint64_t));
	return MARK_OK;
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

static void
sized_probe(const Layout *layout, const Layer *shared, const uint8_t *bytes, const uint8_t *marks,
            int count, int *counts)
{
	const Layer layer = *shared; /* so that stores to counts don't force reloads */
	int fetched = 1;

	for (int i = 0; i < count; i++)
	{
		Window window = window_of(&layer, marks + i * sizeof(SizedMark));

		for (; fetched < count && fetched <= i + WINDOW_PREFETCH_DISTANCE; fetched++)
		{
			Window later = window_of(&layer, marks + fetched * sizeof(SizedMark));

			window_prefetch(&layer,
			                bytes + (size_t) later.block * layer.block_bytes + later.offset);
		}
		counts[i] +=
			window_count(&layer, window.pattern,
		                 bytes + (size_t) window.block * layer.block_bytes + window.offset);
	}
}

const Layout sized_layout = {
	.mark_bytes = sizeof(SizedMark),
	.mark = sized_mark,
	.locate = sized_locate,
	.probe = sized_probe,
};
