/*
 * bf_publish.c
 *	  bf_publish and bf_unpublish.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "filter/handle.h"
#include "owned/owned_filter.h"
#include "owned/publish.h"
#include "util/argument.h"
#include "util/compat.h"

BF_FUNCTION_INFO_V1(bf_publish);
BF_FUNCTION_INFO_V1(bf_unpublish);

static Link
read_owned_filter(Oid table_id)
{
	Link link;

	table_require_filter(table_id);
	if (!link_read(table_id, &link))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		                errmsg("filter \"%s\" is not an owned filter", get_rel_name(table_id)),
		                errdetail("A shared filter is in Redis as soon as a commit returns."),
		                errhint("bf_own makes a shared sized filter owned.")));
	return link;
}

/* Naming the key is what allows taking it from another owned filter. */
static ErrorData *
publish_now(const Link *link, bool names_key)
{
	PublishJob *job = publish_prepare(link, names_key ? PUBLISH_TAKE_OVER : PUBLISH_THOROUGH);
	ErrorData *error;

	do
	{
		job->mirror = &owned_open_settled(link->table_id)->mirror;
		error = publish_run(job);
	} while (error == NULL && job->is_outdated);
	return error;
}

/*
 * Publish under another key, or for the first time in this database.  Redis comes first,
 * so that a failure there changes nothing.  The worker then clears away the old key if the
 * transaction commits, and the new one if it does not.
 */
static void
move_copy(const Link *old, const char *key)
{
	Oid table_id = old->table_id;
	Link moved = *old;
	ErrorData *error;

	table_require_own_filter(table_id, "publish it");
	PreventCommandIfReadOnly("bf_publish()");
	moved.is_adopted = true;
	if (server_is_local(old->server_id))
		moved.server_id = server_find_usable("bf_server");
	if (key != NULL)
		moved.key = key;
	publish_note_place(old);
	worker_request(table_id);
	error = publish_now(&moved, key != NULL);
	if (error != NULL)
	{
		publish_note_place(old);
		ReThrowError(error);
	}
	worker_request(table_id);
	LockRelationOid(table_id, AccessExclusiveLock);
	if (moved.server_id != old->server_id)
		table_set_server(table_id, moved.server_id);
	table_set_option(table_id, "key", moved.key);
	publish_adopt(table_id);
	publish_queue_add(table_id);
}

Datum
bf_publish(PG_FUNCTION_ARGS)
{
	Oid table_id = filter_argument(fcinfo, 0);
	char *key = text_argument(fcinfo, 1);
	ErrorData *error;
	Link link;

	PreventCommandDuringRecovery("bf_publish()");
	table_require_filter(table_id);
	if (key != NULL)
		table_require_own_filter(table_id, "choose its key");
	else if (!object_ownercheck_relation(table_id, GetUserId()))
		handle_open(table_id, GetUserId(), ACL_INSERT);
	if (key != NULL && (key[0] == '\0' || strlen(key) > MAX_KEY_BYTES))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid length of key"),
		                errhint("It must be from 1 to %d bytes long.", MAX_KEY_BYTES)));

	workers_attach();
	LockRelationOid(table_id, AccessShareLock);
	owned_lock(table_id, OWNED_LOCK_PUBLISH);
	link = read_owned_filter(table_id);
	if (TransactionIdIsCurrentTransactionId(directory_source(table_id, InvalidOid).version))
		ereport(ERROR, (errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
		                errmsg("cannot publish filter \"%s\" in the transaction that created, "
		                       "emptied or altered it",
		                       link.name),
		                errhint("Commit first.")));
	if (!link.is_adopted || (key != NULL && strcmp(key, link.key) != 0))
	{
		move_copy(&link, key);
		PG_RETURN_VOID();
	}
	error = publish_now(&link, key != NULL);
	owned_unlock(table_id, OWNED_LOCK_PUBLISH);

	/* The job has scheduled an audit, or another try. */
	workers_ensure();
	if (error != NULL)
		ReThrowError(error);
	PG_RETURN_VOID();
}

/* The worker removes the copy once the transaction has committed. */
Datum
bf_unpublish(PG_FUNCTION_ARGS)
{
	Oid table_id = filter_argument(fcinfo, 0);
	Link link;

	PreventCommandIfReadOnly("bf_unpublish()");
	table_require_own_filter(table_id, "stop publishing it");
	LockRelationOid(table_id, AccessExclusiveLock);
	link = read_owned_filter(table_id);
	if (!link.is_published)
		PG_RETURN_VOID();
	publish_expect_removal(&link);
	table_set_option(table_id, "publisher", NULL);
	table_set_option(table_id, "replaces", NULL);
	PG_RETURN_VOID();
}
