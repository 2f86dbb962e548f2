/*
 * copy.h
 *	  Copies of a filter's cells, which spare a statement its round trips.
 */
#ifndef SHARED_COPY_H
#define SHARED_COPY_H

#include "filter/handle.h"
#include "shmem/layer_copy.h"

/* The pinned copies of a generation's layers. */
typedef struct SharedCopy
{
	int layer_count;
	const Layer *layers;
	LayerCopy *copies[MAX_LAYERS];
	int64 read_at_us;   /* they hold all that Redis did then */
	double stale_bytes; /* how much had to be read, or would have had to */
} SharedCopy;

/* Whether the generation that the transaction sees could have a copy that outlasts statements. */
extern bool shared_copy_can_be_kept(const Filter *filter);

/* Pin the filter's kept copies until the transaction ends, so that its commit can add to them. */
extern void shared_copy_prepare_write(const Filter *filter);

/* Give up those pins.  This cannot fail. */
extern void shared_copy_end_transaction(void);

/* Add marks that a layer in Redis now holds to its kept copy, if this backend has that pinned. */
extern void shared_copy_note_write(void *filter, const Layer *layer, Marks marks,
                                   const uint32 *positions, int count);

/* Free the kept copies of a filter that is being emptied or dropped. */
extern void shared_copy_discard(const Filter *filter);

typedef struct Copy
{
	MemoryContext context;
	size_t own_bytes; /* in this backend's memory */
	int layer_count;
	Layer *layers;
	uint8 **bytes; /* of each layer */
	int64 read_at_us;
	SharedCopy shared; /* has no layers if the copy is the backend's own */
	MemoryContextCallback on_release;
} Copy;

/* Whether bloomredis.cache_size leaves room for this many more bytes of copies. */
extern bool copy_fits(double bytes);

/* About how many bytes copy_make() would read, if the copies in shared memory are up to date. */
extern double copy_least_bytes(const Filter *filter);

/*
 * Make a copy of the generation's layers, which lasts until copy_free() and at
 * most to the end of the transaction.  If that takes more than "most_bytes" of
 * reading, returns NULL and sets *needed_bytes.  Returns NULL and leaves that alone
 * if there is no room, or if the layers changed meanwhile.
 */
extern Copy *copy_make(StoreCall *call, const Filter *filter, double most_bytes,
                       double *needed_bytes);

extern void copy_free(Copy *copy);

/* Set counts[i] to the times that mark i has been added, as far as the cells tell. */
extern void copy_fetch(const Copy *copy, const Layout *layout, Marks marks, int *counts);

/* Add a claim's mark to the layer with this id.  Returns false if that cannot be done. */
extern bool copy_add(Copy *copy, const Layout *layout, uint64 layer_id, const uint8 *mark);

#endif
