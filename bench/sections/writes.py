"""Loading a filter, and inserting with answers."""

from measure import Contender, Outcome, Run, Target, check, faster, race, released
from pipelines import redisbloom
from stage import Stage, Table
from statements import ROUND_TRIP_SAMPLE, count_kept, write

BYTES_PER_WAITING_INSERT = 32


def check_inserted(stage: Stage, filter_name: str, table: Table, answer: list[int]) -> None:
    """The statement told new rows from seen ones, and its marks reached Redis."""
    check(f"inserting {table.name}", answer[0], table.kept_by_filter())
    spot = stage.candidates(min(table.rows, ROUND_TRIP_SAMPLE))
    check(f"looking up {spot.name} afterwards",
          stage.db.value(count_kept(spot, f"bf_exists('{filter_name}', url)")), 0)


def waiting_memory(contender: Contender, values: int) -> Target:
    return Target(f"{contender.name}: memory for each waiting insert",
                  (contender.peak_bytes - contender.copied_bytes) / values, "at most",
                  BYTES_PER_WAITING_INSERT, " bytes")


def load(stage: Stage) -> Outcome:
    name = stage.create_filter("loaded", stage.seen_rows)
    spot = stage.candidates(stage.seen_rows // 50)

    def loader(title: str, sql: str) -> Contender:
        return write(stage, title, sql, reset=lambda: stage.db.run(f"TRUNCATE {name}"),
                     verify=lambda _: stage.audit(spot, f"bf_exists('{name}', url)"))

    waiting = loader("`INSERT INTO filter`", stage.load_sql(name))
    streamed = loader("`TRUNCATE` and `INSERT`", stage.reload_sql(name))
    module = redisbloom(stage)
    madd = module.load() if module else None
    btree = Contender("Building a B-tree", lambda: Run(stage.index_seen()), repeats=1)
    contenders = race("load", waiting, streamed, madd, btree)
    stage.drop_filters(name)
    return Outcome(f"Loading {stage.seen_rows:,} URLs into a sized filter", contenders, [
        *(faster(ours, other, what, limit) for ours in (waiting, streamed)
          for other, what, limit in [(btree, "the B-tree", 4), (madd, "`BF.MADD`", 3)]),
        waiting_memory(waiting, stage.seen_rows),
        released(waiting),
    ])


def insert(stage: Stage) -> Outcome:
    table = stage.batch
    sample = stage.candidates(min(table.rows, ROUND_TRIP_SAMPLE))
    name = stage.classic
    (block,) = stage.redis.client.keys("bloomfilter[0-9]")
    stage.redis.client.copy(block, "original")

    def restore() -> None:
        stage.redis.client.copy("original", block, replace=True)

    def inserter(title: str, function: str, rows: Table) -> Contender:
        return write(stage, title, f"SELECT count(*) FROM {rows.name} WHERE {function}(url)",
                     reset=restore, sample=rows.rows / table.rows,
                     verify=lambda answer: check_inserted(stage, name, rows, answer))

    ours = inserter("`bf_insert`", "bf_insert", table)
    per_row = inserter("One round trip per row", "bf_claim", sample)
    try:
        contenders = race("insert", ours, per_row)
    finally:
        restore()
        stage.redis.client.unlink("original")
    return Outcome(f"Inserting {table.rows:,} URLs into the default classic filter", contenders, [
        faster(ours, per_row, "one round trip per row", 20),
        waiting_memory(ours, table.new),
        released(ours),
    ])
