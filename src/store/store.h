/*
 * store.h
 *	  A filter's keys in Redis: what every store offers, and the work that is the same in all.
 */
#ifndef STORE_STORE_H
#define STORE_STORE_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

#include "bloom/classic.h"
#include "bloom/format.h"
#include "options/options.h"
#include "redis/redis.h"
#include "store/spill.h"

typedef enum GenerationKind
{
	GENERATION_LIVE,   /* what every client of Redis sees */
	GENERATION_DRAFT,  /* in leased keys that only one transaction knows */
	GENERATION_DROPPED /* no contents at all */
} GenerationKind;

typedef struct Generation
{
	GenerationKind kind;
	MemoryContext context; /* holds stored_text */

	Definition definition; /* a sized filter's has no layers until it has been read */
	char *stored_text;     /* the definition as last read from Redis */
	TimestampTz read_in;   /* the statement that last read it, or 0 */
	int64 redis_time_ms;   /* with a ttl: Redis's clock at that moment... */
	int64 read_at_us;      /* ...and ours */

	/* What marks a sized filter's values.  That follows the definition's key, but later. */
	Layout layout;
	HashKey table_key; /* the option that was last compared with the definition */

	List *merge_layers; /* private Layers from uncommitted merges, which look-ups read too */
	bool draft_has_block[CLASSIC_MAX_BLOCKS]; /* in the flat store, which allocates on demand */
	uint64 draft_id;                          /* in the native store, whose drafts have no layers */

	/* Of a filter that cannot grow, as last seen.  A sized store may know only the values. */
	Occupancy occupancy;
	uint64 measured;        /* in the sized store: the generation number that the limit is for */
	bool is_sampled;        /* in the flat store: "occupancy" is known... */
	TimestampTz sampled_in; /* ...since this statement */
} Generation;

static inline bool
generation_is_draft(const Generation *generation)
{
	return generation->kind == GENERATION_DRAFT;
}

/* Whether the definition has been replaced by one whose hash key is not that of our marks. */
static inline bool
generation_has_new_key(const Generation *generation)
{
	return generation->layout.is_sized && generation->definition.layer_count > 0 &&
	       !hash_keys_equal(generation->layout.key, generation->definition.shape.hash_key);
}

/* Whether the definition is sure to be no older than the given statement. */
static inline bool
generation_is_current(const Generation *generation, TimestampTz statement)
{
	return generation_is_draft(generation) || generation->read_in == statement;
}

/* The time slice that writes go to, as of the last reading of the definition. */
extern int64 generation_slice(const Generation *generation);

static inline bool
layer_has_expired(const Generation *generation, const Layer *layer)
{
	return layer->slice < generation_slice(generation) - SLICES_PER_TTL;
}

/* Whether two layers have the same level of growth in the same time slice. */
static inline bool
layers_correspond(const Layer *a, const Layer *b)
{
	return a->slice == b->slice && a->level == b->level;
}

/* Whether two corresponding layers give a value the same cells. */
static inline bool
layers_have_same_geometry(const Layer *a, const Layer *b)
{
	return a->blocks == b->blocks && a->block_bytes == b->block_bytes &&
	       a->window_shift == b->window_shift && a->lines == b->lines && a->hashes == b->hashes;
}

/* Copy out the layers that a look-up must consult, and return how many there are. */
extern int generation_readable_layers(const Generation *generation, Layer **layers);

/* The time on our clock at which the oldest slice expires.  Without a ttl, never. */
extern int64 generation_next_expiry_us(const Generation *generation);

/* Raise the error for a filter that another transaction replaced under a merge or an export. */
extern void generation_report_replaced(const char *name) __attribute__((noreturn));

/* Raise an error if the transaction's marks were made with a hash key that is no longer in use. */
extern void generation_require_same_key(const Generation *generation, const char *name);

/* Forget a definition that was read from Redis, so that it is read again.  This cannot fail. */
extern void generation_forget_definition(Generation *generation);

/*
 * The interface through which a filter is kept in Redis.
 *
 * There are three stores.  The flat one, for classic and keyed filters, has only
 * bitmaps, and takes a missing key for an empty one.  The sized one has a
 * definition in Redis, and blocks that scripts guard.  The native one leaves the
 * cells to a module of Redis, and sends it whole values.
 *
 * A store gets all that it needs in a StoreCall.  It reads no catalog and no
 * setting, and takes no heavyweight lock.  So it can run after a commit, and its errors can
 * be caught without a subtransaction.  It allocates freely in the current memory
 * context.
 */

#define ERRCODE_FILTER_LOST ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE
#define ERRCODE_REBUILD_UNFINISHED ERRCODE_OBJECT_IN_USE

/* The format of a hint.  It takes the filter's SQL name twice. */
#define REBUILD_HINT                                                                               \
	"Rebuild it: BEGIN; TRUNCATE %s; INSERT INTO %s SELECT ...; COMMIT;  "                         \
	"For a guard's filter, CALL bf_rebuild instead.  For a hand-written trigger's, select "        \
	"bf_key() of its columns."

/* To follow that.  It takes the same name as a literal. */
#define ACCEPT_HINT "  Or, to use it as it is: SELECT bf_accept(%s);"

/* How often a draft's lease is renewed in the time that it lasts. */
#define RENEWALS_PER_LEASE 4

/*
 * How long the flag of a creation or a drop lasts.  A crash while that commits may leave no table
 * to TRUNCATE.
 */
#define RESERVATION_MS 60000

/* How often a reader looks whether another database's TRUNCATE has committed. */
#define SWITCH_POLL_MS 5

/* The most that one command moves. */
#define CHUNK_BYTES MAX_BLOCK_BYTES

/* The most marks that fetch and claim take at once. */
#define MAX_FETCH 4096

/* The keys of one filter, and the methods that suit them. */
typedef struct Store
{
	const struct StoreMethods *methods;
	const struct BitmapMethods *bitmaps; /* NULL if only Redis can read the cells */
	const Layout *layout;
	FilterOptions options; /* of the first table that named these keys */
	char *key;             /* in UTF-8; options.key, for messages, is in the database's encoding */
	uint64 copy_tag;       /* names the copies that sessions share, or is 0 */
	bool needs_one_key;    /* a command on several blocks has failed, as behind a sharding proxy */
	MemoryContext context;
	void *state;                  /* private to the methods */
	struct FlatLimit *flat_limit; /* private to capacity.c */
} Store;

/* What a store is handed for one use. */
typedef struct StoreCall
{
	Store *store;
	RedisClient redis;
	Generation *generation;
	GenerationHistory history;    /* as the table records it */
	const FilterOptions *options; /* the table's present ones */
	const char *name;             /* of the filter, for messages */
	const char *sql_name;         /* the same with its schema, for commands in hints */
	TimestampTz statement;        /* when the client's statement began */
	int lease_ms;                 /* how long Redis keeps private keys that are not renewed */
	size_t bitmap_memory;         /* how much a bulk write may use */
	int64 bytes_copied;           /* counted up by the store */

	/* check_add may leave what it has read in this context, for the add of the same marks. */
	MemoryContext seen_context;
	List *seen_layers;

	/* Skipped rows that Redis has yet to count.  An add that takes them along clears this. */
	int64 skipped;
} StoreCall;

typedef struct Claim
{
	bool won;
	bool wrote;
} Claim;

typedef struct FilterInfo
{
	int layers;
	int64 blocks;
	int64 bytes;
	double count;
	double error_rate;
	SizedShape shape;  /* left as it is by a store that keeps none in Redis */
	bool rate_unknown; /* Redis would not tell, so both error rates are 0 */
	int expansion;     /* of a native filter */
	int64 limit;       /* the count at which it refuses new values, or 0 */
	int64 skipped;     /* not filled in by the store */
} FilterInfo;

/* The replacement of the live generation by the call's: a draft, or a dropped one. */
typedef struct Switch
{
	MemoryContext context;
	bool creates; /* the transaction found the key free, and has no right to what is there now */
	int64 now_ms; /* since 1970 */
	bool is_prepared; /* Redis may have been changed, so it must be finished or cancelled */
	GenerationHistory history; /* for the table to record, once the switch is prepared */

	/* Private to the store. */
	char *displaced_text; /* the live definition */
	char *flagged_text;   /* what stands in its place until the switch is finished */
	uint64 aside_id;      /* the layer that the live blocks have been renamed to */
} Switch;

/* What every store does. */
typedef struct StoreMethods
{
	/* Set the store's layout and state, and as much of the definition as the options give. */
	void (*init)(Store *store, Definition *definition);

	/* Raise an error unless the key is free, or this transaction has dropped it.  NULL if flat. */
	void (*require_free_key)(StoreCall *call);

	/* Read the definition again, and raise an error if the filter cannot be used. */
	void (*refresh)(StoreCall *call);

	void (*describe)(StoreCall *call, FilterInfo *info);

	/* Set counts[i] to the times that mark i has been added, as far as the cells tell. */
	void (*fetch)(StoreCall *call, Marks marks, int *counts);
	void (*claim)(StoreCall *call, Marks marks, Claim *claims);

	/* Raise the error that adding these marks would, or that of a full filter, but add nothing. */
	void (*check_add)(StoreCall *call, Marks marks);
	void (*add)(StoreCall *call, Marks marks);

	/* Add a spill of level 0 to the call's draft.  NULL unless the layout is the sized one. */
	void (*add_spill)(StoreCall *call, const Spill *spill);

	/*
	 * Take each mark out once, if the filter has it and counts by its definition as
	 * last read.  removed[i] says whether it did.  NULL unless the layout is the sized one.
	 */
	void (*remove)(StoreCall *call, Marks marks, bool *removed);

	/* Fill in the call's generation as an empty draft. */
	void (*begin_draft)(StoreCall *call, const SizedShape *shape);

	/* Extend the lease of the call's draft, or remove the keys of any draft. */
	void (*renew_draft)(StoreCall *call);
	void (*discard_draft)(StoreCall *call, const Generation *draft);

	/* The steps of a switch: before the commit, after it, and after an abort. */
	void (*prepare_switch)(StoreCall *call, Switch *change);
	void (*finish_switch)(StoreCall *call, const Switch *change);
	void (*cancel_switch)(StoreCall *call, const Switch *change);
} StoreMethods;

/* The cells of one chunk.  In a sized layer, a chunk is a whole block. */
typedef struct ChunkCells
{
	int64 number; /* within its layer */
	uint32 length;
	bool sealed;
	uint8 cells[CHUNK_BYTES + TRAILER_BYTES];
} ChunkCells;

/* What only a store of bitmaps can do: be copied and merged block by block. */
typedef struct BitmapMethods
{
	/* The result is valid until the next call. */
	const char *(*block_key)(Store *store, const Layer *layer, uint32 block);

	/*
	 * Decide what a short block means.  Raises an error if data was lost.  Returns
	 * true if the rest counts as zeros, and false if the layer has left the filter,
	 * so that the caller must start again.
	 */
	bool (*block_missing)(StoreCall *call, uint64 layer_id, uint32 block);

	/* Whether Redis holds any cells.  If it has none, a copy needs no memory. */
	bool (*has_cells)(StoreCall *call);

	/* Fill in a chunk whose number and length are set.  False if the layer has left the filter. */
	bool (*read_chunk)(StoreCall *call, const Layer *layer, ChunkCells *chunk);

	/* Add cells to a chunk.  With "only", nothing but these cells has ever been put there. */
	void (*write_chunk)(StoreCall *call, const Layer *layer, const ChunkCells *chunk, bool only);

	/* Raise the error that writing chunks to the wanted blocks would. */
	void (*check_blocks)(StoreCall *call, const Layer *layer, const bool *wanted);

	/* The definition's layer that a private one is to be folded into, or is.  NULL if none. */
	const Layer *(*find_counterpart)(StoreCall *call, const Layer *layer);

	/* Raise an error if folding the merge layers in would break the error rate. */
	void (*check_union)(StoreCall *call);
} BitmapMethods;

static inline const uint8 *
store_mark(const Store *store, Marks marks, size_t position)
{
	return marks.bytes + position * store->layout->mark_bytes;
}

/* The place of a chunk: as much of a block as one command moves. */
typedef struct Chunk
{
	uint32 block;
	uint32 offset;
	uint32 length;
} Chunk;

static inline uint32
chunks_per_block(const Layer *layer)
{
	return (layer->block_bytes + CHUNK_BYTES - 1) / CHUNK_BYTES;
}

static inline int64
layer_chunks(const Layer *layer)
{
	return (int64) layer->blocks * chunks_per_block(layer);
}

extern Chunk layer_chunk(const Layer *layer, int64 number);

/* The chunks of all layers, end to end: how many, and the layer and number there of one. */
extern int64 definition_chunks(const Definition *definition);
extern const Layer *definition_find_chunk(const Definition *definition, int64 index, int64 *number);

/* Return a part of an export as a SQL value, and advance its index. */
extern bytea *part_emit(Part *part);

/* The result is valid until the next call. */
static inline const char *
block_key(const StoreCall *call, const Layer *layer, uint32 block)
{
	return call->store->bitmaps->block_key(call->store, layer, block);
}

/* A random number that is not 0, to name a layer, a generation or an export. */
extern uint64 random_id(void);

/* Add a GETRANGE to a batch, and return its number. */
extern int request_range(RedisBatch *batch, const char *key, uint32 offset, uint32 length);

/* Read one chunk.  Returns false, and no cells, if the layer has left the filter. */
extern bool chunk_read(StoreCall *call, const Layer *layer, int64 number, ChunkCells *chunk);

/* The store's write_chunk(), unless there is nothing to write. */
extern void chunk_write(StoreCall *call, const Layer *layer, const ChunkCells *chunk, bool only);

/* The length of a chunk's cells without the zeros at their end. */
extern uint32 chunk_used_length(const ChunkCells *chunk);

/* The length of each block in Redis. */
extern int64 *layer_block_lengths(StoreCall *call, const Layer *layer);

/* How many bits are set in the first "length" bytes of a block. */
extern double block_count_bits(StoreCall *call, const Layer *layer, uint32 block, int64 length);

/* Whether block_missing() is true of any wanted block that is short.  NULL wants them all. */
extern bool layer_lacks_block(StoreCall *call, const Layer *layer, const bool *wanted);

/* Give a layer's keys a time to live, or none if it is 0. */
extern void layer_set_lease(StoreCall *call, const Layer *layer, int64 milliseconds);

/* Remove the keys of a layer, if it has an id and so keys of its own. */
extern void layer_unlink(StoreCall *call, const Layer *layer);

/* The methods renew_draft and discard_draft of a store of bitmaps. */
extern void draft_renew_layers(StoreCall *call);
extern void draft_unlink_layers(StoreCall *call, const Generation *draft);

/* For each block, whether any of the marks falls in it. */
extern bool *layer_touched_blocks(StoreCall *call, const Layer *layer, Marks marks);

typedef struct Grouping
{
	uint32 *order;  /* the items' positions, by block but otherwise as they were */
	uint32 *starts; /* of each block in that order, and then the end */
} Grouping;

extern Grouping group_by_block(const uint32 *blocks, int count, uint32 block_count);

extern bool key_exists(StoreCall *call, const char *key);
extern void key_unlink(StoreCall *call, const char *key);
extern char *reply_text(const RedisBatch *batch, int request);

/* Empty if there is no such key. */
extern char *key_read_text(StoreCall *call, const char *key);

/* Run one read, which may get an error reply.  It is request 0 of the result. */
extern RedisBatch *key_try_command(StoreCall *call, const char *command, const char *key);

/* Compare and swap, where "" stands for no key.  Returns what the key holds afterwards. */
extern char *key_swap_text(StoreCall *call, const char *key, const char *expected,
                           const char *replacement, int lease_ms);

/* When a reader that starts to wait for a switch now gives up. */
extern int64 switch_deadline(const StoreCall *call);

/* Raise the error for a missing key.  A leased one is the transaction's own. */
extern void report_lost(const StoreCall *call, bool is_leased, const char *what)
	__attribute__((noreturn));

/* Raise an error if the table's history shows that this live generation has been replaced. */
extern void refuse_replaced_generation(const StoreCall *call, uint64 number);

/* Raise the error for a filter that has been flagged as being replaced for too long. */
extern void report_unfinished_switch(const StoreCall *call) __attribute__((noreturn));

/* Raise the error for a new filter whose key holds something. */
extern void report_key_in_use(const StoreCall *call) __attribute__((noreturn));

/* Add call->skipped to the count, and clear it. */
extern void skipped_send(StoreCall *call);

/* The same at the end of a batch of writes, if that cannot make them fail. */
extern void skipped_join_write(RedisBatch *batch, StoreCall *call);

extern int64 skipped_read(StoreCall *call);
extern void skipped_unlink(StoreCall *call);

#endif
