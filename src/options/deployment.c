/*
 * deployment.c
 *	  From a foreign server and a role to a Redis deployment.
 *
 * A backend keeps one deployment, and so one set of connections, for each
 * server and user mapping.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "options/catalog.h"
#include "options/deployment.h"
#include "options/options.h"
#include "options/settings.h"

#define FILE_OPTIONS "sslrootcert", "sslcert", "sslkey"
#define MAX_WAIT_REPLICAS 100

static const char *const file_options[] = {FILE_OPTIONS, NULL};
static const char *const server_options[] = {"url", "sslmode", FILE_OPTIONS, "wait_replicas", NULL};
static const char *const mapping_options[] = {"username", "password", "sentinel_username",
                                              "sentinel_password", NULL};
static const char *const tls_modes[] = {"verify-full", "verify-ca", "require", NULL};

static List *deployments;

static void
parse_url(const char *url, const char *source, RedisConfig *config)
{
	const char *hint;
	const char *problem = redis_parse_url(url, config, &hint);

	if (problem != NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("invalid Redis URL in %s", source), errdetail("%s", problem),
		                errhint("%s", hint), errhidestmt(true), errhidecontext(true)));
}

/* All but the URL, which must have been parsed if there is one. */
static void
parse_options(List *options, RedisConfig *config)
{
	RedisLogin login = {option_text(options, "username", NULL),
	                    option_text(options, "password", NULL)};

	if (login.username != NULL || login.password != NULL)
		config->login =
			(RedisLogin){login.username ? login.username : config->login.username, login.password};
	config->sentinel_login = (RedisLogin){option_text(options, "sentinel_username", NULL),
	                                      option_text(options, "sentinel_password", NULL)};
	config->tls_mode = option_choice(options, "sslmode", tls_modes, TLS_VERIFY_FULL);
	config->root_cert_file = option_text(options, "sslrootcert", NULL);
	config->cert_file = option_text(options, "sslcert", NULL);
	config->key_file = option_text(options, "sslkey", NULL);
	config->wait_replicas = (int) option_integer(options, "wait_replicas", 0, MAX_WAIT_REPLICAS, 0);
	config->has_wait_replicas = option_find(options, "wait_replicas") != NULL;

	if (config->key_file != NULL && config->cert_file == NULL)
		option_invalid("sslkey", config->key_file, "It needs sslcert as well.");
	if (config->seed_count > 0 && !config->tls &&
	    (config->root_cert_file || config->cert_file || option_text(options, "sslmode", NULL)))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("the server has TLS options, but its URL does not ask for TLS"),
		                errhint("Begin the URL with rediss://, or drop the ssl options.")));
}

void
server_options_validate(List *options)
{
	char *url = option_text(options, "url", NULL);
	RedisConfig config = {0};

	if (option_text(options, "username", NULL) != NULL ||
	    option_text(options, "password", NULL) != NULL)
		ereport(ERROR,
		        (errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
		         errmsg("a server's options must not contain a login"),
		         errhint("Use CREATE USER MAPPING ... OPTIONS (username '...', password '...')."),
		         errhidestmt(true), errhidecontext(true)));
	options_check_names(options, server_options, "a server");
	if (url != NULL)
		parse_url(url, "option url", &config);
	if (config.login.password != NULL)
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		         errmsg("a server's URL must not contain a password"),
		         errdetail("Every role can read a server's options."),
		         errhint("Use CREATE USER MAPPING ... OPTIONS (username '...', password '...')."),
		         errhidestmt(true), errhidecontext(true)));
	for (const char *const *name = file_options; *name != NULL; name++)
	{
		if (option_text(options, *name, NULL) != NULL && !superuser())
			ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			                errmsg("permission denied for option \"%s\"", *name),
			                errhint("Only superusers may create or alter a server whose options "
			                        "name files.")));
	}
	parse_options(options, &config);

	/* libpq takes this pair to mean verify-ca, so whoever sets it probably expects that. */
	if (config.tls_mode == TLS_REQUIRE && config.root_cert_file != NULL)
		ereport(WARNING,
		        (errmsg("option \"sslrootcert\" is ignored with sslmode \"require\""),
		         errdetail("Unlike in libpq, that mode never verifies the certificate."),
		         errhint("Set sslmode to verify-ca or verify-full, or drop sslrootcert.")));
}

void
mapping_options_validate(List *options)
{
	options_check_names(options, mapping_options, "a user mapping");
}

/* GetUserMapping() raises an error where there is none, and ours are optional. */
static UserMapping *
find_mapping(Oid server_id, Oid role_id)
{
	if (SearchSysCacheExists2(USERMAPPINGUSERSERVER, role_id, server_id) ||
	    SearchSysCacheExists2(USERMAPPINGUSERSERVER, InvalidOid, server_id))
		return GetUserMapping(role_id, server_id);
	return NULL;
}

static Deployment *
create_deployment(Oid server_id, Oid mapping_id, List *options, const char *url_source)
{
	/* Part of the caller's memory until nothing more can fail. */
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "bloomredis server", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Deployment *deployment = palloc(sizeof(Deployment));
	RedisConfig *config = palloc0(sizeof(RedisConfig));

	parse_url(option_text(options, "url", NULL), url_source, config);
	parse_options(options, config);
	*deployment = (Deployment){
		.server_id = server_id,
		.mapping_id = mapping_id,
		.keyspace = redis_keyspace_name(config),
		.redis = redis_server_create(config, context),
		.options = copyObject(options),
		.context = context,
	};
	MemoryContextSwitchTo(TopMemoryContext);
	deployments = lappend(deployments, deployment);
	MemoryContextSetParent(context, TopMemoryContext);
	MemoryContextSwitchTo(caller);
	return deployment;
}

static bool
was_dropped(const Deployment *deployment)
{
	return !SearchSysCacheExists1(FOREIGNSERVEROID, deployment->server_id) ||
	       (OidIsValid(deployment->mapping_id) &&
	        !SearchSysCacheExists1(USERMAPPINGOID, deployment->mapping_id));
}

Deployment *
deployment_get(Oid server_id, Oid role_id)
{
	ForeignServer *server = GetForeignServer(server_id);
	UserMapping *mapping = find_mapping(server_id, role_id);
	Oid mapping_id = mapping != NULL ? mapping->umid : InvalidOid;
	List *options = list_concat(server->options, mapping != NULL ? mapping->options : NIL);
	bool has_url = option_text(options, "url", NULL) != NULL;
	Deployment *found = NULL;
	ListCell *cell;

	if (server_is_local(server_id))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		                errmsg("server \"%s\" cannot be used to reach Redis", server->servername),
		                errdetail("It is only for owned filters that are not published."),
		                errhint("Create the filter on a server that you have USAGE on.")));
	if (!has_url)
		options = options_append(options, "url", filter_settings.url);
	foreach(cell, deployments)
	{
		Deployment *deployment = lfirst(cell);

		if (deployment->server_id != server_id || deployment->mapping_id != mapping_id)
			deployment->retired |= was_dropped(deployment);
		else if (equal(deployment->options, options))
			found = deployment;
		else
			deployment->retired = true;
	}
	if (found == NULL)
		return create_deployment(server_id, mapping_id, options,
		                         has_url ? "option url" : "bloomredis.url");
	found->retired = false;
	return found;
}

void
deployments_release_retired(void)
{
	ListCell *cell;

	foreach(cell, deployments)
	{
		Deployment *deployment = lfirst(cell);

		if (!deployment->retired)
			continue;
		deployments = foreach_delete_current(deployments, cell);
		MemoryContextDelete(deployment->context);
	}
}
