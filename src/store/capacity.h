/*
 * capacity.h
 *	  Keeping a filter that cannot grow within its error rate.
 */
#ifndef STORE_CAPACITY_H
#define STORE_CAPACITY_H

#include "store/store.h"

/* The rate that a sized filter keeps.  Its table can raise it at once, but not lower it. */
static inline double
sized_error_rate(const SizedShape *shape, const FilterOptions *options)
{
	return Max(shape->error_rate, options->sized.error_rate);
}

/* Raise the error for a filter that has no room for "more" values. */
extern void capacity_report_full(const char *name, const char *sql_name,
                                 const FilterOptions *options, Occupancy occupancy, double more)
	__attribute__((noreturn));

/* Raise it unless the generation's occupancy has room for the marks that "fetch" does not find. */
extern void capacity_require(StoreCall *call, Marks marks,
                             void (*fetch)(StoreCall *call, Marks marks, int *counts));

/* The fraction of cells in use in the union of some Layers, judged by every step-th chunk. */
extern double layers_union_fill(StoreCall *call, List *layers, int64 step);

/* ---- Classic and keyed filters.  These do nothing if the table has no error rate. ---- */

/*
 * Add to a batch a sample of a block's bits, and return its first request.  Receiving it sets the
 * generation's occupancy.
 */
extern int flat_request_sample(RedisBatch *batch, StoreCall *call, uint32 block);
extern void flat_receive_sample(StoreCall *call, const RedisBatch *batch, int request,
                                uint32 block);

/* Raise an error unless the marks fit.  Near the limit, this takes a larger sample of the block. */
extern void flat_require_capacity(StoreCall *call, uint32 block, Marks marks);

/* The values that the filter can hold at its table's error rate, or 0 if that has none. */
extern double flat_capacity(StoreCall *call);

/*
 * Whether other programs have taken the filter so far past its rate that "seen" cannot be trusted,
 * and no row may be dropped on its word.  If so, flat_require_capacity() raises its error.
 */
static inline bool
generation_is_overfull(const Generation *generation)
{
	return generation->is_sampled &&
	       generation->occupancy.values > 1.25 * generation->occupancy.limit;
}

#endif
