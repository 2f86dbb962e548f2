/*
 * alter.c
 *	  What follows from altering a shared filter's options.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "commands/tablecmds.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "shared/alter.h"
#include "shared/changes.h"
#include "shared/store_call.h"
#include "util/compat.h"

/* ----
 * The shape of a classic or keyed filter.
 *
 * Redis has only the bits.  Under another shape the same values have other bits, so the filter
 * would forget them.  That is refused at the commit, since a TRUNCATE may yet follow the ALTER.
 * ----
 */

/* Handles from before each ALTER of a classic or keyed filter, in the transaction's memory. */
static List *altered;

static void
note_shape(Oid table_id)
{
	FilterOptions options;
	MemoryContext caller;
	Handle *handle;

	filter_options_parse(GetForeignTable(table_id)->options, &options);
	if (!options_are_flat(&options))
		return;
	handle = handle_get(table_id, GetUserId());
	caller = MemoryContextSwitchTo(TopTransactionContext);
	altered = lappend(altered, handle);
	MemoryContextSwitchTo(caller);
}

static void
look_for_cells(StoreCall *call, void *found)
{
	*(bool *) found = call->store->bitmaps->has_cells(call);
}

static void
require_values_kept(const Handle *before)
{
	const Handle *after;
	bool has_values = changes_waiting(before->filter) > 0;

	if (!table_is_filter(before->table_id))
		return;
	after = handle_get(before->table_id, before->role_id);
	if (after->options.owned || strcmp(after->options.key, before->options.key) != 0 ||
	    strcmp(shape_describe(&after->options), shape_describe(&before->options)) == 0 ||
	    after->filter->replacement != NULL)
		return;
	if (!has_values)
		store_call_run(before, look_for_cells, &has_values);
	if (has_values)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		     errmsg("cannot change the shape of filter \"%s\" while it has values", after->name),
		     errdetail("It would look for them at other bits, and so forget them."),
		     errhint("In the same transaction, after the ALTER, run TRUNCATE %s; and load it "
		             "again.  If the new shape is that of the program that wrote the values, "
		             "create another filter with it.",
		             after->sql_name)));
}

void
alter_pre_commit(void)
{
	ListCell *cell;

	foreach(cell, altered)
		require_values_kept(lfirst(cell));
}

void
alter_end_transaction(void)
{
	altered = NIL;
}

/* ----
 * Having an altered bf_default survive a dump.
 *
 * pg_dump leaves out the members of an extension.  So bf_default stops being one when it is first
 * altered, and is dumped like any other filter.  In a restore, CREATE EXTENSION has made a new one
 * by then, which makes way.
 * ----
 */

#define DEFAULT_FILTER "bf_default"

static bool
names_default_filter(const RangeVar *name)
{
	return strcmp(name->relname, DEFAULT_FILTER) == 0 && !creating_extension &&
	       RangeVarGetRelid(name, NoLock, true) ==
	           get_relname_relid(DEFAULT_FILTER, extension_schema());
}

/* Returns the filter if it was a member, and otherwise InvalidOid. */
static Oid
release_default_filter(void)
{
	Oid table_id = get_relname_relid(DEFAULT_FILTER, extension_schema());
	AlterExtensionContentsStmt *command = makeNode(AlterExtensionContentsStmt);
	Oid role_id;
	int security;

	if (!OidIsValid(getExtensionOfObject(RelationRelationId, table_id)) ||
	    !object_ownercheck_relation(table_id, GetUserId()))
		return InvalidOid;
	command->extname = "bloomredis";
	command->action = -1;
	command->objtype = OBJECT_FOREIGN_TABLE;
	command->object = (Node *) list_make2(makeString(get_namespace_name(extension_schema())),
	                                      makeString(DEFAULT_FILTER));

	/* The filter's owner need not be the extension's.  An abort restores the role. */
	GetUserIdAndSecContext(&role_id, &security);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, security | SECURITY_LOCAL_USERID_CHANGE);
	ExecAlterExtensionContentsStmt(command, NULL);
	SetUserIdAndSecContext(role_id, security);
	CommandCounterIncrement();
	return table_id;
}

/* Have DROP EXTENSION take the filter along, as it would a member. */
static void
tie_to_extension(Oid table_id)
{
	ObjectAddress table = {RelationRelationId, table_id, 0};
	ObjectAddress extension = {ExtensionRelationId, get_extension_oid("bloomredis", false), 0};

	if (OidIsValid(table_id))
		recordDependencyOn(&table, &extension, DEPENDENCY_AUTO_EXTENSION);
}

static void
follow_restore(Node *command, bool is_start)
{
	ListCell *cell;

	if (IsA(command, CreateForeignTableStmt) &&
	    names_default_filter(((CreateForeignTableStmt *) command)->base.relation))
	{
		ObjectAddress table = {.classId = RelationRelationId};

		if (!is_start)
			tie_to_extension(get_relname_relid(DEFAULT_FILTER, extension_schema()));
		else if (OidIsValid(table.objectId = release_default_filter()))
			performDeletion(&table, DROP_RESTRICT, 0);
	}

	/* A dump made with --clean first drops its own. */
	if (!is_start || !IsA(command, DropStmt) ||
	    ((DropStmt *) command)->removeType != OBJECT_FOREIGN_TABLE)
		return;
	foreach(cell, ((DropStmt *) command)->objects)
	{
		if (names_default_filter(makeRangeVarFromNameList(lfirst(cell))))
			release_default_filter();
	}
}

/* ----
 * The commands.
 * ----
 */

static bool
changes_options(const AlterTableStmt *command)
{
	ListCell *cell;

	foreach(cell, command->cmds)
	{
		if (lfirst_node(AlterTableCmd, cell)->subtype == AT_GenericOptions)
			return true;
	}
	return false;
}

void
alter_follow_ddl(const EventTriggerData *event)
{
	bool is_start = strcmp(event->event, "ddl_command_start") == 0;
	const AlterTableStmt *command = (AlterTableStmt *) event->parsetree;
	Oid table_id;

	if (strcmp(event->event, "sql_drop") == 0 || !extension_is_installed())
		return;
	if (restore_in_progress())
		follow_restore(event->parsetree, is_start);
	if (!is_start || creating_extension || !IsA(command, AlterTableStmt) ||
	    !changes_options(command))
		return;

	/* The command is about to take this lock, after the same check. */
	table_id = RangeVarGetRelidExtended(command->relation, AccessExclusiveLock, RVR_MISSING_OK,
	                                    RangeVarCallbackOwnsRelation, NULL);
	if (!OidIsValid(table_id) || !table_is_filter(table_id))
		return;
	note_shape(table_id);
	if (names_default_filter(command->relation))
		tie_to_extension(release_default_filter());
}
