"""Locates a table's header and its requested columns, and checks each row against them."""

import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from crawler.pipeline.errors import UsageError
from crawler.pipeline.tables.formats import Dialect
from crawler.pipeline.tables.formulas import unescape_formula
from crawler.pipeline.tables.rows import Column, RowBatch, format_cell

SAMPLE_ROWS = 200
_Rows = Sequence[Sequence[str]]


class MissingColumnError(UsageError):
    """The table lacks `column`."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


@dataclass
class Layout:
    """A table's columns. It converts the table's rows, from the first, to batches."""

    source_name: str
    names: list[str]
    selected: list[int]
    header_row: int
    """The header's row number, from 1, or 0 without a header."""
    is_single_column: bool = False
    """No column was chosen, so any other must be empty."""
    row_count: int = 0

    def create_batch(self, rows: Sequence[Sequence[Any]], dialect: Dialect, size: int) -> RowBatch:
        empty = None if dialect.format == "xlsx" else ""
        skipped_count = max(0, self.header_row - self.row_count)
        line_numbers = range(self.row_count + 1, self.row_count + len(rows) + 1)[skipped_count:]
        is_first = self.row_count == 0
        self.row_count += len(rows)
        rows = rows[skipped_count:]
        columns: list[Column] = list(itertools.zip_longest(*rows, fillvalue=empty))
        while len(columns) > len(self.names) and _is_blank(columns[-1]):
            columns.pop()
        columns += [(empty,) * len(rows)] * (len(self.names) - len(columns))
        if self.is_single_column and len(columns) > 1:
            for row in rows:
                if not _is_blank([*row[: self.selected[0]], *row[self.selected[0] + 1 :]]):
                    raise create_several_columns_error(self.source_name, [*map(format_cell, row)])
        if self.header_row and dialect.format != "xlsx" and len(columns) > (width := self._header_width):
            for line_number, row in zip(line_numbers, rows, strict=True):
                if not _is_blank(row[width:]) and row[self.selected[0]].strip():
                    raise UsageError(
                        f"{self.source_name}, row {line_number} has more cells than the header: "
                        f"put quotes around a cell that holds {dialect.delimiter!r}, or name every column"
                    )
        added = range(len(self.names), len(columns))
        self.names = self.names + ["" if self.header_row else _get_default_name(index) for index in added]
        return RowBatch(
            self.source_name, dialect, self.names, columns, self.selected, line_numbers, size, is_first
        )

    def __post_init__(self) -> None:
        self._header_width = len(self.names)


def find_layout(source_name: str, rows: _Rows, column: str | None, other_columns: Sequence[str]) -> Layout:
    """Locate `column` (a name, a number from 1, or None for the only one) in a table's first `rows`."""
    is_named = is_column_name(rows, column)
    header_name = column if is_named else other_columns[0] if other_columns else None
    header_row = find_header_row(rows, header_name) if header_name is not None else 0
    header = rows[header_row - 1] if header_row else _get_widest_row(rows)
    if column is None:
        used = {index for row in rows[header_row:] for index, cell in enumerate(row) if cell.strip()}
        if len(used) > 1:
            raise create_several_columns_error(source_name, header)
        index = min(used, default=0)
    elif is_named:
        index = find_column(source_name, header, column)
    else:
        index = int(column[:9]) - 1
        if not 0 <= index < (len(header) if header_row else max(map(len, rows), default=1 << 14)):
            raise MissingColumnError(
                f"{source_name} has no column {column}; its columns are {_format_names(header)}", column
            )
    selected = [index, *(find_column(source_name, header, name, is_variable=True) for name in other_columns)]
    names = list(header) if header_row else list(map(_get_default_name, range(index + 1)))
    return Layout(source_name, names, selected, header_row, is_single_column=column is None)


def is_column_name(rows: _Rows, column: str | None) -> bool:
    """Whether `column` is a name. One such as 2020 is, if it is in a cell and no column has that number."""
    if column is None or not (column.isascii() and column.isdigit()):
        return column is not None
    return int(column[:9]) > max(map(len, rows), default=0) and any(column in row for row in rows)


def find_header_row(rows: _Rows, name: str) -> int:
    """Return the number of the first row that holds `name` and is not a title, or 0."""
    key = _normalize_name(name)
    filled = ((number, row) for number, row in enumerate(rows, 1) if any(row))
    for number, row in filled:
        if key in map(_normalize_name, row):
            next_number, next_row = next(filled, (0, ()))
            is_title = sum(map(bool, row)) == 1 < sum(map(bool, next_row))
            return next_number if is_title and key in map(_normalize_name, next_row) else number
    return 0


def find_column(source_name: str, names: Sequence[str], name: str, *, is_variable: bool = False) -> int:
    """Return the index of `name`. An exact match has priority over one in another letter case."""
    key = _normalize_name(name)
    indexes = [index for index, other in enumerate(names) if other == name]
    indexes = indexes or [index for index, other in enumerate(names) if _normalize_name(other) == key]
    if len(indexes) > 1:
        advice = "rename one" if is_variable else "give --column a number"
        raise UsageError(f"{source_name} has {len(indexes)} columns named {name}: {advice}")
    if not indexes:
        advice = f". In a template, $${{{name}}} writes a literal ${{{name}}}" if is_variable else ""
        raise MissingColumnError(
            f"{source_name} has no column named {name}; its columns are {_format_names(names)}{advice}", name
        )
    return indexes[0]


def create_several_columns_error(source_name: str, names: Sequence[str]) -> UsageError:
    return UsageError(
        f"{source_name} has several columns: choose one with --column, from {_format_names(names)}"
    )


def _is_blank(cells: Iterable[object]) -> bool:
    return not any(format_cell(cell).strip() for cell in cells)


def _get_widest_row(rows: _Rows) -> Sequence[str]:
    """Return the first row with nearly the most non-empty cells. A totals row may have one more."""
    widths = [sum(map(bool, row)) for row in rows]
    threshold = min(max(widths, default=0), max(2, max(widths, default=0) - 1))
    return next((row for row, width in zip(rows, widths, strict=True) if width >= threshold), ())


def _get_default_name(index: int) -> str:
    return f"column_{index + 1}"


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(unescape_formula(name).split()).casefold())


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(f"{number} ({name.strip()[:30]})" for number, name in enumerate(names[:40], 1)) or "none"
