/*
 * operation.h
 *	  What can be done with a value, and the answers that read-ahead has ready for it.
 */
#ifndef FILTER_OPERATION_H
#define FILTER_OPERATION_H

#include "filter/handle.h"

typedef enum Operation
{
	OPERATION_EXISTS,
	OPERATION_COUNT,
	OPERATION_REMOVE,
	OPERATION_ADD, /* without asking, unless ttl_from needs to know */

	/* These return whether the value is new. */
	OPERATION_RESERVE,       /* others must wait for a new value, but it leaves no mark */
	OPERATION_HOLD,          /* the same for a value that is not new, too */
	OPERATION_INSERT,        /* reserve it, and add it */
	OPERATION_INSERT_IF_NEW, /* the same, but a repeat is not counted */
	OPERATION_CLAIM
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

/* NULL is never seen. */
static inline bool
operation_result_for_null(Operation operation)
{
	return operation >= OPERATION_ADD;
}

extern void refuse_read_only(const char *filter_name) __attribute__((noreturn));

/*
 * A value on its way to one filter.  The first operation hashes it, and later ones use that mark.
 * The bytes must last until the last.  Initialize it again if the handle has been opened again.
 */
typedef struct FilterValue
{
	HashInput input; /* with no bytes pointer for SQL's NULL */
	bool is_hashed;
	bool can_be_seen;
	HashKey key; /* that it was hashed with */
	uint8 mark[MAX_MARK_BYTES];
} FilterValue;

static inline void
filter_value_init(FilterValue *value, HashInput input)
{
	value->input = input;
	value->is_hashed = false;
}

static inline bool
filter_value_has_mark(const FilterValue *value, const Layout *layout)
{
	return value->is_hashed && hash_keys_equal(value->key, layout->key);
}

/* Spare the value's next operation from hashing it.  A native filter's mark costs nothing. */
static inline void
filter_value_note_mark(FilterValue *value, const Layout *layout)
{
	value->is_hashed = !layout->marks_values;
	value->key = layout->key;
}

/* The state of a filter when some answers were read.  Only the filter can tell if they hold. */
typedef struct Validity
{
	uint64 source;  /* answers from another one are void */
	uint64 changes; /* the answer "absent" is void if this has changed */
	int64 read_at_us;
	int64 expires_us;
} Validity;

/* A value of the row now being processed, and the answer that was read ahead for it. */
typedef struct Offer
{
	HashInput input;
	const Validity *validity; /* NULL if there is no answer */
	const uint8 *mark;
	int count;

	/* Calls with that value tell the offer's owner what they need. */
	uintptr_t filter; /* offer_filter_id(), or 0 until the first of them */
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

/* Tables that name the same keys in Redis share their answers. */
static inline uintptr_t
offer_filter_id(const Handle *handle)
{
	return handle->options.owned ? handle->table_id : (uintptr_t) handle->filter;
}

/* These two need posted offers. */
static inline Offer *
offer_find(uintptr_t filter, const HashInput *input)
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

/* Tell an offer's owner that a call wants answers from this filter.  Returns any that it makes. */
extern Offer *offer_request(const Handle *handle, const HashInput *input);

#endif
