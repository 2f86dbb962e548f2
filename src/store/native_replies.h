/*
 * native_replies.h
 *	  Reading what RedisBloom and valkey-bloom reply.
 */
#ifndef STORE_NATIVE_REPLIES_H
#define STORE_NATIVE_REPLIES_H

#include "redis/connection.h"

/* What BF.INFO says.  A filter is a chain of layers, which the modules call sub-filters. */
typedef struct NativeInfo
{
	int64 capacity; /* of all the layers */
	int64 bytes;
	int64 layers;
	int64 items;
	int64 expansion; /* 0 if it does not grow */
	int64 limit;     /* the number of items at which it refuses more, or 0 */

	/* Both are 0 if the module has not told. */
	double error_rate;       /* as given to BF.RESERVE */
	double first_error_rate; /* of the first layer, once that is full */

	double tightening; /* a layer's error rate over that of the one before */
} NativeInfo;

typedef enum NativeRefusal
{
	NATIVE_KEY_MISSING,
	NATIVE_KEY_FOREIGN,
	NATIVE_NO_MODULE,
	NATIVE_NO_ITEMS,
	NATIVE_TOO_LARGE,
	NATIVE_OTHER_REFUSAL
} NativeRefusal;

/* What an error reply to a BF command means. */
extern NativeRefusal native_parse_refusal(const RedisReply *error);

/* Returns false if this is not a reply to BF.INFO. */
extern bool native_parse_info(const RedisReply *reply, NativeInfo *info);

/* Add the error rates from a reply to RedisBloom's BF.DEBUG, if it has them. */
extern void native_parse_debug(const RedisReply *reply, NativeInfo *info);

/*
 * Read the array from BF.MEXISTS or BF.INSERT of "count" values.  If the filter had
 * no room for one of them, *refusal is the module's text and the answers are incomplete.
 * Otherwise it is NULL.  Returns false if the reply is malformed.
 */
extern bool native_parse_answers(const RedisReply *reply, int count, int *answers,
                                 const char **refusal);

/* The capacity that was given to BF.RESERVE. */
extern int64 native_first_capacity(const NativeInfo *info);

/* The share of new values that the filter now takes for seen ones. */
extern double native_current_error_rate(const NativeInfo *info);

#endif
