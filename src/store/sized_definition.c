/*
 * sized_definition.c
 *	  The key that defines a sized filter, and the layers that it lists.
 *
 * Creating, emptying and dropping a filter each switch the definition, by compare-and-set:
 *
 * 1. Build the new generation's layers under expiring keys, which no definition names.
 * 2. Before the database commits, add "successor <new generation>" to the stored definition.  If
 *    there is none, store the new one with that line, to expire in a minute.
 * 3. After the commit, make the new blocks permanent, store the new definition or delete the key,
 *    and unlink the old blocks.  After a rollback, put the old text back.
 *
 * A crash between 2 and 3 leaves the successor line, so readers get an error and not old values.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/memutils.h"

#include "store/sized_definition.h"
#include "util/clock.h"

/* ----
 * The key that defines a sized filter: reading it and changing it.
 *
 * A draft's definition lives only in this backend until its commit.
 * ----
 */

/* Far more than racing writers can cause, as each layer that they add doubles the filter. */
#define MAX_RESTARTS 50

/* Raise an error for a key that we must neither use nor overwrite. */
static void
sized_refuse_foreign(StoreCall *call, DefinitionStatus status)
{
	if (status == DEFINITION_FOREIGN)
		ereport(ERROR,
		        (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		         errmsg("Redis key \"%s\" does not hold a sized filter", call->store->options.key),
		         errhint("Check the key, or use bf_create_classic for a crawler's filter.")));
	if (status == DEFINITION_UNKNOWN_VERSION)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		                errmsg("filter \"%s\" is stored in an unknown format version", call->name),
		                errdetail("This build reads versions up to %d.", FORMAT_VERSION),
		                errhint("Upgrade bloomredis.")));
}

void
sized_refuse_published(StoreCall *call, const Definition *definition)
{
	if (definition->published)
		ereport(ERROR,
		        (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		         errmsg("filter \"%s\" is read-only", call->name),
		         errdetail("Redis key \"%s\" holds the published copy of an owned filter.",
		                   call->store->options.key),
		         errhint("Change it in the database that owns it.  To remove only this table, use "
		                 "DROP FOREIGN TABLE.")));
}

/* While a published copy is missing, as after a flush, a shared filter can take its key. */
static void
refuse_displaced_copy(const StoreCall *call)
{
	if (call->options->published && !call->generation->definition.published)
		ereport(ERROR,
		        (errcode(ERRCODE_FILTER_LOST),
		         errmsg("filter \"%s\" has lost its data in Redis", call->name),
		         errdetail("Key \"%s\" holds a shared filter, in place of the published copy that "
		                   "this table was attached to.",
		                   call->store->options.key),
		         errhint("See bf_status in the database that owns the filter.  To use the shared "
		                 "filter instead, drop this table and call bf_attach again.")));
}

char *
sized_format_definition(const Definition *definition)
{
	char *text = palloc(MAX_DEFINITION_BYTES);

	definition_format(definition, text);
	return text;
}

int
sized_request_definition(RedisBatch *batch, StoreCall *call)
{
	const char *key = call->store->key;
	int first = redis_batch_length(batch);

	if (!generation_is_draft(call->generation))
		request_range(batch, key, 0, MAX_DEFINITION_BYTES);

	/* The one clock that all clients share is that of the node with the definition. */
	if (call->generation->definition.shape.ttl_ms > 0)
		redis_keyless_command(batch, "TIME", redis_key_slot(key));
	return first;
}

static void
receive_time(StoreCall *call, const RedisBatch *batch, int request)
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
	call->generation->redis_time_ms = parts[0] * 1000 + parts[1] / US_PER_MS;
	call->generation->read_at_us = clock_us();
}

/* Returns false, and changes nothing, if the definition is about to be replaced. */
static bool
receive_text(StoreCall *call, const char *text)
{
	Definition *parsed = palloc(sizeof(Definition));
	DefinitionStatus status = definition_parse(text, strlen(text), parsed);
	char *kept;

	if (*text == '\0' || status == DEFINITION_DAMAGED)
		report_lost(call, false,
		            psprintf("Key \"%s\" is %s", call->store->options.key,
		                     *text == '\0' ? "missing" : "damaged"));
	sized_refuse_foreign(call, status);
	if (parsed->successor != 0)
		return false;

	kept = MemoryContextStrdup(call->generation->context, text);
	if (call->generation->stored_text != NULL)
		pfree(call->generation->stored_text);
	call->generation->stored_text = kept;
	call->generation->definition = *parsed;
	return true;
}

typedef enum Received
{
	RECEIVED_SAME,
	RECEIVED_CHANGED,
	RECEIVED_SWITCHING,
	RECEIVED_NO_TIME /* it has turned out to have a ttl */
} Received;

static Received
receive_replies(StoreCall *call, const RedisBatch *batch, int request)
{
	bool asked_time = call->generation->definition.shape.ttl_ms > 0;
	int64 slice = generation_slice(call->generation);
	bool changed = false;

	if (!generation_is_draft(call->generation))
	{
		const char *text = reply_text(batch, request++);

		changed = call->generation->stored_text == NULL ||
		          strcmp(call->generation->stored_text, text) != 0;
		if (changed && !receive_text(call, text))
			return RECEIVED_SWITCHING;
		refuse_replaced_generation(call, call->generation->definition.generation);
		refuse_displaced_copy(call);
		call->generation->read_in = call->statement;
	}
	if (asked_time)
		receive_time(call, batch, request);
	else if (call->generation->definition.shape.ttl_ms > 0)
		return RECEIVED_NO_TIME;
	return changed || slice != generation_slice(call->generation) ? RECEIVED_CHANGED
	                                                              : RECEIVED_SAME;
}

void
sized_refresh(StoreCall *call)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	int64 deadline = switch_deadline(call);
	Received result;

	do
	{
		redis_batch_reset(batch);
		sized_request_definition(batch, call);
		redis_batch_run(batch);
		result = receive_replies(call, batch, 0);
		if (result == RECEIVED_SWITCHING && clock_us() >= deadline)
			report_unfinished_switch(call);
		if (result == RECEIVED_SWITCHING)
			redis_pause(SWITCH_POLL_MS);
	} while (result == RECEIVED_SWITCHING || result == RECEIVED_NO_TIME);
	redis_batch_free(batch);
}

bool
sized_receive_definition(StoreCall *call, const RedisBatch *batch, int request)
{
	Received result = receive_replies(call, batch, request);

	if (result == RECEIVED_SWITCHING || result == RECEIVED_NO_TIME)
		sized_refresh(call);
	return result == RECEIVED_SAME;
}

/* The readable layer with this id, or NULL. */
static const Layer *
sized_find_layer(StoreCall *call, uint64 id)
{
	Layer *layers;
	int count = generation_readable_layers(call->generation, &layers);

	for (int l = 0; l < count; l++)
	{
		if (layers[l].id == id)
			return &layers[l];
	}
	return NULL;
}

/* Whether a layer is this transaction's own: a draft's, or the copy that a merge made. */
static bool
is_private(StoreCall *call, uint64 layer_id)
{
	ListCell *cell;

	foreach(cell, call->generation->merge_layers)
	{
		if (((const Layer *) lfirst(cell))->id == layer_id)
			return true;
	}
	return generation_is_draft(call->generation);
}

bool
sized_block_missing(StoreCall *call, uint64 layer_id, uint32 block)
{
	const Layer *layer;

	sized_refresh(call);
	layer = sized_find_layer(call, layer_id);

	/* Keys are in UTF-8, and messages in the database's encoding. */
	if (layer != NULL)
		report_lost(call, is_private(call, layer_id),
		            psprintf("Key \"%s%s\" is missing or damaged", call->store->options.key,
		                     block_key(call, layer, block) + strlen(call->store->key)));
	return false;
}

void
sized_note_restart(StoreCall *call, int *restarts)
{
	if (++*restarts > MAX_RESTARTS)
		ereport(ERROR, (errcode(ERRCODE_REBUILD_UNFINISHED),
		                errmsg("the layers of filter \"%s\" change faster than they can be used",
		                       call->name),
		                errhint("Give it a longer ttl, or a smaller capacity.")));
}

/* ----
 * Removing the blocks of a sized filter whose definition has been lost.
 *
 * Nothing names them any more, so they have to be found by scanning.
 * ----
 */

#define KEYS_PER_SCAN 1000

/* A block with a lease is a draft, perhaps ours, or a time slice.  Either goes by itself. */
static const char unlink_script[] = "if redis.call('PTTL', KEYS[1]) ~= -1 then return 0 end\n"
									"return redis.call('UNLINK', KEYS[1])";

static char *
block_pattern(const char *key)
{
	StringInfoData pattern;

	initStringInfo(&pattern);
	for (; *key != '\0'; key++)
		appendStringInfo(&pattern, "\\%c", *key);
	appendStringInfoChar(&pattern, ':');
	for (int digit = 0; digit < LAYER_ID_DIGITS; digit++)
		appendStringInfoString(&pattern, "[0-9a-f]");
	appendStringInfoString(&pattern, ":[0-9]*");
	return pattern.data;
}

static bool
is_block_key(StoreCall *call, const RedisReply *key)
{
	size_t prefix = strlen(call->store->key) + 1 + LAYER_ID_DIGITS + 1;

	return key->type == REPLY_STRING && key->length > prefix &&
	       strspn(key->string + prefix, "0123456789") == key->length - prefix;
}

static void
sweep_node(StoreCall *call, int slot)
{
	RedisBatch *scan = redis_batch_create(&call->redis, REDIS_READS);
	RedisBatch *removal = redis_batch_create(&call->redis, REDIS_WRITES);
	char *pattern = block_pattern(call->store->key);
	char cursor[32] = "0";

	do
	{
		const RedisReply *reply;

		redis_keyless_command(scan, "SCAN", slot);
		redis_arg_text(scan, cursor);
		redis_arg_text(scan, "MATCH");
		redis_arg_text(scan, pattern);
		redis_arg_text(scan, "COUNT");
		redis_arg_int(scan, KEYS_PER_SCAN);

		/* Orphans only waste memory, so a user who may not scan can still rebuild. */
		redis_allow_error(scan);
		redis_batch_run(scan);
		reply = redis_reply(scan, 0);
		if (reply->type == REPLY_ERROR)
			return;
		if (reply->type != REPLY_ARRAY || reply->length != 2 ||
		    reply->elements[0].type != REPLY_STRING || reply->elements[1].type != REPLY_ARRAY)
			redis_reply_unexpected(scan, 0);

		strlcpy(cursor, reply->elements[0].string, sizeof(cursor));
		for (uint32 i = 0; i < reply->elements[1].length; i++)
		{
			if (!is_block_key(call, &reply->elements[1].elements[i]))
				continue;
			redis_script(removal, unlink_script, 1, reply->elements[1].elements[i].string);
			redis_allow_error(removal);
		}
		redis_batch_run(removal);
		redis_batch_reset(removal);
		redis_batch_reset(scan);
	} while (strcmp(cursor, "0") != 0);
}

void
sized_remove_orphans(StoreCall *call)
{
	int slots[MAX_PRIMARIES];

	for (int p = redis_primary_slots(&call->redis, slots, MAX_PRIMARIES); p > 0; p--)
		sweep_node(call, slots[p - 1]);
}

/* ----
 * Adding layers to a sized filter: its first, those it grows, and time slices.
 *
 * A layer is allocated whole under a fresh name and only then entered in the
 * definition.  So a block that the definition names and Redis lacks is lost.
 * ----
 */

/* Blocks whose names are enough to tell how a layer spreads over a cluster. */
#define ROOM_SAMPLES 4096

/* Block names to look at in choosing a layer's. */
#define NAMES_TRIED (2 * ROOM_SAMPLES)

/* Redis zeroes a block in well under a millisecond, but runs a pipeline without a pause. */
#define BLOCKS_PER_BATCH 16

/* A slice's keys outlive it by this, so that a slow reader does not take expiry for loss. */
#define EXPIRY_GRACE_MS 250

/* A cautious guess at how fast a layer is allocated, for the length of the lock. */
#define ALLOCATED_BYTES_PER_MS 200000
#define MIN_LOCK_MS 500
#define LOCK_POLL_MS 2

/* Create KEYS[1] as ARGV[1] + 1 zero bytes, with a lease of ARGV[2]. */
static const char allocate_script[] = "redis.call('SETRANGE', KEYS[1], ARGV[1], '\\0')\n"
									  "return redis.call('PEXPIRE', KEYS[1], ARGV[2])";

static char **
first_keys(StoreCall *call, const Layer *layer, int count)
{
	char **keys = palloc(count * sizeof(char *));

	for (int block = 0; block < count; block++)
		keys[block] = pstrdup(block_key(call, layer, block));
	return keys;
}

void
sized_require_room(StoreCall *call, const Layer *layer, double bytes)
{
	int count = (int) Min(layer->blocks, ROOM_SAMPLES);

	redis_require_room(&call->redis, first_keys(call, layer, count), count, bytes / count);
}

/* A few dozen blocks can fall unevenly on a cluster's nodes, so take the best of many names. */
static Layer
with_new_name(StoreCall *call, Layer layer)
{
	int count = (int) Min(layer.blocks, ROOM_SAMPLES);
	int tries = Min(count * count, NAMES_TRIED / count);
	Layer trial = layer;
	double least = 2;

	for (; tries > 0 && least > 0; tries--)
	{
		double crowding;

		trial.id = random_id();
		crowding = redis_crowding(&call->redis, first_keys(call, &trial, count), count);
		if (crowding < least)
		{
			least = crowding;
			layer.id = trial.id;
		}
	}
	return layer;
}

static int64
layer_lease_ms(StoreCall *call, const Layer *layer)
{
	const SizedShape *shape = &call->generation->definition.shape;

	if (shape->ttl_ms == 0)
		return call->lease_ms;
	return Max(0, slice_expiry(shape, layer->slice) - call->generation->redis_time_ms) +
	       EXPIRY_GRACE_MS;
}

void
sized_allocate_layer(StoreCall *call, Layer *layer)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);
	Layer named = with_new_name(call, *layer);

	/* A layer that is refused gets no id, or the abort would seek millions of blocks to remove. */
	sized_require_room(call, &named, (double) layer_bytes(&named));
	*layer = named;
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		redis_script(batch, allocate_script, 1, block_key(call, layer, block));
		redis_arg_int(batch, layer->block_bytes + TRAILER_BYTES - 1);
		redis_arg_int(batch, layer_lease_ms(call, layer));
		if (redis_batch_length(batch) < BLOCKS_PER_BATCH && block + 1 < layer->blocks)
			continue;
		redis_batch_run(batch);
		for (int i = 0; i < redis_batch_length(batch); i++)
			redis_reply_integer(batch, i, 1, 1);
		redis_batch_reset(batch);
	}
	redis_batch_free(batch);
}

static Layer
plan_layer(StoreCall *call, int64 slice, int level)
{
	const Definition *definition = &call->generation->definition;
	Layer layer = {0};

	/* Slices that cannot grow must agree on their geometry, whichever sizing each writer has. */
	for (int l = 0; !definition->shape.growth && l < definition->layer_count; l++)
	{
		if (definition->layers[l].level == level)
			layer = definition->layers[l];
	}
	if (layer.blocks == 0)
		layer = sizing_plan(&definition->shape, level);
	layer.id = 0;
	layer.slice = slice;
	return layer;
}

void
sized_begin_draft(StoreCall *call, const SizedShape *shape)
{
	Definition *definition = &call->generation->definition;

	definition->generation = random_id();
	definition->shape = *shape;
	sized_refresh(call);
	definition->layers[0] = plan_layer(call, generation_slice(call->generation), 0);

	/* Entered first, so that an abort removes whatever was allocated. */
	definition->layer_count = 1;
	sized_allocate_layer(call, &definition->layers[0]);
}

/* If all of the export's layers have expired, the draft keeps its own. */
void
sized_import_layers(StoreCall *call, Definition *exported)
{
	Generation *draft = call->generation;
	Definition *definition = &draft->definition;

	Assert(generation_is_draft(draft) && definition->layer_count == 1);
	if (!layer_has_expired(draft, &exported->layers[exported->layer_count - 1]))
	{
		definition->shape.hash_key = exported->shape.hash_key;
		layer_unlink(call, &definition->layers[0]);
		definition->layer_count = 0;
	}
	for (int l = 0; l < exported->layer_count; l++)
	{
		Layer *layer = &definition->layers[definition->layer_count];

		if (layer_has_expired(draft, &exported->layers[l]))
			continue;
		*layer = exported->layers[l];
		layer->id = 0;
		definition->layer_count++;
		sized_allocate_layer(call, layer);
		exported->layers[l] = *layer;
	}
}

static const Layer *
layer_after(StoreCall *call, const Layer *previous)
{
	const Definition *definition = &call->generation->definition;
	bool passed = false;

	for (int l = 0; l < definition->layer_count; l++)
	{
		const Layer *layer = &definition->layers[l];

		passed |= layer->slice > previous->slice ||
		          (layer->slice == previous->slice && layer->level > previous->level);
		if (passed && !layer_has_expired(call->generation, layer))
			return layer;
		passed |= layer->id == previous->id;
	}
	return NULL;
}

/*
 * The lock only keeps racing writers from each allocating a layer, of which
 * all but one would be thrown away.  Nothing breaks if it expires early.
 */
static bool
try_lock_growth(StoreCall *call, const char *lock, int64 milliseconds)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);
	bool locked;

	redis_command(batch, "SET", lock);
	redis_arg_text(batch, "");
	redis_arg_text(batch, "NX");
	redis_arg_text(batch, "PX");
	redis_arg_int(batch, milliseconds);
	redis_batch_run(batch);
	locked = redis_reply(batch, 0)->type != REPLY_NIL;
	redis_batch_free(batch);
	return locked;
}

/* The definition as last read, without the expired layers.  Raises an error if it is full. */
static Definition *
definition_to_extend(StoreCall *call)
{
	Definition *proposal = palloc(sizeof(Definition));

	sized_refuse_published(call, &call->generation->definition);
	*proposal = call->generation->definition;
	proposal->layer_count = 0;
	for (int l = 0; l < call->generation->definition.layer_count; l++)
	{
		if (!layer_has_expired(call->generation, &call->generation->definition.layers[l]))
			proposal->layers[proposal->layer_count++] = call->generation->definition.layers[l];
	}
	if (proposal->layer_count == MAX_LAYERS)
		ereport(ERROR,
		        (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		         errmsg("filter \"%s\" cannot have more than %d layers", call->name, MAX_LAYERS),
		         errhint("Rebuild it with a larger capacity.")));
	return proposal;
}

/* Add a layer, unless the definition has changed in Redis.  Refreshes it in either case. */
static void
propose_with_layer(StoreCall *call, Definition *proposal, const Layer *layer)
{
	int place;

	for (place = proposal->layer_count++; place > 0; place--)
	{
		const Layer *before = &proposal->layers[place - 1];

		if (before->slice < layer->slice ||
		    (before->slice == layer->slice && before->level <= layer->level))
			break;
		proposal->layers[place] = *before;
	}
	proposal->layers[place] = *layer;
	if (generation_is_draft(call->generation))
		call->generation->definition = *proposal;
	else
	{
		layer_set_lease(call, layer, 0);
		key_swap_text(call, call->store->key, call->generation->stored_text,
		              sized_format_definition(proposal), 0);
	}
	sized_refresh(call);
}

static void
seal_layer(StoreCall *call, const Layer *layer)
{
	ChunkCells *seal = palloc0(sizeof(ChunkCells));
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis seal", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	seal->length = layer->block_bytes;
	seal->sealed = true;
	for (; seal->number < layer->blocks; seal->number++)
	{
		chunk_write(call, layer, seal, false);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	pfree(seal);
}

/*
 * A claim ends at the first block that is not sealed, and would miss a value
 * beyond it.  So twins, which are layers of one slice and level, are all sealed.
 */
void
sized_adopt_layer(StoreCall *call, const Layer *layer)
{
	Definition *proposal = definition_to_extend(call);
	char *extended = sized_format_definition(&call->generation->definition);
	Layer adopted = *layer;
	bool is_twin = false;

	for (const Layer *own = proposal->layers; own < proposal->layers + proposal->layer_count; own++)
	{
		if (!layers_correspond(own, layer))
			continue;
		seal_layer(call, own);
		is_twin = true;

		/* A sealed layer has no use for its limit, and an owned filter tells twins apart by it. */
		if (layers_have_same_geometry(own, layer))
			adopted.limit = Max(Min(adopted.limit, own->limit - 1), 1);
	}
	if (is_twin)
		seal_layer(call, layer);

	/* Sealing may have read a newer definition, which the proposal must not replace. */
	if (strcmp(extended, sized_format_definition(&call->generation->definition)) == 0)
		propose_with_layer(call, proposal, &adopted);
}

/* Add the layer that follows the last, unless another writer does so first. */
static void
add_next_layer(StoreCall *call)
{
	Layer last = call->generation->definition.layers[call->generation->definition.layer_count - 1];
	bool new_slice = generation_slice(call->generation) > last.slice;
	Layer layer = plan_layer(call, new_slice ? generation_slice(call->generation) : last.slice,
	                         new_slice ? 0 : last.level + 1);
	int64 lock_ms = MIN_LOCK_MS + (int64) (layer_bytes(&layer) / ALLOCATED_BYTES_PER_MS);
	int64 deadline = clock_us() + lock_ms * US_PER_MS;
	char *lock = psprintf("%s:%016llx:next", call->store->key, (unsigned long long) last.id);
	bool locked = false;
	bool overtaken = false;

	while (!generation_is_draft(call->generation) && !locked && !overtaken && clock_us() < deadline)
	{
		const Definition *definition = &call->generation->definition;

		locked = try_lock_growth(call, lock, lock_ms);
		if (!locked)
			redis_pause(LOCK_POLL_MS);
		sized_refresh(call);
		overtaken = definition->layers[definition->layer_count - 1].id != last.id;
	}
	if (!overtaken)
	{
		Definition *proposal = definition_to_extend(call);

		sized_allocate_layer(call, &layer);
		propose_with_layer(call, proposal, &layer);
		if (sized_find_layer(call, layer.id) == NULL)
			layer_unlink(call, &layer);
	}
	if (locked)
		key_unlink(call, lock);
}

Layer
sized_next_layer(StoreCall *call, Layer previous)
{
	uint64 expected = call->generation->definition.generation;
	const Layer *layer = layer_after(call, &previous);

	if (layer == NULL)
		sized_refresh(call);
	for (int restarts = 0;; sized_note_restart(call, &restarts))
	{
		/* After a TRUNCATE elsewhere, the place that the caller had reached means nothing. */
		if (call->generation->definition.generation != expected)
			previous = slice_start(generation_slice(call->generation));
		layer = layer_after(call, &previous);
		sized_refuse_published(call, &call->generation->definition);
		if (layer != NULL)
			return *layer;
		add_next_layer(call);
	}
}

/* ----
 * Putting a draft of a sized filter, or nothing, in place of the live one.
 * ----
 */

void
sized_require_free_key(StoreCall *call)
{
	if (key_exists(call, call->store->key) && call->generation->kind != GENERATION_DROPPED)
		report_key_in_use(call);
}

/*
 * Flag the definition.  If the switch is then never finished, readers get an
 * error, instead of old marks that would drop the rows being reloaded.
 */
void
sized_prepare_switch(StoreCall *call, Switch *change)
{
	Definition *flagged = palloc(sizeof(Definition));
	char *text;

	if (call->generation->kind == GENERATION_DROPPED && change->creates)
		return;
	text = key_read_text(call, call->store->key);
	while (!change->is_prepared || strcmp(text, change->flagged_text) != 0)
	{
		DefinitionStatus status = definition_parse(text, strlen(text), flagged);

		if (*text != '\0' && change->creates)
			report_key_in_use(call);
		if (*text != '\0')
			sized_refuse_foreign(call, status);
		sized_refuse_published(call, flagged);
		if (status != DEFINITION_OK && !change->creates)
			sized_remove_orphans(call);
		if (status != DEFINITION_OK && call->generation->kind == GENERATION_DROPPED)
		{
			key_swap_text(call, call->store->key, text, "", 0);
			return;
		}
		change->history = generation_number_next(call->store->key, call->history,
		                                         status == DEFINITION_OK ? flagged->generation : 0,
		                                         change->now_ms);
		call->generation->definition.generation = change->history.latest;

		if (status != DEFINITION_OK)
			*flagged = call->generation->definition;
		flagged->successor = generation_is_draft(call->generation)
		                         ? call->generation->definition.generation
		                         : random_id();

		change->displaced_text = MemoryContextStrdup(change->context, text);
		change->flagged_text =
			MemoryContextStrdup(change->context, sized_format_definition(flagged));
		change->is_prepared = true;
		text = key_swap_text(call, call->store->key, text, change->flagged_text,
		                     *text == '\0' ? RESERVATION_MS : 0);
	}
}

void
sized_finish_switch(StoreCall *call, const Switch *change)
{
	Generation *displaced = palloc(sizeof(Generation));
	const char *wanted = "";
	const char *text;

	if (generation_is_draft(call->generation))
	{
		wanted = sized_format_definition(&call->generation->definition);
		for (int l = 0; l < call->generation->definition.layer_count; l++)
			layer_set_lease(call, &call->generation->definition.layers[l], 0);
	}
	text = key_swap_text(call, call->store->key, change->flagged_text, wanted, 0);

	/* A slow commit can outlast the reservation. */
	if (*text == '\0' && *wanted != '\0')
		text = key_swap_text(call, call->store->key, "", wanted, 0);
	if (strcmp(text, wanted) != 0)
	{
		draft_unlink_layers(call, call->generation);
		ereport(ERROR, (errcode(ERRCODE_REBUILD_UNFINISHED),
		                errmsg("another database replaced the filter at the same time")));
	}
	if (definition_parse(change->displaced_text, strlen(change->displaced_text),
	                     &displaced->definition) == DEFINITION_OK)
		draft_unlink_layers(call, displaced);
}

void
sized_cancel_switch(StoreCall *call, const Switch *change)
{
	key_swap_text(call, call->store->key, change->flagged_text, change->displaced_text, 0);
}
