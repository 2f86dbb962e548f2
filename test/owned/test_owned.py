"""Owned filters in one session: the value functions, savepoints, DDL, growth and expiry."""

import random

import pytest

from checks import at_most_by_chance, counting, refused
from filters import info
from harness import wait_until
from owned import (create, insert, load_until_checkpoint, members, numbers, reload, row_kinds,
                   wait_until_blocked)

POSTGRES_SETTINGS = {"max_prepared_transactions": 2}


@pytest.fixture
def seen(db):
    create(db)
    return db


def test_value_functions_need_no_redis(seen, redis):
    redis.stop()
    with counting(seen) as change:
        assert seen.row("SELECT bf_exists('seen', 'a'), bf_insert('seen', 'a'),"
                        " bf_insert('seen', 'a'), bf_exists('seen', 'a'::bytea),"
                        " bf_claim('seen', 'a'), bf_claim('seen', 'b')"
                        ) == (False, True, False, True, False, True)
        assert seen.row("SELECT bf_exists('seen', NULL::text), bf_insert('seen', NULL::text)"
                        ) == (False, True)
        assert seen.value("SELECT bf_insert_many('seen', '{a,c,NULL,c}'::text[])"
                          ) == [False, True, True, False]
        assert seen.value("SELECT bf_claim_many('seen', '{{c,d}}'::text[])") == [[False, True]]
        seen.run("INSERT INTO seen VALUES ('e'), (NULL), ('e')")
        seen.copy("COPY seen FROM STDIN", "f\n")
        assert seen.another().value("SELECT bf_exists_many('seen', '{a,b,c,d,e,f,g,NULL}'::text[])"
                                    ) == [True] * 6 + [False] * 2
    assert change["round_trips"] == 0
    assert info(seen)["estimated_count"] == 6


def test_claim_is_undone_by_rollback(seen):
    seen.run("BEGIN; SELECT bf_claim('seen', 'a'); ROLLBACK")
    assert seen.value("SELECT bf_claim('seen', 'a')")


def test_what_an_owned_filter_cannot_do_is_refused(seen):
    seen.run("SELECT bf_create('shared', 10000, 1e-9)")
    refused(seen, "42809", "SELECT bf_count('seen', 'a')")
    refused(seen, "42809", "SELECT bf_remove('seen', 'a')")
    refused(seen, "0A000", "SELECT bf_merge('seen', 'shared')")
    refused(seen, "0A000", "SELECT bf_merge('shared', 'seen')")
    refused(seen, "0A000", "SELECT bf_import('seen', bf_export('shared'))")
    refused(seen, "0A000", "SELECT bf_create_owned('pg_temp.other', 100)")
    refused(seen, "22023", "SELECT bf_create_owned('other', 0)")
    refused(seen, "53100", "SELECT bf_create_owned('other', 1e12, 1e-12)")
    refused(seen, "25006", "BEGIN READ ONLY; SELECT bf_insert('seen', 'a')")
    seen.run("ROLLBACK")
    refused(seen, "0A000", "BEGIN; SELECT bf_insert('seen', 'a'); PREPARE TRANSACTION 'p'")
    assert seen.value("SELECT bf_insert('seen', 'a')")
    seen.run("BEGIN; SELECT bf_exists('seen', 'a'); PREPARE TRANSACTION 'p'")
    seen.run("COMMIT PREPARED 'p'")


def test_too_many_values_in_flight_fail_the_statement_only(seen):
    seen.run("SET bloomredis.max_waiting = 100; BEGIN")
    insert(seen, 1, 60)
    assert seen.stats()["marks_waiting"] == 60
    seen.run("SAVEPOINT s")
    refused(seen, "54000", "INSERT INTO seen SELECT generate_series(61, 200)::text")
    seen.run("ROLLBACK TO s; COMMIT")
    assert members(seen, 200) == numbers(1, 60)


@pytest.mark.parametrize("most, steps", [(30, 400), (9000, 60)], ids=["small", "large"])
def test_random_transactions_match_a_set(db, most, steps):
    create(db, 200)
    rng = random.Random(most)
    values, committed, savepoints = set(), set(), []
    span = most * 8
    db.run("BEGIN")
    for _ in range(steps):
        first = rng.randint(1, span - most)
        last = first + rng.randrange(most)
        action = rng.choices(["insert", "add", "save", "release", "undo", "truncate", "commit",
                              "abort"], [8, 4, 4, 2, 3, 1, 2, 1])[0]
        if action == "insert":
            assert insert(db, first, last) == len(numbers(first, last) - values)
            values |= numbers(first, last)
        elif action == "add":
            db.run(f"INSERT INTO seen SELECT generate_series({first}, {last})::text")
            values |= numbers(first, last)
        elif action == "save":
            db.run("SAVEPOINT s")
            savepoints.append(set(values))
        elif action == "release" and savepoints:
            db.run("RELEASE s")
            savepoints.pop()
        elif action == "undo" and savepoints:
            db.run("ROLLBACK TO s")
            values = set(savepoints[-1])
        elif action == "truncate":
            db.run("TRUNCATE seen")
            values = set()
        elif action in ("commit", "abort"):
            db.run(action)
            committed = set(values) if action == "commit" else committed
            values, savepoints = set(committed), []
            assert members(db, span) == committed
            reload(db)
            db.run("BEGIN")
    assert members(db, span) == values


def test_growth_keeps_the_error_rate_and_survives_a_reload(db):
    create(db, 1000, "0.01")
    for first in range(1, 40000, 500):
        db.run(f"INSERT INTO seen SELECT generate_series({first}, {first + 499})::text")
        if first % 7000 == 1:
            reload(db)
    before = info(db)
    reload(db)
    assert info(db) == before
    assert before["layers"] == 3
    found = members(db, 140000)
    assert found >= numbers(1, 40000)
    assert len(found) - 40000 <= at_most_by_chance(100000, 0.01)


def test_adding_the_same_values_again_does_not_grow_the_filter_or_its_journal(db):
    create(db, 1000)
    insert(db, 1, 900)
    before = info(db), row_kinds(db)
    for _ in range(3):
        db.run("INSERT INTO seen SELECT generate_series(1, 900)::text")
    assert (info(db), row_kinds(db)) == before


def test_values_expire_and_a_repeat_restarts_their_time(db):
    create(db, more="ttl => '2 s'")
    start = db.value("SELECT clock_timestamp()")
    insert(db, 1, 2)
    wait_until(lambda: not db.value("SELECT bf_exists('seen', '1') FROM bf_insert('seen', '2')"),
               "the first value to expire")
    assert (db.value("SELECT clock_timestamp()") - start).total_seconds() >= 2
    reload(db)
    assert members(db, 2) == {2}
    assert insert(db, 1, 2) == 1


def test_checkpoints_bound_the_journal_and_lose_nothing(db):
    create(db, 60000)
    last = load_until_checkpoint(db, 1)
    for first in range(last + 1, 60000, 500):
        insert(db, first, first + 499)
    journal = db.value("SELECT sum(length(data)) FROM seen_storage WHERE kind = 'j'") or 0
    assert journal < 1.6 * info(db)["bytes"]
    reload(db)
    assert members(db, 61000) == numbers(1, 60000)


def test_bulk_load_journals_cells_when_they_are_smaller_than_its_hashes(db):
    create(db, 50000)
    assert insert(db, 1, 50000) == 50000

    # A checkpoint may already have written the cells a second time.
    stored = db.value("SELECT sum(length(data)) FROM seen_storage")
    assert stored < 2.1 * info(db)["bytes"] < 16 * 50000
    reload(db)
    assert members(db, 51000) == numbers(1, 50000)


def test_export_imports_into_a_shared_filter(db):
    create(db, 1000)
    insert(db, 1, 5000)
    db.run("SELECT bf_create('shared', 1000, 1e-9)")
    db.run("CREATE TABLE parts AS SELECT bf_export('seen') AS part")
    assert db.value("SELECT min(bf_import('shared', part)) FROM parts") == 0
    assert members(db, 6000, "shared") == numbers(1, 5000)
    refused(db, "25001", "SELECT bf_insert('seen', 'a'); SELECT bf_export('seen')")


def test_export_of_a_filter_whose_values_have_all_expired(db):
    create(db, 1000, "ttl => '200 ms'")
    insert(db, 1, 10)
    wait_until(lambda: info(db)["layers"] == 0, "every layer to expire")
    db.run("SELECT bf_create('shared', like => 'seen')")
    assert db.value("SELECT min(bf_import('shared', part)) FROM bf_export('seen') part") == 0
    assert insert(db, 1, 10, "shared") == 10


def test_trigger_skips_duplicates_and_counts_them(seen):
    seen.run("CREATE TABLE t (k text); CREATE TRIGGER dedup BEFORE INSERT ON t FOR EACH ROW"
             " EXECUTE FUNCTION bf_dedup('seen', 'k')")
    assert seen.run("INSERT INTO t VALUES ('a'), ('a'), ('b')") == 2
    assert seen.run("INSERT INTO t VALUES ('b')") == 0
    seen.run("BEGIN; INSERT INTO t VALUES ('a'); ROLLBACK")
    assert seen.run("INSERT INTO t VALUES ('c')") == 1
    assert info(seen)["rows_skipped"] == 2
    reload(seen)
    assert info(seen)["rows_skipped"] == 2


@pytest.mark.parametrize("function", ["bf_dedup", "bf_dedup_verified"])
def test_row_that_is_turned_away_leaves_no_mark(seen, function):
    seen.run(f"""CREATE TABLE t (id int PRIMARY KEY, k text);
                 CREATE TRIGGER dedup BEFORE INSERT ON t
                 FOR EACH ROW EXECUTE FUNCTION {function}('seen', 'k');
                 CREATE TRIGGER stored AFTER INSERT ON t FOR EACH ROW
                 WHEN (bf_row_stored(NEW.tableoid)) EXECUTE FUNCTION bf_row_stored()""")
    assert seen.column("INSERT INTO t VALUES (1, '1'), (1, '2'), (1, '3'), (2, '3'), (3, '3')"
                       " ON CONFLICT DO NOTHING RETURNING k") == ["1", "3"]
    assert members(seen, 9) == {1, 3}

    other = seen.another()
    seen.run("BEGIN; INSERT INTO t VALUES (1, '4'), (4, '5') ON CONFLICT DO NOTHING")
    waiting = other.start("INSERT INTO t VALUES (5, '5'), (6, '4') RETURNING k")
    wait_until_blocked(seen, other)
    seen.run("COMMIT")
    assert waiting.result(30) == [("4",)]
    reload(seen)
    assert members(seen, 9) == {1, 3, 4, 5}


@pytest.mark.parametrize("readahead", ["on", "off"])
def test_scan_counts_its_look_ups_and_sees_the_transactions_own_values(seen, readahead):
    insert(seen, 1, 1000)
    seen.run("CREATE TABLE t AS SELECT n, n::text AS k FROM generate_series(1, 5000) n;"
             f" SET bloomredis.enable_readahead = {readahead}")
    seen.run("BEGIN")
    insert(seen, 2001, 4000)
    with counting(seen) as change:
        assert set(seen.column("SELECT n FROM t WHERE NOT bf_exists('seen', k)")
                   ) == numbers(1001, 2000) | numbers(4001, 5000)
    assert (change["lookups"], change["round_trips"]) == (5000, 0)
    assert seen.value("SELECT count(*) FROM t WHERE NOT bf_exists('seen', k)"
                      " AND bf_insert('seen', (n + 1)::text) IS NOT NULL") == 1000


@pytest.mark.parametrize("function", ["bf_exists", "bf_insert"])
def test_scrollable_cursor_that_hides_a_call_is_not_kept_past_a_commit(seen, function):
    seen.run("CREATE FUNCTION hidden(n int) RETURNS boolean LANGUAGE plpgsql"
             f" AS $$BEGIN RETURN {function}('seen', n::text); END$$")
    seen.run("BEGIN; DECLARE c SCROLL CURSOR WITH HOLD FOR"
             " SELECT hidden(n) FROM generate_series(1, 5) n; FETCH c")
    refused(seen, "0A000", "COMMIT")
    assert members(seen, 9) == set()


def test_look_up_in_a_parallel_query_can_load_the_filter(seen):
    insert(seen, 1, 50)
    seen.run("CREATE TABLE t AS SELECT generate_series(1, 100)::text AS k")
    reload(seen)
    seen.run("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;"
             " SET min_parallel_table_scan_size = 0")
    assert seen.value("SELECT count(*) FROM t WHERE k ~ '.' AND bf_exists('seen', k)") == 50


@pytest.mark.parametrize("drop", ["SELECT bf_drop('seen')", "DROP FOREIGN TABLE seen",
                                  "DROP EXTENSION bloomredis CASCADE"])
def test_drop_takes_the_storage_and_can_be_rolled_back(seen, drop):
    insert(seen, 1, 5)
    seen.run(f"BEGIN; SELECT bf_insert('seen', '6'); SAVEPOINT s; {drop}; ROLLBACK TO s; COMMIT")
    assert members(seen, 9) == numbers(1, 6)
    seen.run(f"BEGIN; SELECT bf_insert('seen', '7'); {drop}; COMMIT")
    assert seen.value("SELECT to_regclass('seen_storage')") is None


def test_storage_follows_owner_and_schema_and_may_be_renamed(seen):
    insert(seen, 1, 5)
    seen.run("""CREATE ROLE heir; CREATE SCHEMA elsewhere; SET search_path = public, elsewhere;
                ALTER FOREIGN TABLE seen OWNER TO heir; ALTER TABLE seen SET SCHEMA elsewhere;
                ALTER TABLE seen RENAME TO known; ALTER TABLE seen_storage RENAME TO contents""")
    assert seen.value("SELECT relowner::regrole::text FROM pg_class"
                      " WHERE oid = 'elsewhere.contents'::regclass") == "heir"
    seen.run("VACUUM FULL contents")
    assert insert(seen, 1, 6, "known") == 1
    create(seen, 1000, "key => 'bf:second'")
    assert members(seen, 9) == set()


def test_rights_on_the_filter_suffice_and_its_storage_cannot_be_borrowed(seen):
    seen.run("""CREATE ROLE writer; GRANT SELECT, INSERT, TRUNCATE ON seen TO writer;
                GRANT USAGE ON FOREIGN SERVER bf_server TO writer;
                GRANT CREATE ON SCHEMA public TO writer; SET ROLE writer; TRUNCATE seen""")
    assert insert(seen, 1, 5) == 5
    assert seen.error("SELECT FROM seen_storage").pgcode == "42501"
    assert seen.error("SELECT bf_storage_loading('seen_storage'::regclass)").pgcode == "42501"
    seen.run("CREATE FOREIGN TABLE mine (value text) SERVER bf_server OPTIONS (layout 'sized',"
             " key 'k', capacity '1', owned 'true', storage 'seen_storage')")
    refused(seen, "55000", "SELECT bf_exists('mine', '1')")
    refused(seen, "55000", "TRUNCATE mine")
    seen.run("DROP FOREIGN TABLE mine")
    assert members(seen, 9) == numbers(1, 5)
