"""The harness leaves nothing behind, and its proxies do what fault tests rely on."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import redis as redis_py

from harness import ROOT, Fault, FaultProxy, LatencyProxy, scratch_directory, wait_until

HOLD_SERVERS = """
import time
from harness import Postgres, Redis
with Redis() as redis, Postgres(redis.url) as postgres:
    print(redis.pid, postgres.pid, flush=True)
    time.sleep(60)
"""


def alive(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_servers_end_with_their_program(how):
    scratch = scratch_directory()
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tools"), "TMPDIR": str(scratch)}
    with subprocess.Popen([sys.executable, "-B", "-c", HOLD_SERVERS], env=environment, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as program:
        pids = program.stdout.readline().split()
        assert [alive(pid) for pid in pids] == [True, True]
        program.send_signal(how)
    wait_until(lambda: not any(map(alive, pids)), "the servers to end")
    assert how == signal.SIGKILL or not list(scratch.iterdir())


@pytest.mark.parametrize("side, count", [("request", b"1"), ("reply", b"2")])
@pytest.mark.parametrize("action, error", [("cut", "reset"), ("truncate", "closed"),
                                           ("stall", "Timeout")])
def test_fault_strikes_the_chosen_message(redis, action, error, side, count):
    with FaultProxy(redis.port) as proxy:
        client = redis_py.Redis("127.0.0.1", proxy.port, socket_timeout=1)
        proxy.inject(Fault(action, match=b"INCR", skip=1, side=side, byte=2))
        assert client.ping() and client.incr("n") == 1
        with pytest.raises(redis_py.RedisError, match=error):
            client.incr("n")
        assert redis.client.get("n") == count
        assert proxy.commands() == ["PING", "INCRBY", "INCRBY"]


def test_corruption_replaces_the_rest_of_a_reply(redis):
    redis.client.set("word", "hello")
    with FaultProxy(redis.port) as proxy:
        client = redis_py.Redis("127.0.0.1", proxy.port)
        proxy.inject(Fault("corrupt", byte=-4, data=b"p!\r\n"))
        assert [client.get("word"), client.get("word")] == [b"help!", b"hello"]


def test_latency_is_added(redis):
    with LatencyProxy(redis.port, 0.05) as proxy:
        start = time.monotonic()
        assert redis_py.Redis("127.0.0.1", proxy.port).ping()
        assert time.monotonic() - start >= 0.05
