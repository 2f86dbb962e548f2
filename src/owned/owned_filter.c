/*
 * owned_filter.c
 *	  An owned filter as one backend knows it.
 *
 * Whatever changes a filter's contents other than by adding to them also changes its MirrorSource,
 * and holds an AccessExclusiveLock on the filter or on its storage.  Writers lock both.  So a
 * backend that has both locks, and finds a mirror from another source, knows that it has no
 * writers, and replaces it.  A rollback needs no care: the source changes back.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "foreign/foreign.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/wait_event.h"

#include "filter/handle.h"
#include "options/catalog.h"
#include "owned/load.h"
#include "owned/owned_filter.h"
#include "owned/workers.h"
#include "pending/in_flight.h"
#include "store/capacity.h"

/* ----
 * The heavyweight locks that an owned filter has besides those on its two tables.
 *
 * The processes of one parallel query never conflict on a heavyweight lock, but any of them may
 * have to load a mirror.  So they also take turns, through a flag that belongs to their leader.
 * The lock comes first, so that every wait for another session is known to deadlock detection.
 * ----
 */

#define TURN_POLL_MS 1

static pg_atomic_flag *held_turn;

static LOCKTAG
lock_tag(Oid table_id, OwnedLock lock)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, table_id, lock);
	return tag;
}

static void
initialize_turns(void *area)
{
	for (int i = 0; i < MaxBackends; i++)
		pg_atomic_init_flag((pg_atomic_flag *) area + i);
}

static void
take_turn(const PGPROC *leader)
{
	pg_atomic_flag *turns =
		area_get(AREA_GROUP_TURNS, MaxBackends * sizeof(pg_atomic_flag), initialize_turns);
	pg_atomic_flag *turn = &turns[leader - ProcGlobal->allProcs];

	Assert(held_turn == NULL && turn < turns + MaxBackends);
	while (!pg_atomic_test_set_flag(turn))
	{
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, TURN_POLL_MS,
		                 PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	held_turn = turn;
}

static void
end_turn(void)
{
	if (held_turn != NULL)
		pg_atomic_clear_flag(held_turn);
	held_turn = NULL;
}

void
owned_lock(Oid table_id, OwnedLock lock)
{
	LOCKTAG tag = lock_tag(table_id, lock);

	(void) LockAcquire(&tag, ExclusiveLock, false, false);
	if (lock == OWNED_LOCK_MIRROR && MyProc->lockGroupLeader != NULL)
		take_turn(MyProc->lockGroupLeader);
}

void
owned_unlock(Oid table_id, OwnedLock lock)
{
	LOCKTAG tag = lock_tag(table_id, lock);

	if (lock == OWNED_LOCK_MIRROR)
		end_turn();
	LockRelease(&tag, ExclusiveLock, false);
}

bool
owned_try_lock(Oid table_id, OwnedLock lock, LOCKMODE mode)
{
	LOCKTAG tag = lock_tag(table_id, lock);

	Assert(lock != OWNED_LOCK_MIRROR);
	return LockAcquire(&tag, mode, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

void
owned_locks_abort(void)
{
	end_turn();
}

/* ----
 * An owned filter as one backend knows it.
 * ----
 */

static HTAB *filters;
static OwnedFilter *last_found;
static bool any_invalidated;

static void
invalidate(OwnedFilter *filter)
{
	filter->valid = false;
	filter->invalidations++;
	any_invalidated = true;
}

static void
on_relation_change(Datum argument, Oid relation_id)
{
	HASH_SEQ_STATUS scan;
	OwnedFilter *filter;

	hash_seq_init(&scan, filters);
	while ((filter = hash_seq_search(&scan)) != NULL)
	{
		if (!OidIsValid(relation_id) || relation_id == filter->table_id ||
		    relation_id == filter->storage_id)
			invalidate(filter);
	}
}

static void
on_foreign_table_change(Datum argument, int cache, uint32 hash)
{
	on_relation_change(argument, InvalidOid);
}

OwnedFilter *
owned_find(Oid table_id)
{
	bool found;

	if (likely(last_found != NULL && last_found->table_id == table_id))
		return last_found;
	if (filters == NULL)
	{
		HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(OwnedFilter)};

		filters = hash_create("bloomredis owned filters", 4, &control, HASH_ELEM | HASH_BLOBS);
		CacheRegisterRelcacheCallback(on_relation_change, 0);
		CacheRegisterSyscacheCallback(FOREIGNTABLEREL, on_foreign_table_change, 0);
		directory_watch_drops();
	}
	last_found = hash_search(filters, &table_id, HASH_ENTER, &found);
	if (!found)
		*last_found = (OwnedFilter){.table_id = table_id};
	return last_found;
}

/* If a load takes longer than the clients' statement_timeout, only the worker can finish it. */
static void
load_or_hand_over(OwnedFilter *filter, const Link *link)
{
	workers_attach();
	PG_TRY();
	{
		load_mirror(&filter->mirror, link);
	}
	PG_CATCH();
	{
		if (geterrcode() == ERRCODE_QUERY_CANCELED)
			worker_request(filter->table_id);
		PG_RE_THROW();
	}
	PG_END_TRY();
}

/* Attach the filter's mirror, and first load one if there is none from its present source. */
static void
attach_mirror(OwnedFilter *filter, const Link *link)
{
	Mirror *mirror = &filter->mirror;
	DirectoryEntry entry;
	MirrorSource source;

	mirror_detach(mirror);
	filter->source = (MirrorSource){0};
	owned_lock(filter->table_id, OWNED_LOCK_MIRROR);

	/* Under the lock, or a backend that has missed a promotion could retire the new mirror. */
	source = directory_source(filter->table_id, link->storage_id);
	if (!directory_find(filter->table_id, &entry) || !entry.loaded ||
	    !directory_source_serves(entry.source, source))
	{
		directory_discard(filter->table_id);
		directory_sweep();
		mirror_create(mirror);
		directory_enter(filter->table_id, source, false, mirror->region.id);
		load_or_hand_over(filter, link);
		directory_enter(filter->table_id, source, true, mirror->region.id);

		/* Redis may have missed commits from before a restart or a promotion. */
		if (link->is_published || mirror->shared->shape.ttl_ms > 0)
			worker_request(filter->table_id);
	}
	else
	{
		mirror_attach(mirror, entry.mirror);
		if (!mirror_refresh(mirror))
			regions_report_removed();
	}
	owned_unlock(filter->table_id, OWNED_LOCK_MIRROR);
	filter->source = source;
}

static void
read_catalogs(OwnedFilter *filter)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis open", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	uint64 invalidations = filter->invalidations;
	Link link;

	filter->valid = false;
	filter->counters = counters_open(filter->table_id);
	link = link_open(filter->table_id, AccessShareLock);
	namestrcpy(&filter->name, link.name);
	filter->storage_id = link.storage_id;
	filter->is_published = link.is_published;
	if (!OidIsValid(link.storage_id) && link.lost)
		storage_report_damage(link.name,
		                      psprintf("Table \"%s\" has been dropped.", link.storage_name));

	if (filter->mirror.shared == NULL ||
	    !directory_source_serves(filter->source,
	                             directory_source(filter->table_id, link.storage_id)) ||
	    !mirror_refresh(&filter->mirror))
		attach_mirror(filter, &link);

	/* Whoever has hashed values ahead must start again. */
	if (filter->layout.is_sized &&
	    !hash_keys_equal(filter->layout.key, filter->mirror.shared->shape.hash_key))
		handle_epoch++;
	filter->layout = sized_layout_with_key(filter->mirror.shared->shape.hash_key);
	if (OidIsValid(link.storage_id))
		UnlockRelationOid(link.storage_id, AccessShareLock);
	filter->valid = filter->invalidations == invalidations;

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/*
 * On a standby, add newly replayed rows to the mirror, since replay runs no commit callback.
 * Returns false if the filter must be opened again.
 */
static bool
catch_up(OwnedFilter *filter)
{
	Oid storage_id = filter->storage_id;
	bool usable;

	if (!RecoveryInProgress())
		return false;
	if (!load_is_behind(&filter->mirror))
		return true;
	if (!OidIsValid(storage_id))
	{
		AcceptInvalidationMessages();
		return filter->valid;
	}

	LockRelationOid(filter->table_id, AccessShareLock);
	LockRelationOid(storage_id, AccessShareLock);
	owned_lock(filter->table_id, OWNED_LOCK_MIRROR);
	usable = filter->valid && mirror_refresh(&filter->mirror);
	if (usable && load_is_behind(&filter->mirror))
		load_catch_up(&filter->mirror, storage_id, NameStr(filter->name));
	owned_unlock(filter->table_id, OWNED_LOCK_MIRROR);
	UnlockRelationOid(storage_id, AccessShareLock);
	UnlockRelationOid(filter->table_id, AccessShareLock);
	return usable;
}

void
owned_reopen(OwnedFilter *filter)
{
	/* Catching up comes first, since another backend may add layers as it does that for us. */
	while (!filter->valid || (filter->source.standby && !catch_up(filter)) ||
	       !mirror_refresh(&filter->mirror))
	{
		bool is_standby = RecoveryInProgress();

		CHECK_FOR_INTERRUPTS();
		if (is_standby)
			LockRelationOid(filter->table_id, AccessShareLock);
		read_catalogs(filter);
		if (is_standby)
			UnlockRelationOid(filter->table_id, AccessShareLock);
	}
}

OwnedFilter *
owned_open(Oid table_id)
{
	OwnedFilter *filter = owned_find(table_id);

	owned_refresh(filter);
	return filter;
}

OwnedFilter *
owned_open_settled(Oid table_id)
{
	if (pg_atomic_read_u32(&owned_open(table_id)->mirror.shared->committing) > 0)
		in_flight_await_committed();
	return owned_open(table_id);
}

/*
 * Create storage for a filter that was restored without any.
 *
 * The new storage takes over the empty mirror.  Loading another would need an exclusive lock, for
 * which the first two writers would deadlock.
 */
static void
make_storage(OwnedFilter *filter)
{
	Link link;

	owned_lock(filter->table_id, OWNED_LOCK_NEW_STORAGE);
	AcceptInvalidationMessages();
	read_catalogs(filter);
	link = link_open(filter->table_id, RowExclusiveLock);
	if (OidIsValid(link.storage_id))
	{
		owned_unlock(filter->table_id, OWNED_LOCK_NEW_STORAGE);
		return;
	}
	link_create_storage(&link);
	filter->mirror.shared->has_header = false;
	filter->source = directory_source(filter->table_id, link.storage_id);
	owned_lock(filter->table_id, OWNED_LOCK_MIRROR);
	directory_enter(filter->table_id, filter->source, true, filter->mirror.region.id);
	owned_unlock(filter->table_id, OWNED_LOCK_MIRROR);
	invalidate(filter);
}

void
owned_lock_for_writing(OwnedFilter *filter)
{
	Oid locked_id = InvalidOid;

	LockRelationOid(filter->table_id, RowExclusiveLock);
	for (owned_refresh(filter); !OidIsValid(locked_id) || locked_id != filter->storage_id;
	     owned_refresh(filter))
	{
		locked_id = filter->storage_id;
		if (OidIsValid(locked_id))
			LockRelationOid(locked_id, RowExclusiveLock);
		else
			make_storage(filter);
	}
}

void
owned_reload(Oid table_id)
{
	LockRelationOid(table_id, AccessExclusiveLock);
	if (option_text(GetForeignTable(table_id)->options, "publisher", NULL) != NULL)
		publish_queue_add(table_id);
	table_set_option(table_id, "owned", "true");

	/* A second change in one subtransaction leaves the version as it was. */
	directory_discard(table_id);
}

void
owned_filters_end_transaction(void)
{
	HASH_SEQ_STATUS scan;
	OwnedFilter *filter;

	if (!any_invalidated)
		return;
	any_invalidated = false;
	last_found = NULL;
	hash_seq_init(&scan, filters);
	while ((filter = hash_seq_search(&scan)) != NULL)
	{
		if (filter->mirror.shared != NULL && !filter->mirror.shared->retired)
			continue;
		mirror_detach(&filter->mirror);
		hash_search(filters, &filter->table_id, HASH_REMOVE, NULL);
	}
}

/* ----
 * Choosing the layer that new values go to.
 *
 * A shared filter seals its blocks one by one.  Here the count of a layer's values is known, so a
 * whole layer is full once its blocks have reached their limit on average.
 * ----
 */

static MirrorLayer *
last_layer(Mirror *mirror, int64 slice)
{
	for (int l = mirror->layer_count - 1; l >= 0; l--)
	{
		if (mirror->layers[l].layer.slice == slice)
			return &mirror->layers[l];
	}
	return NULL;
}

/* Returns how many of the values the layer has room for. */
static int
take_room(MirrorLayer *layer, int count)
{
	uint64 room = layer_room(&layer->layer);
	uint64 values = pg_atomic_read_u64(&layer->counters->values);

	while (values < room)
	{
		uint64 taken = Min(room - values, (uint64) count);

		if (pg_atomic_compare_exchange_u64(&layer->counters->values, &values, values + taken))
			return (int) taken;
	}
	return 0;
}

MirrorLayer *
growth_reserve(OwnedFilter *filter, int64 slice, int *count)
{
	MirrorLayer *layer = last_layer(&filter->mirror, slice);
	int taken;

	Assert(*count > 0);
	while (layer == NULL || (taken = take_room(layer, *count)) == 0)
	{
		Layer next = layer_plan(&filter->mirror.shared->shape, slice,
		                        layer == NULL ? 0 : layer->layer.level + 1);

		owned_lock(filter->table_id, OWNED_LOCK_MIRROR);
		layer = mirror_add_layer(&filter->mirror, &next);
		owned_unlock(filter->table_id, OWNED_LOCK_MIRROR);
	}
	*count = taken;
	return layer;
}

void
growth_require_capacity(Oid table_id, const SizedShape *shape, const Layer *layer, double values,
                        double other_error)
{
	FilterOptions options;
	Occupancy occupancy;

	filter_options_parse(GetForeignTable(table_id)->options, &options);
	occupancy =
		sizing_occupancy(shape, sized_error_rate(shape, &options), layer, values, other_error);
	if (occupancy.values > occupancy.limit)
		capacity_report_full(get_rel_name(table_id), relation_sql_name(table_id), &options,
		                     occupancy, 0);
}

void
growth_refuse_if_full(const OwnedFilter *filter, const MirrorLayer *layer)
{
	const Mirror *mirror = &filter->mirror;
	double values = (double) pg_atomic_read_u64(&layer->counters->values);
	double other_error = 0;

	if (mirror->shared->shape.growth || sizing_surely_fits(&mirror->shared->shape, values))
		return;
	for (int l = 0; l < mirror->layer_count; l++)
	{
		const MirrorLayer *other = &mirror->layers[l];

		if (other != layer && other->layer.slice >= mirror_oldest_slice(mirror))
			other_error +=
				sizing_error(&other->layer, (double) pg_atomic_read_u64(&other->counters->values));
	}
	growth_require_capacity(filter->table_id, &mirror->shared->shape, &layer->layer, values,
	                        other_error);
}
