"""A guard through its table's life: deletes, partitions, many writers, set-up and size."""

import time

from footprint import joint_memory
from live import (INDEXES, PARTITIONS, URL_OF_NUMBER, Live, LiveTable, live_stage, numbers_from,
                  urls)
from measure import Contender, Outcome, Run, Stopwatch, Target, check, progress, race, within
from report import figure
from stage import Stage

from .batches import SCATTER, Entry, half_new, race_batches, rate, timed_batches

BATCH = 1000
OPEN_WRITERS = 150
SMALL_TABLES = 1000
SMALL_TABLE_ROWS = 20

SIDE_TRIGGER = """
    CREATE FUNCTION keep_first() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO btree VALUES (NEW.url) ON CONFLICT DO NOTHING;
        RETURN CASE WHEN FOUND THEN NEW END;
    END $$;
    CREATE TRIGGER side BEFORE INSERT ON sided FOR EACH ROW EXECUTE FUNCTION keep_first()"""

KEY_TYPES = {"URL": URL_OF_NUMBER, "uuid": "md5(number::text)::uuid", "bigint": "number"}


def once(live: Live, title: str, sql: str, rows: int) -> Contender:
    """A statement that can be run only once, and must affect that many rows."""
    def run() -> Run:
        stopwatch = Stopwatch()
        with stopwatch.running():
            check(title, live.db.run(sql), rows)
        return Run(stopwatch.seconds)

    return Contender(title, run, repeats=1)


def deleted(stage: Stage) -> Outcome:
    live = live_stage(stage)
    table = live.guarded()
    live.create_seen("unguarded")
    gone = live.seen_rows // 10
    kept = live.seen_rows - gone
    ours, bare = race("deleted", *(
        once(live, title, f"DELETE FROM {name} WHERE substr(url, 52, 9)::int >= {kept}", gone)
        for title, name in [("`DELETE` under `bf_unique`", table.name), ("No guard", "unguarded")]))
    live.db.run("DROP TABLE unguarded")
    table.rows -= gone
    sizes = (100, 1000, 10_000)
    outcome = race_batches(live, "deleted", f"of which {gone:,} were then deleted",
                           [Entry(table, dict.fromkeys(sizes, 2))], sizes=sizes, among=kept)
    outcome.targets.append(within(ours, bare, "no guard", 4))
    return outcome


def exact(stage: Stage) -> Outcome:
    live = live_stage(stage)
    keys = live.rivals()[0]
    sided = live.partitioned("sided", "Side table")
    live.db.run(SIDE_TRIGGER)
    ours = live.partitioned("partitioned", "`bf_unique`")
    live.db.run("SELECT bf_unique('partitioned', 'url')")
    seen = ours.rows
    jobs = {"New, to one partition": ("number", str(PARTITIONS - 1), BATCH),
            "New, to all partitions": ("number", f"number % {PARTITIONS}", BATCH),
            "Duplicates of mixed age": (f"number * {SCATTER} % {seen}", str(PARTITIONS - 1), 0)}

    def contender(table: LiveTable, number: str, day: str, new: int) -> Contender:
        script = (f"INSERT INTO {table.name} SELECT {URL_OF_NUMBER}, {day} FROM (SELECT {number}"
                  f" FROM ({numbers_from(':first', BATCH)}) n (number) OFFSET 0) numbers (number);")
        return Contender(table.title, lambda: timed_batches(live, table, script, 1, BATCH, new), 3)

    lines = {title: [contender(table, *job) for table in (sided, ours)]
             for title, job in jobs.items()}
    contenders = race("exact", *(each for line in lines.values() for each in line))
    keys.rows += sided.rows - seen
    for table in (ours, sided, keys):
        live.check_rows(table)
    live.db.run("DROP TABLE partitioned, sided CASCADE; DROP FUNCTION keep_first")
    return Outcome(
        f"Rows a second in batches of {BATCH:,}, after {seen:,} URLs in {PARTITIONS} partitions",
        contenders,
        [Target(f"{title}: speed over the side table", rate(guard) / rate(side), "at least", limit)
         for (title, (side, guard)), limit in zip(lines.items(), (1.5, 1.5, 0.5))],
        [["Rows", sided.title, ours.title],
         *([title, *(f"{rate(each):,.0f}" for each in line)] for title, line in lines.items())],
        live.slowest())


def writers(stage: Stage) -> Outcome:
    live = live_stage(stage)
    tables = [live.guarded(), live.rivals()[0]]

    def contender(table: LiveTable) -> Contender:
        script = (f"BEGIN;\nINSERT INTO {table.name} {half_new(':first', BATCH, live.seen_rows)}"
                  f" {table.clause};\n\\sleep 50 ms\nCOMMIT;")
        return Contender(table.title, lambda: timed_batches(
            live, table, script, OPEN_WRITERS, BATCH, BATCH // 2, "--transactions=4"), repeats=2)

    ours, index = race("writers", *map(contender, tables))
    for table in tables:
        live.check_rows(table)
    return Outcome(f"Time for each row, with {OPEN_WRITERS} open transactions of {BATCH:,} rows",
                   [ours, index], [within(ours, index, "the B-tree", 1)], slowest=live.slowest())


def online(stage: Stage) -> Outcome:
    live = live_stage(stage)
    live.create_seen("guarded")
    progress("guarding a table under a writer")
    waits = []
    started = time.perf_counter()
    with live.connect() as owner:
        call = owner.start("CALL bf_unique_concurrently('guarded', 'url')")
        while not call.done():
            stopwatch = Stopwatch()
            with stopwatch.running():
                live.db.run(f"INSERT INTO guarded {urls(numbers_from(live.take_numbers(1), 1))}")
            waits.append(stopwatch.seconds)
            time.sleep(0.005)
        call.result()
    seconds = time.perf_counter() - started
    check("bf_verify", live.db.value("SELECT rows_unmarked FROM bf_verify('guarded_seen')"), 0)
    return Outcome(
        f"`bf_unique_concurrently` on {live.seen_rows:,} rows", [],
        [Target("The writer's longest wait", max(waits), "at most", 1, " s")],
        [["The call, s", "Inserts meanwhile"], [figure(seconds), f"{len(waits):,}"]])


def tables(stage: Stage) -> Outcome:
    live = live_stage(stage)
    size = "SELECT pg_database_size(current_database())"
    values = urls(numbers_from(0, SMALL_TABLE_ROWS))
    costs = []

    def contender(count: int) -> Contender:
        def run() -> Run:
            names = [f"small_{number}" for number in range(count)]
            with live.connect() as db:
                before = db.value(size) + joint_memory([db])
                stopwatch = Stopwatch()
                with stopwatch.running():
                    for name in names:
                        db.run(f"CREATE TABLE {name} (url text); SELECT bf_unique('{name}', 'url')")
                        for stored in (SMALL_TABLE_ROWS, 0):
                            check(name, db.run(f"INSERT INTO {name} {values}"), stored)
                costs.append((count, (db.value(size) + joint_memory([db]) - before) / count))
                for name in names:
                    db.run(f"DROP TABLE {name} CASCADE")
            return Run(stopwatch.seconds)

        return Contender(f"{count:,} tables", run, repeats=1)

    count = max(10, stage.scaled(SMALL_TABLES))
    tenth, whole = race("tables", contender(count // 10), contender(count))
    return Outcome(
        f"Making, guarding and filling tables of {SMALL_TABLE_ROWS} rows", [tenth, whole],
        [within(whole, tenth, "a tenth", 12),
         Target("Disk and memory for each", max(costs)[1] / 1000, "at most", 250, " kB")])


def sizes(stage: Stage) -> Outcome:
    live = live_stage(stage)
    rows = live.seen_rows // 10

    def bytes_a_key(expression: str) -> list[int]:
        live.db.run(f"CREATE TABLE keys AS SELECT {expression} AS key"
                    f" FROM ({numbers_from(0, rows)}) numbers (number)")
        found = []
        for _, create in INDEXES.values():
            live.db.run(f"BEGIN; {create.format('keys', 'key')}")
            found.append(live.db.value("SELECT pg_relation_size('keys_key')"))
            live.db.run("ROLLBACK")
        name = live.db.value("SELECT bf_unique('keys', 'key')")
        found += [live.db.value("SELECT pg_total_relation_size(%s)", f"{name}_storage"),
                  live.filter_bytes(name)]
        live.db.run("DROP TABLE keys CASCADE")
        return found

    progress("measuring each index")
    return Outcome(f"Bytes for each of {rows:,} keys, freshly built", [], [], [
        ["Key", *(title for title, _ in INDEXES.values()), "Guard, on disk", "Guard, in memory"],
        *([title, *(figure(size / rows) for size in bytes_a_key(expression))]
          for title, expression in KEY_TYPES.items())])
