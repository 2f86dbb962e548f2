/*
 * sized_definition.c
 *	  The key that defines a sized filter: reading it, changing it, and switching generations.
 *
 * A draft's definition lives only in this backend until its commit.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "clock.h"
#include "filter/sized.h"

/* How long a reader waits for another database's TRUNCATE to commit. */
#define SWITCH_WAIT_MS 1000
#define SWITCH_POLL_MS 5

/* Far more than racing writers can cause, as each layer that they add doubles the filter. */
#define MAX_RESTARTS 50

/* How long a new filter's key stays reserved if its creator crashes while committing. */
#define RESERVATION_MS 60000

/*
 * If KEYS[1] holds ARGV[1], replace that by ARGV[2], with a lease of ARGV[3]
 * unless that is 0.  An empty string stands for no key.  Returns what it holds.
 *
 * A full Redis refuses only a script's first write, and never PERSIST.  With
 * that first, a filter can be dropped just when the room is needed.
 */
static const char swap_script[] = "local old = redis.call('GETRANGE', KEYS[1], 0, ARGV[4])\n"
								  "if old ~= ARGV[1] then return old end\n"
								  "redis.call('PERSIST', KEYS[1])\n"
								  "if ARGV[2] == '' then redis.call('UNLINK', KEYS[1])\n"
								  "elseif ARGV[3] == '0' then redis.call('SET', KEYS[1], ARGV[2])\n"
								  "else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end\n"
								  "return ARGV[2]";

static int
errhint_rebuild(const Filter *filter)
{
	const char *name = quote_identifier(filter->handle->name);

	return errhint("Rebuild it: BEGIN; TRUNCATE %s; INSERT INTO %s SELECT ...; COMMIT;", name,
	               name);
}

static void __attribute__((noreturn)) report_lost(const Generation *generation, const char *what)
{
	const Filter *filter = generation->filter;

	ereport(
		ERROR,
		(errcode(ERRCODE_FILTER_LOST),
	     errmsg("filter \"%s\" has lost its data in Redis", filter->handle->name),
	     errdetail("%s.  Redis may have been flushed, restarted or short of memory.", what),
	     generation_is_draft(generation)
	         ? errhint("Retry the transaction.  If it was long idle, raise bloomredis.draft_lease.")
	         : errhint_rebuild(filter)));
}

/* Raise an error for a key that we must neither use nor overwrite. */
static void
refuse_foreign(const Filter *filter, DefinitionStatus status)
{
	if (status == DEFINITION_FOREIGN)
		ereport(ERROR,
		        (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		         errmsg("Redis key \"%s\" does not hold a sized filter", filter->options.key),
		         errhint("Check the key, or use bf_create_classic for a crawler's filter.")));
	if (status == DEFINITION_UNKNOWN_VERSION)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("filter \"%s\" is stored in an unknown format version",
		                       filter->handle->name),
		                errdetail("This build reads version %d.", FORMAT_VERSION),
		                errhint("Upgrade bloomredis.")));
}

static char *
format_definition(const Definition *definition)
{
	char *text = palloc(MAX_DEFINITION_BYTES);

	definition_format(definition, text);
	return text;
}

/* The text of a reply.  Zero bytes, which no definition has, must not cut it short. */
static char *
reply_text(const RedisBatch *batch, int request)
{
	const RedisReply *reply = redis_reply_string(batch, request, MAX_DEFINITION_BYTES);

	return strlen(reply->string) == reply->length ? reply->string : "?";
}

static char *
swap_text(Filter *filter, const char *expected, const char *replacement, int lease_ms)
{
	RedisBatch *batch = redis_batch_create(filter_redis(filter), REDIS_WRITES);

	redis_script(batch, swap_script, 1, filter->key);
	redis_arg_text(batch, expected);
	redis_arg_text(batch, replacement);
	redis_arg_int(batch, lease_ms);
	redis_arg_int(batch, MAX_DEFINITION_BYTES - 1);
	redis_batch_run(batch);
	return reply_text(batch, 0);
}

static char *
read_text(Filter *filter)
{
	RedisBatch *batch = redis_batch_create(filter_redis(filter), REDIS_READS);

	request_range(batch, filter->key, 0, MAX_DEFINITION_BYTES);
	redis_batch_run(batch);
	return reply_text(batch, 0);
}

int
sized_request_definition(RedisBatch *batch, const Generation *generation)
{
	const char *key = generation->filter->key;
	int first = redis_batch_length(batch);

	if (!generation_is_draft(generation))
		request_range(batch, key, 0, MAX_DEFINITION_BYTES);

	/* The one clock that all clients share is that of the node with the definition. */
	if (generation->definition.shape.ttl_ms > 0)
		redis_keyless_command(batch, "TIME", redis_key_slot(key));
	return first;
}

static void
absorb_time(Generation *generation, const RedisBatch *batch, int request)
{
	const RedisReply *reply = redis_reply(batch, request);
	int64 parts[2];

	if (reply->type != REPLY_ARRAY || reply->length != lengthof(parts))
		redis_reply_unexpected(batch, request);
	for (size_t i = 0; i < lengthof(parts); i++)
	{
		const RedisReply *part = &reply->elements[i];

		if (part->type != REPLY_STRING || part->length > 11 ||
		    strspn(part->string, "0123456789") != part->length)
			redis_reply_unexpected(batch, request);
		parts[i] = strtoll(part->string, NULL, 10);
	}
	generation->redis_time_ms = parts[0] * 1000 + parts[1] / US_PER_MS;
	generation->read_at_us = clock_us();
}

/* Returns false, and changes nothing, if the definition is about to be replaced. */
static bool
absorb_text(Generation *generation, const char *text)
{
	Filter *filter = generation->filter;
	Definition *parsed = palloc(sizeof(Definition));
	DefinitionStatus status = definition_parse(text, strlen(text), parsed);
	char *kept;

	if (*text == '\0' || status == DEFINITION_DAMAGED)
		report_lost(generation, psprintf("Key \"%s\" is %s", filter->options.key,
		                                 *text == '\0' ? "missing" : "damaged"));
	refuse_foreign(filter, status);
	if (parsed->successor != 0)
		return false;

	kept = MemoryContextStrdup(filter->context, text);
	if (generation->stored_text != NULL)
		pfree(generation->stored_text);
	generation->stored_text = kept;
	generation->definition = *parsed;
	return true;
}

typedef enum Absorbed
{
	ABSORBED_SAME,
	ABSORBED_CHANGED,
	ABSORBED_SWITCHING,
	ABSORBED_NO_TIME /* it has turned out to have a ttl */
} Absorbed;

static Absorbed
absorb(Generation *generation, const RedisBatch *batch, int request)
{
	bool asked_time = generation->definition.shape.ttl_ms > 0;
	int64 slice = current_slice(generation);
	bool changed = false;

	if (!generation_is_draft(generation))
	{
		const char *text = reply_text(batch, request++);

		changed = generation->stored_text == NULL || strcmp(generation->stored_text, text) != 0;
		if (changed && !absorb_text(generation, text))
			return ABSORBED_SWITCHING;
		generation->read_in = GetCurrentStatementStartTimestamp();
	}
	if (asked_time)
		absorb_time(generation, batch, request);
	else if (generation->definition.shape.ttl_ms > 0)
		return ABSORBED_NO_TIME;
	return changed || slice != current_slice(generation) ? ABSORBED_CHANGED : ABSORBED_SAME;
}

void
sized_refresh(Generation *generation)
{
	RedisBatch *batch = redis_batch_create(filter_redis(generation->filter), REDIS_READS);
	int patience_ms = redis_timeout_cap_ms > 0 ? 0 : Min(SWITCH_WAIT_MS, redis_timeout_ms);
	int64 deadline = clock_us() + patience_ms * US_PER_MS;
	Absorbed result;

	do
	{
		redis_batch_reset(batch);
		sized_request_definition(batch, generation);
		redis_batch_run(batch);
		result = absorb(generation, batch, 0);
		if (result == ABSORBED_SWITCHING && clock_us() >= deadline)
			ereport(ERROR,
			        (errcode(ERRCODE_REBUILD_UNFINISHED),
			         errmsg("filter \"%s\" is being replaced", generation->filter->handle->name),
			         errdetail("A transaction that created, truncated or dropped it is still "
			                   "committing, or failed to finish."),
			         errhint_rebuild(generation->filter)));
		if (result == ABSORBED_SWITCHING)
			redis_pause(SWITCH_POLL_MS);
	} while (result == ABSORBED_SWITCHING || result == ABSORBED_NO_TIME);
	redis_batch_free(batch);
}

bool
sized_absorb_definition(Generation *generation, const RedisBatch *batch, int request)
{
	Absorbed result = absorb(generation, batch, request);

	if (result == ABSORBED_SWITCHING || result == ABSORBED_NO_TIME)
		sized_refresh(generation);
	return result == ABSORBED_SAME;
}

const Layer *
sized_find_layer(const Generation *generation, uint64 id)
{
	Layer *layers;
	int count = readable_layers(generation, &layers);

	for (int l = 0; l < count; l++)
	{
		if (layers[l].id == id)
			return &layers[l];
	}
	return NULL;
}

bool
sized_block_missing(Generation *generation, uint64 layer_id, uint32 block)
{
	sized_refresh(generation);
	if (sized_find_layer(generation, layer_id) != NULL)
		report_lost(generation, psprintf("Key \"%s:%016llx:%u\" is missing or damaged",
		                                 generation->filter->options.key,
		                                 (unsigned long long) layer_id, block));
	return false;
}

void
sized_note_restart(const Generation *generation, int *restarts)
{
	if (++*restarts > MAX_RESTARTS)
		ereport(ERROR, (errcode(ERRCODE_REBUILD_UNFINISHED),
		                errmsg("the layers of filter \"%s\" change faster than they can be used",
		                       generation->filter->handle->name),
		                errhint("Give it a longer ttl, or a smaller capacity.")));
}

void
sized_propose(Generation *generation, const Definition *proposal)
{
	if (generation_is_draft(generation))
		generation->definition = *proposal;
	else
		swap_text(generation->filter, generation->stored_text, format_definition(proposal), 0);
	sized_refresh(generation);
}

static void __attribute__((noreturn)) report_key_in_use(const Filter *filter)
{
	ereport(ERROR,
	        (errcode(ERRCODE_DUPLICATE_OBJECT),
	         errmsg("Redis key \"%s\" is already in use", filter->options.key),
	         errhint("Choose another key, or share that filter with bf_attach.  If no database "
	                 "lists the key in bf_filters, bf_attach and then bf_drop free it.")));
}

void
sized_require_free_key(Filter *filter)
{
	RedisBatch *batch = redis_batch_create(filter_redis(filter), REDIS_READS);

	redis_command(batch, "EXISTS", filter->key);
	redis_batch_run(batch);
	if (filter->current->kind == GENERATION_DROPPED)
		return;
	if (generation_is_draft(filter->current) || redis_reply_integer(batch, 0, 0, 1) != 0)
		report_key_in_use(filter);
}

/* Whether the transaction found the key free, and so has no right to what is there now. */
static bool
began_with_create(const Generation *generation)
{
	while (generation->older->kind != GENERATION_LIVE)
		generation = generation->older;
	return generation->kind == GENERATION_CREATED;
}

/*
 * Flag the definition.  If the switch is then never finished, readers get an
 * error, instead of old marks that would drop the rows being reloaded.
 */
void
sized_prepare_switch(Generation *generation)
{
	Filter *filter = generation->filter;
	Definition *flagged = palloc(sizeof(Definition));
	char *text;

	if (generation->kind == GENERATION_DROPPED && began_with_create(generation))
		return;
	text = read_text(filter);
	while (!generation->switching || strcmp(text, generation->flagged_text) != 0)
	{
		DefinitionStatus status = definition_parse(text, strlen(text), flagged);

		if (*text != '\0' && began_with_create(generation))
			report_key_in_use(filter);
		if (*text != '\0')
			refuse_foreign(filter, status);
		if (status != DEFINITION_OK && !began_with_create(generation))
			sized_remove_orphans(filter);
		if (status != DEFINITION_OK && generation->kind == GENERATION_DROPPED)
		{
			swap_text(filter, text, "", 0);
			return;
		}
		if (status != DEFINITION_OK)
			*flagged = generation->definition;
		flagged->successor =
			generation_is_draft(generation) ? generation->definition.generation : random_id();

		generation->displaced_text = MemoryContextStrdup(TopTransactionContext, text);
		generation->flagged_text =
			MemoryContextStrdup(TopTransactionContext, format_definition(flagged));
		generation->switching = true;
		text =
			swap_text(filter, text, generation->flagged_text, *text == '\0' ? RESERVATION_MS : 0);
	}
}

void
sized_finish_switch(Generation *generation)
{
	Filter *filter = generation->filter;
	Definition *displaced = palloc(sizeof(Definition));
	const char *wanted = "";
	const char *text;

	if (generation_is_draft(generation))
	{
		wanted = format_definition(&generation->definition);
		for (int l = 0; l < generation->definition.layer_count; l++)
			layer_set_lease(generation, &generation->definition.layers[l], 0);
	}
	text = swap_text(filter, generation->flagged_text, wanted, 0);

	/* A slow commit can outlast the reservation. */
	if (*text == '\0' && *wanted != '\0')
		text = swap_text(filter, "", wanted, 0);
	if (strcmp(text, wanted) != 0)
	{
		for (int l = 0; l < generation->definition.layer_count; l++)
			layer_unlink(filter, &generation->definition.layers[l]);
		ereport(ERROR, (errcode(ERRCODE_REBUILD_UNFINISHED),
		                errmsg("another database replaced the filter at the same time")));
	}
	if (definition_parse(generation->displaced_text, strlen(generation->displaced_text),
	                     displaced) != DEFINITION_OK)
		return;
	for (int l = 0; l < displaced->layer_count; l++)
		layer_unlink(filter, &displaced->layers[l]);
}

void
sized_cancel_switch(Generation *generation)
{
	swap_text(generation->filter, generation->flagged_text, generation->displaced_text, 0);
}
