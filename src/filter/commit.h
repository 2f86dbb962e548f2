/*
 * commit.h
 *	  The order in which a transaction's changes reach Redis.
 */
#ifndef FILTER_COMMIT_H
#define FILTER_COMMIT_H

/* Register the callbacks for the ends of transactions and subtransactions. */
extern void commit_init(void);

#endif
