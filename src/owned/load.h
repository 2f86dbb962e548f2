/*
 * load.h
 *	  Filling a mirror from storage.  The caller holds the filter's OWNED_LOCK_MIRROR.
 */
#ifndef OWNED_LOAD_H
#define OWNED_LOAD_H

#include "owned/link.h"
#include "owned/mirror.h"

/* Fill a new mirror.  Raises an error if the storage is damaged. */
extern void load_mirror(Mirror *mirror, const Link *link);

/* On a standby, whether replay has ended any transaction since the mirror was last filled. */
extern bool load_is_behind(const Mirror *mirror);

/* Add what those transactions wrote. */
extern void load_catch_up(Mirror *mirror, Oid storage_id, const char *filter_name);

#endif
