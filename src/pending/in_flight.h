/*
 * in_flight.h
 *	  The values that open transactions are inserting, which others must wait for.
 */
#ifndef PENDING_IN_FLIGHT_H
#define PENDING_IN_FLIGHT_H

#include "shmem/region.h"
#include "util/markset.h"

/* Tells a filter from all others on this server.  Its users agree on its layout. */
typedef uint64 FilterTag;

/* What other transactions can see of one of this transaction's sets of marks. */
typedef struct InFlight
{
	FilterTag filter;
	MarkSet *marks;
	TransactionId top_xid; /* once an entry has been visible */
	int listed;            /* entries in the server's table */
	bool has_subtransactions;

	/* Mapped once the transaction is large. */
	Region keys;
	int key_capacity;
	Region index;
	TransactionId *xids; /* in that: each entry's subtransaction, or NULL if none is needed */
} InFlight;

/*
 * Append an entry that holds the value, and return true.  If another transaction has the value,
 * wait until that is likely to have let go, and return false.  The wait can be cancelled, and can
 * end in a deadlock error.
 */
extern bool in_flight_hold(InFlight *own, const uint8 *mark);

/* Append an entry with these flags, whoever else has the value. */
extern void in_flight_append(InFlight *own, const uint8 *mark, int flags);

/* Before a commit: tell others which of the held values will not be added. */
extern void in_flight_settle(InFlight *own);

/* Keep the first "length" entries, or let go of everything.  Neither raises an error. */
extern void in_flight_truncate(InFlight *own, int length);
extern void in_flight_release(InFlight *own);

/* Whether a transaction that has committed is about to put the value into the filter. */
extern bool in_flight_is_committed(FilterTag filter, const Layout *layout, const uint8 *mark);

/* Wait until all transactions that have committed, to whichever filter, have done so. */
extern void in_flight_await_committed(void);

/* Start to load the memory that finding and holding this value will need. */
extern void in_flight_prefetch(const InFlight *own, const uint8 *mark);

#endif
