/*
 * bf_own.c
 *	  Making a shared filter owned, with its contents.
 */
#include "postgres.h"

#include "access/table.h"
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "owned/owned_lifecycle.h"
#include "owned/publish.h"
#include "owned/rebuild.h"
#include "shared/transfer.h"
#include "util/argument.h"
#include "util/compat.h"

static void __attribute__((noreturn))
refuse_to_own(const Handle *handle, const char *reason, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
	                errmsg("filter \"%s\" cannot become an owned filter", handle->name),
	                errdetail("%s", reason), errhint("%s", hint)));
}

static Source *
open_ownable_source(const Handle *handle)
{
	const char *reload = "Create one with bf_create_owned, and load the values again.";
	Source *source;

	if (handle->options.kind != LAYOUT_SIZED)
		refuse_to_own(handle, "Only the sized layout can be owned.", reload);
	source = source_open(handle);
	if (source->definition.shape.counting)
		refuse_to_own(handle, "An owned filter does not count.", reload);
	if (source->definition.published || handle->options.published)
		refuse_to_own(
			handle, "It is the published copy of a filter that is owned elsewhere.",
			"To get a filter of your own with these values, restore a dump of its database.");
	return source;
}

/* Redis changes after the commit. */
static void
filter_own(const Handle *handle)
{
	Oid table_id = handle->table_id;
	const Source *source = open_ownable_source(handle);
	const Definition *definition = &source->definition;
	const Layer *newest = &definition->layers[definition->layer_count - 1];
	Relation table = table_open(table_id, NoLock);
	ChunkCells *chunk = palloc(sizeof(ChunkCells));
	Rebuild *rebuild;
	ListCell *cell;

	/* A running INSERT would go on adding to the shared filter. */
	CheckTableNotInUse(table, "bf_own");
	table_close(table, NoLock);

	/* The definition in Redis may have been replaced since the table was made. */
	foreach(cell, sized_shape_options(&definition->shape))
		table_set_option(table_id, lfirst_node(DefElem, cell)->defname, defGetString(lfirst(cell)));
	table_set_option(table_id, "hash_key", hash_key_option(definition->shape.hash_key));
	table_set_option(table_id, "generation", NULL);
	table_set_option(table_id, "database", NULL);
	table_set_option(table_id, "registered", NULL);
	table_set_option(table_id, "storage",
	                 owned_choose_storage_name(get_rel_namespace(table_id), handle->name));
	table_set_option(table_id, "owned", "true");
	table_set_option(table_id, "replaces", psprintf("%016llx", (unsigned long long) newest->id));
	link_follow(table_id); /* it has storage already if it was owned before */
	publish_adopt(table_id);
	owned_truncate(table_id);

	rebuild = rebuild_begin(table_id, &definition->shape);
	for (const Layer *layer = definition->layers; layer <= newest; layer++)
	{
		if (layer_has_expired(source->generation, layer))
			continue;
		for (uint32 block = 0; block < layer->blocks; block++)
		{
			source_read(handle, source, layer, block, chunk);
			rebuild_add_block(rebuild, layer, block, chunk->cells);
		}
	}
	rebuild_write(rebuild);
	rebuild_swap(rebuild);

	/* Contents in format 1 had to keep their hash, but later ones need not. */
	if (hash_key_format(definition->shape.hash_key) == 1 && !handle->options.states_hash_key)
		table_set_option(table_id, "hash_key", NULL);
}

BF_FUNCTION_INFO_V1(bf_own);

Datum
bf_own(PG_FUNCTION_ARGS)
{
	Oid table_id = filter_argument(fcinfo, 0);
	const Handle *handle;

	PreventCommandIfReadOnly("bf_own()");
	table_require_own_filter(table_id, "convert it");
	LockRelationOid(table_id, AccessExclusiveLock);
	handle = handle_get(table_id, GetUserId());
	if (!handle->options.owned)
		filter_own(handle);
	PG_RETURN_VOID();
}
