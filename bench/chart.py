"""A section's results as an SVG chart."""

import bisect
import math
from collections.abc import Mapping, Sequence
from html import escape

from live import INDEXES
from measure import Outcome
from report import EXTRAPOLATED, duration

WIDTH = 760
LABEL_WIDTH = 220
LONGEST_BAR = 450
ROW_HEIGHT = 28
TOP = 48
OURS = "#1f6fb2"
OUR_LINES = (OURS, "#2a9d6f", "#d9822b")
OTHERS = "#a3abb3"

# A panel of the line chart: the room on its left for the axis, and its plot.
AXIS_WIDTH = 80
PLOT_TOP = 96
PLOT_HEIGHT = 240

# Slower contenders run off the chart, which would otherwise show nothing of the quick ones.
LONGEST_OVER_NEXT = 1.25


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(content.replace("`", ""))}</text>'


def drawing(title: str, height: int, shapes: Sequence[str]) -> str:
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
                      f' width="{WIDTH}" font-family="sans-serif" font-size="14">',
                      f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
                      text(16, 28, title, 'font-weight="bold"'), *shapes, "</svg>\n"])


def bar_chart(outcome: Outcome) -> str:
    """Contenders that are named as a filter stand out, since those are bloomredis's."""
    contenders = sorted(outcome.contenders, key=lambda contender: contender.seconds)
    full_scale = min(contenders[-1].seconds, contenders[-2].seconds * LONGEST_OVER_NEXT)
    height = TOP + ROW_HEIGHT * (len(contenders) + 1)
    shapes = []
    for row, contender in enumerate(contenders):
        y = TOP + ROW_HEIGHT * row
        length = LONGEST_BAR * min(1, contender.seconds / full_scale)
        colour = OURS if contender.name.endswith(" filter") else OTHERS
        shapes += [
            text(LABEL_WIDTH - 10, y + 15, contender.name, 'text-anchor="end"'),
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{length:.1f}" height="20" fill="{colour}"/>',
            text(LABEL_WIDTH + length + 8, y + 15, duration(contender))]
        if contender.seconds > full_scale:
            shapes.append(f'<path d="M{LABEL_WIDTH + length - 30} {y + 22}l10 -24" stroke="white"'
                          ' stroke-width="6"/>')
    shapes.append(text(16, height - 10, f"{EXTRAPOLATED} Extrapolated from a sample."
                       " A broken bar is not to scale.", 'font-size="12"'))
    return drawing(f"{outcome.job}: median time", height, shapes)


def grid_lines(rates: Sequence[float]) -> list[int]:
    """Those of 1, 3, 10, 30 and so on that enclose the rates."""
    steps = [digit * 10**power for power in range(10) for digit in (1, 3)]
    return steps[bisect.bisect_right(steps, min(rates)) - 1:
                 bisect.bisect_right(steps, max(rates)) + 1]


def log_share(value: float, axis: Sequence[float]) -> float:
    """How far along a logarithmic axis the value is, from 0 to 1."""
    return math.log(value / min(axis)) / math.log(max(axis) / min(axis))


def panel(rows: Sequence[Mapping[str, float]], colours: Mapping[str, str], left: float,
          width: float, grid: Sequence[int]) -> list[str]:
    """A line for each column in `colours`. Logarithmic axes keep the small batches readable."""
    sizes = [row["Rows a transaction"] for row in rows]
    bottom = PLOT_TOP + PLOT_HEIGHT
    clients = rows[0]["Clients"]
    centred = 'text-anchor="middle"'

    def x(size: float) -> float:
        return left + width * log_share(size, sizes)

    def y(rate: float) -> float:
        return bottom - PLOT_HEIGHT * log_share(rate, grid)

    shapes = [
        text(left + width / 2, PLOT_TOP - 12, f"{clients:.0f} client{'s' * (clients > 1)}",
             centred),
        text(left + width / 2, bottom + 44, "Rows a transaction", centred),
        *(text(x(size), bottom + 20, f"{size:,.0f}", f'{centred} font-size="12"')
          for size in sizes)]
    for rate in grid:
        shapes += [f'<path d="M{left:.0f} {y(rate):.0f}h{width:.0f}" stroke="#e1e4e8"/>',
                   text(left - 8, y(rate) + 4, f"{rate:,}", 'text-anchor="end" font-size="12"')]
    for column, colour in colours.items():
        points = [(round(x(size)), round(y(row[column]))) for size, row in zip(sizes, rows)]
        shapes += [
            f'<polyline points="{" ".join(f"{a},{b}" for a, b in points)}" fill="none"'
            f' stroke="{colour}" stroke-width="3"/>',
            *(f'<circle cx="{a}" cy="{b}" r="4" fill="{colour}"/>' for a, b in points)]
    return shapes


def batch_chart(outcome: Outcome) -> str:
    """The table of a race over batch sizes, as a panel for each number of clients."""
    assert outcome.grid
    header, *body = outcome.grid
    rows = [{column: float(cell.replace(",", "")) for column, cell in zip(header[:-1], cells)}
            for cells in body]
    indexes = [title for title, _ in INDEXES.values()]
    for row in rows:
        row["The best index"] = max(row[title] for title in indexes)
    ours = [column for column in header[2:-1] if column not in indexes]
    colours = {**dict(zip(ours, OUR_LINES)), "The best index": OTHERS}
    grid = grid_lines([row[column] for row in rows for column in colours])
    client_counts = sorted({row["Clients"] for row in rows})
    panel_width = (WIDTH - AXIS_WIDTH / 2) / len(client_counts)

    shapes = [text(WIDTH - 16, PLOT_TOP + PLOT_HEIGHT + 54, "Both axes are logarithmic.",
                   'text-anchor="end" font-size="12"')]
    for place, (column, colour) in enumerate(colours.items()):
        left = 16 + 150 * place
        shapes += [f'<rect x="{left}" y="48" width="24" height="4" fill="{colour}"/>',
                   text(left + 32, 55, column)]
    for place, clients in enumerate(client_counts):
        shapes += panel([row for row in rows if row["Clients"] == clients], colours,
                        place * panel_width + AXIS_WIDTH, panel_width - AXIS_WIDTH, grid)
    return drawing(outcome.job, PLOT_TOP + PLOT_HEIGHT + 60, shapes)
