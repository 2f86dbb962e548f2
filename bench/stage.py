"""The servers, tables and filters that sections share. Each is made when first asked for."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from footprint import SLOWLOG_OPTIONS
from harness import Postgres, Redis, Session
from measure import Stopwatch, check, progress

FULL_SEEN_ROWS = 10_000_000

# The defaults of bf_create and of bf_default, and the rate that other benchmarks tend to use.
ERROR_RATE = 1e-9
CLASSIC_RATE = 1e-6
LOOSE_RATE = 0.01

# Roomy enough that no contender spills to disk or leaves shared buffers; one core for each.
POSTGRES_SETTINGS = {
    "shared_buffers": "4GB",
    "work_mem": "2GB",
    "maintenance_work_mem": "2GB",
    "max_parallel_workers_per_gather": 0,
    "max_parallel_maintenance_workers": 0,
    "jit": "off",
    "autovacuum": "off",
    "checkpoint_timeout": "1h",
    "bgwriter_lru_maxpages": 0,
}

# 65 bytes. The host is a hash of the number, so URLs come in no order, and the path holds it.
URL_OF_NUMBER = ("'https://' || lpad(to_hex(hashint8extended(number, 0)), 16, '0')"
                 " || '.example.org/catalog/items/' || lpad(number::text, 9, '0') || '.html'")
NUMBER_OF_URL = "substr(url, 52, 9)::int"


@dataclass(frozen=True)
class Table:
    """A table of distinct URLs, of which `new` are not among the seen ones."""

    name: str
    rows: int
    new: int

    def kept_by_filter(self, error_rate: float = CLASSIC_RATE) -> range:
        """The new rows, less the false positives that the rate and chance allow."""
        likely = self.new * error_rate
        return range(self.new - int(likely + 4 * likely**0.5 + 2), self.new + 1)


class Stage:
    def __init__(self, scale: float, cleanup: contextlib.ExitStack) -> None:
        self.scale = scale
        self.cleanup = cleanup
        self.seen_rows = self.scaled(FULL_SEEN_ROWS)
        self.is_seen = f"{NUMBER_OF_URL} < {self.seen_rows}"
        self.redis = cleanup.enter_context(Redis(*SLOWLOG_OPTIONS))
        self.postgres = cleanup.enter_context(Postgres(self.redis.url, POSTGRES_SETTINGS))
        self.db = self.postgres.connect()
        self.db.run("CREATE EXTENSION bloomredis; CREATE EXTENSION pg_prewarm")
        self._sessions: list[Session] = []

    def scaled(self, rows: int) -> int:
        return max(1, round(rows * self.scale))

    def connect(self, settings: Mapping[str, object]) -> Session:
        """A backend of a contender's own, which lasts until close_sessions()."""
        db = self.postgres.connect()
        self._sessions.append(db)
        for name, value in settings.items():
            db.run(f"SET {name} = %s", value)
        return db

    def close_sessions(self) -> None:
        while self._sessions:
            self._sessions.pop().close()

    def _create_table(self, name: str, rows: int, number: str) -> Table:
        progress(f"making table {name}")
        numbers = f"SELECT {number} AS number FROM (SELECT generate_series(1::int8, {rows}) i) s"
        self.db.run(f"CREATE UNLOGGED TABLE {name} (url text);"
                    f"INSERT INTO {name} SELECT {URL_OF_NUMBER} FROM ({numbers} OFFSET 0) n")
        self.db.run(f"VACUUM (FREEZE, ANALYZE) {name}")
        new = self.db.value(f"SELECT count(*) FROM ({numbers}) n WHERE number >= {self.seen_rows}")
        return Table(name, rows, new)

    @functools.cached_property
    def seen(self) -> Table:
        return self._create_table("seen", self.seen_rows, "i - 1")

    @functools.cache
    def candidates(self, rows: int) -> Table:
        """Half are seen, in no pattern. A shorter table is the start of a longer one."""
        return self._create_table(
            f"candidates_{rows}", rows,
            f"i * 1000003 % {self.seen_rows} + (hashint8(i) & 1) * {self.seen_rows}")

    @property
    def batch(self) -> Table:
        """The candidates that most sections use."""
        return self.candidates(self.seen_rows // 5)

    @functools.cache
    def file(self, table: Table) -> Path:
        """The table's URLs, one a line."""
        path = self.postgres.directory / f"{table.name}.txt"
        self.db.run(f"COPY {table.name} TO %s", str(path))
        return path

    @functools.cache
    def index_seen(self) -> float:
        """Give `seen` its unique index, and return how long that took."""
        table = self.seen.name
        progress(f"building the B-tree on {table}")
        stopwatch = Stopwatch()
        with stopwatch.running():
            self.db.run(f"CREATE UNIQUE INDEX ON {table} (url)")
        self.db.run(f"SELECT pg_prewarm('{table}_url_idx')")
        return stopwatch.seconds

    def create_filter(self, name: str, capacity: float, *options: str) -> str:
        arguments = ", ".join([f"capacity => {capacity}", *options])
        self.db.run(f"SELECT bf_create('{name}', {arguments})")
        return name

    def load_sql(self, name: str) -> str:
        return f"INSERT INTO {name} SELECT url FROM {self.seen.name}"

    def reload_sql(self, name: str) -> str:
        return f"BEGIN; TRUNCATE {name}; {self.load_sql(name)}; COMMIT"

    def fill(self, name: str) -> str:
        """Make a filter hold the seen URLs, and no others."""
        sql = self.reload_sql(name)
        progress(f"loading filter {name}")
        self.db.run(sql)
        return name

    def add_seen(self, name: str, table: Table) -> None:
        self.db.run(f"INSERT INTO {name} SELECT url FROM {table.name} WHERE {self.is_seen}")

    def drop_filters(self, *names: str) -> None:
        for name in names:
            self.db.run("SELECT bf_drop(%s)", name)

    def filter_bytes(self, name: str) -> int:
        return int(self.db.value("SELECT bytes FROM bf_info(%s)", name))

    @functools.cached_property
    def sized(self) -> str:
        return self.fill(self.create_filter("sized", self.seen_rows))

    @functools.cached_property
    def loose(self) -> str:
        return self.fill(self.create_filter("loose", self.seen_rows, f"error_rate => {LOOSE_RATE}"))

    @functools.cached_property
    def owned(self) -> str:
        progress("loading filter owned")
        self.db.run("SELECT bf_create_owned('owned', %s)", self.seen_rows)
        self.db.run(self.load_sql("owned"))
        return "owned"

    @functools.cached_property
    def classic(self) -> str:
        return self.fill("bf_default")

    def audit(self, table: Table, test: str, error_rate: float = CLASSIC_RATE) -> int:
        """Hold a filter's `test` of `url` against the truth. Return how many rows it keeps."""
        kept, seen_but_kept = self.db.row(f"SELECT count(*), count(*) FILTER (WHERE {self.is_seen})"
                                          f" FROM {table.name} WHERE NOT {test}")
        check(f"{test}, counting false negatives,", seen_but_kept, 0)
        check(test, kept, table.kept_by_filter(error_rate))
        return int(kept)
