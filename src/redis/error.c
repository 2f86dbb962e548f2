/*
 * error.c
 *	  Catching an error from Redis, and passing on its text.
 */
#include "postgres.h"

#include "redis/error.h"

void
make_printable(char *text)
{
	for (; *text != '\0'; text++)
	{
		if (*text < ' ' || *text > '~')
			*text = '?';
	}
}

/* A cancellation, or a conflict with recovery. */
bool
redis_may_catch(int sqlstate)
{
	return sqlstate != ERRCODE_QUERY_CANCELED &&
	       ERRCODE_TO_CATEGORY(sqlstate) != ERRCODE_TRANSACTION_ROLLBACK;
}

char *
redis_error_text(const ErrorData *error)
{
	return psprintf("%s. %s", error->message, error->detail ? error->detail : "");
}
