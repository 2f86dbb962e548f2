"""Races between contenders, and the targets that their results are held to."""

import contextlib
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

MB = 2**20

_started = time.monotonic()


class WrongAnswer(Exception):
    """A contender did not do the job, so its time means nothing."""


class SlowCommand(NamedTuple):
    milliseconds: float
    name: str


@dataclass
class Footprint:
    """What one run cost besides time. Memory is the backend's, over what it began with."""

    peak_bytes: int
    retained_bytes: int
    copied_bytes: int
    slowest: SlowCommand | None


@dataclass
class Run:
    seconds: float
    footprint: Footprint | None = None


@dataclass
class Contender:
    """`run` does the job once and checks its answer. `sample` is the share of the job it does."""

    name: str
    run: Callable[[], Run]
    repeats: int = 5
    sample: float = 1
    runs: list[Run] = field(default_factory=list)

    @property
    def times(self) -> list[float]:
        return [run.seconds / self.sample for run in self.runs]

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def footprints(self) -> list[Footprint]:
        return [run.footprint for run in self.runs if run.footprint]

    @property
    def peak_bytes(self) -> int:
        return max(each.peak_bytes for each in self.footprints)

    @property
    def retained_bytes(self) -> int:
        return max(each.retained_bytes for each in self.footprints)

    @property
    def copied_bytes(self) -> int:
        return max(each.copied_bytes for each in self.footprints)

    @property
    def slowest(self) -> SlowCommand | None:
        return max((each.slowest for each in self.footprints if each.slowest), default=None)


@dataclass
class Target:
    """`value` is None when the contender to compare with did not run."""

    what: str
    value: float | None
    bound: Literal["at least", "at most"]
    limit: float
    unit: str = "×"

    @property
    def verdict(self) -> str:
        if self.value is None:
            return "not run"
        met = self.value >= self.limit if self.bound == "at least" else self.value <= self.limit
        return "met" if met else "MISSED"


def faster(ours: Contender, other: Contender | None, what: str, limit: float) -> Target:
    return Target(f"{ours.name}: speed over {what}",
                  other.seconds / ours.seconds if other else None, "at least", limit)


def within(ours: Contender, other: Contender, what: str, limit: float) -> Target:
    return Target(f"{ours.name}: time over {what}", ours.seconds / other.seconds, "at most", limit)


def released(contender: Contender) -> Target:
    return Target(f"{contender.name}: backend memory afterwards", contender.retained_bytes / MB,
                  "at most", 4, " MB")


@dataclass
class Outcome:
    """A section's results.

    `grid`, a header and rows, replaces the usual table. `slowest` is for contenders that do not
    watch the slow log themselves.
    """

    job: str
    contenders: list[Contender]
    targets: list[Target]
    grid: list[list[str]] | None = None
    slowest: SlowCommand | None = None


def progress(message: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - _started), 60)
    print(f"[{minutes}:{seconds:02}] {message}", file=sys.stderr, flush=True)


class Stopwatch:
    seconds = 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started


def race(title: str, *entries: Contender | None) -> list[Contender]:
    """Run the contenders in rounds, each in a new order, so that none has a better moment."""
    contenders = [entry for entry in entries if entry]
    rounds = max(contender.repeats for contender in contenders)
    order = random.Random(0)
    for number in range(rounds):
        progress(f"{title}: round {number + 1} of {rounds}")
        for contender in order.sample(contenders, len(contenders)):
            if number < contender.repeats:
                contender.runs.append(contender.run())
    return contenders


def check(who: str, answer: int, expected: int | range) -> None:
    if answer not in (expected if isinstance(expected, range) else [expected]):
        raise WrongAnswer(f"{who} gave {answer}, expected {expected}")
