/*
 * deferral.c
 *	  Marking a row only once it is stored.
 *
 * ON CONFLICT or a trigger may turn a row away after WHERE bf_insert(url) has
 * let it through.  So there the call only reserves the value.  We run between
 * the ModifyTable node and its input, and add the value when the node comes for
 * its next row, if its count of rows has gone up meanwhile.
 *
 * Rows that were marked in bulk, as by bf_insert_many or before a GROUP BY,
 * cannot wait.  If one of those is turned away, the statement fails.
 */
#include "postgres.h"

#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "utils/rel.h"

#include "query/calls.h"
#include "query/query.h"

/* A value that waits for its row to be stored. */
typedef struct Reservation
{
	const Handle *handle;
	uint64 handle_epoch;
	Oid table_id;
	Oid role_id;
	Operation operation;
	FilterValue value;
	char bytes[FLEXIBLE_ARRAY_MEMBER];
} Reservation;

/* One call of a ModifyTable node: for all its rows, or with RETURNING for the next stored one. */
typedef struct Modification
{
	PlanState *node;
	ExecProcNodeMtd read_row; /* its input's own function */
	bool needs_all;
	bool has_row;
	bool is_routed;   /* a trigger has stored that row in a child table */
	bool is_in_doubt; /* a view's trigger has written something for that row */
	uint64 processed; /* the count of rows when it got that row */
	List *reservations;
} Modification;

/* The innermost that is running. */
static Modification *modification;

/* ExecModifyTable(), which PostgreSQL does not export. */
static ExecProcNodeMtd modify_rows;

/*
 * Flag a call whose rows go, one by one, to a ModifyTable with MARKER_DEFERS.  A FuncExpr has no
 * spare field, but its display format means nothing for our functions.
 */
void
defer_call(FuncExpr *call)
{
	call->funcformat = COERCE_SQL_SYNTAX;
}

bool
call_is_deferred(const Node *call)
{
	return call != NULL && IsA(call, FuncExpr) &&
	       ((const FuncExpr *) call)->funcformat == COERCE_SQL_SYNTAX;
}

static void
fulfil(Reservation *reservation)
{
	const Handle *handle = reservation->handle;

	/* One of the row's triggers may have closed the handle. */
	if (reservation->handle_epoch != handle_epoch)
	{
		handle = handle_open(reservation->table_id, reservation->role_id,
		                     operation_rights(reservation->operation));
		filter_value_init(&reservation->value, reservation->value.input);
	}
	if (reservation->operation == OPERATION_REMOVE)
		filter_remove(handle, &reservation->value);
	else
		filter_add(handle, &reservation->value);
}

/* Fulfil or drop the reservations in one filter, or with InvalidOid in all. */
static void
end_reservations(Oid table_id, bool fulfilled)
{
	ListCell *cell;

	foreach(cell, modification->reservations)
	{
		Reservation *reservation = lfirst(cell);

		if (OidIsValid(table_id) && reservation->table_id != table_id)
			continue;
		if (fulfilled)
			fulfil(reservation);
		modification->reservations = foreach_delete_current(modification->reservations, cell);
		pfree(reservation);
	}
}

/* filter_apply() for a call that is deferred. */
bool
deferred_apply(const Handle *handle, Operation operation, const HashInput *input)
{
	MemoryContext caller;
	Reservation *reservation;
	bool changes;

	/* A claim that other programs must see at once cannot wait. */
	if (modification == NULL ||
	    (operation == OPERATION_CLAIM && filter_has_outside_writers(handle)))
		return filter_apply(handle, operation, input);

	/*
	 * If the node has yet to get a row, the query has rejected the last one for its answer, as in
	 * WHERE NOT bf_insert(url).  If it has one, it is testing that row again after an update.
	 */
	end_reservations(handle->table_id, !modification->has_row);

	caller = MemoryContextSwitchTo(modification->node->state->es_query_cxt);
	reservation = palloc(offsetof(Reservation, bytes) + input->length);
	*reservation = (Reservation){handle, handle_epoch, handle->table_id, handle->role_id,
	                             .operation = operation};
	filter_value_init(&reservation->value,
	                  (HashInput){memcpy(reservation->bytes, input->bytes, input->length),
	                              input->length, input->is_text});
	modification->reservations = lappend(modification->reservations, reservation);
	MemoryContextSwitchTo(caller);

	if (operation == OPERATION_REMOVE)
		changes = filter_exists(handle, &reservation->value);
	else
		changes = !filter_reserve(handle, &reservation->value, false);
	if (changes)
		return true;
	if (operation != OPERATION_REMOVE && filter_wants_repeats(handle))
		filter_add(handle, &reservation->value);
	modification->reservations = list_delete_last(modification->reservations);
	pfree(reservation);
	return operation == OPERATION_REMOVE && filter_apply(handle, operation, input);
}

/* A foreign table that inserts in batches counts its rows later, so we take them as stored. */
static void
finish_row(void)
{
	const EState *executor = modification->node->state;
	bool turned_away = modification->has_row && !modification->is_routed &&
	                   executor->es_processed == modification->processed &&
	                   executor->es_insert_pending_result_relations == NIL;

	if (turned_away && modification->is_in_doubt)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		     errmsg("cannot tell whether to mark a row, since an INSTEAD OF trigger wrote to a "
		            "table and returned NULL"),
		     errdetail(
				 "If the row was stored and is not marked, later loads would store it again."),
		     errhint("Have the trigger RETURN NEW for a row that it stores.  If it only logs the "
		             "rows that it rejects, say WHERE NOT bf_exists(...), and call bf_insert "
		             "in RETURNING.")));
	if (turned_away && modification->needs_all)
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("a row was skipped after its value had been marked"),
		         errdetail("Its value would count as seen, and later loads would skip it."),
		         errhint("Choose the rows first, and make one call last: SELECT ... FROM "
		                 "(the query without the call OFFSET 0) AS chosen WHERE bf_insert(...).")));
	end_reservations(InvalidOid, !turned_away);
	modification->has_row = modification->is_routed = modification->is_in_doubt = false;
}

/*
 * Partitioning by inheritance has a trigger insert the row into a child, and then skip it.  What
 * the trigger of a view writes, by whatever command, may or may not be the row.
 */
void
note_routed_row(const QueryDesc *query)
{
	ModifyTableState *writer = (ModifyTableState *) query->planstate;
	bool has_written = IsA(writer, ModifyTableState) && query->estate->es_processed > 0;
	Form_pg_class target;

	if (modification == NULL || !modification->has_row)
		return;
	target = ((ModifyTableState *) modification->node)->rootResultRelInfo->ri_RelationDesc->rd_rel;
	if (target->relkind == RELKIND_VIEW)
		modification->is_in_doubt |= has_written || query->plannedstmt->hasModifyingCTE;
	else if (has_written && query->operation == CMD_INSERT)
		modification->is_routed |= typeInheritsFrom(
			writer->rootResultRelInfo->ri_RelationDesc->rd_rel->reltype, target->reltype);
}

static TupleTableSlot *
read_watched_row(PlanState *input)
{
	TupleTableSlot *row;

	finish_row();
	row = modification->read_row(input);
	modification->has_row = !TupIsNull(row);
	modification->processed = input->state->es_processed;
	return row;
}

/* A node in a WITH query does not count its rows.  We have it do so, and take them off again. */
static TupleTableSlot *
modify_watched_rows(PlanState *node)
{
	PlanState *input = outerPlanState(node);
	EState *executor = node->state;
	uint64 processed = executor->es_processed;
	Modification *outer = modification;
	Modification this = {node, input->ExecProcNodeReal,
	                     .needs_all =
	                         marker_has(executor->es_plannedstmt, node->plan, MARKER_NEEDS_ALL)};
	TupleTableSlot *result;

	modification = &this;
	((ModifyTableState *) node)->canSetTag = true;
	ExecSetExecProcNode(input, read_watched_row);
	PG_TRY();
	{
		result = modify_rows(node);
		finish_row();
	}
	PG_FINALLY();
	{
		modification = outer;
	}
	PG_END_TRY();
	ExecSetExecProcNode(input, this.read_row);
	if (!((ModifyTable *) node->plan)->canSetTag)
		executor->es_processed = processed;
	return result;
}

void
watch_modifications(QueryDesc *query)
{
	List *nodes = list_copy(query->estate->es_auxmodifytables);
	ListCell *cell;

	foreach(cell, list_append_unique_ptr(nodes, query->planstate))
	{
		PlanState *node = lfirst(cell);

		if (!IsA(node, ModifyTableState) ||
		    !marker_has(query->plannedstmt, node->plan, MARKER_DEFERS | MARKER_NEEDS_ALL))
			continue;
		modify_rows = node->ExecProcNodeReal;
		ExecSetExecProcNode(node, modify_watched_rows);
	}
}
