"""Memory is bounded and given back, nothing leaks on errors, and commands to Redis stay small."""

import pytest

from checks import URL, counting, refused, urls
from crawler import Crawler
from harness import free_port

MB = 2**20

# Streams, where generate_series in FROM would store its rows and count against us.
NUMBERS = "(SELECT generate_series(1, {}) n) numbers"


@pytest.mark.parametrize("sqlstate, url", [
    ("28P01", "redis://etl:wrong@{address}"), ("42809", "redis://{address}"),
    ("08001", "redis://127.0.0.1:{unused_port}"), ("22023", "redis://{address}/x"),
], ids=["password", "key type", "down", "URL"])
def test_caught_failures_leak_nothing(db, redis, crawler, sqlstate, url):
    redis.client.lpush("seen0", "item")
    db.run("SET bloomredis.url = %s", url.format(address=redis.address, unused_port=free_port()))
    db.run(f"""
        CREATE FUNCTION fail(times int) RETURNS int LANGUAGE plpgsql AS $$
        DECLARE caught int = 0;
        BEGIN
            FOR n IN 1..times LOOP
                BEGIN PERFORM bf_insert('seen', n::text);
                EXCEPTION WHEN SQLSTATE '{sqlstate}' THEN caught = caught + 1; END;
            END LOOP;
            RETURN caught;
        END $$""")
    db.run("SELECT fail(200)")
    descriptors, memory = db.descriptors(), db.memory()
    assert db.value("SELECT fail(5000)") == 5000
    assert db.descriptors() <= descriptors
    assert db.memory() - memory < MB // 2


def test_many_transactions_leak_nothing(db, redis):
    Crawler(redis.client, "f", bits=16).create(db, "f")
    work = """DO $$ BEGIN FOR n IN 1..{} LOOP
        PERFORM set_config('bloomredis.copy_cost', (n % 2)::text, true);
        PERFORM bf_insert('f', random()::text), bf_claim('f', random()::text);
        IF n % 3 = 0 THEN ROLLBACK; ELSE COMMIT; END IF;
    END LOOP; END $$"""
    db.run(work.format(100))
    memory = db.memory()
    db.run(work.format(2000))
    assert db.memory() - memory < MB // 2


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_waiting_inserts_are_small_and_given_back(db, redis, end):
    count = 600_000
    Crawler(redis.client, "f", bits=26).create(db, "f")
    db.run("SELECT bf_insert('f', 'connect')")
    idle = db.memory()
    db.run(f"BEGIN; SELECT count(bf_insert('f', {URL})) FROM {NUMBERS.format(count)}")
    assert db.stats()["marks_waiting"] == count
    assert db.memory() - idle < 32 * count + 10 * MB
    db.run(end)
    assert db.stats()["marks_waiting"] == 0
    assert db.memory() - idle < 4 * MB


def test_waiting_inserts_are_not_held_twice_as_they_grow(db, redis):
    count = 1_000_000
    Crawler(redis.client, "f", bits=20).create(db, "f")
    db.run("SELECT bf_exists('f', 'connect')")
    peak = db.memory("VmHWM")

    # After the first load, malloc keeps large arrays in its heap, where growing copies them.
    for _ in range(2):
        db.run(f"BEGIN; SELECT count(bf_insert('f', {URL})) FROM {NUMBERS.format(count)}; ROLLBACK")
    # The server's tables of values in flight take a few MB.  A copy would add 16 bytes a value.
    assert db.memory("VmHWM") - peak < 28 * count + 5 * MB


def test_limit_on_waiting_inserts(db, crawler):
    assert int(db.value("LOAD 'bloomredis'; SHOW bloomredis.max_waiting")) >= 50_000_000
    db.run("SET bloomredis.max_waiting = 1000")
    insert = f"SELECT count(*) FROM {NUMBERS} WHERE bf_insert('seen', {URL})"
    assert "max_waiting" in refused(db, "54000", insert.format(1001))
    assert db.value(insert.format(1000)) == 1000


@pytest.mark.parametrize("cache_mb", [10, 64])
def test_copies_take_none_of_the_backends_own_memory(db, redis, cache_mb):
    for name in ("f", "g"):
        Crawler(redis.client, name, blocks=4, bits=25).create(db, name).add(*urls(1, 200))
    db.run(f"SET bloomredis.cache_size = '{cache_mb}MB'; SELECT bf_exists('f', 'connect')")
    db.run("SET bloomredis.copy_cost = 0")
    idle = db.memory()
    with counting(db) as change:
        assert db.value(f"SELECT count(*) FROM {NUMBERS.format(400)}"
                        f" WHERE bf_exists('f', {URL}) AND bf_exists('g', {URL})") == 200
    assert 16 * MB < change["bytes_copied"] <= 32 * MB
    assert db.memory() - idle < 4 * MB


def test_bulk_work_goes_in_small_commands(db, redis, proxy):
    """Sizes stand in for times: Redis takes 6 ms to merge 1 MB, and 10 ms for 5,000 bit writes."""
    Crawler(redis.client, "f", bits=26).create(db, "f").add(*urls(1, 100))
    with counting(db) as change:
        db.run("SET bloomredis.copy_cost = 0")
        for count in (3000, 200_000):
            db.run(f"SELECT count(bf_insert('f', {URL} || {count})) FROM {NUMBERS.format(count)}")
        db.run("SELECT bf_drop('f')")
    commands = proxy.commands()
    assert max(map(len, proxy.requests)) < 1.1 * MB
    assert max(request.count(b"\r\nu1\r\n") for request in proxy.requests) <= 5000
    assert 0 < change["bytes_copied"] / commands.count("GETRANGE") <= 4 * MB
    assert "UNLINK" in commands and not {"DEL", "GET", "BITOP", "KEYS"} & set(commands)
