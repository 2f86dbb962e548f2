/*
 * hand_written.h
 *	  Triggers that name a filter and columns in their arguments.
 */
#ifndef GUARD_HAND_WRITTEN_H
#define GUARD_HAND_WRITTEN_H

#include "guard/definition.h"

/* Give a new BEFORE trigger the AFTER trigger that tells it which rows are stored. */
extern void hand_written_add_companion(const GuardTrigger *trigger);

/* Have a companion dropped with its trigger.  Replacing it, as a restore does, undoes that. */
extern void hand_written_tie_companion(const GuardTrigger *companion);

#endif
