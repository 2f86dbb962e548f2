EXTENSION = bloomredis
MODULE_big = bloomredis
DATA_built = sql/bloomredis--1.0.sql

SOURCES = $(sort $(wildcard src/*.c src/*/*.c))
OBJS = $(SOURCES:.c=.o)

PG_CPPFLAGS = -Isrc
PG_CFLAGS = -Wextra -Wno-unused-parameter -fno-semantic-interposition $(WERROR)
SHLIB_LINK = -lhiredis -lssl -lcrypto -lm
SHLIB_EXPORTS = src/exports.txt

# Nothing here gains from JIT inlining, and bitcode would need clang to build.
override with_llvm = no

# PGXS names the awk of the machine that built PostgreSQL; any will do.
override AWK = awk

UNIT_PROGRAMS = $(patsubst %.c,%.test,$(wildcard test/unit/*.c))
EXTRA_CLEAN = build $(UNIT_PROGRAMS)

# Ours, below, starts a Redis first.
NO_INSTALLCHECK = 1

# Where PostgreSQL is missing, the targets that install it must still work.
PG_CONFIG ?= pg_config
PGXS := $(wildcard $(shell $(PG_CONFIG) --pgxs 2>/dev/null))
ifdef PGXS
include $(PGXS)
else
all install clean:
	$(error $(PG_CONFIG) names no PostgreSQL to build against: set PG_CONFIG, or run tools/install-packages.sh)
endif

sql/bloomredis--1.0.sql: $(sort $(wildcard sql/install/*.sql))
	cat $^ > $@

$(OBJS): $(wildcard src/*.h src/*/*.h)

test/unit/%.test: test/unit/%.c $(wildcard test/unit/*.h) $(filter src/layout/%,$(OBJS))
	$(CC) $(CPPFLAGS) $(CFLAGS) $(filter-out %.h,$^) $(LDFLAGS) $(SHLIB_LINK) -o $@

unit-programs: $(UNIT_PROGRAMS)

# Debian's own Python, which is the one that sees Debian's python3-* packages.
RUN_PYTHON = exec env PYTHONPATH=tools /usr/bin/python3 -B

demo:
	@tools/install-packages.sh
	@$(RUN_PYTHON) tools/demo.py $(if $(OUT),--out="$$OUT") $(if $(FILE),-- "$$FILE")

test:
	@tools/install-packages.sh test
	@$(RUN_PYTHON) tools/run_tests.py $(TESTS)

installcheck:
	@tools/install-packages.sh
	@$(RUN_PYTHON) tools/regress.py

bench:
	@tools/install-packages.sh
	@$(RUN_PYTHON) bench/run.py $(if $(ONLY),--only="$$ONLY") $(if $(SCALE),--scale="$$SCALE") \
		$(if $(filter 1,$(RECORD)),--record)

lint:
	@tools/install-packages.sh lint
	$(MAKE) --silent --always-make WERROR=-Werror all unit-programs
	tools/lint.sh

.PHONY: unit-programs demo test installcheck bench lint
