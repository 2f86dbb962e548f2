"""A client that loads, looks up and claims at random, and checks each answer against the table."""

import random
import threading
from collections import Counter
from collections.abc import Callable

import psycopg2

from harness import Session

# Their error rates make a false positive in a soak less likely than one in a thousand.
FILTERS = {
    "classic": "bf_create_classic('classic', 'classic', blocks => 2, bits => 23,"
               " seeds => '{2,4,6,10,12,16,18,22,28,30,36,40,42,46}', hashes => 14)",
    "growing": "bf_create('growing', 5000, 1e-11)",
    "passing": "bf_create('passing', 5e4, 1e-11, on_error => 'pass')",
}
RAISING = ["classic", "growing"]

# None is a connection that has gone. Notably absent: 55000, a filter that refuses its database.
EXPECTED_SQLSTATES = {None, "08001", "08006", "08P01", "25006", "40P01", "53000", "57014", "57P01",
                      "57P02", "57P03", "HV000"}

SIZES, SIZE_WEIGHTS = [1, 5, 40, 600], [40, 30, 28, 2]

# All loaders take their values from just around a point that moves on.
OVERLAP = 30

COUNT_ROWS = """SELECT count(*), count(DISTINCT n) FROM loaded
                WHERE filter = %s AND n BETWEEN %s AND %s"""


class Progress:
    """What the loaders share. `rewinds` goes up before and after each, so it is odd during one."""

    def __init__(self) -> None:
        self.point = dict.fromkeys([*FILTERS, "claims"], OVERLAP)
        self.rewinds = 0


class Loader:
    def __init__(self, rng: random.Random, connect: Callable[[], Session],
                 progress: Progress) -> None:
        self.wins: list[tuple[int, str, str]] = []
        self.violations: list[str] = []
        self.tally: Counter[str] = Counter()
        self._rng = rng
        self._connect = connect
        self._progress = progress
        self.session = connect()

    def work_until(self, stop: threading.Event) -> None:
        while not stop.is_set():
            rewinds = self._progress.rewinds
            try:
                self._make_ready()
                self._rng.choice([self._load, self._load, self._load, self._look_up, self._claim])()
            except psycopg2.Error as error:
                self.tally["errors"] += 1
                may_refuse = rewinds % 2 == 1 or rewinds != self._progress.rewinds
                if error.pgcode == "55000" and may_refuse:
                    self.tally["refusals after a rewind"] += 1
                elif error.pgcode not in EXPECTED_SQLSTATES:
                    self.violations.append(f"unexpected error {error.pgcode}: {error}")
                if error.pgcode in (None, "55000"):
                    stop.wait(0.02)
        if not self.session.connection.closed:
            self._roll_back()

    def _roll_back(self) -> None:
        try:
            self.session.run("ROLLBACK" if self.session.connection.get_transaction_status()
                             else "SELECT")
        except psycopg2.Error:
            self.session.close()

    def _make_ready(self) -> None:
        if self.session.connection.closed:
            self.session = self._connect()
        if self.session.connection.get_transaction_status():
            self._roll_back()
        self.tally["warnings"] += len(self.session.notices())

    def _choose_values(self, name: str, size: int) -> tuple[int, int]:
        first = self._progress.point[name] - self._rng.randrange(OVERLAP)
        self._progress.point[name] += (size + 1) // 2
        return first, first + size - 1

    def _insert(self, name: str) -> None:
        """Afterwards each value has one row: ours, or that of a transaction that has committed."""
        size = self._rng.choices(SIZES, SIZE_WEIGHTS)[0]
        first, last = self._choose_values(name, size)
        stored = self.session.run(
            f"INSERT INTO loaded SELECT '{name}', n FROM generate_series({first}, {last}) n"
            f" WHERE bf_insert('{name}', n::text)")
        rows, values = self.session.row(COUNT_ROWS, name, first, last)
        self.tally["rows rightly skipped"] += size - stored
        if values < size or (rows > size and name in RAISING):
            self.violations.append(f"{name} has {rows} rows of {values} values"
                                   f" from {first} to {last}")

    def _load(self) -> None:
        name = self._rng.choice(list(FILTERS))
        self.session.run("BEGIN; SET LOCAL synchronous_commit = %s",
                         self._rng.choice(["local", "off"]))
        self._insert(name)
        if self._rng.random() < 0.2:
            self.session.run("SAVEPOINT mistake")
            self._insert(name)
            self.session.run("ROLLBACK TO mistake")
        ending = "ROLLBACK" if self._rng.random() < 0.2 else "COMMIT"
        self.session.run(ending)
        self.tally[f"{ending.lower()}s"] += 1

    def _look_up(self) -> None:
        """A value that is found must have a row by the time of the next statement."""
        name = self._rng.choice(RAISING)
        last = self._progress.point[name]
        first = last - 2 * OVERLAP
        found = self.session.value(
            f"SET LOCAL bloomredis.copy_cost = {self._rng.choice([0, 1, 1, 1, 1])};"
            f" SELECT count(*) FROM generate_series({first}, {last}) n"
            f" WHERE bf_exists('{name}', n::text)")
        self.tally["look-ups"] += last - first + 1
        if found > self.session.row(COUNT_ROWS, name, first, last)[1]:
            self.violations.append(f"{name} has marks without rows from {first} to {last}")

    def _claim(self) -> None:
        name, rewinds = self._rng.choice(RAISING), self._progress.rewinds
        first, last = self._choose_values("claims", 8)
        values = [f"claim-{n}" for n in range(first, last + 1)]
        answers = self.session.value("SELECT bf_claim_many(%s::regclass, %s)", name, values)
        if rewinds % 2 == 0 and rewinds == self._progress.rewinds:
            self.wins += [(rewinds, name, value) for value, won in zip(values, answers) if won]
