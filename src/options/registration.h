/*
 * registration.h
 *	  Which database this is, and a shared filter's record of the one that it belongs to.
 */
#ifndef OPTIONS_REGISTRATION_H
#define OPTIONS_REGISTRATION_H

#include "nodes/pg_list.h"

/*
 * Both parts survive a restart, a promotion and pg_upgrade.  A restored dump has another
 * installation, and a database that was made from a template has another OID.
 */
typedef struct DatabaseId
{
	uint64 installation; /* chosen at random by CREATE EXTENSION */
	Oid oid;
} DatabaseId;

/* Who uses a filter.  A physical copy has its original's DatabaseId, so bf_accept sets it apart. */
typedef struct UserId
{
	DatabaseId database;
	uint64 branch; /* 0, or chosen at random by bf_accept */
} UserId;

static inline bool
database_ids_equal(DatabaseId a, DatabaseId b)
{
	return a.installation == b.installation && a.oid == b.oid;
}

static inline bool
user_ids_equal(UserId a, UserId b)
{
	return database_ids_equal(a.database, b.database) && a.branch == b.branch;
}

typedef enum RegistrationState
{
	REGISTERED_NOWHERE, /* bf_default, a table made by hand, or one that was given another key */
	REGISTERED_HERE,
	REGISTERED_ELSEWHERE /* the table came with a dump or a template */
} RegistrationState;

typedef struct Registration
{
	RegistrationState state;
	UserId user;      /* as whom this database uses the filter */
	bool has_written; /* so Redis must have its entry */

	/* If it is registered elsewhere. */
	uint64 original_system;
	Oid original_database;
} Registration;

/* The sequence bf_history. */
extern Oid history_sequence(void);

/* What a shared filter's options say. */
extern Registration registration_read(Oid table_id, List *options);

/* Record that a table is registered here.  The caller holds a lock that allows altering it. */
extern void registration_write(Oid table_id, uint64 branch, bool has_written);

#endif
