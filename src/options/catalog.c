/*
 * catalog.c
 *	  Filters and servers in PostgreSQL's catalogs.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_foreign_table.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "executor/spi.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "bloom/siphash.h"
#include "options/catalog.h"
#include "options/options.h"
#include "util/compat.h"

#define WRAPPER_NAME "bloomredis"
#define EXTENSION_NAME "bloomredis"
#define EXTENSION_VERSION "2.0"

bool
table_is_filter(Oid table_id)
{
	return get_rel_relkind(table_id) == RELKIND_FOREIGN_TABLE &&
	       GetForeignServer(GetForeignTable(table_id)->serverid)->fdwid ==
	           get_foreign_data_wrapper_oid(WRAPPER_NAME, true);
}

List *
filter_tables(Oid server_id)
{
	Oid wrapper_id = get_foreign_data_wrapper_oid(WRAPPER_NAME, true);
	Relation catalog = table_open(ForeignTableRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, ForeignTableRelidIndexId, true, NULL, 0, NULL);
	List *tables = NIL;
	HeapTuple row;

	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		Form_pg_foreign_table form = (Form_pg_foreign_table) GETSTRUCT(row);
		ForeignServer *server = GetForeignServerExtended(form->ftserver, FSV_MISSING_OK);
		ForeignTable *table;
		Datum stored;
		bool is_null;

		if (server == NULL || server->fdwid != wrapper_id ||
		    (OidIsValid(server_id) && form->ftserver != server_id))
			continue;
		stored =
			heap_getattr(row, Anum_pg_foreign_table_ftoptions, RelationGetDescr(catalog), &is_null);
		table = palloc(sizeof(ForeignTable));
		*table = (ForeignTable){form->ftrelid, form->ftserver,
		                        is_null ? NIL : untransformRelOptions(stored)};
		tables = lappend(tables, table);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tables;
}

/* Unlike its name and options, a server's type cannot be altered. */
bool
server_is_local(Oid server_id)
{
	const char *type = GetForeignServer(server_id)->servertype;

	return type != NULL && strcmp(type, "no redis") == 0;
}

const char *
server_for_unpublished(void)
{
	Oid server_id = get_foreign_server_oid("bf_server", false);

	return object_aclcheck_server(server_id, GetUserId(), ACL_USAGE) == ACLCHECK_OK ? "bf_server"
	                                                                                : "bf_local";
}

Oid
server_find_usable(const char *name)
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
		                errhint("Name another with server => '...', or have its owner run: "
		                        "GRANT USAGE ON FOREIGN SERVER %s TO %s;",
		                        quote_identifier(name),
		                        quote_identifier(GetUserNameFromId(GetUserId(), false)))));
	return server->serverid;
}

void
table_require_filter(Oid table_id)
{
	if (get_rel_name(table_id) == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
		                errmsg("filter with OID %u does not exist", table_id),
		                errhint("The view bf_filters lists the filters.")));
	if (!table_is_filter(table_id))
		ereport(
			ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
		     errmsg("\"%s\" is not a filter", get_rel_name(table_id)),
		     errhint("The view bf_status lists the filters, and the table that each one guards.  "
		             "bf_create makes a new one.")));
}

void
table_require_own_filter(Oid table_id, const char *action)
{
	table_require_filter(table_id);
	if (!object_ownercheck_relation(table_id, GetUserId()))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("must be owner of filter %s", get_rel_name(table_id)),
		                errhint("Ask its owner to %s.", action)));
}

static HeapTuple
copy_foreign_table_row(Oid table_id)
{
	HeapTuple row = SearchSysCacheCopy1(FOREIGNTABLEREL, table_id);

	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for foreign table %u", table_id);
	return row;
}

bool
table_has_new_options(Oid table_id)
{
	return TransactionIdIsCurrentTransactionId(
		HeapTupleHeaderGetRawXmin(copy_foreign_table_row(table_id)->t_data));
}

void
table_set_option(Oid table_id, const char *name, const char *value)
{
	Relation catalog = table_open(ForeignTableRelationId, RowExclusiveLock);
	HeapTuple row = copy_foreign_table_row(table_id);
	DefElem *option =
		makeDefElem(pstrdup(name), (Node *) makeString(pstrdup(value != NULL ? value : "")), -1);
	int column = Anum_pg_foreign_table_ftoptions;
	const DefElem *existing;
	Datum options;
	bool is_null;

	/* Long options are toasted, which takes a snapshot. */
	PushActiveSnapshot(GetTransactionSnapshot());
	options = heap_getattr(row, column, RelationGetDescr(catalog), &is_null);
	Assert(!is_null);
	existing = option_find(untransformRelOptions(options), name);
	if (existing != NULL)
	{
		/* We ignore the case of a name, but PostgreSQL does not. */
		option->defname = existing->defname;
		option->defaction = value != NULL ? DEFELEM_SET : DEFELEM_DROP;
	}
	if (value != NULL || existing != NULL)
		options = transformGenericOptions(ForeignTableRelationId, options, list_make1(option),
		                                  InvalidOid);
	row = heap_modify_tuple_by_cols(row, RelationGetDescr(catalog), 1, &column, &options, &is_null);
	CatalogTupleUpdate(catalog, &row->t_self, row);
	PopActiveSnapshot();

	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

void
table_set_server(Oid table_id, Oid server_id)
{
	Relation catalog = table_open(ForeignTableRelationId, RowExclusiveLock);
	HeapTuple row = copy_foreign_table_row(table_id);
	Form_pg_foreign_table form = (Form_pg_foreign_table) GETSTRUCT(row);

	changeDependencyFor(RelationRelationId, table_id, ForeignServerRelationId, form->ftserver,
	                    server_id);
	form->ftserver = server_id;
	CatalogTupleUpdate(catalog, &row->t_self, row);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

List *
dependent_objects(Oid catalog_id, Oid class_id, Oid object_id)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	List *objects = NIL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
	            ObjectIdGetDatum(class_id));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
	            ObjectIdGetDatum(object_id));
	scan = systable_beginscan(catalog, DependReferenceIndexId, true, NULL, 2, keys);
	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		Form_pg_depend dependency = (Form_pg_depend) GETSTRUCT(row);

		if (OidIsValid(catalog_id) ? dependency->classid == catalog_id
		                           : dependency->deptype == DEPENDENCY_NORMAL)
			objects = lappend_oid(objects, dependency->objid);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return objects;
}

bool
extension_is_installed(void)
{
	return OidIsValid(get_foreign_data_wrapper_oid(WRAPPER_NAME, true));
}

/* The wrapper's handler is one of the extension's functions. */
Oid
extension_schema(void)
{
	return get_func_namespace(GetForeignDataWrapperByName(WRAPPER_NAME, false)->fdwhandler);
}

/* NULL if this database lacks the extension. */
static char *
extension_version(void)
{
	Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
	char *version = NULL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple row;
	bool is_null;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
	            CStringGetDatum(EXTENSION_NAME));
	scan = systable_beginscan(catalog, ExtensionNameIndexId, true, NULL, 1, &key);
	if (HeapTupleIsValid(row = systable_getnext(scan)))
		version = TextDatumGetCString(
			heap_getattr(row, Anum_pg_extension_extversion, RelationGetDescr(catalog), &is_null));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return version;
}

void
extension_require_current(void)
{
	/* pg_upgrade copies the old catalogs as they are. */
	const char *version = IsBinaryUpgrade ? NULL : extension_version();

	if (version != NULL && strcmp(version, EXTENSION_VERSION) != 0)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		                errmsg("extension bloomredis has not been updated in this database"),
		                errdetail("The database has version %s, and this session's library is %s.",
		                          version, EXTENSION_VERSION),
		                errhint("As a superuser, run: ALTER EXTENSION bloomredis UPDATE;")));
}

char *
relation_sql_name(Oid relation_id)
{
	char *name = get_rel_name(relation_id);

	/* A regclass can be any number, and prints as that if no relation has it. */
	if (name == NULL)
		return psprintf("%u", relation_id);
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relation_id)), name);
}

RangeVar *
parse_relation_name(const char *kind, const char *name)
{
	List *parts;

	if (!SplitIdentifierString(pstrdup(name), '.', &parts) || parts == NIL)
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_NAME), errmsg("invalid %s name \"%s\"", kind, name),
		         errhint("Write it as in SQL, with double quotes if it has spaces or capitals.")));
	return makeRangeVarFromNameList(stringToQualifiedNameListCompat(name));
}

RangeVar *
parse_filter_name(const char *name)
{
	return parse_relation_name("filter", name);
}

/* ----
 * Making filters' tables with ordinary DDL, so that PostgreSQL checks the current role's rights.
 * ----
 */

void
ddl_run(const char *command)
{
	SPI_connect();
	if (SPI_execute(command, false, 0) != SPI_OK_UTILITY)
		elog(ERROR, "could not run: %s", command);
	SPI_finish();
}

char *
ddl_options(List *options)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	foreach(cell, options)
	{
		DefElem *option = lfirst(cell);

		appendStringInfo(&sql, "%s%s %s", sql.len > 0 ? ", " : "",
		                 quote_identifier(option->defname),
		                 quote_literal_cstr(defGetString(option)));
	}
	return sql.data;
}

/* The key has the database's name, so that databases on one Redis do not share it by accident. */
char *
ddl_default_key(Oid schema_id, const char *name)
{
	return psprintf("bf:%s:%s.%s", get_database_name(MyDatabaseId), get_namespace_name(schema_id),
	                name);
}

/*
 * The key comes from the cluster's random nonce, so that two transactions that each create the
 * first filter agree.  After a restore or pg_upgrade no filter has that key, and the oldest
 * filter's is used.
 */
HashKey
database_hash_key(void)
{
	List *tables = filter_tables(InvalidOid);
	char *label = psprintf("bloomredis %u", MyDatabaseId);
	HashKey oldest = {0};
	HashKey derived;
	ListCell *cell;

	memcpy(&derived, GetMockAuthenticationNonce(), sizeof(derived));
	siphash_many(VECTOR_NONE, derived, &(HashInput){label, strlen(label), true}, 1,
	             (uint8 *) &derived);
	derived.words[0] |= 1;
	foreach(cell, tables)
	{
		List *options = ((ForeignTable *) lfirst(cell))->options;
		HashKey key;

		if (hash_key_parse(option_text(options, "hash_key", ""), &key) != NULL &&
		    option_find(options, "owned") == NULL && option_find(options, "published") == NULL &&
		    (hash_key_format(oldest) == 1 || hash_keys_equal(key, derived)))
			oldest = key;
	}
	return hash_key_format(oldest) > 1 ? oldest : derived;
}

Oid
ddl_create_filter(Oid schema_id, const char *name, const char *server, List *options)
{
	FilterOptions checked;

	server_find_usable(server);

	/* Check the options now.  The validator's error would quote the generated command. */
	filter_options_parse(options, &checked);
	ddl_run(psprintf("CREATE FOREIGN TABLE %s (value pg_catalog.text) SERVER %s OPTIONS (%s)",
	                 quote_qualified_identifier(get_namespace_name(schema_id), name),
	                 quote_identifier(server), ddl_options(options)));
	return get_relname_relid(name, schema_id);
}
