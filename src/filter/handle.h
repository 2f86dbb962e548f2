/*
 * handle.h
 *	  The filters that this backend has open, and each role's way to them.
 */
#ifndef FILTER_HANDLE_H
#define FILTER_HANDLE_H

#include "nodes/parsenodes.h"
#include "nodes/pg_list.h"
#include "storage/lockdefs.h"

#include "options/catalog.h"
#include "options/deployment.h"
#include "options/registration.h"
#include "shmem/counters.h"
#include "store/store.h"

/* Tables that name the same keys in the same way share one of these. */
typedef struct Filter
{
	MemoryContext context;
	char *identity; /* the same text whenever a Filter is made for these keys */
	uint64 tag;     /* the same in every database of this server; see FilterTag */
	Oid server_id;
	Store *store;

	Generation live;
	Generation *generation; /* what this transaction sees: "live", or its own replacement */

	/* Each of these belongs to the module of its name, and is NULL while that has no state. */
	struct ReadCache *read_cache;
	struct ReadCosts *read_costs;
	struct Outage *outage;
	struct Changes *changes;
	struct Replacement *replacement;
	struct RegisterState *register_state;
	struct Staging *staging;
	char *register_key;

	uint64 inserts_awaited_at; /* see counting_lock_await() */
} Filter;

/* Whether this backend is waiting out an outage of any filter. */
extern bool filters_have_outage(void);

typedef struct Handle
{
	Oid table_id;
	Oid role_id;
	char *name;
	char *sql_name; /* with its schema, for hints */
	FilterOptions options;
	Registration registration; /* of a shared filter */
	AclMode granted;
	AclMode rights;     /* those of them that are not withheld */
	AclMode withheld;   /* whatever was granted, because the filter guards a table */
	Oid guarded_id;     /* that table */
	Counters *counters; /* NULL to count nothing, in a copy of a handle */

	/* Both are NULL for an owned filter. */
	Deployment *deployment;
	Filter *filter;
} Handle;

/*
 * A handle's memory lasts to the end of the transaction, but it reflects the
 * catalogs, the settings and the locks held only while this stays the same.
 */
extern uint64 handle_epoch;

/* Sets "withheld" and "guarded_id" as a handle is opened. */
extern void (*handle_rights_hook)(Handle *handle);

/* Called when SQL adds rows to an owned filter's storage, as a restore does. */
extern void (*storage_loading_hook)(Oid table_id);

extern void handles_init(void);

/* Have every handle opened again before its next use. */
extern void handles_invalidate(void);

/* Free the handles, filters and deployments that are out of date.  This cannot fail. */
extern void handles_end_transaction(void);

/* Lock a filter's table and check that the role has all the given rights on it. */
extern Handle *handle_open(Oid table_id, Oid role_id, AclMode rights);

/* For what tells nothing of any one value, and so needs only these grants. */
extern void handle_require_granted(const Handle *handle, AclMode rights);

/* For a caller that has checked only the grants: raise an error if any of these is withheld. */
extern void handle_require_not_withheld(const Handle *handle, AclMode rights);

/* For a caller that holds a lock and has seen to the rights. */
extern Handle *handle_get(Oid table_id, Oid role_id);

/*
 * Raise an error if the table was attached to a published copy.  Redis cannot be asked: while the
 * copy is missing, a write would take the key from its owner.  handle_open() does this for writers.
 */
extern void handle_require_writable(const Handle *handle);

/* The filter that bloomredis.filter names. */
extern Oid default_filter_id(void);

#endif
