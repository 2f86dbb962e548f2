/*
 * autorebuild.h
 *	  Rebuilding a guard's filter in the background, once its list of freed keys is long.
 */
#ifndef GUARD_AUTOREBUILD_H
#define GUARD_AUTOREBUILD_H

#include "storage/itemptr.h"

#include "guard/definition.h"

/* Call for each key that is listed as freed, with the place of its row. */
extern void autorebuild_note_freed_key(const Guard *guard, ItemPointerData row_id);

#endif
