/*
 * markset.h
 *	  Marks in the order in which they came, searchable, and undone from the end.
 */
#ifndef UTIL_MARKSET_H
#define UTIL_MARKSET_H

#include "bloom/sized.h"

/* What an entry of the log does.  A mark can have several entries. */
#define ENTRY_ADDS 0x01
#define ENTRY_REMOVES 0x02
#define ENTRY_VISIBLE 0x04 /* other transactions can find it, and wait for it */
#define ENTRY_HOLDS 0x08   /* no other transaction had a visible entry when it was made */
#define ENTRY_SEEN 0x10    /* the filter had the value already */

typedef enum MarkKind
{
	MARKS_ARE_BYTES,
	MARKS_ARE_HASHES, /* SizedMarks, which need no hashing to be indexed */
	MARKS_ARE_VALUES  /* ValueMarks, which point to their values */
} MarkKind;

typedef struct MarkSet
{
	MemoryContext context;
	int mark_bytes;
	MarkKind kind;

	/* The log.  Each array has an element for each entry. */
	uint8 *log;
	uint8 *flags;
	SizedMark *hashes;     /* only if the marks are values */
	struct Tally *tallies; /* only if "counts" */
	int length;
	int capacity;
	int most_entries; /* that there has ever been room for */
	int first;        /* searches leave out the entries before this one */
	int unchanged;    /* entries that neither add nor remove */
	bool counts;      /* repeats add up, and there can be removals */
	bool has_removals;

	struct ValuePage *last_page;
	size_t value_bytes;

	/* A hash index on the first "indexed" entries. */
	volatile uint32 *slots;
	uint32 slot_count;
	int indexed;

	/* The keys, flags and slots are not ours to resize or free.  See markset_share(). */
	bool is_shared;
} MarkSet;

static inline MarkKind
mark_kind(const Layout *layout)
{
	if (layout->marks_values)
		return MARKS_ARE_VALUES;
	return layout->is_sized ? MARKS_ARE_HASHES : MARKS_ARE_BYTES;
}

extern SizedMark mark_hash_bytes(MarkKind kind, int mark_bytes, const uint8 *mark);

static inline SizedMark
mark_hash(MarkKind kind, int mark_bytes, const uint8 *mark)
{
	SizedMark hash;

	if (kind != MARKS_ARE_HASHES)
		return mark_hash_bytes(kind, mark_bytes, mark);
	memcpy(&hash, mark, sizeof(hash));
	return hash;
}

static inline bool
hashes_equal(SizedMark a, SizedMark b)
{
	return a.low == b.low && a.high == b.high;
}

/* A set of plain bytes, unless it is then given a layout.  It keeps copies of values. */
extern void markset_init(MarkSet *set, MemoryContext context, int mark_bytes);
extern void markset_use_layout(MarkSet *set, const Layout *layout);

/* From now on, repeats add up and removals are allowed. */
extern void markset_start_counting(MarkSet *set);

/* Append an entry. */
extern void markset_append(MarkSet *set, const uint8 *mark, int flags);

/* Append an insert (+1) or, if the set counts, a removal (-1). */
static inline void
markset_add(MarkSet *set, const uint8 *mark, int change)
{
	markset_append(set, mark, change > 0 ? ENTRY_ADDS : ENTRY_REMOVES);
}

/* If the newest entry is this mark's and only holds it, make it add the mark, and return true. */
extern bool markset_add_to_newest(MarkSet *set, const uint8 *mark);

/* The set's size in marks.  Every 16 bytes of values that it holds count as one more mark. */
static inline int
markset_weight(const MarkSet *set)
{
	return set->length + (int) (set->value_bytes / 16);
}

/* Whether anyone has searched the set since it was last empty, or has recorded a removal. */
static inline bool
markset_is_searched(const MarkSet *set)
{
	return set->slots != NULL || set->has_removals;
}

typedef struct MarkChanges
{
	int flags; /* of all the mark's entries */
	int net;   /* inserts less removals; just 0 or 1 unless the set counts */
} MarkChanges;

extern MarkChanges markset_find(MarkSet *set, const uint8 *mark);

/* Start to load the memory that finding a mark with this hash will need. */
static inline void
markset_prefetch(const MarkSet *set, SizedMark hash)
{
	if (set->slots != NULL)
		__builtin_prefetch((const void *) &set->slots[hash.high & (set->slot_count - 1)]);
}

/* Keep the first "length" entries.  Neither of these can fail. */
extern void markset_truncate(MarkSet *set, int length);
extern void markset_clear(MarkSet *set);

/* The set's net effect.  The results are valid until the set, or the current context, changes. */
extern void markset_settle(MarkSet *set, Marks *inserts, Marks *removals);

/*
 * Searches by other backends.  They compare keys: the marks themselves, or the hashes of marks
 * that point into this backend's memory.
 */
static inline int
markset_key_bytes(const MarkSet *set)
{
	return set->kind == MARKS_ARE_VALUES ? (int) sizeof(SizedMark) : set->mark_bytes;
}

/* How many entries an index with this many slots takes. */
static inline int
markset_index_capacity(uint32 slot_count)
{
	return (int) (slot_count / 4 * 3);
}

extern SizedMark markset_hash_at(const MarkSet *set, int position);

/*
 * Move the keys, the flags and the index to the caller's memory, which is zeroed unless the set has
 * it already.  The caller sees to it that there is room for each later entry.  Cannot fail.
 */
extern void markset_share(MarkSet *set, uint8 *keys, uint8 *flags, uint32 *slots,
                          uint32 slot_count);

/* Another backend's shared set, to which that may append meanwhile. */
typedef struct SharedMarks
{
	const uint8 *keys;
	const uint8 *flags;
	const volatile uint32 *slots;
	uint32 slot_count;
} SharedMarks;

/* The position of an entry of this key that has all the given flags, or -1. */
extern int shared_marks_find(const SharedMarks *set, SizedMark hash, const void *key, int key_bytes,
                             int flags);

#endif
