"""Filters with a ttl, against a model of when each value was last inserted.

The model brackets each step between two readings of Redis's clock, and judges only the answers that
those decide. So a slow machine makes a test longer, not wrong.
"""

import itertools
import random
import time

import pytest

from checks import URL, at_most_by_chance, data_keys, refused
from harness import wait_until
from variants import contents, load, numbers, pass_slice, seen

TTL = 0.8
CLOCK_STEP = 0.001


def create(db, name="recent", ttl=TTL, more="1000, 1e-9"):
    db.run(f"SELECT bf_create('{name}', {more}, ttl => '{ttl} seconds')")


def clock(nodes):
    seconds, microseconds = nodes[0].client.time()
    return seconds + microseconds / 1e6


def timed(nodes, action, *arguments):
    """The action's result, and times between which it ran."""
    start = clock(nodes) - CLOCK_STEP
    return action(*arguments), (start, clock(nodes) + CLOCK_STEP)


def expected(inserted, asked):
    """Whether a value must be seen, or None if either answer is right."""
    if inserted is None or asked[0] > inserted[1] + 1.25 * TTL:
        return False
    return True if asked[1] < inserted[0] + TTL else None


class Window:
    def __init__(self):
        self.inserted = {}
        self.remembered = self.forgotten = 0

    def judge(self, number, was_seen, asked):
        inserted = self.inserted.get(number)
        verdict = expected(inserted, asked)
        assert verdict in (None, was_seen), (number, inserted, asked)
        self.remembered += verdict is True and asked[0] > inserted[1] + TTL / 2
        self.forgotten += verdict is False and inserted is not None

    def steps(self):
        """Goes on until enough old values have been judged either way."""
        deadline = time.monotonic() + 120
        while min(self.remembered, self.forgotten) < 25:
            assert time.monotonic() < deadline
            time.sleep(0.01)
            yield


@pytest.mark.parametrize("growth, copy_cost", [(True, 1000), (False, 0)])
def test_values_last_from_their_latest_insert(db, nodes, growth, copy_cost):
    chance = random.Random(copy_cost)
    create(db, more=f"100, 1e-9, growth => {growth}")
    db.run(f"SET bloomredis.copy_cost = {copy_cost}")
    window = Window()
    for _ in window.steps():
        number = chance.randrange(60)
        call = chance.choice(["bf_insert", "bf_claim"])
        sql = f"SELECT {call}('recent', {URL}) FROM CAST({number} AS int) n"
        if call == "bf_insert" and chance.random() < 0.4:
            db.run(f"BEGIN; {sql}; ROLLBACK")
        else:
            was_new, when = timed(nodes, db.value, sql)
            window.judge(number, not was_new, when)
            window.inserted[number] = when
        found, when = timed(nodes, seen, db, "recent", 0, 59)
        for number in range(60):
            window.judge(number, number in found, when)


def test_trigger_skips_only_recent_repeats(db, nodes):
    chance = random.Random(1)
    db.run("CREATE TABLE events (id int);"
           f" SELECT bf_dedup_table('events', '{{id}}', 1000, 1e-9, ttl => '{TTL} seconds')")
    window = Window()
    for _ in window.steps():
        batch = chance.sample(range(200), 3)
        kept, when = timed(nodes, db.column, "INSERT INTO events SELECT unnest(%s) RETURNING id",
                           batch)
        for number in batch:
            window.judge(number, number not in kept, when)
            window.inserted[number] = when


def test_idle_filter_frees_itself_and_is_not_lost(db, nodes):
    create(db)
    load(db, "recent", 1, 100)
    wait_until(lambda: len([key for node in nodes for key in data_keys(node.client)]) == 1,
               "the slices to expire")
    assert seen(db, "recent", 1, 100) == set()
    assert db.value("SELECT estimated_count FROM bf_info('recent')") == 0
    db.run("SELECT bf_import('recent', part) FROM bf_export('recent') part")
    assert db.value("SELECT bf_claim('recent', 'a')")
    assert db.notices() == []


def test_lost_slice_is_loud(db, redis):
    create(db, ttl=10 ** 8)
    redis.client.delete(*redis.client.keys("*recent:*"))
    refused(db, "55000", "SELECT bf_exists('recent', 'a')")
    refused(db, "55000", "INSERT INTO recent VALUES ('a')")


def test_long_statement_sees_values_expire(db):
    create(db)
    load(db, "recent", 1, 1)
    db.run("SET bloomredis.copy_cost = 0")
    assert not db.value(f"SELECT bf_exists('recent', {URL}) FROM CAST(1 AS int) n"
                        f" WHERE bf_exists('recent', {URL}) IS NOT NULL"
                        f" AND bf_exists('recent', pg_sleep({1.3 * TTL})::text) IS NOT NULL")


def test_open_transaction_counts_from_its_commit(db, redis):
    db.run("BEGIN")
    create(db)
    load(db, "recent", 1, 100)
    time.sleep(2 * TTL)
    assert seen(db, "recent", 1, 200) == numbers(1, 100)
    _, inserted = timed([redis], db.run, "COMMIT")
    found, asked = timed([redis], seen, db, "recent", 1, 200)
    assert found == numbers(1, 100) or expected(inserted, asked) is None


def test_merge_and_import_keep_the_age_of_each_value(db, nodes):
    for name in ["recent", "other", "merged", "copy"]:
        create(db, name)
    window = Window()
    for number, _ in enumerate(window.steps()):
        _, window.inserted[number] = timed(nodes, load, db, ["recent", "other"][number % 2],
                                           number, number)
        if number % 5 == 0:
            db.run("SELECT bf_merge('merged', 'recent'), bf_merge('merged', 'other')")
            db.run("SELECT bf_import('copy', part) FROM bf_export('merged') part")
            found, when = timed(nodes, seen, db, "copy", 0, number)
            for each in range(number + 1):
                window.judge(each, each in found, when)
            assert db.value("SELECT bf_export('merged') LIMIT 1").tobytes().count(b"\nlayer") <= 5
    wait_until(lambda: len([key for node in nodes for key in data_keys(node.client)]) == 4,
               "the slices to expire")


@pytest.mark.parametrize("growth, per_slice", [(False, [1, 0, 0, 0, 1]), (False, [0.25] * 5),
                                               (True, [0.25] * 5), (True, [1, 8, 1, 8, 1])])
def test_error_over_all_live_slices(db, redis, growth, per_slice):
    capacity = 4000
    create(db, ttl=10 ** 8, more=f"{capacity}, 0.01, growth => {growth}, key => 'recent'")
    first = 1
    for share in per_slice:
        pass_slice(redis, "recent")
        load(db, "recent", first, first + int(share * capacity) - 1)
        first += int(share * capacity)
    assert seen(db, "recent", 1, first - 1) == numbers(1, first - 1)
    assert len(seen(db, "recent", -100000, -1)) <= at_most_by_chance(100000, 0.01)
    assert all(expires for key, (_, expires) in contents([redis]).items() if key != b"recent")


def test_racing_claims_have_one_winner_across_slices(db, nodes):
    ttl = 4
    create(db, ttl=ttl, more="300, 1e-9")
    race = ("SELECT n, began, clock_timestamp() FROM (SELECT n, clock_timestamp() AS began,"
            " pg_sleep(0.001) FROM generate_series(1, 1000) n OFFSET 0) paced"
            f" WHERE bf_claim('recent', {URL})")
    futures = [db.another().start(race) for _ in range(3)]
    wins = [win for future in futures for win in future.result()]
    assert {number for number, _, _ in wins} == numbers(1, 1000)
    for _, repeats in itertools.groupby(sorted(wins), key=lambda win: win[0]):
        _, began, ended = zip(*repeats)
        assert len(began) == 1 or (max(ended) - min(began)).total_seconds() > ttl


@pytest.mark.parametrize("ttl", ["100 ms", "1 day 01:02:03.5", "36600 days"])
def test_the_table_stores_any_ttl_exactly(db, ttl):
    db.run("SELECT bf_create('f', 10, ttl => %s)", ttl)
    assert db.value("SELECT (options ->> 'ttl')::interval = %s FROM bf_filters"
                    " WHERE filter = 'f'::regclass", ttl)
