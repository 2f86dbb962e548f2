"""The geometry of a layer that a growing filter adds."""

import functools
import math
from dataclasses import replace

from .layout import MAX_BLOCK_BYTES, MAX_HASHES, SHIFTS, Definition, Layer

# The format gives level 0 these shares of the capacity and of the error rate.
PLAIN_SHARES = (1, 0.45)
SLICE_SHARES = (0.3, 0.06)

# A narrow window is quicker to fetch, and is worth this much more memory than a textbook filter.
WINDOW_EXCESS = 1.06

# For a block's trailer and Redis's header, so that a block does not spill into a larger allocation.
BLOCK_OVERHEAD = 32


def window_error(cells: int, hashes: int, values: int) -> float:
    """The error rate of a window with so many values, allowing for the spread of its fill."""
    load = -values * hashes * math.log1p(-1 / cells)
    empty = math.exp(-load)
    variance = empty * (1 - (1 + load) * empty) / cells
    return math.pow(1 - empty, hashes) * (1 + math.comb(hashes, 2) * variance / (1 - empty) ** 2)


def layer_error(cells: int, hashes: int, mean: float) -> float:
    """The same over all windows, on which values fall in a Poisson distribution."""
    reach = 10 * math.sqrt(mean) + 10
    return sum(math.exp(n * math.log(mean) - mean - math.lgamma(n + 1))
               * window_error(cells, hashes, n)
               for n in range(max(1, int(mean - reach)), int(mean + reach)))


def values_per_window(cells: int, hashes: int, error: float) -> float:
    low, high = 0.0, cells / hashes
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (low, middle) if layer_error(cells, hashes, middle) > error else (middle, high)
    return low


@functools.cache
def choose_window(error: float) -> tuple[int, int, float]:
    """The shift, the number of hashes, and how many values a window then holds."""
    textbook_hashes = min(math.ceil(-math.log2(error)), MAX_HASHES)
    textbook_cells = -math.log(error) / math.log(2) ** 2
    for shift in SHIFTS:
        hashes, load = textbook_hashes, values_per_window(1 << shift, textbook_hashes, error)
        while hashes > 1 and (more := values_per_window(1 << shift, hashes - 1, error)) >= load:
            hashes, load = hashes - 1, more
        if 1 << shift <= load * textbook_cells * WINDOW_EXCESS:
            break
    return shift, hashes, load


def plan_level(definition: Definition, level: int) -> Layer:
    share_of_capacity, share_of_error = SLICE_SHARES if definition.ttl_ms else PLAIN_SHARES
    shift, hashes, load = choose_window(math.ldexp(definition.error_rate * share_of_error, -level))
    capacity = math.ceil(definition.capacity * share_of_capacity) << level
    most_windows = (MAX_BLOCK_BYTES - BLOCK_OVERHEAD) * 8 >> shift

    # Blocks fill unevenly, and the first to be full makes the filter grow again.
    blocks = math.ceil(capacity / load / most_windows)
    while True:
        share = capacity / blocks
        windows = math.ceil((share + 5 * math.sqrt(share)) / load)
        if windows <= most_windows:
            break
        blocks += 1 + blocks // 100
    fill = -math.expm1(load * math.expm1(hashes * math.log1p(-1 / (1 << shift))))
    return Layer("", 0, level, blocks, windows, shift, hashes, int((windows << shift) * fill))


def plan_next_layer(definition: Definition, layer_id: str) -> Layer:
    """The layer that follows the last."""
    last = definition.layers[-1]
    slice_number = max(last.slice, definition.current_slice)
    level = last.level + 1 if slice_number == last.slice else 0
    geometry = plan_level(definition, level) if definition.grows else last
    return replace(geometry, id=layer_id, slice=slice_number, level=level)
