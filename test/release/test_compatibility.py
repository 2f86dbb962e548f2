"""What each release offered and stored still works. Never change the files in test/released."""

import json
import re

import pytest

from harness import ROOT

RELEASED = ROOT / "test" / "released"
RELEASES = ["1.0", "1.1"]
STORED = {release: json.loads((RELEASED / f"stored-{release}.json").read_text())
          for release in [*RELEASES, "2.0"]}

each_release = pytest.mark.parametrize("release", RELEASES)
each_filter = pytest.mark.parametrize("stored", [
    pytest.param(stored, id=f"{name} of {release}")
    for release in STORED for name, stored in STORED[release]["filters"].items()])

# Each stored filter holds the first half of these.
VALUES = [f"https://example.org/é/{n}" for n in range(80)]
ANSWERS = [True] * 40 + [False] * 40

INTERFACE = """
    WITH member AS (SELECT objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
                    WHERE deptype = 'e' AND extname = 'bloomredis')
    SELECT format('%s(%s) -> %s', proname, pg_get_function_arguments(oid),
                  pg_get_function_result(oid))
    FROM pg_proc WHERE oid IN (TABLE member)
    UNION SELECT format('%s.%s %s', attrelid::regclass, attname, atttypid::regtype)
    FROM pg_attribute WHERE attnum > 0 AND attrelid IN (
        SELECT oid FROM pg_class WHERE oid IN (TABLE member) OR reltype IN (TABLE member))
    UNION SELECT name FROM pg_settings WHERE name ^@ 'bloomredis.'"""

# In 2.0 the first lost a default and the second gained a column. The others were internal.
CHANGED = {"bf_fingerprint", "bf_verify", "bf_dedup_triggers", "bf_follow_ddl", "bf_storage_follow",
           "bf_unique_event", "bf_watch_matview"}


def forms(line):
    """The line without its default values, and with ever fewer of its optional arguments."""
    line = re.sub(r" DEFAULT [^ ,)].*?(?=, [\w\"]+ |\) -> )", " DEFAULT", line)
    shorter = re.sub(r", [^,]* DEFAULT\) -> ", ") -> ", line)
    return [line.replace(" DEFAULT", "")] + (forms(shorter) if shorter != line else [])


@pytest.mark.parametrize("release", STORED)
def test_functions_columns_and_settings_remain(db, release):
    db.stats()
    released = set((RELEASED / f"interface-{release}.txt").read_text().splitlines())
    assert len(released) > 70
    present = {form for line in db.column(INTERFACE) for form in forms(line)}
    released.discard("bloomredis.shared_cache_size")  # cache_size does its job
    assert {line for line in released if forms(line)[0] not in present
            and (release not in RELEASES or line.partition("(")[0] not in CHANGED)} == set()


def answers(db, name="f"):
    return db.value("SELECT bf_exists_many(%s::regclass, %s::text[])", name, VALUES)


def put_keys(redis, keys):
    redis.client.mset({key: bytes.fromhex(value) for key, value in keys.items()})


@each_filter
def test_table_and_keys_open(db, redis, stored):
    put_keys(redis, stored["keys"])
    db.run(f"CREATE FOREIGN TABLE f (value text) SERVER bf_server OPTIONS ({stored['options']})")
    assert answers(db) == ANSWERS
    db.run("INSERT INTO f SELECT unnest(%s::text[])", VALUES[40:])
    assert all(answers(db))


@each_filter
def test_export_imports(db, stored):
    db.run(f"CREATE FOREIGN TABLE f (value text) SERVER bf_server OPTIONS ({stored['options']})")
    db.run("SELECT bf_import('f', decode(part, 'hex')) FROM unnest(%s) part", stored["parts"])
    assert answers(db) == ANSWERS


@each_release
def test_bloomfilter_value_opens(db, release):
    assert db.column("SELECT bf_contains(%s, value) FROM unnest(%s::text[]) value",
                     STORED[release]["bloomfilter"], VALUES) == ANSWERS


@pytest.mark.parametrize("release", ["1.1", "2.0"])
def test_published_copy_opens(db, redis, release):
    put_keys(redis, STORED[release]["published"])
    db.run("SELECT bf_attach('f', 'k')")
    assert answers(db) == ANSWERS
    assert "published" in db.error("SELECT bf_insert('f', 'new')").pgerror
