"""The ratios as a bar chart in SVG."""

import math
from html import escape

from rounds import Outcome

TITLE = "tensorhal's speed on the CPU, relative to the fastest other library"
SUBTITLE = "The other library's time ÷ ours. Above 1×, tensorhal is faster."

LABEL_WIDTH = 360
PLOT_WIDTH = 400
RIGHT_MARGIN = 56
TOP = 64
ROW_HEIGHT = 26
BAR_HEIGHT = 16

INK = "#24292f"
GRID = "#d8dee4"
FASTER = "#2f6fb7"
SLOWER = "#c8742b"


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{style}>{escape(words)}</text>'


def vertical(x: float, top: float, bottom: float, colour: str) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}" stroke-width="1"/>'


def chart(outcomes: list[Outcome]) -> str:
    bars = [(outcome.row, ratio) for outcome in outcomes if (ratio := outcome.ratio())]
    longest = max([1.0, *(ratio for _, ratio in bars)])
    step = 0.5 if longest <= 4 else math.ceil(longest / 8)
    ticks = math.ceil(longest / step)
    width = LABEL_WIDTH + PLOT_WIDTH + RIGHT_MARGIN
    bottom = TOP + ROW_HEIGHT * len(bars)

    def x_of(ratio: float) -> float:
        return LABEL_WIDTH + PLOT_WIDTH * ratio / (ticks * step)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 32}" '
        f'width="{width}" font-family="sans-serif" font-size="12" fill="{INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(16, 26, TITLE, style=' font-size="15" font-weight="600"'),
        text(16, 46, SUBTITLE),
    ]
    for value in (tick * step for tick in range(ticks + 1)):
        parts.append(vertical(x_of(value), TOP, bottom, INK if value == 1 else GRID))
        parts.append(text(x_of(value), bottom + 18, f"{value:g}×", "middle"))
    for index, (row, ratio) in enumerate(bars):
        top = TOP + index * ROW_HEIGHT + (ROW_HEIGHT - BAR_HEIGHT) // 2
        parts.append(text(LABEL_WIDTH - 10, top + 12, row.name, "end"))
        parts.append(
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{x_of(ratio) - LABEL_WIDTH:.1f}" '
            f'height="{BAR_HEIGHT}" fill="{FASTER if ratio >= 1 else SLOWER}"/>'
        )
        parts.append(text(width - 12, top + 12, f"{ratio:.2f}×", "end"))
    return "\n".join([*parts, "</svg>", ""])
