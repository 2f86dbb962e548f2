/*
 * search.c
 *	  Computing a row's key, and looking it up in a guarded table's indexes.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "guard/relation.h"
#include "guard/search.h"
#include "options/catalog.h"
#include "owned/owned_changes.h"
#include "util/compat.h"
#include "util/value.h"

/* ----
 * Computing a row's key and its mark.
 *
 * The mark is that of the text that bf_key() gives for the key's parts.  As
 * with an index, expressions run as the role that writes the row.
 * ----
 */

typedef struct Expansion
{
	Relation table;
	KeySource source;
} Expansion;

static Node *
strip_relabelling(Node *part)
{
	while (IsA(part, RelabelType))
		part = (Node *) ((RelabelType *) part)->arg;
	return part;
}

/* Planning calls functions and inlines them, so it is done as the role whose expression it is. */
static Node *
plan_as_owner_of(Oid relation_id, Node *expression)
{
	SavedRole caller = become_owner_of(relation_id);

	expression = (Node *) expression_planner((Expr *) expression);
	restore_role(caller);
	return expression;
}

/* A stored generated column has no value yet in a new row, and a virtual one never has. */
static Node *
expand_generated_columns(Node *node, void *argument)
{
	const Expansion *expansion = argument;

	if (node != NULL && IsA(node, Var) && ((Var *) node)->varattno > 0)
	{
		Relation table = expansion->table;
		AttrNumber column = ((Var *) node)->varattno;
		char generated = TupleDescAttr(RelationGetDescr(table), column - 1)->attgenerated;

		if (generated != '\0' &&
		    (generated != ATTRIBUTE_GENERATED_STORED || expansion->source == KEY_OF_ANY_ROW))
			return plan_as_owner_of(RelationGetRelid(table), build_column_default(table, column));
	}
	return expression_tree_mutator(node, expand_generated_columns, argument);
}

KeyPlan *
key_plan_create(Oid root_id, Relation table, List *key, KeySource source)
{
	KeyPlan *plan = palloc0(sizeof(KeyPlan));
	ListCell *cell;

	Assert(list_length(key) <= INDEX_MAX_KEYS);
	foreach(cell, key)
	{
		Oid type = exprType(lfirst(cell));
		Node *declared = plan_as_owner_of(root_id, lfirst(cell));
		Node *computed = expand_generated_columns(declared, &(Expansion){table, source});

		plan->types[plan->count] = getBaseType(type);
		key_part_init(&plan->formats[plan->count], type, CurrentMemoryContext);
		plan->canonicalizers[plan->count++] = equality_canonicalizer(type);
		plan->declared = lappend(plan->declared, strip_relabelling(declared));
		plan->computed = lappend(plan->computed, strip_relabelling(computed));
	}
	return plan;
}

KeyReader *
key_reader_create(KeyPlan *plan)
{
	KeyReader *reader =
		palloc0(offsetof(KeyReader, parts) + plan->count * sizeof(reader->parts[0]));

	reader->plan = plan;
	for (int i = 0; i < plan->count; i++)
	{
		Expr *part = list_nth(plan->computed, i);

		if (IsA(part, Var) && ((Var *) part)->varattno > 0)
		{
			reader->parts[i].column = ((Var *) part)->varattno;
			continue;
		}
		reader->parts[i].expression = ExecInitExpr(part, NULL);
		if (reader->context == NULL)
			reader->context = CreateStandaloneExprContext();
	}
	return reader;
}

bool
row_key_read(KeyReader *reader, TupleTableSlot *row, RowKey *key)
{
	KeyPlan *plan = reader->plan;
	Datum canonical[INDEX_MAX_KEYS];
	KeyText text;
	HashInput input;

	if (reader->context != NULL)
		reader->context->ecxt_scantuple = row;
	for (int i = 0; i < plan->count; i++)
	{
		ExprState *expression = reader->parts[i].expression;
		bool is_null;
		Datum value = expression != NULL ? ExecEvalExpr(expression, reader->context, &is_null)
		                                 : slot_getattr(row, reader->parts[i].column, &is_null);

		if (is_null)
			return false;
		key->values[i] = value;
		canonical[i] = plan->canonicalizers[i] != NULL ? plan->canonicalizers[i](value) : value;
	}
	text = key_text(plan->formats, canonical, plan->count);
	input = text_as_utf8(text.bytes, text.length);
	key->mark = owned_hash(&input);
	return true;
}

/* ----
 * Finding a table's index on a guard's key.
 * ----
 */

/* A column of an index, as an expression over its table. */
static Node *
column_expression(Relation table, Relation index, int column)
{
	const int16 *numbers = index->rd_index->indkey.values;
	int position = 0;
	Node *expression;

	if (numbers[column] > 0)
	{
		Form_pg_attribute form = TupleDescAttr(RelationGetDescr(table), numbers[column] - 1);

		return (Node *) makeVar(1, form->attnum, form->atttypid, form->atttypmod,
		                        form->attcollation, 0);
	}
	for (int i = 0; i < column; i++)
		position += numbers[i] == 0;
	expression = list_nth(RelationGetIndexExpressions(index), position);
	while (IsA(expression, RelabelType))
		expression = (Node *) ((RelabelType *) expression)->arg;
	return expression;
}

/* The parts of the key that an index column holds.  A key may repeat a part. */
static Bitmapset *
parts_in_column(const KeyPlan *plan, Relation table, Relation index, int column)
{
	Node *expression = column_expression(table, index, column);
	Bitmapset *parts = NULL;

	for (int i = 0; i < plan->count; i++)
	{
		if (equal(expression, list_nth(plan->declared, i)) ||
		    equal(expression, list_nth(plan->computed, i)))
			parts = bms_add_member(parts, i);
	}
	return parts;
}

static KeyIndex *
match_index(const KeyPlan *plan, Relation table, Relation index)
{
	int columns = IndexRelationGetNumberOfKeyAttributes(index);
	Bitmapset *covered = NULL;
	KeyIndex *match;

	if (!index->rd_index->indisvalid || RelationGetIndexPredicate(index) != NIL ||
	    (index->rd_rel->relam != BTREE_AM_OID && index->rd_rel->relam != HASH_AM_OID))
		return NULL;
	match = palloc0(offsetof(KeyIndex, columns) + columns * sizeof(match->columns[0]));
	match->index_id = RelationGetRelid(index);
	for (int i = 0; i < columns; i++)
	{
		Bitmapset *parts = parts_in_column(plan, table, index, i);
		int part = bms_next_member(parts, -1);
		Oid equality;

		if (part < 0)
			break;
		equality = lookup_type_cache(plan->types[part], TYPECACHE_EQ_OPR)->eq_opr;
		if (!op_in_opfamily(equality, index->rd_opfamily[i]))
			break;
		match->columns[i].part = part;
		match->columns[i].strategy = get_op_opfamily_strategy(equality, index->rd_opfamily[i]);
		match->columns[i].equality = get_opcode(equality);
		match->columns[i].collation = index->rd_indcollation[i];
		match->column_count++;
		covered = bms_join(covered, parts);
	}
	return bms_num_members(covered) == plan->count ? match : NULL;
}

KeyIndex *
key_index_find(Relation table, const KeyPlan *plan)
{
	ListCell *cell;

	foreach(cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);
		KeyIndex *match = match_index(plan, table, index);

		index_close(index, AccessShareLock);
		if (match != NULL)
			return match;
	}
	return NULL;
}

Oid
key_index_find_unique(Relation table, const KeyPlan *plan)
{
	ListCell *cell;

	foreach(cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);
		bool matches = index->rd_index->indisunique;

		for (int i = 0; matches && i < IndexRelationGetNumberOfKeyAttributes(index); i++)
			matches = parts_in_column(plan, table, index, i) != NULL;
		index_close(index, AccessShareLock);
		if (matches)
			return lfirst_oid(cell);
	}
	return InvalidOid;
}

void
key_index_report_missing(int level, Oid root_id, Oid table_id, List *key)
{
	char *columns = key_deparse(table_id, key, NULL);

	ereport(level,
	        (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
	         errmsg("table \"%s\" has no index on (%s)", get_rel_name(table_id), columns),
	         errdetail("With exact => true, bf_unique looks repeated keys up in a valid B-tree or "
	                   "hash index that is not partial."),
	         errhint("CREATE INDEX ON %s (%s);", relation_sql_name(root_id), columns)));
}

/* ----
 * What a backend keeps about one guard on one table or partition.
 *
 * With this cache a statement reads no catalog.  An entry is dropped when its
 * table, the root of that, or the filter changes.  Running statements may still
 * be using it, so its memory is handed to the transaction.
 * ----
 */

typedef struct CacheEntry
{
	Oid table_id;
	List *guards; /* of GuardedTable */
	MemoryContext context;
} CacheEntry;

static HTAB *cache;
static uint64 invalidations;

static bool
depends_on(const CacheEntry *entry, Oid relation_id)
{
	ListCell *cell;

	foreach(cell, entry->guards)
	{
		const UniqueGuard *guard = ((GuardedTable *) lfirst(cell))->guard;

		if (relation_id == guard->root_id || relation_id == guard->filter_id)
			return true;
	}
	return relation_id == entry->table_id;
}

static void
on_relation_change(Datum argument, Oid relation_id)
{
	HASH_SEQ_STATUS scan;
	CacheEntry *entry;

	invalidations++;
	hash_seq_init(&scan, cache);
	while ((entry = hash_seq_search(&scan)) != NULL)
	{
		if (OidIsValid(relation_id) && !depends_on(entry, relation_id))
			continue;
		if (TopTransactionContext != NULL)
			MemoryContextSetParent(entry->context, TopTransactionContext);
		else
			MemoryContextDelete(entry->context);
		hash_search(cache, &entry->table_id, HASH_REMOVE, NULL);
	}
}

static void
on_catalog_change(Datum argument, int cache_id, uint32 hash)
{
	on_relation_change(argument, InvalidOid);
}

static void
create_cache(void)
{
	/* Roles decide whether a guard is authorized, and SQL functions are inlined into keys. */
	static const int catalogs[] = {AUTHOID, AUTHMEMROLEMEM, PROCOID};
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(CacheEntry)};

	cache = hash_create("bloomredis guarded tables", 16, &control, HASH_ELEM | HASH_BLOBS);
	CacheRegisterRelcacheCallback(on_relation_change, 0);
	for (size_t i = 0; i < lengthof(catalogs); i++)
		CacheRegisterSyscacheCallback(catalogs[i], on_catalog_change, 0);
}

static bool
has_later_trigger(Relation table, const UniqueTrigger *check)
{
	for (int i = 0; table->trigdesc != NULL && i < table->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &table->trigdesc->triggers[i];

		if (TRIGGER_TYPE_MATCHES(trigger->tgtype, TRIGGER_TYPE_ROW, TRIGGER_TYPE_BEFORE,
		                         TRIGGER_TYPE_INSERT) &&
		    strcmp(trigger->tgname, check->name) > 0)
			return true;
	}
	return false;
}

/* Whether ON CONFLICT has anything to act on. */
static bool
has_arbiter_index(Relation table)
{
	bool found = false;
	ListCell *cell;

	foreach(cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		found |= index->rd_index->indisunique || index->rd_index->indisexclusion;
		index_close(index, AccessShareLock);
	}
	return found;
}

static GuardedTable *
build_guarded_table(Relation table, const UniqueGuard *guard)
{
	GuardedTable *guarded = palloc(sizeof(GuardedTable));
	const UniqueTrigger *check = guard->triggers[UNIQUE_BEFORE_INSERT];
	const UniqueTrigger *confirmation = guard->triggers[UNIQUE_AFTER_INSERT];

	*guarded =
		(GuardedTable){.guard = guard,
	                   .is_usable = unique_guard_is_complete(guard) &&
	                                unique_guard_is_authorized(guard->root_id, guard->filter_id)};
	if (!guarded->is_usable)
		return guarded;
	guarded->key = key_plan_create(guard->root_id, table, guard->key, KEY_OF_ANY_ROW);
	guarded->index = guard->exact ? key_index_find(table, guarded->key) : NULL;
	guarded->columns = CreateTupleDescCopyConstr(RelationGetDescr(table));

	/* If the AFTER trigger might not fire, the check must record the key, or nothing would. */
	guarded->needs_confirmation = (confirmation->enabled == TRIGGER_FIRES_ALWAYS ||
	                               confirmation->enabled == check->enabled) &&
	                              (has_later_trigger(table, check) || has_arbiter_index(table));
	return guarded;
}

static List *
guards_on(Relation table)
{
	Oid table_id = RelationGetRelid(table);
	uint64 invalidations_before = invalidations;
	CacheEntry *entry;
	MemoryContext context;
	MemoryContext caller;
	List *guards = NIL;
	ListCell *cell;

	if (unlikely(cache == NULL))
		create_cache();
	entry = hash_search(cache, &table_id, HASH_FIND, NULL);
	if (likely(entry != NULL))
		return entry->guards;

	context = AllocSetContextCreate(TopTransactionContext, "bloomredis guarded table",
	                                ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(context);
	foreach(cell, unique_guards_of_table(table_id))
		guards = lappend(guards, build_guarded_table(table, lfirst(cell)));
	MemoryContextSwitchTo(caller);

	/* Reading the catalogs can bring news that what we have just read is out of date. */
	if (invalidations == invalidations_before && !hash_search(cache, &table_id, HASH_FIND, NULL))
	{
		entry = hash_search(cache, &table_id, HASH_ENTER, NULL);
		*entry = (CacheEntry){table_id, guards, context};
		MemoryContextSetParent(context, CacheMemoryContext);
	}
	return guards;
}

GuardedTable *
guarded_table_get(Relation table, Oid filter_id)
{
	ListCell *cell;

	foreach(cell, guards_on(table))
	{
		GuardedTable *guarded = lfirst(cell);

		if (guarded->guard->filter_id == filter_id)
			return guarded;
	}
	ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
	                errmsg("table \"%s\" is not guarded by filter \"%s\"",
	                       RelationGetRelationName(table), relation_sql_name(filter_id)),
	                errhint("Only bf_unique can set up these triggers.")));
}

GuardedTable *
guarded_table_of_trigger(Relation table, const Trigger *trigger)
{
	ListCell *cell;

	foreach(cell, guards_on(table))
	{
		GuardedTable *guarded = lfirst(cell);

		for (UniqueEvent event = 0; event < UNIQUE_EVENTS; event++)
		{
			const UniqueTrigger *candidate = guarded->guard->triggers[event];

			if (candidate != NULL && candidate->id == trigger->tgoid)
				return guarded;
		}
	}
	ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
	                errmsg("trigger \"%s\" on \"%s\" names no filter", trigger->tgname,
	                       RelationGetRelationName(table)),
	                errhint("Only bf_unique can set up these triggers.")));
}

/* ----
 * Looking a key up in the indexes of a guarded table, for exact guards.
 *
 * A search judges all partitions by one fresh MVCC snapshot.  A dirty snapshot
 * could miss both versions of a row that is updated or moved meanwhile.  Rows
 * of open transactions are not seen: their writers hold the key in the filter,
 * which is where the caller waits for them.
 *
 * The indexes themselves are scanned with a snapshot that hides only dead rows,
 * because an MVCC scan would take predicate locks, which a unique index does not.
 * ----
 */

typedef enum Finding
{
	FINDING_NONE,
	FINDING_ROW,
	FINDING_CHANGING_ROW /* search again, after any "changer" has ended */
} Finding;

typedef struct KeySearch
{
	const UniqueGuard *guard;
	const RowKey *key;
	ItemPointer self;
	Snapshot snapshot;
	TransactionId changer;
} KeySearch;

Snapshot
push_current_snapshot(void)
{
	PushCopiedSnapshot(GetLatestSnapshot());
	GetActiveSnapshot()->curcid = InvalidCommandId;
	return GetActiveSnapshot();
}

static Finding
judge_row(KeySearch *search, Relation table, const GuardedTable *guarded, TupleTableSlot *row)
{
	SnapshotData dirty;
	RowKey key;

	if (search->self != NULL && RelationGetRelid(table) == search->guard->table_id &&
	    ItemPointerEquals(&row->tts_tid, search->self))
		return FINDING_NONE;
	if (!table_tuple_satisfies_snapshot(table, row, search->snapshot))
		return FINDING_NONE;

	/* A hash index, or one with another collation, also returns other keys. */
	if (!row_key_read(key_reader_create(guarded->key), row, &key) ||
	    !marks_equal(&key.mark, &search->key->mark))
		return FINDING_NONE;

	InitDirtySnapshot(dirty);
	if (!table_tuple_satisfies_snapshot(table, row, &dirty))
		return FINDING_CHANGING_ROW;
	search->changer = dirty.xmax;
	return TransactionIdIsValid(dirty.xmax) ? FINDING_CHANGING_ROW : FINDING_ROW;
}

/* NULL if the partition has no index and needs none, having no rows. */
static Relation
open_index(Relation table, Oid filter_id, const GuardedTable **guarded)
{
	for (;;)
	{
		const UniqueGuard *guard;
		Oid index_id;

		*guarded = guarded_table_get(table, filter_id);
		guard = (*guarded)->guard;
		if ((*guarded)->index == NULL)
		{
			unique_guard_require_usable(guard);
			if (RelationGetNumberOfBlocks(table) > 0)
				key_index_report_missing(ERROR, guard->root_id, guard->table_id, guard->key);
			return NULL;
		}

		/* Waiting for the lock can bring news that the index has been replaced. */
		index_id = (*guarded)->index->index_id;
		LockRelationOid(index_id, AccessShareLock);
		*guarded = guarded_table_get(table, filter_id);
		if ((*guarded)->index != NULL && (*guarded)->index->index_id == index_id)
			return index_open(index_id, NoLock);
	}
}

static Finding
search_leaf(KeySearch *search, Relation table)
{
	const GuardedTable *guarded;
	Relation index = open_index(table, search->guard->filter_id, &guarded);
	ScanKeyData conditions[INDEX_MAX_KEYS];
	Finding finding = FINDING_NONE;
	SnapshotData not_dead;
	IndexScanDesc scan;
	TupleTableSlot *row;
	int count;

	if (index == NULL)
		return FINDING_NONE;
	count = guarded->index->column_count;
	for (int i = 0; i < count; i++)
		ScanKeyEntryInitialize(&conditions[i], 0, i + 1, guarded->index->columns[i].strategy,
		                       InvalidOid, guarded->index->columns[i].collation,
		                       guarded->index->columns[i].equality,
		                       search->key->values[guarded->index->columns[i].part]);

	InitNonVacuumableSnapshot(not_dead, GlobalVisTestFor(table));
	row = table_slot_create(table, NULL);
	scan = index_beginscan_compat(table, index, &not_dead, count);
	index_rescan(scan, conditions, count, NULL, 0);
	while (finding == FINDING_NONE && index_getnext_slot(scan, ForwardScanDirection, row))
		finding = judge_row(search, table, guarded, row);
	index_endscan(scan);
	ExecDropSingleTupleTableSlot(row);
	index_close(index, NoLock);
	return finding;
}

/* Search a table and all below it, except for one partition. */
static Finding
search_tree(KeySearch *search, Oid table_id, Oid except_id)
{
	Relation table = table_id != except_id ? try_table_open(table_id, AccessShareLock) : NULL;
	Finding finding = FINDING_NONE;

	CHECK_FOR_INTERRUPTS();
	if (table == NULL)
		return FINDING_NONE;
	if (table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
	{
		/*
		 * Read the catalog itself.  A transaction that attaches a partition and inserts into
		 * it lets go of its keys before it invalidates the caches.  New partitions come last.
		 */
		List *partitions = find_inheritance_children(table_id, NoLock);

		for (int i = list_length(partitions) - 1; i >= 0 && finding == FINDING_NONE; i--)
			finding = search_tree(search, list_nth_oid(partitions, i), except_id);
	}
	else
		finding = search_leaf(search, table);
	table_close(table, NoLock);
	return finding;
}

bool
search_finds_key(const UniqueGuard *guard, const RowKey *key, ItemPointer self)
{
	Finding finding;

	do
	{
		KeySearch search = {guard, key, self, push_current_snapshot(), InvalidTransactionId};

		/* A redelivered row usually goes to the same partition as the first. */
		finding = search_tree(&search, guard->table_id, InvalidOid);
		if (finding == FINDING_NONE)
			finding = search_tree(&search, guard->root_id, guard->table_id);
		PopActiveSnapshot();
		if (TransactionIdIsValid(search.changer))
			XactLockTableWait(search.changer, NULL, NULL, XLTW_None);
	} while (finding == FINDING_CHANGING_ROW);
	return finding == FINDING_ROW;
}
