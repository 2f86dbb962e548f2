/*
 * duplicate.h
 *	  Reporting a duplicate: as an error, or in a table of rejects.
 */
#ifndef GUARD_DUPLICATE_H
#define GUARD_DUPLICATE_H

#include "guard/definition.h"
#include "guard/key.h"

/* Raise a unique violation, worded as PostgreSQL's own. */
extern void duplicate_raise(const Guard *guard, const RowKey *key) __attribute__((noreturn));

/* bf_insert or bf_claim has found a value new that came from no table's row. */
extern void duplicate_note_marking(Oid filter_id, const HashInput *input);

/* Raise an error if the key is seen only because of the last such call. */
extern void duplicate_refuse_marked(Oid filter_id, const RowKey *key);

/* "(a, b)=(1, 2)", or NULL if the current role may not read that. */
extern char *duplicate_describe(const Guard *guard, const RowKey *key);

/* Find or create the named table of rejects for a guarded table, and check that it will do. */
extern Oid rejects_prepare(Oid root_id, const char *name);

/* Raise an error unless a table, which the caller has locked, can take the rejects. */
extern void rejects_check(Oid root_id, Oid rejects_id);

extern void rejects_write(const Guard *guard, Relation table, TupleTableSlot *row);

#endif
