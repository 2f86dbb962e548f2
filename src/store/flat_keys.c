/*
 * flat_keys.c
 *	  The keys of a classic or keyed filter: naming, checking and allocating them.
 *
 * Such a filter has no definition.  So TRUNCATE stores the number of its generation, as 16 hex
 * digits, in <first block's key>:generation, with an ending that puts it in that block's cluster
 * slot.  bf_drop leaves that key to expire after bloomredis.draft_lease.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "utils/builtins.h"

#include "store/capacity.h"
#include "store/flat_keys.h"

/* ----
 * The names of a flat filter's keys.
 * ----
 */

FlatState *
flat_state_create(const Store *store, const Layer *layer)
{
	FlatState *state = palloc0(sizeof(FlatState));

	state->layer = *layer;
	state->keys[0] = store->key;
	for (int block = 0; block < store->options.classic.blocks; block++)
		state->keys[block] = psprintf("%s%d", store->key, block);
	return state;
}

const char *
flat_block_key(Store *store, const Layer *layer, uint32 block)
{
	FlatState *state = flat_state(store);
	char suffix[1 + LAYER_ID_DIGITS + 1];

	Assert(block < state->layer.blocks);
	if (layer->id == 0)
		return state->keys[block];

	/* In the live block's cluster slot, so that it can be renamed to it. */
	snprintf(suffix, sizeof(suffix), ":%016llx", (unsigned long long) layer->id);
	return redis_sibling_key(state->keys[block], suffix);
}

/* ----
 * The key that says when a flat filter was last emptied.
 *
 * Redis cannot go back in time without our having to connect again, so the marker
 * is read once for each connection.
 * ----
 */

#define MARKER_DIGITS 16

/*
 * TRUNCATE must work in a Redis that is full.  That refuses only a script's
 * first write, and never PERSIST.
 */
static const char marker_script[] =
	"redis.call('PERSIST', KEYS[1])\n"
	"redis.call('SET', KEYS[1], ARGV[1])\n"
	"if ARGV[2] ~= '0' then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end\n"
	"return 1";

/* In the cluster slot of the first block, so that a failover takes both back together. */
static char *
marker_key(const StoreCall *call)
{
	return redis_sibling_key(flat_state(call->store)->keys[0], ":generation");
}

uint64
flat_read_marker(StoreCall *call)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);

	/* A Redis user may be confined to the blocks themselves. */
	request_range(batch, marker_key(call), 0, MARKER_DIGITS);
	redis_allow_error(batch);
	redis_batch_run(batch);
	if (redis_reply(batch, 0)->type == REPLY_ERROR)
		return call->history.latest;
	return strtoull(redis_reply_string(batch, 0, MARKER_DIGITS)->string, NULL, 16);
}

void
flat_write_marker(StoreCall *call, uint64 number, int lease_ms)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);

	redis_script(batch, marker_script, 1, marker_key(call));
	redis_arg_text(batch, psprintf("%0*llx", MARKER_DIGITS, (unsigned long long) number));
	redis_arg_int(batch, lease_ms);
	redis_batch_run(batch);
}

/* Whether the call is on the live generation of a table that has truncated these keys. */
static bool
expects_marker(const StoreCall *call)
{
	return call->generation->kind == GENERATION_LIVE &&
	       generation_number_is_ordered(call->store->key, call->history.latest);
}

void
flat_check_marker(StoreCall *call)
{
	MarkerCheck *last = &flat_state(call->store)->marker_check;
	MarkerCheck now = {call->redis.server, redis_connections_made(call->redis.server),
	                   call->history.latest};
	uint64 number;

	if ((last->server == now.server && last->connections == now.connections &&
	     last->generation == now.generation) ||
	    !expects_marker(call))
		return;
	number = flat_read_marker(call);
	refuse_replaced_generation(call, number);
	if (number == 0)
		ereport(
			ERROR,
			(errcode(ERRCODE_FILTER_LOST),
		     errmsg("filter \"%s\" has lost its data in Redis", call->name),
		     errdetail("Redis has no record of its last TRUNCATE.  It was flushed, restarted from "
		               "an old snapshot, or failed over to a replica that lagged."),
		     errhint(REBUILD_HINT ACCEPT_HINT, call->sql_name, call->sql_name,
		             quote_literal_cstr(call->sql_name))));
	*last = now;
}

/* ----
 * Noticing that another program made a flat filter's keys with other parameters.
 *
 * Redis has no record of the parameters, and with wrong ones a table finds none of that
 * program's values.  The keys' lengths and names are all that there is to go by.
 * ----
 */

/* So many values do not all fall in the lower half of a block by chance. */
#define TELLING_VALUES 32

static int64
longest_block(const Layer *layer, const int64 *lengths)
{
	int64 longest = 0;

	for (uint32 block = 0; block < layer->blocks; block++)
		longest = Max(longest, lengths[block]);
	return longest;
}

/* This may be after the commit, where a message must not need translating or converting. */
static void
warn_of_length(StoreCall *call, const Layer *layer, int64 length)
{
	char *name = pstrdup(call->name);
	char *guess = call->store->options.kind == LAYOUT_CLASSIC
	                  ? psprintf("bits => %d", (int) pg_ceil_log2_64(length * BITS_PER_BYTE))
	                  : psprintf("a size near " INT64_FORMAT, length * BITS_PER_BYTE);

	flat_state(call->store)->fit = FIT_WARNED;
	make_printable(name);
	ereport(
		WARNING,
		(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
	     errmsg_internal("a Redis key of filter \"%s\" is %s", name,
	                     length > layer->block_bytes ? "longer than these parameters allow"
	                                                 : "much shorter than these parameters imply"),
	     errdetail_internal("It has " INT64_FORMAT " bytes, and they give %u.  Values that were "
	                        "added with other parameters are not found.",
	                        length, layer->block_bytes),
	     errhint("Remove the filter with DROP FOREIGN TABLE, and create it with the other "
	             "program's parameters: probably %s.",
	             guess)));
}

void
flat_check_lengths(StoreCall *call, const Layer *layer, const int64 *lengths)
{
	FlatState *state = flat_state(call->store);
	int64 longest = longest_block(layer, lengths);

	if (layer->id != 0 || longest == 0 || state->fit == FIT_WARNED)
		return;
	state->fit = FIT_PLAUSIBLE;
	if (longest > layer->block_bytes)
		warn_of_length(call, layer, longest);
}

/* Whether the blocks hold many values, though all are in their lower halves. */
static bool
is_too_short(StoreCall *call, const Layer *layer, const int64 *lengths)
{
	const FilterOptions *options = &call->store->options;
	double bits = 0;

	if (longest_block(layer, lengths) > layer->block_bytes / 2 ||
	    (options->kind == LAYOUT_CLASSIC && classic_is_useless(&options->classic)))
		return false;
	for (uint32 block = 0; block < layer->blocks && bits < TELLING_VALUES * layer->hashes; block++)
		bits += block_count_bits(call, layer, block, lengths[block]);
	return bits >= TELLING_VALUES * layer->hashes;
}

/* Warn if the key with this suffix is a bitmap.  A Redis user may be confined to the blocks. */
static void
warn_of_neighbour(StoreCall *call, const char *suffix, const char *blocks)
{
	RedisBatch *batch = key_try_command(call, "STRLEN", psprintf("%s%s", call->store->key, suffix));

	if (redis_reply(batch, 0)->type == REPLY_INTEGER && redis_reply(batch, 0)->integer > 0)
		ereport(WARNING,
		        (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		         errmsg("Redis has the key \"%s%s\", which filter \"%s\" leaves out",
		                call->store->options.key, suffix, call->name),
		         errhint("If it belongs to the same filter, remove this one with DROP FOREIGN "
		                 "TABLE, and create it with %s.",
		                 blocks)));
}

bool
flat_inspect_keys(StoreCall *call)
{
	const FilterOptions *options = &call->store->options;
	const Layer *layer = &flat_state(call->store)->layer;
	int64 *lengths = layer_block_lengths(call, layer);
	int64 longest = longest_block(layer, lengths);
	int blocks = options->classic.blocks;

	if (longest > layer->block_bytes || is_too_short(call, layer, lengths))
		warn_of_length(call, layer, longest);
	if (options->kind != LAYOUT_CLASSIC)
		return longest > 0;

	if (blocks > 0 && longest > 0)
		warn_of_neighbour(call, psprintf("%d", blocks), "more blocks");
	else if (blocks > 0)
		warn_of_neighbour(call, "", "blocks => 0");
	else if (longest == 0)
		warn_of_neighbour(call, "0", "bf_create_classic and blocks => 1 or more");
	return longest > 0;
}

/* ----
 * Bringing a flat filter's blocks to their full length.
 * ----
 */

/* jemalloc rounds a power of two and a header up by a quarter. */
#define ALLOCATION_EXCESS 1.25

/*
 * Ask for a write of nothing, which Redis vets like any other, and learn how full the filter is.
 * Returns each block's length.
 */
static int64 *
probe_blocks(StoreCall *call, const Layer *layer, const bool *wanted)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);
	int64 *lengths = palloc(layer->blocks * sizeof(int64));
	int request = 0;
	int sample;

	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (!wanted[block])
			continue;
		redis_command(batch, "SETRANGE", block_key(call, layer, block));
		redis_arg_int(batch, 0);
		redis_arg_text(batch, "");
		redis_command(batch, "BITFIELD", block_key(call, layer, block));
	}
	sample = flat_request_sample(batch, call, first_wanted(layer, wanted));
	redis_batch_run(batch);
	flat_receive_sample(call, batch, sample, first_wanted(layer, wanted));
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		lengths[block] = layer->block_bytes;
		if (!wanted[block])
			continue;
		lengths[block] = redis_reply_integer(batch, request++, 0, PG_INT64_MAX);
		redis_reply_integers(batch, request++, 0, 0);
		if (layer->id == 0)
			flat_state(call->store)->allocated[block] = lengths[block] >= layer->block_bytes;
	}
	redis_batch_free(batch);
	return lengths;
}

/* Extending a sized filter's definition as if it were a short block would destroy that filter. */
static void
refuse_definition(StoreCall *call, const Layer *layer, uint32 block)
{
	const char *text = key_read_text(call, block_key(call, layer, block));

	if (definition_parse(text, strlen(text), palloc(sizeof(Definition))) != DEFINITION_FOREIGN)
		ereport(
			ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
		     errmsg("a Redis key of filter \"%s\" holds a sized filter", call->name),
		     errhint(
				 "Remove this one with DROP FOREIGN TABLE, and choose another key or use bf_attach.")));
}

static void
extend_block(StoreCall *call, const Layer *layer, uint32 block)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);

	redis_command(batch, "BITFIELD", block_key(call, layer, block));
	redis_arg_text(batch, "INCRBY");
	redis_arg_text(batch, "u1");
	redis_arg_int(batch, (int64) layer->block_bytes * BITS_PER_BYTE - 1);
	redis_arg_int(batch, 0);
	if (layer->id != 0)
	{
		redis_command(batch, "PEXPIRE", block_key(call, layer, block));
		redis_arg_int(batch, call->lease_ms);
	}
	redis_batch_run(batch);
	redis_reply_integers(batch, 0, 1, 1);
	redis_batch_free(batch);
}

/*
 * A block is allocated whole, before anything is marked in it.  Growing it bit
 * by bit would stall Redis many times, and could push it past maxmemory after
 * the commit, when it is too late to refuse.
 */
void
flat_allocate(StoreCall *call, const Layer *layer, const bool *wanted)
{
	int64 *lengths = probe_blocks(call, layer, wanted);
	char *new_keys[CLASSIC_MAX_BLOCKS];
	int new_count = 0;
	bool any_short = false;

	flat_check_lengths(call, layer, lengths);
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (lengths[block] < layer->block_bytes)
			any_short = call->store->bitmaps->block_missing(call, layer->id, block);
		if (lengths[block] < layer->block_bytes && lengths[block] > 0)
			refuse_definition(call, layer, block);
		if (lengths[block] <= layer->block_bytes / 2)
			new_keys[new_count++] = pstrdup(block_key(call, layer, block));
	}
	if (!any_short)
		return;
	redis_require_room(&call->redis, new_keys, new_count, layer->block_bytes * ALLOCATION_EXCESS);
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (lengths[block] >= layer->block_bytes)
			continue;
		extend_block(call, layer, block);
		if (generation_is_draft(call->generation) &&
		    layer->id == call->generation->definition.layers[0].id)
			call->generation->draft_has_block[block] = true;
	}

	lengths = probe_blocks(call, layer, wanted);
	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if (lengths[block] < layer->block_bytes)
			ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_RESOURCES),
			                errmsg("not enough memory in Redis for filter \"%s\"", call->name),
			                errdetail("A block was evicted as soon as it was allocated."),
			                errhint("Raise Redis's maxmemory, or use a smaller filter.")));
	}
}
