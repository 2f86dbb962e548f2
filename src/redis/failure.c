/*
 * failure.c
 *	  What can go wrong with Redis, and the error that each cause becomes.
 */
#include "postgres.h"

#include "redis/error.h"
#include "redis/failure.h"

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
	[FAILURE_REPLICAS] = {ERRCODE_CANNOT_CONNECT_NOW, "too few replicas confirmed a write to",
                          "Restore the replicas, or lower the server's wait_replicas option."},
	[FAILURE_WRONG_TYPE] = {ERRCODE_WRONG_OBJECT_TYPE, "a key holds the wrong type in Redis at",
                            "Filters are made of strings.  Choose another key, or delete this "
                            "one."},
	[FAILURE_OTHER] = {ERRCODE_FDW_ERROR, "command refused by Redis at",
                       "Check that this is Redis 6.2 or later, with no command renamed."},
};

/* Looked for anywhere in a reply, since Redis 6 puts its own words before a script's error. */
static const struct
{
	const char *text;
	FailureKind kind;
} reply_kinds[] = {
	{"NOPERM ", FAILURE_DENIED},          {"user executing the script", FAILURE_DENIED},
	{"ACL failure", FAILURE_DENIED},      {"DENIED ", FAILURE_DENIED},
	{"NOAUTH ", FAILURE_PASSWORD},        {"WRONGPASS ", FAILURE_PASSWORD},
	{"WRONGTYPE ", FAILURE_WRONG_TYPE},   {"OOM ", FAILURE_FULL},
	{"READONLY ", FAILURE_READ_ONLY},     {"LOADING ", FAILURE_UNAVAILABLE},
	{"BUSY ", FAILURE_UNAVAILABLE},       {"MISCONF ", FAILURE_UNAVAILABLE},
	{"MASTERDOWN ", FAILURE_UNAVAILABLE}, {"CLUSTERDOWN ", FAILURE_UNAVAILABLE},
	{"TRYAGAIN ", FAILURE_UNAVAILABLE},   {"NOREPLICAS ", FAILURE_UNAVAILABLE},
	{"UNBLOCKED ", FAILURE_UNAVAILABLE},  {"MOVED ", FAILURE_UNAVAILABLE},
	{"ASK ", FAILURE_UNAVAILABLE},        {"max number of clients", FAILURE_UNAVAILABLE},
};

bool
failure_set(Failure *failure, FailureKind kind, const char *address, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(failure->detail, sizeof(failure->detail), format, arguments);
	va_end(arguments);
	failure->kind = kind;
	strlcpy(failure->address, address, sizeof(failure->address));
	make_printable(failure->address);
	make_printable(failure->detail);
	return false;
}

bool
failure_from_reply(Failure *failure, const char *address, const char *text)
{
	FailureKind kind = FAILURE_OTHER;

	for (size_t i = 0; i < lengthof(reply_kinds) && kind == FAILURE_OTHER; i++)
	{
		if (strstr(text, reply_kinds[i].text) != NULL)
			kind = reply_kinds[i].kind;
	}
	if (strstr(text, "NOAUTH ") != NULL)
		return failure_set(failure, kind, address, "Redis requires a password, and has had none.");
	return failure_set(failure, kind, address, "Redis said: %s", text);
}

void
failure_raise(const Failure *failure)
{
	ereport(ERROR,
	        (errcode(errors[failure->kind].sqlstate),
	         errmsg("%s %s", errors[failure->kind].message, failure->address),
	         errdetail_internal("%s", failure->detail), errhint("%s", errors[failure->kind].hint)));
}
