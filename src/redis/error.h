/*
 * error.h
 *	  Catching an error from Redis, and passing on its text.
 */
#ifndef REDIS_ERROR_H
#define REDIS_ERROR_H

/* Replace all but printable ASCII, which every client encoding can carry. */
extern void make_printable(char *text);

/* False for an error that is PostgreSQL's doing, whatever we were waiting for. */
extern bool redis_may_catch(int sqlstate);

/* A caught error's message and detail. */
extern char *redis_error_text(const ErrorData *error);

#endif
