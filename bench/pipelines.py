"""Contenders that go to Redis from the C client, with no PostgreSQL in between."""

import functools
import os
import secrets
import subprocess
from pathlib import Path
from typing import Any

import redis

from harness import Redis, scratch_directory
from measure import Contender, Run, check, progress
from stage import ERROR_RATE, Stage, Table


@functools.cache
def client_program() -> Path:
    program = scratch_directory() / "client"
    subprocess.run(["gcc", "-O2", "-Wall", Path(__file__).with_name("client.c"), "-lhiredis",
                    "-o", program], check=True)
    return program


def send(url: str, values: Path, *command: str) -> tuple[float, int]:
    """Return the seconds that the exchange took, and the sum of the replies."""
    target = redis.ConnectionPool.from_url(url).connection_kwargs
    login = {"REDIS_USERNAME": target.get("username", ""),
             "REDIS_PASSWORD": target.get("password", "")}
    with values.open("rb") as lines:
        seconds, total = subprocess.run(
            [client_program(), target["host"], str(target.get("port", 6379)),
             str(target.get("db", 0)), *command],
            stdin=lines, stdout=subprocess.PIPE, env={**os.environ, **login},
            check=True).stdout.split()
    return float(seconds), int(total)


def membership(stage: Stage, name: str, url: str, command: str, key: str, table: Table,
               expected_new: int | range, repeats: int) -> Contender:
    values = stage.file(table)

    def run() -> Run:
        seconds, found = send(url, values, command, key)
        check(name, table.rows - found, expected_new)
        return Run(seconds)

    return Contender(name, run, repeats)


def set_lookup(stage: Stage, server: Redis, table: Table) -> Contender:
    values = stage.file(stage.seen)
    progress("loading the Redis set")
    check("SADD", send(server.url, values, "SADD", "seen")[1], stage.seen_rows)
    return membership(stage, "Redis set, `SMISMEMBER`", server.url, "SMISMEMBER", "seen", table,
                      table.new, repeats=2)


class RedisBloom:
    """One filter, under a key of its own, on a server that has the module."""

    def __init__(self, stage: Stage, url: str, capacity: int, error_rate: float) -> None:
        self._stage = stage
        self._capacity = capacity
        self._error_rate = error_rate
        self._url = url
        self._key = f"bloomredis-bench:{secrets.token_hex(8)}"
        self._client: Any = redis.Redis.from_url(url)
        versions = {module[b"name"]: module[b"ver"] for module in self._client.module_list()}
        if b"bf" not in versions:
            raise RuntimeError("the server named for RedisBloom does not have that module")
        self.version = ".".join(str(versions[b"bf"] // 100**place % 100) for place in (2, 1, 0))
        stage.cleanup.callback(self.drop)

    def drop(self) -> None:
        self._client.unlink(self._key)

    def scratch_key(self) -> tuple[Any, str]:
        """A client, and the name of another key that is removed at the end."""
        key = f"{self._key}:scratch"
        self._stage.cleanup.callback(self._client.unlink, key)
        return self._client, key

    def _load(self) -> Run:
        stage = self._stage
        self.drop()
        self._client.execute_command("BF.RESERVE", self._key, self._error_rate, self._capacity)
        seconds, added = send(self._url, stage.file(stage.seen), "BF.MADD", self._key)
        check("BF.MADD", added,
              Table("", stage.seen_rows, stage.seen_rows).kept_by_filter(self._error_rate))
        return Run(seconds)

    def load(self) -> Contender:
        return Contender("RedisBloom, `BF.MADD`", self._load, repeats=2)

    def _load_once(self) -> None:
        if not self._client.exists(self._key):
            progress("loading RedisBloom")
            self._load()

    def attach(self, name: str) -> str:
        """Make the loaded filter a native one in SQL, under this name."""
        self._load_once()
        target = self._client.connection_pool.connection_kwargs
        db = self._stage.db
        db.run(f"CREATE SERVER {name} FOREIGN DATA WRAPPER bloomredis OPTIONS (url %s)",
               f"redis://{target['host']}:{target.get('port', 6379)}/{target.get('db', 0)}")
        if password := target.get("password"):
            db.run(f"CREATE USER MAPPING FOR PUBLIC SERVER {name}"
                   " OPTIONS (username %s, password %s)",
                   target.get("username", "default"), password)
        db.run("SELECT bf_attach(%s, %s, server => %s)", name, self._key, name)
        return name

    def lookup(self, table: Table, title: str = "RedisBloom, `BF.MEXISTS`") -> Contender:
        self._load_once()
        return membership(self._stage, title, self._url, "BF.MEXISTS", self._key, table,
                          table.kept_by_filter(self._error_rate), repeats=3)


@functools.cache
def redisbloom_url(stage: Stage) -> str | None:
    """The RedisBloom that the user named, if any."""
    if url := os.environ.get("REDISBLOOM_URL"):
        if not url.startswith("redis://"):
            raise RuntimeError("REDISBLOOM_URL must start with redis://")
        return url
    if module := os.environ.get("REDISBLOOM_MODULE"):
        return stage.cleanup.enter_context(Redis("--loadmodule", str(Path(module).resolve()))).url
    return None


@functools.cache
def redisbloom(stage: Stage, capacity: int | None = None,
               error_rate: float = ERROR_RATE) -> RedisBloom | None:
    url = redisbloom_url(stage)
    return RedisBloom(stage, url, capacity or stage.seen_rows, error_rate) if url else None
