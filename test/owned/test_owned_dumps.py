"""Owned filters in dumps, template copies and logical replication."""

import itertools

import pytest

from harness import scratch_directory, wait_until
from owned import (create, deliver, guard, insert, load_until_checkpoint, members, numbers, reload,
                   row_kinds)

POSTGRES_SETTINGS = {"wal_level": "logical", "wal_retrieve_retry_interval": "50ms"}

role_numbers = itertools.count()


def set_up(db):
    """The table's name puts its rows after the storage's in a dump."""
    create(db, 3000)
    guard(db, "visits")
    return db


def fill(db):
    """Give the storage a base and a journal. Returns the last number that `visits` has."""
    last = load_until_checkpoint(db, 1)
    db.run("SET session_replication_role = replica")
    deliver(db, 1, last, "visits")
    db.run("RESET session_replication_role")
    return last


def run_script(postgres, db, script, *options):
    postgres.run("psql", "-Xq", "--set=ON_ERROR_STOP=1", *options, database=db.database,
                 stdin=script)


def assert_is_copy(db, last):
    assert db.value("SELECT count(*) FROM visits") == last
    assert members(db, last + 100) == numbers(1, last)
    assert deliver(db, 1, last + 50, "visits") == 50
    reload(db)
    assert members(db, last + 100) == numbers(1, last + 50)


@pytest.mark.parametrize("options", [["--single-transaction"], ["--jobs=2"],
                                     ["--clean", "--if-exists"]], ids=lambda options: options[0])
def test_restored_copy_is_right_and_independent(db, new_database, postgres, options):
    last = fill(set_up(db))
    copy = new_database()
    dump = scratch_directory() / "dump"
    postgres.run("pg_dump", "--format=custom", f"--file={dump}", database=db.database)
    for _ in range(2 if "--clean" in options else 1):
        postgres.run("pg_restore", "--exit-on-error", f"--dbname={copy.database}", *options, dump)
        assert_is_copy(copy, last)
    assert members(db, last + 100) == numbers(1, last)
    copy.run("DROP FOREIGN TABLE seen")
    assert copy.value("SELECT to_regclass('seen_storage')") is None


def test_owner_who_is_no_superuser_dumps_and_restores(db, new_database, postgres):
    role, copy = f"owner_{next(role_numbers)}", new_database()
    db.run(f"CREATE ROLE {role} LOGIN")
    for database in (db, copy):
        database.run(f"GRANT CREATE ON SCHEMA public TO {role};"
                     f" GRANT USAGE ON FOREIGN SERVER bf_server TO {role}")
    assert deliver(set_up(db.another(user=role)), 1, 500, "visits") == 500
    dump = postgres.run("pg_dump", f"--username={role}", "--no-comments", "--no-privileges",
                        database=db.database)
    run_script(postgres, copy, dump, f"--username={role}")
    assert_is_copy(copy.another(user=role), 500)


@pytest.mark.parametrize("options", [[], ["--rows-per-insert=5000"], ["--disable-triggers"]],
                         ids=["copy", "inserts", "no triggers"])
def test_data_only_restore_stores_every_row_and_adds_to_the_filter(db, new_database, postgres,
                                                                   options):
    last = fill(set_up(db))
    copy = set_up(new_database())
    key = db.value("SELECT options->>'hash_key' FROM bf_filters WHERE filter = 'seen'::regclass")
    copy.run("ALTER FOREIGN TABLE seen OPTIONS (SET hash_key %s); TRUNCATE seen", key)
    assert copy.value("SELECT bf_insert('seen', 'earlier')")
    dump = postgres.run("pg_dump", "--data-only", *options, database=db.database)
    assert dump.index("public.seen_storage ") < dump.index("public.visits ")
    run_script(postgres, copy, dump)
    assert_is_copy(copy, last)
    load_until_checkpoint(copy, last + 51)
    reload(copy)
    assert members(copy, last) == numbers(1, last)
    assert copy.value("SELECT bf_exists('seen', 'earlier')")


@pytest.mark.parametrize("option", ["--schema-only", "--table=seen"])
def test_filter_that_is_dumped_without_its_contents_starts_empty(db, new_database, postgres,
                                                                 option):
    insert(set_up(db), 1, 100)
    copy = new_database()
    run_script(postgres, copy, postgres.run("pg_dump", option, database=db.database))
    reader = copy.another()
    assert members(reader, 100) == set()
    copy.run("BEGIN; SELECT bf_insert('seen', '99'); ROLLBACK")
    assert insert(copy, 1, 10) == 10
    assert members(reader, 100) == numbers(1, 10)
    reload(copy)
    assert members(reader, 100) == numbers(1, 10)


def test_template_copy_is_independent_even_if_its_oid_was_used_before(db, postgres, databases):
    last = fill(set_up(db))
    db.close()
    admin, name = databases.admin(), f"{db.database}_copy"
    same_oid = "OID 4000000000" if admin.connection.server_version >= 150000 else ""
    for _ in range(2):
        admin.run(f"CREATE DATABASE {name} TEMPLATE {db.database} {same_oid}")
        with postgres.connect(name) as copy:
            assert_is_copy(copy, last)
        databases.drop([name])
    assert members(postgres.connect(db.database), last + 100) == numbers(1, last)


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_subscriber_to_all_tables_keeps_a_filter_of_its_own(db, new_database, identity):
    publisher = set_up(new_database())
    publisher.run(f"ALTER TABLE seen_storage REPLICA IDENTITY {identity};"
                  " CREATE PUBLICATION everything FOR ALL TABLES")
    publisher.run("SELECT bf_insert('seen', 'no row')")
    deliver(publisher, 1, 100, "visits")
    publisher.run("SELECT pg_create_logical_replication_slot('follower', 'pgoutput')")
    set_up(db).run("ALTER TABLE visits ENABLE ALWAYS TRIGGER dedup")
    db.run("CREATE SUBSCRIPTION follower CONNECTION %s PUBLICATION everything"
           " WITH (create_slot = false)", publisher.connection.dsn)
    try:
        wait_until(lambda: db.value("SELECT bool_and(srsubstate IN ('s', 'r'))"
                                    " FROM pg_subscription_rel"), "the first copy")
        load_until_checkpoint(publisher, 1000)
        publisher.run("TRUNCATE seen")
        deliver(publisher, 101, 200, "visits")
        wait_until(lambda: db.value("SELECT count(*) FROM visits") == 200, "every row")
    finally:
        db.run("DROP SUBSCRIPTION follower")
    reload(db)
    assert members(db, 2000) == numbers(1, 200)
    assert not db.value("SELECT bf_exists('seen', 'no row')")
    assert row_kinds(db)["h"] == 1
