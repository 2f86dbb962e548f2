/*
 * history.c
 *	  Naming a commit so that any later state of this database can tell whether it has it.
 *
 * A transaction id will not do.  After a crash the ids that never reached the WAL are given out
 * again, and a server that is restored from a back-up gives out all that came after it.  Nor will
 * a WAL position, since a restored server soon writes past it, on the same timeline if need be.
 *
 * So a commit is named by its id together with the run of the server, and the database keeps a
 * record of its own past, which goes back in time when it does:
 *
 *	- The sequence bf_history holds the highest id that has been named.  Nothing else moves it, so
 *	  it tells how far a run had come, however much the server has done since.  It is in the WAL
 *	  before the commit is, and needs no flush of its own.
 *	- The sequence's comment lists the runs that have named a commit, each with the value that the
 *	  sequence had when it began.  The first such transaction of a run adds the line.
 *
 * A commit is here if its run is listed, had come as far as its id, and the id has committed.
 * A table could hold the same, but publications would replicate it and test cleaners empty it.
 */
#include "postgres.h"

#include <sys/stat.h>

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "commands/comment.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/xid8.h"

#include "options/catalog.h"
#include "options/registration.h"
#include "shared/history.h"
#include "util/clock.h"
#include "util/compat.h"

/* A commit from before this many runs is forgotten. */
#define MAX_RUNS 100

/* A line of the comment. */
typedef struct Run
{
	unsigned long long id;
	unsigned long long previous_end; /* the sequence's value when the run began */
	unsigned long long first_xid;    /* of the transaction that added the line */
} Run;

#define RUN_FORMAT "\n%llx %llu %llu"

typedef struct Runs
{
	char *description; /* the comment's first line */
	int count;
	Run items[MAX_RUNS];
} Runs;

/* The sequence whose comment is known to list this run. */
static Oid listed_in;

/* Of the current transaction, and the lock that it holds if it is adding the run. */
static CommitId current_commit;
static LOCKTAG held_tag;
static bool is_adding_run;

/* The postmaster outlasts a crash of a backend, but each recovery ends at a later point. */
uint64
history_run(void)
{
	static uint64 run;

	Assert(!RecoveryInProgress());
	if (run == 0)
	{
		uint64 parts[] = {PgStartTime, PostmasterPid, GetXLogReplayRecPtr(NULL)};

		run = hash_bytes_extended((const uint8 *) parts, sizeof(parts), 0) | 1;
	}
	return run;
}

static void
read_runs(Oid sequence_id, Runs *runs)
{
	char *line;

	/* The transaction that added a run lets others go on before it has sent its invalidations. */
	InvalidateCatalogSnapshot();
	line = GetComment(sequence_id, RelationRelationId, 0);
	runs->description = line != NULL ? pnstrdup(line, strcspn(line, "\n")) : "";
	runs->count = 0;
	while (line != NULL && (line = strchr(line, '\n')) != NULL && runs->count < MAX_RUNS)
	{
		Run *run = &runs->items[runs->count++];

		run->id = strtoull(line, &line, 16);
		run->previous_end = strtoull(line, &line, 10);
		run->first_xid = strtoull(line, &line, 10);
		line += run->id == 0 && *line == '\n';
	}
}

static void
add_run(Oid sequence_id, const Runs *runs, Run run)
{
	StringInfoData comment;

	initStringInfo(&comment);
	appendStringInfoString(&comment, runs->description);
	for (int i = runs->count == MAX_RUNS; i <= runs->count; i++)
	{
		const Run *each = i < runs->count ? &runs->items[i] : &run;

		appendStringInfo(&comment, RUN_FORMAT, each->id, each->previous_end, each->first_xid);
	}

	/* A long comment is toasted, which takes a snapshot. */
	PushActiveSnapshot(GetTransactionSnapshot());
	CreateComments(sequence_id, RelationRelationId, 0, comment.data);
	PopActiveSnapshot();
}

/* Raise the sequence to "xid", unless that is 0, and return its value from before. */
static uint64
advance_sequence(Oid sequence_id, uint64 xid)
{
	LOCAL_FCINFO(call, 1);
	bool was_read_only = XactReadOnly;
	int64 value;
	Oid role_id;
	int security;

	/* No role has a right on it.  An abort restores the role. */
	GetUserIdAndSecContext(&role_id, &security);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, security | SECURITY_LOCAL_USERID_CHANGE);
	InitFunctionCallInfoData(*call, NULL, 1, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){ObjectIdGetDatum(sequence_id), false};
	value = DatumGetInt64(pg_sequence_last_value(call));
	if (call->isnull)
		value = 0;
	if (xid != 0)
	{
		/* A transaction can turn read-only after it has written. */
		XactReadOnly = false;
		DirectFunctionCall2(setval_oid, ObjectIdGetDatum(sequence_id),
		                    Int64GetDatum(Max(value, (int64) xid)));
		XactReadOnly = was_read_only;
	}
	SetUserIdAndSecContext(role_id, security);
	return value;
}

CommitId
history_name_commit(void)
{
	CommitId commit = {history_run(), U64FromFullTransactionId(GetTopFullTransactionId())};
	Oid sequence_id;
	Runs runs;

	if (current_commit.run != 0)
		return current_commit;

	/* A migration may drop its filters and then the extension.  Nobody will ask about that. */
	if (!extension_is_installed())
		return current_commit = commit;
	sequence_id = history_sequence();
	SET_LOCKTAG_OBJECT(held_tag, MyDatabaseId, RelationRelationId, sequence_id, 0);
	(void) LockAcquire(&held_tag, ExclusiveLock, false, false);
	is_adding_run = false;
	if (listed_in != sequence_id)
	{
		read_runs(sequence_id, &runs);
		is_adding_run = runs.count == 0 || runs.items[runs.count - 1].id != commit.run;
	}

	/*
	 * If we abort, the sequence must still show where the previous run ended.  So it stays as it
	 * is, and others wait until we have committed.
	 */
	if (is_adding_run)
		add_run(sequence_id, &runs,
		        (Run){commit.run, advance_sequence(sequence_id, 0), commit.xid});
	else
	{
		listed_in = sequence_id;
		advance_sequence(sequence_id, commit.xid);
		LockRelease(&held_tag, ExclusiveLock, false);
	}
	return current_commit = commit;
}

void
history_end_transaction(void)
{
	/* Our writes to Redis come next, and nobody need wait for those. */
	if (is_adding_run && LockHeldByMeCompat(&held_tag, ExclusiveLock))
		LockRelease(&held_tag, ExclusiveLock, false);
	is_adding_run = false;
	current_commit = (CommitId){0};
}

static CommitFate
find_xid(uint64 xid)
{
	LOCAL_FCINFO(call, 1);
	Datum status;

	if (xid >= U64FromFullTransactionId(ReadNextFullTransactionId()))
		return COMMIT_ABSENT;
	InitFunctionCallInfoData(*call, NULL, 1, InvalidOid, NULL, NULL);
	call->args[0] =
		(NullableDatum){FullTransactionIdGetDatum(FullTransactionIdFromU64(xid)), false};
	status = pg_xact_status(call);
	if (call->isnull)
		return COMMIT_FORGOTTEN;
	return strcmp(TextDatumGetCString(status), "committed") == 0 ? COMMIT_PRESENT : COMMIT_ABSENT;
}

CommitFate
history_find_commit(CommitId commit)
{
	Oid sequence_id;
	uint64 end;
	Runs runs;

	if (commit.run == history_run())
		return find_xid(commit.xid);

	/* In this order, since the sequence moves on as soon as the present run is listed. */
	sequence_id = history_sequence();
	end = advance_sequence(sequence_id, 0);
	read_runs(sequence_id, &runs);
	for (int i = runs.count - 1; i >= 0; end = runs.items[i--].previous_end)
	{
		if (runs.items[i].id == commit.run)
			return commit.xid <= end || commit.xid == runs.items[i].first_xid ? find_xid(commit.xid)
			                                                                  : COMMIT_ABSENT;
	}
	return runs.count == MAX_RUNS && commit.xid < runs.items[0].first_xid ? COMMIT_FORGOTTEN
	                                                                      : COMMIT_ABSENT;
}

/* Recovery from a base back-up renames its label, and leaves it in the data directory. */
uint64
history_backup(void)
{
	static uint64 backup;
	static bool is_known;
	FILE *file;

	if (!is_known && (file = AllocateFile(BACKUP_LABEL_OLD, PG_BINARY_R)) != NULL)
	{
		uint8 label[1024];

		backup = hash_bytes_extended(label, (int) fread(label, 1, sizeof(label), file), 0) | 1;
		FreeFile(file);
	}
	is_known = true;
	return backup;
}

/* A promotion writes the history file of the new timeline. */
int64
history_began_ms(void)
{
	int64 started_ms = (PgStartTime - time_t_to_timestamptz(0)) / US_PER_MS;
	char path[MAXPGPATH];
	struct stat file;

	TLHistoryFilePath(path, GetWALInsertionTimeLine());
	if (stat(path, &file) != 0)
		return started_ms;
	return Max(started_ms, file.st_mtim.tv_sec * 1000 + file.st_mtim.tv_nsec / 1000000);
}
