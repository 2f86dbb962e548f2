"""Redis Cluster: every function, the spread of blocks, and slots that move."""

import re

import pytest

from checks import counting, refused, without_markers
from filters import lasting_keys
from deployments import (LAYOUTS, count, create_filter, create_mapping, create_server, least_acl,
                         use_every_function, values)
from harness import Cluster, Fault, FaultProxy, Redis, free_port, wait_until
from harness.cluster import command


@pytest.fixture(scope="module")
def running_cluster():
    with Cluster() as started:
        yield started


@pytest.fixture
def cluster(db, running_cluster):
    """An empty cluster, which is server `s`, reached under the least ACL of the manual."""
    running_cluster.flush()
    for node in running_cluster.nodes:
        node.client.config_resetstat()
        command(node, *least_acl(), "+cluster|slots", "+asking")
    create_server(db, url=running_cluster.url)
    create_mapping(db, username="dedup", password="secret")
    return running_cluster


def errors(cluster, kind):
    reports = b"".join(command(node, b"INFO", "errorstats") for node in cluster.nodes)
    return sum(map(int, re.findall(rf"errorstat_{kind}:count=(\d+)", reports.decode())))


def create_spread_filter(db):
    db.run("SELECT bf_create('f', 3e5, 1e-9, key => 'bf:f', server => 's')")


def other_node(cluster, key):
    return next(node for node in cluster.nodes if node is not cluster.owner(key))


@pytest.mark.parametrize("layout, key", [
    *((layout, "bf:f") for layout in LAYOUTS),
    *((layout, key) for layout in ("classic", "sized") for key in ("bf:{tag}", "bf:{}{", "bf:}{")),
])
def test_every_function(db, cluster, layout, key):
    use_every_function(db, layout, key=key)
    assert without_markers(cluster.keys()) == []
    assert not any(lasting_keys(node) for node in cluster.nodes)
    assert errors(cluster, "MOVED") == errors(cluster, "NOPERM") == 0


def test_found_from_any_node_that_is_up(db, cluster):
    create_filter(db)
    db.run(f"INSERT INTO f {values(1, 10)}")
    for node in cluster.nodes:
        db.run("ALTER SERVER s OPTIONS (SET url %s)",
               f"redis://127.0.0.1:{free_port()},{node.address}")
        assert count(db, "bf_exists", 1, 20) == 10


def test_node_that_has_left_the_cluster_is_passed_over(db, cluster):
    with Redis("--cluster-enabled", "yes") as removed:
        command(removed, *least_acl(), "+cluster|slots")
        db.run("ALTER SERVER s OPTIONS (SET url %s)", f"{removed.url},{cluster.nodes[0].address}")
        create_filter(db)
        assert count(db, "bf_claim", 1, 10) == 10


def test_node_that_is_loading_is_asked_for_the_slots_again(db, cluster):
    """Redis 6.2 and 7.0 refuse CLUSTER SLOTS meanwhile."""
    with FaultProxy(cluster.nodes[0].port) as seed:
        db.run("ALTER SERVER s OPTIONS (SET url %s)", seed.url)
        create_filter(db, "classic")
        for _ in range(3):
            seed.inject(Fault("corrupt", b"SLOTS", data=b"-LOADING Redis is loading\r\n"))
        assert count(db.another(), "bf_exists", 1, 10) == 0


@pytest.mark.parametrize("endpoint, host", [("hostname", "127.0.0.1"),
                                            ("unknown-endpoint", "localhost")])
def test_nodes_that_announce_no_endpoint(db, redis, endpoint, host):
    """A missing host name means any host. Only an unknown endpoint means the one that was asked."""
    if not redis.client.config_get("cluster-preferred-endpoint-type"):
        pytest.skip("this Redis always announces addresses")
    with Cluster("--cluster-preferred-endpoint-type", endpoint, primaries=2) as cluster:
        create_server(db, url=f"redis://localhost:{cluster.nodes[0].port}")
        create_filter(db, "classic")
        assert count(db, "bf_claim", 1, 50) == 50
        cluster.move("bf:f0")
        assert count(db, "bf_exists", 1, 100) == 50
        assert set(db.column("SELECT node FROM bf_check('s')")) == {
            f"{host}:{node.port}" for node in cluster.nodes}


@pytest.mark.parametrize("target_serves_slots", [True, False])
def test_ask_that_names_no_host(db, redis, target_serves_slots):
    """A node in the map of slots is found by its port. Only CLUSTER NODES shows a new one."""
    if not redis.client.config_get("cluster-preferred-endpoint-type"):
        pytest.skip("this Redis always announces addresses")
    options = ("--cluster-preferred-endpoint-type", "hostname")
    with Cluster(*options, primaries=2) as cluster, \
            Redis("--cluster-enabled", "yes", *options) as new:
        source = cluster.owner("bf:f0")
        if target_serves_slots:
            target = other_node(cluster, "bf:f0")
            command(source, "ACL", "SETUSER", "default", "-cluster|nodes")
        else:
            target = new
            command(new, "CLUSTER", "MEET", "127.0.0.1", source.port)
            new_id = command(new, "CLUSTER", "MYID")
            wait_until(lambda: new_id in command(source, "CLUSTER", "NODES")
                       and b"cluster_state:ok" in command(new, "CLUSTER", "INFO"), "the new node")
        create_server(db, url=cluster.url)
        create_filter(db, "classic")
        assert count(db, "bf_claim", 1, 50) == 50
        cluster.begin_move("bf:f0", target)
        assert count(db, "bf_claim", 1, 100) == 50
        assert errors(cluster, "ASK") > 0


def test_lone_node_through_its_unix_socket(db):
    with Cluster(primaries=1) as cluster:
        create_server(db, url=f"unix://{cluster.nodes[0].socket}")
        create_filter(db)
        assert count(db, "bf_claim", 1, 10) == 10


def test_only_database_0(db, cluster):
    db.run("SET bloomredis.url = %s", f"{cluster.url}/1")
    assert "only database 0" in refused(db, "22023", "SELECT bf_exists('x')")


@pytest.mark.parametrize("capacity", [1e7, 5e7])
def test_blocks_spread_evenly_over_all_primaries(db, cluster, capacity):
    db.run("SELECT bf_create('f', %s, 0.01, key => 'bf:f', server => 's')", capacity)
    blocks = [len(node.client.keys("bf:f:*")) for node in cluster.nodes]
    assert blocks == pytest.approx([sum(blocks) / 3] * 3, rel=0.1)


def test_requests_reach_all_nodes_before_any_must_answer(db, cluster):
    create_filter(db, "classic")
    db.run("SET bloomredis.cache_size = 0; SET bloomredis.timeout = '60s'")
    look_up = f"SELECT bf_exists_many('f', array({values(1, 60)}))"
    db.run(look_up)
    for stalled in cluster.nodes:
        others = [node for node in cluster.nodes if node is not stalled]
        for node in others:
            node.client.config_resetstat()
        stalled.pause()
        try:
            call = db.start(look_up)
            wait_until(lambda: all("bitfield_ro" in node.calls() for node in others), "requests")
            assert not call.done()
        finally:
            stalled.resume()
        assert call.result(30) == [([False] * 60,)]


def test_a_copy_is_kept_until_a_key_changes_or_moves(db, cluster):
    def look_up():
        with counting(db) as change:
            seen = count(db, "bf_exists", 1, 500)
        return seen, change["bytes_copied"] > 0

    db.run("SELECT bf_create_classic('f', 'bf:f', blocks => 8, bits => 22, server => 's');"
           f" INSERT INTO f {values(1, 100)}; SET bloomredis.copy_cost = 0")
    assert [look_up() for _ in range(3)] == [(100, True), (100, False), (100, False)]
    cluster.move("bf:f3")
    for n in range(101, 121):
        with db.another() as writer:
            writer.run(f"INSERT INTO f {values(n, n)}")
        assert look_up()[0] == n
    assert look_up() == (120, False)


@pytest.mark.parametrize("layout", ["classic", "sized"])
def test_ask_then_moved(db, cluster, layout):
    create_filter(db, layout)
    assert count(db, "bf_insert", 1, 100) == 100
    key = cluster.keys()[-1]
    target = other_node(cluster, key)
    cluster.begin_move(key, target)
    try:
        assert count(db, "bf_claim", 51, 200) == 100
        assert errors(cluster, "ASK") > 0
    finally:
        cluster.finish_move(key, target)
    assert count(db, "bf_exists", 1, 300) == 200
    assert errors(cluster, "MOVED") > 0


def test_tryagain_waits_for_the_move_to_end(db, cluster):
    create_filter(db, "classic")
    count(db, "bf_insert", 1, 100)
    target = other_node(cluster, "bf:f0")
    cluster.begin_move("bf:f0", target)
    try:
        load = db.start(f"SET bloomredis.timeout = '60s'; INSERT INTO f {values(101, 20_000)}")
        wait_until(lambda: errors(cluster, "TRYAGAIN"), "a merge to be put off")
    finally:
        cluster.finish_move("bf:f0", target)
    load.result(30)
    assert count(db, "bf_exists", 1, 20_000) == 20_000


def test_truncate_replaces_a_block_that_reappears_in_a_migrating_slot(db, redis, cluster):
    db.run("SELECT bf_create_classic('f', 'bf:f', bits => 16, server => 's'),"
           " bf_create_classic('later', 'later', bits => 16)")
    db.run("SELECT bf_insert('f', 'old')")
    source, target = cluster.owner("bf:f0"), other_node(cluster, "bf:f0")
    slot = cluster.slot("bf:f0")
    db.run("SET bloomredis.timeout = '60s'; BEGIN; TRUNCATE f; SELECT bf_insert('f', 'new');"
           " SELECT bf_drop('later')")

    # The second filter holds the commit up, once the first one's block has stepped aside.
    redis.pause()
    commit = db.start("COMMIT")
    try:
        wait_until(lambda: not source.client.exists("bf:f0"), "the block to step aside")
        source.client.setbit("bf:f0", 0, 1)
        command(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", command(target, "CLUSTER", "MYID"))
        redis.resume()
        commit.result(30)
    finally:
        redis.resume()
        command(source, "CLUSTER", "SETSLOT", slot, "STABLE")
    assert db.notices() == []
    assert db.value("SELECT bf_exists_many('f', '{old,new}')") == [False, True]


def test_scripts_survive_a_flush_of_the_script_cache(db, cluster):
    create_spread_filter(db)
    assert count(db, "bf_claim", 1, 50) == 50
    for node in cluster.nodes:
        node.client.script_flush()
    assert count(db, "bf_claim", 1, 100) == 50


@pytest.mark.parametrize("layout", ["classic", "sized"])
def test_resharding_in_mid_load_loses_no_mark(db, cluster, layout):
    create_filter(db, layout)
    db.run(f"SET bloomredis.timeout = '60s'; INSERT INTO f {values(1, 100)}")
    loaded = 100
    while errors(cluster, "MOVED") + errors(cluster, "ASK") < 30:
        load = db.start("; ".join(f"BEGIN; INSERT INTO f {values(loaded + first, loaded + last)};"
                                  " COMMIT" for first, last in [(1, 20), (21, 40), (41, 4000)]))
        while not load.done():
            for key in cluster.keys():
                cluster.move(key)
        load.result()
        loaded += 4000
    assert db.notices() == []
    assert count(db, "bf_exists", 1, loaded) == loaded


def test_check_covers_every_primary(db, cluster):
    create_filter(db)
    command(cluster.nodes[1], "ACL", "SETUSER", "dedup", "-asking")
    assert dict(db.rows("SELECT node, remedy FROM bf_check('s') WHERE item = 'rights'")) == {
        node.address: "ACL SETUSER dedup +asking" if node is cluster.nodes[1] else None
        for node in cluster.nodes}
