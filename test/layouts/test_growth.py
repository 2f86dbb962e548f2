"""A sized filter past its capacity: growing within its error rate."""

from collections import Counter

import pytest

from checks import refused
from filters import found, info, lasting_keys, load, most_by_chance, series
from harness import wait_until

CAPACITY = 2000
TOTAL = 100 * CAPACITY
ERROR_RATE = 0.01
PROBES = 200_000


@pytest.fixture
def seen(db):
    db.run("SELECT bf_create('seen', %s, %s)", CAPACITY, ERROR_RATE)


def assert_promise_kept(db, redis):
    assert found(db, 1, TOTAL) == TOTAL
    assert found(db, -PROBES, -1) <= most_by_chance(ERROR_RATE * PROBES)
    summary = info(db)
    assert summary["layers"] > 1 and summary["current_error_rate"] <= ERROR_RATE
    assert summary["estimated_count"] == pytest.approx(TOTAL, rel=0.02)
    assert len(lasting_keys(redis)) == summary["blocks"] + 1
    assert db.notices() == []


@pytest.mark.parametrize("transactions", [1, 200])
def test_a_hundred_times_the_capacity(db, redis, seen, transactions):
    step = TOTAL // transactions
    for first in range(1, TOTAL, step):
        load(db, first, first + step - 1)
    assert_promise_kept(db, redis)


def test_growth_of_a_draft(db, redis, seen):
    db.run("BEGIN; SET LOCAL bloomredis.max_waiting = 30000; TRUNCATE seen")
    load(db, 1, TOTAL)
    db.run("COMMIT")
    assert_promise_kept(db, redis)


@pytest.mark.parametrize("step", [250, 25000])
def test_concurrent_writers(db, redis, seen, step):
    writers = [db.another() for _ in range(4)]
    loads = [writer.start(f"""DO $$ BEGIN
        FOR low IN {1 + number * step}..{TOTAL} BY {len(writers) * step} LOOP
            INSERT INTO seen {series("low", f"low + {step - 1}")};
            COMMIT;
        END LOOP; END $$""") for number, writer in enumerate(writers)]
    for writer, each in zip(writers, loads):
        each.result()
        assert writer.notices() == []
    assert_promise_kept(db, redis)


def test_no_growth_within_capacity_or_from_repeats(db, seen):
    for _ in range(5):
        load(db, 1, CAPACITY)
    assert info(db)["layers"] == 1


def race_to_claim(db, values):
    """What each of eight sessions won."""
    singly = "SELECT n FROM generate_series(1, {0}) n WHERE bf_claim('seen', n::text)"
    in_batches = """
        SELECT n FROM (SELECT array_agg(n) AS batch FROM generate_series(1, {0}) n
                       GROUP BY n / {1} ORDER BY n / {1}) b,
        unnest(batch, bf_claim_many('seen', batch::text[])) AS u (n, won) WHERE won"""
    queries = [singly.format(values)] * 4 + [in_batches.format(values, n) for n in (2, 3, 5, 8)]

    # They queue behind a lock, to start together.
    claimers = [db.another() for _ in queries]
    db.run("BEGIN; SELECT pg_advisory_xact_lock(1)")
    races = [claimer.start(f"SELECT pg_advisory_xact_lock_shared(1); {query}")
             for claimer, query in zip(claimers, queries)]
    wait_until(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == len(races),
               "the claimers to line up")
    db.run("COMMIT")
    wins = [[n for (n,) in race.result()] for race in races]
    for claimer in claimers:
        claimer.close()
    return wins


def test_eight_racing_claimers_never_share_a_win(db):
    values = 1200
    db.run("SELECT bf_create('seen', 10, 1e-9)")

    def race_had_several_winners():
        db.run("TRUNCATE seen")
        wins = race_to_claim(db, values)
        assert Counter(n for won in wins for n in won) == Counter(range(1, values + 1))
        assert info(db)["layers"] >= 5
        return sum(map(bool, wins)) > 1

    # On a busy machine one session can stay ahead throughout.
    assert any(race_had_several_winners() for _ in range(10))


def test_commit_is_refused_if_there_is_no_room_to_grow(db, redis):
    db.run("SELECT bf_create('seen', 1e4, 1e-9)")
    redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] + 2**21)
    refused(db, "53000", f"INSERT INTO seen {series(1, 500_000)}")
    assert found(db, 1, 1000) == 0
