"""What every layout offers: the keys of one filter in Redis."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

Value = str | bytes
Mark = TypeVar("Mark")

VALUES_PER_BATCH = 1000


def value_bytes(value: Value) -> bytes:
    if isinstance(value, str):
        return value.encode()
    if not isinstance(value, bytes):
        raise TypeError(f"a value must be str or bytes, not {type(value).__name__}")
    return value


class Store(ABC, Generic[Mark]):
    """A mark is what a layout needs to keep of a value, such as its hash."""

    @property
    def read_only(self) -> bool:
        return False

    @property
    def repeats_restart_ttl(self) -> bool:
        return False

    @abstractmethod
    def _mark(self, value: Value) -> Mark:
        ...

    @abstractmethod
    async def _look_up(self, marks: list[Mark]) -> list[bool]:
        ...

    @abstractmethod
    async def _write(self, marks: list[Mark], claims: bool) -> list[bool]:
        """Returns whether each was new. That need be right only if `claims` is true."""

    def _batches(self, values: Iterable[Value]) -> list[list[Mark]]:
        """All values are hashed first, so that a bad one is refused before any is written."""
        if isinstance(values, (str, bytes)):
            raise TypeError("expected several values, not one str or bytes")
        marks = list(map(self._mark, values))
        return [marks[first:first + VALUES_PER_BATCH]
                for first in range(0, len(marks), VALUES_PER_BATCH)]

    async def exists(self, values: Iterable[Value]) -> list[bool]:
        return [seen for batch in self._batches(values) for seen in await self._look_up(batch)]

    async def write(self, values: Iterable[Value], claims: bool) -> list[bool]:
        return [new for batch in self._batches(values) for new in await self._write(batch, claims)]
