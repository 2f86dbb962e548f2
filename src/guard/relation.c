/*
 * relation.c
 *	  Locking and altering tables, and acting for their owners.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "guard/relation.h"
#include "options/catalog.h"

#define FIRST_LOCK_TIMEOUT_MS 200

typedef struct ErrorHint
{
	ErrorContextCallback callback;
	int code;
	const char *text;
} ErrorHint;

Oid
relation_owner(Oid relation_id)
{
	HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relation_id));
	Oid owner_id;

	if (!HeapTupleIsValid(row))
		return InvalidOid;
	owner_id = ((Form_pg_class) GETSTRUCT(row))->relowner;
	ReleaseSysCache(row);
	return owner_id;
}

List *
relation_lock_leaves(Oid table_id, LOCKMODE mode)
{
	List *tables = list_make1_oid(table_id);
	List *leaves = NIL;

	table_close(table_open(table_id, mode), NoLock);
	if (get_rel_relkind(table_id) != RELKIND_PARTITIONED_TABLE)
		return find_all_inheritors(table_id, mode, NULL);

	/* A partition that is half detached still has the guard's triggers, and so keeps its keys. */
	for (int i = 0; i < list_length(tables); i++)
	{
		Oid next_id = list_nth_oid(tables, i);

		if (get_rel_relkind(next_id) == RELKIND_PARTITIONED_TABLE)
			tables = list_concat(
				tables, find_inheritance_children_extended(next_id, false, mode, NULL, NULL));
		else
			leaves = lappend_oid(leaves, next_id);
	}
	return leaves;
}

void
relation_await_lockers(Oid relation_id, LOCKMODE mode)
{
	LOCKTAG lock;

	SET_LOCKTAG_RELATION(lock, MyDatabaseId, relation_id);
	WaitForLockers(lock, mode, true);
}

bool
relation_try_lock(Oid relation_id, LOCKMODE mode, int attempt)
{
	int timeout_ms = FIRST_LOCK_TIMEOUT_MS << Min(attempt, 20);
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	volatile bool is_locked = true;

	if (LockTimeout > 0 && LockTimeout <= timeout_ms)
	{
		LockRelationOid(relation_id, mode);
		return true;
	}
	BeginInternalSubTransaction(NULL);
	PG_TRY();
	{
		int level = NewGUCNestLevel();

		set_config_option("lock_timeout", psprintf("%d", timeout_ms), PGC_USERSET, PGC_S_SESSION,
		                  GUC_ACTION_SAVE, true, 0, false);
		LockRelationOid(relation_id, mode);

		/* The time may have run out just as the lock was granted. */
		CHECK_FOR_INTERRUPTS();
		AtEOXact_GUC(false, level);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
		CurrentResourceOwner = owner;
		if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
			ReThrowError(error);
		is_locked = false;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;
	return is_locked;
}

void
run_utility(const char *command)
{
	SPI_connect();
	if (SPI_execute(command, false, 0) < 0)
		elog(ERROR, "could not run: %s", command);
	SPI_finish();
}

void
relation_give_to_owner_of(Oid relation_id, Oid model_id)
{
	Oid owner_id = relation_owner(model_id);

	if (relation_owner(relation_id) != owner_id)
		run_utility(psprintf(
			"ALTER %s %s OWNER TO %s",
			get_rel_relkind(relation_id) == RELKIND_FOREIGN_TABLE ? "FOREIGN TABLE" : "TABLE",
			relation_sql_name(relation_id), quote_identifier(GetUserNameFromId(owner_id, false))));
}

void
drop_object(Oid class_id, Oid object_id)
{
	performDeletion(&(ObjectAddress){class_id, object_id, 0}, DROP_RESTRICT,
	                PERFORM_DELETION_INTERNAL);
}

Oid
extension_function(const char *name, int argument_count, const Oid *types)
{
	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
	                       PointerGetDatum(buildoidvector(types, argument_count)),
	                       ObjectIdGetDatum(extension_schema()));
}

char *
extension_sql_name(const char *name)
{
	return quote_qualified_identifier(get_namespace_name(extension_schema()), name);
}

char *
relation_literal(Oid relation_id)
{
	return quote_literal_cstr(relation_sql_name(relation_id));
}

static void
add_hint(void *argument)
{
	const ErrorHint *hint = argument;

	if (geterrcode() == hint->code)
		errhint("%s", hint->text);
}

ErrorContextCallback *
push_error_hint(int code, const char *hint)
{
	ErrorHint *pushed = MemoryContextAlloc(TopTransactionContext, sizeof(ErrorHint));

	*pushed = (ErrorHint){{error_context_stack, add_hint, pushed},
	                      code,
	                      MemoryContextStrdup(TopTransactionContext, hint)};
	return error_context_stack = &pushed->callback;
}

CommandId
running_command(void)
{
	return ActiveSnapshotSet() ? GetActiveSnapshot()->curcid : GetCurrentCommandId(false);
}

Snapshot
push_current_snapshot(void)
{
	PushCopiedSnapshot(GetLatestSnapshot());
	GetActiveSnapshot()->curcid = InvalidCommandId;
	return GetActiveSnapshot();
}

int
safe_settings_begin(void)
{
	static const char *const settings[][2] = {
		{"search_path", "pg_catalog, pg_temp"}, {"extra_float_digits", "3"}, {"DateStyle", "ISO"}};
	int level = NewGUCNestLevel();

	for (size_t i = 0; i < lengthof(settings); i++)
		set_config_option(settings[i][0], settings[i][1], PGC_USERSET, PGC_S_SESSION,
		                  GUC_ACTION_SAVE, true, 0, false);
	return level;
}

void
safe_settings_end(int level)
{
	AtEOXact_GUC(false, level);
}

SavedRole
become_owner_of(Oid relation_id)
{
	Oid owner_id = relation_owner(relation_id);
	SavedRole saved;

	if (!OidIsValid(owner_id))
		elog(ERROR, "cache lookup failed for relation %u", relation_id);
	GetUserIdAndSecContext(&saved.role_id, &saved.security_context);
	SetUserIdAndSecContext(owner_id, saved.security_context | SECURITY_LOCAL_USERID_CHANGE |
	                                     SECURITY_RESTRICTED_OPERATION);
	saved.settings_level = safe_settings_begin();
	return saved;
}

void
restore_role(SavedRole saved)
{
	safe_settings_end(saved.settings_level);
	SetUserIdAndSecContext(saved.role_id, saved.security_context);
}
