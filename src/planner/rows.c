/*
 * rows.c
 *	  The rows that a read-ahead node has taken from its child.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "compat.h"
#include "planner/rows.h"
#include "planner/tree.h"

#define BATCH_BLOCK_BYTES (64 * 1024)

void
rows_init(Rows *rows, CustomScanState *node)
{
	List *columns = ((CustomScan *) node->ss.ps.plan)->custom_scan_tlist;
	ListCell *cell;

	rows->child = outerPlanState(node);
	rows->slot = node->ss.ss_ScanTupleSlot;
	rows->width = list_length(columns);
	rows->columns = palloc(rows->width * sizeof(RowColumn));
	foreach(cell, columns)
	{
		int i = foreach_current_index(cell);
		int source = castNode(Var, lfirst_node(TargetEntry, cell)->expr)->varattno - 1;
		Form_pg_attribute attribute = TupleDescAttr(rows->slot->tts_tupleDescriptor, i);

		rows->columns[i] = (RowColumn){source, attribute->attlen, attribute->attbyval};
		rows->last_source = Max(rows->last_source, source);
	}

	/* WHERE CURRENT OF takes us for the table's scan, and looks in our slot for the position. */
	if (plan_scans_table(rows->child->plan))
	{
		rows->table_scan = (ScanState *) rows->child;
		node->ss.ss_currentRelation = rows->table_scan->ss_currentRelation;
		rows->slot->tts_tableOid = RelationGetRelid(node->ss.ss_currentRelation);
	}
}

static inline ItemPointerData
child_position(const Rows *rows)
{
	if (IsA(rows->table_scan, IndexOnlyScanState))
		return ((const IndexOnlyScanState *) rows->table_scan)->ioss_ScanDesc->xs_heaptid;
	return rows->table_scan->ss_ScanTupleSlot->tts_tid;
}

static inline TupleTableSlot *
next_from_child(Rows *rows)
{
	TupleTableSlot *from = ExecProcNode(rows->child);

	if (TupIsNull(from))
		return NULL;
	slot_getsomeattrs(from, rows->last_source + 1);
	return from;
}

bool
rows_pass(Rows *rows)
{
	TupleTableSlot *slot = ExecClearTuple(rows->slot);
	TupleTableSlot *from = next_from_child(rows);

	if (from == NULL)
		return false;
	for (int i = 0; i < rows->width; i++)
	{
		slot->tts_values[i] = from->tts_values[rows->columns[i].source];
		slot->tts_isnull[i] = from->tts_isnull[rows->columns[i].source];
	}
	if (rows->table_scan != NULL)
		slot->tts_tid = child_position(rows);
	ExecStoreVirtualTuple(slot);
	return true;
}

void
rows_discard(Rows *rows)
{
	rows->count = rows->next = 0;
	rows->ended = false;
}

int
rows_begin_batch(Rows *rows, int wanted)
{
	int64 affordable = work_mem * INT64CONST(1024) / 4 / (int64) (rows->width * sizeof(Datum));
	int capacity = (int) Max(Min(wanted, affordable), 1);

	ExecClearTuple(rows->slot);
	rows_discard(rows);
	if (rows->context == NULL)
		rows->context = AllocSetContextCreate(rows->child->state->es_query_cxt, "bloomredis rows",
		                                      0, BATCH_BLOCK_BYTES, BATCH_BLOCK_BYTES);
	MemoryContextReset(rows->context);
	rows->values = MemoryContextAlloc(rows->context, capacity * rows->width * sizeof(Datum));
	rows->nulls = MemoryContextAlloc(rows->context, capacity * rows->width * sizeof(bool));
	rows->positions = MemoryContextAlloc(rows->context, capacity * sizeof(ItemPointerData));
	return capacity;
}

bool
rows_read(Rows *rows)
{
	Datum *values = rows->values + rows->count * rows->width;
	bool *nulls = rows->nulls + rows->count * rows->width;
	TupleTableSlot *from;
	MemoryContext caller;

	if (rows->count > 0 && rows->context->mem_allocated > work_mem * (Size) 1024)
		return false;
	from = next_from_child(rows);
	rows->ended = from == NULL;
	if (rows->ended)
		return false;

	caller = MemoryContextSwitchTo(rows->context);
	for (int i = 0; i < rows->width; i++)
	{
		const RowColumn *column = &rows->columns[i];

		values[i] = from->tts_values[column->source];
		nulls[i] = from->tts_isnull[column->source];
		if (!nulls[i] && !column->by_value)
			values[i] = datumCopy(values[i], false, column->length);
	}
	MemoryContextSwitchTo(caller);
	if (rows->table_scan != NULL)
		rows->positions[rows->count] = child_position(rows);
	rows->count++;
	return true;
}

void
rows_advance(Rows *rows)
{
	TupleTableSlot *slot = ExecClearTuple(rows->slot);
	int row = rows->next++;

	for (int i = 0; i < rows->width; i++)
	{
		slot->tts_values[i] = rows->values[row * rows->width + i];
		slot->tts_isnull[i] = rows->nulls[row * rows->width + i];
	}
	if (rows->table_scan != NULL)
		slot->tts_tid = rows->positions[row];
	ExecStoreVirtualTuple(slot);
}

void
rows_unread(Rows *rows)
{
	for (int steps = rows->count - rows->next + rows->ended; steps > 0; steps--)
		ExecProcNode(rows->child);
	rows_discard(rows);
}
