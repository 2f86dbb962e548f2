/*
 * definition.h
 *	  A guard, as the catalogs describe it.
 */
#ifndef GUARD_DEFINITION_H
#define GUARD_DEFINITION_H

#include "nodes/pg_list.h"

/* A guard has one trigger for each of these. */
typedef enum GuardEvent
{
	GUARD_BEFORE_INSERT,
	GUARD_AFTER_INSERT,
	GUARD_AFTER_UPDATE,
	GUARD_AFTER_DELETE,
	GUARD_BEFORE_TRUNCATE
} GuardEvent;

#define GUARD_EVENTS (GUARD_BEFORE_TRUNCATE + 1)

/* The function that a trigger calls. */
typedef enum TriggerFunction
{
	FUNCTION_UNIQUE_TRIGGER, /* the triggers that set-up makes */
	FUNCTION_DEDUP,          /* this and the next four are for hand-written triggers */
	FUNCTION_DEDUP_VERIFIED,
	FUNCTION_GUARD,
	FUNCTION_GUARD_VERIFIED,
	FUNCTION_TRACK,
	FUNCTION_ROW_STORED,
	FUNCTION_OTHER
} TriggerFunction;

extern const char *const trigger_function_names[];

/* A row of pg_trigger. */
typedef struct GuardTrigger
{
	Oid id;
	Oid parent_id; /* of the trigger that it is cloned from, if any */
	Oid table_id;
	char *name;
	TriggerFunction function;
	int16 type;
	char enabled;
	bool is_conditional; /* it has a WHEN or a list of columns */
	List *arguments;     /* of C strings */

	/* Only for the triggers that set-up makes.  Otherwise filter_id is InvalidOid. */
	Oid filter_id;
	GuardEvent event;
	Node *condition;
} GuardTrigger;

typedef enum OnDuplicate
{
	ON_DUPLICATE_SKIP,
	ON_DUPLICATE_ERROR,
	ON_DUPLICATE_KEEP
} OnDuplicate;

extern const char *const on_duplicate_names[];

/* Options of a guard. */
#define GUARD_EXACT 0x01            /* a seen key is looked up in the table */
#define GUARD_MOVES 0x02            /* a key can come back in the transaction that deleted it */
#define GUARD_REMEMBER_DELETED 0x04 /* it was asked to, and so TRUNCATE leaves the filter too */
#define GUARD_COUNTING 0x08         /* the filter has a count of rows for each key */
#define GUARD_AS_TEXT 0x10     /* the filter has bf_key()'s text, as hand-written triggers do */
#define GUARD_DEDUP_TABLE 0x20 /* a repeat restarts a ttl, and the filter outlives the table */
#define GUARD_BUILDING 0x40    /* the filter is still being filled, so rows are only recorded */

typedef struct Guard
{
	Oid id;       /* the same on every partition: the filter, or a hash of a trigger's arguments */
	Oid table_id; /* the table or partition whose triggers were read */
	Oid root_id;  /* the table on which they were created */
	Oid filter_id;
	Oid rejects_id; /* InvalidOid if there is none */
	Oid freed_id;   /* the table of freed keys, or InvalidOid */
	List *key;      /* over table_id; NIL if the trigger that holds it is missing or wrong */
	int options;
	OnDuplicate on_duplicate;
	GuardTrigger *triggers[GUARD_EVENTS]; /* NULL where one is missing */

	/* A hand-written trigger is a guard by itself.  It has no filter_id, and no other triggers. */
	GuardTrigger *hand_written;
} Guard;

static inline bool
guard_has(const Guard *guard, int option)
{
	return (guard->options & option) != 0;
}

/* Whether the guard stands for the rows that its table has now, and not for all that it has had. */
static inline bool
guard_follows_table(const Guard *guard)
{
	return guard->hand_written == NULL &&
	       (guard_has(guard, GUARD_EXACT | GUARD_COUNTING) || OidIsValid(guard->freed_id));
}

/* Whether it lets no two of those rows have one key. */
static inline bool
guard_forbids_duplicates(const Guard *guard)
{
	return guard_follows_table(guard) && guard->on_duplicate != ON_DUPLICATE_KEEP;
}

/* Whether it must be told of each row that goes.  An exact guard finds that out by itself. */
static inline bool
guard_tracks_removals(const Guard *guard)
{
	return guard_has(guard, GUARD_COUNTING) || OidIsValid(guard->freed_id);
}

/*
 * These read the catalogs, and take no lock on the table.  Their results are
 * in the current memory context.
 */

/* NULL if the trigger does not exist. */
extern GuardTrigger *guard_trigger_read(Oid trigger_id);

extern bool trigger_fires_before_insert(const GuardTrigger *trigger);

/* The triggers that set-up has made for a filter, without their clones. */
extern List *guard_triggers_naming(Oid filter_id);

/* Append the clones of these triggers, on all partitions. */
extern List *triggers_with_clones(List *triggers);

/* The guards that were set up on a table or partition, including incomplete ones. */
extern List *guards_of_table(Oid table_id);
extern Guard *guard_of_table(Oid table_id, Oid filter_id);

/* The authorized guard that uses a filter or a table of freed keys, as its whole table has it. */
extern Guard *guard_of_filter(Oid filter_id);
extern Guard *guard_of_freed_keys(Oid freed_id);

/* All authorized guards, as their whole tables have them. */
extern List *guards_of_database(void);

/* The hand-written triggers of a table, or with InvalidOid of all tables, as guards. */
extern List *hand_written_guards(Oid table_id);

/* The relation that a hand-written trigger names now, or InvalidOid.  Raises no error. */
extern Oid hand_written_filter(const Guard *guard);

/* Anyone can name a filter in a trigger.  That counts only if the table's owner may write to it. */
extern bool hand_written_may_use(const Guard *guard, Oid filter_id);

/* One that counts as a user of the filter, or NULL. */
extern Guard *hand_written_guard_of_filter(Oid filter_id);

extern bool guard_is_complete(const Guard *guard);

/* Anyone's trigger can name a filter.  It counts only if the table's owner owns that too. */
extern bool guard_is_authorized(Oid root_id, Oid filter_id);

/* The same goes for its table of freed keys.  False if it has none. */
extern bool guard_owns_freed_keys(const Guard *guard);

/* Raise an error unless the guard is complete and authorized. */
extern void guard_require_usable(const Guard *guard);

/* Create a guard's triggers on root_id, or replace those that it has. */
extern void guard_write(const Guard *guard);

/* Give a table and all below it the TRUNCATE triggers that the guard needs there, and no others. */
extern void guard_write_partitions(const Guard *guard, Oid table_id, bool is_attached);

/* Rename any guard's check that a user's trigger on this table, or below it, would follow. */
extern void guards_keep_checks_last(Oid table_id);

/* Drop the guard that uses a filter, if there is one, and leave the filter. */
extern void guard_remove(Oid filter_id);

extern bool on_duplicate_parse(const char *name, OnDuplicate *result);

#endif
