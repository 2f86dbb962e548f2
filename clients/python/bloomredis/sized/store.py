"""A sized filter's keys in Redis: reading windows, changing blocks and adding layers."""

import contextlib
import secrets
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any, Literal

from redis import RedisError

from ..errors import FilterBusy, FilterFull, FilterLost, ReadOnlyFilter
from ..store import Store, Value, value_bytes
from ..transport import Command, Transport, script
from .layout import (MAX_DEFINITION_BYTES, MAX_LAYERS, SLICES_PER_TTL, TRAILER_BYTES, Definition,
                     Layer)
from .sizing import plan_next_layer, values_allowed, values_held

# Far more than racing writers can cause, since each layer that they add doubles the filter.
MAX_RESTARTS = 50

# How long to wait for a database's TRUNCATE to commit.
SWITCH_WAIT = 1.0
POLL_PAUSE = 0.005

# These keep each script, and each run of allocations, to about a millisecond of Redis's time.
CELLS_PER_SCRIPT = 512
BLOCKS_PER_BATCH = 16

# The blocks of a layer that no definition names yet expire, in case this process dies.
LEASE_MS = 3_600_000
EXPIRY_GRACE_MS = 250

# Others fill a filter too, so what is known of its room is trusted for only this long.
ROOM_SECONDS = 1

MIN_LOCK_MS = 500
ALLOCATED_BYTES_PER_MS = 200_000


class Outcome(IntEnum):
    PRESENT = 0
    ADDED = 1
    ABSENT = 2  # and the block is sealed
    RETIRED = 3  # the layer has left the filter


# ARGV: the size of the cells, a cell's bits, hashes, limit, the step, a random number for the
# trailer, and each value's bit offsets.
UPDATE = """
local key, size, bits = KEYS[1], ARGV[1], ARGV[2]
local hashes, limit = tonumber(ARGV[3]), tonumber(ARGV[4])
local trailer = redis.call('GETRANGE', key, size, size + 11)
if #trailer < 12 then return {} end
local fill, _, sealed = struct.unpack('>I4I4I4', trailer)
if ARGV[5] == 'seal' then sealed = 1 end
local outcomes = {}
for first = 7, #ARGV, hashes do
  local words, zeros = {'OVERFLOW', 'SAT'}, 0
  local verb = sealed ~= 0 and 'GET' or bits == '1' and 'SET' or 'INCRBY'
  for n = first, first + hashes - 1 do
    words[#words + 1] = verb
    words[#words + 1] = 'u' .. bits
    words[#words + 1] = ARGV[n]
    if verb ~= 'GET' then words[#words + 1] = '1' end
  end
  for _, cell in ipairs(redis.call('BITFIELD', key, unpack(words))) do
    if cell == (verb == 'INCRBY' and 1 or 0) then zeros = zeros + 1 end
  end
  outcomes[#outcomes + 1] = zeros == 0 and 0 or verb == 'GET' and 2 or 1
  if verb ~= 'GET' then
    fill = fill + zeros
    if limit > 0 and fill >= limit then sealed = 1 end
  end
end
redis.call('SETRANGE', key, size, struct.pack('>I4I4I4', fill, tonumber(ARGV[6]), sealed))
return outcomes
"""

ALLOCATE = """
redis.call('SETRANGE', KEYS[1], ARGV[1], '\\0')
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""

SWAP = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2])
return 1
"""


class SizedStore(Store[bytes]):
    """`definition` is as last read. Callers may share a store, so take it once for each step.

    A TRUNCATE can change the key of the hash at any moment, so a mark is the whole value.
    """

    definition: Definition

    def __init__(self, transport: Transport, key: str, repeats_restart: bool,
                 error_rate: float) -> None:
        self.name = key
        self._key = key.encode()
        self._transport = transport
        self._repeats_restart = repeats_restart
        self._error_rate = error_rate
        self._room = 0.0
        self._measured_at = 0.0

    @classmethod
    async def open(cls, transport: Transport, key: str, repeats_restart: bool,
                   error_rate: float) -> "SizedStore":
        store = cls(transport, key, repeats_restart, error_rate)
        store.definition = await store._await_definition(has_ttl=False)
        return store

    @property
    def read_only(self) -> bool:
        return self.definition.is_owned

    @property
    def repeats_restart_ttl(self) -> bool:
        return self._repeats_restart and self.definition.ttl_ms > 0

    def _mark(self, value: Value) -> bytes:
        return value_bytes(value)

    async def _look_up(self, marks: list[bytes], oldest_slice: int = 0) -> list[bool]:
        for _ in range(MAX_RESTARTS):
            if (seen := await self._try_look_up(marks, oldest_slice)) is not None:
                return seen
        raise self._too_busy()

    async def _write(self, marks: list[bytes], claims: bool) -> list[bool]:
        """Each value tries the layers in turn, and layers are added as needed.

        A sealed block never changes, so racing claims of a value all end at one block. Sealing
        the blocks of older slices sends a claim that began in such a slice on to the current one.
        """
        asks_older_slices = claims or not self._repeats_restart
        new = [True] * len(marks)
        waiting = list(range(len(marks)))
        definition = await self._writable_definition()
        if not definition.grows:
            await self._require_room(definition, marks)
        generation = None
        for _ in range(MAX_RESTARTS):
            if definition.generation != generation:
                generation = definition.generation
                hashes = list(map(definition.digest, marks))
                position = (definition.current_slice - SLICES_PER_TTL * asks_older_slices, 0)
                visited: set[str] = set()
            for layer in definition.live_layers:
                if layer.position < position or layer.id in visited:
                    continue
                position = layer.position
                visited.add(layer.id)
                is_old = asks_older_slices and layer.slice < definition.current_slice
                outcomes = await self._update(layer, "seal" if is_old else "add",
                                              [hashes[index] for index in waiting])
                for index, outcome in zip(waiting, outcomes):
                    new[index] &= outcome != Outcome.PRESENT
                waiting = [index for index, outcome in zip(waiting, outcomes)
                           if outcome >= Outcome.ABSENT or (is_old and self._repeats_restart)]
                if not waiting:
                    return new
                if Outcome.RETIRED in outcomes:
                    generation = None
                    break
            else:
                await self._add_layer(definition)
            definition = await self._writable_definition()
        raise self._too_busy()

    async def _measure_room(self, definition: Definition) -> float:
        """How many more values a filter without growth can take within its error rate."""
        held = {}
        for layer in definition.live_layers:
            keys = [self._block_key(layer, block) for block in range(layer.blocks)]
            fills = await self._transport.run([
                Command(key, ("GETRANGE", key, layer.block_bytes, layer.block_bytes + 3))
                for key in keys])
            held[layer] = values_held(
                layer, sum(int.from_bytes(fill, "big") for fill in fills) / layer.blocks)
        older = {layer: values for layer, values in held.items()
                 if layer.slice < definition.current_slice}
        allowed = values_allowed(definition, max(definition.error_rate, self._error_rate), older)
        return max(allowed - sum(held.values()) + sum(older.values()), 0)

    async def _require_room(self, definition: Definition, values: list[bytes]) -> None:
        if len(values) > self._room or time.monotonic() > self._measured_at + ROOM_SECONDS:
            self._room, self._measured_at = await self._measure_room(definition), time.monotonic()

        # Values that the current slice has already take no room.
        if len(values) > self._room and (await self._look_up(
                list(set(values)), definition.current_slice)).count(False) > self._room:
            raise FilterFull(f"{self.name!r} has reached its error rate; rebuild it with a larger"
                             " capacity, or open it with a higher error_rate")
        self._room = max(self._room - len(values), 0)

    def _too_busy(self) -> FilterBusy:
        return FilterBusy(f"the layers of {self.name!r} change faster than they can be used; give"
                          " it a longer ttl, or a smaller capacity")

    async def _writable_definition(self) -> Definition:
        definition = await self._refresh()
        if definition.is_owned:
            raise ReadOnlyFilter(f"{self.name!r} is an owned filter; insert the values in its"
                                 " database")
        return definition

    async def _refresh(self) -> Definition:
        self.definition = definition = await self._await_definition(self.definition.ttl_ms > 0)
        return definition

    def _definition_commands(self, has_ttl: bool) -> list[Command]:
        commands = [Command(self._key, ("GETRANGE", self._key, 0, MAX_DEFINITION_BYTES))]
        return [*commands, Command(self._key, ("TIME",))] if has_ttl else commands

    @staticmethod
    def _with_time(definition: Definition, clock: Sequence[bytes]) -> Definition:
        return replace(definition, now_ms=int(clock[0]) * 1000 + int(clock[1]) // 1000)

    async def _await_definition(self, has_ttl: bool) -> Definition:
        deadline = time.monotonic() + SWITCH_WAIT
        while True:
            text, *clock = await self._transport.run(self._definition_commands(has_ttl))
            definition = Definition.parse(text, self.name)
            has_ttl = definition.ttl_ms > 0
            if definition.is_being_replaced:
                if time.monotonic() > deadline:
                    raise FilterBusy(f"{self.name!r} is being replaced; if that lasts, TRUNCATE"
                                     " the filter in SQL")
                await self._transport.sleep(POLL_PAUSE)
            elif clock:
                return self._with_time(definition, *clock)
            elif not has_ttl:
                return definition

    def _block_key(self, layer: Layer, block: int) -> bytes:
        return b"%s:%s:%d" % (self._key, layer.id.encode(), block)

    async def _require_retired(self, layer: Layer, block: int) -> None:
        """A short block is lost data, unless its layer has just left the filter."""
        if layer in (await self._refresh()).live_layers:
            raise FilterLost(f"{self._block_key(layer, block).decode()!r} is missing or damaged;"
                             " TRUNCATE the filter in SQL, and load it again")

    async def _try_look_up(self, values: Sequence[bytes], oldest_slice: int) -> list[bool] | None:
        """One round trip reads the windows and confirms the definition. None if that changed."""
        definition = self.definition
        layers = definition.live_layers
        hashes = list(map(definition.digest, values))
        probes = [(index, layer, layer.locate(hashed)) for layer in layers
                  if layer.slice >= oldest_slice for index, hashed in enumerate(hashes)]
        commands = []
        for _, layer, place in probes:
            key, start = self._block_key(layer, place.block), place.window * layer.window_bytes
            commands.append(Command(key, ("GETRANGE", key, start, start + layer.window_bytes - 1)))
        commands += self._definition_commands(definition.ttl_ms > 0)
        replies = await self._transport.run(commands)

        text, *clock = replies[len(probes):]
        if text != definition.text or (
                clock and self._with_time(definition, *clock).live_layers != layers):
            await self._refresh()
            return None
        seen = [False] * len(hashes)
        for (index, layer, place), window in zip(probes, replies):
            if len(window) < layer.window_bytes:
                await self._require_retired(layer, place.block)
                return None
            first = place.window * layer.window_cells
            seen[index] |= all(layer.cell(window, cell - first) for cell in place.cells)
        return seen

    async def _update(self, layer: Layer, step: Literal["add", "seal"],
                      hashes: Sequence[int]) -> list[Outcome]:
        """Take each value through one step on its block. Equal values go in the order given."""
        places = [layer.locate(hashed) for hashed in hashes]
        by_block: dict[int, list[int]] = defaultdict(list)
        for index, place in enumerate(places):
            by_block[place.block].append(index)
        most = CELLS_PER_SCRIPT // layer.hashes
        groups = [(block, indexes[first:first + most]) for block, indexes in by_block.items()
                  for first in range(0, len(indexes), most)]
        replies = await self._transport.run([
            script(UPDATE, self._block_key(layer, block), layer.block_bytes, layer.cell_bits,
                   layer.hashes, layer.limit, step, secrets.randbits(31),
                   *(cell * layer.cell_bits for index in indexes for cell in places[index].cells))
            for block, indexes in groups])

        outcomes = [Outcome.RETIRED] * len(hashes)
        for (_, indexes), reply in zip(groups, replies):
            for index, outcome in zip(indexes, reply):
                outcomes[index] = Outcome(int(outcome))
        if Outcome.RETIRED in outcomes:
            await self._require_retired(layer, places[outcomes.index(Outcome.RETIRED)].block)
        return outcomes

    async def _add_layer(self, definition: Definition) -> None:
        """Add the layer after the last of `definition`, unless the filter changes first."""
        if len(definition.live_layers) >= MAX_LAYERS:
            raise FilterFull(f"{self.name!r} cannot grow past {MAX_LAYERS} layers; rebuild it"
                             " with a larger capacity")
        layer = plan_next_layer(definition, f"{secrets.randbelow(2**64 - 1) + 1:016x}")

        # The lock only saves racing writers from each allocating a layer. It may expire early.
        lock = b"%s:%s:next" % (self._key, definition.layers[-1].id.encode())
        lock_ms = MIN_LOCK_MS + layer.blocks * layer.block_bytes // ALLOCATED_BYTES_PER_MS
        deadline = time.monotonic() + lock_ms / 1000
        while True:
            locked = await self._run(lock, "SET", lock, "", "NX", "PX", lock_ms)
            if (await self._refresh()).text != definition.text:
                break
            if locked or time.monotonic() > deadline:
                await self._append(definition, layer)
                break
            await self._transport.sleep(POLL_PAUSE)
        if locked:
            await self._run(lock, "UNLINK", lock)

    async def _run(self, key: bytes, *words: str | bytes | int) -> Any:
        return await self._transport.ask(Command(key, words))

    async def _run_in_batches(self, commands: Sequence[Command]) -> None:
        for first in range(0, len(commands), BLOCKS_PER_BATCH):
            await self._transport.run(commands[first:first + BLOCKS_PER_BATCH])

    async def _append(self, definition: Definition, layer: Layer) -> None:
        keys = [self._block_key(layer, block) for block in range(layer.blocks)]
        unlink = [Command(key, ("UNLINK", key)) for key in keys]
        last_byte = layer.block_bytes + TRAILER_BYTES - 1
        lease = definition.remaining_ms(layer) + EXPIRY_GRACE_MS if definition.ttl_ms else LEASE_MS
        try:
            await self._run_in_batches([script(ALLOCATE, key, last_byte, lease) for key in keys])
            if not definition.ttl_ms:
                await self._run_in_batches([Command(key, ("PERSIST", key)) for key in keys])
        except RedisError:
            with contextlib.suppress(RedisError):
                await self._run_in_batches(unlink)
            raise
        swap = script(SWAP, self._key, definition.text, definition.text_with(layer))
        if not await self._transport.ask(swap):
            await self._run_in_batches(unlink)
