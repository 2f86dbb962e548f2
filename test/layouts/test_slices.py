"""The size of a ttl filter's slices, and merges of slices that do not fit into each other."""

import random
from dataclasses import replace

import pytest

from checks import URL, at_most_by_chance, refused
from sized_reader import SizedReader
from variants import load, numbers, pass_slice, seen

CAPACITY = 20000
ERROR_RATE = 0.01
TTL_SECONDS = 10**8


def create(db, *names):
    for name in names:
        db.run(f"SELECT bf_create('{name}', {CAPACITY}, {ERROR_RATE}, key => '{name}',"
               f" ttl => '{TTL_SECONDS} seconds')")


def create_as_released(db, redis, name):
    """Release 1.0 sized a slice as a plain filter with a fifth of the error rate."""
    create(db, name)
    db.run(f"SELECT bf_create('whole', {CAPACITY}, {ERROR_RATE / 5}, key => 'whole')")
    (whole,), (small,) = layers(redis, "whole"), layers(redis, name)
    redis.client.delete(*redis.client.keys(f"{name}:*"))
    for block in range(whole.blocks):
        redis.client.copy(f"whole:{whole.id}:{block}", f"{name}:{whole.id}:{block}")
    redis.client.set(name, redis.client.get(name).replace(small.line(),
                                                          replace(whole, slice=small.slice).line()))
    db.run("SELECT bf_drop('whole')")


def layers(redis, name):
    return SizedReader(redis.client, name).layers


def size(db, name):
    return db.value("SELECT bytes FROM bf_info(%s)", name)


def stream(db, redis, name):
    for first in range(0, 5 * CAPACITY // 4, CAPACITY // 4):
        pass_slice(redis, name)
        load(db, name, first + 1, first + CAPACITY // 4)


def check_holds(db, name, last):
    assert seen(db, name, 1, last) == numbers(1, last)
    assert len(seen(db, name, -50000, -1)) <= at_most_by_chance(50000, ERROR_RATE)


def claims_won(db, name, first, last, step):
    return db.value(f"SELECT count(*) FROM generate_series({first}, {last}, {step}) n"
                    f" WHERE bf_claim('{name}', {URL})")


@pytest.mark.parametrize("released", [False, True])
def test_even_stream_takes_little_memory(db, redis, released):
    db.run(f"SELECT bf_create('plain', {CAPACITY}, {ERROR_RATE})")
    if released:
        create_as_released(db, redis, "recent")
        assert size(db, "recent") > size(db, "plain")
    else:
        create(db, "recent")
    stream(db, redis, "recent")
    assert [layer.level for layer in layers(redis, "recent")] == [0] * 5
    assert size(db, "recent") <= 2.5 * size(db, "plain")
    check_holds(db, "recent", 5 * CAPACITY // 4)


def test_memory_of_a_burst_is_given_back(db, redis):
    create(db, "recent", "calm")
    load(db, "recent", 1, CAPACITY)
    assert [layer.level for layer in layers(redis, "recent")] == [0, 1, 2]
    check_holds(db, "recent", CAPACITY)
    for name in ["recent", "calm"]:
        stream(db, redis, name)
    assert size(db, "recent") == size(db, "calm")


@pytest.mark.parametrize("sources, begin", [(2, ""), (3, "BEGIN"), (7, "BEGIN; TRUNCATE target")])
def test_bursts_that_fill_the_capacity_together_can_be_merged(db, redis, sources, begin):
    share = CAPACITY // sources
    last = share * sources
    create(db, "target", "copy", *(f"source{n}" for n in range(sources)))
    for n in range(sources):
        load(db, f"source{n}", n * share + 1, (n + 1) * share)
    for step in [begin, *(f"SELECT bf_merge('target', 'source{n}')" for n in range(sources))]:
        db.run(step or "SELECT")
    check_holds(db, "target", last)
    if begin:
        db.run("COMMIT")

    merged = layers(redis, "target")
    assert [layer.level for layer in merged].count(0) > 1
    reader = SizedReader(redis.client, "target")
    assert all(map(reader.count, db.column(f"SELECT {URL} FROM generate_series(1, {last}, 9) n")))

    db.run("SELECT bf_merge('target', 'source0'), bf_merge('target', 'source1')")
    assert layers(redis, "target") == merged
    db.run("SELECT bf_import('copy', part) FROM bf_export('target') part")
    for name in ["target", "copy"]:
        assert claims_won(db, name, 1, last, 97) == 0
        load(db, name, last + 1, 2 * last)
        check_holds(db, name, 2 * last)
    db.run("SELECT bf_own('copy')")
    check_holds(db, "copy", 2 * last)
    assert db.notices() == []


@pytest.mark.parametrize("target, source", [("old", "new"), ("new", "old")])
def test_slices_of_release_1_0_merge_with_new_ones(db, redis, target, source):
    create_as_released(db, redis, "old")
    create(db, "new")
    load(db, "old", 1, CAPACITY // 2)
    load(db, "new", CAPACITY // 2 + 1, CAPACITY)
    db.run("SELECT bf_merge(%s, %s)", target, source)
    check_holds(db, target, CAPACITY)
    assert claims_won(db, target, 1, CAPACITY, 97) == 0
    assert claims_won(db, target, -100, -1, 1) > 90
    assert claims_won(db, target, -100, -1, 1) == 0


def test_merges_are_refused_before_they_break_the_error_rate(db, redis):
    create(db, "target", "source")
    for merged in range(0, 6 * CAPACITY, CAPACITY):
        db.run("TRUNCATE source")
        load(db, "source", merged + 1, merged + CAPACITY)
        if merged < 5 * CAPACITY:
            db.run("SELECT bf_merge('target', 'source')")
    refused(db, "53000", "SELECT bf_merge('target', 'source')")
    check_holds(db, "target", 5 * CAPACITY)


@pytest.mark.parametrize("seed", range(2))
def test_random_loads_and_merges_match_a_model(db, redis, seed):
    chance = random.Random(seed)
    create_as_released(db, redis, "a")
    create(db, "b", "c")
    slices = {name: [set()] for name in "abc"}
    for first in range(1, 12 * 4000, 4000):
        target, source = chance.sample("abc", 2)
        last = first + chance.choice([10, 3999])
        load(db, source, first, last)
        slices[source][-1] |= numbers(first, last)
        db.run("SELECT bf_merge(%s, %s)", target, source)
        for ours, theirs in zip(slices[target], slices[source]):
            ours |= theirs
        if chance.random() < 0.6:
            for name in "abc":
                pass_slice(redis, name)
                slices[name] = [*slices[name][-4:], set()]
    for name in "abc":
        model, found = set().union(*slices[name]), seen(db, name, 1, 12 * 4000)
        assert model <= found
        assert len(found - model) <= at_most_by_chance(12 * 4000, ERROR_RATE)
