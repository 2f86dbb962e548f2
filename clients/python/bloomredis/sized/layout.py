"""A sized filter's definition, and the cells of a value: stored formats 1 and 2."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import xxhash
from nacl.bindings import crypto_shorthash_siphashx24

from ..errors import FilterLost, UnknownFormat
from ..store import Value, value_bytes

SLICES_PER_TTL = 4
MAX_LAYERS = 96
MAX_DEFINITION_BYTES = 16384
MAX_BLOCK_BYTES = 262144
TRAILER_BYTES = 12
SHIFTS = range(9, 14)
MAX_HASHES = 64
LINE_CELLS = 512
LINE_LANES = 8

# Added to the limit of each layer of an owned filter's published copy.
PUBLISHED_LIMIT = 2**31

WORD = 2**64 - 1
MULTIPLIER = 0xD1342543DE82EF95

DEFINITION = re.compile(
    rb"(?P<header>bloomredis (?:1|(?P<keyed>2))\ngeneration (?P<generation>[0-9a-f]{16})\n"
    rb"capacity (?P<capacity>[1-9]\d{0,12})\nerror_rate (?P<error_rate>\d+(\.\d+)?(e-\d+)?)\n"
    rb"growth (?P<growth>[01])\ncounting (?P<counting>[01])\nttl (?P<ttl>0|[1-9]\d{2,15})\n"
    rb"(?(keyed)hash_key (?!0{16})(?P<hash_key>[0-9a-f]{32})\n))"
    rb"(?P<layers>(layer [0-9a-f]{16}( \d{1,15}){7}\n)+)"
    rb"(?P<successor>successor [0-9a-f]{16}\n)?end\n")


class Place(NamedTuple):
    """Where a value lies in a layer. `cells` count from the start of the block."""

    block: int
    window: int
    cells: list[int]


@dataclass(frozen=True)
class Layer:
    id: str
    slice: int
    level: int
    blocks: int
    windows: int
    shift: int
    hashes: int
    limit: int
    cell_bits: int = 1
    format: int = 1

    @property
    def lines(self) -> int:
        """How many a value takes, each in its own part of the window. 0 for scattered cells."""
        return self.hashes // LINE_LANES if self.format > 1 else 0

    @property
    def window_cells(self) -> int:
        return max(self.lines, 1) << self.shift

    @property
    def window_bytes(self) -> int:
        return self.window_cells * self.cell_bits // 8

    @property
    def block_bytes(self) -> int:
        """Without the trailer."""
        return self.windows * self.window_bytes

    @property
    def position(self) -> tuple[int, int]:
        """Layers are listed, and written, in this order. After a merge, several can share one."""
        return self.slice, self.level

    def is_valid(self) -> bool:
        return (self.shift in SHIFTS and 0 < self.hashes <= MAX_HASHES and self.level <= MAX_LAYERS
                and 0 < self.blocks < 2**31 and 0 < self.block_bytes <= MAX_BLOCK_BYTES
                and (self.lines == 0 or self.hashes % LINE_LANES == 0))

    def line(self) -> bytes:
        return (f"layer {self.id} {self.slice} {self.level} {self.blocks} {self.windows}"
                f" {self.shift} {self.hashes} {self.limit}\n").encode()

    def locate(self, hashed: int) -> Place:
        pattern = hashed >> 64
        place = (hashed + self.level * pattern) & WORD
        window = (place & 0xFFFFFFFF) * self.windows >> 32
        first = window * self.window_cells
        cells = []
        for _ in range(0 if self.lines else self.hashes):
            pattern = (pattern * MULTIPLIER + 1) & WORD
            cells.append(first + (pattern >> 64 - self.shift))
        for part in range(self.lines):
            pattern = ((pattern ^ pattern >> 32) * MULTIPLIER + 1) & WORD
            line = first + (part << self.shift) + (pattern >> 56) * LINE_CELLS % (1 << self.shift)
            cells += [line + 64 * lane + (pattern >> 8 + 6 * lane & 63)
                      for lane in range(LINE_LANES)]
        return Place((place >> 32) * self.blocks >> 32, window, cells)

    def cell(self, data: bytes, number: int) -> int:
        """Read a cell from the bytes of a block, or of a window."""
        byte, bit = divmod(number * self.cell_bits, 8)
        return data[byte] >> (8 - self.cell_bits - bit) & ((1 << self.cell_bits) - 1)


@dataclass(frozen=True)
class Definition:
    """`now_ms` is Redis's clock when `text` was read. It matters only with a ttl."""

    text: bytes
    header: bytes
    generation: bytes
    capacity: int
    error_rate: float
    grows: bool
    ttl_ms: int
    hash_key: bytes | None
    layers: tuple[Layer, ...]
    is_being_replaced: bool
    now_ms: int = 0

    @classmethod
    def parse(cls, text: bytes, key: str) -> "Definition":
        if not text:
            raise FilterLost(f"{key!r} is missing; TRUNCATE the filter in SQL, and load it again")
        if not text.startswith((b"bloomredis 1\n", b"bloomredis 2\n")):
            raise UnknownFormat(f"{key!r} is not a sized filter of format 1 or 2; for a"
                                " classic or keyed filter, give its layout")
        damaged = FilterLost(f"{key!r} is damaged; TRUNCATE the filter in SQL, and load it again")
        found = DEFINITION.fullmatch(text)
        if not found:
            raise damaged
        cell_bits = 4 if found["counting"] == b"1" else 1
        lines = (line.split() for line in found["layers"].decode().splitlines())
        hash_key = bytes.fromhex(found["hash_key"].decode()) if found["keyed"] else None
        layers = tuple(replace(Layer(words[1], *map(int, words[2:])), cell_bits=cell_bits,
                               format=2 if hash_key else 1) for words in lines)
        error_rate = float(found["error_rate"])
        if not (0 < error_rate <= 0.5 and all(layer.is_valid() for layer in layers)):
            raise damaged
        return cls(text, found["header"], found["generation"], int(found["capacity"]), error_rate,
                   found["growth"] == b"1", int(found["ttl"]), hash_key, layers,
                   found["successor"] is not None)

    def digest(self, value: Value) -> int:
        if self.hash_key is None:
            return xxhash.xxh3_128_intdigest(value_bytes(value))
        hashed = crypto_shorthash_siphashx24(value_bytes(value), self.hash_key)
        return int.from_bytes(hashed, "little")

    @property
    def is_owned(self) -> bool:
        return any(layer.limit >= PUBLISHED_LIMIT for layer in self.layers)

    @property
    def current_slice(self) -> int:
        return self.now_ms // (self.ttl_ms // SLICES_PER_TTL) if self.ttl_ms else 0

    @property
    def live_layers(self) -> list[Layer]:
        oldest = self.current_slice - SLICES_PER_TTL
        return [layer for layer in self.layers if layer.slice >= oldest]

    def remaining_ms(self, layer: Layer) -> int:
        """For how much longer a layer of a filter with a ttl is live."""
        return (layer.slice + SLICES_PER_TTL + 1) * (self.ttl_ms // SLICES_PER_TTL) - self.now_ms

    def text_with(self, layer: Layer) -> bytes:
        """The text with one more layer, and without those that have expired."""
        return self.header + b"".join(each.line() for each in [*self.live_layers, layer]) + b"end\n"
