/*
 * freed_summary.h
 *	  What the server remembers of its guards' tables of freed keys, to spare most searches of them.
 */
#ifndef GUARD_FREED_SUMMARY_H
#define GUARD_FREED_SUMMARY_H

#include "utils/relcache.h"
#include "utils/uuid.h"

#include "guard/definition.h"

/* Call this after inserting a row into a table of freed keys. */
extern void summary_add(Oid freed_id, pg_uuid_t digest);

/* Names the table's contents, but for what summary_add() has been told of. */
extern uint64 summary_version(const Guard *guard);

/* True means that there is no such row, whether committed or not.  False means nothing. */
extern bool summary_is_empty(Oid freed_id, uint64 version);
extern bool summary_lacks(Oid freed_id, uint64 version, pg_uuid_t digest);

/* The summary could not spare a search of this locked table.  Read all of that, if it is time. */
extern void summary_note_search(Relation table, uint64 version);

#endif
