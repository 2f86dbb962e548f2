"""From 1.0 to 1.1: the update script, a database that has not had it yet, and a dump of 1.0.

Release 1.0 made dump-1.0.sql, and dump-1.0-redis.json is what its Redis held at the time.
"""

import hashlib
import json
import re

import pytest

from harness import ROOT, Postgres
from search_path import TRAPS

RELEASED = ROOT / "test" / "released"
UPDATE = "ALTER EXTENSION bloomredis UPDATE"
VERSION = "SELECT extversion FROM pg_extension WHERE extname = 'bloomredis'"

# In the dump, each of these has the values of crawl.urls up to n = 20.
FILTERS = ["sized", "grown", "counts", "recent", "classic", "keyed"]
GUARDED = ["pages", "verified", "counted", "parted", "manual"]

MEMBERS = """SELECT objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
             WHERE deptype = 'e' AND extname = 'bloomredis'"""

# For each function that a query can call: a call with every argument, and one with the fewest.
CALLS = f"""
    SELECT DISTINCT format('%s(%s)', proname, (
        SELECT string_agg('NULL::' || regexp_replace(
            type::regtype::text, '"any"|anycompatible(array)?', 'text[]'), ', ' ORDER BY place)
        FROM unnest(proargtypes) WITH ORDINALITY AS argument (type, place) WHERE place <= given))
    FROM pg_proc, unnest(ARRAY[pronargs, pronargs - pronargdefaults]) given
    WHERE oid IN ({MEMBERS}) AND 'internal'::regtype <> ALL (proargtypes)
      AND prorettype <> ALL ('{{trigger,fdw_handler}}'::regtype[])"""

# Each view of schema `uses` with its definition and the objects that it is bound to.
VIEWS = """
    SELECT relname, pg_get_viewdef(c.oid), array_agg(DISTINCT refobjid)
    FROM pg_class c JOIN pg_rewrite r ON ev_class = c.oid JOIN pg_depend ON objid = r.oid
    WHERE relnamespace = 'uses'::regnamespace GROUP BY c.oid ORDER BY 1"""

PRIVILEGES = f"""
    SELECT oid, acl::text FROM (
        SELECT oid, proacl FROM pg_proc UNION ALL SELECT oid, relacl FROM pg_class
        UNION ALL SELECT oid, typacl FROM pg_type
        UNION ALL SELECT oid, srvacl FROM pg_foreign_server
        UNION ALL SELECT oid, fdwacl FROM pg_foreign_data_wrapper) objects (oid, acl)
    WHERE oid IN ({MEMBERS})"""


def install(db, version, schema="public"):
    db.run(f"DROP EXTENSION IF EXISTS bloomredis; CREATE SCHEMA IF NOT EXISTS {schema};"
           f" CREATE EXTENSION bloomredis SCHEMA {schema} VERSION '{version}'")


def restore(postgres, db, redis, schema="public"):
    """The dump creates the extension only if it is not there."""
    keys = json.loads((RELEASED / "dump-1.0-redis.json").read_text())
    redis.client.mset({key: bytes.fromhex(value) for key, value in keys.items()})
    if not db.value("SELECT to_regrole('loader')"):
        db.run("CREATE ROLE loader LOGIN")
    dump = (RELEASED / "dump-1.0.sql").read_text().replace("public.", f"{schema}.")
    postgres.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", stdin=dump, database=db.database)
    db.run(f"GRANT USAGE ON SCHEMA {schema} TO loader;"
           f" ALTER DATABASE {db.database} SET search_path = crawl, {schema};"
           f" SET search_path = crawl, {schema}")


def insert(db, table, last):
    return db.run(f"INSERT INTO {table} SELECT url, 'x' FROM urls WHERE n <= {last}")


def unseen(db, name):
    return db.column(f"SELECT n FROM urls WHERE NOT bf_exists('{name}', url)")


def check_restored_database(db):
    loader = db.another(user="loader")
    assert loader.column("TABLE unseen") == list(range(21, 41))
    assert loader.column("TABLE sizes") == [50]
    assert set(loader.column("SELECT layout FROM layouts")) == {"sized", "classic", "keyed"}
    assert loader.column("SELECT n FROM urls, sketch WHERE bf_contains(filter, url)") == list(
        range(1, 21))
    assert loader.error("TRUNCATE sized").pgcode == "42501"

    for name in FILTERS:
        assert unseen(loader, name) == list(range(21, 41)), name
        assert loader.column(f"SELECT n FROM urls WHERE n <= 22 AND bf_insert('{name}', url)") == [
            21, 22]
        assert unseen(db, name) == list(range(23, 41))
        db.run(f"BEGIN; TRUNCATE {name}; ROLLBACK")
        assert len(unseen(loader, name)) == 18
        db.run(f"TRUNCATE {name}; INSERT INTO {name} SELECT url FROM urls WHERE n > 1")
        assert unseen(loader, name) == [1]

    for table in GUARDED:
        assert loader.value(f"SELECT count(*) FROM {table}") == 20
        assert [insert(loader, table, 25), insert(db, table, 25)] == [5, 0], table
    assert db.run("DELETE FROM counted WHERE url = 'é/1'") == insert(loader, "counted", 25) == 1
    db.run("TRUNCATE pages, pages_seen")
    assert insert(loader, "pages", 25) == 25

    db.run("CREATE TABLE fresh (LIKE pages)")
    insert(db, "fresh", 10)
    db.run("SELECT bf_dedup_table('fresh', 'url', 100, 1e-9)")
    assert insert(db, "fresh", 15) == 5
    db.run("ALTER TABLE fresh RENAME TO old; DROP TABLE old; SELECT bf_drop('fresh_seen')")


def definitions(postgres, db):
    """Only for pg_upgrade does pg_dump spell out an extension's objects, comments and grants."""
    dump = postgres.run("pg_dump", "--binary-upgrade", "--schema-only", database=db.database)
    return re.sub(r"^(--|\\).*\n|^SELECT pg_catalog.binary_upgrade_set_next.*\n|frozenxid = '\d+'",
                  "", dump, flags=re.MULTILINE).splitlines()


def test_the_released_script_is_unchanged():
    script = (ROOT / "sql" / "bloomredis--1.0.sql").read_bytes()
    assert hashlib.sha256(script).hexdigest() == (
        "df81fc76b72f0686d484655887a15ce078828bbfc28a259a349cecc030658d71")


@pytest.mark.parametrize("schema", ["public", '"Odd name.%s;"'])
def test_fresh_and_updated_are_identical(postgres, redis, new_database, schema):
    """The database that is updated is in use, and the session has settings of its own."""
    fresh, updated = new_database(), new_database()
    install(fresh, "1.1", schema)
    install(updated, "1.0", schema)
    restore(postgres, updated, redis, schema)
    before = definitions(postgres, updated)
    updated.run(f"BEGIN; {UPDATE}; ROLLBACK")
    assert definitions(postgres, updated) == before

    updated.run(f"SET search_path = ''; {UPDATE}")
    assert updated.value(VERSION) == "1.1"
    updated.run(f"DROP SCHEMA crawl CASCADE; REVOKE USAGE ON SCHEMA {schema} FROM loader")
    expected = definitions(postgres, fresh)
    assert definitions(postgres, updated) == expected
    for part in ("CREATE FUNCTION", "COMMENT ON FUNCTION", "GRANT SELECT", "CREATE VIEW"):
        assert any(line.startswith(part) for line in expected)


def test_a_dump_of_1_0_restores(postgres, db, redis):
    db.run("DROP EXTENSION bloomredis")
    restore(postgres, db, redis)
    assert db.value(VERSION) == "1.1"
    check_restored_database(db)


def test_the_library_serves_a_database_that_is_still_at_1_0(postgres, db, redis):
    install(db, "1.0")
    restore(postgres, db, redis)
    check_restored_database(db)
    assert [db.value("SELECT bf_insert('a')"), db.value("SELECT bf_insert('a')")] == [True, False]
    assert db.value(VERSION) == "1.0"


@pytest.mark.parametrize("schema", ["public", '"Odd name.%s;"'])
def test_a_database_in_use_is_updated(postgres, db, redis, schema):
    install(db, "1.0", schema)
    restore(postgres, db, redis, schema)
    open_session = db.another(user="loader")
    assert [insert(open_session, table, 20) for table in GUARDED] == [0] * len(GUARDED)
    db.run(UPDATE)
    check_restored_database(db)
    assert [insert(open_session, table, 26) for table in GUARDED] == [1] * len(GUARDED)


def test_views_and_grants_survive(db):
    install(db, "1.0")
    db.run("""CREATE ROLE chosen; CREATE SCHEMA uses;
              REVOKE ALL ON ALL FUNCTIONS IN SCHEMA public FROM PUBLIC;
              REVOKE ALL ON bf_filters FROM PUBLIC;
              GRANT ALL ON ALL FUNCTIONS IN SCHEMA public TO chosen;
              GRANT SELECT ON bf_default, bf_filters TO chosen;
              GRANT USAGE ON TYPE bloomfilter TO chosen;
              GRANT USAGE ON FOREIGN SERVER bf_server TO chosen;
              GRANT USAGE ON FOREIGN DATA WRAPPER bloomredis TO chosen""")
    queries = [f"SELECT {call}::text AS result" for call in db.column(CALLS)]
    assert len(queries) > 55
    queries += ["TABLE bf_filters", "SELECT * FROM bf_info()", "SELECT * FROM bf_stats()",
                "SELECT * FROM bf_check()", "SELECT NULL::bloomfilter || NULL::bloomfilter AS f"]

    def create_views():
        for number, query in enumerate(queries):
            db.run(f"CREATE OR REPLACE VIEW uses.v{number} AS {query}")

    create_views()
    views, privileges = db.rows(VIEWS), set(db.rows(PRIVILEGES))
    db.run(UPDATE)
    assert db.rows(VIEWS) == views
    assert privileges - set(db.rows(PRIVILEGES)) == set()

    # No new overload has made a call ambiguous, or taken it over.
    create_views()
    assert db.rows(VIEWS) == views


def test_the_update_uses_nothing_that_others_have_planted(postgres, db, redis):
    """A script's search path is the extension's schema, so that is where the traps lie."""
    db.run("DROP EXTENSION bloomredis")
    db.run(TRAPS + "; DROP TABLE trap.bf_default")
    last_trap = db.value("SELECT 'pg_temp.pg_foreign_table'::regclass::oid")
    installer = db.another()
    install(installer, "1.0", "trap")
    restore(postgres, installer, redis, "trap")

    db.run("SET search_path = pg_temp, trap, pg_catalog")
    assert "trapped" in db.error("SELECT 1 = 1").pgerror
    db.run(UPDATE)

    installer.run("SET search_path = pg_catalog")
    assert installer.value(VERSION) == "1.1"
    assert installer.column("""
        SELECT pg_describe_object(classid, objid, 0) || ' uses '
               || pg_describe_object(refclassid, refobjid, 0)
        FROM pg_depend WHERE objid > %s AND refobjid BETWEEN 16384 AND %s AND deptype = 'n'
        AND refclassid <> 'pg_namespace'::regclass""", last_trap, last_trap) == []
    assert db.run("INSERT INTO crawl.pages VALUES ('é/1'), ('new'), ('new')") == 1


@pytest.mark.once
def test_pg_upgrade_before_the_update(redis):
    with Postgres(redis.url) as old:
        with old.connect() as db:
            install(db, "1.0")
            restore(old, db, redis)
        with old.upgraded() as new:
            db = new.connect()
            assert db.value(VERSION) == "1.0"
            db.run(UPDATE)
            check_restored_database(db)
