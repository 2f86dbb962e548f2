/*
 * publish.c
 *	  Bringing an owned filter's copy in Redis into line with its mirror.
 */
#include "postgres.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_class.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "options/settings.h"
#include "owned/owned_filter.h"
#include "owned/publish.h"
#include "shared/store_call.h"
#include "store/open.h"
#include "store/sized_definition.h"
#include "util/clock.h"
#include "util/subtransaction.h"

/* ----
 * Bringing the blocks of one published layer into line with the mirror.
 *
 * A changed block is compared with the hashes of the pages last sent, and only the pages that
 * differ go to Redis.  The trailer holds a hash of the whole block, so twelve bytes tell whether
 * Redis has a given version of it, even one that was sent before a restart.
 * ----
 */

#define MAX_PAGES (MAX_BLOCK_BYTES / PUBLISH_PAGE_BYTES)

/* Redis runs a pipeline without a pause, and takes up to 0.1 ms to count a block's cells. */
#define BLOCKS_PER_BATCH 64

typedef struct Sender
{
	StoreCall *call;
	const Mirror *mirror;
	const MirrorLayer *source;
	const Layer *layer; /* the source's */
	bool unnamed;       /* the definition in Redis does not have it yet */

	/*
	 * An audit checks the trailer of every block, changed or not.  It also has Redis count the
	 * cells of the blocks whose number is count_phase, modulo count_stride.
	 */
	bool audit;
	uint32 count_stride;
	uint32 count_phase;
	bool was_surprised; /* by a block that was not as it had been left */

	uint8 *bytes; /* the block last read from the mirror, with its trailer */
	Patch patches[MAX_PAGES];
	int patch_count;
	uint32 patch_bytes;

	RedisBatch *batch;
	bool writes;
	uint32 blocks[BLOCKS_PER_BATCH]; /* of each request */
	bool expected[BLOCKS_PER_BATCH]; /* whether Redis was believed to have that block */
} Sender;

static BlockRecord *
block_record(const Sender *sender, uint32 block)
{
	return (BlockRecord *) (sender->source->records + block * block_record_bytes(sender->layer));
}

static void
add_patch(Sender *sender, uint32 offset, uint32 length)
{
	Patch *last = sender->patch_count > 0 ? &sender->patches[sender->patch_count - 1] : NULL;

	if (last != NULL && last->offset + last->length == offset)
		last->length += length;
	else
		sender->patches[sender->patch_count++] = (Patch){offset, length};
	sender->patch_bytes += length;
}

/*
 * Copy a block from the mirror, make its record describe the copy, and list the pages in which
 * that differs from before.  The block counts as wrong until Redis has confirmed it.
 */
static bool
read_block(Sender *sender, uint32 block)
{
	const Layer *layer = sender->layer;
	BlockRecord *record = block_record(sender, block);
	uint32 changes = mirror_read_block(sender->source, block, sender->bytes);
	uint64 hash;

	if (!mirror_is_current(sender->mirror))
		return false;
	record->state = BLOCK_WRONG;
	record->changes = changes;
	sender->patch_count = 0;
	sender->patch_bytes = 0;
	for (uint32 page = 0; page < block_pages(layer); page++)
	{
		uint32 offset = page * PUBLISH_PAGE_BYTES;
		uint32 length = Min(PUBLISH_PAGE_BYTES, layer->block_bytes - offset);

		hash = XXH3_64bits(sender->bytes + offset, length);
		if (hash != record->page_hashes[page])
			add_patch(sender, offset, length);
		record->page_hashes[page] = hash;
	}
	hash = XXH3_64bits(record->page_hashes, block_pages(layer) * sizeof(uint64));
	record->trailer = (Trailer){.fill = (uint32) cells_in_use(sender->bytes, layer->block_bytes, 1),
	                            .changes = (uint32) (hash & PG_INT32_MAX),
	                            .sealed = 1};
	trailer_write(record->trailer, sender->bytes + layer->block_bytes);
	return true;
}

/* The insert position can lie just past a page's header, where no record ends. */
static void
wal_flush_all(void)
{
	XLogRecPtr end = GetXLogInsertRecPtr();

	if (XLogSegmentOffset(end, wal_segment_size) == SizeOfXLogLongPHD ||
	    end % XLOG_BLCKSZ == SizeOfXLogShortPHD)
		end -= end % XLOG_BLCKSZ;
	XLogFlush(end);
}

/*
 * With synchronous_commit off, the mirror has the bits of a commit that a crash can still undo, and
 * readers of the copy would go on seeing a value whose row is gone.  Its record is in the WAL by
 * now.
 */
static void
run_requests(Sender *sender)
{
	if (sender->writes && redis_batch_length(sender->batch) > 0)
		wal_flush_all();
	redis_batch_run(sender->batch);
	for (int i = 0; i < redis_batch_length(sender->batch); i++)
	{
		bool succeeded = published_request_succeeded(sender->batch, i);

		block_record(sender, sender->blocks[i])->state = succeeded ? BLOCK_SENT : BLOCK_WRONG;
		sender->was_surprised |= sender->expected[i] && !succeeded;
	}
	redis_batch_reset(sender->batch);
}

static void
note_request(Sender *sender, uint32 block, bool expected)
{
	int count = redis_batch_length(sender->batch);

	sender->blocks[count - 1] = block;
	sender->expected[count - 1] = expected;
	if (count == BLOCKS_PER_BATCH || redis_batch_is_full(sender->batch))
		run_requests(sender);
}

/* Find out which blocks Redis has, among those in doubt. */
static bool
check_blocks(Sender *sender)
{
	sender->batch = redis_batch_create(&sender->call->redis, REDIS_READS);
	sender->writes = false;
	for (uint32 block = 0; block < sender->layer->blocks; block++)
	{
		const BlockRecord *record = block_record(sender, block);
		bool is_known = record->state != BLOCK_UNKNOWN;

		CHECK_FOR_INTERRUPTS();
		if (record->state == BLOCK_WRONG || (is_known && !sender->audit && !sender->unnamed))
			continue;
		if (!is_known && !read_block(sender, block))
			return false;
		published_request_check(sender->batch, sender->call, sender->layer, block, record->trailer,
		                        !is_known || block % sender->count_stride == sender->count_phase);
		note_request(sender, block, is_known);
	}
	run_requests(sender);
	redis_batch_free(sender->batch);
	return true;
}

/* Send the blocks that are wrong, and with "changed_too" those that have changed. */
static bool
send_blocks(Sender *sender, bool changed_too)
{
	const Layer *layer = sender->layer;

	sender->batch = redis_batch_create(&sender->call->redis, REDIS_WRITES);
	sender->writes = true;
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		const BlockRecord *record = block_record(sender, block);
		bool was_sent = record->state == BLOCK_SENT;
		Trailer sent = record->trailer;

		CHECK_FOR_INTERRUPTS();
		if (was_sent &&
		    (!changed_too || record->changes == sender->source->counters->changes[block]))
			continue;
		if (!read_block(sender, block))
			return false;
		if (was_sent && sender->patch_bytes <= Max(layer->block_bytes / 2, PUBLISH_PAGE_BYTES))
			published_request_patch(sender->batch, sender->call, layer, block, sent, sender->bytes,
			                        sender->patches, sender->patch_count);
		else
			published_request_write(sender->batch, sender->call, layer, block, sender->bytes,
			                        sender->unnamed);
		note_request(sender, block, was_sent);
	}
	run_requests(sender);
	redis_batch_free(sender->batch);
	return true;
}

/* Other filters may share the Redis, so do not fill it with part of a layer that will not fit. */
static void
require_room(const Sender *sender)
{
	double bytes = 0;

	for (uint32 block = 0; block < sender->layer->blocks; block++)
		bytes += block_record(sender, block)->state != BLOCK_SENT ? sender->layer->block_bytes : 0;
	if (bytes > 0)
		sized_require_room(sender->call, sender->layer, bytes);
}

/* Returns once Redis has all that the layer held at the call, or false if the view is outdated. */
static bool
send_layer(Sender *sender)
{
	bool is_current;

	sender->bytes = palloc(sender->layer->block_bytes + TRAILER_BYTES);
	is_current = check_blocks(sender);
	if (is_current && sender->unnamed)
		require_room(sender);

	/* The second round is for the blocks whose patches Redis refused. */
	is_current = is_current && send_blocks(sender, true) && send_blocks(sender, false);
	pfree(sender->bytes);
	return is_current;
}

/* ----
 * One pass over one owned filter.
 *
 * A pass checks that the key is the filter's, sends the blocks, and then stores the definition.
 * Each step can be repeated, so a pass that fails is simply run again later.
 * ----
 */

/* How many bytes of cells a routine audit has Redis count.  Later audits count the others. */
#define COUNTED_BYTES_PER_AUDIT (16 * 1024 * 1024)

/* How many audits another owned filter is given to restore its claim to a key. */
#define RIVAL_GRACE_AUDITS 2

#define MAX_ATTEMPTS 20

/*
 * Raise an error if the key holds a shared filter, other than the one that bf_own() converted, or
 * another program's data.  Redis has the only copy of those.
 */
static void
check_no_other_data(const PublishJob *job, const PublishedKey *found)
{
	const Definition *definition = &found->definition;
	bool is_filter = found->status == DEFINITION_OK;
	bool was_ours = found->owner.token[0] != '\0' || job->state.claim_serial != 0;

	if (is_filter ? !definition->published &&
	                    definition_find_layer(definition, job->link.replaces) == NULL
	              : found->definition_text[0] != '\0' && !was_ours)
		ereport(ERROR, (errcode(ERRCODE_DUPLICATE_OBJECT),
		                errmsg("Redis key \"%s\" is already in use", job->link.key),
		                errdetail("It holds %s.", is_filter ? "a shared filter" : "other data"),
		                errhint("Choose another with bf_publish(filter, key), or free this one.%s",
		                        is_filter ? "  bf_drop frees it, in the database that created or "
		                                    "truncated the shared filter."
		                                  : "")));
}

/* Whether we know that the token's filter, or its database, is dropped. */
static bool
is_obsolete(const char *token)
{
	char *next;
	Oid database_id;

	if (!IsTransactionState() || strtoull(token, &next, 10) != GetSystemIdentifier() ||
	    *next != '.')
		return false;
	database_id = (Oid) strtoul(next + 1, &next, 10);
	if (*next != '.')
		return false;
	if (database_id != MyDatabaseId)
		return !SearchSysCacheExists1(DATABASEOID, ObjectIdGetDatum(database_id));
	return !SearchSysCacheExists1(RELOID, ObjectIdGetDatum(atooid(next + 1)));
}

/*
 * Raise an error if a free key was another owned filter's until recently.  After a flush, the key
 * is free until that filter's next audit.  A displaced filter tries more often, so it would take
 * the key and give the other's readers wrong answers.
 */
static void
check_rival_has_left(PublishJob *job)
{
	PublishState *state = &job->state;
	int64 grace_us = RIVAL_GRACE_AUDITS * (int64) filter_settings.audit_interval_ms * US_PER_MS;

	if (job->mode > PUBLISH_ROUTINE || state->rival[0] == '\0' || is_obsolete(state->rival))
		return;
	if (state->vacant_since_us == 0)
		state->vacant_since_us = clock_us();
	if (grace_us == 0 || !clock_reached(state->vacant_since_us + grace_us))
		ereport(ERROR,
		        (errcode(ERRCODE_DUPLICATE_OBJECT),
		         errmsg("Redis key \"%s\" is kept for another filter", job->link.key),
		         errdetail("The owned filter with token %s was published there, and may come back.",
		                   state->rival),
		         errhint("To take the key now, call bf_publish.")));
}

/* Raise an error unless the filter may take a key that does not have its token. */
static void
check_no_other_owner(PublishJob *job, const char *token)
{
	if (token[0] == '\0')
	{
		check_rival_has_left(job);
		return;
	}
	if (job->mode == PUBLISH_TAKE_OVER || is_obsolete(token))
		return;
	strlcpy(job->state.rival, token, sizeof(job->state.rival));
	job->state.vacant_since_us = 0;
	ereport(ERROR, (errcode(ERRCODE_DUPLICATE_OBJECT),
	                errmsg("Redis key \"%s\" is already in use", job->link.key),
	                errdetail("Another owned filter, with token %s, is published there.", token),
	                errhint("Choose another with bf_publish(filter, key).  Naming this key "
	                        "there takes it over.")));
}

/* Have the owner key name this filter and this server.  Returns false after losing a race. */
static bool
claim_key(PublishJob *job, const PublishedKey *found)
{
	PublishState *state = &job->state;
	bool has_token = strcmp(found->owner.token, job->token) == 0;
	OwnerRecord claim = {.instance = schedule_instance()};

	check_no_other_data(job, found);
	if (has_token && found->owner.instance == claim.instance &&
	    found->owner.serial == state->claim_serial)
		return true;
	if (!has_token)
		check_no_other_owner(job, found->owner.token);

	/* A lower serial is from before our claim, and has come back with an old snapshot. */
	if (found->owner.instance != claim.instance && state->claim_serial != 0 &&
	    found->owner.serial > state->claim_serial && job->mode != PUBLISH_TAKE_OVER)
		state->contended_at_us = clock_us();

	strlcpy(claim.token, job->token, sizeof(claim.token));
	claim.serial = Max(found->owner.serial, state->claim_serial) + 1;
	claim.serial = Max(claim.serial, GetCurrentTimestamp());
	state->audit_at_us = 0;
	if (!published_claim(job->call, found, &claim))
		return false;
	state->claim_serial = claim.serial;
	state->rival[0] = '\0';
	return true;
}

/* Returns false if the layers changed meanwhile, or if Redis turned out to need an audit. */
static bool
send_layers(PublishJob *job, const PublishedKey *found, const Mirror *mirror, bool audit)
{
	Sender sender = {.call = job->call, .mirror = mirror, .audit = audit, .count_stride = 1};

	if (job->mode <= PUBLISH_ROUTINE)
		sender.count_stride += (uint32) (mirror_bytes(mirror) / COUNTED_BYTES_PER_AUDIT);
	sender.count_phase = job->state.audits % sender.count_stride;
	for (int l = 0; l < mirror->layer_count; l++)
	{
		sender.source = &mirror->layers[l];
		sender.layer = &mirror->layers[l].layer;
		if (definition_find_layer(&job->call->generation->definition, sender.layer->id) == NULL)
			continue;
		sender.unnamed = definition_find_layer(&found->definition, sender.layer->id) == NULL;
		if (!send_layer(&sender))
			return false;
		if (sender.unnamed || job->mode > PUBLISH_ROUTINE)
			layer_set_lease(job->call, sender.layer, 0);
	}
	if (!sender.was_surprised || audit)
		return true;
	job->state.audit_at_us = 0;
	return false;
}

/* All filters fall due together, so that one start of a worker serves them all. */
static int64
next_audit_us(void)
{
	int64 interval_us = (int64) filter_settings.audit_interval_ms * US_PER_MS;

	return interval_us > 0 ? (clock_us() / interval_us + 1) * interval_us : NEVER_US;
}

/* Returns false if the pass must start again. */
static bool
try_pass(PublishJob *job, const Mirror *mirror)
{
	StoreCall *call = job->call;
	PublishState *state = &job->state;
	Definition *definition = &call->generation->definition;
	const PublishedKey *found = published_read(call);
	uint64 connections = redis_connections_made(call->redis.server);
	bool audit;

	if (!claim_key(job, found))
		return false;
	mirror_definition(mirror, definition);
	definition->published = true;

	/* A TRUNCATE or a rebuild takes values from the copy, so no crash may undo it. */
	if (found->definition.generation != definition->generation)
		wal_flush_all();

	/* If both generations do not fit, the old one goes first: it has values that are gone. */
	if (state->problem.sqlstate == ERRCODE_INSUFFICIENT_RESOURCES &&
	    found->status == DEFINITION_OK && found->definition.generation != definition->generation)
	{
		published_clear(call, found);
		return false;
	}

	/* Nothing else names the blocks of an earlier generation. */
	if (found->status != DEFINITION_OK && state->generation != 0 &&
	    state->generation != definition->generation)
		sized_remove_orphans(call);
	state->generation = definition->generation;

	/* A new connection may lead to a Redis that has restarted, or to a new primary. */
	audit = job->mode > PUBLISH_ROUTINE || clock_reached(state->audit_at_us) ||
	        state->pid != MyProcPid || state->connections != connections ||
	        !found->definition.published;
	if (!send_layers(job, found, mirror, audit) || !published_define(call, found, definition))
		return false;

	state->pid = MyProcPid;
	state->connections = connections;
	state->audits += audit;
	if (audit)
		state->audit_at_us = next_audit_us();
	return redis_connections_made(call->redis.server) == connections;
}

static void
run_pass(PublishJob *job)
{
	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++)
	{
		job->is_outdated = !mirror_refresh(job->mirror);
		if (job->is_outdated || try_pass(job, job->mirror))
			return;
	}
	ereport(ERROR,
	        (errcode(ERRCODE_OBJECT_IN_USE),
	         errmsg("filter \"%s\" changed too much while it was being published", job->link.name),
	         errhint("If this goes on, check that no other client writes to its key.")));
}

/* ----
 * A job: a pass, and the removal of the copies that the filter has left at former places.
 * ----
 */

/* Nobody waits for a routine job, and a worker that waits for Redis holds up DROP DATABASE. */
#define ROUTINE_TIMEOUT_MS 1500

/* A commit should not wait long for Redis.  One that is slower needs a worker, or bf_publish. */
#define COMMIT_TIMEOUT_MS 250

/* The rest after a pass keeps publishing to a fifth of the time, if that leaves it prompt. */
#define REST_FACTOR 4
#define MIN_REST_US (200 * US_PER_MS)
#define MAX_REST_US (750 * US_PER_MS)

/* Two servers that contend for a key each send much of the filter, so they take turns slowly. */
#define CONTENDED_REST_US (2 * US_PER_SECOND)

#define FIRST_RETRY_US (250 * US_PER_MS)
#define MAX_RETRY_DOUBLINGS 4

/* About an hour of tries at removing a copy, whose Redis may be gone for good. */
#define MAX_WITHDRAWAL_FAILURES 900

void
publish_adopt(Oid table_id)
{
	table_set_option(table_id, "publisher", link_token(table_id));
}

static bool
places_equal(const Place *a, const Place *b)
{
	return a->server_id == b->server_id && strcmp(a->key, b->key) == 0;
}

void
publish_note_place(const Link *link)
{
	PublishState *state = &schedule_lock(link->table_id)->state;
	Place place = {0};

	if (link->is_adopted)
	{
		place = (Place){link->server_id, link->owner_id, ""};
		strlcpy(place.key, link->key, sizeof(place.key));
	}
	if (!places_equal(&state->place, &place))
		*state = (PublishState){.abandoned = OidIsValid(state->place.server_id) ? state->place
		                                                                        : state->abandoned};
	if (places_equal(&state->abandoned, &place))
		state->abandoned = (Place){0};
	state->place = place;
	schedule_unlock();
}

/* Once a filter is dropped or unpublished, the catalogs no longer say where its copy is. */
void
publish_expect_removal(const Link *link)
{
	if (!link->is_adopted)
		return;
	publish_queue_add(link->table_id);
	publish_note_place(link);
}

static void
save_state(const PublishJob *job)
{
	schedule_lock(job->link.table_id)->state = job->state;
	schedule_unlock();
}

static StoreCall *
open_place(const PublishJob *job, const Place *place)
{
	FilterOptions options = {.kind = LAYOUT_SIZED, .key = pstrdup(place->key)};
	Generation *generation = palloc0(sizeof(Generation));
	StoreCall *call = palloc(sizeof(StoreCall));
	int timeout_ms = filter_settings.timeout_ms;

	if (job->mode <= PUBLISH_ROUTINE)
		timeout_ms =
			Min(timeout_ms, job->mode == PUBLISH_ROUTINE ? ROUTINE_TIMEOUT_MS : COMMIT_TIMEOUT_MS);
	*call = (StoreCall){
		.store = store_open(&options, generation),
		.redis = {deployment_get(place->server_id, place->role_id)->redis, timeout_ms,
	              STAKE_NOTHING},
		.generation = generation,
		.name = job->link.name != NULL ? job->link.name : options.key,
		.lease_ms = filter_settings.draft_lease_ms,
	};
	return call;
}

static void
forget_former_places(PublishJob *job)
{
	if (job->link.is_adopted)
		job->state.abandoned = (Place){0};
	else
		job->state = (PublishState){.is_known_copy = job->state.is_known_copy};
}

static void
add_former_place(PublishJob *job, const Place *place)
{
	if (SearchSysCacheExists1(FOREIGNSERVEROID, ObjectIdGetDatum(place->server_id)))
		job->former_calls = lappend(job->former_calls, open_place(job, place));
}

/* Waiting does not cure a wrong URL or a missing mapping.  So an error here ends the tries. */
static void
open_former_places(PublishJob *job)
{
	PublishState state = job->state;

	forget_former_places(job);
	save_state(job);
	add_former_place(job, &state.abandoned);
	if (!job->link.is_adopted)
		add_former_place(job, &state.place);
	job->state = state;
	save_state(job);
}

PublishJob *
publish_prepare(const Link *link, PublishMode mode)
{
	PublishJob *job = palloc(sizeof(PublishJob));
	ScheduleEntry entry;

	/* Before anything is written there, so that the place is cleared even after a cancel. */
	if (link->is_adopted)
		publish_note_place(link);
	entry = schedule_get(link->table_id);
	*job = (PublishJob){*link, link_token(link->table_id), mode, clock_us(), .state = entry.state};
	if (link->is_adopted)
		job->call = open_place(job, &job->state.place);
	if (mode <= PUBLISH_ROUTINE && (link->is_adopted || entry.failures < MAX_WITHDRAWAL_FAILURES))
		open_former_places(job);
	return job;
}

/* The locks also show that a move or a drop has been committed or rolled back. */
PublishJob *
publish_try_prepare(Oid table_id, PublishMode mode)
{
	Link link;

	if (!owned_try_lock(table_id, OWNED_LOCK_PUBLISH, ExclusiveLock) ||
	    !ConditionalLockRelationOid(table_id, AccessShareLock))
		return NULL;
	link_read(table_id, &link);
	return publish_prepare(&link, mode);
}

static void
note_success(PublishJob *job)
{
	PublishState *state = &job->state;
	int64 now = clock_us();
	int64 rest_us = REST_FACTOR * (now - job->started_us);
	int64 due_us = OidIsValid(state->abandoned.server_id) ? 0 : state->audit_at_us;
	ScheduleEntry *entry;

	state->is_costly = rest_us > MIN_REST_US;
	state->problem.sqlstate = 0;
	rest_us = Min(Max(rest_us, MIN_REST_US), MAX_REST_US);
	if (state->contended_at_us >= job->started_us)
		rest_us = CONTENDED_REST_US;
	if (job->call == NULL)
	{
		rest_us = MAX_REST_US;
		due_us = NEVER_US;
	}

	entry = schedule_lock(job->link.table_id);
	entry->state = *state;
	entry->failures = 0;
	entry->resting_until_us = now + rest_us;
	entry->unsent_since_us = entry->changed_at_us >= job->started_us ? job->started_us : 0;
	entry->due_us = Max(entry->unsent_since_us != 0 ? 0 : due_us, entry->resting_until_us);
	schedule_unlock();
}

Problem
problem_from_error(const ErrorData *error)
{
	Problem problem = {.sqlstate = error->sqlerrcode};

	strlcpy(problem.text, redis_error_text(error), sizeof(problem.text));
	strlcpy(problem.remedy, error->hint != NULL ? error->hint : "", sizeof(problem.remedy));
	make_printable(problem.text);
	make_printable(problem.remedy);
	return problem;
}

void
publish_note_failure(Oid table_id, const ErrorData *error)
{
	Problem problem = problem_from_error(error);
	ScheduleEntry *entry = schedule_lock(table_id);
	int failures = entry->failures++;

	if (problem.sqlstate != ERRCODE_DUPLICATE_OBJECT)
		entry->state.vacant_since_us = 0; /* a rival could not have reached Redis either */
	entry->state.problem = problem;
	entry->state.audit_at_us = 0;
	entry->resting_until_us = clock_us() + (FIRST_RETRY_US << Min(failures, MAX_RETRY_DOUBLINGS));
	entry->due_us = entry->resting_until_us;
	schedule_unlock();
}

static void
run_job(PublishJob *job)
{
	ListCell *cell;

	if (job->call != NULL)
		run_pass(job);
	if (job->is_outdated || job->mode > PUBLISH_ROUTINE)
		return;
	job->is_withdrawing = true;
	foreach(cell, job->former_calls)
		published_withdraw(lfirst(cell), job->token);
	forget_former_places(job);
}

ErrorData *
publish_run(PublishJob *job)
{
	MemoryContext caller = CurrentMemoryContext;
	uint32 holdoff = InterruptHoldoffCount;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		run_job(job);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		if (!redis_error_is_ours(error))
			PG_RE_THROW();
		FlushErrorState();
		InterruptHoldoffCount = holdoff;
	}
	PG_END_TRY();

	/* Waiting cures an outage, but not a wrong password.  And commits must not wait again. */
	if (error != NULL && job->is_withdrawing &&
	    (job->mode == PUBLISH_AT_COMMIT || !redis_error_is_unreachable(error)))
		forget_former_places(job);
	save_state(job);
	if (error != NULL)
		publish_note_failure(job->link.table_id, error);
	else if (job->is_outdated)
		schedule_retry(job->link.table_id);
	else
		note_success(job);
	return error;
}

/* ----
 * Getting a transaction's changes published once it has committed.
 *
 * Normally that only takes a note for the worker.  If no worker can be started, the backend runs
 * the job itself after its commit, having read the catalogs before.
 * ----
 */

/* In the transaction's memory. */
static List *own_jobs;

static object_access_hook_type next_object_access;

static void
on_object_access(ObjectAccessType access, Oid class_id, Oid object_id, int part, void *argument)
{
	Link link;

	if (next_object_access != NULL)
		next_object_access(access, class_id, object_id, part, argument);
	if (access == OAT_DROP && class_id == RelationRelationId && part == 0 &&
	    link_read(object_id, &link))
		publish_expect_removal(&link);
}

void
publish_init(void)
{
	next_object_access = object_access_hook;
	object_access_hook = on_object_access;
}

/* A commit that is left out waits for the next, so we rest only after a slow or a failed job. */
static void
prepare_own_job(void *argument)
{
	Oid table_id = *(Oid *) argument;
	ScheduleEntry entry = schedule_get(table_id);
	PublishJob *job = publish_try_prepare(table_id, PUBLISH_AT_COMMIT);

	if (job == NULL || (job->former_calls == NIL && (entry.failures > 0 || entry.state.is_costly) &&
	                    !clock_reached(entry.resting_until_us)))
		return;
	if (job->call != NULL)
		job->mirror = &owned_open(table_id)->mirror;
	own_jobs = lappend(own_jobs, job);
}

bool
publish_pre_commit(void)
{
	ListCell *cell;

	Assert(CurrentMemoryContext == TopTransactionContext);
	if (publish_queue == NIL || workers_ensure())
		return true;
	foreach(cell, publish_queue)
	{
		/* A wrong URL or mapping, or damaged storage, must not stop the commit. */
		ErrorData *error = subtransaction_try(prepare_own_job, &lfirst_oid(cell), true);

		if (error != NULL)
			publish_note_failure(lfirst_oid(cell), error);
	}
	return false;
}

static void
run_own_job(void *argument)
{
	PublishJob *job = argument;

	job->started_us = clock_us();
	publish_run(job);
}

void
publish_end_transaction(bool committed)
{
	ListCell *cell;

	foreach(cell, committed ? publish_queue : NIL)
		worker_request(lfirst_oid(cell));
	foreach(cell, committed ? own_jobs : NIL)
		after_end_call(run_own_job, lfirst(cell));
	publish_queue = own_jobs = NIL;
}
