/*
 * load.c
 *	  Filling a mirror from storage.
 *
 * A filter is the union of its rows, in any order.  So storage that a restore has added to, and
 * that therefore has two headers and two bases, is as good as any other.
 */
#include "postgres.h"

#include "access/transam.h"

#include "owned/load.h"
#include "owned/mirror.h"
#include "owned/storage.h"
#include "store/store.h"
#include "util/compat.h"

/* Enough to judge how full a layer is to about a thousandth. */
#define FILL_SAMPLE_BYTES ((uint64) 4 * 1024 * 1024)

/* What the rows of a storage add up to. */
typedef struct Totals
{
	uint64 base_rows_listed;
	uint64 base_rows;
	uint64 journal_bytes;
	uint64 skipped;
} Totals;

/* Find the first word of the hash key that the values are stored under, if there are any. */
static bool
find_key_word(Storage *storage, uint64 *key_word)
{
	for (StorageRow *row = storage_scan(storage); storage_next(row);)
	{
		if (storage_record(row)->kind != RECORD_HEADER)
		{
			*key_word = row->record.key_word;
			storage_end_scan(row);
			return true;
		}
	}
	return false;
}

/*
 * Storage can have several headers, in any order.  The one with the largest capacity, and then the
 * highest generation, gives the shape, so that a primary and its standbys agree.  But a data-only
 * dump that is restored into a new, empty filter brings its own hash key, which must win.
 */
static void
choose_header(MirrorShared *shared, Storage *storage)
{
	uint64 key_word = 0;
	bool has_values = find_key_word(storage, &key_word);
	int64 best_rank = 0;

	for (StorageRow *row = storage_scan_headers(storage); storage_next(row);)
	{
		const StorageHeader *header = &storage_record(row)->header;
		int64 rank = header->shape.capacity;

		if (has_values && header->shape.hash_key.words[0] == key_word)
			rank += (int64) MAX_CAPACITY;
		if (shared->has_header && header->shape.ttl_ms != shared->shape.ttl_ms)
			storage_report_damage(storage->filter_name,
			                      "It has the rows of two filters that differ in their ttl.");
		if (rank > best_rank || (rank == best_rank && header->generation > shared->generation))
		{
			best_rank = rank;
			shared->shape = header->shape;
			shared->generation = header->generation;
			shared->has_header = true;
		}
	}
}

static void
load_values(Mirror *mirror, const Storage *storage, const Record *record)
{
	MirrorLayer *layer = mirror_find_layer(mirror, &record->layer);

	if (mirror->shared->has_header && record->key_word != mirror->shared->shape.hash_key.words[0])
		storage_report_damage(
			storage->filter_name,
			"It has the rows of two filters that differ in their hash key, as after a "
			"data-only restore into a filter that was not empty.");
	if (record->layer.slice < mirror_oldest_slice(mirror))
		return;
	if (layer == NULL)
	{
		layer = mirror_add_layer(mirror, &record->layer);
		region_prefault(&layer->region);
	}
	if (record->kind == RECORD_HASHES)
		mirror_set(mirror, layer, record->hashes, record->hash_count);
	else
		cells_union(layer->cells + record->offset, record->cells.bytes, record->cells.length, 1);
}

static Totals
load_rows(Mirror *mirror, const Storage *storage, StorageRow *row)
{
	Totals totals = {0};

	while (storage_next(row))
	{
		const Record *record = storage_record(row);

		totals.skipped += record->skipped;
		totals.base_rows_listed += record->header.base_rows;
		if (record->kind == RECORD_HEADER)
		{
			mirror->shared->complete |= record->header.complete;
			continue;
		}
		if (record->kind == RECORD_BASE)
			totals.base_rows++;
		else
			totals.journal_bytes += row->bytes;
		load_values(mirror, storage, record);
	}
	return totals;
}

static void
load_storage(Mirror *mirror, Storage *storage)
{
	MirrorShared *shared = mirror->shared;
	Totals totals;

	choose_header(shared, storage);
	totals = load_rows(mirror, storage, storage_scan(storage));
	storage_check_pages(storage);
	if (!shared->has_header && totals.base_rows + totals.journal_bytes > 0)
		storage_report_damage(storage->filter_name, "Its header row is missing.");
	if (totals.base_rows != totals.base_rows_listed)
		storage_report_damage(storage->filter_name,
		                      psprintf("It has " UINT64_FORMAT
		                               " rows of cells, and should have " UINT64_FORMAT ".",
		                               totals.base_rows, totals.base_rows_listed));
	cursor_from_snapshot(&shared->cursor, storage->snapshot);
	pg_atomic_write_u64(&shared->journal_bytes, totals.journal_bytes);
	pg_atomic_write_u64(&shared->skipped, totals.skipped);
}

/* PostgreSQL's errors for a bad page or a lost file name neither the filter nor a remedy. */
static void
load_or_explain(Mirror *mirror, const Link *link)
{
	MemoryContext caller = CurrentMemoryContext;
	Storage storage;

	storage_open(&storage, link->storage_id, link->name, AccessShareLock);
	PG_TRY();
	{
		load_storage(mirror, &storage);
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		if (error->hint != NULL || (error->sqlerrcode != ERRCODE_DATA_CORRUPTED &&
		                            error->sqlerrcode != ERRCODE_UNDEFINED_FILE))
			PG_RE_THROW();
		FlushErrorState();
		storage_report_unreadable(&storage, psprintf("Reading it failed: %s.", error->message));
	}
	PG_END_TRY();
	storage_close(&storage);
}

/* Read this before taking a snapshot.  It rises as transactions become visible. */
static uint64
completion_count(void)
{
	return *(volatile uint64 *) &TransamVariables->xactCompletionCount;
}

void
load_mirror(Mirror *mirror, const Link *link)
{
	MirrorShared *shared = mirror->shared;

	shared->serial = random_id();
	shared->generation = random_id();
	shared->shape = link->shape;
	pg_atomic_write_u64(&shared->completions, completion_count());
	if (OidIsValid(link->storage_id))
		load_or_explain(mirror, link);

	for (int l = 0; l < mirror->layer_count; l++)
	{
		MirrorLayer *layer = &mirror->layers[l];

		pg_atomic_write_u64(&layer->counters->values,
		                    (uint64) layer_count(&layer->layer, layer->cells, FILL_SAMPLE_BYTES));
	}
	if (mirror->layer_count == 0)
	{
		Layer first = layer_plan(&shared->shape, shape_current_slice(&shared->shape), 0);

		mirror_add_layer(mirror, &first);
	}
}

bool
load_is_behind(const Mirror *mirror)
{
	return pg_atomic_read_u64(&mirror->shared->completions) != completion_count();
}

void
load_catch_up(Mirror *mirror, Oid storage_id, const char *filter_name)
{
	uint64 completions = completion_count();
	StorageCursor cursor = mirror->shared->cursor;
	Storage storage;

	storage_open(&storage, storage_id, filter_name, AccessShareLock);
	load_rows(mirror, &storage, storage_scan_since(&storage, &cursor));
	if (!mirror->shared->complete)
		load_rows(mirror, &storage, storage_scan_headers(&storage));
	storage_close(&storage);

	/* Not before, or a look-up that is cancelled would leave rows unread. */
	mirror->shared->cursor = cursor;
	pg_write_barrier();
	pg_atomic_write_u64(&mirror->shared->completions, completions);
}
