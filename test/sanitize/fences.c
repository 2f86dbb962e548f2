/*
 * fences.c
 *	  Makes the extension's pallocs visible to AddressSanitizer.
 *
 * A stock PostgreSQL carves small chunks out of large blocks, within which the
 * sanitizer sees no overrun and no use after a free or reset.  A large chunk
 * gets a malloc of its own.  So the linker sends our calls here, where each
 * asks for a large chunk and poisons the excess.
 */
#include "postgres.h"

#include <sanitizer/asan_interface.h>

#include "utils/memutils.h"

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names */

#define PADDED(size) Max(size, ALLOCSET_SEPARATE_THRESHOLD + 1)

static void *
fenced(char *chunk, Size size)
{
	if (chunk != NULL)
	{
		ASAN_UNPOISON_MEMORY_REGION(chunk, size);
		ASAN_POISON_MEMORY_REGION(chunk + size, MAXALIGN(PADDED(size)) - size);
	}
	return chunk;
}

#define FENCE(name, parameters, arguments)                                                         \
	extern void *__real_##name parameters;                                                         \
	extern void *__wrap_##name parameters;                                                         \
	void *__wrap_##name parameters                                                                 \
	{                                                                                              \
		return fenced(__real_##name arguments, size);                                              \
	}

FENCE(palloc, (Size size), (PADDED(size)))
FENCE(palloc0, (Size size), (PADDED(size)))
FENCE(palloc_extended, (Size size, int flags), (PADDED(size), flags))
FENCE(repalloc, (void *chunk, Size size), (chunk, PADDED(size)))
FENCE(repalloc_huge, (void *chunk, Size size), (chunk, PADDED(size)))
FENCE(MemoryContextAlloc, (MemoryContext context, Size size), (context, PADDED(size)))
FENCE(MemoryContextAllocZero, (MemoryContext context, Size size), (context, PADDED(size)))
FENCE(MemoryContextAllocHuge, (MemoryContext context, Size size), (context, PADDED(size)))
FENCE(MemoryContextAllocExtended, (MemoryContext context, Size size, int flags),
      (context, PADDED(size), flags))

extern char *__wrap_pnstrdup(const char *text, Size limit);
extern char *__wrap_pstrdup(const char *text);

char *
__wrap_pnstrdup(const char *text, Size limit)
{
	Size length = strnlen(text, limit);

	return memcpy(__wrap_palloc0(length + 1), text, length);
}

char *
__wrap_pstrdup(const char *text)
{
	return __wrap_pnstrdup(text, strlen(text));
}

/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */
