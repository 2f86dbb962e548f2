/*
 * rows.h
 *	  The rows that a read-ahead node has taken from its child.
 */
#ifndef PLANNER_ROWS_H
#define PLANNER_ROWS_H

#include "nodes/execnodes.h"

typedef struct RowColumn
{
	int source; /* the child's column, from 0 */
	int16 length;
	bool by_value;
} RowColumn;

typedef struct Rows
{
	PlanState *child;
	TupleTableSlot *slot; /* where the current row goes */
	int width;
	int last_source;
	RowColumn *columns;
	const ScanState *table_scan; /* the child, if WHERE CURRENT OF could ask for its position */

	/* The batch. */
	MemoryContext context;
	Datum *values;
	bool *nulls;
	ItemPointerData *positions;
	int count;
	int next;
	bool ended; /* the child has said that there are no more */
} Rows;

extern void rows_init(Rows *rows, CustomScanState *node);

/* Make the child's next row the current one, without copying it.  False at the end. */
extern bool rows_pass(Rows *rows);

/* Discard the batch, and return how many rows the next can hold: at most "wanted". */
extern int rows_begin_batch(Rows *rows, int wanted);

/* Add the child's next row to the batch.  False at the end, or once the batch fills work_mem. */
extern bool rows_read(Rows *rows);

/* Make the batch's next row the current one. */
extern void rows_advance(Rows *rows);

/* When the scan has turned backward: step the child back to the current row. */
extern void rows_unread(Rows *rows);

extern void rows_discard(Rows *rows);

#endif
