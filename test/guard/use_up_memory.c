/*
 * use_up_memory.c
 *	  A library that takes all of the server's spare shared memory when it is loaded.
 *
 * The lock table does the same when it overflows, but how much it leaves depends on the settings.
 */
#include "postgres.h"

#include "fmgr.h"
#include "storage/shmem.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	while (ShmemAllocNoError(1) != NULL)
		;
}
