"""Results as Markdown tables, aligned so that they read well in a terminal too."""

from collections.abc import Sequence

from measure import MB, Contender, Outcome, Target

SLOWEST_COMMAND_MS = 10
EXTRAPOLATED = "†"


def figure(value: float) -> str:
    """Three significant digits, and no exponent."""
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def seconds_text(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{figure(seconds / size)} {unit}"


def duration(contender: Contender) -> str:
    return seconds_text(contender.seconds) + (f" {EXTRAPOLATED}" if contender.sample < 1 else "")


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the others right."""
    first, *others = (max(map(len, column)) for column in zip(*rows))
    header, *body = ([row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in rows)
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in others)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *body])


def contender_table(contenders: Sequence[Contender]) -> str:
    rows = [["Contender", "Median", "Quickest", "Slowest", "Runs", "Peak MB", "MB after",
             "MB copied"]]
    for each in contenders:
        sizes = ([f"{size / MB:,.1f}"
                  for size in (each.peak_bytes, each.retained_bytes, each.copied_bytes)]
                 if each.footprints else [""] * 3)
        rows.append([each.name, duration(each), seconds_text(min(each.times)),
                     seconds_text(max(each.times)), str(len(each.runs)), *sizes])
    return table([column for column in zip(*(cells for cells in zip(*rows) if any(cells[1:])))])


def all_targets(outcome: Outcome) -> list[Target]:
    """The section's own, and the one that every section has."""
    logged = [outcome.slowest, *(contender.slowest for contender in outcome.contenders)]
    milliseconds, name = max(filter(None, logged), default=(0, "none took 1 ms"))
    return [*outcome.targets, Target(f"Worst `SLOWLOG` entry ({name})", milliseconds, "at most",
                                     SLOWEST_COMMAND_MS, " ms")]


def target_table(targets: Sequence[Target]) -> str:
    return table([["Measure", "Result", "Target", "Verdict"], *(
        [each.what, "" if each.value is None else figure(each.value) + each.unit,
         f"{each.bound} {each.limit:g}{each.unit}", each.verdict] for each in targets)])


def section_text(outcome: Outcome) -> str:
    parts = [f"{outcome.job}:",
             table(outcome.grid) if outcome.grid else contender_table(outcome.contenders)]
    if any(contender.sample < 1 for contender in outcome.contenders):
        parts.append(f"{EXTRAPOLATED} Extrapolated from a sample of the rows.")
    return "\n\n".join([*parts, target_table(all_targets(outcome))])
