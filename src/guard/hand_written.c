/*
 * hand_written.c
 *	  Triggers that name a filter and columns in their arguments: bf_dedup and its kin.
 *
 * Each is a guard that remembers deleted rows, and sees only the events that it was declared for.
 * CREATE TRIGGER asks a trigger function nothing, so mistakes come to light at the first row.
 *
 * After a BEFORE trigger has let a row through, ON CONFLICT or a later trigger can still turn it
 * away, and its key must not be recorded then.  So the trigger gets a companion: an AFTER trigger
 * whose condition, bf_row_stored, runs as each row is stored and applies what was put off.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_trigger.h"
#include "commands/defrem.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/rel.h"

#include "guard/hand_written.h"
#include "guard/relation.h"
#include "guard/writer.h"
#include "options/catalog.h"
#include "util/value.h"

BF_FUNCTION_INFO_V1(bf_dedup);
BF_FUNCTION_INFO_V1(bf_dedup_verified);
BF_FUNCTION_INFO_V1(bf_track);
BF_FUNCTION_INFO_V1(bf_guard);
BF_FUNCTION_INFO_V1(bf_guard_verified);
BF_FUNCTION_INFO_V1(bf_row_stored);
BF_FUNCTION_INFO_V1(bf_row_stored_trigger);

/* A copy of a key that outlasts its row. */
typedef struct KeptKey
{
	bool is_set;
	StringInfoData text;
} KeptKey;

typedef struct HandWritten
{
	Writer writer;
	dlist_node link;
	MemoryContextCallback on_reset;
	int reported_events; /* TRIGGER_TYPE_ bits: those that a companion reports */

	/* What has been put off until the row is stored. */
	KeptKey removed;
	KeptKey added;
} HandWritten;

/* Those of all running statements, beginning with the one that fired last. */
static dlist_head running = DLIST_STATIC_INIT(running);

static void refuse_trigger(const TriggerData *call, int code, const char *problem, const char *hint)
	__attribute__((noreturn));

static void
refuse_trigger(const TriggerData *call, int code, const char *problem, const char *hint)
{
	ereport(ERROR, (errcode(code),
	                errmsg("trigger \"%s\" on \"%s\" %s", call->tg_trigger->tgname,
	                       RelationGetRelationName(call->tg_relation), problem),
	                errhint("%s", hint)));
}

static void
check_declaration(const TriggerData *call, TriggerFunction function)
{
	const Trigger *trigger = call->tg_trigger;
	bool tracks = function == FUNCTION_TRACK;
	const char *problem = NULL;

	if (!TRIGGER_FOR_ROW(trigger->tgtype))
		problem = "must fire for each row";
	else if (TRIGGER_FOR_INSTEAD(trigger->tgtype))
		problem = "cannot be an INSTEAD OF trigger";
	else if (!tracks && !TRIGGER_FOR_BEFORE(trigger->tgtype))
		problem = "fires too late to skip a row";
	else if (trigger->tgnargs < 2 || trigger->tgnargs > 1 + INDEX_MAX_KEYS)
		problem = psprintf("needs a filter and at least one column, and at most %d, as arguments",
		                   INDEX_MAX_KEYS);
	if (problem != NULL)
		refuse_trigger(call, ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED, problem,
		               psprintf("Declare it %s INSERT OR UPDATE ON a table FOR EACH ROW "
		                        "EXECUTE FUNCTION %s('schema.filter', 'column', ...).",
		                        tracks ? "AFTER" : "BEFORE", trigger_function_names[function]));
	for (int i = 1; i < trigger->tgnargs; i++)
	{
		if (SPI_fnumber(RelationGetDescr(call->tg_relation), trigger->tgargs[i]) <= 0)
			refuse_trigger(
				call, ERRCODE_UNDEFINED_COLUMN,
				psprintf("names column \"%s\", which does not exist", trigger->tgargs[i]),
				"Give each column as an argument of its own, spelled as in the table.  "
				"CREATE OR REPLACE TRIGGER can name another.");
	}
}

static int
find_reported_events(Relation table)
{
	Oid function_id = extension_function("bf_row_stored", 0, NULL);
	char enabled = SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA
	                   ? TRIGGER_FIRES_ON_REPLICA
	                   : TRIGGER_FIRES_ON_ORIGIN;
	int events = 0;

	for (int i = 0; i < table->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &table->trigdesc->triggers[i];

		if (trigger->tgfoid == function_id && trigger->tgqual != NULL &&
		    TRIGGER_FOR_ROW(trigger->tgtype) && TRIGGER_FOR_AFTER(trigger->tgtype) &&
		    (trigger->tgenabled == enabled || trigger->tgenabled == TRIGGER_FIRES_ALWAYS))
			events |= trigger->tgtype;
	}
	return events;
}

static void
forget_state(void *state)
{
	dlist_delete(&((HandWritten *) state)->link);
}

static HandWritten *
create_state(FunctionCallInfo fcinfo, TriggerFunction function)
{
	TriggerData *call = (TriggerData *) fcinfo->context;
	MemoryContext statement = fcinfo->flinfo->fn_mcxt;
	MemoryContext caller;
	HandWritten *state;

	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR,
		        (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
		         errmsg("%s can only be called as a trigger", trigger_function_names[function]),
		         errhint("Use CREATE TRIGGER, or bf_dedup_table.")));
	check_declaration(call, function);
	state = writer_create(sizeof(HandWritten), call->tg_relation,
	                      guarded_table_of_trigger(call->tg_relation, call->tg_trigger), statement);
	if (TRIGGER_FIRED_BEFORE(call->tg_event))
		state->reported_events = find_reported_events(call->tg_relation);

	caller = MemoryContextSwitchTo(statement);
	initStringInfo(&state->removed.text);
	initStringInfo(&state->added.text);
	MemoryContextSwitchTo(caller);
	state->on_reset = (MemoryContextCallback){.func = forget_state, .arg = state};
	MemoryContextRegisterResetCallback(statement, &state->on_reset);
	dlist_push_head(&running, &state->link);
	return state;
}

static void
keep_key(KeptKey *kept, const RowKey *key)
{
	kept->is_set = true;
	resetStringInfo(&kept->text);
	appendBinaryStringInfo(&kept->text, key->text.bytes, key->text.length);
}

static bool
take_key(KeptKey *kept, RowKey *key)
{
	if (!kept->is_set)
		return false;
	kept->is_set = false;
	key->text = (KeyText){kept->text.data, kept->text.len};
	filter_value_init(&key->value, text_as_utf8(key->text.bytes, key->text.length));
	return true;
}

static void
apply_kept_keys(HandWritten *state)
{
	RowKey key;

	if (take_key(&state->removed, &key))
		writer_remove(&state->writer, &key);
	if (take_key(&state->added, &key))
		writer_check_and_add(&state->writer, &key, NULL);
}

/* Returns whether to go on with the row. */
static bool
on_insert(HandWritten *state, const TriggerData *call)
{
	Writer *writer = &state->writer;
	RowKey key;
	bool has_key = writer_read_key(writer, call->tg_trigslot, &key);

	if (TRIGGER_FIRED_BEFORE(call->tg_event) &&
	    writer_check(writer, call->tg_trigger, call->tg_trigslot, has_key ? &key : NULL) ==
	        CHECK_SKIP)
		return false;
	if (has_key && writer->may_turn_away && TRIGGER_FOR_INSERT(state->reported_events))
		keep_key(&state->added, &key);
	else if (has_key)
		writer_check_and_add(writer, &key, NULL);
	return true;
}

/*
 * An UPDATE that moves its row goes on as a DELETE and an INSERT, which the trigger sees as such.
 * The companion is not told of that UPDATE, so nothing is counted twice.
 */
static void
on_update(HandWritten *state, const TriggerData *call)
{
	RowKey old_key;
	RowKey key;
	bool had_key = writer_read_key(&state->writer, call->tg_trigslot, &old_key);
	bool has_key = writer_read_key(&state->writer, call->tg_newslot, &key);

	if (state->writer.mode == WRITER_RESTORES ||
	    (had_key && has_key && key_texts_equal(old_key.text, key.text)))
		return;
	if (had_key)
		keep_key(&state->removed, &old_key);
	if (has_key)
		keep_key(&state->added, &key);
	if (!TRIGGER_FOR_UPDATE(state->reported_events))
		apply_kept_keys(state);
}

static Datum
fire(FunctionCallInfo fcinfo, TriggerFunction function)
{
	TriggerData *call = (TriggerData *) fcinfo->context;
	HandWritten *state = fcinfo->flinfo->fn_extra;
	RowKey key;

	if (unlikely(state == NULL))
		state = fcinfo->flinfo->fn_extra = create_state(fcinfo, function);

	/* What still waits belongs to a row that was turned away. */
	state->removed.is_set = state->added.is_set = false;
	dlist_move_head(&running, &state->link);

	if (TRIGGER_FIRED_BY_INSERT(call->tg_event))
		return PointerGetDatum(on_insert(state, call) ? call->tg_trigtuple : NULL);
	writer_note_leaving(&state->writer, &call->tg_trigtuple->t_self);
	if (TRIGGER_FIRED_BY_UPDATE(call->tg_event))
	{
		on_update(state, call);
		return PointerGetDatum(call->tg_newtuple);
	}
	if (writer_needs_removals(&state->writer) &&
	    writer_read_key(&state->writer, call->tg_trigslot, &key))
		writer_remove(&state->writer, &key);
	return PointerGetDatum(call->tg_trigtuple);
}

Datum
bf_dedup(PG_FUNCTION_ARGS)
{
	return fire(fcinfo, FUNCTION_DEDUP);
}

Datum
bf_dedup_verified(PG_FUNCTION_ARGS)
{
	return fire(fcinfo, FUNCTION_DEDUP_VERIFIED);
}

Datum
bf_track(PG_FUNCTION_ARGS)
{
	return fire(fcinfo, FUNCTION_TRACK);
}

Datum
bf_guard(PG_FUNCTION_ARGS)
{
	return fire(fcinfo, FUNCTION_GUARD);
}

Datum
bf_guard_verified(PG_FUNCTION_ARGS)
{
	return fire(fcinfo, FUNCTION_GUARD_VERIFIED);
}

/* Whether the same trigger has fired since, for another part of the statement. */
static bool
is_superseded(const HandWritten *state)
{
	for (dlist_node *link = dlist_head_node(&running); link != &state->link; link = link->next)
	{
		if (dlist_container(HandWritten, link, link)->writer.guard->id == state->writer.guard->id)
			return true;
	}
	return false;
}

/* The companion's condition.  It is never true, so that no event is queued. */
Datum
bf_row_stored(PG_FUNCTION_ARGS)
{
	dlist_iter next;

	/* The triggers of the row just stored are the last to have fired. */
	dlist_foreach(next, &running)
	{
		HandWritten *state = dlist_container(HandWritten, link, next.cur);

		if (state->writer.guard->table_id != PG_GETARG_OID(0) ||
		    state->writer.command != running_command())
			break;
		if (!is_superseded(state))
			apply_kept_keys(state);
	}
	PG_RETURN_BOOL(false);
}

/* A trigger must have a function, even if its condition does all the work. */
Datum
bf_row_stored_trigger(PG_FUNCTION_ARGS)
{
	ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
	                errmsg("bf_row_stored is declared wrongly"),
	                errhint("Declare it AFTER INSERT OR UPDATE ON a table FOR EACH ROW "
	                        "WHEN (bf_row_stored(NEW.tableoid)).")));
}

static char *
companion_name(const GuardTrigger *trigger)
{
	return makeObjectName(trigger->name, NULL, "stored");
}

/* NULL if no trigger has the name. */
static GuardTrigger *
find_companion(const GuardTrigger *trigger)
{
	return guard_trigger_read(get_trigger_oid(trigger->table_id, companion_name(trigger), true));
}

/* A dump does not carry this dependency, so it is recorded again after a restore. */
static void
tie_companion(Oid companion_id, Oid trigger_id)
{
	deleteDependencyRecordsForClass(TriggerRelationId, companion_id, TriggerRelationId,
	                                DEPENDENCY_AUTO);
	recordDependencyOn(&(ObjectAddress){TriggerRelationId, companion_id, 0},
	                   &(ObjectAddress){TriggerRelationId, trigger_id, 0}, DEPENDENCY_AUTO);
	CommandCounterIncrement();
}

void
hand_written_add_companion(const GuardTrigger *trigger)
{
	const GuardTrigger *existing = find_companion(trigger);
	bool inserts = TRIGGER_FOR_INSERT(trigger->type);
	bool updates = TRIGGER_FOR_UPDATE(trigger->type);

	if (!TRIGGER_FOR_ROW(trigger->type) || !TRIGGER_FOR_BEFORE(trigger->type) ||
	    !(inserts || updates) || (existing != NULL && existing->function != FUNCTION_ROW_STORED))
		return;
	run_utility(psprintf("CREATE OR REPLACE TRIGGER %1$s AFTER %2$s ON %3$s FOR EACH ROW"
	                     " WHEN (%4$s(new.tableoid)) EXECUTE FUNCTION %4$s()",
	                     quote_identifier(companion_name(trigger)),
	                     inserts && updates ? "INSERT OR UPDATE"
	                     : inserts          ? "INSERT"
	                                        : "UPDATE",
	                     relation_sql_name(trigger->table_id),
	                     extension_sql_name("bf_row_stored")));
	tie_companion(find_companion(trigger)->id, trigger->id);
}

void
hand_written_tie_companion(const GuardTrigger *companion)
{
	ListCell *cell;

	foreach(cell, hand_written_guards(companion->table_id))
	{
		const GuardTrigger *trigger = ((Guard *) lfirst(cell))->hand_written;

		if (strcmp(companion_name(trigger), companion->name) == 0)
			tie_companion(companion->id, trigger->id);
	}
}
