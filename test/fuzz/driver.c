/*
 * driver.c
 *	  Runs libFuzzer inside a backend, so that targets meet the real palloc and ereport.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "fmgr.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "fuzz.h"

#define MAX_ARGUMENTS 32

extern int LLVMFuzzerRunDriver(int *argc, char ***argv, int (*callback)(const uint8 *, size_t));

static const struct
{
	const char *name;
	FuzzTarget *run;
} targets[] = {
	{"url", fuzz_url},           {"reply", fuzz_reply},
	{"native", fuzz_native},     {"definition", fuzz_definition},
	{"side_key", fuzz_side_key}, {"bloomfilter", fuzz_bloomfilter},
	{"part", fuzz_part},         {"import", fuzz_import},
	{"storage", fuzz_storage},   {"link", fuzz_link},
	{"register", fuzz_register}, {"staged", fuzz_staged},
};

static FuzzTarget *target;
static MemoryContext scratch;

static int
run_input(const uint8 *bytes, size_t length)
{
	ResourceOwner owner = CurrentResourceOwner;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(scratch);
	PG_TRY();
	{
		target((const char *) bytes, length);
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(scratch);
		error = CopyErrorData();
		FlushErrorState();
		if (ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_INTERNAL_ERROR)
			elog(PANIC, "internal error: %s", error->message);
	}
	PG_END_TRY();
	RollbackAndReleaseCurrentSubTransaction();
	CurrentResourceOwner = owner;
	MemoryContextReset(scratch);
	return 0;
}

PG_FUNCTION_INFO_V1(bf_fuzz);

/* Takes the target's name and then libFuzzer's arguments.  libFuzzer ends the process. */
Datum
bf_fuzz(PG_FUNCTION_ARGS)
{
	char *words[MAX_ARGUMENTS + 1] = {NULL};
	char **argv = words;
	int argc = Min(PG_NARGS(), MAX_ARGUMENTS);

	for (int i = 0; i < argc; i++)
		words[i] = text_to_cstring(PG_GETARG_TEXT_PP(i));
	for (size_t i = 0; argc > 0 && i < lengthof(targets); i++)
	{
		if (strcmp(targets[i].name, words[0]) == 0)
			target = targets[i].run;
	}
	if (target == NULL)
		elog(ERROR, "no fuzz target is called \"%s\"", words[0]);
	scratch = AllocSetContextCreate(TopMemoryContext, "fuzz input", ALLOCSET_DEFAULT_SIZES);

	/* libFuzzer detects hangs by this signal, but takes it only if nobody else has. */
	signal(SIGALRM, SIG_DFL);
	PG_RETURN_INT32(LLVMFuzzerRunDriver(&argc, &argv, run_input));
}
