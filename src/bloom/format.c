/*
 * format.c
 *	  The stored forms of a filter: its definition, the header of a bloomfilter, and an export.
 *
 * docs/format.md describes the definition.  The other two have the version 1, and their numbers
 * are big-endian and unsigned.
 *
 * A bloomfilter is always in format 1, so that any two can be united.  Its text is its hex:
 *
 *	4, 2        "BFVL", version
 *	1, 1, 4, 4  shift, hashes, blocks and windows of a layer of bits, at level 0
 *	8, 8        capacity, and error rate as an IEEE 754 double
 *	the rest    the cells of each block, end to end, without trailers
 *
 * A part of an export holds one chunk, which is 262,144 bytes of a block's cells or what is left
 * of them.  Parts are numbered by layer, then block, then chunk:
 *
 *	4, 2      "BFEX", version
 *	2         1 if the block is sealed, or else 0
 *	8, 8, 8   a random id of the export, the part's index from 0, and the number of parts
 *	4, 4      the lengths of the next two fields
 *	          the shape: UTF-8 lines of "name = value", the first being "layout"
 *	          a sized filter's definition, or nothing
 *	the rest  the chunk, less any zeros at its end
 *	8         XXH3-64 of all that comes before
 */
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "bloom/format.h"

/* ----
 * Numbering a filter's generations in the order of their making.
 *
 * An ordered number has a hash of the key in its high bits, and the time of its making in
 * the rest.  The hash tells it from a random number, and from one that belongs to another key.
 * ----
 */

#define TIME_BITS 40
#define TIME_MASK ((UINT64_C(1) << TIME_BITS) - 1)
#define MS_PER_TICK 10

static uint64_t
key_prefix(const char *key)
{
	return XXH3_64bits(key, strlen(key)) & ~TIME_MASK;
}

bool
generation_number_is_ordered(const char *key, uint64_t number)
{
	return number != 0 && (number & ~TIME_MASK) == key_prefix(key);
}

bool
generation_number_is_before(uint64_t number, int64_t time_ms)
{
	return (int64_t) (number & TIME_MASK) < time_ms / MS_PER_TICK;
}

GenerationHistory
generation_number_next(const char *key, GenerationHistory history, uint64_t live, int64_t now_ms)
{
	GenerationHistory next = {key_prefix(key) | (uint64_t) (now_ms / MS_PER_TICK),
	                          history.unordered};

	/* Clocks differ between hosts, and can step back. */
	if (generation_number_is_ordered(key, history.latest) && next.latest <= history.latest)
		next.latest = history.latest + 1;
	if (generation_number_is_ordered(key, live))
		next.latest = next.latest <= live ? live + 1 : next.latest;
	else if (live != 0)
		next.unordered = live;
	return next;
}

bool
generation_number_is_replaced(const char *key, GenerationHistory history, uint64_t number)
{
	/* A table that has been given another key has no history of that one. */
	if (!generation_number_is_ordered(key, history.latest))
		return false;
	return generation_number_is_ordered(key, number) ? number < history.latest
	                                                 : number != 0 && number == history.unordered;
}

/* ----
 * Reading and writing a sized filter's definition and its blocks' trailers.
 * ----
 */

#define DEFINITION_MAGIC "bloomredis"

/* Some time in the year 10889, so that arithmetic on slices cannot overflow. */
#define MAX_TIME_MS (INT64_C(1) << 48)

/* A published copy is marked by adding this to its layers' limits.  No block has so many cells. */
#define PUBLISHED_LIMIT (UINT32_C(1) << 31)

typedef struct Scanner
{
	const char *next;
	bool failed;
} Scanner;

static bool
accept_word(Scanner *scanner, const char *word)
{
	size_t length = strlen(word);

	if (scanner->failed || strncmp(scanner->next, word, length) != 0)
		return false;
	scanner->next += length;
	return true;
}

/* Read "prefix" and then a number of at most "max". */
static uint64_t
scan_number(Scanner *scanner, const char *prefix, int base, uint64_t max)
{
	char *end;
	uint64_t number;

	if (accept_word(scanner, prefix))
	{
		number = strtoull(scanner->next, &end, base);
		if (end != scanner->next && number <= max)
		{
			scanner->next = end;
			return number;
		}
	}
	scanner->failed = true;
	return 0;
}

/* SipHash reads its key as two little-endian words. */
const char *
hash_key_parse(const char *text, HashKey *key)
{
	if (strspn(text, "0123456789abcdefABCDEF") != HASH_KEY_DIGITS)
		return NULL;
	for (int word = 0; word < 2; word++, text += HASH_KEY_DIGITS / 2)
	{
		char digits[HASH_KEY_DIGITS / 2 + 1] = {0};

		memcpy(digits, text, HASH_KEY_DIGITS / 2);
		key->words[word] = __builtin_bswap64(strtoull(digits, NULL, 16));
	}
	return hash_key_format(*key) > 1 ? text : NULL;
}

void
hash_key_print(HashKey key, char text[HASH_KEY_DIGITS + 1])
{
	snprintf(text, HASH_KEY_DIGITS + 1, "%016" PRIx64 "%016" PRIx64,
	         __builtin_bswap64(key.words[0]), __builtin_bswap64(key.words[1]));
}

static void
scan_hash_key(Scanner *scanner, HashKey *key)
{
	const char *end =
		accept_word(scanner, "\nhash_key ") ? hash_key_parse(scanner->next, key) : NULL;

	if (end != NULL)
		scanner->next = end;
	else
		scanner->failed = true;
}

static void
scan_shape(Scanner *scanner, SizedShape *shape)
{
	char *end;

	shape->capacity = (int64_t) scan_number(scanner, "\ncapacity ", 10, (uint64_t) MAX_CAPACITY);
	scanner->failed |= !accept_word(scanner, "\nerror_rate ");
	shape->error_rate = strtod(scanner->next, &end);
	scanner->next = end;
	shape->growth = scan_number(scanner, "\ngrowth ", 10, 1);
	shape->counting = scan_number(scanner, "\ncounting ", 10, 1);
	shape->ttl_ms = (int64_t) scan_number(scanner, "\nttl ", 10, MAX_TTL_MS);

	if (shape->capacity < 1 ||
	    !(shape->error_rate >= MIN_ERROR_RATE && shape->error_rate <= MAX_ERROR_RATE) ||
	    (shape->ttl_ms > 0 && shape->ttl_ms < MIN_TTL_MS) ||
	    (shape->counting && (shape->growth || shape->ttl_ms > 0)))
		scanner->failed = true;
}

static void
scan_layer(Scanner *scanner, const SizedShape *shape, Layer *layer)
{
	int64_t last_slice = shape->ttl_ms > 0 ? MAX_TIME_MS / slice_ms(shape) : 0;

	layer->id = scan_number(scanner, " ", 16, UINT64_MAX);
	layer->slice = (int64_t) scan_number(scanner, " ", 10, last_slice);
	layer->level = (int) scan_number(scanner, " ", 10, MAX_LAYERS);
	layer->blocks = (uint32_t) scan_number(scanner, " ", 10, INT32_MAX);
	layer->windows = (uint32_t) scan_number(scanner, " ", 10, MAX_BLOCK_BYTES);
	layer->window_shift = (int) scan_number(scanner, " ", 10, MAX_WINDOW_SHIFT);
	layer->hashes = (int) scan_number(scanner, " ", 10, MAX_HASHES);
	layer->limit = (uint32_t) scan_number(scanner, " ", 10, UINT32_MAX);
	layer->cell_bits = shape->counting ? COUNTER_BITS : 1;
	scanner->failed |= layer->id == 0 || !layer_complete(layer, hash_key_format(shape->hash_key));
}

bool
layer_is_valid(const Layer *layer)
{
	return layer->blocks > 0 && layer->windows > 0 && layer->hashes > 0 &&
	       layer->hashes <= MAX_HASHES && layer->window_shift >= MIN_WINDOW_SHIFT &&
	       layer->window_shift <= MAX_WINDOW_SHIFT &&
	       (layer->lines == 0 || layer->hashes == layer->lines * LINE_LANES) &&
	       (uint64_t) layer->windows * window_bytes(layer) == layer->block_bytes &&
	       layer->block_bytes <= MAX_BLOCK_BYTES;
}

bool
layer_complete(Layer *layer, int format)
{
	layer->lines = format_lines(format, layer->hashes);
	if (layer->window_shift <= MAX_WINDOW_SHIFT)
		layer->block_bytes = layer->windows * window_bytes(layer);
	return layer_is_valid(layer);
}

DefinitionStatus
definition_parse(const char *text, size_t length, Definition *definition)
{
	char terminated[MAX_DEFINITION_BYTES];
	size_t kept = length < sizeof(terminated) ? length : sizeof(terminated) - 1;
	Scanner scanner = {.next = terminated};
	uint64_t version;

	memcpy(terminated, text, kept);
	terminated[kept] = '\0';
	memset(definition, 0, sizeof(*definition));

	version = scan_number(&scanner, DEFINITION_MAGIC " ", 10, UINT64_MAX);
	if (scanner.failed)
		return DEFINITION_FOREIGN;
	if (version < 1 || version > FORMAT_VERSION)
		return DEFINITION_UNKNOWN_VERSION;

	definition->generation = scan_number(&scanner, "\ngeneration ", 16, UINT64_MAX);
	scan_shape(&scanner, &definition->shape);
	if (version > 1)
		scan_hash_key(&scanner, &definition->shape.hash_key);
	while (definition->layer_count < MAX_LAYERS && accept_word(&scanner, "\nlayer"))
		scan_layer(&scanner, &definition->shape, &definition->layers[definition->layer_count++]);
	for (int i = 0; i < definition->layer_count; i++)
	{
		definition->published |= definition->layers[i].limit >= PUBLISHED_LIMIT;
		definition->layers[i].limit %= PUBLISHED_LIMIT;
	}
	if (accept_word(&scanner, "\nsuccessor"))
		definition->successor = scan_number(&scanner, " ", 16, UINT64_MAX);

	if (!accept_word(&scanner, "\nend\n") || scanner.next != terminated + length ||
	    definition->layer_count == 0)
		return DEFINITION_DAMAGED;
	return DEFINITION_OK;
}

int
definition_format(const Definition *definition, char *text)
{
	const SizedShape *shape = &definition->shape;
	int format = hash_key_format(shape->hash_key);
	size_t room = MAX_DEFINITION_BYTES;
	int length =
		snprintf(text, room,
	             DEFINITION_MAGIC " %d\ngeneration %016" PRIx64 "\ncapacity %" PRId64
	                              "\nerror_rate %.15g\ngrowth %d\ncounting %d\nttl %" PRId64 "\n",
	             format, definition->generation, shape->capacity, shape->error_rate, shape->growth,
	             shape->counting, shape->ttl_ms);

	if (format > 1)
	{
		char key[HASH_KEY_DIGITS + 1];

		hash_key_print(shape->hash_key, key);
		length += snprintf(text + length, room - length, "hash_key %s\n", key);
	}
	for (int i = 0; i < definition->layer_count; i++)
	{
		const Layer *layer = &definition->layers[i];

		length +=
			snprintf(text + length, room - length,
		             "layer %016" PRIx64 " %" PRId64 " %d %u %u %d %d %u\n", layer->id,
		             layer->slice, layer->level, layer->blocks, layer->windows, layer->window_shift,
		             layer->hashes, layer->limit + (definition->published ? PUBLISHED_LIMIT : 0));
	}
	if (definition->successor != 0)
		length += snprintf(text + length, room - length, "successor %016" PRIx64 "\n",
		                   definition->successor);
	return length + snprintf(text + length, room - length, "end\n");
}

const Layer *
definition_find_layer(const Definition *definition, uint64_t id)
{
	for (int i = 0; i < definition->layer_count; i++)
	{
		if (definition->layers[i].id == id)
			return &definition->layers[i];
	}
	return NULL;
}

Trailer
trailer_read(const uint8_t *bytes)
{
	uint32_t words[TRAILER_BYTES / sizeof(uint32_t)];

	memcpy(words, bytes, sizeof(words));
	return (Trailer){ntohl(words[0]), ntohl(words[1]), ntohl(words[2])};
}

void
trailer_write(Trailer trailer, uint8_t *bytes)
{
	uint32_t words[] = {htonl(trailer.fill), htonl(trailer.changes), htonl(trailer.sealed)};

	memcpy(bytes, words, sizeof(words));
}

/* ----
 * The header of a bloomfilter value.
 * ----
 */

#define PACKED_VERSION 1

#define PACKED_MAGIC 0x4246564C /* "BFVL" */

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
	put_field(&bytes, PACKED_MAGIC, 4);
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

	if (length < PACKED_HEADER_BYTES || take_field(&bytes, 4) != PACKED_MAGIC)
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

	if (!layer_complete(layer, PACKED_VERSION) || packed_bytes(header) > PACKED_MAX_BYTES ||
	    header->capacity < 1 || header->capacity > (int64_t) MAX_CAPACITY ||
	    !(header->error_rate >= MIN_ERROR_RATE && header->error_rate <= MAX_ERROR_RATE))
		return "Its header is damaged.";
	return packed_bytes(header) == length ? NULL : "It is not as long as its header says.";
}

/* ----
 * Writing and reading the parts of an export.
 * ----
 */

#define PART_MAGIC 0x42464558 /* "BFEX" */
#define SIGNATURE_BYTES 6
#define HEADER_BYTES 40
#define CHECKSUM_BYTES 8

size_t
part_bytes(const Part *part)
{
	return HEADER_BYTES + part->shape.length + part->definition.length + part->cells.length +
	       CHECKSUM_BYTES;
}

static void
put_span(uint8_t **next, ByteSpan span)
{
	memcpy(*next, span.bytes, span.length);
	*next += span.length;
}

void
part_write(const Part *part, uint8_t *bytes)
{
	uint8_t *next = bytes;

	put_field(&next, PART_MAGIC, 4);
	put_field(&next, PART_VERSION, 2);
	put_field(&next, part->sealed, 2);
	put_field(&next, part->export_id, 8);
	put_field(&next, part->index, 8);
	put_field(&next, part->total, 8);
	put_field(&next, part->shape.length, 4);
	put_field(&next, part->definition.length, 4);
	put_span(&next, part->shape);
	put_span(&next, part->definition);
	put_span(&next, part->cells);
	put_field(&next, XXH3_64bits(bytes, next - bytes), CHECKSUM_BYTES);
}

static bool
checksum_holds(const uint8_t *bytes, size_t length)
{
	const uint8_t *checksum = bytes + length - CHECKSUM_BYTES;

	return take_field(&checksum, CHECKSUM_BYTES) == XXH3_64bits(bytes, length - CHECKSUM_BYTES);
}

PartStatus
part_parse(const uint8_t *bytes, size_t length, Part *part)
{
	const uint8_t *next = bytes;
	uint64_t sealed;
	size_t body;

	if (length < SIGNATURE_BYTES || take_field(&next, 4) != PART_MAGIC)
		return PART_FOREIGN;
	if (take_field(&next, 2) != PART_VERSION)
		return PART_UNKNOWN_VERSION;
	if (length < HEADER_BYTES + CHECKSUM_BYTES || !checksum_holds(bytes, length))
		return PART_DAMAGED;

	body = length - HEADER_BYTES - CHECKSUM_BYTES;
	sealed = take_field(&next, 2);
	part->export_id = take_field(&next, 8);
	part->index = take_field(&next, 8);
	part->total = take_field(&next, 8);
	part->shape.length = take_field(&next, 4);
	part->definition.length = take_field(&next, 4);
	if (sealed > 1 || part->index >= part->total || part->shape.length > body ||
	    part->definition.length > body - part->shape.length)
		return PART_DAMAGED;

	part->sealed = sealed;
	part->shape.bytes = next;
	part->definition.bytes = part->shape.bytes + part->shape.length;
	part->cells.bytes = part->definition.bytes + part->definition.length;
	part->cells.length = body - part->shape.length - part->definition.length;
	return PART_OK;
}
