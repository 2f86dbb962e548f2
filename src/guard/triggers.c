/*
 * triggers.c
 *	  The triggers that set-up makes: their function, and those that their conditions call.
 *
 * The conditions are given the row's place and not its values, and refuse to be
 * called from anywhere else.  So a role cannot have a key marked, or taken for
 * deleted, except by writing a row.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "guard/load.h"
#include "guard/partitions.h"
#include "guard/relation.h"
#include "guard/writer.h"
#include "options/catalog.h"
#include "util/compat.h"

BF_FUNCTION_INFO_V1(bf_unique_trigger);
BF_FUNCTION_INFO_V1(bf_unique_inserted);
BF_FUNCTION_INFO_V1(bf_unique_updated);
BF_FUNCTION_INFO_V1(bf_unique_deleted);
BF_FUNCTION_INFO_V1(bf_freed_changed);
PG_FUNCTION_INFO_V1(bf_unique_definition);

#define PG_GETARG_ROW_ID(n) ((ItemPointer) PG_GETARG_POINTER(n))

/* All of a guard's triggers on one table share this for the length of a statement. */
typedef struct TriggerState
{
	Writer writer;
	TupleTableSlot *old_row;
	TupleTableSlot *new_row;

	/* What the check has done about the row that is now being inserted. */
	bool is_recorded;
	CheckResult result;
	CommandId checked_in;
} TriggerState;

static void refuse_call(FunctionCallInfo fcinfo) __attribute__((noreturn));

static void
refuse_call(FunctionCallInfo fcinfo)
{
	ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
	                errmsg("%s is only for the triggers that a guard's set-up creates",
	                       get_func_name(fcinfo->flinfo->fn_oid)),
	                errhint("To guard a table, call bf_unique.")));
}

static TriggerState *
get_state(Relation table, GuardedTable *guarded, MemoryContext statement)
{
	Writer *writer = writer_find(RelationGetRelid(table), guarded->guard->id);

	return writer != NULL ? (TriggerState *) writer
	                      : writer_create(sizeof(TriggerState), table, guarded, statement);
}

static void
truncate_filter(const Guard *guard)
{
	const Guard *other = hand_written_guard_of_filter(guard->filter_id);

	if (other != NULL && other->root_id != guard->root_id)
		ereport(ERROR,
		        (errcode(ERRCODE_OBJECT_IN_USE),
		         errmsg("cannot truncate \"%s\", whose filter also serves trigger \"%s\" on \"%s\"",
		                get_rel_name(guard->root_id), other->hand_written->name,
		                get_rel_name(other->root_id)),
		         errhint("Use DELETE, or set the guard up again with remember_deleted => true.")));
	if (filter_has_other_databases(guard_open_filter(guard, AccessExclusiveLock)))
		ereport(ERROR,
		        (errcode(ERRCODE_OBJECT_IN_USE),
		         errmsg("cannot truncate \"%s\", whose filter another database writes to",
		                get_rel_name(guard->root_id)),
		         errhint("Use DELETE, or set the guard up again with remember_deleted => true.")));
	filter_truncate(guard->filter_id, relation_owner(guard->filter_id));
	if (OidIsValid(guard->freed_id))
		freed_keys_truncate(guard);
	guard_mark_current(guard);

	/* TRUNCATE spares a partition that is half detached. */
	if (list_difference_oid(relation_lock_leaves(guard->root_id, AccessShareLock),
	                        find_all_inheritors(guard->root_id, NoLock, NULL)) != NIL)
		guard_suspend(guard);
}

/* A TRUNCATE of the whole table fires its trigger first, and then those of its partitions. */
static void
before_truncate(Writer *writer)
{
	const Guard *guard = writer->guard;

	if (guard->table_id == guard->root_id)
	{
		guard_require_usable(guard);
		if (!guard_has(guard, GUARD_REMEMBER_DELETED))
			truncate_filter(guard);
		writer->leader->is_truncated = true;
	}
	else if (!writer->leader->is_truncated && writer->guarded->is_usable)
	{
		LockRelationOid(guard->root_id, AccessShareLock);
		guard_remove_partitions(guard_of_table(guard->root_id, guard->filter_id),
		                        list_make1_oid(guard->table_id));
	}
}

/* Returns whether to go on with the row. */
static inline bool
before_insert(TriggerState *state, const Trigger *trigger, TupleTableSlot *row)
{
	Writer *writer = &state->writer;
	RowKey key;
	bool has_key;

	/* A restore has yet to create the guard's other triggers. */
	if (unlikely(!writer->guarded->is_usable))
		return true;
	has_key = writer_read_key(writer, row, &key);
	state->is_recorded = false;
	state->result = writer_check(writer, trigger, row, has_key ? &key : NULL);
	if (state->result == CHECK_SKIP || state->result == CHECK_OPEN)
		return state->result == CHECK_OPEN;

	/* If the AFTER trigger does not fire, the check must record the key, or nothing would. */
	if (likely(!writer->may_turn_away) ||
	    writer->guard->triggers[GUARD_AFTER_INSERT]->enabled == TRIGGER_DISABLED)
	{
		writer_add(writer, &key, state->result);
		state->is_recorded = true;
	}
	else
		state->checked_in = GetCurrentCommandId(false);
	return true;
}

Datum
bf_unique_trigger(PG_FUNCTION_ARGS)
{
	TriggerData *call = (TriggerData *) fcinfo->context;
	FmgrInfo *function = fcinfo->flinfo;

	if (unlikely(function->fn_extra == NULL))
	{
		TriggerState *state;

		if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_BEFORE(call->tg_event) ||
		    !(TRIGGER_FIRED_BY_TRUNCATE(call->tg_event) ||
		      (TRIGGER_FIRED_FOR_ROW(call->tg_event) && TRIGGER_FIRED_BY_INSERT(call->tg_event))))
			refuse_call(fcinfo);
		state = get_state(call->tg_relation,
		                  guarded_table_of_trigger(call->tg_relation, call->tg_trigger),
		                  function->fn_mcxt);
		if (TRIGGER_FIRED_BY_TRUNCATE(call->tg_event))
		{
			before_truncate(&state->writer);
			return PointerGetDatum(NULL);
		}
		function->fn_extra = state;
	}
	return PointerGetDatum(before_insert(function->fn_extra, call->tg_trigger, call->tg_trigslot)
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

static inline TriggerState *
condition_state(FunctionCallInfo fcinfo)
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
			get_state(table, guarded_table_get(table, PG_GETARG_OID(0)), function->fn_mcxt);
		table_close(table, NoLock);
	}
	return function->fn_extra;
}

/* Read a stored row into a slot.  The caller must clear that, since it pins a buffer. */
static bool
fetch_key(Writer *writer, ItemPointer row_id, TupleTableSlot **row, RowKey *key)
{
	if (unlikely(*row == NULL))
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->statement);

		*row = MakeTupleTableSlot(writer->guarded->columns, &TTSOpsBufferHeapTuple);
		MemoryContextSwitchTo(caller);
	}
	if (!table_tuple_fetch_row_version(writer->table, row_id, SnapshotAny, *row))
		elog(ERROR, "could not fetch a row of \"%s\"", RelationGetRelationName(writer->table));
	return writer_read_key(writer, *row, key);
}

/*
 * Record the key of the stored row, unless the check has.  Another guard's rejects may have run a
 * command that took the key meanwhile.  It is then checked again, but too late to skip the row.
 */
Datum
bf_unique_inserted(PG_FUNCTION_ARGS)
{
	TriggerState *state = condition_state(fcinfo);
	Writer *writer = &state->writer;
	RowKey key;

	if (unlikely(!state->is_recorded) && writer->mode != WRITER_RESTORES)
	{
		if (fetch_key(writer, PG_GETARG_ROW_ID(2), &state->new_row, &key))
		{
			if ((state->result == CHECK_NEW || state->result == CHECK_FREE) &&
			    state->checked_in == GetCurrentCommandId(false))
				writer_add(writer, &key, state->result);
			else
				writer_check_and_add(writer, &key, PG_GETARG_ROW_ID(2));
		}
		ExecClearTuple(state->new_row);
	}
	state->is_recorded = false;
	state->result = CHECK_OPEN;
	PG_RETURN_BOOL(false);
}

Datum
bf_unique_updated(PG_FUNCTION_ARGS)
{
	TriggerState *state;
	RowKey old_key;
	RowKey key;
	bool had_key;
	bool has_key;

	/* For a foreign key's sake, a row that changes partition is also shown to the parent. */
	if (!OidIsValid(PG_GETARG_OID(1)) || PG_GETARG_OID(1) != PG_GETARG_OID(3))
		PG_RETURN_BOOL(false);
	state = condition_state(fcinfo);
	if (state->writer.mode == WRITER_RESTORES)
		PG_RETURN_BOOL(false);

	had_key = fetch_key(&state->writer, PG_GETARG_ROW_ID(2), &state->old_row, &old_key);
	has_key = fetch_key(&state->writer, PG_GETARG_ROW_ID(4), &state->new_row, &key);
	if (!had_key || !has_key || !key_texts_equal(old_key.text, key.text))
	{
		if (had_key)
			writer_remove(&state->writer, &old_key);
		if (has_key)
			writer_check_and_add(&state->writer, &key, PG_GETARG_ROW_ID(4));
	}
	ExecClearTuple(state->old_row);
	ExecClearTuple(state->new_row);
	PG_RETURN_BOOL(false);
}

Datum
bf_unique_deleted(PG_FUNCTION_ARGS)
{
	TriggerState *state = condition_state(fcinfo);
	RowKey key;

	writer_note_leaving(&state->writer, PG_GETARG_ROW_ID(2));
	if (writer_needs_removals(&state->writer))
	{
		if (fetch_key(&state->writer, PG_GETARG_ROW_ID(2), &state->old_row, &key))
			writer_remove(&state->writer, &key);
		ExecClearTuple(state->old_row);
	}
	PG_RETURN_BOOL(false);
}

/* Never run.  A call of it only holds a guard's definition in its arguments: see definition.c. */
Datum
bf_unique_definition(PG_FUNCTION_ARGS)
{
	refuse_call(fcinfo);
}

/* A cleaner that empties every table, or a restore, changes the freed keys by SQL. */
Datum
bf_freed_changed(PG_FUNCTION_ARGS)
{
	TriggerData *call = (TriggerData *) fcinfo->context;
	const Guard *guard;

	if (!CALLED_AS_TRIGGER(fcinfo) || TRIGGER_FIRED_FOR_ROW(call->tg_event))
		refuse_call(fcinfo);
	guard = guard_of_freed_keys(RelationGetRelid(call->tg_relation));
	if (guard == NULL || (!TRIGGER_FIRED_BY_INSERT(call->tg_event) &&
	                      RelationGetNumberOfBlocks(call->tg_relation) == 0))
		return PointerGetDatum(NULL);
	if (!object_ownercheck_relation(guard->freed_id, GetUserId()))
		ereport(ERROR,
		        (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		         errmsg("must be owner of table %s", get_rel_name(guard->freed_id)),
		         errdetail("It holds the freed keys of \"%s\".", get_rel_name(guard->root_id)),
		         errhint("Leave it out.  It is emptied with that table.")));
	if (TRIGGER_FIRED_BY_INSERT(call->tg_event))
		guard_suspend(guard);
	else
		guard_note_emptied_list(guard);
	return PointerGetDatum(NULL);
}
