/*
 * matcher.c
 *	  Computing bf_contains for a batch of rows.
 *
 * Each value is hashed as its row is read, and so need not be copied.  The
 * function is immutable, so its answers need no later check.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "filter/value.h"
#include "planner/matcher.h"

Matcher *
matcher_create(const FuncExpr *call, PlanState *node)
{
	Matcher *matcher = palloc0(sizeof(Matcher));

	matcher->filter = ExecInitExpr(linitial(call->args), node);
	matcher->context = node->ps_ExprContext;
	matcher->is_text = getBaseType(exprType(lsecond(call->args))) != BYTEAOID;
	matcher->reader = packed_reader_create(CurrentMemoryContext);
	return matcher;
}

void
matcher_begin_batch(Matcher *matcher, int rows)
{
	bool is_null;
	Datum filter = ExecEvalExpr(matcher->filter, matcher->context, &is_null);
	double lookups = rows;

	/* An estimate is trusted only once the scan has come to full batches. */
	if (rows == LOCAL_BATCH_ROWS)
	{
		lookups = Max(lookups, matcher->expected_rows);
		matcher->expected_rows = 0;
	}
	matcher->has_view = !is_null;
	if (!is_null)
		matcher->view = packed_open(matcher->reader, filter, lookups);
}

void
matcher_take(Matcher *matcher, int row, const NullableDatum *value)
{
	HashInput input;

	if (value->isnull || !matcher->has_view)
	{
		matcher->lookups[row].window = NULL;
		return;
	}
	input = value_input(value->value, matcher->is_text);
	matcher->lookups[row] = packed_begin_lookup(&matcher->view, &input);
}

void
matcher_finish_batch(Matcher *matcher, int rows)
{
	const PackedLookup *lookups = matcher->lookups;
	int kept = rows;

	for (int row = 0, fetched = 1; row < rows; row++)
	{
		for (; fetched < rows && fetched <= row + WINDOW_PREFETCH_DISTANCE; fetched++)
		{
			if (lookups[fetched].window != NULL)
				window_prefetch(&matcher->view.layer, lookups[fetched].window);
		}
		matcher->answers[row] =
			lookups[row].window != NULL && packed_finish_lookup(&matcher->view, lookups[row]);
	}

	/* Found here, without a branch that half the rows would mispredict. */
	for (int row = rows - 1; row >= 0; row--)
	{
		kept = matcher->answers[row] == matcher->keeps_seen ? row : kept;
		matcher->next_kept[row] = kept;
	}
}
