/*
 * rebuild.h
 *	  Replacing an owned filter's contents while writers go on.
 *
 * All steps belong to one transaction.  The new contents are private until it commits, so an
 * error, a cancel or a crash leaves the old filter in service, and there is nothing to undo.
 *
 * Writers do not know of the new contents.  While a rebuild runs they journal every value that
 * they add, and no checkpoint removes those rows, so the rebuild takes their values from there.
 */
#ifndef OWNED_REBUILD_H
#define OWNED_REBUILD_H

#include "utils/snapshot.h"

#include "bloom/sized.h"
#include "bloom/sizing.h"

typedef struct Rebuild Rebuild;

/*
 * Start empty contents of the given shape, in the current memory context.  Waits for another
 * rebuild or a checkpoint.  The caller must then add all that a snapshot taken AFTER this call
 * sees; the values of transactions that commit later are added for it.  Works on damaged storage.
 */
extern Rebuild *rebuild_begin(Oid table_id, const SizedShape *shape);

/* The key that the values must be hashed with.  That of the shape is not used. */
extern HashKey rebuild_hash_key(const Rebuild *rebuild);

/* If the filter is in format 1, take the lock under which a rebuild moves it to format 2. */
extern void rebuild_lock_if_outdated(Oid table_id);

/* Add values.  With a ttl they count as added now. */
extern void rebuild_add(Rebuild *rebuild, const SizedMark *hashes, int count);

/* Add one block of a sized layer of bits, such as a shared filter has in Redis. */
extern void rebuild_add_block(Rebuild *rebuild, const Layer *layer, uint32 block,
                              const uint8 *cells);

/* Leave out what was committed before the caller's snapshot, which must last until the swap. */
extern void rebuild_start_after(Rebuild *rebuild, Snapshot snapshot);

/* Write the new contents to storage.  This is the slow step, and blocks nobody. */
extern void rebuild_write(Rebuild *rebuild);

/* Add what has been committed since, so that the swap finds little left.  Blocks nobody. */
extern void rebuild_catch_up(Rebuild *rebuild);

/*
 * Take an AccessExclusiveLock on the filter, unless the caller has, add the last writers' values,
 * and put the new contents in service.  The caller updates the table's options if the shape has
 * changed, and should commit soon.
 */
extern void rebuild_swap(Rebuild *rebuild);

#endif
