/*
 * formats.c
 *	  Fuzz targets for what we store: definitions, owner keys, markers, bloomfilter values, the
 *	  parts of an export, and the rows of an owned filter's storage.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/builtins.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "bloom/format.h"
#include "bloom/layout.h"
#include "bloom/sized.h"
#include "fuzz.h"
#include "owned/record.h"
#include "store/native_store.h"
#include "store/published.h"

/* Larger layers are parsed, but not filled. */
#define MAX_FILLED_BYTES 65536

/* The cells of the highest and lowest marks must lie in their windows, and those in the layer. */
static void
check_layer(const Layer *layer)
{
	static const SizedMark marks[] = {{0, 0}, {UINT64_MAX, 0}, {UINT64_MAX, UINT64_MAX}};
	uint32 cells[MAX_HASHES];

	for (size_t m = 0; m < lengthof(marks); m++)
	{
		const uint8 *mark = (const uint8 *) &marks[m];

		REQUIRE(sized_layout.locate(&sized_layout, layer, mark, cells) < layer->blocks);
		for (int h = 0; h < layer->hashes; h++)
			REQUIRE((uint64) cells[h] * layer->cell_bits / 8 - window_of(layer, mark).offset <
			        window_bytes(layer));
		REQUIRE(window_of(layer, mark).offset + window_bytes(layer) <= layer->block_bytes);
	}
}

void
fuzz_definition(const char *bytes, size_t length)
{
	Definition definition;
	Definition reread;
	char *text;
	int written;

	if (definition_parse(bytes, length, &definition) != DEFINITION_OK)
		return;
	for (int l = 0; l < definition.layer_count; l++)
		check_layer(&definition.layers[l]);
	text = palloc(MAX_DEFINITION_BYTES);
	written = definition_format(&definition, text);
	REQUIRE(written < MAX_DEFINITION_BYTES);
	REQUIRE(definition_parse(text, written, &reread) == DEFINITION_OK);
	REQUIRE(reread.generation == definition.generation && reread.successor == definition.successor);
	REQUIRE(reread.layer_count == definition.layer_count);
	REQUIRE(hash_keys_equal(reread.shape.hash_key, definition.shape.hash_key));
}

/* The short keys beside a filter: a published copy's owner key, and a native filter's marker. */
void
fuzz_side_key(const char *bytes, size_t length)
{
	char *text = palloc0(length + 1);
	OwnerRecord owner;
	NativeMarker marker;

	memcpy(text, bytes, length);
	owner = published_parse_owner(text);
	REQUIRE(strncmp(text, owner.token, strlen(owner.token)) == 0);

	/* The next claim adds one. */
	REQUIRE(owner.serial < PG_INT64_MAX);

	if (native_parse_marker(&(RedisReply){.type = REPLY_STRING, .string = text, .length = length},
	                        &marker))
		REQUIRE(length == 0 ||
		        length == strlen(native_format_marker(marker.generation, marker.switching)));
}

static bytea *
as_bytea(const char *bytes, size_t length)
{
	bytea *value = palloc(VARHDRSZ + length);

	SET_VARSIZE(value, VARHDRSZ + length);
	memcpy(VARDATA(value), bytes, length);
	return value;
}

/* A query with one bytea parameter, which must give true unless it raises an error. */
static void
require_query(const char *query, SPIPlanPtr *plan, bytea *parameter)
{
	Datum value = PointerGetDatum(parameter);
	bool is_null;

	SPI_connect();
	if (*plan == NULL)
	{
		*plan = SPI_prepare(query, 1, (Oid[]){BYTEAOID});
		SPI_keepplan(*plan);
	}
	SPI_execute_plan(*plan, &value, NULL, false, 0);
	REQUIRE(DatumGetBool(SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &is_null)));
	SPI_finish();
}

/* Input that starts with a hex digit is taken for the text form, and any other for the binary. */
void
fuzz_bloomfilter(const char *bytes, size_t length)
{
	static SPIPlanPtr plan;

	require_query("SELECT f::text::bloomfilter::bytea = f::bytea"
	              "   AND bf_contains(f || f, 'a') = bf_contains(f, 'a')"
	              "  FROM (SELECT CASE WHEN $1 >= '0' AND $1 < ':'"
	              "               THEN encode($1, 'escape')::bloomfilter ELSE $1::bloomfilter END"
	              "        OFFSET 0) input (f)",
	              &plan, as_bytea(bytes, length));
}

/* The fuzzer would never guess a checksum, so mend the one at the end. */
static bytea *
with_checksum(const char *bytes, size_t length, uint8 addend)
{
	bytea *value = as_bytea(bytes, length);

	if (length >= sizeof(uint64))
	{
		size_t covered = length - sizeof(uint64);
		uint8 *checksum = (uint8 *) VARDATA(value) + covered;

		put_field(&checksum, XXH3_64bits(bytes, covered) + addend, sizeof(uint64));
	}
	return value;
}

void
fuzz_part(const char *bytes, size_t length)
{
	const uint8 *mended = (const uint8 *) VARDATA(with_checksum(bytes, length, 0));
	uint8 *rewritten = palloc(length);
	Part part;

	if (part_parse((const uint8 *) bytes, length, &part) == PART_OK)
		REQUIRE(memcmp(bytes, mended, length) == 0);
	if (part_parse(mended, length, &part) != PART_OK)
		return;
	REQUIRE(part_bytes(&part) == length);
	part_write(&part, rewritten);
	REQUIRE(memcmp(rewritten, mended, length) == 0);
}

/* The whole way into Redis, and out again if that was the only part. */
void
fuzz_import(const char *bytes, size_t length)
{
	static SPIPlanPtr plan;

	require_query("SELECT bf_import('target', $1) > 0 OR bf_exists('target', 'a') IS NOT NULL",
	              &plan, with_checksum(bytes, length, 0));
}

/* Do with a record what loading a mirror does.  The sanitizer sees a write outside the layer. */
static void
fill_layer(const Record *record)
{
	const Layer *layer = &record->layer;
	uint8 *cells;

	check_layer(layer);
	REQUIRE(layer_room(layer) > 0);
	if (layer_bytes(layer) > MAX_FILLED_BYTES)
		return;
	cells = calloc(layer_bytes(layer), 1);
	if (record->kind == RECORD_HASHES)
		layer_set(layer, cells, 0, record->hashes, record->hash_count);
	else
		cells_union(cells + record->offset, record->cells.bytes, record->cells.length, 1);
	for (int i = 0; i < record->hash_count; i++)
		REQUIRE(layer_test(layer, cells, record->hashes[i]));
	REQUIRE(layer_count(layer, cells, MAX_FILLED_BYTES) >= 0);
	free(cells);
}

/* The first byte is the row's kind, and the rest its data. */
void
fuzz_storage(const char *bytes, size_t length)
{
	SizedMark hashes[RECORD_MAX_HASHES];
	uint8 rewritten[RECORD_MAX_BYTES];
	Record record;
	ByteSpan data;
	ByteSpan mended;

	if (length == 0)
		return;
	data = (ByteSpan){(const uint8 *) bytes + 1, length - 1};
	mended = (ByteSpan){(const uint8 *) VARDATA(with_checksum(bytes + 1, data.length, bytes[0])),
	                    data.length};
	if (record_parse(bytes[0], data, &record, hashes) != RECORD_DAMAGED)
		REQUIRE(memcmp(data.bytes, mended.bytes, data.length) == 0);
	if (record_parse(bytes[0], mended, &record, hashes) != RECORD_OK)
		return;
	REQUIRE(record_write(&record, rewritten) == data.length);
	REQUIRE(memcmp(rewritten, mended.bytes, data.length) == 0);
	if (record.kind == RECORD_HEADER)
		record = (Record){.kind = RECORD_HASHES, .layer = layer_plan(&record.header.shape, 0, 0)};
	fill_layer(&record);
}
