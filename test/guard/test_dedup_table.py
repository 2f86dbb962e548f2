"""bf_dedup_table: what a guard with a shared filter has of its own."""

import random
import re

import pytest

from checks import URL, refused
from filters import lasting_keys
from guarded import start_blocked


@pytest.fixture(autouse=True)
def pages(db):
    db.run(f"CREATE TABLE pages AS SELECT {URL} AS url FROM generate_series(1, 1000) n")


def load(db, last):
    return db.run(f"INSERT INTO pages SELECT {URL} FROM generate_series(1, {last}) n")


def test_existing_rows_count_as_seen(db):
    assert db.value("SELECT bf_dedup_table('pages', '{url}')") == "pages_seen"
    assert load(db, 1500) == 500
    assert db.row("SELECT capacity, error_rate, rows_skipped FROM bf_info('pages_seen')") == (
        1_000_000, 1e-9, 1000)


def test_capacity_leaves_room_beyond_a_large_table(db):
    db.run("CREATE TABLE numbers AS SELECT generate_series(1, 600000) n;"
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


def test_verify_loses_no_row(db):
    db.run("SELECT bf_dedup_table('pages', '{url}', 3000, 0.3, verify => true, growth => false)")
    assert load(db, 3000) == 2000


def test_trigger_sees_what_other_triggers_made_of_the_row(db):
    db.run("""CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql
              AS 'BEGIN NEW.url = lower(NEW.url); RETURN NEW; END';
              CREATE TRIGGER tidy BEFORE INSERT ON pages FOR EACH ROW EXECUTE FUNCTION tidy();
              SELECT bf_dedup_table('pages', '{url}')""")
    assert db.run("INSERT INTO pages SELECT upper(url) FROM pages") == 0


def test_awkward_names_and_no_search_path(db):
    table = '"My Schema"."it\'s ""%s"""'
    db.run(f"""CREATE SCHEMA "My Schema"; CREATE TABLE {table} ("a, b" text, "select" date);
               INSERT INTO {table} VALUES ('x', '2024-03-01'); SET search_path = ''""")
    db.run("SELECT public.bf_dedup_table(%s, %s, verify => true)", table, ["a, b", "select"])
    assert db.run(f"INSERT INTO {table} VALUES ('x', '2024-03-01'), ('x', '2024-03-02')") == 1


def test_rollback_undoes_all_of_it(db, redis):
    db.run("BEGIN; SELECT bf_dedup_table('pages', '{url}', 1e4); ROLLBACK")
    assert load(db, 10) == 10
    assert not lasting_keys(redis)


def test_bad_arguments(db, redis):
    db.run("""CREATE VIEW recent AS TABLE pages;
              CREATE TABLE parts (n int, doc json) PARTITION BY HASH (n);
              CREATE TABLE part PARTITION OF parts FOR VALUES WITH (MODULUS 1, REMAINDER 0)""")
    for arguments, sqlstate in [
        ("NULL, '{url}'", "22004"), ("'recent', '{url}'", "42809"), ("'part', '{n}'", "42809"),
        ("'pages', '{}'", "22023"), ("'pages', NULL", "22023"), ("'pages', '{uri}'", "42703"),
        ("'pages', '{NULL}'", "42703"), ("'parts', '{doc}'", "0A000"),
        ("'pages', '{url}', 0", "22023"),
    ]:
        refused(db, sqlstate, f"SELECT bf_dedup_table({arguments})")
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
    ("ARRAY['url', '{c}']", 3), ("'[0:0]={url}'::varchar[]", 1),
    ("'upper(url), \"a, b\"'", 2)])
def test_columns_are_one_name_an_array_or_a_key(db, columns, kept):
    db.run('CREATE TABLE wide (url text, "a, b" int, "{c}" int)')
    db.run(f"SELECT bf_dedup_table('wide', {columns}, capacity => 100)")
    assert db.run("INSERT INTO wide VALUES ('a', 1, 1), ('a', 2, 2), ('a', 2, 3)") == kept


@pytest.mark.parametrize("more", ["", "; ALTER FOREIGN TABLE pages_seen RENAME TO old"])
def test_the_filter_outlives_its_table_and_is_not_in_the_way_of_the_next(db, more):
    setup = "SELECT bf_dedup_table('pages', 'url', 1e4)"
    db.run(setup)
    db.run("DROP TABLE pages")
    assert re.search(r"stays.*bf_drop\('public.pages_seen'\)", db.notices()[-1], re.DOTALL)
    assert db.value("SELECT to_regclass('pages_seen_freed')") is None
    db.run(f"CREATE TABLE pages (url text) {more}; {setup}")
    assert (load(db, 1000), load(db, 1000)) == (1000, 0)


def test_truncate_empties_the_filter_unless_another_table_uses_it(db):
    db.run("SELECT bf_dedup_table('pages', 'url', 1e4)")
    db.run("TRUNCATE pages; INSERT INTO pages VALUES ('new')")
    assert load(db, 1000) == 1000
    db.run("""CREATE TABLE other (url text); CREATE TRIGGER dedup BEFORE INSERT ON other
              FOR EACH ROW EXECUTE FUNCTION bf_dedup('pages_seen', 'url')""")
    assert '"dedup" on "other"' in refused(db, "55006", "TRUNCATE pages")


def test_the_first_trigger_can_be_disabled_for_a_load_and_dropped_before_the_filter(db):
    db.run("""SELECT bf_dedup_table('pages', 'url', 1e4);
              ALTER TABLE pages DISABLE TRIGGER zz_pages_seen""")
    assert load(db, 1001) == 1001
    db.run("ALTER TABLE pages ENABLE TRIGGER zz_pages_seen")
    assert load(db, 1002) == 1
    db.run("DROP TRIGGER zz_pages_seen ON pages; SELECT bf_drop('pages_seen')")
    assert db.value("SELECT count(*) FROM pg_trigger") == 0


def guard(db, options=""):
    db.run(f"SELECT bf_dedup_table('t', 'k', 10000{options and ', '}{options})")


def test_the_loser_of_a_conflict_is_not_counted(db):
    db.run("CREATE TABLE t (k text, n int UNIQUE)")
    guard(db, "counting => true")
    db.run("BEGIN; INSERT INTO t VALUES ('x', 1)")
    loser = start_blocked(db, db.another(), "INSERT INTO t VALUES ('y', 1) ON CONFLICT DO NOTHING")
    db.run("COMMIT")
    loser.result()
    assert db.row("SELECT bf_count('t_seen', 'x'), bf_count('t_seen', 'y')") == (1, 0)


def test_counts_match_the_table_as_rows_and_partitions_come_and_go(db):
    db.run("""CREATE TABLE t (k text, n int) PARTITION BY LIST (n);
              CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
              CREATE TABLE rest PARTITION OF t DEFAULT""")
    guard(db, "counting => true, on_duplicate => 'keep'")
    choose, keys = random.Random(2).choice, list("abcdef")
    for _ in range(100):
        k, other, n = choose(keys), choose(keys), choose([1, 2])
        db.run(choose([f"INSERT INTO t VALUES ('{k}', {n}), ('{other}', 1)"] * 3 + [
            f"UPDATE t SET k = '{k}', n = {n} WHERE k = '{other}'", "TRUNCATE one",
            f"DELETE FROM t WHERE k = '{k}'", "CALL bf_rebuild('t_seen')"]))
        stored = db.column("SELECT k FROM t")
        assert db.column("SELECT bf_count('t_seen', k) FROM unnest(%s) k", keys) == [
            stored.count(key) for key in keys]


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


@pytest.mark.parametrize("counting", [False, True])
def test_verify_asks_the_table_during_an_outage(db, redis, counting):
    db.run("CREATE TABLE t AS SELECT 'a' AS k")
    guard(db, f"verify => true, on_error => 'pass', counting => {counting}")
    redis.stop()
    db.run("BEGIN")
    assert db.column("INSERT INTO t VALUES ('a'), ('b'), ('a'), ('b') RETURNING k") == ["b"]
    db.run("COMMIT")
    assert db.another().run("INSERT INTO t VALUES ('b')") == 0


REBUILD = "TRUNCATE t_seen; INSERT INTO t_seen SELECT bf_key(k) FROM t"
GUARD = "SELECT bf_dedup_table('t', 'k', 100, remember_deleted => true)"
LEVELS = ["REPEATABLE READ", "SERIALIZABLE"]


@pytest.fixture
def t(db):
    db.run("""CREATE TABLE t (k text) PARTITION BY LIST (k);
              CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES ('early')""")


def begin_before_a_late_row(db, level):
    db.run(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    db.another().run("INSERT INTO t VALUES ('late')")


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("rebuild", [
    REBUILD,
    """SELECT bf_create('next', 100);
       CREATE TRIGGER catch_up AFTER INSERT ON t
       FOR EACH ROW EXECUTE FUNCTION bf_track('next', 'k');
       INSERT INTO next SELECT k FROM (SELECT DISTINCT k FROM t) keys"""], ids=["same", "beside"])
def test_a_rebuild_that_would_miss_rows_is_refused(db, t, level, rebuild):
    db.run(GUARD)
    begin_before_a_late_row(db, level)
    assert "would miss rows" in refused(db, "40001", rebuild)
    db.run("ROLLBACK")
    assert db.run("INSERT INTO t VALUES ('early'), ('late')") == 0

    db.run(f"BEGIN ISOLATION LEVEL {level}; INSERT INTO t VALUES ('own')")
    db.another().run("CREATE TABLE unrelated AS SELECT 1")
    assert db.run(rebuild) == 3


def test_other_loads_go_by_their_snapshot(db, t):
    db.run("SELECT bf_create('old', 100)")
    begin_before_a_late_row(db, "REPEATABLE READ")
    assert db.run("INSERT INTO old TABLE t") == 1
    assert db.run("SELECT bf_create('new', 100); INSERT INTO new TABLE t") == 1


@pytest.mark.parametrize("level", LEVELS)
def test_a_rebuild_that_would_count_deleted_rows_is_refused(db, t, level):
    db.run("SELECT bf_dedup_table('t', 'k', 100, 1e-9, counting => true)")
    db.run(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    db.another().run("DELETE FROM t")
    assert "have been deleted" in refused(db, "40001", REBUILD)
    db.run("ROLLBACK")
    assert db.run("INSERT INTO t VALUES ('early')") == 1

    assert db.run(f"BEGIN ISOLATION LEVEL {level}; INSERT INTO t VALUES ('own');"
                  f" DELETE FROM t WHERE k = 'early'; {REBUILD}") == 1


def plant_overloads(db, signatures):
    """Each counts its calls in a sequence, which no rollback undoes."""
    role = f"stranger_{db.database}"
    db.run(f"""CREATE ROLE {role}; GRANT CREATE ON SCHEMA public TO {role}; SET ROLE {role};
               CREATE SEQUENCE calls;
               CREATE FUNCTION counted() RETURNS text IMMUTABLE LANGUAGE plpgsql
               AS $$ BEGIN RETURN nextval('public.calls'); END $$""")
    for signature in signatures:
        db.run(f"CREATE FUNCTION {signature} RETURNS text LANGUAGE sql RETURN public.counted()")
    db.run("RESET ROLE")


def test_set_up_runs_no_overload(db, t):
    plant_overloads(db, [
        "bf_key(text)", "bf_row_stored(regclass)",
        "bf_create(name text, capacity float8, error_rate float8, growth bool, counting bool,"
        " ttl interval, key text, server text, on_error text, more int DEFAULT 0)"])
    db.run(GUARD)
    assert db.run("INSERT INTO t VALUES ('early'), ('new')") == 1
    assert not db.value("SELECT is_called FROM calls")


@pytest.mark.parametrize("stem", ["x" * 62, "é" * 31, "x" * 57], ids=["63", "multibyte", "58"])
def test_long_names_are_shortened_and_stay_apart(db, stem):
    for table in (f"{stem}1", f"{stem}2"):
        db.run(f"CREATE TABLE {table} (k text, n int)")
        assert db.value("SELECT bf_dedup_table(%s, 'k', 100)", table).count("_seen") == 1
        assert db.run(f"INSERT INTO {table} VALUES ('a'), ('a')") == 1
    for name, column in (("y" * 62 + "1", "k"), ("y" * 62 + "2", "n")):
        db.run("SELECT bf_dedup_table(%s, %s, 100, name => %s)", table, column, name)
    assert db.run(f"INSERT INTO {table} VALUES ('b', 1), ('c', 1)") == 1


def test_swapping_the_filter_by_name_is_refused(db):
    db.run("SELECT bf_dedup_table('pages', 'url', 1e4), bf_create('next', 1e4)")
    assert "bf_rebuild" in refused(
        db, "0A000", "SELECT bf_drop('pages_seen'); ALTER FOREIGN TABLE next RENAME TO pages_seen")
    db.run("SELECT bf_drop('pages_seen'); SELECT bf_dedup_table('pages', 'url', 1e4)")
    assert load(db, 1001) == 1


def test_reading_the_table_again_keeps_what_another_database_has_added(db, new_database):
    db.run("SELECT bf_dedup_table('pages', 'url', 1e4, key => 'k')")
    new_database().run("SELECT bf_attach('seen', 'k'); SELECT bf_insert('seen', 'theirs')")
    db.run("""INSERT INTO pages VALUES ('back'), ('gone'); DELETE FROM pages WHERE length(url) = 4;
              ALTER TABLE pages DISABLE TRIGGER USER; INSERT INTO pages VALUES ('back'), ('ours');
              ALTER TABLE pages ENABLE TRIGGER USER""")
    assert db.column("INSERT INTO pages SELECT unnest('{theirs,ours,back,gone}'::text[])"
                     " RETURNING url") == ["gone"]


@pytest.mark.parametrize("verify", [False, True])
def test_rows_changed_while_the_triggers_were_off_cost_no_value_of_a_crawler(db, verify):
    offer = "INSERT INTO pages SELECT unnest('{theirs,stays,gone,twice}'::text[]) RETURNING url"
    db.run("SELECT bf_dedup_table('pages', 'url', 1e4, verify => %s)", verify)
    db.run("""SELECT bf_insert('pages_seen', 'theirs');
              INSERT INTO pages VALUES ('stays'), ('gone'); ALTER TABLE pages DISABLE TRIGGER USER;
              DELETE FROM pages WHERE url = 'gone'; INSERT INTO pages VALUES ('twice'), ('twice');
              ALTER TABLE pages ENABLE TRIGGER USER""")
    assert db.column(offer) == ["theirs"] * verify + ["gone"]
    assert db.value("SELECT bf_exists('pages_seen', 'theirs')")
    for left in 1, 0:
        db.run("DELETE FROM pages WHERE ctid = (SELECT min(ctid) FROM pages WHERE url = 'twice')")
        assert db.column(offer) == ([] if left else ["twice"])


@pytest.mark.parametrize("ending, stored", [
    ("CALL bf_rebuild('pages_seen')", ["theirs", "gone", "new"]),
    ("SELECT bf_unique('pages', 'url')", ["theirs", "gone", "new"]),
    ("SELECT bf_dedup_table('pages', 'url', remember_deleted => true)", ["new"])])
def test_a_guard_that_has_lost_track_refuses_rows_and_erases_nothing(db, ending, stored):
    offer = "INSERT INTO pages SELECT unnest('{theirs,stays,gone,new,new}'::text[]) RETURNING url"
    db.run("""SELECT bf_dedup_table('pages', 'url', 1e4); SELECT bf_insert('pages_seen', 'theirs');
              INSERT INTO pages VALUES ('stays'), ('gone'); DELETE FROM pages WHERE url = 'gone'""")
    db.run("DELETE FROM pages_seen_freed")
    assert "bf_rebuild" in refused(db, "55000", offer)
    assert db.value("SELECT bf_exists('pages_seen', 'theirs')")
    db.run(ending)
    assert [db.column(offer), db.column(offer)] == [stored, []]


@pytest.mark.parametrize("change, offered, stored", [
    ("CREATE OR REPLACE FUNCTION name(mood) RETURNS text IMMUTABLE LANGUAGE sql"
     " AS $$ SELECT translate($1::text, 'ab', 'bc') $$", "bazb", "z"),
    ("ALTER TYPE mood RENAME VALUE 'a' TO 'c'; ALTER TYPE mood ADD VALUE 'a'", "bcza", "za")],
    ids=["function", "enum"])
def test_new_keys_for_the_stored_rows_cost_no_value_of_a_crawler(db, change, offered, stored):
    db.run("""CREATE TYPE mood AS ENUM ('a', 'b', 'z', 'theirs'); CREATE TABLE t (k mood);
              CREATE FUNCTION name(mood) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT $1::text';
              SELECT bf_dedup_table('t', 'name(k)', 100); INSERT INTO t VALUES ('a'), ('b');
              SELECT bf_insert('t_seen', k) FROM unnest('{theirs}'::text[]) k""")
    db.another().run(change)
    assert db.column("INSERT INTO t SELECT unnest(%s::mood[]) RETURNING k::text",
                     ["theirs", *offered]) == list(stored)
    assert db.notices() == []


def test_a_dump_into_another_locale_is_refused_until_it_is_rebuilt(postgres, new_database):
    source, copy = (new_database(f"LOCALE '{name}' ENCODING 'UTF8'") for name in ("C", "C.UTF-8"))
    source.run("CREATE TABLE t AS SELECT 'Émile' AS k; SELECT bf_dedup_table('t', 'lower(k)', 100)")
    postgres.run("psql", "-Xq", database=copy.database,
                 stdin=postgres.run("pg_dump", database=source.database))
    copy.run("ALTER FOREIGN TABLE t_seen OPTIONS (SET key 'other')")
    assert "bf_rebuild" in refused(copy, "55000", "INSERT INTO t VALUES ('Émile')")
    copy.run("CALL bf_rebuild('t_seen')")
    assert copy.column("INSERT INTO t VALUES ('Émile'), ('Zoë') RETURNING k") == ["Zoë"]


@pytest.mark.parametrize("command", ["CALL bf_rebuild('pages_seen')",
                                     "SELECT bf_unique('pages', 'url')"])
@pytest.mark.parametrize("way", ["part", "accept"])
def test_a_restored_copy_is_told_a_way_on(db, postgres, new_database, command, way):
    source, copy = new_database(), new_database()
    source.run("CREATE TABLE pages AS SELECT 'a' AS url;"
               " SELECT bf_dedup_table('pages', 'url', 100)")
    postgres.run("psql", "-Xq", database=copy.database,
                 stdin=postgres.run("pg_dump", database=source.database))
    hint = copy.error(command).diag.message_hint
    if way == "part":
        for step in "ALTER FOREIGN", "TRUNCATE":
            copy.run(re.search(f"{step} .*?;", hint)[0].replace("...", "other"))
    else:
        source.close()
        db.run(f"DROP DATABASE {source.database} (FORCE)")
        copy.run(re.search(r"SELECT bf_accept\(.*?\)", hint)[0])
    copy.run(command)
    assert copy.column("INSERT INTO pages VALUES ('a'), ('b') RETURNING url") == ["b"]


def test_a_restored_copy_is_told_how_to_drop_its_guard(postgres, new_database):
    source, copy = new_database(), new_database()
    source.run("CREATE TABLE t AS SELECT 'a' AS k; SELECT bf_dedup_table('t', 'k', 100)")
    postgres.run("psql", "-Xq", database=copy.database,
                 stdin=postgres.run("pg_dump", database=source.database))
    hint = copy.error("SELECT bf_drop('t_seen')").diag.message_hint
    copy.run(re.search("DROP FOREIGN TABLE .* CASCADE", hint)[0])
    assert copy.value("SELECT to_regclass('t_seen_freed')") is None
    assert [side.run("INSERT INTO t VALUES ('a')") for side in (source, copy)] == [0, 1]


@pytest.mark.parametrize("set_up", [
    "SELECT bf_dedup_table('t', 'k', 100)", "SELECT bf_unique('t', 'k')",
    """SELECT bf_create('t_seen', 100); CREATE TRIGGER dedup BEFORE INSERT ON t
       FOR EACH ROW EXECUTE FUNCTION bf_dedup('t_seen', 'k')"""],
    ids=["shared", "owned", "by hand"])
def test_a_row_whose_key_was_just_found_new_is_not_skipped_in_silence(db, set_up):
    db.run(f"CREATE TABLE t (k text); {set_up}")
    assert "Leave out the call" in refused(db, "0A000", """DO $$ DECLARE x text := 'a'; BEGIN
        IF bf_insert('t_seen', x) THEN INSERT INTO t VALUES (x); END IF; END $$""")
    assert db.run("SELECT bf_insert('t_seen', 'spam'); INSERT INTO t VALUES ('a'), ('spam')") == 1
    assert db.run("INSERT INTO t VALUES ('spam')") == 0
