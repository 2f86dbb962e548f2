/*
 * packed.c
 *	  The header of a bloomfilter value.
 */
#include "layout/packed.h"

#include "layout/bytes.h"
#include "layout/definition.h"

#define MAGIC 0x4246564C /* "BFVL" */

PackedHeader
packed_plan(int64_t capacity, double error_rate)
{
	SizedShape shape = {.capacity = capacity, .error_rate = error_rate};

	return (PackedHeader){capacity, error_rate, sizing_plan(&shape, 0)};
}

void
packed_write(const PackedHeader *header, uint8_t *bytes)
{
	uint64_t rate;

	memcpy(&rate, &header->error_rate, sizeof(rate));
	put_field(&bytes, MAGIC, 4);
	put_field(&bytes, PACKED_VERSION, 2);
	put_field(&bytes, header->layer.window_shift, 1);
	put_field(&bytes, header->layer.hashes, 1);
	put_field(&bytes, header->layer.blocks, 4);
	put_field(&bytes, header->layer.windows, 4);
	put_field(&bytes, header->capacity, 8);
	put_field(&bytes, rate, 8);
}

const char *
packed_parse(const uint8_t *bytes, size_t length, PackedHeader *header)
{
	Layer *layer = &header->layer;
	uint64_t rate;

	if (length < PACKED_HEADER_BYTES || take_field(&bytes, 4) != MAGIC)
		return "It does not start with a bloomfilter's header.";
	if (take_field(&bytes, 2) != PACKED_VERSION)
		return "It is in an unknown format version.";

	*layer = (Layer){.cell_bits = 1};
	layer->window_shift = (int) take_field(&bytes, 1);
	layer->hashes = (int) take_field(&bytes, 1);
	layer->blocks = (uint32_t) take_field(&bytes, 4);
	layer->windows = (uint32_t) take_field(&bytes, 4);
	header->capacity = (int64_t) take_field(&bytes, 8);
	rate = take_field(&bytes, 8);
	memcpy(&header->error_rate, &rate, sizeof(rate));

	if (layer->window_shift <= MAX_WINDOW_SHIFT)
		layer->block_bytes = layer->windows * window_bytes(layer);
	if (!layer_is_valid(layer) || packed_bytes(header) > PACKED_MAX_BYTES || header->capacity < 1 ||
	    header->capacity > (int64_t) MAX_CAPACITY ||
	    !(header->error_rate >= MIN_ERROR_RATE && header->error_rate <= MAX_ERROR_RATE))
		return "Its header is damaged.";
	return packed_bytes(header) == length ? NULL : "It is not as long as its header says.";
}
