/*
 * definition.h
 *	  A guard as the catalogs describe it.
 */
#ifndef GUARD_DEFINITION_H
#define GUARD_DEFINITION_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

/* The key's expressions, over the table as relation 1.  Refuses any that a guard cannot use. */
extern List *key_parse(Relation table, const char *text);

/* With a qualifier, as a list of arguments.  With NULL, in a form that key_parse() accepts. */
extern char *key_deparse(Oid table_id, List *key, const char *qualifier);

/* A guard has one trigger for each of these.  Partitions have clones of all but the last. */
typedef enum UniqueEvent
{
	UNIQUE_BEFORE_INSERT,
	UNIQUE_AFTER_INSERT,
	UNIQUE_AFTER_UPDATE,
	UNIQUE_AFTER_DELETE,
	UNIQUE_BEFORE_TRUNCATE
} UniqueEvent;

#define UNIQUE_EVENTS (UNIQUE_BEFORE_TRUNCATE + 1)

typedef struct UniqueTrigger
{
	Oid id;
	Oid table_id;
	Oid filter_id;
	char *name;
	UniqueEvent event;
	char enabled; /* as pg_trigger.tgenabled */
	bool is_clone;
	Node *condition;
} UniqueTrigger;

typedef enum OnDuplicate
{
	ON_DUPLICATE_SKIP,
	ON_DUPLICATE_ERROR,
	ON_DUPLICATE_KEEP
} OnDuplicate;

extern const char *const on_duplicate_names[];

typedef struct UniqueGuard
{
	Oid table_id; /* the table or partition whose triggers were read */
	Oid root_id;  /* the table that bf_unique was called on */
	Oid filter_id;
	Oid rejects_id; /* InvalidOid if there is none */
	List *key;      /* expressions over table_id, as relation 1; NIL if their trigger is missing */
	bool exact;
	bool moves;
	OnDuplicate on_duplicate;
	UniqueTrigger *triggers[UNIQUE_EVENTS]; /* NULL where one is missing */
} UniqueGuard;

/*
 * These read the catalogs, and take no lock on the table.  Their results are
 * in the current memory context.
 */

/* NULL if the trigger does not exist, or is not a guard's. */
extern UniqueTrigger *unique_trigger_read(Oid trigger_id);

/* The triggers that name a filter, on all tables and partitions. */
extern List *unique_triggers_of_filter(Oid filter_id);

/* The guards of a table or partition, including incomplete ones. */
extern List *unique_guards_of_table(Oid table_id);
extern UniqueGuard *unique_guard_of_table(Oid table_id, Oid filter_id);

/* The authorized guard that uses a filter, as its whole table has it, or NULL. */
extern UniqueGuard *unique_guard_of_filter(Oid filter_id);

/* All authorized guards, as their whole tables have them. */
extern List *unique_guards_of_database(void);

extern bool unique_guard_is_complete(const UniqueGuard *guard);

/* Anyone's trigger can name a filter.  It counts only if the table's owner owns that too. */
extern bool unique_guard_is_authorized(Oid root_id, Oid filter_id);

/* Raise an error unless the guard is complete and authorized. */
extern void unique_guard_require_usable(const UniqueGuard *guard);

/* Create a guard's triggers on root_id, or replace those that it has. */
extern void unique_guard_write(const UniqueGuard *guard);

/* Drop the triggers of the guard that uses a filter, if there is one. */
extern void unique_guard_remove(Oid filter_id);

extern bool on_duplicate_parse(const char *name, OnDuplicate *result);

#endif
