"""On one server, a shared filter tells only one transaction that a value is new.

test/specs/two_writers.spec has the waits themselves.
"""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg2.errors
import pytest

from bloom_module import module_options
from filters import CREATE_SEEN
from harness import Redis
from owned import insert, members, numbers, wait_until_blocked

POSTGRES_SETTINGS = {"deadlock_timeout": "20ms"}

CREATE = {
    **CREATE_SEEN,
    "native": "SELECT bf_create_native('seen', 100000, 1e-9, key => 'seen')",
    "counting": "SELECT bf_create('seen', 100000, 1e-9, counting => true, key => 'seen')",
}
every_layout = pytest.mark.parametrize("layout", CREATE)

# Past 12,288 values a transaction shares its own set, and past 32,768 its commit voids all answers.
BULK = 35000

WAYS_TO_INSERT = [
    "SELECT n FROM unnest(%s::int[]) n WHERE bf_insert('seen', n::text)",
    "SELECT n FROM (SELECT %s::int[] a) s, unnest(a, bf_insert_many('seen', a::text[])) u (n, new)"
    " WHERE new",
]


@pytest.fixture
def redis():
    with Redis(*module_options()) as server:
        yield server


def attach(db, layout):
    db.run("SELECT bf_attach('seen', 'seen')" if layout in ("sized", "native", "counting")
           else CREATE[layout])


@every_layout
def test_racing_writers_in_two_databases_win_each_value_once(db, new_database, layout):
    db.run(CREATE[layout])
    elsewhere = new_database()
    attach(elsewhere, layout)

    def write(seed):
        rng = random.Random(seed)
        won = []
        with (db, elsewhere)[seed % 2].another() as session:
            session.run(f"SET bloomredis.copy_cost = {seed // 2}")

            def offer(first):
                values = list(range(first, first + rng.randrange(1, 150)))
                return session.column(rng.choice(WAYS_TO_INSERT), values)

            for first in range(1, 3000, 100):
                try:
                    session.run("BEGIN; SAVEPOINT s")
                    new = offer(first)
                    if rng.random() < 0.3:
                        session.run("ROLLBACK TO s")
                        new = []
                    new += offer(first + 50)
                    commits = rng.random() < 0.7
                    session.run("COMMIT" if commits else "ROLLBACK")
                    won += new if commits else []
                except psycopg2.errors.DeadlockDetected:
                    session.run("ROLLBACK")
        return won

    with ThreadPoolExecutor(4) as pool:
        won = sum(pool.map(write, range(4)), [])
    assert len(won) == len(set(won)) > 2000
    assert members(db, 3500) == set(won)


@every_layout
def test_two_bulk_loads_wait_only_for_a_value_that_they_share(db, layout):
    db.run(CREATE[layout])
    other, watcher = db.another(), db.another()
    db.run("BEGIN")
    assert insert(db, 1, 14000) == 14000
    other.run("BEGIN")
    assert insert(other, 14001, 28000) == 14000
    assert watcher.value("SELECT bf_exists('seen', '1')") is False

    overlap = other.start(WAYS_TO_INSERT[0], list(range(13000, 14001)) + [28001])
    wait_until_blocked(watcher, other)
    db.run("COMMIT")
    assert overlap.result(30) == [(28001,)]
    other.run("COMMIT")
    assert members(watcher, 28100) == numbers(1, 28001)


@pytest.mark.parametrize("layout", ["sized", "classic"])
@pytest.mark.parametrize("copy_cost", [0, 1e9], ids=["copied", "read ahead"])
@pytest.mark.parametrize("change, count", [
    ("SELECT count(bf_insert('seen', n::text)) FROM generate_series(1500, {}) n", 3),
    ("SELECT count(bf_claim('seen', n::text)) FROM generate_series(1500, {}) n", 3),
    ("INSERT INTO seen SELECT generate_series(1500, {})::text", 400),
    ("INSERT INTO seen SELECT generate_series(1500, {})::text", BULK),
], ids=["insert", "claim", "load", "bulk load"])
@pytest.mark.parametrize("is_new", ["bf_insert('seen', n::text)", "NOT bf_exists('seen', n::text)"])
def test_an_answer_from_before_a_commit_is_not_used_after_it(db, layout, copy_cost, change, count,
                                                             is_new):
    """The statement stops at row 1,400, with the next rows' answers in hand."""
    db.run(CREATE[layout])
    insert(db, 0, 0)
    reader = db.another()
    reader.run(f"SET bloomredis.copy_cost = {copy_cost}")
    db.run("SELECT pg_advisory_lock(1)")
    answer = reader.start(f"""
        SELECT n, CASE WHEN n = 1400 THEN pg_advisory_lock(1) END
        FROM generate_series(1, 2000) n WHERE {is_new}""")
    wait_until_blocked(db, reader)
    db.run(change.format(1499 + count))
    db.run("SELECT pg_advisory_unlock(1)")
    assert {n for n, _ in answer.result(30)} == numbers(1, 2000) - numbers(1500, 1499 + count)
    assert reader.stats()["round_trips"] < 100


def test_a_commit_of_other_values_costs_a_copy_next_to_no_round_trips(db):
    db.run(CREATE["sized"])
    insert(db, 0, 0)
    reader = db.another()
    reader.run("SET bloomredis.copy_cost = 0")
    db.run("SELECT pg_advisory_lock(1)")
    answer = reader.start("""
        SELECT count(*) FROM generate_series(1, 50000) n WHERE bf_exists('seen', n::text)
            = CASE WHEN n = 10 THEN pg_advisory_lock(1)::text = '' ELSE true END""")
    wait_until_blocked(db, reader)
    insert(db, 100001, 100100)
    db.run("SELECT pg_advisory_unlock(1)")
    assert answer.result(30) == [(0,)]

    # A value that shares its slots with committed ones is asked for again.
    assert reader.stats()["round_trips"] < 40


def test_a_truncate_through_another_table_voids_the_answers(db):
    db.run(CREATE["sized"])
    db.run("SELECT bf_attach('twin', 'seen')")
    insert(db, 1, 2000)
    reader = db.another()
    db.run("SELECT pg_advisory_lock(1)")
    answer = reader.start("""
        SELECT max(n) FROM generate_series(1, 2000) n WHERE CASE WHEN n = 1400
            THEN pg_advisory_lock(1)::text = '' ELSE true END = bf_exists('seen', n::text)""")
    wait_until_blocked(db, reader)
    db.run("TRUNCATE twin")
    db.run("SELECT pg_advisory_unlock(1)")
    assert answer.result(30) == [(1399,)]


def test_a_visible_row_is_always_in_the_filter(db):
    db.run(CREATE["sized"])
    db.run("CREATE TABLE progress (n int); INSERT INTO progress VALUES (1)")
    insert(db, 1, 1)
    writer = db.another()
    for last in range(15000, 60001, 15000):
        writer.run(f"BEGIN; UPDATE progress SET n = {last}")
        insert(writer, last - 14999, last)
        commit = writer.start("COMMIT")
        while not commit.done():
            assert db.value("SELECT bf_exists('seen', n::text) FROM progress")
        commit.result()


def test_filters_with_other_keys_or_another_redis_do_not_wait(db, new_database, redis):
    db.run(CREATE["sized"])
    db.run("SELECT bf_create('second', 1000)")
    elsewhere = new_database()
    elsewhere.run("SET bloomredis.url = %s", f"redis://127.0.0.1:{redis.port}/1")
    elsewhere.run(CREATE["sized"])
    db.run("BEGIN; SELECT bf_insert('seen', 'x')")
    assert db.another().value("SET lock_timeout = '5s'; SELECT bf_insert('second', 'x')")
    assert elsewhere.value("SET lock_timeout = '5s'; SELECT bf_insert('seen', 'x')")


@pytest.mark.parametrize("padding", [0, 13000], ids=["small", "large"])
def test_counts_follow_savepoints_while_values_are_held(db, padding):
    db.run(CREATE["counting"])
    rng = random.Random(padding)
    saved = [Counter()]
    db.run("BEGIN")
    assert insert(db, 1001, 1000 + padding) == padding
    for _ in range(600):
        counts, value, roll = saved[-1], str(rng.randrange(40)), rng.random()
        if roll < 0.35 and counts[value] < 10:
            assert db.value("SELECT bf_insert('seen', %s)", value) == (counts[value] == 0)
            counts[value] += 1
        elif roll < 0.5 and counts[value] < 10:
            db.run("INSERT INTO seen VALUES (%s)", value)
            counts[value] += 1
        elif roll < 0.85:
            assert db.value("SELECT bf_remove('seen', %s)", value) == (counts[value] > 0)
            counts[value] = max(counts[value] - 1, 0)
        elif roll < 0.92 or len(saved) == 1:
            db.run("SAVEPOINT s")
            saved.append(counts.copy())
        else:
            undoes = roll < 0.96
            db.run("ROLLBACK TO s; RELEASE s" if undoes else "RELEASE s")
            del saved[-1 if undoes else -2]
    db.run("COMMIT")
    assert dict(db.rows("SELECT n::text, bf_count('seen', n::text) FROM generate_series(0, 39) n")
                ) == {str(n): saved[-1][str(n)] for n in range(40)}
    assert db.value("SELECT count(*) FROM generate_series(1001, 14000) n"
                    " WHERE bf_count('seen', n::text) = 1") == padding
