/*
 * register.c
 *	  Refusing a shared filter to a database whose rows it does not describe.
 *
 * Redis knows nothing of dumps, templates and recovery.  A copy of a database has the same keys as
 * its original, and each would drop the rows that the other has seen.  A database that has gone
 * back in time would drop the rows that it is trying to load again.
 *
 * Two records tell these apart from a database that has only restarted or moved.  The table says
 * which database it belongs to (options/registration.c).  The register in Redis lists the databases
 * that have written, each with its last commit (history.c).  It is read in the first exchange of
 * every task on a live filter, ahead of the task's own requests.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "shared/register.h"
#include "util/clock.h"
#include "util/compat.h"

/* A look-up makes sure of this many blocks, in turn.  A commit does of all that it writes to. */
#define BLOCKS_PER_LOOKUP 4

/* Noting each commit would double the cost of a claim, which a mere rollback leaves behind anyway.
 */
#define CLAIMS_NOTED_EVERY_US (100 * US_PER_MS)

/* What this backend has found in one filter's register. */
typedef struct RegisterState
{
	Refusal refusal;
	bool is_listed;   /* it had our entry */
	CommitId present; /* a commit from an earlier run that this database is known to have */
	uint32 next_block;
	int64 claims_due_us; /* when a commit with claims is next to be noted */
} RegisterState;

typedef enum Purpose
{
	PURPOSE_USE,    /* raise any refusal */
	PURPOSE_ACCEPT, /* only record it */
	PURPOSE_EMPTY   /* raise it if another user could be harmed */
} Purpose;

typedef struct Check
{
	RedisRider rider;
	StoreCall *call;
	const Handle *handle;
	Purpose purpose;
	Staged *staged; /* or NULL */

	uint64 handovers;
	int first_length; /* the request for the first block's length */
	List *blocks;     /* whose lengths are asked for */
	bool is_stale;    /* what came with the register must be read again */
} Check;

static RegisterState *
state_of(Filter *filter)
{
	if (filter->register_state == NULL)
		filter->register_state = MemoryContextAllocZero(filter->context, sizeof(RegisterState));
	return filter->register_state;
}

/* ----
 * The errors.
 * ----
 */

static void __attribute__((noreturn)) refuse_as_foreign(const Handle *handle, const char *detail)
{
	const char *name = handle->sql_name;

	ereport(ERROR,
	        (errcode(ERRCODE_FILTER_LOST),
	         errmsg("filter \"%s\" belongs to another database", handle->name),
	         errdetail("%s  Each would drop the rows that the other has seen.", detail),
	         errhint("To part ways, give it another key: ALTER FOREIGN TABLE %s OPTIONS "
	                 "(SET key '...');  " REBUILD_HINT "  To keep its values, if the other "
	                 "database is gone or the two are to share it: SELECT bf_accept(%s);  To "
	                 "drop it here, and leave Redis as it is: DROP FOREIGN TABLE %s CASCADE;",
	                 name, name, name, quote_literal_cstr(name), name)));
}

static void __attribute__((noreturn))
refuse_as_wrong(const Handle *handle, const char *message, const char *detail)
{
	const char *name = handle->sql_name;

	ereport(ERROR, (errcode(ERRCODE_FILTER_LOST), errmsg("filter \"%s\" %s", handle->name, message),
	                errdetail("%s", detail),
	                errhint(REBUILD_HINT ACCEPT_HINT, name, name, quote_literal_cstr(name))));
}

void
register_refuse(const Handle *handle, Refusal refusal)
{
	switch (refusal)
	{
		case REFUSAL_COPY:
			refuse_as_foreign(handle, "This one is a copy of it, from a dump or a template.");
		case REFUSAL_BACKUP:
			refuse_as_foreign(handle, "This one is a copy of it, from a base back-up.");
		case REFUSAL_TAKEN:
			refuse_as_foreign(handle,
			                  "That one was the first to write to its keys in Redis.  If it "
			                  "has been dropped, TRUNCATE starts the filter afresh.");
		case REFUSAL_REWOUND:
			refuse_as_wrong(
				handle, "has values of rows that this database lacks",
				"The database has gone back in time, by a recovery or a failover, or is "
				"a copy of one that has written since.  Those rows would be dropped.");
		case REFUSAL_LOST:
			refuse_as_wrong(handle, "has lost its data in Redis",
			                "Keys that this database wrote to are missing.  Redis may have been "
			                "flushed, restarted or short of memory.");
		default:
			refuse_as_wrong(
				handle, "lacks the values of some committed rows",
				"A TRUNCATE or a large load was cut off while it was committing.  If the "
				"load's session is still open, its next use of the filter mends this.");
	}
}

/* ----
 * Whether a register gives cause to refuse the filter.
 * ----
 */

static bool
has_database(const Register *found, DatabaseId database)
{
	ListCell *cell;

	foreach(cell, found->users)
	{
		if (database_ids_equal(((UserEntry *) lfirst(cell))->user.database, database))
			return true;
	}
	return false;
}

/*
 * A base back-up has every commit until its original makes the next one.  A standby that takes over
 * begins a new timeline, so one that writes on the old timeline is running beside its original.
 */
static bool
is_backup_of(const UserEntry *entry)
{
	return history_backup() != 0 && history_backup() != entry->backup &&
	       entry->system == GetSystemIdentifier() && entry->timeline == GetWALInsertionTimeLine();
}

static Refusal
check_last_commit(RegisterState *state, const UserEntry *entry)
{
	/* A standby is often behind, and writes nothing. */
	if (entry->commit.run == 0 || RecoveryInProgress() || entry->commit.run == history_run() ||
	    commit_ids_equal(entry->commit, state->present))
		return REFUSAL_NONE;
	if (is_backup_of(entry))
		return REFUSAL_BACKUP;
	if (history_find_commit(entry->commit) == COMMIT_ABSENT)
		return REFUSAL_REWOUND;
	state->present = entry->commit;
	return REFUSAL_NONE;
}

/* A Redis user that only reads may be confined to the filter's own keys, or to fewer commands. */
static bool
is_denied(const RedisBatch *batch, int request)
{
	return redis_reply(batch, request)->type == REPLY_ERROR;
}

static void
request_lengths(Check *check, RedisBatch *batch)
{
	ListCell *cell;

	check->first_length = redis_batch_length(batch);
	foreach(cell, check->blocks)
	{
		redis_command(batch, "STRLEN", block_key(check->call, &(Layer){0}, lfirst_int(cell)));
		redis_allow_denial(batch);
	}
}

static bool
lacks_block(const Check *check, const RedisBatch *batch, const UserEntry *entry)
{
	int known = (int) strlen(entry->blocks);
	ListCell *cell;

	foreach(cell, check->blocks)
	{
		int request = check->first_length + foreach_current_index(cell);

		if (!is_denied(batch, request) &&
		    redis_reply_integer(batch, request, 0, PG_INT64_MAX) == 0 && lfirst_int(cell) < known &&
		    entry->blocks[lfirst_int(cell)] == '1')
			return true;
	}
	return false;
}

static bool
is_switching(const Register *found)
{
	ListCell *cell;

	foreach(cell, found->staged)
	{
		if (((StagedEntry *) lfirst(cell))->kind == STAGED_SWITCH)
			return true;
	}
	return false;
}

/* Blocks are also missing for a moment while a TRUNCATE through another table commits. */
static Refusal
recheck_missing_block(Check *check)
{
	StoreCall *call = check->call;
	Filter *filter = check->handle->filter;
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	int64 deadline = switch_deadline(call);

	for (;; redis_batch_reset(batch))
	{
		const UserEntry *entry;
		Register found;

		register_request_read(batch, filter);
		request_lengths(check, batch);
		redis_batch_run(batch);
		found = register_receive(call, filter, batch, 0);
		entry = register_find_user(&found, check->handle->registration.user);
		check->is_stale = entry != NULL && !lacks_block(check, batch, entry);
		if (check->is_stale)
			return REFUSAL_NONE;
		if (!is_switching(&found))
			return REFUSAL_LOST;
		if (clock_us() >= deadline)
			return REFUSAL_GAP;
		redis_pause(SWITCH_POLL_MS);
	}
}

static Refusal
find_refusal(Check *check, const RedisBatch *batch, const Register *found)
{
	const Registration *registration = &check->handle->registration;
	RegisterState *state = state_of(check->handle->filter);
	const UserEntry *entry = register_find_user(found, registration->user);
	Refusal refusal = REFUSAL_NONE;
	Leftovers leftovers;

	state->is_listed = entry != NULL;
	if (registration->state == REGISTERED_ELSEWHERE && check->purpose != PURPOSE_ACCEPT)
		return REFUSAL_COPY;
	if (registration->state == REGISTERED_NOWHERE && check->purpose != PURPOSE_ACCEPT &&
	    found->users != NIL && !has_database(found, registration->user.database))
		return REFUSAL_TAKEN;

	if (entry != NULL)
		refusal = check_last_commit(state, entry);
	if (refusal == REFUSAL_NONE && registration->has_written && entry == NULL)
		refusal = REFUSAL_LOST;
	if (refusal == REFUSAL_NONE && entry != NULL && lacks_block(check, batch, entry))
		refusal = recheck_missing_block(check);
	if (refusal != REFUSAL_NONE || check->purpose == PURPOSE_EMPTY || RecoveryInProgress())
		return refusal;

	leftovers = staging_finish_leftovers(check->call, check->handle, found, check->handovers,
	                                     check->staged != NULL ? check->staged->entry.commit
	                                                           : (CommitId){0});
	check->is_stale |= leftovers.were_written;
	return leftovers.leave_gap ? REFUSAL_GAP : REFUSAL_NONE;
}

/* ----
 * Who could be harmed by emptying a filter.
 * ----
 */

/* Another database with our own OID was an earlier installation of the extension. */
static bool
may_still_exist(uint64 system, Oid database_id)
{
	return system != GetSystemIdentifier() ||
	       (database_id != MyDatabaseId &&
	        SearchSysCacheExists1(DATABASEOID, ObjectIdGetDatum(database_id)));
}

static bool
is_other_database(const Handle *handle, const UserEntry *entry)
{
	return !database_ids_equal(entry->user.database, handle->registration.user.database);
}

static bool
emptying_may_harm(const Check *check, const Register *found, Refusal refusal)
{
	const Registration *registration = &check->handle->registration;
	ListCell *cell;

	if (refusal == REFUSAL_NONE || refusal == REFUSAL_GAP)
		return false;

	/* The original may only read the filter.  But a copy with an empty Redis has one of its own. */
	if (refusal == REFUSAL_BACKUP ||
	    (refusal == REFUSAL_COPY &&
	     may_still_exist(registration->original_system, registration->original_database) &&
	     key_exists(check->call, register_anchor_key(check->handle->filter))))
		return true;
	foreach(cell, found->users)
	{
		const UserEntry *entry = lfirst(cell);

		/* A server that has written since ours began to is not our lost future, but a twin. */
		if (is_other_database(check->handle, entry)
		        ? may_still_exist(entry->system, entry->user.database.oid)
		        : refusal == REFUSAL_REWOUND && entry->commit.run != history_run() &&
		              (int64) entry->time_ms > history_began_ms())
			return true;
	}
	return false;
}

bool
register_has_other_databases(StoreCall *call, const Handle *handle)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	ListCell *cell;

	register_request_read(batch, handle->filter);
	redis_batch_run(batch);
	foreach(cell, register_receive(call, handle->filter, batch, 0).users)
	{
		const UserEntry *entry = lfirst(cell);

		if (is_other_database(handle, entry) &&
		    may_still_exist(entry->system, entry->user.database.oid))
			return true;
	}
	return false;
}

static void
find_gone_users(Staged *staged, const Register *found)
{
	ListCell *cell;

	staged->gone =
		MemoryContextAlloc(TopTransactionContext, list_length(found->users) * sizeof(UserId));
	foreach(cell, found->users)
	{
		const UserEntry *entry = lfirst(cell);

		if (is_other_database(staged->handle, entry) &&
		    !may_still_exist(entry->system, entry->user.database.oid))
			staged->gone[staged->gone_count++] = entry->user;
	}
}

/* ----
 * The check, which rides on a task's first batch.
 * ----
 */

static List *
blocks_to_check(const Check *check)
{
	const Handle *handle = check->handle;
	RegisterState *state = state_of(handle->filter);
	uint32 count = handle->filter->live.definition.layers[0].blocks;
	const char *written = check->staged != NULL ? check->staged->user.blocks : "";
	List *blocks = NIL;

	if (!handle->registration.has_written || !options_are_flat(&handle->options))
		return NIL;
	for (uint32 i = 0; i < count; i++)
	{
		if (*written != '\0' ? written[i] == '1' : check->purpose != PURPOSE_USE)
			blocks = lappend_int(blocks, (int) i);
		else if (*written == '\0' && i < BLOCKS_PER_LOOKUP)
			blocks = lappend_int(blocks, (int) (state->next_block++ % count));
	}
	return blocks;
}

static void
request_check(RedisRider *rider, RedisBatch *batch)
{
	Check *check = (Check *) rider;

	check->handovers = counters_handovers();
	check->is_stale = false;
	if (check->staged != NULL)
		staging_request(batch, check->staged);
	else
	{
		register_request_read(batch, check->handle->filter);
		redis_allow_denial(batch);
	}
	check->blocks = blocks_to_check(check);
	request_lengths(check, batch);
}

static bool
receive_check(RedisRider *rider, const RedisBatch *batch)
{
	Check *check = (Check *) rider;
	const Handle *handle = check->handle;
	RegisterState *state = state_of(handle->filter);
	Refusal refusal = REFUSAL_NONE;
	Register found;

	if (is_denied(batch, 0))
	{
		state->refusal = REFUSAL_NONE;
		return false;
	}
	found = register_receive(check->call, handle->filter, batch, 0);
	if (check->staged != NULL && check->staged->entry.kind == STAGED_MARKS &&
	    redis_reply(batch, 1)->type != REPLY_STATUS)
		redis_reply_unexpected(batch, 1);
	if (check->staged != NULL && check->staged->entry.kind == STAGED_SWITCH)
		find_gone_users(check->staged, &found);
	else
		refusal = find_refusal(check, batch, &found);
	state->refusal = refusal;

	if (check->purpose == PURPOSE_EMPTY && emptying_may_harm(check, &found, refusal))
	{
		if (refusal == REFUSAL_REWOUND || refusal == REFUSAL_LOST)
			refuse_as_foreign(handle, "The register in Redis shows that it may still be in use.");
		register_refuse(handle, refusal);
	}

	/* A gap lets a few duplicates through.  To pass every row instead would be worse. */
	if (check->purpose == PURPOSE_USE && refusal != REFUSAL_NONE &&
	    !(refusal == REFUSAL_GAP && handle->options.pass))
		register_refuse(handle, refusal);
	if (check->staged != NULL)
		check->staged->is_staged = true;
	return check->is_stale && check->purpose == PURPOSE_USE;
}

static void
begin_check(StoreCall *call, const Handle *handle, Purpose purpose, Staged *staged)
{
	Check *check = palloc(sizeof(Check));
	bool switches = staged != NULL && staged->entry.kind == STAGED_SWITCH;

	/* This needs no Redis, so a copy does not even stage. */
	if (handle->registration.state == REGISTERED_ELSEWHERE && purpose == PURPOSE_USE && !switches)
		register_refuse(handle, state_of(handle->filter)->refusal = REFUSAL_COPY);
	*check = (Check){
		.rider = {staged != NULL ? REDIS_WRITES : REDIS_READS, request_check, receive_check},
		.call = call,
		.handle = handle,
		.purpose = purpose,
		.staged = staged,
	};
	redis_set_rider(&call->redis, &check->rider);
}

void
register_check(StoreCall *call, const Handle *handle)
{
	if (call->generation->kind == GENERATION_LIVE && !handle->options.published &&
	    !restore_is_filling_view())
		begin_check(call, handle, PURPOSE_USE, NULL);
}

void
register_stage(StoreCall *call, Staged *staged)
{
	begin_check(call, staged->handle, PURPOSE_USE, staged);
}

void
register_stage_alone(StoreCall *call, void *staged)
{
	register_stage(call, staged);
	redis_run_rider(&call->redis);
}

Refusal
register_last_refusal(const Filter *filter)
{
	return filter->register_state != NULL ? filter->register_state->refusal : REFUSAL_NONE;
}

void
register_check_emptying(StoreCall *call, void *handle)
{
	begin_check(call, handle, PURPOSE_EMPTY, NULL);
	redis_run_rider(&call->redis);
}

void
register_find_refusal(StoreCall *call, void *handle)
{
	begin_check(call, handle, PURPOSE_ACCEPT, NULL);
	redis_run_rider(&call->redis);
}

/* ----
 * Claims, which reach Redis before there is a commit to name.
 * ----
 */

/* A Staged for each table through which the transaction has claimed.  It has only the blocks. */
static List *claims;

void
register_before_claim(StoreCall *call, const Handle *handle, Marks marks)
{
	Staged *claimed = NULL;
	ListCell *cell;

	if (call->generation->kind != GENERATION_LIVE)
		return;

	/*
	 * A backend's first claim has to read the filter first, and the check rides on that.  Later it
	 * rides on the claim itself, which is too late if we already expect a refusal.
	 */
	begin_check(call, handle, PURPOSE_USE, NULL);
	if (state_of(handle->filter)->refusal != REFUSAL_NONE)
		redis_run_rider(&call->redis);

	foreach(cell, claims)
	{
		const Handle *other = ((Staged *) lfirst(cell))->handle;

		if (other->table_id == handle->table_id && other->filter == handle->filter)
			claimed = lfirst(cell);
	}
	if (claimed == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

		claimed = palloc0(sizeof(Staged));
		claimed->handle = handle;
		claims = lappend(claims, claimed);
		MemoryContextSwitchTo(caller);
	}
	if (!handle->registration.has_written)
		staging_add_blocks(call, claimed, marks);
}

static bool
needs_recording(const Handle *handle)
{
	return handle->registration.state != REGISTERED_HERE ||
	       handle->registration.has_written != options_are_flat(&handle->options);
}

/* A transaction that has written no rows has none to lose. */
Staged *
register_next_claims(bool *is_new)
{
	while (claims != NIL)
	{
		const Staged *claimed = linitial(claims);
		const Handle *handle = claimed->handle;
		RegisterState *state = state_of(handle->filter);
		bool is_due =
			clock_reached(state->claims_due_us) && TransactionIdIsValid(GetTopTransactionIdIfAny());
		Staged *staged;

		claims = list_delete_first(claims);
		*is_new = needs_recording(handle) || !state->is_listed;
		if (handle->filter->replacement != NULL || !table_is_filter(handle->table_id) ||
		    (!*is_new && !is_due))
			continue;
		state->claims_due_us = clock_us() + CLAIMS_NOTED_EVERY_US;
		staged = staging_for_other(handle);
		staged->has_claims = true;
		strlcpy(staged->user.blocks, claimed->user.blocks, sizeof(staged->user.blocks));
		return staged;
	}
	return NULL;
}

/* If the lock is taken, another commit is doing the same, or the next one will. */
void
register_pre_commit(void)
{
	ListCell *cell;

	foreach(cell, staging_list())
	{
		const Staged *staged = lfirst(cell);
		const Handle *handle = staged->handle;

		if (staged->is_staged && needs_recording(handle) &&
		    handle->filter->generation->kind != GENERATION_DROPPED &&
		    ConditionalLockRelationOid(handle->table_id, ShareUpdateExclusiveLock) &&
		    table_is_filter(handle->table_id) &&
		    handle_get(handle->table_id, handle->role_id)->filter == handle->filter)
			registration_write(handle->table_id, handle->registration.user.branch,
			                   options_are_flat(&handle->options));
	}
}

void
register_end_transaction(void)
{
	claims = NIL;
}
