"""Old counts against new counts, on logarithmic axes with a separate position for 0."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pygal

from crawler.pipeline.plots import labels
from crawler.pipeline.plots.figure import (
    BLUE,
    GRAY,
    HEADING_HEIGHT,
    MARGIN,
    Figure,
    create_chart,
    render_empty_figure,
)

_HEADING = "Old and new counts"
_PLOT_SIZE = 480
_LEFT_MARGIN = 76
_CHANGE_COLORS = {"same": GRAY, "up": BLUE, "found": "#009e73", "down": "#e69f00", "lost": "#c42b35"}
"""In drawing order, so that losses are on top."""


class ComparisonPoint(NamedTuple):
    """Terms with the same kind of change and similar counts."""

    change: str
    old: float
    new: float
    term_count: int


def render_comparison(points: Sequence[ComparisonPoint]) -> str:
    if not points:
        return render_empty_figure(_HEADING)
    decade_count = max(1, math.ceil(math.log10(max(max(point.old, point.new, 1) for point in points))))
    zero_position = -decade_count / 10
    max_term_count = max(point.term_count for point in points)

    def get_position(count: float) -> float:
        return math.log10(count) if count else zero_position

    def get_radius(term_count: int) -> str:
        return f"{2 + 4 * math.log(2 * term_count, 2 * max_term_count) ** 2 if max_term_count > 1 else 4:.1f}"

    tick_counts = [0, *(10**power for power in range(0, decade_count + 1, math.ceil(decade_count / 10)))]
    ticks = [{"value": get_position(count), "label": labels.format_count(count)} for count in tick_counts]
    chart = create_chart(
        pygal.XY,
        _PLOT_SIZE,
        _PLOT_SIZE,
        left=_LEFT_MARGIN,
        right=MARGIN + 4,
        bottom=48,
        range=(zero_position, decade_count),
        xrange=(zero_position, decade_count),
        x_labels=ticks,
        y_labels=ticks,
    )
    chart.add("", [(zero_position, zero_position), (decade_count, decade_count)], show_dots=False)
    for change, color in _CHANGE_COLORS.items():
        dots = [
            {
                "value": (get_position(point.old), get_position(point.new)),
                "style": f"fill: {color}b0",
                "node": {"r": get_radius(point.term_count)},
            }
            for point in points
            if point.change == change
        ]
        chart.add("", dots, stroke=False)

    figure = Figure(
        chart.config.width,
        _HEADING,
        "Terms below the diagonal lost hits. A larger dot stands for more terms.",
    )
    legend = [
        (color, f"{change} ({sum(point.term_count for point in points if point.change == change):,})", "")
        for change, color in reversed(_CHANGE_COLORS.items())
    ]
    top = figure.add_legend(legend, HEADING_HEIGHT) + 8
    figure.add_chart(chart, 0, top, line_colors=["#d3d7de"])
    figure.add_text("old count", _LEFT_MARGIN + _PLOT_SIZE / 2, top + _PLOT_SIZE + 32, "centered")
    figure.add_text("new count", MARGIN + 6, top + _PLOT_SIZE / 2, "centered", angle=-90)
    return figure.render(top + chart.config.height)
