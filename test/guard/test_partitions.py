"""The triggers on partitioned tables, where an UPDATE can turn into a DELETE and an INSERT."""

import random

import pytest

from checks import refused
from harness import wait_until

EVERY_EVENT = "INSERT OR UPDATE OR DELETE"


@pytest.fixture(autouse=True)
def pages(db):
    """Three leaves on two levels, one with its columns in another order."""
    db.run("""
        CREATE TABLE pages (url text, day int) PARTITION BY RANGE (day);
        CREATE TABLE first (day int, url text);
        ALTER TABLE pages ATTACH PARTITION first FOR VALUES FROM (0) TO (1);
        CREATE TABLE later PARTITION OF pages FOR VALUES FROM (1) TO (3) PARTITION BY LIST (day);
        CREATE TABLE second PARTITION OF later FOR VALUES IN (1);
        CREATE TABLE third PARTITION OF later FOR VALUES IN (2)""")


@pytest.fixture(params=[False, True], ids=["plain", "verified"])
def dedup(request, db, pages):
    db.run("SELECT bf_dedup_table('pages', '{url}', 1000, 1e-9, verify => %s)", request.param)


def contents(db):
    return db.rows("SELECT url, day FROM pages ORDER BY url, day")


def test_duplicates_are_skipped_across_partitions(db, dedup):
    db.copy("COPY pages FROM STDIN", "a\t0\na\t1\nb\t2\nb\t0\n")
    db.run("INSERT INTO second VALUES ('a', 1), ('c', 1)")
    assert contents(db) == [("a", 0), ("b", 2), ("c", 1)]


def test_update_moves_rows(db, dedup):
    db.run("INSERT INTO pages VALUES ('a', 0), ('b', 1), ('c', 2)")
    assert db.run("UPDATE pages SET day = (day + 1) % 3") == 3
    assert db.run("UPDATE later SET day = 3 - day") == 2
    assert db.run("UPDATE pages SET day = 1, url = 'a' WHERE url = 'c'") == 1
    assert contents(db) == [("a", 1), ("a", 2), ("b", 1)]


def test_merge_moves_rows_and_skips_duplicates(db, dedup):
    if db.connection.server_version < 150000:
        pytest.skip("MERGE came with PostgreSQL 15")
    db.run("INSERT INTO pages VALUES ('a', 0), ('b', 0)")
    db.run("""SET enable_hashjoin = off; SET enable_mergejoin = off;
              MERGE INTO pages p
              USING (VALUES ('a', 1), ('x', 1), ('b', 0), ('y', 2)) s (url, day) ON p.url = s.url
              WHEN MATCHED THEN UPDATE SET day = s.day
              WHEN NOT MATCHED THEN INSERT VALUES ('a', s.day)""")
    assert contents(db) == [("a", 1), ("b", 0)]


def test_insert_fed_by_a_move_is_still_checked(db, dedup):
    db.run("INSERT INTO pages VALUES ('a', 0), ('b', 0)")
    assert db.run("WITH moved AS (UPDATE pages SET day = 1 RETURNING url)"
                  " INSERT INTO pages SELECT url, 2 FROM moved") == 0
    assert contents(db) == [("a", 1), ("b", 1)]


def test_statement_nested_in_a_move_has_its_own_state(db, dedup):
    db.run("""
        INSERT INTO pages VALUES ('a', 0), ('b', 2);
        CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            UPDATE pages SET day = day WHERE url = 'b';
            INSERT INTO pages VALUES ('b', 2);
            RETURN NEW;
        END $$;
        CREATE TRIGGER meddle BEFORE INSERT ON second FOR EACH ROW EXECUTE FUNCTION meddle()""")
    db.run("UPDATE pages SET day = 1 WHERE url = 'a'")
    assert contents(db) == [("a", 1), ("b", 2)]


def test_two_triggers_each_let_a_moved_row_through(db, dedup):
    db.run("SELECT bf_dedup_table('pages', '{url, day}', 1000, name => 'by_day');"
           " INSERT INTO pages VALUES ('a', 0)")
    for day in (1, 0):
        assert db.run("UPDATE pages SET day = %s", day) == 1


def test_move_after_waiting_for_another_update(db, dedup):
    db.run("INSERT INTO pages VALUES ('a', 0)")
    db.run("BEGIN; UPDATE pages SET url = 'b'")
    mover = db.another()
    move = mover.start("UPDATE pages SET day = 2")
    wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", mover.pid), "the move to wait")
    db.run("COMMIT")
    move.result()
    assert contents(db) == [("b", 2)]


def test_foreign_key_cascade_moves_rows(db, dedup):
    db.run("""CREATE TABLE days (day int PRIMARY KEY);
              INSERT INTO days VALUES (0);
              ALTER TABLE pages ADD FOREIGN KEY (day) REFERENCES days ON UPDATE CASCADE;
              INSERT INTO pages VALUES ('a', 0);
              UPDATE days SET day = 2""")
    assert contents(db) == [("a", 2)]


@pytest.mark.parametrize("declaration", [
    "INSERT ON pages", "INSERT OR UPDATE OF url ON pages", "INSERT OR UPDATE ON later",
    "INSERT OR UPDATE ON second"])
def test_trigger_that_could_destroy_a_row_raises(db, declaration):
    db.run(f"""INSERT INTO pages VALUES ('a', 0);
               SELECT bf_create('seen', 100);
               INSERT INTO seen VALUES ('a');
               CREATE TRIGGER dedup BEFORE {declaration}
               FOR EACH ROW EXECUTE FUNCTION bf_dedup('seen', 'url')""")
    assert "would destroy rows" in refused(db, "39P01", "UPDATE pages SET day = 1")
    assert contents(db) == [("a", 0)]


@pytest.mark.parametrize("function, timing", [
    ("bf_dedup", "BEFORE"), ("bf_track", "BEFORE"), ("bf_track", "AFTER")])
def test_counts_match_the_table_through_random_changes(db, function, timing):
    db.run(f"""SELECT bf_create('seen', 1000, 1e-6, counting => true);
               CREATE TRIGGER follow {timing} {EVERY_EVENT} ON pages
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


@pytest.mark.parametrize("switch", ["DISABLE", "ENABLE REPLICA"])
def test_row_moves_out_of_a_partition_where_the_trigger_is_off(db, dedup, switch):
    """`db` has used the trigger before another session changes it; a new session has not."""
    db.run("INSERT INTO pages VALUES ('a', 0), ('b', 0), ('c', 1)")
    db.another().run(f"ALTER TABLE first {switch} TRIGGER zz_pages_seen")
    db.run("INSERT INTO pages VALUES ('a', 0), ('unmarked', 0)")
    assert db.another().run("UPDATE pages SET day = 1 WHERE url = 'b'") == 1
    assert db.run("UPDATE pages SET day = (day + 1) % 3") == 5
    assert contents(db) == [("a", 1), ("a", 1), ("b", 2), ("c", 2), ("unmarked", 1)]
    assert db.run("INSERT INTO pages VALUES ('unmarked', 2)") == 0


def test_inserts_are_still_checked_beside_a_partition_where_the_trigger_is_off(db, dedup):
    db.run("INSERT INTO pages VALUES ('a', 1); ALTER TABLE first DISABLE TRIGGER zz_pages_seen")
    assert db.run("INSERT INTO pages VALUES ('x', 0), ('a', 1), ('x', 0), ('a', 2)") == 2
    db.another().copy("COPY pages FROM STDIN", "y\t0\na\t1\nb\t2\nb\t1\n")
    db.run("DELETE FROM pages WHERE url = 'x'")
    assert db.run("INSERT INTO pages VALUES ('x', 0), ('a', 2)") == 1
    assert contents(db) == [("a", 1), ("b", 2), ("x", 0), ("y", 0)]


def test_merge_moves_rows_out_of_a_partition_where_the_trigger_is_off(db, dedup):
    if db.connection.server_version < 150000:
        pytest.skip("MERGE came with PostgreSQL 15")
    db.run("INSERT INTO pages VALUES ('a', 0), ('b', 0), ('c', 1);"
           " ALTER TABLE first DISABLE TRIGGER zz_pages_seen")
    db.run("""SET enable_hashjoin = off; SET enable_mergejoin = off;
              MERGE INTO pages p USING unnest('{x,a,y,b,z}'::text[]) s (url) ON p.url = s.url
              WHEN MATCHED THEN UPDATE SET day = 2
              WHEN NOT MATCHED THEN INSERT VALUES ('c', 2)""")
    assert contents(db) == [("a", 2), ("b", 2), ("c", 1)]


def test_trigger_turned_off_in_a_partition_attached_later(db, dedup):
    db.run("INSERT INTO pages VALUES ('a', 0)")
    db.run("""BEGIN; CREATE TABLE fourth PARTITION OF pages FOR VALUES FROM (3) TO (4);
              UPDATE pages SET day = 3;
              SAVEPOINT s; ALTER TABLE fourth DISABLE TRIGGER zz_pages_seen;
              SAVEPOINT t; UPDATE pages SET day = 1; COMMIT""")
    assert contents(db) == [("a", 1)]


def test_move_that_cannot_be_counted_raises(db, dedup):
    db.run("INSERT INTO pages VALUES ('a', 0); ALTER TABLE first DISABLE TRIGGER zz_pages_seen;"
           " SET track_counts = off")
    assert "track_counts" in refused(db, "39P01", "UPDATE pages SET day = 1")
    assert db.run("INSERT INTO pages VALUES ('a', 1)") == 0
    assert contents(db) == [("a", 0)]


def test_condition_that_turns_true_in_mid_move(db):
    db.run("""SELECT bf_create('seen', 100);
              CREATE TRIGGER dedup BEFORE INSERT OR UPDATE ON pages FOR EACH ROW
              WHEN (NEW.url = lower(NEW.url)) EXECUTE FUNCTION bf_dedup('seen', 'url');
              CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql
              AS 'BEGIN NEW.url = lower(NEW.url); RETURN NEW; END';
              CREATE TRIGGER tidy BEFORE UPDATE ON pages FOR EACH ROW EXECUTE FUNCTION tidy();
              INSERT INTO pages VALUES ('a', 0), ('a', 1), ('a', 2)""")
    assert db.run("UPDATE pages SET url = 'A', day = 1") == 1
    assert contents(db) == [("a", 1)]


def test_volatile_condition_that_turns_true_in_mid_move(db):
    db.run("""SELECT bf_create('seen', 100); CREATE SEQUENCE turn;
              CREATE TRIGGER dedup BEFORE INSERT OR UPDATE ON pages FOR EACH ROW
              WHEN (nextval('turn') <> 2) EXECUTE FUNCTION bf_dedup('seen', 'url');
              INSERT INTO pages VALUES ('a', 0)""")
    assert db.run("UPDATE pages SET day = 1") == 1
    assert db.run("INSERT INTO pages VALUES ('a', 2)") == 0


def test_single_inserts_neither_lock_nor_look_up_other_partitions(db):
    db.run("CREATE TABLE wide (url text, day int) PARTITION BY LIST (day)")
    for day in range(200):
        db.run(f"CREATE TABLE wide_{day} PARTITION OF wide FOR VALUES IN ({day})")
    db.run("SELECT bf_dedup_table('wide', '{url}', 100);"
           " ALTER TABLE wide_0 DISABLE TRIGGER zz_wide_seen")
    scans = "SELECT pg_stat_get_xact_numscans('pg_trigger_tgrelid_tgname_index'::regclass)"
    db.run("BEGIN; INSERT INTO wide VALUES ('a', 1), ('a', 1)")
    before = db.value(scans)
    assert [db.run("INSERT INTO wide VALUES ('a', 1)") for _ in range(10)] == [0] * 10
    assert db.value(scans) - before < 200
    assert db.value("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()") < 20
