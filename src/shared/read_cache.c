/*
 * read_cache.c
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
#include "shared/changes.h"
#include "shared/copy.h"
#include "shared/read_cache.h"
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

/*
 * Keeping a classic or keyed filter's copy good doubles the cost of a commit's bits.  That takes up
 * what the copy saves, once about half of the values that are looked up are then inserted.
 */
#define MAX_INSERTED_SHARE 0.25

/* What a session has learned of one filter's costs. */
typedef struct ReadCosts
{
	double us_per_byte;   /* in the last large copy, or 0 */
	double needed_bytes;  /* that the last check of the copy found too many to read, or 0 */
	double unserved_us;   /* spent on fetches that a copy would have spared */
	double next_check_us; /* still to be spent on fetches before such a check is repeated */
	bool inserts_many;    /* its last statement went over that share */
} ReadCosts;

/* What the current statement has read of one filter, and what that has cost. */
typedef struct ReadCache
{
	Filter *filter;
	struct ReadCache *next;
	FilterActivity *activity;
	TimestampTz statement;
	int64 began_us;
	const Deployment *login; /* under which all of it was read */
	Oid table_id;            /* through which it was last asked */
	uint64 read_epoch;       /* counts from another one are void */
	uint64 claim_epoch;      /* counts of 0 from another one are void */

	int waiting; /* the transaction's changes when the statement began */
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
} ReadCache;

typedef struct Fetch
{
	ReadCache *cache;
	Marks marks;
	int *counts;
	int64 expires_us;
} Fetch;

/* One for each filter that the transaction has read, in its memory. */
static ReadCache *caches;
static uint64 last_read_epoch;

static void
reset_cache(ReadCache *cache, TimestampTz statement)
{
	Filter *filter = cache->filter;
	int64 lookups = cache->lookups + cache->copy_lookups;
	int waiting = changes_waiting(filter);

	if (lookups >= WARM_UP_LOOKUPS && filter->store->options.kind != LAYOUT_SIZED)
		filter->read_costs->inserts_many =
			waiting - cache->waiting > MAX_INSERTED_SHARE * (double) lookups;
	if (cache->copy != NULL)
		copy_free(cache->copy);
	*cache = (ReadCache){filter,
	                     cache->next,
	                     cache->activity,
	                     statement,
	                     clock_us(),
	                     .read_epoch = ++last_read_epoch,
	                     .waiting = waiting,
	                     .per_lookup_us = ASSUMED_US_PER_LOOKUP};
}

static pg_noinline ReadCache *
begin_cache(Filter *filter)
{
	if (filter->read_costs == NULL)
		filter->read_costs = MemoryContextAllocZero(filter->context, sizeof(ReadCosts));
	if (filter->read_cache == NULL)
	{
		FilterActivity *activity = recent_activity(filter->tag);

		filter->read_cache = MemoryContextAlloc(TopTransactionContext, sizeof(ReadCache));
		*filter->read_cache = (ReadCache){.filter = filter, .next = caches, .activity = activity};
		caches = filter->read_cache;
	}
	reset_cache(filter->read_cache, GetCurrentStatementStartTimestamp());
	return filter->read_cache;
}

static inline ReadCache *
current_cache(Filter *filter)
{
	ReadCache *cache = filter->read_cache;

	if (likely(cache != NULL && cache->statement == GetCurrentStatementStartTimestamp() &&
	           !recent_all_since(cache->activity, cache->began_us)))
		return cache;
	return begin_cache(filter);
}

void
read_cache_forget(Filter *filter)
{
	if (filter->read_cache != NULL)
		reset_cache(filter->read_cache, 0);
}

void
read_cache_forget_other_views(const Filter *filter)
{
	for (ReadCache *cache = caches; cache != NULL; cache = cache->next)
	{
		if (cache->filter != filter && strcmp(cache->filter->store->key, filter->store->key) == 0)
			reset_cache(cache, 0);
	}
}

void
read_cache_forget_all(void)
{
	for (ReadCache *cache = caches; cache != NULL; cache = cache->next)
		reset_cache(cache, 0);
}

void
read_cache_end_transaction(void)
{
	read_cache_forget_all();
	for (; caches != NULL; caches = caches->next)
		caches->filter->read_cache = NULL;
}

static void
on_message_end(void *registered)
{
	*(bool *) registered = false;
	read_cache_forget_all();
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
copy_us_per_byte(const ReadCache *cache)
{
	double measured = cache->filter->read_costs->us_per_byte;

	return measured > 0 ? measured : ASSUMED_US_PER_BYTE + cache->latency_us / BYTES_PER_ROUND_TRIP;
}

static void
try_to_copy(StoreCall *call, ReadCache *cache, CopyBudget budget)
{
	ReadCosts *costs = cache->filter->read_costs;
	int64 max_age_us = filter_settings.max_age_ms * US_PER_MS;
	int64 started_us = clock_us();

	cache->copy = copy_make(call, cache->table_id, &budget);
	if ((double) call->bytes_copied >= BYTES_PER_ROUND_TRIP)
		costs->us_per_byte = (double) (clock_us() - started_us) / (double) call->bytes_copied;
	costs->needed_bytes = budget.needed_bytes;
	if (budget.needed_bytes == 0 || !budget.would_last)
		costs->unserved_us = 0;

	/* A huge filter's copy is too old by the time it is whole.  Catching up is usually quick. */
	if (cache->copy != NULL && clock_reached(cache->copy->read_at_us + max_age_us))
	{
		copy_free(cache->copy);
		cache->copy = NULL;
		cache->copy =
			copy_make(call, cache->table_id,
		              &(CopyBudget){.bytes = (double) max_age_us / 2 / copy_us_per_byte(cache)});
	}
	cache->copy_failed = cache->copy == NULL && costs->needed_bytes == 0;
	if (cache->copy == NULL)
		return;

	cache->copy_expires_us = answer_expiry_us(call->generation, cache->copy->read_at_us);
	cache->copy_lookups = cache->copy_rechecks = 0;
	cache->copy_lacks_claims = false;
	forget_after_message();
}

/* What a copy would save this statement, going by its fetches so far or by those to come. */
static double
copy_gain_us(const ReadCache *cache, int upcoming)
{
	int64 expected = cache->expected;

	if (cache->lookups < WARM_UP_LOOKUPS)
		expected = Min(expected, (int64) TRUSTED_FETCHES * upcoming);
	expected = Max(expected, upcoming);
	if (cache->lookups + expected < WARM_UP_LOOKUPS)
		return 0;
	return Max(cache->spent_us, (double) expected * cache->per_lookup_us);
}

static void
copy_if_it_pays(StoreCall *call, ReadCache *cache, int upcoming)
{
	ReadCosts *costs = cache->filter->read_costs;
	double price = filter_settings.copy_cost;
	double latency_us = cache->latency_us > 0 ? cache->latency_us : ASSUMED_LATENCY_US;
	double gain_us = copy_gain_us(cache, upcoming);
	double byte_us = price * copy_us_per_byte(cache);
	double check_us = price * ROUND_TRIPS_PER_COPY * latency_us + copy_check_bytes(call) * byte_us;
	CopyBudget budget = {.bytes = INFINITY};

	if (call->store->bitmaps == NULL || cache->copy_failed || filter_settings.max_age_ms == 0 ||
	    filter_settings.cache_size_kb == 0)
		return;

	/* Later statements would gain nothing, so this one must be able to pay for all of the copy. */
	if (costs->inserts_many)
	{
		check_us += (double) layer_bytes(&call->generation->definition.layers[0]) * byte_us;
		costs->unserved_us = 0;
	}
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
	try_to_copy(call, cache, budget);
}

static void
fetch_or_copy(StoreCall *call, void *argument)
{
	Fetch *fetch = argument;
	ReadCache *cache = fetch->cache;
	ReadCosts *costs = cache->filter->read_costs;
	uint64 connections = redis_connections_made(call->redis.server);
	int64 started_us;
	double elapsed_us;

	copy_if_it_pays(call, cache, fetch->marks.count);
	if (cache->copy != NULL)
		return;

	started_us = clock_us();
	call->store->methods->fetch(call, fetch->marks, fetch->counts);
	fetch->expires_us = answer_expiry_us(call->generation, started_us);
	elapsed_us = (double) (clock_us() - started_us);

	cache->lookups += fetch->marks.count;
	cache->expected -= fetch->marks.count;
	if (cache->latency_us == 0 || elapsed_us < cache->latency_us)
		cache->latency_us = elapsed_us;
	cache->per_lookup_us =
		fetch->marks.count >= BULK_FETCH ? elapsed_us / fetch->marks.count : ASSUMED_US_PER_LOOKUP;
	if (redis_connections_made(call->redis.server) != connections)
		return;
	cache->spent_us += elapsed_us;
	costs->unserved_us += elapsed_us;
	costs->next_check_us -= elapsed_us;
}

static pg_noinline void
expire_copy(ReadCache *cache)
{
	/* If this one earned its cost, the next is made at once. */
	cache->spent_us = (double) cache->copy_lookups * cache->per_lookup_us;
	cache->expected = 0;
	cache->lookups += cache->copy_lookups;
	cache->copy_lookups = 0;
	copy_free(cache->copy);
	cache->copy = NULL;
}

/* Others' commits only add to a filter that does not count, which leaves "seen" true. */
static inline bool
commit_can_change(const Filter *filter, int count)
{
	return (count == 0) | filter->generation->definition.shape.counting;
}

static inline bool
is_overtaken(const ReadCache *cache, int64 read_at_us, const uint8 *mark, int count)
{
	const Filter *filter = cache->filter;

	return unlikely(recent_any_since(cache->activity, read_at_us)) &&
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
recheck_counts(const Handle *handle, ReadCache *cache, Marks marks, int *counts)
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
	if (!cache->copy_lacks_claims)
		count = recent_values_since(filter->tag, layout, marks.bytes, positions, count,
		                            cache->copy->read_at_us);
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
	cache->copy_rechecks += count;
	if (cache->copy != NULL && cache->copy_rechecks > MIN_RECHECKS &&
	    (double) cache->copy_rechecks > MAX_RECHECKED_SHARE * (double) cache->copy_lookups)
		expire_copy(cache);
	return answered;
}

bool
read_cache_get_counts(const Handle *handle, Marks marks, int *counts, Validity *validity)
{
	ReadCache *cache = current_cache(handle->filter);
	Fetch fetch = {cache, marks, counts, 0};
	bool answered = true;

	Assert(marks.count <= MAX_FETCH);

	/* A SECURITY DEFINER function may have read what Redis would refuse to the caller's login. */
	if (unlikely(cache->login != handle->deployment))
	{
		if (cache->login != NULL)
			reset_cache(cache, cache->statement);
		cache->login = handle->deployment;
	}
	cache->table_id = handle->table_id;
	if (cache->copy != NULL && clock_reached(cache->copy_expires_us))
		expire_copy(cache);

	/* Reading the clock would take as long as a look-up in a copy. */
	if (cache->copy != NULL && !recent_any_since(cache->activity, cache->copy->read_at_us))
		validity->read_at_us = cache->copy->read_at_us;
	else
		validity->read_at_us = clock_us();

	if (cache->copy == NULL)
		answered = store_call_unless_outage(handle, false, fetch_or_copy, &fetch);
	if (cache->copy != NULL)
	{
		copy_fetch(cache->copy, handle->filter->store->layout, marks, counts);
		cache->copy_lookups += marks.count;
		fetch.expires_us = cache->copy_expires_us;
		if (unlikely(cache->copy_lacks_claims ||
		             recent_any_since(cache->activity, cache->copy->read_at_us)))
			answered = recheck_counts(handle, cache, marks, counts);
	}
	if (!answered)
		memset(counts, 0, marks.count * sizeof(int));

	validity->source = cache->read_epoch;
	validity->changes = cache->claim_epoch;
	validity->expires_us = fetch.expires_us;
	return answered;
}

bool
read_cache_is_valid(const Handle *handle, const Validity *validity, const uint8 *mark, int count)
{
	Filter *filter = handle->filter;
	const ReadCache *cache = current_cache(filter);

	return validity->source == cache->read_epoch && cache->login == handle->deployment &&
	       (validity->changes == cache->claim_epoch || !commit_can_change(filter, count)) &&
	       !is_overtaken(cache, validity->read_at_us, mark, count) &&
	       !clock_reached(validity->expires_us);
}

bool
read_cache_is_overtaken(Filter *filter, const Validity *validity, const uint8 *mark, int count)
{
	const ReadCache *cache = filter->read_cache;

	return validity->source != cache->read_epoch ||
	       is_overtaken(cache, validity->read_at_us, mark, count);
}

/* A commit notes its changes before it stops counting as committing. */
bool
read_cache_is_final(Filter *filter, const Validity *validity)
{
	const ReadCache *cache = current_cache(filter);

	if (pg_atomic_read_u32(&cache->activity->committing) > 0)
		return false;
	pg_read_barrier();
	return validity->source == cache->read_epoch && validity->changes == cache->claim_epoch &&
	       !recent_any_since(cache->activity, validity->read_at_us) &&
	       !clock_reached(validity->expires_us);
}

bool
read_cache_is_on_its_way(Filter *filter, const uint8 *mark)
{
	return pg_atomic_read_u32(&filter->read_cache->activity->committing) > 0 &&
	       in_flight_is_committed(filter->tag, filter->store->layout, mark);
}

bool
read_cache_has_copy(Filter *filter)
{
	return current_cache(filter)->copy != NULL;
}

bool
read_cache_trips_are_cheaper(Filter *filter, int trips, int lookups)
{
	const ReadCache *cache = current_cache(filter);

	return trips * cache->latency_us <= lookups * cache->per_lookup_us;
}

void
read_cache_expect(Filter *filter, double lookups)
{
	ReadCache *cache = current_cache(filter);

	cache->expected = Max(cache->expected, (int64) Min(lookups, 1e15));
}

void
read_cache_note_claims(Filter *filter)
{
	ReadCache *cache = current_cache(filter);

	cache->claim_epoch++;
	if (cache->copy != NULL && !cache->copy_lacks_claims)
		copy_withdraw(cache->copy);
	cache->copy_lacks_claims = true;
}
