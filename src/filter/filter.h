/*
 * filter.h
 *	  What SQL can ask of a filter and do to it.
 */
#ifndef FILTER_FILTER_H
#define FILTER_FILTER_H

#include "nodes/parsenodes.h"

#include "shared/handle.h"
#include "shared/reading.h"

typedef enum Operation
{
	OPERATION_EXISTS,
	OPERATION_COUNT,
	OPERATION_INSERT,        /* returns whether the value is new */
	OPERATION_INSERT_IF_NEW, /* the same, but a repeat is not counted */
	OPERATION_RESERVE,       /* owned filters only: the same, but an OPERATION_ADD must follow */
	OPERATION_ADD,           /* without asking, unless ttl_from needs to know */
	OPERATION_CLAIM,
	OPERATION_REMOVE
} Operation;

/* The rights that an operation takes. */
static inline AclMode
operation_rights(Operation operation)
{
	switch (operation)
	{
		case OPERATION_EXISTS:
		case OPERATION_COUNT:
			return ACL_SELECT;
		case OPERATION_ADD:
			return ACL_INSERT;
		case OPERATION_REMOVE:
			return ACL_DELETE;
		default:
			return ACL_SELECT | ACL_INSERT;
	}
}

/* Apply an operation to a value, which is NULL for SQL's NULL.  Returns a count or a boolean. */
extern int filter_apply(const Handle *handle, Operation operation, const HashInput *input);

/* The same for each value in turn.  A value with no bytes pointer is SQL's NULL. */
extern void filter_apply_many(const Handle *handle, Operation operation, const HashInput *inputs,
                              int count, bool *results);

/* Whether the filter has counters, going by this statement's reading of its definition. */
extern bool filter_counts(const Handle *handle);

/* A value of the row now being processed, and the answer that was read ahead for it. */
typedef struct Offer
{
	HashInput input;
	const Validity *validity; /* NULL if there is no answer */
	const uint8 *mark;
	int count;

	/* Calls with that value tell the offer's owner what they need. */
	const Filter *filter; /* NULL until the first of them, and for an owned filter */
	const Handle *handle;
	uint64 handle_epoch;
	int uses;
	bool missed;
} Offer;

/* The offers of one plan node, which keeps them valid for as long as it has them posted. */
typedef struct OfferList
{
	Offer *offers;
	int count;

	/* If not NULL, a filter's first call has the owner fetch at once, its own row included. */
	void (*renew)(void *owner);
	void *owner;
} OfferList;

extern const OfferList *posted_offers;

#endif
