"""Reading a table a page at a time gives what reading it a row at a time does."""

import random
from collections import Counter

import pytest

from checks import URL
from plans import PARALLEL, plan_nodes, read_ahead_nodes

POSTGRES_SETTINGS = {"autovacuum": "off"}

# Rows of all widths and ages: with NULLs, compressed and external values, a dropped column, a
# column that older rows lack, updated and dead tuples, and a run of empty pages.
TABLE = f"""
    CREATE TABLE t (gone int, note text, id int, url text, raw bytea) WITH (fillfactor = 80);
    INSERT INTO t SELECT n, CASE WHEN n % 3 > 0 THEN repeat('x', n % 50) END, n,
        CASE WHEN n % 97 = 0 THEN repeat({URL}, 500)
             WHEN n % 101 = 0 THEN (SELECT string_agg(md5(n || '.' || i), '')
                                    FROM generate_series(1, 300) i)
             WHEN n % 19 > 0 THEN {URL} END, int4send(n)
        FROM generate_series(1, 4000) n;
    ALTER TABLE t DROP gone, ADD added text DEFAULT 'old';
    INSERT INTO t (id, url, added) SELECT n, {URL}, {URL} FROM generate_series(4001, 4500) n;
    UPDATE t SET note = 'updated' WHERE id % 7 = 0;
    DELETE FROM t WHERE id % 11 = 0 OR id BETWEEN 1000 AND 1400;
    CREATE TABLE narrow AS SELECT (n % 9)::text url FROM generate_series(1, 2000) n;
    ANALYZE
"""

FILTERS = {
    "sized": "bf_create('f', 1e4, 0.01)",
    "counting": "bf_create('f', 1e4, 0.01, counting => true)",
    "owned": "bf_create_owned('f', 1e4, 0.01)",
    "classic": "bf_create_classic('f', 'f', bits => 15)",
    "keyed": "bf_create_keyed('f', 'f', 10000, 0.01)",
}

QUERIES = [
    "SELECT count(*) FROM t WHERE NOT {seen}",
    "SELECT * FROM t WHERE NOT {seen}",
    "SELECT added, id FROM t WHERE {seen}",
    "SELECT id, note FROM t WHERE id % 4 > 0 AND note IS NOT NULL AND NOT {seen}",
    "SELECT id FROM t WHERE id > 4400 AND {seen}",
    "SELECT id, {seen} FROM t",
    "SELECT count(*) FILTER (WHERE {seen}), sum(id) FROM t",
    "SELECT ctid, t FROM t WHERE NOT {seen}",
    "SELECT url FROM narrow WHERE NOT {seen}",
    "SELECT n, (SELECT max(id) FROM t WHERE id % 5 = n AND {seen}) FROM generate_series(0, 2) n",
]
CALLS = ["bf_exists('f', url)", "bf_contains((TABLE value), url)"]
NEW = "SELECT id, note FROM t WHERE NOT bf_exists('f', url)"


def prepare(db, create):
    """Returns a session that reads a row at a time."""
    db.run(f"{TABLE}; SELECT {create}; SET bloomredis.copy_cost = 0")
    db.run("INSERT INTO f SELECT url FROM t WHERE id % 2 = 0 UNION ALL VALUES ('1'), ('old');"
           " CREATE TABLE value AS SELECT bf_agg(url, 1e4, 0.01) FROM t WHERE id % 2 = 0")
    reference = db.another()
    reference.run("SET bloomredis.enable_readahead = off; SET bloomredis.copy_cost = 0")
    return reference


@pytest.mark.parametrize("layout", FILTERS)
def test_every_layout_alone_and_with_workers(db, layout):
    reference = prepare(db, FILTERS[layout])
    db.another().run("BEGIN; INSERT INTO t (id, url) VALUES (0, 'uncommitted')")
    calls = CALLS if layout == "sized" else CALLS[:1]
    queries = [query.format(seen=call) for query in QUERIES for call in calls]
    queries += ["SELECT id FROM t WHERE bf_exists('f', added) AND NOT bf_exists('f', raw)"]
    expected = {query: reference.rows(query) for query in queries}
    for query in queries:
        assert db.rows(query) == expected[query], query
    db.run(PARALLEL)
    assert read_ahead_nodes(db, NEW)[0]["Parallel Aware"]
    for query in queries[:6]:
        assert Counter(db.rows(query)) == Counter(expected[query]), query


def test_a_statement_that_writes_to_the_table_and_the_filter_that_it_reads(db):
    reference = prepare(db, FILTERS["owned"])
    for statement in ("INSERT INTO t SELECT * FROM t WHERE bf_insert('f', url) RETURNING id, note",
                      "INSERT INTO narrow SELECT url FROM narrow WHERE NOT bf_exists('f', url)"
                      " RETURNING url, bf_insert('f', url)"):
        results = []
        for session in (db, reference):
            results.append(session.rows(f"BEGIN; {statement}"))
            session.run("ROLLBACK")
        assert results[0] == results[1] != []


def test_a_cursor_stops_and_turns_in_the_middle_of_a_page(db):
    reference = prepare(db, FILTERS["owned"])
    chance = random.Random(1)
    for _ in range(8):
        moves = [chance.randint(300, 1500), *(chance.randint(-100, 100) for _ in range(3))]
        for session in (db, reference):
            session.run(f"BEGIN; DECLARE c SCROLL CURSOR FOR {NEW}")
        for move in moves:
            assert db.rows(f"FETCH {move} c") == reference.rows(f"FETCH {move} c"), moves
        for session in (db, reference):
            session.run("ROLLBACK")
    *_, (last, _) = db.rows(f"BEGIN; DECLARE c CURSOR FOR {NEW}; FETCH 500 c")
    assert db.column("DELETE FROM t WHERE CURRENT OF c RETURNING id") == [last]
    assert db.rows("FETCH ALL c") == reference.rows(NEW)[500:]


def test_the_scan_reports_its_rows_as_usual(db):
    def figures(session):
        session.run("BEGIN")
        before = session.value("SELECT pg_stat_get_xact_tuples_returned('t'::regclass)")
        scan = plan_nodes(session, query, "ANALYZE")[-1]
        after = session.value("SELECT pg_stat_get_xact_tuples_returned('t'::regclass)")
        return scan["Actual Rows"], scan["Rows Removed by Filter"], after - before

    reference = prepare(db, FILTERS["owned"])
    query = "SELECT bf_exists('f', url) FROM t WHERE id % 3 = 0"
    assert read_ahead_nodes(db, query)
    assert figures(db) == figures(reference)
