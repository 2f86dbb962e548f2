/*
 * changes.h
 *	  The inserts and removals that a transaction has made, kept until it ends.
 */
#ifndef SHARED_CHANGES_H
#define SHARED_CHANGES_H

#include "filter/handle.h"
#include "pending/pending.h"

typedef enum ChangesState
{
	CHANGES_OPEN,    /* the transaction can still add to them */
	CHANGES_SETTLED, /* it is committing, and "inserts" and "removals" are set */
	CHANGES_CHECKED  /* Redis has said that it would take the inserts */
} ChangesState;

/* What one role has done to one generation through one table. */
typedef struct Changes
{
	const Handle *handle; /* whose login takes them to Redis */
	Generation *generation;
	struct Changes *next; /* other changes to the same generation */
	ChangesState state;

	Pending pending;

	/* Earlier inserts into a draft, which no savepoint can undo and no look-up has needed yet. */
	Spill *spill;
	bool spill_in_doubt; /* writing it has begun */

	/* The net effect of the marks. */
	Marks inserts;
	Marks removals; /* those still to be made */
	struct Staged *staged;
	List *seen_layers; /* what the store read when it checked the inserts, or NIL */
	struct Copy *copy; /* that they are to be written through, or NULL */

	/* For an abort: the removals that Redis has made, and how many more it may have. */
	MarkSet removed;
	int removals_in_doubt;
} Changes;

/* The handle's changes, for the current subtransaction to add to. */
extern Changes *changes_open(const Handle *handle);

/* Record an insert (+1) or a removal (-1). */
extern void changes_add(Changes *changes, const uint8 *mark, int change);

/* The markset_weight() of all roles' changes to the generation that the transaction sees. */
static inline int
changes_waiting(const Filter *filter)
{
	int count = 0;

	for (const Changes *changes = filter->changes; changes != NULL; changes = changes->next)
		count += markset_weight(&changes->pending.marks);
	return count;
}

/* The number of marks in such changes, for all filters. */
extern int64 changes_waiting_total(void);

/* Those changes to a mark.  Unless the filter counts, only the sign of their sum has a meaning. */
static inline MarkChanges
changes_find(const Filter *filter, const uint8 *mark)
{
	MarkChanges sum = {0};

	for (Changes *changes = filter->changes; changes != NULL; changes = changes->next)
	{
		MarkChanges found;

		/* Marks can be logged before the definition has been read, so only now do we know. */
		if (filter->generation->definition.shape.counting && changes->pending.marks.length > 0)
			markset_start_counting(&changes->pending.marks);
		found = markset_find(&changes->pending.marks, mark);
		sum = (MarkChanges){sum.flags | found.flags, sum.net + found.net};
	}
	return sum;
}

/* Start to load the memory that changes_find() will need for this mark. */
static inline void
changes_prefetch(const Filter *filter, const uint8 *mark)
{
	if (filter->changes != NULL)
		in_flight_prefetch(&filter->changes->pending.in_flight, mark);
}

/* Set "inserts" and "removals", in the current memory context. */
extern void changes_settle(Changes *changes);

/* This cannot fail. */
extern void changes_end_transaction(void);

/* All of the transaction's changes, visible or not. */
extern List *changes_list(void);

/* Whether these are changes to the generation that the transaction sees. */
static inline bool
changes_are_visible(const Changes *changes)
{
	return changes->generation == changes->handle->filter->generation;
}

/* Hold the lock of each counting filter that these changes write to, until the transaction ends. */
extern void counting_lock_hold(List *all_changes);

/*
 * Wait until the marks of all rows that are visible now have reached Redis.
 * Returns false, at once, if no transaction has ended since the last wait.
 */
extern bool counting_lock_await(Filter *filter);

#endif
