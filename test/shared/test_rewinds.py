"""Restarts, standbys, back-ups and pg_upgrade: refused only if rows were lost, or in a copy."""

import shutil
import subprocess

import pytest

from bloom_module import module_options
from harness import Postgres, Redis, wait_until
from registers import (LAYOUTS, assert_cannot_empty, assert_refused, create_all, rebuild, state,
                       store_in_all, store_new)

ALL = len(LAYOUTS)


@pytest.fixture
def primary():
    """Has the values 1 to 100 in each table and filter."""
    settings = {"wal_keep_size": "256MB", "wal_retrieve_retry_interval": "100ms"}
    with Redis(*module_options()) as redis, Postgres(redis.url, settings) as server:
        with server.connect() as db:
            db.run("CREATE EXTENSION bloomredis")
            create_all(db)
            store_in_all(db, 1, 100)
        yield server


def base_backup(primary, signal="standby.signal", **settings):
    """Without a signal file it recovers as after a crash, and so keeps its timeline."""
    backup = Postgres(primary.settings["bloomredis.url"], settings, primary=primary)
    if signal is None:
        (backup.data / "standby.signal").unlink()
    else:
        (backup.data / "standby.signal").rename(backup.data / signal)
    return backup


def await_promotion(server):
    db = server.connect()
    wait_until(lambda: not db.value("SELECT pg_is_in_recovery()"), "the promotion")
    return db


def promote(standby):
    standby.connect().run("SELECT pg_promote(wait => false)")
    return await_promotion(standby)


def catch_up(standby, primary):
    end = primary.connect().value("SELECT pg_current_wal_flush_lsn()")
    reader = standby.connect()
    wait_until(lambda: reader.value("SELECT pg_last_wal_replay_lsn() >= %s", end), "the replay")


def outrun(server):
    """Commit more transactions and write more WAL than the original did, and restart twice."""
    with server.connect() as db:
        db.run("DO $$ BEGIN FOR i IN 1..200 LOOP PERFORM txid_current(); COMMIT; END LOOP; END $$")
        for _ in range(3):
            db.run("SELECT pg_logical_emit_message(true, '', ''), pg_switch_wal()")
        db.run("SELECT bf_create('unrelated', 100)")
        for _ in range(20):
            db.run("INSERT INTO unrelated VALUES ('a')")
    for stop in (server.kill, server.stop):
        stop()
        server.start()
    return server.connect()


def assert_refused_until_rebuilt(db):
    """It has the values to 100, and Redis those to 150.  One filter's remedy is not another's."""
    for name in LAYOUTS:
        assert_refused(db, name, "rewound")
        rebuild(db, name)
        assert store_new(db, name, 1, 150) == 50
        assert state(db, name) == "ok"


def test_restarts_and_crashes_need_no_step(primary):
    for last, stop in enumerate((primary.stop, primary.kill, primary.kill, primary.stop), 101):
        stop()
        primary.start()
        assert store_new(primary.connect(), "sized", 1, last) == 1
    assert store_in_all(primary.connect(), 1, 104) == [0] + [4] * (ALL - 1)


def test_a_standby_looks_up_and_takes_over_with_no_step(primary):
    with base_backup(primary) as standby:
        reader = standby.connect()
        reader.run("SELECT pg_wal_replay_pause()")
        store_in_all(primary.connect(), 101, 150)
        for name in LAYOUTS:
            assert reader.value("SELECT bf_exists(%s, 'https://example.org/150')", name)
        reader.run("SELECT pg_wal_replay_resume()")
        catch_up(standby, primary)

        # What is lost here touched no filter.
        standby.stop()
        primary.connect().run("CREATE TABLE lost AS SELECT 1")
        primary.kill()
        standby.start()
        assert store_in_all(promote(standby), 1, 160) == [10] * ALL

        primary.start()
        for name in LAYOUTS:
            assert_refused(primary.connect(), name, "rewound")


def test_a_promotion_that_loses_rows_is_refused(primary):
    standby = base_backup(primary)
    store_in_all(primary.connect(), 101, 150)
    primary.kill()
    with standby:
        assert_refused(promote(standby), "sized", "rewound")
        assert_refused_until_rebuilt(outrun(standby))


def test_a_promotion_that_loses_claimed_rows_is_refused(primary):
    standby = base_backup(primary)
    with primary.connect() as db:
        db.run("INSERT INTO sized_rows SELECT 'a' WHERE bf_claim('sized', 'a')")
        db.run("SELECT bf_exists('sized', 'a')")
    primary.kill()
    with standby:
        assert_refused(promote(standby), "sized", "rewound")


@pytest.mark.parametrize("inclusive", [True, False])
def test_point_in_time_recovery_is_exact_to_the_commit(primary, inclusive):
    backup = base_backup(primary, "recovery.signal", restore_command="false",
                         recovery_target_action="promote", recovery_target_inclusive=inclusive)
    with primary.connect() as db:
        db.run("BEGIN")
        store_in_all(db, 101, 150)
        backup.settings["recovery_target_xid"] = db.value("SELECT txid_current()")
        db.run("COMMIT")
    primary.stop()
    subprocess.run(["cp", "-a", primary.data / "pg_wal", backup.data], check=True)
    with backup:
        db = await_promotion(backup)
        if inclusive:
            assert store_in_all(db, 1, 160) == [10] * ALL
        else:
            assert_refused_until_rebuilt(db)


def test_a_snapshot_of_the_files_is_refused_however_far_it_runs(primary):
    snapshot = primary.directory / "snapshot"
    primary.stop()
    subprocess.run(["cp", "-a", primary.data, snapshot], check=True)
    primary.start()
    store_in_all(primary.connect(), 101, 150)
    primary.stop()
    shutil.rmtree(primary.data)
    snapshot.rename(primary.data)
    primary.start()
    assert_refused_until_rebuilt(outrun(primary))


def test_a_backup_on_the_same_timeline_is_a_copy_from_the_start(primary):
    with base_backup(primary, None) as backup:
        copy, db = outrun(backup), primary.connect()
        for name in LAYOUTS:
            assert_refused(copy, name, "copy")
            assert_cannot_empty(copy, name)
        assert store_in_all(db, 1, 150) == [50] * ALL

        copy.run("SELECT bf_accept(filter) FROM bf_filters")
        for last, each in enumerate((copy, db, copy, db), 151):
            assert store_in_all(each, 1, last) == [1] * ALL


def test_a_promoted_backup_cannot_empty_the_filter_of_a_running_original(primary):
    with base_backup(primary) as backup:
        copy, db = promote(backup), primary.connect()
        store_in_all(db, 101, 150)
        for name in LAYOUTS:
            assert_refused(copy, name, "rewound")
            assert_cannot_empty(copy, name)
        assert store_in_all(db, 1, 160) == [10] * ALL


@pytest.mark.once
def test_pg_upgrade_needs_no_step_and_retires_the_old_server(primary):
    with primary.upgraded() as upgraded:
        assert store_in_all(upgraded.connect(), 1, 150) == [50] * ALL
    primary.start()
    assert_refused(primary.connect(), "sized", "rewound")


def test_a_commit_is_flushed_without_making_standbys_sync_their_control_file(primary):
    db = primary.connect()
    start = db.value("SELECT pg_current_wal_insert_lsn()")
    store_in_all(db, 101, 101)
    records = primary.run("pg_waldump", f"--path={primary.data}", f"--start={start}",
                          f"--end={db.value('SELECT pg_current_wal_flush_lsn()')}",
                          "--rmgr=Transaction")
    assert records.count("COMMIT") == ALL and "; sync" not in records


def test_a_filter_that_was_last_written_a_hundred_restarts_ago_needs_no_step(primary):
    primary.restart()
    db = primary.connect()
    xid = db.value("SELECT txid_current()")
    db.run("COMMENT ON SEQUENCE bf_history IS %s",
           "runs" + "".join(f"\n{run:x} {xid} {xid}" for run in range(1, 101)))
    assert store_in_all(db, 1, 110) == [10] * ALL
    assert db.value("SELECT obj_description('bf_history'::regclass)").count("\n") == 100
