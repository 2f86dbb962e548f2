"""A duplicate meets row security and ON CONFLICT first, as it would with a unique index."""

from concurrent.futures import wait

import pytest

from guarded import (EXACT, FREED, PARTITIONED, REMEMBER, following, guard, insert, new_role,
                     start_blocked, version)

pytestmark = pytest.mark.usefixtures("kind")

MODES = [FREED, f"{FREED}, on_duplicate => 'error'", EXACT, REMEMBER]
UPSERT = "ON CONFLICT (id, p) DO UPDATE SET note = excluded.note"


@pytest.fixture(autouse=True)
def table(db):
    db.run(PARTITIONED)


def rows(db):
    return db.rows("SELECT k, p FROM t ORDER BY k, p")


IGNORING = "INSERT INTO t VALUES ('a', 2), ('b', 2), ('b', 1) ON CONFLICT DO NOTHING"


@pytest.mark.parametrize("statement", [
    IGNORING, f"{IGNORING} RETURNING k", f"PREPARE load AS {IGNORING}; EXECUTE load",
    f"WITH stored AS ({IGNORING}) SELECT", f"DO $$ BEGIN {IGNORING}; END $$",
    "INSERT INTO two (k, p) VALUES ('a', 2), ('b', 2) ON CONFLICT DO NOTHING"])
def test_on_conflict_do_nothing_silences_the_error(db, statement):
    guard(db, "exact => true, on_duplicate => 'error'")
    insert(db, "a")
    db.another().run(statement)  # which has yet to load the library
    assert rows(db) == [("a", 1), ("b", 2)]


@pytest.mark.parametrize("statement", [
    "INSERT INTO t VALUES ('a', 2) ON CONFLICT (k, p) DO NOTHING",
    "WITH other AS (INSERT INTO log VALUES (1) ON CONFLICT DO NOTHING)"
    " INSERT INTO t VALUES ('a', 2)",
    "WITH plain AS (INSERT INTO t VALUES ('a', 2))"
    " INSERT INTO t VALUES ('b', 2) ON CONFLICT DO NOTHING",
    "INSERT INTO t VALUES (repeat_a(), 1) ON CONFLICT DO NOTHING"])
def test_no_other_conflict_clause_does(db, statement):
    guard(db, "on_duplicate => 'error'")
    insert(db, "a")
    db.run("""CREATE UNIQUE INDEX ON t (k, p); CREATE TABLE log (n int);
              CREATE FUNCTION repeat_a() RETURNS text LANGUAGE sql
                  AS $$ INSERT INTO t VALUES ('a', 2) RETURNING 'b' $$""")
    for session in (db, db.another()):
        assert session.error(statement).pgcode == "23505"


@pytest.mark.parametrize("mode", MODES)
def test_an_upsert_on_another_key_updates_its_row(db, mode):
    db.run("ALTER TABLE t ADD id int, ADD note text, ADD UNIQUE (id, p)")
    guard(db, mode)
    db.run("INSERT INTO t VALUES ('a', 1, 1, 'old'), ('b', 2, 2, 'old')")
    db.another().run(f"""DO $$ BEGIN INSERT INTO t VALUES
        ('a', 1, 1, 'new'), ('b', 2, 2, 'new'), ('c', 2, 3, 'new') {UPSERT}; END $$""")
    assert db.run("INSERT INTO t VALUES ('a', 1, 1, '') ON CONFLICT (id, p) DO NOTHING") == 0

    # With another id it is a duplicate like any other.
    duplicate = f"INSERT INTO t VALUES ('a', 2, 4, 'second') {UPSERT}"
    if mode != REMEMBER:
        assert db.error(duplicate).pgcode == "23505"
    else:
        assert db.run(duplicate) == 0
    assert db.rows("SELECT k, note FROM t ORDER BY k") == [(k, "new") for k in "abc"]


def test_an_upsert_finds_its_row_by_a_generated_column(db):
    db.run("CREATE TABLE u (k text, n int, id text GENERATED ALWAYS AS (upper(k)) STORED UNIQUE)")
    guard(db, "rejects => 'dups'", table="u")
    for n in range(3):
        assert db.rows("INSERT INTO u VALUES ('a', %s), ('b', 0) ON CONFLICT (id)"
                       " DO UPDATE SET n = excluded.n RETURNING id, n", n) == [("A", n), ("B", 0)]
    assert db.rows("TABLE dups") == []


@following
def test_an_upsert_whose_row_vanishes_adds_no_duplicate(db, mode):
    db.run("ALTER TABLE t ADD id int, ADD note text, ADD UNIQUE (id, p)")
    guard(db, mode)
    db.run("INSERT INTO t VALUES ('a', 1, 1), ('b', 1, 2)")
    db.run("BEGIN; SELECT FROM t FOR UPDATE")
    upsert = start_blocked(db, db.another(), f"INSERT INTO t VALUES ('a', 1, 2) {UPSERT}")
    db.run("DELETE FROM t WHERE id = 2; COMMIT")
    assert upsert.exception().pgcode == "23505"


@pytest.mark.parametrize("mode", ["rejects => 'dups'", *MODES[1:]])
def test_row_security_answers_alike_whether_or_not_a_key_is_taken(db, mode):
    db.run("CREATE TABLE tenants AS SELECT 2 AS p; ALTER TABLE t ENABLE ROW LEVEL SECURITY;"
           " CREATE POLICY own ON t USING (true) WITH CHECK (p IN (TABLE tenants))")
    guard(db, mode)
    insert(db, "taken")
    insert(db, "own", p=2)
    clerk = new_role(db, "clerk", "GRANT SELECT, INSERT, UPDATE ON t, tenants TO {}")
    statements = ["INSERT INTO t VALUES (%s, 1)", "UPDATE t SET k = %s, p = 1 WHERE p = 2"]
    if version(db) >= 15:
        statements += ["MERGE INTO t USING tenants ON false"
                       " WHEN NOT MATCHED THEN INSERT VALUES (%s, 1)"]
    for statement in statements:
        for key in "taken", "free":
            assert clerk.error(statement, key).pgcode == "42501", (statement, key)
    if "dups" in mode:
        assert insert(clerk, "own", p=2) == []
        assert db.column("SELECT data ->> 'k' FROM dups") == ["own"]


def test_a_skipped_row_meets_no_constraint(db):
    db.run("ALTER TABLE t ADD n int NOT NULL CHECK (n > 0)")
    guard(db)
    db.run("INSERT INTO t VALUES ('a', 1, 1)")
    for n, sqlstate in (None, "23502"), (0, "23514"):
        assert db.run("INSERT INTO t VALUES ('a', 1, %s)", n) == 0
        assert db.error("INSERT INTO t VALUES ('b', 1, %s)", n).pgcode == sqlstate


@following
def test_an_upsert_on_the_key_updates_its_row(db, mode):
    db.run("CREATE TABLE u (k text PRIMARY KEY, n int)")
    guard(db, mode, table="u")
    for n in range(1, 4):
        assert db.value("INSERT INTO u VALUES ('a', 1) ON CONFLICT (k) DO UPDATE SET n = u.n + 1"
                        " RETURNING n") == n


@following
def test_of_two_merges_that_insert_one_key_the_second_fails(db, mode):
    if version(db) < 15:
        pytest.skip("MERGE came with PostgreSQL 15")
    db.run("CREATE TABLE u (k text, n int)")
    guard(db, mode, table="u")
    merge = ("MERGE INTO u USING (VALUES ('a', {})) s (k, n) ON u.k = s.k WHEN MATCHED THEN"
             " UPDATE SET n = u.n + s.n WHEN NOT MATCHED THEN INSERT VALUES (s.k, s.n)")
    db.run(f"BEGIN; {merge.format(10)}")
    second = start_blocked(db, db.another(), merge.format(5))
    db.run("COMMIT")
    assert second.exception().pgcode == "23505"
    db.run(merge.format(5))
    assert db.rows("TABLE u") == [("a", 15)]


def test_an_insert_that_a_move_feeds_is_still_checked(db):
    guard(db, REMEMBER)
    insert(db, "a", "b")
    assert db.run("WITH moved AS (UPDATE t SET p = 2 RETURNING k)"
                  " INSERT INTO t SELECT k, 2 FROM moved") == 0
    assert rows(db) == [("a", 2), ("b", 2)]


def interleavings(first, second):
    if not first or not second:
        return [first + second]
    return ([first[:1] + rest for rest in interleavings(first[1:], second)]
            + [second[:1] + rest for rest in interleavings(first, second[1:])])


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.parametrize("clause", ["", "ON CONFLICT DO NOTHING"])
@pytest.mark.parametrize("read", ["SELECT 1", "SELECT FROM {} WHERE k = 1"])
def test_an_exact_guard_fails_just_where_a_unique_index_does(db, level, clause, read):
    """Every order of two transactions that take a snapshot, insert one key, and commit."""
    db.run("CREATE TABLE indexed (k int UNIQUE); CREATE TABLE u (k int)")
    guard(db, f"{EXACT}, on_duplicate => 'error'", table="u")
    sessions = [db.another(), db.another()]
    steps = [f"BEGIN ISOLATION LEVEL {level}; {read}", f"INSERT INTO {{}} VALUES (1) {clause}",
             "COMMIT"]

    def play(table, order):
        db.run(f"TRUNCATE {table}")
        futures = [[], []]
        for who, sql in order:
            session = sessions[who]
            wait(futures[who])
            futures[who].append(future := session.start(sql.format(table)))
            while not wait([future], 0.002).done and not is_blocked(session):
                pass
        errors = [[error.pgcode for future in own if (error := future.exception())]
                  for own in futures]
        for session in sessions:
            session.run("ROLLBACK")
        return errors

    def is_blocked(session):
        return db.value("SELECT pg_blocking_pids(%s)", session.pid)

    # By symmetry the first session starts. No session goes on while its insert has to wait.
    orders = [order for order in interleavings(*([(who, sql) for sql in steps] for who in (0, 1)))
              if order[0][0] == 0 and all(
                  order.index((who, steps[1])) > order.index((1 - who, steps[1]))
                  or order.index((who, "COMMIT")) < order.index((1 - who, "COMMIT"))
                  for who in (0, 1))]
    outcomes = [play("indexed", order) for order in orders]
    assert [play("u", order) for order in orders] == outcomes
    assert any(errors for outcome in outcomes for errors in outcome)


@following
@pytest.mark.parametrize("removal", ["DELETE FROM t", "UPDATE t SET k = upper(k)"])
def test_a_row_is_not_skipped_for_one_that_its_statement_then_removes(db, mode, removal):
    guard(db, mode)
    insert(db, "a", "b")
    statement = f"WITH gone AS ({removal} WHERE k = %s) INSERT INTO t VALUES ('a', 2), ('c', 2)"
    assert db.error(statement, "a").pgcode == "0A000"
    assert rows(db) == [("a", 1), ("b", 1)]
    assert db.run(statement, "b") == 1
    assert insert(db, "a", "b", "c") == ["b"]
