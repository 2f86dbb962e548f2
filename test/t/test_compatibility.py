"""What version 1.0 offered and stored still works. Never change the files in test/released."""

import json

import pytest

from harness import ROOT

RELEASED = ROOT / "test" / "released"
STORED = json.loads((RELEASED / "stored-1.0.json").read_text())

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


def test_functions_columns_and_settings_remain(db):
    db.stats()
    released = set((RELEASED / "interface-1.0.txt").read_text().splitlines())
    assert len(released) > 70
    assert released - set(db.column(INTERFACE)) == set()


def answers(db):
    return db.value("SELECT bf_exists_many('f', %s::text[])", VALUES)


@pytest.mark.parametrize("name", STORED["filters"])
def test_table_and_keys_open(db, redis, name):
    stored = STORED["filters"][name]
    redis.client.mset({key: bytes.fromhex(value) for key, value in stored["keys"].items()})
    db.run(f"CREATE FOREIGN TABLE f (value text) SERVER bf_server OPTIONS ({stored['options']})")
    assert answers(db) == ANSWERS
    db.run("INSERT INTO f SELECT unnest(%s::text[])", VALUES[40:])
    assert all(answers(db))


@pytest.mark.parametrize("name", STORED["filters"])
def test_export_imports(db, name):
    stored = STORED["filters"][name]
    db.run(f"CREATE FOREIGN TABLE f (value text) SERVER bf_server OPTIONS ({stored['options']})")
    db.run("SELECT bf_import('f', decode(part, 'hex')) FROM unnest(%s) part", stored["parts"])
    assert answers(db) == ANSWERS


def test_bloomfilter_value_opens(db):
    assert db.column("SELECT bf_contains(%s, value) FROM unnest(%s::text[]) value",
                     STORED["bloomfilter"], VALUES) == ANSWERS
