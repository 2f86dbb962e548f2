"""A duplicate meets row security and ON CONFLICT first, as it would with a unique index."""

import pytest

from guarded import PARTITIONED, guard, insert, new_role, start_blocked, version

MODES = ["", "on_duplicate => 'error'", "exact => true", "exact => true, on_duplicate => 'error'"]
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
    if "error" in mode:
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


def test_an_exact_upsert_whose_row_vanishes_adds_no_duplicate(db):
    db.run("ALTER TABLE t ADD id int, ADD note text, ADD UNIQUE (id, p)")
    guard(db, "exact => true")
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
