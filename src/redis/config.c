/*
 * config.c
 *	  Parsing Redis URLs.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "parser/scansup.h"

#include "redis/config.h"

#define DEFAULT_PORT 6379
#define DEFAULT_SENTINEL_PORT 26379
#define MAX_HOST_LENGTH 255
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
#define IPV6_CHARACTERS ":%"

typedef struct Scheme
{
	const char *name;
	const char *valkey_name;
	bool tls;
	bool sentinel;
	bool unix_socket;
} Scheme;

static const Scheme schemes[] = {
	{"redis", "valkey", .tls = false},
	{"rediss", "valkeys", .tls = true},
	{"redis+sentinel", "valkey+sentinel", .sentinel = true},
	{"rediss+sentinel", "valkeys+sentinel", .tls = true, .sentinel = true},
	{"unix", "unix", .unix_socket = true},
	{"redis+unix", "valkey+unix", .unix_socket = true},
};

#define URL_HINT                                                                                   \
	"Write redis://[[user]:password@]host[:port][/db], or use the scheme rediss, unix or "         \
	"redis+sentinel.  Percent-encode special characters in a password."

/* Query parameters of other clients, each between spaces, and what takes their place here. */
static const struct
{
	const char *names;
	const char *hint;
} foreign_parameters[] = {
	{" ssl_cert_reqs ssl_check_hostname sslmode skip_verify verifypeer ",
     "Remove it, and use the server's option sslmode: verify-full, verify-ca, or require to verify nothing."},
	{" ssl_ca_certs sslrootcert ", "Remove it, and use the server's option sslrootcert."},
	{" ssl_certfile ssl_keyfile sslcert sslkey ",
     "Remove it, and use the server's options sslcert and sslkey."},
	{" ssl tls ", "Remove it.  For TLS, begin the URL with rediss://."},
	{" username user password ",
     "Remove it, and use CREATE USER MAPPING ... OPTIONS (username '...', password '...')."},
	{" timeout socket_timeout socket_connect_timeout connect_timeout dial_timeout read_timeout write_timeout ",
     "Remove it, and set bloomredis.timeout."},
};

/* End "text" at its first "separator", and return what follows, or NULL if there is none. */
static char *
split_at(char *text, char separator)
{
	char *found = strchr(text, separator);

	if (found == NULL)
		return NULL;
	*found = '\0';
	return found + 1;
}

/* Decode percent escapes in place.  False if one is malformed or spells a zero byte. */
static bool
unescape(char *text)
{
	char *out = text;

	for (const char *in = text; *in != '\0'; in++, out++)
	{
		*out = *in;
		if (*in != '%')
			continue;
		if (!isxdigit((unsigned char) in[1]) || !isxdigit((unsigned char) in[2]))
			return false;
		*out = (char) strtol((char[]){in[1], in[2], '\0'}, NULL, 16);
		if (*out == '\0')
			return false;
		in += 2;
	}
	*out = '\0';
	return true;
}

static bool
parse_number(const char *text, int min, int max, int *number)
{
	size_t length = strlen(text);

	if (length == 0 || length > 9 || strspn(text, "0123456789") != length)
		return false;
	*number = (int) strtol(text, NULL, 10);
	return *number >= min && *number <= max;
}

bool
redis_parse_port(const char *text, int *port)
{
	return parse_number(text, 1, PG_UINT16_MAX, port);
}

bool
redis_host_is_valid(const char *host)
{
	size_t length = strlen(host);

	return length > 0 && length <= MAX_HOST_LENGTH &&
	       strspn(host, HOST_CHARACTERS IPV6_CHARACTERS) == length;
}

static const char *
parse_login(char *text, RedisLogin *login)
{
	char *password = split_at(text, ':');

	if (password == NULL)
		return "A password must follow a colon, as in redis://:password@host.";
	if (!unescape(text) || !unescape(password))
		return "The user name or password has a malformed percent escape; write % as %25.";
	login->username = *text != '\0' ? text : NULL;
	login->password = *password != '\0' ? password : NULL;
	return NULL;
}

static const char *
parse_address(char *text, int default_port, RedisAddress *address)
{
	bool bracketed = *text == '[';
	char *port;

	if (bracketed)
	{
		char *rest = split_at(++text, ']');

		if (rest == NULL || (*rest != '\0' && *rest != ':'))
			return "An IPv6 address has a misplaced bracket.";
		port = *rest == ':' ? rest + 1 : NULL;
	}
	else
	{
		port = split_at(text, ':');
		if (port != NULL && strchr(port, ':') != NULL)
			return "An IPv6 address must be in brackets.";
	}
	if (*text == '\0')
		return "The host is missing.";
	if (!unescape(text) || !redis_host_is_valid(text) ||
	    (!bracketed && strpbrk(text, IPV6_CHARACTERS) != NULL))
		return "The host is not a name or an IP address.";
	address->host = text;
	address->port = default_port;
	if (port != NULL && !redis_parse_port(port, &address->port))
		return "The port is not a number from 1 to 65535.";
	return NULL;
}

static const char *
parse_database(const char *text, RedisConfig *config)
{
	if (text != NULL && *text != '\0' && !parse_number(text, 0, PG_INT32_MAX, &config->database))
		return "The database is not a number.";
	return NULL;
}

static const char *
parse_socket_path(char *path, RedisConfig *config)
{
	if (*path != '/' || !unescape(path))
		return "The socket's path must be absolute, as in unix:///run/redis/redis.sock.";
	config->seeds[config->seed_count++].host = path;
	return NULL;
}

static const char *
parse_hosts_and_path(char *hosts, const Scheme *scheme, RedisConfig *config)
{
	char *path = split_at(hosts, '/');

	while (hosts != NULL)
	{
		char *next = split_at(hosts, ',');
		const char *problem;

		if (config->seed_count == REDIS_MAX_SEEDS)
			return "There are more than " CppAsString2(REDIS_MAX_SEEDS) " hosts.";
		problem = parse_address(hosts + strspn(hosts, " "),
		                        scheme->sentinel ? DEFAULT_SENTINEL_PORT : DEFAULT_PORT,
		                        &config->seeds[config->seed_count++]);
		if (problem != NULL)
			return problem;
		hosts = next;
	}
	if (scheme->sentinel)
	{
		config->service = path;
		path = path != NULL ? split_at(path, '/') : NULL;
		if (config->service == NULL || *config->service == '\0' || !unescape(config->service))
			return "The name that the Sentinels use for the primary must follow the hosts.";
	}
	if (path != NULL && *path != '\0' && path[strlen(path) - 1] == '/')
		path[strlen(path) - 1] = '\0';
	return parse_database(path, config);
}

/* The name is quoted only if it looks like one, and its value never is. */
static const char *
refuse_parameter(const char *name, bool has_value, const char **hint)
{
	char *word = psprintf(" %s ", name);

	for (char *letter = word; *letter != '\0'; letter++)
		*letter = (char) pg_ascii_tolower((unsigned char) *letter);
	*hint = "Remove it.  The only query parameter is db.";
	if (!has_value || *name == '\0' || strspn(name, HOST_CHARACTERS) != strlen(name))
		return "A query parameter is not of the form name=value.";
	for (size_t i = 0; i < lengthof(foreign_parameters); i++)
	{
		if (strstr(foreign_parameters[i].names, word) != NULL)
			*hint = foreign_parameters[i].hint;
	}
	return psprintf("The query parameter \"%s\" is not supported.", name);
}

static const char *
parse_query(char *query, RedisConfig *config, const char **hint)
{
	const char *problem = NULL;

	while (query != NULL && problem == NULL)
	{
		char *name = query;
		char *value;

		query = split_at(name, '&');
		value = split_at(name, '=');
		if (value != NULL && pg_strcasecmp(name, "db") == 0)
			problem = parse_database(value, config);
		else if (value != NULL || *name != '\0')
			problem = refuse_parameter(name, value != NULL, hint);
	}
	return problem;
}

static char *
trimmed_copy(const char *text)
{
	size_t length;

	while (scanner_isspace(*text))
		text++;
	length = strlen(text);
	while (length > 0 && scanner_isspace(text[length - 1]))
		length--;
	return pnstrdup(text, length);
}

const char *
redis_parse_url(const char *url, RedisConfig *config, const char **hint)
{
	char *text = trimmed_copy(url);
	char *rest = split_at(text, ':');
	const Scheme *scheme = NULL;
	const char *problem = NULL;
	char *at;
	char *query;

	*hint = URL_HINT;
	for (size_t i = 0; i < lengthof(schemes); i++)
	{
		if (pg_strcasecmp(text, schemes[i].name) == 0 ||
		    pg_strcasecmp(text, schemes[i].valkey_name) == 0)
			scheme = &schemes[i];
	}
	if (scheme == NULL || rest == NULL || strncmp(rest, "//", 2) != 0)
		return "It does not start with a known scheme, such as redis://.";
	config->tls = scheme->tls;
	rest += 2;

	/* Cut at the last @, so that no part of an unescaped password is taken for a host. */
	at = scheme->unix_socket && *rest == '/' ? NULL : strrchr(rest, '@');
	if (at != NULL)
	{
		*at = '\0';
		problem = parse_login(rest, &config->login);
		rest = at + 1;
	}
	query = split_at(rest, '?');
	if (problem == NULL)
		problem = scheme->unix_socket ? parse_socket_path(rest, config)
		                              : parse_hosts_and_path(rest, scheme, config);
	return problem != NULL ? problem : parse_query(query, config, hint);
}

char *
redis_address_name(const RedisAddress *address)
{
	if (address->port == 0)
		return pstrdup(address->host);
	return psprintf(strchr(address->host, ':') ? "[%s]:%d" : "%s:%d", address->host, address->port);
}

char *
redis_keyspace_name(const RedisConfig *config)
{
	StringInfoData name;

	initStringInfo(&name);
	for (int i = 0; i < config->seed_count; i++)
		appendStringInfo(&name, "%s,", redis_address_name(&config->seeds[i]));
	appendStringInfo(&name, "%s/%d", config->service ? config->service : "", config->database);
	return name.data;
}
