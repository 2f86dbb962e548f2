"""A materialized view that depends on bloomredis.filter, which no dump records."""

import pytest

DEPENDS = 'materialized view "fresh" depends on the setting bloomredis.filter'


@pytest.fixture
def db(db):
    """A backend that has not loaded the library."""
    db.another().run("""
        SELECT bf_create('seen', 100);
        CREATE TABLE urls AS SELECT 'a' AS url;
        CREATE VIEW unseen AS SELECT url FROM urls WHERE NOT bf_exists(url);
        CREATE FUNCTION is_seen(url text) RETURNS bool LANGUAGE plpgsql
            AS $$ BEGIN RETURN public.bf_exists(url); END $$""")
    db.run("SET bloomredis.filter = 'public.seen'")
    return db


def warnings(db, statement):
    db.run(statement)
    return [DEPENDS in notice for notice in db.notices()]


@pytest.mark.parametrize("query", [
    "SELECT url FROM urls WHERE NOT bf_exists(url)",
    "SELECT url FROM urls WHERE NOT bf_exists(url) WITH NO DATA",
    "SELECT (SELECT bf_exists_many(ARRAY[url])) FROM urls WHERE false",
    "TABLE unseen WITH NO DATA",
    "SELECT is_seen(url) FROM urls",
    "SELECT capacity FROM bf_info()"])
def test_creating_and_refreshing_warn(db, query):
    assert warnings(db, f"CREATE MATERIALIZED VIEW fresh AS {query}") == [True]
    if "false" not in query:
        assert warnings(db, "REFRESH MATERIALIZED VIEW fresh") == [True]


def test_a_function_that_has_already_run_in_the_transaction_is_noticed(db):
    db.run("BEGIN; SELECT is_seen('a'); SELECT is_seen('a')")
    assert warnings(db, "CREATE MATERIALIZED VIEW fresh AS SELECT is_seen('a')") == [True]


@pytest.mark.parametrize("statements", [
    "CREATE MATERIALIZED VIEW fresh AS SELECT bf_exists('seen', url) FROM urls",
    "SELECT bf_exists('a'); CREATE MATERIALIZED VIEW fresh AS TABLE urls",
    "SET bloomredis.filter = ''; CREATE MATERIALIZED VIEW fresh AS TABLE unseen",
    "CREATE TABLE fresh AS TABLE unseen"])
def test_what_a_restore_gets_right_is_left_alone(db, statements):
    assert warnings(db, statements) == []


def test_the_function_serves_no_other_event(db):
    db.run("CREATE EVENT TRIGGER other ON ddl_command_end EXECUTE FUNCTION bf_watch_matview()")
    assert db.error("CREATE TABLE t ()").pgcode == "39P03"
