/*
 * tls.c
 *	  OpenSSL between a socket and its user.
 */
#include "postgres.h"

#include <limits.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "redis/tls.h"
#include "util/clock.h"

/* How long a handshake may go unanswered before we ask whether the port is plain text. */
#define SILENCE_US (200 * US_PER_MS)

/* How often, while asking, we look whether the handshake has been answered after all. */
#define GLANCE_US (10 * US_PER_MS)

/* The earliest error in OpenSSL's queue is the root of the others. */
static const char *
openssl_reason(void)
{
	unsigned long error = ERR_peek_error();
	const char *reason = ERR_reason_error_string(error);

	if (ERR_GET_LIB(error) == ERR_LIB_SYS)
		return strerror(ERR_GET_REASON(error));
	return reason != NULL ? reason : "the other end closed the connection";
}

/* OpenSSL would otherwise prompt on the server's terminal. */
static int
no_passphrase(char *buffer, int size, int writing, void *data)
{
	return 0;
}

/*
 * The system keeps its authorities in a directory, where OpenSSL reads only the
 * one that it needs, or in a bundle, which is slow to parse, or in both.  This
 * verifies a chain, and adds the bundle first if the directory is not enough.
 */
static int
verify_with_system_roots(X509_STORE_CTX *chain, void *unused)
{
	X509_STORE *roots = X509_STORE_CTX_get0_store(chain);
	X509_STORE_CTX *trial = X509_STORE_CTX_new();

	if (trial == NULL ||
	    !X509_STORE_CTX_init(trial, roots, X509_STORE_CTX_get0_cert(chain),
	                         X509_STORE_CTX_get0_untrusted(chain)) ||
	    X509_verify_cert(trial) <= 0)
		X509_STORE_set_default_paths(roots);
	X509_STORE_CTX_free(trial);
	ERR_clear_error();
	return X509_verify_cert(chain) > 0;
}

static bool
load_roots(SSL_CTX *context, const char *file)
{
	if (file != NULL && strcmp(file, "system") != 0)
		return SSL_CTX_load_verify_locations(context, file, NULL);
	SSL_CTX_set_cert_verify_callback(context, verify_with_system_roots, NULL);
	return SSL_CTX_set_default_verify_dir(context);
}

/* Returns the option whose file could not be loaded, or NULL. */
static const char *
load_files(SSL_CTX *context, const RedisConfig *config)
{
	const char *key = config->key_file != NULL ? config->key_file : config->cert_file;

	SSL_CTX_set_default_passwd_cb(context, no_passphrase);
	if (config->tls_mode != TLS_REQUIRE && !load_roots(context, config->root_cert_file))
		return "sslrootcert";
	if (config->cert_file == NULL)
		return NULL;
	if (!SSL_CTX_use_certificate_chain_file(context, config->cert_file))
		return "sslcert";
	if (!SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) ||
	    !SSL_CTX_check_private_key(context))
		return "sslkey";
	return NULL;
}

/* Certificates and SNI have neither the zone of an IPv6 address nor the final dot of a name. */
static char *
certified_form(const char *host)
{
	size_t length = strcspn(host, "%");

	return pnstrdup(host, length > 1 && host[length - 1] == '.' ? length - 1 : length);
}

static bool
is_ip_address(const char *host)
{
	ASN1_OCTET_STRING *numeric = a2i_IPADDRESS(host);
	bool is_numeric = numeric != NULL;

	ASN1_OCTET_STRING_free(numeric);
	return is_numeric;
}

/* The hosts for which the peer's certificate may be, the one that we connect to first. */
static List *
acceptable_hosts(const RedisAddress *address, const List *aliases)
{
	List *hosts = list_make1(certified_form(address->host));
	const ListCell *cell;

	if (!is_ip_address(linitial(hosts)))
		return hosts;
	foreach(cell, aliases)
		hosts = lappend(hosts, certified_form(lfirst(cell)));
	return hosts;
}

/* SNI carries one name, and no address. */
static bool
indicate_name(SSL *ssl, const List *hosts)
{
	const ListCell *cell;

	foreach(cell, hosts)
	{
		if (!is_ip_address(lfirst(cell)))
			return SSL_set_tlsext_host_name(ssl, lfirst(cell));
	}
	return true;
}

/*
 * Check that the peer's certificate is for one of the hosts.  We do this after the handshake,
 * because OpenSSL's own check cannot accept either an address or a name.
 */
static bool
verify_host(const Socket *sock, const List *hosts, Failure *failure)
{
	STACK_OF(X509) *chain = SSL_get_peer_cert_chain(sock->ssl);
	X509 *certificate = sk_X509_value(chain, 0);
	const ListCell *cell;

	for (cell = certificate != NULL ? list_head(hosts) : NULL; cell != NULL;
	     cell = lnext(hosts, cell))
	{
		const char *host = lfirst(cell);

		if (is_ip_address(host) ? X509_check_ip_asc(certificate, host, 0) == 1
		                        : X509_check_host(certificate, host, 0,
		                                          X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, NULL) == 1)
			return true;
	}
	return failure_set(failure, FAILURE_TLS, sock->name,
	                   "Its certificate failed verification: %s mismatch.",
	                   list_length(hosts) > 1           ? "IP address and hostname"
	                   : is_ip_address(linitial(hosts)) ? "IP address"
	                                                    : "hostname");
}

/* The files are read for each connection, so that renewed certificates take effect. */
static bool
create_session(Socket *sock, const List *hosts, const RedisConfig *config, Failure *failure)
{
	SSL_CTX *context = SSL_CTX_new(TLS_client_method());
	const char *bad_option = context != NULL ? load_files(context, config) : NULL;

	if (context != NULL && bad_option == NULL)
		sock->ssl = SSL_new(context);
	SSL_CTX_free(context);
	if (bad_option != NULL)
		return failure_set(failure, FAILURE_TLS_FILES, sock->name, "Option %s: %s.", bad_option,
		                   openssl_reason());
	if (sock->ssl == NULL || !SSL_set_min_proto_version(sock->ssl, TLS1_2_VERSION) ||
	    !SSL_set_fd(sock->ssl, sock->fd) || !indicate_name(sock->ssl, hosts))
		return failure_set(failure, FAILURE_TLS, sock->name, "OpenSSL: %s.", openssl_reason());
	SSL_set_verify(sock->ssl, config->tls_mode == TLS_REQUIRE ? SSL_VERIFY_NONE : SSL_VERIFY_PEER,
	               NULL);
	SSL_set_mode(sock->ssl, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
	return true;
}

/* Wait for input on a socket.  False at the deadline, or once "rival" (may be NULL) has input. */
static bool
is_answered_first(Socket *sock, const Socket *rival, int64 deadline)
{
	while (clock_us() < deadline && (rival == NULL || !socket_has_input(rival)))
	{
		int64 next_glance = clock_us() + GLANCE_US;

		if (socket_wait(sock, WL_SOCKET_READABLE, Min(next_glance, deadline)))
			return true;
	}
	return false;
}

/*
 * A plain-text Redis takes a TLS greeting for an unfinished command and says
 * nothing.  Asking it on a second connection spares the user the timeout.
 * "pending" is the socket of the handshake, if that may yet be answered.
 */
static bool
answers_in_plain_text(const char *name, const RedisAddress *address, const Socket *pending,
                      int64 deadline)
{
	static const char ping[] = "PING\r\n";
	Socket *plain = palloc(sizeof(Socket));
	Failure ignored;
	char first = '\0';

	*plain = socket_closed(name);
	PG_TRY();
	{
		if (socket_connect(plain, address, deadline, &ignored) &&
		    socket_write(plain, ping, sizeof(ping) - 1, &ignored) > 0 &&
		    is_answered_first(plain, pending, deadline))
			socket_read(plain, &first, 1, &ignored);
	}
	PG_FINALLY();
	{
		socket_close(plain);
	}
	PG_END_TRY();
	return first == '+' || first == '-';
}

/* Without this, the failure of one call could be put down to an earlier one. */
static void
forget_errors(void)
{
	ERR_clear_error();
	errno = 0;
}

/* Interpret the result of an OpenSSL call as socket_read() reports it. */
static ssize_t
check_result(Socket *sock, int result, Failure *failure)
{
	int system_error = errno;
	int status = SSL_get_error(sock->ssl, result);
	unsigned long outcome = ERR_peek_last_error();
	int reason = ERR_GET_LIB(outcome) == ERR_LIB_SSL ? ERR_GET_REASON(outcome) : 0;

	sock->tls_wants_write = status == SSL_ERROR_WANT_WRITE;
	if (result > 0)
		return result;
	if (status == SSL_ERROR_WANT_READ || status == SSL_ERROR_WANT_WRITE)
		return 0;

	if (reason == SSL_R_CERTIFICATE_VERIFY_FAILED)
		failure_set(failure, FAILURE_TLS, sock->name, "Its certificate failed verification: %s.",
		            X509_verify_cert_error_string(SSL_get_verify_result(sock->ssl)));
	else if (status == SSL_ERROR_SYSCALL && system_error != 0)
		failure_set(failure, FAILURE_LOST, sock->name, "%s.", strerror(system_error));
	else
	{
		/* With TLS 1.3, an alert about our certificate arrives after the handshake. */
		bool is_alert = reason > SSL_AD_REASON_OFFSET && reason <= SSL_AD_REASON_OFFSET + UCHAR_MAX;

		failure_set(failure, is_alert ? FAILURE_TLS : FAILURE_LOST, sock->name, "TLS: %s.",
		            openssl_reason());
	}

	/* PostgreSQL's own TLS shares the queue. */
	ERR_clear_error();
	return -1;
}

/* Returns 1 when done, 0 at the deadline, or -1 on failure. */
static ssize_t
shake_hands(Socket *sock, int64 deadline, Failure *failure)
{
	ssize_t status;

	do
	{
		forget_errors();
		status = check_result(sock, SSL_connect(sock->ssl), failure);
	} while (status == 0 && socket_wait(sock, WL_SOCKET_READABLE, deadline));
	return status;
}

bool
tls_start(Socket *sock, const RedisAddress *address, const List *aliases, const RedisConfig *config,
          int64 deadline, Failure *failure)
{
	List *hosts = acceptable_hosts(address, aliases);
	int64 now;
	ssize_t status;

	forget_errors();
	if (!create_session(sock, hosts, config, failure))
	{
		ERR_clear_error();
		return false;
	}
	now = clock_us();
	status = shake_hands(sock, now + Min(SILENCE_US, (deadline - now) / 2), failure);
	if (status <= 0 && BIO_number_read(SSL_get_rbio(sock->ssl)) <= SSL3_RT_HEADER_LENGTH &&
	    answers_in_plain_text(sock->name, address, status == 0 ? sock : NULL, deadline))
		return failure_set(failure, FAILURE_TLS_UNEXPECTED, sock->name,
		                   "It answers in plain text.");
	if (status == 0)
		status = shake_hands(sock, deadline, failure);
	if (status == 0)
		return failure_set(failure, FAILURE_TIMEOUT, sock->name,
		                   "The TLS handshake did not finish.");

	if (status > 0)
		return config->tls_mode != TLS_VERIFY_FULL || verify_host(sock, hosts, failure);

	/*
	 * A peer that hung up without sending anything cannot have rejected our certificate.
	 * failure->retry is left as it is, since a primary that is going down hangs up too.
	 */
	failure->kind =
		BIO_number_read(SSL_get_rbio(sock->ssl)) == 0 ? FAILURE_TURNED_AWAY : FAILURE_TLS;
	return false;
}

ssize_t
tls_read(Socket *sock, void *buffer, size_t size, Failure *failure)
{
	forget_errors();
	return check_result(sock, SSL_read(sock->ssl, buffer, (int) size), failure);
}

ssize_t
tls_write(Socket *sock, const void *buffer, size_t size, Failure *failure)
{
	forget_errors();
	return check_result(sock, SSL_write(sock->ssl, buffer, (int) size), failure);
}
