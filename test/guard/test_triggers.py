"""Hand-written triggers: bf_dedup, bf_dedup_verified and bf_track."""

import random

import pytest

from checks import URL, refused, urls
from filters import CREATE_SEEN
from guarded import version


def add_trigger(db, call, events="BEFORE INSERT OR UPDATE OR DELETE"):
    db.run(f"CREATE TRIGGER dedup {events} ON pages FOR EACH ROW EXECUTE FUNCTION {call}")


@pytest.fixture
def pages(db):
    db.run("CREATE TABLE pages (url text, size int)")


@pytest.fixture
def dedup(db, pages):
    db.run(CREATE_SEEN["sized"])
    add_trigger(db, "bf_dedup('public.seen', 'url')")


@pytest.mark.parametrize("layout", CREATE_SEEN)
def test_insert_and_copy_keep_the_first_of_each_value(db, pages, layout):
    db.run(CREATE_SEEN[layout])
    add_trigger(db, "bf_dedup('public.seen', 'url')")
    assert db.column("INSERT INTO pages VALUES ('a', 1), ('a', 2), (NULL, 3), (NULL, 4)"
                     " RETURNING size") == [1, 3, 4]
    db.copy("COPY pages (url) FROM STDIN", "\n".join(["a", *urls(1, 2000), *urls(1001, 3000)]))
    assert sorted(db.column("SELECT url FROM pages WHERE size IS NULL")) == sorted(urls(1, 3000))
    assert db.another().value("SELECT bool_and(bf_exists('seen', url)) FROM pages WHERE url > ''")


def test_failed_copy_can_be_repeated(db, dedup):
    db.run("ALTER TABLE pages ADD CHECK (size > 0)")
    good = "".join(f"{url}\t1\n" for url in urls(1, 99))
    with pytest.raises(Exception, match="check constraint"):
        db.copy("COPY pages FROM STDIN", good + "last\t0\n")
    db.copy("COPY pages FROM STDIN", good + "last\t1\n")
    assert db.value("SELECT count(*) FROM pages") == 100


def test_several_columns_hash_what_bf_key_gives(db):
    db.run(f"""{CREATE_SEEN['sized']};
               CREATE TABLE pages (gone int, "Site" varchar, at timestamptz, price numeric);
               ALTER TABLE pages DROP gone""")
    add_trigger(db, "bf_dedup('seen', 'Site', 'at', 'price')")
    assert db.run("INSERT INTO pages VALUES ('a,b', '2024-03-01 12:00Z', 1.5)") == 1
    db.run("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = German")
    assert db.run("INSERT INTO pages VALUES ('a,b', '2024-03-01 21:00', 1.50)") == 0
    assert db.value("""SELECT bf_exists('seen', bf_key("Site", at, price)) FROM pages""")
    assert db.run("INSERT INTO pages VALUES ('a,b', NULL, 1.5), ('a,b', NULL, 1.5)") == 2


def test_toasted_value(db, dedup):
    db.run("CREATE TABLE big AS SELECT string_agg(md5(n::text), '') AS url"
           " FROM generate_series(1, 32768) n")
    assert db.run("INSERT INTO pages SELECT url FROM big") == 1
    assert db.run("INSERT INTO pages SELECT url || '' FROM big") == 0


def test_latin1_database_hashes_utf8(db, dedup, new_database):
    latin1 = new_database("ENCODING 'LATIN1'")
    latin1.run("CREATE TABLE pages (url text); SELECT bf_attach('seen', 'seen')")
    add_trigger(latin1, "bf_dedup('seen', 'url')")
    assert latin1.run("INSERT INTO pages VALUES ('é')") == 1
    assert db.run("INSERT INTO pages VALUES ('é')") == 0


def test_update_is_never_skipped_and_records_its_key(db, dedup):
    db.run("INSERT INTO pages VALUES ('a', 1), ('b', 2), (NULL, 3)")
    assert db.run("UPDATE pages SET url = 'a' WHERE size = 2") == 1
    assert db.run("UPDATE pages SET url = 'c' WHERE size = 3") == 1
    assert db.run("DELETE FROM pages") == 3
    assert db.column("INSERT INTO pages VALUES ('a'), ('b'), ('c'), ('d') RETURNING url") == ["d"]


@pytest.mark.parametrize("timing", ["BEFORE", "AFTER"])
def test_track_records_without_skipping(db, pages, timing):
    db.run(CREATE_SEEN["sized"])
    add_trigger(db, "bf_track('public.seen', 'url')", f"{timing} INSERT OR UPDATE")
    db.copy("COPY pages (url) FROM STDIN", "a\na\n\\N\n")
    assert db.run("UPDATE pages SET url = 'b'") == 3
    db.run("BEGIN; INSERT INTO pages VALUES ('c'); ROLLBACK")
    assert db.value("SELECT bf_exists_many('seen', ARRAY['a', 'b', 'c'])") == [True, True, False]


def test_committed_skips_are_counted_for_every_connection(db, dedup):
    db.run("INSERT INTO pages VALUES ('a'), ('a'), ('a')")
    db.run("BEGIN; INSERT INTO pages VALUES ('a'); ROLLBACK")
    db.run("BEGIN; SAVEPOINT s; INSERT INTO pages VALUES ('a'); ROLLBACK TO s;"
           " INSERT INTO pages VALUES ('a'); COMMIT")
    assert db.another().value("SELECT rows_skipped FROM bf_info('seen')") == 3
    assert db.stats()["rows_skipped"] == 5


@pytest.mark.parametrize("counting", [False, True])
def test_verified_loses_no_row_to_false_positives(db, pages, counting):
    db.run("SELECT bf_create('seen', 3000, 0.3, growth => false, counting => %s);"
           " CREATE INDEX ON pages (url)", counting)
    add_trigger(db, "bf_dedup_verified('public.seen', 'url', 'size')")
    db.copy("COPY pages FROM STDIN", "".join(f"{url}\t1\n" for url in urls(1, 3000) * 2))
    assert db.row("SELECT count(*), count(DISTINCT url) FROM pages") == (3000, 3000)
    assert any(db.value("SELECT bf_exists_many('seen', %s)", urls(1, 100)))


@pytest.mark.parametrize("kind, one, other", [
    ("mood", "sad", "glad"), ("strict_mood", "sad", "glad"), ("char(3)", "ab", "ac"),
    ("varchar(3)", "ab", "ac"), ("bit(2)", "10", "11"), ("int[]", "{1}", "{1,2}"),
    ("pair", "(1,)", "(1,2)"), ("int4range", "[1,2)", "[1,3)")])
def test_verified_finds_any_type_by_its_index(db, kind, one, other):
    db.run(f"""{CREATE_SEEN['sized']}; CREATE TYPE mood AS ENUM ('sad', 'glad');
               CREATE DOMAIN strict_mood AS mood NOT NULL; CREATE TYPE pair AS (a int, b int);
               CREATE TABLE pages (k {kind}); CREATE INDEX by_k ON pages (k);
               INSERT INTO seen VALUES (bf_key('{other}'::{kind})); SET enable_seqscan = off""")
    add_trigger(db, "bf_dedup_verified('seen', 'k')")
    db.run("BEGIN")
    assert db.run("INSERT INTO pages VALUES (%s), (%s), (%s), (%s)", one, other, one, other) == 2
    assert db.value("SELECT pg_stat_get_xact_numscans('by_k'::regclass)") == 4


def test_verified_finds_a_row_that_a_policy_hides(db, pages):
    role = f"loader_{db.database}"
    db.run(CREATE_SEEN["sized"])
    add_trigger(db, "bf_dedup_verified('seen', 'url')")
    db.run(f"""INSERT INTO pages VALUES ('a', 1); CREATE ROLE {role};
               ALTER TABLE pages ENABLE ROW LEVEL SECURITY;
               CREATE POLICY large ON pages USING (size > 1);
               GRANT ALL ON pages, seen TO {role}; SET ROLE {role}""")
    assert db.column("INSERT INTO pages VALUES ('a', 2), ('a', 3) RETURNING size") == []


def test_verified_follows_changes_to_the_table(db, pages):
    db.run(CREATE_SEEN["sized"])
    add_trigger(db, "bf_dedup_verified('public.seen', 'size')")
    for change in ["SELECT", "ALTER TABLE pages ALTER size TYPE bigint",
                   "ALTER TABLE pages ALTER size TYPE varchar"]:
        db.run(f"{change}; TRUNCATE pages")
        assert db.run("INSERT INTO pages (size) VALUES (1), (1)") == 1
    db.run("ALTER TABLE pages RENAME TO old; CREATE TABLE pages (size varchar)")
    assert db.run("INSERT INTO old (size) VALUES (1)") == 0


@pytest.mark.parametrize("function, timing", [
    ("bf_dedup", "BEFORE"), ("bf_dedup_verified", "BEFORE"), ("bf_track", "AFTER")])
def test_counting_filter_follows_update_and_delete(db, pages, function, timing):
    db.run("SELECT bf_create('seen', 1000, 1e-6, counting => true)")
    add_trigger(db, f"{function}('public.seen', 'url')", f"{timing} INSERT OR UPDATE OR DELETE")
    for statement in ["INSERT INTO pages VALUES ('a', 1), ('a', 2), ('b', 3), (NULL, 4)",
                      "UPDATE pages SET size = size + 1",
                      "UPDATE pages SET url = 'a' WHERE url = 'b'",
                      "UPDATE pages SET url = 'c' WHERE url IS NULL",
                      "BEGIN; DELETE FROM pages; ROLLBACK",
                      "UPDATE pages SET url = NULL WHERE size = 2",
                      "DELETE FROM pages WHERE url = 'a'"]:
        db.run(statement)
        assert db.value("SELECT bool_and(bf_count('seen', v) ="
                        " (SELECT count(*) FROM pages WHERE url = v))"
                        " FROM unnest(ARRAY['a', 'b', 'c']) v"), statement
    assert db.run("INSERT INTO pages VALUES ('a'), ('b')") == 2


def test_rights_are_those_of_the_writing_role(db, dedup):
    role = f"loader_{db.database}"
    db.run(f"CREATE ROLE {role}; GRANT ALL ON pages TO {role};"
           f" INSERT INTO pages VALUES ('a', 1); SET ROLE {role}")
    assert db.run("UPDATE pages SET size = 2") == 1
    assert "GRANT SELECT, INSERT ON public.seen" in refused(
        db, "42501", "INSERT INTO pages VALUES ('b')")
    db.run(f"RESET ROLE; GRANT SELECT, INSERT ON seen TO {role}; SET ROLE {role}")
    assert db.run("INSERT INTO pages VALUES ('a'), ('b')") == 1
    assert db.run("DELETE FROM pages") == 2


def test_search_path_cannot_swap_the_filter(db, pages):
    db.run(f"{CREATE_SEEN['sized']}; CREATE SCHEMA other; SELECT bf_create('other.seen', 100);"
           " INSERT INTO other.seen VALUES ('a')")
    add_trigger(db, "bf_dedup('seen', 'url')")
    db.run("SET search_path = other, public")
    assert db.run("INSERT INTO pages VALUES ('a'), ('a')") == 1


def test_filter_swapped_by_renaming_is_picked_up(db, dedup):
    load = f"INSERT INTO pages SELECT {URL} FROM generate_series(1, 10) n"
    assert db.run(load) == 10
    db.another().run("SELECT bf_create('empty', 1000); SELECT bf_drop('seen');"
                     " ALTER FOREIGN TABLE empty RENAME TO seen")
    assert db.run(load) == 10


def test_misuse_is_explained(db, pages):
    db.run(CREATE_SEEN["sized"])
    for declaration, sqlstate, words in [
        ("AFTER INSERT ON pages FOR EACH ROW {}('seen', 'url')", "39P01", "too late"),
        ("BEFORE INSERT ON pages {}('seen', 'url')", "39P01", "each row"),
        ("BEFORE INSERT ON pages FOR EACH ROW {}()", "39P01", "at least one column"),
        ("BEFORE INSERT ON pages FOR EACH ROW {}('seen')", "39P01", "at least one column"),
        ("BEFORE INSERT ON pages FOR EACH ROW {}('seen', 'uri')", "42703", '"uri"'),
        ("BEFORE INSERT ON pages FOR EACH ROW {}('seen', 'ctid')", "42703", '"ctid"'),
        ("BEFORE INSERT ON pages FOR EACH ROW {}('unseen', 'url')", "42P01", '"unseen"'),
        ("BEFORE INSERT ON pages FOR EACH ROW {}('pages', 'url')", "42809", "not a filter"),
    ]:
        db.run("CREATE OR REPLACE TRIGGER t " + declaration.format("EXECUTE FUNCTION bf_dedup"))
        assert words in refused(db, sqlstate, "INSERT INTO pages VALUES ('a')")
    refused(db, "39P01", "SELECT bf_dedup()")


@pytest.mark.parametrize("events", ["INSERT", "INSERT OR UPDATE"])
def test_a_row_that_is_turned_away_leaves_no_mark(db, postgres, new_database, pages, events):
    db.run(f"""{CREATE_SEEN['sized']}; ALTER TABLE pages ADD UNIQUE (size);
               CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql
               AS 'BEGIN RETURN CASE WHEN NEW.size > 0 THEN NEW END; END'""")
    add_trigger(db, "bf_dedup('seen', 'url')", f"BEFORE {events}")
    db.run("INSERT INTO pages VALUES ('a', 1), ('b', 1), ('c', 2) ON CONFLICT DO NOTHING")
    db.run("INSERT INTO pages VALUES ('d', 1) ON CONFLICT (size) DO UPDATE SET size = 3")
    db.run("CREATE TRIGGER veto BEFORE INSERT ON pages FOR EACH ROW EXECUTE FUNCTION veto()")
    db.copy("COPY pages FROM STDIN", "e\t0\nf\t4\nf\t5\n")
    assert db.column("SELECT v FROM unnest('{a,b,c,d,e,f}'::text[]) v"
                     " WHERE bf_exists('seen', v)") == ["a", "c", "f"]

    # The second trigger that this takes comes through a dump, and goes with the first.
    copy = new_database()
    postgres.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", database=copy.database,
                 stdin=postgres.run("pg_dump", database=db.database))
    for session in db, copy:
        assert session.column("SELECT tgname FROM pg_trigger ORDER BY 1") == [
            "dedup", "dedup_stored", "veto"]
        session.run("DROP TRIGGER dedup ON pages")
        assert session.column("SELECT tgname FROM pg_trigger") == ["veto"]


def test_a_trigger_is_left_as_it_was_written(db):
    db.run("""CREATE SCHEMA app; CREATE SCHEMA common;
              CREATE TABLE app.t (k text); CREATE TABLE app.other (k text);
              SELECT bf_create('common.seen', 100), bf_create('app.seen', 100)""")
    for table in "other", "t":
        db.run(f"CREATE TRIGGER zz_seen BEFORE INSERT OR UPDATE ON app.{table}"
               " FOR EACH ROW EXECUTE FUNCTION bf_dedup('common.seen', 'k')")
    db.run("INSERT INTO app.other VALUES ('a')")
    assert db.run("INSERT INTO app.t VALUES ('a')") == 0


@pytest.fixture
def partitions(db):
    """Three leaves on two levels, one with its columns in another order."""
    db.run("""
        CREATE TABLE pages (url text, day int) PARTITION BY RANGE (day);
        CREATE TABLE first (day int, url text);
        ALTER TABLE pages ATTACH PARTITION first FOR VALUES FROM (0) TO (1);
        CREATE TABLE later PARTITION OF pages FOR VALUES FROM (1) TO (3) PARTITION BY LIST (day);
        CREATE TABLE second PARTITION OF later FOR VALUES IN (1);
        CREATE TABLE third PARTITION OF later FOR VALUES IN (2)""")


def contents(db):
    return db.rows("SELECT url, day FROM pages ORDER BY url, day")


@pytest.mark.parametrize("function", ["bf_dedup", "bf_dedup_verified"])
@pytest.mark.parametrize("declaration", [
    "INSERT ON pages FOR EACH ROW", "INSERT OR UPDATE OF url ON pages FOR EACH ROW",
    "INSERT ON later FOR EACH ROW", "INSERT OR UPDATE ON pages FOR EACH ROW WHEN (NEW.day > 0)"])
def test_an_update_never_loses_the_row_that_it_moves(db, partitions, function, declaration):
    db.run(f"""SELECT bf_create('seen', 100); INSERT INTO pages VALUES ('a', 0);
               CREATE TRIGGER dedup BEFORE {declaration} EXECUTE FUNCTION {function}('seen', 'url');
               INSERT INTO pages VALUES ('a', 1), ('a', 2)""")
    assert db.run("UPDATE pages SET day = day + 1") == 2
    assert contents(db) == [("a", 1), ("a", 2)]


def test_rows_move_by_merge_and_by_delete_and_insert(db, partitions):
    db.run(CREATE_SEEN["sized"])
    add_trigger(db, "bf_dedup('seen', 'url')")
    db.run("INSERT INTO pages VALUES ('a', 0), ('b', 0)")
    move = "INSERT INTO pages VALUES ('a', 1)"
    assert db.run(f"BEGIN; SAVEPOINT s; SAVEPOINT t; DELETE FROM pages; RELEASE t; ROLLBACK TO s;"
                  f" {move}") == 0
    db.run("SAVEPOINT t; DELETE FROM pages WHERE url = 'a'; RELEASE t; SAVEPOINT u")
    assert [db.run(move), db.run(f"ROLLBACK TO u; {move}"), db.run(move)] == [1, 1, 0]
    db.run("COMMIT")
    if version(db) >= 15:
        merge = """MERGE INTO pages USING unnest('{a,c,b}'::text[]) s (url) ON pages.url = s.url
                   WHEN MATCHED THEN UPDATE SET day = 2
                   WHEN NOT MATCHED THEN INSERT VALUES (%s, 0)"""
        assert db.error(merge, "a").pgcode == "23505"
        db.run(merge, "c")
        assert contents(db) == [("a", 2), ("b", 2), ("c", 0)]


def test_a_move_too_large_to_remember_is_refused(db, partitions):
    db.run(CREATE_SEEN["sized"])
    add_trigger(db, "bf_dedup('seen', 'url')")
    db.run("INSERT INTO pages SELECT n, 1 FROM generate_series(1, 101) n")
    db.run("SET bloomredis.max_waiting = 400")
    move = ("WITH gone AS (DELETE FROM pages {} RETURNING url)"
            " INSERT INTO pages SELECT url, 2 FROM gone")
    refused(db, "54000", move.format(""))
    assert db.run(move.format("WHERE url <> '1'")) == 100


@pytest.mark.parametrize("function, timing", [
    ("bf_dedup", "BEFORE"), ("bf_track", "BEFORE"), ("bf_track", "AFTER")])
def test_counts_match_the_table_through_random_changes(db, partitions, function, timing):
    db.run(f"""SELECT bf_create('seen', 1000, 1e-6, counting => true);
               CREATE TRIGGER follow {timing} INSERT OR UPDATE OR DELETE ON pages
               FOR EACH ROW EXECUTE FUNCTION {function}('seen', 'url')""")
    choose = random.Random(3)
    values = list("abcdefgh")
    for _ in range(150):
        url, other, day = choose.choice(values), choose.choice(values), choose.randrange(3)
        statement = choose.choice([
            f"INSERT INTO pages VALUES ('{url}', {day}), ('{other}', {day})",
            f"UPDATE pages SET day = {day} WHERE url = '{url}'",
            f"UPDATE pages SET day = (day + 1) % 3, url = '{url}' WHERE url = '{other}'",
            f"DELETE FROM pages WHERE url = '{url}'"])
        before = len(contents(db))
        db.run(statement)
        stored = [url for url, _ in contents(db)]
        assert len(stored) == before or not statement.startswith("UPDATE")
        assert db.column("SELECT bf_count('seen', v) FROM unnest(%s) v", values) == [
            stored.count(value) for value in values], statement
