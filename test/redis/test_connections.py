"""URLs, and the one lazy connection that a backend keeps to a server."""

from urllib.parse import quote

import pytest

from checks import refused
from crawler import Crawler
from harness import Redis, wait_until
from harness.proxy import has_ipv6_loopback

PASSWORD = "p@ss:w/rd %?#é"


def assert_writes_reach(db, url, client):
    db.run("SET bloomredis.url = %s; SELECT bf_accept('seen')", url)
    assert db.value("SELECT bf_insert('seen', %s)", url)
    assert Crawler(client, "seen", bits=24).has(url)


def test_url_forms(db, redis, crawler):
    for url, database in [
        (redis.url, 0), (f"{redis.url}/", 0), (f"{redis.url}/3", 3),
        (f"redis://localhost:{redis.port}/15", 15),
        (f"unix://{redis.socket}", 0), (f"unix://{redis.socket}?db=4", 4),
        (f"valkey://{redis.address}/5", 5), (f"Valkey+Unix://{redis.socket}?DB=6&", 6),
    ]:
        assert_writes_reach(db, url, redis.connect(database))


@pytest.mark.skipif(not has_ipv6_loopback(), reason="this machine has no ::1")
def test_ipv6(db, crawler):
    with Redis("--bind", "::1") as redis:
        assert_writes_reach(db, f"redis://[::1]:{redis.port}/1", redis.connect(1))


def test_credentials_with_percent_escapes(db, crawler):
    with Redis(password=PASSWORD) as redis:
        redis.client.execute_command("ACL", "SETUSER", "e:tl", "on", ">other", "~*", "+@all")
        escaped = quote(PASSWORD, safe="")
        for url in (f"redis://:{escaped}@{redis.address}", f"redis://e%3Atl:other@{redis.address}",
                    f"unix://default:{escaped}@{redis.socket}"):
            assert_writes_reach(db, url, redis.client)


def test_bad_urls_are_refused_without_showing_the_password(db, postgres, redis):
    address = redis.address
    for url in [
        "", address, f"http://:hunter2@{address}", "redis://:hunter2@:1",
        "redis://:hunter2@127.0.0.1:0", "redis://:hunter2@127.0.0.1:65536",
        "redis://:hunter2@127.0.0.1:port", f"redis://:hunter2@{address}x",
        f"redis://:hunter2@{address}/-1", f"redis://:hunter2@{address}/one",
        f"redis://:hunter2@{address}/99999999999", f"redis://:hunter2@{address}/1/2",
        f"redis://:hunter2%zz@{address}", f"redis://:hunter2%@{address}",
        f"redis://:hunter2%00@{address}", f"redis://:hunter2@[::1:{redis.port}",
        "unix://:hunter2@", f"unix://:hunter2@{redis.socket}?db=x",
    ]:
        db.run("SET bloomredis.url = %s", url)
        assert "hunter2" not in refused(db, "22023", "SELECT bf_exists('x')"), url
    db.run("SET bloomredis.url = %s", f"unix://:hunter2@{redis.directory}/{'x' * 200}")
    assert "too long" in refused(db, "08001", "SELECT bf_exists('x')")
    assert "hunter2" not in postgres.log()
    db.run("RESET bloomredis.url")
    assert not db.value("SELECT bf_exists('x')")


def test_query_parameter_of_another_client_is_named_with_its_replacement(db, redis):
    for query, name, remedy in [
        ("ssl_cert_reqs=none", "ssl_cert_reqs", "sslmode"),
        ("db=1&timeout=5", "timeout", "bloomredis.timeout"),
        ("SSL_CA_CERTS=/hunter2&db=1", "SSL_CA_CERTS", "sslrootcert"),
        ("password=x&hunter2=", "password", "USER MAPPING"),
        ("protocol=3", "protocol", "only query parameter is db"),
    ]:
        db.run("SET bloomredis.url = %s", f"{redis.url}?{query}")
        error = db.error("SELECT bf_exists('x')")
        assert error.pgcode == "22023" and "hunter2" not in error.pgerror
        assert f'"{name}"' in error.diag.message_detail and remedy in error.diag.message_hint


def test_connection_is_lazy_shared_and_closed_at_exit(db, redis, crawler, proxy):
    db.run("SELECT bf_stats(), bf_exists('seen', NULL::text); EXPLAIN SELECT bf_exists('x')")
    assert proxy.connections == 0
    for _ in range(3):
        db.run("SELECT bf_exists('x'), bf_insert('seen', 'x'), bf_claim('seen', 'y')")
        db.error("SELECT bf_exists('x'), 1 / n FROM generate_series(1, 0, -1) n")
    assert proxy.connections == 1
    db.close()
    wait_until(lambda: len(redis.client.client_list()) == 1, "the connection to close")


def test_error_then_restart(db, redis, crawler):
    error = db.error("SELECT bf_insert('seen', n::text), 1 / n FROM generate_series(9, 0, -1) n")
    assert error.pgcode == "22012"
    redis.restart()
    assert db.value("SELECT bf_claim('seen', '9')")
    assert crawler.has("9")


def test_reconnect_repeats_the_set_up(db, redis, crawler):
    redis.client.execute_command("ACL SETUSER etl on >pw ~* +@all")
    redis.client.config_set("requirepass", "not for etl")
    db.run(f"SET bloomredis.url = 'redis://etl:pw@{redis.address}/3'")

    def hang_up():
        assert redis.client.execute_command("CLIENT KILL USER etl") == 1

    assert db.value("SELECT bf_insert('seen', 'first')")
    hang_up()
    assert db.value("BEGIN; SELECT bf_exists('seen', 'first')")
    hang_up()
    assert db.value("SELECT bf_claim('seen', 'second')")
    hang_up()
    assert db.value("SELECT bf_insert('seen', 'third')")
    hang_up()
    db.run("COMMIT")
    assert db.notices() == []
    assert db.row("SELECT bf_exists('seen', 'second'), bf_exists('seen', 'third')") == (True, True)
    assert list(redis.client.info("keyspace")) == ["db3"]


def test_idle_timeout_in_mid_transaction(db, redis, crawler):
    redis.client.config_set("timeout", 1)
    db.run("BEGIN; SELECT bf_insert('seen', 'x')")
    wait_until(lambda: len(redis.client.client_list()) == 1, "Redis to close the idle connection")
    db.run("COMMIT")
    assert db.notices() == []
    assert crawler.has("x")
