"""Writes during a planned Sentinel failover, while the old primary still takes them."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from checks import refused
from deployments import count, create_filter, create_mapping, create_server, values
from harness import Redis, Sentinels, wait_until
from harness.cluster import command
from harness.sentinel import SERVICE

MAY_LACK = "may lack this session's latest writes"


class Switchover:
    """Two Sentinels, a primary, the replica to be promoted, and one that never is."""

    def __init__(self, watched):
        self.watched = watched
        self.old, self.new = watched.primary, watched.replica
        self.leader, self.follower = watched.sentinels

        # A session asks the first for the primary, and that one hears of a failover last.
        self.url = f"redis+sentinel://{self.follower.address},{self.leader.address}/{SERVICE}"

    def promote(self):
        """Promote the replica. The leader cannot see that it has, and so names the old primary."""
        self.watched.wait_for_replica()
        wait_until(lambda: self.new.client.info()["slave_repl_offset"]
                   >= self.old.client.info()["master_repl_offset"], "the replica")
        command(self.leader, "SENTINEL", "SET", SERVICE, "rename-command", "INFO", "NOTHING")
        command(self.leader, "SENTINEL", "FAILOVER", SERVICE)

        # The replica is not asked, since its promotion disconnects its clients.
        wait_until(lambda: self.old.client.info()["connected_slaves"] == 1, "the promotion")

    def announce(self):
        command(self.leader, "SENTINEL", "SET", SERVICE, "rename-command", "INFO", "INFO")
        wait_until(lambda: all(
            int(command(sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)[1])
            == self.new.port for sentinel in self.watched.sentinels), "the announcement")

    def start_on_old_primary(self, session, statement):
        self.old.client.config_resetstat()
        call = session.start(statement)
        wait_until(lambda: "wait" in self.old.calls(), "the write")
        return call


@pytest.fixture
def servers(db):
    db.run("SET bloomredis.timeout = '60s'")
    watched = Sentinels(count=2)
    with Redis("--replica-priority", "0") as other, watched:
        command(other, "REPLICAOF", "127.0.0.1", watched.primary.port)
        other.wait_until_in_step()

        # Left alone, the leader would take ten seconds to find the second replica.
        for words in (["REMOVE", SERVICE],
                      ["MONITOR", SERVICE, "127.0.0.1", watched.primary.port, 1],
                      ["SET", SERVICE, "down-after-milliseconds", 600_000]):
            command(watched.sentinels[0], "SENTINEL", *words)
        wait_until(lambda: sum(b"ok" in replica for replica in command(
            watched.sentinels[0], "SENTINEL", "REPLICAS", SERVICE)) == 2, "both replicas")
        yield Switchover(watched)


def test_no_mark_is_lost_under_load(db, servers):
    create_server(db, url=servers.url, wait_replicas=1)
    create_filter(db, "classic")
    stop = threading.Event()

    # A replica that has just been synchronized can get nothing more for up to a second.
    servers.old.client.set("probe", 1)
    wait_until(lambda: servers.new.client.exists("probe"), "the replica to follow")

    def load():
        for last in itertools.count(5, 5):
            db.run(f"INSERT INTO f {values(last - 4, last)}")
            if stop.wait(0.005):
                return last

    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load)
        try:
            servers.watched.fail_over()
            wait_until(lambda: loading.done() or "wait" in servers.new.calls(), "a later write")
        finally:
            stop.set()
    assert count(db, "bf_exists", 1, loading.result()) == loading.result()
    assert db.notices() == []


def test_a_write_from_before_the_failover_that_a_lagging_replica_lacks_is_reported(db, servers):
    create_server(db, url=servers.url, wait_replicas=1)
    create_filter(db, "classic")
    db.run(f"INSERT INTO f {values(101, 200)}")
    servers.watched.wait_for_replica()
    wait_until(lambda: servers.new.client.info()["slave_repl_offset"]
               >= servers.old.client.info()["master_repl_offset"], "the replica")
    servers.new.client.config_set("masterauth", "wrong")
    command(servers.new, "CLIENT", "KILL", "TYPE", "master")
    db.run(f"INSERT INTO f {values(1, 5)}")

    command(servers.leader, "SENTINEL", "FAILOVER", SERVICE)
    db.run(f"INSERT INTO f {values(6, 10)}")
    assert [count(db, "bf_exists", 1, 5), count(db, "bf_exists", 6, 10)] == [0, 5]
    (warning,) = db.notices()
    assert MAY_LACK in warning


def test_writes_to_the_old_primary_are_sent_again_or_fail(db, servers):
    create_server(db, url=servers.url, wait_replicas=1)
    create_filter(db)
    claimer, creator, hasty = db.another(), db.another(), db.another()
    patient = "SET bloomredis.timeout = '60s'"
    servers.promote()
    assert "did not finish in time" in refused(
        hasty, "57P03", "SET bloomredis.timeout = '2s'; SELECT bf_insert('f', 'hasty')")
    insert = servers.start_on_old_primary(db, f"INSERT INTO f {values(1, 10)}")
    claim = servers.start_on_old_primary(claimer, f"{patient}; SELECT bf_claim('f', 'x')")
    create = servers.start_on_old_primary(
        creator, f"{patient}; SELECT bf_create('g', 100, server => 's')")
    servers.announce()

    insert.result(60)
    create.result(60)
    assert "promoted without it" in claim.exception(60).pgerror
    assert count(db, "bf_exists", 1, 20) == 10
    assert claimer.row("SELECT bf_claim('f', 'x'), bf_claim('g', 'x')") == (True, True)
    assert db.notices() + claimer.notices() + creator.notices() == []


def test_waiting_for_every_replica_needs_no_word_from_the_leader(db, servers):
    create_server(db, url=f"redis+sentinel://{servers.follower.address}/{SERVICE}", wait_replicas=2)
    create_filter(db)
    servers.promote()
    assert "too few replicas" in refused(
        db, "57P03", "SET bloomredis.timeout = '2s'; SELECT bf_claim('f', 'x')")
    assert db.notices() == []


def test_only_sessions_whose_writes_were_lost_are_told(db, servers):
    create_server(db, url=servers.url)
    early = db.another()
    create_filter(early)
    assert count(early, "bf_insert", 1, 10) == 10
    servers.promote()
    assert count(db, "bf_insert", 11, 20) == 10
    servers.announce()
    for session, notices in [(db, [True]), (early, [])]:
        wait_until(lambda: count(session, "bf_exists", 1, 20) == 10, "the new primary")
        assert count(session, "bf_exists", 1, 20) == 10
        assert [MAY_LACK in notice for notice in session.notices()] == notices


@pytest.mark.parametrize("layout", ["classic", "sized"])
def test_a_loss_is_told_though_the_old_primary_keeps_its_clients(db, servers, layout):
    """Sentinel disconnects them when it demotes a node. REPLICAOF alone does not."""
    create_server(db, url=servers.url)
    create_filter(db, layout)
    db.run(f"INSERT INTO f {values(101, 200)}")
    servers.promote()
    db.run(f"INSERT INTO f {values(1, 10)}")
    command(servers.old, "REPLICAOF", "127.0.0.1", servers.new.port)
    servers.old.wait_until_in_step()
    servers.old.client.config_resetstat()
    insert = db.start(f"INSERT INTO f {values(11, 20)}")

    # Redis 6.2 counts a script's READONLY as ERR.
    wait_until(lambda: servers.old.client.info("errorstats"), "a refusal")
    servers.announce()
    insert.result(60)
    assert count(db, "bf_exists", 1, 20) == 10
    assert [MAY_LACK in notice for notice in db.notices()] == [True]


def test_a_removal_on_the_old_primary_fails_even_without_wait_replicas(db, servers):
    create_server(db, url=servers.url)
    create_filter(db, "counting")
    db.run("INSERT INTO f VALUES ('x')")
    servers.promote()
    removal = servers.start_on_old_primary(db, "SELECT bf_remove('f', 'x')")
    servers.announce()
    assert "promoted without it" in removal.exception(60).pgerror


def test_lost_writes_of_a_published_copy_give_no_warning(db, servers):
    create_server(db, url=servers.url)
    db.run("SELECT bf_create_owned('f', 1000, server => 's')")
    db.run("SELECT bf_publish('f')")
    servers.promote()
    db.run(f"INSERT INTO f {values(1, 10)}")
    db.run("SELECT bf_publish('f')")
    servers.announce()
    servers.old.kill()
    db.run("SELECT bf_publish('f')")
    assert db.notices() == []


def test_sentinels_that_cannot_be_asked_are_reported_once(db, servers):
    def warnings(session):
        assert count(session, "bf_exists", 1, 1) == 0
        session.run("SET bloomredis.timeout = '60s'; SELECT bf_claim('f', 'a'), bf_claim('f', 'b')")
        return ["could lose writes" in notice for notice in session.notices()]

    create_server(db, url=servers.url, wait_replicas=1)
    create_filter(db)
    assert db.value("SELECT status FROM bf_check('s') WHERE item = 'replication'") == "warning"
    wait_until(lambda: command(servers.leader, "SENTINEL", "SENTINELS", SERVICE), "the follower")
    assert warnings(db) == []

    db.run("ALTER SERVER s OPTIONS (SET url %s)",
           f"redis+sentinel://{servers.leader.address}/{SERVICE}")
    assert warnings(db.another()) == [True]

    db.run("ALTER SERVER s OPTIONS (SET url %s)", servers.url)
    servers.leader.pause()
    assert warnings(db.another()) == [True]
    servers.leader.resume()

    for sentinel in servers.watched.sentinels:
        command(sentinel, "ACL SETUSER asker on >pw +sentinel|get-master-addr-by-name")
    create_mapping(db, sentinel_username="asker", sentinel_password="pw")
    assert warnings(db.another()) == [True]
