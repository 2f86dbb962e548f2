"""The benchmark's sections, in the order in which they run."""

from collections.abc import Callable

from measure import Outcome
from stage import Stage

from . import (batches, bulk, growth, guards, owned, python_client, remote, streams, urls, variants,
               writes)

SECTIONS: dict[str, Callable[[Stage], Outcome]] = {
    "load": writes.load,
    "lookup": bulk.lookup,
    "workers": bulk.workers,
    "sessions": bulk.sessions,
    "variants": variants.variants,
    "insert": writes.insert,
    "large": remote.large,
    "single": remote.single,
    "cluster": remote.cluster,
    "choice": growth.choice,
    "scaling": growth.scaling,
    "urls": urls.normalize,
    "busy": bulk.busy,
    # This empties bf_default, which the sections above expect to be full.
    "python": python_client.batches,
    "streaming": streams.streaming,
    "window": streams.window,
    "billion": remote.billion,
    # Until PostgreSQL's first checkpoint, which `defaults` causes, the index logs no whole pages.
    "plain": batches.plain,
    "batches": batches.batches,
    "deleted": guards.deleted,
    "copy": batches.copy,
    "exact": guards.exact,
    "writers": guards.writers,
    "online": guards.online,
    "tables": guards.tables,
    "sizes": guards.sizes,
    "defaults": batches.defaults,
    "wal": owned.wal,
    "owned": owned.single,
    "loads": owned.loads,
    "mirror": owned.mirror,
}
