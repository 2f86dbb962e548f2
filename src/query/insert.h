/*
 * insert.h
 *	  The values that the triggers of an INSERT's table will look up.
 */
#ifndef QUERY_INSERT_H
#define QUERY_INSERT_H

#include "nodes/plannodes.h"

#include "guard/guard.h"

/* The LookupTriggers that a plan node fires.  NIL unless it can insert many rows. */
extern List *insert_lookup_triggers(const PlannedStmt *statement, const Plan *plan);

/* Whether any node of the statement fires one. */
extern bool statement_fires_lookup_triggers(const PlannedStmt *statement);

/*
 * An expression for the text that the trigger looks up, given the target list
 * that makes the new rows, or NULL.  What it relies on is noted in the statement.
 */
extern Node *lookup_trigger_key(const LookupTrigger *trigger, List *targets,
                                PlannedStmt *statement);

#endif
