/*
 * in_flight.h
 *	  The values that open transactions are inserting.
 */
#ifndef PENDING_IN_FLIGHT_H
#define PENDING_IN_FLIGHT_H

#include "nodes/pg_list.h"

#include "bloom/sized.h"
#include "shmem/region.h"

/*
 * A transaction's values in the order in which they came, searchable, and undone from the end.
 *
 * The caller provides the memory, which may be shared.  One backend may then append while others
 * search.  A value can have several entries.
 */

#define ENTRY_VISIBLE 0x01 /* other transactions can find it, and wait for it */
#define ENTRY_HOLDS 0x02   /* no other transaction had a visible entry when it was made */
#define ENTRY_MARKS 0x04   /* the value is to be added at commit */
#define ENTRY_SEEN 0x08    /* the filter had the value already */

/* Packed, since a bulk load keeps millions. */
typedef struct __attribute__((packed)) Entry
{
	SizedMark hash;
	TransactionId xid; /* of the subtransaction, if the entry is visible */
	uint8 flags;
} Entry;

typedef struct EntrySet
{
	Entry *log;
	int length;

	/* Open addressing.  A slot has a position + 1 under the mask, and hash bits above it. */
	volatile uint32 *slots;
	uint32 mask;
} EntrySet;

static inline bool
hashes_equal(SizedMark a, SizedMark b)
{
	return a.low == b.low && a.high == b.high;
}

/* The union of the flags of a value's entries at position "first" or later. */
extern int entry_set_flags(const EntrySet *set, SizedMark hash, int first);

/* The values that the current transaction has in flight for one filter. */
typedef struct InFlight
{
	Oid table_id;
	EntrySet entries;
	int capacity; /* of the log */

	/* Mapped once the transaction is large; until then, the entries are in private memory. */
	Region log;
	Region index;
} InFlight;

/* The transaction that has a value in flight. */
typedef struct Holder
{
	TransactionId xid;
	TransactionId top_xid;
} Holder;

extern void in_flight_init(InFlight *own, Oid table_id);

/* Append an entry that holds the value, or else return false and who has it. */
extern bool in_flight_try_hold(InFlight *own, SizedMark hash, Holder *holder);

/* Append an entry with these flags, whoever else has the value. */
extern void in_flight_append(InFlight *own, SizedMark hash, int flags);

/* Wait until a holder is likely to have let go.  The wait can end in a deadlock error. */
extern void in_flight_wait(Holder holder);

/* Before a commit: tell others which of the held values will not be added. */
extern void in_flight_settle(InFlight *own);

/* Keep the first "length" entries, or let go of everything.  Neither raises an error. */
extern void in_flight_truncate(InFlight *own, int length);
extern void in_flight_release(InFlight *own);

/* Whether a transaction that has committed is about to set the value's bits. */
extern bool in_flight_is_committed(Oid table_id, SizedMark hash);

/* Wait until all transactions that have committed, to whichever filter, have set their bits. */
extern void in_flight_await_committed(void);

/* Start to load the memory that holding this value will need. */
extern void in_flight_prefetch(const InFlight *own, SizedMark hash);

#endif
