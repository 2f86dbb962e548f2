/*
 * markset.c
 *	  Marks in the order in which they came, searchable, and undone from the end.
 *
 * The log alone is enough for a bulk load, so the index is only brought up to
 * date when someone searches.  It uses linear probing and is always filled in
 * log order, which lets the latest entry be taken out by clearing its slot.
 */
#include "postgres.h"

#include "miscadmin.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "bloom/sized.h"
#include "util/markset.h"
#include "util/memory.h"

/*
 * An empty slot is 0.  Any other has a log position plus one in its low bits.  Its high
 * bits are a tag from the mark's hash, which saves most comparisons of marks.
 */
#define POSITION_BITS 27
#define POSITION_MASK ((UINT32_C(1) << POSITION_BITS) - 1)

#define PREFETCH_DISTANCE 16

/*
 * To grow an array of less than 32 MB, glibc may copy it, and so hold it twice.  A log that
 * passes SMALL_LOG_BYTES therefore goes straight to that size.  Untouched pages take no memory.
 */
#define SMALL_LOG_BYTES ((size_t) 2 * 1024 * 1024)
#define LARGE_LOG_BYTES ((size_t) 32 * 1024 * 1024)

typedef struct Tally
{
	int32 net;       /* this change; once indexed, the sum up to and including it */
	uint32 previous; /* what its slot held before */
} Tally;

#define MAX_PAGE_BYTES ((size_t) 1024 * 1024)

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
markset_hold_values(MarkSet *set)
{
	Assert(set->length == 0 && set->mark_bytes == sizeof(ValueMark));
	set->holds_values = true;
}

static inline const uint8 *
mark_at(const MarkSet *set, size_t position)
{
	return set->log + position * set->mark_bytes;
}

static void *
resize(MarkSet *set, void *array, size_t size)
{
	return array != NULL ? repalloc_huge(array, size) : MemoryContextAllocHuge(set->context, size);
}

/* Copy the value of the mark that is about to be logged, and log a mark of the copy. */
static pg_noinline void
log_value(MarkSet *set, ValueMark value)
{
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

static void
grow_log(MarkSet *set)
{
	int capacity = set->capacity + set->capacity / 4 + 16;

	if ((size_t) capacity * set->mark_bytes > SMALL_LOG_BYTES)
		capacity = Max(capacity, (int) (LARGE_LOG_BYTES / set->mark_bytes) + 1);
	set->log = resize(set, set->log, (size_t) capacity * set->mark_bytes);
	if (set->counts)
		set->tallies = resize(set, set->tallies, capacity * sizeof(Tally));
	set->capacity = capacity;
}

void
markset_add(MarkSet *set, const uint8 *mark, int change)
{
	if (set->length == set->capacity)
		grow_log(set);
	if (unlikely(set->holds_values))
		log_value(set, value_of_mark(mark));
	else if (set->mark_bytes == sizeof(SizedMark)) /* a constant length spares the call */
		memcpy(set->log + set->length * sizeof(SizedMark), mark, sizeof(SizedMark));
	else
		memcpy(set->log + (size_t) set->length * set->mark_bytes, mark, set->mark_bytes);
	if (set->counts)
		set->tallies[set->length].net = change;
	set->has_removals |= change < 0;
	set->length++;
}

/* The bytes by which a mark is told from others. */
static inline ValueMark
identity_of(const MarkSet *set, const uint8 *mark)
{
	return unlikely(set->holds_values) ? value_of_mark(mark)
	                                   : (ValueMark){(const char *) mark, set->mark_bytes};
}

static inline bool
is_mark_at(const MarkSet *set, size_t position, ValueMark identity)
{
	ValueMark other = identity_of(set, mark_at(set, position));

	return other.length == identity.length &&
	       memcmp(other.bytes, identity.bytes, other.length) == 0;
}

/* The mark's slot, or the empty one where it belongs. */
static inline uint32 *
find_slot(const MarkSet *set, const uint8 *mark, uint32 *tag)
{
	ValueMark identity = identity_of(set, mark);
	uint64 hash = XXH3_64bits(identity.bytes, identity.length);

	*tag = (uint32) (hash >> 32) & ~POSITION_MASK;
	for (;; hash++)
	{
		uint32 *slot = &set->slots[hash & (set->slot_count - 1)];

		if (*slot == 0 || ((*slot & ~POSITION_MASK) == *tag &&
		                   is_mark_at(set, (*slot & POSITION_MASK) - 1, identity)))
			return slot;
	}
}

void
markset_prefetch(const MarkSet *set, const uint8 *mark)
{
	ValueMark identity;

	if (set->slots == NULL)
		return;
	identity = identity_of(set, mark);
	__builtin_prefetch(
		&set->slots[XXH3_64bits(identity.bytes, identity.length) & (set->slot_count - 1)]);
}

static int
slot_net(const MarkSet *set, uint32 slot)
{
	if (slot == 0)
		return 0;
	return set->counts ? set->tallies[(slot & POSITION_MASK) - 1].net : 1;
}

static void
drop_index(MarkSet *set)
{
	while (set->counts && set->indexed > 0)
	{
		Tally *tally = &set->tallies[--set->indexed];

		tally->net -= slot_net(set, tally->previous);
	}
	if (set->slots != NULL)
		pfree(set->slots);
	set->slots = NULL;
	set->slot_count = 0;
	set->indexed = 0;
}

void
markset_start_counting(MarkSet *set)
{
	if (set->counts)
		return;
	drop_index(set);
	set->tallies = resize(set, NULL, set->capacity * sizeof(Tally));
	for (int i = 0; i < set->length; i++)
		set->tallies[i].net = 1;
	set->counts = true;
}

static void
update_index(MarkSet *set)
{
	if ((uint32) set->length > set->slot_count / 4 * 3)
	{
		uint32 slot_count = 64;

		while ((uint32) set->length > slot_count / 4 * 3)
			slot_count *= 2;
		drop_index(set);
		set->slots = memory_alloc_large(set->context, slot_count * sizeof(uint32), MCXT_ALLOC_ZERO);
		set->slot_count = slot_count;
	}
	for (; set->indexed < set->length; set->indexed++)
	{
		uint32 tag;
		uint32 *slot;

		CHECK_FOR_INTERRUPTS();
		if (set->indexed + PREFETCH_DISTANCE < set->length)
			markset_prefetch(set, mark_at(set, set->indexed + PREFETCH_DISTANCE));
		slot = find_slot(set, mark_at(set, set->indexed), &tag);
		if (set->counts)
		{
			set->tallies[set->indexed].net += slot_net(set, *slot);
			set->tallies[set->indexed].previous = *slot;
		}
		if (set->counts || *slot == 0)
			*slot = tag | (set->indexed + 1);
	}
}

int
markset_find(MarkSet *set, const uint8 *mark)
{
	uint32 tag;

	if (set->length == 0)
		return 0;
	update_index(set);
	return slot_net(set, *find_slot(set, mark, &tag));
}

void
markset_truncate(MarkSet *set, int length)
{
	if (length == 0)
		markset_clear(set);
	for (; set->indexed > length; set->indexed--)
	{
		uint32 tag;
		uint32 *slot = find_slot(set, mark_at(set, set->indexed - 1), &tag);

		if ((*slot & POSITION_MASK) == (uint32) set->indexed)
			*slot = set->counts ? set->tallies[set->indexed - 1].previous : 0;
	}
	truncate_values(set, length);
	set->length = length;
}

void
markset_clear(MarkSet *set)
{
	bool holds_values = set->holds_values;

	set->indexed = 0;
	drop_index(set);
	truncate_values(set, 0);
	if (set->log != NULL)
		pfree(set->log);
	if (set->tallies != NULL)
		pfree(set->tallies);
	markset_init(set, set->context, set->mark_bytes);
	set->holds_values = holds_values;
}

void
markset_settle(MarkSet *set, Marks *inserts, Marks *removals)
{
	MarkSet net[2];
	size_t index_bytes;

	*inserts = (Marks){set->log, set->length};
	*removals = (Marks){0};
	if (set->has_removals)
	{
		markset_init(&net[0], CurrentMemoryContext, set->mark_bytes);
		markset_init(&net[1], CurrentMemoryContext, set->mark_bytes);
		update_index(set);
		for (uint32 i = 0; i < set->slot_count; i++)
		{
			int sum = slot_net(set, set->slots[i]);

			for (int n = 0; n < abs(sum); n++)
				markset_add(&net[sum < 0], mark_at(set, (set->slots[i] & POSITION_MASK) - 1), 1);
		}
		*inserts = (Marks){net[0].log, net[0].length};
		*removals = (Marks){net[1].log, net[1].length};
	}

	/* Writing needs about as much memory as the index has. */
	index_bytes = set->slot_count * sizeof(uint32);
	drop_index(set);
	memory_released(index_bytes);
}
