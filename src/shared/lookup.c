/*
 * lookup.c
 *	  Look-ups, inserts and removals on a shared filter.
 *
 * An answer is what Redis holds plus what this transaction has done.  Only the
 * first part is ever copied or read ahead, so no fast path can change it.
 *
 * Of this server's transactions, only one at a time is told that a value is new.  It holds the
 * value in flight until Redis has the mark and the commit is noted among the recent changes.  So
 * whoever gets hold of a value next need only ask whether its own answer is older than that.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "options/settings.h"
#include "shared/changes.h"
#include "shared/lifecycle.h"
#include "shared/lookup.h"
#include "shared/read_cache.h"
#include "shared/register.h"
#include "shared/store_call.h"
#include "store/capacity.h"

/* The first part of an array is small, to learn what fetching the rest would cost. */
#define FIRST_FETCH 256
#define MIN_FETCH 64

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

/*
 * Another database can give a sized filter a new hash key, and we learn of it only with the next
 * answers.  Those are then void, and their values are hashed again.  Marks that already wait for
 * the commit cannot be, so such a transaction fails.
 */
static pg_noinline void
follow_hash_key(const Handle *handle)
{
	Filter *filter = handle->filter;
	Generation *generation = filter->generation;
	HashKey key = handle->options.sized.hash_key;

	if (generation->definition.layer_count == 0 ||
	    (!hash_keys_equal(generation->table_key, key) &&
	     !generation_is_current(generation, GetCurrentStatementStartTimestamp())))
		store_call_unless_outage(handle, false, store_task_refresh, NULL);
	generation->table_key = key;
	for (const Changes *changes = filter->changes; changes != NULL; changes = changes->next)
	{
		if (changes->pending.marks.length == 0)
			continue;
		generation_require_same_key(generation, handle->name);
		return;
	}

	/* If Redis has been away ever since the session began, the table is our best guess. */
	if (generation->definition.layer_count > 0)
		key = generation->definition.shape.hash_key;
	if (generation->layout.is_sized && !hash_keys_equal(generation->layout.key, key))
	{
		read_cache_forget(filter);
		handle_epoch++;
	}
	generation->layout = sized_layout_with_key(key);
}

const Layout *
shared_layout(const Handle *handle)
{
	Generation *generation = handle->filter->generation;

	if (handle->options.kind != LAYOUT_SIZED)
		return handle->filter->store->layout;
	if (unlikely(!generation->layout.is_sized || generation->definition.layer_count == 0 ||
	             generation_has_new_key(generation) ||
	             !hash_keys_equal(generation->table_key, handle->options.sized.hash_key)))
		follow_hash_key(handle);
	return &generation->layout;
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
make_mark(const Handle *handle, const Layout *layout, const HashInput *input, uint8 *mark)
{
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

/* What Redis holds for a mark. */
typedef struct Answer
{
	const uint8 *mark;
	bool can_be_seen;
	int stored;
	const Validity *validity;
} Answer;

/* Returns false if the filter has turned out to have a new hash key. */
static inline bool
try_fetch_answer(const Handle *handle, Operation operation, Answer *answer, Validity *space)
{
	if (!read_cache_get_counts(handle, (Marks){answer->mark, 1}, &answer->stored, space))
		note_unanswered(handle, operation, 1);
	answer->validity = space;
	return !generation_has_new_key(handle->filter->generation);
}

static inline void
fetch_answer(const Handle *handle, Operation operation, Answer *answer, Validity *space)
{
	if (!try_fetch_answer(handle, operation, answer, space))
		generation_require_same_key(handle->filter->generation, handle->name);
}

/* Ask Redis again if a commit on this server may have changed the answer. */
static inline void
refresh_answer(const Handle *handle, Operation operation, Answer *answer, Validity *space)
{
	if (unlikely(read_cache_is_overtaken(handle->filter, answer->validity, answer->mark,
	                                     answer->stored)))
		fetch_answer(handle, operation, answer, space);
}

/*
 * Wait for whoever else has the value, and hold it.  Returns the changes that have the new entry,
 * or NULL if the value has turned out to be present and need not be held.
 */
static inline Changes *
hold_value(const Handle *handle, Operation operation, Answer *answer, int own, Validity *space)
{
	Changes *changes = transaction_make_room(handle);
	InFlight *in_flight = &changes->pending.in_flight;
	bool is_held;

	do
	{
		is_held = in_flight_hold(in_flight, answer->mark);
		refresh_answer(handle, operation, answer, space);
		if (unlikely(operation != OPERATION_HOLD && total_count(answer->stored, own) > 0))
		{
			in_flight_truncate(in_flight, in_flight->marks->length - is_held);
			return NULL;
		}
	} while (!is_held);
	return changes;
}

/* A row is visible a moment before Redis has its mark.  Look in flight first, and then in Redis. */
static inline bool
absent_value_has_arrived(const Handle *handle, Answer *answer, Validity *space)
{
	Filter *filter = handle->filter;

	if (filter->replacement != NULL)
		return false;
	if (!filter->generation->definition.shape.counting &&
	    read_cache_is_on_its_way(filter, answer->mark))
		return true;
	pg_read_barrier();
	refresh_answer(handle, OPERATION_EXISTS, answer, space);
	return answer->stored > 0;
}

/* A value to be removed may seem absent only because its row's mark is still on the way. */
static int
remove_value(const Handle *handle, Answer *answer, int own, int count, Validity *space)
{
	if (count == 0 && counting_lock_await(handle->filter))
	{
		read_cache_forget(handle->filter);
		fetch_answer(handle, OPERATION_REMOVE, answer, space);
		count = total_count(answer->stored, own);
	}
	if (count > 0)
		changes_add(transaction_make_room(handle), answer->mark, -1);
	return count > 0;
}

static void
refuse_if_overfull(StoreCall *call, void *argument)
{
	flat_require_capacity(call, 0, (Marks){0});
}

/* Finish an operation other than a claim. */
static inline int
apply_with_answer(const Handle *handle, Operation operation, Answer answer)
{
	const SizedShape *shape = &handle->filter->generation->definition.shape;
	MarkChanges own = {0};
	Changes *changes = NULL;
	Validity space;
	int count;

	filter_stats.lookups++;
	counters_add(handle->counters, COUNTER_LOOKUPS, 1);

	/* In a bitmap that crawlers have saturated all is "seen", which leaves no commit to refuse. */
	if (unlikely(generation_is_overfull(handle->filter->generation)) && answer.stored > 0 &&
	    !store_call_unless_outage(handle, operation != OPERATION_EXISTS, refuse_if_overfull, NULL))
		answer.stored = 0;
	if (answer.stored == 0 || shape->counting || shape->ttl_ms > 0 || operation == OPERATION_HOLD)
		own = changes_find(handle->filter, answer.mark);
	count = answer.can_be_seen ? total_count(answer.stored, own.net) : 0;

	if (operation == OPERATION_EXISTS)
		return count > 0 || (answer.stored == 0 && own.net == 0 && answer.can_be_seen &&
		                     absent_value_has_arrived(handle, &answer, &space));
	if (operation == OPERATION_COUNT)
		return count;
	if (operation == OPERATION_REMOVE)
		return remove_value(handle, &answer, own.net, count, &space);

	/* Nobody else can see a draft, or a value that look-ups must deny. */
	if ((count == 0 || operation == OPERATION_HOLD) && operation != OPERATION_ADD &&
	    !(own.flags & ENTRY_HOLDS) && answer.can_be_seen && handle->filter->replacement == NULL)
	{
		changes = hold_value(handle, operation, &answer, own.net, &space);
		count = total_count(answer.stored, own.net);
	}
	if (operation == OPERATION_RESERVE || operation == OPERATION_HOLD)
		return count == 0;

	/* A repeat matters to a counter, and may restart a ttl. */
	if (count == 0 || (shape->counting && operation != OPERATION_INSERT_IF_NEW) ||
	    (shape->ttl_ms > 0 && own.net == 0 && !handle->options.ttl_from_first))
		changes_add(changes != NULL ? changes : transaction_make_room(handle), answer.mark, 1);
	return count == 0;
}

typedef struct ClaimBatch
{
	const Handle *handle;
	Marks marks;
	Claim *claims;
} ClaimBatch;

static void
run_claims(StoreCall *call, void *argument)
{
	ClaimBatch *batch = argument;

	register_before_claim(call, batch->handle, batch->marks);
	call->store->methods->claim(call, batch->marks, batch->claims);
}

/* On entry, results[i] is whether mark i can be seen.  False if there is a new hash key. */
static bool
claim_marks(const Handle *handle, Marks marks, bool *results)
{
	Filter *filter = handle->filter;
	ClaimBatch batch = {handle, marks, palloc(marks.count * sizeof(Claim))};
	const Layout *layout = filter->store->layout;
	bool answered;
	bool wrote = false;

	read_cache_forget_other_views(filter);

	answered = store_call_unless_outage(handle, true, run_claims, &batch);
	if (generation_has_new_key(filter->generation))
		return false;
	if (!answered)
		note_unanswered(handle, OPERATION_CLAIM, marks.count);
	read_cache_note_claims(filter);
	for (int i = 0; i < marks.count; i++)
	{
		const uint8 *mark = store_mark(filter->store, marks, i);

		if (!answered)
		{
			/* The best that is left is an insert, which is sent when Redis is back. */
			results[i] =
				apply_with_answer(handle, OPERATION_ADD, (Answer){mark, .can_be_seen = results[i]});
			continue;
		}
		filter_stats.lookups++;
		counters_add(handle->counters, COUNTER_LOOKUPS, 1);
		results[i] = !results[i] || (batch.claims[i].won && changes_find(filter, mark).net <= 0);
		wrote |= batch.claims[i].wrote;
	}
	if (wrote)
		recent_note_marks(filter->tag, mark_kind(layout), layout->mark_bytes, marks);
	pfree(batch.claims);
	return true;
}

static inline bool
has_valid_answer(const Handle *handle, const Offer *offer)
{
	return offer != NULL && offer->validity != NULL &&
	       read_cache_is_valid(handle, offer->validity, offer->mark, offer->count);
}

/* A posted offer with a valid answer.  Failing that, ask for one for the rows to come. */
static inline const Offer *
take_offer(const Handle *handle, const HashInput *input)
{
	Offer *offer = offer_find(offer_filter_id(handle), input);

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
	       !generation_is_overfull(filter->generation) && read_cache_is_final(filter, validity);
}

int
shared_apply(const Handle *handle, Operation operation, FilterValue *value)
{
	Validity validity;
	const Layout *layout;
	Answer answer;
	bool is_new;

	check_operation(handle, operation);
	if (value->input.bytes == NULL)
		return operation_result_for_null(operation);

	layout = shared_layout(handle);
	if (posted_offers != NULL && operation != OPERATION_ADD && operation != OPERATION_CLAIM)
	{
		const Offer *offer = take_offer(handle, &value->input);

		if (offer != NULL && (operation == OPERATION_RESERVE || operation == OPERATION_HOLD))
		{
			memcpy(value->mark, offer->mark, layout->mark_bytes);
			value->can_be_seen = true;
			filter_value_note_mark(value, layout);
		}
		if (offer != NULL)
			return apply_with_answer(handle, operation,
			                         (Answer){offer->mark, true, offer->count, offer->validity});
	}

	if (!filter_value_has_mark(value, layout))
		value->can_be_seen = make_mark(handle, layout, &value->input, value->mark);
	filter_value_note_mark(value, layout);
	if (adds_without_reading(handle, operation))
	{
		transaction_load(handle, value->mark);
		return true;
	}
	if (operation == OPERATION_CLAIM)
	{
		is_new = value->can_be_seen;
		return claim_marks(handle, (Marks){value->mark, 1}, &is_new)
		           ? is_new
		           : shared_apply(handle, operation, value);
	}
	changes_prefetch(handle->filter, value->mark);
	answer = (Answer){value->mark, .can_be_seen = value->can_be_seen};
	if (!try_fetch_answer(handle, operation, &answer, &validity))
		return shared_apply(handle, operation, value);
	return apply_with_answer(handle, operation, answer);
}

/* Answer for the marks, and return how many were done before the rest went out of date. */
static int
answer_marks(const Handle *handle, Operation operation, Marks marks, bool *results)
{
	Filter *filter = handle->filter;
	int counts[MAX_FETCH];
	Validity validity;
	int done = 0;

	if (!read_cache_get_counts(handle, marks, counts, &validity))
		note_unanswered(handle, operation, marks.count);
	for (; done < marks.count && !generation_has_new_key(filter->generation); done++)
	{
		Answer answer = {store_mark(filter->store, marks, done), results[done], counts[done],
		                 &validity};

		if (done > 0 && read_cache_is_overtaken(filter, &validity, answer.mark, answer.stored))
			break;
		results[done] = apply_with_answer(handle, operation, answer);
	}
	return done;
}

/* The same for a load, which needs no answers. */
static int
load_marks(const Handle *handle, Marks marks)
{
	const Filter *filter = handle->filter;
	int done = 0;

	for (; done < marks.count && !generation_has_new_key(filter->generation); done++)
		transaction_load(handle, store_mark(filter->store, marks, done));
	return done;
}

void
shared_apply_many(const Handle *handle, Operation operation, const HashInput *inputs, int count,
                  bool *results)
{
	size_t mark_bytes = handle->filter->store->layout->mark_bytes;
	uint8 *bytes = palloc(Min(count, MAX_FETCH) * mark_bytes);
	int limit = count > MAX_FETCH ? FIRST_FETCH : MAX_FETCH;
	int positions[MAX_FETCH];
	bool answers[MAX_FETCH];

	check_operation(handle, operation);
	if (operation != OPERATION_CLAIM && !adds_without_reading(handle, operation))
		read_cache_expect(handle->filter, count);
	for (int next = 0; next < count;)
	{
		const Layout *layout = shared_layout(handle);
		Marks marks = {bytes, 0};
		int done;

		CHECK_FOR_INTERRUPTS();
		while (next < count && marks.count < limit)
		{
			int run =
				layout_mark_many(layout, &inputs[next], Min(count - next, limit - marks.count),
			                     bytes + marks.count * mark_bytes);

			for (; run > 0; run--)
			{
				answers[marks.count] = true;
				positions[marks.count++] = next++;
			}
			if (next == count || marks.count == limit)
				break;

			/* This one is NULL, can never be seen, or is refused. */
			results[next] = operation_result_for_null(operation);
			if (inputs[next].bytes != NULL)
			{
				answers[marks.count] =
					make_mark(handle, layout, &inputs[next], bytes + marks.count * mark_bytes);
				positions[marks.count++] = next;
			}
			next++;
		}
		done = marks.count;
		if (done > 0 && operation == OPERATION_CLAIM)
			done = claim_marks(handle, marks, answers) ? done : 0;
		else if (adds_without_reading(handle, operation))
			done = load_marks(handle, marks);
		else if (done > 0)
			done = answer_marks(handle, operation, marks, answers);
		for (int i = 0; i < done; i++)
			results[positions[i]] = answers[i];
		if (done < marks.count)
			next = positions[done];

		/* After answers that went out of date, the next lot will probably last about as long. */
		limit = Min(done < marks.count ? Max(2 * done, MIN_FETCH) : 16 * limit, MAX_FETCH);
	}
	pfree(bytes);
}
