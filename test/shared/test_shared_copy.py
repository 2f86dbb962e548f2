"""Sessions share one copy of a sized filter, which is as fresh as asking Redis."""

import random

import pytest

from checks import URL, counting
from harness import wait_until

COPY_AT_ONCE = "SET bloomredis.copy_cost = 0"
NUMBERS = 3000
SEEN = f"SELECT n FROM generate_series(1, {NUMBERS}) n WHERE bf_exists('f', {URL})"


def add(db, numbers, function="bf_insert"):
    db.run(f"SELECT {function}('f', {URL}) FROM unnest(%s::int[]) n", list(numbers))


def read(db):
    """The numbers that the filter has, and the bytes that were copied to tell."""
    with counting(db) as change:
        seen = set(db.column(SEEN))
    return seen, change["bytes_copied"]


@pytest.fixture
def size(db):
    db.run("SELECT bf_create('f', 2e6, 1e-6);"
           f" INSERT INTO f SELECT {URL} FROM generate_series(1, 1000) n")
    db.run(COPY_AT_ONCE)
    return db.value("SELECT bytes FROM bf_info('f')")


@pytest.fixture
def elsewhere(new_database, db, redis, size):
    """A session whose writes reach the filter in Redis, but not the copy of `db`."""
    other = new_database()
    other.run("CREATE SERVER apart FOREIGN DATA WRAPPER bloomredis OPTIONS (url %s)", redis.url)
    other.run("SELECT bf_attach('f', %s, server => 'apart')",
              db.value("SELECT key FROM bf_info('f')"))
    other.run("SET bloomredis.cache_size = 0")
    return other


def test_only_the_first_statement_copies(db, size):
    seen, copied = read(db)
    assert seen == set(range(1, 1001)) and copied >= size * 0.9
    with db.another() as other:
        other.run(COPY_AT_ONCE)
        assert read(other) == read(db) == (seen, 0)


def test_only_changed_blocks_are_read_again(db, size, elsewhere):
    read(db)
    add(elsewhere, [2000])
    seen, copied = read(db)
    assert 2000 in seen and 0 < copied < size / 4


def test_own_writes_update_the_copy(db, size):
    read(db)
    with db.another() as writer:
        add(writer, range(2000, 2020))
    seen, copied = read(db)
    assert seen >= set(range(2000, 2020)) and copied == 0


def test_an_older_snapshot_of_redis_replaces_the_copy(db, redis, size):
    """Even if the blocks then come to have as many bits as before."""
    redis.client.save()
    add(db, range(2000, 2100))
    assert len(read(db)[0]) == 1100
    redis.kill()
    redis.start()
    with db.another() as writer:
        add(writer, range(2500, 2600))
    assert read(db)[0] == set(range(1, 1001)) | set(range(2500, 2600))


def test_without_room_each_statement_makes_its_own(db, size):
    def set_room(command, expected):
        db.run(f"ALTER SYSTEM {command}")
        db.run("SELECT pg_reload_conf()")
        wait_until(lambda: db.value("SHOW bloomredis.shared_cache_size") == expected,
                   "the new setting")

    set_room("SET bloomredis.shared_cache_size = 0", "0")
    try:
        assert read(db)[1] == read(db)[1] >= size * 0.9
    finally:
        set_room("RESET bloomredis.shared_cache_size", "256MB")


def test_random_changes_against_a_set(db, size, elsewhere):
    chance = random.Random(14)
    model = set(range(1, 1001))
    second = db.another()
    second.run(COPY_AT_ONCE)
    for _ in range(40):
        session = chance.choice([db, second, elsewhere])
        numbers = chance.sample(range(1, NUMBERS + 1), chance.choice([1, 20, 400]))
        action = chance.choice(["insert"] * 3 + ["claim", "roll back", "truncate"])
        if action == "truncate":
            session.run("TRUNCATE f")
            model = set()
        elif action == "roll back":
            session.run("BEGIN")
            add(session, numbers)
            assert read(session)[0] == model | set(numbers)
            session.run("ROLLBACK")
        else:
            add(session, numbers, f"bf_{action}")
            model |= set(numbers)
        assert read(chance.choice([db, second]))[0] == model, action


def test_older_blocks_that_have_since_gained_more_replace_the_copy(db, redis, size, elsewhere):
    """Keys that are restored into a running Redis leave its history as it was."""
    dumps = {key: redis.client.dump(key) for key in redis.client.keys()}
    add(db, range(1001, 1101))
    assert len(read(db)[0]) == 1100
    for key, dump in dumps.items():
        redis.client.restore(key, 0, dump, replace=True)
    add(elsewhere, range(1500, 3000))
    assert read(db)[0] == read(db)[0] == set(range(1, 1001)) | set(range(1500, 3000))
