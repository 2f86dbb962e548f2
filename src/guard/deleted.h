/*
 * deleted.h
 *	  The keys that this transaction has deleted, which a trigger may let in again.
 */
#ifndef GUARD_DELETED_H
#define GUARD_DELETED_H

#include "bloom/layout.h"

/*
 * Note a deleted row.  A scope is any OID that keeps one trigger's keys apart from another's.
 * The partition is InvalidOid if it does not matter where the row comes back.
 */
extern void deleted_keys_add(Oid scope, Oid partition_id, HashInput key);

/*
 * Whether a row with this key was deleted, from a partition other than the
 * given one unless that is InvalidOid.  True once for each such row.
 */
extern bool deleted_keys_take(Oid scope, Oid except_partition_id, HashInput key);

/* Whether any row with this key is left to take. */
extern bool deleted_keys_have(Oid scope, HashInput key);

/* Call before skipping a row.  Raises an error if there were too many keys to remember. */
extern void deleted_keys_require_complete(Oid scope);

#endif
