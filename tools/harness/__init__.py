"""Throwaway PostgreSQL and Redis servers for the tests, the demo and the benchmark.

    with Redis() as redis, Postgres(redis.url) as postgres:
        db = postgres.connect()
        db.run("CREATE EXTENSION bloomredis")
        db.value("SELECT bf_insert(%s)", "https://example.org/")

PG_CONFIG chooses the PostgreSQL and REDIS_SERVER the Redis. Importing this package makes SIGTERM
and SIGHUP unwind the program as Ctrl-C does, so that servers and files are cleaned up.
"""

from .cluster import Cluster
from .install import ROOT, pg_config, program
from .postgres import Postgres
from .process import Server, free_port, scratch_directory, wait_until
from .proxy import Fault, FaultProxy, LatencyProxy
from .redis_server import Redis
from .sentinel import Sentinels
from .session import Session
from .tls import Authority

__all__ = [
    "ROOT", "Authority", "Cluster", "Fault", "FaultProxy", "LatencyProxy", "Postgres", "Redis",
    "Sentinels", "Server", "Session", "free_port", "pg_config", "program", "scratch_directory",
    "wait_until",
]
