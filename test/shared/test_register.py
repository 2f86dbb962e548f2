"""A shared filter refuses copies of its database and strangers, until bf_accept says otherwise."""

import pytest

from bloom_module import module_options
from checks import counting, refused
from harness import Cluster, Fault, Redis, Sentinels
from pooler import PgBouncer
from registers import (AFTER_COMMIT, ATTACH_SEEN, LAYOUTS, assert_cannot_empty, assert_refused,
                       contents, create_all, rebuild, state, store_in_all, store_new)
from releases import install_current, server_of

ALL = len(LAYOUTS)


@pytest.fixture
def redis():
    with Redis(*module_options()) as server:
        yield server


def copy_of(postgres, db, how, suffix="copy"):
    """Closes a session, and returns one on its database and one on a copy of that."""
    name, url = f"{db.database}_{suffix}", db.value("SHOW bloomredis.url")
    db.close()
    with postgres.connect("template1") as admin:
        source = db.database if how == "template" else "template0"
        admin.run(f"CREATE DATABASE {name} TEMPLATE {source}")
        admin.run(f"ALTER DATABASE {name} SET bloomredis.url = %s", url)
    if how == "dump":
        postgres.run("psql", "-qX", "-v", "ON_ERROR_STOP=1", database=name,
                     stdin=postgres.run("pg_dump", database=db.database))
    return db.another(), postgres.connect(name)


def drop_database(postgres, db):
    db.close()
    with postgres.connect() as admin:
        admin.run(f"DROP DATABASE {db.database} (FORCE)")


def first_example(db, values):
    return db.value(f"SELECT count(*) FROM generate_series(1, {values}) n WHERE bf_insert(n::text)")


@pytest.fixture
def small_default(new_database):
    """Makes databases whose bf_default does not take 128 MB."""
    def create(then=""):
        db = new_database()
        db.run(f"ALTER FOREIGN TABLE bf_default OPTIONS (SET bits '24'); {then}")
        return db

    return create


@pytest.mark.parametrize("how", ["template", "dump"])
def test_a_copy_is_refused_and_harms_nobody(db, postgres, redis, how):
    create_all(db)
    store_in_all(db, 1, 100)
    db, copy = copy_of(postgres, db, how)
    before = contents(redis)
    for name in LAYOUTS:
        assert_refused(copy, name, "copy")
        assert_cannot_empty(copy, name)
    assert contents(redis) == before
    assert store_in_all(db, 1, 150) == [50] * ALL


def test_a_copy_can_share_or_part_ways(db, postgres):
    create_all(db)
    store_in_all(db, 1, 100)
    db, copy = copy_of(postgres, db, "template")
    copy.run("BEGIN; SELECT bf_accept('sized'); SELECT bf_insert('sized', 'a'); ROLLBACK")
    assert_refused(copy, "sized", "copy")

    copy.run("SELECT bf_accept(filter) FROM bf_filters")
    assert store_in_all(copy, 1, 120) == [20] * ALL
    assert store_in_all(db, 1, 150) == [30] * ALL

    db, other = copy_of(postgres, db, "template", "other")
    for name in LAYOUTS:
        other.run(f"ALTER FOREIGN TABLE {name} OPTIONS (SET key 'own:{name}')")
        rebuild(other, name)
    assert store_in_all(other, 1, 200) == [70] * ALL
    assert store_in_all(db, 1, 200) == [50] * ALL
    assert db.notices() == copy.notices() == other.notices() == []


def test_a_copy_may_rebuild_in_a_redis_of_its_own_or_once_the_original_is_gone(db, postgres):
    create_all(db)
    store_in_all(db, 1, 100)
    db, copy = copy_of(postgres, db, "dump")
    db, staging = copy_of(postgres, db, "template", "staging")
    store_in_all(db, 101, 150)
    drop_database(postgres, db)
    with Redis(*module_options()) as own:
        staging.run("SET bloomredis.url = %s", own.url)
        for session in (staging, copy):
            for name in LAYOUTS:
                assert_refused(session, name, "copy")
                rebuild(session, name)
            assert store_in_all(session, 1, 150) == [50] * ALL


def test_a_copy_cannot_empty_a_filter_that_its_original_only_reads(db, postgres, crawler):
    crawler.add("a")
    _, copy = copy_of(postgres, db, "template")
    assert_cannot_empty(copy, "seen")


def test_a_dump_that_is_restored_over_its_database_must_rebuild(db, postgres):
    create_all(db)
    store_in_all(db, 1, 100)
    dump = postgres.run("pg_dump", "--clean", database=db.database)
    store_in_all(db, 101, 150)
    postgres.run("psql", "-qX", "-v", "ON_ERROR_STOP=1", database=db.database, stdin=dump)
    for name in LAYOUTS:
        assert_refused(db, name, "copy")
        rebuild(db, name)
    assert store_in_all(db, 1, 150) == [50] * ALL


def test_a_restore_fills_its_materialized_views(db, postgres):
    db.run(f"{LAYOUTS['sized']}; INSERT INTO seen VALUES ('1'), ('2')")
    db.run("CREATE MATERIALIZED VIEW fresh AS SELECT n FROM generate_series(1, 5) n"
           " WHERE NOT bf_exists('seen', n::text)")
    _, copy = copy_of(postgres, db, "dump")
    assert copy.column("TABLE fresh") == [3, 4, 5]
    refused(copy, "55000", "REFRESH MATERIALIZED VIEW fresh")
    refused(copy, "55000", "SET check_function_bodies = off; SELECT bf_exists('seen', 'a')")


def test_the_default_filter_belongs_to_the_first_database_that_writes(new_database, postgres):
    first, second = new_database(), new_database(copied=False)
    assert not second.value("SELECT bf_exists('1')")
    assert first_example(first, 1000) == 1000
    assert_refused(second, "bf_default", "copy")
    refused(second, "55000", "TRUNCATE bf_default")

    drop_database(postgres, first)
    assert_refused(second, "bf_default", "copy")
    second.run("TRUNCATE bf_default")
    assert first_example(second, 1200) == 1200


def test_databases_can_share_the_default_filter_on_purpose(small_default):
    first, second = small_default(), small_default()
    first.run("SELECT bf_claim('1')")
    assert_refused(second, "bf_default", "copy")
    second.run("SELECT bf_accept('bf_default')")
    assert first_example(first, 1000) == 999
    assert first_example(second, 1200) == 200


def test_of_two_first_writers_one_is_refused_at_its_commit(small_default):
    first, second = small_default(), small_default()
    for db, value in ((first, "a"), (second, "b")):
        db.run("BEGIN; SELECT bf_insert(%s)", value)
    first.run("COMMIT")
    refused(second, "55000", "COMMIT")
    assert first.value("SELECT bf_exists_many('{a,b}'::text[])") == [True, False]


def test_the_register_forgets_databases_that_are_gone(small_default, postgres, redis):
    for _ in range(3):
        db = small_default("TRUNCATE bf_default")
        assert first_example(db, 10) == 10
        drop_database(postgres, db)
    (key,) = redis.client.keys("*:register*")
    assert redis.client.get(key).count(b"\nuser") == 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_database_that_attaches_by_key_may_do_everything(new_database, redis, layout):
    maker, guest = new_database(), new_database()
    maker.run(f"{LAYOUTS[layout]}; INSERT INTO seen VALUES ('a')")
    guest.run(ATTACH_SEEN[layout])
    assert guest.value("SELECT bf_insert_many('seen', '{a,b}')") == [False, True]
    guest.run("TRUNCATE seen; INSERT INTO seen VALUES ('c')")
    assert maker.value("SELECT bf_insert_many('seen', '{a,b,c}')") == [True, True, False]
    guest.run("SELECT bf_drop('seen')")
    refused(maker, "55000", "SELECT bf_exists('seen', 'a')")
    assert redis.client.keys("*:register*") == []


def test_a_reader_waits_while_another_database_truncates_a_classic_filter(db, proxy, new_database):
    reader = new_database()
    for each in (db, reader):
        each.run(f"{LAYOUTS['classic']}; INSERT INTO seen SELECT generate_series(1, 50)")
    stall = proxy.inject(Fault("delay", AFTER_COMMIT, side="request", seconds=0.1))
    truncation = db.start("TRUNCATE seen; INSERT INTO seen VALUES ('a')")
    assert stall.struck.wait(10)
    assert reader.value("SELECT bf_exists_many('seen', '{1,a}')") == [False, True]
    truncation.result(10)


@pytest.mark.parametrize("write", ["INSERT INTO seen VALUES ('a')", "SELECT bf_claim('seen', 'a')",
                                   "TRUNCATE seen; INSERT INTO seen VALUES ('a')"])
@pytest.mark.parametrize("loss", ["flush", "blocks"])
@pytest.mark.parametrize("layout", ["classic", "keyed"])
def test_a_lost_classic_or_keyed_filter_is_refused(db, redis, layout, loss, write):
    db.run(LAYOUTS[layout])
    db.run(write)
    redis.client.delete(*(redis.client.keys() if loss == "flush" else ["seen", "seen0", "seen1"]))
    db.run("BEGIN; TRUNCATE seen; ROLLBACK")
    for session in (db, db.another()):
        refused(session, "55000", "INSERT INTO seen VALUES ('a')")
        assert "lost its data" in refused(session, "55000", "SELECT bf_exists('seen', 'a')")
        refused(session, "55000", "SELECT bf_claim('seen', 'a')")
    assert state(db, "seen") == "lost"

    db.run("TRUNCATE seen" if loss == "flush" else "SELECT bf_accept('seen')")
    assert db.value("SELECT bf_insert('seen', 'b')") and db.value("SELECT bf_insert('seen', 'a')")
    assert state(db, "seen") == "ok"


def test_one_lost_block_of_many_lets_no_duplicate_commit(db, redis):
    db.run("SELECT bf_create_classic('f', 'f', blocks => 32, bits => 16);"
           " CREATE TABLE f_rows (url text)")
    assert store_new(db, "f", 1, 500) == 500
    redis.client.delete("f20")
    refused(db.another(), "55000", "INSERT INTO f_rows SELECT url FROM f_rows"
                                   " WHERE bf_insert('f', url)")


@pytest.mark.parametrize("keys", ["~seen*", "~seen ~seen0 ~seen1 ~seen:????????????????:*"])
@pytest.mark.parametrize("layout", ["sized", "classic"])
def test_a_read_only_redis_user_can_attach_accept_and_look_up(new_database, redis, layout, keys):
    maker, reader = new_database(), new_database()
    maker.run(f"{LAYOUTS[layout]}; INSERT INTO seen VALUES ('a')")
    redis.client.execute_command(*f"ACL SETUSER reader on >secret {keys} +@read".split())
    reader.run("CREATE USER MAPPING FOR PUBLIC SERVER bf_server"
               " OPTIONS (username 'reader', password 'secret')")
    reader.run(ATTACH_SEEN[layout])
    reader.run("SELECT bf_accept('seen')")
    assert reader.value("SELECT bf_exists_many('seen', '{a,b}')") == [True, False]


def test_only_the_owner_accepts(db):
    role = f"loader_{db.database}"
    db.run(f"{LAYOUTS['sized']}; CREATE ROLE {role}; GRANT ALL ON seen TO {role}; SET ROLE {role}")
    assert db.value("SELECT bf_insert('seen', 'a')")
    refused(db, "42501", "SELECT bf_accept('seen')")
    assert db.error("SELECT setval('bf_history', 1)").pgcode == "42501"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_register_costs_no_round_trip(db, layout):
    db.run(LAYOUTS[layout])
    for value in "abcdef":
        db.run("SELECT bf_insert('seen', %s), bf_claim('seen', upper(%s))", value, value)
    for statement, trips in (("SELECT bf_exists('seen', 'x')", 1),
                             ("SELECT bf_insert('seen', 'x')", 3)):
        with counting(db) as change:
            db.run(statement)
        assert change["round_trips"] == trips, statement


def test_a_damaged_register_names_its_key(db, redis):
    db.run(LAYOUTS["sized"])
    (key,) = redis.client.keys("seen:register*")
    redis.client.append(key, "user 1\n")
    assert "seen:register" in refused(db, "42809", "SELECT bf_exists('seen', 'a')")
    redis.client.delete(key)
    assert db.value("SELECT bf_insert('seen', 'a')")


def test_a_pool_serves_the_original_and_refuses_the_copy(db, postgres):
    create_all(db)
    _, copy = copy_of(postgres, db, "template")
    with PgBouncer(postgres, backends=2) as pool:
        for last in (10, 20, 30):
            with db.another(host=str(pool.directory), port=pool.port) as client:
                assert store_in_all(client, 1, last) == [10] * ALL
            with copy.another(host=str(pool.directory), port=pool.port) as client:
                assert_refused(client, "sized", "copy")


@pytest.mark.parametrize("deployment", [Cluster, Sentinels])
@pytest.mark.parametrize("layout", ["sized", "classic"])
def test_the_register_moves_with_its_filter(new_database, layout, deployment):
    db, stranger = new_database(), new_database()
    with deployment() as servers:
        for each in (db, stranger):
            each.run("SET bloomredis.url = %s", servers.url)
        db.run(f"{LAYOUTS[layout]}; CREATE TABLE seen_rows (url text)")
        assert store_new(db, "seen", 1, 100) == 100
        if deployment is Cluster:
            servers.move("seen" if layout == "sized" else "seen0")
        else:
            servers.primary.client.set("last", 1)
            servers.primary.client.execute_command("WAIT", 1, 10000)
            servers.fail_over()
        assert store_new(db, "seen", 1, 150) == 50

        shape = "layout 'sized', capacity '100'" if layout == "sized" else "blocks '2', bits '24'"
        stranger.run("CREATE FOREIGN TABLE seen (value text) SERVER bf_server"
                     f" OPTIONS (key 'seen', {shape})")
        assert_refused(stranger, "seen", "copy")
        assert_cannot_empty(stranger, "seen")


def test_a_copy_that_release_1_1_made_cannot_register_ahead_of_its_original(redis):
    with server_of("1.1", redis) as postgres:
        db = postgres.connect()
        db.run("CREATE EXTENSION bloomredis")
        create_all(db)
        store_in_all(db, 1, 100)
        dump = postgres.run("pg_dump")
        _, copy = copy_of(postgres, db, "dump")
        db = install_current(postgres)
        copy = copy.another()
        db.run("CREATE DATABASE restored")
        postgres.run("psql", "-qX", "-v", "ON_ERROR_STOP=1", database="restored", stdin=dump)
        for each in (copy, db):
            each.run("ALTER EXTENSION bloomredis UPDATE")

        for name in LAYOUTS:
            for each in (copy, postgres.connect("restored")):
                assert_refused(each, name, "copy")
                assert_cannot_empty(each, name)
        assert store_in_all(db, 1, 150) == [50] * ALL
        assert db.rows("SELECT FROM bf_filters WHERE options ? 'database'") == []


def test_truncating_a_guarded_table_does_not_empty_a_filter_that_others_use(new_database, postgres):
    db, guest = new_database(), new_database()
    db.run("CREATE TABLE t (k text); SELECT bf_dedup_table('t', 'k', key => 'seen')")
    guest.run("SELECT bf_attach('seen', 'seen'); INSERT INTO seen VALUES ('a')")
    refused(db, "55006", "TRUNCATE t")
    assert guest.value("SELECT bf_exists('seen', 'a')")
    drop_database(postgres, guest)
    db.run("TRUNCATE t")
