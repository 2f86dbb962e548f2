"""docs/format.md is true: its vectors hold, and a reader that follows it agrees with the C."""

import re
import struct

import pytest

from bloomredis.sized.layout import Definition
from checks import URL, refused, urls
from harness import ROOT
from sized_reader import SizedReader, Unreadable

PAGE = (ROOT / "test/layouts/format_vectors.md").read_text()
DEFINITIONS = re.findall(r"```text\n(bloomredis \d\n.*?)```", PAGE, re.DOTALL)

each_format = pytest.mark.parametrize("text", DEFINITIONS, ids=lambda text: text[11])


def vectors(definition):
    """The table that follows a definition."""
    rows = re.findall(r"^\| `'(.*)'` \| `(\w+)` \| (\d) \| (\d) \| (.*) \|$",
                      PAGE.split(definition)[1], re.M)[:8]
    return [(value, int(hashed, 16), int(level), int(block), [int(c) for c in cells.split(",")])
            for value, hashed, level, block, cells in rows]


def create(db, arguments):
    db.run(f"SELECT bf_create('seen', key => 'k', {arguments})")


def load(db, first, last):
    db.run(f"INSERT INTO seen SELECT {URL} FROM generate_series({first}, {last}) n")


def agreed_answers(db, redis, values):
    """What the reader says of each value, having checked that the extension says the same."""
    reader = SizedReader(redis.client, "k")
    answers = [reader.count(value) > 0 for value in values]
    assert answers == db.value("SELECT bf_exists_many('seen', %s::text[])", values)
    return answers


def test_the_manual_shows_the_same_definition_and_vector():
    manual = (ROOT / "docs/format.md").read_text()
    assert DEFINITIONS[0] in manual and re.search(r"^\| `'a'`.*", manual, re.M)[0] in PAGE


@each_format
def test_the_reader_gives_the_vectors(text):
    definition = Definition.parse(text.encode(), "k")
    assert len(DEFINITIONS) == 2 and len(vectors(text)) == 8
    for value, hashed, level, block, cells in vectors(text):
        place = definition.layers[level].locate(hashed)
        assert (definition.digest(value), place.block, place.cells) == (hashed, block, cells)


@each_format
@pytest.mark.parametrize("level", [0, 1])
def test_the_extension_sets_the_cells_of_the_vectors(db, redis, text, level):
    redis.client.set("k", text)
    for layer in Definition.parse(text.encode(), "k").layers:
        for n in range(layer.blocks):
            redis.client.set(f"k:{layer.id}:{n}", bytes(layer.block_bytes)
                             + struct.pack(">III", 0, 0, layer.level < level))
    db.run("SELECT bf_attach('seen', 'k')")
    expected = set()
    for value, _, _, block, cells in (vector for vector in vectors(text) if vector[2] == level):
        assert db.value("SELECT bf_insert('seen', %s::text)", value)
        expected |= {(level, block, cell) for cell in cells}
    reader = SizedReader(redis.client, "k")
    assert expected == {(layer.level, n, cell) for layer, blocks in reader.blocks.items()
                        for n, block in enumerate(blocks)
                        for cell in range(8 * layer.block_bytes) if layer.cell(block, cell)}


@pytest.mark.parametrize("arguments, least_layers", [
    ("capacity => 5000, error_rate => 0.05, growth => false", 1),
    ("capacity => 5000, error_rate => 1e-7, growth => false", 1),
    ("capacity => 200, error_rate => 0.05", 4),
])
def test_the_reader_agrees_on_every_value(db, redis, arguments, least_layers):
    create(db, arguments)
    load(db, 1, 4990)
    db.run("SELECT bf_claim_many('seen', %s::text[])", urls(4991, 5000))
    assert len(SizedReader(redis.client, "k").layers) >= least_layers
    answers = agreed_answers(db, redis, urls(1, 10000))
    assert all(answers[:5000]) and sum(answers[5000:]) < 350


def test_text_is_utf8_and_bytea_is_itself(db, redis):
    create(db, "capacity => 1000")
    db.run("SELECT bf_insert('seen', 'é'), bf_insert('seen', '\\x00ff'::bytea)")
    reader = SizedReader(redis.client, "k")
    assert [reader.count(v) for v in (b"\xc3\xa9", b"\x00\xff", b"\xe9")] == [1, 1, 0]


@pytest.mark.parametrize("arguments", ["capacity => 200", "capacity => 3000, counting => true"])
def test_trailers_count_the_cells_and_seal_full_blocks(db, redis, arguments):
    create(db, arguments)
    load(db, 1, 2000)
    load(db, 2001, 2003)
    reader = SizedReader(redis.client, "k")
    for layer, blocks in reader.blocks.items():
        for block in blocks:
            fill, _, sealed = struct.unpack(">III", block[-12:])
            cells = range(layer.windows * layer.window_cells)
            assert fill == sum(layer.cell(block, cell) > 0 for cell in cells)
            assert sealed == (0 < layer.limit <= fill)


def test_the_reader_agrees_on_counts(db, redis):
    create(db, "capacity => 1000, counting => true")
    for last in (100, 200, 300):
        load(db, 1, last)
    db.run(f"SELECT bf_remove('seen', {URL}) FROM generate_series(251, 300) n")
    counts = list(map(SizedReader(redis.client, "k").count, urls(1, 400)))
    assert counts == db.column(f"SELECT bf_count('seen', {URL}) FROM generate_series(1, 400) n")
    assert counts[::100] == [3, 2, 1, 0] and counts[260] == 0


def test_the_reader_agrees_on_which_slices_are_live(db, redis):
    def age_by_one_slice():
        redis.client.set("k", re.sub(r"(layer \w+) (\d+)", lambda m: f"{m[1]} {int(m[2]) - 1}",
                                     redis.client.get("k").decode()))

    # So long that no slice ends during the test.
    create(db, "capacity => 1000, error_rate => 1e-6, ttl => '4000 days'")
    for first in range(1, 600, 100):
        load(db, first, first + 99)
        age_by_one_slice()
    assert len(SizedReader(redis.client, "k").layers) == 4
    assert agreed_answers(db, redis, urls(1, 700)) == [False] * 200 + [True] * 400 + [False] * 100


def test_an_unknown_version_is_refused_and_left_alone(db, redis):
    create(db, "capacity => 1000")
    newer = redis.client.get("k").replace(b"bloomredis 2", b"bloomredis 3")
    redis.client.set("k", newer)
    for sql in ("SELECT bf_exists('seen', 'a')", "SELECT bf_claim('seen', 'a')", "TRUNCATE seen",
                "INSERT INTO seen VALUES ('a')", "SELECT bf_attach('other', 'k')"):
        assert "version" in refused(db, "0A000", sql)
    with pytest.raises(Unreadable):
        SizedReader(redis.client, "k")
    assert redis.client.get("k") == newer


def test_both_take_a_missing_block_for_loss(db, redis):
    create(db, "capacity => 1000")
    reader = SizedReader(redis.client, "k")
    layer = reader.layers[0]
    redis.client.delete(f"k:{layer.id}:{layer.locate(reader.digest('a')).block}")
    refused(db, "55000", "SELECT bf_exists('seen', 'a')")
    with pytest.raises(Unreadable):
        SizedReader(redis.client, "k")
