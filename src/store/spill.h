/*
 * spill.h
 *	  Marks of the sized layout in a temporary file, to be read back block by block.
 */
#ifndef STORE_SPILL_H
#define STORE_SPILL_H

#include "bloom/sized.h"

/* The most marks that a spill holds in memory. */
#define SPILL_RUN_MARKS (1024 * 1024)

typedef struct Spill Spill;

typedef struct SpillReader
{
	const Spill *spill;
	int bucket; /* the place to go on from */
	int run;
} SpillReader;

/*
 * A spill that orders marks for the layers of this level.  It belongs to the
 * current memory context and resource owner.
 */
extern Spill *spill_create(int level);

/* If this fails, it may have added some of the marks. */
extern void spill_add(Spill *spill, Marks marks);

extern int64 spill_marks(const Spill *spill);

/* Whether the spill has so many runs that reading more of them would be slow. */
extern bool spill_is_full(const Spill *spill);

extern SpillReader spill_begin_reading(const Spill *spill);

/* The marks of the next few blocks, valid until the next call.  At the end there are none. */
extern Marks spill_read(SpillReader *reader);

/* This cannot fail. */
extern void spill_free(Spill *spill);

#endif
