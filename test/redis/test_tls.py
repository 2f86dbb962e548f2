"""rediss://: what is verified, and what a mismatch says."""

import os
import socket
import ssl
import time
from contextlib import ExitStack

import pytest

from checks import refused, urls
from deployments import count, create_filter, create_mapping, create_server, use_every_function
from harness import (Authority, Cluster, LatencyProxy, Postgres, Redis, Sentinels, free_port,
                     scratch_directory, wait_until)
from harness.cluster import command
from harness.install import run_quietly
from harness.proxy import has_ipv6_loopback

LOOK_UP = "SELECT bf_exists('f', 'x')"


@pytest.fixture(scope="module")
def authority():
    return Authority()


@pytest.fixture
def secure(authority):
    """Starts a Redis that speaks only TLS, with a certificate valid for the given names."""
    with ExitStack() as running:
        def start(valid_for="DNS:localhost,IP:127.0.0.1", *options):
            server = Redis()
            authority.secure(server, authority.issue("redis", valid_for))
            server.options += options
            return running.enter_context(server)
        yield start


@pytest.fixture
def watched(db, authority):
    """Sentinels and their servers, all with TLS and a password. They are server `s`."""
    servers = Sentinels(password="data", sentinel_password="watch")
    certificate = authority.issue("node")
    for server in (servers.primary, servers.replica, *servers.sentinels):
        authority.secure(server, certificate)
    with servers:
        create_server(db, url=servers.url.replace("redis+", "rediss+"), sslrootcert=authority.root)
        create_mapping(db, password="data", sentinel_password="watch")
        db.run("SET bloomredis.timeout = '60s'")
        create_filter(db, "classic")
        yield servers


def point_at(db, url, **options):
    db.run("DROP SERVER IF EXISTS s CASCADE")
    create_server(db, url=url, **options)
    create_filter(db, "classic")
    db.notices()


def fails_promptly(db, sqlstate):
    db.run("SET bloomredis.timeout = '60s'")
    start = time.monotonic()
    message = refused(db, sqlstate, LOOK_UP)
    assert time.monotonic() - start < 10
    return message


@pytest.mark.parametrize("layout, host", [("classic", "localhost"), ("sized", "127.0.0.1")])
def test_everything_works_over_tls(db, authority, secure, layout, host):
    create_server(db, url=f"rediss://{host}:{secure().port}", sslrootcert=authority.root)
    use_every_function(db, layout)


def test_cluster_over_tls(db, authority):
    cluster = Cluster()
    certificate = authority.issue("node")
    for node in cluster.nodes:
        authority.secure(node, certificate)
    with cluster:
        point_at(db, f"rediss://{cluster.nodes[0].address}", sslrootcert=authority.root)
        assert count(db, "bf_claim", 1, 100) == 100
        assert count(db, "bf_exists", 1, 200) == 100
        assert all(node.client.dbsize() for node in cluster.nodes)


@pytest.mark.parametrize("announced, valid_for, works", [
    (None, "DNS:localhost", True),
    (None, "IP:127.0.0.1", True),
    (None, "DNS:node.example.org", False),
    ("node.example.org", "DNS:node.example.org", True),
    ("node.example.org", "DNS:other.example.org", False),
])
def test_node_that_is_announced_by_its_address(db, redis, authority, announced, valid_for, works):
    if announced and not redis.client.config_get("cluster-announce-hostname"):
        pytest.skip("this Redis announces no host names")
    cluster = Cluster(primaries=2)
    seed, other = cluster.nodes
    authority.secure(seed, authority.issue("seed", "DNS:localhost"))
    authority.secure(other, authority.issue("other", valid_for))
    other.options += ["--cluster-announce-hostname", announced] if announced else []
    with cluster:
        wait_until(lambda: (announced or "").encode() in command(seed, "CLUSTER", "NODES"),
                   "the name to be known")
        point_at(db, f"rediss://localhost:{seed.port}", sslrootcert=authority.root)
        if works:
            assert count(db, "bf_claim", 1, 100) == 100
            assert all(node.client.dbsize() for node in cluster.nodes)
        else:
            message = refused(db, "08001", "SELECT bf_claim_many('f', %s)", urls(1, 100))
            assert "mismatch" in message and other.address in message


def test_one_host_of_a_url_does_not_vouch_for_another(db, authority, secure):
    address = secure("DNS:localhost").address
    point_at(db, f"rediss://localhost:{free_port()},{address}", sslrootcert=authority.root)
    assert "IP address mismatch" in fails_promptly(db, "08001")


def test_require_ignores_the_authority_and_says_so(db, secure):
    create_server(db, url=f"rediss://{secure().address}", sslmode="require")
    assert db.notices() == []
    db.run("ALTER SERVER s OPTIONS (ADD sslrootcert %s)", str(Authority().root))
    (warning,) = db.notices()
    assert warning.startswith("WARNING") and "sslrootcert" in warning and "verify-ca" in warning
    create_filter(db, "classic")
    assert not db.value(LOOK_UP)


def test_bundle_of_authorities_is_read_only_when_needed(authority, secure, monkeypatch):
    name = run_quietly(["openssl", "x509", "-hash", "-noout", "-in", authority.root])
    system = scratch_directory()
    bundle = system / "bundle.pem"
    bundle.write_text(authority.root.read_text())
    monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
    monkeypatch.setenv("SSL_CERT_DIR", str(system))
    url = f"rediss://{secure().address}"
    with Postgres() as postgres, postgres.connect() as db:
        db.run("CREATE EXTENSION bloomredis; SET statement_timeout = '30s'")
        point_at(db, url)
        assert not db.value(LOOK_UP)

        # Whoever reads the bundle from now on uses up what is in this pipe.
        bundle.unlink()
        os.mkfifo(bundle)
        with open(os.open(bundle, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as pipe:
            pipe.write(b"-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n")
            point_at(db, url, sslmode="require")
            assert not db.value(LOOK_UP)
            (system / f"{name.strip()}.0").write_text(authority.root.read_text())
            point_at(db, url)
            assert not db.value(LOOK_UP)
            assert pipe.read(5) == b"-----"


def test_too_many_clients_is_named_and_is_an_outage(db, authority, secure):
    server = secure()
    point_at(db, f"rediss://{server.address}", sslrootcert=authority.root)
    server.client.config_set("maxclients", 1)
    message = fails_promptly(db.another(), "08001")
    assert "maxclients" in message and "sslcert" not in message
    db.run("ALTER FOREIGN TABLE f OPTIONS (SET on_error 'pass')")
    assert not db.another().value(LOOK_UP)


def test_sentinel_over_tls_follows_a_failover(db, watched):
    db.run("ALTER SERVER s OPTIONS (ADD wait_replicas '1')")
    assert count(db, "bf_insert", 1, 20) == 20
    db.run("ALTER SERVER s OPTIONS (DROP wait_replicas)")
    assert count(db, "bf_exists", 1, 40) == 20
    watched.wait_for_replica()
    watched.primary.kill()
    watched.fail_over()
    assert count(db, "bf_claim", 1, 40) == 20


def test_sentinels_are_verified_too(db, watched):
    db.run("ALTER SERVER s OPTIONS (DROP sslrootcert)")
    message = fails_promptly(db, "08001")
    assert "failed verification" in message and watched.sentinels[0].address in message


def test_primary_that_hangs_up_in_the_handshake_is_tried_again(db, watched):
    primary = watched.primary.client
    primary.config_set("maxclients", 1)
    call = db.another().start(f"SET bloomredis.timeout = '60s'; {LOOK_UP}")
    wait_until(lambda: call.done() or primary.info()["rejected_connections"] > 10, "retries")
    primary.config_set("maxclients", 100)
    assert call.result(30) == [(False,)]


def test_unknown_authority_is_refused_by_default(db, secure):
    url = f"rediss://{secure().address}"
    for options in ({}, {"sslrootcert": Authority().root}, {"sslmode": "verify-ca"}):
        point_at(db, url, **options)
        assert "certificate failed verification" in fails_promptly(db, "08001")
    point_at(db, url, sslmode="require")
    assert not db.value(LOOK_UP)


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_wrong_host_name(db, authority, secure, host):
    url = f"rediss://{host}:{secure('DNS:redis.example.org').port}"
    point_at(db, url, sslrootcert=authority.root)
    assert "mismatch" in fails_promptly(db, "08001")
    point_at(db, url, sslrootcert=authority.root, sslmode="verify-ca")
    assert not db.value(LOOK_UP)


def test_wildcard_must_be_a_whole_label(db, authority, secure):
    """127.0.1 is loopback to the resolver and a name to OpenSSL, so this needs no DNS."""
    point_at(db, f"rediss://127.0.1:{secure('DNS:*.0.1').port}", sslrootcert=authority.root)
    assert not db.value(LOOK_UP)
    point_at(db, f"rediss://127.0.1:{secure('DNS:12*.0.1').port}", sslrootcert=authority.root)
    assert "mismatch" in fails_promptly(db, "08001")


def test_damaged_signature_is_a_failed_verification(db, authority):
    certificate, key = authority.issue("damaged")
    der = ssl.PEM_cert_to_DER_cert(certificate.read_text())
    certificate.write_text(ssl.DER_cert_to_PEM_cert(der[:-1] + bytes([der[-1] ^ 1])))
    server = Redis()
    authority.secure(server, (certificate, key))
    with server:
        point_at(db, f"rediss://{server.address}", sslrootcert=authority.root)
        assert "verification: certificate signature failure" in fails_promptly(db, "08001")


@pytest.mark.skipif(not has_ipv6_loopback(), reason="this machine has no ::1")
def test_zone_of_an_address_is_not_looked_for_in_the_certificate(db, authority, secure):
    port = secure("IP:::1", "--bind", "::1").port
    point_at(db, f"rediss://[::1%25{socket.if_nametoindex('lo')}]:{port}",
             sslrootcert=authority.root)
    assert not db.value(LOOK_UP)


@pytest.mark.parametrize("protocol", ["TLSv1.2", "TLSv1.3"])
def test_client_certificate(db, authority, secure, protocol):
    server = secure("IP:127.0.0.1", "--tls-auth-clients", "yes", "--tls-protocols", protocol)
    url = f"rediss://{server.address}"
    foreign, foreign_key = Authority().issue("client")
    for options in ({}, {"sslcert": foreign, "sslkey": foreign_key}):
        point_at(db, url, sslrootcert=authority.root, **options)
        assert "sslcert" in fails_promptly(db, "08001")
    certificate, key = authority.issue("client")
    point_at(db, url, sslrootcert=authority.root, sslcert=certificate, sslkey=key)
    assert count(db, "bf_claim", 1, 3) == 3


def test_unusable_files_are_named(db, authority, secure):
    url = f"rediss://{secure().address}"
    certificate, _ = authority.issue("client")
    _, other_key = authority.issue("other")
    missing = certificate.with_name("missing")
    for culprit, options in [("sslrootcert", {"sslrootcert": missing}),
                             ("sslcert", {"sslcert": missing}),
                             ("sslkey", {"sslcert": certificate, "sslkey": other_key})]:
        point_at(db, url, **options)
        assert f"Option {culprit}:" in fails_promptly(db, "F0000")


def test_tls_to_a_plain_port(db, redis):
    point_at(db, f"rediss://{redis.address}")
    assert "TLS is not spoken" in fails_promptly(db, "08001")


class DistantGateway(LatencyProxy):
    """Passes TLS on, and meets anything else with silence."""

    def _pumps(self, client, server):
        if client.recv(1, socket.MSG_PEEK) == b"\x16":
            return super()._pumps(client, server)
        return [lambda: client.makefile("rb").read()]


def test_slow_handshake_does_not_wait_for_a_plain_text_answer(db, authority, secure):
    with DistantGateway(secure().port, 0.5) as gateway:
        point_at(db, f"rediss://{gateway.address}", sslrootcert=authority.root)
        assert not db.value("SET bloomredis.timeout = '10min'; SET statement_timeout = '30s';"
                            f" {LOOK_UP}")


def test_plain_text_to_a_tls_port(db, secure):
    point_at(db, secure().url)
    assert "rediss://" in fails_promptly(db, "08001")


@pytest.mark.parametrize("host, sent", [("localhost", "localhost"), ("127.0.0.1", None)])
def test_server_name_indication(db, authority, host, sent):
    names = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue("listener"))
    context.sni_callback = lambda connection, name, context: names.append(name)
    port = free_port()
    point_at(db, f"rediss://{host}:{port}", sslrootcert=authority.root)
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.settimeout(30)
        db.run("SET bloomredis.timeout = '60s'")
        call = db.start(LOOK_UP)
        connection, _ = listener.accept()
    context.wrap_socket(connection, server_side=True).close()
    assert call.exception(30).pgcode == "08001"
    assert names == [sent]


@pytest.mark.parametrize("limit, sqlstate", [("statement_timeout", "57014"),
                                             ("bloomredis.timeout", "08006")])
def test_stalled_handshake_ends_and_leaks_nothing(db, authority, secure, limit, sqlstate):
    server = secure()
    point_at(db, f"rediss://{server.address}", sslrootcert=authority.root)
    descriptors = db.descriptors()
    server.pause()
    for _ in range(2):
        assert db.error(f"SET {limit} = '400ms'; {LOOK_UP}").pgcode == sqlstate
    server.resume()
    assert not db.value(LOOK_UP)
    assert db.descriptors() <= descriptors + 2


def test_reconnects_after_a_restart(db, authority, secure):
    server = secure()
    point_at(db, f"rediss://{server.address}", sslrootcert=authority.root)
    assert count(db, "bf_claim", 1, 3) == 3
    server.client.save()
    server.restart()
    assert count(db, "bf_exists", 1, 6) == 3
