"""Owned filters under several sessions at once. test/specs/owned_waits.spec has the waits."""

import random
from concurrent.futures import ThreadPoolExecutor

import psycopg2.errors
import pytest

from filters import info
from owned import (create, deliver, guard, insert, load_until_checkpoint, members, numbers, reload,
                   wait_until_blocked)

POSTGRES_SETTINGS = {"deadlock_timeout": "20ms"}

# Past 12,288 values a transaction keeps them in a shared set of its own.
BULK = 40000


def test_racing_writers_store_each_key_once_and_mark_no_other(db):
    create(db, 100)
    guard(db)

    def write(seed):
        rng = random.Random(seed)
        with db.another() as session:
            for first in range(1, 6000, 100):
                try:
                    session.run("BEGIN; SAVEPOINT s")
                    deliver(session, first, first + rng.randrange(150))
                    session.run(rng.choice(["RELEASE s", "ROLLBACK TO s"]))
                    deliver(session, first + 50, first + 50 + rng.randrange(50))
                    session.run(rng.choice(["COMMIT", "COMMIT", "ROLLBACK"]))
                except psycopg2.errors.DeadlockDetected:
                    session.run("ROLLBACK")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    stored = db.column("SELECT k::int FROM pages")
    assert len(stored) == len(set(stored)) > 3000
    assert members(db, 7000) == set(stored)
    reload(db)
    assert members(db, 7000) == set(stored)


def test_two_bulk_loads_wait_only_for_a_key_that_they_share(db):
    create(db, BULK)
    other, watcher = db.another(), db.another()
    db.run("BEGIN")
    other.run("BEGIN")
    for first in range(1, BULK, BULK // 4):
        assert insert(db, first, first + BULK // 4 - 1) == BULK // 4
        assert insert(other, BULK + first, BULK + first + BULK // 4 - 1) == BULK // 4
    assert members(watcher, 2 * BULK) == set()
    shared = other.start("SELECT bf_insert('seen', '1')")
    wait_until_blocked(watcher, other)
    db.run("COMMIT")
    assert shared.result(30) == [(False,)]
    other.run("COMMIT")
    assert members(watcher, 2 * BULK + 100) == numbers(1, 2 * BULK)


def test_a_visible_row_is_always_in_the_filter(db):
    """Setting a bulk load's bits takes a while, and its rows are visible by then."""
    create(db, 4 * BULK)
    db.run("CREATE TABLE progress (n int); INSERT INTO progress VALUES (1)")
    insert(db, 1, 1)
    writer = db.another()
    for last in range(BULK, 4 * BULK + 1, BULK):
        writer.run(f"BEGIN; UPDATE progress SET n = {last}")
        insert(writer, last - BULK + 1, last)
        commit = writer.start("COMMIT")
        while not commit.done():
            assert db.value("SELECT bf_exists('seen', n::text) FROM progress")
        commit.result()


def test_serializable_writers_of_different_values_do_not_conflict(db):
    create(db)
    sessions = [db, db.another()]
    for first in range(1, 24000, 4000):
        reload(db)
        for session in sessions:
            session.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT bf_exists('seen', 'a')")
        insert(sessions[0], first, first + 1999)
        insert(sessions[1], first + 2000, first + 3999)
        assert db.value("SELECT count(*) FROM pg_locks WHERE mode = 'SIReadLock'") == 0
        for session in sessions:
            session.run("COMMIT")
    assert members(db, 25000) == numbers(1, 24000)


def test_loading_under_an_old_snapshot_misses_nothing(db):
    create(db)
    reader = db.another()
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    last = load_until_checkpoint(db, 1)
    reload(db)
    assert members(reader, last + 100) == numbers(1, last)


def test_layer_of_a_transaction_that_fails_at_commit_keeps_the_marks_of_others(db):
    """A lock on a second filter's index holds the commit once it has written the first journal."""
    create(db, 1000)
    create(db, name="second")
    loser, blocker = db.another(), db.another()
    loser.run("BEGIN")
    insert(loser, 1, 4000)
    insert(loser, 1, 1, "second")
    blocker.run("BEGIN; ALTER INDEX second_storage_writer_idx SET TABLESPACE pg_default")
    commit = loser.start("COMMIT")
    wait_until_blocked(db, loser)
    assert info(db)["layers"] > 1
    assert insert(db, 4001, 9000) == 5000
    db.run("SELECT pg_cancel_backend(%s)", loser.pid)
    with pytest.raises(psycopg2.errors.QueryCanceled):
        commit.result(30)
    blocker.run("ROLLBACK")
    assert members(db, 9000) == numbers(4001, 9000)
    reload(db)
    assert members(db, 9000) == numbers(4001, 9000)


def test_terminated_writer_lets_go_of_its_values(db):
    create(db, BULK)
    for count in (10, BULK):
        holder, waiter = db.another(), db.another()
        holder.run("BEGIN")
        insert(holder, 1, count)
        waiting = waiter.start("SELECT bf_insert('seen', %s)", str(count))
        wait_until_blocked(db, waiter)
        db.run("SELECT pg_terminate_backend(%s)", holder.pid)
        assert waiting.result(30) == [(True,)]
    assert members(db, BULK) == {10, BULK}


def test_parallel_workers_that_all_find_the_filter_unloaded_share_one_load(db):
    create(db, 2e6)
    insert(db, 1, 100000)
    db.run("""CREATE TABLE t AS SELECT generate_series(90001, 110000)::text AS k;
              CREATE FUNCTION known(k text) RETURNS boolean PARALLEL SAFE LANGUAGE plpgsql
              AS $$BEGIN RETURN bf_exists('seen', k); END$$;
              SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
              SET min_parallel_table_scan_size = 0; SET max_parallel_workers_per_gather = 3;
              SET parallel_leader_participation = off""")
    query = "SELECT count(*) FROM t WHERE known(k)"
    assert "Workers Planned: 3" in "".join(db.column(f"EXPLAIN {query}"))
    for _ in range(3):
        reload(db)
        assert db.value(query) == 10000
