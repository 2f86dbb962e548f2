/*
 * bf_publish.c
 *	  bf_publish and bf_unpublish.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "filter/handle.h"
#include "options/catalog.h"
#include "owned/owned_filter.h"
#include "owned/publish.h"
#include "owned/workers.h"
#include "util/argument.h"
#include "util/compat.h"

BF_FUNCTION_INFO_V1(bf_publish);
BF_FUNCTION_INFO_V1(bf_unpublish);

static void
check_key(const char *key)
{
	if (key[0] == '\0' || strlen(key) > MAX_KEY_BYTES)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid length of key"),
		                errhint("It must be from 1 to %d bytes long.", MAX_KEY_BYTES)));
}

static PublishTarget
read_target(Oid table_id)
{
	PublishTarget target;

	table_require_filter(table_id);
	if (!publish_target_read(table_id, &target))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		                errmsg("filter \"%s\" is not an owned filter", get_rel_name(table_id)),
		                errdetail("A shared filter is in Redis as soon as a commit returns."),
		                errhint("bf_own makes a shared sized filter owned.")));
	return target;
}

static void
require_committed(Oid table_id)
{
	if (publish_target_is_uncommitted(table_id))
		ereport(ERROR, (errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
		                errmsg("cannot publish filter \"%s\" in the transaction that created, "
		                       "emptied or altered it",
		                       get_rel_name(table_id)),
		                errhint("Commit first.")));
}

/* Naming the key is what allows taking it from another owned filter. */
static ErrorData *
run_pass(Oid table_id, const PublishTarget *target, const char *key)
{
	PublishJob *job =
		publish_prepare(table_id, target, key != NULL ? PUBLISH_TAKE_OVER : PUBLISH_THOROUGH);
	ErrorData *error;

	do
		error = publish_run(job, &owned_open_settled(table_id)->mirror);
	while (job->is_outdated);
	return error;
}

/*
 * Publish under another key, or for the first time in this database.  Redis comes first,
 * so that a failure there changes nothing.  The worker then clears away the old key if the
 * transaction commits, and the new one if it does not.
 */
static void
move_copy(Oid table_id, const PublishTarget *old, const char *key)
{
	PublishTarget moved = *old;
	ScheduleEntry item;
	ErrorData *error;

	table_require_own_filter(table_id, "publish it");
	PreventCommandIfReadOnly("bf_publish()");
	if (server_is_local(old->place.server_id))
		moved.place.server_id = server_find_usable("bf_server");
	if (key != NULL)
		strlcpy(moved.place.key, key, sizeof(moved.place.key));
	if (old->is_adopted)
		schedule_note_place(table_id, &old->place);
	worker_request(table_id);
	error = run_pass(table_id, &moved, key);
	if (error != NULL)
	{
		schedule_get(table_id, &item);
		publish_state_move(&item.state, old->is_adopted ? &old->place : NULL);
		schedule_put_state(table_id, &item.state);
		ReThrowError(error);
	}
	worker_request(table_id);
	LockRelationOid(table_id, AccessExclusiveLock);
	if (moved.place.server_id != old->place.server_id)
		table_set_server(table_id, moved.place.server_id);
	publish_target_adopt(table_id, key);
	publish_queue_add(table_id);
}

Datum
bf_publish(PG_FUNCTION_ARGS)
{
	Oid table_id = filter_argument(fcinfo, 0);
	char *key = text_argument(fcinfo, 1);
	PublishTarget target;
	ErrorData *error;

	PreventCommandDuringRecovery("bf_publish()");
	table_require_filter(table_id);
	if (key != NULL)
	{
		table_require_own_filter(table_id, "choose its key");
		check_key(key);
	}
	else if (!object_ownercheck_relation(table_id, GetUserId()))
		handle_open(table_id, GetUserId(), ACL_INSERT);

	workers_attach();
	LockRelationOid(table_id, AccessShareLock);
	owned_lock(table_id, OWNED_LOCK_PUBLISH);
	target = read_target(table_id);
	require_committed(table_id);
	if (!target.is_adopted || (key != NULL && strcmp(key, target.place.key) != 0))
		move_copy(table_id, &target, key);
	else
	{
		error = run_pass(table_id, &target, key);
		owned_unlock(table_id, OWNED_LOCK_PUBLISH);
		if (error != NULL)
			ReThrowError(error);

		/* The pass has scheduled an audit.  Start a worker, which starts the timer for it. */
		worker_launch(MyDatabaseId, LAUNCHED_BY_TIMER);
	}
	PG_RETURN_VOID();
}

/* The worker removes the copy once the transaction has committed. */
Datum
bf_unpublish(PG_FUNCTION_ARGS)
{
	Oid table_id = filter_argument(fcinfo, 0);
	PublishTarget target;

	PreventCommandIfReadOnly("bf_unpublish()");
	table_require_own_filter(table_id, "stop publishing it");
	LockRelationOid(table_id, AccessExclusiveLock);
	target = read_target(table_id);
	if (!target.is_wanted)
		PG_RETURN_VOID();
	publish_queue_add(table_id);
	if (target.is_adopted)
		schedule_note_place(table_id, &target.place);
	table_set_option(table_id, "publisher", NULL);
	table_set_option(table_id, "replaces", NULL);
	PG_RETURN_VOID();
}
