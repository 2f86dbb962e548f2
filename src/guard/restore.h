/*
 * restore.h
 *	  The warning for rows that are taken to come from a dump.
 */
#ifndef GUARD_RESTORE_H
#define GUARD_RESTORE_H

#include "catalog/namespace.h"
#include "utils/guc.h"

/*
 * The filter has seen every row of a dump.  A data-only restore finds the
 * trigger in place, and a parallel one can create it before it has loaded all
 * partitions.  Each announces itself with these two settings.
 */
static inline bool
restore_in_progress(void)
{
	return unlikely(!check_function_bodies) && namespace_search_path[0] == '\0';
}

/* Say, once a transaction for each table, that its rows are going in unchecked. */
extern void restore_warn_unchecked(Oid table_id);

#endif
