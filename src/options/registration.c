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

/* The system, database, table and key's hash, which are all that 1.1's option "database" had. */
#define PLACE_FORMAT "%lld/%u/%u/%d"

/* Then the installation, the branch, and whether the database has written. */
#define USER_FORMAT "/%lld/%lld/%d"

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

Registration
registration_read(Oid table_id, List *options)
{
	const char *text = option_text(options, "registered", option_text(options, "database", ""));
	DatabaseId here = {installation(), MyDatabaseId};
	long long system, installed, branch = 0;
	Oid database, table;
	int hash, has_written = 0;
	int count = sscanf(text, PLACE_FORMAT USER_FORMAT, &system, &database, &table, &hash,
	                   &installed, &branch, &has_written);

	if (count < 4 || hash != key_hash(options))
		return (Registration){REGISTERED_NOWHERE, .user.database = here};
	if (database == MyDatabaseId && table == table_id &&
	    (count > 4 ? (uint64) installed == here.installation
	               : (uint64) system == GetSystemIdentifier()))
		return (Registration){REGISTERED_HERE, {here, branch}, .has_written = has_written != 0};
	return (Registration){REGISTERED_ELSEWHERE, .user.database = here, .original_system = system,
	                      .original_database = database};
}

void
registration_write(Oid table_id, uint64 branch, bool has_written)
{
	List *options = GetForeignTable(table_id)->options;

	if (option_find(options, "database") != NULL)
		table_set_option(table_id, "database", NULL);
	table_set_option(table_id, "registered",
	                 psprintf(PLACE_FORMAT USER_FORMAT, (long long) GetSystemIdentifier(),
	                          MyDatabaseId, table_id, key_hash(options), (long long) installation(),
	                          (long long) branch, has_written));
}
