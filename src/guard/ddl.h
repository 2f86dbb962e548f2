/*
 * ddl.h
 *	  Keeping guards right as their tables are altered, attached to and dropped.
 */
#ifndef GUARD_DDL_H
#define GUARD_DDL_H

#include "nodes/pg_list.h"

extern void unique_ddl_init(void);

#endif
