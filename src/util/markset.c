/*
 * markset.c
 *	  Marks in the order in which they came, searchable, and undone from the end.
 *
 * The log alone is enough for a bulk load, so the index is only brought up to date when someone
 * searches.  It uses linear probing and is always filled in log order, which lets the latest entry
 * be taken out by clearing its slot.  An empty slot is 0.  Any other has a position plus one in its
 * low bits, and above that a tag from the mark's hash, which saves most comparisons of marks.
 *
 * A load may bring one value a million times, and a slot for each would make searches crawl.  So a
 * mark's invisible entries share a slot: it names the first of them or, if the set counts, the
 * latest, whose tally sums them up.
 */
#include "postgres.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "miscadmin.h"
#include "port/atomics.h"

#include "util/markset.h"
#include "util/memory.h"

#define FIRST_SLOTS 64
#define PREFETCH_DISTANCE 16

/*
 * To grow an array of less than 32 MB, glibc may copy it, and so hold it twice.  A log that
 * passes SMALL_LOG_BYTES therefore goes straight to that size.  Untouched pages take no memory.
 */
#define SMALL_LOG_BYTES ((size_t) 2 * 1024 * 1024)
#define LARGE_LOG_BYTES ((size_t) 32 * 1024 * 1024)

#define MAX_PAGE_BYTES ((size_t) 1024 * 1024)

typedef struct Tally
{
	int32 net;       /* of this entry, and those whose slot it has taken over */
	uint32 previous; /* what its slot held before */
} Tally;

/* Values end to end.  Pages never move, unlike the log that points into them. */
typedef struct ValuePage
{
	struct ValuePage *previous;
	int first_mark;
	size_t size;
	size_t used;
	char bytes[FLEXIBLE_ARRAY_MEMBER];
} ValuePage;

void
markset_init(MarkSet *set, MemoryContext context, int mark_bytes)
{
	*set = (MarkSet){.context = context, .mark_bytes = mark_bytes};
}

void
markset_use_layout(MarkSet *set, const Layout *layout)
{
	Assert(set->capacity == 0 && set->mark_bytes == layout->mark_bytes);
	set->kind = mark_kind(layout);
}

SizedMark
mark_hash_bytes(MarkKind kind, int mark_bytes, const uint8 *mark)
{
	ValueMark bytes = kind == MARKS_ARE_VALUES ? value_of_mark(mark)
	                                           : (ValueMark){(const char *) mark, mark_bytes};
	XXH128_hash_t hash = XXH3_128bits(bytes.bytes, bytes.length);

	return (SizedMark){hash.low64, hash.high64};
}

static inline const uint8 *
mark_at(const MarkSet *set, size_t position)
{
	return set->log + position * set->mark_bytes;
}

static inline SizedMark
hash_at(const MarkSet *set, int position)
{
	if (unlikely(set->kind == MARKS_ARE_VALUES))
		return set->hashes[position];
	return mark_hash(set->kind, set->mark_bytes, mark_at(set, position));
}

SizedMark
markset_hash_at(const MarkSet *set, int position)
{
	return hash_at(set, position);
}

static inline bool
is_mark_at(const MarkSet *set, int position, const uint8 *mark)
{
	ValueMark ours;
	ValueMark theirs;

	/* A constant length spares the call. */
	if (likely(set->kind != MARKS_ARE_VALUES && set->mark_bytes == sizeof(SizedMark)))
		return memcmp(set->log + position * sizeof(SizedMark), mark, sizeof(SizedMark)) == 0;
	if (set->kind == MARKS_ARE_BYTES)
		return memcmp(mark_at(set, position), mark, set->mark_bytes) == 0;
	ours = value_of_mark(mark_at(set, position));
	theirs = value_of_mark(mark);
	return ours.length == theirs.length && memcmp(ours.bytes, theirs.bytes, ours.length) == 0;
}

static inline int
change_of(int flags)
{
	return (flags & ENTRY_ADDS) ? 1 : (flags & ENTRY_REMOVES) ? -1 : 0;
}

/* ----
 * The index
 * ----
 */

/* A walk over the slots that may be a mark's. */
typedef struct SlotWalk
{
	const volatile uint32 *slots;
	uint32 mask;
	uint32 tag;
	uint32 slot; /* the one last looked at */
} SlotWalk;

static inline SlotWalk
walk_begin(const volatile uint32 *slots, uint32 slot_count, SizedMark hash)
{
	uint32 mask = slot_count - 1;

	return (SlotWalk){slots, mask, (uint32) hash.low & ~mask, (uint32) hash.high - 1};
}

/* The position in the next slot that has the tag, or -1 on reaching an empty slot. */
static inline int
walk_next(SlotWalk *walk)
{
	for (;;)
	{
		uint32 content = walk->slots[walk->slot = (walk->slot + 1) & walk->mask];

		if (content == 0 || (content & ~walk->mask) == walk->tag)
			return (int) (content & walk->mask) - 1;
	}
}

/* The entry may be in the index already, if the set has just begun to count. */
static pg_attribute_always_inline void
index_entry(MarkSet *set, int position)
{
	SlotWalk walk = walk_begin(set->slots, set->slot_count, hash_at(set, position));
	int flags = set->flags[position];
	int other;

	while ((other = walk_next(&walk)) >= 0 && other != position)
	{
		if (((flags | set->flags[other]) & ENTRY_VISIBLE) == 0 && other >= set->first &&
		    position >= set->first && is_mark_at(set, other, mark_at(set, position)))
			break;
	}
	if (unlikely(set->counts))
	{
		set->tallies[position] = (Tally){change_of(flags), 0};
		if (other >= 0 && other != position)
			set->tallies[position] =
				(Tally){change_of(flags) + set->tallies[other].net, set->slots[walk.slot]};
	}
	if (other < 0 || set->counts)
		set->slots[walk.slot] = walk.tag | (position + 1);
}

static void
index_entries(MarkSet *set, int end)
{
	for (; set->indexed < end; set->indexed++)
	{
		if (set->indexed + PREFETCH_DISTANCE < set->length)
			markset_prefetch(set, hash_at(set, set->indexed + PREFETCH_DISTANCE));
		index_entry(set, set->indexed);
	}
}

static void
drop_index(MarkSet *set)
{
	if (set->slots != NULL && !set->is_shared)
		pfree((void *) set->slots);
	set->slots = NULL;
	set->slot_count = 0;
	set->indexed = 0;
}

static pg_noinline void
update_index(MarkSet *set)
{
	if (set->length > markset_index_capacity(set->slot_count))
	{
		uint32 slot_count = FIRST_SLOTS;

		while (set->length > markset_index_capacity(slot_count))
			slot_count *= 2;
		drop_index(set);
		set->slots = memory_alloc_large(set->context, slot_count * sizeof(uint32), MCXT_ALLOC_ZERO);
		set->slot_count = slot_count;
	}
	while (set->indexed < set->length)
	{
		CHECK_FOR_INTERRUPTS();
		index_entries(set, Min(set->length, set->indexed + 4096));
	}
}

MarkChanges
markset_find(MarkSet *set, const uint8 *mark)
{
	MarkChanges found = {0};
	SlotWalk walk;
	int position;

	if (set->length == 0)
		return found;
	if (set->indexed < set->length)
		update_index(set);
	walk = walk_begin(set->slots, set->slot_count, mark_hash(set->kind, set->mark_bytes, mark));
	while ((position = walk_next(&walk)) >= 0)
	{
		if (position < set->first || !is_mark_at(set, position, mark))
			continue;
		found.flags |= set->flags[position];
		found.net = set->counts ? found.net + set->tallies[position].net : change_of(found.flags);
	}
	return found;
}

int
shared_marks_find(const SharedMarks *set, SizedMark hash, const void *key, int key_bytes, int flags)
{
	SlotWalk walk = walk_begin(set->slots, set->slot_count, hash);
	int position;

	while ((position = walk_next(&walk)) >= 0)
	{
		pg_read_barrier();
		if ((set->flags[position] & flags) == flags &&
		    memcmp(set->keys + (size_t) position * key_bytes, key, key_bytes) == 0)
			break;
	}
	return position;
}

/* ----
 * The log
 * ----
 */

static void *
resize(MarkSet *set, void *array, size_t size)
{
	return array != NULL ? repalloc_huge(array, size) : MemoryContextAllocHuge(set->context, size);
}

static pg_noinline void
grow_log(MarkSet *set)
{
	size_t capacity = set->capacity + set->capacity / 4 + 16;

	if (capacity * set->mark_bytes > SMALL_LOG_BYTES)
		capacity = Max(capacity, LARGE_LOG_BYTES / set->mark_bytes + 1);
	if (!set->is_shared || set->kind == MARKS_ARE_VALUES)
		set->log = resize(set, set->log, capacity * set->mark_bytes);
	if (!set->is_shared && set->kind == MARKS_ARE_VALUES)
		set->hashes = resize(set, set->hashes, capacity * sizeof(SizedMark));
	if (!set->is_shared)
		set->flags = resize(set, set->flags, capacity);
	if (set->counts)
		set->tallies = resize(set, set->tallies, capacity * sizeof(Tally));
	set->capacity = (int) capacity;
	set->most_entries = Max(set->most_entries, set->capacity);
}

/* Copy the value of the mark that is about to be logged, and log a mark of the copy. */
static pg_noinline void
log_value(MarkSet *set, const uint8 *mark)
{
	ValueMark value = value_of_mark(mark);
	ValuePage *page = set->last_page;

	if (page == NULL || page->size - page->used < value.length)
	{
		size_t size = Max(value.length, Min(set->value_bytes, MAX_PAGE_BYTES));

		page = MemoryContextAlloc(set->context, offsetof(ValuePage, bytes) + size);
		page->previous = set->last_page;
		page->first_mark = set->length;
		page->size = size;
		page->used = 0;
		set->last_page = page;
	}
	set->hashes[set->length] = mark_hash(MARKS_ARE_VALUES, set->mark_bytes, mark);
	value.bytes = memcpy(page->bytes + page->used, value.bytes, value.length);
	page->used += value.length;
	set->value_bytes += value.length;
	memcpy(set->log + set->length * sizeof(ValueMark), &value, sizeof(value));
}

/* Free the values of all but the first "length" marks. */
static void
truncate_values(MarkSet *set, int length)
{
	ValuePage *page;

	while ((page = set->last_page) != NULL && page->first_mark >= length)
	{
		set->last_page = page->previous;
		set->value_bytes -= page->used;
		pfree(page);
	}
	if (page != NULL)
	{
		ValueMark last = value_of_mark(mark_at(set, length - 1));
		size_t used = last.bytes + last.length - page->bytes;

		set->value_bytes -= page->used - used;
		page->used = used;
	}
}

void
markset_append(MarkSet *set, const uint8 *mark, int flags)
{
	if (unlikely(set->length >= set->capacity))
		grow_log(set);
	if (unlikely(set->kind == MARKS_ARE_VALUES))
		log_value(set, mark);
	else if (set->mark_bytes == sizeof(SizedMark)) /* a constant length spares the call */
		memcpy(set->log + set->length * sizeof(SizedMark), mark, sizeof(SizedMark));
	else
		memcpy(set->log + (size_t) set->length * set->mark_bytes, mark, set->mark_bytes);
	set->flags[set->length++] = (uint8) flags;
	set->has_removals |= (flags & ENTRY_REMOVES) != 0;
	set->unchanged += (flags & (ENTRY_ADDS | ENTRY_REMOVES)) == 0;

	/* A set that is being searched stays indexed, which other backends rely on if it is shared. */
	if (set->indexed == set->length - 1 && set->length <= markset_index_capacity(set->slot_count))
	{
		pg_write_barrier();
		index_entry(set, set->indexed++);
	}
}

bool
markset_add_to_newest(MarkSet *set, const uint8 *mark)
{
	int newest = set->length - 1;

	if (newest < set->first || change_of(set->flags[newest]) != 0 || !is_mark_at(set, newest, mark))
		return false;
	set->flags[newest] |= ENTRY_ADDS;
	set->unchanged--;
	if (set->counts)
		set->tallies[newest].net = 1;
	return true;
}

void
markset_start_counting(MarkSet *set)
{
	int indexed = set->indexed;

	if (set->counts)
		return;
	set->tallies = resize(set, NULL, set->capacity * sizeof(Tally));
	set->counts = true;
	set->indexed = 0;
	index_entries(set, indexed);
}

static uint8 *
move_array(const MarkSet *set, void *from, uint8 *to, size_t element_bytes)
{
	if (from != NULL && from != to)
		memcpy(to, from, set->length * element_bytes);
	if (from != NULL && !set->is_shared)
		pfree(from);
	return to;
}

void
markset_share(MarkSet *set, uint8 *keys, uint8 *flags, uint32 *slots, uint32 slot_count)
{
	Assert(set->length <= markset_index_capacity(slot_count));
	drop_index(set);
	if (set->kind == MARKS_ARE_VALUES)
		set->hashes = (SizedMark *) move_array(set, set->hashes, keys, sizeof(SizedMark));
	else
		set->log = move_array(set, set->log, keys, set->mark_bytes);
	set->flags = move_array(set, set->flags, flags, 1);
	set->is_shared = true;
	set->slots = slots;
	set->slot_count = slot_count;
	index_entries(set, set->length);
}

void
markset_truncate(MarkSet *set, int length)
{
	if (length == 0 && !set->is_shared)
		markset_clear(set);
	for (; set->indexed > length; set->indexed--)
	{
		int newest = set->indexed - 1;
		SlotWalk walk = walk_begin(set->slots, set->slot_count, hash_at(set, newest));
		int position;

		while ((position = walk_next(&walk)) >= 0 && position != newest)
			;
		if (position == newest)
			set->slots[walk.slot] = set->counts ? set->tallies[newest].previous : 0;
	}
	for (int position = length; set->unchanged > 0 && position < set->length; position++)
		set->unchanged -= change_of(set->flags[position]) == 0;
	truncate_values(set, length);
	set->length = length;
}

void
markset_clear(MarkSet *set)
{
	bool owns_log = !set->is_shared || set->kind == MARKS_ARE_VALUES;
	void *arrays[] = {owns_log ? set->log : NULL, set->is_shared ? NULL : set->hashes,
	                  set->is_shared ? NULL : set->flags, set->tallies};

	drop_index(set);
	truncate_values(set, 0);
	for (size_t i = 0; i < lengthof(arrays); i++)
	{
		if (arrays[i] != NULL)
			pfree(arrays[i]);
	}
	*set = (MarkSet){.context = set->context,
	                 .mark_bytes = set->mark_bytes,
	                 .kind = set->kind,
	                 .most_entries = set->most_entries};
}

/* Append each mark to net[0] as often as it is inserted on balance, or to net[1] if removed. */
static void
sum_up(MarkSet *set, MarkSet *net)
{
	for (int position = 0; position < set->length; position++)
	{
		const uint8 *mark = mark_at(set, position);
		int sum = markset_find(set, mark).net;

		if (sum == 0 || markset_find(&net[sum < 0], mark).flags != 0)
			continue;
		for (int n = 0; n < abs(sum); n++)
			markset_add(&net[sum < 0], mark, 1);
	}
	drop_index(&net[0]);
	drop_index(&net[1]);
}

void
markset_settle(MarkSet *set, Marks *inserts, Marks *removals)
{
	size_t index_bytes;
	MarkSet net[2];

	markset_init(&net[0], CurrentMemoryContext, set->mark_bytes);
	markset_init(&net[1], CurrentMemoryContext, set->mark_bytes);
	if (set->has_removals)
		sum_up(set, net);
	for (int i = 0; !set->has_removals && set->unchanged > 0 && i < set->length; i++)
	{
		if (set->flags[i] & ENTRY_ADDS)
			markset_add(&net[0], mark_at(set, i), 1);
	}
	*inserts = set->has_removals || set->unchanged > 0 ? (Marks){net[0].log, net[0].length}
	                                                   : (Marks){set->log, set->length};
	*removals = (Marks){net[1].log, net[1].length};

	/* Writing needs about as much memory as the index has. */
	if (set->is_shared)
		return;
	index_bytes = set->slot_count * sizeof(uint32);
	drop_index(set);
	memory_released(index_bytes);
}
