"""The sessions that faults strike: writers, and a keeper that checks, rebuilds and truncates."""

import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import psycopg2
from psycopg2.errors import DeadlockDetected, QueryCanceled, SerializationFailure, UniqueViolation

from harness import Session, wait_until

from ..databases import Databases
from .subjects import CAPACITY, KEYS, PARTITIONS, Subject

# None is a connection that has gone. Nothing that happens to Redis may cause an error.
EXPECTED_SQLSTATES = {None, "40001", "40P01", "57014", "57P01", "57P02"}

SIZES, SIZE_WEIGHTS = [1, 4, 20, 200, 5000], [400, 400, 180, 19, 1]
ISOLATIONS, ISOLATION_WEIGHTS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"], [8, 1, 1]
LONGEST_PAUSE_SECONDS = 0.01
SECONDS_BETWEEN_CHORES = 0.1


class Workload:
    """What the clients share: the part of each table's keys that they are all inserting now."""

    def __init__(self, databases: Databases, subjects: Sequence[Subject],
                 violations: list[str]) -> None:
        self.databases = databases
        self.subjects = subjects
        self.violations = violations
        self._fronts: Counter[Subject] = Counter()

    def keys(self, rng: random.Random, subject: Subject, count: int) -> list[int]:
        """Many are in other writers' hands too. Some come only once, and some have come before."""
        front = self._fronts[subject]
        self._fronts[subject] += (count + 1) // 2
        if rng.random() < 0.1:
            front -= rng.randrange(KEYS // 4)
        keys = [(front + n) % KEYS for n in rng.choices(range(2 * count + 4), k=count)]
        return keys if rng.random() < 0.1 else sorted(keys)


class Writer:
    def __init__(self, rng: random.Random, workload: Workload) -> None:
        self.tally: Counter[str] = Counter()
        self._rng = rng
        self._workload = workload
        self._databases = workload.databases
        self._server = self._databases.primary
        self.db = self._databases.connect()

    def work_until(self, stop: threading.Event) -> None:
        while not stop.is_set():
            with self.surviving_faults():
                self._work()

    @contextmanager
    def surviving_faults(self) -> Iterator[None]:
        """Let a fault end the block, and leave no transaction open."""
        try:
            yield
        except psycopg2.Error as error:
            self.tally["deadlocks" if isinstance(error, DeadlockDetected) else "errors"] += 1
            if error.pgcode not in EXPECTED_SQLSTATES:
                self._workload.violations.append(f"unexpected error {error.pgcode}: {error}")
        while not self.db.connection.closed and self.db.connection.get_transaction_status():
            with suppress(psycopg2.Error):
                self.db.run("ROLLBACK")

    def _reconnect(self) -> None:
        def is_connected() -> bool:
            with suppress(psycopg2.OperationalError):
                self._server = self._databases.primary
                self.db = self._databases.connect()
            return not self.db.connection.closed

        if self.db.connection.closed or self._server is not self._databases.primary:
            self.db.close()
            wait_until(is_connected, "PostgreSQL to come back", seconds=120)
        self.db.notices()

    def begin(self) -> Subject:
        """Open a transaction, and write in it."""
        rng = self._rng
        self._reconnect()
        self.db.run(f"BEGIN ISOLATION LEVEL {rng.choices(ISOLATIONS, ISOLATION_WEIGHTS)[0]};"
                    f" SET LOCAL synchronous_commit = {rng.choice(['local', 'local', 'off'])}")
        subject = rng.choice(self._workload.subjects)
        if rng.random() < 0.25:
            self._use_savepoint(subject)
        self.offer(subject)
        return subject

    def _work(self) -> None:
        subject = self.begin()
        while self._rng.random() < 0.3:
            self._step(self._rng.choice([subject, self._rng.choice(self._workload.subjects)]))
        time.sleep(self._rng.uniform(0, LONGEST_PAUSE_SECONDS))
        self._end("commits", "rollbacks")
        time.sleep(self._rng.uniform(0, LONGEST_PAUSE_SECONDS))

    def _end(self, committed: str, rolled_back: str) -> None:
        commits = self._rng.random() < 0.8
        self.db.run("COMMIT" if commits else "ROLLBACK")
        self.tally[committed if commits else rolled_back] += 1

    def _step(self, subject: Subject) -> None:
        steps: list[Callable[[Subject], None]] = [self.offer, self.offer, self._use_savepoint]
        if subject.guarded and not subject.ttl_seconds:
            steps += [self._move, self._delete, self._change_key]
        self._rng.choice(steps)(subject)

    def _keys(self, subject: Subject, count: int) -> list[int]:
        return self._workload.keys(self._rng, subject, count)

    def offer(self, subject: Subject, count: int | None = None) -> None:
        keys = self._keys(subject, count or self._rng.choices(SIZES, SIZE_WEIGHTS)[0])
        array = "'{" + ",".join(map(str, keys)) + "}'"
        part = self._rng.randrange(PARTITIONS)
        note = f"INSERT INTO {subject.ledger} VALUES ({array})"
        rows = f"{note}; INSERT INTO {subject.table} SELECT key, {part} FROM"
        if not subject.guarded:
            self.db.run(self._rng.choice([
                f"{rows} unnest({array}::text[]) key WHERE bf_insert('{subject.filter}', key)",
                f"{rows} unnest({array}::text[]) key WHERE bf_claim('{subject.filter}', key)",
                f"{rows} unnest({array}::text[], bf_insert_many('{subject.filter}',"
                f" {array}::text[])) answers (key, is_new) WHERE is_new"]))
        elif self._rng.random() < 0.2:
            self.db.copy(f"{note}; COPY {subject.table} (key, part) FROM STDIN",
                         "".join(f"{key}\t{part}\n" for key in keys))
        else:
            self.db.run(f"{rows} unnest({array}::text[]) key")
        self.tally["keys offered"] += len(keys)

    def _use_savepoint(self, subject: Subject) -> None:
        """The transaction outlives a cancel or a deadlock that strikes inside."""
        name = f"point_{self.tally['savepoints']}"
        self.tally["savepoints"] += 1
        self.db.run(f"SAVEPOINT {name}")
        keeps = False
        with suppress(QueryCanceled, DeadlockDetected):
            self._step(subject)
            if self._rng.random() < 0.5:
                self._step(subject)
            keeps = self._rng.random() < 0.5
        self.db.run(f"RELEASE {name}" if keeps else f"ROLLBACK TO {name}")

    def _move(self, subject: Subject) -> None:
        """To another partition, which must cost no row."""
        chosen = "key = ANY (%s::text[])"
        moved = f"(part + 1) %% {PARTITIONS}"
        keys = self._keys(subject, 4)
        if self._rng.random() < 0.5:
            self.tally["rows moved"] += self.db.run(
                f"UPDATE {subject.table} SET part = {moved} WHERE {chosen}", keys)
            return
        for row in self.db.rows(
                f"DELETE FROM {subject.table} WHERE {chosen} RETURNING key, {moved}", keys):
            self.db.run(f"INSERT INTO {subject.table} VALUES %s", row)
            self.tally["rows moved"] += 1

    def _delete(self, subject: Subject) -> None:
        keys = self.db.column(f"DELETE FROM {subject.table} WHERE key = ANY (%s::text[])"
                              " RETURNING key::int", self._keys(subject, 4))
        self.db.run(f"INSERT INTO {subject.ledger} VALUES (%s, true)", keys)
        self.tally["rows deleted"] += len(keys)

    def _change_key(self, subject: Subject) -> None:
        (old,) = self._keys(subject, 1)
        new = (old + self._rng.randrange(1, 5)) % KEYS
        self.db.run("SAVEPOINT change")
        try:
            if self.db.run(f"UPDATE {subject.table} SET key = '{new}' WHERE key = '{old}'"):
                self.db.run(f"INSERT INTO {subject.ledger} VALUES (%s, true), (%s, false)",
                            [old], [new])
                self.tally["keys changed"] += 1
        except UniqueViolation:
            self.db.run("ROLLBACK TO change")


class Keeper(Writer):
    """Checks a table before each chore, since a chore may wipe out the evidence."""

    def __init__(self, rng: random.Random, workload: Workload) -> None:
        super().__init__(rng, workload)
        self._chores = itertools.cycle([self._rebuild, self._check_standby, self._truncate,
                                        self._check_standby, self._rebuild])

    def _work(self) -> None:
        time.sleep(SECONDS_BETWEEN_CHORES)
        self._reconnect()
        next(self._chores)()

    def _check(self, db: Session, subject: Subject, where: str) -> None:
        self._workload.violations += [f"{where}, {problem}" for problem in subject.check(db)]
        self.tally[f"checks {where}"] += 1

    def _check_standby(self) -> None:
        """Replay may cancel the check, and the standby may be on its way in or out."""
        with suppress(SerializationFailure), self._databases.connect_to_standby() as db:
            db.run("BEGIN")
            self._check(db, self._rng.choice(self._workload.subjects), "on the standby")

    def _rebuild(self) -> None:
        subjects = [each for each in self._workload.subjects
                    if each.guarded and not each.ttl_seconds]
        subject = self._rng.choice(subjects)
        self.db.run("BEGIN")
        self._check(self.db, subject, "under writers")
        self.db.run("COMMIT")
        self.db.run("CALL bf_rebuild(%s, %s)", subject.filter,
                    self._rng.choice([CAPACITY, 10 * CAPACITY]))
        self.tally["rebuilds"] += 1

    def _truncate(self) -> None:
        subject = self._rng.choice(self._workload.subjects)
        self.db.run(f"BEGIN; LOCK {subject.ledger}, {subject.table}")
        self._check(self.db, subject, "before a truncation")
        self.db.run(f"TRUNCATE {subject.ledger}, {subject.table}"
                    + ("" if subject.guarded else f", {subject.filter}"))
        if self._rng.random() < 0.5:
            self.offer(subject)
        self._end("truncations", "truncations rolled back")
