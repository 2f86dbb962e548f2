/*
 * published.c
 *	  The keys of an owned filter's published copy.
 *
 * The copy is a sized filter that others only read.  Each layer's limit has 2^31 added, and every
 * block is sealed, so a writer that ignores the limit still changes nothing.  A trailer's "changes"
 * is a 31-bit hash of the cells.  A definition is replaced in one step, with no successor line.
 *
 * <key>:owner is one line of three words, which are the fields of an OwnerRecord: the system
 * identifier and the OIDs of database and filter, joined by dots; 16 hex digits; a decimal number.
 * The instance tells physical copies apart, and the serial a rival's claim from an old snapshot.
 *
 * A publisher claims the owner key, sends each block that has changed, and then replaces the
 * definition.  Each step can be repeated, so after a failure it starts again.  An audit compares
 * trailers and counts bits, so it misses a change that keeps both.
 */
#include "postgres.h"

#include "store/published.h"
#include "store/sized_definition.h"

/* A slice's blocks outlive it by this, in case the nodes of a cluster disagree on the time. */
#define EXPIRY_GRACE_MS 1000

/* A key of another type reads as text that is neither a definition nor an owner record. */
static const char read_script[] = "local text = redis.pcall('GETRANGE', KEYS[1], 0, ARGV[1])\n"
								  "if type(text) == 'string' then return text end\n"
								  "if text.err:find('WRONGTYPE') then return '?' end\n"
								  "return text";

/* Return 0 unless the block has ARGV[1] bytes of cells, followed by the trailer ARGV[2]. */
#define REQUIRE_TRAILER                                                                            \
	"local key, size = KEYS[1], ARGV[1]\n"                                                         \
	"if redis.pcall('GETRANGE', key, size, size + 12) ~= ARGV[2] then return 0 end\n"

/* If ARGV[3] is given, the block must also have that many cells set. */
static const char check_script[] = REQUIRE_TRAILER
	"if ARGV[3] and redis.call('BITCOUNT', key, 0, size - 1) ~= tonumber(ARGV[3]) then return 0 end\n"
	"return 1";

/* The rest of ARGV is pairs of an offset and the bytes to write there. */
static const char patch_script[] =
	REQUIRE_TRAILER "for i = 3, #ARGV, 2 do redis.call('SETRANGE', key, ARGV[i], ARGV[i + 1]) end\n"
					"return 1";

static char *
owner_key(StoreCall *call)
{
	return psprintf("%s:owner", call->store->key);
}

static char *
format_owner(const OwnerRecord *owner)
{
	return psprintf("%s %016llx " INT64_FORMAT "\n", owner->token,
	                (unsigned long long) owner->instance, owner->serial);
}

OwnerRecord
published_parse_owner(const char *text)
{
	size_t length = strspn(text, "0123456789.");
	OwnerRecord owner = {0};
	char *end;

	if (length >= sizeof(owner.token))
		return owner;
	memcpy(owner.token, text, length);
	owner.instance = strtoull(text + length, &end, 16);
	owner.serial = strtoll(end, NULL, 10);
	if (owner.serial == PG_INT64_MAX || strcmp(text, format_owner(&owner)) != 0)
		return (OwnerRecord){0};
	return owner;
}

PublishedKey *
published_read(StoreCall *call)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	PublishedKey *found = palloc(sizeof(PublishedKey));

	redis_script(batch, read_script, 1, owner_key(call));
	redis_arg_int(batch, MAX_DEFINITION_BYTES - 1);
	redis_script(batch, read_script, 1, call->store->key);
	redis_arg_int(batch, MAX_DEFINITION_BYTES - 1);
	redis_batch_run(batch);

	found->owner_text = reply_text(batch, 0);
	found->definition_text = reply_text(batch, 1);
	found->owner = published_parse_owner(found->owner_text);
	found->status = definition_parse(found->definition_text, strlen(found->definition_text),
	                                 &found->definition);
	if (found->status != DEFINITION_OK)
		found->definition.layer_count = 0;
	return found;
}

static bool
swap_text(StoreCall *call, const char *key, const char *expected, const char *replacement)
{
	return strcmp(key_swap_text(call, key, expected, replacement, 0), replacement) == 0;
}

bool
published_claim(StoreCall *call, const PublishedKey *found, const OwnerRecord *owner)
{
	return swap_text(call, owner_key(call), found->owner_text, format_owner(owner));
}

bool
published_define(StoreCall *call, const PublishedKey *found, const Definition *definition)
{
	char *text = sized_format_definition(definition);

	Assert(definition->published && definition->layer_count > 0);
	if (strcmp(text, found->definition_text) == 0)
		return true;
	if (!swap_text(call, call->store->key, found->definition_text, text))
		return false;
	for (int l = 0; l < found->definition.layer_count; l++)
	{
		if (definition_find_layer(definition, found->definition.layers[l].id) == NULL)
			layer_unlink(call, &found->definition.layers[l]);
	}
	return true;
}

void
published_clear(StoreCall *call, const PublishedKey *found)
{
	swap_text(call, call->store->key, found->definition_text, "");
	if (found->status != DEFINITION_OK)
		sized_remove_orphans(call);
	for (int l = 0; l < found->definition.layer_count; l++)
		layer_unlink(call, &found->definition.layers[l]);
}

/* The owner key goes last, so that another try can finish what a failed one began. */
void
published_withdraw(StoreCall *call, const char *token)
{
	const PublishedKey *found = published_read(call);

	if (strcmp(found->owner.token, token) != 0)
		return;

	/* A shared filter can be created at a key whose definition was deleted or evicted. */
	if (found->status != DEFINITION_OK || found->definition.published)
	{
		published_clear(call, found);
		skipped_unlink(call);
	}
	swap_text(call, owner_key(call), found->owner_text, "");
}

static void
request_guarded(RedisBatch *batch, const char *script, const char *key, const Layer *layer,
                Trailer expected)
{
	uint8 trailer[TRAILER_BYTES];

	trailer_write(expected, trailer);
	redis_script(batch, script, 1, key);
	redis_arg_int(batch, layer->block_bytes);
	redis_arg(batch, trailer, TRAILER_BYTES);
}

void
published_request_check(RedisBatch *batch, StoreCall *call, const Layer *layer, uint32 block,
                        Trailer expected, bool count_cells)
{
	request_guarded(batch, check_script, block_key(call, layer, block), layer, expected);
	if (count_cells)
		redis_arg_int(batch, expected.fill);
}

void
published_request_patch(RedisBatch *batch, StoreCall *call, const Layer *layer, uint32 block,
                        Trailer expected, const uint8 *bytes, const Patch *patches, int count)
{
	request_guarded(batch, patch_script, block_key(call, layer, block), layer, expected);
	for (int i = 0; i < count; i++)
	{
		redis_arg_int(batch, patches[i].offset);
		redis_arg(batch, bytes + patches[i].offset, patches[i].length);
	}
	redis_arg_int(batch, layer->block_bytes);
	redis_arg(batch, bytes + layer->block_bytes, TRAILER_BYTES);
}

void
published_request_write(RedisBatch *batch, StoreCall *call, const Layer *layer, uint32 block,
                        const uint8 *bytes, bool unnamed)
{
	const SizedShape *shape = &call->generation->definition.shape;

	redis_command(batch, "SET", block_key(call, layer, block));
	redis_arg(batch, bytes, layer->block_bytes + TRAILER_BYTES);
	if (shape->ttl_ms > 0)
	{
		redis_arg_text(batch, "PXAT");
		redis_arg_int(batch, slice_expiry(shape, layer->slice) + EXPIRY_GRACE_MS);
	}
	else if (unnamed)
	{
		redis_arg_text(batch, "PX");
		redis_arg_int(batch, call->lease_ms);
	}
}

bool
published_request_succeeded(const RedisBatch *batch, int request)
{
	return redis_reply(batch, request)->type == REPLY_STATUS ||
	       redis_reply_integer(batch, request, 0, 1) == 1;
}
