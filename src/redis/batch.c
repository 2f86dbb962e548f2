/*
 * batch.c
 *	  A pipeline of requests, each delivered to the node that serves its key.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "redis/batch.h"
#include "redis/failover.h"
#include "redis/socket.h"
#include "util/clock.h"

typedef struct Request
{
	const RedisBatch *batch;
	int start; /* of its arguments, in the batch's buffer */
	int end;
	int argument_count;
	int key_start; /* likewise; key_length is -1 if it has none */
	int key_length;
	int slot; /* -1 until needed */
	bool error_allowed;
	bool denial_allowed;
	bool never_repeated;

	RedisNode *node;   /* where it was last sent */
	Redirect redirect; /* where the cluster told us to send it next */
	int answered_in;   /* the round of delivery, from 1, or 0 if it has no answer yet */
	ReplyTarget target;
} Request;

/* The requests that began to go out before their batch was run. */
typedef struct HeadStart
{
	Exchange exchange; /* it has no targets */
	int count;         /* of the batch's own, which follow the rider's; 0 if none went out */
	uint64 connection; /* the node's connections_made */
} HeadStart;

struct RedisBatch
{
	RedisClient client;
	RedisEffect effect;
	StringInfoData arguments; /* of all the requests, in the form in which they are sent */
	Request *requests;
	int length;
	int capacity;
	size_t reply_bytes; /* announced by redis_reply_into() */
	MemoryContext context;
	MemoryContext reply_context;

	RedisRider *rider;
	RedisBatch *rider_batch; /* in reply_context */
	bool allows_head_start;
	HeadStart head_start;
	int send_at; /* the length of the arguments at which more are sent ahead */
};

/* A copy of the request's first key. */
static char *
request_key(const Request *request)
{
	Assert(request->key_length >= 0);
	return pnstrdup(request->batch->arguments.data + request->key_start, request->key_length);
}

static void
append_request(Exchange *exchange, const Request *request)
{
	wire_append_count(&exchange->requests, request->argument_count);
	appendBinaryStringInfo(&exchange->requests, request->batch->arguments.data + request->start,
	                       request->end - request->start);
}

/* ----
 * Getting each request of a batch answered, by the right node.
 *
 * Delivery goes in rounds.  Each round sends every unanswered request to the
 * node that should have it, all nodes at once.  Another round follows for
 * requests that were certainly not run: redirected, refused for now, or never
 * sent.  One that may have run is repeated only if the batch allows that.  The
 * same goes for one that ran on a primary that was being replaced.
 * ----
 */

#define MAX_PAUSE_MS 100

/* Rounds without a pause: enough for a stale map and then a migrating slot. */
#define PROMPT_ROUNDS 3

/* The requests that one round sends to one node. */
typedef struct Pipeline
{
	RedisNode *node;
	Exchange exchange;
	ReplyTarget position; /* where the writes end in the replication stream, if needed */
	ReplyTarget wait;     /* the reply to WAIT */
	bool failed;
} Pipeline;

typedef struct Delivery
{
	const RedisClient *client;
	RedisEffect effect;
	Request **requests; /* in the order in which they are sent */
	int count;
	int sent_ahead; /* how many of them are in "head_start", until the first round ends */
	Exchange *head_start;
	int64 deadline; /* for the start of the last round */
	int round;
	int unanswered;
	int connections_lost;
	Failure failure;       /* the latest */
	bool abandoned;        /* another round would not help */
	Failure final_failure; /* the one to raise, once abandoned */
} Delivery;

/* Stop after this round, and raise the latest failure unless an earlier one was final. */
static void
abandon_delivery(Delivery *delivery)
{
	if (!delivery->abandoned)
		delivery->final_failure = delivery->failure;
	delivery->abandoned = true;
}

/* Whether another node may take over from one that fails. */
static bool
can_fail_over(const RedisServer *server)
{
	return server->by_slot != NULL || server->config->service != NULL;
}

/* After a failure that kept requests from running, decide whether to try again. */
static void
handle_refusal(Delivery *delivery)
{
	Retry retry = delivery->failure.retry;

	if (retry == RETRY_NEVER ||
	    (retry == RETRY_AFTER_FAILOVER && !can_fail_over(delivery->client->server)))
		abandon_delivery(delivery);
	delivery->client->server->stale |= retry == RETRY_REROUTED || retry == RETRY_AFTER_FAILOVER;
}

/* The same after a failure that leaves it unknown which of a pipeline's requests ran. */
static void
handle_broken_pipeline(Delivery *delivery, Pipeline *pipeline)
{
	pipeline->failed = true;
	delivery->client->server->stale = true;
	if (delivery->failure.kind != FAILURE_LOST || delivery->effect == REDIS_WRITES_ONCE ||
	    ++delivery->connections_lost > list_length(delivery->client->server->nodes))
		abandon_delivery(delivery);
	for (int i = 0; i < delivery->count; i++)
	{
		Request *request = delivery->requests[i];

		if (request->never_repeated && request->answered_in == 0 && request->node == pipeline->node)
		{
			request->answered_in = delivery->round;
			delivery->unanswered--;
		}
	}
}

static Pipeline *
pipeline_for_node(List **pipelines, RedisNode *node, const Delivery *delivery)
{
	Pipeline *pipeline;
	ListCell *cell;

	foreach(cell, *pipelines)
	{
		pipeline = lfirst(cell);
		if (pipeline->node == node)
			return pipeline;
	}
	pipeline = palloc0(sizeof(Pipeline));
	pipeline->node = node;

	/* Room for an ASKING before each request, and an INFO and a WAIT after the last. */
	exchange_init(&pipeline->exchange, &node->connection, 2 * delivery->unanswered + 2,
	              delivery->client->timeout_ms);
	if (delivery->sent_ahead > 0)
	{
		pipeline->exchange.requests = delivery->head_start->requests;
		pipeline->exchange.sent = delivery->head_start->sent;
	}
	*pipelines = lappend(*pipelines, pipeline);
	return pipeline;
}

static List *
build_pipelines(Delivery *delivery)
{
	RedisServer *server = delivery->client->server;
	List *pipelines = NIL;

	for (int i = 0; i < delivery->count; i++)
	{
		Request *request = delivery->requests[i];

		if (request->answered_in > 0)
			continue;
		if (request->slot < 0 && server->by_slot != NULL)
			request->slot = redis_key_slot(request_key(request));
		request->node = request->redirect.node != NULL ? request->redirect.node
		                                               : topology_route(server, request->slot);
		if (request->node != NULL)
		{
			Exchange *exchange = &pipeline_for_node(&pipelines, request->node, delivery)->exchange;

			if (request->redirect.asking)
				exchange_add(exchange, (const char *[]){"ASKING", NULL},
				             palloc0(sizeof(ReplyTarget)));
			if (i >= delivery->sent_ahead)
				append_request(exchange, request);
			exchange->targets[exchange->expected++] = &request->target;
		}
		else
		{
			failure_set(&delivery->failure, FAILURE_NO_PRIMARY,
			            ((RedisNode *) linitial(server->nodes))->name, "No node serves slot %d.",
			            request->slot);
			handle_refusal(delivery);
		}
		request->redirect = (Redirect){0};
	}
	return pipelines;
}

static int
replicas_wanted(const Delivery *delivery)
{
	return delivery->effect == REDIS_READS ? 0 : delivery->client->server->config->wait_replicas;
}

static bool
takes_values_away(const Delivery *delivery)
{
	return delivery->effect != REDIS_READS &&
	       (delivery->client->stake == STAKE_ROWS || delivery->client->stake == STAKE_FILTER);
}

static bool
writes_under_sentinel(const Delivery *delivery)
{
	return delivery->effect != REDIS_READS && delivery->client->server->config->service != NULL;
}

/* Connect, and make the checks that must fail before anything is written, if they are to fail. */
static void
pipeline_prepare(Delivery *delivery, Pipeline *pipeline)
{
	const RedisClient *client = delivery->client;

	if (delivery->sent_ahead > 0)
		return;
	if (node_connect(pipeline->node, client->timeout_ms, &delivery->failure) &&
	    failover_check_last_write(client, pipeline->node, &delivery->failure) &&
	    (replicas_wanted(delivery) == 0 ||
	     replicas_precheck(pipeline->node, delivery->effect, client->timeout_ms,
	                       &delivery->failure)))
		return;
	pipeline->failed = true;
	client->server->stale = true;
	handle_refusal(delivery);
}

static void
pipeline_send(Delivery *delivery, Pipeline *pipeline)
{
	Exchange *exchange = &pipeline->exchange;

	if (pipeline->failed || delivery->abandoned)
		return;
	if (writes_under_sentinel(delivery) || takes_values_away(delivery))
		failover_request_position(exchange, &pipeline->position);
	if (replicas_wanted(delivery) > 0)
		replicas_request(exchange, pipeline->node, &pipeline->wait);
	if (!exchange_send(exchange, &delivery->failure))
		handle_broken_pipeline(delivery, pipeline);
}

/* Handle an error reply.  Returns true if the caller asked to get it as the answer. */
static bool
handle_error_reply(Delivery *delivery, Request *request, RedirectSource *source)
{
	const char *text = request->target.reply.string;
	Failure *failure = &delivery->failure;

	failure_from_reply(failure, request->node->name, text);
	if (failure->retry == RETRY_NEVER &&
	    (request->error_allowed || (request->denial_allowed && failure->kind == FAILURE_DENIED)))
		return true;
	if (failure->kind == FAILURE_WRONG_TYPE && request->key_length >= 0)
		failure_set(failure, FAILURE_WRONG_TYPE, request->node->name, "Key \"%s\" is not a string.",
		            request_key(request));

	/* Before 7.2, Redis does not say which key it refuses. */
	if (failure->kind == FAILURE_DENIED && request->key_length >= 0)
		failure_set(failure, FAILURE_DENIED, request->node->name,
		            "For key \"%.200s\", Redis said: %s", request_key(request), text);
	request->redirect = cluster_redirect(delivery->client, source, text);
	handle_refusal(delivery);
	return false;
}

static void
pipeline_check_wait(Delivery *delivery, const Pipeline *pipeline)
{
	if (replicas_wanted(delivery) == 0 ||
	    replicas_confirmed(pipeline->node, &pipeline->wait.reply, &delivery->failure))
		return;
	delivery->client->server->stale = true;
	abandon_delivery(delivery);
}

/* Forget the answers of this round, so that the next sends those requests again. */
static void
repeat_round(Delivery *delivery)
{
	Assert(delivery->effect == REDIS_WRITES);
	for (int i = 0; i < delivery->count; i++)
	{
		if (delivery->requests[i]->answered_in == delivery->round)
		{
			delivery->requests[i]->answered_in = 0;
			delivery->unanswered++;
		}
	}
}

/*
 * Under Sentinel, find out whether a failover has lost the pipeline's writes, and repeat them
 * if that is allowed.  A round has only one pipeline there.  This also checks the reply to WAIT.
 */
static void
pipeline_check_failover(Delivery *delivery, const Pipeline *pipeline)
{
	WriteRecord write = failover_record_write(pipeline->node, &pipeline->position.reply);
	WriteOutcome outcome = WRITE_ON_PRIMARY;

	if ((replicas_wanted(delivery) > 0 || takes_values_away(delivery)) && !delivery->abandoned)
		outcome = failover_await_outcome(delivery->client, &write, delivery->deadline,
		                                 &delivery->failure);
	if (outcome == WRITE_ON_PRIMARY || outcome == WRITE_INHERITED)
	{
		/*
		 * A primary that was demoted under an open connection has run only the reads.  Its
		 * position is in its successor's stream, and would hide the loss of our last write.
		 */
		if (delivery->client->stake != STAKE_NOTHING &&
		    !failover_finds_replica(&pipeline->position.reply))
			delivery->client->server->last_write = write;
		pipeline_check_wait(delivery, pipeline);
	}
	else if (outcome == WRITE_LOST && delivery->effect == REDIS_WRITES)
		repeat_round(delivery);
	else
		abandon_delivery(delivery);
}

static void
pipeline_check_replies(Delivery *delivery, const Pipeline *pipeline)
{
	RedisNode *node = pipeline->node;
	RedirectSource source = {.node = node};
	int answered = 0;
	bool log_in_again = false;

	for (int i = 0; i < delivery->count; i++)
	{
		Request *request = delivery->requests[i];

		if (request->answered_in > 0 || request->node != node)
			continue;
		if (request->target.reply.type != REPLY_ERROR ||
		    handle_error_reply(delivery, request, &source))
		{
			request->answered_in = delivery->round;
			answered++;
			continue;
		}

		/* A new connection may find a new primary behind the name, or a new password in force. */
		log_in_again |= delivery->failure.retry == RETRY_AFTER_FAILOVER ||
		                delivery->failure.kind == FAILURE_PASSWORD;
	}
	delivery->unanswered -= answered;
	if (log_in_again)
		connection_close(&node->connection);
	if (answered > 0 && takes_values_away(delivery) &&
	    !failover_secure_removal(delivery->client, node, &pipeline->position.reply,
	                             &delivery->failure))
		abandon_delivery(delivery);
	if (answered > 0 && writes_under_sentinel(delivery))
		pipeline_check_failover(delivery, pipeline);
	else if (answered > 0)
		pipeline_check_wait(delivery, pipeline);
}

static void
deliver_round(Delivery *delivery)
{
	List *pipelines;
	ListCell *cell;

	if (!discover_topology(delivery->client, &delivery->failure))
	{
		handle_refusal(delivery);
		return;
	}
	pipelines = build_pipelines(delivery);
	redis_stats.round_trips++;
	foreach(cell, pipelines)
		pipeline_prepare(delivery, lfirst(cell));
	delivery->sent_ahead = 0;
	foreach(cell, pipelines)
		pipeline_send(delivery, lfirst(cell));
	foreach(cell, pipelines)
	{
		Pipeline *pipeline = lfirst(cell);

		if (pipeline->failed || delivery->abandoned)
			continue;
		if (exchange_finish(&pipeline->exchange, &delivery->failure))
			pipeline_check_replies(delivery, pipeline);
		else
			handle_broken_pipeline(delivery, pipeline);
	}

	/* The requests are the bulk of what a round allocates. */
	foreach(cell, pipelines)
		pfree(((Pipeline *) lfirst(cell))->exchange.requests.data);
}

static void
deliver_requests(Delivery *delivery)
{
	while (delivery->unanswered > 0)
	{
		int round = ++delivery->round;

		deliver_round(delivery);
		if (delivery->unanswered > 0 && clock_us() >= delivery->deadline)
			abandon_delivery(delivery);
		if (delivery->abandoned)
			failure_raise(&delivery->final_failure);
		if (delivery->unanswered > 0 && round >= PROMPT_ROUNDS)
			redis_pause(Min(round * round / 4, MAX_PAUSE_MS));
	}
}

static void
add_to_delivery(Delivery *delivery, RedisBatch *batch)
{
	for (int i = 0; i < batch->length; i++)
	{
		batch->requests[i].answered_in = 0;
		delivery->requests[delivery->count++] = &batch->requests[i];
	}
}

/* The effect of a batch together with its rider. */
static RedisEffect
whole_effect(const RedisBatch *batch, const RedisRider *rider)
{
	return batch->effect == REDIS_READS && rider != NULL ? rider->effect : batch->effect;
}

/* Fill in the reply of each request, and of the rider's, or raise an error. */
static void
deliver_batch(RedisBatch *batch)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->reply_context);
	int riding = batch->rider != NULL ? batch->rider_batch->length : 0;
	HeadStart head_start = batch->head_start;
	Delivery delivery = {
		.client = &batch->client,
		.effect = whole_effect(batch, batch->rider),
		.requests = palloc((riding + batch->length) * sizeof(Request *)),
		.sent_ahead = head_start.count > 0 ? riding + head_start.count : 0,
		.head_start = &head_start.exchange,
		.deadline = wait_deadline(batch->client.timeout_ms),
		.unanswered = riding + batch->length,
	};

	batch->head_start.count = 0;
	if (batch->rider != NULL)
		add_to_delivery(&delivery, batch->rider_batch);
	add_to_delivery(&delivery, batch);
	PG_TRY();
	{
		deliver_requests(&delivery);
	}
	PG_CATCH();
	{
		topology_doubt_busy_nodes(batch->client.server);
		PG_RE_THROW();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
}

/* ----
 * Building a batch of requests, and reading its replies.
 * ----
 */

/* Enough to hide a round trip, and little for Redis to buffer or to run in one go. */
#define FULL_BYTES ((size_t) 2 * 1024 * 1024)
#define FULL_REQUESTS 4096

#define MAX_SPARE_BYTES ((size_t) 1024 * 1024)

/* Sending less than this ahead would not make up for the system calls on both sides. */
#define FIRST_SEND_BYTES (16 * 1024)

/* Each piece is as long as all before it, up to this, so that their buffer stays in the cache. */
#define MAX_SEND_BYTES (48 * 1024)

/*
 * The batch that was last freed, kept for the next use.  Otherwise malloc hands its buffer back
 * to the kernel each time, and a run of large batches spends much of its time in page faults.
 */
static RedisBatch *spare_batch;

static RedisBatch *
allocate_batch(MemoryContext parent)
{
	MemoryContext context =
		AllocSetContextCreate(parent, "bloomredis batch", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	RedisBatch *batch = palloc0(sizeof(RedisBatch));

	batch->context = context;
	batch->reply_context =
		AllocSetContextCreate(context, "bloomredis replies", ALLOCSET_DEFAULT_SIZES);
	batch->capacity = 8;
	batch->requests = palloc(batch->capacity * sizeof(Request));
	initStringInfo(&batch->arguments);
	MemoryContextSwitchTo(caller);
	return batch;
}

RedisBatch *
redis_batch_create(const RedisClient *client, RedisEffect effect)
{
	RedisBatch *batch = spare_batch != NULL ? spare_batch : allocate_batch(CurrentMemoryContext);

	Assert(client->server != NULL);
	spare_batch = NULL;
	MemoryContextSetParent(batch->context, CurrentMemoryContext);
	batch->client = *client;
	batch->effect = effect;
	batch->allows_head_start = effect == REDIS_READS;
	batch->send_at = FIRST_SEND_BYTES;
	return batch;
}

void
redis_allow_head_start(RedisBatch *batch)
{
	batch->allows_head_start = true;
}

void
redis_batch_reset(RedisBatch *batch)
{
	MemoryContextReset(batch->reply_context);
	resetStringInfo(&batch->arguments);
	batch->length = 0;
	batch->reply_bytes = 0;
	batch->head_start.count = 0;
	batch->send_at = FIRST_SEND_BYTES;
}

void
redis_batch_free(RedisBatch *batch)
{
	redis_batch_reset(batch);
	if (spare_batch == NULL && MemoryContextMemAllocated(batch->context, true) <= MAX_SPARE_BYTES)
	{
		MemoryContextSetParent(batch->context, TopMemoryContext);
		spare_batch = batch;
	}
	else
		MemoryContextDelete(batch->context);
}

int
redis_batch_length(const RedisBatch *batch)
{
	return batch->length;
}

bool
redis_batch_is_full(const RedisBatch *batch)
{
	return batch->length >= FULL_REQUESTS ||
	       batch->arguments.len + batch->reply_bytes >= FULL_BYTES;
}

static Request *
latest_request(RedisBatch *batch)
{
	Assert(batch->length > 0);
	return &batch->requests[batch->length - 1];
}

void
redis_arg(RedisBatch *batch, const void *bytes, size_t length)
{
	wire_append_argument(&batch->arguments, bytes, length);
	latest_request(batch)->argument_count++;
	latest_request(batch)->end = batch->arguments.len;
}

void
redis_arg_text(RedisBatch *batch, const char *text)
{
	redis_arg(batch, text, strlen(text));
}

void
redis_arg_int(RedisBatch *batch, int64 number)
{
	char digits[MAXINT8LEN + 1];

	redis_arg(batch, digits, pg_lltoa(number, digits));
}

static void
add_key(RedisBatch *batch, const char *key)
{
	Request *request = latest_request(batch);

	request->key_length = (int) strlen(key);
	redis_arg(batch, key, request->key_length);
	request->key_start = request->end - (int) strlen("\r\n") - request->key_length;
}

/* Have the server's rider, if it has one, make its requests. */
static void
board_rider(RedisBatch *batch)
{
	batch->rider = batch->client.server->rider;
	if (batch->rider == NULL)
		return;
	batch->rider_batch = allocate_batch(batch->reply_context);
	batch->rider->request(batch->rider, batch->rider_batch);
}

/* Whether the requests could go out with no check first, to one node, and again if need be. */
static bool
can_send_ahead(const RedisBatch *batch)
{
	const RedisServer *server = batch->client.server;
	RedisEffect effect = whole_effect(batch, server->rider);

	return !server->stale && !can_fail_over(server) &&
	       (effect == REDIS_READS ||
	        (effect == REDIS_WRITES && server->config->wait_replicas <= 0));
}

/* A head start ends with its connection, which any other exchange would have opened anew. */
static bool
has_head_start(const RedisBatch *batch)
{
	const RedisServer *server = batch->client.server;

	return batch->head_start.count > 0 && can_send_ahead(batch) && batch->rider == server->rider &&
	       batch->head_start.exchange.connection == &server->primary->connection &&
	       batch->head_start.connection == server->primary->connections_made &&
	       server->primary->connection.busy;
}

/*
 * Let Redis work on the requests so far while the caller builds the rest.  This never waits.  If it
 * fails, delivery starts from the beginning.  If the batch is never run, the connection stays busy,
 * and so is not used again.
 */
static pg_noinline void
send_ahead(RedisBatch *batch)
{
	RedisNode *node = batch->client.server->primary;
	HeadStart *head_start = &batch->head_start;
	MemoryContext caller;
	Failure failure;

	batch->send_at = INT_MAX;
	if (head_start->count > 0 ? !has_head_start(batch)
	                          : !can_send_ahead(batch) || !connection_is_ready(&node->connection))
		return;
	caller = MemoryContextSwitchTo(batch->reply_context);
	if (head_start->count == 0)
	{
		board_rider(batch);
		exchange_init(&head_start->exchange, &node->connection, 0, 0);
		head_start->connection = node->connections_made;
		for (int i = 0; batch->rider != NULL && i < batch->rider_batch->length; i++)
			append_request(&head_start->exchange, &batch->rider_batch->requests[i]);
	}
	for (; head_start->count < batch->length; head_start->count++)
	{
		Assert(!batch->requests[head_start->count].never_repeated);
		append_request(&head_start->exchange, &batch->requests[head_start->count]);
	}
	if (exchange_send_some(&head_start->exchange, &failure))
		batch->send_at = batch->arguments.len + Min(batch->arguments.len, MAX_SEND_BYTES);
	MemoryContextSwitchTo(caller);
}

int
redis_keyless_command(RedisBatch *batch, const char *name, int slot)
{
	if (batch->arguments.len >= batch->send_at && batch->allows_head_start)
		send_ahead(batch);
	if (batch->length == batch->capacity)
	{
		batch->capacity *= 4;
		batch->requests = repalloc(batch->requests, batch->capacity * sizeof(Request));
	}
	batch->requests[batch->length++] =
		(Request){batch, .start = batch->arguments.len, .key_length = -1, .slot = slot};
	redis_arg_text(batch, name);
	return batch->length - 1;
}

int
redis_command(RedisBatch *batch, const char *name, const char *key)
{
	int request = redis_keyless_command(batch, name, -1);

	add_key(batch, key);
	return request;
}

/*
 * A script's text is sent every time.  Redis compiles it only once, and unlike EVALSHA
 * this cannot meet NOSCRIPT halfway through a pipeline after a restart or failover.
 */
int
redis_script(RedisBatch *batch, const char *script, int key_count, const char *key)
{
	int request = redis_keyless_command(batch, "EVAL", -1);

	redis_arg_text(batch, script);
	redis_arg_int(batch, key_count);
	add_key(batch, key);
	return request;
}

void
redis_reply_into(RedisBatch *batch, void *destination, size_t size)
{
	latest_request(batch)->target.destination = destination;
	latest_request(batch)->target.size = size;
	batch->reply_bytes += size;
}

void
redis_allow_error(RedisBatch *batch)
{
	latest_request(batch)->error_allowed = true;
}

void
redis_allow_denial(RedisBatch *batch)
{
	latest_request(batch)->denial_allowed = true;
}

void
redis_never_repeat(RedisBatch *batch)
{
	latest_request(batch)->never_repeated = true;
}

static void
run_with_rider(RedisBatch *batch)
{
	RedisServer *server = batch->client.server;
	RedisRider *rider = server->rider;

	for (;; server->rider = rider)
	{
		if (!has_head_start(batch))
		{
			batch->head_start.count = 0;
			board_rider(batch);
		}
		server->rider = NULL;
		deliver_batch(batch);
		if (rider == NULL || !rider->receive(rider, batch->rider_batch) ||
		    whole_effect(batch, rider) != REDIS_READS)
			return;
	}
}

void
redis_batch_run(RedisBatch *batch)
{
	if (batch->length > 0)
		run_with_rider(batch);
}

void
redis_set_rider(const RedisClient *client, RedisRider *rider)
{
	client->server->rider = rider;
}

void
redis_run_rider(const RedisClient *client)
{
	RedisBatch *batch;

	if (client->server->rider == NULL)
		return;
	batch = redis_batch_create(client, REDIS_READS);
	run_with_rider(batch);
	redis_batch_free(batch);
}

bool
redis_batch_send(RedisBatch *batch)
{
	RedisServer *server = batch->client.server;
	int slot = server->by_slot != NULL ? redis_key_slot(request_key(batch->requests)) : 0;
	RedisNode *node = topology_route(server, slot);
	Exchange exchange;
	Failure failure;

	if (node == NULL || !connection_is_ready(&node->connection))
		return false;
	exchange_init(&exchange, &node->connection, 0, batch->client.timeout_ms);
	for (int i = 0; i < batch->length; i++)
		append_request(&exchange, &batch->requests[i]);
	return exchange_send_unawaited(&exchange, batch->length, &failure);
}

const RedisReply *
redis_reply(const RedisBatch *batch, int request)
{
	Assert(request >= 0 && request < batch->length);
	return &batch->requests[request].target.reply;
}

void
redis_reply_refused(const RedisBatch *batch, int request)
{
	RedisNode *node = batch->requests[request].node;
	Failure failure;

	Assert(redis_reply(batch, request)->type == REPLY_ERROR);
	failure_from_reply(&failure, node->name, redis_reply(batch, request)->string);
	if (failure.kind == FAILURE_PASSWORD)
		connection_close(&node->connection);
	failure_raise(&failure);
}

void
redis_reply_unexpected(const RedisBatch *batch, int request)
{
	RedisNode *node = batch->requests[request].node;
	Failure failure;

	/* Whatever caused this may have put the connection out of step. */
	connection_close(&node->connection);
	failure_set(&failure, FAILURE_PROTOCOL, node->name, "It does not fit the command sent.");
	failure_raise(&failure);
}

static bool
is_integer_within(const RedisReply *reply, int64 min, int64 max)
{
	return reply->type == REPLY_INTEGER && reply->integer >= min && reply->integer <= max;
}

int64
redis_reply_integer(const RedisBatch *batch, int request, int64 min, int64 max)
{
	if (!is_integer_within(redis_reply(batch, request), min, max))
		redis_reply_unexpected(batch, request);
	return redis_reply(batch, request)->integer;
}

const RedisReply *
redis_reply_string(const RedisBatch *batch, int request, size_t max)
{
	const RedisReply *reply = redis_reply(batch, request);

	if (reply->type != REPLY_STRING || reply->length > max)
		redis_reply_unexpected(batch, request);
	return reply;
}

const RedisReply *
redis_reply_integers(const RedisBatch *batch, int request, int count, int64 max)
{
	const RedisReply *reply = redis_reply(batch, request);

	if (reply->type != REPLY_ARRAY || reply->length != (uint32) count)
		redis_reply_unexpected(batch, request);
	for (int i = 0; i < count; i++)
	{
		if (!is_integer_within(&reply->elements[i], 0, max))
			redis_reply_unexpected(batch, request);
	}
	return reply->elements;
}
