/*
 * native.c
 *	  The fuzz target for replies to the BF commands.
 */
#include "postgres.h"

#include "fuzz.h"
#include "store/native_replies.h"

#define MOST_VALUES 5

/* An answer that is taken must be the one that Redis gave for that value. */
static void
read_as_answers(const RedisReply *reply, int count)
{
	int *answers = palloc(count * sizeof(int));
	const char *refusal;

	if (!native_parse_answers(reply, count, answers, &refusal) || refusal != NULL)
		return;
	REQUIRE(reply->type == REPLY_ARRAY && reply->length == (uint32) count);
	for (int i = 0; i < count; i++)
		REQUIRE(reply->elements[i].type == REPLY_INTEGER &&
		        reply->elements[i].integer == answers[i] && (answers[i] == 0 || answers[i] == 1));
}

static void
check_info(const NativeInfo *info)
{
	int64 first_capacity = native_first_capacity(info);
	double error_rate = native_current_error_rate(info);

	REQUIRE(first_capacity >= 1 && error_rate >= 0 && error_rate <= 1);
	REQUIRE(info->limit >= info->capacity || (info->limit == 0 && info->expansion > 0));
}

/* "latest" is the last good reply to BF.INFO, which one to BF.DEBUG adds to. */
static void
read_as_each_command(const RedisReply *reply, void *latest)
{
	NativeInfo info;

	if (reply->type == REPLY_ERROR)
		native_parse_refusal(reply);
	for (int count = 1; count <= MOST_VALUES; count++)
		read_as_answers(reply, count);
	if (native_parse_info(reply, &info))
		*(NativeInfo *) latest = info;
	else
		native_parse_debug(reply, latest);
	check_info(latest);
}

void
fuzz_native(const char *bytes, size_t length)
{
	NativeInfo latest = {.capacity = 100, .layers = 1, .expansion = 2, .tightening = 0.5};

	for_each_reply(bytes, length, read_as_each_command, &latest);
}
