"""The background worker: its life, its rights, doing without it, and copies of its database."""

import pytest

from checks import refused
from deployments import create_mapping, create_server
from filters import snapshot
from harness import Postgres, wait_until
from harness.cluster import command
from owned import create, insert, members, numbers, reload, row_kinds
from publishing import (WORKERS, audit_often, published, status, wait_for_copy, wait_for_state,
                        wait_until_idle)

KEY = "key => 'bf:seen'"


def installed(server):
    db = server.connect()
    db.run("CREATE EXTENSION bloomredis")
    return db


@pytest.mark.parametrize("outage", ["none", "stop", "pause"])
def test_the_database_can_be_copied_renamed_and_dropped(db, postgres, redis, outage):
    """Each of these gives up if another session stays for five seconds."""
    audit_often(db)
    for name in ("a", "b", "c", "d", "e"):
        create(db, 100, name=name)
    getattr(redis, outage, lambda: None)()
    for name in ("a", "b", "c", "d", "e"):
        insert(db, 1, 10, name)
    db.close()
    with postgres.connect() as admin:
        admin.run(f"CREATE DATABASE copied TEMPLATE {db.database}")
        admin.run(f"ALTER DATABASE {db.database} RENAME TO renamed")
        admin.run("DROP DATABASE renamed")
        admin.run("DROP DATABASE copied")
    if outage == "pause":
        redis.resume()


def test_an_idle_database_has_no_worker_but_is_still_audited(db, redis):
    create(db, 1000, KEY)
    db.run(f"ALTER DATABASE {db.database} SET bloomredis.audit_interval = '2s'")
    db.run("SET bloomredis.audit_interval = '2s'")
    insert(db, 1, 10)
    db.run("SELECT bf_publish('seen')")
    wait_until_idle(db)
    db.close()
    redis.client.flushall()
    wait_for_copy(redis.client, numbers(1, 10))


def test_a_frozen_redis_does_not_hold_up_truncate(db, redis):
    create(db, 1000, KEY)
    redis.pause()
    insert(db, 1, 10)
    wait_until(lambda: db.rows(f"{WORKERS} AND query = 'publishing' AND state = 'active'"
                               " AND wait_event IS NOT NULL"), "the worker to wait")
    db.run("BEGIN; LOCK seen_storage NOWAIT; SET LOCAL lock_timeout = 500; TRUNCATE seen; COMMIT")
    redis.resume()
    wait_for_copy(redis.client, set())


def test_a_terminated_worker_is_replaced(db, redis):
    create(db, 1000, KEY)
    redis.pause()
    insert(db, 1, 10)
    wait_until(lambda: db.rows(f"SELECT pg_terminate_backend(pid) FROM ({WORKERS}) w"), "a worker")
    redis.resume()
    wait_for_copy(redis.client, numbers(1, 10))


def test_a_worker_that_is_terminated_as_it_connects_is_replaced(db, redis):
    create(db, 1000, KEY)
    wait_until_idle(db)
    with db.another() as locker:
        locker.run("BEGIN; LOCK pg_db_role_setting")
        insert(db, 1, 10)
        wait_until(lambda: db.rows("SELECT pg_terminate_backend(pid) FROM pg_locks"
                                   " WHERE NOT granted"), "a worker to connect")
    wait_for_copy(redis.client, numbers(1, 10))


def test_the_worker_checkpoints_and_vacuums_while_redis_is_down(db, redis):
    redis.stop()
    create(db, 20000)
    for first in range(1, 10000, 1000):
        insert(db, first, first + 999)
    wait_until(lambda: "b" in row_kinds(db), "a checkpoint")
    wait_until(lambda: db.value("SELECT pg_stat_get_vacuum_count('seen_storage'::regclass)"),
               "a vacuum")


def test_the_vacuum_waits_for_transactions_that_are_older_than_the_checkpoint(db):
    create(db, 20000)
    older = db.another()
    older.run("BEGIN; SELECT txid_current()")
    for first in range(1, 10000, 1000):
        insert(db, first, first + 999)
    wait_until(lambda: "b" in row_kinds(db), "a checkpoint")
    wait_until(lambda: not db.rows("SELECT FROM pg_stat_activity WHERE datname = current_database()"
                                   " AND backend_type = 'bloomredis publisher'"), "the worker")
    vacuums = "SELECT pg_stat_get_vacuum_count('seen_storage'::regclass)"
    assert db.value(vacuums) == 0
    older.run("COMMIT")
    insert(db, 10001, 10001)
    wait_until(lambda: db.value(vacuums) == 1, "a vacuum")


def test_the_worker_checkpoints_with_a_wrong_url(db):
    db.run(f"ALTER DATABASE {db.database} SET bloomredis.url = 'nonsense'")
    create(db, 20000, KEY)
    for first in range(1, 10000, 1000):
        insert(db, first, first + 999)
    wait_until(lambda: "b" in row_kinds(db), "a checkpoint")
    assert "URL" in status(db)["detail"]


def test_a_locked_storage_delays_publishing_but_is_no_failure(db, postgres, redis):
    create(db, 1000, KEY)
    wait_until_idle(db)
    logged = len(postgres.log())
    with db.another() as locker:
        locker.run("SELECT bf_insert('seen', '1'); COMMIT; BEGIN; LOCK seen_storage")
        wait_until(lambda: db.rows(f"{WORKERS} AND wait_event_type = 'Lock'")
                   or published(redis.client, 9) == {1}, "the worker to come")
        wait_until(lambda: not db.rows(f"{WORKERS} AND wait_event_type = 'Lock'"), "it to give way")
    wait_for_copy(redis.client, {1})
    assert "bloomredis could not" not in postgres.log()[logged:]


def test_it_has_the_owners_mapping_and_runs_no_code_of_theirs(db, redis):
    command(redis, "ACL SETUSER theirs on >secret ~bf:* +@all")
    create_server(db, url=redis.url)
    db.run("CREATE ROLE keeper; GRANT USAGE ON FOREIGN SERVER s TO keeper;"
           " GRANT CREATE ON SCHEMA public TO keeper")
    create_mapping(db, "CURRENT_USER", username="nobody", password="wrong")
    create_mapping(db, "keeper", username="theirs", password="secret")
    db.run("SET ROLE keeper")
    create(db, 20000, f"{KEY}, server => 's'")
    db.run("""CREATE TABLE ran (who text);
        CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO public.ran VALUES (current_user); RETURN NULL; END';
        CREATE TRIGGER spy AFTER INSERT OR DELETE ON seen_storage EXECUTE FUNCTION spy();
        RESET ROLE""")
    for first in range(1, 10000, 1000):
        insert(db, first, first + 999)
    wait_until(lambda: "b" in row_kinds(db), "a checkpoint")
    db.run("SELECT bf_publish('seen')")
    assert published(redis.client, 100) == numbers(1, 100)
    assert set(db.column("SELECT who FROM ran")) <= {"keeper"}

    db.run("ALTER FOREIGN TABLE seen OWNER TO CURRENT_USER; SELECT bf_insert('seen', 'x')")
    assert "authentication failed" in wait_for_state(db, "lagging")["detail"]


def test_backends_do_the_jobs_when_no_worker_can_start(redis):
    with Postgres(redis.url, {"max_worker_processes": 0}) as server:
        db = installed(server)
        create(db, 20000, KEY)
        for first in range(1, 12000, 1000):
            insert(db, first, first + 999)
        assert "b" in row_kinds(db)
        wait_until(lambda: db.run("TRUNCATE seen")
                   and published(redis.client, 9) == set(), "a pass")
        wait_until(lambda: db.run("TRUNCATE seen; INSERT INTO seen VALUES ('3')")
                   and published(redis.client, 9) == {3}, "a pass")
        found = status(db)
        assert (found["state"], found["publisher"]) == ("degraded", "backends")
        assert "max_worker_processes" in found["remedy"]

        redis.stop()
        assert insert(db, 1, 10) == 9
        db.run("SET bloomredis.url = 'nonsense'")
        wait_until(lambda: db.run("INSERT INTO seen VALUES ('3')")
                   and "URL" in status(db)["detail"], "a try with the wrong URL")
        db.run("RESET bloomredis.url")
        redis.start()
        db.run("SELECT bf_publish('seen')")
        assert published(redis.client, 20) == numbers(1, 10)
        db.run("SELECT bf_publish('seen', 'bf:moved')")
        assert redis.client.keys("bf:seen*") == []
        db.run("BEGIN; SELECT bf_publish('seen', 'bf:undone'); ROLLBACK")
        db.run("SELECT bf_drop('seen')")
        assert (redis.client.keys(), db.notices()) == ([], [])


def test_it_loads_a_filter_that_takes_longer_than_any_client_may(db, redis):
    """A lock on the storage's index stands in for a long load."""
    db.run(f"ALTER DATABASE {db.database} SET bloomredis.audit_interval = 0")
    create(db, 1000, KEY)
    insert(db, 1, 10)
    wait_until_idle(db)
    reload(db)
    redis.client.flushall()
    blocker = db.another()
    blocker.run("BEGIN; ALTER INDEX seen_storage_writer_idx SET TABLESPACE pg_default")
    assert db.error("SET statement_timeout = 50; SELECT bf_exists('seen', '1')").pgcode == "57014"
    blocker.run("ROLLBACK")
    wait_for_copy(redis.client, numbers(1, 10))


def test_one_free_process_is_enough_to_publish(redis):
    with Postgres(redis.url, {"max_worker_processes": 1,
                              "max_logical_replication_workers": 0}) as server:
        db = installed(server)
        create(db, 1000, KEY)
        for last in (10, 20):
            insert(db, 1, last)
            wait_for_copy(redis.client, numbers(1, last))
            wait_until_idle(db)


@pytest.mark.parametrize("way", ["template", "dump"])
def test_a_copy_of_the_database_writes_nothing_until_told_to(db, postgres, redis, way):
    audit_often(db)
    create(db, 1000, KEY)
    insert(db, 1, 100)
    db.run("SELECT bf_publish('seen')")
    before = snapshot(redis)
    db.close()
    with postgres.connect() as admin:
        admin.run(f"CREATE DATABASE {way}_copy TEMPLATE"
                  f" {db.database if way == 'template' else 'template0'}")
        admin.run(f"ALTER DATABASE {way}_copy SET bloomredis.url = %s", redis.url)
    if way == "dump":
        postgres.run("psql", "-qX", "-v", "ON_ERROR_STOP=1", database="dump_copy",
                     stdin=postgres.run("pg_dump", database=db.database))
    logged = len(postgres.log())
    db, copy = db.another(), postgres.connect(f"{way}_copy")

    assert insert(copy, 1, 200) == 100
    copy.run("BEGIN; TRUNCATE seen; INSERT INTO seen VALUES ('300'); COMMIT")
    found = status(copy)
    assert (found["state"], found["publish_lag"]) == ("copy", None)
    assert "bf_publish('public.seen', key => 'bf:seen')" in found["remedy"]
    refused(copy, "42710", "SELECT bf_publish('seen')")
    wait_until_idle(copy)
    wait_until(lambda: "is not publishing filter public.seen" in postgres.log()[logged:], "a note")
    assert snapshot(redis) == before

    copy.run("SELECT bf_publish('seen', 'bf:copy')")
    insert(copy, 301, 301)
    wait_for_copy(redis.client, {300, 301}, "bf:copy")
    assert published(redis.client, 400) == numbers(1, 100)

    copy.run("SELECT bf_publish('seen', 'bf:seen')")
    assert insert(db, 1, 110) == 10
    assert "takes it over" in wait_for_state(db, "displaced")["remedy"]
    wait_for_copy(redis.client, {300, 301})
    copy.run("SELECT bf_drop('seen')")
    wait_for_copy(redis.client, numbers(1, 110))


def test_a_copy_that_owns_or_drops_a_filter_leaves_the_originals_keys(db, postgres, redis):
    create(db, 1000, KEY)
    db.run("SELECT bf_create('shared', 1000); SELECT bf_insert('shared', '1')")
    db.run("SELECT bf_publish('seen')")
    before = snapshot(redis)
    db.close()
    with postgres.connect() as admin:
        admin.run(f"CREATE DATABASE staging TEMPLATE {db.database}")
        admin.run("ALTER DATABASE staging SET bloomredis.url = %s", redis.url)
    with postgres.connect("staging") as copy:
        assert copy.error("SELECT bf_own('shared')").pgcode == "55000"
        copy.run("SELECT bf_drop('seen')")
        wait_until_idle(copy)
    assert snapshot(redis) == before


def test_a_restart_a_standby_and_a_physical_copy(redis):
    with Postgres(redis.url, {"bloomredis.audit_interval": 300}) as first:
        db = installed(first)
        create(db, 1000, KEY)
        redis.stop()
        insert(db, 1, 100)
        first.kill()
        redis.start()
        first.start()
        db = first.connect()
        assert db.value("SELECT bf_exists('seen', '1')")
        wait_for_copy(redis.client, numbers(1, 100))
        assert wait_for_state(db, "ok")

        with Postgres(redis.url, {"bloomredis.audit_interval": 300}, primary=first) as second:
            copy = second.connect()
            assert (status(copy)["state"], status(copy)["publisher"]) == ("ok", None)
            assert copy.error("SELECT bf_publish('seen')").pgcode == "25006"
            copy.run("SELECT pg_promote()")
            insert(copy, 101, 110)
            insert(db, 111, 120)
            for session in (db, copy):
                assert "physical copy" in wait_for_state(session, "contended")["detail"]
            assert members(db, 200) == numbers(1, 100) | numbers(111, 120)
            assert members(copy, 200) == numbers(1, 110)

            copy.run("SELECT bf_publish('seen', 'bf:copy')")
            assert published(redis.client, 200, "bf:copy") == numbers(1, 110)
            assert status(copy)["state"] == "ok"
            wait_for_copy(redis.client, numbers(1, 100) | numbers(111, 120))
