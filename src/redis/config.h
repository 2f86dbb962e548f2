/*
 * config.h
 *	  Where a Redis deployment is and how to log in to it.
 */
#ifndef REDIS_CONFIG_H
#define REDIS_CONFIG_H

#define REDIS_MAX_SEEDS 32

typedef struct RedisAddress
{
	char *host; /* or, with port 0, the path of a Unix socket */
	int port;
} RedisAddress;

typedef struct RedisLogin
{
	char *username; /* either may be NULL */
	char *password;
} RedisLogin;

typedef enum TlsMode
{
	TLS_VERIFY_FULL,
	TLS_VERIFY_CA,
	TLS_REQUIRE
} TlsMode;

typedef struct RedisConfig
{
	/* From the URL. */
	int seed_count;
	RedisAddress seeds[REDIS_MAX_SEEDS];
	char *service; /* if not NULL, the seeds are Sentinels that know this name */
	int database;
	bool tls;
	RedisLogin login;

	RedisLogin sentinel_login;
	TlsMode tls_mode;
	char *root_cert_file;
	char *cert_file;
	char *key_file;
	int wait_replicas;
	bool
		has_wait_replicas; /* the option was given, so a removal needs no more replicas than that */
} RedisConfig;

/*
 * Fill in the first part of a zeroed config.  Returns NULL, or a sentence on
 * what is wrong, with a remedy in *hint.  The URL may hold a password, so
 * nothing is quoted from it but the name of a query parameter.
 */
extern const char *redis_parse_url(const char *url, RedisConfig *config, const char **hint);

/*
 * Checks for an address from a URL, a cluster or a Sentinel.  The resolver would take
 * an empty host for this machine, and bf_check() shows hosts as text in any encoding.
 */
extern bool redis_host_is_valid(const char *host);
extern bool redis_parse_port(const char *text, int *port);

/* host:port, or the path. */
extern char *redis_address_name(const RedisAddress *address);

/* Text that is equal for two configs that reach the same keys.  It holds no secret. */
extern char *redis_keyspace_name(const RedisConfig *config);

#endif
