"""The summary of freed keys in shared memory spares searches, and never changes an answer."""

import sys

import pytest

from guarded import guard, owned_only, start_blocked, version

# The summary is then a mapped file, in which a test can move the count of its keys.
POSTGRES_SETTINGS = {"bloomredis.shared_memory": 0}
CAPACITY = 2**24
SLOTS_BYTES = 4096 * 32

pytestmark = pytest.mark.usefixtures("kind")

SEARCHES = "SELECT pg_stat_get_xact_numscans('t_seen_freed_digest_idx'::regclass)"


def load(first, last):
    return f"INSERT INTO t SELECT generate_series({first}, {last})"


def set_key_count(postgres, count):
    """Returns what the count was. It ends the summary, which is little more than its slots."""
    (path,) = (path for path in postgres.data.glob("base/pgsql_tmp/*_bloomredis.*")
               if SLOTS_BYTES < path.stat().st_size < SLOTS_BYTES + 100)
    with path.open("r+b", buffering=0) as file:
        file.seek(-8, 2)
        previous = int.from_bytes(file.read(8), sys.byteorder)
        file.seek(-8, 2)
        file.write(count.to_bytes(8, sys.byteorder))
    return previous


@pytest.fixture(autouse=True)
def table(db, kind):
    """Keys 1 to 900 are taken, 901 to 1000 are free again, and the summary knows of those."""
    db.run("CREATE TABLE t (k int)")
    guard(db)
    db.run(load(1, 1000))
    db.run("DELETE FROM t WHERE k > 900")
    assert db.run(load(1, 900)) == 0


def test_duplicates_cost_no_search_in_any_session(db):
    other = db.another()
    other.run("BEGIN")
    assert other.run(load(1, 900)) == 0
    assert other.value(SEARCHES) < 10
    assert other.run(load(1, 1000)) == 100


def test_a_key_that_is_freed_later_is_waited_for(db):
    db.run("BEGIN; DELETE FROM t WHERE k = 5")
    waiter = start_blocked(db, db.another(), f"{load(1, 10)} RETURNING k")
    db.run("COMMIT")
    assert waiter.result() == [(5,)]


def test_keys_freed_before_a_restart_are_found(db, postgres):
    postgres.restart()
    with postgres.connect(db.database) as later:
        assert later.run(load(1, 1000)) == 100


@pytest.mark.parametrize("begin, undo", [("BEGIN", "ROLLBACK"),
                                         ("BEGIN; SAVEPOINT s", "ROLLBACK TO s")])
def test_a_truncate_that_is_rolled_back_leaves_the_keys_free(db, begin, undo):
    db.run(f"{begin}; TRUNCATE t")
    assert [db.run(load(1, 100)), db.run(load(1, 100))] == [100, 0]
    db.run(undo)
    assert db.run(load(1, 1000)) == 100


def test_freed_keys_that_sql_has_restored_are_found(db, kind):
    db.run("CREATE TABLE u (k int)")
    guard(db, table="u")
    assert db.run("INSERT INTO u VALUES (1), (1)") == 1
    if kind == "shared":
        db.run("INSERT INTO u_seen SELECT generate_series(901, 1000)::text")
    db.run("INSERT INTO u_seen_freed TABLE t_seen_freed")
    assert db.run("INSERT INTO u SELECT 1 FROM generate_series(1, 100)") == 0
    assert db.run("INSERT INTO u SELECT generate_series(901, 1000)") == 100


def test_a_full_summary_is_cleared_and_loses_no_key(db, postgres):
    deleter = db.another()
    deleter.run("BEGIN; DELETE FROM t WHERE k = 5")
    set_key_count(postgres, CAPACITY - 10)
    db.run("DELETE FROM t WHERE k > 800")
    assert set_key_count(postgres, 0) < 100

    assert db.run(load(6, 800)) == 0
    db.run("BEGIN")
    searches = db.value(SEARCHES)
    assert db.run(load(6, 800)) == 0
    assert db.value(SEARCHES) - searches < 10
    db.run("COMMIT")

    waiter = start_blocked(db, db.another(), f"{load(1, 1000)} RETURNING k")
    deleter.run("COMMIT")
    assert waiter.result() == [(k,) for k in [5, *range(801, 1001)]]


def test_a_summary_that_fills_while_it_reads_a_list_loses_no_key(db, postgres):
    set_key_count(postgres, CAPACITY - 10)
    db.run("DELETE FROM t WHERE k > 800")
    assert set_key_count(postgres, CAPACITY - 10) < 100
    assert db.run(load(1, 800)) == 0
    assert set_key_count(postgres, 0) < 300
    assert db.run(load(1, 1000)) == 200


@owned_only
def test_a_database_is_not_taken_for_a_dropped_one_with_its_oid(db, postgres):
    if version(db) < 15:
        pytest.skip("CREATE DATABASE takes an OID from PostgreSQL 15 on")
    db.run(load(901, 1000))
    db.run("VACUUM FULL t_seen_freed")
    db.close()
    with postgres.connect() as admin:
        for freed in 0, 50:
            with db.another() as template:
                template.run("DELETE FROM t WHERE k <= %s", freed)
            admin.run(f"CREATE DATABASE copy TEMPLATE {db.database} OID 4000000")
            with postgres.connect("copy") as copy:
                assert copy.run(load(1, 1000)) == freed
            admin.run("DROP DATABASE copy")
