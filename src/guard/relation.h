/*
 * relation.h
 *	  Finding, locking and altering tables and triggers, and acting for their owners.
 */
#ifndef GUARD_RELATION_H
#define GUARD_RELATION_H

#include "executor/spi.h"
#include "nodes/pg_list.h"
#include "storage/lockdefs.h"

/* A row of pg_trigger. */
typedef struct TriggerRow
{
	Oid id;
	Oid parent_id; /* of the trigger that it is cloned from, if it is on a partition */
	Oid table_id;
	Oid function_id;
	char *name;
	int16 type;
	bool is_disabled;
	bool is_conditional; /* it has a WHEN or a list of columns */
	List *arguments;     /* of C strings */
} TriggerRow;

/* If there is no such trigger, the first returns false and the second raises an error. */
extern bool trigger_row_find(Oid trigger_id, TriggerRow *row);
extern TriggerRow trigger_row_get(Oid trigger_id);

/* The trigger that a partition's is cloned from.  Any other trigger is its own root. */
extern TriggerRow trigger_row_root(Oid trigger_id);

/* The triggers of a table, or with InvalidOid of all tables, that call a function.  No clones. */
extern List *trigger_rows_calling(Oid function_id, Oid table_id);

/* The same, with the clones. */
extern List *trigger_rows_and_clones_calling(Oid function_id, Oid table_id);

/* The table and its partitions, each locked against changes to its triggers but not its rows. */
extern List *trigger_lock_tables(Oid table_id);

/*
 * Store a trigger's function, type and arguments, also in its clones.  Unlike
 * CREATE OR REPLACE TRIGGER, this needs no rights, does not wait for writers,
 * and leaves the trigger disabled where it is.
 */
extern void trigger_row_update(const TriggerRow *row);

/* Whether the trigger is enabled under this session's session_replication_role. */
extern bool trigger_is_enabled(char enabled);

/*
 * The function with exactly this signature in the extension's schema, and so
 * never another role's overload.  InvalidOid if there is none.
 */
extern Oid extension_function(const char *name, int argument_count, const Oid *types);

/* Column names, quoted for SQL and joined by commas. */
extern char *columns_sql_list(List *names);

/*
 * Prepare a query, unless the session already has one with this text, which must
 * therefore determine the types.  The caller is connected to SPI.
 */
extern SPIPlanPtr kept_plan(const char *query, int parameter_count, Oid *types);

/* InvalidOid if the relation does not exist. */
extern Oid relation_owner(Oid relation_id);

/* Lock a table and all its partitions, and return the OIDs of those that hold rows. */
extern List *relation_lock_leaves(Oid table_id, LOCKMODE mode);

/* Returns false if the lock is not granted in time.  A shorter lock_timeout is still an error. */
extern bool relation_lock_within(Oid relation_id, LOCKMODE mode, int timeout_ms);

/* Have a table or filter belong to the owner of another, with the rights of the current role. */
extern void relation_give_to_owner_of(Oid relation_id, Oid model_id);

/* Run one SQL statement as the current role, and discard any rows. */
extern void run_utility(const char *command);

/* Between these, no name is looked up in a user's schema, and constants print without loss. */
extern int safe_settings_begin(void);
extern void safe_settings_end(int level);

typedef struct SavedRole
{
	Oid role_id;
	int security_context;
	int settings_level;
} SavedRole;

/*
 * Act as a relation's owner, as PostgreSQL does when it builds an index, so
 * that the owner's functions gain nothing from the caller and the caller's
 * search_path has no say in what they run.  An abort also restores the role.
 */
extern SavedRole become_owner_of(Oid relation_id);
extern void restore_role(SavedRole saved);

#endif
