/*
 * publish.c
 *	  Bringing an owned filter's copy in Redis into line with its mirror.
 */
#include "postgres.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "access/htup_details.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "catalog/pg_class.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "bloom/sized.h"
#include "options/catalog.h"
#include "options/deployment.h"
#include "options/options.h"
#include "options/settings.h"
#include "owned/mirror.h"
#include "owned/publish.h"
#include "store/open.h"
#include "store/published.h"
#include "store/sized_definition.h"
#include "util/clock.h"

/* ----
 * Where an owned filter is to be published, and whether it may be, from the catalogs.
 * ----
 */

static char *publish_token(Oid table_id);

static Oid
table_owner(Oid table_id)
{
	HeapTuple row = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(table_id));

	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for relation %u", table_id);
	return ((Form_pg_class) GETSTRUCT(row))->relowner;
}

bool
publish_target_read(Oid table_id, PublishTarget *target)
{
	ForeignTable *table;
	FilterOptions options;

	if (!table_is_filter(table_id))
		return false;
	table = GetForeignTable(table_id);
	if (!option_bool(table->options, "owned", false))
		return false;
	filter_options_parse(table->options, &options);
	*target = (PublishTarget){
		.place = {table->serverid, table_owner(table_id)},
		.is_wanted = option_text(table->options, "publisher", NULL) != NULL,
		.is_adopted =
			strcmp(option_text(table->options, "publisher", ""), publish_token(table_id)) == 0,
		.replaces = strtoull(option_text(table->options, "replaces", "0"), NULL, 16),
	};
	strlcpy(target->place.key, options.key, sizeof(target->place.key));

	/* Its owner can set any option, but that gives the worker nowhere to publish. */
	if (server_is_local(table->serverid))
		target->is_wanted = target->is_adopted = false;
	return true;
}

bool
publish_target_is_uncommitted(Oid table_id)
{
	return TransactionIdIsCurrentTransactionId(directory_source(table_id, InvalidOid).version);
}

/*
 * The owner token of a filter of this database.  A dump or a template carries it along in the
 * option "publisher", where it then no longer matches.
 */
static char *
publish_token(Oid table_id)
{
	return psprintf(UINT64_FORMAT ".%u.%u", GetSystemIdentifier(), MyDatabaseId, table_id);
}

/* Whether we know that the token's filter, or its database, is dropped.  Needs a transaction. */
static bool
publish_token_is_obsolete(const char *token)
{
	char *next;
	Oid database_id;

	if (strtoull(token, &next, 10) != GetSystemIdentifier() || *next != '.')
		return false;
	database_id = (Oid) strtoul(next + 1, &next, 10);
	if (*next != '.')
		return false;
	if (database_id != MyDatabaseId)
		return !SearchSysCacheExists1(DATABASEOID, ObjectIdGetDatum(database_id));
	return !SearchSysCacheExists1(RELOID, ObjectIdGetDatum(atooid(next + 1)));
}

void
publish_target_adopt(Oid table_id, const char *key)
{
	table_set_option(table_id, "publisher", publish_token(table_id));
	if (key != NULL)
		table_set_option(table_id, "key", key);
}

void
publish_target_replace(Oid table_id, uint64 layer_id)
{
	table_set_option(table_id, "replaces", psprintf("%016llx", (unsigned long long) layer_id));
}

static bool
places_equal(const Place *a, const Place *b)
{
	return a->server_id == b->server_id && strcmp(a->key, b->key) == 0;
}

void
publish_state_move(PublishState *state, const Place *place)
{
	static const Place nowhere;

	if (place == NULL)
		place = &nowhere;
	if (!places_equal(&state->place, place))
		*state = (PublishState){.abandoned = OidIsValid(state->place.server_id) ? state->place
		                                                                        : state->abandoned};
	if (places_equal(&state->abandoned, place))
		state->abandoned = nowhere;
	state->place = *place;
}

/* ----
 * Bringing the blocks of one published layer into line with the mirror.
 *
 * A changed block is compared with the hashes of the pages last sent, and only the pages that
 * differ go to Redis.  The trailer holds a hash of the whole block, so twelve bytes tell whether
 * Redis has a given version of it, even one that was sent before a restart.
 * ----
 */

typedef struct LayerSync
{
	StoreCall *call;
	const Mirror *mirror;
	const MirrorLayer *layer;
	bool unnamed; /* the definition in Redis does not have the layer yet */

	/*
	 * An audit checks the trailer of every block, changed or not.  It also has Redis count the
	 * cells of the blocks whose number is count_phase, modulo count_stride.
	 */
	bool audit;
	uint32 count_stride;
	uint32 count_phase;

	int64 surprises; /* counted up for each block that was not as it had been left */
} LayerSync;

#define MAX_PAGES (MAX_BLOCK_BYTES / PUBLISH_PAGE_BYTES)

/* Redis runs a pipeline without a pause, and takes up to 0.1 ms to count a block's cells. */
#define BLOCKS_PER_BATCH 64

typedef struct Sender
{
	LayerSync *sync;
	const Layer *layer;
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
	return (BlockRecord *) (sender->sync->layer->records +
	                        block * block_record_bytes(sender->layer));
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
	uint32 changes = mirror_read_block(sender->sync->layer, block, sender->bytes);
	uint64 hash;

	if (!mirror_is_current(sender->sync->mirror))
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
		sender->sync->surprises += sender->expected[i] && !succeeded;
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
	const LayerSync *sync = sender->sync;

	sender->batch = redis_batch_create(&sync->call->redis, REDIS_READS);
	for (uint32 block = 0; block < sender->layer->blocks; block++)
	{
		const BlockRecord *record = block_record(sender, block);
		bool is_known = record->state != BLOCK_UNKNOWN;

		CHECK_FOR_INTERRUPTS();
		if (record->state == BLOCK_WRONG || (is_known && !sync->audit && !sync->unnamed))
			continue;
		if (!is_known && !read_block(sender, block))
			return false;
		published_request_check(sender->batch, sync->call, sender->layer, block, record->trailer,
		                        !is_known || block % sync->count_stride == sync->count_phase);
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
	const LayerSync *sync = sender->sync;
	const Layer *layer = sender->layer;

	sender->batch = redis_batch_create(&sync->call->redis, REDIS_WRITES);
	sender->writes = true;
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		const BlockRecord *record = block_record(sender, block);
		bool was_sent = record->state == BLOCK_SENT;
		Trailer sent = record->trailer;

		CHECK_FOR_INTERRUPTS();
		if (was_sent && (!changed_too || record->changes == sync->layer->counters->changes[block]))
			continue;
		if (!read_block(sender, block))
			return false;
		if (was_sent && sender->patch_bytes <= Max(layer->block_bytes / 2, PUBLISH_PAGE_BYTES))
			published_request_patch(sender->batch, sync->call, layer, block, sent, sender->bytes,
			                        sender->patches, sender->patch_count);
		else
			published_request_write(sender->batch, sync->call, layer, block, sender->bytes,
			                        sync->unnamed);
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
		sized_require_room(sender->sync->call, sender->layer, bytes);
}

/*
 * Returns once Redis has all that the layer held at the call, or false if the view of the mirror
 * has gone out of date.  The caller holds the filter's publishing lock.
 */
static bool
layer_sync(LayerSync *sync)
{
	Sender sender = {.sync = sync, .layer = &sync->layer->layer};
	bool is_current;

	sender.bytes = palloc(sender.layer->block_bytes + TRAILER_BYTES);
	is_current = check_blocks(&sender);
	if (is_current && sync->unnamed)
		require_room(&sender);

	/* The second round is for the blocks whose patches Redis refused. */
	is_current = is_current && send_blocks(&sender, true) && send_blocks(&sender, false);
	pfree(sender.bytes);
	return is_current;
}

/* ----
 * One pass of the publisher over one owned filter.
 *
 * A pass checks that the key is the filter's, sends the blocks, and then stores the definition.
 * Each step can be repeated, so a pass that fails is simply run again later.
 * ----
 */

/* Nobody waits for a routine pass, and a worker that waits for Redis holds up DROP DATABASE. */
#define ROUTINE_TIMEOUT_MS 1500

/* The rest after a pass keeps publishing to a fifth of the time, if that leaves it prompt. */
#define REST_FACTOR 4
#define MIN_REST_US (200 * US_PER_MS)
#define MAX_REST_US (750 * US_PER_MS)

/* Two servers that contend for a key each send much of the filter, so they take turns slowly. */
#define CONTENDED_REST_US (2 * US_PER_SECOND)

/* How many bytes of cells a routine audit has Redis count.  Later audits count the others. */
#define COUNTED_BYTES_PER_AUDIT (16 * 1024 * 1024)

/* How many audits another owned filter is given to restore its claim to a key. */
#define RIVAL_GRACE_AUDITS 2

#define MAX_ATTEMPTS 20

static void
open_call(StoreCall *call, Generation *generation, const Place *place, int timeout_ms)
{
	FilterOptions options = {.kind = LAYOUT_SIZED, .key = pstrdup(place->key)};

	*call = (StoreCall){
		.store = store_open(&options, generation),
		.redis = {deployment_get(place->server_id, place->role_id)->redis, timeout_ms,
	              STAKE_NOTHING},
		.generation = generation,
		.name = options.key,
		.lease_ms = filter_settings.draft_lease_ms,
	};
}

static int
routine_timeout_ms(void)
{
	return Min(filter_settings.timeout_ms, ROUTINE_TIMEOUT_MS);
}

PublishJob *
publish_prepare(Oid table_id, const PublishTarget *target, PublishMode mode)
{
	PublishJob *job = palloc(sizeof(PublishJob));
	ScheduleEntry item;

	schedule_get(table_id, &item);
	*job = (PublishJob){.table_id = table_id,
	                    .token = publish_token(table_id),
	                    .target = *target,
	                    .mode = mode,
	                    .started_us = clock_us(),
	                    .state = item.state};
	open_call(&job->call, &job->generation, &target->place,
	          mode == PUBLISH_ROUTINE ? routine_timeout_ms() : filter_settings.timeout_ms);
	job->call.name = get_rel_name(table_id); /* NULL if it is only to be withdrawn */

	/* Before anything is written there, so that the place is cleared even after a cancel. */
	publish_state_move(&job->state, &target->place);
	schedule_put_state(table_id, &job->state);
	return job;
}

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
	                    definition_find_layer(definition, job->target.replaces) == NULL
	              : found->definition_text[0] != '\0' && !was_ours)
		ereport(ERROR, (errcode(ERRCODE_DUPLICATE_OBJECT),
		                errmsg("Redis key \"%s\" is already in use", job->target.place.key),
		                errdetail("It holds %s.", is_filter ? "a shared filter" : "other data"),
		                errhint("Choose another with bf_publish(filter, key), or free this one.%s",
		                        is_filter ? "  bf_drop frees it, in the database that created or "
		                                    "truncated the shared filter."
		                                  : "")));
}

static bool
is_obsolete(const char *token)
{
	return IsTransactionState() && publish_token_is_obsolete(token);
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

	if (job->mode != PUBLISH_ROUTINE || state->rival[0] == '\0' || is_obsolete(state->rival))
		return;
	if (state->vacant_since_us == 0)
		state->vacant_since_us = clock_us();
	if (grace_us == 0 || !clock_reached(state->vacant_since_us + grace_us))
		ereport(ERROR,
		        (errcode(ERRCODE_DUPLICATE_OBJECT),
		         errmsg("Redis key \"%s\" is kept for another filter", job->target.place.key),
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
	                errmsg("Redis key \"%s\" is already in use", job->target.place.key),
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
	if (!published_claim(&job->call, found, &claim))
		return false;
	state->claim_serial = claim.serial;
	state->rival[0] = '\0';
	return true;
}

/* A definition must have a layer.  With a ttl this one has long expired, and needs no block. */
static void
add_empty_layer(StoreCall *call, Definition *definition)
{
	Layer *layer = &definition->layers[definition->layer_count++];
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);
	uint8 *bytes;

	*layer = (Layer){.id = definition->generation | 1,
	                 .blocks = 1,
	                 .hashes = 1,
	                 .cell_bits = 1,
	                 .windows = 1,
	                 .window_shift = MIN_WINDOW_SHIFT};
	layer->block_bytes = window_bytes(layer);
	if (definition->shape.ttl_ms > 0)
		return;
	bytes = palloc0(layer->block_bytes + TRAILER_BYTES);
	trailer_write((Trailer){.sealed = 1}, bytes + layer->block_bytes);
	published_request_write(batch, call, layer, 0, bytes, false);
	redis_batch_run(batch);
}

/* Returns false if the layers changed meanwhile, or if Redis turned out to need an audit. */
static bool
send_layers(PublishJob *job, const PublishedKey *found, const Mirror *mirror, bool audit)
{
	const Definition *definition = &job->generation.definition;
	LayerSync sync = {.call = &job->call, .mirror = mirror, .audit = audit, .count_stride = 1};

	if (job->mode == PUBLISH_ROUTINE)
		sync.count_stride += (uint32) (mirror_bytes(mirror) / COUNTED_BYTES_PER_AUDIT);
	sync.count_phase = job->state.audits % sync.count_stride;
	for (int l = 0; l < mirror->layer_count; l++)
	{
		const Layer *layer = &mirror->layers[l].layer;

		if (definition_find_layer(definition, layer->id) == NULL)
			continue;
		sync.layer = &mirror->layers[l];
		sync.unnamed = definition_find_layer(&found->definition, layer->id) == NULL;
		if (!layer_sync(&sync))
			return false;
		if (sync.unnamed || (audit && job->mode != PUBLISH_ROUTINE))
			layer_set_lease(&job->call, layer, 0);
	}
	if (sync.surprises == 0 || audit)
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
	StoreCall *call = &job->call;
	PublishState *state = &job->state;
	Definition *definition = &job->generation.definition;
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
	if (state->lacked_room && found->status == DEFINITION_OK &&
	    found->definition.generation != definition->generation)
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
	audit = job->mode != PUBLISH_ROUTINE || clock_reached(state->audit_at_us) ||
	        state->pid != MyProcPid || state->connections != connections ||
	        !found->definition.published;
	if (definition->layer_count == 0)
		add_empty_layer(call, definition);
	else if (!send_layers(job, found, mirror, audit))
		return false;
	if (!published_define(call, found, definition))
		return false;

	state->pid = MyProcPid;
	state->connections = connections;
	state->audits += audit;
	if (audit)
		state->audit_at_us = next_audit_us();
	return redis_connections_made(call->redis.server) == connections;
}

static void
run_pass(PublishJob *job, Mirror *mirror)
{
	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++)
	{
		job->is_outdated = !mirror_refresh(mirror);
		if (job->is_outdated || try_pass(job, mirror))
			return;
	}
	ereport(ERROR,
	        (errcode(ERRCODE_OBJECT_IN_USE),
	         errmsg("filter \"%s\" changed too much while it was being published", job->call.name),
	         errhint("If this goes on, check that no other client writes to its key.")));
}

static void
note_success(PublishJob *job)
{
	PublishState *state = &job->state;
	int64 elapsed_us = clock_us() - job->started_us;
	int64 rest_us = Min(Max(REST_FACTOR * elapsed_us, MIN_REST_US), MAX_REST_US);

	state->is_costly = REST_FACTOR * elapsed_us > MIN_REST_US;
	if (state->contended_at_us >= job->started_us)
		rest_us = CONTENDED_REST_US;
	state->status = PUBLISH_STATUS_PUBLISHED;
	state->lacked_room = false;
	state->problem[0] = state->remedy[0] = '\0';
	schedule_put_state(job->table_id, state);
	schedule_succeed(job->table_id, job->started_us, rest_us,
	                 OidIsValid(state->abandoned.server_id) ? 0 : state->audit_at_us);
}

void
publish_note_failure(Oid table_id, const ErrorData *error)
{
	ScheduleEntry item;
	PublishState *state = &item.state;

	schedule_get(table_id, &item);
	state->status = error->sqlerrcode == ERRCODE_DUPLICATE_OBJECT ? PUBLISH_STATUS_DISPLACED
	                                                              : PUBLISH_STATUS_FAILING;
	if (state->status == PUBLISH_STATUS_FAILING)
		state->vacant_since_us = 0; /* a rival could not have reached Redis either */
	state->lacked_room = error->sqlerrcode == ERRCODE_INSUFFICIENT_RESOURCES;
	state->audit_at_us = 0;
	strlcpy(state->problem, redis_error_text(error), sizeof(state->problem));
	strlcpy(state->remedy, error->hint != NULL ? error->hint : "", sizeof(state->remedy));
	make_printable(state->problem);
	make_printable(state->remedy);
	schedule_put_state(table_id, state);
	schedule_postpone(table_id);
}

ErrorData *
publish_run(PublishJob *job, Mirror *mirror)
{
	MemoryContext caller = CurrentMemoryContext;
	uint32 holdoff = InterruptHoldoffCount;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		run_pass(job, mirror);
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

	if (error == NULL && !job->is_outdated)
	{
		note_success(job);
		return NULL;
	}
	schedule_put_state(job->table_id, &job->state);
	if (error != NULL)
		publish_note_failure(job->table_id, error);
	else
		schedule_retry(job->table_id);
	return error;
}

StoreCall *
publish_open_place(const Place *place)
{
	StoreCall *call;

	if (!SearchSysCacheExists1(FOREIGNSERVEROID, ObjectIdGetDatum(place->server_id)))
		return NULL;
	call = palloc(sizeof(StoreCall));
	open_call(call, palloc(sizeof(Generation)), place, routine_timeout_ms());
	return call;
}

void
publish_withdraw(Oid table_id, const Place *place)
{
	StoreCall *call = publish_open_place(place);

	if (call != NULL)
		published_withdraw(call, publish_token(table_id));
}
