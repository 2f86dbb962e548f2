EXTENSION = bloomredis
MODULE_big = bloomredis
DATA = $(wildcard sql/bloomredis--*.sql)

SOURCES = $(sort $(wildcard src/*.c src/*/*.c))
OBJS = $(SOURCES:.c=.o)

PG_CPPFLAGS = -Isrc
PG_CFLAGS = -Wextra -Wno-unused-parameter -fno-semantic-interposition $(WERROR)
SHLIB_LINK = -lhiredis -lssl -lcrypto -lm

# Nothing here gains from JIT inlining, and bitcode would need clang to build.
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(wildcard src/*.h src/*/*.h)
