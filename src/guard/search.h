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
 * "self" is a row of guard->table_id that does not count, or NULL.
 */
extern SearchResult search_table(const Guard *guard, const RowKey *key, ItemPointer self);

#endif
