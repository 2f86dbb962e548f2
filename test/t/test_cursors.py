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
