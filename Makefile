EXTENSION = bloomredis
MODULE_big = bloomredis
DATA = sql/bloomredis--2.0.sql
DATA_built = sql/bloomredis--1.0--2.0.sql sql/bloomredis--1.1--2.0.sql

SOURCES = $(sort $(wildcard src/*.c src/*/*.c))
OBJS = $(SOURCES:.c=.o)

PG_CPPFLAGS = -Isrc
# GCC 15 defaults to C23, in which the tree walkers of PostgreSQL 14 and 15 cannot be called.
PG_CFLAGS = -std=gnu17 -Wextra -Wno-unused-parameter -fno-semantic-interposition $(WERROR)
SHLIB_LINK = -lhiredis -lidn -lssl -lcrypto -lm
SHLIB_EXPORTS = src/exports.txt

# The tests turn on our assertions.  The server need not have been built with its own.
ifeq ($(ASSERTIONS),yes)
PG_CPPFLAGS += -DUSE_ASSERT_CHECKING
endif

# Nothing here gains from JIT inlining, and bitcode would need clang to build.
override with_llvm = no

# PGXS names the awk of the machine that built PostgreSQL; any will do.
override AWK = awk

UNIT_PROGRAMS = $(patsubst %.c,%.test,$(wildcard test/unit/*.c))
EXTRA_CLEAN = build $(OBJS:.o=.d) $(UNIT_PROGRAMS)

# Ours, below, starts a Redis first.
NO_INSTALLCHECK = 1

ifdef INSTRUMENT
include test/sanitize/rules.mk
endif

# Where PostgreSQL is missing, the targets that install it must still work.
PG_CONFIG ?= pg_config
PGXS := $(wildcard $(shell $(PG_CONFIG) --pgxs 2>/dev/null))
ifdef PGXS
include $(PGXS)
else
all install clean:
	$(error $(PG_CONFIG) names no PostgreSQL to build against: set PG_CONFIG, or run tools/install-packages.sh)
endif

# An update replaces each function and view by its present definition, and then converts what users made.
$(DATA_built): sql/bloomredis--%--2.0.sql: $(DATA) $(wildcard sql/update/*.sql)
	sed -E -e '1,/^-- An update runs everything from here/d' \
		-e 's/^CREATE (FUNCTION|PROCEDURE|AGGREGATE|VIEW)/CREATE OR REPLACE \1/' $(DATA) | \
		cat sql/update/before.sql - $(wildcard sql/update/from-$*.sql) \
		sql/update/convert.sql sql/update/after.sql > $@

# PGXS tracks headers only if PostgreSQL was configured to, and then by their base names.
$(OBJS): override CFLAGS += -MMD -MP
-include $(OBJS:.o=.d)

test/unit/%.test: test/unit/%.c $(wildcard test/unit/*.h) $(filter src/bloom/%,$(OBJS))
	$(CC) $(CPPFLAGS) $(CFLAGS) $(filter-out %.h,$^) $(LDFLAGS) $(SHLIB_LINK) -o $@

unit-programs: $(UNIT_PROGRAMS)

# Debian's own Python, which is the one that sees Debian's python3-* packages.
PYTHON = env PYTHONPATH=tools:clients/python /usr/bin/python3 -B
RUN_PYTHON = exec $(PYTHON)

# make would expand a $ in these paths on their way to the environment.
override FILE := $(value FILE)
override OUT := $(value OUT)
export FILE OUT

demo:
	@tools/install-packages.sh
	@$(RUN_PYTHON) tools/demo.py $(if $(OUT),--out="$$OUT") $(if $(FILE),-- "$$FILE")

test:
	@tools/install-packages.sh test
	@$(RUN_PYTHON) tools/run_tests.py $(if $(CHECKS),--checks) $(REPEAT_ON:%=--repeat-on=%) $(TESTS)

test-matrix: VERSIONS ?= 14 15 16 17 18
test-matrix:
	@tools/install-packages.sh test \
		$(if $(filter 15,$(VERSIONS)),postgresql-15 postgresql-server-dev-15 redis-server)
	@WERROR=-Werror $(RUN_PYTHON) tools/run_tests.py $(VERSIONS:%=--on=%) $(TESTS)

test-sanitize:
	@tools/install-packages.sh test sanitize
	@$(RUN_PYTHON) tools/run_tests.py --on=sanitizers $(TESTS)

fuzz:
	@tools/install-packages.sh sanitize
	@ASSERTIONS=yes INSTRUMENT=fuzz test/sanitize/run.sh $(PYTHON) test/fuzz/run.py \
		$(if $(DURATION),--seconds=$(DURATION)) $(TARGETS)

test-packages:
	@tools/install-packages.sh test deb
	@$(RUN_PYTHON) -m pytest --quiet test/packages

installcheck:
	@tools/install-packages.sh
	@$(RUN_PYTHON) tools/regress.py

bench:
	@tools/install-packages.sh bench
	@$(RUN_PYTHON) bench/run.py $(if $(ONLY),--only="$$ONLY") $(if $(SCALE),--scale="$$SCALE") \
		$(if $(filter 1,$(RECORD)),--record)

soak:
	@tools/install-packages.sh
	@ASSERTIONS=yes $(RUN_PYTHON) -m soak $(if $(ONLY),--only="$$ONLY") \
		$(if $(SEED),--seed="$$SEED") $(if $(FAULTS),--faults="$$FAULTS")

lint:
	@tools/install-packages.sh lint
	@tools/lint.sh

# Both packages hold what is committed, not the working tree.
RELEASE = bloomredis-2.0.0

dist:
	mkdir -p build
	git archive --prefix=$(RELEASE)/ --output=build/$(RELEASE).zip HEAD

deb:
	@tools/install-packages.sh deb
	rm -rf build/$(RELEASE) && mkdir -p build
	git archive --prefix=$(RELEASE)/ HEAD | tar -x -C build
	cd build/$(RELEASE) && pg_buildext updatecontrol && \
		env -u MAKEFLAGS dpkg-buildpackage --build=binary --no-sign

.PHONY: unit-programs demo test installcheck bench soak lint dist deb
.PHONY: test-matrix test-sanitize fuzz test-packages
