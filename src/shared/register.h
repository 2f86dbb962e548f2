/*
 * register.h
 *	  Refusing a shared filter to a database whose rows it does not describe.
 */
#ifndef SHARED_REGISTER_H
#define SHARED_REGISTER_H

#include "shared/staging.h"

typedef enum Refusal
{
	REFUSAL_NONE,
	REFUSAL_COPY,    /* this database came from a dump or a template */
	REFUSAL_BACKUP,  /* it is a base back-up that was started without a new timeline */
	REFUSAL_TAKEN,   /* another database was the first to write */
	REFUSAL_REWOUND, /* it lacks a commit whose marks Redis has */
	REFUSAL_LOST,    /* Redis lacks a classic or keyed filter that it has written to */
	REFUSAL_GAP      /* a commit did not finish its write, and nobody else can */
} Refusal;

/* Have the call's first exchange check the register, and raise an error if it refuses. */
extern void register_check(StoreCall *call, const Handle *handle);

/* The same, and that exchange stages the write.  Follow the task's work by redis_run_rider(). */
extern void register_stage(StoreCall *call, Staged *staged);

/* A task that does only that. */
extern void register_stage_alone(StoreCall *call, void *staged);

/* What this backend's last check found.  Under on_error 'pass', a gap raises no error. */
extern Refusal register_last_refusal(const Filter *filter);

/* Raise the error for that refusal. */
extern void register_refuse(const Handle *handle, Refusal refusal) __attribute__((noreturn));

/* Call this before claiming, in the same task. */
extern void register_before_claim(StoreCall *call, const Handle *handle, Marks marks);

/* The transaction's claims, as writes.  "is_new" says whether one must be staged. */
extern Staged *register_next_claims(bool *is_new);

/* Tasks on a handle.  The first raises an error if emptying the filter could harm another user. */
extern void register_check_emptying(StoreCall *call, void *handle);
extern void register_find_refusal(StoreCall *call, void *handle);

/* Whether another database that may still exist has written to the filter. */
extern bool register_has_other_databases(StoreCall *call, const Handle *handle);

/* Before the commit: record in each table what its staged writes have made true. */
extern void register_pre_commit(void);

/* This cannot fail. */
extern void register_end_transaction(void);

#endif
