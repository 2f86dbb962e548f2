/*
 * rights.h
 *	  Keeping a guard's filter as private as its table.
 */
#ifndef GUARD_RIGHTS_H
#define GUARD_RIGHTS_H

#include "nodes/parsenodes.h"

#include "filter/handle.h"
#include "guard/definition.h"

/* Withhold from a handle what the guarded table does not allow its role. */
extern void guard_restrict_rights(Handle *handle);

/* Call for a trigger that is new, or is being replaced.  Raises an error if the role may not. */
extern void guard_check_trigger_rights(const GuardTrigger *trigger);

/* If the guard's table has row security, give that to the tables that hold its keys' hashes. */
extern void guard_hide_storage(const Guard *guard);

/* Follow a command that has just enabled or disabled it on a guarded table. */
extern void guard_follow_row_security(const Node *command);

/* Have a GRANT or REVOKE on all of a schema pass over the extension's objects that would fail it.
 */
extern void grant_spare_extension(GrantStmt *command);

#endif
