/*
 * lookup.c
 *	  Look-ups, inserts and removals on a shared filter.
 *
 * An answer is what Redis holds plus what this transaction has done.  Only the
 * first part is ever copied or read ahead, so no fast path can change it.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "options/settings.h"
#include "shared/changes.h"
#include "shared/lifecycle.h"
#include "shared/lookup.h"
#include "shared/reading.h"
#include "shared/store_call.h"

/* The first part of an array is small, to learn what fetching the rest would cost. */
#define FIRST_FETCH 256

SizedShape
shared_shape(const Handle *handle)
{
	const Generation *generation = handle->filter->generation;

	if (handle->options.kind != LAYOUT_SIZED ||
	    (!generation_is_current(generation, GetCurrentStatementStartTimestamp()) &&
	     !store_call_unless_outage(handle, false, store_task_refresh, NULL)))
		return handle->options.sized;
	return generation->definition.shape;
}

static inline bool
adds_without_reading(const Handle *handle, Operation operation)
{
	return operation == OPERATION_ADD && !handle->options.ttl_from_first;
}

static inline void
check_operation(const Handle *handle, Operation operation)
{
	if (adds_without_reading(handle, operation))
		transaction_begin_load(handle);
	else
		transaction_begin_operation(handle);
	if (operation == OPERATION_EXISTS)
		return;
	if (unlikely(XactReadOnly) && operation != OPERATION_COUNT)
		refuse_read_only(handle->name);
	if (unlikely(handle->filter->generation->merge_layers != NIL) &&
	    (operation == OPERATION_CLAIM || operation == OPERATION_REMOVE))
		ereport(ERROR, (errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
		                errmsg("cannot claim or remove while a merge into filter \"%s\" is "
		                       "uncommitted",
		                       handle->name),
		                errhint("Commit first.")));
	if ((operation == OPERATION_COUNT || operation == OPERATION_REMOVE) &&
	    !shared_shape(handle).counting)
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		                errmsg("filter \"%s\" is not a counting filter", handle->name),
		                errhint("Create one with bf_create(..., counting => true).")));
}

/* Hash a value.  Returns false if look-ups must deny it. */
static inline bool
make_mark(const Handle *handle, const HashInput *input, uint8 *mark)
{
	const Layout *layout = handle->filter->store->layout;
	MarkStatus status = layout->mark(layout, input, mark);

	if (status == MARK_TOO_LONG)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		                errmsg("value is too long for filter \"%s\"", handle->name),
		                errdetail("A native filter sends whole values to Redis, of up to %d bytes.",
		                          MAX_VALUE_MARK_LENGTH),
		                errhint("Have every client pass a digest instead, such as sha256().")));
	if (status == MARK_INVALID)
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		         errmsg("a value of filter \"%s\" must start with two hex digits", handle->name),
		         errdetail("With no digest, those digits choose the block."),
		         errhint("Pass fingerprints, or create the filter with blocks => 0.")));
	return status == MARK_OK;
}

static void
note_unanswered(const Handle *handle, Operation operation, int count)
{
	/* A count of 0 would be wrong, and a removal skipped would later drop a row. */
	if (operation == OPERATION_COUNT || operation == OPERATION_REMOVE)
		ereport(ERROR, (errcode(ERRCODE_CONNECTION_FAILURE),
		                errmsg("cannot count or remove while filter \"%s\" is out of service",
		                       handle->name),
		                errhint("on_error 'pass' covers only look-ups, inserts and claims.")));
	filter_stats.rows_passed += count;
	counters_add(handle->counters, COUNTER_ROWS_PASSED, count);
}

/* How often a value is present, given the count that Redis holds and the transaction's own. */
static inline int
total_count(int stored, int own)
{
	/* A saturated counter is never lowered. */
	return Max(stored + own, stored >= COUNTER_MAX ? stored : 0);
}

/* A value to be removed may seem absent only because its row's mark is still on the way. */
static int
recount_absent(const Handle *handle, const uint8 *mark, int own)
{
	int stored;

	if (!counting_lock_await(handle->filter))
		return 0;
	reading_forget(handle->filter);
	if (!reading_get_counts(handle, (Marks){mark, 1}, &stored, NULL))
		note_unanswered(handle, OPERATION_REMOVE, 1);
	return total_count(stored, own);
}

/* Finish an operation other than a claim, given the count that Redis holds. */
static inline int
apply_with_count(const Handle *handle, Operation operation, const uint8 *mark, bool can_be_seen,
                 int stored)
{
	const SizedShape *shape = &handle->filter->generation->definition.shape;
	int own = 0;
	int count;

	filter_stats.lookups++;
	counters_add(handle->counters, COUNTER_LOOKUPS, 1);
	if (stored == 0 || shape->counting || shape->ttl_ms > 0)
		own = changes_find(handle->filter, mark);

	count = can_be_seen ? total_count(stored, own) : 0;
	switch (operation)
	{
		case OPERATION_EXISTS:
			return count > 0;
		case OPERATION_COUNT:
			return count;
		case OPERATION_REMOVE:
			if (count == 0)
				count = recount_absent(handle, mark, own);
			if (count > 0)
				transaction_add(handle, mark, -1);
			return count > 0;
		case OPERATION_RESERVE:
		case OPERATION_HOLD:
			return count == 0;
		default:
			/* A repeat matters to a counter, and may restart a ttl. */
			if (count == 0 || (shape->counting && operation != OPERATION_INSERT_IF_NEW) ||
			    (shape->ttl_ms > 0 && own == 0 && !handle->options.ttl_from_first))
				transaction_add(handle, mark, 1);
			filter_stats.values_marked += count == 0;
			return count == 0;
	}
}

typedef struct ClaimBatch
{
	Marks marks;
	Claim *claims;
} ClaimBatch;

static void
run_claims(StoreCall *call, void *argument)
{
	ClaimBatch *batch = argument;

	call->store->methods->claim(call, batch->marks, batch->claims);
}

/* On entry, results[i] is whether mark i can be seen. */
static void
claim_marks(const Handle *handle, Marks marks, bool *results)
{
	Filter *filter = handle->filter;
	ClaimBatch batch = {marks, palloc(marks.count * sizeof(Claim))};
	bool answered;

	handle_note_write(handle);
	reading_forget_other_views(filter);

	answered = store_call_unless_outage(handle, true, run_claims, &batch);
	if (!answered)
		note_unanswered(handle, OPERATION_CLAIM, marks.count);
	for (int i = 0; i < marks.count; i++)
	{
		const uint8 *mark = store_mark(filter->store, marks, i);

		if (!answered)
		{
			/* The best that is left is an insert, which is sent when Redis is back. */
			results[i] = apply_with_count(handle, OPERATION_INSERT, mark, results[i], 0);
			continue;
		}
		filter_stats.lookups++;
		counters_add(handle->counters, COUNTER_LOOKUPS, 1);
		reading_note_claim(filter, mark, &batch.claims[i]);
		results[i] = !results[i] || (batch.claims[i].won && changes_find(filter, mark) <= 0);
		filter_stats.values_marked += batch.claims[i].won;
	}
	pfree(batch.claims);
}

static inline bool
has_valid_answer(const Handle *handle, const Offer *offer)
{
	return offer != NULL && offer->validity != NULL &&
	       reading_is_valid(handle->filter, offer->validity, offer->count);
}

/* A posted offer with a valid answer.  Failing that, ask for one for the rows to come. */
static inline const Offer *
take_offer(const Handle *handle, const HashInput *input)
{
	Offer *offer = offer_find(handle->filter, input);

	if (unlikely(!has_valid_answer(handle, offer)))
	{
		offer = offer_request(handle, input);
		if (!has_valid_answer(handle, offer))
			return NULL;
	}
	offer->uses++;
	return offer;
}

bool
shared_answers_are_final(Filter *filter, const Validity *validity)
{
	return filter->replacement == NULL && changes_waiting(filter) == 0 &&
	       reading_is_valid(filter, validity, 0);
}

/* Spare the value's next operation from hashing it.  A native filter's mark costs nothing. */
static inline void
keep_mark(FilterValue *value, const Layout *layout, const uint8 *mark)
{
	if (layout->marks_values)
		return;
	memcpy(value->mark, mark, layout->mark_bytes);
	value->is_hashed = value->can_be_seen = true;
}

int
shared_apply(const Handle *handle, Operation operation, FilterValue *value)
{
	Marks marks = {value->mark, 1};
	bool is_new;
	int stored;

	check_operation(handle, operation);
	if (value->input.bytes == NULL)
		return operation_result_for_null(operation);

	if (posted_offers != NULL && operation != OPERATION_ADD && operation != OPERATION_CLAIM)
	{
		const Offer *offer = take_offer(handle, &value->input);

		if (offer != NULL && (operation == OPERATION_RESERVE || operation == OPERATION_HOLD))
			keep_mark(value, handle->filter->store->layout, offer->mark);
		if (offer != NULL)
			return apply_with_count(handle, operation, offer->mark, true, offer->count);
	}

	if (!value->is_hashed)
		value->can_be_seen = make_mark(handle, &value->input, value->mark);
	value->is_hashed = !handle->filter->store->layout->marks_values;
	if (adds_without_reading(handle, operation))
	{
		transaction_load(handle, value->mark);
		filter_stats.values_marked++;
		return true;
	}
	if (operation == OPERATION_CLAIM)
	{
		is_new = value->can_be_seen;
		claim_marks(handle, marks, &is_new);
		return is_new;
	}
	changes_prefetch(handle->filter, value->mark);
	if (!reading_get_counts(handle, marks, &stored, NULL))
		note_unanswered(handle, operation, 1);
	return apply_with_count(handle, operation, value->mark, value->can_be_seen, stored);
}

/* Answer for the marks, and return how many were done before the rest went out of date. */
static int
answer_marks(const Handle *handle, Operation operation, Marks marks, bool *results)
{
	Filter *filter = handle->filter;
	int counts[MAX_FETCH];
	Validity validity;
	int done = 0;

	if (!reading_get_counts(handle, marks, counts, &validity))
		note_unanswered(handle, operation, marks.count);
	for (; done < marks.count && !reading_was_forgotten(filter, &validity); done++)
		results[done] = apply_with_count(handle, operation, store_mark(filter->store, marks, done),
		                                 results[done], counts[done]);
	return done;
}

void
shared_apply_many(const Handle *handle, Operation operation, const HashInput *inputs, int count,
                  bool *results)
{
	size_t mark_bytes = handle->filter->store->layout->mark_bytes;
	uint8 *bytes = palloc(Min(count, MAX_FETCH) * mark_bytes);
	int positions[MAX_FETCH];
	bool answers[MAX_FETCH];

	check_operation(handle, operation);
	if (operation != OPERATION_CLAIM)
		reading_expect(handle->filter, count);
	for (int next = 0; next < count;)
	{
		int limit = next == 0 && count > MAX_FETCH ? FIRST_FETCH : MAX_FETCH;
		Marks marks = {bytes, 0};
		int done;

		CHECK_FOR_INTERRUPTS();
		for (; next < count && marks.count < limit; next++)
		{
			results[next] = operation_result_for_null(operation);
			if (inputs[next].bytes == NULL)
				continue;
			answers[marks.count] =
				make_mark(handle, &inputs[next], bytes + marks.count * mark_bytes);
			positions[marks.count++] = next;
		}
		done = marks.count;
		if (done > 0 && operation == OPERATION_CLAIM)
			claim_marks(handle, marks, answers);
		else if (done > 0)
			done = answer_marks(handle, operation, marks, answers);
		for (int i = 0; i < done; i++)
			results[positions[i]] = answers[i];
		if (done < marks.count)
			next = positions[done];
	}
	pfree(bytes);
}
