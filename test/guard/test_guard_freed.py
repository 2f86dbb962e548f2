"""Freed keys, and the changes after which a guard reads its table again."""

import pytest

from checks import refused
from guarded import (EXACT, FREED, PARTITIONED, every_mode, following, guard, insert, new_role,
                     owned_only, start_blocked, version)
from harness import wait_until

pytestmark = pytest.mark.usefixtures("kind")


@pytest.fixture(autouse=True)
def table(db):
    db.run(PARTITIONED)


def test_a_default_guard_takes_back_a_day_that_was_deleted(db):
    load = "INSERT INTO u SELECT n, n % 10 FROM generate_series(1, 1000) n"
    db.run("CREATE TABLE u (k int, day int)")
    guard(db, table="u")
    db.run(load)
    db.run("DELETE FROM u WHERE day = 3")
    assert [db.another().run(load), db.run(load)] == [100, 0]
    assert db.rows("TABLE u_seen_freed") == []


@pytest.mark.parametrize("how", ["at set-up", "in a dry run"])
def test_a_key_is_free_only_when_the_last_of_its_duplicates_has_gone(db, how):
    if how == "in a dry run":
        guard(db, f"{FREED}, on_duplicate => 'keep'")
    insert(db, "a", "a", "a")
    guard(db, FREED)
    for left in 2, 1, 0:
        db.run("DELETE FROM one WHERE ctid = (SELECT min(ctid) FROM one)")
        assert insert(db, "a", "a", p=2) == ([] if left else ["a"])


def test_a_key_that_comes_and_goes_during_a_statement_is_free(db):
    guard(db, FREED)
    insert(db, "a")
    db.run("SELECT pg_advisory_lock(1)")
    load = start_blocked(db, db.another(), """
        INSERT INTO t SELECT k, 1 FROM unnest('{a,b}'::text[]) k
        WHERE k = 'a' OR pg_advisory_xact_lock(1) IS NOT NULL RETURNING k""")
    db.run("INSERT INTO t VALUES ('b', 1); DELETE FROM t WHERE k = 'b'")
    db.run("SELECT pg_advisory_unlock(1)")
    assert load.result() == [("b",)]


def test_of_two_writers_one_gets_a_freed_key(db):
    guard(db, FREED)
    insert(db, "a")
    db.run("DELETE FROM t")
    for ending, stored in ("ROLLBACK", [("a",)]), ("COMMIT", []):
        db.run("BEGIN; INSERT INTO t VALUES ('a', 1)")
        second = start_blocked(db, db.another(), "INSERT INTO t VALUES ('a', 2) RETURNING k")
        db.run(ending)
        assert second.result() == stored
        db.run("DELETE FROM t")


@pytest.mark.parametrize("command", [
    "TRUNCATE rest", "DROP TABLE rest", "DROP TABLE far.three, rest", "DROP SCHEMA far CASCADE",
    "ALTER TABLE t DETACH PARTITION rest", "ALTER TABLE rest DETACH PARTITION far.three"])
def test_a_partition_that_leaves_frees_its_keys(db, kind, command):
    guard(db, FREED)
    db.run("""CREATE TABLE rest PARTITION OF t DEFAULT PARTITION BY LIST (p); CREATE SCHEMA far;
              CREATE TABLE far.three PARTITION OF rest DEFAULT""")
    insert(db, "stays")
    insert(db, "goes", p=3)
    db.another().run(command)
    if (kind, command) == ("shared", "DROP SCHEMA far CASCADE"):
        assert "bf_rebuild" in refused(db, "55000", "INSERT INTO t VALUES ('goes', 1)")
        db.run("CALL bf_rebuild('t_seen')")
    assert insert(db, "stays", "goes", "goes") == ["goes"]


def test_a_delete_needs_neither_redis_nor_a_grant(db, redis):
    guard(db, FREED)
    insert(db, "a")
    janitor = new_role(db, "janitor", "GRANT DELETE ON t TO {}")
    redis.stop()
    assert janitor.run("DELETE FROM t") == 1


@pytest.mark.parametrize("order", ["ASC", "DESC"])
def test_a_cleaner_may_delete_from_every_table(db, order):
    guard(db, FREED)
    insert(db, "a", "b")
    for table in db.column(f"SELECT unnest('{{t,t_seen_freed}}'::text[]) ORDER BY 1 {order}"):
        db.run(f"DELETE FROM {table}")
    assert insert(db, "a", "b", "a") == ["a", "b"]


def test_only_the_owner_may_change_the_freed_keys(db):
    guard(db, FREED)
    insert(db, "a")
    db.run("DELETE FROM t")
    tenant = new_role(db, "tenant", "GRANT ALL ON ALL TABLES IN SCHEMA public TO {}")
    for command in ["INSERT INTO t_seen_freed VALUES (gen_random_uuid(), -1)",
                    "DELETE FROM t_seen_freed", "TRUNCATE t_seen_freed"]:
        refused(tenant, "42501", command)
    db.run("ALTER TABLE t_seen_freed ADD note text")
    assert "bf_drop" in refused(db, "55000", "INSERT INTO t VALUES ('a', 1)")


@every_mode
@pytest.mark.parametrize("on", ["t", "two"])
def test_rows_written_while_the_triggers_were_disabled_are_read(db, mode, on):
    guard(db, mode)
    writer = db.another()
    insert(writer, "deleted", p=2)
    db.run(f"""ALTER TABLE {on} DISABLE TRIGGER USER; DELETE FROM t;
               INSERT INTO t VALUES ('a', 2); ALTER TABLE {on} ENABLE TRIGGER USER""")
    writer.run("BEGIN; INSERT INTO t VALUES ('b', 1); ROLLBACK")
    assert insert(writer, "a", "b", "deleted") == ["b"] + ["deleted"] * ("remember" not in mode)


@following
def test_a_second_writer_waits_for_the_one_that_reads_the_table(db, mode):
    guard(db, mode)
    insert(db, "a", "b")
    db.run("TRUNCATE t_seen")
    db.run("BEGIN; UPDATE t SET k = 'c' WHERE k = 'b'")
    second = start_blocked(
        db, db.another(), "INSERT INTO t VALUES ('a', 1), ('b', 1), ('c', 1) RETURNING k")
    db.run("COMMIT")
    assert second.result() == [("b",)]


@following
def test_a_new_body_for_the_keys_function_is_followed(db, mode):
    function = "CREATE OR REPLACE FUNCTION norm(text) RETURNS text IMMUTABLE LANGUAGE sql AS '{}'"
    db.run(function.format("SELECT $1"))
    guard(db, mode, "norm(k)")
    insert(db, "A")
    db.another().run(function.format("SELECT lower($1)"))
    db.another().run("REINDEX TABLE one")
    assert insert(db, "a", "b") == ["b"]

    # The same body again is no reason to read the table.
    db.run(function.format("SELECT lower($1)"))
    db.run("BEGIN; INSERT INTO t VALUES ('c', 1)")
    assert db.rows("SELECT FROM pg_locks WHERE mode = 'AccessExclusiveLock'"
                   " AND relation = 't_seen'::regclass") == []


@following
def test_a_function_that_the_keys_function_calls_is_followed(db, mode):
    function = "CREATE OR REPLACE FUNCTION {}(text) RETURNS text IMMUTABLE LANGUAGE sql RETURN {}"
    db.run(function.format("fold", "$1"))
    db.run(function.format("norm", "fold(trim($1))"))
    guard(db, mode, "norm(k)")
    insert(db, "A")
    db.another().run(function.format("fold", "lower($1)"))
    db.another().run("REINDEX TABLE one")
    assert insert(db, " a", "b") == ["b"]


@pytest.mark.parametrize("name, call", [("fold", "FOLD "), ('other."Fold"', 'other."Fold"')])
def test_a_function_that_a_string_calls_is_followed(db, name, call):
    function = "CREATE OR REPLACE FUNCTION {}(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS '{}'"
    db.run("CREATE SCHEMA other")
    db.run(function.format(name, "BEGIN RETURN $1; END"))
    db.run(function.format("step", f"BEGIN RETURN {call}(($1)); END"))
    db.run(function.format("norm", 'BEGIN RETURN step(trim($1)); /* not norm(), "( or .( */ END')
           + " SET search_path = public")
    guard(db, FREED, "norm(k)")
    insert(db, "A", "B")
    db.another().run(function.format(name, "BEGIN RETURN lower($1); END"))
    db.run("DELETE FROM t WHERE k = 'B'")
    assert insert(db, "A", "b", "b") == ["b"]

    # A namesake in another schema is no reason to wait for the table's writers.
    db.run(function.format("other.step", "BEGIN RETURN $1; END"))
    db.run("BEGIN; INSERT INTO t VALUES ('c', 1)")
    db.another().run("SET lock_timeout = 1000;"
                     + function.format("other.step", "BEGIN RETURN NULL; END"))


def test_a_function_that_needs_the_search_path_is_told_what_to_do(db):
    function = ("CREATE FUNCTION {}(text) RETURNS text IMMUTABLE LANGUAGE plpgsql"
                " AS 'BEGIN RETURN {}($1); END'")
    db.run(f"{function.format('fold', 'lower')}; {function.format('norm', 'fold')}")
    insert(db, "A")
    assert "SET search_path" in db.error("SELECT bf_unique('t', 'norm(k)')").diag.message_hint
    db.run("ALTER FUNCTION norm SET search_path = public")
    guard(db, FREED, "norm(k)")
    assert insert(db, "a", "b") == ["b"]


@following
def test_keys_that_change_without_an_update_are_followed(db, mode):
    db.run("""CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE u (k mood[]);
              CREATE TABLE g (a text, k text GENERATED ALWAYS AS (lower(a)) STORED);
              INSERT INTO u VALUES ('{sad}'); INSERT INTO g VALUES ('a')""")
    guard(db, mode, table="u")
    db.run("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'; ALTER TYPE mood ADD VALUE 'sad'")
    assert db.column("INSERT INTO u VALUES ('{blue}'), ('{sad}') RETURNING k::text") == ["{sad}"]
    if version(db) >= 17:
        guard(db, mode, table="g")
        db.run("ALTER TABLE g ALTER k SET EXPRESSION AS (upper(a))")
        assert db.run("INSERT INTO g VALUES ('a')") == 0


@owned_only
@pytest.mark.parametrize("mode, key, column", [(EXACT, "lower(k)", "text"), (FREED, "k", "citext")])
def test_a_dump_into_another_locale_is_followed(postgres, new_database, mode, key, column):
    source, target = (new_database(f"LOCALE '{name}' ENCODING 'UTF8'") for name in ("C", "C.UTF-8"))
    source.run(f"CREATE EXTENSION citext; CREATE TABLE u (k {column})")
    guard(source, f"{mode}, on_duplicate => 'error'", key, "u")
    source.run("INSERT INTO u VALUES ('Émile')")
    postgres.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", database=target.database,
                 stdin=postgres.run("pg_dump", database=source.database))
    assert target.error("INSERT INTO u VALUES ('Émile')").pgcode == "23505"


@owned_only
@pytest.mark.once
def test_a_long_list_is_shortened_in_the_background(db):
    workers = "SELECT FROM pg_stat_activity WHERE backend_type = 'bloomredis rebuild'"
    db.run("CREATE TABLE u AS SELECT generate_series(1, 70000) AS k; ANALYZE u")
    guard(db, table="u")
    db.run("BEGIN; DELETE FROM u WHERE k > 10")
    observer = db.another()
    wait_until(lambda: observer.rows(workers), "the worker to start")
    db.run("COMMIT")
    wait_until(lambda: not db.rows(workers), "the worker to finish")
    assert db.rows("TABLE u_seen_freed") == []
    assert db.run("INSERT INTO u SELECT generate_series(1, 20)") == 10


@pytest.mark.parametrize("meanwhile", ["SELECT", "CALL bf_rebuild('t_seen')", "TRUNCATE t"])
def test_a_partition_that_is_half_detached_keeps_its_keys_until_it_has_left(db, meanwhile):
    guard(db, FREED)
    insert(db, "a", "b", p=2)
    with db.another() as reader, db.another() as detacher:
        reader.run("BEGIN; TABLE t")
        detaching = start_blocked(db, detacher, "ALTER TABLE t DETACH PARTITION two CONCURRENTLY")
        db.run("SELECT pg_cancel_backend(%s)", detacher.pid)
        assert detaching.exception().pgcode == "57014"
    db.run(meanwhile)
    assert insert(db, "a") == []
    db.run("ALTER TABLE t DETACH PARTITION two FINALIZE")
    assert insert(db, "a", "b", "a", "b") == ["a", "b"]


def test_a_dump_adds_no_duplicate_to_a_table_that_is_in_use(db, postgres):
    def restore(*options):
        postgres.run("psql", "-Xq", database=db.database, stdin=dumps[options])
        return db.column("SELECT k FROM t ORDER BY k")

    guard(db, FREED)
    insert(db, "a")
    insert(db, "b", "c", p=2)
    dumps = {options: postgres.run("pg_dump", "-a", "-t", "one", "-t", "two", *options,
                                   database=db.database)
             for options in [(), ("--inserts", "--on-conflict-do-nothing")]}
    db.run("DELETE FROM t WHERE k < 'c'")
    assert restore() == ["a", "c"]
    assert restore("--inserts", "--on-conflict-do-nothing") == ["a", "b", "c"]


def test_rejects_are_as_private_as_their_table(db):
    db.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (p = 1)")
    guard(db, f"{FREED}, rejects => 'rejects'")
    insert(db, "secret", "secret", p=2)
    tenant = new_role(db, "tenant", "GRANT ALL ON ALL TABLES IN SCHEMA public TO {}")
    assert insert(tenant, "a", "a") == ["a"]
    assert [session.run("TABLE rejects") for session in (db, tenant)] == [2, 0]


@pytest.mark.parametrize("doubt", [
    "ALTER TABLE used DISABLE TRIGGER USER; ALTER TABLE used ENABLE TRIGGER USER",
    "INSERT INTO used_seen_storage SELECT * FROM used_seen_storage"], ids=["stale", "loaded"])
def test_a_restore_into_a_table_in_use_is_checked_despite_doubt(db, doubt):
    db.run("CREATE TABLE used (k text); SELECT bf_unique('used', 'k')")
    db.run("INSERT INTO used VALUES ('a')")
    db.run(doubt)
    if "DISABLE" in doubt:
        db.run("SET check_function_bodies = off; SELECT set_config('search_path', '', false)")
    assert db.error("INSERT INTO public.used VALUES ('b'), ('a')").pgcode == "23505"
    assert db.run("INSERT INTO public.used VALUES ('b')") == 1
