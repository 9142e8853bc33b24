"""A bar for each of the terms with the most hits."""

import heapq
import operator
from collections.abc import Iterable

import pygal

from crawler.pipeline.plots import labels
from crawler.pipeline.plots.figure import (
    BLUE,
    HEADING_HEIGHT,
    MARGIN,
    Figure,
    create_chart,
    render_empty_figure,
)
from crawler.pipeline.plots.selection import Row

MAX_BAR_COUNT = 30
_BAR_HEIGHT = 22
_FIGURE_WIDTH = 860
_MAX_LABEL_WIDTH = 300


class TopTermsPlot:
    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._threshold = -1
        """The lowest count that is kept, once a term was dropped. A new term must exceed it."""

    def add_rows(self, rows: Iterable[Row]) -> None:
        """Add rows that start with (term, count). A count of None is skipped."""
        threshold = self._threshold
        self._counts.update((row[0], row[1]) for row in rows if row[1] is not None and row[1] > threshold)
        if len(self._counts) > MAX_BAR_COUNT:
            self._counts = dict(heapq.nlargest(MAX_BAR_COUNT, self._counts.items(), operator.itemgetter(1)))
            self._threshold = min(self._counts.values())

    def render(self) -> str:
        if not self._counts:
            return render_empty_figure("Hits by term")
        # pygal draws the first bar at the bottom.
        bars = sorted(self._counts.items(), key=operator.itemgetter(1), reverse=True)[::-1]
        term_labels = [labels.format_label(term, _MAX_LABEL_WIDTH) for term, _ in bars]
        left = MARGIN + labels.get_max_width(term_labels) + 5
        right = MARGIN + labels.estimate_width(f"{bars[-1][1]:,}")
        chart = create_chart(
            pygal.HorizontalBar,
            _FIGURE_WIDTH - left - right,
            _BAR_HEIGHT * len(bars),
            left=left,
            right=right,
            bottom=MARGIN,
            x_labels=term_labels,
            show_x_labels=False,
            range=(0, bars[-1][1] or 1),
            print_values=True,
            print_values_position="top",
            value_formatter="{:,}".format,
        )
        chart.add(
            "",
            [{"value": count, "color": BLUE, "tooltip": labels.format_tooltip(term)} for term, count in bars],
        )
        caption = (
            f"The {len(bars)} terms with the most hits."
            if self._threshold >= 0
            else "All terms with a count."
        )
        figure = Figure(_FIGURE_WIDTH, "Hits by term", caption)
        figure.add_chart(chart, 0, HEADING_HEIGHT, "bar-values")
        return figure.render(HEADING_HEIGHT + chart.config.height)
