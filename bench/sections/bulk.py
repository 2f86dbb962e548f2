"""Many look-ups in one statement, which then probes a copy of the filter."""

import contextlib
import itertools
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from footprint import joint_memory
from harness import Redis
from measure import (MB, Contender, Outcome, Run, Stopwatch, Target, WrongAnswer, faster, race,
                     released, within)
from pipelines import redisbloom, set_lookup
from report import figure
from stage import LOOSE_RATE, Stage, Table
from statements import ROUND_TRIP_SAMPLE, ROUND_TRIPS, Settings, count_kept, query
from statements import lookup as filter_lookup

from .owned import PROBING_SESSIONS, peak_memory, url_range

ALONE: Settings = {}
TWO_WORKERS: Settings = {"max_parallel_workers_per_gather": 2}

# The quick contenders differ by little, so they run more often.
QUICK_REPEATS = 15

# About 150 MB.
PROBED_CAPACITY = 27_000_000

# The other client of the section `busy`.
WRITTEN_VALUES = 20
WRITE_EVERY_SECONDS = 0.01


def check_plan(stage: Stage, name: str, sql: str, settings: Settings, node: str) -> None:
    if node not in str(stage.connect(settings).column(f"EXPLAIN {sql}")):
        raise WrongAnswer(f"the plan for {name} has no {node}")


def anti_joins(stage: Stage, table: Table, settings: Settings) -> list[Contender]:
    def join(name: str, timed: Table, node: str, without: list[str]) -> Contender:
        forced = {**settings, **{f"enable_{method}": "off" for method in without}}
        sql = count_kept(timed, f"EXISTS (SELECT FROM seen WHERE seen.url = {timed.name}.url)")
        check_plan(stage, name, sql, forced, node)
        return query(stage, name, sql, timed.new, settings=forced, repeats=2,
                     sample=timed.rows / table.rows)

    stage.index_seen()
    return [join("`NOT EXISTS` by hash", table, "Hash", ["nestloop", "mergejoin", "indexscan"]),
            join("`NOT EXISTS` by index", stage.candidates(table.rows // 8), "Index Only Scan",
                 ["hashjoin", "mergejoin"])]


def scan_and_filters(stage: Stage, table: Table, settings: Settings) -> list[Contender]:
    filters = {"Sized filter": stage.sized, "Owned filter": stage.owned,
               "Default classic filter": stage.classic}
    return [query(stage, "Bare scan", f"SELECT count(*) FROM {table.name} WHERE url IS NOT NULL",
                  table.rows, settings=settings, repeats=QUICK_REPEATS),
            *(filter_lookup(stage, title, name, table, settings=settings, repeats=QUICK_REPEATS)
              for title, name in filters.items()),
            filter_lookup(stage, "1% filter", stage.loose, table, settings=settings,
                          repeats=QUICK_REPEATS, error_rate=LOOSE_RATE)]


def lookup(stage: Stage) -> Outcome:
    table = stage.batch
    module = redisbloom(stage)

    scan, sized, owned, classic, loose = scan_and_filters(stage, table, ALONE)
    joins = anti_joins(stage, table, ALONE)
    per_row = filter_lookup(stage, "One round trip per row", stage.classic, table, repeats=3,
                            settings=ROUND_TRIPS, most_rows=ROUND_TRIP_SAMPLE)
    mexists = module.lookup(table) if module else None
    loose_module = redisbloom(stage, error_rate=LOOSE_RATE)
    loose_mexists = loose_module.lookup(table, "RedisBloom at 1%") if loose_module else None
    native = (filter_lookup(stage, "Native filter", module.attach("native"), table, repeats=3)
              if module else None)
    with Redis() as set_server:
        contenders = race("lookup", scan, sized, owned, classic, loose, native, mexists,
                          loose_mexists, set_lookup(stage, set_server, table), *joins, per_row)

    not_exists = min(joins, key=lambda contender: contender.seconds)
    return Outcome(f"{table.rows:,} look-ups against {stage.seen_rows:,} URLs", contenders, [
        within(sized, scan, "the bare scan", 1.6),
        within(owned, scan, "the bare scan", 1.6),
        within(loose, scan, "the bare scan", 1.3),
        within(classic, scan, "the bare scan", 2),
        faster(sized, not_exists, "the quicker `NOT EXISTS`", 12),
        faster(sized, mexists, "`BF.MEXISTS`", 4),
        faster(loose, loose_mexists, "`BF.MEXISTS` at 1%", 4),
        Target("Native filter: time over `BF.MEXISTS`",
               native.seconds / mexists.seconds if native and mexists else None, "at most", 1.5),
        faster(classic, not_exists, "the quicker `NOT EXISTS`", 5),
        faster(classic, per_row, "one round trip per row", 40),
        released(classic),
    ])


def workers(stage: Stage) -> Outcome:
    table = stage.batch

    # A small table gets no workers by itself.
    settings = dict(TWO_WORKERS)
    if stage.scale < 1:
        settings.update(min_parallel_table_scan_size=0, parallel_setup_cost=0)
    scan, sized, owned, classic, loose = scan_and_filters(stage, table, settings)
    check_plan(stage, sized.name, count_kept(table, f"bf_exists('{stage.sized}', url)"), settings,
               "Workers Planned: 2")
    joins = anti_joins(stage, table, settings)
    contenders = race("workers", scan, sized, owned, classic, loose, *joins)

    not_exists = min(joins, key=lambda contender: contender.seconds)
    return Outcome(f"{table.rows:,} look-ups with two parallel workers", contenders, [
        within(sized, scan, "the bare scan", 1.6),
        within(owned, scan, "the bare scan", 1.6),
        within(loose, scan, "the bare scan", 1.3),
        within(classic, scan, "the bare scan", 2.5),
        faster(sized, not_exists, "the quicker `NOT EXISTS`", 12),
    ])


@contextlib.contextmanager
def another_writer(stage: Stage, names: list[str]) -> Iterator[None]:
    """Keeps committing new values, which are not URLs, to each of the filters."""
    db = stage.connect(ALONE)
    finished = threading.Event()

    def keep_writing() -> None:
        for turn in itertools.count():
            for name in names:
                db.run(f"INSERT INTO {name} SELECT {turn} || '/' || i"
                       f" FROM generate_series(1, {WRITTEN_VALUES}) i")
            if finished.wait(WRITE_EVERY_SECONDS):
                return

    with ThreadPoolExecutor(1) as executor:
        writer = executor.submit(keep_writing)
        try:
            yield
        finally:
            finished.set()
        writer.result()


def busy(stage: Stage) -> Outcome:
    table = stage.batch
    contenders = scan_and_filters(stage, table, ALONE)[:-1]
    with another_writer(stage, [stage.sized, stage.owned, stage.classic]):
        scan, *filters = race("busy", *contenders)
    return Outcome(
        f"{table.rows:,} look-ups, while another client commits {WRITTEN_VALUES} values to each"
        f" filter every {WRITE_EVERY_SECONDS * 1000:.0f} ms", contenders,
        [within(each, scan, "the bare scan", 4) for each in filters])


def sessions(stage: Stage) -> Outcome:
    held, probed = stage.scaled(1_000_000), stage.scaled(500_000)
    name = stage.create_filter("probed", stage.scaled(PROBED_CAPACITY))
    with stage.db.another() as loader:
        loader.run(f"INSERT INTO {name} {url_range(0, held)}")
    size = stage.filter_bytes(name)
    backends = [stage.connect(ALONE) for _ in range(PROBING_SESSIONS)]
    for db in backends:
        db.run("SELECT bf_exists(%s::regclass, 'first')", name)
    idle = joint_memory(backends)
    peaks = []

    def run() -> Run:
        stopwatch = Stopwatch()
        with stopwatch.running():
            peaks.append(peak_memory(backends, [
                db.start(f"SELECT 1 / (count(*) = {probed})::int FROM ({url_range(0, probed)}) u"
                         f" WHERE bf_exists('{name}', url)") for db in backends]))
        return Run(stopwatch.seconds)

    contenders = race("sessions", Contender(f"{PROBING_SESSIONS} sessions", run, repeats=2))
    stage.drop_filters(name)
    return Outcome(
        f"{probed:,} look-ups in each session, in a sized filter of {figure(size / MB)} MB",
        contenders,
        [Target("Their memory over the filter's", (max(peaks) - idle) / size, "at most", 1.3)])
