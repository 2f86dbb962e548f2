/*
 * install.c
 *	  bf_unique, which guards a table, or changes the options of a guard that it has.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "guard/dedup_guard.h"
#include "guard/definition.h"
#include "guard/duplicate.h"
#include "guard/fill.h"
#include "guard/relation.h"
#include "options/catalog.h"
#include "options/options.h"
#include "owned/owned_lifecycle.h"
#include "util/argument.h"
#include "util/compat.h"

/* ----
 * Moving a table over from bf_dedup_table to bf_unique.
 *
 * Both hash the same text for the same columns, so the filter can stay.
 * ----
 */

static bool
has_same_key(const TriggerRow *trigger, const UniqueGuard *guard)
{
	List *columns = list_copy_tail(trigger->arguments, 1);
	Bitmapset *theirs = NULL;
	Bitmapset *ours = NULL;
	bool in_order = true;
	ListCell *column;
	ListCell *part;

	if (trigger->is_conditional || list_length(columns) != list_length(guard->key))
		return false;
	forboth(column, columns, part, guard->key)
	{
		AttrNumber number = get_attnum(guard->root_id, lfirst(column));

		if (number <= 0 || !IsA(lfirst(part), Var))
			return false;
		theirs = bms_add_member(theirs, number);
		ours = bms_add_member(ours, lfirst_node(Var, part)->varattno);
		in_order &= number == lfirst_node(Var, part)->varattno;
	}
	if (!in_order && bms_equal(theirs, ours))
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		         errmsg("trigger \"%s\" has the same columns in another order", trigger->name),
		         errhint("To keep what its filter remembers, write the key as %s.",
		                 quote_literal_cstr(columns_sql_list(columns)))));
	return in_order;
}

/* Why the guard is better off with a new filter, or NULL. */
static const char *
reason_to_replace(const TriggerRow *trigger, const FilterOptions *options, const UniqueGuard *guard)
{
	if (options->kind != LAYOUT_SIZED || options->sized.counting)
		return "Only a sized filter without counting can be owned.";
	if (guard->exact && options->sized.ttl_ms > 0)
		return "An exact guard cannot have a ttl.";
	if (!guard->exact && trigger->function_id == extension_function("bf_guard_verified", 0, NULL))
		return "Its hits were checked in the table, and now would not be.";
	return NULL;
}

static Oid
take_over(const TriggerRow *trigger, const UniqueGuard *guard)
{
	Oid filter_id = guard_filter(trigger);
	TriggerRow *other;
	FilterOptions options;
	const char *reason;

	run_utility(psprintf("DROP TRIGGER %s ON %s", quote_identifier(trigger->name),
	                     relation_sql_name(guard->root_id)));
	if (!table_is_filter(filter_id))
		return InvalidOid;
	filter_options_parse(GetForeignTable(filter_id)->options, &options);
	reason = reason_to_replace(trigger, &options, guard);
	if (reason != NULL)
	{
		ereport(NOTICE, (errmsg("table \"%s\" gets a new filter in place of \"%s\"",
		                        get_rel_name(guard->root_id), get_rel_name(filter_id)),
		                 errdetail("%s", reason),
		                 errhint("If nothing else uses the old one: SELECT bf_drop(%s);",
		                         quote_literal_cstr(relation_sql_name(filter_id)))));
		return InvalidOid;
	}

	other = trigger_using_filter(filter_triggers_on_table(InvalidOid), filter_id, trigger->id);
	if (other != NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_IN_USE),
		                errmsg("filter \"%s\" also serves trigger \"%s\" on \"%s\"",
		                       get_rel_name(filter_id), other->name, get_rel_name(other->table_id)),
		                errhint("Drop that trigger first.  Or drop \"%s\", to start a new filter.",
		                        trigger->name)));
	if (!options.owned)
		run_utility(psprintf("SELECT %s.bf_own('%u'::pg_catalog.regclass)",
		                     quote_identifier(get_namespace_name(extension_schema())), filter_id));
	relation_give_to_owner_of(filter_id, guard->root_id);
	return filter_id;
}

/*
 * If bf_dedup_table has put a trigger on the same key, drop it.  Returns its
 * filter, now an owned one, or InvalidOid if the guard needs a new filter.
 */
static Oid
take_over_dedup_trigger(const UniqueGuard *guard)
{
	ListCell *cell;

	foreach(cell, guards_on_table(guard->root_id))
	{
		if (has_same_key(lfirst(cell), guard))
			return take_over(lfirst(cell), guard);
	}
	return InvalidOid;
}

/* ----
 * bf_unique, which guards a table, or changes the options of a guard that it has.
 * ----
 */

#define LEAST_DEFAULT_CAPACITY 1000000
#define DEFAULT_SERVER "bf_server"
#define MS_PER_DAY (SECS_PER_DAY * INT64CONST(1000))

PG_FUNCTION_INFO_V1(bf_unique);

enum
{
	ARGUMENT_RELATION,
	ARGUMENT_KEY,
	ARGUMENT_EXACT,
	ARGUMENT_ON_DUPLICATE,
	ARGUMENT_REJECTS,
	ARGUMENT_MOVES,
	ARGUMENT_CAPACITY,
	ARGUMENT_ERROR_RATE,
	ARGUMENT_TTL,
	ARGUMENT_NAME,
	ARGUMENT_SERVER
};

static void
require_arguments(FunctionCallInfo fcinfo)
{
	static const char *const required[] = {
		[ARGUMENT_RELATION] = "relation", [ARGUMENT_KEY] = "key",
		[ARGUMENT_EXACT] = "exact",       [ARGUMENT_ON_DUPLICATE] = "on_duplicate",
		[ARGUMENT_MOVES] = "moves",       [ARGUMENT_ERROR_RATE] = "error_rate",
		[ARGUMENT_SERVER] = "server"};

	for (size_t i = 0; i < lengthof(required); i++)
	{
		if (required[i] != NULL && PG_ARGISNULL(i))
			ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			                errmsg("%s must not be null", required[i]),
			                errhint("Give it a value, as in bf_unique('pages', 'url').")));
	}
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

/* The guard that the arguments describe, as yet without a filter. */
static UniqueGuard
read_request(FunctionCallInfo fcinfo)
{
	Oid table_id = PG_GETARG_OID(ARGUMENT_RELATION);
	UniqueGuard guard = {.table_id = table_id,
	                     .root_id = table_id,
	                     .exact = PG_GETARG_BOOL(ARGUMENT_EXACT),
	                     .moves = PG_GETARG_BOOL(ARGUMENT_MOVES)};
	char *on_duplicate = text_argument(fcinfo, ARGUMENT_ON_DUPLICATE);
	char *rejects = text_argument(fcinfo, ARGUMENT_REJECTS);
	Relation table;

	if (!on_duplicate_parse(on_duplicate, &guard.on_duplicate))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("invalid value for on_duplicate: \"%s\"", on_duplicate),
		                errhint("It must be 'skip', 'error' or 'keep'.")));
	if (guard.on_duplicate == ON_DUPLICATE_ERROR && rejects != NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("rejects cannot be kept with on_duplicate => 'error'"),
		                errdetail("The error would roll each of them back."),
		                errhint("Leave out rejects, or use 'skip' or 'keep'.")));
	if (guard.exact && !PG_ARGISNULL(ARGUMENT_TTL))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("an exact guard cannot have a ttl"),
		                errhint("Leave out ttl.  A key is free again once its row is deleted.")));

	require_own_table(table_id);
	table = table_open(table_id, AccessShareLock);
	require_guardable(table_id);
	guard.key = key_parse(table, text_argument(fcinfo, ARGUMENT_KEY));
	table_close(table, NoLock);
	if (rejects != NULL)
		guard.rejects_id = rejects_prepare(table_id, rejects);
	return guard;
}

static List *
filter_options(FunctionCallInfo fcinfo, int64 rows)
{
	double capacity = PG_ARGISNULL(ARGUMENT_CAPACITY)
	                      ? (double) Max(2 * rows, LEAST_DEFAULT_CAPACITY)
	                      : capacity_round(PG_GETARG_FLOAT8(ARGUMENT_CAPACITY));
	List *options = options_append(NIL, "capacity", psprintf("%.15g", capacity));

	options = options_append(options, "error_rate",
	                         psprintf("%.15g", PG_GETARG_FLOAT8(ARGUMENT_ERROR_RATE)));
	if (!PG_ARGISNULL(ARGUMENT_TTL))
		options = options_append(
			options, "ttl",
			DatumGetCString(DirectFunctionCall1(interval_out, PG_GETARG_DATUM(ARGUMENT_TTL))));
	return options;
}

/* The shape that the arguments ask for.  Raises an error if one of them is out of range. */
static SizedShape
requested_shape(FunctionCallInfo fcinfo)
{
	List *list = options_append(filter_options(fcinfo, 0), "layout", "sized");
	FilterOptions options;

	filter_options_parse(options_append(list, "key", "unused"), &options);
	return options.sized;
}

static UniqueGuard *
find_guard_with_key(const UniqueGuard *wanted)
{
	char *key = key_deparse(wanted->root_id, wanted->key, NULL);
	ListCell *cell;

	foreach(cell, unique_guards_of_table(wanted->root_id))
	{
		UniqueGuard *guard = lfirst(cell);

		unique_guard_require_usable(guard);
		if (strcmp(key_deparse(guard->root_id, guard->key, NULL), key) == 0)
			return guard;
	}
	return NULL;
}

static bool
has_same_options(const UniqueGuard *a, const UniqueGuard *b)
{
	return a->exact == b->exact && a->on_duplicate == b->on_duplicate && a->moves == b->moves &&
	       a->rejects_id == b->rejects_id;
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
 * An existing filter keeps its shape, so report how that differs from what the call asks for.
 * The capacity is not compared, since the filter grows.
 */
static void
compare_shape(Oid filter_id, const SizedShape *wanted)
{
	SizedShape shape = filter_shape_of(filter_id);
	char *filter = quote_literal_cstr(relation_sql_name(filter_id));

	if (shape.ttl_ms != wanted->ttl_ms)
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		         errmsg("filter \"%s\" already guards this key, with another ttl",
		                get_rel_name(filter_id)),
		         errdetail("Its ttl is %s, and this call asks for %s.", describe_ttl(&shape),
		                   describe_ttl(wanted)),
		         errhint("Give the same ttl, or start afresh after SELECT bf_drop(%s).", filter)));
	if (shape.error_rate > wanted->error_rate)
		ereport(NOTICE, (errmsg("filter \"%s\" keeps its error rate of %g", get_rel_name(filter_id),
		                        shape.error_rate),
		                 errhint("CALL bf_rebuild(%s, error_rate => %g) lowers it, and forgets the "
		                         "keys that are no longer in the table.",
		                         filter, wanted->error_rate)));
}

/* The same for its name and server.  The default server is taken to mean that none was given. */
static void
compare_place(Oid filter_id, FunctionCallInfo fcinfo)
{
	char *name = get_rel_name(filter_id);
	char *server = GetForeignServer(GetForeignTable(filter_id)->serverid)->servername;
	char *wanted_name = text_argument(fcinfo, ARGUMENT_NAME);
	char *wanted_server = text_argument(fcinfo, ARGUMENT_SERVER);

	if (wanted_name != NULL && strcmp(parse_filter_name(wanted_name)->relname, name) != 0)
		ereport(NOTICE, (errmsg("filter \"%s\" already guards this key, and keeps its name", name),
		                 errhint("ALTER FOREIGN TABLE %s RENAME changes it.",
		                         relation_sql_name(filter_id))));
	if (strcmp(wanted_server, server) != 0 && strcmp(wanted_server, DEFAULT_SERVER) != 0)
		ereport(NOTICE, (errmsg("filter \"%s\" stays on server \"%s\"", name, server),
		                 errhint("To move it, run SELECT bf_drop(%s) and call bf_unique again.",
		                         quote_literal_cstr(relation_sql_name(filter_id)))));
}

/* A call that was meant to change one option also resets those that it leaves out. */
static void
report_reset_options(const UniqueGuard *guard, const UniqueGuard *existing)
{
	StringInfoData lost;

	initStringInfo(&lost);
	if (existing->exact && !guard->exact)
		appendStringInfoString(&lost, ", exact => true");
	if (existing->on_duplicate != ON_DUPLICATE_SKIP && guard->on_duplicate == ON_DUPLICATE_SKIP)
		appendStringInfo(&lost, ", on_duplicate => '%s'",
		                 on_duplicate_names[existing->on_duplicate]);
	if (OidIsValid(existing->rejects_id) && !OidIsValid(guard->rejects_id))
		appendStringInfo(&lost, ", rejects => %s",
		                 quote_literal_cstr(relation_sql_name(existing->rejects_id)));
	if (!existing->moves && guard->moves)
		appendStringInfoString(&lost, ", moves => false");
	if (lost.len > 0)
		ereport(NOTICE, (errmsg("the guard of table \"%s\" no longer has %s",
		                        get_rel_name(guard->root_id), lost.data + strlen(", ")),
		                 errhint("An option that a call leaves out goes back to its default.  "
		                         "Repeat those that you want to keep.")));
}

/* A call that was meant to correct the key leaves the old one in force, dropping rows. */
static void
report_other_guards(const UniqueGuard *guard)
{
	ListCell *cell;

	foreach(cell, unique_guards_of_table(guard->root_id))
	{
		UniqueGuard *other = lfirst(cell);

		ereport(NOTICE,
		        (errmsg("table \"%s\" keeps its other guard, on (%s)", get_rel_name(guard->root_id),
		                key_deparse(other->root_id, other->key, NULL)),
		         errdetail("A row is a duplicate if it repeats either key."),
		         errhint("If the new key replaces that one, run SELECT bf_drop(%s).",
		                 quote_literal_cstr(relation_sql_name(other->filter_id)))));
	}
}

static void
change_options(UniqueGuard *guard, const UniqueGuard *existing, List *leaves)
{
	report_reset_options(guard, existing);
	guard->filter_id = existing->filter_id;
	memcpy(guard->triggers, existing->triggers, sizeof(guard->triggers));
	if (guard->exact && (!existing->exact || existing->on_duplicate == ON_DUPLICATE_KEEP))
		fill_missing(guard, leaves);
}

/* Unless its name says otherwise, the filter goes beside the table. */
static void
create_filter(UniqueGuard *guard, List *leaves, FunctionCallInfo fcinfo)
{
	int64 rows = count_rows(leaves);
	Oid schema_id = get_rel_namespace(guard->root_id);
	char *name;

	if (PG_ARGISNULL(ARGUMENT_NAME))
		name = ChooseRelationName(get_rel_name(guard->root_id), NULL, "seen", schema_id, false);
	else
	{
		RangeVar *given = parse_filter_name(text_argument(fcinfo, ARGUMENT_NAME));

		name = given->relname;
		if (given->schemaname != NULL)
			schema_id = RangeVarGetCreationNamespace(given);
		if (OidIsValid(get_relname_relid(name, schema_id)))
			ereport(ERROR, (errcode(ERRCODE_DUPLICATE_TABLE),
			                errmsg("relation \"%s\" already exists", name),
			                errhint("Pass another name, or none.")));
	}
	guard->filter_id = owned_create(schema_id, name, text_argument(fcinfo, ARGUMENT_SERVER),
	                                filter_options(fcinfo, rows));
	relation_give_to_owner_of(guard->filter_id, guard->root_id);
	if (rows > 0)
		fill_new(guard, leaves);
}

Datum
bf_unique(PG_FUNCTION_ARGS)
{
	SizedShape shape;
	UniqueGuard guard;
	UniqueGuard *existing;
	List *leaves;
	ListCell *cell;

	PreventCommandIfReadOnly("bf_unique()");
	require_arguments(fcinfo);
	shape = requested_shape(fcinfo);
	guard = read_request(fcinfo);

	/* A migration that is run again should not hold up the writers. */
	existing = find_guard_with_key(&guard);
	if (existing != NULL && has_same_options(existing, &guard))
	{
		compare_shape(existing->filter_id, &shape);
		compare_place(existing->filter_id, fcinfo);
		PG_RETURN_OID(existing->filter_id);
	}

	/* No row may slip in between the load and the triggers. */
	leaves = relation_lock_leaves(guard.root_id, ShareRowExclusiveLock);
	foreach(cell, leaves)
		require_guardable(lfirst_oid(cell));
	require_indexes(&guard, leaves, ERROR);
	warn_of_unique_index(&guard, leaves);

	existing = find_guard_with_key(&guard);
	if (existing != NULL)
	{
		compare_shape(existing->filter_id, &shape);
		compare_place(existing->filter_id, fcinfo);
		change_options(&guard, existing, leaves);
	}
	else
	{
		report_other_guards(&guard);
		guard.filter_id = take_over_dedup_trigger(&guard);
		if (OidIsValid(guard.filter_id))
		{
			compare_shape(guard.filter_id, &shape);
			compare_place(guard.filter_id, fcinfo);
			fill_missing(&guard, leaves);
		}
		else
			create_filter(&guard, leaves, fcinfo);
	}
	unique_guard_write(&guard);
	PG_RETURN_OID(guard.filter_id);
}
