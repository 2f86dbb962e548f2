/*
 * alter.h
 *	  What follows from altering a shared filter's options.
 */
#ifndef SHARED_ALTER_H
#define SHARED_ALTER_H

#include "commands/event_trigger.h"

extern void alter_follow_ddl(const EventTriggerData *event);

/* Raise an error if the transaction has changed the shape of a filter that still has values. */
extern void alter_pre_commit(void);

extern void alter_end_transaction(void);

#endif
