/*
 * planner.h
 *	  Our hooks into the planner and the executor.
 */
#ifndef QUERY_PLANNER_H
#define QUERY_PLANNER_H

#include "executor/execdesc.h"
#include "utils/portal.h"

extern void planner_init(void);

#endif
