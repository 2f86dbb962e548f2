/*
 * restore.h
 *	  The warning for rows that are taken to come from a dump.
 */
#ifndef GUARD_RESTORE_H
#define GUARD_RESTORE_H

#include "options/catalog.h"

/* Say, once a transaction for each table, that its rows are going in unchecked. */
extern void restore_warn_unchecked(Oid table_id);

#endif
