/*
 * handle.c
 *	  The filters that this backend has open, and each role's way to them.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "common/hashfn.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "filter/handle.h"
#include "options/options.h"
#include "options/settings.h"
#include "store/open.h"

static List *filters;

static Filter *
create_filter(const char *identity, uint64 tag_seed, Oid server_id, const FilterOptions *options)
{
	/* Part of the caller's memory until nothing more can fail. */
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis filter", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Filter *filter = palloc0(sizeof(Filter));

	filter->context = context;
	filter->identity = pstrdup(identity);
	filter->server_id = server_id;
	filter->store = store_open(options, &filter->live);
	filter->store->copy_tag =
		hash_bytes_extended((const uint8 *) identity, (int) strlen(identity), 0);
	filter->generation = &filter->live;
	filter->tag = hash_bytes_extended((const uint8 *) filter->store->key,
	                                  (int) strlen(filter->store->key), tag_seed);

	MemoryContextSwitchTo(TopMemoryContext);
	filters = lappend(filters, filter);
	MemoryContextSetParent(context, TopMemoryContext);
	MemoryContextSwitchTo(caller);
	return filter;
}

/* Find or make the filter that these options describe. */
static Filter *
filter_get(const Deployment *deployment, const FilterOptions *options)
{
	/* A sized filter's shape is whatever its definition in Redis says. */
	char *view = psprintf("%s\n%s", deployment->keyspace,
	                      options->kind == LAYOUT_SIZED ? "" : shape_describe(options));
	char *identity = psprintf("%u\n%s\n%s", deployment->server_id, view, options->key);
	ListCell *cell;

	foreach(cell, filters)
	{
		Filter *filter = lfirst(cell);

		if (strcmp(filter->identity, identity) == 0)
			return filter;
	}
	return create_filter(identity, hash_bytes_extended((const uint8 *) view, (int) strlen(view), 0),
	                     deployment->server_id, options);
}

bool
filters_have_outage(void)
{
	ListCell *cell;

	foreach(cell, filters)
	{
		if (((Filter *) lfirst(cell))->outage != NULL)
			return true;
	}
	return false;
}

/* Forget what holds for one transaction only.  This cannot fail. */
static void
filters_end_transaction(void)
{
	ListCell *cell;

	foreach(cell, filters)
	{
		Filter *filter = lfirst(cell);

		Assert(filter->generation == &filter->live && filter->live.merge_layers == NIL);
		Assert(filter->read_cache == NULL && filter->changes == NULL &&
		       filter->replacement == NULL);
		filter->live.read_in = 0;
	}
}

/* Forget the filters that are not in an outage.  No handle may point to any. */
static void
filters_release_idle(void)
{
	ListCell *cell;

	foreach(cell, filters)
	{
		Filter *filter = lfirst(cell);

		if (filter->outage != NULL)
			continue;
		filters = foreach_delete_current(filters, cell);
		MemoryContextDelete(filter->context);
	}
}

/* ----
 * A role's way to a filter through a foreign table.
 *
 * Handles are cached across transactions.  Any change that might affect one
 * voids them all; they are cheap to rebuild, and connections outlive them.
 * ----
 */

static const struct
{
	AclMode mode;
	const char *name;
} known_rights[] = {{ACL_SELECT, "SELECT"},
                    {ACL_INSERT, "INSERT"},
                    {ACL_DELETE, "DELETE"},
                    {ACL_TRUNCATE, "TRUNCATE"}};

uint64 handle_epoch = 1;
void (*handle_rights_hook)(Handle *handle);
void (*storage_loading_hook)(Oid table_id);

static MemoryContext handle_context;
static List *handles;
static uint64 invalidations;
static uint64 invalidations_cleaned;
static uint64 first_opened = PG_UINT64_MAX; /* "invalidations" at the oldest filter's opening */
static Oid cached_default_id;
static Oid opening_id; /* the table whose handle was last being built */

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
	bool affected =
		!OidIsValid(relation_id) || relation_id == cached_default_id || relation_id == opening_id;
	ListCell *cell;

	foreach(cell, handles)
		affected |= ((Handle *) lfirst(cell))->table_id == relation_id ||
		            ((Handle *) lfirst(cell))->guarded_id == relation_id;
	if (affected)
		handles_invalidate();
}

void
handles_init(void)
{
	static const int caches[] = {FOREIGNTABLEREL, FOREIGNSERVEROID, USERMAPPINGOID, AUTHOID,
	                             AUTHMEMROLEMEM,  DATABASEOID,      NAMESPACEOID};

	handle_context =
		AllocSetContextCreate(TopMemoryContext, "bloomredis handles", ALLOCSET_SMALL_SIZES);
	for (size_t i = 0; i < lengthof(caches); i++)
		CacheRegisterSyscacheCallback(caches[i], on_catalog_change, 0);
	CacheRegisterRelcacheCallback(on_relation_change, 0);
}

void
handles_end_transaction(void)
{
	filters_end_transaction();
	handle_epoch++;
	if (invalidations == invalidations_cleaned)
		return;

	/* Filters that were all opened after the last change keep their definitions. */
	if (first_opened != invalidations)
	{
		filters_release_idle();
		first_opened = PG_UINT64_MAX;
	}
	handles_invalidate();
	invalidations_cleaned = invalidations;
	MemoryContextReset(handle_context);
	deployments_release_retired();
}

/* Returns NULL if reading the catalogs brought news that what it read is out of date. */
static Handle *
create_handle(Oid table_id, Oid role_id)
{
	uint64 invalidations_before = invalidations;
	Handle built = {.table_id = table_id, .role_id = role_id};
	ForeignTable *table;
	MemoryContext caller;
	Handle *handle;

	first_opened = Min(first_opened, invalidations);
	opening_id = table_id;
	table_require_filter(table_id);
	table = GetForeignTable(table_id);
	filter_options_parse(table->options, &built.options);
	built.name = get_rel_name(table_id);
	built.sql_name = relation_sql_name(table_id);
	built.granted = pg_class_aclmask(table_id, role_id, ACL_ALL_RIGHTS_RELATION, ACLMASK_ALL);
	if (handle_rights_hook != NULL)
		handle_rights_hook(&built);
	built.rights = built.granted & ~built.withheld;
	built.counters = counters_open(table_id);
	if (!built.options.owned)
	{
		built.registration = registration_read(table_id, table->options);
		built.deployment = deployment_get(table->serverid, role_id);
		built.filter = filter_get(built.deployment, &built.options);
	}

	opening_id = InvalidOid;
	if (invalidations != invalidations_before)
		return NULL;

	caller = MemoryContextSwitchTo(handle_context);
	handle = palloc(sizeof(Handle));
	*handle = built;
	handle->name = pstrdup(built.name);
	handle->sql_name = pstrdup(built.sql_name);
	handle->options.key = pstrdup(built.options.key);

	handles = lappend(handles, handle);
	MemoryContextSwitchTo(caller);
	return handle;
}

Handle *
handle_get(Oid table_id, Oid role_id)
{
	Handle *created;
	ListCell *cell;

	foreach(cell, handles)
	{
		Handle *handle = lfirst(cell);

		if (handle->table_id == table_id && handle->role_id == role_id)
			return handle;
	}
	while ((created = create_handle(table_id, role_id)) == NULL)
		CHECK_FOR_INTERRUPTS();
	return created;
}

void
handle_require_not_withheld(const Handle *handle, AclMode rights)
{
	if ((handle->withheld & rights) != 0)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("permission denied for filter %s", handle->name),
		                errdetail("It guards table \"%s\".", get_rel_name(handle->guarded_id)),
		                (rights & ~ACL_SELECT) != 0
		                    ? errhint("Only its owner can change it.  Write to the table instead.")
		                    : errhint("Asking it needs the right to read the key in every row of "
		                              "that table, past any row security.")));
}

void
handle_require_granted(const Handle *handle, AclMode rights)
{
	StringInfoData names;

	if ((handle->granted & rights) == rights)
		return;
	initStringInfo(&names);
	for (size_t i = 0; i < lengthof(known_rights); i++)
	{
		if (rights & known_rights[i].mode)
			appendStringInfo(&names, "%s%s", names.len > 0 ? ", " : "", known_rights[i].name);
	}
	ereport(ERROR,
	        (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
	         errmsg("permission denied for filter %s", handle->name),
	         errhint("Its owner can run: GRANT %s ON %s TO %s;", names.data, handle->sql_name,
	                 quote_identifier(GetUserNameFromId(handle->role_id, false)))));
}

Handle *
handle_open(Oid table_id, Oid role_id, AclMode rights)
{
	LOCKMODE mode = rights & ~ACL_SELECT ? RowExclusiveLock : AccessShareLock;
	Handle *handle;

	LockRelationOid(table_id, mode);
	handle = handle_get(table_id, role_id);
	handle_require_not_withheld(handle, rights);
	handle_require_granted(handle, rights);
	if (rights & ~ACL_SELECT)
		handle_require_writable(handle);

	/*
	 * Replay of a rebuild or a TRUNCATE would wait for our lock until this transaction ends.  On a
	 * standby an owned filter locks itself for the moments in which it catches up.
	 */
	if (handle->options.owned && mode == AccessShareLock && RecoveryInProgress())
		UnlockRelationOid(table_id, mode);
	return handle;
}

void
handle_require_writable(const Handle *handle)
{
	if (handle->options.published)
		ereport(ERROR,
		        (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		         errmsg("filter \"%s\" is read-only", handle->name),
		         errdetail("It was attached to the published copy of an owned filter."),
		         errhint("Change it in the database that owns it, where bf_publish also repairs "
		                 "the copy.  To remove only this table, use DROP FOREIGN TABLE.")));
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
