"""Rows and the summary as human-readable text."""

import unicodedata
from collections.abc import Sequence

import polars as pl

from crawler.diff.join import CHANGES
from crawler.diff.summary import CHANGE_DESCRIPTIONS, Summary
from crawler.pipeline.text import escape_control_characters, truncate_text

MAX_CELL_LENGTH = 200
_NUMBER_FORMATS = {"old": ",", "new": ",", "delta": "+,", "ratio": ",.3f", "weight": ",.12g"}


def format_cells(rows: pl.DataFrame, shows_weight: bool) -> list[list[str]]:
    """Return the header and the rows. The key columns come first, and `change` is last."""
    names = [*rows.columns[:-2], *(["weight"] if shows_weight else []), "change"]

    def format_cell(name: str, value: object) -> str:
        if value is None:
            return ""
        if name in _NUMBER_FORMATS:
            return format(value, _NUMBER_FORMATS[name]) if value else "0"
        return escape_control_characters(truncate_text(str(value), MAX_CELL_LENGTH))

    header = list(map(escape_control_characters, names))
    return [header, *(list(map(format_cell, names, row)) for row in rows.select(names).iter_rows())]


def _get_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0
        if unicodedata.category(char) in ("Mn", "Me", "Cf")
        else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )


def _truncate_to_width(text: str, width: int) -> str:
    if _get_display_width(text) <= width:
        return text
    candidates = (truncate_text(text, length) for length in range(min(width, len(text) - 1), 0, -1))
    return next(candidate for candidate in candidates if _get_display_width(candidate) <= width)


class TableFormatter:
    """Aligns rows to the column widths of the widest cells so far. Only the first column is truncated."""

    def __init__(self, left_aligned_count: int, max_line_width: int) -> None:
        self._left_aligned_count, self._max_line_width = left_aligned_count, max_line_width
        self._widths: list[int] = []

    def format_rows(self, rows: Sequence[Sequence[str]]) -> str:
        widths = [max(map(_get_display_width, column)) for column in zip(*rows, strict=True)]
        self._widths = widths = list(map(max, widths, self._widths or widths))
        widths[0] = min(widths[0], max(20, self._max_line_width - sum(widths[1:]) - 2 * len(widths[1:])))
        lines = []
        for first, *others, last in rows:
            cells = []
            for index, cell in enumerate([_truncate_to_width(first, widths[0]), *others]):
                padding = " " * (widths[index] - _get_display_width(cell))
                cells.append(cell + padding if index < self._left_aligned_count else padding + cell)
            lines.append("  ".join([*cells, last]).rstrip() + "\n")
        return "".join(lines)


def format_summary(summary: Summary) -> str:
    share_count = 2 if summary.weight_column else 1
    rows = [["change", summary.unit, *("share", "of weight")[:share_count], ""]]
    rows += [
        [change, f"{count:,}", *summary.get_shares(change)[:share_count], CHANGE_DESCRIPTIONS[change]]
        for change in CHANGES
        if (count := summary.counts[change])
    ]
    return TableFormatter(1, 80).format_rows(rows) + "{}: {}\n".format(*summary.get_verdict())
