/*
 * failure.h
 *	  What can go wrong with Redis, and the error that each cause becomes.
 */
#ifndef REDIS_FAILURE_H
#define REDIS_FAILURE_H

/* ereport() and elog() record this in each error, which is how we recognise ours. */
#undef TEXTDOMAIN
#define TEXTDOMAIN "bloomredis"

static inline bool
starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Replace all but printable ASCII, which every client encoding can carry. */
extern void make_printable(char *text);

/*
 * Whether a file that includes this header raised the error in this process.
 * False for a cancellation, for PostgreSQL running out of memory, and for an
 * error passed on from a parallel worker, whose domain does not travel with it.
 */
extern bool redis_error_is_ours(const ErrorData *error);

/* Whether an error says that Redis did not answer, or cannot serve anything just now. */
static inline bool
redis_error_is_unreachable(const ErrorData *error)
{
	return ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_CONNECTION_EXCEPTION ||
	       error->sqlerrcode == ERRCODE_CANNOT_CONNECT_NOW;
}

/* A caught error's message and detail. */
extern char *redis_error_text(const ErrorData *error);

/*
 * What can go wrong with Redis, and the error that each cause becomes.
 *
 * Sockets and connections return failures instead of throwing them, because
 * their caller may have another node to try.
 */

typedef enum FailureKind
{
	FAILURE_CONNECT,
	FAILURE_TLS,
	FAILURE_TLS_EXPECTED,
	FAILURE_TLS_UNEXPECTED,
	FAILURE_TLS_FILES,
	FAILURE_TURNED_AWAY,
	FAILURE_PROXY,
	FAILURE_LOST,
	FAILURE_TIMEOUT,
	FAILURE_PROTOCOL,
	FAILURE_PASSWORD,
	FAILURE_DENIED,
	FAILURE_DATABASE,
	FAILURE_WRONG_ROLE,
	FAILURE_NO_PRIMARY,
	FAILURE_FULL,
	FAILURE_READ_ONLY,
	FAILURE_UNAVAILABLE,
	FAILURE_QUOTA,
	FAILURE_TOO_LARGE,
	FAILURE_WAIT_DENIED,
	FAILURE_WAIT_UNKNOWN,
	FAILURE_REPLICAS,
	FAILURE_UNCONFIRMED,
	FAILURE_FAILOVER,
	FAILURE_WRONG_TYPE,
	FAILURE_OTHER
} FailureKind;

/* What could help a request that was certainly not run. */
typedef enum Retry
{
	RETRY_NEVER,
	RETRY_LATER,
	RETRY_REROUTED,      /* with a new map of the cluster */
	RETRY_AFTER_FAILOVER /* if there is another node to take over */
} Retry;

typedef struct Failure
{
	FailureKind kind;
	Retry retry;
	char address[300];
	char detail[400];
} Failure;

/* Record a failure.  Returns false, for the caller to pass on. */
extern bool failure_set(Failure *failure, FailureKind kind, const char *address, const char *format,
                        ...) pg_attribute_printf(4, 5);

/* The same for an error reply. */
extern bool failure_from_reply(Failure *failure, const char *address, const char *text);

extern void failure_raise(const Failure *failure) __attribute__((noreturn));

#endif
