"""A throwaway Redis Cluster."""

from contextlib import ExitStack
from typing import Any

from .process import HOST, wait_until
from .redis_server import Redis

SLOTS = 16384


def command(node: Redis, *words: object) -> Any:
    """Run a command on a node. With its words apart, redis-py leaves the reply as it came."""
    client: Any = node.client
    return client.execute_command(*words)


class Cluster:
    """`nodes` are primaries that share the slots evenly. `options` are given to each.

    `url` names only the first node, from which a client has to find the others.
    """

    def __init__(self, *options: str, primaries: int = 3, password: str | None = None) -> None:
        self._options = ["--cluster-enabled", "yes", "--repl-diskless-sync-delay", "0",
                         "--cluster-allow-replica-migration", "no", *options]
        self._password = password
        self._running = ExitStack()
        self.nodes = [Redis(*self._options, password=password) for _ in range(primaries)]
        self.url = self.nodes[0].url

    def __enter__(self) -> "Cluster":
        count = len(self.nodes)
        for number, node in enumerate(self.nodes):
            self._running.enter_context(node)
            command(node, "CLUSTER", "ADDSLOTS",
                    *range(number * SLOTS // count, (number + 1) * SLOTS // count))
            command(node, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            self._introduce(node, self.nodes[:number])
        self.wait_until_up()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    @staticmethod
    def _introduce(node: Redis, others: list[Redis]) -> None:
        for other in others:
            command(node, "CLUSTER", "MEET", HOST, other.port)

    def wait_until_up(self) -> None:
        wait_until(lambda: all(b"cluster_state:ok" in command(node, "CLUSTER", "INFO")
                               for node in self.nodes if node.running), "the cluster to form")

    def add_replica(self, primary: Redis) -> Redis:
        """Start a replica that is in step with `primary` and known to all. It joins `nodes`."""
        replica = self._running.enter_context(Redis(*self._options, password=self._password))
        self._introduce(replica, self.nodes)
        primary_id = command(primary, "CLUSTER", "MYID")
        wait_until(lambda: primary_id in command(replica, "CLUSTER", "NODES"), "the nodes to meet")
        command(replica, "CLUSTER", "REPLICATE", primary_id)
        replica.wait_until_in_step()
        wait_until(lambda: all(command(node, "CLUSTER", "REPLICAS", primary_id)
                               for node in self.nodes), "the replica to be known")
        self.nodes.append(replica)
        return replica

    def slot(self, key: str | bytes) -> int:
        return int(command(self._any_node(), "CLUSTER", "KEYSLOT", key))

    def _any_node(self) -> Redis:
        return next(node for node in self.nodes if node.running)

    @staticmethod
    def _owner_port(informant: Redis, slot: int) -> int:
        return next(int(primary[1]) for first, last, primary, *_ in
                    command(informant, "CLUSTER", "SLOTS") if first <= slot <= last)

    def owner(self, key: str | bytes) -> Redis:
        """The primary that serves a key."""
        port = self._owner_port(self._any_node(), self.slot(key))
        return next(node for node in self.nodes if node.port == port)

    def keys(self, pattern: str = "*") -> list[bytes]:
        return sorted({key for node in self.nodes for key in node.client.keys(pattern)})

    def flush(self) -> None:
        for node in self.nodes:
            node.client.flushall()

    def begin_move(self, key: str | bytes, target: Redis) -> None:
        """Start moving a key's slot, and move its keys: the old owner now answers ASK."""
        slot, source = self.slot(key), self.owner(key)
        command(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", command(source, "CLUSTER", "MYID"))
        command(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", command(target, "CLUSTER", "MYID"))
        while keys := command(source, "CLUSTER", "GETKEYSINSLOT", slot, 100):
            command(source, "MIGRATE", HOST, target.port, "", 0, 60_000, "KEYS", *keys)

    def finish_move(self, key: str | bytes, target: Redis) -> None:
        """Hand the slot over: the old owner now answers MOVED."""
        slot = self.slot(key)
        handover = ("CLUSTER", "SETSLOT", slot, "NODE", command(target, "CLUSTER", "MYID"))
        command(target, *handover)

        # Until a node has heard the target's new epoch, older gossip can take the slot back.
        wait_until(lambda: all(self._owner_port(node, slot) == target.port for node in self.nodes),
                   "the nodes to agree on the slot")
        for node in self.nodes:
            command(node, *handover)

    def move(self, key: str | bytes) -> None:
        """Move a key's slot to the next primary, as resharding does."""
        target = self.nodes[(self.nodes.index(self.owner(key)) + 1) % len(self.nodes)]
        self.begin_move(key, target)
        self.finish_move(key, target)
