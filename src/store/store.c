/*
 * store.c
 *	  A filter's keys in Redis: what every store offers, and the work that is the same in all.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "store/store.h"
#include "util/clock.h"
#include "util/compat.h"

/* ----
 * A filter's contents between two TRUNCATEs: which layers they are in, as far as we know.
 * ----
 */

int64
generation_slice(const Generation *generation)
{
	const SizedShape *shape = &generation->definition.shape;

	return shape->ttl_ms > 0 ? generation->redis_time_ms / slice_ms(shape) : 0;
}

int
generation_readable_layers(const Generation *generation, Layer **layers)
{
	const Definition *definition = &generation->definition;
	int total = definition->layer_count + list_length(generation->merge_layers);
	int count = 0;

	*layers = palloc(total * sizeof(Layer));
	for (int i = 0; i < total; i++)
	{
		const Layer *layer = i < definition->layer_count
		                         ? &definition->layers[i]
		                         : list_nth(generation->merge_layers, i - definition->layer_count);

		if (!layer_has_expired(generation, layer))
			(*layers)[count++] = *layer;
	}
	return count;
}

int64
generation_next_expiry_us(const Generation *generation)
{
	const SizedShape *shape = &generation->definition.shape;

	if (shape->ttl_ms == 0)
		return PG_INT64_MAX;
	return generation->read_at_us +
	       (slice_ms(shape) - generation->redis_time_ms % slice_ms(shape)) * US_PER_MS;
}

void
generation_report_replaced(const char *name)
{
	ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
	                errmsg("filter \"%s\" was replaced during a merge or an export", name),
	                errhint("Retry the transaction.")));
}

void
generation_require_same_key(const Generation *generation, const char *name)
{
	if (generation_has_new_key(generation))
		ereport(ERROR,
		        (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
		         errmsg("filter \"%s\" was replaced during this transaction", name),
		         errdetail("Its new contents have another hash key than the transaction's values."),
		         errhint("Retry the transaction.")));
}

void
generation_forget_definition(Generation *generation)
{
	if (generation->stored_text == NULL)
		return;
	pfree(generation->stored_text);
	generation->stored_text = NULL;
	generation->definition.layer_count = 0;
}

/* ----
 * Work on a layer's blocks that is the same in every store of bitmaps.
 * ----
 */

#define BITCOUNT_BYTES (2 * 1024 * 1024)

uint64
random_id(void)
{
	uint64 id = 0;

	while (id == 0)
	{
		if (!pg_strong_random(&id, sizeof(id)))
			ereport(ERROR,
			        (errcode(ERRCODE_INTERNAL_ERROR), errmsg("could not generate random values")));
	}
	return id;
}

Chunk
layer_chunk(const Layer *layer, int64 number)
{
	uint32 offset = (uint32) (number % chunks_per_block(layer)) * CHUNK_BYTES;

	return (Chunk){(uint32) (number / chunks_per_block(layer)), offset,
	               Min(CHUNK_BYTES, layer->block_bytes - offset)};
}

int
request_range(RedisBatch *batch, const char *key, uint32 offset, uint32 length)
{
	int request = redis_command(batch, "GETRANGE", key);

	redis_arg_int(batch, offset);
	redis_arg_int(batch, (int64) offset + length - 1);
	return request;
}

bool
chunk_read(StoreCall *call, const Layer *layer, int64 number, ChunkCells *chunk)
{
	CHECK_FOR_INTERRUPTS();
	chunk->number = number;
	chunk->length = layer_chunk(layer, number).length;
	chunk->sealed = false;
	if (call->store->bitmaps->read_chunk(call, layer, chunk))
		return true;
	memset(chunk->cells, 0, chunk->length);
	return false;
}

void
chunk_write(StoreCall *call, const Layer *layer, const ChunkCells *chunk, bool only)
{
	if (chunk->sealed || chunk_used_length(chunk) > 0)
		call->store->bitmaps->write_chunk(call, layer, chunk, only);
}

uint32
chunk_used_length(const ChunkCells *chunk)
{
	static const uint8 zeros[CACHE_LINE_BYTES];
	uint32 length = chunk->length;

	while (length >= sizeof(zeros) &&
	       memcmp(chunk->cells + length - sizeof(zeros), zeros, sizeof(zeros)) == 0)
		length -= sizeof(zeros);
	while (length > 0 && chunk->cells[length - 1] == 0)
		length--;
	return length;
}

int64 *
layer_block_lengths(StoreCall *call, const Layer *layer)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	int64 *lengths = palloc(layer->blocks * sizeof(int64));

	for (uint32 block = 0; block < layer->blocks; block++)
		redis_command(batch, "STRLEN", block_key(call, layer, block));
	redis_batch_run(batch);
	for (uint32 block = 0; block < layer->blocks; block++)
		lengths[block] = redis_reply_integer(batch, (int) block, 0, PG_INT64_MAX);
	return lengths;
}

/* One range to a round trip, so that other clients get their turn. */
double
block_count_bits(StoreCall *call, const Layer *layer, uint32 block, int64 length)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	int64 total = 0;

	for (int64 start = 0; start < length; start += (int64) BITCOUNT_BYTES)
	{
		redis_command(batch, "BITCOUNT", block_key(call, layer, block));
		redis_arg_int(batch, start);
		redis_arg_int(batch, Min(start + (int64) BITCOUNT_BYTES, length) - 1);
		redis_batch_run(batch);
		total += redis_reply_integer(batch, 0, 0, (int64) BITCOUNT_BYTES * BITS_PER_BYTE);
		redis_batch_reset(batch);
	}
	redis_batch_free(batch);
	return (double) total;
}

bool
layer_lacks_block(StoreCall *call, const Layer *layer, const bool *wanted)
{
	int64 *lengths = layer_block_lengths(call, layer);

	for (uint32 block = 0; block < layer->blocks; block++)
	{
		if ((wanted == NULL || wanted[block]) && lengths[block] < layer->block_bytes &&
		    call->store->bitmaps->block_missing(call, layer->id, block))
			return true;
	}
	return false;
}

/* Send a command for each block of a layer.  Returns whether it found each one. */
static bool *
for_each_block(StoreCall *call, const Layer *layer, const char *command, int64 argument)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);
	bool *found = palloc(layer->blocks * sizeof(bool));

	for (uint32 block = 0; block < layer->blocks; redis_batch_reset(batch))
	{
		for (uint32 next = block; next < layer->blocks && !redis_batch_is_full(batch); next++)
		{
			redis_command(batch, command, block_key(call, layer, next));
			if (argument != 0)
				redis_arg_int(batch, argument);
		}
		redis_batch_run(batch);
		for (int i = 0; i < redis_batch_length(batch); i++, block++)
			found[block] = redis_reply_integer(batch, i, 0, 1) == 1;
	}
	redis_batch_free(batch);
	return found;
}

void
layer_set_lease(StoreCall *call, const Layer *layer, int64 milliseconds)
{
	const bool *found;

	/* A time slice has an expiry of its own, which serves as its lease. */
	if (call->generation->definition.shape.ttl_ms > 0)
		return;
	found = for_each_block(call, layer, milliseconds > 0 ? "PEXPIRE" : "PERSIST", milliseconds);
	for (uint32 block = 0; milliseconds > 0 && block < layer->blocks; block++)
	{
		if (!found[block])
			call->store->bitmaps->block_missing(call, layer->id, block);
	}
}

void
layer_unlink(StoreCall *call, const Layer *layer)
{
	if (layer->id != 0)
		for_each_block(call, layer, "UNLINK", 0);
}

void
draft_renew_layers(StoreCall *call)
{
	const Definition *definition = &call->generation->definition;

	for (int l = 0; l < definition->layer_count; l++)
		layer_set_lease(call, &definition->layers[l], call->lease_ms);
}

void
draft_unlink_layers(StoreCall *call, const Generation *draft)
{
	for (int l = 0; l < draft->definition.layer_count; l++)
		layer_unlink(call, &draft->definition.layers[l]);
}

bool *
layer_touched_blocks(StoreCall *call, const Layer *layer, Marks marks)
{
	bool *touched = palloc0(layer->blocks * sizeof(bool));
	uint32 untouched = layer->blocks;
	uint32 cells[MAX_HASHES];

	for (int i = 0; i < marks.count && untouched > 0; i++)
	{
		uint32 block = call->store->layout->locate(call->store->layout, layer,
		                                           store_mark(call->store, marks, i), cells);

		CHECK_FOR_INTERRUPTS();
		untouched -= !touched[block];
		touched[block] = true;
	}
	return touched;
}

Grouping
group_by_block(const uint32 *blocks, int count, uint32 block_count)
{
	Grouping grouping = {palloc(count * sizeof(uint32)),
	                     palloc0((block_count + 2) * sizeof(uint32))};

	/* Count two places on, so that placing the items leaves each start where it belongs. */
	for (int i = 0; i < count; i++)
		grouping.starts[blocks[i] + 2]++;
	for (uint32 block = 2; block < block_count + 2; block++)
		grouping.starts[block] += grouping.starts[block - 1];
	for (int i = 0; i < count; i++)
		grouping.order[grouping.starts[blocks[i] + 1]++] = i;
	return grouping;
}

int64
definition_chunks(const Definition *definition)
{
	int64 total = 0;

	for (int l = 0; l < definition->layer_count; l++)
		total += layer_chunks(&definition->layers[l]);
	return total;
}

const Layer *
definition_find_chunk(const Definition *definition, int64 index, int64 *number)
{
	const Layer *layer = definition->layers;

	for (*number = index; *number >= layer_chunks(layer); layer++)
		*number -= layer_chunks(layer);
	return layer;
}

bytea *
part_emit(Part *part)
{
	bytea *bytes = palloc(VARHDRSZ + part_bytes(part));

	SET_VARSIZE(bytes, VARHDRSZ + part_bytes(part));
	part_write(part, (uint8 *) VARDATA(bytes));
	part->index++;
	return bytes;
}

/* ----
 * Replacing a filter: what is the same in every store.
 * ----
 */

/* How long a reader waits for another database's TRUNCATE to commit. */
#define SWITCH_WAIT_MS 1000

/*
 * If KEYS[1] holds ARGV[1], replace that by ARGV[2], with a lease of ARGV[3]
 * unless that is 0.  An empty string stands for no key, and "?" for one that holds no
 * text.  Returns what it holds.
 *
 * A full Redis refuses only a script's first write, and never PERSIST.  With
 * that first, a filter can be dropped just when the room is needed.
 */
static const char swap_script[] =
	"local old = redis.pcall('GETRANGE', KEYS[1], 0, ARGV[4])\n"
	"if type(old) ~= 'string' and not old.err:find('WRONGTYPE') then return old end\n"
	"if type(old) ~= 'string' or old:find('\\0', 1, true) then old = '?' end\n"
	"if old ~= ARGV[1] then return old end\n"
	"redis.call('PERSIST', KEYS[1])\n"
	"if ARGV[2] == '' then redis.call('UNLINK', KEYS[1])\n"
	"elseif ARGV[3] == '0' then redis.call('SET', KEYS[1], ARGV[2])\n"
	"else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end\n"
	"return ARGV[2]";

/* The text of a reply.  Zero bytes, which no definition has, must not cut it short. */
char *
reply_text(const RedisBatch *batch, int request)
{
	const RedisReply *reply = redis_reply_string(batch, request, MAX_DEFINITION_BYTES);

	return strlen(reply->string) == reply->length ? reply->string : "?";
}

char *
key_swap_text(StoreCall *call, const char *key, const char *expected, const char *replacement,
              int lease_ms)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);

	redis_script(batch, swap_script, 1, key);
	redis_arg_text(batch, expected);
	redis_arg_text(batch, replacement);
	redis_arg_int(batch, lease_ms);
	redis_arg_int(batch, MAX_DEFINITION_BYTES - 1);
	redis_batch_run(batch);
	return reply_text(batch, 0);
}

char *
key_read_text(StoreCall *call, const char *key)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);

	request_range(batch, key, 0, MAX_DEFINITION_BYTES);
	redis_batch_run(batch);
	return reply_text(batch, 0);
}

RedisBatch *
key_try_command(StoreCall *call, const char *command, const char *key)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);

	redis_command(batch, command, key);
	redis_allow_error(batch);
	redis_batch_run(batch);
	return batch;
}

bool
key_exists(StoreCall *call, const char *key)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);

	redis_command(batch, "EXISTS", key);
	redis_batch_run(batch);
	return redis_reply_integer(batch, 0, 0, 1) == 1;
}

void
key_unlink(StoreCall *call, const char *key)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);

	redis_command(batch, "UNLINK", key);
	redis_batch_run(batch);
}

int64
switch_deadline(const StoreCall *call)
{
	return clock_us() + Min(SWITCH_WAIT_MS, call->redis.timeout_ms) * US_PER_MS;
}

void
report_lost(const StoreCall *call, bool is_leased, const char *what)
{
	const char *published =
		call->options->kind != LAYOUT_SIZED
			? ""
			: "  But if it reads another database's owned filter, call bf_publish there instead, and check its key.";

	ereport(
		ERROR,
		(errcode(ERRCODE_FILTER_LOST),
	     errmsg("filter \"%s\" has lost its data in Redis", call->name),
	     errdetail("%s.  Redis may have been flushed, restarted or short of memory.", what),
	     is_leased
	         ? errhint("Retry the transaction.  If it was long idle, raise bloomredis.draft_lease.")
	         : errhint(REBUILD_HINT "%s", call->sql_name, call->sql_name, published)));
}

/*
 * Redis goes back to before a TRUNCATE when it restarts from an old snapshot, or fails over
 * to a replica that lags.  The old values would then drop the rows that are being reloaded.
 */
void
refuse_replaced_generation(const StoreCall *call, uint64 number)
{
	const char *name = call->sql_name;

	if (!generation_number_is_replaced(call->store->key, call->history, number))
		return;
	ereport(ERROR,
	        (errcode(ERRCODE_FILTER_LOST),
	         errmsg("Redis holds values of filter \"%s\" that this database has since replaced",
	                call->name),
	         errdetail("Redis may have restarted from an old snapshot, or failed over to a replica "
	                   "that lagged."),
	         errhint(REBUILD_HINT ACCEPT_HINT, name, name, quote_literal_cstr(name))));
}

void
report_unfinished_switch(const StoreCall *call)
{
	ereport(ERROR, (errcode(ERRCODE_REBUILD_UNFINISHED),
	                errmsg("filter \"%s\" is being replaced", call->name),
	                errdetail("A transaction that created, truncated or dropped it is still "
	                          "committing, or failed to finish."),
	                errhint(REBUILD_HINT, call->sql_name, call->sql_name)));
}

/* We cannot tell who else uses the key, so the hint must not be to remove it. */
void
report_key_in_use(const StoreCall *call)
{
	ereport(ERROR,
	        (errcode(ERRCODE_DUPLICATE_OBJECT),
	         errmsg("Redis key \"%s\" is already in use", call->store->options.key),
	         errhint("Choose another key.  If this one holds a filter, bf_attach shares it.")));
}

/* ----
 * The count, in Redis, of the rows that triggers have skipped.
 * ----
 */

static char *
skipped_key(StoreCall *call)
{
	return psprintf("%s:skipped", call->store->key);
}

static void
request_increment(RedisBatch *batch, StoreCall *call)
{
	redis_command(batch, "INCRBY", skipped_key(call));
	redis_arg_int(batch, call->skipped);
	call->skipped = 0;
}

void
skipped_send(StoreCall *call)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES_ONCE);

	request_increment(batch, call);
	redis_batch_run(batch);
}

/* In a cluster the count can be on a node that is down, which must not fail the write. */
void
skipped_join_write(RedisBatch *batch, StoreCall *call)
{
	if (call->skipped == 0 || redis_may_be_cluster(&call->redis))
		return;
	request_increment(batch, call);
	redis_never_repeat(batch);
	redis_allow_error(batch);
}

void
skipped_unlink(StoreCall *call)
{
	key_unlink(call, skipped_key(call));
}

int64
skipped_read(StoreCall *call)
{
	return strtoll(key_read_text(call, skipped_key(call)), NULL, 10);
}
