"""`make soak`: fails if a promise is broken, or if time runs out before all faults have struck."""

import argparse
import sys
import time
from collections import Counter
from functools import partial

from .run import soak


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common())


def main() -> int:
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=1200)
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be at least 1")

    print(f"Injecting {options.faults} faults with seed {options.seed}", flush=True)
    start = time.monotonic()
    report = soak(options.seed, options.faults, 30 + options.faults / 2, partial(print, flush=True))
    if report.faults.total() < options.faults:
        report.violations.append("time ran out")
    print(f"Faults: {listed(report.faults)}")
    print(f"Work: {listed(report.tally)}")
    print(f"Longest transaction: {report.longest_seconds:.1f} s")
    print(*report.violations, f"{report.faults.total()} faults in {time.monotonic() - start:.0f} s,"
          f" {len(report.violations)} violations", sep="\n")
    return 1 if report.violations else 0


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit("interrupted")
