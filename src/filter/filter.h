/*
 * filter.h
 *	  The one interface to a filter, whether it is owned or shared.
 *
 * An answer counts all that is committed, whatever the caller's snapshot, and what this
 * transaction has added.  All that a call changes is undone with its subtransaction.  Rights are
 * checked when the handle is opened, not here.
 */
#ifndef FILTER_FILTER_H
#define FILTER_FILTER_H

#include "commands/event_trigger.h"

#include "filter/operation.h"

/* Register the callbacks for the ends of transactions and subtransactions. */
extern void filters_init(void);

/* ----
 * Values
 * ----
 */

/* Returns a count or a boolean. */
extern int filter_apply_value(const Handle *handle, Operation operation, FilterValue *value);

/* The same for a value that is used only once.  "input" is NULL for SQL's NULL. */
static inline int
filter_apply(const Handle *handle, Operation operation, const HashInput *input)
{
	FilterValue value;

	filter_value_init(&value, input != NULL ? *input : (HashInput){0});
	return filter_apply_value(handle, operation, &value);
}

/* The same for each value in turn.  A value with no bytes pointer is SQL's NULL. */
extern void filter_apply_many(const Handle *handle, Operation operation, const HashInput *inputs,
                              int count, bool *results);

/* Never waits for a writer.  Works on a standby, and in parallel mode. */
static inline bool
filter_exists(const Handle *handle, FilterValue *value)
{
	return filter_apply_value(handle, OPERATION_EXISTS, value);
}

/*
 * Look a value up in order to add it, and return whether the filter has seen it.  If not, first
 * wait for any transaction that has reserved it, and then make others wait until this one ends.
 * With "hold_on_hit", do that for a seen value too.  Leaves no mark, counts nothing, and restarts
 * no ttl.  A value that this transaction has reserved and not added is still unseen.
 */
static inline bool
filter_reserve(const Handle *handle, FilterValue *value, bool hold_on_hit)
{
	return !filter_apply_value(handle, hold_on_hit ? OPERATION_HOLD : OPERATION_RESERVE, value);
}

/*
 * Add a value when the transaction commits.  That raises its count, and restarts a ttl unless
 * ttl_from is 'first'.  Never waits.  Cheapest right after filter_reserve() of the same value.
 * Call it for every row that is stored, also on a hit, since a rebuild relies on that.
 */
static inline void
filter_add(const Handle *handle, FilterValue *value)
{
	filter_apply_value(handle, OPERATION_ADD, value);
}

/* Counting filters only.  Returns whether the filter had the value. */
static inline bool
filter_remove(const Handle *handle, FilterValue *value)
{
	return filter_apply_value(handle, OPERATION_REMOVE, value);
}

/* Whether OPERATION_INSERT adds a seen value too: the filter counts, or restarts a ttl. */
extern bool filter_wants_repeats(const Handle *handle);

/* Count a row that a guard has skipped. */
extern void filter_count_skipped(const Handle *handle);

/* ----
 * Reading ahead
 * ----
 */

/* The layout that makes the filter's marks.  Those are void once handle_epoch has changed. */
extern const Layout *filter_layout(const Handle *handle);

/* Whether look-ups need no round trip for now. */
extern bool filter_is_in_memory(const Handle *handle);

/* Start to load what a call with this mark will need. */
extern void filter_prefetch_call(const Handle *handle, const uint8 *mark);

/*
 * Set counts[i] for at most MAX_FETCH marks, leaving out this transaction's changes.  "expected" is
 * how many look-ups are likely to follow, or 0.  Returns false if it has no answers to give, or
 * the marks are out of date.
 */
extern bool filter_read_ahead(const Handle *handle, Marks marks, double expected, int *counts,
                              Validity *validity);

/* Whether filter_exists() would now give just those answers, with nothing to add or to refuse. */
extern bool filter_answers_are_final(const Handle *handle, const Validity *validity);

/* Whether this many calls would take no longer than reading this many answers ahead. */
extern bool filter_calls_are_cheaper(const Handle *handle, int calls, int answers);

/* ----
 * The filter as a whole
 * ----
 */

/* The shape in service, which can differ from the table's options. */
extern SizedShape filter_shape(const Handle *handle);
extern bool filter_counts(const Handle *handle);

/* What is committed. */
extern FilterInfo filter_describe(const Handle *handle);

/* Whether on_error 'pass' has just answered "unseen" for a Redis that is out of service. */
extern bool filter_is_passing(const Handle *handle);

/* Whether values can come from outside this database, so that no table accounts for all. */
extern bool filter_has_outside_writers(const Handle *handle);

/* Whether another database that may still exist has written to it.  This asks Redis. */
extern bool filter_has_other_databases(const Handle *handle);

/*
 * Create a sized filter as the current role.  "options" are DefElems named as the arguments of
 * bf_create or, with owned = 'true', as those of bf_create_owned.  Only capacity is required.
 * A NULL server is bf_server, where an owned filter is then not published unless it has a key.
 */
extern Oid filter_create(Oid schema_id, const char *name, const char *server, List *options);

/* These lock the filter exclusively.  The caller checks the rights to truncate. */
extern void filter_truncate(Oid table_id, Oid role_id);
extern void filter_drop(Oid table_id);

/* Whether this transaction has created, altered or truncated the filter. */
extern bool filter_is_being_rebuilt(const Handle *handle);

/*
 * False if the storage is damaged, or a restore left out the contents.  A rebuild mends both, and
 * this declaration the latter.
 */
extern bool filter_is_complete(const Handle *handle);
extern void filter_declare_complete(const Handle *handle);

/* The table that holds the contents, or InvalidOid if there is none. */
extern Oid filter_storage(Oid table_id);

/* Whether this session has loaded the filter's storage, as a restore does. */
extern bool filter_was_restored_here(Oid table_id);

/* Whether it came with a dump or a template, and is refused here until bf_accept. */
extern bool filter_is_of_other_database(Oid table_id);

/* For the extension's event triggers: at ddl_command_start, ddl_command_end and sql_drop. */
extern void filter_follow_ddl(EventTriggerData *event);

/*
 * Replacing the contents, in one transaction and with no limit on their number.  After _begin, add
 * all that a snapshot taken AFTER that call sees, and keep that active until _swap.  The filter
 * then has just those values, and any that others have committed since.  The writers of an owned
 * filter go on until _swap, while a shared one is locked by _begin.  The caller brings the table's
 * options into line with the shape.
 */
typedef struct FilterRebuild FilterRebuild;

/* A rebuild moves a filter to format 2 only if writers are locked out.  This sees to that. */
extern void filter_lock_if_outdated(const Handle *handle);

extern FilterRebuild *filter_rebuild_begin(const Handle *handle, const SizedShape *shape);
extern void filter_rebuild_add(FilterRebuild *rebuild, const HashInput *input);
extern void filter_rebuild_write(FilterRebuild *rebuild);
extern void filter_rebuild_catch_up(FilterRebuild *rebuild);
extern void filter_rebuild_swap(FilterRebuild *rebuild);

/* The filter's row of bf_status.  "examine" raises an error if anything else is amiss with it. */
extern Datum filter_status_row(FunctionCallInfo fcinfo, void (*examine)(Oid table_id));

/* ----
 * All filters
 * ----
 */

/* Marks that wait for this transaction's commit, and committed ones that Redis has not taken. */
extern int64 filters_count_waiting(void);
extern int64 filters_count_unsent(void);

/* Whether a look-up could give another answer here than in a parallel worker of this backend. */
extern bool transaction_has_private_state(void);

#endif
