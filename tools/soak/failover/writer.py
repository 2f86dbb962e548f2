"""A client that inserts, deletes and truncates, and judges each answer by the table.

Each writer has keys of its own, so the table says exactly which of them should be skipped. A row
that is dropped is wrong unless a warning has said that it might be. A duplicate is wrong if the
first row's commit gave no warning, and nothing has since happened that is known to lose marks.
"""

import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import psycopg2

from harness import wait_until

from ..databases import Databases
from ..deployments import Deployments
from .subjects import SUBJECTS, TTL_SECONDS, Server, Subject

KEYS = 40
LARGEST_BATCH = 12
LONGEST_PAUSE_SECONDS = 0.01

# A value lives for up to a quarter more than its ttl, and may be sent a quarter late.
LONGEST_LIFE_SECONDS = 1.5 * TTL_SECONDS

# None is a connection that has gone.
EXPECTED_SQLSTATES = {None, "08001", "08006", "25006", "40P01", "53000", "57014", "57P01", "57P02",
                      "57P03"}
NEEDS_REBUILD = {"55000", "55006"}

LOST_WRITES = "may lack this session's latest writes"
TOO_LATE = "has given up on"

DROPPED, DUPLICATED = "dropped", "duplicated"

# A failover there can lose a write, and then tells only the session that made it.
UNWAITED_SENTINEL = Server("sentinel")

# A table between two truncations, each of which gives it a new file.
Era = tuple[Subject, int]

# What happened, when, and to which keys.
Finding = tuple[str, Era, str]


@dataclass
class Findings:
    """Judged at the end, since the warning that excuses one may go to another session."""

    seen: list[Finding] = field(default_factory=list)
    excused: set[tuple[str, Era]] = field(default_factory=set)
    errors: list[str] = field(default_factory=list)

    def violations(self) -> list[str]:
        return self.errors + [f"{era[0].table} silently {what} {keys}"
                              for what, era, keys in self.seen if (what, era) not in self.excused]


@dataclass
class Mark:
    """One that Redis must have: written no earlier than `time`, with so many takeovers before."""

    time: float
    takeovers: int


@dataclass
class Transaction:
    subject: Subject
    takeovers: int
    eras: list[Era] = field(default_factory=list)
    offered: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    committing: bool = False

    @property
    def truncates(self) -> bool:
        return len(self.eras) > 1


class Writer:
    def __init__(self, name: str, rng: random.Random, databases: Databases,
                 deployments: Deployments, findings: Findings) -> None:
        self.tally: Counter[str] = Counter()
        self._keys = [f"{name}{number}" for number in range(KEYS)]
        self._rng = rng
        self._databases = databases
        self._deployments = deployments
        self._findings = findings
        self._marks: defaultdict[Subject, dict[str, Mark]] = defaultdict(dict)
        self._last_offered: defaultdict[Subject, dict[str, float]] = defaultdict(dict)
        self._undone_truncations: list[Era] = []
        self._awaiting_warning: list[Finding] = []
        self._damaged: set[Subject] = set()
        self._connect()

    def _connect(self) -> bool:
        """Warnings are judged here, and so are kept out of the server's log."""
        with suppress(psycopg2.OperationalError):
            self._db = self._databases.connect(options="-c log_min_messages=error")
        return not self._db.connection.closed

    def work_until(self, stop: threading.Event) -> None:
        while not stop.is_set():
            if self._db.connection.closed:
                self._forget_unconfirmed_writes()
                wait_until(self._connect, "PostgreSQL to come back", seconds=120)
            self._transact(Transaction(self._rng.choice(SUBJECTS), self._deployments.takeovers))
            time.sleep(self._rng.uniform(0, LONGEST_PAUSE_SECONDS))

    def _forget_unconfirmed_writes(self) -> None:
        """Only this session could be told of what a Sentinel failover does to them."""
        for subject in self._marks:
            if subject.server == UNWAITED_SENTINEL:
                self._marks[subject].clear()
        self._findings.excused.update((DUPLICATED, era) for era in self._undone_truncations
                                      if era[0].server == UNWAITED_SENTINEL)
        self._undone_truncations.clear()
        self._awaiting_warning.clear()

    def _transact(self, transaction: Transaction) -> None:
        try:
            self._write(transaction)
            if self._rng.random() < 0.85:
                self._commit(transaction)
        except psycopg2.Error as error:
            self.tally["errors"] += 1
            if error.pgcode in NEEDS_REBUILD:
                self.tally["errors that ask for a rebuild"] += 1
                self._damaged.add(transaction.subject)
            elif error.pgcode not in EXPECTED_SQLSTATES:
                self._findings.errors.append(f"unexpected error {error.pgcode}: {error}")
            if transaction.committing:
                self._note_failed_commit(transaction)
        while not self._db.connection.closed and self._db.connection.get_transaction_status():
            with suppress(psycopg2.Error):
                self._db.run("ROLLBACK")
        self._heed_warnings(transaction)
        if transaction.committing:
            self._last_offered[transaction.subject].update(
                dict.fromkeys(transaction.offered, time.monotonic()))

    def _heed_warnings(self, transaction: Transaction) -> None:
        for warning in self._db.notices():
            self.tally["warnings"] += 1
            transaction.warnings.append(warning)
            if LOST_WRITES in warning:
                self._forget_unconfirmed_writes()
            elif TOO_LATE in warning:
                self._findings.excused.update((DUPLICATED, era) for era in transaction.eras)

    def _enter_era(self, transaction: Transaction, statement: str) -> None:
        subject = transaction.subject
        transaction.eras.append((subject, self._db.value(
            f"{statement}; SELECT pg_relation_filenode('{subject.table}')")))

    def _write(self, transaction: Transaction) -> None:
        subject = transaction.subject
        truncates = subject in self._damaged or self._rng.random() < 0.03
        self._enter_era(transaction, f"BEGIN; LOCK {subject.table} IN"
                                     f" {'ACCESS' if truncates else 'ROW'} EXCLUSIVE MODE")
        if truncates:
            self._enter_era(transaction, f"TRUNCATE {subject.table}, {subject.filter}")
        keys = self._rng.sample(self._keys, self._rng.randint(1, LARGEST_BATCH))
        if subject.kind == "counting" and self._rng.random() < 0.5:
            transaction.deleted = set(self._db.column(
                f"DELETE FROM {subject.table} WHERE key = ANY (%s) RETURNING key", keys))
        else:
            self._offer(transaction, keys)

    def _offer(self, transaction: Transaction, keys: list[str]) -> None:
        subject = transaction.subject
        start = time.monotonic()
        present, stored = (set[str](column) for column in self._db.row(
            f"WITH stored AS (INSERT INTO {subject.table} SELECT unnest(%s) RETURNING key)"
            f" SELECT ARRAY(TABLE {subject.table}), ARRAY(TABLE stored)", keys))
        transaction.offered, transaction.stored = set(keys), stored
        self._heed_warnings(transaction)
        if subject.kind == "expiring":
            expired = {key for key in keys if self._last_offered[subject].get(key, start)
                       < start - LONGEST_LIFE_SECONDS}
            self.tally["keys offered after they expired"] += len(expired & present)
            present -= expired
        self.tally["keys offered"] += len(keys)
        self.tally["rows rightly skipped"] += len((set(keys) - stored) & present)
        wrong = {DROPPED: set(keys) - stored - present,
                 DUPLICATED: {key for key in stored & present
                              if self._must_be_marked(subject, key)}}
        for what, found in wrong.items():
            # A look-up may still reach the demoted primary. The next write must bring the warning.
            may_be_told = what == DUPLICATED and subject.server == UNWAITED_SENTINEL
            if found:
                (self._awaiting_warning if may_be_told else self._findings.seen).append(
                    (what, transaction.eras[-1], str(sorted(found))))
        for key in stored:
            if not transaction.truncates:
                self._marks[subject].pop(key, None)

    def _must_be_marked(self, subject: Subject, key: str) -> bool:
        mark = self._marks[subject].get(key)
        if mark is None:
            return False
        if subject.server == Server("cluster") and (
                mark.takeovers % 2 == 1 or mark.takeovers != self._deployments.takeovers):
            return False
        return subject.kind != "expiring" or time.monotonic() < mark.time + TTL_SECONDS

    def _commit(self, transaction: Transaction) -> None:
        subject = transaction.subject
        mark = Mark(time.monotonic(), transaction.takeovers)
        transaction.committing = True
        self._db.run("COMMIT")
        self._heed_warnings(transaction)
        self._doubt_marks(transaction)
        if not transaction.warnings:
            self._marks[subject].update(dict.fromkeys(transaction.stored, mark))
            if transaction.truncates:
                self._damaged.discard(subject)
            if transaction.stored and subject.server == UNWAITED_SENTINEL:
                self._findings.seen += self._awaiting_warning
                self._awaiting_warning.clear()
        self.tally.update({"commits": 1, "truncations": transaction.truncates,
                           "rows deleted": len(transaction.deleted)})

    def _doubt_marks(self, transaction: Transaction) -> None:
        for key in transaction.stored | transaction.deleted:
            self._marks[transaction.subject].pop(key, None)

    def _note_failed_commit(self, transaction: Transaction) -> None:
        """What it took away must be back, unless it said otherwise or its backend died."""
        self._heed_warnings(transaction)
        died = self._db.connection.closed
        if died or transaction.warnings:
            self._doubt_marks(transaction)
        if transaction.truncates and transaction.subject.kind == "classic":
            self._undone_truncations.append(transaction.eras[0])
