"""Loads into a large draft, which wait in a temporary file.

A low `max_waiting` makes a small filter count as large.
"""

import random

import pytest

from checks import URL, at_most_by_chance, refused
from variants import Ledger, cells, load, numbers, seen

CAPACITY = 100000


@pytest.fixture(autouse=True)
def short_runs(db):
    db.run("SET bloomredis.max_waiting = 2000")


def create(db, name="f", more=""):
    db.run(f"SELECT bf_create('{name}', {CAPACITY}, 1e-6{more})")


def spilled_bytes(db):
    return db.value("SELECT coalesce(sum(size), 0) FROM pg_ls_tmpdir()"
                    " WHERE name LIKE 'pgsql\\_tmp' || pg_backend_pid() || '.%%'")


def estimate(db):
    return db.value("SELECT estimated_count FROM bf_info('f')")


@pytest.mark.parametrize("more", [", growth => false", ", counting => true"])
def test_cells_are_those_of_a_load_from_memory(db, nodes, more):
    rows = f"SELECT {URL} FROM generate_series(1, 40000) n UNION ALL SELECT 'again'" \
           " FROM generate_series(1, 9000)"
    db.run("BEGIN")
    create(db, more=more)
    db.run(f"INSERT INTO f {rows}")
    assert spilled_bytes(db) == 48000 * 16
    db.run("COMMIT; RESET bloomredis.max_waiting")
    assert spilled_bytes(db) == 0
    create(db, "direct", more)
    db.run(f"INSERT INTO direct {rows}")
    assert cells(db, "f") == cells(db, "direct")
    assert db.notices() == []


def test_traffic_is_in_proportion_to_the_values(db, redis):
    def traffic(values):
        before = redis.client.info("stats")
        db.run(f"SET bloomredis.max_waiting = 100000; BEGIN; SELECT bf_create('f', {values}, 1e-6)")
        load(db, "f", 1, values)
        db.run("COMMIT; SELECT bf_drop('f')")
        after = redis.client.info("stats")
        return sum(after[name] - before[name]
                   for name in ["total_net_input_bytes", "total_net_output_bytes"])
    assert traffic(1_200_000) <= 6 * traffic(300_000)


@pytest.mark.parametrize("more", ["", ", ttl => '1000 days'"])
def test_filter_grows_under_a_spill(db, more):
    db.run("BEGIN")
    create(db, more=more)
    load(db, "f", 1, 4 * CAPACITY)
    assert spilled_bytes(db) > 0
    db.run("COMMIT")
    assert db.value("SELECT layers FROM bf_info('f')") >= 3
    assert db.value(f"SELECT bool_and(bf_exists('f', {URL}))"
                    f" FROM generate_series(1, {4 * CAPACITY}) n")
    assert len(seen(db, "f", -50000, -1)) <= at_most_by_chance(50000, 1e-6)
    assert estimate(db) == pytest.approx(4 * CAPACITY, rel=0.02)


def test_fixed_filter_refuses_a_spill_that_overfills_it(db):
    db.run("BEGIN")
    create(db, more=", growth => false")
    load(db, "f", 1, CAPACITY * 3 // 2)
    refused(db, "53000", "COMMIT")


@pytest.mark.parametrize("question", [
    f"SELECT bf_exists('f', {URL}) FROM CAST(1 AS int) n",
    f"SELECT count(*) = 9000 FROM generate_series(1, 9000) n WHERE bf_exists('f', {URL})",
    f"SELECT NOT bf_insert('f', {URL}) FROM CAST(1 AS int) n",
    f"SELECT NOT bf_claim('f', {URL}) FROM CAST(1 AS int) n",
    f"SELECT (bf_exists_many('f', ARRAY[{URL}]))[1] FROM CAST(1 AS int) n",
    "SELECT estimated_count > 7000 FROM bf_info('f')",
    "SELECT bf_merge('other', 'f'); SELECT estimated_count > 8500 FROM bf_info('other')",
])
def test_transaction_reads_what_it_has_spilled(db, question):
    create(db, "other")
    db.run("BEGIN")
    create(db)
    load(db, "f", 1, 9000)
    assert spilled_bytes(db) > 0
    assert db.value(question)
    assert spilled_bytes(db) == 0


def test_statement_reads_between_its_own_spills(db):
    db.run("BEGIN; SET bloomredis.copy_cost = 0")
    create(db)
    db.run(f"INSERT INTO f SELECT {URL} FROM generate_series(1, 30000) i,"
           " LATERAL (SELECT CASE WHEN i % 7000 > 0 THEN i WHEN bf_exists('f',"
           f" (SELECT {URL} FROM CAST(i - 6000 AS int) n)) THEN i END AS n) chosen")
    assert seen(db, "f", 1, 30000) == numbers(1, 30000)


@pytest.mark.parametrize("seed", range(3))
def test_random_loads_and_savepoints_match_a_model(db, seed):
    chance = random.Random(seed)
    create(db)
    ledger = Ledger(db, chance, set())
    for _ in range(25):
        ledger.step()
        first = chance.randrange(1, 5000)
        if ledger.saved and chance.random() < 0.6:
            db.run("TRUNCATE f")
            load(db, "f", first, first + 4099)
            ledger.state = numbers(first, first + 4099)
        else:
            load(db, "f", first, first + 20)
            ledger.state |= numbers(first, first + 20)
        if chance.random() < 0.25:
            assert seen(db, "f", 1, 10000) == ledger.state
    db.run("COMMIT" if ledger.saved else "SELECT")
    assert seen(db.another(), "f", 1, 10000) == ledger.state
    assert (spilled_bytes(db), db.notices()) == (0, [])


@pytest.mark.parametrize("limit", ["0", "300kB", "1MB"])
def test_load_keeps_within_temp_file_limit(db, limit):
    db.run(f"SET temp_file_limit = '{limit}'; BEGIN")
    create(db)
    load(db, "f", 1, 30000)
    db.run("COMMIT")
    assert seen(db, "f", 1, 30000) == numbers(1, 30000)


@pytest.mark.parametrize("counting", [False, True])
def test_write_that_fails_under_a_savepoint(db, redis, counting):
    db.run("BEGIN")
    create(db, more=f", counting => {counting}")
    load(db, "f", 1, 9000)
    db.run("SAVEPOINT s")
    redis.client.execute_command("ACL SETUSER default -setrange")
    try:
        db.error("SELECT bf_exists('f', 'a')")
    finally:
        redis.client.execute_command("ACL SETUSER default +setrange")
    db.run("ROLLBACK TO s")
    if counting:
        refused(db, "40001", "COMMIT")
    else:
        db.run("COMMIT")
        assert seen(db, "f", 1, 10000) == numbers(1, 9000)
    assert spilled_bytes(db) == 0
