"""A second PostgreSQL, whose tables are logged, for the sections on everyday writes."""

import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from footprint import slowest_command
from harness import Postgres, Session, wait_until
from measure import SlowCommand, check, progress
from stage import Stage, Table

Settings = Mapping[str, object]

TUNED: Settings = {
    "shared_buffers": "8GB",
    "max_wal_size": "32GB",
    "checkpoint_timeout": "1h",
    "autovacuum": "off",
    "fsync": "off",
    "max_connections": 200,
}
DEFAULTS: Settings = {"fsync": "on"}

# For making and checking the tables only.
ROOMY = "SET work_mem = '2GB'; SET maintenance_work_mem = '2GB'"

PARTITIONS = 365

# For each rival's table: what it is called, and how it is kept unique.
INDEXES = {
    "btree": ("B-tree", "CREATE UNIQUE INDEX {0}_key ON {0} ({1})"),
    "digest": ("B-tree on MD5", "CREATE UNIQUE INDEX {0}_key ON {0} ((md5({1}::text)::uuid))"),
    "hashed": ("Hash index",
               "ALTER TABLE {0} ADD CONSTRAINT {0}_key EXCLUDE USING hash ({1} WITH =)"),
}

# 65 bytes, like the first server's. These are made while the clock runs, so they avoid lpad().
HOST_OF_NUMBER = "hashint8extended(number, 0) | (1::int8 << 63)"
URL_OF_NUMBER = (f"'https://' || to_hex({HOST_OF_NUMBER}) || '.example.org/catalog/item/'"
                 " || (number + 1000000000)::text || '.html'")


def numbers_from(first: object, count: int) -> str:
    """The planner knows the count whatever `first` is, so a prepared statement keeps its plan."""
    return f"SELECT {first}::int8 + generate_series(0, {count - 1})"


def urls(numbers: str) -> str:
    """A query for the URLs of a query's numbers."""
    return f"SELECT {URL_OF_NUMBER} AS url FROM ({numbers} OFFSET 0) numbers (number)"


@dataclass
class LiveTable:
    """`rows` is how many it should hold. `clause` ends each INSERT."""

    name: str
    title: str
    rows: int
    clause: str = ""
    filter: str | None = None


@dataclass
class Pace:
    """What pgbench did: its scripts, and the seconds that they took."""

    scripts: int
    seconds: float


class Live:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.seen_rows = self._unused_number = stage.seen_rows
        # The first server has the keys of bf_default in database 0.
        self.postgres = Postgres(f"{stage.redis.url}/1")
        self._harness_settings = dict(self.postgres.settings)
        self._settings = TUNED
        self.postgres.settings = {**self._harness_settings, **TUNED}
        stage.cleanup.enter_context(self.postgres)
        self.db = self.connect()
        self.db.run("CREATE EXTENSION bloomredis; CREATE EXTENSION pg_prewarm;"
                    "CREATE SERVER readers FOREIGN DATA WRAPPER bloomredis OPTIONS (url %s)",
                    stage.redis.url)

    def connect(self) -> Session:
        db = self.postgres.connect()
        db.run(ROOMY)
        return db

    def restart(self) -> None:
        self.postgres.restart()
        self.db = self.connect()

    def configure(self, settings: Settings) -> None:
        if settings != self._settings:
            self._settings = settings
            self.postgres.settings = {**self._harness_settings, **settings}
            self.restart()
            os.sync()

    def change_setting(self, name: str, value: object) -> None:
        self.db.run(f"ALTER SYSTEM SET {name} = %s", value)
        self.db.run("SELECT pg_reload_conf()")
        wait_until(lambda: self.db.value(f"SHOW {name}") == value, f"{name} to change")

    def slowest(self) -> SlowCommand | None:
        """The slowest command in Redis since the last call."""
        command = slowest_command([self.stage.redis])
        self.stage.redis.client.slowlog_reset()
        return command

    def take_numbers(self, count: int) -> int:
        """The first of `count` numbers whose URLs are in no table."""
        self._unused_number += count
        return self._unused_number - count

    def next_number(self) -> int:
        return self._unused_number

    def pgbench(self, script: str, clients: int, *limits: str) -> Pace:
        """The script's variable `n` starts at 0."""
        output = self.postgres.run("pgbench", "--no-vacuum", "--protocol=prepared", "--file=-",
                                   f"--client={clients}", "--define=n=0", *limits, stdin=script)
        scripts = int(re.findall(r"actually processed: (\d+)", output)[0])
        return Pace(scripts, scripts / float(re.findall(r"tps = ([\d.]+)", output)[-1]))

    def check_rows(self, table: LiveTable) -> None:
        """A filter's error rate may cost a few rows."""
        kept = Table(table.name, table.rows, table.rows).kept_by_filter()
        check(f"counting {table.name}", self.db.value(f"SELECT count(*) FROM {table.name}"),
              kept if table.filter else table.rows)

    def seen_urls(self, order: str = "") -> str:
        return urls(f"SELECT * FROM ({numbers_from(0, self.seen_rows)}) s (number) {order}")

    def create_seen(self, name: str) -> None:
        self.db.run(f"DROP TABLE IF EXISTS {name} CASCADE;"
                    f" CREATE TABLE {name} AS {self.seen_urls()}")
        self.db.run(f"VACUUM (FREEZE) {name}")

    def guarded(self) -> LiveTable:
        """Made anew for each section, since it gains rows much faster than its rivals."""
        progress("making a guarded table")
        self.create_seen("guarded")
        return LiveTable("guarded", "`bf_unique`", self.seen_rows,
                         filter=self.db.value("SELECT bf_unique('guarded', 'url')"))

    @functools.cached_property
    def _rivals(self) -> list[LiveTable]:
        """Rows that come in the order of their URLs spare the B-tree most of its sort."""
        progress("making a table for each index")
        self.db.run(f"CREATE TABLE btree AS {self.seen_urls(f'ORDER BY {HOST_OF_NUMBER}')}")
        self.db.run("CREATE TABLE digest AS TABLE btree; CREATE TABLE hashed AS TABLE btree")
        with self.connect() as second, self.connect() as third:
            for building in [db.start(INDEXES[name][1].format(name, "url"))
                             for db, name in zip((self.db, second, third), INDEXES)]:
                building.result()
        self.db.run(f"VACUUM (FREEZE) {', '.join(INDEXES)}")
        return [LiveTable(name, title, self.seen_rows, "ON CONFLICT DO NOTHING")
                for name, (title, _) in INDEXES.items()]

    def rivals(self) -> list[LiveTable]:
        """In the order of INDEXES, and as much in memory as the settings allow."""
        for table in self._rivals:
            self.db.run("SELECT pg_prewarm(%s), pg_prewarm(%s)", table.name, f"{table.name}_key")
        return self._rivals

    def partitioned(self, name: str, title: str) -> LiveTable:
        """A new table with an index on `url` that is not unique, and no guard yet."""
        progress("making a partitioned table")
        self.db.run(f"CREATE TABLE {name} (url text, day int) PARTITION BY LIST (day)")
        size = self.seen_rows // PARTITIONS

        def fill(days: range) -> str:
            return "".join(
                f"CREATE TABLE {name}_{day} AS SELECT url, {day} AS day FROM"
                f" ({urls(numbers_from(day * size, size))}) u;"
                f" CREATE INDEX ON {name}_{day} (url);" for day in days)

        with self.connect() as other:
            odd_days = other.start(fill(range(1, PARTITIONS, 2)))
            self.db.run(fill(range(0, PARTITIONS, 2)))
            odd_days.result()
        for day in range(PARTITIONS):
            self.db.run(f"ALTER TABLE {name} ATTACH PARTITION {name}_{day} FOR VALUES IN ({day});"
                        f"SELECT pg_prewarm('{name}_{day}_url_idx')")
        self.db.run(f"CREATE INDEX ON {name} (url)")
        return LiveTable(name, title, size * PARTITIONS)

    def publish(self, name: str) -> None:
        self.db.run("SELECT bf_publish(%s)", name)

    def filter_bytes(self, name: str) -> int:
        return int(self.db.value("SELECT bytes FROM bf_info(%s)", name))


@functools.cache
def _live(stage: Stage) -> Live:
    return Live(stage)


def live_stage(stage: Stage, settings: Settings = TUNED) -> Live:
    """Starts the server when it is first asked for."""
    live = _live(stage)
    live.configure(settings)
    live.slowest()
    return live
