/*
 * owned_lifecycle.c
 *	  Operations on an owned filter as a whole.
 */
#include "postgres.h"

#include "access/table.h"
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/rel.h"

#include "owned/link.h"
#include "owned/owned_changes.h"
#include "owned/owned_lifecycle.h"
#include "owned/storage.h"
#include "util/compat.h"
#include "util/subtransaction.h"

/* Enough to judge how full a layer is to about a ten-thousandth. */
#define INFO_SAMPLE_BYTES ((uint64) 64 * 1024 * 1024)

/* The name has no OID in it, so a data-only dump finds the table in another database. */
char *
owned_choose_storage_name(Oid schema_id, const char *name)
{
	return ChooseRelationName(name, NULL, "storage", schema_id, false);
}

/* Returns false, having done nothing, if the storage is open, as in a TRUNCATE that lists it. */
static bool
truncate_storage(const Link *link)
{
	Relation table = table_open(link->storage_id, NoLock);
	bool is_free = table->rd_refcnt == 1;
	Oid caller_id;
	int context;

	if (!storage_has_shape(table))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		                errmsg("table \"%s\" is not fit to be the storage of filter \"%s\"",
		                       link->storage_name, link->name),
		                errdetail("It is unlogged, or has other columns."),
		                errhint("Drop that table with CASCADE, and TRUNCATE the filter again.")));

	/* The right to truncate the filter suffices, but only its owner may touch the storage. */
	GetUserIdAndSecContext(&caller_id, &context);
	SetUserIdAndSecContext(link->owner_id,
	                       context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	if (is_free)
		truncate_unpublished(table);
	SetUserIdAndSecContext(caller_id, context);
	table_close(table, NoLock);
	CommandCounterIncrement();
	return is_free;
}

/* Opening the filter at the end makes a lack of room fail this statement, and not a later one. */
void
owned_truncate(Oid table_id)
{
	bool is_emptied = true;
	Storage storage;
	Link link;

	LockRelationOid(table_id, AccessExclusiveLock);
	link = link_open(table_id, AccessExclusiveLock);
	link_choose_hash_key(&link);
	if (OidIsValid(link.storage_id))
		is_emptied = truncate_storage(&link);
	else
		link_create_storage(&link);

	/* A TRUNCATE that also lists the storage would remove a header unnoticed, so write none. */
	storage_open(&storage, link.storage_id, link.name, RowExclusiveLock);
	for (StorageRow *row = storage_scan(&storage); storage_next(row);)
		storage_delete(row);
	if (is_emptied)
		storage_insert(&storage,
		               &(Record){.kind = RECORD_HEADER, .header = {random_id(), link.shape, true}});
	storage_close(&storage);
	owned_storage_truncated(table_id);
	if (is_emptied)
		owned_open(table_id);
}

void
owned_storage_truncated(Oid table_id)
{
	owned_reload(table_id);
	owned_changes_discard(owned_find(table_id));
}

static void
open_filter(void *table_id)
{
	owned_open(*(Oid *) table_id);
}

bool
owned_is_damaged(Oid table_id)
{
	ErrorData *error;

	if (likely(owned_find(table_id)->valid) || IsInParallelMode() ||
	    (error = subtransaction_try(open_filter, &table_id, true)) == NULL)
		return false;
	if (error->sqlerrcode != ERRCODE_DATA_CORRUPTED || error->table_name != NULL)
		ReThrowError(error);
	ereport(LOG, (errmsg_internal("%s", error->message), errdetail_internal("%s", error->detail)));
	return true;
}

static FilterInfo
describe_mirror(const Mirror *mirror)
{
	FilterInfo info = {.shape = mirror->shared->shape,
	                   .skipped = (int64) pg_atomic_read_u64(&mirror->shared->skipped)};
	int64 oldest_slice = mirror_oldest_slice(mirror);

	for (int l = 0; l < mirror->layer_count; l++)
	{
		const Layer *layer = &mirror->layers[l].layer;
		double count;

		if (layer->slice < oldest_slice)
			continue;
		count = layer_count(layer, mirror->layers[l].cells, INFO_SAMPLE_BYTES);
		info.layers++;
		info.blocks += layer->blocks;
		info.bytes += (int64) layer_bytes(layer);
		info.count += count;
		info.error_rate += sizing_error(layer, count) * (1 - info.error_rate);
	}
	return info;
}

FilterInfo
owned_describe(Oid table_id)
{
	for (;;)
	{
		const Mirror *mirror = &owned_open(table_id)->mirror;
		FilterInfo info = describe_mirror(mirror);

		if (mirror_is_current(mirror))
			return info;
	}
}

/* ----
 * An owned filter as the series of parts that a shared sized filter would give.
 * ----
 */

struct OwnedExport
{
	Definition definition;
	char definition_text[MAX_DEFINITION_BYTES];
	Part part; /* the next to return; its cells are not read yet */
	uint8 cells[MAX_BLOCK_BYTES];
};

OwnedExport *
owned_export_begin(const Handle *handle)
{
	OwnedExport *export = palloc0(sizeof(OwnedExport));
	OwnedFilter *filter = owned_open_settled(handle->table_id);
	FilterOptions options = handle->options;
	Definition *definition = &export->definition;
	char *shape;

	if (owned_has_changes(filter))
		ereport(ERROR, (errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
		                errmsg("filter \"%s\" has uncommitted changes", handle->name),
		                errdetail("A copy of it would leave them out."), errhint("Commit first.")));
	mirror_definition(&filter->mirror, definition);
	options.sized = definition->shape;
	shape = shape_describe(&options);
	export->part.export_id = random_id();
	export->part.shape = (ByteSpan){(const uint8 *) shape, strlen(shape)};
	export->part.definition = (ByteSpan){(const uint8 *) export->definition_text,
	                                     definition_format(definition, export->definition_text)};
	export->part.total = definition_chunks(definition);
	return export;
}

/* A layer that has expired since the export began is empty. */
static void
read_block(const Handle *handle, OwnedExport *export, const Layer *layer, uint32 block)
{
	Mirror *mirror;

	do
	{
		const MirrorLayer *source;

		mirror = &owned_open(handle->table_id)->mirror;
		if (mirror->shared->has_header &&
		    mirror->shared->generation != export->definition.generation)
			ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			                errmsg("filter \"%s\" was replaced during an export", handle->name),
			                errhint("Retry the transaction.")));
		source = mirror_find_layer(mirror, layer);
		if (source != NULL)
			mirror_read_block(source, block, export->cells);
		else
			memset(export->cells, 0, layer->block_bytes);
	} while (!mirror_is_current(mirror));
}

bytea *
owned_export_next(const Handle *handle, OwnedExport *export)
{
	Part *part = &export->part;
	const Layer *layer;
	int64 block;

	if (part->index == part->total)
		return NULL;
	layer = definition_find_chunk(&export->definition, (int64) part->index, &block);
	read_block(handle, export, layer, (uint32) block);
	part->cells = (ByteSpan){export->cells, layer->block_bytes};
	while (part->cells.length > 0 && export->cells[part->cells.length - 1] == 0)
		part->cells.length--;
	part->sealed =
		layer->limit > 0 && cells_in_use(export->cells, part->cells.length, 1) >= layer->limit;
	return part_emit(part);
}
