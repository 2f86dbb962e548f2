"""Whatever setting or definition is in force is the one used, also behind a connection pool."""

import pytest

from crawler import Crawler
from harness import Redis
from pooler import PgBouncer

SEEN = "SELECT bf_exists('seen', 'x')"


@pytest.fixture
def second(crawler):
    """Another Redis, in which `seen` holds 'x'."""
    with Redis() as server:
        Crawler(server.client, "seen", bits=24).add("x")
        yield server


def test_url(db, second):
    db.run("SET bloomredis.url = %s", second.url)
    assert db.value(SEEN)
    db.run("DISCARD ALL")
    assert not db.value(SEEN)
    assert db.value(f"BEGIN; SET LOCAL bloomredis.url = '{second.url}'; {SEEN}")
    db.run("COMMIT")
    assert not db.value(SEEN)


@pytest.mark.parametrize("copy_cost", [0, 1])
def test_url_of_a_function_in_mid_statement(db, second, copy_cost):
    db.run(f"SET bloomredis.copy_cost = {copy_cost};"
           " CREATE FUNCTION seen_there() RETURNS boolean LANGUAGE sql"
           f" SET bloomredis.url = '{second.url}' AS $$ {SEEN} $$")
    assert db.rows(f"{SEEN}, seen_there() FROM generate_series(1, 2)") == [(False, True)] * 2


def test_marks_go_to_the_server_they_were_inserted_on(db, crawler, second):
    db.run("BEGIN; SELECT bf_insert('seen', 'here');"
           f" SET LOCAL bloomredis.url = '{second.url}'; SELECT bf_insert('seen', 'there'); COMMIT")
    assert crawler.has_each(["here", "there"]) == [True, False]
    assert Crawler(second.client, "seen", bits=24).has_each(["here", "there"]) == [False, True]


def test_alter_server_reaches_other_sessions(db, redis, second):
    db.run("CREATE SERVER own FOREIGN DATA WRAPPER bloomredis OPTIONS (url %s)", redis.url)
    Crawler(redis.client, "seen", bits=24).create(db, "moved", server="own")
    db.run("PREPARE ask AS SELECT bf_exists('moved', 'x')")
    assert not db.value("EXECUTE ask")
    db.another().run("ALTER SERVER own OPTIONS (SET url %s)", second.url)
    assert db.value("EXECUTE ask")


def test_alter_filter_takes_effect(db, crawler):
    crawler.add("x")
    assert db.value(SEEN)
    db.another().run("ALTER FOREIGN TABLE seen OPTIONS (SET key 'elsewhere')")
    assert not db.value(SEEN)


def test_filter_setting_chooses_for_one_argument_calls(db, crawler):
    crawler.add("x")
    db.run("SET bloomredis.filter = 'seen'; PREPARE ask AS SELECT bf_exists('x')")
    assert db.row("SELECT bf_insert('y'), bf_claim('z'::bytea)") == (True, True)
    assert crawler.has_each(["y", "z"]) == [True, True]
    assert db.value("EXECUTE ask")
    db.run("SET bloomredis.filter = ''")
    assert not db.value("EXECUTE ask")
    db.run("SET bloomredis.filter = 'missing'")
    assert db.error("EXECUTE ask").pgcode == "42P01"


def test_filter_setting_is_followed_within_one_plpgsql_call(db, crawler):
    crawler.add("x")
    db.run("""
        CREATE FUNCTION ask(name text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            PERFORM set_config('bloomredis.filter', name, true);
            RETURN bf_exists('x');
        END $$""")
    assert db.column("SELECT ask(name) FROM unnest('{seen,bf_default,seen}'::text[]) name") == [
        True, False, True]


def test_filter_may_change_from_row_to_row(db, crawler):
    crawler.add("x")
    assert db.column("SELECT bf_exists(f, 'x') FROM unnest('{seen,bf_default,seen}'::regclass[]) f"
                     ) == [True, False, True]


def test_extension_can_be_dropped_and_made_again(db, redis):
    Crawler(redis.client, "seen", bits=16).add("x")
    for _ in range(2):
        Crawler(redis.client, "seen", bits=16).create(db, "seen")
        assert db.row(f"{SEEN}, bf_exists('x')") == (True, False)
        db.run("DROP EXTENSION bloomredis CASCADE; CREATE EXTENSION bloomredis")


def test_pgbouncer_in_transaction_mode(db, postgres, crawler, second):
    with PgBouncer(postgres) as pool:
        one, two = (db.another(host=str(pool.directory), port=pool.port) for _ in range(2))
        assert one.value("SELECT pg_backend_pid()") == two.value("SELECT pg_backend_pid()")
        assert one.value(f"BEGIN; SET LOCAL bloomredis.url = '{second.url}'; {SEEN}")
        one.run("COMMIT")
        assert not two.value(SEEN)
        one.run("BEGIN; SET LOCAL bloomredis.copy_cost = 0; SELECT bf_insert('seen', 'x')")
        one.run("ROLLBACK")
        assert two.value("SELECT bf_insert('seen', 'x')")
        assert one.value(SEEN) and crawler.has("x")
