/*
 * matcher.c
 *	  Computing bf_contains for a batch of rows.
 *
 * Each value is hashed as its row is read, and its window loads while the next
 * rows are.  The function is immutable, so these answers need no later check.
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
matcher_take(Matcher *matcher, int row, NullableDatum value)
{
	HashInput input;

	if (value.isnull || !matcher->has_view)
	{
		matcher->lookups[row].window = NULL;
		return;
	}
	input = value_input(value.value, matcher->is_text);
	matcher->lookups[row] = packed_begin_lookup(&matcher->view, &input);
}
