/*
 * checkpoint.h
 *	  Folding an owned filter's journal into its base.
 */
#ifndef OWNED_CHECKPOINT_H
#define OWNED_CHECKPOINT_H

#include "owned/owned_filter.h"

/* The journal's size over the size at which a checkpoint pays.  One is due from 1 up. */
extern double checkpoint_urgency(const OwnedFilter *filter);

/* Whether the worker may have anything to do for the storage once so many values are added. */
extern bool checkpoint_needs_worker(const OwnedFilter *filter, int values);

/*
 * Run a checkpoint as part of the current transaction, which should commit soon.  It blocks no
 * reader or writer, and also removes expired layers.  Returns false, having done nothing, if
 * another checkpoint or a rebuild is running.
 */
extern bool checkpoint_run(OwnedFilter *filter);

/*
 * Whether the caller should now VACUUM filter->storage_id.  True once after a checkpoint, when no
 * transaction can see the rows that it deleted any more.  A VACUUM before that would free nothing.
 */
extern bool checkpoint_claim_vacuum(OwnedFilter *filter);

#endif
