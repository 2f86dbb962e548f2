"""The classic layout is bit for bit what Python crawlers write."""

import csv
import json
import random
from pathlib import Path

import pytest

from checks import data_keys, refused, urls
from crawler import Crawler
from filters import lasting_keys

AWKWARD = ["a b", "line\r\nbreak", "*1\r\n$8\r\nFLUSHALL\r\n", "%s%n%b", "'\"\\", "{slot}", "é",
           "布隆过滤器", "🙂", " "]

LAYOUTS = [
    dict(blocks=1, bits=20),
    dict(blocks=0, bits=20, digest="none"),
    dict(blocks=0, bits=18),
    dict(blocks=7, bits=16, digest="sha1"),
    dict(blocks=256, bits=12, seeds=(5, 7, 11, 13, 31, 37, 61)),
    dict(blocks=2, bits=20, seeds=(2147483647, 65535, 131)),
]


def pinned_vectors():
    """{layout: [(value, Redis key, offsets)]}"""
    vectors = {}
    with (Path(__file__).parents[1] / "classic_vectors.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            layout = (row["key"], int(row["blocks"]), int(row["bits"]),
                      tuple(map(int, row["seeds"].split(","))), row["digest"])
            vectors.setdefault(layout, []).append((json.loads(row["value_json"]), row["redis_key"],
                                                   list(map(int, row["offsets"].split(",")))))
    return vectors


def look_up(db, values):
    return db.column("SELECT bf_exists('f', v) FROM unnest(%s) v", values)


def contents(client):
    return {key: client.get(key).rstrip(b"\0") for key in data_keys(client)}


@pytest.mark.parametrize("layout, vectors", pinned_vectors().items(), ids=lambda p: str(p[0])[:20])
def test_pinned_vectors(db, redis, layout, vectors):
    crawler = Crawler(redis.client, *layout).create(db, "f")
    db.run("SET bloomredis.timeout = '60s'")
    for value, key, offsets in vectors:
        assert crawler.locate(value) == (key, offsets)
    # Every 512 MB block takes Redis a while to allocate; the unit tests cover all the rows.
    for value, key, offsets in vectors[-1:] if crawler.bits > 30 else vectors:
        assert db.value("SELECT bf_accept('f'); SELECT bf_insert('f', %s)", value)
        assert data_keys(redis.client) == [key.encode()]
        assert db.value("SELECT bf_exists('f', %s)", value)
        assert all(redis.client.setbit(key, offset, 0) for offset in set(offsets))
        assert redis.client.bitpos(key, 1) == -1
        if crawler.blocks > 1:
            redis.client.delete(key)


def test_default_filter_is_the_crawlers_default(db, redis):
    crawler = Crawler(redis.client)
    crawler.add("from python")
    assert db.row("SELECT bf_exists('from python'), bf_exists('from sql')") == (True, False)
    assert db.value("SELECT bf_insert('from sql')")
    assert crawler.has("from sql")
    assert data_keys(redis.client) == [b"bloomfilter0"]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_both_directions(db, redis, layout):
    crawler = Crawler(redis.client, "shared:", **layout).create(db, "f")
    mirror = Crawler(redis.connect(1), "shared:", **layout)
    values = AWKWARD + urls(1, 300)
    random.Random(1).shuffle(values)
    from_python, inserted, claimed = values[:80], values[80:160], values[160:240]

    crawler.add(*from_python)
    assert look_up(db, values) == crawler.has_each(values)

    db.run("SELECT bf_insert('f', v) FROM unnest(%s) v", inserted)
    db.run("SELECT bf_claim('f', v) FROM unnest(%s) v", claimed)
    mirror.add(*from_python, *inserted, *claimed)
    assert contents(redis.client) == contents(mirror.client)
    assert look_up(db, values) == mirror.has_each(values)


def test_bytea_is_hashed_as_it_is(db, crawler):
    binary = bytes(range(256))
    assert db.value("SELECT bf_insert('seen', %s) AND bf_claim('seen', %s)", binary, b"\0")
    assert crawler.has_each([binary, b"\0", binary[1:]]) == [True, True, False]
    crawler.add("é")
    assert db.value("SELECT bf_exists('seen', %s)", "é".encode())


@pytest.mark.parametrize("digest", ["md5", "sha1", "none"])
def test_the_empty_string_is_a_value_unless_there_is_no_digest(db, redis, digest):
    crawler = Crawler(redis.client, "k", blocks=0, bits=20, digest=digest).create(db, "seen")
    seen = digest != "none"
    db.run("CREATE TABLE links AS SELECT '' AS url FROM generate_series(1, 100)")
    assert db.run("SELECT url FROM links WHERE bf_insert('seen', url)") == (1 if seen else 100)
    assert crawler.has("")
    for copy_cost in (1, 0):
        db.run("SET bloomredis.copy_cost = %s", copy_cost)
        assert db.run("SELECT url FROM links WHERE bf_exists('seen', url)") == 100 * seen
        assert db.row("SELECT bf_exists('seen', ''), bf_insert('seen', ''), bf_insert('seen', ''),"
                      " bf_claim('seen', '')") == (seen, not seen, not seen, not seen)


@pytest.mark.parametrize("storage", ["EXTENDED", "EXTERNAL"])
def test_toasted_value(db, crawler, storage):
    value = "0123456789abcdef" * 65536
    db.run(f"CREATE TABLE big (v text); ALTER TABLE big ALTER v SET STORAGE {storage}")
    db.run("INSERT INTO big VALUES (%s)", value)
    assert db.value("SELECT bf_insert('seen', v) FROM big")
    assert crawler.has(value)
    assert db.row("SELECT bf_exists('seen', v), bf_exists('seen', v || '.') FROM big") == (
        True, False)


def test_keys_and_names_are_data(db, redis):
    redis.client.set("bystander", 1)
    for text in AWKWARD:
        name = db.value("SELECT quote_ident(%s)", text)
        crawler = Crawler(redis.client, text, bits=16).create(db, name)
        assert db.value("SELECT bf_insert(%s, 'x')", name)
        assert crawler.has("x")
    assert set(data_keys(redis.client)) == {b"bystander",
                                            *(f"{text}0".encode() for text in AWKWARD)}


@pytest.mark.parametrize("encoding, value", [("LATIN1", "é"), ("EUC_JP", "布"), ("WIN1251", "ж")])
@pytest.mark.parametrize("digest", ["md5", "none"])
def test_text_and_keys_are_utf8_in_any_database(db, new_database, redis, encoding, value, digest):
    other = new_database(f"ENCODING '{encoding}'")
    crawler = Crawler(redis.client, f"key {value}", blocks=0, bits=20, digest=digest)
    crawler.create(other, "f").create(db, "f")
    assert other.value("SELECT bf_insert('f', %s)", value * 3)
    assert crawler.has(value * 3)
    assert look_up(db, [value * 3, value]) == look_up(other, [value * 3, value]) == [True, False]


def test_missing_and_short_blocks_read_as_zeros(db, redis):
    crawler = Crawler(redis.client, "f", blocks=4, bits=24).create(db, "f")
    crawler.add(*urls(1, 2))
    for copy_cost in (1, 0):
        db.run("SET bloomredis.copy_cost = %s", copy_cost)
        assert look_up(db, urls(1, 50)) == [True] * 2 + [False] * 48
    assert len(data_keys(redis.client)) <= 2


@pytest.mark.parametrize("parameters, allowed", [
    ("bits => 33", "32"), ("bits => 0", "32"), ("bits => -1", "32"),
    ("blocks => 257", "256"), ("blocks => -1", "256"),
    ("hashes => 0", "1"), ("hashes => 2000000000", "1"),
    ("seeds => '{}'", "seed"), ("seeds => '{1,NULL}'", "seed"),
    ("digest => 'crc32'", "sha1"), ("on_error => 'ignore'", "pass"),
])
def test_bad_parameters_are_refused_with_what_is_allowed(db, parameters, allowed):
    assert allowed in refused(db, "22023", f"SELECT bf_create_classic('f', 'f', {parameters})")
    assert db.value("SELECT to_regclass('f')") is None


def test_useless_parameters_get_a_warning(db):
    db.run("SELECT bf_create_classic('sound', 'sound')")
    assert db.notices() == []
    db.run("SELECT bf_create_classic('weak', 'weak', hashes => 1)")
    (warning,) = db.notices()
    assert warning.startswith("WARNING") and "false positive" in warning


def test_bf_drop_removes_only_its_own_keys_and_only_at_commit(db, redis):
    Crawler(redis.client, "f", blocks=3, bits=16).create(db, "f").add(*urls(1, 50))
    redis.client.mset({"f": 1, "f3": 1})
    db.run("BEGIN; SELECT bf_drop('f')")
    assert len(data_keys(redis.client)) == 5
    db.run("ROLLBACK")
    db.run("BEGIN; SAVEPOINT s; SELECT bf_drop('f'); ROLLBACK TO s; COMMIT")
    assert all(look_up(db, urls(1, 50)))
    db.run("BEGIN; SELECT bf_insert('f', 'late'); SELECT bf_drop('f'); COMMIT")
    assert lasting_keys(redis) == {b"f", b"f3"}
    assert db.value("SELECT to_regclass('f')") is None


def test_drop_foreign_table_leaves_redis_alone(db, crawler):
    crawler.add("x")
    db.run("DROP FOREIGN TABLE seen")
    assert crawler.has("x")
