"""bf_dedup_table: a filter, its load and its trigger in one call."""

import re

import pytest

from checks import URL, refused
from filters import lasting_keys
from harness import wait_until


@pytest.fixture(autouse=True)
def pages(db):
    db.run(f"CREATE TABLE pages AS SELECT {URL} AS url FROM generate_series(1, 1000) n")


def load(db, last):
    return db.run(f"INSERT INTO pages SELECT {URL} FROM generate_series(1, {last}) n")


def test_existing_rows_count_as_seen(db):
    assert db.value("SELECT bf_dedup_table('pages', '{url}')") == "pages_seen"
    assert load(db, 1500) == 500
    assert db.row("SELECT capacity, error_rate, rows_skipped FROM bf_info('pages_seen')") == (
        1_000_000, 0.001, 1000)


def test_capacity_leaves_room_beyond_a_large_table(db):
    db.run("CREATE UNLOGGED TABLE numbers AS SELECT generate_series(1, 600000) n;"
           " SELECT bf_dedup_table('numbers', '{n}')")
    assert db.value("SELECT capacity FROM bf_info('numbers_seen')") == 1_200_000


def test_options_reach_the_filter(db):
    db.run("SELECT bf_dedup_table('pages', '{url}', 5e3, 0.01, name => 'Recent', growth => false,"
           " ttl => '1 hour', key => 'mine', server => 'bf_server', on_error => 'pass')")
    options = db.value("SELECT options FROM bf_filters WHERE filter = 'recent'::regclass")
    assert [options[name] for name in ("capacity", "error_rate", "growth", "key", "on_error")] == [
        "5000", "0.01", "false", "mine", "pass"]
    assert db.value("SELECT %s::interval = '1 hour'", options["ttl"])
    assert load(db, 1000) == 0


def test_counting_lets_a_deleted_row_return(db):
    db.run("SELECT bf_dedup_table('pages', '{url}', 1e4, 1e-6, counting => true)")
    deleted = db.run("DELETE FROM pages WHERE url LIKE '%7'")
    assert load(db, 1000) == deleted == 100


def test_verify_loses_no_row_and_suggests_an_index(db):
    db.run("SELECT bf_dedup_table('pages', '{url}', 100, 0.3, verify => true, growth => false)")
    assert "CREATE INDEX ON public.pages (url);" in "".join(db.notices())
    db.run("CREATE INDEX ON pages (url)")
    assert load(db, 3000) == 2000


def test_trigger_sees_what_other_triggers_made_of_the_row(db):
    db.run("""CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql
              AS 'BEGIN NEW.url = lower(NEW.url); RETURN NEW; END';
              CREATE TRIGGER tidy BEFORE INSERT ON pages FOR EACH ROW EXECUTE FUNCTION tidy();
              SELECT bf_dedup_table('pages', '{url}')""")
    assert db.run("INSERT INTO pages SELECT upper(url) FROM pages") == 0


@pytest.mark.parametrize("commands", [
    ["SELECT bf_dedup_table('pages', 'url')", "CREATE TRIGGER zzz {}"],
    ["CREATE TRIGGER zzz {}", "SELECT bf_dedup_table('pages', 'url')"],
    ["CREATE TRIGGER tidy {}", "SELECT bf_dedup_table('pages', 'url')",
     "ALTER TRIGGER tidy ON pages RENAME TO zzz"]], ids=["after", "before", "renamed"])
def test_a_trigger_that_comes_to_fire_after_the_guard_gets_a_warning(db, commands):
    db.run("CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'")
    warnings = []
    for command in commands:
        db.run(command.format("BEFORE INSERT ON pages FOR EACH ROW EXECUTE FUNCTION tidy()"))
        warnings.append("".join(db.notices()).count(
            'trigger "zzz" on "pages" fires after bf_dedup_table has checked the key'))
    assert warnings == [0] * (len(commands) - 1) + [1]


def test_awkward_names_and_no_search_path(db):
    table = '"My Schema"."it\'s ""%s"""'
    db.run(f"""CREATE SCHEMA "My Schema"; CREATE TABLE {table} ("a, b" text, "select" date);
               INSERT INTO {table} VALUES ('x', '2024-03-01'); SET search_path = ''""")
    db.run("SELECT public.bf_dedup_table(%s, %s, verify => true)", table, ["a, b", "select"])
    assert db.run(f"INSERT INTO {table} VALUES ('x', '2024-03-01'), ('x', '2024-03-02')") == 1


def test_rows_of_an_open_transaction_are_waited_for(db):
    db.run("BEGIN; INSERT INTO pages VALUES ('late')")
    other = db.another()
    setup = other.start("SELECT bf_dedup_table('pages', '{url}')")
    wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", other.pid), "the lock to be awaited")
    db.run("COMMIT")
    setup.result()
    assert db.run("INSERT INTO pages VALUES ('late')") == 0


def test_rollback_undoes_all_of_it(db, redis):
    db.run("BEGIN; SELECT bf_dedup_table('pages', '{url}', 1e4); ROLLBACK")
    assert load(db, 10) == 10
    assert not lasting_keys(redis)


def test_bad_arguments(db, redis):
    db.run("""CREATE VIEW recent AS TABLE pages;
              CREATE TABLE parts (n int, doc json, twice int GENERATED ALWAYS AS (2 * n) STORED)
              PARTITION BY HASH (n);
              CREATE TABLE part PARTITION OF parts FOR VALUES WITH (MODULUS 1, REMAINDER 0)""")
    for arguments, sqlstate in [
        ("NULL, '{url}'", "42809"), ("'recent', '{url}'", "42809"), ("'part', '{n}'", "42809"),
        ("'pages', '{}'", "22023"), ("'pages', NULL", "22023"), ("'pages', '{uri}'", "42703"),
        ("'pages', '{NULL}'", "42703"), ("'parts', '{twice}'", "0A000"),
        ("'pages', '{url}', 0", "22023"),
    ]:
        refused(db, sqlstate, f"SELECT bf_dedup_table({arguments})")
    assert db.error("SELECT bf_dedup_table('parts', '{doc}', verify => true)").pgcode == "42883"
    assert redis.client.keys() == []


def test_needs_the_owner_but_no_superuser(db):
    role = f"loader_{db.database}"
    db.run(f"""CREATE ROLE {role}; GRANT ALL ON pages TO {role};
               GRANT CREATE ON SCHEMA public TO {role};
               GRANT USAGE ON FOREIGN SERVER bf_server TO {role}; SET ROLE {role}""")
    refused(db, "42501", "SELECT bf_dedup_table('pages', '{url}')")
    db.run(f"RESET ROLE; ALTER TABLE pages OWNER TO {role}; SET ROLE {role};"
           " SELECT bf_dedup_table('pages', '{url}')")
    assert load(db, 1001) == 1


@pytest.mark.parametrize("columns, kept", [
    ("'url'", 1), ("'url'::name", 1), ("columns => 'a, b'", 2), ("' {url,\"a, b\"}'", 2),
    ("ARRAY['url', '{c}']", 3), ("'[0:0]={url}'::varchar[]", 1)])
def test_columns_are_one_name_or_an_array(db, columns, kept):
    db.run('CREATE TABLE wide (url text, "a, b" int, "{c}" int)')
    db.run(f"SELECT bf_dedup_table('wide', {columns}, capacity => 100)")
    assert db.run("INSERT INTO wide VALUES ('a', 1, 1), ('a', 2, 2), ('a', 2, 3)") == kept


@pytest.mark.parametrize("drop, sqlstate", [
    ("DROP TABLE pages", "42P07"), ("DROP TABLE pages; DROP FOREIGN TABLE pages_seen", "42710"),
    ("DROP TABLE pages; ALTER FOREIGN TABLE pages_seen RENAME TO old", "42710")])
def test_hint_clears_away_what_a_dropped_table_left(db, drop, sqlstate):
    setup = "SELECT bf_dedup_table('pages', 'url', 1e4, 1e-9)"
    db.run(setup)
    db.run(f"{drop}; CREATE TABLE pages (url text)")
    db.run(re.search(r"SELECT bf_drop.*;", refused(db, sqlstate, setup)).group())
    db.run(setup)
    assert (load(db, 1000), load(db, 1000)) == (1000, 0)


def test_hint_never_drops_what_is_in_use(db):
    db.run("SELECT bf_dedup_table('pages', 'url', 1e4, key => 'k'); CREATE TYPE mood AS ENUM ()")
    for more, sqlstate, words in [
        ("", "42P07", "serves a trigger on public.pages"),
        (", name => 'second', key => 'k'", "42710", "serves a trigger on public.pages"),
        (", name => 'pages'", "42P07", "another name"),
        (", name => 'mood'", "42710", "another name"),
    ]:
        message = refused(db, sqlstate, f"SELECT bf_dedup_table('pages', 'url', 1e4{more})")
        assert words in message and "bf_drop" not in message


def test_load_of_existing_rows_has_no_limit(db):
    db.run("SET bloomredis.max_waiting = 100; SELECT bf_dedup_table('pages', 'url', 1e4)")
    assert load(db, 1000) == 0


@pytest.mark.parametrize("kind, value", [("numeric(8, 2)", "1.5"), ("bytea", r"\x01"),
                                         ("timestamptz", "2030-01-01 09:00")])
def test_a_filter_rebuilt_from_bf_key_suits_its_trigger(db, kind, value):
    db.run(f"SET TimeZone = 'Asia/Tokyo'; CREATE TABLE keys (k {kind});"
           " SELECT bf_dedup_table('keys', 'k', 100)")
    assert db.run("INSERT INTO keys VALUES (%s)", value) == 1
    db.run("TRUNCATE keys_seen; INSERT INTO keys_seen SELECT bf_key(k) FROM keys")
    assert db.run("INSERT INTO keys TABLE keys") == 0
