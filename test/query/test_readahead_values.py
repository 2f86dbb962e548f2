"""Read-ahead for bf_contains gives the rows that calling it one row at a time does."""

import pytest
from psycopg2.errors import CardinalityViolation, UntranslatableCharacter

from checks import URL, counting
from plans import plan_nodes, read_ahead_nodes

ROWS = 3000
STORED = "(SELECT f FROM stored WHERE residue = 0)"
NEW = f"SELECT id FROM pages WHERE NOT bf_contains({STORED}, url)"
NEW_IDS = [n for n in range(1, ROWS + 1) if n % 3 or n % 50 == 0]


@pytest.fixture
def db(db, redis):
    """Each row of `stored` has the pages whose id leaves its residue. Some pages have no URL."""
    redis.kill()
    with db.another() as creator:
        creator.run(f"""
            CREATE TABLE pages AS SELECT n AS id, CASE WHEN n % 50 > 0 THEN {URL} END AS url
                FROM generate_series(1, {ROWS}) n;
            CREATE TABLE stored AS SELECT id % 3 AS residue, bf_agg(url, 1e5, 1e-6) AS f
                FROM pages GROUP BY 1;
            ANALYZE""")
    return db


@pytest.mark.parametrize("value", [
    STORED, "(SELECT bf_agg(url, 1000, 0.2) FROM pages WHERE id % 3 = 0)",
    "(SELECT NULL::bloomfilter)", "NULL::bloomfilter",
], ids=["stored", "crowded", "null", "constant"])
@pytest.mark.parametrize("query", [
    "SELECT count(*) FROM pages WHERE NOT bf_contains({f}, url)",
    "SELECT * FROM pages WHERE bf_contains({f}, url::varchar)",
    "SELECT id FROM pages WHERE id % 2 = 0 AND bf_contains({f}, convert_to(url, 'UTF8'))",
    "SELECT id FROM pages WHERE NOT bf_contains({f}, url) AND id NOT IN (SELECT 7 WHERE id > 0)",
    "SELECT url FROM pages WHERE NOT bf_contains({f}, lower(url)) LIMIT 700",
    "SELECT p.id FROM pages p JOIN pages q ON q.id = p.id + 1"
    " WHERE bf_contains({f}, coalesce(p.url, q.url))",
])
def test_same_rows_with_and_without(db, query, value):
    query = query.format(f=value)
    assert len(read_ahead_nodes(db, query)) == 1
    rows = db.rows(query)
    db.run("SET bloomredis.enable_readahead = off")
    assert read_ahead_nodes(db, query) == []
    assert db.rows(query) == rows


@pytest.mark.parametrize("cache_size, copies", [("256MB", 1), ("0", 0)])
def test_a_stored_value_is_copied_once_if_it_fits(db, cache_size, copies):
    db.run(f"SET bloomredis.cache_size = '{cache_size}'")
    with counting(db) as change:
        assert db.column(NEW) == NEW_IDS
    assert change["bytes_copied"] == copies * db.value(f"SELECT length({STORED}::bytea)")


def test_a_filter_that_changes_between_scans(db):
    query = ("SELECT (SELECT array_agg(DISTINCT id % 3) FROM pages WHERE bf_contains(f, url))"
             " FROM stored ORDER BY residue")
    assert read_ahead_nodes(db, query)
    assert db.column(query) == [[0], [1], [2]]


def test_a_filter_that_is_a_parameter(db):
    db.run("SET plan_cache_mode = force_generic_plan; PREPARE q (bloomfilter) AS"
           " SELECT DISTINCT id % 3 FROM pages WHERE bf_contains($1, url)")
    assert read_ahead_nodes(db, "EXECUTE q (NULL)")
    for residue, value in db.rows("SELECT residue, f FROM stored"):
        assert db.column("EXECUTE q (%s)", value) == [residue]


def test_the_filter_is_not_computed_unless_a_row_needs_it(db):
    query = "SELECT id FROM pages WHERE id < {} AND bf_contains((SELECT f FROM stored), url)"
    assert read_ahead_nodes(db, query.format(0))
    assert db.column(query.format(0)) == []
    with pytest.raises(CardinalityViolation):
        db.run(query.format(5))


def test_a_cursor_turns_and_updates_its_current_row(db):
    db.run(f"BEGIN; DECLARE c SCROLL CURSOR FOR {NEW}")
    assert db.column("FETCH 500 c") == NEW_IDS[:500]
    assert db.column("FETCH BACKWARD 100 c") == NEW_IDS[498:398:-1]
    assert db.column("FETCH 10 c") == NEW_IDS[400:410]
    assert db.column("DELETE FROM pages WHERE CURRENT OF c RETURNING id") == [NEW_IDS[409]]
    db.run("ROLLBACK")


def test_parallel_workers_read_ahead(db):
    db.run("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;"
           " SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off;"
           " ALTER TABLE stored SET (parallel_workers = 0)")
    assert sorted(db.column(NEW)) == NEW_IDS
    gather, *_, upper, lower = plan_nodes(db, NEW, "ANALYZE")
    assert gather["Workers Launched"] > 0 and upper.get("Custom Plan Provider")
    assert upper["Actual Rows"] * upper["Actual Loops"] == pytest.approx(len(NEW_IDS), abs=2)
    assert lower["Actual Rows"] * lower["Actual Loops"] == pytest.approx(ROWS, abs=2)


def test_text_that_utf8_lacks_fails_only_if_its_row_is_needed(new_database):
    db = new_database("ENCODING WIN1252")
    db.run(r"CREATE TABLE words AS SELECT n, CASE n WHEN 3 THEN convert_from('\x81', 'WIN1252')"
           " ELSE 'a' END AS word FROM generate_series(1, 9) n")
    query = "SELECT n FROM words WHERE bf_contains((SELECT bf_agg('a'::text, 9, 0.01)), word)"
    assert db.column(f"{query} LIMIT 2") == [1, 2]
    with pytest.raises(UntranslatableCharacter):
        db.run(query)


def test_a_value_cast_to_bytea_is_not_taken_for_text(new_database):
    db = new_database("ENCODING LATIN1")
    db.run("CREATE TABLE few AS SELECT bf_agg(n::text, 9, 0.01) AS f"
           " FROM generate_series(1, 5) n GROUP BY n")
    query = ("SELECT FROM few"
             " WHERE bf_contains((SELECT bf_agg(f::bytea, 9, 0.01) FROM few), f::bytea)")
    assert read_ahead_nodes(db, query) and db.run(query) == 5
