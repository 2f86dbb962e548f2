"""Servers that run an earlier release, built from git, and then get this one's files."""

import functools
import re

import pytest

from harness import ROOT, Postgres, scratch_directory
from harness.install import RELEASE_COMMITS, Installation, has_history, install_into, installation

RELEASES = list(RELEASE_COMMITS)
CURRENT = re.search("default_version = '(.*)'", (ROOT / "bloomredis.control").read_text())[1]


@functools.cache
def installation_of(release):
    if not has_history():
        pytest.skip("earlier releases come from the history in git")
    root = scratch_directory()
    install_into(root, release)
    return Installation(root)


def server_of(release, redis):
    return Postgres(redis.url, installed=installation_of(release))


def install_current(server):
    """Restart the server with this release's files, and return a session. No update is run."""
    server.stop()
    server.installed = installation()
    server.start()
    return server.connect()
