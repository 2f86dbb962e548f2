"""A primary that is demoted or dies: alone, under Sentinel, and in a cluster."""

import time

import pytest

from checks import refused
from deployments import count, create_filter, create_mapping, create_server, least_acl, values
from harness import (Cluster, Fault, FaultProxy, LatencyProxy, Redis, Sentinels, free_port,
                     wait_until)
from harness.cluster import command


@pytest.fixture
def watched():
    with Sentinels() as servers:
        yield servers


def test_sentinel_with_logins_and_a_dead_first_host(db):
    with Sentinels(password="data", sentinel_password="watch") as watched:
        create_server(db, url=watched.url.replace("//", f"//127.0.0.1:{free_port()},") + "/2")
        create_mapping(db, password="data", sentinel_password="watch")
        create_filter(db)
        assert count(db, "bf_claim", 1, 3) == 3
        assert list(watched.primary.client.info("keyspace")) == ["db2"]
        db.run("ALTER USER MAPPING FOR PUBLIC SERVER s OPTIONS (DROP sentinel_password)")
        refused(db, "28P01", "SELECT bf_exists('f', 'x')")


def test_least_acl_with_sentinel_a_database_and_replicas(db, watched):
    command(watched.primary, *least_acl(), "+select", "+wait")
    command(watched.sentinels[0], "ACL SETUSER asker on >pw +sentinel|get-master-addr-by-name",
            "+sentinel|master")
    create_server(db, url=f"{watched.url}/1", wait_replicas=1)
    create_mapping(db, username="dedup", password="secret", sentinel_username="asker",
                   sentinel_password="pw")
    db.run("SET bloomredis.timeout = '60s'")
    create_filter(db)
    assert count(db, "bf_insert", 1, 3) == 3
    assert db.column("SELECT status FROM bf_check('s')"
                     " WHERE item IN ('rights', 'replication')") == ["ok", "ok"]


def test_urls_that_do_not_suit_the_server(db, watched):
    for url, cause in [(watched.sentinels[0].url, "It is a Sentinel"),
                       (f"redis+sentinel://{watched.primary.address}/dedup", "not a Sentinel"),
                       (f"{watched.url}2", "monitors no primary"),
                       (f"{watched.primary.url},{watched.replica.address}", "not part of a")]:
        db.run("SET bloomredis.url = %s", url)
        assert cause in refused(db, "22023", "SELECT bf_exists('x')")


def test_sentinel_that_gives_a_malformed_address_is_not_followed(db, redis):
    """Read leniently, each of these would lead to the Redis on this machine."""
    with Redis("--sentinel") as sentinel, FaultProxy(sentinel.port) as proxy:
        db.run("SET bloomredis.url = %s", f"redis+sentinel://127.0.0.1:{proxy.port}/dedup")
        for host, port in [("", f"{redis.port}"), ("127.0.0.1", f"{redis.port}x")]:
            address = f"*2\r\n${len(host)}\r\n{host}\r\n${len(port)}\r\n{port}\r\n"
            proxy.inject(Fault("corrupt", b"GET-MASTER-ADDR", data=address.encode()))
            assert "host and port" in refused(db, "08P01", "SELECT bf_exists('x')")


def test_writes_leave_a_demoted_primary_that_would_still_take_them(db, watched):
    create_server(db, url=watched.url, wait_replicas=1)
    db.run("SET bloomredis.timeout = '60s'")
    create_filter(db, "classic")
    assert count(db, "bf_insert", 1, 50) == 50
    db.run("ALTER SERVER s OPTIONS (DROP wait_replicas)")
    db.run("BEGIN")
    assert count(db, "bf_insert", 51, 100) == 50
    watched.fail_over()
    watched.replica.client.config_resetstat()

    def follows():
        db.run("SELECT bf_exists('f', 'x')")
        return "bitfield_ro" in watched.primary.calls()

    wait_until(follows, "the backend to ask the Sentinel again", seconds=5)
    db.run("COMMIT")
    assert "bitfield" not in watched.replica.calls()
    assert count(db.another(), "bf_exists", 1, 200) == 100


def test_call_waits_out_the_failover_of_a_dead_primary(db, watched):
    create_server(db, url=watched.url)
    create_filter(db)
    assert count(db, "bf_claim", 1, 50) == 50
    watched.wait_for_replica()
    wait_until(lambda: watched.replica.client.info()["slave_repl_offset"]
               >= watched.primary.client.info()["master_repl_offset"], "the replica")
    watched.primary.kill()
    call = db.start(f"SET bloomredis.timeout = '60s'; INSERT INTO f {values(51, 100)}")
    watched.fail_over()
    call.result(30)
    assert count(db, "bf_exists", 1, 200) == 100
    assert db.notices() == []


def test_known_primary_is_kept_while_the_sentinels_are_down(db, watched):
    create_server(db, url=watched.url)
    create_filter(db)
    watched.sentinels[0].kill()
    time.sleep(0.2)
    assert count(db, "bf_claim", 1, 3) == 3
    refused(db.another(), "08001", "SET bloomredis.timeout = '200ms'; SELECT bf_exists('f', 'x')")


def test_sentinel_that_hangs_is_passed_over_long_before_the_timeout(db):
    with Sentinels(count=2) as watched:
        create_server(db, url=watched.url)
        create_filter(db, "classic")
        db.run("SELECT bf_exists('f', 'x')")
        watched.sentinels[0].pause()
        time.sleep(0.2)
        for session in (db, db.another()):
            session.run("SET bloomredis.timeout = '10min'; SET statement_timeout = '30s'")
            assert count(session, "bf_exists", 1, 3) == 0


def test_sentinels_that_are_all_slow_get_the_whole_timeout(db, watched):
    with LatencyProxy(watched.sentinels[0].port, 0.4) as distant:
        create_server(db, url=f"redis+sentinel://{distant.address},127.0.0.1:{free_port()}/dedup")
        create_filter(db, "classic")
        assert not db.value("SET bloomredis.timeout = '60s'; SELECT bf_exists('f', 'x')")


def test_cancelled_wait_casts_doubt_on_a_frozen_primary(db):
    with Cluster("--cluster-node-timeout", "600000", primaries=2) as cluster:
        create_server(db, url=cluster.url)
        create_filter(db, "classic")
        assert count(db, "bf_insert", 1, 50) == 50
        old, other = cluster.nodes
        new = cluster.add_replica(old)
        old.pause()
        command(new, "CLUSTER", "FAILOVER", "TAKEOVER")
        wait_until(lambda: old.port not in [primary[1] for _, _, primary, *_ in
                                            command(other, "CLUSTER", "SLOTS")], "the promotion")
        look_up = f"SELECT count(*) FROM ({values(1, 100)}) v WHERE bf_exists('f', url)"
        db.run("SET bloomredis.timeout = '10min'")
        assert db.error(f"SET statement_timeout = '1s'; {look_up}").pgcode == "57014"
        assert db.value(f"SET statement_timeout = '30s'; {look_up}") == 50


def test_wait_replicas(db, watched):
    create_server(db, url=watched.primary.url, wait_replicas=1)
    create_server(db, "replica", url=watched.replica.url)
    db.run("SET bloomredis.timeout = '60s'")
    create_filter(db)
    db.run("SELECT bf_attach('copy', 'bf:f', server => 'replica')")
    for value in map(str, range(20)):
        assert db.value("SELECT bf_insert('f', %s)", value)
        assert db.value("SELECT bf_exists('copy', %s)", value)

    watched.replica.pause()
    db.run("SET bloomredis.timeout = '2s'")
    assert "too few replicas" in refused(db, "57P03", "SELECT bf_insert('f', 'late')")
    assert not db.value("SELECT bf_exists('f', 'late')")


def test_demotion_without_sentinel_is_an_error_until_it_is_undone(db, redis):
    create_filter(db, server="bf_server")
    db.run(f"BEGIN; INSERT INTO f {values(1, 10)}")
    with Redis() as other:
        other.pause()
        command(redis, "REPLICAOF", "127.0.0.1", other.port)
        refused(db, "25006", "COMMIT")
        command(redis, "REPLICAOF", "NO", "ONE")
    assert count(db, "bf_claim", 1, 10) == 10


def test_name_that_has_moved_to_a_new_primary_is_followed(db, redis, proxy):
    """The old primary, now a replica out of touch, refuses even reads but keeps its clients."""
    create_filter(db, "classic", "bf_server")
    assert count(db, "bf_exists", 1, 10) == 0
    with Redis() as new:
        redis.client.config_set("replica-serve-stale-data", "no")
        command(redis, "REPLICAOF", "127.0.0.1", free_port())
        proxy.target = new.port
        assert "MASTERDOWN" in refused(db, "57P03", "SELECT bf_exists('f', 'x')")
        assert count(db, "bf_claim", 1, 10) == 10


def test_cluster_follows_a_failover_and_reports_what_it_cannot(db):
    with Cluster("--cluster-node-timeout", "600000") as cluster:
        create_server(db, url=cluster.url)
        create_filter(db, "classic")
        assert count(db, "bf_insert", 1, 200) == 200
        old = cluster.nodes[0]
        new = cluster.add_replica(old)
        old.kill()

        db.run("SET bloomredis.timeout = '1s'")
        refused(db, "08001", f"SELECT bf_exists('f', url) FROM ({values(1, 200)}) v")
        assert db.rows("SELECT node FROM bf_check('s') WHERE item = 'reachability'"
                       " AND status = 'failed'") == [(old.address,)]

        load = db.start(f"SET bloomredis.timeout = '60s'; INSERT INTO f {values(201, 400)}")
        command(new, "CLUSTER", "FAILOVER", "TAKEOVER")
        load.result(30)
        assert count(db, "bf_exists", 1, 500) == 400

        # A slot that nobody serves takes the whole node out of service.
        slot = cluster.slot("bf:f0")
        owner = cluster.owner("bf:f0")
        command(owner, "CLUSTER", "DELSLOTS", slot)
        db.run("SET bloomredis.timeout = '1s'")
        refused(db, "57P03", f"SELECT bf_exists('f', url) FROM ({values(1, 200)}) v")
        command(owner, "CLUSTER", "ADDSLOTS", slot)
        db.run("SET bloomredis.timeout = '60s'")
        assert count(db, "bf_exists", 1, 500) == 400
