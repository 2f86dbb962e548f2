"""Classic and keyed filters: plain bitmaps, whose parameters Redis does not record."""

import hashlib
import math
import re
import struct
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from .errors import FilterFull, UnknownFormat
from .store import Store, Value, value_bytes
from .transport import Command, Transport

MAX_HASHES = 64

# Each is up to four arguments, and some hosted servers refuse a command with over 3,999.
BITS_PER_COMMAND = 992

# From this many look-ups, sparing Redis most bits of absent values is worth a round trip.
TWO_PASS_LOOKUPS = 16

DEFAULT_CLASSIC_ERROR_RATE = 1e-6

# Counting the bits of 128 MB would stall Redis, so some ranges stand for a block. They start at
# multiples of the golden ratio, since a classic filter has too few bits set at round offsets.
SAMPLE_RANGES = 32
SAMPLE_RANGE_BYTES = 4096
SAMPLE_PLACES = [(number + 1) * (1 + math.sqrt(5)) / 2 % 1 for number in range(SAMPLE_RANGES)]

# Other programs fill the filter too, so a sample is trusted for only this long.
SAMPLE_SECONDS = 1

# A block's number, and the offsets of a value's bits in it.
Place = tuple[int, Sequence[int]]

# The same, and whether the value can ever be reported as seen.
FlatMark = tuple[int, Sequence[int], bool]


def require_between(name: str, number: int, low: int, high: int) -> None:
    if not isinstance(number, int) or not low <= number <= high:
        raise ValueError(f"{name} must be an integer from {low} to {high}, not {number!r}")


class Classic:
    """The parameters of bf_create_classic. The defaults are those of bf_default.

    At `error_rate` the filter is full. That is 1e-6 for the default shape, and else 1, or never.
    """

    def __init__(self, blocks: int = 1, bits: int = 30, hashes: int = 6,
                 seeds: Sequence[int] | None = None,
                 digest: Literal["md5", "sha1", "none"] = "md5",
                 error_rate: float | None = None) -> None:
        require_between("blocks", blocks, 0, 256)
        require_between("bits", bits, 1, 32)
        self.hashes = hashes if seeds is None else len(seeds)
        require_between("the number of hashes", self.hashes, 1, MAX_HASHES)
        self.seeds = tuple(range(hashes) if seeds is None else seeds)
        for seed in self.seeds:
            require_between("a seed", seed, -2**63, 2**63 - 1)
        if digest not in ("md5", "sha1", "none"):
            raise ValueError(f"digest must be 'md5', 'sha1' or 'none', not {digest!r}")
        self.blocks, self.size, self.digest = blocks, 1 << bits, digest

        if error_rate is None:
            is_default = (blocks, bits, self.seeds) == (1, 30, tuple(range(6)))
            error_rate = DEFAULT_CLASSIC_ERROR_RATE if is_default else 1
        if not 0 < error_rate <= 1:
            raise ValueError(f"error_rate must be above 0 and at most 1, not {error_rate!r}")

        # Seed 0 only sums the characters, so the few bits that it reaches are soon all set.
        self.spread_hashes = max(sum(seed != 0 for seed in self.seeds), 1)
        self.fullest: float = error_rate ** (1 / self.spread_hashes)

    def keys(self, key: bytes) -> list[bytes]:
        return [b"%s%d" % (key, block) for block in range(self.blocks)] or [key]


class Keyed:
    """The parameters of bf_create_keyed."""

    def __init__(self, capacity: float, error_rate: float = 0.01, size: int | None = None,
                 hashes: int | None = None) -> None:
        if not (capacity >= 1 and 0 < error_rate < 1):
            raise ValueError("capacity must be at least 1, and error_rate between 0 and 1")
        if size is None:
            size = max(1, int(-capacity * math.log(error_rate) / (math.log(2) * math.log(2))))
        require_between("size", size, 1, 2**32)
        self.size = size
        self.hashes = max(1, int(size / capacity * math.log(2))) if hashes is None else hashes
        require_between("hashes", self.hashes, 1, MAX_HASHES)
        self.spread_hashes = self.hashes

        # It takes its whole capacity, though its size was rounded down and counts vary.
        at_capacity = -math.expm1(-capacity * self.hashes / size)
        counted = min(size, SAMPLE_RANGES * SAMPLE_RANGE_BYTES * 8) * at_capacity
        self.fullest: float = max(error_rate ** (1 / self.hashes),
                                  at_capacity * (1 + 3 / math.sqrt(counted)))

    def keys(self, key: bytes) -> list[bytes]:
        return [key]


class DigestHasher:
    """For each seed, the layout runs h = h * (seed + 1) + code over the hex digits of a digest.

    That is a sum with one term for each byte of the digest. So the terms are tabulated, with
    those of all seeds side by side in one integer, and one sum gives every offset.
    """

    def __init__(self, layout: Classic) -> None:
        self._digest = getattr(hashlib, layout.digest)
        self._blocks = max(layout.blocks, 1)
        self._lanes = struct.Struct(f"<{layout.hashes}Q")
        self._mask = self._side_by_side([layout.size - 1] * layout.hashes)
        weights = [self._side_by_side([pow(seed + 1, power, 2**32) for seed in layout.seeds])
                   for power in reversed(range(2 * self._digest().digest_size))]
        digits = b"0123456789abcdef"
        self._terms = [[first * high + second * low for high in digits for low in digits]
                       for first, second in zip(weights[::2], weights[1::2])]

    def _side_by_side(self, numbers: Sequence[int]) -> int:
        return int.from_bytes(self._lanes.pack(*numbers), "little")

    def __call__(self, value: Value) -> FlatMark:
        digest = self._digest(value_bytes(value), usedforsecurity=False).digest()
        sums = sum([terms[byte] for terms, byte in zip(self._terms, digest)]) & self._mask
        return (digest[0] % self._blocks,
                self._lanes.unpack(sums.to_bytes(self._lanes.size, "little")), True)


class PlainHasher:
    """The same sum, over the characters of the value itself."""

    def __init__(self, layout: Classic) -> None:
        self._layout = layout

    def __call__(self, value: Value) -> FlatMark:
        start, block = value_bytes(value)[:2], 0
        if self._layout.blocks > 1 and start:
            if not re.fullmatch(rb"[0-9a-fA-F]+", start):
                raise ValueError("with digest='none' and several blocks, a value must start with"
                                 f" two hex digits, not {value[:2]!r}")
            block = int(start, 16) % self._layout.blocks
        codes = list(map(ord, value)) if isinstance(value, str) else value
        mask, offsets = self._layout.size - 1, []
        for seed in self._layout.seeds:
            total, multiplier = 0, seed + 1
            for code in codes:
                total = (total * multiplier + code) & mask
            offsets.append(total)
        return block, offsets, bool(value)


class KeyedHasher:
    def __init__(self, layout: Keyed, key: bytes) -> None:
        self._size = layout.size
        self._endings = [b"%s:%d" % (key, number) for number in range(layout.hashes)]

    def __call__(self, value: Value) -> FlatMark:
        data = value_bytes(value)
        return 0, [int.from_bytes(hashlib.sha256(data + ending).digest(), "big") % self._size
                   for ending in self._endings], True


class FlatStore(Store[FlatMark]):
    """A layout's `fullest` is the share of set bits at which it reaches its error rate."""

    def __init__(self, transport: Transport, key: bytes, layout: Classic | Keyed) -> None:
        self._transport = transport
        self._keys = layout.keys(key)
        self._layout = layout
        self._hasher: KeyedHasher | PlainHasher | DigestHasher = (
            KeyedHasher(layout, key) if isinstance(layout, Keyed) else
            PlainHasher(layout) if layout.digest == "none" else DigestHasher(layout))
        self._room = 0.0
        self._sampled_at = 0.0

    async def check_lengths(self) -> None:
        """With too few bits we would find none of the other programs' values, and not know."""
        lengths = await self._transport.run([Command(key, ("STRLEN", key)) for key in self._keys])
        if max(lengths) > (self._layout.size + 7) // 8:
            raise UnknownFormat(f"{self._keys[lengths.index(max(lengths))].decode()!r} has"
                                f" {max(lengths) * 8} bits, but this layout has"
                                f" {self._layout.size}; give the parameters that made the filter")

    def _mark(self, value: Value) -> FlatMark:
        return self._hasher(value)

    async def _were_all_set(self, places: Sequence[Place], sets: bool) -> list[bool]:
        """One command has all of a value's bits, so that of racing claims only one finds a zero."""
        width = len(places[0][1])
        most = BITS_PER_COMMAND // width
        by_block: dict[int, list[int]] = defaultdict(list)
        for index, (block, _) in enumerate(places):
            by_block[block].append(index)
        groups = [(self._keys[block], indexes[first:first + most])
                  for block, indexes in by_block.items() for first in range(0, len(indexes), most)]

        step = [b"SET", b"u1", b"", b"1"] if sets else [b"GET", b"u1", b""]
        commands = []
        for key, indexes in groups:
            words = step * (width * len(indexes))
            words[2::len(step)] = [b"%d" % bit for index in indexes for bit in places[index][1]]
            commands.append(Command(key, ["BITFIELD" if sets else "BITFIELD_RO", key, *words]))

        answers = [False] * len(places)
        for (_, indexes), bits in zip(groups, await self._transport.run(commands)):
            for index, first in zip(indexes, range(0, len(bits), width)):
                answers[index] = all(bits[first:first + width])
        return answers

    async def _look_up(self, marks: list[FlatMark]) -> list[bool]:
        seen = [can_be_seen for _, _, can_be_seen in marks]

        # The last hash goes first, since the first of a classic filter is usually its weakest.
        two_passes = len(marks) >= TWO_PASS_LOOKUPS and self._layout.hashes > 1
        for part in [slice(-1, None), slice(-1)] if two_passes else [slice(None)]:
            if likely := [index for index, maybe in enumerate(seen) if maybe]:
                places = [(marks[index][0], marks[index][1][part]) for index in likely]
                for index, answer in zip(likely, await self._were_all_set(places, sets=False)):
                    seen[index] = answer
        return seen

    async def _measure_room(self) -> float:
        """How many more values fit, going by the first block, which gets the most."""
        key, size = self._keys[0], self._layout.size
        if size // 8 <= 2 * SAMPLE_RANGES * SAMPLE_RANGE_BYTES:
            fill = await self._transport.ask(Command(key, ("BITCOUNT", key))) / size
        else:
            starts = [int(place * (size // 8 - SAMPLE_RANGE_BYTES)) for place in SAMPLE_PLACES]
            fill = sum(await self._transport.run([
                Command(key, ("BITCOUNT", key, start, start + SAMPLE_RANGE_BYTES - 1))
                for start in starts]))
            fill /= SAMPLE_RANGES * SAMPLE_RANGE_BYTES * 8
        if fill >= self._layout.fullest:
            return 0
        return (math.log((1 - fill) / (1 - self._layout.fullest)) * size * len(self._keys)
                / self._layout.spread_hashes)

    async def _require_room(self, marks: list[FlatMark]) -> None:
        if len(marks) > self._room or time.monotonic() > self._sampled_at + SAMPLE_SECONDS:
            self._room, self._sampled_at = await self._measure_room(), time.monotonic()

        # Values that the filter has already take no room.
        if len(marks) > self._room and len({
                (mark[0], *mark[1]) for mark, seen in zip(marks, await self._look_up(marks))
                if not seen}) > self._room:
            raise FilterFull(f"{self._keys[0].decode()!r} has reached its error rate; rebuild the"
                             " filter with more room, or give its layout a higher error_rate")
        self._room -= len(marks)

    async def _write(self, marks: list[FlatMark], claims: bool) -> list[bool]:
        if self._layout.fullest < 1:
            await self._require_room(marks)
        old = await self._were_all_set([mark[:2] for mark in marks], sets=True)
        return [not (was_set and mark[2]) for was_set, mark in zip(old, marks)]
