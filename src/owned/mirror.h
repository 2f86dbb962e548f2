/*
 * mirror.h
 *	  An owned filter's committed bits in shared memory, and the server's list of such mirrors.
 */
#ifndef OWNED_MIRROR_H
#define OWNED_MIRROR_H

#include "port/atomics.h"
#include "storage/lwlock.h"

#include "bloom/format.h"
#include "bloom/sized.h"
#include "owned/record.h"
#include "owned/storage.h"
#include "shmem/region.h"

/* A block is compared, and sent, in pages of this size. */
#define PUBLISH_PAGE_BYTES 1024

typedef enum BlockState
{
	BLOCK_UNKNOWN, /* as in a new mirror; Redis may have it from an earlier one */
	BLOCK_SENT,    /* Redis was last known to have what the record describes */
	BLOCK_WRONG    /* it must be sent whole */
} BlockState;

/* Only the holder of the filter's publishing lock reads or writes these. */
typedef struct BlockRecord
{
	BlockState state;
	uint32 changes; /* the mirror's count for the block */
	Trailer trailer;
	uint64 page_hashes[FLEXIBLE_ARRAY_MEMBER];
} BlockRecord;

static inline uint32
block_pages(const Layer *layer)
{
	return (layer->block_bytes + PUBLISH_PAGE_BYTES - 1) / PUBLISH_PAGE_BYTES;
}

static inline size_t
block_record_bytes(const Layer *layer)
{
	return sizeof(BlockRecord) + block_pages(layer) * sizeof(uint64);
}

/* The start of a layer's region.  The publisher's BlockRecords follow, and then the cells. */
typedef struct LayerCounters
{
	pg_atomic_uint64 values; /* held, or about to be committed */

	/* For each block, raised after each change of its cells. */
	volatile uint32 changes[FLEXIBLE_ARRAY_MEMBER];
} LayerCounters;

typedef struct SharedLayer
{
	Layer layer;
	RegionId region;
} SharedLayer;

/* The part of a mirror that all backends share.  mirror.c has the locking rules. */
typedef struct MirrorShared
{
	/* These do not change once the mirror is loaded. */
	uint64 serial;     /* random: tells this mirror from any other, also of the same contents */
	uint64 generation; /* as in a definition: survives restarts, and changes with TRUNCATE or
	                      rebuild */
	SizedShape shape;

	pg_atomic_uint32 version;    /* raised when the layers change, or the mirror is retired */
	pg_atomic_uint32 committing; /* transactions between their journal rows and their bits */
	pg_atomic_uint64 commits;    /* raised after a transaction has set its bits */

	pg_atomic_uint64 journal_bytes;
	pg_atomic_uint32 unvacuumed;      /* the last checkpoint's transaction, until its VACUUM */
	pg_atomic_uint64 skipped;         /* rows, by triggers */
	pg_atomic_uint64 skipped_unsaved; /* those of them that storage does not count yet */
	volatile bool has_header;
	volatile bool complete; /* see owned_is_complete() */

	/* On a standby: how far storage has been read. */
	pg_atomic_uint64 completions;
	StorageCursor cursor;

	LWLock lock;
	bool retired;
	int layer_count;
	SharedLayer layers[MAX_LAYERS];

	LWLock cells_lock;
} MirrorShared;

typedef struct MirrorLayer
{
	Layer layer; /* its id follows from the generation, slice and geometry, and so is stable */
	LayerCounters *counters;
	uint8 *cells; /* the blocks end to end, without trailers */
	Region region;
	uint8 *records; /* the publisher's BlockRecords, end to end */
} MirrorLayer;

/* One backend's view of a mirror.  It changes only in the calls that say so. */
typedef struct Mirror
{
	MirrorShared *shared; /* NULL if none is attached */
	Region region;
	uint32 version;
	int layer_count;
	MirrorLayer layers[MAX_LAYERS]; /* ordered by slice, then level; some may have expired */
} Mirror;

/* Make an empty mirror, or map an existing one.  The view starts with no layers. */
extern void mirror_create(Mirror *mirror);
extern void mirror_attach(Mirror *mirror, RegionId id);
extern void mirror_detach(Mirror *mirror);

/* Bring the view's layers up to date.  Returns false if the mirror has been retired. */
extern bool mirror_refresh(Mirror *mirror);

/* If this is false after cells were read, they may have been read as zeros. */
static inline bool
mirror_is_current(const Mirror *mirror)
{
	pg_read_barrier();
	return pg_atomic_read_u32(&mirror->shared->version) == mirror->version;
}

/* The oldest time slice that look-ups consult. */
static inline int64
mirror_oldest_slice(const Mirror *mirror)
{
	const SizedShape *shape = &mirror->shared->shape;

	return shape->ttl_ms == 0 ? 0 : shape_current_slice(shape) - SLICES_PER_TTL;
}

/* The view's layer with this slice, level and geometry, or NULL. */
extern MirrorLayer *mirror_find_layer(Mirror *mirror, const Layer *layer);

/* Both need the filter's OWNED_LOCK_MIRROR, and refresh the view. */
extern MirrorLayer *mirror_add_layer(Mirror *mirror, const Layer *layer);
extern void mirror_drop_expired(Mirror *mirror);

/* Set the bits of at most RECORD_MAX_HASHES committed values in a layer.  Raises no error. */
extern void mirror_set(Mirror *mirror, MirrorLayer *layer, const SizedMark *hashes, int count);

/* Whether a layer of that slice or a later one has the value.  These take no lock. */
extern bool mirror_test(const Mirror *mirror, int64 oldest_slice, SizedMark hash);
extern void mirror_prefetch(const Mirror *mirror, SizedMark hash);

/* Start to load all of the value's cells in the newest layer. */
extern void mirror_prefetch_window(const Mirror *mirror, SizedMark hash);

/* The view's live layers as a definition.  If there are none, it has one that is long expired. */
extern void mirror_definition(const Mirror *mirror, Definition *definition);

/*
 * Copy a block's cells, and return its count of changes from before the copy.  The block needs
 * copying again once counters->changes[block] differs from that.  Check mirror_is_current() after.
 */
extern uint32 mirror_read_block(const MirrorLayer *layer, uint32 block, uint8 *cells);

/* The size of the live layers' cells. */
extern uint64 mirror_bytes(const Mirror *mirror);

/* What a mirror was loaded from.  It is the filter's only while all of this stays the same. */
typedef struct MirrorSource
{
	uint64 database_stamp; /* tells a database from an earlier one with its OID */
	TransactionId version; /* of the filter's foreign table */
	Oid file;              /* of its storage, or InvalidOid if it had none */
	bool standby;
} MirrorSource;

typedef struct DirectoryEntry
{
	Oid database_id;
	Oid table_id;
	MirrorSource source;
	bool loaded;
	RegionId mirror;
} DirectoryEntry;

/* The source that a locked filter of this database has now. */
extern MirrorSource directory_source(Oid table_id, Oid storage_id);

/* Whether a mirror from "loaded" serves a backend that sees "wanted". */
extern bool directory_source_serves(MirrorSource loaded, MirrorSource wanted);

/* All these are about a filter of this database. */
extern bool directory_find(Oid table_id, DirectoryEntry *entry);
extern void directory_enter(Oid table_id, MirrorSource source, bool loaded, RegionId mirror);

/* Free a filter's mirror, if it has one.  No other transaction may be writing to it. */
extern void directory_discard(Oid table_id);

/* Free the mirrors of dropped databases, and of this database's dropped filters. */
extern void directory_sweep(void);

/* The same if a foreign table or a database has changed since this backend began to watch. */
extern void directory_watch_drops(void);
extern void directory_sweep_if_due(void);

#endif
