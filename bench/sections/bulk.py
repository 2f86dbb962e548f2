"""Many look-ups in one statement, on filters small enough to copy."""

import time
from dataclasses import replace

from harness import Redis
from measure import MB, Contender, Outcome, Run, Target, WrongAnswer, faster, progress, race, within
from pipelines import redisbloom, set_lookup
from stage import ERROR_RATE, Stage, Table
from statements import ROUND_TRIP_SAMPLE, ROUND_TRIPS, count_kept, query
from statements import lookup as filter_lookup

SLICES_PER_TTL = 4
SLICE_SECONDS = 3


def anti_join(stage: Stage, name: str, table: Table, plan: str, *, without: list[str],
              sample: float = 1) -> Contender:
    settings = {f"enable_{method}": "off" for method in without}
    sql = count_kept(table, f"EXISTS (SELECT FROM seen WHERE seen.url = {table.name}.url)")
    if plan not in str(stage.connect(settings).column(f"EXPLAIN {sql}")):
        raise WrongAnswer(f"the plan for {name} has no {plan}")
    return query(stage, name, sql, table.new, settings=settings, repeats=3, sample=sample)


def released(contender: Contender) -> Target:
    return Target(f"{contender.name}: backend memory afterwards", contender.retained_bytes / MB,
                  "at most", 4, " MB")


def lookup(stage: Stage) -> Outcome:
    table = stage.batch
    tenth = stage.candidates(table.rows // 10)
    stage.index_seen()
    module = redisbloom(stage)

    scan = query(stage, "Bare scan", f"SELECT count(*) FROM {table.name} WHERE url IS NOT NULL",
                 table.rows)
    sized = filter_lookup(stage, "Sized filter", stage.sized, table)
    classic = filter_lookup(stage, "Default classic filter", stage.classic, table)
    by_hash = anti_join(stage, "`NOT EXISTS` by hash", table, "Hash",
                        without=["nestloop", "mergejoin", "indexscan"])
    by_index = anti_join(stage, "`NOT EXISTS` by index", tenth, "Index Only Scan",
                         without=["hashjoin", "mergejoin"], sample=tenth.rows / table.rows)
    per_row = filter_lookup(stage, "One round trip per row", stage.classic, table, repeats=3,
                            settings=ROUND_TRIPS, most_rows=ROUND_TRIP_SAMPLE)
    mexists = module.lookup(table) if module else None
    with Redis() as set_server:
        contenders = race("lookup", scan, sized, classic, mexists,
                          set_lookup(stage, set_server, table), by_hash, by_index, per_row)

    not_exists = min(by_hash, by_index, key=lambda contender: contender.seconds)
    cache_bytes = stage.db.value("SELECT pg_size_bytes(current_setting('bloomredis.cache_size'))")
    return Outcome(f"{table.rows:,} look-ups against {stage.seen_rows:,} URLs", contenders, [
        within(sized, scan, "the bare scan", 1.7),
        faster(sized, not_exists, "the quicker `NOT EXISTS`", 12),
        faster(sized, mexists, "`BF.MEXISTS`", 2.5),
        faster(classic, not_exists, "the quicker `NOT EXISTS`", 5),
        faster(classic, per_row, "one round trip per row", 40),
        Target(f"{classic.name}: peak backend memory", classic.peak_bytes / MB, "at most",
               cache_bytes / MB, " MB"),
        released(classic),
    ])


def busy_window(stage: Stage, table: Table) -> Contender:
    """A window that has been written to for a whole ttl, and so has all of its slices."""
    name = stage.create_filter("windowed", stage.seen_rows,
                               f"ttl => '{SLICES_PER_TTL * SLICE_SECONDS} seconds'")
    progress("filling the window's slices")
    for _ in range(SLICES_PER_TTL):
        next_slice = time.monotonic() + SLICE_SECONDS
        stage.add_seen(name, table)
        time.sleep(max(0, next_slice - time.monotonic()))
    stage.add_seen(name, table)
    test = f"bf_exists('{name}', url)"
    stage.audit(table, test)
    contender = query(stage, "Sliding window", count_kept(table, test), table.kept_by_filter())

    def write_and_run() -> Run:
        stage.add_seen(name, table)
        return contender.run()

    return replace(contender, run=write_and_run)


def variants(stage: Stage) -> Outcome:
    table = stage.batch
    plain = filter_lookup(stage, "Plain sized filter", stage.sized, table)
    counters = stage.fill(stage.create_filter("counters", stage.seen_rows, "counting => true"))
    counting = filter_lookup(stage, "Counting filter", counters, table)

    progress("aggregating a bloomfilter")
    stage.db.run(f"CREATE UNLOGGED TABLE stored AS SELECT"
                 f" bf_agg(url, {stage.seen_rows}, {ERROR_RATE}) AS filter FROM {stage.seen.name}")
    test = "bf_contains((SELECT filter FROM stored), url)"
    value = query(stage, "`bf_contains`", count_kept(table, test), stage.audit(table, test))

    window = busy_window(stage, table)
    contenders = race("variants", plain, counting, window, value)
    stage.drop_filters(counters, "windowed")
    return Outcome(f"{table.rows:,} look-ups, capacity {stage.seen_rows:,}", contenders,
                   [within(contender, plain, "the plain filter", limit)
                    for contender, limit in [(counting, 2), (window, 3), (value, 1)]])
