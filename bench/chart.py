"""A section's medians as an SVG bar chart."""

from html import escape

from measure import Outcome
from report import EXTRAPOLATED, duration

WIDTH = 760
LABEL_WIDTH = 220
LONGEST_BAR = 450
ROW_HEIGHT = 28
TOP = 48

# Slower contenders run off the chart, which would otherwise show nothing of the quick ones.
LONGEST_OVER_NEXT = 1.25


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(content.replace("`", ""))}</text>'


def bar_chart(outcome: Outcome) -> str:
    """Contenders that copied a filter stand out, since those are bloomredis's."""
    contenders = sorted(outcome.contenders, key=lambda contender: contender.seconds)
    full_scale = min(contenders[-1].seconds, contenders[-2].seconds * LONGEST_OVER_NEXT)
    height = TOP + ROW_HEIGHT * (len(contenders) + 1)
    shapes = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
              text(16, 28, f"{outcome.job}: median time", 'font-weight="bold"')]
    for row, contender in enumerate(contenders):
        y = TOP + ROW_HEIGHT * row
        length = LONGEST_BAR * min(1, contender.seconds / full_scale)
        colour = "#1f6fb2" if contender.footprints and contender.copied_bytes else "#a3abb3"
        shapes += [
            text(LABEL_WIDTH - 10, y + 15, contender.name, 'text-anchor="end"'),
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{length:.1f}" height="20" fill="{colour}"/>',
            text(LABEL_WIDTH + length + 8, y + 15, duration(contender))]
        if contender.seconds > full_scale:
            shapes.append(f'<path d="M{LABEL_WIDTH + length - 30} {y + 22}l10 -24" stroke="white"'
                          ' stroke-width="6"/>')
    shapes.append(text(16, height - 10, f"{EXTRAPOLATED} Extrapolated from a sample."
                       " A broken bar is not to scale.", 'font-size="12"'))
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
                      f' width="{WIDTH}" font-family="sans-serif" font-size="14">',
                      *shapes, "</svg>\n"])
