"""A native filter, which RedisBloom or valkey-bloom keeps."""

from typing import Any

from redis import ResponseError

from .errors import FilterFull, FilterLost
from .store import Store, Value, value_bytes
from .transport import Command, Transport


class NativeStore(Store[bytes]):
    """BF.MEXISTS takes a missing key for an empty filter, and BF.MADD makes a small new one.

    Either would hide a loss. So BF.INFO follows each look-up, and writes say NOCREATE.
    """

    def __init__(self, transport: Transport, key: bytes) -> None:
        self._transport = transport
        self._key = key
        self.info = Command(key, ("BF.INFO", key))

    def _mark(self, value: Value) -> bytes:
        return value_bytes(value)

    async def _answers(self, *commands: Command) -> list[bool]:
        try:
            answers: list[Any] = (await self._transport.run(commands))[0]
        except ResponseError as error:
            if "not found" in str(error):
                raise FilterLost(f"{self._key.decode()!r} is missing; TRUNCATE the filter in SQL,"
                                 " and load it again") from error
            raise
        for answer in answers:
            if isinstance(answer, ResponseError):
                raise FilterFull(f"{self._key.decode()!r} is full ({answer}); rebuild it with a"
                                 " larger capacity")
        return list(map(bool, answers))

    async def _look_up(self, marks: list[bytes]) -> list[bool]:
        return await self._answers(Command(self._key, ("BF.MEXISTS", self._key, *marks)), self.info)

    async def _write(self, marks: list[bytes], claims: bool) -> list[bool]:
        return await self._answers(
            Command(self._key, ("BF.INSERT", self._key, "NOCREATE", "ITEMS", *marks)))
