/*
 * mirror.c
 *	  An owned filter's committed bits in shared memory, and the server's list of such mirrors.
 *
 * The bits lie in the layers and blocks of a sized filter.  They are only ever set, so readers take
 * no lock.  A committing transaction sets them under cells_lock, a few hundred values at a time.  A
 * loader needs none: it has the filter's OWNED_LOCK_MIRROR, and no transaction commits to a mirror
 * that is not loaded yet, or is on a standby.
 *
 * The list of layers changes only under OWNED_LOCK_MIRROR and the mirror's own lock, and is copied
 * under the latter.  A layer's memory is erased only after the version has been raised, so a
 * reader that finds the version unchanged afterwards has read real cells.
 */
#include "postgres.h"

#include <sys/stat.h>

#include "access/htup_details.h"
#include "access/xlog.h"
#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#include "owned/mirror.h"

static uint64
records_offset(const Layer *layer)
{
	return MAXALIGN(offsetof(LayerCounters, changes) + layer->blocks * sizeof(uint32));
}

/* Cells start on a page, so that no window has more cache lines or pages than it must. */
static uint64
cells_offset(const Layer *layer)
{
	return TYPEALIGN(4096, records_offset(layer) + layer->blocks * block_record_bytes(layer));
}

void
mirror_create(Mirror *mirror)
{
	Region region = region_create(sizeof(MirrorShared));
	MirrorShared *shared = region.address;

	pg_atomic_init_u32(&shared->version, 0);
	pg_atomic_init_u32(&shared->committing, 0);
	pg_atomic_init_u64(&shared->commits, 0);
	pg_atomic_init_u64(&shared->journal_bytes, 0);
	pg_atomic_init_u32(&shared->unvacuumed, InvalidTransactionId);
	pg_atomic_init_u64(&shared->skipped, 0);
	pg_atomic_init_u64(&shared->skipped_unsaved, 0);
	pg_atomic_init_u64(&shared->completions, 0);
	area_init_lock(&shared->lock);
	area_init_lock(&shared->cells_lock);
	*mirror = (Mirror){.shared = shared, .region = region};
}

void
mirror_attach(Mirror *mirror, RegionId id)
{
	Assert(mirror->shared == NULL && mirror->layer_count == 0);
	if (!region_attach(id, &mirror->region))
		regions_report_removed();
	mirror->shared = mirror->region.address;
	mirror->version = 0;
}

void
mirror_detach(Mirror *mirror)
{
	for (int l = 0; l < mirror->layer_count; l++)
		region_detach(&mirror->layers[l].region);
	region_detach(&mirror->region);
	mirror->layer_count = 0;
	mirror->shared = NULL;
}

static void
free_layer(RegionId id)
{
	Region region;
	bool attached = region_attach(id, &region);

	region_destroy(id);
	if (attached)
		region_erase(&region);
	region_detach(&region);
}

/* Free the memory of a mirror that has no writers.  Its readers find out from its version. */
static void
mirror_retire(RegionId id)
{
	Region region;
	MirrorShared *shared;

	if (!region_attach(id, &region))
		return;
	shared = region.address;
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	shared->retired = true;
	pg_atomic_fetch_add_u32(&shared->version, 1);
	LWLockRelease(&shared->lock);

	for (int l = 0; l < shared->layer_count; l++)
		free_layer(shared->layers[l].region);
	region_destroy(id);
	region_detach(&region);
}

static int
compare_view_layers(const void *a, const void *b)
{
	return layer_compare(&((const MirrorLayer *) a)->layer, &((const MirrorLayer *) b)->layer);
}

/* Make the view have these layers.  Returns false if one of them is gone. */
static bool
map_layers(Mirror *mirror, const SharedLayer *layers, int count)
{
	for (int l = mirror->layer_count - 1; l >= 0; l--)
	{
		int place = 0;

		while (place < count &&
		       !region_ids_equal(layers[place].region, mirror->layers[l].region.id))
			place++;
		if (place < count)
			continue;
		region_detach(&mirror->layers[l].region);
		mirror->layers[l] = mirror->layers[--mirror->layer_count];
	}
	for (int l = 0; l < count; l++)
	{
		const Layer *layer = &layers[l].layer;
		Region region;

		if (mirror_find_layer(mirror, layer) != NULL)
			continue;
		if (!region_attach(layers[l].region, &region))
			return false;
		mirror->layers[mirror->layer_count++] =
			(MirrorLayer){*layer, region.address, (uint8 *) region.address + cells_offset(layer),
		                  region, (uint8 *) region.address + records_offset(layer)};
	}
	qsort(mirror->layers, mirror->layer_count, sizeof(MirrorLayer), compare_view_layers);
	return true;
}

bool
mirror_refresh(Mirror *mirror)
{
	MirrorShared *shared = mirror->shared;

	while (!mirror_is_current(mirror))
	{
		SharedLayer layers[MAX_LAYERS];
		uint32 version;
		int count;
		bool retired;

		LWLockAcquire(&shared->lock, LW_SHARED);
		version = pg_atomic_read_u32(&shared->version);
		retired = shared->retired;
		count = shared->layer_count;
		memcpy(layers, shared->layers, count * sizeof(SharedLayer));
		LWLockRelease(&shared->lock);

		if (retired)
			return false;
		if (map_layers(mirror, layers, count))
			mirror->version = version;
		else if (pg_atomic_read_u32(&shared->version) == version)
			regions_report_removed();
	}
	return true;
}

MirrorLayer *
mirror_find_layer(Mirror *mirror, const Layer *layer)
{
	for (int l = mirror->layer_count - 1; l >= 0; l--)
	{
		if (layer_compare(&mirror->layers[l].layer, layer) == 0)
			return &mirror->layers[l];
	}
	return NULL;
}

static uint64
layer_id(uint64 generation, const Layer *layer)
{
	const uint64 fields[] = {layer->slice,        layer->level,  layer->blocks, layer->windows,
	                         layer->window_shift, layer->hashes, layer->limit};

	return hash_bytes_extended((const unsigned char *) fields, sizeof(fields), generation) | 1;
}

MirrorLayer *
mirror_add_layer(Mirror *mirror, const Layer *layer)
{
	MirrorShared *shared = mirror->shared;
	SharedLayer added = {.layer = *layer};
	Region region;

	Assert(!shared->retired);
	mirror_drop_expired(mirror);
	if (mirror_find_layer(mirror, layer) != NULL)
		return mirror_find_layer(mirror, layer);
	layer_require_place(shared->layer_count);

	region = region_create(cells_offset(layer) + layer_bytes(layer));
	pg_atomic_init_u64(&((LayerCounters *) region.address)->values, 0);
	added.layer.id = layer_id(shared->generation, layer);
	added.region = region.id;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	shared->layers[shared->layer_count++] = added;
	pg_atomic_fetch_add_u32(&shared->version, 1);
	LWLockRelease(&shared->lock);

	region_detach(&region);
	if (!mirror_refresh(mirror))
		elog(ERROR, "mirror was retired while a layer was added");
	return mirror_find_layer(mirror, layer);
}

void
mirror_drop_expired(Mirror *mirror)
{
	MirrorShared *shared = mirror->shared;
	int64 oldest_slice = mirror_oldest_slice(mirror);

	for (int l = shared->layer_count - 1; l >= 0; l--)
	{
		SharedLayer expired = shared->layers[l];

		if (expired.layer.slice >= oldest_slice)
			continue;
		LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
		shared->layers[l] = shared->layers[--shared->layer_count];
		pg_atomic_fetch_add_u32(&shared->version, 1);
		LWLockRelease(&shared->lock);
		free_layer(expired.region);
	}
	mirror_refresh(mirror);
}

void
mirror_set(Mirror *mirror, MirrorLayer *layer, const SizedMark *hashes, int count)
{
	const Layer geometry = layer->layer; /* so that stores to the counts don't force reloads */

	LWLockAcquire(&mirror->shared->cells_lock, LW_EXCLUSIVE);
	layer_set(&geometry, layer->cells, 0, hashes, count);
	pg_write_barrier();
	for (int i = 0; i < count; i++)
		layer->counters->changes[window_of(&geometry, (const uint8 *) &hashes[i]).block]++;
	LWLockRelease(&mirror->shared->cells_lock);
}

/* The newest layer is the largest, and so the likeliest to have the value. */
bool
mirror_test(const Mirror *mirror, int64 oldest_slice, SizedMark hash)
{
	for (int l = mirror->layer_count - 1; l >= 0; l--)
	{
		const MirrorLayer *layer = &mirror->layers[l];

		if (layer->layer.slice >= oldest_slice && layer_test(&layer->layer, layer->cells, hash))
			return true;
	}
	return false;
}

void
mirror_prefetch(const Mirror *mirror, SizedMark hash)
{
	for (int l = 0; l < mirror->layer_count; l++)
		sized_prefetch(&mirror->layers[l].layer, mirror->layers[l].cells, (uint8 *) &hash, 1);
}

void
mirror_prefetch_window(const Mirror *mirror, SizedMark hash)
{
	if (mirror->layer_count > 0)
	{
		const MirrorLayer *newest = &mirror->layers[mirror->layer_count - 1];
		Window window = window_of(&newest->layer, (const uint8 *) &hash);

		window_prefetch(&newest->layer, window.pattern,
		                newest->cells + window_position(&newest->layer, window));
	}
}

void
mirror_definition(const Mirror *mirror, Definition *definition)
{
	int64 oldest_slice = mirror_oldest_slice(mirror);

	*definition =
		(Definition){.generation = mirror->shared->generation, .shape = mirror->shared->shape};
	for (int l = 0; l < mirror->layer_count; l++)
	{
		if (mirror->layers[l].layer.slice >= oldest_slice)
			definition->layers[definition->layer_count++] = mirror->layers[l].layer;
	}
	if (definition->layer_count == 0)
	{
		definition->layers[0] = layer_plan(&definition->shape, 0, 0);
		definition->layers[0].id = layer_id(definition->generation, &definition->layers[0]);
		definition->layer_count = 1;
	}
}

uint32
mirror_read_block(const MirrorLayer *layer, uint32 block, uint8 *cells)
{
	uint32 changes = layer->counters->changes[block];

	pg_read_barrier();
	memcpy(cells, layer->cells + (size_t) block * layer->layer.block_bytes,
	       layer->layer.block_bytes);
	return changes;
}

uint64
mirror_bytes(const Mirror *mirror)
{
	int64 oldest_slice = mirror_oldest_slice(mirror);
	uint64 bytes = 0;

	for (int l = 0; l < mirror->layer_count; l++)
	{
		if (mirror->layers[l].layer.slice >= oldest_slice)
			bytes += layer_bytes(&mirror->layers[l].layer);
	}
	return bytes;
}

/* ----
 * The server's list of mirrors: at most one for each owned filter.
 *
 * The directory's lock guards the entries, and no other lock is taken under it.  A filter's entry
 * is made and changed under its OWNED_LOCK_MIRROR.  Whoever removes an entry retires its mirror.
 * ----
 */

#define MAX_MIRRORS 8192

typedef struct Directory
{
	LWLock lock;
	int count;
	DirectoryEntry entries[MAX_MIRRORS];
} Directory;

static bool is_watching;
static bool sweep_is_due;

static void
initialize_directory(void *area)
{
	area_init_lock(&((Directory *) area)->lock);
}

static Directory *
lock_directory(LWLockMode mode)
{
	Directory *directory = area_get(AREA_MIRRORS, sizeof(Directory), initialize_directory);

	LWLockAcquire(&directory->lock, mode);
	return directory;
}

/* The filter's entry, or else the first free one. */
static int
place_of(const Directory *directory, Oid database_id, Oid table_id)
{
	int place = 0;

	while (place < directory->count && (directory->entries[place].table_id != table_id ||
	                                    directory->entries[place].database_id != database_id))
		place++;
	return place;
}

/* A copy of a template has the same catalogs, but CREATE DATABASE writes this file anew. */
static uint64
database_stamp(void)
{
	static uint64 stamp;
	struct stat file;

	if (stamp != 0)
		return stamp;
	if (stat(psprintf("%s/PG_VERSION", DatabasePath), &file) != 0)
		ereport(ERROR, (errcode_for_file_access(),
		                errmsg("could not stat file \"%s/PG_VERSION\": %m", DatabasePath)));
	stamp = (uint64) file.st_mtim.tv_sec * 1000000000 + file.st_mtim.tv_nsec + file.st_ino;
	return stamp;
}

/* The transaction that last set the table's options.  Freezing leaves it as it is. */
static TransactionId
options_version(Oid table_id)
{
	HeapTuple row = SearchSysCache1(FOREIGNTABLEREL, ObjectIdGetDatum(table_id));
	TransactionId version;

	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for foreign table %u", table_id);
	version = HeapTupleHeaderGetRawXmin(row->t_data);
	ReleaseSysCache(row);
	return version;
}

MirrorSource
directory_source(Oid table_id, Oid storage_id)
{
	MirrorSource source = {database_stamp(), options_version(table_id), InvalidOid,
	                       RecoveryInProgress()};
	HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(storage_id));

	if (HeapTupleIsValid(row))
	{
		source.file = ((Form_pg_class) GETSTRUCT(row))->relfilenode;
		ReleaseSysCache(row);
	}
	return source;
}

/* A backend that sees no storage shares the mirror of a transaction that is making some. */
bool
directory_source_serves(MirrorSource loaded, MirrorSource wanted)
{
	return loaded.database_stamp == wanted.database_stamp && loaded.version == wanted.version &&
	       loaded.standby == wanted.standby &&
	       (loaded.file == wanted.file || !OidIsValid(wanted.file));
}

bool
directory_find(Oid table_id, DirectoryEntry *entry)
{
	Directory *directory = lock_directory(LW_SHARED);
	int place = place_of(directory, MyDatabaseId, table_id);
	bool found = place < directory->count;

	if (found)
		*entry = directory->entries[place];
	LWLockRelease(&directory->lock);
	return found;
}

void
directory_enter(Oid table_id, MirrorSource source, bool loaded, RegionId mirror)
{
	Directory *directory = lock_directory(LW_EXCLUSIVE);
	int place = place_of(directory, MyDatabaseId, table_id);

	Assert(place == directory->count || region_ids_equal(directory->entries[place].mirror, mirror));
	if (place < MAX_MIRRORS)
	{
		directory->entries[place] =
			(DirectoryEntry){MyDatabaseId, table_id, source, loaded, mirror};
		directory->count = Max(directory->count, place + 1);
	}
	LWLockRelease(&directory->lock);
	if (place < MAX_MIRRORS)
		return;
	mirror_retire(mirror);
	ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
	                errmsg("a server cannot have more than %d owned filters in use", MAX_MIRRORS),
	                errhint("Drop some of them.")));
}

/* Does nothing if the entry has been replaced since it was read. */
static void
remove_entry(const DirectoryEntry *entry)
{
	Directory *directory = lock_directory(LW_EXCLUSIVE);
	int place = place_of(directory, entry->database_id, entry->table_id);
	bool found = place < directory->count &&
	             region_ids_equal(directory->entries[place].mirror, entry->mirror);

	if (found)
		directory->entries[place] = directory->entries[--directory->count];
	HOLD_INTERRUPTS();
	LWLockRelease(&directory->lock);
	if (found)
		mirror_retire(entry->mirror);
	RESUME_INTERRUPTS();
}

void
directory_discard(Oid table_id)
{
	DirectoryEntry entry;

	if (directory_find(table_id, &entry))
		remove_entry(&entry);
}

static bool
is_orphan(const DirectoryEntry *entry)
{
	Datum table_id = ObjectIdGetDatum(entry->table_id);
	bool is_gone;

	if (entry->database_id != MyDatabaseId)
		return !SearchSysCacheExists1(DATABASEOID, ObjectIdGetDatum(entry->database_id));

	/* A filter that is being created looks dropped, but is locked. */
	if (SearchSysCacheExists1(FOREIGNTABLEREL, table_id) ||
	    !ConditionalLockRelationOid(entry->table_id, AccessShareLock))
		return false;
	is_gone = !SearchSysCacheExists1(FOREIGNTABLEREL, table_id);
	UnlockRelationOid(entry->table_id, AccessShareLock);
	return is_gone;
}

void
directory_sweep(void)
{
	Directory *directory = lock_directory(LW_SHARED);
	int count = directory->count;
	DirectoryEntry *entries = palloc(count * sizeof(DirectoryEntry));

	memcpy(entries, directory->entries, count * sizeof(DirectoryEntry));
	LWLockRelease(&directory->lock);
	sweep_is_due = false;

	/* After the copy, so that we know of every database that is on the list. */
	AcceptInvalidationMessages();
	for (int i = 0; i < count; i++)
	{
		if (is_orphan(&entries[i]))
			remove_entry(&entries[i]);
	}
	pfree(entries);
}

static void
on_possible_drop(Datum argument, int cache, uint32 hash)
{
	sweep_is_due = true;
}

void
directory_watch_drops(void)
{
	if (is_watching)
		return;
	CacheRegisterSyscacheCallback(DATABASEOID, on_possible_drop, 0);
	CacheRegisterSyscacheCallback(FOREIGNTABLEREL, on_possible_drop, 0);
	is_watching = true;
}

void
directory_sweep_if_due(void)
{
	if (unlikely(sweep_is_due))
		directory_sweep();
}
