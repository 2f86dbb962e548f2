"""A guard follows its table through DDL, dumps and replication, or the change is refused."""

import subprocess

import pytest

from checks import refused
from guarded import (AS_A_RESTORE, EXACT, FREED, PARTITIONED, REMEMBER, every_mode, following,
                     guard, insert, new_role, start_blocked)
from harness import Postgres, scratch_directory, wait_until

RELATIONS = """SELECT relname FROM pg_class WHERE relkind IN ('r', 'p', 'f')
               AND relnamespace = 'public'::regnamespace AND relname !~ '^bf_' ORDER BY 1"""

POSTGRES_SETTINGS = {"wal_level": "logical"}


@pytest.fixture(autouse=True)
def table(db):
    db.run(PARTITIONED)
    insert(db, "a")


def test_it_follows_renames_and_leaves_the_old_names_free(db, kind):
    db.run("CREATE FUNCTION norm(text) RETURNS text IMMUTABLE LANGUAGE sql RETURN lower($1)")
    guard(db, f"{FREED}, rejects => 'dups'", "norm(k)")
    writer = db.another()
    assert insert(writer, "A") == []
    db.another().run("""
        CREATE SCHEMA s; ALTER TABLE t RENAME k TO key; ALTER TABLE t RENAME TO u;
        ALTER TABLE u SET SCHEMA s; ALTER SCHEMA s RENAME TO moved; ALTER TABLE dups RENAME TO log;
        ALTER FUNCTION norm RENAME TO fold; ALTER TABLE moved.t_seen RENAME TO u_seen;
        CREATE TABLE t (k text, p int)""")
    guard(db, "rejects => 'dups'")
    assert insert(writer, "a", "b") == ["a", "b"]
    assert writer.column("INSERT INTO moved.u VALUES ('A', 2), ('b', 2) RETURNING key") == ["b"]
    assert db.row("SELECT (SELECT count(*) FROM log), (SELECT count(*) FROM dups)") == (2, 0)
    assert db.rows("SELECT filter::text, key FROM bf_unique_keys() ORDER BY 1") == [
        ("moved.u_seen", "fold(key)"), ("t_seen", "k")]


def test_it_follows_a_change_of_owner(db, kind):
    guard(db, f"{FREED}, rejects => 'dups'")
    owner = new_role(db, "owner")
    db.another().run(f"ALTER TABLE t OWNER TO {owner.value('SELECT current_user')}")
    assert insert(owner, "a", "b") == ["b"]
    assert owner.row("SELECT * FROM bf_verify('t_seen')") == (2, 0, 0)
    assert owner.row("SELECT (SELECT count(*) FROM dups), count(*) FROM t_seen_freed") == (1, 0)


@pytest.mark.parametrize("command, left", [
    ("DROP TABLE t", []), ("ALTER TABLE t DROP k CASCADE", ["one", "t", "two"]),
    ("SELECT bf_drop('t_seen')", ["one", "t", "two"]),
    ("DROP FOREIGN TABLE t_seen CASCADE", ["one", "t", "two"])])
def test_dropping_leaves_nothing_behind(db, command, left):
    guard(db, FREED)
    db.run(f"BEGIN; {command}; ROLLBACK")
    assert insert(db, "a") == []
    db.another().run(command)
    assert db.column(RELATIONS) == left
    assert db.value("SELECT count(*) FROM pg_trigger WHERE tgname ~ '^zz'") == 0


def test_a_filter_that_a_view_uses_outlives_its_table(db):
    guard(db)
    db.run("CREATE VIEW v AS SELECT bf_exists('t_seen', 'a'); DROP TABLE t")
    assert "stays" in db.notices()[-1]
    assert db.value("TABLE v")


def test_changes_that_would_defeat_it_are_refused(db):
    db.run("""CREATE TABLE plain (k text, p int); CREATE TABLE orphan (k text, p int);
              CREATE TABLE whole (k text, p int) PARTITION BY LIST (p);
              CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w""")
    guard(db, f"{EXACT}, rejects => 'dups'")
    guard(db, table="plain")
    for sqlstate, command in [
            ("0A000", "ALTER TABLE t ALTER k TYPE varchar USING upper(k)"),
            ("0A000", "ALTER TABLE plain SET UNLOGGED"), ("2BP01", "DROP TABLE plain_seen_freed"),
            ("0A000", "CREATE FOREIGN TABLE three PARTITION OF t DEFAULT SERVER s"),
            ("0A000", "ALTER TABLE plain_seen_freed ALTER change TYPE int2 USING 0"),
            ("0A000", "CREATE TABLE child () INHERITS (plain)"),
            ("0A000", "ALTER TABLE orphan INHERIT plain"),
            ("0A000", "ALTER TABLE whole ATTACH PARTITION plain DEFAULT"),
            ("0A000", "ALTER TABLE t ATTACH PARTITION plain DEFAULT"),
            ("2BP01", "DROP FOREIGN TABLE t_seen"), ("2BP01", "DROP TABLE dups"),
            ("2BP01", "ALTER TABLE t DROP k"), ("2BP01", "DROP INDEX t_k_idx")]:
        with db.another() as fresh:
            assert fresh.error(command).pgcode == sqlstate, command
    db.run("TRUNCATE plain, plain_seen")

    db.run("CREATE INDEX ON t (k, p); DROP INDEX t_k_idx")
    assert insert(db, "a", p=2) == []

    db.run("DROP TRIGGER zz_t_seen_insert ON t")
    assert "bf_drop" in refused(db, "55000", "INSERT INTO t VALUES ('b', 1)")
    assert "missing" in db.value("SELECT problem FROM bf_unique_keys() WHERE exact")
    db.run("SELECT bf_drop('t_seen')")
    assert insert(db, "a") == ["a"]


def test_an_exact_guard_does_not_work_with_a_filter_that_forgets(db):
    guard(db, EXACT)
    db.run("ALTER FOREIGN TABLE t_seen OPTIONS (ADD ttl '1 hour'); TRUNCATE t")
    db.run("ALTER FOREIGN TABLE t_seen OPTIONS (DROP ttl)")
    assert "bf_rebuild" in refused(db, "55000", "INSERT INTO t VALUES ('a', 1)")
    db.run("CALL bf_rebuild('t_seen')")
    assert insert(db, "a", "a") == ["a"]


@every_mode
def test_an_attached_partition_brings_its_keys(db, kind, mode):
    guard(db, mode)
    db.run("""CREATE TABLE more (p int, k text) PARTITION BY LIST (p);
              CREATE TABLE three PARTITION OF more FOR VALUES IN (3);
              CREATE TABLE four PARTITION OF more FOR VALUES IN (4);
              INSERT INTO more VALUES (3, 'a'), (3, 'b'), (4, 'b'), (4, 'c')""")
    attach = "ALTER TABLE t ATTACH PARTITION more FOR VALUES IN (3, 4)"
    if mode != REMEMBER:
        for key in "ab":
            assert f"(k)=({key})" in db.error(attach).diag.message_detail
            db.run("DELETE FROM three WHERE k = %s", key)
    db.run(attach)
    assert insert(db, "b", "c", "d") == ["d"]
    db.run("ALTER TABLE t DETACH PARTITION more CONCURRENTLY")
    assert db.run("INSERT INTO more VALUES (3, 'd'), (3, 'd')") == 2
    db.run("TRUNCATE more")
    assert insert(db, "b", "c", "d") == ([] if mode == REMEMBER else ["b", "c"])


@following
def test_a_guard_in_doubt_still_checks_an_attached_partition(db, kind, mode):
    """The duplicate that was loaded unchecked is no fault of the partition's."""
    guard(db, mode)
    db.run("""ALTER TABLE t DISABLE TRIGGER USER;
              INSERT INTO t VALUES ('old', 1), ('old', 2), ('b', 2);
              ALTER TABLE t ENABLE TRIGGER USER;
              CREATE TABLE three AS SELECT unnest('{a,b,c,c,d}'::text[]) AS k, 3 AS p""")
    attach = "ALTER TABLE t ATTACH PARTITION three FOR VALUES IN (3)"
    for key in "abc":
        error = db.error(attach)
        assert error.pgcode == "23505" and f"(k)=({key})" in error.diag.message_detail
        db.run("DELETE FROM three WHERE k = %s", key)
    db.run(attach)
    assert insert(db, "b", "c", "d") == ["c"]


def test_a_guard_in_doubt_waits_for_writers_before_it_checks_a_partition(db):
    guard(db, FREED)
    writer = db.another()
    writer.run("BEGIN; INSERT INTO t VALUES ('b', 1)")
    db.run("DELETE FROM t WHERE k = 'a'; DELETE FROM t_seen_freed")
    db.run("CREATE TABLE three AS SELECT 'b'::text AS k, 3 AS p")
    attached = start_blocked(db, db.another(),
                             "ALTER TABLE t ATTACH PARTITION three FOR VALUES IN (3)")
    writer.run("COMMIT")
    assert attached.exception().pgcode == "23505"


@following
def test_a_partition_with_too_many_keys_is_attached_without_the_guard(db, mode):
    guard(db, mode)
    db.run("""CREATE TABLE three AS SELECT n::text AS k, 3 AS p FROM generate_series(1, 200) n;
              SET bloomredis.max_waiting = 100""")
    attach = "ALTER TABLE t ATTACH PARTITION three FOR VALUES IN (3)"
    assert "SELECT bf_drop('public.t_seen')" in refused(db, "54000", attach)
    db.run(f"BEGIN; SELECT bf_drop('public.t_seen'); {attach}")
    guard(db, mode)
    db.run("COMMIT")
    assert insert(db, "a", "1", "200", "201") == ["201"]
    many = "INSERT INTO t SELECT 'new' || n, 1 FROM generate_series(1, 200) n"
    assert "Commit more often" in refused(db, "54000", many)


def test_every_partition_of_an_exact_table_keeps_an_index(db):
    db.run("DROP INDEX t_k_idx; CREATE INDEX ON one (k); CREATE INDEX ON two (k)")
    guard(db, EXACT)
    db.run("CREATE TABLE three PARTITION OF t FOR VALUES IN (3); CREATE INDEX other ON one (p)")
    for how in "", "CONCURRENTLY":
        assert "bf_drop" in refused(db, "2BP01", f"DROP INDEX {how} three_k_idx")
    db.run("DROP INDEX CONCURRENTLY other")
    db.run("REINDEX TABLE CONCURRENTLY three")
    assert insert(db, "a", "b", "b", p=3) == ["b"]
    db.run("DROP TABLE three")


def test_a_table_is_dropped_although_its_owner_cannot_use_its_schema(db):
    owner = new_role(db, "owner").value("SELECT current_user")
    db.run("CREATE SCHEMA closed; CREATE TABLE closed.u (k text)")
    guard(db, table="closed.u")
    db.run(f"ALTER TABLE closed.u OWNER TO {owner}; DROP TABLE closed.u; DROP SCHEMA closed")


def test_there_is_one_event_trigger_for_each_event(db):
    assert db.column("SELECT evtevent FROM pg_event_trigger ORDER BY 1") == [
        "ddl_command_end", "ddl_command_start", "sql_drop"]


def later(on):
    """A trigger that changes the key, and whose name sorts after the guard's."""
    return f"CREATE TRIGGER zzz BEFORE INSERT ON {on} FOR EACH ROW EXECUTE FUNCTION prefix()"


PREFIX = """CREATE FUNCTION prefix() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN NEW.k := 'x' || NEW.k; RETURN NEW; END $$"""
MORE = """CREATE TABLE more (k text, p int) PARTITION BY LIST (p);
          CREATE TABLE three PARTITION OF more FOR VALUES IN (3)"""
ATTACH_MORE = "ALTER TABLE t ATTACH PARTITION more FOR VALUES IN (3)"


@every_mode
def test_the_check_sees_the_key_that_a_later_trigger_gives(db, kind, mode):
    guard(db, mode)
    db.run(PREFIX)
    new_role(db, "helper", "GRANT TRIGGER ON t, one, two TO {}").run(later("t"))
    assert insert(db, "a", "b", "a") == ["xa", "xb"]
    assert insert(db, "b", "xb", p=2) == ["xxb"]


@pytest.mark.parametrize("before, command, p", [
    ("", later("two"), 2), ("", later("t").replace("zzz", "обновить_время_изменения"), 2),
    (later("two").replace("zzz", "early"), "ALTER TRIGGER early ON two RENAME TO zzz", 2),
    (later("t").replace("zzz", "early"), "ALTER TRIGGER zz_t_seen_check ON t RENAME TO a", 2),
    (f"{MORE}; {later('three')}", ATTACH_MORE, 3), (f"{MORE}; {later('more')}", ATTACH_MORE, 3)],
    ids=["on a partition", "not ascii", "renamed", "check renamed", "attached", "attached parent"])
def test_the_check_stays_last_and_is_dumped_so(db, postgres, before, command, p):
    guard(db)
    db.run(f"{PREFIX}; {before}")
    assert db.notices() == []
    with db.another() as fresh:
        fresh.run(command)
        (notice,) = fresh.notices()
    assert "is now named" in notice
    assert insert(db, "a", "a", p=p) == ["xa"]
    copy = new_copy(db, postgres)
    postgres.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", database=copy.database,
                 stdin=postgres.run("pg_dump", database=db.database))
    assert insert(copy, "a", "xa", p=p) == ["xxa"]


def test_a_trigger_that_no_name_can_follow_is_refused(db):
    guard(db)
    assert "shorter" in refused(db, "42P17", f"{PREFIX}; {later('t').replace('zzz', 'z' * 63)}")


def new_copy(db, postgres):
    copy = f"{db.database}_copy"
    db.run(f"CREATE DATABASE {copy}")
    return postgres.connect(copy)


@pytest.mark.parametrize("options", [[], ["--jobs=2"], ["--clean", "--if-exists"]])
def test_a_restored_table_is_guarded_as_before(db, postgres, options):
    guard(db, f"{FREED}, rejects => 'dups'", "lower(k)")
    guard(db, f"{EXACT}, on_duplicate => 'error'")
    insert(db, "b", "deleted", p=2)
    db.run("DELETE FROM t WHERE k = 'deleted'")
    dump = scratch_directory() / "dump"
    postgres.run("pg_dump", "--format=custom", f"--file={dump}", database=db.database)
    copy = new_copy(db, postgres)
    for _ in range(2 if "--clean" in options else 1):
        postgres.run("pg_restore", "--exit-on-error", f"--dbname={copy.database}", *options, dump)
    guards = "SELECT * FROM bf_unique_keys() ORDER BY key"
    assert copy.rows(guards) == db.rows(guards)
    assert insert(copy, "A", "B", "deleted", "c") == ["deleted", "c"]
    assert copy.error("UPDATE t SET k = 'a'").pgcode == "23505"
    copy.run("DROP TABLE t")
    assert copy.column(RELATIONS) == ["dups"]


@pytest.mark.parametrize("steps", [
    [["--schema-only"], ["--data-only"]],
    [["--schema-only"], ["--data-only", "--inserts", "--table=one", "--table=two"]],
    [["--exclude-table-data=t_seen_storage"]],
    [["--exclude-table=t_seen_storage"]]], ids=["data", "rows", "no contents", "no storage"])
@pytest.mark.parametrize("mode", [FREED, REMEMBER])
def test_a_partial_restore_stores_every_row_and_knows_its_keys(db, postgres, steps, mode):
    insert(db, "b", "b", "c", p=2)
    guard(db, mode)
    db.run("DELETE FROM t WHERE k = 'c'")
    copy = new_copy(db, postgres)
    for options in steps:
        postgres.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", database=copy.database,
                     stdin=postgres.run("pg_dump", *options, database=db.database))
    assert copy.column("SELECT k FROM t ORDER BY k") == ["a", "b", "b"]
    copy.run("BEGIN; INSERT INTO t VALUES ('d', 1); ROLLBACK")
    assert insert(copy, "a", "b", "d") == ["d"]
    assert copy.row("SELECT * FROM bf_verify('t_seen')") == (4, 0, 1)
    if mode == FREED:
        assert insert(copy, "c", "c") == ["c"]


@pytest.mark.parametrize("options", [[], ["--inserts"]], ids=["copy", "inserts"])
def test_a_second_restore_straight_after_the_first_adds_no_duplicate(db, postgres, capfd, options):
    insert(db, "b", "b", "c", p=2)
    guard(db, FREED)
    copy = new_copy(db, postgres)
    rows = postgres.run("pg_dump", "--data-only", *options, database=db.database)
    for script in postgres.run("pg_dump", "--schema-only", database=db.database), rows, rows:
        postgres.run("psql", "-Xq", database=copy.database, stdin=script)
    assert "duplicate key value" in capfd.readouterr().err
    assert copy.column("SELECT k FROM t ORDER BY k") == ["a", "b", "b", "c"]
    assert insert(copy, "a", "c", "d") == ["d"]


@pytest.mark.parametrize("settings", [AS_A_RESTORE, "SELECT"], ids=["restore", "other"])
def test_storage_that_is_loaded_into_a_table_in_use_keeps_no_row_out(db, settings):
    guard(db, FREED)
    insert(db, "b")
    storage = db.copy("COPY t_seen_storage TO STDOUT")
    db.run("DELETE FROM t WHERE k = 'b'; CALL bf_rebuild('t_seen')")
    db.copy("COPY t_seen_storage FROM STDIN", storage)
    writer = db.another()
    writer.run(settings)
    assert writer.run("INSERT INTO public.t VALUES ('b', 1)") == 1
    assert insert(db.another(), "a", "b", "c") == ["c"]


@following
@pytest.mark.parametrize("since", ["INSERT INTO u VALUES (2)", "TRUNCATE u"])
def test_a_table_that_is_restored_in_place_is_read_again(db, postgres, kind, mode, since):
    db.run("CREATE TABLE u AS SELECT 1 AS k")
    guard(db, mode, table="u")
    dump = postgres.run("pg_dump", "--clean", "--table=u", database=db.database)
    db.run(since)
    postgres.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", database=db.database, stdin=dump)
    assert db.column("INSERT INTO u VALUES (1), (2), (2) RETURNING k") == [2]


def test_a_table_that_is_restored_without_its_rows_takes_them_again(db, postgres):
    guard(db, FREED)
    copy = new_copy(db, postgres)
    dump = postgres.run("pg_dump", "--exclude-table-data=one", database=db.database)
    postgres.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", database=copy.database, stdin=dump)
    assert insert(copy, "a", "a") == ["a"]


def test_the_guards_tables_lose_row_security_with_their_table(db):
    secured = "SELECT relname FROM pg_class WHERE relrowsecurity ORDER BY 1"
    guard(db, FREED)
    db.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY; ALTER TABLE one DISABLE ROW LEVEL SECURITY")
    assert db.column(secured) == ["t", "t_seen_freed", "t_seen_storage"]
    db.run("ALTER TABLE t DISABLE ROW LEVEL SECURITY")
    assert db.column(secured) == []


def test_rejects_that_their_owner_cannot_reach_are_refused_at_once(db):
    owner = new_role(db, "owner").value("SELECT current_user")
    db.run(f"CREATE SCHEMA s; CREATE TABLE s.u (k text); ALTER TABLE s.u OWNER TO {owner}")
    set_up = "SELECT bf_unique('s.u', 'k', rejects => 'dups')"
    db.run(db.error(set_up).diag.message_hint.removeprefix("Run: "))
    db.run(set_up)
    assert [db.run("INSERT INTO s.u VALUES ('a'), ('a')"), db.run("TABLE s.dups")] == [1, 1]


def test_a_new_key_type_would_cost_a_remembering_guard_its_history(db):
    guard(db, REMEMBER)
    assert "not remember" in db.error("ALTER TABLE t ALTER k TYPE varchar").diag.message_detail


def test_a_table_with_too_many_keys_to_refill_its_filter_needs_a_rebuild(db, postgres):
    guard(db, REMEMBER)
    insert(db, *map(str, range(200)))
    copy = new_copy(db, postgres)
    dump = postgres.run("pg_dump", "--exclude-table-data=t_seen_storage", database=db.database)
    postgres.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", database=copy.database, stdin=dump)
    copy.run("SET bloomredis.max_waiting = 100")
    remedy = "CALL bf_rebuild('public.t_seen')"
    assert remedy in refused(copy, "54000", "INSERT INTO t VALUES ('b', 1)")
    copy.run(remedy)
    assert insert(copy, "a", "199", "b") == ["b"]


def restore_tables(db, postgres, *tables):
    """Returns the new database, and whether pg_restore succeeded."""
    dump = scratch_directory() / "dump"
    postgres.run("pg_dump", "--format=custom", f"--file={dump}",
                 *(f"--table={table}" for table in tables), database=db.database)
    copy = new_copy(db, postgres)
    copy.run("CREATE EXTENSION bloomredis")
    try:
        postgres.run("pg_restore", f"--dbname={copy.database}", dump)
    except subprocess.CalledProcessError:
        return copy, False
    return copy, True


def test_a_dump_of_the_table_alone_fails_to_restore_its_guard(db, postgres, capfd):
    guard(db)
    copy, succeeded = restore_tables(db, postgres, "t", "one", "two")
    assert not succeeded and "a guard of its own" in capfd.readouterr().err
    guard(copy)
    assert insert(copy, "a", "b") == ["b"]


def test_a_dump_without_the_rejects_restores_a_table_that_refuses_rows(db, postgres):
    guard(db, "rejects => 'dups'")
    copy, succeeded = restore_tables(db, postgres, "t", "one", "two", "t_seen*")
    assert not succeeded
    assert "bf_drop" in refused(copy, "55000", "INSERT INTO t VALUES ('b', 1)")


def test_a_dump_of_the_table_its_filter_and_its_rejects_is_whole(db, postgres):
    guard(db, f"{FREED}, rejects => 'dups'")
    insert(db, "deleted")
    db.run("DELETE FROM t WHERE k = 'deleted'")
    copy, succeeded = restore_tables(db, postgres, "t", "one", "two", "t_seen*", "dups")
    assert succeeded
    assert insert(copy, "a", "deleted", "b") == ["deleted", "b"]


@following
def test_a_pooled_connection_that_has_loaded_a_dump_can_be_reset(db, mode):
    guard(db, mode)
    storage = db.copy("COPY t_seen_storage TO STDOUT")
    db.run(f"TRUNCATE t; {AS_A_RESTORE}")
    db.copy("COPY public.t_seen_storage FROM STDIN", storage)
    db.copy("COPY public.t FROM STDIN", "a\t1\n")
    db.run("RESET ALL")
    assert insert(db, "a", "b") == ["b"]


def test_an_exact_table_refuses_a_dump_of_rows_that_it_has(db, postgres):
    guard(db, EXACT)
    insert(db, "b", p=2)
    dump = postgres.run("pg_dump", "--data-only", database=db.database)
    ignoring = postgres.run("pg_dump", "--data-only", "--inserts", "--on-conflict-do-nothing",
                            "--table=one", "--table=two", database=db.database)
    db.run("DELETE FROM two")
    for _ in range(2):
        postgres.run("psql", "-Xq", database=db.database, stdin=dump)
    postgres.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", database=db.database, stdin=ignoring)
    assert db.column("SELECT k FROM t ORDER BY k") == ["a", "b"]
    db.run(AS_A_RESTORE)
    assert db.error("INSERT INTO public.t VALUES ('a', 2)").pgcode == "23505"


def test_rows_that_follow_their_filters_storage_are_all_stored(db):
    guard(db, FREED)
    storage = db.copy("COPY t_seen_storage TO STDOUT")
    db.run("TRUNCATE t")
    db.copy("COPY t_seen_storage FROM STDIN", storage)
    assert insert(db, "a") == ["a"]
    assert insert(db.another(), "a") == []


def test_a_session_that_looks_like_a_restore_is_warned(db, kind):
    db.run("TRUNCATE t")
    guard(db, FREED)
    db.run(AS_A_RESTORE)
    assert db.run("INSERT INTO public.t VALUES ('a', 1), ('b', 1)") == 2
    assert ["RESET ALL" in notice for notice in db.notices()] == [True]
    db.run("RESET ALL")
    assert insert(db, "b") == []


@pytest.mark.once
@pytest.mark.parametrize("mode", ["moves => false", FREED])
def test_a_subscriber_stores_and_records_every_row(db, postgres, mode):
    db.run("ALTER TABLE one REPLICA IDENTITY FULL; ALTER TABLE two REPLICA IDENTITY FULL;"
           " CREATE PUBLICATION everything FOR TABLE t")
    with Postgres() as server, server.connect() as subscriber:
        subscriber.run(f"CREATE EXTENSION bloomredis; {PARTITIONED}")
        guard(subscriber, mode)
        subscriber.run("ALTER TABLE t DISABLE TRIGGER ALL; ALTER TABLE t ENABLE TRIGGER ALL")
        subscriber.run("CREATE SUBSCRIPTION s CONNECTION %s PUBLICATION everything",
                       db.connection.dsn)
        try:
            insert(db, "a", "b")
            db.run("UPDATE t SET p = 2; UPDATE t SET k = 'c' WHERE k = 'b'")
            rows = "SELECT k, p FROM t ORDER BY k"
            wait_until(lambda: subscriber.rows(rows) == db.rows(rows), "the rows to arrive")
            assert insert(subscriber, "a", "c", "d") == ["d"]
            assert mode != FREED or insert(subscriber, "b", "b") == ["b"]
        finally:
            subscriber.run("DROP SUBSCRIPTION s")
