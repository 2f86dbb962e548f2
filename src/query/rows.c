/*
 * rows.c
 *	  The rows that a read-ahead node has taken from its child.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/relscan.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "query/rows.h"
#include "util/value.h"

/* ----
 * Computing bf_contains for a batch of rows.
 *
 * Each value is hashed as its row is read, and so need not be copied.  The
 * function is immutable, so its answers need no later check.
 * ----
 */

Matcher *
matcher_create(MatchSpec spec, CustomScanState *node)
{
	List *columns = ((CustomScan *) node->ss.ps.plan)->custom_scan_tlist;
	FuncExpr *call = castNode(FuncExpr, list_nth_node(TargetEntry, columns, spec.column)->expr);
	Matcher *matcher = palloc0(sizeof(Matcher));

	matcher->spec = spec;
	matcher->filter = ExecInitExpr(linitial(call->args), &node->ss.ps);
	matcher->expressions = node->ss.ps.ps_ExprContext;
	matcher->reader = packed_reader_create(CurrentMemoryContext);
	return matcher;
}

/* Each row is taken while its value is at hand.  Finishing replaces the values by answers. */
static void
matcher_begin_batch(Matcher *matcher, int capacity, MemoryContext context)
{
	Assert(capacity <= LOCAL_BATCH_ROWS);
	matcher->context = context;
	matcher->capacity = capacity;
	matcher->count = 0;
}

static void
open_filter(Matcher *matcher)
{
	bool is_null;
	Datum filter = ExecEvalExpr(matcher->filter, matcher->expressions, &is_null);
	double lookups = matcher->capacity;

	/* An estimate is trusted only once the scan has come to full batches. */
	if (matcher->capacity == LOCAL_BATCH_ROWS)
	{
		lookups = Max(lookups, matcher->expected_rows);
		matcher->expected_rows = 0;
	}
	matcher->has_view = !is_null;
	if (!is_null)
		matcher->view = packed_open(matcher->reader, filter, lookups);
}

static inline void
take_value(Matcher *matcher, Datum value, bool is_null)
{
	MemoryContext caller = MemoryContextSwitchTo(matcher->context);
	PackedLookup *lookup = &matcher->lookups[matcher->count];

	/* With no row, the query would not compute the filter. */
	if (matcher->count++ == 0)
		open_filter(matcher);
	lookup->window = NULL;
	if (!is_null && matcher->has_view)
	{
		HashInput input = value_input(value, matcher->spec.is_text);

		*lookup = packed_begin_lookup(&matcher->view, &input);
	}
	MemoryContextSwitchTo(caller);
}

static void
matcher_take(Matcher *matcher, const NullableDatum *row)
{
	take_value(matcher, row[matcher->spec.column].value, row[matcher->spec.column].isnull);
}

static inline bool
finish_lookup(const Matcher *matcher, int row)
{
	PackedLookup lookup = matcher->lookups[row];

	return lookup.window != NULL && packed_finish_lookup(&matcher->view, lookup);
}

static void
matcher_finish_batch(Matcher *matcher, NullableDatum *rows, int width)
{
	NullableDatum *column = rows + matcher->spec.column;
	bool keeps_seen = matcher->spec.screen == SCREEN_KEEPS_SEEN;
	int kept = matcher->count;

	/* Backward, to find next_kept here, without a branch that half the rows would mispredict. */
	for (int row = matcher->count - 1, fetched = row - 1; row >= 0; row--)
	{
		bool seen;

		for (; fetched >= 0 && fetched >= row - WINDOW_PREFETCH_DISTANCE; fetched--)
		{
			if (matcher->lookups[fetched].window != NULL)
				window_prefetch(&matcher->view.layer, matcher->lookups[fetched].pattern,
				                matcher->lookups[fetched].window);
		}
		seen = finish_lookup(matcher, row);
		column[(size_t) row * width] = (NullableDatum){BoolGetDatum(seen), false};
		kept = seen == keeps_seen ? row : kept;
		matcher->next_kept[row] = kept;
	}
}

/* All of that for a row that is not part of a batch. */
static void
matcher_answer(Matcher *matcher, TupleTableSlot *row)
{
	int column = matcher->spec.column;

	matcher_begin_batch(matcher, 1, matcher->expressions->ecxt_per_tuple_memory);
	take_value(matcher, row->tts_values[column], row->tts_isnull[column]);
	row->tts_values[column] = BoolGetDatum(finish_lookup(matcher, 0));
	row->tts_isnull[column] = false;
}

/* ----
 * The rows that a read-ahead node has taken from its child.
 * ----
 */

#define BATCH_BLOCK_BYTES (64 * 1024)
#define SPACE_BYTES 8192

void
rows_init(Rows *rows, CustomScanState *node, bool scans_table)
{
	List *columns = ((CustomScan *) node->ss.ps.plan)->custom_scan_tlist;
	ListCell *cell;

	rows->child = outerPlanState(node);
	rows->slot = node->ss.ss_ScanTupleSlot;
	rows->width = list_length(columns);
	rows->last_source = -1;
	rows->columns = palloc(rows->width * sizeof(RowColumn));
	foreach(cell, columns)
	{
		int i = foreach_current_index(cell);
		Expr *column = lfirst_node(TargetEntry, cell)->expr;
		Form_pg_attribute attribute = TupleDescAttr(rows->slot->tts_tupleDescriptor, i);
		int source = ((Var *) linitial(pull_var_clause((Node *) column, 0)))->varattno - 1;

		rows->columns[i] = (RowColumn){source, attribute->attlen, attribute->attbyval, false};
		rows->last_source = Max(rows->last_source, source);
	}

	/* WHERE CURRENT OF takes us for the table's scan, and looks in our slot for the position. */
	if (scans_table)
	{
		rows->table_scan = (ScanState *) rows->child;
		node->ss.ss_currentRelation = rows->table_scan->ss_currentRelation;
		rows->slot->tts_tableOid = RelationGetRelid(node->ss.ss_currentRelation);
	}
}

static inline const ItemPointerData *
child_position(const Rows *rows)
{
	if (IsA(rows->table_scan, IndexOnlyScanState))
		return &((const IndexOnlyScanState *) rows->table_scan)->ioss_ScanDesc->xs_heaptid;
	return &rows->table_scan->ss_ScanTupleSlot->tts_tid;
}

static inline TupleTableSlot *
next_from_child(Rows *rows)
{
	TupleTableSlot *from = ExecProcNode(rows->child);

	if (TupIsNull(from))
		return NULL;
	rows->child_rows++;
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
		slot->tts_tid = *child_position(rows);
	if (rows->matcher != NULL)
		matcher_answer(rows->matcher, slot);
	ExecStoreVirtualTuple(slot);
	return true;
}

void
rows_discard(Rows *rows)
{
	rows->count = rows->next = 0;
	rows->ended = false;
}

void
rows_begin_batch(Rows *rows, int wanted)
{
	Size affordable = work_mem * (Size) 1024 / 2 / (rows->width * sizeof(NullableDatum));
	int capacity = (int) Max(Min((Size) wanted, affordable), 1);

	Assert(rows->next == rows->count && !rows->ended);
	rows->capacity = capacity;
	ExecClearTuple(rows->slot);
	rows_discard(rows);
	if (rows->context == NULL)
		rows->context = AllocSetContextCreate(rows->child->state->es_query_cxt, "bloomredis rows",
		                                      0, BATCH_BLOCK_BYTES, BATCH_BLOCK_BYTES);
	MemoryContextReset(rows->context);
	rows->cells = MemoryContextAlloc(rows->context, capacity * rows->width * sizeof(NullableDatum));
	rows->positions = MemoryContextAlloc(rows->context, capacity * sizeof(ItemPointerData));
	rows->space_bytes = 0;
	rows->expanded_bytes = 0;
	if (rows->matcher != NULL)
		matcher_begin_batch(rows->matcher, capacity, rows->context);
}

/* Copy a value into a chunk of its own, and renew rows->space if little of it is left. */
static pg_noinline Datum
keep_value_apart(Rows *rows, const RowColumn *column, Datum value)
{
	MemoryContext caller = MemoryContextSwitchTo(rows->context);

	if (column->length == -1 && rows->space_bytes < SPACE_BYTES / 8)
	{
		rows->space = palloc(SPACE_BYTES);
		rows->space_bytes = SPACE_BYTES;
	}
	if (column->looked_up && value_is_toasted(value))
		rows->expanded_bytes += toast_raw_datum_size(value);
	value = datumCopy(value, false, column->length);
	MemoryContextSwitchTo(caller);
	return value;
}

/* Copy a value that is passed by reference into the batch. */
static inline Datum
keep_value(Rows *rows, const RowColumn *column, Datum value)
{
	const char *bytes = DatumGetPointer(value);
	char *copy = rows->space;
	size_t size;

	if (column->length != -1 || value_is_toasted(value))
		return keep_value_apart(rows, column, value);
	size = VARSIZE_ANY(bytes);
	if (MAXALIGN(size) > rows->space_bytes)
		return keep_value_apart(rows, column, value);
	rows->space += MAXALIGN(size);
	rows->space_bytes -= MAXALIGN(size);
	return PointerGetDatum(memcpy(copy, bytes, size));
}

/* Append the child's next row to the batch.  False at the end. */
static inline bool
read_row(Rows *rows)
{
	TupleTableSlot *from = next_from_child(rows);
	NullableDatum *cells = rows->cells + rows->count * rows->width;

	if (from == NULL)
		return false;
	for (int i = 0; i < rows->width; i++)
	{
		const RowColumn *column = &rows->columns[i];

		cells[i].value = from->tts_values[column->source];
		cells[i].isnull = from->tts_isnull[column->source];
		if (!cells[i].isnull && !column->by_value)
			cells[i].value = keep_value(rows, column, cells[i].value);
	}
	if (rows->table_scan != NULL)
		rows->positions[rows->count] = *child_position(rows);
	if (rows->matcher != NULL)
		matcher_take(rows->matcher, cells);
	return true;
}

bool
rows_read(Rows *rows, int most)
{
	Size allowed_bytes = work_mem * (Size) 1024;
	bool has_room;

	do
	{
		rows->ended = !read_row(rows);
		has_room = !rows->ended && ++rows->count < rows->capacity &&
		           rows->context->mem_allocated + rows->expanded_bytes <= allowed_bytes;
	} while (has_room && --most > 0);
	if (!has_room && rows->matcher != NULL)
		matcher_finish_batch(rows->matcher, rows->cells, rows->width);
	return has_room;
}

/*
 * Stepping the child back would not do: a B-tree returns equal keys in another
 * order on a page that it enters backward.  So run the child again from its
 * start, which leaves it just as it would be had we never read ahead.  That has
 * no side effects, or the planner would not have let it run ahead.
 */
void
rows_unread(Rows *rows)
{
	EState *estate = rows->child->state;
	int64 current = rows->child_rows - (rows->count - rows->next);

	Assert(ScanDirectionIsBackward(estate->es_direction));
	if (rows->next < rows->count || rows->ended)
	{
		estate->es_direction = ForwardScanDirection;
		ExecReScan(rows->child);
		for (int64 row = 0; row < current; row++)
			ExecProcNode(rows->child);
		estate->es_direction = BackwardScanDirection;
	}
	rows_discard(rows);
}
