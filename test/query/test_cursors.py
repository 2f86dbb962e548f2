"""Cursors and loops whose query calls a filter."""

import pytest

from checks import refused

NEW_ROWS = "SELECT n::text AS url FROM staging WHERE NOT bf_exists('seen', n::text)"


def load(scroll, query):
    return f"""DO $$ DECLARE c {scroll} CURSOR FOR {query}; BEGIN
                   FOR r IN c LOOP
                       INSERT INTO pages SELECT r.url WHERE bf_insert('seen', r.url); COMMIT;
                   END LOOP;
               END $$"""


@pytest.fixture(autouse=True)
def pages(db):
    db.another().run("""CREATE TABLE staging AS SELECT generate_series(1, 20) n;
                        CREATE TABLE pages (url text);
                        SELECT bf_create('seen', 100, 1e-9, counting => true)""")


@pytest.mark.parametrize("is_new", ["NOT bf_exists('seen', n::text)",
                                    "NOT (bf_exists_many('seen', ARRAY[n::text]))[1]",
                                    "bf_count('seen', n::text) = 0"])
def test_loop_that_commits_misses_no_row(db, is_new):
    query = f"SELECT n::text AS url FROM staging WHERE {is_new}"
    refused(db, "0A000", load("", query))
    db.run(load("NO SCROLL", query))
    assert db.value("SELECT count(*) FROM pages") == 20


def test_held_cursor_that_reads_is_refused_only_in_mid_scan(db):
    declare = f"BEGIN; DECLARE c CURSOR WITH HOLD FOR {NEW_ROWS}"
    refused(db, "0A000", f"{declare}; FETCH 5 c; COMMIT")
    db.run(f"{declare}; FETCH ALL c; COMMIT; CLOSE c")
    db.run(f"{declare}; COMMIT")
    assert len(db.rows("FETCH ALL c")) == 20


def test_a_filter_that_is_a_value_gives_the_same_answers_again(db):
    db.run("BEGIN; DECLARE c SCROLL CURSOR WITH HOLD FOR SELECT n FROM staging"
           " WHERE NOT bf_contains((SELECT bf_agg('7'::text, 10, 1e-6)), n::text);"
           " FETCH 10 c; COMMIT")
    assert db.column("FETCH ALL c") == list(range(12, 21))


@pytest.mark.parametrize("call", ["bf_claim('seen', n::text)", "bf_insert('seen', n::text)",
                                  "(bf_claim_many('seen', ARRAY[n::text]))[1]"])
def test_held_cursor_that_writes_is_never_run_twice(db, call):
    refused(db, "0A000", f"BEGIN; DECLARE c CURSOR WITH HOLD FOR SELECT n FROM staging WHERE {call}"
                         " LIMIT 5; FETCH ALL c; COMMIT")
    assert not db.value("SELECT bf_exists('seen', '6')")


MARKING = "SELECT n FROM staging WHERE bf_insert('seen', n::text) ORDER BY -n"
MARKING_IN_BULK = ("SELECT n FROM unnest(ARRAY[1, 2, 3], bf_insert_many('seen', '{1,2,3}'::text[]))"
                   " u (n, is_new) WHERE is_new")


def marked(db):
    return db.column("SELECT n FROM staging WHERE bf_exists('seen', n::text)")


def loop(query, body):
    return f"DO $$ DECLARE r record; BEGIN FOR r IN {query} LOOP {body}; END LOOP; END $$"


@pytest.mark.parametrize("statement", [
    f"BEGIN; DECLARE c CURSOR FOR {MARKING}; FETCH 3 c; COMMIT",
    f"DO $$ DECLARE m int; BEGIN FOR i IN 1..3 LOOP {MARKING} INTO m; END LOOP; END $$",
    f"DO $$ DECLARE c CURSOR FOR {MARKING}; BEGIN FOR r IN c LOOP EXIT WHEN r.n = 18; END LOOP;"
    " END $$",
    loop(MARKING, "EXIT WHEN r.n = 18"),
    "BEGIN; " + loop(f"{MARKING} LIMIT 3", "NULL") + "; COMMIT",
    f"BEGIN; DECLARE c NO SCROLL CURSOR WITH HOLD FOR {MARKING} LIMIT 3; FETCH ALL c; COMMIT",
], ids=["fetch", "into", "bound loop", "loop that does not prefetch", "whole loop",
        "held at its end"])
def test_only_the_rows_that_are_read_are_marked(db, statement):
    db.run(statement)
    assert marked(db) == [18, 19, 20]
    assert db.notices() == []


@pytest.mark.parametrize("statement", [
    loop(MARKING, "COMMIT"),
    loop(MARKING.replace("bf_insert", "bf_claim"), "ROLLBACK"),
    "BEGIN; " + loop(MARKING, "EXIT WHEN r.n = 18"),
    f"BEGIN; DECLARE c NO SCROLL CURSOR WITH HOLD FOR {MARKING}; COMMIT",
    f"BEGIN; DECLARE c NO SCROLL CURSOR WITH HOLD FOR {MARKING}; FETCH 5 c; COMMIT",
    f"BEGIN; DECLARE c CURSOR FOR {MARKING_IN_BULK}; FETCH c; COMMIT",
    f"DO $$ DECLARE m int; BEGIN {MARKING_IN_BULK} INTO m; END $$",
], ids=["commit", "rollback", "exit", "held", "held in mid-scan", "bulk fetch", "bulk into"])
def test_marking_rows_that_are_not_read_is_refused(db, statement):
    refused(db, "0A000", statement)
    db.run("ROLLBACK")
    assert marked(db) == ([20] if "bf_claim" in statement else [])


def test_rows_that_are_marked_in_bulk_can_be_read_to_their_end(db):
    db.run(f"BEGIN; DECLARE c CURSOR FOR {MARKING_IN_BULK}; FETCH 2 c; FETCH 2 c; COMMIT")
    assert marked(db) == [1, 2, 3]


def test_loop_that_marks_in_its_body_can_fail_and_run_again(db):
    db.run("CREATE TABLE done (n int CHECK (n <> 10))")
    work = loop("SELECT n FROM staging WHERE NOT bf_exists('seen', n::text)",
                "INSERT INTO done SELECT r.n WHERE bf_insert('seen', r.n::text); COMMIT")
    assert db.error(work).pgcode == "23514"
    db.run("ALTER TABLE done DROP CONSTRAINT done_n_check")
    db.run(work)
    assert db.column("SELECT n FROM done ORDER BY n") == list(range(1, 21))


def test_a_look_up_inside_a_function_is_never_run_twice_either(db):
    db.another().run("""CREATE FUNCTION is_new(n int) RETURNS bool LANGUAGE plpgsql
                        AS $$ BEGIN RETURN NOT bf_exists('seen', n::text); END $$""")
    for _ in ("while loading the library", "later"):
        refused(db, "0A000", load("", "SELECT n::text AS url FROM staging WHERE is_new(n)"))
