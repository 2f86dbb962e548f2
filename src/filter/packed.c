/*
 * packed.c
 *	  Look-ups in filters that are SQL values.
 *
 * A value that is stored out of line is probed a window at a time until that has cost as much as
 * reading all of it, and from then on in a copy.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "common/hashfn.h"
#include "fmgr.h"
#include "utils/memutils.h"

#include "filter/packed.h"
#include "options/settings.h"
#include "util/compat.h"
#include "util/memory.h"

/* This reads only the first bytes of a value.  "length" is that of all of it. */
static PackedHeader
packed_parse_header(const char *bytes, size_t length, int sqlstate)
{
	PackedHeader header;
	const char *problem = packed_parse((const uint8 *) bytes, length, &header);

	if (problem != NULL)
		ereport(ERROR, (errcode(sqlstate), errmsg("invalid bloomfilter value"),
		                errdetail_internal("%s", problem), errhint("Make one with bf_agg.")));
	return header;
}

PackedHeader
packed_header(const bytea *value, int sqlstate)
{
	return packed_parse_header(VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value), sqlstate);
}

/* Reading one window from a TOAST table takes about as long as reading this much in bulk. */
#define BYTES_PER_SLICE 8192

/* A copy is made in steps, so as not to hold the value twice. */
#define COPY_STEP_BYTES (64 * 1024)

/* How many stored values one call site keeps track of. */
#define MAX_STORED 4096

/* A value in a TOAST table, where it never changes. */
typedef struct Stored
{
	uint64 id;
	char status;
	bool compressed; /* so that a slice costs as much as all that comes before it */
	PackedHeader header;
	double lookups;
	uint8 *copy; /* or NULL */
} Stored;

#define SH_PREFIX stored
#define SH_ELEMENT_TYPE Stored
#define SH_KEY_TYPE uint64
#define SH_KEY id
#define SH_HASH_KEY(table, key) murmurhash32((uint32) (key))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct PackedReader
{
	MemoryContext context; /* of the table and the copies */
	stored_hash *table;
	uint64 copied_bytes;
	MemoryContextCallback on_release;

	/* The latest value that came in memory. */
	uint8 header_bytes[PACKED_HEADER_BYTES];
	PackedHeader header;
};

/* Called for the reader's own context, and so after the copies have been freed. */
static void
note_release(void *reader)
{
	memory_released(((PackedReader *) reader)->copied_bytes);
}

PackedReader *
packed_reader_create(MemoryContext context)
{
	PackedReader *reader = MemoryContextAllocZero(context, sizeof(PackedReader));

	reader->context = AllocSetContextCreate(context, "bloomredis values", ALLOCSET_SMALL_SIZES);
	reader->on_release = (MemoryContextCallback){.func = note_release, .arg = reader};
	MemoryContextRegisterResetCallback(context, &reader->on_release);
	return reader;
}

static Stored *
find_stored(PackedReader *reader, struct varlena *value)
{
	struct varatt_external pointer;
	PackedHeader header;
	Stored *stored;
	uint64 id;
	bool found;

	VARATT_EXTERNAL_GET_POINTER(pointer, value);
	id = (uint64) pointer.va_toastrelid << 32 | pointer.va_valueid;
	stored = reader->table != NULL ? stored_lookup(reader->table, id) : NULL;
	if (likely(stored != NULL))
		return stored;

	header = packed_parse_header(VARDATA(detoast_attr_slice(value, 0, PACKED_HEADER_BYTES)),
	                             pointer.va_rawsize - VARHDRSZ, ERRCODE_DATA_CORRUPTED);
	if (reader->table == NULL || reader->table->members == MAX_STORED)
	{
		reader->table = NULL;
		reader->copied_bytes = 0;
		MemoryContextReset(reader->context);
		reader->table = stored_create(reader->context, 0, NULL);
	}
	stored = stored_insert(reader->table, id, &found);
	stored->compressed = VARATT_EXTERNAL_GET_EXTSIZE(pointer) < packed_bytes(&header);
	stored->header = header;
	stored->lookups = 0;
	stored->copy = NULL;
	return stored;
}

static bool
copy_would_pay(const PackedReader *reader, const Stored *stored)
{
	uint64 length = packed_bytes(&stored->header);

	return (stored->compressed || stored->lookups > Max(1, (double) length / BYTES_PER_SLICE)) &&
	       reader->copied_bytes + length <= (uint64) filter_settings.cache_size_kb * 1024;
}

static void
make_copy(PackedReader *reader, Stored *stored, struct varlena *value)
{
	int32 length = (int32) packed_bytes(&stored->header);
	int32 step = stored->compressed ? length : COPY_STEP_BYTES;
	uint8 *space = memory_alloc_large(reader->context, length + CACHE_LINE_BYTES, 0);

	/* Placed so that no window takes more cache lines than it must. */
	space =
		(uint8 *) TYPEALIGN(CACHE_LINE_BYTES, space + PACKED_HEADER_BYTES) - PACKED_HEADER_BYTES;
	for (int32 offset = 0; offset < length; offset += step)
	{
		struct varlena *slice = detoast_attr_slice(value, offset, step);

		memcpy(space + offset, VARDATA(slice), Min(step, length - offset));
		pfree(slice);
	}
	stored->copy = space;
	reader->copied_bytes += length;
	filter_stats.bytes_copied += length;
}

PackedView
packed_open(PackedReader *reader, Datum datum, double lookups)
{
	struct varlena *value = (struct varlena *) DatumGetPointer(datum);
	const uint8 *bytes;

	if (VARATT_IS_EXTERNAL_ONDISK(value))
	{
		Stored *stored = find_stored(reader, value);

		stored->lookups += lookups;
		if (stored->copy == NULL && copy_would_pay(reader, stored))
			make_copy(reader, stored, value);
		return (PackedView){stored->header.layer, stored->copy, value};
	}

	value = pg_detoast_datum_packed(value);
	bytes = (const uint8 *) VARDATA_ANY(value);
	if (unlikely(VARSIZE_ANY_EXHDR(value) != packed_bytes(&reader->header) ||
	             memcmp(bytes, reader->header_bytes, PACKED_HEADER_BYTES) != 0))
	{
		reader->header = packed_header(value, ERRCODE_DATA_CORRUPTED);
		memcpy(reader->header_bytes, bytes, PACKED_HEADER_BYTES);
	}
	return (PackedView){reader->header.layer, bytes, NULL};
}

PackedLookup
packed_begin_lookup(const PackedView *view, const HashInput *input)
{
	Window window = packed_window(&view->layer, input);
	size_t offset = packed_offset(&view->layer, window);
	uint32 length = window_bytes(&view->layer);

	if (unlikely(view->bytes == NULL))
		return (PackedLookup){(const uint8 *) VARDATA(
								  detoast_attr_slice(view->stored, (int32) offset, (int32) length)),
		                      window.pattern};

	return (PackedLookup){view->bytes + offset, window.pattern};
}
