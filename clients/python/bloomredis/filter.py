"""Opening a filter of any layout, and the two ways to call it: blocking, and with asyncio."""

from collections.abc import Iterable
from typing import Any, Literal

from redis import ResponseError
from redis.exceptions import NoPermissionError

from .errors import FilterLost, UnknownFormat
from .flat import Classic, FlatStore, Keyed
from .native import NativeStore
from .sized.store import SizedStore
from .store import Store, Value
from .transport import (AsyncClient, AsyncTransport, BlockingTransport, Client, Command, Transport,
                        finish)

DEFAULT_KEY = "bloomfilter"

TtlFrom = Literal["last", "first"]


async def open_native(transport: Transport, key: str) -> NativeStore:
    store = NativeStore(transport, key.encode())
    try:
        await transport.ask(store.info)
    except NoPermissionError:
        raise
    except ResponseError as error:
        raise UnknownFormat(f"{key!r} is not a Bloom filter") from error
    return store


async def open_store(transport: Transport, key: str, layout: Classic | Keyed | None,
                     ttl_from: TtlFrom, error_rate: float) -> Store[Any]:
    if not isinstance(key, str):
        raise TypeError(f"key must be str, not {type(key).__name__}")
    if not isinstance(layout, Classic | Keyed | None):
        raise TypeError(f"layout must be a Classic or a Keyed, not {type(layout).__name__}")
    if ttl_from not in ("last", "first"):
        raise ValueError(f"ttl_from must be 'last' or 'first', not {ttl_from!r}")
    if not 0 <= error_rate <= 0.5:
        raise ValueError(f"error_rate must be at most 0.5, not {error_rate!r}")

    name = key.encode()
    try:
        start = await transport.ask(Command(name, ("GETRANGE", name, 0, 15)))
    except ResponseError as error:
        if not str(error).startswith("WRONGTYPE"):
            raise
        if layout is None:
            return await open_native(transport, key)
        start = b""

    if layout is None and (start or key != DEFAULT_KEY):
        if not start:
            raise FilterLost(
                f"Redis has no key {key!r}. Give the key that bf_info shows, not the filter's name"
                " in SQL. Leave out the key to open bf_default, and give the layout of any other"
                " classic or keyed filter. In SQL, bf_create(..., key => ...) makes a filter, and"
                " TRUNCATE repairs a lost one")
        return await SizedStore.open(transport, key, ttl_from == "last", error_rate)
    if start.startswith(b"bloomredis "):
        raise UnknownFormat(f"{key!r} is a sized filter; open it without a layout")
    store = FlatStore(transport, name, layout or Classic())
    await store.check_lengths()
    return store


class Filter:
    """The filter at `key` in Redis, which by default is bf_default. Threads may share it.

    `client` is a redis.Redis, perhaps from a Sentinel, or a redis.RedisCluster. `layout` is only
    for classic and keyed filters, whose parameters Redis does not record. `ttl_from` is as the
    table option: with "first", adding or claiming a seen value does not restart its ttl.
    `error_rate` lets a sized filter without growth go on past its own rate, up to this one.
    """

    def __init__(self, client: Client, key: str = DEFAULT_KEY,
                 layout: Classic | Keyed | None = None, *, ttl_from: TtlFrom = "last",
                 error_rate: float = 0) -> None:
        self._store = finish(
            open_store(BlockingTransport(client), key, layout, ttl_from, error_rate))

    @property
    def read_only(self) -> bool:
        """Whether this was an owned filter when it was last used."""
        return self._store.read_only

    @property
    def repeats_restart_ttl(self) -> bool:
        """Whether adding a value that has been seen makes it last longer."""
        return self._store.repeats_restart_ttl

    def __contains__(self, value: Value) -> bool:
        return self.exists(value)

    def exists(self, value: Value) -> bool:
        """True if the value has probably been seen, and False if it has not."""
        return self.exists_many([value])[0]

    def add(self, value: Value) -> None:
        self.add_many([value])

    def claim(self, value: Value) -> bool:
        """Add the value. True if it was new, to at most one of all callers in Python and SQL.

        After an error the value may have been added, so a second try can return False.
        """
        return self.claim_many([value])[0]

    def exists_many(self, values: Iterable[Value]) -> list[bool]:
        return finish(self._store.exists(values))

    def add_many(self, values: Iterable[Value]) -> None:
        finish(self._store.write(values, claims=False))

    def claim_many(self, values: Iterable[Value]) -> list[bool]:
        """Of equal values, only the first can be new."""
        return finish(self._store.write(values, claims=True))


class AsyncFilter:
    """A Filter for a client of redis.asyncio: `seen = await AsyncFilter.open(client)`."""

    def __init__(self, store: Store[Any]) -> None:
        if not isinstance(store, Store):
            raise TypeError("open a filter with `await AsyncFilter.open(client)`")
        self._store = store

    @classmethod
    async def open(cls, client: AsyncClient, key: str = DEFAULT_KEY,
                   layout: Classic | Keyed | None = None, *,
                   ttl_from: TtlFrom = "last", error_rate: float = 0) -> "AsyncFilter":
        return cls(await open_store(AsyncTransport(client), key, layout, ttl_from, error_rate))

    @property
    def read_only(self) -> bool:
        return self._store.read_only

    async def exists(self, value: Value) -> bool:
        return (await self.exists_many([value]))[0]

    async def add(self, value: Value) -> None:
        await self.add_many([value])

    async def claim(self, value: Value) -> bool:
        return (await self.claim_many([value]))[0]

    async def exists_many(self, values: Iterable[Value]) -> list[bool]:
        return await self._store.exists(values)

    async def add_many(self, values: Iterable[Value]) -> None:
        await self._store.write(values, claims=False)

    async def claim_many(self, values: Iterable[Value]) -> list[bool]:
        return await self._store.write(values, claims=True)
