"""A removal or a TRUNCATE that Redis loses would drop rows, so it is confirmed or announced."""

import pytest

from deployments import count, create_filter, create_server, values
from harness import Fault, Redis, wait_until
from harness.cluster import command

MAY_BRING_BACK = "may bring back values that were removed"

REMOVALS = [("counting", f"SELECT bf_remove('f', url) FROM ({values(1, 10)}) v"),
            ("classic", "TRUNCATE f"), ("sized", "TRUNCATE f")]
each_removal = pytest.mark.parametrize("layout, removal", REMOVALS,
                                       ids=[layout for layout, _ in REMOVALS])


@pytest.fixture
def pair(db):
    """A primary and its replica, behind a server that does not have wait_replicas."""
    with (Redis("--repl-diskless-sync-delay", "0") as primary,
          Redis("--replicaof", "127.0.0.1", str(primary.port)) as replica):
        primary.client.set("online", 1)
        wait_until(lambda: primary.client.wait(1, 100), "the replica to confirm a write")
        create_server(db, url=primary.url)
        db.run("SET bloomredis.timeout = '60s'")
        yield primary, replica


def fill(db, layout):
    create_filter(db, layout)
    db.run(f"INSERT INTO f {values(1, 10)}")


def announcements(db):
    return [MAY_BRING_BACK in notice for notice in db.notices()]


@each_removal
def test_a_commit_waits_for_a_replica_that_lags(db, pair, layout, removal):
    primary, replica = pair
    command(replica, "CLIENT", "PAUSE", 60_000, "WRITE")
    fill(db, layout)
    removing = db.start(removal)
    wait_until(lambda: primary.client.info()["blocked_clients"] or removing.done(), "the WAIT")
    assert not removing.done()
    command(replica, "CLIENT", "UNPAUSE")
    removing.result(60)
    assert count(db, "bf_exists", 1, 10) == 0
    assert db.notices() == []


@each_removal
def test_a_replica_that_has_taken_over_is_announced(db, pair, layout, removal):
    primary, replica = pair
    fill(db, layout)
    command(replica, "REPLICAOF", "NO", "ONE")
    wait_until(lambda: primary.client.info()["connected_slaves"] == 0, "the replica to leave")
    db.run(removal)
    assert set(announcements(db)) == {True}


def test_a_replica_that_does_not_confirm_in_time_is_announced(db, pair):
    fill(db, "counting")
    pair[1].pause()
    db.run("SET bloomredis.timeout = '2s'; " + REMOVALS[0][1])
    assert announcements(db) == [True]
    assert count(db, "bf_exists", 1, 10) == 0


def test_a_refusal_of_wait_is_announced_once(db, pair):
    fill(db, "classic")
    command(pair[0], "ACL", "SETUSER", "default", "-wait")
    db.run("TRUNCATE f")
    db.run("TRUNCATE f")
    assert announcements(db) == [True]


def test_a_truncate_that_cannot_be_undone_is_announced(db, proxy):
    """The one block has stepped aside when the commit fails, and cannot be brought back."""
    db.run("SELECT bf_create_classic('f', 'f', blocks => 1, bits => 16)")
    db.run(f"INSERT INTO f {values(1, 10)}")
    stall = proxy.inject(Fault("stall", b"RENAME"))
    truncating = db.start("TRUNCATE f")
    assert stall.struck.wait(30)
    proxy.inject(Fault("corrupt", b"RENAME", data=b"-ERR injected\r\n"))
    db.another().run("SELECT pg_cancel_backend(%s)", db.pid)
    assert truncating.exception(30).pgcode == "57014"
    assert ["could not be switched back" in notice for notice in db.notices()] == [True]
