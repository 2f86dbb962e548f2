"""A removal or a TRUNCATE that Redis loses would drop rows, so it is confirmed or refused."""

import pytest

from checks import refused
from deployments import count, create_filter, create_server, values
from harness import Fault, Redis, wait_until
from harness.cluster import command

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


def take_over(primary, replica):
    command(replica, "REPLICAOF", "NO", "ONE")
    wait_until(lambda: primary.client.info()["connected_slaves"] == 0, "the replica to leave")


@pytest.mark.parametrize("trouble", [
    take_over, lambda _, replica: replica.pause(),
    lambda primary, _: command(primary, "ACL", "SETUSER", "default", "-wait"),
], ids=["takeover", "lag", "no WAIT"])
def test_a_removal_that_no_replica_confirms_fails_unless_that_is_allowed(db, pair, trouble):
    fill(db, "counting")
    trouble(*pair)
    db.run("SET bloomredis.timeout = '1s'")
    assert "wait_replicas" in refused(db, "57P03", REMOVALS[0][1])
    assert count(db, "bf_exists", 1, 10) == 10

    db.run("ALTER SERVER s OPTIONS (ADD wait_replicas '0')")
    db.run(REMOVALS[0][1])
    assert count(db, "bf_exists", 1, 10) == 0
    assert db.notices() == []


@pytest.mark.parametrize("layout", ["classic", "sized"])
def test_a_truncate_that_the_new_primary_lacks_is_noticed(db, pair, layout):
    fill(db, layout)
    pair[0].client.set("last", 1)
    pair[0].client.wait(1, 10_000)
    take_over(*pair)
    db.run("TRUNCATE f")
    db.run("ALTER SERVER s OPTIONS (SET url %s)", pair[1].url)
    refused(db, "55000", "SELECT bf_exists('f', 'a')")
    assert db.notices() == []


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
    refused(db, "55000", "SELECT bf_exists('f', 'a')")
