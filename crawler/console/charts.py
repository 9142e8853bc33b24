"""Charts as inline SVG, drawn by pygal. They hold only numbers, and the page's style sheet colours them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pygal
from markupsafe import Markup

from crawler.console.formatting import format_duration
from crawler.pipeline.plots.labels import compute_ticks, label_ticks

_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)
_CHART_SETTINGS = {
    "width": 360,
    "margin": 4,
    "css": [],
    "js": [],
    "show_legend": False,
    "disable_xml_declaration": True,
    "truncate_label": -1,
    "style": pygal.style.Style(label_font_size=11, value_font_size=11),
}


def draw_area_chart(points: Sequence[tuple[float, float]], format_value: Callable[[float], str]) -> Markup:
    """Draw (seconds, value), from zero on both axes."""
    end = points[-1][0]
    step = next((step for step in _TICK_SECONDS if end <= step * 5), math.ceil(end / 5 / 86400) * 86400)
    maximum = max(value for _, value in points) or 1
    ticks = compute_ticks(maximum, 4, min_step=1 if isinstance(maximum, int) else 0)
    chart = pygal.XY(
        **_CHART_SETTINGS,
        height=170,
        margin_top=8,
        margin_right=14,
        show_dots=False,
        range=(0, ticks[-1]),
        xrange=(0, end),
        x_labels=label_ticks((index * step for index in range(int(end / step) + 1)), format_duration),
        y_labels=label_ticks(ticks, format_value),
    )
    chart.add("area", points, fill=True)
    chart.add("line", points)
    return _render_inline(chart)


def draw_bar_chart(bars: Sequence[tuple[str, int]], format_value: Callable[[float], str]) -> Markup:
    """Draw a bar for each (name, height), with the height above it."""
    label_step = math.ceil(len(bars) / 10)
    chart = pygal.Bar(
        **_CHART_SETTINGS,
        height=250,
        show_y_labels=False,
        print_values=True,
        print_values_position="top",
        print_zeroes=False,
        value_formatter=format_value,
        rounded_bars=2,
        x_labels=[name if index % label_step == 0 else "" for index, (name, _) in enumerate(bars)],
    )
    chart.add("", [height for _, height in bars])
    return _render_inline(chart)


def _render_inline(chart: Any) -> Markup:
    def remove_script_and_style(svg: Any) -> Any:
        del svg[:-1]
        for parent in svg.findall(".//title/.."):
            parent.remove(parent.find("title"))
        return svg

    chart.add_xml_filter(remove_script_and_style)
    return Markup(chart.render())
