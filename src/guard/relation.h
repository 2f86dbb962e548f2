/*
 * relation.h
 *	  Locking and altering tables, and acting for their owners.
 */
#ifndef GUARD_RELATION_H
#define GUARD_RELATION_H

#include "nodes/pg_list.h"
#include "storage/lockdefs.h"
#include "utils/snapshot.h"

/* InvalidOid if the relation does not exist. */
extern Oid relation_owner(Oid relation_id);

/* Lock a table and all below it, and return the OIDs of those that hold rows. */
extern List *relation_lock_leaves(Oid table_id, LOCKMODE mode);

/*
 * Others queue behind a request for a lock.  So first wait for the transactions that hold a
 * conflicting one, and then ask for a short while only.  That doubles with each attempt, so that
 * long transactions that overlap cannot starve us.  A shorter lock_timeout is still an error.
 */
extern void relation_await_lockers(Oid relation_id, LOCKMODE mode);
extern bool relation_try_lock(Oid relation_id, LOCKMODE mode, int attempt);

/* Have a table or filter belong to the owner of another, with the rights of the current role. */
extern void relation_give_to_owner_of(Oid relation_id, Oid model_id);

/* Drop an object, with no check of rights. */
extern void drop_object(Oid class_id, Oid object_id);

/* Run SQL as the current role, and discard any rows. */
extern void run_utility(const char *command);

/* The extension's function with exactly this signature, and so never another role's overload. */
extern Oid extension_function(const char *name, int argument_count, const Oid *types);

/* A relation's name as a string constant, for a call that a hint suggests. */
extern char *relation_literal(Oid relation_id);

/* The name of one of the extension's objects, with its schema and quoted for SQL. */
extern char *extension_sql_name(const char *name);

/* Give errors with this SQLSTATE a hint, until the caller pops the result off the context stack. */
extern ErrorContextCallback *push_error_hint(int code, const char *hint);

/* The command that is running.  Unlike the current one, it stays while triggers run others. */
extern CommandId running_command(void);

/* Push a snapshot of all that is committed now, and of all that this transaction has done. */
extern Snapshot push_current_snapshot(void);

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
