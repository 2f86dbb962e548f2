/*
 * statement.h
 *	  What the statement that offers a row would do with it, if the guard let it go on.
 */
#ifndef GUARD_STATEMENT_H
#define GUARD_STATEMENT_H

#include "nodes/execnodes.h"

/* One statement, or one part of it under WITH, as it inserts into one table or partition. */
typedef struct Insertion
{
	CmdType operation; /* an UPDATE inserts the rows that it moves; COPY counts as an INSERT */
	OnConflictAction on_conflict;

	EState *executor;
	ResultRelInfo *target;     /* NULL for COPY, which has no policies and no ON CONFLICT */
	TupleTableSlot *completed; /* NULL unless the table has stored generated columns */
} Insertion;

/* "memory" is that of the trigger's function. */
extern Insertion insertion_find(MemoryContext memory, const Trigger *trigger);

static inline bool
insertion_is_merge(const Insertion *insertion)
{
	return insertion->operation != CMD_INSERT && insertion->operation != CMD_UPDATE;
}

/* Raise the error that row security has for the row, if any. */
extern void insertion_check_policies(Insertion *insertion, TupleTableSlot *row, bool is_moved);

/* Whether ON CONFLICT DO UPDATE would update another row in place of this one. */
extern bool insertion_would_update(Insertion *insertion, TupleTableSlot *row);

/* Whether ON CONFLICT DO NOTHING names no index, or one in which the row has a conflict. */
extern bool insertion_would_ignore(Insertion *insertion, TupleTableSlot *row);

#endif
