"""The view bf_status."""

import re
import time

import pytest

from deployments import create_mapping, create_server
from guarded import PARTITIONED
from harness import FaultProxy, LatencyProxy, Postgres, Redis, wait_until
from owned import create, guard, insert, members, numbers, reload
from publishing import status, wait_for_copy, wait_for_state


def states(db):
    return dict(db.rows("SELECT filter::text, state FROM bf_status"))


def test_healthy_filters_of_every_kind(db):
    db.run("""SELECT bf_create('sized', 1000), bf_create('counting', 1000, counting => true),
        bf_create('windowed', 1000, ttl => '1 hour'), bf_create_keyed('keyed', 'k', 1000),
        bf_create_classic('classic', 'c', bits => 20),
        bf_create_owned('owned', 1000, key => 'o')""")
    for name in ("sized", "counting", "windowed", "keyed", "classic", "owned"):
        insert(db, 1, 500, name)
        found = wait_for_state(db, "ok", name)
        assert (found["detail"], found["remedy"], found["relation"]) == (None, None, None)
        assert found["kind"] == ("owned" if name == "owned" else "shared")
        assert 450 < found["estimated_count"] < 550 and found["current_error_rate"] < 0.01
        assert found["fullness"] == (None if name == "classic" else pytest.approx(0.5, abs=0.05))
        assert (found["round_trips"] > 0) == (found["publish_lag"] is None) == (name != "owned")
    assert len(states(db)) == 7


def test_counters_cover_all_backends_and_only_their_own_filter(db):
    db.run("SELECT bf_create('shared', 1e4, 1e-9), bf_create('idle', 1e4)")
    create(db, name="owned")
    for name in ("shared", "owned"):
        db.run(f"CREATE TABLE {name}_rows (n int); CREATE TRIGGER t BEFORE INSERT ON {name}_rows"
               f" FOR EACH ROW EXECUTE FUNCTION bf_dedup('{name}', 'n')")
        trips = status(db, name)["round_trips"]
        for _ in range(3):
            with db.another() as other:
                other.run(f"INSERT INTO {name}_rows SELECT generate_series(1, 100)")
                members(other, 5000, name)
                trips += other.stats()["round_trips"]
        found = status(db, name)
        assert (found["lookups"], found["rows_skipped"], found["rows_passed"]) == (15300, 200, 0)
        assert found["round_trips"] == trips
        assert (found["wait_ms"] > 0) == (name == "shared")
    assert status(db, "idle")["lookups"] == 0


def test_it_names_the_guarded_table_and_notices_a_disabled_trigger(db):
    def guards():
        return db.rows("SELECT filter::text, relation::text, key, state FROM bf_status"
                       " WHERE relation IS NOT NULL ORDER BY 1")

    db.run("""CREATE TABLE visits (site text, "Path" text) PARTITION BY LIST (site);
        CREATE TABLE others PARTITION OF visits DEFAULT;
        SELECT bf_dedup_table('visits', '{site,Path}', 100);
        CREATE SCHEMA s; CREATE TABLE s.pages (url text); SELECT bf_create('s.manual', 100);
        CREATE TRIGGER t BEFORE INSERT ON s.pages FOR EACH ROW
            EXECUTE FUNCTION bf_dedup('manual', 'url');
        ALTER TABLE visits RENAME site TO host; CREATE TABLE junk ()""")
    for number, arguments in enumerate(["", "''", "'\"'", "'a.b.c.d'", "'missing', 'x'"]):
        db.run(f"CREATE TRIGGER t{number} BEFORE INSERT ON junk FOR EACH ROW"
               f" EXECUTE FUNCTION bf_dedup({arguments})")
    well = [("s.manual", "s.pages", "url", "ok"), ("visits_seen", "visits", 'host, "Path"', "ok")]
    assert guards() == well

    db.run("ALTER TABLE others DISABLE TRIGGER USER")
    found = status(db, "visits_seen")
    assert (found["state"], found["relation"]) == ("unguarded", "visits")
    db.run(re.search("ALTER [^,]*", found["remedy"])[0])
    assert guards() == well


def test_it_names_the_table_and_key_of_bf_unique(db):
    db.run("""CREATE TABLE users (tenant int, email text);
        SELECT bf_unique('users', 'tenant, lower(email)', capacity => 100, name => 'seen');
        INSERT INTO users VALUES (1, 'a'), (1, 'A'), (2, 'a')""")
    found = wait_for_state(db, "ok")
    assert (found["relation"], found["key"]) == ("users", "tenant, lower(email)")
    assert (found["kind"], found["rows_skipped"]) == ("owned", 1)
    with db.another() as other:
        other.run("BEGIN; LOCK users")
        assert status(db)["relation"] == "users"
    db.run("ALTER TABLE users DISABLE TRIGGER USER")
    assert status(db)["state"] == "unguarded"


def test_it_notices_that_a_guard_has_lost_an_index_or_its_rejects(db):
    db.run(f"""{PARTITIONED};
        SELECT bf_unique('t', 'k', true, rejects => 'dups', capacity => 100, name => 'seen')""")
    wait_for_state(db, "ok")
    db.run("ALTER EVENT TRIGGER bf_ddl_end DISABLE; DROP INDEX t_k_idx; CREATE INDEX ON one (k)")
    db.run("ALTER EVENT TRIGGER bf_ddl_end ENABLE ALWAYS")
    found = status(db)
    assert found["state"] == "failing" and '"two" has no index' in found["detail"]
    db.run(found["remedy"])
    assert status(db)["state"] == "ok"

    db.run("ALTER TABLE dups DROP data")
    found = status(db)
    assert found["state"] == "failing" and "cannot take rejects" in found["detail"]
    assert "data jsonb" in found["remedy"]
    db.run("ALTER TABLE dups ADD data jsonb")
    assert status(db)["state"] == "ok"

    with db.another() as other:
        for command in ("LOCK t", "LOCK two", "LOCK dups", "REINDEX TABLE one"):
            other.run(f"BEGIN; {command}")
            assert status(db)["state"] == "ok", command
            other.run("ROLLBACK")


def test_it_leaves_the_callers_transaction_as_it_was(db):
    db.run("SELECT bf_create('shared', 1000, 1e-9), bf_create_owned('owned', 1000)")
    db.run("BEGIN; SET LOCAL lock_timeout = '1h'; SELECT bf_create_owned('fresh', 1000)")
    for name in ("shared", "owned", "fresh"):
        insert(db, 1, 10, name)
        assert set(states(db).values()) == {"ok"}
        assert insert(db, 1, 20, name) == 10
    assert db.value("SHOW lock_timeout") == "1h"
    db.run("COMMIT")
    with db.another() as other:
        assert [len(members(other, 30, name)) for name in ("shared", "owned", "fresh")] == [20] * 3


def test_locked_storage_does_not_hold_it_up(db):
    create(db)
    db.run("BEGIN; LOCK seen_storage")
    with db.another() as other:
        assert states(other) == {"bf_default": "ok", "seen": "locked"}


def test_a_locked_table_does_not_hold_it_up(db):
    create(db)
    guard(db)
    db.run("CREATE TABLE users (k text); SELECT bf_unique('users', 'lower(k)', name => 'keys')")
    db.run("BEGIN; LOCK pages, users")
    with db.another() as other:
        other.run("SET statement_timeout = '20s'")
        assert states(other) == {"bf_default": "ok", "seen": "ok", "keys": "ok"}


def test_each_sick_filter_says_what_ails_it(db, redis):
    db.run("""SELECT bf_create('well', 1000), bf_create('lost', 1000, key => 'lost'),
        bf_create('full', 1000, growth => false), bf_create('grown', 100),
        bf_create_classic('crowded', 'c', bits => 12), bf_create('locked', 1000),
        bf_create_owned('full_owned', 1000, growth => false), bf_create_owned('damaged', 1000),
        bf_create('foreign_key', 1000, key => 'foreign')""")
    create_server(db, url=redis.url)
    db.run("SELECT bf_create('denied', 1000, server => 's')")
    create_mapping(db, username="nobody", password="wrong")
    for name in ('"full"', "grown", "crowded", "full_owned", "damaged"):
        alter = f"ALTER FOREIGN TABLE {name} OPTIONS (SET error_rate %s)"
        if "full" in name:
            db.run(alter, "0.5")
        insert(db, 1, 3000, name)
        if "full" in name:
            db.run(alter, "1e-9")
    redis.client.delete("lost")
    redis.client.set("foreign", "something else")
    db.run("DROP TABLE damaged_storage CASCADE")
    reload(db, "damaged")
    with db.another() as locker:
        locker.run("BEGIN; TRUNCATE locked")
        db.run("BEGIN")
        assert states(db) == {
            "bf_default": "ok", "well": "ok", "grown": "ok", "lost": "lost", '"full"': "full",
            "crowded": "full", "locked": "locked", "full_owned": "full", "damaged": "lost",
            "denied": "failing", "foreign_key": "failing"}
        assert not db.rows("SELECT FROM pg_locks WHERE pid = pg_backend_pid()"
                           " AND relation IN (SELECT filter FROM bf_filters)")
        assert not db.rows("SELECT FROM bf_status WHERE (state = 'ok') <> (remedy IS NULL)"
                           " OR (state = 'ok') <> (detail IS NULL)")
        db.run("COMMIT")
    assert "TRUNCATE" in status(db, "lost")["remedy"]
    assert status(db, '"full"')["fullness"] > 2


def test_a_frozen_server_costs_one_timeout_and_hides_nothing(db):
    with Redis() as frozen:
        create_server(db, url=frozen.url)
        db.run("SELECT bf_create('f' || n, 10, server => 's') FROM generate_series(1, 30) n")
        db.run("SELECT bf_create('well', 10); SET bloomredis.timeout = '1h'")
        frozen.pause()
        trips = db.stats()["round_trips"]
        found = states(db)
        assert db.stats()["round_trips"] - trips < 20
        assert found == {"bf_default": "ok", "well": "ok",
                         **{f"f{n}": "unreachable" for n in range(1, 31)}}

        assert status(db, "well")["state"] == "ok"
        db.run("SET statement_timeout = 200")
        assert db.error("TABLE bf_status").pgcode == "57014"
        frozen.resume()


def test_a_filter_that_lets_rows_through(db, redis):
    with FaultProxy(redis.port) as proxy:
        create_server(db, url=proxy.url)
        db.run("SELECT bf_create('seen', 1000, server => 's', on_error => 'pass')")
        loader = db.another()
        redis.client.config_set("maxmemory", 1)
        loader.run("SELECT bf_insert('seen', 'x')")
        assert (status(db)["state"], status(db)["outages"]) == ("passing", 1)
        redis.client.config_set("maxmemory", 0)
        wait_until(lambda: loader.run("SELECT bf_insert('seen', %s)", str(time.time()))
                   and status(db)["state"] == "ok", "the outage to end")
        redis.stop()
        assert insert(loader, 1, 40) == 40
        found = status(db)
        assert (found["state"], found["rows_passed"]) == ("passing", 40)
        assert "let through" in found["detail"]


def test_a_slow_server(db, redis):
    with LatencyProxy(redis.port, 0.02) as far:
        create_server(db, url=far.url)
        db.run("SELECT bf_create('seen', 1000, server => 's')")
        found = status(db)
        assert found["state"] == "slow" and found["latency_ms"] >= 20


def test_a_role_sees_only_filters_that_it_has_a_right_on(db):
    db.run("""SELECT bf_create('readable', 10), bf_create_owned('writable', 10),
        bf_create('hidden', 10); CREATE ROLE onlooker; GRANT SELECT ON readable TO onlooker;
        GRANT INSERT ON writable TO onlooker; SET ROLE onlooker""")
    assert states(db) == {"readable": "ok", "writable": "ok"}
    for other in ("'hidden'", "0", "NULL", "'pg_authid'", "'pg_class'"):
        assert db.value(f"SELECT state FROM bf_filter_status({other})") is None


def test_pg_monitor_needs_the_grants_that_the_manual_names(db):
    db.run("""SELECT bf_create_owned('earlier', 10); CREATE ROLE watcher IN ROLE pg_monitor;
        SET ROLE watcher""")
    assert states(db) == {}
    db.run("""RESET ROLE; GRANT SELECT ON earlier TO watcher;
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO watcher;
        SELECT bf_create('later', 10); SET ROLE watcher""")
    assert states(db) == {"earlier": "ok", "later": "ok"}
    db.run("RESET ROLE; CREATE ROLE overseer IN ROLE pg_read_all_data; SET ROLE overseer")
    assert states(db) == {"bf_default": "ok", "earlier": "ok", "later": "ok"}


def test_it_never_raises(db):
    db.run("SELECT bf_create('seen', 10), bf_create_owned('owned', 10)")
    with db.another() as other:
        other.run("CREATE FOREIGN TABLE pg_temp.theirs (value text) SERVER bf_server"
                  " OPTIONS (key 't')")
        db.run("BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY; SET LOCAL bloomredis.url = 'x'")
        assert states(db)["seen"] == "failing"
        other.run("SELECT bf_drop('owned')")
        assert states(db).keys() >= {"seen", "bf_default"} and "owned" not in states(db)
        db.run("COMMIT")


def test_the_mapped_file_is_reported(redis):
    with Postgres(redis.url, {"bloomredis.shared_memory": "16MB"}) as server:
        db = server.connect()
        db.run("CREATE EXTENSION bloomredis")
        for name, capacity in (("small", 1000), ("large", 4e6)):
            create(db, capacity, name=name)
            insert(db, 1, 10, name)
        assert status(db, "small")["memory"] == "shared"
        found = wait_for_state(db, "degraded", "large")
        assert found["memory"] == "file" and "bloomredis.shared_memory" in found["remedy"]


def test_a_private_schema_is_hidden_and_raises_nothing(db):
    db.run("""CREATE SCHEMA private;
        CREATE TABLE private.a (k text); SELECT bf_dedup_table('private.a', 'k', 10);
        CREATE TABLE private.b (k text); SELECT bf_unique('private.b', 'lower(k)', capacity => 10);
        CREATE TRIGGER t BEFORE INSERT ON private.a FOR EACH ROW
            EXECUTE FUNCTION bf_dedup('private.a_seen', 'k');
        CREATE ROLE outsider; SET ROLE outsider""")
    assert states(db) == {}
    db.run("RESET ROLE; GRANT SELECT ON private.a_seen, private.b_seen TO outsider")
    db.run("SET ROLE outsider")
    assert db.rows("SELECT relation::text, key, state FROM bf_status ORDER BY 1") == [
        ("private.a", "k", "ok"), ("private.b", "lower(k)", "ok")]


def test_guards_may_come_and_go_while_it_is_read(db):
    with db.another() as migrator:
        migrations = migrator.start("""DO $$ BEGIN FOR n IN 1..25 LOOP
            CREATE SCHEMA s; CREATE TABLE s.a (k text); CREATE TABLE s.b (k text);
            PERFORM bf_dedup_table('s.a', 'k', 10), bf_unique('s.b', 'lower(k)', capacity => 10);
            COMMIT; ALTER TABLE s.b RENAME k TO j; TRUNCATE s.b; COMMIT;
            PERFORM bf_drop('s.a_seen'); DROP SCHEMA s CASCADE; COMMIT;
            END LOOP; END $$""")
        seen = set()
        while not migrations.done():
            seen |= set(states(db).values())
        migrations.result()
    assert "ok" in seen and seen <= {"ok", "locked", "slow"}


def test_a_frozen_server_holds_up_only_its_own_copies(db, redis):
    with Redis() as frozen:
        create_server(db, url=frozen.url)
        frozen.pause()
        create(db, 100, "server => 's'", "stuck")
        create(db, 100, "key => 'bf:seen'")
        assert [insert(db, 1, 10, name) for name in ("stuck", "seen", "stuck")] == [10, 10, 0]
        wait_for_copy(redis.client, numbers(1, 10))
        wait_for_state(db, "lagging", "stuck")
        assert states(db) == {"bf_default": "ok", "stuck": "lagging", "seen": "ok"}
        frozen.resume()
        wait_for_state(db, "ok", "stuck")
