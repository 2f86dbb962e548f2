/*
 * tls.h
 *	  OpenSSL between a socket and its user.
 */
#ifndef REDIS_TLS_H
#define REDIS_TLS_H

#include "redis/socket.h"

/* Shake hands on a connected socket, whose reads and writes then come here. */
extern bool tls_start(Socket *sock, const RedisAddress *address, const RedisConfig *config,
                      int64 deadline, Failure *failure);

extern ssize_t tls_read(Socket *sock, void *buffer, size_t size, Failure *failure);
extern ssize_t tls_write(Socket *sock, const void *buffer, size_t size, Failure *failure);

#endif
