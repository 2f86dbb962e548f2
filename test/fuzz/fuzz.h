/*
 * fuzz.h
 *	  What the fuzz targets and their driver share.
 */
#ifndef FUZZ_H
#define FUZZ_H

#include "redis/connection.h"

#define REQUIRE(condition)                                                                         \
	do                                                                                             \
	{                                                                                              \
		if (!(condition))                                                                          \
			elog(PANIC, "%s:%d: not so: %s", __FILE__, __LINE__, #condition);                      \
	} while (0)

/* A target runs in a memory context of its own.  It may raise any error but an internal one. */
typedef void FuzzTarget(const char *bytes, size_t length);

typedef void ReplyVisitor(const RedisReply *reply, void *argument);

/* The first byte says how many bytes arrive at a time; the rest is a stream of replies. */
extern void for_each_reply(const char *bytes, size_t length, ReplyVisitor *visit, void *argument);

extern FuzzTarget fuzz_url;
extern FuzzTarget fuzz_reply;
extern FuzzTarget fuzz_native;
extern FuzzTarget fuzz_definition;
extern FuzzTarget fuzz_side_key;
extern FuzzTarget fuzz_bloomfilter;
extern FuzzTarget fuzz_part;
extern FuzzTarget fuzz_import;
extern FuzzTarget fuzz_storage;
extern FuzzTarget fuzz_link;
extern FuzzTarget fuzz_register;
extern FuzzTarget fuzz_staged;

#endif
