/*
 * definition.c
 *	  A definition reads back as it was written, and a damaged one is never accepted.
 */
#include "unit.h"

#include "bloom/format.h"

#define HEAD "bloomredis 1\ngeneration 00000000000000ab\n"
#define SHAPE "capacity 1000\nerror_rate 0.001\ngrowth 1\ncounting 0\nttl 0\n"
#define LAYER "layer 00000000000000cd 0 0 2 31 9 11 7000\n"
#define KEYED_HEAD "bloomredis 2\ngeneration 00000000000000ab\n" SHAPE
#define KEY "hash_key 000102030405060708090a0b0c0d0eff\n"
#define LINES "layer 00000000000000cd 0 0 2 31 10 24 7000\n"

static const char keyed_sample[] = KEYED_HEAD KEY LINES "end\n";
static const char sample[] = HEAD SHAPE LAYER "successor 00000000000000ef\nend\n";

static Definition definition;

static DefinitionStatus
parse(const char *text)
{
	return definition_parse(text, strlen(text), &definition);
}

static void
test_round_trip(void)
{
	char text[MAX_DEFINITION_BYTES];
	int length;

	ok(parse(keyed_sample) == DEFINITION_OK && definition.layers[0].lines == 3 &&
	       definition.layers[0].block_bytes == 31 * 384 &&
	       definition.shape.hash_key.words[1] == UINT64_C(0xff0e0d0c0b0a0908),
	   "the sample of format 2 is read");
	definition_format(&definition, text);
	ok(strcmp(text, keyed_sample) == 0, "and written back unchanged");

	ok(parse(sample) == DEFINITION_OK && definition.generation == 0xAB &&
	       definition.successor == 0xEF && definition.shape.capacity == 1000 &&
	       definition.layer_count == 1 && definition.layers[0].block_bytes == 31 * 64,
	   "the sample is read");
	length = definition_format(&definition, text);
	ok(length == (int) strlen(sample) && strcmp(text, sample) == 0, "and written back unchanged");

	definition.shape.ttl_ms = MIN_TTL_MS;
	definition.shape.hash_key = (HashKey){{1, 2}};
	definition.layers[0] = (Layer){.id = UINT64_MAX,
	                               .slice = INT64_C(1) << 43,
	                               .level = MAX_LAYERS,
	                               .blocks = INT32_MAX,
	                               .windows = 512,
	                               .window_shift = MIN_WINDOW_SHIFT,
	                               .hashes = MAX_HASHES,
	                               .limit = UINT32_MAX};
	while (definition.layer_count < MAX_LAYERS)
		definition.layers[definition.layer_count++] = definition.layers[0];
	length = definition_format(&definition, text);
	ok(length < MAX_DEFINITION_BYTES && parse(text) == DEFINITION_OK &&
	       definition.layer_count == MAX_LAYERS,
	   "the longest definition fits");
}

static void
test_refusals(void)
{
	static const char *const damaged[] = {
		HEAD SHAPE "end\n",
		HEAD SHAPE KEY LINES "end\n",
		KEYED_HEAD LINES "end\n",
		KEYED_HEAD KEY LAYER "end\n",
		KEYED_HEAD "hash_key 0001\n" LINES "end\n",
		KEYED_HEAD "hash_key 000000000000000008090a0b0c0d0eff\n" LINES "end\n",
		HEAD SHAPE LAYER "end\nmore",
		HEAD SHAPE "layer 0 0 0 2 31 9 11 7000\nend\n",
		HEAD SHAPE "layer cd 1 0 2 31 9 11 7000\nend\n",
		HEAD SHAPE "layer cd 0 0 0 31 9 11 7000\nend\n",
		HEAD SHAPE "layer cd 0 0 -1 31 9 11 7000\nend\n",
		HEAD SHAPE "layer cd 0 0 2 0 9 11 7000\nend\n",
		HEAD SHAPE "layer cd 0 0 2 4097 9 11 7000\nend\n",
		HEAD SHAPE "layer cd 0 0 2 31 8 11 7000\nend\n",
		HEAD SHAPE "layer cd 0 0 2 31 64 11 7000\nend\n",
		HEAD SHAPE "layer cd 0 0 2 31 9 0 7000\nend\n",
		HEAD SHAPE "layer cd 0 0 2 31 9 65 7000\nend\n",
		HEAD "capacity 0\nerror_rate 0.1\ngrowth 1\ncounting 0\nttl 0\n" LAYER "end\n",
		HEAD "capacity 1\nerror_rate nan\ngrowth 1\ncounting 0\nttl 0\n" LAYER "end\n",
		HEAD "capacity 1\nerror_rate 0.1\ngrowth 1\ncounting 1\nttl 0\n" LAYER "end\n",
		HEAD "capacity 1\nerror_rate 0.1\ngrowth 1\ncounting 0\nttl 3\n" LAYER "end\n",
	};
	bool prefixes_refused = true;

	for (int i = 0; i < COUNT_OF(damaged); i++)
		ok(parse(damaged[i]) == DEFINITION_DAMAGED, "damaged definition %d is refused", i);
	ok(parse("") == DEFINITION_FOREIGN && parse("hello") == DEFINITION_FOREIGN,
	   "other strings are foreign");
	ok(parse("bloomredis 3\nanything") == DEFINITION_UNKNOWN_VERSION,
	   "a later version is known as such");
	for (size_t length = 0; length < strlen(sample); length++)
		prefixes_refused &= definition_parse(sample, length, &definition) != DEFINITION_OK;
	ok(prefixes_refused, "a definition cut short anywhere is refused");
}

static void
test_trailer(void)
{
	uint8_t bytes[TRAILER_BYTES];
	Trailer trailer;

	trailer_write((Trailer){.fill = 0x01020304, .changes = UINT32_MAX, .sealed = 1}, bytes);
	trailer = trailer_read(bytes);
	ok(memcmp(bytes, "\1\2\3\4\377\377\377\377\0\0\0\1", TRAILER_BYTES) == 0 &&
	       trailer.fill == 0x01020304 && trailer.changes == UINT32_MAX && trailer.sealed == 1,
	   "a trailer is three big-endian words");
}

int
main(void)
{
	test_round_trip();
	test_refusals();
	test_trailer();
	return done_testing();
}
