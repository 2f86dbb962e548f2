/*
 * reply.h
 *	  A reply from Redis.
 */
#ifndef REDIS_REPLY_H
#define REDIS_REPLY_H

typedef enum RedisReplyType
{
	REPLY_NONE,
	REPLY_NIL,
	REPLY_INTEGER,
	REPLY_STRING,
	REPLY_STATUS,
	REPLY_ERROR,
	REPLY_ARRAY
} RedisReplyType;

typedef struct RedisReply
{
	RedisReplyType type;
	uint32 length; /* of a string or an array */
	union
	{
		int64 integer;
		char *string; /* ends in a zero byte, unless received by redis_reply_into() */
		struct RedisReply *elements;
	};
} RedisReply;

#endif
