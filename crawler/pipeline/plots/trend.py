"""Trend lines by year: one chart for a few terms, and a small chart for each term if there are more."""

import math
from collections.abc import Iterable
from typing import Any

import pygal

from crawler.pipeline.plots import labels
from crawler.pipeline.plots.figure import (
    BLUE,
    HEADING_HEIGHT,
    MARGIN,
    ORANGE,
    Figure,
    create_chart,
    render_empty_figure,
)
from crawler.pipeline.plots.selection import Row, TopGroups

MAX_TERM_COUNT = 30
_LINE_COLORS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#171b24")
"""From Okabe and Ito's palette for color-blind readers."""
_FIGURE_WIDTH = 940
_PANEL_COLUMN_COUNT = 5
_PANEL_HEIGHT = 124


class TrendPlot:
    def __init__(self) -> None:
        self._terms = TopGroups(MAX_TERM_COUNT, lambda rows: sum(row[2] or 0 for row in rows))

    def add_rows(self, rows: Iterable[Row]) -> None:
        """Add rows that start with (term, year, count, total). A count of None leaves a gap in the line."""
        self._terms.add_rows(rows)

    def render(self) -> str:
        groups = self._terms.get_groups()
        counted_rows = [row for rows in groups.values() for row in rows.values() if row[2] is not None]
        if not counted_rows:
            return render_empty_figure("Hits by year")
        uses_shares = any(row[3] for row in counted_rows)
        heading = "Share of each year's documents" if uses_shares else "Hits by year"
        caption = "Hits divided by all documents of the year." if uses_shares else "Matching documents."
        if self._terms.is_truncated:
            caption += f" The {len(groups)} terms with the most hits."
        if len(groups) <= len(_LINE_COLORS):
            return _render_lines(Figure(_FIGURE_WIDTH, heading, caption), groups, uses_shares)
        caption += " Each chart has its own scale."
        return _render_panels(Figure(_FIGURE_WIDTH, heading, caption), groups, uses_shares)


def _render_lines(figure: Figure, groups: dict[str, dict[int, Row]], uses_shares: bool) -> str:
    legend = [
        (color, labels.format_label(term, 400), labels.format_tooltip(term))
        for color, term in zip(_LINE_COLORS, groups, strict=False)
    ]
    top = figure.add_legend(legend, HEADING_HEIGHT) + 8
    chart = _create_line_chart(groups, uses_shares, figure.width - 2 * MARGIN, 340, is_panel=False)
    figure.add_chart(chart, MARGIN, top, line_colors=_LINE_COLORS)
    return figure.render(top + chart.config.height + MARGIN / 2)


def _render_panels(figure: Figure, groups: dict[str, dict[int, Row]], uses_shares: bool) -> str:
    panel_width = (figure.width - 2 * MARGIN) // _PANEL_COLUMN_COUNT
    for index, (term, rows) in enumerate(groups.items()):
        row_index, column_index = divmod(index, _PANEL_COLUMN_COUNT)
        x, y = MARGIN + column_index * panel_width, HEADING_HEIGHT + row_index * _PANEL_HEIGHT
        label = labels.format_label(term, panel_width - 12)
        figure.add_text(label, x, y + 10, tooltip=labels.format_tooltip(term))
        chart = _create_line_chart({term: rows}, uses_shares, panel_width - 6, 68, is_panel=True)
        figure.add_chart(chart, x, y + 28, line_colors=_LINE_COLORS)
    return figure.render(
        HEADING_HEIGHT + math.ceil(len(groups) / _PANEL_COLUMN_COUNT) * _PANEL_HEIGHT + MARGIN / 2
    )


def _get_value(row: Row, uses_shares: bool) -> float | None:
    count: int | None = row[2]
    if count is None or not uses_shares:
        return count
    return count / row[3] if row[3] else None


def _create_line_chart(
    groups: dict[str, dict[int, Row]], uses_shares: bool, width: int, height: int, *, is_panel: bool
) -> Any:
    all_rows = [row for rows in groups.values() for row in rows.values()]
    first_year, last_year = min(row[1] for row in all_rows), max(row[1] for row in all_rows)
    year_step = int(labels.compute_ticks(last_year - first_year, 14, min_step=1)[1])
    year_ticks = (
        {first_year, last_year}
        if is_panel
        else range(first_year + -first_year % year_step, last_year + 1, year_step)
    )
    maximum = max(_get_value(row, uses_shares) or 0 for row in all_rows)
    value_ticks = labels.compute_ticks(maximum, 3 if is_panel else 7, min_step=0 if uses_shares else 1)
    y_labels = labels.label_ticks(
        [0, value_ticks[-1]] if is_panel else value_ticks,
        labels.format_share if uses_shares else labels.format_count,
    )
    left = max(36, labels.get_max_width(tick["label"] for tick in y_labels) + 5)
    padding = 0 if last_year > first_year else 1
    chart = create_chart(
        pygal.XY,
        width - left - 14,
        height,
        left=left,
        right=14,
        bottom=20,
        range=(0, value_ticks[-1]),
        xrange=(first_year - padding, last_year + padding),
        x_labels=labels.label_ticks(year_ticks, str),
        y_labels=y_labels,
        allow_interruptions=True,
        dots_size=1.5 if is_panel else 2.5,
    )
    for color, rows in zip(_LINE_COLORS, groups.values(), strict=False):
        points = [
            {
                "value": (year, _get_value(row, uses_shares)),
                "color": color,
                "tooltip": f"{year}: {row[2] or 0:,} hits",
            }
            for year, row in sorted(rows.items())
        ]
        chart.add("", points)
    return chart
