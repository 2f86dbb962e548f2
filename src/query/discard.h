/*
 * discard.h
 *	  Noticing plans that mark rows and then discard them.
 */
#ifndef QUERY_DISCARD_H
#define QUERY_DISCARD_H

#include "nodes/plannodes.h"

/* Warn if the plan may mark rows that it then discards. */
extern void warn_of_discarded_marks(PlannedStmt *statement);

#endif
