"""Everyday inserts, half of them repeats: through a filter, and through each kind of index."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from live import DEFAULTS, URL_OF_NUMBER, Live, LiveTable, live_stage, numbers_from, urls
from measure import Contender, Outcome, Run, Stopwatch, Target, faster, progress, race
from report import figure
from stage import Stage

BATCH_SIZES = (1, 20, 100, 1000, 10_000)
RUN_SECONDS = 1
SCATTER = 1_000_003


def rate(contender: Contender) -> float:
    """Rows a second. A mean, since a median would leave out the runs that had a checkpoint."""
    return statistics.fmean(1 / seconds for seconds in contender.times)


def timed_batches(live: Live, table: LiveTable, script: str, clients: int, rows: int, new: int,
                  limit: str = f"--time={RUN_SECONDS}") -> Run:
    """The time for one row. Each script has `rows`, of which `new` count up from `:first`."""
    pace = live.pgbench(
        f"\\set first {live.next_number()} + (:n * {clients} + :client_id) * {rows}\n"
        f"\\set n :n + 1\n{script}", clients, limit)
    live.take_numbers(pace.scripts * clients * rows)
    table.rows += pace.scripts * new
    return Run(pace.seconds / (pace.scripts * rows))


def half_new(first: str, rows: int, among: int) -> str:
    """The other half repeat some of the first `among` URLs."""
    return urls(f"SELECT CASE WHEN i % 2 = 0 THEN i ELSE i / 2 * {SCATTER} % {among} END"
                f" FROM ({numbers_from(first, rows)}) s (i)")


def inserter(live: Live, table: LiveTable, size: int, clients: int, repeats: int,
             among: int) -> Contender:
    def insert(query: str) -> str:
        return f"INSERT INTO {table.name} SELECT url FROM ({query} OFFSET 0) u {table.clause};\n"

    if size == 1:
        one_row = insert(f"SELECT {URL_OF_NUMBER} AS url FROM (VALUES (:key::int8)) v (number)")
        script = "".join(f"\\set key {key}\n{one_row}"
                         for key in (":first", f":first / 2 * {SCATTER} % {among}"))
    else:
        script = insert(half_new(":first", size, among))
    rows = max(size, 2)
    return Contender(table.title,
                     lambda: timed_batches(live, table, script, clients, rows, rows // 2), repeats)


@dataclass
class Entry:
    """A table of ours, and its least speed over the best index at some batch sizes."""

    table: LiveTable
    targets: Mapping[int, float]


def race_batches(live: Live, title: str, job: str, entries: Sequence[Entry], *,
                 sizes: Sequence[int] = BATCH_SIZES, clients: Sequence[int] = (1,),
                 repeats: int = 3, among: int | None = None) -> Outcome:
    tables = [*(entry.table for entry in entries), *live.rivals()]
    lines = {(size, count): [inserter(live, table, size, count, repeats, among or live.seen_rows)
                             for table in tables] for size in sizes for count in clients}

    # An untimed run brings a filter's copy into memory, as pg_prewarm does the indexes.
    for contender in lines[max(sizes), clients[0]]:
        contender.run()
    contenders = race(title, *(contender for line in lines.values() for contender in line))
    for table in tables:
        live.check_rows(table)

    grid = [["Rows a transaction", "Clients", *(table.title for table in tables),
             "Over the best index"]]
    targets = []
    for (size, count), line in lines.items():
        best = max(map(rate, line[len(entries):]))
        ratios = [rate(ours) / best for ours in line[:len(entries)]]
        grid.append([f"{size:,}", str(count), *(f"{rate(each):,.0f}" for each in line),
                     " / ".join(f"{figure(ratio)}×" for ratio in ratios)])
        targets += [Target(f"{entry.table.title}, batches of {size:,} from {count}: speed over"
                           " the best index", ratio, "at least", entry.targets[size])
                    for entry, ratio in zip(entries, ratios) if size in entry.targets]
    return Outcome(f"Rows a second, after {live.seen_rows:,} URLs, {job}", contenders, targets,
                   grid, live.slowest())


def batches(stage: Stage) -> Outcome:
    live = live_stage(stage)
    return race_batches(live, "batches", "through a guard",
                        [Entry(live.guarded(), {1: 1, 100: 3, 1000: 3, 10_000: 3})], clients=(1, 6))


def shared_tables(live: Live) -> list[LiveTable]:
    """The filters start with the seen URLs. The tables have no index, and so may start empty."""
    progress("loading three shared filters")
    live.db.run("""
        CREATE TABLE classic (url text); CREATE TABLE sized (url text);
        CREATE TABLE deduped (url text);
        SELECT bf_create('sized_seen', %s), bf_dedup_table('deduped', 'url', %s)""",
                2 * live.seen_rows, 2 * live.seen_rows)
    tables = [LiveTable("classic", "`bf_default`", 0, "WHERE bf_insert(url)", "bf_default"),
              LiveTable("sized", "`bf_create`", 0, "WHERE bf_insert('sized_seen', url)",
                        "sized_seen"),
              LiveTable("deduped", "`bf_dedup_table`", 0, filter="deduped_seen")]
    for table in tables:
        live.db.run(f"BEGIN; TRUNCATE {table.filter};"
                    f" INSERT INTO {table.filter} {live.seen_urls()}; COMMIT")
    return tables


def drop_shared_tables(live: Live) -> None:
    live.db.run("SELECT bf_drop('sized_seen'), bf_drop('deduped_seen');"
                " DROP TABLE classic, sized, deduped")


def plain(stage: Stage) -> Outcome:
    live = live_stage(stage)
    classic, *sized = shared_tables(live)
    outcome = race_batches(live, "plain", "through a filter in Redis", [
        Entry(classic, {100: 1, 1000: 1.5, 10_000: 2}),
        *(Entry(table, {100: 1, 1000: 1.5, 10_000: 1.5}) for table in sized)])
    drop_shared_tables(live)
    return outcome


def defaults(stage: Stage) -> Outcome:
    live = live_stage(stage)
    live.rivals()
    entries = [Entry(table, {}) for table in (*shared_tables(live), live.guarded())]
    outcome = race_batches(live_stage(stage, DEFAULTS), "defaults",
                           "with PostgreSQL's default settings", entries,
                           sizes=(1, 100, 1000, 10_000))
    drop_shared_tables(live)
    return outcome


def copy(stage: Stage) -> Outcome:
    live = live_stage(stage)
    rows = stage.seen_rows // 10 * 2
    file = live.postgres.directory / "candidates.txt"

    def loader(title: str, table: LiveTable, prepare: str, load: str, repeats: int) -> Contender:
        def run() -> Run:
            live.db.run(prepare.format(
                half_new(str(live.take_numbers(rows)), rows, live.seen_rows)))
            stopwatch = Stopwatch()
            with stopwatch.running():
                live.db.run(load)
            table.rows += rows // 2
            return Run(stopwatch.seconds)

        return Contender(title, run, repeats)

    tables = guarded, *rivals = [live.guarded(), *live.rivals()]
    ours, *others = contenders = race(
        "copy", loader("`COPY` through `bf_unique`", guarded, f"COPY ({{}}) TO '{file}'",
                       f"COPY guarded FROM '{file}'", 2),
        *(loader(table.title, table, "CREATE UNLOGGED TABLE staged AS {}",
                 f"INSERT INTO {table.name} TABLE staged {table.clause}; DROP TABLE staged", 1)
          for table in rivals))
    for table in tables:
        live.check_rows(table)
    return Outcome(f"Storing the new half of {rows:,} URLs", contenders,
                   [faster(ours, min(others, key=lambda each: each.seconds), "the best index", 3)],
                   slowest=live.slowest())
