/*
 * rows.c
 *	  The rows that a read-ahead node has taken from its child.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heapam.h"
#include "access/relscan.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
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

static Matcher *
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

/* Whether the child is a sequential scan of a heap, from which we take only stored columns. */
static bool
find_attributes(Rows *rows)
{
	if (!IsA(rows->child, SeqScanState) ||
	    rows->table_scan->ss_currentRelation->rd_tableam != GetHeapamTableAmRoutine() ||
	    !IsMVCCSnapshot(rows->child->state->es_snapshot))
		return false;
	for (int i = 0; i < rows->width; i++)
	{
		RowColumn *column = &rows->columns[i];
		Expr *value =
			list_nth_node(TargetEntry, rows->child->plan->targetlist, column->source)->expr;

		if (!IsA(value, Var) || ((Var *) value)->varattno <= 0)
			return false;
		column->attribute = ((Var *) value)->varattno;
		if (!column->looked_up)
			rows->last_other = Max(rows->last_other, column->attribute);
	}
	return true;
}

void
rows_init(Rows *rows, CustomScanState *node, const ReadAheadSpec *spec)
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

		rows->columns[i] =
			(RowColumn){source, .length = attribute->attlen, .by_value = attribute->attbyval};
		rows->last_source = Max(rows->last_source, source);
	}

	for (int p = 0; p < spec->probe_count; p++)
		rows->columns[spec->probes[p].column].looked_up = true;
	if (spec->match.screen != SCREEN_NONE)
	{
		rows->matcher = matcher_create(spec->match, node);
		rows->columns[spec->match.column].looked_up = true;
	}

	/* WHERE CURRENT OF takes us for the table's scan, and looks in our slot for the position. */
	if (spec->scans_table)
	{
		rows->table_scan = (ScanState *) rows->child;
		node->ss.ss_currentRelation = rows->table_scan->ss_currentRelation;
		rows->slot->tts_tableOid = RelationGetRelid(node->ss.ss_currentRelation);
		rows->scans_heap = find_attributes(rows);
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

static void
begin_batch(Rows *rows, int wanted, bool is_local)
{
	Size affordable = work_mem * (Size) 1024 / 2 / (rows->width * sizeof(NullableDatum));
	int capacity = (int) Max(Min((Size) wanted, affordable), 1);

	Assert(rows->next == rows->count && !rows->ended);
	rows->capacity = capacity;
	rows->in_place = is_local && rows->scans_heap;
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

static inline bool
batch_has_room(const Rows *rows)
{
	return rows->count < rows->capacity &&
	       rows->context->mem_allocated + rows->expanded_bytes <= work_mem * (Size) 1024;
}

static void
copy_rows(Rows *rows)
{
	do
	{
		rows->ended = !read_row(rows);
		rows->count += !rows->ended;
	} while (!rows->ended && batch_has_room(rows));
}

/* Make a tuple of the scan's page its current one, as heap_getnext() does. */
static inline HeapTuple
page_tuple(HeapScanDesc scan, Page page, OffsetNumber offset)
{
	ItemId item = PageGetItemId(page, offset);

	scan->rs_ctup.t_data = (HeapTupleHeader) PageGetItem(page, item);
	scan->rs_ctup.t_len = ItemIdGetLength(item);
	ItemPointerSetOffsetNumber(&scan->rs_ctup.t_self, offset);
	return &scan->rs_ctup;
}

/*
 * A table that was read or written in order mostly lies in consecutive buffers.  Loading the same
 * place in the next buffer hides that page's cache misses.  A wrong guess does no harm.
 */
static inline void
prefetch_next_page(HeapTuple tuple)
{
	__builtin_prefetch((char *) tuple->t_data + BLCKSZ, 0, 2);
	__builtin_prefetch((char *) tuple->t_data + BLCKSZ + CACHE_LINE_BYTES, 0, 2);
}

/* Returns whether the batch has room for another row. */
static inline bool
take_in_place(Rows *rows, int width, TupleDesc description, HeapTuple tuple,
              ItemPointerData position)
{
	int row = rows->count++;
	NullableDatum *cells = rows->cells + row * width;
	bool expands = false;

	for (int i = 0; i < width; i++)
	{
		if (!rows->columns[i].looked_up)
			continue;
		cells[i].value =
			heap_getattr(tuple, rows->columns[i].attribute, description, &cells[i].isnull);
		if (!cells[i].isnull && unlikely(value_is_toasted(cells[i].value)))
		{
			rows->expanded_bytes += toast_raw_datum_size(cells[i].value);
			expands = true;
		}
	}
	rows->positions[row] = position;
	if (rows->matcher != NULL)
		matcher_take(rows->matcher, cells);
	return expands ? batch_has_room(rows) : row + 1 < rows->capacity;
}

static bool
meets_scan_conditions(const Rows *rows, HeapScanDesc scan)
{
	ExprContext *expressions = rows->child->ps_ExprContext;

	ResetExprContext(expressions);
	expressions->ecxt_scantuple =
		ExecStoreBufferHeapTuple(&scan->rs_ctup, rows->table_scan->ss_ScanTupleSlot, scan->rs_cbuf);
	if (ExecQual(rows->child->qual, expressions))
		return true;
	InstrCountFiltered1(rows->child, 1);
	return false;
}

/*
 * On coming to a page, a scan lists all of its visible tuples, and keeps it pinned.  So we ask the
 * scan for the first row of a batch, which leaves to it the choice of pages, also among parallel
 * workers.  The other rows we take from its list, and neither copy them nor take them apart.
 */
static __attribute__((flatten)) void
read_page(Rows *rows)
{
	TupleDesc description = RelationGetDescr(rows->table_scan->ss_currentRelation);
	bool has_conditions = rows->child->qual != NULL;
	HeapScanDesc scan;
	ItemPointerData position;
	Page page;
	bool has_room;

	rows->ended = next_from_child(rows) == NULL;
	if (rows->ended)
		return;
	scan = (HeapScanDesc) rows->table_scan->ss_currentScanDesc;
	page = BufferGetPage(scan->rs_cbuf);
	position = scan->rs_ctup.t_self;
	has_room = take_in_place(rows, rows->width, description, &scan->rs_ctup, position);
	while (has_room && scan->rs_cindex + 1 < scan->rs_ntuples)
	{
		HeapTuple tuple;

		position.ip_posid = scan->rs_vistuples[++scan->rs_cindex];
		tuple = page_tuple(scan, page, position.ip_posid);
		prefetch_next_page(tuple);
		pgstat_count_heap_getnext(scan->rs_base.rs_rd);
		if (!has_conditions || meets_scan_conditions(rows, scan))
			has_room = take_in_place(rows, rows->width, description, tuple, position);
	}
	rows->child_rows += rows->count - 1;
	if (rows->child->instrument != NULL)
		InstrUpdateTupleCount(rows->child->instrument, rows->count - 1);
}

void
rows_read(Rows *rows, int wanted, bool is_local)
{
	begin_batch(rows, wanted, is_local);
	if (rows->in_place)
		read_page(rows);
	else
		copy_rows(rows);
	if (rows->matcher != NULL)
		matcher_finish_batch(rows->matcher, rows->cells, rows->width);
}

void
rows_complete(Rows *rows, int row)
{
	HeapScanDesc scan = (HeapScanDesc) rows->table_scan->ss_currentScanDesc;
	TupleTableSlot *from =
		ExecStoreBufferHeapTuple(page_tuple(scan, BufferGetPage(scan->rs_cbuf),
	                                        ItemPointerGetOffsetNumber(&rows->positions[row])),
	                             rows->table_scan->ss_ScanTupleSlot, scan->rs_cbuf);
	NullableDatum *cells = rows->cells + row * rows->width;

	slot_getsomeattrs(from, rows->last_other);
	for (int i = 0; i < rows->width; i++)
	{
		int index = rows->columns[i].attribute - 1;

		if (!rows->columns[i].looked_up)
			cells[i] = (NullableDatum){from->tts_values[index], from->tts_isnull[index]};
	}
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
