/*
 * definition.c
 *	  A guard as the catalogs describe it.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "commands/trigger.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "rewrite/rewriteManip.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "guard/definition.h"
#include "guard/key_text.h"
#include "guard/relation.h"
#include "options/catalog.h"

/* ----
 * A guard's key as text, written as in CREATE INDEX.
 *
 * The text is parsed and never run.  What goes into the triggers is printed
 * from the resulting trees.
 * ----
 */

#define KEY_HINT "Write the key as in CREATE INDEX, for example 'tenant, lower(email)'."

/* An error's position would be in the statement that was made up around the key. */
static void
explain_key_error(void *text)
{
	errposition(0);
	errcontext("key \"%s\" of bf_unique", (const char *) text);
	if (geterrcode() == ERRCODE_UNDEFINED_COLUMN)
		errhint(KEY_HINT "  A name with capitals needs double quotes.");
	else if (geterrcode() == ERRCODE_SYNTAX_ERROR)
		errhint(KEY_HINT "  An operator or a cast needs parentheses, as in '(id::text)'.");
	else if (geterrcode() != ERRCODE_UNDEFINED_FUNCTION)
		errhint(KEY_HINT);
}

static List *
parse_elements(const char *text)
{
	List *statements = raw_parser(psprintf("CREATE INDEX ON t (%s\n)", text), RAW_PARSE_DEFAULT);
	IndexStmt *index = castNode(IndexStmt, linitial_node(RawStmt, statements)->stmt);

	if (list_length(statements) > 1 || index->indexIncludingParams != NIL ||
	    index->options != NIL || index->whereClause != NULL)
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR),
		                errmsg("a key can only be a list of columns and expressions")));
	return index->indexParams;
}

/* An element as a raw expression.  Its ordering, if it has one, means nothing here. */
static Node *
element_expression(const IndexElem *element)
{
	Node *expression = element->expr;

	if (element->opclass != NIL)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("a key cannot name an operator class"),
		                errdetail("\"%s\" is read as one.  A comma may be missing before it, or "
		                          "double quotes around a name with spaces.",
		                          NameListToString(element->opclass))));
	if (element->name != NULL)
	{
		ColumnRef *column = makeNode(ColumnRef);

		column->fields = list_make1(makeString(element->name));
		column->location = -1;
		expression = (Node *) column;
	}
	if (element->collation != NIL)
	{
		CollateClause *collate = makeNode(CollateClause);

		collate->arg = expression;
		collate->collname = element->collation;
		collate->location = -1;
		expression = (Node *) collate;
	}
	return expression;
}

static void
check_part(Relation table, Node *part)
{
	char *text = key_deparse(RelationGetRelid(table), list_make1(part), NULL);
	List *columns = pull_var_clause(part, 0);
	SavedRole caller;
	ListCell *cell;
	bool is_mutable;

	if (columns == NIL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
		                errmsg("%s is the same for every row", text),
		                errhint("Name columns without single quotes.")));
	foreach(cell, columns)
	{
		if (lfirst_node(Var, cell)->varattno <= 0)
			ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			                errmsg("a key cannot use a system column or the whole row"),
			                errhint("List the columns that make a row a duplicate.")));
	}

	/* Planning fills in default arguments, and can call functions. */
	caller = become_owner_of(RelationGetRelid(table));
	is_mutable = contain_mutable_functions((Node *) expression_planner((Expr *) part));
	restore_role(caller);
	if (is_mutable)
		ereport(ERROR, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
		                errmsg("%s can give different results for the same row", text),
		                errhint("Use only functions that are marked IMMUTABLE, as in an index.")));
	equality_require(exprType(part), exprCollation(part), text);
}

List *
key_parse(Relation table, const char *text)
{
	ErrorContextCallback context = {.previous = error_context_stack,
	                                .callback = explain_key_error,
	                                .arg = unconstify(char *, text)};
	ParseState *parser = make_parsestate(NULL);
	List *key = NIL;
	ListCell *cell;

	error_context_stack = &context;
	addNSItemToQuery(
		parser, addRangeTableEntryForRelation(parser, table, AccessShareLock, NULL, false, true),
		false, true, true);
	foreach(cell, parse_elements(text))
	{
		Node *part =
			transformExpr(parser, element_expression(lfirst(cell)), EXPR_KIND_INDEX_EXPRESSION);

		assign_expr_collations(parser, part);
		key = lappend(key, part);
	}
	free_parsestate(parser);
	error_context_stack = context.previous;

	if (list_length(key) > INDEX_MAX_KEYS)
		ereport(ERROR, (errcode(ERRCODE_TOO_MANY_COLUMNS),
		                errmsg("a key cannot have more than %d parts", INDEX_MAX_KEYS),
		                errhint("Use fewer columns, or join some in an expression.")));
	foreach(cell, key)
		check_part(table, lfirst(cell));
	return key;
}

/* Whether CREATE INDEX would take the expression without parentheses. */
static bool
stands_alone(const Node *part)
{
	return IsA(part, Var) ||
	       (IsA(part, FuncExpr) && ((const FuncExpr *) part)->funcformat == COERCE_EXPLICIT_CALL);
}

char *
key_deparse(Oid table_id, List *key, const char *qualifier)
{
	List *context = deparse_context_for(qualifier != NULL ? qualifier : "t", table_id);
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	foreach(cell, key)
	{
		char *part = deparse_expression(lfirst(cell), context, qualifier != NULL, false);
		bool is_enclosed = IsA(lfirst(cell), OpExpr) || IsA(lfirst(cell), CollateExpr);

		if (text.len > 0)
			appendStringInfoString(&text, ", ");
		appendStringInfo(&text, is_enclosed || stands_alone(lfirst(cell)) ? "%s" : "(%s)", part);
	}
	return text.data;
}

/* ----
 * A guard, which is what bf_unique puts on a table, as the catalogs describe it.
 *
 * A guard is stored in nothing but the WHEN conditions of its triggers.  Each
 * names the filter as a regclass, and that of the UPDATE trigger ends in a call
 * of bf_unique_definition(), never evaluated, whose arguments are the options
 * and the key.  PostgreSQL keeps a condition as a tree with dependencies, so it
 * follows renames, copies the guard to new partitions, refuses to change the
 * type of a key column, and dumps it all.
 * ----
 */

/* The arguments of bf_unique_definition(). */
enum
{
	ARGUMENT_EXACT,
	ARGUMENT_ON_DUPLICATE,
	ARGUMENT_MOVES,
	ARGUMENT_REJECTS,
	ARGUMENT_KEY
};

const char *const on_duplicate_names[] = {"skip", "error", "keep", NULL};

bool
on_duplicate_parse(const char *name, OnDuplicate *result)
{
	for (*result = 0; on_duplicate_names[*result] != NULL; (*result)++)
	{
		if (strcmp(name, on_duplicate_names[*result]) == 0)
			return true;
	}
	return false;
}

/* InvalidOid where the extension is absent, or still at version 1.0. */
static Oid
trigger_function_id(void)
{
	if (!extension_is_installed())
		return InvalidOid;
	return extension_function("bf_unique_trigger", 0, NULL);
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

static UniqueEvent
event_of_type(int16 type)
{
	if (TRIGGER_FOR_INSERT(type))
		return TRIGGER_FOR_BEFORE(type) ? UNIQUE_BEFORE_INSERT : UNIQUE_AFTER_INSERT;
	if (TRIGGER_FOR_UPDATE(type))
		return UNIQUE_AFTER_UPDATE;
	return TRIGGER_FOR_DELETE(type) ? UNIQUE_AFTER_DELETE : UNIQUE_BEFORE_TRUNCATE;
}

/* The guards' triggers among the rows of pg_trigger that have "value" in an indexed column. */
static List *
scan_triggers(Oid index_id, AttrNumber column, Oid value)
{
	Oid function_id = trigger_function_id();
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	List *triggers = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value));
	scan = systable_beginscan(catalog, index_id, true, NULL, 1, &key);
	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(row);
		bool is_null;
		Datum condition =
			heap_getattr(row, Anum_pg_trigger_tgqual, RelationGetDescr(catalog), &is_null);
		UniqueTrigger *trigger;

		if (form->tgfoid != function_id || is_null)
			continue;
		trigger = palloc(sizeof(UniqueTrigger));
		*trigger = (UniqueTrigger){.id = form->oid,
		                           .table_id = form->tgrelid,
		                           .name = pstrdup(NameStr(form->tgname)),
		                           .event = event_of_type(form->tgtype),
		                           .enabled = form->tgenabled,
		                           .is_clone = OidIsValid(form->tgparentid),
		                           .condition = stringToNode(TextDatumGetCString(condition))};
		if (find_first_regclass(trigger->condition, &trigger->filter_id))
			triggers = lappend(triggers, trigger);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return triggers;
}

UniqueTrigger *
unique_trigger_read(Oid trigger_id)
{
	List *found = scan_triggers(TriggerOidIndexId, Anum_pg_trigger_oid, trigger_id);

	return found != NIL ? linitial(found) : NULL;
}

/* The guards' triggers that depend on an object. */
static List *
dependent_triggers(Oid class_id, Oid object_id)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	List *triggers = NIL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
	            ObjectIdGetDatum(class_id));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
	            ObjectIdGetDatum(object_id));
	scan = systable_beginscan(catalog, DependReferenceIndexId, true, NULL, 2, keys);
	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		Form_pg_depend dependency = (Form_pg_depend) GETSTRUCT(row);

		if (dependency->classid == TriggerRelationId)
			triggers = list_concat(
				triggers, scan_triggers(TriggerOidIndexId, Anum_pg_trigger_oid, dependency->objid));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return triggers;
}

static List *
triggers_naming(Oid filter_id)
{
	List *triggers = dependent_triggers(RelationRelationId, filter_id);
	ListCell *cell;

	foreach(cell, triggers)
	{
		if (((UniqueTrigger *) lfirst(cell))->filter_id != filter_id)
			triggers = foreach_delete_current(triggers, cell);
	}
	return triggers;
}

/* A clone depends on its parent, and not on what its condition names. */
List *
unique_triggers_of_filter(Oid filter_id)
{
	List *triggers = triggers_naming(filter_id);

	for (int i = 0; i < list_length(triggers); i++)
	{
		const UniqueTrigger *parent = list_nth(triggers, i);

		triggers = list_concat(triggers, dependent_triggers(TriggerRelationId, parent->id));
	}
	return triggers;
}

/* Leaves the key NIL if the condition is not one that unique_guard_write() makes. */
static void
read_definition(UniqueGuard *guard, Node *condition)
{
	static const Oid types[] = {BOOLOID, TEXTOID, BOOLOID, REGCLASSOID};
	Datum values[ARGUMENT_KEY];
	List *arguments;

	if (!is_andclause(condition) || !IsA(llast(((BoolExpr *) condition)->args), FuncExpr))
		return;
	arguments = llast_node(FuncExpr, ((BoolExpr *) condition)->args)->args;
	if (list_length(arguments) <= ARGUMENT_KEY ||
	    list_length(arguments) > ARGUMENT_KEY + INDEX_MAX_KEYS)
		return;
	for (int i = 0; i < ARGUMENT_KEY; i++)
	{
		Const *argument = list_nth(arguments, i);

		if (!is_constant((Node *) argument, types[i]))
			return;
		values[i] = argument->constisnull ? (Datum) 0 : argument->constvalue;
	}
	if (values[ARGUMENT_ON_DUPLICATE] == (Datum) 0 ||
	    !on_duplicate_parse(TextDatumGetCString(values[ARGUMENT_ON_DUPLICATE]),
	                        &guard->on_duplicate))
		return;
	guard->exact = DatumGetBool(values[ARGUMENT_EXACT]);
	guard->moves = DatumGetBool(values[ARGUMENT_MOVES]);
	guard->rejects_id = DatumGetObjectId(values[ARGUMENT_REJECTS]);
	guard->key = list_copy_deep(list_copy_tail(arguments, ARGUMENT_KEY));
	ChangeVarNodes((Node *) guard->key, PRS2_NEW_VARNO, 1, 0);
}

static UniqueGuard *
find_guard(List *guards, Oid filter_id)
{
	ListCell *cell;

	foreach(cell, guards)
	{
		if (((UniqueGuard *) lfirst(cell))->filter_id == filter_id)
			return lfirst(cell);
	}
	return NULL;
}

List *
unique_guards_of_table(Oid table_id)
{
	List *guards = NIL;
	ListCell *cell;

	foreach(cell, scan_triggers(TriggerRelidNameIndexId, Anum_pg_trigger_tgrelid, table_id))
	{
		UniqueTrigger *trigger = lfirst(cell);
		UniqueGuard *guard = find_guard(guards, trigger->filter_id);

		if (guard == NULL)
		{
			/* A partition that is being detached concurrently has no ancestors. */
			List *ancestors = trigger->is_clone ? get_partition_ancestors(table_id) : NIL;

			guard = palloc(sizeof(UniqueGuard));
			*guard = (UniqueGuard){.table_id = table_id,
			                       .root_id = ancestors != NIL ? llast_oid(ancestors) : table_id,
			                       .filter_id = trigger->filter_id};
			guards = lappend(guards, guard);
		}
		guard->triggers[trigger->event] = trigger;
		if (trigger->event == UNIQUE_AFTER_UPDATE)
			read_definition(guard, trigger->condition);
	}
	return guards;
}

UniqueGuard *
unique_guard_of_table(Oid table_id, Oid filter_id)
{
	return find_guard(unique_guards_of_table(table_id), filter_id);
}

bool
unique_guard_is_authorized(Oid root_id, Oid filter_id)
{
	Oid table_owner = relation_owner(root_id);
	Oid filter_owner = relation_owner(filter_id);

	return OidIsValid(table_owner) && OidIsValid(filter_owner) &&
	       has_privs_of_role(table_owner, filter_owner);
}

static List *
guards_of_triggers(List *triggers)
{
	List *guards = NIL;
	ListCell *cell;

	foreach(cell, triggers)
	{
		UniqueTrigger *trigger = lfirst(cell);
		UniqueGuard *guard;

		if (trigger->is_clone || find_guard(guards, trigger->filter_id) != NULL ||
		    !unique_guard_is_authorized(trigger->table_id, trigger->filter_id))
			continue;
		guard = unique_guard_of_table(trigger->table_id, trigger->filter_id);
		if (guard != NULL)
			guards = lappend(guards, guard);
	}
	return guards;
}

UniqueGuard *
unique_guard_of_filter(Oid filter_id)
{
	return find_guard(guards_of_triggers(triggers_naming(filter_id)), filter_id);
}

List *
unique_guards_of_database(void)
{
	return guards_of_triggers(dependent_triggers(ProcedureRelationId, trigger_function_id()));
}

bool
unique_guard_is_complete(const UniqueGuard *guard)
{
	for (UniqueEvent event = 0; event < UNIQUE_EVENTS; event++)
	{
		if (guard->triggers[event] == NULL &&
		    (event != UNIQUE_BEFORE_TRUNCATE || !get_rel_relispartition(guard->table_id)))
			return false;
	}
	return guard->key != NIL;
}

void
unique_guard_require_usable(const UniqueGuard *guard)
{
	if (!unique_guard_is_authorized(guard->root_id, guard->filter_id))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("the owner of table \"%s\" does not own its filter \"%s\"",
		                       get_rel_name(guard->root_id), get_rel_name(guard->filter_id)),
		                errhint("Give both the same owner, with ALTER FOREIGN TABLE.")));
	if (!unique_guard_is_complete(guard))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		                errmsg("table \"%s\" lacks one of the triggers that bf_unique made",
		                       get_rel_name(guard->table_id)),
		                errhint("Run SELECT bf_drop(%s), and then call bf_unique again.",
		                        quote_literal_cstr(relation_sql_name(guard->filter_id)))));
}

static char *
regclass_sql(Oid relation_id)
{
	return psprintf("%s::pg_catalog.regclass",
	                OidIsValid(relation_id) ? psprintf("'%u'", relation_id) : "NULL");
}

/*
 * The AFTER row triggers never fire.  Their work is done by their conditions,
 * which run as soon as the row is written rather than when the statement ends.
 * The filter is emptied before the table, which an AFTER trigger may fill again.
 */
static char *
condition_sql(const UniqueGuard *guard, UniqueEvent event, const char *schema)
{
	char *filter = regclass_sql(guard->filter_id);

	switch (event)
	{
		case UNIQUE_AFTER_INSERT:
			return psprintf("%s.bf_unique_inserted(%s, new.tableoid, new.ctid)", schema, filter);
		case UNIQUE_AFTER_DELETE:
			return psprintf("%s.bf_unique_deleted(%s, old.tableoid, old.ctid)", schema, filter);
		case UNIQUE_AFTER_UPDATE:
			return psprintf(
				"%s.bf_unique_updated(%s, old.tableoid, old.ctid, new.tableoid, new.ctid)"
				" AND %s.bf_unique_definition(%s, '%s', %s, %s, %s)",
				schema, filter, schema, guard->exact ? "true" : "false",
				on_duplicate_names[guard->on_duplicate], guard->moves ? "true" : "false",
				regclass_sql(guard->rejects_id), key_deparse(guard->root_id, guard->key, "new"));
		default:
			return psprintf("%s IS NOT NULL", filter);
	}
}

/* Triggers fire in the order of their names, and the check should see the row as it is stored. */
static char *
choose_trigger_name(const UniqueGuard *guard, const char *label)
{
	char *name = makeObjectName("zz", get_rel_name(guard->filter_id), label);

	for (int pass = 1; OidIsValid(get_trigger_oid(guard->root_id, name, true)); pass++)
		name = makeObjectName("zz", get_rel_name(guard->filter_id), psprintf("%s%d", label, pass));
	return name;
}

void
unique_guard_write(const UniqueGuard *guard)
{
	static const char *const labels[] = {"check", "insert", "update", "delete", "truncate"};
	static const char *const events[] = {"BEFORE INSERT", "AFTER INSERT", "AFTER UPDATE",
	                                     "AFTER DELETE", "BEFORE TRUNCATE"};
	const char *schema = quote_identifier(get_namespace_name(extension_schema()));
	char *table = relation_sql_name(guard->root_id);
	int settings = safe_settings_begin();

	for (UniqueEvent event = 0; event < UNIQUE_EVENTS; event++)
	{
		const char *name = quote_identifier(guard->triggers[event] != NULL
		                                        ? guard->triggers[event]->name
		                                        : choose_trigger_name(guard, labels[event]));

		run_utility(psprintf("CREATE OR REPLACE TRIGGER %s %s ON %s FOR EACH %s WHEN (%s)"
		                     " EXECUTE FUNCTION %s.bf_unique_trigger()",
		                     name, events[event], table,
		                     event == UNIQUE_BEFORE_TRUNCATE ? "STATEMENT" : "ROW",
		                     condition_sql(guard, event, schema), schema));

		/* A logical subscriber has to record its rows too. */
		run_utility(psprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", table, name));
	}
	safe_settings_end(settings);
}

void
unique_guard_remove(Oid filter_id)
{
	UniqueGuard *guard = unique_guard_of_filter(filter_id);

	for (UniqueEvent event = 0; guard != NULL && event < UNIQUE_EVENTS; event++)
	{
		if (guard->triggers[event] != NULL)
			run_utility(psprintf("DROP TRIGGER %s ON %s",
			                     quote_identifier(guard->triggers[event]->name),
			                     relation_sql_name(guard->root_id)));
	}
}
