"""The keys that a filter leaves in Redis: leases, orphans, and dropping when Redis is full."""

import time

import pytest

from checks import counting, data_keys, refused
from filters import lasting_keys
from harness import LatencyProxy

KEY = "se[e]n*\\{"


def stored_keys(redis):
    return set(data_keys(redis.client))


@pytest.mark.parametrize("damage", ["DEL", "SET"])
@pytest.mark.parametrize("repair, blocks_left", [("TRUNCATE seen", True),
                                                 ("SELECT bf_drop('seen')", False)])
def test_blocks_of_a_lost_definition_are_removed(db, redis, damage, repair, blocks_left):
    db.run("SELECT bf_create('neighbour', 1e5, key => 'seen')")
    redis.client.set(KEY + ":0123456789abcdef:0 is not a block", "x")
    others = stored_keys(redis)
    db.run("SELECT bf_create('seen', 1e5, key => %s)", KEY)
    own = stored_keys(redis) - others

    redis.client.execute_command(damage, KEY, *["bloomredis 1\n"] * (damage == "SET"))
    db.run(repair)

    assert others <= stored_keys(redis)
    left = stored_keys(redis) - others
    assert len(left) == len(own) * blocks_left
    assert left & own <= {KEY.encode()}


@pytest.mark.parametrize("create", ["bf_create('seen', 5e6)",
                                    "bf_create_classic('seen', 'seen', bits => 26)"])
def test_a_full_redis_lets_a_filter_be_dropped(db, redis, create):
    db.run(f"SELECT {create}")
    db.run("SELECT bf_insert('seen', 'x')")
    redis.client.config_set("maxmemory", "2mb")
    refused(db, "53000", "SELECT bf_insert('seen', 'y')")

    db.run("SELECT bf_drop('seen')")

    assert lasting_keys(redis) == set()
    assert sum(map(redis.client.strlen, stored_keys(redis))) <= 16


def test_a_draft_in_use_outlives_its_lease(db, redis):
    db.run("SET bloomredis.draft_lease = '2s'")
    db.run("BEGIN; SELECT bf_create('seen', 1000)")
    for n in range(25):
        db.run("SELECT bf_insert('seen', %s)", str(n))
        time.sleep(0.1)
    db.run("COMMIT")

    assert db.value("SELECT bf_exists('seen', '0')")
    assert {redis.client.ttl(key) for key in stored_keys(redis)} == {-1}


def test_an_idle_draft_that_expired_aborts_its_transaction(db, redis):
    db.run("SET bloomredis.draft_lease = '100ms'")
    db.run("BEGIN; SELECT bf_create('seen', 1000)")
    time.sleep(0.3)

    assert "draft_lease" in refused(db, "55000", "COMMIT")
    assert db.value("SELECT to_regclass('seen')") is None
    assert stored_keys(redis) == set()


def test_slices_shorter_than_a_round_trip_end_in_an_error(db, redis):
    db.run("SELECT bf_create('seen', 1000, ttl => '100 ms')")
    with LatencyProxy(redis.port, 0.03) as slow:
        db.run("SET bloomredis.url = %s", slow.url)

        assert "longer ttl" in refused(db, "55006", "SELECT bf_exists('seen', 'x')")


def test_a_claim_takes_one_round_trip(db):
    db.run("SELECT bf_create('seen', 1000)")
    with counting(db) as change:
        won = db.value("SELECT count(*) FROM generate_series(1, 100) n "
                       "WHERE bf_claim('seen', n::text)")

    assert (won, change["round_trips"]) == (100, 101)


def test_a_bad_name_is_quoted_in_the_error(db):
    assert "My Filter" in refused(db, "42602", "SELECT bf_create('My Filter', 10)")


@pytest.mark.parametrize("policy", ["allkeys-lru", "noeviction"])
def test_a_claim_notices_that_its_block_no_longer_fits(db, redis, policy):
    assert db.value("SELECT bf_claim('first')")
    redis.client.flushall()
    db.run("SELECT bf_accept('bf_default')")
    redis.client.config_set("maxmemory-policy", policy)
    redis.client.config_set("maxmemory", "64mb")

    refused(db, "53000", "SELECT bf_claim('asd')")


@pytest.mark.parametrize("more", ["", "INSERT INTO seen VALUES ('y');"])
def test_a_classic_draft_that_loses_a_block_aborts(db, redis, crawler, more):
    db.run("SELECT bf_insert('seen', 'old')")
    live = stored_keys(redis)
    db.run("BEGIN; TRUNCATE seen; SELECT bf_claim('seen', 'x')")
    redis.client.delete(*stored_keys(redis) - live)

    refused(db, "55000", more + "COMMIT")
    assert db.value("SELECT bf_exists('seen', 'old')")
