/*
 * writer.c
 *	  What a guard does as a statement writes rows.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/partition.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "nodes/execnodes.h"
#include "parser/parsetree.h"
#include "replication/logicalworker.h"
#include "storage/lmgr.h"
#include "storage/lock.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "guard/definition.h"
#include "guard/deleted.h"
#include "guard/duplicate.h"
#include "guard/fill.h"
#include "guard/relation.h"
#include "guard/restore.h"
#include "guard/search.h"
#include "options/catalog.h"
#include "options/settings.h"
#include "owned/owned_changes.h"
#include "owned/owned_lifecycle.h"
#include "owned/storage.h"
#include "util/compat.h"

/* ----
 * What the statement that offers a row would do with it, if the guard let it go on.
 *
 * A unique index meets a row only after row security and ON CONFLICT have had
 * their say.  The guard meets it before them, so it asks them about a duplicate.
 * ----
 */

/* One statement, as it inserts into one table or partition. */
typedef struct Insertion Insertion;

struct Insertion
{
	EState *executor;
	ResultRelInfo *target;     /* NULL for COPY, which has no policies and no ON CONFLICT */
	TupleTableSlot *completed; /* NULL unless the table has stored generated columns */
	bool ignores_conflicts;    /* all of them; set once that is known */
};

/*
 * A trigger is not told its executor, and a hook would miss the statement whose
 * trigger loads this library.  But the trigger's function has the executor's
 * memory, in which the EState is the first thing to be allocated.  A new
 * executor shows how far into the context's first block that is.
 */
static EState *
executor_of(MemoryContext memory)
{
	static const char *name;
	static ptrdiff_t offset;
	EState *executor;

	if (unlikely(name == NULL))
	{
		executor = CreateExecutorState();
		offset = (char *) executor - (char *) executor->es_query_cxt;
		name = executor->es_query_cxt->name;
		FreeExecutorState(executor);
	}
	if (memory->name != name)
		return NULL;
	executor = (EState *) ((char *) memory + offset);
	if (!IsA(executor, EState) || executor->es_query_cxt != memory)
		elog(ERROR, "could not find the executor of a trigger");
	return executor;
}

/* Each target has its own copy of its table's triggers. */
static ResultRelInfo *
find_target(List *targets, const Trigger *trigger)
{
	ListCell *cell;

	foreach(cell, targets)
	{
		const TriggerDesc *triggers = ((ResultRelInfo *) lfirst(cell))->ri_TrigDesc;

		for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
		{
			if (&triggers->triggers[i] == trigger)
				return lfirst(cell);
		}
	}
	return NULL;
}

/* "statement" is the memory of the trigger's function, where the result lives too. */
static Insertion *
insertion_find(MemoryContext statement, const Trigger *trigger)
{
	Insertion *insertion = MemoryContextAllocZero(statement, sizeof(Insertion));
	EState *executor = executor_of(statement);

	if (executor == NULL || executor->es_plannedstmt == NULL)
		return insertion;
	insertion->executor = executor;
	insertion->target = find_target(executor->es_opened_result_relations, trigger);
	if (insertion->target == NULL)
		insertion->target = find_target(executor->es_tuple_routing_result_relations, trigger);
	return insertion;
}

/* The row as it would be stored, with its generated columns.  It lasts until the next call. */
static TupleTableSlot *
complete_row(Insertion *insertion, TupleTableSlot *row)
{
	Relation table = insertion->target->ri_RelationDesc;
	TupleDesc columns = RelationGetDescr(table);

	if (columns->constr == NULL || !columns->constr->has_generated_stored)
		return row;
	if (insertion->completed == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(insertion->executor->es_query_cxt);

		insertion->completed = ExecInitExtraTupleSlot(insertion->executor, columns, &TTSOpsVirtual);
		MemoryContextSwitchTo(caller);
	}
	ExecCopySlot(insertion->completed, row);
	insertion->completed->tts_tableOid = RelationGetRelid(table);
	ExecComputeStoredGenerated(insertion->target, insertion->executor, insertion->completed,
	                           CMD_INSERT);
	return insertion->completed;
}

/* Raise the error that row security has for the row, if any. */
static void
insertion_check_policies(Insertion *insertion, TupleTableSlot *row, bool is_moved)
{
	if (insertion->target != NULL && insertion->target->ri_WithCheckOptions != NIL)
		ExecWithCheckOptions(is_moved ? WCO_RLS_UPDATE_CHECK : WCO_RLS_INSERT_CHECK,
		                     insertion->target, complete_row(insertion, row), insertion->executor);
}

/* Waits, as ON CONFLICT does, for an open transaction that has written the other row. */
static bool
has_named_conflict(Insertion *insertion, TupleTableSlot *row)
{
	List *indexes = insertion->target->ri_onConflictArbiterIndexes;
	ItemPointerData other;

	return indexes != NIL &&
	       !ExecCheckIndexConstraintsCompat(insertion->target, complete_row(insertion, row),
	                                        insertion->executor, &other, indexes);
}

/* Whether ON CONFLICT DO UPDATE would update another row in place of this one. */
static bool
insertion_would_update(Insertion *insertion, TupleTableSlot *row)
{
	return insertion->target != NULL && insertion->target->ri_onConflict != NULL &&
	       has_named_conflict(insertion, row);
}

/* With writable CTEs, every part of the statement that inserts into the table must say so. */
static bool
ignores_all_conflicts(const PlannedStmt *statement, Oid table_id)
{
	List *tables = lappend_oid(get_partition_ancestors(table_id), table_id);
	bool found = false;
	ListCell *cell;

	foreach(cell, lappend(list_copy(statement->subplans), statement->planTree))
	{
		const ModifyTable *node = lfirst(cell);

		if (node == NULL || !IsA(node, ModifyTable) || node->operation == CMD_UPDATE ||
		    node->operation == CMD_DELETE ||
		    !list_member_oid(tables, rt_fetch(node->nominalRelation, statement->rtable)->relid))
			continue;
		if (node->onConflictAction != ONCONFLICT_NOTHING || node->arbiterIndexes != NIL)
			return false;
		found = true;
	}
	return found;
}

/* Whether ON CONFLICT DO NOTHING names no index, or one in which the row has a conflict. */
static bool
insertion_would_ignore(Insertion *insertion, TupleTableSlot *row)
{
	if (insertion->target == NULL || insertion->target->ri_onConflict != NULL)
		return false;
	if (insertion->target->ri_onConflictArbiterIndexes != NIL)
		return has_named_conflict(insertion, row);
	if (!insertion->ignores_conflicts)
		insertion->ignores_conflicts =
			ignores_all_conflicts(insertion->executor->es_plannedstmt,
		                          RelationGetRelid(insertion->target->ri_RelationDesc));
	return insertion->ignores_conflicts;
}

/* ----
 * Telling a row that an UPDATE moves between partitions from a new one.
 *
 * A move deletes the row, marking the old version as moved, and then inserts
 * it.  An executor finishes with one row before it takes the next, so the next
 * insert by the same executor is the other half.
 * ----
 */

typedef struct Move
{
	dlist_node link;
	MemoryContextCallback on_reset;
	MemoryContext executor;
	Oid filter_id;
	bool is_under_way;
} Move;

/* A guard's partitions, and those of them where its DELETE trigger is disabled. */
typedef struct Coverage
{
	Oid filter_id;
	List *tables;
	List *unwatched;
} Coverage;

/* One for each filter and running statement that has moved a row. */
static dlist_head moves = DLIST_STATIC_INIT(moves);

static List *coverages;
static uint64 invalidations;

static void
forget_move(void *move)
{
	dlist_delete(&((Move *) move)->link);
}

static Move *
find_move(Oid filter_id, MemoryContext executor)
{
	dlist_iter next;

	dlist_foreach(next, &moves)
	{
		Move *move = dlist_container(Move, link, next.cur);

		if (move->executor == executor && move->filter_id == filter_id)
			return move;
	}
	return NULL;
}

/* A statement is known by the memory context of its executor. */
static void
move_begin(Oid filter_id, MemoryContext executor)
{
	Move *move = find_move(filter_id, executor);

	if (move == NULL)
	{
		move = MemoryContextAlloc(executor, sizeof(Move));
		*move = (Move){.on_reset = {.func = forget_move, .arg = move},
		               .executor = executor,
		               .filter_id = filter_id};
		MemoryContextRegisterResetCallback(executor, &move->on_reset);
		dlist_push_head(&moves, &move->link);
	}
	move->is_under_way = true;
}

/* Whether the row now being inserted completes a move.  Ask once about every row. */
static bool
move_finish(Oid filter_id, MemoryContext executor)
{
	Move *move = find_move(filter_id, executor);

	if (move == NULL || !move->is_under_way)
		return false;
	move->is_under_way = false;
	return true;
}

static void
on_relation_change(Datum argument, Oid relation_id)
{
	ListCell *cell;

	invalidations++;
	foreach(cell, coverages)
	{
		Coverage *coverage = lfirst(cell);

		if (OidIsValid(relation_id) && !list_member_oid(coverage->tables, relation_id))
			continue;
		coverages = foreach_delete_current(coverages, cell);
		list_free(coverage->tables);
		list_free(coverage->unwatched);
		pfree(coverage);
	}
}

static Coverage
read_coverage(Oid filter_id)
{
	Coverage coverage = {.filter_id = filter_id};
	ListCell *cell;

	foreach(cell, unique_triggers_of_filter(filter_id))
	{
		UniqueTrigger *trigger = lfirst(cell);

		if (trigger->event != UNIQUE_AFTER_DELETE)
			continue;
		coverage.tables = lappend_oid(coverage.tables, trigger->table_id);
		if (trigger->enabled == TRIGGER_DISABLED || trigger->enabled == TRIGGER_FIRES_ON_REPLICA)
			coverage.unwatched = lappend_oid(coverage.unwatched, trigger->table_id);
	}
	return coverage;
}

/* The result lasts until the catalogs are next read. */
static List *
unwatched_partitions(Oid filter_id)
{
	static bool listening;
	uint64 invalidations_before = invalidations;
	Coverage coverage;
	ListCell *cell;

	foreach(cell, coverages)
	{
		if (((Coverage *) lfirst(cell))->filter_id == filter_id)
			return ((Coverage *) lfirst(cell))->unwatched;
	}
	if (!listening)
		CacheRegisterRelcacheCallback(on_relation_change, 0);
	listening = true;

	/* Reading the catalogs can bring news that what we have just read is out of date. */
	coverage = read_coverage(filter_id);
	if (invalidations == invalidations_before)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
		Coverage *kept = palloc(sizeof(Coverage));

		*kept = (Coverage){filter_id, list_copy(coverage.tables), list_copy(coverage.unwatched)};
		coverages = lappend(coverages, kept);
		MemoryContextSwitchTo(caller);
	}
	return coverage.unwatched;
}

/*
 * Whether this transaction writes another partition, where the guard would not see a move begin.
 */
static bool
move_may_be_hidden(const UniqueGuard *guard)
{
	ListCell *cell;

	if (guard->table_id == guard->root_id)
		return false;
	foreach(cell, unwatched_partitions(guard->filter_id))
	{
		LOCKTAG lock;

		SET_LOCKTAG_RELATION(lock, MyDatabaseId, lfirst_oid(cell));
		if (lfirst_oid(cell) != guard->table_id && LockHeldByMeCompat(&lock, RowExclusiveLock))
			return true;
	}
	return false;
}

/* ----
 * What a guard does as a statement writes rows to one table or partition.
 *
 * Before a row is inserted its key is reserved in the filter, which waits for
 * any open transaction that has it.  The key is marked once the row is stored,
 * or straight away where only an error could still stop the row.
 *
 * An exact guard searches the indexes on a hit.  It holds the key while it
 * searches, so that no other transaction can add the row unseen.
 * ----
 */

typedef struct Writer Writer;

/* What the guard does with a statement's rows. */
typedef enum Duty
{
	DUTY_CHECK,     /* stop duplicates, and record the rest */
	DUTY_REPLICATE, /* record every row, and stop none */
	DUTY_RESTORE,   /* the same, with a warning in case this is not a restore */
	DUTY_NONE       /* nothing, since a restore has yet to create the other triggers */
} Duty;

struct Writer
{
	MemoryContext statement;
	Relation table;
	GuardedTable *guarded;
	const UniqueGuard *guard;
	Duty duty;
	bool has_warned;
	bool never_skips; /* under DUTY_CHECK: a duplicate is then always an error */

	/* These are set up when first needed. */
	OwnedFilter *filter;
	KeyReader *reader;
	Insertion *insertion;
	TupleTableSlot *stored_row;
};

/* Any role can take on the settings of a restore, which must not let it past an exact guard. */
static bool
is_restoring(const UniqueGuard *guard)
{
	return (restore_in_progress() || restore_loaded_here(guard->filter_id)) &&
	       (!guard->exact || has_privs_of_role(GetUserId(), relation_owner(guard->root_id)));
}

static Duty
choose_duty(const GuardedTable *guarded)
{
	if (unlikely(is_restoring(guarded->guard)))
		return guarded->is_usable ? DUTY_RESTORE : DUTY_NONE;
	if (unlikely(!guarded->is_usable))
	{
		unique_guard_require_usable(guarded->guard);
		elog(ERROR, "the guard of table %u changed during a statement", guarded->guard->table_id);
	}
	return SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA ? DUTY_REPLICATE : DUTY_CHECK;
}

/* The writer lives in the statement's memory context, during which the table stays open. */
static Writer *
writer_create(Relation table, GuardedTable *guarded, MemoryContext statement)
{
	Writer *writer = MemoryContextAlloc(statement, sizeof(Writer));

	*writer = (Writer){.statement = statement,
	                   .table = table,
	                   .guarded = guarded,
	                   .guard = guarded->guard,
	                   .duty = choose_duty(guarded)};

	/*
	 * An exact guard goes by the rows, so it can check a restore that has created the index, or
	 * a load under the replica role.  A subscription's changes are taken as they come.
	 */
	if (unlikely(writer->duty != DUTY_CHECK) && guarded->index != NULL &&
	    writer->guard->on_duplicate != ON_DUPLICATE_KEEP && !IsLogicalWorker())
	{
		writer->duty = DUTY_CHECK;
		writer->never_skips = true;
	}
	return writer;
}

/* bf_unique refuses a ttl, but the filter's options can be altered afterwards. */
static void
refuse_expiring_filter(const UniqueGuard *guard)
{
	char *filter = relation_sql_name(guard->filter_id);

	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
	                errmsg("filter \"%s\" has a ttl, so it cannot keep table \"%s\" exactly unique",
	                       get_rel_name(guard->filter_id), get_rel_name(guard->root_id)),
	                errhint("Drop the option ttl with ALTER FOREIGN TABLE %s, if it has it, and "
	                        "then CALL bf_rebuild(%s).",
	                        filter, quote_literal_cstr(filter))));
}

/* The guard acts with its owner's rights, which guarded_table_get() has checked. */
static inline OwnedFilter *
open_filter(Writer *writer)
{
	if (likely(writer->filter != NULL))
		return writer->filter;
	LockRelationOid(writer->guard->filter_id, RowExclusiveLock);
	writer->filter = owned_open(writer->guard->filter_id);
	if (unlikely(writer->guard->exact && writer->filter->mirror.shared->shape.ttl_ms > 0))
		refuse_expiring_filter(writer->guard);
	if (unlikely(!owned_will_be_complete(writer->filter)) && writer->duty == DUTY_CHECK)
		fill_after_restore(writer->guard->filter_id);
	return writer->filter;
}

static inline bool
read_key(Writer *writer, TupleTableSlot *row, RowKey *key)
{
	if (unlikely(writer->reader == NULL))
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->statement);

		writer->reader = key_reader_create(writer->guarded->key);
		MemoryContextSwitchTo(caller);
	}
	return row_key_read(writer->reader, row, key);
}

/* The caller must clear the slot, which pins a buffer. */
static TupleTableSlot *
fetch_row(Writer *writer, ItemPointer row_id)
{
	if (unlikely(writer->stored_row == NULL))
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->statement);

		writer->stored_row = MakeTupleTableSlot(writer->guarded->columns, &TTSOpsBufferHeapTuple);
		MemoryContextSwitchTo(caller);
	}
	if (!table_tuple_fetch_row_version(writer->table, row_id, SnapshotAny, writer->stored_row))
		elog(ERROR, "could not fetch a row of \"%s\"", RelationGetRelationName(writer->table));
	return writer->stored_row;
}

static inline bool
follows_deletes(const Writer *writer)
{
	return writer->guard->moves && !writer->guard->exact && writer->duty == DUTY_CHECK;
}

static inline bool
enforces_exactly(const Writer *writer)
{
	return writer->guard->exact && writer->duty == DUTY_CHECK &&
	       writer->guard->on_duplicate != ON_DUPLICATE_KEEP;
}

static inline HashInput
mark_bytes(const RowKey *key)
{
	return (HashInput){(const char *) &key->mark, sizeof(key->mark), false};
}

static inline void
record_key(Writer *writer, const RowKey *key)
{
	owned_add(open_filter(writer), key->mark);
	if (follows_deletes(writer))
		deleted_keys_take(writer->guard->filter_id, InvalidOid, mark_bytes(key));
}

static inline bool
is_hit(Sighting sighting)
{
	return sighting == SIGHTING_ADDED || sighting == SIGHTING_COMMITTED;
}

/* Hold a key, and return whether a row other than "self" has it. */
static bool
hold_and_search(Writer *writer, const RowKey *key, ItemPointer self)
{
	return is_hit(owned_reserve(open_filter(writer), key->mark, HOLD_ALWAYS)) &&
	       search_finds_key(writer->guard, key, self);
}

/*
 * The same for a key that the filter has.  A row that is there already is found
 * without holding the key, so that two redeliveries do not wait for each other,
 * and a transaction that has deleted the row can insert it again while we wait.
 * In a restore every key is a hit and none should be found, so one search will do.
 */
static bool
hit_is_real(Writer *writer, const RowKey *key, ItemPointer self)
{
	return (!writer->never_skips && search_finds_key(writer->guard, key, self)) ||
	       hold_and_search(writer, key, self);
}

static void
warn_of_truncated_partition(Writer *writer)
{
	writer->has_warned = true;
	ereport(WARNING, (errmsg("skipping rows for \"%s\", although this transaction has truncated it",
	                         RelationGetRelationName(writer->table)),
	                  errdetail("Their keys stay seen when only a partition is emptied."),
	                  errhint("To load them again, first CALL bf_rebuild(%s).",
	                          quote_literal_cstr(relation_sql_name(writer->guard->filter_id)))));
}

/* A dump never resets its settings, so a pooled backend passes them on to its next client. */
static void
warn_of_restore(Writer *writer)
{
	writer->has_warned = true;
	ereport(WARNING,
	        (errmsg("rows inserted into \"%s\" are not checked for duplicates",
	                get_rel_name(writer->guard->root_id)),
	         errdetail("This session has the settings of a restore, or has loaded the filter's "
	                   "storage."),
	         errhint("During a restore, that is as it should be.  Otherwise %s.",
	                 restore_in_progress() ? "run RESET ALL" : "connect again")));
}

/* Returns whether to store a row whose key the filter has. */
static bool
judge_hit(Writer *writer, const Trigger *trigger, TupleTableSlot *row, const RowKey *key,
          Sighting sighting, bool is_moved)
{
	const UniqueGuard *guard = writer->guard;

	if (guard->exact
	        ? !hit_is_real(writer, key, NULL)
	        : follows_deletes(writer) && deleted_keys_have(guard->filter_id, mark_bytes(key)))
		return true;

	/* A row that row security refuses must not reveal a key, nor reach the rejects. */
	if (unlikely(writer->insertion == NULL))
		writer->insertion = insertion_find(writer->statement, trigger);
	insertion_check_policies(writer->insertion, row, is_moved);

	/* An upsert adds no row.  If it does after all, that is found when the row is confirmed. */
	if (insertion_would_update(writer->insertion, row))
		return true;

	/* A moved row has left its old partition, so skipping it would destroy it. */
	if (is_moved || move_may_be_hidden(guard))
	{
		if (enforces_exactly(writer))
			duplicate_raise(guard, writer->guarded->key, key);
		return true;
	}
	deleted_keys_require_complete(guard->filter_id);
	if ((guard->on_duplicate == ON_DUPLICATE_ERROR || writer->never_skips) &&
	    !insertion_would_ignore(writer->insertion, row))
		duplicate_raise(guard, writer->guarded->key, key);
	if (OidIsValid(guard->rejects_id))
		rejects_write(guard, writer->table, row);
	if (guard->on_duplicate == ON_DUPLICATE_KEEP)
		return true;

	if (RelationHasNewStorage(writer->table) && guard->table_id != guard->root_id &&
	    sighting == SIGHTING_COMMITTED && follows_deletes(writer) && !writer->has_warned)
		warn_of_truncated_partition(writer);
	owned_count_skipped(writer->filter);
	counters_add(writer->filter->counters, COUNTER_ROWS_SKIPPED, 1);
	filter_stats.rows_skipped++;
	return false;
}

/* Before a row is inserted.  Returns whether to go on with it. */
static bool
writer_check(Writer *writer, const Trigger *trigger, TupleTableSlot *row)
{
	GuardedTable *guarded = writer->guarded;
	bool is_moved = move_finish(writer->guard->filter_id, writer->statement);
	RowKey key;

	guarded->row_is_recorded = false;
	if (unlikely(writer->duty == DUTY_NONE) || !read_key(writer, row, &key))
		return true;
	if (likely(writer->duty == DUTY_CHECK))
	{
		Sighting sighting = owned_reserve(open_filter(writer), key.mark, HOLD_IF_NEW);

		if (is_hit(sighting) && !judge_hit(writer, trigger, row, &key, sighting, is_moved))
			return false;
	}
	else if (writer->duty == DUTY_RESTORE && !writer->has_warned &&
	         owned_exists(open_filter(writer), key.mark))
		warn_of_restore(writer);

	if (!guarded->needs_confirmation)
	{
		record_key(writer, &key);
		guarded->row_is_recorded = true;
	}
	return true;
}

/*
 * Just after a row has been written.
 *
 * Record the key of the stored row, unless the check has.  A later trigger may have changed the
 * key, and it is too late to skip the row, so an exact guard can only raise an error.
 */
static void
writer_inserted(Writer *writer, ItemPointer row_id)
{
	TupleTableSlot *row;
	RowKey key;

	if (writer->guarded->row_is_recorded || writer->duty == DUTY_NONE)
	{
		writer->guarded->row_is_recorded = false;
		return;
	}
	row = fetch_row(writer, row_id);
	if (read_key(writer, row, &key))
	{
		if (enforces_exactly(writer) && hold_and_search(writer, &key, row_id))
			duplicate_raise(writer->guard, writer->guarded->key, &key);
		record_key(writer, &key);
	}
	ExecClearTuple(row);
}

static void
writer_updated(Writer *writer, ItemPointer old_id, ItemPointer new_id)
{
	RowKey old_key;
	RowKey key;
	bool had_key;
	bool has_key;

	if (writer->duty == DUTY_NONE)
		return;

	/* Of the old key only the mark is used, which outlasts the row. */
	had_key = read_key(writer, fetch_row(writer, old_id), &old_key);
	has_key = read_key(writer, fetch_row(writer, new_id), &key);
	if (had_key && has_key && marks_equal(&old_key.mark, &key.mark))
		had_key = has_key = false;

	if (had_key && follows_deletes(writer))
		deleted_keys_add(writer->guard->filter_id, InvalidOid, mark_bytes(&old_key));
	if (has_key)
	{
		if (enforces_exactly(writer) &&
		    is_hit(owned_reserve(open_filter(writer), key.mark, HOLD_IF_NEW)) &&
		    hit_is_real(writer, &key, new_id))
			duplicate_raise(writer->guard, writer->guarded->key, &key);
		record_key(writer, &key);
	}
	ExecClearTuple(writer->stored_row);
}

static void
writer_deleted(Writer *writer, ItemPointer row_id)
{
	TupleTableSlot *row;
	RowKey key;

	if (writer->duty != DUTY_CHECK ||
	    (!follows_deletes(writer) && !writer->table->rd_rel->relispartition))
		return;
	row = fetch_row(writer, row_id);
	if (HeapTupleHeaderIndicatesMovedPartitions(ExecFetchSlotHeapTuple(row, false, NULL)->t_data))
		move_begin(writer->guard->filter_id, writer->statement);
	if (follows_deletes(writer) && read_key(writer, row, &key))
		deleted_keys_add(writer->guard->filter_id, InvalidOid, mark_bytes(&key));
	ExecClearTuple(row);
}

/* ----
 * The function of a guard's triggers, and those that their conditions call.
 *
 * The conditions are given the row's place and not its values, and refuse to be
 * called from anywhere else.  So a role cannot have a key marked, or taken for
 * deleted, except by writing a row.
 * ----
 */

PG_FUNCTION_INFO_V1(bf_unique_trigger);
PG_FUNCTION_INFO_V1(bf_unique_inserted);
PG_FUNCTION_INFO_V1(bf_unique_updated);
PG_FUNCTION_INFO_V1(bf_unique_deleted);
PG_FUNCTION_INFO_V1(bf_unique_definition);

#define PG_GETARG_ROW_ID(n) ((ItemPointer) PG_GETARG_POINTER(n))

static void refuse_call(FunctionCallInfo fcinfo) __attribute__((noreturn));

static void
refuse_call(FunctionCallInfo fcinfo)
{
	ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
	                errmsg("%s is only for the triggers that bf_unique creates",
	                       get_func_name(fcinfo->flinfo->fn_oid)),
	                errhint("To guard a table, call bf_unique.")));
}

Datum
bf_unique_trigger(PG_FUNCTION_ARGS)
{
	TriggerData *call = (TriggerData *) fcinfo->context;
	FmgrInfo *function = fcinfo->flinfo;

	if (unlikely(function->fn_extra == NULL))
	{
		GuardedTable *guarded;

		if (!CALLED_AS_TRIGGER(fcinfo))
			refuse_call(fcinfo);
		guarded = guarded_table_of_trigger(call->tg_relation, call->tg_trigger);
		if (TRIGGER_FIRED_BY_TRUNCATE(call->tg_event))
		{
			unique_guard_require_usable(guarded->guard);
			owned_truncate(guarded->guard->filter_id);
			return PointerGetDatum(NULL);
		}
		if (!TRIGGER_FIRED_BEFORE(call->tg_event) || !TRIGGER_FIRED_FOR_ROW(call->tg_event) ||
		    !TRIGGER_FIRED_BY_INSERT(call->tg_event))
			refuse_call(fcinfo);
		function->fn_extra = writer_create(call->tg_relation, guarded, function->fn_mcxt);
	}
	return PointerGetDatum(writer_check(function->fn_extra, call->tg_trigger, call->tg_trigslot)
	                           ? call->tg_trigtuple
	                           : NULL);
}

/*
 * The arguments must be a constant, and then pairs of tableoid and ctid.  Only
 * in a trigger's condition does a system column come from the inner or outer row.
 */
static bool
is_trigger_condition(const Node *call)
{
	ListCell *cell;

	if (call == NULL || !IsA(call, FuncExpr))
		return false;
	foreach(cell, ((const FuncExpr *) call)->args)
	{
		const Var *column = lfirst(cell);
		int position = foreach_current_index(cell);

		if (position == 0
		        ? !IsA(column, Const)
		        : !IsA(column, Var) || (column->varno != INNER_VAR && column->varno != OUTER_VAR) ||
		              column->varattno != (position % 2 == 1 ? TableOidAttributeNumber
		                                                     : SelfItemPointerAttributeNumber))
			return false;
	}
	return true;
}

static Writer *
condition_writer(FunctionCallInfo fcinfo)
{
	FmgrInfo *function = fcinfo->flinfo;

	if (unlikely(function->fn_extra == NULL))
	{
		Relation table;

		if (!is_trigger_condition(function->fn_expr))
			refuse_call(fcinfo);

		/* The executor has the table open, so its descriptor stays where it is. */
		table = table_open(PG_GETARG_OID(1), NoLock);
		function->fn_extra =
			writer_create(table, guarded_table_get(table, PG_GETARG_OID(0)), function->fn_mcxt);
		table_close(table, NoLock);
	}
	return function->fn_extra;
}

Datum
bf_unique_inserted(PG_FUNCTION_ARGS)
{
	writer_inserted(condition_writer(fcinfo), PG_GETARG_ROW_ID(2));
	PG_RETURN_BOOL(false);
}

Datum
bf_unique_updated(PG_FUNCTION_ARGS)
{
	/* For a foreign key's sake, a row that changes partition is also shown to the parent. */
	if (OidIsValid(PG_GETARG_OID(1)) && PG_GETARG_OID(1) == PG_GETARG_OID(3))
		writer_updated(condition_writer(fcinfo), PG_GETARG_ROW_ID(2), PG_GETARG_ROW_ID(4));
	PG_RETURN_BOOL(false);
}

Datum
bf_unique_deleted(PG_FUNCTION_ARGS)
{
	writer_deleted(condition_writer(fcinfo), PG_GETARG_ROW_ID(2));
	PG_RETURN_BOOL(false);
}

/* Never run.  A call of it only holds a guard's definition in its arguments: see definition.c. */
Datum
bf_unique_definition(PG_FUNCTION_ARGS)
{
	refuse_call(fcinfo);
}
