"""Run the suites side by side, in one configuration or several, and end with "N passed, N failed".

A suite is regress, isolation, unit, or <folder>/<topic> for test/<folder>/test_<topic>.py.
A folder's name alone stands for all its suites, and any other topic's for its own.
"""

import argparse
import math
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from c_suites import C_SUITES
from harness import ROOT, scratch_directory
from harness.install import INSTALLATION_VARIABLE
from harness.process import keep_scratch_in_memory
from scheduler import Job, run_jobs

PYTHON = [sys.executable, "-B"]
PYTEST = [*PYTHON, "-m", "pytest", "--tap"]

# Tests spend about half of their time waiting.
SLOTS_PER_CORE = 2

REASONS_TO_REPEAT = frozenset({"postgres", "redis", "sanitizers"})

# What CI does beside the suites.
CHECKS = [
    Job("lint", ["make", "--silent", "lint"], 150, filler=True),
    Job("packages", [*PYTEST, "test/packages"], 90, filler=True),
    Job("fuzz", ["make", "--silent", "fuzz"], 200, filler=True),
]


@dataclass(frozen=True)
class Suite:
    """The defaults are those of a suite that test/suites.txt does not list."""

    name: str
    seconds: float = 60
    repeat_for: frozenset[str] = REASONS_TO_REPEAT

    def command(self, is_repeat: bool) -> list[str]:
        if self.name in C_SUITES:
            return [*PYTHON, "tools/c_suites.py", self.name]
        folder, topic = self.name.split("/")
        return [*PYTEST, f"test/{folder}/test_{topic}.py", *["--repeat"] * is_repeat]


@dataclass(frozen=True)
class Configuration:
    """`prefix` runs a command in it. `varies` says how it differs from the usual one."""

    name: str
    prefix: Sequence[str]
    varies: frozenset[str] = frozenset()

    def jobs(self, suites: Sequence[Suite], is_repeat: bool = False) -> Iterator[Job]:
        """Make a private installation, and then run the suites on it."""
        root = scratch_directory()
        prefix: list[str | Path] = [*self.prefix, "env", f"{INSTALLATION_VARIABLE}={root}"]
        label = f" ({self.name})" if self.name else ""
        build = Job(f"build{label}", [*prefix, *PYTHON, "-m", "harness", root], math.inf)
        yield build
        for suite in suites:
            if not is_repeat or suite.repeat_for & self.varies:
                yield Job(suite.name + label, [*prefix, *suite.command(is_repeat)], suite.seconds,
                          needs=build)


USUAL = Configuration("", [])
CONFIGURATIONS = {configuration.name: configuration for configuration in [
    *(Configuration(version, ["tools/with-version.sh", version], frozenset({"postgres", "redis"}))
      for version in ("14", "15", "16", "17", "18")),
    Configuration("sanitizers", ["env", "INSTRUMENT=sanitize", "test/sanitize/run.sh"],
                  frozenset({"sanitizers"})),
]}


def all_suites() -> Mapping[str, Suite]:
    topics = sorted(f"{path.parent.name}/{path.stem.removeprefix('test_')}"
                    for path in ROOT.glob("test/*/test_*.py") if path.parent.name != "packages")
    suites = {name: Suite(name) for name in [*C_SUITES, *topics]}
    for line in (ROOT / "test" / "suites.txt").read_text().splitlines():
        if words := line.partition("#")[0].split():
            name, seconds, *reasons = words
            if name not in suites or not REASONS_TO_REPEAT.issuperset(reasons):
                sys.exit(f"test/suites.txt names an unknown suite or reason: {line}")
            suites[name] = Suite(name, float(seconds), frozenset(reasons))
    return suites


def chosen_suites(names: Sequence[str]) -> list[Suite]:
    known = all_suites()
    chosen: list[str] = []
    for name in names:
        chosen += ([each for each in known if f"{each}/".startswith(f"{name.rstrip('/')}/")]
                   or [each for each in known if each.endswith(f"/{name}")]
                   or sys.exit(f"no suite is called {name}; there are: {' '.join(known)}"))
    return [known[name] for name in dict.fromkeys(chosen or known)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help="default: all")
    parser.add_argument("--on", action="append", default=[], choices=CONFIGURATIONS,
                        help="run them there, instead of on PG_CONFIG and REDIS_SERVER")
    parser.add_argument("--repeat-on", action="append", default=[], choices=CONFIGURATIONS,
                        help="run there too those that test/suites.txt says can differ there")
    parser.add_argument("--checks", action="store_true", help="also lint, fuzz and try packages")
    arguments = parser.parse_args()

    suites = chosen_suites(arguments.suites)

    os.environ.setdefault("ASSERTIONS", "yes")
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    keep_scratch_in_memory()
    jobs = list(CHECKS) if arguments.checks else []
    for configuration in [CONFIGURATIONS[name] for name in arguments.on] or [USUAL]:
        jobs += configuration.jobs(suites)
    for name in arguments.repeat_on:
        jobs += CONFIGURATIONS[name].jobs(suites, is_repeat=True)

    print("Building the extension into a private copy of PostgreSQL", flush=True)
    start = time.monotonic()
    total = run_jobs(jobs, SLOTS_PER_CORE * len(os.sched_getaffinity(0)))
    used = os.times()
    print(f"{'in all':<36}{time.monotonic() - start:6.1f} s"
          f" {used.children_user + used.children_system:6.1f} s CPU")
    print(f"{total['passed']} passed, {total['failed']} failed")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted")
