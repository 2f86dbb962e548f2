/*
 * native_store.c
 *	  The native store, which leaves a filter to RedisBloom or valkey-bloom.
 *
 * The key <key>:generation holds 16 hex digits, from a creation or TRUNCATE in SQL until bf_drop.
 * While a replacement is committing, a space and 16 more follow, and readers must wait.
 *
 * If the filter is lost, another program's BF.ADD makes a small new one.  We notice that if the
 * generation has gone too, or if the capacity is the modules' default of 100 and the table's option
 * says more.  Otherwise a session can only warn that the count has fallen.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "utils/builtins.h"

#include "store/native_store.h"
#include "util/clock.h"
#include "util/markset.h"

/* ----
 * The keys of a native filter, and what we last read of them.
 *
 * The filter is one key, which other programs use too.  Beside it, a marker has the
 * generation number that a sized filter has in its definition.
 * ----
 */

#define NATIVE_MARKER_BYTES 64

#define NUMBER_DIGITS 16

/* The filter that BF.ADD makes for a missing key, as both modules are configured by default. */
#define AUTOMATIC_CAPACITY 100
#define AUTOMATIC_EXPANSION 2

typedef struct NativeState
{
	/* Of this draft, or with 0 of the live filter.  It has no layers if nothing has been read. */
	uint64 read_draft;
	NativeInfo info;

	/* The live filter of this generation has been seen to hold this many values. */
	uint64 counted_generation;
	int64 counted_items;

	const RedisServer *writer; /* the last login that was found to have the right to insert */
} NativeState;

/* The key of a generation's filter: the one that the user named, unless it is a draft. */
static const char *
native_filter_key(const StoreCall *call, const Generation *generation)
{
	if (!generation_is_draft(generation))
		return call->store->key;
	return redis_sibling_key(call->store->key,
	                         psprintf(":draft:%016llx", (unsigned long long) generation->draft_id));
}

/* The key of the marker.  It is in the same cluster slot as the filter and its drafts. */
static const char *
native_marker_key(const StoreCall *call)
{
	return redis_sibling_key(call->store->key, ":generation");
}

char *
native_format_marker(uint64 generation, uint64 switch_id)
{
	return psprintf(switch_id != 0 ? "%016llx %016llx" : "%016llx", (unsigned long long) generation,
	                (unsigned long long) switch_id);
}

bool
native_parse_marker(const RedisReply *text, NativeMarker *marker)
{
	*marker = (NativeMarker){0};
	if (text->type != REPLY_STRING || strspn(text->string, "0123456789abcdef ") != text->length ||
	    (text->length != 0 && text->length != NUMBER_DIGITS &&
	     text->length != 2 * NUMBER_DIGITS + 1))
		return false;
	marker->generation = strtoull(text->string, NULL, 16);
	marker->switching = text->length > NUMBER_DIGITS;
	return true;
}

/* The call's filter as native_refresh() or native_confirm() last saw it, or NULL. */
static const NativeInfo *
native_last_info(const StoreCall *call)
{
	const NativeState *state = call->store->state;

	return state->info.layers > 0 && state->read_draft == call->generation->draft_id ? &state->info
	                                                                                 : NULL;
}

static void
native_report_lost(StoreCall *call)
{
	bool is_draft = generation_is_draft(call->generation);

	report_lost(call, is_draft,
	            psprintf("%s \"%s\" is missing",
	                     is_draft ? "This transaction's replacement for key" : "Key",
	                     call->store->options.key));
}

/* Raise the error for a BF command on the call's filter that got an error reply. */
static void
native_report_refusal(StoreCall *call, const RedisBatch *batch, int request)
{
	NativeRefusal refusal = native_parse_refusal(redis_reply(batch, request));

	if (refusal == NATIVE_KEY_MISSING)
		native_report_lost(call);
	if (refusal == NATIVE_KEY_FOREIGN)
		ereport(ERROR,
		        (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		         errmsg("Redis key \"%s\" does not hold a Bloom filter", call->store->options.key),
		         errdetail("It holds a value of another type, which may be another program's."),
		         errhint("Check the key.  DROP FOREIGN TABLE removes a filter's table, and leaves "
		                 "Redis alone.")));
	if (refusal == NATIVE_NO_MODULE)
		ereport(ERROR,
		        (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		         errmsg("Redis does not have the BF commands that filter \"%s\" needs", call->name),
		         errhint("Load the module RedisBloom or valkey-bloom there.  A filter from "
		                 "bf_create needs no module.")));
	redis_reply_refused(batch, request);
}

/* A loss must not go unnoticed because another program's BF.ADD has made the key again. */
static void
refuse_automatic_filter(StoreCall *call, const NativeInfo *info)
{
	if (call->options->sized.capacity <= AUTOMATIC_CAPACITY ||
	    info->expansion != AUTOMATIC_EXPANSION || native_first_capacity(info) != AUTOMATIC_CAPACITY)
		return;
	ereport(ERROR,
	        (errcode(ERRCODE_FILTER_LOST),
	         errmsg("filter \"%s\" has lost its data in Redis", call->name),
	         errdetail("Key \"%s\" holds a filter with a capacity of %d, not " INT64_FORMAT
	                   ".  BF.ADD makes such a filter when it finds no key.",
	                   call->store->options.key, AUTOMATIC_CAPACITY, call->options->sized.capacity),
	         errhint("To use it as it is: ALTER FOREIGN TABLE %s OPTIONS (SET capacity '%d');  "
	                 "Otherwise it needs a rebuild, agreed with the programs that share it.",
	                 call->sql_name, AUTOMATIC_CAPACITY)));
}

/* A snapshot from before the first TRUNCATE has the old values, and no marker to say so. */
static void
refuse_unmarked_filter(StoreCall *call, uint64 generation)
{
	if (generation != 0 || !generation_number_is_ordered(call->store->key, call->history.latest))
		return;
	ereport(ERROR,
	        (errcode(ERRCODE_FILTER_LOST),
	         errmsg("Redis no longer holds the values that this database gave filter \"%s\"",
	                call->name),
	         errdetail("Key \"%s\" has gone back to before a TRUNCATE, or was lost and has been "
	                   "made again by another program.",
	                   call->store->options.key),
	         errhint("To use it as it is: SELECT bf_accept(%s);  "
	                 "Otherwise it needs a rebuild, agreed with the programs that share it.",
	                 quote_literal_cstr(call->sql_name))));
}

/*
 * A filter's count never falls.  That shows a loss where nothing else does, as when a service
 * reserves the key again.  It may also have done so on purpose, so this is only a warning.
 */
static void
warn_of_fallen_count(StoreCall *call, uint64 generation, int64 items)
{
	NativeState *state = call->store->state;
	int64 earlier = state->counted_items;
	bool is_comparable = generation == state->counted_generation;

	/* The count was read before the marker, so with a new marker it may be the old filter's. */
	state->counted_generation = generation;
	state->counted_items = is_comparable ? items : 0;
	if (is_comparable && items < earlier)
		ereport(WARNING,
		        (errcode(ERRCODE_FILTER_LOST),
		         errmsg("filter \"%s\" has lost values in Redis", call->name),
		         errdetail("Its count has fallen from " INT64_FORMAT " to " INT64_FORMAT
		                   ".  Another program has made key \"%s\" again, or Redis has gone "
		                   "back to an earlier state.",
		                   earlier, items, call->store->options.key),
		         errhint("Duplicates of the lost values can get through until they are inserted "
		                 "again.")));
}

typedef enum MarkerState
{
	MARKER_SAME,
	MARKER_CHANGED,
	MARKER_SWITCHING
} MarkerState;

/* BF.MEXISTS takes a missing key for an empty filter, but BF.INFO does not. */
static MarkerState
run_with_info(StoreCall *call, RedisBatch *batch)
{
	NativeState *state = call->store->state;
	bool is_live = !generation_is_draft(call->generation);
	uint64 *known = &call->generation->definition.generation;
	NativeMarker marker = {.generation = *known};
	int request = redis_command(batch, "BF.INFO", native_filter_key(call, call->generation));
	NativeInfo info;
	bool changed;

	redis_allow_error(batch);
	if (is_live)
		request_range(batch, native_marker_key(call), 0, NATIVE_MARKER_BYTES);

	/* After an error here, the next claim must look at the filter before it writes. */
	state->info.layers = 0;
	redis_batch_run(batch);

	if (is_live)
		native_parse_marker(redis_reply_string(batch, request + 1, NATIVE_MARKER_BYTES), &marker);
	if (marker.switching)
		return MARKER_SWITCHING;
	if (redis_reply(batch, request)->type == REPLY_ERROR)
		native_report_refusal(call, batch, request);
	if (!native_parse_info(redis_reply(batch, request), &info))
		redis_reply_unexpected(batch, request);
	if (is_live)
	{
		refuse_unmarked_filter(call, marker.generation);
		refuse_replaced_generation(call, marker.generation);
		refuse_automatic_filter(call, &info);
		warn_of_fallen_count(call, marker.generation, info.items);
	}

	changed = marker.generation != *known;
	*known = marker.generation;
	state->info = info;
	state->read_draft = call->generation->draft_id;
	return changed ? MARKER_CHANGED : MARKER_SAME;
}

/* Raise an error unless the filter is there and fit for use.  Waits briefly for a switch. */
static void
native_refresh(StoreCall *call)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	int64 deadline = switch_deadline(call);

	while (run_with_info(call, batch) == MARKER_SWITCHING)
	{
		if (clock_us() >= deadline)
			report_unfinished_switch(call);
		redis_pause(SWITCH_POLL_MS);
		redis_batch_reset(batch);
	}
	redis_batch_free(batch);
}

/*
 * Run a batch, and do the same in its round trip.  Returns false if the filter was
 * replaced, or about to be, so that the batch's answers may be out of date.
 */
static bool
native_confirm(StoreCall *call, RedisBatch *batch)
{
	MarkerState received = run_with_info(call, batch);

	if (received == MARKER_SWITCHING)
		native_refresh(call);
	return received == MARKER_SAME;
}

/* Start a BF.INSERT, for the caller to add values to.  An error reply is allowed. */
static void
native_request_insert(StoreCall *call, RedisBatch *batch)
{
	/* BF.MADD would hide a loss, by making a small filter in place of a missing one. */
	redis_command(batch, "BF.INSERT", native_filter_key(call, call->generation));
	redis_arg_text(batch, "NOCREATE");
	redis_arg_text(batch, "ITEMS");
	redis_allow_error(batch);
}

/*
 * Do as native_refresh(), and raise an error if Redis would not take a write.
 *
 * Redis checks memory, role and rights before a command runs, so a write that changes
 * nothing will do.  BF.INSERT has none but one that the module refuses for lack of items.
 * That counts in the server's error statistics, so each login tries it only once.
 */
static void
native_check_write(StoreCall *call)
{
	NativeState *state = call->store->state;
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);

	redis_command(batch, "SETRANGE", native_marker_key(call));
	redis_arg_int(batch, 0);
	redis_arg_text(batch, "");
	if (state->writer != call->redis.server)
		native_request_insert(call, batch);
	native_confirm(call, batch);

	if (state->writer != call->redis.server && redis_reply(batch, 1)->type == REPLY_ERROR &&
	    native_parse_refusal(redis_reply(batch, 1)) != NATIVE_NO_ITEMS)
		native_report_refusal(call, batch, 1);
	state->writer = call->redis.server;
}

bool
native_key_holds_filter(StoreCall *call)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);
	const RedisReply *reply;

	/* Ask about a string first, which needs neither a module nor a right to its commands. */
	request_range(batch, call->store->key, 0, 1);
	redis_allow_error(batch);
	redis_batch_run(batch);
	reply = redis_reply(batch, 0);
	if (reply->type != REPLY_ERROR || native_parse_refusal(reply) != NATIVE_KEY_FOREIGN)
		return false;

	batch = key_try_command(call, "BF.INFO", call->store->key);
	reply = redis_reply(batch, 0);
	if (reply->type == REPLY_ERROR && native_parse_refusal(reply) == NATIVE_OTHER_REFUSAL)
		redis_reply_refused(batch, 0);
	return reply->type != REPLY_ERROR;
}

/* ----
 * Sending values to a native filter.
 * ----
 */

/* Few enough that Redis starts on one command while we are still sending the next. */
#define VALUES_PER_COMMAND 256

/* Far more than other databases' TRUNCATEs can cause within one round trip. */
#define MAX_RESTARTS 10

typedef enum NativeAction
{
	ACTION_TEST,
	ACTION_CLAIM,
	ACTION_ADD
} NativeAction;

static const RedisEffect effects[] = {
	[ACTION_TEST] = REDIS_READS,
	[ACTION_CLAIM] = REDIS_WRITES_ONCE,
	[ACTION_ADD] = REDIS_WRITES,
};

static void __attribute__((noreturn)) report_full(StoreCall *call, const char *detail)
{
	ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_RESOURCES),
	                errmsg("filter \"%s\" is full", call->name), errdetail_internal("%s", detail),
	                errhint("It needs a rebuild with more room, agreed with the programs that "
	                        "share it.  The table's options capacity and growth apply at its "
	                        "next TRUNCATE.")));
}

static Marks
marks_from(const StoreCall *call, Marks marks, int first)
{
	return (Marks){store_mark(call->store, marks, first), Min(marks.count - first, MAX_FETCH)};
}

static void
request_command(StoreCall *call, RedisBatch *batch, NativeAction action)
{
	if (action == ACTION_TEST)
	{
		redis_command(batch, "BF.MEXISTS", native_filter_key(call, call->generation));
		redis_allow_error(batch);
	}
	else
		native_request_insert(call, batch);
}

/* Request as many of the values as fit in the batch, and return their number. */
static int
request_values(StoreCall *call, RedisBatch *batch, NativeAction action, Marks marks)
{
	int count = 0;

	for (; count < marks.count && !redis_batch_is_full(batch); count++)
	{
		ValueMark value = value_of_mark(store_mark(call->store, marks, count));

		if (count % VALUES_PER_COMMAND == 0)
			request_command(call, batch, action);
		redis_arg(batch, value.bytes, value.length);
	}
	return count;
}

static void
receive_answers(StoreCall *call, const RedisBatch *batch, int count, int *answers)
{
	for (int first = 0, request = 0; first < count; first += VALUES_PER_COMMAND, request++)
	{
		const RedisReply *reply = redis_reply(batch, request);
		const char *refusal;

		if (reply->type == REPLY_ERROR)
			native_report_refusal(call, batch, request);
		if (!native_parse_answers(reply, Min(count - first, VALUES_PER_COMMAND), answers + first,
		                          &refusal))
			redis_reply_unexpected(batch, request);
		if (refusal != NULL)
		{
			char *detail = psprintf("Redis said: %.200s", refusal);

			make_printable(detail);
			report_full(call, detail);
		}
	}
}

/*
 * Set answers[i] to whether value i is there or, for a write, whether it was new.
 * Returns false if the filter was replaced meanwhile.
 */
static bool
exchange_values(StoreCall *call, NativeAction action, Marks marks, int *answers)
{
	RedisBatch *batch = redis_batch_create(&call->redis, effects[action]);
	bool confirmed = true;

	for (int done = 0, count; done < marks.count; done += count)
	{
		CHECK_FOR_INTERRUPTS();
		count = request_values(call, batch, action, marks_from(call, marks, done));
		if (action == ACTION_ADD)
			redis_batch_run(batch);
		else
			confirmed &= native_confirm(call, batch);
		receive_answers(call, batch, count, answers + done);
		redis_batch_reset(batch);
	}
	redis_batch_free(batch);
	return confirmed;
}

static void
note_restart(StoreCall *call, int *restarts)
{
	if (++*restarts > MAX_RESTARTS)
		report_unfinished_switch(call);
}

static void
native_fetch(StoreCall *call, Marks marks, int *counts)
{
	if (native_last_info(call) == NULL)
		native_refresh(call);
	for (int restarts = 0; !exchange_values(call, ACTION_TEST, marks, counts);)
		note_restart(call, &restarts);
}

/* Whether more than "room" different values among the marks are not in the filter. */
static bool
exceeds_room(StoreCall *call, Marks marks, int64 room)
{
	int *counts = palloc(MAX_FETCH * sizeof(int));
	MarkSet absent;

	markset_init(&absent, CurrentMemoryContext, sizeof(ValueMark));
	markset_use_layout(&absent, call->store->layout);
	for (int first = 0; first < marks.count && absent.length <= room; first += MAX_FETCH)
	{
		Marks step = marks_from(call, marks, first);

		native_fetch(call, step, counts);
		for (int i = 0; i < step.count; i++)
		{
			const uint8 *mark = store_mark(call->store, step, i);

			if (counts[i] == 0 && markset_find(&absent, mark).net == 0)
				markset_add(&absent, mark, 1);
		}
	}
	return absent.length > room;
}

static void
require_room(StoreCall *call, Marks marks)
{
	NativeInfo info = *native_last_info(call);
	int64 room = Max(info.limit - info.items, 0);

	if (info.limit > 0 && marks.count > room && exceeds_room(call, marks, room))
		report_full(call,
		            psprintf("Its capacity is " INT64_FORMAT ".  It has room for " INT64_FORMAT
		                     " more, and the new values exceed that.",
		                     info.limit, room));
}

static void
native_check_add(StoreCall *call, Marks marks)
{
	native_check_write(call);
	require_room(call, marks);
}

static void
native_add(StoreCall *call, Marks marks)
{
	int *answers = palloc(MAX_FETCH * sizeof(int));

	for (int first = 0; first < marks.count; first += MAX_FETCH)
		exchange_values(call, ACTION_ADD, marks_from(call, marks, first), answers);
}

static void
native_claim(StoreCall *call, Marks marks, Claim *claims)
{
	const NativeInfo *info = native_last_info(call);
	int *answers = palloc(marks.count * sizeof(int));
	int restarts = 0;

	/* An error halfway would leave values claimed, and nobody told that they had won them. */
	if (info == NULL || (info->limit > 0 && marks.count > 1))
	{
		native_refresh(call);
		require_room(call, marks);
	}

	memset(claims, 0, marks.count * sizeof(Claim));
	for (;; note_restart(call, &restarts))
	{
		bool confirmed = exchange_values(call, ACTION_CLAIM, marks, answers);

		/* If the switch was called off, a second try finds the values that the first one won. */
		for (int i = 0; i < marks.count; i++)
			claims[i].wrote = claims[i].won |= answers[i] == 1;
		if (confirmed)
			return;
	}
}

/* ----
 * Drafts of a native filter, and putting one in place of the live key.
 *
 * The live key must never be missing, or another program's BF.ADD would make a
 * filter of its own there.  So it stays until one RENAME replaces it, after the
 * commit.  Before the commit we only flag the marker.  If the switch is never
 * finished, that gives our readers an error instead of the old values.
 * ----
 */

/* Redis 8 reserves no more.  Older modules try to, and a failed allocation stops the server. */
#define MAX_RESERVED_CAPACITY (1 << 30)

/* ARGV: a lease, and the arguments of BF.RESERVE. */
static const char reserve_script[] =
	"if redis.call('EXISTS', KEYS[1]) == 0 then\n"
	"  local reply = redis.pcall('BF.RESERVE', KEYS[1], unpack(ARGV, 2))\n"
	"  if reply.err then return reply end\n"
	"end\n"
	"return redis.call('PEXPIRE', KEYS[1], ARGV[1])";

/*
 * KEYS: the marker, the live filter, and the draft unless this is a drop.  ARGV: the flagged
 * marker, the final one, and 1 if the live key must be free.  Returns whether it is done.
 * The draft inherits any expiry that another program has set.
 */
static const char finish_script[] =
	"local marker, live, draft = KEYS[1], KEYS[2], KEYS[3]\n"
	"local text, creates = redis.call('GET', marker) or '', ARGV[3] == '1'\n"
	"if draft and text == ARGV[2] then return 1 end\n"
	"if text ~= ARGV[1] and not (text == '' and (creates or not draft)) then return 0 end\n"
	"local ttl = redis.call('PTTL', live)\n"
	"if ttl ~= -2 and (creates or redis.pcall('BF.INFO', live).err) then return 0 end\n"
	"if not draft then redis.call('UNLINK', live, marker) return 1 end\n"
	"redis.call('RENAME', draft, live)\n"
	"if ttl > 0 then redis.call('PEXPIRE', live, ttl) else redis.call('PERSIST', live) end\n"
	"redis.call('SET', marker, ARGV[2])\n"
	"return 1";

/* Raise an error unless the live key is missing or, unless "must_be_free", a Bloom filter. */
static void
require_replaceable(StoreCall *call, bool must_be_free)
{
	RedisBatch *batch = key_try_command(call, "BF.INFO", call->store->key);
	const RedisReply *reply = redis_reply(batch, 0);
	bool is_error = reply->type == REPLY_ERROR;

	if (must_be_free && (!is_error || native_parse_refusal(reply) == NATIVE_KEY_FOREIGN))
		report_key_in_use(call);
	if (is_error && native_parse_refusal(reply) != NATIVE_KEY_MISSING)
		native_report_refusal(call, batch, 0);
}

static void
native_require_free_key(StoreCall *call)
{
	require_replaceable(call, call->generation->kind != GENERATION_DROPPED);
}

static void
check_shape(StoreCall *call, const SizedShape *shape)
{
	if (shape->error_rate == 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("the error rate of filter \"%s\" is not known", call->name),
		                errdetail("An empty filter cannot be made without it."),
		                errhint("ALTER FOREIGN TABLE %s OPTIONS (ADD error_rate '...');",
		                        call->sql_name)));
	if (shape->capacity > MAX_RESERVED_CAPACITY)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		                errmsg("the capacity of a native filter must be at most %d",
		                       MAX_RESERVED_CAPACITY),
		                errhint("Let it grow from a smaller capacity, or use bf_create.")));
}

static void
native_begin_draft(StoreCall *call, const SizedShape *shape)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);
	const RedisReply *reply;
	double bits;

	check_shape(call, shape);
	require_replaceable(call, false);

	/* Redis checks its memory limit before a command, not against what that will allocate. */
	bits = (double) shape->capacity * -log2(shape->error_rate / 2) / M_LN2;
	redis_require_room(&call->redis, &call->store->key, 1, bits / BITS_PER_BYTE);

	call->generation->draft_id = random_id();
	redis_script(batch, reserve_script, 1, native_filter_key(call, call->generation));
	redis_arg_int(batch, call->lease_ms);
	redis_arg_text(batch, psprintf("%.15g", shape->error_rate));
	redis_arg_int(batch, shape->capacity);
	redis_arg_text(batch, shape->growth ? "EXPANSION" : "NONSCALING");
	if (shape->growth)
		redis_arg_int(batch, call->options->expansion);
	redis_allow_error(batch);
	redis_batch_run(batch);

	reply = redis_reply(batch, 0);
	if (reply->type == REPLY_ERROR && native_parse_refusal(reply) == NATIVE_TOO_LARGE)
		ereport(ERROR,
		        (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		         errmsg("filter \"%s\" is larger than Redis allows", call->name),
		         errhint("Lower its capacity, or use bf_create.  In Valkey, the limit is the "
		                 "setting bf.bloom-memory-usage-limit.")));
	if (reply->type == REPLY_ERROR)
		redis_reply_refused(batch, 0);
	redis_reply_integer(batch, 0, 1, 1);
}

static void
native_renew_draft(StoreCall *call)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);

	redis_command(batch, "PEXPIRE", native_filter_key(call, call->generation));
	redis_arg_int(batch, call->lease_ms);
	redis_batch_run(batch);
	if (redis_reply_integer(batch, 0, 0, 1) == 0)
		native_report_lost(call);
}

static void
native_discard_draft(StoreCall *call, const Generation *draft)
{
	if (draft->draft_id != 0)
		key_unlink(call, native_filter_key(call, draft));
}

/* Returns the marker's text.  The PTTL finds a lack of that right while it can still abort. */
static char *
read_marker(StoreCall *call, NativeMarker *marker)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_READS);

	request_range(batch, native_marker_key(call), 0, NATIVE_MARKER_BYTES);
	redis_command(batch, "PTTL", call->store->key);
	redis_batch_run(batch);
	if (!native_parse_marker(redis_reply(batch, 0), marker))
		ereport(ERROR,
		        (errcode(ERRCODE_DUPLICATE_OBJECT),
		         errmsg("another program uses a Redis key that filter \"%s\" needs", call->name),
		         errdetail("Its name begins with \"%s:generation\".", call->store->options.key),
		         errhint("Choose another key for the filter.")));
	return redis_reply(batch, 0)->string;
}

static void
native_prepare_switch(StoreCall *call, Switch *change)
{
	bool drops = !generation_is_draft(call->generation);
	NativeMarker marker;
	const char *text;

	if (drops && change->creates)
		return;
	require_replaceable(call, change->creates);
	do
	{
		change->displaced_text = MemoryContextStrdup(change->context, read_marker(call, &marker));
		if (marker.switching && marker.generation == 0 && change->creates)
			report_key_in_use(call);
		change->history = generation_number_next(call->store->key, call->history, marker.generation,
		                                         change->now_ms);
		change->flagged_text = MemoryContextStrdup(
			change->context,
			native_format_marker(change->creates ? 0 : marker.generation, random_id()));
		change->is_prepared = true;
		text = key_swap_text(call, native_marker_key(call), change->displaced_text,
		                     change->flagged_text, change->creates || drops ? RESERVATION_MS : 0);
	} while (strcmp(text, change->flagged_text) != 0);
}

static void
native_finish_switch(StoreCall *call, const Switch *change)
{
	RedisBatch *batch = redis_batch_create(&call->redis, REDIS_WRITES);
	bool drops = !generation_is_draft(call->generation);

	redis_script(batch, finish_script, drops ? 2 : 3, native_marker_key(call));
	redis_arg_text(batch, call->store->key);
	if (!drops)
		redis_arg_text(batch, native_filter_key(call, call->generation));
	redis_arg_text(batch, change->flagged_text);
	redis_arg_text(batch, native_format_marker(change->history.latest, 0));
	redis_arg_int(batch, change->creates);
	redis_batch_run(batch);
	if (redis_reply_integer(batch, 0, 0, 1) == 1)
		return;
	if (!drops)
		native_discard_draft(call, call->generation);
	ereport(ERROR, (errcode(ERRCODE_REBUILD_UNFINISHED),
	                errmsg("another database or program replaced the filter at the same time")));
}

static void
native_cancel_switch(StoreCall *call, const Switch *change)
{
	key_swap_text(call, native_marker_key(call), change->flagged_text, change->displaced_text, 0);
}

/* ----
 * The native store: its marks, statistics and table of methods.
 * ----
 */

static MarkStatus
native_mark(const Layout *layout, const HashInput *input, uint8 *mark)
{
	ValueMark value = {input->bytes, input->length};

	memcpy(mark, &value, sizeof(value));
	return value.length <= MAX_VALUE_MARK_LENGTH ? MARK_OK : MARK_TOO_LONG;
}

static void
native_init(Store *store, Definition *definition)
{
	static const Layout layout = {
		.mark_bytes = sizeof(ValueMark), .marks_values = true, .mark = native_mark};

	store->state = palloc0(sizeof(NativeState));
	store->layout = &layout;
}

/* RedisBloom tells a filter's error rate only through a command that a user may be denied. */
static void
read_error_rate(StoreCall *call, NativeInfo *info)
{
	RedisBatch *batch =
		key_try_command(call, "BF.DEBUG", native_filter_key(call, call->generation));

	native_parse_debug(redis_reply(batch, 0), info);
	if (info->error_rate == 0)
		info->error_rate = info->first_error_rate = call->options->sized.error_rate;
}

static void
native_describe(StoreCall *call, FilterInfo *info)
{
	NativeInfo found;

	native_refresh(call);
	found = *native_last_info(call);
	if (found.error_rate == 0)
		read_error_rate(call, &found);
	*info = (FilterInfo){
		.layers = (int) found.layers,
		.blocks = 1,
		.bytes = found.bytes,
		.count = (double) found.items,
		.error_rate = native_current_error_rate(&found),
		.shape = {.capacity = native_first_capacity(&found),
	              .error_rate = found.error_rate,
	              .growth = found.expansion > 0},
		.rate_unknown = found.error_rate == 0,
		.expansion = (int) found.expansion,
		.limit = found.limit,
	};
}

const StoreMethods native_methods = {
	.init = native_init,
	.require_free_key = native_require_free_key,
	.refresh = native_refresh,
	.describe = native_describe,
	.fetch = native_fetch,
	.claim = native_claim,
	.check_add = native_check_add,
	.add = native_add,
	.begin_draft = native_begin_draft,
	.renew_draft = native_renew_draft,
	.discard_draft = native_discard_draft,
	.prepare_switch = native_prepare_switch,
	.finish_switch = native_finish_switch,
	.cancel_switch = native_cancel_switch,
};
