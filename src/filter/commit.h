/*
 * commit.h
 *	  Taking a transaction's changes to Redis when it commits.
 */
#ifndef FILTER_COMMIT_H
#define FILTER_COMMIT_H

extern void commit_init(void);

#endif
