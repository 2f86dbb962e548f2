"""Contenders that are SQL statements."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from footprint import Watch
from harness import Redis
from measure import Contender, Run, Stopwatch, check
from stage import CLASSIC_RATE, Stage, Table

Settings = Mapping[str, object]

AUTOMATIC: Settings = {}
COPY: Settings = {"bloomredis.copy_cost": 0}
READ_AHEAD: Settings = {"bloomredis.cache_size": 0}
ROUND_TRIPS: Settings = {**READ_AHEAD, "bloomredis.enable_readahead": "off"}

# How many rows to time where each takes a round trip.
ROUND_TRIP_SAMPLE = 10_000

# A query that is quicker than this is repeated, and its mean counts as one run.
SHORTEST_RUN_SECONDS = 0.02


def query(stage: Stage, name: str, sql: str, expected: int | range, *,
          settings: Settings = AUTOMATIC, servers: Sequence[Redis] = (), repeats: int = 5,
          sample: float = 1) -> Contender:
    """A read-only query for one number."""
    db = stage.connect(settings)
    watch = Watch(db, servers or [stage.redis])

    def run() -> Run:
        stopwatch = Stopwatch()
        loops = 0
        with watch:
            while stopwatch.seconds < SHORTEST_RUN_SECONDS:
                with stopwatch.running():
                    answer = db.value(sql)
                check(name, answer, expected)
                loops += 1
        return Run(stopwatch.seconds / loops,
                   replace(watch.footprint, copied_bytes=watch.footprint.copied_bytes // loops))

    return Contender(name, run, repeats, sample)


@functools.cache
def kept_rows(stage: Stage, table: Table, test: str, error_rate: float) -> int:
    """For filters that no longer change, of which one audit is enough."""
    return stage.audit(table, test, error_rate)


def lookup(stage: Stage, name: str, filter_name: str, table: Table, *,
           settings: Settings = AUTOMATIC, servers: Sequence[Redis] = (), repeats: int = 5,
           most_rows: int | None = None, error_rate: float = CLASSIC_RATE) -> Contender:
    """The plain query, which must keep as many rows as an audit of the filter did."""
    timed = stage.candidates(min(table.rows, most_rows or table.rows))
    test = f"bf_exists('{filter_name}', url)"
    return query(stage, name, count_kept(timed, test), kept_rows(stage, timed, test, error_rate),
                 settings=settings, servers=servers, repeats=repeats,
                 sample=timed.rows / table.rows)


def count_kept(table: Table, test: str) -> str:
    return f"SELECT count(*) FROM {table.name} WHERE NOT {test}"


def write(stage: Stage, name: str, sql: str, *, verify: Callable[[list[int]], object],
          reset: Callable[[], object] = lambda: None, repeats: int = 3,
          sample: float = 1) -> Contender:
    """Statements that change something, commit included. `verify` gets the numbers they return."""
    db = stage.connect(AUTOMATIC)
    watch = Watch(db, [stage.redis])

    def run() -> Run:
        reset()
        stopwatch = Stopwatch()
        with watch, stopwatch.running():
            answer = db.column(sql)
        verify(answer)
        return Run(stopwatch.seconds, watch.footprint)

    return Contender(name, run, repeats, sample)
