/*
 * setup.c
 *	  bf_unique and bf_dedup_table, which guard a table or change the guard that it has.
 *
 * The two differ in their arguments, and in the kind of filter that they ask for.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "foreign/foreign.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "guard/duplicate.h"
#include "guard/freed.h"
#include "guard/guarded_table.h"
#include "guard/hand_written.h"
#include "guard/load.h"
#include "guard/relation.h"
#include "guard/rights.h"
#include "guard/search.h"
#include "guard/setup.h"
#include "options/catalog.h"
#include "options/options.h"
#include "util/compat.h"

#define LEAST_DEFAULT_CAPACITY 1000000

/* An owned filter with no ttl can start small, since it grows to that size in two steps. */
#define LEAST_OWNED_CAPACITY 4096

#define DEFAULT_SERVER "bf_server"
#define MS_PER_DAY (SECS_PER_DAY * INT64CONST(1000))

BF_FUNCTION_INFO_V1(bf_unique);
BF_FUNCTION_INFO_V1(bf_dedup_table);
BF_FUNCTION_INFO_V1(bf_convert_triggers);

/* Why the guard cannot serve a table or partition, or NULL.  Sets the remedy. */
static const char *
find_obstacle(const Guard *guard, Oid table_id, const char **hint)
{
	Relation table = table_open(table_id, AccessShareLock);
	char kind = table->rd_rel->relkind;
	const char *obstacle = NULL;

	if (kind == RELKIND_FOREIGN_TABLE)
	{
		obstacle = "a foreign table";
		*hint = "Its rows can change without firing a trigger here.  Keep it out of the table.";
	}
	else if (kind == RELKIND_RELATION && table->rd_tableam != GetHeapamTableAmRoutine())
	{
		obstacle = "not a heap table";
		*hint = "The triggers read rows by their ctid.  Use the heap access method.";
	}
	else if (RelationUsesLocalBuffers(table) && !guard_has(guard, GUARD_DEDUP_TABLE))
	{
		obstacle = "temporary";
		*hint = "The filter would outlast it.  Use an ordinary table, or a unique index.";
	}
	else if (guard_has(guard, GUARD_REMEMBER_DELETED))
		obstacle = NULL;
	else if (!RelationIsPermanent(table) && !guard_has(guard, GUARD_EXACT))
	{
		obstacle = RelationUsesLocalBuffers(table) ? "temporary" : "unlogged";
		*hint = "The filter would go on remembering rows that the table had lost.  Use a logged "
				"table or an exact guard, or give remember_deleted => true.";
	}
	else if (kind == RELKIND_RELATION && find_inheritance_children(table_id, NoLock) != NIL)
	{
		obstacle = "an inheritance parent";
		*hint = "Rows that go into its children would not be checked.  Use declarative "
				"partitioning, or give remember_deleted => true.";
	}
	table_close(table, NoLock);
	return obstacle;
}

void
require_guardable(const Guard *guard, Oid table_id)
{
	const char *hint = NULL;
	const char *obstacle = find_obstacle(guard, table_id, &hint);

	if (obstacle != NULL)
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("cannot guard \"%s\", which is %s", get_rel_name(table_id), obstacle),
		         errhint("%s", hint)));
}

/* A B-tree refuses a value of more than about 2,700 bytes, and a hash index has only one column. */
char *
guard_index_sql(const Guard *guard)
{
	Oid type = getBaseType(exprType(linitial(guard->key)));
	bool is_hash = list_length(guard->key) == 1 && get_typlen(type) < 0 &&
	               OidIsValid(lookup_type_cache(type, TYPECACHE_HASH_PROC)->hash_proc);
	int settings = safe_settings_begin();
	char *key = key_deparse(guard->root_id, guard->key, NULL);

	safe_settings_end(settings);
	return psprintf("USING %s (%s)", is_hash ? "hash" : "btree", key);
}

void
guard_create_index(const Guard *guard, Oid table_id)
{
	bool is_needed = false;
	ListCell *cell;
	int settings;

	if (!guard_has(guard, GUARD_EXACT))
		return;
	foreach(cell, relation_lock_leaves(table_id, AccessShareLock))
		is_needed = is_needed || !guard_has_index(guard, lfirst_oid(cell), InvalidOid);

	/* A table that has no partitions yet passes the index on to them. */
	if (!is_needed && (table_id != guard->root_id || has_subclass(table_id) ||
	                   guard_has_index(guard, table_id, InvalidOid)))
		return;
	settings = safe_settings_begin();
	run_utility(
		psprintf("CREATE INDEX ON %s %s", relation_sql_name(table_id), guard_index_sql(guard)));
	safe_settings_end(settings);
}

static const char *
argument(const SetupCall *call, const char *name)
{
	return option_text(call->arguments, name, NULL);
}

static List *
arguments_as_options(FunctionCallInfo fcinfo)
{
	HeapTuple function = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(fcinfo->flinfo->fn_oid));
	List *options = NIL;
	Oid *types;
	char **names;
	char *modes;

	for (int i = 0, count = get_func_arg_info(function, &types, &names, &modes); i < count; i++)
	{
		Oid type = IsPolymorphicType(types[i]) ? get_fn_expr_argtype(fcinfo->flinfo, i) : types[i];
		Oid output;
		bool is_varlena;

		if (PG_ARGISNULL(i))
			continue;
		getTypeOutputInfo(type, &output, &is_varlena);
		options =
			options_append(options, names[i],
		                   type == FLOAT8OID ? psprintf("%.15g", PG_GETARG_FLOAT8(i))
		                   : type == BOOLOID ? (PG_GETARG_BOOL(i) ? "true" : "false")
		                                     : OidOutputFunctionCall(output, PG_GETARG_DATUM(i)));
	}
	return options;
}

static const char *
required_argument(const SetupCall *call, const char *name)
{
	if (argument(call, name) == NULL)
		ereport(ERROR,
		        (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("%s must not be null", name),
		         errhint("Give it a value, as in %s('pages', 'url').",
		                 call->is_dedup_table ? "bf_dedup_table" : "bf_unique")));
	return argument(call, name);
}

/* Call before taking any lock, so that a role with no rights cannot block the table's users. */
static void
require_own_table(Oid table_id)
{
	char kind = get_rel_relkind(table_id);

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		                errmsg("%s is not a table", relation_sql_name(table_id)),
		                errhint("The first argument is the table whose rows are to be unique.")));
	if (!object_ownercheck_relation(table_id, GetUserId()))
		ereport(ERROR,
		        (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		         errmsg("must be owner of table %s", get_rel_name(table_id)),
		         errhint("It belongs to %s.", GetUserNameFromId(relation_owner(table_id), false))));
	if (get_rel_relispartition(table_id))
	{
		List *ancestors = lcons_oid(table_id, get_partition_ancestors(table_id));

		ereport(ERROR,
		        (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		         errmsg("%s is a partition", relation_sql_name(table_id)),
		         errhint("Name the whole table, %s.", relation_sql_name(llast_oid(ancestors)))));
	}
}

/* The argument is an array of names, or one name.  If that names no column, it is a whole key. */
static const char *
key_of_columns(const SetupCall *call)
{
	const char *given = option_text(call->arguments, "columns", "{}");
	char first = given[strspn(given, " ")];
	StringInfoData key;
	Datum *items;
	bool *nulls;
	int count;

	if (first != '{' && first != '[')
		return get_attnum(call->table_id, given) > 0 ? quote_identifier(given) : given;
	deconstruct_array(
		DatumGetArrayTypeP(OidInputFunctionCall(F_ARRAY_IN, pstrdup(given), TEXTOID, -1)), TEXTOID,
		-1, false, TYPALIGN_INT, &items, &nulls, &count);
	if (count == 0)
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("no columns given"),
		         errhint("Name those that make a row a duplicate, as in 'url' or '{site,path}'.")));
	initStringInfo(&key);
	for (int i = 0; i < count; i++)
	{
		const char *name = nulls[i] ? "\"NULL\"" : TextDatumGetCString(items[i]);

		appendStringInfo(&key, "%s%s", i > 0 ? ", " : "",
		                 get_attnum(call->table_id, name) > 0 ? quote_identifier(name) : name);
	}
	return key.data;
}

/* The options of a new filter, for a table with this many rows. */
static List *
filter_options(const SetupCall *call, int64 rows)
{
	static const char *const names[] = {"error_rate", "ttl", "growth", "counting", "on_error"};
	const char *given = argument(call, "capacity");
	int64 least = call->is_dedup_table || argument(call, "ttl") != NULL ? LEAST_DEFAULT_CAPACITY
	                                                                    : LEAST_OWNED_CAPACITY;
	double capacity =
		given != NULL ? capacity_round(strtod(given, NULL)) : (double) Max(2 * rows, least);
	List *options = options_append(NIL, "capacity", psprintf("%.15g", capacity));

	for (size_t i = 0; i < lengthof(names); i++)
	{
		if (argument(call, names[i]) != NULL)
			options = options_append(options, pstrdup(names[i]), pstrdup(argument(call, names[i])));
	}
	if (argument(call, "error_rate") == NULL)
		options = options_append(options, "error_rate", "1e-9");
	return options;
}

static SetupCall
read_call(FunctionCallInfo fcinfo, bool is_dedup_table)
{
	SetupCall call = {.arguments = arguments_as_options(fcinfo), .is_dedup_table = is_dedup_table};
	FilterOptions options;
	Relation table;

	required_argument(&call, "relation");
	filter_options_parse(options_append(options_append(filter_options(&call, 0), "layout", "sized"),
	                                    "key", "unused"),
	                     &options);
	call.shape = options.sized;
	call.table_id = PG_GETARG_OID(0);
	require_own_table(call.table_id);
	table = table_open(call.table_id, AccessShareLock);
	call.key =
		key_parse(table, is_dedup_table ? key_of_columns(&call) : required_argument(&call, "key"));
	table_close(table, NoLock);
	return call;
}

static void
refuse_combination(bool is_wrong, const char *message, const char *hint)
{
	if (is_wrong)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s", message),
		                errhint("%s", hint)));
}

static bool
remembers_deleted(const Guard *guard)
{
	return !guard_has(guard, GUARD_EXACT) && !guard_tracks_removals(guard);
}

/*
 * The guard that a call asks for, as yet without a filter.  Where the call leaves open what becomes
 * of a deleted row's key, that stays as "existing" has it.  Sets whether freed keys are listed.
 */
static Guard
describe_guard(const SetupCall *call, const Guard *existing, bool *lists_freed)
{
	List *given = call->arguments;
	const char *exact_name = call->is_dedup_table ? "verify" : "exact";
	const char *on_duplicate = required_argument(call, "on_duplicate");
	bool moves = option_bool(given, "moves", true);
	bool asks_to_remember = option_bool(given, "remember_deleted", false);
	bool must_remember = asks_to_remember || !moves || call->shape.ttl_ms > 0;
	bool is_open = argument(call, "remember_deleted") == NULL;
	bool counts = call->shape.counting;
	bool exact = option_bool(given, exact_name,
	                         !must_remember &&
	                             (existing != NULL ? guard_has(existing, GUARD_EXACT)
	                                               : !counts && get_rel_relkind(call->table_id) ==
	                                                                RELKIND_PARTITIONED_TABLE));
	Guard guard = {.table_id = call->table_id, .root_id = call->table_id, .key = call->key};

	refuse_combination(!on_duplicate_parse(on_duplicate, &guard.on_duplicate),
	                   psprintf("invalid value for on_duplicate: \"%s\"", on_duplicate),
	                   "It must be 'skip', 'error' or 'keep'.");
	refuse_combination(
		guard.on_duplicate == ON_DUPLICATE_ERROR && argument(call, "rejects") != NULL,
		"rejects cannot be kept with on_duplicate => 'error'",
		"The error would roll each of them back.  Leave out rejects, or use 'skip'.");
	refuse_combination(exact && call->shape.ttl_ms > 0 && !call->is_dedup_table,
	                   "an exact guard cannot have a ttl",
	                   "Leave out ttl.  A key is free again once its row is deleted.");
	refuse_combination(asks_to_remember && (exact || counts),
	                   "an exact or counting guard cannot remember deleted rows",
	                   "Leave out one of the two.");
	refuse_combination(!is_open && !asks_to_remember && must_remember && !exact,
	                   "ttl and moves => false imply remember_deleted",
	                   "Leave out one of the two.");

	if (existing != NULL && is_open && !exact && !counts && remembers_deleted(existing))
	{
		must_remember = true;
		asks_to_remember = guard_has(existing, GUARD_REMEMBER_DELETED);
		if (call->is_dedup_table)
			moves = guard_has(existing, GUARD_MOVES);
	}
	*lists_freed = !exact && !counts && !must_remember;
	guard.options = (exact ? GUARD_EXACT : 0) | (moves ? GUARD_MOVES : 0) |
	                (asks_to_remember ? GUARD_REMEMBER_DELETED : 0) |
	                (counts ? GUARD_COUNTING : 0) | (call->is_dedup_table ? GUARD_DEDUP_TABLE : 0);

	/* The filter's marks must go on matching, unless it is rebuilt. */
	if (existing != NULL)
		guard.options |= existing->options & GUARD_AS_TEXT;
	return guard;
}

/* The guard that has the key, which may be a trigger that an earlier bf_dedup_table made. */
static Guard *
find_existing(const SetupCall *call)
{
	char *key = key_deparse(call->table_id, call->key, NULL);
	ListCell *cell;

	foreach(cell, hand_written_guards(call->table_id))
	{
		if (strcmp(key_deparse(call->table_id, ((Guard *) lfirst(cell))->key, NULL), key) == 0)
			guard_convert(lfirst(cell));
	}
	foreach(cell, guards_of_table(call->table_id))
	{
		Guard *guard = lfirst(cell);

		guard_require_usable(guard);
		if (strcmp(key_deparse(guard->root_id, guard->key, NULL), key) != 0)
			continue;
		if (!guard_has(guard, GUARD_BUILDING))
			return guard;

		/* Wait for the call that is building it.  If that has been killed, start again. */
		LockRelationOid(call->table_id, ShareUpdateExclusiveLock);
		guard = guard_of_table(call->table_id, guard->filter_id);
		if (guard == NULL || !guard_has(guard, GUARD_BUILDING))
			return guard;
		guard_remove(guard->filter_id);
		drop_object(RelationRelationId, guard->filter_id);
	}
	return NULL;
}

static const char *
describe_ttl(const SizedShape *shape)
{
	Interval ttl = {.time = shape->ttl_ms % MS_PER_DAY * 1000,
	                .day = (int32) (shape->ttl_ms / MS_PER_DAY)};

	if (shape->ttl_ms == 0)
		return "none";
	return DatumGetCString(DirectFunctionCall1(interval_out, IntervalPGetDatum(&ttl)));
}

/*
 * An existing filter keeps its shape, name and server, so report how those differ from what the
 * call asks for.  A smaller capacity is not reported, since a rebuild may have raised it.
 */
static void
compare_filter(Oid filter_id, const SetupCall *call)
{
	SizedShape shape = filter_declared_shape(filter_id);
	const SizedShape *wanted = &call->shape;
	char *name = get_rel_name(filter_id);
	char *literal = relation_literal(filter_id);
	char *server = GetForeignServer(GetForeignTable(filter_id)->serverid)->servername;
	const char *wanted_name = argument(call, "name");
	const char *wanted_server = argument(call, "server");

	if (shape.ttl_ms != wanted->ttl_ms)
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		         errmsg("filter \"%s\" already guards this key, with another ttl", name),
		         errdetail("Its ttl is %s, and this call asks for %s.", describe_ttl(&shape),
		                   describe_ttl(wanted)),
		         errhint("Give the same ttl, or start afresh after SELECT bf_drop(%s).", literal)));
	refuse_combination(shape.counting != wanted->counting,
	                   psprintf("filter \"%s\" already guards this key, and %s", name,
	                            shape.counting ? "counts" : "does not count"),
	                   psprintf("Start afresh after SELECT bf_drop(%s).", literal));
	if (shape.error_rate > wanted->error_rate)
		ereport(NOTICE, (errmsg("filter \"%s\" keeps its error rate of %g", name, shape.error_rate),
		                 errhint("CALL bf_rebuild(%s, error_rate => %g) lowers it, and forgets the "
		                         "keys that are no longer in the table.",
		                         literal, wanted->error_rate)));
	if (argument(call, "capacity") != NULL && wanted->capacity > shape.capacity)
		ereport(NOTICE, (errmsg("filter \"%s\" keeps its capacity of %.0f, and grows as needed",
		                        name, (double) shape.capacity),
		                 errhint("CALL bf_rebuild(%s, capacity => %.0f) resizes it now.", literal,
		                         (double) wanted->capacity)));
	if (wanted_name != NULL && strcmp(parse_filter_name(wanted_name)->relname, name) != 0)
		ereport(NOTICE, (errmsg("filter \"%s\" already guards this key, and keeps its name", name),
		                 errhint("ALTER FOREIGN TABLE %s RENAME changes it.",
		                         relation_sql_name(filter_id))));
	if (wanted_server != NULL && strcmp(wanted_server, server) != 0 &&
	    strcmp(wanted_server, DEFAULT_SERVER) != 0)
		ereport(NOTICE,
		        (errmsg("filter \"%s\" stays on server \"%s\"", name, server),
		         errhint("To move it, run SELECT bf_drop(%s) and repeat this call.", literal)));
}

/* A call that was meant to change one option also resets those that it leaves out. */
static void
report_reset_options(const Guard *guard, const Guard *existing)
{
	StringInfoData lost;

	initStringInfo(&lost);
	if (existing->on_duplicate != ON_DUPLICATE_SKIP && guard->on_duplicate == ON_DUPLICATE_SKIP)
		appendStringInfo(&lost, ", on_duplicate => '%s'",
		                 on_duplicate_names[existing->on_duplicate]);
	if (OidIsValid(existing->rejects_id) && !OidIsValid(guard->rejects_id))
		appendStringInfo(&lost, ", rejects => %s", relation_literal(existing->rejects_id));
	if (!guard_has(existing, GUARD_MOVES | GUARD_DEDUP_TABLE) && guard_has(guard, GUARD_MOVES))
		appendStringInfoString(&lost, ", moves => false");
	if (lost.len > 0)
		ereport(NOTICE, (errmsg("the guard of table \"%s\" no longer has %s",
		                        get_rel_name(guard->root_id), lost.data + strlen(", ")),
		                 errhint("An option that a call leaves out goes back to its default.  "
		                         "Repeat those that you want to keep.")));
}

/* A call that was meant to correct the key leaves the old one in force, dropping rows. */
static void
report_other_guards(const Guard *guard)
{
	ListCell *cell;

	foreach(cell, guards_of_table(guard->root_id))
	{
		Guard *other = lfirst(cell);

		ereport(NOTICE,
		        (errmsg("table \"%s\" keeps its other guard, on (%s)", get_rel_name(guard->root_id),
		                key_deparse(other->root_id, other->key, NULL)),
		         errdetail("A row is a duplicate if it repeats either key."),
		         errhint("If the new key replaces that one, run SELECT bf_drop(%s).",
		                 relation_literal(other->filter_id))));
	}
}

/* A filter keeps its key when it is renamed, so the default key of its old name can be in use. */
static char *
choose_redis_key(Oid schema_id, const char *name)
{
	char *query = psprintf("SELECT FROM %s WHERE key OPERATOR(pg_catalog.=) $1",
	                       extension_sql_name("bf_filters"));
	char *key = ddl_default_key(schema_id, name);

	for (int number = 2;; number++)
	{
		bool is_free;

		SPI_connect();
		if (SPI_execute_with_args(query, 1, (Oid[]){TEXTOID}, (Datum[]){CStringGetTextDatum(key)},
		                          NULL, false, 1) != SPI_OK_SELECT)
			elog(ERROR, "could not run: %s", query);
		is_free = SPI_processed == 0;
		SPI_finish();
		if (is_free)
			return key;
		key = psprintf("%s~%d", ddl_default_key(schema_id, name), number);
	}
}

/* Unless its name says otherwise, the filter goes beside the table. */
static Oid
create_filter(const SetupCall *call, int64 rows)
{
	List *options = filter_options(call, rows);
	Oid schema_id = get_rel_namespace(call->table_id);
	const char *key = argument(call, "key");
	char *name;
	Oid filter_id;

	if (argument(call, "name") == NULL)
		name = ChooseRelationName(get_rel_name(call->table_id), NULL, "seen", schema_id, false);
	else
	{
		RangeVar *given = parse_filter_name(argument(call, "name"));

		name = given->relname;
		if (given->schemaname != NULL)
			schema_id = RangeVarGetCreationNamespace(given);
		if (OidIsValid(get_relname_relid(name, schema_id)))
			ereport(ERROR, (errcode(ERRCODE_DUPLICATE_TABLE),
			                errmsg("relation \"%s\" already exists", name),
			                errhint("Pass another name, or none.")));
	}
	options = call->is_dedup_table
	              ? options_append(options, "key",
	                               key != NULL ? pstrdup(key) : choose_redis_key(schema_id, name))
	              : options_append(options, "owned", "true");
	filter_id = filter_create(schema_id, name, argument(call, "server"), options);
	relation_give_to_owner_of(filter_id, call->table_id);
	return filter_id;
}

/* bf_unique keeps the filter of bf_dedup_table, unless that counts.  Returns whether it does. */
static bool
take_over(const Guard *existing)
{
	Oid filter_id = existing->filter_id;
	const Guard *other = hand_written_guard_of_filter(filter_id);

	if (guard_has(existing, GUARD_COUNTING))
	{
		ereport(NOTICE, (errmsg("table \"%s\" gets a new filter in place of \"%s\", which counts",
		                        get_rel_name(existing->root_id), get_rel_name(filter_id)),
		                 errhint("If nothing else uses the old one: SELECT bf_drop(%s);",
		                         relation_literal(filter_id))));
		guard_remove(filter_id);
		return false;
	}
	if (other != NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
		                errmsg("filter \"%s\" also serves trigger \"%s\" on \"%s\"",
		                       get_rel_name(filter_id), other->hand_written->name,
		                       get_rel_name(other->root_id)),
		                errhint("Drop that trigger first.")));
	run_utility(
		psprintf("SELECT %s('%u'::pg_catalog.regclass)", extension_sql_name("bf_own"), filter_id));
	return true;
}

/* Compare the call with the guard that the table has now. */
static void
plan_guard(SetupCall *call)
{
	call->guard = describe_guard(call, call->existing, &call->lists_freed);
	call->guard.rejects_id = call->rejects_id;
}

SetupCall *
setup_begin(FunctionCallInfo fcinfo, bool is_dedup_table, Oid *filter_id)
{
	SetupCall *call = palloc(sizeof(SetupCall));
	const Guard *existing;

	*call = read_call(fcinfo, is_dedup_table);
	existing = call->existing = find_existing(call);
	plan_guard(call);
	if (argument(call, "rejects") != NULL)
		call->rejects_id = rejects_prepare(call->table_id, argument(call, "rejects"));

	/* A migration that is run again should not hold up the writers. */
	if (existing == NULL || call->guard.options != existing->options ||
	    call->guard.on_duplicate != existing->on_duplicate ||
	    call->rejects_id != existing->rejects_id ||
	    call->lists_freed != OidIsValid(existing->freed_id))
		return call;
	compare_filter(existing->filter_id, call);
	*filter_id = existing->filter_id;
	return NULL;
}

void
setup_create_parts(SetupCall *call, int64 rows)
{
	List *leaves = relation_lock_leaves(call->table_id, ShareRowExclusiveLock);
	Guard *existing = find_existing(call);
	Guard *guard = &call->guard;
	ListCell *cell;

	if (existing != NULL && guard_has(existing, GUARD_DEDUP_TABLE) != call->is_dedup_table)
	{
		refuse_combination(
			call->is_dedup_table, "bf_unique already guards this key",
			psprintf("First run SELECT bf_drop(%s).", relation_literal(existing->filter_id)));
		existing = take_over(existing) ? existing : NULL;
	}
	call->existing = existing;
	plan_guard(call);
	foreach(cell, lappend_oid(list_copy(leaves), call->table_id))
		require_guardable(guard, lfirst_oid(cell));

	if (existing != NULL)
	{
		compare_filter(existing->filter_id, call);
		report_reset_options(guard, existing);
		guard->filter_id = existing->filter_id;
		guard->freed_id = call->lists_freed ? existing->freed_id : InvalidOid;
	}
	else
	{
		report_other_guards(guard);
		rows = rows >= 0 ? rows : count_rows(leaves);
		guard->filter_id = create_filter(call, guard_uses_hints(guard) ? 2 * rows : rows);
		guard_mark_current(guard);
	}
	guard->id = guard->filter_id;
	if (call->lists_freed && !OidIsValid(guard->freed_id))
		guard->freed_id = freed_keys_create(guard);
}

bool
setup_needs_rebuild(const SetupCall *call)
{
	const Guard *guard = &call->guard;
	const Guard *existing = call->existing;

	if (existing == NULL)
		return has_rows(relation_lock_leaves(guard->root_id, AccessShareLock));
	if (OidIsValid(guard->freed_id))
		return !OidIsValid(existing->freed_id);

	/* A shared filter has the table's keys already, and may have other programs' values too. */
	return guard_has(guard, GUARD_EXACT) && !guard_has(guard, GUARD_DEDUP_TABLE) &&
	       (!guard_has(existing, GUARD_EXACT) || (existing->on_duplicate == ON_DUPLICATE_KEEP &&
	                                              guard->on_duplicate != ON_DUPLICATE_KEEP));
}

void
setup_finish(const SetupCall *call)
{
	guard_create_index(&call->guard, call->table_id);
	guard_write(&call->guard);
	guard_hide_storage(&call->guard);
	if (call->existing != NULL && guard_owns_freed_keys(call->existing) && !call->lists_freed)
		drop_object(RelationRelationId, call->existing->freed_id);
}

static Oid
set_up(FunctionCallInfo fcinfo, bool is_dedup_table)
{
	Oid filter_id = InvalidOid;
	SetupCall *call = setup_begin(fcinfo, is_dedup_table, &filter_id);

	if (call == NULL)
		return filter_id;

	/* This keeps writers out, so that no row slips in between the load and the triggers. */
	setup_create_parts(call, -1);
	if (setup_needs_rebuild(call))
	{
		SizedShape shape = filter_declared_shape(call->guard.filter_id);
		bool refuses = guard_has(&call->guard, GUARD_EXACT) && !is_dedup_table;

		call->guard.options &= ~GUARD_AS_TEXT;
		guard_rebuild(&call->guard, &shape, refuses ? ERROR : NOTICE);
		if (is_dedup_table && call->existing != NULL)
			ereport(
				NOTICE,
				(errmsg("filter \"%s\" was rebuilt, and has only the keys of its table",
			            get_rel_name(call->guard.filter_id)),
			     errhint("If other programs or databases write to it, load their values again.")));
	}
	setup_finish(call);
	return call->guard.filter_id;
}

Datum
bf_unique(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("bf_unique()");
	PG_RETURN_OID(set_up(fcinfo, false));
}

Datum
bf_dedup_table(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("bf_dedup_table()");
	PG_RETURN_OID(set_up(fcinfo, true));
}

/* Release 1.1 made bf_guard triggers, and 1.0 named a bf_dedup trigger after its filter. */
static bool
was_made_by_dedup_table(const GuardTrigger *trigger, Oid filter_id, bool is_from_1_0)
{
	int16 events =
		TRIGGER_TYPE_ROW | TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE;

	if (trigger->is_conditional || trigger->arguments == NIL ||
	    (trigger->type & ~TRIGGER_TYPE_DELETE) != events)
		return false;
	if (trigger->function == FUNCTION_GUARD || trigger->function == FUNCTION_GUARD_VERIFIED)
		return true;
	return is_from_1_0 && OidIsValid(filter_id) && trigger->function != FUNCTION_TRACK &&
	       strcmp(trigger->name, makeObjectName("zz", get_rel_name(filter_id), NULL)) == 0;
}

/*
 * The guard keeps the trigger's filter and its marks, and remembers deleted rows as that did.  A
 * trigger that is disabled, or whose filter is not the table's own, stays as it is.
 */
static bool
convert(const Guard *old, bool is_from_1_0)
{
	Oid filter_id = hand_written_filter(old);
	Guard guard = {.id = filter_id,
	               .table_id = old->table_id,
	               .root_id = old->table_id,
	               .filter_id = filter_id,
	               .key = old->key,
	               .options = GUARD_DEDUP_TABLE | GUARD_AS_TEXT | (old->options & GUARD_EXACT)};
	const char *hint;
	ListCell *cell;

	if (old->key == NIL || get_rel_relispartition(old->table_id) || !table_is_filter(filter_id) ||
	    !was_made_by_dedup_table(old->hand_written, filter_id, is_from_1_0) ||
	    get_rel_persistence(old->table_id) == RELPERSISTENCE_TEMP ||
	    !guard_is_authorized(old->table_id, filter_id) || guard_of_filter(filter_id) != NULL ||
	    strcmp(option_text(GetForeignTable(filter_id)->options, "layout", ""), "sized") != 0)
		return false;
	foreach(cell, hand_written_guards(InvalidOid))
	{
		const Guard *other = lfirst(cell);

		if (hand_written_filter(other) == filter_id &&
		    (other->root_id != old->root_id ||
		     other->hand_written->enabled != TRIGGER_FIRES_ON_ORIGIN))
			return false;
	}
	if (filter_declared_shape(filter_id).counting)
		guard.options |= GUARD_COUNTING;
	guard.options |= !remembers_deleted(&guard) ? GUARD_MOVES
	                 : get_rel_relkind(old->table_id) == RELKIND_PARTITIONED_TABLE
	                     ? GUARD_MOVES | GUARD_REMEMBER_DELETED
	                     : GUARD_REMEMBER_DELETED;
	foreach(cell,
	        lappend_oid(relation_lock_leaves(old->table_id, AccessExclusiveLock), old->table_id))
	{
		if (find_obstacle(&guard, lfirst_oid(cell), &hint) != NULL)
			return false;
	}
	drop_object(TriggerRelationId, old->hand_written->id);
	guard_write(&guard);
	return true;
}

void
guard_convert(const Guard *hand_written)
{
	convert(hand_written, false);
}

/* The update from an earlier release calls this once. */
Datum
bf_convert_triggers(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	foreach(cell, guards_of_database())
	{
		guard_hide_storage(lfirst(cell));
		guards_keep_checks_last(((Guard *) lfirst(cell))->root_id);
	}
	foreach(cell, hand_written_guards(InvalidOid))
	{
		const Guard *guard = lfirst(cell);
		const GuardTrigger *trigger = guard->hand_written;

		if (guard->table_id != guard->root_id ||
		    isOtherTempNamespace(get_rel_namespace(guard->table_id)) || convert(guard, true))
			continue;
		hand_written_add_companion(trigger);
		if (was_made_by_dedup_table(trigger, hand_written_filter(guard), true))
			ereport(
				WARNING,
				(errmsg("trigger \"%s\" on %s stays as it is, and will not follow renames",
			            trigger->name, relation_sql_name(guard->table_id)),
			     errdetail(
					 "It is disabled or fires on replicas; or the table is unlogged, has children under "
					 "INHERITS or has a foreign partition; or filter %s is missing, has another owner, or "
					 "serves another table too.",
					 (char *) linitial(trigger->arguments)),
			     errhint(
					 "To give the table a guard of its own, drop the trigger and call bf_dedup_table.")));
	}
	PG_RETURN_VOID();
}
