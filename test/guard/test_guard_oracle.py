"""Random work leaves a guarded table as it leaves one with a real unique index."""

import contextlib
import itertools
import random
from concurrent.futures import ThreadPoolExecutor, wait

import psycopg2
import pytest

from guarded import EXACT, FREED, guard, owned_only, version
from harness import Postgres, wait_until

pytestmark = pytest.mark.usefixtures("kind")

POSTGRES_SETTINGS = {"deadlock_timeout": "10ms"}

PARTITIONS = range(4)
UNIQUE_VIOLATION = "23505"
CANCELLED = "57014"
RETRYABLE = {"40001", "40P01"}


def create_tables(db, options, primary_key):
    db.run(f"""CREATE TABLE oracle (id int, k text, p int);
               CREATE UNIQUE INDEX ON oracle (lower(k));
               CREATE TABLE t (id int, k text, p int {', PRIMARY KEY (id, p)' * primary_key})
                   PARTITION BY LIST (p)""")
    for p in PARTITIONS:
        db.run(f"{new_partition(p)}; {attach(p)}")
    for p in range(10, 15 * primary_key):  # so many that an exact guard marks partitions too
        db.run(f"CREATE TABLE unused{p} PARTITION OF t FOR VALUES IN ({p})")
    guard(db, options, "lower(k)", capacity=10)


def new_partition(p):
    columns = ["id int NOT NULL", "k text", "p int NOT NULL"]
    return f"CREATE TABLE p{p} ({', '.join(columns[p % 3:] + columns[:p % 3])})"


def attach(p):
    return f"ALTER TABLE t ATTACH PARTITION p{p} FOR VALUES IN ({p})"


def values(rows):
    return "VALUES " + ", ".join(f"({id_}, {'NULL' if k is None else repr(k)}, {p})"
                                 for id_, k, p in rows)


class Script:
    """Makes random steps: what to do to `t`, and what has the same meaning for `oracle`."""

    def __init__(self, db, seed, skips, upserts):
        self.db = db
        self.random = random.Random(seed)
        self.ids = itertools.count(1)
        self.on_conflict = "ON CONFLICT DO NOTHING" if skips else ""
        self.batch = 12 if skips else 3
        self.attached = []
        self.present = []
        self.steps = [*[self.insert, self.copy, self.update_key] * 4, self.update_many,
                      *[self.move, self.delete, self.reinsert] * 2, self.change_partition,
                      self.change_partition, self.rebuild, self.delete_unseen]
        self.steps += [self.upsert] * 3 * upserts
        if version(db) >= 15:
            self.steps += [self.merge] * 2

    def next_step(self, rows):
        self.present = [id_ for id_, _, _ in rows] or [0]
        self.attached = self.db.column("SELECT substr(inhrelid::regclass::text, 2)::int FROM"
                                       " pg_inherits WHERE inhparent = 't'::regclass"
                                       " AND inhrelid::regclass::text ^@ 'p' ORDER BY 1")
        if self.random.random() < 0.01:
            return self.both("TRUNCATE {}")
        return self.random.choice(self.steps)()

    def both(self, sql):
        return sql.format("t"), sql.format("oracle")

    def key(self):
        return self.random.choice("kK") + str(self.random.randrange(150))

    def partition(self):
        return self.random.choice(self.attached)

    def rows(self):
        return [(next(self.ids), self.key() if self.random.random() < 0.95 else None,
                 self.partition()) for _ in range(self.random.randint(1, self.batch))]

    def some(self):
        return f"id % 7 = {self.random.randrange(7)}"

    def insert(self):
        rows = values(self.rows())
        return f"INSERT INTO t {rows}", f"INSERT INTO oracle {rows} {self.on_conflict}"

    def copy(self):
        rows = self.rows()
        data = "".join(f"{id_},{k or ''},{p}\n" for id_, k, p in rows)
        return (("COPY t FROM STDIN (FORMAT csv)", data),
                f"INSERT INTO oracle {values(rows)} {self.on_conflict}")

    def update_key(self):
        partition = self.random.choice(["p", self.partition()])
        return self.both(f"UPDATE {{}} SET k = '{self.key()}', p = {partition}"
                         f" WHERE id = {self.random.choice(self.present)}")

    def upsert(self):
        key = self.random.choice(["upper(k)", repr(self.key())])
        row = f"WHERE id = {self.random.choice(self.present)}"
        return (f"INSERT INTO t SELECT id, {key}, p FROM t {row}"
                " ON CONFLICT (id, p) DO UPDATE SET k = excluded.k",
                f"UPDATE oracle SET k = {key} {row}")

    def update_many(self):
        change = self.random.choice(["upper(k)", "NULL", repr(self.key())])
        return self.both(f"UPDATE {{}} SET k = {change} WHERE {self.some()}")

    def move(self):
        return self.both(f"UPDATE {{}} SET p = {self.partition()} WHERE {self.some()}")

    def delete(self):
        return self.both(f"DELETE FROM {{}} WHERE {self.some()}")

    def delete_unseen(self):
        """With the triggers off, or with the freed keys, which a shared guard must not lose."""
        ours, theirs = self.delete()
        if self.random.random() < 0.3 and self.db.value(
                "SELECT to_regclass('t_seen_freed') IS NOT NULL"
                " AND to_regclass('t_seen_storage') IS NOT NULL"):
            return f"{ours}; DELETE FROM t_seen_freed", theirs
        return (f"ALTER TABLE t DISABLE TRIGGER USER; {ours}; ALTER TABLE t ENABLE TRIGGER USER",
                theirs)

    def reinsert(self):
        return self.both(f"WITH gone AS (DELETE FROM {{0}} WHERE {self.some()} RETURNING *)"
                         f" INSERT INTO {{0}} SELECT id, k, {self.partition()} FROM gone")

    def merge(self):
        # With distinct keys and ids, the order in which the rows are joined does not matter.
        new = {k.lower(): (id_, k, p) for id_, k, p in self.rows() if k}.values()
        ids = sorted(set(self.random.choices(self.present, k=3)))
        old = [(id_, "", self.partition()) for id_ in ids]
        source = f"({values([*new, *old])}) s (id, k, p)"
        return (f"MERGE INTO t USING {source} ON t.id = s.id WHEN MATCHED THEN UPDATE SET p = s.p"
                " WHEN NOT MATCHED AND s.k <> '' THEN INSERT VALUES (s.id, s.k, s.p)",
                f"UPDATE oracle SET p = s.p FROM {source} WHERE oracle.id = s.id;"
                f" INSERT INTO oracle SELECT * FROM {source} WHERE k <> ''")

    def change_partition(self):
        p = self.random.choice(PARTITIONS[1:])
        if p not in self.attached:
            # While it is outside, it may lose the rows that would clash.
            if self.random.random() < 0.7:
                self.db.run(f"DELETE FROM p{p} WHERE lower(k) IN (SELECT lower(k) FROM oracle)")
            return attach(p), f"INSERT INTO oracle SELECT id, k, p FROM p{p}"
        return (self.random.choice([f"TRUNCATE p{p}", f"ALTER TABLE t DETACH PARTITION p{p}",
                                    f"DROP TABLE p{p}; {new_partition(p)}"]),
                f"DELETE FROM oracle WHERE p = {p}")

    def rebuild(self):
        return "CALL bf_rebuild('t_seen', 10)", "SELECT"


def attempt(db, action, in_transaction):
    """Returns the SQLSTATE of a failure, which is undone."""
    if in_transaction:
        db.run("SAVEPOINT step")
    try:
        db.copy(*action) if isinstance(action, tuple) else db.run(action)
    except psycopg2.Error as error:
        assert error.pgcode == UNIQUE_VIOLATION, (action, error)
        if in_transaction:
            db.run("ROLLBACK TO step")
        return error.pgcode
    return None


def play(script, steps):
    """Returns how each step ended. A transaction may be left open."""
    db = script.db
    depth = 0
    failures = []
    rows = []
    for _ in range(steps):
        if script.random.random() < 0.2:
            command, depth = script.random.choice(
                [("BEGIN", 1)] if depth == 0 else
                [("COMMIT", 0), ("COMMIT", 0), ("ROLLBACK", 0), (f"SAVEPOINT s{depth}", depth + 1)]
                + [(f"ROLLBACK TO s{depth - 1}", depth),
                   (f"RELEASE s{depth - 1}", depth - 1)] * 2 * (depth > 1))
            step = command, command
            db.run(command)
        else:
            step = script.next_step(rows)
            ours, theirs = (attempt(db, action, depth > 0) for action in step)
            assert ours == theirs, step
            failures.append(ours)
        rows = db.rows("SELECT * FROM oracle ORDER BY id")
        assert db.rows("SELECT * FROM t ORDER BY id") == rows, step
    return failures


@pytest.mark.parametrize("seed, on_duplicate, mode, primary_key", [
    (1, "skip", FREED, False), (2, "skip", f"{EXACT}, error_rate => 0.1", True),
    (3, "error", f"{EXACT}, error_rate => 0.1", False), (4, "error", FREED, True),
    (5, "skip", FREED, True)])
def test_one_session(db, seed, on_duplicate, mode, primary_key):
    create_tables(db, f"{mode}, on_duplicate => '{on_duplicate}'", primary_key)
    script = Script(db, seed, on_duplicate == "skip", primary_key)
    failures = play(script, 450)
    assert failures.count(UNIQUE_VIOLATION) > 10 and failures.count(None) > 100
    assert db.row("SELECT rows_unmarked, rows_duplicated FROM bf_verify('t_seen')") == (0, 0)


@owned_only
@pytest.mark.once
def test_through_a_dump_and_on_a_promoted_standby(db, postgres, new_database):
    create_tables(db, FREED, primary_key=False)
    script = Script(db, 6, skips=True, upserts=False)
    script.steps = [step for step in script.steps
                    if step not in (script.rebuild, script.delete_unseen)]

    def play_on(session):
        script.db = session
        play(script, 100)
        session.run("COMMIT; DELETE FROM t WHERE id % 3 = 0; DELETE FROM oracle WHERE id % 3 = 0")
        assert session.value("SELECT count(*) FROM t_seen_freed") > 5

    play_on(db)
    copy = new_database()
    postgres.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", database=copy.database,
                 stdin=postgres.run("pg_dump", database=db.database))
    with Postgres(primary=postgres) as standby:
        play_on(copy)
        position = copy.value("SELECT pg_current_wal_insert_lsn()")
        copy.run("CHECKPOINT")
        follower = standby.connect(copy.database)
        wait_until(lambda: follower.value("SELECT pg_last_wal_replay_lsn() >= %s", position),
                   "the standby to catch up")
        assert follower.row("SELECT rows_unmarked, rows_duplicated FROM bf_verify('t_seen')") == (
            0, 0)
        assert follower.value("SELECT pg_promote()")
        play_on(follower)


class Writer:
    """Repeats in `oracle`, in the same transaction, whatever `t` has let it do.

    The unique index there raises an error if a key is ever stored twice. Keys that start with
    "stays" are never deleted, so each of them that is offered must be there in the end.
    """

    def __init__(self, db, number, level):
        self.db = db.another()
        self.random = random.Random(number)
        self.ids = itertools.count(number * 1_000_000)
        self.level = level
        self.offered = set()

    def key(self, progress, kind):
        return f"{kind}{self.random.randrange(6) + (progress if kind == 'stays' else 0)}"

    def mirror(self, sql, *parameters):
        try:
            self.db.run(sql, *parameters)
        except psycopg2.errors.UniqueViolation as error:
            raise AssertionError(f"a key was stored twice: {error}") from error

    def step(self, progress):
        """Returns the lasting keys that it offered."""
        action = self.random.choice(["insert", "insert", "move", "refill", "refill", "delete",
                                     "rename"])
        partition = self.random.choice(PARTITIONS)
        if action in ("insert", "refill"):
            rows = [(next(self.ids), self.key(progress, "stays" if action == "insert" else "goes"),
                     partition) for _ in range(2)]
            stored = self.db.rows(f"INSERT INTO t {values(rows)} RETURNING id, k, p")
            if stored:
                self.mirror(f"INSERT INTO oracle {values(stored)}")
            return {k for _, k, _ in rows if action == "insert"}
        change = {"move": f"UPDATE {{}} SET p = {partition}", "delete": "DELETE FROM {}",
                  "rename": f"UPDATE {{}} SET k = '{self.key(0, 'goes')}', p = {partition}"}[action]
        key = self.key(progress, "stays" if action == "move" else "goes")
        changed = self.db.column(f"{change.format('t')} WHERE lower(k) = '{key}' RETURNING id")
        self.mirror(f"{change.format('oracle')} WHERE id = ANY (%s::int[])", changed)
        return set()

    def work(self, transactions):
        for progress in range(transactions):
            try:
                self.db.run(f"BEGIN ISOLATION LEVEL {self.level}")
                offered = self.step(progress)
                self.db.run("SAVEPOINT s")
                more = self.step(progress)
                if self.random.random() < 0.2:
                    self.db.run("ROLLBACK TO s")
                    more = self.step(progress)
                commits = self.random.random() < 0.8
                self.db.run("COMMIT" if commits else "ROLLBACK")
                self.offered |= offered | more if commits else set()
            except psycopg2.Error as error:
                assert error.pgcode in RETRYABLE | {UNIQUE_VIOLATION}, error
                self.db.run("ROLLBACK")

    def run(self, transactions):
        with self.db:
            self.work(transactions)
        return self.offered


def maintain(db, writers):
    """Rebuilds, some of them cancelled, and a partition with one row that comes and goes."""
    choose = random.Random(0).choice
    db.run(f"{new_partition(9)}; INSERT INTO p9 (id, k, p) VALUES (-1, 'visitor', 9)")
    attached = False
    while wait(writers, timeout=0.05).not_done:
        try:
            db.run(f"SET LOCAL statement_timeout = {choose([0, 0, 5, 20, 80])};"
                   f" CALL bf_rebuild('t_seen', {choose([10, 1000])})")
        except psycopg2.Error as error:
            assert error.pgcode in RETRYABLE | {CANCELLED}, error
        with contextlib.suppress(psycopg2.errors.DeadlockDetected, psycopg2.errors.QueryCanceled):
            db.run("ALTER TABLE t DETACH PARTITION p9" if attached else attach(9))
            attached = not attached


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.parametrize("options", [FREED, f"{EXACT}, error_rate => 0.1"], ids=["freed", "exact"])
def test_concurrent_sessions(db, level, options):
    create_tables(db, options, primary_key=level == "REPEATABLE READ")
    with ThreadPoolExecutor(5) as pool:
        writers = [pool.submit(Writer(db, number, level).run, 80)
                   for number in range(5)]
        with db.another() as maintainer:
            maintain(maintainer, writers)
        db.run("DROP TABLE p9")
        offered = set().union(*(writer.result() for writer in writers))
    assert len(offered) > 30
    assert db.rows("SELECT * FROM t ORDER BY id") == db.rows("SELECT * FROM oracle ORDER BY id")
    assert set(db.column("SELECT k FROM t WHERE k LIKE 'stays%'")) == offered
    assert db.row("SELECT rows_unmarked, rows_duplicated FROM bf_verify('t_seen')") == (0, 0)
