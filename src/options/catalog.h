/*
 * catalog.h
 *	  Filters and servers in PostgreSQL's catalogs.
 */
#ifndef OPTIONS_CATALOG_H
#define OPTIONS_CATALOG_H

#include "catalog/namespace.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/guc.h"

#include "bloom/layout.h"

/* Whether it is bf_local, which any role may use because it leads to no Redis. */
extern bool server_is_local(Oid server_id);

/* The server of a filter that is not published: bf_server if the current role may use that. */
extern const char *server_for_unpublished(void);

/* The caller has checked the rights, and holds the table's AccessExclusiveLock. */
extern void table_set_server(Oid table_id, Oid server_id);

/*
 * The OIDs of the objects in one catalog that depend on an object.  With InvalidOid for the
 * catalog: those of any catalog that would keep the object from being dropped.
 */
extern List *dependent_objects(Oid catalog_id, Oid class_id, Oid object_id);

/* Find one of our servers, and check that the current role may use it. */
extern Oid server_find_usable(const char *name);

/* A ForeignTable, not locked, for each filter of a server (InvalidOid: of all), by OID. */
extern List *filter_tables(Oid server_id);

extern bool table_is_filter(Oid table_id);
extern void table_require_filter(Oid table_id);

/* The same, and require that the current role owns it.  "action" goes into the hint. */
extern void table_require_own_filter(Oid table_id, const char *action);

/* Whether this transaction has created a filter's table or changed its options. */
extern bool table_has_new_options(Oid table_id);

/*
 * Add, change or (with NULL) drop an option of a filter's table, without a check of rights.  The
 * caller must hold ShareUpdateExclusiveLock or more.  This works at pre-commit too.
 */
extern void table_set_option(Oid table_id, const char *name, const char *value);

/* The schema that the extension is in. */
extern Oid extension_schema(void);

/* The library can be loaded in a database that lacks the extension. */
extern bool extension_is_installed(void);

/* Raise an error if this database's extension is of another release than the library. */
extern void extension_require_current(void);

/*
 * PG_FUNCTION_INFO_V1 for a function that must not run in a database that has not been updated,
 * where it may have other arguments, and filters and guards are not yet converted.  PostgreSQL
 * asks for a function's info once in a session, so calls cost nothing more.
 */
#define BF_FUNCTION_INFO_V1(name)                                                                  \
	extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS);                                               \
	extern PGDLLEXPORT const Pg_finfo_record *pg_finfo_##name(void);                               \
	const Pg_finfo_record *pg_finfo_##name(void)                                                   \
	{                                                                                              \
		static const Pg_finfo_record info = {1};                                                   \
                                                                                                   \
		extension_require_current();                                                               \
		return &info;                                                                              \
	}                                                                                              \
	extern int no_such_variable

/* A relation's name with its schema, quoted for SQL. */
extern char *relation_sql_name(Oid relation_id);

/* Read a name as SQL would.  "kind" is what an error calls the relation. */
extern RangeVar *parse_relation_name(const char *kind, const char *name);
extern RangeVar *parse_filter_name(const char *name);

/* Whether the session has the two settings with which every dump begins. */
static inline bool
restore_in_progress(void)
{
	return unlikely(!check_function_bodies) && namespace_search_path[0] == '\0';
}

/* REFRESH MATERIALIZED VIEW runs as a restricted operation, and only a restore turns this off. */
static inline bool
restore_is_filling_view(void)
{
	return unlikely(!check_function_bodies) && InSecurityRestrictedOperation();
}

extern void ddl_run(const char *command);

/* A list of options as it stands between the parentheses of OPTIONS. */
extern char *ddl_options(List *options);

/* The Redis key of a sized filter that was given none. */
extern char *ddl_default_key(Oid schema_id, const char *name);

/* The hash key of a shared filter that was given none.  All have one key, so that they merge. */
extern HashKey database_hash_key(void);

/* Create a filter's foreign table, and return its OID. */
extern Oid ddl_create_filter(Oid schema_id, const char *name, const char *server, List *options);

#endif
