"""Redis words a refusal differently in a script and in each version. The error is the same.

A claim on a classic filter is a plain command, and on a sized one a script.
"""

import pytest

from checks import refused
from deployments import create_filter, create_server
from harness import Cluster, Redis, free_port, wait_until
from harness.cluster import command

CLAIM = "SELECT bf_claim('f', 'x')"

either_way = pytest.mark.parametrize("layout", ["classic", "sized"])


@either_way
@pytest.mark.parametrize("sqlstate, cause, cure", [
    ("53000", "CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
    ("25006", "REPLICAOF 127.0.0.1 {unused_port}", "REPLICAOF NO ONE"),
    ("28000", "ACL SETUSER default -bitfield", "ACL SETUSER default +bitfield"),
    ("28000", "ACL SETUSER default resetkeys ~bf:f", "ACL SETUSER default allkeys"),
], ids=["full", "read-only", "command denied", "key denied"])
def test_refused_write(db, redis, layout, sqlstate, cause, cure):
    create_filter(db, layout, "bf_server")
    command(redis, *cause.format(unused_port=free_port()).split())
    refused(db, sqlstate, CLAIM)
    command(redis, *cure.split())
    assert db.value(CLAIM)


@either_way
def test_failed_snapshot(db, redis, layout):
    create_filter(db, layout, "bf_server")
    redis.client.config_set("save", "3600 1")
    (redis.directory / "dump.rdb").mkdir()
    redis.client.bgsave()
    wait_until(lambda: redis.client.info()["rdb_last_bgsave_status"] == "err", "the snapshot")
    assert "MISCONF" in refused(db, "57P03", CLAIM)


@either_way
def test_too_few_replicas_to_write(db, redis, layout):
    version = tuple(map(int, redis.client.info()["redis_version"].split(".")))
    if layout == "sized" and version < (6, 2, 7):
        pytest.skip("this Redis lets scripts write regardless")
    create_filter(db, layout, "bf_server")
    redis.client.config_set("min-replicas-to-write", 1)
    assert "NOREPLICAS" in refused(db, "57P03", CLAIM)


@either_way
def test_blocks_of_the_wrong_type(db, redis, layout):
    create_filter(db, layout, "bf_server")
    assert db.value(CLAIM)
    for key in redis.client.keys("bf:f?*"):
        redis.client.delete(key)
        redis.client.lpush(key, "item")
    assert "is not a string" in refused(db, "42809", CLAIM)


@either_way
def test_cluster_that_is_down_but_allows_reads(db, layout):
    with Cluster("--cluster-allow-reads-when-down", "yes", primaries=1) as cluster:
        node = cluster.nodes[0]
        create_server(db, url=cluster.url)
        create_filter(db, layout, key="{bf}")
        spare = cluster.slot("{bf}") + 1
        command(node, "CLUSTER", "DELSLOTS", spare)
        wait_until(lambda: b"state:fail" in command(node, "CLUSTER", "INFO"), "the cluster to fail")
        assert not db.value("SELECT bf_exists('f', 'x')")
        refused(db, "57P03", f"SET bloomredis.timeout = '2s'; {CLAIM}")
        command(node, "CLUSTER", "ADDSLOTS", spare)
        assert db.value(f"SET bloomredis.timeout = '60s'; {CLAIM}")


def test_too_many_clients(db, redis):
    redis.client.config_set("maxclients", 1)
    assert "max number of clients" in refused(db, "57P03", "SELECT bf_exists('x')")


@pytest.mark.parametrize("key", ["TASK list", "ZOOM calls", "a: -READONLY b"])
def test_key_that_redis_quotes_is_not_taken_for_its_reason(db, key):
    with Redis("--rename-command", "BITFIELD_RO", "") as redis:
        create_server(db, url=redis.url)
        create_filter(db, "classic", key=key, on_error="pass")
        assert "unknown command" in refused(db, "HV000", "SELECT bf_exists('f', 'x')")


def test_block_larger_than_redis_allows_a_string(db, redis):
    redis.client.config_set("proto-max-bulk-len", "1mb")
    db.run("SELECT bf_create_classic('f', 'f', bits => 24)")
    assert "out of range" in refused(db, "HV000", "SELECT bf_insert('f', 'x')")
    assert redis.client.dbsize() == 0
