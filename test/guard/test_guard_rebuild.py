"""bf_rebuild and bf_verify."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from checks import refused
from guarded import (EXACT, FREED, PARTITIONED, REMEMBER, every_mode, following, guard, insert,
                     new_role, start_blocked)
from harness import Postgres, wait_until

VERIFY = "SELECT * FROM bf_verify('t_seen')"
SHAPE = "SELECT capacity, error_rate FROM bf_filters WHERE filter = 't_seen'::regclass"

# A scan of the table stops at the key 'gate' for as long as a session holds advisory lock 1.
GATED = """CREATE FUNCTION gated(k text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
               IF k = 'gate' THEN PERFORM pg_advisory_xact_lock_shared(1); END IF;
               RETURN k; END $$"""


@pytest.fixture(autouse=True)
def table(db):
    db.run(PARTITIONED)


def pause_rebuild(db, mode=REMEMBER):
    """Returns the session and the future of a rebuild that waits for `db` to unlock."""
    db.run(GATED)
    guard(db, mode, "gated(k)")
    insert(db, "deleted", "a")
    insert(db, "gate", p=2)
    db.run("DELETE FROM t WHERE k = 'deleted'; SELECT pg_advisory_lock(1)")
    builder = db.another()
    return builder, start_blocked(db, builder, "CALL bf_rebuild('t_seen', 5000)")


@following
def test_verify_finds_rows_loaded_with_triggers_off_and_rebuild_marks_them(db, kind, mode):
    guard(db, mode)
    insert(db, "a", None)
    db.run("ALTER TABLE two DISABLE TRIGGER USER")
    insert(db, "a", "b", "c", p=2)
    assert "ENABLE TRIGGER" in db.value("SELECT problem FROM bf_guards()")
    assert db.row(VERIFY) == (4, 2, 1)
    db.run("CALL bf_rebuild('t_seen')")
    assert ("(k)=(a) is duplicated" in "".join(db.notices())) == (mode == EXACT)
    assert db.row(VERIFY) == (4, 0, 1)
    assert insert(db, "b", "d") == ["d"]


def test_rebuild_resizes_and_keeps_grants_and_counters(db, kind):
    guard(db, REMEMBER, capacity=100)
    reader = new_role(db, "reader", "GRANT SELECT ON t, t_seen TO {}")
    db.run("INSERT INTO t SELECT n % 1000, 1 FROM generate_series(1, 1007) n")
    info = "SELECT layers, rows_skipped FROM bf_info('t_seen')"
    assert reader.row(info)[0] > 1
    db.run("CALL bf_rebuild('t_seen')")
    assert (db.row(SHAPE), reader.row(info)) == ((2000, 1e-9), (1, 7))
    db.run("DELETE FROM t WHERE k = '1'")
    db.run("CALL bf_rebuild('t_seen', error_rate => 1e-6)")
    assert db.row(SHAPE) == (2000, 1e-6)
    assert reader.value("SELECT bf_exists_many('t_seen', '{1,2}')") == [False, True]
    assert reader.row(VERIFY) == (999, 0, 0)

    db.run("SELECT bf_create_owned('loose', 100)")
    for sqlstate, arguments in [("22004", "NULL"), ("42809", "'t'"), ("42809", "'loose'"),
                                ("42809", "'bf_default'"), ("42809", "0")]:
        refused(db, sqlstate, f"CALL bf_rebuild({arguments})")
        refused(db, sqlstate, f"SELECT bf_verify({arguments})")
    assert "TRUNCATE" in refused(db, "42809", "CALL bf_rebuild('loose')")
    for arguments in ["0", "'NaN'", "1e30", "100, 0"]:
        refused(db, "22023", f"CALL bf_rebuild('t_seen', {arguments})")


def test_writers_go_on_while_it_shows_its_progress(db):
    builder, rebuild = pause_rebuild(db)
    assert db.rows("SELECT relid::regclass::text, index_relid::regclass::text, phase, tuples_done,"
                   " partitions_done, partitions_total FROM pg_stat_progress_create_index") == [
        ("t", "t_seen", "building index", 1, 1, 2)]
    assert insert(db, "a", "during") == ["during"]

    # It waits for a long transaction without making others queue behind it.
    slow = db.another()
    slow.run("BEGIN; INSERT INTO t VALUES ('slow', 1)")
    db.run("SELECT pg_advisory_unlock(1)")
    wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", builder.pid) == [slow.pid],
               "the last step")
    assert insert(db, "late") == ["late"]
    slow.run("COMMIT")
    rebuild.result()
    assert insert(slow, "a", "during", "slow", "late", "deleted") == ["deleted"]


def test_writers_do_not_queue_behind_one_that_starts_during_the_last_step(db):
    guard(db)
    first, second, builder = db.another(), db.another(), db.another()
    first.run("BEGIN; INSERT INTO t VALUES ('first', 1)")
    rebuild = start_blocked(db, builder, "CALL bf_rebuild('t_seen')")
    second.run("BEGIN; INSERT INTO t VALUES ('second', 1)")
    first.run("COMMIT")
    wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", builder.pid) == [second.pid],
               "the rebuild to wait for the second")
    db.run("SET lock_timeout = '20s'")
    assert insert(db, "late") == ["late"]
    wait_until(lambda: db.column("SELECT current_locker_pid FROM pg_stat_progress_create_index")
               == [second.pid], "its progress to show that")
    second.run("COMMIT")
    rebuild.result()
    assert builder.value("SHOW lock_timeout") == "0"
    assert insert(db, "first", "second", "late", "new") == ["new"]


@pytest.mark.parametrize("stage", ["start", "scan"])
def test_it_knows_a_partition_that_is_attached_further_down_meanwhile(db, stage):
    db.run("""CREATE TABLE rest PARTITION OF t DEFAULT PARTITION BY LIST (p);
              CREATE TABLE three AS SELECT 'attached' AS k, 3 AS p""")
    if stage == "scan":
        _, rebuild = pause_rebuild(db)
        db.run("BEGIN")
    else:
        guard(db, FREED)
        db.run("BEGIN; LOCK t_seen_storage IN SHARE MODE")
        rebuild = start_blocked(db, db.another(), "CALL bf_rebuild('t_seen')")
    db.run("ALTER TABLE rest ATTACH PARTITION three FOR VALUES IN (3); COMMIT;"
           " SELECT pg_advisory_unlock_all()")
    rebuild.result()
    assert insert(db, "attached") == []


def test_a_cancelled_rebuild_leaves_the_old_filter(db):
    builder, rebuild = pause_rebuild(db)
    insert(db, "during")
    db.run("SELECT pg_cancel_backend(%s)", builder.pid)
    assert rebuild.exception().pgcode == "57014"
    db.run("BEGIN; SELECT pg_advisory_unlock(1); CALL bf_rebuild('t_seen', 5000); ROLLBACK")
    assert insert(builder, "a", "during", "deleted", "new") == ["new"]
    assert db.row(SHAPE) == (1000, 1e-9)


@pytest.mark.once
def test_so_does_a_crash(redis):
    with Postgres(redis.url) as server:
        db = server.connect()
        db.run(f"CREATE EXTENSION bloomredis; {PARTITIONED}")
        builder, rebuild = pause_rebuild(db)
        insert(db, "during")
        os.kill(builder.pid, signal.SIGKILL)
        assert rebuild.exception()
        wait_until(lambda: "redo done" in server.log() and server.is_ready(), "recovery")
        assert insert(server.connect(), "a", "during", "deleted", "new") == ["new"]


@every_mode
def test_no_mark_is_lost_under_busy_writers(db, kind, mode):
    guard(db, mode)
    stop = threading.Event()

    def write(name):
        with db.another() as session:
            for n in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                key = f"{name}{n}"
                assert insert(session, key, f"{name}{n // 2}") == [key]
                if mode != REMEMBER:
                    # A key that the old filter has, and that the rebuild's scan may have missed.
                    session.run("DELETE FROM t WHERE k = %s", key)
                    assert insert(session, key, p=2) == [key]

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, name) for name in "ab"]
        try:
            for capacity in [100, 5000, 300, 2000, 100, 1000]:
                count = db.row(VERIFY)[0]
                wait_until(lambda: db.row(VERIFY)[0] > count + 5 or any(w.done() for w in writers),
                           "more rows")
                db.run("CALL bf_rebuild('t_seen', %s)", capacity)
                assert db.row(VERIFY)[1] == 0
        finally:
            stop.set()
        for writer in writers:
            writer.result()


def test_a_rebuild_shortens_the_freed_keys_and_keeps_those_freed_meanwhile(db):
    insert(db, "twice", "twice", "pair", "pair")
    _, rebuild = pause_rebuild(db, FREED)
    db.run("DELETE FROM t WHERE k IN ('a', 'twice')")
    assert insert(db, "twice", "deleted", "deleted") == ["twice", "deleted"]
    db.run("SELECT pg_advisory_unlock(1)")
    rebuild.result()
    assert db.column("SELECT change FROM t_seen_freed ORDER BY 1") == [-1, 1]
    assert insert(db, "a", "a", "twice", "deleted", "pair") == ["a"]
    db.run("DELETE FROM t WHERE k = 'twice'")
    assert insert(db, "twice") == ["twice"]
    db.run("DELETE FROM t; CALL bf_rebuild('t_seen')")
    assert db.rows("TABLE t_seen_freed") == []
