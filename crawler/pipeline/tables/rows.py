"""Batches of table rows, and the text of their cells."""

import datetime
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from crawler.pipeline.tables.formats import Dialect
from crawler.pipeline.tables.formulas import unescape_column

Column = Sequence[Any]
"""Cells of text files are strings. Workbooks and JSON Lines also hold None, numbers, dates and more."""
MAX_EXACT_INTEGER = 10**15
"""A spreadsheet rounds a number to 15 digits."""
_PLAIN_NUMBER = re.compile(r"(?!(?:\D*\d){16}|-[0.]+$)-?(?:0|[1-9]\d*)(\.\d+)?", re.ASCII).fullmatch
_MAY_GROUP_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}").fullmatch


class ErrorValue(str):
    """A spreadsheet's error value, such as `#N/A`."""


@dataclass(slots=True)
class RowBatch:
    """Consecutive rows of one table, stored by column. A table's first batch may have no row."""

    source_name: str
    dialect: Dialect
    names: Sequence[str]
    """A later batch of the same table may have more names, after these."""
    columns: Sequence[Column]
    selected: Sequence[int]
    """The indexes of the term's column, then of the other requested columns."""
    line_numbers: range
    byte_count: int
    is_first: bool
    """Whether this batch starts a table."""

    def get_text(self, index: int) -> Sequence[str]:
        """Return the cells of a column as text, without the escapes of the file's format."""
        cells = self.columns[index]
        if self.dialect.format == "tsv" and "\\N" in cells:  # NULL, as PostgreSQL and MySQL write it
            cells = ["" if cell == "\\N" else cell for cell in cells]
        if self.dialect.format in ("csv", "tsv"):
            return unescape_column(cells)
        return cells if self.dialect.format == "text" else list(map(format_cell, cells))


def format_cell(cell: object) -> str:
    """Return a cell as text. A float that holds an integer has no decimal point."""
    if isinstance(cell, str):
        return cell
    if cell is None:
        return ""
    if isinstance(cell, float):
        return "" if cell != cell else repr(cell).removesuffix(".0")
    if isinstance(cell, bool | list | dict):
        import json

        return json.dumps(cell, ensure_ascii=False)
    return cell.isoformat() if isinstance(cell, datetime.date | datetime.time) else str(cell)


def parse_numbers(cells: Sequence[str], delimiter: str) -> Column:
    """Convert each cell that a workbook can show unchanged as a number: `-3.50`, but not `007`."""
    from decimal import Decimal

    # Semicolons delimit where the comma is the decimal mark, and there `1.234` may be an integer.
    return [
        cell
        if not match or (delimiter == ";" and _MAY_GROUP_THOUSANDS(cell))
        else (Decimal if match[1] else int)(cell)
        for cell, match in zip(cells, map(_PLAIN_NUMBER, cells), strict=True)
    ]


def make_names_unique(names: Iterable[str], existing_names: Iterable[str] = ()) -> list[str]:
    """Return `names`, with a suffix such as `_2` on each that exists already in any letter case."""
    used = {name.strip().casefold() for name in existing_names}
    unique_names = []
    last_numbers: dict[str, int] = {}
    for name in names:
        candidate, number = name, last_numbers.get(name, 1)
        while candidate.strip().casefold() in used:
            number += 1
            candidate = f"{name}_{number}"
        last_numbers[name] = number
        used.add(candidate.strip().casefold())
        unique_names.append(candidate)
    return unique_names
