/*
 * handle.c
 *	  A role's way to a filter through a foreign table.
 *
 * Handles are cached across transactions.  Any change that might affect one
 * voids them all; they are cheap to rebuild, and connections outlive them.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_foreign_data_wrapper.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_proc.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/regproc.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "compat.h"
#include "filter/handle.h"
#include "filter/settings.h"
#include "filter/unsent.h"

static const struct
{
	AclMode mode;
	const char *name;
} known_rights[] = {{ACL_SELECT, "SELECT"},
                    {ACL_INSERT, "INSERT"},
                    {ACL_DELETE, "DELETE"},
                    {ACL_TRUNCATE, "TRUNCATE"}};

uint64 handle_epoch = 1;

static MemoryContext handle_context;
static List *handles;
static uint64 invalidations;
static uint64 invalidations_cleaned;
static Oid cached_default_id;

void
handles_invalidate(void)
{
	handles = NIL;
	cached_default_id = InvalidOid;
	invalidations++;
	handle_epoch++;
}

static void
on_catalog_change(Datum argument, int cache, uint32 hash)
{
	handles_invalidate();
}

static void
on_relation_change(Datum argument, Oid relation_id)
{
	bool affected = !OidIsValid(relation_id) || relation_id == cached_default_id;
	ListCell *cell;

	foreach(cell, handles)
		affected |= ((Handle *) lfirst(cell))->table_id == relation_id;
	if (affected)
		handles_invalidate();
}

void
handles_init(void)
{
	static const int caches[] = {FOREIGNTABLEREL, FOREIGNSERVEROID, USERMAPPINGOID, AUTHOID,
	                             AUTHMEMROLEMEM};

	handle_context =
		AllocSetContextCreate(TopMemoryContext, "bloomredis handles", ALLOCSET_SMALL_SIZES);
	for (size_t i = 0; i < lengthof(caches); i++)
		CacheRegisterSyscacheCallback(caches[i], on_catalog_change, 0);
	CacheRegisterRelcacheCallback(on_relation_change, 0);
}

void
handles_end_transaction(void)
{
	handle_epoch++;
	if (invalidations == invalidations_cleaned)
		return;
	handles_invalidate();
	invalidations_cleaned = invalidations;
	MemoryContextReset(handle_context);
	filters_release_idle();
	deployments_release_retired();
}

bool
table_is_filter(Oid table_id)
{
	return get_rel_relkind(table_id) == RELKIND_FOREIGN_TABLE &&
	       GetForeignServer(GetForeignTable(table_id)->serverid)->fdwid ==
	           get_foreign_data_wrapper_oid(WRAPPER_NAME, true);
}

Oid
server_open(const char *name)
{
	ForeignServer *server = GetForeignServerByName(name, true);

	if (server == NULL || server->fdwid != get_foreign_data_wrapper_oid(WRAPPER_NAME, false))
		ereport(ERROR,
		        (errcode(server == NULL ? ERRCODE_UNDEFINED_OBJECT : ERRCODE_WRONG_OBJECT_TYPE),
		         errmsg("\"%s\" is not a bloomredis server", name),
		         errhint("Create one with CREATE SERVER ... FOREIGN DATA WRAPPER bloomredis.")));
	if (object_aclcheck_server(server->serverid, GetUserId(), ACL_USAGE) != ACLCHECK_OK)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("permission denied for foreign server %s", name),
		                errhint("Its owner can run: GRANT USAGE ON FOREIGN SERVER %s TO %s;",
		                        quote_identifier(name),
		                        quote_identifier(GetUserNameFromId(GetUserId(), false)))));
	return server->serverid;
}

static void
require_filter(Oid table_id)
{
	if (get_rel_name(table_id) == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
		                errmsg("filter with OID %u does not exist", table_id),
		                errhint("The view bf_filters lists the filters.")));
	if (!table_is_filter(table_id))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		                errmsg("\"%s\" is not a filter", get_rel_name(table_id)),
		                errhint("Create one with bf_create.  The view bf_filters lists them.")));
}

static HeapTuple
copy_foreign_table_row(Oid table_id)
{
	HeapTuple row = SearchSysCacheCopy1(FOREIGNTABLEREL, table_id);

	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for foreign table %u", table_id);
	return row;
}

void
table_bump_version(Oid table_id)
{
	Relation catalog = table_open(ForeignTableRelationId, RowExclusiveLock);
	HeapTuple row = copy_foreign_table_row(table_id);

	CatalogTupleUpdate(catalog, &row->t_self, row);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

static Handle *
create_handle(Oid table_id, Oid role_id)
{
	uint64 invalidations_before = invalidations;
	Handle draft = {.table_id = table_id, .role_id = role_id};
	ForeignTable *table;
	MemoryContext caller;
	Handle *handle;

	require_filter(table_id);
	table = GetForeignTable(table_id);
	filter_options_parse(table->options, &draft.options);
	draft.table_version = HeapTupleHeaderGetRawXmin(copy_foreign_table_row(table_id)->t_data);
	draft.name = get_rel_name(table_id);
	draft.rights = pg_class_aclmask(table_id, role_id, ACL_ALL_RIGHTS_RELATION, ACLMASK_ALL);
	draft.deployment = deployment_get(table->serverid, role_id);
	draft.filter = filter_get(draft.deployment, &draft.options);

	caller = MemoryContextSwitchTo(handle_context);
	handle = palloc(sizeof(Handle));
	*handle = draft;
	handle->name = pstrdup(draft.name);
	handle->options.key = draft.filter->options.key;

	/* Reading the catalogs can bring news that what we have just read is out of date. */
	if (invalidations == invalidations_before)
		handles = lappend(handles, handle);
	MemoryContextSwitchTo(caller);
	return handle;
}

Handle *
handle_get(Oid table_id, Oid role_id)
{
	ListCell *cell;

	foreach(cell, handles)
	{
		Handle *handle = lfirst(cell);

		if (handle->table_id == table_id && handle->role_id == role_id)
			return handle;
	}
	return create_handle(table_id, role_id);
}

static void
refuse_rights(const Handle *handle, AclMode rights)
{
	StringInfoData names;

	initStringInfo(&names);
	for (size_t i = 0; i < lengthof(known_rights); i++)
	{
		if (rights & known_rights[i].mode)
			appendStringInfo(&names, "%s%s", names.len > 0 ? ", " : "", known_rights[i].name);
	}
	ereport(ERROR,
	        (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
	         errmsg("permission denied for filter %s", handle->name),
	         errhint("Its owner can run: GRANT %s ON %s TO %s;", names.data,
	                 quote_qualified_identifier(
						 get_namespace_name(get_rel_namespace(handle->table_id)), handle->name),
	                 quote_identifier(GetUserNameFromId(handle->role_id, false)))));
}

Handle *
handle_open(Oid table_id, Oid role_id, AclMode rights)
{
	Handle *handle;

	LockRelationOid(table_id, rights & ~ACL_SELECT ? RowExclusiveLock : AccessShareLock);
	handle = handle_get(table_id, role_id);
	if ((handle->rights & rights) != rights)
		refuse_rights(handle, rights);
	unsent_resend(handle);
	return handle;
}

/* The wrapper's handler is one of the extension's functions. */
Oid
extension_schema(void)
{
	return get_func_namespace(GetForeignDataWrapperByName(WRAPPER_NAME, false)->fdwhandler);
}

RangeVar *
parse_filter_name(const char *name)
{
	List *parts;

	if (!SplitIdentifierString(pstrdup(name), '.', &parts) || parts == NIL)
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_NAME), errmsg("invalid filter name \"%s\"", name),
		         errhint("Write it as in SQL, with double quotes if it has spaces or capitals.")));
	return makeRangeVarFromNameList(stringToQualifiedNameListCompat(name));
}

Oid
default_filter_id(void)
{
	const char *name = filter_settings.filter;
	bool is_named = name[strspn(name, " \t\r\n")] != '\0';
	Oid table_id;

	/* A name can come to mean another table at any time; bf_default cannot. */
	if (is_named)
		table_id = RangeVarGetRelid(parse_filter_name(name), AccessShareLock, true);
	else if (OidIsValid(cached_default_id))
		return cached_default_id;
	else
		table_id = cached_default_id = get_relname_relid("bf_default", extension_schema());

	if (!OidIsValid(table_id))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
		                errmsg("filter \"%s\" does not exist", is_named ? name : "bf_default"),
		                errhint("Set bloomredis.filter to a filter that bf_filters lists.")));
	return table_id;
}
