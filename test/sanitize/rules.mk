# Builds with sanitizers (INSTRUMENT=sanitize), and with libFuzzer too (INSTRUMENT=fuzz).

override CC = clang
PG_CFLAGS += -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

# PostgreSQL's headers and flags were configured for GCC, whose builds report the warnings.
PG_CFLAGS += -w

# Optimizing instrumented code takes three times as long, which pays only where values are hashed.
PG_CFLAGS += -O0
src/bloom/%.o src/util/markset.o: override CFLAGS += -O1

# The fortified string functions would go around the sanitizer's own.
%.o: override CPPFLAGS += -U_FORTIFY_SOURCE

FENCED_ALLOCATORS = palloc palloc0 palloc_extended pstrdup pnstrdup repalloc repalloc_huge \
	MemoryContextAlloc MemoryContextAllocZero MemoryContextAllocExtended MemoryContextAllocHuge
SOURCES += test/sanitize/fences.c
SHLIB_LINK += $(FENCED_ALLOCATORS:%=-Wl,--wrap=%)

ifeq ($(INSTRUMENT),fuzz)
SOURCES += $(wildcard test/fuzz/*.c)
PG_CFLAGS += -fsanitize=fuzzer-no-link
SHLIB_LINK += $(shell $(CC) -print-file-name=libclang_rt.fuzzer_no_main-$(shell uname -m).a) -lstdc++
endif
