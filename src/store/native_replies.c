/*
 * native_replies.c
 *	  Reading what RedisBloom and valkey-bloom reply.
 */
#include "postgres.h"

#include <math.h>

#include "store/native_replies.h"

/* RedisBloom's, and valkey-bloom's unless it says otherwise. */
#define DEFAULT_TIGHTENING 0.5

/* After this many, the layers add nothing that matters to the error rate. */
#define MAX_LAYERS_SUMMED 1000

NativeRefusal
native_parse_refusal(const RedisReply *error)
{
	if (starts_with(error->string, "ERR not found"))
		return NATIVE_KEY_MISSING;
	if (starts_with(error->string, "WRONGTYPE"))
		return NATIVE_KEY_FOREIGN;
	if (starts_with(error->string, "ERR unknown command"))
		return NATIVE_NO_MODULE;
	if (starts_with(error->string, "ERR wrong number of arguments"))
		return NATIVE_NO_ITEMS;
	if (starts_with(error->string, "ERR Insufficient memory") ||
	    starts_with(error->string, "ERR operation "))
		return NATIVE_TOO_LARGE;
	return NATIVE_OTHER_REFUSAL;
}

static bool
is_text(const RedisReply *reply)
{
	return reply->type == REPLY_STATUS || reply->type == REPLY_STRING;
}

/* The modules have different fields, in different places.  NULL if there is none of this name. */
static const RedisReply *
find_field(const RedisReply *map, const char *name)
{
	for (uint32 i = 0; map->type == REPLY_ARRAY && i + 1 < map->length; i += 2)
	{
		if (is_text(&map->elements[i]) && strcmp(map->elements[i].string, name) == 0)
			return &map->elements[i + 1];
	}
	return NULL;
}

/* Negative if the field is missing, or not a count. */
static int64
count_field(const RedisReply *map, const char *name)
{
	const RedisReply *field = find_field(map, name);

	return field != NULL && field->type == REPLY_INTEGER ? field->integer : -1;
}

/* A number between 0 and 1, or else 0. */
static double
parse_fraction(const char *text)
{
	double number = strtod(text, NULL);

	return number > 0 && number < 1 ? number : 0;
}

static double
fraction_field(const RedisReply *map, const char *name)
{
	const RedisReply *field = find_field(map, name);

	return field != NULL && is_text(field) ? parse_fraction(field->string) : 0;
}

bool
native_parse_info(const RedisReply *reply, NativeInfo *info)
{
	/* A filter that does not grow has nil here. */
	int64 expansion = count_field(reply, "Expansion rate");

	/* Only valkey-bloom has these. */
	int64 growth_limit = count_field(reply, "Max scaled capacity");
	double error_rate = fraction_field(reply, "Error rate");
	double tightening = fraction_field(reply, "Tightening ratio");

	*info = (NativeInfo){
		.capacity = count_field(reply, "Capacity"),
		.bytes = count_field(reply, "Size"),
		.layers = count_field(reply, "Number of filters"),
		.items = count_field(reply, "Number of items inserted"),
		.expansion = Max(expansion, 0),
		.error_rate = error_rate,
		.first_error_rate = error_rate,
		.tightening = tightening > 0 ? tightening : DEFAULT_TIGHTENING,
	};
	if (expansion <= 0 || growth_limit > 0)
		info->limit = expansion <= 0 ? info->capacity : Max(growth_limit, info->capacity);
	return info->capacity > 0 && info->bytes >= 0 && info->items >= 0 && info->layers > 0 &&
	       info->layers <= PG_INT32_MAX && expansion <= PG_INT32_MAX;
}

/* A line of totals, and then one for each layer, which ends in its error rate. */
void
native_parse_debug(const RedisReply *reply, NativeInfo *info)
{
	static const char label[] = " ratio:";
	const char *found;

	if (reply->type != REPLY_ARRAY || reply->length < 2 || !is_text(&reply->elements[1]))
		return;
	found = strstr(reply->elements[1].string, label);
	if (found == NULL)
		return;
	info->first_error_rate = parse_fraction(found + strlen(label));

	/* RedisBloom tightens even the first layer of a filter that grows. */
	info->error_rate = info->first_error_rate / (info->expansion > 0 ? DEFAULT_TIGHTENING : 1);
}

bool
native_parse_answers(const RedisReply *reply, int count, int *answers, const char **refusal)
{
	*refusal = NULL;
	if (reply->type != REPLY_ARRAY || reply->length > (uint32) count)
		return false;
	for (uint32 i = 0; i < reply->length; i++)
	{
		const RedisReply *answer = &reply->elements[i];

		/* The array ends here if the filter is full, but goes on if it failed to grow. */
		if (answer->type == REPLY_ERROR)
		{
			*refusal = answer->string;
			return true;
		}
		if (answer->type != REPLY_INTEGER || (answer->integer != 0 && answer->integer != 1))
			return false;
		answers[i] = (int) answer->integer;
	}
	return reply->length == (uint32) count;
}

int64
native_first_capacity(const NativeInfo *info)
{
	double factor = (double) info->expansion;
	double layers = (double) info->layers;
	double first =
		(double) info->capacity / (factor <= 1 ? layers : (pow(factor, layers) - 1) / (factor - 1));

	return llround(fmin(fmax(first, 1), 1e18));
}

double
native_current_error_rate(const NativeInfo *info)
{
	double capacity = (double) native_first_capacity(info);
	double full_rate = info->first_error_rate;
	double items = (double) info->items;
	double total = 0;

	for (int l = 0; l < Min(info->layers, MAX_LAYERS_SUMMED) && items > 0 && full_rate > 0; l++)
	{
		/* A full layer has half of its bits set, so each hash halves its error rate. */
		double rate = pow(1 - exp2(-fmin(items / capacity, 1)), -log2(full_rate));

		total += rate * (1 - total);
		items -= capacity;
		capacity *= fmax((double) info->expansion, 1);
		full_rate *= info->tightening;
	}
	return total;
}
