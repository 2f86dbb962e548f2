/*
 * link.h
 *	  How an owned filter's foreign table and its storage belong together in the catalogs.
 *
 * The filter's option "storage" names a table of its schema and owner.  That much survives a dump.
 * A dependency, which is made again after a restore, has the storage dropped with the filter.
 */
#ifndef OWNED_LINK_H
#define OWNED_LINK_H

#include "nodes/pg_list.h"
#include "storage/lockdefs.h"

#include "bloom/sizing.h"

typedef struct Link
{
	Oid table_id;
	char *name;
	Oid schema_id;
	Oid owner_id;
	Oid server_id;
	const char *key;

	char *storage_name;
	Oid storage_id; /* InvalidOid if there is no such table */
	bool lost;      /* if so: it was dropped, and not just left out of a dump */

	bool is_published; /* that has been asked for, here or in the original of this database */
	bool is_adopted;   /* and here: false in a restored or template copy, until bf_publish() */
	uint64 replaces;   /* a layer of the shared filter that bf_own() converted, or 0 */

	/* Only link_open() sets these. */
	SizedShape shape; /* as the options have it; contents keep the shape that they began with */
	bool states_hash_key;
} Link;

/* Describe a table, which need not be locked.  Returns false unless it is an owned filter. */
extern bool link_read(Oid table_id, Link *link);

/*
 * The token that names a filter of this database in Redis.  A dump or a template carries it along
 * in the option "publisher", where it then no longer matches.
 */
extern char *link_token(Oid table_id);

/* Describe a locked filter, and lock its storage.  Raises an error if that is not the filter's. */
extern Link link_open(Oid table_id, LOCKMODE lock);

/* Give a filter a random key for its new contents, unless it has one.  Needs an exclusive lock. */
extern void link_choose_hash_key(Link *link);

/* Make the filter's storage, with no rows, as the filter's owner. */
extern void link_create_storage(Link *link);

/* The filter whose storage a table is, or InvalidOid. */
extern Oid link_find_filter(Oid storage_id);

/* The owned filter that a relation is, or is the storage of.  Quick for any other relation. */
extern Oid link_find_filter_of_relation(Oid relation_id);

/* The tables of this database's owned filters, unlocked. */
extern List *link_all_filters(void);

/* Record the dependency if it is missing.  Never waits. */
extern void link_restore(Oid table_id);

/* Give the storage the filter's owner and schema, and the filter the storage's name. */
extern void link_follow(Oid table_id);

/* Have the triggers of a storage that the caller has just altered fire when they should. */
extern void link_restore_trigger_modes(Oid storage_id);

#endif
