"""Generated statements mark exactly the rows that they store, or are refused.

A statement is a stack of query levels, one of which has the call. Each part of a level is given
twice: as SQL, and as what it does to a list of rows. For a longer run, which prints the share that
is refused, set MARKING_STATEMENTS=5000 and pass -s.
"""

import os
import random
from collections import Counter, namedtuple

import psycopg2
import pytest

POSTGRES_SETTINGS = {"autovacuum": "off"}

STATEMENTS = int(os.environ.get("MARKING_STATEMENTS", 150))

Row = namedtuple("Row", "id url site status ts")
ROWS = [Row(n, f"u{n * 7 % 41}", n % 6, 404 if n % 4 == 0 else 200, n * 37 % 101)
        for n in range(1, 91)]
SEEN = {f"u{n}" for n in range(0, 41, 5)}
ACTIVE = (0, 2, 3, 5)
COLUMNS = "s.id, s.url, s.site, s.status, s.ts"
VALUES = "(VALUES {}) s (id, url, site, status, ts)".format(", ".join(map(str, map(tuple, ROWS))))

TABLES = f"""
    CREATE TABLE staging AS SELECT * FROM {VALUES};
    CREATE INDEX ON staging (site);
    CREATE INDEX ON staging (ts);
    CREATE TABLE parts (LIKE staging) PARTITION BY HASH (id);
    CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE part1 (ts int, status int, site int, url text, id int);
    ALTER TABLE parts ATTACH PARTITION part1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO parts TABLE staging;
    CREATE INDEX ON parts (ts);
    CREATE TABLE sites (site int PRIMARY KEY, active bool);
    INSERT INTO sites SELECT n, n IN {ACTIVE} FROM generate_series(0, 5) n;
    CREATE TABLE tags AS SELECT site, tag FROM sites, generate_series(1, 2) tag;
    CREATE TABLE pages (serial serial, url text, slot int);
    CREATE TABLE keyed (url text, slot int UNIQUE);
    INSERT INTO keyed VALUES (NULL, 0);
    CREATE TABLE picky (url text, slot int) PARTITION BY LIST (slot);
    CREATE TABLE picky_part PARTITION OF picky DEFAULT;
    CREATE FUNCTION pick() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RETURN CASE WHEN NEW.slot IS NULL THEN NEW END; END $$;
    CREATE TRIGGER pick BEFORE INSERT ON picky_part FOR EACH ROW EXECUTE FUNCTION pick();
    INSERT INTO seen SELECT unnest(ARRAY{sorted(SEEN)});
    ANALYZE
"""

SOURCES = ["staging s", "staging s", "parts s", VALUES,
           "(SELECT id, url, site, status, ts FROM part1 UNION ALL TABLE part0) s"]


def keep(test):
    return lambda rows: [row for row in rows if test(row)]


def first_of_each(field):
    def choose(rows):
        chosen = {}
        for row in sorted(rows, key=lambda row: row.ts):
            chosen.setdefault(getattr(row, field), row)
        return list(chosen.values())
    return choose


def twice(rows):
    return [row for row in rows for _ in range(2)]


def grouped(rows, least=1):
    groups = [[row for row in rows if row.url == url] for url in sorted({row.url for row in rows})]
    return [Row(*map(min, zip(*group))) for group in groups if len(group) >= least]


def by_time(rows):
    return sorted(rows, key=lambda row: row.ts)


def distinct(rows):
    return list(set(rows))


active = keep(lambda row: row.site in ACTIVE)

JOINS = [
    ("JOIN sites j ON j.site = s.site AND j.active", active),
    ("JOIN sites j ON j.site = s.site AND j.active", active),
    ("LEFT JOIN sites j ON j.site = s.site AND j.active", list),
    ("RIGHT JOIN sites j ON j.site = s.site", list),
    ("FULL JOIN sites j ON j.site = s.site", list),
    ("JOIN tags j ON j.site = s.site", twice),
    ("LEFT JOIN tags j ON j.site = s.site", twice),
    ("CROSS JOIN LATERAL (SELECT FROM sites WHERE site = s.site AND active OFFSET 0) j", active),
]

CONDITIONS = [
    ("s.status = 200", keep(lambda row: row.status == 200)),
    ("s.ts % 3 + random() >= 1", keep(lambda row: row.ts % 3 > 0)),
    ("s.site IN (SELECT site FROM sites WHERE active)", active),
    ("s.site IN (SELECT site FROM tags WHERE site > 1)", keep(lambda row: row.site > 1)),
    ("s.site NOT IN (SELECT site FROM sites WHERE NOT active)", active),
    ("NOT EXISTS (SELECT FROM sites WHERE site = s.site AND NOT active)", active),
    ("(SELECT count(*) FROM tags, generate_series(1, 9) WHERE site < s.site) > 0",
     keep(lambda row: row.site > 0)),
]

# A select list, what follows the WHERE, and its effect. The call goes after these.
PASSED_SHAPES = [(COLUMNS, "", list)] * 4 + [
    (COLUMNS, "ORDER BY s.ts", by_time),
    (COLUMNS, "ORDER BY random()", list),
    (f"DISTINCT {COLUMNS}", "", distinct),
    (f"DISTINCT ON (s.url) {COLUMNS}", "ORDER BY s.url, s.ts", first_of_each("url")),
]

# And before these.
LIMITED = (COLUMNS, "ORDER BY s.ts LIMIT 12", lambda rows: by_time(rows)[:12])
GROUPED = "min(s.id) id, s.url, min(s.site) site, min(s.status) status, min(s.ts) ts"
STOPPING_SHAPES = [LIMITED] * 4 + [
    (COLUMNS, "ORDER BY s.ts OFFSET 4", lambda rows: by_time(rows)[4:]),
    (f"DISTINCT ON (s.site) {COLUMNS}", "ORDER BY s.site, s.ts", first_of_each("site")),
    (GROUPED, "GROUP BY s.url", grouped),
    (GROUPED, "GROUP BY s.url HAVING count(*) > 1", lambda rows: grouped(rows, 2)),
    (COLUMNS.replace("s.id", "s.id + 0 * row_number() OVER (ORDER BY s.ts)::int id"), "", list),
    (COLUMNS.replace("s.ts", "unnest(array_fill(s.ts, ARRAY[s.site % 2])) ts"), "",
     keep(lambda row: row.site % 2)),
    (COLUMNS, "EXCEPT SELECT * FROM staging WHERE site = 1",
     lambda rows: [row for row in distinct(rows) if row.site != 1]),
    (COLUMNS, "UNION SELECT * FROM part0 WHERE id < 0", distinct),
]

WRAPPERS = ["({})", "({})", "(({}) OFFSET 0)", "(WITH w AS ({}) TABLE w)", "VIEW", "WITH"]

CALLS = ["{}('seen', s.url)", "{}('seen', s.url)", "{}('seen', lower(s.url)) IS TRUE",
         "(s.url = '' OR {}('seen', s.url))"]

STORED = "SELECT url, CASE WHEN id % 5 = 0 THEN 0 END slot FROM ({}) chosen"

# A statement, the query for what it has stored, and whether it turns every fifth id away.
SINKS = [
    ("INSERT INTO pages (url, slot) {}", "SELECT url FROM pages", False),
    ("INSERT INTO pages (url, slot) {}", "SELECT url FROM pages", False),
    ("INSERT INTO keyed {} ON CONFLICT DO NOTHING", "SELECT url FROM keyed WHERE url > ''", True),
    ("WITH i AS (INSERT INTO keyed {} ON CONFLICT DO NOTHING RETURNING url) TABLE i LIMIT 2",
     "SELECT url FROM keyed WHERE url > ''", True),
    ("INSERT INTO picky {}", "SELECT url FROM picky", True),
    ("CURSOR", None, False),
]

MARKED = """SELECT url FROM (SELECT array_agg(DISTINCT url) urls FROM staging) every,
            unnest(urls, bf_exists_many('seen', urls)) u (url, seen) WHERE seen"""

NO_READ_AHEAD = "SET LOCAL bloomredis.enable_readahead = off;"
SWITCHES = ["seqscan", "indexscan", "bitmapscan", "hashjoin", "mergejoin", "nestloop", "hashagg",
            "material", "sort"]


class Statement:
    def __init__(self, chance, function):
        self.views, self.ctes = [], []
        self.rows = ROWS
        self.waiting = False  # the call has been written, and the model has yet to make it
        self.stopped = False  # it was made before the end, or under a LIMIT
        self.has_one_result = True  # unless a later step chooses among equal values
        depth = chance.choice([1, 1, 2, 2, 3])
        marked_level = chance.randrange(depth)
        source = chance.choice(SOURCES)
        for level in range(depth):
            call = chance.choice(CALLS).format(function) if level == marked_level else None
            query = self.add_level(chance, source, call)
            if level < depth - 1:
                source = f"{self.wrap(chance.choice(WRAPPERS), query)} s"

        self.sink, self.stored, self.turns_away = chance.choice(SINKS)
        if self.turns_away:
            self.rows = [row for row in self.rows if row.id % 5 > 0]
        self.must_run = self.waiting or self.ends_with_limit
        if self.turns_away and self.stopped:
            self.has_one_result = False
        self.mark()
        query = f"WITH {', '.join(self.ctes)} ({query})" if self.ctes else query
        self.query = STORED.format(query)

    def mark(self):
        if self.waiting:
            self.rows = [row for row in first_of_each("url")(self.rows) if row.url not in SEEN]
            self.waiting, self.stopped = False, True

    def add_level(self, chance, source, call):
        join, effect = chance.choice(JOINS) if chance.random() < 0.4 else ("", list)

        # The call does not leave its level past a join that might repeat its rows.
        if effect is twice or "LATERAL" in join:
            self.mark()
        self.rows = effect(self.rows)
        conditions = ["s.url IS NOT NULL"] if join.startswith(("RIGHT", "FULL")) else []
        for condition, effect in chance.sample(CONDITIONS, chance.choice([0, 0, 1, 1, 2])):
            conditions.append(condition)
            self.rows = effect(self.rows)
        if self.stopped and (conditions or "active" in join):
            self.has_one_result = False
        if call:
            conditions.insert(chance.randint(0, len(conditions)), call)
            self.waiting = True
        shape = chance.choice(STOPPING_SHAPES if chance.random() < 0.35 else PASSED_SHAPES)
        columns, rest, effect = shape
        self.ends_with_limit = self.waiting and shape is LIMITED
        if shape in STOPPING_SHAPES:
            self.mark()
        self.rows = effect(self.rows)
        return f"SELECT {columns} FROM {source} {join} WHERE {' AND '.join(conditions) or 'true'}" \
               f" {rest}"

    def wrap(self, wrapper, query):
        name = f"level{len(self.views) + len(self.ctes)}"
        if wrapper == "VIEW" and not self.ctes:
            self.views.append(f"CREATE VIEW {name} AS {query};")
        elif wrapper in ("VIEW", "WITH"):
            self.ctes.append(f"{name} AS ({query})")
        elif "OFFSET 0" in wrapper and "OFFSET 4" in query:
            return f"({query})"
        else:
            return wrapper.format(query)
        return name

    def run(self, db, is_prepared):
        """The URLs that were stored or fetched."""
        if self.sink == "CURSOR":
            db.run(f"DECLARE c CURSOR FOR {self.query}")
            urls = [url for url, _ in db.rows("FETCH 7 c")]
            db.run("CLOSE c")
            return urls
        sql = self.sink.format(self.query)
        if is_prepared:
            db.run(f"DEALLOCATE ALL; PREPARE q AS {sql}; SAVEPOINT s; EXECUTE q; ROLLBACK TO s")
        db.run("EXECUTE q" if is_prepared else sql)
        return db.column(self.stored)

    def check(self, db, settings, is_prepared=False):
        """Returns the error's message if it is refused."""
        context = f"{settings} {' '.join(self.views)} {self.query}; for {self.sink}"
        db.run(f"BEGIN; {settings} {' '.join(self.views)}")
        try:
            stored = self.run(db, is_prepared)
            marked = db.column(MARKED)
        except psycopg2.Error as error:
            assert error.pgcode == "0A000" and "bf_" in (error.diag.message_hint or ""), context
            assert not self.must_run, f"{error} {context}"
            return error.diag.message_primary
        finally:
            db.run("ROLLBACK")
        assert set(marked) - SEEN == set(stored), context
        expected = Counter(row.url for row in self.rows)
        if self.sink == "CURSOR":
            assert not self.has_one_result or (
                len(stored) == min(7, len(self.rows)) and not Counter(stored) - expected), context
        elif self.has_one_result:
            assert Counter(stored) == expected, context
        assert db.notices() == [], context
        return None


@pytest.mark.parametrize("create, function", [("bf_create", "bf_insert"),
                                              ("bf_create_owned", "bf_claim")])
def test_the_marked_values_are_those_stored(db, create, function):
    db.run(f"SELECT {create}('seen', 1e4, 1e-9); {TABLES}")
    chance = random.Random(create)
    refusals = Counter()
    unsteady = 0
    for number in range(STATEMENTS):
        statement = Statement(chance, function)

        def switches():
            return "".join(f"SET LOCAL enable_{name} = off;" for name in chance.sample(SWITCHES, 3))

        outcomes = [statement.check(db, switches()),
                    statement.check(db, switches() + NO_READ_AHEAD, is_prepared=True)]
        if number % 3 == 0:
            with db.another() as fresh:
                outcomes.append(statement.check(fresh, "", is_prepared=number % 2))
        if outcomes[0]:
            refusals[outcomes[0]] += 1
        if any(outcomes) and not all(outcomes):
            unsteady += 1
            print("only some plans are refused:", outcomes, statement.views, statement.query)
    refused = sum(refusals.values())
    print(f"{refused} of {STATEMENTS} refused, {unsteady} only in some plans:", refusals)
    assert refused > 0 and unsteady <= STATEMENTS / 50
