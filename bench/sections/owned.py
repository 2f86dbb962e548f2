"""What an owned filter costs: time, memory, WAL and storage."""

import os
import random
import struct
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

from footprint import joint_memory
from harness import Session
from harness.session import Row
from live import Live, live_stage, numbers_from, urls
from measure import MB, Contender, Outcome, Run, Stopwatch, Target, check, progress, race, within
from report import figure
from stage import Stage

from .remote import PGBENCH_STATEMENTS

WAL_BATCH = 100
PROBING_SESSIONS = 12
PROBED_CAPACITY = 27_000_000
RESTARTED_CAPACITY = 100_000_000
SPOT_CHECKS = 10_000
MOST_FALSE_POSITIVES = 3
SAMPLE_SECONDS = 0.02


def url_range(first: int, count: int) -> str:
    return urls(numbers_from(first, count))


def create(live: Live, name: str, capacity: float) -> str:
    live.db.run("SELECT bf_create_owned(%s, %s, server => 'readers')", name, round(capacity))
    return name


def drop(live: Live, *names: str) -> None:
    for name in names:
        live.db.run("SELECT bf_drop(%s)", name)


def check_holds(db: Session, name: str, first: int, count: int) -> None:
    """Looks up the last URLs of the range, and as many that follow it."""
    spot = min(count, SPOT_CHECKS)
    check(f"looking up {name}", db.value(
        f"SELECT count(*) FROM ({url_range(first + count - spot, 2 * spot)}) u"
        f" WHERE bf_exists('{name}', url)"), spot)


def single(stage: Stage) -> Outcome:
    live = live_stage(stage)
    name = create(live, "asked", 2 * live.seen_rows)
    live.db.run(f"INSERT INTO {name} {live.seen_urls()}")
    url = live.db.value(url_range(0, 1))

    def statement(title: str, expression: str) -> Contender:
        script = f"SELECT {expression} AS ok \\gset\n\\if not :ok\nSELECT 1 / 0;\n\\endif\n"

        def run() -> Run:
            pace = live.pgbench(script, 1, f"--transactions={stage.scaled(2 * PGBENCH_STATEMENTS)}",
                                f"--define=url={url}")
            return Run(pace.seconds / pace.scripts)

        return Contender(title, run, repeats=9)

    live.publish(name)
    empty, ours = race("owned", statement("Empty statement", "true"),
                       statement("Owned filter", f"bf_exists('{name}', :url::text)"))
    with live.connect() as db:
        for count in (1, 100, SPOT_CHECKS):
            first = live.take_numbers(count)
            db.run(f"INSERT INTO {name} {url_range(first, count)}")
            check_holds(db, name, first, count)
        round_trips = db.stats()["round_trips"]
    drop(live, name)
    return Outcome("One look-up a statement, under pgbench", [empty, ours], [
        within(ours, empty, "an empty statement", 1.15),
        Target("Round trips by a backend that inserts and looks up", round_trips, "at most", 0, ""),
    ], slowest=live.slowest())


def wal(stage: Stage) -> Outcome:
    live = live_stage(stage)
    step = max(1, live.seen_rows // 50 // WAL_BATCH)

    def position() -> int:
        return int(live.db.value("SELECT pg_current_wal_insert_lsn() - '0/0'"))

    def insert(target: str, clause: str = "") -> int:
        batch = urls(numbers_from(":first", WAL_BATCH))
        live.pgbench(f"\\set first {live.take_numbers(step * WAL_BATCH)} + :n * {WAL_BATCH}\n"
                     f"\\set n :n + 1\nINSERT INTO {target} {batch} {clause};", 1,
                     f"--transactions={step}")
        return step * WAL_BATCH

    def bytes_a_row(table: str, clause: str = "") -> float:
        live.db.run("CHECKPOINT")
        start = position()
        rows = insert(table, clause)
        return (position() - start) / rows

    def header() -> object:
        """A checkpoint of the filter replaces it."""
        return live.db.column("SELECT xmin::text FROM journalled_storage WHERE writer = 0"
                              " AND kind = 'h'")

    def insert_until_checkpoint(last_header: object) -> int:
        keys = 0
        while header() == last_header:
            keys += insert(name)
            check("waiting for a checkpoint", keys, range(4 * live.seen_rows + 10**6))
        return keys

    def filter_bytes_a_key() -> float:
        live.db.run("CHECKPOINT")
        start = position()
        keys = insert_until_checkpoint(header())
        live.publish(name)
        check_holds(live.db, name, live.next_number() - keys, keys)
        return (position() - start) / keys

    def with_and_without_pages(measure: Callable[[], float]) -> tuple[float, float]:
        with_pages = measure()
        live.change_setting("full_page_writes", "off")
        try:
            return with_pages, measure()
        finally:
            live.change_setting("full_page_writes", "on")

    indexed = live.rivals()[0]
    progress("wal: the unique index")
    live.db.run("CREATE TABLE bare (url text)")
    heap = bytes_a_row("bare")
    rival = with_and_without_pages(lambda: bytes_a_row(indexed.name, indexed.clause) - heap)
    indexed.rows += 2 * step * WAL_BATCH
    live.check_rows(indexed)

    progress("wal: the filter, from one of its checkpoints to the next")
    name = create(live, "journalled", 2 * live.seen_rows)
    live.db.run(f"INSERT INTO {name} VALUES ('first')")
    first_header = header()
    live.db.run(f"INSERT INTO {name} {url_range(0, live.seen_rows)}")
    insert_until_checkpoint(first_header)
    ours = with_and_without_pages(filter_bytes_a_key)
    size = live.filter_bytes(name)
    stored = live.db.value("SELECT pg_total_relation_size('journalled_storage')")
    drop(live, name)
    live.db.run("DROP TABLE bare")
    lines = list(zip(("on", "off"), ours, rival))
    return Outcome(
        f"Bytes of WAL for each new key in batches of {WAL_BATCH}, after {live.seen_rows:,}. The"
        f" filter has {figure(size / MB)} MB, and its storage {figure(stored / MB)} MB", [],
        [*(Target(f"WAL over the index's, page images {pages}", owned / index * 100, "at most",
                  33.3, "%") for pages, owned, index in lines),
         Target("Storage over the filter", stored / size, "at most", 3)],
        [["Page images", "Owned filter", "Unique index"],
         *([pages, figure(owned), figure(index)] for pages, owned, index in lines)],
        live.slowest())


def peak_memory(sessions: Sequence[Session], work: Sequence[Future[list[Row]]]) -> int:
    peak = 0
    while wait(work, SAMPLE_SECONDS).not_done:
        peak = max(peak, joint_memory(sessions))
    for each in work:
        each.result()
    return max(peak, joint_memory(sessions))


def loads(stage: Stage) -> Outcome:
    live = live_stage(stage)
    half = live.seen_rows // 2
    in_flight = []

    def load(count: int) -> Contender:
        def run() -> Run:
            name = create(live, "loaded", count)
            stopwatch = Stopwatch()
            with stopwatch.running():
                live.db.run(f"INSERT INTO {name} {url_range(0, count)}")
                live.publish(name)
            check_holds(live.db, name, 0, count)
            drop(live, name)
            return Run(stopwatch.seconds)

        return Contender(f"One load of {count:,}", run, repeats=2)

    def two_at_once() -> Run:
        """Neither commits until both have inserted all their keys."""
        name = create(live, "loaded", 2 * half + 2 * SPOT_CHECKS)
        live.db.run(f"INSERT INTO {name} VALUES ('first')")
        with live.connect() as one, live.connect() as other:
            sessions = [one, other]
            for db in sessions:
                db.run("SELECT bf_exists(%s::regclass, 'first')", name)
            idle = joint_memory(sessions)
            stopwatch = Stopwatch()
            with stopwatch.running():
                inserting = peak_memory(sessions, [db.start(
                    f"BEGIN; SET LOCAL work_mem = '4MB'; SELECT 1 / (count(*) = {half})::int"
                    f" FROM ({url_range(number * half, half)}) u WHERE bf_insert('{name}', url)")
                    for number, db in enumerate(sessions)])
                committing = peak_memory(sessions, [db.start("COMMIT") for db in sessions])
                live.publish(name)
        in_flight.append((max(inserting, committing) - idle) / (2 * half))
        check_holds(live.db, name, half, half)
        drop(live, name)
        return Run(stopwatch.seconds)

    tenth, whole, both = race("loads", load(live.seen_rows // 10), load(live.seen_rows),
                              Contender(f"Two loads of {half:,} at once", two_at_once, repeats=1))
    return Outcome("Loading an owned filter, until Redis has it too", [tenth, whole, both], [
        within(whole, tenth, "a tenth", 12),
        Target(f"{both.name}: memory for each key in flight", max(in_flight), "at most", 40,
               " bytes"),
    ], slowest=live.slowest())


def full_filter(live: Live, name: str, capacity: int) -> str:
    """A well-filled filter has 3/8 of its bits set. That is quicker done without keys."""
    progress(f"making a full filter for {capacity:,} keys")
    live.db.run("SELECT bf_create(%s, %s, growth => false, key => %s, server => 'readers')",
                name, capacity, name)
    client: Any = live.stage.redis.client
    blocks = client.keys(f"{name}:*:*")
    size = client.strlen(blocks[0]) - 12
    first, second, third = (random.Random(seed).getrandbits(8 * size) for seed in range(3))
    bits = first & (second | third)
    cells, trailer = bits.to_bytes(size, "big"), struct.pack(">III", bits.bit_count(), 1, 0)
    for block in blocks:
        client.setrange(block, 0, cells + trailer)
    live.db.run("SELECT bf_own(%s)", name)
    live.db.run(f"INSERT INTO {name} {url_range(0, SPOT_CHECKS)}")
    live.publish(name)
    return name


def evict(live: Live, table: str) -> None:
    """Drops a table's files from the kernel's cache."""
    first = live.postgres.data / live.db.value("SELECT pg_relation_filepath(%s)", table)
    for path in (first, *first.parent.glob(f"{first.name}.*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def mirror(stage: Stage) -> Outcome:
    live = live_stage(stage)
    probed = full_filter(live, "probed", stage.scaled(PROBED_CAPACITY))
    size = live.filter_bytes(probed)
    capacity = stage.scaled(RESTARTED_CAPACITY)
    large = full_filter(live, "restarted", capacity)
    live.db.run(f"VACUUM {large}_storage")
    live.slowest()

    def after_restart(title: str, sql: str, is_cached: bool) -> Contender:
        def run() -> Run:
            live.restart()
            if is_cached:
                live.db.run("SELECT pg_prewarm(%s, 'read')", f"{large}_storage")
            else:
                evict(live, f"{large}_storage")
            stopwatch = Stopwatch()
            with stopwatch.running():
                check(title, live.db.value(sql), True)
            return Run(stopwatch.seconds)

        return Contender(f"{title}, {'cached' if is_cached else 'from disk'}", run, repeats=3)

    scan = ("SET max_parallel_workers_per_gather = 0;"
            f" SELECT sum(length(data)) > 0 FROM {large}_storage")
    lookup = f"SELECT bf_exists('{large}', url) FROM ({url_range(0, 1)}) u"
    pairs = [(after_restart("Reading the storage", scan, is_cached),
              after_restart("The first look-up", lookup, is_cached)) for is_cached in (False, True)]
    contenders = race("mirror", *(contender for pair in pairs for contender in pair))
    large_size = live.filter_bytes(large)

    sessions = [live.connect() for _ in range(PROBING_SESSIONS)]
    idle = joint_memory(sessions)
    probing = peak_memory(sessions, [
        db.start(f"SELECT 1 / (count(*) - {SPOT_CHECKS} BETWEEN 0 AND {MOST_FALSE_POSITIVES})::int"
                 f" FROM ({url_range(0, SPOT_CHECKS + stage.scaled(200_000))}) u"
                 f" WHERE bf_exists('{probed}', url)") for db in sessions])
    for db in sessions:
        db.close()
    drop(live, probed, large)
    return Outcome(
        f"After a restart, with {capacity:,} keys in a filter of {figure(large_size / MB)} MB",
        contenders,
        [*(within(ready, reading, "reading the storage", 2) for reading, ready in pairs),
         Target(f"{PROBING_SESSIONS} sessions on a filter of {figure(size / MB)} MB: memory over"
                " the filter", (probing - idle) / size, "at most", 1.3)], slowest=live.slowest())
