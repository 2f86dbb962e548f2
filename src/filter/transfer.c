/*
 * transfer.c
 *	  Moving a filter's cells a chunk at a time, in either store.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"

#include "filter/copy.h"
#include "filter/flat.h"
#include "filter/outage.h"
#include "filter/sized.h"
#include "filter/transaction.h"
#include "filter/transfer.h"
#include "filter/value.h"

/* Redis cannot add counters in bulk, so a block of them is rewritten until no writer interferes. */
#define WRITE_ATTEMPTS 500

Source *
source_open(const Handle *handle)
{
	Generation *generation = handle->filter->current;
	Source *source = palloc(sizeof(Source));

	draft_keep_alive(handle);
	if (generation_is_draft(generation) && generation->born_in == GetCurrentSubTransactionId())
	{
		reading_forget(handle->filter);
		work_run(handle, draft_flush, NULL);
	}
	if (generation->waiting.length > 0 || generation->staged != NIL)
		ereport(ERROR, (errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
		                errmsg("filter \"%s\" has uncommitted changes", handle->name),
		                errdetail("A copy of it would leave them out."), errhint("Commit first.")));
	work_run(handle, work_refresh, NULL);
	source->generation = generation;
	source->definition = generation->definition;
	source->shape = transfer_shape(handle, &source->definition.shape);
	return source;
}

static void __attribute__((noreturn)) report_replaced(const Filter *filter)
{
	ereport(ERROR,
	        (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
	         errmsg("filter \"%s\" was replaced during a merge or an export", filter->handle->name),
	         errhint("Retry the transaction.")));
}

void
require_generation(const Generation *generation, uint64 number)
{
	if (filter_is_sized(generation->filter) && generation->definition.generation != number)
		report_replaced(generation->filter);
}

typedef struct SourceRead
{
	const Source *source;
	const Layer *layer;
	int64 number;
	Piece *piece;
} SourceRead;

static void
read_from_source(Generation *generation, void *argument)
{
	SourceRead *read = argument;

	if (generation != read->source->generation)
		report_replaced(generation->filter);
	piece_read(generation, read->layer, read->number, read->piece);
	require_generation(generation, read->source->definition.generation);
}

void
source_read(const Handle *handle, const Source *source, const Layer *layer, int64 number,
            Piece *piece)
{
	draft_keep_alive(handle);
	work_run(handle, read_from_source, &(SourceRead){source, layer, number, piece});
}

char *
transfer_shape(const Handle *handle, const SizedShape *sized)
{
	FilterOptions options = handle->options;

	options.key = handle->filter->key;
	options.sized = *sized;
	return shape_describe(&options);
}

/* The other shape may come from a file, and so hold any bytes. */
static char *
printable_line(const char *text, const char *ends)
{
	char *line = pnstrdup(text, strcspn(text, ends));

	make_printable(line);
	return line;
}

void
require_same_shape(const Handle *handle, const char *ours, const char *other_name,
                   const char *theirs)
{
	size_t line = 0;

	if (strcmp(ours, theirs) == 0)
		return;
	for (size_t i = 0; ours[i] == theirs[i]; i++)
	{
		if (ours[i] == '\n')
			line = i + 1;
	}
	ereport(ERROR,
	        (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
	         errmsg("filter \"%s\" and %s differ in %s", handle->name, other_name,
	                printable_line(ours + line, " \n")),
	         errdetail("The first has %s, and the second %s.", printable_line(ours + line, "\n"),
	                   printable_line(theirs + line, "\n")),
	         errhint("Create the target with the parameters of the source.")));
}

bool
piece_read(Generation *generation, const Layer *layer, int64 number, Piece *piece)
{
	BlockImage image = {(uint32) number, .bytes = piece->cells};
	bool sized = filter_is_sized(generation->filter);
	bool found = sized ? sized_read_images(generation, layer, &image, 1)
	                   : layer_read(generation, layer, number, 1, piece->cells);

	CHECK_FOR_INTERRUPTS();
	piece->number = number;
	piece->length = layer_chunk(layer, number).length;
	piece->sealed = found && sized && trailer_read(image.seen_trailer).sealed;
	if (!found)
		memset(piece->cells, 0, piece->length);
	return found;
}

uint32
piece_used_length(const Piece *piece)
{
	static const uint8 zeros[CACHE_LINE_BYTES];
	uint32 length = piece->length;

	while (length >= sizeof(zeros) &&
	       memcmp(piece->cells + length - sizeof(zeros), zeros, sizeof(zeros)) == 0)
		length -= sizeof(zeros);
	while (length > 0 && piece->cells[length - 1] == 0)
		length--;
	return length;
}

static void
write_flat(Generation *generation, const Layer *layer, const Piece *piece)
{
	RedisBatch *batch = redis_batch_create(filter_redis(generation->filter), REDIS_WRITES);
	Chunk chunk = layer_chunk(layer, piece->number);
	bool wanted[CLASSIC_MAX_BLOCKS] = {false};

	wanted[chunk.block] = true;
	flat_allocate(generation, layer, wanted);
	flat_request_merge(batch, generation->filter, layer, chunk, piece->cells);
	redis_batch_run(batch);
	redis_reply_integer(batch, 0, 1, PG_INT64_MAX);
}

static void
add_to_image(const Layer *layer, const Piece *piece, BlockImage *image)
{
	Trailer trailer = trailer_read(image->seen_trailer);

	cells_union(image->bytes, piece->cells, piece->length, layer->cell_bits);
	trailer.fill = (uint32) cells_in_use(image->bytes, piece->length, layer->cell_bits);
	trailer.changes = (trailer.changes + 1) & PG_INT32_MAX;

	/* A value that a sealed block turned away is in the next layer, where claims must follow it. */
	trailer.sealed |= piece->sealed || (layer->limit > 0 && trailer.fill >= layer->limit);
	trailer_write(trailer, image->bytes + piece->length);
	image->changed = true;
}

static void
write_sized(Generation *generation, const Layer *layer, const Piece *piece, bool only)
{
	BlockImage image = {(uint32) piece->number, .bytes = palloc(piece->length + TRAILER_BYTES)};

	for (int attempt = 0; attempt < WRITE_ATTEMPTS; attempt++)
	{
		if (!sized_read_images(generation, layer, &image, 1))
			return;

		/* An earlier try may have reached Redis before it failed. */
		if (only)
			memset(image.bytes, 0, piece->length);
		add_to_image(layer, piece, &image);
		sized_write_images(generation, layer, &image, 1, true);
		if (!image.refused)
			return;
	}
	ereport(ERROR,
	        (errcode(ERRCODE_OBJECT_IN_USE),
	         errmsg("other writers keep changing filter \"%s\"", generation->filter->handle->name),
	         errhint("Lock the filter's table before merging into it.")));
}

void
piece_write(Generation *generation, const Layer *layer, const Piece *piece, bool only)
{
	if (!piece->sealed && piece_used_length(piece) == 0)
		return;
	if (filter_is_sized(generation->filter))
		write_sized(generation, layer, piece, only);
	else
		write_flat(generation, layer, piece);
}
