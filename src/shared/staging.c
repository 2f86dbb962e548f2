/*
 * staging.c
 *	  Leaving a commit's marks in Redis beforehand, for another backend to write if ours cannot.
 *
 * Marks are written after the commit.  If the backend is killed in between, or Redis fails just
 * then, the rows would stay unmarked.  So the check before the commit also puts the marks in a
 * key of their own, and an entry for them in the register.  Every use of the filter reads the
 * register.  If it finds an entry whose transaction has ended, it writes the marks if that
 * committed, and discards them if not.
 *
 * None of this costs a commit a round trip.  The entry travels with the check, the database's
 * new position travels with the marks, and nobody waits for the reply to the entry's removal.
 *
 * A writer holds a lock on its transaction id for as long as it sees to its entries itself.
 * Whoever finishes one holds another.  With many writers the register nearly always has entries,
 * so a reader tries those locks only after some writer has counted a handover.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xlog.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/memutils.h"

#include "shared/staging.h"
#include "store/open.h"
#include "util/clock.h"
#include "util/compat.h"

/* Beyond this, sending the marks twice would slow a load. */
#define MAX_STAGED_BYTES ((size_t) 4 * 1024 * 1024)

/* A transaction id, and the numbers of inserts and removals. */
#define HEADER_BYTES 16
#define XID_BYTES 8
#define LENGTH_BYTES 4

/* Marks that nobody has asked for in this time leave a gap. */
#define LEASE_MS (INT64CONST(30) * 24 * 3600 * 1000)

/* The removal of an entry this old may have been lost on its way. */
#define OVERDUE_MS 10000

/* These set our advisory locks apart from those that SQL can take, which have 1 or 2 here. */
#define WRITER_LOCK 0xBF10
#define FINISHER_LOCK 0xBF11

/* What a backend keeps for one filter. */
typedef struct Staging
{
	uint64 shape;
	uint64 handovers_seen; /* the register has nothing left from these */

	/* A key of marks is used again, so that removals that get lost leave only one behind. */
	uint64 free_id;
	char *free_key;
} Staging;

/* In the transaction's memory. */
static List *all_staged;

static Staging *
staging_of(Filter *filter)
{
	const FilterOptions *options = &filter->store->options;

	if (filter->staging == NULL)
	{
		const char *shape = options->kind == LAYOUT_SIZED ? "" : shape_describe(options);

		filter->staging = MemoryContextAllocZero(filter->context, sizeof(Staging));
		filter->staging->shape = hash_bytes((const uint8 *) shape, (int) strlen(shape));
	}
	return filter->staging;
}

static LOCKTAG
lock_tag(CommitId commit, uint16 class)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, (uint32) commit.xid, class);
	return tag;
}

/* ----
 * The key of marks.  It is in the register's cluster slot, so that requests for the two run in
 * order.
 * ----
 */

static char *
marks_key_name(Filter *filter, uint64 id)
{
	return redis_sibling_key(register_anchor_key(filter),
	                         psprintf(":staged:%016llx", (unsigned long long) id));
}

static size_t
marks_size(const Store *store, Marks marks)
{
	size_t size = 0;

	if (!store->layout->marks_values)
		return (size_t) marks.count * store->layout->mark_bytes;
	for (int i = 0; i < marks.count && size <= MAX_STAGED_BYTES; i++)
		size += LENGTH_BYTES + value_of_mark(store_mark(store, marks, i)).length;
	return size;
}

static size_t
staged_size(const Store *store, Marks inserts, Marks removals)
{
	return HEADER_BYTES + marks_size(store, inserts) + marks_size(store, removals);
}

static void
put_marks(uint8 **next, const Store *store, Marks marks)
{
	if (!store->layout->marks_values && marks.count > 0)
	{
		memcpy(*next, marks.bytes, marks_size(store, marks));
		*next += marks_size(store, marks);
	}
	for (int i = 0; store->layout->marks_values && i < marks.count; i++)
	{
		ValueMark value = value_of_mark(store_mark(store, marks, i));

		put_field(next, value.length, LENGTH_BYTES);
		memcpy(*next, value.bytes, value.length);
		*next += value.length;
	}
}

static void
request_marks(RedisBatch *batch, const Staged *staged)
{
	const Store *store = staged->handle->filter->store;
	size_t size = staged_size(store, staged->inserts, staged->removals);
	uint8 *bytes = palloc(size);
	uint8 *next = bytes;

	put_field(&next, staged->entry.commit.xid, XID_BYTES);
	put_field(&next, staged->inserts.count, 4);
	put_field(&next, staged->removals.count, 4);
	put_marks(&next, store, staged->inserts);
	put_marks(&next, store, staged->removals);

	redis_command(batch, "SET", staged->marks_key);
	redis_arg(batch, bytes, Min(size, CHUNK_BYTES));
	redis_arg_text(batch, "PX");
	redis_arg_int(batch, LEASE_MS);
	for (size_t offset = CHUNK_BYTES; offset < size; offset += CHUNK_BYTES)
	{
		redis_command(batch, "SETRANGE", staged->marks_key);
		redis_arg_int(batch, (int64) offset);
		redis_arg(batch, bytes + offset, Min(size - offset, CHUNK_BYTES));
	}
	pfree(bytes);
}

/* A mark of a classic or keyed filter can be the numbers of its cells, which a write trusts. */
static bool
cells_are_in_range(const StoreCall *call, Marks marks)
{
	const Layout *layout = call->store->layout;
	const Layer *layer = &call->generation->definition.layers[0];
	uint32 cells[MAX_HASHES];

	for (int i = 0; options_are_flat(&call->store->options) && i < marks.count; i++)
	{
		layout->locate(layout, layer, store_mark(call->store, marks, i), cells);
		for (int h = 0; h < layer->hashes; h++)
		{
			if (cells[h] / BITS_PER_BYTE >= layer->block_bytes)
				return false;
		}
	}
	return true;
}

static bool
take_marks(const StoreCall *call, const uint8 **next, const uint8 *end, uint64 count, Marks *marks)
{
	const Layout *layout = call->store->layout;
	ValueMark *values;

	if (count * (layout->marks_values ? LENGTH_BYTES : layout->mark_bytes) > (uint64) (end - *next))
		return false;
	*marks = (Marks){*next, (int) count};
	if (!layout->marks_values)
	{
		*next += count * layout->mark_bytes;
		return cells_are_in_range(call, *marks);
	}
	values = palloc(count * sizeof(ValueMark));
	marks->bytes = (const uint8 *) values;
	for (uint64 i = 0; i < count; i++)
	{
		if (end - *next < LENGTH_BYTES)
			return false;
		values[i].length = take_field(next, LENGTH_BYTES);
		values[i].bytes = (const char *) *next;
		if (values[i].length > (size_t) (end - *next))
			return false;
		*next += values[i].length;
	}
	return true;
}

bool
staged_marks_parse(const StoreCall *call, const char *bytes, size_t length, uint64 xid,
                   Marks *inserts, Marks *removals)
{
	const uint8 *next = (const uint8 *) bytes;
	const uint8 *end = next + length;
	uint64 insert_count;
	uint64 removal_count;

	if (length < HEADER_BYTES || take_field(&next, XID_BYTES) != xid)
		return false;
	insert_count = take_field(&next, 4);
	removal_count = take_field(&next, 4);
	return take_marks(call, &next, end, insert_count, inserts) &&
	       take_marks(call, &next, end, removal_count, removals) && next == end;
}

/*
 * Nobody waits for a removal, and a second backend may send one too.  By the time it arrives, the
 * writer can have staged its next commit in the same key.  So check whose marks the key holds.
 */
static const char discard_script[] =
	"if redis.call('GETRANGE', KEYS[1], 0, 7) ~= ARGV[1] then return 0 end\n"
	"return redis.call('UNLINK', KEYS[1])";

/* The entry goes first.  Left without its marks, it would be taken for a gap. */
static RedisBatch *
request_removal(const StoreCall *call, Filter *filter, const StagedEntry *entry,
                const char *marks_key)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);

	register_request_unstage(batch, filter, entry);
	if (entry->kind == STAGED_MARKS)
	{
		uint8 xid[XID_BYTES];
		uint8 *next = xid;

		put_field(&next, entry->commit.xid, XID_BYTES);
		redis_script(batch, discard_script, 1,
		             marks_key != NULL ? marks_key : marks_key_name(filter, entry->id));
		redis_arg(batch, xid, XID_BYTES);
	}
	return batch;
}

static void
run_and_free(RedisBatch *batch)
{
	redis_batch_run(batch);
	for (int i = 0; i < redis_batch_length(batch); i++)
		redis_reply_integer(batch, i, 0, 1);
	redis_batch_free(batch);
}

/* ----
 * The writer.
 * ----
 */

static UserEntry
describe_user(UserId user, CommitId commit)
{
	return (UserEntry){
		.user = user,
		.system = GetSystemIdentifier(),
		.commit = commit,
		.timeline = GetWALInsertionTimeLine(),
		.backup = history_backup(),
		.time_ms = clock_wall_ms(),
	};
}

/* The transaction may have called bf_accept since it opened the handle. */
static const Handle *
latest_handle(const Handle *handle)
{
	const Handle *latest =
		table_is_filter(handle->table_id) ? handle_get(handle->table_id, handle->role_id) : handle;

	return latest->filter == handle->filter ? latest : handle;
}

static Staged *
begin_staged(const Handle *opened, StagedKind kind)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	const Handle *handle = latest_handle(opened);
	Staging *staging = staging_of(handle->filter);
	UserEntry user = describe_user(handle->registration.user, history_name_commit());
	LOCKTAG tag = lock_tag(user.commit, WRITER_LOCK);
	Staged *staged = palloc(sizeof(Staged));

	*staged = (Staged){
		.handle = handle,
		.entry = {0, user.user, kind, false, user.commit, user.time_ms, staging->shape},
		.user = user,
	};
	if (kind == STAGED_MARKS && staging->free_id == 0)
	{
		uint64 id = random_id();
		char *key =
			MemoryContextStrdup(handle->filter->context, marks_key_name(handle->filter, id));

		if (staging->free_key != NULL)
			pfree(staging->free_key);
		staging->free_key = key;
		staging->free_id = id;
	}
	if (kind == STAGED_MARKS)
	{
		staged->marks_key = pstrdup(staging->free_key);
		staged->entry.id = staging->free_id;
		staging->free_id = 0;
	}
	else if (kind != STAGED_NOTHING)
		staged->entry.id = random_id();

	if (all_staged == NIL)
		(void) LockAcquire(&tag, ExclusiveLock, false, false);
	all_staged = lappend(all_staged, staged);
	MemoryContextSwitchTo(caller);
	return staged;
}

Staged *
staging_for_marks(const Handle *handle, Marks inserts, Marks removals)
{
	bool fits = staged_size(handle->filter->store, inserts, removals) <= MAX_STAGED_BYTES;
	Staged *staged = begin_staged(handle, fits ? STAGED_MARKS : STAGED_TOO_MANY);

	staged->entry.removes = removals.count > 0;
	staged->inserts = inserts;
	staged->removals = removals;
	return staged;
}

Staged *
staging_for_switch(const Handle *handle)
{
	Staged *staged = begin_staged(handle, STAGED_SWITCH);
	const Generation *draft = handle->filter->generation;

	for (uint32 block = 0; options_are_flat(&handle->options) && generation_is_draft(draft) &&
	                       block < draft->definition.layers[0].blocks;
	     block++)
		staged->user.blocks[block] = draft->draft_has_block[block] ? '1' : '0';
	return staged;
}

Staged *
staging_for_other(const Handle *handle)
{
	return begin_staged(handle, STAGED_NOTHING);
}

List *
staging_list(void)
{
	return all_staged;
}

void
staging_add_blocks(StoreCall *call, Staged *staged, Marks marks)
{
	const Layer *layer = &call->generation->definition.layers[0];
	const bool *touched;

	if (!options_are_flat(&call->store->options))
		return;
	touched = layer_touched_blocks(call, layer, marks);
	for (uint32 block = 0; block < layer->blocks; block++)
		staged->user.blocks[block] =
			touched[block] || staged->user.blocks[block] == '1' ? '1' : '0';
}

void
staging_request(RedisBatch *batch, Staged *staged)
{
	const Registration *registration = &staged->handle->registration;
	UserEntry newcomer = {staged->user.user, staged->user.system, .lsn = 0};
	Joining joining = registration->state == REGISTERED_HERE ? JOIN_ALWAYS : JOIN_UNLESS_TAKEN;

	/* To enter a database that Redis has lost would hide the loss, even if we then abort. */
	if (registration->has_written || staged->entry.kind == STAGED_SWITCH)
		joining = JOIN_NEVER;
	staged->is_sent = true;
	register_request_stage(batch, staged->handle->filter, &staged->entry, &newcomer, joining);
	if (staged->entry.kind == STAGED_MARKS)
		request_marks(batch, staged);
}

/*
 * If a failover brought back the entry of an earlier insert, its value would be added again after
 * its removal.  Replicas confirm a removal and all before it, but in a cluster only on the nodes
 * that it writes to.  So have the register's node confirm a write that changes nothing.
 */
void
staging_before_removal(StoreCall *call, const Staged *staged)
{
	RedisBatch *batch;

	Assert(call->redis.stake == STAKE_ROWS);
	if (!redis_may_be_cluster(&call->redis))
		return;
	batch = redis_batch_create(&call->redis, REDIS_WRITES);
	register_request_stage(batch, staged->handle->filter, &(StagedEntry){0}, &staged->user,
	                       JOIN_NEVER);
	redis_batch_run(batch);
	redis_batch_free(batch);
}

/*
 * Otherwise a crash could undo an asynchronous commit, ours or one whose rows we read, and leave
 * its marks.  ForceSyncCommit() would also make every standby sync its control file.
 */
void
staging_after_commit(void)
{
	ListCell *cell;

	history_end_transaction();
	foreach(cell, all_staged)
	{
		Staged *staged = lfirst(cell);

		staged->user.lsn = XactLastCommitEnd;
		if (staged->is_sent || staged->entry.kind != STAGED_NOTHING)
			XLogFlush(XactLastCommitEnd);
	}
}

static void
request_position(RedisBatch *batch, const Staged *staged)
{
	Filter *filter = staged->handle->filter;
	UserEntry user = staged->user;

	if (staged->entry.kind != STAGED_SWITCH)
	{
		register_request_note(batch, filter, &user,
		                      staged->handle->registration.has_written ? 0
		                                                               : NOTE_ONLY_THESE_BLOCKS);
		return;
	}

	/* The draft's blocks are not live yet. */
	user.blocks[0] = '\0';
	register_request_note(batch, filter, &user, NOTE_ANY_COMMIT);
	register_request_stage(batch, filter, &(StagedEntry){0}, &user, JOIN_ALWAYS);
}

typedef struct Note
{
	RedisRider rider;
	const Staged *staged;
} Note;

static void
request_note(RedisRider *rider, RedisBatch *batch)
{
	request_position(batch, ((Note *) rider)->staged);
}

static bool
receive_note(RedisRider *rider, const RedisBatch *batch)
{
	redis_reply_integer(batch, 0, 0, 1);
	return false;
}

/*
 * The position goes ahead of the marks.  Otherwise a crash between the two, and the promotion of a
 * standby that lacks the commit, would leave marks that the register does not account for.
 */
void
staging_before_write(StoreCall *call, Staged *staged)
{
	Note *note = palloc(sizeof(Note));

	*note = (Note){{REDIS_WRITES, request_note, receive_note}, staged};
	if (call->generation->kind != GENERATION_DROPPED)
		redis_set_rider(&call->redis, &note->rider);
}

static void
finish_switch(StoreCall *call, const Staged *staged)
{
	Filter *filter = staged->handle->filter;
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);

	if (call->generation->kind == GENERATION_DROPPED)
		redis_command(batch, "UNLINK", register_key(filter));
	else
	{
		register_request_reset(batch, filter, staged->gone, staged->gone_count);
		register_request_note(batch, filter, &staged->user, 0);
	}
	run_and_free(batch);
}

void
staging_after_write(StoreCall *call, Staged *staged)
{
	RedisBatch *batch;

	redis_run_rider(&call->redis);
	if (staged->entry.kind == STAGED_SWITCH)
		finish_switch(call, staged);
	else if (staged->entry.kind == STAGED_TOO_MANY || call->generation->definition.shape.counting)
		staging_withdraw(call, staged);
	else if (staged->entry.kind == STAGED_MARKS)
	{
		/* If this is lost, the same bits are set again.  Only counts would suffer from that. */
		batch = request_removal(call, staged->handle->filter, &staged->entry, staged->marks_key);
		staged->is_finished = redis_batch_send(batch);
		redis_batch_free(batch);
		return;
	}
	staged->is_finished = true;
}

/* A commit that a crash could still undo must not be in the register. */
void
staging_note_commit(StoreCall *call, void *argument)
{
	const Staged *staged = argument;
	RedisBatch *batch;

	if (XLogNeedsFlush(staged->user.lsn))
		return;
	batch = redis_batch_create(&call->redis, REDIS_WRITES);
	request_position(batch, staged);
	redis_batch_send(batch);
	redis_batch_free(batch);
}

void
staging_withdraw(StoreCall *call, void *argument)
{
	Staged *staged = argument;

	if (staged->entry.kind != STAGED_NOTHING)
		run_and_free(
			request_removal(call, staged->handle->filter, &staged->entry, staged->marks_key));
	staged->is_finished = true;
}

void
staging_end_transaction(void)
{
	bool hands_over = false;
	ListCell *cell;

	history_end_transaction();
	foreach(cell, all_staged)
	{
		const Staged *staged = lfirst(cell);
		Staging *staging = staged->handle->filter->staging;

		if (staged->is_sent && !staged->is_finished)
			hands_over |= staged->entry.kind != STAGED_NOTHING;
		else if (staged->marks_key != NULL && strcmp(staged->marks_key, staging->free_key) == 0)
			staging->free_id = staged->entry.id;
	}

	/* At once, since those who wait for our values are about to look them up again. */
	if (hands_over)
	{
		LOCKTAG tag = lock_tag(((Staged *) linitial(all_staged))->entry.commit, WRITER_LOCK);

		LockRelease(&tag, ExclusiveLock, false);
		counters_count_handover();
	}
	all_staged = NIL;
}

/* ----
 * The next user.
 * ----
 */

static bool
writer_is_at_work(CommitId commit)
{
	LOCKTAG tag = lock_tag(commit, WRITER_LOCK);

	if (LockAcquire(&tag, ShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&tag, ShareLock, false);
	return false;
}

/*
 * The writer may have counted some of the marks before it died.  To count one twice would keep a
 * removed value from being forgotten, so only those that the filter lacks are added.
 */
static Marks
absent_marks(StoreCall *call, Marks marks)
{
	size_t mark_bytes = call->store->layout->mark_bytes;
	uint8 *absent = palloc(marks.count * mark_bytes);
	int *counts = palloc(MAX_FETCH * sizeof(int));
	int count = 0;

	/* Locks do not keep the processes of one query apart. */
	if (IsParallelWorker())
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
		                errmsg("filter \"%s\" has yet to count an earlier commit", call->name),
		                errhint("Look up any one value, and then retry the transaction.")));
	for (int first = 0; first < marks.count; first += MAX_FETCH)
	{
		Marks step = {store_mark(call->store, marks, first), Min(marks.count - first, MAX_FETCH)};

		call->store->methods->fetch(call, step, counts);
		for (int i = 0; i < step.count; i++)
		{
			if (counts[i] == 0)
				memcpy(absent + count++ * mark_bytes, store_mark(call->store, step, i), mark_bytes);
		}
	}
	return (Marks){absent, count};
}

/* They would be remembered for too long, and so drop rows. */
bool
marks_are_too_late(const StoreCall *call, int count, int64 committed_ms)
{
	const SizedShape *shape = &call->generation->definition.shape;

	if (shape->ttl_ms == 0 || clock_wall_ms() - committed_ms < slice_ms(shape))
		return false;
	ereport(WARNING,
	        (errmsg("filter \"%s\" has given up on %d unsent values", call->name, count),
	         errdetail("More than a quarter of its ttl has passed since they were committed."),
	         errhint("Duplicates of them can get through.")));
	return true;
}

static void
write_late(StoreCall *call, Filter *filter, const StagedEntry *entry, bool committed, Marks marks)
{
	const SizedShape *shape = &call->generation->definition.shape;
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);
	UserEntry user = describe_user(entry->user, entry->commit);

	call->store->methods->refresh(call);
	if (committed)
		register_request_note(batch, filter, &user, 0);
	run_and_free(batch);
	if (shape->counting)
		marks = absent_marks(call, marks);
	if (marks.count > 0 && !marks_are_too_late(call, marks.count, (int64) entry->time_ms))
		call->store->methods->add(call, marks);
}

static bool
has_entry(const Register *found, const StagedEntry *entry)
{
	ListCell *cell;

	foreach(cell, found->staged)
	{
		const StagedEntry *each = lfirst(cell);

		if (each->id == entry->id && commit_ids_equal(each->commit, entry->commit))
			return true;
	}
	return false;
}

/* Returns false if the entry leaves a gap. */
static bool
finish_entry(StoreCall *call, Filter *filter, const StagedEntry *entry, CommitFate fate)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	char *marks_key = marks_key_name(filter, entry->id);
	bool committed = fate == COMMIT_PRESENT;
	const RedisReply *reply;
	Register found;
	Marks inserts;
	Marks removals;

	/* Somebody may have finished it by now.  In this order, marks that are gone show as that. */
	request_range(batch, marks_key, 0, MAX_STAGED_BYTES);
	register_request_read(batch, filter);
	redis_batch_run(batch);
	reply = redis_reply_string(batch, 0, MAX_STAGED_BYTES);
	found = register_receive(call, filter, batch, 1);
	if (!has_entry(&found, entry))
		return true;
	if (entry->kind != STAGED_MARKS || fate == COMMIT_FORGOTTEN)
		return false;

	/* A transaction that aborted before all was staged had not begun to remove. */
	if (staged_marks_parse(call, reply->string, reply->length, entry->commit.xid, &inserts,
	                       &removals))
		write_late(call, filter, entry, committed, committed ? inserts : removals);
	else if (committed)
		return false;
	counters_count_handover();
	run_and_free(request_removal(call, filter, entry, marks_key));
	return true;
}

/* With a store of its own, since the caller is in the middle of using its definition. */
static bool
finish_entry_alone(const StoreCall *call, Filter *filter, const StagedEntry *entry, CommitFate fate)
{
	LOCKTAG tag = lock_tag(entry->commit, FINISHER_LOCK);
	StoreCall own = *call;
	volatile bool finished = false;

	own.generation = palloc(sizeof(Generation));
	own.store = store_open(call->options, own.generation);
	own.redis.stake = STAKE_MARKS;
	own.seen_layers = NIL;
	own.skipped = 0;

	(void) LockAcquire(&tag, ExclusiveLock, false, false);
	PG_TRY();
	{
		finished = finish_entry(&own, filter, entry, fate);
	}
	PG_FINALLY();
	{
		LockRelease(&tag, ExclusiveLock, false);
	}
	PG_END_TRY();
	return finished;
}

/* A classic or keyed filter's blocks step aside before the commit.  Others flag a switch
 * themselves. */
static bool
changes_redis_before_commit(const Handle *handle, const StagedEntry *entry)
{
	return entry->removes || (entry->kind == STAGED_SWITCH && options_are_flat(&handle->options));
}

Leftovers
staging_finish_leftovers(const StoreCall *call, const Handle *handle, const Register *found,
                         uint64 handovers, CommitId own)
{
	Filter *filter = handle->filter;
	Staging *staging = staging_of(filter);
	Leftovers result = {false, false};
	ListCell *cell;

	if (all_staged != NIL)
		own = ((Staged *) linitial(all_staged))->entry.commit;
	foreach(cell, found->staged)
	{
		const StagedEntry *entry = lfirst(cell);
		CommitFate fate;

		if (!user_ids_equal(entry->user, handle->registration.user) ||
		    commit_ids_equal(entry->commit, own) ||
		    (entry->kind == STAGED_MARKS && entry->shape != staging->shape))
			continue;
		if (entry->commit.run == history_run() &&
		    ((handovers == staging->handovers_seen &&
		      clock_wall_ms() - (int64) entry->time_ms < OVERDUE_MS) ||
		     writer_is_at_work(entry->commit)))
			continue;

		fate = history_find_commit(entry->commit);
		if (fate == COMMIT_ABSENT && !changes_redis_before_commit(handle, entry))
			redis_batch_send(request_removal(call, filter, entry, NULL));
		else if (finish_entry_alone(call, filter, entry, fate))
			result.were_written = true;
		else
			result.leave_gap = true;
	}
	if (!result.leave_gap)
		staging->handovers_seen = handovers;

	/* In a cluster, cells can be read before marks are written, and the register after. */
	result.were_written |= redis_may_be_cluster(&call->redis) && counters_handovers() != handovers;
	return result;
}
