/*
 * record.c
 *	  An owned filter's layers in memory, and the rows that store them.
 */
#include "postgres.h"

#include <math.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "port/pg_bitutils.h"
#include "port/pg_bswap.h"

#include "bloom/layout.h"
#include "owned/record.h"
#include "util/clock.h"

#define SMALL_LAYER_VALUES 1e6
#define SMALL_LAYER_GROWTH 16

#define SET_PREFETCH_DISTANCE 8
#define POPCOUNT_STEP ((uint64) 1024 * 1024)

int64
shape_current_slice(const SizedShape *shape)
{
	return shape->ttl_ms == 0 ? 0 : clock_wall_ms() / slice_ms(shape);
}

/*
 * A guard starts with a few thousand keys' worth of memory.  Doubling from there would take it
 * through a dozen layers, and every look-up would probe them all.  So small layers grow faster.
 */
Layer
layer_plan(const SizedShape *shape, int64 slice, int level)
{
	SizedShape scaled = *shape;
	Layer layer;

	for (int below = 0; below < level && shape->ttl_ms == 0; below++)
	{
		double doubled = sizing_capacity(&scaled, below + 1);
		double wanted = Min(doubled / 2 * SMALL_LAYER_GROWTH, SMALL_LAYER_VALUES);

		if (wanted > doubled)
			scaled.capacity = (int64) ceil((double) scaled.capacity * wanted / doubled);
	}
	layer = sizing_plan(&scaled, level);
	layer.slice = slice;
	return layer;
}

uint64
layer_room(const Layer *layer)
{
	double cells = (double) layer->block_bytes * BITS_PER_BYTE;

	if (layer->limit == 0)
		return PG_INT64_MAX;
	return (uint64) sizing_count(layer, layer->limit / cells) + 1;
}

double
layer_count(const Layer *layer, const uint8 *cells, uint64 sample_bytes)
{
	uint64 bytes = Min(layer_bytes(layer), sample_bytes);
	uint64 set = 0;

	for (uint64 done = 0; done < bytes; done += POPCOUNT_STEP)
		set += pg_popcount((const char *) cells + done, (int) Min(bytes - done, POPCOUNT_STEP));
	return sizing_count(layer, (double) set / BITS_PER_BYTE / (double) bytes);
}

int
layer_compare(const Layer *a, const Layer *b)
{
	const int64 differences[] = {a->slice - b->slice,
	                             a->level - b->level,
	                             (int64) a->blocks - b->blocks,
	                             (int64) a->windows - b->windows,
	                             a->window_shift - b->window_shift,
	                             a->hashes - b->hashes,
	                             a->lines - b->lines,
	                             (int64) a->limit - b->limit};

	for (size_t i = 0; i < lengthof(differences); i++)
	{
		if (differences[i] != 0)
			return differences[i] < 0 ? -1 : 1;
	}
	return 0;
}

void
layer_require_place(int layer_count)
{
	if (layer_count == MAX_LAYERS)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		                errmsg("a filter cannot have more than %d layers", MAX_LAYERS),
		                errhint("Rebuild it with a larger capacity.")));
}

void
layer_set(const Layer *layer, uint8 *cells, uint64 offset, const SizedMark *hashes, int count)
{
	const Layer geometry = *layer; /* so that stores to cells don't force reloads */

	for (int i = -SET_PREFETCH_DISTANCE; i < count; i++)
	{
		Window window;

		if (i + SET_PREFETCH_DISTANCE < count)
		{
			window = window_of(&geometry, (const uint8 *) &hashes[i + SET_PREFETCH_DISTANCE]);
			window_prefetch(&geometry, window.pattern,
			                cells + (window_position(&geometry, window) - offset));
		}
		if (i >= 0)
		{
			window = window_of(&geometry, (const uint8 *) &hashes[i]);
			window_add(&geometry, window.pattern,
			           cells + (window_position(&geometry, window) - offset));
		}
	}
}

bool
cells_are_empty(const uint8 *cells, size_t length)
{
	return cells[0] == 0 && memcmp(cells, cells + 1, length - 1) == 0;
}

#define CHECKSUM_BYTES 8
#define HEADER_BYTES 51
#define LAYER_PREFIX_BYTES 32

/* Format 2 adds two of these to a header, and one to any other row. */
#define KEY_WORD_BYTES 8

#define MAX_SLICE (INT64_C(1) << 48)

static void
put_header(uint8 **next, const Record *record)
{
	const StorageHeader *header = &record->header;
	uint64 rate;

	memcpy(&rate, &header->shape.error_rate, sizeof(rate));
	put_field(next, header->complete, 1);
	put_field(next, header->shape.growth, 1);
	put_field(next, header->generation, 8);
	put_field(next, header->shape.capacity, 8);
	put_field(next, rate, 8);
	put_field(next, header->shape.ttl_ms, 8);
	put_field(next, header->base_rows, 8);
	put_field(next, record->skipped, 8);
	for (int word = 0; word < 2 && hash_key_format(header->shape.hash_key) > 1; word++)
		put_field(next, header->shape.hash_key.words[word], KEY_WORD_BYTES);
}

static bool
take_header(const uint8 *next, int format, Record *record)
{
	StorageHeader *header = &record->header;
	SizedShape *shape = &header->shape;
	uint64 complete = take_field(&next, 1);
	uint64 growth = take_field(&next, 1);
	uint64 rate;

	header->complete = complete == 1;
	shape->growth = growth == 1;
	header->generation = take_field(&next, 8);
	shape->capacity = (int64) take_field(&next, 8);
	rate = take_field(&next, 8);
	shape->ttl_ms = (int64) take_field(&next, 8);
	header->base_rows = take_field(&next, 8);
	record->skipped = take_field(&next, 8);
	memcpy(&shape->error_rate, &rate, sizeof(rate));
	for (int word = 0; word < 2 && format > 1; word++)
		shape->hash_key.words[word] = take_field(&next, KEY_WORD_BYTES);

	return hash_key_format(shape->hash_key) == format && complete <= 1 && growth <= 1 &&
	       shape->capacity >= 1 && shape->capacity <= (int64) MAX_CAPACITY &&
	       shape->error_rate >= MIN_ERROR_RATE && shape->error_rate <= MAX_ERROR_RATE &&
	       (shape->ttl_ms == 0 || (shape->ttl_ms >= MIN_TTL_MS && shape->ttl_ms <= MAX_TTL_MS));
}

static void
put_layer(uint8 **next, const Record *record)
{
	const Layer *layer = &record->layer;

	if (record->key_word != 0)
		put_field(next, record->key_word, KEY_WORD_BYTES);
	put_field(next, layer->level, 1);
	put_field(next, layer->window_shift, 1);
	put_field(next, layer->hashes, 1);
	put_field(next, layer->blocks, 4);
	put_field(next, layer->windows, 4);
	put_field(next, layer->limit, 4);
	put_field(next, layer->slice, 8);
}

static bool
take_layer(const uint8 **next, int format, Record *record)
{
	Layer *layer = &record->layer;

	if (format > 1 && (record->key_word = take_field(next, KEY_WORD_BYTES)) == 0)
		return false;
	layer->cell_bits = 1;
	layer->level = (int) take_field(next, 1);
	layer->window_shift = (int) take_field(next, 1);
	layer->hashes = (int) take_field(next, 1);
	layer->blocks = (uint32) take_field(next, 4);
	layer->windows = (uint32) take_field(next, 4);
	layer->limit = (uint32) take_field(next, 4);
	layer->slice = (int64) take_field(next, 8);

	return layer_complete(layer, format) && layer->blocks <= INT32_MAX &&
	       layer->level <= MAX_LAYERS && layer->slice >= 0 && layer->slice <= MAX_SLICE;
}

size_t
record_write(const Record *record, uint8 *bytes)
{
	HashKey key = record->kind == RECORD_HEADER ? record->header.shape.hash_key
	                                            : (HashKey){{record->key_word}};
	uint8 *next = bytes;
	uint64 checksum;

	Assert(record->hash_count <= RECORD_MAX_HASHES && record->cells.length <= RECORD_MAX_PAYLOAD);
	put_field(&next, hash_key_format(key), 1);
	if (record->kind == RECORD_HEADER)
		put_header(&next, record);
	else if (record->kind == RECORD_HASHES)
	{
		put_layer(&next, record);
		put_field(&next, record->skipped, 8);
		for (int i = 0; i < record->hash_count; i++, next += sizeof(SizedMark))
		{
			uint64 words[] = {pg_hton64(record->hashes[i].high), pg_hton64(record->hashes[i].low)};

			memcpy(next, words, sizeof(words));
		}
	}
	else
	{
		put_layer(&next, record);
		put_field(&next, record->offset, 8);
		memcpy(next, record->cells.bytes, record->cells.length);
		next += record->cells.length;
	}
	checksum = XXH3_64bits(bytes, next - bytes) + record->kind;
	put_field(&next, checksum, CHECKSUM_BYTES);
	return next - bytes;
}

static bool
take_body(const uint8 *next, size_t length, int format, Record *record, SizedMark *space)
{
	size_t prefix = LAYER_PREFIX_BYTES + (format > 1 ? KEY_WORD_BYTES : 0);

	if (length < prefix || length - prefix > RECORD_MAX_PAYLOAD ||
	    !take_layer(&next, format, record))
		return false;
	length -= prefix;
	if (record->kind != RECORD_HASHES)
	{
		record->offset = take_field(&next, 8);
		record->cells = (ByteSpan){next, length};
		return (record->kind == RECORD_BASE || record->kind == RECORD_PATCH) &&
		       record->offset < layer_bytes(&record->layer) &&
		       length <= layer_bytes(&record->layer) - record->offset;
	}

	record->skipped = take_field(&next, 8);
	record->hashes = space;
	record->hash_count = (int) (length / sizeof(SizedMark));
	for (int i = 0; i < record->hash_count; i++, next += sizeof(SizedMark))
	{
		uint64 words[2];

		memcpy(words, next, sizeof(words));
		space[i] = (SizedMark){.high = pg_ntoh64(words[0]), .low = pg_ntoh64(words[1])};
	}
	return length % sizeof(SizedMark) == 0;
}

RecordStatus
record_parse(char kind, ByteSpan data, Record *record, SizedMark *space)
{
	size_t length = data.length - CHECKSUM_BYTES;
	const uint8 *checksum;
	int format;
	bool valid;

	*record = (Record){.kind = (RecordKind) kind};
	if (data.length <= CHECKSUM_BYTES)
		return RECORD_DAMAGED;
	checksum = data.bytes + length;
	if (take_field(&checksum, CHECKSUM_BYTES) != XXH3_64bits(data.bytes, length) + (uint8) kind)
		return RECORD_DAMAGED;
	format = record->format = data.bytes[0];
	if (format < 1 || format > FORMAT_VERSION)
		return RECORD_UNKNOWN_VERSION;

	if (kind == RECORD_HEADER)
		valid = length == HEADER_BYTES + (format > 1 ? 2 * KEY_WORD_BYTES : 0) &&
		        take_header(data.bytes + 1, format, record);
	else
		valid = take_body(data.bytes + 1, length, format, record, space);
	return valid ? RECORD_OK : RECORD_DAMAGED;
}
