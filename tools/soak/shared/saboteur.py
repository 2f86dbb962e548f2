"""The faults of a soak. None of them makes Redis lose a write that it has confirmed."""

import random
import time
from collections.abc import Callable
from functools import partial
from typing import Literal

import psycopg2.errors

from harness import Fault, FaultProxy, Postgres, Redis, Session, wait_until
from harness.cluster import command

from .. import faults
from ..databases import CLIENT, RUNNING_CLIENTS, Databases
from ..report import Report
from .loader import FILTERS, RAISING, Progress

TIMEOUT_SECONDS = 0.2
STALL_SECONDS = 1.5 * TIMEOUT_SECONDS

# The append-only file reaches the kernel before any reply, so it survives a kill.
REDIS_OPTIONS = ("--appendonly", "yes", "--appendfsync", "no", "--repl-diskless-sync-delay", "0",
                 "--auto-aof-rewrite-min-size", "16mb")

# Words of the scripts that stage a write, that go ahead of its marks, and that follow them.
COMMIT_STEPS = (b"text:sub(1, 11)", b"new_lsn", b"#text == 11")

VICTIMS = (b"", b"HELLO", b"EVAL", b"GETRANGE", b"BITFIELD_RO", b"\r\nSET\r\n", *COMMIT_STEPS)
NONSENSE = (b"?\r\n", b"+NONSENSE\r\n", b"*1\r\n*0\r\n", b"$2\r\nlonger\r\n", b"-ERR injected\r\n",
            b"-LOADING injected\r\n", b":-7\r\n")

COMPARISON = """
    SELECT count(*) FILTER (WHERE copies > 0) AS "values committed",
           count(*) FILTER (WHERE copies IS NULL) AS "values aborted",
           count(*) FILTER (WHERE copies > 1) AS duplicated,
           count(*) FILTER (WHERE copies > 0 AND NOT marked) AS unmarked,
           count(*) FILTER (WHERE copies IS NULL AND marked) AS "wrongly marked"
    FROM (SELECT n, bf_exists(%s::regclass, n::text) AS marked FROM generate_series(0, %s) n) a
    LEFT JOIN (SELECT n, count(*) AS copies FROM loaded WHERE filter = %s GROUP BY n) b USING (n)"""


class Saboteur:
    """Sets up the database, injects faults, and applies the remedy that a rewind calls for."""

    def __init__(self, rng: random.Random, proxy: FaultProxy, pair: tuple[Redis, Redis],
                 databases: Databases, progress: Progress, report: Report) -> None:
        self._rng = rng
        self._proxy = proxy
        self._primary, self._replica = pair
        self._databases = databases
        self._progress = progress
        self._report = report
        self.redis_faults: dict[str, faults.Fault] = {
            "cut": (48, partial(self._damage_stream, "cut")),
            "truncate": (48, partial(self._damage_stream, "truncate")),
            "corrupt": (36, partial(self._damage_stream, "corrupt")),
            "stall": (8, partial(self._damage_stream, "delay")),
            "cancel": (16, partial(self._signal, "pg_cancel_backend")),
            "fill": (8, self._fill),
            "freeze": (2, self._freeze),
            "kill Redis": (2, self._kill_redis),
            "failover": (1, self._fail_over),
        }
        self.postgres_faults: dict[str, faults.Fault] = {
            "terminate": (12, partial(self._signal, "pg_terminate_backend")),
            "kill at commit": (10, self._kill_at_commit),
            "kill backend": (3, partial(databases.aim, rng, RUNNING_CLIENTS, databases.kill)),
            "kill postmaster": (1, databases.kill_postmaster),
            "promote": (1, partial(self._go_back, partial(databases.promote, fenced=True))),
            "rewind": (1, partial(self._go_back, databases.rewind)),
            "clone by dump": (1, self._clone_by_dump),
            "clone by back-up": (1, self._clone_by_backup),
        }
        command(self._replica, "REPLICAOF", *self._primary.address.split(":"))
        databases.admin.run(f"ALTER ROLE current_user SET bloomredis.url = '{proxy.url}'")
        self.admin().run("CREATE EXTENSION bloomredis; CREATE TABLE loaded (filter text, n int);"
                         " CREATE INDEX ON loaded (filter, n);"
                         f" SELECT {', '.join(FILTERS.values())}")
        databases.replicate()

    def _bypass_proxy(self, db: Session) -> Session:
        db.run("SET bloomredis.url = %s; SET bloomredis.timeout = '60s'", self._primary.url)
        return db

    def admin(self) -> Session:
        """A session that meets no fault."""
        return self._bypass_proxy(self._databases.admin)

    def heal(self) -> None:
        self._proxy.heal()
        self._proxy.requests.clear()

    def compare(self, name: str) -> None:
        """With no writer at work, a filter must have just the values of its rows."""
        counts = self.admin().record(COMPARISON, name, self._progress.point[name] + 1000, name)
        wrong = {problem: counts.pop(problem)
                 for problem in ("duplicated", "unmarked", "wrongly marked")}
        self._report.tally.update(counts)
        self._report.violations += [
            f"{count} values are {problem} in filter {name}" for problem, count in wrong.items()
            if count and (name in RAISING or problem == "wrongly marked")]

    def start_afresh(self) -> None:
        self.admin().run(f"TRUNCATE loaded, {', '.join(FILTERS)}")
        self._progress.point.update(Progress().point)

    def _damage_stream(self, action: Literal["cut", "truncate", "delay", "corrupt"]) -> bool:
        rng = self._rng
        fault = Fault(action, rng.choice(VICTIMS), skip=rng.randrange(2), seconds=STALL_SECONDS)
        if action == "corrupt":
            fault.data, fault.seconds = rng.choice(NONSENSE), 0
        else:
            fault.side = "request" if rng.random() < 0.5 else "reply"
            fault.byte = rng.choice([0, 1, 3, -1, -3])

        # Twice, or the backend's second try would hide most failures of a write.
        for _ in range(2 if fault.match in COMMIT_STEPS and action == "cut" else 0):
            self._proxy.inject(Fault("cut", fault.match, side=fault.side))
        self._proxy.inject(fault)
        if fault.match == b"HELLO":
            self._proxy.disconnect()
        struck = fault.struck.wait(STALL_SECONDS)
        if not struck:
            self._proxy.heal()
        self._proxy.requests.clear()
        return struck

    def _signal(self, function: str) -> bool:
        return self._databases.aim(
            self._rng, f"application_name = '{CLIENT}'",
            lambda pid: bool(self._databases.admin.value(f"SELECT {function}(%s)", pid)))

    def _fill(self) -> bool:
        self._primary.client.config_set("maxmemory", 1)
        time.sleep(0.02)
        self._primary.client.config_set("maxmemory", 0)
        return True

    def _freeze(self) -> bool:
        self._primary.pause()
        time.sleep(STALL_SECONDS)
        self._primary.resume()
        return True

    def _kill_redis(self) -> bool:
        self._primary.kill()
        self._primary.start()
        return True

    def _replica_is_durable(self) -> bool:
        """After a full copy, its append-only file is not complete until it has been rewritten."""
        info = self._replica.client.info()
        return (info["master_link_status"] == "up" and not info["aof_rewrite_in_progress"]
                and not info["aof_rewrite_scheduled"]
                and self._primary.client.info().get("slave0", {}).get("state") == "online")

    def _fail_over(self) -> bool:
        """Open connections stay with the demoted node, as when a name is pointed elsewhere."""
        wait_until(self._replica_is_durable, "the replica")
        command(self._primary, "FAILOVER")
        wait_until(lambda: self._primary.client.info()["master_failover_state"] == "no-failover",
                   "the failover")
        self._primary, self._replica = self._replica, self._primary
        self._proxy.target = self._primary.port
        return True

    def _kill_at_commit(self) -> bool:
        """To kill one backend ends them all, and so the one whose commit is held up."""
        side: Literal["request", "reply"] = "request" if self._rng.random() < 0.5 else "reply"
        stall = self._proxy.inject(Fault("stall", self._rng.choice(COMMIT_STEPS), side=side))
        struck = stall.struck.wait(STALL_SECONDS) and self._databases.aim(
            self._rng, f"application_name = '{CLIENT}'", self._databases.kill)
        self._proxy.disconnect()
        self.heal()
        return struck

    def _go_back(self, replace_primary: Callable[[], bool]) -> bool:
        """Loaders go on meanwhile, and may be refused, but must not lose a row."""
        self._progress.rewinds += 1
        self._proxy.disconnect()
        self.heal()
        replace_primary()
        for name in FILTERS:
            wait_until(partial(self._rebuild_if_refused, name), "the rebuild")
        self._progress.rewinds += 1
        return True

    def _rebuild_if_refused(self, name: str) -> bool:
        admin = self.admin()
        state = admin.value("SELECT state FROM bf_status WHERE filter = %s::regclass", name)
        if state not in ("rewound", "copy", "lost", "failing"):
            return bool(state != "locked")
        try:
            admin.run(f"SELECT bf_accept('{name}'); TRUNCATE {name};"
                      f" INSERT INTO {name} SELECT n FROM loaded WHERE filter = '{name}'")
        except psycopg2.errors.DeadlockDetected:
            return False
        self._report.tally["rebuilds"] += 1
        return True

    def _try_copy(self, copy: Session) -> bool:
        """Its values would show at the end of the round, as marks without rows."""
        self._bypass_proxy(copy)
        for name in RAISING:
            point = self._progress.point[name]
            for harm in (f"INSERT INTO {name} SELECT generate_series({point}, {point + 100})",
                         f"TRUNCATE {name}"):
                if (error := copy.error(harm)).pgcode != "55000":
                    self._report.violations.append(f"a copy got {error.pgcode}: {error}")
        return True

    def _clone_by_dump(self) -> bool:
        primary, admin = self._databases.primary, self._databases.admin
        admin.run("CREATE DATABASE clone TEMPLATE template0")
        primary.run("psql", "-qX", "--output=/dev/null", database="clone",
                    stdin=primary.run("pg_dump", "--schema-only"))
        with primary.connect("clone") as copy:
            self._try_copy(copy)
        admin.run("DROP DATABASE clone (FORCE)")
        return True

    def _clone_by_backup(self) -> bool:
        backup = Postgres(primary=self._databases.primary)
        (backup.data / "standby.signal").unlink()
        with backup, backup.connect() as copy:
            return self._try_copy(copy)
