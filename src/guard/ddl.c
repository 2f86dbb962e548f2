/*
 * ddl.c
 *	  Keeping guards right as their tables are altered, attached to and dropped.
 *
 * An object access hook notes what a command does to guarded tables, while the
 * catalogs still show how they were.  An event trigger acts on the notes when
 * the command ends.  A second one fires at the command's start, only to load
 * this library and so install the hook.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/event_trigger.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_type.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "guard/ddl.h"
#include "guard/dedup_guard.h"
#include "guard/definition.h"
#include "guard/fill.h"
#include "guard/key_text.h"
#include "guard/relation.h"
#include "options/catalog.h"
#include "util/compat.h"

/* ----
 * Following commands that disable or enable a guard's triggers.
 * ----
 */

static bool
trigger_is(const UniqueGuard *guard, UniqueEvent event, char state)
{
	return guard->triggers[event] != NULL && guard->triggers[event]->enabled == state;
}

/*
 * Put the guard's enabled triggers back to ENABLE ALWAYS.  After a plain ENABLE TRIGGER, such as
 * pg_restore runs, a subscriber would no longer record its rows.
 */
static void
fire_always(const UniqueGuard *guard)
{
	StringInfoData actions;

	initStringInfo(&actions);
	for (UniqueEvent event = 0; event < UNIQUE_EVENTS; event++)
	{
		if (trigger_is(guard, event, TRIGGER_FIRES_ON_ORIGIN))
			appendStringInfo(&actions, "%s ENABLE ALWAYS TRIGGER %s", actions.len > 0 ? "," : "",
			                 quote_identifier(guard->triggers[event]->name));
	}
	if (actions.len > 0)
		run_utility(
			psprintf("ALTER TABLE ONLY %s%s", relation_sql_name(guard->table_id), actions.data));
}

static bool
may_miss_keys(const UniqueGuard *guard)
{
	return trigger_is(guard, UNIQUE_BEFORE_INSERT, TRIGGER_DISABLED) ||
	       trigger_is(guard, UNIQUE_AFTER_INSERT, TRIGGER_DISABLED) ||
	       trigger_is(guard, UNIQUE_AFTER_UPDATE, TRIGGER_DISABLED);
}

/*
 * Call at the end of a command, for every trigger that it has altered.  "warned" lists the filters
 * that the command has been warned of.
 */
static void
follow_enabled_trigger(Oid trigger_id, List **warned)
{
	UniqueTrigger *trigger = unique_trigger_read(trigger_id);
	UniqueGuard *guard =
		trigger != NULL ? unique_guard_of_table(trigger->table_id, trigger->filter_id) : NULL;

	if (guard == NULL || !unique_guard_is_authorized(guard->root_id, guard->filter_id))
		return;
	fire_always(guard);
	if (!guard->exact || !may_miss_keys(guard) || list_member_oid(*warned, guard->filter_id))
		return;
	*warned = lappend_oid(*warned, guard->filter_id);
	ereport(WARNING, (errmsg("table \"%s\" is not kept unique while its triggers are disabled",
	                         get_rel_name(guard->root_id)),
	                  errdetail("Keys that are written meanwhile can be repeated later too."),
	                  errhint("After enabling the triggers, CALL bf_rebuild(%s).",
	                          quote_literal_cstr(relation_sql_name(guard->filter_id)))));
}

/* ----
 * Warning of triggers that could change a key after a guard has checked it.
 *
 * BEFORE triggers fire in the order of their names.  A row that the guard skips
 * never reaches a later one, which might have given it a key that is free.  We
 * cannot tell whether a trigger changes the key, so such a trigger is not refused.
 *
 * The order changes only when a trigger is created or renamed.  That includes
 * the guard's own, which bf_unique or bf_dedup_table creates, and which a new
 * partition gets a clone of.
 * ----
 */

static bool
fires_before_insert(int16 type)
{
	return TRIGGER_TYPE_MATCHES(type, TRIGGER_TYPE_ROW, TRIGGER_TYPE_BEFORE, TRIGGER_TYPE_INSERT);
}

/* Whether a trigger, or the one that it is cloned from, is among those that "list" finds. */
static bool
is_listed(Oid trigger_id, List *(*list)(Oid table_id))
{
	TriggerRow root = trigger_row_root(trigger_id);
	ListCell *cell;

	foreach(cell, list(root.table_id))
	{
		if (((TriggerRow *) lfirst(cell))->id == root.id)
			return true;
	}
	return false;
}

/* The function that installed a guard's trigger, or NULL for any other trigger. */
static const char *
guard_installer(Oid trigger_id)
{
	if (unique_trigger_read(trigger_id) != NULL)
		return "bf_unique";
	return is_listed(trigger_id, guards_on_table) ? "bf_dedup_table" : NULL;
}

/* A clone is renamed through its parent, except in PostgreSQL 14, where their names can differ. */
static TriggerRow
trigger_to_rename(Oid trigger_id)
{
	TriggerRow trigger = trigger_row_get(trigger_id);
	TriggerRow root = trigger_row_root(trigger_id);

	return strcmp(root.name, trigger.name) == 0 ? root : trigger;
}

static void
warn_of_later_trigger(Oid trigger_id, const Trigger *check, List **warned)
{
	TriggerRow later = trigger_to_rename(trigger_id);

	if (list_member_oid(*warned, later.id))
		return;
	*warned = lappend_oid(*warned, later.id);
	ereport(
		WARNING,
		(errmsg("trigger \"%s\" on \"%s\" fires after %s has checked the key", later.name,
	            get_rel_name(later.table_id), guard_installer(check->tgoid)),
	     errdetail("If it changes the key, a row can be taken for a duplicate of its old key, "
	               "and is not skipped as a duplicate of its new one."),
	     errhint("Triggers fire in the order of their names.  Give it one that sorts before "
	             "\"%s\" with ALTER TRIGGER %s ON %s RENAME.",
	             check->tgname, quote_identifier(later.name), relation_sql_name(later.table_id))));
}

static void
check_table(Oid table_id, List **warned)
{
	Relation table = table_open(table_id, NoLock);
	const Trigger *check = NULL;

	/* These are in firing order.  Reading the catalogs can rebuild the table's own list. */
	const TriggerDesc *triggers = CopyTriggerDesc(table->trigdesc);

	table_close(table, NoLock);
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (!fires_before_insert(trigger->tgtype))
			continue;

		/* No trigger of the extension's changes a row. */
		if (guard_installer(trigger->tgoid) != NULL)
			check = check != NULL ? check : trigger;
		else if (check != NULL && !is_listed(trigger->tgoid, filter_triggers_on_table))
			warn_of_later_trigger(trigger->tgoid, check, warned);
	}
}

/*
 * Call for every trigger that a command has created, cloned or renamed.  "warned" lists the
 * triggers that the command has been warned of.
 */
static void
check_firing_order(Oid trigger_id, List **warned)
{
	TriggerRow trigger;
	ListCell *cell;

	if (!trigger_row_find(trigger_id, &trigger) || !fires_before_insert(trigger.type))
		return;
	if (get_rel_relkind(trigger.table_id) != RELKIND_PARTITIONED_TABLE)
	{
		check_table(trigger.table_id, warned);
		return;
	}
	foreach(cell, find_all_inheritors(trigger.table_id, AccessShareLock, NULL))
		check_table(lfirst_oid(cell), warned);
}

/* ----
 * Keeping guards right as their tables are altered, attached to and dropped.
 * ----
 */

PG_FUNCTION_INFO_V1(bf_unique_event);

typedef enum NoteKind
{
	/* These are about one guard on one table or partition. */
	NOTE_ALTERED,     /* the table was altered */
	NOTE_CHILD,       /* it has gained or lost child_id */
	NOTE_PARENT,      /* it has gained or lost a parent */
	NOTE_KEY_DROPPED, /* the trigger that holds the key was dropped, as with its column */

	/* These are about any trigger, on any table. */
	NOTE_TRIGGER_CREATED, /* or replaced, or cloned to a partition */
	NOTE_TRIGGER_ALTERED  /* renamed, disabled or enabled */
} NoteKind;

typedef struct Note
{
	NoteKind kind;
	SubTransactionId subtransaction;
	Oid table_id;
	Oid filter_id;
	Oid child_id;
	Oid former_schema_id;
	Oid trigger_id;
} Note;

/* What has been done for one command, so that its other notes do not repeat it. */
typedef struct Handled
{
	List *refilled_filters;
	List *disabled_filters;
	List *later_triggers;
} Handled;

/* In TopTransactionContext. */
static List *notes;

static object_access_hook_type previous_hook;

static void
keep_note(Note note)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	note.subtransaction = GetCurrentSubTransactionId();
	notes = lappend(notes, memcpy(palloc(sizeof(Note)), &note, sizeof(Note)));
	MemoryContextSwitchTo(caller);
}

static void
add_note(NoteKind kind, const UniqueGuard *guard, Oid child_id)
{
	if (unique_guard_is_authorized(guard->root_id, guard->filter_id))
		keep_note((Note){.kind = kind,
		                 .table_id = guard->table_id,
		                 .filter_id = guard->filter_id,
		                 .child_id = child_id,
		                 .former_schema_id = get_rel_namespace(guard->table_id)});
}

static void
note_guards(NoteKind kind, Oid table_id, Oid child_id)
{
	ListCell *cell;

	foreach(cell, unique_guards_of_table(table_id))
		add_note(kind, lfirst(cell), child_id);
}

static void
note_dropped_trigger(Oid trigger_id)
{
	UniqueTrigger *trigger = unique_trigger_read(trigger_id);

	if (trigger != NULL && trigger->event == UNIQUE_AFTER_UPDATE && !trigger->is_clone)
		add_note(NOTE_KEY_DROPPED, unique_guard_of_table(trigger->table_id, trigger->filter_id),
		         InvalidOid);
}

static void
refuse_truncate_of_exact_filter(Oid relation_id)
{
	UniqueGuard *guard = table_is_filter(relation_id) ? unique_guard_of_filter(relation_id) : NULL;

	if (guard != NULL && guard->exact)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
		                errmsg("cannot truncate \"%s\", which keeps table \"%s\" unique",
		                       get_rel_name(relation_id), get_rel_name(guard->root_id)),
		                errhint("Truncating the table empties its filter too.  "
		                        "To forget deleted keys, use bf_rebuild.")));
}

static void
on_object_access(ObjectAccessType access, Oid class_id, Oid object_id, int column, void *argument)
{
	if (previous_hook != NULL)
		previous_hook(access, class_id, object_id, column, argument);
	if (access == OAT_POST_ALTER && class_id == RelationRelationId)
		note_guards(NOTE_ALTERED, object_id, InvalidOid);
	else if (access == OAT_POST_ALTER && class_id == InheritsRelationId)
	{
		note_guards(NOTE_PARENT, object_id, InvalidOid);
		note_guards(NOTE_CHILD, ((ObjectAccessPostAlter *) argument)->auxiliary_id, object_id);
	}
	else if (access == OAT_POST_CREATE && class_id == TriggerRelationId)
		keep_note((Note){.kind = NOTE_TRIGGER_CREATED, .trigger_id = object_id});
	else if (access == OAT_POST_ALTER && class_id == TriggerRelationId)
		keep_note((Note){.kind = NOTE_TRIGGER_ALTERED, .trigger_id = object_id});
	else if (access == OAT_DROP && class_id == TriggerRelationId)
		note_dropped_trigger(object_id);
	else if (access == OAT_TRUNCATE)
		refuse_truncate_of_exact_filter(object_id);
}

static void
on_transaction_event(XactEvent event, void *argument)
{
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		notes = NIL;
}

void
unique_ddl_init(void)
{
	previous_hook = object_access_hook;
	object_access_hook = on_object_access;
	RegisterXactCallback(on_transaction_event, NULL);
}

static void
hand_over_rejects(const UniqueGuard *guard)
{
	ListCell *cell;

	foreach(cell, unique_guards_of_database())
	{
		const UniqueGuard *other = lfirst(cell);

		if (other->rejects_id == guard->rejects_id && other->root_id != guard->root_id)
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
			     errmsg("cannot change the owner of \"%s\", which shares its rejects with \"%s\"",
			            get_rel_name(guard->root_id), get_rel_name(other->root_id)),
			     errhint("First call bf_unique again with other rejects, or with none.")));
	}
	relation_give_to_owner_of(guard->rejects_id, guard->root_id);
}

/* As an index would, the filter keeps to its table's owner and schema. */
static void
follow_table(const UniqueGuard *guard, Oid former_schema_id)
{
	Oid schema_id = get_rel_namespace(guard->root_id);
	Oid former_owner_id = relation_owner(guard->filter_id);

	if (schema_id != former_schema_id && get_rel_namespace(guard->filter_id) == former_schema_id &&
	    !OidIsValid(get_relname_relid(get_rel_name(guard->filter_id), schema_id)))
		run_utility(psprintf("ALTER FOREIGN TABLE %s SET SCHEMA %s",
		                     relation_sql_name(guard->filter_id),
		                     quote_identifier(get_namespace_name(schema_id))));
	if (relation_owner(guard->root_id) == former_owner_id)
		return;
	relation_give_to_owner_of(guard->filter_id, guard->root_id);
	if (relation_owner(guard->rejects_id) == former_owner_id)
		hand_over_rejects(guard);
}

static void
refuse_guarded_partition(const UniqueGuard *guard)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
	                errmsg("cannot make \"%s\" a partition while bf_unique guards it",
	                       get_rel_name(guard->table_id)),
	                errdetail("Its guard would skip rows that an UPDATE moves into it."),
	                errhint("Run SELECT bf_drop(%s), and guard the whole table instead.",
	                        quote_literal_cstr(relation_sql_name(guard->filter_id)))));
}

static void
admit_partition(const UniqueGuard *guard, Oid partition_id)
{
	List *leaves = relation_lock_leaves(partition_id, AccessShareLock);
	ListCell *cell;
	bool is_empty;

	unique_guard_require_usable(guard);
	foreach(cell, leaves)
		require_guardable(lfirst_oid(cell));

	/* Some tools create a partition's indexes just after the partition. */
	is_empty = !has_rows(leaves);
	require_indexes(guard, leaves, is_empty ? WARNING : ERROR);
	if (!is_empty)
		fill_attached(guard, leaves);
}

/* The usual way to split a default partition detaches it, and inserts its rows again. */
static void
report_detached_keys(const UniqueGuard *guard, Oid partition_id)
{
	if (!unique_guard_is_complete(guard) || guard->exact ||
	    guard->on_duplicate != ON_DUPLICATE_SKIP ||
	    !has_rows(relation_lock_leaves(partition_id, AccessShareLock)))
		return;
	ereport(NOTICE, (errmsg("the keys of \"%s\" stay seen, so \"%s\" would skip its rows",
	                        get_rel_name(partition_id), get_rel_name(guard->root_id)),
	                 errhint("To insert them again, first CALL bf_rebuild(%s).",
	                         quote_literal_cstr(relation_sql_name(guard->filter_id)))));
}

static bool
has_dependents(Oid filter_id)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	bool found = false;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
	            ObjectIdGetDatum(RelationRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
	            ObjectIdGetDatum(filter_id));
	scan = systable_beginscan(catalog, DependReferenceIndexId, true, NULL, 2, keys);
	while (HeapTupleIsValid(row = systable_getnext(scan)))
		found |= ((Form_pg_depend) GETSTRUCT(row))->deptype == DEPENDENCY_NORMAL;
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/* The command may be that of a schema's or a type's owner, who has no right to the filter. */
static void
drop_guard(Oid filter_id)
{
	SavedRole caller;

	if (!table_is_filter(filter_id))
		return;
	caller = become_owner_of(filter_id);
	unique_guard_remove(filter_id);
	if (has_dependents(filter_id))
		ereport(NOTICE, (errmsg("filter \"%s\" stays, because other objects depend on it",
		                        get_rel_name(filter_id)),
		                 errhint("Drop those, and then the filter with bf_drop.")));
	else
		run_utility(psprintf("SELECT %s.bf_drop('%u'::pg_catalog.regclass)",
		                     quote_identifier(get_namespace_name(extension_schema())), filter_id));
	restore_role(caller);
}

/* For a command that has changed the keys of rows without firing a trigger. */
static void
mark_changed_keys(const UniqueGuard *guard)
{
	fill_missing(guard, relation_lock_leaves(guard->root_id, ShareRowExclusiveLock));
}

/* A mark is made from an enum's label, so renaming a label changes the marks of stored rows. */
static void
follow_enum(const AlterEnumStmt *command)
{
	Oid type = typenameTypeId(NULL, makeTypeNameFromNameList(command->typeName));
	ListCell *cell;
	ListCell *part;

	foreach(cell, unique_guards_of_database())
	{
		const UniqueGuard *guard = lfirst(cell);
		bool is_affected = false;

		foreach(part, guard->key)
			is_affected |= equality_innermost_type(exprType(lfirst(part))) == type;
		if (is_affected)
			mark_changed_keys(guard);
	}
}

static bool
regenerates_column(const Node *command)
{
	bool found = false;
	ListCell *cell;

	if (!IsA(command, AlterTableStmt))
		return false;
	foreach(cell, ((const AlterTableStmt *) command)->cmds)
		found |= AlterTableCmdSetsExpression(lfirst_node(AlterTableCmd, cell));
	return found;
}

/*
 * Refuse a guard's trigger unless the owner has created it on the whole table.
 * The right to create triggers is not enough, since a key is evaluated as the
 * table's owner.  On a partition the trigger could pass for the whole table's.
 */
static void
check_new_trigger(Oid trigger_id)
{
	UniqueTrigger *trigger = unique_trigger_read(trigger_id);
	ListCell *cell;

	if (trigger == NULL || trigger->is_clone)
		return;
	if (!object_ownercheck_relation(trigger->table_id, GetUserId()) ||
	    get_rel_relispartition(trigger->table_id))
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		     errmsg("cannot add a trigger of bf_unique to \"%s\"", get_rel_name(trigger->table_id)),
		     errhint("Only the owner of the whole table can guard it, with bf_unique.")));
	foreach(cell, relation_lock_leaves(trigger->table_id, AccessShareLock))
		require_guardable(lfirst_oid(cell));
}

static void
act_on_trigger(const Note *note, const EventTriggerData *event, Handled *handled)
{
	if (note->kind == NOTE_TRIGGER_CREATED)
		check_new_trigger(note->trigger_id);
	else
		follow_enabled_trigger(note->trigger_id, &handled->disabled_filters);
	if (note->kind == NOTE_TRIGGER_CREATED || IsA(event->parsetree, RenameStmt))
		check_firing_order(note->trigger_id, &handled->later_triggers);
}

static void
act_on_table(const Note *note, const EventTriggerData *event, Handled *handled)
{
	UniqueGuard *guard = unique_guard_of_table(note->table_id, note->filter_id);

	/* pg_restore --clean drops the triggers one by one, and then expects to find the filter. */
	if (note->kind == NOTE_KEY_DROPPED && event->tag != CMDTAG_DROP_TRIGGER)
		drop_guard(note->filter_id);
	if (note->kind == NOTE_KEY_DROPPED || guard == NULL)
		return;

	require_guardable(note->table_id);
	if (guard->table_id == guard->root_id && get_rel_relispartition(guard->table_id) &&
	    note->kind == NOTE_PARENT)
		refuse_guarded_partition(guard);
	if (note->kind == NOTE_ALTERED && guard->table_id == guard->root_id)
		follow_table(guard, note->former_schema_id);
	guard = unique_guard_of_table(guard->root_id, note->filter_id);
	if (note->kind == NOTE_CHILD && unique_guard_of_table(note->child_id, note->filter_id) != NULL)
		admit_partition(guard, note->child_id);
	else if (note->kind == NOTE_CHILD && event->tag == CMDTAG_ALTER_TABLE)
		report_detached_keys(guard, note->child_id);
	if (regenerates_column(event->parsetree) &&
	    !list_member_oid(handled->refilled_filters, note->filter_id))
	{
		handled->refilled_filters = lappend_oid(handled->refilled_filters, note->filter_id);
		mark_changed_keys(guard);
	}
}

Datum
bf_unique_event(PG_FUNCTION_ARGS)
{
	EventTriggerData *event = (EventTriggerData *) fcinfo->context;
	List *taken = notes;
	Handled handled = {0};
	ListCell *cell;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired by the event trigger manager");
	if (strcmp(event->event, "ddl_command_end") != 0)
		PG_RETURN_VOID();

	/*
	 * Take the notes, since the commands that we run come here too.  A command that failed has left
	 * its notes behind, in a subtransaction that is no longer active.
	 */
	notes = NIL;
	foreach(cell, taken)
	{
		const Note *note = lfirst(cell);

		if (!SubTransactionIsActive(note->subtransaction))
			continue;
		if (OidIsValid(note->trigger_id))
			act_on_trigger(note, event, &handled);
		else
			act_on_table(note, event, &handled);
	}
	if (IsA(event->parsetree, AlterEnumStmt) &&
	    ((AlterEnumStmt *) event->parsetree)->oldVal != NULL)
		follow_enum((AlterEnumStmt *) event->parsetree);
	PG_RETURN_VOID();
}
