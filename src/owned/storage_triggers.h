/*
 * storage_triggers.h
 *	  The constraint, triggers and event triggers that look after owned filters' storage.
 */
#ifndef OWNED_STORAGE_TRIGGERS_H
#define OWNED_STORAGE_TRIGGERS_H

#include "commands/event_trigger.h"

/* Call this at ddl_command_start, ddl_command_end and sql_drop. */
extern void storage_follow_ddl(EventTriggerData *event);

/* Before a commit: refuse a DELETE that has left rows, and a load that has mixed hash keys. */
extern void storage_check_changes(void);

#endif
