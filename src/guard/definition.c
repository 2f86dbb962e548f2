/*
 * definition.c
 *	  A guard, as the catalogs describe it.
 *
 * A guard is stored in nothing but the WHEN conditions of its triggers.  Each
 * names the filter as a regclass, and that of the UPDATE trigger ends in a call
 * of bf_guard_definition(), never evaluated, whose arguments are the options
 * and the key.  PostgreSQL keeps a condition as a tree with dependencies, so it
 * follows renames, copies the guard to new partitions, refuses to change the
 * type of a key column, and dumps it all.
 *
 * A hand-written trigger has the names of a filter and of columns for arguments.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/defrem.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteManip.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "guard/definition.h"
#include "guard/key.h"
#include "guard/relation.h"
#include "options/catalog.h"

const char *const trigger_function_names[] = {
	"bf_unique_trigger", "bf_dedup", "bf_dedup_verified", "bf_guard",
	"bf_guard_verified", "bf_track", "bf_row_stored"};

const char *const on_duplicate_names[] = {"skip", "error", "keep", NULL};

/* In the order of their bits. */
static const char *const option_names[] = {"exact",   "moves",       "remember_deleted", "counting",
                                           "as_text", "dedup_table", "building"};

bool
on_duplicate_parse(const char *name, OnDuplicate *result)
{
	for (*result = 0; on_duplicate_names[*result] != NULL; (*result)++)
	{
		if (pg_strcasecmp(name, on_duplicate_names[*result]) == 0)
			return true;
	}
	return false;
}

static TriggerFunction
identify_function(Oid function_id)
{
	const char *name = get_func_name(function_id);

	for (TriggerFunction function = 0; name != NULL && function < FUNCTION_OTHER; function++)
	{
		if (strcmp(name, trigger_function_names[function]) == 0 && extension_is_installed() &&
		    extension_function(name, 0, NULL) == function_id)
			return function;
	}
	return FUNCTION_OTHER;
}

static bool
is_constant(const Node *node, Oid type)
{
	return IsA(node, Const) && ((const Const *) node)->consttype == type;
}

static bool
find_first_regclass(Node *node, void *result)
{
	if (node == NULL)
		return false;
	if (!is_constant(node, REGCLASSOID))
		return expression_tree_walker(node, find_first_regclass, result);
	*(Oid *) result = DatumGetObjectId(((Const *) node)->constvalue);
	return true;
}

static GuardEvent
event_of_type(int16 type)
{
	if (TRIGGER_FOR_INSERT(type))
		return TRIGGER_FOR_BEFORE(type) ? GUARD_BEFORE_INSERT : GUARD_AFTER_INSERT;
	if (TRIGGER_FOR_UPDATE(type))
		return GUARD_AFTER_UPDATE;
	return TRIGGER_FOR_DELETE(type) ? GUARD_AFTER_DELETE : GUARD_BEFORE_TRUNCATE;
}

static GuardTrigger *
decode_trigger(HeapTuple row, TupleDesc columns)
{
	Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(row);
	GuardTrigger *trigger = palloc(sizeof(GuardTrigger));
	bool is_null;
	bytea *arguments =
		DatumGetByteaPP(heap_getattr(row, Anum_pg_trigger_tgargs, columns, &is_null));
	Datum condition = heap_getattr(row, Anum_pg_trigger_tgqual, columns, &is_null);
	const char *next = VARDATA_ANY(arguments);

	*trigger = (GuardTrigger){.id = form->oid,
	                          .parent_id = form->tgparentid,
	                          .table_id = form->tgrelid,
	                          .name = pstrdup(NameStr(form->tgname)),
	                          .function = identify_function(form->tgfoid),
	                          .type = form->tgtype,
	                          .enabled = form->tgenabled,
	                          .is_conditional = !is_null || form->tgattr.dim1 > 0,
	                          .event = event_of_type(form->tgtype)};
	for (int i = 0; i < form->tgnargs; i++, next += strlen(next) + 1)
		trigger->arguments = lappend(trigger->arguments, pstrdup(next));
	if (trigger->function == FUNCTION_UNIQUE_TRIGGER && !is_null)
	{
		trigger->condition = stringToNode(TextDatumGetCString(condition));
		find_first_regclass(trigger->condition, &trigger->filter_id);
	}
	return trigger;
}

/* The rows of pg_trigger that have "value" in the first column of an index. */
static List *
scan_triggers(Oid index_id, AttrNumber column, Oid value)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	List *triggers = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value));
	scan = systable_beginscan(catalog, index_id, true, NULL, 1, &key);
	while (HeapTupleIsValid(row = systable_getnext(scan)))
		triggers = lappend(triggers, decode_trigger(row, RelationGetDescr(catalog)));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return triggers;
}

GuardTrigger *
guard_trigger_read(Oid trigger_id)
{
	List *found = scan_triggers(TriggerOidIndexId, Anum_pg_trigger_oid, trigger_id);

	return found != NIL ? linitial(found) : NULL;
}

/* The trigger that a partition's is cloned from.  Any other trigger is its own root. */
static GuardTrigger *
guard_trigger_root(GuardTrigger *trigger)
{
	GuardTrigger *parent =
		OidIsValid(trigger->parent_id) ? guard_trigger_read(trigger->parent_id) : NULL;

	return parent != NULL ? guard_trigger_root(parent) : trigger;
}

static List *
triggers_of_table(Oid table_id)
{
	return scan_triggers(TriggerRelidNameIndexId, Anum_pg_trigger_tgrelid, table_id);
}

static List *
dependent_triggers(Oid class_id, Oid object_id)
{
	List *triggers = NIL;
	ListCell *cell;

	foreach(cell, dependent_objects(TriggerRelationId, class_id, object_id))
		triggers = list_concat(
			triggers, scan_triggers(TriggerOidIndexId, Anum_pg_trigger_oid, lfirst_oid(cell)));
	return triggers;
}

static List *
triggers_calling(TriggerFunction function)
{
	return dependent_triggers(ProcedureRelationId,
	                          extension_function(trigger_function_names[function], 0, NULL));
}

List *
guard_triggers_naming(Oid filter_id)
{
	List *triggers = dependent_triggers(RelationRelationId, filter_id);
	ListCell *cell;

	foreach(cell, triggers)
	{
		if (((GuardTrigger *) lfirst(cell))->filter_id != filter_id)
			triggers = foreach_delete_current(triggers, cell);
	}
	return triggers;
}

/* A clone depends on its parent, and not on what its condition names. */
List *
triggers_with_clones(List *triggers)
{
	for (int i = 0; i < list_length(triggers); i++)
	{
		const GuardTrigger *parent = list_nth(triggers, i);
		ListCell *cell;

		foreach(cell, dependent_triggers(TriggerRelationId, parent->id))
		{
			if (((GuardTrigger *) lfirst(cell))->parent_id == parent->id)
				triggers = lappend(triggers, lfirst(cell));
		}
	}
	return triggers;
}

/* Whether a call's arguments are constants of these types, and then a key.  NULLs become 0. */
static bool
read_arguments(Guard *guard, List *arguments, const Oid *types, int count, Datum *values)
{
	if (list_length(arguments) <= count || list_length(arguments) > count + INDEX_MAX_KEYS)
		return false;
	for (int i = 0; i < count; i++)
	{
		Const *argument = list_nth(arguments, i);

		if (!is_constant((Node *) argument, types[i]) ||
		    (argument->constisnull && types[i] == TEXTOID))
			return false;
		values[i] = argument->constisnull ? (Datum) 0 : argument->constvalue;
	}
	guard->key = list_copy_deep(list_copy_tail(arguments, count));
	ChangeVarNodes((Node *) guard->key, PRS2_NEW_VARNO, 1, 0);
	return true;
}

static bool
read_options(Guard *guard, char *text)
{
	List *words;
	ListCell *cell;

	if (!SplitIdentifierString(text, ',', &words) || words == NIL)
		return false;
	for_each_from(cell, words, 1)
	{
		size_t bit = 0;

		while (bit < lengthof(option_names) && strcmp(lfirst(cell), option_names[bit]) != 0)
			bit++;
		if (bit == lengthof(option_names))
			return false;
		guard->options |= 1 << bit;
	}
	return on_duplicate_parse(linitial(words), &guard->on_duplicate);
}

/* Returns false if the condition is not one that set-up makes. */
static bool
read_definition(Guard *guard, Node *condition)
{
	List *arguments;
	Datum values[4];

	if (!is_andclause(condition) || !IsA(llast(((BoolExpr *) condition)->args), FuncExpr))
		return false;
	arguments = llast_node(FuncExpr, ((BoolExpr *) condition)->args)->args;
	if (read_arguments(guard, arguments, (Oid[]){TEXTOID, REGCLASSOID, REGCLASSOID}, 3, values))
	{
		guard->rejects_id = DatumGetObjectId(values[1]);
		guard->freed_id = DatumGetObjectId(values[2]);
		return read_options(guard, TextDatumGetCString(values[0]));
	}

	/* Release 1.1 stored bf_unique_definition(exact, on_duplicate, moves, rejects, key...). */
	if (!read_arguments(guard, arguments, (Oid[]){BOOLOID, TEXTOID, BOOLOID, REGCLASSOID}, 4,
	                    values))
		return false;
	guard->options =
		(DatumGetBool(values[0]) ? GUARD_EXACT : 0) | (DatumGetBool(values[2]) ? GUARD_MOVES : 0);
	guard->rejects_id = DatumGetObjectId(values[3]);
	return read_options(guard, TextDatumGetCString(values[1]));
}

static Guard *
find_guard(List *guards, Oid filter_id)
{
	ListCell *cell;

	foreach(cell, guards)
	{
		if (((Guard *) lfirst(cell))->filter_id == filter_id)
			return lfirst(cell);
	}
	return NULL;
}

List *
guards_of_table(Oid table_id)
{
	List *guards = NIL;
	ListCell *cell;

	foreach(cell, triggers_of_table(table_id))
	{
		GuardTrigger *trigger = lfirst(cell);
		Guard *guard = find_guard(guards, trigger->filter_id);

		if (!OidIsValid(trigger->filter_id))
			continue;
		if (guard == NULL)
		{
			guard = palloc(sizeof(Guard));
			*guard = (Guard){.id = trigger->filter_id,
			                 .table_id = table_id,
			                 .root_id = table_id,
			                 .filter_id = trigger->filter_id};
			guards = lappend(guards, guard);
		}
		guard->triggers[trigger->event] = trigger;
		if (OidIsValid(trigger->parent_id) && guard->root_id == table_id)
			guard->root_id = guard_trigger_root(trigger)->table_id;
		if (trigger->event == GUARD_AFTER_UPDATE && !read_definition(guard, trigger->condition))
			guard->key = NIL;
	}
	return guards;
}

Guard *
guard_of_table(Oid table_id, Oid filter_id)
{
	return find_guard(guards_of_table(table_id), filter_id);
}

bool
guard_is_authorized(Oid root_id, Oid filter_id)
{
	Oid table_owner = relation_owner(root_id);
	Oid filter_owner = relation_owner(filter_id);

	return OidIsValid(table_owner) && OidIsValid(filter_owner) &&
	       has_privs_of_role(table_owner, filter_owner);
}

bool
guard_owns_freed_keys(const Guard *guard)
{
	return get_rel_relkind(guard->freed_id) == RELKIND_RELATION &&
	       guard_is_authorized(guard->root_id, guard->freed_id);
}

static List *
guards_of_triggers(List *triggers)
{
	List *guards = NIL;
	ListCell *cell;

	foreach(cell, triggers)
	{
		GuardTrigger *trigger = lfirst(cell);
		Guard *guard;

		if (get_rel_relispartition(trigger->table_id) ||
		    find_guard(guards, trigger->filter_id) != NULL ||
		    !guard_is_authorized(trigger->table_id, trigger->filter_id))
			continue;
		guard = guard_of_table(trigger->table_id, trigger->filter_id);
		if (guard != NULL)
			guards = lappend(guards, guard);
	}
	return guards;
}

Guard *
guard_of_filter(Oid filter_id)
{
	return find_guard(guards_of_triggers(guard_triggers_naming(filter_id)), filter_id);
}

Guard *
guard_of_freed_keys(Oid freed_id)
{
	ListCell *cell;

	foreach(cell, guards_of_triggers(dependent_triggers(RelationRelationId, freed_id)))
	{
		if (((Guard *) lfirst(cell))->freed_id == freed_id)
			return lfirst(cell);
	}
	return NULL;
}

List *
guards_of_database(void)
{
	return guards_of_triggers(triggers_calling(FUNCTION_UNIQUE_TRIGGER));
}

/* NIL if one of the columns does not exist. */
static List *
key_of_columns(Oid table_id, List *names)
{
	List *key = NIL;
	ListCell *cell;

	foreach(cell, names)
	{
		HeapTuple row = SearchSysCacheCopyAttName(table_id, lfirst(cell));
		Form_pg_attribute column =
			HeapTupleIsValid(row) ? (Form_pg_attribute) GETSTRUCT(row) : NULL;

		if (column == NULL || column->attnum <= 0 || list_length(key) == INDEX_MAX_KEYS)
			return NIL;
		key = lappend(key, makeVar(1, column->attnum, column->atttypid, column->atttypmod,
		                           column->attcollation, 0));
	}
	return key;
}

static Guard *
read_hand_written(GuardTrigger *trigger)
{
	Guard *guard = palloc(sizeof(Guard));
	TriggerFunction function = trigger->function;
	ListCell *cell;

	*guard =
		(Guard){.id = function,
	            .table_id = trigger->table_id,
	            .root_id = guard_trigger_root(trigger)->table_id,
	            .key = key_of_columns(trigger->table_id, list_copy_tail(trigger->arguments, 1)),
	            .options = GUARD_AS_TEXT | GUARD_DEDUP_TABLE | GUARD_REMEMBER_DELETED,
	            .on_duplicate = function == FUNCTION_TRACK ? ON_DUPLICATE_KEEP : ON_DUPLICATE_SKIP,
	            .hand_written = trigger};
	if (function == FUNCTION_DEDUP_VERIFIED || function == FUNCTION_GUARD_VERIFIED)
		guard->options |= GUARD_EXACT;
	if (get_rel_relispartition(trigger->table_id) && function != FUNCTION_TRACK)
		guard->options |= GUARD_MOVES;
	foreach(cell, trigger->arguments)
		guard->id = hash_combine(guard->id, hash_bytes(lfirst(cell), (int) strlen(lfirst(cell))));
	return guard;
}

List *
hand_written_guards(Oid table_id)
{
	List *triggers = OidIsValid(table_id) ? triggers_of_table(table_id) : NIL;
	List *guards = NIL;
	ListCell *cell;

	for (TriggerFunction f = FUNCTION_DEDUP; !OidIsValid(table_id) && f <= FUNCTION_TRACK; f++)
		triggers = list_concat(triggers, triggers_calling(f));
	foreach(cell, triggers)
	{
		GuardTrigger *trigger = lfirst(cell);

		if (trigger->function >= FUNCTION_DEDUP && trigger->function <= FUNCTION_TRACK)
			guards = lappend(guards, read_hand_written(trigger));
	}
	return guards;
}

/* A filter beside the table comes first, so that a session's search_path cannot swap it. */
Oid
hand_written_filter(const Guard *guard)
{
	List *arguments = guard->hand_written->arguments;
	List *name;
	Oid filter_id;

	if (arguments == NIL || !SplitIdentifierString(pstrdup(linitial(arguments)), '.', &name) ||
	    name == NIL)
		return InvalidOid;
	if (list_length(name) > 1)
		return get_relname_relid(llast(name),
		                         get_namespace_oid(list_nth(name, list_length(name) - 2), true));
	filter_id = get_relname_relid(linitial(name), get_rel_namespace(guard->root_id));
	return OidIsValid(filter_id) ? filter_id : RelnameGetRelid(linitial(name));
}

bool
hand_written_may_use(const Guard *guard, Oid filter_id)
{
	bool is_missing = false;

	return pg_class_aclcheck_ext(filter_id, relation_owner(guard->root_id), ACL_INSERT,
	                             &is_missing) == ACLCHECK_OK ||
	       is_missing;
}

Guard *
hand_written_guard_of_filter(Oid filter_id)
{
	ListCell *cell;

	foreach(cell, hand_written_guards(InvalidOid))
	{
		Guard *guard = lfirst(cell);

		if (guard->table_id == guard->root_id && hand_written_filter(guard) == filter_id &&
		    hand_written_may_use(guard, filter_id))
			return guard;
	}
	return NULL;
}

bool
guard_is_complete(const Guard *guard)
{
	for (GuardEvent event = 0; event < GUARD_EVENTS; event++)
	{
		if (guard->triggers[event] == NULL &&
		    (event != GUARD_BEFORE_TRUNCATE || guard->table_id == guard->root_id))
			return false;
	}
	return guard->key != NIL;
}

void
guard_require_usable(const Guard *guard)
{
	if (!guard_is_authorized(guard->root_id, guard->filter_id))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("the owner of table \"%s\" does not own its filter \"%s\"",
		                       get_rel_name(guard->root_id), get_rel_name(guard->filter_id)),
		                errhint("Give both the same owner, with ALTER FOREIGN TABLE.")));
	if (!guard_is_complete(guard))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		                errmsg("table \"%s\" lacks one of the triggers of its guard",
		                       get_rel_name(guard->table_id)),
		                errhint("Run SELECT bf_drop(%s), and then set the guard up again.",
		                        relation_literal(guard->filter_id))));
}

static char *
regclass_sql(Oid relation_id)
{
	return psprintf("%s::pg_catalog.regclass",
	                OidIsValid(relation_id) ? psprintf("'%u'", relation_id) : "NULL");
}

static char *
options_text(const Guard *guard)
{
	char *text = pstrdup(on_duplicate_names[guard->on_duplicate]);

	for (size_t bit = 0; bit < lengthof(option_names); bit++)
	{
		if (guard_has(guard, 1 << bit))
			text = psprintf("%s, %s", text, option_names[bit]);
	}
	return text;
}

/*
 * The AFTER row triggers never fire.  Their work is done by their conditions,
 * which run as soon as the row is written rather than when the statement ends.
 */
static char *
condition_sql(const Guard *guard, GuardEvent event)
{
	char *filter = regclass_sql(guard->filter_id);

	switch (event)
	{
		case GUARD_AFTER_INSERT:
			return psprintf("%s(%s, new.tableoid, new.ctid)",
			                extension_sql_name("bf_unique_inserted"), filter);
		case GUARD_AFTER_DELETE:
			return psprintf("%s(%s, old.tableoid, old.ctid)",
			                extension_sql_name("bf_unique_deleted"), filter);
		case GUARD_AFTER_UPDATE:
			return psprintf(
				"%s(%s, old.tableoid, old.ctid, new.tableoid, new.ctid) AND %s('%s', %s, %s, %s)",
				extension_sql_name("bf_unique_updated"), filter,
				extension_sql_name("bf_guard_definition"), options_text(guard),
				regclass_sql(guard->rejects_id), regclass_sql(guard->freed_id),
				key_deparse(guard->root_id, guard->key, "new"));
		default:
			return psprintf("%s IS NOT NULL", filter);
	}
}

bool
trigger_fires_before_insert(const GuardTrigger *trigger)
{
	return TRIGGER_TYPE_MATCHES(trigger->type, TRIGGER_TYPE_ROW, TRIGGER_TYPE_BEFORE,
	                            TRIGGER_TYPE_INSERT);
}

/* The last name among the triggers that could change a new row of a table or its partitions. */
static const char *
last_trigger_name(Oid table_id)
{
	const char *last = "";
	ListCell *table;
	ListCell *cell;

	foreach(table, find_all_inheritors(table_id, NoLock, NULL))
	{
		foreach(cell, triggers_of_table(lfirst_oid(table)))
		{
			const GuardTrigger *trigger = lfirst(cell);

			if (trigger->function == FUNCTION_OTHER && trigger_fires_before_insert(trigger) &&
			    strcmp(trigger->name, last) > 0)
				last = trigger->name;
		}
	}
	return last;
}

/* A short start for a name that sorts after this one: "zz" as a rule, and "zzz" for "zz_last". */
static char *
prefix_after(const char *name)
{
	int length = 0;

	while ((unsigned char) name[length] >= 'z')
		length++;
	return length == 0 ? "zz" : psprintf("%.*sz", length, name);
}

/* Triggers fire in the order of their names, and the check must see the row as it is stored. */
static char *
choose_trigger_name(const Guard *guard, Oid table_id, GuardEvent event)
{
	static const char *const labels[] = {"check", "insert", "update", "delete", "truncate"};
	bool is_plain = event == GUARD_BEFORE_INSERT && guard_has(guard, GUARD_DEDUP_TABLE);
	const char *last = event == GUARD_BEFORE_INSERT ? last_trigger_name(table_id) : "";
	char *filter = get_rel_name(guard->filter_id);
	char *name = makeObjectName(prefix_after(last), filter, is_plain ? NULL : labels[event]);

	for (int pass = 1; OidIsValid(get_trigger_oid(table_id, name, true)); pass++)
		name = makeObjectName(prefix_after(last), filter, psprintf("%s%d", labels[event], pass));
	if (strcmp(name, last) <= 0)
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
		         errmsg("trigger \"%s\" would fire after the guard of \"%s\" has checked the key",
		                last, get_rel_name(table_id)),
		         errhint("Triggers fire in the order of their names.  Give it a shorter one, "
		                 "or one that sorts before \"zz\".")));
	return name;
}

/* Only PostgreSQL 14 leaves the clones to us.  Whoever may add a trigger need not be the owner. */
static void
rename_check(const Guard *guard)
{
	char *name = choose_trigger_name(guard, guard->root_id, GUARD_BEFORE_INSERT);
	ListCell *cell;

	ereport(NOTICE,
	        (errmsg("the guard's trigger \"%s\" on \"%s\" is now named \"%s\"",
	                guard->triggers[GUARD_BEFORE_INSERT]->name, get_rel_name(guard->root_id), name),
	         errdetail("It must fire after every trigger that could change the key.")));
	foreach(cell, triggers_with_clones(list_make1(guard->triggers[GUARD_BEFORE_INSERT])))
	{
		const GuardTrigger *trigger = guard_trigger_read(((GuardTrigger *) lfirst(cell))->id);
		RangeVar *table = makeRangeVar(get_namespace_name(get_rel_namespace(trigger->table_id)),
		                               get_rel_name(trigger->table_id), -1);
		SavedRole caller;

		if (strcmp(trigger->name, name) == 0)
			continue;
		caller = become_owner_of(trigger->table_id);
		renametrig(&(RenameStmt){.relation = table, .subname = trigger->name, .newname = name});
		restore_role(caller);
		CommandCounterIncrement();
	}
}

void
guards_keep_checks_last(Oid table_id)
{
	ListCell *cell;

	foreach(cell, guards_of_table(table_id))
	{
		const Guard *guard = lfirst(cell);
		const GuardTrigger *check = guard->triggers[GUARD_BEFORE_INSERT];

		if (check != NULL && strcmp(check->name, last_trigger_name(table_id)) < 0)
			rename_check(guard_of_table(guard->root_id, guard->filter_id));
	}
}

/* The filter is emptied before the table, which an AFTER trigger may fill again. */
static void
write_trigger(const Guard *guard, Oid table_id, GuardEvent event, const GuardTrigger *existing)
{
	static const char *const events[] = {"BEFORE INSERT", "AFTER INSERT", "AFTER UPDATE",
	                                     "AFTER DELETE", "BEFORE TRUNCATE"};
	int settings = safe_settings_begin();
	char *table = relation_sql_name(table_id);
	const char *name = quote_identifier(
		existing != NULL ? existing->name : choose_trigger_name(guard, table_id, event));

	run_utility(psprintf(
		"CREATE OR REPLACE TRIGGER %s %s ON %s FOR EACH %s WHEN (%s) EXECUTE FUNCTION %s()", name,
		events[event], table, event == GUARD_BEFORE_TRUNCATE ? "STATEMENT" : "ROW",
		condition_sql(guard, event), extension_sql_name("bf_unique_trigger")));

	/* A logical subscriber has to record its rows too. */
	run_utility(psprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", table, name));
	safe_settings_end(settings);
}

/* PostgreSQL gives partitions no clones of a statement trigger. */
void
guard_write_partitions(const Guard *guard, Oid table_id, bool is_attached)
{
	ListCell *cell;

	foreach(cell, relation_lock_leaves(table_id, ShareRowExclusiveLock))
	{
		Guard *leaf = guard_of_table(lfirst_oid(cell), guard->filter_id);
		GuardTrigger *trigger = leaf != NULL ? leaf->triggers[GUARD_BEFORE_TRUNCATE] : NULL;
		bool is_needed = is_attached && guard_tracks_removals(guard);

		if (leaf == NULL || leaf->table_id == guard->root_id)
			continue;
		if (is_needed && trigger == NULL)
			write_trigger(guard, leaf->table_id, GUARD_BEFORE_TRUNCATE, NULL);
		else if (!is_needed && trigger != NULL)
			drop_object(TriggerRelationId, trigger->id);
	}
}

void
guard_write(const Guard *guard)
{
	const Guard *present = guard_of_table(guard->root_id, guard->filter_id);

	for (GuardEvent event = 0; event < GUARD_EVENTS; event++)
		write_trigger(guard, guard->root_id, event,
		              present != NULL ? present->triggers[event] : NULL);
	guard_write_partitions(guard, guard->root_id, true);
}

void
guard_remove(Oid filter_id)
{
	Guard *guard = guard_of_filter(filter_id);
	ListCell *cell;

	/* Like a writer, lock the table before the filter. */
	if (guard != NULL)
		relation_lock_leaves(guard->root_id, AccessExclusiveLock);
	guard = guard_of_filter(filter_id);
	foreach(cell, guard_triggers_naming(filter_id))
		drop_object(TriggerRelationId, ((GuardTrigger *) lfirst(cell))->id);
	if (guard != NULL && guard_owns_freed_keys(guard))
		drop_object(RelationRelationId, guard->freed_id);
}
