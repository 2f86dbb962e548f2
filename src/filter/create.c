/*
 * create.c
 *	  The SQL functions that make filters.
 *
 * Each runs ordinary DDL as its caller, so that PostgreSQL checks the rights.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "foreign/foreign.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "filter/filter.h"
#include "owned/owned_lifecycle.h"
#include "owned/publish.h"
#include "owned/rebuild.h"
#include "shared/lifecycle.h"
#include "shared/transfer.h"
#include "util/argument.h"
#include "util/compat.h"

BF_FUNCTION_INFO_V1(bf_create);
BF_FUNCTION_INFO_V1(bf_create_owned);
BF_FUNCTION_INFO_V1(bf_create_native);
BF_FUNCTION_INFO_V1(bf_attach);
BF_FUNCTION_INFO_V1(bf_create_classic);
BF_FUNCTION_INFO_V1(bf_create_keyed);
BF_FUNCTION_INFO_V1(bf_attach_scrapy);
BF_FUNCTION_INFO_V1(bf_own);

typedef struct NewTable
{
	RangeVar *name;
	const char *server; /* NULL for bf_server */
	char *spider;
	Oid like_id;
	List *options;
} NewTable;

static char *
argument_text(const char *name, Datum value, Oid type)
{
	Oid output;
	bool is_varlena;

	if (type == FLOAT8OID)
	{
		double number = DatumGetFloat8(value);

		return psprintf("%.15g", strcmp(name, "capacity") == 0 ? capacity_round(number) : number);
	}
	getTypeOutputInfo(type, &output, &is_varlena);
	return OidOutputFunctionCall(output, value);
}

/* Apart from name, server, spider and like, the arguments are named as the table's options are. */
static NewTable
table_from_arguments(FunctionCallInfo fcinfo, LayoutKind kind)
{
	HeapTuple function = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(fcinfo->flinfo->fn_oid));
	NewTable table = {.options = options_append(NIL, "layout", pstrdup(layout_names[kind]))};
	Oid *types;
	char **names;
	char *modes;

	for (int i = 0, count = get_func_arg_info(function, &types, &names, &modes); i < count; i++)
	{
		char *text = PG_ARGISNULL(i) ? NULL : argument_text(names[i], PG_GETARG_DATUM(i), types[i]);

		if (text == NULL)
			continue;
		if (strcmp(names[i], "name") == 0)
			table.name = parse_filter_name(text);
		else if (strcmp(names[i], "server") == 0)
			table.server = text;
		else if (strcmp(names[i], "spider") == 0)
			table.spider = text;
		else if (strcmp(names[i], "like") == 0)
			table.like_id = PG_GETARG_OID(i);
		else
			table.options = options_append(table.options, names[i], text);
	}
	if (table.name == NULL)
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("name must not be null"),
		                errhint("A filter needs a name.")));
	return table;
}

static Oid
create_table(const NewTable *table)
{
	Oid table_id =
		ddl_create_filter(RangeVarGetCreationNamespace(table->name), table->name->relname,
	                      table->server != NULL ? table->server : "bf_server", table->options);

	registration_write(table_id, 0, false);
	return table_id;
}

/* Add the shape and hash key of another filter's contents, where the options have none. */
static List *
options_like(List *options, Oid other_id)
{
	const Handle *other = handle_open(other_id, GetUserId(), ACL_SELECT);
	SizedShape shape;
	ListCell *cell;

	if (other->options.kind != LAYOUT_SIZED)
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		                errmsg("filter \"%s\" is not a sized filter", other->name),
		                errhint("Name one that bf_create or bf_create_owned made.")));
	shape = filter_shape(other);
	foreach(cell, sized_shape_options(&shape))
	{
		if (option_find(options, lfirst_node(DefElem, cell)->defname) == NULL)
			options = lappend(options, lfirst(cell));
	}
	return options_append(options, "hash_key", hash_key_option(shape.hash_key));
}

/* Give a sized or native filter its defaults, and check its options. */
static FilterOptions
complete_options(NewTable *table)
{
	Oid schema_id = RangeVarGetCreationNamespace(table->name);
	FilterOptions options;

	/* A shared filter's keys would outlast the session, and an owned one's worker cannot see it. */
	if (isAnyTempNamespace(schema_id))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("filter \"%s\" cannot be temporary", table->name->relname),
		                errhint("Create it in another schema, or use bf_agg.")));
	if (option_text(table->options, "key", NULL) == NULL)
		table->options =
			options_append(table->options, "key", ddl_default_key(schema_id, table->name->relname));
	if (OidIsValid(table->like_id))
		table->options = options_like(table->options, table->like_id);

	/* A native table may lack an error rate, but a new filter may not. */
	if (option_text(table->options, "error_rate", NULL) == NULL)
		table->options =
			options_append(table->options, "error_rate", CppAsString2(DEFAULT_ERROR_RATE));
	filter_options_parse(table->options, &options);

	/* Store the shape in full, in a form that does not depend on IntervalStyle. */
	table->options = options_append(NIL, "layout", pstrdup(layout_names[options.kind]));
	table->options = options_append(table->options, "key", options.key);
	table->options =
		list_concat(table->options, options.kind == LAYOUT_SIZED
	                                    ? sized_shape_options(&options.sized)
	                                    : native_shape_options(&options.sized, options.expansion));
	return options;
}

/* Make a shared filter that takes a key for itself: a sized or a native one. */
static Oid
create_reserved(NewTable table)
{
	FilterOptions options = complete_options(&table);
	Oid table_id;

	table.options = options_append(table.options, "on_error", options.pass ? "pass" : "raise");
	if (options.kind == LAYOUT_SIZED)
		table.options =
			options_append(table.options, "hash_key",
		                   hash_key_option(options.states_hash_key ? options.sized.hash_key
		                                                           : database_hash_key()));
	table_id = create_table(&table);
	shared_create(handle_get(table_id, GetUserId()));
	return table_id;
}

/* A key, or a server that has Redis, has the filter published. */
static Oid
create_owned(NewTable table)
{
	Oid schema_id = RangeVarGetCreationNamespace(table.name);
	char *storage = owned_choose_storage_name(schema_id, table.name->relname);
	bool publishes = table.server != NULL || option_text(table.options, "key", NULL) != NULL;
	Oid table_id;

	table.options = options_append(table.options, "storage", storage);
	complete_options(&table);
	table.options = options_append(table.options, "owned", "true");
	table.options = options_append(table.options, "storage", storage);
	if (table.server == NULL)
		table.server = publishes ? "bf_server" : server_for_unpublished();
	table_id = ddl_create_filter(schema_id, table.name->relname, table.server, table.options);
	if (publishes && !server_is_local(GetForeignTable(table_id)->serverid))
		publish_adopt(table_id);
	owned_truncate(table_id);
	return table_id;
}

Datum
bf_create(PG_FUNCTION_ARGS)
{
	PG_RETURN_OID(create_reserved(table_from_arguments(fcinfo, LAYOUT_SIZED)));
}

Datum
bf_create_native(PG_FUNCTION_ARGS)
{
	PG_RETURN_OID(create_reserved(table_from_arguments(fcinfo, LAYOUT_NATIVE)));
}

/* Redis is not asked until the worker publishes, but a clash in this database is refused now. */
static void
require_free_key(const Link *link)
{
	List *tables = filter_tables(link->server_id);
	ListCell *cell;

	foreach(cell, tables)
	{
		const ForeignTable *other = lfirst(cell);
		List *options = other->options;
		bool writes_to_redis = option_bool(options, "owned", false)
		                           ? option_text(options, "publisher", NULL) != NULL
		                           : !option_bool(options, "published", false);

		if (other->relid != link->table_id && writes_to_redis &&
		    strcmp(option_text(options, "key", ""), link->key) == 0)
			ereport(ERROR,
			        (errcode(ERRCODE_DUPLICATE_OBJECT),
			         errmsg("Redis key \"%s\" is already in use", link->key),
			         errdetail("Filter %s has it.", relation_sql_name(other->relid)),
			         errhint("Choose another with key => '...', or drop that filter first.")));
	}
}

Datum
bf_create_owned(PG_FUNCTION_ARGS)
{
	Oid table_id = create_owned(table_from_arguments(fcinfo, LAYOUT_SIZED));
	Link link;

	if (link_read(table_id, &link) && link.is_published)
		require_free_key(&link);
	PG_RETURN_OID(table_id);
}

Oid
filter_create(Oid schema_id, const char *name, const char *server, List *options)
{
	NewTable table = {makeRangeVar(get_namespace_name(schema_id), pstrdup(name), -1), server,
	                  .options = list_copy(options)};

	if (option_text(options, "layout", NULL) == NULL)
		table.options = options_append(table.options, "layout", "sized");
	return option_bool(options, "owned", false) ? create_owned(table) : create_reserved(table);
}

Datum
bf_attach(PG_FUNCTION_ARGS)
{
	NewTable table = table_from_arguments(fcinfo, LAYOUT_SIZED);
	List *shape_options;
	Oid table_id;

	/* The layout and shape come from Redis, which we reach through the table. */
	table.options = options_append(table.options, "capacity", "1");
	table_id = create_table(&table);
	if (shared_key_is_native(handle_get(table_id, GetUserId())))
	{
		FilterInfo info;

		table_set_option(table_id, "layout", layout_names[LAYOUT_NATIVE]);
		info = filter_describe(handle_get(table_id, GetUserId()));
		shape_options = native_shape_options(&info.shape, info.expansion);
	}
	else
	{
		const Definition *definition = shared_attach(handle_get(table_id, GetUserId()));

		shape_options = sized_shape_options(&definition->shape);
		if (hash_key_format(definition->shape.hash_key) > 1)
			shape_options = options_append(shape_options, "hash_key",
			                               hash_key_option(definition->shape.hash_key));
		if (definition->published)
			shape_options = options_append(shape_options, "published", "true");
	}
	ddl_run(psprintf("ALTER FOREIGN TABLE %s OPTIONS (DROP capacity, %s)",
	                 relation_sql_name(table_id), ddl_options(shape_options)));
	PG_RETURN_OID(table_id);
}

static Oid
create_flat(NewTable table)
{
	Oid table_id = create_table(&table);
	FilterOptions options;

	filter_options_parse(table.options, &options);
	if (options.kind == LAYOUT_CLASSIC && classic_is_useless(&options.classic))
		ereport(
			WARNING,
			(errmsg("filter \"%s\" will take most new values for seen ones", table.name->relname),
		     errdetail("Each of its seeds maps all values to a few bits.  With hashes => 1, "
		               "1,000 values give 84%% false positives."),
		     errhint("Use more hashes or other seeds, or bf_create.")));
	shared_create(handle_get(table_id, GetUserId()));
	if (!shared_inspect_flat(handle_get(table_id, GetUserId())) && table.spider != NULL)
		ereport(NOTICE, (errmsg("Redis has no key \"%s\" yet", options.key),
		                 errhint("If the spider has run, check its name, its Redis database and "
		                         "its SCHEDULER_DUPEFILTER_KEY.  Without SCHEDULER_PERSIST, it "
		                         "removes the key when it ends.")));
	return table_id;
}

Datum
bf_create_classic(PG_FUNCTION_ARGS)
{
	NewTable table = table_from_arguments(fcinfo, LAYOUT_CLASSIC);

	table.options = classic_options_complete(table.options);
	PG_RETURN_OID(create_flat(table));
}

Datum
bf_create_keyed(PG_FUNCTION_ARGS)
{
	PG_RETURN_OID(create_flat(table_from_arguments(fcinfo, LAYOUT_KEYED)));
}

/* ScrapyRedisBloomFilter keeps one string, and hashes the fingerprint's hex digits as they are. */
Datum
bf_attach_scrapy(PG_FUNCTION_ARGS)
{
	NewTable table = table_from_arguments(fcinfo, LAYOUT_CLASSIC);

	if (table.spider == NULL)
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("spider must not be null"),
		                errhint("Give the name attribute of the spider's class.")));
	if (option_text(table.options, "key", NULL) == NULL)
		table.options =
			options_append(table.options, "key", psprintf("%s:bloomfilter", table.spider));
	table.options = classic_options_complete(table.options);
	option_find(table.options, "blocks")->arg = (Node *) makeString("0");
	table.options = options_append(table.options, "digest", "none");
	PG_RETURN_OID(create_flat(table));
}

/* ----
 * Making a shared filter owned, with its contents.
 * ----
 */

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
