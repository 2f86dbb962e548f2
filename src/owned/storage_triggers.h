/*
 * storage_triggers.h
 *	  The constraint, triggers and event triggers that look after owned filters' storage.
 */
#ifndef OWNED_STORAGE_TRIGGERS_H
#define OWNED_STORAGE_TRIGGERS_H

#include "commands/event_trigger.h"

/* Call this at ddl_command_start, ddl_command_end and sql_drop. */
extern void storage_follow_ddl(EventTriggerData *event);

/* Before a commit: raise an error if a DELETE has left some of a storage's rows. */
extern void storage_check_deletes(void);

#endif
