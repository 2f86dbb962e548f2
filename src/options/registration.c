/*
 * registration.c
 *	  Which database this is, and a shared filter's record of the one that it belongs to.
 *
 * A dump or a template carries a table's options along.  So the option "registered" names the
 * database and the table that it was set in, and a copy finds that these are not its own.  The
 * table's OID gives away a dump that is restored over its own database.  The option also has a hash
 * of the filter's key, so that a table that is given another key starts afresh.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xlog.h"
#include "catalog/pg_sequence.h"
#include "common/hashfn.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "options/catalog.h"
#include "options/options.h"
#include "options/registration.h"

/* The option is these numbers, with a slash between each two. */
typedef enum Field
{
	FIELD_SYSTEM,
	FIELD_DATABASE,
	FIELD_TABLE,
	FIELD_KEY_HASH,

	/* Release 1.1 had only the fields above, in an option called "database". */
	FIELD_INSTALLATION,
	FIELD_BRANCH,
	FIELD_HAS_WRITTEN,
	FIELDS
} Field;

Oid
history_sequence(void)
{
	Oid sequence_id = get_relname_relid("bf_history", extension_schema());

	if (!OidIsValid(sequence_id))
		ereport(ERROR,
		        (errcode(ERRCODE_UNDEFINED_TABLE), errmsg("sequence \"bf_history\" does not exist"),
		         errhint("It belongs to the extension.  Give it back its name and schema.")));
	return sequence_id;
}

/* A dump leaves the sequence out, and pg_upgrade keeps it. */
static uint64
installation(void)
{
	Oid sequence_id = history_sequence();
	HeapTuple row = SearchSysCache1(SEQRELID, ObjectIdGetDatum(sequence_id));
	uint64 start;

	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for sequence %u", sequence_id);
	start = ((Form_pg_sequence) GETSTRUCT(row))->seqstart;
	ReleaseSysCache(row);
	return start;
}

static int32
key_hash(List *options)
{
	const char *key = option_text(options, "key", "");

	return (int32) hash_bytes((const uint8 *) key, (int) strlen(key));
}

/* Returns how many there are. */
static int
parse_fields(const char *text, int64 *fields)
{
	int count = 0;
	char *end;

	do
	{
		fields[count] = strtoll(text, &end, 10);
		count += end != text;
		text = end + 1;
	} while (*end == '/' && count < FIELDS);
	return count;
}

Registration
registration_read(Oid table_id, List *options)
{
	Registration registration = {.user.database = {installation(), MyDatabaseId}};
	int64 fields[FIELDS] = {0};
	int count = parse_fields(
		option_text(options, "registered", option_text(options, "database", "")), fields);

	if (count <= FIELD_KEY_HASH || fields[FIELD_KEY_HASH] != key_hash(options))
		return registration;
	if (fields[FIELD_DATABASE] == MyDatabaseId && fields[FIELD_TABLE] == table_id &&
	    (count > FIELD_INSTALLATION
	         ? (uint64) fields[FIELD_INSTALLATION] == registration.user.database.installation
	         : (uint64) fields[FIELD_SYSTEM] == GetSystemIdentifier()))
	{
		registration.state = REGISTERED_HERE;
		registration.user.branch = fields[FIELD_BRANCH];
		registration.has_written = fields[FIELD_HAS_WRITTEN] != 0;
	}
	else
	{
		registration.state = REGISTERED_ELSEWHERE;
		registration.original_system = fields[FIELD_SYSTEM];
		registration.original_database = (Oid) fields[FIELD_DATABASE];
	}
	return registration;
}

void
registration_write(Oid table_id, uint64 branch, bool has_written)
{
	List *options = GetForeignTable(table_id)->options;

	if (option_find(options, "database") != NULL)
		table_set_option(table_id, "database", NULL);
	table_set_option(table_id, "registered",
	                 psprintf("%lld/%u/%u/%d/%lld/%lld/%d", (long long) GetSystemIdentifier(),
	                          MyDatabaseId, table_id, key_hash(options), (long long) installation(),
	                          (long long) branch, has_written));
}
