"""Redis as services and proxies offer it: commands withheld, limits, and other dialects."""

import itertools
import re

import pytest

from checks import data_keys, refused
from deployments import (LAYOUTS, count, create_filter, create_mapping, create_server,
                         use_every_function, values)
from harness import Fault, Cluster, Redis, free_port, wait_until
from harness.cluster import command
from harness.proxy import ImitatingProxy
from imitations import Twemproxy, dragonfly, refusing
from registers import staged_lines

LOOK_UP = "SELECT bf_exists('x')"
WITHOUT_HELLO = ("--rename-command", "HELLO", "")


def findings(db):
    return dict(db.rows("SELECT item, status FROM bf_check('s')"))


@pytest.mark.parametrize("info, version", [("INFO", "ok"), ("", "unknown")])
def test_server_without_hello(db, info, version):
    without_info = () if info else ("--rename-command", "INFO", "")
    with Redis(*WITHOUT_HELLO, *without_info, password="pw") as redis:
        create_server(db, url=f"{redis.url}/2")
        create_filter(db, "classic")
        if info:
            assert "has had none" in refused(db, "28P01", "SELECT bf_exists('f', 'x')")
        create_mapping(db, password="pw")
        assert count(db, "bf_claim", 1, 10) == 10
        assert count(db, "bf_exists", 1, 20) == 10
        assert redis.connect(2).dbsize() > 0
        assert findings(db)["version"] == version


def test_cluster_without_hello(db):
    with Cluster(*WITHOUT_HELLO, primaries=2) as cluster:
        create_server(db, url=cluster.url)
        create_filter(db, "classic")
        assert count(db, "bf_claim", 1, 50) == 50
        assert all(node.client.dbsize() for node in cluster.nodes)


def test_redis_too_old_for_hello_is_named(db):
    with Redis(*WITHOUT_HELLO) as redis:
        version = f"redis_version:{redis.client.info()['redis_version']}".encode()
        old = b"redis_version:5.0.9".ljust(len(version))
        with ImitatingProxy(redis.port, lambda request, forward:
                            forward(request).replace(version, old)) as proxy:
            db.run("SET bloomredis.url = %s", proxy.url)
            assert "It is Redis 5.0.9" in refused(db, "HV000", LOOK_UP)


@pytest.mark.parametrize("password", [None, "pw"])
def test_twemproxy_is_named(db, password):
    with Redis(password=password) as redis, Twemproxy(redis) as proxy:
        login = f"//:{password}@" if password else "//"
        db.run("SET bloomredis.url = %s", proxy.url.replace("//", login))
        message = refused(db, "0A000", LOOK_UP)
        assert "twemproxy" in message and "rediss" not in message


@pytest.mark.parametrize("was_connected, cuts", [(False, 3), (True, 10)])
def test_a_bad_network_is_not_taken_for_twemproxy(db, proxy, was_connected, cuts):
    if was_connected:
        db.run(LOOK_UP)
        proxy.disconnect()
    for _ in range(cuts):
        proxy.inject(Fault("cut", b"HELLO"))
    assert db.error(LOOK_UP).pgcode.startswith("08")


@pytest.mark.parametrize("error, sqlstate, remedy", [
    ("ERR max concurrent connections exceeded", "57P03", "limit on connections"),
    ("ERR max number of clients reached", "57P03", "maxclients"),
    ("ERR max requests limit exceeded. Limit: 500000, Usage: 500000", "57P03", "or requests"),
    ("ERR max daily request limit exceeded", "57P03", "or requests"),
    ("ERR DB capacity quota exceeded", "53000", "smaller filter"),
])
def test_exhausted_plan_is_an_outage(db, redis, error, sqlstate, remedy):
    with refusing(redis, lambda words: True, error) as service:
        create_server(db, url=service.url)
        create_mapping(db, password="token")
        create_filter(db, "classic")
        assert remedy in refused(db, sqlstate, "SELECT bf_exists('f', 'x')")
        db.run("ALTER FOREIGN TABLE f OPTIONS (SET on_error 'pass')")
        assert count(db, "bf_insert", 1, 3) == 3
        assert db.stats()["outages"] == 1


def test_block_over_the_largest_value(db, redis):
    redis.client.config_set("proto-max-bulk-len", "100mb")
    assert "sized filter" in refused(db, "HV000", "SELECT bf_insert('x')")


@pytest.mark.parametrize("layout", ["classic", "sized"])
def test_no_command_has_more_arguments_than_elasticache_serverless_takes(db, redis, layout):
    with refusing(redis, lambda words: len(words) > 3999, "ERR too many arguments") as service:
        create_server(db, url=service.url)
        create_filter(db, layout)
        assert db.value(f"SELECT true = ALL (bf_claim_many('f', array({values(1, 2000)})))")


@pytest.mark.parametrize("name", [b"EVAL", b"EXISTS"])
def test_proxy_that_shards_keys_is_soon_asked_for_one_block_at_a_time(db, redis, name):
    refusals = []

    def names_many_keys(words):
        if words[0] == name and (int(words[2]) if name == b"EVAL" else len(words) - 1) > 1:
            refusals.append(words)
            return True

    with refusing(redis, names_many_keys, "CROSSSLOT Keys don't hash to the same slot") as service:
        create_server(db, url=service.url)
        db.run("SELECT bf_create('f', 1e6, server => 's'); SET bloomredis.cache_size = 0")
        rows = 20 if name == b"EVAL" else 2500
        for first in (1, rows + 1):
            db.run(f"INSERT INTO f {values(first, first + rows - 1)}")
        assert len(refusals) == 1
        assert db.stats()["marks_unsent"] == 0 and db.notices() == []
        assert count(db, "bf_exists", 1, 2 * rows + 100) == 2 * rows


@pytest.mark.parametrize("layout", ["classic", "sized"])
@pytest.mark.parametrize("options, sqlstate, cause", [
    (("--rename-command", "WAIT", ""), "HV000", "unknown command"),
    (("--user", "default", "on", "nopass", "~*", "+@all", "-wait"), "28000", "+wait"),
    ((), "57P03", "too few replicas"),
])
def test_claim_that_no_replica_could_confirm_leaves_no_mark(db, layout, options, sqlstate, cause):
    with Redis(*options) as redis:
        create_server(db, url=redis.url)
        create_filter(db, layout)
        assert count(db, "bf_claim", 1, 50) == 50
        db.run("ALTER SERVER s OPTIONS (ADD wait_replicas '1'); SET bloomredis.timeout = '1s'")
        message = refused(db, sqlstate, "SELECT bf_claim('f', 'x')")
        assert cause in message and "wait_replicas" in message
        assert not db.value("SELECT bf_exists('f', 'x')")


def test_wait_that_is_denied_on_one_node_stops_the_claims_on_all(db):
    with Cluster(primaries=2) as cluster:
        create_server(db, url=cluster.url)
        create_filter(db, "classic")
        assert count(db, "bf_claim", 1, 50) == 50
        allowed, denied = cluster.nodes
        cluster.add_replica(allowed)
        command(denied, "ACL", "SETUSER", "default", "-wait")
        db.run("ALTER SERVER s OPTIONS (ADD wait_replicas '1'); SET bloomredis.timeout = '60s'")
        refused(db, "28000", f"SELECT bf_claim_many('f', array({values(51, 100)}))")
        assert count(db, "bf_exists", 1, 100) == 50


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scripts_in_dragonflys_lua(db, redis, layout):
    with dragonfly(redis) as server:
        create_server(db, url=server.url)
        db.run("SET bloomredis.timeout = '60s'")
        use_every_function(db, layout)
        assert "eval" not in redis.calls()


@pytest.mark.parametrize("layout", ["sized", "counting"])
@pytest.mark.parametrize("rows", [5, 2500])
def test_racing_writes_in_dragonflys_lua(db, redis, layout, rows):
    def restamp_blocks(words):
        for key in words[3:3 + int(words[2])]:
            if re.fullmatch(rb"bf:f:[0-9a-f]+:[0-9]+", key) and redis.client.exists(key):
                redis.client.setrange(key, redis.client.strlen(key) - 8, next(stamps).to_bytes(4))

    stamps = itertools.count(1)
    with dragonfly(redis, restamp_blocks) as server:
        create_server(db, url=server.url)
        db.run("SET bloomredis.timeout = '60s'")
        create_filter(db, layout)
        assert count(db, "bf_insert", 1, rows) == rows
        wait_until(lambda: not staged_lines(redis), "the commit to finish")
        assert count(db, "bf_exists", 1, 2 * rows) == rows
    assert next(stamps) > 1


def test_publishing_in_dragonflys_lua(db, redis):
    with dragonfly(redis) as server:
        create_server(db, url=server.url)
        db.run("SELECT bf_create_owned('owned', 1e4, key => 'bf:f', server => 's')")
        for last in (100, 101):
            db.run(f"INSERT INTO owned {values(1, last)}")
            db.run("SELECT bf_publish('owned')")
        db.run("SELECT bf_attach('f', 'bf:f', server => 's')")
        assert count(db, "bf_exists", 1, 200) == 101


def test_sentinel_that_names_a_dragonfly_replica_is_not_believed(db, redis):
    command(redis, "REPLICAOF", "127.0.0.1", free_port())
    with dragonfly(redis) as server, Redis("--sentinel") as sentinel:
        command(sentinel, "SENTINEL", "MONITOR", "dedup", "127.0.0.1", server.port, 2)
        db.run("SET bloomredis.url = %s", f"redis+sentinel://{sentinel.address}/dedup")
        assert "is a replica" in refused(db, "57P03", f"SET bloomredis.timeout = '1s'; {LOOK_UP}")


@pytest.mark.parametrize("rows", [5000, 50_000])
def test_replication_is_in_proportion_and_within_the_filters_size(db, redis, rows):
    """The filter is 4 MB. The two loads fall on either side of where merging becomes shorter."""
    redis.client.config_set("repl-diskless-sync-delay", 0)
    with Redis("--replicaof", "127.0.0.1", str(redis.port)) as replica:
        replica.wait_until_in_step()
        db.run("SELECT bf_create_classic('f', 'bf:f', bits => 25, hashes => 6)")
        staged = rows * 16

        def bytes_replicated():
            before = redis.client.info("replication")["master_repl_offset"]
            db.run(f"INSERT INTO f {values(1, rows)}")
            return redis.client.info("replication")["master_repl_offset"] - before

        new_bits = min(rows * 6 * 42, 2**22)
        assert bytes_replicated() < new_bits + staged + 4096
        # Redis 6 replicates a BITFIELD even if it changes nothing.
        same_bits = new_bits if redis.client.info()["redis_version"].startswith("6.") else 0
        assert bytes_replicated() < same_bits + staged + 4096
        wait_until(lambda: replica.client.get("bf:f0") == redis.client.get("bf:f0"), "the replica")
        assert sorted(data_keys(replica.client)) == sorted(data_keys(redis.client))
