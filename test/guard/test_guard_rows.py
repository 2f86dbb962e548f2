"""A guard records the rows that were stored, and keeps those that only change partition."""

import random
import re

import pytest

from checks import refused
from harness import wait_until

VETO = """CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql
          AS 'BEGIN RETURN CASE WHEN NEW.n >= 0 THEN NEW END; END';
          CREATE TRIGGER zzz BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION veto()"""


def guard(db, options=""):
    db.run(f"SELECT bf_dedup_table('t', 'k', 10000, 1e-9{options and ', '}{options})")


@pytest.fixture
def partitioned(db):
    db.run("""CREATE TABLE t (k text, n int) PARTITION BY LIST (n);
              CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
              CREATE TABLE rest PARTITION OF t DEFAULT""")


def test_the_loser_of_a_conflict_is_not_counted(db):
    db.run("CREATE TABLE t (k text PRIMARY KEY)")
    guard(db, "counting => true")
    insert = "INSERT INTO t VALUES ('x') ON CONFLICT DO NOTHING"
    db.run(f"BEGIN; {insert}")
    other = db.another()
    loser = other.start(insert)
    wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", other.pid), "the conflict")
    db.run("COMMIT")
    loser.result()
    assert db.run("DELETE FROM t") == 1
    assert db.run(insert) == 1


def test_a_row_turned_away_does_not_cost_the_next_its_key(db):
    db.run("CREATE TABLE t (k text, n int UNIQUE)")
    guard(db)
    assert db.column("INSERT INTO t VALUES ('a', 1), ('b', 1), ('b', 2), ('b', 3), ('c', 1)"
                     " ON CONFLICT DO NOTHING RETURNING n") == [1, 2]
    db.copy("COPY t FROM STDIN", "c\t4\nc\t5\na\t6\n")
    assert db.column("SELECT n FROM t ORDER BY n") == [1, 2, 4]


def test_a_row_stored_by_a_nested_statement_confirms_only_itself(db):
    db.run("""CREATE TABLE t (k text, n int UNIQUE);
              CREATE FUNCTION nest() RETURNS trigger LANGUAGE plpgsql
              AS 'BEGIN INSERT INTO t VALUES (NEW.k || 2, NEW.n + 10); RETURN NEW; END';
              CREATE TRIGGER zzz BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.n < 10)
              EXECUTE FUNCTION nest(); INSERT INTO t VALUES ('a', 1); DELETE FROM t WHERE n > 1""")
    guard(db)
    db.run("INSERT INTO t VALUES ('b', 1), ('c', 2) ON CONFLICT DO NOTHING")
    assert db.value("SELECT bf_exists_many('t_seen', '{b,b2,c,c2}')") == [False, True, True, True]


def test_a_second_guard_that_skips_a_row_leaves_no_mark_in_the_first(db):
    db.run("CREATE TABLE t (k text, n int); SELECT bf_dedup_table('t', 'n', 100, name => 'u')")
    guard(db)
    assert db.run("INSERT INTO t VALUES ('a', 1), ('b', 1), ('b', 2)") == 2


def test_without_its_companion_a_guard_still_records(db):
    db.run("CREATE TABLE t (k text, n int UNIQUE)")
    guard(db)
    db.run("ALTER TABLE t DISABLE TRIGGER zz_t_seen_stored")
    assert db.run("INSERT INTO t VALUES ('a', 1), ('a', 2)") == 1


@pytest.mark.parametrize("verify", [False, True])
@pytest.mark.parametrize("parts", ["", "PARTITION BY HASH (n)"], ids=["plain", "partitioned"])
def test_counts_match_the_table_through_conflicts_and_vetoes(db, parts, verify):
    db.run(f"CREATE TABLE t (k text, n int UNIQUE) {parts}; {VETO}")
    for part in range(2 if parts else 0):
        db.run(f"CREATE TABLE t{part} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {part})")
    guard(db, f"counting => true, verify => {verify}")
    choose, keys, model = random.Random(2), list("abcdefgh"), {}
    for _ in range(120):
        k, n, other = choose.choice(keys), choose.randrange(-2, 6), choose.randrange(-2, 6)
        action, may_enter = choose.randrange(4), n >= 0 and k not in model.values()
        if action == 0:
            db.run("INSERT INTO t VALUES (%s, %s) ON CONFLICT DO NOTHING", k, n)
            model = {n: k, **model} if may_enter else model
        elif action == 1:
            db.run("INSERT INTO t VALUES (%s, %s) ON CONFLICT (n) DO UPDATE SET k = excluded.k",
                   k, n)
            model = {**model, n: k} if may_enter else model
        elif action == 2 and n not in model:
            db.run("UPDATE t SET k = %s, n = %s WHERE n = %s", k, n, other)
            if n >= 0 and model.pop(other, None):
                model[n] = k
        else:
            db.run("DELETE FROM t WHERE n = %s", n)
            model.pop(n, None)
        assert dict(db.rows("SELECT n, k FROM t")) == model
        assert db.column("SELECT bf_count('t_seen', k) FROM unnest(%s) k", keys) == [
            list(model.values()).count(key) for key in keys]


@pytest.mark.once
def test_pg_partman_empties_the_default_partition(db):
    if not db.rows("SELECT FROM pg_available_extensions"
                   " WHERE name = 'pg_partman' AND default_version ^@ '4.'"):
        pytest.skip("pg_partman 4 is not installed for this PostgreSQL")
    db.run("""CREATE EXTENSION pg_partman;
              CREATE TABLE t (k text, n int NOT NULL) PARTITION BY RANGE (n);
              SELECT create_parent(p_parent_table => 'public.t', p_control => 'n',
                                   p_type => 'native', p_interval => '100')""")
    guard(db)
    db.run("INSERT INTO t SELECT n, n FROM generate_series(0, 999) n")
    assert db.value("SELECT count(*) FROM t_default") == 500
    db.run("CALL partition_data_proc('public.t', p_wait => 0, p_quiet => true)")
    assert db.row("SELECT count(*), (SELECT count(*) FROM t_default) FROM t") == (1000, 0)
    assert db.run("INSERT INTO t SELECT n, n FROM generate_series(0, 999) n") == 0


@pytest.mark.parametrize("options", ["", "verify => true", "counting => true"])
def test_each_deleted_row_may_enter_another_partition_once(db, partitioned, options):
    db.run("INSERT INTO t VALUES ('a', 1), ('b', 1), ('b', 1), ('c', 1)")
    guard(db, options)
    db.run("BEGIN; DELETE FROM t WHERE k < 'c'")
    assert db.column("INSERT INTO t SELECT unnest('{a,a,b,b,b,c}'::text[]), 2 RETURNING k") == [
        "a", "b", "b"]
    db.run("COMMIT")
    assert db.run("WITH gone AS (DELETE FROM rest RETURNING k)"
                  " INSERT INTO one SELECT k, 1 FROM gone") == 3


def test_a_deleted_row_stays_seen_in_its_own_partition_and_after_the_commit(db, partitioned):
    guard(db)
    db.run("INSERT INTO t VALUES ('a', 1)")
    assert db.run("DELETE FROM t; INSERT INTO t VALUES ('a', 1)") == 0
    assert db.run("INSERT INTO t VALUES ('a', 2)") == 0
    db.run("CREATE TABLE queue AS SELECT 'a' AS k; SELECT bf_dedup_table('queue', 'k', 100)")
    assert db.run("DELETE FROM queue; INSERT INTO queue VALUES ('a')") == 0


def test_a_row_may_move_on_and_back_and_two_may_change_places(db, partitioned):
    db.run("INSERT INTO t VALUES ('a', 1), ('b', 1), ('b', 2)")
    guard(db)
    db.run("BEGIN")
    for _ in range(3):
        assert db.run("WITH gone AS (DELETE FROM t RETURNING *)"
                      " INSERT INTO t SELECT k, 3 - n FROM gone") == 3
    assert db.run("INSERT INTO t VALUES ('a', 1), ('a', 2), ('b', 1), ('b', 2)") == 0


def test_moves_follow_savepoints(db, partitioned):
    guard(db)
    move = "INSERT INTO t VALUES ('a', 2)"
    db.run("INSERT INTO t VALUES ('a', 1)")
    assert db.run(f"BEGIN; SAVEPOINT s; SAVEPOINT t; DELETE FROM t; RELEASE t; ROLLBACK TO s;"
                  f" {move}") == 0
    db.run("SAVEPOINT t; DELETE FROM t; RELEASE t; SAVEPOINT u")
    assert [db.run(move), db.run(f"ROLLBACK TO u; {move}"), db.run(move)] == [1, 1, 0]


def test_rows_deleted_where_the_trigger_is_off_may_enter_another_partition(db, partitioned):
    guard(db)
    db.run("INSERT INTO t VALUES ('a', 2), ('b', 2); ALTER TABLE rest DISABLE TRIGGER USER")
    assert db.run("DELETE FROM rest; INSERT INTO t VALUES ('a', 1), ('b', 1), ('b', 1)") == 2


@pytest.mark.parametrize("verify", [False, True])
def test_detaching_a_partition_says_how_to_keep_its_rows(db, partitioned, verify):
    guard(db, f"verify => {verify}")
    db.run("INSERT INTO t VALUES ('a', 2)")
    db.notices()
    db.run("ALTER TABLE t DETACH PARTITION rest; CREATE TABLE two PARTITION OF t FOR VALUES IN (2)")
    assert ('will drop the rows of "rest"' in "".join(db.notices())) != verify

    db.run("""ALTER TABLE t DISABLE TRIGGER zz_t_seen; INSERT INTO t TABLE rest;
              ALTER TABLE t ENABLE TRIGGER zz_t_seen""")
    assert db.column("SELECT k FROM two") == ["a"]
    db.run("ALTER TABLE t DETACH PARTITION two CONCURRENTLY")
    assert len(db.notices()) == (not verify)


def test_a_move_too_large_to_remember_is_refused(db, partitioned):
    db.run("INSERT INTO t SELECT n, 1 FROM generate_series(1, 101) n")
    guard(db)
    db.run("SET bloomredis.max_waiting = 400")
    move = "WITH gone AS (DELETE FROM t {} RETURNING k) INSERT INTO t SELECT k, 2 FROM gone"
    refused(db, "54000", move.format(""))
    assert db.run(move.format("WHERE k <> '1'")) == 100
    assert db.run("DELETE FROM t") == 101


def test_deleting_from_a_partition_needs_no_redis(db, redis, partitioned):
    guard(db)
    db.run("INSERT INTO t VALUES ('a', 1)")
    redis.stop()
    assert db.run("DELETE FROM t") == 1


def test_deleting_from_a_partition_needs_nothing_of_the_filter(db, partitioned):
    role = f"janitor_{db.database}"
    db.run(f"CREATE SCHEMA private; CREATE ROLE {role}; GRANT DELETE ON t TO {role}")
    guard(db, "name => 'private.seen'")
    db.run("INSERT INTO t VALUES ('a', 1)")
    with db.another() as rebuilder:
        rebuilder.run("BEGIN; TRUNCATE private.seen")
        db.run(f"SET lock_timeout = '10s'; SET bloomredis.url = ''; SET ROLE {role}")
        assert db.run("DELETE FROM t") == 1


def test_a_trigger_that_cannot_see_deletes_is_warned_of(db, partitioned):
    create = ("CREATE OR REPLACE TRIGGER mine BEFORE INSERT OR UPDATE {} ON t"
              " FOR EACH ROW EXECUTE FUNCTION bf_dedup('seen', 'k')")
    db.run(create.format(""))
    assert "will drop rows that are moved" in "".join(db.notices())
    db.run(create.format("OR DELETE"))
    assert db.notices() == []


@pytest.mark.parametrize("counting", [False, True])
def test_verify_asks_the_table_during_an_outage(db, redis, counting):
    db.run("CREATE TABLE t AS SELECT 'a' AS k")
    guard(db, f"verify => true, on_error => 'pass', counting => {counting}")
    redis.stop()
    db.run("BEGIN")
    assert db.column("INSERT INTO t VALUES ('a'), ('b'), ('a'), ('b') RETURNING k") == ["b"]
    assert db.stats()["marks_waiting"] == 1
    db.run("COMMIT")
    assert db.another().run("INSERT INTO t VALUES ('b')") == 0


def test_a_load_into_a_table_that_was_truncated_alone_is_told_why_rows_are_skipped(db):
    load = "INSERT INTO t SELECT n % 10 FROM generate_series(1, 30) n"
    db.run("CREATE TABLE t (k text)")
    guard(db)
    db.notices()
    assert db.run(load) == 10 and db.notices() == []

    db.run("TRUNCATE t")
    assert db.run(load) == 0
    (notice,) = db.notices()
    db.run(re.search(r"TRUNCATE \S+(?=\.$)", notice, re.MULTILINE).group())
    assert db.run(load) == 10 and db.notices() == []
