/*
 * reading.c
 *	  What Redis holds for some marks: fetched, or read from a copy.
 *
 * Checking that the filter's copy is still good takes a few round trips.  A statement does that
 * once fetching has cost as much, or is expected to.  If the copy has to be read again, the same
 * rule applies to the cost of that, and earlier statements' fetches count too if the copy would
 * have served them.  So a session spends at most about twice what the better choice would have.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "utils/memutils.h"

#include "bloom/sized.h"
#include "options/settings.h"
#include "pending/recent.h"
#include "shared/copy.h"
#include "shared/reading.h"
#include "shared/store_call.h"
#include "util/clock.h"

/* Until they have been timed: a round trip and a copy on a fast link. */
#define ASSUMED_LATENCY_US 60
#define ASSUMED_US_PER_BYTE 0.0008
#define BYTES_PER_ROUND_TRIP (2.0 * 1024 * 1024)

/* Checks that find no use for the copy are this many times their cost apart. */
#define CHECK_INTERVAL 16

/* A fetch this large shows what a look-up costs in bulk.  After a smaller one, that is assumed. */
#define BULK_FETCH 256
#define ASSUMED_US_PER_LOOKUP 1.0

/* A copy is given up once Redis has had to be asked after all for this share of its look-ups. */
#define MAX_RECHECKED_SHARE 0.125
#define MIN_RECHECKS 64

/*
 * A LIMIT or a cursor can make an estimate of the look-ups to come far too high.  Until there have
 * been a few, it counts for only a multiple of the fetch at hand.
 */
#define WARM_UP_LOOKUPS 32
#define TRUSTED_FETCHES 8

/* What a session has learned of one filter's costs. */
typedef struct ReadCosts
{
	double us_per_byte;   /* in the last large copy, or 0 */
	double needed_bytes;  /* that the last check of the copy found too many to read, or 0 */
	double unserved_us;   /* spent on fetches that a copy would have spared */
	double next_check_us; /* still to be spent on fetches before such a check is repeated */
} ReadCosts;

/* What the current statement has read of one filter, and what that has cost. */
typedef struct Reading
{
	Filter *filter;
	struct Reading *next;
	FilterActivity *activity;
	TimestampTz statement;
	int64 began_us;
	const Deployment *login; /* under which all of it was read */
	Oid table_id;            /* through which it was last asked */
	uint64 read_epoch;       /* counts from another one are void */
	uint64 claim_epoch;      /* counts of 0 from another one are void */

	int64 lookups;
	int64 expected; /* look-ups still to come, if anyone knows */
	double spent_us;
	double latency_us;    /* of the quickest round trip, or 0 */
	double per_lookup_us; /* in the latest fetch */

	bool copy_failed;
	Copy *copy;
	bool copy_lacks_claims;
	int64 copy_expires_us;
	int64 copy_lookups;
	int64 copy_rechecks; /* those of them that a later write sent to Redis after all */
} Reading;

typedef struct Fetch
{
	Reading *reading;
	Marks marks;
	int *counts;
	int64 expires_us;
} Fetch;

/* One for each filter that the transaction has read, in its memory. */
static Reading *readings;
static uint64 last_read_epoch;

static void
reset_reading(Reading *reading, TimestampTz statement)
{
	if (reading->copy != NULL)
		copy_free(reading->copy);
	*reading = (Reading){reading->filter,
	                     reading->next,
	                     reading->activity,
	                     statement,
	                     clock_us(),
	                     .read_epoch = ++last_read_epoch,
	                     .per_lookup_us = ASSUMED_US_PER_LOOKUP};
}

static pg_noinline Reading *
begin_reading(Filter *filter)
{
	if (filter->read_costs == NULL)
		filter->read_costs = MemoryContextAllocZero(filter->context, sizeof(ReadCosts));
	if (filter->reading == NULL)
	{
		FilterActivity *activity = recent_activity(filter->tag);

		filter->reading = MemoryContextAlloc(TopTransactionContext, sizeof(Reading));
		*filter->reading = (Reading){.filter = filter, .next = readings, .activity = activity};
		readings = filter->reading;
	}
	reset_reading(filter->reading, GetCurrentStatementStartTimestamp());
	return filter->reading;
}

static inline Reading *
current_reading(Filter *filter)
{
	Reading *reading = filter->reading;

	if (likely(reading != NULL && reading->statement == GetCurrentStatementStartTimestamp() &&
	           !recent_all_since(reading->activity, reading->began_us)))
		return reading;
	return begin_reading(filter);
}

void
reading_forget(Filter *filter)
{
	if (filter->reading != NULL)
		reset_reading(filter->reading, 0);
}

void
reading_forget_other_views(const Filter *filter)
{
	for (Reading *reading = readings; reading != NULL; reading = reading->next)
	{
		if (reading->filter != filter &&
		    strcmp(reading->filter->store->key, filter->store->key) == 0)
			reset_reading(reading, 0);
	}
}

void
reading_forget_all(void)
{
	for (Reading *reading = readings; reading != NULL; reading = reading->next)
		reset_reading(reading, 0);
}

void
reading_end_transaction(void)
{
	reading_forget_all();
	for (; readings != NULL; readings = readings->next)
		readings->filter->reading = NULL;
}

static void
on_message_end(void *registered)
{
	*(bool *) registered = false;
	reading_forget_all();
}

/* A copy is no use after the client's statement, so do not hold it while the client is idle. */
static void
forget_after_message(void)
{
	static bool registered;
	static MemoryContextCallback callback = {.func = on_message_end, .arg = &registered};

	if (MessageContext == NULL || registered)
		return;
	MemoryContextRegisterResetCallback(MessageContext, &callback);
	registered = true;
}

/* When something that was read from the given time on stops being a valid answer. */
static int64
answer_expiry_us(const Generation *generation, int64 read_at_us)
{
	return Min(read_at_us + filter_settings.max_age_ms * US_PER_MS,
	           generation_next_expiry_us(generation));
}

static double
copy_us_per_byte(const Reading *reading)
{
	double measured = reading->filter->read_costs->us_per_byte;

	return measured > 0 ? measured
	                    : ASSUMED_US_PER_BYTE + reading->latency_us / BYTES_PER_ROUND_TRIP;
}

static void
try_to_copy(StoreCall *call, Reading *reading, CopyBudget budget)
{
	ReadCosts *costs = reading->filter->read_costs;
	int64 max_age_us = filter_settings.max_age_ms * US_PER_MS;
	int64 started_us = clock_us();

	reading->copy = copy_make(call, reading->table_id, &budget);
	if ((double) call->bytes_copied >= BYTES_PER_ROUND_TRIP)
		costs->us_per_byte = (double) (clock_us() - started_us) / (double) call->bytes_copied;
	costs->needed_bytes = budget.needed_bytes;
	if (budget.needed_bytes == 0 || !budget.would_last)
		costs->unserved_us = 0;

	/* A huge filter's copy is too old by the time it is whole.  Catching up is usually quick. */
	if (reading->copy != NULL && clock_reached(reading->copy->read_at_us + max_age_us))
	{
		copy_free(reading->copy);
		reading->copy = NULL;
		reading->copy =
			copy_make(call, reading->table_id,
		              &(CopyBudget){.bytes = (double) max_age_us / 2 / copy_us_per_byte(reading)});
	}
	reading->copy_failed = reading->copy == NULL && costs->needed_bytes == 0;
	if (reading->copy == NULL)
		return;

	reading->copy_expires_us = answer_expiry_us(call->generation, reading->copy->read_at_us);
	reading->copy_lookups = reading->copy_rechecks = 0;
	reading->copy_lacks_claims = false;
	forget_after_message();
}

/* What a copy would save this statement, going by its fetches so far or by those to come. */
static double
copy_gain_us(const Reading *reading, int upcoming)
{
	int64 expected = reading->expected;

	if (reading->lookups < WARM_UP_LOOKUPS)
		expected = Min(expected, (int64) TRUSTED_FETCHES * upcoming);
	expected = Max(expected, upcoming);
	if (reading->lookups + expected < WARM_UP_LOOKUPS)
		return 0;
	return Max(reading->spent_us, (double) expected * reading->per_lookup_us);
}

static void
copy_if_it_pays(StoreCall *call, Reading *reading, int upcoming)
{
	ReadCosts *costs = reading->filter->read_costs;
	double price = filter_settings.copy_cost;
	double latency_us = reading->latency_us > 0 ? reading->latency_us : ASSUMED_LATENCY_US;
	double gain_us = copy_gain_us(reading, upcoming);
	double byte_us = price * copy_us_per_byte(reading);
	double check_us = price * ROUND_TRIPS_PER_COPY * latency_us + copy_check_bytes(call) * byte_us;
	CopyBudget budget = {.bytes = INFINITY};

	if (call->store->bitmaps == NULL || reading->copy_failed || filter_settings.max_age_ms == 0 ||
	    filter_settings.cache_size_kb == 0)
		return;
	if (price > 0)
	{
		bool is_due = costs->next_check_us <= 0;
		bool may_pay = gain_us >= check_us && (is_due || Max(gain_us, costs->unserved_us) >=
		                                                     costs->needed_bytes * byte_us);

		/* A sized filter's copy also spares commits their reads, so small statements keep one. */
		bool serves_commits = call->store->options.kind == LAYOUT_SIZED && gain_us > 0 && is_due &&
		                      costs->unserved_us >= CHECK_INTERVAL * check_us;

		if (!may_pay && !serves_commits)
			return;
		costs->next_check_us = CHECK_INTERVAL * check_us;
		budget.bytes = gain_us / byte_us;
		budget.lasting_bytes = costs->unserved_us / byte_us;
	}
	try_to_copy(call, reading, budget);
}

static void
fetch_or_copy(StoreCall *call, void *argument)
{
	Fetch *fetch = argument;
	Reading *reading = fetch->reading;
	ReadCosts *costs = reading->filter->read_costs;
	uint64 connections = redis_connections_made(call->redis.server);
	int64 started_us;
	double elapsed_us;

	copy_if_it_pays(call, reading, fetch->marks.count);
	if (reading->copy != NULL)
		return;

	started_us = clock_us();
	call->store->methods->fetch(call, fetch->marks, fetch->counts);
	fetch->expires_us = answer_expiry_us(call->generation, started_us);
	elapsed_us = (double) (clock_us() - started_us);

	reading->lookups += fetch->marks.count;
	reading->expected -= fetch->marks.count;
	if (reading->latency_us == 0 || elapsed_us < reading->latency_us)
		reading->latency_us = elapsed_us;
	reading->per_lookup_us =
		fetch->marks.count >= BULK_FETCH ? elapsed_us / fetch->marks.count : ASSUMED_US_PER_LOOKUP;
	if (redis_connections_made(call->redis.server) != connections)
		return;
	reading->spent_us += elapsed_us;
	costs->unserved_us += elapsed_us;
	costs->next_check_us -= elapsed_us;
}

static pg_noinline void
expire_copy(Reading *reading)
{
	/* If this one earned its cost, the next is made at once. */
	reading->spent_us = (double) reading->copy_lookups * reading->per_lookup_us;
	reading->expected = 0;
	reading->lookups += reading->copy_lookups;
	copy_free(reading->copy);
	reading->copy = NULL;
}

/* Others' commits only add to a filter that does not count, which leaves "seen" true. */
static inline bool
commit_can_change(const Filter *filter, int count)
{
	return (count == 0) | filter->generation->definition.shape.counting;
}

static inline bool
is_overtaken(const Reading *reading, int64 read_at_us, const uint8 *mark, int count)
{
	const Filter *filter = reading->filter;

	return unlikely(recent_any_since(reading->activity, read_at_us)) &&
	       commit_can_change(filter, count) &&
	       recent_value_since(filter->tag, filter->store->layout, mark, read_at_us);
}

static void
fetch_again(StoreCall *call, void *argument)
{
	const Fetch *fetch = argument;

	call->store->methods->fetch(call, fetch->marks, fetch->counts);
}

/* Ask Redis for the counts in which the copy may lack a write.  Returns false in an outage. */
static pg_noinline bool
recheck_counts(const Handle *handle, Reading *reading, Marks marks, int *counts)
{
	const Filter *filter = handle->filter;
	const Layout *layout = filter->store->layout;
	size_t mark_bytes = layout->mark_bytes;
	int positions[MAX_FETCH];
	int count = 0;
	Fetch fetch;
	uint8 *bytes;
	bool answered;

	for (int i = 0; i < marks.count; i++)
	{
		positions[count] = i;
		count += commit_can_change(filter, counts[i]);
	}
	if (!reading->copy_lacks_claims)
		count = recent_values_since(filter->tag, layout, marks.bytes, positions, count,
		                            reading->copy->read_at_us);
	if (count == 0)
		return true;

	bytes = palloc(count * mark_bytes);
	for (int i = 0; i < count; i++)
		memcpy(bytes + i * mark_bytes, marks.bytes + positions[i] * mark_bytes, mark_bytes);
	fetch = (Fetch){.marks = {bytes, count}, .counts = palloc(count * sizeof(int))};
	answered = store_call_unless_outage(handle, false, fetch_again, &fetch);
	for (int i = 0; answered && i < count; i++)
		counts[positions[i]] = fetch.counts[i];
	pfree(bytes);
	pfree(fetch.counts);
	reading->copy_rechecks += count;
	if (reading->copy != NULL && reading->copy_rechecks > MIN_RECHECKS &&
	    (double) reading->copy_rechecks > MAX_RECHECKED_SHARE * (double) reading->copy_lookups)
		expire_copy(reading);
	return answered;
}

bool
reading_get_counts(const Handle *handle, Marks marks, int *counts, Validity *validity)
{
	Reading *reading = current_reading(handle->filter);
	Fetch fetch = {reading, marks, counts, 0};
	bool answered = true;

	Assert(marks.count <= MAX_FETCH);

	/* A SECURITY DEFINER function may have read what Redis would refuse to the caller's login. */
	if (unlikely(reading->login != handle->deployment))
	{
		if (reading->login != NULL)
			reset_reading(reading, reading->statement);
		reading->login = handle->deployment;
	}
	reading->table_id = handle->table_id;
	if (reading->copy != NULL && clock_reached(reading->copy_expires_us))
		expire_copy(reading);

	/* Reading the clock would take as long as a look-up in a copy. */
	if (reading->copy != NULL && !recent_any_since(reading->activity, reading->copy->read_at_us))
		validity->read_at_us = reading->copy->read_at_us;
	else
		validity->read_at_us = clock_us();

	if (reading->copy == NULL)
		answered = store_call_unless_outage(handle, false, fetch_or_copy, &fetch);
	if (reading->copy != NULL)
	{
		copy_fetch(reading->copy, handle->filter->store->layout, marks, counts);
		reading->copy_lookups += marks.count;
		fetch.expires_us = reading->copy_expires_us;
		if (unlikely(reading->copy_lacks_claims ||
		             recent_any_since(reading->activity, reading->copy->read_at_us)))
			answered = recheck_counts(handle, reading, marks, counts);
	}
	if (!answered)
		memset(counts, 0, marks.count * sizeof(int));

	validity->source = reading->read_epoch;
	validity->changes = reading->claim_epoch;
	validity->expires_us = fetch.expires_us;
	return answered;
}

bool
reading_is_valid(const Handle *handle, const Validity *validity, const uint8 *mark, int count)
{
	Filter *filter = handle->filter;
	const Reading *reading = current_reading(filter);

	return validity->source == reading->read_epoch && reading->login == handle->deployment &&
	       (validity->changes == reading->claim_epoch || !commit_can_change(filter, count)) &&
	       !is_overtaken(reading, validity->read_at_us, mark, count) &&
	       !clock_reached(validity->expires_us);
}

bool
reading_is_overtaken(Filter *filter, const Validity *validity, const uint8 *mark, int count)
{
	const Reading *reading = filter->reading;

	return validity->source != reading->read_epoch ||
	       is_overtaken(reading, validity->read_at_us, mark, count);
}

/* A commit notes its changes before it stops counting as committing. */
bool
reading_is_final(Filter *filter, const Validity *validity)
{
	const Reading *reading = current_reading(filter);

	if (pg_atomic_read_u32(&reading->activity->committing) > 0)
		return false;
	pg_read_barrier();
	return validity->source == reading->read_epoch && validity->changes == reading->claim_epoch &&
	       !recent_any_since(reading->activity, validity->read_at_us) &&
	       !clock_reached(validity->expires_us);
}

bool
reading_is_on_its_way(Filter *filter, const uint8 *mark)
{
	return pg_atomic_read_u32(&filter->reading->activity->committing) > 0 &&
	       in_flight_is_committed(filter->tag, filter->store->layout, mark);
}

bool
reading_has_copy(Filter *filter)
{
	return current_reading(filter)->copy != NULL;
}

bool
reading_trips_are_cheaper(Filter *filter, int trips, int lookups)
{
	const Reading *reading = current_reading(filter);

	return trips * reading->latency_us <= lookups * reading->per_lookup_us;
}

void
reading_expect(Filter *filter, double lookups)
{
	Reading *reading = current_reading(filter);

	reading->expected = Max(reading->expected, (int64) Min(lookups, 1e15));
}

void
reading_note_claims(Filter *filter)
{
	Reading *reading = current_reading(filter);

	reading->claim_epoch++;
	if (reading->copy != NULL && !reading->copy_lacks_claims)
		copy_withdraw(reading->copy);
	reading->copy_lacks_claims = true;
}
