"""A reader of sized filters that follows docs/format.md and shares no code with the extension."""

from collections import namedtuple

import xxhash

WORD = 2**64
SLICES = 4

Layer = namedtuple("Layer", "id slice level blocks windows shift hashes limit")


class Unreadable(Exception):
    pass


def parse(text):
    """A definition's one-word lines as a dictionary, and its layers."""
    lines = [line.split(" ") for line in text.splitlines()]
    if lines[:1] != [["bloomredis", "1"]]:
        raise Unreadable("not a filter of version 1")
    fields = dict(line for line in lines if len(line) == 2)
    if lines[-1] != ["end"] or "successor" in fields:
        raise Unreadable("damaged, or being replaced")
    return fields, [Layer(line[1], *map(int, line[2:])) for line in lines if line[0] == "layer"]


def digest(value):
    return xxhash.xxh3_128_intdigest(value if isinstance(value, bytes) else value.encode())


def locate(layer, value):
    """The value's block, and its cells there."""
    high, low = divmod(digest(value), WORD)
    place = (low + layer.level * high) % WORD
    window = (place & 0xFFFFFFFF) * layer.windows >> 32
    pattern, cells = high, []
    for _ in range(layer.hashes):
        pattern = (pattern * 0xD1342543DE82EF95 + 1) % WORD
        cells.append((window << layer.shift) + (pattern >> (64 - layer.shift)))
    return (place >> 32) * layer.blocks >> 32, cells


class SizedReader:
    """A copy of a filter that nobody is changing, as it was when the reader was made."""

    def __init__(self, client, key):
        self.fields, self.layers = parse((client.get(key) or b"").decode())
        self.cell_bits = 4 if self.fields["counting"] == "1" else 1
        if ttl := int(self.fields["ttl"]):
            seconds, microseconds = client.time()
            current = (seconds * 1000 + microseconds // 1000) // (ttl // SLICES)
            self.layers = [layer for layer in self.layers if layer.slice >= current - SLICES]
        self.blocks = {layer: client.mget(f"{key}:{layer.id}:{n}" for n in range(layer.blocks))
                       for layer in self.layers}
        for layer, blocks in self.blocks.items():
            if any(len(block or b"") != self.size(layer) + 12 for block in blocks):
                raise Unreadable("a block is lost")

    def size(self, layer):
        return (layer.windows << layer.shift) * self.cell_bits // 8

    def cell(self, block, number):
        byte, bit = divmod(number * self.cell_bits, 8)
        return block[byte] >> (8 - self.cell_bits - bit) & (2**self.cell_bits - 1)

    def count(self, value):
        total = 0
        for layer in self.layers:
            number, cells = locate(layer, value)
            total += min(self.cell(self.blocks[layer][number], cell) for cell in cells)
        return total
