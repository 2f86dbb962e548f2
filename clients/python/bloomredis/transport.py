"""Sending batches of commands through a redis-py client, each at most once.

redis-py's own pipelines may send a batch again after a lost reply. A claim that ran twice would
find its own bits, and report a new value as seen. So this uses the client's connections directly.

Everything above this module is written once, as coroutines. Over a BlockingTransport they never
suspend, so finish() can run them without an event loop.
"""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Coroutine, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from redis import Redis
from redis.asyncio import Redis as AsyncRedis
from redis.asyncio.client import Pipeline as AsyncPipeline
from redis.asyncio.cluster import RedisCluster as AsyncRedisCluster
from redis.client import Pipeline
from redis.cluster import RedisCluster
from redis.exceptions import AskError, ClusterError, MovedError, RedisError, ResponseError

Client: TypeAlias = "Redis[Any] | RedisCluster[Any]"
AsyncClient: TypeAlias = "AsyncRedis[Any] | AsyncRedisCluster[Any]"
Words = Sequence[str | bytes | int]
T = TypeVar("T")

MAX_REDIRECTIONS = 16
REDIRECTION_PAUSE = 0.01


class Command(NamedTuple):
    """On a cluster, `words` go to the node that holds `key`."""

    key: bytes
    words: Words


def script(source: str, key: bytes, *arguments: str | bytes | int) -> Command:
    return Command(key, ("EVAL", source, 1, key, *arguments))


def pack(commands: Sequence[Words]) -> list[bytes]:
    """redis-py's own packing takes several times as long, which is most of a batch's time."""
    pieces = []
    for words in commands:
        pieces.append(b"*%d\r\n" % len(words))
        for word in words:
            if not isinstance(word, bytes):
                word = str(word).encode()
            pieces.append(b"$%d\r\n%b\r\n" % (len(word), word))
    return [b"".join(pieces)]


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits nothing but a BlockingTransport."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise RuntimeError("a blocking call was suspended")


class Transport(ABC):
    def __init__(self, client: Any, is_cluster: bool) -> None:
        self._client = client
        self._is_cluster = is_cluster
        self._doubts_slots = False

    @abstractmethod
    async def sleep(self, seconds: float) -> None:
        ...

    @abstractmethod
    async def _exchange(self, node: Any, commands: Sequence[Words]) -> list[Any]:
        """One round trip. A command that Redis refuses has its ResponseError for a reply.

        If it is cut short, the connection is closed, so that its next user reads no stale reply.
        """

    @abstractmethod
    async def _read_slots(self, again: bool) -> None:
        ...

    async def run(self, commands: Sequence[Command]) -> list[Any]:
        """The replies, in order and not decoded. Raises the first error among them."""
        if not commands:
            return []
        if self._is_cluster:
            try:
                replies = await self._run_on_cluster(commands)
            except RedisError:
                # A replica may have taken over from the node that failed.
                self._doubts_slots = True
                raise
        else:
            replies = await self._exchange(self._client, [command.words for command in commands])
        for reply in replies:
            if isinstance(reply, ResponseError):
                raise reply
        return replies

    async def ask(self, command: Command) -> Any:
        return (await self.run([command]))[0]

    def _node_for(self, key: bytes, last_reply: object) -> Any:
        if isinstance(last_reply, AskError):
            node = self._client.get_node(host=last_reply.host, port=last_reply.port)
        else:
            node = self._client.get_node_from_key(key)
        if node is None:
            raise ClusterError(f"no known node holds {key!r}")
        return node

    async def _run_on_cluster(self, commands: Sequence[Command]) -> list[Any]:
        """A command that is redirected has not run, so it is safe to send again."""
        replies: list[Any] = [None] * len(commands)
        waiting = list(range(len(commands)))
        for attempt in range(MAX_REDIRECTIONS):
            await self._read_slots(again=self._doubts_slots)
            self._doubts_slots = False
            nodes = {}
            routes: dict[tuple[str, bool], list[int]] = defaultdict(list)
            for index in waiting:
                last = replies[index]
                node = self._node_for(commands[index].key, last)
                nodes[node.name] = node
                asks = isinstance(last, AskError) and not isinstance(last, MovedError)
                routes[node.name, asks].append(index)
            for (name, asks), indexes in routes.items():
                preface: list[Words] = [("ASKING",)] if asks else []
                answers = await self._exchange(nodes[name], [
                    words for index in indexes for words in (*preface, commands[index].words)])
                for index, answer in zip(indexes, answers[1::2] if asks else answers):
                    replies[index] = answer
            waiting = [index for index in waiting if isinstance(replies[index], AskError)]
            if not waiting:
                break
            await self.sleep(REDIRECTION_PAUSE * attempt)
            self._doubts_slots = any(isinstance(replies[index], MovedError) for index in waiting)
        return replies


def wrong_client(client: object, module: str, advice: str) -> TypeError:
    kind = type(client)
    return TypeError(f"client must be a {module}.Redis or a {module}.RedisCluster, not"
                     f" {kind.__module__}.{kind.__name__}; try {module}.Redis.from_url(url),"
                     f" or {advice}")


class BlockingTransport(Transport):
    def __init__(self, client: Client) -> None:
        if not isinstance(client, (Redis, RedisCluster)) or isinstance(client, Pipeline):
            raise wrong_client(client, "redis", "AsyncFilter for a client of redis.asyncio")
        super().__init__(client, isinstance(client, RedisCluster))

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def _read_slots(self, again: bool) -> None:
        if again:
            self._client.nodes_manager.initialize()

    async def _exchange(self, node: Any, commands: Sequence[Words]) -> list[Any]:
        replies: list[Any] = []
        if self._is_cluster:
            node = self._client.get_redis_connection(node)
        with node.client() as borrowed:
            connection = borrowed.connection
            try:
                connection.send_packed_command(pack(commands))
                for _ in commands:
                    try:
                        replies.append(connection.read_response(disable_decoding=True))
                    except ResponseError as refusal:
                        replies.append(refusal)
            except BaseException:
                connection.disconnect()
                raise
        return replies


class AsyncTransport(Transport):
    def __init__(self, client: AsyncClient) -> None:
        if (not isinstance(client, (AsyncRedis, AsyncRedisCluster))
                or isinstance(client, AsyncPipeline)):
            raise wrong_client(client, "redis.asyncio", "Filter for a blocking client")
        super().__init__(client, isinstance(client, AsyncRedisCluster))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def _read_slots(self, again: bool) -> None:
        await self._client.initialize()
        if again:
            await self._client.nodes_manager.initialize()

    @contextlib.asynccontextmanager
    async def _connection(self, node: Any) -> AsyncIterator[Any]:
        if not self._is_cluster:
            async with node.client() as borrowed:
                yield borrowed.connection
            return
        connection = node.acquire_connection()
        try:
            yield connection
        finally:
            # Older releases of redis-py have no method that gives a node's connection back.
            node._free.append(connection)

    async def _exchange(self, node: Any, commands: Sequence[Words]) -> list[Any]:
        replies: list[Any] = []
        async with self._connection(node) as connection:
            try:
                await connection.send_packed_command(pack(commands))
                for _ in commands:
                    try:
                        replies.append(await connection.read_response(disable_decoding=True))
                    except ResponseError as refusal:
                        replies.append(refusal)
            except BaseException:
                await connection.disconnect()
                raise
        return replies
