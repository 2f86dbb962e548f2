/*
 * ddl.c
 *	  The extension's event triggers, which keep guards right as their tables change.
 *
 * An object access hook notes what a command does to guarded tables, while the catalogs still show
 * how they were.  The event trigger acts on the notes when the command ends, so a command that
 * touches no guard costs a look at its table's triggers.  The event trigger fires at the command's
 * start too, which loads this library and so installs the hook.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/event_trigger.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_type.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "guard/guard.h"
#include "guard/guarded_table.h"
#include "guard/hand_written.h"
#include "guard/load.h"
#include "guard/partitions.h"
#include "guard/relation.h"
#include "guard/rights.h"
#include "guard/setup.h"
#include "options/catalog.h"
#include "options/options.h"
#include "util/compat.h"

PG_FUNCTION_INFO_V1(bf_ddl_event);

typedef enum NoteKind
{
	/* These are about one guard on one table or partition. */
	NOTE_ALTERED,       /* the table was altered */
	NOTE_CHILD,         /* it has gained or lost object_id as a child */
	NOTE_PARENT,        /* it has gained or lost a parent */
	NOTE_KEY_DROPPED,   /* the trigger that holds the key was dropped, as with its column */
	NOTE_ROWS_DROPPED,  /* the partition was dropped without being read */
	NOTE_INDEX_DROPPED, /* it has lost an index */
	NOTE_SWITCHED,      /* object_id, a trigger that records rows, is altered */
	NOTE_ENABLED,       /* the same for one that was disabled */

	/* These are about any trigger, object_id, on any table. */
	NOTE_TRIGGER_CREATED, /* or replaced, or cloned to a partition */
	NOTE_TRIGGER_ALTERED  /* renamed, disabled or enabled */
} NoteKind;

typedef struct Note
{
	NoteKind kind;
	SubTransactionId subtransaction;
	Oid object_id;
	Guard guard; /* as it was, without its key and triggers */
	Oid former_schema_id;
} Note;

/* A guard that bf_drop has removed, and the name of its filter. */
typedef struct DroppedGuard
{
	Oid table_id;
	Oid schema_id;
	char *name;
} DroppedGuard;

/* In TopTransactionContext. */
static List *notes;
static List *dropped_guards;
static List *partitions_read; /* for the running DROP TABLE */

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
add_note(NoteKind kind, const Guard *guard, Oid object_id)
{
	if (guard != NULL && guard_is_authorized(guard->root_id, guard->filter_id))
		keep_note((Note){
			.kind = kind,
			.object_id = object_id,
			.guard = {.table_id = guard->table_id,
		              .root_id = guard->root_id,
		              .filter_id = guard->filter_id,
		              .freed_id = guard_owns_freed_keys(guard) ? guard->freed_id : InvalidOid,
		              .options = guard->options},
			.former_schema_id = get_rel_namespace(guard->table_id)});
}

static void
note_guards(NoteKind kind, Oid table_id, Oid object_id)
{
	ListCell *cell;

	foreach(cell, guards_of_table(table_id))
		add_note(kind, lfirst(cell), object_id);
}

static void
note_dropped_trigger(Oid trigger_id)
{
	GuardTrigger *trigger = guard_trigger_read(trigger_id);
	bool is_partition = trigger != NULL && get_rel_relispartition(trigger->table_id);

	if (trigger == NULL || !OidIsValid(trigger->filter_id))
		return;
	if (trigger->event == GUARD_AFTER_UPDATE && !is_partition)
		add_note(NOTE_KEY_DROPPED, guard_of_table(trigger->table_id, trigger->filter_id),
		         InvalidOid);
	else if (trigger->event == GUARD_BEFORE_TRUNCATE && is_partition &&
	         !list_member_oid(partitions_read, trigger->table_id))
		add_note(NOTE_ROWS_DROPPED, guard_of_filter(trigger->filter_id), InvalidOid);
}

static bool
is_switched_off(const GuardTrigger *trigger)
{
	return trigger != NULL &&
	       (trigger->enabled == TRIGGER_DISABLED || trigger->enabled == TRIGGER_FIRES_ON_REPLICA);
}

/* The catalogs still show the trigger as it was.  A cleaner disables that of the freed keys too. */
static void
note_altered_trigger(Oid trigger_id)
{
	GuardTrigger *trigger = guard_trigger_read(trigger_id);

	keep_note((Note){.kind = NOTE_TRIGGER_ALTERED, .object_id = trigger_id});
	if (trigger == NULL ||
	    (OidIsValid(trigger->filter_id) && trigger->event == GUARD_BEFORE_INSERT))
		return;
	add_note(is_switched_off(trigger) ? NOTE_ENABLED : NOTE_SWITCHED,
	         OidIsValid(trigger->filter_id) ? guard_of_table(trigger->table_id, trigger->filter_id)
	                                        : guard_of_freed_keys(trigger->table_id),
	         trigger_id);
}

static void
require_index(const Guard *guard, Oid except_id)
{
	if (guard_is_complete(guard) && !guard_has_index(guard, guard->table_id, except_id))
		ereport(
			ERROR,
			(errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
		     errmsg("cannot drop the last index on (%s) of table \"%s\", whose guard is exact",
		            key_deparse(guard->table_id, guard->key, NULL), get_rel_name(guard->table_id)),
		     errhint("Create another one first, or remove the guard with SELECT bf_drop(%s).",
		             relation_literal(guard->filter_id))));
}

/* An index can go with its table, so wait for the end of the command, unless that commits first. */
static void
note_dropped_index(Oid index_id, int flags)
{
	Oid table_id = IndexGetRelation(index_id, true);
	ListCell *cell;

	foreach(cell, guards_of_table(table_id))
	{
		const Guard *guard = lfirst(cell);

		if (!guard_has(guard, GUARD_EXACT))
			continue;
		if ((flags & PERFORM_DELETION_CONCURRENTLY) == 0)
			add_note(NOTE_INDEX_DROPPED, guard, InvalidOid);
		else if (guard_has_index(guard, table_id, InvalidOid))
			require_index(guard, index_id);
	}
}

static void
note_drop(Oid class_id, Oid object_id, int flags)
{
	if (flags & PERFORM_DELETION_INTERNAL)
		return;
	if (class_id == TriggerRelationId)
		note_dropped_trigger(object_id);
	else if (class_id == RelationRelationId && get_rel_relkind(object_id) == RELKIND_INDEX)
		note_dropped_index(object_id, flags);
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
	{
		/* The catalogs still show any trigger that this one replaces. */
		guard_check_trigger_rights(guard_trigger_read(object_id));
		keep_note((Note){.kind = NOTE_TRIGGER_CREATED, .object_id = object_id});
	}
	else if (access == OAT_POST_ALTER && class_id == TriggerRelationId)
		note_altered_trigger(object_id);
	else if (access == OAT_DROP)
		note_drop(class_id, object_id, ((ObjectAccessDrop *) argument)->dropflags);
}

void
guard_filter_dropping(Oid filter_id)
{
	const Guard *user = hand_written_guard_of_filter(filter_id);
	const Guard *guard = guard_of_filter(filter_id);

	if (guard != NULL && guard_has(guard, GUARD_DEDUP_TABLE))
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
		DroppedGuard *dropped = palloc(sizeof(DroppedGuard));

		*dropped =
			(DroppedGuard){guard->root_id, get_rel_namespace(filter_id), get_rel_name(filter_id)};
		dropped_guards = lappend(dropped_guards, dropped);
		MemoryContextSwitchTo(caller);
	}
	guard_remove(filter_id);

	/* Not an error, and a transaction block may go on to put another filter in its place. */
	if (user != NULL && !IsTransactionBlock())
		ereport(WARNING, (errmsg("trigger \"%s\" still needs the dropped filter %s",
		                         user->hand_written->name, relation_sql_name(filter_id)),
		                  errdetail("Inserts into %s will fail.", relation_sql_name(user->root_id)),
		                  errhint("Create the filter again, or run: DROP TRIGGER %s ON %s;",
		                          quote_identifier(user->hand_written->name),
		                          relation_sql_name(user->root_id))));
}

/* Whoever drops a guard's filter and gives its name to another expects the guard to use that. */
static void
refuse_swapped_filters(void)
{
	ListCell *cell;

	foreach(cell, dropped_guards)
	{
		const DroppedGuard *dropped = lfirst(cell);
		Oid filter_id = get_relname_relid(dropped->name, dropped->schema_id);

		if (table_is_filter(filter_id) && get_rel_name(dropped->table_id) != NULL &&
		    guard_of_filter(filter_id) == NULL && hand_written_guard_of_filter(filter_id) == NULL)
			ereport(
				ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			     errmsg("cannot put another filter in the place of \"%s\"", dropped->name),
			     errdetail("Table \"%s\" has lost its guard with the old one.",
			               get_rel_name(dropped->table_id)),
			     errhint(
					 "To give a guard's filter new contents or another size, use bf_rebuild.")));
	}
}

static void
on_transaction_event(XactEvent event, void *argument)
{
	if (event == XACT_EVENT_PRE_COMMIT)
		refuse_swapped_filters();
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		notes = dropped_guards = partitions_read = NIL;
}

/* The filter gains keys that the table lacks, which a guard with no index would take for taken. */
static void
on_storage_loading(Oid filter_id)
{
	const Guard *guard = guard_of_filter(filter_id);

	if (guard != NULL && OidIsValid(guard->freed_id))
		guard_mark_stale(guard);
}

void
guards_init(void)
{
	handle_rights_hook = guard_restrict_rights;
	storage_loading_hook = on_storage_loading;
	previous_hook = object_access_hook;
	object_access_hook = on_object_access;
	RegisterXactCallback(on_transaction_event, NULL);
}

static void
hand_over_rejects(const Guard *guard)
{
	ListCell *cell;

	foreach(cell, guards_of_database())
	{
		const Guard *other = lfirst(cell);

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

static void
follow_schema(Oid relation_id, Oid former_schema_id, Oid schema_id)
{
	if (schema_id != former_schema_id && get_rel_namespace(relation_id) == former_schema_id &&
	    !OidIsValid(get_relname_relid(get_rel_name(relation_id), schema_id)))
		run_utility(psprintf("ALTER TABLE %s SET SCHEMA %s", relation_sql_name(relation_id),
		                     quote_identifier(get_namespace_name(schema_id))));
}

/* As an index would, the filter and the freed keys keep to their table's owner and schema. */
static void
follow_table(const Guard *guard, Oid former_schema_id)
{
	Oid former_owner_id = relation_owner(guard->filter_id);

	follow_schema(guard->filter_id, former_schema_id, get_rel_namespace(guard->root_id));
	follow_schema(guard->freed_id, former_schema_id, get_rel_namespace(guard->root_id));
	if (relation_owner(guard->root_id) == former_owner_id)
		return;
	relation_give_to_owner_of(guard->filter_id, guard->root_id);
	if (OidIsValid(guard->freed_id))
		relation_give_to_owner_of(guard->freed_id, guard->root_id);
	if (relation_owner(guard->rejects_id) == former_owner_id)
		hand_over_rejects(guard);
}

static void
refuse_guarded_partition(const Guard *guard)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
	                errmsg("cannot make \"%s\" a partition while it has a guard of its own",
	                       get_rel_name(guard->table_id)),
	                errdetail("Its keys would be unique only within it."),
	                errhint("Run SELECT bf_drop(%s), and guard the whole table instead.",
	                        relation_literal(guard->filter_id))));
}

static void
follow_child(const Guard *guard, Oid child_id)
{
	const Guard *child = guard_of_table(child_id, guard->filter_id);
	bool is_attached = child != NULL && child->root_id == guard->root_id;
	List *leaves;
	ListCell *cell;

	if (get_rel_relkind(guard->root_id) != RELKIND_PARTITIONED_TABLE ||
	    get_rel_name(child_id) == NULL)
		return;
	leaves = relation_lock_leaves(child_id, AccessShareLock);
	if (is_attached)
	{
		guard_require_usable(guard);
		foreach(cell, leaves)
			require_guardable(guard, lfirst_oid(cell));
		guard_create_index(guard, child_id);
		if (has_rows(leaves))
			guard_add_partitions(guard, leaves);
	}
	else if (guard_is_complete(guard))
		guard_remove_partitions(guard, leaves);
	guard_write_partitions(guard, child_id, is_attached);
}

/*
 * The command may be that of a schema's or a type's owner, who has no right to the filter.  A
 * filter that bf_dedup_table made stays, since other databases and programs may be using it.
 */
static void
drop_guard(const Guard *guard)
{
	Oid filter_id = guard->filter_id;

	guard_remove(filter_id);
	if (get_rel_name(guard->freed_id) != NULL)
		drop_object(RelationRelationId, guard->freed_id);
	if (!table_is_filter(filter_id))
		return;
	guard_mark_stale(guard);
	if (guard_has(guard, GUARD_DEDUP_TABLE) ||
	    dependent_objects(InvalidOid, RelationRelationId, filter_id) != NIL)
		ereport(NOTICE,
		        (errmsg("filter \"%s\" stays, because others may use it", get_rel_name(filter_id)),
		         errhint("If none do, run SELECT bf_drop(%s).", relation_literal(filter_id))));
	else
		drop_object(RelationRelationId, filter_id);
}

static void
act_on_table(const Note *note, const EventTriggerData *event)
{
	Guard *guard = guard_of_table(note->guard.table_id, note->guard.filter_id);

	/* pg_restore --clean drops the triggers one by one, and then expects to find the filter. */
	if (note->kind == NOTE_KEY_DROPPED && event->tag != CMDTAG_DROP_TRIGGER)
		drop_guard(&note->guard);
	if (note->kind == NOTE_KEY_DROPPED || guard == NULL)
		return;
	if (note->kind == NOTE_INDEX_DROPPED)
	{
		require_index(guard, InvalidOid);
		return;
	}
	if (note->kind == NOTE_SWITCHED && is_switched_off(guard_trigger_read(note->object_id)))
		guard_suspend(guard);
	if (note->kind == NOTE_ENABLED || note->kind == NOTE_ROWS_DROPPED)
		guard_mark_stale(guard);

	/* A partition that has been detached has only its TRUNCATE trigger left. */
	if (guard->key == NIL)
		return;
	require_guardable(guard, guard->table_id);
	if (guard->table_id == guard->root_id && note->kind == NOTE_PARENT &&
	    get_rel_relispartition(guard->table_id))
		refuse_guarded_partition(guard);
	if (guard->table_id == guard->root_id && note->kind == NOTE_ALTERED)
		follow_table(guard, note->former_schema_id);
	if (note->kind == NOTE_CHILD)
		follow_child(guard_of_table(guard->root_id, guard->filter_id), note->object_id);
}

/*
 * Refuse a guard's trigger unless the owner has created it on the whole table, for a filter that is
 * that table's alone.  The right to create triggers is not enough, since a key is evaluated as the
 * table's owner.  On a partition a row trigger could pass for the whole table's.
 */
static void
check_new_trigger(const GuardTrigger *trigger)
{
	const Guard *guard = guard_of_table(trigger->table_id, trigger->filter_id);
	bool is_partition = get_rel_relispartition(trigger->table_id);
	ListCell *cell;

	if (!object_ownercheck_relation(trigger->table_id, GetUserId()) ||
	    (is_partition ? trigger->event != GUARD_BEFORE_TRUNCATE
	                  : !guard_is_authorized(trigger->table_id, trigger->filter_id)))
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		     errmsg("cannot add a guard's trigger to \"%s\"", get_rel_name(trigger->table_id)),
		     errhint("Only the owner of the whole table and of the filter can.  Call bf_unique.")));
	if (is_partition)
		return;
	foreach(cell, guard_triggers_naming(trigger->filter_id))
	{
		Oid other_id = ((GuardTrigger *) lfirst(cell))->table_id;

		if (other_id != trigger->table_id && !get_rel_relispartition(other_id))
			ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
			                errmsg("cannot copy the triggers of the guard of \"%s\" to \"%s\"",
			                       get_rel_name(other_id), get_rel_name(trigger->table_id)),
			                errhint("Give it a guard of its own, with SELECT bf_unique(%s, ...).",
			                        relation_literal(trigger->table_id))));
	}
	if (trigger->event != GUARD_AFTER_UPDATE || guard->key == NIL)
		return;
	foreach(cell, relation_lock_leaves(trigger->table_id, AccessShareLock))
		require_guardable(guard, lfirst_oid(cell));

	/* No event trigger fires for the DROP EXTENSION that takes it away. */
	if (guard_owns_freed_keys(guard))
	{
		deleteDependencyRecordsForClass(RelationRelationId, guard->freed_id, ProcedureRelationId,
		                                DEPENDENCY_AUTO);
		recordDependencyOn(&(ObjectAddress){RelationRelationId, guard->freed_id, 0},
		                   &(ObjectAddress){ProcedureRelationId,
		                                    extension_function("bf_freed_changed", 0, NULL), 0},
		                   DEPENDENCY_AUTO);
	}
}

/*
 * A restore has made the trigger, and the table may have come with other rows than its filter has.
 * A shared filter that would then need a rebuild is left to bf_accept, or was marked when the
 * table's earlier triggers went.
 */
static void
doubt_restored_guard(const Guard *guard)
{
	if (guard->key != NIL && !(guard_has(guard, GUARD_DEDUP_TABLE) && guard_tracks_removals(guard)))
		guard_mark_stale(guard);
}

static void
act_on_trigger(const Note *note, const EventTriggerData *event)
{
	const GuardTrigger *trigger = guard_trigger_read(note->object_id);
	bool is_new = note->kind == NOTE_TRIGGER_CREATED;

	if (trigger == NULL)
		return;
	if (is_new && !OidIsValid(trigger->parent_id))
	{
		if (OidIsValid(trigger->filter_id))
			check_new_trigger(trigger);
		else if (trigger->function == FUNCTION_ROW_STORED)
			hand_written_tie_companion(trigger);
		else if (trigger->function >= FUNCTION_DEDUP && trigger->function <= FUNCTION_TRACK)
			hand_written_add_companion(trigger);
		guard_check_trigger_rights(trigger);
	}

	/* Set-up says CREATE OR REPLACE, which no dump does. */
	if (OidIsValid(trigger->filter_id) && trigger->event == GUARD_AFTER_UPDATE &&
	    !OidIsValid(trigger->parent_id) && IsA(event->parsetree, CreateTrigStmt) &&
	    !((CreateTrigStmt *) event->parsetree)->replace)
		doubt_restored_guard(guard_of_table(trigger->table_id, trigger->filter_id));

	/* After a plain ENABLE TRIGGER, as pg_restore runs, a subscriber would not record its rows. */
	if (!is_new && OidIsValid(trigger->filter_id) && trigger->enabled == TRIGGER_FIRES_ON_ORIGIN)
		run_utility(psprintf("ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER %s",
		                     relation_sql_name(trigger->table_id),
		                     quote_identifier(trigger->name)));

	/* A new check goes by its name until the next command, which enables it always. */
	if (trigger_fires_before_insert(trigger) &&
	    !(OidIsValid(trigger->filter_id) && IsA(event->parsetree, CreateTrigStmt)))
		guards_keep_checks_last(trigger->table_id);
}

static bool
uses_type(Node *node, void *type)
{
	return node != NULL && ((!IsA(node, List) && !IsA(node, CaseWhen) &&
	                         type_contains(exprType(node), *(Oid *) type)) ||
	                        expression_tree_walker(node, uses_type, type));
}

/* Before a command gives the stored rows other keys, or lets rows change unseen. */
static void
lock_and_suspend(const Guard *guard)
{
	relation_lock_leaves(guard->root_id, ShareRowExclusiveLock);
	guard_suspend(guard);
}

/* A key's text has an enum's labels, so renaming one changes the keys of stored rows. */
static void
before_rename_label(const AlterEnumStmt *command)
{
	Oid type = typenameTypeId(NULL, makeTypeNameFromNameList(command->typeName));
	ListCell *cell;

	if (!has_privs_of_role(GetUserId(), GetSysCacheOid1(TYPEOID, Anum_pg_type_typowner, type)))
		return;
	foreach(cell, guards_of_database())
	{
		if (uses_type((Node *) ((Guard *) lfirst(cell))->key, &type))
			lock_and_suspend(lfirst(cell));
	}
}

/* A migration that is run again gives a function the body that it has. */
static bool
keeps_body(const CreateFunctionStmt *command, HeapTuple function)
{
	const DefElem *body = option_find(command->options, "as");
	bool is_null;
	Datum source = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosrc, &is_null);

	return body != NULL &&
	       strcmp(strVal(llast((List *) body->arg)), TextDatumGetCString(source)) == 0;
}

/* Taking an overload for the function only costs a needless read of the table. */
static void
before_replace_function(const CreateFunctionStmt *command)
{
	FuncCandidateList candidate =
		FuncnameGetCandidates(command->funcname, -1, NIL, false, false, false, true);
	ListCell *cell;

	for (; candidate != NULL; candidate = candidate->next)
	{
		HeapTuple function = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(candidate->oid));

		if (!HeapTupleIsValid(function) || keeps_body(command, function) ||
		    !has_privs_of_role(GetUserId(), ((Form_pg_proc) GETSTRUCT(function))->proowner))
			continue;
		foreach(cell, guards_of_database())
		{
			if (key_calls(((Guard *) lfirst(cell))->key, candidate->oid))
				lock_and_suspend(lfirst(cell));
		}
	}
}

static void
after_command(const EventTriggerData *event)
{
	List *taken = notes;
	ListCell *cell;

	/*
	 * Take the notes, since the commands that we run come here too.  A command that failed has left
	 * its notes behind, in a subtransaction that is no longer active.
	 */
	notes = partitions_read = NIL;
	foreach(cell, taken)
	{
		const Note *note = lfirst(cell);

		if (!SubTransactionIsActive(note->subtransaction))
			continue;
		if (note->kind >= NOTE_TRIGGER_CREATED)
			act_on_trigger(note, event);
		else
			act_on_table(note, event);
	}
	guard_follow_row_security(event->parsetree);
}

/* Free the keys of a partition while its rows can still be read.  Locks as DROP TABLE will. */
static void
read_dropped_partition(Oid table_id, List *dropped)
{
	List *ancestors = get_partition_ancestors(table_id);
	ListCell *cell;

	if (ancestors == NIL || !object_ownercheck_relation(table_id, GetUserId()) ||
	    list_length(list_difference_oid(ancestors, dropped)) < list_length(ancestors))
		return;
	foreach(cell, guards_of_table(llast_oid(ancestors)))
	{
		const Guard *guard = lfirst(cell);
		MemoryContext caller;
		List *leaves;

		if (!guard_tracks_removals(guard) || !guard_is_complete(guard))
			continue;
		LockRelationOid(linitial_oid(ancestors), AccessExclusiveLock);
		leaves = relation_lock_leaves(table_id, AccessExclusiveLock);
		guard_remove_partitions(guard, leaves);
		caller = MemoryContextSwitchTo(TopTransactionContext);
		partitions_read = list_concat(partitions_read, leaves);
		MemoryContextSwitchTo(caller);
	}
}

static void
before_drop_table(const DropStmt *command)
{
	List *dropped = NIL;
	ListCell *cell;

	partitions_read = NIL;
	foreach(cell, command->objects)
		dropped = list_append_unique_oid(
			dropped, RangeVarGetRelid(makeRangeVarFromNameList(lfirst(cell)), NoLock, true));
	foreach(cell, dropped)
	{
		if (get_rel_relispartition(lfirst_oid(cell)))
			read_dropped_partition(lfirst_oid(cell), dropped);
	}
}

/* pg_restore --clean drops the triggers, and later binds new ones to the same filter. */
static void
before_drop_trigger(const DropStmt *command)
{
	List *name = linitial(command->objects);
	RangeVar *table =
		makeRangeVarFromNameList(list_truncate(list_copy(name), list_length(name) - 1));
	Oid table_id = RangeVarGetRelid(table, NoLock, true);
	const GuardTrigger *trigger =
		guard_trigger_read(get_trigger_oid(table_id, strVal(llast(name)), true));

	if (trigger != NULL && trigger->event != GUARD_BEFORE_INSERT &&
	    object_ownercheck_relation(table_id, GetUserId()) &&
	    guard_is_authorized(table_id, trigger->filter_id))
		lock_and_suspend(guard_of_table(table_id, trigger->filter_id));
}

/* A bf_guard trigger from a dump of 1.1 has names for arguments.  A guard follows them instead. */
static void
before_rename(const RangeVar *relation, const char *schema)
{
	Oid relation_id = relation != NULL ? RangeVarGetRelid(relation, NoLock, true) : InvalidOid;
	Oid schema_id = schema != NULL ? get_namespace_oid(schema, true) : InvalidOid;
	ListCell *cell;

	if (!OidIsValid(relation_id) && !OidIsValid(schema_id))
		return;
	foreach(cell, hand_written_guards(InvalidOid))
	{
		const Guard *guard = lfirst(cell);
		Oid filter_id = hand_written_filter(guard);

		if (OidIsValid(filter_id) && object_ownercheck_relation(guard->table_id, GetUserId()) &&
		    (relation_id == guard->table_id || relation_id == filter_id ||
		     schema_id == get_rel_namespace(filter_id)))
			guard_convert(guard);
	}
}

static void
before_alter_key_column(const Guard *guard, const AlterTableCmd *step)
{
	if (AlterTableCmdSetsExpression(step))
		lock_and_suspend(guard);

	/* PostgreSQL would refuse too, but with no word of the guard. */
	if (step->subtype == AT_AlterColumnType && guard->root_id == guard->table_id)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		     errmsg("cannot alter type of column \"%s\", which is in a guard's key", step->name),
		     guard_follows_table(guard)
		         ? 0
		         : errdetail("A new guard will not remember the keys of the rows that have "
		                     "been deleted."),
		     errhint("In one transaction, run SELECT bf_drop(%s), change the type, and set "
		             "the guard up again.",
		             relation_literal(guard->filter_id))));
}

static void
before_alter_column(const RangeVar *table, const AlterTableCmd *step)
{
	Oid table_id = RangeVarGetRelid(table, NoLock, true);
	int column = get_attnum(table_id, step->name) - FirstLowInvalidHeapAttributeNumber;
	ListCell *cell;

	/* Rewriting the freed keys would change them without firing their trigger. */
	if (OidIsValid(table_id) && guard_of_freed_keys(table_id) != NULL)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("cannot alter a column of \"%s\", which holds a guard's freed keys",
		                       table->relname),
		                errhint("Leave this table out of the migration.")));
	foreach(cell, guards_of_table(table_id))
	{
		Bitmapset *columns = NULL;

		pull_varattnos((Node *) ((Guard *) lfirst(cell))->key, 1, &columns);
		if (bms_is_member(column, columns) && object_ownercheck_relation(table_id, GetUserId()))
			before_alter_key_column(lfirst(cell), step);
	}
}

static void
before_alter_table(const AlterTableStmt *command)
{
	ListCell *cell;

	foreach(cell, command->cmds)
	{
		const AlterTableCmd *step = lfirst(cell);

		if (step->subtype == AT_AlterColumnType || AlterTableCmdSetsExpression(step))
			before_alter_column(command->relation, step);
	}
}

/* A hint that is pushed here goes when the command ends, since that runs within PG_TRY. */
static void
before_create_trigger(CreateTrigStmt *command)
{
	const char *function = strVal(llast(command->funcname));
	char *table =
		quote_qualified_identifier(command->relation->schemaname, command->relation->relname);

	/* A dump creates the companion of a hand-written trigger, which has just been given one. */
	command->replace |= strcmp(function, "bf_row_stored") == 0;

	/* A tool that clones a schema copies the triggers, with its own schema in the filter's name. */
	if (strcmp(function, "bf_unique_trigger") == 0)
		push_error_hint(
			ERRCODE_UNDEFINED_TABLE,
			psprintf("This trigger is part of a guard.  Leave it out, and give the table "
		             "a guard of its own, with SELECT bf_unique(%s, ...).",
		             quote_literal_cstr(table)));
}

static void
before_command(Node *command)
{
	if (IsA(command, DropStmt) && ((DropStmt *) command)->removeType == OBJECT_TABLE)
		before_drop_table((DropStmt *) command);
	else if (IsA(command, DropStmt) && ((DropStmt *) command)->removeType == OBJECT_TRIGGER)
		before_drop_trigger((DropStmt *) command);
	else if (IsA(command, AlterTableStmt))
		before_alter_table((AlterTableStmt *) command);
	else if (IsA(command, AlterEnumStmt) && ((AlterEnumStmt *) command)->oldVal != NULL)
		before_rename_label((AlterEnumStmt *) command);
	else if (IsA(command, CreateFunctionStmt) && ((CreateFunctionStmt *) command)->replace &&
	         !creating_extension)
		before_replace_function((CreateFunctionStmt *) command);
	else if (IsA(command, AlterObjectSchemaStmt))
		before_rename(((AlterObjectSchemaStmt *) command)->relation, NULL);
	else if (IsA(command, RenameStmt))
	{
		RenameStmt *rename = (RenameStmt *) command;

		before_rename(rename->renameType != OBJECT_TRIGGER ? rename->relation : NULL,
		              rename->renameType == OBJECT_SCHEMA ? rename->subname : NULL);
	}
	else if (IsA(command, CreateTrigStmt))
		before_create_trigger((CreateTrigStmt *) command);
	else if (IsA(command, GrantStmt))
		grant_spare_extension((GrantStmt *) command);
	else if (IsA(command, CreateSubscriptionStmt) || IsA(command, AlterSubscriptionStmt))
	{
		/* FOR ALL TABLES lists storage and freed keys, although their rows are never sent. */
		push_error_hint(
			ERRCODE_UNDEFINED_TABLE,
			"If it belongs to a guard or an owned filter of the publisher, set up the "
			"same one here first.  Or publish a list of tables in place of all of them.");
	}
}

Datum
bf_ddl_event(PG_FUNCTION_ARGS)
{
	EventTriggerData *event = (EventTriggerData *) fcinfo->context;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
		                errmsg("bf_ddl_event can only be called as an event trigger"),
		                errhint("The extension has created those triggers.")));
	filter_follow_ddl(event);
	if (strcmp(event->event, "ddl_command_start") == 0)
		before_command(event->parsetree);
	else if (strcmp(event->event, "ddl_command_end") == 0)
		after_command(event);
	PG_RETURN_VOID();
}
