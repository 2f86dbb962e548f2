/*
 * topology.c
 *	  A deployment's nodes, and how Cluster and Sentinel tell us which of them serves each key.
 */
#include "postgres.h"

#include "redis/socket.h"
#include "redis/topology.h"
#include "util/clock.h"

/* ----
 * The cluster slot of a key.
 * ----
 */

/* CRC-16/XMODEM, a byte at a time. */
static uint16
crc16(const char *bytes, size_t length)
{
	uint16 crc = 0;

	for (size_t i = 0; i < length; i++)
	{
		uint8 x = (crc >> 8) ^ (uint8) bytes[i];

		x ^= x >> 4;
		crc = (uint16) ((crc << 8) ^ (x << 12) ^ (x << 5) ^ x);
	}
	return crc;
}

int
redis_key_slot(const char *key)
{
	const char *open = strchr(key, '{');
	const char *close = open != NULL ? strchr(open, '}') : NULL;

	if (close != NULL && close > open + 1)
		return crc16(open + 1, close - open - 1) % REDIS_SLOTS;
	return crc16(key, strlen(key)) % REDIS_SLOTS;
}

#define ENDING_LENGTH 4

static void
spell_ending(int number, char *ending)
{
	static const char letters[] =
		"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-_";

	for (int i = ENDING_LENGTH - 1; i >= 0; i--, number /= 64)
		ending[i] = letters[number % 64];
}

/*
 * Wrapping the key in braces would take the name out of an ACL's key pattern, and cannot be done if
 * the key has a brace of its own.  So add the first ending that gives the right slot; one of the
 * first 2^20 always does.  A CRC is linear, so an ending flips the same bits of the slot whatever
 * it follows, and one search serves all names.
 */
char *
redis_sibling_key(const char *key, const char *suffix)
{
	static int first_to_flip[REDIS_SLOTS]; /* the ending's number plus one, or 0 if not found yet */
	static int searched;
	size_t length = strlen(key) + strlen(suffix);
	char *name = palloc0(length + ENDING_LENGTH + 1);
	int slot = redis_key_slot(key);
	int flip;

	snprintf(name, length + 1, "%s%s", key, suffix);
	if (redis_key_slot(name) == slot)
		return name;
	flip = slot ^ crc16(name, length + ENDING_LENGTH) % REDIS_SLOTS;
	while (first_to_flip[flip] == 0)
	{
		int *first;

		spell_ending(searched++, name + length);
		first = &first_to_flip[crc16(name + length, ENDING_LENGTH) % REDIS_SLOTS];
		if (*first == 0)
			*first = searched;
	}
	spell_ending(first_to_flip[flip] - 1, name + length);
	return name;
}

/* ----
 * A deployment's nodes, and which of them serves each key.
 * ----
 */

void
topology_doubt_busy_nodes(RedisServer *server)
{
	const RedisNode *preferred = list_nth(server->nodes, server->preferred);
	ListCell *cell;

	if (preferred->connection.busy)
		server->preferred = (server->preferred + 1) % list_length(server->nodes);
	foreach(cell, server->nodes)
	{
		RedisNode *node = lfirst(cell);

		if (!node->connection.busy)
			continue;
		connection_close(&node->connection);
		server->stale |= !node->is_sentinel;
	}
}

/* Find or add the node at an address. */
static RedisNode *
topology_node(RedisServer *server, const char *host, int port)
{
	MemoryContext caller;
	ListCell *cell;
	RedisNode *node;

	foreach(cell, server->nodes)
	{
		node = lfirst(cell);
		if (node->address.port == port && strcmp(node->address.host, host) == 0)
			return node;
	}
	caller = MemoryContextSwitchTo(server->context);
	node = palloc0(sizeof(RedisNode));
	node->address = (RedisAddress){pstrdup(host), port};
	node->name = redis_address_name(&node->address);
	node->config = server->config;
	node->connection.sock = socket_closed(node->name);
	server->nodes = lappend(server->nodes, node);
	MemoryContextSwitchTo(caller);
	return node;
}

RedisNode *
topology_route(const RedisServer *server, int slot)
{
	Assert(server->by_slot == NULL || (slot >= 0 && slot < REDIS_SLOTS));
	return server->by_slot != NULL ? server->by_slot[slot] : server->primary;
}

static void
close_all_nodes(void *argument)
{
	RedisServer *server = argument;
	ListCell *cell;

	foreach(cell, server->nodes)
		connection_close(&((RedisNode *) lfirst(cell))->connection);
}

RedisServer *
redis_server_create(const RedisConfig *config, MemoryContext context)
{
	RedisServer *server = MemoryContextAllocZero(context, sizeof(RedisServer));

	server->config = config;
	server->context = context;
	server->stale = true;
	server->on_delete = (MemoryContextCallback){.func = close_all_nodes, .arg = server};
	MemoryContextRegisterResetCallback(context, &server->on_delete);
	for (int i = 0; i < config->seed_count; i++)
	{
		RedisNode *seed = topology_node(server, config->seeds[i].host, config->seeds[i].port);

		seed->is_seed = true;
		seed->is_sentinel = config->service != NULL;
	}
	return server;
}

uint64
redis_connections_made(const RedisServer *server)
{
	uint64 count = 0;
	ListCell *cell;

	foreach(cell, server->nodes)
	{
		const RedisNode *node = lfirst(cell);

		if (!node->is_sentinel)
			count += node->connections_made;
	}
	return count;
}

/* ----
 * Redis Cluster: the map of slots, and redirections.
 * ----
 */

/* What a cluster announces for a node if it is set to use host names and that node has none. */
#define UNKNOWN_HOST "?"

/*
 * The node at an address that "source" has announced, or NULL if the address is unknown or
 * malformed.  An empty host means that of the source: a lone node does not know its own.
 */
static RedisNode *
announced_node(RedisServer *server, RedisNode *source, const char *host, int64 port)
{
	if (port < 1 || port > PG_UINT16_MAX)
		return NULL;
	if (*host != '\0')
		return redis_host_is_valid(host) ? topology_node(server, host, (int) port) : NULL;
	return source->address.port == 0 ? source
	                                 : topology_node(server, source->address.host, (int) port);
}

/* A node is [host or nil, port, id, {other names}], the last since Redis 7. */
static const char *
host_of(const RedisReply *node)
{
	const RedisReply *fields = node->elements;
	const char *host = fields[0].type == REPLY_STRING ? fields[0].string : "";

	if (strcmp(host, UNKNOWN_HOST) == 0 && node->length > 3)
		return wire_map_field(&fields[3], "ip");
	return host;
}

static void
note_announced_name(RedisServer *server, RedisNode *node, const RedisReply *description)
{
	const char *name =
		description->length > 3 ? wire_map_field(&description->elements[3], "hostname") : "";

	if (node->announced_name != NULL)
		pfree(node->announced_name);
	node->announced_name = *name != '\0' ? MemoryContextStrdup(server->context, name) : NULL;
}

static bool
is_slot(const RedisReply *reply)
{
	return reply->type == REPLY_INTEGER && reply->integer >= 0 && reply->integer < REDIS_SLOTS;
}

/* A range is [first, last, primary, replicas...]. */
static bool
apply_range(RedisServer *server, RedisNode *source, const RedisReply *range)
{
	const RedisReply *fields = range->elements;

	if (range->type != REPLY_ARRAY || range->length < 3 || !is_slot(&fields[0]) ||
	    !is_slot(&fields[1]))
		return false;

	/* Replicas are remembered too, as they can tell us of a failover. */
	for (uint32 i = 2; i < range->length; i++)
	{
		const RedisReply *address = fields[i].elements;
		RedisNode *node;

		if (fields[i].type != REPLY_ARRAY || fields[i].length < 2 ||
		    address[1].type != REPLY_INTEGER)
			return false;
		node = announced_node(server, source, host_of(&fields[i]), address[1].integer);
		if (node != NULL)
			note_announced_name(server, node, &fields[i]);
		for (int64 slot = fields[0].integer; i == 2 && slot <= fields[1].integer; slot++)
			server->by_slot[slot] = node;
	}
	return true;
}

bool
cluster_apply_slots(RedisServer *server, RedisNode *source, const RedisReply *ranges)
{
	if (server->by_slot == NULL)
		server->by_slot = MemoryContextAlloc(server->context, REDIS_SLOTS * sizeof(RedisNode *));
	memset(server->by_slot, 0, REDIS_SLOTS * sizeof(RedisNode *));
	if (ranges->type != REPLY_ARRAY)
		return false;
	for (uint32 i = 0; i < ranges->length; i++)
	{
		if (!apply_range(server, source, &ranges->elements[i]))
			return false;
	}
	return true;
}

static bool
cluster_load_slots(const RedisClient *client, RedisNode *source, Failure *failure)
{
	RedisReply ranges;

	if (!node_ask(source, client->timeout_ms, (const char *[]){"CLUSTER", "SLOTS", NULL}, &ranges,
	              failure))
		return false;

	/* A node that is removed from a cluster keeps running, and forgets the others. */
	if (ranges.type == REPLY_ARRAY && ranges.length == 0)
		return failure_set(failure, FAILURE_NO_PRIMARY, source->name,
		                   "It knows of no slots: it has left its cluster, or not yet joined.");
	return cluster_apply_slots(client->server, source, &ranges) ||
	       failure_set(failure, FAILURE_PROTOCOL, source->name, "Its map of slots is malformed.");
}

/*
 * In CLUSTER NODES, a slot that is on its way out shows as "[slot->-id]", and
 * each line begins "id ip:port@bus".
 */
static char *
importer_address(const char *roster, long slot)
{
	char *label = psprintf("[%ld->-", slot);
	const char *id = strstr(roster, label);
	const char *line;
	char *address;
	char *colon;

	if (id == NULL)
		return NULL;
	id += strlen(label);
	label = psprintf("\n%s ", pnstrdup(id, strcspn(id, "]")));
	line = strstr(psprintf("\n%s", roster), label);
	if (line == NULL)
		return NULL;
	line += strlen(label);
	address = pnstrdup(line, strcspn(line, "@ \n"));
	colon = strrchr(address, ':');
	if (colon == NULL)
		return NULL;
	*colon = '\0';
	return address;
}

/* The only node with this port that we know besides "source", or NULL. */
static RedisNode *
only_other_node_at(const RedisServer *server, const RedisNode *source, int port)
{
	RedisNode *found = NULL;
	ListCell *cell;

	foreach(cell, server->nodes)
	{
		RedisNode *node = lfirst(cell);

		if (node == source || node->address.port != port)
			continue;
		if (found != NULL)
			return NULL;
		found = node;
	}
	return found;
}

/*
 * The node that ASK names by its port alone.  The map of slots cannot tell, since
 * the slot has not moved yet.  If the Redis user is denied CLUSTER NODES, we go by
 * the port: a wrong node would only redirect the request again.
 */
static RedisNode *
find_importer(const RedisClient *client, RedirectSource *source, long slot, int port)
{
	const char *address;

	if (source->roster == NULL)
	{
		RedisReply reply;
		Failure ignored;

		source->roster = node_ask(source->node, client->timeout_ms,
		                          (const char *[]){"CLUSTER", "NODES", NULL}, &reply, &ignored) &&
		                         reply.type == REPLY_STRING
		                     ? reply.string
		                     : "";
	}
	address = importer_address(source->roster, slot);
	return address != NULL ? announced_node(client->server, source->node, address, port)
	                       : only_other_node_at(client->server, source->node, port);
}

/* The text is "MOVED slot host:port" or "ASK slot host:port", with no brackets around IPv6. */
Redirect
cluster_redirect(const RedisClient *client, RedirectSource *source, const char *text)
{
	const char *space = strrchr(text, ' ');
	const char *colon = strrchr(text, ':');
	bool asking = starts_with(text, "ASK ");
	const char *host;
	int port;
	RedisNode *node;

	if ((!asking && !starts_with(text, "MOVED ")) || colon == NULL || colon < space ||
	    client->server->by_slot == NULL || !redis_parse_port(colon + 1, &port))
		return (Redirect){0};
	host = pnstrdup(space + 1, colon - space - 1);
	node = asking && strcmp(host, UNKNOWN_HOST) == 0
	           ? find_importer(client, source, strtol(text + strlen("ASK "), NULL, 10), port)
	           : announced_node(client->server, source->node, host, port);
	return (Redirect){node, asking && node != NULL};
}

/* ----
 * Asking Sentinels for the primary, and whether they are replacing it.
 * ----
 */

/* A poll holds up a write, so it waits no longer than this for a Sentinel. */
#define POLL_TIMEOUT_MS 500

/* A Sentinel that fails to answer is left out for this many times as long as it held us up. */
#define POLL_PAUSE_FACTOR 10

/* The requests that a poll sends to one Sentinel. */
typedef struct SentinelQuery
{
	RedisNode *sentinel;
	bool sent;
	Exchange exchange;
	ReplyTarget state;   /* the reply to SENTINEL MASTER */
	ReplyTarget address; /* and to SENTINEL GET-MASTER-ADDR-BY-NAME */
} SentinelQuery;

/* The node that a reply of [host, port] names, or NULL for any other reply. */
static RedisNode *
node_at_address(RedisServer *server, const RedisReply *reply)
{
	int port;

	if (reply->type != REPLY_ARRAY || reply->length != 2 ||
	    reply->elements[0].type != REPLY_STRING || reply->elements[1].type != REPLY_STRING)
		return NULL;
	if (!redis_host_is_valid(reply->elements[0].string) ||
	    !redis_parse_port(reply->elements[1].string, &port))
		return NULL;
	return topology_node(server, reply->elements[0].string, port);
}

/*
 * Set server->primary.  If it has changed or was in doubt, check that it is one.
 * The Sentinel gets timeout_ms to answer, and the primary the client's timeout.
 */
static bool
sentinel_find_primary(const RedisClient *client, RedisNode *sentinel, int timeout_ms,
                      Failure *failure)
{
	RedisServer *server = client->server;
	const char *service = server->config->service;
	RedisReply reply;
	RedisNode *primary;

	if (!node_ask(sentinel, timeout_ms,
	              (const char *[]){"SENTINEL", "GET-MASTER-ADDR-BY-NAME", service, NULL}, &reply,
	              failure))
		return false;
	if (reply.type == REPLY_NIL)
		return failure_set(failure, FAILURE_WRONG_ROLE, sentinel->name,
		                   "The Sentinel monitors no primary named \"%s\".", service);
	primary = node_at_address(server, &reply);
	if (primary == NULL)
		return failure_set(failure, FAILURE_PROTOCOL, sentinel->name,
		                   "The Sentinel did not give a host and port.");

	if (primary == server->primary && !server->stale)
		return true;

	/* Connect anew, since the role is learned on connecting and a Sentinel can lag. */
	server->stale = true;
	connection_close(&primary->connection);
	if (server->primary != primary && server->primary != NULL)
		connection_close(&server->primary->connection);
	server->primary = primary;
	if (!node_connect(primary, client->timeout_ms, failure))
		return false;
	return primary->role == ROLE_PRIMARY ||
	       failure_set(failure, FAILURE_NO_PRIMARY, sentinel->name,
	                   "The Sentinel names %s, which is a replica.", primary->name);
}

static void
postpone_polls(RedisNode *sentinel, int64 failed_try_began)
{
	int64 now = clock_us();

	sentinel->next_poll = now + (now - failed_try_began) * POLL_PAUSE_FACTOR;
}

/* Returns false if the node is not a Sentinel, is being left out, or cannot be reached. */
static bool
query_send(SentinelQuery *query, int timeout_ms)
{
	RedisNode *sentinel = query->sentinel;
	const char *service = sentinel->config->service;
	int64 began = clock_us();
	Failure ignored;

	if (!sentinel->is_sentinel || began < sentinel->next_poll)
		return false;

	/* Both are needed: until a failover has quite ended, MASTER gives the old address. */
	exchange_init(&query->exchange, &sentinel->connection, 2, timeout_ms);
	exchange_add(&query->exchange, (const char *[]){"SENTINEL", "MASTER", service, NULL},
	             &query->state);
	exchange_add(&query->exchange,
	             (const char *[]){"SENTINEL", "GET-MASTER-ADDR-BY-NAME", service, NULL},
	             &query->address);
	if (node_connect(sentinel, timeout_ms, &ignored) && exchange_send(&query->exchange, &ignored))
		return true;
	postpone_polls(sentinel, began);
	return false;
}

static bool
query_finish(SentinelQuery *query)
{
	int64 began = clock_us();
	Failure ignored;

	if (exchange_finish(&query->exchange, &ignored))
		return true;
	postpone_polls(query->sentinel, began);
	return false;
}

/*
 * Whether this Sentinel leads a failover and still names the old primary.  Only the
 * leader reports a failover-state, and it names the new primary in the last two states.
 */
static bool
is_promoting(const RedisReply *state)
{
	const char *step = wire_map_field(state, "failover-state");

	return *step != '\0' && strcmp(step, "reconf_slaves") != 0 &&
	       strcmp(step, "update_config") != 0;
}

static int64
state_number(const RedisReply *state, const char *field, int64 max)
{
	int64 number = strtoll(wire_map_field(state, field), NULL, 10);

	return Min(Max(number, 0), max);
}

void
sentinel_poll_add_answer(SentinelPoll *poll, RedisServer *server, int source,
                         const RedisReply *state, const RedisReply *address)
{
	RedisNode *primary = state->type == REPLY_ARRAY ? node_at_address(server, address) : NULL;
	int sentinels = 1 + (int) state_number(state, "num-other-sentinels", PG_INT16_MAX);
	int replicas = (int) state_number(state, "num-slaves", PG_INT16_MAX);
	int64 epoch = state_number(state, "config-epoch", PG_INT64_MAX);

	if (primary == NULL)
		return;
	poll->answers++;
	poll->sentinels = Max(poll->sentinels, sentinels);
	poll->replicas = Max(poll->replicas, replicas);
	poll->promoting |= is_promoting(state);
	if (poll->primary == NULL || epoch > poll->epoch)
	{
		poll->primary = primary;
		poll->source = source;
		poll->epoch = epoch;
	}
}

SentinelPoll
sentinel_poll(const RedisClient *client)
{
	RedisServer *server = client->server;
	int count = list_length(server->nodes);
	SentinelQuery *queries = palloc0(count * sizeof(SentinelQuery));
	SentinelPoll poll = {0};

	for (int i = 0; i < count; i++)
	{
		queries[i].sentinel = list_nth(server->nodes, i);
		poll.sentinels += queries[i].sentinel->is_sentinel;
		queries[i].sent = query_send(&queries[i], Min(client->timeout_ms, POLL_TIMEOUT_MS));
	}
	for (int i = 0; i < count; i++)
	{
		SentinelQuery *query = &queries[i];

		if (query->sent && query_finish(query))
			sentinel_poll_add_answer(&poll, server, i, &query->state.reply, &query->address.reply);
	}
	pfree(queries);
	return poll;
}

/* ----
 * Learning a deployment's topology from its nodes or its Sentinels.
 * ----
 */

/* A demoted primary goes on taking writes until it is told, so we keep asking the Sentinels. */
#define SENTINEL_CHECK_US (50 * US_PER_MS)

/* Asking may take no more than this part of the time, even if no Sentinel answers. */
#define SENTINEL_TIME_DIVISOR 10

/* The first try of a node.  The Sentinel client specification suggests a few hundred ms. */
#define BRIEF_TIMEOUT_MS 300

/* The timeout applies to this node only, and not to a primary that it names. */
static bool
learn_topology_from(const RedisClient *client, RedisNode *node, int timeout_ms, Failure *failure)
{
	RedisServer *server = client->server;

	if (node->is_sentinel)
		return sentinel_find_primary(client, node, timeout_ms, failure);
	if (!node_connect(node, timeout_ms, failure))
		return false;
	if (node->role == ROLE_CLUSTER)
		return cluster_load_slots(&(RedisClient){server, timeout_ms, client->stake}, node, failure);
	if (list_length(server->nodes) > 1)
		return failure_set(failure, FAILURE_WRONG_ROLE, node->name,
		                   "It is not part of a cluster, but other hosts are given.");
	server->by_slot = NULL;
	server->primary = node;
	return true;
}

/* The positions of the nodes that can be asked for the topology, the preferred one first. */
static List *
list_informants(const RedisServer *server)
{
	int count = list_length(server->nodes);
	List *positions = NIL;

	for (int i = 0; i < count; i++)
	{
		int position = (server->preferred + i) % count;
		const RedisNode *node = list_nth(server->nodes, position);

		if (node->is_sentinel == (server->config->service != NULL))
			positions = lappend_int(positions, position);
	}
	return positions;
}

/*
 * Where there is a choice, each node first gets a brief try, so that one that
 * hangs costs little.  The link may just be slow, so a node that was silent goes
 * to the end of the queue for a try with the whole timeout.
 */
static bool
learn_topology(const RedisClient *client, Failure *failure)
{
	RedisServer *server = client->server;
	List *queue = list_informants(server);
	int brief_tries =
		list_length(queue) > 1 && client->timeout_ms > BRIEF_TIMEOUT_MS ? list_length(queue) : 0;

	for (int i = 0; i < list_length(queue); i++)
	{
		int timeout_ms = i < brief_tries ? BRIEF_TIMEOUT_MS : client->timeout_ms;
		int64 deadline = wait_deadline(timeout_ms);
		RedisNode *node;

		server->preferred = list_nth_int(queue, i);
		node = list_nth(server->nodes, server->preferred);
		if (learn_topology_from(client, node, timeout_ms, failure))
			return true;
		if (i < brief_tries && clock_reached(deadline) && !connection_is_ready(&node->connection))
			queue = lappend_int(queue, server->preferred);
	}
	server->preferred = linitial_int(queue);
	return false;
}

static void
schedule_check(RedisServer *server, int64 last_began)
{
	int64 now = clock_us();

	server->check_due = now + Max(SENTINEL_CHECK_US, (now - last_began) * SENTINEL_TIME_DIVISOR);
}

bool
discover_topology(const RedisClient *client, Failure *failure)
{
	RedisServer *server = client->server;
	int64 start;

	if (!server->stale && (server->config->service == NULL || !clock_reached(server->check_due)))
		return true;

	start = clock_us();
	PG_TRY();
	{
		/* If only a routine check fails, the primary that we know is still the best guess. */
		if (learn_topology(client, failure))
			server->stale = false;
	}
	PG_CATCH();
	{
		topology_doubt_busy_nodes(server);
		schedule_check(server, start);
		PG_RE_THROW();
	}
	PG_END_TRY();
	schedule_check(server, start);
	return !server->stale;
}

void
require_topology(const RedisClient *client)
{
	Failure failure;

	if (client->server->stale && !discover_topology(client, &failure))
		failure_raise(&failure);
}
