"""A database that has not been updated gets one error, and can be dumped, updated or cleared."""

import subprocess
from contextlib import contextmanager

import pytest

from harness.install import installation
from releases import CURRENT, RELEASES, install_current, server_of

UPDATE = "ALTER EXTENSION bloomredis UPDATE"

FUNCTIONS = """
    SELECT p.* FROM pg_proc p JOIN pg_depend ON objid = p.oid AND deptype = 'e'
    JOIN pg_extension e ON e.oid = refobjid AND extname = 'bloomredis' WHERE probin IS NOT NULL"""

# A call of each function that a query can call and that is not pure computation.
CALLS = f"""
    SELECT format('%s %s(%s)', CASE prokind WHEN 'p' THEN 'CALL' ELSE 'SELECT' END, proname, (
        SELECT string_agg(CASE WHEN type = ANY ('{{regclass,oid}}'::regtype[]) THEN '1::' || type
            WHEN type = 'tid'::regtype THEN '''(0,1)''' WHEN type = 'text'::regtype THEN '''a'''
            ELSE 'NULL::' || regexp_replace(type::text, '"any"|anycompatible(array)?', 'text[]')
            END, ', ') FROM unnest(proargtypes::oid[]::regtype[]) type))
    FROM ({FUNCTIONS}) f WHERE provolatile <> 'i' AND 'internal'::regtype <> ALL (proargtypes)
      AND prorettype <> ALL ('{{trigger,event_trigger,fdw_handler}}'::regtype[])
      AND proname NOT IN ('bf_validator', 'bf_key', 'bf_unique_definition')"""


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def server(release, redis):
    with server_of(release, redis) as server:
        with server.connect() as db:
            db.run("""CREATE EXTENSION bloomredis; CREATE TABLE pages (url text);
                      CREATE TABLE links (url text); SELECT bf_dedup_table('pages', 'url', 100);
                      CREATE TABLE sketch AS SELECT bf_agg('a'::text, 10, 0.01) AS filter""")
            db.run("SELECT bf_dedup_table('links', 'url', 100)" if release == "1.0"
                   else "SELECT bf_unique('links', 'url', capacity => 100)")
            db.run("INSERT INTO pages VALUES ('a'); INSERT INTO links VALUES ('a')")
        yield server


def offer(db):
    return [db.run(f"INSERT INTO {table} VALUES ('a'), ('b')") for table in ("pages", "links")]


def test_one_error_until_the_update(server, release):
    db = install_current(server)
    calls = db.column(CALLS)
    assert len(calls) > 30
    calls += ["INSERT INTO bf_default VALUES ('a')", "TRUNCATE pages_seen",
              "INSERT INTO pages VALUES ('b')", "INSERT INTO links VALUES ('b')",
              "UPDATE links SET url = 'b'"]
    if release != "1.0":
        calls += ["TABLE bf_status", "TRUNCATE links", "ALTER TABLE pages RENAME url TO address"]
    errors = {call: db.error(call) for call in calls}
    assert {call: error.pgerror for call, error in errors.items()
            if error.pgcode != "55000" or UPDATE not in error.diag.message_hint} == {}

    db.run("CREATE TEMPORARY TABLE copy AS TABLE links; DROP TABLE copy")
    db.run(f"BEGIN; {UPDATE}; SELECT bf_exists('a'); ROLLBACK")
    assert db.error("SELECT bf_exists('a')").pgcode == "55000"
    server.connect().run(UPDATE)
    assert offer(db) == [1, 1]


def test_the_library_has_every_symbol_that_pg_upgrade_needs(server):
    """Give each one that is missing a line in src/api/version.c."""
    (library,) = installation().root.rglob("bloomredis.so")
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    needed = server.connect().column(f"SELECT prosrc FROM ({FUNCTIONS}) f")
    assert needed and set(needed) - set(symbols.split()) == set()


def test_it_can_be_dumped_and_the_extension_dropped(server):
    db = install_current(server)
    dump = server.run("pg_dump")
    db.run("DROP EXTENSION bloomredis CASCADE")
    assert offer(db) == [2, 2]

    db.run("DROP TABLE pages, links, sketch")
    server.run("psql", "-X", "--set=ON_ERROR_STOP=1", stdin=dump)
    db = server.connect()
    assert db.value("SELECT extversion FROM pg_extension WHERE extname = 'bloomredis'") == CURRENT
    assert db.value("SELECT bf_contains(filter, 'a') FROM sketch")
    db.run("SELECT bf_accept(filter) FROM bf_filters")
    assert offer(db) == [1, 1]


@contextmanager
def new_files_under(server):
    """The new files arrive under a running server."""
    old, new = server.installed.root, installation().root
    files = [path.relative_to(new) for path in new.rglob("bloomredis*") if path.is_file()]
    replaced = [old / path for path in files if (old / path).exists()]
    for path in replaced:
        path.rename(f"{path}.old")
    try:
        for path in files:
            (old / path).write_bytes((new / path).read_bytes())
        yield
    finally:
        for path in replaced:
            path.with_name(f"{path.name}.old").rename(path)


@pytest.mark.parametrize("release", ["1.1"])
def test_owned_filters_need_a_restart(server):
    with new_files_under(server):
        assert "Restart" in server.connect().error(UPDATE).diag.message_hint
    db = install_current(server)
    db.run(UPDATE)
    assert offer(db) == [1, 1]


@pytest.mark.parametrize("release", ["1.1"])
def test_the_old_library_cannot_start_on_owned_filters_after_the_update(server):
    server.restart()
    old = server.connect()
    old.run("LOAD 'bloomredis'")
    with new_files_under(server):
        db = server.connect()
        db.run(f"BEGIN; {UPDATE}; ROLLBACK")
        db.run(UPDATE)
        assert "bloomredis areas" in old.error("INSERT INTO links VALUES ('b')").pgerror
        assert offer(db) == [1, 1]


def test_the_update_names_a_view_that_is_in_its_way(server):
    server.connect().run("CREATE VIEW set_up AS SELECT bf_dedup_table('pages', 'url')")
    db = install_current(server)
    error = db.error(UPDATE)
    assert error.pgcode == "2BP01" and "view public.set_up" in error.diag.message_detail
    db.run("DROP VIEW set_up")
    db.run(UPDATE)
    assert offer(db) == [1, 1]
