"""A soak in rounds: each loads new filters under faults, and then checks them."""

import random
import re
import time
from collections import Counter
from collections.abc import Callable

from harness import FaultProxy, Redis

from ..databases import Databases
from ..faults import Deck, work_under_faults
from ..report import Report
from .loader import FILTERS, RAISING, Loader, Progress
from .saboteur import REDIS_OPTIONS, Saboteur

LOADERS = 3
FAULTS_PER_ROUND = 200
COMMITS_BETWEEN_FAULTS = 3
SPARE_DESCRIPTORS = 10
SPARE_BYTES = 8 * 2**20

# Those of on_error 'pass', and PostgreSQL's own when it replays the drop of a clone twice.
EXPECTED_WARNINGS = re.compile(r'WARNING: .*("passing"|directory "base/)')


def _check_claims(saboteur: Saboteur, loaders: list[Loader], progress: Progress,
                  report: Report) -> None:
    """The rebuild after a rewind forgets them."""
    wins = Counter(win for loader in loaders for win in loader.wins)
    report.tally["claims won"] += len(wins)
    report.violations += [f"{win} had {count} winners" for win, count in wins.items() if count > 1]
    for name in RAISING:
        values = [win[2] for win in wins if win[:2] == (progress.rewinds, name)]
        if not all(saboteur.admin().value("SELECT bf_exists_many(%s::regclass, %s::text[])",
                                          name, values)):
            report.violations.append(f"a claim in {name} has left no mark")
    for loader in loaders:
        loader.wins.clear()


def _run_round(saboteur: Saboteur, loaders: list[Loader], progress: Progress, deck: Deck,
               is_over: Callable[[], bool], report: Report) -> None:
    work_under_faults(loaders, deck, COMMITS_BETWEEN_FAULTS, is_over)
    saboteur.heal()
    for name in FILTERS:
        saboteur.compare(name)
    _check_claims(saboteur, loaders, progress, report)
    saboteur.start_afresh()


def soak(seed: int, faults: int, seconds: float, say: Callable[[str], None]) -> Report:
    """Stops at `faults` or after `seconds`. The seed fixes the choices, not the threads' timing."""
    report, progress, rng = Report(), Progress(), random.Random(seed)
    deadline = time.monotonic() + seconds
    with (Redis(*REDIS_OPTIONS) as primary, Redis(*REDIS_OPTIONS) as replica,
          FaultProxy(primary.port) as proxy, Databases() as databases):
        saboteur = Saboteur(rng, proxy, (primary, replica), databases, progress, report)
        loaders = [Loader(random.Random(f"{seed}/{number}"), databases.connect, progress)
                   for number in range(LOADERS)]

        def run_until(deck: Deck, total: int) -> None:
            _run_round(saboteur, loaders, progress, deck,
                       lambda: deck.struck.total() >= total or time.monotonic() > deadline, report)

        # First only Redis fails, so that a backend lasts and can be watched for leaks.
        deck = Deck(rng, saboteur.redis_faults)
        footprints = []
        for total in (faults // 20, faults // 10):
            run_until(deck, total)
            footprints.append((loaders[0].session.descriptors(), loaders[0].session.memory()))
        first, last = footprints
        if last[0] > first[0] + SPARE_DESCRIPTORS or last[1] > first[1] + SPARE_BYTES:
            report.violations.append(f"descriptors and memory grew from {first} to {last}")

        report.faults = deck.struck
        deck = Deck(rng, {**saboteur.redis_faults, **saboteur.postgres_faults})
        deck.struck = report.faults
        while report.faults.total() < faults and time.monotonic() < deadline:
            run_until(deck, min(faults, report.faults.total() + FAULTS_PER_ROUND))
            say(f"{report.faults.total()} faults")
        report.violations += [line for line in databases.complaints()
                              if not EXPECTED_WARNINGS.search(line)]

    for loader in loaders:
        report.tally += loader.tally
        report.violations += loader.violations
    return report
