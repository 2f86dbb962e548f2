"""A counting filter agrees with its table when deletes race inserts, or fail to commit."""

import pytest

from harness import Fault, wait_until

# Words of the scripts that add to a block, and that remove from it.
ADD = b"local k, call"
REMOVE = b"\r\nremove\r\n"

DELETES = {
    "trigger": "DELETE FROM t",
    "function": "WITH gone AS (DELETE FROM t RETURNING k) SELECT bf_remove('seen', k) FROM gone",
}


@pytest.fixture
def counted(db, proxy):
    db.run("CREATE TABLE t (k text); SELECT bf_create('seen', 1e5, 0.01, counting => true)")


def track(db, events):
    db.run(f"CREATE TRIGGER track AFTER {events} ON t"
           " FOR EACH ROW EXECUTE FUNCTION bf_track('seen', 'k')")


def commit_with_late_marks(db, proxy, statement):
    """Returns once the rows are visible. The function returned lets their marks through."""
    stall = proxy.inject(Fault("stall", ADD, side="request"))
    commit = db.start(statement)
    assert stall.struck.wait(30)

    def finish():
        stall.release()
        commit.result(30)

    return finish


@pytest.mark.parametrize("earlier_rows", [0, 1])
@pytest.mark.parametrize("way", DELETES)
def test_a_delete_waits_for_the_marks_of_its_rows(db, proxy, counted, way, earlier_rows):
    track(db, "INSERT OR DELETE" if way == "trigger" else "INSERT")
    db.run("INSERT INTO t SELECT 'x' FROM generate_series(1, %s)", earlier_rows)
    finish_insert = commit_with_late_marks(db.another(), proxy, "INSERT INTO t VALUES ('x')")

    deleter = db.another()
    delete = deleter.start(DELETES[way])
    wait_until(lambda: delete.done() or db.value("SELECT pg_blocking_pids(%s)", deleter.pid),
               "the delete to finish or to wait")
    finish_insert()
    delete.result(30)

    assert db.row("SELECT count(*), bf_count('seen', 'x') FROM t") == (0, 0)


def test_two_deletes_that_each_see_the_only_count_both_remove(db, proxy, counted):
    track(db, "INSERT OR DELETE")
    db.run("ALTER TABLE t ADD n integer; INSERT INTO t VALUES ('x', 1)")
    finish_insert = commit_with_late_marks(db.another(), proxy, "INSERT INTO t VALUES ('x', 2)")
    deleters = [db.another(), db.another()]
    for n, deleter in enumerate(deleters, 1):
        deleter.run("BEGIN; DELETE FROM t WHERE n = %s", n)

    commits = [deleter.start("COMMIT") for deleter in deleters]
    wait_until(lambda: all(commit.done() or db.value("SELECT pg_blocking_pids(%s)", deleter.pid)
                           for commit, deleter in zip(commits, deleters)), "them to end or wait")
    finish_insert()
    for commit in commits:
        commit.result(30)

    assert db.value("SELECT bf_count('seen', 'x')") == 0


def test_a_queue_that_is_drained_while_it_is_filled_forgets_every_key(db):
    db.run("CREATE TABLE t (k text); SELECT bf_dedup_table('t', 'k', 1e5, 1e-4, counting => true)")
    batch = "INSERT INTO t SELECT generate_series({0} + 1, {0} + 1000);"
    filling = db.another().start(
        "DO $$ BEGIN FOR n IN 0..9000 BY 1000 LOOP " + batch.format("n")
        + " COMMIT; END LOOP; END $$")
    while not filling.done():
        db.run("DELETE FROM t")
    filling.result()
    db.run("DELETE FROM t")

    assert db.run("INSERT INTO t SELECT generate_series(1, 10000)") == 10000


def begin_large_delete(db):
    db.run("INSERT INTO t SELECT generate_series(1, 17000); INSERT INTO seen TABLE t")
    track(db, "DELETE")
    db.run("BEGIN; DELETE FROM t")


def counts(db):
    return db.column("SELECT DISTINCT bf_count('seen', k) FROM t ORDER BY 1")


def test_a_cancelled_commit_puts_back_what_it_removed(db, proxy, counted):
    begin_large_delete(db)
    stall = proxy.inject(Fault("stall", REMOVE, skip=3))
    commit = db.start("COMMIT")
    assert stall.struck.wait(30)
    db.another().run("SELECT pg_cancel_backend(%s)", db.pid)
    stall.release()

    assert commit.exception(30).pgcode == "57014"
    assert db.notices() == []
    assert counts(db)[0] == 1
    db.run("DELETE FROM t")
    assert db.value("SELECT estimated_count FROM bf_info('seen')") == 0


def test_a_delete_waits_for_what_a_failed_commit_puts_back(db, proxy, counted):
    track(db, "INSERT OR DELETE")
    db.run("INSERT INTO t VALUES ('x')")
    db.run("SELECT bf_create('later', 100, counting => true); INSERT INTO later VALUES ('y')")
    first, second = db.another(), db.another()
    removal = proxy.inject(Fault("stall", REMOVE))
    putting_back = proxy.inject(Fault("stall", ADD, side="request"))
    # The cancellation is noticed between the two filters' removals.
    failed = first.start("DELETE FROM t; SELECT bf_remove('later', 'y')")
    assert removal.struck.wait(30)
    db.run("SELECT pg_cancel_backend(%s)", first.pid)
    removal.release()
    assert putting_back.struck.wait(30)

    delete = second.start("DELETE FROM t")
    wait_until(lambda: delete.done() or db.value("SELECT pg_blocking_pids(%s)", second.pid),
               "the delete to finish or to wait")
    putting_back.release()
    delete.result(30)

    assert failed.exception(30).pgcode == "57014"
    assert db.row("SELECT count(*), bf_count('seen', 'x') FROM t") == (0, 0)


def test_removals_that_were_cut_off_are_put_back_by_the_next_user(db, proxy, counted):
    begin_large_delete(db)
    proxy.inject(Fault("cut", REMOVE, skip=3))

    assert db.error("COMMIT").pgcode == "08006"

    assert counts(db)[0] == 1
    db.run("DELETE FROM t")
    assert db.value("SELECT estimated_count FROM bf_info('seen')") == 0


def test_so_are_those_of_a_backend_that_is_terminated(db, proxy, counted):
    begin_large_delete(db)
    stall = proxy.inject(Fault("stall", REMOVE, skip=3))
    observer = db.another()
    db.start("COMMIT")
    assert stall.struck.wait(30)
    observer.run("SELECT pg_terminate_backend(%s, 30000)", db.pid)
    stall.release()

    assert counts(observer)[0] == 1
    assert observer.value("SELECT count(*) FROM t") == 17000
