# Builds with sanitizers (INSTRUMENT=sanitize), and with libFuzzer too (INSTRUMENT=fuzz).

override CC = clang
PG_CFLAGS += -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
PG_CFLAGS += -Wno-unknown-warning-option -Wno-ignored-optimization-argument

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
