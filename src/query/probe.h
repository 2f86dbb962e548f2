/*
 * probe.h
 *	  Fetching the answers for one column of a batch of rows, and offering them to the calls.
 */
#ifndef QUERY_PROBE_H
#define QUERY_PROBE_H

#include "filter/filter.h"
#include "query/rows.h"

typedef struct Probe
{
	ProbeSpec spec;
	Offer *offer;
	MemoryContext context; /* the query's */
	double expected_rows;  /* yet to be told to the filter, or 0 */

	/* By row of the batch. */
	HashInput *inputs;
	int *positions; /* among the marks, or -1 */
	int *next_stop; /* the first row from this one on that is not known to fail the screen */
	int row_count;

	/* The latest fetch. */
	int first_row;
	int end_row;
	int span; /* the most rows that the next may cover */
	uint8 *marks;
	int *counts;
	int mark_count;
	int mark_bytes;
	size_t mark_capacity;
	Validity validity;
	bool settles; /* it came from the filter that the screen names */

	/* A probe whose answers go unused rests: it fetches none for a while, longer each time. */
	int fetched;
	int rest_rows;
	int next_rest_rows;
} Probe;

/* Start a scan, not knowing which filter the call will name. */
extern void probe_restart(Probe *probe);

/* The most rows that the probe would have in the next batch: 0 if it has no use for one. */
extern int probe_wanted_rows(Probe *probe);

/* Take note of the values in a new batch. */
extern void probe_take_rows(Probe *probe, const Rows *rows);

/* Set the offer for a row of the batch, first fetching answers if there are none for it. */
extern void probe_offer(Probe *probe, int row);

/*
 * Move *row past the rows that are known to fail the probe's screen.  With
 * take_passing, returns true if the row reached is known to pass it.
 */
extern bool probe_screen(Probe *probe, int *row, bool take_passing);

#endif
