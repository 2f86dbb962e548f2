"""bf_merge adds one filter's values to another when the transaction commits."""

import random

import pytest

from checks import URL, at_most_by_chance, refused
from harness import Fault, wait_until
from variants import (SHAPES, Ledger, cells, contents, create, is_as_before, lasting_keys,
                      leaves_no_key, load, numbers, seen)

MERGE = "SELECT bf_merge('target', 'source')"
WRITE_OF_A_BLOCK = b"local k, call"


def pair(db, shape):
    create(db, shape, "target")
    create(db, shape, "source", "far")
    load(db, "target", 1, 300)
    load(db, "source", 201, 500)


@pytest.mark.parametrize("shape", SHAPES)
def test_merge_equals_inserting_the_values(db, nodes, far, shape):
    pair(db, shape)
    before = contents(nodes)
    with db.another() as other:
        db.run(f"BEGIN; {MERGE}")
        assert seen(db, "target", 1, 600) == numbers(1, 500)
        assert seen(other, "target", 1, 600) == numbers(1, 300)
        db.run("ROLLBACK")
        assert is_as_before(nodes, before)
        db.run(MERGE)
        assert seen(other, "target", 1, 600) == numbers(1, 500)
    assert lasting_keys(nodes) == {key for key in before if not before[key][1]}
    assert seen(db, "source", 1, 600) == numbers(201, 500)
    load(db, "source", 1, 300)
    assert cells(db, "target") == cells(db, "source")
    assert db.notices() == []


@pytest.mark.parametrize("shape", ["growing", "classic"])
def test_merges_inserts_and_rollbacks_follow_a_model(db, nodes, shape):
    chance = random.Random(shape)
    create(db, shape, "target")
    for source in range(20):
        create(db, shape, f"source{source}")
        load(db, f"source{source}", 10 * source, 10 * source + 14)
    ledger = Ledger(db, chance, set())
    with db.another() as other:
        for _ in range(60):
            choice, number = chance.random(), chance.randrange(20)
            if choice < 0.5:
                db.run(f"SELECT bf_merge('target', 'source{number}')")
                ledger.state |= numbers(10 * number, 10 * number + 14)
            elif choice < 0.85:
                load(db, "target", 300 + number, 300 + number)
                ledger.state.add(300 + number)
            else:
                db.run("TRUNCATE target")
                ledger.state = set()
            ledger.step()
            assert seen(db, "target", 0, 330) == ledger.state
            if not ledger.saved:
                assert seen(other, "target", 0, 330) == ledger.state


@pytest.mark.parametrize("shape", ["growing", "classic"])
def test_copies_are_removed_however_the_transaction_ends(db, redis, far, shape):
    pair(db, shape)
    for ending in ["COMMIT", "ROLLBACK", "ROLLBACK TO s; COMMIT"]:
        assert leaves_no_key([redis], lambda: db.run(f"BEGIN; SAVEPOINT s; {MERGE}; {ending}"))


def test_layers_that_the_target_lacks_are_adopted(db, nodes):
    db.run("SELECT bf_create('target', 1000, 0.01), bf_create('source', 1000, 0.01)")
    load(db, "source", 1, 20000)
    db.run(MERGE)
    assert cells(db, "target") == cells(db, "source")
    assert len(lasting_keys(nodes)) == 2 * (1 + db.value("SELECT blocks FROM bf_info('source')"))
    db.run(f"{MERGE}; SELECT bf_drop('source')")
    assert db.value(f"SELECT true = ANY (bf_claim_many('target', array_agg({URL})))"
                    " FROM generate_series(1, 3000) n") is False
    load(db, "target", 20001, 60000)
    assert len(seen(db, "target", 1, 60000)) == 60000
    assert len(seen(db, "target", -100000, -1)) <= at_most_by_chance(100000, 0.01)


@pytest.mark.parametrize("growth", [True, False])
def test_union_past_the_capacity(db, growth):
    for name, first in [("target", 1), ("source", 4501)]:
        db.run("SELECT bf_create(%s, 5000, 0.01, growth => %s)", name, growth)
        load(db, name, first, first + 4499)
    refused(db, "53000", MERGE)
    assert len(seen(db, "target", 4501, 9000)) <= at_most_by_chance(4500, 0.01)


def test_target_that_fills_before_the_commit_refuses_it(db):
    db.run("SELECT bf_create('target', 5000, 0.01), bf_create('source', 5000, 0.01)")
    load(db, "source", 1, 4500)
    db.run(f"BEGIN; {MERGE}")
    load(db.another(), "target", 4501, 9000)
    refused(db, "53000", "COMMIT")


def commit_together(db, redis, sessions):
    """The SQLSTATEs of those that fail. The first holds its turn, and the second waits for it."""
    redis.pause()
    try:
        commits = [session.start("COMMIT") for session in sessions]
        wait_until(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted"), "a queue")
    finally:
        redis.resume()
    return [commit.exception().pgcode for commit in commits if commit.exception()]


def merging(db, *pairs):
    session = db.another()
    session.run("SET bloomredis.timeout = '60s'; BEGIN")
    for target, source in pairs:
        session.run("SELECT bf_merge(%s, %s)", target, source)
    return session


def test_of_two_merges_that_only_fit_alone_one_commits(db, redis):
    db.run("SELECT bf_create(name, 5000, 0.01) FROM unnest('{t,a,b}'::text[]) name")
    load(db, "a", 1, 4500)
    load(db, "b", 4501, 9000)
    assert commit_together(db, redis, [merging(db, "ta"), merging(db, "tb")]) == ["53000"]
    assert len(seen(db, "t", -50000, -1)) <= at_most_by_chance(50000, 0.01)


def test_merges_in_opposite_orders_both_commit(db, redis):
    db.run("SELECT bf_create(name, 5000, 1e-6) FROM unnest('{t,u,a,b}'::text[]) name")
    load(db, "a", 1, 100)
    load(db, "b", 101, 200)
    assert commit_together(db, redis, [merging(db, "ta", "ua"), merging(db, "ub", "tb")]) == []
    assert seen(db, "t", 1, 300) == seen(db, "u", 1, 300) == numbers(1, 200)


def test_load_that_streams_after_a_merge_grows_around_it(db):
    db.run("SELECT bf_create('source', 5000, 0.01)")
    load(db, "source", 1, 4500)
    db.run("BEGIN; SET LOCAL bloomredis.max_waiting = 1000; SELECT bf_create('target', 5000, 0.01);"
           + MERGE)
    load(db, "target", 4501, 10000)
    db.run("COMMIT")
    assert len(seen(db, "target", 1, 10000)) == 10000
    assert len(seen(db, "target", -50000, -1)) <= at_most_by_chance(50000, 0.01)


def test_union_that_fills_the_capacity_keeps_the_error_rate(db):
    db.run("BEGIN; SELECT bf_create('target', 40000, 0.01)")
    for day in range(4):
        db.run(f"SELECT bf_create('day{day}', 40000, 0.01)")
        load(db, f"day{day}", day * 10000, day * 10000 + 9999)
        db.run(f"SELECT bf_merge('target', 'day{day}')")
    db.run("COMMIT")
    assert len(seen(db, "target", 0, 39999)) == 40000
    assert len(seen(db, "target", -100000, -1)) <= at_most_by_chance(100000, 0.01)


@pytest.mark.parametrize("shape", ["growing", "counting"])
def test_merge_loses_no_racing_insert(db, far, shape):
    pair(db, shape)
    with db.another() as other:
        inserts = other.start("DO $$ BEGIN FOR n IN 501..1000 LOOP"
                              f" INSERT INTO target VALUES ({URL}); COMMIT; END LOOP; END $$")
        for _ in range(5):
            db.run(MERGE)
        inserts.result()
    assert seen(db, "target", 1, 1100) == numbers(1, 1000)
    assert db.notices() == []


MISMATCHES = [
    ("layout", "bf_create('target', 100)", "bf_create_classic('source', 's', bits => 16)"),
    ("capacity", "bf_create('target', 100)", "bf_create('source', 101)"),
    ("error_rate", "bf_create('target', 100)", "bf_create('source', 100, 0.01)"),
    ("growth", "bf_create('target', 100)", "bf_create('source', 100, growth => false)"),
    ("counting", "bf_create('target', 100)", "bf_create('source', 100, counting => true)"),
    ("ttl", "bf_create('target', 100)", "bf_create('source', 100, ttl => '1 day')"),
    ("key", "bf_create_keyed('target', 't', 100)", "bf_create_keyed('source', 's', 100)"),
    ("seeds", "bf_create_classic('target', 't', seeds => '{5,7}')",
     "bf_create_classic('source', 's', seeds => '{5,11}')"),
]


def test_mismatch_names_the_parameter(db):
    for named, target, source in MISMATCHES:
        assert f"differ in {named}\n" in refused(db, "22023", f"SELECT {target}, {source}; {MERGE}")


REFUSALS = [
    ("22023", "SELECT bf_merge('target', 'target')"),
    ("22004", "SELECT bf_merge('target', NULL)"),
    ("25001", f"INSERT INTO source VALUES ('a'); {MERGE}"),
    ("25001", f"{MERGE}; SELECT bf_claim('target', 'a')"),
    ("25001", f"{MERGE}; SELECT bf_remove('target', 'a')"),
    ("0A000", f"BEGIN; {MERGE}; PREPARE TRANSACTION 'p'"),
    ("42501", f"CREATE ROLE reader; GRANT SELECT ON target, source TO reader; SET ROLE reader;"
              f" {MERGE}"),
    ("42501", f"CREATE ROLE writer; GRANT INSERT ON target, source TO writer; SET ROLE writer;"
              f" {MERGE}"),
]


def test_refusals(db, far):
    pair(db, "counting")
    for sqlstate, sql in REFUSALS:
        refused(db, sqlstate, sql)
    assert seen(db, "target", 1, 600) == numbers(1, 300)


@pytest.mark.parametrize("shape", ["growing", "classic"])
def test_lost_copy_or_full_redis_aborts_the_commit(db, redis, far, shape):
    pair(db, shape)
    before = contents([redis])
    db.run(f"BEGIN; {MERGE}")
    redis.client.delete(max(contents([redis]).keys() - before.keys()))
    assert "Retry the transaction" in refused(db, "55000", "COMMIT")
    db.run(f"BEGIN; {MERGE}")
    redis.client.config_set("maxmemory", 1)
    refused(db, "53000", "COMMIT")
    assert is_as_before([redis], before)


def test_failure_after_the_commit_is_a_warning(db, proxy, far):
    pair(db, "growing")
    db.run(f"BEGIN; {MERGE}")
    for _ in range(5):
        proxy.inject(Fault("cut", WRITE_OF_A_BLOCK, side="request"))
    db.run("COMMIT")
    assert "Merge again." in db.notices()[0]
    proxy.heal()
    db.run(MERGE)
    assert seen(db, "target", 1, 600) == numbers(1, 500)
