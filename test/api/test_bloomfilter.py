"""The type bloomfilter: a filter as a value, with no Redis."""

import io
import random
import struct

import pytest

from checks import URL, at_most_by_chance, counting, refused

HEADER = struct.Struct(">4sHBBIIQd")


@pytest.fixture
def db(new_database, redis):
    redis.kill()
    return new_database()


def aggregate(first, last, capacity=1000, error_rate=0.001):
    return (f"(SELECT bf_agg({URL}, {capacity}, {error_rate})"
            f" FROM generate_series({first}, {last}) n)")


def hits(db, value, first, last):
    return db.value(f"SELECT count(*) FROM generate_series({first}, {last}) n"
                    f" WHERE bf_contains({value}, {URL})")


def as_bytes(db, value):
    return bytes(db.value(f"SELECT ({value})::bytea"))


@pytest.mark.parametrize("capacity, error_rate", [(100, 0.01), (50000, 0.01), (50000, 0.0001)])
def test_error_at_capacity(db, capacity, error_rate):
    value = aggregate(1, capacity, capacity, error_rate)
    assert hits(db, value, 1, capacity) == capacity
    assert hits(db, value, -300000, -1) <= at_most_by_chance(300000, error_rate)


def test_null_is_never_seen_and_a_null_filter_is_empty(db):
    assert db.row(f"SELECT {aggregate(1, 0)} IS NULL, bf_contains({aggregate(1, 0)}, 'a'),"
                  f" bf_contains({aggregate(1, 5)}, NULL)") == (True, False, False)
    assert not any(as_bytes(db, "SELECT bf_agg(NULL, 10, 0.01)")[HEADER.size:])
    some = aggregate(1, 5)
    assert as_bytes(db, f"bf_union(NULL, {some})") == as_bytes(db, some)
    assert as_bytes(db, f"bf_union({some}, NULL)") == as_bytes(db, some)


def test_text_is_hashed_as_utf8_in_any_encoding(db, new_database):
    latin = new_database("ENCODING LATIN1")
    expected = as_bytes(db, r"SELECT bf_agg('\x636166c3a9'::bytea, 10, 0.001)")
    assert as_bytes(latin, "SELECT bf_agg('café', 10, 0.001)") == expected
    assert latin.row(r"SELECT bf_contains(f, 'café'), bf_contains(f, '\x636166e9'::bytea)"
                     " FROM CAST(%s AS bloomfilter) f", expected) == (True, False)


@pytest.mark.parametrize("capacity", [10, 1000, 100000])
def test_unions_equal_the_filter_of_all_values(db, capacity):
    db.run(f"CREATE TABLE days AS SELECT n % 3 AS day, bf_agg({URL}, {capacity}, 0.001) AS f"
           " FROM generate_series(1, 30) n GROUP BY 1")
    before = db.rows("SELECT * FROM days ORDER BY day")
    whole = as_bytes(db, aggregate(1, 30, capacity))
    assert as_bytes(db, "SELECT bf_union_agg(f) FROM days") == whole
    assert as_bytes(db, "SELECT a.f || b.f || c.f FROM days a, days b, days c"
                        " WHERE (a.day, b.day, c.day) = (0, 1, 2)") == whole
    running = db.column("SELECT bf_union_agg(f) OVER (ORDER BY day) FROM days")
    assert (running[0], running[2]) == (before[0][1], whole.hex())
    assert db.rows("SELECT * FROM days ORDER BY day") == before


def test_parallel_aggregate_equals_the_serial_one(db):
    db.run(f"CREATE TABLE pages AS SELECT {URL} AS url FROM generate_series(1, 50000) n")
    db.run("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;"
           " SET min_parallel_table_scan_size = 0")
    query = "SELECT bf_agg(url, 5e4, 0.01) FROM pages"
    assert "Partial Aggregate" in " ".join(db.column(f"EXPLAIN {query}"))
    assert db.value(query) == as_bytes(db, aggregate(1, 50000, 50000, 0.01)).hex()


@pytest.mark.parametrize("storage", ["EXTERNAL", "EXTENDED"])
def test_stored_values_are_read_once_however_they_alternate(db, storage):
    db.run(f"CREATE TABLE days (day int, f bloomfilter);"
           f" ALTER TABLE days ALTER f SET STORAGE {storage};"
           f" INSERT INTO days SELECT n % 3, bf_agg({URL}, 1e5, 1e-6)"
           " FROM generate_series(1, 3000) n GROUP BY 1")
    size = db.value("SELECT sum(length(f::bytea)) FROM days")
    with counting(db) as change:
        assert db.value("SELECT bool_and((SELECT array_agg(day) FROM days"
                        f" WHERE bf_contains(f, {URL})) = ARRAY[n % 3])"
                        " FROM generate_series(1, 3000) n")
    assert change["bytes_copied"] == size


@pytest.mark.parametrize("cache_size, last", [("256MB", 5), ("0", 2000)])
def test_few_look_ups_or_no_cache_read_only_windows(db, cache_size, last):
    db.run(f"CREATE TABLE stored AS SELECT {aggregate(1, 1000, 1e6)} AS f;"
           f" SET bloomredis.cache_size = '{cache_size}'")
    with counting(db) as change:
        assert hits(db, "(SELECT f FROM stored)", 1, last) == min(last, 1000)
    assert change["bytes_copied"] == 0


def test_more_stored_values_than_are_tracked(db):
    db.run(f"CREATE TABLE many AS SELECT n, bf_agg({URL}, 1500, 0.001) AS f"
           " FROM generate_series(1, 4200) n GROUP BY n")
    assert db.value(f"SELECT bool_and(bf_contains(f, {URL}) AND NOT bf_contains(f, 'x')) FROM many")


def test_binary_copy_is_validated(db):
    db.run(f"CREATE TABLE stored AS SELECT {aggregate(1, 100)} AS f")
    dump = io.BytesIO()
    with db.connection.cursor() as cursor:
        cursor.copy_expert("COPY stored TO STDOUT (FORMAT binary)", dump)
        load = "COPY stored FROM STDIN (FORMAT binary)"
        cursor.copy_expert(load, io.BytesIO(dump.getvalue()))
        with pytest.raises(Exception, match="invalid bloomfilter value"):
            cursor.copy_expert(load, io.BytesIO(dump.getvalue().replace(b"BFVL", b"BFVM")))
    assert db.row("SELECT count(*), count(DISTINCT f::text) FROM stored") == (2, 1)


def test_header_is_as_documented(db):
    value = as_bytes(db, aggregate(1, 1, 20000, 0.01))
    magic, version, shift, _, blocks, windows, capacity, rate = HEADER.unpack_from(value)
    assert (magic, version, capacity, rate) == (b"BFVL", 1, 20000, 0.01)
    assert len(value) == HEADER.size + blocks * windows * 2 ** shift // 8


def test_malformed_input_is_refused(db):
    good = as_bytes(db, aggregate(1, 5, 10))
    fields = HEADER.unpack_from(good)
    changes = [(1, 2), (2, 8), (2, 200), (3, 0), (3, 65), (4, 0), (4, 2 ** 32 - 1), (5, 2 ** 31),
               (6, 0), (6, 2 ** 63), (7, float("nan")), (7, 1)]
    bad = [HEADER.pack(*fields[:at], new, *fields[at + 1:]) + good[HEADER.size:]
           for at, new in changes]
    for value in [*bad, b"", good[:20], good[:-1], good + b"\0"]:
        refused(db, "22P02", "SELECT %s::bloomfilter", value.hex())
        refused(db, "22P03", "SELECT %s::bloomfilter", value)
    for text in ["junk", good.hex() + "0", good.hex()[:-1] + "é"]:
        refused(db, "22P02", "SELECT %s::bloomfilter", text)


def test_any_header_is_refused_or_usable(db):
    good = as_bytes(db, aggregate(1, 5, 10))
    chance = random.Random(1)
    db.run("CREATE FUNCTION usable(b bytea) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN"
           " RETURN bf_contains(b::bloomfilter || b::bloomfilter, 'a') IS NOT NULL;"
           " EXCEPTION WHEN invalid_binary_representation THEN RETURN false; END $$")
    assert {db.value("SELECT usable(set_byte(%s, %s, %s))", good, chance.randrange(HEADER.size),
                     chance.randrange(256)) for _ in range(500)} == {True, False}


BAD_PARAMETERS = [
    ("22023", "capacity", aggregate(1, 1, 0)),
    ("22023", "capacity", aggregate(1, 1, "'NaN'")),
    ("22023", "capacity", aggregate(1, 2, "n")),
    ("22023", "error_rate", aggregate(1, 1, 10, 1)),
    ("22023", "error_rate", aggregate(1, 1, 10, "NULL")),
    ("54000", "exceed", aggregate(1, 1, 1e10)),
    ("22023", "differ in capacity", f"{aggregate(1, 1, 10)} || {aggregate(1, 1, 11)}"),
    ("22023", "differ in error_rate", f"{aggregate(1, 1)} || {aggregate(1, 1, 1000, 0.01)}"),
]


def test_bad_parameters(db):
    for sqlstate, named, sql in BAD_PARAMETERS:
        assert named in refused(db, sqlstate, f"SELECT {sql}")


def test_a_computed_capacity_is_rounded_up(db):
    assert as_bytes(db, aggregate(1, 5, "7 * 1.1")) == as_bytes(db, aggregate(1, 5, 8))


def test_a_copy_is_given_back_after_the_query(db):
    db.another().run(f"CREATE TABLE stored AS SELECT {aggregate(1, 1000, 8e6)} AS f")
    hits(db, "(SELECT f FROM stored)", 1, 5)
    before = db.memory()
    for _ in range(3):
        assert hits(db, "(SELECT f FROM stored)", 1, 5000) == 1000
    assert db.memory() - before < 4 * 2**20
