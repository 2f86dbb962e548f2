"""Cursors that call a filter and outlive a commit."""

import pytest

from checks import refused

NEW_ROWS = "SELECT n::text AS url FROM staging WHERE NOT bf_exists('seen', n::text)"


def load(scroll, query):
    return f"""DO $$ DECLARE c {scroll} CURSOR FOR {query}; BEGIN
                   FOR r IN c LOOP INSERT INTO pages VALUES (r.url); COMMIT; END LOOP;
               END $$"""


@pytest.fixture(autouse=True)
def pages(db):
    db.another().run("""CREATE TABLE staging AS SELECT generate_series(1, 20) n;
                        CREATE TABLE pages (url text);
                        SELECT bf_dedup_table('pages', 'url', 100, 1e-9, name => 'seen',
                                              counting => true)""")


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


UNFETCHED = "has marked values for rows that are not fetched yet"
MARKING_QUERIES = {
    "insert": "SELECT n FROM staging WHERE bf_insert('seen', n::text)",
    "claim": "SELECT n FROM staging WHERE bf_claim('seen', n::text)",
    "array": "SELECT n FROM staging WHERE (bf_insert_many('seen', ARRAY[n::text]))[1]",
    "sorted": "SELECT n FROM staging WHERE bf_insert('seen', n::text) ORDER BY n",
    "function": "SELECT n FROM staging WHERE mark(n)",
    "function, sorted": "SELECT n FROM staging WHERE mark(n) ORDER BY n",
    "function, from the second row": "SELECT n FROM staging WHERE n = 1 OR mark(n)",
    "trigger": "SELECT n FROM staging WHERE store(n)",
}


@pytest.fixture
def hidden_calls(db, pages):
    """Made in another session, so that `db` loads the library in the middle of its cursor."""
    db.another().run("""
        CREATE TABLE done (n int CHECK (n <> 10));
        CREATE FUNCTION mark(n int) RETURNS bool LANGUAGE plpgsql
            AS $$ BEGIN RETURN bf_insert('seen', n::text); END $$;
        CREATE FUNCTION is_new(n int) RETURNS bool LANGUAGE plpgsql
            AS $$ BEGIN RETURN NOT bf_exists('seen', n::text); END $$;
        CREATE FUNCTION store(n int) RETURNS bool LANGUAGE plpgsql
            AS $$ BEGIN INSERT INTO pages VALUES (n); RETURN found; END $$""")


def loop(query, body):
    return f"DO $$ DECLARE r record; BEGIN FOR r IN {query} LOOP {body}; COMMIT; END LOOP; END $$"


@pytest.mark.parametrize("query", MARKING_QUERIES.values(), ids=MARKING_QUERIES.keys())
def test_loop_is_warned_that_its_first_commit_marks_every_row(db, hidden_calls, query):
    assert db.error(loop(query, "INSERT INTO done VALUES (r.n)")).pgcode == "23514"
    assert [UNFETCHED in notice for notice in db.notices()] == [True]
    assert db.value("SELECT bf_exists('seen', '20')")


@pytest.mark.parametrize("fetch, warnings", [("", 1), ("FETCH 5 c;", 1), ("FETCH ALL c;", 0)])
@pytest.mark.parametrize("call", ["insert", "function"])
def test_held_cursor_is_warned_by_its_commit(db, hidden_calls, call, fetch, warnings):
    db.run(f"BEGIN; DECLARE c NO SCROLL CURSOR WITH HOLD FOR {MARKING_QUERIES[call]}; {fetch}")
    assert db.notices() == []
    db.run("COMMIT")
    assert [UNFETCHED in notice for notice in db.notices()] == [True] * warnings


@pytest.mark.parametrize("condition", ["true", "NOT bf_exists('seen', n::text)", "is_new(n)"])
def test_loop_that_marks_in_its_body_can_fail_and_run_again(db, hidden_calls, condition):
    work = loop(f"SELECT n FROM staging WHERE {condition}",
                "INSERT INTO done SELECT r.n WHERE bf_insert('seen', r.n::text)")
    assert db.error(work).pgcode == "23514"
    db.run("ALTER TABLE done DROP CONSTRAINT done_n_check")
    db.run(work)
    assert db.column("SELECT n FROM done ORDER BY n") == list(range(1, 21))
    assert db.notices() == []


def test_marks_in_a_cursor_that_ends_with_its_transaction_get_no_warning(db, hidden_calls):
    db.run(f"BEGIN; DECLARE c CURSOR FOR {MARKING_QUERIES['function']}; FETCH 5 c; COMMIT")
    assert db.column("INSERT INTO done SELECT n FROM staging WHERE n < 8 AND mark(n) RETURNING n"
                     ) == [6, 7]
    assert db.notices() == []


@pytest.mark.parametrize("call", ["is_new(n)", "mark(n)"])
def test_hidden_calls_are_never_run_twice_either(db, hidden_calls, call):
    refused(db, "0A000", load("", f"SELECT n::text AS url FROM staging WHERE {call}"))
