"""Long work shows how far it has come."""

import pytest

from guarded import start_blocked
from harness import Fault, FaultProxy, wait_until

# This stops at the key 25000 for as long as a session holds advisory lock 1.
GATED = """CREATE FUNCTION gated(k int) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
               IF k = 25000 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF;
               RETURN k; END $$"""


@pytest.mark.parametrize("create", ["bf_create", "bf_create_owned"])
def test_status_moves_during_a_load(db, create):
    db.run(f"SELECT {create}('seen', 1e5); CREATE TABLE t (k text)")
    loader = db.another()
    loader.run("BEGIN; INSERT INTO t SELECT n FROM generate_series(1, 25000) n"
               " WHERE bf_insert('seen', n::text)")
    assert db.value("SELECT lookups FROM bf_status WHERE filter = 'seen'::regclass") >= 20000


@pytest.mark.parametrize("function", ["bf_unique", "bf_dedup_table"])
def test_setting_up_a_guard(db, function):
    db.run(f"{GATED}; CREATE TABLE t AS SELECT generate_series(1, 25000) AS k")
    db.run("SELECT pg_advisory_lock(1)")
    builder = db.another()
    setup = start_blocked(db, builder, f"BEGIN; SELECT {function}('t', 'gated(k)')")
    progress = ("SELECT relid::regclass::text, tuples_done > 10000, blocks_done BETWEEN 1 AND"
                " blocks_total FROM pg_stat_progress_create_index")
    assert db.rows(progress) == [("t", True, True)]
    db.run("SELECT pg_advisory_unlock(1)")
    setup.result()
    assert db.rows(progress) == []


def test_a_first_copy(db, redis):
    db.run("SELECT bf_create_classic('f', 'f', bits => 28); INSERT INTO f VALUES ('a')")
    progress = ("SELECT relid::regclass::text, bytes_processed > 0, bytes_total"
                " FROM pg_stat_progress_copy")
    with FaultProxy(redis.port) as proxy:
        reader = db.another()
        reader.run("SET bloomredis.url = %s; SET bloomredis.copy_cost = 0", proxy.url)
        proxy.inject(Fault("stall", b"\r\n%d\r\n" % 2**24, side="request"))
        asked = reader.start("SELECT bf_exists('f', n::text) FROM generate_series(1, 3000) n")
        wait_until(lambda: db.rows(progress) == [("f", True, 2**25)], "the copy to show")
        db.run("SELECT pg_cancel_backend(%s)", reader.pid)
        asked.exception(20)
    assert db.rows(progress) == []
