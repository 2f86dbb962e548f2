"""Guarding a table or rebuilding its filter: old snapshots, other roles' functions, and notices."""

import re

import pytest

from checks import refused

GUARD = "SELECT bf_dedup_table('t', 'k', 100, 1e-9)"
REBUILD = "TRUNCATE t_seen; INSERT INTO t_seen SELECT bf_key(k) FROM t"
LEVELS = ["REPEATABLE READ", "SERIALIZABLE"]


@pytest.fixture
def t(db):
    db.run("""CREATE TABLE t (k text) PARTITION BY LIST (k);
              CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES ('early')""")


def begin_before_a_late_row(db, level):
    db.run(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    db.another().run("INSERT INTO t VALUES ('late')")


@pytest.mark.parametrize("level", LEVELS)
def test_set_up_marks_rows_committed_since_the_snapshot(db, t, level):
    begin_before_a_late_row(db, level)
    db.run(f"{GUARD}; COMMIT")
    assert db.run("INSERT INTO t VALUES ('early'), ('late')") == 0


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("rebuild", [
    REBUILD,
    """SELECT bf_create('next', 100);
       CREATE TRIGGER catch_up AFTER INSERT ON t
       FOR EACH ROW EXECUTE FUNCTION bf_track('next', 'k');
       INSERT INTO next SELECT k FROM (SELECT DISTINCT k FROM t) keys"""], ids=["same", "beside"])
def test_a_rebuild_that_would_miss_rows_is_refused(db, t, level, rebuild):
    db.run(GUARD)
    begin_before_a_late_row(db, level)
    assert "would miss rows" in refused(db, "40001", rebuild)
    db.run("ROLLBACK")
    assert db.run("INSERT INTO t VALUES ('early'), ('late')") == 0

    db.run(f"BEGIN ISOLATION LEVEL {level}; INSERT INTO t VALUES ('own')")
    db.another().run("CREATE TABLE unrelated AS SELECT 1")
    assert db.run(rebuild) == 3


def test_other_loads_go_by_their_snapshot(db, t):
    db.run("SELECT bf_create('old', 100)")
    begin_before_a_late_row(db, "REPEATABLE READ")
    assert db.run("INSERT INTO old TABLE t") == 1
    assert db.run("SELECT bf_create('new', 100); INSERT INTO new TABLE t") == 1


@pytest.mark.parametrize("level", LEVELS)
def test_a_rebuild_that_would_count_deleted_rows_is_refused(db, t, level):
    db.run("SELECT bf_dedup_table('t', 'k', 100, 1e-9, counting => true)")
    db.run(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    db.another().run("DELETE FROM t")
    assert "have been deleted" in refused(db, "40001", REBUILD)
    db.run("ROLLBACK")
    assert db.run("INSERT INTO t VALUES ('early')") == 1

    assert db.run(f"BEGIN ISOLATION LEVEL {level}; INSERT INTO t VALUES ('own');"
                  f" DELETE FROM t WHERE k = 'early'; {REBUILD}") == 1


def plant_overloads(db, signatures):
    """Each counts its calls in a sequence, which no rollback undoes."""
    role = f"stranger_{db.database}"
    db.run(f"""CREATE ROLE {role}; GRANT CREATE ON SCHEMA public TO {role}; SET ROLE {role};
               CREATE SEQUENCE calls;
               CREATE FUNCTION counted() RETURNS text IMMUTABLE LANGUAGE plpgsql
               AS $$ BEGIN RETURN nextval('public.calls'); END $$""")
    for signature in signatures:
        db.run(f"CREATE FUNCTION {signature} RETURNS text LANGUAGE sql RETURN public.counted()")
    db.run("RESET ROLE")


def test_set_up_runs_no_overload(db, t):
    plant_overloads(db, [
        "bf_key(text)", "bf_row_stored(regclass)",
        "bf_create(name text, capacity float8, error_rate float8, growth bool, counting bool,"
        " ttl interval, key text, server text, on_error text, more int DEFAULT 0)"])
    db.run(GUARD)
    assert db.run("INSERT INTO t VALUES ('early'), ('new')") == 1
    assert not db.value("SELECT is_called FROM calls")


@pytest.mark.parametrize("stem", ["x" * 62, "é" * 31, "x" * 57], ids=["63", "multibyte", "58"])
def test_long_names_are_shortened_and_stay_apart(db, stem):
    for table in (f"{stem}1", f"{stem}2"):
        db.run(f"CREATE TABLE {table} (k text, n int)")
        assert db.value("SELECT bf_dedup_table(%s, 'k', 100)", table).rstrip('"').endswith("_seen")
        assert db.run(f"INSERT INTO {table} VALUES ('a'), ('a')") == 1
    for name, column in (("y" * 62 + "1", "k"), ("y" * 62 + "2", "n")):
        db.run("SELECT bf_dedup_table(%s, %s, 100, name => %s)", table, column, name)
    assert db.run(f"INSERT INTO {table} VALUES ('b', 1), ('c', 1)") == 1


def test_children_are_pointed_out(db):
    db.run(f"CREATE TABLE t (k text); CREATE TABLE child () INHERITS (t); {GUARD}")
    (notice,) = db.notices()
    assert "inherit from public.t are not checked" in notice


def test_keys_whose_equal_values_can_differ_in_text_are_pointed_out(db):
    db.run("""CREATE TYPE pair AS (a int, b numeric); CREATE TYPE point2 AS (a int, b text);
              CREATE DOMAIN document AS jsonb; CREATE TYPE mood AS ENUM ()""")
    loose = ["jsonb", "numeric[]", "float8", "interval", "numrange", "nummultirange", "pair",
             "document", "bpchar[]"]
    exact = ["text", "varchar(5)", "char(5)", "numeric", "bigint", "uuid", "bytea", "timestamptz",
             "int[]", "text[]", "daterange", "point2", "mood", "json", "inet", "bool"]
    if db.rows("SELECT FROM pg_available_extensions WHERE name = 'citext'"):
        db.run("CREATE EXTENSION citext")
        loose.append("citext")
    if db.rows("SELECT FROM pg_collation WHERE collprovider = 'i'"):
        db.run("CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2',"
               " deterministic = false)")
        loose.append("text COLLATE blind")
    db.run("CREATE TABLE t ({})".format(", ".join(f'"{kind}" {kind}' for kind in loose + exact)))
    db.notices()
    db.run("SELECT bf_dedup_table('t', %s, 100, 1e-9)", loose + exact)
    assert re.findall(r'column "(.*)" are both kept', "".join(db.notices())) == loose


@pytest.mark.parametrize("options, words", [
    ("", "up to 1000 of every 1000000 new rows"),
    (", 5e6, 1e-5, growth => false", "up to 50 of every 5000000 new rows"),
    (", 100, 1e-9", None), (", verify => true", None)])
def test_the_cost_of_the_error_rate_is_announced(db, options, words):
    db.run(f"CREATE TABLE t (k text UNIQUE); SELECT bf_dedup_table('t', 'k'{options})")
    assert [words in notice for notice in db.notices()] == ([True] if words else [])
