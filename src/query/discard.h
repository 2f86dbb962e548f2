/*
 * discard.h
 *	  Refusing statements that could mark rows and then discard them.
 */
#ifndef QUERY_DISCARD_H
#define QUERY_DISCARD_H

#include "nodes/plannodes.h"

/* Refuse such a plan.  Otherwise note in its marker what must be watched while it runs. */
extern void refuse_discarded_marks(PlannedStmt *statement);

/* The planner does not show our support function such a call. */
extern bool calls_marking_wrapper(const PlannedStmt *statement);

/* Check the WHERE of a COPY, which has no plan.  Call before a marking call's first use. */
extern void refuse_discarding_copy(const Node *call);

#endif
