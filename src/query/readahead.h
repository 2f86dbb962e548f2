/*
 * readahead.h
 *	  The read-ahead node at run time.
 *
 * The node is a CustomScan over one child, its outer plan.  Each entry of its
 * custom_scan_tlist is a column of that child, or bf_contains of such a column.
 * Its custom_private holds a ReadAheadSpec.
 */
#ifndef QUERY_READAHEAD_H
#define QUERY_READAHEAD_H

#include "commands/explain.h"
#include "nodes/extensible.h"
#include "port/atomics.h"

extern bool enable_readahead;
extern const CustomScanMethods read_ahead_methods;

/* The same node with nothing to read ahead for.  It only applies a marking condition. */
extern const CustomScanMethods marking_methods;

extern void readahead_init(void);

/*
 * Name the query of which the executor has been asked for all remaining rows,
 * or NULL.  Returns the one named before, for the caller to restore.
 */
extern const EState *readahead_set_unlimited_query(const EState *query);

#endif
