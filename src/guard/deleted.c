/*
 * deleted.c
 *	  The keys that this transaction has deleted, which a trigger may let in again.
 *
 * Tools such as pg_partman move a row by deleting it from one partition and
 * inserting it into another.  For each key we count the rows deleted, the rows
 * let back in, and for each partition the rows that left or entered it.  Every
 * row let in can be paired with one deleted from another partition, as long as
 * neither of the last two counts exceeds the first.  bf_unique names no partition,
 * and so pairs a row with any that was deleted.
 *
 * The counts are kept under 64-bit hashes; a collision lets one duplicate through.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "utils/memutils.h"

#include "guard/deleted.h"
#include "options/settings.h"
#include "util/markset.h"

/* How many counts there were before a subtransaction first changed them. */
typedef struct DeletedSavepoint
{
	SubTransactionId id;
	int length;
	struct DeletedSavepoint *outer;
} DeletedSavepoint;

typedef struct DeletedKeys
{
	MarkSet counts;
	int rows; /* rolled back or not */
	DeletedSavepoint *savepoint;
	List *incomplete_scopes;
	MemoryContextCallback on_transaction_end;
} DeletedKeys;

static DeletedKeys *deleted; /* NULL until the transaction deletes a row */

static void
forget_deleted_keys(void *argument)
{
	deleted = NULL;
}

/* Ids only rise, so a savepoint with this id or a higher one was made inside the subtransaction. */
static void
roll_back_deleted_keys(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
                       void *argument)
{
	if (deleted == NULL || event != SUBXACT_EVENT_ABORT_SUB)
		return;
	while (deleted->savepoint != NULL && deleted->savepoint->id >= id)
	{
		DeletedSavepoint *undone = deleted->savepoint;

		markset_truncate(&deleted->counts, undone->length);
		deleted->savepoint = undone->outer;
		pfree(undone);
	}
}

static void
start_deleted_keys(void)
{
	static bool listening;
	DeletedKeys *keys = MemoryContextAllocZero(TopTransactionContext, sizeof(DeletedKeys));

	if (!listening)
		RegisterSubXactCallback(roll_back_deleted_keys, NULL);
	listening = true;
	markset_init(&keys->counts, TopTransactionContext, sizeof(uint64));
	keys->on_transaction_end.func = forget_deleted_keys;
	MemoryContextRegisterResetCallback(TopTransactionContext, &keys->on_transaction_end);
	deleted = keys;
}

static uint64
hash_deleted_key(Oid scope, Oid partition_id, HashInput key)
{
	return hash_bytes_extended((const unsigned char *) key.bytes, (int) key.length,
	                           (uint64) scope << 32 | partition_id);
}

static uint64
hash_taken_key(Oid scope, HashInput key)
{
	return ~hash_deleted_key(scope, InvalidOid, key);
}

static int
count_of(uint64 hash)
{
	return markset_find(&deleted->counts, (const uint8 *) &hash).net;
}

static void
raise_count(uint64 hash)
{
	SubTransactionId id = GetCurrentSubTransactionId();

	if (deleted->savepoint == NULL || deleted->savepoint->id < id)
	{
		DeletedSavepoint *savepoint =
			MemoryContextAlloc(TopTransactionContext, sizeof(DeletedSavepoint));

		*savepoint = (DeletedSavepoint){id, deleted->counts.length, deleted->savepoint};
		deleted->savepoint = savepoint;
	}
	markset_start_counting(&deleted->counts);
	markset_add(&deleted->counts, (const uint8 *) &hash, 1);
}

void
deleted_keys_add(Oid scope, Oid partition_id, HashInput key)
{
	Assert(key.bytes != NULL);
	if (deleted == NULL)
		start_deleted_keys();

	/* A row takes up to four entries, counting the two that take it back. */
	if (deleted->rows >= filter_settings.max_waiting / 4)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

		deleted->incomplete_scopes = list_append_unique_oid(deleted->incomplete_scopes, scope);
		MemoryContextSwitchTo(caller);
		return;
	}
	deleted->rows++;
	raise_count(hash_deleted_key(scope, InvalidOid, key));
	if (OidIsValid(partition_id))
		raise_count(hash_deleted_key(scope, partition_id, key));
}

bool
deleted_keys_take(Oid scope, Oid except_partition_id, HashInput key)
{
	int rows;

	Assert(key.bytes != NULL);
	if (deleted == NULL)
		return false;

	rows = count_of(hash_deleted_key(scope, InvalidOid, key));
	if (rows == 0 || count_of(hash_taken_key(scope, key)) >= rows)
		return false;
	if (OidIsValid(except_partition_id))
	{
		uint64 here = hash_deleted_key(scope, except_partition_id, key);

		if (count_of(here) >= rows)
			return false;
		raise_count(here);
	}
	raise_count(hash_taken_key(scope, key));
	return true;
}

bool
deleted_keys_have(Oid scope, HashInput key)
{
	return deleted != NULL && count_of(hash_deleted_key(scope, InvalidOid, key)) >
	                              count_of(hash_taken_key(scope, key));
}

void
deleted_keys_require_complete(Oid scope)
{
	if (deleted != NULL && list_member_oid(deleted->incomplete_scopes, scope))
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		                errmsg("cannot tell duplicates from rows that this transaction is moving"),
		                errdetail("It has deleted more rows than it can remember: "
		                          "a quarter of bloomredis.max_waiting, which is %d.",
		                          filter_settings.max_waiting),
		                errhint("Move fewer rows in each transaction, or commit the DELETE first "
		                        "if its rows are not to come back.")));
}
