"""A cell for each pair of terms. It shows the pair's count, and its color is the pair's score."""

import heapq
from collections.abc import Iterable
from typing import Any

import pygal

from crawler.pipeline.plots import labels
from crawler.pipeline.plots.figure import HEADING_HEIGHT, MARGIN, Figure, create_chart, render_empty_figure
from crawler.pipeline.plots.selection import Row, TopGroups

MAX_AXIS_LENGTH = 30
_COUNT, _TERM_COUNT, _OTHER_COUNT, _JACCARD, _NPMI = range(2, 7)
_CELL_HEIGHT = 26
_MAX_LABEL_WIDTH = 220
_LABEL_ANGLE_SCALE = 0.71
"""The sine and cosine of the column labels' angle, 45 degrees."""
_NEUTRAL_RGB, _POSITIVE_RGB, _NEGATIVE_RGB = (244, 241, 236), (236, 112, 44), (84, 160, 214)
_BLANK_COLOR = "#ffffff"
"""For a pair with no score or no hits. Most pairs have none, and their NPMI of -1 would hide the rest."""


class HeatMap:
    def __init__(self) -> None:
        self._terms = TopGroups(
            MAX_AXIS_LENGTH,
            lambda rows: max((row[_TERM_COUNT] or 0 for row in rows), default=0),
            self._select_columns,
        )
        self._has_dropped_columns = False

    def add_rows(self, rows: Iterable[Row]) -> None:
        """Add rows that start with (term, other, count, term_count, other_count, jaccard, npmi)."""
        self._terms.add_rows(rows)

    def _select_columns(self, rows: dict[str, Row]) -> dict[str, Row]:
        if len(rows) <= MAX_AXIS_LENGTH:
            return rows
        self._has_dropped_columns = True
        return {
            row[1]: row
            for row in heapq.nlargest(MAX_AXIS_LENGTH, rows.values(), lambda row: row[_OTHER_COUNT] or 0)
        }

    def render(self) -> str:
        groups = self._terms.get_groups()
        pairs = [row for rows in groups.values() for row in rows.values()]
        if all(row[_COUNT] is None for row in pairs):
            return render_empty_figure("Co-occurrence")
        others = list(self._select_columns({row[1]: row for row in pairs if row[1]}))
        uses_npmi = any(row[_NPMI] is not None for row in pairs)
        score_index, score_name = (_NPMI, "NPMI") if uses_npmi else (_JACCARD, "Jaccard")
        # A term's score with itself is always 1, so it does not set the scale.
        max_score = max(
            (abs(row[score_index] or 0) for row in pairs if row[0] != row[1] and row[_COUNT]), default=0
        )
        scale = labels.compute_ticks(max_score or 1, 10)[-1]

        term_labels = [labels.format_label(term, _MAX_LABEL_WIDTH) for term in groups]
        other_labels = [labels.format_label(other, _MAX_LABEL_WIDTH) for other in others]
        other_label_extent = int(labels.get_max_width(other_labels) * _LABEL_ANGLE_SCALE)
        cell_width = 38 if len(others) > 12 else 60
        left, grid_width = MARGIN + labels.get_max_width(term_labels) + 5, cell_width * len(others)
        # pygal pads the value axis by 2% on each side.
        chart = create_chart(
            pygal.HorizontalStackedBar,
            grid_width * 1.04,
            _CELL_HEIGHT * len(groups),
            left=left,
            right=other_label_extent + MARGIN,
            bottom=MARGIN,
            x_labels=term_labels[::-1],
            show_x_labels=False,
            print_values=True,
        )
        for other in others:
            cells = [
                _create_cell(rows.get(other), score_index, score_name, scale) for rows in groups.values()
            ]
            chart.add("", cells[::-1])

        caption = f"Each cell gives the documents that match both terms. Its color is the {score_name} score."
        if self._terms.is_truncated or self._has_dropped_columns:
            caption += f" Each axis has at most {MAX_AXIS_LENGTH} terms, those with the most hits."
        figure = Figure(chart.config.width, "Co-occurrence", caption)
        levels = (-1, -0.5, 0, 0.5, 1) if uses_npmi else (0, 0.25, 0.5, 0.75, 1)
        legend = [(_get_color(level), f"{level * scale:.3g}", "") for level in levels]
        top = figure.add_legend(legend, HEADING_HEIGHT) + other_label_extent + 16
        for index, (other, label) in enumerate(zip(others, other_labels, strict=True)):
            x = left + grid_width * 0.02 + (index + 0.5) * cell_width
            figure.add_text(label, x, top - 6, "caption", tooltip=labels.format_tooltip(other), angle=-45)
        figure.add_chart(chart, 0, top, "cell-values no-grid")
        return figure.render(top + chart.config.height)


def _create_cell(row: Row | None, score_index: int, score_name: str, scale: float) -> dict[str, Any]:
    if row is None or row[_COUNT] is None:
        return {"value": 1, "color": _BLANK_COLOR, "formatter": lambda _: "?", "tooltip": "no count"}
    count, score = row[_COUNT], row[score_index]
    tooltip = f"{labels.format_tooltip(row[0])} and {labels.format_tooltip(row[1])}: {count:,} hits"
    color = _BLANK_COLOR if score is None or not count else _get_color(score / scale)
    return {
        "value": 1,
        "style": f"fill: {color}",
        "formatter": lambda _: labels.format_count(count),
        "tooltip": tooltip if score is None else f"{tooltip}, {score_name} {score:.3f}",
    }


def _get_color(level: float) -> str:
    """Interpolate from blue at -1 through a neutral color at 0 to orange at 1."""
    target, weight = _POSITIVE_RGB if level > 0 else _NEGATIVE_RGB, min(abs(level), 1)
    channels = (
        round(start + (end - start) * weight) for start, end in zip(_NEUTRAL_RGB, target, strict=True)
    )
    return f"#{bytes(channels).hex()}"
