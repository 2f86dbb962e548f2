/*
 * rights.c
 *	  Keeping a guard's filter as private as its table.
 *
 * GRANT ... ON ALL TABLES covers the filter and its storage too.  A tenant could then ask the
 * filter about another's key, or insert that key and have the other's row skipped.  An index has no
 * rights of its own, and a guard is like one: what a role may do with it follows from the table.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "filter/filter.h"
#include "guard/relation.h"
#include "guard/rights.h"
#include "options/catalog.h"
#include "util/compat.h"

static bool
may_read_all_keys(const Guard *guard, Oid role_id)
{
	Bitmapset *columns = NULL;
	bool is_missing = false;
	int member = -1;

	if (check_enable_rls(guard->root_id, role_id, true) == RLS_ENABLED)
		return false;
	if (pg_class_aclcheck_ext(guard->root_id, role_id, ACL_SELECT, &is_missing) == ACLCHECK_OK)
		return true;
	pull_varattnos((Node *) guard->key, 1, &columns);
	while ((member = bms_next_member(columns, member)) >= 0)
	{
		AttrNumber column = (AttrNumber) (member + FirstLowInvalidHeapAttributeNumber);

		if (column <= 0 || pg_attribute_aclcheck_ext(guard->root_id, column, role_id, ACL_SELECT,
		                                             &is_missing) != ACLCHECK_OK)
			return false;
	}
	return columns != NULL;
}

void
guard_restrict_rights(Handle *handle)
{
	const Guard *guard;

	if (has_privs_of_role(handle->role_id, relation_owner(handle->table_id)) ||
	    (guard = guard_of_filter(handle->table_id)) == NULL)
		return;
	handle->guarded_id = guard->root_id;
	handle->withheld = ACL_INSERT | ACL_DELETE | ACL_TRUNCATE |
	                   (may_read_all_keys(guard, handle->role_id) ? 0 : ACL_SELECT);
}

static bool
holds_freed_keys_or_rejects(Oid table_id)
{
	List *tables = lappend_oid(get_partition_ancestors(table_id), table_id);
	ListCell *cell;

	foreach(cell, guards_of_database())
	{
		const Guard *guard = lfirst(cell);

		if ((table_id == guard->freed_id || list_member_oid(tables, guard->rejects_id)) &&
		    guard_is_authorized(guard->root_id, table_id))
			return true;
	}
	return false;
}

/*
 * GRANT ALL includes TRIGGER, which is enough to replace any trigger.  A tenant could replace the
 * one that protects the freed keys, and then empty those.  A trigger on the rejects would run as
 * their owner.
 */
void
guard_check_trigger_rights(const GuardTrigger *trigger)
{
	if (trigger == NULL || OidIsValid(trigger->parent_id) ||
	    object_ownercheck_relation(trigger->table_id, GetUserId()))
		return;
	if (OidIsValid(trigger->filter_id) || holds_freed_keys_or_rejects(trigger->table_id))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("must be owner of table %s", get_rel_name(trigger->table_id)),
		                errdetail("Trigger \"%s\" would change a guard, which no grant allows.",
		                          trigger->name),
		                errhint("Leave this trigger out, or act as the table's owner.")));
}

static bool
has_row_security(Oid table_id)
{
	HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(table_id));
	bool found = HeapTupleIsValid(row) && ((Form_pg_class) GETSTRUCT(row))->relrowsecurity;

	if (HeapTupleIsValid(row))
		ReleaseSysCache(row);
	return found;
}

static void
set_row_security(Oid table_id, bool is_on)
{
	SavedRole saved;

	if (!OidIsValid(table_id) || has_row_security(table_id) == is_on)
		return;
	saved = become_owner_of(table_id);
	run_utility(psprintf("ALTER TABLE %s %s ROW LEVEL SECURITY", relation_sql_name(table_id),
	                     is_on ? "ENABLE" : "DISABLE"));
	restore_role(saved);
}

/*
 * With no policy, only the owner sees any row.  That is not for every guard, since pg_dump fails
 * on such a table unless its role bypasses row security, as it must to dump this guard's own.
 */
static void
match_row_security(const Guard *guard)
{
	bool is_on = has_row_security(guard->root_id);

	if (!guard_is_authorized(guard->root_id, guard->filter_id))
		return;
	set_row_security(filter_storage(guard->filter_id), is_on);
	if (guard_owns_freed_keys(guard))
		set_row_security(guard->freed_id, is_on);

	/* The rejects may hold another table's rows too, so it is for their owner to open them. */
	if (is_on && guard_is_authorized(guard->root_id, guard->rejects_id))
		set_row_security(guard->rejects_id, true);
}

void
guard_hide_storage(const Guard *guard)
{
	if (has_row_security(guard->root_id))
		match_row_security(guard);
}

void
guard_follow_row_security(const Node *command)
{
	const AlterTableStmt *alter = (const AlterTableStmt *) command;
	ListCell *step;
	ListCell *guard;

	foreach(step, IsA(command, AlterTableStmt) ? alter->cmds : NIL)
	{
		AlterTableType type = lfirst_node(AlterTableCmd, step)->subtype;

		if (type != AT_EnableRowSecurity && type != AT_DisableRowSecurity)
			continue;
		foreach(guard, guards_of_table(RangeVarGetRelid(alter->relation, NoLock, true)))
			match_row_security(lfirst(guard));
	}
}

static bool
is_table_or_view(char kind)
{
	return kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE || kind == RELKIND_VIEW ||
	       kind == RELKIND_MATVIEW || kind == RELKIND_FOREIGN_TABLE;
}

/*
 * A superuser has created bf_default and bf_history in a schema that is otherwise the owner's.
 * PostgreSQL fails the whole command for an object on which the role has no right at all.  So name
 * the other objects one by one.
 */
void
grant_spare_extension(GrantStmt *command)
{
	bool is_sequence = command->objtype == OBJECT_SEQUENCE;
	Oid spared_id =
		get_relname_relid(is_sequence ? "bf_history" : "bf_default", extension_schema());
	List *schemas = NIL;
	MemoryContext caller;
	Relation catalog;
	SysScanDesc scan;
	HeapTuple row;
	ListCell *cell;

	if (command->targtype != ACL_TARGET_ALL_IN_SCHEMA ||
	    (!is_sequence && command->objtype != OBJECT_TABLE) || !OidIsValid(spared_id) ||
	    pg_class_aclmask(spared_id, GetUserId(), ACL_ALL_RIGHTS_RELATION, ACLMASK_ANY) != 0)
		return;
	foreach(cell, command->objects)
		schemas = lappend_oid(schemas, LookupExplicitNamespace(strVal(lfirst(cell)), false));
	if (!list_member_oid(schemas, extension_schema()))
		return;

	/* The event trigger's own memory is freed before the command runs. */
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(command));
	command->objects = NIL;
	catalog = table_open(RelationRelationId, AccessShareLock);
	scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		Form_pg_class form = (Form_pg_class) GETSTRUCT(row);

		if (form->oid == spared_id || !list_member_oid(schemas, form->relnamespace) ||
		    !(is_sequence ? form->relkind == RELKIND_SEQUENCE : is_table_or_view(form->relkind)))
			continue;
		command->objects =
			lappend(command->objects, makeRangeVar(get_namespace_name(form->relnamespace),
		                                           pstrdup(NameStr(form->relname)), -1));
		command->targtype = ACL_TARGET_OBJECT;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	MemoryContextSwitchTo(caller);
}
