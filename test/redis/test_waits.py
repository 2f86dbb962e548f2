"""Every wait for Redis ends, and an interrupted connection is never used again."""

import socket
import time
from contextlib import ExitStack

import pytest

from checks import URL, refused
from crawler import Crawler
from harness import Fault, free_port

# Far below bloomredis.timeout as these tests set it, and far above any scheduling delay.
PROMPTLY = 10

LOOK_UP = "SELECT bf_exists('seen', 'present')"

STALLS = {
    "AUTH": (dict(match=b"AUTH"), LOOK_UP),
    "SELECT": (dict(match=b"SELECT"), LOOK_UP),
    "reply": (dict(match=b"seen0"), LOOK_UP),
    "mid-reply": (dict(match=b"seen0", byte=-3), LOOK_UP),
    "copy": (dict(match=b"GETRANGE", byte=1000), f"SET bloomredis.copy_cost = 0; {LOOK_UP}"),
    "claim": (dict(match=b"seen0"), "SELECT bf_claim('seen', 'present')"),
}


@pytest.fixture
def guarded(db, redis, crawler, proxy):
    """`db` goes through `proxy` with a password and a database to select, and has not connected."""
    Crawler(redis.connect(2), "seen", bits=24).add("present")
    redis.client.execute_command("ACL SETUSER etl on >pw ~* +@all")
    db.run(f"SET bloomredis.url = 'redis://etl:pw@{proxy.address}/2';"
           " SET bloomredis.timeout = '60s'")


@pytest.fixture
def deaf_port():
    """A listener whose backlog is full, so that a connection is neither made nor refused."""
    address = ("127.0.0.1", free_port())
    with ExitStack() as stack:
        stack.enter_context(socket.create_server(address, backlog=0))
        for _ in range(3):
            filler = stack.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(address)
        yield address[1]


def ends_promptly(db, statement):
    start = time.monotonic()
    error = db.error(statement)
    assert time.monotonic() - start < PROMPTLY
    return error.pgcode


def assert_in_step(db):
    db.run("RESET statement_timeout; SET bloomredis.timeout = '60s'")
    assert db.row("SELECT bf_exists('seen', 'absent'), bf_exists('seen', 'present')") == (
        False, True)


@pytest.mark.parametrize("step", STALLS)
@pytest.mark.parametrize("limit, sqlstates", [("statement_timeout", {"57014"}),
                                              ("bloomredis.timeout", {"08001", "08006"})])
def test_timeouts(db, proxy, guarded, step, limit, sqlstates):
    where, statement = STALLS[step]
    stall = proxy.inject(Fault("stall", **where))
    db.run(f"SET {limit} = '200ms'")
    # On a busy machine the time may run out before the chosen step is reached.
    for _ in range(5):
        assert ends_promptly(db, statement) in sqlstates
        if stall.struck.wait(PROMPTLY):
            break
    assert stall.struck.is_set()
    interrupted = proxy.connections
    stall.release()
    assert_in_step(db)
    assert proxy.connections == interrupted + 1


@pytest.mark.parametrize("limit, sqlstate", [("statement_timeout", "57014"),
                                             ("bloomredis.timeout", "08001")])
def test_connect_that_is_never_answered(db, deaf_port, limit, sqlstate):
    db.run(f"SET bloomredis.url = 'redis://127.0.0.1:{deaf_port}';"
           f" SET bloomredis.timeout = '60s'; SET {limit} = '200ms'")
    assert ends_promptly(db, "SELECT bf_exists('x')") == sqlstate


@pytest.mark.parametrize("limit, sqlstate", [("statement_timeout", "57014"),
                                             ("bloomredis.timeout", "08006")])
def test_send_into_a_full_buffer(db, redis, limit, sqlstate):
    # Many hashes make a long request, and a Unix socket's buffer, unlike TCP's, does not grow.
    Crawler(redis.client, "seen", bits=24, seeds=tuple(range(64))).create(db, "seen")
    db.run(f"SET bloomredis.url = 'unix://{redis.socket}'; SELECT bf_claim('seen', 'connect')")
    redis.pause()
    db.run(f"SET bloomredis.timeout = '60s'; SET {limit} = '300ms'")
    assert ends_promptly(db, "SELECT bf_claim_many('seen', array_agg(n::text))"
                             " FROM generate_series(1, 20000) n") == sqlstate


@pytest.mark.parametrize("function", ["pg_cancel_backend", "pg_terminate_backend"])
def test_signals_end_a_wait(db, proxy, guarded, function):
    stall = proxy.inject(Fault("stall", b"seen0"))
    waiting = db.start(LOOK_UP)
    assert stall.struck.wait(10)
    db.another().run(f"SELECT {function}(%s)", db.pid)
    assert isinstance(waiting.exception(PROMPTLY), db.connection.Error)
    if function == "pg_cancel_backend":
        stall.release()
        assert_in_step(db)


def test_check_before_commit_can_be_cancelled(db, proxy, crawler):
    db.run("SET bloomredis.timeout = '60s'; BEGIN; SELECT bf_insert('seen', 'x')")
    stall = proxy.inject(Fault("stall", b"seen0"))
    commit = db.start("COMMIT")
    assert stall.struck.wait(10)
    db.connection.cancel()
    assert commit.exception(PROMPTLY).pgcode == "57014"
    assert not crawler.has("x")


def test_probing_a_copy_can_be_cancelled(db, crawler):
    db.run("SET bloomredis.copy_cost = 0; SET statement_timeout = '200ms'")
    assert ends_promptly(db, f"SELECT count(bf_insert('seen', {URL}))"
                             " FROM (SELECT generate_series(1, 1e9::int) n) numbers") == "57014"


@pytest.mark.parametrize("action", ["cut", "truncate"])
def test_claim_of_unknown_fate_is_not_sent_again(db, proxy, crawler, action):
    db.run("SELECT bf_claim('seen', 'connect')")
    proxy.requests.clear()
    proxy.inject(Fault(action, b"SET\r\n$2\r\nu1"))
    refused(db, "08006", "SELECT bf_claim('seen', 'x')")
    assert sum(b"SET\r\n$2\r\nu1" in request for request in proxy.requests) == 1
    assert crawler.has("x")


def test_slow_reply_within_the_timeout_is_waited_for(db, guarded, proxy):
    proxy.inject(Fault("delay", b"seen0", byte=5, seconds=0.2))
    assert db.value(LOOK_UP)
    assert proxy.connections == 1
