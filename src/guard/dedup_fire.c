/*
 * dedup_fire.c
 *	  What the row triggers of a shared filter do with a row.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/namespace.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "pgstat.h"
#include "replication/logicalworker.h"
#include "storage/bufmgr.h"
#include "storage/lock.h"
#include "storage/sinval.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "filter/filter.h"
#include "guard/dedup_fire.h"
#include "guard/deleted.h"
#include "guard/relation.h"
#include "guard/restore.h"
#include "options/catalog.h"
#include "options/options.h"
#include "options/settings.h"
#include "shared/lifecycle.h"
#include "shared/store_call.h"
#include "util/compat.h"
#include "util/value.h"

/* ----
 * The partitions that a row can leave without firing a trigger.
 *
 * Finding them takes a catalog look-up for every partition, so the answer is
 * kept until one of the partitions changes.
 * ----
 */

/* A partitioned table and all below it, as one trigger function sees them. */
typedef struct PartitionTree
{
	Oid root_id;
	Oid function_id;
	int replication_role;
	List *members;
	List *unwatched;
} PartitionTree;

enum
{
	HAZARD_MAY_NOT_FIRE = 1 << 0,
	HAZARD_CONDITION = 1 << 1,      /* a WHEN that depends only on the row */
	HAZARD_ROW_MAY_CHANGE = 1 << 2, /* in another BEFORE trigger */
};

static List *trees;
static uint64 relation_changes;

static void
on_relation_change(Datum argument, Oid relation_id)
{
	ListCell *cell;

	relation_changes++;
	foreach(cell, trees)
	{
		PartitionTree *tree = lfirst(cell);

		if (OidIsValid(relation_id) && !list_member_oid(tree->members, relation_id))
			continue;
		trees = foreach_delete_current(trees, cell);
		list_free(tree->members);
		list_free(tree->unwatched);
		pfree(tree);
	}
}

static bool
is_volatile(Datum condition)
{
	return contain_volatile_functions(stringToNode(TextDatumGetCString(condition)));
}

/* Logical replication moves a row without firing any UPDATE trigger. */
static bool
can_see_rows_leave(Form_pg_trigger trigger)
{
	return trigger_is_enabled(trigger->tgenabled) &&
	       (SessionReplicationRole != SESSION_REPLICATION_ROLE_REPLICA ||
	        TRIGGER_FOR_DELETE(trigger->tgtype));
}

static int
find_hazards(Relation catalog, Oid table_id, Oid function_id)
{
	int hazards = 0;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
	            ObjectIdGetDatum(table_id));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1, &key);
	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(row);
		bool unconditional;
		Datum condition =
			heap_getattr(row, Anum_pg_trigger_tgqual, RelationGetDescr(catalog), &unconditional);

		if (trigger->tgfoid != function_id)
		{
			if (TRIGGER_FOR_ROW(trigger->tgtype) && TRIGGER_FOR_BEFORE(trigger->tgtype))
				hazards |= HAZARD_ROW_MAY_CHANGE;
		}
		else if (!can_see_rows_leave(trigger))
			hazards |= HAZARD_MAY_NOT_FIRE;
		else if (!unconditional)
			hazards |= is_volatile(condition) ? HAZARD_MAY_NOT_FIRE : HAZARD_CONDITION;
	}
	systable_endscan(scan);
	return hazards;
}

static PartitionTree
read_tree(Oid root_id, Oid function_id)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	PartitionTree tree = {root_id, function_id, SessionReplicationRole,
	                      find_all_inheritors(root_id, NoLock, NULL), NIL};
	int all_hazards = 0;
	ListCell *cell;

	foreach(cell, tree.members)
	{
		int hazards = find_hazards(catalog, lfirst_oid(cell), function_id);

		if (hazards & HAZARD_MAY_NOT_FIRE)
			tree.unwatched = lappend_oid(tree.unwatched, lfirst_oid(cell));
		all_hazards |= hazards;
	}
	table_close(catalog, AccessShareLock);

	/* The WHEN may then be false before a move and true after it. */
	if ((all_hazards & HAZARD_CONDITION) && (all_hazards & HAZARD_ROW_MAY_CHANGE))
		tree.unwatched = tree.members;
	return tree;
}

/* A kept tree's lists last only until the catalogs are next read. */
static PartitionTree
find_tree(Oid root_id, Oid function_id)
{
	static bool listening;
	uint64 changes_before = relation_changes;
	ListCell *cell;
	PartitionTree tree;

	foreach(cell, trees)
	{
		tree = *(PartitionTree *) lfirst(cell);
		if (tree.root_id == root_id && tree.function_id == function_id &&
		    tree.replication_role == SessionReplicationRole)
			return tree;
	}
	if (!listening)
		CacheRegisterRelcacheCallback(on_relation_change, 0);
	listening = true;

	/* Reading the catalogs can bring news that what we have just read is out of date. */
	tree = read_tree(root_id, function_id);
	if (relation_changes == changes_before)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
		PartitionTree *kept = palloc(sizeof(PartitionTree));

		*kept = (PartitionTree){root_id, function_id, SessionReplicationRole,
		                        list_copy(tree.members), list_copy(tree.unwatched)};
		trees = lappend(trees, kept);
		MemoryContextSwitchTo(caller);
	}
	return tree;
}

List *
unwatched_partitions(Oid root_id, Oid function_id)
{
	return list_copy(find_tree(root_id, function_id).unwatched);
}

/* ----
 * Telling a row that an UPDATE moves between partitions from a new one.
 *
 * A move fires BEFORE UPDATE and BEFORE DELETE on the old partition, deletes
 * the row, and fires BEFORE INSERT on the new one, with nothing to say that it
 * is a move.  MERGE mixes true INSERTs in.  But the deleted version is marked
 * as moved, and one executor finishes with a row before it takes the next.
 *
 * Logical replication fires only the DELETE and the INSERT, but has an executor
 * for each change, so the two can only be halves of one UPDATE.
 *
 * Where the trigger does not fire on the old partition there is no event at all.
 * The only trace is this transaction's count of rows deleted there, and each of
 * those rows lets a statement keep one row that it would have skipped.
 * ----
 */

typedef struct Movement Movement;

/* An unwatched partition that this transaction may have moved rows out of. */
typedef struct UnwatchedSource
{
	Oid table_id;
	int64 rows_explained; /* by this statement's INSERTs */
} UnwatchedSource;

struct Movement
{
	dlist_node link;
	MemoryContextCallback on_reset;
	MemoryContext executor;
	Oid root_trigger_id;

	/* The old version of the row last updated. */
	Oid table_id;
	ItemPointerData row;

	bool replicated_delete;

	UnwatchedSource *sources; /* NULL until they are needed */
	int source_count;
};

static dlist_head movements = DLIST_STATIC_INIT(movements);

static void
forget_movement(void *movement)
{
	dlist_delete(&((Movement *) movement)->link);
}

/* The record that a trigger's clones share within the executor that owns the context. */
static Movement *
movement_get(Oid root_trigger_id, MemoryContext executor)
{
	Movement *movement;
	dlist_iter next;

	dlist_foreach(next, &movements)
	{
		movement = dlist_container(Movement, link, next.cur);
		if (movement->executor == executor && movement->root_trigger_id == root_trigger_id)
			return movement;
	}
	movement = MemoryContextAlloc(executor, sizeof(Movement));
	*movement = (Movement){.on_reset = {.func = forget_movement, .arg = movement},
	                       .executor = executor,
	                       .root_trigger_id = root_trigger_id};
	MemoryContextRegisterResetCallback(executor, &movement->on_reset);
	dlist_push_head(&movements, &movement->link);
	return movement;
}

static void
movement_note_update(Movement *movement, Relation table, HeapTuple old_row)
{
	/* No row moves out of a foreign table. */
	movement->table_id =
		table->rd_rel->relkind == RELKIND_RELATION ? RelationGetRelid(table) : InvalidOid;
	movement->row = old_row->t_self;
}

/* Whether the DELETE or INSERT now firing is half of the UPDATE last noted. */
static bool
movement_explains_delete(Movement *movement, Relation table, HeapTuple row)
{
	movement->replicated_delete = IsLogicalWorker();
	return movement->table_id == RelationGetRelid(table) &&
	       ItemPointerEquals(&movement->row, &row->t_self);
}

static bool
movement_explains_insert(Movement *movement)
{
	Relation table;
	TupleTableSlot *slot;
	bool moved;

	if (!OidIsValid(movement->table_id))
		return false;
	table = table_open(movement->table_id, NoLock);
	slot = table_slot_create(table, NULL);
	moved =
		table_tuple_fetch_row_version(table, &movement->row, SnapshotAny, slot) &&
		HeapTupleHeaderIndicatesMovedPartitions(ExecFetchSlotHeapTuple(slot, false, NULL)->t_data);
	ExecDropSingleTupleTableSlot(slot);
	table_close(table, NoLock);
	movement->table_id = InvalidOid;
	return moved;
}

/* An UPDATE locks all its partitions before it begins. */
static void
find_sources(Movement *movement, List *unwatched)
{
	ListCell *cell;

	movement->sources =
		MemoryContextAlloc(movement->executor, list_length(unwatched) * sizeof(UnwatchedSource));
	foreach(cell, unwatched)
	{
		Oid table_id = lfirst_oid(cell);
		LOCKTAG lock;

		SET_LOCKTAG_RELATION(lock, MyDatabaseId, table_id);
		if (LockHeldByMeCompat(&lock, RowExclusiveLock) &&
		    get_rel_relkind(table_id) == RELKIND_RELATION)
			movement->sources[movement->source_count++] = (UnwatchedSource){table_id, 0};
	}
}

static int64
rows_deleted(Oid table_id)
{
	Relation table = table_open(table_id, NoLock);
	PgStat_TableXactStatus *level = table->pgstat_info != NULL ? table->pgstat_info->trans : NULL;
	int64 deleted = 0;

	for (; level != NULL; level = level->upper)
		deleted += level->tuples_deleted;
	table_close(table, NoLock);
	return deleted;
}

/*
 * Whether the INSERT may be half of a move whose UPDATE fired no trigger.  Ask
 * only about a row that would otherwise be skipped.
 */
static bool
movement_unseen_delete_explains_insert(Movement *movement, Relation partition,
                                       const Trigger *trigger, Oid root_id)
{
	if (movement->replicated_delete)
	{
		movement->replicated_delete = false;
		return true;
	}
	if (movement->sources == NULL)
		find_sources(movement, unwatched_partitions(root_id, trigger->tgfoid));
	for (int i = 0; i < movement->source_count; i++)
	{
		UnwatchedSource *source = &movement->sources[i];

		if (source->table_id == RelationGetRelid(partition))
			continue;
		if (!pgstat_track_counts)
			ereport(ERROR,
			        (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			         errmsg("trigger \"%s\" on \"%s\" cannot tell new rows from those moved out "
			                "of \"%s\"",
			                trigger->tgname, RelationGetRelationName(partition),
			                get_rel_name(source->table_id)),
			         errhint("Turn track_counts on, or have the trigger fire for every row of "
			                 "that partition.")));
		if (rows_deleted(source->table_id) > source->rows_explained)
		{
			source->rows_explained++;
			return true;
		}
	}
	return false;
}

/* ----
 * From a trigger's declaration to its filter and columns.
 *
 * CREATE TRIGGER asks a trigger function nothing, so mistakes in the
 * declaration come to light here, at the first row.
 * ----
 */

typedef enum TriggerKind
{
	TRIGGER_TRACK,
	TRIGGER_DEDUP,
	TRIGGER_DEDUP_VERIFIED
} TriggerKind;

/* One of the SQL functions that a row trigger can call. */
typedef struct TriggerFunction
{
	const char *name;
	TriggerKind kind;
	bool is_guard; /* see guard.h */
} TriggerFunction;

/* What one trigger on one table or partition keeps for the length of a statement. */
typedef struct TriggerState
{
	TriggerFunction function;
	const Trigger *trigger;
	Relation table;

	/* Where the trigger was created, if this is its clone on a partition.  Otherwise its own. */
	Oid root_id;
	Oid root_trigger_id;

	int column_count;
	AttrNumber *columns;
	KeyPart *parts;
	Datum *values; /* of the row last read */

	const Handle *handle;
	uint64 handle_epoch;
	AclMode rights; /* that the handle was opened for */

	int pending_events;     /* TRIGGER_TYPE_ bits: those recorded only once the row is stored */
	PendingChange *pending; /* NULL if there are none */

	Movement *movement; /* NULL unless this is a BEFORE trigger on a partition */
	bool may_count;     /* false if the filter is known not to count, and so ignores DELETE */
	bool has_skipped;
	SPIPlanPtr verification;
} TriggerState;

static void trigger_refuse(const TriggerState *state, int code, const char *problem,
                           const char *hint) __attribute__((noreturn));

static void
trigger_refuse(const TriggerState *state, int code, const char *problem, const char *hint)
{
	ereport(ERROR, (errcode(code),
	                errmsg("trigger \"%s\" on \"%s\" %s", state->trigger->tgname,
	                       RelationGetRelationName(state->table), problem),
	                errhint("%s", hint)));
}

static void
check_declaration(const TriggerState *state)
{
	int16 type = state->trigger->tgtype;
	bool tracks = state->function.kind == TRIGGER_TRACK;
	const char *problem = NULL;

	if (!TRIGGER_FOR_ROW(type))
		problem = "must fire for each row";
	else if (TRIGGER_FOR_INSTEAD(type))
		problem = "cannot be an INSTEAD OF trigger";
	else if (!tracks && !TRIGGER_FOR_BEFORE(type))
		problem = "fires too late to skip a row";
	else if (state->trigger->tgnargs < 2)
		problem = "needs a filter and at least one column as arguments";
	else if (state->function.is_guard &&
	         parse_filter_name(state->trigger->tgargs[0])->schemaname == NULL)
		problem = "must name its filter with the schema";
	if (problem != NULL)
		trigger_refuse(state, ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED, problem,
		               psprintf("Declare it %s INSERT OR UPDATE ON a table FOR EACH ROW "
		                        "EXECUTE FUNCTION %s('schema.filter', 'column', ...).",
		                        tracks ? "AFTER" : "BEFORE", state->function.name));
}

/* To tell a moved row from a new one, the trigger must see every UPDATE of every partition. */
static void
check_partition(const TriggerState *state)
{
	const char *problem = NULL;

	if (get_rel_relispartition(state->root_id))
		problem = "would destroy rows that an UPDATE moves here from another partition";
	else if (!TRIGGER_FOR_UPDATE(state->trigger->tgtype) || state->trigger->tgnattr > 0)
		problem = "must fire on every UPDATE too, or would destroy rows that change partition";
	if (problem != NULL)
		trigger_refuse(state, ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED, problem,
		               "Declare it BEFORE INSERT OR UPDATE OR DELETE, with no column list, "
		               "on the topmost partitioned table.");
}

static void
find_column(TriggerState *state, int position, MemoryContext context)
{
	const char *name = state->trigger->tgargs[position + 1];
	int number = SPI_fnumber(RelationGetDescr(state->table), name);
	Form_pg_attribute column;

	if (number <= 0)
		trigger_refuse(state, ERRCODE_UNDEFINED_COLUMN,
		               psprintf("names column \"%s\", which does not exist", name),
		               "Give each column as an argument of its own, spelled as in the table.  "
		               "CREATE OR REPLACE TRIGGER can name another.");
	column = TupleDescAttr(RelationGetDescr(state->table), number - 1);
	if (column->attgenerated && (TRIGGER_FOR_BEFORE(state->trigger->tgtype) ||
	                             column->attgenerated != ATTRIBUTE_GENERATED_STORED))
		trigger_refuse(
			state, ERRCODE_FEATURE_NOT_SUPPORTED,
			psprintf("cannot read generated column \"%s\"", name),
			"It has no value when the trigger fires.  Name the columns that it is made from.");
	state->columns[position] = (AttrNumber) number;
	key_part_init(&state->parts[position], column->atttypid, context);
}

static int
find_pending_events(const TriggerState *state)
{
	int events = 0;

	if (pending_is_useful(state->table, state->trigger, TRIGGER_TYPE_INSERT))
		events |= TRIGGER_TYPE_INSERT;

	/* An UPDATE that moves its row is completed by the DELETE that it fires. */
	if ((state->movement == NULL || TRIGGER_FOR_DELETE(state->trigger->tgtype)) &&
	    pending_is_useful(state->table, state->trigger, TRIGGER_TYPE_UPDATE))
		events |= TRIGGER_TYPE_UPDATE;
	return events;
}

/*
 * Whether the guard's filter may be a counting one, judged from the catalogs.
 * Every guard sees a partition's DELETEs.  Unless the filter counts, they should
 * need no right on its schema, no lock on it and no Redis, so we do not open it.
 */
static bool
guard_may_count(const Trigger *guard)
{
	RangeVar *name = parse_filter_name(guard->tgargs[0]);
	Oid filter_id = get_relname_relid(name->relname, get_namespace_oid(name->schemaname, true));
	HeapTuple row = SearchSysCacheCopy1(FOREIGNTABLEREL, filter_id);
	Datum options;
	bool is_null;

	/* It may just have been renamed. */
	if (!HeapTupleIsValid(row))
		return true;
	options = SysCacheGetAttr(FOREIGNTABLEREL, row, Anum_pg_foreign_table_ftoptions, &is_null);
	return is_null || option_bool(untransformRelOptions(options), "counting", false);
}

/* Check how the trigger was declared.  The result lasts as long as the call's fn_extra. */
static TriggerState *
trigger_state_create(FunctionCallInfo fcinfo, TriggerFunction function)
{
	TriggerData *call = (TriggerData *) fcinfo->context;
	MemoryContext context = fcinfo->flinfo->fn_mcxt;
	TriggerState *state;

	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
		                errmsg("%s can only be called as a trigger", function.name),
		                errhint("Use CREATE TRIGGER, or bf_dedup_table.")));
	state = MemoryContextAlloc(context, sizeof(TriggerState));
	*state = (TriggerState){.function = function,
	                        .trigger = call->tg_trigger,
	                        .table = call->tg_relation,
	                        .root_id = RelationGetRelid(call->tg_relation),
	                        .root_trigger_id = call->tg_trigger->tgoid,
	                        .column_count = call->tg_trigger->tgnargs - 1};
	check_declaration(state);

	if (state->table->rd_rel->relispartition)
	{
		TriggerRow root = trigger_row_root(state->trigger->tgoid);

		state->root_id = root.table_id;
		state->root_trigger_id = root.id;
		if (function.kind != TRIGGER_TRACK)
			check_partition(state);
		if (TRIGGER_FOR_BEFORE(state->trigger->tgtype))
			state->movement = movement_get(root.id, context);
	}

	state->may_count =
		!function.is_guard || state->movement == NULL || guard_may_count(state->trigger);

	state->columns = MemoryContextAlloc(context, state->column_count * sizeof(AttrNumber));
	state->parts = MemoryContextAlloc(context, state->column_count * sizeof(KeyPart));
	state->values = MemoryContextAlloc(context, state->column_count * sizeof(Datum));
	for (int i = 0; i < state->column_count; i++)
		find_column(state, i, context);

	state->pending_events = find_pending_events(state);
	if (state->pending_events != 0)
		state->pending =
			pending_create(RelationGetRelid(state->table), state->trigger->tgoid, context);
	return state;
}

/* A filter beside the table comes first, so that a session's search_path cannot swap it. */
static Oid
lock_named_filter(const TriggerState *state, const char *argument)
{
	RangeVar *name = parse_filter_name(argument);

	if (name->schemaname == NULL)
	{
		Oid schema_id = get_rel_namespace(state->root_id);

		if (OidIsValid(get_relname_relid(name->relname, schema_id)))
			name->schemaname = get_namespace_name(schema_id);
	}
	return RangeVarGetRelid(name, AccessShareLock, true);
}

/* A rename rewrites a guard's arguments without waiting, so the statement's copy can be stale. */
static const char *
present_filter_name(const TriggerState *state)
{
	const TriggerDesc *triggers = state->table->trigdesc;

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		if (triggers->triggers[i].tgoid == state->trigger->tgoid)
			return pstrdup(triggers->triggers[i].tgargs[0]);
	}
	return state->trigger->tgargs[0];
}

static Oid
find_filter(const TriggerState *state)
{
	const char *name;
	uint64 invalidations;
	Oid filter_id;

	do
	{
		invalidations = SharedInvalidMessageCounter;
		name = present_filter_name(state);
		filter_id = lock_named_filter(state, name);
	} while (invalidations != SharedInvalidMessageCounter);

	/* A rename is visible in the catalogs a moment before its invalidations arrive. */
	if (!OidIsValid(filter_id) && state->function.is_guard)
	{
		InvalidateCatalogSnapshot();
		name = linitial(trigger_row_get(state->trigger->tgoid).arguments);
		filter_id = lock_named_filter(state, name);
	}
	if (!OidIsValid(filter_id))
		trigger_refuse(
			state, ERRCODE_UNDEFINED_TABLE,
			psprintf("names filter \"%s\", which does not exist", name),
			"Its first argument is the filter.  Create that with bf_create, or drop the trigger.");
	return filter_id;
}

/* Find the filter, and set the handle. */
static void
trigger_state_open_filter(TriggerState *state, AclMode rights)
{
	uint64 epoch = handle_epoch;

	if (state->handle_epoch == epoch && state->handle->role_id == GetUserId())
		rights |= state->rights;
	state->handle = handle_open(find_filter(state), GetUserId(), rights);
	state->handle_epoch = epoch;
	state->rights = rights;
}

/* ----
 * Asking the table itself whether the filter's "seen" is true.
 * ----
 */

Oid
verify_equality_operator(Form_pg_attribute column)
{
	Oid type = getBaseType(column->atttypid);
	Oid equality = lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr;

	if (!OidIsValid(equality))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_FUNCTION),
		                errmsg("cannot verify column %s: type %s has no equality operator",
		                       quote_identifier(NameStr(column->attname)), format_type_be(type)),
		                errhint("Give the column another type, or do without verifying.")));
	return equality;
}

/* Every name is qualified, so the search_path has no say.  Fills in the parameters' types. */
static char *
build_query(const TriggerState *state, Oid *types)
{
	StringInfoData query;

	initStringInfo(&query);
	appendStringInfo(&query, "SELECT FROM %s", relation_sql_name(state->root_id));
	for (int i = 0; i < state->column_count; i++)
	{
		Form_pg_attribute column =
			TupleDescAttr(RelationGetDescr(state->table), state->columns[i] - 1);
		const char *name = quote_identifier(NameStr(column->attname));
		Oid type = getBaseType(column->atttypid);
		char *type_name =
			format_type_extended(type, -1, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
		Oid equality = verify_equality_operator(column);

		appendStringInfoString(&query, i == 0 ? " WHERE " : " AND ");

		/* A domain over an enum does not pass for anyenum until it is cast to the enum. */
		generate_operator_clause(&query, psprintf("%s::%s", name, type_name), type, equality,
		                         psprintf("$%d", i + 1), type);

		/* A kept plan is found by its text, and must not outlive a change of type. */
		appendStringInfo(&query, " /* %u */", type);
		types[i] = type;
	}
	appendStringInfoString(&query, " LIMIT 1");
	return query.data;
}

static SPIPlanPtr
find_plan(const TriggerState *state)
{
	Oid *types = palloc(state->column_count * sizeof(Oid));
	char *query = build_query(state, types);

	return kept_plan(query, state->column_count, types);
}

/* Whether the table has a row with the values last read. */
static bool
verify_table_has_key(TriggerState *state)
{
	bool found;

	SPI_connect();
	if (state->verification == NULL)
		state->verification = find_plan(state);

	/* Not as read-only, which would miss the rows that this statement has inserted. */
	if (SPI_execute_plan(state->verification, state->values, NULL, false, 1) != SPI_OK_SELECT)
		elog(ERROR, "could not verify a row of \"%s\"", RelationGetRelationName(state->table));
	found = SPI_processed > 0;
	SPI_finish();
	return found;
}

/* ----
 * What the row triggers do with a row.
 *
 * Only an INSERT is ever skipped.  A counting filter holds one count for each
 * row of the table, and so follows UPDATE and DELETE.  Any other filter only
 * gains keys.
 * ----
 */

#define NO_KEY ((HashInput){0})

static inline const Handle *
open_filter(TriggerState *state, AclMode rights)
{
	if (unlikely(state->handle_epoch != handle_epoch || state->handle->role_id != GetUserId() ||
	             (rights & ~state->rights) != 0))
		trigger_state_open_filter(state, rights);
	return state->handle;
}

/* Returns NO_KEY if a column is NULL. */
static inline HashInput
read_key(TriggerState *state, HeapTuple row)
{
	KeyText key;

	for (int i = 0; i < state->column_count; i++)
	{
		bool is_null;

		state->values[i] =
			heap_getattr(row, state->columns[i], RelationGetDescr(state->table), &is_null);
		if (is_null)
			return NO_KEY;
	}
	key = key_text(state->parts, state->values, state->column_count);
	return text_as_utf8(key.bytes, key.length);
}

static inline bool
apply_to_filter(TriggerState *state, Operation operation, HashInput key)
{
	return filter_apply(open_filter(state, operation_rights(operation)), operation,
	                    key.bytes != NULL ? &key : NULL);
}

static bool
filter_is_counting(TriggerState *state)
{
	return filter_counts(open_filter(state, ACL_NO_RIGHTS));
}

/* Record the key of a row that is let through: now, or once the row is stored. */
static void
record_insert(TriggerState *state, HashInput key)
{
	if (state->pending_events & TRIGGER_TYPE_INSERT)
		pending_set(state->pending, open_filter(state, ACL_INSERT), NO_KEY, key);
	else
		apply_to_filter(state, OPERATION_ADD, key);
}

/* Whether the filter has not seen the key, which is then recorded. */
static inline bool
record_if_new(TriggerState *state, HashInput key)
{
	const Handle *handle = open_filter(state, operation_rights(OPERATION_INSERT_IF_NEW));
	bool verifies_in_outage =
		state->function.kind == TRIGGER_DEDUP_VERIFIED && handle->options.pass;

	if (!(state->pending_events & TRIGGER_TYPE_INSERT) && !verifies_in_outage)
		return filter_apply(handle, OPERATION_INSERT_IF_NEW, &key);

	/* Other writers of the key must wait from now on, though the row may yet be turned away. */
	if (handle->options.owned)
	{
		if (!filter_apply(handle, OPERATION_RESERVE, &key))
			return false;
		record_insert(state, key);
		return true;
	}

	/* A repeat can restart a ttl. */
	if (filter_apply(handle, OPERATION_EXISTS, &key))
		return handle->options.sized.ttl_ms > 0 &&
		       filter_apply(handle, OPERATION_INSERT_IF_NEW, &key);

	if (verifies_in_outage && outage_is_passing(handle) && verify_table_has_key(state))
		return false;
	record_insert(state, key);
	return true;
}

/* Whether the row takes the place of one that this transaction has deleted. */
static bool
replaces_deleted_row(TriggerState *state, HashInput key)
{
	/* Unless a DELETE frees its key, a row that returns to its own partition is a repeat. */
	bool frees_keys = state->function.kind == TRIGGER_DEDUP_VERIFIED ||
	                  open_filter(state, ACL_NO_RIGHTS)->options.sized.counting;

	return deleted_keys_take(state->root_trigger_id,
	                         frees_keys ? InvalidOid : RelationGetRelid(state->table), key);
}

/* Whether to skip a row whose key the filter has seen. */
static bool
is_duplicate(TriggerState *state)
{
	if (state->movement != NULL &&
	    movement_unseen_delete_explains_insert(state->movement, state->table, state->trigger,
	                                           state->root_id))
		return false;
	if (state->function.kind == TRIGGER_DEDUP_VERIFIED)
		return verify_table_has_key(state);
	deleted_keys_require_complete(state->root_trigger_id);
	return true;
}

/* A load into a table that was truncated without its filter would lose every row unannounced. */
static pg_noinline void
note_first_skipped_row(TriggerState *state)
{
	Relation table = state->table;

	state->has_skipped = true;
	if (!state->function.is_guard || table->rd_rel->relkind != RELKIND_RELATION ||
	    table->rd_rel->relispartition || RelationGetNumberOfBlocks(table) > 0)
		return;
	ereport(NOTICE, (errmsg("skipping rows for \"%s\", although it is empty",
	                        RelationGetRelationName(table)),
	                 errdetail("Its filter remembers keys that the table no longer has."),
	                 errhint("To load them again, first TRUNCATE %s.", state->trigger->tgargs[0])));
}

/* Returns whether to keep the row. */
static bool
on_insert(TriggerState *state, HeapTuple row)
{
	HashInput key;
	bool is_moved;

	if (restore_in_progress())
	{
		restore_warn_unchecked(state->root_id);
		return true;
	}

	/* The UPDATE has been recorded, and has already deleted the row from its old partition. */
	if (state->movement != NULL && movement_explains_insert(state->movement))
		return true;

	key = read_key(state, row);
	if (state->function.kind == TRIGGER_TRACK)
	{
		record_insert(state, key);
		return true;
	}
	if (key.bytes == NULL)
		return apply_to_filter(state, OPERATION_INSERT_IF_NEW, key);

	is_moved = state->movement != NULL && replaces_deleted_row(state, key);
	if (record_if_new(state, key))
		return true;
	if (is_moved || !is_duplicate(state))
	{
		if (filter_is_counting(state))
			record_insert(state, key);
		return true;
	}
	if (unlikely(!state->has_skipped))
		note_first_skipped_row(state);
	filter_count_skipped(open_filter(state, ACL_NO_RIGHTS));
	return false;
}

static bool
keys_equal(HashInput a, HashInput b)
{
	if (a.bytes == NULL || b.bytes == NULL)
		return a.bytes == b.bytes;
	return a.length == b.length && memcmp(a.bytes, b.bytes, a.length) == 0;
}

static void
on_update(TriggerState *state, HeapTuple old_row, HeapTuple new_row)
{
	HashInput old_key = read_key(state, old_row);
	HashInput new_key = read_key(state, new_row);
	bool removes;

	if (state->movement != NULL)
		movement_note_update(state->movement, state->table, old_row);
	if (keys_equal(old_key, new_key))
		return;
	removes = filter_is_counting(state);
	if (state->pending_events & TRIGGER_TYPE_UPDATE)
	{
		pending_set(state->pending, open_filter(state, ACL_INSERT | (removes ? ACL_DELETE : 0)),
		            removes ? old_key : NO_KEY, new_key);
		return;
	}
	if (removes)
		apply_to_filter(state, OPERATION_REMOVE, old_key);
	apply_to_filter(state, OPERATION_ADD, new_key);
}

static void
on_delete(TriggerState *state, HeapTuple row)
{
	HashInput key = read_key(state, row);

	if (state->movement != NULL && state->function.kind != TRIGGER_TRACK && key.bytes != NULL)
		deleted_keys_add(state->root_trigger_id, RelationGetRelid(state->table), key);

	if (state->may_count && filter_is_counting(state))
		apply_to_filter(state, OPERATION_REMOVE, key);
}

static Datum
fire(FunctionCallInfo fcinfo, TriggerFunction function)
{
	TriggerData *call = (TriggerData *) fcinfo->context;
	TriggerState *state = fcinfo->flinfo->fn_extra;

	if (unlikely(state == NULL))
		state = fcinfo->flinfo->fn_extra = trigger_state_create(fcinfo, function);
	Assert(state->table == call->tg_relation);

	/* A row that moves is reported as stored by its new partition, so its UPDATE ends here. */
	if (TRIGGER_FIRED_BY_DELETE(call->tg_event) && state->movement != NULL &&
	    movement_explains_delete(state->movement, state->table, call->tg_trigtuple))
	{
		if (state->pending != NULL)
			pending_apply(state->pending);
		return PointerGetDatum(call->tg_trigtuple);
	}

	if (state->pending != NULL)
		pending_start_row(state->pending);

	if (TRIGGER_FIRED_BY_INSERT(call->tg_event))
		return PointerGetDatum(on_insert(state, call->tg_trigtuple) ? call->tg_trigtuple : NULL);
	if (TRIGGER_FIRED_BY_UPDATE(call->tg_event))
	{
		on_update(state, call->tg_trigtuple, call->tg_newtuple);
		return PointerGetDatum(call->tg_newtuple);
	}
	on_delete(state, call->tg_trigtuple);
	return PointerGetDatum(call->tg_trigtuple);
}

PG_FUNCTION_INFO_V1(bf_dedup);

Datum
bf_dedup(PG_FUNCTION_ARGS)
{
	return fire(fcinfo, (TriggerFunction){"bf_dedup", TRIGGER_DEDUP, false});
}

PG_FUNCTION_INFO_V1(bf_dedup_verified);

Datum
bf_dedup_verified(PG_FUNCTION_ARGS)
{
	return fire(fcinfo, (TriggerFunction){"bf_dedup_verified", TRIGGER_DEDUP_VERIFIED, false});
}

PG_FUNCTION_INFO_V1(bf_track);

Datum
bf_track(PG_FUNCTION_ARGS)
{
	return fire(fcinfo, (TriggerFunction){"bf_track", TRIGGER_TRACK, false});
}

PG_FUNCTION_INFO_V1(bf_guard);

Datum
bf_guard(PG_FUNCTION_ARGS)
{
	return fire(fcinfo, (TriggerFunction){"bf_guard", TRIGGER_DEDUP, true});
}

PG_FUNCTION_INFO_V1(bf_guard_verified);

Datum
bf_guard_verified(PG_FUNCTION_ARGS)
{
	return fire(fcinfo, (TriggerFunction){"bf_guard_verified", TRIGGER_DEDUP_VERIFIED, true});
}
