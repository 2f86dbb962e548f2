"""Which rows a guard lets in."""

from pathlib import Path

import pytest

from guarded import (EXACT, FREED, PARTITIONED, REMEMBER, every_mode, following, guard, insert,
                     owned_only, start_blocked, version)
from harness import wait_until

pytestmark = pytest.mark.usefixtures("kind")


@pytest.fixture(autouse=True)
def table(db):
    db.run(PARTITIONED)


def rows(db):
    return db.rows("SELECT k, p FROM t ORDER BY k, p")


@every_mode
def test_a_key_is_stored_once_across_partitions(db, mode):
    insert(db, "old")
    assert guard(db, mode) == "t_seen"
    assert insert(db, "old", "a", "a", None, None, p=2) == ["a", None, None]
    db.copy("COPY t FROM STDIN", "a\t1\nb\t1\nb\t2\n")
    assert db.run("INSERT INTO two (k, p) VALUES ('b', 2), ('c', 2)") == 1
    db.run("CREATE TABLE three PARTITION OF t FOR VALUES IN (3)")
    assert insert(db, "c", "d", p=3) == ["d"]
    assert db.stats()["rows_skipped"] == 6
    assert db.row("SELECT bf_exists('t_seen', 'd'), bf_exists('t_seen', 'e')") == (True, False)

    db.run("BEGIN; INSERT INTO t VALUES ('e', 1); SAVEPOINT s; INSERT INTO t VALUES ('f', 1);"
           " ROLLBACK TO s; COMMIT; BEGIN; INSERT INTO t VALUES ('g', 1); ROLLBACK")
    assert insert(db, "e", "f", "g") == ["f", "g"]


@every_mode
def test_a_key_is_free_once_its_row_has_gone_unless_remembered(db, mode):
    guard(db, mode)
    for key, removal in [("a", "DELETE FROM t"), ("b", "UPDATE t SET k = k || '2'"),
                         ("c", "TRUNCATE two"), ("d", "ALTER TABLE t DETACH PARTITION two"),
                         ("e", "DROP TABLE three")]:
        if key == "e":
            db.run("CREATE TABLE three PARTITION OF t FOR VALUES IN (2)")
        assert insert(db, key, p=2) == [key]
        db.run(removal)
        assert insert(db, key) == ([] if mode == REMEMBER else [key])
    db.run("TRUNCATE t")
    assert insert(db, *"abcdee") == ([] if mode == REMEMBER else list("abcde"))


@owned_only
def test_a_key_is_forgotten_after_its_ttl(db):
    guard(db, "ttl => '400 ms'")
    assert insert(db, "a", "a") == ["a"]
    wait_until(lambda: insert(db, "a"), "the key to expire, although it is offered all the time")


@every_mode
@pytest.mark.parametrize("constraint", ["CHECK (true)", "UNIQUE (p, id)"])
def test_a_key_deleted_in_this_transaction_is_let_through_once(db, mode, constraint):
    db.run(f"ALTER TABLE t ADD id serial, ADD {constraint}")
    guard(db, mode)
    insert(db, "a", "b", "c")
    assert db.run("WITH gone AS (DELETE FROM t RETURNING k)"
                  " INSERT INTO t SELECT k, 2 FROM gone") == 3
    db.run("BEGIN; DELETE FROM t WHERE k = 'a'; SAVEPOINT s; DELETE FROM t WHERE k = 'b'")
    assert insert(db, "a") == ["a"]
    db.run("ROLLBACK TO s")
    assert insert(db, "a", "a", "b") == ["a"]
    db.run("COMMIT")
    assert rows(db) == [("a", 1), ("b", 2), ("c", 2)]


@owned_only
def test_a_queue_never_takes_a_key_back(db):
    guard(db, "moves => false")
    insert(db, "a")
    db.run("BEGIN; DELETE FROM t")
    assert insert(db, "a", "b") == ["b"]


@following
def test_rows_that_a_trigger_puts_back_after_truncate_are_stored_and_marked(db, mode):
    guard(db, mode)
    insert(db, "a")
    db.run("""CREATE FUNCTION seed() RETURNS trigger LANGUAGE plpgsql
                  AS $$ BEGIN INSERT INTO t VALUES ('a', 1), ('b', 1); RETURN NULL; END $$;
              CREATE TRIGGER seed AFTER TRUNCATE ON t EXECUTE FUNCTION seed();
              TRUNCATE t""")
    assert insert(db, "a", "b", "c", p=2) == ["c"]
    assert rows(db) == [("a", 1), ("b", 1), ("c", 2)]


@following
@pytest.mark.parametrize("order", ["ASC", "DESC"])
def test_all_tables_can_be_truncated_at_once_as_between_tests(db, mode, order):
    guard(db, mode)
    tables = db.value(f"SELECT string_agg(tablename, ', ' ORDER BY tablename {order})"
                      " FROM pg_tables WHERE schemaname = 'public'")
    insert(db, "b")
    db.run("DELETE FROM t")
    insert(db, "a")
    db.run(f"BEGIN; TRUNCATE {tables}; ROLLBACK")
    assert insert(db, "a") == []
    db.run(f"BEGIN; INSERT INTO t VALUES ('b', 1); TRUNCATE {tables}")
    assert insert(db, "a", "a") == ["a"]
    db.run("COMMIT")
    assert insert(db.another(), "a", "b", "b") == ["b"]


def test_under_remember_deleted_an_update_may_take_a_key_that_is_taken(db):
    guard(db, f"{REMEMBER}, on_duplicate => 'error'")
    insert(db, "a", "b", "c", "d")
    db.run("UPDATE t SET k = 'a' WHERE k = 'b'; UPDATE t SET k = 'a', p = 2 WHERE k = 'c';"
           " UPDATE t SET k = 'new' WHERE k = 'd'")
    assert rows(db) == [("a", 1), ("a", 1), ("a", 2), ("new", 1)]
    assert db.error("INSERT INTO t VALUES ('new', 2)").pgcode == "23505"


@following
def test_otherwise_it_may_not(db, mode):
    guard(db, mode)
    insert(db, "a", "b", None)
    for change in ["k = 'a' WHERE k = 'b'", "k = 'a', p = 2 WHERE k = 'b'", "k = 'z'",
                   "k = 'a' WHERE k IS NULL"]:
        assert db.error(f"UPDATE t SET {change}").pgcode == "23505"
    db.run("UPDATE t SET k = k; UPDATE t SET k = 'c' WHERE k = 'a';"
           " UPDATE t SET k = 'a' WHERE k = 'b'")
    assert rows(db) == [("a", 1), ("c", 1), (None, 1)]


@pytest.mark.parametrize("mode", ["moves => false", REMEMBER, FREED, EXACT])
def test_a_row_that_changes_partition_is_never_skipped(db, kind, mode):
    if kind == "shared" and "moves" in mode:
        mode = "ttl => '1 year'"
    db.run("""ALTER TABLE t ADD id serial, ADD UNIQUE (id, p);
              CREATE TABLE child (id int, p int,
                                  FOREIGN KEY (id, p) REFERENCES t (id, p) ON UPDATE CASCADE)""")
    guard(db, mode)
    insert(db, "a", "b")
    assert db.run("UPDATE t SET p = 2") == 2
    assert db.run("UPDATE t SET p = 1 WHERE k = 'b'") == 1

    # Nothing tells the guard that this row is leaving.
    db.run("ALTER TABLE one DISABLE TRIGGER USER")
    move = "UPDATE t SET p = 2 WHERE k = 'b'"
    if mode == FREED:
        assert db.error(move).pgcode == "23505"
    else:
        assert db.run(move) == 1
        assert rows(db) == [("a", 2), ("b", 2)]
    db.run("ALTER TABLE one ENABLE TRIGGER USER")

    if version(db) >= 15:
        db.run("""MERGE INTO t USING (VALUES (1, 'x'), (2, 'x'), (9, 'c')) s (id, k)
                  ON t.id = s.id WHEN MATCHED THEN UPDATE SET p = 1
                  WHEN NOT MATCHED THEN INSERT VALUES (s.k, 1, s.id)""")
        assert rows(db) == [("a", 1), ("b", 1), ("c", 1)]


@following
def test_an_error_is_that_of_a_unique_index(db, mode):
    db.run("CREATE TABLE u (n int, email text); CREATE UNIQUE INDEX u_seen ON u (n, lower(email));"
           " INSERT INTO u VALUES (1, 'A@b')")
    duplicate = "INSERT INTO u VALUES (1, 'a@B')"
    expected = db.error(duplicate)
    db.run("DROP INDEX u_seen; CREATE INDEX ON u (lower(email), n)")
    guard(db, f"{mode}, on_duplicate => 'error'", "n, lower(email)", "u")
    error = db.error(duplicate)
    assert error.pgcode == "23505"
    for field in ["message_primary", "message_detail", "schema_name", "table_name",
                  "constraint_name"]:
        assert getattr(error.diag, field) == getattr(expected.diag, field)


@following
def test_a_dry_run_keeps_and_lists_the_duplicates(db, mode):
    options = f"{mode}, rejects => 'dups'"
    guard(db, f"{options}, on_duplicate => 'keep'")
    assert insert(db, "a", "a", "b") == ["a", "a", "b"]
    db.run("UPDATE t SET k = 'a'; DELETE FROM t; INSERT INTO t VALUES ('c', 1)")
    guard(db, options)
    db.run("BEGIN; INSERT INTO t VALUES ('c', 1); ROLLBACK")
    db.copy("COPY t FROM STDIN", "c\t2\n")
    assert rows(db) == [("c", 1)]
    assert db.rows("SELECT data, now() - rejected_at < '1 hour' FROM dups ORDER BY data") == [
        ({"k": "a", "p": 1}, True), ({"k": "c", "p": 2}, True)]


@following
def test_only_the_key_of_a_stored_row_is_marked(db, mode):
    db.run("ALTER TABLE t ADD id int, ADD UNIQUE (id, p)")
    guard(db, mode)
    assert db.column("INSERT INTO t VALUES ('a', 1, 1), ('b', 1, 1), ('b', 1, 2), ('b', 1, 3),"
                     " ('c', 1, 1) ON CONFLICT DO NOTHING RETURNING id") == [1, 2]
    assert db.value("SELECT bf_exists_many('t_seen', '{a,b,c}')") == [True, True, False]


def test_a_row_must_pass_every_guard_of_its_table(db):
    db.run("ALTER TABLE t ADD other int")
    assert [guard(db, EXACT), guard(db, key="other")] == ["t_seen", "t_seen1"]
    assert db.column("INSERT INTO t VALUES ('a', 1, 1), ('a', 1, 2), ('b', 1, 1), ('b', 2, 2)"
                     " RETURNING k || other") == ["a1", "b2"]


# Each list has a value, one that equals it, and one that does not.
EQUAL_VALUES = {
    "numeric": ["5.0", "5", "50"],
    "float8": ["0", "-0", "1e-300"],
    "float4": ["-0", "0", "NaN"],
    "bpchar": ["a ", "a", " a"],
    "varchar(5)": ["a", "a", "a "],
    "citext": ["Ab", "aB", "ac"],
    "interval": ["1 month -1 hour", "719 hours", "720 hours"],
    "timestamptz": ["2020-01-01 12:00+00", "2020-01-01 13:00+01", "2020-01-01 13:00+00"],
    "bigint": ["1", "01", str(2 ** 32)],
    "bytea": ["a", "\\x61", "\\x6100"],
    "inet": ["10.0.0.1", "10.0.0.1/32", "10.0.0.1/8"],
    "text[]": ["{a,b}", '{"a","b"}', '{"a,b"}'],
    "int4range": ["[1,2]", "[1,3)", "[1,3]"],
    "mood": ["sad", "sad", "glad"],
    "price": ["1.50", "1.5", "15"],
    "jsonb": ['{"a": [5.0], "b": 1}', '{"b": 1, "a": [5]}', '{"a": ["5"], "b": 1}'],
    "document": ["5.0", "5", "[5]"],
    "pair": ["(1,a)", '(01,"a")', "(1,)"],
}


def test_keys_are_compared_as_their_type_compares_them(db):
    db.run("CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'glad');"
           " CREATE DOMAIN price AS numeric; CREATE DOMAIN document AS jsonb;"
           " CREATE TYPE pair AS (n int, s text)")
    for number, (type_name, (value, equal, other)) in enumerate(EQUAL_VALUES.items()):
        table = f"typed_{number}"
        db.run(f"CREATE TABLE {table} (k {type_name})")
        guard(db, EXACT, table=table)
        add = f"INSERT INTO {table} VALUES (%s)"
        assert db.run(add, value) == 1
        assert db.run(f"SET TimeZone = 'Asia/Tokyo'; SET IntervalStyle = iso_8601; {add}",
                      equal) == 0, type_name
        assert db.run(f"RESET ALL; {add}", other) == 1, type_name


@following
def test_generated_and_very_long_keys(db, mode):
    db.run("""CREATE TABLE g (a text, k text GENERATED ALWAYS AS (lower(a)) STORED);
              CREATE INDEX ON g USING hash (k);
              INSERT INTO g VALUES ('OLD')""")
    guard(db, mode, table="g")
    assert db.column("INSERT INTO g VALUES ('Old'), ('New'), ('NEW') RETURNING k") == ["new"]
    long = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 1000) n)"
    assert db.run(f"UPDATE g SET a = {long} WHERE k = 'new'") == 1
    assert db.run(f"INSERT INTO g SELECT a FROM g UNION ALL SELECT upper({long})") == 0


@every_mode
@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_the_second_writer_waits_for_the_outcome_of_the_first(db, mode, level):
    guard(db, mode)
    first, second = db.another(), db.another()
    for key, outcome, stored in [("a", "COMMIT", []), ("b", "ROLLBACK", [("b",)])]:
        second.run(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
        first.run(f"BEGIN; INSERT INTO t VALUES ('{key}', 1)")
        waiter = start_blocked(db, second, f"INSERT INTO t VALUES ('{key}', 2) RETURNING k")
        first.run(outcome)
        if mode == EXACT and level != "READ COMMITTED" and not stored:
            assert waiter.exception().pgcode == "40001"
        else:
            assert waiter.result() == stored
        assert db.value("SELECT count(*) FROM pg_locks WHERE mode = 'SIReadLock'") == 0
        second.run("COMMIT")


@following
def test_an_insert_waits_for_whoever_is_freeing_its_key(db, mode):
    guard(db, mode)
    insert(db, "a")
    first, second = db.another(), db.another()
    for change, ending, stored in [
            ("DELETE FROM t", "ROLLBACK", 0), ("DELETE FROM t", "COMMIT", 1),
            ("DELETE FROM t", "INSERT INTO t VALUES ('a', 1); COMMIT", 0),
            ("UPDATE t SET p = 3 - p", "COMMIT", 0),
            ("UPDATE t SET k = 'b'", "COMMIT", 1),
            # The key is in the filter, but only the open transaction has a row with it.
            ("DELETE FROM t; COMMIT; BEGIN; INSERT INTO t VALUES ('a', 1)", "COMMIT", 0)]:
        first.run(f"BEGIN; {change}")
        waiter = start_blocked(db, second, "INSERT INTO t VALUES ('a', 2) RETURNING k")
        first.run(ending)
        assert len(waiter.result()) == stored, (change, ending)

    # Neither a row lock nor another redelivery holds it up.
    first.run("BEGIN; SELECT FROM t FOR UPDATE; INSERT INTO t VALUES ('a', 1)")
    assert insert(second, "a") == []


def test_an_open_transaction_searches_partitions_that_are_newer_than_it(db):
    guard(db, EXACT)
    early = db.another()
    early.run("BEGIN")
    assert insert(early, "a", "a") == ["a"]
    db.run("CREATE TABLE three (LIKE t); ALTER TABLE t ATTACH PARTITION three FOR VALUES IN (3)")
    insert(db, "b", p=3)
    assert insert(early, "b") == []


@every_mode
def test_the_replica_role_is_no_way_past_a_guard(db, mode):
    guard(db, mode)
    db.run("SET session_replication_role = replica")
    assert insert(db, "a", "b", "a") == ["a", "b"]
    assert db.run("UPDATE t SET p = 2") == 2
    assert insert(db, "a") == []


@pytest.mark.parametrize("method", ["btree", "hash"])
def test_an_exact_guard_tells_apart_keys_whose_hashes_collide(db, method):
    lines = (Path(__file__).parent / "xxh3_collisions.tsv").read_text().splitlines()
    (a, b), (c, d) = (line.split("\t") for line in lines)
    db.run(f"DROP INDEX t_k_idx; CREATE INDEX ON t USING {method} (k)")
    guard(db, EXACT)

    # They collide only in a filter without a hash key, as earlier releases made.
    db.run("ALTER FOREIGN TABLE t_seen OPTIONS (SET hash_key 'none'); TRUNCATE t")
    assert insert(db, a) == [a] and db.value("SELECT bf_exists('t_seen', %s)", b)
    assert insert(db, b) == [b]
    assert db.error("UPDATE t SET k = %s WHERE k = %s", a, b).pgcode == "23505"
    assert insert(db, c, d, a, d) == [c, d]
    assert db.row("SELECT * FROM bf_verify('t_seen')") == (4, 0, 0)


@owned_only
def test_among_many_partitions_a_duplicate_costs_one_index_probe(db):
    def probes(sql, rows):
        count = "SELECT sum(pg_stat_get_xact_numscans(oid)) FROM pg_class WHERE relname ~ 'k_idx'"
        db.run("BEGIN")
        before = db.value(count)
        assert db.run(sql) == rows
        after = db.value(count)
        db.run("COMMIT")
        return after - before

    for p in range(3, 41):
        db.run(f"CREATE TABLE p{p} PARTITION OF t FOR VALUES IN ({p})")
    load = "INSERT INTO t SELECT n, n % {} + 1 FROM generate_series(1, {}) n"
    db.run(load.format(40, 200))
    guard(db)
    assert probes(load.format(40, 400), 200) == 200
    assert probes(load.format(1, 400), 0) == 400

    # A hint that has gone wrong costs time, and only once.
    db.run("ALTER TABLE p7 RENAME TO seven; ALTER TABLE t DETACH PARTITION p8")
    assert probes(load.format(1, 400), 10) > 800
    assert probes(load.format(1, 400), 0) == 400

    # To take a partition back, it reads the others once.
    attach = "ALTER TABLE t ATTACH PARTITION p8 FOR VALUES IN (8)"
    assert db.error(attach).pgcode == "23505"
    db.run("DELETE FROM one WHERE k IN (SELECT k FROM p8); INSERT INTO p8 VALUES ('7', 8)")
    assert db.error(attach).pgcode == "23505"
    db.run("DELETE FROM p8 WHERE k = '7'; INSERT INTO p8 VALUES ('new', 8)")
    assert probes(attach, -1) == 0
    assert probes("INSERT INTO t VALUES ('47', 1), ('new', 1), ('7', 1)", 1) < 100


@following
def test_characters_that_utf8_merges_are_two_keys(new_database, mode):
    japanese = new_database("ENCODING 'EUC_JP' LOCALE 'C'")
    japanese.run("CREATE TABLE u (k text)")
    guard(japanese, mode, table="u")
    load = "INSERT INTO u SELECT convert_from(unnest(%s::bytea[]), 'EUC_JP')"
    assert japanese.run(load, [b"\xa2\xe2", b"\xad\xf0", b"a"] * 2) == 3
