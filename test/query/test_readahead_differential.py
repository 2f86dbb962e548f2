"""Generated queries give the same rows, errors and marks with the fast paths on and off."""

import random
import re
from collections import Counter

import psycopg2
import pytest

from checks import URL
from plans import NO_COPIES, PARALLEL, plan_nodes, read_ahead_nodes

POSTGRES_SETTINGS = {"autovacuum": "off", "client_min_messages": "error"}

QUERIES = 120
ONE_BY_ONE = f"{NO_COPIES}; SET bloomredis.enable_readahead = off"
FAST_MODES = [NO_COPIES, "SET bloomredis.copy_cost = 0", "SET work_mem = '64kB'"]

TABLES = f"""
    CREATE TABLE pages (id int PRIMARY KEY, site int, url text, note text);
    INSERT INTO pages SELECT i, i % 7, CASE WHEN i % 23 > 0 THEN {URL} END, repeat('x', i)
        FROM generate_series(1, 120) i, LATERAL (SELECT i * 37 % 90 n) numbers;
    CREATE INDEX ON pages (site, id, url);
    CREATE TABLE parts (LIKE pages) PARTITION BY HASH (id);
    CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE part1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO parts SELECT * FROM pages;
    CREATE TABLE sites AS SELECT n AS id, '/' || n AS path FROM generate_series(1, 5) n;
    ALTER TABLE sites ADD PRIMARY KEY (id);
    CREATE TABLE tracked (url text);
    CREATE TRIGGER track BEFORE INSERT ON tracked FOR EACH ROW
        EXECUTE FUNCTION bf_track('public.f', 'url');
    CREATE SEQUENCE counter;
    CREATE TABLE stored AS SELECT bf_agg(url, 1e4, 0.01) AS value FROM pages WHERE id % 3 = 0;
    ANALYZE
"""

SWITCHES = ["seqscan", "indexscan", "indexonlyscan", "bitmapscan", "hashjoin", "mergejoin",
            "nestloop", "hashagg", "material", "sort"]

SOURCES = [
    "pages p", "pages p", "parts p",
    "(SELECT * FROM pages ORDER BY url, id) p",
    "(SELECT * FROM pages OFFSET 3) p",
    "(SELECT * FROM pages UNION ALL SELECT * FROM part0) p",
    "(SELECT min(id) id, site, url FROM pages GROUP BY site, url) p",
    "(SELECT * FROM pages WHERE bf_insert('f', url || id % 2) OFFSET 0) p",
    "(SELECT id, site, url || nextval('counter') % 2 AS url FROM pages) p",
    f"(SELECT n id, n % 7 site, {URL} url FROM generate_series(1, 100) n) p",
    "pages p JOIN sites s ON s.id = p.site",
    "pages p LEFT JOIN sites s ON s.id = p.site",
    "(SELECT q.id, site, url || path AS url FROM pages q JOIN sites s ON s.id = site) p",
    "(SELECT q.id, site, url || path AS url FROM pages q FULL JOIN sites s ON s.id = site) p",
    "sites s, LATERAL (SELECT * FROM pages WHERE site = s.id OFFSET 0) p",
]

VALUES = ["p.url", "p.url", "p.url", "p.url::varchar", "lower(p.url)", "p.url || p.site",
          "convert_to(p.url, 'UTF8')", "coalesce(p.url, '')", "p.url || 100 / (p.id - 77)",
          "p.url || nextval('counter') % 2", "(SELECT p.url || max(id) % 2 FROM sites)"]

CONDITIONS = ["{call}", "NOT {call}", "NOT {call}", "p.site < 4 AND NOT {call}",
              "(p.id = 77 OR {call})", "{call} AND NOT {other}", "({call} OR {other})",
              "CASE WHEN p.id <> 77 THEN {call} ELSE {other} END",
              "100 / (p.id - 77) < 50 AND NOT {call}", "nextval('counter') % 3 > 0 AND {call}",
              "p.id > (SELECT min(id) FROM sites) AND NOT {call}"]

STATEMENTS = [
    "SELECT p.id, p.url FROM {source} WHERE {condition}",
    "SELECT p FROM {source} WHERE {condition} LIMIT {few}",
    "SELECT p.id, {call}, {other} FROM {source}",
    "SELECT p.id, {call} FROM {source} LIMIT {few}",
    "SELECT p.id, {call} FROM {source} WHERE {condition} ORDER BY p.url, 1 LIMIT {few} OFFSET 2",
    "SELECT count(*), sum(p.site) FROM {source} WHERE {condition}",
    "SELECT sum({call}::int), count(*) FILTER (WHERE {other}) FROM {source}",
    "SELECT p.site, array_agg({call}), count(DISTINCT p.url) FROM {source} GROUP BY 1",
    "SELECT p.url, count(*) FROM {source} GROUP BY p.url, p.id, p.site HAVING {condition}",
    "SELECT p.id, rank() OVER (ORDER BY p.site) FROM {source} WHERE {condition}",
    "SELECT t.id FROM sites t WHERE EXISTS (SELECT FROM {source} WHERE p.site = t.id"
    " AND {condition})",
    "SELECT ARRAY(SELECT p.id FROM {source} WHERE p.site = t.id AND {condition}) FROM sites t",
    "SELECT (SELECT sum({call}::int + t.id) FROM {source}) FROM sites t WHERE t.id < 3",
    "WITH new AS (SELECT p.id FROM {source} WHERE {condition}) TABLE new LIMIT {few}",
    "INSERT INTO tracked SELECT p.url FROM {source} WHERE {condition} RETURNING url",
    "UPDATE pages p SET note = {call} WHERE {condition} RETURNING *",
    "DELETE FROM parts p USING sites s WHERE s.id = p.site AND {condition} RETURNING p.id",
    "SELECT p.id FROM pages p WHERE {condition} LIMIT {few} FOR UPDATE",
]


def generate(chance, functions=("bf_exists",) * 7 + ("bf_insert",) * 3 + ("bf_claim",)):
    def call():
        if chance.random() < 0.2:
            return f"bf_contains((TABLE stored), {chance.choice(VALUES)})"
        function = chance.choice(functions)
        return f"{function}('{chance.choice('ffg')}', {chance.choice(VALUES)})"

    condition = chance.choice(CONDITIONS).format(call=call(), other=call())
    settings = "".join(f"SET LOCAL enable_{name} = off;" for name in chance.sample(SWITCHES, 3))
    return settings, chance.choice(STATEMENTS).format(
        source=chance.choice(SOURCES), condition=condition, call=call(), other=call(),
        few=chance.choice([1, 5, 30]))


def reads_ahead(db, query):
    try:
        return bool(read_ahead_nodes(db, query))
    except psycopg2.NotSupportedError:
        return False


def outcome(db, settings, query):
    """The rows and what became of the filters and the sequence, or the error."""
    db.run("BEGIN; TRUNCATE f, g; SELECT setval('counter', 1);"
           f" INSERT INTO f SELECT {URL} FROM generate_series(1, 90, 3) n;"
           f" INSERT INTO g SELECT {URL} FROM generate_series(1, 90, 2) n; COMMIT")
    db.run(f"BEGIN; {settings}")
    try:
        return db.rows(query), db.row(
            "SELECT bf_exists_many('f', urls), bf_exists_many('g', urls), nextval('counter')"
            " FROM (SELECT array_agg(url ORDER BY id) urls FROM pages) every")
    except (psycopg2.DataError, psycopg2.NotSupportedError) as error:
        return error.pgcode
    finally:
        db.run("ROLLBACK")


@pytest.mark.parametrize("seed, mode", enumerate(FAST_MODES), ids=["fetch", "copy", "automatic"])
def test_generated_queries(db, seed, mode):
    # The first is crowded, so that false positives must agree too.
    create = "bf_create_owned" if "work_mem" in mode else "bf_create"
    db.run(f"SELECT bf_create_classic('f', 'f', bits => 10), {create}('g', 1e6, 0.001)")
    db.run(TABLES)
    db.run(mode)
    reference = db.another()
    reference.run(ONE_BY_ONE)
    if "work_mem" in mode:
        reference.run(mode)
    chance = random.Random(seed)
    read_ahead = 0
    for _ in range(QUERIES):
        settings, query = generate(chance)
        assert outcome(db, settings, query) == outcome(reference, settings, query), settings + query
        read_ahead += reads_ahead(db, query)
    assert read_ahead > QUERIES / 3
    assert db.stats()["round_trips"] < reference.stats()["round_trips"]


GUARDED_TABLES = """
    CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF NEW.id % 5 = 0 THEN NEW.url = NEW.url || '/'; END IF;
        IF NEW.id % 7 = 0 THEN PERFORM bf_claim('f', NEW.url || '0'); END IF;
        IF NEW.id % 9 = 0 THEN PERFORM FROM pages WHERE id < 4 AND bf_insert('f', url); END IF;
        RETURN CASE WHEN nextval('counter') % 11 > 0 THEN NEW END;
    END $$;
    CREATE TABLE plain (serial int DEFAULT nextval('counter'), id int, gone int, site int,
                        url text, twice int GENERATED ALWAYS AS (id * 2) STORED);
    ALTER TABLE plain DROP gone;
    CREATE TABLE short (serial int, id int, site int, url varchar(23));
    CREATE TABLE meddled (LIKE plain INCLUDING ALL);
    CREATE TABLE paired (LIKE plain INCLUDING ALL);
    CREATE TABLE keyed (LIKE plain INCLUDING ALL, UNIQUE (id));
    CREATE TABLE split (LIKE plain INCLUDING DEFAULTS) PARTITION BY HASH (site);
    CREATE TABLE split0 (url text, twice int, site int, id int, serial int);
    ALTER TABLE split ATTACH PARTITION split0 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE split1 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TRIGGER meddle BEFORE INSERT ON meddled FOR EACH ROW EXECUTE FUNCTION meddle();
    CREATE TRIGGER stored AFTER INSERT ON keyed
        FOR EACH ROW WHEN (bf_row_stored(NEW.tableoid)) EXECUTE FUNCTION bf_row_stored()
"""

TRIGGERS = [("plain", "", "bf_dedup('f', 'url')"), ("short", "", "bf_guard('public.g', 'url')"),
            ("meddled", "", "bf_dedup('f', 'url')"), ("paired", "", "bf_dedup('f', 'site', 'url')"),
            ("paired", "WHEN (NEW.id % 3 > 0)", "bf_dedup('g', 'url')"),
            ("keyed", "", "bf_dedup_verified('g', 'url')"), ("split", "", "bf_dedup('g', 'url')")]

INSERTED = [
    "SELECT {columns} FROM {source}", "SELECT {columns} FROM {source}",
    "SELECT {columns} FROM {source} WHERE p.site < 4 AND nextval('counter') % 3 > 0",
    "SELECT {columns} FROM {source} WHERE NOT bf_exists('g', p.url)",
    "SELECT {columns} FROM {source} ORDER BY 3, 1, 2 LIMIT 70",
    "SELECT DISTINCT {columns} FROM {source} ORDER BY 1, 2, 3",
    "SELECT {columns} FROM {source} UNION ALL SELECT id + 1, site, url FROM part0",
    "SELECT p.id, p.site, unnest(ARRAY[p.url, p.url || 1]) FROM {source}",
    "VALUES {rows}", "VALUES {rows}, (1, 1, DEFAULT)",
]

INSERTS = ["{insert} RETURNING serial, id, url", "{insert} ON CONFLICT DO NOTHING RETURNING *",
           "WITH stored AS ({insert} ON CONFLICT DO NOTHING RETURNING *) TABLE stored LIMIT 30"]


def generate_insert(chance):
    value = chance.choice([value for value in VALUES if "convert_to" not in value])
    numbers = chance.choices(range(90), k=20)
    rows = chance.choice(INSERTED).format(
        columns=f"p.id, p.site, {value}", source=chance.choice(SOURCES),
        rows=", ".join(f"({n}, {n % 7}, 'https://example.org/{n}')" for n in numbers))
    table = chance.choice(TRIGGERS)[0]
    settings = "".join(f"SET LOCAL enable_{name} = off;" for name in chance.sample(SWITCHES, 3))
    return settings, chance.choice(INSERTS[table == "keyed":]).format(
        insert=f"INSERT INTO {table} (id, site, url) {rows}")


@pytest.mark.parametrize("seed, mode", enumerate(FAST_MODES), ids=["fetch", "copy", "automatic"])
def test_generated_inserts_through_triggers(db, seed, mode):
    db.run("SELECT bf_create_classic('f', 'f', bits => 10), bf_create('g', 1e4, 0.001)")
    db.run(f"{TABLES}; {GUARDED_TABLES}; {mode}")
    for number, (table, condition, call) in enumerate(TRIGGERS):
        events = "INSERT OR UPDATE OR DELETE" if table == "split" else "INSERT"
        db.run(f"CREATE TRIGGER z{number} BEFORE {events} ON {table} FOR EACH ROW {condition}"
               f" EXECUTE FUNCTION {call}")
    reference = db.another()
    reference.run(f"{mode}; {ONE_BY_ONE}")
    chance = random.Random(seed)
    read_ahead = 0
    for _ in range(QUERIES // 2):
        settings, query = generate_insert(chance)
        assert outcome(db, settings, query) == outcome(reference, settings, query), settings + query
        read_ahead += reads_ahead(db, query)
    assert read_ahead > QUERIES / 4
    assert db.stats()["round_trips"] < reference.stats()["round_trips"]


@pytest.mark.parametrize("create", ["bf_create", "bf_create_owned"])
def test_generated_queries_in_parallel(db, create):
    db.run(f"SELECT bf_create_classic('f', 'f', bits => 10), {create}('g', 1e6, 0.001)")
    db.run(f"{TABLES}; INSERT INTO f SELECT url FROM pages WHERE id % 3 = 0 AND url > '';"
           " INSERT INTO g SELECT url FROM pages WHERE id % 2 = 0 AND url > ''")
    db.run(f"{PARALLEL}; SET bloomredis.copy_cost = 0")
    reference = db.another()
    reference.run(f"{ONE_BY_ONE}; SET max_parallel_workers_per_gather = 0")
    chance = random.Random(create)
    compared = 0
    for _ in range(4 * QUERIES):
        _, query = generate(chance, ["bf_exists"])

        # These depend on the order of rows, or on whether a condition is reached.
        if not query.startswith("SELECT") or re.search(
                r"LIMIT|OFFSET 3|ARRAY|array_agg|nextval|bf_insert|100 /", query):
            continue
        if any(node.get("Custom Plan Provider") and node["Parallel Aware"]
               for node in plan_nodes(db, query)):
            assert Counter(db.rows(query)) == Counter(reference.rows(query)), query
            compared += 1
    assert compared >= 20
