/*
 * socket.c
 *	  A non-blocking socket, on which every wait has a deadline.
 */
#include "postgres.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/ip.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "redis/socket.h"
#include "util/clock.h"
#include "util/compat.h"

/* The socket is the first event of its set. */
#define SOCKET_EVENT_POSITION 0

RedisStats redis_stats;

static uint32
wait_event(void)
{
	static uint32 event;

	if (event == 0)
		event = WaitEventExtensionNew("BloomredisWait");
	return event;
}

int64
wait_deadline(int timeout_ms)
{
	return clock_us() + timeout_ms * US_PER_MS;
}

/* For use after a commit, when we must not wait on the latch, which can throw or exit. */
static bool
wait_uninterruptibly(pgsocket fd, int events, int milliseconds)
{
	struct pollfd request = {.fd = fd,
	                         .events = (short) ((events & WL_SOCKET_READABLE ? POLLIN : 0) |
	                                            (events & WL_SOCKET_WRITEABLE ? POLLOUT : 0))};
	int ready;

	pgstat_report_wait_start(PG_WAIT_EXTENSION);
	ready = poll(&request, 1, milliseconds);
	pgstat_report_wait_end();
	return ready > 0;
}

static bool
wait_interruptibly(pgsocket fd, WaitEventSet **set, int events, int milliseconds)
{
	WaitEvent event = {0};

	if (*set == NULL)
	{
		*set = CreateSessionWaitEventSet(3);
		AddWaitEventToSet(*set, events, fd, NULL, NULL);
		AddWaitEventToSet(*set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
		if (IsUnderPostmaster)
			AddWaitEventToSet(*set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
	}
	ModifyWaitEvent(*set, SOCKET_EVENT_POSITION, events, NULL);
	CHECK_FOR_INTERRUPTS();
	WaitEventSetWait(*set, milliseconds, &event, 1, wait_event());
	if (event.events & WL_LATCH_SET)
		ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	return (event.events & events) != 0;
}

bool
socket_wait(Socket *sock, int events, int64 deadline)
{
	int64 now = clock_us();
	bool ready = false;

	if (sock->tls_wants_write)
		events |= WL_SOCKET_WRITEABLE;
	while (!ready && now < deadline)
	{
		int milliseconds = (int) ((deadline - now + US_PER_MS - 1) / US_PER_MS);
		int64 before = now;

		ready = INTERRUPTS_CAN_BE_PROCESSED()
		            ? wait_interruptibly(sock->fd, &sock->waits, events, milliseconds)
		            : wait_uninterruptibly(sock->fd, events, milliseconds);
		now = clock_us();
		redis_stats.wait_us += now - before;
	}
	return ready;
}

void
redis_pause(int milliseconds)
{
	if (!INTERRUPTS_CAN_BE_PROCESSED())
	{
		wait_uninterruptibly(PGINVALID_SOCKET, 0, milliseconds);
		return;
	}
	WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds, wait_event());
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

#define MAX_ADDRESSES 8

Socket
socket_closed(const char *name)
{
	return (Socket){.fd = PGINVALID_SOCKET, .name = name};
}

bool
socket_has_input(const Socket *sock)
{
	struct pollfd request = {.fd = sock->fd, .events = POLLIN};

	return poll(&request, 1, 0) > 0;
}

/* Copy out the addresses of a host, so that nothing needs freeing if a wait throws. */
static int
resolve(const Socket *sock, const RedisAddress *address, SockAddr *found, Failure *failure)
{
	struct addrinfo hints = {.ai_family = address->port == 0 ? AF_UNIX : AF_UNSPEC,
	                         .ai_socktype = SOCK_STREAM};
	struct addrinfo *list = NULL;
	char port[12];
	int count = 0;
	int status;

	snprintf(port, sizeof(port), "%d", address->port);
	status = address->port == 0 ? pg_getaddrinfo_all(NULL, address->host, &hints, &list)
	                            : pg_getaddrinfo_all(address->host, port, &hints, &list);
	if (status != 0)
	{
		failure_set(failure, FAILURE_CONNECT, sock->name, "%s.",
		            address->port == 0 ? "The path is too long" : gai_strerror(status));
		return 0;
	}
	for (struct addrinfo *next = list; next != NULL && count < MAX_ADDRESSES; next = next->ai_next)
	{
		memcpy(&found[count].addr, next->ai_addr, next->ai_addrlen);
		found[count++].salen = next->ai_addrlen;
	}
	pg_freeaddrinfo_all(hints.ai_family, list);
	return count;
}

/* Returns 0 or an errno. */
static int
connect_to(Socket *sock, const SockAddr *address, int64 deadline)
{
	int on = 1;
	int error = 0;
	socklen_t length = sizeof(error);

	if (!AcquireExternalFD())
		return EMFILE;
	sock->fd = socket(address->addr.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (sock->fd == PGINVALID_SOCKET)
	{
		ReleaseExternalFD();
		return errno;
	}
	if (address->addr.ss_family != AF_UNIX &&
	    (setsockopt(sock->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0 ||
	     setsockopt(sock->fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on)) != 0))
		return errno;
	if (connect(sock->fd, (const struct sockaddr *) &address->addr, address->salen) == 0)
		return 0;
	if (errno != EINPROGRESS && errno != EINTR)
		return errno;
	if (!socket_wait(sock, WL_SOCKET_WRITEABLE, deadline))
		return ETIMEDOUT;
	return getsockopt(sock->fd, SOL_SOCKET, SO_ERROR, &error, &length) != 0 ? errno : error;
}

bool
socket_connect(Socket *sock, const RedisAddress *address, int64 deadline, Failure *failure)
{
	SockAddr found[MAX_ADDRESSES];
	int count = resolve(sock, address, found, failure);

	for (int i = 0; i < count; i++)
	{
		/* Share out the time, so that one silent address does not hide the others. */
		int64 now = clock_us();
		int error = connect_to(sock, &found[i], now + (deadline - now) / (count - i));

		if (error == 0)
			return true;
		socket_close(sock);
		failure_set(failure, FAILURE_CONNECT, sock->name, "%s.", strerror(error));
	}
	return false;
}

void
socket_close(Socket *sock)
{
	if (sock->waits != NULL)
		FreeWaitEventSet(sock->waits);
	SSL_free(sock->ssl);
	if (sock->fd != PGINVALID_SOCKET)
	{
		close(sock->fd);
		ReleaseExternalFD();
	}
	*sock = socket_closed(sock->name);
}

static ssize_t
check_transfer(const Socket *sock, ssize_t moved, Failure *failure)
{
	if (moved > 0)
		return moved;
	if (moved < 0 && (errno == EAGAIN || errno == EINTR))
		return 0;
	failure_set(failure, FAILURE_LOST, sock->name, "%s.",
	            moved == 0 ? "The other end closed it" : strerror(errno));
	return -1;
}

ssize_t
socket_read(Socket *sock, void *buffer, size_t size, Failure *failure)
{
	Assert(sock->ssl == NULL);
	return check_transfer(sock, recv(sock->fd, buffer, size, 0), failure);
}

ssize_t
socket_write(Socket *sock, const void *buffer, size_t size, Failure *failure)
{
	Assert(sock->ssl == NULL);
	return check_transfer(sock, send(sock->fd, buffer, size, 0), failure);
}
