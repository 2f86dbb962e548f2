/*
 * store_call.h
 *	  Calling a filter's store, and what becomes of its errors.
 */
#ifndef SHARED_STORE_CALL_H
#define SHARED_STORE_CALL_H

#include "filter/handle.h"

/*
 * A piece of work on a store.  It may call the store and the redis layer, but
 * nothing that takes a lock or a pin, because its errors are caught without a
 * subtransaction.  It runs in a memory context that is deleted afterwards.
 */
typedef void (*StoreTask)(StoreCall *call, void *argument);

/*
 * Run a task with the handle's login, on the generation that the transaction sees.  If that is the
 * live one, the task's first exchange with Redis checks the register.
 */
extern void store_call_run(const Handle *handle, StoreTask task, void *argument);

/* The same without that check. */
extern void store_call_unchecked(const Handle *handle, StoreTask task, void *argument);

/*
 * The same with a timeout of the caller's, and an error that "catches" accepts
 * is returned instead of thrown.  Returns NULL on success.
 */
extern ErrorData *store_call_try(const Handle *handle, int timeout_ms, StoreTask task,
                                 void *argument, bool (*catches)(const ErrorData *error));

/* The task that reads the definition again. */
extern void store_task_refresh(StoreCall *call, void *argument);

/*
 * Like store_call_run(), unless the handle has on_error 'pass'.  Then it returns
 * false in an outage, whether that is new or still being waited out.
 */
extern bool store_call_unless_outage(const Handle *handle, bool writes, StoreTask task,
                                     void *argument);

/* Whether the latest look-up through this handle went unanswered, and so counted as new. */
extern bool outage_is_passing(const Handle *handle);

/* Declare the filter to be in order again.  This cannot fail. */
extern void outage_end(Filter *filter);

/* Call this once for each transaction, before any of the functions below. */
extern void after_end_begin(void);

/* Call a function, and return whether it finished without an error. */
extern bool after_end_call(void (*function)(void *), void *argument);

/* Run a task.  Returns NULL on success, and otherwise the cause of its failure. */
extern const char *after_end_run(const Handle *handle, StoreTask task, void *argument);

/*
 * The same for the removal of private keys.  This waits only briefly, since it
 * may hold up a cancellation, and leases finish whatever it does not.
 */
extern bool after_end_clean_up(const Handle *handle, StoreTask task, void *argument);

/* Warn that the filter has a problem, saying how the transaction ended. */
extern void after_abort_warn(const Handle *handle, const char *problem, const char *cause,
                             const char *hint);
extern void after_commit_warn(const Handle *handle, const char *problem, const char *cause,
                              const char *hint);

/* The same in the server's log only, for a problem that mends itself. */
extern void after_commit_log(const Handle *handle, const char *problem, const char *cause,
                             const char *hint);

#endif
