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

/* Whether any session can bring a copy up to date by reading just the blocks that have changed. */
extern bool copy_has_versions(const StoreCall *call);

/* About how many bytes copy_make() would read, if nobody has written to the filter lately. */
extern double copy_least_bytes(const StoreCall *call);

/*
 * Bring the copies of the generation's layers up to date, and hold them until copy_free(), or at
 * most to the end of the transaction.  If that takes more than "most_bytes" of reading, returns
 * NULL and sets *needed_bytes.  Returns NULL and leaves that alone if there is no room, or if the
 * layers changed meanwhile.  Progress is reported for the relation "table_id".
 */
extern Copy *copy_make(StoreCall *call, Oid table_id, double most_bytes, double *needed_bytes);

extern void copy_free(Copy *copy);

/* Set counts[i] to the times that mark i has been added, as far as the cells tell. */
extern void copy_fetch(const Copy *copy, const Layout *layout, Marks marks, int *counts);

/* Have parallel workers no longer take the copy as it is, since this statement has written. */
extern void copy_withdraw(const Copy *copy);

/* Free the copies of a filter that is being emptied or dropped. */
extern void shared_copy_discard(const Filter *filter);

#endif
