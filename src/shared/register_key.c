/*
 * register_key.c
 *	  The key in which Redis keeps a shared filter's register: its text, and the changes to it.
 *
 * It is one string of lines.  So a look-up reads it with one GETRANGE, and a Redis user needs no
 * command for it that a filter does not need anyway.  The first line is "register 1".  In the
 * others, words have one space between them, and numbers are in lower-case hex:
 *
 *	user <user> <run> <xid> <lsn> <system> <timeline> <backup> <time> b<blocks>
 *	staged <id> <user> <run> <xid> <kind> <removes> <time> <shape>
 *
 * <user> is three words: the random start of bf_history, the database's OID, and 0 or the random
 * branch that bf_accept chose.  In a user's line, xid and lsn have 16 digits.
 *
 * The key is <first>:register, where <first> is the filter's key or its first block's, with an
 * ending that puts it in the same cluster slot.  Staged marks are in <first>:staged:<id>: the xid
 * in 8 bytes, the numbers of inserts and of removals in 4 each, all big-endian, and then the
 * marks as the backend holds them.  A native filter's are its values, each after a 4-byte length.
 */
#include "postgres.h"

#include "shared/register_key.h"

#define HEADER "register 1\n"
#define MAX_DIGITS 16

/* ----
 * The text.
 * ----
 */

typedef struct Scanner
{
	const char *next;
	const char *end;
	bool failed;
} Scanner;

static bool
skip_word(Scanner *scanner, const char *word)
{
	size_t length = strlen(word);

	if ((size_t) (scanner->end - scanner->next) < length ||
	    memcmp(scanner->next, word, length) != 0)
		return false;
	scanner->next += length;
	return true;
}

/* A space, and a number in hex. */
static uint64
take_number(Scanner *scanner, uint64 max)
{
	uint64 number = 0;
	int digits = 0;

	scanner->failed |= !skip_word(scanner, " ");
	for (; scanner->next < scanner->end && digits < MAX_DIGITS; scanner->next++, digits++)
	{
		char c = *scanner->next;

		if ((c < '0' || c > '9') && (c < 'a' || c > 'f'))
			break;
		number = number << 4 | (c <= '9' ? c - '0' : c - 'a' + 10);
	}
	scanner->failed |= digits == 0 || number > max;
	return number;
}

static UserId
take_user_id(Scanner *scanner)
{
	UserId user;

	user.database.installation = take_number(scanner, PG_UINT64_MAX);
	user.database.oid = (Oid) take_number(scanner, OID_MAX);
	user.branch = take_number(scanner, PG_UINT64_MAX);
	return user;
}

static CommitId
take_commit_id(Scanner *scanner)
{
	CommitId commit;

	commit.run = take_number(scanner, PG_UINT64_MAX);
	commit.xid = take_number(scanner, PG_INT64_MAX);
	return commit;
}

static UserEntry *
take_user_entry(Scanner *scanner)
{
	UserEntry *entry = palloc(sizeof(UserEntry));
	int blocks = 0;

	entry->user = take_user_id(scanner);
	entry->commit = take_commit_id(scanner);
	entry->lsn = take_number(scanner, PG_UINT64_MAX);
	entry->system = take_number(scanner, PG_UINT64_MAX);
	entry->timeline = take_number(scanner, PG_UINT32_MAX);
	entry->backup = take_number(scanner, PG_UINT64_MAX);
	entry->time_ms = take_number(scanner, PG_INT64_MAX);
	scanner->failed |= !skip_word(scanner, " b");
	while (blocks < CLASSIC_MAX_BLOCKS && (skip_word(scanner, "0") || skip_word(scanner, "1")))
		entry->blocks[blocks++] = scanner->next[-1];
	entry->blocks[blocks] = '\0';
	return entry;
}

static StagedEntry *
take_staged_entry(Scanner *scanner)
{
	StagedEntry *entry = palloc(sizeof(StagedEntry));

	entry->id = take_number(scanner, PG_UINT64_MAX);
	entry->user = take_user_id(scanner);
	entry->commit = take_commit_id(scanner);
	entry->kind = (StagedKind) take_number(scanner, STAGED_SWITCH);
	entry->removes = take_number(scanner, 1) != 0;
	entry->time_ms = take_number(scanner, PG_INT64_MAX);
	entry->shape = take_number(scanner, PG_UINT64_MAX);
	scanner->failed |= entry->kind == STAGED_NOTHING;
	return entry;
}

bool
register_parse(const char *text, size_t length, Register *result)
{
	Scanner scanner = {text, text + length, false};

	*result = (Register){NIL, NIL};
	scanner.failed = length > 0 && !skip_word(&scanner, HEADER);
	while (!scanner.failed && scanner.next < scanner.end)
	{
		if (skip_word(&scanner, "user"))
			result->users = lappend(result->users, take_user_entry(&scanner));
		else if (skip_word(&scanner, "staged"))
			result->staged = lappend(result->staged, take_staged_entry(&scanner));
		else
			return false;
		scanner.failed |= !skip_word(&scanner, "\n");
	}
	return !scanner.failed;
}

#define HEX(number) ((unsigned long long) (number))

/* How the lines of a database's users begin, and how that of one user does. */
static char *
database_prefix(DatabaseId database)
{
	return psprintf("user %llx %x ", HEX(database.installation), database.oid);
}

static char *
user_prefix(UserId user)
{
	return psprintf("%s%llx ", database_prefix(user.database), HEX(user.branch));
}

/* The scripts compare the transaction id and the WAL position as text, so their width is fixed. */
char *
user_entry_format(const UserEntry *entry)
{
	return psprintf("%s%llx %016llx %016llx %llx %llx %llx %llx b%s\n", user_prefix(entry->user),
	                HEX(entry->commit.run), HEX(entry->commit.xid), HEX(entry->lsn),
	                HEX(entry->system), HEX(entry->timeline), HEX(entry->backup),
	                HEX(entry->time_ms), entry->blocks);
}

char *
staged_entry_format(const StagedEntry *entry)
{
	return psprintf("staged %llx %llx %x %llx %llx %llx %x %x %llx %llx\n", HEX(entry->id),
	                HEX(entry->user.database.installation), entry->user.database.oid,
	                HEX(entry->user.branch), HEX(entry->commit.run), HEX(entry->commit.xid),
	                entry->kind, entry->removes, HEX(entry->time_ms), HEX(entry->shape));
}

const UserEntry *
register_find_user(const Register *found, UserId user)
{
	ListCell *cell;

	foreach(cell, found->users)
	{
		if (user_ids_equal(((UserEntry *) lfirst(cell))->user, user))
			return lfirst(cell);
	}
	return NULL;
}

/* ----
 * Reading and changing the key.
 *
 * Every change can be repeated.  A full Redis refuses only a script's first write, and never
 * PERSIST.  With that first, a filter can be truncated or dropped just when the room is needed.
 * ----
 */

/*
 * ARGV: how an earlier line with the same id begins, and the staged line; how the user's line
 * begins, and that line; a text whose presence lets the user join others; "1" to need no room.
 */
static const char stage_script[] =
	"local old = redis.call('GET', KEYS[1]) or ''\n"
	"local text = old == '' and 'register 1\\n' or old\n"
	"if text:sub(1, 11) ~= 'register 1\\n' then return old end\n"
	"if not text:find(ARGV[3], 1, true) and\n"
	" (text:find(ARGV[5], 1, true) or not text:find('\\nuser', 1, true)) then\n"
	" text = text .. ARGV[4]\n"
	"end\n"
	"if ARGV[6] == '1' then redis.call('PERSIST', KEYS[1]) end\n"
	"redis.call('SET', KEYS[1], text:gsub(ARGV[1] .. '[^\\n]*\\n', '') .. ARGV[2])\n"
	"return old";

/* ARGV: the line. */
static const char unstage_script[] =
	"local text = redis.call('GET', KEYS[1]) or ''\n"
	"local from, to = text:find(ARGV[1], 1, true)\n"
	"if not from then return 0 end\n"
	"text = text:sub(1, from - 1) .. text:sub(to + 1)\n"
	"if #text == 11 then return redis.call('UNLINK', KEYS[1]) end\n"
	"redis.call('PERSIST', KEYS[1])\n"
	"redis.call('SET', KEYS[1], text)\n"
	"return 1";

/*
 * ARGV: how the user's line begins; the new line; "1" for any commit; "1" for only these blocks.
 * Within a run the WAL gives the order of commits.  Between runs, transaction ids do.
 */
static const char note_script[] =
	"local text = redis.call('GET', KEYS[1]) or ''\n"
	"local from = text:find(ARGV[1], 1, true)\n"
	"if not from then return 0 end\n"
	"local form = '^(' .. ARGV[1] .. '(%x+) (%x+) (%x+) [%x ]+ b)([01]*)(\\n.*)'\n"
	"local old, run, xid, lsn, had, rest = text:match(form, from)\n"
	"local new, new_run, new_xid, new_lsn, blocks = ARGV[2]:match(form)\n"
	"if run == new_run and new_lsn:find('[^0]') then xid, new_xid = lsn, new_lsn end\n"
	"if ARGV[3] == '0' and new_xid < xid then new = old end\n"
	"if ARGV[4] == '0' then\n"
	" blocks = blocks:gsub('()0', function(i) return had:byte(i) == 49 and '1' end) ..\n"
	"  had:sub(#blocks + 1)\n"
	"end\n"
	"redis.call('PERSIST', KEYS[1])\n"
	"redis.call('SET', KEYS[1], text:sub(1, from - 1) .. new .. blocks .. rest)\n"
	"return 1";

/* ARGV: how the lines of the users that are gone begin. */
static const char reset_script[] =
	"local text = redis.call('GET', KEYS[1])\n"
	"if not text then return 0 end\n"
	"text = text:gsub('staged [^\\n]*\\n', ''):gsub(' b[01]*\\n', ' b\\n')\n"
	"for _, user in ipairs(ARGV) do text = text:gsub(user .. '[^\\n]*\\n', '') end\n"
	"redis.call('PERSIST', KEYS[1])\n"
	"redis.call('SET', KEYS[1], text)\n"
	"return 1";

const char *
register_anchor_key(const Filter *filter)
{
	Store *store = filter->store;

	return options_are_flat(&store->options) ? store->bitmaps->block_key(store, &(Layer){0}, 0)
	                                         : store->key;
}

const char *
register_key(Filter *filter)
{
	if (filter->register_key == NULL)
		filter->register_key = MemoryContextStrdup(
			filter->context, redis_sibling_key(register_anchor_key(filter), ":register"));
	return filter->register_key;
}

int
register_request_read(RedisBatch *batch, Filter *filter)
{
	return request_range(batch, register_key(filter), 0, MAX_REGISTER_BYTES);
}

Register
register_receive(const StoreCall *call, const Filter *filter, const RedisBatch *batch, int request)
{
	const RedisReply *reply = redis_reply_string(batch, request, MAX_REGISTER_BYTES);
	Register found;

	if (!register_parse(reply->string, reply->length, &found))
		ereport(ERROR,
		        (errcode(ERRCODE_WRONG_OBJECT_TYPE),
		         errmsg("the register of filter \"%s\" cannot be read", call->name),
		         errdetail("It is the Redis key that begins with \"%s%s:register\".",
		                   call->store->options.key,
		                   register_anchor_key(filter) + strlen(call->store->key)),
		         errhint("If a later release of bloomredis wrote it, upgrade.  Otherwise delete "
		                 "that key.")));
	return found;
}

int
register_request_stage(RedisBatch *batch, Filter *filter, const StagedEntry *staged,
                       const UserEntry *user, Joining joining)
{
	int request = redis_script(batch, stage_script, 1, register_key(filter));
	bool has_line = staged->kind != STAGED_NOTHING;

	redis_arg_text(batch, psprintf("staged %llx ", has_line ? HEX(staged->id) : 0));
	redis_arg_text(batch, has_line ? staged_entry_format(staged) : "");
	redis_arg_text(batch, user_prefix(user->user));
	redis_arg_text(batch, joining == JOIN_NEVER ? "" : user_entry_format(user));
	redis_arg_text(batch, joining == JOIN_ALWAYS ? "" : database_prefix(user->user.database));
	redis_arg_int(batch, staged->kind == STAGED_SWITCH);
	return request;
}

int
register_request_unstage(RedisBatch *batch, Filter *filter, const StagedEntry *staged)
{
	int request = redis_script(batch, unstage_script, 1, register_key(filter));

	redis_arg_text(batch, staged_entry_format(staged));
	return request;
}

int
register_request_note(RedisBatch *batch, Filter *filter, const UserEntry *user, int flags)
{
	int request = redis_script(batch, note_script, 1, register_key(filter));

	redis_arg_text(batch, user_prefix(user->user));
	redis_arg_text(batch, user_entry_format(user));
	redis_arg_int(batch, (flags & NOTE_ANY_COMMIT) != 0);
	redis_arg_int(batch, (flags & NOTE_ONLY_THESE_BLOCKS) != 0);
	return request;
}

int
register_request_reset(RedisBatch *batch, Filter *filter, const UserId *gone, int gone_count)
{
	int request = redis_script(batch, reset_script, 1, register_key(filter));

	for (int i = 0; i < gone_count; i++)
		redis_arg_text(batch, user_prefix(gone[i]));
	return request;
}
