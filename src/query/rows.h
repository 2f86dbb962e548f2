/*
 * rows.h
 *	  The rows that a read-ahead node has taken from its child.
 */
#ifndef QUERY_ROWS_H
#define QUERY_ROWS_H

#include "nodes/execnodes.h"

#include "filter/packed.h"

#define MAX_PROBES 8

/* For a filter in local memory.  Such batches only overlap cache misses, so they are small. */
#define LOCAL_BATCH_ROWS 256

/* How many of a node's rows will be read. */
typedef enum Extent
{
	EXTENT_SOME,
	EXTENT_AS_ASKED, /* all, if the executor is asked for all of the query's */
	EXTENT_ALL
} Extent;

/* A first condition that is just a look-up, or its negation, is settled without evaluating it. */
typedef enum Screen
{
	SCREEN_NONE,
	SCREEN_KEEPS_SEEN,
	SCREEN_KEEPS_NEW
} Screen;

/* A column whose values are looked up in some filter. */
typedef struct ProbeSpec
{
	int column; /* of the scan tuple, from 0 */
	bool is_text;
	bool guarded;  /* not every row need reach the call */
	Screen screen; /* for the first probe only */
	Oid table_id;  /* that the screen names, or invalid for the default filter */
} ProbeSpec;

/* A column that is bf_contains, of which the first condition keeps one answer. */
typedef struct MatchSpec
{
	int column;
	bool is_text;
	Screen screen; /* SCREEN_NONE if there is no such column */
} MatchSpec;

/* Kept in custom_private, as a bytea. */
typedef struct ReadAheadSpec
{
	Extent extent;
	bool may_fail;       /* reading a row that is not needed could raise an error */
	bool feeds_parent;   /* the calls are in the node above */
	bool feeds_triggers; /* that node is an INSERT, and its triggers make the calls */
	bool scans_table;    /* the child is the scan of a table */
	int bound;           /* the most rows that a LIMIT will take, or 0 */
	MatchSpec match;     /* a node has either this or probes */
	int probe_count;
	ProbeSpec probes[MAX_PROBES];
} ReadAheadSpec;

typedef struct Matcher
{
	MatchSpec spec;
	ExprState *filter; /* the same for all rows of a scan */
	ExprContext *expressions;
	PackedReader *reader;
	double expected_rows; /* yet to be told to the reader, or 0 */

	/* The batch. */
	MemoryContext context;
	int capacity;
	int count;
	bool has_view; /* false if the filter is NULL */
	PackedView view;
	PackedLookup lookups[LOCAL_BATCH_ROWS]; /* with no window where the answer is false */
	int next_kept[LOCAL_BATCH_ROWS]; /* from each row on, the first that passes the screen, or
	                                    "count" */
} Matcher;

typedef struct RowColumn
{
	int source;           /* the child's column, from 0 */
	AttrNumber attribute; /* the table's, if rows can be read in place */
	int16 length;
	bool by_value;
	bool looked_up;
} RowColumn;

typedef struct Rows
{
	PlanState *child;
	TupleTableSlot *slot; /* where the current row goes */
	int width;
	int last_source;
	RowColumn *columns;
	const ScanState *table_scan; /* the child, if WHERE CURRENT OF could ask for its position */
	Matcher *matcher;            /* if not NULL, it replaces the values of one column by answers */

	AttrNumber last_other; /* the table's last column that is wanted and not looked up */
	bool scans_heap;       /* the child can be read a page at a time */

	int64 child_rows; /* taken from the child since its scan began, until the scan turns */

	/* The batch. */
	MemoryContext context;
	NullableDatum *cells;
	ItemPointerData *positions;
	char *space; /* for values, without a chunk header each */
	size_t space_bytes;
	size_t expanded_bytes; /* what the values looked up will take once detoasted */
	int capacity;
	int count;
	int next;
	bool in_place; /* its rows are on the scan's page, and only values to look up are in cells */
	bool ended;    /* the child has said that there are no more */
} Rows;

extern void rows_init(Rows *rows, CustomScanState *node, const ReadAheadSpec *spec);

/* Make the child's next row the current one, without copying it.  False at the end. */
extern bool rows_pass(Rows *rows);

/*
 * Read a new batch, of up to "wanted" further rows or as many as fill work_mem.  "is_local" says
 * that a batch costs no round trip, and so may as well end with a page of the table.
 */
extern void rows_read(Rows *rows, int wanted, bool is_local);

/* For rows_advance(): fill in the cells that a row which was read in place still lacks. */
extern void rows_complete(Rows *rows, int row);

/* Make the batch's next row the current one. */
static inline void
rows_advance(Rows *rows)
{
	TupleTableSlot *slot = rows->slot;
	const NullableDatum *cells = rows->cells + rows->next * rows->width;

	Assert(rows->next < rows->count);
	if (rows->in_place && rows->last_other > 0)
		rows_complete(rows, rows->next);

	/* Clearing matters only if the node above has made the slot keep a copy. */
	if (unlikely(TTS_SHOULDFREE(slot) || TTS_EMPTY(slot)))
		ExecStoreVirtualTuple(ExecClearTuple(slot));
	for (int i = 0; i < rows->width; i++)
	{
		slot->tts_values[i] = cells[i].value;
		slot->tts_isnull[i] = cells[i].isnull;
	}
	if (rows->table_scan != NULL)
		slot->tts_tid = rows->positions[rows->next];
	rows->next++;
}

/* Before the first step backward: put the child on the current row, and empty the batch. */
extern void rows_unread(Rows *rows);

/* Empty the batch.  The child stays where it is. */
extern void rows_discard(Rows *rows);

#endif
