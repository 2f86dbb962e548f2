"""bf_unique_concurrently."""

import itertools

import pytest

from checks import refused
from guarded import (EXACT, FREED, PARTITIONED, REMEMBER, every_mode, following, guard, insert,
                     start_blocked)

# In a session that asks for it, reading the key 'gate' waits while another holds advisory lock 1.
GATED = """CREATE FUNCTION gated(k text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
               IF k = 'gate' AND current_setting('application_name') = 'builder' THEN
                   PERFORM pg_advisory_xact_lock_shared(1);
               END IF;
               RETURN k; END $$"""
OBJECTS = """SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace
             UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger ORDER BY 1"""


@pytest.fixture(autouse=True)
def table(db):
    db.run(f"{PARTITIONED}; DROP INDEX t_k_idx; {GATED}")
    insert(db, "a", "b", "gate")


def call(options, key="k"):
    return f"CALL bf_unique_concurrently('t', '{key}', capacity => 1000, {options})"


def pause(db, options):
    """Returns the session and the future of a call that waits, in a scan, for `db` to unlock."""
    db.run("SELECT pg_advisory_lock(1); SET lock_timeout = '20s'")
    builder = db.another(application_name="builder")
    return builder, start_blocked(db, builder, call(options, "gated(k)"))


@every_mode
def test_writers_go_on_and_their_keys_count(db, mode):
    _, setup = pause(db, mode)
    assert insert(db, "during", "gone", p=2) == ["during", "gone"]
    db.run("DELETE FROM t WHERE k IN ('a', 'b', 'gone')")
    assert insert(db, "b") == ["b"]
    db.run("SELECT pg_advisory_unlock(1)")
    setup.result()
    assert insert(db, "a", "b", "during", "gone", "new") == (
        ["new"] if mode == REMEMBER else ["a", "gone", "new"])
    assert db.row("SELECT rows_unmarked, rows_duplicated FROM bf_verify('t_seen')") == (0, 0)
    assert db.column("SELECT problem FROM bf_guards()") == [None]


def test_a_duplicate_that_arrives_before_the_checks_begin_is_counted(db):
    builder, setup = pause(db, FREED)
    assert insert(db, "a", p=2) == ["a"]
    db.run("SELECT pg_advisory_unlock(1)")
    setup.result()
    assert "has 1 duplicate" in "".join(builder.notices())
    db.run("DELETE FROM two")
    assert insert(db, "a") == []


@pytest.mark.parametrize("indexed", [False, True])
def test_an_exact_guard_fails_on_it_and_leaves_nothing(db, indexed):
    if indexed:
        db.run("CREATE INDEX ON t (gated(k))")
    before = db.column(OBJECTS)
    _, setup = pause(db, EXACT)
    assert insert(db, "a", p=2) == ["a"]
    db.run("SELECT pg_advisory_unlock(1)")
    assert setup.exception().pgcode == "23505"
    assert db.column(OBJECTS) == before


@pytest.mark.parametrize("old, new", [(None, FREED), (None, EXACT), (FREED, EXACT), (EXACT, FREED)])
def test_a_cancelled_call_leaves_the_table_as_it_was(db, old, new):
    if old:
        guard(db, old, "gated(k)")
    before = db.column(OBJECTS)
    builder, setup = pause(db, new)
    db.run("SELECT pg_cancel_backend(%s)", builder.pid)
    assert setup.exception().pgcode == "57014"
    assert db.column(OBJECTS) == before
    assert insert(builder, "a") == ([] if old else ["a"])
    assert db.rows("SELECT FROM pg_locks WHERE pid = %s", builder.pid) == []


def test_a_call_whose_session_was_killed_can_be_made_again(db):
    builder, setup = pause(db, FREED)
    db.run("SELECT pg_terminate_backend(%s)", builder.pid)
    assert setup.exception()
    assert "call it again" in db.value("SELECT problem FROM bf_guards()")
    assert insert(db, "c") == ["c"]
    db.run(call(FREED, "gated(k)"))
    assert insert(db, "a", "c", "d") == ["d"]
    assert db.rows("SELECT filter::text, problem FROM bf_guards()") == [("t_seen", None)]


@pytest.mark.parametrize("old, new", [(FREED, EXACT), (EXACT, FREED), (REMEMBER, EXACT),
                                      (REMEMBER, "remember_deleted => false")])
def test_a_guard_goes_on_checking_while_it_is_changed(db, old, new):
    guard(db, old, "gated(k)")
    db.run("DELETE FROM t WHERE k = 'b'")
    _, setup = pause(db, new)
    assert insert(db, "a", "b", "c", "c") == ["b"] * (old != REMEMBER) + ["c"]
    db.run("DELETE FROM t WHERE k IN ('b', 'c')")
    db.run("SELECT pg_advisory_unlock(1)")
    setup.result()
    assert insert(db, "a", "b", "c", "c") == ["b", "c"]
    assert db.value("SELECT exact FROM bf_guards()") == (new == EXACT)
    assert db.value("SELECT to_regclass('t_seen_freed') IS NULL") == (new == EXACT)


def test_writers_do_not_queue_behind_it_while_it_waits_for_a_slow_one(db):
    slow = db.another()
    slow.run("BEGIN; INSERT INTO two (k, p) VALUES ('slow', 2)")
    setup = start_blocked(db, db.another(), call(FREED))
    db.run("SET lock_timeout = '20s'")
    assert insert(db, "quick") == ["quick"]
    slow.run("COMMIT")
    setup.result()
    assert insert(db, "slow", "quick") == []


@following
def test_no_key_is_missed_under_a_busy_writer(db, mode):
    db.run("INSERT INTO t SELECT 'old' || n, 1 FROM generate_series(1, 20000) n")
    setup = db.another().start(call(mode))
    for n in itertools.takewhile(lambda _: not setup.done(), itertools.count(1)):
        assert insert(db, f"new{n}", p=2) == [f"new{n}"]
        db.run("DELETE FROM two WHERE k = %s", f"new{n // 2}")
    setup.result()
    assert db.run(f"INSERT INTO t SELECT 'new' || n, 1 FROM generate_series(1, {n}) n") == n // 2
    assert db.row("SELECT rows_unmarked, rows_duplicated FROM bf_verify('t_seen')") == (0, 0)


def test_its_index_serves_new_partitions_and_a_second_call_does_nothing(db):
    db.run(call("on_duplicate => 'error'"))
    assert db.column("SELECT tablename FROM pg_indexes WHERE indexdef ~ 'hash' ORDER BY 1") == [
        "one", "t", "two"]
    before = db.column(OBJECTS)
    with db.another() as writer:
        writer.run("BEGIN; INSERT INTO t VALUES ('c', 1)")
        db.run(call("on_duplicate => 'error'"))
    assert db.column(OBJECTS) == before


def test_it_must_be_a_statement_of_its_own(db):
    for sql in f"SELECT 1; {call(FREED)}", f"DO $$ BEGIN {call(FREED)}; END $$":
        assert "bf_unique" in refused(db, "25001", sql)


def test_a_second_call_drops_the_index_that_a_killed_one_was_building(db):
    invalid = "SELECT count(*) FROM pg_index WHERE NOT indisvalid"
    builder, setup = pause(db, EXACT)
    db.run("SELECT pg_terminate_backend(%s)", builder.pid)
    assert setup.exception() and db.value(invalid) == 1
    db.run(call(EXACT, "gated(k)"))
    assert db.value(invalid) == 0
    assert insert(db, "a", "c") == ["c"]
