/*
 * link.c
 *	  How an owned filter's foreign table and its storage belong together in the catalogs.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/dependency.h"
#include "catalog/pg_depend.h"
#include "commands/tablecmds.h"
#include "commands/trigger.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "options/catalog.h"
#include "options/options.h"
#include "owned/link.h"
#include "owned/storage.h"
#include "store/store.h"

/*
 * The constraint sees every row that comes from outside, even with triggers disabled.
 *
 * A DELETE or UPDATE of a parent table would not fire the statement trigger.  PostgreSQL refuses a
 * parent for any table that has a row trigger with a transition table, which is the only purpose
 * of bf_storage_no_parent.
 */
static const char storage_ddl[] =
	"CREATE TABLE %1$s (writer pg_catalog.int8 NOT NULL, kind pg_catalog.\"char\" NOT NULL,"
	" data pg_catalog.bytea NOT NULL,"
	" CONSTRAINT bf_storage CHECK (%2$s.bf_storage_loading(tableoid))) USING heap;"
	"ALTER TABLE %1$s ALTER data SET STORAGE PLAIN, ALTER data SET STATISTICS 0;"
	"CREATE INDEX ON %1$s (writer);"
	"CREATE TRIGGER bf_storage BEFORE UPDATE OR DELETE OR TRUNCATE ON %1$s"
	" EXECUTE FUNCTION %2$s.bf_storage_guard();"
	"CREATE TRIGGER bf_storage_replica BEFORE INSERT OR DELETE ON %1$s FOR EACH ROW"
	" EXECUTE FUNCTION %2$s.bf_storage_guard();"
	"CREATE TRIGGER bf_storage_no_parent AFTER UPDATE ON %1$s REFERENCING OLD TABLE AS old_rows"
	" FOR EACH ROW EXECUTE FUNCTION %2$s.bf_storage_guard();"
	"ALTER TABLE %1$s ENABLE ALWAYS TRIGGER bf_storage, ENABLE REPLICA TRIGGER bf_storage_replica;"
	"COMMENT ON TABLE %1$s IS 'the contents of an owned bloomredis filter'";

static bool
read_class(Oid table_id, FormData_pg_class *class)
{
	HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(table_id));

	if (!HeapTupleIsValid(row))
		return false;
	memcpy(class, GETSTRUCT(row), CLASS_TUPLE_SIZE);
	ReleaseSysCache(row);
	return true;
}

char *
link_token(Oid table_id)
{
	return psprintf(UINT64_FORMAT ".%u.%u", GetSystemIdentifier(), MyDatabaseId, table_id);
}

bool
link_read(Oid table_id, Link *link)
{
	const ForeignTable *table = table_is_filter(table_id) ? GetForeignTable(table_id) : NULL;
	FormData_pg_class class;
	const char *publisher;

	*link = (Link){.table_id = table_id};
	if (table == NULL || !option_bool(table->options, "owned", false) ||
	    !read_class(table_id, &class))
		return false;
	link->name = pstrdup(NameStr(class.relname));
	link->schema_id = class.relnamespace;
	link->owner_id = class.relowner;
	link->server_id = table->serverid;
	link->key = option_text(table->options, "key", "");
	link->storage_name = option_text(table->options, "storage", "");
	link->storage_id = get_relname_relid(link->storage_name, link->schema_id);
	link->lost = option_bool(table->options, "storage_lost", false);

	/* The owner can set any option, but bf_local has nowhere to publish to. */
	publisher = option_text(table->options, "publisher", NULL);
	link->is_published = publisher != NULL && !server_is_local(table->serverid);
	link->is_adopted = link->is_published && strcmp(publisher, link_token(table_id)) == 0;
	link->replaces = strtoull(option_text(table->options, "replaces", "0"), NULL, 16);
	return true;
}

/* The storage that depends on a filter, or the filter that a storage depends on. */
static Oid
find_dependency(Oid table_id, bool is_filter)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	Oid found = InvalidOid;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&keys[0], is_filter ? Anum_pg_depend_refclassid : Anum_pg_depend_classid,
	            BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(RelationRelationId));
	ScanKeyInit(&keys[1], is_filter ? Anum_pg_depend_refobjid : Anum_pg_depend_objid,
	            BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(table_id));
	scan = systable_beginscan(catalog, is_filter ? DependReferenceIndexId : DependDependerIndexId,
	                          true, NULL, lengthof(keys), keys);
	while (!OidIsValid(found) && HeapTupleIsValid(row = systable_getnext(scan)))
	{
		Form_pg_depend dependency = (Form_pg_depend) GETSTRUCT(row);

		if (dependency->deptype == DEPENDENCY_AUTO && dependency->classid == RelationRelationId &&
		    dependency->refclassid == RelationRelationId &&
		    get_rel_relkind(dependency->objid) == RELKIND_RELATION &&
		    get_rel_relkind(dependency->refobjid) == RELKIND_FOREIGN_TABLE)
			found = is_filter ? dependency->objid : dependency->refobjid;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/* Naming a table in an option must not give access to another role's, or another filter's. */
static bool
may_use_storage(const Link *link)
{
	Oid filter_id = find_dependency(link->storage_id, false);
	FormData_pg_class class;

	if (OidIsValid(filter_id))
		return filter_id == link->table_id;
	return read_class(link->storage_id, &class) && class.relowner == link->owner_id;
}

Link
link_open(Oid table_id, LOCKMODE lock)
{
	Oid locked_id = InvalidOid;
	FilterOptions options;
	Link link;

	/* The name may mean another table by the time that we have the lock. */
	for (;; locked_id = link.storage_id)
	{
		Oid dependent_id = find_dependency(table_id, true);
		char *dependent_name = get_rel_name(dependent_id);

		if (!link_read(table_id, &link))
			ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
			                errmsg("table with OID %u is not an owned filter", table_id)));

		/* A change that no event trigger saw leaves the option naming a table that is not there. */
		if (dependent_name != NULL)
		{
			link.storage_id = dependent_id;
			link.storage_name = dependent_name;
		}
		if (link.storage_id == locked_id)
			break;
		if (OidIsValid(locked_id))
			UnlockRelationOid(locked_id, lock);
		if (OidIsValid(link.storage_id) && !may_use_storage(&link))
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			     errmsg("table \"%s\" is not the storage of filter \"%s\"", link.storage_name,
			            link.name),
			     errdetail("It has another owner, or belongs to another filter."),
			     errhint("Give it the filter's owner, or change the filter's option storage.")));
		if (OidIsValid(link.storage_id))
			LockRelationOid(link.storage_id, lock);
	}
	filter_options_parse(GetForeignTable(table_id)->options, &options);
	link.shape = options.sized;
	link.states_hash_key = options.states_hash_key;
	return link;
}

void
link_choose_hash_key(Link *link)
{
	if (link->states_hash_key)
		return;
	link->shape.hash_key = (HashKey){{random_id(), random_id()}};
	link->states_hash_key = true;
	table_set_option(link->table_id, "hash_key", hash_key_option(link->shape.hash_key));
}

static void
record_dependency(const Link *link)
{
	ObjectAddress storage;
	ObjectAddress filter;

	ObjectAddressSet(storage, RelationRelationId, link->storage_id);
	ObjectAddressSet(filter, RelationRelationId, link->table_id);
	recordDependencyOn(&storage, &filter, DEPENDENCY_AUTO);

	/* For backends that know the filter as one without storage. */
	CacheInvalidateRelcacheByRelid(link->table_id);
	CommandCounterIncrement();
	if (link->lost)
		table_set_option(link->table_id, "storage_lost", NULL);
}

void
link_restore(Oid table_id)
{
	Relation storage;
	Link link;

	if (OidIsValid(find_dependency(table_id, true)) || !link_read(table_id, &link) ||
	    !OidIsValid(link.storage_id) || !may_use_storage(&link) ||
	    !ConditionalLockRelationOid(table_id, link.lost ? AccessExclusiveLock : AccessShareLock) ||
	    !ConditionalLockRelationOid(link.storage_id, AccessShareLock) ||
	    get_rel_name(table_id) == NULL)
		return;
	storage = try_relation_open(link.storage_id, NoLock);
	if (storage == NULL)
		return;
	if (storage_has_shape(storage))
		record_dependency(&link);
	relation_close(storage, NoLock);
}

void
link_create_storage(Link *link)
{
	char *ddl = psprintf(
		storage_ddl,
		quote_qualified_identifier(get_namespace_name(link->schema_id), link->storage_name),
		quote_identifier(get_namespace_name(extension_schema())));
	int settings = NewGUCNestLevel();
	Oid caller_id;
	int context;

	GetUserIdAndSecContext(&caller_id, &context);
	SetUserIdAndSecContext(link->owner_id,
	                       context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	set_config_option("search_path", "pg_catalog, pg_temp", PGC_USERSET, PGC_S_SESSION,
	                  GUC_ACTION_SAVE, true, 0, false);
	ddl_run(ddl);
	AtEOXact_GUC(false, settings);
	SetUserIdAndSecContext(caller_id, context);

	link->storage_id = get_relname_relid(link->storage_name, link->schema_id);
	link_restore(link->table_id);
}

List *
link_all_filters(void)
{
	List *tables = filter_tables(InvalidOid);
	List *filters = NIL;
	ListCell *cell;

	foreach(cell, tables)
	{
		const ForeignTable *table = lfirst(cell);

		if (option_bool(table->options, "owned", false))
			filters = lappend_oid(filters, table->relid);
	}
	return filters;
}

static bool
names_storage(Oid table_id, Oid storage_id)
{
	Link link;

	return link_read(table_id, &link) && link.storage_id == storage_id && may_use_storage(&link);
}

Oid
link_find_filter(Oid storage_id)
{
	Oid table_id = find_dependency(storage_id, false);
	const char *suffix;
	const char *name;
	ListCell *cell;
	Link link;

	if (OidIsValid(table_id))
		return link_read(table_id, &link) ? table_id : InvalidOid;

	/* A restore has yet to make the dependency, and pg_upgrade does not keep it. */
	name = get_rel_name(storage_id);
	if (name != NULL && (suffix = strstr(name, "_storage")) != NULL)
		table_id = get_relname_relid(pnstrdup(name, suffix - name), get_rel_namespace(storage_id));
	if (names_storage(table_id, storage_id))
		return table_id;
	foreach(cell, link_all_filters())
	{
		if (names_storage(lfirst_oid(cell), storage_id))
			return lfirst_oid(cell);
	}
	return InvalidOid;
}

Oid
link_find_filter_of_relation(Oid relation_id)
{
	Link link;

	if (get_rel_relkind(relation_id) == RELKIND_FOREIGN_TABLE)
		return link_read(relation_id, &link) ? relation_id : InvalidOid;
	if (get_attnum(relation_id, "writer") == 1 || OidIsValid(find_dependency(relation_id, false)))
		return link_find_filter(relation_id);
	return InvalidOid;
}

/* Whether the storage's name, schema or owner no longer matches the filter's. */
static bool
has_drifted(Oid table_id, Oid storage_id, Link *link, FormData_pg_class *storage)
{
	return link_read(table_id, link) && read_class(storage_id, storage) &&
	       (link->storage_id != storage_id || link->owner_id != storage->relowner);
}

/*
 * Cleaners and restores disable all triggers, and ENABLE TRIGGER ALL then makes ordinary ones of
 * them.  Rows that were deleted unnoticed would leave the mirror wrong, so set the modes again.
 */
void
link_restore_trigger_modes(Oid storage_id)
{
	const char *command = NULL;
	Relation storage = relation_open(storage_id, NoLock);

	for (int i = 0; storage->trigdesc != NULL && i < storage->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &storage->trigdesc->triggers[i];

		if (strcmp(trigger->tgname, "bf_storage") == 0 &&
		    trigger->tgenabled != TRIGGER_FIRES_ALWAYS)
			command = "ENABLE ALWAYS TRIGGER bf_storage";
		else if (strcmp(trigger->tgname, "bf_storage_replica") == 0 &&
		         trigger->tgenabled != TRIGGER_FIRES_ON_REPLICA)
			command = "ENABLE REPLICA TRIGGER bf_storage_replica";
	}
	relation_close(storage, NoLock);

	/* That command comes back here, for the other trigger. */
	if (command != NULL)
		ddl_run(psprintf("ALTER TABLE %s %s", relation_sql_name(storage_id), command));
}

void
link_follow(Oid table_id)
{
	Oid storage_id = find_dependency(table_id, true);
	FormData_pg_class storage;
	Link link;

	if (!has_drifted(table_id, storage_id, &link, &storage))
		return;

	/* What we saw may have been half of another transaction's change. */
	LockRelationOid(table_id, AccessExclusiveLock);
	LockRelationOid(storage_id, AccessExclusiveLock);
	if (!has_drifted(table_id, storage_id, &link, &storage))
		return;

	if (strcmp(NameStr(storage.relname), link.storage_name) != 0)
		table_set_option(table_id, "storage", NameStr(storage.relname));
	if (storage.relnamespace != link.schema_id)
	{
		Relation table = relation_open(storage_id, NoLock);

		AlterTableNamespaceInternal(table, storage.relnamespace, link.schema_id,
		                            new_object_addresses());
		relation_close(table, NoLock);
		CommandCounterIncrement();
	}
	if (storage.relowner != link.owner_id)
	{
		ATExecChangeOwner(storage_id, link.owner_id, true, AccessExclusiveLock);
		CommandCounterIncrement();
	}
}
