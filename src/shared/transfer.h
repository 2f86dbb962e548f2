/*
 * transfer.h
 *	  Moving a filter's cells chunk by chunk: exports, imports and merges.
 */
#ifndef SHARED_TRANSFER_H
#define SHARED_TRANSFER_H

#include "filter/handle.h"

/* A filter's layers as they were when the reading began. */
typedef struct Source
{
	const Generation *generation;
	Definition definition;
	char *shape;
} Source;

/* Raises an error if this transaction has changes to the filter that Redis does not hold. */
extern Source *source_open(const Handle *handle);

/* Read a chunk of one of the source's layers.  It is empty if the layer has expired. */
extern void source_read(const Handle *handle, const Source *source, const Layer *layer,
                        int64 number, ChunkCells *chunk);

typedef struct Export Export;

extern Export *export_begin(const Handle *handle);

/* Returns NULL after the last part. */
extern bytea *export_next(const Handle *handle, Export *export);

/* handle_open() for the SQL function that is named, which needs the filter's bits. */
extern Handle *transfer_open(Oid table_id, AclMode rights, const char *function);

#endif
