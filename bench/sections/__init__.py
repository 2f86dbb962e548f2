"""The benchmark's sections, in the order in which they run."""

from collections.abc import Callable

from measure import Outcome
from stage import Stage

from . import bulk, growth, remote, variants, writes

SECTIONS: dict[str, Callable[[Stage], Outcome]] = {
    "load": writes.load,
    "lookup": bulk.lookup,
    "variants": variants.variants,
    "insert": writes.insert,
    "large": remote.large,
    "single": remote.single,
    "cluster": remote.cluster,
    "choice": growth.choice,
    "scaling": growth.scaling,
    # Last, because it leaves dead rows in the table of seen URLs.
    "trigger": writes.trigger,
}
