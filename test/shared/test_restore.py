"""Filters in a restored dump, on a hot standby and in a read-only transaction."""

import re

import pytest

from checks import refused
from filters import found, load, series, snapshot
from harness import Postgres, scratch_directory
from pooler import PgBouncer

WRITES = ["SELECT bf_insert('seen', 'new')", "SELECT bf_claim('seen', 'new')",
          "SELECT bf_insert_many('seen', '{new}')", "SELECT bf_claim_many('seen', '{new}')",
          "INSERT INTO seen VALUES ('new')", "COPY seen FROM '/dev/null'", "TRUNCATE seen",
          "SELECT bf_drop('seen')", "SELECT bf_create('other', 100)",
          "SELECT bf_attach('other', 'seen')"]


@pytest.fixture(autouse=True)
def pages(db):
    db.run(f"""CREATE TABLE pages (url text) PARTITION BY HASH (url);
               CREATE TABLE even PARTITION OF pages FOR VALUES WITH (MODULUS 2, REMAINDER 0);
               CREATE TABLE odd PARTITION OF pages FOR VALUES WITH (MODULUS 2, REMAINDER 1);
               SELECT bf_dedup_table('pages', '{{url}}', 100, 1e-9, false, 'seen', key => 'seen');
               INSERT INTO pages {series(1, 1000)}""")


@pytest.mark.parametrize("options", [[], ["--jobs=2"], ["--clean", "--if-exists"]])
def test_restore_keeps_filters_grants_and_triggers(db, postgres, redis, options):
    role, copy = f"loader_{db.database}", f"{db.database}_copy"
    db.run(f"CREATE ROLE {role} LOGIN; GRANT SELECT, INSERT ON pages, seen TO {role};"
           " SELECT bf_create('recent', 100, ttl => '1 day'), bf_create_keyed('keyed', 'k', 100)")
    db.run(f"CREATE DATABASE {copy}")
    db.run(f"ALTER DATABASE {copy} SET bloomredis.url = %s", redis.url)
    before = snapshot(redis)
    dump = scratch_directory() / "dump"
    postgres.run("pg_dump", "--format=custom", f"--file={dump}", database=db.database)
    for _ in range(2 if "--clean" in options else 1):
        postgres.run("pg_restore", "--exit-on-error", f"--dbname={copy}", *options, dump)
    assert snapshot(redis) == before

    loader = postgres.connect(copy, user=role)
    # A parallel restore may load rows after it has made the guard, which then reads its table.
    filters = "SELECT filter::text, options - 'keys_read' FROM bf_filters ORDER BY 1"
    assert loader.rows(filters) == db.rows(filters)
    assert loader.value("SELECT count(*) FROM pages") == 1000
    postgres.connect(copy).run("SELECT bf_accept(filter) FROM bf_filters")
    assert loader.run(f"INSERT INTO pages {series(1, 1100)}") == 100


@pytest.mark.parametrize("options", [[], ["--rows-per-insert=50"]])
@pytest.mark.parametrize("late", ["odd", "even|odd", "odd|seen_freed"])
def test_a_parallel_restore_may_load_a_partition_after_its_triggers(db, new_database, postgres,
                                                                    redis, late, options):
    db.run(f"DELETE FROM pages WHERE url IN ({series(1, 10)})")
    before = snapshot(redis)
    dump, order, copy = scratch_directory() / "dump", scratch_directory() / "order", new_database()
    postgres.run("pg_dump", "--format=custom", f"--file={dump}", *options, database=db.database)
    steps = postgres.run("pg_restore", "--list", dump).splitlines(keepends=True)
    last = [step for step in steps if re.search(f"TABLE DATA public ({late}) ", step)]
    assert len(last) == len(late.split("|"))
    order.write_text("".join([step for step in steps if step not in last] + last))
    postgres.run("pg_restore", "--exit-on-error", f"--dbname={copy.database}",
                 f"--use-list={order}", dump)

    assert snapshot(redis) == before and copy.value("SELECT count(*) FROM pages") == 990
    copy.run("SELECT bf_accept('seen')")
    assert copy.run(f"INSERT INTO pages {series(1, 1100)}") == 110


@pytest.mark.parametrize("options", [[], ["--inserts"]])
def test_data_only_restore_keeps_every_row(db, postgres, redis, options):
    dump = postgres.run("pg_dump", "--data-only", *options, database=db.database)
    db.run("TRUNCATE pages")
    before = snapshot(redis)
    postgres.run("psql", "-Xq1", "-v", "ON_ERROR_STOP=1", database=db.database, stdin=dump)
    assert db.value("SELECT count(*) FROM pages") == 1000
    assert snapshot(redis) == before


@pytest.mark.parametrize("setting", ["check_function_bodies = off", "search_path = ''"])
def test_one_setting_of_a_restore_does_not_turn_the_trigger_off(db, setting):
    assert db.run(f"SET {setting}; INSERT INTO public.pages {series(1, 1001)}") == 1


def test_a_pooled_backend_that_has_loaded_a_dump_refuses_duplicates(db, postgres):
    dump = postgres.run("pg_dump", "--data-only", "--table=even", database=db.database)
    db.run("TRUNCATE even")
    with PgBouncer(postgres) as pool:
        postgres.run("psql", "-Xq", f"--host={pool.directory}", f"--port={pool.port}",
                     database=db.database, stdin=dump)
        for _ in range(2):
            with db.another(host=str(pool.directory), port=pool.port) as client:
                assert client.error(f"INSERT INTO public.pages {series(1, 100)}").pgcode == "23505"
        with db.another(host=str(pool.directory), port=pool.port) as client:
            assert client.run(f"RESET ALL; INSERT INTO public.pages {series(1, 100)}") == 0
            assert client.notices() == []


def assert_only_reads(session, redis):
    before = snapshot(redis)
    assert found(session, 1, 2000) == 1000
    assert session.value("SELECT bf_exists_many('seen', '{new}')") == [False]
    assert session.value("SELECT layers > 1 FROM bf_info('seen')")
    for write in WRITES:
        assert session.error(write).pgcode == "25006", write
    assert snapshot(redis) == before


def test_read_only_transaction(db, redis):
    db.run("CREATE TEMPORARY TABLE scratch (url text); CREATE TRIGGER track AFTER INSERT ON scratch"
           " FOR EACH ROW EXECUTE FUNCTION bf_track('seen', 'url');"
           " SET default_transaction_read_only = on")
    assert_only_reads(db, redis)
    refused(db, "25006", "INSERT INTO scratch VALUES ('new')")


def test_hot_standby(db, postgres, redis):
    with Postgres(primary=postgres) as standby:
        reader = standby.connect(db.database)
        assert reader.value("SELECT pg_is_in_recovery()")
        assert_only_reads(reader, redis)
        db.run("BEGIN; TRUNCATE seen")
        load(db, 1, 10)
        db.run("COMMIT")
        assert found(reader, 1, 2000) == 10
