/*
 * format.h
 *	  The stored forms of a filter: its definition, the header of a bloomfilter, and an export.
 */
#ifndef BLOOM_FORMAT_H
#define BLOOM_FORMAT_H

#include <stdbool.h>
#include <stdint.h>

#include "bloom/layout.h"
#include "bloom/sized.h"
#include "bloom/sizing.h"

/* What a database remembers of the last time that it emptied a filter. */
typedef struct GenerationHistory
{
	uint64_t latest;    /* the generation that it made, or 0 */
	uint64_t unordered; /* the last one with a random number that it replaced, or 0 */
} GenerationHistory;

/* Number the generation that replaces "live", which is 0 if there is none, and record that. */
extern GenerationHistory generation_number_next(const char *key, GenerationHistory history,
                                                uint64_t live, int64_t now_ms);

/* Whether a generation of this key was replaced by the latest in the history, or before it. */
extern bool generation_number_is_replaced(const char *key, GenerationHistory history,
                                          uint64_t number);

/* Whether a number has a time in it.  Other writers may choose theirs at random. */
extern bool generation_number_is_ordered(const char *key, uint64_t number);

/* Whether an ordered number was chosen before a time, in milliseconds since 1970. */
extern bool generation_number_is_before(uint64_t number, int64_t time_ms);

#define FORMAT_VERSION 2 /* the newest */
#define HASH_KEY_DIGITS 32
#define LAYER_ID_DIGITS 16
#define MAX_LAYERS 96
#define MAX_DEFINITION_BYTES (256 + MAX_LAYERS * 96)

typedef struct Definition
{
	uint64_t generation; /* changes when the filter is emptied */
	SizedShape shape;
	uint64_t successor; /* the generation that is about to replace this one, or 0 */
	bool published;     /* it is an owned filter's copy, which only its owner may write */
	int layer_count;
	Layer layers[MAX_LAYERS]; /* ordered by slice, then level */
} Definition;

typedef enum DefinitionStatus
{
	DEFINITION_OK,
	DEFINITION_FOREIGN, /* not a definition at all */
	DEFINITION_UNKNOWN_VERSION,
	DEFINITION_DAMAGED
} DefinitionStatus;

extern DefinitionStatus definition_parse(const char *text, size_t length, Definition *definition);

/* Write at most MAX_DEFINITION_BYTES, including a final zero byte.  Returns the length. */
extern int definition_format(const Definition *definition, char *text);

/* A key as its 16 bytes in hex.  Parsing returns the end of the digits, or NULL if it is no key. */
extern const char *hash_key_parse(const char *text, HashKey *key);
extern void hash_key_print(HashKey key, char text[HASH_KEY_DIGITS + 1]);

/* The layer with this id, or NULL. */
extern const Layer *definition_find_layer(const Definition *definition, uint64_t id);

/* Whether a sized layer's geometry is consistent and within the format's limits. */
extern bool layer_is_valid(const Layer *layer);

/* Fill in what follows from the stored fields of a layer in this format.  Returns the same. */
extern bool layer_complete(Layer *layer, int format);

static inline int64_t
slice_ms(const SizedShape *shape)
{
	return shape->ttl_ms / SLICES_PER_TTL;
}

/* The time at which a slice is forgotten, in milliseconds since 1970. */
static inline int64_t
slice_expiry(const SizedShape *shape, int64_t slice)
{
	return (slice + SLICES_PER_TTL + 1) * slice_ms(shape);
}

/* What follows the cells of each block. */
#define TRAILER_BYTES 12

typedef struct Trailer
{
	uint32_t fill;    /* cells that are not zero */
	uint32_t changes; /* differs after every write */
	uint32_t sealed;  /* 1 once the block takes no more values */
} Trailer;

extern Trailer trailer_read(const uint8_t *bytes);
extern void trailer_write(Trailer trailer, uint8_t *bytes);

#define PACKED_HEADER_BYTES 32

/* The text form, which pg_dump needs, is twice as long and must stay under 1 GB. */
#define PACKED_MAX_BYTES 500000000

typedef struct PackedHeader
{
	int64_t capacity;
	double error_rate;
	Layer layer;
} PackedHeader;

extern PackedHeader packed_plan(int64_t capacity, double error_rate);
extern void packed_write(const PackedHeader *header, uint8_t *bytes);

/*
 * Read the header of a value of "length" bytes, without touching what follows
 * it.  Returns NULL, or a sentence that says what is wrong.
 */
extern const char *packed_parse(const uint8_t *bytes, size_t length, PackedHeader *header);

static inline uint64_t
packed_bytes(const PackedHeader *header)
{
	return PACKED_HEADER_BYTES + layer_bytes(&header->layer);
}

static inline Window
packed_window(const Layer *layer, const HashInput *input)
{
	uint8_t mark[sizeof(SizedMark)];

	sized_layout.mark(&sized_layout, input, mark);
	return window_of(layer, mark);
}

/* Where in the value a window starts. */
static inline size_t
packed_offset(const Layer *layer, Window window)
{
	return PACKED_HEADER_BYTES + window_position(layer, window);
}

#define PART_VERSION 1

typedef struct ByteSpan
{
	const uint8_t *bytes;
	size_t length;
} ByteSpan;

typedef struct Part
{
	uint64_t export_id;
	uint64_t index; /* from 0 */
	uint64_t total;
	bool sealed;
	ByteSpan shape;
	ByteSpan definition; /* empty unless the layout is sized */
	ByteSpan cells;      /* of one chunk, less any zeros at its end */
} Part;

typedef enum PartStatus
{
	PART_OK,
	PART_FOREIGN, /* not a part at all */
	PART_UNKNOWN_VERSION,
	PART_DAMAGED
} PartStatus;

extern size_t part_bytes(const Part *part);
extern void part_write(const Part *part, uint8_t *bytes);

/* The spans point into "bytes". */
extern PartStatus part_parse(const uint8_t *bytes, size_t length, Part *part);

#endif
