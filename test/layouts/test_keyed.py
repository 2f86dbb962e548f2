"""The keyed SHA-256 layout against an independent computation."""

import hashlib
import math
import random

import pytest

from checks import at_most_by_chance, refused
from variants import Ledger, contents, load, numbers, seen


def bitmap(values, key, size, hashes):
    bits = bytearray((size + 7) // 8)
    for value in values:
        data = value if isinstance(value, bytes) else value.encode()
        for i in range(hashes):
            bit = int(hashlib.sha256(data + f"{key}:{i}".encode()).hexdigest(), 16) % size
            bits[bit // 8] |= 0x80 >> bit % 8
    return bytes(bits)


def random_values(count):
    chance = random.Random(count)
    return ["".join(chance.choices("ab/:é漢🙂", k=chance.randrange(90))) for _ in range(count)]


@pytest.mark.parametrize("key, size, hashes, count", [("k", 100003, 7, 5),
                                                      ("{clé}:x", 2 ** 21 + 5, 12, 1000)])
def test_bits_are_those_of_the_formula(db, nodes, key, size, hashes, count):
    values = random_values(count)
    db.run("SELECT bf_create_keyed('f', %s, 1000, size => %s, hashes => %s)", key, size, hashes)
    db.run("INSERT INTO f SELECT unnest(%s)", values)
    db.run("SELECT bf_claim('f', %s), bf_insert('f', '')", b"\0\xff")
    assert contents(nodes) == {
        key.encode(): (bitmap([*values, b"\0\xff", ""], key, size, hashes), False)}


@pytest.mark.parametrize("copy_cost", [0, 1000])
def test_reads_what_another_client_wrote(db, redis, copy_cost):
    size = int(-1000 * math.log(1e-6) / math.log(2) ** 2)
    hashes = int(size / 1000 * math.log(2))
    values = random_values(500)
    redis.client.set("k", bitmap(values, "k", size, hashes).rstrip(b"\0"))
    db.run(f"SELECT bf_create_keyed('f', 'k', 1000, 1e-6); SET bloomredis.copy_cost = {copy_cost}")
    assert db.rows("SELECT DISTINCT bf_exists('f', v), bf_exists('f', v || '!') FROM unnest(%s) v",
                   values) == [(True, False)]


def test_error_and_estimate_at_capacity(db):
    db.run("SELECT bf_create_keyed('f', 'k', 20000)")
    load(db, "f", 1, 20000)
    assert seen(db, "f", 1, 20000) == numbers(1, 20000)
    # The textbook's whole number of hashes, rounded down, comes to 1.014%.
    assert len(seen(db, "f", -50000, -1)) <= at_most_by_chance(50000, 0.01014)
    assert db.value("SELECT estimated_count FROM bf_info('f')") == pytest.approx(20000, rel=0.02)


def test_inserts_and_rollbacks_follow_a_model(db, nodes):
    chance = random.Random(1)
    db.run("SELECT bf_create_keyed('f', 'k', 100, size => 100003, hashes => 9)")
    ledger = Ledger(db, chance, set())
    for _ in range(100):
        value = str(chance.randrange(60))
        assert db.value("SELECT bf_insert('f', %s)", value) == (value not in ledger.state)
        ledger.state.add(value)
        ledger.step()
    db.run("ROLLBACK")
    assert contents(nodes) == {b"k": (bitmap(ledger.committed, "k", 100003, 9), False)}


def test_bad_parameters(db):
    for arguments in ["0", "1e10", "10, 1", "10, size => 0", "10, hashes => 65",
                      "10, size => 4294967297", "1, size => 1000"]:
        refused(db, "22023", f"SELECT bf_create_keyed('f', 'k', {arguments})")


@pytest.mark.parametrize("create", ["bf_create_keyed('flat', 'urls', 1e4)",
                                    "bf_create_classic('flat', 'urls', blocks => 0, bits => 16)"])
def test_the_key_of_a_sized_filter_is_never_written(db, create):
    db.run("SELECT bf_create('sized', 1e4, key => 'urls'); INSERT INTO sized VALUES ('a')")
    db.run(f"SELECT {create}")
    for write in ("SELECT bf_claim('flat', 'b')", "INSERT INTO flat VALUES ('b')"):
        assert "holds a sized filter" in refused(db, "42809", write)
    assert db.value("SELECT bf_exists('sized', 'a')")
