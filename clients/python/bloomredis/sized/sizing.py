"""The geometry of a layer that a growing filter adds, and how much a layer can hold."""

import functools
import math
from dataclasses import replace

from .layout import LINE_CELLS, LINE_LANES, MAX_BLOCK_BYTES, MAX_HASHES, SHIFTS, Definition, Layer

# The format gives level 0 these shares of the capacity and of the error rate.
PLAIN_SHARES = (1, 0.45)
SLICE_SHARES = (0.3, 0.06)

# A narrow window is quicker to fetch, and is worth this much more memory than a textbook filter.
SCATTERED_EXCESS = 1.06
LINES_EXCESS = 1.15

# Above this error rate, the eight cells of one line are far too many.
MAX_LINES_ERROR = 0.05

# For a block's trailer and Redis's header, so that a block does not spill into a larger allocation.
BLOCK_OVERHEAD = 32


def window_error(layer: Layer, values: int) -> float:
    """The error rate of a window with so many values."""
    if layer.lines:
        # By inclusion and exclusion over the lanes in which a line lacks a given cell.
        same_line, misses = LINE_CELLS / (1 << layer.shift), 1 - LINE_LANES / LINE_CELLS
        line = sum((-1) ** n * math.comb(LINE_LANES, n) * (1 - same_line * (1 - misses**n))**values
                   for n in range(LINE_LANES + 1))
        return math.pow(max(line, 0), layer.lines)
    load = -values * layer.hashes * math.log1p(-1 / layer.window_cells)
    empty = math.exp(-load)
    variance = empty * (1 - (1 + load) * empty) / layer.window_cells
    return (math.pow(1 - empty, layer.hashes)
            * (1 + math.comb(layer.hashes, 2) * variance / (1 - empty) ** 2))


def layer_error(layer: Layer, mean: float) -> float:
    """The same over all windows, on which values fall in a Poisson distribution."""
    reach = 10 * math.sqrt(mean) + 10
    return sum(math.exp(n * math.log(mean) - mean - math.lgamma(n + 1)) * window_error(layer, n)
               for n in range(max(1, int(mean - reach)), int(mean + reach)) if mean > 0)


def values_per_window(layer: Layer, error: float) -> float:
    low, high = 0.0, 2 * layer.window_cells / layer.hashes
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (low, middle) if layer_error(layer, middle) > error else (middle, high)
    return low


def cell_chance(layer: Layer) -> float:
    """The chance that one value sets a given cell of its window."""
    if layer.lines:
        return layer.hashes / layer.window_cells
    return -math.expm1(layer.hashes * math.log1p(-1 / layer.window_cells))


def values_held(layer: Layer, fill: float) -> float:
    """How many values it takes to set `fill` cells in each block."""
    cells = layer.windows * layer.window_cells
    return (-math.log(max(cells - fill, 0.5) / cells) / cell_chance(layer)
            * layer.windows * layer.blocks)


def values_allowed(definition: Definition, error_rate: float, older: dict[Layer, float]) -> float:
    """For the newest layer of a filter without growth, given the values in its `older` slices."""
    layer = definition.layers[-1]
    windows = layer.windows * layer.blocks
    spent = sum(layer_error(each, values / windows) for each, values in older.items())
    allowed = values_per_window(layer, error_rate - spent) * windows

    # The count is an estimate, which must not turn a value away short of the capacity.
    capacity = definition.capacity + 4.5 * math.sqrt(definition.capacity / layer.hashes)
    return max(allowed, capacity) if spent < 0.6 * error_rate else allowed


@functools.cache
def choose_window(format: int, error: float) -> tuple[Layer, float]:
    """A layer with just its window and hashes, and how many values a window then holds."""
    has_lines = format > 1 and error <= MAX_LINES_ERROR
    step = LINE_LANES if has_lines else 1
    most_hashes = min(math.ceil(-math.log2(error) / step) * step, MAX_HASHES)
    textbook_cells = -math.log(error) / math.log(2) ** 2
    for shift in SHIFTS:
        least_cells = math.inf
        for hashes in range(most_hashes, 0, -step):
            trial = Layer("", 0, 0, 1, 1, shift, hashes, 0, format=format)
            trial_load = values_per_window(trial, error)
            if trial.window_cells / trial_load > least_cells:
                break
            layer, load, least_cells = trial, trial_load, trial.window_cells / trial_load
        if least_cells <= textbook_cells * (LINES_EXCESS if has_lines else SCATTERED_EXCESS):
            break
    return layer, load


def plan_level(definition: Definition, level: int) -> Layer:
    share_of_capacity, share_of_error = SLICE_SHARES if definition.ttl_ms else PLAIN_SHARES
    layer, load = choose_window(definition.layers[-1].format,
                                math.ldexp(definition.error_rate * share_of_error, -level))
    capacity = math.ceil(definition.capacity * share_of_capacity) << level
    most_windows = (MAX_BLOCK_BYTES - BLOCK_OVERHEAD) // layer.window_bytes

    # Blocks fill unevenly, the more so the more there are, and the first to be full makes the
    # filter grow again.
    blocks = math.ceil(capacity / load / most_windows)
    while True:
        share = capacity / blocks
        deviations = math.sqrt(25 + 2 * math.log(blocks))
        windows = math.ceil((share + deviations * math.sqrt(share)) / load)
        if windows <= most_windows:
            break
        blocks += 1 + blocks // 100
    fill = -math.expm1(-load * cell_chance(layer))
    return replace(layer, blocks=blocks, windows=windows,
                   limit=int(windows * layer.window_cells * fill))


def plan_next_layer(definition: Definition, layer_id: str) -> Layer:
    """The layer that follows the last."""
    last = definition.layers[-1]
    slice_number = max(last.slice, definition.current_slice)
    level = last.level + 1 if slice_number == last.slice else 0
    geometry = plan_level(definition, level) if definition.grows else last
    return replace(geometry, id=layer_id, slice=slice_number, level=level)
