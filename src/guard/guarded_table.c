/*
 * guarded_table.c
 *	  What a backend keeps about one guard on one table or partition: its key and its index.
 *
 * With this cache a statement reads no catalog.  An entry is dropped when its
 * table, the root of that, or the filter changes.  Running statements may still
 * be using it, so its memory is handed to the transaction.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_am.h"
#include "nodes/makefuncs.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "guard/guarded_table.h"

typedef struct CacheEntry
{
	Oid table_id;
	List *guards; /* of GuardedTable */
	MemoryContext context;
} CacheEntry;

static HTAB *cache;
static HTAB *watched; /* the OIDs on which an entry depends, or once did */
static uint64 invalidations;

KeyPlan *
guard_plan_key(const Guard *guard, Relation table, int flags)
{
	return key_plan_create(guard->root_id, table,
	                       key_of_partition(guard->table_id, guard->key, table),
	                       flags | (guard_has(guard, GUARD_AS_TEXT) ? KEY_AS_TEXT : 0));
}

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
	match->has_whole_key = bms_num_members(covered) == plan->count;
	return match->column_count > 0 ? match : NULL;
}

static KeyIndex *
find_best_index(Relation table, const KeyPlan *plan, Oid except_id)
{
	KeyIndex *best = NULL;
	ListCell *cell;

	foreach(cell, list_delete_oid(RelationGetIndexList(table), except_id))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);
		KeyIndex *match = match_index(plan, table, index);

		index_close(index, AccessShareLock);
		if (match != NULL && match->has_whole_key)
			return match;
		if (match != NULL && (best == NULL || match->column_count > best->column_count))
			best = match;
	}
	return best;
}

bool
guard_has_index(const Guard *guard, Oid table_id, Oid except_id)
{
	Relation table = table_open(table_id, NoLock);
	KeyIndex *index =
		find_best_index(table, guard_plan_key(guard, table, KEY_OF_NEW_ROW), except_id);

	table_close(table, NoLock);
	return index != NULL && index->has_whole_key;
}

static bool
depends_on(const CacheEntry *entry, Oid relation_id)
{
	ListCell *cell;

	foreach(cell, entry->guards)
	{
		const Guard *guard = ((GuardedTable *) lfirst(cell))->guard;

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
	if (OidIsValid(relation_id) && hash_search(watched, &relation_id, HASH_REMOVE, NULL) == NULL)
		return;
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
	control.entrysize = sizeof(Oid);
	watched = hash_create("bloomredis watched relations", 16, &control, HASH_ELEM | HASH_BLOBS);
	CacheRegisterRelcacheCallback(on_relation_change, 0);
	for (size_t i = 0; i < lengthof(catalogs); i++)
		CacheRegisterSyscacheCallback(catalogs[i], on_catalog_change, 0);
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
build_guarded_table(Relation table, const Guard *guard)
{
	GuardedTable *guarded = palloc(sizeof(GuardedTable));

	*guarded = (GuardedTable){.guard = guard,
	                          .is_usable =
	                              guard->hand_written != NULL
	                                  ? guard->key != NIL
	                                  : guard_is_complete(guard) &&
	                                        guard_is_authorized(guard->root_id, guard->filter_id)};
	if (!guarded->is_usable)
		return guarded;
	guarded->key = guard_plan_key(guard, table, KEY_OF_NEW_ROW);
	if (guard_has(guard, GUARD_EXACT))
		guarded->index = find_best_index(table, guarded->key, InvalidOid);
	guarded->columns = CreateTupleDescCopyConstr(RelationGetDescr(table));
	guarded->can_conflict =
		table->rd_rel->relkind == RELKIND_FOREIGN_TABLE || has_arbiter_index(table);
	return guarded;
}

List *
guarded_tables(Relation table)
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
	foreach(cell, list_concat(guards_of_table(table_id), hand_written_guards(table_id)))
		guards = lappend(guards, build_guarded_table(table, lfirst(cell)));
	MemoryContextSwitchTo(caller);

	/* Reading the catalogs can bring news that what we have just read is out of date. */
	if (invalidations == invalidations_before && !hash_search(cache, &table_id, HASH_FIND, NULL))
	{
		hash_search(watched, &table_id, HASH_ENTER, NULL);
		foreach(cell, guards)
		{
			const Guard *guard = ((GuardedTable *) lfirst(cell))->guard;

			hash_search(watched, &guard->root_id, HASH_ENTER, NULL);
			hash_search(watched, &guard->filter_id, HASH_ENTER, NULL);
		}
		entry = hash_search(cache, &table_id, HASH_ENTER, NULL);
		*entry = (CacheEntry){table_id, guards, context};
		MemoryContextSetParent(context, CacheMemoryContext);
	}
	return guards;
}

GuardedTable *
guarded_table_get(Relation table, Oid guard_id)
{
	ListCell *cell;

	foreach(cell, guarded_tables(table))
	{
		GuardedTable *guarded = lfirst(cell);

		if (guarded->guard->id == guard_id)
			return guarded;
	}
	ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
	                errmsg("table \"%s\" does not have this guard", RelationGetRelationName(table)),
	                errhint("Only bf_unique and bf_dedup_table can set up these triggers.")));
}

GuardedTable *
guarded_table_of_trigger(Relation table, const Trigger *trigger)
{
	ListCell *cell;

	foreach(cell, guarded_tables(table))
	{
		const Guard *guard = ((GuardedTable *) lfirst(cell))->guard;

		for (GuardEvent event = 0; event < GUARD_EVENTS; event++)
		{
			const GuardTrigger *candidate =
				guard->hand_written != NULL ? guard->hand_written : guard->triggers[event];

			if (candidate != NULL && candidate->id == trigger->tgoid)
				return lfirst(cell);
		}
	}
	ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
	                errmsg("trigger \"%s\" on \"%s\" names no filter", trigger->tgname,
	                       RelationGetRelationName(table)),
	                errhint("Only bf_unique and bf_dedup_table can set up these triggers.")));
}
