"""A marking call marks just the rows that are stored, or its statement is refused."""

import psycopg2
import pytest

from checks import URL, counting, refused, urls
from harness import wait_until
from plans import NO_COPIES, plan_nodes

M = "bf_insert('seen', url)"
FEW_TRIPS = 20
FIRST = f"(SELECT url FROM s WHERE site = sites.site AND {M} LIMIT 1)"
ARRAYS = "(SELECT array_agg(url) urls FROM s WHERE status = 200) a"
GROUPS = f"SELECT unnest(array_agg(url)) FROM (SELECT *, {M} is_new FROM s) s GROUP BY site"


@pytest.fixture
def db(db):
    """A backend that has not loaded the library. Half the sites are active."""
    with db.another() as creator:
        creator.run(f"""
            SELECT bf_create('seen', 1e5, 1e-9), bf_create('other', 1e5, 1e-9);
            CREATE TABLE s AS SELECT {URL} url, n % 10 site, n AS ts,
                CASE WHEN n % 4 = 0 THEN 404 ELSE 200 END status FROM generate_series(1, 1000) n;
            CREATE TABLE sites (site int PRIMARY KEY, active bool);
            INSERT INTO sites SELECT n, n < 5 FROM generate_series(0, 9) n;
            CREATE TABLE tags AS SELECT site, tag FROM sites, generate_series(1, 2) tag;
            CREATE TABLE pages (id serial, url text, site int UNIQUE);
            CREATE VIEW new AS SELECT * FROM s WHERE {M};
            CREATE FUNCTION is_new(url text) RETURNS bool RETURN {M};
            CREATE FUNCTION is_ok(status int) RETURNS bool RETURN status = 200;
            CREATE VIEW wrapped AS SELECT * FROM s WHERE is_new(url);
            CREATE FUNCTION skip_odd() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN RETURN CASE WHEN NEW.url ~ '[02468]$' THEN NEW END; END $$;
            CREATE TABLE picky (url text);
            CREATE TRIGGER skip BEFORE INSERT ON picky FOR EACH ROW EXECUTE FUNCTION skip_odd();
            ANALYZE""")
    db.run(NO_COPIES)
    return db


def marked(db):
    return set(db.column("SELECT url FROM s WHERE bf_exists('seen', url)"))


def is_exact(db, table="pages"):
    return marked(db) == set(db.column(f"SELECT url FROM {table}"))


# Queries that read ahead, and the number of rows that each gives.
EVERYDAY = {
    f"SELECT url FROM s WHERE {M} AND status = 200": 750,
    f"SELECT url FROM s JOIN sites USING (site) WHERE active AND {M}": 500,
    f"SELECT url FROM s JOIN tags ON s.site = tags.site AND {M}": 1000,
    f"SELECT url FROM s WHERE {M} AND site IN (SELECT site FROM sites WHERE active)": 500,
    f"SELECT url FROM s WHERE {M}"
    " AND NOT EXISTS (SELECT FROM sites WHERE site = s.site AND active)": 500,
    f"SELECT url FROM s WHERE {M} ORDER BY ts DESC LIMIT 10": 10,
    f"SELECT url FROM s WHERE {M} ORDER BY random() LIMIT 300": 300,
    f"SELECT DISTINCT url FROM s WHERE {M} LIMIT 10": 10,
    f"SELECT DISTINCT ON (url) url FROM s WHERE {M} ORDER BY url, ts LIMIT 10": 10,
    f"SELECT url FROM s GROUP BY url HAVING {M} AND min(status) = 200 ORDER BY 1 LIMIT 10": 10,
    "SELECT url FROM new WHERE status = 200": 750,
    "SELECT url FROM new JOIN sites USING (site) WHERE active": 500,
    "SELECT url FROM new LEFT JOIN tags USING (site)": 2000,
    "SELECT url FROM wrapped LEFT JOIN tags USING (site)": 2000,
    "SELECT url FROM (TABLE wrapped OFFSET 0) w LEFT JOIN tags USING (site)": 2000,
    "WITH w AS (TABLE wrapped) SELECT url FROM w LEFT JOIN tags USING (site)": 2000,
    "SELECT url FROM (SELECT * FROM s WHERE is_ok(status)) ok JOIN tags USING (site)"
    " WHERE is_new(url)": 750,
    f"SELECT url FROM (SELECT url, {M} a, bf_insert('other', url) b FROM s) s WHERE a OR b": 1000,
    f"SELECT unnest(array_agg(url) FILTER (WHERE a)) FROM (SELECT url, {M} a FROM s) s": 1000,
    f"{GROUPS} HAVING bool_or(is_new)": 1000,
    f"{GROUPS} HAVING count(*) FILTER (WHERE is_new) > 0": 1000,
    f"SELECT (string_to_array(url, ' '))[1] FROM {ARRAYS},"
    " unnest(urls, bf_insert_many('seen', urls)) u (url, is_new) WHERE is_new": 750,
    f"WITH w AS (SELECT * FROM s WHERE {M}) SELECT url FROM w WHERE status = 200": 750,
    f"WITH w AS (SELECT * FROM s WHERE {M}) SELECT url FROM w JOIN sites USING (site) WHERE active":
        500,
    f"WITH w AS (SELECT * FROM s WHERE {M}), v AS MATERIALIZED (TABLE w)"
    " SELECT url FROM v LEFT JOIN tags USING (site)": 2000,
    f"WITH v AS MATERIALIZED (TABLE s), w AS (SELECT * FROM v JOIN tags USING (site) WHERE {M})"
    " SELECT url FROM w WHERE status = 200": 750,
    f"WITH w AS (SELECT *, {M} is_new FROM s) SELECT url FROM w WHERE is_new": 1000,
    f"WITH w AS (SELECT * FROM s WHERE {M}) SELECT url FROM w"
    " WHERE (SELECT count(*) FROM w WHERE site = 1) IS NULL OR true": 1000,
    f"SELECT url FROM (SELECT url, rank() OVER (ORDER BY ts) FROM s WHERE {M}) r": 1000,
    f"SELECT url FROM s WHERE site = 1 AND {M} UNION SELECT url FROM s WHERE site < 3 AND {M}"
    " LIMIT 7": 7,
    f"SELECT url FROM (SELECT url FROM s ORDER BY ts OFFSET 990) chosen WHERE {M}": 10,
    f"SELECT {FIRST} FROM sites WHERE site = 1": 1,
    f"SELECT (SELECT url FROM s WHERE {M} LIMIT 1)": 1,
    f"SELECT url FROM s WHERE site = 1 AND ts < 99 AND (SELECT {M})": 10,
    f"SELECT unnest(ARRAY(SELECT url FROM s WHERE status = 200 AND {M}))": 750,
    f"SELECT url FROM sites, LATERAL (SELECT url FROM s WHERE site = sites.site AND {M} LIMIT 3) s"
    " WHERE site = 1": 3,
    f"SELECT url FROM {ARRAYS}, unnest(urls, bf_insert_many('seen', urls)) u (url, is_new)"
    " WHERE is_new AND url IS NOT NULL": 750,
    f"SELECT url FROM (SELECT urls, bf_insert_many('seen', urls) answers FROM {ARRAYS}) b,"
    " unnest(urls, answers) u (url, is_new) WHERE is_new": 750,
    "SELECT url FROM (SELECT unnest(urls) url, unnest(bf_insert_many('seen', urls)) is_new"
    f" FROM {ARRAYS}) u WHERE is_new": 750,
    f"SELECT urls[i] FROM (SELECT urls, bf_insert_many('seen', urls) answers FROM {ARRAYS}) b,"
    " generate_subscripts(urls, 1) i WHERE answers[i]": 750,
    "SELECT url FROM (SELECT url, site FROM s WHERE site IN (1, 7) UNION ALL SELECT"
    f" 'https://example.org/2', 2) u JOIN sites USING (site) WHERE active AND {M}": 101,
    f"SELECT url FROM (SELECT 'https://example.org/1' url) one WHERE {M}"
    " AND NOT EXISTS (SELECT FROM s WHERE s.url = one.url)": 0,
}


def test_everyday_statements_are_exact_and_read_ahead(db):
    for query, count in EVERYDAY.items():
        db.run("BEGIN")
        with counting(db) as change:
            assert db.run(f"INSERT INTO pages (url) {query}") == count, query
        assert is_exact(db), query
        assert change["round_trips"] < FEW_TRIPS, query
        assert db.notices() == []
        assert plan_nodes(db, query)
        db.run("ROLLBACK")


LOSING = {
    f"WITH w AS (SELECT *, {M} is_new FROM s) SELECT url FROM w WHERE is_new AND status = 200":
        "another condition",
    f"SELECT url FROM s WHERE ({M} AND status = 200) OR site = 1": "another condition",
    f"SELECT url FROM s WHERE CASE WHEN {M} THEN status = 200 END": "another condition",
    f"SELECT url FROM s WHERE {M} AND bf_insert('other', site::text)": "another condition",
    f"SELECT unnest(array_agg(url) FILTER (WHERE {M} AND status = 200)) FROM s":
        "another condition",
    f"SELECT url FROM (SELECT url, row_number() OVER () n FROM s WHERE {M}) r WHERE n < 5":
        "another condition",
    f"SELECT url FROM (SELECT * FROM s WHERE {M} LIMIT 9) l WHERE site = 1": "another condition",
    f"SELECT url FROM s WHERE url = ANY (ARRAY(SELECT url FROM s WHERE {M}))": "another condition",
    f"SELECT url FROM {ARRAYS}, unnest(urls, bf_claim_many('seen', urls)) u (url, is_new)"
    " WHERE is_new AND url LIKE '%1'": "another condition",
    f"SELECT min(url) FROM s WHERE {M} GROUP BY site HAVING count(*) > 100": "HAVING",
    f"SELECT url FROM s GROUP BY url HAVING min(status) = 200 AND bool_or({M})": "HAVING",
    f"SELECT page ->> 'url' FROM jsonb_array_elements((SELECT jsonb_agg(s) FROM s WHERE {M})) page"
    " WHERE page ->> 'status' = '200'": "another condition",
    f"SELECT url FROM {ARRAYS}, unnest(urls, '{{f}}'::bool[], bf_insert_many('seen', urls))"
    " u (url, wanted, is_new) WHERE is_new AND wanted": "another condition",
    f"SELECT url FROM s WHERE {M} OFFSET 10": "OFFSET",
    f"SELECT url FROM s WHERE {M} ORDER BY site FETCH FIRST 3 ROWS WITH TIES": "WITH TIES",
    f"SELECT url FROM (SELECT {FIRST} url FROM sites OFFSET 0) f WHERE url LIKE '%1'":
        "another condition",
    f"SELECT url FROM s WHERE (SELECT count(*) FROM tags WHERE {M}) > status": "another condition",
    f"SELECT 'a' FROM sites WHERE {FIRST} LIKE '%1'": "another condition",
    f"SELECT url FROM s WHERE url = (SELECT url FROM s WHERE {M} LIMIT 1) AND status = 404":
        "another condition",
    f"SELECT url FROM (SELECT url, lag({M}) OVER () a FROM s) s WHERE a": "another condition",
    f"SELECT url FROM (SELECT url, lag(a) OVER () b FROM (SELECT url, {M} a FROM s) s) s WHERE b":
        "another condition",
    f"{GROUPS} HAVING bool_and(is_new)": "HAVING",
    f"{GROUPS} HAVING count(*) FILTER (WHERE is_new) > 100": "HAVING",
    f"SELECT url FROM s GROUP BY url HAVING bool_and({M})": "another condition",
    f"SELECT unnest((array_agg(url))[1:5]) FROM s WHERE {M}": "a subscript",
    f"SELECT unnest(trim_array(ARRAY(SELECT url FROM s WHERE {M}), 5))": "a subscript",
    "SELECT url FROM (SELECT array_agg(url) urls FROM new) a, unnest(urls[:5]) url": "a subscript",
    "SELECT (array_agg(url))[1] FROM new GROUP BY site": "a subscript",
    "SELECT jsonb_agg(url) ->> 0 FROM new": "a subscript",
    "SELECT (ARRAY(SELECT url FROM new))[1]": "a subscript",
    "SELECT urls[cardinality(urls)] FROM (SELECT array_agg(url) urls FROM new OFFSET 0) a":
        "a subscript",
    f"SELECT min(url) FROM s WHERE {M} GROUP BY site LIMIT 3": "LIMIT",
    f"SELECT DISTINCT ON (site) url FROM s WHERE {M}": "DISTINCT ON",
    f"SELECT url || unnest(ARRAY[]::text[]) FROM s WHERE {M}": "a set-returning function",
    f"SELECT url FROM s WHERE {M} EXCEPT SELECT url FROM s WHERE site = 1": "EXCEPT or INTERSECT",
    f"SELECT url FROM (SELECT url, {M} a, bf_insert('other', site::text) b FROM s) s"
    " WHERE a AND b": "another condition",
    f"SELECT url FROM s, LATERAL (SELECT {M} a) l WHERE CASE WHEN a THEN status = 200 END":
        "another condition",
    f"SELECT unnest(array_agg(url) FILTER (WHERE status = 200)) FROM s WHERE {M}":
        "another condition",
    "WITH w AS (TABLE new) SELECT url FROM w JOIN (SELECT avg(ts) FROM w) a ON ts < avg": "a join",
    "SELECT url FROM wrapped JOIN tags USING (site)": "a join",
    "SELECT url FROM new JOIN tags USING (site)": "a join",
    "SELECT url FROM (TABLE new LIMIT ALL) n JOIN tags USING (site)": "a join",
    f"SELECT url FROM (SELECT url, site, count(*) FROM s WHERE {M} GROUP BY 1, 2) n"
    " JOIN tags USING (site)": "a join",
    f"SELECT url FROM sites LEFT JOIN s ON s.site = sites.site AND {M} WHERE s.ts IS NULL":
        "a join",
    "SELECT url FROM s WHERE url IN (SELECT url FROM new)": "a join",
    "SELECT url FROM s WHERE url NOT IN (SELECT url FROM new)": "IN, ANY, ALL or EXISTS",
    f"SELECT min(url) FROM s WHERE {M} GROUP BY site ON CONFLICT DO NOTHING": "ON CONFLICT",
}


def test_statements_that_could_lose_rows_are_refused(db):
    for query, discarder in LOSING.items():
        message = refused(db, "0A000", f"INSERT INTO pages (url) {query}")
        assert f"rows that {discarder} could then discard" in message, query
    assert marked(db) == set()


@pytest.mark.parametrize("definition", [
    f"LANGUAGE sql STRICT AS $$ SELECT {M} $$",
    f"STRICT RETURN {M}",
    f"SECURITY DEFINER BEGIN ATOMIC SELECT {M}; END",
    f"LANGUAGE sql SET search_path = public AS $$ SELECT public.{M} $$"])
def test_a_sql_function_that_is_not_inlined_counts_as_its_call(db, definition):
    db.run(f"CREATE FUNCTION mark(url text) RETURNS bool {definition}")
    load = "INSERT INTO pages (url) SELECT url FROM"
    for statement in (f"{load} s WHERE mark(url) ORDER BY ts DESC LIMIT 10",
                      f"{load} s LEFT JOIN sites USING (site) WHERE mark(url) AND active IS TRUE",
                      f"{load} s WHERE mark(url) AND NOT bf_exists('other', url) OFFSET 1",
                      f"{load} s WHERE mark(url) ON CONFLICT DO NOTHING",
                      "INSERT INTO picky SELECT url FROM s WHERE mark(url)"):
        with db.another() as session:
            for _ in ("before the library is loaded", "and after"):
                refused(session, "0A000", statement)
    for site in (1, 2):
        with db.another() as session:
            chosen = f"(SELECT url FROM s WHERE site <= {site} AND site > 0 OFFSET 0) chosen"
            assert session.run(f"{load} {chosen} WHERE mark(url)") == 100
    db.run("""SELECT bf_exists('other', ''); DO $$ DECLARE r record; BEGIN FOR r IN TABLE s LOOP
        IF mark(r.url) AND r.site = 3 THEN INSERT INTO pages (url) VALUES (r.url); END IF;
        END LOOP; END $$""")
    assert len(marked(db)) == 300 and is_exact(db)


def test_a_sql_function_that_stores_its_own_rows_is_not_such_a_call(db):
    db.run(f"""CREATE FUNCTION load(int) RETURNS bool LANGUAGE sql AS $$
        INSERT INTO pages (url) SELECT url FROM s WHERE site = $1 AND {M} RETURNING true $$""")
    assert db.run("SELECT site FROM sites WHERE load(site) ORDER BY active LIMIT 1") == 1
    assert len(marked(db)) == 1000 and is_exact(db)


STORE = "INSERT INTO pages (url, site) SELECT url, ts FROM w"


@pytest.mark.parametrize("statement", [
    f"WITH w AS (DELETE FROM s WHERE {M} RETURNING *) {STORE} {{}}",
    f"WITH w AS (UPDATE s SET site = 0 WHERE {M} RETURNING *) {STORE} {{}}",
    f"WITH d AS (DELETE FROM s RETURNING *, {M} a), w AS (SELECT * FROM d WHERE a) {STORE} {{}}",
    f"WITH w AS (TABLE new), i AS ({STORE} {{}}) INSERT INTO tags SELECT count(*) FROM w",
    f"WITH w AS (TABLE new), i AS ({STORE} {{}})"
    " INSERT INTO tags SELECT site, count(*) FROM w GROUP BY site",
    f"WITH n AS (TABLE new), w AS MATERIALIZED (SELECT * FROM n {{}}), i AS ({STORE}) TABLE n",
    f"WITH n AS (SELECT *, {M} a FROM s), w AS (SELECT * FROM n WHERE a), i AS ({STORE} {{}})"
    " INSERT INTO tags SELECT site FROM n WHERE NOT a"])
def test_rows_of_a_with_query_must_all_be_stored(db, statement):
    refused(db, "0A000", statement.format("WHERE status = 200"))
    db.run(statement.format(""))
    assert db.value("SELECT count(*) FROM pages WHERE bf_exists('seen', url)") == 1000


@pytest.mark.parametrize("statement", [
    f"WITH w AS (TABLE new), i AS ({STORE}) INSERT INTO tags SELECT site FROM w WHERE site = 1",
    f"WITH w AS (TABLE new), i AS (INSERT INTO tags SELECT site FROM w WHERE site = 1) {STORE}",
    f"WITH w AS (DELETE FROM s WHERE NOT {M} RETURNING *) {STORE} ON CONFLICT DO NOTHING",
    f"WITH w AS ({STORE.replace('FROM w', 'FROM s')} RETURNING *, {M}) TABLE w LIMIT 1"])
def test_a_reader_may_leave_out_rows_that_are_not_lost_by_it(db, statement):
    db.run(statement)
    assert len(marked(db)) == 1000


def test_a_row_that_a_trigger_routes_to_a_child_table_is_marked(db):
    db.run("""CREATE TABLE parent (url text); CREATE TABLE child () INHERITS (parent);
        CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.url ~ '[02468]$' THEN INSERT INTO child VALUES (NEW.*);
            ELSE INSERT INTO pages (url) VALUES (NEW.url); END IF;
            RETURN NULL; END $$;
        CREATE TRIGGER route BEFORE INSERT ON parent FOR EACH ROW EXECUTE FUNCTION route()""")
    db.run(f"INSERT INTO parent SELECT url FROM s, tags WHERE s.site = tags.site AND {M}")
    assert db.value("SELECT count(*) FROM parent") == 500 and is_exact(db, "parent")


LOG = "INSERT INTO picky VALUES (NEW.url)"
KEEP = "INSERT INTO pages (url) VALUES (NEW.url)"
RULE = "CREATE VIEW v AS SELECT url FROM pages; CREATE RULE r AS ON INSERT TO"


@pytest.mark.parametrize("rule", [f"pages DO ALSO {LOG}", f"v DO ALSO {LOG}",
                                  f"v DO INSTEAD ({LOG}; {KEEP})"])
def test_a_rule_must_not_run_the_call_again(db, rule):
    db.run(f"{RULE} {rule}")
    assert "a rule" in refused(db, "0A000", "INSERT INTO v SELECT url FROM new")
    db.run("CREATE TEMP TABLE chosen AS TABLE new; INSERT INTO v SELECT url FROM chosen")
    assert len(marked(db)) == 1000 and is_exact(db)


@pytest.mark.parametrize("rule, source", [
    (f"v DO INSTEAD {KEEP}", "new"),
    ("pages DO ALSO INSERT INTO tags SELECT 0 WHERE bf_insert('seen', NEW.url)", "s")])
def test_a_rule_may_run_a_call_once(db, rule, source):
    db.run(f"{RULE} {rule}; INSERT INTO v SELECT url FROM {source}")
    assert len(marked(db)) == 1000 and is_exact(db)


@pytest.mark.parametrize("write", [
    KEEP, f"WITH i AS ({KEEP}) SELECT 1 INTO id",
    "UPDATE pages SET url = NEW.url WHERE site = substring(NEW.url, '[0-9]+$')::int"])
def test_the_trigger_of_a_view_must_return_a_row_that_it_stores(db, write):
    store = f"""CREATE OR REPLACE FUNCTION store() RETURNS trigger LANGUAGE plpgsql AS $$
        DECLARE id int; BEGIN IF NEW.url ~ '[02468]$' THEN RETURN NULL; END IF;
        {write}; RETURN {{}}; END $$;"""
    db.run(store.format("NULL") + "CREATE VIEW v AS SELECT url FROM pages;"
           " INSERT INTO pages (site) SELECT ts FROM s;"
           " CREATE TRIGGER store INSTEAD OF INSERT ON v FOR EACH ROW EXECUTE FUNCTION store()")
    assert "RETURN NEW" in refused(db, "0A000", "INSERT INTO v SELECT url FROM new")
    db.run(store.format("NEW"))
    assert db.run("INSERT INTO v SELECT url FROM new") == 500
    assert is_exact(db, "pages WHERE url IS NOT NULL")


def test_a_cursor_whose_marks_were_rolled_back_gives_no_more_rows(db):
    declare = "BEGIN; DECLARE c CURSOR FOR SELECT min(url) FROM new GROUP BY ts ORDER BY 1;"
    db.run(f"{declare} SAVEPOINT a; FETCH 1 c; ROLLBACK TO a")
    assert "rolled back" in refused(db, "0A000", "FETCH ALL c")
    db.run(f"ROLLBACK; {declare} FETCH 1 c; SAVEPOINT a; FETCH 1 c; ROLLBACK TO a")
    assert len(db.rows("FETCH ALL c")) == 998
    db.run("COMMIT")
    assert len(marked(db)) == 1000


def test_a_call_goes_last_in_the_condition_of_an_if(db):
    db.run("""DO $$ DECLARE r record; BEGIN FOR r IN SELECT * FROM s ORDER BY status DESC LOOP
        IF bf_insert('seen', r.url) AND r.status = 200 THEN
            INSERT INTO pages (url) VALUES (r.url);
        END IF; END LOOP; END $$""")
    assert len(marked(db)) == 750 and is_exact(db)


def test_a_view_can_be_joined_once_the_key_is_declared(db):
    load = "INSERT INTO pages (url) SELECT url FROM new JOIN tags USING (site)"
    db.run("DELETE FROM tags WHERE tag = 2 OR site > 4")
    assert "unique index" in refused(db, "0A000", load)
    db.run("CREATE UNIQUE INDEX ON tags (site)")
    assert db.run(load) == 500 and is_exact(db)


def test_the_hinted_rewrite_runs(db):
    query = "SELECT url FROM s INTERSECT SELECT url FROM s WHERE site = 1"
    assert "OFFSET 0) AS chosen WHERE bf_insert" in refused(db, "0A000", f"{query} AND {M}")
    assert db.run(f"INSERT INTO pages (url) SELECT url FROM ({query} OFFSET 0) AS chosen WHERE {M}"
                  ) == 100
    assert is_exact(db)


@pytest.mark.parametrize("statement, rows", [
    (f"DELETE FROM s WHERE NOT {M}", 0),
    (f"INSERT INTO pages (url) SELECT url FROM s WHERE NOT bf_exists('seen', url) RETURNING {M}",
     1000),
    (f"SELECT count({M}) FROM s", 1),
    (f"DO $$ DECLARE r record; BEGIN SELECT * INTO r FROM bf_insert('other', 'a');"
     f" SELECT count(*) INTO r FROM s WHERE {M}; END $$", -1),
    (f"SELECT * FROM (SELECT count(*) FROM s WHERE {M}) a, sites", 10),
    (f"SELECT site, count(*) FROM s WHERE {M} GROUP BY site", 10),
    (f"UPDATE s SET status = {M}::int", 1000),
    (f"SELECT FROM s WHERE {M} FOR UPDATE", 1000),
    ("WITH batch AS (SELECT bf_insert('other', 'batch 1') is_new)"
     f" SELECT FROM s, batch WHERE is_new AND {M}", 1000)])
def test_statements_that_lose_nothing_get_no_message(db, statement, rows):
    assert db.run(statement) == rows
    assert len(marked(db)) == 1000 and db.notices() == []


def test_defaults_are_computed_only_for_new_rows(db):
    db.run("INSERT INTO seen SELECT url FROM s WHERE ts % 3 > 0")
    for rest in ("", "ORDER BY ts"):
        db.run("BEGIN; ALTER SEQUENCE pages_id_seq RESTART; INSERT INTO pages (url)"
               f" SELECT url FROM s JOIN sites USING (site) WHERE {M} {rest}")
        assert db.row("SELECT count(*), max(id) FROM pages") == (333, 333)
        db.run("ROLLBACK")


def test_order_by_decides_which_of_equal_values_is_new(db):
    assert db.column("SELECT ts FROM s WHERE bf_insert('seen', site::text) ORDER BY ts DESC"
                     ) == list(range(1000, 990, -1))


def test_a_recursion_follows_only_new_rows(db):
    assert db.column("WITH RECURSIVE walk (n) AS (SELECT 0 UNION ALL SELECT (n + 1) % 5 FROM walk"
                     " WHERE bf_insert('seen', n::text)) SELECT n FROM walk") == [0, 1, 2, 3, 4, 0]


def test_a_prepared_join_stays_exact_once_its_plan_is_generic(db):
    db.run("PREPARE load(int) AS INSERT INTO pages (url) SELECT url FROM s JOIN sites USING (site)"
           f" WHERE active AND ts % 9 = $1 AND {M}")
    assert sum(db.run(f"EXECUTE load({n})") for n in range(9)) == 500
    assert is_exact(db)


def test_removals_go_last_too(db):
    db.run("SELECT bf_create('counts', 1e4, 1e-9, counting => true);"
           " INSERT INTO counts SELECT url FROM s")
    assert db.run("DELETE FROM s USING sites WHERE s.site = sites.site AND active"
                  " AND bf_remove('counts', url)") == 500
    assert db.value("SELECT count(*) FROM s WHERE bf_exists('counts', url)") == 500
    assert db.value(f"SELECT count(*) FROM generate_series(1, 1000) n"
                    f" WHERE bf_exists('counts', {URL})") == 500


@pytest.mark.parametrize("statement, table, rows", [
    (f"INSERT INTO pages (url, site) SELECT url, site FROM s WHERE {M} ON CONFLICT DO NOTHING",
     "pages", 10),
    (f"INSERT INTO pages (url, site) SELECT url, site FROM (SELECT *, {M} is_new FROM s) s"
     " WHERE is_new ON CONFLICT DO NOTHING RETURNING url", "pages", 10),
    (f"WITH i AS (INSERT INTO picky SELECT url FROM s WHERE {M}) SELECT", "picky", 1),
    (f"WITH i AS (INSERT INTO picky SELECT url FROM s WHERE {M} RETURNING url)"
     " INSERT INTO pages (url) TABLE i", "pages", 500),
    (f"INSERT INTO picky SELECT url FROM s WHERE {M} ORDER BY ts LIMIT 5", "picky", 2),
    (f"INSERT INTO picky SELECT url FROM (SELECT 'https://example.org/1' url) one WHERE {M}",
     "picky", 0)])
def test_a_row_that_is_turned_away_leaves_no_mark(db, statement, table, rows):
    assert db.run(statement) == rows
    assert db.stats()["round_trips"] < FEW_TRIPS
    assert is_exact(db, table)


@pytest.mark.parametrize("guard", ["bf_unique", "bf_dedup_table"])
def test_a_row_that_a_guard_skips_leaves_no_mark(db, guard):
    db.run(f"CREATE TABLE one_each (url text, site int); SELECT {guard}('one_each', 'site')")
    assert db.run(f"INSERT INTO one_each SELECT url, site FROM s WHERE {M}") == 10
    assert is_exact(db, "one_each")


def test_a_repeat_is_counted_even_where_marks_wait_for_their_rows(db):
    db.run("SELECT bf_create('counts', 100, 1e-9, counting => true)")
    assert db.run("INSERT INTO picky SELECT url FROM unnest('{2,2,1,2}'::text[]) url"
                  " WHERE bf_insert('counts', url)") == 1
    assert db.row("SELECT bf_count('counts', '2'), bf_count('counts', '1')") == (3, 0)


def test_rows_that_were_marked_in_bulk_must_not_be_skipped(db):
    load = ("INSERT INTO picky SELECT url FROM unnest(%s, bf_insert_many('seen', %s)) u (url, new)"
            " WHERE new")
    assert db.run(load, ["2", "4"], ["2", "4"]) == 2
    refused(db, "0A000", load, ["6", "7"], ["6", "7"])
    assert db.value("SELECT bf_exists_many('seen', '{2,6,7}'::text[])") == [True, False, False]


@pytest.mark.parametrize("statement", [f"UPDATE s SET status = 0 WHERE {M} RETURNING url",
                                       f"DELETE FROM s WHERE {M} RETURNING url",
                                       f"SELECT url FROM s WHERE {M} FOR UPDATE"])
def test_a_row_that_another_transaction_changes_meanwhile(db, statement):
    writer = db.another()
    every_url = writer.column("SELECT url FROM s")
    writer.run("BEGIN; UPDATE s SET site = 0 WHERE ts = 5; UPDATE s SET url = 'moved' WHERE ts = 6;"
               " DELETE FROM s WHERE ts = 7")
    running = db.start(statement)
    wait_until(lambda: writer.rows("SELECT FROM pg_locks WHERE NOT granted"), "the row lock")
    writer.run("COMMIT")
    done = {url for (url,) in running.result(30)}
    assert len(done) == 999
    assert done == set(db.column("SELECT url FROM unnest(%s) url WHERE bf_exists('seen', url)",
                                 every_url + ["moved"]))


@pytest.mark.parametrize("source, condition", [("s", "bf_insert('seen', s.url) AND status = 200"),
                                               ("new s", "status = 200")])
def test_merge(db, source, condition):
    if db.value("SELECT current_setting('server_version_num')::int") < 150000:
        pytest.skip("MERGE is new in PostgreSQL 15")
    db.run("CREATE UNIQUE INDEX ON pages (url)")
    assert db.run(f"MERGE INTO pages p USING {source} ON p.url = s.url"
                  f" WHEN NOT MATCHED AND {condition} THEN INSERT (url) VALUES (s.url)") == 750
    assert is_exact(db)


def test_copy(db):
    def copy(target, condition):
        db.copy(f"COPY {target} FROM STDIN WHERE {condition}", "\n".join(urls(1, 20) * 2))

    for target, condition in [("pages (url)", f"{M} AND url LIKE '%1'"), ("picky", M)]:
        with pytest.raises(psycopg2.errors.FeatureNotSupported):
            copy(target, condition)
    copy("pages (url)", f"url LIKE '%1' AND {M}")
    assert len(marked(db)) == db.value("SELECT count(*) FROM pages") == 2


@pytest.mark.parametrize("key", ["bf_url(url)", "bf_key(url, site)"])
@pytest.mark.parametrize("query", ["{} LIMIT 5000", "WITH w AS ({}) TABLE w"])
def test_our_key_functions_do_not_stop_read_ahead(db, query, key):
    assert db.run(query.format(f"SELECT url FROM s WHERE NOT bf_exists('seen', {key})")) == 1000
    assert db.stats()["round_trips"] < FEW_TRIPS
