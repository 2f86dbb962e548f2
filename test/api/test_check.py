"""bf_check: each ailment is a row with a remedy, never an error."""

import pytest

from checks import refused
from deployments import create_filter, create_mapping, create_server
from harness import Fault, LatencyProxy, Redis, free_port, wait_until

ITEMS = ["reachability", "version", "rights", "round trip", "memory", "eviction", "persistence",
         "replication"]


def check(db, server="bf_server"):
    """By item: the status, and the detail with the remedy."""
    rows = db.rows("SELECT item, status, detail, remedy FROM bf_check(%s)", server)
    for _, status, detail, remedy in rows:
        assert detail and (status == "ok") == (remedy is None)
    return {item: (status, f"{detail} {remedy}") for item, status, detail, remedy in rows}


def assert_finds(db, item, status, text, server="bf_server"):
    found = check(db, server)[item]
    assert found[0] == status and text in found[1], found


def test_healthy_server_is_left_as_it_was(db):
    with Redis("--appendonly", "yes") as redis:
        db.run("SET bloomredis.url = %s", redis.url)
        found = check(db)
        assert list(found) == ITEMS
        assert {status for item, (status, _) in found.items() if item != "round trip"} == {"ok"}
        assert set(db.column("SELECT node FROM bf_check()")) == {redis.address}
        assert redis.client.info("persistence")["rdb_changes_since_last_save"] == 0


@pytest.mark.parametrize("command, item, status, text", [
    ("PING", "persistence", "warning", "appendonly"),
    ("CONFIG SET maxmemory 1", "memory", "failed", "Raise maxmemory"),
    ("CONFIG SET requirepass x", "reachability", "failed", "user mapping"),
    ("ACL SETUSER default -eval -unlink", "rights", "failed", "SETUSER default +eval +unlink"),
    ("ACL SETUSER default resetkeys ~bf:*", "rights", "warning", "~bloomfilter*"),
    ("ACL SETUSER default -info", "memory", "unknown", "+info"),
    ("REPLICAOF 127.0.0.1 {unused_port}", "rights", "failed", "read-only"),
])
def test_ailments(db, redis, command, item, status, text):
    redis.client.execute_command(command.format(unused_port=free_port()))
    assert_finds(db, item, status, text)


def test_little_headroom_and_eviction(db, redis):
    redis.client.setrange("ballast", 50_000_000, "x")
    redis.client.config_set("maxmemory-policy", "volatile-lru")
    assert_finds(db, "eviction", "ok", "maxmemory is not set")
    redis.client.config_set("maxmemory", int(redis.client.info()["used_memory"] * 1.1))
    assert_finds(db, "memory", "warning", "MB are free")
    assert_finds(db, "eviction", "warning", "noeviction")


def test_failed_snapshot(db, redis):
    (redis.directory / "dump.rdb").mkdir()
    redis.client.bgsave()
    wait_until(lambda: redis.client.info()["rdb_last_bgsave_status"] == "err", "the snapshot")
    assert_finds(db, "persistence", "failed", "disk")


def test_missing_replica(db, redis):
    create_server(db, url=redis.url, wait_replicas=1)
    assert_finds(db, "replication", "failed", "0 connected, 1 waited for", "s")


def test_distant_server(db, redis):
    with LatencyProxy(redis.port, 0.005) as distant:
        db.run("SET bloomredis.url = %s", distant.url)
        assert_finds(db, "round trip", "warning", "nearer")


@pytest.mark.parametrize("version, status", [(b"6.0.9", "failed"), (b"6.2.0", "ok")])
def test_version(db, proxy, version, status):
    db.run("SELECT bf_exists('connect')")
    hello = b"*2\r\n$7\r\nversion\r\n$5\r\n%s\r\n" % version
    for _ in range(2):
        proxy.inject(Fault("corrupt", b"HELLO", data=hello))
    assert check(db)["version"][0] == status


def test_down_or_hung(db, redis):
    db.run("SET bloomredis.timeout = '300ms'")
    redis.pause()
    assert_finds(db, "reachability", "failed", "timed out")
    assert db.error("SET bloomredis.timeout = '60s'; SET statement_timeout = '100ms';"
                    " SELECT bf_check()").pgcode == "57014"
    redis.kill()
    assert list(check(db)) == ["reachability"]
    assert_finds(db, "reachability", "failed", "Start Redis")


@pytest.mark.parametrize("key", ["seen", "seen[1]", "seen \\ é"])
def test_remedy_for_rights_works(db, redis, key):
    create_server(db, url=redis.url)
    create_filter(db, key=key)
    redis.client.execute_command("ACL SETUSER etl on >pw +info")
    create_mapping(db, username="etl", password="pw")
    rights = "SELECT remedy FROM bf_check('s') WHERE item = 'rights'"
    for _ in ("commands", "keys"):
        redis.client.execute_command(db.value(rights))
    assert db.value(rights) is None
    assert db.value("SELECT bf_insert('f', 'x')")


def test_needs_usage_on_the_server(db):
    refused(db, "42704", "SELECT bf_check('nowhere')")
    db.run(f"CREATE ROLE {db.database}; SET ROLE {db.database}")
    assert "GRANT USAGE" in refused(db, "42501", "SELECT bf_check()")
    db.run(f"RESET ROLE; GRANT USAGE ON FOREIGN SERVER bf_server TO {db.database};"
           f" SET ROLE {db.database}")
    assert list(check(db)) == ITEMS


def test_waits_show_in_pg_stat_activity(db, proxy):
    stall = proxy.inject(Fault("stall", b"bloomfilter0"))
    call = db.start("SET bloomredis.timeout = '60s'; SELECT bf_exists('x')")
    observer = db.another()
    wait_until(lambda: observer.value("SELECT wait_event_type FROM pg_stat_activity WHERE pid = %s",
                                      db.pid) == "Extension" and stall.struck.is_set(), "the wait")
    stall.release()
    assert call.result(30) == [(False,)]
