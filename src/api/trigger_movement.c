/*
 * trigger_movement.c
 *	  Telling a row that an UPDATE moves between partitions from a new one.
 *
 * A move fires BEFORE UPDATE and BEFORE DELETE on the old partition, deletes
 * the row, and fires BEFORE INSERT on the new one, with nothing to say that it
 * is a move.  MERGE mixes true INSERTs in.  But the deleted version is marked
 * as moved, and one executor finishes with a row before it takes the next.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "lib/ilist.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "api/trigger.h"

struct Movement
{
	dlist_node link;
	MemoryContextCallback on_reset;
	MemoryContext executor;
	Oid root_trigger_id;

	/* The old version of the row last updated. */
	Oid table_id;
	ItemPointerData row;
};

static dlist_head movements = DLIST_STATIC_INIT(movements);

static void
forget_movement(void *movement)
{
	dlist_delete(&((Movement *) movement)->link);
}

Movement *
movement_get(Oid root_trigger_id, MemoryContext executor)
{
	Movement *movement;
	dlist_iter next;

	dlist_foreach(next, &movements)
	{
		movement = dlist_container(Movement, link, next.cur);
		if (movement->executor == executor && movement->root_trigger_id == root_trigger_id)
			return movement;
	}
	movement = MemoryContextAlloc(executor, sizeof(Movement));
	*movement = (Movement){.on_reset = {.func = forget_movement, .arg = movement},
	                       .executor = executor,
	                       .root_trigger_id = root_trigger_id};
	MemoryContextRegisterResetCallback(executor, &movement->on_reset);
	dlist_push_head(&movements, &movement->link);
	return movement;
}

void
movement_note_update(Movement *movement, Relation table, HeapTuple old_row)
{
	/* No row moves out of a foreign table. */
	movement->table_id =
		table->rd_rel->relkind == RELKIND_RELATION ? RelationGetRelid(table) : InvalidOid;
	movement->row = old_row->t_self;
}

bool
movement_explains_delete(const Movement *movement, Relation table, HeapTuple row)
{
	ItemPointerData updated = movement->row;

	return movement->table_id == RelationGetRelid(table) &&
	       ItemPointerEquals(&updated, &row->t_self);
}

bool
movement_explains_insert(Movement *movement)
{
	Relation table;
	TupleTableSlot *slot;
	bool moved;

	if (!OidIsValid(movement->table_id))
		return false;
	table = table_open(movement->table_id, NoLock);
	slot = table_slot_create(table, NULL);
	moved =
		table_tuple_fetch_row_version(table, &movement->row, SnapshotAny, slot) &&
		HeapTupleHeaderIndicatesMovedPartitions(ExecFetchSlotHeapTuple(slot, false, NULL)->t_data);
	ExecDropSingleTupleTableSlot(slot);
	table_close(table, NoLock);
	movement->table_id = InvalidOid;
	return moved;
}
