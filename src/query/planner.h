/*
 * planner.h
 *	  Our hooks into the planner and the executor.
 */
#ifndef QUERY_PLANNER_H
#define QUERY_PLANNER_H

extern void planner_init(void);

#endif
