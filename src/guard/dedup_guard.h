/*
 * dedup_guard.h
 *	  The triggers that bf_dedup_table installs.
 */
#ifndef GUARD_DEDUP_GUARD_H
#define GUARD_DEDUP_GUARD_H

#include "utils/relcache.h"
#include "utils/reltrigger.h"
#include "utils/snapshot.h"

#include "filter/handle.h"
#include "guard/relation.h"

/* What one trigger has put off for the row that is being written. */
typedef struct PendingChange PendingChange;

/*
 * Whether a row that this BEFORE trigger lets through can still be turned away
 * without an error, and the table reports which rows are stored.  The event is
 * TRIGGER_TYPE_INSERT or TRIGGER_TYPE_UPDATE.
 */
extern bool pending_is_useful(Relation table, const Trigger *trigger, int event);

/* It lasts as long as the context. */
extern PendingChange *pending_create(Oid table_id, Oid trigger_id, MemoryContext context);

/* Call for each row.  What still waits belongs to a row that was turned away, and is forgotten. */
extern void pending_start_row(PendingChange *change);

/* Put off a removal and an addition.  A key with no bytes pointer stands for none. */
extern void pending_set(PendingChange *change, const Handle *handle, HashInput removed,
                        HashInput added);

extern void pending_apply(PendingChange *change);

/*
 * A guard is a trigger that calls bf_guard or bf_guard_verified.  It acts as
 * bf_dedup and bf_dedup_verified do, but stays with its filter and columns when
 * they are renamed: see follow.c.  Its companion is the table's bf_row_stored
 * trigger, and is dropped with it.
 */

/* Lists of TriggerRow.  InvalidOid stands for every table. */
extern List *guards_on_table(Oid table_id);

/* The same for all the row triggers that name a filter. */
extern List *filter_triggers_on_table(Oid table_id);

/*
 * The relation that a trigger's first argument names with its schema, or
 * InvalidOid.  The snapshot, unless NULL, says what names meant at another time.
 */
extern Oid guard_filter_as_of(const TriggerRow *guard, Snapshot snapshot);
extern Oid guard_filter(const TriggerRow *guard);

/* One of these triggers that names the filter and is not the given one, or NULL. */
extern TriggerRow *trigger_using_filter(List *triggers, Oid filter_id, Oid except_trigger_id);

/* The filter beside the table that the guard is named after, if no other trigger uses it. */
extern Oid guard_namesake_filter(const TriggerRow *guard);

/*
 * Not every PostgreSQL locks a schema to rename it, so that could happen while a
 * transaction that has stored the old name is still open.  These two wait for
 * each other's transactions.  The first returns the name to store.
 */
extern char *guard_lock_filter_name(Oid filter_id);
extern void guard_lock_renamed_schema(Oid schema_id);

/* The name and the suffix, shortened if need be so that different names stay different. */
extern char *name_with_suffix(const char *name, const char *suffix);

/* The columns are a list of names. */
extern void guard_create(Oid table_id, Oid filter_id, List *columns, bool verifies, bool counts);

/*
 * Bring the triggers of a table, or with InvalidOid of every table, up to date:
 * make guards of those that version 1.0 installed, and tie companions to guards.
 */
extern void guards_adopt(Oid table_id);

#endif
