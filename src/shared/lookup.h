/*
 * lookup.h
 *	  Look-ups, inserts and removals on a shared filter.
 */
#ifndef SHARED_LOOKUP_H
#define SHARED_LOOKUP_H

#include "filter/operation.h"

/* filter/filter.h describes these. */
extern int shared_apply(const Handle *handle, Operation operation, FilterValue *value);
extern void shared_apply_many(const Handle *handle, Operation operation, const HashInput *inputs,
                              int count, bool *results);
extern bool shared_answers_are_final(Filter *filter, const Validity *validity);
extern SizedShape shared_shape(const Handle *handle);
extern const Layout *shared_layout(const Handle *handle);

#endif
