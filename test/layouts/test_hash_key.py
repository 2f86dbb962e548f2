"""Format 2 hashes with a key, which filters of format 1 get when they are truncated or rebuilt."""

import re

import pytest

from checks import counting, refused, urls
from filters import found, load, series
from harness import ROOT, wait_until

COLLISIONS = [line.split("\t")
              for line in (ROOT / "test/guard/xxh3_collisions.tsv").read_text().splitlines()]

CREATE = {
    "shared": "SELECT bf_create('seen', 10000, key => 'seen')",
    "counting": "SELECT bf_create('seen', 10000, counting => true, key => 'seen')",
    "owned": "SELECT bf_create_owned('seen', 10000, key => 'seen')",
}


def make_format_1(db, name="seen"):
    """Empties the filter, and leaves it as release 1.1 would have made it."""
    db.run(f"ALTER FOREIGN TABLE {name} OPTIONS (SET hash_key 'none'); TRUNCATE {name}")
    db.run(f"ALTER FOREIGN TABLE {name} OPTIONS (DROP hash_key)")


def key_of(db, name="seen"):
    """That of the contents, or None in format 1."""
    part = bytes(db.value("SELECT bf_export(%s::regclass) LIMIT 1", name))
    version, key = re.search(rb"bloomredis (\d)\n(?:.*hash_key (\w+))?", part, re.S).groups()
    assert (version == b"2") == (key is not None)
    return key


@pytest.fixture
def attached(db, new_database):
    """Another database, whose session has used `seen` while that was in format 1."""
    db.run(CREATE["shared"])
    make_format_1(db)
    load(db, 1, 100)
    other = new_database()
    other.run("SELECT bf_attach('seen', 'seen')")
    assert found(other, 1, 100) == 100
    return other


@pytest.mark.parametrize("kind", CREATE)
def test_values_that_collide_in_format_1_are_distinct(db, kind):
    def second_is_new():
        return [db.row("SELECT bf_insert('seen', %s::text), bf_insert('seen', %s::text)", *pair)[1]
                for pair in COLLISIONS]

    db.run(CREATE[kind])
    assert second_is_new() == [True, True]
    make_format_1(db)
    assert second_is_new() == [False, False] and key_of(db) is None
    db.run("TRUNCATE seen")
    assert second_is_new() == [True, True]


def test_who_shares_a_key(db, new_database):
    with db.another() as second:
        db.run("BEGIN; SELECT bf_create('a', 10)")
        second.run("SELECT bf_create('b', 20)")
        db.run("COMMIT")
    db.run("SELECT bf_create_owned('c', 10), bf_create_owned('d', 10)")
    elsewhere = new_database()
    elsewhere.run("SELECT bf_create('a', 10)")
    keys = [key_of(db, name) for name in "abcd"]

    assert keys[0] == keys[1] and len({*keys, key_of(elsewhere, "a")}) == 4
    db.run("TRUNCATE a, b, c, d")
    assert [key_of(db, name) for name in "abcd"] == keys


def test_new_filters_of_a_restored_database_merge_with_its_old_ones(db, new_database, postgres):
    db.run(CREATE["shared"])
    copy = new_database()
    postgres.run("psql", "--set=ON_ERROR_STOP=1", database=copy.database,
                 stdin=postgres.run("pg_dump", database=db.database))
    copy.run("SELECT bf_create('newer', 10000)")
    assert key_of(copy, "newer") == key_of(db)


@pytest.mark.parametrize("format_1", [False, True])
def test_like_makes_a_filter_that_merges(db, new_database, format_1):
    db.run("SELECT bf_create('seen', 5000, 1e-4, ttl => '1000 days', key => 'seen')")
    if format_1:
        make_format_1(db)
    other = new_database()
    other.run("SELECT bf_create('own', 5000, 1e-4, ttl => '1000 days'), bf_attach('seen', 'seen')")
    assert "like =>" in refused(other, "22023", "SELECT bf_merge('seen', 'own')")

    other.run("SELECT bf_create('day', like => 'seen')")
    for first in 1, 101:
        other.run(f"TRUNCATE day; INSERT INTO day {series(first, first + 99)}")
        other.run("SELECT bf_merge('seen', 'day')")
    assert found(db, 1, 300) == 200

    other.run("SELECT bf_create('larger', 1e5, like => 'seen')")
    assert other.row("SELECT capacity, error_rate FROM bf_info('larger')") == (100000, 1e-4)
    refused(other, "42809", "SELECT bf_create('flat', like => 'bf_default')")
    refused(other, "22023", "SELECT bf_create('nothing')")


@pytest.mark.parametrize("format_1", [False, True])
def test_an_import_and_bf_own_keep_the_key_of_the_contents(db, format_1):
    db.run("SELECT bf_create_owned('source', 10000)")
    if format_1:
        make_format_1(db, "source")
    db.run(f"INSERT INTO source {series(1, 100)}; {CREATE['shared']}")
    db.run("BEGIN; SELECT bf_import('seen', part) FROM bf_export('source') part")
    load(db, 101, 200)
    db.run("COMMIT")
    assert found(db, 1, 300) == 200 and key_of(db) == key_of(db, "source")

    db.run("SELECT bf_own('seen')")
    load(db, 201, 250)
    assert found(db, 1, 300) == 250 and key_of(db) == key_of(db, "source")


@pytest.mark.parametrize("kind", CREATE)
def test_waiting_marks_survive_a_truncate_that_is_rolled_back(db, kind):
    db.run(CREATE[kind])
    make_format_1(db)
    db.run("BEGIN")
    load(db, 1, 100)
    db.run("SAVEPOINT s; TRUNCATE seen")
    load(db, 101, 200)
    assert found(db, 1, 200) == 100
    db.run("ROLLBACK TO s")
    load(db, 201, 300)
    db.run("COMMIT")
    assert (found(db, 1, 100), found(db, 101, 200), found(db, 201, 300)) == (100, 0, 100)
    assert key_of(db) is None


@pytest.mark.parametrize("kind", CREATE)
def test_other_sessions_follow_a_truncate(db, kind):
    db.run(CREATE[kind])
    make_format_1(db)
    with db.another() as other:
        load(other, 1, 100)
        db.run("TRUNCATE seen")
        load(other, 101, 200)
    assert (found(db, 1, 100), found(db, 101, 200)) == (0, 100)


@pytest.mark.parametrize("question", [
    f"SELECT count(*) FROM ({series(1, 3000)}) s WHERE bf_exists('seen', v)",
    f"SELECT count(*) FROM ({series(1, 3000)}) s WHERE NOT bf_insert('seen', v)",
    f"SELECT count(*) FROM ({series(1, 300)}) s, bf_claim('seen', v) won WHERE NOT won",
    f"SELECT cardinality(array_positions(bf_exists_many('seen', array_agg(v)), true))"
    f" FROM ({series(1, 3000)}) s",
    f"SELECT cardinality(array_positions(bf_claim_many('seen', array_agg(v)), false))"
    f" FROM ({series(1, 3000)}) s",
], ids=["exists", "insert", "claim", "exists_many", "claim_many"])
def test_another_database_follows_a_new_key(db, attached, question):
    give_new_key(db)
    load(db, 1, 200)
    assert attached.value(question) == 200
    if "exists" not in question:
        assert found(db, 1, 300) == 300
    with counting(attached) as change:
        assert attached.value("SELECT bf_exists('seen', %s::text)", *urls(1, 1))
    assert change["round_trips"] == 1


def give_new_key(db):
    db.run("SELECT bf_accept('seen'); TRUNCATE seen")
    assert key_of(db) is not None


@pytest.mark.parametrize("then", ["COMMIT", "SELECT bf_exists('seen', 'a')"])
def test_marks_that_wait_for_the_old_key_fail_their_transaction(db, attached, then):
    attached.run("BEGIN")
    load(attached, 101, 200)
    give_new_key(db)
    refused(attached, "40001", then)
    attached.run("ROLLBACK")

    load(attached, 101, 200)
    assert (found(db, 1, 100), found(db, 101, 200)) == (0, 100)


def test_a_session_that_begins_in_an_outage_hashes_with_the_key_of_the_table(db, redis):
    db.run("SELECT bf_create('seen', 10000, on_error => 'pass')")
    redis.pause()
    with db.another() as other:
        other.run("SET bloomredis.timeout = 100")
        load(other, 1, 100)
        redis.resume()
        other.run("RESET bloomredis.timeout")
        wait_until(lambda: found(other, 1, 1) and other.stats()["marks_unsent"] == 0, "the marks")
    assert found(db, 1, 100) == 100


def test_a_rebuild_moves_a_guard_to_format_2_and_loses_no_key(db, postgres):
    db.run(f"CREATE TABLE t AS {series(1, 1000)}; SELECT bf_unique('t', 'v', name => 'seen')")
    db.run("ALTER FOREIGN TABLE seen OPTIONS (SET hash_key 'none'); CALL bf_rebuild('seen')")
    db.run("ALTER FOREIGN TABLE seen OPTIONS (DROP hash_key)")
    assert key_of(db) is None

    with db.another() as early, db.another() as late:
        early.run(f"BEGIN; INSERT INTO t {series(1001, 1100)}")
        db.run("BEGIN")
        rebuild = db.start("CALL bf_rebuild('seen')")
        wait_until(lambda: late.value("SELECT pg_blocking_pids(%s)", db.pid), "the rebuild")
        early.run("COMMIT")
        rebuild.result()
        insert = late.start(f"INSERT INTO t {series(1051, 1200)}")
        db.run(f"INSERT INTO t {series(1201, 1300)}; COMMIT")
        insert.result()

    assert key_of(db) is not None
    postgres.restart()
    db = db.another()
    assert db.run(f"INSERT INTO t {series(1, 1400)}") == 100
    assert db.value("SELECT count(*) FROM t") == 1400


@pytest.mark.parametrize("format_1", [False, True])
def test_a_data_only_dump_brings_its_key_to_an_empty_filter(db, new_database, postgres, format_1):
    def restore_into(copy):
        postgres.run("psql", "--set=ON_ERROR_STOP=1", database=copy.database, stdin=dump)

    create = "SELECT bf_create_owned('seen', {})"
    db.run(create.format(1000))
    if format_1:
        make_format_1(db)
    load(db, 1, 100)
    dump = postgres.run("pg_dump", "--data-only", database=db.database)

    empty, used = new_database(), new_database()
    empty.run(create.format(5000))
    restore_into(empty)
    load(empty, 101, 200)
    assert found(empty, 1, 300) == 200 and key_of(empty) == key_of(db)

    used.run(create.format(1000))
    load(used, 101, 200)
    rows = re.search(r"FROM stdin;\n(.*?)\\\.\n", dump[dump.index("COPY public.seen_"):], re.S)[1]
    with pytest.raises(Exception, match="another hash key"):
        used.copy("COPY seen_storage FROM STDIN", rows)
    assert found(used, 1, 300) == 100


def test_a_guard_that_has_keys_reads_its_table_after_such_a_restore(db, new_database, postgres):
    copy = new_database()
    for database, first in (db, 1), (copy, 101):
        database.run("CREATE TABLE t (v text); SELECT bf_unique('t', 'v')")
        database.run(f"INSERT INTO t {series(first, first + 99)}")
    postgres.run("psql", "--set=ON_ERROR_STOP=1", database=copy.database,
                 stdin=postgres.run("pg_dump", "--data-only", database=db.database))
    assert copy.run(f"INSERT INTO t {series(1, 250)}") == 50
