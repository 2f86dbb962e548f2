/*
 * client.c
 *	  The benchmark's Redis client, which does nothing but send and receive.
 *
 * Usage: client HOST PORT DATABASE COMMAND [KEY] < values
 *
 * With a key, it sends the lines of its input as "COMMAND KEY value..." in a
 * pipeline.  With none, it sends the bare command once for each line and waits
 * for each reply.  It prints the seconds taken and the sum of the integers
 * received.  REDIS_USERNAME and REDIS_PASSWORD, if not empty, log it in.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <hiredis/hiredis.h>

#define VALUES_PER_COMMAND 1000
#define COMMANDS_IN_FLIGHT 8
#define MAX_LINE_BYTES 128

typedef struct Request
{
	char *bytes;
	size_t length;
} Request;

static Request *requests;
static size_t request_count;

static void
add_request(int word_count, const char **words)
{
	char *bytes;
	long long length = redisFormatCommandArgv(&bytes, word_count, words, NULL);
	Request *longer = realloc(requests, (request_count + 1) * sizeof(Request));

	if (length < 0 || longer == NULL)
		errx(1, "out of memory");
	requests = longer;
	requests[request_count++] = (Request){bytes, (size_t) length};
}

static void
read_requests(const char *command, const char *key)
{
	static char lines[VALUES_PER_COMMAND][MAX_LINE_BYTES];
	const char *words[2 + VALUES_PER_COMMAND] = {command, key};
	int count = 0;

	while (fgets(lines[count], MAX_LINE_BYTES, stdin) != NULL)
	{
		if (key == NULL)
		{
			add_request(1, words);
			continue;
		}
		lines[count][strcspn(lines[count], "\n")] = '\0';
		words[2 + count] = lines[count];
		if (++count == VALUES_PER_COMMAND)
		{
			add_request(2 + count, words);
			count = 0;
		}
	}
	if (count > 0)
		add_request(2 + count, words);
}

/* Check and free a reply, and return the sum of its integers. */
static long long
consume(const redisContext *redis, redisReply *reply)
{
	long long sum;

	if (reply == NULL || reply->type == REDIS_REPLY_ERROR)
		errx(1, "%s", reply == NULL ? redis->errstr : reply->str);
	sum = reply->integer;
	for (size_t i = 0; i < reply->elements; i++)
		sum += reply->element[i]->integer;
	freeReplyObject(reply);
	return sum;
}

static redisContext *
log_in(const char *host, const char *port, const char *database)
{
	redisContext *redis = redisConnect(host, (int) strtol(port, NULL, 10));
	const char *username = getenv("REDIS_USERNAME");
	const char *password = getenv("REDIS_PASSWORD");

	if (redis == NULL || redis->err)
		errx(1, "cannot connect: %s", redis == NULL ? "out of memory" : redis->errstr);
	if (password != NULL && *password != '\0')
		consume(redis, redisCommand(redis, "AUTH %s %s",
		                            username != NULL && *username != '\0' ? username : "default",
		                            password));
	consume(redis, redisCommand(redis, "SELECT %s", database));
	return redis;
}

static void
send_request(redisContext *redis, const Request *request)
{
	int done = 0;

	redisAppendFormattedCommand(redis, request->bytes, request->length);
	while (!done)
	{
		if (redisBufferWrite(redis, &done) != REDIS_OK)
			errx(1, "%s", redis->errstr);
	}
}

static long long
exchange(redisContext *redis, size_t in_flight)
{
	long long sum = 0;
	size_t sent = 0;

	for (size_t received = 0; received < request_count; received++)
	{
		void *reply = NULL;

		while (sent < request_count && sent < received + in_flight)
			send_request(redis, &requests[sent++]);
		redisGetReply(redis, &reply);
		sum += consume(redis, reply);
	}
	return sum;
}

static double
clock_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double) now.tv_sec + (double) now.tv_nsec / 1e9;
}

int
main(int argc, char **argv)
{
	redisContext *redis;
	double started;
	long long sum;

	if (argc != 5 && argc != 6)
		errx(2, "usage: client HOST PORT DATABASE COMMAND [KEY] < values");
	redis = log_in(argv[1], argv[2], argv[3]);

	/* Formatted before the clock starts, so that the time is Redis's and not this program's. */
	read_requests(argv[4], argv[5]);
	started = clock_seconds();
	sum = exchange(redis, argv[5] != NULL ? COMMANDS_IN_FLIGHT : 1);
	printf("%.9f %lld\n", clock_seconds() - started, sum);
	redisFree(redis);
	return 0;
}
