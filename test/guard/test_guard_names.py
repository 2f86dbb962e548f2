"""The trigger of bf_dedup_table keeps its own filter and columns, whatever they are called."""

import contextlib
import random

import pytest
from psycopg2.errors import InvalidSchemaName

from checks import refused
from harness import wait_until

PLAIN = "CREATE TABLE acme.t (gone int, k text, n int, other text); ALTER TABLE acme.t DROP gone"
PARTITIONED = """CREATE TABLE acme.t (k text, n int, other text) PARTITION BY LIST (n);
                 CREATE TABLE acme.one (other text, n int, k text);
                 ALTER TABLE acme.t ATTACH PARTITION acme.one FOR VALUES IN (1);
                 CREATE TABLE acme.two PARTITION OF acme.t DEFAULT"""
GUARD = "SELECT bf_dedup_table('acme.t', 'k', 100, 1e-9)"


def guard_acme(db, table=PLAIN):
    db.run(f"CREATE SCHEMA acme; {table}; {GUARD}; INSERT INTO acme.t VALUES ('a', 1)")


def stored(db, table, *keys):
    return db.run(f"INSERT INTO {table} SELECT unnest(%s), 1, 'same'", list(keys))


def assert_survives_renames(db):
    db.run("ALTER SCHEMA acme RENAME TO old; ALTER TABLE old.t RENAME k TO key;"
           " ALTER FOREIGN TABLE old.t_seen RENAME TO seen")
    assert stored(db, "old.t", "a", "y", "z") == 2
    assert db.value("SELECT bf_exists('old.seen', 'z')")


@pytest.mark.parametrize("table", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])
def test_a_new_table_in_the_old_schema_name_gets_its_own_filter(db, table):
    guard_acme(db, table)
    db.run("ALTER SCHEMA acme RENAME TO old")
    assert stored(db, "old.t", "a", "b") == 1
    guard_acme(db, table)
    assert (stored(db, "acme.t", "b", "c"), stored(db, "old.t", "b", "c")) == (2, 1)


@pytest.mark.parametrize("table", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])
def test_random_renames_moves_and_rollbacks(db, table):
    guard_acme(db, table)
    db.run("CREATE SCHEMA spare; CREATE TABLE spare.decoy (k text, n int, other text);"
           " SELECT bf_dedup_table('spare.decoy', 'k', 100, 1e-9)")
    ids = db.row("SELECT 'acme.t'::regclass::oid, 'acme.t_seen'::regclass::oid,"
                 " 'spare.decoy_seen'::regclass::oid")
    choose, writer = random.Random(5), db.another()
    for step in range(40):
        t, seen, decoy = db.column("SELECT unnest(%s)::regclass::text", list(ids))
        schema = db.value("SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = %s",
                          choose.choice(ids))
        key, _, other = db.column("SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid ="
                                  " %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum", ids[0])
        name = f'"It\'s {step}.x"'
        change = choose.choice([
            f"ALTER SCHEMA {schema} RENAME TO {name}",
            f"ALTER TABLE {t} RENAME TO {name}",
            f"ALTER {choose.choice(['TABLE', 'FOREIGN TABLE', 'INDEX'])} {seen} RENAME TO {name}",
            f"CREATE SCHEMA {name}; ALTER TABLE {choose.choice([t, seen])} SET SCHEMA {name}",
            f"ALTER TABLE {t} RENAME {key} TO {name}; ALTER TABLE {t} RENAME {other} TO {key}",
            f"ALTER TABLE {decoy} RENAME TO {name}"])
        db.run(choose.choice([
            "{}", "BEGIN; {}; ROLLBACK", "DO $$ BEGIN COMMIT; {}; END $$",
            "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL session_replication_role = replica;"
            " {}; COMMIT"]).format(change))
        t = db.value("SELECT %s::regclass::text", ids[0])
        assert stored(writer, t, "a", f"new {step}") == 1, change
        assert db.row("SELECT bf_exists(%s::regclass, %s), bf_exists(%s::regclass, %s)",
                      ids[1], f"new {step}", ids[2], f"new {step}") == (True, False), change


def test_two_filters_exchange_names(db):
    guard_acme(db)
    db.run("""CREATE TABLE acme.u (LIKE acme.t); SELECT bf_dedup_table('acme.u', 'k', 100);
              ALTER TRIGGER zz_t_seen ON acme.t RENAME TO last;
              ALTER TABLE acme.t_seen RENAME TO aside; ALTER TABLE acme.u_seen RENAME TO t_seen;
              ALTER TABLE acme.aside RENAME TO u_seen""")
    assert (stored(db, "acme.t", "a"), stored(db, "acme.u", "a")) == (0, 1)


def test_a_rename_neither_waits_for_a_writer_nor_misleads_it(db):
    guard_acme(db)
    writer = db.another()
    db.run("SELECT pg_advisory_lock(1); SET lock_timeout = '20s'")

    # Taking a new lock makes the writer learn of the rename in the middle of its statement.
    load = writer.start("INSERT INTO acme.t SELECT k FROM unnest('{b,a,c}'::text[]) k"
                        " WHERE k = 'b' OR pg_advisory_lock(1) IS NOT NULL"
                        " AND pg_relation_size('pg_am') > 0 RETURNING k")
    wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", writer.pid), "the load to pause")
    db.run(f"ALTER SCHEMA acme RENAME TO old; CREATE SCHEMA acme; {PLAIN}; {GUARD};"
           " INSERT INTO acme.t VALUES ('c'); ALTER SERVER bf_server VERSION '2'")
    db.run("SELECT pg_advisory_unlock(1)")
    assert load.result() == [("b",), ("c",)]


@pytest.mark.parametrize("first, second", [
    (GUARD, "ALTER TABLE acme.t RENAME k TO key"),
    (GUARD, "ALTER SCHEMA acme RENAME TO old"),
    ("ALTER TABLE acme.t_seen RENAME TO seen", "ALTER SCHEMA acme RENAME TO old"),
    ("ALTER SCHEMA acme RENAME TO old", "ALTER TABLE acme.t_seen RENAME TO seen"),
    ("ALTER TABLE acme.t_seen SET SCHEMA spare", "ALTER SCHEMA spare RENAME TO old"),
    ("ALTER SCHEMA spare RENAME TO old", "ALTER TABLE acme.t_seen SET SCHEMA spare")])
def test_changes_in_two_open_transactions(db, first, second):
    db.run(f"CREATE SCHEMA spare; CREATE SCHEMA acme; {PLAIN}; {'' if first == GUARD else GUARD}")
    table = db.value("SELECT 'acme.t'::regclass::oid")
    db.run(f"BEGIN; {first}")
    other = db.another()
    change = other.start(second)
    wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", other.pid), "the second to wait")
    db.run("COMMIT")

    # Some releases lock a schema to rename it, and then refuse a move to its old name.
    with contextlib.suppress(InvalidSchemaName):
        change.result()
    assert stored(db, db.value("SELECT %s::regclass::text", table), "a", "a") == 1


def test_the_owner_of_a_schema_needs_no_rights_on_the_table(db):
    role = f"landlord_{db.database}"
    guard_acme(db)
    db.run(f"""CREATE ROLE {role}; ALTER SCHEMA acme OWNER TO {role};
               GRANT CREATE ON DATABASE {db.database} TO {role};
               SET ROLE {role}; ALTER SCHEMA acme RENAME TO old; RESET ROLE""")
    assert stored(db, "old.t", "a", "b") == 1


def test_what_worked_under_1_0_still_does(db):
    """Changing the key's type, swapping filters by their names, and undoing the set-up."""
    guard_acme(db)
    db.run("ALTER TABLE acme.t ALTER k TYPE varchar(9)")
    assert stored(db, "acme.t", "a", "b") == 1
    db.run("SELECT bf_create('acme.next', 100); INSERT INTO acme.next VALUES ('c')")
    db.run("ALTER TABLE acme.t_seen RENAME TO old; ALTER TABLE acme.next RENAME TO t_seen")
    db.run("SELECT bf_drop('acme.old')")
    assert "now uses filter acme.t_seen" in "".join(db.notices())
    assert stored(db, "acme.t", "a", "b", "c") == 2
    db.run("DROP TRIGGER zz_t_seen ON acme.t; SELECT bf_drop('acme.t_seen')")
    assert db.value("SELECT count(*) FROM pg_trigger") == 0


def test_dropping_a_filter_that_a_trigger_needs_is_pointed_out(db):
    guard_acme(db)
    db.notices()
    db.run("SELECT bf_drop(bf_create('acme.unused', 100))")
    db.run("BEGIN; SELECT bf_drop('acme.t_seen'); SELECT bf_create('acme.t_seen', 100); COMMIT")
    assert db.notices() == []
    db.run("SELECT bf_drop('acme.t_seen')")
    [warning] = db.notices()
    assert "Inserts into acme.t will fail" in warning
    db.run(warning.partition("or run: ")[2])
    assert stored(db, "acme.t", "a", "a") == 2


def test_a_name_that_a_guard_still_holds_is_not_given_to_another(db):
    guard_acme(db)
    db.run("SELECT bf_drop('acme.t_seen'); ALTER TABLE acme.t RENAME TO old")
    db.run("CREATE TABLE acme.t (k text)")
    assert "acme.old already names" in refused(db, "42710", GUARD)


@pytest.mark.parametrize("table", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])
def test_dump_and_restore(db, postgres, new_database, table):
    guard_acme(db, table)
    copy = new_database()
    postgres.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", database=copy.database,
                 stdin=postgres.run("pg_dump", database=db.database))
    assert_survives_renames(copy)
    copy.run("DROP TRIGGER zz_t_seen ON old.t")
    assert copy.value("SELECT count(*) FROM pg_trigger") == 0
