/*
 * transfer.c
 *	  Moving a filter's cells chunk by chunk: exports, imports and merges.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/memutils.h"

#include "bloom/format.h"
#include "shared/lifecycle.h"
#include "shared/merge.h"
#include "shared/read_cache.h"
#include "shared/replacement.h"
#include "shared/store_call.h"
#include "shared/transfer.h"
#include "store/sized_definition.h"
#include "util/argument.h"
#include "util/compat.h"

/* ----
 * Whether one filter's cells mean the same as another's.
 * ----
 */

/* shape_describe() for a table's filter, in UTF-8, with "sized" in place of the table's shape. */
static char *
shape_of_filter(const Handle *handle, const SizedShape *sized)
{
	FilterOptions options = handle->options;

	options.key = handle->filter->store->key;
	options.sized = *sized;
	return shape_describe(&options);
}

/* The other shape may come from a file, and so hold any bytes. */
static char *
printable_line(const char *text, const char *ends)
{
	char *line = pnstrdup(text, strcspn(text, ends));

	make_printable(line);
	return line;
}

/* Raise an error that names the first parameter in which two shapes differ, if there is one. */
static void
shape_require_same(const Handle *handle, const char *ours, const char *other_name,
                   const char *theirs)
{
	size_t line = 0;

	if (strcmp(ours, theirs) == 0)
		return;
	for (size_t i = 0; ours[i] == theirs[i]; i++)
	{
		if (ours[i] == '\n')
			line = i + 1;
	}
	ereport(ERROR,
	        (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
	         errmsg("filter \"%s\" and %s differ in %s", handle->name, other_name,
	                printable_line(ours + line, " \n")),
	         errdetail("The first has %s, and the second %s.", printable_line(ours + line, "\n"),
	                   printable_line(theirs + line, "\n")),
	         errhint("Create the target with the parameters of the source.")));
}

/* ----
 * Reading a filter chunk by chunk, for a merge or an export.
 * ----
 */

typedef struct SourceRead
{
	const Source *source;
	const Layer *layer;
	int64 number;
	ChunkCells *chunk;
} SourceRead;

Source *
source_open(const Handle *handle)
{
	const Filter *filter = handle->filter;
	Source *source = palloc(sizeof(Source));

	transaction_begin_operation(handle);
	if (draft_can_flush(filter))
		draft_flush(handle);
	if (changes_waiting(filter) > 0 || filter->generation->merge_layers != NIL)
		ereport(ERROR, (errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
		                errmsg("filter \"%s\" has uncommitted changes", handle->name),
		                errdetail("A copy of it would leave them out."), errhint("Commit first.")));

	store_call_run(handle, store_task_refresh, NULL);
	source->generation = filter->generation;
	source->definition = filter->generation->definition;
	source->shape = shape_of_filter(handle, &source->definition.shape);
	return source;
}

static void
read_source_chunk(StoreCall *call, void *argument)
{
	const SourceRead *read = argument;

	if (call->generation != read->source->generation)
		generation_report_replaced(call->name);
	chunk_read(call, read->layer, read->number, read->chunk);
	if (call->generation->definition.generation != read->source->definition.generation)
		generation_report_replaced(call->name);
}

void
source_read(const Handle *handle, const Source *source, const Layer *layer, int64 number,
            ChunkCells *chunk)
{
	draft_check_usable(handle);
	store_call_run(handle, read_source_chunk, &(SourceRead){source, layer, number, chunk});
}

/* ----
 * A filter as a series of parts.
 *
 * Each part has one chunk, and repeats the filter's shape and definition, so
 * parts can be imported in any order.
 * ----
 */

struct Export
{
	Source *source;
	Part part; /* the next to return; its cells are not read yet */
	ChunkCells chunk;
};

static ByteSpan
span_of(const char *text)
{
	return (ByteSpan){(const uint8 *) text, strlen(text)};
}

Export *
export_begin(const Handle *handle)
{
	Export *export = palloc(sizeof(Export));
	Source *source = source_open(handle);
	const char *definition = "";

	/* A flat filter has only its shape.  What is imported from a published copy can be written. */
	source->definition.published = false;
	if (handle->options.kind == LAYOUT_SIZED)
		definition = sized_format_definition(&source->definition);
	export->source = source;
	export->part = (Part){.export_id = random_id(),
	                      .total = definition_chunks(&source->definition),
	                      .shape = span_of(source->shape),
	                      .definition = span_of(definition)};
	return export;
}

bytea *
export_next(const Handle *handle, Export *export)
{
	Part *part = &export->part;
	const Layer *layer;
	int64 number;

	if (part->index == part->total)
		return NULL;
	layer = definition_find_chunk(&export->source->definition, (int64) part->index, &number);
	source_read(handle, export->source, layer, number, &export->chunk);
	part->sealed = export->chunk.sealed;
	part->cells = (ByteSpan){export->chunk.cells, chunk_used_length(&export->chunk)};
	return part_emit(part);
}

/* ----
 * Filling a filter from the parts of an export.
 *
 * An import fills a draft, which cannot be read or committed until it is whole.
 * ----
 */

typedef struct Import
{
	uint64 export_id;
	char *definition_text;
	Definition definition; /* as exported, but with the draft's layer ids */
	uint8 *arrived;        /* a bit for each part */
} Import;

typedef struct PartWrite
{
	const Import *import;
	const Part *part;
} PartWrite;

static char *
text_of(ByteSpan span)
{
	return pnstrdup((const char *) span.bytes, span.length);
}

static void __attribute__((noreturn)) refuse_part(PartStatus status)
{
	if (status == PART_UNKNOWN_VERSION)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("part of an export is in an unknown format version"),
		                errdetail("This build reads version %d.", PART_VERSION),
		                errhint("Upgrade bloomredis.")));
	ereport(ERROR, (errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
	                status == PART_FOREIGN ? errmsg("value is not a part of an export")
	                                       : errmsg("part of an export is damaged"),
	                errhint("Pass the rows of bf_export unchanged, as bytea.")));
}

/* Read the layers that a part describes, and check that they suit the table. */
static void
read_layers(const Handle *handle, const Part *part, Definition *definition)
{
	char *shape = shape_of_filter(handle, &handle->options.sized);
	DefinitionStatus status = DEFINITION_OK;

	shape_require_same(handle, shape, "the export", text_of(part->shape));
	if (handle->options.kind == LAYOUT_SIZED)
		status = definition_parse((const char *) part->definition.bytes, part->definition.length,
		                          definition);
	else
		*definition = handle->filter->live.definition;
	if (status == DEFINITION_UNKNOWN_VERSION)
		refuse_part(PART_UNKNOWN_VERSION);
	if (status != DEFINITION_OK ||
	    strcmp(shape, shape_of_filter(handle, &definition->shape)) != 0 ||
	    part->total != (uint64) definition_chunks(definition))
		refuse_part(PART_DAMAGED);
}

static void
import_layers(StoreCall *call, void *exported)
{
	if (call->options->kind == LAYOUT_SIZED)
		sized_import_layers(call, exported);
	else
		*(Definition *) exported = call->generation->definition;
}

static void
import_begin(const Handle *handle, const Part *part)
{
	Import *import = MemoryContextAlloc(TopTransactionContext, sizeof(Import));
	Replacement *draft;

	read_layers(handle, part, &import->definition);
	shared_truncate(handle);
	draft = handle->filter->replacement;
	if (draft == NULL)
		elog(ERROR, "truncating a filter made no draft");
	store_call_run(handle, import_layers, &import->definition);

	import->export_id = part->export_id;
	import->definition_text = MemoryContextStrdup(TopTransactionContext, text_of(part->definition));
	import->arrived =
		MemoryContextAllocZero(TopTransactionContext, part->total / BITS_PER_BYTE + 1);
	draft->import = import;
	draft->parts_missing = (int64) part->total;
}

static void
require_same_export(const Handle *handle, const Import *import, const Part *part)
{
	if (part->export_id != import->export_id)
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("part belongs to another export"),
		         errdetail("This transaction has begun to import a different one into "
		                   "filter \"%s\".",
		                   handle->name),
		         errhint("Pass the parts of one call of bf_export.")));
	if (part->total != (uint64) definition_chunks(&import->definition) ||
	    strcmp(text_of(part->definition), import->definition_text) != 0)
		refuse_part(PART_DAMAGED);
}

static void
write_part(StoreCall *call, void *argument)
{
	const PartWrite *write = argument;
	const Part *part = write->part;
	ChunkCells *chunk = palloc0(sizeof(ChunkCells));
	const Layer *layer =
		definition_find_chunk(&write->import->definition, (int64) part->index, &chunk->number);

	chunk->length = layer_chunk(layer, chunk->number).length;
	chunk->sealed = part->sealed;
	if (part->cells.length > chunk->length)
		refuse_part(PART_DAMAGED);
	memcpy(chunk->cells, part->cells.bytes, part->cells.length);
	if (!layer_has_expired(call->generation, layer))
		chunk_write(call, layer, chunk, true);
}

/* The first part of a transaction truncates the filter.  Returns how many are still missing. */
static int64
import_part(const Handle *handle, const bytea *bytes)
{
	Part part;
	PartStatus status =
		part_parse((const uint8 *) VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes), &part);
	Replacement *draft;
	uint8 *flags;
	int flag;

	if (status != PART_OK)
		refuse_part(status);
	if (handle->filter->replacement == NULL || handle->filter->replacement->import == NULL)
		import_begin(handle, &part);
	draft = handle->filter->replacement;
	require_same_export(handle, draft->import, &part);

	flags = &draft->import->arrived[part.index / BITS_PER_BYTE];
	flag = 1 << part.index % BITS_PER_BYTE;
	if ((*flags & flag) == 0)
	{
		replacement_renew_if_due(handle);
		read_cache_forget(handle->filter);
		store_call_run(handle, write_part, &(PartWrite){draft->import, &part});
		*flags |= flag;
		draft->parts_missing--;
	}
	return draft->parts_missing;
}

/* ----
 * Merging one filter into another, and the SQL functions.
 * ----
 */

/* The transaction sees the values at once, and others when it commits. */
static void
merge_filter(const Handle *target, const Handle *from)
{
	const Generation *generation = target->filter->generation;
	ChunkCells *chunk = palloc(sizeof(ChunkCells));
	Source *source;

	if (target->filter == from->filter)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("cannot merge filter \"%s\" into itself", target->name),
		                errhint("Name two filters with different keys or servers.")));
	source = source_open(from);
	transaction_begin_operation(target);
	store_call_run(target, store_task_refresh, NULL);
	shape_require_same(target, shape_of_filter(target, &generation->definition.shape),
	                   psprintf("filter \"%s\"", from->name), source->shape);
	if (!hash_keys_equal(generation->definition.shape.hash_key, source->definition.shape.hash_key))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		     errmsg("filter \"%s\" and filter \"%s\" differ in hash_key", target->name, from->name),
		     errdetail("They were made in different databases, or only one is in format 1."),
		     errhint("Create one of them with bf_create(..., like => the other).")));

	read_cache_forget(target->filter);
	changes_open(target)->pending.changes_all = true;
	for (int l = 0; l < source->definition.layer_count; l++)
	{
		const Layer *layer = &source->definition.layers[l];
		MergeLayer *merge;

		if (layer_has_expired(generation, layer))
			continue;
		merge = merge_layer_open(target, layer);
		for (int64 number = 0; number < layer_chunks(layer); number++)
		{
			source_read(from, source, layer, number, chunk);
			merge_layer_add_chunk(merge, chunk);
		}
	}
	merge_layers_check_union(target);
	pfree(chunk);
}

BF_FUNCTION_INFO_V1(bf_merge);
BF_FUNCTION_INFO_V1(bf_import);

Handle *
transfer_open(Oid table_id, AclMode rights, const char *function)
{
	Handle *handle = handle_open(table_id, GetUserId(), rights);

	if (handle->options.kind == LAYOUT_NATIVE)
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("%s does not work on native filter \"%s\"", function, handle->name),
		         errdetail("Its bits are private to the module in Redis."),
		         errhint("Load the values again, or copy its key with Redis's DUMP and RESTORE.")));
	return handle;
}

static Handle *
open_shared(Oid table_id, AclMode rights, const char *function)
{
	Handle *handle = transfer_open(table_id, rights, function);

	if (handle->options.owned)
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("%s does not work on owned filter \"%s\"", function, handle->name),
		         errhint("Use a shared filter: bf_export and bf_import copy an owned one into it, "
		                 "and bf_own makes it owned.")));
	return handle;
}

Datum
bf_merge(PG_FUNCTION_ARGS)
{
	Handle *target;

	require_all_arguments(fcinfo, "bf_merge()");
	PreventCommandIfReadOnly("bf_merge()");
	target = open_shared(PG_GETARG_OID(0), ACL_INSERT, "bf_merge()");
	merge_filter(target, open_shared(PG_GETARG_OID(1), ACL_SELECT, "bf_merge()"));
	PG_RETURN_VOID();
}

Datum
bf_import(PG_FUNCTION_ARGS)
{
	Oid table_id = PG_GETARG_OID(0);

	require_all_arguments(fcinfo, "bf_import()");
	PreventCommandIfReadOnly("bf_import()");

	/* Taken first, since two imports that both raised a weaker lock would deadlock. */
	if (table_is_filter(table_id) &&
	    pg_class_aclcheck(table_id, GetUserId(), ACL_TRUNCATE) == ACLCHECK_OK)
		LockRelationOid(table_id, AccessExclusiveLock);
	PG_RETURN_INT64(import_part(open_shared(table_id, ACL_INSERT | ACL_TRUNCATE, "bf_import()"),
	                            PG_GETARG_BYTEA_PP(1)));
}
