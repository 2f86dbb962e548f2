"""Copies and merged bitmaps save round trips, change no answer, and never go stale."""

import random

import pytest

from checks import URL, counting, data_keys, urls
from crawler import Crawler
from harness import wait_until

ONE_BY_ONE = "SET bloomredis.cache_size = 0; SET bloomredis.enable_readahead = off"
COPY_AT_ONCE = "SET bloomredis.copy_cost = 0"
AUTOMATIC = "RESET bloomredis.copy_cost"
SMALL_CACHE = "SET bloomredis.copy_cost = 0; SET bloomredis.cache_size = '64kB'"

STATEMENTS = [
    "SELECT n FROM numbers WHERE NOT bf_exists('f', {url})",
    "SELECT bf_insert('f', {url}) FROM numbers",
    "SELECT bf_exists('f', {url}), bf_insert('f', {url}), bf_exists('f', {url}) FROM numbers",
    "SELECT bf_exists('f', {url}), bf_claim('f', {url}), bf_exists('f', {url}) FROM numbers",
    "SELECT n FROM numbers WHERE NOT bf_exists('f', {url}) AND bf_claim('f', {url} || n % 2)",
    "INSERT INTO tracked SELECT {url} FROM numbers WHERE NOT bf_exists('f', {url}) RETURNING url",
    "SELECT bf_insert('f', {url}) FROM numbers LIMIT 7",
]


def run_workload(db, redis, layout, seed):
    """Every answer, and the bits left in Redis, of a seeded run from an empty filter."""
    redis.client.flushall()
    db.run("SELECT bf_accept('f')")
    Crawler(redis.client, "f", **layout).add(*urls(1, 300))
    chance = random.Random(seed)
    answers = []
    for _ in range(4):
        db.run("BEGIN")
        for statement in chance.sample(STATEMENTS, 4):
            url = f"'https://example.org/' || (n % 150 + {chance.randrange(1500)})"
            db.run("SAVEPOINT s")
            answers.append(db.rows(statement.format(url=url)))
            db.run(chance.choice(["RELEASE s", "RELEASE s", "ROLLBACK TO s"]))
        db.run(chance.choice(["COMMIT", "COMMIT", "ROLLBACK"]))
    return answers, {key: redis.client.get(key).rstrip(b"\0") for key in data_keys(redis.client)}


# The first is so crowded that false positives, too, must be the same on every path.
@pytest.mark.parametrize("seed, layout", enumerate([
    dict(bits=11), dict(blocks=5, bits=18), dict(blocks=0, bits=16, digest="none")]), ids=str)
def test_every_path_gives_the_same_answers_and_bits(db, redis, seed, layout):
    Crawler(redis.client, "f", **layout).create(db, "f")
    db.run("CREATE TABLE numbers AS SELECT generate_series(1, 200) n; ANALYZE numbers;"
           " CREATE TABLE tracked (url text);"
           " CREATE TRIGGER track BEFORE INSERT ON tracked FOR EACH ROW"
           " EXECUTE FUNCTION bf_track('public.f', 'url')")
    results, copied = {}, {}
    for mode in (ONE_BY_ONE, COPY_AT_ONCE, AUTOMATIC, SMALL_CACHE):
        with db.another() as session:
            session.run(mode)
            results[mode] = run_workload(session, redis, layout, seed)
            copied[mode] = session.stats()["bytes_copied"]
        assert results[mode] == results[ONE_BY_ONE], mode
    assert copied[ONE_BY_ONE] == 0 < copied[COPY_AT_ONCE]


def test_one_lookup_is_one_round_trip(db, crawler):
    crawler.add("x")
    db.run("SELECT bf_exists('seen', 'connect')")
    with counting(db) as change:
        assert db.value("SELECT bf_exists('seen', 'x')")
    assert (change["lookups"], change["round_trips"], change["bytes_copied"]) == (1, 1, 0)


@pytest.mark.parametrize("statement", [
    f"SELECT count(*) FROM generate_series(1, 50000) n WHERE NOT bf_exists('seen', {URL})",
    f"DO $$ BEGIN FOR n IN 1..50000 LOOP PERFORM bf_exists('seen', {URL}); END LOOP; END $$",
], ids=["query", "plpgsql"])
def test_many_lookups_copy_the_filter_once(db, crawler, statement):
    crawler.add(*urls(1, 100))
    with counting(db) as change:
        db.run(statement)
    assert change["lookups"] == 50000
    assert change["round_trips"] < 5000
    assert 0 < change["bytes_copied"] <= 2**21


def test_many_inserts_are_merged_with_what_is_there(db, redis):
    crawler = Crawler(redis.client, "f", blocks=2, bits=22).create(db, "f")
    mirror = Crawler(redis.connect(1), "f", blocks=2, bits=22)
    db.run(f"BEGIN; SELECT count(bf_insert('f', {URL})) FROM generate_series(1, 15000) n")
    crawler.add(*urls(20000, 20100))
    redis.client.config_resetstat()
    db.run("COMMIT")
    assert redis.calls()["bitop"] and redis.calls().get("bitfield", 0) < 20
    mirror.add(*urls(1, 15000), *urls(20000, 20100))
    assert sorted(data_keys(redis.client)) == [b"f0", b"f1"]
    for key in ("f0", "f1"):
        assert redis.client.get(key).rstrip(b"\0") == mirror.client.get(key).rstrip(b"\0")


@pytest.mark.parametrize("rows", [1, 15000])
def test_writes_keep_an_expiry_that_the_crawlers_set(db, redis, crawler, rows):
    crawler.add("x")
    redis.client.expire("seen0", 1000)
    db.run(f"SELECT count(bf_insert('seen', {URL})) FROM generate_series(1, {rows}) n")
    assert redis.client.ttl("seen0") > 0


@pytest.mark.parametrize("begin", ["SELECT", "BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ"])
def test_each_statement_sees_earlier_writes(db, crawler, begin):
    crawler.add("x")
    db.run("CREATE FUNCTION known(v text) RETURNS boolean LANGUAGE plpgsql"
           " AS $$ BEGIN RETURN bf_exists('seen', v); END $$")
    db.run(f"{COPY_AT_ONCE}; PREPARE ask(text) AS SELECT bf_exists('seen', $1)")
    db.run(begin)
    for number, query in enumerate(["SELECT bf_exists('seen', %s)", "SELECT known(%s)",
                                    "EXECUTE ask(%s)"]):
        with counting(db) as change:
            assert not db.value(query, str(number))
        assert change["bytes_copied"] > 0
        crawler.add(str(number))
        assert db.value(query, str(number))


@pytest.mark.parametrize("mode", [COPY_AT_ONCE, AUTOMATIC])
def test_each_fetch_sees_earlier_writes(db, crawler, mode):
    db.run(f"{mode}; BEGIN; DECLARE c CURSOR FOR"
           f" SELECT bf_exists('seen', {URL}) FROM generate_series(1, 100000) n")
    assert not any(db.column("FETCH 3000 c"))
    for value in urls(3001, 3005):
        crawler.add(value)
        assert db.value("FETCH c")


def test_a_large_estimate_does_not_copy_at_each_fetch(db, crawler):
    crawler.add(*urls(1, 100))
    db.run(f"BEGIN; DECLARE c CURSOR FOR SELECT {URL} FROM generate_series(1, 200000) n"
           f" WHERE NOT bf_exists('seen', {URL})")
    with counting(db) as change:
        assert [db.value("FETCH c") for _ in range(30)] == urls(101, 130)
    assert change["bytes_copied"] <= 2 * 2**21


@pytest.mark.parametrize("pause, max_age", [("PERFORM pg_sleep(0.15)", "100ms"), ("COMMIT", "1h")])
def test_a_copy_ends_with_its_age_or_its_transaction(db, crawler, pause, max_age):
    crawler.add("other")
    writer = db.another()
    writer.run("SELECT pg_advisory_lock(1)")
    db.run(f"{COPY_AT_ONCE}; SET bloomredis.max_age = '{max_age}'")
    statement = db.start(f"""DO $$ BEGIN
        ASSERT NOT bf_exists('seen', 'x');
        PERFORM pg_advisory_lock(1);
        {pause};
        ASSERT bf_exists('seen', 'x'), 'answered from a stale copy';
    END $$""")
    wait_until(lambda: writer.rows("SELECT FROM pg_locks WHERE NOT granted"), "the first look-up")
    crawler.add("x")
    writer.run("SELECT pg_advisory_unlock(1)")
    statement.result(10)
    assert db.stats()["bytes_copied"] > 0


@pytest.mark.parametrize("mode", [ONE_BY_ONE, COPY_AT_ONCE])
def test_racing_claims_have_one_winner(db, crawler, mode):
    sessions = [db.another() for _ in range(4)]
    races = [session.start(f"{mode}; SELECT n FROM generate_series(1, 1000) n"
                           f" WHERE bf_claim('seen', {URL})") for session in sessions]
    assert sorted(n for race in races for (n,) in race.result(60)) == list(range(1, 1001))
