"""Stand-ins for hosted services and other servers, each in front of a real Redis."""

import shutil
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from harness import Server, free_port
from harness.process import HOST
from harness.proxy import ImitatingProxy, read_message, request_words


@contextmanager
def dragonfly(redis, before_script=lambda words: None):
    """Has Dragonfly's Lua, and its word for a replica. Runs one request at a time."""
    lock = threading.Lock()
    with subprocess.Popen(["lua5.4", Path(__file__).with_name("lua54_scripts.lua")],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as lua:

        def run_script(message, forward):
            while True:
                lua.stdin.write(message)
                lua.stdin.flush()
                if lua.stdout.read(1) == b"R":
                    return read_message(lua.stdout)
                message = forward(read_message(lua.stdout))

        def answer(request, forward):
            name = request_words(request)[0].upper()
            with lock:
                if name == b"EVAL":
                    before_script(request_words(request))
                    return run_script(request, forward)
                if name == b"HELLO":
                    return forward(request).replace(b"$7\r\nreplica", b"$5\r\nslave")
                return forward(request)

        with ImitatingProxy(redis.port, answer) as proxy:
            yield proxy


def refusing(redis, is_refused, error):
    """Gives this error for the requests whose words `is_refused` is true of."""
    def answer(request, forward):
        return f"-{error}\r\n".encode() if is_refused(request_words(request)) else forward(request)

    return ImitatingProxy(redis.port, answer)


class Twemproxy(Server):
    """The real one, which Debian calls nutcracker."""

    def __init__(self, redis):
        super().__init__()
        self.url = f"redis://{HOST}:{self.port}"
        login = f"  redis_auth: {redis.password}\n" if redis.password else ""
        (self.directory / "pools.yml").write_text(
            f"pool:\n  listen: {HOST}:{self.port}\n  redis: true\n{login}"
            f"  servers:\n    - {redis.address}:1\n")

    def command(self):
        return [shutil.which("nutcracker") or "/usr/sbin/nutcracker", "--conf-file=pools.yml",
                "--output=proxy.log", f"--stats-addr={HOST}", f"--stats-port={free_port()}"]
