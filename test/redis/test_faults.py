"""Every kind of fault, at every request of connecting, looking up, claiming and committing."""

import itertools
from functools import partial

import psycopg2
import pytest

from deployments import count, values
from harness import Fault, wait_until
from registers import AFTER_COMMIT, UNSTAGING

# With so many hashes a bulk commit is merged as a bitmap, and hundreds leave no false positive.
SEEDS = list(range(2, 50, 2))

FILTERS = {
    "classic": f"bf_create_classic('f', 'f', bits => 22, seeds => ARRAY{SEEDS})",
    "sized": "bf_create('f', 6e4, 1e-9)",
}

BREAKS = [
    partial(Fault, "cut", side="request"), partial(Fault, "truncate", side="request", byte=-3),
    partial(Fault, "cut"), partial(Fault, "truncate", byte=1), partial(Fault, "truncate", byte=-1),
]
STALLS = [partial(Fault, "stall", side="request", byte=-1), partial(Fault, "stall", byte=-1)]
NONSENSE = [partial(Fault, "corrupt", data=data) for data in (
    b"?\r\n", b"$2\r\nlonger\r\n", b"$-1\r\n", b":-7\r\n", b"-ERR injected\r\n")]

SQLSTATES = {"08001", "08006", "08P01", "28P01", "22023", "HV000", "57014"}


class Trial:
    """Runs operations on values that are new each time, and checks what they leave behind."""

    def __init__(self, db, redis, proxy):
        self.redis = redis
        self.proxy = proxy
        self.session = db
        self.witness = db.another()
        self.witness.run("SET bloomredis.url = %s", f"{redis.url}/1")
        self.witness.run("SELECT bf_exists('f', 'connect')")
        self.numbers = itertools.count(1000, 1000)

    def connect(self):
        self.proxy.disconnect()
        return self.look_up()

    def look_up(self, setting="cache_size = 0"):
        def check(rows, complained):
            assert rows in (None, [([True, False],)])
        return (f"SET LOCAL bloomredis.{setting}; SELECT bf_exists_many('f', ARRAY['in', 'out'])",
                check)

    def copy(self):
        return self.look_up("copy_cost = 0")

    def claim(self):
        value = str(next(self.numbers))

        def check(rows, complained):
            assert rows in (None, [(True,)])
            assert not (self.witness.value("SELECT bf_claim('f', %s)", value) and rows)
        return f"SELECT bf_claim('f', '{value}')", check

    def commit(self, size=1):
        first = next(self.numbers)
        last = first + size - 1

        def check(rows, complained):
            stored = self.witness.value("SELECT count(*) FROM loads WHERE first = %s", first)
            assert stored or rows is None
            assert count(self.witness, "bf_exists", first, last) == size * stored
        return f"INSERT INTO loads VALUES ({first}); INSERT INTO f {values(first, last)}", check

    def bulk_commit(self):
        return self.commit(600)

    def start_afresh(self):
        """Connect, and see off earlier connections, whose late requests could spring a fault."""
        self.session.run("SELECT bf_exists('f', 'connect')")
        clients = ("the session", "the witness", "this test")
        wait_until(lambda: len(self.redis.client.client_list()) <= len(clients), "old connections")

    def requests_of(self, operation):
        for _ in ("the first time takes more", "as it will be"):
            self.start_afresh()
            statement, _ = getattr(self, operation)()
            self.proxy.requests.clear()
            self.session.run(statement)
        return self.steps_before(UNSTAGING)

    def steps_before(self, words):
        return len(list(itertools.takewhile(lambda sent: words not in sent, self.proxy.requests)))

    def run(self, operation, fault, timeout="60s", meanwhile=None):
        """Returns whether the client was told of trouble."""
        self.start_afresh()
        self.session.run(f"SET bloomredis.timeout = '{timeout}'")
        statement, check = getattr(self, operation)()
        self.proxy.inject(fault)
        call = self.session.start(statement)
        if meanwhile:
            assert fault.struck.wait(30)
            meanwhile()
        error = call.exception(30)
        self.proxy.heal()
        try:
            self.session.run("SET bloomredis.timeout = '60s'")
        except psycopg2.Error:
            assert meanwhile
        assert meanwhile or error is None or error.pgcode in SQLSTATES, error
        complained = bool(error or self.session.notices())
        check(None if error else call.result(), complained)
        return complained


@pytest.fixture(params=FILTERS)
def trial(request, db, redis, proxy):
    redis.client.execute_command("ACL SETUSER etl on >pw ~* +@all")
    url = f"redis://etl:pw@{proxy.address}/1"
    db.run(f"ALTER DATABASE {db.database} SET bloomredis.url = '{url}';"
           f" SET bloomredis.url = '{url}'")
    db.run(f"SELECT {FILTERS[request.param]}; CREATE TABLE loads (first int)")
    db.run("SELECT bf_insert('f', 'in')")
    return Trial(db, redis, proxy)


@pytest.mark.parametrize("operation", ["connect", "look_up", "copy", "claim", "commit",
                                       "bulk_commit"])
def test_stream_faults(trial, operation):
    """After the commit there is no need to complain, since the next user finishes the write."""
    steps = trial.requests_of(operation)
    committed = trial.steps_before(AFTER_COMMIT)
    optional = [name in ("HELLO", "INFO") for name in trial.proxy.commands()]
    descriptors, memory = trial.session.descriptors(), trial.session.memory()
    for step, make in itertools.product(range(steps), BREAKS + NONSENSE):
        fault = make(skip=step)
        complained = trial.run(operation, fault)
        assert fault.struck.is_set()
        withheld = optional[step] and fault.data.startswith(b"-")
        assert complained or make in BREAKS or withheld or step >= committed, (step, fault)
    for step, make in itertools.product(range(steps), STALLS):
        assert trial.run(operation, make(skip=step), timeout="40ms") or step >= committed
    assert trial.session.descriptors() <= descriptors + 2
    assert trial.session.memory() - memory < 2**21


@pytest.mark.parametrize("function", ["pg_cancel_backend", "pg_terminate_backend"])
def test_signals_at_every_step(trial, function):
    def signal():
        trial.witness.run(f"SELECT {function}(%s)", trial.session.pid)
        trial.proxy.heal()

    def is_gone():
        return not trial.witness.value("SELECT count(*) FROM pg_stat_activity WHERE pid = %s",
                                       trial.session.pid)

    def terminate():
        signal()
        wait_until(is_gone, "the backend to exit")

    for operation in ("connect", "claim", "commit"):
        for step in range(trial.requests_of(operation)):
            trial.run(operation, Fault("stall", skip=step),
                      meanwhile=signal if function == "pg_cancel_backend" else terminate)
            if trial.session.connection.closed:
                trial.session = trial.session.another()
                trial.requests_of(operation)
