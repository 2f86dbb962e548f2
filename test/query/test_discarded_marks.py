"""The planner warns where a value would be marked although its row is then discarded."""

import pytest

from checks import URL

JOIN = "pages p JOIN sites s ON s.id = p.site"


@pytest.fixture
def db(db):
    with db.another() as creator:
        creator.run(f"""
            SELECT bf_create('seen', 1e4, 1e-6);
            CREATE TABLE pages AS SELECT n % 10 AS site, {URL} url FROM generate_series(1, 100) n;
            CREATE TABLE sites AS SELECT 1 AS id;
            CREATE TABLE kept (url text);
            ANALYZE""")
    return db


def marked(db):
    return db.value("SELECT count(*) FROM pages WHERE bf_exists('seen', url)")


@pytest.mark.parametrize("function", ["bf_insert", "bf_claim"])
@pytest.mark.parametrize("query, discarder", [
    (f"SELECT url FROM {JOIN} WHERE {{call}}", "a join"),
    (f"INSERT INTO kept SELECT url FROM {JOIN} WHERE {{call}}", "a join"),
    (f"WITH new AS (SELECT url FROM {JOIN} WHERE {{call}}) TABLE new", "a join"),
    ("WITH new AS (SELECT * FROM pages WHERE {call}) SELECT FROM new JOIN sites ON id = site",
     "a join"),
    ("WITH new AS (SELECT * FROM pages WHERE {call}), same AS MATERIALIZED (TABLE new)"
     " SELECT FROM same WHERE site = 1", "a later condition"),
    ("SELECT url FROM pages WHERE site IN (TABLE sites) AND {call}", "a join"),
    ("SELECT url FROM pages WHERE {call} ORDER BY url LIMIT 10", "a sort with a limit"),
    ("SELECT url FROM pages WHERE {call} OFFSET 90", "an offset"),
    ("SELECT DISTINCT ON (site) site, url FROM pages WHERE {call}", "DISTINCT ON"),
    ("SELECT url FROM (SELECT * FROM pages WHERE {call} OFFSET 0) p WHERE site = 1",
     "a later condition"),
    ("SELECT url FROM pages p WHERE {call} AND site = "
     "(SELECT min(id) FROM sites, generate_series(1, 1000) n WHERE n > p.site)",
     "a later condition"),
])
def test_one_warning_where_rows_are_lost(db, function, query, discarder):
    assert db.run(query.format(call=f"{function}('seen', url)")) == 10
    (warning,) = db.notices()
    assert f"{function} may mark rows that {discarder} then discards" in warning
    assert "OFFSET 0" in warning
    assert marked(db) == 100


@pytest.mark.parametrize("query", [
    f"SELECT * FROM (SELECT url FROM {JOIN} OFFSET 0) kept WHERE {{call}}",
    "SELECT * FROM (SELECT url FROM pages ORDER BY url LIMIT 10) kept WHERE {call}",
    f"SELECT {{call}} FROM {JOIN}",
    "SELECT {call} FROM pages ORDER BY url LIMIT 10",
    "SELECT url FROM pages WHERE {call} LIMIT 10",
    "SELECT DISTINCT url FROM pages WHERE {call}",
    "SELECT url FROM (SELECT url, {call} AS new FROM pages) p WHERE new",
    "DELETE FROM pages WHERE false RETURNING {call}",
    "SELECT url FROM pages WHERE {call} ORDER BY url",
    "SELECT url FROM pages LEFT JOIN sites ON id = site WHERE {call}",
    "WITH new AS (SELECT * FROM pages WHERE {call}), few AS (SELECT FROM new WHERE site = 1)"
    " SELECT (SELECT count(*) FROM few) FROM new",
    "WITH new AS (INSERT INTO kept SELECT url FROM pages WHERE {call} RETURNING url)"
    " SELECT FROM new JOIN pages USING (url)",
])
def test_no_warning_where_every_marked_row_is_kept(db, query):
    assert db.run(query.format(call="bf_insert('seen', url)")) == marked(db)
    assert db.notices() == []


def test_no_warning_for_look_ups(db):
    assert db.run(f"SELECT url FROM {JOIN} WHERE NOT bf_exists('seen', url)") == 10
    assert db.notices() == []


def test_the_warning_does_not_depend_on_read_ahead(db):
    db.run("SELECT bf_stats(); SET bloomredis.enable_readahead = off")
    db.run(f"EXPLAIN SELECT url FROM {JOIN} WHERE bf_insert('seen', url)")
    assert len(db.notices()) == 1


@pytest.mark.parametrize("query", ["DELETE FROM pages WHERE {call}",
                                   "SELECT url FROM pages WHERE {call} FOR UPDATE"])
def test_a_warning_where_a_locked_row_would_be_tested_twice(db, query):
    assert db.run(query.format(call="bf_insert('seen', url)")) == 100
    (warning,) = db.notices()
    assert "a wait for a row lock" in warning
