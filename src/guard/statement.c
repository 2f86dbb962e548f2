/*
 * statement.c
 *	  What the statement that offers a row would do with it, if the guard let it go on.
 *
 * A unique index meets a row only after row security and ON CONFLICT have had
 * their say.  The guard meets it before them, so it asks them about a duplicate.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "utils/rel.h"

#include "guard/statement.h"
#include "util/compat.h"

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

/* The plan node that writes the target.  Under WITH, each has its own entry in the range table. */
static const ModifyTable *
find_node(const PlannedStmt *statement, const ResultRelInfo *target)
{
	Index entry = target->ri_RootResultRelInfo != NULL
	                  ? target->ri_RootResultRelInfo->ri_RangeTableIndex
	                  : target->ri_RangeTableIndex;
	ListCell *cell;

	foreach(cell, lcons(statement->planTree, list_copy(statement->subplans)))
	{
		const ModifyTable *node = lfirst(cell);

		if (node != NULL && IsA(node, ModifyTable) &&
		    (node->rootRelation == entry || list_member_int(node->resultRelations, (int) entry)))
			return node;
	}
	elog(ERROR, "could not find the plan that writes \"%s\"",
	     RelationGetRelationName(target->ri_RelationDesc));
}

Insertion
insertion_find(MemoryContext memory, const Trigger *trigger)
{
	EState *executor = executor_of(memory);
	Insertion insertion = {.operation = CMD_INSERT, .executor = executor};
	const ModifyTable *node;

	if (executor == NULL || executor->es_plannedstmt == NULL)
		return insertion;
	insertion.target = find_target(executor->es_opened_result_relations, trigger);
	if (insertion.target == NULL)
		insertion.target = find_target(executor->es_tuple_routing_result_relations, trigger);
	if (insertion.target == NULL)
		return insertion;
	node = find_node(executor->es_plannedstmt, insertion.target);
	insertion.operation = node->operation;
	insertion.on_conflict = node->onConflictAction;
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

void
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

bool
insertion_would_update(Insertion *insertion, TupleTableSlot *row)
{
	return insertion->on_conflict == ONCONFLICT_UPDATE && has_named_conflict(insertion, row);
}

bool
insertion_would_ignore(Insertion *insertion, TupleTableSlot *row)
{
	return insertion->on_conflict == ONCONFLICT_NOTHING &&
	       (insertion->target->ri_onConflictArbiterIndexes == NIL ||
	        has_named_conflict(insertion, row));
}
