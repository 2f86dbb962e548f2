"""A commit that is cut off anywhere leaves no row without its mark, and no mark without its row."""

import os
import signal
import socket

import pytest

from bloom_module import module_options
from checks import URL, refused
from filters import found, series
from harness import Cluster, Fault, FaultProxy, Postgres, Redis, wait_until
from registers import (AFTER_COMMIT, LAYOUTS, STAGING, UNSTAGING, assert_refused, create_all,
                       rebuild, staged_lines, state, store_in_all, store_new)

ALL = len(LAYOUTS)
TOO_MANY = 300_000


@pytest.fixture
def redis():
    with Redis(*module_options()) as server:
        yield server


@pytest.fixture(scope="module")
def server():
    """One that may crash.  Only a commit takes its WAL to the disk."""
    with Postgres(settings={"wal_writer_delay": "10s", "autovacuum": "off"}) as postgres:
        yield postgres


@pytest.fixture
def link(server, redis):
    """A new installation of the extension on `server`, which reaches Redis through this proxy."""
    with FaultProxy(redis.port) as proxy, server.connect() as db:
        db.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE EXTENSION bloomredis")
        db.run("ALTER DATABASE postgres SET bloomredis.url = %s", proxy.url)
        yield proxy


def kill_at(server, db, link, statement, match, side="request", skip=0):
    """Kill the backend while a request or a reply is held up.  Returns a session after recovery."""
    stall = link.inject(Fault("stall", match, side=side, skip=skip))
    ended = db.start(statement)
    assert stall.struck.wait(20)
    os.kill(db.pid, signal.SIGKILL)
    ended.exception(10)
    wait_until(lambda: not os.path.exists(f"/proc/{db.pid}") and server.is_ready(), "recovery")
    link.disconnect()
    link.heal()
    return server.connect()


def fail_write(db, proxy, statement):
    """The commit's write never arrives."""
    for _ in range(5):
        proxy.inject(Fault("cut", AFTER_COMMIT, side="request"))
    db.run(statement)
    proxy.heal()


@pytest.mark.parametrize("synchronous", ["on", "off"])
@pytest.mark.parametrize("match, side, skip, commits", [
    (STAGING, "reply", 0, False), (STAGING, "reply", ALL - 1, False),
    (AFTER_COMMIT, "request", 0, True), (AFTER_COMMIT, "reply", 1, True),
    (UNSTAGING, "request", 0, True)])
def test_kill_at_commit(server, link, redis, match, side, skip, commits, synchronous):
    db = server.connect()
    create_all(db)
    db.run(f"SET synchronous_commit = {synchronous}; BEGIN")
    store_in_all(db, 1, 50)

    db = kill_at(server, db, link, "COMMIT", match, side, skip)

    assert db.value("SELECT count(*) FROM sized_rows") == 50 * commits
    assert store_in_all(db, 1, 60) == [10 if commits else 60] * ALL
    wait_until(lambda: not staged_lines(redis) and not redis.client.keys("*:staged:*"), "tidying")
    assert db.notices() == []


def test_a_transaction_id_that_is_given_out_again_finishes_nothing(server, link):
    db = server.connect()
    create_all(db)
    store_in_all(db, 1, 10)
    db.run("BEGIN")
    store_new(db, "sized", 11, 20)
    xid = db.value("SELECT txid_current()")
    db = kill_at(server, db, link, "COMMIT", STAGING, "reply")

    assert db.value("SELECT txid_current()") == xid
    for last in range(11, 20):
        store_new(db, "classic", 1, last)
    server.kill()
    server.start()
    db = server.connect()
    assert db.value("SELECT txid_status(%s)", xid) == "committed"
    assert store_new(db, "sized", 1, 20) == 10


@pytest.mark.parametrize("match, side, commits", [
    (b"\r\nremove\r\n", "reply", False), (AFTER_COMMIT, "request", True),
    (UNSTAGING, "request", True)])
def test_a_counting_filter_counts_each_row_once(server, link, match, side, commits):
    db = server.connect()
    db.run("SELECT bf_create('f', 1000, 1e-9, counting => true); INSERT INTO f VALUES ('old')")
    db.run("BEGIN; SELECT bf_remove('f', 'old'), bf_insert('f', 'new')")
    db = kill_at(server, db, link, "COMMIT", match, side)
    assert db.row("SELECT bf_count('f', 'old'), bf_count('f', 'new')") == (not commits, commits)


def test_a_load_that_is_too_large_to_stage_leaves_a_reported_gap(server, link):
    db = server.connect()
    db.run(f"SELECT bf_create('f', {TOO_MANY}, 1e-3), bf_create('g', {TOO_MANY}, 1e-3,"
           " on_error => 'pass')")
    db.run("BEGIN")
    for name in "fg":
        db.run(f"INSERT INTO {name} SELECT generate_series(1, {TOO_MANY})")
    db = kill_at(server, db, link, "COMMIT", AFTER_COMMIT)

    assert_refused(db, "f", "incomplete")
    assert db.value("SELECT bf_insert('g', 'a')") and db.value("SELECT bf_exists('g', 'a')")
    assert state(db, "g") == "incomplete"
    db.run("SELECT bf_accept('f'); TRUNCATE g")
    assert state(db, "f") == state(db, "g") == "ok"


@pytest.mark.parametrize("match, side", [(b"'RENAME'", "reply"), (AFTER_COMMIT, "request")])
def test_a_classic_filter_whose_truncate_was_cut_off_is_not_left_empty(server, link, match, side):
    db = server.connect()
    create_all(db)
    store_in_all(db, 1, 10)
    db.run("BEGIN")
    rebuild(db, "classic")
    db = kill_at(server, db, link, "COMMIT", match, side)
    db.run("SET bloomredis.timeout = '200ms'")
    refused(db, "55000", "SELECT bf_exists('classic', 'a')")
    rebuild(db, "classic")
    assert store_new(db, "classic", 1, 20) == 10


@pytest.mark.parametrize("count", [1, 30_000])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_another_session_finishes_a_write_that_failed(db, proxy, layout, count):
    db.run(LAYOUTS[layout])
    other = db.another()
    assert found(other, 1, 1) == 0
    fail_write(db, proxy, f"INSERT INTO seen {series(1, count)}")
    assert db.notices() == [] and db.stats()["marks_unsent"] == 0
    db.close()
    assert found(other, 1, count + 10) == count


def test_a_late_removal_spares_the_marks_of_the_next_commit(db, proxy, redis):
    db.run(LAYOUTS["sized"])
    db.run("INSERT INTO seen VALUES ('a')")
    wait_until(lambda: not redis.client.keys("*:staged:*"), "the removal")
    removal = proxy.requests[-1]
    assert b":staged:" in removal
    fail_write(db, proxy, "INSERT INTO seen VALUES ('b')")

    with socket.create_connection(("127.0.0.1", redis.port)) as late:
        late.sendall(removal)
        late.recv(100)

    assert db.another().value("SELECT bf_exists('seen', 'b')")


def test_a_writer_that_was_waiting_sees_a_write_that_failed(db, proxy):
    db.run(LAYOUTS["sized"])
    db.run("BEGIN; SELECT bf_insert('seen', 'a')")
    other = db.another()
    second = other.start("SELECT bf_insert('seen', 'a')")
    wait_until(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted"), "the wait")
    for _ in range(2):
        proxy.inject(Fault("cut", AFTER_COMMIT, side="request"))
    db.run("COMMIT")
    assert second.result(10) == [(False,)]


def test_a_commit_that_is_still_writing_is_left_alone(db, proxy):
    db.run(LAYOUTS["sized"])
    fail_write(db, proxy, "INSERT INTO seen VALUES ('a')")
    stall = proxy.inject(Fault("stall", AFTER_COMMIT, side="request", skip=1))
    commit = db.start("INSERT INTO seen VALUES ('b')")
    assert stall.struck.wait(10)
    assert db.another().value("SELECT bf_exists_many('seen', '{a,b}')") == [True, False]
    stall.release()
    commit.result(10)


def test_the_session_keeps_what_was_too_large_to_stage(db, proxy):
    db.run(f"SELECT bf_create('seen', {TOO_MANY}, 1e-3)")
    fail_write(db, proxy, f"INSERT INTO seen SELECT generate_series(1, {TOO_MANY})")
    assert "sends them again" in db.notices()[0]
    other = db.another()
    assert_refused(other, "seen", "incomplete")
    assert db.value("SELECT bf_exists('seen', '1')")
    assert found(other, 1, TOO_MANY, "n::text") == TOO_MANY


@pytest.mark.parametrize("damage", [b"", b"\xff" * 8])
def test_staged_marks_that_are_lost_or_damaged_leave_a_gap(db, proxy, redis, damage):
    db.run(LAYOUTS["keyed"])
    fail_write(db, proxy, "INSERT INTO seen VALUES ('a')")
    (key,) = redis.client.keys("*:staged:*")
    if damage:
        redis.client.setrange(key, 16, damage)
    else:
        redis.client.delete(key)
    assert_refused(db, "seen", "incomplete")


def test_a_commit_that_fails_after_staging_leaves_nothing(db, redis):
    db.run(f"{LAYOUTS['sized']}; CREATE TABLE t (k int)")
    other = db.another()
    for session, value in ((db, "a"), (other, "b")):
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO t SELECT count(*) FROM t;"
                    " SELECT bf_insert('seen', %s)", value)
    db.run("COMMIT")
    assert other.error("COMMIT").pgcode == "40001"
    assert db.value("SELECT bf_exists_many('seen', '{a,b}')") == [True, False]
    assert staged_lines(redis) == redis.client.keys("*:staged:*") == []


def test_staged_marks_are_finished_in_a_cluster(server, link):
    with Cluster(primaries=2) as cluster:
        db = server.connect()
        db.run("ALTER DATABASE postgres SET bloomredis.url = %s", cluster.url)
        db = server.connect()
        db.run("SELECT bf_create_classic('f', 'f', blocks => 8, bits => 20);"
               " CREATE TABLE f_rows (url text)")

        # The commit stops once its record is on disk.
        db.run("ALTER SYSTEM SET synchronous_standby_names = absent")
        server.restart()
        db = server.connect()
        db.start(f"INSERT INTO f_rows SELECT {URL} FROM generate_series(1, 100) n"
                 f" WHERE bf_insert('f', {URL})")
        admin = server.connect()
        wait_until(lambda: admin.rows("SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'"),
                   "the commit")
        admin.run("ALTER SYSTEM RESET synchronous_standby_names")
        server.kill()
        server.start()
        assert store_new(server.connect(), "f", 1, 110) == 10
