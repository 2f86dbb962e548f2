/*
 * fdw.c
 *	  A filter as a foreign table: its options, INSERT, COPY FROM, TRUNCATE and bf_drop.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "catalog/namespace.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_type.h"
#include "catalog/pg_user_mapping.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "tcop/pquery.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "filter/filter.h"
#include "guard/guard.h"
#include "options/catalog.h"
#include "options/options.h"
#include "util/argument.h"
#include "util/value.h"

BF_FUNCTION_INFO_V1(bf_handler);
PG_FUNCTION_INFO_V1(bf_validator);

#define QUEUE_VALUES 64

/* A heap page is filled from its end, so the rows that a scan reads next lie before this one. */
#define PREFETCH_BYTES 512

/* Values that wait to be added together, since vector code hashes many in the time of a few. */
typedef struct ValueQueue
{
	int count;
	size_t used;
	HashInput inputs[QUEUE_VALUES];
	char bytes[QUEUE_VALUES * 256];
} ValueQueue;

typedef struct ForeignInsert
{
	const Handle *handle;
	AttrNumber column;
	bool is_text;
	bool may_queue;    /* the statement cannot look at the filter between rows */
	ValueQueue *queue; /* NULL until the load has proved long */
	int64 rows;
} ForeignInsert;

Datum
bf_validator(PG_FUNCTION_ARGS)
{
	List *options = untransformRelOptions(PG_GETARG_DATUM(0));
	FilterOptions parsed;

	switch (PG_GETARG_OID(1))
	{
		case ForeignTableRelationId:
			filter_options_parse(options, &parsed);
			break;
		case ForeignServerRelationId:
			server_options_validate(options);
			break;
		case UserMappingRelationId:
			mapping_options_validate(options);
			break;
		default:
			options_check_names(options, (const char *[]){NULL}, "this object");
	}
	PG_RETURN_VOID();
}

static void
refuse_scan(PlannerInfo *root, RelOptInfo *relation, Oid table_id)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
	                errmsg("cannot read the rows of filter \"%s\"", get_rel_name(table_id)),
	                errdetail("A Bloom filter does not keep its values."),
	                errhint("Test a value with bf_exists, see totals with bf_info, or empty it "
	                        "with TRUNCATE.")));
}

static int
allowed_commands(Relation table)
{
	return 1 << CMD_INSERT;
}

static bool
has_text_parameter(ParamListInfo parameters, const char *string)
{
	for (int i = 0; parameters != NULL && i < parameters->numParams; i++)
	{
		ParamExternData space;
		const ParamExternData *given = parameters->paramFetch != NULL
		                                   ? parameters->paramFetch(parameters, i + 1, true, &space)
		                                   : &parameters->params[i];

		if ((given->ptype == TEXTOID || given->ptype == VARCHAROID) && !given->isnull &&
		    strcmp(TextDatumGetCString(given->value), string) == 0)
			return true;
	}
	return false;
}

/*
 * Whether a constant is hex text that the planner made by casting a bytea.  Text that the user
 * supplied has a location in the query, or is the value of a parameter.
 */
static bool
is_folded_bytea(const Const *constant, ParamListInfo parameters)
{
	const char *string;

	if (constant->consttype != TEXTOID || constant->constisnull || constant->location >= 0)
		return false;
	string = TextDatumGetCString(constant->constvalue);
	return strncmp(string, "\\x", 2) == 0 && strlen(string) % 2 == 0 &&
	       string[2 + strspn(string + 2, "0123456789abcdef")] == '\0' &&
	       !has_text_parameter(parameters, string);
}

/* Whether an inserted expression is a bytea that the parser has quietly cast to its hex text. */
static bool
is_bytea_as_text(Node *node, void *parameters)
{
	if (node == NULL)
		return false;
	if (IsA(node, List) || IsA(node, TargetEntry))
		return expression_tree_walker(node, is_bytea_as_text, parameters);
	if (IsA(node, CoerceViaIO))
		return ((CoerceViaIO *) node)->coerceformat == COERCE_IMPLICIT_CAST &&
		       getBaseType(exprType((Node *) ((CoerceViaIO *) node)->arg)) == BYTEAOID;
	return IsA(node, Const) && is_folded_bytea((Const *) node, parameters);
}

static List *
plan_insert(PlannerInfo *root, ModifyTable *plan, Index target, int subplan)
{
	ParamListInfo parameters = root->glob->boundParams;
	bool refused = is_bytea_as_text((Node *) root->parse->targetList, parameters);
	ListCell *cell;

	foreach(cell, root->parse->rtable)
		refused |=
			is_bytea_as_text((Node *) lfirst_node(RangeTblEntry, cell)->values_lists, parameters);
	if (refused)
		ereport(ERROR,
		        (errcode(ERRCODE_DATATYPE_MISMATCH),
		         errmsg("cannot insert bytea into the text column of a filter"),
		         errdetail("Its hex text would be stored, which a bytea look-up misses."),
		         errhint("For a trigger's filter, insert bf_key(value).  Otherwise use bf_insert, "
		                 "or ALTER FOREIGN TABLE ... ALTER value TYPE bytea.")));

	/* Only a mutable function could look at the filter.  We cannot see into subplans. */
	return list_make1(makeInteger(root->glob->subplans == NIL &&
	                              !contain_mutable_functions((Node *) root->parse)));
}

/* The table's only column.  Dropped columns may come before it. */
static Form_pg_attribute
value_column(Relation table)
{
	TupleDesc columns = RelationGetDescr(table);
	Form_pg_attribute column = NULL;
	int count = 0;

	for (int i = 0; i < columns->natts; i++)
	{
		if (TupleDescAttr(columns, i)->attisdropped)
			continue;
		column = TupleDescAttr(columns, i);
		count++;
	}
	if (count != 1 || (column->atttypid != TEXTOID && column->atttypid != BYTEAOID))
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
		                errmsg("filter \"%s\" must have one column, of type text or bytea",
		                       RelationGetRelationName(table)),
		                errhint("Declare it as (value text).")));
	return column;
}

static void
begin_load(ModifyTableState *state, ResultRelInfo *target)
{
	Relation table = target->ri_RelationDesc;
	Form_pg_attribute column = value_column(table);
	ForeignInsert *load = palloc0(sizeof(ForeignInsert));

	if (target->ri_RootResultRelInfo != NULL)
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("cannot route rows to filter \"%s\"", RelationGetRelationName(table)),
		         errdetail("A Bloom filter does not keep its values, so they would be lost."),
		         errhint("Detach it from the partitioned table, and use a bf_track trigger.")));

	/* The executor has checked the rights. */
	load->handle =
		handle_get(RelationGetRelid(table), ExecGetResultRelCheckAsUser(target, state->ps.state));
	handle_require_not_withheld(load->handle, ACL_INSERT);
	handle_require_writable(load->handle);
	load->column = column->attnum;
	load->is_text = column->atttypid == TEXTOID;
	target->ri_FdwState = load;
}

/* PostgreSQL does not tell us of a WHERE clause, so queue only for a client's own, plain COPY. */
static void
begin_copy(ModifyTableState *state, ResultRelInfo *target)
{
	PlannedStmt *statement = ActivePortal != NULL ? PortalGetPrimaryStmt(ActivePortal) : NULL;
	CopyStmt *copy = statement != NULL ? (CopyStmt *) statement->utilityStmt : NULL;

	begin_load(state, target);
	((ForeignInsert *) target->ri_FdwState)->may_queue =
		copy != NULL && IsA(copy, CopyStmt) && copy->is_from && copy->whereClause == NULL &&
		target->ri_TrigDesc == NULL && RelationGetDescr(target->ri_RelationDesc)->constr == NULL &&
		RangeVarGetRelid(copy->relation, NoLock, true) == RelationGetRelid(target->ri_RelationDesc);
}

/* Copy a value into the queue.  Returns false if there is no room for it. */
static inline bool
value_queue_push(ValueQueue *queue, HashInput input)
{
	if (queue->count == QUEUE_VALUES || input.length > sizeof(queue->bytes) - queue->used)
		return false;
	__builtin_prefetch(input.bytes - PREFETCH_BYTES);
	__builtin_prefetch(input.bytes - PREFETCH_BYTES - CACHE_LINE_BYTES);
	input.bytes = memcpy(queue->bytes + queue->used, input.bytes, input.length);
	queue->inputs[queue->count++] = input;
	queue->used += input.length;
	return true;
}

static void
value_queue_flush(ValueQueue *queue, const Handle *handle)
{
	bool results[QUEUE_VALUES];
	int count = queue->count;

	queue->count = 0;
	queue->used = 0;
	if (count > 0)
		filter_apply_many(handle, OPERATION_ADD, queue->inputs, count, results);
}

static void
end_load(EState *estate, ResultRelInfo *target)
{
	ForeignInsert *load = target->ri_FdwState;

	if (load->queue != NULL)
		value_queue_flush(load->queue, load->handle);
}

static pg_attribute_always_inline void
load_row(ForeignInsert *load, TupleTableSlot *row, MemoryContext scratch)
{
	bool is_null;
	Datum value = slot_getattr(row, load->column, &is_null);

	if (!is_null)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		HashInput input = value_input(value, load->is_text);

		if (load->queue == NULL)
			filter_apply(load->handle, OPERATION_ADD, &input);
		else if (!value_queue_push(load->queue, input))
		{
			value_queue_flush(load->queue, load->handle);
			if (!value_queue_push(load->queue, input))
				filter_apply(load->handle, OPERATION_ADD, &input);
		}

		/* Layouts that hash in runs refuse no value, so no error will name the wrong line. */
		if (++load->rows == QUEUE_VALUES && load->may_queue &&
		    filter_layout(load->handle)->mark_many != NULL)
			load->queue = MemoryContextAllocZero(GetMemoryChunkContext(load), sizeof(ValueQueue));
		MemoryContextSwitchTo(caller);
	}
}

static TupleTableSlot *
insert_row(EState *estate, ResultRelInfo *target, TupleTableSlot *row, TupleTableSlot *plan_row)
{
	load_row(target->ri_FdwState, row, GetPerTupleMemoryContext(estate));
	return row;
}

/* Whether the executor would do nothing with the query's rows but hand them to insert_row(). */
static bool
only_passes_rows(const ModifyTableState *state, const ResultRelInfo *target)
{
	const ModifyTable *plan = castNode(ModifyTable, state->ps.plan);
	TupleDesc columns = RelationGetDescr(target->ri_RelationDesc);

	return target->ri_TrigDesc == NULL && columns->constr == NULL && plan->returningLists == NIL &&
	       plan->withCheckOptionLists == NIL &&
	       list_length(outerPlan(plan)->targetlist) == columns->natts;
}

/* Stands in for ExecModifyTable(), which copies each row: that costs more than hashing it. */
static TupleTableSlot *
insert_all_rows(PlanState *node)
{
	ModifyTableState *state = castNode(ModifyTableState, node);
	MemoryContext scratch = GetPerTupleMemoryContext(node->state);

	while (!state->mt_done)
	{
		TupleTableSlot *row;

		CHECK_FOR_INTERRUPTS();
		if (!scratch->isReset)
			MemoryContextReset(scratch);
		row = ExecProcNode(outerPlanState(node));
		state->mt_done = TupIsNull(row);
		if (state->mt_done)
			break;
		load_row(state->resultRelInfo->ri_FdwState, row, scratch);
		if (state->canSetTag)
			node->state->es_processed++;
	}
	end_load(node->state, state->resultRelInfo);
	return NULL;
}

static void
begin_insert(ModifyTableState *state, ResultRelInfo *target, List *plan, int subplan, int flags)
{
	if (flags & EXEC_FLAG_EXPLAIN_ONLY)
		return;
	guard_require_fresh_snapshot(target->ri_RelationDesc, state->ps.state);
	begin_load(state, target);
	if (!only_passes_rows(state, target))
		return;
	state->ps.ExecProcNode = insert_all_rows;
	((ForeignInsert *) target->ri_FdwState)->may_queue = intVal(linitial(plan));
}

/* PostgreSQL has by now emptied the ordinary tables that the statement lists. */
static void
truncate_tables(List *tables, DropBehavior behavior, bool restart_sequences)
{
	ListCell *cell;

	foreach(cell, tables)
	{
		Oid table_id = RelationGetRelid((Relation) lfirst(cell));

		handle_require_not_withheld(handle_get(table_id, GetUserId()), ACL_TRUNCATE);
		filter_truncate(table_id, GetUserId());
		guard_filter_truncated(table_id);
	}
}

Datum
bf_handler(PG_FUNCTION_ARGS)
{
	FdwRoutine *routine = makeNode(FdwRoutine);

	routine->GetForeignRelSize = refuse_scan;
	routine->IsForeignRelUpdatable = allowed_commands;
	routine->PlanForeignModify = plan_insert;
	routine->BeginForeignModify = begin_insert;
	routine->BeginForeignInsert = begin_copy;
	routine->EndForeignInsert = end_load;
	routine->ExecForeignInsert = insert_row;
	routine->ExecForeignTruncate = truncate_tables;
	PG_RETURN_POINTER(routine);
}

BF_FUNCTION_INFO_V1(bf_drop);

Datum
bf_drop(PG_FUNCTION_ARGS)
{
	Oid table_id = filter_argument(fcinfo, 0);

	PreventCommandIfReadOnly("bf_drop()");
	/* Check before locking, so that a role with no rights cannot block others by waiting. */
	table_require_own_filter(table_id, "drop it");
	guard_filter_dropping(table_id);
	filter_drop(table_id);
	PG_RETURN_VOID();
}
