"""bf_export and bf_import restore a filter exactly, or not at all."""

import random
import struct

import pytest
import xxhash

from checks import URL, data_keys, refused, without_markers
from harness import scratch_directory
from variants import (SHAPES, cells, contents, create, is_as_before, lasting_keys, leaves_no_key,
                      load, numbers, seen)

HEADER = struct.Struct(">4sHHQQQII")
IMPORT = "SELECT bf_import('copy', part) FROM unnest(%s) part"


def export(db, name="original"):
    return [bytes(part) for part in db.column("SELECT bf_export(%s)", name)]


def signed(body):
    return body + xxhash.xxh3_64_digest(body)


def with_field(part, position, value):
    fields = list(HEADER.unpack_from(part))
    fields[position] = value
    return signed(HEADER.pack(*fields) + part[HEADER.size:-8])


def original_and_copy(db, shape):
    create(db, shape, "original", "far")
    create(db, shape, "copy")
    load(db, "original", 1, 500)
    load(db, "copy", 1001, 1010)
    return export(db)


@pytest.mark.parametrize("shape", SHAPES)
def test_parts_in_any_order_restore_the_filter(db, nodes, far, shape):
    parts = original_and_copy(db, shape)
    before = contents(nodes)
    db.run(f"BEGIN; {IMPORT}", parts)
    assert seen(db, "copy", 1, 1100) == numbers(1, 500)
    db.run("ROLLBACK")
    assert is_as_before(nodes, before)

    random.Random(shape).shuffle(parts)
    assert db.column(IMPORT, [*parts, parts[0]]) == [*reversed(range(len(parts))), 0]
    assert cells(db, "copy") == cells(db, "original")
    assert db.value("SELECT a.estimated_count = b.estimated_count"
                    " FROM bf_info('copy') a, bf_info('original') b")
    assert len(without_markers(lasting_keys(nodes))) == sum(
        not expires for _, expires in before.values())
    load(db, "copy", 501, 600)
    assert seen(db, "copy", 1, 1100) == numbers(1, 600)


def test_grown_filter_travels_through_a_file(db, nodes, postgres):
    db.run("SELECT bf_create('original', 500, 1e-6), bf_create('copy', 500, 1e-6)")
    load(db, "original", 1, 10000)
    path = scratch_directory() / "seen.parts"
    postgres.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", database=db.database, stdin=f"""
        \\copy (SELECT bf_export('original')) TO '{path}'
        CREATE TEMP TABLE parts (part bytea);
        \\copy parts FROM '{path}'
        SELECT min(bf_import('copy', part)) FROM parts;""")
    assert cells(db, "copy") == cells(db, "original")
    assert db.value(f"SELECT count(*) FROM generate_series(9001, 11000) n"
                    f" WHERE bf_claim('copy', {URL})") == 1000


def test_large_filter_takes_little_memory(db):
    db.run("SELECT bf_create(name, 3e7, 0.001) FROM unnest('{original,copy}'::text[]) name")
    with db.another() as loader:
        load(loader, "original", 1, 20000)
    peak = db.memory("VmHWM")
    db.run("SELECT min(bf_import('copy', part)) FROM (SELECT bf_export('original') AS part) parts")
    db.run("SELECT bf_merge('copy', 'original')")
    assert db.memory("VmHWM") - peak < db.value("SELECT bytes FROM bf_info('copy')") / 2
    assert seen(db, "copy", 19901, 20000) == numbers(19901, 20000)


def test_absent_classic_blocks_stay_absent(db, redis):
    db.run("SELECT bf_create_classic(name, name, blocks => 8, bits => 20)"
           " FROM unnest('{original,copy}'::text[]) name; SELECT bf_insert('original', 'a')")
    db.run(IMPORT, export(db))
    (key,) = without_markers(redis.client.keys("copy*"))
    assert redis.client.get(key) == redis.client.get(key.replace(b"copy", b"original"))


@pytest.mark.parametrize("shape", ["counting", "classic"])
def test_missing_part_is_refused_on_every_path(db, nodes, far, shape):
    parts = original_and_copy(db, shape)
    before = contents(nodes)
    del parts[1]
    for sql in ["COMMIT", "SELECT bf_exists('copy', 'a')", "SELECT bf_claim('copy', 'a')",
                "SELECT bf_info('copy')", "SELECT bf_export('copy')",
                "SELECT bf_merge('original', 'copy')", "INSERT INTO copy VALUES ('a')"]:
        db.run(f"BEGIN; {IMPORT}", [*parts, parts[0]])
        assert "Parts missing: 1." in refused(db, "55006", sql)
        db.run("ROLLBACK")
    assert is_as_before(nodes, before)


def test_any_damage_is_refused(db, nodes, far):
    parts = original_and_copy(db, "counting")
    before = contents(nodes)
    chance = random.Random(1)
    for _ in range(20):
        damaged = bytearray(parts[1])
        position = chance.randrange(6, chance.choice([300, len(damaged)]))
        damaged[position] ^= 1 << chance.randrange(8)
        refused(db, "22P03", IMPORT, [parts[0], bytes(damaged)])
        refused(db, "22P03", IMPORT, [parts[0], parts[1][:position]])
    assert is_as_before(nodes, before)


def test_nonsense_under_a_good_checksum_is_refused(db, far):
    first, second, *_ = original_and_copy(db, "counting")
    assert signed(first[:-8]) == first
    for bad in [with_field(second, 2, 2), with_field(second, 4, 2 ** 63),
                with_field(second, 5, 2 ** 62), with_field(second, 6, 2 ** 32 - 1),
                with_field(second, 7, 2 ** 32 - 1), with_field(second, 7, 5),
                signed(second[:-8] + b"\1" * 300000),
                signed(second[:-8].replace(b"counting 1", b"counting 0"))]:
        refused(db, "22P03", IMPORT, [bad])
        refused(db, "22P03", IMPORT, [first, bad])
    assert seen(db, "copy", 1, 1100) == numbers(1001, 1010)


def test_foreign_parts_are_refused(db, far):
    parts = original_and_copy(db, "counting")
    db.run("SELECT bf_create('small', 10, 1e-6, counting => true)")
    assert "another export" in refused(db, "22023", IMPORT, [parts[0], *export(db)[1:]])
    assert "another export" in refused(db, "22023", IMPORT, [*parts, *export(db)])
    assert "differ in capacity" in refused(db, "22023", IMPORT, export(db, "small"))
    refused(db, "22P03", IMPORT, [b""])
    refused(db, "22P03", IMPORT, [b"not a part of any export"])
    refused(db, "0A000", IMPORT, [with_field(parts[0], 1, 2)])
    refused(db, "22004", IMPORT, [*parts, None])
    assert seen(db, "copy", 1, 1100) == numbers(1001, 1010)


def test_rolled_back_savepoint_undoes_the_import(db, redis, far):
    parts = original_and_copy(db, "counting")
    assert leaves_no_key([redis], lambda: db.run(
        f"BEGIN; SAVEPOINT s; {IMPORT}; ROLLBACK TO s; COMMIT", parts[:1]))
    assert seen(db, "copy", 1, 1100) == numbers(1001, 1010)


def test_export_of_a_changing_or_lost_filter(db, far):
    original_and_copy(db, "counting")
    refused(db, "25001", "INSERT INTO original VALUES ('a'); SELECT bf_export('original')")
    db.run("BEGIN; DECLARE parts CURSOR FOR SELECT bf_export('original'); FETCH parts;"
           " TRUNCATE original")
    refused(db, "40001", "FETCH parts")
    db.run("ROLLBACK")
    far.delete(max(data_keys(far)))
    refused(db, "55000", "SELECT bf_export('original')")


def test_rights(db, far):
    parts = original_and_copy(db, "classic")
    db.run("CREATE ROLE mover; GRANT INSERT ON copy TO mover; SET ROLE mover")
    refused(db, "42501", "SELECT bf_export('original')")
    assert "GRANT INSERT, TRUNCATE" in refused(db, "42501", IMPORT, parts)
    db.run("RESET ROLE; GRANT TRUNCATE ON copy TO mover; SET ROLE mover")
    assert db.error(f"SET TRANSACTION READ ONLY; {IMPORT}", parts).pgcode == "25006"
    assert db.column(IMPORT, parts)[-1] == 0
