/*
 * commit.h
 *	  Taking a transaction's changes to Redis when it commits.
 */
#ifndef FILTER_COMMIT_H
#define FILTER_COMMIT_H

#include "filter/filter.h"

extern void commit_init(void);

/* The key that counts the rows that triggers have skipped. */
extern char *skipped_key(const Filter *filter);

#endif
