/*
 * counters.h
 *	  What all backends have done with each filter since the server started.
 */
#ifndef SHMEM_COUNTERS_H
#define SHMEM_COUNTERS_H

/* In the order of their columns in bf_filter_status. */
typedef enum Counter
{
	COUNTER_LOOKUPS,
	COUNTER_ROWS_SKIPPED,
	COUNTER_ROWS_PASSED,
	COUNTER_OUTAGES,
	COUNTER_ROUND_TRIPS,
	COUNTER_WAIT_US,
	COUNTER_KINDS
} Counter;

/* One backend's counts for one filter, since it last added them to the totals. */
typedef struct Counters
{
	Oid table_id;
	bool is_queued; /* to be added when the transaction ends */
	struct Counters *next_queued;
	int64 counts[COUNTER_KINDS];
} Counters;

typedef struct CounterTotals
{
	int64 counts[COUNTER_KINDS];
	int64 failed_at_us; /* when a backend last met an outage that none has seen end, or 0 */
} CounterTotals;

/* Find or make this backend's counters for a filter.  They last as long as it does. */
extern Counters *counters_open(Oid table_id);

/* None of the rest can fail.  This adds the backend's counts to the totals, and returns those. */
extern CounterTotals counters_flush(Counters *counters);

extern void counters_enqueue(Counters *counters);

/* A count that reaches this joins the totals at once, so that they move during a long load. */
#define COUNTER_FLUSH_AT 10000

static inline void
counters_add(Counters *counters, Counter counter, int64 amount)
{
	counters->counts[counter] += amount;
	if (unlikely(!counters->is_queued))
		counters_enqueue(counters);
	if (unlikely(counters->counts[counter] >= COUNTER_FLUSH_AT))
		counters_flush(counters);
}

/* Record at once that the filter is letting rows through, or no longer is. */
extern void counters_note_outage(Counters *counters, bool is_over);

/* How often any backend has left staged marks to others, or has finished such marks. */
extern void counters_count_handover(void);
extern uint64 counters_handovers(void);

extern void counters_end_transaction(void);

#endif
