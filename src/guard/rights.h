/*
 * rights.h
 *	  Keeping a guard's filter as private as its table.
 */
#ifndef GUARD_RIGHTS_H
#define GUARD_RIGHTS_H

#include "guard/definition.h"
#include "nodes/parsenodes.h"

extern void guard_rights_init(void);

/* If the guard's table has row security, give that to the tables that hold its keys' hashes. */
extern void guard_hide_storage(const Guard *guard);

/* The same for any guard of a table that a command has just altered. */
extern void guard_follow_row_security(const Node *command);

/* Have a GRANT or REVOKE on all of a schema pass over the extension's objects that would fail it.
 */
extern void grant_spare_extension(GrantStmt *command);

#endif
