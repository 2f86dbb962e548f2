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

typedef struct MirrorLoad
{
	Mirror *mirror;
	List *queues;  /* a MirrorQueue for each layer that has met journal hashes */
	bool is_whole; /* false when catching up, which has too few hashes to queue */
	List *headers; /* of StorageHeaders */
	bool has_rows; /* other than headers; if so, the first of them has... */
	uint64 key_word;
	uint64 base_rows_listed;
	uint64 base_rows;
	uint64 journal_bytes;
	uint64 skipped;
	SizedMark hashes[RECORD_MAX_HASHES];
} MirrorLoad;

static void
load_header(Storage *storage, const StorageRow *row, void *argument)
{
	MirrorLoad *load = argument;
	StorageHeader *header = palloc(sizeof(StorageHeader));
	Record record;

	storage_parse(storage, row, &record, load->hashes);
	*header = record.header;
	load->headers = lappend(load->headers, header);
	load->mirror->shared->complete |= header->complete;
	load->base_rows_listed += header->base_rows;
	load->skipped += record.skipped;
}

static void
note_first_key(Storage *storage, const StorageRow *row, void *argument)
{
	MirrorLoad *load = argument;
	Record record;

	if (load->has_rows || row->kind == RECORD_HEADER)
		return;
	storage_parse(storage, row, &record, load->hashes);
	load->has_rows = true;
	load->key_word = record.key_word;
}

/*
 * Storage can have several headers, in any order.  The one with the largest capacity, and then the
 * highest generation, gives the shape, so that a primary and its standbys agree.  But a data-only
 * dump that is restored into a new, empty filter brings its own hash key, which must win.
 */
static void
choose_header(MirrorLoad *load, Storage *storage)
{
	MirrorShared *shared = load->mirror->shared;
	ListCell *cell;

	foreach(cell, load->headers)
	{
		const SizedShape *first = &((StorageHeader *) linitial(load->headers))->shape;
		const SizedShape *shape = &((StorageHeader *) lfirst(cell))->shape;

		if (shape->ttl_ms != first->ttl_ms)
			storage_report_damage(storage->filter_name,
			                      "It has the rows of two filters that differ in their ttl.");
		if (!load->has_rows && !hash_keys_equal(shape->hash_key, first->hash_key))
			storage_scan_checked(storage, note_first_key, load);
	}
	foreach(cell, load->headers)
	{
		const StorageHeader *header = lfirst(cell);

		if (load->has_rows && header->shape.hash_key.words[0] != load->key_word)
			continue;
		if (!shared->has_header || header->shape.capacity > shared->shape.capacity ||
		    (header->shape.capacity == shared->shape.capacity &&
		     header->generation > shared->generation))
		{
			shared->shape = header->shape;
			shared->generation = header->generation;
		}
		shared->has_header = true;
	}
}

static MirrorQueue *
get_queue(MirrorLoad *load, const Layer *layer)
{
	ListCell *cell;

	foreach(cell, load->queues)
	{
		if (layer_compare(&((MirrorQueue *) lfirst(cell))->layer, layer) == 0)
			return lfirst(cell);
	}
	load->queues = lappend(load->queues, mirror_queue_create(layer));
	return llast(load->queues);
}

/* A layer may have expired since its hashes were queued. */
static void
flush_queues(MirrorLoad *load)
{
	ListCell *cell;

	foreach(cell, load->queues)
	{
		MirrorQueue *queue = lfirst(cell);
		MirrorLayer *layer = mirror_find_layer(load->mirror, &queue->layer);

		if (layer != NULL)
			mirror_queue_flush(queue, load->mirror, layer);
		mirror_queue_free(queue);
	}
}

static void
load_row(Storage *storage, const StorageRow *row, void *argument)
{
	MirrorLoad *load = argument;
	MirrorLayer *layer;
	Record record;

	storage_parse(storage, row, &record, load->hashes);
	if (record.kind == RECORD_HEADER)
		return;
	if (load->mirror->shared->has_header &&
	    record.key_word != load->mirror->shared->shape.hash_key.words[0])
		storage_report_damage(
			storage->filter_name,
			"It has the rows of two filters that differ in their hash key, as after a "
			"data-only restore into a filter that was not empty.");
	if (record.kind == RECORD_BASE)
		load->base_rows++;
	else
		load->journal_bytes += storage_row_bytes(row->data.length);
	load->skipped += record.skipped;
	if (record.layer.slice < mirror_oldest_slice(load->mirror))
		return;

	layer = mirror_find_layer(load->mirror, &record.layer);
	if (layer == NULL)
	{
		layer = mirror_add_layer(load->mirror, &record.layer);
		if (load->is_whole)
			region_prefault(&layer->region);
	}
	if (record.kind != RECORD_HASHES)
		cells_union(layer->cells + record.offset, record.cells.bytes, record.cells.length, 1);
	else if (load->is_whole)
		mirror_queue_add(get_queue(load, &layer->layer), load->mirror, layer, record.hashes,
		                 record.hash_count);
	else
		mirror_set(load->mirror, layer, record.hashes, record.hash_count);
}

/* Read this before taking a snapshot.  It rises as transactions become visible. */
static uint64
completion_count(void)
{
	return *(volatile uint64 *) &TransamVariables->xactCompletionCount;
}

/* PostgreSQL's errors for a bad page or a lost file name neither the filter nor a remedy. */
static void
read_rows(MirrorLoad *load, Storage *storage)
{
	MemoryContext caller = CurrentMemoryContext;

	PG_TRY();
	{
		storage_scan_headers(storage, load_header, load);
		choose_header(load, storage);
		storage_scan_checked(storage, load_row, load);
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
		storage_report_unreadable(storage, psprintf("Reading it failed: %s.", error->message));
	}
	PG_END_TRY();
}

static void
load_storage(MirrorLoad *load, const Link *link)
{
	MirrorShared *shared = load->mirror->shared;
	Storage storage;

	storage_open(&storage, link->storage_id, link->name, AccessShareLock);
	read_rows(load, &storage);
	flush_queues(load);
	cursor_from_snapshot(&shared->cursor, storage.snapshot);
	storage_close(&storage);

	if (!shared->has_header && load->base_rows + load->journal_bytes > 0)
		storage_report_damage(link->name, "Its header row is missing.");
	if (load->base_rows != load->base_rows_listed)
		storage_report_damage(link->name,
		                      psprintf("It has " UINT64_FORMAT
		                               " rows of cells, and should have " UINT64_FORMAT ".",
		                               load->base_rows, load->base_rows_listed));
}

void
load_mirror(Mirror *mirror, const Link *link)
{
	MirrorShared *shared = mirror->shared;
	MirrorLoad load = {.mirror = mirror, .is_whole = true};

	shared->serial = random_id();
	shared->generation = random_id();
	shared->shape = link->shape;
	pg_atomic_write_u64(&shared->completions, completion_count());
	if (OidIsValid(link->storage_id))
		load_storage(&load, link);
	pg_atomic_write_u64(&shared->journal_bytes, load.journal_bytes);
	pg_atomic_write_u64(&shared->skipped, load.skipped);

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

static void
note_completeness(Storage *storage, const StorageRow *row, void *argument)
{
	MirrorLoad *load = argument;
	Record record;

	storage_parse(storage, row, &record, load->hashes);
	load->mirror->shared->complete |= record.header.complete;
}

void
load_catch_up(Mirror *mirror, Oid storage_id, const char *filter_name)
{
	uint64 completions = completion_count();
	MirrorLoad load = {.mirror = mirror};
	Storage storage;

	storage_open(&storage, storage_id, filter_name, AccessShareLock);
	storage_scan_since(&storage, &mirror->shared->cursor, load_row, &load);
	if (!mirror->shared->complete)
		storage_scan_headers(&storage, note_completeness, &load);
	storage_close(&storage);
	pg_write_barrier();
	pg_atomic_write_u64(&mirror->shared->completions, completions);
}
