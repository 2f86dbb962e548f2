"""The summary of freed keys in shared memory spares searches, and never changes an answer."""

import pytest

from guarded import guard, start_blocked

pytestmark = pytest.mark.usefixtures("kind")

SEARCHES = "SELECT pg_stat_get_xact_numscans('t_seen_freed_digest_idx'::regclass)"


def load(first, last):
    return f"INSERT INTO t SELECT generate_series({first}, {last})"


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
