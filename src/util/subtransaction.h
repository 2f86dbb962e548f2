/*
 * subtransaction.h
 *	  Catching the error of a function that takes locks or reads tables.
 */
#ifndef UTIL_SUBTRANSACTION_H
#define UTIL_SUBTRANSACTION_H

/*
 * Call a function in a subtransaction and in the caller's memory context.  Returns its error, or
 * NULL.  A cancellation is raised.  Unless "keep" is set, even a success is rolled back.
 */
extern ErrorData *subtransaction_try(void (*function)(void *), void *argument, bool keep);

#endif
