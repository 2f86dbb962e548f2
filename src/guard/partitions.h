/*
 * partitions.h
 *	  Reading the rows of partitions that join a guarded table, or leave it.
 */
#ifndef GUARD_PARTITIONS_H
#define GUARD_PARTITIONS_H

#include "guard/definition.h"

/* These take the guard as the whole table has it, and partitions that the caller has locked. */
extern void guard_add_partitions(const Guard *guard, List *leaves);
extern void guard_remove_partitions(const Guard *guard, List *leaves);

#endif
