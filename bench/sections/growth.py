"""How time and memory change with the size of the job."""

from measure import Contender, Outcome, Target, race, within
from report import duration
from stage import Stage, Table
from statements import AUTOMATIC, COPY, READ_AHEAD, ROUND_TRIPS, lookup, write

from .writes import check_inserted

# The most rows that each slow strategy is timed on.
READ_AHEAD_SAMPLE = 100_000
ROUND_TRIP_SAMPLE = 1000

# Up to here a run is cheap, and one busy moment can spoil it.
SHORT_JOB_ROWS = 100_000


def strategies(stage: Stage, filter_name: str, table: Table) -> list[Contender]:
    """The automatic choice, then the forced ones."""
    repeats = 1 if table.rows == stage.seen_rows else 3 if table.rows > SHORT_JOB_ROWS else 7
    return race(f"choice, {table.rows:,} rows, {filter_name}", *(
        lookup(stage, name, filter_name, table, settings=settings, most_rows=most_rows,
               repeats=repeats)
        for name, settings, most_rows in [("Automatic", AUTOMATIC, None),
                                          ("Copy", COPY, None),
                                          ("Read-ahead", READ_AHEAD, READ_AHEAD_SAMPLE),
                                          ("Round trips", ROUND_TRIPS, ROUND_TRIP_SAMPLE)]))


def choice(stage: Stage) -> Outcome:
    sizes = [10**power for power in range(len(str(stage.seen_rows)))]
    everyone: list[Contender] = []
    targets = []
    grid = []
    for layout, filter_name in [("Sized", stage.sized), ("Classic", stage.classic)]:
        ratios = []
        for rows in sizes:
            automatic, *forced = contenders = strategies(stage, filter_name, stage.candidates(rows))
            stage.close_sessions()
            ratios.append(automatic.seconds / min(each.seconds for each in forced))
            grid.append([layout, f"{rows:,}", *map(duration, contenders), f"{ratios[-1]:.2f}×"])
            everyone += contenders
        targets.append(Target(f"{layout} filter: automatic over the best forced, at worst",
                              max(ratios), "at most", 2))
    header = ["Filter", "Look-ups", *(each.name for each in contenders), "Over the best"]
    return Outcome(f"1 to {sizes[-1]:,} look-ups", everyone, targets, [header, *grid])


def tenfold(small: Contender, large: Contender) -> list[Target]:
    return [within(large, small, "a tenth", 10),
            Target(f"{large.name}: memory over a tenth", large.peak_bytes / small.peak_bytes,
                   "at most", 10)]


def scaling(stage: Stage) -> Outcome:
    tables = [stage.candidates(stage.seen_rows // 10), stage.candidates(stage.seen_rows)]
    roomy = stage.fill(stage.create_filter("roomy", 10 * stage.seen_rows))
    target = stage.create_filter("growing", 2 * stage.seen_rows)

    def inserter(table: Table) -> Contender:
        all_new = Table(table.name, table.rows, table.rows)
        return write(stage, f"{table.rows:,} inserts",
                     f"SELECT count(*) FROM {table.name} WHERE bf_insert('{target}', url)",
                     reset=lambda: stage.db.run(f"TRUNCATE {target}"), repeats=2,
                     verify=lambda answer: check_inserted(stage, target, all_new, answer))

    pairs = [
        [lookup(stage, f"{table.rows:,} look-ups", stage.sized, table, repeats=3)
         for table in tables],
        [inserter(table) for table in tables],
        [lookup(stage, f"{stage.batch.rows:,} look-ups, capacity {times * stage.seen_rows:,}", name,
                stage.batch, repeats=3) for times, name in [(1, stage.sized), (10, roomy)]],
    ]
    contenders = race("scaling", *(contender for pair in pairs for contender in pair))
    stage.drop_filters(roomy, target)
    return Outcome("Ten times the rows, and ten times the filter", contenders,
                   [target for pair in pairs for target in tenfold(*pair)])
