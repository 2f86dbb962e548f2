/*
 * owned_filter.h
 *	  An owned filter as one backend knows it.
 */
#ifndef OWNED_OWNED_FILTER_H
#define OWNED_OWNED_FILTER_H

#include "miscadmin.h"
#include "storage/lock.h"

#include "owned/mirror.h"
#include "shmem/counters.h"

/*
 * The heavyweight locks that an owned filter has besides those on its two tables.
 *
 * They are advisory locks, the only kind that a standby grants exclusively, in a key space that
 * SQL cannot name.  All end with the (sub)transaction at the latest.
 */

typedef enum OwnedLock
{
	/* Held briefly to replace or load the mirror, or to change its layers. */
	OWNED_LOCK_MIRROR = 0x6201,

	/* Held by a checkpoint. */
	OWNED_LOCK_CHECKPOINT,

	/* Held by a rebuild, and shared by whoever keeps a value's hash out of the journal. */
	OWNED_LOCK_REBUILD,

	/* Held by whoever writes the published copy. */
	OWNED_LOCK_PUBLISH,

	/* Held by a transaction that makes the filter's storage. */
	OWNED_LOCK_NEW_STORAGE
} OwnedLock;

/* Take a lock exclusively, or give it up. */
extern void owned_lock(Oid table_id, OwnedLock lock);
extern void owned_unlock(Oid table_id, OwnedLock lock);

/* Never waits.  Not for OWNED_LOCK_MIRROR. */
extern bool owned_try_lock(Oid table_id, OwnedLock lock, LOCKMODE mode);

/* To be called when a transaction or a subtransaction aborts.  Raises no error. */
extern void owned_locks_abort(void);

typedef struct OwnedFilter
{
	Oid table_id;
	NameData name;
	Oid storage_id; /* InvalidOid if the filter was restored without its storage */
	bool is_published;
	Mirror mirror;
	Layout layout; /* with the hash key of the mirror's contents */
	Counters *counters;
	MirrorSource source;

	bool valid;           /* the fields above reflect the catalogs */
	uint64 invalidations; /* counts the invalidations received for it */

	struct OwnedChanges *changes; /* this transaction's, or NULL */
} OwnedFilter;

/*
 * Return the filter of a foreign table that has the option "owned", with its mirror loaded and
 * current.  The caller has locked the table and checked the rights.  The result is good until the
 * transaction ends.  Raises an error if the storage is damaged.  After a backend's first call it
 * reads no catalog and takes no lock.
 */
extern OwnedFilter *owned_open(Oid table_id);

/* The same for a reader of whole blocks: waits for the bits of transactions that have committed. */
extern OwnedFilter *owned_open_settled(Oid table_id);

/* Return the filter without touching storage or the mirror.  This works on a damaged one. */
extern OwnedFilter *owned_find(Oid table_id);

/* Bring an open filter's mirror up to date, as owned_open() does.  Its view may change. */
extern void owned_reopen(OwnedFilter *filter);

static inline void
owned_refresh(OwnedFilter *filter)
{
	if (unlikely(!filter->valid || filter->source.standby || !mirror_is_current(&filter->mirror)))
		owned_reopen(filter);
}

/*
 * Lock the filter and its storage for writing, and make the storage if it was never restored.  The
 * mirror then stays the filter's while the locks last, unless this transaction itself replaces it.
 */
extern void owned_lock_for_writing(OwnedFilter *filter);

/*
 * Whether storage descends from the filter's creation, a TRUNCATE of it, a rebuild or
 * owned_declare_complete().  It does not after a restore that left out the storage or its rows.
 */
static inline bool
owned_is_complete(const OwnedFilter *filter)
{
	return filter->mirror.shared->complete;
}

/*
 * Have every backend load the filter from storage again, if this transaction commits, and this
 * backend at once.  Takes an AccessExclusiveLock on the filter.
 */
extern void owned_reload(Oid table_id);

/* Unmap what this backend no longer needs.  Raises no error. */
extern void owned_filters_end_transaction(void);

/*
 * Take room for up to *count values in the last layer of a slice, and set *count to how many.  Adds
 * a layer if that one is full, which changes the view.  The layer stays if the transaction aborts,
 * since others may use it.  The caller has locked the filter for writing.
 */
extern MirrorLayer *growth_reserve(OwnedFilter *filter, int64 slice, int *count);

/* Raise an error if a filter has no growth, and a layer's values would break its error rate. */
extern void growth_refuse_if_full(const OwnedFilter *filter, const MirrorLayer *layer);

/* The same for contents that are in no mirror.  The last arguments are sizing_occupancy()'s. */
extern void growth_require_capacity(Oid table_id, const SizedShape *shape, const Layer *layer,
                                    double values, double other_error);

#endif
