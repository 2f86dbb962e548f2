/*
 * copy.h
 *	  Copies of a filter's cells, which spare a statement its round trips.
 */
#ifndef SHARED_COPY_H
#define SHARED_COPY_H

#include "filter/handle.h"
#include "shmem/layer_copy.h"

/* A statement's hold on the copies of a generation's layers.  An empty filter needs none. */
typedef struct Copy
{
	int layer_count;
	Layer *layers;
	LayerCopy *pins[MAX_LAYERS];
	const uint8 *bytes[MAX_LAYERS];
	int64 read_at_us; /* they have every write that had finished by then */
	MemoryContext context;
	MemoryContextCallback on_release;
} Copy;

/* How many bytes it would pay to read for a copy, and what copy_make() then found. */
typedef struct CopyBudget
{
	double bytes;         /* if only this statement uses it */
	double lasting_bytes; /* if it is likely to serve later ones too */

	bool would_last;
	double needed_bytes; /* if that was too much, and otherwise 0 */
} CopyBudget;

/* Finding that a copy is still good takes as long as reading this many bytes, and round trips. */
#define ROUND_TRIPS_PER_COPY 3
extern double copy_check_bytes(const StoreCall *call);

/*
 * Bring the copies of the generation's layers up to date, and hold them until copy_free(), or at
 * most to the end of the transaction.  Returns NULL if that is over the budget, if there is no
 * room, or if the layers changed meanwhile.  Progress is reported for the relation "table_id".
 */
extern Copy *copy_make(StoreCall *call, Oid table_id, CopyBudget *budget);

extern void copy_free(Copy *copy);

/* Set counts[i] to the times that mark i has been added, as far as the cells tell. */
extern void copy_fetch(const Copy *copy, const Layout *layout, Marks marks, int *counts);

/* Have parallel workers no longer take the copy as it is, since this statement has written. */
extern void copy_withdraw(const Copy *copy);

/*
 * Before a commit: hold the copy of a classic or keyed filter, if adding these marks is to keep it
 * good.  Otherwise returns NULL.
 */
extern Copy *copy_hold_for_write(const StoreCall *call, Marks marks);

/* After the commit, add the marks to Redis and to that copy, if there is one. */
extern void copy_write_through(StoreCall *call, const Copy *copy, Marks marks);

/* Free the copies of a filter that is being emptied or dropped. */
extern void shared_copy_discard(const Filter *filter);

#endif
