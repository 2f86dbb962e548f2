/*
 * storage_triggers.c
 *	  The constraint, triggers and event triggers that look after owned filters' storage.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_trigger.h"
#include "commands/event_trigger.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "replication/logicalworker.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "options/catalog.h"
#include "owned/link.h"
#include "owned/mirror.h"
#include "owned/owned_filter.h"
#include "owned/owned_lifecycle.h"
#include "owned/storage.h"
#include "owned/storage_triggers.h"
#include "util/compat.h"

BF_FUNCTION_INFO_V1(bf_storage_loading);
BF_FUNCTION_INFO_V1(bf_storage_guard);

/* A storage that this transaction has deleted from. */
typedef struct Deletion
{
	Oid table_id;
	TransactionId xid; /* of the subtransaction */
} Deletion;

/* All are in the transaction's memory. */
static List *loaded; /* the filters whose storage SQL has added to */
static List *deletions;
static List *losing_storage; /* the filters whose storage the running DROP TABLE names */

static void
forget_lists(void *argument)
{
	loaded = deletions = losing_storage = NIL;
}

/* Switch to the transaction's memory, in order to add to one of the lists. */
static MemoryContext
begin_listing(void)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	MemoryContextCallback *callback = palloc0(sizeof(MemoryContextCallback));

	callback->func = forget_lists;
	MemoryContextRegisterResetCallback(TopTransactionContext, callback);
	return caller;
}

/* A GRANT on all tables must not let a role forge or remove the filter's values. */
static void
require_owner(Oid storage_id)
{
	if (!object_ownercheck_relation(storage_id, GetUserId()))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("must be owner of table %s", get_rel_name(storage_id)),
		                errdetail("It is the storage of a filter, which no grant opens to others."),
		                errhint("Leave this table out, or act as the filter's owner.")));
}

/* A CHECK constraint.  It acts on the first row of each statement. */
Datum
bf_storage_loading(PG_FUNCTION_ARGS)
{
	Oid storage_id = PG_GETARG_OID(0);
	Oid table_id;

	if (fcinfo->flinfo->fn_extra != NULL)
		PG_RETURN_BOOL(true);
	table_id = link_find_filter(storage_id);
	if (OidIsValid(table_id))
	{
		PreventCommandIfReadOnly("bf_storage_loading()");
		require_owner(storage_id);
		owned_reload(table_id);
		storage_loading_hook(table_id);
		if (!list_member_oid(loaded, table_id))
		{
			MemoryContext caller = begin_listing();

			loaded = lappend_oid(loaded, table_id);
			MemoryContextSwitchTo(caller);
		}

		/*
		 * A dump's session needs no note, since triggers recognise its settings.  A note would
		 * also outlast the restore on a pooled connection.
		 */
		if (!restore_in_progress())
			restore_note_load(table_id);
	}
	fcinfo->flinfo->fn_extra = fcinfo->flinfo;
	PG_RETURN_BOOL(true);
}

Datum
bf_storage_guard(PG_FUNCTION_ARGS)
{
	TriggerData *call = (TriggerData *) fcinfo->context;
	Oid table_id;

	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
		                errmsg("bf_storage_guard() must be called as a trigger")));

	/*
	 * Discard replicated rows.  A subscriber keeps its own filter, and with the publisher's marks
	 * it would skip the table's rows when they arrive.
	 */
	if (TRIGGER_FIRED_FOR_ROW(call->tg_event))
		return PointerGetDatum(IsLogicalWorker() ? NULL : call->tg_trigtuple);

	table_id = link_find_filter(RelationGetRelid(call->tg_relation));
	if (!OidIsValid(table_id))
		return PointerGetDatum(NULL);
	require_owner(RelationGetRelid(call->tg_relation));
	if (TRIGGER_FIRED_BY_UPDATE(call->tg_event))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("cannot change the rows of \"%s\"",
		                       RelationGetRelationName(call->tg_relation)),
		                errdetail("It is the storage of filter \"%s\".", get_rel_name(table_id)),
		                errhint("To empty the filter, TRUNCATE it.")));

	/* A test cleaner deletes from every table.  We cannot see here whether it leaves any rows. */
	owned_storage_truncated(table_id);
	if (TRIGGER_FIRED_BY_DELETE(call->tg_event))
	{
		MemoryContext caller = begin_listing();
		Deletion *deletion = palloc(sizeof(Deletion));

		*deletion = (Deletion){table_id, GetCurrentTransactionId()};
		deletions = lappend(deletions, deletion);
		MemoryContextSwitchTo(caller);
	}
	return PointerGetDatum(NULL);
}

/* Returns false if the filter or its storage has been dropped since. */
static bool
open_changed_storage(Oid table_id, Storage *storage)
{
	Link link;

	CommandCounterIncrement();
	if (!link_read(table_id, &link))
		return false;
	link = link_open(table_id, AccessShareLock);
	if (OidIsValid(link.storage_id))
		storage_open(storage, link.storage_id, link.name, AccessShareLock);
	return OidIsValid(link.storage_id);
}

static bool
is_new_row(const StorageRow *row)
{
	bool is_null;
	Datum xmin = slot_getsysattr(row->slot, MinTransactionIdAttributeNumber, &is_null);

	return TransactionIdIsCurrentTransactionId(DatumGetTransactionId(xmin));
}

static void
check_deletion(const Deletion *deletion)
{
	Storage storage;

	if (!TransactionIdIsCurrentTransactionId(deletion->xid) ||
	    !open_changed_storage(deletion->table_id, &storage))
		return;
	for (StorageRow *row = storage_scan(&storage); storage_next(row);)
	{
		if (!is_new_row(row))
			ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			                errmsg("cannot delete only some of the rows of \"%s\"",
			                       RelationGetRelationName(storage.table)),
			                errdetail("It is the storage of filter \"%s\".", storage.filter_name),
			                errhint("To empty the filter, TRUNCATE it.")));
	}
	storage_close(&storage);
}

/*
 * Rows under two hash keys would leave the filter unreadable.  A guard, whose triggers depend on
 * its filter, mends that from its table.  A dump made with --inserts commits each row, so stop
 * reading once one of them has passed.
 */
static void
check_load(Oid table_id)
{
	static Oid passed_id;
	bool has_values = false;
	bool has_new_values = false;
	uint64 key_word = 0;
	Storage storage;

	if ((table_id == passed_id && restore_in_progress()) ||
	    dependent_objects(TriggerRelationId, RelationRelationId, table_id) != NIL ||
	    !open_changed_storage(table_id, &storage))
		return;
	for (StorageRow *row = storage_scan(&storage); storage_next(row);)
	{
		/* A damaged row is reported when the filter is used, and must not fail a whole restore. */
		if (row->status != RECORD_OK || row->record.kind == RECORD_HEADER)
			continue;
		if (has_values && row->record.key_word != key_word)
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			     errmsg(
					 "cannot restore into filter \"%s\", which has values under another hash key",
					 storage.filter_name),
			     errhint("TRUNCATE the filter first, or leave table \"%s\" out of the restore.",
			             RelationGetRelationName(storage.table))));
		has_values = true;
		has_new_values |= is_new_row(row);
		key_word = row->record.key_word;
	}
	storage_close(&storage);
	passed_id = has_new_values ? table_id : InvalidOid;
}

void
storage_check_changes(void)
{
	ListCell *cell;

	foreach(cell, loaded)
		check_load(lfirst_oid(cell));
	foreach(cell, deletions)
		check_deletion(lfirst(cell));
}

/* ----
 * DDL.  A command that names neither a filter nor a storage costs a few catalog look-ups.
 * ----
 */

/* The relation that a command creates or alters, by its name before or after.  Or NULL. */
static RangeVar *
target_of(Node *command, bool is_done)
{
	RangeVar *target;

	if (IsA(command, AlterTableStmt))
		return ((AlterTableStmt *) command)->relation;
	if (is_done && (IsA(command, CreateStmt) || IsA(command, CreateForeignTableStmt)))
		return ((CreateStmt *) command)->relation;
	if (IsA(command, RenameStmt) && (target = ((RenameStmt *) command)->relation) != NULL)
		return is_done ? makeRangeVar(target->schemaname, ((RenameStmt *) command)->newname, -1)
		               : target;
	if (IsA(command, AlterObjectSchemaStmt) &&
	    (target = ((AlterObjectSchemaStmt *) command)->relation) != NULL)
		return is_done ? makeRangeVar(((AlterObjectSchemaStmt *) command)->newschema,
		                              target->relname, -1)
		               : target;
	return NULL;
}

/* Unlike RangeVarGetRelid(), this leaves it to the command to complain of a missing right. */
static Oid
find_relation(const RangeVar *name)
{
	if (name->schemaname == NULL)
		return RelnameGetRelid(name->relname);
	return get_relname_relid(name->relname, get_namespace_oid(name->schemaname, true));
}

/* A drop takes the storage along only if the dependency is there, which pg_upgrade loses. */
static void
before_drop(const DropStmt *drop)
{
	bool names_relations =
		drop->removeType == OBJECT_TABLE || drop->removeType == OBJECT_FOREIGN_TABLE;
	ListCell *cell;

	losing_storage = NIL;
	directory_watch_drops();
	if (drop->removeType == OBJECT_EXTENSION || drop->removeType == OBJECT_FDW ||
	    drop->removeType == OBJECT_FOREIGN_SERVER)
	{
		foreach(cell, link_all_filters())
			link_restore(lfirst_oid(cell));
	}
	foreach(cell, names_relations ? drop->objects : NIL)
	{
		Oid relation_id = find_relation(makeRangeVarFromNameList(lfirst(cell)));
		Oid table_id = link_find_filter_of_relation(relation_id);

		if (table_id == relation_id)
			link_restore(table_id);
		else if (OidIsValid(table_id))
		{
			MemoryContext caller = begin_listing();

			losing_storage = lappend_oid(losing_storage, table_id);
			MemoryContextSwitchTo(caller);
		}
	}
}

/*
 * Migration tools drop the tables that their models lack, so that is refused.  But a dump made with
 * --clean drops the storage before its filter, and a drop is the remedy for unreadable storage.
 */
static void
after_drop(const DropStmt *drop)
{
	ListCell *cell;

	foreach(cell, losing_storage)
	{
		Oid table_id = lfirst_oid(cell);

		LockRelationOid(table_id, AccessExclusiveLock);
		if (!table_is_filter(table_id))
			continue;
		if (drop->behavior != DROP_CASCADE && !restore_in_progress())
			ereport(
				ERROR,
				(errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
			     errmsg("cannot drop the storage of filter \"%s\"", get_rel_name(table_id)),
			     errdetail("It holds the filter's values, and goes when the filter is dropped."),
			     errhint("Leave it out of the migration.  To lose the values, use DROP TABLE "
			             "... CASCADE.")));
		table_set_option(table_id, "storage_lost", "true");
		if (!restore_in_progress())
			ereport(WARNING,
			        (errmsg("filter \"%s\" has lost its storage", get_rel_name(table_id)),
			         errhint("Fill it again with bf_rebuild if it guards a table, or TRUNCATE the "
			                 "filter to start empty.")));
	}
	losing_storage = NIL;
}

/* The right to create triggers is enough to replace the one that protects the storage. */
static void
after_create_trigger(const CreateTrigStmt *command)
{
	Oid relation_id = find_relation(command->relation);
	Oid table_id = link_find_filter_of_relation(relation_id);

	if (OidIsValid(table_id) && table_id != relation_id)
		require_owner(relation_id);
}

void
storage_follow_ddl(EventTriggerData *event)
{
	bool is_start = strcmp(event->event, "ddl_command_start") == 0;
	bool is_done = strcmp(event->event, "ddl_command_end") == 0;
	const RangeVar *target = is_start || is_done ? target_of(event->parsetree, is_done) : NULL;
	Oid relation_id = target != NULL ? find_relation(target) : InvalidOid;
	Oid table_id = OidIsValid(relation_id) ? link_find_filter_of_relation(relation_id) : InvalidOid;

	if (IsA(event->parsetree, DropStmt) && is_start)
		before_drop((DropStmt *) event->parsetree);
	else if (IsA(event->parsetree, DropStmt) && !is_done)
		after_drop((DropStmt *) event->parsetree);
	else if (IsA(event->parsetree, DropOwnedStmt))
		directory_watch_drops();
	else if (IsA(event->parsetree, CreateTrigStmt) && is_done)
		after_create_trigger((CreateTrigStmt *) event->parsetree);
	if (!OidIsValid(table_id))
		return;
	link_restore(table_id);
	if (is_done)
		link_follow(table_id);
	if (is_done && relation_id != table_id && IsA(event->parsetree, AlterTableStmt))
		link_restore_trigger_modes(relation_id);
}
