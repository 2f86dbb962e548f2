"""A materialized view is refused if a refresh or a restore would fill it wrongly."""

import pytest

from checks import refused


@pytest.fixture
def db(db):
    """A backend that has not loaded the library."""
    db.another().run("""
        SELECT bf_create('seen', 100);
        CREATE TABLE urls AS SELECT 'a' AS url;
        CREATE VIEW unseen AS SELECT url FROM urls WHERE NOT bf_exists(url);
        CREATE VIEW new AS SELECT url FROM urls WHERE bf_insert('seen', url)""")
    return db


@pytest.mark.parametrize("setting, query, words", [
    ("", "TABLE new", "cannot mark rows"),
    ("", "SELECT bf_claim('seen', url) FROM urls", "cannot mark rows"),
    ("seen", "TABLE unseen", "SET bloomredis.filter"),
    ("seen", "SELECT (SELECT bf_exists_many(ARRAY[url])) FROM urls", "SET bloomredis.filter")])
def test_creating_and_refreshing_are_refused(db, setting, query, words):
    db.run("SET bloomredis.filter = %s", setting)
    assert words in refused(db, "0A000", f"CREATE MATERIALIZED VIEW fresh AS {query}")
    db.run(f"CREATE MATERIALIZED VIEW fresh AS {query} WITH NO DATA")
    assert words in refused(db, "0A000", "REFRESH MATERIALIZED VIEW fresh")
    assert not db.value("SELECT bf_exists('seen', 'a')")


@pytest.mark.parametrize("statements", [
    "CREATE MATERIALIZED VIEW fresh AS TABLE unseen; REFRESH MATERIALIZED VIEW fresh",
    "SET bloomredis.filter = seen; CREATE MATERIALIZED VIEW fresh AS"
    " SELECT url FROM urls WHERE NOT bf_exists('seen', url)",
    "SET bloomredis.filter = seen; CREATE TABLE fresh AS TABLE unseen",
    "CREATE TABLE fresh AS TABLE new"])
def test_what_stays_right_is_left_alone(db, statements):
    db.run(statements)
    assert db.column("TABLE fresh") == ["a"]
    assert db.notices() == []


def test_the_default_of_a_database_holds_for_every_session(db):
    db.run(f"ALTER DATABASE {db.database} SET bloomredis.filter = 'public.seen';"
           " INSERT INTO seen VALUES ('a')")
    db.another().run("CREATE MATERIALIZED VIEW fresh AS TABLE unseen")
    assert db.column("TABLE fresh") == []
