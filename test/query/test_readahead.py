"""The read-ahead node: where it is used, what it saves, and what it must leave alone."""

import random

import pytest

from checks import URL, counting, refused, urls
from harness import wait_until
from plans import NO_COPIES, PARALLEL, plan_nodes, read_ahead_nodes

ROWS = 2000
FEW_TRIPS = 40
NEW = list(range(2, ROWS + 1, 2))
NEW_IDS = "SELECT id FROM pages WHERE NOT bf_exists('seen', url)"


def create_filter(db):
    db.run("SELECT bf_create('seen', 1e5, 1e-6)")
    db.run("INSERT INTO seen SELECT url FROM pages WHERE id % 2 = 1")


@pytest.fixture
def db(db):
    """A fresh backend that never copies. Pages with odd ids have been seen."""
    with db.another() as creator:
        creator.run(f"""
            CREATE TABLE pages (id int PRIMARY KEY, site int, url text);
            INSERT INTO pages SELECT n, n % 4, {URL} FROM generate_series(1, {ROWS}) n;
            CREATE TABLE sites AS SELECT n AS id, '' AS path FROM generate_series(0, 3) n;
            ANALYZE""")
        create_filter(creator)
    db.run(NO_COPIES)
    return db


def few_trips(db, query):
    """The first column of a query that must look up many values in few round trips."""
    with counting(db) as change:
        result = [row[0] for row in db.rows(query)]
    assert change["lookups"] >= ROWS / 2 and change["round_trips"] < FEW_TRIPS, change
    return result


@pytest.mark.parametrize("statements", [
    [NEW_IDS],
    [f"PREPARE q AS {NEW_IDS}", "EXECUTE q", "EXECUTE q"],
    [f"BEGIN; DECLARE c CURSOR FOR {NEW_IDS}", "FETCH ALL c"],
    [f"DO $$ BEGIN PERFORM FROM ({NEW_IDS}) new; END $$"],
], ids=["plain", "prepared", "cursor", "plpgsql"])
def test_the_first_query_of_a_connection(db, statements):
    with open(f"/proc/{db.pid}/maps") as libraries:
        assert "bloomredis.so" not in libraries.read()
    for statement in statements:
        db.run(statement)
    stats = db.stats()
    assert stats["lookups"] >= ROWS and stats["round_trips"] < FEW_TRIPS


# Set-up, a query for the new ids, and the node that is read ahead.
SHAPES = [
    ("", NEW_IDS, "Seq Scan"),
    ("SET enable_seqscan = off; SET enable_bitmapscan = off", f"{NEW_IDS} AND id > 0",
     "Index Scan"),
    ("SET enable_seqscan = off; SET enable_indexscan = off", f"{NEW_IDS} AND id > 0",
     "Bitmap Heap Scan"),
    ("SET enable_seqscan = off; SET enable_bitmapscan = off",
     f"SELECT n FROM (SELECT id n FROM pages WHERE id > 0) p WHERE NOT bf_exists('seen', {URL})",
     "Index Only Scan"),
    ("", NEW_IDS.replace("pages", "pages TABLESAMPLE BERNOULLI (100)"), "Sample Scan"),
    ("", f"SELECT n FROM generate_series(1, {ROWS}) n WHERE NOT bf_exists('seen', {URL})",
     "Function Scan"),
    ("", NEW_IDS.replace("pages", "(VALUES {}) v (id, url)".format(
        ", ".join(map(str, enumerate(urls(1, ROWS), 1))))), "Values Scan"),
    ("", NEW_IDS.replace("pages", "(TABLE pages OFFSET 0) p"), "Subquery Scan"),
    ("", f"WITH p AS MATERIALIZED (TABLE pages) {NEW_IDS.replace('pages', 'p')}", "CTE Scan"),
    ("CREATE TABLE parts (LIKE pages) PARTITION BY RANGE (id);"
     " CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (900);"
     " CREATE TABLE high PARTITION OF parts DEFAULT; INSERT INTO parts TABLE pages",
     NEW_IDS.replace("pages", "parts"), "Seq Scan"),
    *[(f"SET enable_{one} = off; SET enable_{other} = off",
       "SELECT p.id FROM pages p JOIN sites s ON s.id = site"
       " WHERE NOT bf_exists('seen', url || path)", join)
      for one, other, join in [("nestloop", "mergejoin", "Hash Join"),
                               ("nestloop", "hashjoin", "Merge Join"),
                               ("hashjoin", "mergejoin", "Nested Loop")]],
    ("", "SELECT min(id) FROM pages GROUP BY url HAVING NOT bf_exists('seen', url)", "Aggregate"),
    ("", "SELECT id FROM pages WHERE id < 0 OR NOT bf_exists('seen', lower(url))", "Seq Scan"),
    ("", NEW_IDS.replace("url", "convert_to(url, 'UTF8')"), "Seq Scan"),
    ("SET bloomredis.filter = seen", "SELECT id FROM pages WHERE bf_insert(url)", "Seq Scan"),
    ("", "SELECT id FROM (SELECT id, bf_exists('seen', url) FROM pages) p WHERE NOT bf_exists",
     "Seq Scan"),
    ("", "SELECT unnest(array_agg(id) FILTER (WHERE bf_insert('seen', url))) FROM pages",
     "Seq Scan"),
    ("CREATE TABLE kept (id int)", f"INSERT INTO kept {NEW_IDS} RETURNING id", "Seq Scan"),
    ("", "UPDATE pages SET site = 9 WHERE NOT bf_exists('seen', url) RETURNING id", "Seq Scan"),
    ("", "DELETE FROM pages WHERE NOT bf_exists('seen', url) RETURNING id", "Seq Scan"),
]


def test_rows_share_round_trips(db):
    for setup, query, below in SHAPES:
        db.run(f"BEGIN; {setup}")
        found = {node["Plans"][-1]["Node Type"] for node in read_ahead_nodes(db, query)}
        assert found == {below}, query
        assert sorted(few_trips(db, query)) == NEW, query
        db.run("ROLLBACK")


def test_above_parallel_workers(db):
    db.run(f"{PARALLEL}; ALTER FUNCTION bf_exists(regclass, text) PARALLEL RESTRICTED")
    query = "SELECT CASE WHEN NOT bf_exists('seen', url) THEN id END FROM pages WHERE site + 1 > 0"
    assert read_ahead_nodes(db, query)[0]["Plans"][0]["Node Type"] == "Gather"
    assert sorted(filter(None, few_trips(db, query))) == NEW


def test_several_filters_for_one_value(db):
    db.run("SELECT bf_create_classic('other', 'other', bits => 20)")
    db.run("INSERT INTO other SELECT url FROM pages WHERE id > 100")
    assert few_trips(db, f"{NEW_IDS} AND NOT bf_exists('other', url)") == NEW[:50]


def test_the_switch_also_reaches_prepared_plans(db):
    db.run(f"PREPARE q AS {NEW_IDS}; EXECUTE q; SET bloomredis.enable_readahead = off")
    assert not read_ahead_nodes(db, NEW_IDS)
    with counting(db) as change:
        assert db.column("EXECUTE q") == NEW
    assert change["round_trips"] >= ROWS


NEVER_AHEAD = [
    "SELECT bf_exists('seen', 'x')",
    "SELECT bf_claim('seen', url) FROM pages",
    "SELECT bf_exists('seen', url || random()) FROM pages",
    "SELECT site = 0 OR bf_exists('seen', url || 1 / site) FROM pages",
    "SELECT bf_exists('seen', url || 1 / (id - 3)) FROM pages LIMIT 2",
    "SELECT bf_exists('seen', url) FROM (SELECT url, random() FROM pages) p",
    "SELECT bf_exists('seen', url) FROM (TABLE pages FOR UPDATE) p LIMIT 1",
]


def test_what_is_never_run_ahead(db):
    for query in NEVER_AHEAD:
        assert not read_ahead_nodes(db, query), query
        assert db.rows(query)


def test_a_limit_stays_cheap(db):
    (node,) = read_ahead_nodes(db, f"{NEW_IDS} LIMIT 1", "ANALYZE")
    assert node["Plans"][0]["Actual Rows"] <= 3
    (node,) = read_ahead_nodes(db, f"{NEW_IDS} LIMIT 100", "ANALYZE")
    assert node["Plans"][0]["Actual Rows"] <= 400 and node["Round Trips"] <= 10


def test_a_limit_still_bounds_a_sort(db):
    query = "SELECT bf_exists('seen', url) FROM pages ORDER BY -id LIMIT 50 OFFSET 1"
    assert read_ahead_nodes(db, query)
    assert plan_nodes(db, query, "ANALYZE")[-2]["Sort Method"] == "top-N heapsort"
    assert db.column(query) == [True, False] * 25


@pytest.mark.parametrize("statement", [
    f"{NEW_IDS} AND 100 / (id - 3) <> 0 LIMIT 1",
    f"DO $$ DECLARE n int; BEGIN {NEW_IDS} AND 100 / (id - 3) <> 0 INTO n; END $$",
    f"BEGIN; DECLARE c CURSOR FOR {NEW_IDS} AND 100 / (id - 3) <> 0; FETCH c",
    f"SELECT EXISTS ({NEW_IDS} AND 100 / (id - 3) <> 0)",
], ids=["limit", "into", "cursor", "exists"])
def test_a_row_that_is_not_needed_raises_no_error(db, statement):
    db.run(statement)
    assert db.stats()["lookups"] == 2


def test_a_value_that_is_not_looked_up_need_not_convert(new_database):
    db = new_database("ENCODING 'WIN1252'")
    db.run(f"{NO_COPIES}; SELECT bf_create('seen', 1000); INSERT INTO seen VALUES ('é');"
           r" CREATE TABLE t AS SELECT * FROM unnest(ARRAY['a', 'b', 'é', E'\x81', 'c'])"
           " WITH ORDINALITY t (v, n)")
    assert db.column("SELECT n FROM t WHERE n = 4 OR bf_exists('seen', v)") == [3, 4]


def test_a_call_that_is_not_reached_needs_no_right_and_no_redis(db, redis):
    db.run("CREATE ROLE stranger; GRANT SELECT ON pages TO stranger; SET ROLE stranger")
    query = "SELECT count(*) FROM pages WHERE id <= {} OR bf_exists('seen', url)"
    assert read_ahead_nodes(db, query.format(ROWS))
    assert db.value(query.format(ROWS)) == ROWS
    assert db.stats()["round_trips"] == 0
    refused(db, "42501", query.format(ROWS - 1))


def test_a_call_that_is_seldom_reached_is_not_made_for_every_row(db, redis):
    redis.client.config_resetstat()
    assert db.value("SELECT count(*) FROM generate_series(1, 200000) n"
                    f" WHERE n % 5000 > 0 OR bf_exists('seen', {URL})") == 200000 - 40
    assert sum(redis.calls().values()) < 20000


def test_explain_analyze_shows_the_work_and_explain_does_none(db):
    assert "Round Trips" not in read_ahead_nodes(db, NEW_IDS)[0]
    assert db.stats()["round_trips"] == 0
    db.run("RESET bloomredis.cache_size; SET bloomredis.copy_cost = 0")
    for query in (NEW_IDS, "SELECT count(bf_exists('seen', url)) FROM pages"):
        db.run("SELECT bf_claim('seen', %s)", query)  # so that the copy is out of date
        with counting(db) as change:
            (node,) = read_ahead_nodes(db, query, "ANALYZE")
        assert node["Look-ups"] == ROWS
        assert node["Round Trips"] == change["round_trips"] > 0
        assert node["Bytes Copied"] == change["bytes_copied"] > 0
        assert node["Redis Wait Time"] == pytest.approx(change["wait_ms"], abs=0.01)


def test_rescans(db):
    assert few_trips(db, f"SELECT ARRAY({NEW_IDS} AND site = s.id) FROM sites s") == [
        NEW[1::2], [], NEW[::2], []]
    assert db.column(f"SELECT ({NEW_IDS} AND id > s.id * 10 LIMIT 1 OFFSET 2) FROM sites s") == [
        6, 16, 26, 36]


def test_a_cursor_moves_both_ways(db):
    moves = ["FORWARD 10", "BACKWARD 3", "NEXT", "FORWARD 900", "PRIOR", "FORWARD 90", "PRIOR",
             "ALL", "BACKWARD 2", "ABSOLUTE 20", "RELATIVE 0", "BACKWARD ALL", "FORWARD 5", "LAST"]
    db.run(f"BEGIN; DECLARE fast CURSOR FOR {NEW_IDS};"
           " DECLARE plain CURSOR FOR SELECT id FROM pages WHERE id % 2 = 0")
    assert few_trips(db, "FETCH 600 fast") == db.column("FETCH 600 plain")
    for move in moves + ["FIRST"] + moves:
        assert db.column(f"FETCH {move} fast") == db.column(f"FETCH {move} plain"), move


@pytest.mark.parametrize("query", [
    "SELECT id FROM pages WHERE NOT bf_exists('seen', url) ORDER BY site",
    "SELECT id, bf_exists('seen', url) FROM pages WHERE site > 0 ORDER BY site DESC",
    "SELECT id FROM pages WHERE NOT bf_contains((SELECT bf_agg('x'::text, 10, 0.01)), url)"
    " ORDER BY site"], ids=["condition", "select list", "value"])
def test_a_cursor_turns_among_equal_keys_as_it_does_without_read_ahead(db, query):
    db.run("INSERT INTO pages SELECT id + 10000 * n, site, url FROM pages, generate_series(1, 3) n;"
           " CREATE INDEX ON pages (site); SET enable_sort = off")
    assert read_ahead_nodes(db, query)
    chance = random.Random(1)

    def walk(setting, moves):
        db.run(f"BEGIN; SET LOCAL bloomredis.enable_readahead = {setting};"
               f" DECLARE c SCROLL CURSOR FOR {query}")
        rows = [db.rows(f"FETCH {move} c") for move in moves]
        db.run("COMMIT")
        return rows

    for first in (10, 300, 600, 1100, 2500, 3990, 9000):
        moves = [first, "PRIOR", *(chance.randint(-400, 400) for _ in range(4))]
        assert walk("on", moves) == walk("off", moves), moves


def test_a_held_cursor_outlasts_its_transaction(db):
    db.run(f"BEGIN; DECLARE c NO SCROLL CURSOR WITH HOLD FOR {NEW_IDS}; FETCH 10 c; COMMIT")
    assert db.column("FETCH ALL c") == NEW[10:]


def test_a_fetch_sees_writes_to_rows_that_were_read_ahead(db):
    db.run(f"BEGIN; DECLARE c CURSOR FOR {NEW_IDS}; FETCH 40 c")
    db.another().run("INSERT INTO seen SELECT url FROM pages WHERE id IN (82, 86)")
    assert db.column("FETCH 3 c") == [84, 88, 90]


@pytest.mark.parametrize("query", [
    NEW_IDS, f"{NEW_IDS} FOR UPDATE", NEW_IDS.replace("pages", "(TABLE pages OFFSET 0) p"),
    f"SELECT n FROM (SELECT id n FROM pages) p WHERE NOT bf_exists('seen', {URL}) ORDER BY n"])
def test_where_current_of(db, query):
    db.run(f"SET enable_sort = off; BEGIN; DECLARE c CURSOR FOR {query}; FETCH 20 c")
    assert db.column("DELETE FROM pages WHERE CURRENT OF c RETURNING id") == [40]


@pytest.mark.parametrize("query", [
    f"{NEW_IDS} FOR UPDATE",
    "UPDATE pages SET site = 9 WHERE NOT bf_exists('seen', url) RETURNING id"])
def test_a_row_that_changed_is_checked_again(db, query):
    writer = db.another()
    writer.run("BEGIN; UPDATE pages SET url = %s WHERE id = 100;"
               " UPDATE pages SET url = 'another' WHERE id = 102", *urls(1, 1))
    reading = db.start(query)
    wait_until(lambda: writer.rows("SELECT FROM pg_locks WHERE NOT granted"), "the row lock")
    writer.run("COMMIT")
    assert [n for (n,) in reading.result(30)] == [n for n in NEW if n != 100]


def test_row_level_security(db):
    db.run("CREATE ROLE tenant; GRANT SELECT ON pages, seen TO tenant;"
           " GRANT USAGE ON FOREIGN SERVER bf_server TO tenant;"
           " ALTER TABLE pages ENABLE ROW LEVEL SECURITY;"
           " CREATE POLICY own ON pages USING (site <> 0); SET ROLE tenant")
    assert few_trips(db, NEW_IDS.replace("url", "left(url, 1000 / site)")) == NEW[::2]
    assert db.column(f"{NEW_IDS} LIMIT 50") == NEW[:100:2]


def test_a_generic_plan_takes_its_filter_from_each_execution(db):
    db.run("SELECT bf_create('empty', 1000); SET plan_cache_mode = force_generic_plan;"
           " PREPARE q(regclass) AS SELECT id FROM pages WHERE NOT bf_exists($1, url)")
    assert few_trips(db, "EXECUTE q('seen')") == NEW
    assert len(few_trips(db, "EXECUTE q('empty')")) == ROWS
    assert few_trips(db, "EXECUTE q('seen')") == NEW


def test_after_the_extension_is_created_anew(db):
    db.run(f"PREPARE q AS {NEW_IDS}; EXECUTE q; SELECT bf_drop('seen')")
    db.run("DROP EXTENSION bloomredis CASCADE; CREATE EXTENSION bloomredis")
    create_filter(db)
    assert few_trips(db, "EXECUTE q") == few_trips(db, NEW_IDS) == NEW


def test_an_error_in_mid_batch_leaves_nothing_behind(db):
    assert db.error(NEW_IDS.replace("id", "1 / (id - 500)")).pgcode == "22012"
    assert db.column("SELECT bf_exists('seen', %s)", *urls(500, 500)) == [False]
    assert few_trips(db, NEW_IDS) == NEW


def test_wide_rows_are_batched_within_work_mem(db):
    db.run("SET work_mem = '1MB'; SELECT bf_exists('seen', 'connect')")
    before = db.memory("VmHWM")
    assert db.value("SELECT sum(length(body)) FROM (SELECT url, repeat(url, 4000) body"
                    " FROM pages OFFSET 0) p WHERE NOT bf_exists('seen', url)") > 90e6
    assert db.memory("VmHWM") - before < 50e6


def test_claims_between_look_ups_cost_no_more_than_without(db):
    with counting(db) as change:
        assert db.column(f"{NEW_IDS} AND bf_claim('seen', url)") == NEW
    assert change["round_trips"] <= ROWS + len(NEW) + FEW_TRIPS


def test_an_insert_by_the_statement_overrides_what_was_read_ahead(db):
    assert db.column("SELECT id FROM pages WHERE NOT bf_exists('seen', url) AND CASE WHEN id = 600"
                     " THEN bf_insert('seen', %s) ELSE true END", *urls(700, 700)) == [
        n for n in NEW if n != 700]


def test_a_change_of_role_or_default_filter_in_mid_batch(db):
    db.run("SELECT bf_create('empty', 1000); CREATE ROLE outsider; SET bloomredis.filter = seen")
    query = ("SELECT id, CASE WHEN id = 600 THEN set_config(%s, %s, true) END FROM pages"
             " WHERE NOT bf_exists({}url)")
    rows = db.rows(query.format(""), "bloomredis.filter", "empty")
    assert [n for n, _ in rows] == NEW[:300] + list(range(601, ROWS + 1))
    refused(db, "42501", query.format("'seen', "), "role", "outsider")


def test_answers_are_not_used_past_their_age(db):
    writer = db.another()
    writer.run("SELECT pg_advisory_lock(1)")
    db.run("SET bloomredis.max_age = '100ms'")
    reading = db.start("SELECT id, CASE WHEN id = 600 THEN pg_advisory_lock(1)::text"
                       " || pg_sleep(0.1) END FROM pages WHERE NOT bf_exists('seen', url)")
    wait_until(lambda: writer.rows("SELECT FROM pg_locks WHERE NOT granted"), "row 600")
    writer.run("INSERT INTO seen SELECT url FROM pages WHERE id = 602")
    writer.run("SELECT pg_advisory_unlock(1)")
    assert [n for n, _ in reading.result(30)] == [n for n in NEW if n != 602]


def test_toasted_values(db):
    db.run("CREATE TABLE long AS SELECT id, repeat(url, id * 40) url FROM pages WHERE id <= 100;"
           " INSERT INTO seen SELECT url FROM long WHERE id % 2 = 1")
    query = "SELECT id, pg_column_size(url) FROM long WHERE {}"
    with counting(db) as change:
        assert db.rows(query.format("NOT bf_exists('seen', url)")) == db.rows(
            query.format("id % 2 = 0"))
    assert change["round_trips"] < 10


def test_an_outage_in_mid_query_passes_the_remaining_rows(db, redis):
    db.run("ALTER FOREIGN TABLE seen OPTIONS (SET on_error 'pass');"
           f" BEGIN; DECLARE c CURSOR FOR {NEW_IDS}; FETCH 50 c")
    redis.stop()
    assert db.column("FETCH ALL c") == list(range(101, ROWS + 1))
    assert db.stats()["rows_passed"] == ROWS - 100


def test_a_hash_join_that_ends_early_raises_no_error_from_later_rows(db):
    db.run("SET enable_mergejoin = off; SET enable_nestloop = off")
    query = ("SELECT p.id FROM pages p JOIN sites s ON s.id = p.site AND s.path = 'none'"
             " WHERE NOT bf_exists('seen', p.url || left('', 1 / (p.id - 5)))")
    assert "Hash Join" in [node["Node Type"] for node in plan_nodes(db, query)]
    assert db.column(query) == []


def test_nor_does_a_semi_join_whichever_side_it_hashes(db):
    db.run("DELETE FROM sites; SET enable_mergejoin = off; SET enable_nestloop = off")
    assert db.column("SELECT id FROM sites WHERE id IN (SELECT id FROM pages"
                     " WHERE NOT bf_exists('seen', url || left('', 1 / (id - 5))))") == []


def test_an_everyday_insert_takes_three_round_trips(db):
    """One to look its values up, one before the commit, and one after."""
    db.run("SELECT bf_create('f', 1e6); CREATE TABLE new (url text); SET bloomredis.cache_size = 0")
    insert = (f"INSERT INTO new SELECT {URL} FROM generate_series(%s, %s) n"
              f" WHERE bf_insert('f', {URL})")
    db.run(insert, 1, 100)
    with counting(db) as change:
        assert db.run(insert, 51, 550) == 450
    assert change["round_trips"] == 3
