/*
 * writer.c
 *	  What a guard does as a statement writes rows to one table or partition.
 *
 * Before a row is inserted its key is reserved in the filter, which waits for any open transaction
 * that has it.  The key is added once the row is stored, or straight away where only an error could
 * still stop the row.
 *
 * A key that the filter has seen may be free again.  An exact guard looks for its row, and a
 * default one looks among its freed keys.  The writer holds the key while it does that, so that no
 * other transaction can take it unseen.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "replication/logicalworker.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "guard/autorebuild.h"
#include "guard/duplicate.h"
#include "guard/load.h"
#include "guard/relation.h"
#include "guard/search.h"
#include "guard/writer.h"
#include "options/catalog.h"

/* Those of all running statements, newest first. */
static dlist_head writers = DLIST_STATIC_INIT(writers);

/* Any role can take on the settings of a restore, which must not let it past the guard. */
static inline bool
is_restoring(const Guard *guard)
{
	return unlikely(restore_in_progress() || filter_was_restored_here(guard->filter_id)) &&
	       has_privs_of_role(GetUserId(), relation_owner(guard->root_id));
}

/* The table that this session last filled by INSERT, unchecked, as a dump made with --inserts does.
 */
static Oid restoring_by_inserts;

/*
 * A dump's rows are checked against those of a table that is in use; a stale guard reads them
 * first.  A restore into an empty table goes on unchecked until it comes to a partition that has
 * rows, which can only be a second restore.
 *
 * A parallel restore may fill one partition before it makes the triggers, and another after.  The
 * table then seems to be in use, but its shared filter is still the original database's.
 */
static bool
can_check_restore(const GuardedTable *guarded)
{
	const Guard *guard = guarded->guard;

	if (!guarded->is_usable || !OidIsValid(guard->freed_id))
		return false;
	if (guard_is_being_restored(guard) || filter_is_of_other_database(guard->filter_id))
		return guard->table_id != restoring_by_inserts &&
		       has_rows(relation_lock_leaves(guard->table_id, AccessShareLock));
	return has_rows(relation_lock_leaves(guard->root_id, AccessShareLock));
}

static WriterMode
choose_mode(const GuardedTable *guarded)
{
	const Guard *guard = guarded->guard;

	if (is_restoring(guard) && !can_check_restore(guarded))
		return WRITER_RESTORES;
	if (guard->hand_written != NULL)
		return guard->on_duplicate == ON_DUPLICATE_KEEP ? WRITER_RECORDS : WRITER_CHECKS;
	if (unlikely(!guarded->is_usable))
	{
		guard_require_usable(guard);
		elog(ERROR, "the guard of table %u changed during a statement", guard->table_id);
	}
	return IsLogicalWorker() || guard_has(guard, GUARD_BUILDING) ||
	               guard->triggers[GUARD_BEFORE_INSERT]->enabled == TRIGGER_DISABLED
	           ? WRITER_RECORDS
	           : WRITER_CHECKS;
}

static void
forget_writer(void *writer)
{
	dlist_delete(&((Writer *) writer)->link);
}

/* InvalidOid stands for any table. */
Writer *
writer_find(Oid table_id, Oid guard_id)
{
	CommandId command = running_command();
	dlist_iter next;

	dlist_foreach(next, &writers)
	{
		Writer *writer = dlist_container(Writer, link, next.cur);

		if (writer->command == command && writer->guard->id == guard_id &&
		    (writer->guard->table_id == table_id || !OidIsValid(table_id)))
			return writer;
	}
	return NULL;
}

void *
writer_create(size_t size, Relation table, GuardedTable *guarded, MemoryContext statement)
{
	Writer *writer = MemoryContextAllocZero(statement, size);
	Writer *sibling = writer_find(InvalidOid, guarded->guard->id);

	*writer = (Writer){.on_reset = {.func = forget_writer, .arg = writer},
	                   .statement = statement,
	                   .command = running_command(),
	                   .table = table,
	                   .guarded = guarded,
	                   .guard = guarded->guard,
	                   .mode = choose_mode(guarded),
	                   .leader = sibling != NULL ? sibling->leader : writer,
	                   .freed = {.guard = guarded->guard}};
	MemoryContextRegisterResetCallback(statement, &writer->on_reset);
	dlist_push_head(&writers, &writer->link);

	/* The dump may have come without the filter's contents, or with others. */
	if (unlikely(writer->mode == WRITER_RESTORES) && guarded->is_usable &&
	    writer->guard->hand_written == NULL)
		guard_note_restore(writer->guard);
	return writer;
}

bool
writer_read_key(Writer *writer, TupleTableSlot *row, RowKey *key)
{
	if (unlikely(writer->reader == NULL))
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->statement);

		writer->reader = key_reader_create(writer->guarded->key);
		MemoryContextSwitchTo(caller);
	}
	return row_key_read(writer->reader, row, key);
}

/* A hand-written trigger uses whichever filter has the name now, with the rights of the writer. */
static const Handle *
open_named_filter(const Guard *guard, AclMode rights)
{
	const char *name = linitial(guard->hand_written->arguments);
	Oid locked_id = InvalidOid;
	Oid filter_id;

	while (OidIsValid(filter_id = hand_written_filter(guard)) && filter_id != locked_id)
		LockRelationOid(locked_id = filter_id, AccessShareLock);
	if (!OidIsValid(filter_id))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
		                errmsg("trigger \"%s\" on \"%s\" names filter \"%s\", which does not exist",
		                       guard->hand_written->name, get_rel_name(guard->table_id), name),
		                errhint("Its first argument is the filter.  Create that with bf_create, or "
		                        "drop the trigger.")));
	return handle_open(filter_id, GetUserId(), rights);
}

/* Any other guard acts for its owner.  Waiting for the lock can bring news that it is stale. */
static const Handle *
open_own_filter(Writer *writer)
{
	const Guard *guard = writer->guard;
	const Handle *handle;

	for (;;)
	{
		GuardedTable *guarded;

		handle = guard_open_filter(guard, RowExclusiveLock);
		guarded = guarded_table_get(writer->table, guard->id);
		if (likely(guarded->is_current && filter_is_complete(handle)))
			break;
		UnlockRelationOid(guard->filter_id, RowExclusiveLock);
		guard_catch_up(guard);
		guarded->is_current = true;
	}
	return handle;
}

static pg_noinline void
reopen_filter(Writer *writer, AclMode rights)
{
	uint64 epoch;

	do
	{
		epoch = handle_epoch;
		writer->handle = writer->guard->hand_written != NULL
		                     ? open_named_filter(writer->guard, rights)
		                     : open_own_filter(writer);
	} while (epoch != handle_epoch);
	writer->handle_epoch = epoch;
	writer->uses_hints = guard_uses_hints(writer->guard);
	if (writer->uses_hints)
		writer->partition_hint = hint_for_partition(writer->guard->table_id);
	writer->rights = writer->guard->hand_written != NULL ? rights : ACL_ALL_RIGHTS_RELATION;
}

static inline const Handle *
open_filter(Writer *writer, AclMode rights, RowKey *key)
{
	if (unlikely(writer->handle_epoch != handle_epoch || (rights & ~writer->rights) != 0))
	{
		reopen_filter(writer, writer->rights | rights);
		filter_value_init(&key->value, key->value.input);
	}
	return writer->handle;
}

/* Whether the guard lets a key back in within the transaction that deleted it, and only then. */
static inline bool
counts_deleted_keys(const Guard *guard)
{
	return guard_has(guard, GUARD_MOVES) && !guard_has(guard, GUARD_EXACT) &&
	       !guard_tracks_removals(guard);
}

/* Whether a duplicate that cannot be skipped is an error. */
static inline bool
enforces(const Writer *writer)
{
	return writer->mode == WRITER_CHECKS && guard_forbids_duplicates(writer->guard);
}

static inline bool
reserve(Writer *writer, RowKey *key, bool hold_on_hit)
{
	const Handle *handle = open_filter(writer, ACL_SELECT | ACL_INSERT, key);
	bool is_seen = filter_reserve(handle, &key->value, hold_on_hit);

	/* The first look-up has read the filter's shape, so this costs no round trip. */
	if (unlikely(!writer->has_looked_up) && guard_forbids_ttl(writer->guard))
		guard_require_no_ttl(writer->guard, filter_shape(handle));
	writer->has_looked_up = true;

	/* While Redis is away under on_error 'pass', an exact guard can still ask the table. */
	return is_seen || (guard_has(writer->guard, GUARD_EXACT) && filter_is_passing(handle));
}

static SearchResult
look_for_row(Writer *writer, const RowKey *key, ItemPointer self)
{
	if (guard_has(writer->guard, GUARD_EXACT))
		return search_table(writer->guard, key, self, writer->uses_hints ? writer->handle : NULL);
	return freed_keys_have(&writer->freed, key) ? SEARCH_ABSENT : SEARCH_FOUND;
}

/*
 * Whether a row other than "self" has a key that the filter has seen.  If not, the key is held.
 *
 * Look once without holding it, so that two redeliveries do not wait for each other, and a
 * transaction that has deleted the row can insert it again while we wait.
 */
static SearchResult
find_row(Writer *writer, RowKey *key, ItemPointer self)
{
	const Guard *guard = writer->guard;
	SearchResult result;

	if (!guard_has(guard, GUARD_EXACT) && !OidIsValid(guard->freed_id))
		return counts_deleted_keys(guard) && deleted_keys_have(guard, key) ? SEARCH_ABSENT
		                                                                   : SEARCH_FOUND;
	result = look_for_row(writer, key, self);
	if (result != SEARCH_ABSENT)
		return result;
	reserve(writer, key, true);
	return look_for_row(writer, key, self);
}

void
writer_add(Writer *writer, RowKey *key, CheckResult result)
{
	filter_add(open_filter(writer, ACL_INSERT, key), &key->value);
	if (writer->uses_hints)
	{
		Hint hint = hint_make(key, writer->partition_hint);
		HashInput input = hint_input(&hint);

		filter_apply(writer->handle, OPERATION_ADD, &input);
	}
	if (counts_deleted_keys(writer->guard))
		deleted_keys_take(writer->guard, key);
	else if (OidIsValid(writer->guard->freed_id) &&
	         (result != CHECK_NEW || guard_has(writer->guard, GUARD_DEDUP_TABLE)))
	{
		/* Redis can lose a key that is still listed, so a shared guard looks for new keys too. */
		freed_keys_take(&writer->freed, key, result != CHECK_NEW && !enforces(writer));
	}
}

void
writer_check_and_add(Writer *writer, RowKey *key, ItemPointer row_id)
{
	bool is_seen = false;

	if (writer->mode == WRITER_RESTORES)
		return;
	if (enforces(writer))
	{
		is_seen = reserve(writer, key, false);
		if (is_seen && find_row(writer, key, row_id) != SEARCH_ABSENT)
			duplicate_raise(writer->guard, key);
	}
	else if (OidIsValid(writer->guard->freed_id))
	{
		/* A filter that is still being filled can lack a key that is listed. */
		is_seen = reserve(writer, key, true) || (guard_has(writer->guard, GUARD_BUILDING) &&
		                                         freed_keys_have(&writer->freed, key));
	}
	writer_add(writer, key, is_seen ? CHECK_FREE : CHECK_NEW);
}

static bool
find_skipped(const Writer *leader, const RowKey *key, HASHACTION action)
{
	uint64 hash = hash_bytes_extended((const unsigned char *) key->text.bytes, key->text.length, 0);

	return hash_search(leader->skipped, &hash, action, NULL) != NULL;
}

/*
 * In WITH gone AS (DELETE FROM t) INSERT INTO t ..., the DELETE runs last.  A row would be skipped
 * for one that then goes, and the table would have neither.  So remember the keys that were
 * skipped.
 */
static void
note_skipped(Writer *writer, const RowKey *key)
{
	Writer *leader = writer->leader;
	HASHCTL control = {
		.keysize = sizeof(uint64), .entrysize = sizeof(uint64), .hcxt = leader->statement};

	if (leader->skipped == NULL)
		leader->skipped = hash_create("bloomredis skipped keys", 64, &control,
		                              HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	find_skipped(leader, key, HASH_ENTER);
}

bool
writer_needs_removals(const Writer *writer)
{
	return writer->mode != WRITER_RESTORES &&
	       (writer->guard->hand_written != NULL || guard_tracks_removals(writer->guard) ||
	        counts_deleted_keys(writer->guard) || writer->leader->skipped != NULL);
}

/* Unless the filter counts, set-up's guards need no lock on it here, and no Redis. */
void
writer_remove(Writer *writer, RowKey *key)
{
	const Guard *guard = writer->guard;

	if (unlikely(writer->leader->skipped != NULL) && find_skipped(writer->leader, key, HASH_FIND))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("a row was skipped as the duplicate of one that the same statement "
		                       "then removed from \"%s\"",
		                       get_rel_name(guard->root_id)),
		                errdetail("The parts of a statement with WITH run in no fixed order."),
		                errhint("Run the DELETE or UPDATE first, as a statement of its own.")));
	if (OidIsValid(guard->freed_id))
		autorebuild_note_freed_key(guard, freed_keys_add(&writer->freed, key));
	else if ((guard_has(guard, GUARD_COUNTING) || guard->hand_written != NULL) &&
	         filter_counts(open_filter(writer, ACL_NO_RIGHTS, key)))
		filter_remove(open_filter(writer, ACL_DELETE, key), &key->value);
	else if (counts_deleted_keys(guard))
		deleted_keys_add(guard, key);
}

static bool
has_later_trigger(Relation table, const Trigger *trigger)
{
	for (int i = 0; i < table->trigdesc->numtriggers; i++)
	{
		const Trigger *other = &table->trigdesc->triggers[i];

		if (TRIGGER_TYPE_MATCHES(other->tgtype, TRIGGER_TYPE_ROW, TRIGGER_TYPE_BEFORE,
		                         TRIGGER_TYPE_INSERT) &&
		    strcmp(other->tgname, trigger->tgname) > 0)
			return true;
	}
	return false;
}

/* Whether the row last noted has left its partition for another. */
static bool
row_has_moved(const Writer *leader)
{
	Relation table = table_open(leader->leaving_table_id, NoLock);
	TupleTableSlot *row = table_slot_create(table, NULL);
	ItemPointerData row_id = leader->leaving_row;
	bool has_moved =
		table->rd_rel->relkind == RELKIND_RELATION &&
		table_tuple_fetch_row_version(table, &row_id, SnapshotAny, row) &&
		HeapTupleHeaderIndicatesMovedPartitions(ExecFetchSlotHeapTuple(row, false, NULL)->t_data);

	ExecDropSingleTupleTableSlot(row);
	table_close(table, NoLock);
	return has_moved;
}

/*
 * A row that changes partition is deleted and then inserted, with nothing to say so.  All that an
 * UPDATE inserts is such a row.  MERGE mixes true inserts in, but finishes with one row before it
 * takes the next.  A subscription has an executor for each change.
 */
static inline bool
completes_move(Writer *writer)
{
	Writer *leader = writer->leader;
	bool is_move;

	if (writer->insertion.operation == CMD_UPDATE)
		return true;
	if (likely(!OidIsValid(leader->leaving_table_id)))
		return false;
	is_move = insertion_is_merge(&writer->insertion) ? row_has_moved(leader) : IsLogicalWorker();
	leader->leaving_table_id = InvalidOid;
	return is_move;
}

/*
 * Whether the statement would lose more than a duplicate if the row were skipped: the values that a
 * MERGE or an upsert meant to apply.  A guard that remembers deleted rows was asked to skip those.
 * But a MERGE may have moved the row out of a partition whose trigger did not fire.  The owner's
 * restore must store every row, or say that it has not.
 */
static bool
must_not_skip(const Writer *writer)
{
	bool follows = guard_follows_table(writer->guard);

	if (insertion_is_merge(&writer->insertion))
		return follows || writer->table->rd_rel->relispartition;
	return follows &&
	       (writer->insertion.on_conflict == ONCONFLICT_UPDATE || is_restoring(writer->guard));
}

static CheckResult
handle_duplicate(Writer *writer, TupleTableSlot *row, RowKey *key, bool is_moved, bool is_visible)
{
	const Guard *guard = writer->guard;
	Insertion *insertion = &writer->insertion;
	bool keeps = guard->on_duplicate == ON_DUPLICATE_KEEP;

	/* A row that row security refuses must not reveal a key, nor reach the rejects. */
	insertion_check_policies(insertion, row, is_moved);

	/*
	 * ON CONFLICT DO UPDATE will update the existing row, so let this one through.  If that row is
	 * deleted meanwhile, this one is inserted instead, and the AFTER trigger checks its key.
	 */
	if (insertion_would_update(insertion, row))
		return CHECK_OPEN;

	/* A moved row has left its old partition, so skipping it would destroy it. */
	if (is_moved && enforces(writer))
		duplicate_raise(guard, key);
	if (is_moved)
		return CHECK_OPEN;

	deleted_keys_require_complete(guard);

	/* A value that was marked to keep it out of a load is hardly that load's first row. */
	if (!keeps && !guard_has(guard, GUARD_EXACT) && insertion->target != NULL &&
	    insertion->executor->es_processed == 0)
		duplicate_refuse_marked(open_filter(writer, ACL_NO_RIGHTS, key)->table_id, key);
	if (!keeps && (guard->on_duplicate == ON_DUPLICATE_ERROR || must_not_skip(writer)) &&
	    !insertion_would_ignore(insertion, row))
	{
		/*
		 * If this transaction has looked for the key and not seen it, a unique index reports a
		 * serialization failure.  Storing the row has PostgreSQL make that check, and the AFTER
		 * trigger then raises the violation.
		 */
		if (!is_visible && IsolationIsSerializable() && enforces(writer))
			return CHECK_OPEN;
		duplicate_raise(guard, key);
	}

	/* As under ON CONFLICT DO NOTHING, a row must not give way to one that cannot be seen. */
	if (!is_visible && enforces(writer))
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
		                errmsg("could not serialize access due to concurrent update")));
	if (OidIsValid(guard->rejects_id))
		rejects_write(guard, writer->table, row);
	if (keeps)
		return CHECK_OPEN;
	if (guard_has(guard, GUARD_DEDUP_TABLE) &&
	    filter_shape(open_filter(writer, ACL_INSERT, key)).ttl_ms > 0)
		filter_apply(writer->handle, OPERATION_INSERT_IF_NEW, &key->value.input);
	if (insertion->target != NULL && insertion->executor->es_auxmodifytables != NIL &&
	    enforces(writer))
		note_skipped(writer, key);
	filter_count_skipped(open_filter(writer, ACL_INSERT, key));
	return CHECK_SKIP;
}

/*
 * The filter has seen every row of a dump.  An exact guard goes by the rows, so it can check a
 * restore that has created its index.  Any other says that it does not, since a dump never resets
 * its settings, and a pooled backend passes them on to its next client.
 */
static CheckResult
check_restored_row(Writer *writer, TupleTableSlot *row, const RowKey *key)
{
	const Guard *guard = writer->guard;

	if (writer->guarded->index != NULL && guard_forbids_duplicates(guard))
	{
		if (search_table(guard, key, NULL, NULL) == SEARCH_ABSENT)
			return CHECK_OPEN;
		if (!insertion_would_ignore(&writer->insertion, row))
			duplicate_raise(guard, key);
		return CHECK_SKIP;
	}
	restoring_by_inserts = writer->insertion.target != NULL ? guard->table_id : InvalidOid;
	if (!writer->leader->has_warned)
		ereport(WARNING,
		        (errmsg("rows inserted into \"%s\" are not checked for duplicates",
		                get_rel_name(guard->root_id)),
		         errdetail("This session has the settings of a restore, or has loaded the filter's "
		                   "storage."),
		         errhint("During a restore, that is as it should be.  Otherwise %s.",
		                 restore_in_progress() ? "run RESET ALL" : "connect again")));
	writer->leader->has_warned = true;
	return CHECK_OPEN;
}

CheckResult
writer_check(Writer *writer, const Trigger *trigger, TupleTableSlot *row, RowKey *key)
{
	SearchResult result;
	bool is_moved;

	/* Two parts of one statement can insert into one table, each with its copy of the trigger. */
	if (unlikely(writer->check != trigger))
	{
		writer->check = trigger;
		writer->insertion = insertion_find(writer->statement, trigger);
		writer->may_turn_away =
			(writer->guarded->can_conflict && writer->insertion.on_conflict != ONCONFLICT_NONE) ||
			has_later_trigger(writer->table, trigger);
	}
	is_moved = completes_move(writer);
	if (key == NULL || unlikely(writer->mode == WRITER_RECORDS))
		return CHECK_OPEN;
	if (unlikely(writer->mode == WRITER_RESTORES))
		return check_restored_row(writer, row, key);

	if (!reserve(writer, key, false))
		return CHECK_NEW;
	result = find_row(writer, key, NULL);
	if (result == SEARCH_ABSENT)
		return CHECK_FREE;
	return handle_duplicate(writer, row, key, is_moved, result == SEARCH_FOUND);
}
