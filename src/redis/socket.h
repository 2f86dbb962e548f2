/*
 * socket.h
 *	  A non-blocking socket, on which every wait has a deadline.
 */
#ifndef REDIS_SOCKET_H
#define REDIS_SOCKET_H

#include <openssl/ssl.h>

#include "storage/latch.h"

#include "redis/config.h"
#include "redis/failure.h"

/*
 * Waiting for Redis: until a deadline, counting what it costs.
 *
 * While interrupts are held off, waits use poll() instead of the latch and end
 * only by their deadline.
 */

typedef struct RedisStats
{
	int64 round_trips;
	int64 wait_us;
} RedisStats;

extern RedisStats redis_stats;

/* Sleep, as interruptibly as any other wait here. */
extern void redis_pause(int milliseconds);

/* When a wait that starts now must end. */
extern int64 wait_deadline(int timeout_ms);

typedef struct Socket
{
	pgsocket fd;
	const char *name; /* for messages */
	SSL *ssl;
	bool tls_wants_write;
	WaitEventSet *waits; /* kept, as building one costs a good part of a round trip */
} Socket;

/* A socket that is not connected yet. */
extern Socket socket_closed(const char *name);

/* On failure, or if this throws, the caller must still call socket_close(). */
extern bool socket_connect(Socket *sock, const RedisAddress *address, int64 deadline,
                           Failure *failure);
extern void socket_close(Socket *sock);

/* Wait for WL_SOCKET_* events.  False at the deadline. */
extern bool socket_wait(Socket *sock, int events, int64 deadline);

/* Whether there is input, or the peer has hung up. */
extern bool socket_has_input(const Socket *sock);

/* For a socket without TLS.  These return the bytes moved, which may be 0, or -1 on failure. */
extern ssize_t socket_read(Socket *sock, void *buffer, size_t size, Failure *failure);
extern ssize_t socket_write(Socket *sock, const void *buffer, size_t size, Failure *failure);

#endif
