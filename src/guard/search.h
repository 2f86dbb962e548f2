/*
 * search.h
 *	  Looking a key up in the rows of a guarded table, for exact guards.
 */
#ifndef GUARD_SEARCH_H
#define GUARD_SEARCH_H

#include "guard/definition.h"
#include "guard/key.h"

typedef enum SearchResult
{
	SEARCH_ABSENT,
	SEARCH_FOUND,
	SEARCH_FOUND_INVISIBLE /* in a row that is too new for the transaction's snapshot */
} SearchResult;

/*
 * Whether any partition has a row with the key that is committed or this
 * transaction's own, whatever the isolation level and row security.  Waits for
 * a transaction that is deleting or updating such a row.
 *
 * "self" is a row of guard->table_id that does not count, or NULL.  "hints" is the guard's filter
 * if it has hints, and otherwise NULL.
 */
extern SearchResult search_table(const Guard *guard, const RowKey *key, ItemPointer self,
                                 const Handle *hints);

/* A value for the filter that says which partition has a key. */
typedef struct Hint
{
	uint32 key[2];
	uint32 partition;
} Hint;

/* Whether the guard has partitions enough to be worth a hint for each row. */
extern bool guard_uses_hints(const Guard *guard);

extern uint32 hint_for_partition(Oid table_id);
extern Hint hint_make(const RowKey *key, uint32 partition);

static inline HashInput
hint_input(const Hint *hint)
{
	return (HashInput){(const char *) hint, sizeof(Hint), false};
}

#endif
