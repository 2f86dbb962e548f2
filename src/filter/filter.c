/*
 * filter.c
 *	  What SQL can ask of a filter and do to it.
 *
 * An answer is what Redis holds plus what this transaction has done.  Only the
 * first part is ever copied or read ahead, so no fast path can change it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"

#include "filter/filter.h"
#include "options/settings.h"
#include "owned/owned_changes.h"
#include "shared/changes.h"
#include "shared/lifecycle.h"
#include "shared/store_call.h"

/* ----
 * What filter_apply() and filter_apply_many() do for an owned filter.
 * ----
 */

/* Values between the one being hashed and the one being looked up. */
#define PREFETCH_DISTANCE 8

static inline OwnedFilter *
open_for(const Handle *handle, Operation operation)
{
	OwnedFilter *filter;

	if (unlikely(operation == OPERATION_COUNT || operation == OPERATION_REMOVE))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		                errmsg("filter \"%s\" is not a counting filter", handle->name),
		                errhint("An owned filter cannot count.  Create a shared one with "
		                        "bf_create(..., counting => true).")));
	filter = owned_open(handle->table_id);
	if (operation != OPERATION_EXISTS)
		owned_require_writable(filter);
	return filter;
}

static inline bool
apply_to_hash(const Handle *handle, OwnedFilter *filter, Operation operation, SizedMark hash)
{
	Sighting sighting;
	bool is_new;

	if (operation == OPERATION_EXISTS)
		return owned_exists(filter, hash);
	if (operation == OPERATION_ADD)
	{
		if (!handle->options.ttl_from_first || !owned_exists(filter, hash))
			owned_add(filter, hash);
		return true;
	}

	sighting = owned_reserve(filter, hash, HOLD_IF_NEW);
	is_new = sighting == SIGHTING_NEW || sighting == SIGHTING_RESERVED;

	/* A repeat may restart a ttl. */
	if (is_new ? operation != OPERATION_RESERVE
	           : filter->mirror.shared->shape.ttl_ms > 0 && !handle->options.ttl_from_first)
		owned_add(filter, hash);
	return is_new;
}

static bool
owned_apply(const Handle *handle, Operation operation, const HashInput *input)
{
	OwnedFilter *filter = open_for(handle, operation);

	if (input == NULL)
		return operation != OPERATION_EXISTS;
	return apply_to_hash(handle, filter, operation, owned_hash(input));
}

static void
owned_apply_many(const Handle *handle, Operation operation, const HashInput *inputs, int count,
                 bool *results)
{
	OwnedFilter *filter = open_for(handle, operation);
	SizedMark ahead[PREFETCH_DISTANCE];

	for (int next = 0; next < count + PREFETCH_DISTANCE; next++)
	{
		SizedMark *hash = &ahead[next % PREFETCH_DISTANCE];
		int due = next - PREFETCH_DISTANCE;

		CHECK_FOR_INTERRUPTS();
		if (due >= 0)
			results[due] = inputs[due].bytes == NULL
			                   ? operation != OPERATION_EXISTS
			                   : apply_to_hash(handle, filter, operation, *hash);
		if (next < count && inputs[next].bytes != NULL)
		{
			*hash = owned_hash(&inputs[next]);
			owned_prefetch(filter, *hash);
		}
	}
}

/* ----
 * What SQL can ask of a filter and do to it.
 * ----
 */

/* The first part of an array is small, to learn what fetching the rest would cost. */
#define FIRST_FETCH 256

const OfferList *posted_offers;

bool
filter_counts(const Handle *handle)
{
	const Generation *generation;

	if (handle->options.kind != LAYOUT_SIZED || handle->options.owned)
		return false;
	generation = handle->filter->generation;
	if (!generation_is_current(generation, GetCurrentStatementStartTimestamp()) &&
	    !store_call_unless_outage(handle, false, store_task_refresh, NULL))
		return handle->options.sized.counting;
	return generation->definition.shape.counting;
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
		ereport(ERROR,
		        (errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
		         errmsg("cannot change filter \"%s\" in a read-only transaction", handle->name),
		         errhint("Only look-ups work there, and on a standby.")));
	if (unlikely(handle->filter->generation->merge_layers != NIL) &&
	    (operation == OPERATION_CLAIM || operation == OPERATION_REMOVE))
		ereport(ERROR, (errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
		                errmsg("cannot claim or remove while a merge into filter \"%s\" is "
		                       "uncommitted",
		                       handle->name),
		                errhint("Commit first.")));
	if ((operation == OPERATION_COUNT || operation == OPERATION_REMOVE) && !filter_counts(handle))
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

/* The result for a value that is NULL, and so never seen. */
static int
result_for_null(Operation operation)
{
	return operation != OPERATION_EXISTS && operation != OPERATION_COUNT &&
	       operation != OPERATION_REMOVE;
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

static inline Offer *
find_offer(const Filter *filter, const HashInput *input)
{
	for (int i = 0; i < posted_offers->count; i++)
	{
		Offer *offer = &posted_offers->offers[i];

		if (offer->filter == filter && offer->input.length == input->length &&
		    offer->input.is_text == input->is_text &&
		    (offer->input.bytes == input->bytes ||
		     memcmp(offer->input.bytes, input->bytes, input->length) == 0))
			return offer;
	}
	return NULL;
}

static inline bool
has_valid_answer(const Handle *handle, const Offer *offer)
{
	return offer != NULL && offer->validity != NULL &&
	       reading_is_valid(handle->filter, offer->validity, offer->count);
}

/* Tell an offer's owner that a call wants answers from this filter.  Returns any that it makes. */
static Offer *
ask_for_offers(const Handle *handle, const HashInput *input)
{
	Offer *offer = find_offer(handle->filter, input);
	bool is_first = offer == NULL;

	if (is_first)
		offer = find_offer(NULL, input);
	if (offer == NULL)
		return NULL;
	offer->filter = handle->filter;
	offer->handle = handle;
	offer->handle_epoch = handle_epoch;
	offer->missed = true;
	if (!is_first || posted_offers->renew == NULL || handle->options.owned)
		return NULL;
	posted_offers->renew(posted_offers->owner);
	offer = find_offer(handle->filter, input);
	return has_valid_answer(handle, offer) ? offer : NULL;
}

/* A posted offer with a valid answer.  Failing that, ask for one for the rows to come. */
static inline const Offer *
take_offer(const Handle *handle, const HashInput *input)
{
	Offer *offer = find_offer(handle->filter, input);

	if (unlikely(!has_valid_answer(handle, offer)))
		offer = ask_for_offers(handle, input);
	if (offer != NULL)
		offer->uses++;
	return offer;
}

int
filter_apply(const Handle *handle, Operation operation, const HashInput *input)
{
	uint8 mark[MAX_MARK_BYTES];
	const Offer *offer;
	bool can_be_seen;
	int stored;

	if (handle->options.owned)
	{
		/* An owned filter uses no offer, but asking has later rows' cells prefetched. */
		if (posted_offers != NULL && input != NULL)
			ask_for_offers(handle, input);
		return owned_apply(handle, operation, input);
	}
	check_operation(handle, operation);
	if (input == NULL)
		return result_for_null(operation);

	offer = posted_offers == NULL || operation == OPERATION_ADD || operation == OPERATION_CLAIM
	            ? NULL
	            : take_offer(handle, input);
	if (offer != NULL)
		return apply_with_count(handle, operation, offer->mark, true, offer->count);

	can_be_seen = make_mark(handle, input, mark);
	if (adds_without_reading(handle, operation))
	{
		transaction_load(handle, mark);
		filter_stats.values_marked++;
		return true;
	}
	if (operation == OPERATION_CLAIM)
	{
		claim_marks(handle, (Marks){mark, 1}, &can_be_seen);
		return can_be_seen;
	}
	changes_prefetch(handle->filter, mark);
	if (!reading_get_counts(handle, (Marks){mark, 1}, &stored, NULL))
		note_unanswered(handle, operation, 1);
	return apply_with_count(handle, operation, mark, can_be_seen, stored);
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

static void
apply_many_shared(const Handle *handle, Operation operation, const HashInput *inputs, int count,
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
			results[next] = result_for_null(operation);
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

void
filter_apply_many(const Handle *handle, Operation operation, const HashInput *inputs, int count,
                  bool *results)
{
	if (handle->options.owned)
		owned_apply_many(handle, operation, inputs, count, results);
	else
		apply_many_shared(handle, operation, inputs, count, results);
}
