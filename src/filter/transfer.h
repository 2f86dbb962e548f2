/*
 * transfer.h
 *	  Moving a filter's cells a chunk at a time, for merge, export and import.
 */
#ifndef FILTER_TRANSFER_H
#define FILTER_TRANSFER_H

#include "filter/store.h"

/* The cells of one chunk, which in a sized layer is one block. */
typedef struct Piece
{
	int64 number;
	uint32 length;
	bool sealed;
	uint8 cells[CHUNK_BYTES + TRAILER_BYTES];
} Piece;

/* A filter's layers as they were when a transfer began. */
typedef struct Source
{
	const Generation *generation;
	Definition definition;
	char *shape;
} Source;

static inline bool
filter_is_sized(const Filter *filter)
{
	return filter->options.kind == LAYOUT_SIZED;
}

/* Raises an error if this transaction has changes to the filter that Redis does not hold. */
extern Source *source_open(const Handle *handle);

/* Read a piece of one of the source's layers.  It is empty if the layer has expired. */
extern void source_read(const Handle *handle, const Source *source, const Layer *layer,
                        int64 number, Piece *piece);

/* What shape_describe() says, in UTF-8, of a table's filter if its sized shape were this. */
extern char *transfer_shape(const Handle *handle, const SizedShape *sized);

/* Raise an error that names the first parameter in which two shapes differ, if there is one. */
extern void require_same_shape(const Handle *handle, const char *ours, const char *other_name,
                               const char *theirs);

/* Raise an error if a sized filter has been emptied since it had this generation number. */
extern void require_generation(const Generation *generation, uint64 number);

/* The rest is to be called from a Work. */

/* Returns false, and an empty piece, if the layer is no longer part of the filter. */
extern bool piece_read(Generation *generation, const Layer *layer, int64 number, Piece *piece);

/* The length of a piece without the zeros at its end. */
extern uint32 piece_used_length(const Piece *piece);

/* Add a piece to its chunk.  With "only", nothing but this piece has ever been put there. */
extern void piece_write(Generation *generation, const Layer *layer, const Piece *piece, bool only);

#endif
