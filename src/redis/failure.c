/*
 * failure.c
 *	  What can go wrong with Redis, and the error that each cause becomes.
 */
#include "postgres.h"

#include "redis/failure.h"

void
make_printable(char *text)
{
	for (; *text != '\0'; text++)
	{
		if (*text < ' ' || *text > '~')
			*text = '?';
	}
}

bool
redis_error_is_ours(const ErrorData *error)
{
	return error->domain != NULL && strcmp(error->domain, TEXTDOMAIN) == 0;
}

char *
redis_error_text(const ErrorData *error)
{
	return psprintf("%s. %s", error->message, error->detail ? error->detail : "");
}

#define ERRCODE_CANNOT_CONNECT ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION

static const struct
{
	int sqlstate;
	const char *message; /* the address follows it */
	const char *hint;
} errors[] = {
	[FAILURE_CONNECT] = {ERRCODE_CANNOT_CONNECT, "could not connect to Redis at",
                         "Start Redis, or correct bloomredis.url or the server's url option."},
	[FAILURE_TLS] = {ERRCODE_CANNOT_CONNECT, "could not establish TLS with Redis at",
                     "Check the host name, and the server's options sslrootcert, sslcert and "
                     "sslkey."},
	[FAILURE_TLS_EXPECTED] = {ERRCODE_CANNOT_CONNECT, "got no plain-text answer from Redis at",
                              "If that port expects TLS, begin the URL with rediss://."},
	[FAILURE_TLS_UNEXPECTED] = {ERRCODE_CANNOT_CONNECT, "TLS is not spoken by Redis at",
                                "Begin the URL with redis://, or give the port set by tls-port."},
	[FAILURE_TLS_FILES] = {ERRCODE_CONFIG_FILE_ERROR, "could not load the TLS files for Redis at",
                           "The files must be unencrypted PEM that the PostgreSQL server can "
                           "read."},
	[FAILURE_TURNED_AWAY] =
		{ERRCODE_CANNOT_CONNECT, "was turned away by Redis at",
         "Redis has probably reached maxclients, or is shutting down.  Raise that limit, or use fewer sessions."},
	[FAILURE_PROXY] =
		{ERRCODE_FEATURE_NOT_SUPPORTED, "cannot work through the proxy in front of Redis at",
         "Point the URL at Redis itself.  To spread filters over several servers, use Redis Cluster."},
	[FAILURE_LOST] = {ERRCODE_CONNECTION_FAILURE, "lost the connection to Redis at",
                      "Check that Redis is running.  The next call reconnects."},
	[FAILURE_TIMEOUT] = {ERRCODE_CONNECTION_FAILURE, "timed out waiting for Redis at",
                         "Check Redis and the network, or raise bloomredis.timeout."},
	[FAILURE_PROTOCOL] = {ERRCODE_PROTOCOL_VIOLATION, "unexpected reply from Redis at",
                          "Check that this is Redis 6.2 or later, and any proxy in front of it."},
	[FAILURE_PASSWORD] = {ERRCODE_INVALID_PASSWORD, "authentication failed for Redis at",
                          "Give this role a user mapping with the right login: CREATE USER MAPPING "
                          "FOR ... SERVER ... OPTIONS (username '...', password '...')."},
	[FAILURE_DENIED] = {ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION,
                        "permission denied by Redis at",
                        "Allow the Redis user this command and the filter's keys with ACL "
                        "SETUSER."},
	[FAILURE_DATABASE] = {ERRCODE_INVALID_PARAMETER_VALUE,
                          "could not select the database of Redis at",
                          "Correct the number at the end of the URL.  A cluster has only "
                          "database 0."},
	[FAILURE_WRONG_ROLE] = {ERRCODE_INVALID_PARAMETER_VALUE, "the URL does not suit Redis at",
                            "Name Sentinels as redis+sentinel://host:port/service, and other "
                            "servers as redis://host:port, several only if they form a cluster."},
	[FAILURE_NO_PRIMARY] = {ERRCODE_CANNOT_CONNECT_NOW, "found no primary through Redis at",
                            "Retry once the failover has finished."},
	[FAILURE_FULL] = {ERRCODE_INSUFFICIENT_RESOURCES, "not enough memory in Redis at",
                      "Free memory in Redis, raise its maxmemory, or use a smaller filter."},
	[FAILURE_READ_ONLY] = {ERRCODE_READ_ONLY_SQL_TRANSACTION, "cannot write to read-only Redis at",
                           "Point the URL at the primary."},
	[FAILURE_UNAVAILABLE] = {ERRCODE_CANNOT_CONNECT_NOW, "no service for now from Redis at",
                             "Retry shortly, and see the Redis log if this lasts."},
	[FAILURE_QUOTA] =
		{ERRCODE_CANNOT_CONNECT_NOW, "no service for now from Redis at",
         "Raise maxclients, or the hosting plan's limit on connections or requests.  A pool needs fewer connections."},
	[FAILURE_TOO_LARGE] =
		{ERRCODE_FDW_ERROR, "command refused by Redis at",
         "Raise proto-max-bulk-len or the hosting plan's limit on sizes, or use a sized filter, whose blocks are small."},
	[FAILURE_WAIT_DENIED] =
		{ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION, "permission denied by Redis at",
         "Allow the Redis user +wait, or drop the server's wait_replicas option."},
	[FAILURE_WAIT_UNKNOWN] =
		{ERRCODE_FDW_ERROR, "command refused by Redis at",
         "Drop the server's wait_replicas option, which needs the command WAIT."},
	[FAILURE_REPLICAS] = {ERRCODE_CANNOT_CONNECT_NOW, "too few replicas confirmed a write to",
                          "Restore the replicas, or lower the server's wait_replicas option."},
	[FAILURE_UNCONFIRMED] =
		{ERRCODE_CANNOT_CONNECT_NOW, "the replicas did not confirm a removal from",
         "Restore the replicas, and allow WAIT.  Or, to take that risk, set the "
         "server's option wait_replicas, if need be to 0."},
	[FAILURE_FAILOVER] = {ERRCODE_CANNOT_CONNECT_NOW,
                          "a failover may have lost a write to Redis at",
                          "Retry once the failover has finished."},
	[FAILURE_WRONG_TYPE] =
		{ERRCODE_WRONG_OBJECT_TYPE, "a key holds the wrong type in Redis at",
         "It may be another program's, so choose another key.  bf_attach takes a "
         "filter made by BF.RESERVE, but not a set, such as that of scrapy-redis."},
	[FAILURE_OTHER] = {ERRCODE_FDW_ERROR, "command refused by Redis at",
                       "Check that this is Redis 6.2 or later, with no command renamed."},
};

typedef struct Refusal
{
	const char *opening;
	FailureKind kind;
	Retry retry;
} Refusal;

/* Only the opening words count, since what follows may quote a key or a password. */
static const Refusal refusals[] = {
	{"WRONGPASS ", FAILURE_PASSWORD, RETRY_NEVER},
	{"NOPERM ", FAILURE_DENIED, RETRY_NEVER},
	{"DENIED ", FAILURE_DENIED, RETRY_NEVER},
	{"WRONGTYPE ", FAILURE_WRONG_TYPE, RETRY_NEVER},
	{"OOM ", FAILURE_FULL, RETRY_NEVER},
	{"BUSY ", FAILURE_UNAVAILABLE, RETRY_NEVER},
	{"MISCONF ", FAILURE_UNAVAILABLE, RETRY_NEVER},
	{"NOREPLICAS ", FAILURE_UNAVAILABLE, RETRY_NEVER},
	{"UNBLOCKED ", FAILURE_UNAVAILABLE, RETRY_NEVER},
	{"max number of clients", FAILURE_QUOTA, RETRY_NEVER},
	{"string exceeds maximum allowed size", FAILURE_TOO_LARGE, RETRY_NEVER},
	{"bit offset is not an integer or out of range", FAILURE_TOO_LARGE, RETRY_NEVER},
	{"LOADING ", FAILURE_UNAVAILABLE, RETRY_LATER},
	{"TRYAGAIN ", FAILURE_UNAVAILABLE, RETRY_LATER},
	{"ASK ", FAILURE_UNAVAILABLE, RETRY_LATER},
	{"MOVED ", FAILURE_UNAVAILABLE, RETRY_REROUTED},
	{"CLUSTERDOWN ", FAILURE_UNAVAILABLE, RETRY_REROUTED},
	{"MASTERDOWN ", FAILURE_UNAVAILABLE, RETRY_AFTER_FAILOVER},
	{"READONLY ", FAILURE_READ_ONLY, RETRY_AFTER_FAILOVER},
	{"WAIT cannot be used with replica", FAILURE_READ_ONLY, RETRY_AFTER_FAILOVER},

	/* The limits of Upstash's plans. */
	{"max concurrent connections exceeded", FAILURE_QUOTA, RETRY_NEVER},
	{"max requests limit exceeded", FAILURE_QUOTA, RETRY_NEVER},
	{"max daily request limit exceeded", FAILURE_QUOTA, RETRY_NEVER},
	{"DB capacity quota exceeded", FAILURE_FULL, RETRY_NEVER},
	{"max single record size exceeded", FAILURE_TOO_LARGE, RETRY_NEVER},
	{"max request size exceeded", FAILURE_TOO_LARGE, RETRY_NEVER},

	/* NOPERM in a script, up to Redis 7.0 and since. */
	{"The user executing the script", FAILURE_DENIED, RETRY_NEVER},
	{"ACL failure in script", FAILURE_DENIED, RETRY_NEVER},

	/* CLUSTERDOWN at a script's first write, in Redis 6, later ones and Valkey 9. */
	{"Lua script attempted to execute a write", FAILURE_UNAVAILABLE, RETRY_REROUTED},
	{"Script attempted to execute a write", FAILURE_UNAVAILABLE, RETRY_REROUTED},
	{"Can not execute a write command", FAILURE_UNAVAILABLE, RETRY_REROUTED},
};

/* Whether a failure is what a primary that has gone away would cause. */
static bool
suggests_failover(FailureKind kind)
{
	return kind == FAILURE_CONNECT || kind == FAILURE_LOST || kind == FAILURE_TIMEOUT ||
	       kind == FAILURE_NO_PRIMARY;
}

bool
failure_set(Failure *failure, FailureKind kind, const char *address, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(failure->detail, sizeof(failure->detail), format, arguments);
	va_end(arguments);
	failure->kind = kind;
	failure->retry = suggests_failover(kind) ? RETRY_AFTER_FAILOVER : RETRY_NEVER;
	strlcpy(failure->address, address, sizeof(failure->address));
	make_printable(failure->address);
	make_printable(failure->detail);
	return false;
}

/* Skip the generic prefix ERR, and the script positions that Redis 6 puts before the cause. */
static const char *
cause_of(const char *text)
{
	static const char place[] = "@user_script:";

	if (!starts_with(text, "ERR "))
		return text;
	text += strlen("ERR ");
	if (!starts_with(text, "Error running script"))
		return text;
	for (const char *found = strstr(text, place); found != NULL; found = strstr(text, place))
		text = found + strlen(place);
	return text + strspn(text, "0123456789: -");
}

bool
failure_from_reply(Failure *failure, const char *address, const char *text)
{
	const char *cause = cause_of(text);

	/* Redis's own words here are about HELLO, which the user did not send. */
	if (starts_with(cause, "NOAUTH "))
		return failure_set(failure, FAILURE_PASSWORD, address,
		                   "Redis requires a password, and has had none.");

	failure_set(failure, FAILURE_OTHER, address, "Redis said: %s", text);
	for (const Refusal *refusal = refusals; refusal < refusals + lengthof(refusals); refusal++)
	{
		if (starts_with(cause, refusal->opening))
		{
			failure->kind = refusal->kind;
			failure->retry = refusal->retry;
		}
	}
	return false;
}

void
failure_raise(const Failure *failure)
{
	ereport(ERROR,
	        (errcode(errors[failure->kind].sqlstate),
	         errmsg("%s %s", errors[failure->kind].message, failure->address),
	         errdetail_internal("%s", failure->detail), errhint("%s", errors[failure->kind].hint)));
}
