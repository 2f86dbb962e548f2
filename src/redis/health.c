/*
 * health.c
 *	  Examining a deployment for what would fail, be slow or lose data.
 */
#include "postgres.h"

#include "redis/batch.h"
#include "redis/failure.h"
#include "redis/health.h"
#include "redis/node.h"
#include "redis/placement.h"
#include "util/clock.h"

static inline Finding
make_finding(HealthStatus status, const char *detail, const char *remedy)
{
	return (Finding){.status = status, .detail = detail, .remedy = remedy};
}

typedef struct CheckedNode
{
	const RedisClient *client;
	int slot; /* one that it serves, by which requests are routed to it */
	const char *address;
	List *prefixes; /* of the keys that must be within reach */
	const RedisReply *hello;
	const char *info; /* NULL if INFO is refused */
} CheckedNode;

/* ----
 * Finding out what a Redis user is not allowed to do.
 *
 * Only administrators may read an ACL, so each command is tried instead,
 * on a key that does not exist and in a form that would not create it.
 * ----
 */

#define SCRATCH_PREFIX "bf"
#define KEY "<key>"

/* Four tries for each slot of a cluster. */
#define KEY_TRIES (4 * REDIS_SLOTS)

typedef const char *const TrialCommand[5];

/* The commands that any bitmap filter may need, also in scripts.  Optional ones are left out. */
static TrialCommand trial_commands[] = {
	{"bitcount", KEY},
	{"bitfield", KEY},
	{"bitfield_ro", KEY},
	{"bitop", "OR", KEY, KEY},
	{"eval", "return 0", "0"},
	{"exists", KEY},
	{"get", KEY},
	{"getrange", KEY, "0", "0"},
	{"incrby", KEY, "not a number"},
	{"persist", KEY},
	{"pexpire", KEY, "1"},
	{"rename", KEY, KEY},
	{"set", KEY, "", "XX"},
	{"setrange", KEY, "0", ""},
	{"strlen", KEY},
	{"time"},
	{"unlink", KEY},
};

/* A key under the prefix that the node serves, or NULL if braces send them all elsewhere. */
static char *
scratch_key(const CheckedNode *node, const char *prefix)
{
	for (int n = 0; n < KEY_TRIES; n++)
	{
		char *key = psprintf("%s:bloomredis-check-%d", prefix, n);
		const RedisNode *owner = topology_route(node->client->server, redis_key_slot(key));

		if (owner != NULL && strcmp(owner->name, node->address) == 0)
			return key;
		pfree(key);
	}
	return NULL;
}

/* Returns the error that Redis gave, or an empty string. */
static const char *
try_command(const CheckedNode *node, TrialCommand words, const char *key)
{
	RedisBatch *batch = redis_batch_create(node->client, REDIS_READS);

	redis_keyless_command(batch, words[0], node->slot);
	for (int i = 1; words[i] != NULL; i++)
		redis_arg_text(batch, strcmp(words[i], KEY) == 0 ? key : words[i]);
	redis_allow_error(batch);
	redis_batch_run(batch);
	return redis_reply(batch, 0)->type == REPLY_ERROR ? redis_reply(batch, 0)->string : "";
}

/* Redis checks the command before its keys, and its wording says which it refused. */
static void
note_if_refused(StringInfo rules, const CheckedNode *node, TrialCommand words, const char *key)
{
	const char *error = try_command(node, words, key);

	if (strstr(error, "permissions to run") != NULL || strstr(error, "unknown command") != NULL)
		appendStringInfo(rules, " +%s", words[0]);
}

/* An ACL rule is a glob, and has no way to write a space. */
static void
append_key_rule(StringInfo rules, const char *prefix)
{
	appendStringInfoString(rules, " ~");
	for (; *prefix != '\0'; prefix++)
	{
		if (strchr("*?[\\", *prefix) != NULL)
			appendStringInfoChar(rules, '\\');
		appendStringInfoChar(rules, (char) (*prefix == ' ' ? '?' : *prefix));
	}
	appendStringInfoChar(rules, '*');
}

/* Try each command and key prefix.  The remedy is the ACL SETUSER that allows the rest. */
static Finding
check_rights(CheckedNode *node)
{
	const RedisConfig *config = node->client->server->config;
	char *key = scratch_key(node, SCRATCH_PREFIX);
	StringInfoData rules;
	ListCell *cell;
	bool lacks_commands;
	char *remedy;

	if (key == NULL)
		return make_finding(HEALTH_UNKNOWN, "The node serves too few slots to try a command.",
		                    "Run the check again after resharding.");
	initStringInfo(&rules);
	for (size_t i = 0; i < lengthof(trial_commands); i++)
		note_if_refused(&rules, node, trial_commands[i], key);
	if (config->wait_replicas > 0)
		note_if_refused(&rules, node, (TrialCommand){"wait", "0", "1"}, key);
	if (node->client->server->by_slot != NULL)
		note_if_refused(&rules, node, (TrialCommand){"asking"}, key);
	lacks_commands = rules.len > 0;

	foreach(cell, node->prefixes)
	{
		key = scratch_key(node, lfirst(cell));
		if (key != NULL && strstr(try_command(node, (TrialCommand){"bitop", "OR", KEY, KEY}, key),
		                          "permissions to access") != NULL)
			append_key_rule(&rules, lfirst(cell));
	}
	if (rules.len == 0)
		return make_finding(HEALTH_OK, "Every command and every filter's keys are allowed.", NULL);

	remedy = psprintf("ACL SETUSER %s%s",
	                  config->login.username ? config->login.username : "default", rules.data);
	make_printable(remedy);
	return lacks_commands
	           ? make_finding(HEALTH_FAILED, "Some commands are refused, or have been renamed.",
	                          remedy)
	           : make_finding(HEALTH_WARNING, "The keys of some filters are refused.", remedy);
}

/* ----
 * The other checks, and running them on each primary.
 * ----
 */

#define ROUND_TRIP_SAMPLES 5
#define SLOW_ROUND_TRIP_US 2000
#define LOW_HEADROOM 0.2

static Finding
check_topology(CheckedNode *node)
{
	node->client->server->stale = true;
	require_topology(node->client);
	return make_finding(HEALTH_OK, NULL, NULL);
}

static const RedisReply *
say_hello(const CheckedNode *node)
{
	RedisBatch *batch = redis_batch_create(node->client, REDIS_READS);

	redis_keyless_command(batch, "HELLO", node->slot);
	redis_arg_int(batch, 2);
	redis_allow_error(batch);
	redis_batch_run(batch);
	return redis_reply(batch, 0);
}

static Finding
check_reachability(CheckedNode *node)
{
	RedisBatch *batch = redis_batch_create(node->client, REDIS_READS);

	node->hello = say_hello(node);
	redis_keyless_command(batch, "INFO", node->slot);
	redis_allow_error(batch);
	redis_batch_run(batch);
	if (redis_reply(batch, 0)->type != REPLY_ERROR)
		node->info = redis_reply_string(batch, 0, SIZE_MAX)->string;
	return make_finding(
		HEALTH_OK,
		node->client->server->config->tls ? "Connected with TLS." : "Connected without TLS.", NULL);
}

static Finding
check_version(CheckedNode *node)
{
	const char *server = wire_map_field(node->hello, "server");
	const char *version = wire_map_field(node->hello, "version");
	char *detail;
	char *rest;
	long major;

	if (node->hello->type == REPLY_ERROR)
	{
		server = "redis";
		version = node->info != NULL ? redis_info_field(node->info, "redis_version") : NULL;
	}
	if (version == NULL)
		return make_finding(HEALTH_UNKNOWN, "Neither HELLO nor INFO gives the version.",
		                    "Check that this is Redis 6.2 or later.");
	detail = psprintf("%s %s.", server, version);
	major = strtol(version, &rest, 10);
	make_printable(detail);
	if (major > 6 || (major == 6 && *rest == '.' && strtol(rest + 1, NULL, 10) >= 2))
		return make_finding(HEALTH_OK, detail, NULL);
	return make_finding(HEALTH_FAILED, detail, "Upgrade to Redis 6.2 or later, or to Valkey.");
}

/* The quickest of a few, which leaves out the moments when either machine was busy. */
static Finding
check_round_trip(CheckedNode *node)
{
	int64 quickest_us = PG_INT64_MAX;
	char *detail;

	for (int i = 0; i < ROUND_TRIP_SAMPLES; i++)
	{
		int64 started_us = clock_us();
		int64 elapsed_us;

		say_hello(node);
		elapsed_us = clock_us() - started_us;
		quickest_us = Min(quickest_us, elapsed_us);
	}
	detail = psprintf("%.2f ms.", (double) quickest_us / US_PER_MS);
	if (quickest_us < SLOW_ROUND_TRIP_US)
		return make_finding(HEALTH_OK, detail, NULL);
	return make_finding(HEALTH_WARNING, detail,
	                    "Move Redis nearer to PostgreSQL, or handle many rows in each statement.");
}

static Finding
check_memory(CheckedNode *node)
{
	double used;
	double limit;
	char *detail;

	redis_info_memory(node->info, &used, &limit);
	if (limit == 0)
		return make_finding(HEALTH_UNKNOWN, "Redis does not report a limit.", "Set maxmemory.");
	detail =
		psprintf("%.1f MB of %.1f MB are free.", Max(0, limit - used) / MEGABYTE, limit / MEGABYTE);
	if (limit - used >= limit * LOW_HEADROOM)
		return make_finding(HEALTH_OK, detail, NULL);
	return make_finding(
		used < limit ? HEALTH_WARNING : HEALTH_FAILED, detail,
		"Raise maxmemory, add memory or nodes, or drop filters that are not needed.");
}

static bool
info_says(const CheckedNode *node, const char *name, const char *value)
{
	const char *text = redis_info_field(node->info, name);

	return text != NULL && strcmp(text, value) == 0;
}

static Finding
check_eviction(CheckedNode *node)
{
	if (info_says(node, "maxmemory_policy", "noeviction"))
		return make_finding(HEALTH_OK, "The policy is noeviction.", NULL);
	if (info_says(node, "maxmemory", "0"))
		return make_finding(HEALTH_OK, "Nothing is evicted, since maxmemory is not set.", NULL);
	return make_finding(HEALTH_WARNING,
	                    "The policy lets Redis evict parts of a filter when it is full.",
	                    "Set maxmemory-policy to noeviction.");
}

static Finding
check_persistence(CheckedNode *node)
{
	if (info_says(node, "rdb_last_bgsave_status", "err") ||
	    info_says(node, "aof_last_write_status", "err"))
		return make_finding(HEALTH_FAILED, "Its last write to disk failed.",
		                    "See the Redis log, and check the disk's space and permissions.");
	if (info_says(node, "aof_enabled", "1"))
		return make_finding(HEALTH_OK, "The append-only file is on.", NULL);
	return make_finding(
		HEALTH_WARNING,
		"The append-only file is off: a crash loses all since the last snapshot, if any.",
		"Set appendonly to yes, or be ready to rebuild the filters from their tables.");
}

static Finding
check_replication(CheckedNode *node)
{
	int wanted = node->client->server->config->wait_replicas;
	double replicas = redis_info_number(node->info, "connected_slaves");
	char *detail = psprintf("Replicas: %.0f connected, %d waited for.", replicas, wanted);

	if (replicas < wanted)
		return make_finding(HEALTH_FAILED, detail,
		                    "Restore the replicas, or lower the server's wait_replicas option.");
	if (replicas > wanted)
		return make_finding(
			HEALTH_WARNING, detail,
			"Set the server's wait_replicas option to the number of replicas if a failover "
			"must not forget the latest marks.");
	return make_finding(HEALTH_OK, detail, NULL);
}

typedef struct Check
{
	const char *item;
	Finding (*run)(CheckedNode *node);
	bool needs_info;
} Check;

static const Check topology = {"reachability", check_topology, false};
static const Check reachability = {"reachability", check_reachability, false};
static const Check checks[] = {
	{"version", check_version, false},        {"rights", check_rights, false},
	{"round trip", check_round_trip, false},  {"memory", check_memory, true},
	{"eviction", check_eviction, true},       {"persistence", check_persistence, true},
	{"replication", check_replication, true},
};

static Finding *
run_check(const Check *check, CheckedNode *node)
{
	MemoryContext caller = CurrentMemoryContext;
	Finding *result = palloc(sizeof(Finding));

	PG_TRY();
	{
		*result = check->needs_info && node->info == NULL
		              ? make_finding(HEALTH_UNKNOWN, "Redis refuses INFO.",
		                             "Allow the Redis user +info with ACL SETUSER.")
		              : check->run(node);
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		if (!redis_error_is_ours(error))
			PG_RE_THROW();
		FlushErrorState();
		*result = make_finding(HEALTH_FAILED, redis_error_text(error), error->hint);
	}
	PG_END_TRY();
	result->item = check->item;
	result->node = node->address;
	return result;
}

List *
redis_examine(const RedisClient *client, List *prefixes)
{
	Finding *discovered = run_check(&topology, &(CheckedNode){.client = client});
	CheckedNode *nodes;
	int slots[MAX_PRIMARIES];
	int count;
	List *findings = NIL;

	if (discovered->status != HEALTH_OK)
		return list_make1(discovered);

	/* Take the addresses now: after a failure, asking for them would go to Redis again. */
	count = redis_primary_slots(client, slots, MAX_PRIMARIES);
	nodes = palloc(count * sizeof(CheckedNode));
	for (int p = 0; p < count; p++)
		nodes[p] = (CheckedNode){client, slots[p], topology_route(client->server, slots[p])->name,
		                         .prefixes = prefixes};

	for (int p = 0; p < count; p++)
	{
		Finding *reached = run_check(&reachability, &nodes[p]);

		findings = lappend(findings, reached);
		for (size_t c = 0; c < lengthof(checks) && reached->status == HEALTH_OK; c++)
			findings = lappend(findings, run_check(&checks[c], &nodes[p]));
	}
	return findings;
}
