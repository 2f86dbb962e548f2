/*
 * matcher.h
 *	  Computing bf_contains for a batch of rows.
 */
#ifndef PLANNER_MATCHER_H
#define PLANNER_MATCHER_H

#include "nodes/execnodes.h"

#include "filter/packed_reader.h"
#include "planner/node.h"

typedef struct Matcher
{
	ExprState *filter; /* the same for all rows of a scan */
	ExprContext *context;
	bool is_text;
	bool keeps_seen; /* the answer of the rows that the query keeps */
	PackedReader *reader;
	double expected_rows; /* yet to be told to the reader, or 0 */

	/* The batch. */
	bool has_view; /* false if the filter is NULL */
	PackedView view;
	PackedLookup lookups[LOCAL_BATCH_ROWS]; /* with no window where the answer is false */
	bool answers[LOCAL_BATCH_ROWS];
	int next_kept[LOCAL_BATCH_ROWS]; /* the first such row from here on, or the batch's end */
} Matcher;

extern Matcher *matcher_create(const FuncExpr *call, PlanState *node);

/* These allocate what a batch needs in the current memory context.  Call the first at its first
 * row. */
extern void matcher_begin_batch(Matcher *matcher, int rows);
extern void matcher_take(Matcher *matcher, int row, const NullableDatum *value);

/* Fill in the answers, and next_kept. */
extern void matcher_finish_batch(Matcher *matcher, int rows);

#endif
