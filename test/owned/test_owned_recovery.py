"""Owned filters through crashes, standbys, point-in-time recovery and pg_upgrade."""

import os
import signal

import psycopg2
import pytest

from checks import refused
from filters import info
from harness import Postgres, wait_until
from owned import create, deliver, guard, insert, load_until_checkpoint, members, numbers
from publishing import status, wait_for_copy, wait_until_idle


@pytest.fixture
def server(redis):
    """A server of the test's own, with a filter `seen` that guards the table `pages`."""
    settings = {"wal_keep_size": "256MB", "remove_temp_files_after_crash": "off"}
    with Postgres(redis.url, settings) as started:
        with started.connect() as db:
            db.run("CREATE EXTENSION bloomredis")
            create(db, 3000)
            guard(db)
        yield started


def wait_for_replay(db, reader):
    end = db.value("SELECT pg_current_wal_flush_lsn()")
    wait_until(lambda: reader.value("SELECT pg_last_wal_replay_lsn() >= %s", end), "replay")


def wait_for_promotion(server):
    with server.connect() as db:
        wait_until(lambda: not db.value("SELECT pg_is_in_recovery()"), "the end of recovery")


def crash(server, pid):
    """Kill one backend, which makes the server reset its shared memory and recover."""
    log_start = len(server.log())
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: "ready to accept connections" in server.log()[log_start:], "recovery")


def test_crash_keeps_what_was_committed_and_nothing_else(server):
    db, unfinished = server.connect(), server.connect()
    last = load_until_checkpoint(db, 1)
    unfinished.run("BEGIN")
    insert(unfinished, last + 1, last + 20000)
    server.kill()
    server.start()
    db = server.connect()
    assert members(db, last + 20000) == numbers(1, last)
    assert insert(db, 1, last + 10) == 10


def test_sessions_race_to_set_up_shared_memory_with_no_preloading(server):
    with server.connect() as db:
        insert(db, 1, 100)
    server.restart()
    sessions = [server.connect() for _ in range(6)]
    assert sessions[0].value("SHOW shared_preload_libraries") == ""
    loads = [session.start("INSERT INTO pages SELECT generate_series(1, 1000)::text")
             for session in sessions]
    for load in loads:
        load.result(30)
    assert sorted(sessions[0].column("SELECT k::int FROM pages")) == list(range(101, 1001))


def test_backend_killed_between_its_commit_record_and_its_bits(server):
    """Waiting for a synchronous standby that does not exist holds it just there."""
    server.settings |= {"synchronous_standby_names": "absent", "synchronous_commit": "local"}
    server.restart()
    db, victim, unfinished = server.connect(), server.connect(), server.connect()
    unfinished.run("BEGIN")
    deliver(unfinished, 101, 20000)
    leftovers = set(server.data.glob("base/pgsql_tmp/*bloomredis*"))
    victim.run("BEGIN; SET LOCAL synchronous_commit = on")
    deliver(victim, 1, 100)
    commit = victim.start("COMMIT")
    wait_until(lambda: db.rows("SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'"),
               "the commit record")
    assert members(db, 200) == set()
    crash(server, victim.pid)
    with pytest.raises(psycopg2.Error):
        commit.result(30)

    db = server.connect()
    assert members(db, 200) == set(db.column("SELECT k::int FROM pages")) == numbers(1, 100)
    assert deliver(db, 1, 200) == 100
    assert leftovers and not any(path.exists() for path in leftovers)


def test_standby_follows_every_change_and_is_right_once_promoted(server):
    db, slow = server.connect(), server.connect()
    insert(db, 1, 100)
    with Postgres(primary=server, settings={"hot_standby_feedback": "on"}) as standby:
        reader, idle = standby.connect(), standby.connect()

        def expect(values, last):
            wait_for_replay(db, reader)
            assert members(reader, last) == values

        assert members(idle, 200) == numbers(1, 100)
        refused(reader, "25006", "SELECT bf_insert('seen', 'a')")

        # Transactions need not commit in the order in which they began.
        slow.run("BEGIN")
        insert(slow, 101, 200)
        insert(db, 201, 300)
        expect(numbers(1, 100) | numbers(201, 300), 400)
        slow.run("COMMIT")
        expect(numbers(1, 300), 400)

        # The journal rows that the standby has not read are gone by the time that it looks.
        last = load_until_checkpoint(db, 301)
        db.run("VACUUM seen_storage")
        expect(numbers(1, last), last + 100)
        assert info(reader)["layers"] == info(db)["layers"] > 1

        db.run("BEGIN; TRUNCATE seen; ROLLBACK")
        insert(db, last + 1, last + 1)
        expect(numbers(1, last + 1), last + 100)
        db.run("TRUNCATE seen")
        insert(db, 1, 10)
        expect(numbers(1, 10), 400)

        slow.run("BEGIN")
        insert(slow, 21, 30)
        insert(db, 11, 20)
        wait_for_replay(db, reader)
        server.kill()
        assert reader.value("SELECT pg_promote(wait => false)")
        wait_for_promotion(standby)
        assert insert(reader, 1, 25) == 5
        assert members(idle, 400) == members(standby.connect(), 400) == numbers(1, 25)


def test_a_standbys_open_transaction_holds_up_no_rebuild_and_is_not_cancelled(server):
    db = server.connect()
    db.run("CREATE TABLE t (k text); SELECT bf_unique('t', 'k', name => 'keys', capacity => 1000)")
    deliver(db, 1, 100, "t")
    with Postgres(primary=server, settings={"max_standby_streaming_delay": -1}) as standby:
        reader, watcher = standby.connect(), standby.connect()
        wait_until(lambda: db.rows("SELECT FROM pg_stat_replication WHERE state = 'streaming'"),
                   "the standby")
        reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
        assert members(reader, 200, "keys") == numbers(1, 100)

        # Enough for several checkpoints, whose vacuum would conflict with that snapshot.
        for first in range(101, 40101, 4000):
            deliver(db, first, first + 3999, "t")
        wait_until_idle(db)
        db.run("CALL bf_rebuild('keys')")
        deliver(db, 40101, 40200, "t")
        wait_for_replay(db, watcher)
        assert members(reader, 41000, "keys") == numbers(1, 40200)


def test_a_crash_undoes_no_commit_that_was_published(redis):
    with Postgres(redis.url, {"wal_writer_delay": "10s", "bgwriter_lru_maxpages": 0}) as server:
        db = server.connect()
        db.run("CREATE EXTENSION bloomredis")
        create(db, 1000, "key => 'bf:seen'")
        db.run("SELECT bf_publish('seen')")
        db.run("SET synchronous_commit = off")
        for last in range(1, 4):
            insert(db, last, last)
            end = db.value("SELECT pg_current_wal_insert_lsn()")
            wait_for_copy(redis.client, numbers(1, last))
            assert db.value("SELECT pg_current_wal_flush_lsn() >= %s", end)
        server.kill()
        server.start()
        assert members(server.connect(), 9) == numbers(1, 3)


def test_standby_sees_storage_being_made_and_a_filter_being_completed(server):
    """After a restore that left out the storage, or its rows."""
    db = server.connect()
    db.run("""CREATE FOREIGN TABLE bare (value text) SERVER bf_server OPTIONS (layout 'sized',
                  capacity '100', error_rate '1e-9', key 'bare', owned 'true', storage 'cells');
              CREATE TABLE users (k text); SELECT bf_unique('users', 'k', name => 'keys')""")
    db.run("TRUNCATE keys_storage")
    with Postgres(primary=server) as standby:
        reader = standby.connect()
        assert status(reader, "keys")["state"] == "incomplete"
        reader.run("BEGIN")
        assert members(reader, 10, "bare") == set()
        insert(db, 1, 5, "bare")
        db.run("INSERT INTO users VALUES ('a')")
        wait_for_replay(db, reader)
        assert members(reader, 10, "bare") == numbers(1, 5)
        assert status(reader, "keys")["state"] == "ok"


def test_point_in_time_recovery_takes_the_filter_back_with_the_rows(server):
    db = server.connect()
    deliver(db, 1, 1000)
    restored = Postgres(primary=server, settings={"recovery_target_name": "before",
                                                  "recovery_target_action": "promote"})
    deliver(db, 1001, 5000)
    db.run("SELECT pg_create_restore_point('before')")
    deliver(db, 5001, 20000)
    with restored:
        wait_for_promotion(restored)
        db = restored.connect()
        assert members(db, 20000) == numbers(1, 5000)
        assert deliver(db, 1, 20000) == 15000


@pytest.mark.once
def test_pg_upgrade(server):
    with server.connect() as db:
        last = load_until_checkpoint(db, 1)
        create(db, name="other")
    with server.upgraded() as new:
        db = new.connect()
        assert members(db, last + 100) == numbers(1, last)
        assert deliver(db, 1, last + 100) == 100
        db.run("DROP FOREIGN TABLE other")
        assert db.value("SELECT to_regclass('other_storage')") is None
        new.restart()
        assert members(new.connect(), last + 200) == numbers(1, last + 100)
