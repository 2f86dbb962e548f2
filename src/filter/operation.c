/*
 * operation.c
 *	  What can be done with a value, and the answers that read-ahead has ready for it.
 */
#include "postgres.h"

#include "filter/operation.h"

const OfferList *posted_offers;

void
refuse_read_only(const char *filter_name)
{
	ereport(ERROR, (errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
	                errmsg("cannot change filter \"%s\" in a read-only transaction", filter_name),
	                errhint("Only look-ups work there, and on a standby.")));
}

Offer *
offer_request(const Handle *handle, const HashInput *input)
{
	Offer *offer = offer_find(offer_filter_id(handle), input);
	bool is_first = offer == NULL;

	if (is_first)
		offer = offer_find(0, input);
	if (offer == NULL)
		return NULL;
	offer->filter = offer_filter_id(handle);
	offer->handle = handle;
	offer->handle_epoch = handle_epoch;
	offer->missed = true;
	if (!is_first || posted_offers->renew == NULL)
		return NULL;
	posted_offers->renew(posted_offers->owner);
	return offer_find(offer_filter_id(handle), input);
}
