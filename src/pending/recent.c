/*
 * recent.c
 *	  When this server's transactions last changed each value of a shared filter.
 *
 * A statement reads answers ahead, or copies a whole filter.  Another transaction then commits a
 * value and lets go of it, and the statement's "absent" would make a second winner.  Reading all
 * answers again after every commit would cost a busy server a round trip for each row.  So a
 * commit notes the time in two slots that its value's hash picks, and an answer is read again only
 * if both of its slots are later than it is.  A collision costs a fetch, and never an answer.
 *
 * Times only ever rise, and need no lock.  A reader of a copy takes the time, finds the slots
 * clear, and from then on dates its answer by that time.  It may have looked between a commit's
 * reading of the clock and its note, so each commit makes its notes a second time.
 */
#include "postgres.h"

#include "pending/recent.h"
#include "util/clock.h"

#define FILTER_SLOTS 4096
#define VALUE_SLOTS (256 * 1024)

/* Noting more values than this would leave too few slots alone to be worth its time. */
#define MAX_NOTED 32768

#define PASSES 2

/* Values whose slots are loaded together. */
#define PREFETCH_GROUP 64

typedef struct RecentChanges
{
	pg_atomic_uint64 values[VALUE_SLOTS];
	FilterActivity filters[FILTER_SLOTS];
} RecentChanges;

static RecentChanges *recent;

static void
initialize(void *area)
{
	RecentChanges *created = area;

	for (int slot = 0; slot < VALUE_SLOTS; slot++)
		pg_atomic_init_u64(&created->values[slot], 0);
	for (int slot = 0; slot < FILTER_SLOTS; slot++)
	{
		pg_atomic_init_u32(&created->filters[slot].committing, 0);
		pg_atomic_init_u64(&created->filters[slot].changed_at_us, 0);
		pg_atomic_init_u64(&created->filters[slot].all_changed_at_us, 0);
	}
}

FilterActivity *
recent_activity(FilterTag filter)
{
	if (unlikely(recent == NULL))
		recent = area_get(AREA_RECENT_CHANGES, sizeof(RecentChanges), initialize);
	return &recent->filters[filter % FILTER_SLOTS];
}

/* A value's first or second slot.  A reader rarely needs the second. */
static inline pg_atomic_uint64 *
value_slot(FilterTag filter, SizedMark hash, int which)
{
	return &recent->values[((hash.low + filter) >> which * 32) % VALUE_SLOTS];
}

static inline void
advance(pg_atomic_uint64 *time, int64 now_us)
{
	uint64 old = pg_atomic_read_u64(time);

	while (old < (uint64) now_us && !pg_atomic_compare_exchange_u64(time, &old, now_us))
		;
}

void
recent_note_marks(FilterTag filter, MarkKind kind, int mark_bytes, Marks marks)
{
	if (marks.count > MAX_NOTED)
	{
		recent_note_all(filter);
		return;
	}
	for (int pass = 0; pass < PASSES; pass++)
	{
		int64 now_us = clock_us();

		for (int i = 0; i < marks.count; i++)
		{
			SizedMark hash = mark_hash(kind, mark_bytes, marks.bytes + (size_t) i * mark_bytes);

			advance(value_slot(filter, hash, 0), now_us);
			advance(value_slot(filter, hash, 1), now_us);
		}
		advance(&recent_activity(filter)->changed_at_us, now_us);
	}
}

void
recent_note_all(FilterTag filter)
{
	for (int pass = 0; pass < PASSES; pass++)
	{
		int64 now_us = clock_us();

		advance(&recent_activity(filter)->all_changed_at_us, now_us);
		advance(&recent_activity(filter)->changed_at_us, now_us);
	}
}

static inline bool
slots_changed_since(FilterTag filter, SizedMark hash, int64 time_us)
{
	return (int64) pg_atomic_read_u64(value_slot(filter, hash, 0)) >= time_us &&
	       (int64) pg_atomic_read_u64(value_slot(filter, hash, 1)) >= time_us;
}

bool
recent_value_since(FilterTag filter, const Layout *layout, const uint8 *mark, int64 time_us)
{
	SizedMark hash = mark_hash(mark_kind(layout), layout->mark_bytes, mark);

	return recent_all_since(recent_activity(filter), time_us) ||
	       slots_changed_since(filter, hash, time_us);
}

int
recent_values_since(FilterTag filter, const Layout *layout, const uint8 *marks, int *positions,
                    int count, int64 time_us)
{
	MarkKind kind = mark_kind(layout);
	size_t mark_bytes = layout->mark_bytes;
	int kept = 0;

	if (recent_all_since(recent_activity(filter), time_us))
		return count;
	for (int first = 0; first < count; first += PREFETCH_GROUP)
	{
		int size = Min(PREFETCH_GROUP, count - first);
		SizedMark hashes[PREFETCH_GROUP];

		for (int i = 0; i < size; i++)
		{
			hashes[i] =
				mark_hash(kind, (int) mark_bytes, marks + positions[first + i] * mark_bytes);
			__builtin_prefetch(value_slot(filter, hashes[i], 0));
		}
		for (int i = 0; i < size; i++)
		{
			if (slots_changed_since(filter, hashes[i], time_us))
				positions[kept++] = positions[first + i];
		}
	}
	return kept;
}
