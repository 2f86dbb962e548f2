"""Many look-ups in counting filters, sliding windows and filters that are SQL values."""

import contextlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from measure import Contender, Outcome, Run, progress, race, within
from stage import ERROR_RATE, Stage, Table
from statements import AUTOMATIC, count_kept, lookup, query

WINDOW_SECONDS = 12

# For two contenders that differ by less than one run does from the next.
CLOSE_RACE_REPEATS = 25

# Well under the length of a slice, which is a quarter of the window.
WRITE_EVERY_SECONDS = 0.5


@contextlib.contextmanager
def steady_writes(stage: Stage, name: str) -> Iterator[None]:
    """A slice exists only if something is written in its time, and each adds to a look-up."""
    db = stage.connect(AUTOMATIC)
    finished = threading.Event()

    def keep_writing() -> None:
        while not finished.wait(WRITE_EVERY_SECONDS):
            db.run(f"INSERT INTO {name} VALUES ('')")

    with ThreadPoolExecutor(1) as executor:
        writer = executor.submit(keep_writing)
        try:
            yield
        finally:
            finished.set()
        writer.result()


def window_lookup(stage: Stage, name: str, table: Table) -> Contender:
    test = f"bf_exists('{name}', url)"
    stage.add_seen(name, table)
    stage.audit(table, test)
    contender = query(stage, "Sliding window", count_kept(table, test), table.kept_by_filter())

    def remind_and_run() -> Run:
        stage.add_seen(name, table)
        return contender.run()

    return replace(contender, run=remind_and_run)


def value_lookup(stage: Stage, table: Table) -> Contender:
    progress("aggregating a bloomfilter")
    stage.db.run(f"CREATE UNLOGGED TABLE stored AS SELECT"
                 f" bf_agg(url, {stage.seen_rows}, {ERROR_RATE}) AS filter FROM {stage.seen.name}")
    test = "bf_contains((SELECT filter FROM stored), url)"
    return query(stage, "`bf_contains`", count_kept(table, test), stage.audit(table, test))


def variants(stage: Stage) -> Outcome:
    table = stage.batch
    windowed = stage.create_filter("windowed", stage.seen_rows, f"ttl => '{WINDOW_SECONDS} s'")
    all_slices_exist = time.monotonic() + WINDOW_SECONDS
    with steady_writes(stage, windowed):
        plain = lookup(stage, "Plain sized filter", stage.sized, table)
        counters = stage.fill(stage.create_filter("counters", stage.seen_rows, "counting => true"))
        counting = lookup(stage, "Counting filter", counters, table)
        value = value_lookup(stage, table)
        time.sleep(max(0, all_slices_exist - time.monotonic()))
        window = window_lookup(stage, windowed, table)
        contenders = race("variants", replace(plain, repeats=CLOSE_RACE_REPEATS), counting, window,
                          replace(value, repeats=CLOSE_RACE_REPEATS))
    stage.drop_filters(counters, windowed)
    return Outcome(f"{table.rows:,} look-ups, capacity {stage.seen_rows:,}", contenders,
                   [within(contender, plain, "the plain filter", limit)
                    for contender, limit in [(counting, 2), (window, 3), (value, 1)]])
