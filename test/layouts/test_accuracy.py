"""False positives and Redis memory against the promise, and bf_info against the truth."""

import math

import pytest

from filters import found, info, load, most_by_chance

CAPACITY = 100_000

KEYS = {
    "sequential": "n::text",
    "urls": "'https://www.site' || n % 977 || '.example.com/catalog/item?page=' || n / 977",
}


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("error_rate, probes", [
    (1e-2, 300_000), (1e-3, 500_000), (1e-4, 1_000_000), (1e-5, 2_000_000), (1e-6, 4_000_000)])
def test_false_positives_at_capacity(db, error_rate, probes, keys):
    db.run("SELECT bf_create('seen', %s, %s, growth => false)", CAPACITY, error_rate)
    load(db, 1, CAPACITY, KEYS[keys])
    assert found(db, 1, CAPACITY, KEYS[keys]) == CAPACITY
    false_positives = found(db, CAPACITY + 1, CAPACITY + probes, KEYS[keys])
    assert false_positives <= most_by_chance(error_rate * probes)
    stated = info(db)["current_error_rate"]
    assert false_positives <= most_by_chance(stated * probes) and stated <= 1.05 * error_rate
    assert stated * probes <= most_by_chance(false_positives) + 10


@pytest.mark.parametrize("error_rate, allowed", [
    (1e-2, 1.15), (1e-3, 1.20), (1e-4, 1.20), (1e-6, 1.20), (1e-9, 1.25)])
def test_redis_memory_is_close_to_the_textbook_minimum(db, redis, error_rate, allowed):
    for capacity in (100_000, 1_000_000, 12_345_678):
        db.run("SELECT bf_create('seen', %s, %s, growth => false)", capacity, error_rate)
        load(db, 1, 20000)
        used = sum(redis.client.memory_usage(key) for key in redis.client.keys())
        assert used <= allowed * capacity * -math.log(error_rate) / math.log(2) ** 2 / 8, capacity
        assert info(db)["bytes"] == pytest.approx(used, rel=0.03)
        db.run("SELECT bf_drop('seen')")


@pytest.mark.parametrize("create", [
    "bf_create('seen', 100000)",
    "bf_create('seen', 100000, 0.05, growth => false)",
    "bf_create('seen', 100000, counting => true)",
    "bf_create_keyed('seen', 'seen', 100000)",
    "bf_create_classic('seen', 'seen', bits => 24)",
    "bf_create_classic('seen', 'seen', bits => 20, blocks => 3, seeds => '{5,7,11,13,31,37,61}')",
    "bf_create_classic('seen', 'seen', bits => 26, digest => 'sha1')",
])
def test_estimated_count_is_within_two_percent(db, create):
    db.run(f"SELECT {create}")
    assert (info(db)["estimated_count"], info(db)["current_error_rate"]) == (0, 0)
    for count in (1000, 30_000, 100_000):
        load(db, 1, count)
        assert info(db)["estimated_count"] == pytest.approx(count, rel=0.02)


@pytest.mark.parametrize("bits, hashes, count", [(24, 1, 1000), (24, 4, 300_000)])
def test_classic_error_rate_is_the_measured_one_and_not_the_textbook_one(db, bits, hashes, count):
    db.run("SELECT bf_create_classic('seen', 'seen', bits => %s, hashes => %s)", bits, hashes)
    load(db, 1, count)
    measured = found(db, -1_000_000, -1) / 1_000_000
    assert info(db)["current_error_rate"] == pytest.approx(measured, rel=0.25)
    assert measured > 1.5 * (1 - math.exp(-hashes * count / 2**bits)) ** hashes
