/*
 * spill.c
 *	  Marks of the sized layout in a temporary file, to be read back block by block.
 *
 * The file is a series of runs, each sorted into buckets.  A bucket is an equal
 * part of a layer, whatever the layer's size.  Reading gathers each bucket in turn
 * from all runs, and so visits the blocks in order.
 *
 * This is a File and not a BufFile, since it moves large pieces and must be
 * closed without fail after an abort.
 */
#include "postgres.h"

#include "commands/tablespace.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/wait_event.h"

#include "bloom/sized.h"
#include "store/spill.h"
#include "util/memory.h"

#define BUCKETS 1024
#define FULL_RUNS 1024

typedef struct Run
{
	int64 first;                /* its place in the file, in marks */
	uint32 starts[BUCKETS + 1]; /* of each bucket within the run, and then the end */
} Run;

struct Spill
{
	MemoryContext context;
	File file;
	int level;
	List *runs;
	int64 marks;
	SizedMark *buffer; /* of SPILL_RUN_MARKS, for sorting a run and for reading */
};

Spill *
spill_create(int level)
{
	Spill *spill = palloc(sizeof(Spill));
	SizedMark *buffer =
		memory_alloc_large(CurrentMemoryContext, SPILL_RUN_MARKS * sizeof(SizedMark), 0);

	PrepareTempTablespaces();
	*spill =
		(Spill){CurrentMemoryContext, OpenTemporaryFile(false), .level = level, .buffer = buffer};
	return spill;
}

static inline uint32
bucket_of(int level, const uint8 *mark)
{
	return window_of(&(Layer){.level = level, .blocks = BUCKETS}, mark).block;
}

static void
write_marks(const Spill *spill, int count)
{
	int bytes = count * (int) sizeof(SizedMark);
	off_t end = spill->marks * (off_t) sizeof(SizedMark);

	for (int done = 0, written; done < bytes; done += written)
	{
		written = (int) FileWrite(spill->file, (char *) spill->buffer + done, bytes - done,
		                          end + done, WAIT_EVENT_BUFFILE_WRITE);
		if (written <= 0)
			ereport(ERROR, (errcode_for_file_access(),
			                errmsg("could not write to file \"%s\": %m", FilePathName(spill->file)),
			                errhint("A load into a large filter keeps 16 bytes of each value in "
			                        "a temporary file.  Set temp_file_limit to make it smaller.")));
	}
}

static void
add_run(Spill *spill, const uint8 *marks, int count)
{
	MemoryContext caller = MemoryContextSwitchTo(spill->context);
	Run *run = palloc0(sizeof(Run));
	int level = spill->level;
	uint32 next[BUCKETS];

	for (int i = 0; i < count; i++)
		run->starts[bucket_of(level, marks + i * sizeof(SizedMark)) + 1]++;
	for (int bucket = 0; bucket < BUCKETS; bucket++)
	{
		next[bucket] = run->starts[bucket];
		run->starts[bucket + 1] += run->starts[bucket];
	}
	for (int i = 0; i < count; i++)
	{
		const uint8 *mark = marks + i * sizeof(SizedMark);

		memcpy(&spill->buffer[next[bucket_of(level, mark)]++], mark, sizeof(SizedMark));
	}
	write_marks(spill, count);

	run->first = spill->marks;
	spill->runs = lappend(spill->runs, run);
	spill->marks += count;
	MemoryContextSwitchTo(caller);
}

void
spill_add(Spill *spill, Marks marks)
{
	for (int done = 0; done < marks.count; done += SPILL_RUN_MARKS)
	{
		CHECK_FOR_INTERRUPTS();
		add_run(spill, marks.bytes + done * sizeof(SizedMark),
		        Min(marks.count - done, SPILL_RUN_MARKS));
	}
}

int64
spill_marks(const Spill *spill)
{
	return spill->marks;
}

bool
spill_is_full(const Spill *spill)
{
	return list_length(spill->runs) >= FULL_RUNS;
}

SpillReader
spill_begin_reading(const Spill *spill)
{
	return (SpillReader){.spill = spill};
}

static void
read_marks(const Spill *spill, int64 first, SizedMark *marks, int count)
{
	int bytes = count * (int) sizeof(SizedMark);
	int got = (int) FileRead(spill->file, (char *) marks, bytes, first * (off_t) sizeof(SizedMark),
	                         WAIT_EVENT_BUFFILE_READ);

	if (got < 0)
		ereport(ERROR, (errcode_for_file_access(),
		                errmsg("could not read file \"%s\": %m", FilePathName(spill->file))));
	if (got < bytes)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
		                errmsg("could not read file \"%s\": read only %d of %d bytes",
		                       FilePathName(spill->file), got, bytes)));
}

/* A bucket that is split between two calls has its blocks written twice, so stop short of one. */
Marks
spill_read(SpillReader *reader)
{
	const Spill *spill = reader->spill;
	int count = 0;

	for (; reader->bucket < BUCKETS && count <= SPILL_RUN_MARKS / 2; reader->bucket++)
	{
		CHECK_FOR_INTERRUPTS();
		for (; reader->run < list_length(spill->runs); reader->run++)
		{
			const Run *run = list_nth(spill->runs, reader->run);
			uint32 start = run->starts[reader->bucket];
			int length = (int) (run->starts[reader->bucket + 1] - start);

			if (count + length > SPILL_RUN_MARKS)
				return (Marks){(const uint8 *) spill->buffer, count};
			if (length > 0)
				read_marks(spill, run->first + start, spill->buffer + count, length);
			count += length;
		}
		reader->run = 0;
	}
	return (Marks){(const uint8 *) spill->buffer, count};
}

void
spill_free(Spill *spill)
{
	FileClose(spill->file);
	list_free_deep(spill->runs);
	pfree(spill->buffer);
	pfree(spill);
}
