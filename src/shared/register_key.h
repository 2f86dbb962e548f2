/*
 * register_key.h
 *	  The key in which Redis keeps a shared filter's register: its text, and the changes to it.
 */
#ifndef SHARED_REGISTER_KEY_H
#define SHARED_REGISTER_KEY_H

#include "filter/handle.h"
#include "shared/history.h"

/* Far more than the lines of all the backends of many servers. */
#define MAX_REGISTER_BYTES (4 * 1024 * 1024)

/* A database that has written to the filter. */
typedef struct UserEntry
{
	UserId user;
	uint64 system; /* PostgreSQL's system identifier */

	/* Its last commit that wrote, and where that happened. */
	CommitId commit;
	uint64 lsn; /* of the commit record, or 0 if that is not known */
	uint64 timeline;
	uint64 backup;
	uint64 time_ms;

	/* For each block of a classic or keyed filter, '1' if it has written there, or else '0'. */
	char blocks[CLASSIC_MAX_BLOCKS + 1];
} UserEntry;

typedef enum StagedKind
{
	STAGED_NOTHING,  /* never in Redis: there is nothing that another backend could finish */
	STAGED_MARKS,    /* the marks are in a key of their own */
	STAGED_TOO_MANY, /* only the writer has them */
	STAGED_SWITCH    /* the filter is being created, truncated or dropped */
} StagedKind;

/* A transaction that is committing, or that did not finish its write. */
typedef struct StagedEntry
{
	uint64 id; /* names the key of its marks */
	UserId user;
	StagedKind kind;
	bool removes; /* it takes marks out of a counting filter before its commit */
	CommitId commit;
	uint64 time_ms;
	uint64 shape; /* a hash of what decides the meaning of a mark */
} StagedEntry;

typedef struct Register
{
	List *users;  /* of UserEntry */
	List *staged; /* of StagedEntry */
} Register;

/* An empty text is an empty register.  Returns false if the text is not valid. */
extern bool register_parse(const char *text, size_t length, Register *result);

/* The lines, with their line feeds. */
extern char *user_entry_format(const UserEntry *entry);
extern char *staged_entry_format(const StagedEntry *entry);

/* The user's entry, or NULL. */
extern const UserEntry *register_find_user(const Register *found, UserId user);

/* The key that the register shares a cluster slot with: the filter's, or its first block's. */
extern const char *register_anchor_key(const Filter *filter);

extern const char *register_key(Filter *filter);

/* The text in reply to a read, or to register_request_stage().  Raises an error if it is bad. */
extern Register register_receive(const StoreCall *call, const Filter *filter,
                                 const RedisBatch *batch, int request);

/* Each of these adds a request to a batch. */
extern int register_request_read(RedisBatch *batch, Filter *filter);

typedef enum Joining
{
	JOIN_NEVER,
	JOIN_UNLESS_TAKEN, /* unless the register has only other databases */
	JOIN_ALWAYS
} Joining;

/* Add the staged entry, and perhaps the user's.  The reply is the text from before. */
extern int register_request_stage(RedisBatch *batch, Filter *filter, const StagedEntry *staged,
                                  const UserEntry *user, Joining joining);

/* Remove the staged entry.  The reply is an integer, as for the rest. */
extern int register_request_unstage(RedisBatch *batch, Filter *filter, const StagedEntry *staged);

/* Unless one of these is given, the later commit counts, and the blocks add up. */
#define NOTE_ANY_COMMIT 1
#define NOTE_ONLY_THESE_BLOCKS 2

/* Update the user's entry, if there is one. */
extern int register_request_note(RedisBatch *batch, Filter *filter, const UserEntry *user,
                                 int flags);

/* For a filter that has been emptied: forget what is staged, all blocks, and these users. */
extern int register_request_reset(RedisBatch *batch, Filter *filter, const UserId *gone,
                                  int gone_count);

#endif
