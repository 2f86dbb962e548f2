/*
 * maintenance.h
 *	  Checking, listing and rebuilding guards.
 */
#ifndef GUARD_MAINTENANCE_H
#define GUARD_MAINTENANCE_H

/* Both do nothing for a filter that bf_unique does not use.  The caller has locked the filter. */

/*
 * Raise the error that set-up would, if the guard lacks an index or its table of rejects no longer
 * fits.  A table or index that another session has locked is passed over.
 */
extern void unique_guard_examine(Oid filter_id);

/* For a filter that has just been emptied: warn unless its table is empty too. */
extern void unique_guard_warn_of_forgotten_rows(Oid filter_id);

#endif
