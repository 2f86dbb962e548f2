/*
 * dedup_fire.h
 *	  What the row triggers of a shared filter do with a row.
 */
#ifndef GUARD_DEDUP_FIRE_H
#define GUARD_DEDUP_FIRE_H

#include "access/htup.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "nodes/pg_list.h"
#include "utils/relcache.h"
#include "utils/reltrigger.h"

#include "filter/handle.h"
#include "guard/dedup_guard.h"
#include "guard/key_text.h"

/* Their OIDs, for the triggers under this table that call this function.  Takes no locks. */
extern List *unwatched_partitions(Oid root_id, Oid function_id);

/* The operator that compares a key column.  Raises an error if its type has none. */
extern Oid verify_equality_operator(Form_pg_attribute column);

#endif
