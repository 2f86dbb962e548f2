/*
 * layout.h
 *	  What all layouts have in common: marks, layers and arrays of cells.
 */
#ifndef BLOOM_LAYOUT_H
#define BLOOM_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Both advance the pointer past the field. */
static inline void
put_field(uint8_t **next, uint64_t value, int bytes)
{
	while (bytes-- > 0)
		*(*next)++ = (uint8_t) (value >> (8 * bytes));
}

static inline uint64_t
take_field(const uint8_t **next, int bytes)
{
	uint64_t value = 0;

	while (bytes-- > 0)
		value = value << 8 | *(*next)++;
	return value;
}

/*
 * The one interface through which every layout maps values to cells.
 *
 * A value is hashed once, into a mark: a few bytes that stand in for it from
 * then on.  A filter is one or more layers, a layer is an array of equally
 * large blocks, and a block is a Redis string of cells.  In each layer a mark
 * names one block and some cells within it.
 *
 * This directory is plain C, with no PostgreSQL and no Redis in it.
 */

#define MAX_HASHES 64
#define MAX_MARK_BYTES (4 * (MAX_HASHES + 1))
#define MAX_VALUE_MARK_LENGTH (1024 * 1024)
#define CACHE_LINE_BYTES 64

/* Cells are bits or, in a counting filter, counters that stick at their maximum. */
#define COUNTER_BITS 4
#define COUNTER_MAX 15

typedef struct Layer
{
	uint64_t id; /* part of its blocks' key names; 0 for keys that the user named */
	uint32_t blocks;
	uint32_t block_bytes; /* of cells */
	int hashes;
	int cell_bits;

	/* The rest describes sized layers only. */
	int64_t slice; /* time slice, or 0 without a ttl */
	int level;     /* how often the filter had grown */
	uint32_t windows;
	int lines;        /* that a value takes, each in its own part of the window; 0 if scattered */
	int window_shift; /* log2 of the cells in a window, or in each such part */
	uint32_t limit;   /* a block is sealed once this many cells are set; 0 for never */
} Layer;

/* The key of a sized filter's hash.  Its first word is 0 in format 1, whose hash has none. */
typedef struct HashKey
{
	uint64_t words[2];
} HashKey;

static inline int
hash_key_format(HashKey key)
{
	return key.words[0] != 0 ? 2 : 1;
}

static inline bool
hash_keys_equal(HashKey a, HashKey b)
{
	return a.words[0] == b.words[0] && a.words[1] == b.words[1];
}

/* A processor that has one of these has those before it. */
typedef enum VectorWidth
{
	VECTOR_NONE,
	VECTOR_AVX2,
	VECTOR_AVX512
} VectorWidth;

/* The widest that this processor can run. */
static inline VectorWidth
vector_width(void)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2"))
		return __builtin_cpu_supports("avx512f") ? VECTOR_AVX512 : VECTOR_AVX2;
#endif
	return VECTOR_NONE;
}

typedef struct HashInput
{
	const char *bytes;
	size_t length;
	bool is_text; /* UTF-8, as opposed to arbitrary bytes */
} HashInput;

/* The mark of a layout that leaves the hashing to Redis.  It lasts only as long as the value. */
typedef struct ValueMark
{
	const char *bytes;
	size_t length;
} ValueMark;

/* Marks need not be aligned. */
static inline ValueMark
value_of_mark(const uint8_t *mark)
{
	ValueMark value;

	memcpy(&value, mark, sizeof(value));
	return value;
}

/* Marks end to end. */
typedef struct Marks
{
	const uint8_t *bytes;
	int count;
} Marks;

typedef enum MarkStatus
{
	MARK_OK,
	MARK_NEVER_SEEN, /* can be stored, but look-ups must deny it */
	MARK_TOO_LONG,   /* longer than MAX_VALUE_MARK_LENGTH */
	MARK_INVALID     /* the layout has no place for this value */
} MarkStatus;

typedef struct Layout Layout;

struct Layout
{
	int mark_bytes;
	int best_hash;     /* the cell most likely to expose an absent value */
	bool marks_values; /* its marks are ValueMarks, and it has no cells to locate or probe */
	bool is_sized;     /* its marks are SizedMarks, hashed with... */
	HashKey key;

	MarkStatus (*mark)(const Layout *layout, const HashInput *input, uint8_t *mark);

	/* If not NULL, a quicker way to do layout_mark_many(). */
	int (*mark_many)(const Layout *layout, const HashInput *inputs, int count, uint8_t *marks);

	/* Return the mark's block, and fill in its layer->hashes cell numbers. */
	uint32_t (*locate)(const Layout *layout, const Layer *layer, const uint8_t *mark,
	                   uint32_t *cells);

	/* Add to counts[i] the lowest cell of mark i, given the layer's blocks end to end. */
	void (*probe)(const Layout *layout, const Layer *layer, const uint8_t *bytes,
	              const uint8_t *marks, int count, int *counts);
};

/*
 * Write marks end to end, up to the first input that has no bytes pointer or
 * whose status would not be MARK_OK.  Returns how many were written.
 */
static inline int
layout_mark_many(const Layout *layout, const HashInput *inputs, int count, uint8_t *marks)
{
	int done = 0;

	if (layout->mark_many != NULL)
		return layout->mark_many(layout, inputs, count, marks);
	while (done < count && inputs[done].bytes != NULL &&
	       layout->mark(layout, &inputs[done], marks + (size_t) done * layout->mark_bytes) ==
	           MARK_OK)
		done++;
	return done;
}

/* A probe method for bit layouts whose cells lie anywhere in the block. */
extern void probe_scattered(const Layout *layout, const Layer *layer, const uint8_t *bytes,
                            const uint8_t *marks, int count, int *counts);

static inline uint64_t
layer_bytes(const Layer *layer)
{
	return (uint64_t) layer->blocks * layer->block_bytes;
}

/* Cells are numbered as Redis numbers them: from the high end of the first byte. */
static inline int
cell_get(const uint8_t *bytes, uint32_t cell, int cell_bits)
{
	if (cell_bits == 1)
		return (bytes[cell / 8] >> (~cell % 8)) & 1;
	return (bytes[cell / 2] >> (~cell % 2 * COUNTER_BITS)) & COUNTER_MAX;
}

/* Raise a cell by one unless it is at its maximum.  Returns whether it was zero. */
static inline bool
cell_raise(uint8_t *bytes, uint32_t cell, int cell_bits)
{
	int old = cell_get(bytes, cell, cell_bits);

	if (cell_bits == 1)
		bytes[cell / 8] |= 1 << (~cell % 8);
	else if (old < COUNTER_MAX)
		bytes[cell / 2] += 1 << (~cell % 2 * COUNTER_BITS);
	return old == 0;
}

/* Merge "from" into "into": bits are ORed and counters added. */
extern void cells_union(uint8_t *into, const uint8_t *from, size_t length, int cell_bits);

/* The number of cells that are not zero. */
extern uint64_t cells_in_use(const uint8_t *bytes, size_t length, int cell_bits);

#endif
