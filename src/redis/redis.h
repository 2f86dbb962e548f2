/*
 * redis.h
 *	  All that other directories use to reach Redis: one node, Sentinel or Cluster.
 *
 * A failure is an ERROR with a SQLSTATE of its own.  Nothing here reads the
 * catalogs or holds a lock, so such an error can be caught without a
 * subtransaction.
 *
 * A request goes down through batch, deliver, discovery, node, connection and
 * socket.  Below deliver, a failure is returned instead of raised.
 */
#ifndef REDIS_REDIS_H
#define REDIS_REDIS_H

#include "redis/batch.h"
#include "redis/config.h"
#include "redis/failure.h"
#include "redis/placement.h"
#include "redis/socket.h"
#include "redis/topology.h"
#include "redis/watch.h"

#endif
