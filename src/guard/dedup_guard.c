/*
 * dedup_guard.c
 *	  The triggers that bf_dedup_table installs.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_index.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "executor/spi.h"
#include "fmgr.h"
#include "lib/ilist.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "filter/filter.h"
#include "guard/dedup_guard.h"
#include "options/catalog.h"

/* ----
 * Changes to a filter that wait until their row has been stored.
 *
 * After a BEFORE trigger has let a row through, ON CONFLICT or a later trigger
 * can still turn it away.  Its key must not be recorded then.  AFTER triggers
 * run at the end of the statement, too late for the next row's look-up, but
 * their WHEN conditions run as each row is stored.  So a guarded table has an
 * AFTER trigger whose condition, bf_row_stored, applies the changes.
 * ----
 */

/* The SQL name of both the trigger function and the condition that report stored rows. */
#define ROW_STORED_FUNCTION "bf_row_stored"

typedef struct PendingKey
{
	bool is_set;
	StringInfoData bytes;
} PendingKey;

struct PendingChange
{
	dlist_node link;
	MemoryContextCallback on_reset;
	Oid table_id;
	Oid trigger_id;

	const Handle *handle; /* NULL if nothing is put off */
	uint64 handle_epoch;
	Oid filter_id;
	PendingKey removed;
	PendingKey added;
};

/* Those of all running statements, beginning with the one whose trigger fired last. */
static dlist_head pending_changes = DLIST_STATIC_INIT(pending_changes);

static bool
table_can_conflict(Relation table)
{
	List *indexes = RelationGetIndexList(table);
	bool can_conflict = table->rd_rel->relkind == RELKIND_FOREIGN_TABLE;
	ListCell *cell;

	foreach(cell, indexes)
	{
		HeapTuple row = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		Form_pg_index index;

		if (!HeapTupleIsValid(row))
			continue;
		index = (Form_pg_index) GETSTRUCT(row);
		can_conflict |= index->indisunique || index->indisexclusion;
		ReleaseSysCache(row);
	}
	list_free(indexes);
	return can_conflict;
}

static bool
fires_for_row(const Trigger *trigger, int timing, int event)
{
	return TRIGGER_TYPE_MATCHES(trigger->tgtype, TRIGGER_TYPE_ROW, timing, event) &&
	       trigger_is_enabled(trigger->tgenabled);
}

static bool
table_has_later_trigger(Relation table, const Trigger *trigger, int event)
{
	for (int i = 0; i < table->trigdesc->numtriggers; i++)
	{
		const Trigger *other = &table->trigdesc->triggers[i];

		if (fires_for_row(other, TRIGGER_TYPE_BEFORE, event) &&
		    strcmp(other->tgname, trigger->tgname) > 0)
			return true;
	}
	return false;
}

static bool
table_reports_stored_rows(Relation table, int event)
{
	Oid function_id = extension_function(ROW_STORED_FUNCTION, 0, NULL);

	for (int i = 0; i < table->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &table->trigdesc->triggers[i];

		if (trigger->tgfoid == function_id && trigger->tgqual != NULL &&
		    fires_for_row(trigger, TRIGGER_TYPE_AFTER, event))
			return true;
	}
	return false;
}

bool
pending_is_useful(Relation table, const Trigger *trigger, int event)
{
	Assert(event == TRIGGER_TYPE_INSERT || event == TRIGGER_TYPE_UPDATE);
	return fires_for_row(trigger, TRIGGER_TYPE_BEFORE, event) &&
	       (table_has_later_trigger(table, trigger, event) ||
	        (event == TRIGGER_TYPE_INSERT && table_can_conflict(table))) &&
	       table_reports_stored_rows(table, event);
}

static void
forget_change(void *change)
{
	dlist_delete(&((PendingChange *) change)->link);
}

PendingChange *
pending_create(Oid table_id, Oid trigger_id, MemoryContext context)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	PendingChange *change = palloc(sizeof(PendingChange));

	*change = (PendingChange){.on_reset = {.func = forget_change, .arg = change},
	                          .table_id = table_id,
	                          .trigger_id = trigger_id};
	initStringInfo(&change->removed.bytes);
	initStringInfo(&change->added.bytes);
	MemoryContextRegisterResetCallback(context, &change->on_reset);
	dlist_push_head(&pending_changes, &change->link);
	MemoryContextSwitchTo(caller);
	return change;
}

void
pending_start_row(PendingChange *change)
{
	change->handle = NULL;
	dlist_move_head(&pending_changes, &change->link);
}

static void
keep_key(PendingKey *kept, HashInput key)
{
	kept->is_set = key.bytes != NULL;
	resetStringInfo(&kept->bytes);
	if (kept->is_set)
		appendBinaryStringInfo(&kept->bytes, key.bytes, (int) key.length);
}

void
pending_set(PendingChange *change, const Handle *handle, HashInput removed, HashInput added)
{
	Assert(change->handle == NULL);
	keep_key(&change->removed, removed);
	keep_key(&change->added, added);
	change->handle = handle;
	change->handle_epoch = handle_epoch;
	change->filter_id = handle->table_id;
}

static void
apply_key(const Handle *handle, Operation operation, const PendingKey *key)
{
	if (key->is_set)
		filter_apply(handle, operation, &(HashInput){key->bytes.data, key->bytes.len, true});
}

void
pending_apply(PendingChange *change)
{
	const Handle *handle = change->handle;

	if (handle == NULL)
		return;
	change->handle = NULL;
	if (change->handle_epoch != handle_epoch)
		handle = handle_open(change->filter_id, GetUserId(),
		                     ACL_INSERT | (change->removed.is_set ? ACL_DELETE : 0));
	apply_key(handle, OPERATION_REMOVE, &change->removed);
	apply_key(handle, OPERATION_ADD, &change->added);
}

/* Whether the same trigger has fired since, for another statement. */
static bool
is_superseded(const PendingChange *change)
{
	for (dlist_node *link = dlist_head_node(&pending_changes); link != &change->link;
	     link = link->next)
	{
		if (dlist_container(PendingChange, link, link)->trigger_id == change->trigger_id)
			return true;
	}
	return false;
}

PG_FUNCTION_INFO_V1(bf_row_stored);

/* The condition.  It is never true, so that no event is queued. */
Datum
bf_row_stored(PG_FUNCTION_ARGS)
{
	dlist_iter next;

	/* The triggers of the row just stored are the last to have fired. */
	dlist_foreach(next, &pending_changes)
	{
		PendingChange *change = dlist_container(PendingChange, link, next.cur);

		if (change->table_id != PG_GETARG_OID(0))
			break;
		if (!is_superseded(change))
			pending_apply(change);
	}
	PG_RETURN_BOOL(false);
}

PG_FUNCTION_INFO_V1(bf_row_stored_trigger);

/* A trigger must have a function, even if its condition does all the work. */
Datum
bf_row_stored_trigger(PG_FUNCTION_ARGS)
{
	ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
	                errmsg("%s is declared wrongly", ROW_STORED_FUNCTION),
	                errhint("Declare it AFTER INSERT OR UPDATE ON a table FOR EACH ROW "
	                        "WHEN (%s(NEW.tableoid)).",
	                        ROW_STORED_FUNCTION)));
}

/* ----
 * The triggers that bf_dedup_table installs: finding, creating and adopting them.
 * ----
 */

/* Triggers fire in the order of their names, and a guard should see the row as it is stored. */
#define GUARD_PREFIX "zz_"
#define COMPANION_SUFFIX "_stored"

/* The objsubid of our lock on a schema's name.  PostgreSQL's own locks on a schema use 0. */
#define SCHEMA_NAME_PART 1

/* Indexed by whether they verify. */
static const char *const guard_functions[] = {"bf_guard", "bf_guard_verified"};
static const char *const dedup_functions[] = {"bf_dedup", "bf_dedup_verified"};

static List *
triggers_calling(const char *function, Oid table_id)
{
	return trigger_rows_calling(extension_function(function, 0, NULL), table_id);
}

static List *
triggers_calling_either(const char *const functions[2], Oid table_id)
{
	return list_concat(triggers_calling(functions[0], table_id),
	                   triggers_calling(functions[1], table_id));
}

List *
guards_on_table(Oid table_id)
{
	return triggers_calling_either(guard_functions, table_id);
}

List *
filter_triggers_on_table(Oid table_id)
{
	return list_concat(
		list_concat(guards_on_table(table_id), triggers_calling_either(dedup_functions, table_id)),
		triggers_calling("bf_track", table_id));
}

/* The schema and name in a trigger's first argument, or NIL.  Any role can have written it. */
static List *
filter_name_parts(const TriggerRow *trigger)
{
	List *parts;

	if (trigger->arguments == NIL ||
	    !SplitIdentifierString(pstrdup(linitial(trigger->arguments)), '.', &parts) ||
	    list_length(parts) != 2)
		return NIL;
	return parts;
}

/* For a catalog whose first column is the OID. */
static Oid
find_oid(Oid catalog_id, Oid index_id, Snapshot snapshot, int key_count, ScanKey keys)
{
	Relation catalog = table_open(catalog_id, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, index_id, true, snapshot, key_count, keys);
	HeapTuple row = systable_getnext(scan);
	Oid id = HeapTupleIsValid(row) ? *(Oid *) GETSTRUCT(row) : InvalidOid;

	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return id;
}

Oid
guard_filter_as_of(const TriggerRow *guard, Snapshot snapshot)
{
	List *parts = filter_name_parts(guard);
	ScanKeyData keys[2];
	Oid schema_id;

	if (parts == NIL)
		return InvalidOid;
	ScanKeyInit(&keys[0], Anum_pg_namespace_nspname, BTEqualStrategyNumber, F_NAMEEQ,
	            CStringGetDatum(linitial(parts)));
	schema_id = find_oid(NamespaceRelationId, NamespaceNameIndexId, snapshot, 1, keys);
	ScanKeyInit(&keys[0], Anum_pg_class_relname, BTEqualStrategyNumber, F_NAMEEQ,
	            CStringGetDatum(lsecond(parts)));
	ScanKeyInit(&keys[1], Anum_pg_class_relnamespace, BTEqualStrategyNumber, F_OIDEQ,
	            ObjectIdGetDatum(schema_id));
	return find_oid(RelationRelationId, ClassNameNspIndexId, snapshot, 2, keys);
}

Oid
guard_filter(const TriggerRow *guard)
{
	return guard_filter_as_of(guard, NULL);
}

TriggerRow *
trigger_using_filter(List *triggers, Oid filter_id, Oid except_trigger_id)
{
	ListCell *cell;

	Assert(OidIsValid(filter_id));
	foreach(cell, triggers)
	{
		TriggerRow *trigger = lfirst(cell);

		if (trigger->id != except_trigger_id && guard_filter(trigger) == filter_id)
			return trigger;
	}
	return NULL;
}

static Oid
filter_beside_table(const TriggerRow *trigger, const char *name)
{
	Oid filter_id = get_relname_relid(name, get_rel_namespace(trigger->table_id));

	return table_is_filter(filter_id) && trigger_using_filter(filter_triggers_on_table(InvalidOid),
	                                                          filter_id, trigger->id) == NULL
	           ? filter_id
	           : InvalidOid;
}

Oid
guard_namesake_filter(const TriggerRow *guard)
{
	if (strncmp(guard->name, GUARD_PREFIX, strlen(GUARD_PREFIX)) != 0)
		return InvalidOid;
	return filter_beside_table(guard, guard->name + strlen(GUARD_PREFIX));
}

char *
guard_lock_filter_name(Oid filter_id)
{
	LockDatabaseObject(NamespaceRelationId, get_rel_namespace(filter_id), SCHEMA_NAME_PART,
	                   ShareLock);
	return relation_sql_name(filter_id);
}

void
guard_lock_renamed_schema(Oid schema_id)
{
	LockDatabaseObject(NamespaceRelationId, schema_id, SCHEMA_NAME_PART, ExclusiveLock);
}

static char *
clip_name(const char *name, size_t limit)
{
	return pnstrdup(name, pg_mbcliplen(name, (int) strlen(name), (int) limit));
}

char *
name_with_suffix(const char *name, const char *suffix)
{
	if (strlen(name) + strlen(suffix) >= NAMEDATALEN)
		suffix = psprintf("_%08x%s", hash_bytes((const unsigned char *) name, (int) strlen(name)),
		                  suffix);
	return psprintf("%s%s", clip_name(name, NAMEDATALEN - 1 - strlen(suffix)), suffix);
}

/* The name that version 1.0 gave to a filter's trigger. */
static char *
plain_guard_name(const char *filter_name)
{
	return clip_name(psprintf(GUARD_PREFIX "%s", filter_name), NAMEDATALEN - 1);
}

static const char *
function_sql_name(const char *name)
{
	return quote_qualified_identifier(get_namespace_name(extension_schema()), name);
}

static void
run_create_trigger(const char *command)
{
	SPI_connect();
	if (SPI_execute(command, false, 0) != SPI_OK_UTILITY)
		elog(ERROR, "could not run: %s", command);
	SPI_finish();
	CommandCounterIncrement();
}

static Oid
find_companion(const TriggerRow *guard)
{
	Oid id =
		get_trigger_oid(guard->table_id, name_with_suffix(guard->name, COMPANION_SUFFIX), true);

	return OidIsValid(id) && trigger_row_get(id).function_id ==
	                             extension_function(ROW_STORED_FUNCTION, 0, NULL)
	           ? id
	           : InvalidOid;
}

/* A dump does not carry this dependency, so it is recorded again after a restore. */
static void
tie_companion(const TriggerRow *guard)
{
	ObjectAddress companion = {TriggerRelationId, find_companion(guard), 0};
	ObjectAddress owner = {TriggerRelationId, guard->id, 0};

	if (!OidIsValid(companion.objectId))
		return;
	deleteDependencyRecordsForClass(TriggerRelationId, companion.objectId, TriggerRelationId,
	                                DEPENDENCY_AUTO);
	recordDependencyOn(&companion, &owner, DEPENDENCY_AUTO);
	CommandCounterIncrement();
}

static void
create_companion(const TriggerRow *guard)
{
	const char *function = function_sql_name(ROW_STORED_FUNCTION);

	if (!OidIsValid(find_companion(guard)))
		run_create_trigger(
			psprintf("CREATE TRIGGER %s AFTER INSERT OR UPDATE ON %s FOR EACH ROW "
		             "WHEN (%s(NEW.tableoid)) EXECUTE FUNCTION %s()",
		             quote_identifier(name_with_suffix(guard->name, COMPANION_SUFFIX)),
		             relation_sql_name(guard->table_id), function, function));
	tie_companion(guard);
}

static bool
table_is_partitioned(Oid table_id)
{
	return get_rel_relkind(table_id) == RELKIND_PARTITIONED_TABLE;
}

void
guard_create(Oid table_id, Oid filter_id, List *columns, bool verifies, bool counts)
{
	char *name = plain_guard_name(get_rel_name(filter_id));
	char *filter_name = guard_lock_filter_name(filter_id);
	StringInfoData command;
	TriggerRow guard;
	ListCell *cell;

	/* Two long names can be cut down to the same one. */
	if (OidIsValid(get_trigger_oid(table_id, name, true)))
		name = name_with_suffix(name, psprintf("_%u", filter_id));

	initStringInfo(&command);
	appendStringInfo(
		&command,
		"CREATE TRIGGER %s BEFORE INSERT OR UPDATE %s ON %s FOR EACH ROW EXECUTE FUNCTION %s(%s",
		quote_identifier(name), counts || table_is_partitioned(table_id) ? "OR DELETE" : "",
		relation_sql_name(table_id), function_sql_name(guard_functions[verifies]),
		quote_literal_cstr(filter_name));
	foreach(cell, columns)
		appendStringInfo(&command, ", %s", quote_literal_cstr(lfirst(cell)));
	appendStringInfoChar(&command, ')');
	run_create_trigger(command.data);

	guard = trigger_row_get(get_trigger_oid(table_id, name, false));
	create_companion(&guard);
}

static bool
was_installed_by_1_0(const TriggerRow *trigger)
{
	List *parts = filter_name_parts(trigger);

	return parts != NIL && strcmp(trigger->name, plain_guard_name(lsecond(parts))) == 0 &&
	       !trigger->is_conditional &&
	       (trigger->type & ~TRIGGER_TYPE_DELETE) ==
	           (TRIGGER_TYPE_ROW | TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE);
}

/* Under 1.0, renaming a schema left its triggers naming no filter, or later another table's. */
static void
reunite_with_filter(TriggerRow *trigger)
{
	Oid named_id = guard_filter(trigger);
	Oid beside_id;

	if (OidIsValid(named_id) &&
	    (get_rel_namespace(named_id) == get_rel_namespace(trigger->table_id) ||
	     trigger_using_filter(filter_triggers_on_table(InvalidOid), named_id, trigger->id) == NULL))
		return;
	beside_id = filter_beside_table(trigger, lsecond(filter_name_parts(trigger)));
	if (!OidIsValid(beside_id))
		return;
	ereport(WARNING,
	        (errmsg("trigger \"%s\" on \"%s\" now uses filter %s, not %s", trigger->name,
	                get_rel_name(trigger->table_id), relation_sql_name(beside_id),
	                (char *) linitial(trigger->arguments)),
	         errdetail("Its schema seems to have been renamed after it was created."),
	         errhint("If rows were inserted since then, rebuild both filters from their tables.")));
	linitial(trigger->arguments) = guard_lock_filter_name(beside_id);
}

static void
adopt_trigger(TriggerRow *trigger, bool verifies)
{
	reunite_with_filter(trigger);
	trigger->function_id = extension_function(guard_functions[verifies], 0, NULL);
	if (table_is_partitioned(trigger->table_id))
		trigger->type |= TRIGGER_TYPE_DELETE;
	trigger_row_update(trigger);
	create_companion(trigger);
}

void
guards_adopt(Oid table_id)
{
	List *guards = guards_on_table(table_id);
	ListCell *cell;

	foreach(cell, guards)
		tie_companion(lfirst(cell));
	for (int verifies = 0; verifies <= 1; verifies++)
	{
		List *triggers = triggers_calling(dedup_functions[verifies], table_id);

		foreach(cell, triggers)
		{
			/* Creating a companion fires the event trigger, which may have adopted this one. */
			TriggerRow trigger = trigger_row_get(((TriggerRow *) lfirst(cell))->id);

			if (trigger.function_id == ((TriggerRow *) lfirst(cell))->function_id &&
			    was_installed_by_1_0(&trigger) &&
			    !isOtherTempNamespace(get_rel_namespace(trigger.table_id)))
				adopt_trigger(&trigger, verifies);
		}
	}
}
