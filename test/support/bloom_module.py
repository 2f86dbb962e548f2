"""A Redis with the BF commands: those of REDISBLOOM_MODULE if that is set, or else a stand-in's."""

import functools
import os
import socket
from pathlib import Path

from harness import ROOT, scratch_directory
from harness.install import run_quietly

RECORDING = ROOT / "test/native/replies.txt"


@functools.cache
def module_options():
    """The arguments of redis-server that load the module."""
    if real := os.environ.get("REDISBLOOM_MODULE"):
        return "--loadmodule", str(Path(real).resolve())
    library = scratch_directory() / "stand_in.so"
    run_quietly(["gcc", "-shared", "-fPIC", ROOT / "test/native/stand_in.c", "-lm", "-o", library])
    return "--loadmodule", str(library)


def raw_reply(redis, command):
    """The reply to a line of words, with a bar in place of each CR LF."""
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(str(redis.socket))
        link.sendall(f"{command}\r\nQUIT\r\n".encode())
        with link.makefile("rb") as stream:
            return stream.read().decode().removesuffix("\r\n+OK\r\n").replace("\r\n", "|")


def recorded_replies():
    """Pairs of a command and its reply."""
    lines = [line for line in RECORDING.read_text().splitlines() if line and line[0] != "#"]
    return [(command, reply.strip()) for command, reply in zip(lines[::2], lines[1::2])]
